/* Puts the groups' kernels in order. Small groups that are alike and independent share a launch, whose arguments are
 * then a table: for each group its first block, and its own arguments. */
#include <stdlib.h>

#include "plan/plan.h"

enum { SMALL_LAUNCHES = 32 }; /* the most elements of a group in a crowd, in the time of a launch */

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

/* If there is a crowd or an extern call, the groups run level by level. */
static IntList group_order(const Plan *plan)
{
    const Fusion *fusion = &plan->fusion;
    bool crowded = fusion->graph->externs.count;
    for (int i = 0; i < fusion->groups.count; i++)
        crowded |= plan->scheduled[i].in_crowd;
    IntList order = {0}, *levels = NEW(fusion->job, IntList, fusion->groups.count + 1);
    for (int i = 0; i < fusion->groups.count; i++)
        PUSH(fusion->job, levels[crowded ? fusion->groups.items[i].level : 0], i);
    for (const IntList *level = levels; level <= levels + fusion->groups.count; level++)
        for (int i = 0; i < level->count; i++)
            PUSH(fusion->job, order, level->items[i]);
    return order;
}

void list_steps(Plan *plan)
{
    const Fusion *fusion = &plan->fusion;
    IntList order = group_order(plan), open = {0}; /* by kernel and level: the step that is being filled */
    Interner kernels = {0};
    for (const int *number = order.items; number < END_OF(order); number++) {
        const Group *group = &fusion->groups.items[*number];
        Scheduled *scheduled = &plan->scheduled[*number];
        scheduled->step = plan->steps.count;
        if (scheduled->in_crowd) {
            size_t size;
            const void *key = kernel_key(scheduled->kernel, group->level, &size);
            int kind = intern(fusion->job, &kernels, key, size);
            if (kind == open.count)
                PUSH(fusion->job, open, scheduled->step);
            else if (plan->steps.items[open.items[kind]].groups.count >= capacity_for(scheduled->kernel))
                open.items[kind] = scheduled->step;
            scheduled->step = open.items[kind];
        }
        if (scheduled->step == plan->steps.count)
            PUSH(fusion->job, plan->steps, (Step){scheduled->kernel, .call = group->call});
        Step *step = &plan->steps.items[scheduled->step];
        Cost work = group_cost(fusion, group);
        step->time += cost_time(fusion->machine, (Cost){work.bytes, work.instructions, 0, 1});
        PUSH(fusion->job, step->groups, *number);
    }
    for (Step *step = plan->steps.items; step < END_OF(plan->steps); step++)
        if (step->groups.count > 1)
            step->kernel = shared_kernel(plan, &step->groups);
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
