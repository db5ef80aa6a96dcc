/* What lowering asks of a schedule. The heuristics keep to this by construction; a hand-written one is checked. The
 * rules are the same for both targets, but for the machine's own limits. */
#include "base/text.h"
#include "schedule/schedule.h"

enum { LARGEST_TILE = 1 << 24, MOST_TILE_TURNS = 64 };

/* Whole rows lie along it, so no exchange crosses it. */
static bool counts_rows(const Space *space, const Schedule *schedule, const Loop *loop)
{
    const Loop *outermost = schedule->loops;
    while (outermost->binding != loop->binding)
        outermost++;
    return loop == outermost && loop->binding == THREAD && loop->axis == OUTER && !space->column_chunk;
}

static const char *check_loop(const Machine *machine, const Space *space, const Schedule *schedule, const Loop *loop)
{
    bool reduces = space->kept != NONE, shares = loop->binding == THREAD || loop->binding == CLUSTER;
    if (loop->axis >= schedule->axis_count ||
        (schedule->style == POINTWISE && loop->axis != INNER && schedule->extents[loop->axis] == 1))
        return schedule->style == POINTWISE && schedule->extents[OUTER] == 1
                   ? "this pointwise kernel has only the axis inner"
                   : "the kernel has no such axis";
    if (loop->binding == VECTOR &&
        (loop->step != 1 || !is_power_of_two(loop->extent) || loop->extent > machine->most_lanes))
        return "a vector is the innermost piece of its axis, of 1, 2, 4, 8 or 16 lanes, or on a GPU 32";
    if (loop->axis >= PART &&
        (loop->binding == VECTOR || (loop->binding == UNROLLED && !(schedule->multiplies && loop->axis == FURTHER))))
        return "the axis part, and any further one, cannot be unrolled or have lanes";
    if (loop->binding == CLUSTER && (!reduces || loop->axis != INNER))
        return "a cluster can share only the axis inner of a reduction";
    if (reduces && shares && !is_power_of_two(loop->extent) && !counts_rows(space, schedule, loop))
        return "in a reduction, threads and clusters come in powers of two, but for outermost threads across its rows";
    if (reduces && loop->axis == INNER && loop->binding == BLOCK && (!space->column_chunk || space->whole_rows))
        return "blocks cannot share the axis that is reduced";
    if (space->column_chunk && loop->axis == OUTER && (loop->binding == BLOCK || loop->binding == VECTOR))
        return "a column's sum runs along outer, which cannot have blocks or lanes";
    if (space->column_chunk && loop->axis == INNER && loop->binding == SERIAL &&
        schedule_product(schedule, OUTER, THREAD) > 1)
        return "threads can share a column's sum only if no loop along inner is serial";
    if (schedule->style == TILE &&
        (loop->axis == PART ? loop->binding != BLOCK : loop->binding == BLOCK && loop->extent))
        return "in a tile, blocks take all of part and the outermost piece of each other axis";
    return schedule->style == TILE && loop->binding == VECTOR && loop->axis != INNER ? "a tile's lanes lie along inner"
                                                                                     : NULL;
}

/* Drops loops of one trip, and gives an extent to a loop that takes the rest of an axis but needs one. */
static void tidy(Schedule *schedule)
{
    int kept = 0;
    for (int i = 0; i < schedule->loop_count; i++) {
        Loop loop = schedule->loops[i];
        if (!loop.extent && loop.binding != SERIAL && loop.binding != BLOCK) {
            loop.extent = ceil_divide(schedule->extents[loop.axis], loop.step);
            loop.extent =
                schedule->style >= ROW || loop.binding == VECTOR ? ceil_power_of_two(loop.extent) : loop.extent;
        }
        if (loop.extent != 1)
            schedule->loops[kept++] = loop;
    }
    schedule->loop_count = kept;
}

