/* The schedule of a group with reductions: by rows, by columns, or both. */
#include "cuda/heuristics.h"

enum {
    ROW_REGISTERS = 32, /* elements of a row that a thread keeps between passes */
    ROW_THREADS = 256,  /* the most for a row in registers: several such blocks fit on a processor */
    BOTH_THREADS = 512, /* the same, where the columns' sums are kept too */
    STAGE_SHARE = 160,  /* bytes of a row for each thread, which it loads in five trips */
    COLUMN_SHARE = 160, /* the same, of a column */
    ONE_TRIP = 8,       /* the most vectors that it takes at once */
    UNPHASED_ROW = 1280,
    BRIEF_ROW = 1024,
    BRIEF_TRIP = 256, /* elements that a warp takes at once */
    ROUND_SIZE = 32,
    LIGHT_WORK = 40, /* for each element: more needs the registers that unrolling would take */
    LANELESS_UNROLL = 12,
    COLUMN_REGISTERS = 128, /* for a thread's accumulators, and what it keeps of each column */
    PATCH_VECTORS = 10,     /* about what a patch takes of those */
    SHORT_COLUMN = 8,
    LONG_RUN = 200, /* of results: most of a warp's vectors */
    SECTOR = 32,
    SHORT_ROW = 128 /* one warp runs through this many in no time */
};

/* For block_share. */
static const double FIFTH = 5.97, QUARTER = 4.54, THIRD = 3.15,
                    SNUG = 2.46, /* two blocks with more take nearly all of a processor's cache */
    LONE = 2.1;                  /* a block with more has its processor to itself */

/* ---- Rows ---- */

/* Lays a row over threads, and their registers. Returns the threads. */
static int64_t row_in_registers(Schedule *schedule, int64_t vectors, int64_t most_unroll)
{
    /* Eight threads fill a cache line. Without lanes, 16 fill a sector, and a very short row cannot repay the exchange
     * between more than four. One vector more than the most is better than threads that are half idle. */
    int64_t fewest = most_unroll < LANELESS_UNROLL ? 8 : vectors > 40 ? 16 : vectors > 20 ? 8 : 4;
    int64_t threads =
        ceil_power_of_two(larger(smaller(vectors, fewest), ceil_divide(vectors, most_unroll + most_unroll / 4)));
    int64_t unroll = ceil_divide(vectors, threads);
    schedule_wrap(schedule, INNER, THREAD, threads);
    schedule_wrap(schedule, INNER, UNROLLED, unroll > 5 ? round_up(unroll, 2) : unroll);
    return threads;
}

/* A thread with only a few `vectors` of each row takes several rows, to have enough loads in flight. */
static int64_t rows_at_once(const Profile *profile, int lanes, int64_t vectors)
{
    if (vectors > (lanes == 1 ? 8 : 1))
        return 1;
    bool light = lanes == 1 && vectors <= 6 && profile->load_bytes <= 4 && profile->work <= LIGHT_WORK;
    return smaller(unroll_for(profile, lanes, BYTES_IN_FLIGHT), light ? 4 : 2);
}

/* Loading what lies along a row, or finding the row's pieces, keeps every processor busy. */
static bool is_busy(const Profile *profile, const Schedule *schedule)
{
    return !profile->fusion->options.batch_invariant &&
           (profile->along_rows || !map_is_identity(&schedule->maps[INNER]));
}

/* Enough blocks that a row can wait in their shared memory, or that a few rows fill the GPU. */
static int64_t cluster_for(const Profile *profile, const Schedule *schedule)
{
    const Machine *machine = profile->machine;
    int64_t bytes = schedule->extents[INNER] * profile->load_bytes,
            rows = schedule->extents[OUTER] * schedule->extents[PART];
    int64_t cluster =
        profile->space->passes > 1 ? ceil_power_of_two(ceil_divide(bytes, block_share(profile->machine, FIFTH))) : 1;
    if (!profile->fusion->options.batch_invariant && rows < machine->processors && !profile->space->chunk)
        cluster = larger(cluster, machine->cluster);
    bool wide = bytes / machine->cluster > (is_busy(profile, schedule) ? block_share(profile->machine, LONE)
                                                                       : block_share(profile->machine, QUARTER));
    return smaller(cluster, wide ? machine->wide_cluster : machine->cluster);
}

/* For the bytes of a row that wait in one block's shared memory. */
static int64_t threads_for_share(const Profile *profile, const Schedule *schedule, int64_t share)
{
    const Machine *machine = profile->machine;
    if (share > block_share(machine, LONE))
        return MAX_THREADS;
    return share > block_share(machine, is_busy(profile, schedule) ? QUARTER : THIRD) ? 2L * WIDE_BLOCK : WIDE_BLOCK;
}

/* A block, or a cluster of them, loops over the row. Each thread adds to the cost of an exchange, so a long share goes
 * to few threads with many loads in flight. */
