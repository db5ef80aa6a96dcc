/* Fusion: which values go to memory, and which kernel computes each.
 *
 * A member is a value that is computed once for each of its elements: a result, a reduction, or something too dear to
 * compute again where it is used. Everything between members is inlined. Members that can walk one index space then
 * merge into a fusion group, and a group is one kernel. A member that only its own group reads never reaches memory. */
#pragma once

#include "base/text.h"
#include "graph/affine.h"
#include "graph/indexed.h"
#include "graph/scan.h"
#include "schedule/schedule.h"

/* The variable of a member's own index. Those of a schedule's axes are numbered as the axes. */
enum { MEMBER_VARIABLE = MAX_LOOP_AXES };

/* A leaf of a member's formula: an input, a random stream, or another member. */
typedef struct Access {
    NodeId node;
    AffineId index;
    int producer;        /* a member, or NONE */
    bool covers;         /* it is known to reach every element */
    const char *refusal; /* why the producer is in another kernel */
} Access;

/* What a kernel must find room for. */
typedef struct Bulk {
    int code; /* in rough instructions: a compiler's time grows faster than that */
    int arguments;
} Bulk;

typedef struct Member {
    NodeId node;
    int buffer, map; /* where it is stored; no buffer if nowhere */
    int64_t domain;  /* the elements that it walks: for a reduction or a scatter, those of the source */
    bool reduces;    /* it is a reduction, or a field of one */
    bool scatters;   /* into a buffer that an earlier member, or the caller, has filled with the base */
    unsigned order;  /* as a Space's */
    /* NONE where it walks the group's space in its own order. Else its index, and a reduction's source's, at each
     * element of that space; its accesses are then in those terms too. */
    AffineId place, source_place;
    const Extern *call; /* NULL, unless it only stands for that call in the order of the groups */
    int group;
    int pass;           /* how many reductions and sorts of its group come before it, one after another */
    const char *reason; /* why it is a member */
    LIST(Access) accesses;
    IntList statements;
    IntList directed; /* the nodes in its formula that have directions */
    Bulk bulk;
    int64_t largest; /* index in its formula */
    int64_t grain;   /* divides every size that its index is cut by; 0 if it is not cut */
    int widest;      /* bytes of any value that varies from element to element */
    double work;     /* instructions an element */
} Member;

typedef struct Group {
    IntList members; /* producers first */
    Space space;
    int level;          /* above those of the groups that must run before it (levels.c) */
    const Extern *call; /* NULL for a kernel */
} Group;

typedef struct FusionOptions {
    bool batch_invariant, unfused;
    bool piecemeal; /* large buffers are allocated for their first step, and not before all steps */
    bool general;   /* no choice looks at a size, so that a few slower kernels serve them all */
    int thrift;     /* how many plans before this one had a kernel that did not fit the machine */
} FusionOptions;

/* A reduction, as a target is asked about it. */
typedef struct Reduction {
    const Map *kept, *reduced;
    int64_t results, length;
    double bytes; /* that it loads for each element */
    int fields;
    bool by_rows;     /* lanes are best laid along the reduced axis */
    bool woven;       /* its results lie in many short runs, and one block can take a run with all of its column */
    bool beside_rows; /* it runs down columns whose rows are reduced too, and only in parts can it share that kernel */
    bool revisited;   /* something needs its result at each of its elements */
    bool finishing;   /* its elements are the results of parts */
    int siblings;     /* reductions like it, of whole tensors, that could share its launch */
} Reduction;

/* What a target tells fusion. */
typedef struct Costs {
    /* The share of the machine's speed that its kernel reaches, in parts of `chunk` or (0) whole. */
    double (*efficiency)(const Machine *machine, const Reduction *reduction, int64_t chunk);
    /* How many elements a part should have if it is split; 0 if it should not be. */
    int64_t (*chunk)(const Machine *machine, const Reduction *reduction);
    /* The same for a scan, which then reads its elements twice. */
    int64_t (*scan_chunk)(const Machine *machine, const Reduction *scan);
    /* How many rows a tile should have for an operand that lies across them; 0 if they do not fit. */
    int64_t (*tile_rows)(const Machine *machine, int64_t length, int size);
    int64_t woven_run;       /* the longest run of results that a reduction takes down its column; 0 for none */
    int64_t uneven_run;      /* from this length on, runs that are no whole number of vectors are reduced well */
    int64_t gathered_row;    /* a transposed row this short is still cached when the next one needs its lines */
    int64_t gathered_repeat; /* an element that repeats for fewer turns than this is gathered */
    int64_t summed_row;      /* the longest row whose columns a block can sum as it goes */
    int64_t sorted_row;      /* the longest that a block sorts */
    int64_t sorted_tile;     /* of a longer one, for each block */
    bool combines_columns;   /* tuples are combined down a whole column, not totalled in passes */
    /* For a product of so many rows that runs down the columns of its weights: how many of their rows a part should
     * have, or 0. `size` is that of a sum, and `in_panels` says that those rows follow each other in memory. */
    int64_t (*product_chunk)(const Machine *machine, const Reduction *product, int64_t rows, int size, bool in_panels);
} Costs;

