/* Copies a plan's graph with some nodes replaced. */
#include "plan/plan.h"

/* NULL if every node stays. */
static const int64_t *mark_nodes(const Plan *plan, Mark mark, const void *context)
{
    int64_t *marks = NULL;
    for (NodeId id = 0, count = graph_size(plan->graph); id < count; id++) {
        int64_t own = mark(plan, id, context);
        if (!own)
            continue;
        marks = marks ? marks : NEW(plan->job, int64_t, count);
        marks[id] = own;
    }
    return marks;
}

void rewrite_graph(Plan *plan, Mark mark, const void *context, Replace replace)
{
    const int64_t *marks = mark_nodes(plan, mark, context);
    if (!marks)
        return;
    const Graph *old = plan->graph;
    NodeId *copies = NEW(plan->job, NodeId, graph_size(old));
    Graph *graph = NEW(plan->job, Graph, 1);
    *graph = (Graph){.job = plan->job, .maps = old->maps, .buffers = old->buffers, .semantics = old->semantics};
    for (NodeId id = 0; id < graph_size(old); id++) {
        Node node = *graph_node(old, id);
        const NodeNote *note = graph_note(old, id);
        for (int i = 0; i < 3 && node.operands[i] != NONE; i++)
            node.operands[i] = copies[node.operands[i]];
        graph->statement = note->statement;
        copies[id] =
            marks[id] ? replace(plan, graph, node, marks[id]) : graph_add(graph, node, note->tier, note->value);
        *graph_note(graph, copies[id]) = *note;
    }
    for (int i = 0; i < old->stores.count; i++) {
        Store store = old->stores.items[i];
        store.node = copies[store.node];
        PUSH(plan->job, graph->stores, store);
    }
    for (int i = 0; i < old->directions.count; i++) {
        Direction direction = old->directions.items[i];
        direction.node = copies[direction.node];
        PUSH(plan->job, graph->directions, direction);
    }
    for (NodeId *id = plan->renamed.items; id < END_OF(plan->renamed); id++)
        *id = copies[*id];
    plan->graph = graph;
}
