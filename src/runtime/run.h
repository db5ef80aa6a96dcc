/* One call on its way: run.c leads it, and each of the other parts uses only those before it. */
#pragma once

#include "runtime/prepared.h"

/* Followed by the items, their sizes and strides, the changed flags and the warning. */
typedef struct Results {
    bz_results given;
    bz_allocator allocator;
    bz_device device;
    void *stream;
    bz_result items[];
} Results;

typedef struct Run {
    bz_executable *executable;
    const bz_call *call;
    enum { INFER, PREPARE, LAUNCH } aim;
    bz_host host;
    Signature signature;
    Queue queue;
    Number *slots, *numbers; /* the call's scalars, and what the host computes from them */
    uint64_t key[2];         /* of the next draws, unless the host gives each */
    /* These must be given back however the call ends. */
    Prepared *prepared;
    Results *results;
    void *workspace;
    void **addresses; /* by buffer */
    bool *held;       /* likewise: it has an allocation of its own */
} Run;

/* ---- memory.c ---- */

/* The results, with no data and no scalars' values yet. */
void start_results(Job *job, Run *run);
/* All that the first step needs. */
void take_memory(Job *job, Run *run);
void take_buffer(Job *job, Run *run, int buffer);
void drop_buffer(Run *run, int buffer);
/* As the caller sees it now. Its sizes and strides are the value's own. */
bz_result tensor_as_given(const Run *run, const BoundValue *value);
void finish_results(const Run *run);
/* The temporaries, and unless they are `kept` the results. */
void release_memory(Run *run, bool kept);

/* ---- steps.c ---- */

/* Names the op and its line. `when` follows the cause. */
void refuse_fault(Job *job, const bz_executable *executable, FaultReport fault, const char *when);
/* Reserves the first draws, and computes the numbers. */
void take_numbers(Job *job, Run *run);
/* On this queue: the run's own, or one that is being recorded. */
void take_steps(Job *job, Run *run, const Queue *queue);
void interpret(Job *job, Run *run);

/* ---- replay.c ---- */

/* With the option cudagraphs. False if the steps are yet to be taken. */
bool replay_steps(Job *job, Run *run);
