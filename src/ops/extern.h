/* Adds an extern call to the graph: first each operand, then the call, then each result. */
#pragma once

#include "ops/op.h"

typedef struct ExternCall {
    Graph *graph;
    Extern own;
    Routine *routine;
    LIST(Storage *) renewed; /* the inputs whose writes it waits for */
} ExternCall;

/* Whether the call may give work of this kind to a library. That opens it, so this is asked last. */
bool takes_library(const Call *call, RoutineKind kind);

ExternCall extern_start(Graph *graph, RoutineKind kind, int operands, int results);
/* Has the tensor's storage put in memory, unless it is there. */
const BoundValue *extern_operand(ExternCall *call, const Tensor *tensor);
void extern_place(ExternCall *call);
/* With the type, sizes and strides of `like`. */
Tensor extern_result(ExternCall *call, const Tensor *like);

/* The buffer that already holds a storage of the program's own, for an extern call; else NONE. */
int buffer_holding(const Storage *storage);
BoundValue bound_tensor(const Tensor *tensor, int buffer);

/* braze::extern. `tally` is where the words that the stream has used will be counted, and is moved on. */
Value bind_callback(const Call *call, int slot_count, int64_t **tally);

/* ---- product.c ---- */

/* The product of matrices, or of batches that broadcast. It has no storage unless a library makes it. `addend` may be
 * NULL, and so may `factors`, which are addmm's beta and alpha. */
Tensor library_product(const Call *call, Tensor left, Tensor right, const Tensor *addend, const Value *factors,
                       DType dtype);
