/* Convolutions. In a depthwise one each channel of the result comes from one of the input. Any other is a product
 * (dense.c). */
#include "base/integer.h"
#include "ops/window.h"

/* It goes from the image to its windows, or if it is transposed, back. Both frames have the result's channels. */
typedef struct Convolution {
    Window window;
    Frame image, windows;
    Tensor input, weights; /* the first repeated for each of its results; the second [1, channels, 1..., taps...] */
    int64_t repeats;
    bool transposed;
    DType wide;
} Convolution;

/* The numbers of the operands. */
typedef struct Options {
    int stride, padding, dilation, output_padding, groups;
    bool transposed;
} Options;

static void read_window(const Call *call, const Options *options, const Shape *input, Window *window)
{
    int rank = window->rank;
    bool same = string_is(call, options->padding, "same"), named = call->arguments[options->padding].string;
    int64_t more[MAX_SLIDES];
    window_operand(call, options->stride, rank, ALL_ONES, 1, window->stride);
    window_operand(call, named ? call->count : options->padding, rank, ALL_ZEROS, 0, window->padding);
    window_operand(call, options->dilation, rank, ALL_ONES, 1, window->dilation);
    window_operand(call, options->output_padding, rank, ALL_ZEROS, 0, more);
    for (int i = 0; i < rank; i++) {
        int64_t reach = (window->size[i] - 1) * window->dilation[i], size = input->sizes[2 + i];
        if (named && (same ? window->stride[i] > 1 : !string_is(call, options->padding, "valid")))
            refuse(call, "padding must be 'valid', or 'same' with a stride of 1");
        window->padding[i] = same ? reach / 2 : window->padding[i];
        window->out[i] = size;
        window->in[i] = same ? size : (size - 1) * window->stride[i] - 2 * window->padding[i] + reach + more[i] + 1;
        if (!size || (options->transposed && window->in[i] < 1))
            refuse(call, "the input or the result would be empty");
    }
    if (!options->transposed && !same)
        window_fit(call, window, input, false);
}

/* Gives the number of axes that it slides along. */
static int check_operands(const Call *call, const Tensor *input, const Tensor *weights)
{
    require_dtype(call, input->dtype);
    int rank = weights->shape.rank - 2;
    if (rank < 1 || rank > MAX_SLIDES || input->shape.rank != rank + 2 || input->dtype != weights->dtype ||
        !tensor_count(weights))
        refuse(call, "the input and the weights must have one dtype, and 3 to 5 dimensions alike");
    return rank;
}

static bool is_depthwise(const Tensor *input, const Tensor *weights, int64_t groups)
{
    return groups == input->shape.sizes[1] && (groups > 1 || weights->shape.sizes[0] * weights->shape.sizes[1] == 1);
}

/* With the order of PyTorch's result. */
static Frame result_frame(const Tensor *input, const Tensor *weights, const Shape *shape)
{
    Frame frame = frame_suggested(frame_suggested(input).order[1] == 1 ? weights : input);
    frame.shape = *shape;
    return frame;
}

static const Tensor *bias_of(const Call *call, int64_t channels)
{
    if (given(call, 2) && !shape_equal(&tensor_at(call, 2)->shape, &(Shape){1, {channels}}))
        refuse(call, "the bias must have one element for each channel of the result");
    return tensor_at(call, 2);
}

static Convolution convolution_of(const Call *call, const Tensor *input, const Tensor *weights, Options options)
{
    int rank = check_operands(call, input, weights);
    int64_t groups = integer_at(call, options.groups), channels = weights->shape.sizes[0] * weights->shape.sizes[1];
    if (!is_depthwise(input, weights, groups))
        fail(call->job, BZ_UNSUPPORTED,
             "only a depthwise convolution has gradients here: groups must be the input's channels");
    if (!groups || channels % groups ||
        (options.transposed ? weights->shape.sizes[0] != groups : weights->shape.sizes[1] != 1))
        refuse(call, "weights of sizes %s do not fit the input's channels", shape_text(call->job, &weights->shape));
    Convolution convolution = {{rank}, .repeats = channels / groups, options.transposed, DTYPES[input->dtype].wide};
    Shape shape = {2, {1, channels}};
    for (int i = 0; i < 2 * rank; i++)
        shape_append(call->job, &shape,
                     i < rank ? 1 : (convolution.window.size[i - rank] = weights->shape.sizes[2 + i - rank]));
    read_window(call, &options, &input->shape, &convolution.window);
    convolution.weights = tensor_reshape(weights, &shape);
    convolution.input = tensor_repeated(input, 1, convolution.repeats, true);
    Frame frame = result_frame(input, weights, &convolution.input.shape);
    convolution.image = frame_resized(&frame, rank, convolution.window.in);
    convolution.windows = frame_resized(&frame, rank, convolution.window.out);
    return convolution;
}

