#include "graph/affine.h"

#include <stdlib.h>
#include <string.h>

#include "base/integer.h"
#include "graph/indexed.h"

/* Terms have extents of 2 or more, so an index that indexes real memory has fewer than 64; the rest is for sums that
 * have not been joined yet. */
enum { MAX_SUMMANDS = 128 };

/* An index under construction. */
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

static void sum_form(Indices *indices, Sum *sum, AffineId id, int64_t scale)
{
    const Affine *affine = affine_at(indices, id);
    sum->constant += scale * affine->constant;
    for (int i = 0; i < affine->count; i++)
        sum_term(indices, sum, affine->summands[i].term, scale * affine->summands[i].coefficient);
}

static void sum_new_term(Indices *indices, Sum *sum, Term term, int64_t coefficient)
{
    if (term.extent > 1)
        sum_term(indices, sum, intern(indices->job, &indices->terms, &term, sizeof term), coefficient);
}

/* Adds coefficient * (base / divisor % modulus), with no attempt to look inside the base. */
static void sum_digit(Indices *indices, Sum *sum, AffineId base, int64_t divisor, int64_t modulus, int64_t coefficient)
{
    int64_t reach = affine_at(indices, base)->high / divisor + 1;
    if (divisor == 1 && reach <= modulus)
        sum_form(indices, sum, base, coefficient);
    else
        sum_new_term(indices, sum, (Term){TERM_DIGIT, false, base, divisor, smaller(modulus, reach)}, coefficient);
}

bool digit_wraps(const Indices *indices, const Term *digit)
{
    return affine_at(indices, digit->base)->high / digit->detail >= digit->extent;
}

/* Replaces one pair of neighbouring digits by a single one. */
static bool join_digits(Indices *indices, Sum *sum)
{
    for (int i = 0; i < sum->count; i++) {
        Summand low = sum->summands[i];
        const Term *inner = term_at(indices, low.term);
        for (int j = 0; inner->kind == TERM_DIGIT && j < sum->count; j++) {
            Summand high = sum->summands[j];
            const Term *outer = term_at(indices, high.term);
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
        *(summand.coefficient < 0 ? low : high) += summand.coefficient * (term_at(indices, summand.term)->extent - 1);
    }
}

static AffineId sum_finish(Indices *indices, Sum *sum)
{
    while (join_digits(indices, sum))
        continue;
    union {
        Affine affine;
        char room[sizeof(Affine) + sizeof sum->summands];
    } key;
    Affine *affine = &key.affine;
    *affine = (Affine){.constant = sum->constant, .count = (int16_t)sum->count};
    sum_range(indices, sum, &affine->low, &affine->high);
    for (int i = 0; i < sum->count; i++) {
        const Term *term = term_at(indices, sum->summands[i].term);
        affine->summands[i] = sum->summands[i];
        affine->kinds |= 1U << term->kind;
        if (term->kind == TERM_VARIABLE) {
            affine->variables |= 1U << term->detail;
        } else {
            affine->kinds |= affine_at(indices, term->base)->kinds;
            affine->variables |= affine_at(indices, term->base)->variables;
            affine->depth = (int16_t)larger(affine->depth, affine_at(indices, term->base)->depth + 1);
        }
    }
    return intern(indices->job, &indices->affines, affine, sizeof *affine + (size_t)sum->count * sizeof(Summand));
}

static AffineId affine_of_term(Indices *indices, Term term)
{
    Sum sum;
    sum_start(&sum, 0);
    sum_new_term(indices, &sum, term, 1);
    return sum_finish(indices, &sum);
}

AffineId affine_constant(Indices *indices, int64_t value)
{
    Sum sum;
    sum_start(&sum, value);
    return sum_finish(indices, &sum);
}

AffineId affine_variable(Indices *indices, int variable, int64_t extent)
{
    return affine_of_term(indices, (Term){TERM_VARIABLE, false, NONE, variable, extent});
}

AffineId affine_add(Indices *indices, AffineId a, int64_t scale, AffineId b)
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
    const Term *term = term_at(indices, summand.term);
    int64_t sign = summand.coefficient < 0 ? -1 : 1, divisor = term->detail;
    AffineId base = term->base;
    if (term->kind != TERM_DIGIT || (term->extent % factor && digit_wraps(indices, term))) {
        base = affine_of_term(indices, *term);
        divisor = 1;
    }
    sum_digit(indices, quotient, base, divisor * factor, ceil_divide(term->extent, factor), sign);
    sum_digit(indices, remainder, base, divisor, factor, summand.coefficient);
}

