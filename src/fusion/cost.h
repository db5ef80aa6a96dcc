/* The estimate behind the choices to store or recompute, to split and to merge: each compares the time of two costs. */
#pragma once

#include "fusion/fusion.h"

typedef struct Cost {
    double bytes, instructions;
    double kernels;
    double efficiency; /* the share of the machine's speed that the work gets */
} Cost;

/* In that of moving one byte. */
double cost_time(const Machine *machine, Cost cost);

/* Rough instructions for one element. */
int node_work(const Node *node);
/* A view or a widening cast: its operand is the better thing to keep. */
bool node_is_free(const Graph *graph, const Node *node);

/* The multiplication in a product's first term; NULL if it was folded away, or has a softmax in it. */
const Node *product_terms(const Graph *graph, const Node *product);
/* The node that a factor repeats or widens. */
const Node *beneath_views(const Graph *graph, NodeId id);
/* How many rows of a product share each weight; 0 if that is not known. */
int64_t product_rows(const Graph *graph, const Node *node);

/* Of one element of a node, if everything back to the inputs, the reductions and the known members is inlined. */
typedef struct Price {
    double work, bytes;
    bool ends_reduction; /* the kernel of a reduction could compute it from each result */
    bool ends_product;   /* and that reduction is one */
    int64_t reduced;     /* the elements of a whole reduction that it needs, if possible as many as its own; else 0 */
} Price;

/* By node. */
const Price *price_nodes(const Fusion *fusion);

/* By node: the most elements of anything live that needs it, up to the next reduction. */
const int64_t *widest_users(const Graph *graph, const bool *live);

/* With its maps and sizes, and whether it runs by rows. */
Reduction describe_reduction(const Fusion *fusion, const Map *kept, const Map *reduced);
double space_efficiency(const Fusion *fusion, const Space *space, double bytes, bool revisited);
/* Of one kernel with the members of `count` lists. What several of them read counts once. */
Cost members_cost(const Fusion *fusion, const IntList *lists, int count, const Space *space);

/* Equal for groups that would be one kernel but for their sizes, and seldom for others. */
typedef struct Likeness {
    int64_t members, accesses, code, element_bytes;
    int64_t reduces, chunk;
} Likeness;

enum { CROWD = 4 }; /* so many groups alike share a launch */

/* How many like these members make a crowd. A CPU has no other way to give thin products one launch. */
int smallest_crowd(const Fusion *fusion, const IntList *members);

Likeness members_likeness(const Fusion *fusion, const IntList *members, const Space *space);

static inline Cost group_cost(const Fusion *fusion, const Group *group)
{
    return members_cost(fusion, &group->members, 1, &group->space);
}
