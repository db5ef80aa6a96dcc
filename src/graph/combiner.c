#include "graph/combiner.h"

#include <math.h>

#include "base/integer.h"

/* The tuples that a formula joins. */
typedef struct Rows {
    Map kept, reduced;
    bool whole;    /* they are all the elements of each result, as the op gave them */
    bool unrolled; /* a total is written out, term by term */
} Rows;

static Expr total(const Rows *rows, Primitive primitive, Expr x)
{
    if (!rows->unrolled)
        return (Expr){x.graph, graph_reduce(x.graph, primitive, x.id, &rows->kept, &rows->reduced)};
    Map term = rows->kept;
    Expr joined = view(x, &term);
    for (int64_t i = 1; i < map_count(&rows->reduced); i++) {
        term.offset = map_apply(&rows->reduced, i);
        joined = binary(primitive, joined, view(x, &term));
    }
    return joined;
}

/* A result, at each of its tuples. */
static Expr spread(const Rows *rows, Expr x)
{
    Map map = map_spread(&rows->kept, &rows->reduced);
    return view(x, &map);
}

/* Where the first element is near the mean, the distances to it keep digits that a plain sum loses, and equal elements
 * have exactly their own value for a mean, however large. */
static Expr mean_of_whole_rows(const Rows *rows, Expr x)
{
    Expr share = known_real(x.graph, type_of(x), 1 / (double)map_count(&rows->reduced)), first = view(x, &rows->kept);
    Expr shift = mul(total(rows, ADD, sub(x, spread(rows, first))), share);
    return choose(less(scale(unary(ABS, shift), 16), unary(ABS, first)), add(first, shift),
                  mul(total(rows, ADD, x), share));
}

/* The 16-bit float that x widens; else NO_DTYPE. */
static DType half_beneath(Expr x)
{
    const Node *node = graph_node(x.graph, x.id);
    while (node->dtype == F32 && (node->kind == NODE_VIEW || (node->kind == NODE_POINTWISE && node->primitive == CAST)))
        node = graph_node(x.graph, node->operands[0]);
    return node->dtype == F16 || node->dtype == BF16 ? node->dtype : NO_DTYPE;
}

/* Their plain sum has digits to spare, once a power of two keeps it from overflowing. Equal elements leave a mean
 * that is within rounding of their value. */
static Expr mean_of_halves(const Rows *rows, Expr x, DType half)
{
    int64_t count = map_count(&rows->reduced);
    double room = (double)ceil_power_of_two(count);
    Expr sum = total(rows, ADD, summed_product(x, known_real(x.graph, F32, 1 / room)));
    Expr mean = mul(sum, known_real(x.graph, F32, room / (double)count)), near = cast(cast(mean, half), F32);
    return choose(less(scale(unary(ABS, sub(near, mean)), 0x1p22), unary(ABS, mean)), near, mean);
}

/* An estimate, and then the mean distance to that. Weights come first, so that no sum overflows. */
static Expr weighted_mean(const Rows *rows, Expr means, Expr counts, Expr count)
{
    Expr share = intrinsic(RECIPROCAL, binary(MAX, count, number(count, 1)));
    Expr estimate = total(rows, ADD, mul(means, mul(counts, spread(rows, share))));
    Expr shift = total(rows, ADD, mul(sub(means, spread(rows, estimate)), counts));
    return choose(is_finite(shift), mul_add(shift, share, estimate), estimate);
}

static void join_moments(const Rows *rows, const Expr *fields, Expr *joined)
{
    Expr means = fields[0], counts = fields[2];
    joined[2] =
        rows->whole ? known_integer(means.graph, type_of(means), map_count(&rows->reduced)) : total(rows, ADD, counts);
    joined[0] = !rows->whole                      ? weighted_mean(rows, means, counts, joined[2])
                : half_beneath(means) != NO_DTYPE ? mean_of_halves(rows, means, half_beneath(means))
                                                  : mean_of_whole_rows(rows, means);
    Expr distance = sub(means, spread(rows, joined[0]));
    joined[1] = rows->whole ? total(rows, ADD, summed_product(distance, distance))
                            : total(rows, ADD, mul_add(mul(distance, counts), distance, fields[1]));
}

