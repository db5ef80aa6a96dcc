#include "graph/interpret.h"

#include "base/integer.h"
#include "device/host.h"

typedef struct Array {
    Number *values;
    int64_t count;
} Array;

typedef struct Interpreter {
    Job *job;
    const Graph *graph;
    void *const *buffers;
    const Number *slots;
    Number **values;   /* by node; NULL for those that are read in place */
    LIST(Array) spare; /* of nodes past their last use */
    FaultReport *fault;
} Interpreter;

static Number element(const Interpreter *interpreter, NodeId id, int64_t index)
{
    const Node *node = graph_node(interpreter->graph, id);
    index = node->count == 1 ? 0 : index;
    if (interpreter->values[id])
        return interpreter->values[id][index];
    if (node->kind == NODE_LOAD)
        return number_load(interpreter->buffers[node->detail], index, node->dtype);
    uint64_t seed = (uint64_t)element(interpreter, node->operands[0], 0).integer;
    uint64_t counter = (uint64_t)element(interpreter, node->operands[1], 0).integer;
    int64_t word = index % node->detail;
    PhiloxBlock block = philox(seed, counter + (uint64_t)word / 4, (uint64_t)(index / node->detail));
    return number_decode(block.word[word % 4], I32);
}

static Number pointwise(const Interpreter *interpreter, const Node *node, int64_t index)
{
    Number operands[3] = {0};
    for (int i = 0; i < 3 && node->operands[i] != NONE; i++)
        operands[i] = element(interpreter, node->operands[i], index);
    if (node->primitive == CHECK && operands[1].integer && !interpreter->fault->origin)
        *interpreter->fault = (FaultReport){(uint64_t)node->detail, operands[2].integer};
    DType from = graph_dtype(interpreter->graph, node->operands[0]);
    return primitive_evaluate(node->primitive, from, node->dtype, operands);
}

/* By halves, in float64: more accurate than any kernel. */
static Number reduce(const Interpreter *interpreter, const Node *node, int64_t start, int64_t first, int64_t count)
{
    if (count == 1) {
        const Map *reduced = graph_map(interpreter->graph, node->other_map);
        return element(interpreter, node->operands[0], start + map_apply(reduced, first));
    }
    Number halves[3] = {reduce(interpreter, node, start, first, count / 2),
                        reduce(interpreter, node, start, first + count / 2, count - count / 2)};
    DType dtype = is_floating(node->dtype) ? F64 : (DType)node->dtype;
    return primitive_evaluate(node->primitive, dtype, dtype, halves);
}

static Number evaluate(const Interpreter *interpreter, const Node *node, int64_t index)
{
    const Graph *graph = interpreter->graph;
    switch ((NodeKind)node->kind) {
    case NODE_CONSTANT:
        return (Number){node->detail};
    case NODE_SCALAR:
        return interpreter->slots[node->detail];
    case NODE_IOTA:
        return (Number){index};
    case NODE_POINTWISE:
        return pointwise(interpreter, node, index);
    case NODE_VIEW:
        return element(interpreter, node->operands[0], map_apply(graph_map(graph, node->map), index));
    case NODE_OVERLAY: {
        int64_t inside = map_invert(graph_map(graph, node->map), index);
        if (inside != NONE)
            return element(interpreter, node->operands[0], inside);
        return node->operands[1] == NONE ? (Number){0} : element(interpreter, node->operands[1], index);
    }
    case NODE_GATHER: {
        const Map *along = graph_map(graph, node->other_map);
        int64_t chosen = clamped(element(interpreter, node->operands[1], index).integer, 0, map_count(along) - 1);
        return element(interpreter, node->operands[0],
                       map_apply(graph_map(graph, node->map), index) + map_apply(along, chosen));
    }
    default: {
        int64_t start = map_apply(graph_map(graph, node->map), index);
        Number total = reduce(interpreter, node, start, 0, map_count(graph_map(graph, node->other_map)));
        return number_convert(total, node->dtype, node->dtype);
    }
    }
}

static Number *take_array(Interpreter *interpreter, int64_t count)
{
    for (int i = interpreter->spare.count - 1; i >= 0 && i >= interpreter->spare.count - 16; i--) {
        Array array = interpreter->spare.items[i];
        if (array.count == count) {
            interpreter->spare.items[i] = interpreter->spare.items[--interpreter->spare.count];
            return array.values;
        }
    }
    return NEW(interpreter->job, Number, count);
}

/* The last node that reads each; past the end for one that a store reads. */
static NodeId *last_uses(Job *job, const Graph *graph, const bool *live)
{
    NodeId *last = NEW(job, NodeId, graph_size(graph));
    for (NodeId id = 0; id < graph_size(graph); id++) {
        const Node *node = graph_node(graph, id);
        for (int i = 0; live[id] && i < 3 && node->operands[i] != NONE; i++)
            last[node->operands[i]] = id;
    }
    for (int i = 0; i < graph->stores.count; i++)
        last[graph->stores.items[i].node] = graph_size(graph);
    return last;
}

FaultReport graph_interpret(Job *job, const Graph *graph, void *const *buffers, const Number *slots)
{
    FaultReport fault = {0};
    Interpreter interpreter = {job, graph, buffers, slots, NEW(job, Number *, graph_size(graph)), {0}, &fault};
    const bool *live = graph_live(graph);
    NodeId *last = last_uses(job, graph, live);
    for (NodeId id = 0; id < graph_size(graph); id++) {
        const Node *node = graph_node(graph, id);
        bool in_place = node->kind == NODE_LOAD || node->kind == NODE_RANDOM;
        if (!live[id] || (in_place && last[id] != graph_size(graph)))
            continue;
        Number *values = take_array(&interpreter, node->count);
        for (int64_t i = 0; i < node->count; i++)
            values[i] = in_place ? element(&interpreter, id, i) : evaluate(&interpreter, node, i);
        interpreter.values[id] = values;
        for (int i = 0; i < 3 && node->operands[i] != NONE; i++) {
            NodeId operand = node->operands[i];
            Array array = {interpreter.values[operand], graph_node(graph, operand)->count};
            if (last[operand] == id && array.values && array.count > 1) {
                PUSH(job, interpreter.spare, array);
                last[operand] = NONE;
            }
        }
    }
    for (int k = 0; k < graph->stores.count && !fault.origin; k++) {
        const Store *store = &graph->stores.items[k];
        const Map *map = graph_map(graph, store->map);
        for (int64_t i = 0, count = map_count(map); i < count; i++)
            number_store(buffers[store->buffer], map_apply(map, i), graph_dtype(graph, store->node),
                         element(&interpreter, store->node, i));
    }
    return fault;
}
