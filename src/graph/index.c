#include "graph/index.h"

#include <stdlib.h>
#include <string.h>

#include "base/integer.h"

/* Terms have extents of 2 or more, so a form that indexes real memory has fewer than 64; the rest is for sums that
 * have not been joined yet. */
enum { MAX_SUMMANDS = 128 };

/* A form under construction. */
typedef struct Sum {
    int64_t constant;
    int count;
    Summand summands[MAX_SUMMANDS];
} Sum;

static void sum_start(Sum *sum, int64_t constant)
{
    sum->constant = constant;
    sum->count = 0;
}

static void sum_term(Indices *indices, Sum *sum, int64_t term, int64_t coefficient)
{
    int at = 0;
    while (at < sum->count && sum->summands[at].term < term)
        at++;
    Summand *place = &sum->summands[at];
    if (at < sum->count && place->term == term) {
        place->coefficient += coefficient;
        if (!place->coefficient)
            memmove(place, place + 1, (size_t)(--sum->count - at) * sizeof *place);
    } else if (coefficient) {
        if (sum->count == MAX_SUMMANDS)
            fail(indices->job, BZ_UNSUPPORTED, "an index has more than %d terms", MAX_SUMMANDS);
        memmove(place + 1, place, (size_t)(sum->count++ - at) * sizeof *place);
        *place = (Summand){term, coefficient};
    }
}

static void sum_form(Indices *indices, Sum *sum, FormId id, int64_t scale)
{
    const Form *form = index_form(indices, id);
    sum->constant += scale * form->constant;
    for (int i = 0; i < form->count; i++)
        sum_term(indices, sum, form->summands[i].term, scale * form->summands[i].coefficient);
}

static void sum_new_term(Indices *indices, Sum *sum, Term term, int64_t coefficient)
{
    if (term.extent > 1)
        sum_term(indices, sum, intern(indices->job, &indices->terms, &term, sizeof term), coefficient);
}

/* Adds coefficient * (base / divisor % modulus), with no attempt to look inside the base. */
static void sum_digit(Indices *indices, Sum *sum, FormId base, int64_t divisor, int64_t modulus, int64_t coefficient)
{
    int64_t reach = index_form(indices, base)->high / divisor + 1;
    if (divisor == 1 && reach <= modulus)
        sum_form(indices, sum, base, coefficient);
    else
        sum_new_term(indices, sum, (Term){TERM_DIGIT, base, divisor, smaller(modulus, reach)}, coefficient);
}

bool digit_wraps(const Indices *indices, const Term *digit)
{
    return index_form(indices, digit->base)->high / digit->detail >= digit->extent;
}

/* Replaces one pair of neighbouring digits by a single one. */
static bool join_digits(Indices *indices, Sum *sum)
{
    for (int i = 0; i < sum->count; i++) {
        Summand low = sum->summands[i];
        const Term *inner = index_term(indices, low.term);
        for (int j = 0; inner->kind == TERM_DIGIT && j < sum->count; j++) {
            Summand high = sum->summands[j];
            const Term *outer = index_term(indices, high.term);
            if (outer->kind != TERM_DIGIT || outer->base != inner->base ||
                outer->detail != inner->detail * inner->extent || high.coefficient != low.coefficient * inner->extent)
                continue;
            sum_term(indices, sum, low.term, -low.coefficient);
            sum_term(indices, sum, high.term, -high.coefficient);
            sum_digit(indices, sum, inner->base, inner->detail, inner->extent * outer->extent, low.coefficient);
            return true;
        }
    }
    return false;
}

static void sum_range(const Indices *indices, const Sum *sum, int64_t *low, int64_t *high)
{
    *low = *high = sum->constant;
    for (int i = 0; i < sum->count; i++) {
        Summand summand = sum->summands[i];
        *(summand.coefficient < 0 ? low : high) +=
            summand.coefficient * (index_term(indices, summand.term)->extent - 1);
    }
}

static FormId sum_finish(Indices *indices, Sum *sum)
{
    while (join_digits(indices, sum))
        continue;
    union {
        Form form;
        char room[sizeof(Form) + sizeof sum->summands];
    } key;
    Form *form = &key.form;
    *form = (Form){.constant = sum->constant, .count = (int16_t)sum->count};
    sum_range(indices, sum, &form->low, &form->high);
    for (int i = 0; i < sum->count; i++) {
        const Term *term = index_term(indices, sum->summands[i].term);
        form->summands[i] = sum->summands[i];
        if (term->kind == TERM_VARIABLE) {
            form->variables |= 1U << term->detail;
        } else {
            form->variables |= index_form(indices, term->base)->variables;
            form->depth = (int16_t)larger(form->depth, index_form(indices, term->base)->depth + 1);
        }
    }
    return intern(indices->job, &indices->forms, form, sizeof *form + (size_t)sum->count * sizeof(Summand));
}

