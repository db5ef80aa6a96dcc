/* A reduction is free to take its elements in any order. Where most of its bytes come from an operand that lies in
 * another order than its source, it takes that operand's, and its results are viewed back into theirs. */
#include <stdlib.h>

#include "fusion/passes.h"
#include "fusion/profile.h"

enum {
    LONGEST_PATH = 64,
    FAR_STRIDE = 8,
    LONG_RUN = 16,     /* elements that fill a sector or a vector */
    SMALL_TABLE = 256, /* its indices are what comes from memory */
    SHORT_ROW = 64     /* that a kernel with several passes gathers well enough */
};

static const double MOST_BYTES = 0.6;

typedef struct Orientation {
    const bool *live;
    const Price *prices;
    const int64_t *widest_user;
    const unsigned *endings;
} Orientation;

/* How a large result walks the memory that most of its bytes come from. */
enum { ALONG = 1, ACROSS = 2 };

typedef struct Trail {
    const Graph *graph;
    Indices *indices;
    const Price *prices;
    int steps; /* that are left */
} Trail;

/* The bytes that come through an operand. */
static double weight_of(const Trail *trail, const Node *node, const Reads *reads, int i)
{
    const Graph *graph = trail->graph;
    bool looks_up = node->kind == NODE_GATHER && graph_node(graph, node->operands[0])->count <= SMALL_TABLE;
    if (reads->at[i] == NONE || (node->kind == NODE_GATHER && i != looks_up) ||
        (i && node->operands[i] == node->operands[0]))
        return 0;
    double count = (double)graph_node(graph, node->operands[i])->count;
    if (node->kind == NODE_OVERLAY && i && graph_node(graph, node->operands[i])->kind != NODE_OVERLAY)
        count -= (double)map_count(graph_map(graph, node->map));
    return count * trail->prices[node->operands[i]].bytes;
}

/* Follows the heaviest operands to memory. `share` gets the part of the node's bytes that lie at such a place. */
static AffineId follow(Trail *trail, NodeId id, AffineId index, double *share)
{
    const Node *node = graph_node(trail->graph, id);
    *share = 1;
    if (trail->steps-- <= 0 || affine_at(trail->indices, index)->depth >= FAR_STRIDE)
        return NONE;
    if (node->kind == NODE_LOAD)
        return index;
    if (node_is_collective(node) || node->operands[0] == NONE || graph_note(trail->graph, id)->placement)
        return NONE;
    Reads reads;
    node_reads(trail->indices, trail->graph, id, index, &reads);
    double weights[3], all = 0, own;
    int best = 0;
    for (int i = 0; i < 3; i++) {
        all += weights[i] = weight_of(trail, node, &reads, i);
        best = weights[i] > weights[best] ? i : best;
    }
    AffineId place = reads.at[best] == NONE ? NONE : follow(trail, node->operands[best], reads.at[best], share);
    *share *= weights[best];
    for (int i = 0; place != NONE && i < 3; i++)
        if (i != best && weights[i] * FAR_STRIDE > all && follow(trail, node->operands[i], reads.at[i], &own) == place)
            *share += own * weights[i];
    *share = all ? *share / all : 0;
    return place;
}

AffineId main_operand(const Fusion *fusion, Indices *indices, const Price *prices, NodeId id, double least_share)
{
    double share;
    AffineId place = follow(&(Trail){fusion->graph, indices, prices, LONGEST_PATH}, id,
                            affine_variable(indices, MEMBER_VARIABLE, graph_node(fusion->graph, id)->count), &share);
    return share >= least_share ? place : NONE;
}

/* The source's digits, in the order of the operand's memory; no digits if that is their own, or near enough. */
static Map memory_order(const Fusion *fusion, Indices *indices, const Node *node, AffineId operand)
{
    int64_t count = graph_node(fusion->graph, node->operands[0])->count, jumps[MAX_AXES];
    Map digits = map_line(count, 1, 0);
    for (const int32_t *map = (int32_t[]){node->map, node->other_map, NONE}; *map != NONE; map++)
        for (int i = 0; i < graph_map(fusion->graph, *map)->rank; i++)
            cut_digits(&digits, graph_map(fusion->graph, *map)->axes[i].stride);
    cut_digits_as(&digits, indices, operand);
    if (digits.rank == MAX_AXES)
        return (Map){0};
    for (int i = 0; i < digits.rank; i++) {
        MapAxis digit = digits.axes[i];
        int64_t jump = affine_jump(indices, operand, digit.stride, count), at = i;
        for (jump = jump ? jump : INT64_MAX; at && jumps[at - 1] < jump; at--) {
            jumps[at] = jumps[at - 1];
            digits.axes[at] = digits.axes[at - 1];
        }
        jumps[at] = jump;
        digits.axes[at] = digit;
    }
    int64_t run = 1; /* elements from the source's start that are near each other in memory */
    for (int64_t i = digits.rank - 1; i >= 0; i--)
        run *= digits.axes[i].stride == run && jumps[i] < FAR_STRIDE * run ? digits.axes[i].size : 1;
    return run >= FAR_STRIDE || jumps[digits.rank - 1] >= FAR_STRIDE ? (Map){0} : digits;
}

/* Whether a row can meet its operand in a tile. */
static bool fits_tile(const Fusion *fusion, const Node *node, const Map *order, double bytes)
{
    const Map *row = graph_map(fusion->graph, node->other_map);
    return map_is_identity(row) && order->axes[order->rank - 1].stride == map_count(row) &&
           fusion->costs->tile_rows(fusion->machine, map_count(row), (int)clamped((int64_t)bytes, 1, 8));
}

