/* The schedule of a matrix product. A thread keeps a tile of results, so that each load serves a row or a column of it,
 * and threads share each sum as far as it takes to fill the GPU. With batch_invariant, the threads that share a sum
 * depend on the weights alone. */
#include "cuda/heuristics.h"

enum {
    MOST_LANES = 16,
    MOST_ROWS = 8,      /* of a tile */
    ACCUMULATORS = 32,  /* of a thread whose lanes lie along the sum */
    IN_FLIGHT = 128,    /* bytes of weights, for each thread */
    MOST_PIECES = 8,    /* of those */
    SHARE = 2,          /* vectors of a sum for each thread, which repay the exchange */
    BUSY_THREADS = 384, /* on each processor, with so many bytes in flight */
    MANY_ROWS = 2048,
    LINE = 128,
    SECTOR = 32
};

/* As many as every factor can load in one piece. */
static int64_t lanes_along(const Profile *profile, const Schedule *schedule, int axis, int64_t most)
{
    if (profile->fusion->options.batch_invariant) /* which factors are stored changes with the rows */
        return common_divisor(4, schedule->extents[axis]);
    int64_t lanes = smaller(profile->machine->vector_bytes / profile->narrowest, most);
    return common_divisor(lanes, common_divisor(schedule->extents[axis], profile->grain));
}

/* The rows of one matrix change from call to call, and each class of them is more kernels. So up to a great many, they
 * decide a tile's height and no more. */
static bool has_some_rows(const Schedule *schedule)
{
    return schedule->extents[BATCHES] == 1 && schedule->extents[FURTHER] > 1 && schedule->extents[FURTHER] <= MANY_ROWS;
}

static int64_t tile_height(const Schedule *schedule, int64_t accumulators)
{
    int64_t rows = larger(schedule->extents[FURTHER], has_some_rows(schedule) ? MOST_ROWS / 2 : 1);
    return smaller(ceil_power_of_two(rows), smaller(MOST_ROWS, ceil_power_of_two(accumulators + 1) / 2));
}

static int64_t tiles(const Schedule *schedule, int64_t height, int64_t width)
{
    return (has_some_rows(schedule) ? 1 : ceil_divide(schedule->extents[FURTHER], height)) *
           ceil_divide(schedule->extents[OUTER], width) * schedule->extents[BATCHES] * schedule->extents[PART];
}

static void along_sums(const Profile *profile, Schedule *schedule)
{
    int64_t room = larger(ACCUMULATORS / profile->totals, 1), height = tile_height(schedule, room);
    int64_t lanes = lanes_along(profile, schedule, INNER, height > 1 ? MOST_LANES / 2 : MOST_LANES);
    int64_t vectors = schedule->extents[INNER] / lanes, bytes = lanes * profile->narrowest;
    int64_t blocks = scaled(profile->machine, profile->machine->processors), fewest = profile->space->pair ? 2 : 1;
    int64_t threads = clamped(ceil_power_of_two(ceil_divide(vectors, SHARE)),
                              smaller(ceil_power_of_two(vectors), LINE / 16), WIDE_BLOCK);
    int64_t width =
        smaller(height == 1 ? ceil_divide(4, profile->totals) : 4,
                smaller(ceil_power_of_two(room / height + 1) / 2, ceil_power_of_two(schedule->extents[OUTER])));
    width = larger(ceil_power_of_two(width), fewest);
    while (!profile->in_crowd && width > fewest && 2 * tiles(schedule, height, width) < blocks)
        width /= 2;
    /* Too few warps cannot hide each other's waits. */
    if (!profile->in_crowd && !profile->fusion->options.batch_invariant && threads < smaller(vectors, BLOCK_THREADS) &&
        tiles(schedule, height, width) * threads < blocks * WIDE_BLOCK)
        threads *= 2;
    /* Each accumulator has an exchange of its own. */
    while (!profile->in_crowd && !profile->fusion->options.batch_invariant &&
           threads > clamped(vectors, 1, LINE / 16) && vectors < SHARE * threads * smaller(2 * height - 1, 8) &&
           tiles(schedule, height, width) * threads >= 2 * blocks * BUSY_THREADS)
        threads /= 2;
    int64_t unroll = clamped(IN_FLIGHT / (bytes * width * profile->totals), 1, MOST_PIECES);
    unroll = smaller(ceil_power_of_two(unroll), larger(MAX_UNROLL / (height * width), 1));
    schedule_wrap(schedule, INNER, VECTOR, lanes);
    schedule_wrap(schedule, INNER, THREAD, threads);
    schedule_wrap(schedule, INNER, UNROLLED, smaller(unroll, ceil_power_of_two(ceil_divide(vectors, threads))));
    schedule_wrap(schedule, OUTER, UNROLLED, width);
    schedule_wrap(schedule, FURTHER, UNROLLED, height);
}

