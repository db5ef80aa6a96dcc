/* Images at another size, one axis after another. `detail` is a Mode. */
#include <inttypes.h>
#include <math.h>

#include "base/integer.h"
#include "ops/sampler.h"

typedef enum Mode { NEAREST, NEAREST_EXACT, LINEAR, CUBIC, SMOOTH_LINEAR, SMOOTH_CUBIC } Mode;

/* What an op says of one axis. */
typedef struct Stretch {
    Graph *graph;
    Mode mode;
    int64_t in, out;
    double scale; /* elements for each result, rounded to `real` */
    bool corners;
    DType real;
} Stretch;

static Stretch stretch_of(const Call *call, int64_t in, int64_t out, double factor, bool corners, DType dtype)
{
    Mode mode = (Mode)call->op->detail;
    Stretch stretch = {call->graph, mode, in, out, 0, corners, mode > NEAREST_EXACT && dtype == F64 ? F64 : F32};
    if (in < 1 || out < 1 || larger(in, out) > INT32_MAX / 2)
        refuse(call, "an axis cannot go from %" PRId64 " to %" PRId64 " elements", in, out);
    double over = (double)(in - corners), under = (double)(out - corners);
    stretch.scale = !corners && factor > 0 ? 1 / factor : under ? over / under : 0;
    if (mode == NEAREST && !call->on_gpu && (out == in || out == 2 * in))
        stretch.scale = over / under;
    stretch.scale = stretch.real == F32 ? (float)stretch.scale : stretch.scale;
    return stretch;
}

/* Each result's coordinate: scale * (o + before) + after. */
static Expr coordinates(const Stretch *stretch, const Frame *frame, double before, double after)
{
    Expr result = cast(frame_position(frame, 1, I32), stretch->real);
    return offset_by(mul(known_real(stretch->graph, stretch->real, stretch->scale), offset_by(result, before)), after);
}

static Sampler nearest_sampler(const Stretch *stretch)
{
    Frame line = {stretch->graph, {1, {stretch->out}}};
    double half = stretch->mode == NEAREST_EXACT ? 0.5 : 0;
    return (Sampler){
        stretch->in,    stretch->out,          1,
        stretch->scale, half * stretch->scale, frame_holding(&line, cast(coordinates(stretch, &line, half, 0), I32))};
}

static Sampler smooth_sampler(const Stretch *stretch)
{
    Graph *graph = stretch->graph;
    double width = fmax(stretch->scale, 1), support = (stretch->mode == SMOOTH_CUBIC ? 2 : 1) * width;
    int64_t taps = 2 * (int64_t)ceil(fmin(support, (double)stretch->in)) + 1;
    Frame line = {graph, {1, {stretch->out}}}, table = {graph, {2, {stretch->out, taps}}, {0, 1}};
    Expr centre = coordinates(stretch, &line, 0.5, 0), reach = known_real(graph, stretch->real, support);
    Expr first = cast(binary(MAX, offset_by(sub(centre, reach), 0.5), number(centre, 0)), I32);
    Expr count =
        sub(binary(MIN, cast(offset_by(add(centre, reach), 0.5), I32), known_integer(graph, I32, stretch->in)), first);
    Expr tap = frame_position(&table, 2, I32), place = cast(add(tap, frame_spread(&table, 2, first)), stretch->real);
    Expr distance = unary(ABS, mul(offset_by(sub(place, frame_spread(&table, 2, centre)), 0.5),
                                   known_real(graph, stretch->real, 1 / width)));
    Expr weight = stretch->mode == SMOOTH_LINEAR
                      ? only_if(below(distance, 1), one_minus(distance))
                      : choose(below(distance, 1), cubic_kernel(distance, false, -0.5),
                               only_if(below(distance, 2), cubic_kernel(distance, true, -0.5)));
    weight = only_if(less(tap, frame_spread(&table, 2, count)), weight);
    Expr total = frame_spread(&table, 2, frame_reduce(&table, 2, ADD, weight));
    return (Sampler){stretch->in,
                     stretch->out,
                     taps,
                     stretch->scale,
                     0.5 * stretch->scale + 0.5 - fmin(support, (double)stretch->in),
                     frame_holding(&line, first),
                     frame_holding(&table, choose(is_zero(total), weight, divide(weight, total))),
                     frame_holding(&line, count)};
}

