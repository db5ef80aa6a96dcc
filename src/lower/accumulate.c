/* A reduction along a thread's own elements. Threads fold the lanes of each vector at once, to spare registers. A
 * vector unit keeps an accumulator in each lane, and folds them at the end. */
#include <math.h>

#include "lower/lowering.h"

enum {
    LONGEST_PLAIN_SUM = 256,     /* a longer running sum keeps what its additions lose */
    LONGEST_PLAIN_PRODUCT = 8192 /* as a BLAS, a product spends no registers on that until it is this long */
};

/* ---- A combiner's formula ---- */

Joining joining_start(Lowering *lowering, const Formula *formula, const Tuple *tuples, int count)
{
    Joining joining = {formula, count, NEW(lowering->job, Value, graph_size(&formula->graph) * count), formula->fields};
    for (int k = 0; k < formula->fields * count; k++)
        joining.values[k] = tuples[k % count].fields[k / count];
    return joining;
}

const Value *joining_advance(Lowering *lowering, Joining *joining, Primitive *primitive)
{
    const Graph *graph = &joining->formula->graph;
    for (ptrdiff_t count = joining->count; joining->next < graph_size(graph); joining->next++) {
        const Node *node = graph_node(graph, joining->next);
        *primitive = node->primitive;
        if (node->kind == NODE_REDUCE)
            return joining->values + node->operands[0] * count;
        for (int k = 0; k < count; k++) {
            Value operands[4] = {NONE, NONE, NONE, NONE};
            for (int i = 0; i < 3 && node->operands[i] != NONE; i++)
                operands[i] = joining->values[node->operands[i] * count + k];
            joining->values[joining->next * count + k] =
                node->kind == NODE_CONSTANT
                    ? kernel_constant(lowering->kernel, held_type(node->dtype),
                                      number_held(graph_note(graph, joining->next)->value, node->dtype))
                : node->kind == NODE_VIEW ? operands[0]
                                          : pointwise_value(lowering->kernel, graph, node, operands);
        }
    }
    return NULL;
}

void joining_resume(Joining *joining, Value total)
{
    for (int k = 0; k < joining->count; k++)
        joining->values[joining->next * joining->count + k] = total;
    joining->next++;
}

Tuple joining_result(const Joining *joining)
{
    Tuple result = {{NONE, NONE, NONE}};
    for (int field = 0; field < joining->formula->fields; field++)
        result.fields[field] = joining->values[(ptrdiff_t)joining->formula->results[field] * joining->count];
    return result;
}

/* `sum` may be NONE. A product goes into a sum with one rounding. */
static Value add_term(Kernel *kernel, Primitive primitive, Value sum, Value term)
{
    const Instruction *from = kernel_at(kernel, term);
    if (sum == NONE || primitive != ADD || from->opcode != OP_PRIMITIVE || from->variant != MUL ||
        !is_floating(from->type))
        return sum == NONE ? term : kernel_apply(kernel, primitive, sum, term);
    return PURE(kernel, OP_PRIMITIVE, from->type, FMA, 0, from->operands[0], from->operands[1], sum);
}

/* Likewise, for a term that may be a sum of products (fusion/packed.c). If it `folds`, the sum takes all its lanes. */
static Value add_products(Kernel *kernel, Value sum, Value term, bool folds)
{
    Instruction from = *kernel_at(kernel, term);
    if (from.opcode == OP_PRIMITIVE && from.variant == ADD && kernel_at(kernel, from.operands[1])->flags & SUMMED)
        return add_products(kernel, add_products(kernel, sum, from.operands[0], folds), from.operands[1], folds);
    if (!(from.flags & SUMMED) || from.variant != MUL || !is_floating(from.type))
        return kernel_apply(kernel, ADD, sum, folds ? kernel_fold(kernel, ADD, term) : term);
    if (!folds || from.lanes == 1)
        return add_term(kernel, ADD, sum, term);
    return kernel_add(kernel, (Instruction){OP_DOT, from.type, .lanes = 1},
                      (Value[]){kernel_splat(kernel, from.operands[0], from.lanes),
                                kernel_splat(kernel, from.operands[1], from.lanes), sum, NONE});
}

/* Each of the first `folded` tuples stands for `lanes` of them, which are joined too. */
static Tuple join_tuples(Lowering *lowering, const Formula *formula, const Tuple *tuples, int count, int folded,
                         int lanes)
{
    Kernel *kernel = lowering->kernel;
    Joining joining = joining_start(lowering, formula, tuples, count);
    Primitive primitive;
    for (const Value *terms; (terms = joining_advance(lowering, &joining, &primitive));) {
        Value total = NONE;
        for (int k = 0; k < count; k++) {
            total = add_term(kernel, primitive, total, terms[k]);
            if (k == folded - 1)
                total = kernel_fold(kernel, primitive, kernel_splat(kernel, total, lanes));
        }
        joining_resume(&joining, total);
    }
    return joining_result(&joining);
}

