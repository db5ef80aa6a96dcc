/* Windows that need not be evenly spaced, along one axis: resampling and adaptive pooling take one axis after another.
 */
#pragma once

#include "ops/window.h"

/* Result o takes the elements from first[o] on, each kept within the axis. */
typedef struct Sampler {
    int64_t in, out, taps;
    double scale, shift; /* first[o] is about floor(scale * o + shift) */
    Tensor first;        /* [out] */
    Tensor weights;      /* [out, taps]; no storage if all are 1 */
    Tensor counts;       /* [out]: how many taps are in use; no storage if all are */
} Sampler;

/* The means of `out` stretches that cover the axis. */
Sampler adaptive_sampler(Graph *graph, int64_t in, int64_t out, DType wide);
/* The frame is the tensor's own. This gives a further axis, with the taps. */
Tensor sampler_windows(const Sampler *sampler, const Frame *frame, const Tensor *tensor, int axis);
/* The weighted sums, and their gradient. Each changes the frame to that of its result, which has the weights' type. */
Tensor sampled(const Sampler *sampler, Frame *frame, const Tensor *tensor, int axis);
Tensor sampled_back(const Sampler *sampler, Frame *frame, const Tensor *gradient, int axis);

/* The weights of the elements at -1, 0, 1 and 2 for a point at `share` between the middle two; or their slopes. */
void cubic_weights(Expr share, bool slopes, Expr *weights);
/* Keys's kernel, at a distance of up to 1, or (`far`) from 1 to 2. */
Expr cubic_kernel(Expr distance, bool far, double sharpness);