/* Starts the quotient with what the divisor divides. Gives the rest, whose least value is below the divisor. */
static AffineId without_multiples(Indices *indices, AffineId id, int64_t divisor, Sum *quotient)
{
    const Affine *affine = affine_at(indices, id);
    Sum rest;
    sum_start(&rest, affine->constant);
    sum_start(quotient, 0);
    for (const Summand *each = affine->summands; each < affine->summands + affine->count; each++)
        sum_term(indices, each->coefficient % divisor ? &rest : quotient, each->term,
                 each->coefficient / (each->coefficient % divisor ? 1 : divisor));
    int64_t low, high;
    sum_range(indices, &rest, &low, &high);
    quotient->constant = floor_divide(low, divisor);
    rest.constant -= quotient->constant * divisor;
    return sum_finish(indices, &rest);
}

/* Writes an index as unit * upper + low, for the greatest unit that divides `divisor` and that the low part stays
 * below. That part can carry into no digit: it is the channel of a pixel that is rolled. Gives the unit. */
static int64_t split_off_low(Indices *indices, AffineId *index, int64_t divisor, Sum *low)
{
    const Affine *affine = affine_at(indices, *index);
    for (int64_t bound = INT64_MAX; affine->low >= 0;) {
        int64_t next = 0, unit = divisor, least, most;
        for (int i = 0; i < affine->count; i++)
            next = llabs(affine->summands[i].coefficient) < bound ? larger(next, llabs(affine->summands[i].coefficient))
                                                                  : next;
        for (int i = 0; i < affine->count; i++)
            unit = llabs(affine->summands[i].coefficient) >= next
                       ? common_divisor(unit, affine->summands[i].coefficient)
                       : unit;
        bound = next;
        if (unit == 1 || !next)
            break;
        if (unit == divisor)
            continue;
        Sum upper;
        sum_start(&upper, floor_divide(affine->constant, unit));
        sum_start(low, affine->constant - upper.constant * unit);
        for (const Summand *each = affine->summands; each < affine->summands + affine->count; each++)
            sum_term(indices, each->coefficient % unit ? low : &upper, each->term,
                     each->coefficient / (each->coefficient % unit ? 1 : unit));
        sum_range(indices, low, &least, &most);
        if (least >= 0 && most < unit) {
            *index = sum_finish(indices, &upper);
            return unit;
        }
    }
    sum_start(low, 0);
    return 1;
}

void affine_divide(Indices *indices, AffineId id, int64_t divisor, AffineId *quotient, AffineId *remainder)
{
    const Affine *affine = affine_at(indices, id);
    Sum above, below;
    sum_start(&above, 0);
    sum_start(&below, affine->constant);
    for (int i = 0; i < affine->count; i++) {
        Summand summand = affine->summands[i];
        int64_t step = llabs(summand.coefficient);
        if (step % divisor == 0)
            sum_term(indices, &above, summand.term, summand.coefficient / divisor);
        else if (divisor % step == 0 && term_at(indices, summand.term)->extent > divisor / step)
            split_term(indices, summand, divisor / step, &above, &below);
        else
            sum_term(indices, &below, summand.term, summand.coefficient);
    }
    int64_t low, high;
    sum_range(indices, &below, &low, &high);
    above.constant = floor_divide(low, divisor);
    below.constant -= above.constant * divisor;
    if (high - above.constant * divisor >= divisor) { /* the lower part can carry */
        AffineId upper = without_multiples(indices, id, divisor, &above);
        sum_start(&below, 0);
        int64_t unit = split_off_low(indices, &upper, divisor, &below);
        sum_digit(indices, &above, upper, divisor / unit, INT64_MAX, 1);
        sum_digit(indices, &below, upper, 1, divisor / unit, unit);
    }
    *quotient = sum_finish(indices, &above);
    *remainder = sum_finish(indices, &below);
}

