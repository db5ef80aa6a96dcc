/* What lowering asks of a schedule. The heuristics keep to this by construction; a hand-written one is checked. The
 * rules are the same for both targets, but for the machine's own limits. */
#include "base/integer.h"
#include "base/text.h"
#include "plan/plan.h"

enum { LARGEST_TILE = 1 << 24, MOST_TILE_TURNS = 64 };

static const char *check_loop(const Group *group, const Schedule *schedule, const Loop *loop)
{
    const Space *space = &group->space;
    bool reduces = space->kept != NONE, shares = loop->binding == THREAD || loop->binding == CLUSTER;
    if (schedule->style == POINTWISE && loop->axis != INNER && schedule->extents[loop->axis] == 1)
        return "this pointwise kernel has only the axis inner";
    if (loop->binding == VECTOR && (loop->step != 1 || !is_power_of_two(loop->extent) || loop->extent > MAX_LANES))
        return "a vector is the innermost piece of its axis, of 1, 2, 4, 8 or 16 lanes";
    if (loop->axis == PART && (loop->binding == VECTOR || loop->binding == UNROLLED))
        return "the axis part cannot be unrolled or have lanes";
    if (loop->binding == CLUSTER && (!reduces || loop->axis != INNER))
        return "a cluster can share only the axis inner of a reduction";
    if (reduces && shares && !is_power_of_two(loop->extent))
        return "in a reduction, threads and clusters come in powers of two";
    if (reduces && loop->axis == INNER && loop->binding == BLOCK && (!space->cross_chunk || space->whole_rows))
        return "blocks cannot share the axis that is reduced";
    if (space->cross_chunk && loop->axis == OUTER && (loop->binding == BLOCK || loop->binding == VECTOR))
        return "a column's sum runs along outer, which cannot have blocks or lanes";
    if (space->cross_chunk && loop->axis == INNER && loop->binding == SERIAL &&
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

static const char *check_totals(const Plan *plan, const Schedule *schedule)
{
    const Machine *machine = plan->machine;
    double products[BINDING_COUNT] = {1, 1, 1, 1, 1, 1};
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
    if (machine->threaded && products[CLUSTER] > machine->wide_cluster)
        return machine->cluster > 1 ? format(plan->job, "a cluster has %d blocks at most", machine->wide_cluster)
                                    : "this GPU has no clusters";
    if (products[BLOCK] > INT32_MAX / products[CLUSTER])
        return "there are too many blocks";
    if (schedule->style == TILE && schedule_tile(schedule, OUTER) % (int64_t)products[VECTOR])
        return "a tile's height must be a multiple of its lanes";
    if (schedule->style == TILE &&
        products[SERIAL] * products[UNROLLED] > (machine->threaded ? MOST_TILE_TURNS : LARGEST_TILE / MAX_THREADS))
        return "the tile is too large for its threads";
    return NULL;
}

const char *schedule_settle(const Plan *plan, const Group *group, Schedule *schedule)
{
    tidy(schedule);
    const char *refusal = NULL;
    for (int i = 0; !refusal && i < schedule->loop_count; i++)
        refusal = check_loop(group, schedule, &schedule->loops[i]);
    refusal = refusal ? refusal : check_totals(plan, schedule);
    for (int axis = 0; !refusal && axis < AXIS_COUNT; axis++)
        if (reach(schedule, axis) < schedule->extents[axis])
            refusal = format(plan->job, "the loops do not cover the %lld elements of %s",
                             (long long)schedule->extents[axis], AXIS_NAMES[axis]);
    if (refusal)
        return refusal;
    /* These only ever change the speed, so they are dropped where they cannot apply. */
    int64_t lanes = schedule_product(schedule, INNER, VECTOR);
    schedule->phased = schedule->phased && schedule->style == ROW && lanes > 1 && schedule->maps[OUTER].rank == 1 &&
                       map_is_identity(&schedule->maps[INNER]) &&
                       reach(schedule, INNER) >= schedule->extents[INNER] + lanes - 1;
    schedule->staged = schedule->staged && group->passes > 1;
    schedule->requested = schedule->requested && plan->machine->threaded && group->space.kept != NONE;
    return NULL;
}
