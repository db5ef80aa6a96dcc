#include "graph/graph.h"

#include <string.h>

#include "base/integer.h"

enum { MAX_NODES = 4000000 };

Map graph_map_copy(const Graph *graph, int map)
{
    Map copy = {0};
    memcpy(&copy, graph_map(graph, map), map_bytes(graph_map(graph, map)));
    return copy;
}

int graph_add_map(Graph *graph, const Map *map)
{
    return intern(graph->job, &graph->maps, map, map_bytes(map));
}

int graph_add_buffer(Graph *graph, Buffer buffer)
{
    PUSH(graph->job, graph->buffers, buffer);
    return graph->buffers.count - 1;
}

void graph_add_store(Graph *graph, NodeId node, int buffer, const Map *map)
{
    if (map_count(map))
        PUSH(graph->job, graph->stores, (Store){node, buffer, graph_add_map(graph, map)});
}

NodeId graph_add(Graph *graph, Node node, Tier tier, Number value)
{
    NodeId id = intern(graph->job, &graph->nodes, &node, sizeof node);
    if (id == MAX_NODES)
        fail(graph->job, BZ_INVALID, "the program unfolds into more than %d primitive operations", MAX_NODES);
    if (id == graph_size(graph))
        PUSH(graph->job, graph->notes, (NodeNote){.tier = tier, .value = value, .statement = graph->statement});
    return id;
}

Node node_blank(NodeKind kind, DType dtype, int64_t count)
{
    return (Node){(uint8_t)kind, (uint8_t)dtype, 0, 0, {NONE, NONE, NONE}, NONE, NONE, count, 0};
}

static NodeId add_device(Graph *graph, Node node)
{
    return graph_add(graph, node, TIER_DEVICE, (Number){0});
}

/* Stands for an array of no elements. It is no constant, so no check can fail on its value. */
static NodeId nothing(Graph *graph, DType dtype)
{
    return add_device(graph, node_blank(NODE_IOTA, dtype, 1));
}

NodeId graph_constant(Graph *graph, DType dtype, Number value, Tier tier)
{
    Node node = node_blank(NODE_CONSTANT, dtype, 1);
    node.primitive = (uint8_t)tier; /* a size must not be taken for the literal that it happens to equal */
    node.detail = value.integer;
    return graph_add(graph, node, tier, value);
}

NodeId graph_scalar(Graph *graph, DType dtype, int slot, Number value)
{
    Node node = node_blank(NODE_SCALAR, dtype, 1);
    node.detail = slot;
    return graph_add(graph, node, TIER_HOST, value);
}

NodeId graph_load(Graph *graph, DType dtype, int buffer)
{
    Node node = node_blank(NODE_LOAD, dtype, graph->buffers.items[buffer].bytes / DTYPES[dtype].size);
    node.detail = buffer;
    return node.count ? add_device(graph, node) : nothing(graph, dtype);
}

NodeId graph_iota(Graph *graph, DType dtype, int64_t count)
{
    return count > 1 ? add_device(graph, node_blank(NODE_IOTA, dtype, count))
           : count   ? graph_constant(graph, dtype, (Number){0}, TIER_LITERAL)
                     : nothing(graph, dtype);
}

NodeId graph_add_pointwise(Graph *graph, Node node)
{
    Tier tier = TIER_LITERAL;
    Number operands[3] = {0}, value = {0};
    for (int i = 0; i < 3 && node.operands[i] != NONE; i++) {
        const NodeNote *note = graph_note(graph, node.operands[i]);
        tier = note->tier > tier ? note->tier : tier;
        operands[i] = note->value;
        node.count = larger(node.count, graph_node(graph, node.operands[i])->count);
    }
    if (tier != TIER_DEVICE)
        value = primitive_evaluate(node.primitive, graph_dtype(graph, node.operands[0]), node.dtype, operands);
    return tier < TIER_HOST ? graph_constant(graph, node.dtype, value, tier) : graph_add(graph, node, tier, value);
}

NodeId graph_check(Graph *graph, NodeId value, NodeId bad, Fault fault, NodeId culprit, int64_t bound)
{
    uint64_t origin = fault_origin(fault, graph->statement, larger(bound, 0));
    culprit = culprit == NONE ? graph_constant(graph, I64, (Number){0}, TIER_LITERAL) : culprit;
    const NodeNote *note = graph_note(graph, bad);
    if (note->tier != TIER_DEVICE && note->value.integer)
        fail(graph->job, BZ_INVALID, "%s",
             fault_message(graph->job, (FaultReport){origin, graph_note(graph, culprit)->value.integer}));
    if (note->tier < TIER_HOST)
        return value;
    /* A condition that the host knows is checked there, before anything runs. */
    bool on_host = note->tier == TIER_HOST;
    Node node = node_blank(NODE_POINTWISE, on_host ? BOOL : graph_dtype(graph, value), 1);
    node.primitive = CHECK;
    node.operands[0] = on_host ? bad : value;
    node.operands[1] = bad;
    node.operands[2] = culprit;
    node.detail = (int64_t)origin;
    NodeId checked = graph_add_pointwise(graph, node);
    return on_host ? value : checked;
}

