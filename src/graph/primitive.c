#include "graph/primitive.h"

#include <math.h>

#include "device/host.h"

static double reciprocal_sqrt(double x)
{
    return 1 / sqrt(x);
}

static double sigmoid(double x)
{
    return x < 0 ? exp(x) / (1 + exp(x)) : 1 / (1 + exp(-x));
}

static double log_gamma(double x)
{
    int sign;
    return lgamma_r(x, &sign);
}

const PrimitiveInfo PRIMITIVES[PRIMITIVE_COUNT] = {
    [CAST] = {"cast", 1, 1},
    [BITCAST] = {"bitcast", 1, 0},
    [SELECT] = {"choose", 3, 1},
    [CHECK] = {"check", 3, 2},
    [ADD] = {"add", 2, 1},
    [SUB] = {"sub", 2, 1},
    [MUL] = {"mul", 2, 1},
    [DIV] = {"div", 2, 9},
    [MOD] = {"fmod", 2, 40, NULL, fmod},
    [FMA] = {"fma", 3, 1},
    [NEG] = {"neg", 1, 0},
    [ABS] = {"abs", 1, 0},
    [MIN] = {"min", 2, 1},
    [MAX] = {"max", 2, 1},
    [AND] = {"and", 2, 1},
    [OR] = {"or", 2, 1},
    [XOR] = {"xor", 2, 1},
    [NOT] = {"not", 1, 1},
    [SHIFT_LEFT] = {"shift_left", 2, 1},
    [SHIFT_RIGHT] = {"shift_right", 2, 1},
    [SHIFT_RIGHT_UNSIGNED] = {"shift_right_unsigned", 2, 1},
    [EQUAL] = {"equal", 2, 1},
    [NOT_EQUAL] = {"not_equal", 2, 1},
    [LESS] = {"less", 2, 1},
    [LESS_EQUAL] = {"less_equal", 2, 1},
    [LESS_UNSIGNED] = {"less_unsigned", 2, 1},
    [CAST_UNSIGNED] = {"cast_unsigned", 1, 1},
    [FLOOR] = {"floor", 1, 2, floor},
    [CEIL] = {"ceil", 1, 2, ceil},
    [TRUNC] = {"trunc", 1, 2, trunc},
    [RINT] = {"rint", 1, 2, rint},
    [COPYSIGN] = {"copysign", 2, 1, NULL, copysign},
    [SQRT] = {"sqrt", 1, 9, sqrt},
    [RSQRT] = {"rsqrt", 1, 9, reciprocal_sqrt},
    [EXP] = {"exp", 1, 12, exp},
    [EXP2] = {"exp2", 1, 10, exp2},
    [EXPM1] = {"expm1", 1, 20, expm1},
    [LOG] = {"log", 1, 22, log},
    [LOG2] = {"log2", 1, 22, log2},
    [LOG10] = {"log10", 1, 24, log10},
    [LOG1P] = {"log1p", 1, 26, log1p},
    [SIN] = {"sin", 1, 26, sin},
    [COS] = {"cos", 1, 26, cos},
    [TAN] = {"tan", 1, 40, tan},
    [ASIN] = {"asin", 1, 30, asin},
    [ACOS] = {"acos", 1, 30, acos},
    [ATAN] = {"atan", 1, 30, atan},
    [SINH] = {"sinh", 1, 30, sinh},
    [COSH] = {"cosh", 1, 30, cosh},
    [TANH] = {"tanh", 1, 20, tanh},
    [ASINH] = {"asinh", 1, 50, asinh},
    [ACOSH] = {"acosh", 1, 50, acosh},
    [ATANH] = {"atanh", 1, 40, atanh},
    [ERF] = {"erf", 1, 25, erf},
    [ERFC] = {"erfc", 1, 40, erfc},
    [ERFINV] = {"erfinv", 1, 50, inverse_erf},
    [LGAMMA] = {"lgamma", 1, 120, log_gamma},
    [SIGMOID] = {"sigmoid", 1, 20, sigmoid},
    [POW] = {"pow", 2, 70, NULL, pow},
    [ATAN2] = {"atan2", 2, 45, NULL, atan2},
    [HYPOT] = {"hypot", 2, 25, NULL, hypot},
};

