#include "ops/sampler.h"

#include <math.h>

#include "base/integer.h"

static Frame table_frame(Graph *graph, int64_t rows, int64_t columns)
{
    Shape shape = {0};
    shape_append(graph->job, &shape, rows);
    shape_append(graph->job, &shape, columns);
    return frame_contiguous(graph, &shape);
}

Sampler adaptive_sampler(Graph *graph, int64_t in, int64_t out, DType wide)
{
    Frame line = {graph, {1, {out}}}, table = table_frame(graph, out, 1);
    DType integer = (double)in * (double)(out + 1) < INT32_MAX / 2.0 ? I32 : I64;
    Expr elements = known_integer(graph, integer, in), results = known_integer(graph, integer, out);
    Expr scaled = mul(frame_position(&line, 1, integer), elements), first = divide(scaled, results);
    Expr count = sub(divide(add(add(scaled, elements), offset_by(results, -1)), results), first);
    /* The longest stretch starts just before an element's end. */
    Sampler sampler = {in,
                       out,
                       ceil_divide(in + out - common_divisor(in, out), out),
                       (double)in / (double)out,
                       0,
                       frame_holding(&line, first),
                       frame_holding(&table, reciprocal(cast(count, wide))),
                       frame_holding(&line, count)};
    sampler.weights = tensor_expand(&sampler.weights, &(Shape){2, {out, sampler.taps}});
    return sampler;
}

/* A table of one or two axes, with the first at `axis` and the second after all the frame's. */
static Tensor placed(const Tensor *table, const Frame *frame, int axis)
{
    Tensor result = tensor_raised(table, frame->shape.rank + 1);
    result = tensor_transpose(&result, 1, frame->shape.rank);
    return tensor_transpose(&result, 0, axis);
}

static Expr by_row(const Frame *table, const Tensor *line, DType dtype)
{
    Tensor column = tensor_raised(line, 2);
    return frame_read(table, &column, dtype);
}

static Expr within(Expr index, int64_t size)
{
    return clamp(index, number(index, 0), known_integer(index.graph, type_of(index), size - 1));
}

/* [out, taps]. One that is not in use repeats the last that is. */
static Tensor tap_indices(const Sampler *sampler)
{
    Frame table = table_frame(tensor_graph(&sampler->first), sampler->out, sampler->taps);
    Expr tap = frame_position(&table, 2, sampler->first.dtype);
    if (sampler->counts.storage)
        tap = binary(MIN, tap, offset_by(by_row(&table, &sampler->counts, type_of(tap)), -1));
    return frame_holding(&table, within(add(by_row(&table, &sampler->first, type_of(tap)), tap), sampler->in));
}

Tensor sampler_windows(const Sampler *sampler, const Frame *frame, const Tensor *tensor, int axis)
{
    Frame windows = *frame;
    windows.shape.sizes[axis] = sampler->out;
    windows.order[frame->shape.rank] = frame->shape.rank;
    shape_append(frame->graph->job, &windows.shape, sampler->taps);
    Tensor indices = tap_indices(sampler), source = tensor_raised(tensor, windows.shape.rank);
    indices = placed(&indices, frame, axis);
    return gather_along(&windows, &source, axis, frame_read(&windows, &indices, indices.dtype));
}

/* The tables are [results, taps]. `weights` and `used` may have no storage. */
static Tensor weighted_sum(Frame *frame, const Tensor *tensor, int axis, Tensor indices, Tensor weights, Tensor used)
{
    DType wide = weights.storage ? weights.dtype : used.storage ? DTYPES[tensor->dtype].wide : tensor->dtype;
    frame->shape.sizes[axis] = indices.shape.sizes[0];
    for (Tensor **table = (Tensor *[]){&indices, &weights, &used, NULL}; *table; table++)
        **table = (*table)->storage ? placed(*table, frame, axis) : **table;
    Tensor source = tensor_raised(tensor, indices.shape.rank);
    Expr total = {0};
    for (Taps taps = taps_start(frame, &indices.shape); taps_next(&taps);) {
        Tensor taken = gather_along(&taps.frame, &source, axis, tap_read(&taps, &indices, indices.dtype));
        Expr x = frame_read(&taps.frame, &taken, wide);
        x = used.storage ? only_if(tap_read(&taps, &used, BOOL), x) : x;
        total = weights.storage ? tap_add_product(&taps, total, tap_read(&taps, &weights, wide), x)
                                : tap_join(&taps, ADD, total, x);
    }
    return frame_holding(frame, total);
}

