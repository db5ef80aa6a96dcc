/* Views that a large kernel would gather element by element are stored first, in the order that it reads them.
 * Results that only reorder a reduction's are stored by its kernel. */
#include <stdlib.h>

#include "fusion/passes.h"

enum {
    FAR_STRIDE = 8, /* from here on, each element takes a sector or a cache line of its own */
    NEAR_STRIDE = 4,
    WHOLE_RUN = 64,   /* bytes */
    TINY_TABLE = 32,  /* it is a cache line or two, or stays in registers */
    CUT_LAUNCHES = 2, /* elements that are worth one more launch, in its time */
    MANY_REPEATS = 16 /* of what is stored, so that storing it costs next to nothing */
};

static const double REPEAT_LAUNCHES = 0.5; /* the same, for a launch that stores next to nothing */

/* NULL for any other node. */
static const Map *large_view(const Fusion *fusion, NodeId id, double launches)
{
    const Node *node = graph_node(fusion->graph, id);
    bool large = node->kind == NODE_VIEW && (double)node->count >= launches * fusion->machine->launch_time;
    return large && !graph_note(fusion->graph, id)->steered ? graph_map(fusion->graph, node->map) : NULL;
}

/* Whether the view is transposed, and no tile of the rows that it is reduced in can hold it. */
static bool needs_laying_out(const Fusion *fusion, NodeId id, const Node *reduction)
{
    const Graph *graph = fusion->graph;
    const Node *node = graph_node(graph, id);
    const Map *map = large_view(fusion, id, CUT_LAUNCHES), *row = graph_map(graph, reduction->other_map);
    if (!map || node->count > graph_node(graph, node->operands[0])->count)
        return false;
    MapAxis last = map->axes[map->rank - 1];
    int64_t within = last.size, across = 0; /* the elements from one step along the operand's memory to the next */
    for (int64_t i = map->rank - 2; i >= 0; within *= map->axes[i--].size)
        across = llabs(map->axes[i].stride) == 1 && map->axes[i].size >= FAR_STRIDE ? within : across;
    bool tiles = map_is_identity(row) && across == map_count(row) &&
                 fusion->costs->tile_rows(fusion->machine, across, DTYPES[node->dtype].size);
    return across && !tiles && last.size > scaled(fusion->machine, fusion->costs->gathered_row) &&
           llabs(last.stride) >= FAR_STRIDE;
}

const bool *find_strewn(const Graph *graph)
{
    bool *strewn = NEW(graph->job, bool, graph_size(graph));
    for (NodeId id = 0; id < graph_size(graph); id++) {
        const Node *node = graph_node(graph, id);
        if (node_is_collective(node) || node->count == 1)
            continue;
        const Map *map = node->kind == NODE_VIEW || node->kind == NODE_GATHER ? graph_map(graph, node->map) : NULL;
        int64_t step = map ? llabs(map->axes[map->rank - 1].stride) : 1;
        int64_t source = map ? graph_node(graph, node->operands[0])->count : 0;
        bool picks = node->kind == NODE_GATHER && source > TINY_TABLE &&
                     (step ? map->axes[map->rank - 1].size < FAR_STRIDE : !(node->flags & STEADY));
        strewn[id] = picks || (step >= FAR_STRIDE && source * MANY_REPEATS > node->count);
        for (int i = 0; step && i < (map ? 1 : 3) && node->operands[i] != NONE; i++) {
            NodeId operand = node->operands[i];
            strewn[id] |= strewn[operand] && !graph_note(graph, operand)->placement &&
                          graph_node(graph, operand)->count * MANY_REPEATS > node->count;
        }
    }
    return strewn;
}

/* Whether the view's rows would be gathered, many times over. A CPU must gather even where each element repeats for
 * less than whole vectors, as the statistics of a group norm do in channels-last order. */
static int64_t is_gathered_repeatedly(const Fusion *fusion, NodeId id, const void *context)
{
    (void)context;
    const Map *map = large_view(fusion, id, REPEAT_LAUNCHES);
    if (!map)
        return false;
    MapAxis last = map->axes[map->rank - 1];
    if (last.stride ? llabs(last.stride) <= 2 : last.size >= fusion->costs->gathered_repeat)
        return false;
    int64_t repeats = 1;
    for (int i = 0; i < map->rank - 1; i++)
        repeats *= map->axes[i].stride ? 1 : map->axes[i].size;
    return repeats >= MANY_REPEATS;
}

/* Whether a view repeats a value whose elements would be gathered again each time. A kernel can take them from a tile
 * only if they do not repeat in neighbouring lanes. One for each row of a `reduction` is loaded just once. */
