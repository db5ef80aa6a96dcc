/* Ops that copy elements to new places or types. Each is a new tensor, written through views. */
#include <inttypes.h>
#include <string.h>

#include "base/integer.h"
#include "ops/op.h"

static Value bind_clone(const Call *call)
{
    Frame frame = format_at(call, 1, tensor_at(call, 0));
    return tensor_value(frame_clone(&frame, tensor_at(call, 0), tensor_at(call, 0)->dtype));
}

static Value bind_contiguous(const Call *call)
{
    Frame frame = format_at(call, 1, tensor_at(call, 0));
    return tensor_fills(tensor_at(call, 0), &frame) ? call->arguments[0] : bind_clone(call);
}

/* A string in the place of a device: one of those, which changes nothing, or the name of a dtype. */
static DType named_type(const Call *call, const char *name, DType otherwise)
{
    size_t length = strcspn(name, ":");
    if ((length == 3 && !strncmp(name, "cpu", length)) || (length == 4 && !strncmp(name, "cuda", length)))
        return otherwise;
    if (!bz_dtype_named(name))
        refuse(call, "'%.40s' is neither a dtype nor the device cpu or cuda", name);
    return dtype_from_external(bz_dtype_named(name));
}

/* `detail` is the operand that gives the type. The last is the memory format, and the one before it asks for a copy. */
static Value bind_to(const Call *call)
{
    const Tensor *self = tensor_at(call, 0), *model = tensor_at(call, call->op->detail);
    const char *name = call->arguments[1].string;
    DType dtype = model ? model->dtype
                        : dtype_at(call, call->op->detail, name ? named_type(call, name, self->dtype) : self->dtype);
    bool full = call->count > 2;
    Frame frame = format_at(call, full ? call->count - 1 : call->count, self);
    bool laid_out =
        !full || !given(call, call->count - 1) || integer_at(call, call->count - 1) == 1 || tensor_fills(self, &frame);
    if (dtype == self->dtype && laid_out && !(full && flag_at(call, call->count - 2)))
        return call->arguments[0];
    return tensor_value(frame_clone(&frame, self, dtype));
}

static Value bind_to_copy(const Call *call)
{
    Frame frame = format_at(call, 6, tensor_at(call, 0));
    return tensor_value(frame_clone(&frame, tensor_at(call, 0), dtype_at(call, 1, tensor_at(call, 0)->dtype)));
}

/* PyTorch copies the whole storage, so that strides and offset stay, unless elements overlap. */
static Tensor twin_of(const Call *call, Tensor tensor)
{
    Frame frame = frame_like(&tensor);
    for (int i = 0; i < tensor.shape.rank; i++)
        if (!tensor.strides[i] && tensor.shape.sizes[i] > 1)
            return frame_clone(&frame, &tensor, tensor.dtype);
    tensor.storage =
        storage_create(call->graph, tensor.storage->dtype, tensor.storage->count, tensor.storage->contents);
    return tensor;
}

/* `detail` is true if the result has the strides of `self`. */
static Value bind_copy(const Call *call)
{
    const Tensor *self = tensor_at(call, 0);
    Tensor source = value_as_tensor(call, &call->arguments[1], self->dtype);
    Frame frame = frame_like(self);
    if (call->in_place || !call->op->detail)
        return tensor_value(frame_clone(&frame, &source, self->dtype));
    Tensor result = twin_of(call, *self);
    tensor_copy(&result, &source);
    return tensor_value(result);
}

Tensor concatenate(int count, const Tensor *pieces, int axis, const Frame *frame, DType dtype)
{
    Tensor result = frame_undefined(frame, dtype);
    int64_t start = 0;
    for (int i = 0; i < count; start += pieces[i++].shape.sizes[axis]) {
        Tensor place = tensor_narrow(&result, axis, start, pieces[i].shape.sizes[axis]);
        tensor_copy(&place, &pieces[i]);
    }
    result.storage->assembled = true;
    return result;
}

