#include "graph/unsigned.h"

#include "graph/expr.h"

static Expr turned_over(Expr bits)
{
    return binary(XOR, bits, literal_integer(bits.graph, type_of(bits), dtype_lowest_integer(type_of(bits))));
}

static Expr bits_of(Expr x)
{
    return bitcast(x, held_type(type_of(x)));
}

static Expr from_bits(Expr bits)
{
    return bitcast(bits, type_of(bits) == I32 ? U32 : U64);
}

NodeId unsigned_to_signed(Graph *graph, NodeId source, bool ordered)
{
    Expr bits = bits_of((Expr){graph, source});
    return (ordered ? turned_over(bits) : bits).id;
}

NodeId unsigned_from_signed(Graph *graph, NodeId source, bool ordered)
{
    Expr bits = {graph, source};
    return from_bits(ordered ? turned_over(bits) : bits).id;
}

static Expr halved(Expr bits)
{
    return binary(SHIFT_RIGHT_UNSIGNED, bits, number(bits, 1));
}

static Expr widened(Expr bits)
{
    return both(cast(bits, I64), literal_integer(bits.graph, I64, UINT32_MAX));
}

/* To float32 or float64, with one rounding: a halved uint64 keeps a trace of the bit that it lost. */
static Expr as_real(Expr bits, DType wide)
{
    if (type_of(bits) == I32)
        return wide == F32 ? unary(CAST_UNSIGNED, bits) : offset_by(cast(turned_over(bits), F64), 0x1p31);
    Expr large = below(bits, 0),
         real = cast(choose(large, either(halved(bits), both(bits, number(bits, 1))), bits), wide);
    return choose(large, add(real, real), real);
}

NodeId unsigned_cast(Graph *graph, NodeId source, DType dtype)
{
    Expr x = {graph, source};
    if (is_held_as_signed(type_of(x))) {
        x = bits_of(x);
        if (is_floating(dtype))
            x = as_real(x, DTYPES[dtype].wide);
        else if (type_of(x) == I32 && DTYPES[dtype].size == 8)
            x = widened(x);
        return cast(x, dtype).id;
    }
    if (is_floating(type_of(x))) {
        x = cast(x, DTYPES[type_of(x)].wide);
        x = dtype == U32
                ? cast(x, I64)
                : choose(at_most(number(x, 0x1p63), x), turned_over(cast(offset_by(x, -0x1p63), I64)), cast(x, I64));
    }
    return from_bits(cast(x, held_type(dtype))).id;
}

/* Twice the quotient of half the dividend is at most one short. A divisor with its top bit set goes in once at most. */
static Expr quotient(Expr a, Expr b)
{
    Expr half = only_if(above(b, 0), divide(halved(a), b)), near = add(half, half);
    Expr is_short = both(cast(b, BOOL), unary(NOT, binary(LESS_UNSIGNED, sub(a, mul(near, b)), b)));
    return add(near, cast(is_short, type_of(a)));
}

NodeId unsigned_apply(Graph *graph, Primitive primitive, NodeId a, NodeId b)
{
    Expr x = bits_of((Expr){graph, a}), y = b == NONE ? x : bits_of((Expr){graph, b});
    switch (primitive) {
    case EQUAL:
    case NOT_EQUAL:
        return binary(primitive, x, y).id;
    case LESS:
    case LESS_UNSIGNED:
        return binary(LESS_UNSIGNED, x, y).id;
    case LESS_EQUAL:
        return unary(NOT, binary(LESS_UNSIGNED, y, x)).id;
    case MIN:
    case MAX:
        return from_bits(turned_over(binary(primitive, turned_over(x), turned_over(y)))).id;
    case ABS:
        return a;
    case DIV:
        return from_bits(quotient(x, y)).id;
    case MOD:
        return from_bits(only_if(cast(y, BOOL), sub(x, mul(quotient(x, y), y)))).id;
    case SHIFT_RIGHT:
        return from_bits(binary(SHIFT_RIGHT_UNSIGNED, x, y)).id;
    default:
        return from_bits(b == NONE ? unary(primitive, x) : binary(primitive, x, y)).id;
    }
}
