/* Ops that write at positions which a tensor holds. Of values that replace one element, the last stays. */
#include <string.h>

#include "base/integer.h"
#include "ops/writing.h"

enum { MEAN = PRIMITIVE_COUNT };

static int combiner_at(const Call *call, int index)
{
    static const struct {
        const char *name;
        int combiner;
    } KNOWN[] = {{"sum", ADD},   {"add", ADD},  {"prod", MUL}, {"multiply", MUL},
                 {"mean", MEAN}, {"amax", MAX}, {"amin", MIN}};
    for (int i = 0; i < LENGTH(KNOWN); i++)
        if (string_is(call, index, KNOWN[i].name))
            return KNOWN[i].combiner;
    refuse(call, "reduce must be 'sum', 'prod', 'mean', 'amax' or 'amin'");
}

/* A tensor of the first operand's type, or a number as one. */
static Tensor source_at(const Call *call, int index)
{
    DType dtype = tensor_at(call, 0)->dtype;
    Tensor source = value_as_tensor(call, &call->arguments[index], dtype);
    if (source.dtype != dtype && !source.weak)
        refuse(call, "the source is %s, but the tensor is %s", DTYPES[source.dtype].name, DTYPES[dtype].name);
    return source.weak ? frame_clone(&(Frame){call->graph}, &source, dtype) : source;
}

/* Eager PyTorch's result is contiguous, but the write follows the operand's own order, so that it can be in place. */
static Value contiguous_result(const Call *call, Tensor result)
{
    result = call->in_place ? result : tensor_contiguous(&result);
    return tensor_value(tensor_at(call, 0)->shape.rank ? result : tensor_drop(&result, 1));
}

static Tensor reduced_into(const Call *call, const Writing *writing, Tensor base, const Tensor *values, int combiner,
                           bool with_base)
{
    if (with_base && combiner != MEAN)
        return written(writing, &base, values, combiner);
    DType dtype = base.dtype, wide = combiner == MEAN && !is_complex(dtype) ? computing_type(dtype) : dtype;
    Primitive primitive = combiner == MEAN ? ADD : (Primitive)combiner;
    base = wide == dtype ? base : frame_clone(&writing->frame, &base, wide);
    if (!with_base) {
        DType own = DTYPES[is_floating(wide) || is_complex(wide) ? F64 : wide].part;
        Tensor neutral = frame_result(
            &(Frame){call->graph},
            (Expr){call->graph, graph_constant(call->graph, own, primitive_identity(primitive, own), TIER_LITERAL)},
            wide);
        base = written(writing, &base, &neutral, REPLACE);
    }
    base = written(writing, &base, values, primitive);
    if (combiner != MEAN)
        return base;
    Tensor times = times_written(writing);
    Expr count = frame_read(&writing->frame, &times, times.dtype);
    count = cast(with_base ? offset_by(count, 1) : binary(MAX, count, number(count, 1)), DTYPES[wide].wide);
    Complex sum = frame_read_complex(&writing->frame, &base, type_of(count));
    if (!is_floating(type_of(count)))
        return frame_result(&writing->frame, floor_quotient(cast(cast(sum.re, dtype), wide), count), dtype);
    return frame_result_complex(&writing->frame, (Complex){divide(sum.re, count), divide(sum.im, count)}, dtype);
}

