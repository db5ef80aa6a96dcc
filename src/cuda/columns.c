/* The schedule of a group whose reductions run down columns, alone or beside its rows. */
#include "cuda/heuristics.h"

enum {
    BOTH_THREADS = 512,     /* the most for a row in registers, where the columns' sums are kept too */
    COLUMN_SHARE = 160,     /* bytes of a column for each thread */
    COLUMN_REGISTERS = 128, /* for a thread's accumulators, and what it keeps of each column */
    PATCH_VECTORS = 10,     /* about what a patch takes of those */
    KEPT_COLUMN = 64,       /* elements that a thread keeps between passes */
    KEPT_LANES = 4,         /* more would leave it too few of its column */
    LONG_RUN = 200,         /* of results: most of a warp's vectors */
    SECTOR = 32,
    SHORT_COLUMN = 8
};

/* With several passes, enough that the column can wait in shared memory; with one, enough to fill the GPU. */
static int64_t threads_down_column(const Profile *profile, const Schedule *schedule, int lanes)
{
    int64_t length = schedule->extents[INNER], results = profile->space->count / map_count(&schedule->maps[INNER]);
    if (profile->space->passes > 1 && length >= 16)
        return clamped(ceil_power_of_two(length * lanes * profile->load_bytes / COLUMN_SHARE), 4, 64);
    if (results / lanes >= (int64_t)profile->machine->processors * 512)
        return 1;
    return has_many_columns(profile->machine, results) ? (length < 32 ? 1 : 16) : length < 32 ? SHORT_COLUMN : 32;
}

/* Whether so many at a time leave more than an eighth of the last ones' places empty. */
static bool is_wasteful(int64_t extent, int64_t at_a_time)
{
    return 8 * extent < 7 * round_up(extent, at_a_time);
}

/* At least a sector of each row. */
static int64_t threads_across_columns(const Profile *profile, const Schedule *schedule, int lanes, int64_t down)
{
    int64_t across = larger((down > 16 ? WIDE_BLOCK : BLOCK_THREADS) / down,
                            SECTOR / ceil_power_of_two(lanes * clamped(profile->load_bytes, 1, 4)));
    while (schedule->axis_count > FURTHER && across > WARP && is_wasteful(schedule->extents[OUTER], across * lanes))
        across /= 2;
    return across;
}

/* How many vectors of its column a thread can keep in registers between passes. */
static int64_t vectors_kept(const Profile *profile, int lanes)
{
    int loads = 0;
    for (const Transfer *transfer = profile->transfers.items; transfer < END_OF(profile->transfers); transfer++)
        loads += !transfer->store;
    bool heavy = loads > 1 || profile->load_bytes > 4 || profile->work > 2 * UNROLLED_WORK;
    return KEPT_COLUMN / larger(lanes, 2) / (heavy ? 2 : 1);
}

static void column_in_loop(const Profile *profile, int lanes, int64_t most_unroll, Schedule *schedule)
{
    schedule_wrap(schedule, INNER, UNROLLED, smaller(unroll_for(profile, lanes, 2 * BYTES_IN_FLIGHT), most_unroll));
    schedule_wrap(schedule, INNER, SERIAL, 0);
}

/* Whether a large operand has short runs of results one after another down the column. */
static bool is_woven(const Profile *profile, const Schedule *schedule)
{
    int64_t run = result_run(profile, schedule), length = schedule->extents[INNER];
    if (!run || profile->space->chunk || is_launch_bound(profile, 1) ||
        !describe_reduction(profile->fusion, &schedule->maps[OUTER], &schedule->maps[INNER]).woven)
        return false;
    for (const Transfer *transfer = profile->transfers.items; transfer < END_OF(profile->transfers); transfer++) {
        int64_t down = transfer_jump(profile, transfer, run);
        if (down >= run && down <= 2 * run && transfer_jump(profile, transfer, run * length) >= run * length)
            return true;
    }
    return false;
}

/* A warp takes a run of results and reaches down its column, and so fills its lines. */
static void woven_columns(const Profile *profile, Schedule *schedule)
{
    int lanes =
        (int)smaller(usable_lanes(profile, schedule, OUTER), profile->space->passes > 1 ? KEPT_LANES : MAX_LANES);
    cut_results_into_runs(schedule);
    int64_t length = schedule->extents[INNER], most = vectors_kept(profile, lanes);
    int64_t across = ceil_power_of_two(ceil_divide(schedule->extents[OUTER], lanes));
    if (across * length > WIDE_BLOCK * most) /* a large block costs more than registers do */
        most = KEPT_COLUMN / larger(lanes, 2);
    int64_t down =
        larger(ceil_power_of_two(ceil_divide(length, most)), smaller(WARP / across, ceil_power_of_two(length / 4)));
    down = smaller(down, (profile->space->passes > 1 ? 2 * WIDE_BLOCK : BLOCK_THREADS) / across);
    schedule_wrap(schedule, OUTER, VECTOR, lanes);
    schedule_wrap(schedule, OUTER, THREAD, across);
    schedule_wrap(schedule, INNER, THREAD, down);
    schedule->staged = profile->space->passes > 1 && length > down * most;
    if (length > down * most)
        column_in_loop(profile, lanes, 8, schedule);
    else
        schedule_wrap(schedule, INNER, UNROLLED, even_unroll(ceil_divide(length, down)));
    schedule_wrap(schedule, FURTHER, THREAD, larger(BLOCK_THREADS / (across * down), 1));
    schedule_wrap(schedule, FURTHER, BLOCK, 0);
}