/* `detail` is true for stack. */
static Value bind_cat(const Call *call)
{
    const Values *list = call->arguments[0].list;
    if (!list->count)
        refuse(call, "the list of tensors is empty");
    Tensor *pieces = NEW(call->job, Tensor, list->count);
    DType dtype = NO_DTYPE;
    int count = 0;
    for (int i = 0; i < list->count; i++) {
        const Tensor *piece = list->items[i].tensor;
        dtype = promote(call->job, dtype, piece->dtype);
        if (call->op->detail)
            pieces[count++] = tensor_unsqueeze(piece, axis_at(call, 1, piece->shape.rank + 1));
        else if (piece->shape.rank != 1 || piece->shape.sizes[0]) /* PyTorch skips tensors of sizes [0] */
            pieces[count++] = *piece;
    }
    Frame frame = frame_suggested(count ? &pieces[0] : list->items[0].tensor);
    if (!frame.shape.rank)
        refuse(call, "tensors with no dimensions cannot be joined");
    int axis = count ? axis_at(call, 1, frame.shape.rank) : 0;
    int64_t total = 0;
    for (int i = 0; i < count; i++) {
        Frame own = frame_suggested(&pieces[i]);
        frame.shape.sizes[axis] = own.shape.sizes[axis];
        if (!shape_equal(&own.shape, &frame.shape))
            refuse(call, "sizes %s and %s may differ only in dimension %d", shape_text(call->job, &pieces[0].shape),
                   shape_text(call->job, &own.shape), axis);
        if (own.order[1] != frame.order[1])
            frame = frame_contiguous(call->graph, &frame.shape);
        total += own.shape.sizes[axis];
    }
    frame.shape.sizes[axis] = total;
    return tensor_value(concatenate(count, pieces, axis, &frame, dtype));
}

/* `detail` is the rank that each tensor is raised to: 1 for hstack, 2 for vstack. */
static Value bind_stack_sideways(const Call *call)
{
    const Values *list = call->arguments[0].list;
    Value raised = sequence_value(call->job, VALUE_LIST, 0, NULL);
    for (int i = 0; i < list->count; i++) {
        Tensor piece = *list->items[i].tensor;
        while (piece.shape.rank < call->op->detail)
            piece = tensor_unsqueeze(&piece, 0);
        PUSH(call->job, *raised.list, tensor_value(piece));
    }
    bool across = call->op->detail == 1 && list->count && list->items[0].tensor->shape.rank > 1;
    Call same = *call;
    same.op = &(Op){.detail = false};
    same.arguments = (Value[]){raised, integer_value(call->graph, across)};
    same.count = 2;
    return bind_cat(&same);
}

static Value bind_flip(const Call *call)
{
    Tensor tensor = *tensor_at(call, 0);
    Frame frame = frame_like(&tensor);
    AxisSet axes = axes_at(call, 1, tensor.shape.rank);
    for (int i = 0; i < tensor.shape.rank; i++)
        if (axes >> i & 1)
            tensor = tensor_flip(&tensor, i);
    return tensor_value(frame_clone(&frame, &tensor, tensor.dtype));
}

/* A window on each run of the axis, repeated twice. Unlike two pieces joined, that takes one load an element. */
static Tensor rolled(const Tensor *tensor, int axis, int64_t shift, const Frame *frame)
{
    Tensor result = frame_clone(frame, tensor, tensor->dtype);
    Storage *storage = result.storage;
    int64_t size = tensor_count(tensor) > 1 ? tensor->shape.sizes[axis] : 1, moved = (shift % size + size) % size;
    if (!moved)
        return result;
    int64_t step = result.strides[axis] * (is_complex(tensor->dtype) ? 2 : 1), run = size * step;
    Map twice = map_line(storage->count / run, run, 0),
        window = map_line(storage->count / run, 2 * run, run - moved * step);
    map_append(&twice, 2, 0);
    map_append(&twice, run, 1);
    map_append(&window, run, 1);
    NodeId doubled = graph_view(frame->graph, storage_read(storage, storage->dtype).id, &twice);
    frame->graph->flags = COVERING;
    storage->contents = graph_view(frame->graph, doubled, &window);
    frame->graph->flags = 0;
    storage->assembled = false;
    return result;
}