static Sampler sampler_of(const Stretch *stretch)
{
    if (stretch->mode != LINEAR && stretch->mode != CUBIC)
        return stretch->mode < LINEAR ? nearest_sampler(stretch) : smooth_sampler(stretch);
    Graph *graph = stretch->graph;
    bool cubic = stretch->mode == CUBIC;
    double half = stretch->corners ? 0 : 0.5;
    Frame line = {graph, {1, {stretch->out}}}, table = {graph, {2, {stretch->out, 1}}, {0, 1}};
    Expr point = coordinates(stretch, &line, half, -half);
    point = cubic ? point : binary(MAX, point, number(point, 0));
    Expr whole = binary(MIN, unary(FLOOR, point), known_integer(graph, stretch->real, stretch->in - 1));
    Expr share = binary(MIN, sub(point, whole), number(point, 1)), weights[4] = {one_minus(share), share};
    if (cubic)
        cubic_weights(share, false, weights);
    Sampler sampler = {stretch->in,
                       stretch->out,
                       cubic ? 4 : 2,
                       stretch->scale,
                       half * stretch->scale - half - cubic,
                       frame_holding(&line, offset_by(cast(whole, I32), -cubic))};
    Tensor columns[4];
    for (int i = 0; i < sampler.taps; i++)
        columns[i] = frame_holding(&table, weights[i]);
    table.shape.sizes[1] = sampler.taps;
    sampler.weights = concatenate((int)sampler.taps, columns, 1, &table, stretch->real);
    return sampler;
}

/* How often each element is repeated, if that is all that happens; else 0. */
static int64_t repeats_of(const Stretch *stretch)
{
    enum { MOST_TRIED = 1 << 16 };
    int64_t times = stretch->out / stretch->in;
    bool repeats = stretch->mode < LINEAR && stretch->out % stretch->in == 0 && stretch->out <= MOST_TRIED;
    for (int64_t result = 0; repeats && result < stretch->out; result++) {
        float point = (float)stretch->scale * ((float)result + (stretch->mode == NEAREST_EXACT ? 0.5F : 0));
        repeats = (int64_t)fminf(point, (float)(stretch->in - 1)) == result / times;
    }
    return repeats ? times : 0;
}

static Tensor resampled(const Stretch *stretch, Frame *frame, const Tensor *x, int axis, bool backward)
{
    int64_t times = repeats_of(stretch);
    if (!times) {
        Sampler sampler = sampler_of(stretch);
        return (backward ? sampled_back : sampled)(&sampler, frame, x, axis);
    }
    frame->shape.sizes[axis] = backward ? stretch->in : stretch->out;
    if (!backward)
        return tensor_repeated(x, axis, times, true);
    Tensor windows = *x;
    windows.shape = frame->shape;
    windows.strides[x->shape.rank] = x->strides[axis];
    windows.strides[axis] *= times;
    shape_append(frame->graph->job, &windows.shape, times);
    return frame_holding(frame, taps_total(frame, &windows, ADD, DTYPES[x->dtype].wide));
}

/* The operands are the images or the gradient, output_size, for a gradient input_size, but for nearest elements
 * align_corners, and then a factor for each axis or a list of them. */
