/* Ops that read at positions which a tensor holds. */
#include "base/integer.h"
#include "ops/op.h"

/* What an integer is known not to exceed, if it is also known not to be negative; else INT64_MAX. */
static int64_t ceiling_of(const Graph *graph, NodeId id, int depth)
{
    const Node *node = graph_node(graph, id);
    const NodeId *operands = node->operands;
    int64_t own = node->dtype == U8 ? UINT8_MAX : INT64_MAX, value = graph_note(graph, id)->value.integer;
    if (is_floating(node->dtype) || !depth--)
        return own;
    if (node->kind == NODE_CONSTANT)
        return value < 0 ? own : value;
    if (node->kind == NODE_OVERLAY)
        return larger(ceiling_of(graph, operands[0], depth),
                      operands[1] == NONE ? 0 : ceiling_of(graph, operands[1], depth));
    Primitive primitive = node->kind == NODE_POINTWISE ? node->primitive : PRIMITIVE_COUNT;
    if (node->kind != NODE_VIEW && primitive != CAST && primitive != AND && primitive != SHIFT_RIGHT)
        return own;
    int64_t most = ceiling_of(graph, operands[0], depth);
    if (primitive == AND)
        most = smaller(most, ceiling_of(graph, operands[1], depth));
    if (primitive == SHIFT_RIGHT && most < INT64_MAX && graph_node(graph, operands[1])->kind == NODE_CONSTANT)
        most >>= clamped(graph_note(graph, operands[1])->value.integer, 0, 63);
    return most <= dtype_highest_integer(node->dtype) ? most : own;
}

static bool is_surely_in_range(Expr index, int64_t size)
{
    enum { DEEPEST = 12 };
    return ceiling_of(index.graph, index.id, DEEPEST) < smaller(size, INT32_MAX);
}

Expr checked_index(Expr index, int64_t size, bool wraps)
{
    if (is_surely_in_range(index, size))
        return index;
    Expr given = size > INT32_MAX ? cast(index, I64) : index, bound = known_integer(index.graph, type_of(given), size);
    index = wraps ? choose(below(given, 0), add(given, bound), given) : given;
    Expr bad = unary(NOT, binary(LESS_UNSIGNED, index, bound));
    return (Expr){index.graph, graph_check(index.graph, index.id, bad.id, FAULT_INDEX, given.id, size)};
}

/* `source` has the frame's shape, and stride 0 where the index moves instead. */
static Tensor gather(const Frame *frame, const Tensor *source, Expr index, MapAxis along)
{
    if (!along.size && shape_count(&frame->shape))
        fail(frame->graph->job, BZ_INVALID, "an index is out of range: the dimension is empty");
    Expr parts[2] = {0};
    for (int part = 0; part <= is_complex(source->dtype); part++) {
        Tensor real = is_complex(source->dtype) ? tensor_part(source, part) : *source;
        Map map = tensor_map(&real, frame);
        Map line = map_line(along.size, along.stride * (is_complex(source->dtype) ? 2 : 1), 0);
        NodeId whole = storage_read(real.storage, real.dtype).id;
        parts[part] = (Expr){frame->graph, graph_gather(frame->graph, whole, &map, index.id, &line)};
    }
    return frame_result_complex(frame, (Complex){parts[0], parts[1]}, source->dtype);
}

Tensor gather_along(const Frame *frame, const Tensor *source, int axis, Expr index)
{
    Tensor fixed = *source;
    fixed.shape = frame->shape;
    for (int i = 0; i < fixed.shape.rank; i++)
        fixed.strides[i] = i == axis || source->shape.sizes[i] == 1 ? 0 : source->strides[i];
    return gather(frame, &fixed, index, (MapAxis){source->shape.sizes[axis], source->strides[axis]});
}

void require_indices(const Call *call, const Tensor *indices)
{
    if (indices->dtype != I32 && indices->dtype != I64)
        fail(call->job, BZ_UNSUPPORTED, "indices must be int32 or int64, not %s", DTYPES[indices->dtype].name);
}

/* The indices in a contiguous frame of their own, checked. */
static Expr read_indices(const Call *call, const Tensor *indices, int64_t size, bool wraps, Frame *frame)
{
    require_indices(call, indices);
    *frame = frame_contiguous(call->graph, &indices->shape);
    Expr index = frame_read(frame, indices, indices->dtype);
    const Node *node = graph_node(index.graph, index.id);
    if (node->kind == NODE_POINTWISE && node->primitive == CAST && is_surely_in_range(index, size))
        index = cast((Expr){index.graph, node->operands[0]}, I32); /* which takes half the lanes' room */
    return checked_index(index, size, wraps);
}