static Value bind_roll(const Call *call)
{
    const Tensor *self = tensor_at(call, 0);
    int64_t shifts[2 * BZ_MAX_RANK], axes[2 * BZ_MAX_RANK];
    int count = integers_at(call, 1, shifts), axis_count = integers_at(call, 2, axes);
    if (count != larger(axis_count, 1))
        refuse(call, "shifts and dims must be equally long");
    Tensor tensor = axis_count ? *self : tensor_flattened(self);
    for (int i = 0; i < count; i++) {
        Frame frame = call->on_gpu ? frame_contiguous(call->graph, &tensor.shape) : frame_suggested(&tensor);
        tensor = rolled(&tensor, axis_count ? wrap_axis(call->job, axes[i], tensor.shape.rank) : 0, shifts[i], &frame);
    }
    return tensor_value(axis_count ? tensor : tensor_reshape(&tensor, &self->shape));
}

static Value fresh(const Call *call, const Tensor *tensor)
{
    Frame frame = frame_contiguous(call->graph, &tensor->shape);
    return tensor_value(frame_clone(&frame, tensor, tensor->dtype));
}

/* `detail` is true for tile, which takes fewer counts than dimensions. */
static Value bind_repeat(const Call *call)
{
    Tensor tensor = *tensor_at(call, 0);
    Shape times = shape_at(call, 1);
    if (times.rank < tensor.shape.rank && !call->op->detail)
        refuse(call, "there are fewer repeats than dimensions");
    while (tensor.shape.rank < times.rank)
        tensor = tensor_unsqueeze(&tensor, 0);
    for (int i = 0; i < times.rank; i++)
        tensor = tensor_repeated(&tensor, tensor.shape.rank - times.rank + i, times.sizes[i], false);
    return fresh(call, &tensor);
}

static Value bind_repeat_interleave(const Call *call)
{
    const Tensor *self = tensor_at(call, 0);
    Tensor tensor = given(call, 2) && self->shape.rank ? *self : tensor_flattened(self);
    tensor =
        tensor_repeated(&tensor, given(call, 2) ? axis_at(call, 2, tensor.shape.rank) : 0, integer_at(call, 1), true);
    return fresh(call, &tensor);
}

/* `detail` is true for pixel_shuffle, which moves channels into pixels, and false for its inverse. */
static Value bind_pixel_shuffle(const Call *call)
{
    const Tensor *self = tensor_at(call, 0);
    bool spreads = call->op->detail;
    int64_t factor = integer_at(call, 1);
    int first = self->shape.rank - 3;
    if (first < 0 || factor <= 0 || factor > INT32_MAX)
        refuse(call, "the input needs three dimensions, and the factor must be from 1 to %d", INT32_MAX);
    const int64_t *sizes = self->shape.sizes + first;
    if (spreads ? sizes[0] % (factor * factor) : sizes[1] % factor || sizes[2] % factor)
        refuse(call, spreads ? "the square of the factor must divide the channels"
                             : "the factor must divide the height and the width");
    int64_t channels = sizes[0] / (spreads ? factor * factor : 1), height = sizes[1] / (spreads ? 1 : factor),
            width = sizes[2] / (spreads ? 1 : factor);
    Frame own = frame_contiguous(call->graph, &self->shape);
    int64_t planes = frame_extent(&own, (1U << first) - 1) * channels;
    const int64_t parted[2][5] = {{planes, height, factor, width, factor}, {planes, factor, factor, height, width}};
    Shape apart = {0}, together = self->shape;
    for (int i = 0; i < 5; i++)
        shape_append(call->job, &apart, parted[spreads][i]);
    Tensor tensor = tensor_reshape(self, &apart);
    static const int swaps[3][2] = {{1, 3}, {2, 3}, {3, 4}};
    for (int i = 0; i < 3; i++)
        tensor = tensor_transpose(&tensor, swaps[spreads ? i : 2 - i][0], swaps[spreads ? i : 2 - i][1]);
    together.sizes[first] = spreads ? channels : apart.sizes[2] * apart.sizes[4] * channels;
    together.sizes[first + 1] = spreads ? height * factor : height;
    together.sizes[first + 2] = spreads ? width * factor : width;
    tensor = tensor_reshape(&tensor, &together);
    Frame frame = call->on_gpu ? own : frame_suggested(self);
    frame.shape = together;
    return tensor_value(frame_clone(&frame, &tensor, tensor.dtype));
}

