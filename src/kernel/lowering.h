/* The state of one lowering, shared by its parts: the loops (nest.h), reductions (reduce.c), the values of nodes
 * (value.c), indices (spot.c), memory (access.c), results (store.c) and what waits in scratch memory (stage.c).
 *
 * No load is predicated. A thread past the end of an axis works on the axis's first position instead, and only its
 * stores and its share of a reduction are masked. Where a vector can straddle the end, the axis is ragged: its loads
 * then keep within their buffers, and the lanes outside hold nothing of use. */
#pragma once

#include "kernel/lower.h"

enum { LOOK_AHEAD = 512 }; /* elements: a CPU's own prefetching stops at the end of each page */

/* Where a vector crosses from one row into the next, the indices of its later lanes jump. */
typedef struct Seam {
    int64_t width;  /* of the rows, no less than the lanes; 0 if there is no seam */
    Value position; /* of the first lane, counted through all the rows */
    Value lane;     /* the first after the seam; it may lie past the last */
    Value jump;     /* 0 if it does */
} Seam;

/* An index in each lane: base + constant + table[lane] + varying[lane]. */
typedef struct Spot {
    Value base;    /* an INDEX, or NONE */
    Value varying; /* data, or NONE */
    int64_t align; /* a power of two, at most the lanes, that divides the base */
    int64_t constant;
    Table table;
    FormId form; /* tells its constant from others among the arguments */
    Seam seam;   /* if there is one, `varying` holds nothing but its jump */
} Spot;

/* One unrolled instance of a loop body. */
typedef struct Site {
    int number;
    Spot axes[AXIS_COUNT];
    Value valid;     /* a FLAG */
    Value low, high; /* the valid lanes, none if the flag is false; NONE unless ragged */
    int row;         /* which of the instances along OUTER it belongs to */
    int pass;
    bool off_phase;             /* in a phased row, but not where its vectors start */
    Place place;                /* where its instructions go */
    Value local[AXIS_COUNT];    /* the position within the block */
    Value slot;                 /* its place among a staged value's elements */
    const struct Site *earlier; /* the same instance in the pass before */
} Site;

/* A node at a form, at one site. */
typedef struct Known {
    Value value;
    int work;    /* since memory */
    bool staged; /* it has been stored to scratch memory */
} Known;

/* Memory that a kernel reads or writes. */
typedef struct Memory {
    Value pointer;
    int buffer; /* NONE for scratch memory */
    DType dtype;
    bool aligned, ordered;
    bool streamed; /* what is stored will have left the caches before it is read */
} Memory;

typedef struct Stream {
    Memory memory;
    FormId form;
    int pass;
} Stream;

typedef struct Cache {
    Interner keys;
    IntList values;
} Cache;

typedef struct Lowering {
    Job *job;
    Plan *plan;
    const Graph *graph;
    Indices *indices;
    const Group *group;
    const Schedule *schedule;
    Kernel *kernel;
    int lanes;
    bool threaded;
    int site_count;
    Cache arguments, spots, results, stages, totals;
    LIST(Spot) spot_list;
    LIST(Known) known;
    LIST(Stream) streams; /* the vectors that a row's first pass loads, or either step of a tile */
    int64_t slots;        /* elements of a value that is staged between passes */
    LIST(Site) gatherers; /* a tile's first step, whose lanes run along OUTER */
    int64_t tile[2];      /* its extents along OUTER and INNER */
    Place between_steps;
} Lowering;

static inline const Root *root_at(const Lowering *lowering, int position)
{
    return &lowering->plan->roots.items[lowering->group->roots.items[position]];
}

/* Where the cache keeps the value of this key; NONE at first. The address holds until the cache grows. */
int *cached(Job *job, Cache *cache, int64_t a, int64_t b, int64_t c);

/* ---- spot.c ---- */

/* What an argument is for. With two more numbers this names it, so that equal sizes never merge by accident. */
typedef enum Purpose {
    FOR_EXTENT,
    FOR_TRIPS,
    FOR_CHUNK,
    FOR_COEFFICIENT,
    FOR_CONSTANT,
    FOR_DIVISOR,
    FOR_MULTIPLIER,
    FOR_SHIFT,
    FOR_START,
    FOR_SIZE,
    FOR_LENGTH,
    FOR_SCRATCH,
    FOR_BUFFER,
    FOR_NODE,
    FOR_FAULT,
    FOR_ORIGIN
} Purpose;