/* ---- Accumulators ---- */

Tuple identity_of(Lowering *lowering, const Accumulator *accumulator)
{
    const Formula *formula = accumulator->task->formula;
    Tuple identity = {{NONE, NONE, NONE}};
    for (int field = 0; field < formula->fields; field++) {
        DType dtype = DTYPES[graph_dtype(&formula->graph, field)].wide;
        identity.fields[field] =
            kernel_constant(lowering->kernel, dtype, combiner_identity(accumulator->combiner, field, dtype));
    }
    return identity;
}

static bool folds_at_once(const Lowering *lowering, const Accumulator *accumulator)
{
    return accumulator->joins_lanes && !lowering->machine->has_vector_unit;
}

static bool is_same_in_lanes(const Lowering *lowering, int number)
{
    const Item *item = &lowering->items.items[number];
    while (item->origin == FROM_OPERANDS && graph_node(lowering->graph, item->node)->kind == NODE_VIEW)
        item = &lowering->items.items[item->operands[0]];
    unsigned variables = affine_at(lowering->indices, item->offset)->variables;
    int axis = schedule_lane_axis(lowering->schedule);
    return item->origin == FROM_HOST || (item->origin == FROM_MEMORY && lowering->schedule->multiplies &&
                                         !item->needs.count && axis != NONE && !(variables >> axis & 1));
}

/* A bit for each field that needs no lanes. */
static unsigned shared_fields(const Lowering *lowering, const Accumulator *accumulator)
{
    unsigned apart = accumulator->joins_lanes ? 0 : combiner_fields_apart(accumulator->combiner);
    for (int field = 0; field < MAX_FIELDS; field++)
        apart = apart >> field & 1 && !is_same_in_lanes(lowering, accumulator->task->sources[field]) ? 0 : apart;
    return folds_at_once(lowering, accumulator) ? ~0U : apart;
}

Accumulator accumulator_start(Lowering *lowering, const Task *task, bool joins_lanes, int64_t trips)
{
    Kernel *kernel = lowering->kernel;
    const Tuple none = {{NONE, NONE, NONE}};
    Accumulator accumulator = {task,
                               graph_node(lowering->graph, task->member->node)->primitive,
                               member_is_by_column(lowering->fusion, task->member) ? lowering->neighbours : 1,
                               joins_lanes,
                               none,
                               none,
                               NONE};
    Tuple first = identity_of(lowering, &accumulator);
    for (int field = 0; trips && field < task->formula->fields; field++) {
        bool shared = shared_fields(lowering, &accumulator) >> field & 1;
        Value value = kernel_splat(kernel, first.fields[field], shared ? 1 : lowering->lanes);
        accumulator.variable.fields[field] = ORDERED(kernel, OP_VARIABLE, type_at(kernel, value), value);
        if (accumulator.combiner == ADD && is_floating((DType)type_at(kernel, value)) &&
            (trips > (lowering->schedule->multiplies ? LONGEST_PLAIN_PRODUCT : LONGEST_PLAIN_SUM) ||
             lowering->fusion->options.general))
            accumulator.error = ORDERED(kernel, OP_VARIABLE, type_at(kernel, value), value);
    }
    return accumulator;
}

static Value read_variable(Kernel *kernel, Value variable)
{
    return variable == NONE ? NONE : ORDERED(kernel, OP_READ, type_at(kernel, variable), variable);
}

Tuple read_tuple(Kernel *kernel, Tuple variable)
{
    for (int field = 0; field < MAX_FIELDS; field++)
        variable.fields[field] = read_variable(kernel, variable.fields[field]);
    return variable;
}

/* `sum` may be NONE. */
static Value add_single(Lowering *lowering, const Accumulator *accumulator, const Instance *instance, Value sum)
{
    Kernel *kernel = lowering->kernel;
    Primitive primitive = (Primitive)accumulator->combiner;
    Value identity = identity_of(lowering, accumulator).fields[0],
          value = evaluate(lowering, instance, accumulator->task->sources[0]);
    bool partial = accumulator->joins_lanes && (instance->high != NONE || instance->within != NONE);
    if (accumulator->joins_lanes)
        value = kernel_splat(kernel, value, instance->lanes);
    if (partial)
        value = mask_at(lowering, instance, value, identity);
    const Instruction *term = kernel_at(kernel, value);
    bool folds = folds_at_once(lowering, accumulator),
         is_product = primitive == ADD && term->flags & SUMMED && term->variant == MUL,
         adds_lanes = folds && (is_product || (sum != NONE && lowering->schedule->multiplies));
    sum = adds_lanes && sum == NONE ? identity : sum;
    if (folds && !adds_lanes)
        value = kernel_fold(kernel, primitive, value);
    if (sum == NONE)
        return partial ? value : kernel_select(kernel, instance->valid, value, identity);
    value =
        primitive == ADD ? add_products(kernel, sum, value, adds_lanes) : kernel_apply(kernel, primitive, sum, value);
    return partial ? value : kernel_select(kernel, instance->valid, value, sum);
}

