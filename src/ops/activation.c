/* Activations and their backward ops. In a backward op, operand 0 is the gradient. */
#include <math.h>

#include "ops/op.h"

static const double SELU_ALPHA = 1.6732632423543772, SELU_SCALE = 1.0507009873554805;

static Expr op_relu(const Operands *in)
{
    return binary(MAX, in->x[0], number(in->x[0], 0));
}

static Expr op_relu6(const Operands *in)
{
    return clamp(in->x[0], number(in->x[0], 0), number(in->x[0], 6));
}

static Expr op_threshold(const Operands *in)
{
    return choose(at_most(in->x[0], in->x[1]), in->x[2], in->x[0]);
}

static Expr op_threshold_backward(const Operands *in)
{
    return choose(at_most(in->x[1], in->x[2]), number(in->x[0], 0), in->x[0]);
}

static Expr op_leaky_relu(const Operands *in)
{
    return choose(above(in->x[0], 0), in->x[0], mul(in->x[0], in->x[1]));
}

static Expr op_leaky_relu_backward(const Operands *in)
{
    return choose(above(in->x[1], 0), in->x[0], mul(in->x[0], in->x[2]));
}

/* A weight of several elements runs along axis 1. */
static Value bind_prelu(const Call *call)
{
    Tensor weight = *tensor_at(call, 1);
    int rank = tensor_at(call, 0)->shape.rank;
    if (weight.shape.rank > 1)
        refuse(call, "the weight has one dimension at most");
    if (tensor_count(&weight) == 1)
        weight = tensor_drop(&weight, 1);
    else if (rank < 2 || tensor_at(call, 0)->shape.sizes[1] != tensor_count(&weight))
        refuse(call, "the weight needs one element, or one for each channel");
    while (weight.shape.rank && weight.shape.rank < rank - 1)
        weight = tensor_unsqueeze(&weight, 1);
    Call aligned = *call;
    aligned.arguments = (Value[]){call->arguments[0], tensor_value(weight)};
    return bind_pointwise(&aligned);
}

/* The weight's gradient comes for each element, and is summed by the caller. */
static Value bind_prelu_backward(const Call *call)
{
    const Tensor *operands[] = {tensor_at(call, 1), tensor_at(call, 2), tensor_at(call, 0)};
    DType dtype = operands[0]->dtype, wide = DTYPES[dtype].wide;
    require_dtype(call, dtype);
    Frame frame = frame_of(LENGTH(operands), operands);
    Expr x = frame_read(&frame, operands[0], wide), gradient = frame_read(&frame, operands[2], wide),
         rises = above(x, 0);
    return pair_value(
        frame_result(&frame, choose(rises, gradient, mul(frame_read(&frame, operands[1], wide), gradient)), dtype),
        frame_result(&frame, choose(rises, number(x, 0), mul(x, gradient)), dtype));
}

static Expr exponential_unit(Expr x, Expr alpha, Expr factor, Expr input_factor)
{
    return choose(above(x, 0), mul(x, factor), mul(unary(EXPM1, mul(x, input_factor)), mul(alpha, factor)));
}

static Expr op_elu(const Operands *in)
{
    return exponential_unit(in->x[0], in->x[1], in->x[2], in->x[3]);
}

static Expr op_selu(const Operands *in)
{
    Expr x = in->x[0];
    return exponential_unit(x, number(x, SELU_ALPHA), number(x, SELU_SCALE), number(x, 1));
}

static Expr op_celu(const Operands *in)
{
    return exponential_unit(in->x[0], check(in->x[1], is_zero(in->x[1]), FAULT_ZERO_DIVISION), number(in->x[0], 1),
                            reciprocal(in->x[1]));
}

static Expr op_elu_backward(const Operands *in)
{
    Expr gradient = in->x[0], factor = in->x[2], input_factor = in->x[3], x = in->x[5];
    Expr depth = mul(in->x[1], factor);
    Expr slope = flag_at(in->call, 4) ? add(x, depth) : mul(depth, unary(EXP, mul(x, input_factor)));
    return choose(at_most(x, number(x, 0)), mul(mul(gradient, input_factor), slope), mul(gradient, factor));
}

static Expr op_hardtanh(const Operands *in)
{
    return clamp(in->x[0], in->x[1], in->x[2]);
}

