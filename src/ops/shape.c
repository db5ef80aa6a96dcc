/* Shapes, and the views that only change strides. */
#include <inttypes.h>

#include "base/integer.h"
#include "base/text.h"
#include "ops/tensor.h"

/* Leaves room to multiply by a type's size and by the padding of a random stream. */
static const int64_t MAX_ELEMENTS = (int64_t)1 << 56;

int64_t shape_count(const Shape *shape)
{
    int64_t count = 1;
    for (int i = 0; i < shape->rank; i++)
        count *= shape->sizes[i];
    return count;
}

bool shape_equal(const Shape *a, const Shape *b)
{
    bool same = a->rank == b->rank;
    for (int i = 0; same && i < a->rank; i++)
        same = a->sizes[i] == b->sizes[i];
    return same;
}

const char *shape_text(Job *job, const Shape *shape)
{
    return format_sizes(job, shape->rank, shape->sizes);
}

void shape_append(Job *job, Shape *shape, int64_t size)
{
    if (size < 0)
        fail(job, BZ_INVALID, "a size is negative: %" PRId64, size);
    if (shape->rank >= BZ_MAX_RANK)
        fail(job, BZ_UNSUPPORTED, "a tensor may have %d axes at most", BZ_MAX_RANK);
    int64_t room = MAX_ELEMENTS;
    for (int i = 0; i < shape->rank; i++)
        room /= larger(shape->sizes[i], 1);
    if (size > room)
        fail(job, BZ_INVALID, "the sizes overflow: a tensor may have 2^56 elements at most");
    shape->sizes[shape->rank++] = size;
}

static int64_t size_from_end(const Shape *shape, int from_end)
{
    return from_end <= shape->rank ? shape->sizes[shape->rank - from_end] : 1;
}

Shape shape_broadcast(Job *job, const Shape *a, const Shape *b)
{
    if (!b->rank || shape_equal(a, b))
        return *a;
    Shape result = {0};
    for (int from_end = (int)larger(a->rank, b->rank); from_end > 0; from_end--) {
        int64_t left = size_from_end(a, from_end), right = size_from_end(b, from_end);
        if (left != right && left != 1 && right != 1)
            fail(job, BZ_INVALID, "sizes %s and %s do not broadcast", shape_text(job, a), shape_text(job, b));
        shape_append(job, &result, left == 1 ? right : left);
    }
    return result;
}

int wrap_axis(Job *job, int64_t axis, int rank)
{
    int64_t limit = larger(rank, 1);
    if (axis < -limit || axis >= limit)
        fail(job, BZ_INVALID, "dimension %" PRId64 " is out of range [%" PRId64 ", %" PRId64 "]", axis, -limit,
             limit - 1);
    return (int)(axis < 0 ? axis + limit : axis);
}

Tensor tensor_expand(const Tensor *tensor, const Shape *shape)
{
    Tensor result = *tensor;
    result.shape = *shape;
    int added = shape->rank - tensor->shape.rank;
    bool fits = added >= 0;
    for (int i = shape->rank - 1; fits && i >= 0; i--) {
        int64_t size = i < added ? 1 : tensor->shape.sizes[i - added];
        fits = size == shape->sizes[i] || size == 1;
        if (size != shape->sizes[i])
            result.strides[i] = 0;
        else if (i >= added)
            result.strides[i] = tensor->strides[i - added];
        else
            result.strides[i] = i + 1 < shape->rank ? shape->sizes[i + 1] * result.strides[i + 1] : 1;
    }
    Job *job = tensor_job(tensor);
    if (!fits)
        fail(job, BZ_INVALID, "sizes %s do not broadcast to %s", shape_text(job, &tensor->shape),
             shape_text(job, shape));
    return result;
}

Tensor tensor_narrow(const Tensor *tensor, int axis, int64_t start, int64_t size)
{
    if (!tensor->shape.rank)
        fail(tensor_job(tensor), BZ_INVALID, "the tensor has no dimensions");
    if (start < 0 || size < 0 || start > tensor->shape.sizes[axis] - size)
        fail(tensor_job(tensor), BZ_INVALID,
             "%" PRId64 " elements from index %" PRId64 " are out of range for dimension %d of size %" PRId64, size,
             start, axis, tensor->shape.sizes[axis]);
    Tensor result = *tensor;
    result.offset += start * tensor->strides[axis];
    result.shape.sizes[axis] = size;
    return result;
}

Tensor tensor_flip(const Tensor *tensor, int axis)
{
    Tensor result = *tensor;
    result.offset += larger(tensor->shape.sizes[axis] - 1, 0) * tensor->strides[axis];
    result.strides[axis] = -tensor->strides[axis];
    return result;
}

Tensor tensor_transpose(const Tensor *tensor, int a, int b)
{
    Tensor result = *tensor;
    result.shape.sizes[a] = tensor->shape.sizes[b];
    result.shape.sizes[b] = tensor->shape.sizes[a];
    result.strides[a] = tensor->strides[b];
    result.strides[b] = tensor->strides[a];
    return result;
}

Tensor tensor_unsqueeze(const Tensor *tensor, int axis)
{
    Tensor result = *tensor;
    shape_append(tensor_job(tensor), &result.shape, 1);
    for (int i = axis; i < tensor->shape.rank; i++) {
        result.shape.sizes[i + 1] = tensor->shape.sizes[i];
        result.strides[i + 1] = tensor->strides[i];
    }
    result.shape.sizes[axis] = 1;
    result.strides[axis] = axis < tensor->shape.rank ? tensor->shape.sizes[axis] * tensor->strides[axis] : 1;
    return result;
}

Tensor tensor_raised(const Tensor *tensor, int rank)
{
    Tensor result = *tensor;
    while (result.shape.rank < rank)
        result = tensor_unsqueeze(&result, result.shape.rank);
    return result;
}

Tensor tensor_move_axis(const Tensor *tensor, int from, int to)
{
    Tensor result = *tensor;
    for (int step = from < to ? 1 : -1; from != to; from += step)
        result = tensor_transpose(&result, from, from + step);
    return result;
}

Tensor tensor_drop(const Tensor *tensor, AxisSet axes)
{
    Tensor result = *tensor;
    result.shape.rank = 0;
    for (int i = 0; i < tensor->shape.rank; i++) {
        if (!(axes >> i & 1)) {
            result.strides[result.shape.rank] = tensor->strides[i];
            result.shape.sizes[result.shape.rank++] = tensor->shape.sizes[i];
        }
    }
    return result;
}

Tensor tensor_part(const Tensor *tensor, int part)
{
    Tensor result = *tensor;
    result.dtype = DTYPES[tensor->dtype].part;
    result.offset = 2 * tensor->offset + part;
    for (int i = 0; i < tensor->shape.rank; i++)
        result.strides[i] *= 2;
    return result;
}

Tensor tensor_as_real(const Tensor *tensor)
{
    if (!is_complex(tensor->dtype))
        return *tensor;
    Tensor result = tensor_part(tensor, 0);
    result.strides[result.shape.rank] = 1;
    result.shape.sizes[result.shape.rank++] = 2;
    return result;
}
