/* Searches in sorted rows, and the draws that are made by one. */
#include <inttypes.h>

#include "base/integer.h"
#include "ops/ranking.h"
#include "ops/stream.h"

enum {
    FEW_MEMBERS = 16, /* are compared one by one */
    SAMPLING_BLOCK = 128
};

static Expr not_at_most(Expr value, Expr element)
{
    return unary(NOT, at_most(value, element));
}

static Expr not_less(Expr value, Expr element)
{
    return unary(NOT, less(value, element));
}

static Expr greater(Expr value, Expr element)
{
    return less(element, value);
}

/* The first two operands as tensors, and the type that they are compared in. */
static DType read_pair(const Call *call, Tensor *tensors)
{
    DType dtype = promote_values(call, 2, (const Value *[]){&call->arguments[0], &call->arguments[1]});
    require_dtype(call, dtype);
    for (int i = 0; i < 2; i++)
        tensors[i] = value_as_tensor(call, &call->arguments[i], tensor_at(call, i) ? dtype : call->arguments[i].dtype);
    return dtype;
}

static Expr read_flat(const Tensor *tensor, DType dtype)
{
    Frame frame = frame_contiguous(tensor_graph(tensor), &tensor->shape);
    return cast(frame_read(&frame, tensor, dtype), computing_type(dtype));
}

static bool searches_right(const Call *call)
{
    if (!given(call, 4))
        return flag_at(call, 3);
    if (!string_is(call, 4, "right") && (!string_is(call, 4, "left") || flag_at(call, 3)))
        refuse(call, "side must be 'left' or 'right', and must agree with the operand right");
    return string_is(call, 4, "right");
}

/* `detail` is the operand with the sorted rows. */
static Value bind_search(const Call *call)
{
    Tensor pair[2];
    DType dtype = read_pair(call, pair);
    const Tensor *sorted = &pair[call->op->detail], *values = &pair[!call->op->detail],
                 *sorter = given(call, 5) ? tensor_at(call, 5) : NULL;
    int last = sorted->shape.rank - 1;
    bool fits = !last || (last > 0 && !call->op->detail && values->shape.rank == last + 1);
    for (int i = 0; fits && i < last; i++)
        fits = sorted->shape.sizes[i] == values->shape.sizes[i];
    if (!fits || (sorter && !shape_equal(&sorter->shape, &sorted->shape)))
        refuse(call, "sorted values of sizes %s do not fit the other operands", shape_text(call->job, &sorted->shape));
    Frame frame = frame_contiguous(call->graph, &values->shape);
    Rows rows = {read_flat(sorted, dtype), frame_extent(&frame, (1U << last) - 1), sorted->shape.sizes[last]};
    if (sorter) {
        require_indices(call, sorter);
        rows.x = rows_at(rows, checked_index(read_flat(sorter, sorter->dtype), rows.length, false), rows.length);
    }
    Expr found = rows_searched(rows, read_flat(values, dtype), frame_extent(&frame, ~0U << last),
                               searches_right(call) ? not_less : not_at_most);
    return tensor_value(frame_result(&frame, found, flag_at(call, 2) ? I32 : I64));
}

static Value bind_is_in(const Call *call)
{
    Tensor pair[2];
    DType dtype = read_pair(call, pair);
    Frame frame = frame_contiguous(call->graph, &pair[0].shape);
    Expr x = read_flat(&pair[0], dtype), found = literal_integer(call->graph, BOOL, false);
    Rows members = {read_flat(&pair[1], dtype), 1, tensor_count(&pair[1])};
    for (int64_t i = 0; members.length <= FEW_MEMBERS && i < members.length; i++)
        found = either(found, equal(x, view(members.x, &(Map){.offset = i})));
    if (members.length > FEW_MEMBERS) {
        int64_t count = tensor_count(&pair[0]);
        members.x = rows_in_order(members, false, 0, members.length).values;
        Expr place = rows_searched(members, x, count, greater);
        found = equal(x, rows_at(members,
                                 binary(MIN, place, known_integer(call->graph, type_of(place), members.length - 1)),
                                 count));
    }
    return tensor_value(frame_result(&frame, flag_at(call, 3) ? unary(NOT, found) : found, BOOL));
}