static FormId form_of_term(Indices *indices, Term term)
{
    Sum sum;
    sum_start(&sum, 0);
    sum_new_term(indices, &sum, term, 1);
    return sum_finish(indices, &sum);
}

FormId form_constant(Indices *indices, int64_t value)
{
    Sum sum;
    sum_start(&sum, value);
    return sum_finish(indices, &sum);
}

FormId form_variable(Indices *indices, int variable, int64_t extent)
{
    return form_of_term(indices, (Term){TERM_VARIABLE, NONE, variable, extent});
}

FormId form_add(Indices *indices, FormId a, int64_t scale, FormId b)
{
    Sum sum;
    sum_start(&sum, 0);
    sum_form(indices, &sum, a, 1);
    sum_form(indices, &sum, b, scale);
    return sum_finish(indices, &sum);
}

/* Writes the summand's term as factor * upper + lower: the upper part goes to `quotient`, the lower to `remainder`. */
static void split_term(Indices *indices, Summand summand, int64_t factor, Sum *quotient, Sum *remainder)
{
    const Term *term = index_term(indices, summand.term);
    int64_t sign = summand.coefficient < 0 ? -1 : 1, divisor = term->detail;
    FormId base = term->base;
    if (term->kind != TERM_DIGIT || (term->extent % factor && digit_wraps(indices, term))) {
        base = form_of_term(indices, *term);
        divisor = 1;
    }
    sum_digit(indices, quotient, base, divisor * factor, ceil_divide(term->extent, factor), sign);
    sum_digit(indices, remainder, base, divisor, factor, summand.coefficient);
}

void form_divide(Indices *indices, FormId id, int64_t divisor, FormId *quotient, FormId *remainder)
{
    const Form *form = index_form(indices, id);
    Sum above, below;
    sum_start(&above, 0);
    sum_start(&below, form->constant);
    for (int i = 0; i < form->count; i++) {
        Summand summand = form->summands[i];
        int64_t step = llabs(summand.coefficient);
        if (step % divisor == 0)
            sum_term(indices, &above, summand.term, summand.coefficient / divisor);
        else if (divisor % step == 0 && index_term(indices, summand.term)->extent > divisor / step)
            split_term(indices, summand, divisor / step, &above, &below);
        else
            sum_term(indices, &below, summand.term, summand.coefficient);
    }
    int64_t low, high;
    sum_range(indices, &below, &low, &high);
    above.constant = floor_divide(low, divisor);
    below.constant -= above.constant * divisor;
    if (high - above.constant * divisor >= divisor) { /* the lower part can carry */
        sum_start(&above, 0);
        sum_start(&below, 0);
        sum_digit(indices, &above, id, divisor, INT64_MAX, 1);
        sum_digit(indices, &below, id, 1, divisor, 1);
    }
    *quotient = sum_finish(indices, &above);
    *remainder = sum_finish(indices, &below);
}

FormId form_through(Indices *indices, FormId form, const Map *map)
{
    if (map->rank && map_is_identity(map))
        return form;
    Sum sum;
    sum_start(&sum, map->offset);
    for (int64_t i = map->rank - 1; i >= 0; i--) {
        FormId digit = form;
        if (i)
            form_divide(indices, form, map->axes[i].size, &form, &digit);
        sum_form(indices, &sum, digit, map->axes[i].stride);
    }
    return sum_finish(indices, &sum);
}

static Pace term_pace(const Indices *indices, const Term *term, int variable)
{
    if (term->kind == TERM_VARIABLE)
        return (Pace){term->detail == variable, 0, 0};
    const Form *base = index_form(indices, term->base);
    if (!(base->variables >> variable & 1))
        return (Pace){0, 0, 0};
    if (base->depth > 2) /* keeps the search short */
        return (Pace){0, 1, 0};
    Pace pace = form_pace(indices, term->base, variable);
    if (!pace.stride)
        return (Pace){0, pace.run, 0};
    if (term->kind == TERM_DATA)
        return (Pace){0, 1, 0};
    pace.run = common_divisor(pace.run, pace.grain);
    if (term->kind == TERM_DIGIT && term->detail > 1)
        return (Pace){0, common_divisor(pace.run, term->detail), 0};
    int64_t start = term->kind == TERM_WINDOW ? term->detail : 0;
    return (Pace){pace.stride, common_divisor(pace.run, common_divisor(start, term->extent)), 0};
}

Pace form_pace(const Indices *indices, FormId id, int variable)
{
    const Form *form = index_form(indices, id);
    Pace pace = {0, 0, form->constant};
    for (int i = 0; i < form->count; i++) {
        Summand summand = form->summands[i];
        Pace own = term_pace(indices, index_term(indices, summand.term), variable);
        pace.stride += own.stride * summand.coefficient;
        pace.run = common_divisor(pace.run, own.run);
        if (!own.stride)
            pace.grain = common_divisor(pace.grain, summand.coefficient);
    }
    return pace;
}

