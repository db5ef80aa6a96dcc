/* A dense convolution is a matrix product for each group: a row for each window, with its taps and channels, times a
 * column of weights for each result. The rows are a view of one padded image, whose channels are neighbours.
 * A GPU's library takes those along one or two axes whole. */
#include "base/integer.h"
#include "ops/extern.h"
#include "ops/window.h"

/* Splits an axis into groups, which go first. */
static Tensor by_groups(const Tensor *tensor, int axis, int64_t groups)
{
    Tensor split = tensor_unsqueeze(tensor, axis);
    split.shape.sizes[axis] = groups;
    split.shape.sizes[axis + 1] /= groups;
    split.strides[axis] = split.strides[axis + 1] * split.shape.sizes[axis + 1];
    return tensor_move_axis(&split, axis, 0);
}

static Frame channels_innermost(const Tensor *images)
{
    Frame frame = frame_contiguous(tensor_graph(images), &images->shape);
    for (int i = 1; i < images->shape.rank; i++)
        frame.order[i] = i + 1 < images->shape.rank ? i + 1 : 1;
    return frame;
}

/* A transposed convolution is a plain one of the input with zeros between its elements, and of mirrored weights. */
static void turn_around(Tensor *input, Tensor *weights, Window *window)
{
    Frame frame = channels_innermost(input);
    for (int i = 0; i < window->rank; i++) {
        int64_t count = window->out[i];
        window->out[i] = window->in[i];
        frame.shape.sizes[2 + i] = window->in[i] = (count - 1) * window->stride[i] + 1;
        window->padding[i] = (window->size[i] - 1) * window->dilation[i] - window->padding[i];
        *weights = tensor_flip(weights, 3 + i);
    }
    Tensor spread = frame_result(&frame, literal_real(frame.graph, F32, 0), input->dtype), place = spread;
    place.shape = input->shape;
    for (int i = 0; i < window->rank; i++) {
        place.strides[2 + i] *= window->stride[i];
        window->stride[i] = 1;
    }
    tensor_copy(&place, input);
    *input = spread;
    *weights = tensor_transpose(weights, 1, 2);
}

/* [groups, windows, taps and channels] */
static Tensor rows_of(const Tensor *input, Window window, int64_t groups, int64_t depth)
{
    int64_t before[MAX_AXES] = {0}, after[MAX_AXES] = {0}, count = input->shape.sizes[0];
    for (int i = 0; i < window.rank; i++) {
        int64_t reach = (window.out[i] - 1) * window.stride[i] + (window.size[i] - 1) * window.dilation[i] + 1;
        before[2 + i] = window.padding[i];
        after[2 + i] = larger(reach - window.padding[i] - window.in[i], 0);
        window.in[i] += before[2 + i] + after[2 + i];
        window.padding[i] = 0;
        count *= window.out[i];
    }
    Expr zero = literal_real(tensor_graph(input), F32, 0);
    Tensor image = tensor_padded(input, channels_innermost(input), before, after, zero);
    Frame frame = channels_innermost(&image);
    image = frame_laid_out(&frame, &image);
    Tensor windows = windows_of(&image, &window, zero);
    windows = by_groups(&windows, 1, groups);
    windows = tensor_move_axis(&windows, 2, windows.shape.rank - 1);
    return tensor_reshape(&windows, &(Shape){3, {groups, count, depth}});
}

/* From [groups, results, channels, taps...] to [groups, taps and channels, results]. */
static Tensor columns_of(const Tensor *weights, int64_t depth)
{
    Tensor ordered = tensor_move_axis(weights, 2, weights->shape.rank - 1), columns;
    Shape shape = {3, {weights->shape.sizes[0], weights->shape.sizes[1], depth}};
    if (!tensor_view(&ordered, &shape, &columns)) {
        Frame frame = frame_contiguous(tensor_graph(weights), &ordered.shape);
        ordered = frame_laid_out(&frame, &ordered);
        columns = tensor_reshape(&ordered, &shape);
    }
    return tensor_transpose(&columns, 1, 2);
}

