/* Ops whose result shares its operand's storage. */
#include <inttypes.h>

#include "base/integer.h"
#include "ops/op.h"

static Value bind_alias(const Call *call)
{
    return tensor_value(*tensor_at(call, 0));
}

/* The sizes of an operand that is a list or another tensor. One may be -1, and is then what makes up `count`. */
static Shape inferred_shape(const Call *call, int index, int64_t count)
{
    if (tensor_at(call, index))
        return tensor_at(call, index)->shape;
    int64_t sizes[2 * BZ_MAX_RANK];
    int open = NONE;
    Shape shape = {0};
    for (int i = 0, rank = integers_at(call, index, sizes); i < rank; i++) {
        bool inferred = sizes[i] == -1 && open == NONE;
        open = inferred ? i : open;
        shape_append(call->job, &shape, inferred ? 1 : sizes[i]);
    }
    if (open != NONE && (!shape_count(&shape) || count % shape_count(&shape)))
        refuse(call, "no size for -1 makes %" PRId64 " elements", count);
    if (open != NONE)
        shape.sizes[open] = count / shape_count(&shape);
    return shape;
}

static Value bind_reshape(const Call *call)
{
    Shape shape = inferred_shape(call, 1, tensor_count(tensor_at(call, 0)));
    return tensor_value(tensor_reshape(tensor_at(call, 0), &shape));
}

static Value bind_view(const Call *call)
{
    Shape shape = inferred_shape(call, 1, tensor_count(tensor_at(call, 0)));
    Tensor result;
    if (!tensor_view(tensor_at(call, 0), &shape, &result))
        refuse(call, "the tensor's strides do not allow a view of sizes %s; use reshape",
               shape_text(call->job, &shape));
    return tensor_value(result);
}

/* The tensor's shape with axes first to last replaced. */
static Value replace_axes(const Call *call, int first, int last, const Shape *middle)
{
    const Tensor *self = tensor_at(call, 0);
    Shape shape = {0};
    for (int i = 0; i < first; i++)
        shape_append(call->job, &shape, self->shape.sizes[i]);
    for (int i = 0; i < middle->rank; i++)
        shape_append(call->job, &shape, middle->sizes[i]);
    for (int i = last + 1; i < self->shape.rank; i++)
        shape_append(call->job, &shape, self->shape.sizes[i]);
    return tensor_value(tensor_reshape(self, &shape));
}

static Value bind_flatten(const Call *call)
{
    const Shape *shape = &tensor_at(call, 0)->shape;
    int first = axis_at(call, 1, shape->rank), last = axis_at(call, 2, shape->rank);
    if (first > last)
        refuse(call, "start_dim comes after end_dim");
    Shape merged = {1, {1}};
    for (int i = first; i <= last && i < shape->rank; i++)
        merged.sizes[0] *= shape->sizes[i];
    return replace_axes(call, first, last, &merged);
}

static Value bind_ravel(const Call *call)
{
    Tensor packed = tensor_contiguous(tensor_at(call, 0));
    return tensor_value(tensor_flattened(&packed));
}

/* An axis that the tensor really has. */
static int real_axis_at(const Call *call, int index)
{
    if (!tensor_at(call, 0)->shape.rank)
        refuse(call, "the tensor has no dimensions");
    return axis_at(call, index, tensor_at(call, 0)->shape.rank);
}

static Value bind_unflatten(const Call *call)
{
    int axis = real_axis_at(call, 1);
    Shape pieces = inferred_shape(call, 2, tensor_at(call, 0)->shape.sizes[axis]);
    return replace_axes(call, axis, axis, &pieces);
}

static Tensor retyped(const Call *call, Tensor tensor, DType dtype)
{
    int from = DTYPES[tensor.dtype].size, to = DTYPES[dtype].size, last = tensor.shape.rank - 1;
    tensor.dtype = dtype;
    if (from == to)
        return tensor;
    bool fits = last >= 0 && tensor.strides[last] == 1 && !(tensor.offset * from % to) &&
                !(tensor.shape.sizes[last] * from % to);
    for (int i = 0; fits && i < last; i++) {
        fits = !(tensor.strides[i] * from % to);
        tensor.strides[i] = tensor.strides[i] * from / to;
    }
    if (!fits)
        refuse(call, "the last dimension must have stride 1, and everything must be a whole number of %s elements",
               DTYPES[dtype].name);
    tensor.offset = tensor.offset * from / to;
    tensor.shape.sizes[last] = tensor.shape.sizes[last] * from / to;
    return tensor;
}

