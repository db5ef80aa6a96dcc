/* Running sums, products and extremes along one axis. */
#include <math.h>

#include "ops/op.h"

/* An operand in the order of its contiguous result. */
typedef struct Running {
    Frame frame;
    int axis;
    Complex x;
} Running;

/* The elements are converted to `dtype`, and then to `wide`. */
static Running start(const Call *call, DType dtype, DType wide)
{
    const Tensor *self = tensor_at(call, 0);
    require_dtype(call, dtype);
    Running running = {frame_contiguous(call->graph, &self->shape), axis_at(call, 1, self->shape.rank)};
    Complex x = frame_read_complex(&running.frame, self, DTYPES[dtype].part);
    running.x = (Complex){cast(x.re, wide), cast(x.im, wide)};
    return running;
}

Expr running_sum(const Frame *frame, int axis, Expr x)
{
    frame_scan(frame, axis, join_of_primitive(frame->graph, ADD, type_of(x)), &x, &x);
    return x;
}

static const Formula *join_of_complex(const Graph *graph, Primitive primitive, DType part)
{
    Expr earlier[2], later[2];
    Formula *join = join_start(graph, 2, (DType[]){part, part}, earlier, later);
    Complex joined = (primitive == ADD ? complex_add : complex_mul)((Complex){earlier[0], earlier[1]},
                                                                    (Complex){later[0], later[1]});
    join->results[0] = joined.re.id;
    join->results[1] = joined.im.id;
    return join;
}

/* `detail` is ADD or MUL. On a CPU, eager PyTorch carries float32 in float64. */
static Value bind_total(const Call *call)
{
    const Tensor *self = tensor_at(call, 0);
    Primitive primitive = (Primitive)call->op->detail;
    DType dtype = dtype_at(call, 2, DTYPES[self->dtype].category < FLOATING ? I64 : self->dtype),
          wide = DTYPES[dtype].wide;
    if (DTYPES[dtype].part == F32 && !call->on_gpu)
        wide = F64;
    if (self->dtype == BOOL && dtype == I64)
        wide = counting_type(tensor_count(self));
    Running running = start(call, dtype, wide);
    Expr parts[] = {running.x.re, running.x.im};
    frame_scan(&running.frame, running.axis,
               (is_complex(dtype) ? join_of_complex : join_of_primitive)(call->graph, primitive, wide), parts, parts);
    return tensor_value(frame_result_complex(&running.frame, (Complex){parts[0], parts[1]}, dtype));
}

/* `detail` is MAX or MIN. The last of equal elements counts, and NaN is beyond all numbers. */
static Value bind_extreme(const Call *call)
{
    DType dtype = tensor_at(call, 0)->dtype, wide = computing_type(dtype);
    Running running = start(call, dtype, wide);
    DType index = counting_type(frame_extent(&running.frame, 1U << running.axis));
    Expr earlier[2], later[2], fields[] = {running.x.re, frame_position(&running.frame, 1U << running.axis, index)};
    Formula *join = join_start(call->graph, 2, (DType[]){wide, index}, earlier, later);
    Expr takes = call->op->detail == MAX ? at_most(*earlier, *later) : at_most(*later, *earlier);
    takes = is_floating(wide) ? either(takes, is_nan(*later)) : takes;
    for (int i = 0; i < 2; i++)
        join->results[i] = choose(takes, later[i], earlier[i]).id;
    frame_scan(&running.frame, running.axis, join, fields, fields);
    return pair_value(frame_result(&running.frame, fields[0], dtype), frame_result(&running.frame, fields[1], I64));
}

/* It carries the greatest element, and the sum of the other terms as a share of that one's. */
static Value bind_log_sum_exp(const Call *call)
{
    DType dtype = tensor_at(call, 0)->dtype, wide = DTYPES[dtype].wide;
    Running running = start(call, dtype, wide);
    Expr earlier[2], later[2], fields[] = {running.x.re, number(running.x.re, 0)};
    Formula *join = join_start(call->graph, 2, (DType[]){wide, wide}, earlier, later);
    Expr rises = less(*earlier, *later), gap = only_if(binary(NOT_EQUAL, *earlier, *later), sub(*earlier, *later));
    Expr share = unary(EXP, neg(unary(ABS, gap)));
    join->results[0] = binary(MAX, *earlier, *later).id;
    join->results[1] =
        add(mul_add(choose(rises, earlier[1], later[1]), share, share), choose(rises, later[1], earlier[1])).id;
    frame_scan(&running.frame, running.axis, join, fields, fields);
    return tensor_value(frame_result(&running.frame, add(fields[0], unary(LOG1P, fields[1])), dtype));
}

