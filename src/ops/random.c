/* Distributions and dropout. The transforms are cuRAND's and PyTorch's, operation for operation, so that a GPU kernel
 * gives their bits. */
#include <float.h>
#include <math.h>

#include "ops/stream.h"

/* Every `period`-th word from `first` on, each `times` over. */
static Expr every(Expr words, int64_t count, int period, int first, int times)
{
    Map map = map_line(count / period, period, first);
    map_append(&map, times, 0);
    return view(words, &map);
}

static Expr as_unsigned(Expr word)
{
    return both(cast(word, I64), literal_integer(word.graph, I64, UINT32_MAX));
}

/* (word + 1/2) * step, in (0, 2^32 * step]. */
static Expr spaced32(Expr word, float step)
{
    Expr value = unary(CAST_UNSIGNED, word);
    return mul_add(value, number(value, step), number(value, step / 2));
}

/* The same from 53 bits of two words. */
static Expr spaced64(Expr low, Expr high, double step)
{
    Expr shifted = binary(SHIFT_LEFT, as_unsigned(high), literal_integer(low.graph, I64, 21));
    Expr value = cast(binary(XOR, as_unsigned(low), shifted), F64);
    return mul_add(value, number(value, step), number(value, step / 2));
}

static Expr raw_words(Expr words, int64_t count)
{
    (void)count;
    return words;
}

static Expr raw_pairs(Expr words, int64_t count)
{
    Expr high = binary(SHIFT_LEFT, as_unsigned(every(words, count, 2, 0, 1)), literal_integer(words.graph, I64, 32));
    return either(high, as_unsigned(every(words, count, 2, 1, 1)));
}

static Expr uniform32(Expr words, int64_t count)
{
    (void)count;
    return spaced32(words, 0x1p-32F);
}

static Expr uniform64(Expr words, int64_t count)
{
    return spaced64(every(words, count, 2, 0, 1), every(words, count, 2, 1, 1), 0x1p-53);
}

/* Two neighbours share a radius and an angle; the first takes the sine. */
static Expr box_muller(Expr uniform, Expr angle, int64_t values)
{
    Map alternate = map_line(values / 2, 0, 0);
    map_append(&alternate, 2, 1);
    Expr second = view((Expr){angle.graph, graph_iota(angle.graph, I32, 2)}, &alternate);
    Expr radius = unary(SQRT, scale(unary(LOG, uniform), -2));
    return mul(choose(is_zero(second), intrinsic(SIN, angle), intrinsic(COS, angle)), radius);
}

static Expr normal32(Expr words, int64_t count)
{
    Expr angle = spaced32(every(words, count, 2, 1, 2), 0x1p-32F * (float)(2 * M_PI));
    return box_muller(spaced32(every(words, count, 2, 0, 2), 0x1p-32F), angle, count);
}

static Expr normal64(Expr words, int64_t count)
{
    Expr half_turns = spaced64(every(words, count, 4, 2, 2), every(words, count, 4, 3, 2), 0x1p-52);
    return box_muller(spaced64(every(words, count, 4, 0, 2), every(words, count, 4, 1, 2), 0x1p-53),
                      scale(half_turns, M_PI), count / 2);
}

/* In (0, 1], in the computing type of `dtype`. */
static Expr draw_uniform(const Call *call, const Frame *frame, DType dtype)
{
    return draw(call, frame,
                (Draw){dtype == F64 ? 2 : 1, dtype == F64 ? uniform64 : uniform32, DISTRIBUTION, DTYPES[dtype].size});
}

static Expr draw_normal(const Call *call, const Frame *frame, DType dtype)
{
    return draw(call, frame,
                (Draw){dtype == F64 ? 2 : 1, dtype == F64 ? normal64 : normal32, DISTRIBUTION, DTYPES[dtype].size});
}

void require_default_generator(const Call *call, int index)
{
    if (given(call, index))
        fail(call->job, BZ_UNSUPPORTED, "an op cannot have a generator of its own; the call gives one");
}