/* Whether a block that takes a few short rows would use all of each line. */
static bool gathers_well(const Fusion *fusion, const Node *node, const Map *order)
{
    MapAxis fastest = order->axes[order->rank - 1];
    return map_count(graph_map(fusion->graph, node->other_map)) < SHORT_ROW &&
           (fastest.stride < SHORT_ROW || map_axis_with(graph_map(fusion->graph, node->map), fastest) == NONE);
}

/* By node: ALONG and ACROSS, for all the large results that it goes into with no reduction between. */
static const unsigned *find_endings(const Fusion *fusion, const Price *prices)
{
    const Graph *graph = fusion->graph;
    unsigned *endings = NEW(fusion->job, unsigned, graph_size(graph));
    for (const Store *store = graph->stores.items; store < END_OF(graph->stores); store++) {
        int64_t count = graph_node(graph, store->node)->count;
        if ((double)count <= fusion->machine->launch_time || !prices[store->node].reduced)
            continue;
        Indices indices = {fusion->job};
        AffineId place = main_operand(fusion, &indices, prices, store->node, MOST_BYTES);
        const Map *to = graph_map(graph, store->map);
        bool along = place != NONE && to->rank && to->axes[to->rank - 1].stride == 1 &&
                     affine_jump(&indices, place, 1, count) == 1 &&
                     affine_jump(&indices, place, LONG_RUN, count) <= 2L * LONG_RUN;
        endings[store->node] |= along ? ALONG : ACROSS;
    }
    for (NodeId id = graph_size(graph) - 1; id >= 0; id--) {
        const Node *node = graph_node(graph, id);
        for (int i = 0; node->kind != NODE_REDUCE && i < 3 && node->operands[i] != NONE; i++)
            endings[node->operands[i]] |= endings[id];
    }
    return endings;
}

/* The number of the map that views the source in its new order, plus 1. */
static int64_t better_order(const Fusion *fusion, NodeId id, const void *context)
{
    const Orientation *orientation = context;
    const Node *node = graph_node(fusion->graph, id);
    if (node->kind != NODE_REDUCE || !orientation->live[id] || graph_note(fusion->graph, id)->steered)
        return 0;
    int64_t count = graph_node(fusion->graph, node->operands[0])->count;
    Indices indices = {fusion->job};
    AffineId operand = (double)count > fusion->machine->launch_time
                           ? main_operand(fusion, &indices, orientation->prices, node->operands[0], MOST_BYTES)
                           : NONE;
    Map order = operand == NONE ? (Map){0} : memory_order(fusion, &indices, node, operand);
    /* A tile takes a factor that lies along the sum as it is. */
    if (order.rank && node_is_product(node) &&
        (product_rows(fusion->graph, node) > THIN_ROWS ||
         map_axis_with(graph_map(fusion->graph, node->map), order.axes[order.rank - 1]) == NONE))
        return 0;
    /* A user of each element shares the kernel only in the same order, which is the source's unless it leads back. */
    bool keeps_order = orientation->widest_user[id] >= count && orientation->endings[id] != ALONG;
    if (!order.rank || (keeps_order && (gathers_well(fusion, node, &order) ||
                                        fits_tile(fusion, node, &order, orientation->prices[node->operands[0]].bytes))))
        return 0;
    return graph_add_map(fusion->graph, &order) + 1;
}

static void add_reordered(const Fusion *fusion, Graph *graph, Node node, int64_t mark, NodeId *results)
{
    (void)fusion;
    Map order = graph_map_copy(graph, (int)mark - 1), old = graph_map_copy(graph, node.map), walk = {0}, kept = {0},
        reduced = {0}, back = {0};
    int64_t place = map_count(&order), result_place = node.count, result_strides[MAX_AXES] = {0};
    for (int i = 0; i < order.rank; i++) {
        MapAxis digit = order.axes[i];
        bool stays = map_axis_with(&old, digit) != NONE;
        map_append(&walk, digit.size, digit.stride);
        map_append(stays ? &kept : &reduced, digit.size, place /= digit.size);
        result_strides[i] = result_place /= stays ? digit.size : 1;
    }
    for (int axis = 0; axis < old.rank; axis++) {
        int64_t end = old.axes[axis].stride * old.axes[axis].size;
        for (int i = 0; end > old.axes[axis].stride; i = (i + 1) % (int)order.rank) {
            if (order.axes[i].stride * order.axes[i].size != end)
                continue;
            map_append(&back, order.axes[i].size, result_strides[i]);
            end = order.axes[i].stride;
        }
    }
    int fields = combiner_fields(node.primitive);
    for (int field = 0; field < fields; field++) {
        NodeId viewed = node.operands[field] = graph_view(graph, node.operands[field], &walk);
        if (graph_node(graph, viewed)->kind == NODE_VIEW)
            graph_note(graph, viewed)->placement = INLINED; /* it only undoes another order */
    }
    node.map = graph_add_map(graph, &kept);
    node.other_map = graph_add_map(graph, &reduced);
    graph_add_reduction(graph, node, results);
    for (int field = 0; field < fields; field++)
        results[field] = graph_view(graph, results[field], &back);
}

void orient_reductions(Fusion *fusion)
{
    const bool *live = graph_live(fusion->graph);
    const Price *prices = price_nodes(fusion);
    Orientation orientation = {live, prices, widest_users(fusion->graph, live), find_endings(fusion, prices)};
    rewrite_graph(fusion, better_order, &orientation, add_reordered);
}
