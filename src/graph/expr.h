/* Formulas on graph nodes. Every function here is one primitive or a few; operands have the same wide type. */
#pragma once

#include "graph/graph.h"

typedef struct Expr {
    Graph *graph;
    NodeId id;
} Expr;

typedef struct Complex {
    Expr re, im;
} Complex;

static inline DType type_of(Expr x)
{
    return graph_dtype(x.graph, x.id);
}

static inline Expr unary(Primitive primitive, Expr x)
{
    return (Expr){x.graph, graph_apply(x.graph, primitive, x.id, NONE, NONE)};
}

static inline Expr binary(Primitive primitive, Expr a, Expr b)
{
    return (Expr){a.graph, graph_apply(a.graph, primitive, a.id, b.id, NONE)};
}

static inline Expr choose(Expr condition, Expr yes, Expr no)
{
    return (Expr){yes.graph, graph_apply(yes.graph, SELECT, condition.id, yes.id, no.id)};
}

static inline Expr cast(Expr x, DType dtype)
{
    return (Expr){x.graph, graph_cast(x.graph, x.id, dtype)};
}

static inline Expr bitcast(Expr x, DType dtype)
{
    return (Expr){x.graph, graph_bitcast(x.graph, x.id, dtype)};
}

static inline Expr check(Expr value, Expr bad, Fault fault)
{
    return (Expr){value.graph, graph_check(value.graph, value.id, bad.id, fault, NONE, NONE)};
}

static inline Expr view(Expr x, const Map *map)
{
    return (Expr){x.graph, graph_view(x.graph, x.id, map)};
}

static inline Expr add(Expr a, Expr b)
{
    return binary(ADD, a, b);
}

static inline Expr sub(Expr a, Expr b)
{
    return binary(SUB, a, b);
}

static inline Expr mul(Expr a, Expr b)
{
    return binary(MUL, a, b);
}

static inline Expr divide(Expr a, Expr b)
{
    return binary(DIV, a, b);
}

static inline Expr neg(Expr x)
{
    return unary(NEG, x);
}

static inline Expr less(Expr a, Expr b)
{
    return binary(LESS, a, b);
}

static inline Expr at_most(Expr a, Expr b)
{
    return binary(LESS_EQUAL, a, b);
}

static inline Expr equal(Expr a, Expr b)
{
    return binary(EQUAL, a, b);
}

static inline Expr both(Expr a, Expr b)
{
    return binary(AND, a, b);
}

static inline Expr either(Expr a, Expr b)
{
    return binary(OR, a, b);
}

Expr literal_real(Graph *graph, DType dtype, double value);
Expr literal_integer(Graph *graph, DType dtype, int64_t value);
/* A number that comes from the sizes: kernels get it as an argument. */
Expr known_real(Graph *graph, DType dtype, double value);
Expr known_integer(Graph *graph, DType dtype, int64_t value);
/* A literal of the type of `like`. */
Expr number(Expr like, double value);
bool is_literal(Expr x, double value);

/* A function in float32, by the quicker formula that eager PyTorch has for it in this place. */
Expr intrinsic(Primitive primitive, Expr x);
Expr scale(Expr x, double factor);
Expr offset_by(Expr x, double addend);
Expr one_minus(Expr x);
Expr square(Expr x);
Expr reciprocal(Expr x);
/* A term of a sum, which may be added before it is rounded. */
Expr summed_product(Expr a, Expr b);
/* a * b + c, with one rounding. */
Expr mul_add(Expr a, Expr b, Expr c);
Expr above(Expr x, double bound);
Expr below(Expr x, double bound);
Expr is_zero(Expr x);
Expr is_nan(Expr x);
Expr is_infinite(Expr x);
Expr is_finite(Expr x);
Expr clamp(Expr x, Expr low, Expr high);
/* x where the condition holds, else 0. */
Expr only_if(Expr condition, Expr x);
/* -1, 0 or 1; 0 for NaN. */
Expr sign_of(Expr x);
/* Python's // and %. Integer division by zero is a fault. */
Expr floor_quotient(Expr a, Expr b);
Expr floor_remainder(Expr a, Expr b);
/* The divisor, with a fault where it is an integer zero. */
Expr checked_divisor(Expr b);
Expr integer_power(Expr base, uint64_t exponent);
/* log(1 + exp(x)) */
Expr soft_plus(Expr x);

/* The same bytes as an array of another real type. */
Expr reinterpret(Expr x, int64_t count, DType dtype);
/* The signed integer type of this many bytes. */
DType integer_of_size(int size);