static Value bind_view_dtype(const Call *call)
{
    return tensor_value(retyped(call, *tensor_at(call, 0), dtype_at(call, 1, NO_DTYPE)));
}

static Value bind_view_as_real(const Call *call)
{
    require_dtype(call, tensor_at(call, 0)->dtype);
    return tensor_value(tensor_as_real(tensor_at(call, 0)));
}

static Value bind_view_as_complex(const Call *call)
{
    const Tensor *self = tensor_at(call, 0);
    int last = self->shape.rank - 1;
    if (last < 0 || self->shape.sizes[last] != 2 || (self->dtype != F16 && self->dtype != F32 && self->dtype != F64))
        refuse(call, "expected float16, float32 or float64, with a last dimension of size 2");
    Tensor pairs = retyped(call, *self, promote(call->job, self->dtype, C32));
    return tensor_value(tensor_drop(&pairs, 1U << last));
}

/* `detail` is the part. */
static Value bind_part(const Call *call)
{
    const Tensor *self = tensor_at(call, 0);
    if (!is_complex(self->dtype) && call->op->detail)
        refuse(call, "not defined for real tensors");
    return tensor_value(is_complex(self->dtype) ? tensor_part(self, call->op->detail) : *self);
}

static Tensor permuted(const Tensor *tensor, const int *order)
{
    Tensor result = *tensor;
    for (int i = 0; i < tensor->shape.rank; i++) {
        result.shape.sizes[i] = tensor->shape.sizes[order[i]];
        result.strides[i] = tensor->strides[order[i]];
    }
    return result;
}

static Value bind_permute(const Call *call)
{
    const Tensor *self = tensor_at(call, 0);
    int64_t axes[2 * BZ_MAX_RANK];
    int order[MAX_AXES] = {0}, rank = self->shape.rank;
    if (integers_at(call, 1, axes) != rank || axes_at(call, 1, rank) != (1U << rank) - 1)
        refuse(call, "dims must name each of the %d dimensions once", rank);
    for (int i = 0; i < rank; i++)
        order[i] = wrap_axis(call->job, axes[i], rank);
    return tensor_value(permuted(self, order));
}

static Value bind_movedim(const Call *call)
{
    const Tensor *self = tensor_at(call, 0);
    int64_t from[2 * BZ_MAX_RANK], to[2 * BZ_MAX_RANK];
    int order[MAX_AXES] = {0}, rank = self->shape.rank, count = integers_at(call, 1, from);
    AxisSet moved = axes_at(call, 1, rank), taken = axes_at(call, 2, rank);
    if (integers_at(call, 2, to) != count)
        refuse(call, "source and destination must be equally long");
    for (int i = 0; i < count; i++)
        order[wrap_axis(call->job, to[i], rank)] = wrap_axis(call->job, from[i], rank);
    for (int axis = 0, place = 0; axis < rank; axis++) {
        while (taken >> place & 1)
            place++;
        if (!(moved >> axis & 1))
            order[place++] = axis;
    }
    return tensor_value(permuted(self, order));
}

static Value bind_transpose(const Call *call)
{
    const Tensor *self = tensor_at(call, 0);
    return tensor_value(tensor_transpose(self, axis_at(call, 1, self->shape.rank), axis_at(call, 2, self->shape.rank)));
}

enum { MATRIX, LAST_TWO, REVERSED };

static Value bind_flip_axes(const Call *call)
{
    Tensor tensor = *tensor_at(call, 0);
    int rank = tensor.shape.rank, first = call->op->detail == LAST_TWO ? rank - 2 : 0;
    if ((call->op->detail == MATRIX && rank > 2) || (call->op->detail == LAST_TWO && rank < 2))
        refuse(call, "not defined for a tensor of %d dimensions", rank);
    for (int last = rank - 1; first < last; first++, last--)
        tensor = tensor_transpose(&tensor, first, last);
    return tensor_value(tensor);
}