static Expr to_windows(const Convolution *convolution, const Tensor *image)
{
    Expr total = literal_real(convolution->image.graph, convolution->wide, 0);
    Tensor windows = windows_of(image, &convolution->window, total);
    for (Taps taps = taps_start(&convolution->windows, &windows.shape); taps_next(&taps);)
        total = tap_add_product(&taps, total, tap_read(&taps, &windows, convolution->wide),
                                tap_read(&taps, &convolution->weights, convolution->wide));
    return total;
}

static Expr to_image(const Convolution *convolution, const Tensor *windows)
{
    Expr total = literal_real(convolution->image.graph, convolution->wide, 0);
    Tensor raised = tensor_raised(windows, convolution->weights.shape.rank);
    Tensor values = windows_back(&raised, &convolution->window, BY_WINDOW, total);
    Tensor weights = windows_back(&convolution->weights, &convolution->window, BY_TAP, total);
    Tensor holds = window_holds(total.graph, &convolution->window, windows->shape.rank);
    for (Taps taps = taps_start(&convolution->image, &values.shape); taps_next(&taps);)
        total = tap_add_product(&taps, total,
                                only_if(tap_read(&taps, &holds, BOOL), tap_read(&taps, &values, convolution->wide)),
                                tap_read(&taps, &weights, convolution->wide));
    return total;
}

static Tensor depthwise(const Call *call, const Tensor *input, const Tensor *weights, Options options)
{
    Convolution convolution = convolution_of(call, input, weights, options);
    const Frame *frame = options.transposed ? &convolution.image : &convolution.windows;
    Expr value = (options.transposed ? to_image : to_windows)(&convolution, &convolution.input);
    if (bias_of(call, frame->shape.sizes[1])) {
        Tensor bias = tensor_raised(tensor_at(call, 2), frame->shape.rank - 1);
        value = add(value, frame_read(frame, &bias, convolution.wide));
    }
    return frame_result(frame, value, input->dtype);
}

static Tensor dense(const Call *call, const Tensor *input, const Tensor *weights, Options options)
{
    const int64_t *sizes = weights->shape.sizes, groups = integer_at(call, options.groups);
    if (groups < 1 || sizes[0] % groups || input->shape.sizes[1] != (options.transposed ? sizes[0] : sizes[1] * groups))
        refuse(call, "weights of sizes %s do not fit the input's channels", shape_text(call->job, &weights->shape));
    Window window = {weights->shape.rank - 2};
    for (int i = 0; i < window.rank; i++)
        window.size[i] = sizes[2 + i];
    read_window(call, &options, &input->shape, &window);
    Tensor result =
        dense_convolution(call, *input, weights, bias_of(call, options.transposed ? sizes[1] * groups : sizes[0]),
                          window, groups, options.transposed);
    Frame frame = result_frame(input, weights, &result.shape);
    return frame_clone(&frame, &result, result.dtype);
}

static Value convolve(const Call *call, Options options)
{
    const Tensor *weights = tensor_at(call, 1);
    bool single = tensor_at(call, 0)->shape.rank == weights->shape.rank - 1;
    Tensor input = single ? tensor_unsqueeze(tensor_at(call, 0), 0) : *tensor_at(call, 0);
    check_operands(call, &input, weights);
    Tensor result = (is_depthwise(&input, weights, integer_at(call, options.groups)) ? depthwise : dense)(
        call, &input, weights, options);
    return tensor_value(single ? tensor_drop(&result, 1) : result);
}

static Value bind_general(const Call *call)
{
    return convolve(call, (Options){3, 4, 5, 7, 8, flag_at(call, 6)});
}

static Value bind_plain(const Call *call)
{
    return convolve(call, (Options){3, 4, 5, call->count, 6, false});
}

static Value bind_transposed(const Call *call)
{
    return convolve(call, (Options){3, 4, 7, 5, 6, true});
}

