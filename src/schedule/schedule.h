/* A schedule says how a fusion group's index space is cut into axes, the axes into loops, and what runs each loop.
 *
 * Each axis is the sum of its loops' counters times their steps. Its outermost loop takes whatever extent is left, so a
 * schedule holds for any size. Heuristics and users build the same value. */
#pragma once

#include "graph/map.h"
#include "kernel/machine.h"

/* The index space of a fusion group. With reductions it has rows: the elements of one result. */
typedef struct Space {
    int64_t count;
    int kept, reduced; /* the graph's maps from a row, and a place in it, to the flat index; NONE with no reduction */
    bool whole_rows;   /* some reduction along the rows is finished, and so can be used, in the kernel */
    int64_t chunk;     /* of a row in each part, for reductions that are not */
    int64_t column_chunk; /* rows in each part, for reductions down the columns */
    int passes;           /* over each row: one more than the longest chain of reductions that elements wait for */
    unsigned order;       /* why the rows must be walked in order; 0 if they need not be */
    int64_t pair;  /* if not 0, a product's results come in runs of so many, and each needs its twin in the next or the
                      last */
    bool by_parts; /* the results of `chunk` lie part by part, not row by row */
} Space;

enum { SCANS = 1, SORTS = 2, UPDATES = 4, BINS = 8 };

#define FIXED_LOOPS "the kernel scans, sorts or scatters its rows in order, and so its loops cannot be changed"

typedef enum Style { POINTWISE, TILE, ROW, COLUMN, ROW_AND_COLUMN, STYLE_COUNT } Style;

/*                 OUTER                    INNER                    PART
 * pointwise       the rows, if any         the elements of a row    -
 * tile            the fastest axes of the  the fastest axes of the  the other axes
 *                 transposed operands      results
 * reductions      the results              what is reduced          which part, if the reduction is split
 *
 * A reduction by column runs the other way: along OUTER, with a result for each INNER and PART. Any further axes lie
 * outside OUTER and are of its kind: more rows, or more results. But a product has rows along FURTHER, then its
 * batches, and then TAPS, which lies outside INNER and is summed over too. */
enum { OUTER, INNER, PART, FURTHER, BATCHES, TAPS, MAX_LOOP_AXES = 8 };

/* QUAD is for tensor cores, and no direction can give it: each four neighbouring threads share out a sum's terms,
 * though the other loops give them different results. */
typedef enum Binding { SERIAL, BLOCK, CLUSTER, THREAD, UNROLLED, VECTOR, QUAD, BINDING_COUNT } Binding;

enum { MAX_LOOPS = 16, MAX_THREADS = 1024, MAX_UNROLL = 32, WARP = 32 };
/* Of tensor cores: the threads of a QUAD loop, the quads of a warp, and a thread's terms in one instruction. */
enum { QUAD_THREADS = 4, QUADS = WARP / QUAD_THREADS, QUAD_TERMS = 4 };

typedef struct Loop {
    int axis;
    Binding binding;
    int64_t extent; /* 0: the rest of the axis */
    int64_t step;
} Loop;

typedef struct Schedule {
    Style style;
    int axis_count;                 /* FURTHER at least */
    int64_t extents[MAX_LOOP_AXES]; /* that the loops cover: of one part, where a reduction is split */
    Map maps[MAX_LOOP_AXES];        /* the flat index is the sum of each axis through its map */
    Map patch;                      /* each position of the axes stands for the elements at these offsets from it */
    Loop loops[MAX_LOOPS];          /* outermost first */
    int loop_count;

    bool phased;     /* each row starts its vectors early, at an aligned address */
    bool staged;     /* later passes over a row take what earlier ones computed from scratch memory */
    bool prefetched; /* the next tile, or row of several passes, is requested early; else what lies further along */
    bool requested;  /* a thread requests all its share of a row before it loops over that */
    bool tiled;      /* in a reduction, operands that lie along OUTER come through a tile of the block's rows */
    bool reversed;   /* the last block starts first, and finds in the cache what the kernel before ended with */

    bool overhangs;   /* the axes reach past the last element, and an axis that is all unrolled has constant places */
    bool has_owners;  /* a pointwise scatter: each block along FURTHER takes the values for its share of the places */
    bool multiplies;  /* its rows only add to products; they may be unrolled along FURTHER too */
    bool any_length;  /* the code allows for a ragged end of INNER even if there is none */
    int shared_loops; /* in a staged pointwise kernel: how many lie outside the staging */
} Schedule;

enum { FLAG_COUNT = 6 };

extern const char *const STYLE_NAMES[STYLE_COUNT], *const BINDING_NAMES[BINDING_COUNT],
                                                       *const AXIS_NAMES[MAX_LOOP_AXES], *const FLAG_NAMES[FLAG_COUNT];

/* In the order of FLAG_NAMES. */
bool *schedule_flag(Schedule *schedule, int flag);
/* With no loops yet, and every axis of one element. */
Schedule schedule_start(Style style);
/* Sets an axis to all of this map. */
void schedule_set_axis(Schedule *schedule, int axis, Map map);
/* Adds a loop around all the others. A fixed extent of 1 adds nothing. */
void schedule_wrap(Schedule *schedule, int axis, Binding binding, int64_t extent);
/* How often a loop runs. */
int64_t schedule_trips(const Schedule *schedule, const Loop *loop);
/* The product of the trips of the loops with this binding, on one axis or (NONE) on all. */
int64_t schedule_product(const Schedule *schedule, int axis, Binding binding);
/* Whether some loop takes as much of the axis as the others leave. */
bool schedule_has_rest(const Schedule *schedule, int axis);
/* The extent of one block along an axis. */
int64_t schedule_tile(const Schedule *schedule, int axis);
/* The axis that has lanes, or NONE. */
int schedule_lane_axis(const Schedule *schedule);
static inline bool uses_tensor_cores(const Schedule *schedule)
{
    return schedule_product(schedule, INNER, QUAD) > 1;
}

/* Whether its rows are contiguous and evenly spaced. */
bool can_be_phased(const Schedule *schedule);
/* "row: outer block 512, inner unroll 4, inner thread 128, inner vector 8" */
const char *schedule_text(Job *job, const Schedule *schedule);

/* ---- legality.c ---- */

/* Checks a schedule, and brings it to the form that lowering takes. Gives the reason for a refusal, or NULL. */
const char *schedule_settle(Job *job, const Machine *machine, const Space *space, Schedule *schedule);

/* ---- neighbours.c ---- */

enum { NEIGHBOUR_COUNT = 16 };

/* For tuning. False if the schedule has no neighbour of this number. */
bool schedule_neighbour(Job *job, const Machine *machine, const Space *space, const Schedule *from, int number,
                        Schedule *neighbour);