static Value bind_expand(const Call *call)
{
    const Tensor *self = tensor_at(call, 0);
    if (tensor_at(call, 1))
        return tensor_value(tensor_expand(self, &tensor_at(call, 1)->shape));
    int64_t sizes[2 * BZ_MAX_RANK];
    Shape shape = {0};
    for (int i = 0, rank = integers_at(call, 1, sizes); i < rank; i++) {
        int own = i - (rank - self->shape.rank);
        shape_append(call->job, &shape, sizes[i] == -1 && own >= 0 ? self->shape.sizes[own] : sizes[i]);
    }
    return tensor_value(tensor_expand(self, &shape));
}

static Value bind_broadcast_tensors(const Call *call)
{
    const Values *list = call->arguments[0].list;
    Shape shape = {0};
    for (int i = 0; i < list->count; i++)
        shape = shape_broadcast(call->job, &shape, &list->items[i].tensor->shape);
    Value result = sequence_value(call->job, VALUE_LIST, 0, NULL);
    for (int i = 0; i < list->count; i++)
        PUSH(call->job, *result.list, tensor_value(tensor_expand(list->items[i].tensor, &shape)));
    return result;
}

/* With 'xy' the first two vectors change axes. */
static Value bind_meshgrid(const Call *call)
{
    const Values *list = call->arguments[0].list;
    if (!list->count || !(string_is(call, 1, "ij") || string_is(call, 1, "xy")))
        refuse(call, "expected some tensors, and the indexing 'ij' or 'xy'");
    int swapped = list->count > 1 && string_is(call, 1, "xy") ? 2 : 0;
    Shape shape = {0};
    for (int i = 0; i < list->count; i++) {
        const Tensor *vector = list->items[i < swapped ? 1 - i : i].tensor;
        if (vector->shape.rank > 1 || vector->dtype != list->items[0].tensor->dtype)
            refuse(call, "the tensors must be vectors or single elements, of one type");
        shape_append(call->job, &shape, tensor_count(vector));
    }
    Value result = sequence_value(call->job, VALUE_LIST, 0, NULL);
    for (int i = 0; i < list->count; i++) {
        Tensor grid = *list->items[i].tensor;
        for (int axis = i < swapped ? 1 - i : i; axis + 1 < shape.rank; axis++)
            grid = tensor_unsqueeze(&grid, grid.shape.rank);
        PUSH(call->job, *result.list, tensor_value(tensor_expand(&grid, &shape)));
    }
    return result;
}

static Value bind_squeeze(const Call *call)
{
    const Tensor *self = tensor_at(call, 0);
    AxisSet axes = given(call, 1) ? axes_at(call, 1, self->shape.rank) : ~0U;
    for (int i = 0; i < self->shape.rank; i++)
        if (self->shape.sizes[i] != 1)
            axes &= ~(1U << i);
    return tensor_value(tensor_drop(self, axes));
}

static Value bind_unsqueeze(const Call *call)
{
    return tensor_value(tensor_unsqueeze(tensor_at(call, 0), axis_at(call, 1, tensor_at(call, 0)->shape.rank + 1)));
}

static Tensor slice_at(const Call *call, const Tensor *tensor, int first)
{
    if (!tensor->shape.rank)
        refuse(call, "the tensor has no dimensions");
    int axis = axis_at(call, first, tensor->shape.rank);
    int64_t size = tensor->shape.sizes[axis], step = integer_at(call, first + 3), ends[2] = {0, size};
    if (step <= 0)
        refuse(call, "the step must be positive");
    for (int i = 0; i < 2; i++) {
        int64_t end = given(call, first + 1 + i) ? integer_at(call, first + 1 + i) : ends[i];
        ends[i] = clamped(end < 0 ? end + size : end, i ? ends[0] : 0, size);
    }
    Tensor result = tensor_narrow(tensor, axis, ends[0], ceil_divide(ends[1] - ends[0], step));
    result.strides[axis] *= smaller(step, larger(size, 1));
    return result;
}

static Tensor select_at(const Call *call, const Tensor *tensor, int first)
{
    int axis = axis_at(call, first, tensor->shape.rank);
    int64_t index = integer_at(call, first + 1);
    Tensor one =
        tensor_narrow(tensor, axis, index < 0 && tensor->shape.rank ? index + tensor->shape.sizes[axis] : index, 1);
    return tensor_drop(&one, 1U << axis);
}