AffineId affine_through(Indices *indices, AffineId affine, const Map *map)
{
    if (map->rank && map_is_identity(map))
        return affine;
    Sum sum;
    sum_start(&sum, map->offset);
    for (int64_t i = map->rank - 1; i >= 0; i--) {
        AffineId digit = affine;
        if (i)
            affine_divide(indices, affine, map->axes[i].size, &affine, &digit);
        sum_form(indices, &sum, digit, map->axes[i].stride);
    }
    return sum_finish(indices, &sum);
}

static Stride term_stride(const Indices *indices, const Term *term, int variable)
{
    if (term->kind == TERM_VARIABLE)
        return (Stride){term->detail == variable, 0, 0};
    const Affine *base = affine_at(indices, term->base);
    if (!(base->variables >> variable & 1))
        return (Stride){0, 0, 0};
    if (base->depth > 4) /* keeps the search short */
        return (Stride){0, 1, 0};
    Stride stride = affine_stride(indices, term->base, variable);
    if (!stride.step)
        return (Stride){0, stride.run, 0};
    if (term->kind == TERM_DATA)
        return (Stride){term->steady ? stride.step : 0, 1, 0};
    stride.run = common_divisor(stride.run, stride.grain);
    if (term->kind == TERM_DIGIT && term->detail > 1)
        return (Stride){0, common_divisor(stride.run, term->detail), 0};
    int64_t start = term->kind == TERM_WINDOW ? term->detail : 0;
    return (Stride){stride.step, common_divisor(stride.run, common_divisor(start, term->extent)), 0};
}

Stride affine_stride(const Indices *indices, AffineId id, int variable)
{
    const Affine *affine = affine_at(indices, id);
    Stride stride = {0, 0, affine->constant};
    for (int i = 0; i < affine->count; i++) {
        Summand summand = affine->summands[i];
        Stride own = term_stride(indices, term_at(indices, summand.term), variable);
        stride.step += own.step * summand.coefficient;
        stride.run = common_divisor(stride.run, own.run);
        if (!own.step)
            stride.grain = common_divisor(stride.grain, summand.coefficient);
    }
    return stride;
}

int64_t affine_spread(const Indices *indices, AffineId id)
{
    const Affine *affine = affine_at(indices, id);
    double product = 1;
    for (int i = 0; i < affine->count; i++)
        product *= (double)term_at(indices, affine->summands[i].term)->extent;
    return product < (double)(affine->high - affine->low) ? (int64_t)product : affine->high - affine->low + 1;
}

static int64_t affine_sample(const Indices *indices, AffineId id, int64_t variable)
{
    const Affine *affine = affine_at(indices, id);
    int64_t value = affine->constant;
    for (int i = 0; i < affine->count; i++) {
        const Term *term = term_at(indices, affine->summands[i].term);
        int64_t own = term->kind == TERM_VARIABLE ? variable : affine_sample(indices, term->base, variable);
        if (term->kind == TERM_DIGIT)
            own = llabs(own) / term->detail % term->extent;
        else if (term->kind == TERM_WINDOW)
            own -= term->detail + floor_divide(own - term->detail, term->extent) * term->extent;
        else if (term->kind == TERM_DATA && !term->steady)
            own = (int64_t)(hash_bytes(&own, sizeof own) % (uint64_t)term->extent);
        value = (int64_t)((uint64_t)value + (uint64_t)own * (uint64_t)affine->summands[i].coefficient);
    }
    return value % ((int64_t)1 << 60);
}

