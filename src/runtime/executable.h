/* An executable, and the way of a call through it:
 *
 *   arguments -> signature -> prepared plan -> launches            every call
 *                signature -> plan -> codes -> prepared plan       the first with that signature
 *
 * Its lock (base/lock.h) guards the two caches. It is never held while planning, compiling or launching. */
#pragma once

#include <stdatomic.h>

#include "base/lock.h"
#include "ops/bind.h"
#include "plan/plan.h"
#include "runtime/builder.h"
#include "runtime/cargo.h"

enum { PREPARED_SETS = 64, PREPARED_WAYS = 8, PINNED_WORDS = 16 };

typedef struct Prepared Prepared;

typedef struct Options {
    FusionOptions fusion;
    Semantics semantics;
    bool interpret, tune, no_libraries, cudagraphs;
    const char *text;
} Options;

/* A loaded kernel. */
typedef struct Code {
    void *loaded;
    const Target *target;
} Code;

struct bz_executable {
    Job job;           /* owns the program and the keys of the codes */
    bz_program source; /* its own job is not used, and its arguments are those that are not held */
    Resolved resolved;
    Options options;
    Cargo *cargo;
    Resident state;                                   /* no memory before the first call */
    Prepared *prepared[PREPARED_SETS][PREPARED_WAYS]; /* each set has its most recently used first */
    Interner code_keys;
    LIST(Code) codes;
    LIST(int64_t) trend; /* growth.c: the sizes of the last new signature, and then how far each had moved */
    Interner octaves;    /* of growing sizes, which are prepared */
    /* A bit for each slot whose value has ever decided a shape or a branch, and so belongs in signatures. */
    _Atomic uint64_t pinned[PINNED_WORDS];
    _Atomic(FaultReport *) fault; /* where GPU kernels report; made when the first needs it */
    atomic_bool warned;
};

/* ---- executable.c ---- */

/* Makes the last argument that is left one that calls leave out. */
void drop_last_argument(Job *job, bz_executable *executable);

/* ---- signature.c ---- */

/* All that a plan depends on. */
typedef struct Signature {
    Request request;
    Number *scalars;
    bz_device device;
    const Target *target;
    int64_t *words;
    size_t bytes;
} Signature;

/* Checks the call's arguments. `abstract`: tensors need no data. */
Signature sign_call(Job *job, bz_executable *executable, const bz_call *call, bool abstract);
void note_pinned(bz_executable *executable, const bool *pinned, int slot_count);

/* ---- compilation.c ---- */

/* What a call should do, before anything is compiled. */
typedef struct Compilation {
    Request request;
    Libraries libraries;
    BoundProgram bound;
    Machine machine;
    const Target *target;
    Plan *plan;    /* NULL until compilation_plan */
    bool exported; /* its kernels are found by their source, which then has no names of values */
} Compilation;

/* `chosen` is NULL for the call's own device; any other is taken to have every library. It uses `libraries` at most. */
Compilation *compilation_start(Job *job, const bz_executable *executable, const Signature *signature,
                               const Machine *chosen, unsigned libraries);
/* `general`: as in FusionOptions. */
void compilation_plan(Job *job, const bz_executable *executable, Compilation *compilation, bool general);
Source compilation_source(const Compilation *compilation, const Kernel *kernel);

/* ---- codes.c ---- */

/* The loaded code of each step's kernel; NULL if one is missing and so is the compiler. job->error then has the
 * message, with no status. */
void **find_codes(Job *job, bz_executable *executable, const Compilation *compilation, const Step *steps, int count,
                  const Queue *queue);

/* The missing kernels of several plans, which then compile side by side. */
typedef struct Batch Batch;
Batch *batch_start(Job *job, bz_executable *executable, const Target *target, const Queue *queue);
/* Gives how many it added. Only the compilation's machine must last until they are loaded. */
int batch_add(Job *job, Batch *batch, const Compilation *compilation);
/* A kernel that cannot be had is left to the call that needs it. */
void batch_load(Batch *batch);

/* Whether it is loaded. */
bool has_code(bz_executable *executable, const Target *target, const Kernel *kernel, const Queue *queue);
/* As find_codes, for a kernel that is no compilation's. It fails without a compiler. */
void *find_code(Job *job, bz_executable *executable, const Source *source, const Target *target, const Queue *queue);
/* From the disk cache or the compiler, in the job's memory. */
Bytes *compile_images(Job *job, const Target *target, const Source *sources, int count);
void unload_codes(bz_executable *executable);

static inline Launch step_launch(const Step *step, void *code)
{
    const Kernel *kernel = step->kernel;
    return (Launch){code, kernel->shape, kernel->blocks, kernel->scratch_bytes, kernel->arguments.count, step->time};
}

/* ---- growth.c ---- */

/* For each new signature. If sizes have been growing steadily, it loads the kernels that later calls will need. */
void prepare_for_growth(Job *job, bz_executable *executable, const Compilation *compilation, const Queue *queue);

/* ---- tune.c ---- */

/* With the option `tune`, replaces kernels by quicker ones. With no queue, only by those that were timed before. */
void tune_plan(Job *job, bz_executable *executable, Compilation *compilation, const Queue *queue);

/* ---- device.c ---- */

/* NULL for an unknown type of device. */
const Target *target_of(bz_device device);
