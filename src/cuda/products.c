/* The schedule of a matrix product. A thread keeps a tile of results, so that each load serves a row or a column of it,
 * and threads share each sum as far as it takes to fill the GPU. With batch_invariant, the threads that share a sum
 * depend on the weights alone. */
#include "cuda/heuristics.h"

enum {
    MOST_LANES = 8,     /* of bytes: with more, the other factor's loads would crowd the first cache */
    MOST_ROWS = 8,      /* of a tile */
    ACCUMULATORS = 32,  /* of a thread whose lanes lie along the sum */
    IN_FLIGHT = 64,     /* bytes of weights, for each thread */
    SHARE = 4,          /* vectors of a sum for each thread, which repay the exchange */
    BUSY_THREADS = 384, /* on each processor, with so many bytes in flight */
    LINE = 128,
    SECTOR = 32
};

/* As many as every factor can load in one piece. */
static int64_t lanes_along(const Profile *profile, const Schedule *schedule, int axis)
{
    if (profile->fusion->options.batch_invariant) /* which factors are stored changes with the rows */
        return common_divisor(MOST_LANES / 2, schedule->extents[axis]);
    int64_t lanes = smaller(profile->machine->vector_bytes / profile->narrowest, MOST_LANES);
    return common_divisor(lanes, common_divisor(schedule->extents[axis], profile->grain));
}

static int64_t tile_height(const Schedule *schedule, int64_t room)
{
    int64_t rows = schedule->extents[FURTHER];
    return clamped(rows <= 3 ? rows : ceil_power_of_two(rows), 1, smaller(room, MOST_ROWS));
}

/* How many tiles cover the results. */
static int64_t tiles(const Schedule *schedule, int64_t height, int64_t width)
{
    return ceil_divide(schedule->extents[FURTHER], height) * ceil_divide(schedule->extents[OUTER], width) *
           schedule->extents[BATCHES] * schedule->extents[PART];
}

static void along_sums(const Profile *profile, Schedule *schedule)
{
    int64_t lanes = lanes_along(profile, schedule, INNER), vectors = schedule->extents[INNER] / lanes;
    int64_t busy = scaled(profile->machine, (int64_t)profile->machine->processors * BUSY_THREADS);
    int64_t bytes = lanes * profile->narrowest, room = larger(ACCUMULATORS / profile->totals, 1);
    int64_t threads =
        clamped(ceil_power_of_two(vectors / SHARE), smaller(ceil_power_of_two(vectors), LINE / 16), WIDE_BLOCK);
    /* One row of plain weights leaves time to load and to unpack it again for each. */
    int64_t height = tile_height(schedule, room), width = height > 1 || profile->narrowest == 1 ? 4 : 1;
    width =
        smaller(width, smaller(ceil_power_of_two(room / height + 1) / 2, ceil_power_of_two(schedule->extents[OUTER])));
    while (!profile->in_crowd && width > 1 && tiles(schedule, height, width) * threads < busy)
        width /= 2;
    /* Each accumulator has an exchange of its own. */
    while (!profile->in_crowd && !profile->fusion->options.batch_invariant &&
           threads > clamped(vectors, 1, LINE / 16) &&
           vectors < SHARE * threads * smaller(height * smaller(width, 2), SHARE) &&
           tiles(schedule, height, width) * threads >= 2 * busy)
        threads /= 2;
    int64_t unroll = clamped(ceil_divide(IN_FLIGHT, bytes * width), 1, MOST_LANES);
    schedule_wrap(schedule, INNER, VECTOR, lanes);
    schedule_wrap(schedule, INNER, THREAD, threads);
    schedule_wrap(
        schedule, INNER, UNROLLED,
        smaller(smaller(unroll, MAX_UNROLL / (height * width)), ceil_power_of_two(ceil_divide(vectors, threads))));
    schedule_wrap(schedule, OUTER, UNROLLED, width);
    schedule_wrap(schedule, FURTHER, UNROLLED, height);
}

static void across_results(const Profile *profile, Schedule *schedule)
{
    const Machine *machine = profile->machine;
    bool invariant = profile->fusion->options.batch_invariant;
    int64_t lanes = lanes_along(profile, schedule, OUTER), bytes = lanes * profile->narrowest;
    int64_t height = tile_height(schedule, larger(2L * ACCUMULATORS / (profile->totals * lanes), 1));
    int64_t across = clamped(ceil_power_of_two(schedule->extents[OUTER] / lanes), 1, invariant ? 4 : WARP);
    int64_t blocks = scaled(machine, machine->processors), fewest = ceil_power_of_two(ceil_divide(SECTOR, bytes));
    while (!invariant && across > larger(fewest, 1) &&
           tiles(schedule, height, across * lanes) < (across * bytes > LINE ? 2 : 1) * blocks)
        across /= 2;
    while (height > 1 && 2 * tiles(schedule, height, across * lanes) < blocks)
        height /= 2;
    int64_t down = clamped(ceil_power_of_two(schedule->extents[INNER] / SHARE), 1, WIDE_BLOCK / across);
    while (!invariant && down * across > WARP && tiles(schedule, height, lanes) * down >= 4 * blocks * BUSY_THREADS)
        down /= 2;
    schedule_wrap(schedule, OUTER, VECTOR, lanes);
    schedule_wrap(schedule, OUTER, THREAD, across);
    schedule_wrap(schedule, INNER, THREAD, down);
    schedule_wrap(schedule, INNER, UNROLLED,
                  smaller(clamped(IN_FLIGHT / bytes, 1, smaller(MAX_UNROLL / 2 / height, MOST_LANES)),
                          ceil_power_of_two(ceil_divide(schedule->extents[INNER], down))));
    schedule_wrap(schedule, FURTHER, UNROLLED, height);
}

/* Fills the block with further tiles, first with those that share the most. */
static void add_threads(const Profile *profile, Schedule *schedule)
{
    static const int AXES[] = {OUTER, FURTHER, BATCHES};
    int64_t wanted = schedule_tile(schedule, FURTHER) > 1 && schedule->style == ROW ? WIDE_BLOCK : BLOCK_THREADS;
    for (int i = schedule->style == COLUMN; i < LENGTH(AXES); i++) {
        int64_t left = profile->in_crowd && AXES[i] == OUTER
                           ? wanted
                           : ceil_divide(schedule->extents[AXES[i]], schedule_tile(schedule, AXES[i]));
        int64_t threads = schedule_product(schedule, NONE, THREAD);
        schedule_wrap(schedule, AXES[i], THREAD,
                      clamped(ceil_power_of_two(left), AXES[i] == BATCHES ? larger(WARP / threads, 1) : 1,
                              larger(wanted / threads, 1)));
    }
}

void schedule_product_threads(const Profile *profile, Schedule *schedule)
{
    (schedule->style == ROW ? along_sums : across_results)(profile, schedule);
    add_threads(profile, schedule);
    schedule_wrap(schedule, INNER, SERIAL, 0);
    if (schedule->axis_count > TAPS)
        schedule_wrap(schedule, TAPS, SERIAL, 0);
    /* Blocks that share weights run side by side, so that one of them fetches those. */
    if (schedule->extents[FURTHER] > 1)
        schedule_wrap(schedule, FURTHER, BLOCK, 0);
    schedule_wrap(schedule, OUTER, BLOCK, 0);
    if (profile->space->chunk)
        schedule_wrap(schedule, PART, BLOCK, 0);
    if (schedule->extents[BATCHES] > 1)
        schedule_wrap(schedule, BATCHES, BLOCK, 0);
}
