/* Putting elements in order, as eager PyTorch's stable sort does: zeros are equal, and NaN is the greatest. */
#pragma once

#include "ops/op.h"

/* Contiguous rows of any real type. */
typedef struct Rows {
    Expr x;
    int64_t count, length;
} Rows;

typedef struct Ranked {
    Expr values, positions; /* the second as int32 */
} Ranked;

/* The `count` elements of each row that come from `start` on, once it is in order. Equal ones keep their order. */
Ranked rows_in_order(Rows rows, bool descending, int64_t start, int64_t count);
/* Whether a value belongs after this element of a sorted row. */
typedef Expr (*Follows)(Expr value, Expr element);
/* For `count` values in each row: how many of its elements each follows. It halves as eager PyTorch does, and so gives
 * the same for rows that are not in order. */
Expr rows_searched(Rows sorted, Expr values, int64_t count, Follows follows);
/* The elements of each row at `count` positions of its own. */
Expr rows_at(Rows rows, Expr positions, int64_t count);
