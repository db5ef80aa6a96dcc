/* Reductions that would need a trip through memory of their own are rewritten to fit into a neighbour's kernel. */
#include "base/integer.h"
#include "ops/expr.h"
#include "plan/plan.h"

enum {
    SHORTEST_ROW = 8,    /* the subtotals of shorter ones are too many to store */
    LONGEST_UNROLLED = 4 /* as the coordinates of a point */
};

static int64_t length_of(const Graph *graph, const Node *reduction)
{
    return map_count(graph_map(graph, reduction->other_map));
}

static bool is_large_reduction(const Plan *plan, const Node *node)
{
    return node->kind == NODE_REDUCE &&
           (double)(node->count * length_of(plan->graph, node)) > plan->machine->launch_time;
}

const NodeId *latest_reductions(const Graph *graph)
{
    NodeId *latest = NEW(graph->job, NodeId, graph_size(graph));
    for (NodeId id = 0; id < graph_size(graph); id++) {
        const Node *node = graph_node(graph, id);
        latest[id] = node->kind == NODE_REDUCE ? id : NONE;
        for (int i = 0; i < 3 && node->operands[i] != NONE; i++)
            latest[id] = (NodeId)larger(latest[id], latest[node->operands[i]]);
    }
    return latest;
}

/* ---- A total of whole rows that were just reduced, such as a loss after a softmax, first takes each row. ---- */

/* That earlier reduction, plus 1. */
static int64_t rows_within(const Plan *plan, NodeId id, const void *latest)
{
    const Graph *graph = plan->graph;
    const Node *node = graph_node(graph, id);
    NodeId earlier = is_large_reduction(plan, node) ? ((const NodeId *)latest)[node->operands[0]] : NONE;
    if (earlier == NONE)
        return 0;
    const Node *rows = graph_node(graph, earlier);
    int64_t width = length_of(graph, rows), length = length_of(graph, node);
    bool holds_rows = node->count == 1 || (map_is_identity(graph_map(graph, node->other_map)) &&
                                           map_is_identity(graph_map(graph, rows->other_map)) && length % width == 0);
    bool pays = width >= SHORTEST_ROW && width < length && !reduction_is_split(plan, earlier);
    return rows->count * width == node->count * length && holds_rows && pays ? earlier + 1 : 0;
}

static NodeId add_by_rows(const Plan *plan, Graph *graph, Node node, int64_t mark)
{
    const Node *rows = graph_node(plan->graph, (NodeId)mark - 1);
    Map kept = graph_map_copy(graph, rows->map), reduced = graph_map_copy(graph, rows->other_map);
    Map each = map_line(node.count, rows->count / node.count, 0), along = map_line(rows->count / node.count, 1, 0);
    NodeId subtotals = graph_reduce(graph, node.primitive, node.operands[0], &kept, &reduced);
    return graph_reduce(graph, node.primitive, subtotals, &each, &along);
}

void total_rows_first(Plan *plan)
{
    rewrite_graph(plan, rows_within, latest_reductions(plan->graph), add_by_rows);
}

/* ---- A few terms, with more results than any operand has elements, such as distances, become a formula. ---- */

static bool is_unrolled(const Plan *plan, const Node *node, const int64_t *largest)
{
    return is_large_reduction(plan, node) && length_of(plan->graph, node) <= LONGEST_UNROLLED &&
           graph_node(plan->graph, node->operands[0])->count > 1 && largest[node->operands[0]] < node->count;
}

static int64_t has_few_terms(const Plan *plan, NodeId id, const void *largest)
{
    return is_unrolled(plan, graph_node(plan->graph, id), largest);
}

static NodeId add_terms(const Plan *plan, Graph *graph, Node node, int64_t mark)
{
    (void)plan, (void)mark;
    Map kept = graph_map_copy(graph, node.map), reduced = graph_map_copy(graph, node.other_map);
    Expr total = {0};
    for (int64_t i = 0; i < map_count(&reduced); i++) {
        kept.offset = map_apply(&reduced, i);
        Expr term = {graph, graph_view(graph, node.operands[0], &kept)};
        total = i ? binary(node.primitive, total, term) : term;
    }
    return total.id;
}

void unroll_reductions(Plan *plan)
{
    const Graph *graph = plan->graph;
    int64_t *largest = NEW(plan->job, int64_t, graph_size(graph)); /* of what each node must load or draw */
    for (NodeId id = 0; id < graph_size(graph); id++) {
        const Node *node = graph_node(graph, id);
        bool stands_alone = node->kind == NODE_LOAD || node->kind == NODE_RANDOM ||
                            (node->kind == NODE_REDUCE && !is_unrolled(plan, node, largest));
        largest[id] = stands_alone ? node->count : 0;
        for (int i = 0; !stands_alone && i < 3 && node->operands[i] != NONE; i++)
            largest[id] = larger(largest[id], largest[node->operands[i]]);
    }
    rewrite_graph(plan, has_few_terms, largest, add_terms);
}
