/* Ops that make a tensor from sizes and scalars. A `device` operand is ignored: a program runs on one device. */
#include <math.h>

#include "base/integer.h"
#include "ops/op.h"

Frame factory_frame(const Call *call, int options, DType *dtype)
{
    const Tensor *model = tensor_at(call, 0);
    *dtype = dtype_at(call, options, model ? model->dtype : *dtype);
    if (given(call, options + 1) &&
        (call->arguments[options + 1].kind != VALUE_SCALAR || integer_at(call, options + 1)))
        fail(call->job, BZ_UNSUPPORTED, "only the strided layout is supported");
    for (int i = 0; i < options; i++) {
        if (call->arguments[i].list) {
            Shape shape = shape_at(call, i);
            Frame frame = frame_contiguous(call->graph, &shape);
            Tensor sized = frame_undefined(&frame, *dtype);
            return format_at(call, options + 4, &sized);
        }
    }
    return model ? format_at(call, options + 4, model) : (Frame){.graph = call->graph};
}

/* The type that PyTorch gives a tensor made from this scalar. */
static DType natural_type(const Call *call, const Value *scalar)
{
    return promote_values(call, 1, &scalar);
}

enum { UNDEFINED = 2 };

/* `detail` is 0, 1 or UNDEFINED. */
static Value bind_constant(const Call *call)
{
    DType dtype = default_float(call);
    Frame frame = factory_frame(call, call->count > 1 && call->arguments[1].list ? 2 : 1, &dtype);
    if (call->op->detail == UNDEFINED)
        return tensor_value(frame_undefined(&frame, dtype));
    return tensor_value(frame_result(&frame, literal_real(call->graph, F32, call->op->detail), dtype));
}

/* `detail` is the operand with the sizes; the strides follow. */
static Value bind_strided(const Call *call)
{
    DType dtype = default_float(call);
    Frame frame = factory_frame(call, call->op->detail + 2, &dtype);
    int64_t strides[2 * BZ_MAX_RANK];
    if (integers_at(call, call->op->detail + 1, strides) != frame.shape.rank)
        refuse(call, "size and stride must be equally long");
    double span = 1;
    for (int i = 0; i < frame.shape.rank; i++) {
        if (strides[i] < 0)
            refuse(call, "a stride is negative");
        span += (double)strides[i] * (double)larger(frame.shape.sizes[i] - 1, 0);
    }
    if (span >= 0x1p53)
        refuse(call, "the strides overflow");
    Tensor result = frame_undefined(&(Frame){call->graph, {1, {shape_count(&frame.shape) ? (int64_t)span : 0}}}, dtype);
    result.shape = frame.shape;
    for (int i = 0; i < frame.shape.rank; i++)
        result.strides[i] = frame.shape.sizes[i] > 1 ? strides[i] : smaller(strides[i], INT32_MAX);
    return tensor_value(result);
}

/* `detail` is the operand that holds the value. */
static Value bind_full(const Call *call)
{
    const Value *value = &call->arguments[call->op->detail];
    DType dtype = call->op->detail ? natural_type(call, value) : default_float(call);
    Frame frame = factory_frame(call, call->op->detail + 1, &dtype);
    Tensor point = value_as_tensor(call, value, dtype);
    return tensor_value(frame_clone(&frame, &point, dtype));
}