typedef enum PadMode { PAD_CONSTANT, PAD_REFLECT, PAD_REPLICATE, PAD_CIRCULAR, PAD_BY_NAME } PadMode;

/* Along one axis: each element is gathered from the place that it repeats. */
static Tensor with_borders(const Call *call, const Tensor *tensor, Frame frame, int axis, const int64_t *widths,
                           PadMode mode)
{
    int64_t size = tensor->shape.sizes[axis], widest = larger(widths[0], widths[1]);
    if (!widest)
        return *tensor;
    if (widest > (mode == PAD_REFLECT ? size - 1 : size) && (mode != PAD_REPLICATE || !size))
        refuse(call, "a padding of %" PRId64 " is too wide for a dimension of size %" PRId64, widest, size);
    frame.shape = tensor->shape;
    frame.shape.sizes[axis] += widths[0] + widths[1];
    Frame line = frame_without(&frame, ~((AxisSet)1 << axis));
    DType dtype = frame.shape.sizes[axis] < INT32_MAX / 2 ? I32 : I64;
    Expr place = sub(frame_position(&line, (AxisSet)1 << axis, dtype), known_integer(call->graph, dtype, widths[0]));
    Expr last = known_integer(call->graph, dtype, size - 1), all = known_integer(call->graph, dtype, size),
         zero = literal_integer(call->graph, dtype, 0);
    if (mode == PAD_REFLECT)
        place = sub(last, unary(ABS, sub(last, unary(ABS, place))));
    else if (mode == PAD_REPLICATE)
        place = clamp(place, zero, last);
    else
        place = choose(less(place, zero), add(place, all), choose(less(last, place), sub(place, all), place));
    Expr index = frame_move(&frame, &line, place);
    call->graph->flags = STEADY;
    Tensor result = gather_along(&frame, tensor, axis, index);
    call->graph->flags = 0;
    return result;
}

static PadMode pad_mode(const Call *call)
{
    static const char *const names[] = {"constant", "reflect", "replicate", "circular"};
    PadMode mode = call->op->detail == PAD_BY_NAME ? PAD_CONSTANT : (PadMode)call->op->detail;
    while (call->op->detail == PAD_BY_NAME && !string_is(call, 2, names[mode]))
        if (++mode == PAD_BY_NAME)
            refuse(call, "mode must be 'constant', 'reflect', 'replicate' or 'circular'");
    return mode;
}

