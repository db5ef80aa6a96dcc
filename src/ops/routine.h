/* What an extern call does, and the tensors that it takes and gives. */
#pragma once

#include "graph/graph.h"

/* A tensor in one of the graph's buffers, or a scalar. */
typedef struct BoundValue {
    bz_kind kind;
    DType dtype;
    int rank;
    int64_t sizes[BZ_MAX_RANK], strides[BZ_MAX_RANK];
    int buffer;
    int input; /* that it is a view of, or NONE */
    int64_t byte_offset;
    NodeId parts[2]; /* a scalar's */
} BoundValue;

/* A batch of matrices, each of which lies row by row or else column by column. */
typedef struct Matrices {
    bool by_columns;
    int64_t leading, batch_stride; /* elements from one row, or column, to the next; and from matrix to matrix */
    int alignment;                 /* of the first, in bytes, up to 16 */
} Matrices;

enum { LEFT, RIGHT, ADDEND };

/* result = alpha * left * right + beta * addend, with rounding at the end alone. The result is contiguous. */
typedef struct Product {
    DType dtype, result_dtype; /* the second is wider only if nothing is added */
    int64_t batches, rows, columns, depth;
    Matrices operands[3];
    enum { NO_ADDEND, ADDS_ROW, ADDS_MATRIX } adds; /* a row has a beta of 1; a matrix lies row by row */
    double alpha, beta;
    bool tf32;
} Product;

/* A dense convolution of images, [batch, channels, height, width], by filters, [results, channels, height, width].
 * These and the result are packed in channels-last order, and aligned to 16 bytes. */
typedef struct Filtering {
    int padding[2], stride[2], dilation[2], groups;
    bool tf32;
} Filtering;

/* Each of the first kinds has a library. */
typedef enum RoutineKind { LIBRARY_PRODUCT, LIBRARY_CONVOLUTION, LIBRARY_KINDS, CALLBACK = LIBRARY_KINDS } RoutineKind;

/* Sets of kinds, for one binding. */
typedef struct Libraries {
    unsigned allowed, used, lacked;
    bool (*is_found[LIBRARY_KINDS])(void); /* NULL if it is taken to be */
} Libraries;

enum { ALL_LIBRARIES = (1 << LIBRARY_KINDS) - 1 };

typedef struct Routine {
    BoundValue *values; /* the operands, and then the results */
    int operand_count, result_count;
    int statement;
    RoutineKind kind;
    Product product;
    Filtering filtering;
    int64_t number; /* of a callback */
    /* A callback that draws moves the caller's generator, so the draws after it have a key of their own. */
    int key_slot;  /* and the next: their seed and offset */
    int64_t words; /* that they take, up to the next such callback */
} Routine;
