/* Images, sampled at the points of a grid. */
#include "ops/sampler.h"
#include "ops/writing.h"

enum { LINEAR, NEAREST, CUBIC };
enum { ZEROS, BORDER, REFLECTION };

/* Each tensor is [batch, 1, points..., taps...], with the taps of one axis of the image. */
typedef struct Grid {
    int rank;
    Frame frame; /* of the samples */
    Shape shape; /* with the taps */
    DType wide;
    Tensor indices[MAX_SLIDES]; /* -1 outside the image */
    Tensor weights[MAX_SLIDES], slopes[MAX_SLIDES];
} Grid;

/* A coordinate, and how it changes with the grid's. */
typedef struct Point {
    Expr at, slope;
} Point;

static Point kept_in_image(Point point, int64_t size, int padding, bool corners)
{
    Expr last = known_integer(point.at.graph, type_of(point.at), size - 1), zero = number(last, 0);
    if (padding == REFLECTION && size > corners) {
        Expr span = offset_by(last, !corners), from = offset_by(point.at, corners ? 0 : 0.5),
             distance = unary(ABS, from);
        Expr rest = binary(MOD, distance, span),
             back = cast(binary(MOD, unary(FLOOR, divide(distance, span)), number(span, 2)), BOOL);
        point.slope = choose(binary(XOR, back, below(from, 0)), neg(point.slope), point.slope);
        point.at = offset_by(choose(back, sub(span, rest), rest), corners ? 0 : -0.5);
    }
    if (padding == ZEROS)
        return point;
    return (Point){only_if(less(zero, point.at), binary(MIN, point.at, last)),
                   only_if(both(less(zero, point.at), less(point.at, last)), point.slope)};
}

static Tensor along_taps(const Frame *points, int axis, const Expr *values, int count)
{
    Tensor pieces[4];
    for (int i = 0; i < count; i++)
        pieces[i] = frame_holding(points, values[i]);
    Frame frame = *points;
    frame.shape.sizes[axis] = count;
    return concatenate(count, pieces, axis, &frame, pieces->dtype);
}

/* `options` are interpolation_mode, padding_mode and align_corners. */
static void add_axis(Grid *grid, const Frame *points, int axis, Expr given, int64_t size, const int64_t *options)
{
    int mode = (int)options[0], padding = (int)options[1], count = mode == CUBIC ? 4 : mode == LINEAR ? 2 : 1;
    Expr extent = known_integer(given.graph, grid->wide, size - options[2]);
    Point point = {scale(offset_by(mul(offset_by(given, 1), extent), (double)options[2] - 1), 0.5), scale(extent, 0.5)};
    point = mode == CUBIC ? point : kept_in_image(point, size, padding, options[2]);
    Expr whole = unary(mode == NEAREST ? RINT : FLOOR, point.at), share = sub(point.at, whole), indices[4];
    Expr weights[4] = {mode == NEAREST ? number(share, 1) : one_minus(share), share};
    Expr slopes[4] = {number(share, mode == NEAREST ? 0 : -1), number(share, 1)};
    if (mode == CUBIC) {
        cubic_weights(share, false, weights);
        cubic_weights(share, true, slopes);
    }
    for (int i = 0; i < count; i++) {
        Expr at = offset_by(whole, i - (mode == CUBIC));
        at = mode == CUBIC ? kept_in_image((Point){at, at}, size, padding, options[2]).at : at;
        Expr inside = both(at_most(number(at, 0), at), less(at, known_integer(at.graph, grid->wide, size)));
        indices[i] = cast(choose(inside, at, number(at, -1)), counting_type(size));
        slopes[i] = mul(slopes[i], point.slope);
    }
    int tap_axis = grid->frame.shape.rank + axis;
    grid->shape.sizes[tap_axis] = count;
    grid->indices[axis] = along_taps(points, tap_axis, indices, count);
    grid->weights[axis] = along_taps(points, tap_axis, weights, count);
    grid->slopes[axis] = along_taps(points, tap_axis, slopes, count);
}

/* The operands are the images, the grid and then the options; cuDNN's forms have none. */
static Grid grid_of(const Call *call, const Tensor *images, const Tensor *given_points, int first_option)
{
    require_dtype(call, images->dtype);
    int rank = images->shape.rank - 2;
    int64_t options[] = {LINEAR, ZEROS, true};
    for (int i = 0; first_option < call->count && i < LENGTH(options); i++)
        options[i] = integer_at(call, first_option + i);
    const Shape *sizes = &given_points->shape;
    if (rank < 2 || rank > MAX_SLIDES || sizes->rank != rank + 2 || *sizes->sizes != *images->shape.sizes ||
        sizes->sizes[rank + 1] != rank)
        refuse(call, "a grid of sizes %s does not fit images of sizes %s", shape_text(call->job, sizes),
               shape_text(call->job, &images->shape));
    if ((uint64_t)options[0] > CUBIC || (uint64_t)options[1] > REFLECTION)
        refuse(call, "interpolation_mode and padding_mode must be 0, 1 or 2");
    Frame frame = frame_contiguous(call->graph, &images->shape);
    if (!frame_extent(&frame, ~3U))
        refuse(call, "the images are empty");
    Grid grid = {rank, frame_resized(&frame, rank, sizes->sizes + 1), .wide = DTYPES[images->dtype].wide};
    grid.shape = grid.frame.shape;
    for (int axis = 0; axis < rank; axis++)
        shape_append(call->job, &grid.shape, 1);
    Frame points = frame_contiguous(call->graph, &grid.shape);
    points = frame_without(&points, 2);
    for (int axis = 0; axis < rank; axis++) {
        Tensor given = tensor_narrow(given_points, rank + 1, rank - 1 - axis, 1);
        given = tensor_unsqueeze(&given, 1);
        given = tensor_raised(&given, points.shape.rank);
        add_axis(&grid, &points, axis, frame_read(&points, &given, grid.wide), images->shape.sizes[2 + axis], options);
    }
    return grid;
}