static Expr op_hardtanh_backward(const Operands *in)
{
    return choose(either(at_most(in->x[1], in->x[2]), at_most(in->x[3], in->x[1])), number(in->x[0], 0), in->x[0]);
}

static Expr ramp(Expr x)
{
    return clamp(offset_by(x, 3), number(x, 0), number(x, 6));
}

/* As eager PyTorch does it on each device. */
static Expr sixth(const Operands *in, Expr x)
{
    return in->call->on_gpu ? scale(x, 1.0 / 6) : divide(x, number(x, 6));
}

static Expr op_hardsigmoid(const Operands *in)
{
    return sixth(in, ramp(in->x[0]));
}

static Expr op_hardsigmoid_backward(const Operands *in)
{
    return only_if(below(unary(ABS, in->x[1]), 3), scale(in->x[0], 1.0 / 6));
}

static Expr op_hardswish(const Operands *in)
{
    return sixth(in, mul(in->x[0], ramp(in->x[0])));
}

static Expr op_hardswish_backward(const Operands *in)
{
    Expr x = in->x[1], middle = mul(in->x[0], offset_by(divide(x, number(x, 3)), 0.5));
    return choose(at_most(x, number(x, -3)), number(x, 0), choose(below(x, 3), middle, in->x[0]));
}

static Expr op_hardshrink(const Operands *in)
{
    return choose(at_most(unary(ABS, in->x[0]), in->x[1]), number(in->x[0], 0), in->x[0]);
}

static Expr op_softshrink(const Operands *in)
{
    Expr x = in->x[0];
    return choose(at_most(unary(ABS, x), in->x[1]), number(x, 0), sub(x, binary(COPYSIGN, in->x[1], x)));
}

static Expr op_shrink_backward(const Operands *in)
{
    return choose(at_most(unary(ABS, in->x[1]), in->x[2]), number(in->x[0], 0), in->x[0]);
}

static Expr op_softplus(const Operands *in)
{
    Expr scaled = mul(in->x[0], in->x[1]), value = unary(LOG1P, unary(EXP, scaled));
    return choose(less(in->x[2], scaled), in->x[0], is_literal(in->x[1], 1) ? value : divide(value, in->x[1]));
}

static Expr op_softplus_backward(const Operands *in)
{
    Expr scaled = mul(in->x[1], in->x[2]);
    return choose(less(in->x[3], scaled), in->x[0], mul(in->x[0], unary(SIGMOID, scaled)));
}

static Expr op_log_sigmoid(const Operands *in)
{
    return neg(soft_plus(neg(in->x[0])));
}

static Expr op_log_sigmoid_backward(const Operands *in)
{
    return mul(in->x[0], unary(SIGMOID, neg(in->x[1])));
}

static Expr gate_of(Primitive primitive, Expr x)
{
    return x.graph->flags & COARSE ? unary(primitive, x) : intrinsic(primitive, x);
}

static Expr op_silu(const Operands *in)
{
    return mul(in->x[0], gate_of(SIGMOID, in->x[0]));
}

static Expr op_silu_backward(const Operands *in)
{
    Expr x = in->x[1], gate = gate_of(SIGMOID, x);
    return mul(mul(in->x[0], gate), mul_add(x, one_minus(gate), number(x, 1)));
}

static Expr op_mish(const Operands *in)
{
    return mul(in->x[0], unary(TANH, soft_plus(in->x[0])));
}

static Expr op_mish_backward(const Operands *in)
{
    Expr x = in->x[1], gate = unary(TANH, soft_plus(x));
    return mul(in->x[0], mul_add(mul(x, unary(SIGMOID, x)), one_minus(square(gate)), gate));
}

/* GELU is x times a gate. (1 + tanh u) / 2 is sigmoid(2u) and (1 + erf u) / 2 is erfc(-u) / 2; in these forms nothing
 * cancels for negative x. Here 2u = x * (GELU_LINEAR + GELU_CUBIC * x^2). */
static const double GELU_LINEAR = 2 * M_SQRT1_2 * M_2_SQRTPI, GELU_CUBIC = 2 * M_SQRT1_2 * M_2_SQRTPI * 0.044715;

