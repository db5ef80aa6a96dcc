/* Pooling. `detail` is the number of axes, with the flags below. */
#include <math.h>

#include "base/integer.h"
#include "ops/sampler.h"
#include "ops/writing.h"

enum { RANK = 3, WITH_INDICES = 4, PLAIN = 8 /* the result is contiguous, whatever the input is */ };

typedef struct Pool {
    Window window;
    Frame in, out;
} Pool;

static Pool pool_of(const Call *call, const Tensor *images, Window window)
{
    Pool pool = {window, frame_of_images(call, images, window.rank)};
    pool.in = call->op->detail & PLAIN ? frame_contiguous(call->graph, &images->shape) : pool.in;
    return pool;
}

/* The operands from the images on are kernel_size, stride, padding, perhaps dilation, and ceil_mode. */
static Pool pool_at(const Call *call, int images, bool dilates)
{
    int rank = call->op->detail & RANK;
    Pool pool = pool_of(call, tensor_at(call, images), (Window){rank});
    Window *window = &pool.window;
    window_operand(call, images + 1, rank, NULL, 1, window->size);
    window_operand(call, images + 2, rank, window->size, 1, window->stride);
    window_operand(call, images + 3, rank, ALL_ZEROS, 0, window->padding);
    window_operand(call, dilates ? images + 4 : call->count, rank, ALL_ONES, 1, window->dilation);
    for (int i = 0; i < rank; i++)
        if (window->padding[i] > window->size[i] / 2)
            refuse(call, "the padding may be half of the kernel's size at most");
    window_fit(call, window, &pool.in.shape, flag_at(call, images + 4 + dilates));
    pool.out = frame_resized(&pool.in, rank, window->out);
    return pool;
}

static void require_gradient(const Call *call, const Pool *pool, int index)
{
    if (!shape_equal(&tensor_at(call, index)->shape, &pool->out.shape))
        refuse(call, "operand %d must have sizes %s", index, shape_text(call->job, &pool->out.shape));
}

/* ---- The greatest ---- */

/* Its position is the first, or that of the last NaN. */
static Value greatest_of(const Call *call, const Frame *frame, const Tensor *windows, const Tensor *positions)
{
    DType wide = DTYPES[windows->dtype].wide;
    Expr greatest = taps_total(frame, windows, MAX, wide), found = {0};
    if (!(call->op->detail & WITH_INDICES))
        return tensor_value(frame_result(frame, greatest, windows->dtype));
    for (Taps taps = taps_start(frame, &windows->shape); taps_next(&taps);) {
        Expr x = tap_read(&taps, windows, wide), position = tap_read(&taps, positions, positions->dtype);
        Expr term = choose(equal(x, tap_spread(&taps, greatest)), position,
                           literal_integer(call->graph, positions->dtype, dtype_highest_integer(positions->dtype)));
        found = tap_join(&taps, MIN, found, is_floating(wide) ? choose(is_nan(x), unary(NOT, position), term) : term);
    }
    return pair_value(frame_result(frame, greatest, windows->dtype),
                      frame_result(frame, binary(MAX, found, unary(NOT, found)), I64));
}

static Value pooled_greatest(const Call *call, const Pool *pool)
{
    const Tensor *self = tensor_at(call, 0);
    Tensor positions = plane_positions(call->graph, &self->shape, pool->window.rank);
    Expr least = is_floating(self->dtype) ? literal_real(call->graph, F32, -INFINITY)
                                          : literal_integer(call->graph, I64, dtype_lowest_integer(self->dtype));
    Tensor windows = windows_of(self, &pool->window, least);
    positions = windows_of(&positions, &pool->window,
                           literal_integer(call->graph, I64, dtype_highest_integer(positions.dtype)));
    return greatest_of(call, &pool->out, &windows, &positions);
}

static Value bind_greatest(const Call *call)
{
    Pool pool = pool_at(call, 0, true);
    return pooled_greatest(call, &pool);
}

static Tensor back_by_window(const Pool *pool, const Tensor *tensor, double fill)
{
    Tensor raised = tensor_raised(tensor, tensor->shape.rank + pool->window.rank);
    return windows_back(&raised, &pool->window, BY_WINDOW, literal_real(tensor_graph(tensor), F32, fill));
}

