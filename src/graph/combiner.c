#include "graph/combiner.h"

#include <math.h>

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
    joined[0] = rows->whole ? mean_of_whole_rows(rows, means) : weighted_mean(rows, means, counts, joined[2]);
    Expr distance = sub(means, spread(rows, joined[0]));
    joined[1] = rows->whole ? total(rows, ADD, square(distance))
                            : total(rows, ADD, mul_add(mul(distance, counts), distance, fields[1]));
}

/* Part of a row may be all minus infinity, and then adds nothing. */
static void join_exponentials(const Rows *rows, const Expr *fields, Expr *joined)
{
    Expr peak = joined[0] = total(rows, MAX, fields[0]);
    if (!rows->whole) {
        peak = only_if(binary(NOT_EQUAL, peak, number(peak, -INFINITY)), peak);
        peak.graph->flags = SUMMED;
    }
    Expr term = unary(EXP, sub(fields[0], spread(rows, peak)));
    joined[1] = total(rows, ADD, rows->whole ? term : mul(term, fields[1]));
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
    int fields, counter;
    Primitive neutral[MAX_FIELDS]; /* the tuple of their identities leaves any other unchanged */
    bool prefers_passes;
} COMBINERS[] = {
    [MOMENTS - PRIMITIVE_COUNT] = {"moments", join_moments, 3, 2, {ADD, ADD, ADD}, true},
    [EXPONENTIALS - PRIMITIVE_COUNT] = {"exponentials", join_exponentials, 2, NONE, {MAX, ADD}, true},
    [FIRST_GREATEST - PRIMITIVE_COUNT] = {"first_greatest", join_greatest, 2, NONE, {MAX, MIN}},
    [FIRST_LEAST - PRIMITIVE_COUNT] = {"first_least", join_least, 2, NONE, {MIN, MIN}},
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

int combiner_counter(int combiner)
{
    return is_tuple(combiner) ? ROW_OF(combiner).counter : NONE;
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
