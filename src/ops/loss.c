/* Losses and their backward ops. */
#include <math.h>
#include <string.h>

#include "ops/op.h"

enum { NO_REDUCTION, MEAN_REDUCTION, SUM_REDUCTION };

static int64_t reduction_at(const Call *call, int index)
{
    int64_t reduction = integer_at(call, index);
    if (reduction < NO_REDUCTION || reduction > SUM_REDUCTION)
        refuse(call, "reduction must be 0 (none), 1 (mean) or 2 (sum)");
    return reduction;
}

Tensor reduced_loss(const Call *call, int index, const Frame *frame, Expr loss, DType dtype)
{
    int64_t reduction = reduction_at(call, index);
    if (reduction == NO_REDUCTION)
        return frame_result(frame, loss, dtype);
    Expr total = reduction == MEAN_REDUCTION ? mean_over(frame, ~0U, loss) : frame_reduce(frame, ~0U, ADD, loss);
    return reduction_result(frame, ~0U, false, (Complex){total}, dtype);
}

/* Applies the row's formula to each element. `detail` is the operand with the reduction. A backward op's first operand
 * is the gradient, which the formula leaves to this function. */
static Value bind_loss(const Call *call)
{
    bool backward = strstr(call->op->names, "_backward");
    int count = strstr(call->op->operands, "Tensor input2") ? 3 : 2; /* that are not weights */
    const Tensor *operands[3];
    const Value *values[3];
    for (int i = 0; i < count; i++) {
        values[i] = &call->arguments[backward + i];
        operands[i] = values[i]->tensor;
    }
    Operands in = {call, promote_values(call, call->op->rules & SELF_TYPE ? 1 : count, values)};
    Frame frame = frame_of(count, operands);
    require_dtype(call, in.dtype);
    DType wide = DTYPES[in.dtype].wide;
    for (int i = 0; i < call->count; i++)
        if (given(call, i))
            in.x[i] = tensor_at(call, i) ? frame_read(&frame, tensor_at(call, i), wide) : scalar_at(call, i, wide);
    Expr value = call->op->real(&in);
    if (!backward)
        return tensor_value(reduced_loss(call, call->op->detail, &frame, value, in.dtype));
    int64_t reduction = reduction_at(call, call->op->detail);
    Expr share = known_real(call->graph, wide, reduction == MEAN_REDUCTION ? 1 / (double)shape_count(&frame.shape) : 1);
    return tensor_value(frame_result(&frame, mul(mul(value, share), in.x[0]), in.dtype));
}

static Expr op_squared_error(const Operands *in)
{
    return square(sub(in->x[0], in->x[1]));
}

static Expr op_squared_error_backward(const Operands *in)
{
    return scale(sub(in->x[1], in->x[2]), 2);
}

static Expr op_absolute_error(const Operands *in)
{
    return unary(ABS, sub(in->x[0], in->x[1]));
}

static Expr op_smooth_l1(const Operands *in)
{
    Expr distance = op_absolute_error(in), beta = in->x[3];
    return choose(less(distance, beta), divide(scale(square(distance), 0.5), beta), sub(distance, scale(beta, 0.5)));
}

static Expr op_smooth_l1_backward(const Operands *in)
{
    Expr difference = sub(in->x[1], in->x[2]), beta = in->x[4];
    return choose(at_most(beta, unary(ABS, difference)), sign_of(difference), divide(difference, beta));
}

static Expr op_huber(const Operands *in)
{
    Expr distance = op_absolute_error(in), delta = in->x[3];
    return choose(less(distance, delta), scale(square(distance), 0.5), mul(delta, sub(distance, scale(delta, 0.5))));
}

static Expr op_huber_backward(const Operands *in)
{
    return clamp(sub(in->x[1], in->x[2]), neg(in->x[4]), in->x[4]);
}

static Expr op_soft_margin(const Operands *in)
{
    return soft_plus(neg(mul(in->x[0], in->x[1])));
}

static Expr op_soft_margin_backward(const Operands *in)
{
    return neg(mul(in->x[2], unary(SIGMOID, neg(mul(in->x[1], in->x[2])))));
}

static Expr weighted(const Operands *in, int index, Expr value)
{
    return given(in->call, index) ? mul(value, in->x[index]) : value;
}

static Expr op_binary_entropy(const Operands *in)
{
    Expr x = in->x[0], target = in->x[1], floor = number(x, -100);
    x = check(x, unary(NOT, both(at_most(number(x, 0), x), at_most(x, number(x, 1)))), FAULT_PROBABILITY);
    Expr miss = mul(offset_by(target, -1), binary(MAX, unary(LOG1P, neg(x)), floor));
    return weighted(in, 2, sub(miss, mul(target, binary(MAX, unary(LOG, x), floor))));
}