static Tensor input_gradient(const Convolution *convolution, const Tensor *gradient, const Tensor *input)
{
    Frame frame = convolution->transposed ? convolution->windows : convolution->image;
    Tensor each = frame_holding(&frame, (convolution->transposed ? to_windows : to_image)(convolution, gradient));
    each.shape = frame.shape = input->shape;
    each.strides[each.shape.rank] = each.strides[1];
    each.strides[1] *= convolution->repeats;
    shape_append(frame.graph->job, &each.shape, convolution->repeats);
    return frame_result(&frame, taps_total(&frame, &each, ADD, each.dtype), input->dtype);
}

/* The taps of one turn share a kernel, and so its loads. */
static Tensor weight_gradient(const Convolution *convolution, const Tensor *gradient, const Tensor *weights)
{
    Graph *graph = convolution->image.graph;
    const Tensor *image = convolution->transposed ? gradient : &convolution->input,
                 *other = convolution->transposed ? &convolution->input : gradient;
    Tensor windows = windows_of(image, &convolution->window, literal_real(graph, F32, 0));
    Frame frame = frame_contiguous(graph, &convolution->weights.shape);
    Tensor sums = frame_undefined(&frame, weights->dtype);
    AxisSet summed = ((1U << image->shape.rank) - 1) & ~2U;
    for (Taps taps = taps_start(&convolution->windows, &windows.shape); taps_next(&taps);) {
        Expr product =
            summed_product(tap_read(&taps, &windows, convolution->wide), tap_read(&taps, other, convolution->wide));
        Frame kept = frame_without(&taps.frame, summed);
        Tensor place = tap_view(&taps, &sums),
               own = frame_holding(&kept, frame_reduce(&taps.frame, summed, ADD, product));
        tensor_copy(&place, &own);
    }
    sums.storage->assembled = true;
    sums = tensor_reshape(&sums, &weights->shape);
    frame = convolution->image;
    frame.shape = weights->shape;
    return frame_clone(&frame, &sums, sums.dtype);
}

static Value bind_backward(const Call *call)
{
    const Tensor *gradient = tensor_at(call, 0), *input = tensor_at(call, 1), *weights = tensor_at(call, 2);
    Convolution convolution = convolution_of(call, input, weights, (Options){4, 5, 6, 8, 9, flag_at(call, 7)});
    const Frame *frame = convolution.transposed ? &convolution.image : &convolution.windows;
    if (!shape_equal(&gradient->shape, &frame->shape))
        refuse(call, "the gradient must have sizes %s", shape_text(call->job, &frame->shape));
    Value results[3] = {0};
    if (is_wanted(call, 0, 3))
        results[0] = tensor_value(input_gradient(&convolution, gradient, input));
    if (is_wanted(call, 1, 3))
        results[1] = tensor_value(weight_gradient(&convolution, gradient, weights));
    if (is_wanted(call, 2, 3))
        results[2] = tensor_value(reduction_result(
            frame, ~2U, false, (Complex){frame_reduce(frame, ~2U, ADD, frame_read(frame, gradient, convolution.wide))},
            input->dtype));
    return sequence_value(call->job, VALUE_TUPLE, LENGTH(results), results);
}

#define OPERANDS "Tensor input, Tensor weight, Tensor? bias=None, int[] stride=1, "
#define GENERAL "int[] stride, int[] padding, int[] dilation, bool transposed, int[] output_padding, int groups"

static const Op OPS[] = {
    {"conv1d conv2d conv3d", OPERANDS "int[] padding=0, int[] dilation=1, int groups=1", FLOATS, bind_plain},
    {"conv1d conv2d conv3d", OPERANDS "str padding='valid', int[] dilation=1, int groups=1", FLOATS, bind_plain},
    {"conv_transpose1d conv_transpose2d conv_transpose3d",
     OPERANDS "int[] padding=0, int[] output_padding=0, int groups=1, int[] dilation=1", FLOATS, bind_transposed},
    {"convolution", "Tensor input, Tensor weight, Tensor? bias, " GENERAL, FLOATS, bind_general},
    {"_convolution",
     "Tensor input, Tensor weight, Tensor? bias, " GENERAL
     ", bool benchmark, bool deterministic, bool cudnn_enabled, bool allow_tf32=True",
     FLOATS, bind_general},
    {"convolution_backward",
     "Tensor grad_output, Tensor input, Tensor weight, int[]? bias_sizes, " GENERAL ", list output_mask", FLOATS,
     bind_backward},
};

FAMILY(CONVOLUTION_OPS, "Convolutions", OPS);