/* `detail` is the number of operands before the options. */
static Value bind_arange(const Call *call)
{
    int count = call->op->detail;
    Value bounds[3] = {scalar_value(literal_integer(call->graph, I64, 0)), call->arguments[0],
                       scalar_value(literal_integer(call->graph, I64, 1))};
    bool whole = true;
    for (int i = 0; i < count; i++) {
        bounds[count == 1 ? 1 : i] = call->arguments[i];
        whole = whole && DTYPES[call->arguments[i].dtype].category <= INTEGER;
    }
    DType dtype = dtype_at(call, count, whole ? I64 : default_float(call));
    require_dtype(call, dtype);
    DType wide = is_floating(dtype) ? (DTYPES[dtype].size < 4 ? F32 : F64) : I64;
    DType measured = whole ? I64 : F64;
    Expr step = cast(bounds[2].parts.re, measured);
    Expr span = sub(cast(bounds[1].parts.re, measured), cast(bounds[0].parts.re, measured));
    Expr steps = measured == I64 ? neg(floor_quotient(neg(span), step)) : unary(CEIL, divide(span, step));
    Value length = scalar_value(steps);
    if (!(pinned_real(&length) >= 0) || isinf(pinned_real(&length)))
        refuse(call, "the step must be nonzero and lead from start to end");
    Shape shape = {0};
    shape_append(call->job, &shape, pinned_integer(&length));
    /* Whole numbers are exact in the narrower type, which keeps a float32 kernel free of doubles. */
    if (whole && is_floating(dtype) && fabs(pinned_real(&bounds[0])) + fabs(pinned_real(&bounds[1])) <= 1 << 24)
        wide = DTYPES[dtype].wide;
    Frame frame = frame_contiguous(call->graph, &shape);
    Expr position = cast(frame_position(&frame, 1, shape.sizes[0] > INT32_MAX ? I64 : I32), wide);
    Expr first = cast(bounds[0].parts.re, wide), stride = cast(bounds[2].parts.re, wide);
    return tensor_value(frame_result(
        &frame,
        wide == I64 && is_literal(first, 0) && is_literal(stride, 1) ? position : add(first, mul(stride, position)),
        dtype));
}

/* Each half counts from its own end, so both ends are exact. */
static Value bind_linspace(const Call *call)
{
    DType dtype = dtype_at(call, 3, default_float(call)), wide = is_floating(dtype) ? DTYPES[dtype].wide : F64;
    require_dtype(call, dtype);
    Shape shape = {0};
    shape_append(call->job, &shape, integer_at(call, 2));
    int64_t steps = shape.sizes[0];
    Frame frame = frame_contiguous(call->graph, &shape);
    Expr start = cast(scalar_at(call, 0, dtype), wide), end = cast(scalar_at(call, 1, dtype), wide);
    Expr last = known_real(call->graph, wide, (double)larger(steps - 1, 1)), step = divide(sub(end, start), last);
    Expr position = cast(frame_position(&frame, 1, steps > INT32_MAX ? I64 : I32), wide);
    Expr first_half = less(position, known_integer(call->graph, wide, larger(steps / 2, 1)));
    return tensor_value(frame_result(
        &frame, choose(first_half, mul_add(step, position, start), mul_add(step, sub(position, last), end)), dtype));
}

/* `detail` is the number of sizes. */
static Value bind_eye(const Call *call)
{
    Shape shape = {0};
    shape_append(call->job, &shape, integer_at(call, 0));
    shape_append(call->job, &shape, integer_at(call, call->op->detail - 1));
    Frame frame = frame_contiguous(call->graph, &shape);
    DType index = larger(shape.sizes[0], shape.sizes[1]) > INT32_MAX ? I64 : I32;
    Expr diagonal = equal(frame_position(&frame, 1, index), frame_position(&frame, 2, index));
    return tensor_value(frame_result(&frame, diagonal, dtype_at(call, call->op->detail, default_float(call))));
}

/* A chain of selections on the position: constants in text are short, and so need no memory on the device. */
Tensor tensor_of_scalars(const Call *call, const Shape *shape, const Value *elements, DType dtype)
{
    Frame frame = frame_contiguous(call->graph, shape);
    Expr position = frame_position(&frame, ~0U, I32);
    Complex value = complex_real(literal_integer(call->graph, DTYPES[dtype].part, 0));
    for (int64_t i = 0; i < shape_count(shape); i++) {
        Tensor point = value_as_tensor(call, &elements[i], dtype);
        Complex element = frame_read_complex(&frame, &point, DTYPES[dtype].part);
        value = i ? complex_choose(equal(position, literal_integer(call->graph, I32, i)), element, value) : element;
    }
    return frame_result_complex(&frame, value, dtype);
}

static void collect(const Call *call, const Value *value, const Shape *shape, int axis, Values *elements)
{
    if (axis == shape->rank ? value->kind != VALUE_SCALAR : !value->list || value->list->count != shape->sizes[axis])
        refuse(call, "expected a number, or lists of numbers that are equally long");
    if (axis == shape->rank)
        PUSH(call->job, *elements, *value);
    for (int i = 0; axis < shape->rank && i < value->list->count; i++)
        collect(call, &value->list->items[i], shape, axis + 1, elements);
}

