/* Windows laid out as columns, and the ops that add repeated elements back together. */
#include "base/integer.h"
#include "ops/window.h"

/* The operands from `first` on are kernel_size, dilation, padding and stride. */
static Window columns_at(const Call *call, int first, const Shape *images)
{
    Window window = {2};
    int64_t *const lists[] = {window.size, window.dilation, window.padding, window.stride};
    for (int i = 0; i < LENGTH(lists); i++)
        window_operand(call, first + i, 2, NULL, lists[i] != window.padding, lists[i]);
    window_fit(call, &window, images, false);
    return window;
}

/* Applies a real formula to each part of the first operand. */
static Value by_parts(const Call *call, const Frame *frame, Expr (*formula)(const Call *, const Frame *, Tensor))
{
    const Tensor *self = tensor_at(call, 0);
    require_dtype(call, self->dtype);
    Expr parts[2] = {0};
    for (int part = 0; part <= is_complex(self->dtype); part++)
        parts[part] = formula(call, frame, is_complex(self->dtype) ? tensor_part(self, part) : *self);
    return tensor_value(frame_result_complex(frame, (Complex){parts[0], parts[1]}, self->dtype));
}

static Tensor taps_first(const Tensor *windows)
{
    int rank = windows->shape.rank;
    Tensor half = tensor_transpose(windows, rank - 4, rank - 2);
    return tensor_transpose(&half, rank - 3, rank - 1);
}

static Expr columns_of(const Call *call, const Frame *frame, Tensor images)
{
    Window window = columns_at(call, 1, &images.shape);
    Tensor windows = windows_of(&images, &window, literal_real(call->graph, F32, 0));
    windows = taps_first(&windows);
    windows = tensor_reshape(&windows, &frame->shape);
    return frame_read(frame, &windows, windows.dtype);
}

static Value bind_to_columns(const Call *call)
{
    Frame frame = frame_of_images(call, tensor_at(call, 0), 2);
    Window window = columns_at(call, 1, &frame.shape);
    Shape shape = {frame.shape.rank - 3, {*frame.shape.sizes}};
    shape_append(call->job, &shape, frame.shape.sizes[shape.rank] * window.size[0] * window.size[1]);
    shape_append(call->job, &shape, window.out[0] * window.out[1]);
    frame = frame_contiguous(call->graph, &shape);
    return by_parts(call, &frame, columns_of);
}

static Expr folded(const Frame *frame, const Tensor *windows, const Window *window)
{
    Tensor back = windows_back(windows, window, BY_WINDOW | BY_TAP, literal_real(frame->graph, F32, 0));
    return taps_total(frame, &back, ADD, computing_type(back.dtype));
}

static Expr images_of(const Call *call, const Frame *frame, Tensor columns)
{
    Window window = columns_at(call, 2, &frame->shape);
    Shape shape = frame_resized(frame, 2, window.size).shape;
    for (int i = 0; i < 2; i++)
        shape_append(call->job, &shape, window.out[i]);
    if (columns.shape.sizes[columns.shape.rank - 1] != window.out[0] * window.out[1])
        refuse(call, "sizes %s do not have a column for each window", shape_text(call->job, &columns.shape));
    columns = tensor_reshape(&columns, &shape);
    columns = taps_first(&columns);
    return folded(frame, &columns, &window);
}

static Value bind_from_columns(const Call *call)
{
    Shape shape = frame_of_images(call, tensor_at(call, 0), 1).shape;
    int64_t sizes[2], kernel[2];
    window_operand(call, 1, 2, NULL, 1, sizes);
    window_operand(call, 2, 2, NULL, 1, kernel);
    shape.sizes[--shape.rank - 1] /= kernel[0] * kernel[1];
    for (int i = 0; i < 2; i++)
        shape_append(call->job, &shape, sizes[i]);
    Frame frame = frame_contiguous(call->graph, &shape);
    return by_parts(call, &frame, images_of);
}

static Expr unfold_gradient(const Call *call, const Frame *frame, Tensor windows)
{
    int last = (int)larger(frame->shape.rank - 1, 0), axis = axis_at(call, 2, frame->shape.rank);
    Tensor result = frame_undefined(frame, windows.dtype);
    result = tensor_raised(&result, 1);
    result = tensor_move_axis(&result, axis, last);
    Frame moved = frame_like(&result);
    if (!tensor_count(&windows))
        return literal_real(call->graph, F32, 0);
    Window window = {1, .dilation = {1}};
    window_operand(call, 3, 1, NULL, 1, window.size);
    window_operand(call, 4, 1, NULL, 1, window.stride);
    window_fit(call, &window, &result.shape, false);
    Shape shape = frame_resized(&moved, 1, window.out).shape;
    shape_append(call->job, &shape, *window.size);
    windows = tensor_raised(&windows, shape.rank);
    windows = tensor_move_axis(&windows, axis, last);
    if (!shape_equal(&windows.shape, &shape))
        refuse(call, "the gradient does not have the sizes of the windows");
    return folded(&moved, &windows, &window);
}

