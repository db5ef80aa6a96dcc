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
