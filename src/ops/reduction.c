/* Reductions. Sums, products, extremes and the combiners are primitives; the rest are formulas around them. */
#include <math.h>

#include "base/integer.h"
#include "ops/op.h"

/* An operand read in its own memory order, and the axes to reduce. */
typedef struct Reduction {
    Frame frame;
    AxisSet axes;
    bool keep;
    DType dtype; /* of the result */
    Complex x;   /* in the computing type */
} Reduction;

/* `dims` is the operand with the axes (all of them if it is absent, None or empty), and `keep` the one with keepdim.
 * The elements are converted to `dtype` first. */
static Reduction start(const Call *call, int dims, int keep, DType dtype)
{
    const Tensor *self = tensor_at(call, 0);
    require_dtype(call, dtype);
    Reduction reduction = {frame_like(self), given(call, dims) ? axes_at(call, dims, self->shape.rank) : 0,
                           flag_at(call, keep), dtype};
    reduction.axes = reduction.axes ? reduction.axes : ~0U;
    Complex x = frame_read_complex(&reduction.frame, self, DTYPES[dtype].part);
    reduction.x = (Complex){cast(x.re, computing_type(dtype)), cast(x.im, computing_type(dtype))};
    return reduction;
}

static Expr over(const Reduction *reduction, Primitive primitive, Expr value)
{
    return frame_reduce(&reduction->frame, reduction->axes, primitive, value);
}

static Expr spread(const Reduction *reduction, Expr value)
{
    return frame_spread(&reduction->frame, reduction->axes, value);
}

static int64_t extent(const Reduction *reduction)
{
    return frame_extent(&reduction->frame, reduction->axes);
}

Tensor reduction_result(const Frame *frame, AxisSet axes, bool keep, Complex value, DType dtype)
{
    Frame kept = frame_without(frame, axes), plain = frame_contiguous(frame->graph, &kept.shape);
    Tensor result = frame_result_complex(&kept, value, dtype);
    result = frame_clone(&plain, &result, dtype);
    return keep ? result : tensor_drop(&result, axes);
}

static Tensor finish(const Reduction *reduction, Expr value, DType dtype)
{
    return reduction_result(&reduction->frame, reduction->axes, reduction->keep, (Complex){value}, dtype);
}

Expr mean_over(const Frame *frame, AxisSet axes, Expr x)
{
    return divide(frame_reduce(frame, axes, ADD, x), known_integer(x.graph, type_of(x), frame_extent(frame, axes)));
}

Expr share_over(const Frame *frame, AxisSet axes, Expr x)
{
    return mul(frame_reduce(frame, axes, ADD, x),
               known_real(x.graph, type_of(x), 1 / (double)frame_extent(frame, axes)));
}

/* For elements of 32 bits or fewer, in float64. Its range holds their squares, and it has the digits to take them about
 * the first element in one pass: that loses log2(count) bits at worst. */
static Moments wide_moments(const Frame *frame, AxisSet axes, Expr x, Expr divisor)
{
    x = cast(x, F64);
    Frame kept = frame_without(frame, axes);
    Tensor first = frame_result(frame, x, F64);
    first.shape = kept.shape;
    Expr origin = frame_extent(frame, axes) ? frame_read(&kept, &first, F64) : number(x, 0);
    origin = only_if(is_finite(origin), origin);
    Expr distance = sub(x, frame_spread(frame, axes, origin)), sum = frame_reduce(frame, axes, ADD, distance);
    Expr count = known_integer(x.graph, F64, frame_extent(frame, axes));
    Expr squares = mul_add(neg(mul(sum, reciprocal(count))), sum, frame_reduce(frame, axes, ADD, square(distance)));
    return (Moments){add(origin, divide(sum, count)), mul(binary(MAX, squares, number(x, 0)), reciprocal(divisor))};
}

Moments moments(const Frame *frame, AxisSet axes, Expr x, Expr divisor)
{
    /* Adding a negative zero changes nothing, so no kernel does it. */
    Expr found[MAX_FIELDS];
    frame_combine(frame, axes, MOMENTS, (Expr[]){x, number(x, -0.0), number(x, 1)}, found);
    Expr mean = frame_extent(frame, axes) ? found[0] : number(x, NAN);
    Expr squares = frame_extent(frame, axes) == 1 ? sub(x, x) : found[1];
    return (Moments){mean, mul(squares, reciprocal(divisor)), sub(x, frame_spread(frame, axes, mean))};
}

