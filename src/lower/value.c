/* The value of an item at an instance. */
#include "lower/lowering.h"

static Value host_value(Lowering *lowering, NodeId id)
{
    Kernel *kernel = lowering->kernel;
    const NodeNote *note = graph_note(lowering->graph, id);
    DType dtype = graph_dtype(lowering->graph, id), wide = held_type(dtype);
    if (note->tier == TIER_LITERAL)
        return kernel_constant(kernel, wide, number_held(note->value, dtype));
    Value *value = cached(lowering->job, &lowering->arguments, FOR_NODE, id, 0);
    if (*value == NONE) {
        Argument argument = note->tier == TIER_HOST
                                ? (Argument){ARGUMENT_HOST, id}
                                : (Argument){ARGUMENT_BITS, (int64_t)number_encode(note->value, wide)};
        *value = kernel_argument(kernel, wide == BOOL ? I32 : (int)wide, 0, 0, argument);
        kernel->names.items[*value] = note->name;
    }
    return wide == BOOL ? cast_value(kernel, *value, BOOL) : *value;
}

typedef struct Check {
    Lowering *lowering;
    const Instance *instance;
    Value bad;
} Check;

static void check_within(const Term *window, void *context)
{
    Check *check = context;
    check->bad =
        select_by_bound(check->lowering, check->instance, (Bound){window->base, window->detail, window->extent},
                        check->bad, kernel_integer(check->lowering->kernel, BOOL, 0));
}

/* Only an element that is used can be at fault. */
static void report(Lowering *lowering, const Instance *instance, const Item *item, const Value *operands)
{
    Kernel *kernel = lowering->kernel;
    Value *words = cached(lowering->job, &lowering->arguments, FOR_FAULT, 0, 0);
    if (*words == NONE) {
        *words = kernel_argument(kernel, POINTER, 8, 0, (Argument){ARGUMENT_FAULT, 0});
        kernel->names.items[*words] = "fault";
    }
    Value pointer = *words;
    Check check = {lowering, instance, operands[1]};
    affine_visit(lowering->indices, item->index, TERM_WINDOW, check_within, &check);
    Value bad = mask_at(lowering, instance, check.bad, kernel_integer(kernel, BOOL, 0));
    int64_t origin = graph_node(lowering->graph, item->node)->detail;
    Value *known = cached(lowering->job, &lowering->arguments, FOR_ORIGIN, origin, 0);
    if (*known == NONE)
        *known = kernel_argument(kernel, WORD, 0, 0, (Argument){ARGUMENT_BITS, origin});
    ORDERED(kernel, OP_FAULT, VOID, pointer, bad, *known, operands[2]);
}

static Value overlaid(Lowering *lowering, const Instance *instance, const Item *item, const Value *operands)
{
    Kernel *kernel = lowering->kernel;
    Value value = operands[operands[0] == NONE];
    Value base = operands[1] == NONE ? kernel_integer(kernel, type_at(kernel, value), 0) : operands[1];
    for (int i = item->bounds.count - 1; i >= 0; i--)
        value = select_by_bound(lowering, instance, item->bounds.items[i], value, base);
    return value;
}

static Value computed_value(Lowering *lowering, const Instance *instance, const Item *item, Value *operands)
{
    const Node *node = graph_node(lowering->graph, item->node);
    if (node->kind == NODE_IOTA) {
        Address address = address_of(lowering, instance, item->index);
        return cast_value(lowering->kernel, address_lanes(lowering, &address), node->dtype);
    }
    if (node->kind == NODE_RANDOM)
        return random_value(lowering, instance, item, operands);
    if (node->kind == NODE_OVERLAY)
        return overlaid(lowering, instance, item, operands);
    if (node->kind == NODE_POINTWISE && node->primitive != CHECK)
        return pointwise_value(lowering->kernel, lowering->graph, node, operands);
    if (node->kind == NODE_POINTWISE)
        report(lowering, instance, item, operands);
    return operands[0];
}

/* Fusion saw to it that the index is that of this row, or of its twin. */
static Value total_value(Lowering *lowering, const Instance *instance, const Item *item)
{
    Value own = *cached(lowering->job, &lowering->totals, item->node, instance->row, item->neighbour);
    if (!lowering->group->space.pair || item->index == lowering->row)
        return own;
    Address away = address_of(lowering, instance, affine_add(lowering->indices, item->index, -1, lowering->row));
    Value distance = address_lanes(lowering, &away);
    Kernel *kernel = lowering->kernel;
    return kernel_select(
        kernel, kernel_apply(kernel, EQUAL, distance, kernel_integer(kernel, type_at(kernel, distance), 0)), own,
        *cached(lowering->job, &lowering->totals, item->node, instance->row ^ 1, item->neighbour));
}

/* Once the instance has all that it needs. */
static Value item_value(Lowering *lowering, const Instance *instance, const Item *item)
{
    if (item->origin == FROM_HOST)
        return host_value(lowering, item->node);
    if (item->origin == FROM_TOTAL)
        return total_value(lowering, instance, item);
    if (item->origin == FROM_SORT) {
        Address address = sorted_address(lowering, instance);
        return load_at(lowering, NULL, &lowering->rows, &address);
    }
    if (item->origin == FROM_MEMORY) {
        Memory memory = buffer_memory(lowering, item->buffer, graph_dtype(lowering->graph, item->node));
        Address address = address_of(lowering, instance, item->offset);
        return load_at(lowering, instance, &memory, &address);
    }
    Value operands[4] = {NONE, NONE, NONE, NONE};
    for (int i = 0; i < 3; i++)
        operands[i] = item->operands[i] == NONE ? NONE : values_of(lowering, instance)[item->operands[i]];
    return computed_value(lowering, instance, item, operands);
}

Value evaluate(Lowering *lowering, const Instance *instance, int wanted)
{
    Value *values = values_of(lowering, instance);
    IntList stack = {0}; /* with ~item for one whose operands are above it */
    if (values[wanted] == NONE)
        PUSH(lowering->job, stack, wanted);
    while (stack.count) {
        int top = stack.items[--stack.count], number = top < 0 ? ~top : top;
        const Item *item = &lowering->items.items[number];
        if (values[number] != NONE)
            continue;
        values[number] = top < 0 ? item_value(lowering, instance, item) : load_staged(lowering, instance, item);
        if (values[number] != NONE) {
            const char **name = &lowering->kernel->names.items[values[number]];
            *name = *name ? *name : graph_note(lowering->graph, item->node)->name;
            continue;
        }
        PUSH(lowering->job, stack, ~number);
        for (int i = 2; i >= 0; i--)
            if (item->operands[i] != NONE)
                PUSH(lowering->job, stack, item->operands[i]);
        for (int i = 0; i < item->needs.count; i++)
            PUSH(lowering->job, stack, item->needs.items[i]);
    }
    return values[wanted];
}

Address evaluate_address(Lowering *lowering, const Instance *instance, const Item *item, AffineId index)
{
    for (int i = 0; i < item->needs.count; i++)
        evaluate(lowering, instance, item->needs.items[i]);
    return address_of(lowering, instance, index);
}