/* The median of three samples, since any one may cross the end of a row. */
int64_t affine_jump(const Indices *indices, AffineId index, int64_t distance, int64_t count)
{
    int64_t jumps[3];
    for (int turn = 0; turn < 3; turn++) {
        int64_t from = 3 * distance < count ? turn * distance : 0;
        jumps[turn] = llabs(affine_sample(indices, index, from + distance) - affine_sample(indices, index, from));
    }
    return clamped(jumps[0], smaller(jumps[1], jumps[2]), larger(jumps[1], jumps[2]));
}

void affine_visit(const Indices *indices, AffineId id, TermKind kind, void (*visit)(const Term *term, void *context),
                  void *context)
{
    const Affine *affine = affine_at(indices, id);
    for (int i = 0; affine->kinds >> kind & 1 && i < affine->count; i++) {
        const Term *term = term_at(indices, affine->summands[i].term);
        if (term->kind == (int16_t)kind)
            visit(term, context);
        if (term->kind != TERM_VARIABLE)
            affine_visit(indices, term->base, kind, visit, context);
    }
}

AffineId affine_place_in(Indices *indices, AffineId offset, const Map *map)
{
    AffineId found = affine_constant(indices, 0), digit, unused;
    int64_t place = map_count(map);
    for (int i = 0; i < map->rank; i++) {
        affine_divide(indices, offset, map->axes[i].stride, &digit, &unused);
        affine_divide(indices, digit, map->axes[i].size, &unused, &digit);
        place /= map->axes[i].size;
        found = affine_add(indices, found, place, digit);
    }
    return found;
}

AffineId affine_unbounded(Indices *indices, AffineId index)
{
    const Affine *affine = affine_at(indices, index);
    if (!(affine->kinds & 1U << TERM_WINDOW))
        return index;
    AffineId sum = affine_constant(indices, affine->constant);
    for (const Summand *each = affine->summands; each < affine->summands + affine->count; each++) {
        Term term = *term_at(indices, each->term);
        sum = affine_add(indices, sum, each->coefficient,
                         term.kind == TERM_WINDOW ? affine_add(indices, affine_unbounded(indices, term.base), -1,
                                                               affine_constant(indices, term.detail))
                                                  : affine_of_term(indices, term));
    }
    return sum;
}

/* A coordinate within a bound, or NONE if it is never inside. Notes the bound in `reads` unless it always holds. */
static AffineId enter_window(Indices *indices, Bound bound, Reads *reads)
{
    const Affine *affine = affine_at(indices, bound.index);
    if (affine->high < bound.start || affine->low >= bound.start + bound.size)
        return NONE;
    if (affine->low >= bound.start && affine->high < bound.start + bound.size)
        return bound.start ? affine_add(indices, bound.index, 1, affine_constant(indices, -bound.start)) : bound.index;
    reads->bounds[reads->bound_count++] = bound;
    return affine_of_term(indices, (Term){TERM_WINDOW, false, bound.index, bound.start, bound.size});
}

static AffineId substitute_term(Indices *indices, Term term, AffineId variable)
{
    if (term.kind == TERM_VARIABLE)
        return variable;
    AffineId base = affine_substitute(indices, term.base, variable), unused;
    if (term.kind == TERM_DIGIT) {
        bool wraps = digit_wraps(indices, &term);
        affine_divide(indices, base, term.detail, &base, &unused);
        if (wraps)
            affine_divide(indices, base, term.extent, &unused, &base);
        return base;
    }
    const Affine *range = affine_at(indices, base);
    if (term.kind == TERM_WINDOW && range->low >= term.detail && range->high < term.detail + term.extent)
        return affine_add(indices, base, 1, affine_constant(indices, -term.detail));
    term.base = base;
    return affine_of_term(indices, term);
}

