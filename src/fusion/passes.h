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

/* ---- split.c ---- */

/* Whether the reduction, on its own, would take several kernels. `prices` is from price_nodes. */
bool reduction_is_split(const Fusion *fusion, const Price *prices, NodeId id);
void split_reductions(Fusion *fusion);

/* ---- regroup.c ---- */

void unroll_reductions(Fusion *fusion);
void total_rows_first(Fusion *fusion);

/* ---- orient.c ---- */

void orient_reductions(Fusion *fusion);

/* ---- layout.c ---- */

void store_transposes(Fusion *fusion);
void store_repeats(Fusion *fusion);

/* ---- members.c, merge.c ---- */

void choose_members(Fusion *fusion);
void merge_members(Fusion *fusion);
