/* Windows: each result joins a few neighbouring elements, its taps.
 *
 * A tensor of windows is a view with a further axis for each that the window slides along. A gradient is gathered
 * through the inverse view, so none needs a scatter. */
#pragma once

#include "ops/op.h"

enum { MAX_SLIDES = 3 };

/* It slides along a tensor's last `rank` axes. Window o has tap t at o * stride + t * dilation - padding. */
typedef struct Window {
    int rank;
    int64_t size[MAX_SLIDES], stride[MAX_SLIDES], padding[MAX_SLIDES], dilation[MAX_SLIDES];
    int64_t in[MAX_SLIDES], out[MAX_SLIDES]; /* elements, and windows */
} Window;

static const int64_t ALL_ZEROS[MAX_SLIDES] = {0}, ALL_ONES[MAX_SLIDES] = {1, 1, 1};

/* One number for all axes, or one for each; `otherwise` for None and an empty list. Each must be at least `least`. */
void window_operand(const Call *call, int index, int rank, const int64_t *otherwise, int64_t least, int64_t *items);
/* Sets `in` from the shape's last axes, and `out`. With `ceiling`, a last window may reach past the padding. */
void window_fit(const Call *call, Window *window, const Shape *shape, bool ceiling);
/* The frame with its last axes at these sizes. */
Frame frame_resized(const Frame *frame, int rank, const int64_t *sizes);
/* Of a batch of images with `rank` axes each, or of a single one. */
Frame frame_of_images(const Call *call, const Tensor *images, int rank);
/* The row-major position of each element along the last axes; it has size 1 along the others. */
Tensor plane_positions(Graph *graph, const Shape *shape, int rank);

/* From [..., in] to [..., out, size]. */
Tensor windows_of(const Tensor *tensor, const Window *window, Expr fill);

enum { BY_WINDOW = 1, BY_TAP = 2 };
/* From [..., out, size] to [..., in, taps]: for each element, what the windows that may hold it have for it, or else
 * `fill`. The tensor has size 1 along the axes that `varies` leaves out. */
Tensor windows_back(const Tensor *tensor, const Window *window, int varies, Expr fill);
/* The same for whether each of those windows does hold the element. */
Tensor window_holds(Graph *graph, const Window *window, int rank);

/* A loop over taps. Up to a few dozen are taken in turns, as a formula; any others are axes of the frame. */
typedef struct Taps {
    Frame result, frame;
    Shape shape; /* the result's, and then all the taps */
    AxisSet looped;
    int64_t turns, turn;
} Taps;

/* The taps are the axes that `windows` has beyond the result's. */
Taps taps_start(const Frame *result, const Shape *windows);
/* False after the last turn; the loop can then run again. */
bool taps_next(Taps *taps);
/* This turn's part of a tensor that broadcasts to the taps' shape. */
Tensor tap_view(const Taps *taps, const Tensor *tensor);
Expr tap_read(const Taps *taps, const Tensor *tensor, DType dtype);
/* A value of the result's frame, in the taps'. */
Expr tap_spread(const Taps *taps, Expr value);
/* `total` is ignored in the first turn, and is in the result's frame after the last. */
Expr tap_join(const Taps *taps, Primitive primitive, Expr total, Expr term);
/* The same for a sum of products. */
Expr tap_add_product(const Taps *taps, Expr total, Expr a, Expr b);
/* Joins all of a tensor's taps. */
Expr taps_total(const Frame *result, const Tensor *windows, Primitive primitive, DType dtype);

/* ---- dense.c ---- */

/* Of checked operands, of which `bias` may be NULL. If it is `transposed`, the window slides over the result. */
Tensor dense_convolution(const Call *call, Tensor input, const Tensor *weights, const Tensor *bias, Window window,
                         int64_t groups, bool transposed);
