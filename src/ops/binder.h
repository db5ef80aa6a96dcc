/* The state of one binding, shared by the walk over the statements (walk.c) and the call's two ends (bind.c). */
#pragma once

#include "ops/op.h"

typedef struct Binder {
    Job *job;
    Graph *graph;
    const Resolved *resolved;
    const Request *request;
    Value *values; /* by variable */
    Stream stream;
    int64_t *tally;             /* takes the words that the stream has used under its present key */
    const Statement *statement; /* the one being bound, for errors */
    int64_t steps;
} Binder;

void walk_block(Binder *binder, int block);
