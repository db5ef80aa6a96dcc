/* The state of one lowering, and its parts. Each part uses only those before it.
 *
 * A thread past the end of an axis works on the axis's first position instead, and only its stores and its share of a
 * reduction are masked. Where a vector can straddle the end, the axis is ragged: its loads then keep within their
 * buffers, and the lanes outside hold nothing of use. A load from a piece of a join or a pad is predicated. */
#pragma once

#include "lower/lower.h"

enum {
    LOADS_AHEAD = 1536, /* elements: a CPU's own prefetching stops at the end of each page */
    STORES_AHEAD = 512,
    TILE_PASS = -1, /* fills the tiles, with lanes along OUTER */
    NO_PASS = INT32_MAX
};

/* Where a vector crosses from one row into the next, the indices of its later lanes jump. */
typedef struct Seam {
    int64_t width;  /* of the rows, no less than the lanes; 0 if there is no seam */
    Value position; /* of the first lane, counted through all the rows */
    Value lane;     /* the first after the seam; it may lie past the last */
    Value jump;     /* 0 if it does */
} Seam;

/* A bound may leave only the lanes on one side of a seam in use. */
typedef struct Side {
    int64_t width; /* and the position, of that seam; 0 if there is none */
    Value position;
    Value after; /* a FLAG */
} Side;

/* An index in each lane: base + constant + table[lane] + varying[lane]. */
typedef struct Address {
    Value base;    /* an INDEX, or NONE */
    Value varying; /* data, or NONE */
    int64_t align; /* a power of two, at most the lanes, that divides the base */
    int64_t constant;
    int lanes;
    Table table;
    AffineId index; /* tells its constant from others among the arguments */
    Seam seam;      /* if there is one, `varying` holds nothing but its jump */
    Value needed;   /* NONE, or a FLAG without which no lane is used */
    bool strays;    /* lanes that are not used may lie outside the buffer */
    Side side;
} Address;

/* One unrolled copy of a loop's body. */
typedef struct Instance {
    int number, lanes;
    Address axes[MAX_LOOP_AXES];
    Value valid;     /* a FLAG */
    Value low, high; /* the valid lanes, none if the flag is false; NONE unless ragged */
    Value within;    /* NONE, or a truth value for each lane that must hold as well */
    int row;         /* which of the instances along OUTER it belongs to */
    int pass;
    bool off_phase;    /* in a phased row, but not where its vectors start */
    Value local[PART]; /* the position within the block */
    Value slot;        /* its place among a staged value's elements, or NONE */
} Instance;

/* Memory that a kernel reads or writes. */
typedef struct Memory {
    Value pointer;
    int buffer; /* NONE for scratch memory */
    DType dtype;
    bool aligned, ordered;
    bool streamed; /* what is stored will have left the caches before it is read */
} Memory;

typedef LIST(Memory) Memories;

/* Where an item's value comes from. */
typedef enum Origin { FROM_HOST, FROM_MEMORY, FROM_TOTAL, FROM_SCAN, FROM_SORT, FROM_OPERANDS } Origin;

/* A node at an affine index: what each instance of the loop's body has a value for. */
typedef struct Item {
    NodeId node;
    AffineId index;
    Origin origin;
    int buffer;      /* if it is in memory, with */
    AffineId offset; /* its place there */
    int operands[3]; /* items, or NONE; a scan's fields all have its sources */
    LIST(Bound) bounds;
    IntList needs;  /* the items whose values its index holds */
    int neighbour;  /* the first element of the patch that needs it */
    int work;       /* since memory */
    int first_pass; /* that evaluates it */
    Memory stage;   /* if the pointer is not NONE, that pass leaves it there for the later ones */
} Item;

/* What the loops do for a member. */
typedef struct Task {
    const Member *member;
    int neighbour;  /* which element of the patch */
    AffineId index; /* of the member, in the schedule's axes; of a scatter, where its value goes */
    int item;       /* what is stored, or NONE */
    int place;      /* the item of a scatter's index, or NONE */
    int stored_in;  /* which pass; NO_PASS for what has one value a row or a column */
    /* For a reduction, a scan or a sort, but not for further fields. */
    const Formula *formula, *join;         /* of the first and the second */
    int source_count, sources[MAX_FIELDS]; /* items */
    const Member *fields[MAX_FIELDS];      /* NULL for one that nothing uses */
} Task;

typedef struct Cache {
    Interner keys;
    IntList values;
} Cache;

