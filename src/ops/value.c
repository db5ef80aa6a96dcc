/* The values that flow through a program while it is bound, and how ops take their operands from them. */
#include <inttypes.h>
#include <string.h>

#include "base/text.h"
#include "ops/op.h"

Value none_value(void)
{
    return (Value){VALUE_NONE};
}

Value scalar_value(Expr value)
{
    DType dtype = is_floating(type_of(value)) ? F64 : type_of(value) == BOOL ? BOOL : I64;
    return (Value){VALUE_SCALAR, dtype, .parts.re = cast(value, dtype)};
}

Value integer_value(Graph *graph, int64_t value)
{
    return scalar_value(known_integer(graph, I64, value));
}

Value boolean_value(Graph *graph, bool value)
{
    return scalar_value(literal_integer(graph, BOOL, value));
}

Value tensor_value(Tensor tensor)
{
    if (tensor.shape.rank > BZ_MAX_RANK)
        fail(tensor_job(&tensor), BZ_UNSUPPORTED, "a tensor may have %d axes at most", BZ_MAX_RANK);
    return (Value){VALUE_TENSOR, .tensor = COPY(tensor_job(&tensor), &tensor, 1)};
}

Value sequence_value(Job *job, ValueKind kind, int count, const Value *items)
{
    Values list = {COPY(job, items, count), count, count};
    return (Value){kind, .list = COPY(job, &list, 1)};
}

Value pair_value(Tensor first, Tensor second)
{
    return sequence_value(tensor_job(&first), VALUE_TUPLE, 2, (Value[]){tensor_value(first), tensor_value(second)});
}

const char *value_type_name(Job *job, const Value *value)
{
    static const char *const kinds[] = {"None", "", "", "str", "list", "tuple", "dict", "object"};
    static const char *const scalars[] = {"bool", "int", "float", "complex"};
    if (value->kind == VALUE_TENSOR)
        return format(job, "%s%s", DTYPES[value->tensor->dtype].name, shape_text(job, &value->tensor->shape));
    return value->kind == VALUE_SCALAR ? scalars[DTYPES[value->dtype].category] : kinds[value->kind];
}

noreturn void refuse(const Call *call, const char *format, ...)
{
    Text cause = {.job = call->job};
    va_list arguments;
    va_start(arguments, format);
    text_print_list(&cause, format, arguments);
    va_end(arguments);
    fail(call->job, BZ_INVALID, "%s", cause.bytes);
}

void require_dtype(const Call *call, DType dtype)
{
    if (!(call->op->rules >> DTYPES[dtype].category & 1) || dtype == F8_E4M3 || dtype == F8_E5M2)
        fail(call->job, BZ_UNSUPPORTED, "not defined for %s", DTYPES[dtype].name);
}

/* A scalar, or the one element of a tensor. */
static Complex scalar_parts(const Value *value)
{
    if (value->kind == VALUE_SCALAR)
        return (Complex){value->parts.re, is_complex(value->dtype) ? value->parts.im : number(value->parts.re, 0)};
    const Tensor *tensor = value->tensor;
    if (tensor_count(tensor) != 1)
        fail(tensor_job(tensor), BZ_INVALID, "a tensor of %" PRId64 " elements is not a scalar", tensor_count(tensor));
    Frame frame = frame_like(tensor);
    return frame_read_complex(&frame, tensor, DTYPES[tensor->dtype].part);
}

int64_t pinned_integer(const Value *value)
{
    Expr real = scalar_parts(value).re;
    return number_convert(graph_pin(real.graph, real.id), type_of(real), I64).integer;
}

double pinned_real(const Value *value)
{
    Expr real = scalar_parts(value).re;
    return number_convert(graph_pin(real.graph, real.id), type_of(real), F64).real;
}

static bool numbers_equal(const Value *a, const Value *b)
{
    return is_floating(a->dtype) || is_floating(b->dtype) ? pinned_real(a) == pinned_real(b)
                                                          : pinned_integer(a) == pinned_integer(b);
}

bool values_are_same(const Value *a, const Value *b)
{
    if (a->kind != b->kind)
        return false;
    if (a->kind == VALUE_STRING)
        return !strcmp(a->string, b->string);
    return a->kind == VALUE_SCALAR ? numbers_equal(a, b) : a->tensor == b->tensor && a->list == b->list;
}

int64_t integer_at(const Call *call, int index)
{
    return pinned_integer(&call->arguments[index]);
}

bool flag_at(const Call *call, int index)
{
    return given(call, index) && integer_at(call, index);
}

bool is_wanted(const Call *call, int item, int count)
{
    const Values *list = call->arguments[call->count - 1].list;
    if (list->count != count)
        refuse(call, "output_mask needs one bool for each gradient");
    return list->items[item].kind == VALUE_SCALAR && pinned_integer(&list->items[item]);
}

int axis_at(const Call *call, int index, int rank)
{
    return wrap_axis(call->job, integer_at(call, index), rank);
}