static Value bind_gather(const Call *call)
{
    Tensor source = tensor_raised(tensor_at(call, 0), 1), indices = tensor_raised(tensor_at(call, 2), 1);
    int axis = axis_at(call, 1, source.shape.rank);
    bool fits = source.shape.rank == indices.shape.rank;
    for (int i = 0; fits && i < source.shape.rank; i++)
        fits = i == axis || indices.shape.sizes[i] <= source.shape.sizes[i];
    Frame frame = frame_contiguous(call->graph, &tensor_at(call, 2)->shape);
    if (!tensor_count(&indices))
        return tensor_value(frame_undefined(&frame, source.dtype));
    if (!fits)
        refuse(call, "indices of sizes %s do not fit a tensor of sizes %s", shape_text(call->job, &indices.shape),
               shape_text(call->job, &source.shape));
    Expr index = read_indices(call, &indices, source.shape.sizes[axis], false, &frame);
    Tensor result = gather_along(&frame, &source, axis, index);
    return tensor_value(tensor_reshape(&result, &tensor_at(call, 2)->shape));
}

/* A gather whose two operands broadcast along the other axes. With no axis, both are flattened. */
static Value bind_take_along_dim(const Call *call)
{
    Tensor source = *tensor_at(call, 0), indices = *tensor_at(call, 1);
    if (!given(call, 2)) {
        source = tensor_flattened(&source);
        indices = tensor_flattened(&indices);
    }
    if (source.shape.rank != indices.shape.rank || !source.shape.rank)
        refuse(call, "the tensor and the indices must have equally many dimensions, and at least one");
    int axis = given(call, 2) ? axis_at(call, 2, source.shape.rank) : 0;
    Shape shape = source.shape;
    shape.sizes[axis] = indices.shape.sizes[axis];
    shape = shape_broadcast(call->job, &shape, &indices.shape);
    indices = tensor_expand(&indices, &shape);
    shape.sizes[axis] = source.shape.sizes[axis];
    source = tensor_expand(&source, &shape);
    Frame frame;
    Expr index = read_indices(call, &indices, shape.sizes[axis], true, &frame);
    return tensor_value(gather_along(&frame, &source, axis, index));
}

/* The axes `indexed` of the source give way to those of `own`, which go at `place` among the rest. */
static Tensor take(const Tensor *source, AxisSet indexed, int place, const Frame *own, Expr index, MapAxis along)
{
    Tensor fixed = tensor_drop(source, indexed);
    Shape around = own->shape, shape = {0};
    for (int i = place; i < fixed.shape.rank; i++)
        shape_append(tensor_job(source), &around, 1);
    for (int i = 0; i < own->shape.rank; i++)
        fixed = tensor_unsqueeze(&fixed, place);
    for (int i = 0; i < fixed.shape.rank; i++) {
        bool new = i >= place &&i < place + own->shape.rank;
        shape_append(tensor_job(source), &shape, new ? own->shape.sizes[i - place] : fixed.shape.sizes[i]);
    }
    Frame frame = frame_contiguous(own->graph, &shape), padded = frame_contiguous(own->graph, &around);
    fixed = tensor_expand(&fixed, &shape);
    return gather(&frame, &fixed, frame_move(&frame, &padded, index), along);
}

Tensor take_rows(const Tensor *source, int axis, const Frame *own, Expr index)
{
    return take(source, 1U << axis, axis, own, index, (MapAxis){source->shape.sizes[axis], source->strides[axis]});
}

static Tensor take_along(const Call *call, const Tensor *source, int axis, const Tensor *indices)
{
    Frame own;
    Expr index = read_indices(call, indices, source->shape.sizes[axis], false, &own);
    return take_rows(source, axis, &own, index);
}

static Value bind_take(const Call *call)
{
    Tensor flat = tensor_flattened(tensor_at(call, 0));
    Frame own;
    Expr index = read_indices(call, tensor_at(call, 1), flat.shape.sizes[0], true, &own);
    return tensor_value(take_rows(&flat, 0, &own, index));
}

static Value bind_index_select(const Call *call)
{
    Tensor source = tensor_raised(tensor_at(call, 0), 1), indices = tensor_raised(tensor_at(call, 2), 1);
    if (indices.shape.rank != 1)
        refuse(call, "the indices must be a vector");
    Tensor result = take_along(call, &source, axis_at(call, 1, source.shape.rank), &indices);
    return tensor_value(tensor_at(call, 0)->shape.rank ? result : tensor_reshape(&result, &(Shape){0}));
}