/* `detail` is the combiner, unless operand 4 names one. */
static Value bind_scatter(const Call *call)
{
    require_dtype(call, tensor_at(call, 0)->dtype);
    Tensor self = tensor_raised(tensor_at(call, 0), 1), index = tensor_raised(tensor_at(call, 2), 1),
           source = source_at(call, 3);
    int rank = self.shape.rank, axis = axis_at(call, 1, rank),
        combiner = given(call, 4) ? combiner_at(call, 4) : call->op->detail;
    Writing writing = {frame_like(&self)};
    if (!tensor_count(&index))
        return contiguous_result(call, frame_clone(&writing.frame, &self, self.dtype));
    source = tensor_at(call, 3) ? tensor_raised(&source, 1) : tensor_expand(&source, &index.shape);
    bool fits = index.shape.rank == rank && source.shape.rank == rank;
    for (int i = 0; fits && i < rank; i++)
        fits =
            index.shape.sizes[i] <= source.shape.sizes[i] && (i == axis || index.shape.sizes[i] <= self.shape.sizes[i]);
    if (!fits)
        refuse(call, "indices of sizes %s do not fit a tensor of sizes %s and a source of sizes %s",
               shape_text(call->job, &index.shape), shape_text(call->job, &self.shape),
               shape_text(call->job, &source.shape));
    source.shape = index.shape;
    Tensor both[] = {checked_indices(call, &index, self.shape.sizes[axis], false), source};
    for (int i = 0; i < 2; i++) {
        both[i] = tensor_raised(&both[i], rank + 1);
        both[i] = tensor_transpose(&both[i], axis, rank);
    }
    writing.indices[axis] = both[0];
    writing.shape = both[0].shape;
    return contiguous_result(
        call, reduced_into(call, &writing, self, &both[1], combiner, !given(call, 5) || flag_at(call, 5)));
}

enum { FILL = MEAN + 1 };

/* `detail` is REPLACE, ADD or FILL, unless operand 4 names a combiner. */
static Value bind_slices(const Call *call)
{
    Tensor self = tensor_raised(tensor_at(call, 0), 1), index = *tensor_at(call, 2);
    bool fills = call->op->detail == FILL, named = given(call, 4) && call->arguments[4].string;
    Tensor source = fills ? value_as_tensor(call, &call->arguments[3], self.dtype) : source_at(call, 3);
    Frame frame = frame_like(&self);
    int axis = axis_at(call, 1, self.shape.rank);
    Shape wanted = self.shape;
    wanted.sizes[axis] = tensor_count(&index);
    source = fills ? source : tensor_raised(&source, 1);
    wanted = fills ? (Shape){0} : wanted;
    if (index.shape.rank > 1 || !shape_equal(&source.shape, &wanted))
        refuse(call, "the indices must be a vector, and the source must have sizes %s", shape_text(call->job, &wanted));
    if (call->op->detail == ADD && !named) {
        Frame own = frame_like(&source);
        Tensor alpha = value_as_tensor(call, &call->arguments[4],
                                       self.dtype == BOOL       ? BOOL
                                       : is_complex(self.dtype) ? self.dtype
                                                                : DTYPES[self.dtype].wide);
        DType wide = computing_type(self.dtype);
        Complex x = frame_read_complex(&own, &source, wide), by = frame_read_complex(&own, &alpha, wide);
        if (!is_literal(by.re, 1) || !is_literal(by.im, 0))
            source = frame_result_complex(
                &own, is_complex(self.dtype) ? complex_mul(x, by) : complex_real(mul(x.re, by.re)), self.dtype);
    }
    if (call->op->detail == ADD)
        require_dtype(call, self.dtype);
    index = checked_indices(call, &index, self.shape.sizes[axis], fills);
    Writing writing = writing_of_slices(&frame, axis, &index, &source);
    Tensor result = reduced_into(call, &writing, self, &source,
                                 named   ? combiner_at(call, 4)
                                 : fills ? REPLACE
                                         : call->op->detail,
                                 !named || flag_at(call, 5));
    return fills && tensor_at(call, 0)->shape.rank ? tensor_value(result) : contiguous_result(call, result);
}