static Expr op_binary_entropy_backward(const Operands *in)
{
    Expr x = in->x[1];
    return weighted(in, 3, divide(sub(x, in->x[2]), binary(MAX, mul(one_minus(x), x), number(x, 1e-12))));
}

static Expr op_binary_entropy_of_logits(const Operands *in)
{
    Expr x = in->x[0], target = in->x[1], surprise = soft_plus(neg(x));
    if (given(in->call, 3))
        surprise = mul(surprise, mul_add(offset_by(in->x[3], -1), target, number(x, 1)));
    return weighted(in, 2, mul_add(one_minus(target), x, surprise));
}

static Expr op_divergence(const Operands *in)
{
    Expr x = in->x[0], target = in->x[1];
    if (flag_at(in->call, 3))
        return mul(unary(EXP, target), sub(target, x));
    return sub(only_if(unary(NOT, is_zero(target)), mul(target, unary(LOG, target))), mul(target, x));
}

static Expr op_margin_ranking(const Operands *in)
{
    return binary(MAX, sub(in->x[3], mul(in->x[2], sub(in->x[0], in->x[1]))), number(in->x[0], 0));
}

static Expr op_hinge_embedding(const Operands *in)
{
    Expr x = in->x[0], target = in->x[1], shortfall = binary(MAX, sub(in->x[2], x), number(x, 0));
    return add(only_if(binary(NOT_EQUAL, target, number(x, 1)), shortfall),
               only_if(binary(NOT_EQUAL, target, number(x, -1)), x));
}

/* The full loss adds Stirling's formula for log(target!). */
static Expr op_poisson(const Operands *in)
{
    Expr x = in->x[0], target = in->x[1];
    Expr loss =
        flag_at(in->call, 2) ? sub(unary(EXP, x), mul(target, x)) : sub(x, mul(target, unary(LOG, add(x, in->x[4]))));
    if (!flag_at(in->call, 3))
        return loss;
    Expr stirling = add(sub(mul(target, unary(LOG, target)), target), scale(unary(LOG, scale(target, 2 * M_PI)), 0.5));
    return add(loss, only_if(unary(NOT, at_most(target, number(x, 1))), stirling));
}

/* ---- Losses over classes: (self, target, weight, reduction, ignore_index) from operand `first` on ---- */

typedef struct Classes {
    Frame frame, samples; /* the input's, and that without the classes */
    int axis;
    DType wide;
    int64_t reduction;
    Expr counted, target, weight; /* of the samples: the target is 0, and the weight too, where it is ignored */
} Classes;

static Classes start_classes(const Call *call, int first)
{
    const Tensor *input = tensor_at(call, first);
    require_dtype(call, input->dtype);
    if (!input->shape.rank)
        refuse(call, "the input needs a dimension of classes");
    Classes classes = {frame_contiguous(call->graph, &input->shape), .axis = input->shape.rank > 1,
                       .wide = DTYPES[input->dtype].wide, .reduction = reduction_at(call, first + 3)};
    classes.samples = frame_without(&classes.frame, 1U << classes.axis);
    if (given(call, first + 2) &&
        !shape_equal(&tensor_at(call, first + 2)->shape, &(Shape){1, {input->shape.sizes[classes.axis]}}))
        refuse(call, "the weight needs one element for each class");
    return classes;
}

/* The weight, laid along the classes of the input's shape. */
static Tensor class_weights(const Call *call, const Classes *classes, int index)
{
    Frame only = frame_without(&classes->frame, ~(1U << classes->axis));
    Tensor shaped = tensor_reshape(tensor_at(call, index), &only.shape);
    return tensor_expand(&shaped, &classes->frame.shape);
}

