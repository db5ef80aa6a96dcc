/* Softmax and the normalisations, forward and backward. Each rounds once, at its end. */
#include <inttypes.h>
#include <math.h>

#include "ops/op.h"

/* The greatest element, and the sum of the exponentials of the distances to it. */
static void sum_exponentials(const Frame *frame, AxisSet axes, Expr x, Expr *peak, Expr *sum)
{
    Expr found[2];
    frame_combine(frame, axes, EXPONENTIALS, (Expr[]){x, number(x, 1)}, found);
    *peak = found[0];
    *sum = found[1];
}

Expr log_softmax_over(const Frame *frame, AxisSet axes, Expr x)
{
    Expr peak, sum;
    frame->graph->flags |= SUMMED;
    sum_exponentials(frame, axes, x, &peak, &sum);
    frame->graph->flags &= ~SUMMED;
    return sub(sub(x, frame_spread(frame, axes, peak)), frame_spread(frame, axes, unary(LOG, sum)));
}

Expr softmax_over(const Frame *frame, AxisSet axes, Expr x, bool safe)
{
    Expr peak, sum;
    sum_exponentials(frame, axes, x, &peak, &sum);
    Expr share = mul(unary(EXP, sub(x, frame_spread(frame, axes, peak))), frame_spread(frame, axes, reciprocal(sum)));
    return safe ? only_if(frame_spread(frame, axes, binary(NOT_EQUAL, peak, number(peak, -INFINITY))), share) : share;
}

enum { SOFTMAX, LOG_SOFTMAX, SAFE_SOFTMAX };

/* Operand 2 is a dtype, or for the forms with an underscore, whether the result is float32. */
static Value bind_softmax(const Call *call)
{
    const Tensor *self = tensor_at(call, 0);
    bool flagged = given(call, 2) && call->arguments[2].dtype == BOOL;
    DType dtype = flagged ? (flag_at(call, 2) ? F32 : self->dtype) : dtype_at(call, 2, self->dtype);
    require_dtype(call, dtype);
    allow_coarse(call, dtype);
    Frame frame = frame_contiguous(call->graph, &self->shape);
    AxisSet axes = 1U << axis_at(call, 1, self->shape.rank);
    Expr x = cast(frame_read(&frame, self, dtype), DTYPES[dtype].wide);
    x = call->op->detail == LOG_SOFTMAX ? log_softmax_over(&frame, axes, x)
                                        : softmax_over(&frame, axes, x, call->op->detail == SAFE_SOFTMAX);
    return tensor_value(frame_result(&frame, x, dtype));
}

static Value bind_softmax_backward(const Call *call)
{
    const Tensor *output = tensor_at(call, 1);
    DType dtype = tensor_at(call, 0)->dtype, wide = DTYPES[dtype].wide;
    require_dtype(call, dtype);
    dtype = dtype == F32 && dtype_at(call, 3, dtype) == F16 ? F16 : dtype;
    Frame frame = frame_contiguous(call->graph, &output->shape);
    AxisSet axes = 1U << axis_at(call, 2, output->shape.rank);
    allow_coarse(call, dtype);
    Expr gradient = frame_read(&frame, tensor_at(call, 0), wide), y = frame_read(&frame, output, wide);
    bool logarithm = call->op->detail == LOG_SOFTMAX;
    Expr total = frame_spread(&frame, axes, frame_reduce(&frame, axes, ADD, logarithm ? gradient : mul(gradient, y)));
    Expr result = logarithm ? mul_add(neg(unary(EXP, y)), total, gradient) : mul(y, sub(gradient, total));
    return tensor_value(frame_result(&frame, result, dtype));
}

/* ---- What every norm shares ---- */

typedef struct Norm {
    const Call *call;
    const Tensor *input;
    Frame frame;      /* the input's, with the channels split for a group norm */
    AxisSet axes;     /* that statistics are taken over */
    AxisSet features; /* that the weight and the bias run along */
    DType wide;
    Expr x;
} Norm;

