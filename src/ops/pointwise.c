/* Type promotion, and the driver that turns a row's formula into a pointwise op. */
#include "ops/op.h"

static DType complex_of(DType part)
{
    return part == F64 ? C128 : part == F16 ? C32 : C64;
}

DType promote(Job *job, DType a, DType b)
{
    if (a == b || b == NO_DTYPE)
        return a;
    if (a == NO_DTYPE)
        return b;
    if (a == F8_E4M3 || a == F8_E5M2 || b == F8_E4M3 || b == F8_E5M2)
        fail(job, BZ_UNSUPPORTED, "float8 types do not promote; cast them first");
    if (is_complex(a) || is_complex(b))
        return complex_of(promote(job, DTYPES[a].part, DTYPES[b].part));
    if (DTYPES[a].category != DTYPES[b].category)
        return DTYPES[a].category > DTYPES[b].category ? a : b;
    if ((is_unsigned(a) && a != U8) || (is_unsigned(b) && b != U8))
        fail(job, BZ_UNSUPPORTED, "%s and %s do not promote; cast one first", DTYPES[a].name, DTYPES[b].name);
    if (DTYPES[a].size == DTYPES[b].size)
        return is_floating(a) ? F32 : I16;
    return DTYPES[a].size > DTYPES[b].size ? a : b;
}

/* An operand of lower rank counts only if its category is higher. */
static DType outrank(DType higher, DType lower)
{
    if (higher == NO_DTYPE || lower == NO_DTYPE)
        return higher == NO_DTYPE ? lower : higher;
    if (DTYPES[lower].category <= DTYPES[higher].category)
        return higher;
    return is_floating(higher) ? complex_of(higher) : lower;
}

DType default_float(const Call *call)
{
    return call->graph->semantics.default_float64 ? F64 : F32;
}

DType promote_values(const Call *call, int count, const Value *const *values)
{
    Job *job = call->job;
    const DType defaults[] = {[BOOLEAN] = BOOL,
                              [INTEGER] = I64,
                              [FLOATING] = default_float(call),
                              [COMPLEX] = complex_of(default_float(call))};
    DType arrays = NO_DTYPE, points = NO_DTYPE, scalars = NO_DTYPE;
    for (int i = 0; i < count; i++) {
        const Tensor *tensor = values[i]->tensor;
        if (!tensor || (tensor->weak && !tensor->shape.rank))
            scalars = promote(job, scalars, defaults[DTYPES[tensor ? tensor->dtype : values[i]->dtype].category]);
        else if (tensor->shape.rank)
            arrays = promote(job, arrays, tensor->dtype);
        else
            points = promote(job, points, tensor->dtype);
    }
    return outrank(arrays, outrank(points, scalars));
}

DType computing_type(DType dtype)
{
    return dtype == BOOL ? I32 : DTYPES[dtype].wide;
}

void allow_coarse(const Call *call, DType result)
{
    if ((result == F16 || result == BF16) && !(call->op->rules & EXACT))
        call->graph->flags = COARSE;
}

typedef enum Role { IGNORED, PROMOTED, PARAMETER, MASK } Role;

static Role role_of(const Parameter *parameter, const Value *value)
{
    if (value->kind == VALUE_NONE)
        return IGNORED;
    if (parameter_is(parameter, "Tensor") || parameter_is(parameter, "Operand"))
        return PROMOTED;
    if (parameter_is(parameter, "Scalar") || parameter_is(parameter, "float"))
        return PARAMETER;
    return parameter_is(parameter, "Mask") ? MASK : IGNORED;
}

static void check_operand(const Call *call, const Value *value, Role role, DType common)
{
    unsigned rules = call->op->rules;
    DType dtype = value->tensor ? value->tensor->dtype : value->dtype;
    if (role == MASK && dtype != BOOL && dtype != U8)
        refuse(call, "the mask must be bool, not %s", DTYPES[dtype].name);
    if (role == PROMOTED && rules & NO_BOOL && dtype == BOOL)
        refuse(call, "subtraction is not defined for bool; use logical_xor or logical_not");
    if (role == PARAMETER && is_complex(dtype) && !is_complex(common))
        refuse(call, "a complex scalar needs complex tensors");
    if (role == PARAMETER && rules & ALPHA) {
        if (dtype == BOOL && common != BOOL)
            refuse(call, "a bool alpha needs a bool result");
        if (is_floating(dtype) && DTYPES[common].category < FLOATING)
            refuse(call, "for integer tensors, alpha must not be a float");
    }
    if (rules & MUST_FIT || (role == PARAMETER && DTYPES[common].category == INTEGER))
        require_fit(call, value, common);
}

