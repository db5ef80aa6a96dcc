/* The constructors of casts and of arithmetic. On uint32 and uint64 they write formulas (unsigned.h). */
#include <math.h>
#include <string.h>

#include "graph/expr.h"
#include "graph/unsigned.h"

static Expr whole(Expr like, int64_t value)
{
    Number held = number_convert((Number){value}, I64, type_of(like));
    return (Expr){like.graph, graph_constant(like.graph, type_of(like), held, TIER_LITERAL)};
}

/* Of a float32 or float64. */
static Expr power_of_two(Expr like, int exponent)
{
    return (Expr){like.graph,
                  graph_constant(like.graph, type_of(like), (Number){.real = ldexp(1, exponent)}, TIER_LITERAL)};
}

static Expr turned_over(Expr bits)
{
    return binary(XOR, bits, whole(bits, dtype_lowest_integer(type_of(bits))));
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
    return binary(SHIFT_RIGHT_UNSIGNED, bits, whole(bits, 1));
}

static Expr widened(Expr bits)
{
    Expr wide = cast(bits, I64);
    return both(wide, whole(wide, UINT32_MAX));
}

/* To float32 or float64, with one rounding: a halved uint64 keeps a trace of the bit that it lost. */
static Expr as_real(Expr bits, DType wide)
{
    if (type_of(bits) == I32 && wide == F32)
        return unary(CAST_UNSIGNED, bits);
    if (type_of(bits) == I32) {
        Expr lowered = cast(turned_over(bits), F64);
        return add(lowered, power_of_two(lowered, 31));
    }
    Expr large = less(bits, whole(bits, 0)),
         real = cast(choose(large, either(halved(bits), both(bits, whole(bits, 1))), bits), wide);
    return choose(large, add(real, real), real);
}

/* One of the two types is held as signed. */
static NodeId unsigned_cast(Graph *graph, NodeId source, DType dtype)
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
        x = dtype == U32 ? cast(x, I64)
                         : choose(at_most(power_of_two(x, 63), x), turned_over(cast(sub(x, power_of_two(x, 63)), I64)),
                                  cast(x, I64));
    }
    return from_bits(cast(x, held_type(dtype))).id;
}

/* Twice the quotient of half the dividend is at most one short. A divisor with its top bit set goes in once at most. */
static Expr quotient(Expr a, Expr b)
{
    Expr half = choose(less(whole(b, 0), b), divide(halved(a), b), whole(b, 0)), near = add(half, half);
    Expr is_short = both(cast(b, BOOL), unary(NOT, binary(LESS_UNSIGNED, sub(a, mul(near, b)), b)));
    return add(near, cast(is_short, type_of(a)));
}

/* Any primitive of integers but SELECT and CHECK. */
static NodeId unsigned_apply(Graph *graph, Primitive primitive, NodeId a, NodeId b)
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
        return from_bits(choose(cast(y, BOOL), sub(x, mul(quotient(x, y), y)), whole(x, 0))).id;
    case SHIFT_RIGHT:
        return from_bits(binary(SHIFT_RIGHT_UNSIGNED, x, y)).id;
    default:
        return from_bits(b == NONE ? unary(primitive, x) : binary(primitive, x, y)).id;
    }
}

/* As float32, with NaN for what would round to more than the greatest float8_e4m3fn. */
static NodeId nan_past_float8(Graph *graph, NodeId source)
{
    NodeId wide = graph_cast(graph, source, F32), size = graph_apply(graph, ABS, wide, NONE, NONE);
    NodeId limit = graph_constant(graph, F32, (Number){.real = 464}, TIER_LITERAL);
    return graph_apply(graph, SELECT, graph_apply(graph, LESS, limit, size, NONE),
                       graph_constant(graph, F32, (Number){.real = NAN}, TIER_LITERAL), wide);
}

static NodeId convert(Graph *graph, Primitive primitive, NodeId source, DType dtype, uint8_t flags)
{
    const Node *from = graph_node(graph, source);
    if (from->dtype == dtype)
        return source;
    if (primitive == CAST && (is_held_as_signed(from->dtype) || is_held_as_signed(dtype)))
        return unsigned_cast(graph, source, dtype);
    if (from->kind == NODE_POINTWISE && from->primitive == primitive &&
        graph_dtype(graph, from->operands[0]) == dtype) {
        bool exact = primitive == BITCAST ? dtype != BOOL && from->dtype != BOOL : DTYPES[dtype].wide == from->dtype;
        if (exact || (graph->semantics.relaxed && from->flags & ROUNDING))
            return from->operands[0];
    }
    if (primitive == CAST && dtype == F8_E4M3 && graph->semantics.float8_nan)
        source = nan_past_float8(graph, source);
    Node node = node_blank(NODE_POINTWISE, dtype, 1);
    node.primitive = (uint8_t)primitive;
    node.operands[0] = source;
    node.flags = flags;
    return graph_add_pointwise(graph, node);
}

NodeId graph_cast(Graph *graph, NodeId source, DType dtype)
{
    return convert(graph, CAST, source, dtype, 0);
}

NodeId graph_bitcast(Graph *graph, NodeId source, DType dtype)
{
    return convert(graph, BITCAST, source, dtype, 0);
}

NodeId graph_round(Graph *graph, NodeId source, DType dtype)
{
    return convert(graph, CAST, source, dtype,
                   graph->semantics.relaxed && (dtype == F16 || dtype == BF16) ? ROUNDING : 0);
}

NodeId graph_apply(Graph *graph, Primitive primitive, NodeId a, NodeId b, NodeId c)
{
    if (primitive == SELECT && (b == c || graph_note(graph, a)->tier == TIER_LITERAL))
        return graph_note(graph, a)->value.integer ? b : c;
    if (primitive != SELECT && is_held_as_signed(graph_dtype(graph, a)))
        return unsigned_apply(graph, primitive, a, b);
    DType dtype = is_comparison(primitive)     ? BOOL
                  : primitive == CAST_UNSIGNED ? F32
                                               : graph_dtype(graph, primitive == SELECT ? b : a);
    Node node = node_blank(NODE_POINTWISE, dtype, 1);
    node.primitive = (uint8_t)primitive;
    node.flags = primitive == MUL ? graph->flags & SUMMED
                 : dtype == F32 && PRIMITIVES[primitive].unary
                     ? graph->flags & (primitive == EXP ? APPROXIMATE : COARSE | INTRINSIC)
                     : 0;
    memcpy(node.operands, (NodeId[]){a, b, c}, sizeof node.operands);
    return graph_add_pointwise(graph, node);
}