static Value resample(const Call *call, bool backward)
{
    Tensor x = *tensor_at(call, 0);
    int rank = x.shape.rank - 2, factors = 2 + backward + (call->op->detail > NEAREST_EXACT);
    if (rank < 1 || rank > MAX_SLIDES)
        refuse(call, "the input must have 3 to 5 dimensions");
    Frame frame = frame_of_images(call, &x, rank);
    Shape in = backward ? shape_at(call, 2) : x.shape;
    const Values *list = call->arguments[factors].list;
    if (in.rank != x.shape.rank || (list && list->count != rank) || (!list && !given(call, 1)))
        refuse(call, "sizes or scale factors must be given, one for each axis");
    int64_t out[MAX_SLIDES] = {0};
    if (given(call, 1))
        window_operand(call, 1, rank, NULL, 1, out);
    Stretch stretches[MAX_SLIDES];
    bool same = true;
    for (int i = 0; i < rank; i++) {
        const Value *factor = list ? &list->items[i] : given(call, factors + i) ? &call->arguments[factors + i] : NULL;
        double by = factor && factor->kind == VALUE_SCALAR ? pinned_real(factor) : 0;
        out[i] = given(call, 1) ? out[i] : (int64_t)fmax(fmin((double)in.sizes[2 + i] * by, INT32_MAX), 0);
        if (backward && out[i] != x.shape.sizes[2 + i])
            refuse(call, "the gradient does not have the sizes output_size");
        stretches[i] = stretch_of(call, in.sizes[2 + i], out[i], by,
                                  call->op->detail > NEAREST_EXACT && flag_at(call, factors - 1), x.dtype);
        same = same && stretches[i].in == out[i];
    }
    for (int i = rank - 1; i >= 0; i--) { /* eager PyTorch's kernels copy what keeps its size, whatever the factor */
        Mode mode = stretches[i].mode;
        bool copies =
            call->on_gpu ? same && mode <= CUBIC : stretches[i].in == out[i] && (mode == LINEAR || mode > CUBIC);
        x = copies ? x : resampled(&stretches[i], &frame, &x, 2 + i, backward);
    }
    return tensor_value(frame_clone(&frame, &x, tensor_at(call, 0)->dtype));
}

static Value bind_forward(const Call *call)
{
    return resample(call, false);
}

static Value bind_backward(const Call *call)
{
    return resample(call, true);
}

#define SCALES "float? scales=None, float? second_scales=None, float? third_scales=None"
#define FORMS(forward, backward, corners, dtypes, mode)                                                              \
    {forward, "Tensor input, int[]? output_size, " corners "list? scale_factors", dtypes, bind_forward,              \
     .detail = (mode)},                                                                                              \
        {forward, "Tensor self, int[] output_size, " corners SCALES, dtypes, bind_forward, .detail = (mode)},        \
    {                                                                                                                \
        backward, "Tensor grad_output, int[] output_size, int[] input_size, " corners SCALES, FLOATS, bind_backward, \
            .detail = (mode)                                                                                         \
    }
#define CORNERS "bool align_corners, "

static const Op OPS[] = {
    FORMS("upsample_nearest1d upsample_nearest2d upsample_nearest3d",
          "upsample_nearest1d_backward upsample_nearest2d_backward upsample_nearest3d_backward", "", SIGNED, NEAREST),
    FORMS("_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d",
          "_upsample_nearest_exact1d_backward _upsample_nearest_exact2d_backward _upsample_nearest_exact3d_backward",
          "", SIGNED, NEAREST_EXACT),
    FORMS("upsample_linear1d upsample_bilinear2d upsample_trilinear3d",
          "upsample_linear1d_backward upsample_bilinear2d_backward upsample_trilinear3d_backward", CORNERS, FLOATS,
          LINEAR),
    FORMS("upsample_bicubic2d", "upsample_bicubic2d_backward", CORNERS, FLOATS, CUBIC),
    FORMS("_upsample_bilinear2d_aa", "_upsample_bilinear2d_aa_backward", CORNERS, FLOATS, SMOOTH_LINEAR),
    FORMS("_upsample_bicubic2d_aa", "_upsample_bicubic2d_aa_backward", CORNERS, FLOATS, SMOOTH_CUBIC),
};

FAMILY(RESAMPLING_OPS, "Resampling", OPS);
