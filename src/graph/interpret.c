#include "graph/interpret.h"

#include <stdlib.h>

#include "base/integer.h"
#include "device/host.h"
#include "graph/indexed.h"
#include "graph/scan.h"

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

/* By halves: more accurate than any kernel. */
static Number total_of(const Node *node, const Number *values, int64_t count)
{
    if (count == 1)
        return *values;
    Number halves[3] = {total_of(node, values, count / 2), total_of(node, values + count / 2, count - count / 2)};
    return primitive_evaluate(node->primitive, node->dtype, node->dtype, halves);
}

/* `values` has an array for each node of the formula, with those of its fields filled in. */
static void combine(const Formula *formula, Number *const *values, int64_t length)
{
    const Graph *graph = &formula->graph;
    for (NodeId id = formula->fields; id < graph_size(graph); id++) {
        const Node *node = graph_node(graph, id);
        *values[id] = node->kind == NODE_REDUCE ? total_of(node, values[node->operands[0]], length)
                                                : graph_note(graph, id)->value;
        for (int64_t i = 0; node->kind == NODE_POINTWISE && i < (node->count > 1 ? length : 1); i++) {
            Number operands[3] = {0};
            for (int k = 0; k < 3 && node->operands[k] != NONE; k++)
                operands[k] = values[node->operands[k]][graph_node(graph, node->operands[k])->count > 1 ? i : 0];
            values[id][i] =
                primitive_evaluate(node->primitive, graph_dtype(graph, node->operands[0]), node->dtype, operands);
        }
    }
}

/* Each result's tuples all at once, in float64. The fields follow each other in `results`. */
static void reduce(const Interpreter *interpreter, const Node *node, Number *results)
{
    const Graph *graph = interpreter->graph;
    const Formula *formula = combiner_formula(graph, node, true);
    const Map *kept = graph_map(graph, node->map), *reduced = graph_map(graph, node->other_map);
    int64_t length = map_count(reduced);
    Number **values = NEW(interpreter->job, Number *, graph_size(&formula->graph));
    for (NodeId id = 0; id < graph_size(&formula->graph); id++)
        values[id] = NEW(interpreter->job, Number, graph_node(&formula->graph, id)->count > 1 ? length : 1);
    for (int64_t result = 0; result < node->count; result++) {
        for (int64_t i = 0, start = map_apply(kept, result); i < length; i++)
            for (int field = 0; field < formula->fields; field++)
                values[field][i] = element(interpreter, node->operands[field], start + map_apply(reduced, i));
        combine(formula, values, length);
        for (int field = 0; field < formula->fields; field++) {
            DType dtype = graph_dtype(graph, node->operands[field]);
            results[field * node->count + result] = number_convert(*values[formula->results[field]], dtype, dtype);
        }
    }
}

/* One element after another, in float64 if the join allows. The fields follow each other in `results`. */
static void scan(const Interpreter *interpreter, const Node *node, Number *results)
{
    const Graph *graph = interpreter->graph;
    const Formula *join = scan_join(graph, node), *wide = join_widened(join);
    const Map *kept = graph_map(graph, node->map), *along = graph_map(graph, node->other_map);
    const Graph *formula = wide ? &wide->graph : &join->graph;
    Number *values = NEW(interpreter->job, Number, graph_size(formula)), joined[MAX_FIELDS];
    for (int64_t i = 0, length = map_count(along); i < node->count; i++) {
        int64_t at = map_apply(kept, i / length) + map_apply(along, i % length);
        for (int field = 0; field < join->fields; field++)
            values[join->fields + field] = element(interpreter, node->operands[field], at);
        for (NodeId id = 2 * join->fields; id < graph_size(formula); id++) {
            const Node *step = graph_node(formula, id);
            Number operands[3] = {0};
            for (int k = 0; k < 3 && step->operands[k] != NONE; k++)
                operands[k] = values[step->operands[k]];
            values[id] = step->kind == NODE_CONSTANT
                             ? graph_note(formula, id)->value
                             : primitive_evaluate(step->primitive, graph_dtype(formula, step->operands[0]), step->dtype,
                                                  operands);
        }
        for (int field = 0; field < join->fields; field++)
            joined[field] = values[i % length ? join->results[field] : join->fields + field];
        for (int field = 0; field < join->fields; field++) {
            DType dtype = graph_dtype(graph, node->operands[field]);
            results[field * node->count + at] = number_convert(values[field] = joined[field], dtype, dtype);
        }
    }
}

typedef struct Keyed {
    uint64_t key;
    int64_t index;
} Keyed;

static int compare_keys(const void *a, const void *b)
{
    const Keyed *x = a, *y = b;
    return x->key != y->key ? (x->key < y->key ? -1 : 1) : x->index < y->index ? -1 : 1;
}