/* Gives each tuple's factor. Part of a row may be all minus infinity, and then adds nothing. */
static Expr rescale_exponentials(const Rows *rows, const Expr *fields, Expr *joined)
{
    Expr peak = joined[0] = total(rows, MAX, fields[0]);
    if (!rows->whole) {
        peak = only_if(binary(NOT_EQUAL, peak, number(peak, -INFINITY)), peak);
        peak.graph->flags = SUMMED;
    }
    Expr term = unary(EXP, sub(fields[0], spread(rows, peak)));
    joined[1] = total(rows, ADD, rows->whole ? term : mul(term, fields[1]));
    return term;
}

static void join_exponentials(const Rows *rows, const Expr *fields, Expr *joined)
{
    rescale_exponentials(rows, fields, joined);
}

static void join_attended(const Rows *rows, const Expr *fields, Expr *joined)
{
    joined[2] = total(rows, ADD, mul(rescale_exponentials(rows, fields, joined), fields[2]));
}

static void join_extremes(const Rows *rows, Primitive extreme, const Expr *fields, Expr *joined)
{
    Expr x = fields[0], position = fields[1];
    joined[0] = total(rows, extreme, x);
    Expr found = equal(x, spread(rows, joined[0]));
    Expr never = literal_integer(x.graph, type_of(position), dtype_highest_integer(type_of(position)));
    joined[1] = total(rows, MIN, choose(is_floating(type_of(x)) ? either(found, is_nan(x)) : found, position, never));
}

static void join_greatest(const Rows *rows, const Expr *fields, Expr *joined)
{
    join_extremes(rows, MAX, fields, joined);
}

static void join_least(const Rows *rows, const Expr *fields, Expr *joined)
{
    join_extremes(rows, MIN, fields, joined);
}

static const struct {
    const char *name;
    void (*join)(const Rows *rows, const Expr *fields, Expr *joined);
    int fields;
    unsigned apart;
    Primitive neutral[MAX_FIELDS]; /* the tuple of their identities leaves any other unchanged */
    bool prefers_passes;
} COMBINERS[] = {
    [MOMENTS - PRIMITIVE_COUNT] = {"moments", join_moments, 3, 1U << 2, {ADD, ADD, ADD}, true},
    [EXPONENTIALS - PRIMITIVE_COUNT] = {"exponentials", join_exponentials, 2, 0, {MAX, ADD}, true},
    [ATTENDED - PRIMITIVE_COUNT] = {"attended", join_attended, 3, 1U | 1U << 1, {MAX, ADD, ADD}},
    [FIRST_GREATEST - PRIMITIVE_COUNT] = {"first_greatest", join_greatest, 2, 0, {MAX, MIN}},
    [FIRST_LEAST - PRIMITIVE_COUNT] = {"first_least", join_least, 2, 0, {MIN, MIN}},
};

#define ROW_OF(combiner) COMBINERS[(combiner) - PRIMITIVE_COUNT]

int combiner_fields(int combiner)
{
    return is_tuple(combiner) ? ROW_OF(combiner).fields : 1;
}

const char *combiner_name(int combiner)
{
    return is_tuple(combiner) ? ROW_OF(combiner).name : PRIMITIVES[combiner].name;
}

unsigned combiner_fields_apart(int combiner)
{
    return is_tuple(combiner) ? ROW_OF(combiner).apart : 0;
}

Number combiner_identity(int combiner, int field, DType dtype)
{
    return primitive_identity(is_tuple(combiner) ? ROW_OF(combiner).neutral[field] : (Primitive)combiner, dtype);
}