static Norm start_norm(const Call *call, const Tensor *input, Frame frame, AxisSet axes, AxisSet features)
{
    require_dtype(call, input->dtype);
    allow_coarse(call, input->dtype);
    Tensor shaped = tensor_reshape(input, &frame.shape);
    DType wide = DTYPES[input->dtype].wide;
    return (Norm){call, input, frame, axes, features, wide, frame_read(&frame, &shaped, wide)};
}

/* An operand that has one element for each position along `axes`, as a value of the frame without the others. */
static Expr read_along(const Norm *norm, int index, AxisSet axes)
{
    Frame own = frame_without(&norm->frame, ~axes);
    const Tensor *tensor = tensor_at(norm->call, index);
    if (!tensor || tensor_count(tensor) != shape_count(&own.shape))
        refuse(norm->call, "operand %d must have %" PRId64 " elements", index, shape_count(&own.shape));
    Tensor shaped = tensor_reshape(tensor, &own.shape);
    return frame_read(&own, &shaped, norm->wide);
}

static Expr read_feature(const Norm *norm, int index)
{
    return frame_spread(&norm->frame, ~norm->features, read_along(norm, index, norm->features));
}

static Expr read_statistic(const Norm *norm, int index)
{
    return read_along(norm, index, ~norm->axes);
}

static Expr spread(const Norm *norm, Expr statistic)
{
    return frame_spread(&norm->frame, norm->axes, statistic);
}

static Expr count_of(const Norm *norm)
{
    return known_integer(norm->frame.graph, norm->wide, frame_extent(&norm->frame, norm->axes));
}

/* Statistics are exact whatever the result's type: they may be returned, and are few. */
static Expr inverse_deviation(Expr variance, Expr epsilon)
{
    uint8_t flags = variance.graph->flags;
    variance.graph->flags = 0;
    Expr result = unary(RSQRT, add(variance, epsilon));
    variance.graph->flags = flags;
    return result;
}

static Value whole_result(const Norm *norm, Expr value)
{
    Tensor result = frame_result(&norm->frame, value, norm->input->dtype);
    return tensor_value(tensor_reshape(&result, &norm->input->shape));
}

/* `bias` is NONE for a norm that has none. */
static Value normalised(const Norm *norm, Expr centered, Expr factor, int weight, int bias)
{
    Expr y = mul(centered, spread(norm, factor));
    bool shifted = bias != NONE && given(norm->call, bias);
    if (given(norm->call, weight))
        y = shifted ? mul_add(y, read_feature(norm, weight), read_feature(norm, bias))
                    : mul(y, read_feature(norm, weight));
    else if (shifted)
        y = add(y, read_feature(norm, bias));
    return whole_result(norm, y);
}

/* Saved statistics are wide on a GPU; on a CPU they have the parameters' type. */
static Value statistic_result(const Norm *norm, Expr value, bool keep, int parameter)
{
    const Tensor *model = given(norm->call, parameter) ? tensor_at(norm->call, parameter) : norm->input;
    DType dtype = norm->call->on_gpu ? norm->wide : model->dtype;
    return tensor_value(reduction_result(&norm->frame, norm->axes, keep, (Complex){value}, dtype));
}

static Value triple(const Call *call, Value first, Value second, Value third)
{
    return sequence_value(call->job, VALUE_TUPLE, 3, (Value[]){first, second, third});
}

/* A backward pass sums over the statistics' axes, and over those that the features lack. It takes the axes that are in
 * both first, and once. Those subtotals have this frame. */
static Frame subtotal_frame(const Norm *norm)
{
    return frame_without(&norm->frame, norm->axes & ~norm->features);
}

static Expr subtotal(const Norm *norm, Expr value)
{
    return frame_reduce(&norm->frame, norm->axes & ~norm->features, ADD, value);
}

