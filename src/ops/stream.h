/* Which random words each element gets (docs/random.md). A draw is computed in the order of the stream, as a formula
 * on its words; a view then hands the values to the elements, so every layout is just a map. */
#pragma once

#include "ops/op.h"

typedef struct Draw {
    int words; /* that one value takes: 1 or 2 */
    /* The values, in the stream's order, from an array of `count` words. */
    Expr (*values)(Expr words, int64_t count);
    /* How eager PyTorch on a GPU deals them out. */
    enum { DISTRIBUTION, DROPOUT, TENSOR_BERNOULLI, BLOCKS } kind;
    int element_size;    /* of the result */
    const Tensor *input; /* dropout's */
} Draw;

/* One value for each element of the frame. Moves the call's stream on. */
Expr draw(const Call *call, const Frame *frame, Draw what);

/* ---- random.c ---- */

void require_default_generator(const Call *call, int index);
/* In the computing type of `dtype`, as the rate is. */
Expr draw_exponential(const Call *call, const Frame *frame, DType dtype, Expr rate);
/* Float32 in (0, 1]. In every layout, each four elements have a subsequence of their own. */
Expr draw_blocks(const Call *call, const Frame *frame);