static Value bind_pad(const Call *call)
{
    Tensor tensor = *tensor_at(call, 0);
    Frame frame = frame_suggested(&tensor);
    int64_t widths[2 * BZ_MAX_RANK];
    int count = integers_at(call, 1, widths), rank = tensor.shape.rank;
    PadMode mode = pad_mode(call);
    if (count % 2 || count > 2 * rank)
        refuse(call, "the padding has two numbers for each of the last dimensions");
    Shape padded = {0};
    for (int axis = 0; axis < rank; axis++) {
        const int64_t *pair =
            2 * (rank - 1 - axis) < count ? &widths[(ptrdiff_t)2 * (rank - 1 - axis)] : (int64_t[]){0, 0};
        int64_t before = clamped(pair[0], INT64_MIN / 4, INT64_MAX / 4),
                after = clamped(pair[1], INT64_MIN / 4, INT64_MAX / 4);
        int64_t size = tensor.shape.sizes[axis];
        shape_append(call->job, &padded, size + before + after);
        if (mode == PAD_REFLECT || mode == PAD_REPLICATE || (mode == PAD_CIRCULAR && before >= 0 && after >= 0)) {
            tensor = with_borders(call, &tensor, frame, axis, (int64_t[]){larger(before, 0), larger(after, 0)}, mode);
            size = tensor.shape.sizes[axis];
        } else if (mode == PAD_CIRCULAR) {
            refuse(call, "circular padding cannot be negative");
        }
        tensor = tensor_narrow(&tensor, axis, larger(-before, 0), size + smaller(before, 0) + smaller(after, 0));
    }
    frame.shape = padded;
    if (mode != PAD_CONSTANT)
        return tensor_value(frame_clone(&frame, &tensor, tensor.dtype));
    Value zero = scalar_value(literal_integer(call->graph, I64, 0));
    Tensor fill =
        value_as_tensor(call, given(call, call->count - 1) ? &call->arguments[call->count - 1] : &zero, tensor.dtype);
    Tensor result = frame_clone(&frame, &fill, tensor.dtype), inside = result;
    for (int i = 0; i < count; i += 2)
        inside = tensor_narrow(&inside, rank - 1 - i / 2, larger(widths[i], 0), tensor.shape.sizes[rank - 1 - i / 2]);
    tensor_copy(&inside, &tensor);
    return tensor_value(result);
}

static Value write_window(const Call *call, Tensor result, const Tensor *source)
{
    Tensor window = window_at(call, &result, 2);
    if (!shape_equal(&window.shape, &source->shape))
        refuse(call, "the source has sizes %s, but its place has %s", shape_text(call->job, &source->shape),
               shape_text(call->job, &window.shape));
    tensor_copy(&window, source);
    return tensor_value(result);
}

static Value bind_scatter(const Call *call)
{
    return write_window(call, twin_of(call, *tensor_at(call, 0)), tensor_at(call, 1));
}

static Value bind_window_backward(const Call *call)
{
    const Tensor *gradient = tensor_at(call, 0);
    Shape shape = shape_at(call, 1);
    Frame frame = frame_contiguous(call->graph, &shape);
    return write_window(call, frame_result(&frame, literal_real(call->graph, F32, 0), gradient->dtype), gradient);
}

/* `detail` is true for the upper triangle. */
static Value bind_triangle(const Call *call)
{
    const Tensor *self = tensor_at(call, 0);
    int rank = self->shape.rank;
    if (rank < 2)
        refuse(call, "the tensor needs two dimensions or more");
    Frame frame = frame_contiguous(call->graph, &self->shape);
    DType index = counting_type(larger(self->shape.sizes[rank - 1], self->shape.sizes[rank - 2]));
    Expr past = sub(frame_position(&frame, 1U << (rank - 1), index), frame_position(&frame, 1U << (rank - 2), index));
    Expr diagonal = scalar_at(call, 1, I64), limit = literal_integer(call->graph, I64, dtype_highest_integer(index));
    diagonal = cast(clamp(diagonal, neg(limit), limit), index);
    Expr kept = call->op->detail ? at_most(diagonal, past) : at_most(past, diagonal);
    Complex value = frame_read_complex(&frame, self, DTYPES[self->dtype].part);
    return tensor_value(
        frame_result_complex(&frame, (Complex){only_if(kept, value.re), only_if(kept, value.im)}, self->dtype));
}

#define TO_OPTIONS "bool non_blocking=False, bool copy=False, int? memory_format=None"