/* The mean of a value times the weight, for each element. */
static Expr weighted_mean(const Norm *norm, Expr subtotals, int weight)
{
    Frame frame = subtotal_frame(norm);
    if (given(norm->call, weight))
        subtotals = mul(subtotals, frame_spread(&frame, ~norm->features, read_along(norm, weight, norm->features)));
    Expr share = known_real(frame.graph, norm->wide, 1 / (double)frame_extent(&norm->frame, norm->axes));
    return spread(norm, mul(frame_reduce(&frame, norm->axes, ADD, subtotals), share));
}

static Value feature_gradient(const Norm *norm, Expr subtotals, int parameter)
{
    const Tensor *model = given(norm->call, parameter) ? tensor_at(norm->call, parameter) : NULL;
    Frame frame = subtotal_frame(norm);
    Complex total = {frame_reduce(&frame, ~norm->features, ADD, subtotals)};
    Tensor result = reduction_result(&frame, ~norm->features, false, total, (model ? model : norm->input)->dtype);
    bool trailing = norm->features == norm->axes;
    return tensor_value(trailing ? result : tensor_flattened(&result));
}

typedef struct Backward {
    Expr centered, factor;
    int weight, bias;    /* operands */
    bool through_mean;   /* the mean came from the input */
    bool through_factor; /* so did the deviation */
} Backward;

/* The gradients of the input, the weight and the bias; None where the last operand, a list of bools, says so. */
static Value gradients(const Norm *norm, Backward from)
{
    const Call *call = norm->call;
    Tensor shaped = tensor_reshape(tensor_at(call, 0), &norm->frame.shape);
    Expr gradient = frame_read(&norm->frame, &shaped, norm->wide), factor = spread(norm, from.factor);
    Expr unit = mul(from.centered, factor);
    Expr plain = subtotal(norm, gradient), scaled = subtotal(norm, mul(gradient, unit));
    Expr rest = given(call, from.weight) ? mul(gradient, read_feature(norm, from.weight)) : gradient;
    if (from.through_mean)
        rest = sub(rest, weighted_mean(norm, plain, from.weight));
    if (from.through_factor)
        rest = mul_add(neg(unit), weighted_mean(norm, scaled, from.weight), rest);
    Value results[3] = {whole_result(norm, mul(rest, factor)), feature_gradient(norm, scaled, from.weight),
                        feature_gradient(norm, plain, from.bias)};
    int count = from.bias == call->count ? 2 : 3;
    for (int i = 0; i < count; i++)
        results[i] = is_wanted(call, i, count) ? results[i] : none_value();
    return sequence_value(call->job, VALUE_TUPLE, count, results);
}

/* ---- Layer and RMS norm. `detail` is true for the forms that give their statistics too. ---- */

static Norm start_trailing(const Call *call, int input_index)
{
    const Tensor *input = tensor_at(call, input_index);
    Shape normalised_shape = shape_at(call, input_index + 1);
    int leading = input->shape.rank - normalised_shape.rank;
    bool fits = leading >= 0 && normalised_shape.rank;
    for (int i = 0; fits && i < normalised_shape.rank; i++)
        fits = input->shape.sizes[leading + i] == normalised_shape.sizes[i];
    if (!fits)
        refuse(call, "sizes %s do not end with normalized_shape %s", shape_text(call->job, &input->shape),
               shape_text(call->job, &normalised_shape));
    return start_norm(call, input, frame_contiguous(call->graph, &input->shape), ~0U << leading, ~0U << leading);
}

static Value bind_layer_norm(const Call *call)
{
    Norm norm = start_trailing(call, 0);
    Moments found = moments(&norm.frame, norm.axes, norm.x, count_of(&norm));
    Expr factor = inverse_deviation(found.variance, scalar_at(call, 4, norm.wide));
    Value result = normalised(&norm, found.centered, factor, 2, 3);
    int parameter = given(call, 2) ? 2 : 3;
    return call->op->detail ? triple(call, result, statistic_result(&norm, found.mean, true, parameter),
                                     statistic_result(&norm, factor, true, parameter))
                            : result;
}

