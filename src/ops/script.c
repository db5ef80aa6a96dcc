/* TorchScript's own operations: arithmetic on scalars, lists, and questions about a tensor. */
#include <inttypes.h>
#include <string.h>

#include "base/integer.h"
#include "ops/op.h"

static Value boolean_value(const Call *call, bool value)
{
    return scalar_value(literal_integer(call->graph, BOOL, value));
}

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

static Value bind_not(const Call *call)
{
    return scalar_value(unary(NOT, scalar_at(call, 0, BOOL)));
}

/* Of None, strings and lists of ints. `detail` is the answer for equal operands. */
static Value bind_same(const Call *call)
{
    const Value *a = &call->arguments[0], *b = &call->arguments[1];
    bool same = a->kind == b->kind;
    if (same && a->kind == VALUE_STRING) {
        same = !strcmp(a->string, b->string);
    } else if (same && a->kind == VALUE_SCALAR) {
        same = pinned_real(a) == pinned_real(b);
    } else if (same && strstr(call->op->operands, "int[]")) {
        same = a->list->count == b->list->count;
        for (int i = 0; same && i < a->list->count; i++)
            same = pinned_integer(&a->list->items[i]) == pinned_integer(&b->list->items[i]);
    } else if (same) {
        same = a->tensor == b->tensor && a->list == b->list;
    }
    return boolean_value(call, same == (bool)call->op->detail);
}

static Value bind_length(const Call *call)
{
    return integer_value(call->graph, call->arguments[0].list->count);
}

static Value *item_at(const Call *call)
{
    const Values *list = call->arguments[0].list;
    int64_t index = integer_at(call, 1);
    if (index < -list->count || index >= list->count)
        refuse(call, "index %" PRId64 " is out of range for %d items", index, list->count);
    return &list->items[index < 0 ? index + list->count : index];
}

static Value bind_get_item(const Call *call)
{
    return *item_at(call);
}

/* A list or a tensor as exactly so many items. */
static Value bind_unpack(const Call *call)
{
    const Tensor *tensor = tensor_at(call, 0);
    int64_t count = !tensor ? call->arguments[0].list->count : tensor->shape.rank ? tensor->shape.sizes[0] : 0;
    if (count != integer_at(call, 1))
        refuse(call, "there are %" PRId64 " values to unpack, not %" PRId64, count, integer_at(call, 1));
    return call->arguments[0];
}

static Value bind_set_item(const Call *call)
{
    *item_at(call) = call->arguments[2];
    return call->arguments[0];
}

static Value bind_append(const Call *call)
{
    PUSH(call->job, *call->arguments[0].list, call->arguments[1]);
    return call->arguments[0];
}

static Value bind_join(const Call *call)
{
    const Values *first = call->arguments[0].list, *second = call->arguments[call->count - 1].list;
    Value joined = sequence_value(call->job, VALUE_LIST, first->count, first->items);
    for (int i = 0; call->count > 1 && i < second->count; i++)
        PUSH(call->job, *joined.list, second->items[i]);
    return joined;
}

static Value bind_slice(const Call *call)
{
    const Values *list = call->arguments[0].list;
    int64_t step = clamped(integer_at(call, 3), -INT32_MAX, INT32_MAX), ends[2] = {0, list->count};
    if (!step)
        refuse(call, "the step must not be zero");
    if (step < 0)
        ends[0] = list->count - 1, ends[1] = -1;
    for (int i = 0; i < 2; i++) {
        int64_t end = given(call, 1 + i) ? integer_at(call, 1 + i) : 0;
        if (given(call, 1 + i))
            ends[i] = clamped(end < 0 ? end + list->count : end, -(step < 0), list->count - (step < 0));
    }
    Value slice = sequence_value(call->job, VALUE_LIST, 0, NULL);
    for (int64_t i = ends[0]; step > 0 ? i < ends[1] : i > ends[1]; i += step)
        PUSH(call->job, *slice.list, list->items[i]);
    return slice;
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
    IS_CUDA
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
        return boolean_value(call, is_floating(tensor->dtype));
    case IS_COMPLEX:
        return boolean_value(call, is_complex(tensor->dtype));
    case IS_CONTIGUOUS:
        return boolean_value(call, tensor_is_contiguous(tensor));
    default:
        return boolean_value(call, call->on_gpu);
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
    {"sqrt", ONE, REALS | TO_FLOAT, bind_scalar, .detail = SQRT},
    {"exp", ONE, REALS | TO_FLOAT, bind_scalar, .detail = EXP},
    {"log", ONE, REALS | TO_FLOAT, bind_scalar, .detail = LOG},
    {"sin", ONE, REALS | TO_FLOAT, bind_scalar, .detail = SIN},
    {"cos", ONE, REALS | TO_FLOAT, bind_scalar, .detail = COS},
    {"tan", ONE, REALS | TO_FLOAT, bind_scalar, .detail = TAN},
    {"tanh", ONE, REALS | TO_FLOAT, bind_scalar, .detail = TANH},
    {"erf", ONE, REALS | TO_FLOAT, bind_scalar, .detail = ERF},
    {"fabs", ONE, REALS | TO_FLOAT, bind_scalar, .detail = ABS},
    {"floor", ONE, REALS, bind_to_integer, .detail = FLOOR},
    {"ceil", ONE, REALS, bind_to_integer, .detail = CEIL},
    {"round", ONE, REALS | TO_FLOAT, bind_scalar, .detail = RINT},
    {"Int IntImplicit", "Operand a", REALS, bind_convert, .detail = I64},
    {"Float FloatImplicit", "Operand a", REALS, bind_convert, .detail = F64},
    {"Bool is_nonzero", "Operand a", REALS, bind_convert, .detail = BOOL},
    {"item ScalarImplicit _local_scalar_dense", "Tensor self", REALS, bind_item},
    {"prim::NumToTensor", ONE, ALL, bind_to_tensor},
    {"__is__", "any a, any b", 0, bind_same, .detail = true},
    {"__isnot__", "any a, any b", 0, bind_same, .detail = false},
    {"eq", "str a, str b", 0, bind_same, .detail = true},
    {"ne", "str a, str b", 0, bind_same, .detail = false},
    {"eq", "int[] a, int[] b", 0, bind_same, .detail = true},
    {"ne", "int[] a, int[] b", 0, bind_same, .detail = false},
    {"len", "list a", 0, bind_length},
    {"__getitem__ prim::TupleIndex", "list a, int index", 0, bind_get_item},
    {"braze::unpack", "list a, int count", 0, bind_unpack},
    {"braze::unpack", "Tensor self, int count", ALL, bind_unpack},
    {"_set_item", "list a, int index, any item", 0, bind_set_item},
    {"append", "list a, any item", 0, bind_append},
    {"add", "list a, list b", 0, bind_join},
    {"list", "list a", 0, bind_join},
    {"slice", "list a, int? start=None, int? end=None, int step=1", 0, bind_slice},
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
    {"is_floating_point", "Tensor self", ALL, bind_property, .detail = IS_FLOATING},
    {"is_complex", "Tensor self", ALL, bind_property, .detail = IS_COMPLEX},
    {"is_contiguous", "Tensor self", ALL, bind_property, .detail = IS_CONTIGUOUS},
};

FAMILY(SCRIPT_OPS, "Scalars and lists", OPS);
