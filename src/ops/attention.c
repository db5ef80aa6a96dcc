/* Attention as two products and a softmax. The scores are stored, which for a few queries is little beside the keys.
 * On a GPU, the softmax of very few runs along with the second product, which can then be split along the keys. Very
 * many keys go in parts, each with a softmax of its own.
 * On a CPU, many queries go in blocks, one after another, so that their scores never leave the cache. */
#include <math.h>

#include "base/integer.h"
#include "ops/op.h"

enum { QUERY, KEY, VALUE };

enum {
    FEW_QUERIES = 16, /* for more, a CPU transposes the keys first: a sum along a head is too short for lanes */
    ONLINE_ROWS = 4,  /* that share their values: for more, the arithmetic needs tensor cores */
    PART_KEYS = 1024,
    FEWEST_PARTS = 4,
    PARTS_LAUNCHES = 8, /* bytes of values that repay the kernel of those softmaxes, in the time of a launch */
    MANY_QUERIES = 256,
    CACHED_SCORES = 1 << 20,
    BLOCK_GRAIN = 48, /* queries: whole tiles of a product, and whole lines of the keys that they see */
    MOST_BLOCKS = 32  /* of one sequence, and twice that of a batch: each adds to the plan */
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

/* Some queries, with all that they meet. */
typedef struct Queries {
    Tensor queries, keys, values, mask; /* the keys are transposed; the mask may have no storage */
    int64_t first;                      /* query */
} Queries;

static Expr masked(const Call *call, const Settings *settings, const Queries *block, const Frame *frame, Expr scores)
{
    const Tensor *mask = &block->mask;
    Expr hidden = number(scores, -INFINITY);
    AxisSet keys = 1U << (frame->shape.rank - 1);
    if (mask->storage)
        scores = add(scores, mask->dtype == BOOL ? choose(frame_read(frame, mask, BOOL), number(scores, 0), hidden)
                                                 : frame_read(frame, mask, type_of(scores)));
    if (!flag_at(call, settings->causal))
        return scores;
    Expr query = add(frame_position(frame, keys >> 1, I32), known_integer(call->graph, I32, block->first));
    return choose(at_most(frame_position(frame, keys, I32), query), scores, hidden);
}

static Tensor transposed_keys(const Call *call, bool grouped)
{
    const Shape *queries = &tensor_at(call, QUERY)->shape;
    bool few = call->on_gpu || queries->sizes[queries->rank - 2] <= FEW_QUERIES;
    Tensor keys = few ? for_each_head(call, tensor_at(call, KEY), grouped) : *tensor_at(call, KEY);
    keys = tensor_transpose(&keys, keys.shape.rank - 2, keys.shape.rank - 1);
    if (few)
        return keys;
    keys = tensor_in_panels(call, keys);
    return for_each_head(call, &keys, grouped);
}

/* Values that were split into heads lie far apart, and many queries would miss the cache at each. */
static Tensor values_of(const Call *call, bool grouped)
{
    const Shape *queries = &tensor_at(call, QUERY)->shape;
    Tensor values = *tensor_at(call, VALUE);
    if (!call->on_gpu && queries->sizes[queries->rank - 2] >= MANY_QUERIES)
        values = tensor_in_panels(call, values);
    return for_each_head(call, &values, grouped);
}

static Queries all_queries(const Call *call, const Settings *settings)
{
    const Tensor *query = tensor_at(call, QUERY), *mask = tensor_at(call, settings->mask);
    require_dtype(call, query->dtype);
    for (int i = QUERY; i <= VALUE; i++)
        if (tensor_at(call, i)->dtype != query->dtype || tensor_at(call, i)->shape.rank < 2)
            refuse(call, "queries, keys and values must have one type, and two dimensions at least");
    if (mask && mask->dtype != BOOL && !is_floating(mask->dtype))
        refuse(call, "the mask must be of bools or floats, not %s", DTYPES[mask->dtype].name);
    if (pinned_real(&call->arguments[settings->dropout]) != 0)
        fail(call->job, BZ_UNSUPPORTED, "attention with dropout is not supported");
    return (Queries){*query, transposed_keys(call, settings->grouped), values_of(call, settings->grouped),
                     mask ? *mask : (Tensor){0}};
}

static Tensor scores_of(const Call *call, const Settings *settings, const Queries *block)
{
    DType wide = computing_type(block->queries.dtype);
    Tensor raw = wide_product(call, block->queries, block->keys, wide);
    Frame frame = frame_contiguous(call->graph, &raw.shape);
    int64_t width = block->queries.shape.sizes[block->queries.shape.rank - 1];
    Expr factor = given(call, settings->scale) ? scalar_at(call, settings->scale, wide)
                                               : known_real(call->graph, wide, width ? 1 / sqrt((double)width) : 1);
    return frame_holding(&frame, masked(call, settings, block, &frame, mul(frame_read(&frame, &raw, wide), factor)));
}

/* Joins each (greatest score, sum of shares, sum of values) along an axis. A query that sees no key gets zeros. */
static Tensor weighted_mean(const Frame *frame, int axis, const Expr *sources)
{
    Expr found[3];
    frame_combine(frame, 1U << axis, ATTENDED, sources, found);
    Tensor sized = tensor_drop(&(Tensor){.shape = frame->shape}, 1U << axis);
    Frame kept = frame_contiguous(frame->graph, &sized.shape);
    return frame_holding(&kept,
                         only_if(binary(NOT_EQUAL, found[0], number(found[0], -INFINITY)), divide(found[2], found[1])));
}

static Tensor attended_online(const Call *call, Tensor scores, Tensor values)
{
    scores = tensor_unsqueeze(&scores, scores.shape.rank);
    values = tensor_unsqueeze(&values, values.shape.rank - 2);
    Shape shape = shape_broadcast(call->job, &scores.shape, &values.shape);
    Frame frame = frame_contiguous(call->graph, &shape);
    Expr x = frame_read(&frame, &scores, scores.dtype);
    Expr sources[] = {x, number(x, 1), frame_read(&frame, &values, scores.dtype)};
    call->graph->flags = CONTRACTS;
    Tensor mean = weighted_mean(&frame, shape.rank - 2, sources);
    call->graph->flags = 0;
    return mean;
}

/* Pads the keys' axis to whole parts, whose number becomes the first axis. */
static Tensor in_parts(const Tensor *tensor, int axis, double fill)
{
    Graph *graph = tensor_graph(tensor);
    int64_t before[MAX_AXES] = {0}, after[MAX_AXES] = {0};
    after[axis] = -tensor->shape.sizes[axis] & (PART_KEYS - 1);
    Tensor parts = after[axis] ? tensor_padded(tensor, frame_contiguous(graph, &tensor->shape), before, after,
                                               literal_real(graph, F32, fill))
                               : *tensor;
    parts = tensor_unsqueeze(&parts, 0);
    parts.shape.sizes[0] = parts.shape.sizes[axis + 1] / PART_KEYS;
    parts.shape.sizes[axis + 1] = PART_KEYS;
    parts.strides[0] = PART_KEYS * parts.strides[axis + 1];
    return parts;
}

static Tensor attended_in_parts(const Call *call, const Settings *settings, Tensor scores)
{
    int last = scores.shape.rank;
    Tensor values = in_parts(tensor_at(call, VALUE), last - 2, 0);
    values = for_each_head(call, &values, settings->grouped);
    scores = in_parts(&scores, last - 1, -INFINITY);
    Frame frame = frame_contiguous(call->graph, &scores.shape), rows = frame_without(&frame, 1U << last);
    Expr x = frame_read(&frame, &scores, scores.dtype), found[2];
    frame_combine(&frame, 1U << last, EXPONENTIALS, (Expr[]){x, number(x, 1)}, found);
    Tensor greatest = frame_holding(&rows, found[0]),
           total = frame_holding(&rows, only_if(binary(NOT_EQUAL, found[0], number(x, -INFINITY)), found[1]));
    Tensor means = wide_product(call, frame_result(&frame, softmax_over(&frame, 1U << last, x, true), values.dtype),
                                values, scores.dtype);
    frame = frame_contiguous(call->graph, &means.shape);
    Expr weight = frame_read(&frame, &total, scores.dtype);
    return weighted_mean(&frame, 0,
                         (Expr[]){frame_read(&frame, &greatest, scores.dtype), weight,
                                  mul(weight, frame_read(&frame, &means, scores.dtype))});
}

static bool goes_in_parts(const Call *call, const Tensor *scores)
{
    const Tensor *values = tensor_at(call, VALUE);
    int rank = scores->shape.rank;
    int64_t keys = scores->shape.sizes[rank - 1];
    return call->on_gpu && rank == values->shape.rank && rank + 3 <= BZ_MAX_RANK &&
           scores->shape.sizes[rank - 2] <= FEW_QUERIES && keys >= (int64_t)FEWEST_PARTS * PART_KEYS &&
           keys == values->shape.sizes[rank - 2] &&
           (double)tensor_count(values) * DTYPES[values->dtype].size >= PARTS_LAUNCHES * call->launch_time;
}

static bool goes_online(const Call *call, const Tensor *scores, const Tensor *values)
{
    const Shape *own = &scores->shape, *given = &tensor_at(call, VALUE)->shape;
    int64_t rows = own->sizes[own->rank - 2], keys = own->sizes[own->rank - 1];
    if (own->rank > 2 && given->rank > 2)
        rows *= own->sizes[own->rank - 3] / larger(given->sizes[given->rank - 3], 1);
    return call->on_gpu && isfinite(call->launch_time) && rows <= ONLINE_ROWS && keys > 1 &&
           keys == given->sizes[given->rank - 2] && values->strides[values->shape.rank - 1] == 1;
}

/* Tensor cores take the shares as narrow as the values, as PyTorch's kernels do. */
static Tensor attended(const Call *call, const Settings *settings, const Queries *block)
{
    Tensor scores = scores_of(call, settings, block);
    if (goes_in_parts(call, &scores))
        return attended_in_parts(call, settings, scores);
    if (goes_online(call, &scores, &block->values))
        return attended_online(call, scores, block->values);
    Frame frame = frame_like(&scores);
    Expr shares = softmax_over(&frame, 1U << (frame.shape.rank - 1), frame_read(&frame, &scores, scores.dtype), true);
    return wide_product(call, frame_result(&frame, shares, call->on_gpu ? block->values.dtype : scores.dtype),
                        block->values, scores.dtype);
}

/* Of tensors with four dimensions. A causal block leaves out the keys that it cannot see. */
static Queries part_of(Queries block, bool causal, const int64_t *sequences, const int64_t *queries)
{
    int64_t keys = block.keys.shape.sizes[3];
    keys = causal ? smaller(keys, queries[0] + queries[1]) : keys;
    Tensor *tensors[] = {&block.queries, &block.keys, &block.values, &block.mask};
    for (int i = 0; i < LENGTH(tensors) && tensors[i]->storage; i++) {
        *tensors[i] = tensor_narrow(tensors[i], 0, sequences[0], sequences[1]);
        if (i == QUERY || i > VALUE)
            *tensors[i] = tensor_narrow(tensors[i], 2, queries[0], queries[1]);
        if (i != QUERY)
            *tensors[i] = tensor_narrow(tensors[i], i == VALUE ? 2 : 3, 0, keys);
    }
    block.first = queries[0];
    return block;
}

static bool goes_in_blocks(const Call *call, const Queries *all)
{
    const Shape *queries = &all->queries.shape, *keys = &all->keys.shape, *values = &all->values.shape;
    bool can = !call->on_gpu && queries->rank == 4 && keys->rank == 4 && values->rank == 4;
    for (int i = 0; can && i < 2; i++)
        can = queries->sizes[i] == keys->sizes[i] && keys->sizes[i] == values->sizes[i];
    return can && keys->sizes[3] == values->sizes[2] && queries->sizes[2] > FEW_QUERIES &&
           (double)queries->sizes[0] * (double)queries->sizes[1] * (double)queries->sizes[2] * (double)keys->sizes[3] >
               2.0 * CACHED_SCORES;
}

/* In memory, since a user would look for its piece at each load. */
static Tensor joined(const Frame *frame, int count, const Tensor *pieces, int axis, DType dtype)
{
    Tensor whole = concatenate(count, pieces, axis, frame, dtype);
    return count > 1 ? frame_laid_out(frame, &whole) : whole;
}

/* A sequence's blocks do not depend on its batch, and so nor do its bits. */
static Tensor attended_in_blocks(const Call *call, const Settings *settings, Queries all)
{
    Shape shape = all.queries.shape;
    int64_t batch = shape.sizes[0], length = shape.sizes[2], each = shape.sizes[1] * all.keys.shape.sizes[3];
    int64_t rows = each * length <= 2L * CACHED_SCORES
                       ? length
                       : round_up(larger(CACHED_SCORES / each, ceil_divide(length, MOST_BLOCKS)), BLOCK_GRAIN),
            down = ceil_divide(length, rows),
            sequences = larger(CACHED_SCORES / (each * rows), ceil_divide(batch * down, 2L * MOST_BLOCKS));
    shape.sizes[3] = all.keys.shape.sizes[3];
    all.mask = all.mask.storage ? tensor_expand(&all.mask, &shape) : all.mask;
    shape.sizes[3] = all.values.shape.sizes[3];
    Frame frame = frame_like(&all.queries);
    frame.shape = shape;
    Tensor *groups = NEW(call->job, Tensor, ceil_divide(batch, sequences)), *blocks = NEW(call->job, Tensor, down);
    int count = 0;
    for (int64_t sequence = 0; sequence < batch; sequence += sequences) {
        Frame own = frame;
        own.shape.sizes[0] = smaller(sequences, batch - sequence);
        for (int64_t i = 0; i < down; i++) {
            Queries block = part_of(all, flag_at(call, settings->causal), (int64_t[]){sequence, own.shape.sizes[0]},
                                    (int64_t[]){i * rows, smaller(rows, length - i * rows)});
            blocks[i] = attended(call, settings, &block);
        }
        groups[count++] = joined(&own, (int)down, blocks, 2, all.queries.dtype);
    }
    return joined(&frame, count, groups, 0, all.queries.dtype);
}

/* It lies in memory as the queries do, if it has their sizes. */
static Tensor attention(const Call *call, const Settings *settings, const Queries *all)
{
    Tensor sums = goes_in_blocks(call, all) ? attended_in_blocks(call, settings, *all) : attended(call, settings, all);
    Frame frame = frame_like(shape_equal(&sums.shape, &all->queries.shape) ? &all->queries : &sums);
    return frame_clone(&frame, &sums, all->queries.dtype);
}

static Value bind_attention(const Call *call)
{
    Settings settings = {3, 4, 5, 6, flag_at(call, 7)};
    Queries all = all_queries(call, &settings);
    return tensor_value(attention(call, &settings, &all));
}

/* Its second result has the logarithm of each softmax's divisor; 0 for a query that sees no key. */
static Value bind_flash_attention(const Call *call)
{
    Settings settings = {5, 3, 4, 6, true};
    if (tensor_at(call, QUERY)->shape.rank != 4)
        refuse(call, "the queries must have four dimensions");
    Queries all = all_queries(call, &settings);
    Tensor scores = scores_of(call, &settings, &all);
    Frame frame = frame_contiguous(call->graph, &scores.shape), rows = frame_without(&frame, 1U << 3);
    Expr x = frame_read(&frame, &scores, scores.dtype), found[2];
    frame_combine(&frame, 1U << 3, EXPONENTIALS, (Expr[]){x, number(x, 1)}, found);
    Tensor logarithms = frame_holding(
        &rows, only_if(binary(NOT_EQUAL, found[0], number(x, -INFINITY)), add(found[0], unary(LOG, found[1]))));
    rows.order[1] = 2;
    rows.order[2] = 1;
    logarithms = frame_clone(&rows, &logarithms, scores.dtype);
    return pair_value(attention(call, &settings, &all), tensor_drop(&logarithms, 1U << 3));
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
