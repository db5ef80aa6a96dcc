/* What a reduction joins its elements with: one of the primitives ADD, MUL, MIN, MAX, AND and OR, or a combiner of
 * tuples.
 *
 * A combiner of tuples is a formula that takes any number of them to one, through plain totals. It must give the same
 * (but for rounding) however they are grouped. So the one formula serves a thread's loop, the exchange between threads,
 * the parts of a split reduction, the interpreter, and a row that is walked once for each total. */
#pragma once

#include "graph/expr.h"

typedef enum Combiner {
    MOMENTS = PRIMITIVE_COUNT, /* mean, sum of squares about it, count */
    EXPONENTIALS,              /* greatest, sum of exp(each - greatest) */
    ATTENDED,                  /* those two, and the sum of a value for each times that exponential */
    FIRST_GREATEST,            /* greatest, its first position; NaN is the greatest */
    FIRST_LEAST,               /* least, likewise; NaN is the least too */
    COMBINER_END
} Combiner;

enum { MAX_FIELDS = 3 };

static inline bool is_tuple(int combiner)
{
    return combiner >= PRIMITIVE_COUNT;
}

int combiner_fields(int combiner);
const char *combiner_name(int combiner);
/* A bit for each field of those that need no other. Results that have the same sources for them share them. */
unsigned combiner_fields_apart(int combiner);
Number combiner_identity(int combiner, int field, DType dtype);

/* Adds a reduction of tuples, as graph_reduce does one of single values. Both arrays have an item for each field. */
void graph_reduce_tuples(Graph *graph, int combiner, const NodeId *sources, const Map *kept, const Map *reduced,
                         NodeId *results);
/* Adds this reduction or scan as it stands, with a node for each of its other fields. */
void graph_add_reduction(Graph *graph, Node node, NodeId *results);

/* Whether a row that stays on the chip is better walked once for each total than combined as it goes. */
bool combiner_prefers_passes(int combiner);
/* Adds such a reduction of whole rows as plain ones. */
void graph_reduce_in_passes(Graph *graph, const Node *node, NodeId *results);
/* Adds any reduction of whole rows as a pointwise formula, with a view for each term. */
void graph_reduce_by_terms(Graph *graph, const Node *node, NodeId *results);

/* A combiner as a graph of its own. The first nodes stand for the fields of the tuples. A node with several elements
 * has a value for each tuple, and a reduction is a total over them. */
typedef struct Formula {
    Graph graph;
    int fields;
    NodeId results[MAX_FIELDS];
} Formula;

/* Of a reduction of `graph`. With `precise`, floats are float64. */
const Formula *combiner_formula(const Graph *graph, const Node *node, bool precise);
