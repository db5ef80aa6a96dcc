/* Copies a fusion's graph with some nodes replaced. */
#include "fusion/passes.h"

/* NULL if every node stays. */
static const int64_t *mark_nodes(const Fusion *fusion, Mark mark, const void *context)
{
    int64_t *marks = NULL;
    for (NodeId id = 0, count = graph_size(fusion->graph); id < count; id++) {
        int64_t own = mark(fusion, id, context);
        if (!own)
            continue;
        marks = marks ? marks : NEW(fusion->job, int64_t, count);
        marks[id] = own;
    }
    return marks;
}

/* Several nodes may have become one. */
static void keep_note(NodeNote *to, const NodeNote *from)
{
    to->name = to->name ? to->name : from->name;
    to->placement = from->placement == ANYWHERE ? to->placement : from->placement;
    to->boundary |= from->boundary;
    to->directed |= from->directed;
    to->steered |= from->steered;
    to->whole |= from->whole;
}

void rewrite_graph(Fusion *fusion, Mark mark, const void *context, Replace replace)
{
    const int64_t *marks = mark_nodes(fusion, mark, context);
    if (!marks)
        return;
    const Graph *old = fusion->graph;
    NodeId(*copies)[MAX_FIELDS] = job_allocate(fusion->job, (size_t)graph_size(old), sizeof *copies);
    Graph *graph = NEW(fusion->job, Graph, 1);
    *graph = (Graph){.job = fusion->job, .maps = old->maps, .buffers = old->buffers, .semantics = old->semantics};
    graph->joins = old->joins;
    for (NodeId id = 0; id < graph_size(old); id++) {
        Node node = *graph_node(old, id);
        const NodeNote *note = graph_note(old, id);
        NodeId first = node.operands[0];
        for (int i = 0; i < 3 && node.operands[i] != NONE; i++)
            node.operands[i] = *copies[node.operands[i]];
        graph->statement = note->statement;
        if (marks[id])
            replace(fusion, graph, node, marks[id], copies[id]);
        else if (node.kind == NODE_FIELD && marks[first])
            *copies[id] = copies[first][node.detail];
        else
            *copies[id] = graph_add(graph, node, note->tier, note->value);
        keep_note(graph_note(graph, *copies[id]), note);
    }
    for (int i = 0; i < old->stores.count; i++) {
        Store store = old->stores.items[i];
        store.node = *copies[store.node];
        PUSH(fusion->job, graph->stores, store);
    }
    for (int i = 0; i < old->directions.count; i++) {
        Direction direction = old->directions.items[i];
        direction.node = *copies[direction.node];
        PUSH(fusion->job, graph->directions, direction);
    }
    graph->externs = old->externs;
    graph->externs.items = COPY(fusion->job, old->externs.items, old->externs.count);
    for (Extern *call = graph->externs.items; call < END_OF(graph->externs); call++)
        call->node = *copies[call->node];
    for (NodeId *id = fusion->renamed.items; id < END_OF(fusion->renamed); id++)
        *id = *copies[*id];
    fusion->graph = graph;
}