/* ---- With the user's combiner, which is a block of the statement: (Tensor[] inputs, int dim, bool reverse) ---- */

static Frame scanned_frame(const Call *call, int *axis)
{
    const Values *inputs = call->count == 3 ? call->arguments[0].list : NULL;
    if (!inputs || !inputs->count || call->arguments[1].kind != VALUE_SCALAR || call->arguments[2].kind != VALUE_SCALAR)
        refuse(call, "expected a list of tensors, dim and reverse");
    const Tensor *tensors[MAX_FIELDS];
    for (int i = 0; i < inputs->count; i++) {
        if (!inputs->items[i].tensor)
            refuse(call, "item %d is no tensor", i);
        if (i == MAX_FIELDS || is_complex(inputs->items[i].tensor->dtype))
            fail(call->job, BZ_UNSUPPORTED, "a scan takes up to %d real tensors", MAX_FIELDS);
        tensors[i] = inputs->items[i].tensor;
    }
    Frame frame = frame_of(inputs->count, tensors);
    *axis = axis_at(call, 1, frame.shape.rank);
    return frame;
}

static Frame slice_frame(const Frame *frame, int axis)
{
    Tensor whole = {.shape = frame->shape}, slice = tensor_drop(&whole, 1U << axis);
    return frame_contiguous(frame->graph, &slice.shape);
}

Values scan_parameters(const Call *call)
{
    int axis;
    Frame frame = scanned_frame(call, &axis), slice = slice_frame(&frame, axis);
    const Values *inputs = call->arguments[0].list;
    Values parameters = {0};
    for (int i = 0; i < 2 * inputs->count; i++) {
        Expr field =
            join_parameter(call->graph, inputs->items[i % inputs->count].tensor->dtype, shape_count(&slice.shape));
        PUSH(call->job, parameters, tensor_value(frame_holding(&slice, field)));
    }
    return parameters;
}

Value scan_with(const Call *call, const Values *parameters, const Values *joined)
{
    int axis, fields = call->arguments[0].list->count;
    Frame frame = scanned_frame(call, &axis), slice = slice_frame(&frame, axis);
    bool reversed = flag_at(call, 2) && frame.shape.rank;
    Expr given[2 * MAX_FIELDS] = {0}, results[MAX_FIELDS] = {0}, values[MAX_FIELDS] = {0};
    for (int i = 0; i < 2 * fields; i++)
        given[i] = (Expr){call->graph, parameters->items[i].tensor->storage->contents};
    for (int i = 0; i < fields; i++) {
        const Tensor *input = call->arguments[0].list->items[i].tensor,
                     *result = joined->count == fields ? joined->items[i].tensor : NULL;
        if (!result || result->dtype != input->dtype)
            refuse(call, "the combiner must give a tensor for each input, of that one's dtype");
        results[i] = frame_read(&slice, result, result->dtype);
        Tensor all = tensor_expand(input, &frame.shape);
        all = reversed ? tensor_flip(&all, axis) : all;
        values[i] = frame_read(&frame, &all, all.dtype);
    }
    if (shape_count(&frame.shape))
        frame_scan(&frame, axis, join_of_nodes(fields, given, results), values, values);
    Value list = sequence_value(call->job, VALUE_LIST, 0, NULL);
    for (int i = 0; i < fields; i++) {
        Tensor result = frame_holding(&frame, values[i]);
        result = reversed ? tensor_flip(&result, axis) : result;
        PUSH(call->job, *list.list, tensor_value(frame_clone(&frame, &result, result.dtype)));
    }
    return list;
}

static const Op OPS[] = {
    {"cumsum", "Tensor self, int dim, int? dtype=None", NUMBERS, bind_total, .detail = ADD},
    {"cumprod", "Tensor self, int dim, int? dtype=None", NUMBERS, bind_total, .detail = MUL},
    {"cummax", "Tensor self, int dim", REALS, bind_extreme, .detail = MAX},
    {"cummin", "Tensor self, int dim", REALS, bind_extreme, .detail = MIN},
    {"logcumsumexp _logcumsumexp", "Tensor self, int dim", FLOATS, bind_log_sum_exp},
};

FAMILY(SCAN_OPS, "Scans", OPS);