AffineId affine_substitute(Indices *indices, AffineId id, AffineId variable)
{
    const Affine *affine = affine_at(indices, id);
    AffineId result = affine_constant(indices, affine->constant);
    for (int i = 0; i < affine->count; i++) {
        AffineId term = substitute_term(indices, *term_at(indices, affine->summands[i].term), variable);
        result = affine_add(indices, result, affine->summands[i].coefficient, term);
    }
    return result;
}

/* The index in an overlay's piece, or NONE if `index` is never in it. */
static AffineId enter_piece(Indices *indices, AffineId index, const Map *map, Reads *reads)
{
    int64_t start = map->offset, place = map_count(map);
    AffineId inside = affine_constant(indices, 0);
    for (int i = 0; i < map->rank; i++) {
        MapAxis axis = map->axes[i];
        AffineId coordinate;
        affine_divide(indices, index, axis.stride, &coordinate, &index);
        coordinate = enter_window(indices, (Bound){coordinate, start / axis.stride, axis.size}, reads);
        if (coordinate == NONE)
            return NONE;
        start %= axis.stride;
        place /= axis.size;
        inside = affine_add(indices, inside, place, coordinate);
    }
    return enter_window(indices, (Bound){index, start, 1}, reads) == NONE ? NONE : inside;
}

static void overlay_reads(Indices *indices, const Graph *graph, const Node *node, AffineId index, Reads *reads)
{
    reads->at[0] = enter_piece(indices, index, graph_map(graph, node->map), reads);
    if (reads->at[0] == NONE)
        reads->bound_count = 0;
    if (reads->at[0] == NONE && node->operands[1] == NONE)
        reads->at[0] = affine_constant(indices, 0);
    else if (reads->at[0] != NONE && !reads->bound_count)
        reads->at[1] = NONE;
}

void node_reads(Indices *indices, const Graph *graph, NodeId id, AffineId index, Reads *reads)
{
    const Node *node = graph_node(graph, id);
    reads->bound_count = 0;
    for (int i = 0; i < 3; i++)
        reads->at[i] = node->operands[i] == NONE ? NONE : index;
    if (node->kind == NODE_OVERLAY)
        overlay_reads(indices, graph, node, index, reads);
    else if (node->kind == NODE_VIEW || node->kind == NODE_GATHER)
        reads->at[0] = affine_through(indices, index, graph_map(graph, node->map));
    if (node->kind == NODE_SCATTER) {
        Map places = scatter_index_map(graph, node);
        reads->at[1] = affine_through(indices, index, &places);
        reads->at[2] = NONE;
    }
    for (int i = 0; i < 3; i++)
        if (reads->at[i] != NONE && graph_node(graph, node->operands[i])->count == 1)
            reads->at[i] = affine_constant(indices, 0);
    if (node->kind == NODE_GATHER && graph_node(graph, node->operands[0])->count > 1) {
        const Map *along = graph_map(graph, node->other_map);
        Term data = {TERM_DATA, (int16_t)(node->flags & STEADY), reads->at[1], node->operands[1], map_count(along)};
        /* Seen through its views, an index that is broadcast along a row does not depend on the column. */
        for (const Node *view; (view = graph_node(graph, (NodeId)data.detail))->kind == NODE_VIEW;) {
            data.base = affine_through(indices, data.base, graph_map(graph, view->map));
            data.detail = view->operands[0];
        }
        AffineId chosen = affine_of_term(indices, data);
        reads->at[0] = affine_add(indices, reads->at[0], 1, affine_through(indices, chosen, along));
    }
}

AffineId scatter_destination(Indices *indices, const Graph *graph, NodeId id, AffineId index)
{
    const Node *node = graph_node(graph, id);
    const Map *along = graph_map(graph, node->other_map);
    Reads reads;
    node_reads(indices, graph, id, index, &reads);
    AffineId chosen =
        affine_of_term(indices, (Term){TERM_DATA, false, reads.at[1], node->operands[1], map_count(along)});
    return affine_add(indices, affine_through(indices, index, graph_map(graph, node->map)), 1,
                      affine_through(indices, chosen, along));
}
