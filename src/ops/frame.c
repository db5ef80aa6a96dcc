/* Frames: choosing a result's memory order as PyTorch does, and moving values in and out of it. */
#include <stdlib.h>

#include "base/integer.h"
#include "graph/unsigned.h"
#include "ops/tensor.h"

Frame frame_contiguous(Graph *graph, const Shape *shape)
{
    Frame frame = {graph, *shape, {0}};
    for (int i = 0; i < shape->rank; i++)
        frame.order[i] = i;
    return frame;
}

Frame frame_channels_last(Graph *graph, const Shape *shape)
{
    if (shape->rank != 4 && shape->rank != 5)
        fail(graph->job, BZ_INVALID, "a channels-last tensor has 4 or 5 dimensions, not %d", shape->rank);
    Frame frame = frame_contiguous(graph, shape);
    for (int i = 1; i < shape->rank; i++)
        frame.order[i] = i + 1 < shape->rank ? i + 1 : 1;
    return frame;
}

void frame_strides(const Frame *frame, int64_t *strides)
{
    int64_t stride = 1;
    for (int i = frame->shape.rank - 1; i >= 0; i--) {
        strides[frame->order[i]] = stride;
        stride *= larger(frame->shape.sizes[frame->order[i]], 1);
    }
}

bool tensor_fills(const Tensor *tensor, const Frame *frame)
{
    int64_t strides[MAX_AXES];
    frame_strides(frame, strides);
    for (int i = 0; i < frame->shape.rank; i++)
        if (tensor->shape.sizes[i] != 1 && tensor->strides[i] != strides[i])
            return !tensor_count(tensor);
    return true;
}

bool tensor_is_contiguous(const Tensor *tensor)
{
    Frame frame = frame_contiguous(tensor_graph(tensor), &tensor->shape);
    return tensor_fills(tensor, &frame);
}

bool tensor_is_dense(const Tensor *tensor)
{
    Frame frame = frame_like(tensor);
    return tensor_fills(tensor, &frame);
}

/* 0 along an axis that the tensor is broadcast over. */
static int64_t stride_in(const Tensor *tensor, const Shape *shape, int axis)
{
    int own = axis - (shape->rank - tensor->shape.rank);
    return own < 0 || tensor->shape.sizes[own] != shape->sizes[axis] ? 0 : tensor->strides[own];
}

/* Positive if axis `inner` belongs outside `outer`, negative if not, 0 if no operand can tell. */
static int compare_axes(int count, const Tensor *const *operands, const Shape *shape, int inner, int outer)
{
    for (int i = 0; i < count; i++) {
        int64_t a = llabs(stride_in(operands[i], shape, inner)), b = llabs(stride_in(operands[i], shape, outer));
        if (a && b && (a != b || shape->sizes[inner] > shape->sizes[outer]))
            return a < b ? -1 : 1;
    }
    return 0;
}

Frame frame_of(int count, const Tensor *const *operands)
{
    Shape shape = operands[0]->shape;
    bool plain = true;
    for (int i = 0; i < count; i++) {
        bool alike = shape_equal(&operands[i]->shape, &operands[0]->shape);
        if (!alike)
            shape = shape_broadcast(tensor_job(operands[i]), &shape, &operands[i]->shape);
        plain = plain && alike && tensor_is_contiguous(operands[i]);
    }
    Frame frame = frame_contiguous(tensor_graph(operands[0]), &shape);
    /* An insertion sort from the innermost axis that steps over the pairs which no operand orders. */
    for (int next = shape.rank - 2; !plain && next >= 0; next--) {
        for (int moving = next, other = next + 1; other < shape.rank; other++) {
            int comparison = compare_axes(count, operands, &shape, frame.order[other], frame.order[moving]);
            if (comparison < 0)
                break;
            if (comparison > 0) {
                int axis = frame.order[other];
                frame.order[other] = frame.order[moving];
                frame.order[moving] = axis;
                moving = other;
            }
        }
    }
    return frame;
}