/* How many elements the loops of an axis reach; INT64_MAX if one takes the rest. */
static int64_t reach(const Schedule *schedule, int axis)
{
    int64_t most = 1;
    for (const Loop *loop = schedule->loops; loop < schedule->loops + schedule->loop_count; loop++)
        if (loop->axis == axis)
            most = larger(most, loop->extent ? loop->extent * loop->step : INT64_MAX);
    return most;
}

static const char *check_totals(Job *job, const Machine *machine, const Schedule *schedule)
{
    double products[BINDING_COUNT] = {1, 1, 1, 1, 1, 1, 1};
    int counts[BINDING_COUNT] = {0};
    for (const Loop *loop = schedule->loops; loop < schedule->loops + schedule->loop_count; loop++) {
        products[loop->binding] *= (double)schedule_trips(schedule, loop);
        counts[loop->binding]++;
        if (loop->extent > LARGEST_TILE / loop->step)
            return "the fixed pieces of an axis are too large";
    }
    if (counts[VECTOR] > 1 || counts[CLUSTER] > 1)
        return "one loop at most can be a vector, and one a cluster";
    if (products[THREAD] > MAX_THREADS)
        return "a block has 1024 threads at most";
    if (products[UNROLLED] > MAX_UNROLL)
        return "a kernel can be unrolled 32 times at most";
    if (machine->has_threads && products[CLUSTER] > machine->wide_cluster)
        return machine->cluster > 1 ? format(job, "a cluster has %d blocks at most", machine->wide_cluster)
                                    : "this GPU has no clusters";
    if (products[BLOCK] > INT32_MAX / products[CLUSTER])
        return "there are too many blocks";
    if (schedule->style == TILE && schedule_tile(schedule, OUTER) % (int64_t)products[VECTOR])
        return "a tile's height must be a multiple of its lanes";
    if (schedule->style == TILE &&
        products[SERIAL] * products[UNROLLED] > (machine->has_threads ? MOST_TILE_TURNS : LARGEST_TILE / MAX_THREADS))
        return "the tile is too large for its threads";
    return NULL;
}

/* Whether a block's rows follow each other. */
static bool has_block_outermost(const Schedule *schedule)
{
    int blocks = 0, rests = 0;
    for (const Loop *loop = schedule->loops; loop < schedule->loops + schedule->loop_count; loop++) {
        blocks += loop->axis == OUTER && loop->binding == BLOCK;
        rests += loop->axis == OUTER && loop->binding == BLOCK && !loop->extent;
    }
    return blocks == 1 && rests == 1;
}

const char *schedule_settle(Job *job, const Machine *machine, const Space *space, Schedule *schedule)
{
    tidy(schedule);
    const char *refusal = space->order ? FIXED_LOOPS : NULL;
    for (int i = 0; !refusal && i < schedule->loop_count; i++)
        refusal = check_loop(machine, space, schedule, &schedule->loops[i]);
    refusal = refusal ? refusal : check_totals(job, machine, schedule);
    for (int axis = 0; !refusal && axis < schedule->axis_count; axis++)
        if (reach(schedule, axis) < schedule->extents[axis])
            refusal = format(job, "the loops do not cover the %lld elements of %s", (long long)schedule->extents[axis],
                             AXIS_NAMES[axis]);
    if (refusal)
        return refusal;
    /* These only ever change the speed, so they are dropped where they cannot apply. */
    int64_t lanes = schedule_product(schedule, INNER, VECTOR);
    schedule->phased = schedule->phased && can_be_phased(schedule) && lanes > 1 &&
                       reach(schedule, INNER) >= schedule->extents[INNER] + lanes - 1;
    schedule->staged = schedule->staged && space->passes > 1;
    schedule->requested = schedule->requested && machine->has_threads && space->kept != NONE;
    schedule->tiled = schedule->tiled && schedule->style == ROW && !schedule->phased && !space->chunk &&
                      schedule_lane_axis(schedule) != OUTER && schedule_product(schedule, INNER, CLUSTER) == 1 &&
                      schedule->axis_count == FURTHER && has_block_outermost(schedule) &&
                      schedule_tile(schedule, OUTER) % lanes == 0;
    return NULL;
}
