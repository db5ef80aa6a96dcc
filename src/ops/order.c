/* Sorting, and the elements of given ranks. Of equal elements the first comes first, so every sort is stable. */
#include <inttypes.h>
#include <math.h>

#include "base/integer.h"
#include "ops/ranking.h"

/* An operand with its axis moved to the end. */
typedef struct Ordering {
    Frame frame; /* contiguous */
    int axis;
    bool point; /* the operand has no axes */
    Rows rows;
} Ordering;

static Ordering start(const Call *call, const Tensor *self, int axis)
{
    require_dtype(call, self->dtype);
    Tensor moved = tensor_raised(self, 1);
    int last = moved.shape.rank - 1;
    moved = tensor_move_axis(&moved, axis, last);
    Ordering ordering = {frame_contiguous(call->graph, &moved.shape), axis, !self->shape.rank};
    ordering.rows = (Rows){frame_read(&ordering.frame, &moved, moved.dtype),
                           frame_extent(&ordering.frame, ~(1U << last)), moved.shape.sizes[last]};
    return ordering;
}

static Ordering start_along(const Call *call, int dim)
{
    return start(call, tensor_at(call, 0), axis_at(call, dim, tensor_at(call, 0)->shape.rank));
}

static Ordering start_flat(const Call *call)
{
    Tensor flat = tensor_flattened(tensor_at(call, 0));
    return start(call, &flat, 0);
}

/* From `count` values for each row. It has the layout of `like`, or with NULL is contiguous. */
static Tensor finish(const Ordering *ordering, Expr value, DType dtype, int64_t count, bool keep, const Tensor *like)
{
    Frame frame = ordering->frame;
    frame.shape.sizes[frame.shape.rank - 1] = count;
    Tensor result = frame_result(&frame, value, dtype);
    result = tensor_move_axis(&result, frame.shape.rank - 1, ordering->axis);
    result = keep && !ordering->point ? result : tensor_drop(&result, 1U << ordering->axis);
    frame = like ? frame_like(like) : frame_contiguous(frame.graph, &result.shape);
    return frame_clone(&frame, &result, dtype);
}

static Value finish_both(const Ordering *ordering, Ranked ranked, int64_t count, bool keep, const Tensor *like)
{
    return pair_value(finish(ordering, ranked.values, type_of(ordering->rows.x), count, keep, like),
                      finish(ordering, ranked.positions, I64, count, keep, like));
}

enum { BOTH, VALUES, POSITIONS };

/* The forms end with (dim, descending); msort has neither. */
static Value bind_sort(const Call *call)
{
    Ordering ordering = call->count > 1 ? start_along(call, call->count - 2) : start(call, tensor_at(call, 0), 0);
    int64_t length = ordering.rows.length;
    Value both = finish_both(&ordering,
                             rows_in_order(ordering.rows, call->count > 1 && flag_at(call, call->count - 1), 0, length),
                             length, true, tensor_at(call, 0));
    return call->op->detail == BOTH ? both : both.list->items[call->op->detail == POSITIONS];
}

static Value bind_top(const Call *call)
{
    Ordering ordering = start_along(call, 2);
    int64_t count = integer_at(call, 1);
    if (count < 0 || count > ordering.rows.length)
        refuse(call, "k is %" PRId64 ", but the dimension has %" PRId64 " elements", count, ordering.rows.length);
    return finish_both(&ordering, rows_in_order(ordering.rows, flag_at(call, 3), 0, count), count, true, NULL);
}

static Value bind_kth(const Call *call)
{
    Ordering ordering = start_along(call, 2);
    int64_t rank = integer_at(call, 1);
    if (rank < 1 || rank > ordering.rows.length)
        refuse(call, "k is %" PRId64 ", but must be from 1 to %" PRId64, rank, ordering.rows.length);
    return finish_both(&ordering, rows_in_order(ordering.rows, false, rank - 1, 1), 1, flag_at(call, 3), NULL);
}

/* For each row, how many of its elements are not NaN. */
static Expr count_numbers(const Ordering *ordering)
{
    Expr x = cast(ordering->rows.x, DTYPES[type_of(ordering->rows.x)].wide);
    if (!is_floating(type_of(x)))
        return known_integer(x.graph, I32, ordering->rows.length);
    return frame_reduce(&ordering->frame, 1U << (ordering->frame.shape.rank - 1), ADD,
                        cast(unary(NOT, is_nan(x)), I32));
}

/* The lower of the two in the middle. `detail` is true if NaNs are left out; else the first of them is the median. */
static Value bind_median(const Call *call)
{
    Ordering ordering = call->count > 1 ? start_along(call, 1) : start_flat(call);
    Rows rows = ordering.rows;
    if (!rows.length && call->count > 1)
        refuse(call, "there is no median of an empty dimension");
    if (!rows.length)
        return tensor_value(frame_result(&(Frame){call->graph}, literal_real(call->graph, F32, NAN), type_of(rows.x)));
    Expr numbers = count_numbers(&ordering), one = number(numbers, 1);
    Expr middle = binary(SHIFT_RIGHT, sub(binary(MAX, numbers, one), one), one);
    if (!call->op->detail)
        middle = choose(less(numbers, known_integer(call->graph, I32, rows.length)), numbers, middle);
    Ranked all = rows_in_order(rows, false, 0, rows.length);
    Ranked median = {rows_at((Rows){all.values, rows.count, rows.length}, middle, 1),
                     rows_at((Rows){all.positions, rows.count, rows.length}, middle, 1)};
    Value both = finish_both(&ordering, median, 1, call->count > 1 && flag_at(call, 2), NULL);
    return call->count > 1 ? both : both.list->items[0];
}