static bool repeats_strewn(const Fusion *fusion, const bool *strewn, NodeId id, const Node *reduction)
{
    const Graph *graph = fusion->graph;
    const Node *node = graph_node(graph, id);
    const Map *map = large_view(fusion, id, REPEAT_LAUNCHES);
    int64_t count = map ? graph_node(graph, node->operands[0])->count : 0;
    if (!map || !strewn[node->operands[0]] || node->count <= count)
        return false;
    MapAxis last = map->axes[map->rank - 1];
    const Map *row = reduction ? graph_map(graph, reduction->other_map) : NULL;
    if (row && map_is_identity(row) && !last.stride && map_count(row) == last.size && last.size >= FAR_STRIDE)
        return false;
    return last.stride ? node->count >= MANY_REPEATS * count
                       : last.size > 2 && (double)count >= CUT_LAUNCHES * fusion->machine->launch_time;
}

/* Whether it is a join whose pieces are whole rows of the reduction. */
static bool joins_rows(const Graph *graph, const Node *node, const Node *reduction)
{
    if (!reduction || node->kind != NODE_OVERLAY)
        return false;
    const Map *piece = graph_map(graph, node->map), *row = graph_map(graph, reduction->other_map);
    return piece->rank && map_is_identity(row) && piece->axes[piece->rank - 1].stride == 1 &&
           piece->axes[piece->rank - 1].size % map_count(row) == 0;
}

/* Whether it is a view that takes all of its source, in long runs, as a roll does. */
static bool keeps_rows(const Graph *graph, const Node *node)
{
    const Map *map = node->kind == NODE_VIEW ? graph_map(graph, node->map) : NULL;
    return map && map->rank && map->axes[map->rank - 1].stride == 1 && map->axes[map->rank - 1].size >= WHOLE_RUN &&
           (node->flags & COVERING || node->count >= graph_node(graph, node->operands[0])->count);
}

static void lay_out(const Graph *graph, NodeId id)
{
    NodeNote *note = graph_note(graph, id);
    note->placement = note->placement || note->steered ? note->placement : LAID_OUT;
}

/* A tile serves two orders. Where a node's operands have those, and `view` takes its results in a third, this gives the
 * operand that is not in the node's own; else NONE. */
static NodeId third_order(const Fusion *fusion, const bool *strewn, const Price *prices, const Node *node,
                          const Map *view)
{
    NodeId odd = node->operands[strewn[node->operands[1]]];
    while (graph_node(fusion->graph, odd)->kind == NODE_POINTWISE &&
           node_is_free(fusion->graph, graph_node(fusion->graph, odd)))
        odd = graph_node(fusion->graph, odd)->operands[0];
    Indices indices = {fusion->job};
    AffineId place = main_operand(fusion, &indices, prices, odd, 1);
    bool large = prices[node->operands[0]].bytes >= 1 && prices[node->operands[1]].bytes >= 1;
    return large && place != NONE &&
                   affine_jump(&indices, place, llabs(view->axes[view->rank - 1].stride), node->count) >= FAR_STRIDE
               ? odd
               : NONE;
}

static void store_third_orders(const Fusion *fusion, const bool *live, const bool *strewn, const Price *prices)
{
    const Graph *graph = fusion->graph;
    const Map **transposed_by = NEW(fusion->job, const Map *, graph_size(graph));
    for (NodeId id = graph_size(graph) - 1; id >= 0; id--) {
        const Node *node = graph_node(graph, id);
        const Map *view = live[id] ? large_view(fusion, id, CUT_LAUNCHES) : NULL;
        if (view && llabs(view->axes[view->rank - 1].stride) >= FAR_STRIDE)
            transposed_by[node->operands[0]] = view;
        if (node->kind != NODE_POINTWISE || !transposed_by[id])
            continue;
        if (node->operands[1] != NONE && strewn[node->operands[0]] != strewn[node->operands[1]]) {
            NodeId odd = third_order(fusion, strewn, prices, node, transposed_by[id]);
            if (odd != NONE)
                lay_out(graph, odd);
        }
        for (int i = 0; i < 3 && node->operands[i] != NONE; i++)
            transposed_by[node->operands[i]] = transposed_by[id];
    }
}

void store_transposes(Fusion *fusion)
{
    const Graph *graph = fusion->graph;
    const bool *live = graph_live(graph), *strewn = find_strewn(graph);
    const Price *prices = price_nodes(fusion);
    const Node **reduced_by = NEW(fusion->job, const Node *, graph_size(graph));
    for (NodeId id = graph_size(graph) - 1; id >= 0; id--) {
        const Node *node = graph_node(graph, id);
        /* A draw, say, has no bytes, and can be made in any order. */
        if (reduced_by[id] && prices[id].bytes && needs_laying_out(fusion, id, reduced_by[id]))
            lay_out(graph, id);
        if (live[id] && repeats_strewn(fusion, strewn, id, reduced_by[id]) && !is_gathered_repeatedly(fusion, id, NULL))
            lay_out(graph, node->operands[0]);
        bool in_step =
            node->kind == NODE_POINTWISE || joins_rows(graph, node, reduced_by[id]) || keeps_rows(graph, node);
        const Node *user = node->kind == NODE_REDUCE && live[id] ? node : in_step ? reduced_by[id] : NULL;
        for (int i = 0; user && i < 3 && node->operands[i] != NONE; i++)
            reduced_by[node->operands[i]] = user;
    }
    store_third_orders(fusion, live, strewn, prices);
    /* Columns cannot be summed from a tile, and a result is stored in any case. */
    for (const Store *store = graph->stores.items; store < END_OF(graph->stores); store++) {
        const Map *row = reduced_by[store->node] ? graph_map(graph, reduced_by[store->node]->other_map) : NULL;
        if (row && row->axes[row->rank - 1].stride > 1 && strewn[store->node] &&
            (double)graph_node(graph, store->node)->count >= fusion->machine->launch_time)
            lay_out(graph, store->node);
    }
}