Value index_argument(Lowering *lowering, Purpose purpose, int64_t first, int64_t second, int64_t value);
Value index_constant(Lowering *lowering, int64_t value);
/* Of an INDEX or of indices in lanes. `owner` names the divisor's arguments. */
void divide_index(Lowering *lowering, Value value, int64_t divisor, int64_t owner, Value *quotient, Value *remainder);
Spot spot_at(Value base, int64_t align, int lanes);
Spot spot_of(Lowering *lowering, const Site *site, FormId form);
/* The greatest entry of its table. */
int spot_reach(const Lowering *lowering, const Spot *spot);
bool spot_is_run(const Lowering *lowering, const Spot *spot);
/* Base and constant, as an INDEX. */
Value spot_start(Lowering *lowering, const Spot *spot);
/* All of it, as data. */
Value spot_lanes(Lowering *lowering, const Spot *spot);
/* For a spot with a seam: one value in the lanes before it, and another in the rest. */
Value across_seam(Lowering *lowering, const Spot *spot, Value before, Value after);
/* A FLAG, or a truth value for each lane. */
Value bound_holds(Lowering *lowering, const Site *site, Bound bound);

/* ---- access.c ---- */

/* Whether the kernel loads from this input's buffer. */
bool is_read(const Lowering *lowering, int buffer);
Memory buffer_memory(Lowering *lowering, int buffer, DType dtype);
/* New scratch memory; the pointer is NONE if the block has no room and it is `optional`. */
Memory scratch_memory(Lowering *lowering, DType dtype, int64_t count, bool optional);
/* In these a NULL site has every lane valid. */
Value load_at(Lowering *lowering, const Site *site, const Memory *memory, const Spot *spot);
void store_at(Lowering *lowering, const Site *site, const Memory *memory, const Spot *spot, Value value);
/* Requests what the sites will load so many steps further along an axis. */
void prefetch_streams(Lowering *lowering, const Site *sites, int count, int axis, int64_t steps);
/* Stores `even` at the spot, whose lanes lie two apart, and `odd` between. */
void store_pair(Lowering *lowering, const Site *site, const Memory *memory, const Spot *spot, Value even, Value odd);
/* The value where the site is valid, and `other` elsewhere. */
Value mask_at(Lowering *lowering, const Site *site, Value value, Value other);

/* ---- store.c ---- */

Memory root_memory(Lowering *lowering, const Root *root);
/* Those of one pass, or (NONE) those with one value a row. `index` is theirs, in the schedule's axes. */
void store_roots(Lowering *lowering, const Site *sites, int count, int pass, FormId index);

/* ---- value.c ---- */

Value evaluate(Lowering *lowering, const Site *site, NodeId node, FormId form);
/* NULL if the site has not evaluated it. */
Known *known_at(Lowering *lowering, const Site *site, NodeId node, FormId form);

/* ---- stage.c ---- */

/* The value from scratch memory, where an earlier step is made to leave it; NONE if it should not be staged. */
Value staged_value(Lowering *lowering, const Site *site, NodeId node, FormId form);

/* ---- reduce.c ---- */

/* A reduction's running result. */
typedef struct Total {
    Primitive primitive;
    Value value;
    Value variable, error; /* across a loop: the result, and what its additions lost; else NONE */
} Total;

Total total_start(Lowering *lowering, NodeId node, bool lanes, int64_t trips);
/* Within the loop. `joins_lanes`: they lie along the reduced axis. */
void total_add(Lowering *lowering, Total *total, const Site *site, Value value, bool joins_lanes);
/* At the end of the loop's body, and after the loop. */
void total_carry(Lowering *lowering, Total *total);
void total_finish(Lowering *lowering, Total *total, bool joins_lanes);
/* Joins the totals of the threads and blocks that differ along an axis, and leaves the result with each of them. */
void totals_exchange(Lowering *lowering, Total *totals, int count, int axis, bool repeats);
