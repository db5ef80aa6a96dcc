/* A schedule says how a group's index space is cut into loops, and what runs each loop.
 *
 * The space has up to three axes. Each axis is the sum of its loops' counters times their steps; its outermost loop
 * takes whatever extent is left, so a schedule holds for any size. Heuristics and users build the same value. */
#pragma once

#include "graph/map.h"
#include "plan/machine.h"

typedef enum Style { POINTWISE, TILE, ROW, COLUMN, ROW_AND_COLUMN, STYLE_COUNT } Style;

/*                 OUTER                    INNER                    PART
 * pointwise       -                        every element            -
 * tile            the fastest axis of the  the fastest axis of the  the other axes
 *                 transposed operands      results
 * reductions      the results              what is reduced          which part, if the reduction is split
 *
 * A crosswise reduction runs the other way: along OUTER, with a result for each INNER and PART. */
enum { OUTER, INNER, PART, AXIS_COUNT };

typedef enum Binding { SERIAL, BLOCK, CLUSTER, THREAD, UNROLLED, VECTOR, BINDING_COUNT } Binding;

enum { MAX_LOOPS = 12, MAX_LANES = 16, MAX_THREADS = 1024, MAX_UNROLL = 32, WARP = 32 };

typedef struct Loop {
    int axis;
    Binding binding;
    int64_t extent; /* 0: the rest of the axis */
    int64_t step;
} Loop;

typedef struct Schedule {
    Style style;
    int64_t extents[AXIS_COUNT]; /* that the loops cover: of one part, where a reduction is split */
    Map maps[AXIS_COUNT];        /* the flat index is the sum of each axis through its map */
    Loop loops[MAX_LOOPS];       /* outermost first */
    int loop_count;
    bool phased;      /* each row starts its vectors early, at an aligned address */
    bool staged;      /* later passes over a row take what earlier ones computed from scratch memory */
    bool prefetched;  /* the next tile, or row of several passes, is requested early; else what lies further along */
    bool requested;   /* on a GPU, a thread requests all its share of a row before it loops over that */
    bool interleaved; /* a pointwise kernel whose OUTER, unrolled, runs over the elements that share a Philox block */
    int shared_loops; /* in a staged pointwise kernel: how many lie outside the staging */
} Schedule;

extern const char *const STYLE_NAMES[STYLE_COUNT], *const BINDING_NAMES[BINDING_COUNT], *const AXIS_NAMES[AXIS_COUNT];
extern const char *const FLAG_NAMES[4]; /* phased, staged, prefetched, requested */

/* Adds a loop around all the others. A fixed extent of 1 adds nothing. */
void schedule_wrap(Schedule *schedule, int axis, Binding binding, int64_t extent);
/* How often a loop runs. */
int64_t schedule_trips(const Schedule *schedule, const Loop *loop);
/* The product of the trips of the loops with this binding, on one axis or (NONE) on all. */
int64_t schedule_product(const Schedule *schedule, int axis, Binding binding);
/* The extent of one block along an axis. */
int64_t schedule_tile(const Schedule *schedule, int axis);
/* The axis that has lanes, or NONE. */
int schedule_lane_axis(const Schedule *schedule);
/* "row: outer block, inner unroll 4, inner thread 128, inner vector 8" */
const char *schedule_text(Job *job, const Schedule *schedule);