/* With the slopes in place of the weights along the axis `sloped`, unless that is NONE. */
static Expr samples(const Grid *grid, const Tensor *images, int sloped)
{
    Frame whole = frame_contiguous(grid->frame.graph, &images->shape);
    int64_t area = frame_extent(&whole, ~3U);
    Tensor planes = tensor_reshape(images, &(Shape){3, {whole.shape.sizes[0], whole.shape.sizes[1], area}});
    planes = tensor_raised(&planes, grid->shape.rank);
    Expr total = {0};
    for (Taps taps = taps_start(&grid->frame, &grid->shape); taps_next(&taps);) {
        Expr place = {0}, inside = {0}, weight = {0};
        for (int axis = 0; axis < grid->rank; axis++) {
            Expr index = tap_read(&taps, &grid->indices[axis], counting_type(area));
            Expr own = tap_read(&taps, axis == sloped ? &grid->slopes[axis] : &grid->weights[axis], grid->wide);
            place = axis
                        ? mul_add(place, known_integer(whole.graph, type_of(index), whole.shape.sizes[2 + axis]), index)
                        : index;
            inside = axis ? either(inside, index) : index;
            weight = axis ? mul(weight, own) : own;
        }
        Tensor taken = gather_along(&taps.frame, &planes, 2, place);
        total = tap_join(
            &taps, ADD, total,
            choose(below(inside, 0), number(weight, 0), mul(weight, frame_read(&taps.frame, &taken, grid->wide))));
    }
    return total;
}

static Value bind_sample(const Call *call)
{
    Grid grid = grid_of(call, tensor_at(call, 0), tensor_at(call, 1), 2);
    return tensor_value(frame_result(&grid.frame, samples(&grid, tensor_at(call, 0), NONE), tensor_at(call, 0)->dtype));
}

/* With axes of size 1 for those of the image. */
static Tensor beside_image(const Grid *grid, Tensor tensor)
{
    for (int axis = 0; axis < grid->rank; axis++)
        tensor = tensor_unsqueeze(&tensor, 2);
    return tensor;
}

/* With the channels last, one index serves them all. */
static Tensor image_gradient(const Grid *grid, const Tensor *gradient, const Tensor *images)
{
    Frame frame = frame_contiguous(grid->frame.graph, &grid->shape),
          plain = frame_contiguous(frame.graph, &images->shape);
    for (int i = 1; i < frame.shape.rank; i++)
        frame.order[i] = i + 1 < frame.shape.rank ? i + 1 : 1;
    Tensor values = tensor_raised(gradient, frame.shape.rank);
    Expr share = frame_read(&frame, &values, grid->wide);
    Writing writing = {frame_channels_last(frame.graph, &images->shape)};
    for (int axis = 0; axis < grid->rank; axis++) {
        share = mul(share, frame_read(&frame, &grid->weights[axis], grid->wide));
        writing.indices[2 + axis] = beside_image(grid, grid->indices[axis]);
    }
    values = beside_image(grid, frame_holding(&frame, share));
    writing.shape = values.shape;
    Tensor sums = frame_holding(&writing.frame, number(share, 0));
    sums = written(&writing, &sums, &values, ADD);
    return frame_clone(&plain, &sums, images->dtype);
}

/* `detail` is the operand with the images, and the grid follows. */
static Value bind_backward(const Call *call)
{
    int first = call->op->detail;
    const Tensor *images = tensor_at(call, first), *points = tensor_at(call, first + 1),
                 *gradient = tensor_at(call, first ? 0 : 2);
    Grid grid = grid_of(call, images, points, 3);
    if (!shape_equal(&gradient->shape, &grid.frame.shape))
        refuse(call, "the gradient must have sizes %s", shape_text(call->job, &grid.frame.shape));
    Frame result = frame_contiguous(call->graph, &points->shape), one = frame_without(&result, 1U << (grid.rank + 1));
    Tensor parts[MAX_SLIDES];
    for (int axis = 0; axis < grid.rank; axis++) {
        Expr each = mul(frame_read(&grid.frame, gradient, grid.wide), samples(&grid, images, axis));
        parts[grid.rank - 1 - axis] = frame_result(&one, frame_reduce(&grid.frame, 2, ADD, each), points->dtype);
    }
    return sequence_value(
        call->job, VALUE_TUPLE, 2,
        (Value[]){!first || is_wanted(call, 0, 2) ? tensor_value(image_gradient(&grid, gradient, images))
                                                  : none_value(),
                  tensor_value(concatenate(grid.rank, parts, grid.rank + 1, &result, points->dtype))});
}

#define SAMPLED "Tensor input, Tensor grid, int interpolation_mode, int padding_mode, bool align_corners"

static const Op OPS[] = {
    {"grid_sampler grid_sampler_2d grid_sampler_3d", SAMPLED, FLOATS, bind_sample},
    {"grid_sampler_2d_backward grid_sampler_3d_backward", "Tensor grad_output, " SAMPLED ", list output_mask", FLOATS,
     bind_backward, .detail = 1},
    {"cudnn_grid_sampler", "Tensor self, Tensor grid", FLOATS, bind_sample},
    {"cudnn_grid_sampler_backward", "Tensor self, Tensor grid, Tensor grad_output", FLOATS, bind_backward, .detail = 0},
};

FAMILY(GRID_OPS, "Grids", OPS);
