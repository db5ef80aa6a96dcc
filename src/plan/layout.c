/* Views that a large kernel would gather element by element are stored first, in the order that it reads them. */
#include <stdlib.h>

#include "plan/plan.h"

enum {
    FAR_STRIDE = 8,   /* from here on, each element takes a sector or a cache line of its own */
    SHORT_ROW = 128,  /* a GPU still has the lines of this many when the next row needs them */
    CUT_LAUNCHES = 2, /* elements that are worth one more launch, in its time */
    VECTOR_RUN = 16,  /* equal elements that fill a CPU's vector */
    MANY_REPEATS = 16 /* of what is stored, so that storing it costs next to nothing */
};

/* NULL for any other node. */
static const Map *large_view(const Plan *plan, const Node *node)
{
    bool large = node->kind == NODE_VIEW && (double)node->count >= CUT_LAUNCHES * plan->machine->launch_time;
    return large ? graph_map(plan->graph, node->map) : NULL;
}

static bool is_transposing(const Plan *plan, const Node *node)
{
    const Map *map = large_view(plan, node);
    if (!map || node->count > graph_node(plan->graph, node->operands[0])->count)
        return false;
    MapAxis last = map->axes[map->rank - 1];
    bool crosses = false;
    for (int i = 0; i < map->rank - 1; i++)
        crosses = crosses || (llabs(map->axes[i].stride) == 1 && map->axes[i].size >= FAR_STRIDE);
    return crosses && last.size > (plan->machine->threaded ? SHORT_ROW : FAR_STRIDE) &&
           llabs(last.stride) >= FAR_STRIDE;
}

/* A reduction's kernel has no tile. */
void store_transposes(Plan *plan)
{
    const Graph *graph = plan->graph;
    const bool *live = graph_live(graph);
    bool *reduced = NEW(plan->job, bool, graph_size(graph));
    for (NodeId id = graph_size(graph) - 1; id >= 0; id--) {
        const Node *node = graph_node(graph, id);
        if (reduced[id] && is_transposing(plan, node))
            graph_note(graph, id)->placement = LAID_OUT;
        bool passes_on = node->kind == NODE_REDUCE ? live[id] : node->kind == NODE_POINTWISE && reduced[id];
        for (int i = 0; passes_on && i < 3 && node->operands[i] != NONE; i++)
            reduced[node->operands[i]] = true;
    }
}

/* Whether the view's rows would be gathered, many times over. A CPU must gather even where each element repeats for
 * less than whole vectors, as the statistics of a group norm do in channels-last order. */
static int64_t is_gathered_repeatedly(const Plan *plan, NodeId id, const void *context)
{
    (void)context;
    const Map *map = large_view(plan, graph_node(plan->graph, id));
    if (!map)
        return false;
    MapAxis last = map->axes[map->rank - 1];
    if (last.stride ? llabs(last.stride) <= 2 : plan->machine->threaded || last.size >= VECTOR_RUN)
        return false;
    int64_t repeats = 1;
    for (int i = 0; i < map->rank - 1; i++)
        repeats *= map->axes[i].stride ? 1 : map->axes[i].size;
    return repeats >= MANY_REPEATS;
}

static NodeId add_stored(const Plan *plan, Graph *graph, Node node, int64_t mark)
{
    (void)plan, (void)mark;
    const Map *map = graph_map(graph, node.map);
    Map once = {.offset = map->offset}, again = {0};
    int64_t strides[MAX_AXES], count = 1;
    for (int64_t i = map->rank - 1; i >= 0; i--) {
        strides[i] = map->axes[i].stride || i == map->rank - 1 ? count : 0;
        count *= strides[i] ? map->axes[i].size : 1;
    }
    for (int i = 0; i < map->rank; i++) {
        map_append(&once, strides[i] ? map->axes[i].size : 1, map->axes[i].stride);
        map_append(&again, map->axes[i].size, strides[i]);
    }
    NodeId stored = graph_view(graph, node.operands[0], &once);
    graph_note(graph, stored)->placement = LAID_OUT;
    return graph_view(graph, stored, &again);
}

void store_repeats(Plan *plan)
{
    rewrite_graph(plan, is_gathered_repeatedly, NULL, add_stored);
}