static Value bind_layer_norm_backward(const Call *call)
{
    Norm norm = start_trailing(call, 1);
    Expr centered = sub(norm.x, spread(&norm, read_statistic(&norm, 3)));
    return gradients(&norm, (Backward){centered, read_statistic(&norm, 4), 5, 6, true, true});
}

static Value bind_rms_norm(const Call *call)
{
    Norm norm = start_trailing(call, 0);
    Expr epsilon =
        given(call, 3) ? scalar_at(call, 3, norm.wide) : number(norm.x, ldexp(1, -DTYPES[norm.wide].fraction_bits));
    Expr factor = inverse_deviation(share_over(&norm.frame, norm.axes, square(norm.x)), epsilon);
    Value result = normalised(&norm, norm.x, factor, 2, NONE);
    if (!call->op->detail)
        return result;
    return pair_value(*result.tensor, reduction_result(&norm.frame, norm.axes, true, (Complex){factor}, norm.wide));
}

static Value bind_rms_norm_backward(const Call *call)
{
    Norm norm = start_trailing(call, 1);
    return gradients(&norm, (Backward){norm.x, read_statistic(&norm, 3), 4, call->count, false, true});
}

/* ---- Group norm: the channels become two axes, and statistics keep the first of them. ---- */

static Norm start_groups(const Call *call, const Tensor *input, int64_t groups)
{
    if (input->shape.rank < 2 || groups <= 0 || input->shape.sizes[1] % groups)
        refuse(call, "the input needs a dimension of channels, which the groups divide");
    Frame own = call->on_gpu ? frame_contiguous(call->graph, &input->shape) : frame_suggested(input);
    Frame frame = {call->graph,
                   {4, {input->shape.sizes[0], groups, input->shape.sizes[1] / groups, frame_extent(&own, ~3U)}},
                   {0, 1, 2, 3}};
    if (own.order[1] != 1)
        frame = (Frame){call->graph, frame.shape, {0, 3, 1, 2}};
    return start_norm(call, input, frame, 1U << 2 | 1U << 3, 1U << 1 | 1U << 2);
}

/* The forms are (input, groups, weight, bias, eps, _) and (input, weight, bias, N, C, HxW, groups, eps). */
static Value bind_group_norm(const Call *call)
{
    bool native = call->op->detail;
    int weight = native ? 1 : 2;
    Norm norm = start_groups(call, tensor_at(call, 0), integer_at(call, native ? 6 : 1));
    Moments found = moments(&norm.frame, norm.axes, norm.x, count_of(&norm));
    Expr factor = inverse_deviation(found.variance, scalar_at(call, native ? 7 : 4, norm.wide));
    Value result = normalised(&norm, found.centered, factor, weight, weight + 1);
    if (!native)
        return result;
    DType dtype = (given(call, weight) ? tensor_at(call, weight) : norm.input)->dtype;
    return triple(call, result,
                  tensor_value(reduction_result(&norm.frame, norm.axes, false, (Complex){found.mean}, dtype)),
                  tensor_value(reduction_result(&norm.frame, norm.axes, false, (Complex){factor}, dtype)));
}

static Value bind_group_norm_backward(const Call *call)
{
    Norm norm = start_groups(call, tensor_at(call, 1), integer_at(call, 8));
    Expr centered = sub(norm.x, spread(&norm, read_statistic(&norm, 2)));
    return gradients(&norm, (Backward){centered, read_statistic(&norm, 3), 4, 4, true, true});
}

/* ---- Batch and instance norm: (input, weight, bias, running_mean, running_var, training, momentum, eps) ---- */

enum { BATCH, INSTANCE, NATIVE, FUNCTIONAL, NO_STATISTICS, NO_TRAINING };

static Norm start_channels(const Call *call, const Tensor *input, AxisSet axes)
{
    if (input->shape.rank < 2)
        refuse(call, "the input needs a dimension of channels");
    Frame frame = call->op->detail == INSTANCE ? frame_contiguous(call->graph, &input->shape) : frame_suggested(input);
    return start_norm(call, input, frame, axes, 1U << 1);
}