Frame frame_like(const Tensor *tensor)
{
    return frame_of(1, &tensor);
}

Frame frame_suggested(const Tensor *tensor)
{
    Frame plain = frame_contiguous(tensor_graph(tensor), &tensor->shape);
    if ((plain.shape.rank != 4 && plain.shape.rank != 5) || !tensor->strides[1])
        return plain;
    Frame last = frame_channels_last(plain.graph, &tensor->shape);
    int64_t least = tensor->strides[1];
    for (int i = last.shape.rank - 1; i >= 0; i--) {
        int axis = last.order[i];
        if (!last.shape.sizes[axis] || tensor->strides[axis] < least || (!axis && least == tensor->strides[1]))
            return plain;
        least = tensor->strides[axis] * last.shape.sizes[axis];
    }
    return last;
}

Frame frame_without(const Frame *frame, AxisSet axes)
{
    Frame result = *frame;
    for (int i = 0; i < frame->shape.rank; i++)
        if (axes >> i & 1)
            result.shape.sizes[i] = 1;
    return result;
}

int64_t frame_extent(const Frame *frame, AxisSet axes)
{
    Frame only = frame_without(frame, ~axes);
    return shape_count(&only.shape);
}

static Map walk(const Frame *frame, const int64_t *strides, int64_t offset)
{
    Map map = {.offset = offset};
    for (int i = 0; i < frame->shape.rank; i++)
        map_append(&map, frame->shape.sizes[frame->order[i]], strides[frame->order[i]]);
    return map;
}

Map tensor_map(const Tensor *tensor, const Frame *frame)
{
    if (shape_equal(&tensor->shape, &frame->shape))
        return walk(frame, tensor->strides, tensor->offset);
    Tensor expanded = tensor_expand(tensor, &frame->shape);
    return walk(frame, expanded.strides, expanded.offset);
}

Storage *storage_create(Graph *graph, DType dtype, int64_t count, NodeId contents)
{
    Storage *storage = NEW(graph->job, Storage, 1);
    *storage = (Storage){graph, dtype, count, contents, NONE};
    return storage;
}

Expr storage_read(const Storage *storage, DType dtype)
{
    if (storage->contents == NONE)
        return literal_integer(storage->graph, dtype, 0);
    return reinterpret((Expr){storage->graph, storage->contents}, storage->count, dtype);
}

Expr frame_read(const Frame *frame, const Tensor *tensor, DType dtype)
{
    if (is_complex(tensor->dtype) || is_complex(dtype))
        fail(frame->graph->job, BZ_UNSUPPORTED, "not defined for complex tensors");
    Map map = tensor_map(tensor, frame);
    return cast(view(storage_read(tensor->storage, tensor->dtype), &map), dtype);
}

Complex frame_read_complex(const Frame *frame, const Tensor *tensor, DType dtype)
{
    if (!is_complex(tensor->dtype))
        return (Complex){frame_read(frame, tensor, dtype), literal_real(frame->graph, dtype, 0)};
    Tensor re = tensor_part(tensor, 0), im = tensor_part(tensor, 1);
    return (Complex){frame_read(frame, &re, dtype), frame_read(frame, &im, dtype)};
}

Expr frame_move(const Frame *to, const Frame *from, Expr value)
{
    Tensor held = frame_result(from, value, type_of(value));
    return frame_read(to, &held, held.dtype);
}

/* Of the axes that are not among these, and of those that are. */
static void part_maps(const Frame *frame, AxisSet axes, Map *kept_map, Map *reduced_map)
{
    int64_t strides[MAX_AXES];
    frame_strides(frame, strides);
    Frame kept = frame_without(frame, axes), reduced = frame_without(frame, ~axes);
    *kept_map = walk(&kept, strides, 0);
    *reduced_map = walk(&reduced, strides, 0);
}

