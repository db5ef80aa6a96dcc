/* Bags of embeddings, and the gradients of a table of them. */
#include <math.h>

#include "ops/ranking.h"
#include "ops/writing.h"

enum { SUM, MEAN, GREATEST };

static Tensor filled(const Call *call, Shape shape, double value, DType dtype)
{
    for (int i = 0, rank = shape.rank; i < rank; i++) {
        shape.rank = i;
        shape_append(call->job, &shape, shape.sizes[i]);
    }
    return frame_result(&(Frame){call->graph, shape, {0, 1}}, literal_real(call->graph, F64, value), dtype);
}

/* Of [rows, width]. `index` has a row for each of the values'. */
static Tensor into_rows(const Tensor *base, Expr index, Tensor values, int combiner, uint8_t flags)
{
    Frame frame = frame_like(base);
    Tensor indices = frame_holding(&(Frame){index.graph, {1, {values.shape.sizes[0]}}}, index);
    Writing writing = writing_of_slices(&frame, 0, &indices, &values);
    writing.flags = flags;
    return written(&writing, base, &values, combiner);
}

/* The rows that a call looks up, one after another. */
typedef struct Lookups {
    Frame line, frame; /* [count], and [count, width] */
    int64_t rows;      /* of the table */
    Expr index, padding;
} Lookups;

static Lookups lookups_of(const Call *call, const Tensor *indices, int64_t rows, int64_t width, int padding)
{
    require_indices(call, indices);
    Frame own = frame_contiguous(call->graph, &indices->shape);
    int64_t count = tensor_count(indices);
    Lookups lookups = {{call->graph, {1, {count}}}, {call->graph, {2, {count, width}}, {0, 1}}, rows};
    lookups.index = checked_index(frame_read(&own, indices, indices->dtype), rows, false);
    lookups.padding = equal(cast(lookups.index, I64), given(call, padding) ? scalar_at(call, padding, I64)
                                                                           : literal_integer(call->graph, I64, -1));
    return lookups;
}

static Expr across(const Lookups *lookups, Expr x)
{
    return frame_spread(&lookups->frame, 2, x);
}

/* The table's rows at these numbers; a vector's elements. */
static Expr rows_of(const Lookups *lookups, const Tensor *table, Expr index, DType dtype)
{
    Tensor rows = take_rows(table, 0, &lookups->line, index);
    return frame_read(table->shape.rank == 1 ? &lookups->line : &lookups->frame, &rows, dtype);
}

/* How many lookups have each index below `count`. */
static Tensor counts_of(const Call *call, const Lookups *lookups, Expr index, int64_t count)
{
    Tensor none = filled(call, (Shape){1, {count}}, 0, I64);
    return into_rows(&none, index, filled(call, lookups->line.shape, 1, I64), ADD, 0);
}

static Value table_gradient(const Call *call, const Lookups *lookups, Expr each, bool by_frequency)
{
    Expr index = choose(lookups->padding, number(lookups->index, -1), lookups->index);
    if (by_frequency) {
        Tensor counts = counts_of(call, lookups, index, lookups->rows);
        each = mul(each, across(lookups, reciprocal(rows_of(lookups, &counts, index, type_of(each)))));
    }
    Tensor table =
        filled(call, (Shape){2, {lookups->rows, lookups->frame.shape.sizes[1]}}, 0, tensor_at(call, 0)->dtype);
    return tensor_value(into_rows(&table, index, frame_holding(&lookups->frame, each), ADD, 0));
}

static Value bind_embedding_backward(const Call *call)
{
    const Tensor *gradient = tensor_at(call, 0);
    require_dtype(call, gradient->dtype);
    if (!gradient->shape.rank)
        refuse(call, "the gradient has no dimensions");
    Lookups lookups =
        lookups_of(call, tensor_at(call, 1), integer_at(call, 2), gradient->shape.sizes[gradient->shape.rank - 1], 3);
    Tensor rows = tensor_reshape(gradient, &lookups.frame.shape);
    return table_gradient(call, &lookups, frame_read(&lookups.frame, &rows, DTYPES[rows.dtype].wide), flag_at(call, 4));
}