typedef struct Lowering {
    Job *job;
    Fusion *fusion;
    const Machine *machine;
    const Graph *graph;
    Indices *indices;
    const Group *group;
    const Schedule *schedule;
    Caching caching;
    Kernel *kernel;
    int lanes;
    uint32_t unrolled_axes; /* a bit for each along which a thread has several instances */
    LIST(Item) items;       /* operands first */
    LIST(Task) tasks;       /* by element of the patch, then by position in the group */
    LIST(Value *) values;   /* by instance, then by item; NULL until it evaluates any */
    LIST(Address) address_list;
    Cache arguments, addresses, item_numbers, totals;
    Cache scans_due;       /* by node and pass */
    AffineId element, row; /* the indices of the space, and of its results */
    int neighbours;        /* the elements of the patch that have been listed */
    Memory rows;           /* what is sorted, or the bins: the same room for each of the block's rows */
    Value row_room;
    int64_t tile[2]; /* extents along OUTER and INNER */
    Value tile_width;
    Memories held;   /* scratch memory that stands for buffers which the kernel's prologues have made */
    Memories copies; /* of a prologue: the same for its own, which it stores in their buffers only if */
    Value keeps;     /* this flag holds */
} Lowering;

/* ---- lowering.c: caches and arguments ---- */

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
    FOR_TILE,
    FOR_BLOCKS,
    FOR_BUFFER,
    FOR_NODE,
    FOR_BITS,
    FOR_FAULT,
    FOR_ORIGIN
} Purpose;

/* Where the cache keeps the value of this key; NONE at first. The address holds until the cache grows. */
int *cached(Job *job, Cache *cache, int64_t a, int64_t b, int64_t c);
Value index_argument(Lowering *lowering, Purpose purpose, int64_t first, int64_t second, int64_t value);
Value index_constant(Lowering *lowering, int64_t value);
/* Makes it another instance, which has evaluated nothing. */
void renumber(Lowering *lowering, Instance *instance);
/* By item; NONE for those that the instance has not evaluated. */
Value *values_of(Lowering *lowering, const Instance *instance);

/* ---- body.c: the items and tasks ---- */

/* `element` and `row` are the indices of the space and of its results. It is called for each element of a patch. */
void list_body(Lowering *lowering, AffineId element, AffineId row);
/* Of a node at an index that the body has. */
int item_number(Lowering *lowering, NodeId node, AffineId index);

/* ---- address.c: indices ---- */

/* Of an INDEX or of indices in lanes. `owner` names the divisor's arguments. */
void divide_index(Lowering *lowering, Value value, int64_t divisor, int64_t owner, Value *quotient, Value *remainder);
/* The same index in every lane. */
Address address_one(Value base, int64_t align, int lanes);
/* Consecutive indices from `base`. */
Address address_run(Value base, int64_t align, int lanes);
/* The instance must have evaluated the data that the index holds. */
Address address_of(Lowering *lowering, const Instance *instance, AffineId index);
/* The greatest entry of its table. */
int address_reach(const Address *address);
bool address_is_run(const Address *address);
/* Base and constant, as an INDEX. */
Value address_start(Lowering *lowering, const Address *address);
/* All of it, as data. */
Value address_lanes(Lowering *lowering, const Address *address);
/* For an address with a seam: one value in the lanes before it, and another in the rest. */
Value across_seam(Lowering *lowering, const Address *address, Value before, Value after);
/* Whether data, as an index, is below the extent. `owner` names the extent's argument. */
Value is_in_range(Lowering *lowering, Value index, int64_t owner, int64_t extent);
/* `inside` in the lanes for which the bound holds, and `outside` in the others. */
Value select_by_bound(Lowering *lowering, const Instance *instance, Bound bound, Value inside, Value outside);

/* ---- access.c: memory ---- */

/* Whether the kernel loads from this input's buffer. */
bool is_read(const Lowering *lowering, int buffer);
/* NULL if none stands for the buffer. */
const Memory *stand_in(const Memories *memories, int buffer);
Memory buffer_memory(Lowering *lowering, int buffer, DType dtype);
Memory member_memory(Lowering *lowering, const Member *member);
/* New scratch memory; the pointer is NONE if the block has no room and it is `optional`. */
Memory scratch_memory(Lowering *lowering, DType dtype, int64_t count, bool optional);
/* Gives 0 for an index that is outside the buffer. */
Value kept_inside(Lowering *lowering, const Memory *memory, Value index);
/* In these a NULL instance has every lane valid. */
Value load_at(Lowering *lowering, const Instance *instance, const Memory *memory, const Address *address);
void store_at(Lowering *lowering, const Instance *instance, const Memory *memory, const Address *address, Value value);
/* Stores `even` at the address, whose lanes lie two apart, and `odd` between. */
void store_pair(Lowering *lowering, const Instance *instance, const Memory *memory, const Address *address, Value even,
                Value odd);
/* The value where the instance is valid, and `other` elsewhere. */
Value mask_at(Lowering *lowering, const Instance *instance, Value value, Value other);
/* An instance for store_at that is valid where the flag holds. */
Instance valid_if(Value flag);
/* This one, but only where the flag holds too. */
Instance valid_within(Lowering *lowering, Instance instance, Value flag);

/* ---- stage.c: what waits in scratch memory ---- */