/* Counts in int32 where that cannot overflow, which keeps twice the lanes in a vector. */
static Expr count_true(const Reduction *reduction, Expr truth)
{
    return cast(over(reduction, ADD, cast(truth, extent(reduction) <= INT32_MAX ? I32 : I64)), I64);
}

enum { SUM, PRODUCT, MEAN, NAN_SUM, NAN_MEAN };

/* The forms are (self, dtype) and (self, dim, keepdim, dtype). */
static Value bind_total(const Call *call)
{
    DType own = tensor_at(call, 0)->dtype;
    bool widens = DTYPES[own].category < FLOATING && call->op->detail != MEAN && call->op->detail != NAN_MEAN;
    int dims = call->count == 2 ? call->count : 1;
    Reduction reduction = start(call, dims, dims + 1, dtype_at(call, call->count - 1, widens ? I64 : own));
    if (own == BOOL && reduction.dtype == I64 && call->op->detail == SUM)
        return tensor_value(
            finish(&reduction, count_true(&reduction, frame_read(&reduction.frame, tensor_at(call, 0), BOOL)), I64));
    Expr parts[2] = {reduction.x.re, reduction.x.im};
    for (int i = 0; i <= is_complex(reduction.dtype); i++) {
        if (call->op->detail >= NAN_SUM)
            parts[i] = only_if(unary(NOT, is_nan(parts[i])), parts[i]);
        parts[i] = call->op->detail == MEAN ? mean_over(&reduction.frame, reduction.axes, parts[i])
                                            : over(&reduction, call->op->detail == PRODUCT ? MUL : ADD, parts[i]);
    }
    if (call->op->detail == NAN_MEAN)
        parts[0] =
            divide(parts[0], cast(count_true(&reduction, unary(NOT, is_nan(reduction.x.re))), type_of(parts[0])));
    return tensor_value(reduction_result(&reduction.frame, reduction.axes, reduction.keep,
                                         (Complex){parts[0], parts[1]}, reduction.dtype));
}

static Reduction start_extreme(const Call *call)
{
    Reduction reduction = start(call, 1, 2, tensor_at(call, 0)->dtype);
    if (!extent(&reduction))
        refuse(call, "there is no extreme of an empty dimension");
    return reduction;
}

/* An int32 that grows with the value, or (MIN) as it falls. Zeros are equal, and so are NaNs, which are the greatest.
 * Its lowest `spare` bits are zero. */
static Expr rank_of(const Reduction *reduction, Primitive primitive, int *spare)
{
    const DTypeInfo *type = &DTYPES[reduction->dtype];
    Expr x = reduction->x.re;
    if (!is_floating(reduction->dtype)) {
        *spare = 31 - 8 * type->size;
        return binary(SHIFT_LEFT, primitive == MAX ? x : unary(NOT, x), number(x, *spare));
    }
    *spare = DTYPES[F32].fraction_bits - type->fraction_bits;
    Expr bits = bitcast(x, I32),
         size = binary(MIN, both(bits, number(bits, INT32_MAX)), number(bits, 0x7f800000 + (1 << *spare)));
    return choose(primitive == MAX ? below(x, 0) : above(x, 0), neg(size), size);
}

/* The extreme and the first position that holds it. If there is a NaN, that is the extreme. Where a value and its
 * position fit in one int32, a plain maximum finds the position. */
static void find_extreme(const Reduction *reduction, Primitive primitive, Expr *found)
{
    DType index = counting_type(extent(reduction));
    Expr x = reduction->x.re, position = frame_position(&reduction->frame, reduction->axes, index);
    int spare = 0;
    Expr rank = DTYPES[reduction->dtype].size < 4 ? rank_of(reduction, primitive, &spare) : x;
    if (extent(reduction) > 1 << spare || !spare) {
        frame_combine(&reduction->frame, reduction->axes, primitive == MAX ? FIRST_GREATEST : FIRST_LEAST,
                      (Expr[]){x, position}, found);
        return;
    }
    Expr last = number(rank, (1 << spare) - 1);
    found[0] = over(reduction, primitive, x);
    found[1] = sub(last, both(over(reduction, MAX, add(rank, sub(last, position))), last));
}

/* In these three, `detail` is MIN or MAX. */
static Value bind_extreme(const Call *call)
{
    Reduction reduction = start_extreme(call);
    return tensor_value(
        finish(&reduction, over(&reduction, (Primitive)call->op->detail, reduction.x.re), reduction.dtype));
}