static Expr parameter_at(const Call *call, int index, DType dtype, Expr (*bad)(Expr value))
{
    Expr value = scalar_at(call, index, DTYPES[dtype].wide);
    return check(value, bad(value), FAULT_DISTRIBUTION);
}

static Expr not_positive(Expr value)
{
    return unary(NOT, above(value, 0));
}

static Expr negative(Expr value)
{
    return unary(NOT, at_most(number(value, 0), value));
}

static Expr not_probability(Expr value)
{
    return either(negative(value), above(value, 1));
}

/* A value too large for a narrow type becomes its greatest, not infinity. */
static Expr kept_finite(Expr value, DType dtype)
{
    return clamp(value, number(value, -dtype_largest(dtype)), number(value, dtype_largest(dtype)));
}

/* `low` and `high` are in `dtype`. Rounding comes before the upper bound is mapped to the lower. */
static Expr between(Expr uniform, Expr low, Expr high, DType dtype)
{
    DType wide = type_of(uniform);
    Expr start = cast(low, wide), end = cast(high, wide), range = cast(cast(sub(end, start), dtype), wide);
    check(range, either(less(end, start), unary(NOT, is_finite(range))), FAULT_DISTRIBUTION);
    Expr value = cast(is_literal(start, 0) && is_literal(range, 1) ? uniform : mul_add(uniform, range, start), dtype);
    return choose(less(cast(value, wide), end), value, low);
}

Expr draw_blocks(const Call *call, const Frame *frame)
{
    return draw(call, frame, (Draw){1, uniform32, BLOCKS});
}

/* The logarithm stays below zero, so no draw is 0. */
Expr draw_exponential(const Call *call, const Frame *frame, DType dtype, Expr rate)
{
    double epsilon = dtype == F64 ? DBL_EPSILON : FLT_EPSILON;
    Expr uniform = draw_uniform(call, frame, dtype);
    Expr logarithm = choose(below(uniform, 1 - epsilon / 2), intrinsic(LOG, uniform), number(uniform, -epsilon / 2));
    return kept_finite(mul(divide(number(rate, -1), rate), logarithm), dtype);
}

enum { UNIFORM, NORMAL, LOG_NORMAL, EXPONENTIAL, CAUCHY };

static Expr distribution(const Call *call, const Frame *frame, DType dtype)
{
    DType wide = DTYPES[dtype].wide;
    switch (call->op->detail) {
    case UNIFORM:
        return between(draw_uniform(call, frame, dtype), scalar_at(call, 1, dtype), scalar_at(call, 2, dtype), dtype);
    case NORMAL:
        return mul_add(draw_normal(call, frame, dtype), parameter_at(call, 2, dtype, negative),
                       scalar_at(call, 1, wide));
    case LOG_NORMAL: {
        Expr normal = mul_add(draw_normal(call, frame, dtype), parameter_at(call, 2, dtype, not_positive),
                              scalar_at(call, 1, wide));
        return kept_finite(intrinsic(EXP, normal), dtype);
    }
    case EXPONENTIAL:
        return draw_exponential(call, frame, dtype, parameter_at(call, 1, dtype, not_positive));
    default: {
        Expr uniform = draw_uniform(call, frame, dtype);
        if (wide == F32)
            uniform = clamp(uniform, number(uniform, FLT_EPSILON), number(uniform, 1 - (double)FLT_EPSILON));
        Expr slope = intrinsic(TAN, scale(offset_by(uniform, -0.5), M_PI));
        return kept_finite(mul_add(parameter_at(call, 2, dtype, not_positive), slope, scalar_at(call, 1, wide)), dtype);
    }
    }
}

static Value bind_distribution(const Call *call)
{
    const Tensor *self = tensor_at(call, 0);
    require_dtype(call, self->dtype);
    require_default_generator(call, call->count - 1);
    Frame frame = frame_like(self);
    return tensor_value(frame_result(&frame, distribution(call, &frame, self->dtype), self->dtype));
}

