/* The pointwise primitives. A value of a narrow type is held in its wide type, already rounded. */
#include <math.h>

#include "lower/lowering.h"

static Value truth_of(Kernel *kernel, Value value)
{
    return kernel_apply(kernel, NOT_EQUAL, value, kernel_integer(kernel, type_at(kernel, value), 0));
}

/* float64 holds int32's limits. */
static Value within_int32(Kernel *kernel, Value value)
{
    Value low = kernel_constant(kernel, F64, (Number){.real = INT32_MIN}),
          high = kernel_constant(kernel, F64, (Number){.real = INT32_MAX});
    value = kernel_select(kernel, kernel_apply(kernel, EQUAL, value, value), value, kernel_integer(kernel, F64, 0));
    value = kernel_select(kernel, kernel_apply(kernel, LESS, value, high), value, high);
    return kernel_select(kernel, kernel_apply(kernel, LESS, low, value), value, low);
}

/* As number_convert: out of range saturates, and NaN gives 0. */
static Value to_integer(Kernel *kernel, Value value, DType to)
{
    int from = type_at(kernel, value);
    if (to == I32 && (from == F64 || kernel->shape.saturates))
        return kernel_convert(kernel, from == F64 ? within_int32(kernel, value) : value, to);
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

Value cast_value(Kernel *kernel, Value value, DType to)
{
    DType from = (DType)type_at(kernel, value), wide = held_type(to);
    if (from == BOOL && to != BOOL)
        return kernel_select(kernel, value, kernel_constant(kernel, wide, number_convert((Number){1}, I64, wide)),
                             kernel_integer(kernel, wide, 0));
    if (from != wide)
        value = to == BOOL                              ? truth_of(kernel, value)
                : is_floating(from) && !is_floating(to) ? to_integer(kernel, value, wide)
                                                        : kernel_convert(kernel, value, wide);
    return to == DTYPES[to].wide ? value : PURE(kernel, OP_ROUND, wide, to, 0, value);
}

Value pointwise_value(Kernel *kernel, const Graph *graph, const Node *node, Value *operands)
{
    Primitive primitive = node->primitive;
    DType from = graph_dtype(graph, node->operands[0]);
    if (primitive == CAST)
        return cast_value(kernel, operands[0], node->dtype);
    if (primitive == BITCAST)
        return kernel_decode(kernel, kernel_encode(kernel, operands[0], from), node->dtype);
    if (primitive == SELECT)
        return kernel_select(kernel, operands[0], operands[1], operands[2]);
    bool as_numbers = from == BOOL && primitive != AND && primitive != OR && primitive != XOR && primitive != NOT;
    for (int i = 0; as_numbers && operands[i] != NONE; i++)
        operands[i] = cast_value(kernel, operands[i], I32);
    DType type = as_numbers && !is_comparison(primitive) ? I32 : DTYPES[node->dtype].wide;
    Instruction instruction = {OP_PRIMITIVE, (uint8_t)type, (uint8_t)primitive, node->flags & APPROXIMATE};
    Value value = kernel_add(kernel, instruction, operands);
    return as_numbers ? cast_value(kernel, value, node->dtype) : value;
}