static Expr has_started(Expr position, Expr offset)
{
    return at_most(offset, position);
}

/* For each lookup, the last bag that starts at or before it. */
static Expr bags_of(const Call *call, const Lookups *lookups, const Tensor *offsets)
{
    require_indices(call, offsets);
    if (offsets->shape.rank != 1)
        refuse(call, "the offsets must be a vector");
    Frame own = frame_like(offsets);
    int64_t count = *lookups->line.shape.sizes;
    Expr starts = frame_read(&own, offsets, I64), first = is_zero(frame_position(&own, 1, I64));
    Expr outside = unary(NOT, binary(LESS_UNSIGNED, starts,
                                     choose(first, number(starts, 1), known_integer(call->graph, I64, count + 1))));
    Rows sorted = {check(starts, outside, FAULT_RANGE), 1, tensor_count(offsets)};
    return offset_by(rows_searched(sorted, frame_position(&lookups->line, 1, I64), count, has_started), -1);
}

static Expr weighted(const Call *call, const Lookups *lookups, Expr x, int weights)
{
    return given(call, weights)
               ? mul(x, across(lookups, frame_read(&lookups->line, tensor_at(call, weights), type_of(x))))
               : x;
}

static void require_matrix(const Call *call, int index)
{
    require_dtype(call, tensor_at(call, index)->dtype);
    if (tensor_at(call, index)->shape.rank != 2)
        refuse(call, "operand %d must have two dimensions", index);
}

/* For each bag and column, the row of the table that first has the greatest. */
static Expr rows_of_greatest(const Call *call, const Lookups *lookups, Expr bag, Expr x, const Tensor *greatest)
{
    Frame frame = frame_like(greatest);
    Expr position = frame_position(&lookups->frame, 1, I64),
         never = known_integer(call->graph, I64, *lookups->line.shape.sizes);
    Expr holds = both(either(equal(x, rows_of(lookups, greatest, bag, type_of(x))), is_nan(x)),
                      unary(NOT, across(lookups, lookups->padding)));
    Tensor first = frame_holding(&frame, never), indices = frame_holding(&lookups->line, lookups->index);
    if (!tensor_count(&indices))
        return never;
    first = into_rows(&first, bag, frame_holding(&lookups->frame, choose(holds, position, never)), MIN, ASCENDING);
    indices = take_rows(&indices, 0, &frame, frame_read(&frame, &first, I64));
    return frame_read(&frame, &indices, I64);
}

/* The last three results serve the gradient, and have the sizes that eager PyTorch gives them on each device. `detail`
 * is true for the form that has no gradient. */
