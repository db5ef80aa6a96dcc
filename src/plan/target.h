/* All that planning and the runtime know of a kind of device. Functions that hold a resource return a status and take
 * no job. */
#pragma once

#include "base/file.h"
#include "base/text.h"
#include "fusion/profile.h"
#include "kernel/kernel.h"
#include "ops/routine.h"
#include "schedule/directions.h"

typedef struct Heuristics {
    const Costs *costs;
    /* Each adds the loops. The first gets the axes of a tile, or else none; the second those of the reduction. */
    void (*elements)(const Profile *profile, const Family *family, Schedule *schedule);
    void (*reduction)(const Profile *profile, const Family *family, Schedule *schedule);
    void (*ordered)(const Profile *profile, Schedule *schedule); /* likewise, for rows that are walked in order */
    void (*product)(const Profile *profile, Schedule *schedule); /* for product_axes */
} Heuristics;

/* A kernel's source, and what is needed to compile and load it. */
typedef struct Source {
    const char *text, *name;
    const Machine *machine;
    KernelShape shape;
} Source;

typedef struct Launch {
    void *code; /* as `load` gave it */
    KernelShape shape;
    int64_t blocks, scratch_bytes;
    int argument_count;
    double time; /* an estimate, in that of moving one byte */
} Launch;

/* Where a call's work goes. */
typedef struct Queue {
    int device;
    void *stream;
    bool entered; /* the target's own */
} Queue;

/* How a library will compute a routine. */
typedef struct Algorithm {
    uint64_t choice[8];
    size_t workspace_bytes;
} Algorithm;

/* A library that is opened at run time. The last two functions are called between a target's `enter` and `leave`. */
typedef struct Provider {
    const char *absence; /* says that it was not found, and how to mend that */
    bool (*is_found)(void);
    bz_status (*choose)(const Queue *queue, const Routine *routine, Algorithm *algorithm, bz_error *error);
    /* `operands` has three addresses. */
    bz_status (*run)(const Queue *queue, const Routine *routine, const Algorithm *algorithm, void *const *operands,
                     void *result, void *workspace, bz_error *error);
} Provider;

/* Keeps a list of launches, to queue them again as one. Likewise. */
typedef struct Recorder {
    /* Gives a queue whose work is only noted. False if `queue` is itself being recorded, or that fails. */
    bool (*start)(const Queue *queue, Queue *noted);
    /* Ends that queue. NULL if its work cannot be replayed. */
    void *(*finish)(Queue *noted);
    /* BZ_UNSUPPORTED, with nothing queued, if the queue is being recorded. */
    bz_status (*replay)(const Queue *queue, void *recording, bz_error *error);
    void (*forget)(void *recording); /* at any time, even while it is queued */
} Recorder;

typedef struct Target {
    int32_t type; /* BZ_CPU or BZ_CUDA */
    const Heuristics *heuristics;
    /* A device that is absent is described as a typical one. */
    Machine (*describe)(int device);
    /* False if the name is not one of this target's. */
    bool (*describe_named)(const char *name, Machine *machine);
    /* Of a kernel that has been through its passes. */
    const char *(*print)(const Kernel *kernel, const Machine *machine);
    /* The compiler and its options: with the text, the key of the disk cache. */
    const char *(*toolchain)(Job *job, const Source *source);
    /* BZ_UNSUPPORTED means that there is no compiler. May be called from any thread. */
    bz_status (*compile)(const Source *source, Bytes *image, bz_error *error);
    void (*diagnose)(Text *report);

    /* The rest are called between these two. */
    bz_status (*enter)(Queue *queue, bz_error *error);
    void (*leave)(Queue *queue);
    bz_status (*load)(const Queue *queue, const Source *source, Bytes image, void **code, bz_error *error);
    void (*unload)(void *code); /* NULL if code stays for the life of the process */
    bz_status (*launch)(const Queue *queue, const Launch *launch, const uint64_t *arguments, bz_error *error);
    void *(*allocate)(const Queue *queue, size_t bytes, bz_error *error);
    void (*release)(const Queue *queue, void *memory);
    bz_status (*copy)(const Queue *queue, void *to, const void *from, size_t bytes, bz_error *error);
    bz_status (*synchronize)(const Queue *queue, bz_error *error);
    /* An empty report that kernels can write and the host can read, for the life of the process. NULL if a launch has
     * finished when it returns: any memory will do then. */
    FaultReport *(*shared_report)(bz_error *error);
    const Provider *libraries[LIBRARY_KINDS]; /* these may be NULL */
    const Recorder *recorder;
} Target;
