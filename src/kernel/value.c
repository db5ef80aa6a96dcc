/* The value of a node at a form. A value of a narrow type is held in its wide type, already rounded. */
#include <math.h>

#include "base/integer.h"
#include "kernel/lowering.h"

enum { MOST_WORK = 1000 };

Known *known_at(Lowering *lowering, const Site *site, NodeId node, FormId form)
{
    int64_t key[] = {site->number, node, form};
    int number = intern_find(&lowering->results.keys, key, sizeof key);
    return number == NONE ? NULL : &lowering->known.items[lowering->results.values.items[number]];
}

static Value truth_of(Kernel *kernel, Value value)
{
    return kernel_apply(kernel, NOT_EQUAL, value, kernel_integer(kernel, type_at(kernel, value), 0));
}

static Value host_value(Lowering *lowering, NodeId id)
{
    Kernel *kernel = lowering->kernel;
    const NodeNote *note = graph_note(lowering->graph, id);
    DType wide = DTYPES[graph_dtype(lowering->graph, id)].wide;
    if (note->tier == TIER_LITERAL)
        return kernel_constant(kernel, wide, note->value);
    Value *value = cached(lowering->job, &lowering->arguments, FOR_NODE, id, 0);
    if (*value == NONE) {
        Argument argument = note->tier == TIER_HOST
                                ? (Argument){ARGUMENT_NODE, id}
                                : (Argument){ARGUMENT_BITS, (int64_t)number_encode(note->value, wide)};
        *value = kernel_argument(kernel, wide == BOOL ? I32 : (int)wide, 0, 0, argument);
        kernel->notes.items[*value].name = note->name;
    }
    return wide == BOOL ? truth_of(kernel, *value) : *value;
}

/* As number_convert: out of range saturates, and NaN gives 0. */
static Value to_integer(Kernel *kernel, Value value, DType to)
{
    int from = type_at(kernel, value);
    double limit = ldexp(1, 8 * DTYPES[to].size - 1);
    Value fits = kernel_apply(kernel, LESS, kernel_apply(kernel, ABS, value, NONE),
                              kernel_constant(kernel, from, (Number){.real = limit}));
    Value zero = kernel_integer(kernel, from, 0), end = kernel_integer(kernel, to, 0);
    end = kernel_select(kernel, kernel_apply(kernel, LESS, value, zero),
                        kernel_integer(kernel, to, dtype_lowest_integer(to)), end);
    end = kernel_select(kernel, kernel_apply(kernel, LESS, zero, value),
                        kernel_integer(kernel, to, dtype_highest_integer(to)), end);
    return kernel_select(kernel, fits, kernel_convert(kernel, kernel_select(kernel, fits, value, zero), to), end);
}

static Value cast_value(Kernel *kernel, Value value, DType to)
{
    DType from = (DType)type_at(kernel, value), wide = DTYPES[to].wide;
    if (from == BOOL && to != BOOL)
        return kernel_select(kernel, value, kernel_constant(kernel, wide, number_convert((Number){1}, I64, wide)),
                             kernel_integer(kernel, wide, 0));
    if (from != wide)
        value = to == BOOL                              ? truth_of(kernel, value)
                : is_floating(from) && !is_floating(to) ? to_integer(kernel, value, wide)
                                                        : kernel_convert(kernel, value, wide);
    return to == wide ? value : PURE(kernel, OP_ROUND, wide, to, 0, value);
}

static void report(Lowering *lowering, const Site *site, Value bad, int64_t origin, Value culprit)
{
    Kernel *kernel = lowering->kernel;
    Value *word = cached(lowering->job, &lowering->arguments, FOR_FAULT, 0, 0);
    if (*word == NONE) {
        *word = kernel_argument(kernel, POINTER, 8, 0, (Argument){ARGUMENT_FAULT, 0});
        kernel->notes.items[*word].name = "fault";
    }
    Value pointer = *word, masked = mask_at(lowering, site, bad, kernel_integer(kernel, BOOL, 0));
    Value *known = cached(lowering->job, &lowering->arguments, FOR_ORIGIN, origin, 0);
    if (*known == NONE)
        *known = kernel_argument(kernel, WORD, 0, 0, (Argument){ARGUMENT_BITS, origin});
    ORDERED(kernel, OP_FAULT, VOID, 0, pointer, masked, *known, culprit);
}

/* Compares int32 lanes with one int64 in 32 bits, as a position is compared with a row's label. NONE for other values.
 */
static Value narrow_equality(Kernel *kernel, Value lanes, Value one)
{
    const Instruction *cast = kernel_at(kernel, lanes);
    if (cast->opcode != OP_PRIMITIVE || cast->variant != CAST || cast->type != I64 ||
        type_at(kernel, cast->operands[0]) != I32 || has_lanes(kernel, one))
        return NONE;
    Value low = kernel_convert(kernel, one, I32),
          fits = kernel_apply(kernel, EQUAL, kernel_convert(kernel, low, I64), one);
    return kernel_apply(kernel, AND, kernel_apply(kernel, EQUAL, cast->operands[0], low), fits);
}

