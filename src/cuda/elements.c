/* The schedule of a group without reductions. */
#include <stdlib.h>

#include "cuda/heuristics.h"

enum {
    NESTED_ROW = 256, /* the fewest elements along INNER, if the digits allow */
    NESTED_ROWS = 8,  /* that a thread takes of them: it works out its place along INNER once for all */
    MANY_LOOKUPS = 4,
    MANY_PIECES = 16,
    MANY_TERMS = 6 /* of an index */
};

static void count_term(const Term *term, void *count)
{
    (void)term;
    ++*(int *)count;
}

/* The divisions, bounds and lookups that it takes to find an element. */
static int index_terms(const Profile *profile, const Transfer *transfer)
{
    int count = 0;
    for (TermKind kind = TERM_DIGIT; kind <= TERM_DATA; kind++)
        affine_visit(&profile->fusion->indices, transfer->index, kind, count_term, &count);
    return count;
}

/* Such as a stack of norms. Lanes would give each of its many pieces a mask. */
static bool is_small_join(const Profile *profile)
{
    int accesses = 0;
    for (int i = 0; i < profile->group->members.count; i++)
        accesses = (int)larger(accesses, member_of(profile->fusion, profile->group, i)->accesses.count);
    return accesses >= MANY_PIECES && !profile->in_crowd && !profile->random && profile->space->count <= WIDE_BLOCK &&
           !profile->fusion->options.general;
}

static void flat(const Profile *profile, Schedule *schedule)
{
    schedule_set_axis(schedule, INNER, joined_digits(profile));
    schedule->any_length = profile->in_crowd;
    int lanes =
        is_launch_bound(profile, profile->grain) || is_small_join(profile) || (profile->gathers && !profile->random)
            ? 1
            : usable_lanes(profile, schedule, INNER);
    /* An interpolation spends half its work on finding its places. Two vectors share that, if the registers allow. */
    if (profile->lookups >= MANY_LOOKUPS && profile->lookups <= 2 * MANY_LOOKUPS && lanes == full_lanes(profile) &&
        lanes <= 8 && !profile->random && !profile->in_patches)
        lanes *= 2;
    schedule_wrap(schedule, INNER, VECTOR, lanes);
    /* One full vector a thread keeps a processor busy, but a draw's keys are worth sharing between two. */
    schedule_wrap(schedule, INNER, THREAD, profile->random ? BLOCK_THREADS : WIDE_BLOCK);
    bool deeper = profile->random || profile->in_crowd || (lanes > 1 && lanes < full_lanes(profile));
    schedule_wrap(schedule, INNER, UNROLLED, unroll_for(profile, lanes, BYTES_IN_FLIGHT / (deeper ? 1 : 2)));
    schedule_wrap(schedule, INNER, BLOCK, 0);
}

/* Whether a flat kernel would have to work out each lane's place in some large operand on its own. */
static bool is_gathered(const Profile *profile)
{
    bool gathered = false;
    for (const Transfer *transfer = profile->transfers.items; transfer < END_OF(profile->transfers); transfer++) {
        Stride stride = transfer_stride(profile, transfer);
        bool by_data = affine_at(&profile->fusion->indices, transfer->index)->kinds & 1U << TERM_DATA;
        if (transfer->store && llabs(stride.step) > 1) /* its neighbours fill the gaps */
            return false;
        for (int i = 0; llabs(stride.step) == 2 && i < profile->digits.rank - 1; i++) /* or read its memory twice */
            gathered |= transfer_jump(profile, transfer, profile->digits.axes[i].stride) == 1;
        bool dear =
            index_terms(profile, transfer) >= MANY_TERMS || (by_data ? transfer->size < 4 : last_digit(profile) < WARP);
        gathered |= transfer->repeats == 1 && (llabs(stride.step) > 2 || (stride.run % full_lanes(profile) && dear));
    }
    return gathered && !profile->random && !is_launch_bound(profile, 1);
}

