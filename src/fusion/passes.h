/* The passes of fusion, and what they share. fusion.c has their order. */
#pragma once

#include "fusion/cost.h"

/* ---- rewrite.c ---- */

/* What Replace needs to know of a node of the fusion's graph; 0 if the node stays. */
typedef int64_t (*Mark)(const Fusion *fusion, NodeId id, const void *context);
/* Adds to `graph` what stands for a marked node, whose operands are already that graph's: for a reduction of tuples, a
 * node for each field. */
typedef void (*Replace)(const Fusion *fusion, Graph *graph, Node node, int64_t mark, NodeId *results);
void rewrite_graph(Fusion *fusion, Mark mark, const void *context, Replace replace);

/* ---- ordered.c, scatters.c: these add their node in the stages that the machine can run ---- */

/* Of [rows, length, width]. Both arrays have an item for each field. */
void add_scan(const Fusion *fusion, const Formula *join, const Expr *sources, const int64_t *sizes, Expr *results);
Expr add_sort(const Fusion *fusion, Expr words, int64_t rows, int64_t length, BitRange bits);
/* Does so for every scan, sort and scatter. */
void expand_ordered(Fusion *fusion);

/* ---- split.c ---- */

/* Whether the reduction, on its own, would take several kernels. `prices` is from price_nodes. */
bool reduction_is_split(const Fusion *fusion, const Price *prices, NodeId id);
void split_reductions(Fusion *fusion);

/* ---- regroup.c ---- */

void reduce_pieces_apart(Fusion *fusion);
void unroll_reductions(Fusion *fusion);
void total_rows_first(Fusion *fusion);

/* ---- packed.c ---- */

void unpack_products(Fusion *fusion);

/* ---- orient.c ---- */

/* Where in memory a node's main operand lies, by the node's index; NONE if none has this share of its bytes. */
AffineId main_operand(const Fusion *fusion, Indices *indices, const Price *prices, NodeId id, double least_share);
void orient_reductions(Fusion *fusion);

/* ---- layout.c ---- */

/* By node: whether a large share of its neighbouring elements come from places far apart. */
const bool *find_strewn(const Graph *graph);
void store_transposes(Fusion *fusion);
void store_repeats(Fusion *fusion);
void store_reordered(Fusion *fusion);

/* ---- in_place.c ---- */

/* By node, how many live nodes and stores use it. */
const int *count_users(const Graph *graph);
/* The scatter whose result this one can update where it lies; else NONE. */
NodeId earlier_scatter(const Graph *graph, const int *users, NodeId id);
/* Whether the store is of a scatter that can update the input itself. */
bool scatters_in_place(const Graph *graph, const int *users, const Store *store);

/* ---- members.c, merge.c ---- */

void choose_members(Fusion *fusion);
void merge_members(Fusion *fusion);
