/* A scatter updates its base where that lies, if nothing needs the old value afterwards. */
#include "fusion/passes.h"

const int *count_users(const Graph *graph)
{
    int *users = NEW(graph->job, int, graph_size(graph));
    for (const Store *store = graph->stores.items; store < END_OF(graph->stores); store++)
        users[store->node]++;
    for (NodeId id = graph_size(graph) - 1; id >= 0; id--)
        for (int i = 0; users[id] && i < 3 && graph_node(graph, id)->operands[i] != NONE; i++)
            users[graph_node(graph, id)->operands[i]]++;
    return users;
}

NodeId earlier_scatter(const Graph *graph, const int *users, NodeId id)
{
    NodeId base = graph_node(graph, id)->operands[2];
    bool reusable = base != NONE && users[base] == 1 && graph_node(graph, base)->kind == NODE_SCATTER &&
                    graph_node(graph, base)->count == graph_node(graph, id)->count;
    return reusable ? base : NONE;
}

/* Whether a store needs the buffer's contents other than through this node. */
static bool is_needed_beside(const Graph *graph, int buffer, NodeId through)
{
    bool *needed = NEW(graph->job, bool, graph_size(graph));
    for (const Store *store = graph->stores.items; store < END_OF(graph->stores); store++)
        needed[store->node] = true;
    for (NodeId id = graph_size(graph) - 1; id >= 0; id--) {
        const Node *node = graph_node(graph, id);
        if (needed[id] && node->kind == NODE_LOAD && node->detail == buffer)
            return true;
        for (int i = 0; needed[id] && id != through && i < 3 && node->operands[i] != NONE; i++)
            needed[node->operands[i]] = true;
    }
    return false;
}

/* Whether an extern call needs what the input held before the scatter `first`, or a later write would replace what
 * other users of the store's node are to find there. */
static bool is_needed_by_externs(const Graph *graph, const int *users, const Store *store, NodeId first)
{
    const Buffer *buffer = &graph->buffers.items[store->buffer];
    for (const Extern *call = graph->externs.items; call < END_OF(graph->externs); call++)
        for (int i = 0; call->node > first && i < call->reads.count; i++)
            if (call->reads.items[i] == store->buffer && buffer->awaited_by != call - graph->externs.items + 1)
                return true;
    for (const Store *other = graph->stores.items;
         buffer->awaited_by && users[store->node] > 1 && other < END_OF(graph->stores); other++) {
        const Buffer *later = &graph->buffers.items[other->buffer];
        if (later->kind == BUFFER_INPUT && later->slot == buffer->slot && other->buffer > store->buffer)
            return true;
    }
    return false;
}

bool scatters_in_place(const Graph *graph, const int *users, const Store *store)
{
    const Map *map = graph_map(graph, store->map);
    NodeId first = store->node;
    if (graph_node(graph, first)->kind != NODE_SCATTER || graph_node(graph, first)->count != map_count(map))
        return false;
    while (earlier_scatter(graph, users, first) != NONE)
        first = earlier_scatter(graph, users, first);
    if (graph_node(graph, first)->operands[2] == NONE)
        return false;
    const Node *base = graph_node(graph, graph_node(graph, first)->operands[2]);
    bool same =
        base->kind == NODE_VIEW ? base->map == store->map : map_is_identity(map) && base->count == map_count(map);
    base = base->kind == NODE_VIEW ? graph_node(graph, base->operands[0]) : base;
    for (const Store *other = graph->stores.items; other < END_OF(graph->stores); other++)
        same = same && (other == store || other->buffer != store->buffer);
    return same && base->kind == NODE_LOAD && base->detail == store->buffer &&
           !is_needed_beside(graph, store->buffer, store->node) && !is_needed_by_externs(graph, users, store, first);
}