/* The threads along a row of so many vectors: whole warps, in blocks that cut it evenly. */
static int64_t threads_across(int64_t vectors)
{
    if (vectors <= WARP / 2)
        return ceil_power_of_two(vectors);
    return vectors > 4L * WIDE_BLOCK ? BLOCK_THREADS
                                     : round_up(ceil_divide(vectors, ceil_divide(vectors, WIDE_BLOCK)), WARP);
}

/* A block then needs a long stretch of the row, to use all of each line that it fetches. */
static bool crosses_memory(const Profile *profile, const Schedule *schedule)
{
    bool crosses = false;
    for (const Transfer *transfer = profile->transfers.items; transfer < END_OF(profile->transfers); transfer++)
        crosses |= llabs(transfer_stride_along(profile, transfer, schedule, INNER).step) >= WARP / transfer->size;
    return crosses;
}

/* Whether the few blocks along an axis load the same lines of a large operand, and should run side by side. */
static bool shares_lines(const Profile *profile, const Schedule *schedule, int axis)
{
    if (!profile->outgrows_cache || schedule->extents[axis] > SIDE_BY_SIDE)
        return false;
    for (const Transfer *transfer = profile->transfers.items; transfer < END_OF(profile->transfers); transfer++)
        if (!transfer->store && !transfer->random &&
            llabs(transfer_stride_along(profile, transfer, schedule, axis).step) * transfer->size < WARP)
            return true;
    return false;
}

/* Threads take a few lanes of several rows. */
static void nested(const Profile *profile, bool plain, Schedule *schedule)
{
    int lanes = usable_lanes(profile, schedule, INNER);
    int64_t vectors = ceil_divide(schedule->extents[INNER], lanes), across = threads_across(vectors);
    int64_t rows = profile->in_patches ? 1
                                       : clamped(BYTES_IN_FLIGHT / (lanes * larger(profile->load_bytes, 1)), 2,
                                                 profile->work > 100 ? 2 : NESTED_ROWS);
    bool walks = lanes == 1 && vectors >= 16 * across && (rows < 4 || crosses_memory(profile, schedule));
    rows = walks ? smaller(rows, 4) : rows;
    rows = ceil_divide(schedule->extents[OUTER], ceil_divide(schedule->extents[OUTER], rows));
    schedule_wrap(schedule, INNER, VECTOR, lanes);
    schedule_wrap(schedule, INNER, THREAD, across);
    schedule_wrap(schedule, OUTER, THREAD,
                  clamped(BLOCK_THREADS / across, 1, ceil_divide(schedule->extents[OUTER], rows)));
    schedule_wrap(schedule, OUTER, UNROLLED, rows);
    schedule_wrap(schedule, INNER, UNROLLED, walks ? 4 : 1);
    for (int late = 0; late < 2; late++) {
        for (int axis = OUTER; axis < schedule->axis_count; axis = (int)larger(axis + 1, FURTHER))
            if ((!plain && shares_lines(profile, schedule, axis)) != late)
                schedule_wrap(schedule, axis, BLOCK, 0);
        if (!late)
            schedule_wrap(schedule, INNER, BLOCK, 0);
    }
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

void schedule_elements(const Profile *profile, const Family *family, Schedule *schedule)
{
    if (schedule->style == TILE && family->style != TILE && is_too_narrow_to_tile(profile, schedule->extents[INNER]))
        *schedule = schedule_start(POINTWISE);
    int64_t period = family->plain ? 0 : draw_period(profile);
    if (period) {
        interleaved(profile, period, schedule);
    } else if (schedule->style == TILE) {
        schedule_tiles(profile, family, schedule);
    } else {
        if (family->plain ? family->outer_axes : is_gathered(profile))
            nest_axes(profile, NESTED_ROW, 3, family->plain ? family->outer_axes : 2, schedule);
        if (schedule->extents[OUTER] > 1)
            nested(profile, family->plain, schedule);
        else
            flat(profile, schedule);
    }
    schedule->reversed = profile->follows_reader && !family->plain;
}