/* The sorted rows, at ranks that need not be whole. */
static Expr between_ranks(const Call *call, Rows sorted, Expr rank, int64_t count)
{
    static const char *const names[] = {"lower", "higher", "nearest"};
    static const Primitive roundings[] = {FLOOR, CEIL, RINT};
    for (int i = 0; i < LENGTH(names); i++)
        if (string_is(call, 4, names[i]))
            return rows_at(sorted, cast(unary(roundings[i], rank), I32), count);
    if (!string_is(call, 4, "linear") && !string_is(call, 4, "midpoint"))
        refuse(call, "interpolation must be 'linear', 'lower', 'higher', 'midpoint' or 'nearest'");
    Expr low = rows_at(sorted, cast(unary(FLOOR, rank), I32), count),
         high = rows_at(sorted, cast(unary(CEIL, rank), I32), count);
    Expr weight = string_is(call, 4, "linear") ? cast(sub(rank, unary(FLOOR, rank)), type_of(low)) : number(low, 0.5);
    Expr near = below(weight, 0.5);
    return mul_add(choose(near, weight, offset_by(weight, -1)), sub(high, low), choose(near, low, high));
}

/* `detail` is true if NaNs are left out. */
static Value bind_quantile(const Call *call)
{
    const Tensor *self = tensor_at(call, 0);
    Ordering ordering = given(call, 2) ? start_along(call, 2) : start_flat(call);
    Tensor shares = value_as_tensor(call, &call->arguments[1], self->dtype);
    Rows rows = ordering.rows;
    if (!tensor_count(self) || shares.shape.rank > 1 || shares.dtype != self->dtype)
        refuse(call, "the input must have elements, and q must be a number or a vector of the input's dtype");
    int64_t count = tensor_count(&shares);
    DType wide = DTYPES[self->dtype].wide, exact = rows.length > 1 << 24 ? F64 : wide;
    Frame frame = frame_contiguous(call->graph, &(Shape){2, {rows.count, count}});
    Expr share = frame_read(&frame, &shares, exact), numbers = frame_spread(&frame, 2, count_numbers(&ordering));
    share = check(share, unary(NOT, both(at_most(number(share, 0), share), at_most(share, number(share, 1)))),
                  FAULT_PROBABILITY);
    Expr rank = mul(share, cast(binary(MAX, offset_by(numbers, -1), number(numbers, 0)), exact));
    if (!call->op->detail)
        rank = choose(less(numbers, known_integer(call->graph, I32, rows.length)), cast(numbers, exact), rank);
    rows.x = cast(rows_in_order(rows, false, 0, rows.length).values, wide);
    Tensor result = frame_result(&frame, between_ranks(call, rows, rank, count), self->dtype);
    result = tensor_transpose(&result, 0, 1);
    Shape shape = {shares.shape.rank, {count}};
    for (int axis = 0; axis < self->shape.rank; axis++) {
        bool reduced = !given(call, 2) || axis == ordering.axis;
        if (!reduced || flag_at(call, 3))
            shape_append(call->job, &shape, reduced ? 1 : self->shape.sizes[axis]);
    }
    result = tensor_contiguous(&result);
    return tensor_value(tensor_reshape(&result, &shape));
}

#define SORTED "int dim=-1, bool descending=False"
#define QUANTILE "Tensor self, Operand q, int? dim=None, bool keepdim=False, str interpolation='linear'"

static const Op OPS[] = {
    {"sort", "Tensor self, " SORTED, REALS, bind_sort, .detail = BOTH},
    {"sort", "Tensor self, bool? stable, " SORTED, REALS, bind_sort, .detail = BOTH},
    {"argsort", "Tensor self, " SORTED, REALS, bind_sort, .detail = POSITIONS},
    {"argsort", "Tensor self, bool stable, " SORTED, REALS, bind_sort, .detail = POSITIONS},
    {"msort", "Tensor self", REALS, bind_sort, .detail = VALUES},
    {"topk", "Tensor self, int k, int dim=-1, bool largest=True, bool sorted=True", SIGNED, bind_top},
    {"kthvalue", "Tensor self, int k, int dim=-1, bool keepdim=False", SIGNED, bind_kth},
    {"median", "Tensor self", SIGNED, bind_median, .detail = false},
    {"median", "Tensor self, int dim, bool keepdim=False", SIGNED, bind_median, .detail = false},
    {"nanmedian", "Tensor self", SIGNED, bind_median, .detail = true},
    {"nanmedian", "Tensor self, int dim, bool keepdim=False", SIGNED, bind_median, .detail = true},
    {"quantile", QUANTILE, FLOATS, bind_quantile, .detail = false},
    {"nanquantile", QUANTILE, FLOATS, bind_quantile, .detail = true},
};

FAMILY(ORDER_OPS, "Order", OPS);