static Tensor diagonal_at(const Call *call, const Tensor *tensor, int first)
{
    int64_t offset = larger(integer_at(call, first), -INT64_MAX);
    int row = axis_at(call, first + 1, tensor->shape.rank), column = axis_at(call, first + 2, tensor->shape.rank);
    if (row == column)
        refuse(call, "the two dimensions must differ");
    int64_t down = larger(-offset, 0), across = larger(offset, 0);
    int64_t length = larger(smaller(tensor->shape.sizes[row] - down, tensor->shape.sizes[column] - across), 0);
    Tensor result = tensor_drop(tensor, 1U << row | 1U << column);
    result.offset += length ? down * tensor->strides[row] + across * tensor->strides[column] : 0;
    result.strides[result.shape.rank] = tensor->strides[row] + tensor->strides[column];
    result.shape.sizes[result.shape.rank++] = length;
    return result;
}

/* An explicit offset counts from the start of the storage, which for an input is the lowest address that it spans. */
static Tensor strided_at(const Call *call, const Tensor *tensor, int first)
{
    int64_t strides[2 * BZ_MAX_RANK];
    Tensor result = *tensor;
    result.shape = shape_at(call, first);
    result.offset = given(call, first + 2) ? integer_at(call, first + 2) : tensor->offset;
    if (integers_at(call, first + 1, strides) != result.shape.rank)
        refuse(call, "size and stride must be equally long");
    int64_t room = tensor->storage->count * DTYPES[tensor->storage->dtype].size / DTYPES[tensor->dtype].size;
    double last = (double)result.offset;
    for (int i = 0; i < result.shape.rank; i++) {
        if (strides[i] < 0)
            refuse(call, "a stride is negative");
        result.strides[i] =
            result.shape.sizes[i] > 1 && tensor_count(&result) ? strides[i] : smaller(strides[i], INT32_MAX);
        last += (double)strides[i] * (double)(result.shape.sizes[i] - 1);
    }
    if (result.offset < 0 || (tensor_count(&result) && last >= (double)room))
        refuse(call, "the view reaches outside the %" PRId64 " elements of its storage", room);
    return result;
}

/* As NumPy has views: strides of any sign, and an offset from the tensor's own first element. */
static Value bind_any_view(const Call *call)
{
    int64_t strides[2 * BZ_MAX_RANK];
    Tensor result = *tensor_at(call, 0);
    result.shape = shape_at(call, 1);
    if (integers_at(call, 2, strides) != result.shape.rank)
        refuse(call, "size and stride must be equally long");
    int64_t room = result.storage->count * DTYPES[result.storage->dtype].size / DTYPES[result.dtype].size;
    double first = (double)result.offset + (double)integer_at(call, 3), ends[2] = {first, first};
    for (int i = 0; i < result.shape.rank; i++) {
        result.strides[i] = result.shape.sizes[i] > 1 && tensor_count(&result) ? strides[i] : 1;
        ends[strides[i] > 0] += (double)strides[i] * (double)(result.shape.sizes[i] - 1);
    }
    if (tensor_count(&result) && (ends[0] < 0 || ends[1] >= (double)room))
        refuse(call, "the view reaches outside the %" PRId64 " elements of its storage", room);
    result.offset += tensor_count(&result) ? integer_at(call, 3) : 0;
    return tensor_value(result);
}

static Tensor (*const WINDOWS[])(const Call *, const Tensor *, int) = {slice_at, select_at, diagonal_at, strided_at};

Tensor window_at(const Call *call, const Tensor *tensor, int first)
{
    return WINDOWS[call->op->detail](call, tensor, first);
}

static Value bind_window(const Call *call)
{
    return tensor_value(window_at(call, tensor_at(call, 0), 1));
}

static Value bind_narrow(const Call *call)
{
    int axis = real_axis_at(call, 1);
    int64_t start = integer_at(call, 2);
    start += start < 0 ? tensor_at(call, 0)->shape.sizes[axis] : 0;
    return tensor_value(tensor_narrow(tensor_at(call, 0), axis, start, integer_at(call, 3)));
}

static Value bind_unfold(const Call *call)
{
    Tensor result = *tensor_at(call, 0);
    int axis = axis_at(call, 1, result.shape.rank), rank = result.shape.rank;
    int64_t size = integer_at(call, 2), step = integer_at(call, 3), extent = rank ? result.shape.sizes[axis] : 1;
    if (size > extent || step <= 0)
        refuse(call, "the size must fit the dimension, and the step must be positive");
    shape_append(call->job, &result.shape, size);
    result.strides[rank] = rank ? result.strides[axis] : 1;
    if (rank) {
        result.shape.sizes[axis] = (extent - size) / step + 1;
        result.strides[axis] *= smaller(step, larger(extent, 1));
    }
    return tensor_value(result);
}