/* In channels-last order and aligned, with a height of 1 if it has none. */
static Tensor as_images(const Tensor *tensor)
{
    Tensor images = tensor->shape.rank == 3 ? tensor_unsqueeze(tensor, 2) : *tensor;
    Frame frame = channels_innermost(&images);
    int buffer = images.storage->buffer;
    bool aligned = (buffer == NONE || frame.graph->buffers.items[buffer].aligned) &&
                   images.offset * DTYPES[images.dtype].size % 16 == 0;
    return aligned && tensor_fills(&images, &frame) ? images : frame_clone(&frame, &images, images.dtype);
}

/* With a few terms it would take longer to start than Braze takes for them. */
static bool suits_library(const Call *call, const Tensor *input, const Tensor *weights, const Window *window)
{
    double results = (double)input->shape.sizes[0] * (double)weights->shape.sizes[0];
    bool suits = window->rank <= 2 && input->dtype != F64 && DTYPES[input->dtype].size > 1 && tensor_count(input);
    for (int i = 0; suits && i < window->rank; i++) {
        int64_t reach = (window->size[i] - 1) * window->dilation[i], padded = window->in[i] + 2 * window->padding[i];
        suits = padded > reach && (padded - reach - 1) / window->stride[i] + 1 == window->out[i] && /* on both sides */
                window->padding[i] <= reach &&
                larger(padded, larger(window->stride[i], window->dilation[i])) < INT32_MAX;
        results *= (double)window->out[i];
    }
    return suits && results < INT32_MAX && larger(tensor_count(input), tensor_count(weights)) < INT32_MAX &&
           results * (double)tensor_count(weights) / (double)weights->shape.sizes[0] > call->launch_time;
}

static Tensor by_library(const Call *call, const Tensor *input, const Tensor *weights, const Tensor *bias,
                         const Window *window, int64_t groups)
{
    Filtering filtering = {{0, 0}, {1, 1}, {1, 1}, (int)groups, call->graph->semantics.tf32_convolutions};
    Tensor images = as_images(input), filters = as_images(weights), like = images;
    like.shape.sizes[1] = weights->shape.sizes[0];
    for (int i = 0, axis = 2 - window->rank; i < window->rank; i++, axis++) {
        filtering.padding[axis] = (int)window->padding[i];
        filtering.stride[axis] = (int)window->stride[i];
        filtering.dilation[axis] = (int)window->dilation[i];
        like.shape.sizes[2 + axis] = window->out[i];
    }
    ExternCall own = extern_start(call->graph, LIBRARY_CONVOLUTION, 2, 1);
    own.routine->filtering = filtering;
    extern_operand(&own, &images);
    extern_operand(&own, &filters);
    extern_place(&own);
    Frame frame = channels_innermost(&like);
    like = frame_undefined(&frame, like.dtype);
    Tensor result = extern_result(&own, &like);
    if (bias) {
        Tensor raised = tensor_raised(bias, 3);
        result =
            frame_result(&frame, add(frame_read(&frame, &result, F32), frame_read(&frame, &raised, F32)), result.dtype);
    }
    return window->rank == 1 ? tensor_drop(&result, 1U << 2) : result;
}

Tensor dense_convolution(const Call *call, Tensor input, const Tensor *weights, const Tensor *bias, Window window,
                         int64_t groups, bool transposed)
{
    if (call->on_gpu && !transposed && suits_library(call, &input, weights, &window) &&
        takes_library(call, LIBRARY_CONVOLUTION))
        return by_library(call, &input, weights, bias, &window, groups);
    Tensor grouped = by_groups(weights, 0, groups);
    if (transposed)
        turn_around(&input, &grouped, &window);
    int64_t width = grouped.shape.sizes[1], depth = tensor_count(weights) / groups / width;
    Tensor rows = rows_of(&input, window, groups, depth), columns = columns_of(&grouped, depth);
    Tensor addend = bias ? tensor_reshape(bias, &(Shape){3, {groups, 1, width}}) : (Tensor){0};
    Tensor sums = matrix_product(call, &rows, &columns, bias ? &addend : NULL);
    Shape shape = {1, {input.shape.sizes[0]}};
    for (int i = 0; i <= window.rank; i++)
        shape_append(call->job, &shape, i < window.rank ? window.out[i] : groups * width);
    sums = tensor_move_axis(&sums, 0, 1);
    sums = tensor_reshape(&sums, &shape);
    return tensor_move_axis(&sums, shape.rank - 1, 1);
}