/* self[..., mask, ...] = values, where every chosen place gets the same. */
static Value put_by_mask(const Call *call, int first, const Tensor *given_values)
{
    const Tensor *self = tensor_at(call, 0);
    Tensor mask = *call->arguments[1].list->items[first].tensor, values = *given_values;
    int rank = self->shape.rank, rest = rank - first - mask.shape.rank;
    if (rest < 0 || memcmp(mask.shape.sizes, self->shape.sizes + first, (size_t)mask.shape.rank * sizeof(int64_t)) != 0)
        refuse(call, "a mask of sizes %s does not fit a tensor of sizes %s", shape_text(call->job, &mask.shape),
               shape_text(call->job, &self->shape));
    int chosen = values.shape.rank - rest - 1;
    if (chosen >= 0 && values.shape.sizes[chosen] != 1)
        fail(call->job, BZ_UNSUPPORTED, "how many values a mask takes depends on its data; use masked_scatter");
    values = chosen >= 0 ? tensor_drop(&values, 1U << chosen) : values;
    for (int i = 0; chosen >= 0 && i < mask.shape.rank; i++)
        values = tensor_unsqueeze(&values, chosen);
    mask = tensor_raised(&mask, rank - first);
    Frame frame = frame_like(self);
    DType part = flag_at(call, 3) ? computing_type(self->dtype) : DTYPES[self->dtype].part;
    Complex old = frame_read_complex(&frame, self, part), new = frame_read_complex(&frame, &values, part);
    return tensor_value(frame_result_complex(
        &frame, complex_choose(frame_read(&frame, &mask, BOOL), flag_at(call, 3) ? complex_add(old, new) : new, old),
        self->dtype));
}

/* The values have the sizes that reading with these indices would give. */
static Value bind_index_put(const Call *call)
{
    const Tensor *self = tensor_at(call, 0);
    const Values *list = call->arguments[1].list;
    Tensor values = source_at(call, 2);
    int rank = self->shape.rank;
    AxisSet indexed = 0;
    Shape further = {0};
    for (int i = 0; i < list->count && i < rank; i++)
        indexed |= (AxisSet)(list->items[i].tensor != NULL) << i;
    if (list->count > rank || !indexed)
        refuse(call, "there must be at least one index, and no more than dimensions");
    int first = __builtin_ctz(indexed), count = __builtin_popcount(indexed);
    if (count == 1 && list->items[first].tensor->dtype == BOOL)
        return put_by_mask(call, first, &values);
    for (int i = 0; i < list->count; i++)
        further = list->items[i].tensor ? shape_broadcast(call->job, &further, &list->items[i].tensor->shape) : further;
    Writing writing = {frame_like(self)};
    writing.shape = frame_without(&writing.frame, indexed).shape;
    for (int i = 0; i < further.rank; i++)
        shape_append(call->job, &writing.shape, further.sizes[i]);
    for (int axis = 0; axis < list->count; axis++) {
        Tensor *index = &writing.indices[axis];
        if (list->items[axis].tensor)
            *index = checked_indices(call, list->items[axis].tensor, self->shape.sizes[axis], true);
        while (index->storage && index->shape.rank < writing.shape.rank)
            *index = tensor_unsqueeze(index, 0);
    }
    int read_rank = writing.shape.rank - count, place = indexed >> first == (1U << count) - 1 ? first : 0;
    while (values.shape.rank > read_rank && values.shape.sizes[0] == 1)
        values = tensor_drop(&values, 1);
    while (values.shape.rank < read_rank)
        values = tensor_unsqueeze(&values, 0);
    for (int i = 0; i < further.rank; i++)
        values = tensor_move_axis(&values, place, values.shape.rank - 1);
    for (int axis = 0; axis < rank; axis++)
        values = indexed >> axis & 1 ? tensor_unsqueeze(&values, axis) : values;
    if (flag_at(call, 3))
        require_dtype(call, self->dtype);
    return tensor_value(written(&writing, self, &values, flag_at(call, 3) ? ADD : REPLACE));
}

/* Both are vectors, or `values` is a number. */
static Tensor written_flat(const Tensor *base, const Tensor *index, Tensor values, int combiner, uint8_t flags)
{
    Frame frame = frame_like(base);
    Writing writing = writing_of_slices(&frame, 0, index, &values);
    writing.flags = flags;
    return written(&writing, base, &values, combiner);
}

static Tensor zeros(const Call *call, int64_t count, DType dtype)
{
    Shape shape = {0};
    shape_append(call->job, &shape, count);
    return frame_result(&(Frame){call->graph, shape}, literal_real(call->graph, F32, 0), dtype);
}

