#include "ops/window.h"

#include <inttypes.h>

#include "base/integer.h"

enum {
    MOST_TURNS = 27,
    WIDE_AXIS = 8 /* that fills vectors, and so stays inside the taps */
};

void window_operand(const Call *call, int index, int rank, const int64_t *otherwise, int64_t least, int64_t *items)
{
    int64_t listed[2 * BZ_MAX_RANK];
    int count = given(call, index) ? integers_at(call, index, listed) : 0;
    if (count ? count != 1 && count != rank : !otherwise)
        refuse(call, "operand %d must have one number, or %d", index, rank);
    for (int i = 0; i < rank; i++) {
        items[i] = count ? listed[count > 1 ? i : 0] : otherwise[i];
        if (items[i] < least || items[i] > INT32_MAX)
            refuse(call, "operand %d must be from %" PRId64 " to %d", index, least, INT32_MAX);
    }
}

void window_fit(const Call *call, Window *window, const Shape *shape, bool ceiling)
{
    for (int i = 0; i < window->rank; i++) {
        int64_t in = window->in[i] = shape->sizes[shape->rank - window->rank + i], stride = window->stride[i];
        int64_t slack = in + 2 * window->padding[i] - window->dilation[i] * (window->size[i] - 1) - 1;
        int64_t out = floor_divide(slack + (ceiling ? stride - 1 : 0), stride) + 1;
        window->out[i] = out - (ceiling && (out - 1) * stride >= in + window->padding[i]);
        if (window->out[i] < 1 || !in)
            refuse(call, "no window fits in sizes %s", shape_text(call->job, shape));
    }
}

Frame frame_resized(const Frame *frame, int rank, const int64_t *sizes)
{
    Frame resized = *frame;
    resized.shape.rank -= rank;
    for (int i = 0; i < rank; i++)
        shape_append(frame->graph->job, &resized.shape, sizes[i]);
    return resized;
}

Frame frame_of_images(const Call *call, const Tensor *images, int rank)
{
    require_dtype(call, images->dtype);
    if (images->shape.rank != rank + 1 && images->shape.rank != rank + 2)
        refuse(call, "the input must have %d or %d dimensions, not %d", rank + 1, rank + 2, images->shape.rank);
    return images->shape.rank == rank + 2 ? frame_suggested(images) : frame_contiguous(call->graph, &images->shape);
}

Tensor plane_positions(Graph *graph, const Shape *shape, int rank)
{
    Frame plane = frame_contiguous(graph, shape);
    plane = frame_without(&plane, (1U << (shape->rank - rank)) - 1);
    return frame_holding(&plane, frame_position(&plane, ~0U, counting_type(shape_count(&plane.shape))));
}

Tensor windows_of(const Tensor *tensor, const Window *window, Expr fill)
{
    int first = tensor->shape.rank - window->rank;
    int64_t before[MAX_AXES] = {0}, after[MAX_AXES] = {0};
    for (int i = 0; i < window->rank; i++) {
        before[first + i] = window->padding[i];
        after[first + i] = (window->out[i] - 1) * window->stride[i] + (window->size[i] - 1) * window->dilation[i] + 1 -
                           window->padding[i] - window->in[i];
    }
    Tensor windows = tensor_padded(tensor, frame_like(tensor), before, after, fill);
    for (int i = 0; i < window->rank; i++) {
        windows.strides[windows.shape.rank] = windows.strides[first + i] * window->dilation[i];
        windows.strides[first + i] *= window->stride[i];
        windows.shape.sizes[first + i] = window->out[i];
        shape_append(tensor_job(tensor), &windows.shape, window->size[i]);
    }
    return windows;
}

/* ---- The inverse. Element a * stride + r - padding is tap j * stride + r of window a - j. ---- */

typedef struct Inverse {
    int64_t strides, taps; /* the values of a, and of j */
    int64_t step;          /* windows from one j to the next: with a stride of 1, the dilation */
} Inverse;

static Inverse inverse_of(const Window *window, int i)
{
    int64_t stride = window->stride[i], step = stride == 1 ? window->dilation[i] : 1;
    return (Inverse){ceil_divide(window->in[i] + window->padding[i], stride),
                     ceil_divide((window->size[i] - 1) * (window->dilation[i] / step) + 1, stride), step};
}

/* With `fill` between the elements along an axis, so that they lie `apart`. */
static Tensor spaced(const Tensor *tensor, int axis, int64_t apart, Expr fill)
{
    Tensor wider = tensor_unsqueeze(tensor, axis + 1);
    Shape merged = tensor->shape;
    int64_t before[MAX_AXES] = {0}, after[MAX_AXES] = {0};
    after[axis + 1] = apart - 1;
    wider = tensor_padded(&wider, frame_contiguous(fill.graph, &wider.shape), before, after, fill);
    merged.sizes[axis] *= apart;
    return tensor_reshape(&wider, &merged);
}

