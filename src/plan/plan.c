#include "plan/plan.h"

void plan_graph(Plan *plan)
{
    Fusion *fusion = &plan->fusion;
    plan->given = fusion->graph;
    read_wishes(plan);
    fuse(fusion);
    plan->scheduled = NEW(fusion->job, Scheduled, fusion->groups.count);
    add_temporaries(plan);
    find_crowds(plan);
    schedule_groups(plan);
    for (int i = 0; i < fusion->groups.count; i++) {
        Scheduled *scheduled = &plan->scheduled[i];
        if (!fusion->groups.items[i].call)
            scheduled->kernel = lower_group(fusion, &fusion->groups.items[i], &scheduled->schedule, scheduled->caching);
    }
    list_steps(plan);
    place_temporaries(plan);
}
