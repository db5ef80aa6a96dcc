/* Reductions that would need a trip through memory of their own are rewritten to fit into a neighbour's kernel. */
#include "fusion/passes.h"

enum {
    SHORTEST_ROW = 8,     /* the subtotals of shorter ones are too many to store */
    LONGEST_UNROLLED = 8, /* a longer row is a whole vector */
    UNROLLED_WORK = 200   /* for all the terms of a result */
};

static int64_t length_of(const Graph *graph, const Node *reduction)
{
    return map_count(graph_map(graph, reduction->other_map));
}

static bool may_regroup(const Fusion *fusion, NodeId id)
{
    const Node *node = graph_node(fusion->graph, id);
    return node->kind == NODE_REDUCE && !graph_note(fusion->graph, id)->steered &&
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
    NodeId earlier = may_regroup(fusion, id) && !is_tuple(node->primitive) && !node_is_product(node)
                         ? ((const Earlier *)context)->latest[node->operands[0]]
                         : NONE;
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

/* ---- Where a join's pieces lie in different orders, each is reduced in its own. ---- */

/* For each node, the overlay of such a piece that its first operands lead to; else NONE. */
static const NodeId *find_strewn_joins(const Graph *graph)
{
    const bool *strewn = find_strewn(graph);
    NodeId *joins = NEW(graph->job, NodeId, graph_size(graph));
    for (NodeId id = 0; id < graph_size(graph); id++) {
        const Node *node = graph_node(graph, id);
        bool overlays = node->kind == NODE_OVERLAY;
        NodeId next = overlays || node->kind == NODE_POINTWISE ? node->operands[overlays] : NONE;
        joins[id] = overlays && strewn[node->operands[0]] ? id : next == NONE ? NONE : joins[next];
    }
    return joins;
}

/* The stretch of the reduced axis that such a piece fills, as the number of a map, plus 1. */
static int64_t strewn_stretch(const Fusion *fusion, NodeId id, const void *context)
{
    const NodeId *joins = context;
    Graph *graph = fusion->graph;
    const Node *node = graph_node(graph, id);
    if (!may_regroup(fusion, id) || is_tuple(node->primitive) || graph_map(graph, node->other_map)->rank != 1 ||
        joins[node->operands[0]] == NONE)
        return 0;
    MapAxis along = graph_map(graph, node->other_map)->axes[0];
    const Node *join = graph_node(graph, joins[node->operands[0]]);
    if (join->count != node->count * along.size)
        return 0;
    const Map *piece = graph_map(graph, join->map);
    int64_t start = piece->offset / along.stride, size = map_count(piece) / node->count;
    if (piece->offset % along.stride || map_count(piece) % node->count || size == along.size ||
        start + size > along.size)
        return 0;
    Map stretch = {start, 1, {{size, 1}}};
    return graph_add_map(graph, &stretch) + 1;
}

static void add_by_stretches(const Fusion *fusion, Graph *graph, Node node, int64_t mark, NodeId *result)
{
    (void)fusion;
    Map stretch = graph_map_copy(graph, (int)mark - 1);
    MapAxis along = graph_map(graph, node.other_map)->axes[0];
    int64_t bounds[] = {0, stretch.offset, stretch.offset + stretch.axes[0].size, along.size},
            slabs = node.count / along.stride;
    *result = NONE;
    for (int i = 0; i < LENGTH(bounds) - 1; i++) {
        int64_t size = bounds[i + 1] - bounds[i];
        if (!size)
            continue;
        Map part = map_line(slabs, along.size * along.stride, bounds[i] * along.stride),
            kept = map_line(slabs, size * along.stride, 0), reduced = map_line(size, along.stride, 0);
        map_append(&part, size * along.stride, 1);
        map_append(&kept, along.stride, 1);
        NodeId own = graph_reduce(graph, node.primitive, graph_view(graph, node.operands[0], &part), &kept, &reduced);
        *result = *result == NONE ? own : graph_apply(graph, node.primitive, *result, own, NONE);
    }
}

void reduce_pieces_apart(Fusion *fusion)
{
    rewrite_graph(fusion, strewn_stretch, find_strewn_joins(fusion->graph), add_by_stretches);
}

/* ---- A few terms become a formula, which fuses with its users in any order, as any other does. ---- */

typedef struct Terms {
    const Price *prices;
    const bool *viewed; /* by node: something reads it, or a formula of it, in another order */
    int64_t *shared; /* by node: the most elements of anything in its formula that is walked for another purpose too */
} Terms;

static bool is_short(const Fusion *fusion, NodeId id)
{
    const Node *node = graph_node(fusion->graph, id);
    return may_regroup(fusion, id) && length_of(fusion->graph, node) < LONGEST_UNROLLED &&
           graph_node(fusion->graph, node->operands[0])->count > 1;
}

/* Where something else needs all the elements, the reduction can share that kernel, and a formula cannot. And no
 * tile can hold whole rows. */
static int64_t has_few_terms(const Fusion *fusion, NodeId id, const void *context)
{
    const Terms *terms = context;
    const Node *node = graph_node(fusion->graph, id);
    return is_short(fusion, id) && terms->shared[node->operands[0]] <= node->count &&
           !(terms->viewed[id] && map_is_identity(graph_map(fusion->graph, node->other_map)) &&
             terms->prices[node->operands[0]].bytes >= 1) &&
           terms->prices[node->operands[0]].work * (double)length_of(fusion->graph, node) <= UNROLLED_WORK;
}

static void add_terms(const Fusion *fusion, Graph *graph, Node node, int64_t mark, NodeId *results)
{
    (void)fusion, (void)mark;
    graph_reduce_by_terms(graph, &node, results);
}

void unroll_reductions(Fusion *fusion)
{
    const Graph *graph = fusion->graph;
    bool *needed = NEW(fusion->job, bool, graph_size(graph)), any = false; /* other than by short reductions */
    bool *viewed = NEW(fusion->job, bool, graph_size(graph));
    const bool *live = graph_live(graph);
    for (const Store *store = graph->stores.items; store < END_OF(graph->stores); store++)
        needed[store->node] = true;
    for (NodeId id = graph_size(graph) - 1; id >= 0; id--) {
        const Node *node = graph_node(graph, id);
        bool passes = live[id] && !is_short(fusion, id) && (needed[id] || node_is_collective(node));
        any |= live[id] && is_short(fusion, id);
        for (int i = 0; passes && i < 3 && node->operands[i] != NONE; i++)
            needed[node->operands[i]] = true;
        for (int i = 0; live[id] && !node_is_collective(node) && i < 3 && node->operands[i] != NONE; i++)
            viewed[node->operands[i]] |=
                viewed[id] || (node->kind == NODE_VIEW && node->count <= graph_node(graph, node->operands[0])->count);
    }
    if (!any)
        return;
    Terms terms = {price_nodes(fusion), viewed, NEW(fusion->job, int64_t, graph_size(graph))};
    for (NodeId id = 0; id < graph_size(graph); id++) {
        const Node *node = graph_node(graph, id);
        terms.shared[id] = needed[id] ? node->count : 0;
        for (int i = 0; !node_is_collective(node) && i < 3 && node->operands[i] != NONE; i++)
            terms.shared[id] = larger(terms.shared[id], terms.shared[node->operands[i]]);
    }
    rewrite_graph(fusion, has_few_terms, &terms, add_terms);
}
