/* Adds an extern call to the graph: first each operand, then the call, then each result. */
#pragma once

#include "ops/op.h"

typedef struct ExternCall {
    Graph *graph;
    Extern own;
    Routine *routine;
    LIST(Storage *) renewed; /* the inputs whose writes it waits for */
} ExternCall;

ExternCall extern_start(Graph *graph, int operands, int results);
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

/* Whether a library computes the product of these matrices, or batches of them. */
bool library_multiplies(const Call *call, const Tensor *left, const Tensor *right);
/* `addend` may be NULL. */
Tensor library_product(const Call *call, Tensor left, Tensor right, const Tensor *addend, double alpha, double beta);
