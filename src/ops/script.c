/* TorchScript's own operations: arithmetic on scalars, and questions about a tensor. */
#include "ops/op.h"

/* Python's arithmetic: int64 unless an operand is a float. */
static DType scalar_type(const Call *call)
{
    const Value *first = &call->arguments[0], *last = &call->arguments[call->count - 1];
    if (is_complex(first->dtype) || is_complex(last->dtype))
        refuse(call, "not defined for complex scalars");
    return call->op->rules & TO_FLOAT || first->dtype == F64 || last->dtype == F64 ? F64 : I64;
}

enum { FLOOR_DIVIDE = PRIMITIVE_COUNT, REMAINDER, GREATER, GREATER_EQUAL };

static Value bind_scalar(const Call *call)
{
    int detail = call->op->detail;
    bool truths = call->op->rules & NATIVE_BOOL && call->arguments[0].dtype == BOOL &&
                  call->arguments[call->count - 1].dtype == BOOL;
    DType dtype = truths ? BOOL : scalar_type(call);
    require_dtype(call, dtype);
    Expr a = scalar_at(call, 0, dtype), b = scalar_at(call, call->count - 1, dtype);
    switch (detail) {
    case FLOOR_DIVIDE:
        return scalar_value(floor_quotient(a, b));
    case REMAINDER:
        return scalar_value(floor_remainder(a, b));
    case GREATER:
        return scalar_value(less(b, a));
    case GREATER_EQUAL:
        return scalar_value(at_most(b, a));
    default:
        return scalar_value(call->count == 1 ? unary((Primitive)detail, a) : binary((Primitive)detail, a, b));
    }
}

static Complex complex_at(const Call *call, int index)
{
    const Value *value = &call->arguments[index];
    return is_complex(value->dtype) ? value->parts
                                    : (Complex){scalar_at(call, index, F64), literal_real(call->graph, F64, 0)};
}

static Value bind_arithmetic(const Call *call)
{
    if (!is_complex(call->arguments[0].dtype) && !is_complex(call->arguments[call->count - 1].dtype))
        return bind_scalar(call);
    Complex a = complex_at(call, 0), b = complex_at(call, call->count - 1);
    int detail = call->op->detail;
    return (Value){VALUE_SCALAR, C128,
                   detail == ADD   ? complex_add(a, b)
                   : detail == SUB ? complex_sub(a, b)
                   : detail == MUL ? complex_mul(a, b)
                   : detail == DIV ? complex_div(a, b)
                                   : (Complex){neg(a.re), neg(a.im)}};
}

static Value bind_logarithm(const Call *call)
{
    return scalar_value(divide(unary(LOG, scalar_at(call, 0, F64)), unary(LOG, scalar_at(call, 1, F64))));
}

static Value bind_divmod(const Call *call)
{
    Expr a = scalar_at(call, 0, scalar_type(call)), b = scalar_at(call, 1, scalar_type(call));
    Value both[] = {scalar_value(floor_quotient(a, b)), scalar_value(floor_remainder(a, b))};
    return sequence_value(call->job, VALUE_TUPLE, 2, both);
}

static Value bind_to_integer(const Call *call)
{
    Expr value = scalar_at(call, 0, scalar_type(call));
    return scalar_value(cast(type_of(value) == F64 ? unary((Primitive)call->op->detail, value) : value, I64));
}

static Value bind_convert(const Call *call)
{
    return scalar_value(scalar_at(call, 0, (DType)call->op->detail));
}

static Value bind_item(const Call *call)
{
    const Tensor *tensor = tensor_at(call, 0);
    return scalar_value(scalar_at(call, 0, tensor->dtype));
}

static Value bind_to_tensor(const Call *call)
{
    return tensor_value(value_as_tensor(call, &call->arguments[0], call->arguments[0].dtype));
}

static Value bind_assertion(const Call *call)
{
    if (!flag_at(call, 0))
        refuse(call, "%s", call->arguments[1].string);
    return none_value();
}

static Value bind_not(const Call *call)
{
    return scalar_value(unary(NOT, scalar_at(call, 0, BOOL)));
}

static Value bind_range_length(const Call *call)
{
    Expr step = scalar_at(call, 2, I64), span = sub(scalar_at(call, 0, I64), scalar_at(call, 1, I64));
    return scalar_value(binary(MAX, neg(floor_quotient(span, step)), number(step, 0)));
}

static Value bind_derive_index(const Call *call)
{
    return scalar_value(mul_add(scalar_at(call, 0, I64), scalar_at(call, 2, I64), scalar_at(call, 1, I64)));
}

