/* Packed weights have several fields in each element, such as the two halves of a byte. With lanes along the weights,
 * neighbours would each need a formula of their own. So a product's term becomes the sum for all the fields of one
 * element: the lanes then lie along memory, and every one does the same. The other factor may be stored in that
 * order first. */
#include "fusion/passes.h"

enum {
    MOST_FIELDS = 8,
    PICKED_FIELDS = 4,    /* a thread picks so many neighbours of the other factor out of the vectors that it loads */
    FARTHEST_FIELD = 256, /* along the sum, from the field before it; or else half of the sum */
    SHORTEST_SUM = 16,    /* of whole elements */
    MANY_REPEATS = 16     /* of the other factor, so that storing it costs next to nothing */
};

/* The fields of an element are `distance` apart along the sum. */
typedef struct Packing {
    int32_t distance;
    int16_t fields, factor;
} Packing;

typedef union Marked {
    Packing packing;
    int64_t mark;
} Marked;

static int fields_at(const Indices *indices, AffineId place, MapAxis sum, int64_t distance, int64_t count)
{
    int fields = 1;
    while (fields < MOST_FIELDS && sum.size % (2 * distance * fields) == 0 && sum.size >= 2L * fields * SHORTEST_SUM &&
           !affine_jump(indices, place, distance * fields * sum.stride, count))
        fields *= 2;
    return fields;
}

static int64_t packing_of(const Fusion *fusion, NodeId id, const void *context)
{
    const Graph *graph = fusion->graph;
    const Node *node = graph_node(graph, id);
    if (!node_is_product(node) || graph_note(graph, id)->steered || graph_map(graph, node->other_map)->rank != 1)
        return 0;
    const Node *terms = graph_node(graph, node->operands[0]);
    MapAxis sum = graph_map(graph, node->other_map)->axes[0];
    for (int factor = 1; factor >= 0 && terms == product_terms(graph, node) && terms->count > 1; factor--) {
        Indices indices = {fusion->job};
        AffineId place = beneath_views(graph, terms->operands[factor])->kind == NODE_LOAD
                             ? NONE
                             : main_operand(fusion, &indices, context, terms->operands[factor], 0);
        for (int64_t near = 1; place != NONE && near <= 2L * FARTHEST_FIELD; near *= 2) {
            int64_t distance = near <= FARTHEST_FIELD ? near : clamped(sum.size / 2, 1, INT32_MAX);
            Packing packing = {(int32_t)distance, (int16_t)fields_at(&indices, place, sum, distance, terms->count),
                               (int16_t)factor};
            if (packing.fields > 1)
                return (Marked){packing}.mark;
        }
    }
    return 0;
}

/* Adds the axes that walk the whole elements of a sum. */
static void append_elements(Map *map, Packing packing, MapAxis sum)
{
    int64_t period = (int64_t)packing.distance * packing.fields;
    map_append(map, sum.size / period, period * sum.stride);
    map_append(map, packing.distance, sum.stride);
}

static Expr field_of(Expr factor, int64_t count, Packing packing, MapAxis sum, int field)
{
    Map map = map_line(count / (sum.size * sum.stride), sum.size * sum.stride,
                       (int64_t)field * packing.distance * sum.stride);
    append_elements(&map, packing, sum);
    map_append(&map, sum.stride, 1);
    return view(factor, &map);
}

/* Where the factor repeats whole rows many times: stores each of those once, field by field. False otherwise. */
static bool lay_out_fields(const Machine *machine, Expr factor, Packing packing, MapAxis sum, Expr *fields)
{
    Graph *graph = factor.graph;
    const Node *node = graph_node(graph, factor.id);
    node = node->kind == NODE_POINTWISE && node->primitive == CAST ? graph_node(graph, node->operands[0]) : node;
    if (node->kind != NODE_VIEW || sum.stride != 1)
        return false;
    Map map = graph_map_copy(graph, node->map), once = {.offset = map.offset}, again = {0};
    int64_t strides[MAX_AXES], count = sum.size, last = map.rank - 1;
    for (int64_t i = last - 1; i >= 0; i--) {
        strides[i] = map.axes[i].stride ? count : 0;
        count *= strides[i] ? map.axes[i].size : 1;
    }
    if (map.axes[last].size != sum.size || count * MANY_REPEATS > node->count || map.rank + 2 > MAX_AXES)
        return false;
    for (int i = 0; i < last; i++) {
        map_append(&once, strides[i] ? map.axes[i].size : 1, map.axes[i].stride);
        map_append(&again, map.axes[i].size, strides[i]);
    }
    map_append(&once, packing.fields, packing.distance * map.axes[last].stride);
    append_elements(&once, packing, map.axes[last]);
    map_append(&again, sum.size / packing.fields, 1);
    Expr stored = view((Expr){graph, node->operands[0]}, &once);
    stored = machine->has_paired_halves ? stored : cast(stored, type_of(factor));
    graph_note(graph, stored.id)->placement = LAID_OUT;
    for (int field = 0; field < packing.fields; field++, again.offset += sum.size / packing.fields)
        fields[field] = cast(view(stored, &again), type_of(factor));
    return true;
}

static void add_by_fields(const Fusion *fusion, Graph *graph, Node node, int64_t mark, NodeId *result)
{
    Packing packing = (Marked){.mark = mark}.packing;
    Node terms = *graph_node(graph, node.operands[0]);
    MapAxis sum = graph_map(graph, node.other_map)->axes[0];
    Expr weights = {graph, terms.operands[packing.factor]}, other = {graph, terms.operands[!packing.factor]},
         others[MOST_FIELDS] = {0}, total = {0};
    bool picks = !fusion->machine->has_vector_unit &&
                 (packing.distance >= SHORTEST_SUM || (packing.distance == 1 && packing.fields <= PICKED_FIELDS));
    bool stored = !picks && lay_out_fields(fusion->machine, other, packing, sum, others);
    for (int field = 0; field < packing.fields; field++) {
        Expr term = summed_product(stored ? others[field] : field_of(other, terms.count, packing, sum, field),
                                   field_of(weights, terms.count, packing, sum, field));
        total = field ? add(total, term) : term;
    }
    int64_t length = sum.size / packing.fields;
    Map kept = map_line(node.count / sum.stride, length * sum.stride, 0), reduced = map_line(length, sum.stride, 0);
    map_append(&kept, sum.stride, 1);
    node.operands[0] = total.id;
    node.map = graph_add_map(graph, &kept);
    node.other_map = graph_add_map(graph, &reduced);
    graph_add_reduction(graph, node, result);
}

void unpack_products(Fusion *fusion)
{
    bool any = false;
    for (NodeId id = 0; id < graph_size(fusion->graph); id++)
        any |= node_is_product(graph_node(fusion->graph, id));
    if (any)
        rewrite_graph(fusion, packing_of, price_nodes(fusion), add_by_fields);
}