static Value bind_put(const Call *call)
{
    Tensor self = tensor_flattened(tensor_at(call, 0)), index = tensor_flattened(tensor_at(call, 1)),
           source = source_at(call, 2);
    if (tensor_count(&source) != tensor_count(&index))
        refuse(call, "the source and the indices must have equally many elements");
    index = checked_indices(call, &index, tensor_count(&self), true);
    Tensor result = written_flat(&self, &index, tensor_flattened(&source), flag_at(call, 3) ? ADD : REPLACE, 0);
    return tensor_value(tensor_reshape(&result, &tensor_at(call, 0)->shape));
}

/* For each element of the frame, which chosen one it is, with a fault if there are more than `room`; -1 for the rest.
 */
static Expr number_chosen(const Call *call, const Frame *frame, int64_t room)
{
    if (tensor_at(call, 1)->dtype != BOOL)
        refuse(call, "the mask must be bool, not %s", DTYPES[tensor_at(call, 1)->dtype].name);
    Frame flat = {call->graph, {1, {shape_count(&frame->shape)}}};
    Expr chosen = frame_read(frame, tensor_at(call, 1), BOOL);
    Expr place = offset_by(running_sum(&flat, 0, cast(chosen, counting_type(larger(*flat.shape.sizes, room)))), -1);
    Expr bad = both(chosen, at_most(known_integer(call->graph, type_of(place), room), place));
    return choose(chosen, (Expr){call->graph, graph_check(call->graph, place.id, bad.id, FAULT_INDEX, place.id, room)},
                  number(place, -1));
}

static Value bind_masked_scatter(const Call *call)
{
    const Tensor *self = tensor_at(call, 0);
    Tensor source = source_at(call, 2);
    Shape shape = shape_broadcast(call->job, &self->shape, &tensor_at(call, 1)->shape);
    Frame frame = frame_contiguous(call->graph, &shape);
    Expr place = number_chosen(call, &frame, tensor_count(&source));
    source = tensor_count(&source) ? tensor_flattened(&source) : zeros(call, 1, source.dtype);
    source = take_rows(&source, 0, &frame, place);
    DType part = DTYPES[self->dtype].part;
    return tensor_value(frame_result_complex(&frame,
                                             complex_choose(below(place, 0), frame_read_complex(&frame, self, part),
                                                            frame_read_complex(&frame, &source, part)),
                                             self->dtype));
}

static Value bind_masked_scatter_backward(const Call *call)
{
    Shape shape = shape_broadcast(call->job, &tensor_at(call, 0)->shape, &tensor_at(call, 1)->shape),
          sizes = shape_at(call, 2);
    Frame frame = frame_contiguous(call->graph, &shape);
    Tensor gradient = tensor_expand(tensor_at(call, 0), &shape),
           result = zeros(call, shape_count(&sizes), gradient.dtype);
    Tensor index = frame_holding(&frame, number_chosen(call, &frame, shape_count(&sizes)));
    index = tensor_flattened(&index);
    result = shape_count(&sizes) ? written_flat(&result, &index, tensor_flattened(&gradient), REPLACE, UNIQUE) : result;
    return tensor_value(tensor_reshape(&result, &sizes));
}

static Tensor counted(const Call *call, const Frame *flat, Expr index, int64_t bins, DType dtype)
{
    Expr one = literal_integer(call->graph, counting_type(*flat->shape.sizes), 1);
    Tensor indices = frame_holding(flat, index), counts = zeros(call, bins, type_of(one));
    counts = written_flat(&counts, &indices, frame_holding(&(Frame){call->graph}, one), ADD, 0);
    return frame_clone(&(Frame){call->graph, counts.shape}, &counts, dtype);
}