/* The last operand has the indices. */
static Value greatest_backward(const Call *call, const Pool *pool)
{
    require_gradient(call, pool, 0);
    require_gradient(call, pool, call->count - 1);
    require_indices(call, tensor_at(call, call->count - 1));
    Tensor own = plane_positions(call->graph, &pool->in.shape, pool->window.rank);
    Tensor gradients = back_by_window(pool, tensor_at(call, 0), 0),
           chosen = back_by_window(pool, tensor_at(call, call->count - 1), 0);
    Tensor holds = window_holds(call->graph, &pool->window, pool->in.shape.rank);
    Expr total = {0};
    for (Taps taps = taps_start(&pool->in, &chosen.shape); taps_next(&taps);) {
        Expr taken = only_if(equal(tap_read(&taps, &chosen, I64), tap_read(&taps, &own, I64)),
                             tap_read(&taps, &gradients, DTYPES[gradients.dtype].wide));
        total = tap_join(&taps, ADD, total, only_if(tap_read(&taps, &holds, BOOL), taken));
    }
    return tensor_value(frame_result(&pool->in, total, gradients.dtype));
}

static Value bind_greatest_backward(const Call *call)
{
    Pool pool = pool_at(call, 1, true);
    return greatest_backward(call, &pool);
}

/* ---- Means ---- */

/* How many elements each window has, in the result's frame. */
static Expr window_sizes(const Pool *pool, bool with_padding, DType wide)
{
    const Window *window = &pool->window;
    Graph *graph = pool->out.graph;
    int first = (int)larger(pool->out.shape.rank - window->rank, 0);
    Frame plane = frame_without(&pool->out, (1U << first) - 1);
    DType integer = counting_type(4 * frame_extent(&pool->in, ~0U << first));
    Expr product = literal_integer(graph, wide, 1);
    for (int i = 0; i < window->rank; i++) {
        int64_t low = with_padding ? 0 : window->padding[i], high = window->in[i] + 2 * window->padding[i] - low;
        Expr size = known_integer(graph, integer, window->size[i]);
        Expr start =
            mul(frame_position(&plane, 1U << (first + i), integer), known_integer(graph, integer, window->stride[i]));
        if (low || (window->out[i] - 1) * window->stride[i] + window->size[i] > high)
            size = sub(binary(MIN, add(start, size), known_integer(graph, integer, high)),
                       binary(MAX, start, known_integer(graph, integer, low)));
        product = mul(product, cast(size, wide));
    }
    return frame_move(&pool->out, &plane, product);
}

/* `first` is the operand count_include_pad, and divisor_override follows. */
static Expr divisor_at(const Call *call, const Pool *pool, int first, DType wide)
{
    if (given(call, first + 1) && !integer_at(call, first + 1))
        refuse(call, "the divisor must not be zero");
    return given(call, first + 1) ? scalar_at(call, first + 1, wide) : window_sizes(pool, flag_at(call, first), wide);
}

static Value pooled_mean(const Call *call, const Pool *pool, Expr divisor)
{
    const Tensor *self = tensor_at(call, 0);
    Tensor windows = windows_of(self, &pool->window, number(divisor, 0));
    int first = self->shape.rank - pool->window.rank;
    Frame own = frame_like(&windows), kept = frame_without(&own, ~0U << self->shape.rank);
    if (frame_extent(&pool->out, ~0U << first) > 1)
        return tensor_value(frame_result(
            &pool->out, divide(taps_total(&pool->out, &windows, ADD, type_of(divisor)), divisor), self->dtype));
    Tensor totals = frame_holding(
        &kept, frame_reduce(&own, ~0U << self->shape.rank, ADD, frame_read(&own, &windows, type_of(divisor))));
    totals.shape.rank = self->shape.rank;
    return tensor_value(
        frame_result(&pool->out, divide(frame_read(&pool->out, &totals, totals.dtype), divisor), self->dtype));
}

static Value bind_mean(const Call *call)
{
    Pool pool = pool_at(call, 0, false);
    return pooled_mean(call, &pool, divisor_at(call, &pool, 5, DTYPES[tensor_at(call, 0)->dtype].wide));
}

static Value mean_backward(const Call *call, const Pool *pool, Expr divisor)
{
    require_gradient(call, pool, 0);
    const Tensor *gradient = tensor_at(call, 0);
    Tensor shares =
        frame_holding(&pool->out, mul(frame_read(&pool->out, gradient, type_of(divisor)), reciprocal(divisor)));
    Tensor holds = window_holds(call->graph, &pool->window, gradient->shape.rank);
    shares = back_by_window(pool, &shares, 0);
    Expr total = {0};
    for (Taps taps = taps_start(&pool->in, &shares.shape); taps_next(&taps);)
        total =
            tap_join(&taps, ADD, total, only_if(tap_read(&taps, &holds, BOOL), tap_read(&taps, &shares, shares.dtype)));
    return tensor_value(frame_result(&pool->in, total, gradient->dtype));
}

static Value bind_mean_backward(const Call *call)
{
    Pool pool = pool_at(call, 1, false);
    return mean_backward(call, &pool, divisor_at(call, &pool, 6, DTYPES[tensor_at(call, 1)->dtype].wide));
}

