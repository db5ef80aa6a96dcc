/* Puts the groups' kernels in order. Small groups that are alike and independent share a launch, whose arguments are
 * then a table: for each group its first block, and its own arguments. On a GPU a few that differ can share one too,
 * each in a branch of its own. */
#include <stdlib.h>

#include "plan/plan.h"

enum {
    SMALL_LAUNCHES = 32, /* the most elements of a group in a crowd, in the time of a launch */
    MOST_BRANCHES = 4
};

static Part part_of(const Plan *plan, int group)
{
    return (Part){&plan->fusion.groups.items[group], &plan->scheduled[group].schedule, plan->scheduled[group].caching};
}

void find_crowds(Plan *plan)
{
    const Fusion *fusion = &plan->fusion;
    int count = fusion->groups.count, *kinds = NEW(fusion->job, int, count), *sizes = NEW(fusion->job, int, count);
    Interner seen = {0};
    for (int i = 0; i < count; i++) {
        const Group *group = &fusion->groups.items[i];
        struct {
            Likeness likeness;
            int64_t level;
        } key = {members_likeness(fusion, &group->members, &group->space), group->level};
        plan->scheduled[i].in_crowd = !fusion->options.general && !fusion->options.unfused &&
                                      !(fusion->options.batch_invariant && group->space.kept != NONE) &&
                                      !group->space.order && !group->call &&
                                      (double)group->space.count < SMALL_LAUNCHES * fusion->machine->launch_time;
        kinds[i] = intern(fusion->job, &seen, &key, sizeof key);
        sizes[kinds[i]] += plan->scheduled[i].in_crowd;
    }
    for (int i = 0; i < count; i++)
        plan->scheduled[i].in_crowd &= sizes[kinds[i]] >= smallest_crowd(fusion, &fusion->groups.items[i].members);
}

static int capacity_for(const Kernel *kernel)
{
    return ARGUMENT_BYTES / (int)sizeof(uint64_t) / (kernel->arguments.count + 1);
}

static const Kernel *shared_kernel(const Plan *plan, const IntList *groups)
{
    const Kernel *first = plan->scheduled[groups->items[0]].kernel;
    Kernel *shared = COPY(first->job, first, 1);
    shared->shape.batch = capacity_for(first);
    shared->arguments = (Kernel){0}.arguments;
    shared->blocks = 0;
    for (int i = 0; i < shared->shape.batch; i++) {
        const Kernel *own = i < groups->count ? plan->scheduled[groups->items[i]].kernel : NULL;
        PUSH(first->job, shared->arguments, (Argument){ARGUMENT_BITS, own ? shared->blocks : INT32_MAX});
        for (int k = 0; k < first->arguments.count; k++)
            PUSH(first->job, shared->arguments, own ? own->arguments.items[k] : (Argument){ARGUMENT_BITS, 0});
        shared->blocks += own ? own->blocks : 0;
        shared->scratch_bytes = larger(shared->scratch_bytes, own ? own->scratch_bytes : 0);
    }
    return shared;
}

/* Each way of sharing is one more kernel to compile. That pays for thin products, and within a model. */
static bool can_branch(const Plan *plan, int number)
{
    const Fusion *fusion = &plan->fusion;
    const Group *group = &fusion->groups.items[number];
    const Schedule *schedule = &plan->scheduled[number].schedule;
    if (!fusion->machine->has_threads || fusion->options.general || fusion->options.unfused || group->call ||
        fusion->options.thrift || fusion->graph->directions.count || plan->scheduled[number].in_crowd ||
        schedule_product(schedule, NONE, CLUSTER) > 1 || group->space.order)
        return false;
    return schedule->multiplies
               ? is_thin_product(schedule)
               : fusion->graph->externs.count && group_cost(fusion, group).bytes <= fusion->machine->launch_time;
}

