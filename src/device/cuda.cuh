/* A CUDA thread's types and primitives. Kernels include no header. What only a GPU can do is under __CUDA_ARCH__; the
 * tests' emulator has its own version of each. */

typedef unsigned char uint8_t;

typedef unsigned short uint16_t;

typedef int int32_t;

typedef unsigned uint32_t;

typedef long long int64_t;

typedef unsigned long long uint64_t;

#if INDEX_BITS == 32
typedef int32_t index;
#else
typedef int64_t index;
#endif

#if INDEX_BITS == 32
typedef uint32_t uindex;
#else
typedef uint64_t uindex;
#endif

typedef bool flag;

typedef bool boolean;

typedef float f32;

typedef double f64;

typedef int32_t i32;

typedef uint32_t u32;

typedef int64_t i64;

typedef uint64_t u64;

#define DEVICE static __device__ __forceinline__

#define CALLED static __device__ __attribute__((noinline))

#define UNROLL _Pragma("unroll")

#define ROLLED _Pragma("unroll 1")

#define EACH_LANE(lanes) UNROLL for (int lane = 0; lane < (lanes); lane++)

template <typename T, int N> struct Lanes {
    T at[N];
};

#define F32(x) ((f32)(x))

#define F64(x) ((f64)(x))

#define I32(x) ((i32)(x))

#define I64(x) ((i64)(x))

#define TRUTH(x) ((boolean)(x))

template <typename To, typename From> DEVICE To converted(To, From x)
{
    return (To)x;
}
/* Out of range it saturates, and NaN gives 0. PTX promises that, and C does not. */
DEVICE i32 converted(i32 whole, f32 x)
{
#ifdef __CUDA_ARCH__
    asm("cvt.rzi.s32.f32 %0, %1;" : "=r"(whole) : "f"(x));
#else
    whole = x != x ? 0 : x >= 0x1p31F ? 0x7fffffff : (i32)(x < -0x1p31F ? -0x1p31F : x);
#endif
    return whole;
}

#define convert(type, x) converted((type)0, x)

#define first_lane(x) (x)

#define choose(condition, yes, no) ((condition) ? (yes) : (no))

template <typename T, int N, typename Join> DEVICE T fold_lanes(Lanes<T, N> x, Join join)
{
    UNROLL for (int half = N / 2; half; half /= 2)
    {
        EACH_LANE(N / 2)
        {
            if (lane < half)
                x.at[lane] = join(x.at[lane], x.at[lane + half]);
        }
    }
    return x.at[0];
}

/* `join` is an expression of `left` and `right`. */
#define fold(type, x, join) fold_lanes(x, [](type left, type right) -> type { return join; })

template <typename T, int N> DEVICE T dot_lanes(Lanes<T, N> x, Lanes<T, N> y, T sum)
{
    EACH_LANE(N) sum = sizeof(T) == 4 ? fmaf(x.at[lane], y.at[lane], sum) : fma(x.at[lane], y.at[lane], sum);
    return sum;
}

/* A bit for each lane below `end`. */
template <int N> DEVICE u32 lanes_below(index end)
{
    return N == 32 && end >= N ? ~0U : ~(~0U << (end < 0 ? 0 : end < N ? end : N % 32));
}

template <typename T, int N> DEVICE T lane_of(Lanes<T, N> x, int lane)
{
    return x.at[lane];
}
template <typename T> DEVICE T lane_of(T x, int)
{
    return x;
}

template <typename T, int N, typename Other> DEVICE Lanes<T, N> mask(Lanes<T, N> x, Other other, index low, index high)
{
    if (low > 0 || high < N) {
        u32 valid = lanes_below<N>(high) & ~lanes_below<N>(low);
        EACH_LANE(N) x.at[lane] = valid >> lane & 1 ? x.at[lane] : lane_of(other, lane);
    }
    return x;
}

DEVICE index block_index()
{
    return (index)blockIdx.x;
}

/* One launch for many sets of arguments. Each set has the blocks from its `first` on; a set that is not in use comes
 * after every block. */
template <typename Set, int N> struct Batch {
    struct {
        SLOT int32_t first;
        Set arguments;
    } items[N];
};

template <typename Set, int N> DEVICE const auto &batch_item(const Batch<Set, N> &batch)
{
    int found = 0;
    UNROLL for (int step = 256; step; step /= 2) found +=
        found + step < N && batch.items[found + step].first <= block_index() ? step : 0;
    return batch.items[found];
}