/* `count` pieces of `size`, the last taking what is left. */
static Value pieces_of(const Call *call, int axis, int64_t size, int64_t count)
{
    const Tensor *self = tensor_at(call, 0);
    if (count > MAX_STATEMENTS)
        refuse(call, "%" PRId64 " pieces are more than the limit of %d", count, MAX_STATEMENTS);
    Value list = sequence_value(call->job, VALUE_LIST, 0, NULL);
    for (int64_t i = 0; i < count; i++)
        PUSH(call->job, *list.list,
             tensor_value(tensor_narrow(self, axis, i * size, smaller(size, self->shape.sizes[axis] - i * size))));
    return list;
}

static Value chunks_of(const Call *call, int axis, int64_t chunks)
{
    if (chunks <= 0 || !tensor_at(call, 0)->shape.rank)
        refuse(call, "expected a positive number of chunks, of a tensor with dimensions");
    int64_t extent = tensor_at(call, 0)->shape.sizes[axis], size = ceil_divide(extent, chunks);
    return pieces_of(call, axis, size, size ? ceil_divide(extent, size) : chunks);
}

static Value bind_chunk(const Call *call)
{
    return chunks_of(call, real_axis_at(call, 2), integer_at(call, 1));
}

static Value bind_constant_chunk(const Call *call)
{
    const Literal *chunks = statement_attribute(call->statement, "chunks");
    const Literal *axis = statement_attribute(call->statement, "dim");
    if (!chunks || !axis || chunks->kind != LITERAL_INT || axis->kind != LITERAL_INT)
        refuse(call, "expected the attributes chunks and dim");
    Value list = chunks_of(call, wrap_axis(call->job, axis->number.integer, tensor_at(call, 0)->shape.rank),
                           chunks->number.integer);
    return chunks->number.integer == 1 ? list.list->items[0] : list;
}

static Value bind_split(const Call *call)
{
    int axis = real_axis_at(call, 2);
    int64_t extent = tensor_at(call, 0)->shape.sizes[axis], size = integer_at(call, 1);
    if (size < 0 || (!size && extent))
        refuse(call, "the size of a piece must be positive");
    return pieces_of(call, axis, size, extent ? ceil_divide(extent, size) : 1);
}

static Value bind_split_sizes(const Call *call)
{
    const Tensor *self = tensor_at(call, 0);
    const Values *sizes = call->arguments[1].list;
    int axis = real_axis_at(call, 2);
    int64_t start = 0;
    Value list = sequence_value(call->job, VALUE_LIST, 0, NULL);
    for (int i = 0; sizes && i < sizes->count; start += pinned_integer(&sizes->items[i++]))
        PUSH(call->job, *list.list, tensor_value(tensor_narrow(self, axis, start, pinned_integer(&sizes->items[i]))));
    if (start != self->shape.sizes[axis])
        refuse(call, "the sizes add up to %" PRId64 ", not %" PRId64, start, self->shape.sizes[axis]);
    return list;
}

/* Into so many pieces, of which the first may be one longer; or at the positions in a list. */
static Value bind_tensor_split(const Call *call)
{
    const Values *cuts = call->arguments[1].list;
    int axis = real_axis_at(call, 2);
    int64_t extent = tensor_at(call, 0)->shape.sizes[axis], count = cuts ? cuts->count + 1 : integer_at(call, 1);
    if (count <= 0 || count > MAX_STATEMENTS)
        refuse(call, "the number of pieces must be from 1 to %d", MAX_STATEMENTS);
    Value list = sequence_value(call->job, VALUE_LIST, 0, NULL);
    for (int64_t i = 0, start = 0, end; i < count; i++, start = end) {
        end = !cuts             ? start + extent / count + (i < extent % count)
              : i < cuts->count ? pinned_integer(&cuts->items[i])
                                : extent;
        end = clamped(end < 0 ? end + extent : end, 0, extent);
        PUSH(call->job, *list.list,
             tensor_value(tensor_narrow(tensor_at(call, 0), axis, start, larger(end - start, 0))));
    }
    return list;
}