/* ---- Adaptive pools. Where the results divide the axes, these are ordinary ones. ---- */

/* `images` is 0, or 1 in a backward op, whose gradient has the results' sizes. False if the windows are uneven. */
static bool adapt(const Call *call, int images, Pool *pool)
{
    int rank = call->op->detail & RANK;
    *pool = pool_of(call, tensor_at(call, images), (Window){rank, .dilation = {1, 1, 1}});
    Window *window = &pool->window;
    const Shape *in = &pool->in.shape, *out = &tensor_at(call, 0)->shape;
    if (out->rank != in->rank)
        refuse(call, "the gradient must have %d dimensions", in->rank);
    if (!images)
        window_operand(call, 1, rank, NULL, 0, window->out);
    bool even = true;
    for (int i = 0; i < rank; i++) {
        window->in[i] = in->sizes[in->rank - rank + i];
        window->out[i] = images ? out->sizes[in->rank - rank + i] : window->out[i];
        if (!window->in[i])
            refuse(call, "the input has an empty dimension: %s", shape_text(call->job, in));
        window->size[i] = window->stride[i] = window->in[i] / larger(window->out[i], 1);
        even = even && window->size[i] * window->out[i] == window->in[i];
    }
    pool->out = frame_resized(&pool->in, rank, window->out);
    return even;
}

static Value bind_adaptive_mean(const Call *call)
{
    bool backward = tensor_at(call, 1);
    Pool pool;
    Tensor x = *tensor_at(call, 0);
    DType dtype = x.dtype, wide = DTYPES[dtype].wide;
    if (adapt(call, backward, &pool))
        return (backward ? mean_backward : pooled_mean)(call, &pool, window_sizes(&pool, true, wide));
    if (backward)
        require_gradient(call, &pool, 0);
    if (!frame_extent(&pool.out, ~0U))
        return tensor_value(frame_result(backward ? &pool.in : &pool.out, literal_real(call->graph, F32, 0), dtype));
    Frame frame = backward ? pool.out : pool.in;
    for (int i = 0; i < pool.window.rank; i++) {
        Sampler sampler = adaptive_sampler(call->graph, pool.window.in[i], pool.window.out[i], wide);
        x = (backward ? sampled_back : sampled)(&sampler, &frame, &x, frame.shape.rank - pool.window.rank + i);
    }
    return tensor_value(frame_clone(&frame, &x, dtype));
}

static Value bind_adaptive_greatest(const Call *call)
{
    Pool pool;
    if (adapt(call, 0, &pool))
        return pooled_greatest(call, &pool);
    const Window *window = &pool.window;
    Tensor both[] = {*tensor_at(call, 0), plane_positions(call->graph, &pool.in.shape, window->rank)};
    if (!frame_extent(&pool.out, ~0U))
        return pair_value(frame_undefined(&pool.out, both->dtype), frame_undefined(&pool.out, I64));
    for (int k = 0; k < 2 * window->rank; k++) {
        int i = k / 2;
        Sampler sampler = adaptive_sampler(call->graph, window->in[i], window->out[i], F32);
        Frame frame = frame_like(&both[k % 2]);
        both[k % 2] = sampler_windows(&sampler, &frame, &both[k % 2], pool.in.shape.rank - window->rank + i);
    }
    return greatest_of(call, &pool.out, &both[0], &both[1]);
}

/* The values go to the positions in their planes that the indices give; the rest is zero. */
static Value unpooled(const Call *call, const Frame *frame, const Tensor *values, const Tensor *indices, int combiner)
{
    int first = frame->shape.rank - (call->op->detail & RANK);
    if (!shape_equal(&values->shape, &indices->shape))
        refuse(call, "the indices must have sizes %s", shape_text(call->job, &values->shape));
    Shape planes = {3, {frame_extent(frame, (1U << first) - 1), 1, 1}};
    for (int axis = first; axis < frame->shape.rank; axis++)
        planes.sizes[2] *= values->shape.sizes[axis];
    Writing writing = {{call->graph, {2, {*planes.sizes, frame_extent(frame, ~0U << first)}}, {0, 1}}, planes};
    Tensor index = tensor_reshape(indices, &planes), source = tensor_reshape(values, &planes);
    writing.indices[1] = checked_indices(call, &index, writing.frame.shape.sizes[1], false);
    Tensor result = frame_result(&writing.frame, literal_real(call->graph, F32, 0), values->dtype);
    result = written(&writing, &result, &source, combiner);
    result = tensor_reshape(&result, &frame->shape);
    return tensor_value(frame_clone(frame, &result, result.dtype));
}

static Value bind_adaptive_greatest_backward(const Call *call)
{
    Pool pool;
    if (adapt(call, 1, &pool))
        return greatest_backward(call, &pool);
    require_gradient(call, &pool, 0);
    return unpooled(call, &pool.in, tensor_at(call, 0), tensor_at(call, 2), ADD);
}

