/* Gives each fusion group its schedule: the target's, with the user's directions applied. */
#include "plan/plan.h"

/* ---- Before fusion ---- */

void read_wishes(Plan *plan)
{
    Graph *graph = plan->fusion.graph;
    for (const Direction *direction = graph->directions.items; direction < END_OF(graph->directions); direction++) {
        NodeNote *note = graph_note(graph, direction->node);
        Wishes wishes = direction_wishes(direction);
        note->directed = true;
        note->steered |= wishes.steers;
        note->whole |= wishes.whole_rows;
        note->placement = wishes.placement ? wishes.placement : note->placement;
        if (note->placement == INLINED && node_is_collective(graph_node(graph, direction->node))) {
            plan->blamed = direction->statement;
            refuse_direction(
                graph->job, direction,
                "a reduction cannot be computed again at each use, nor can a scan, a sort or an indexed write");
        }
    }
    /* What is said of a kernel's loops holds for all that it computes, back to a cut. */
    for (NodeId id = graph_size(graph) - 1; graph->directions.count && id >= 0; id--) {
        const NodeId *operands = graph_node(graph, id)->operands;
        for (int i = 0; i < 3 && operands[i] != NONE; i++) {
            NodeNote *operand = graph_note(graph, operands[i]);
            operand->steered |= operand->placement != CUT && graph_note(graph, id)->steered;
            operand->whole |= operand->placement != CUT && graph_note(graph, id)->whole;
        }
    }
}

/* ---- After it ---- */

typedef struct Chooser {
    const Heuristics *heuristics;
    Profile profile;
} Chooser;

static const char *choose_in_family(const void *context, const Family *family, Schedule *schedule)
{
    const Chooser *chooser = context;
    Profile own = chooser->profile, *profile = &own;
    bool reduces = profile->space->kept != NONE, open = family->style == STYLE_COUNT;
    if (profile->space->order) {
        *schedule = reduction_axes(profile, profile->space->order & (SORTS | BINS) ? ROW : STYLE_COUNT);
        chooser->heuristics->ordered(profile, schedule);
        return open ? NULL : FIXED_LOOPS;
    }
    if (!open && reduces != (family->style >= ROW))
        return reduces ? "the kernel has a reduction" : "the kernel has no reduction";
    if (reduces) {
        *schedule = reduction_axes(profile, family->style);
        if (!family->plain && product_axes(profile, schedule)) {
            chooser->heuristics->product(profile, schedule);
            return NULL;
        }
        if (!family->plain) {
            reduce_by_blocks(profile, schedule);
            choose_patch(profile, schedule);
        }
        chooser->heuristics->reduction(profile, family, schedule);
        return open || schedule->style == family->style
                   ? NULL
                   : format(profile->fusion->job, "the kernel's reductions need the family %s",
                            STYLE_NAMES[schedule->style]);
    }
    bool tiles = family->style != POINTWISE && tile_axes(profile, family->across, schedule);
    if (!tiles && family->style == TILE)
        return "the value's last two axes do not tile its kernel";
    if (!tiles ||
        (open && is_launch_bound(profile, common_divisor(schedule->extents[OUTER], schedule->extents[INNER]))))
        *schedule = schedule_start(POINTWISE);
    if (!family->plain)
        choose_patch(profile, schedule);
    chooser->heuristics->elements(profile, family, schedule);
    return NULL;
}

static bool computes(const Fusion *fusion, const Group *group, NodeId node)
{
    for (int i = 0; i < group->members.count; i++) {
        const IntList *directed = &member_of(fusion, group, i)->directed;
        for (int k = 0; k < directed->count; k++)
            if (directed->items[k] == node)
                return true;
    }
    return false;
}