static Value bind_unbind(const Call *call)
{
    int axis = real_axis_at(call, 1);
    Value list = pieces_of(call, axis, 1, tensor_at(call, 0)->shape.sizes[axis]);
    for (int i = 0; i < list.list->count; i++)
        *list.list->items[i].tensor = tensor_drop(list.list->items[i].tensor, 1U << axis);
    return list;
}

enum { VIEW = ALL | IS_VIEW };

static const Op OPS[] = {
    {"alias detach lift_fresh positive resolve_conj resolve_neg prim::data", "Tensor self", VIEW, bind_alias},
    {"view", "Tensor self, int dtype", VIEW, bind_view_dtype},
    {"view _unsafe_view", "Tensor self, int[] size", VIEW, bind_view},
    {"view_as", "Tensor self, Tensor other", VIEW, bind_view},
    {"reshape", "Tensor self, int[] shape", VIEW, bind_reshape},
    {"reshape_as", "Tensor self, Tensor other", VIEW, bind_reshape},
    {"flatten", "Tensor self, int start_dim=0, int end_dim=-1", VIEW, bind_flatten},
    {"ravel", "Tensor self", VIEW, bind_ravel},
    {"unflatten", "Tensor self, int dim, int[] sizes", VIEW, bind_unflatten},
    {"view_as_real", "Tensor self", COMPLEXES | IS_VIEW, bind_view_as_real},
    {"view_as_complex", "Tensor self", FLOATS | IS_VIEW, bind_view_as_complex},
    {"real", "Tensor self", VIEW, bind_part, .detail = 0},
    {"imag", "Tensor self", COMPLEXES | IS_VIEW, bind_part, .detail = 1},
    {"permute", "Tensor self, int[] dims", VIEW, bind_permute},
    {"movedim moveaxis", "Tensor self, int[] source, int[] destination", VIEW, bind_movedim},
    {"transpose swapaxes swapdims", "Tensor self, int dim0, int dim1", VIEW, bind_transpose},
    {"t", "Tensor self", VIEW, bind_flip_axes, .detail = MATRIX},
    {"mT", "Tensor self", VIEW, bind_flip_axes, .detail = LAST_TWO},
    {"numpy_T", "Tensor self", VIEW, bind_flip_axes, .detail = REVERSED},
    {"expand broadcast_to", "Tensor self, int[] size, bool implicit=False", VIEW, bind_expand},
    {"expand_as", "Tensor self, Tensor other", VIEW, bind_expand},
    {"broadcast_tensors", "Tensor[] tensors", VIEW, bind_broadcast_tensors},
    {"meshgrid", "Tensor[] tensors, str indexing='ij'", VIEW, bind_meshgrid},
    {"squeeze", "Tensor self, int[]? dim=None", VIEW, bind_squeeze},
    {"unsqueeze", "Tensor self, int dim", VIEW, bind_unsqueeze},
    {"slice", "Tensor self, " SLICE_OPERANDS, VIEW, bind_window, .detail = SLICE},
    {"select", "Tensor self, " SELECT_OPERANDS, VIEW, bind_window, .detail = SELECTION},
    {"diagonal", "Tensor self, " DIAGONAL_OPERANDS, VIEW, bind_window, .detail = DIAGONAL},
    {"as_strided", "Tensor self, " STRIDED_OPERANDS, VIEW, bind_window, .detail = STRIDED},
    {"braze::view", "Tensor self, int[] size, int[] stride, int offset", VIEW, bind_any_view},
    {"narrow", "Tensor self, int dim, Operand start, int length", VIEW, bind_narrow},
    {"unfold", "Tensor self, int dimension, int size, int step", VIEW, bind_unfold},
    {"chunk unsafe_chunk", "Tensor self, int chunks, int dim=0", VIEW, bind_chunk},
    {"prim::ConstantChunk", "Tensor self", VIEW, bind_constant_chunk},
    {"split unsafe_split", "Tensor self, int split_size, int dim=0", VIEW, bind_split},
    {"split_with_sizes split", "Tensor self, int[] split_sizes, int dim=0", VIEW, bind_split_sizes},
    {"tensor_split", "Tensor self, int sections, int dim=0", VIEW, bind_tensor_split},
    {"tensor_split", "Tensor self, int[] indices, int dim=0", VIEW, bind_tensor_split},
    {"unbind", "Tensor self, int dim=0", VIEW, bind_unbind},
};

FAMILY(VIEW_OPS, "Views", OPS);
