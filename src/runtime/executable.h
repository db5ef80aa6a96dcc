/* An executable, and the way of a call through it:
 *
 *   arguments -> signature -> recipe -> launches                   every call
 *                signature -> design -> codes -> recipe            the first with that signature
 *
 * Its lock (base/lock.h) guards the two caches. It is never held while planning, compiling or launching. */
#pragma once

#include <stdatomic.h>

#include "base/lock.h"
#include "kernel/target.h"
#include "ops/bind.h"
#include "plan/plan.h"
#include "runtime/builder.h"

enum { RECIPE_SETS = 64, RECIPE_WAYS = 8, PINNED_WORDS = 16 };

typedef struct Recipe Recipe;

typedef struct Options {
    PlanOptions plan;
    Semantics semantics;
    bool interpret, tune;
    const char *text;
} Options;

/* A loaded kernel. */
typedef struct Code {
    void *loaded;
    const Target *target;
} Code;

/* A compiled kernel that came with an exported program. */
typedef struct Carried {
    const char *machine;
    uint64_t digest[2]; /* of its source */
    Bytes image;
} Carried;

struct bz_executable {
    Job job;           /* owns the program and the keys of the codes */
    bz_program source; /* its own job is not used */
    Resolved resolved;
    Options options;
    LIST(Carried) carried;
    bool imported;
    Recipe *recipes[RECIPE_SETS][RECIPE_WAYS]; /* each set has its most recently used first */
    Interner code_keys;
    LIST(Code) codes;
    /* A bit for each slot whose value has ever decided a shape or a branch, and so belongs in signatures. */
    _Atomic uint64_t pinned[PINNED_WORDS];
    _Atomic(FaultReport *) fault; /* where GPU kernels report; made when the first needs it */
    atomic_bool warned;
};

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

/* ---- design.c ---- */

/* What a call should do, before anything is compiled. */
typedef struct Design {
    Request request;
    BoundProgram bound;
    Machine machine;
    Plan *plan; /* NULL until design_kernels */
    Kernel **kernels;
    int kernel_count;
} Design;

/* `chosen` is NULL for the call's own device. */
Design *design_start(Job *job, const bz_executable *executable, const Signature *signature, const Machine *chosen);
/* `general`: as in PlanOptions. */
void design_kernels(Job *job, const bz_executable *executable, Design *design, bool general);
Source design_source(const Design *design, const Target *target, int kernel);

/* ---- codes.c ---- */

/* The loaded code of each of the design's kernels; NULL if one is missing and so is the compiler. job->error then has
 * the message, with no status. */
void **find_codes(Job *job, bz_executable *executable, const Design *design, const Target *target, const Queue *queue);
/* The same for a kernel that is no design's. It fails without a compiler. */
void *find_code(Job *job, bz_executable *executable, const Source *source, const Target *target, const Queue *queue);
/* From the disk cache or the compiler, in the job's memory. */
Bytes *compile_images(Job *job, const Target *target, const Source *sources, int count);
void unload_codes(bz_executable *executable);

/* ---- tune.c ---- */

/* With the option `tune`, replaces kernels by quicker ones. With no queue, only by those that were timed before. */
void tune_design(Job *job, bz_executable *executable, Design *design, const Target *target, const Queue *queue);

/* ---- device.c ---- */

/* NULL for an unknown type of device. */
const Target *target_of(bz_device device);
