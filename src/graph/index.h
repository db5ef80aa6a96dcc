/* Index expressions: where in a node a loop's variables point.
 *
 * A form is a constant plus whole multiples of terms, and a term is a value in [0, extent). Following a view divides a
 * form into digits. Division first tries to split terms so that no run-time division is left, and every new form joins
 * neighbouring digits back together. So each access ends up with its own fewest axes: a contiguous operand is the bare
 * loop variable, a bias is one digit of it, and a reshape that is undone leaves no trace. Forms and terms are
 * numbered, so equal expressions have equal numbers. Coefficients are plain integers; lowering turns them into kernel
 * arguments. */
#pragma once

#include "graph/graph.h"

typedef int32_t FormId;
typedef int32_t TermId;

typedef enum TermKind {
    TERM_VARIABLE, /* detail: which one */
    TERM_DIGIT,    /* base / detail % extent */
    TERM_WINDOW,   /* base - detail where that is in range; elsewhere nobody uses the result */
    TERM_DATA      /* node `detail` at index base, clamped */
} TermKind;

typedef struct Term {
    int32_t kind;
    FormId base;
    int64_t detail, extent;
} Term;

typedef struct Summand {
    int64_t term, coefficient;
} Summand;

typedef struct Form {
    int64_t constant, low, high;
    int16_t count;
    int16_t depth;      /* of terms within terms */
    uint32_t variables; /* a bit for each one that it depends on */
    Summand summands[]; /* in order of term */
} Form;

typedef struct Indices {
    Job *job;
    Interner terms, forms;
} Indices;

static inline const Term *index_term(const Indices *indices, int64_t id)
{
    return interned(&indices->terms, (int)id);
}

static inline const Form *index_form(const Indices *indices, FormId id)
{
    return interned(&indices->forms, id);
}

/* Whether a digit's remainder does anything. */
bool digit_wraps(const Indices *indices, const Term *digit);

FormId form_constant(Indices *indices, int64_t value);
FormId form_variable(Indices *indices, int variable, int64_t extent);
/* a + scale * b */
FormId form_add(Indices *indices, FormId a, int64_t scale, FormId b);
/* For a form that is never negative. */
void form_divide(Indices *indices, FormId form, int64_t divisor, FormId *quotient, FormId *remainder);
FormId form_through(Indices *indices, FormId form, const Map *map);
/* A form of `from`, with its one variable replaced by a form of `indices`. They may be the same pool. */
FormId form_substitute(Indices *indices, const Indices *from, FormId form, FormId variable);

/* How a form moves as one variable counts up. It guides estimates; no result depends on it. */
typedef struct Pace {
    int64_t stride;
    int64_t run;   /* the stride holds for a multiple of this many steps; 0 if for all */
    int64_t grain; /* each run starts at a multiple of this */
} Pace;

Pace form_pace(const Indices *indices, FormId form, int variable);
/* About how many values a form takes. */
int64_t form_spread(const Indices *indices, FormId form);

/* start <= form < start + size */
typedef struct Bound {
    FormId form;
    int64_t start, size;
} Bound;

/* Where a node reads its operands when it is evaluated at one index. */
typedef struct Reads {
    FormId at[3]; /* NONE for an operand that is not needed there */
    int bound_count;
    Bound bounds[MAX_AXES + 1]; /* an overlay takes its piece where all of these hold */
} Reads;

/* For any node but a reduction. */
void node_reads(Indices *indices, const Graph *graph, NodeId id, FormId index, Reads *reads);