static void add_stored(const Fusion *fusion, Graph *graph, Node node, int64_t mark, NodeId *result)
{
    (void)fusion, (void)mark;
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
    *result = graph_view(graph, stored, &again);
}

void store_repeats(Fusion *fusion)
{
    rewrite_graph(fusion, is_gathered_repeatedly, NULL, add_stored);
}

/* Of a map that only reorders; else it has no axes. */
static Map inverse_of(const Map *map)
{
    Map inverse = {0};
    int64_t count = map_count(map), end = count, places[MAX_AXES];
    for (int i = 0; i < map->rank; i++)
        places[i] = count /= map->axes[i].size;
    for (int found = 0; found < map->rank; found++) {
        int i = 0;
        while (i < map->rank && map->axes[i].stride * map->axes[i].size != end)
            i++;
        if (i == map->rank)
            return (Map){0};
        map_append(&inverse, map->axes[i].size, places[i]);
        end = map->axes[i].stride;
    }
    return end == 1 && !map->offset ? inverse : (Map){0};
}

/* By node: the reduction whose kernel could make it, as a result or with one for each element; else NONE. */
static const NodeId *find_makers(const Graph *graph)
{
    NodeId *makers = NEW(graph->job, NodeId, graph_size(graph));
    for (NodeId id = 0; id < graph_size(graph); id++) {
        const Node *node = graph_node(graph, id);
        makers[id] = node->kind == NODE_REDUCE ? id : NONE;
        for (int i = 0;
             (node->kind == NODE_POINTWISE || node->kind == NODE_FIELD) && i < 3 && node->operands[i] != NONE; i++)
            makers[id] = (NodeId)larger(makers[id], makers[node->operands[i]]);
        NodeId spread = node->kind == NODE_VIEW ? makers[node->operands[0]] : NONE;
        if (spread != NONE && node->count > graph_node(graph, node->operands[0])->count &&
            node->count == graph_node(graph, graph_node(graph, spread)->operands[0])->count)
            makers[id] = spread;
    }
    return makers;
}

/* A reduction's kernel makes its values in its own order, so a result in another would take a second kernel. The first
 * can put each in its place, where that fills whole sectors, or a GPU's cache can gather a few rows that share them.
 * Otherwise it at least stores the narrow values, and not its own wide ones. */
void store_reordered(Fusion *fusion)
{
    Graph *graph = fusion->graph;
    bool any = false;
    for (const Store *store = graph->stores.items; store < END_OF(graph->stores); store++)
        any |= graph_node(graph, store->node)->kind == NODE_VIEW;
    if (!any || graph->directions.count)
        return;
    const NodeId *makers = find_makers(graph);
    const int *users = count_users(graph);
    const Price *prices = price_nodes(fusion);
    for (Store *store = graph->stores.items; store < END_OF(graph->stores); store++) {
        const Node *node = graph_node(graph, store->node);
        NodeId source = node->operands[0];
        if (node->kind != NODE_VIEW || graph_note(graph, store->node)->placement ||
            graph->buffers.items[store->buffer].kind == BUFFER_INPUT || makers[source] == NONE ||
            users[store->node] > 1 || users[source] > 1 || node->count != graph_node(graph, source)->count ||
            !map_is_identity(graph_map(graph, store->map)) || reduction_is_split(fusion, prices, makers[source]))
            continue;
        Map inverse = inverse_of(graph_map(graph, node->map));
        MapAxis last = inverse.rank ? inverse.axes[inverse.rank - 1] : (MapAxis){0, FAR_STRIDE};
        if (last.stride == 1 ? last.size * DTYPES[node->dtype].size >= WHOLE_RUN
                             : fusion->machine->has_threads && last.stride <= NEAR_STRIDE)
            *store = (Store){source, store->buffer, graph_add_map(graph, &inverse)};
        else if (DTYPES[node->dtype].size < DTYPES[graph_dtype(graph, makers[source])].size &&
                 node->count == graph_node(graph, makers[source])->count &&
                 large_view(fusion, store->node, CUT_LAUNCHES))
            lay_out(graph, source);
    }
}