static void sort(const Interpreter *interpreter, const Node *node, Number *results)
{
    int64_t length = map_count(graph_map(interpreter->graph, node->other_map));
    Keyed *row = NEW(interpreter->job, Keyed, length);
    BitRange bits = sort_bits(node);
    for (int64_t start = 0; start < node->count; start += length) {
        for (int64_t i = 0; i < length; i++) {
            uint64_t word = (uint64_t)element(interpreter, node->operands[0], start + i).integer;
            row[i] = (Keyed){word >> bits.low << (64 - bits.high + bits.low), start + i};
        }
        qsort(row, (size_t)length, sizeof *row, compare_keys);
        for (int64_t i = 0; i < length; i++)
            results[start + i] = element(interpreter, node->operands[0], row[i].index);
    }
}

/* Floats are joined in float64. */
static void scatter(const Interpreter *interpreter, const Node *node, Number *results)
{
    const Graph *graph = interpreter->graph;
    const Map *fixed = graph_map(graph, node->map), indices = scatter_index_map(graph, node);
    DType wide = is_floating(node->dtype) ? F64 : DTYPES[node->dtype].wide;
    for (int64_t i = 0; i < node->count; i++)
        results[i] = node->operands[2] == NONE ? (Number){0} : element(interpreter, node->operands[2], i);
    for (int64_t i = 0, places = scatter_of(graph, node).places, count = map_count(fixed); i < count; i++) {
        int64_t place = element(interpreter, node->operands[1], map_apply(&indices, i)).integer;
        if (place < 0 || place >= places)
            continue;
        Number *held = &results[map_apply(fixed, i) + place * node->detail];
        Number both[3] = {*held, element(interpreter, node->operands[0], i)};
        *held = node->primitive == REPLACE ? both[1] : primitive_evaluate(node->primitive, wide, wide, both);
    }
    for (int64_t i = 0; node->primitive != REPLACE && i < node->count; i++)
        results[i] = number_convert(results[i], wide, node->dtype);
}

/* The kinds whose elements are not found one by one. */
static void (*const ALL_AT_ONCE[])(const Interpreter *, const Node *, Number *) = {
    [NODE_REDUCE] = reduce, [NODE_SCAN] = scan, [NODE_SORT] = sort, [NODE_SCATTER] = scatter};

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
    default: /* a field */
        return interpreter->values[node->operands[0]][node->detail * node->count + index];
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

/* Those of one buffer, or (NONE) all that are left. */
static void do_stores(const Interpreter *interpreter, int buffer, bool *done)
{
    const Graph *graph = interpreter->graph;
    for (int k = 0; k < graph->stores.count && !interpreter->fault->origin; k++) {
        const Store *store = &graph->stores.items[k];
        if (done[k] || (buffer != NONE && store->buffer != buffer))
            continue;
        done[k] = true;
        const Map *map = graph_map(graph, store->map);
        for (int64_t i = 0, count = map_count(map); i < count; i++)
            number_store(interpreter->buffers[store->buffer], map_apply(map, i), graph_dtype(graph, store->node),
                         element(interpreter, store->node, i));
    }
}

static void call_extern(const Interpreter *interpreter, int number, bool *done, const ExternCaller *caller)
{
    const Graph *graph = interpreter->graph;
    const IntList *reads = &graph->externs.items[number].reads;
    for (const int *read = reads->items; read < END_OF(*reads); read++)
        if (graph->buffers.items[*read].kind != BUFFER_INPUT || graph->buffers.items[*read].awaited_by == number + 1)
            do_stores(interpreter, *read, done);
    if (!interpreter->fault->origin)
        caller->call(interpreter->job, caller->context, graph->externs.items[number].routine);
}

FaultReport graph_interpret(Job *job, const Graph *graph, void *const *buffers, const Number *slots,
                            const ExternCaller *caller)
{
    FaultReport fault = {0};
    Interpreter interpreter = {job, graph, buffers, slots, NEW(job, Number *, graph_size(graph)), {0}, &fault};
    const bool *live = graph_live(graph);
    bool *done = NEW(job, bool, graph->stores.count);
    NodeId *last = last_uses(job, graph, live);
    for (NodeId id = 0; id < graph_size(graph) && !fault.origin; id++) {
        const Node *node = graph_node(graph, id);
        bool in_place = node->kind == NODE_LOAD || node->kind == NODE_RANDOM;
        bool overwritten = node->kind == NODE_LOAD && graph->buffers.items[node->detail].awaited_by;
        if (node->kind == NODE_EXTERN)
            call_extern(&interpreter, (int)node->detail, done, caller);
        if (!live[id] || node->kind == NODE_EXTERN || (in_place && !overwritten && last[id] != graph_size(graph)))
            continue;
        Number *values = take_array(&interpreter, node->count * node_fields(node));
        if (ALL_AT_ONCE[node->kind])
            ALL_AT_ONCE[node->kind](&interpreter, node, values);
        for (int64_t i = 0; !ALL_AT_ONCE[node->kind] && i < node->count; i++)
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
    do_stores(&interpreter, NONE, done);
    return fault;
}