/* rand and randn. TorchScript has forms with and without a generator before the options. */
static Value bind_standard(const Call *call)
{
    bool keyed = call->count == (tensor_at(call, 0) ? 7 : 6);
    DType dtype = default_float(call);
    Frame frame = factory_frame(call, 1 + keyed, &dtype);
    require_dtype(call, dtype);
    if (!call->stream->setting->torch_threads) /* eager's layout promises eager's bits */
        allow_coarse(call, dtype);
    if (call->op->detail == NORMAL)
        return tensor_value(frame_result(&frame, draw_normal(call, &frame, dtype), dtype));
    Expr low = literal_real(call->graph, dtype, 0), high = literal_real(call->graph, dtype, 1);
    return tensor_value(frame_result(&frame, between(draw_uniform(call, &frame, dtype), low, high, dtype), dtype));
}

/* A mean and a deviation that may be tensors. PyTorch scales and shifts a standard draw in separate, rounded steps. */
static Value bind_normal(const Call *call)
{
    const Value *operands[2] = {&call->arguments[0], &call->arguments[1]};
    DType dtype = (tensor_at(call, 0) ? tensor_at(call, 0) : tensor_at(call, 1))->dtype, wide = DTYPES[dtype].wide;
    require_dtype(call, dtype);
    require_default_generator(call, 2);
    Tensor mean = value_as_tensor(call, operands[0], wide), deviation = value_as_tensor(call, operands[1], wide);
    Shape shape = shape_broadcast(call->job, &mean.shape, &deviation.shape);
    Frame frame = frame_contiguous(call->graph, &shape);
    Expr value = draw_normal(call, &frame, dtype), spread = frame_read(&frame, &deviation, wide);
    value = tensor_at(call, 1) ? cast(cast(value, dtype), wide) : value;
    value = cast(cast(mul(value, check(spread, negative(spread), FAULT_DISTRIBUTION)), dtype), wide);
    return tensor_value(frame_result(&frame, add(value, frame_read(&frame, &mean, wide)), dtype));
}

static Value bind_sized_normal(const Call *call)
{
    DType dtype = default_float(call);
    require_default_generator(call, 3);
    Frame frame = factory_frame(call, 4, &dtype);
    require_dtype(call, dtype);
    Expr value = mul_add(draw_normal(call, &frame, dtype), parameter_at(call, 1, dtype, negative),
                         scalar_at(call, 0, DTYPES[dtype].wide));
    return tensor_value(frame_result(&frame, value, dtype));
}

static Expr bernoulli(const Call *call, const Frame *frame, Expr probability, DType dtype)
{
    check(probability, not_probability(probability), FAULT_PROBABILITY);
    Expr uniform = draw_uniform(call, frame, dtype);
    probability = cast(probability, type_of(uniform));
    return either(less(uniform, probability), at_most(number(uniform, 1), probability));
}

/* `detail` is the operand with the probability. */
static Value bind_bernoulli(const Call *call)
{
    const Tensor *self = tensor_at(call, 0), *given_probability = tensor_at(call, call->op->detail);
    require_dtype(call, self->dtype);
    require_default_generator(call, call->count - 1);
    Frame frame = call->op->detail ? frame_like(self) : frame_contiguous(call->graph, &self->shape);
    if (!given_probability)
        return tensor_value(
            frame_result(&frame, bernoulli(call, &frame, scalar_at(call, 1, F64), self->dtype), self->dtype));
    if (!is_floating(given_probability->dtype))
        refuse(call, "the probabilities must be floating");
    Expr probability = frame_read(&frame, given_probability, self->dtype == F64 ? F64 : F32);
    Expr uniform = cast(draw(call, &frame, (Draw){1, uniform32, TENSOR_BERNOULLI}), type_of(probability));
    Expr hit = at_most(uniform, check(probability, not_probability(probability), FAULT_PROBABILITY));
    return tensor_value(frame_result(&frame, hit, self->dtype));
}