enum {
    SIZES,
    STRIDES,
    RANK,
    ELEMENTS,
    LENGTH_OF,
    DTYPE_OF,
    DEVICE_OF,
    IS_FLOATING,
    IS_COMPLEX,
    IS_CONTIGUOUS,
    IS_CUDA,
    IS_CPU,
    ELEMENT_BYTES,
    REQUIRES_GRAD
};

static Value bind_extents(const Call *call)
{
    const Tensor *tensor = tensor_at(call, 0);
    const int64_t *extents = call->op->detail == SIZES ? tensor->shape.sizes : tensor->strides;
    if (given(call, 1) && !tensor->shape.rank)
        refuse(call, "the tensor has no dimensions");
    if (given(call, 1))
        return integer_value(call->graph, extents[axis_at(call, 1, tensor->shape.rank)]);
    Value list = sequence_value(call->job, VALUE_LIST, 0, NULL);
    for (int i = 0; i < tensor->shape.rank; i++)
        PUSH(call->job, *list.list, integer_value(call->graph, extents[i]));
    return list;
}

static Value bind_property(const Call *call)
{
    const Tensor *tensor = tensor_at(call, 0);
    switch (call->op->detail) {
    case RANK:
        return integer_value(call->graph, tensor->shape.rank);
    case ELEMENTS:
        return integer_value(call->graph, tensor_count(tensor));
    case LENGTH_OF:
        if (!tensor->shape.rank)
            refuse(call, "a tensor with no dimensions has no length");
        return integer_value(call->graph, tensor->shape.sizes[0]);
    case DTYPE_OF:
        return integer_value(call->graph, DTYPES[tensor->dtype].scalar_type);
    case DEVICE_OF:
        return (Value){VALUE_STRING, .string = call->on_gpu ? "cuda" : "cpu"};
    case IS_FLOATING:
        return boolean_value(call->graph, is_floating(tensor->dtype));
    case IS_COMPLEX:
        return boolean_value(call->graph, is_complex(tensor->dtype));
    case IS_CONTIGUOUS:
        return boolean_value(call->graph, tensor_is_contiguous(tensor));
    case ELEMENT_BYTES:
        return integer_value(call->graph, DTYPES[tensor->dtype].size);
    case REQUIRES_GRAD:
        return boolean_value(call->graph, false);
    default:
        return boolean_value(call->graph, call->on_gpu == (call->op->detail == IS_CUDA));
    }
}

#define ONE "Scalar a"
#define TWO "Scalar a, Scalar b"

