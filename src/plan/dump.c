#include "graph/dump.h"

#include "kernel/passes.h"
#include "plan/plan.h"

static void dump_group(Text *text, const Plan *plan, int number)
{
    const Fusion *fusion = &plan->fusion;
    const Group *group = &fusion->groups.items[number];
    text_print(text, "group %d, in kernel %d: %s\n", number, plan->scheduled[number].step,
               schedule_text(text->job, &plan->scheduled[number].schedule));
    for (int i = 0; i < group->members.count; i++) {
        const Member *member = member_of(fusion, group, i);
        text_print(text, "  n%d (%s), pass %d, %s%s\n", member->node, member->reason, member->pass,
                   member->buffer == NONE ? "not stored" : "stored in ",
                   member->buffer == NONE ? "" : buffer_name(fusion->graph, member->buffer));
    }
}

void plan_dump(Text *text, const Plan *plan)
{
    text_print(text, "== graph\n");
    graph_dump(text, plan->given);
    if (plan->fusion.graph != plan->given) {
        text_print(text, "\n== graph, as fusion rewrote it\n");
        graph_dump(text, plan->fusion.graph);
    }
    text_print(text, "\n== groups\n");
    for (int i = 0; i < plan->fusion.groups.count; i++)
        if (!plan->fusion.groups.items[i].call)
            dump_group(text, plan, i);
    for (int i = 0; i < plan->steps.count; i++) {
        if (plan->steps.items[i].call)
            continue;
        text_print(text, "\n== kernel %d\n", i);
        run_passes(plan->steps.items[i].kernel, plan->fusion.machine, text);
    }
}