/* Decides which items are tiled, and which are staged in `slots` elements; none is if that is 0. */
void choose_stages(Lowering *lowering, int64_t slots);
void store_staged(Lowering *lowering, const Instance *instance, const Item *item, Value value);
/* After the pass that fills them. */
void finish_tiles(Lowering *lowering);
/* NONE unless an earlier pass left the value for this instance. */
Value load_staged(Lowering *lowering, const Instance *instance, const Item *item);

/* ---- sort.c ---- */

/* Makes room for the rows of the group's sort, if it has one. */
void start_sort(Lowering *lowering);
/* Where an instance's words lie, before and after the sort. */
Address sorted_address(Lowering *lowering, const Instance *instance);
/* Once the pass has stored the row's words. */
void sort_row(Lowering *lowering, const Task *task, const Instance *row);

/* ---- arithmetic.c, random.c: single nodes ---- */

Value cast_value(Kernel *kernel, Value value, DType to);
/* Any but a CHECK. `operands` ends with NONE. */
Value pointwise_value(Kernel *kernel, const Graph *graph, const Node *node, Value *operands);
Value random_value(Lowering *lowering, const Instance *instance, const Item *item, const Value *operands);

/* ---- value.c ---- */

Value evaluate(Lowering *lowering, const Instance *instance, int item);
/* Of an index that is made from the item's; it first evaluates what that needs. */
Address evaluate_address(Lowering *lowering, const Instance *instance, const Item *item, AffineId index);

/* ---- scatter.c ---- */

/* A scatter's value at one instance. */
void scatter_value(Lowering *lowering, const Instance *instance, const Task *task, Value value);
/* Requests the line that it goes to. */
void prefetch_place(Lowering *lowering, const Instance *instance, const Task *task);
/* Before and after the passes over a row, if the group has bins. */
void clear_bins(Lowering *lowering);
void store_bins(Lowering *lowering, const Instance *row);

/* ---- store.c: what leaves the registers ---- */

/* Those of one pass. */
void store_members(Lowering *lowering, const Instance *instances, int count, int pass);
/* What the instances' pass leaves for later ones. */
void fill_stages(Lowering *lowering, const Instance *instances, int count);
/* Requests what the pass `loading` will load so many steps further along an axis. */
void prefetch_loads(Lowering *lowering, const Instance *instances, int count, int loading, int axis, int64_t steps);

/* ---- accumulate.c ---- */

typedef struct Tuple {
    Value fields[MAX_FIELDS];
} Tuple;

/* A reduction's running result. */
typedef struct Accumulator {
    const Task *task;
    int combiner;
    int neighbours;   /* the elements of the patch that it takes, from its task's on */
    bool joins_lanes; /* they lie along the reduced axis */
    Tuple value;
    Tuple variable; /* across a loop; else NONE */
    Value error;    /* what a long sum's additions lost, or NONE */
} Accumulator;

/* A combiner's formula, evaluated from one total to the next. */
typedef struct Joining {
    const Formula *formula;
    int count;     /* of tuples */
    Value *values; /* by node, then by tuple */
    NodeId next;
} Joining;

Joining joining_start(Lowering *lowering, const Formula *formula, const Tuple *tuples, int count);
/* Gives the terms of the next total, and its primitive; NULL at the end. joining_resume must then give the total. */
const Value *joining_advance(Lowering *lowering, Joining *joining, Primitive *primitive);
void joining_resume(Joining *joining, Value total);
Tuple joining_result(const Joining *joining);

Tuple read_tuple(Kernel *kernel, Tuple variable);
Tuple identity_of(Lowering *lowering, const Accumulator *accumulator);
/* Before a loop of so many trips, or (0) none. */
Accumulator accumulator_start(Lowering *lowering, const Task *task, bool joins_lanes, int64_t trips);
/* Adds what the instances reduce, `stride` apart, and `earlier` unless it is NULL. */
void accumulate(Lowering *lowering, Accumulator *accumulator, const Instance *instances, int count, int stride,
                const Tuple *earlier);
/* After the loop. More can then be added. */
void accumulator_finish(Lowering *lowering, Accumulator *accumulator);

/* ---- exchange.c ---- */

/* Joins the accumulators of the threads and blocks that differ along an axis, and leaves the result with each of them.
 * `repeats`: this is in a loop. */
void exchange_accumulators(Lowering *lowering, Accumulator *accumulators, int count, int axis, bool repeats);

/* ---- scan.c ---- */

/* What a row's scan has joined in the trips so far. */
typedef struct Carry {
    const Task *task;
    int row;
    Tuple variable; /* NONE if there is no loop */
} Carry;

Carry carry_start(Lowering *lowering, const Task *task, int row, bool loops);
/* Gives the scan its value at each of the row's `count` instances. `turn` counts the trips. */
void scan_instances(Lowering *lowering, const Carry *carry, const Instance *instances, int count, Value turn);
