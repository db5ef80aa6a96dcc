/* The one indexed write that the ops are made of. */
#pragma once

#include "ops/op.h"

/* Every tensor here has the base's axes, and then further ones that count the values for one place. */
typedef struct Writing {
    Frame frame; /* of the base, and of the result */
    Shape shape; /* of the values: 1 along an axis that is indexed, and no more than the base's along another */
    /* By axis: which element each value goes to; no storage if the axis is not indexed. An index out of range is
     * dropped. */
    Tensor indices[MAX_AXES];
    uint8_t flags; /* as a Scatter's */
} Writing;

/* The base, with the values joined to it in the order of the further axes. They are broadcast. */
Tensor written(const Writing *writing, const Tensor *base, const Tensor *values, int combiner);
/* How many values each place gets. It has size 1 along the axes where that does not change. */
Tensor times_written(const Writing *writing);
/* For whole slices along an axis: `index` is a vector, and `values` has the base's rank. They become the writing's. */
Writing writing_of_slices(const Frame *frame, int axis, const Tensor *index, Tensor *values);
/* The indices, with a fault for each that is out of range. */
Tensor checked_indices(const Call *call, const Tensor *indices, int64_t size, bool wraps);