static Value bind_unpool(const Call *call)
{
    Pool pool = pool_of(call, tensor_at(call, 0), (Window){call->op->detail & RANK});
    pool.in = call->on_gpu ? frame_contiguous(call->graph, &pool.in.shape) : pool.in;
    window_operand(call, 2, pool.window.rank, NULL, 0, pool.window.out);
    pool.out = frame_resized(&pool.in, pool.window.rank, pool.window.out);
    return unpooled(call, &pool.out, tensor_at(call, 0), tensor_at(call, 1), REPLACE);
}

#define KERNEL "Tensor self, int[] kernel_size, int[]? stride=None, int[] padding=0, "
#define GREATEST KERNEL "int[] dilation=1, bool ceil_mode=False"
#define MEAN KERNEL "bool ceil_mode=False, bool count_include_pad=True, int? divisor_override=None"
#define ADAPTIVE "Tensor self, int[] output_size"
#define BACKWARD "Tensor grad_output, "
#define CHOSEN \
    BACKWARD   \
    "Tensor self, int[] kernel_size, int[] stride, int[] padding, int[] dilation, bool ceil_mode, Tensor indices"

static const Op OPS[] = {
    {"max_pool1d", GREATEST, SIGNED, bind_greatest, .detail = 1},
    {"max_pool2d", GREATEST, SIGNED, bind_greatest, .detail = 2},
    {"max_pool3d", GREATEST, SIGNED, bind_greatest, .detail = 3},
    {"max_pool1d_with_indices", GREATEST, SIGNED, bind_greatest, .detail = 1 | WITH_INDICES},
    {"max_pool2d_with_indices", GREATEST, SIGNED, bind_greatest, .detail = 2 | WITH_INDICES},
    {"max_pool3d_with_indices", GREATEST, SIGNED, bind_greatest, .detail = 3 | WITH_INDICES},
    {"max_pool2d_with_indices_backward", CHOSEN, FLOATS, bind_greatest_backward, .detail = 2},
    {"max_pool3d_with_indices_backward", CHOSEN, FLOATS, bind_greatest_backward, .detail = 3},
    {"avg_pool1d", MEAN, SIGNED, bind_mean, .detail = 1},
    {"avg_pool2d", MEAN, SIGNED, bind_mean, .detail = 2},
    {"avg_pool3d", MEAN, SIGNED, bind_mean, .detail = 3 | PLAIN},
    {"avg_pool2d_backward", BACKWARD MEAN, FLOATS, bind_mean_backward, .detail = 2},
    {"avg_pool3d_backward", BACKWARD MEAN, FLOATS, bind_mean_backward, .detail = 3 | PLAIN},
    {"adaptive_avg_pool1d", ADAPTIVE, FLOATS, bind_adaptive_mean, .detail = 1},
    {"adaptive_avg_pool2d _adaptive_avg_pool2d", ADAPTIVE, FLOATS, bind_adaptive_mean, .detail = 2},
    {"adaptive_avg_pool3d _adaptive_avg_pool3d", ADAPTIVE, FLOATS, bind_adaptive_mean, .detail = 3 | PLAIN},
    {"_adaptive_avg_pool2d_backward", BACKWARD "Tensor self", FLOATS, bind_adaptive_mean, .detail = 2},
    {"_adaptive_avg_pool3d_backward", BACKWARD "Tensor self", FLOATS, bind_adaptive_mean, .detail = 3 | PLAIN},
    {"adaptive_max_pool1d", ADAPTIVE, FLOATS, bind_adaptive_greatest, .detail = 1 | WITH_INDICES},
    {"adaptive_max_pool2d", ADAPTIVE, FLOATS, bind_adaptive_greatest, .detail = 2 | WITH_INDICES},
    {"adaptive_max_pool3d", ADAPTIVE, FLOATS, bind_adaptive_greatest, .detail = 3 | WITH_INDICES | PLAIN},
    {"adaptive_max_pool2d_backward", BACKWARD "Tensor self, Tensor indices", FLOATS, bind_adaptive_greatest_backward,
     .detail = 2},
    {"adaptive_max_pool3d_backward", BACKWARD "Tensor self, Tensor indices", FLOATS, bind_adaptive_greatest_backward,
     .detail = 3 | PLAIN},
    {"max_unpool2d", "Tensor self, Tensor indices, int[] output_size", FLOATS, bind_unpool, .detail = 2},
    {"max_unpool3d", "Tensor self, Tensor indices, int[] output_size, int[] stride, int[] padding", FLOATS, bind_unpool,
     .detail = 3 | PLAIN},
};

FAMILY(POOLING_OPS, "Pooling", OPS);