static Value bind_bags(const Call *call)
{
    require_matrix(call, 0);
    const Tensor *table = tensor_at(call, 0), *offsets = tensor_at(call, 2), *weights = tensor_at(call, 6);
    int64_t mode = integer_at(call, 4), count = tensor_count(offsets) - flag_at(call, 7), width = table->shape.sizes[1];
    if (mode < SUM || mode > GREATEST || (weights && mode != SUM) || tensor_at(call, 1)->shape.rank != 1)
        refuse(call, "the indices must be a vector, the mode 0, 1 or 2, and with weights it must be 0");
    DType wide = DTYPES[table->dtype].wide, integer = promote(call->job, tensor_at(call, 1)->dtype, offsets->dtype);
    Lookups lookups = lookups_of(call, tensor_at(call, 1), table->shape.sizes[0], width, 8);
    Expr bag = bags_of(call, &lookups, offsets),
         x = weighted(call, &lookups, rows_of(&lookups, table, lookups.index, wide), 6);
    double neutral = mode == GREATEST ? -INFINITY : 0;
    x = choose(across(&lookups, lookups.padding), number(x, neutral), x);
    Tensor bags = filled(call, (Shape){2, {count, width}}, neutral, wide);
    bags =
        count ? into_rows(&bags, bag, frame_holding(&lookups.frame, x), mode == GREATEST ? MAX : ADD, ASCENDING) : bags;
    Tensor sizes =
        filled(call, (Shape){1, {call->on_gpu || call->op->detail ? tensor_count(offsets) : count}}, 0, integer);
    if (tensor_count(&sizes))
        sizes = counts_of(call, &lookups, choose(lookups.padding, number(bag, -1), bag), tensor_count(&sizes));
    sizes = frame_clone(&(Frame){call->graph, sizes.shape}, &sizes, integer);
    Frame frame = frame_contiguous(call->graph, &bags.shape);
    Tensor column = tensor_narrow(&sizes, 0, 0, count);
    column = tensor_raised(&column, 2);
    Expr size = frame_read(&frame, &column, wide), total = frame_read(&frame, &bags, wide);
    total = mode == SUM ? total : only_if(above(size, 0), mode == MEAN ? divide(total, size) : total);
    Tensor rows = filled(call, (Shape){1, {call->on_gpu ? 0 : count}}, 0, integer);
    if (mode == GREATEST && count)
        rows = frame_result(&frame,
                            choose(above(size, 0), rows_of_greatest(call, &lookups, bag, x, &bags),
                                   literal_integer(call->graph, I64, -call->on_gpu)),
                            integer);
    else if (mode == GREATEST)
        rows = frame_undefined(&frame, integer);
    bool unlisted = !call->on_gpu && mode == SUM && table->dtype != F64 && table->strides[1] == 1 &&
                    (!given(call, 8) || integer_at(call, 8) < 0) && (!weights || weights->strides[0] == 1);
    Tensor listed = unlisted ? filled(call, (Shape){1}, 0, integer) : frame_result(&lookups.line, bag, integer);
    return sequence_value(call->job, VALUE_TUPLE, 4,
                          (Value[]){tensor_value(frame_result(&frame, total, table->dtype)), tensor_value(listed),
                                    tensor_value(sizes), tensor_value(rows)});
}

/* Here a negative padding_idx counts from the end. */
static Value bind_public_bags(const Call *call)
{
    require_matrix(call, 0);
    Value *arguments = COPY(call->job, call->arguments, call->count);
    if (given(call, 8) && integer_at(call, 8) < 0)
        arguments[8] = integer_value(call->graph, integer_at(call, 8) + tensor_at(call, 0)->shape.sizes[0]);
    Call same = *call;
    same.arguments = arguments;
    return bind_bags(&same);
}

static Value greatest_backward(const Call *call, const Tensor *sizes, const Tensor *rows, int64_t count)
{
    const Tensor *gradient = tensor_at(call, 0);
    Frame frame = frame_contiguous(call->graph, &gradient->shape);
    Tensor table = filled(call, (Shape){2, {count, frame.shape.sizes[1]}}, 0, gradient->dtype);
    Tensor column = tensor_narrow(sizes, 0, 0, frame.shape.sizes[0]);
    column = tensor_raised(&column, 2);
    Expr used = above(frame_read(&frame, &column, I64), 0),
         row = checked_index(only_if(used, frame_read(&frame, rows, I64)), count, false);
    Tensor both[] = {frame_holding(&frame, choose(used, row, number(row, -1))), *gradient};
    for (int i = 0; i < 2; i++) {
        both[i] = tensor_raised(&both[i], 3);
        both[i] = tensor_transpose(&both[i], 0, 2);
    }
    return tensor_value(written(&(Writing){frame_like(&table), both[0].shape, {both[0]}}, &table, &both[1], ADD));
}

