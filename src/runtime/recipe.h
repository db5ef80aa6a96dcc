/* A recipe is what is left of a design once its kernels are loaded: just enough to run one signature's calls. */
#pragma once

#include "runtime/executable.h"

/* The host computes a few numbers at each call. A step makes one from a slot of the call, or from earlier numbers. */
typedef struct Step {
    int result, slot; /* no slot for a primitive */
    Primitive primitive;
    DType from, to;
    int operands[3];
    uint64_t origin; /* of a check's fault; else 0 */
} Step;

/* An argument that changes from call to call. */
typedef struct Patch {
    ArgumentKind kind;
    int place, source; /* among the arguments; a number or a buffer */
    DType dtype;
} Patch;

typedef struct Stage {
    Launch launch;
    uint64_t *arguments;
    int argument_count;
    LIST(Patch) patches;
} Stage;

struct Recipe {
    Job job; /* owns the rest */
    atomic_int users;
    const int64_t *signature;
    size_t signature_bytes;
    LIST(Number) numbers;
    LIST(Step) steps;
    LIST(Stage) stages;
    Buffer *buffers;
    BoundResult *results; /* a scalar's parts are numbers */
    bool *changed;
    int buffer_count, result_count, most_arguments;
    int64_t workspace, random_words;
    bool checks, faults;    /* on the host; in kernels */
    const char *uncompiled; /* NULL if it has kernels. Else why not: empty if the caller chose the interpreter */
};

/* From the cache, or newly made. The caller must release it. */
Recipe *take_recipe(Job *job, bz_executable *executable, const bz_call *call, const Signature *signature,
                    const Queue *queue);
/* One with no kernels, outside the cache. */
Recipe *bare_recipe(Job *job, const bz_executable *executable, const Signature *signature);
void release_recipe(Recipe *recipe);
/* Fills in the recipe's numbers for one call. It stops at a check that fails. */
FaultReport compute_numbers(const Recipe *recipe, const Number *slots, Number *numbers);
