/* A kernel's loops, built from its schedule and filled with the group's roots.
 *
 *   for each block                       with the counters of the block, cluster and thread loops
 *     for each part, then each row       the serial loops of PART and OUTER
 *       for each pass                    one for each reduction that waits for another
 *         for each piece of the row      the serial loops of INNER; the unrolled instances are sites
 *           add to the totals, store the elements
 *         join the totals
 *       store what has one value a row
 *     store the crosswise totals
 *
 * A group with no reduction has one pass, and all its serial loops are the innermost. */
#pragma once

#include "kernel/lowering.h"

/* A point in the nest: the sums of the counters so far. */
typedef struct Cursor {
    Value blocks[AXIS_COUNT], local[AXIS_COUNT];
    Value turn; /* counts the serial loops' iterations */
    int opened;
} Cursor;

typedef struct Nest {
    Lowering lowering;
    FormId flat, row, part;
    bool reduces, overlaps, peeled; /* see ends_can_overlap and ends_can_peel */
    int lane_axis;
    Site *rows; /* the instances along OUTER */
    int row_count, piece_count;
    int row_time;            /* of its first pass */
    int64_t instances;       /* that a thread stages of its rows */
    const Loop *first, *end; /* the loops whose serial ones are opened next */
    Total **cross;           /* by position in the group, then by instance along INNER */
} Nest;

static inline Value apply(Nest *nest, Primitive primitive, Value a, Value b)
{
    return kernel_apply(nest->lowering.kernel, primitive, a, b);
}

static inline Value apply_constant(Nest *nest, Primitive primitive, Value a, int64_t b)
{
    return apply(nest, primitive, a, index_constant(&nest->lowering, b));
}

/* How many elements before a row's start its first vector may begin. */
static inline int64_t row_lead(const Nest *nest)
{
    return nest->lowering.schedule->phased && !nest->peeled ? nest->lowering.lanes - 1 : 0;
}

/* ---- loops.c ---- */

/* What is known of a site's position along an axis, whatever the block and the thread. */
typedef struct Margins {
    bool past_start; /* of a phased row: no lane lies before it */
    bool inside;     /* its first lane lies before the end */
    bool wholly_inside;
    bool peeled_off; /* it is an end of a peeled row, which the loops do not cover */
} Margins;

int64_t full_extent(const Nest *nest, int axis);
/* Deals a number out to the loops with this binding, innermost first, and gives what is left of it. */
Value deal_number(Nest *nest, Value number, Binding binding, Value *sums);
/* The trips of the serial loops of one axis, or (NONE) of all; 0 if there are none. */
int64_t serial_trips(const Nest *nest, int axis);
Cursor open_loops(Nest *nest, Cursor cursor, const Site *outer, int axis);
void close_loops(Nest *nest, const Cursor *cursor);
/* Puts a site at an offset along one more axis. */
void place_site(Nest *nest, Site *site, int axis, Value block, Value local, bool lanes, Margins known);
/* One of the unrolled instances along an axis. */
Site instance_at(Nest *nest, Site site, const Cursor *cursor, int axis, int64_t number);
/* A loop over a ragged row needs no masks if what lies before its first whole vector, and after its last, is done
 * apart. The loop must be the one that stops at the row's end. */
bool ends_can_peel(const Nest *nest);
/* A GPU's first `lanes` threads take what lies before a peeled row's vectors, and the next what lies after. */
Site ends_of_row(Nest *nest, const Cursor *outer, int pass);
/* On a CPU, each of the two is a vector. Only a phased row has the leading one. */
Site end_vector(Nest *nest, int row, int pass, bool leading);
void prefetch_ahead(Nest *nest, const Site *sites);
Site *sites_of_pass(Nest *nest, const Cursor *cursor, int pass, const Site *earlier);

/* ---- passes.c ---- */

void lower_reductions(Nest *nest, const Cursor *start, const Site *whole);