static Value bind_embedding(const Call *call)
{
    if (tensor_at(call, 0)->shape.rank != 2)
        refuse(call, "the weight must have two dimensions");
    return tensor_value(take_along(call, tensor_at(call, 0), 0, tensor_at(call, 1)));
}

static Value bind_index(const Call *call)
{
    const Values *list = call->arguments[1].list;
    Tensor source = *tensor_at(call, 0);
    AxisSet indexed = 0;
    Shape shape = {0};
    if (list->count > source.shape.rank)
        refuse(call, "there are more indices than dimensions");
    for (int i = 0; i < list->count; i++) {
        if (list->items[i].tensor) {
            indexed |= 1U << i;
            shape = shape_broadcast(call->job, &shape, &list->items[i].tensor->shape);
        }
    }
    if (!indexed)
        refuse(call, "at least one index must be given");
    int first = __builtin_ctz(indexed), last = 31 - __builtin_clz(indexed);
    if (first != last) /* the indices then add up to one offset, in steps of the last axis among them */
        source = tensor_contiguous(&source);
    Frame frame = frame_contiguous(call->graph, &shape);
    MapAxis along = {1, source.strides[last]};
    Expr offset = {0};
    bool empty = false;
    for (int i = first; i <= last; i++) {
        if (!(indexed >> i & 1))
            continue;
        Frame own;
        Expr index = read_indices(call, list->items[i].tensor, source.shape.sizes[i], true, &own);
        int64_t step = first == last || !tensor_count(&source) ? 1 : source.strides[i] / larger(along.stride, 1);
        index = frame_move(&frame, &own, index);
        if (first != last)
            index = mul(cast(index, I64), known_integer(call->graph, I64, step));
        offset = i == first ? index : add(offset, index);
        along.size += (source.shape.sizes[i] - 1) * step;
        empty = empty || !source.shape.sizes[i];
    }
    along.size = empty ? 0 : along.size;
    bool adjacent = __builtin_popcount(indexed) == last - first + 1;
    return tensor_value(take(&source, indexed, adjacent ? first : 0, &frame, offset, along));
}

static Value bind_one_hot(const Call *call)
{
    int64_t classes = integer_at(call, 1);
    if (classes < 0)
        fail(call->job, BZ_UNSUPPORTED, "num_classes must be given: a shape cannot depend on a tensor's data");
    Tensor column = tensor_unsqueeze(tensor_at(call, 0), tensor_at(call, 0)->shape.rank);
    Frame own;
    Expr index = cast(read_indices(call, &column, classes, false, &own), I64);
    Frame frame = own;
    frame.shape.rank--;
    shape_append(call->job, &frame.shape, classes);
    Expr hit = equal(frame_move(&frame, &own, index), frame_position(&frame, 1U << (frame.shape.rank - 1), I64));
    return tensor_value(frame_result(&frame, hit, I64));
}

/* Python's x[i], for an int or a tensor. */
static Value bind_subscript(const Call *call)
{
    bool gathers = tensor_at(call, 1);
    Value arguments[] = {call->arguments[0],
                         gathers ? sequence_value(call->job, VALUE_LIST, 1, &call->arguments[1])
                                 : integer_value(call->graph, 0),
                         call->arguments[1]};
    Call same = *call;
    same.arguments = arguments;
    same.count = LENGTH(arguments);
    return gathers ? bind_index(&same) : tensor_value(window_at(&same, tensor_at(call, 0), 1));
}

static const Op OPS[] = {
    {"gather", "Tensor self, int dim, Tensor index, bool sparse_grad=False", ALL, bind_gather},
    {"take_along_dim", "Tensor self, Tensor indices, int? dim=None", ALL, bind_take_along_dim},
    {"take", "Tensor self, Tensor index", ALL, bind_take},
    {"index_select", "Tensor self, int dim, Tensor index", ALL, bind_index_select},
    {"embedding", "Tensor weight, Tensor indices, int padding_idx=-1, bool scale_grad_by_freq=False, bool sparse=False",
     ALL, bind_embedding},
    {"__getitem__", "Tensor self, int index", ALL, bind_subscript, .detail = SELECTION},
    {"__getitem__", "Tensor self, Tensor index", ALL, bind_subscript},
    {"index _unsafe_index", "Tensor self, Tensor?[] indices", ALL, bind_index},
    {"one_hot", "Tensor self, int num_classes=-1", INTEGERS, bind_one_hot},
};

FAMILY(INDEXING_OPS, "Indexing", OPS);
