/* Planning: which values go to memory, which kernel computes each, in what order, and on what schedule.
 *
 * A root is a value that is computed once for each of its elements: a result, a reduction, or something too dear to
 * compute again where it is used. Everything between roots is inlined. Roots that walk the same index space then merge
 * into groups, and a group is one kernel. A root that only its own group reads never reaches memory. */
#pragma once

#include "graph/index.h"
#include "plan/schedule.h"

/* The variable of a root's own index. Those of a schedule's axes are numbered as the axes. */
enum { ROOT_VARIABLE = AXIS_COUNT };

/* A leaf of a root's formula: an input, a random stream, or another root. */
typedef struct Access {
    NodeId node;
    FormId form;
    int producer;        /* a root, or NONE */
    const char *refusal; /* why the producer is in another kernel */
} Access;

/* What a kernel must find room for. */
typedef struct Load {
    int size; /* of its code, in rough instructions: a compiler's time grows faster than that */
    int arguments;
} Load;

typedef struct Root {
    NodeId node;
    int buffer, map; /* where it is stored; no buffer if nowhere */
    int64_t domain;  /* the elements that it walks: for a reduction, those of the source */
    bool reduces;
    int group;
    int pass;           /* how many reductions of its group come before it, one after another */
    const char *reason; /* why it is a root */
    LIST(Access) accesses;
    IntList statements;
    IntList directed; /* the nodes in its formula that have directions */
    Load load;
    int64_t largest; /* index in its formula */
    int64_t grain;   /* divides every size that its index is cut by; 0 if it is not cut */
    int widest;      /* bytes of any value that varies from element to element */
    double work;     /* instructions an element */
} Root;

/* The index space of a group. Roots with a smaller domain have one element for each row. */
typedef struct Space {
    int64_t count;
    int kept, reduced;   /* maps from OUTER and INNER to the flat index; NONE with no reduction */
    bool whole_rows;     /* some reduction along INNER is finished, and so can be used, in the kernel */
    int64_t chunk;       /* of INNER in each part, for reductions that are not */
    int64_t cross_chunk; /* of OUTER in each part, for crosswise reductions */
} Space;

typedef struct Group {
    IntList roots; /* producers first */
    Space space;
    int passes;
    bool outgrows_cache; /* a CPU kernel moves so much that its first results leave the last cache */
    bool is_reread;      /* a later kernel loads one of its large operands too */
    Schedule schedule;
} Group;

typedef struct PlanOptions {
    bool batch_invariant, unfused;
    bool general; /* no choice looks at a size, so that a few slower kernels serve them all */
    int thrift;   /* how many plans before this one had a kernel that did not fit the machine */
} PlanOptions;

typedef struct Plan {
    Job *job;
    const Machine *machine;
    PlanOptions options;
    Graph *graph;    /* with reductions split, and the temporaries among its buffers */
    IntList renamed; /* each node of the graph that was given, in this one */
    Indices indices;
    LIST(Root) roots;
    int *homes;         /* by node: the root that its users take it from, or NONE */
    LIST(Group) groups; /* in launch order */
    int64_t workspace;  /* bytes; each temporary lies in it, at its byte_offset */
    int blamed;         /* the statement whose directions were refused, or NONE */
} Plan;

/* Fills in a plan that has its job, machine, options and graph. */
void plan_graph(Plan *plan);

/* The bytes that a group's kernel reads and writes, each counted once. */
int64_t group_traffic(const Plan *plan, const Group *group);

/* An estimate, in the time of moving one byte. */
double group_time(const Plan *plan, const Group *group);

static inline Load kernel_room(const Plan *plan)
{
    return (Load){3000 >> plan->options.thrift, 400 >> plan->options.thrift};
}

static inline bool root_is_in_place(const Plan *plan, const Root *root)
{
    return root->buffer != NONE && plan->graph->buffers.items[root->buffer].kind == BUFFER_INPUT;
}

/* Whether it has one value for each row of the space, not one for each element. */
static inline bool root_is_by_row(const Root *root, const Space *space)
{
    return root->reduces || root->domain != space->count;
}

static inline bool root_is_crosswise(const Plan *plan, const Root *root)
{
    return root->reduces && graph_node(plan->graph, root->node)->flags & CROSSWISE;
}

/* Whether a GPU has work for each processor without splitting them. */
static inline bool has_many_columns(const Plan *plan, int64_t columns)
{
    return columns >= (int64_t)plan->machine->processors * 256;
}

/* Rough instructions for one element. */
int node_work(const Node *node);
/* A view or a widening cast: its operand is the better thing to keep. */
bool node_is_free(const Graph *graph, const Node *node);

/* The flat index of a space with reductions, and in `row` its OUTER variable. */
FormId space_index(Plan *plan, const Space *space, FormId *row);

/* Whether lanes are best laid along the reduced axis. */
bool reduces_rows(const Plan *plan, const Map *kept, const Map *reduced);
/* Whether it sums down the columns of small dense matrices, one after another. A CPU can fetch those ahead. */
bool lies_in_slabs(const Map *kept, const Map *reduced);
/* Whether the reduction, on its own, would take several kernels. */
bool reduction_is_split(const Plan *plan, NodeId id);
/* For each node, the last reduction that it is or needs; else NONE. */
const NodeId *latest_reductions(const Graph *graph);

/* What Replace needs to know of a node of the plan's graph; 0 if the node stays. */
typedef int64_t (*Mark)(const Plan *plan, NodeId id, const void *context);
/* Adds to `graph` what stands for a marked node, whose operands are already that graph's. */
typedef NodeId (*Replace)(const Plan *plan, Graph *graph, Node node, int64_t mark);
void rewrite_graph(Plan *plan, Mark mark, const void *context, Replace replace);

/* ---- The passes, in order ---- */

void read_placements(Plan *plan);
void unroll_reductions(Plan *plan);
void store_transposes(Plan *plan);
void fuse_variances(Plan *plan);
void total_rows_first(Plan *plan);
void gather_draws(Plan *plan);
void store_repeats(Plan *plan);
void split_reductions(Plan *plan);
void choose_roots(Plan *plan);
void merge_roots(Plan *plan);
void place_temporaries(Plan *plan);
Schedule choose_schedule(Plan *plan, const Group *group);
void follow_directions(Plan *plan, Group *group);

/* ---- For hand-written schedules. These two give the reason for a refusal, or NULL. ---- */

typedef struct Family {
    Style style;
    MapAxis across;  /* the axis to tile, if no operand suggests one */
    int64_t tile[2]; /* extents along OUTER and INNER; 0 leaves them to the heuristic */
    bool rows;       /* a pointwise kernel may have the axis OUTER */
} Family;

const char *schedule_in_family(Plan *plan, const Group *group, Family family, Schedule *schedule);
/* Checks a schedule, and brings it to the form that lowering takes. */
const char *schedule_settle(const Plan *plan, const Group *group, Schedule *schedule);

/* ---- For tuning ---- */

enum { NEIGHBOUR_COUNT = 16 };

/* False if the group's schedule has no neighbour of this number. */
bool schedule_neighbour(const Plan *plan, const Group *group, int number, Schedule *neighbour);