static Value pointwise_value(Lowering *lowering, const Site *site, const Node *node, Value *operands)
{
    Kernel *kernel = lowering->kernel;
    Primitive primitive = node->primitive;
    DType from = graph_dtype(lowering->graph, node->operands[0]);
    if (primitive == CAST) {
        Value paired =
            lowering->threaded && from == F32 ? kernel_round_in_pairs(kernel, operands[0], node->dtype) : NONE;
        return paired != NONE ? paired : cast_value(kernel, operands[0], node->dtype);
    }
    if (primitive == BITCAST)
        return kernel_decode(kernel, kernel_encode(kernel, operands[0], from), node->dtype);
    if (primitive == CHECK) {
        report(lowering, site, operands[1], node->detail, operands[2]);
        return operands[0];
    }
    for (int i = 0; primitive == EQUAL && i < 2; i++) {
        Value narrow = narrow_equality(kernel, operands[i], operands[1 - i]);
        if (narrow != NONE)
            return narrow;
    }
    if (primitive == DIV && from == F32 && lowering->threaded && has_lanes(kernel, operands[0]) &&
        !has_lanes(kernel, operands[1])) {
        Value inverse = kernel_apply(kernel, DIV, kernel_constant(kernel, F32, (Number){.real = 1}), operands[1]);
        return PURE(kernel, OP_DIVIDE, F32, 0, 0, operands[0], operands[1], inverse);
    }
    bool as_numbers = from == BOOL && primitive != SELECT && primitive != AND && primitive != OR && primitive != XOR &&
                      primitive != NOT;
    for (int i = 0; as_numbers && operands[i] != NONE; i++)
        operands[i] = cast_value(kernel, operands[i], I32);
    DType type = as_numbers && !is_comparison(primitive) ? I32 : DTYPES[node->dtype].wide;
    Instruction instruction = {OP_PRIMITIVE, (uint8_t)type, (uint8_t)primitive, node->flags & (COARSE | INTRINSIC)};
    Value value = kernel_add(kernel, instruction, operands);
    return as_numbers ? cast_value(kernel, value, node->dtype) : value;
}

/* Where each lane's word lies among consecutive blocks, with `blocks` of them from each subsequence. False if the
 * lanes need more than four vectors of words. */
static bool word_pattern(const Lowering *lowering, const Spot *subsequence, const Spot *block, const Spot *word,
                         int64_t blocks, Table *picks)
{
    if (lowering->lanes < 4 || subsequence->varying != NONE || block->varying != NONE || word->varying != NONE ||
        word->base != NONE)
        return false;
    bool differ = false;
    for (int i = 0; i < lowering->lanes; i++) {
        int64_t pick =
            4 * (subsequence->table.at[i] * blocks + block->table.at[i]) + word->table.at[i] + word->constant;
        if (pick >= 4 * (int64_t)lowering->lanes)
            return false;
        picks->at[i] = (int16_t)pick;
        differ = differ || pick != picks->at[0];
    }
    return differ;
}

static Value random_value(Lowering *lowering, const Site *site, const Node *node, FormId form, const Value *operands)
{
    Kernel *kernel = lowering->kernel;
    FormId forms[3];
    form_divide(lowering->indices, form, node->detail, &forms[0], &forms[1]);
    form_divide(lowering->indices, forms[1], 4, &forms[1], &forms[2]);
    Spot subsequence = spot_of(lowering, site, forms[0]), block = spot_of(lowering, site, forms[1]),
         word = spot_of(lowering, site, forms[2]);
    Value seed = kernel_convert(kernel, operands[0], WORD), counter = kernel_convert(kernel, operands[1], WORD);
    int64_t blocks = ceil_power_of_two(spot_reach(lowering, &block) + 1);
    Table picks = {0};
    if (!word_pattern(lowering, &subsequence, &block, &word, blocks, &picks)) {
        Value lanes[3] = {spot_lanes(lowering, &block)};
        lanes[1] = spot_lanes(lowering, &subsequence);
        lanes[2] = spot_lanes(lowering, &word);
        return PURE(kernel, OP_PHILOX_WORD, I32, 0, 0, seed, counter, lanes[0], lanes[1], lanes[2]);
    }
    Value picked = NONE;
    for (int i = 0, lanes = lowering->lanes; i <= spot_reach(lowering, &(Spot){.table = picks}) / lanes; i++) {
        int64_t skipped = i * lanes / 4;
        Value first_block =
            kernel_apply(kernel, ADD, spot_start(lowering, &block), index_constant(lowering, skipped % blocks));
        Value first =
            kernel_apply(kernel, ADD, spot_start(lowering, &subsequence), index_constant(lowering, skipped / blocks));
        Value words =
            PURE(kernel, OP_PHILOX, I32, 0, 0, seed, counter, first_block, first, index_constant(lowering, blocks));
        Table merged = {0};
        for (int lane = 0; lane < lanes; lane++)
            merged.at[lane] = (int16_t)(picks.at[lane] / lanes == i ? picks.at[lane] % lanes + (i ? lanes : 0) : lane);
        picked = kernel_shuffle(kernel, i ? picked : words, words, &merged);
    }
    return picked;
}