static void read_targets(const Call *call, Classes *classes, int first)
{
    const Tensor *given_target = tensor_at(call, first + 1);
    Tensor expected = tensor_drop(tensor_at(call, first), 1U << classes->axis);
    bool single = !expected.shape.rank && tensor_count(given_target) == 1;
    if ((given_target->dtype != I64 && given_target->dtype != U8) ||
        (!single && !shape_equal(&given_target->shape, &expected.shape)))
        refuse(call, "the target must be int64 with sizes %s", shape_text(call->job, &expected.shape));
    Tensor shaped = tensor_reshape(given_target, &classes->samples.shape);
    Expr target = frame_read(&classes->samples, &shaped, I64);
    classes->counted = binary(NOT_EQUAL, target, scalar_at(call, first + 4, I64));
    classes->target =
        checked_index(only_if(classes->counted, target), classes->frame.shape.sizes[classes->axis], false);
    classes->weight = cast(classes->counted, classes->wide);
    if (given(call, first + 2)) {
        Tensor weights = class_weights(call, classes, first + 2);
        weights = gather_along(&classes->samples, &weights, classes->axis, classes->target);
        classes->weight = only_if(classes->counted, frame_read(&classes->samples, &weights, classes->wide));
    }
}

static Expr picked_loss(const Classes *classes, const Tensor *log_probabilities)
{
    Tensor picked = gather_along(&classes->samples, log_probabilities, classes->axis, classes->target);
    return only_if(classes->counted, neg(mul(frame_read(&classes->samples, &picked, classes->wide), classes->weight)));
}

/* The loss of each sample, reduced; a mean is over `total_weight`. */
static Tensor finish_classes(const Classes *classes, Expr loss, Expr total_weight, DType dtype)
{
    if (classes->reduction == NO_REDUCTION)
        return reduction_result(&classes->frame, 1U << classes->axis, false, (Complex){loss}, dtype);
    Expr total = frame_reduce(&classes->samples, ~0U, ADD, loss);
    total = classes->reduction == MEAN_REDUCTION ? divide(total, total_weight) : total;
    return reduction_result(&classes->samples, ~0U, false, (Complex){total}, dtype);
}

/* `detail` is true for the form that gives the total weight too. */
static Value bind_nll(const Call *call)
{
    Classes classes = start_classes(call, 0);
    read_targets(call, &classes, 0);
    DType dtype = tensor_at(call, 0)->dtype;
    Expr total_weight = frame_reduce(&classes.samples, ~0U, ADD, classes.weight);
    Tensor loss = finish_classes(&classes, picked_loss(&classes, tensor_at(call, 0)), total_weight, dtype);
    if (!call->op->detail)
        return tensor_value(loss);
    if (classes.reduction == NO_REDUCTION && classes.axis)
        total_weight = number(total_weight, 0);
    return pair_value(loss, frame_result(&(Frame){.graph = call->graph}, total_weight, dtype));
}

static Value bind_nll_backward(const Call *call)
{
    Classes classes = start_classes(call, 1);
    read_targets(call, &classes, 1);
    AxisSet axes = 1U << classes.axis;
    Tensor incoming = *tensor_at(call, 0);
    incoming = tensor_reshape(&incoming, classes.reduction == NO_REDUCTION ? &classes.samples.shape : &(Shape){0});
    Expr gradient = frame_read(&classes.samples, &incoming, classes.wide);
    if (classes.reduction == MEAN_REDUCTION)
        gradient = divide(gradient, scalar_at(call, 6, classes.wide));
    gradient = only_if(classes.counted, neg(mul(gradient, classes.weight)));
    DType index = frame_extent(&classes.frame, axes) > INT32_MAX ? I64 : I32;
    Expr hit = equal(frame_position(&classes.frame, axes, index),
                     frame_spread(&classes.frame, axes, cast(classes.target, index)));
    return tensor_value(frame_result(&classes.frame, only_if(hit, frame_spread(&classes.frame, axes, gradient)),
                                     tensor_at(call, 1)->dtype));
}

/* The target holds class numbers, or, if it has the input's sizes, probabilities. */
static Value bind_cross_entropy(const Call *call)
{
    const Tensor *input = tensor_at(call, 0);
    Classes classes = start_classes(call, 0);
    AxisSet axes = 1U << classes.axis;
    allow_coarse(call, input->dtype);
    Expr log_p = log_softmax_over(&classes.frame, axes, frame_read(&classes.frame, input, classes.wide)),
         surprise = neg(log_p);
    if (given(call, 2)) {
        Tensor weights = class_weights(call, &classes, 2);
        surprise = mul(surprise, frame_read(&classes.frame, &weights, classes.wide));
    }
    double smoothing = pinned_real(&call->arguments[5]);
    if (!(smoothing >= 0 && smoothing <= 1))
        refuse(call, "label_smoothing must be between 0 and 1");
    Expr kept = known_real(call->graph, classes.wide, 1 - smoothing);
    Expr even = known_real(call->graph, classes.wide, smoothing / (double)frame_extent(&classes.frame, axes));
    if (is_floating(tensor_at(call, 1)->dtype) && shape_equal(&tensor_at(call, 1)->shape, &input->shape)) {
        Expr target = mul_add(frame_read(&classes.frame, tensor_at(call, 1), classes.wide), kept, even);
        Expr samples = known_integer(call->graph, classes.wide, shape_count(&classes.samples.shape));
        Expr loss = frame_reduce(&classes.frame, axes, ADD, mul(surprise, target));
        return tensor_value(
            finish_classes(&classes, loss, samples, promote(call->job, input->dtype, tensor_at(call, 1)->dtype)));
    }
    read_targets(call, &classes, 0);
    Tensor held = frame_result(&classes.frame, log_p, classes.wide);
    Expr loss = picked_loss(&classes, &held);
    if (smoothing > 0)
        loss =
            mul_add(loss, kept, only_if(classes.counted, mul(even, frame_reduce(&classes.frame, axes, ADD, surprise))));
    return tensor_value(
        finish_classes(&classes, loss, frame_reduce(&classes.samples, ~0U, ADD, classes.weight), input->dtype));
}

