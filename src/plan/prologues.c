/* A thin product's rows are so few that each of its blocks can make them for itself, sooner than a kernel of their own
 * could be launched. So the step before it, such as a norm, becomes its prologue. */
#include "plan/plan.h"

enum {
    LEAST_USES = 2,   /* of each of a prologue's elements, in the block's products */
    MOST_WAVES = 2,   /* of blocks, since each waits for its prologue */
    HELD_SHARE = 6,   /* what a block holds takes one in so many bytes of scratch memory */
    MOST_VECTORS = 4, /* that a thread keeps between passes */
    MOST_ROWS = 4,
    MOST_PROLOGUES = 3
};

typedef struct Launched {
    int64_t threads, blocks, terms;
} Launched;

/* With no blocks unless the step is of products with a few rows alone. */
static Launched products_of(const Plan *plan, const Step *step)
{
    Launched launched = {0};
    for (const int *number = step->groups.items + step->prologues; number < END_OF(step->groups); number++) {
        const Scheduled *scheduled = &plan->scheduled[*number];
        if (step->call || scheduled->in_crowd || !scheduled->schedule.multiplies ||
            scheduled->schedule.extents[FURTHER] > MOST_ROWS)
            return (Launched){0};
        launched.threads = schedule_product(&scheduled->schedule, NONE, THREAD);
        launched.blocks += schedule_product(&scheduled->schedule, NONE, BLOCK);
        for (int i = 0; i < plan->fusion.groups.items[*number].members.count; i++)
            launched.terms += member_of(&plan->fusion, &plan->fusion.groups.items[*number], i)->reduces
                                  ? plan->fusion.groups.items[*number].space.count
                                  : 0;
    }
    return launched;
}

/* The bytes that it stores, if each of its buffers is all its own and none is an input; else NONE. */
static int64_t held_bytes(const Fusion *fusion, const Group *group)
{
    int64_t bytes = 0;
    for (int i = 0; i < group->members.count; i++) {
        const Member *member = member_of(fusion, group, i);
        const Node *node = graph_node(fusion->graph, member->node);
        if (member->buffer == NONE)
            continue;
        int64_t own = fusion->graph->buffers.items[member->buffer].bytes;
        if (member->scatters || member_is_in_place(fusion, member) || own != node->count * DTYPES[node->dtype].size ||
            !map_is_identity(graph_map(fusion->graph, member->map)))
            return NONE;
        bytes += own;
    }
    return bytes;
}

static bool reads_buffer(const Fusion *fusion, const Member *member, int buffer)
{
    for (const Access *access = member->accesses.items; buffer != NONE && access < END_OF(member->accesses); access++) {
        const Node *node = graph_node(fusion->graph, access->node);
        if (access->producer != NONE ? fusion->members.items[access->producer].buffer == buffer
                                     : node->kind == NODE_LOAD && node->detail == buffer)
            return true;
    }
    return false;
}

/* Whether the step needs the group's results, and writes nothing that a later block's prologue has yet to read. */
static bool feeds(const Fusion *fusion, const Group *group, const Step *step)
{
    bool needed = false;
    for (const int *number = step->groups.items; number < END_OF(step->groups); number++) {
        const Group *later = &fusion->groups.items[*number];
        for (int k = 0; k < later->members.count * group->members.count; k++) {
            const Member *maker = member_of(fusion, group, k % group->members.count),
                         *user = member_of(fusion, later, k / group->members.count);
            if (reads_buffer(fusion, maker, user->buffer))
                return false;
            needed |= reads_buffer(fusion, user, maker->buffer);
        }
    }
    return needed;
}

static bool can_lead(const Plan *plan, const Step *before, const Step *step, Launched launched, int64_t *room)
{
    const Fusion *fusion = &plan->fusion;
    const Scheduled *scheduled = &plan->scheduled[before->groups.items[0]];
    const Group *group = &fusion->groups.items[before->groups.items[0]];
    const Space *space = &group->space;
    if (before->call || before->groups.count > 1 || scheduled->in_crowd || scheduled->schedule.multiplies ||
        space->order || space->column_chunk || space->chunk || step->prologues == MOST_PROLOGUES ||
        space->count * LEAST_USES > launched.terms / launched.blocks ||
        launched.blocks * launched.threads > MOST_WAVES * fusion->machine->resident_threads)
        return false;
    int64_t bytes = held_bytes(fusion, group);
    *room -= bytes;
    return bytes != NONE && *room >= 0 && feeds(fusion, group, step);
}

/* One block's threads take all of it. */
static Schedule in_one_block(Fusion *fusion, const Group *group, int64_t threads)
{
    Profile profile = profile_group(fusion, group);
    Schedule schedule = schedule_start(POINTWISE);
    if (group->space.kept == NONE)
        schedule_set_axis(&schedule, INNER, map_line(group->space.count, 1, 0));
    else
        schedule = reduction_axes(&profile, ROW);
    int64_t length = schedule.extents[INNER];
    int64_t lanes = common_divisor(fusion->machine->vector_bytes / larger(profile.narrowest, 2),
                                   common_divisor(length, profile.grain));
    int64_t along = group->space.kept == NONE ? threads : smaller(ceil_power_of_two(length / lanes), threads),
            vectors = ceil_power_of_two(ceil_divide(length, lanes * along));
    schedule_wrap(&schedule, INNER, VECTOR, lanes);
    schedule_wrap(&schedule, INNER, THREAD, along);
    schedule_wrap(&schedule, INNER, UNROLLED, smaller(vectors, MOST_VECTORS));
    schedule_wrap(&schedule, INNER, SERIAL, vectors > MOST_VECTORS ? 0 : 1);
    schedule_wrap(&schedule, OUTER, THREAD, threads / along);
    schedule_wrap(&schedule, OUTER, SERIAL, schedule.extents[OUTER] > threads / along ? 0 : 1);
    return schedule;
}

/* Under batch_invariant the number of rows must not decide the order of a norm's sums. */
void take_prologues(Plan *plan)
{
    Fusion *fusion = &plan->fusion;
    const FusionOptions *options = &fusion->options;
    if (!fusion->machine->has_threads || options->batch_invariant || options->unfused || options->thrift ||
        fusion->graph->directions.count)
        return;
    Step *steps = plan->steps.items;
    int count = 0;
    for (int next = 0; next < plan->steps.count; next++) {
        Step step = steps[next];
        Launched launched = products_of(plan, &step);
        int64_t room = fusion->machine->scratch_bytes / HELD_SHARE;
        for (; count && launched.blocks && can_lead(plan, &steps[count - 1], &step, launched, &room); count--) {
            IntList groups = steps[count - 1].groups;
            plan->scheduled[*groups.items].schedule =
                in_one_block(fusion, &fusion->groups.items[*groups.items], launched.threads);
            for (int i = 0; i < step.groups.count; i++)
                PUSH(fusion->job, groups, step.groups.items[i]);
            step.groups = groups;
            step.prologues++;
        }
        for (int i = 0; i < step.groups.count; i++)
            plan->scheduled[step.groups.items[i]].step = count;
        steps[count++] = step;
    }
    plan->steps.count = count;
}