static void across_results(const Profile *profile, Schedule *schedule)
{
    const Machine *machine = profile->machine;
    bool invariant = profile->fusion->options.batch_invariant;
    int64_t lanes = lanes_along(profile, schedule, OUTER, MOST_LANES / 2), bytes = lanes * profile->narrowest;
    int64_t height =
        tile_height(schedule, larger(2L * ACCUMULATORS / ((profile->tuples ? 2 : profile->totals) * lanes), 1));
    int64_t across = clamped(ceil_power_of_two(schedule->extents[OUTER] / lanes), 1, invariant ? 4 : WARP);
    int64_t blocks = scaled(machine, machine->processors), fewest = ceil_power_of_two(ceil_divide(SECTOR, bytes));
    while (!invariant && across > larger(fewest, 1) &&
           tiles(schedule, height, across * lanes) < (across * bytes > LINE ? 2 : 1) * blocks)
        across /= 2;
    while (height > 1 && !has_some_rows(schedule) && 2 * tiles(schedule, height, across * lanes) < blocks)
        height /= 2;
    int64_t down =
        clamped(ceil_power_of_two(ceil_divide(schedule->extents[INNER], 2L * SHARE)), 1, WIDE_BLOCK / across);
    while (!invariant && down * across > WARP && tiles(schedule, height, lanes) * down >= 4 * blocks * BUSY_THREADS)
        down /= 2;
    schedule_wrap(schedule, OUTER, VECTOR, lanes);
    schedule_wrap(schedule, OUTER, THREAD, across);
    schedule_wrap(schedule, INNER, THREAD, down);
    schedule_wrap(schedule, INNER, UNROLLED,
                  smaller(clamped(IN_FLIGHT / bytes, 1, smaller(MAX_UNROLL / 2 / height, MOST_PIECES)),
                          ceil_power_of_two(ceil_divide(schedule->extents[INNER], down))));
    schedule_wrap(schedule, FURTHER, UNROLLED, height);
}

/* False unless they suit it. One row has too little arithmetic for them to save. */
static bool on_tensor_cores(const Profile *profile, Schedule *schedule)
{
    enum { MOST_WARPS = 16, BUSY_WARPS = 16, MOST_LOADS = 12 };
    bool by_rows = schedule->style == ROW;
    int64_t rows = schedule->extents[FURTHER], columns = schedule->extents[OUTER], length = schedule->extents[INNER];
    int64_t lanes = lanes_along(profile, schedule, by_rows ? INNER : OUTER, by_rows ? MOST_LANES : MOST_LANES / 2);
    int64_t grain = common_divisor(length, map_count(&schedule->maps[INNER]));
    lanes = !by_rows ? lanes : grain % QUAD_THREADS ? 1 : common_divisor(lanes, grain / QUAD_THREADS);
    if (profile->fusion->options.batch_invariant || lanes < (by_rows ? QUAD_TERMS : 2) || columns < QUADS ||
        rows == 1 || !suits_tensor_cores(profile, schedule))
        return false;
    int64_t blocks = scaled(profile->machine, profile->machine->processors);
    int64_t heights = smaller(ceil_power_of_two(ceil_divide(rows, QUADS)), profile->totals > 2 ? 1 : 4);
    int64_t width = !by_rows ? lanes : heights > 1 && tiles(schedule, heights * QUADS, 4L * QUADS) >= blocks ? 4 : 2;
    int64_t trips = ceil_divide(length, QUAD_THREADS * (by_rows ? lanes : QUAD_TERMS));
    int64_t warps = clamped(
        ceil_power_of_two(BUSY_WARPS * blocks / tiles(schedule, heights * QUADS, width * QUADS)), 1,
        smaller(ceil_power_of_two(ceil_divide(trips, 2)), by_rows && heights == 1 ? MOST_WARPS : MOST_WARPS / 2));
    int64_t loads =
        by_rows ? (width + heights) * profile->totals * (profile->narrowest == 1 ? 2 : 1) : 3 * (1 + heights);
    int64_t pieces =
        smaller(ceil_power_of_two(MOST_LOADS / loads + 1) / 2, ceil_power_of_two(ceil_divide(trips, warps)));
    schedule_wrap(schedule, by_rows ? INNER : OUTER, VECTOR, lanes);
    schedule_wrap(schedule, INNER, QUAD, QUAD_THREADS);
    schedule_wrap(schedule, FURTHER, UNROLLED, 2);
    schedule_wrap(schedule, FURTHER, THREAD, QUAD_THREADS);
    schedule_wrap(schedule, OUTER, UNROLLED, by_rows ? width : 1);
    schedule_wrap(schedule, OUTER, THREAD, QUADS);
    schedule_wrap(schedule, FURTHER, UNROLLED, heights);
    schedule_wrap(schedule, INNER, THREAD, warps);
    schedule_wrap(schedule, INNER, UNROLLED, larger(pieces, 1) * (by_rows ? 1 : QUAD_TERMS));
    return true;
}

/* Fills the block with further tiles, first with those that share the most. */
static void add_threads(const Profile *profile, Schedule *schedule)
{
    static const int AXES[] = {OUTER, FURTHER, BATCHES};
    enum { PLENTY = 64 }; /* warps for each processor */
    int64_t own = tiles(schedule, schedule_tile(schedule, FURTHER), schedule_tile(schedule, OUTER));
    bool shares_rows = schedule_tile(schedule, FURTHER) > 1 && schedule->style == ROW &&
                       (!uses_tensor_cores(schedule) || own >= (int64_t)PLENTY * profile->machine->processors);
    int64_t wanted = shares_rows ? WIDE_BLOCK : BLOCK_THREADS;
    for (int i = schedule->style == COLUMN; i < LENGTH(AXES); i++) {
        int64_t left = (AXES[i] == OUTER ? profile->in_crowd : AXES[i] == FURTHER && has_some_rows(schedule))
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
    if (!on_tensor_cores(profile, schedule))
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