/* Each position as often as its count says. */
static Value bind_repeats(const Call *call)
{
    const Tensor *repeats = tensor_at(call, 0);
    require_indices(call, repeats);
    if (!given(call, 1))
        fail(call->job, BZ_UNSUPPORTED, "output_size must be given: a shape cannot depend on a tensor's data");
    Shape shape = shape_at(call, 1);
    if (repeats->shape.rank != 1 || (shape.sizes[0] && !tensor_count(repeats)))
        refuse(call, "the repeats must be a vector whose sum is output_size");
    Frame own = frame_like(repeats), frame = frame_contiguous(call->graph, &shape);
    Expr each = frame_read(&own, repeats, I64), total = frame_reduce(&own, 1, ADD, each);
    Expr wrong = either(below(each, 0), binary(NOT_EQUAL, total, known_integer(call->graph, I64, shape.sizes[0])));
    Rows ends = {running_sum(&own, 0, check(each, wrong, FAULT_RANGE)), 1, tensor_count(repeats)};
    return tensor_value(frame_result(
        &frame, rows_searched(ends, frame_position(&frame, 1, I64), shape.sizes[0], not_less), repeats->dtype));
}

/* A sum in a tree may rise across a weight of zero, so the ends are first made to stand still there. */
static Expr draw_with_replacement(const Call *call, const Frame *frame, Expr weights, int64_t count)
{
    Rows ends = {running_sum(frame, 1, weights), frame->shape.sizes[0], frame->shape.sizes[1]};
    ends.x = only_if(above(weights, 0), ends.x);
    frame_scan(frame, 1, join_of_primitive(call->graph, MAX, type_of(weights)), &ends.x, &ends.x);
    Frame threads = frame_contiguous(call->graph, &(Shape){3, {ends.count, round_up(count, SAMPLING_BLOCK), 4}});
    Frame draws = frame_contiguous(call->graph, &(Shape){3, {ends.count, count, 1}});
    Tensor uniform = frame_holding(&threads, draw_blocks(call, &threads));
    uniform.shape = draws.shape;
    Expr total = rows_at(ends, known_integer(call->graph, I64, ends.length - 1), count);
    Expr share = mul(frame_read(&draws, &uniform, type_of(total)), total);
    return rows_searched(ends, binary(MAX, share, number(share, 0x1p-149)), count, greater);
}

/* Without replacement, the winners of a race: each weight over an exponential draw. */
static Value bind_multinomial(const Call *call)
{
    const Tensor *self = tensor_at(call, 0);
    require_dtype(call, self->dtype);
    require_default_generator(call, 3);
    int rank = self->shape.rank;
    int64_t count = integer_at(call, 1), length = rank ? self->shape.sizes[rank - 1] : 0;
    if (rank > 2 || !length || count < 1 || (count > length && !flag_at(call, 2)))
        refuse(call, "%" PRId64 " samples cannot be drawn from weights of sizes %s", count,
               shape_text(call->job, &self->shape));
    Tensor matrix = rank == 1 ? tensor_unsqueeze(self, 0) : *self;
    Frame frame = frame_contiguous(call->graph, &matrix.shape), own = frame_like(&matrix);
    DType wide = DTYPES[self->dtype].wide;
    Expr weights = frame_read(&frame, &matrix, wide), chosen;
    weights =
        check(weights, unary(NOT, both(at_most(number(weights, 0), weights), is_finite(weights))), FAULT_DISTRIBUTION);
    if (count > 1 && flag_at(call, 2)) {
        chosen = draw_with_replacement(call, &frame, weights, count);
    } else {
        Expr time = cast(cast(draw_exponential(call, &own, self->dtype, number(weights, 1)), self->dtype), wide);
        Rows speeds = {cast(divide(weights, frame_move(&frame, &own, time)), self->dtype), frame.shape.sizes[0],
                       length};
        chosen = rows_in_order(speeds, true, 0, count).positions;
    }
    Expr empty = is_zero(frame_reduce(&frame, 2, MAX, weights));
    frame.shape.sizes[1] = count;
    Tensor result = frame_result(&frame, check(chosen, frame_spread(&frame, 2, empty), FAULT_DISTRIBUTION), I64);
    return tensor_value(rank == 1 ? tensor_drop(&result, 1) : result);
}

#define SIDES "bool out_int32=False, bool right=False"

static const Op OPS[] = {
    {"searchsorted", "Tensor sorted_sequence, Operand self, " SIDES ", str? side=None, Tensor? sorter=None", REALS,
     bind_search, .detail = 0},
    {"bucketize", "Operand self, Tensor boundaries, " SIDES, REALS, bind_search, .detail = 1},
    {"isin", "Operand elements, Operand test_elements, bool assume_unique=False, bool invert=False", SIGNED,
     bind_is_in},
    {"repeat_interleave", "Tensor repeats, int? output_size=None", INTEGERS, bind_repeats},
    {"multinomial", "Tensor self, int num_samples, bool replacement=False, None? generator=None", FLOATS,
     bind_multinomial},
};

FAMILY(SEARCH_OPS, "Searches and sampling", OPS);
