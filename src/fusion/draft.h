/* Fusion groups while they can still grow.
 *
 * Two can be one only if no third lies on a path between them. The drafts are kept in a topological order, so the
 * search for such a path looks only between the two, and is bounded. */
#pragma once

#include "fusion/cost.h"

typedef struct Edge {
    int from, to;   /* members */
    Access *access; /* of `to`; or of `from`, if `to` overwrites what it reads; NULL to or from an extern call */
} Edge;

/* It has the number of one of its members. */
typedef struct Draft {
    IntList members, edges;
    Space space;
    Bulk bulk;
    int position, visited;
    bool in_place, scatters;
    bool strays;  /* some member is also evaluated at another place in its row */
    bool steered; /* some member is to have hand-written loops */
    bool adopted; /* some member walks the space in another's order, and no more can join */
} Draft;

typedef struct Drafts {
    Fusion *fusion;
    Draft *items;
    LIST(Edge) edges;
    int *order; /* the members by their nodes: a node's home before its copies, and writes to inputs last */
    int searches;
} Drafts;

static inline Member *member_at(const Drafts *drafts, int number)
{
    return &drafts->fusion->members.items[number];
}

/* Whether the edge runs between these two, either way. */
static inline bool edge_joins(const Drafts *drafts, const Edge *edge, int a, int b)
{
    int from = member_at(drafts, edge->from)->group, to = member_at(drafts, edge->to)->group;
    return (from == a && to == b) || (from == b && to == a);
}

/* One for each member, but that the fields of a reduction or a scan share its own. */
Drafts drafts_start(Fusion *fusion);
/* What two would be together, but for their space. */
Draft drafts_sum(const Drafts *drafts, int a, int b);
/* Makes `joined` of them, if it fits in a kernel and nothing must run between them; else gives the reason. */
const char *drafts_unite(Drafts *drafts, int a, int b, Draft joined);
/* Turns them into the fusion's groups. */
void drafts_finish(Drafts *drafts);

/* adopt.c: merges a member's draft with its producers' where one can take the other's order. */
void adopt_producers(Drafts *drafts, int member);

/* twins.c: whether what has a value for each row can read a product's results at this index, once the space has the
 * pair that this gives it. */
bool pair_results(Fusion *fusion, AffineId index, Space *space);
/* Whether two drafts together would do nothing at each element but add to products. Only those can have a pair. */
bool only_multiplies(const Drafts *drafts, int a, int b, const Space *space);

/* levels.c: gives each group its level. `order` has each group's draft. */
void level_groups(const Drafts *drafts, Draft *const *order);