static Value bind_extreme_with_index(const Call *call)
{
    Reduction reduction = start_extreme(call);
    Expr found[2];
    find_extreme(&reduction, (Primitive)call->op->detail, found);
    return pair_value(finish(&reduction, found[0], reduction.dtype), finish(&reduction, found[1], I64));
}

static Value bind_index_of_extreme(const Call *call)
{
    return bind_extreme_with_index(call).list->items[1];
}

static Value bind_both_extremes(const Call *call)
{
    Reduction reduction = start_extreme(call);
    return pair_value(finish(&reduction, over(&reduction, MIN, reduction.x.re), reduction.dtype),
                      finish(&reduction, over(&reduction, MAX, reduction.x.re), reduction.dtype));
}

/* `detail` is OR for any, AND for all, ADD to count. An empty list of axes reduces none for the first two. */
static Value bind_truth(const Call *call)
{
    Reduction reduction = start(call, 1, 2, tensor_at(call, 0)->dtype);
    Primitive primitive = (Primitive)call->op->detail;
    if (primitive != ADD && call->arguments[1].list && !call->arguments[1].list->count)
        reduction.axes = 0;
    Expr truth = frame_read_complex(&reduction.frame, tensor_at(call, 0), BOOL).re;
    if (is_complex(reduction.dtype))
        truth = either(truth, cast(reduction.x.im, BOOL));
    if (primitive == ADD)
        return tensor_value(finish(&reduction, count_true(&reduction, truth), I64));
    return tensor_value(finish(&reduction, over(&reduction, primitive, truth), reduction.dtype == U8 ? U8 : BOOL));
}

enum { ROOT = 1, WITH_MEAN = 2 };

/* The forms are (self, unbiased) and (self, dim, unbiased or correction, keepdim). */
static Value bind_variance(const Call *call)
{
    int dims = call->count == 2 ? call->count : 1, correction = call->count == 2 ? 1 : 2;
    Reduction reduction = start(call, dims, 3, tensor_at(call, 0)->dtype);
    Expr count = known_real(call->graph, F64, (double)extent(&reduction));
    Expr divisor = sub(count, given(call, correction) ? scalar_at(call, correction, F64) : number(count, 1));
    divisor = binary(MAX, divisor, number(count, 0));
    Moments (*find)(const Frame *, AxisSet, Expr, Expr) = type_of(reduction.x.re) == F64 ? moments : wide_moments;
    Moments real = find(&reduction.frame, reduction.axes, reduction.x.re, divisor), imaginary = real;
    if (is_complex(reduction.dtype)) {
        imaginary = find(&reduction.frame, reduction.axes, reduction.x.im, divisor);
        real.variance = add(real.variance, imaginary.variance);
    }
    Tensor result = finish(&reduction, call->op->detail & ROOT ? unary(SQRT, real.variance) : real.variance,
                           DTYPES[reduction.dtype].part);
    if (!(call->op->detail & WITH_MEAN))
        return tensor_value(result);
    return pair_value(result, reduction_result(&reduction.frame, reduction.axes, reduction.keep,
                                               (Complex){real.mean, imaginary.mean}, reduction.dtype));
}

static Value bind_log_sum_exp(const Call *call)
{
    DType own = tensor_at(call, 0)->dtype;
    Reduction reduction = start(call, 1, 2, DTYPES[own].category < FLOATING ? default_float(call) : own);
    allow_coarse(call, reduction.dtype);
    Expr peak = over(&reduction, MAX, reduction.x.re);
    peak = only_if(unary(NOT, is_infinite(peak)), peak);
    /* The terms that are 1 are counted apart, so that the digits of the small ones reach the logarithm. */
    Expr term = unary(EXP, sub(reduction.x.re, spread(&reduction, peak))),
         whole = only_if(equal(term, number(term, 1)), term);
    Expr excess = add(offset_by(over(&reduction, ADD, whole), -1), over(&reduction, ADD, sub(term, whole)));
    return tensor_value(finish(&reduction, add(unary(LOG1P, excess), peak), reduction.dtype));
}

Expr norm_over(const Call *call, const Frame *frame, AxisSet axes, Complex x, double order)
{
    Expr size = x.im.graph ? complex_abs(x) : unary(ABS, x.re);
    if (!frame_extent(frame, axes) && (order < 0 || isinf(order)))
        refuse(call, "this norm of an empty dimension has no value");
    if (isinf(order))
        return frame_reduce(frame, axes, order > 0 ? MAX : MIN, size);
    if (order == 0 || order == 1)
        return frame_reduce(frame, axes, ADD, order ? size : cast(cast(size, BOOL), type_of(size)));
    if (order == 2)
        return unary(SQRT,
                     frame_reduce(frame, axes, ADD, x.im.graph ? mul_add(x.re, x.re, square(x.im)) : square(x.re)));
    Expr total = frame_reduce(frame, axes, ADD, binary(POW, size, known_real(call->graph, type_of(size), order)));
    return binary(POW, total, known_real(call->graph, type_of(size), 1 / order));
}

