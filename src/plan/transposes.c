/* A reduction's kernel has no tile: it would gather a transposed operand element by element. So a large one is stored
 * first, by a kernel of its own. */
#include <stdlib.h>

#include "base/integer.h"
#include "plan/plan.h"

enum {
    FAR_STRIDE = 8,  /* from here on, each element takes a sector or a cache line of its own */
    SHORT_ROW = 128, /* the lines of this many are still cached when the next row needs them */
    CUT_LAUNCHES = 2 /* elements that are worth one more launch, in its time */
};

static bool is_transposing(const Plan *plan, const Node *node)
{
    const Map *map = node->kind == NODE_VIEW ? graph_map(plan->graph, node->map) : NULL;
    if (!map || (double)node->count < CUT_LAUNCHES * plan->machine->launch_time ||
        node->count > graph_node(plan->graph, node->operands[0])->count)
        return false;
    MapAxis last = map->axes[map->rank - 1];
    bool crosses = false;
    for (int i = 0; i < map->rank - 1; i++)
        crosses = crosses || (llabs(map->axes[i].stride) == 1 && map->axes[i].size >= FAR_STRIDE);
    return crosses && last.size > SHORT_ROW && llabs(last.stride) >= FAR_STRIDE;
}

void cut_transposes(Plan *plan)
{
    const Graph *graph = plan->graph;
    const bool *live = graph_live(graph);
    bool *reduced = NEW(plan->job, bool, graph_size(graph));
    for (NodeId id = graph_size(graph) - 1; id >= 0; id--) {
        const Node *node = graph_node(graph, id);
        if (reduced[id] && is_transposing(plan, node))
            graph_note(graph, id)->placement = TRANSPOSED;
        bool passes_on = node->kind == NODE_REDUCE ? live[id] : node->kind == NODE_POINTWISE && reduced[id];
        for (int i = 0; passes_on && i < 3 && node->operands[i] != NONE; i++)
            reduced[node->operands[i]] = true;
    }
}