/* A running statistic after this batch. An instance norm's is averaged over the samples. */
static Tensor updated(const Norm *norm, int index, Expr statistic, Expr momentum)
{
    Frame kept = frame_without(&norm->frame, norm->axes);
    Expr old = read_along(norm, index, norm->features);
    if (!(norm->axes & 1))
        statistic = mean_over(&kept, 1, statistic);
    Complex value = {mul_add(momentum, statistic, mul(one_minus(momentum), old))};
    return reduction_result(&kept, ~norm->features, false, value, tensor_at(norm->call, index)->dtype);
}

static Value bind_batch_norm(const Call *call)
{
    int kind = call->op->detail, momentum = kind == NO_STATISTICS ? 4 : kind == NO_TRAINING ? 5 : 6;
    bool training = kind != NO_TRAINING && flag_at(call, momentum - 1),
         running = kind != NO_STATISTICS && given(call, 3);
    Norm norm = start_channels(call, tensor_at(call, 0), kind == INSTANCE && training ? ~3U : ~2U);
    Moments found = moments(&norm.frame, norm.axes, norm.x, count_of(&norm));
    if (!training && !running)
        refuse(call, "running statistics are needed outside training");
    if (!training) {
        found = (Moments){read_statistic(&norm, 3), read_statistic(&norm, 4)};
        found.centered = sub(norm.x, spread(&norm, found.mean));
    }
    Expr factor = inverse_deviation(found.variance, scalar_at(call, momentum + 1, norm.wide));
    Value results[5] = {normalised(&norm, found.centered, factor, 1, 2)};
    int parameter = given(call, 1) || !running ? 1 : 3;
    for (int i = 0; i < 2; i++) {
        results[1 + i] = statistic_result(&norm, i ? factor : found.mean, false, parameter);
        if (!training && !call->on_gpu)
            results[1 + i] =
                tensor_value(frame_undefined(&(Frame){call->graph, {1, {0}}, {0}}, results[1 + i].tensor->dtype));
        if (!running)
            continue;
        Expr count = count_of(&norm), unbiased = mul(found.variance, divide(count, offset_by(count, -1)));
        Tensor next = updated(&norm, 3 + i, i ? unbiased : found.mean, scalar_at(call, momentum, norm.wide));
        Frame frame = frame_like(tensor_at(call, 3 + i));
        results[3 + i] = tensor_value(frame_clone(&frame, training ? &next : tensor_at(call, 3 + i), next.dtype));
        if (training && kind != FUNCTIONAL && tensor_count(norm.input))
            tensor_copy(tensor_at(call, 3 + i), &next);
    }
    return kind <= INSTANCE ? results[0] : sequence_value(call->job, VALUE_TUPLE, kind == FUNCTIONAL ? 5 : 3, results);
}

static Value bind_batch_norm_backward(const Call *call)
{
    Norm norm = start_channels(call, tensor_at(call, 1), ~2U);
    bool training = flag_at(call, 7);
    Expr centered = sub(norm.x, spread(&norm, read_statistic(&norm, training ? 5 : 3)));
    Expr factor = training ? read_statistic(&norm, 6)
                           : inverse_deviation(read_statistic(&norm, 4), scalar_at(call, 8, norm.wide));
    return gradients(&norm, (Backward){centered, factor, 2, 2, training, training});
}

#define SOFTMAX_BACKWARD "Tensor grad_output, Tensor output, int dim, int input_dtype"
#define TRAILING "Tensor input, int[] normalized_shape"
#define AFFINE "Tensor input, Tensor? weight, Tensor? bias"
#define RUNNING AFFINE ", Tensor? running_mean, Tensor? running_var"
#define UPDATE ", bool training, float momentum, float eps"