typedef struct Fusion {
    Job *job;
    const Machine *machine;
    const Costs *costs;
    FusionOptions options;
    Graph *graph;    /* with reductions split, and the temporaries among its buffers */
    IntList renamed; /* each node of the graph that was given, in this one */
    Indices indices;
    LIST(Member) members;
    int *homes;         /* by node: the member that its users take it from, or NONE */
    LIST(Group) groups; /* in an order that they can run in */
} Fusion;

/* Fills in a fusion that has its job, machine, costs, options and graph. */
void fuse(Fusion *fusion);

/* Adds a buffer for the node, which is that of the member with this number. */
static inline int temporary_buffer(Fusion *fusion, NodeId id, int member)
{
    const Node *node = graph_node(fusion->graph, id);
    const char *name = graph_note(fusion->graph, id)->name;
    return graph_add_buffer(fusion->graph, (Buffer){BUFFER_TEMPORARY, NONE, 0, node->count * DTYPES[node->dtype].size,
                                                    true, name ? name : format(fusion->job, "temporary%d", member)});
}

static inline Bulk kernel_room(const Fusion *fusion)
{
    return (Bulk){3000 >> fusion->options.thrift, 400 >> fusion->options.thrift};
}

static inline Member *member_of(const Fusion *fusion, const Group *group, int position)
{
    return &fusion->members.items[group->members.items[position]];
}

/* The member's node; for a field, the reduction or scan that it belongs to. */
static inline const Node *member_reduction(const Fusion *fusion, const Member *member)
{
    return graph_owner(fusion->graph, member->node);
}

/* Whether it is a field whose reduction or scan does its work. */
static inline bool member_is_field(const Fusion *fusion, const Member *member)
{
    return (member->reduces || member->order) && graph_node(fusion->graph, member->node)->kind == NODE_FIELD;
}

/* The first pass of its group that can use its value. */
static inline int member_ready(const Member *member)
{
    return member->pass + (member->reduces || member->order & SORTS);
}

static inline bool member_is_in_place(const Fusion *fusion, const Member *member)
{
    return member->buffer != NONE && fusion->graph->buffers.items[member->buffer].kind == BUFFER_INPUT;
}

/* Whether it has one value for each row of the space, not one for each element. */
static inline bool member_is_by_row(const Member *member, const Space *space)
{
    return member->reduces || member->domain != space->count;
}

static inline bool member_is_by_column(const Fusion *fusion, const Member *member)
{
    return member->reduces && (member_reduction(fusion, member)->flags & (BY_COLUMN | CONTRACTS)) == BY_COLUMN;
}

static inline bool member_is_product(const Fusion *fusion, const Member *member)
{
    return member->reduces && node_is_product(member_reduction(fusion, member));
}

/* Whether the access goes to memory: to an input, or to a member of another group. */
static inline bool access_loads(const Fusion *fusion, const Member *member, const Access *access)
{
    return access->producer == NONE ? graph_node(fusion->graph, access->node)->kind == NODE_LOAD
                                    : fusion->members.items[access->producer].group != member->group;
}

/* The flat index of a space with reductions, from the variables OUTER and INNER; in `row`, the first of those. */
static inline AffineId space_index(Fusion *fusion, const Space *space, AffineId *row)
{
    Indices *indices = &fusion->indices;
    const Map *kept = graph_map(fusion->graph, space->kept), *reduced = graph_map(fusion->graph, space->reduced);
    *row = affine_variable(indices, OUTER, map_count(kept));
    AffineId along = affine_through(indices, affine_variable(indices, INNER, map_count(reduced)), reduced);
    return affine_add(indices, affine_through(indices, *row, kept), 1, along);
}