/* The remainder of unsigned values, from signed primitives: halve, divide, then put the last bit back. */
static Expr unsigned_remainder(Expr value, Expr range, bool huge)
{
    Expr one = number(value, 1);
    if (!huge)
        value = either(binary(SHIFT_LEFT, binary(MOD, binary(SHIFT_RIGHT_UNSIGNED, value, one), range), one),
                       both(value, one));
    return choose(binary(LESS_UNSIGNED, value, range), value, sub(value, range));
}

/* `detail` is the operand with the upper bound; the lower one, if any, comes before it. */
static Value bind_randint(const Call *call)
{
    enum { SMALL_RANGE = 1 << 28 }; /* from here on PyTorch takes two words, to keep the bias down */
    int upper = call->op->detail;
    bool bounded = upper > (tensor_at(call, 0) ? 1 : 0), fills = call->count == 4;
    int64_t low = bounded ? integer_at(call, upper - 1) : 0, high = integer_at(call, upper);
    DType dtype = fills ? tensor_at(call, 0)->dtype : I64;
    Frame frame =
        fills ? frame_like(tensor_at(call, 0)) : factory_frame(call, upper + (tensor_at(call, 0) ? 1 : 2), &dtype);
    require_dtype(call, dtype);
    if (fills)
        require_default_generator(call, 3);
    if (low >= high)
        refuse(call, "low must be less than high");
    if (!is_floating(dtype) && (low < dtype_lowest_integer(dtype) || high - 1 > dtype_highest_integer(dtype)))
        refuse(call, "the bounds do not fit in %s", DTYPES[dtype].name);
    uint64_t range = (uint64_t)high - (uint64_t)low;
    bool small = range < SMALL_RANGE;
    Expr bits =
        draw(call, &frame, (Draw){small ? 1 : 2, small ? raw_words : raw_pairs, DISTRIBUTION, DTYPES[dtype].size});
    Expr value = unsigned_remainder(bits, known_integer(call->graph, type_of(bits), (int64_t)range), range > INT64_MAX);
    return tensor_value(frame_result(&frame, add(cast(value, I64), known_integer(call->graph, I64, low)), dtype));
}