/* If there is a launch to share or an extern call, the groups run level by level. */
static IntList group_order(const Plan *plan)
{
    const Fusion *fusion = &plan->fusion;
    bool crowded = fusion->graph->externs.count;
    for (int i = 0; i < fusion->groups.count; i++)
        crowded = crowded || plan->scheduled[i].in_crowd || can_branch(plan, i);
    IntList order = {0}, *levels = NEW(fusion->job, IntList, fusion->groups.count + 1);
    for (int i = 0; i < fusion->groups.count; i++)
        PUSH(fusion->job, levels[crowded ? fusion->groups.items[i].level : 0], i);
    for (const IntList *level = levels; level <= levels + fusion->groups.count; level++)
        for (int i = 0; i < level->count; i++)
            PUSH(fusion->job, order, level->items[i]);
    return order;
}

/* Equal for groups that can share a launch, of which there is room for `capacity`; NULL for one that cannot. */
static const void *sharing_key(Plan *plan, int number, size_t *size, int *capacity)
{
    Scheduled *scheduled = &plan->scheduled[number];
    int level = plan->fusion.groups.items[number].level;
    if (scheduled->in_crowd) {
        scheduled->kernel = lower_group(&plan->fusion, part_of(plan, number));
        *capacity = capacity_for(scheduled->kernel);
        return kernel_key(scheduled->kernel, level, size);
    }
    int64_t key[] = {level, schedule_product(&scheduled->schedule, NONE, THREAD),
                     is_thin_product(&scheduled->schedule)};
    *size = sizeof key;
    *capacity = MOST_BRANCHES;
    return can_branch(plan, number) ? COPY(plan->fusion.job, key, LENGTH(key)) : NULL;
}

void list_steps(Plan *plan)
{
    const Fusion *fusion = &plan->fusion;
    IntList order = group_order(plan), open = {0}; /* by key: the step that is being filled */
    Interner keys = {0};
    for (const int *number = order.items; number < END_OF(order); number++) {
        const Group *group = &fusion->groups.items[*number];
        Scheduled *scheduled = &plan->scheduled[*number];
        scheduled->step = plan->steps.count;
        size_t size;
        int capacity;
        const void *key = sharing_key(plan, *number, &size, &capacity);
        if (key) {
            int kind = intern(fusion->job, &keys, key, size);
            if (kind == open.count)
                PUSH(fusion->job, open, scheduled->step);
            else if (plan->steps.items[open.items[kind]].groups.count >= capacity)
                open.items[kind] = scheduled->step;
            scheduled->step = open.items[kind];
        }
        if (scheduled->step == plan->steps.count)
            PUSH(fusion->job, plan->steps, (Step){.call = group->call});
        Step *step = &plan->steps.items[scheduled->step];
        Cost work = group_cost(fusion, group);
        step->time += cost_time(fusion->machine, (Cost){work.bytes, work.instructions, 0, 1});
        PUSH(fusion->job, step->groups, *number);
    }
}

void lower_steps(Plan *plan)
{
    for (Step *step = plan->steps.items; step < END_OF(plan->steps); step++) {
        const Kernel *of_crowd = plan->scheduled[step->groups.items[step->prologues]].kernel;
        Part *parts = NEW(plan->fusion.job, Part, step->groups.count);
        for (int i = 0; i < step->groups.count; i++)
            parts[i] = part_of(plan, step->groups.items[i]);
        step->kernel = step->call  ? NULL
                       : !of_crowd ? lower_groups(&plan->fusion, parts, step->groups.count, step->prologues)
                       : step->groups.count > 1 ? shared_kernel(plan, &step->groups)
                                                : of_crowd;
    }
}

IntList step_statements(const Plan *plan, const Step *step)
{
    const Fusion *fusion = &plan->fusion;
    IntList all = {0}, distinct = {0};
    if (step->call)
        PUSH(fusion->job, all, step->call->routine->statement);
    for (const int *number = step->groups.items; number < END_OF(step->groups); number++) {
        const Group *group = &fusion->groups.items[*number];
        for (int i = 0; i < group->members.count; i++)
            for (int k = 0; k < member_of(fusion, group, i)->statements.count; k++)
                PUSH(fusion->job, all, member_of(fusion, group, i)->statements.items[k]);
    }
    if (all.count)
        qsort(all.items, (size_t)all.count, sizeof(int), compare_indices);
    for (int i = 0; i < all.count; i++)
        if (!i || all.items[i] != all.items[i - 1])
            PUSH(fusion->job, distinct, all.items[i]);
    return distinct;
}