static bool uses_tanh(const Call *call)
{
    if (!string_is(call, call->count - 1, "tanh") && !string_is(call, call->count - 1, "none"))
        refuse(call, "approximate must be 'none' or 'tanh'");
    return string_is(call, call->count - 1, "tanh");
}

static Expr gelu_gate(const Call *call, Expr x)
{
    if (uses_tanh(call))
        return gate_of(SIGMOID, mul(x, mul_add(square(x), number(x, GELU_CUBIC), number(x, GELU_LINEAR))));
    return scale(gate_of(ERFC, scale(x, -M_SQRT1_2)), 0.5);
}

static Expr op_gelu(const Operands *in)
{
    return mul(in->x[0], gelu_gate(in->call, in->x[0]));
}

static Expr op_gelu_backward(const Operands *in)
{
    Expr x = in->x[1], gate = gelu_gate(in->call, x), slope;
    if (uses_tanh(in->call))
        slope =
            mul(mul_add(neg(gate), gate, gate), mul_add(square(x), number(x, 3 * GELU_CUBIC), number(x, GELU_LINEAR)));
    else
        slope = scale(unary(EXP, scale(square(x), -0.5)), 0.5 * M_SQRT1_2 * M_2_SQRTPI);
    return mul(in->x[0], mul_add(x, slope, gate));
}

static Expr op_sigmoid_backward(const Operands *in)
{
    return mul(mul(in->x[0], one_minus(in->x[1])), in->x[1]);
}

static Expr op_tanh_backward(const Operands *in)
{
    return mul(in->x[0], mul_add(neg(in->x[1]), in->x[1], number(in->x[1], 1)));
}

static Expr op_logit_backward(const Operands *in)
{
    Expr x = in->x[1], low = given(in->call, 2) ? in->x[2] : number(x, 0);
    Expr outside = either(less(x, low), less(one_minus(low), x));
    return choose(outside, number(x, given(in->call, 2) ? 0 : NAN), divide(in->x[0], mul(x, one_minus(x))));
}

static Expr op_dropout_backward(const Operands *in)
{
    return mul(in->x[0], only_if(in->x[1], in->x[2]));
}

/* `detail` is the operand that is cut in two: 0 forward, 1 backward. */
static Value bind_glu(const Call *call)
{
    const Tensor *input = tensor_at(call, call->op->detail);
    require_dtype(call, input->dtype);
    int axis = axis_at(call, call->count - 1, input->shape.rank);
    if (!input->shape.rank || input->shape.sizes[axis] % 2)
        refuse(call, "the dimension must have an even size");
    int64_t half = input->shape.sizes[axis] / 2;
    Tensor halves[2] = {tensor_narrow(input, axis, 0, half), tensor_narrow(input, axis, half, half)};
    Frame frame = frame_like(&halves[0]), whole = frame_like(input);
    DType wide = DTYPES[input->dtype].wide;
    allow_coarse(call, input->dtype);
    Expr x = frame_read(&frame, &halves[0], wide), gate = unary(SIGMOID, frame_read(&frame, &halves[1], wide));
    if (!call->op->detail)
        return tensor_value(frame_result(&frame, mul(x, gate), input->dtype));
    Expr gated = mul(frame_read(&frame, tensor_at(call, 0), wide), gate);
    halves[0] = frame_result(&frame, gated, input->dtype);
    halves[1] = frame_result(&frame, mul(mul(gated, one_minus(gate)), x), input->dtype);
    return tensor_value(concatenate(2, halves, axis, &whole, input->dtype));
}

#define FORWARD "Tensor self"
#define BACKWARD "Tensor grad_output, Tensor self"