/* The least word whose uniform is not below `keep`: comparing words spares each element its conversion. */
static uint32_t keep_threshold(double keep)
{
    uint32_t low = 0, high = UINT32_MAX;
    while (low < high) {
        uint32_t middle = low + (high - low) / 2;
        if (fmaf((float)middle, 0x1p-32F, 0x1p-33F) < keep)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

enum { PLAIN, WITH_MASK, BY_CHANNEL };

/* The mask and the factor for kept elements. PyTorch has a fused kernel for the ordinary case; in place and by channel
 * it draws a Bernoulli tensor, and divides that in the tensor's type. */
static Expr dropout_mask(const Call *call, const Frame *frame, double keep, Expr *factor)
{
    const Tensor *self = tensor_at(call, 0);
    DType wide = DTYPES[self->dtype].wide;
    keep = number_convert((Number){.real = keep}, F64, wide).real;
    *factor = known_real(call->graph, wide, 1 / keep);
    if (call->op->detail != BY_CHANNEL && !(call->in_place && call->stream->setting->torch_threads)) {
        Expr word = draw(call, frame, (Draw){1, raw_words, DROPOUT, .input = self});
        return binary(LESS_UNSIGNED, word, known_integer(call->graph, I32, keep_threshold(keep)));
    }
    if (call->op->detail == BY_CHANNEL && self->shape.rank < 2)
        refuse(call, "the input needs a dimension of channels");
    Frame noise = frame_without(frame, call->op->detail == BY_CHANNEL ? ~3U : 0);
    noise = frame_contiguous(call->graph, &noise.shape);
    noise = call->op->detail == BY_CHANNEL ? noise : *frame;
    *factor = cast(cast(*factor, self->dtype), wide);
    return frame_move(frame, &noise, bernoulli(call, &noise, known_real(call->graph, F64, keep), self->dtype));
}

static Value bind_dropout(const Call *call)
{
    const Tensor *self = tensor_at(call, 0);
    double probability = pinned_real(&call->arguments[1]);
    bool masked = call->op->detail == WITH_MASK, training = !given(call, 2) || flag_at(call, 2);
    if (!(probability >= 0 && probability <= 1))
        refuse(call, "the probability must be between 0 and 1, not %g", probability);
    if (!masked && (!training || probability == 0 || !tensor_count(self)))
        return call->arguments[0];
    require_dtype(call, self->dtype);
    Frame frame = frame_like(self);
    Expr x = frame_read(&frame, self, DTYPES[self->dtype].wide), factor = number(x, 1);
    Expr mask = literal_integer(call->graph, BOOL, !training);
    if (training && probability < 1)
        mask = dropout_mask(call, &frame, 1 - probability, &factor);
    Tensor result = frame_result(&frame, mul(x, only_if(mask, factor)), self->dtype);
    return masked ? pair_value(result, frame_result(&frame, mask, BOOL)) : tensor_value(result);
}

/* cuRAND's normal for a generator that has no pairs: the inverse of the distribution function, from the nearer end. */
static Expr inverse_normal(Expr word, DType wide)
{
    Expr whole = as_unsigned(word), upper = above(whole, 0x1p31),
         mirrored = cast(choose(upper, sub(number(whole, UINT32_MAX), whole), whole), wide);
    Expr tail = cast(mul_add(mirrored, number(mirrored, 0x1p-31), number(mirrored, 0x1p-32)), F64);
    Expr size = cast(scale(unary(ERFINV, one_minus(tail)), M_SQRT2), wide);
    return choose(upper, size, neg(size));
}

/* Older PyTorch's transforms, on one word of MTGP32 for each element. */
static Value bind_from_words(const Call *call)
{
    const Tensor *self = tensor_at(call, 0);
    DType dtype = self->dtype, wide = DTYPES[dtype].wide;
    if (dtype != F16 && dtype != F32 && dtype != F64)
        refuse(call, "MTGP32 fills float16, float32 and float64, not %s", DTYPES[dtype].name);
    Frame frame = frame_like(self);
    Expr word = frame_read(&frame, tensor_at(call, 1), I32), a = scalar_at(call, 2, wide), value;
    Expr uniform = wide == F32 ? spaced32(word, 0x1p-32F) : scale(offset_by(cast(as_unsigned(word), F64), 1), 0x1p-32);
    switch (integer_at(call, 4)) {
    case BZ_UNIFORM: {
        Expr start = cast(cast(a, dtype), wide), end = cast(scalar_at(call, 3, dtype), wide),
             range = cast(cast(sub(end, start), dtype), wide);
        check(range, either(less(end, start), unary(NOT, is_finite(range))), FAULT_DISTRIBUTION);
        uniform = cast(cast(uniform, dtype), wide);
        uniform = only_if(below(uniform, 1), uniform);
        value = cast(
            cast(dtype == F16 ? add(cast(cast(mul(uniform, range), F16), F32), start) : mul_add(uniform, range, start),
                 dtype),
            wide);
        value = choose(less(value, end), value, start);
        break;
    }
    case BZ_NORMAL:
        value = mul_add(inverse_normal(word, wide), parameter_at(call, 3, dtype, negative), a);
        break;
    case BZ_EXPONENTIAL:
        value = divide(sub(number(a, 0), unary(LOG, uniform)), parameter_at(call, 2, dtype, not_positive));
        break;
    default:
        value = mul_add(parameter_at(call, 3, dtype, not_positive),
                        cast(unary(TAN, scale(offset_by(cast(uniform, F64), -0.5), M_PI)), wide), a);
    }
    return tensor_value(frame_result(&frame, kept_finite(value, dtype), dtype));
}

#define GENERATOR ", any generator=None"
#define KEYED ", None? generator, int? dtype, any layout, any device, any pin_memory"

static const Op OPS[] = {
    {"rand", "int[] size, " TENSOR_OPTIONS, FLOATS, bind_standard, .detail = UNIFORM},
    {"rand", "int[] size" KEYED, FLOATS, bind_standard, .detail = UNIFORM},
    {"rand_like", "Tensor self, " LIKE_OPTIONS, FLOATS, bind_standard, .detail = UNIFORM},
    {"rand_like", "Tensor self" KEYED ", int? memory_format", FLOATS, bind_standard, .detail = UNIFORM},
    {"randn", "int[] size, " TENSOR_OPTIONS, FLOATS, bind_standard, .detail = NORMAL},
    {"randn", "int[] size" KEYED, FLOATS, bind_standard, .detail = NORMAL},
    {"randn_like", "Tensor self, " LIKE_OPTIONS, FLOATS, bind_standard, .detail = NORMAL},
    {"randn_like", "Tensor self" KEYED ", int? memory_format", FLOATS, bind_standard, .detail = NORMAL},
    {"uniform", "Tensor self, float from=0, float to=1" GENERATOR, FLOATS, bind_distribution, .detail = UNIFORM},
    {"normal_ normal_functional", "Tensor self, float mean=0, float std=1" GENERATOR, FLOATS, bind_distribution,
     .detail = NORMAL},
    {"normal", "Tensor mean, Operand std=1" GENERATOR, FLOATS, bind_normal},
    {"normal", "float mean, Tensor std" GENERATOR, FLOATS, bind_normal},
    {"normal", "float mean, float std, int[] size" GENERATOR ", " TENSOR_OPTIONS, FLOATS, bind_sized_normal},
    {"log_normal", "Tensor self, float mean=1, float std=2" GENERATOR, FLOATS, bind_distribution, .detail = LOG_NORMAL},
    {"exponential", "Tensor self, float lambd=1" GENERATOR, FLOATS, bind_distribution, .detail = EXPONENTIAL},
    {"cauchy", "Tensor self, float median=0, float sigma=1" GENERATOR, FLOATS, bind_distribution, .detail = CAUCHY},
    {"bernoulli", "Tensor self, None? generator=None", FLOATS, bind_bernoulli, .detail = 0},
    {"bernoulli", "Tensor self, Operand p" GENERATOR, REALS, bind_bernoulli, .detail = 1},
    {"bernoulli_", "Tensor self, Operand p=0.5" GENERATOR, REALS, bind_bernoulli, .detail = 1},
    {"randint", "int low, int high, list size, " TENSOR_OPTIONS, REALS, bind_randint, .detail = 1},
    {"randint", "int high, list size, " TENSOR_OPTIONS, REALS, bind_randint, .detail = 0},
    {"randint_like", "Tensor self, int high, int? dtype, any layout, any device, any pin_memory, int? memory_format",
     REALS, bind_randint, .detail = 1},
    {"randint_like", "Tensor self, int low, int high, " LIKE_OPTIONS, REALS, bind_randint, .detail = 2},
    {"random", "Tensor self, int from, int to" GENERATOR, REALS, bind_randint, .detail = 2},
    {"braze::from_words", "Tensor self, Tensor words, float a, float b, int distribution", FLOATS, bind_from_words},
    {"dropout", "Tensor input, float p, bool train=True", FLOATS, bind_dropout, .detail = PLAIN},
    {"native_dropout", "Tensor input, float p, bool? train=None", FLOATS, bind_dropout, .detail = WITH_MASK},
    {"feature_dropout", "Tensor input, float p, bool train=True", FLOATS, bind_dropout, .detail = BY_CHANNEL},
};

FAMILY(RANDOM_OPS, "Random numbers", OPS);
