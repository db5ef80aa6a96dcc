/* Attention as two products and a softmax. The scores are stored, which for a few queries is little beside the keys. */
#include <math.h>

#include "ops/op.h"

enum { QUERY, KEY, VALUE };

enum {
    FEW_QUERIES = 16, /* for more, the keys are transposed first: a sum along a head is too short for lanes */
    LINE = 16
};

/* The operands after those three, by their positions in a row's form. */
typedef struct Settings {
    int mask, dropout, causal, scale;
    bool grouped; /* several heads of queries may share one of keys and values */
} Settings;

static Tensor for_each_head(const Call *call, const Tensor *tensor, bool grouped)
{
    const Shape *queries = &tensor_at(call, QUERY)->shape;
    if (!grouped)
        return *tensor;
    if (queries->rank < 3 || tensor->shape.rank < 3)
        refuse(call, "grouped heads need three dimensions");
    int64_t heads = queries->sizes[queries->rank - 3], own = tensor->shape.sizes[tensor->shape.rank - 3];
    if (!own || heads % own)
        refuse(call, "%lld heads of keys or values do not divide %lld of queries", (long long)own, (long long)heads);
    return tensor_repeated(tensor, tensor->shape.rank - 3, heads / own, true);
}

static Expr masked(const Call *call, const Settings *settings, const Frame *frame, Expr scores)
{
    const Tensor *mask = tensor_at(call, settings->mask);
    Expr hidden = number(scores, -INFINITY);
    AxisSet keys = 1U << (frame->shape.rank - 1);
    if (mask && mask->dtype != BOOL && !is_floating(mask->dtype))
        refuse(call, "the mask must be of bools or floats, not %s", DTYPES[mask->dtype].name);
    if (mask)
        scores = add(scores, mask->dtype == BOOL ? choose(frame_read(frame, mask, BOOL), number(scores, 0), hidden)
                                                 : frame_read(frame, mask, type_of(scores)));
    if (!flag_at(call, settings->causal))
        return scores;
    return choose(at_most(frame_position(frame, keys, I32), frame_position(frame, keys >> 1, I32)), scores, hidden);
}

/* A contiguous copy, but that its rows are padded. */
static Tensor in_whole_lines(const Tensor *tensor)
{
    Graph *graph = tensor_graph(tensor);
    int last = tensor->shape.rank - 1;
    int64_t before[MAX_AXES] = {0}, after[MAX_AXES] = {0};
    after[last] = -tensor->shape.sizes[last] & (LINE - 1);
    Tensor copy =
        tensor_padded(tensor, frame_contiguous(graph, &tensor->shape), before, after, literal_real(graph, F32, 0));
    Frame frame = frame_contiguous(graph, &copy.shape);
    copy = frame_laid_out(&frame, &copy);
    return tensor_narrow(&copy, last, 0, tensor->shape.sizes[last]);
}

static Tensor transposed_keys(const Call *call, bool grouped)
{
    const Shape *queries = &tensor_at(call, QUERY)->shape;
    bool few = queries->sizes[queries->rank - 2] <= FEW_QUERIES;
    Tensor keys = few ? for_each_head(call, tensor_at(call, KEY), grouped) : *tensor_at(call, KEY);
    keys = tensor_transpose(&keys, keys.shape.rank - 2, keys.shape.rank - 1);
    if (few)
        return keys;
    keys = in_whole_lines(&keys);
    return for_each_head(call, &keys, grouped);
}

static Tensor scores_of(const Call *call, const Settings *settings)
{
    const Tensor *query = tensor_at(call, QUERY);
    require_dtype(call, query->dtype);
    for (int i = QUERY; i <= VALUE; i++)
        if (tensor_at(call, i)->dtype != query->dtype || tensor_at(call, i)->shape.rank < 2)
            refuse(call, "queries, keys and values must have one type, and two dimensions at least");
    if (pinned_real(&call->arguments[settings->dropout]) != 0)
        fail(call->job, BZ_UNSUPPORTED, "attention with dropout is not supported");
    DType wide = computing_type(query->dtype);
    Tensor raw = wide_product(call, *query, transposed_keys(call, settings->grouped), wide);
    Frame frame = frame_contiguous(call->graph, &raw.shape);
    int64_t width = query->shape.sizes[query->shape.rank - 1];
    Expr factor = given(call, settings->scale) ? scalar_at(call, settings->scale, wide)
                                               : known_real(call->graph, wide, width ? 1 / sqrt((double)width) : 1);
    return frame_holding(&frame, masked(call, settings, &frame, mul(frame_read(&frame, &raw, wide), factor)));
}

/* It lies in memory as the queries do, if it has their sizes. */
static Tensor attended(const Call *call, const Settings *settings, const Tensor *scores)
{
    const Tensor *query = tensor_at(call, QUERY);
    Frame frame = frame_like(scores);
    Tensor shares = frame_holding(
        &frame, softmax_over(&frame, 1U << (frame.shape.rank - 1), frame_read(&frame, scores, scores->dtype), true));
    Tensor sums =
        wide_product(call, shares, for_each_head(call, tensor_at(call, VALUE), settings->grouped), scores->dtype);
    frame = frame_like(shape_equal(&sums.shape, &query->shape) ? query : &sums);
    return frame_clone(&frame, &sums, query->dtype);
}

static Value bind_attention(const Call *call)
{
    Settings settings = {3, 4, 5, 6, flag_at(call, 7)};
    Tensor scores = scores_of(call, &settings);
    return tensor_value(attended(call, &settings, &scores));
}

/* Its second result has the logarithm of each softmax's divisor; 0 for a query that sees no key. */
static Value bind_flash_attention(const Call *call)
{
    Settings settings = {5, 3, 4, 6, true};
    if (tensor_at(call, QUERY)->shape.rank != 4)
        refuse(call, "the queries must have four dimensions");
    Tensor scores = scores_of(call, &settings);
    Frame frame = frame_contiguous(call->graph, &scores.shape), rows = frame_without(&frame, 1U << 3);
    Expr x = frame_read(&frame, &scores, scores.dtype), found[2];
    frame_combine(&frame, 1U << 3, EXPONENTIALS, (Expr[]){x, number(x, 1)}, found);
    Tensor logarithms = frame_holding(
        &rows, only_if(binary(NOT_EQUAL, found[0], number(x, -INFINITY)), add(found[0], unary(LOG, found[1]))));
    rows.order[1] = 2;
    rows.order[2] = 1;
    logarithms = frame_clone(&rows, &logarithms, scores.dtype);
    return pair_value(attended(call, &settings, &scores), tensor_drop(&logarithms, 1U << 3));
}

static const Op OPS[] = {
    {"scaled_dot_product_attention",
     "Tensor query, Tensor key, Tensor value, Tensor? attn_mask=None, float dropout_p=0.0, bool is_causal=False, "
     "float? scale=None, bool enable_gqa=False",
     FLOATS, bind_attention},
    {"_scaled_dot_product_flash_attention_for_cpu",
     "Tensor query, Tensor key, Tensor value, float dropout_p=0.0, bool is_causal=False, Tensor? attn_mask=None, "
     "float? scale=None",
     FLOATS, bind_flash_attention},
};

FAMILY(ATTENTION_OPS, "Attention", OPS);
