#include "graph/expr.h"

#include <math.h>

static Expr constant(Graph *graph, DType dtype, Number value, DType from, Tier tier)
{
    return (Expr){graph, graph_constant(graph, dtype, number_convert(value, from, dtype), tier)};
}

Expr literal_real(Graph *graph, DType dtype, double value)
{
    return constant(graph, dtype, (Number){.real = value}, F64, TIER_LITERAL);
}

Expr literal_integer(Graph *graph, DType dtype, int64_t value)
{
    return constant(graph, dtype, (Number){value}, I64, TIER_LITERAL);
}

Expr known_real(Graph *graph, DType dtype, double value)
{
    return constant(graph, dtype, (Number){.real = value}, F64, TIER_ARGUMENT);
}

Expr known_integer(Graph *graph, DType dtype, int64_t value)
{
    return constant(graph, dtype, (Number){value}, I64, TIER_ARGUMENT);
}

Expr number(Expr like, double value)
{
    return literal_real(like.graph, type_of(like), value);
}

bool is_literal(Expr x, double value)
{
    const NodeNote *note = graph_note(x.graph, x.id);
    return note->tier == TIER_LITERAL && number_convert(note->value, type_of(x), F64).real == value;
}

Expr intrinsic(Primitive primitive, Expr x)
{
    uint8_t flags = x.graph->flags;
    x.graph->flags = INTRINSIC;
    Expr result = unary(primitive, x);
    x.graph->flags = flags;
    return result;
}

Expr scale(Expr x, double factor)
{
    return mul(x, number(x, factor));
}

Expr offset_by(Expr x, double addend)
{
    return add(x, number(x, addend));
}

Expr one_minus(Expr x)
{
    return sub(number(x, 1), x);
}

Expr square(Expr x)
{
    return mul(x, x);
}

Expr reciprocal(Expr x)
{
    return divide(number(x, 1), x);
}

Expr summed_product(Expr a, Expr b)
{
    a.graph->flags |= SUMMED;
    Expr product = mul(a, b);
    a.graph->flags &= ~SUMMED;
    return product;
}

Expr mul_add(Expr a, Expr b, Expr c)
{
    if (is_literal(a, 1))
        return add(c, b);
    if (!is_floating(type_of(a)))
        return add(mul(a, b), c);
    return (Expr){a.graph, graph_apply(a.graph, FMA, a.id, b.id, c.id)};
}

Expr above(Expr x, double bound)
{
    return less(number(x, bound), x);
}

Expr below(Expr x, double bound)
{
    return less(x, number(x, bound));
}

Expr is_zero(Expr x)
{
    return equal(x, number(x, 0));
}

Expr is_nan(Expr x)
{
    return binary(NOT_EQUAL, x, x);
}

Expr is_infinite(Expr x)
{
    return is_floating(type_of(x)) ? equal(unary(ABS, x), number(x, INFINITY)) : is_nan(x);
}

Expr is_finite(Expr x)
{
    return is_floating(type_of(x)) ? below(unary(ABS, x), INFINITY) : equal(x, x);
}

Expr clamp(Expr x, Expr low, Expr high)
{
    return binary(MIN, binary(MAX, x, low), high);
}

Expr only_if(Expr condition, Expr x)
{
    return choose(condition, x, number(x, 0));
}

Expr sign_of(Expr x)
{
    return choose(above(x, 0), number(x, 1), only_if(below(x, 0), number(x, -1)));
}

Expr checked_divisor(Expr b)
{
    return is_floating(type_of(b)) ? b : check(b, is_zero(b), FAULT_ZERO_DIVISION);
}

/* Whether truncation, which left the remainder `rest`, went up instead of down. */
static Expr rounded_up(Expr rest, Expr b)
{
    return both(unary(NOT, is_zero(rest)), binary(XOR, below(rest, 0), below(b, 0)));
}

Expr floor_quotient(Expr a, Expr b)
{
    b = checked_divisor(b);
    Expr rest = binary(MOD, a, b), down = cast(rounded_up(rest, b), type_of(a));
    if (!is_floating(type_of(a)))
        return sub(divide(a, b), down);
    /* a - rest is a multiple of b, so this is within rounding of the integer that is wanted. */
    Expr near = sub(divide(sub(a, rest), b), down), whole = unary(FLOOR, near), plain = divide(a, b);
    whole = choose(above(sub(near, whole), 0.5), offset_by(whole, 1), whole);
    return choose(is_zero(b), plain, choose(is_zero(near), binary(COPYSIGN, number(a, 0), plain), whole));
}

Expr floor_remainder(Expr a, Expr b)
{
    b = checked_divisor(b);
    Expr rest = binary(MOD, a, b);
    return choose(rounded_up(rest, b), add(rest, b), rest);
}

Expr integer_power(Expr base, uint64_t exponent)
{
    Expr result = number(base, 1);
    for (bool first = true; exponent; exponent >>= 1, base = square(base)) {
        if (exponent & 1) {
            result = first ? base : mul(result, base);
            first = false;
        }
    }
    return result;
}

Expr soft_plus(Expr x)
{
    return add(binary(MAX, x, number(x, 0)), unary(LOG1P, unary(EXP, neg(unary(ABS, x)))));
}

DType integer_of_size(int size)
{
    return size == 1 ? I8 : size == 2 ? I16 : size == 4 ? I32 : I64;
}

/* Each element becomes `ratio` narrower ones, lowest bits first. */
static Expr split_bits(Expr x, int64_t count, int ratio, DType narrow)
{
    Map each = map_line(count, 1, 0), which = map_line(count, 0, 0);
    map_append(&each, ratio, 0);
    map_append(&which, ratio, 1);
    Expr whole = cast(view(x, &each), DTYPES[type_of(x)].wide);
    Expr position = view((Expr){x.graph, graph_iota(x.graph, type_of(whole), ratio)}, &which);
    return cast(binary(SHIFT_RIGHT, whole, scale(position, 8 * DTYPES[narrow].size)), narrow);
}

static Expr join_bits(Expr x, int64_t count, int ratio, DType whole)
{
    DType wide = DTYPES[whole].wide;
    int bits = 8 * DTYPES[type_of(x)].size;
    Expr joined = literal_integer(x.graph, wide, 0), mask = literal_integer(x.graph, wide, ((int64_t)1 << bits) - 1);
    for (int i = 0; i < ratio; i++) {
        Map every = map_line(count / ratio, ratio, i);
        Expr piece = both(cast(view(x, &every), wide), mask);
        joined = either(joined, binary(SHIFT_LEFT, piece, number(piece, i * bits)));
    }
    return cast(joined, whole);
}

Expr reinterpret(Expr x, int64_t count, DType dtype)
{
    const Node *node = graph_node(x.graph, x.id);
    int from = DTYPES[node->dtype].size, to = DTYPES[dtype].size;
    if (node->dtype == dtype)
        return x;
    if (node->kind == NODE_LOAD && node->count == count && from >= to)
        return (Expr){x.graph, graph_load(x.graph, dtype, (int)node->detail)};
    x = node->dtype == BOOL ? cast(x, I8) : bitcast(x, integer_of_size(from));
    if (from != to)
        x = from > to ? split_bits(x, count, from / to, integer_of_size(to))
                      : join_bits(x, count, to / from, integer_of_size(to));
    return dtype == BOOL ? cast(x, BOOL) : bitcast(x, dtype);
}
