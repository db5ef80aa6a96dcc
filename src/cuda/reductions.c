/* The schedule of a group with reductions: which kind it gets, and that by rows. */
#include "cuda/heuristics.h"

enum {
    ROW_REGISTERS = 32, /* elements of a row that a thread keeps between passes */
    ROW_THREADS = 256,  /* the most for a row in registers: several such blocks fit on a processor */
    STAGE_SHARE = 160,  /* bytes of a row for each thread, which it loads in five trips */
    ONE_TRIP = 8,       /* the most vectors that it takes at once */
    UNPHASED_ROW = 1280,
    BRIEF_ROW = 1024,
    BRIEF_TRIP = 256, /* elements that a warp takes at once */
    ROUND_SIZE = 32,
    MOST_INTERWOVEN = 7, /* rows */
    SHORT_ROW = 128      /* one warp runs through this many in no time */
};

/* For block_share. */
static const double FIFTH = 5.97, QUARTER = 4.54, THIRD = 3.15,
                    SNUG = 2.46, /* two blocks with more take nearly all of a processor's cache */
    LONE = 2.1;                  /* a block with more has its processor to itself */

/* A thread with only a few `vectors` of each row takes several rows, to have enough loads in flight. */
static int64_t rows_at_once(const Profile *profile, int lanes, int64_t vectors)
{
    if (vectors > (lanes == 1 ? 8 : 1))
        return 1;
    bool light = lanes == 1 && vectors <= 6 && profile->load_bytes <= 4 && profile->work <= UNROLLED_WORK;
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

/* How many rows take turns in the memory of some operand; 1 if none do. */
static int64_t interwoven_rows(const Profile *profile, const Schedule *schedule)
{
    int64_t rows = 1;
    for (const Transfer *transfer = profile->transfers.items; transfer < END_OF(profile->transfers); transfer++) {
        int64_t step = transfer_stride_along(profile, transfer, schedule, INNER).step;
        if (step > rows && step <= MOST_INTERWOVEN &&
            transfer_stride_along(profile, transfer, schedule, OUTER).step == 1)
            rows = step;
    }
    return rows;
}

/* Rows that share their cache lines go to one block. */
static int64_t rows_in_block(int64_t together, int64_t threads)
{
    int64_t grain = larger(WARP / threads, 1);
    grain *= together / common_divisor(together, grain);
    return round_up(larger(BLOCK_THREADS / threads, 1), grain * threads <= 3L * WIDE_BLOCK ? grain : 1);
}

static int row_lanes(const Profile *profile, bool interwoven, Schedule *schedule)
{
    int64_t length = map_count(&schedule->maps[INNER]);
    if (profile->fusion->options.batch_invariant)
        return 4;
    schedule->phased = !schedule->tiled && can_be_phased(schedule) && length % full_lanes(profile);
    int lanes = interwoven && !profile->random ? 1 : usable_lanes(profile, schedule, INNER);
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
    return clamped(
        ROW_REGISTERS / lanes / (profile->load_bytes > 4 * 8 / lanes || profile->work > UNROLLED_WORK ? 2 : 1), 1, 8);
}

static void row(const Profile *profile, bool plain, Schedule *schedule)
{
    int64_t tile_rows = plain ? 0 : rows_to_tile(profile, schedule),
            together = plain ? 1 : interwoven_rows(profile, schedule);
    schedule->tiled = tile_rows;
    int lanes = row_lanes(profile, together > 1, schedule), passes = profile->space->passes;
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
        Profile light = *profile;
        light.load_bytes = 4;
        light.work = 0;
        row_in_loop(profile->fusion->options.batch_invariant ? &light : profile, schedule, lanes);
    } else {
        int64_t threads = row_in_registers(profile, schedule, vectors,
                                           tile_rows ? larger(most, ceil_divide(vectors, WIDE_BLOCK)) : most);
        int64_t rows = tile_rows ? larger(WIDE_BLOCK / threads, 1) : rows_in_block(together, threads);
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

void schedule_reduction(const Profile *profile, const Family *family, Schedule *schedule)
{
    if (profile->space->column_chunk) {
        schedule_rows_and_columns(profile, schedule);
    } else if (family->style == STYLE_COUNT && is_small_reduction(profile, schedule)) {
        schedule->style = ROW;
        schedule_wrap(schedule, INNER, THREAD, WARP);
        schedule_wrap(schedule, INNER, SERIAL, 0);
        schedule_wrap(schedule, OUTER, THREAD, BLOCK_THREADS / WARP);
        schedule_wrap(schedule, OUTER, BLOCK, 0);
    } else if (schedule->style == COLUMN) {
        schedule_columns(profile, family, schedule);
    } else if (!family->plain && profile->in_crowd && schedule->extents[OUTER] == 1) {
        one_of_a_crowd(profile, schedule);
    } else {
        row(profile, family->plain, schedule);
    }
    schedule->reversed = profile->follows_reader && !family->plain;
}
