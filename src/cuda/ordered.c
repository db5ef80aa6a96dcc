/* The schedule of a group that scans, sorts or bins its rows. Such a row stays within one block. */
#include "cuda/heuristics.h"

enum {
    DEAR_JOIN = 8,     /* instructions: more lanes then spare joins between threads */
    WARP_ROW = 4,      /* vectors that each thread of a warp takes at once */
    SORT_SHARE = 16,   /* the most words that a thread holds */
    COUNTED_ROW = 64,  /* up to here a sort needs no whole warp */
    BUSY_WARPS = 40,   /* on each processor */
    COLUMN_RUN = 4,    /* elements that follow each other in a thread */
    FEWEST_ACROSS = 8, /* threads: a whole cache line */
    MOST_DOWN = 32,
    BRIEF_ROW = 4096
};

static bool is_invariant(const Profile *profile)
{
    return profile->fusion->options.batch_invariant || profile->fusion->options.general;
}

/* A scan that is over within its launch's time. Two looping kernels serve all of those sizes. */
static bool is_brief(const Profile *profile, const Schedule *schedule)
{
    return profile->space->order == SCANS && !profile->space->chunk && !is_invariant(profile) &&
           schedule->extents[INNER] <= BRIEF_ROW && is_launch_bound(profile, 1);
}

/* Each thread takes `unroll` vectors at once, or fewer if the row is no longer. */
static void walk_rows(const Profile *profile, int lanes, int64_t threads, int64_t unroll, Schedule *schedule)
{
    int64_t each = ceil_divide(schedule->extents[INNER], lanes * threads);
    bool loops = each > unroll || profile->fusion->options.general || is_brief(profile, schedule);
    schedule_wrap(schedule, INNER, VECTOR, lanes);
    schedule_wrap(schedule, INNER, THREAD, threads);
    schedule_wrap(schedule, INNER, UNROLLED, loops ? unroll : each);
    if (loops)
        schedule_wrap(schedule, INNER, SERIAL, 0);
    schedule->staged = loops && profile->space->passes > 1 + !!(profile->space->order & SORTS);
    schedule->prefetched = loops && threads > WARP && profile->space->order == SCANS;
    schedule_wrap(schedule, profile->space->chunk ? PART : OUTER, THREAD, threads > WARP ? 1 : BLOCK_THREADS / threads);
    wrap_rows_in_blocks(profile, schedule);
}

static void scan_rows(const Profile *profile, int lanes, Schedule *schedule)
{
    const Machine *machine = profile->machine;
    int64_t length = schedule->extents[INNER], rows = schedule->extents[OUTER] * schedule->extents[PART];
    bool dear = profile->join_work > DEAR_JOIN && lanes == 4 && length % 8 == 0;
    lanes *= dear ? 2 : 1;
    int64_t vectors = ceil_divide(length, lanes), unroll = lanes == 1  ? 2 * WARP_ROW
                                                           : lanes > 4 ? WARP_ROW / 2
                                                                       : WARP_ROW;
    bool many =
        !is_invariant(profile) && profile->space->passes == 1 && rows >= (int64_t)machine->processors * BUSY_WARPS;
    bool few = !is_invariant(profile) && rows < 2L * machine->processors && vectors > WIDE_BLOCK * unroll;
    int64_t threads = vectors <= WARP * unroll
                          ? ceil_power_of_two(larger(smaller(vectors, 8), ceil_divide(vectors, unroll)))
                      : many ? WARP
                      : few  ? 2L * WIDE_BLOCK
                             : smaller(ceil_power_of_two(ceil_divide(vectors, unroll)), WIDE_BLOCK);
    walk_rows(profile, lanes, profile->fusion->options.general ? WARP : threads, unroll, schedule);
}

/* Few rows take more threads, since each pass then waits for one thread's words. */
static void sort_rows(const Profile *profile, int lanes, Schedule *schedule)
{
    int64_t length = schedule->extents[INNER];
    bool few = schedule->extents[OUTER] < 2L * profile->machine->processors && !is_invariant(profile);
    int64_t threads =
        length <= COUNTED_ROW
            ? ceil_power_of_two(ceil_divide(length, 2))
            : clamped(ceil_power_of_two(ceil_divide(length, few ? SORT_SHARE / 4 : SORT_SHARE)), WARP, 2L * WIDE_BLOCK);
    walk_rows(profile, (int)smaller(lanes, length <= COUNTED_ROW ? 2 : 4), threads, lanes == 1 ? SORT_SHARE : WARP_ROW,
              schedule);
}

/* Threads share a column only where the columns are too few to fill the GPU. */
static void scan_columns(const Profile *profile, Schedule *schedule)
{
    int lanes = (int)smaller(usable_lanes(profile, schedule, OUTER), 4);
    int64_t length = schedule->extents[INNER], vectors = schedule->extents[OUTER] * schedule->extents[PART] / lanes + 1;
    int64_t wanted = (int64_t)profile->machine->processors * BUSY_WARPS * WARP / 2;
    int64_t down = clamped(ceil_power_of_two(smaller(ceil_divide(wanted, vectors), length / COLUMN_RUN)), 1, MOST_DOWN);
    schedule_wrap(schedule, OUTER, VECTOR, lanes);
    schedule_wrap(schedule, OUTER, THREAD, larger((down > 1 ? WIDE_BLOCK : BLOCK_THREADS) / down, FEWEST_ACROSS));
    schedule_wrap(schedule, INNER, UNROLLED, smaller(lanes == 1 ? 2 * COLUMN_RUN : COLUMN_RUN, length));
    schedule_wrap(schedule, INNER, THREAD, down);
    schedule_wrap(schedule, INNER, SERIAL, 0);
    schedule->prefetched = down > 1 && profile->outgrows_cache;
    if (profile->space->chunk)
        schedule_wrap(schedule, PART, BLOCK, 0);
    schedule_wrap(schedule, OUTER, BLOCK, 0);
}

void schedule_ordered(const Profile *profile, Schedule *schedule)
{
    unsigned order = profile->space->order;
    int lanes = profile->fusion->options.batch_invariant ? 4 : usable_lanes(profile, schedule, INNER);
    if (schedule->style == COLUMN)
        scan_columns(profile, schedule);
    else if (order & SORTS)
        sort_rows(profile, lanes, schedule);
    else if (order & BINS)
        walk_rows(profile, lanes, WIDE_BLOCK, lanes == 1 ? 2 * WARP_ROW : WARP_ROW, schedule);
    else if (is_brief(profile, schedule))
        walk_rows(profile, 1, schedule->extents[INNER] > 2L * WARP * WARP_ROW ? WIDE_BLOCK : WARP, WARP_ROW, schedule);
    else
        scan_rows(profile, lanes, schedule);
}