/* Whether they take turns, as a complex array's parts do. */
static bool never_meet(const Map *a, const Map *b)
{
    int64_t step = 0;
    for (int i = 0; i < a->rank + b->rank; i++)
        step = common_divisor(step, i < a->rank ? a->axes[i].stride : b->axes[i - a->rank].stride);
    return step && (a->offset - b->offset) % step;
}

NodeId graph_view(Graph *graph, NodeId source, const Map *map)
{
    for (const Node *top; (top = graph_node(graph, source))->kind == NODE_OVERLAY && top->operands[1] != NONE &&
                          never_meet(map, graph_map(graph, top->map));)
        source = top->operands[1];
    const Node *from = graph_node(graph, source);
    Node node = node_blank(NODE_VIEW, from->dtype, map_count(map));
    if (!node.count)
        return nothing(graph, from->dtype);
    if (from->count == 1 || (map_is_identity(map) && node.count == from->count))
        return source;
    node.operands[0] = source;
    node.map = graph_add_map(graph, map);
    node.flags = graph->flags & COVERING;
    if (from->kind == NODE_OVERLAY && from->map == node.map)
        return from->operands[0];
    return add_device(graph, node);
}

NodeId graph_overlay(Graph *graph, NodeId base, int64_t count, NodeId piece, const Map *map)
{
    if (map_count(map) == count)
        return piece;
    if (!map_count(map))
        return base;
    Node node = node_blank(NODE_OVERLAY, graph_dtype(graph, piece), count);
    node.map = graph_add_map(graph, map);
    while (base != NONE && graph_node(graph, base)->kind == NODE_OVERLAY && graph_node(graph, base)->map == node.map)
        base = graph_node(graph, base)->operands[1];
    node.operands[0] = piece;
    node.operands[1] = base;
    return add_device(graph, node);
}

NodeId graph_gather(Graph *graph, NodeId source, const Map *map, NodeId index, const Map *along)
{
    Node node = node_blank(NODE_GATHER, graph_dtype(graph, source), map_count(map));
    if (!node.count)
        return nothing(graph, node.dtype);
    node.operands[0] = source;
    node.operands[1] = index;
    node.flags = graph->flags & STEADY;
    node.map = graph_add_map(graph, map);
    node.other_map = graph_add_map(graph, along);
    return add_device(graph, node);
}

NodeId graph_reduce(Graph *graph, Primitive primitive, NodeId source, const Map *kept, const Map *reduced)
{
    Node node = node_blank(NODE_REDUCE, graph_dtype(graph, source), map_count(kept));
    if (!node.count || !map_count(reduced))
        return graph_constant(graph, node.dtype, primitive_identity(primitive, node.dtype), TIER_LITERAL);
    if (!reduced->rank)
        return source;
    node.primitive = (uint8_t)primitive;
    node.operands[0] = source;
    node.map = graph_add_map(graph, kept);
    node.other_map = graph_add_map(graph, reduced);
    return add_device(graph, node);
}

NodeId graph_random(Graph *graph, NodeId seed, NodeId counter, int64_t subsequences, int64_t words)
{
    Node node = node_blank(NODE_RANDOM, I32, subsequences * words);
    node.operands[0] = seed;
    node.operands[1] = counter;
    node.detail = words;
    return node.count ? add_device(graph, node) : nothing(graph, I32);
}

Number graph_pin(Graph *graph, NodeId id)
{
    NodeNote *note = graph_note(graph, id);
    if (note->tier == TIER_DEVICE)
        fail(graph->job, BZ_UNSUPPORTED, "a shape or a branch cannot depend on a tensor's data");
    note->pinned = true;
    return note->value;
}

bool *graph_live(const Graph *graph)
{
    bool *live = NEW(graph->job, bool, graph_size(graph));
    for (int i = 0; i < graph->stores.count; i++)
        live[graph->stores.items[i].node] = true;
    for (NodeId id = graph_size(graph) - 1; id >= 0; id--) {
        const Node *node = graph_node(graph, id);
        if (node->kind == NODE_EXTERN ||
            (node->kind == NODE_POINTWISE && node->primitive == CHECK && graph_note(graph, id)->tier == TIER_HOST))
            live[id] = true;
        if (live[id] && node->kind == NODE_IOTA && node->detail) /* a stand-in, from join_parameter */
            fail(graph->job, BZ_INVALID, "a scan's combiner writes to a tensor outside it");
        for (int i = 0; live[id] && i < 3 && node->operands[i] != NONE; i++)
            live[node->operands[i]] = true;
    }
    return live;
}

const int *graph_stretches(const Graph *graph)
{
    int *stretches = NEW(graph->job, int, graph_size(graph));
    for (NodeId id = 1; graph->externs.count && id < graph_size(graph); id++)
        stretches[id] = stretches[id - 1] + (graph_node(graph, id - 1)->kind == NODE_EXTERN);
    return stretches;
}