/* A bound beyond an integer type's range holds for every element, or else for none, which is an error. */
static Value bound_in_range(const Call *call, int index, DType common)
{
    Value bound = call->arguments[index];
    if (bound.kind != VALUE_SCALAR || (bound.dtype != I64 && bound.dtype != F64) || DTYPES[common].category != INTEGER)
        return bound;
    bool upper = index == 2 || call->op->detail == MIN;
    Expr low = literal_integer(call->graph, I64, dtype_lowest_integer(common)), limit = cast(bound.parts.re, I64),
         high = literal_integer(call->graph, I64, dtype_highest_integer(common));
    check(limit, upper ? less(limit, low) : less(high, limit), FAULT_OVERFLOW);
    return scalar_value(clamp(limit, low, high));
}

/* An operand passes through the promoted type, but for a scalar in floating arithmetic, which skips its rounding. */
static Complex read_operand(const Call *call, const Frame *frame, const Value *value, DType common, DType computing)
{
    bool direct = DTYPES[common].category >= FLOATING && !(call->op->rules & (PREDICATE | ROUNDS)) &&
                  (!value->tensor || !value->tensor->shape.rank);
    DType first = direct ? computing : DTYPES[common].part;
    Complex z = value->parts;
    if (value->tensor && is_complex(value->tensor->dtype))
        z = frame_read_complex(frame, value->tensor, first);
    else if (value->tensor)
        z = (Complex){frame_read(frame, value->tensor, first)};
    z.re = cast(cast(z.re, first), computing);
    if (z.im.graph)
        z.im = cast(cast(z.im, first), computing);
    else if (is_complex(common))
        z.im = number(z.re, 0);
    if (common == BOOL && z.im.graph)
        z.re = either(z.re, z.im);
    return z;
}

static DType common_type(const Call *call, const Role *roles)
{
    const Value *promoted[LENGTH(((Operands *)0)->x)];
    int count = 0;
    for (int i = 0; i < call->count; i++)
        if (roles[i] == PROMOTED && !(count && call->op->rules & SELF_TYPE))
            promoted[count++] = &call->arguments[i];
    DType common = promote_values(call, count, promoted);
    if (call->op->rules & TO_FLOAT && DTYPES[common].category < FLOATING)
        common = default_float(call);
    require_dtype(call, common);
    return call->op->rules & LOGICAL ? BOOL : common;
}

Value bind_pointwise(const Call *call)
{
    const Op *op = call->op;
    Operands in = {.call = call};
    Role roles[LENGTH(in.x)] = {0};
    const Tensor *tensors[LENGTH(in.x)];
    int tensor_count = 0;
    Parameter parameter;
    const char *cursor = op->operands;
    for (int i = 0; next_parameter(&cursor, &parameter); i++) {
        roles[i] = role_of(&parameter, &call->arguments[i]);
        if (roles[i] != IGNORED && tensor_at(call, i))
            tensors[tensor_count++] = tensor_at(call, i);
    }
    Frame frame = tensor_count ? frame_of(tensor_count, tensors) : (Frame){.graph = call->graph};
    in.dtype = common_type(call, roles);
    DType computing = op->rules & (LOGICAL | NATIVE_BOOL) ? DTYPES[in.dtype].wide : computing_type(in.dtype);
    for (int i = 0; i < call->count; i++) {
        in.x[i].id = NONE;
        if (roles[i] == IGNORED)
            continue;
        Value value = i && op->rules & BOUNDS ? bound_in_range(call, i, in.dtype) : call->arguments[i];
        check_operand(call, &value, roles[i], in.dtype);
        in.z[i] = roles[i] == MASK ? (Complex){frame_read(&frame, value.tensor, BOOL)}
                                   : read_operand(call, &frame, &value, in.dtype, computing);
        in.x[i] = in.z[i].re;
    }
    DType result = op->rules & (PREDICATE | LOGICAL) ? BOOL
                   : op->rules & REAL_RESULT         ? DTYPES[in.dtype].part
                                                     : in.dtype;
    allow_coarse(call, result);
    for (int i = 0; !shape_count(&frame.shape) && i < call->count; i++) /* a number then meets no element */
        if (roles[i] == PROMOTED && DTYPES[in.dtype].category == INTEGER)
            in.x[i] = view(in.x[i], &(Map){.rank = 1});
    if (is_complex(in.dtype) && op->complex)
        return tensor_value(frame_result_complex(&frame, op->complex(&in), result));
    if (op->real)
        return tensor_value(frame_result(&frame, op->real(&in), result));
    Primitive primitive = (Primitive)op->detail;
    Expr value = PRIMITIVES[primitive].arity == 1 ? unary(primitive, in.x[0]) : binary(primitive, in.x[0], in.x[1]);
    return tensor_value(frame_result(&frame, value, result));
}
