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
    list_steps(plan);
    take_prologues(plan);
    lower_steps(plan);
    place_temporaries(plan);
}