static Value bind_tensor(const Call *call)
{
    Shape shape = {0};
    for (const Values *list = call->arguments[0].list; list; list = list->count ? list->items[0].list : NULL)
        shape_append(call->job, &shape, list->count);
    Values elements = {0};
    collect(call, &call->arguments[0], &shape, 0, &elements);
    DType dtype = dtype_at(call, 1, elements.count ? natural_type(call, &elements.items[0]) : default_float(call));
    return tensor_value(tensor_of_scalars(call, &shape, elements.items, dtype));
}

/* Where forms differ in their number of ints, the options are all given or none: arange(2, 6) names no dtype. */
#define ALL_OPTIONS ", int? dtype, any layout, any device, any pin_memory"

static const Op OPS[] = {
    {"empty", "int[] size, " LIKE_OPTIONS, ALL, bind_constant, .detail = UNDEFINED},
    {"empty_strided", "int[] size, int[] stride, " TENSOR_OPTIONS, ALL, bind_strided, .detail = 0},
    {"new_empty_strided", "Tensor self, int[] size, int[] stride, " TENSOR_OPTIONS, ALL, bind_strided, .detail = 1},
    {"zeros", "int[] size, " TENSOR_OPTIONS, ALL, bind_constant, .detail = 0},
    {"ones", "int[] size, " TENSOR_OPTIONS, ALL, bind_constant, .detail = 1},
    {"full", "int[] size, Scalar fill_value, " TENSOR_OPTIONS, ALL, bind_full, .detail = 1},
    {"empty_like", "Tensor self, " LIKE_OPTIONS, ALL, bind_constant, .detail = UNDEFINED},
    {"zeros_like", "Tensor self, " LIKE_OPTIONS, ALL, bind_constant, .detail = 0},
    {"ones_like", "Tensor self, " LIKE_OPTIONS, ALL, bind_constant, .detail = 1},
    {"full_like", "Tensor self, Scalar fill_value, " LIKE_OPTIONS, ALL, bind_full, .detail = 1},
    {"new_empty", "Tensor self, int[] size, " TENSOR_OPTIONS, ALL, bind_constant, .detail = UNDEFINED},
    {"new_zeros", "Tensor self, int[] size, " TENSOR_OPTIONS, ALL, bind_constant, .detail = 0},
    {"new_ones", "Tensor self, int[] size, " TENSOR_OPTIONS, ALL, bind_constant, .detail = 1},
    {"new_full", "Tensor self, int[] size, Scalar fill_value, " TENSOR_OPTIONS, ALL, bind_full, .detail = 2},
    {"scalar_tensor", "Scalar s, " TENSOR_OPTIONS, ALL, bind_full, .detail = 0},
    {"arange", "Scalar end" ALL_OPTIONS, SIGNED, bind_arange, .detail = 1},
    {"arange", "Scalar start, Scalar end" ALL_OPTIONS, SIGNED, bind_arange, .detail = 2},
    {"arange", "Scalar start, Scalar end, Scalar step" ALL_OPTIONS, SIGNED, bind_arange, .detail = 3},
    {"arange", "Scalar end", SIGNED, bind_arange, .detail = 1},
    {"arange", "Scalar start, Scalar end", SIGNED, bind_arange, .detail = 2},
    {"arange", "Scalar start, Scalar end, Scalar step", SIGNED, bind_arange, .detail = 3},
    {"linspace", "Scalar start, Scalar end, int steps, " TENSOR_OPTIONS, SIGNED, bind_linspace},
    {"eye", "int n" ALL_OPTIONS, ALL, bind_eye, .detail = 1},
    {"eye", "int n, int m" ALL_OPTIONS, ALL, bind_eye, .detail = 2},
    {"eye", "int n", ALL, bind_eye, .detail = 1},
    {"eye", "int n, int m", ALL, bind_eye, .detail = 2},
    {"tensor", "any data, int? dtype=None, any device=None, bool requires_grad=False", ALL, bind_tensor},
};

FAMILY(FACTORY_OPS, "Factories", OPS);
