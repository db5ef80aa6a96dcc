/* New shapes for a tensor: a view if its strides allow, else a copy. */
#include <inttypes.h>

#include "base/integer.h"
#include "ops/tensor.h"

bool tensor_view(const Tensor *tensor, const Shape *shape, Tensor *result)
{
    Job *job = tensor_job(tensor);
    if (shape_count(shape) != tensor_count(tensor))
        fail(job, BZ_INVALID, "sizes %s do not hold the %" PRId64 " elements of %s", shape_text(job, shape),
             tensor_count(tensor), shape_text(job, &tensor->shape));
    Frame logical = frame_contiguous(tensor_graph(tensor), &tensor->shape);
    Map runs = shape_count(shape) ? tensor_map(tensor, &logical) : map_line(INT64_MAX, 1, 0);
    *result = *tensor;
    result->shape = *shape;
    /* Each new axis must lie within one evenly strided run of the old ones. */
    MapAxis run = runs.rank ? runs.axes[--runs.rank] : (MapAxis){1, 1};
    for (int i = shape->rank - 1; i >= 0; i--) {
        int64_t size = larger(shape->sizes[i], 1);
        if (run.size == 1 && size > 1)
            run = runs.axes[--runs.rank];
        if (run.size % size && shape_count(shape))
            return false;
        result->strides[i] = run.stride;
        run = (MapAxis){run.size / size, run.stride * size};
    }
    return true;
}

Tensor tensor_reshape(const Tensor *tensor, const Shape *shape)
{
    Tensor result;
    if (!tensor_view(tensor, shape, &result)) {
        Tensor copy = tensor_contiguous(tensor);
        tensor_view(&copy, shape, &result);
    }
    return result;
}

Tensor tensor_contiguous(const Tensor *tensor)
{
    Frame frame = frame_contiguous(tensor_graph(tensor), &tensor->shape);
    return tensor_fills(tensor, &frame) ? *tensor : frame_clone(&frame, tensor, tensor->dtype);
}

Tensor tensor_flattened(const Tensor *tensor)
{
    return tensor_reshape(tensor, &(Shape){1, {tensor_count(tensor)}});
}

Tensor tensor_padded(const Tensor *tensor, Frame frame, const int64_t *before, const int64_t *after, Expr fill)
{
    Tensor inner = *tensor;
    frame.shape.rank = 0;
    for (int axis = 0; axis < tensor->shape.rank; axis++) {
        int64_t size = tensor->shape.sizes[axis], start = clamped(-before[axis], 0, size);
        shape_append(tensor_job(tensor), &frame.shape, size + before[axis] + after[axis]);
        inner = tensor_narrow(&inner, axis, start, clamped(size + after[axis], start, size) - start);
    }
    if (shape_equal(&inner.shape, &frame.shape))
        return inner;
    Tensor result = frame_result(&frame, fill, tensor->dtype), place = result;
    for (int axis = 0; tensor_count(&inner) && axis < frame.shape.rank; axis++)
        place = tensor_narrow(&place, axis, larger(before[axis], 0), inner.shape.sizes[axis]);
    if (tensor_count(&inner))
        tensor_copy(&place, &inner);
    return result;
}

Tensor tensor_repeated(const Tensor *tensor, int axis, int64_t times, bool each)
{
    if (times == 1)
        return *tensor;
    Tensor spread = tensor_unsqueeze(tensor, axis + each);
    Shape wide = {0}, merged = tensor->shape;
    for (int i = 0; i < spread.shape.rank; i++)
        shape_append(tensor_job(tensor), &wide, i == axis + each ? times : spread.shape.sizes[i]);
    spread = tensor_expand(&spread, &wide);
    merged.sizes[axis] *= times;
    return tensor_reshape(&spread, &merged);
}