static Value bind_unfold_backward(const Call *call)
{
    Shape shape = shape_at(call, 1);
    Frame frame = frame_contiguous(call->graph, &shape);
    return by_parts(call, &frame, unfold_gradient);
}

/* ---- The gradients of pads: each border goes back to the elements that it repeats. ---- */

/* With zeros before and after it along one axis. */
static Tensor shifted(const Tensor *tensor, const Frame *order, int axis, int64_t first, int64_t last)
{
    int64_t before[MAX_AXES] = {0}, after[MAX_AXES] = {0};
    before[axis] = first, after[axis] = last;
    return tensor_padded(tensor, *order, before, after, literal_real(order->graph, F32, 0));
}

/* `detail` is true if the pad reflects. */
static Expr without_borders(const Call *call, const Frame *result, Tensor gradient)
{
    int64_t widths[2 * BZ_MAX_RANK];
    int count = integers_at(call, 2, widths), rank = result->shape.rank;
    bool reflects = call->op->detail;
    if (count % 2 || count > 2 * rank || gradient.shape.rank != rank)
        refuse(call, "the padding has two numbers for each of the last dimensions");
    DType wide = DTYPES[gradient.dtype].wide;
    Frame frame = *result;
    for (int axis = rank - count / 2; axis < rank; axis++) {
        const int64_t *pair = widths + (ptrdiff_t)2 * (rank - 1 - axis), size = result->shape.sizes[axis];
        if (smaller(*pair, pair[1]) < -INT32_MAX || larger(*pair, pair[1]) > (reflects ? size - 1 : INT32_MAX) ||
            !size || size + *pair + pair[1] != gradient.shape.sizes[axis])
            refuse(call, "the gradient does not have the sizes of the padded input");
        gradient = shifted(&gradient, &frame, axis, larger(-*pair, 0), larger(-pair[1], 0));
        Tensor middle = tensor_narrow(&gradient, axis, larger(*pair, 0), size);
        frame.shape = middle.shape;
        Expr total = frame_read(&frame, &middle, wide);
        for (int side = 0; side < 2; side++) {
            if (pair[side] <= 0)
                continue;
            Tensor border = tensor_narrow(&gradient, axis, side ? larger(*pair, 0) + size : 0, pair[side]);
            Frame own = frame, edge = frame_without(&frame, 1U << axis);
            own.shape = border.shape;
            border = reflects
                         ? tensor_flip(&border, axis)
                         : frame_holding(&edge, frame_reduce(&own, 1U << axis, ADD, frame_read(&own, &border, wide)));
            int64_t far = size - border.shape.sizes[axis] - reflects;
            border = shifted(&border, &frame, axis, side ? far : reflects, side ? reflects : far);
            total = add(total, frame_read(&frame, &border, wide));
        }
        gradient = frame_holding(&frame, total);
    }
    return frame_read(result, &gradient, wide);
}

static Value bind_pad_backward(const Call *call)
{
    const Tensor *self = tensor_at(call, 1);
    Frame frame = call->on_gpu ? frame_contiguous(call->graph, &self->shape) : frame_suggested(self);
    return by_parts(call, &frame, without_borders);
}

#define COLUMNS "int[] kernel_size, int[] dilation, int[] padding, int[] stride"
#define PADDED "Tensor grad_output, Tensor self, int[] padding"

static const Op OPS[] = {
    {"im2col", "Tensor self, " COLUMNS, ALL, bind_to_columns},
    {"col2im", "Tensor self, int[] output_size, " COLUMNS, ALL, bind_from_columns},
    {"unfold_backward", "Tensor grad_in, int[] input_sizes, int dim, int size, int step", ALL, bind_unfold_backward},
    {"reflection_pad1d_backward reflection_pad2d_backward reflection_pad3d_backward", PADDED, INEXACT,
     bind_pad_backward, .detail = true},
    {"replication_pad1d_backward replication_pad2d_backward replication_pad3d_backward", PADDED, INEXACT,
     bind_pad_backward, .detail = false},
};

FAMILY(FOLDING_OPS, "Folding", OPS);