/* The forms are (self, p, dtype) and (self, p, dim, keepdim, dtype). */
static Value bind_norm(const Call *call)
{
    int dims = call->count == 3 ? call->count : 2;
    Reduction reduction = start(call, dims, 3, dtype_at(call, call->count - 1, tensor_at(call, 0)->dtype));
    Complex x = is_complex(reduction.dtype) ? reduction.x : (Complex){reduction.x.re};
    Expr norm =
        norm_over(call, &reduction.frame, reduction.axes, x, given(call, 1) ? pinned_real(&call->arguments[1]) : 2);
    return tensor_value(finish(&reduction, norm, DTYPES[reduction.dtype].part));
}

#define WHOLE "Tensor self, int? dtype=None"
#define ALONG "Tensor self, int[]? dim, bool keepdim=False, int? dtype=None"
#define AXES "Tensor self, int[]? dim=None, bool keepdim=False"
#define VARIANCE(name, kind)                                                                                       \
    {name, "Tensor self, bool unbiased", INEXACT, bind_variance, .detail = (kind)},                                \
    {                                                                                                              \
        name, "Tensor self, int[]? dim=None, Scalar? correction=None, bool keepdim=False", INEXACT, bind_variance, \
            .detail = (kind)                                                                                       \
    }

/* With two operands the second is a dtype, as in TorchScript: sum(x, dim) needs a list, or keepdim too. */
static const Op OPS[] = {
    {"sum", WHOLE, ALL, bind_total, .detail = SUM},
    {"sum", ALONG, ALL, bind_total, .detail = SUM},
    {"nansum", AXES ", int? dtype=None", REALS, bind_total, .detail = NAN_SUM},
    {"nanmean", AXES ", int? dtype=None", FLOATS, bind_total, .detail = NAN_MEAN},
    {"prod", WHOLE, REALS, bind_total, .detail = PRODUCT},
    {"prod", ALONG, REALS, bind_total, .detail = PRODUCT},
    {"mean", WHOLE, INEXACT, bind_total, .detail = MEAN},
    {"mean", ALONG, INEXACT, bind_total, .detail = MEAN},
    {"amax", AXES, REALS, bind_extreme, .detail = MAX},
    {"amin", AXES, REALS, bind_extreme, .detail = MIN},
    {"aminmax", AXES, REALS, bind_both_extremes},
    {"max", "Tensor self", REALS, bind_extreme, .detail = MAX},
    {"min", "Tensor self", REALS, bind_extreme, .detail = MIN},
    {"max", "Tensor self, int dim, bool keepdim=False", REALS, bind_extreme_with_index, .detail = MAX},
    {"min", "Tensor self, int dim, bool keepdim=False", REALS, bind_extreme_with_index, .detail = MIN},
    {"argmax", "Tensor self, int? dim=None, bool keepdim=False", SIGNED, bind_index_of_extreme, .detail = MAX},
    {"argmin", "Tensor self, int? dim=None, bool keepdim=False", SIGNED, bind_index_of_extreme, .detail = MIN},
    {"any", AXES, ALL, bind_truth, .detail = OR},
    {"all", AXES, ALL, bind_truth, .detail = AND},
    {"count_nonzero", "Tensor self, int[]? dim=None", ALL, bind_truth, .detail = ADD},
    VARIANCE("var", 0),
    VARIANCE("std", ROOT),
    VARIANCE("var_mean", WITH_MEAN),
    VARIANCE("std_mean", ROOT | WITH_MEAN),
    {"logsumexp special_logsumexp", "Tensor self, int[] dim, bool keepdim=False", FLOATS | TO_FLOAT, bind_log_sum_exp},
    {"norm", "Tensor self, Scalar? p=2, int? dtype=None", INEXACT, bind_norm},
    {"linalg_vector_norm norm", "Tensor self, Scalar? ord=2, int[]? dim=None, bool keepdim=False, int? dtype=None",
     INEXACT, bind_norm},
};

FAMILY(REDUCTION_OPS, "Reductions", OPS);