bool combiner_prefers_passes(int combiner)
{
    return is_tuple(combiner) && ROW_OF(combiner).prefers_passes;
}

void graph_add_reduction(Graph *graph, Node node, NodeId *results)
{
    results[0] = graph_add(graph, node, TIER_DEVICE, (Number){0});
    for (int field = 1; field < MAX_FIELDS && node.operands[field] != NONE; field++) {
        Node other = node_blank(NODE_FIELD, graph_dtype(graph, node.operands[field]), node.count);
        other.operands[0] = results[0];
        other.detail = field;
        results[field] = graph_add(graph, other, TIER_DEVICE, (Number){0});
    }
}

void graph_reduce_tuples(Graph *graph, int combiner, const NodeId *sources, const Map *kept, const Map *reduced,
                         NodeId *results)
{
    Node node = node_blank(NODE_REDUCE, graph_dtype(graph, sources[0]), map_count(kept));
    bool empty = !node.count || !map_count(reduced);
    for (int field = 0; field < combiner_fields(combiner); field++) {
        DType dtype = graph_dtype(graph, sources[field]);
        node.operands[field] = sources[field];
        results[field] = empty ? graph_constant(graph, dtype, combiner_identity(combiner, field, dtype), TIER_LITERAL)
                               : sources[field];
    }
    if (empty || !reduced->rank)
        return;
    node.primitive = (uint8_t)combiner;
    node.flags = graph->flags & (is_tuple(combiner) ? ~0 : CONTRACTS);
    node.map = graph_add_map(graph, kept);
    node.other_map = graph_add_map(graph, reduced);
    graph_add_reduction(graph, node, results);
}

static void join(Graph *graph, const Node *node, const Rows *rows, const NodeId *sources, NodeId *results)
{
    Expr fields[MAX_FIELDS] = {0}, joined[MAX_FIELDS];
    for (int field = 0; field < ROW_OF(node->primitive).fields; field++)
        fields[field] = (Expr){graph, sources[field]};
    graph->flags = node->flags & APPROXIMATE;
    ROW_OF(node->primitive).join(rows, fields, joined);
    graph->flags = 0;
    for (int field = 0; field < ROW_OF(node->primitive).fields; field++)
        results[field] = joined[field].id;
}

void graph_reduce_in_passes(Graph *graph, const Node *node, NodeId *results)
{
    Rows rows = {graph_map_copy(graph, node->map), graph_map_copy(graph, node->other_map), true};
    join(graph, node, &rows, node->operands, results);
}

void graph_reduce_by_terms(Graph *graph, const Node *node, NodeId *results)
{
    Rows rows = {graph_map_copy(graph, node->map), graph_map_copy(graph, node->other_map), true, true};
    if (is_tuple(node->primitive))
        join(graph, node, &rows, node->operands, results);
    else
        *results = total(&rows, node->primitive, (Expr){graph, node->operands[0]}).id;
}

const Formula *combiner_formula(const Graph *graph, const Node *node, bool precise)
{
    Formula *formula = NEW(graph->job, Formula, 1);
    *formula = (Formula){{.job = graph->job, .statement = NONE}, combiner_fields(node->primitive)};
    NodeId sources[MAX_FIELDS] = {0};
    for (int field = 0; field < formula->fields; field++) {
        DType dtype = graph_dtype(graph, node->operands[field]);
        Node source = node_blank(NODE_LOAD, precise && is_floating(dtype) ? F64 : dtype, 2);
        source.detail = field;
        sources[field] = graph_add(&formula->graph, source, TIER_DEVICE, (Number){0});
    }
    Rows rows = {.reduced = map_line(2, 1, 0)};
    if (is_tuple(node->primitive))
        join(&formula->graph, node, &rows, sources, formula->results);
    else
        formula->results[0] = total(&rows, node->primitive, (Expr){&formula->graph, sources[0]}).id;
    return formula;
}