static const Op OPS[] = {
    {"clone lift_fresh_copy", "Tensor self, int? memory_format=None", ALL, bind_clone},
    {"contiguous", "Tensor self, int memory_format=0", ALL, bind_contiguous},
    {"to", "Tensor self, int? dtype, " TO_OPTIONS, ALL, bind_to, .detail = 1},
    {"to", "Tensor self, Tensor other, " TO_OPTIONS, ALL, bind_to, .detail = 1},
    {"to", "Tensor self, str? device, int? dtype=None, " TO_OPTIONS, ALL, bind_to, .detail = 2},
    {"to", "Tensor self, " TENSOR_OPTIONS ", " TO_OPTIONS, ALL, bind_to, .detail = 1},
    {"type_as", "Tensor self, Tensor other", ALL, bind_to, .detail = 1},
    {"prims::convert_element_type", "Tensor self, int dtype", ALL, bind_to, .detail = 1},
    {"_to_copy", "Tensor self, " TENSOR_OPTIONS ", bool non_blocking=False, int? memory_format=None", ALL,
     bind_to_copy},
    {"copy", "Tensor self, Operand src, bool non_blocking=False", ALL, bind_copy, .detail = true},
    {"fill", "Tensor self, Operand value", ALL, bind_copy},
    {"zero", "Tensor self, Scalar value=0", ALL, bind_copy},
    {"cat concat concatenate", "Tensor[] tensors, int dim=0", ALL, bind_cat, .detail = false},
    {"stack", "Tensor[] tensors, int dim=0", ALL, bind_cat, .detail = true},
    {"hstack", "Tensor[] tensors", ALL, bind_stack_sideways, .detail = 1},
    {"vstack row_stack", "Tensor[] tensors", ALL, bind_stack_sideways, .detail = 2},
    {"flip", "Tensor self, int[] dims", ALL, bind_flip},
    {"roll", "Tensor self, int[] shifts, int[]? dims=None", ALL, bind_roll},
    {"pixel_shuffle", "Tensor self, int upscale_factor", ALL, bind_pixel_shuffle, .detail = true},
    {"pixel_unshuffle", "Tensor self, int downscale_factor", ALL, bind_pixel_shuffle, .detail = false},
    {"repeat", "Tensor self, int[] repeats", ALL, bind_repeat, .detail = false},
    {"tile", "Tensor self, int[] dims", ALL, bind_repeat, .detail = true},
    {"repeat_interleave", "Tensor self, int repeats, int? dim=None, int? output_size=None", ALL,
     bind_repeat_interleave},
    {"pad", "Tensor self, int[] pad, str mode='constant', float? value=None", ALL, bind_pad, .detail = PAD_BY_NAME},
    {"constant_pad_nd", "Tensor self, int[] pad, Scalar value=0", ALL, bind_pad, .detail = PAD_CONSTANT},
    {"reflection_pad1d reflection_pad2d reflection_pad3d", "Tensor self, int[] padding", ALL, bind_pad,
     .detail = PAD_REFLECT},
    {"replication_pad1d replication_pad2d replication_pad3d", "Tensor self, int[] padding", ALL, bind_pad,
     .detail = PAD_REPLICATE},
    {"slice_scatter", "Tensor self, Tensor src, " SLICE_OPERANDS, ALL, bind_scatter, .detail = SLICE},
    {"select_scatter", "Tensor self, Tensor src, " SELECT_OPERANDS, ALL, bind_scatter, .detail = SELECTION},
    {"diagonal_scatter", "Tensor self, Tensor src, " DIAGONAL_OPERANDS, ALL, bind_scatter, .detail = DIAGONAL},
    {"as_strided_scatter", "Tensor self, Tensor src, " STRIDED_OPERANDS, ALL, bind_scatter, .detail = STRIDED},
    {"slice_backward", "Tensor grad_output, int[] input_sizes, " SLICE_OPERANDS, ALL, bind_window_backward,
     .detail = SLICE},
    {"select_backward", "Tensor grad_output, int[] input_sizes, " SELECT_OPERANDS, ALL, bind_window_backward,
     .detail = SELECTION},
    {"diagonal_backward", "Tensor grad_output, int[] input_sizes, " DIAGONAL_OPERANDS, ALL, bind_window_backward,
     .detail = DIAGONAL},
    {"triu", "Tensor self, int diagonal=0", ALL, bind_triangle, .detail = true},
    {"tril", "Tensor self, int diagonal=0", ALL, bind_triangle, .detail = false},
};

FAMILY(MOVEMENT_OPS, "Copies, casts and padding", OPS);