int integers_at(const Call *call, int index, int64_t *items)
{
    const Value *value = &call->arguments[index];
    if (value->kind == VALUE_SCALAR)
        items[0] = pinned_integer(value);
    if (!value->list)
        return value->kind == VALUE_SCALAR;
    if (value->list->count > 2 * BZ_MAX_RANK)
        fail(call->job, BZ_UNSUPPORTED, "a tensor may have %d axes at most", BZ_MAX_RANK);
    for (int i = 0; i < value->list->count; i++)
        items[i] = pinned_integer(&value->list->items[i]);
    return value->list->count;
}

Shape shape_at(const Call *call, int index)
{
    int64_t sizes[2 * BZ_MAX_RANK];
    Shape shape = {0};
    for (int i = 0, count = integers_at(call, index, sizes); i < count; i++)
        shape_append(call->job, &shape, sizes[i]);
    return shape;
}

AxisSet axes_at(const Call *call, int index, int rank)
{
    int64_t items[2 * BZ_MAX_RANK];
    AxisSet axes = 0;
    for (int i = 0, count = integers_at(call, index, items); i < count; i++) {
        int axis = wrap_axis(call->job, items[i], rank);
        if (axes >> axis & 1)
            refuse(call, "dimension %d is named twice", axis);
        axes |= 1U << axis;
    }
    return axes;
}

DType dtype_at(const Call *call, int index, DType otherwise)
{
    if (!given(call, index))
        return otherwise;
    DType dtype = dtype_from_scalar_type(integer_at(call, index));
    if (dtype == NO_DTYPE)
        fail(call->job, BZ_UNSUPPORTED, "dtype number %" PRId64 " is not supported", integer_at(call, index));
    return dtype;
}

Frame format_at(const Call *call, int index, const Tensor *like)
{
    enum { CONTIGUOUS, PRESERVE, CHANNELS_LAST, CHANNELS_LAST_3D };
    int64_t wanted = given(call, index) ? integer_at(call, index) : PRESERVE;
    if (wanted == CONTIGUOUS)
        return frame_contiguous(call->graph, &like->shape);
    if (wanted == PRESERVE)
        return frame_like(like);
    if (wanted != (like->shape.rank == 5 ? CHANNELS_LAST_3D : CHANNELS_LAST))
        refuse(call, "memory format %" PRId64 " does not fit a tensor of %d dimensions", wanted, like->shape.rank);
    return frame_channels_last(call->graph, &like->shape);
}

bool string_is(const Call *call, int index, const char *string)
{
    return call->arguments[index].kind == VALUE_STRING && !strcmp(call->arguments[index].string, string);
}

Expr scalar_at(const Call *call, int index, DType dtype)
{
    const Value *value = &call->arguments[index];
    if (is_complex(value->tensor ? value->tensor->dtype : value->dtype))
        refuse(call, "operand %d must be real", index);
    return cast(scalar_parts(value).re, dtype);
}

void require_fit(const Call *call, const Value *scalar, DType dtype)
{
    if (scalar->kind != VALUE_SCALAR || dtype == BOOL || scalar->dtype == BOOL)
        return;
    Expr value = scalar->parts.re, bad;
    if (DTYPES[dtype].category >= FLOATING) {
        Expr size = unary(ABS, cast(value, F64));
        bad = both(above(size, dtype_largest(DTYPES[dtype].part)), is_finite(size));
    } else { /* PyTorch lets a negative integer wrap into an unsigned type */
        int64_t low =
            is_unsigned(dtype) && scalar->dtype == I64 ? -dtype_highest_integer(dtype) : dtype_lowest_integer(dtype);
        bad = unary(NOT,
                    both(at_most(literal_integer(call->graph, type_of(value), low), value),
                         at_most(value, literal_integer(call->graph, type_of(value), dtype_highest_integer(dtype)))));
    }
    if (is_complex(scalar->dtype) && !is_complex(dtype))
        bad = either(bad, unary(NOT, is_zero(scalar->parts.im)));
    check(value, bad, FAULT_OVERFLOW);
}

Tensor value_as_tensor(const Call *call, const Value *value, DType dtype)
{
    if (value->kind == VALUE_TENSOR)
        return *value->tensor;
    if (value->kind != VALUE_SCALAR)
        refuse(call, "expected a number, but got %s", value_type_name(call->job, value));
    require_fit(call, value, dtype);
    Frame point = {.graph = call->graph};
    return frame_result_complex(&point, scalar_parts(value), dtype);
}

bool next_parameter(const char **cursor, Parameter *parameter)
{
    const char *at = *cursor;
    if (!*at)
        return false;
    *parameter = (Parameter){.type = at};
    while (*at != ' ')
        at++;
    parameter->optional = at[-1] == '?';
    parameter->type_length = (int)(at - parameter->type) - parameter->optional;
    for (at++; *at && *at != ','; at++)
        if (*at == '=')
            parameter->fallback = at + 1;
    *cursor = *at ? at + 2 : at;
    return true;
}

bool parameter_is(const Parameter *parameter, const char *type)
{
    return *parameter->type == *type && !strncmp(parameter->type, type, (size_t)parameter->type_length) &&
           !type[parameter->type_length];
}