/* False unless a block's registers hold its columns from one pass to the next. */
static bool columns_in_registers(const Profile *profile, int lanes, Schedule *schedule)
{
    lanes = (int)smaller(lanes, KEPT_LANES);
    int64_t length = schedule->extents[INNER];
    int64_t down = ceil_power_of_two(ceil_divide(length, vectors_kept(profile, lanes)));
    int64_t across = larger(smaller(WIDE_BLOCK / down, larger(BLOCK_THREADS / down, WARP / 2)), WARP / lanes);
    if (profile->space->passes == 1 || profile->in_patches || profile->random || length < SHORT_COLUMN ||
        down * across > 2L * WIDE_BLOCK || is_launch_bound(profile, 1))
        return false;
    schedule_wrap(schedule, OUTER, VECTOR, lanes);
    schedule_wrap(schedule, OUTER, THREAD, across);
    schedule_wrap(schedule, INNER, THREAD, down);
    schedule_wrap(schedule, INNER, UNROLLED, even_unroll(ceil_divide(length, down)));
    schedule_wrap(schedule, OUTER, BLOCK, 0);
    return true;
}

/* Lanes lie across the results. If those are too few to fill a GPU, threads share the reduced axis as well. */
static void column(const Profile *profile, const Family *family, Schedule *schedule)
{
    const Machine *machine = profile->machine;
    int64_t length = schedule->extents[INNER], results = schedule->extents[OUTER];
    bool few = length >= 128 && results < (int64_t)machine->processors * WARP &&
               (profile->space->passes == 1 || !profile->outgrows_cache);
    int64_t run = result_run(profile, schedule);
    /* Narrow elements need lanes. */
    if (!few && may_cut_results(family) && run >= LONG_RUN && run % 2 && profile->space->passes == 1 &&
        profile->load_bytes <= 2)
        cut_results_into_runs(schedule);
    int lanes = few && !profile->random ? 1 : usable_lanes(profile, schedule, OUTER);
    if (!few && !family->plain && columns_in_registers(profile, lanes, schedule))
        return;
    schedule_wrap(schedule, OUTER, VECTOR, lanes);
    if (length < SHORT_COLUMN) {
        schedule_wrap(schedule, OUTER, THREAD, BLOCK_THREADS);
        schedule_wrap(schedule, INNER, profile->in_patches ? SERIAL : UNROLLED, profile->in_patches ? 0 : length);
        schedule_wrap(schedule, OUTER, UNROLLED,
                      lanes == 1 && !profile->in_patches
                          ? clamped(BYTES_IN_FLIGHT / (length * larger(profile->load_bytes, 1)), length < 4 ? 2 : 1, 4)
                          : 1);
    } else {
        int64_t across = clamped(ceil_power_of_two(results / machine->processors), 2, SHORT_COLUMN);
        int64_t down = few ? ceil_power_of_two(length / 2) : threads_down_column(profile, schedule, lanes);
        across = few ? across : threads_across_columns(profile, schedule, lanes, down);
        down = smaller(down, 2L * WIDE_BLOCK / across);
        schedule->staged = profile->space->passes > 1 && !few &&
                           can_stage_columns(machine, length, across * lanes * profile->load_bytes);
        schedule_wrap(schedule, OUTER, THREAD, across);
        schedule_wrap(schedule, INNER, THREAD, down);
        column_in_loop(profile, lanes, few || lanes == 1 ? 8 : 4, schedule);
    }
    if (profile->space->chunk)
        schedule_wrap(schedule, PART, BLOCK, 0);
    schedule_wrap(schedule, OUTER, BLOCK, 0);
    if (schedule->axis_count > FURTHER)
        schedule_wrap(schedule, FURTHER, BLOCK, 0);
}

void schedule_columns(const Profile *profile, const Family *family, Schedule *schedule)
{
    if (may_cut_results(family) && is_woven(profile, schedule))
        woven_columns(profile, schedule);
    else
        column(profile, family, schedule);
}

/* Each block runs down a few rows, and keeps an accumulator for each column in its registers. */
void schedule_rows_and_columns(const Profile *profile, Schedule *schedule)
{
    int lanes = usable_lanes(profile, schedule, INNER);
    int held = profile->totals + profile->along_rows + (profile->in_patches ? PATCH_VECTORS : 0);
    while (!profile->space->whole_rows && lanes > BLOCK_WORDS && lanes * held > COLUMN_REGISTERS)
        lanes /= 2;
    int64_t vectors = ceil_divide(schedule->extents[INNER], lanes);
    schedule_wrap(schedule, INNER, VECTOR, lanes);
    if (profile->space->whole_rows) {
        schedule->prefetched = true;
        int64_t threads = row_in_registers(profile, schedule, vectors,
                                           larger(clamped(16 / lanes, 1, 8), ceil_divide(vectors, BOTH_THREADS)));
        schedule_wrap(schedule, OUTER, THREAD, larger(BLOCK_THREADS / threads, 1));
    } else {
        int64_t threads = clamped(ceil_power_of_two(vectors), 2, WARP),
                unroll = unroll_for(profile, lanes, 2 * BYTES_IN_FLIGHT);
        while (threads > (profile->in_patches || vectors % 8 > 4 ? 8 : 4) && is_wasteful(vectors, threads))
            threads /= 2;
        schedule_wrap(schedule, INNER, THREAD, threads);
        schedule_wrap(schedule, OUTER, THREAD,
                      smaller(WIDE_BLOCK / threads, ceil_power_of_two(ceil_divide(schedule->extents[OUTER], unroll))));
        schedule_wrap(schedule, OUTER, UNROLLED, unroll);
    }
    schedule_wrap(schedule, OUTER, SERIAL, 0);
    if (!profile->space->whole_rows)
        schedule_wrap(schedule, INNER, BLOCK, 0);
    schedule_wrap(schedule, PART, BLOCK, 0);
}