static uint64_t evaluate_integer(Primitive primitive, DType dtype, int64_t a, int64_t b)
{
    uint64_t x = (uint64_t)a, y = (uint64_t)b;
    uint64_t count = y & (dtype == I64 ? 63 : 31), all = dtype == I64 ? UINT64_MAX : UINT32_MAX;
    switch (primitive) {
    case ADD:
        return x + y;
    case SUB:
        return x - y;
    case MUL:
        return x * y;
    case DIV:
        return b == 0 ? 0 : b == -1 ? -x : (uint64_t)(a / b);
    case MOD:
        return b == 0 || b == -1 ? 0 : (uint64_t)(a % b);
    case NEG:
        return -x;
    case ABS:
        return a < 0 ? -x : x;
    case MIN:
        return a < b ? x : y;
    case MAX:
        return a > b ? x : y;
    case AND:
        return x & y;
    case OR:
        return x | y;
    case XOR:
        return x ^ y;
    case NOT:
        return dtype == BOOL ? !x : ~x;
    case SHIFT_LEFT:
        return x << count;
    case SHIFT_RIGHT:
        return (uint64_t)(a >> count);
    case SHIFT_RIGHT_UNSIGNED:
        return (x & all) >> count;
    case EQUAL:
        return a == b;
    case NOT_EQUAL:
        return a != b;
    case LESS:
        return a < b;
    case LESS_EQUAL:
        return a <= b;
    default:
        return (x & all) < (y & all);
    }
}

/* Rounding a float64 result to float32 gives the correctly rounded sum, product, quotient and root. */
static double evaluate_real(Primitive primitive, DType dtype, double a, double b, double c)
{
    switch (primitive) {
    case ADD:
        return a + b;
    case SUB:
        return a - b;
    case MUL:
        return a * b;
    case DIV:
        return a / b;
    case FMA:
        return dtype == F32 ? fmaf((float)a, (float)b, (float)c) : fma(a, b, c);
    case NEG:
        return -a;
    case ABS:
        return fabs(a);
    case MIN:
        return b < a || isnan(b) ? b : a;
    case MAX:
        return b > a || isnan(b) ? b : a;
    case EQUAL:
        return a == b;
    case NOT_EQUAL:
        return a != b;
    case LESS:
        return a < b;
    case LESS_EQUAL:
        return a <= b;
    default:
        return PRIMITIVES[primitive].unary ? PRIMITIVES[primitive].unary(a) : PRIMITIVES[primitive].binary(a, b);
    }
}

Number primitive_evaluate(Primitive primitive, DType from, DType to, const Number *operands)
{
    switch (primitive) {
    case CAST:
        return number_convert(operands[0], from, to);
    case BITCAST:
        return number_decode(number_encode(operands[0], from), to);
    case SELECT:
        return operands[operands[0].integer ? 1 : 2];
    case CHECK:
        return operands[0];
    case CAST_UNSIGNED:
        return (Number){.real = (float)(uint32_t)operands[0].integer};
    default:
        break;
    }
    if (!is_floating(from))
        return number_decode(evaluate_integer(primitive, from, operands[0].integer, operands[1].integer), to);
    double value = evaluate_real(primitive, from, operands[0].real, operands[1].real, operands[2].real);
    return number_convert((Number){.real = value}, F64, to);
}

Number primitive_identity(Primitive primitive, DType dtype)
{
    if (primitive == MIN)
        return is_floating(dtype) ? (Number){.real = INFINITY} : (Number){dtype_highest_integer(dtype)};
    if (primitive == MAX)
        return is_floating(dtype) ? (Number){.real = -INFINITY} : (Number){dtype_lowest_integer(dtype)};
    return number_convert((Number){primitive == MUL || primitive == AND}, I64, dtype);
}
