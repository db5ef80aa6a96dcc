/* Reductions that would need a trip through memory of their own are rewritten to fit into a neighbour's kernel. */
#include "fusion/passes.h"

enum {
    SHORTEST_ROW = 8,    /* the subtotals of shorter ones are too many to store */
    LONGEST_UNROLLED = 4 /* as the coordinates of a point */
};

static int64_t length_of(const Graph *graph, const Node *reduction)
{
    return map_count(graph_map(graph, reduction->other_map));
}

static bool may_regroup(const Fusion *fusion, NodeId id)
{
    const Node *node = graph_node(fusion->graph, id);
    return node->kind == NODE_REDUCE && !is_tuple(node->primitive) && !graph_note(fusion->graph, id)->steered &&
           (double)(node->count * length_of(fusion->graph, node)) > fusion->machine->launch_time;
}

/* For each node, the last reduction that it is or needs; else NONE. */
static const NodeId *latest_reductions(const Graph *graph)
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

typedef struct Earlier {
    const NodeId *latest;
    const Price *prices;
} Earlier;

/* That earlier reduction, plus 1. */
static int64_t rows_within(const Fusion *fusion, NodeId id, const void *context)
{
    const Graph *graph = fusion->graph;
    const Node *node = graph_node(graph, id);
    NodeId earlier = may_regroup(fusion, id) ? ((const Earlier *)context)->latest[node->operands[0]] : NONE;
    if (earlier == NONE)
        return 0;
    const Node *rows = graph_node(graph, earlier);
    int64_t width = length_of(graph, rows), length = length_of(graph, node);
    bool holds_rows = node->count == 1 || (map_is_identity(graph_map(graph, node->other_map)) &&
                                           map_is_identity(graph_map(graph, rows->other_map)) && length % width == 0);
    bool pays = width >= SHORTEST_ROW && width < length &&
                !reduction_is_split(fusion, ((const Earlier *)context)->prices, earlier);
    return rows->count * width == node->count * length && holds_rows && pays ? earlier + 1 : 0;
}

static void add_by_rows(const Fusion *fusion, Graph *graph, Node node, int64_t mark, NodeId *result)
{
    const Node *rows = graph_node(fusion->graph, (NodeId)mark - 1);
    Map kept = graph_map_copy(graph, rows->map), reduced = graph_map_copy(graph, rows->other_map);
    Map each = map_line(node.count, rows->count / node.count, 0), along = map_line(rows->count / node.count, 1, 0);
    NodeId subtotals = graph_reduce(graph, node.primitive, node.operands[0], &kept, &reduced);
    *result = graph_reduce(graph, node.primitive, subtotals, &each, &along);
}

void total_rows_first(Fusion *fusion)
{
    rewrite_graph(fusion, rows_within, &(Earlier){latest_reductions(fusion->graph), price_nodes(fusion)}, add_by_rows);
}

/* ---- A few terms, with more results than any operand has elements, such as distances, become a formula. ---- */

static int64_t has_few_terms(const Fusion *fusion, NodeId id, const void *largest)
{
    const Node *node = graph_node(fusion->graph, id);
    return may_regroup(fusion, id) && length_of(fusion->graph, node) <= LONGEST_UNROLLED &&
           graph_node(fusion->graph, node->operands[0])->count > 1 &&
           ((const int64_t *)largest)[node->operands[0]] < node->count;
}

static void add_terms(const Fusion *fusion, Graph *graph, Node node, int64_t mark, NodeId *result)
{
    (void)fusion, (void)mark;
    Map kept = graph_map_copy(graph, node.map), reduced = graph_map_copy(graph, node.other_map);
    Expr total = {0};
    for (int64_t i = 0; i < map_count(&reduced); i++) {
        kept.offset = map_apply(&reduced, i);
        Expr term = {graph, graph_view(graph, node.operands[0], &kept)};
        total = i ? binary(node.primitive, total, term) : term;
    }
    *result = total.id;
}

void unroll_reductions(Fusion *fusion)
{
    const Graph *graph = fusion->graph;
    int64_t *largest = NEW(fusion->job, int64_t, graph_size(graph)); /* of what each node must load or draw */
    for (NodeId id = 0; id < graph_size(graph); id++) {
        const Node *node = graph_node(graph, id);
        bool stands_alone =
            node->kind == NODE_LOAD || node->kind == NODE_RANDOM ||
            (node_is_collective(node) && node->kind != NODE_FIELD && !has_few_terms(fusion, id, largest));
        largest[id] = stands_alone ? node->count : 0;
        for (int i = 0; !stands_alone && i < 3 && node->operands[i] != NONE; i++)
            largest[id] = larger(largest[id], largest[node->operands[i]]);
    }
    rewrite_graph(fusion, has_few_terms, largest, add_terms);
}