static void row_in_loop(const Profile *profile, Schedule *schedule, int lanes)
{
    int64_t cluster = cluster_for(profile, schedule), share = schedule->extents[INNER] * profile->load_bytes / cluster;
    int64_t threads = WIDE_BLOCK;
    int in_flight = schedule->phased ? BYTES_IN_FLIGHT : 2 * BYTES_IN_FLIGHT;
    bool in_pieces = profile->space->passes > 1 && !map_is_identity(&schedule->maps[INNER]);
    if (profile->space->passes > 1) {
        threads = threads_for_share(profile, schedule, share);
        in_flight = share > threads * STAGE_SHARE       ? 2 * BYTES_IN_FLIGHT
                    : share > threads * STAGE_SHARE / 2 ? BYTES_IN_FLIGHT
                                                        : BYTES_IN_FLIGHT / 2;
        schedule->staged = true;
        schedule->requested = in_pieces || (profile->along_rows && cluster <= profile->machine->cluster &&
                                            share <= block_share(profile->machine, SNUG));
        schedule->prefetched = !schedule->requested;
    }
    schedule_wrap(schedule, INNER, THREAD, threads);
    schedule_wrap(schedule, INNER, CLUSTER, cluster);
    /* Finding a piece is dear, and so no trip should have idle instances. */
    int64_t each = ceil_divide(schedule->extents[INNER], lanes * threads * cluster),
            unroll = unroll_for(profile, lanes, in_flight);
    schedule_wrap(schedule, INNER, UNROLLED, in_pieces && unroll > 1 && each <= ONE_TRIP ? each : unroll);
    schedule_wrap(schedule, INNER, SERIAL, 0);
}

/* Rows of an uneven size that are over within a few launches' time. One looping kernel serves all of those sizes. */
static bool is_brief(const Profile *profile, const Schedule *schedule)
{
    return schedule->extents[INNER] % ROUND_SIZE && schedule->extents[INNER] > WARP / 2 &&
           schedule->extents[INNER] <= BRIEF_ROW && !profile->fusion->options.batch_invariant &&
           (double)(schedule->extents[OUTER] * round_up(schedule->extents[INNER], BRIEF_TRIP)) <=
               2 * profile->machine->launch_time;
}

static int row_lanes(const Profile *profile, Schedule *schedule)
{
    int64_t length = map_count(&schedule->maps[INNER]);
    if (profile->fusion->options.batch_invariant)
        return 4;
    schedule->phased = !schedule->tiled && can_be_phased(schedule) && length % full_lanes(profile);
    int lanes = usable_lanes(profile, schedule, INNER);
    /* A short phased row has too many ragged vectors, and what lies along it must be shifted into place at each use. */
    if (schedule->phased && !profile->random && !is_brief(profile, schedule) &&
        schedule->extents[INNER] < (profile->along_rows ? UNPHASED_ROW : SHORT_ROW))
        lanes = 1;
    schedule->phased = schedule->phased && length % lanes;
    return lanes;
}

/* The vectors of a row that a thread can keep in its registers. */
static int64_t vectors_in_registers(const Profile *profile, int lanes)
{
    if (profile->fusion->options.batch_invariant)
        return 8;
    if (lanes == 1 && profile->load_bytes <= 8)
        return LANELESS_UNROLL;
    return clamped(ROW_REGISTERS / lanes / (profile->load_bytes > 4 * 8 / lanes || profile->work > LIGHT_WORK ? 2 : 1),
                   1, 8);
}

static void row(const Profile *profile, int64_t tile_rows, Schedule *schedule)
{
    schedule->tiled = tile_rows;
    int lanes = row_lanes(profile, schedule), passes = profile->space->passes;
    schedule_wrap(schedule, INNER, VECTOR, lanes);
    int64_t vectors = ceil_divide(schedule->extents[INNER] + (schedule->phased ? lanes - 1 : 0), lanes),
            most = vectors_in_registers(profile, lanes);
    /* A little more spares a row the loop, unless shifting what lies along it has taken the last registers. */
    int64_t utmost = most + (schedule->phased && profile->along_rows && passes > 1 ? 0 : most / 4);
    if (!tile_rows && is_brief(profile, schedule)) {
        schedule->phased = can_be_phased(schedule) && lanes > 1;
        schedule_wrap(schedule, INNER, THREAD, WARP);
        schedule_wrap(schedule, INNER, UNROLLED, lanes == 1 ? 4 : 1);
        schedule_wrap(schedule, INNER, SERIAL, 0);
        schedule_wrap(schedule, OUTER, THREAD, BLOCK_THREADS / WARP);
    } else if (!tile_rows && vectors > scaled(profile->machine, passes > 1 ? ROW_THREADS : BLOCK_THREADS) * utmost) {
        Profile plain = *profile;
        plain.load_bytes = 4;
        plain.work = 0;
        row_in_loop(profile->fusion->options.batch_invariant ? &plain : profile, schedule, lanes);
    } else {
        int64_t threads =
            row_in_registers(schedule, vectors, tile_rows ? larger(most, ceil_divide(vectors, WIDE_BLOCK)) : most);
        int64_t rows = larger((tile_rows ? WIDE_BLOCK : BLOCK_THREADS) / threads, 1);
        schedule_wrap(schedule, OUTER, THREAD, rows);
        schedule_wrap(schedule, OUTER, tile_rows ? SERIAL : UNROLLED,
                      tile_rows ? larger(tile_rows / rows, 1)
                                : rows_at_once(profile, lanes, ceil_divide(vectors, threads)));
    }
    wrap_rows_in_blocks(profile, schedule);
}

