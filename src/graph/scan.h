/* Scans: at each element of a row, the join of the tuples up to and with it.
 *
 * A join is any formula that takes an earlier and a later tuple to one. It must be associative, but for rounding. It
 * need not commute, and needs no identity. */
#pragma once

#include "graph/combiner.h"

/* Begins a join, whose first nodes are the fields of the two tuples. The caller adds pointwise nodes and constants to
 * its graph, and sets its results, which have the fields' types. */
Formula *join_start(const Graph *graph, int fields, const DType *dtypes, Expr *earlier, Expr *later);
const Formula *join_of_primitive(const Graph *graph, Primitive primitive, DType dtype);
/* The same in float64, if it has float32 fields and no casts; else NULL. */
const Formula *join_widened(const Formula *join);
/* Adds the join's nodes to the graph that the tuples are of. */
void join_apply(const Formula *join, const Expr *earlier, const Expr *later, Expr *joined);

/* `kept` and `along` are as a reduction's maps. Both arrays have an item for each field. */
void graph_scan(Graph *graph, const Formula *join, const NodeId *sources, const Map *kept, const Map *along,
                NodeId *results);

static inline const Formula *scan_join(const Graph *graph, const Node *scan)
{
    return graph->joins.items[scan->primitive];
}
