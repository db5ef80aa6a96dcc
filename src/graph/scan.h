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
/* The primitive, if the join is just one that a reduction can have; else NONE. */
int join_primitive(const Formula *join);
/* A stand-in for a field of `count` elements, to write a join with in the graph itself. */
Expr join_parameter(Graph *graph, DType dtype, int64_t count);
/* The join that gives `results` from such stand-ins: the earlier tuple's fields, and then the later's. */
const Formula *join_of_nodes(int fields, const Expr *parameters, const Expr *results);
/* A join in float64, if it has float32 fields and no casts; else NULL. */
const Formula *join_widened(const Formula *join);
/* Adds the join's nodes to the graph that the tuples are of. */
void join_apply(const Formula *join, const Expr *earlier, const Expr *later, Expr *joined);

/* `kept` and `along` are as a reduction's maps, and the second has one axis. Unless `chunk` is 0, the scan starts anew
 * after each so many elements. Both arrays have an item for each field. */
void graph_scan(Graph *graph, const Formula *join, const NodeId *sources, const Map *kept, const Map *along,
                int64_t chunk, NodeId *results);

static inline const Formula *scan_join(const Graph *graph, const Node *scan)
{
    return graph->joins.items[scan->primitive];
}