static const Op OPS[] = {
    {"softmax special_softmax", "Tensor self, int dim, int? dtype=None", FLOATS, bind_softmax, .detail = SOFTMAX},
    {"log_softmax special_log_softmax", "Tensor self, int dim, int? dtype=None", FLOATS, bind_softmax,
     .detail = LOG_SOFTMAX},
    {"_safe_softmax", "Tensor self, int dim, int? dtype=None", FLOATS, bind_softmax, .detail = SAFE_SOFTMAX},
    {"_softmax", "Tensor self, int dim, bool half_to_float", FLOATS, bind_softmax, .detail = SOFTMAX},
    {"_log_softmax", "Tensor self, int dim, bool half_to_float", FLOATS, bind_softmax, .detail = LOG_SOFTMAX},
    {"_softmax_backward_data", SOFTMAX_BACKWARD, FLOATS, bind_softmax_backward, .detail = SOFTMAX},
    {"_log_softmax_backward_data", SOFTMAX_BACKWARD, FLOATS, bind_softmax_backward, .detail = LOG_SOFTMAX},
    {"layer_norm", TRAILING ", Tensor? weight=None, Tensor? bias=None, float eps=1e-5, bool cudnn_enable=True", FLOATS,
     bind_layer_norm, .detail = false},
    {"native_layer_norm", TRAILING ", Tensor? weight, Tensor? bias, float eps", FLOATS, bind_layer_norm,
     .detail = true},
    {"native_layer_norm_backward",
     "Tensor grad_out, " TRAILING ", Tensor mean, Tensor rstd, Tensor? weight, Tensor? bias, list output_mask", FLOATS,
     bind_layer_norm_backward},
    {"rms_norm", TRAILING ", Tensor? weight=None, float? eps=None", FLOATS, bind_rms_norm, .detail = false},
    {"_fused_rms_norm", TRAILING ", Tensor? weight, float? eps", FLOATS, bind_rms_norm, .detail = true},
    {"_fused_rms_norm_backward", "Tensor grad_out, " TRAILING ", Tensor rstd, Tensor? weight, list output_mask", FLOATS,
     bind_rms_norm_backward},
    {"group_norm",
     "Tensor input, int num_groups, Tensor? weight=None, Tensor? bias=None, float eps=1e-5, bool cudnn_enabled=True",
     FLOATS, bind_group_norm, .detail = false},
    {"native_group_norm", AFFINE ", int N, int C, int HxW, int group, float eps", FLOATS, bind_group_norm,
     .detail = true},
    {"native_group_norm_backward",
     "Tensor grad_out, Tensor input, Tensor mean, Tensor rstd, Tensor? weight, int N, int C, int HxW, int group, list "
     "output_mask",
     FLOATS, bind_group_norm_backward},
    {"batch_norm", RUNNING UPDATE ", bool cudnn_enabled=True", FLOATS | MUTATES, bind_batch_norm, .detail = BATCH},
    {"instance_norm", RUNNING UPDATE ", bool cudnn_enabled=True", FLOATS | MUTATES, bind_batch_norm,
     .detail = INSTANCE},
    {"native_batch_norm _native_batch_norm_legit", RUNNING UPDATE, FLOATS | MUTATES, bind_batch_norm, .detail = NATIVE},
    {"_native_batch_norm_legit", AFFINE UPDATE, FLOATS, bind_batch_norm, .detail = NO_STATISTICS},
    {"_native_batch_norm_legit_functional", AFFINE ", Tensor running_mean, Tensor running_var" UPDATE, FLOATS,
     bind_batch_norm, .detail = FUNCTIONAL},
    {"_native_batch_norm_legit_no_training", RUNNING ", float momentum, float eps", FLOATS, bind_batch_norm,
     .detail = NO_TRAINING},
    {"native_batch_norm_backward",
     "Tensor grad_out, Tensor input, Tensor? weight, Tensor? running_mean, Tensor? running_var, Tensor? save_mean, "
     "Tensor? save_invstd, bool train, float eps, list output_mask",
     FLOATS, bind_batch_norm_backward},
};

FAMILY(NORM_OPS, "Softmax and normalisations", OPS);
