/* Affine indices: where in a node a loop's variables point.
 *
 * An index is a constant plus whole multiples of terms, and a term is a value in [0, extent). Following a view divides
 * an index into digits. Division first tries to split terms so that no run-time division is left, and every new index
 * joins neighbouring digits back together. So each access ends up with its own fewest axes: a contiguous operand is the
 * bare loop variable, a bias is one digit of it, and a reshape that is undone leaves no trace. Indices and terms are
 * numbered, so equal expressions have equal numbers. Coefficients are plain integers; lowering turns them into kernel
 * arguments. */
#pragma once

#include "graph/graph.h"

typedef int32_t AffineId;
typedef int32_t TermId;

typedef enum TermKind {
    TERM_VARIABLE, /* detail: which one */
    TERM_DIGIT,    /* base / detail % extent */
    TERM_WINDOW,   /* base - detail where that is in range; elsewhere nobody uses the result */
    TERM_DATA      /* node `detail` at index base, clamped */
} TermKind;

typedef struct Term {
    int16_t kind;
    int16_t steady; /* data that mostly counts up with its base */
    AffineId base;
    int64_t detail, extent;
} Term;

typedef struct Summand {
    int64_t term, coefficient;
} Summand;

typedef struct Affine {
    int64_t constant, low, high;
    int16_t count;
    int16_t depth;      /* of terms within terms */
    uint16_t variables; /* a bit for each one that it depends on */
    uint16_t kinds;     /* and for the kind of each term, at any depth */
    Summand summands[]; /* in order of term */
} Affine;

typedef struct Indices {
    Job *job;
    Interner terms, affines;
} Indices;

static inline const Term *term_at(const Indices *indices, int64_t id)
{
    return interned(&indices->terms, (int)id);
}

static inline const Affine *affine_at(const Indices *indices, AffineId id)
{
    return interned(&indices->affines, id);
}

/* Whether a digit's remainder does anything. */
bool digit_wraps(const Indices *indices, const Term *digit);

AffineId affine_constant(Indices *indices, int64_t value);
AffineId affine_variable(Indices *indices, int variable, int64_t extent);
/* a + scale * b */
AffineId affine_add(Indices *indices, AffineId a, int64_t scale, AffineId b);
/* For an index that is never negative. */
void affine_divide(Indices *indices, AffineId index, int64_t divisor, AffineId *quotient, AffineId *remainder);
AffineId affine_through(Indices *indices, AffineId index, const Map *map);
/* An index of one variable, with that replaced. */
AffineId affine_substitute(Indices *indices, AffineId index, AffineId variable);
/* Which element of `map` an offset lies in, for a map whose axes are digits of that offset. */
AffineId affine_place_in(Indices *indices, AffineId offset, const Map *map);

/* How an index moves as one variable counts up. This and the next two guide estimates; no result depends on them. */
typedef struct Stride {
    int64_t step;
    int64_t run;   /* the step holds for a multiple of this many turns; 0 if for all */
    int64_t grain; /* each run starts at a multiple of this */
} Stride;

Stride affine_stride(const Indices *indices, AffineId index, int variable);
/* About how many values an index takes. */
int64_t affine_spread(const Indices *indices, AffineId index);
/* How far an index of one variable, which is below `count`, typically moves when that grows by `distance`. Windows are
 * taken to repeat, and data to be far apart. */
int64_t affine_jump(const Indices *indices, AffineId index, int64_t distance, int64_t count);

/* Where an index would be if its windows had no bounds. */
AffineId affine_unbounded(Indices *indices, AffineId index);

/* Calls `visit` for each term of this kind, and for those within terms. */
void affine_visit(const Indices *indices, AffineId index, TermKind kind, void (*visit)(const Term *term, void *context),
                  void *context);

/* start <= index < start + size */
typedef struct Bound {
    AffineId index;
    int64_t start, size;
} Bound;

/* Where a node reads its operands when it is evaluated at one index. */
typedef struct Reads {
    AffineId at[3]; /* NONE for an operand that is not needed there */
    int bound_count;
    Bound bounds[MAX_AXES + 1]; /* an overlay takes its piece where all of these hold */
} Reads;

/* A reduction is taken at the index of its source, not of its result. So is a scatter, which does not read its base. */
void node_reads(Indices *indices, const Graph *graph, NodeId id, AffineId index, Reads *reads);
/* Where in its result a scatter puts the value at this index. */
AffineId scatter_destination(Indices *indices, const Graph *graph, NodeId id, AffineId index);
