/* The reference interpreter: one node at a time, one element at a time. It shares nothing with planning or lowering,
 * so it is the independent answer for both. */
#pragma once

#include "graph/graph.h"

typedef struct ExternCaller {
    /* It may change the addresses of the buffers that the routine makes, and the slots that it sets. */
    void (*call)(Job *job, void *context, const struct Routine *routine);
    void *context;
} ExternCaller;

/* `buffers` has the address of each of the graph's; `slots` has the call's scalars. After a fault, nothing more is
 * stored. */
FaultReport graph_interpret(Job *job, const Graph *graph, void *const *buffers, const Number *slots,
                            const ExternCaller *caller);