/* What an instance adds: the identity where it is not valid. */
static Tuple tuple_at(Lowering *lowering, const Accumulator *accumulator, const Instance *instance)
{
    Kernel *kernel = lowering->kernel;
    Tuple tuple = identity_of(lowering, accumulator);
    bool partial = accumulator->joins_lanes && (instance->high != NONE || instance->within != NONE);
    for (int field = 0; field < accumulator->task->formula->fields; field++) {
        Value value = evaluate(lowering, instance, accumulator->task->sources[field]);
        tuple.fields[field] =
            partial ? mask_at(lowering, instance, kernel_splat(kernel, value, instance->lanes), tuple.fields[field])
                    : kernel_select(kernel, instance->valid, value, tuple.fields[field]);
    }
    return tuple;
}

void accumulate(Lowering *lowering, Accumulator *accumulator, const Instance *instances, int count, int stride,
                const Tuple *earlier)
{
    Kernel *kernel = lowering->kernel;
    const Formula *formula = accumulator->task->formula;
    bool carried = accumulator->variable.fields[0] != NONE;
    count *= accumulator->neighbours;
    Tuple *tuples = NEW(lowering->job, Tuple, count + 1);
    bool chained = carried && lowering->schedule->multiplies && accumulator->error == NONE;
    Value sum = chained ? read_variable(kernel, accumulator->variable.fields[0]) : NONE;
    for (int i = 0; i < count; i++) {
        const Instance *instance = &instances[(ptrdiff_t)(i / accumulator->neighbours) * stride];
        Accumulator own = *accumulator;
        own.task += (ptrdiff_t)(i % accumulator->neighbours) * lowering->group->members.count;
        if (is_tuple(accumulator->combiner))
            tuples[i] = tuple_at(lowering, &own, instance);
        else
            sum = add_single(lowering, &own, instance, sum);
    }
    Tuple before = carried ? read_tuple(kernel, accumulator->variable) : earlier ? *earlier : accumulator->value;
    bool fresh = before.fields[0] == NONE;
    tuples[count] = before;
    if (is_tuple(accumulator->combiner))
        accumulator->value = join_tuples(lowering, formula, tuples, count + !fresh,
                                         folds_at_once(lowering, accumulator) ? count : 0, instances->lanes);
    else
        accumulator->value.fields[0] =
            fresh || chained ? sum : kernel_apply(kernel, (Primitive)accumulator->combiner, before.fields[0], sum);
    if (accumulator->error != NONE) {
        Value lost =
            kernel_apply(kernel, ADD, kernel_apply(kernel, SUB, before.fields[0], accumulator->value.fields[0]), sum);
        ORDERED(kernel, OP_ASSIGN, VOID, accumulator->error,
                kernel_apply(kernel, ADD, read_variable(kernel, accumulator->error), lost));
    }
    for (int field = 0; carried && field < formula->fields; field++)
        ORDERED(kernel, OP_ASSIGN, VOID, accumulator->variable.fields[field], accumulator->value.fields[field]);
}

void accumulator_finish(Lowering *lowering, Accumulator *accumulator)
{
    Kernel *kernel = lowering->kernel;
    Value *total = &accumulator->value.fields[0];
    if (accumulator->variable.fields[0] != NONE)
        accumulator->value = read_tuple(kernel, accumulator->variable);
    if (accumulator->error != NONE) {
        Value infinity = kernel_constant(kernel, type_at(kernel, *total), (Number){.real = INFINITY});
        Value finite = kernel_apply(kernel, LESS, kernel_apply(kernel, ABS, *total, NONE), infinity);
        *total = kernel_select(kernel, finite,
                               kernel_apply(kernel, ADD, *total, read_variable(kernel, accumulator->error)), *total);
    }
    accumulator->variable.fields[0] = accumulator->error = NONE;
    if (accumulator->joins_lanes && lowering->machine->has_vector_unit)
        accumulator->value =
            join_tuples(lowering, accumulator->task->formula, &accumulator->value, 1, 1, lowering->lanes);
}