static const Op OPS[] = {
    {"add", TWO, ALL, bind_arithmetic, .detail = ADD},
    {"sub", TWO, ALL, bind_arithmetic, .detail = SUB},
    {"mul", TWO, ALL, bind_arithmetic, .detail = MUL},
    {"div", TWO, ALL | TO_FLOAT, bind_arithmetic, .detail = DIV},
    {"neg", ONE, ALL, bind_arithmetic, .detail = NEG},
    {"floordiv", TWO, REALS, bind_scalar, .detail = FLOOR_DIVIDE},
    {"remainder", TWO, REALS, bind_scalar, .detail = REMAINDER},
    {"pow", TWO, REALS | TO_FLOAT, bind_scalar, .detail = POW},
    {"prim::min", TWO, REALS, bind_scalar, .detail = MIN},
    {"prim::max", TWO, REALS, bind_scalar, .detail = MAX},
    {"prim::abs", ONE, REALS, bind_scalar, .detail = ABS},
    {"eq", TWO, REALS, bind_scalar, .detail = EQUAL},
    {"ne", TWO, REALS, bind_scalar, .detail = NOT_EQUAL},
    {"lt", TWO, REALS, bind_scalar, .detail = LESS},
    {"le", TWO, REALS, bind_scalar, .detail = LESS_EQUAL},
    {"gt", TWO, REALS, bind_scalar, .detail = GREATER},
    {"ge", TWO, REALS, bind_scalar, .detail = GREATER_EQUAL},
    {"__and__", TWO, BITS | NATIVE_BOOL, bind_scalar, .detail = AND},
    {"__or__", TWO, BITS | NATIVE_BOOL, bind_scalar, .detail = OR},
    {"__xor__", TWO, BITS | NATIVE_BOOL, bind_scalar, .detail = XOR},
    {"__lshift__", TWO, BITS, bind_scalar, .detail = SHIFT_LEFT},
    {"__rshift__", TWO, BITS, bind_scalar, .detail = SHIFT_RIGHT},
    {"__not__", "bool a", BOOLS, bind_not},
    {"_assert_scalar", "bool self, str assert_msg", BOOLS, bind_assertion},
    {"sqrt", ONE, REALS | TO_FLOAT, bind_scalar, .detail = SQRT},
    {"exp", ONE, REALS | TO_FLOAT, bind_scalar, .detail = EXP},
    {"log", ONE, REALS | TO_FLOAT, bind_scalar, .detail = LOG},
    {"sin", ONE, REALS | TO_FLOAT, bind_scalar, .detail = SIN},
    {"cos", ONE, REALS | TO_FLOAT, bind_scalar, .detail = COS},
    {"tan", ONE, REALS | TO_FLOAT, bind_scalar, .detail = TAN},
    {"tanh", ONE, REALS | TO_FLOAT, bind_scalar, .detail = TANH},
    {"erf", ONE, REALS | TO_FLOAT, bind_scalar, .detail = ERF},
    {"expm1", ONE, REALS | TO_FLOAT, bind_scalar, .detail = EXPM1},
    {"log1p", ONE, REALS | TO_FLOAT, bind_scalar, .detail = LOG1P},
    {"log10", ONE, REALS | TO_FLOAT, bind_scalar, .detail = LOG10},
    {"asin", ONE, REALS | TO_FLOAT, bind_scalar, .detail = ASIN},
    {"acos", ONE, REALS | TO_FLOAT, bind_scalar, .detail = ACOS},
    {"atan", ONE, REALS | TO_FLOAT, bind_scalar, .detail = ATAN},
    {"sinh", ONE, REALS | TO_FLOAT, bind_scalar, .detail = SINH},
    {"cosh", ONE, REALS | TO_FLOAT, bind_scalar, .detail = COSH},
    {"erfc", ONE, REALS | TO_FLOAT, bind_scalar, .detail = ERFC},
    {"atan2", TWO, REALS | TO_FLOAT, bind_scalar, .detail = ATAN2},
    {"log", TWO, REALS | TO_FLOAT, bind_logarithm},
    {"divmod", TWO, REALS, bind_divmod},
    {"fabs", ONE, REALS | TO_FLOAT, bind_scalar, .detail = ABS},
    {"floor", ONE, REALS, bind_to_integer, .detail = FLOOR},
    {"ceil", ONE, REALS, bind_to_integer, .detail = CEIL},
    {"round", ONE, REALS | TO_FLOAT, bind_scalar, .detail = RINT},
    {"Int IntImplicit", "Operand a", REALS, bind_convert, .detail = I64},
    {"Float FloatImplicit", "Operand a", REALS, bind_convert, .detail = F64},
    {"Bool is_nonzero", "Operand a", REALS, bind_convert, .detail = BOOL},
    {"item ScalarImplicit _local_scalar_dense", "Tensor self", REALS, bind_item},
    {"prim::NumToTensor", ONE, ALL, bind_to_tensor},
    {"__range_length", "int start, int end, int step", 0, bind_range_length},
    {"__derive_index", "int index, int start, int step", 0, bind_derive_index},
    {"size sym_size prim::shape", "Tensor self, int? dim=None", ALL, bind_extents, .detail = SIZES},
    {"stride sym_stride", "Tensor self, int? dim=None", ALL, bind_extents, .detail = STRIDES},
    {"dim", "Tensor self", ALL, bind_property, .detail = RANK},
    {"numel sym_numel", "Tensor self", ALL, bind_property, .detail = ELEMENTS},
    {"len", "Tensor self", ALL, bind_property, .detail = LENGTH_OF},
    {"prim::dtype", "Tensor self", ALL, bind_property, .detail = DTYPE_OF},
    {"prim::device", "Tensor self", ALL, bind_property, .detail = DEVICE_OF},
    {"prim::is_cuda", "Tensor self", ALL, bind_property, .detail = IS_CUDA},
    {"prim::is_cpu", "Tensor self", ALL, bind_property, .detail = IS_CPU},
    {"prim::requires_grad", "Tensor self", ALL, bind_property, .detail = REQUIRES_GRAD},
    {"element_size", "Tensor self", ALL, bind_property, .detail = ELEMENT_BYTES},
    {"is_floating_point", "Tensor self", ALL, bind_property, .detail = IS_FLOATING},
    {"is_complex", "Tensor self", ALL, bind_property, .detail = IS_COMPLEX},
    {"is_contiguous", "Tensor self", ALL, bind_property, .detail = IS_CONTIGUOUS},
};

FAMILY(SCRIPT_OPS, "Scalars", OPS);
