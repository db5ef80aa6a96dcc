#include "graph/scan.h"

#include <string.h>

Formula *join_start(const Graph *graph, int fields, const DType *dtypes, Expr *earlier, Expr *later)
{
    Formula *join = NEW(graph->job, Formula, 1);
    *join = (Formula){{.job = graph->job, .semantics = graph->semantics, .statement = NONE}, fields};
    for (int i = 0; i < 2 * fields; i++) {
        Node field = node_blank(NODE_LOAD, dtypes[i % fields], 1);
        field.detail = i;
        (i < fields ? earlier : later)[i % fields] =
            (Expr){&join->graph, graph_add(&join->graph, field, TIER_DEVICE, (Number){0})};
    }
    return join;
}

const Formula *join_of_primitive(const Graph *graph, Primitive primitive, DType dtype)
{
    Expr earlier, later;
    Formula *join = join_start(graph, 1, &dtype, &earlier, &later);
    join->results[0] = binary(primitive, earlier, later).id;
    return join;
}

int join_primitive(const Formula *join)
{
    const Node *node = graph_node(&join->graph, join->results[0]);
    bool simple = join->fields == 1 && node->kind == NODE_POINTWISE && node->operands[0] + node->operands[1] == 1;
    bool commutes =
        node->primitive == ADD || node->primitive == MUL || node->primitive == MIN || node->primitive == MAX;
    return simple && commutes && node->operands[1] != NONE && node->dtype != BOOL ? node->primitive : NONE;
}

Expr join_parameter(Graph *graph, DType dtype, int64_t count)
{
    Node node = node_blank(NODE_IOTA, dtype, count);
    node.detail = graph_size(graph) + 1; /* unlike any other */
    return (Expr){graph, graph_add(graph, node, TIER_DEVICE, (Number){0})};
}

const Formula *join_of_nodes(int fields, const Expr *parameters, const Expr *results)
{
    Graph *graph = parameters->graph;
    DType dtypes[MAX_FIELDS] = {0};
    Expr own[2 * MAX_FIELDS];
    bool *needed = NEW(graph->job, bool, graph_size(graph));
    for (int i = 0; i < fields; i++) {
        dtypes[i] = type_of(parameters[i]);
        needed[results[i].id] = true;
    }
    for (NodeId id = graph_size(graph) - 1; id >= 0; id--)
        for (int i = 0; needed[id] && graph_note(graph, id)->tier == TIER_DEVICE && i < 3 &&
                        graph_node(graph, id)->operands[i] != NONE;
             i++)
            needed[graph_node(graph, id)->operands[i]] = true;
    Formula *join = join_start(graph, fields, dtypes, own, own + fields);
    NodeId *copies = NEW(graph->job, NodeId, graph_size(graph));
    for (int i = 0; i < 2 * fields; i++) {
        copies[parameters[i].id] = own[i].id;
        needed[parameters[i].id] = false;
    }
    for (NodeId id = 0; id < graph_size(graph); id++) {
        Node node = *graph_node(graph, id);
        if (needed[id] && graph_note(graph, id)->tier != TIER_DEVICE) {
            copies[id] = graph_constant(&join->graph, node.dtype, graph_pin(graph, id), TIER_LITERAL);
        } else if (needed[id]) {
            if (node.kind != NODE_POINTWISE || node.primitive == CHECK)
                fail(graph->job, BZ_UNSUPPORTED,
                     "a scan's combiner must be pointwise, read no other tensor, and have no op that can fault");
            for (int i = 0; i < 3 && node.operands[i] != NONE; i++)
                node.operands[i] = copies[node.operands[i]];
            node.count = 1;
            copies[id] = graph_add_pointwise(&join->graph, node);
        }
    }
    for (int i = 0; i < fields; i++)
        join->results[i] = copies[results[i].id];
    return join;
}

const Formula *join_widened(const Formula *join)
{
    const Graph *graph = &join->graph;
    bool narrow = false;
    for (NodeId id = 0; id < graph_size(graph); id++) {
        const Node *node = graph_node(graph, id);
        narrow |= node->dtype == F32;
        if (node->dtype == F64 ||
            (node->kind == NODE_POINTWISE &&
             (node->primitive == CAST || node->primitive == BITCAST || node->primitive == CAST_UNSIGNED)))
            return NULL;
    }
    Formula *wide = narrow ? COPY(graph->job, join, 1) : NULL;
    if (wide)
        wide->graph = (Graph){.job = graph->job, .statement = NONE};
    for (NodeId id = 0; wide && id < graph_size(graph); id++) {
        Node node = *graph_node(graph, id);
        node.dtype = node.dtype == F32 ? F64 : node.dtype;
        graph_add(&wide->graph, node, graph_note(graph, id)->tier, graph_note(graph, id)->value);
    }
    return wide;
}

void join_apply(const Formula *join, const Expr *earlier, const Expr *later, Expr *joined)
{
    Graph *graph = earlier->graph;
    NodeId *copies = NEW(graph->job, NodeId, graph_size(&join->graph));
    for (NodeId id = 0; id < graph_size(&join->graph); id++) {
        Node node = *graph_node(&join->graph, id);
        for (int i = 0; i < 3 && node.operands[i] != NONE; i++)
            node.operands[i] = copies[node.operands[i]];
        copies[id] = node.kind == NODE_LOAD ? (id < join->fields ? earlier : later)[id % join->fields].id
                     : node.kind == NODE_CONSTANT
                         ? graph_constant(graph, node.dtype, graph_note(&join->graph, id)->value, TIER_LITERAL)
                         : graph_add_pointwise(graph, node);
    }
    for (int field = 0; field < join->fields; field++)
        joined[field] = (Expr){graph, copies[join->results[field]]};
}

static bool joins_are_equal(const Formula *a, const Formula *b)
{
    bool same = a->fields == b->fields && graph_size(&a->graph) == graph_size(&b->graph) &&
                !memcmp(a->results, b->results, (size_t)a->fields * sizeof *a->results);
    for (NodeId id = 0; same && id < graph_size(&a->graph); id++)
        same = !memcmp(graph_node(&a->graph, id), graph_node(&b->graph, id), sizeof(Node));
    return same;
}

static uint8_t join_number(Graph *graph, const Formula *join)
{
    for (int i = 0; i < graph->joins.count; i++)
        if (joins_are_equal(graph->joins.items[i], join))
            return (uint8_t)i;
    if (graph->joins.count > UINT8_MAX)
        fail(graph->job, BZ_UNSUPPORTED, "a program's scans can have %d different combiners at most", UINT8_MAX + 1);
    PUSH(graph->job, graph->joins, join);
    return (uint8_t)(graph->joins.count - 1);
}

void graph_scan(Graph *graph, const Formula *join, const NodeId *sources, const Map *kept, const Map *along,
                int64_t chunk, NodeId *results)
{
    Node node = node_blank(NODE_SCAN, graph_dtype(graph, sources[0]), map_count(kept) * map_count(along));
    for (int field = 0; field < join->fields; field++)
        results[field] = node.operands[field] = sources[field];
    if (!node.count || !along->rank)
        return;
    node.primitive = join_number(graph, join);
    node.detail = chunk;
    node.map = graph_add_map(graph, kept);
    node.other_map = graph_add_map(graph, along);
    graph_add_reduction(graph, node, results);
}