/* One loop for a whole tensor of any size. */
static void one_of_a_crowd(const Profile *profile, Schedule *schedule)
{
    int lanes = usable_lanes(profile, schedule, INNER);
    schedule->any_length = true;
    schedule_wrap(schedule, INNER, VECTOR, lanes);
    schedule_wrap(schedule, INNER, THREAD, WIDE_BLOCK);
    schedule_wrap(schedule, INNER, UNROLLED, unroll_for(profile, lanes, 2 * BYTES_IN_FLIGHT));
    schedule_wrap(schedule, INNER, SERIAL, 0);
    schedule_wrap(schedule, PART, BLOCK, 0);
}

/* ---- Columns ---- */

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

/* Lanes lie across the results. If those are too few to fill a GPU, threads share the reduced axis as well. */
static void column(const Profile *profile, bool may_cut, Schedule *schedule)
{
    const Machine *machine = profile->machine;
    int64_t length = schedule->extents[INNER], results = schedule->extents[OUTER];
    bool few = length >= 128 && results < (int64_t)machine->processors * WARP &&
               (profile->space->passes == 1 || !profile->outgrows_cache);
    int64_t run = result_run(profile, schedule);
    /* Narrow elements need lanes. */
    if (!few && may_cut && run >= LONG_RUN && run % 2 && profile->space->passes == 1 && profile->load_bytes <= 2)
        cut_results_into_runs(schedule);
    int lanes = few && !profile->random ? 1 : usable_lanes(profile, schedule, OUTER);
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
        schedule_wrap(schedule, INNER, UNROLLED,
                      smaller(unroll_for(profile, lanes, 2 * BYTES_IN_FLIGHT), few || lanes == 1 ? 8 : 4));
        schedule_wrap(schedule, INNER, SERIAL, 0);
    }
    if (profile->space->chunk)
        schedule_wrap(schedule, PART, BLOCK, 0);
    schedule_wrap(schedule, OUTER, BLOCK, 0);
    if (schedule->axis_count > FURTHER)
        schedule_wrap(schedule, FURTHER, BLOCK, 0);
}

/* Each block runs down a few rows, and keeps an accumulator for each column in its registers. */
static void rows_and_columns(const Profile *profile, Schedule *schedule)
{
    int lanes = usable_lanes(profile, schedule, INNER);
    int held = profile->totals + profile->along_rows + (profile->in_patches ? PATCH_VECTORS : 0);
    while (!profile->space->whole_rows && lanes > BLOCK_WORDS && lanes * held > COLUMN_REGISTERS)
        lanes /= 2;
    int64_t vectors = ceil_divide(schedule->extents[INNER], lanes);
    schedule_wrap(schedule, INNER, VECTOR, lanes);
    if (profile->space->whole_rows) {
        schedule->prefetched = true;
        int64_t threads =
            row_in_registers(schedule, vectors, larger(clamped(16 / lanes, 1, 8), ceil_divide(vectors, BOTH_THREADS)));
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

void schedule_reduction(const Profile *profile, const Family *family, Schedule *schedule)
{
    if (profile->space->column_chunk) {
        rows_and_columns(profile, schedule);
    } else if (family->style == STYLE_COUNT && is_small_reduction(profile, schedule)) {
        schedule->style = ROW;
        schedule_wrap(schedule, INNER, THREAD, WARP);
        schedule_wrap(schedule, INNER, SERIAL, 0);
        schedule_wrap(schedule, OUTER, THREAD, BLOCK_THREADS / WARP);
        schedule_wrap(schedule, OUTER, BLOCK, 0);
    } else if (schedule->style == COLUMN) {
        column(profile, !family->plain || family->outer_axes > 1, schedule);
    } else if (!family->plain && profile->in_crowd && schedule->extents[OUTER] == 1) {
        one_of_a_crowd(profile, schedule);
    } else {
        row(profile, family->plain ? 0 : rows_to_tile(profile, schedule), schedule);
    }
    schedule->reversed = profile->follows_reader && !family->plain;
}
