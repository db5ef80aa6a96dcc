/* Binding: runs a program on the types, sizes and strides of one call's inputs, and records the work as a graph. */
#pragma once

#include "ops/routine.h"
#include "program/program.h"

#define EXTERN_OP "braze::extern"

/* The rows of the op table that one name may mean. */
typedef struct OpChoice OpChoice;

/* A program whose op names have been looked up. */
typedef struct Resolved {
    const Program *program;
    IntList inputs;
    const OpChoice **choices; /* by statement; NULL for structure, and for an unknown op */
    bool calls_back;          /* it has a callback */
    bool writes;              /* some op may write to an input */
} Resolved;

Resolved resolve_program(Job *job, const Program *program);
bool op_exists(Job *job, const char *name);
bool op_table_row(size_t index, bz_op_info *info);

/* One argument of a call. A list is followed by its items. */
typedef struct Slot {
    const bz_argument *argument;
    int input;        /* which of the call's it is or belongs to; the supplied outputs count on from the inputs */
    int misalignment; /* of a tensor's first element, in bytes past a multiple of 16 */
    int partner;      /* the first slot whose memory this tensor's overlaps; else itself */
    int64_t distance; /* in bytes, from the partner's first element to this one's */
    bool on_host;     /* a CPU tensor of rank 0 in a GPU call: its value is passed like a scalar */
} Slot;

typedef struct RandomSetting {
    int64_t torch_threads; /* of the card whose eager layout is wanted; 0 for the portable layout */
    int64_t state_slot;    /* of a tensor that holds the seed and the offset; NONE if the call passes them */
    int64_t shard_axis, shard_start, shard_size, shard_total; /* the total is 0 where there are no shards */
} RandomSetting;

typedef struct Request {
    const Slot *slots;
    const Number *scalars; /* numbered as the graph's slots */
    int slot_count, input_count, output_count;
    RandomSetting random;
    bool on_gpu;
    Semantics semantics;
    Libraries *libraries;
    double launch_time;
} Request;

typedef struct BoundProgram {
    Graph *graph;
    LIST(BoundValue) results;
    bool *changed;        /* by input */
    bool *pinned;         /* by slot: its value decided a shape or a branch */
    int64_t random_words; /* before the first callback that draws */
} BoundProgram;

BoundProgram bind_program(Job *job, const Resolved *resolved, const Request *request);
