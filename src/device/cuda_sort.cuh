/* A stable sort of a row of words in shared memory, by their bits from `low` up to `high`. A team of neighbouring
 * threads, which is within a warp or else the whole block, holds EACH words a thread. The row has room for all of
 * those. If they are more than 64, the team is whole warps, and 40 bytes for each thread follow. */

template <int TEAM> DEVICE void team_barrier()
{
    if constexpr (TEAM <= 32)
        __syncwarp();
    else
        __syncthreads();
}

/* A bit for each thread of the warp that has the same byte. The match instruction is slower where most differ. */
#ifdef __CUDA_ARCH__
DEVICE u32 same_in_warp(u32 byte)
{
    u32 same = ~0U;
    UNROLL for (int bit = 0; bit < 8; bit++)
    {
        u32 alike;
        asm volatile("{ .reg .pred p; and.b32 %0, %1, %2; setp.ne.u32 p, %0, 0; vote.sync.ballot.b32 %0, p, -1; @!p "
                     "not.b32 %0, %0; }"
                     : "=r"(alike)
                     : "r"(byte), "r"(1U << bit));
        same &= alike;
    }
    return same;
}
#endif

/* Each word counts those that come before it. */
template <int TEAM, int EACH, typename T> DEVICE void sort_by_counting(T *row, int length, int low, int high)
{
    int thread = threadIdx.x % TEAM, ranks[EACH] = {};
    T words[EACH], bits = (~(T)0 >> (8 * sizeof(T) - (high - low))) << low;
    UNROLL for (int i = 0; i < EACH; i++) words[i] = row[thread + i * TEAM];
    for (int at = 0; at < length; at++) {
        T other = row[at] & bits;
        UNROLL for (int i = 0; i < EACH; i++) ranks[i] +=
            at < thread + i * TEAM ? other <= (words[i] & bits) : other < (words[i] & bits);
    }
    team_barrier<TEAM>();
    UNROLL for (int i = 0; i < EACH; i++) if (thread + i * TEAM < length) row[ranks[i]] = words[i];
}

/* Each warp's count of each digit lies so that neither a warp's digits nor a thread's eight counts share a bank. */
DEVICE int skewed(int number)
{
    return number + number / 32;
}

/* Replaces the counts, eight a thread, by the sums of those before each. */
template <int TEAM> DEVICE void sum_counts(u32 *counts, int thread)
{
    u32 own[8], total = 0, *warp_totals = counts + skewed(8 * TEAM);
    UNROLL for (int i = 0; i < 8; i++) total += own[i] = counts[skewed(8 * thread) + i];
    u32 before = 0;
    UNROLL for (int bit = 1; bit < 32; bit *= 2)
    {
        u32 other = exchange(total, bit);
        before += thread & bit ? other : 0;
        total += other;
    }
    if constexpr (TEAM > 32) {
        warp_totals[thread / 32] = total;
        __syncthreads();
        UNROLL for (int warp = 0; warp < TEAM / 32 - 1; warp++) before += warp < thread / 32 ? warp_totals[warp] : 0;
    }
    UNROLL for (int i = 0; i < 8; i++) counts[skewed(8 * thread) + i] = before, before += own[i];
}

/* A byte at a time. Each warp takes a stretch of the row, 32 words at once, and ranks them among its own. */
template <int TEAM, int EACH, typename T> DEVICE void sort_by_digits(T *row, int length, int low, int high)
{
    int thread = threadIdx.x % TEAM, lane = thread % 32, warp = thread / 32, first = warp * 32 * EACH + lane;
    u32 *counts = (u32 *)(row + TEAM * EACH);
    ROLLED for (int shift = low; shift < high; shift += 8)
    {
        T words[EACH];
        u32 ranks[EACH], last = high - shift < 8 ? (1U << (high - shift)) - 1 : 255;
        UNROLL for (int i = 0; i < 8; i++) counts[skewed((32 * i + lane) * (TEAM / 32) + warp)] = 0;
        UNROLL for (int i = 0; i < EACH; i++) words[i] = first + 32 * i < length ? row[first + 32 * i] : ~(T)0;
        UNROLL for (int i = 0; i < EACH; i++)
        {
            u32 digit = (u32)(words[i] >> shift) & last, same = same_in_warp(digit);
            u32 *count = counts + skewed((int)digit * (TEAM / 32) + warp);
            __syncwarp();
            ranks[i] = *count + __popc(same & ((1U << lane) - 1));
            __syncwarp();
            if (same >> lane == 1)
                *count = ranks[i] + 1;
        }
        team_barrier<TEAM>();
        sum_counts<TEAM>(counts, thread);
        team_barrier<TEAM>();
        UNROLL for (int i = 0; i < EACH; i++)
            row[counts[skewed((int)((u32)(words[i] >> shift) & last) * (TEAM / 32) + warp)] + ranks[i]] = words[i];
        team_barrier<TEAM>();
    }
}

template <int TEAM, int EACH, typename T> DEVICE void sort_row(T *row, index length, index low, index high)
{
    team_barrier<TEAM>();
    if constexpr (TEAM * EACH > 64) {
        sort_by_digits<TEAM, EACH>(row, (int)length, (int)low, (int)high);
    } else {
        sort_by_counting<TEAM, EACH>(row, (int)length, (int)low, (int)high);
        team_barrier<TEAM>();
    }
}

#define sort_words(team, each, ...) sort_row<team, each>(__VA_ARGS__)
