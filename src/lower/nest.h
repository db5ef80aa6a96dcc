/* A kernel's loops, built from its schedule.
 *
 *   for each block                       with the counters of the block, cluster and thread loops
 *     fill the tiles
 *     for each part, then each row       the serial loops of PART and the further axes, then of OUTER
 *       for each pass                    one for each reduction that waits for another
 *         for each piece of the row      the serial loops of INNER; unrolling makes several instances
 *           add to the accumulators, store the elements
 *         exchange the accumulators
 *       store what has one value a row
 *     store the totals of the columns
 *
 * A group with no reduction has one pass, and all its serial loops are the innermost. */
#pragma once

#include "lower/lowering.h"

/* A point in the nest: the sums of the counters so far. */
typedef struct Cursor {
    Value blocks[MAX_LOOP_AXES], local[MAX_LOOP_AXES];
    Value turn; /* counts the serial loops' iterations */
    int opened;
} Cursor;

typedef struct Nest {
    Lowering lowering;
    AffineId flat;
    bool reduces, overlaps, peeled; /* see ends_can_overlap and ends_can_peel */
    int lane_axis;
    Instance *rows; /* the instances along OUTER, for each along FURTHER */
    int row_count, piece_count;
    int64_t slots;           /* vectors that a thread has of each staged value; 0 if it stages none */
    const Loop *first, *end; /* the loops whose serial ones are opened next */
} Nest;

static inline Value apply(Nest *nest, Primitive primitive, Value a, Value b)
{
    return kernel_apply(nest->lowering.kernel, primitive, a, b);
}

static inline Value apply_constant(Nest *nest, Primitive primitive, Value a, int64_t b)
{
    return apply(nest, primitive, a, index_constant(&nest->lowering, b));
}

/* One more than the last axis that has results. */
static inline int result_axes_end(const Nest *nest)
{
    return nest->lowering.schedule->multiplies ? TAPS : nest->lowering.schedule->axis_count;
}

static inline bool has_taps(const Nest *nest)
{
    return result_axes_end(nest) < nest->lowering.schedule->axis_count;
}

/* How many elements before a row's start its first vector may begin. */
static inline int64_t row_lead(const Nest *nest)
{
    return nest->lowering.schedule->phased && !nest->peeled ? nest->lowering.lanes - 1 : 0;
}

/* What is known of an instance's position along an axis, whatever the block and the thread. */
typedef struct Margins {
    bool past_start; /* of a phased row: no lane lies before it */
    bool inside;     /* its first lane lies before the end */
    bool wholly_inside;
    bool peeled_off; /* it is an end of a peeled row, which the loops do not cover */
} Margins;

int64_t full_extent(const Nest *nest, int axis);
/* Deals a number out to the loops with this binding, innermost first, and gives what is left of it. */
Value deal_number(Nest *nest, Value number, Binding binding, Value *sums);
/* The trips of the serial loops of one axis (PART has the further ones), or (NONE) of all; 0 if there are none. */
int64_t serial_trips(const Nest *nest, int axis);
Cursor open_loops(Nest *nest, Cursor cursor, const Instance *outer, int axis);
void close_loops(Nest *nest, const Cursor *cursor);
/* Puts an instance at an offset along one more axis. */
void place_instance(Nest *nest, Instance *instance, int axis, Value block, Value local, bool lanes, Margins known);
/* One of the unrolled instances along an axis. */
Instance instance_at(Nest *nest, Instance instance, const Cursor *cursor, int axis, int64_t number);
/* `number` is that of the unrolled instance along FURTHER. */
Instance instance_of_part(Nest *nest, Instance instance, const Cursor *cursor, int64_t number);
/* A loop over a ragged row needs no masks if what lies before its first whole vector, and after its last, is done
 * apart. The loop must be the one that stops at the row's end. */
bool ends_can_peel(const Nest *nest);
/* The first `lanes` threads take what lies before a peeled row's vectors, and the next what lies after. */
Instance ends_of_row(Nest *nest, const Cursor *outer);
/* With no threads, each of the two is a vector. Only a phased row has the leading one. */
Instance end_vector(Nest *nest, int row, int pass, bool leading);
/* Requests what the pass `loading` will load next. */
void prefetch_ahead(Nest *nest, const Instance *instances, int loading);
/* The instances along INNER, for each of these rows. */
Instance *pieces_of_rows(Nest *nest, const Instance *rows, int row_count, const Cursor *cursor, int pass);

static inline Instance *instances_of_pass(Nest *nest, const Cursor *cursor, int pass)
{
    return pieces_of_rows(nest, nest->rows, nest->row_count, cursor, pass);
}

/* Once `slots` is set: decides what waits in scratch memory, and fills the tiles. */
void start_stages(Nest *nest, const Cursor *cursor, const Instance *whole);

/* matrices.c: a product's whole loop along INNER, on tensor cores. It gives each accumulator its value. */
void multiply_matrices(Nest *nest, const Cursor *outer, const Instance *whole, Accumulator *due, int count);

/* ---- elements.c and reductions.c fill a block's loops ---- */

void lower_elements(Nest *nest, const Cursor *start, Instance *whole);
void lower_owned_rows(Nest *nest, const Cursor *start, const Instance *whole);
/* Those of a product's first trip. It loads nothing, and so need not wait for an earlier kernel. */
void request_weights(Nest *nest, Cursor start, const Instance *whole);
void lower_reductions(Nest *nest, const Cursor *start, const Instance *whole);