/* Equal bounds stand for those of the data. What lies outside them is not counted. */
static Value bind_histogram(const Call *call)
{
    const Tensor *self = tensor_at(call, 0);
    require_dtype(call, self->dtype);
    int64_t bins = integer_at(call, 1);
    if (bins < 1 || !(pinned_real(&call->arguments[2]) <= pinned_real(&call->arguments[3])))
        refuse(call, "there must be at least one bin, and min must not exceed max");
    Frame own = frame_like(self), flat = {call->graph, {1, {tensor_count(self)}}};
    DType wide = is_floating(self->dtype) ? DTYPES[self->dtype].wide : F64;
    Expr x = frame_read(&own, self, wide), low = scalar_at(call, 2, wide), high = scalar_at(call, 3, wide);
    if (pinned_real(&call->arguments[2]) == pinned_real(&call->arguments[3]) && tensor_count(self)) {
        low = frame_reduce(&flat, 1, MIN, x);
        high = frame_reduce(&flat, 1, MAX, x);
    }
    Expr margin = cast(equal(low, high), wide), count = known_real(call->graph, wide, (double)bins);
    low = check(sub(low, margin), unary(NOT, both(is_finite(low), is_finite(high))), FAULT_RANGE);
    high = add(high, margin);
    Expr bin = cast(divide(mul(sub(x, low), count), sub(high, low)), counting_type(bins));
    bin = binary(MIN, bin, known_integer(call->graph, type_of(bin), bins - 1));
    return tensor_value(
        counted(call, &flat, choose(both(at_most(low, x), at_most(x, high)), bin, number(bin, -1)), bins, self->dtype));
}

/* `minlength` is the length, since a shape cannot depend on a tensor's data. */
static Value bind_bincount(const Call *call)
{
    const Tensor *self = tensor_at(call, 0), *weights = tensor_at(call, 1);
    require_dtype(call, self->dtype);
    int64_t bins = integer_at(call, 2);
    if (bins < 1)
        fail(call->job, BZ_UNSUPPORTED, "minlength must give the length: a shape cannot depend on a tensor's data");
    if (self->shape.rank != 1 || (weights && !shape_equal(&weights->shape, &self->shape)))
        refuse(call, "the input must be a vector, and any weights as long");
    Frame flat = frame_like(self);
    Expr index = checked_index(frame_read(&flat, self, DTYPES[self->dtype].wide == I32 ? I32 : I64), bins, false);
    if (!weights || !tensor_count(self))
        return tensor_value(counted(call, &flat, index, bins, I64));
    Tensor indices = frame_holding(&flat, index), sums = zeros(call, bins, weights->dtype == F32 ? F32 : F64);
    return tensor_value(written_flat(&sums, &indices, *weights, ADD, 0));
}

#define ALONG "Tensor self, int dim, Tensor index, "
#define REDUCED "str reduce, bool include_self=True"

static const Op OPS[] = {
    {"index_put _unsafe_index_put _index_put_impl",
     "Tensor self, Tensor?[] indices, Operand values, bool accumulate=False, bool unsafe=False", ALL, bind_index_put},
    {"index_copy", ALONG "Tensor source", ALL, bind_slices, .detail = REPLACE},
    {"index_fill", ALONG "Operand value", ALL, bind_slices, .detail = FILL},
    {"index_add", ALONG "Tensor source, Scalar alpha=1", ALL, bind_slices, .detail = ADD},
    {"index_reduce", ALONG "Tensor source, " REDUCED, REALS, bind_slices, .detail = ADD},
    {"scatter", ALONG "Operand src, str? reduce=None", ALL, bind_scatter, .detail = REPLACE},
    {"scatter_add", ALONG "Tensor src", ALL, bind_scatter, .detail = ADD},
    {"scatter_reduce", ALONG "Tensor src, " REDUCED, ALL, bind_scatter},
    {"put", "Tensor self, Tensor index, Tensor source, bool accumulate=False", ALL, bind_put},
    {"masked_scatter", "Tensor self, Tensor mask, Tensor source", ALL, bind_masked_scatter},
    {"masked_scatter_backward", "Tensor grad_output, Tensor mask, int[] sizes", ALL, bind_masked_scatter_backward},
    {"histc", "Tensor self, int bins=100, Scalar min=0, Scalar max=0", SIGNED, bind_histogram},
    {"bincount", "Tensor self, Tensor? weights=None, int minlength=0", INTEGERS, bind_bincount},
};

FAMILY(SCATTER_OPS, "Indexed writes", OPS);