static const Op OPS[] = {
    {"relu", FORWARD, SIGNED, bind_pointwise, op_relu},
    {"relu6", FORWARD, SIGNED, bind_pointwise, op_relu6},
    {"threshold", FORWARD ", Scalar threshold, Scalar value", SIGNED, bind_pointwise, op_threshold},
    {"threshold_backward", BACKWARD ", Scalar threshold", SIGNED, bind_pointwise, op_threshold_backward},
    {"leaky_relu", FORWARD ", Scalar negative_slope=0.01", FLOATS, bind_pointwise, op_leaky_relu},
    {"leaky_relu_backward", BACKWARD ", Scalar negative_slope, bool self_is_result", FLOATS, bind_pointwise,
     op_leaky_relu_backward},
    {"prelu", FORWARD ", Tensor weight", FLOATS, bind_prelu, op_leaky_relu},
    {"_prelu_kernel", FORWARD ", Tensor weight", FLOATS, bind_pointwise, op_leaky_relu},
    {"_prelu_kernel_backward", BACKWARD ", Tensor weight", FLOATS, bind_prelu_backward},
    {"elu", FORWARD ", Scalar alpha=1, Scalar scale=1, Scalar input_scale=1", FLOATS, bind_pointwise, op_elu},
    {"elu_backward", "Tensor grad_output, Scalar alpha, Scalar scale, Scalar input_scale, bool is_result, Tensor self",
     FLOATS, bind_pointwise, op_elu_backward},
    {"selu", FORWARD, FLOATS, bind_pointwise, op_selu},
    {"celu", FORWARD ", Scalar alpha=1", FLOATS, bind_pointwise, op_celu},
    {"hardtanh", FORWARD ", Scalar min_val=-1, Scalar max_val=1", SIGNED | BOUNDS, bind_pointwise, op_hardtanh},
    {"hardtanh_backward", BACKWARD ", Scalar min_val, Scalar max_val", FLOATS, bind_pointwise, op_hardtanh_backward},
    {"hardsigmoid", FORWARD, FLOATS, bind_pointwise, op_hardsigmoid},
    {"hardsigmoid_backward", BACKWARD, FLOATS, bind_pointwise, op_hardsigmoid_backward},
    {"hardswish", FORWARD, FLOATS, bind_pointwise, op_hardswish},
    {"hardswish_backward", BACKWARD, FLOATS, bind_pointwise, op_hardswish_backward},
    {"hardshrink", FORWARD ", Scalar lambd=0.5", FLOATS | ROUNDS, bind_pointwise, op_hardshrink},
    {"softshrink", FORWARD ", Scalar lambd=0.5", FLOATS | ROUNDS, bind_pointwise, op_softshrink},
    {"hardshrink_backward softshrink_backward", BACKWARD ", Scalar lambd", FLOATS | ROUNDS, bind_pointwise,
     op_shrink_backward},
    {"softplus", FORWARD ", Scalar beta=1, Scalar threshold=20", FLOATS, bind_pointwise, op_softplus},
    {"softplus_backward", BACKWARD ", Scalar beta, Scalar threshold", FLOATS, bind_pointwise, op_softplus_backward},
    {"log_sigmoid", FORWARD, FLOATS, bind_pointwise, op_log_sigmoid},
    {"log_sigmoid_backward", BACKWARD ", any buffer=None", FLOATS, bind_pointwise, op_log_sigmoid_backward},
    {"silu", FORWARD, FLOATS, bind_pointwise, op_silu},
    {"silu_backward", BACKWARD, FLOATS, bind_pointwise, op_silu_backward},
    {"mish", FORWARD, FLOATS, bind_pointwise, op_mish},
    {"mish_backward", BACKWARD, FLOATS | EXACT, bind_pointwise, op_mish_backward},
    {"gelu", FORWARD ", str approximate='none'", FLOATS, bind_pointwise, op_gelu},
    {"gelu_backward", BACKWARD ", str approximate='none'", FLOATS, bind_pointwise, op_gelu_backward},
    {"sigmoid_backward", "Tensor grad_output, Tensor output", FLOATS, bind_pointwise, op_sigmoid_backward},
    {"tanh_backward", "Tensor grad_output, Tensor output", FLOATS, bind_pointwise, op_tanh_backward},
    {"logit_backward", BACKWARD ", float? eps=None", FLOATS, bind_pointwise, op_logit_backward},
    {"native_dropout_backward", "Tensor grad_output, Mask mask, float scale", REALS | TO_FLOAT, bind_pointwise,
     op_dropout_backward},
    {"glu", FORWARD ", int dim=-1", FLOATS, bind_glu, .detail = 0},
    {"glu_backward", BACKWARD ", int dim", FLOATS, bind_glu, .detail = 1},
};

FAMILY(ACTIVATION_OPS, "Activations", OPS);