static Value loaded_value(Lowering *lowering, const Site *site, int buffer, DType dtype, FormId form)
{
    Memory memory = buffer_memory(lowering, buffer, dtype);
    Spot spot = spot_of(lowering, site, form);
    if ((lowering->schedule->prefetched || lowering->schedule->requested) &&
        (!site->pass || lowering->gatherers.count) && spot_is_run(lowering, &spot) &&
        *cached(lowering->job, &lowering->stages, buffer, form, 1) == NONE) {
        *cached(lowering->job, &lowering->stages, buffer, form, 1) = lowering->streams.count;
        PUSH(lowering->job, lowering->streams, (Stream){memory, form, site->pass});
    }
    return load_at(lowering, site, &memory, &spot);
}

/* A value that needs none of the node's operands; else NONE. */
static Value ready_value(Lowering *lowering, const Site *site, NodeId id, FormId form)
{
    const Plan *plan = lowering->plan;
    const Node *node = graph_node(lowering->graph, id);
    if (graph_note(lowering->graph, id)->tier != TIER_DEVICE)
        return host_value(lowering, id);
    Value staged = staged_value(lowering, site, id, form);
    if (staged != NONE)
        return staged;
    const Root *home = plan->homes[id] == NONE ? NULL : &plan->roots.items[plan->homes[id]];
    if (home && &plan->groups.items[home->group] != lowering->group)
        return loaded_value(lowering, site, home->buffer, node->dtype,
                            form_through(lowering->indices, form, graph_map(lowering->graph, home->map)));
    if (node->kind == NODE_REDUCE) /* planning saw to it that the form is this row */
        return *cached(lowering->job, &lowering->totals, id, site->row, 0);
    if (node->kind == NODE_LOAD)
        return loaded_value(lowering, site, (int)node->detail, node->dtype, form);
    if (node->kind != NODE_IOTA)
        return NONE;
    Spot spot = spot_of(lowering, site, form);
    return cast_value(lowering->kernel, spot_lanes(lowering, &spot), node->dtype);
}

static Value computed_value(Lowering *lowering, const Site *site, const Node *node, FormId form, const Reads *reads,
                            Value *operands)
{
    if (node->kind == NODE_POINTWISE)
        return pointwise_value(lowering, site, node, operands);
    if (node->kind == NODE_RANDOM)
        return random_value(lowering, site, node, form, operands);
    Value value = operands[operands[0] == NONE];
    for (int i = 0; node->kind == NODE_OVERLAY && i < reads->bound_count; i++)
        value = kernel_select(lowering->kernel, bound_holds(lowering, site, reads->bounds[i]), value, operands[1]);
    return value;
}

static void remember(Lowering *lowering, const Site *site, NodeId id, FormId form, Known known)
{
    InstructionNote *note = &lowering->kernel->notes.items[known.value];
    note->name = note->name ? note->name : graph_note(lowering->graph, id)->name;
    *cached(lowering->job, &lowering->results, site->number, id, form) = lowering->known.count;
    PUSH(lowering->job, lowering->known, known);
}

typedef struct Pending {
    NodeId node;
    FormId form;
    bool opened; /* its operands are above it */
} Pending;

Value evaluate(Lowering *lowering, const Site *site, NodeId wanted, FormId at)
{
    LIST(Pending) stack = {0};
    at = graph_node(lowering->graph, wanted)->count == 1 ? form_constant(lowering->indices, 0) : at;
    PUSH(lowering->job, stack, (Pending){wanted, at, false});
    while (stack.count) {
        Pending top = stack.items[--stack.count];
        const Node *node = graph_node(lowering->graph, top.node);
        if (!top.opened && known_at(lowering, site, top.node, top.form))
            continue;
        Known known = {top.opened ? NONE : ready_value(lowering, site, top.node, top.form), 0, false};
        if (known.value != NONE) {
            remember(lowering, site, top.node, top.form, known);
            continue;
        }
        Reads reads;
        node_reads(lowering->indices, lowering->graph, top.node, top.form, &reads);
        if (!top.opened) {
            PUSH(lowering->job, stack, (Pending){top.node, top.form, true});
            for (int i = 2; i >= 0; i--)
                if (reads.at[i] != NONE)
                    PUSH(lowering->job, stack, (Pending){node->operands[i], reads.at[i], false});
            continue;
        }
        Value operands[4] = {NONE, NONE, NONE, NONE};
        known.work = node_work(node);
        for (int i = 0; i < 3; i++) {
            const Known *operand =
                reads.at[i] == NONE ? NULL : known_at(lowering, site, node->operands[i], reads.at[i]);
            operands[i] = operand ? operand->value : NONE;
            if (operand && has_lanes(lowering->kernel, operand->value))
                known.work = (int)smaller(known.work + operand->work, MOST_WORK);
        }
        known.value = computed_value(lowering, site, node, top.form, &reads, operands);
        remember(lowering, site, top.node, top.form, known);
    }
    return known_at(lowering, site, wanted, at)->value;
}
