/* The heuristics choose a group's schedule from its streams: the operands and results that are about as large as its
 * space. Sizes enter only through a few classes, so that new sizes find their kernels already compiled. */
#pragma once

#include "plan/plan.h"

enum {
    BYTES_IN_FLIGHT = 32, /* for each GPU thread: what it takes to cover the latency of memory */
    BLOCK_THREADS = 128,  /* small blocks start and finish out of step, which keeps memory busy */
    WIDE_BLOCK = 256,     /* for threads that do so little that starting their block counts */
    CPU_BLOCK = 4096,     /* elements: small enough to share out evenly, large enough to hide a block's start */
    ROUND_SIZE = 32,
};

typedef struct Stream {
    FormId form; /* of the root's index */
    int size;
    bool aligned, store, random;
} Stream;

typedef struct Facts {
    Plan *plan;
    const Group *group;
    LIST(Stream) streams;
    int widest;     /* of any value that has lanes */
    int load_bytes; /* for each element */
    int64_t grain;
    bool random, along_rows; /* the second: some operand is the same for every row */
    bool gathers;            /* some small operand is read with a long stride */
    int totals;              /* reductions */
    double work;
} Facts;

Facts gather_facts(Plan *plan, const Group *group);
/* The lanes that fill a vector: on a GPU an access to the widest stream, on a CPU a register of the widest value. */
int full_lanes(const Facts *facts);
/* A GPU thread that cannot move its lanes as one piece does better with fewer: its neighbours then fill each
 * transaction. A load can start anywhere, but a store cannot. `flat` is the root's index in the schedule's axes. */
int usable_lanes(const Facts *facts, FormId flat, int axis, bool phased);
/* Enough vectors for each thread to keep memory busy. */
int64_t unroll_for(const Facts *facts, int lanes, int bytes);
/* On a CPU, asking early for what is cached only costs time. A general kernel is for no size in particular. */
bool is_worth_prefetching(const Facts *facts);
/* How many vectors a CPU works on side by side. */
int64_t side_by_side(const Facts *facts);
/* Each way of cutting vectors into rows needs a kernel of its own. Work that takes less time than its launch cannot
 * repay that, so it does without lanes unless its rows are a round size. */
bool is_trifling(const Facts *facts, int64_t row_size);

/* `wanted` is ROW or COLUMN, or else leaves the choice open. */
Schedule reduction_schedule(const Facts *facts, Style wanted);