#define FORWARD "Tensor self, Tensor target"
#define BACKWARD "Tensor grad_output, Tensor self, Tensor target"
#define CLASSES ", Tensor? weight=None, int reduction=1, int ignore_index=-100"

static const Op OPS[] = {
    {"mse_loss", FORWARD ", int reduction=1", FLOATS, bind_loss, op_squared_error, .detail = 2},
    {"mse_loss_backward", BACKWARD ", int reduction", FLOATS, bind_loss, op_squared_error_backward, .detail = 3},
    {"l1_loss", FORWARD ", int reduction=1", FLOATS, bind_loss, op_absolute_error, .detail = 2},
    {"smooth_l1_loss", FORWARD ", int reduction=1, float beta=1", FLOATS, bind_loss, op_smooth_l1, .detail = 2},
    {"smooth_l1_loss_backward", BACKWARD ", int reduction, float beta", FLOATS, bind_loss, op_smooth_l1_backward,
     .detail = 3},
    {"huber_loss", FORWARD ", int reduction=1, float delta=1", FLOATS, bind_loss, op_huber, .detail = 2},
    {"huber_loss_backward", BACKWARD ", int reduction, float delta", FLOATS, bind_loss, op_huber_backward, .detail = 3},
    {"soft_margin_loss", FORWARD ", int reduction=1", FLOATS, bind_loss, op_soft_margin, .detail = 2},
    {"soft_margin_loss_backward", BACKWARD ", int reduction", FLOATS, bind_loss, op_soft_margin_backward, .detail = 3},
    {"binary_cross_entropy", FORWARD ", Tensor? weight=None, int reduction=1", FLOATS, bind_loss, op_binary_entropy,
     .detail = 3},
    {"binary_cross_entropy_backward", BACKWARD ", Tensor? weight=None, int reduction=1", FLOATS, bind_loss,
     op_binary_entropy_backward, .detail = 4},
    {"binary_cross_entropy_with_logits", FORWARD ", Tensor? weight=None, Tensor? pos_weight=None, int reduction=1",
     FLOATS, bind_loss, op_binary_entropy_of_logits, .detail = 4},
    {"kl_div", FORWARD ", int reduction=1, bool log_target=False", FLOATS, bind_loss, op_divergence, .detail = 2},
    {"margin_ranking_loss", "Tensor input1, Tensor input2, Tensor target, float margin=0, int reduction=1", FLOATS,
     bind_loss, op_margin_ranking, .detail = 4},
    {"hinge_embedding_loss", FORWARD ", float margin=1, int reduction=1", FLOATS | SELF_TYPE, bind_loss,
     op_hinge_embedding, .detail = 3},
    {"poisson_nll_loss", FORWARD ", bool log_input, bool full, float eps, int reduction", FLOATS, bind_loss, op_poisson,
     .detail = 5},
    {"nll_loss nll_loss_nd nll_loss2d", FORWARD CLASSES, FLOATS, bind_nll, .detail = false},
    {"nll_loss_forward nll_loss2d_forward", FORWARD CLASSES, FLOATS, bind_nll, .detail = true},
    {"nll_loss_backward nll_loss2d_backward",
     BACKWARD ", Tensor? weight, int reduction, int ignore_index, Tensor total_weight", FLOATS, bind_nll_backward},
    {"cross_entropy_loss", FORWARD CLASSES ", float label_smoothing=0", FLOATS, bind_cross_entropy},
};

FAMILY(LOSS_OPS, "Losses", OPS);