int64_t form_spread(const Indices *indices, FormId id)
{
    const Form *form = index_form(indices, id);
    double product = 1;
    for (int i = 0; i < form->count; i++)
        product *= (double)index_term(indices, form->summands[i].term)->extent;
    return product < (double)(form->high - form->low) ? (int64_t)product : form->high - form->low + 1;
}

/* A coordinate within a bound, or NONE if it is never inside. Notes the bound in `reads` unless it always holds. */
static FormId enter_window(Indices *indices, Bound bound, Reads *reads)
{
    const Form *form = index_form(indices, bound.form);
    if (form->high < bound.start || form->low >= bound.start + bound.size)
        return NONE;
    if (form->low >= bound.start && form->high < bound.start + bound.size)
        return bound.start ? form_add(indices, bound.form, 1, form_constant(indices, -bound.start)) : bound.form;
    reads->bounds[reads->bound_count++] = bound;
    return form_of_term(indices, (Term){TERM_WINDOW, bound.form, bound.start, bound.size});
}

static FormId substitute_term(Indices *indices, const Indices *from, Term term, FormId variable)
{
    if (term.kind == TERM_VARIABLE)
        return variable;
    FormId base = form_substitute(indices, from, term.base, variable), unused;
    if (term.kind == TERM_DIGIT) {
        bool wraps = digit_wraps(from, &term);
        form_divide(indices, base, term.detail, &base, &unused);
        if (wraps)
            form_divide(indices, base, term.extent, &unused, &base);
        return base;
    }
    term.base = base;
    return form_of_term(indices, term);
}

FormId form_substitute(Indices *indices, const Indices *from, FormId id, FormId variable)
{
    const Form *form = index_form(from, id);
    FormId result = form_constant(indices, form->constant);
    for (int i = 0; i < form->count; i++) {
        FormId term = substitute_term(indices, from, *index_term(from, form->summands[i].term), variable);
        result = form_add(indices, result, form->summands[i].coefficient, term);
    }
    return result;
}

/* The index in an overlay's piece, or NONE if `index` is never in it. */
static FormId enter_piece(Indices *indices, FormId index, const Map *map, Reads *reads)
{
    int64_t start = map->offset, place = map_count(map);
    FormId inside = form_constant(indices, 0);
    for (int i = 0; i < map->rank; i++) {
        MapAxis axis = map->axes[i];
        FormId coordinate;
        form_divide(indices, index, axis.stride, &coordinate, &index);
        coordinate = enter_window(indices, (Bound){coordinate, start / axis.stride, axis.size}, reads);
        if (coordinate == NONE)
            return NONE;
        start %= axis.stride;
        place /= axis.size;
        inside = form_add(indices, inside, place, coordinate);
    }
    return enter_window(indices, (Bound){index, start, 1}, reads) == NONE ? NONE : inside;
}

static void overlay_reads(Indices *indices, const Graph *graph, const Node *node, FormId index, Reads *reads)
{
    reads->at[0] = enter_piece(indices, index, graph_map(graph, node->map), reads);
    if (reads->at[0] == NONE || node->operands[1] == NONE)
        reads->bound_count = 0;
    if (reads->at[0] == NONE && node->operands[1] == NONE)
        reads->at[0] = form_constant(indices, 0);
    else if (reads->at[0] != NONE && !reads->bound_count)
        reads->at[1] = NONE;
}

void node_reads(Indices *indices, const Graph *graph, NodeId id, FormId index, Reads *reads)
{
    const Node *node = graph_node(graph, id);
    reads->bound_count = 0;
    for (int i = 0; i < 3; i++)
        reads->at[i] = node->operands[i] == NONE ? NONE : index;
    if (node->kind == NODE_OVERLAY)
        overlay_reads(indices, graph, node, index, reads);
    else if (node->kind == NODE_VIEW || node->kind == NODE_GATHER)
        reads->at[0] = form_through(indices, index, graph_map(graph, node->map));
    for (int i = 0; i < 3; i++)
        if (reads->at[i] != NONE && graph_node(graph, node->operands[i])->count == 1)
            reads->at[i] = form_constant(indices, 0);
    if (node->kind == NODE_GATHER && graph_node(graph, node->operands[0])->count > 1) {
        const Map *along = graph_map(graph, node->other_map);
        Term data = {TERM_DATA, reads->at[1], node->operands[1], map_count(along)};
        /* Seen through its views, an index that is broadcast along a row does not depend on the column. */
        for (const Node *view; (view = graph_node(graph, (NodeId)data.detail))->kind == NODE_VIEW;) {
            data.base = form_through(indices, data.base, graph_map(graph, view->map));
            data.detail = view->operands[0];
        }
        FormId chosen = form_of_term(indices, data);
        reads->at[0] = form_add(indices, reads->at[0], 1, form_through(indices, chosen, along));
    }
}
