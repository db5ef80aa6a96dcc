/* The two primitives that put elements where the data says: sorts and scatters. */
#pragma once

#include "graph/expr.h"

/* The bits from `low` up to `high` of a word, as an unsigned number. */
typedef struct BitRange {
    int32_t low, high;
} BitRange;

/* Puts each of `rows` contiguous rows of int32 or int64 words in ascending order of those bits, and keeps the order of
 * words that agree in them. The other bits are the payload. Each 8 bits that count cost a pass. */
Expr sorted_words(Expr words, int64_t rows, int64_t length, BitRange bits);

static inline BitRange sort_bits(const Node *sort)
{
    return (BitRange){(int32_t)(sort->detail & 0xff), (int32_t)(sort->detail >> 8)};
}

/* How a scatter's value meets what its place holds, beside ADD, MUL, MIN and MAX. */
enum { REPLACE = SELECT };

/* What is known of a scatter's indices within each batch, but for those that are dropped. */
enum {
    ASCENDING = 64, /* none is dropped before the last that is not */
    UNIQUE = 128
};

/* How fusion has one run, unless it is UNIQUE. With neither of these, its updates are atomic. */
enum {
    IN_ORDER = 16, /* one block takes all the values that may meet */
    BINNED = 32    /* the same, into bins in scratch memory that start as the identity; it has no base and no width */
};

/* In row-major order, the base and the result are [batches, places, width], and the values [batches, count, width]. The
 * indices, int32 or int64, are [batches, count], or else [count] for every batch. */
typedef struct Scatter {
    int64_t batches, places, count, width;
    int combiner;
    uint8_t flags;
} Scatter;

/* The base, with values[b, e, w] joined to its [b, index[b, e], w] for each e in turn. An index outside the places is
 * dropped. The base may be undefined, with an id of NONE, if the combiner is REPLACE. Else it may have a narrow type:
 * the values then have its wide type, and are joined in that. With REPLACE the two have one type. */
Expr scattered(Expr base, Expr index, Expr values, Scatter scatter);
Scatter scatter_of(const Graph *graph, const Node *node);
/* From an element of the values to its index. */
Map scatter_index_map(const Graph *graph, const Node *node);

/* Of [rows, length, width]: each row, followed by `fill` up to the length `to`. An id of NONE leaves that undefined. */
Expr padded_rows(Expr x, int64_t rows, int64_t length, int64_t width, int64_t to, Expr fill);
/* The number of each element's place in its row, as int32 if that holds it. */
Expr places_in_rows(Graph *graph, int64_t rows, int64_t length, int64_t width);
/* The `count` elements of each row from `start` on. Unlike a view, this fuses with a scan or sort that makes them. */
Expr kept_of_rows(Expr x, int64_t rows, int64_t length, int64_t width, int64_t start, int64_t count);
