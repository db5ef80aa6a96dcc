/* A prepared plan is what is left of a compilation once its kernels are loaded: just enough to run one signature's
 * calls. */
#pragma once

#include "runtime/executable.h"

/* The host computes a few numbers at each call. An op makes one from a slot of the call, or from earlier numbers. */
typedef struct HostOp {
    int result, slot; /* no slot for a primitive */
    Primitive primitive;
    DType from, to;
    int operands[3];
    uint64_t origin; /* of a check's fault; else 0 */
} HostOp;

/* An argument that changes from call to call. */
typedef struct Patch {
    ArgumentKind kind;
    int place, source; /* among the arguments; a number or a buffer */
    DType dtype;
} Patch;

typedef struct PreparedStep {
    Launch launch;
    uint64_t *arguments;
    LIST(Patch) patches;
    const Routine *routine; /* in place of those */
    Algorithm algorithm;    /* of a library's routine */
    IntList statements;
    IntList takes, drops; /* buffers that lie apart */
    IntList spent;        /* inputs that no later step reads */
} PreparedStep;

enum { REPLAYS = 4, LIBRARY_ALIGNMENT = 256 };

/* A call that has been seen, with the option cudagraphs. */
typedef struct Replay {
    uint64_t *words; /* its addresses and numbers */
    void *recording; /* NULL until it comes again */
} Replay;

struct Prepared {
    Job job; /* owns the rest */
    atomic_int users;
    const int64_t *signature;
    size_t signature_bytes;
    LIST(Number) numbers;
    LIST(HostOp) host_ops;
    LIST(PreparedStep) steps;
    Buffer *buffers;
    BoundValue *results;        /* a scalar's parts are numbers */
    const BoundValue **layouts; /* by buffer: a tensor that is all of it, or NULL */
    bool *changed;
    int buffer_count, result_count, most_arguments;
    int64_t workspace, library_workspace; /* the second follows the first */
    int64_t random_words, first_words;    /* all of them; those before any callback draws */
    int slot_count;                       /* of scalars, with the keys after such callbacks */
    const Recorder *recorder;             /* NULL unless calls are replayed */
    Replay replays[REPLAYS];
    int oldest_replay;
    atomic_bool replaying;  /* the lock of those two */
    bool checks, faults;    /* on the host; in kernels */
    const char *uncompiled; /* NULL if it has kernels. Else why not: empty if the caller chose the interpreter */
    const char *lacked;     /* NULL, or the absence of a library that it would have used */
};

/* From the cache, or newly made. The caller must release it. */
Prepared *take_prepared(Job *job, bz_executable *executable, const bz_call *call, const Signature *signature,
                        const Queue *queue);
/* One with no kernels, outside the cache. */
Prepared *bare_prepared(Job *job, const bz_executable *executable, const Signature *signature);
void release_prepared(Prepared *prepared);
/* Fills in its numbers for one call. It stops at a check that fails. */
FaultReport compute_numbers(const Prepared *prepared, const Number *slots, Number *numbers);

static inline int replay_word_count(const Prepared *prepared)
{
    return 1 + prepared->buffer_count + prepared->numbers.count;
}
