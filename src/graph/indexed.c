#include "graph/indexed.h"

#include "graph/unsigned.h"

Expr sorted_words(Expr words, int64_t rows, int64_t length, BitRange bits)
{
    Graph *graph = words.graph;
    if (!rows || length <= 1 || bits.low == bits.high || graph_node(graph, words.id)->count == 1)
        return words;
    Map kept = map_line(rows, length, 0), along = map_line(length, 1, 0);
    Node node = node_blank(NODE_SORT, type_of(words), rows * length);
    node.operands[0] = words.id;
    node.map = graph_add_map(graph, &kept);
    node.other_map = graph_add_map(graph, &along);
    node.detail = bits.low | bits.high << 8;
    return (Expr){graph, graph_add(graph, node, TIER_DEVICE, (Number){0})};
}

static Expr signed_scatter(Expr base, Expr index, Expr values, Scatter scatter)
{
    Graph *graph = values.graph;
    Node node = node_blank(NODE_SCATTER, type_of(base.id == NONE ? values : base),
                           scatter.batches * scatter.places * scatter.width);
    if (!node.count || !scatter.count)
        return base.id == NONE ? number(values, 0) : base;
    Map fixed = map_line(scatter.batches, scatter.places * scatter.width, 0);
    map_append(&fixed, scatter.count, 0);
    map_append(&fixed, scatter.width, 1);
    Map along = map_line(scatter.places, scatter.width, 0);
    node.primitive = (uint8_t)scatter.combiner;
    node.flags = scatter.count == 1 ? UNIQUE : scatter.flags;
    node.operands[0] = values.id;
    node.operands[1] = index.id;
    node.operands[2] = base.id;
    node.map = graph_add_map(graph, &fixed);
    node.other_map = graph_add_map(graph, &along);
    node.detail = scatter.width;
    return (Expr){graph, graph_add(graph, node, TIER_DEVICE, (Number){0})};
}

Expr scattered(Expr base, Expr index, Expr values, Scatter scatter)
{
    Graph *graph = values.graph;
    if (!is_held_as_signed(type_of(values)))
        return signed_scatter(base, index, values, scatter);
    bool ordered = scatter.combiner == MIN || scatter.combiner == MAX;
    base.id = base.id == NONE ? NONE : unsigned_to_signed(graph, base.id, ordered);
    values.id = unsigned_to_signed(graph, values.id, ordered);
    return (Expr){graph, unsigned_from_signed(graph, signed_scatter(base, index, values, scatter).id, ordered)};
}

Scatter scatter_of(const Graph *graph, const Node *node)
{
    int64_t places = map_count(graph_map(graph, node->other_map)), batches = node->count / (places * node->detail);
    return (Scatter){batches,      places,          map_count(graph_map(graph, node->map)) / (batches * node->detail),
                     node->detail, node->primitive, node->flags};
}

Map scatter_index_map(const Graph *graph, const Node *node)
{
    Scatter scatter = scatter_of(graph, node);
    bool shared = graph_node(graph, node->operands[1])->count <= scatter.count;
    Map map = map_line(scatter.batches, shared ? 0 : scatter.count, 0);
    map_append(&map, scatter.count, 1);
    map_append(&map, scatter.width, 0);
    return map;
}

Expr padded_rows(Expr x, int64_t rows, int64_t length, int64_t width, int64_t to, Expr fill)
{
    Map inside = map_line(rows, to * width, 0);
    map_append(&inside, length * width, 1);
    return (Expr){x.graph, graph_overlay(x.graph, fill.id, rows * to * width, x.id, &inside)};
}

Expr places_in_rows(Graph *graph, int64_t rows, int64_t length, int64_t width)
{
    Map map = map_line(rows, 0, 0);
    map_append(&map, length, 1);
    map_append(&map, width, 0);
    return view((Expr){graph, graph_iota(graph, counting_type(length), length)}, &map);
}

Expr kept_of_rows(Expr x, int64_t rows, int64_t length, int64_t width, int64_t start, int64_t count)
{
    if (count == length)
        return x;
    Expr place = places_in_rows(x.graph, 1, length, 1);
    return scattered((Expr){x.graph, NONE}, sub(place, known_integer(x.graph, type_of(place), start)), x,
                     (Scatter){rows, count, length, width, REPLACE, UNIQUE});
}
