/* How wide a thread's accesses are, and how many it has in flight. */
#include <stdlib.h>

#include "cuda/heuristics.h"

enum {
    GATHERED_BYTES = 8, /* that a thread loads piecemeal, so that it can store a vector */
    MANY_GATHERS = 3,   /* two still gain by their stores' lanes */
    MANY_SHIFTS = 4     /* three pieces still do */
};

int full_lanes(const Profile *profile)
{
    int size = !profile->transfers.count                                                ? 4
               : profile->random || profile->widest > 4 || profile->space->kept != NONE ? 2
                                                                                        : 1;
    for (const Transfer *transfer = profile->transfers.items; transfer < END_OF(profile->transfers); transfer++)
        if (!transfer->random) /* a patch's loads are mostly cached, and may take two accesses each */
            size = (int)larger(size,
                               transfer->size / transfer->repeats / (profile->in_patches && !transfer->store ? 2 : 1));
    return (int)larger(profile->machine->vector_bytes / size, profile->random ? BLOCK_WORDS : 1);
}

/* A piece of a join that leaves a vector's room in each row is loaded as one run, wherever that starts. For narrow
 * elements that beats a gather. */
static bool is_shifted_whole(const Profile *profile, const Transfer *transfer, Stride stride, int64_t lanes)
{
    int64_t row = last_digit(profile), rows = profile->space->count / row;
    return transfer->piece && !transfer->store && transfer->size < 4 && stride.step == 1 && stride.run &&
           profile->space->kept == NONE &&
           affine_spread(&profile->fusion->indices, transfer->index) / rows + lanes - 1 <= row;
}

/* Whether lanes would cost more than they save. Each multiplies the lines that a gather touches. And a piece of a join
 * whose bounds cut them is shifted and masked, which a mere pair of words cannot repay even once. */
static bool is_better_laneless(const Profile *profile, const Stride *strides, int64_t lanes)
{
    int gathered = 0, cut = 0;
    bool words = false;
    for (int i = 0; i < profile->transfers.count; i++) {
        const Transfer *transfer = &profile->transfers.items[i];
        bool is_cut = transfer->piece && strides[i].run % lanes;
        gathered += !transfer->store && !transfer->piece && llabs(strides[i].step) > 2;
        cut += is_cut;
        words |= is_cut && transfer->size >= 4;
    }
    return (gathered >= MANY_GATHERS && profile->space->kept == NONE) || (words && lanes == 2) ||
           (cut >= MANY_SHIFTS && last_digit(profile) < WARP);
}

int usable_lanes(const Profile *profile, const Schedule *schedule, int axis)
{
    int64_t lanes = full_lanes(profile), digit = last_digit(profile);
    Stride *strides = NEW(profile->fusion->job, Stride, profile->transfers.count);
    for (int i = 0; i < profile->transfers.count; i++) {
        const Transfer *transfer = &profile->transfers.items[i];
        Stride stride = strides[i] = transfer_stride_along(profile, transfer, schedule, axis);
        int64_t step = llabs(stride.step);
        if (transfer->random || transfer->repeats > 1 || (schedule->tiled && step > 2))
            continue;
        if (is_shifted_whole(profile, transfer, stride, lanes))
            continue;
        if (transfer->piece && stride.step == 1 && stride.run % lanes) /* its bounds may cut a vector */
            stride.run = digit < map_count(&schedule->maps[axis]) ? digit : 0;
        int64_t whole =
            common_divisor(lanes, step > (profile->space->kept == NONE && !transfer->store ? 4 : 2) ? 1 : stride.run);
        if (profile->space->kept != NONE)
            lanes = step == 2 ? smaller(whole, full_lanes(profile) / 2) : whole;
        else
            lanes = transfer->store ? whole : clamped(GATHERED_BYTES / transfer->size, whole, lanes);
        if (transfer->store && stride.step == 1)
            lanes = common_divisor(lanes, !transfer->aligned ? 1 : schedule->phased ? 0 : stride.grain);
    }
    if (lanes > 1 && is_better_laneless(profile, strides, lanes))
        lanes = 1;
    return (int)larger(lanes, profile->random ? BLOCK_WORDS : 1);
}

int64_t unroll_for(const Profile *profile, int lanes, int bytes)
{
    int64_t most = profile->work > 200 || profile->in_patches ? 1 : lanes > 1 ? 4 : 8;
    return clamped(bytes / (lanes * (profile->load_bytes ? profile->load_bytes : 4)), 1, most);
}

int64_t even_unroll(int64_t vectors)
{
    return vectors > 5 ? round_up(vectors, 2) : vectors;
}

int64_t row_in_registers(const Profile *profile, Schedule *schedule, int64_t vectors, int64_t most_unroll)
{
    /* Eight threads fill a cache line. Without lanes, 16 fill a sector, but a short row cannot repay the exchange
     * between so many, least of all where instructions are the limit. One vector more than the most is better than
     * threads that are half idle. */
    int64_t short_row = profile->work > UNROLLED_WORK ? 56 : 40;
    int64_t fewest = most_unroll < LANELESS_UNROLL ? 8 : vectors > short_row ? 16 : vectors > 16 ? 8 : 4;
    int64_t threads =
        ceil_power_of_two(larger(smaller(vectors, fewest), ceil_divide(vectors, most_unroll + most_unroll / 4)));
    schedule_wrap(schedule, INNER, THREAD, threads);
    schedule_wrap(schedule, INNER, UNROLLED, even_unroll(ceil_divide(vectors, threads)));
    return threads;
}