static void schedule_group(Plan *plan, const Chooser *chooser, Schedule *schedule)
{
    const Fusion *fusion = &plan->fusion;
    const Graph *graph = fusion->graph;
    LIST(const Direction *) directions = {0};
    Family family = {STYLE_COUNT};
    for (const Direction *direction = graph->directions.items;
         !fusion->options.general && direction < END_OF(graph->directions); direction++) {
        if (!computes(fusion, chooser->profile.group, direction->node))
            continue;
        PUSH(fusion->job, directions, direction);
        family.plain |= direction_wishes(direction).steers;
    }
    choose_in_family(chooser, &family, schedule);
    Director director = {fusion->job, fusion->machine, chooser->profile.space, choose_in_family, chooser};
    for (int i = 0; i < 2 * directions.count; i++) {
        const Direction *direction = directions.items[i % directions.count];
        plan->blamed = direction->statement;
        (i < directions.count ? follow_loops : follow_staging)(&director, direction, schedule);
    }
    plan->blamed = NONE;
}

/* The nodes that a group moves a large part of. */
static IntList large_values(const Fusion *fusion, const Group *group)
{
    IntList nodes = {0};
    for (int i = 0; i < group->members.count; i++) {
        const Member *member = member_of(fusion, group, i);
        for (const Access *access = member->accesses.items; access < END_OF(member->accesses); access++)
            if (access_loads(fusion, member, access) &&
                affine_spread(&fusion->indices, access->index) * 2 > group->space.count)
                PUSH(fusion->job, nodes, access->node);
    }
    return nodes;
}

/* Letting the next kernel start early costs a kernel of many blocks more than that gains. */
static bool is_brief(const Plan *plan, int number)
{
    const Group *group = &plan->fusion.groups.items[number];
    return !group->call && !plan->scheduled[number].in_crowd &&
           group_cost(&plan->fusion, group).bytes <= plan->fusion.machine->launch_time;
}

static void mark_preludes(Plan *plan, int product)
{
    for (int number = product - 1; number >= 0 && !plan->scheduled[number].caching.is_prelude && is_brief(plan, number);
         number--)
        plan->scheduled[number].caching.is_prelude = true;
}

void schedule_groups(Plan *plan)
{
    Fusion *fusion = &plan->fusion;
    int *last_reader = NEW(fusion->job, int, graph_size(fusion->graph)), last_large = NONE; /* the first plus 1 */
    for (int number = 0; number < fusion->groups.count; number++) {
        const Group *group = &fusion->groups.items[number];
        Scheduled *scheduled = &plan->scheduled[number];
        if (group->call) {
            last_large = NONE;
            continue;
        }
        Chooser chooser = {plan->target->heuristics, profile_group(fusion, group)};
        IntList large = large_values(fusion, group);
        for (const int *node = large.items; node < END_OF(large); node++) {
            int reader = last_reader[*node] - 1;
            if (reader != NONE && reader != number)
                plan->scheduled[reader].caching.is_reread = true;
            chooser.profile.follows_reader |=
                reader != NONE && reader == last_large && !plan->scheduled[reader].schedule.reversed;
            last_reader[*node] = number + 1;
        }
        chooser.profile.in_crowd = scheduled->in_crowd;
        scheduled->caching.outgrows = chooser.profile.outgrows_cache;
        last_large = chooser.profile.outgrows_cache ? number : last_large;
        schedule_group(plan, &chooser, &scheduled->schedule);
        if (scheduled->schedule.multiplies && fusion->machine->chains_kernels)
            mark_preludes(plan, number);
    }
}

const Kernel *general_kernel(Plan *plan, const Step *step)
{
    Fusion *fusion = &plan->fusion;
    const Group *group = &fusion->groups.items[step->groups.items[0]];
    if (step->call || step->groups.count > 1 || group->space.chunk || group->space.column_chunk || group->space.order ||
        group->space.pair || fusion->options.general)
        return NULL;
    fusion->options.general = true;
    Schedule schedule;
    schedule_group(plan, &(Chooser){plan->target->heuristics, profile_group(fusion, group)}, &schedule);
    const Kernel *kernel = lower_group(fusion, (Part){group, &schedule});
    fusion->options.general = false;
    return kernel;
}