void frame_scan(const Frame *frame, int axis, const Formula *join, const Expr *values, Expr *results)
{
    Map kept, along;
    part_maps(frame, 1U << axis, &kept, &along);
    NodeId sources[MAX_FIELDS] = {0}, made[MAX_FIELDS];
    for (int i = 0; i < join->fields; i++)
        sources[i] = values[i].id;
    graph_scan(frame->graph, join, sources, &kept, &along, 0, made);
    for (int i = 0; i < join->fields; i++)
        results[i] = (Expr){frame->graph, made[i]};
}

void frame_combine(const Frame *frame, AxisSet axes, int combiner, const Expr *values, Expr *results)
{
    Map kept_map, reduced_map;
    part_maps(frame, axes, &kept_map, &reduced_map);
    NodeId sources[MAX_FIELDS] = {0}, made[MAX_FIELDS];
    for (int i = 0; i < combiner_fields(combiner); i++)
        sources[i] = values[i].id;
    bool as_signed = is_held_as_signed(type_of(*values)),
         ordered = combiner == MIN || combiner == MAX || combiner_fields(combiner) > 1;
    *sources = as_signed ? unsigned_to_signed(frame->graph, *sources, ordered) : *sources;
    graph_reduce_tuples(frame->graph, combiner, sources, &kept_map, &reduced_map, made);
    *made = as_signed ? unsigned_from_signed(frame->graph, *made, ordered) : *made;
    for (int i = 0; i < combiner_fields(combiner); i++)
        results[i] = (Expr){frame->graph, made[i]};
}

Expr frame_reduce(const Frame *frame, AxisSet axes, Primitive primitive, Expr value)
{
    Expr result = {0};
    frame_combine(frame, axes, (int)primitive, &value, &result);
    return result;
}

Expr frame_contract(const Frame *frame, AxisSet axes, Expr a, Expr b)
{
    Expr terms = summed_product(a, b);
    frame->graph->flags |= CONTRACTS;
    Expr sum = frame_reduce(frame, axes, ADD, terms);
    frame->graph->flags &= ~CONTRACTS;
    return sum;
}

Expr frame_spread(const Frame *frame, AxisSet axes, Expr value)
{
    Frame kept = frame_without(frame, axes);
    return frame_move(frame, &kept, value);
}

Expr frame_position(const Frame *frame, AxisSet axes, DType dtype)
{
    Frame only = frame_without(frame, ~axes);
    only = frame_contiguous(frame->graph, &only.shape);
    return frame_move(frame, &only, (Expr){frame->graph, graph_iota(frame->graph, dtype, shape_count(&only.shape))});
}

Tensor frame_undefined(const Frame *frame, DType dtype)
{
    int64_t count = shape_count(&frame->shape) * (is_complex(dtype) ? 2 : 1);
    Tensor tensor = {storage_create(frame->graph, DTYPES[dtype].part, count, NONE), dtype, frame->shape};
    frame_strides(frame, tensor.strides);
    return tensor;
}

Tensor frame_result(const Frame *frame, Expr value, DType dtype)
{
    if (is_complex(dtype))
        return frame_result_complex(frame, (Complex){value, number(value, 0)}, dtype);
    Tensor tensor = frame_undefined(frame, dtype);
    tensor.storage->contents = graph_round(frame->graph, value.id, dtype);
    return tensor;
}

Tensor frame_result_complex(const Frame *frame, Complex value, DType dtype)
{
    if (!is_complex(dtype))
        return frame_result(frame, value.re, dtype);
    Tensor tensor = frame_undefined(frame, dtype);
    Storage *storage = tensor.storage;
    for (int part = 0; part < 2; part++) {
        Map every_other = map_line(storage->count / 2, 2, part);
        NodeId piece = graph_round(frame->graph, part ? value.im.id : value.re.id, storage->dtype);
        storage->contents = graph_overlay(frame->graph, storage->contents, storage->count, piece, &every_other);
    }
    storage->assembled = true;
    return tensor;
}