Tensor sampled(const Sampler *sampler, Frame *frame, const Tensor *tensor, int axis)
{
    Frame table = table_frame(frame->graph, sampler->out, sampler->taps);
    Tensor used = {0};
    if (sampler->counts.storage)
        used = frame_holding(&table, less(frame_position(&table, 2, sampler->counts.dtype),
                                          by_row(&table, &sampler->counts, sampler->counts.dtype)));
    return weighted_sum(frame, tensor, axis, tap_indices(sampler), sampler->weights, used);
}

/* ---- The gradient: each element tries the few results whose taps may reach it. ---- */

static Expr looked_up(const Frame *table, const Tensor *source, Expr index)
{
    Tensor flat = tensor_flattened(source), found = take_rows(&flat, 0, table, index);
    return frame_read(table, &found, found.dtype);
}

/* The results that each element tries, in the frame `table`. The last element also takes all that lie beyond it. */
static Expr candidates(const Sampler *sampler, Graph *graph, Frame *table)
{
    double out = (double)sampler->out, step = sampler->scale ? 1 / sampler->scale : 0, margin = 0.01 + 1e-6 * out;
    double tries = (double)sampler->taps * step + fmax(out - 1 - ((double)sampler->in - sampler->shift) * step, 0) +
                   2 * margin + 1;
    *table = table_frame(graph, sampler->in, (int64_t)(step ? fmin(tries, out) : out));
    DType integer = counting_type(4 * larger(sampler->out * sampler->taps, sampler->in)),
          real = integer == I32 && sampler->in < 1 << 24 ? F32 : F64;
    Expr lowest = mul_add(cast(frame_position(table, 1, integer), real), known_real(graph, real, step),
                          known_real(graph, real, (1 - (double)sampler->taps - sampler->shift) * step - margin));
    return add(cast(binary(MAX, unary(CEIL, lowest), number(lowest, 0)), integer), frame_position(table, 2, integer));
}

Tensor sampled_back(const Sampler *sampler, Frame *frame, const Tensor *gradient, int axis)
{
    Graph *graph = frame->graph;
    Frame table;
    Expr result = candidates(sampler, graph, &table), element = frame_position(&table, 1, type_of(result));
    Expr exists = less(result, known_integer(graph, type_of(result), sampler->out));
    result = only_if(exists, result);
    Expr first = cast(looked_up(&table, &sampler->first, result), type_of(result)), weight = {0};
    Expr row = mul(result, known_integer(graph, type_of(result), sampler->taps)),
         used = literal_integer(graph, BOOL, false);
    if (sampler->counts.storage) { /* no tap is moved to stay within the axis */
        Expr tap = sub(element, first);
        used = binary(LESS_UNSIGNED, tap, cast(looked_up(&table, &sampler->counts, result), type_of(tap)));
        weight = looked_up(&table, &sampler->weights, add(row, only_if(used, tap)));
    }
    for (int tap = 0; !sampler->counts.storage && tap < sampler->taps; tap++) {
        Expr hits = equal(within(offset_by(first, tap), sampler->in), element);
        used = either(used, hits);
        if (!sampler->weights.storage)
            continue;
        Tensor column = tensor_narrow(&sampler->weights, 1, tap, 1);
        Expr own = only_if(hits, looked_up(&table, &column, result));
        weight = tap ? add(weight, own) : own;
    }
    return weighted_sum(frame, gradient, axis, frame_holding(&table, result),
                        weight.graph ? frame_holding(&table, weight) : (Tensor){0},
                        frame_holding(&table, both(exists, used)));
}

/* ---- Cubic weights ---- */

Expr cubic_kernel(Expr distance, bool far, double sharpness)
{
    Expr x = distance;
    if (far)
        return scale(offset_by(mul(offset_by(mul(offset_by(x, -5), x), 8), x), -4), sharpness);
    return offset_by(mul(offset_by(scale(x, sharpness + 2), -(sharpness + 3)), square(x)), 1);
}

void cubic_weights(Expr share, bool slopes, Expr *weights)
{
    const double sharpness = -0.75;
    const Expr distances[] = {offset_by(share, 1), share, one_minus(share), offset_by(one_minus(share), 1)};
    for (int i = 0; i < LENGTH(distances); i++) {
        Expr x = distances[i];
        bool far = i % 3 == 0;
        Expr slope = far ? scale(offset_by(mul(offset_by(scale(x, 3), -10), x), 8), sharpness)
                         : mul(offset_by(scale(x, 3 * (sharpness + 2)), -2 * (sharpness + 3)), x);
        weights[i] = !slopes ? cubic_kernel(x, far, sharpness) : i < 2 ? slope : neg(slope);
    }
}