/* That one still waits until this kernel has ended. */
DEVICE void let_next_kernel_start()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

DEVICE void wait_for_earlier_kernels()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

DEVICE index thread_index()
{
    return (index)threadIdx.x;
}

#ifdef __CUDA_ARCH__
DEVICE char *shared_memory()
{
    extern __shared__ __attribute__((aligned(16))) char bytes[];
    return bytes;
}
#endif

DEVICE void barrier()
{
    __syncthreads();
}

/* Blocks share only their shared memory. The plain barrier also waits until each store has reached the whole GPU. */
#ifdef __CUDA_ARCH__
DEVICE void cluster_arrive()
{
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1208
    asm volatile("fence.release.sync_restrict::shared::cta.cluster; barrier.cluster.arrive.relaxed.aligned;" ::
                     : "memory");
#else
    asm volatile("barrier.cluster.arrive.aligned;" ::: "memory");
#endif
}
#endif

#ifdef __CUDA_ARCH__
DEVICE void cluster_wait()
{
    asm volatile("barrier.cluster.wait.aligned;" ::: "memory");
}
#endif

template <typename T> DEVICE T exchange(T x, index distance)
{
    return (T)__shfl_xor_sync(0xffffffffU, x, (int)distance);
}

/* One store, since the host may read at any time. */
DEVICE void report(uint64_t *words, boolean bad, uint64_t origin, i64 culprit)
{
#ifdef __CUDA_ARCH__
    if (bad)
        asm volatile("st.volatile.global.v2.u64 [%0], {%1, %2};" ::"l"(words), "l"(origin), "l"(culprit));
#else
    if (bad)
        words[0] = origin, words[1] = (uint64_t)culprit;
#endif
}

DEVICE index quotient_index(index x, index multiplier, index shift)
{
#if INDEX_BITS == 32
    return (index)(__umulhi((uindex)x << 1, (uindex)multiplier) >> shift);
#else
    return (index)(__umul64hi((uindex)x << 1, (uindex)multiplier) >> shift);
#endif
}

#define quotient_i32 quotient_index

#define quotient_i64 quotient_index

DEVICE f32 decode_f32(i32 bits)
{
    return __int_as_float(bits);
}

DEVICE i32 encode_f32(f32 value)
{
    return __float_as_int(value);
}

DEVICE f64 decode_f64(i64 bits)
{
    return __longlong_as_double(bits);
}

DEVICE i64 encode_f64(f64 value)
{
    return __double_as_longlong(value);
}

#ifdef __CUDA_ARCH__
DEVICE u32 pair_bf16(f32 low, f32 high)
{
    u32 both;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
    return both;
}
#endif

#ifdef __CUDA_ARCH__
DEVICE u32 pair_f16(f32 low, f32 high)
{
    u32 both;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
    return both;
}
#endif

#ifdef __CUDA_ARCH__
DEVICE f32 decode_f16(i32 bits)
{
    f32 value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"((uint16_t)bits));
    return value;
}
#endif

DEVICE i32 encode_bf16(f32 value)
{
    return (i32)pair_bf16(value, 0);
}

DEVICE i32 encode_f16(f32 value)
{
    return (i32)pair_f16(value, 0);
}

DEVICE f32 round_bf16(f32 value)
{
    return decode_f32((i32)pair_bf16(0, value));
}

/* N words, from `blocks` consecutive blocks of each of consecutive subsequences. */
template <int N> DEVICE Lanes<i32, N> philox_words(uint64_t seed, uint64_t counter, index subsequence, int blocks)
{
    Lanes<i32, N> words;
    UNROLL for (int i = 0; i < N / 4; i++)
    {
        PhiloxBlock block = philox(seed, counter + i % blocks, (uindex)subsequence + i / blocks);
        UNROLL for (int word = 0; word < 4; word++) words.at[4 * i + word] = (i32)block.word[word];
    }
    return words;
}

#define philox_lanes(lanes, ...) philox_words<lanes>(__VA_ARGS__)

DEVICE i32 philox_word(uint64_t seed, uint64_t counter, index block, index subsequence, index word)
{
    PhiloxBlock made = philox(seed, counter + (uindex)block, (uindex)subsequence);
    return (i32)(word & 2 ? (word & 1 ? made.word[3] : made.word[2]) : word & 1 ? made.word[1] : made.word[0]);
}