/* `detail` is 1 for the form that also has the offsets, and 'sparse'. */
static Value bind_bags_backward(const Call *call)
{
    require_matrix(call, 0);
    const Tensor *gradient = tensor_at(call, 0);
    int more = call->op->detail;
    int64_t rows = integer_at(call, 5 + more), mode = integer_at(call, 7 + more);
    if (more && flag_at(call, 9))
        fail(call->job, BZ_UNSUPPORTED, "only the strided layout is supported");
    if (tensor_at(call, 3 + more)->shape.rank != 1)
        refuse(call, "the bags' sizes must be a vector");
    if (mode == GREATEST)
        return greatest_backward(call, tensor_at(call, 3 + more), tensor_at(call, 4 + more), rows);
    DType wide = DTYPES[gradient->dtype].wide;
    Lookups lookups = lookups_of(call, tensor_at(call, 1), rows, gradient->shape.sizes[1], 9 + 2 * more);
    Expr bag = more ? bags_of(call, &lookups, tensor_at(call, 2)) : frame_read(&lookups.line, tensor_at(call, 2), I64);
    lookups.padding =
        either(lookups.padding, at_most(known_integer(call->graph, type_of(bag), gradient->shape.sizes[0]), bag));
    Expr each = weighted(call, &lookups, rows_of(&lookups, gradient, bag, wide), 8 + 2 * more);
    if (mode == MEAN)
        each = mul(each, across(&lookups, reciprocal(rows_of(&lookups, tensor_at(call, 3 + more), bag, wide))));
    return table_gradient(call, &lookups, each, flag_at(call, 6 + more));
}

static Value bind_weights_backward(const Call *call)
{
    require_matrix(call, 0);
    require_matrix(call, 1);
    const Tensor *gradient = tensor_at(call, 0), *table = tensor_at(call, 1);
    DType wide = DTYPES[gradient->dtype].wide;
    Lookups lookups = lookups_of(call, tensor_at(call, 2), table->shape.sizes[0], table->shape.sizes[1], 6);
    Expr bag = bags_of(call, &lookups, tensor_at(call, 3));
    Expr product = mul(rows_of(&lookups, gradient, bag, wide), rows_of(&lookups, table, lookups.index, wide));
    Expr counts = both(unary(NOT, lookups.padding),
                       less(bag, known_integer(call->graph, type_of(bag), gradient->shape.sizes[0])));
    return tensor_value(
        frame_result(&lookups.line, only_if(counts, frame_reduce(&lookups.frame, 2, ADD, product)), gradient->dtype));
}

#define BAGS                                                                                                        \
    "Tensor weight, Tensor indices, Tensor offsets, bool scale_grad_by_freq=False, int mode=0, bool sparse=False, " \
    "Tensor? per_sample_weights=None, bool include_last_offset=False, int? padding_idx=None"
#define FOUND \
    "Tensor offset2bag, Tensor bag_size, Tensor maximum_indices, int num_weights, bool scale_grad_by_freq, int mode, "
#define WEIGHTED "Tensor? per_sample_weights, int padding_idx=-1"

static const Op OPS[] = {
    {"embedding_dense_backward",
     "Tensor grad_output, Tensor indices, int num_weights, int padding_idx, bool scale_grad_by_freq", FLOATS,
     bind_embedding_backward},
    {"_embedding_bag", BAGS, FLOATS, bind_bags, .detail = false},
    {"_embedding_bag_forward_only", BAGS, FLOATS, bind_bags, .detail = true},
    {"embedding_bag", BAGS, FLOATS, bind_public_bags, .detail = true},
    {"_embedding_bag_backward", "Tensor grad, Tensor indices, Tensor offsets, " FOUND "bool sparse, " WEIGHTED, FLOATS,
     bind_bags_backward, .detail = 1},
    {"_embedding_bag_dense_backward", "Tensor grad, Tensor indices, " FOUND WEIGHTED, FLOATS, bind_bags_backward,
     .detail = 0},
    {"_embedding_bag_per_sample_weights_backward",
     "Tensor grad, Tensor weight, Tensor indices, Tensor offsets, Tensor offset2bag, int mode, int padding_idx=-1",
     FLOATS, bind_weights_backward},
};

FAMILY(BAG_OPS, "Embeddings", OPS);