Tensor windows_back(const Tensor *tensor, const Window *window, int varies, Expr fill)
{
    int rank = window->rank, first = tensor->shape.rank - 2 * rank;
    int64_t before[MAX_AXES] = {0}, after[MAX_AXES] = {0};
    Tensor back = *tensor;
    for (int i = 0; i < rank; i++) {
        Inverse inverse = inverse_of(window, i);
        if (varies & BY_TAP && inverse.step != window->dilation[i])
            back = spaced(&back, first + rank + i, window->dilation[i], fill);
        after[first + rank + i] =
            varies & BY_TAP ? inverse.taps * window->stride[i] - back.shape.sizes[first + rank + i] : 0;
        before[first + i] = varies & BY_WINDOW ? (inverse.taps - 1) * inverse.step : 0;
        after[first + i] = varies & BY_WINDOW ? inverse.strides - window->out[i] : 0;
    }
    back = tensor_padded(&back, frame_like(&back), before, after, fill);
    for (int i = 0, axis = first; i < rank; i++, axis++) {
        Inverse inverse = inverse_of(window, i);
        int64_t by_window = varies & BY_WINDOW ? back.strides[axis] : 0,
                by_tap = varies & BY_TAP ? back.strides[axis + rank] : 0;
        back.offset += before[axis] * by_window;
        back.shape.sizes[axis + rank] = inverse.taps;
        back.strides[axis + rank] = window->stride[i] * by_tap - inverse.step * by_window;
        if (!(varies & BY_WINDOW) && window->stride[i] == 1)
            continue;
        Shape merged = back.shape;
        merged.sizes[axis] = inverse.strides * window->stride[i];
        back = tensor_unsqueeze(&back, axis + 1);
        back.shape.sizes[axis] = inverse.strides, back.strides[axis] = by_window;
        back.shape.sizes[axis + 1] = window->stride[i], back.strides[axis + 1] = by_tap;
        back = tensor_reshape(&back, &merged);
        back = tensor_narrow(&back, axis, window->padding[i], window->in[i]);
    }
    return back;
}

Tensor window_holds(Graph *graph, const Window *window, int rank)
{
    Shape shape = {0};
    for (int i = -rank; i < window->rank; i++)
        shape_append(graph->job, &shape, i < 0 ? 1 : window->size[i]);
    Frame frame = frame_contiguous(graph, &shape);
    Tensor all = frame_holding(&frame, literal_integer(graph, BOOL, true));
    return windows_back(&all, window, BY_TAP, literal_integer(graph, BOOL, false));
}

/* ---- Taps ---- */

Taps taps_start(const Frame *result, const Shape *windows)
{
    int rank = result->shape.rank, count = windows->rank - rank, place = rank;
    Taps taps = {*result, *result, result->shape, .turns = 1, .turn = NONE};
    for (int axis = rank; axis < windows->rank; axis++)
        shape_append(result->graph->job, &taps.shape, windows->sizes[axis]);
    taps.frame.shape = taps.shape;
    while (place && result->shape.sizes[result->order[place - 1]] == 1)
        place--;
    bool inside = place && result->shape.sizes[result->order[place - 1]] >= WIDE_AXIS;
    place = inside ? place - 1 : rank;
    for (int i = place; i < windows->rank; i++)
        taps.frame.order[i] = i < place + count ? rank + i - place : result->order[i - count];
    for (int axis = windows->rank - 1; axis >= rank; axis--) {
        bool unrolls = !taps.looped && taps.turns * windows->sizes[axis] <= MOST_TURNS;
        taps.turns *= unrolls ? windows->sizes[axis] : 1;
        taps.frame.shape.sizes[axis] = unrolls ? 1 : windows->sizes[axis];
        taps.looped |= (AxisSet)!unrolls << (axis % MAX_AXES);
    }
    return taps;
}

bool taps_next(Taps *taps)
{
    taps->turn = taps->turn + 1 < taps->turns ? taps->turn + 1 : NONE;
    return taps->turn != NONE;
}

Tensor tap_view(const Taps *taps, const Tensor *tensor)
{
    Tensor view = tensor_raised(tensor, taps->shape.rank);
    int64_t left = taps->turn;
    for (int axis = taps->shape.rank - 1; axis >= taps->result.shape.rank && !(taps->looped >> axis & 1); axis--) {
        if (view.shape.sizes[axis] > 1)
            view = tensor_narrow(&view, axis, left % taps->shape.sizes[axis], 1);
        left /= taps->shape.sizes[axis];
    }
    return view;
}

Expr tap_read(const Taps *taps, const Tensor *tensor, DType dtype)
{
    Tensor view = tap_view(taps, tensor);
    return frame_read(&taps->frame, &view, dtype);
}

Expr tap_spread(const Taps *taps, Expr value)
{
    return frame_spread(&taps->frame, taps->looped, value);
}

static Expr after_turn(const Taps *taps, Primitive primitive, Expr total)
{
    return taps->turn + 1 < taps->turns ? total : frame_reduce(&taps->frame, taps->looped, primitive, total);
}

Expr tap_join(const Taps *taps, Primitive primitive, Expr total, Expr term)
{
    return after_turn(taps, primitive, taps->turn ? binary(primitive, total, term) : term);
}

Expr tap_add_product(const Taps *taps, Expr total, Expr a, Expr b)
{
    return after_turn(taps, ADD, taps->turn ? mul_add(a, b, total) : mul(a, b));
}

Expr taps_total(const Frame *result, const Tensor *windows, Primitive primitive, DType dtype)
{
    Expr total = {0};
    for (Taps taps = taps_start(result, &windows->shape); taps_next(&taps);)
        total = tap_join(&taps, primitive, total, tap_read(&taps, windows, dtype));
    return total;
}
