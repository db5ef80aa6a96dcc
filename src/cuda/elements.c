/* The schedule of a group without reductions. */
#include <stdlib.h>

#include "cuda/heuristics.h"

enum {
    NESTED_ROW = 64, /* the fewest elements along INNER, if the digits allow */
    NESTED_ROWS = 8  /* that a thread takes of them: it works out its place along INNER once for all */
};

static void flat(const Profile *profile, Schedule *schedule)
{
    schedule_set_axis(schedule, INNER, map_line(profile->space->count, 1, 0));
    schedule->any_length = profile->in_crowd;
    int lanes = is_launch_bound(profile, profile->grain) || (profile->gathers && !profile->random)
                    ? 1
                    : usable_lanes(profile, schedule, INNER);
    schedule_wrap(schedule, INNER, VECTOR, lanes);
    /* One full vector a thread keeps a processor busy, but a draw's keys are worth sharing between two. */
    schedule_wrap(schedule, INNER, THREAD, profile->random ? BLOCK_THREADS : WIDE_BLOCK);
    bool deeper = profile->random || profile->in_crowd || (lanes > 1 && lanes < full_lanes(profile));
    schedule_wrap(schedule, INNER, UNROLLED,
                  unroll_for(profile, lanes, KNOB("flight", BYTES_IN_FLIGHT) / (deeper ? 1 : 2)));
    schedule_wrap(schedule, INNER, BLOCK, 0);
}

/* Whether the ends of rows would cut the vectors of a flat kernel, in some large transfer. */
static bool has_cut_vectors(const Profile *profile)
{
    int lanes = full_lanes(profile);
    bool cut = false;
    for (const Transfer *transfer = profile->transfers.items; transfer < END_OF(profile->transfers); transfer++) {
        Stride stride = transfer_stride(profile, transfer);
        cut |= transfer->repeats == 1 &&
               (llabs(stride.step) > 4 || (stride.run % lanes && (last_digit(profile) % lanes || stride.step != 1)));
    }
    return cut && !profile->random && !is_launch_bound(profile, 1);
}

/* Threads take few lanes of several rows. */
static void nested(const Profile *profile, Schedule *schedule)
{
    int lanes = usable_lanes(profile, schedule, INNER);
    int64_t vectors = ceil_divide(schedule->extents[INNER], lanes), across = KNOB("nestthreads", BLOCK_THREADS),
            threads = across;
    int64_t rows = smaller(clamped(KNOB("nestflight", BYTES_IN_FLIGHT) / (lanes * larger(profile->load_bytes, 1)), 2,
                                   profile->work > 100 ? 2 : KNOB("nestrows", NESTED_ROWS)),
                           ceil_power_of_two(schedule->extents[OUTER]));
    while (across > WARP / 2 && 8 * vectors < 7 * round_up(vectors, across) &&
           rows * threads / across < schedule->extents[OUTER])
        across /= 2;
    schedule_wrap(schedule, INNER, VECTOR, lanes);
    schedule_wrap(schedule, INNER, THREAD, across);
    schedule_wrap(schedule, OUTER, THREAD, threads / across);
    schedule_wrap(schedule, OUTER, UNROLLED, rows);
    schedule_wrap(schedule, INNER, UNROLLED, rows < 4 && lanes == 1 && vectors >= 16 * across ? 4 : 1);
    schedule_wrap(schedule, INNER, BLOCK, 0);
    for (int axis = OUTER; axis < schedule->axis_count; axis = (int)larger(axis + 1, FURTHER))
        schedule_wrap(schedule, axis, BLOCK, 0);
}

/* Each thread takes the four elements that share a block of each of its subsequences. */
static void interleaved(const Profile *profile, int64_t period, Schedule *schedule)
{
    *schedule = schedule_start(POINTWISE);
    schedule->overhangs = true;
    schedule_set_axis(schedule, OUTER, map_line(BLOCK_WORDS, period, 0));
    schedule_set_axis(schedule, INNER, map_line(period, 1, 0));
    schedule_set_axis(schedule, PART,
                      map_line(ceil_divide(profile->space->count, BLOCK_WORDS * period), BLOCK_WORDS * period, 0));
    schedule_wrap(schedule, INNER, VECTOR, 4);
    schedule_wrap(schedule, INNER, THREAD, BLOCK_THREADS);
    schedule_wrap(schedule, OUTER, UNROLLED, BLOCK_WORDS);
    schedule_wrap(schedule, INNER, BLOCK, 0);
    schedule_wrap(schedule, PART, BLOCK, 0);
}

/* The side, of those from `least` to `most`, that leaves the least of the tiles empty. */
static int64_t snug_side(int64_t extent, int64_t least, int64_t most)
{
    while (most > least && 4 * extent < 3 * round_up(extent, most))
        most /= 2;
    return most;
}

static void tile(const Profile *profile, const Family *family, Schedule *schedule)
{
    int64_t lanes = smaller(full_lanes(profile), 8), height = schedule->extents[OUTER],
            length = schedule->extents[INNER];
    if (family->tile[OUTER]) {
        tile_by_hand(schedule, lanes, family->tile);
    } else {
        lanes = common_divisor(lanes, length);
        int64_t area = lanes > 2 || profile->load_bytes <= KNOB("bigtile", 2) ? 4096
                       : profile->load_bytes <= 4                             ? KNOB("midtile", 2048)
                                                                              : 1024;
        int64_t width = snug_side(length, 16, area == 4096 ? 64 : 32), rows = snug_side(height, 16, area / width);
        width = rows < area / width ? snug_side(length, width, smaller(area / rows, 256)) : width;
        int64_t threads = smaller(WIDE_BLOCK, width * rows / lanes / 2), down = larger(threads * lanes / width, 1);
        schedule_wrap(schedule, INNER, VECTOR, lanes);
        schedule_wrap(schedule, INNER, THREAD, width / lanes);
        schedule_wrap(schedule, OUTER, THREAD, down);
        schedule_wrap(schedule, OUTER, UNROLLED, rows / down);
    }
    schedule_wrap(schedule, INNER, BLOCK, 0);
    schedule_wrap(schedule, OUTER, BLOCK, 0);
    schedule_wrap(schedule, PART, BLOCK, 0);
}

void schedule_elements(const Profile *profile, const Family *family, Schedule *schedule)
{
    int64_t period = family->plain ? 0 : draw_period(profile);
    if (period) {
        interleaved(profile, period, schedule);
    } else if (schedule->style == TILE) {
        tile(profile, family, schedule);
    } else {
        if (family->plain ? family->outer_axes : has_cut_vectors(profile) && KNOB("nest", 1))
            nest_axes(profile, NESTED_ROW, NESTED_ROWS, family->plain ? family->outer_axes : 2, schedule);
        (schedule->extents[OUTER] > 1 ? nested : flat)(profile, schedule);
    }
    schedule->reversed = profile->follows_reader && !family->plain && KNOB("reversed", 1);
}
