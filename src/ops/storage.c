/* Storages: writes through views, and the stores that a call ends with. */
#include <string.h>

#include "base/integer.h"
#include "ops/tensor.h"

enum {
    /* Pieces of unequal size take a launch each, which pays only when they are this large, or this many. */
    LARGE_PIECE = 1 << 18,
    WHOLE_VECTORS = 8, /* pieces of other widths would each write parts of the same lines */
    MANY_PIECES = 16
};

/* Makes the strides of `target` positive, flipping `source` with it, and returns the frame in which they descend. */
static Frame writing_frame(Tensor *target, Tensor *source)
{
    Frame frame = frame_contiguous(tensor_graph(target), &target->shape);
    for (int axis = 0; axis < frame.shape.rank; axis++) {
        if (target->strides[axis] < 0) {
            *source = tensor_flip(source, axis);
            *target = tensor_flip(target, axis);
        }
        if (!target->strides[axis] && frame.shape.sizes[axis] > 1)
            fail(frame.graph->job, BZ_INVALID,
                 "several elements of the tensor that is written to share one place in memory; clone it first");
        int at = axis;
        for (; at && target->strides[frame.order[at - 1]] < target->strides[axis]; at--)
            frame.order[at] = frame.order[at - 1];
        frame.order[at] = axis;
    }
    return frame;
}

static void overlay(Storage *storage, NodeId piece, Map map)
{
    Graph *graph = storage->graph;
    if (!map_is_nested(&map)) { /* its rows straddle the storage's: write within its own span, then put that back */
        int64_t low, high;
        map_range(&map, &low, &high);
        Map span = map_line(high - low + 1, 1, low);
        map.offset = 0;
        if (!map_is_nested(&map))
            fail(graph->job, BZ_UNSUPPORTED, "the tensor that is written to has axes that overlap or interleave");
        NodeId old = view(storage_read(storage, storage->dtype), &span).id;
        piece = graph_overlay(graph, old, high - low + 1, piece, &map);
        map = span;
    }
    storage->contents = graph_overlay(graph, storage->contents, storage->count, piece, &map);
    storage->assembled = false;
}

/* Writes a piece of another type than the storage's: both become integers of the narrower size. */
static void overlay_bits(Storage *storage, Expr piece, const Map *map)
{
    int size = DTYPES[type_of(piece)].size, unit = (int)smaller(size, DTYPES[storage->dtype].size);
    DType dtype = integer_of_size(unit);
    storage->contents = storage_read(storage, dtype).id;
    storage->count = storage->count * DTYPES[storage->dtype].size / unit;
    storage->dtype = dtype;
    Map units = {.offset = map->offset * (size / unit)};
    for (int i = 0; i < map->rank; i++)
        map_append(&units, map->axes[i].size, map->axes[i].stride * (size / unit));
    map_append(&units, size / unit, 1);
    overlay(storage, reinterpret(piece, map_count(map), dtype).id, units);
}

static void note_write(Storage *storage, const Tensor *target, const Frame *frame, const Map *map)
{
    for (int i = 0; i < storage->written.count; i++) {
        const Tensor *earlier = &storage->written.items[i];
        if (earlier->dtype != target->dtype || !shape_equal(&earlier->shape, &target->shape))
            continue;
        Map other = tensor_map(earlier, frame);
        if (!memcmp(&other, map, map_bytes(map)))
            return;
    }
    PUSH(storage->graph->job, storage->written, *target);
}

static void copy_real(Tensor target, Tensor source)
{
    Storage *storage = target.storage;
    Frame frame = writing_frame(&target, &source);
    Expr piece = frame_read(&frame, &source, target.dtype);
    Map map = tensor_map(&target, &frame);
    if (target.dtype == storage->dtype)
        overlay(storage, piece.id, map);
    else
        overlay_bits(storage, piece, &map);
    if (storage->buffer != NONE)
        note_write(storage, &target, &frame, &map);
}

void tensor_copy(const Tensor *target, const Tensor *source)
{
    Tensor from = tensor_expand(source, &target->shape);
    if (!tensor_count(target))
        return;
    if (is_complex(target->dtype) == is_complex(from.dtype)) {
        copy_real(tensor_as_real(target), tensor_as_real(&from));
        return;
    }
    Frame frame = frame_like(target);
    Complex value = frame_read_complex(&frame, &from, target->dtype == BOOL ? BOOL : DTYPES[target->dtype].part);
    if (target->dtype == BOOL)
        value.re = either(value.re, value.im);
    from = frame_result_complex(&frame, value, target->dtype);
    copy_real(tensor_as_real(target), tensor_as_real(&from));
}

static void store_view(Tensor target)
{
    Tensor source = target;
    Frame frame = writing_frame(&target, &source);
    Map map = tensor_map(&target, &frame);
    graph_add_store(frame.graph, frame_read(&frame, &source, source.dtype).id, target.storage->buffer, &map);
}

/* Only what was written is stored: the bytes between may be another thread's. */
static void finish_input(const Storage *storage)
{
    int64_t bytes = storage->count * DTYPES[storage->dtype].size;
    for (int i = 0; i < storage->written.count; i++) {
        const Tensor *view = &storage->written.items[i];
        if (tensor_count(view) * DTYPES[view->dtype].size == bytes) {
            store_view(*view);
            return;
        }
    }
    for (int i = 0; i < storage->written.count; i++)
        store_view(storage->written.items[i]);
}

/* Storing each piece in its place spares every element the work of the other pieces. */
static bool stores_by_piece(const Storage *storage)
{
    const Graph *graph = storage->graph;
    int64_t first = NONE, pieces = 0, covered = 0;
    bool equal_sizes = true, interleaved = false;
    for (NodeId id = storage->contents; id != NONE; id = graph_node(graph, id)->operands[1]) {
        if (graph_node(graph, id)->kind != NODE_OVERLAY)
            return false;
        const Map *map = graph_map(graph, graph_node(graph, id)->map);
        int64_t count = map_count(map);
        interleaved |= map->rank > 1 && map->axes[map->rank - 1].size % WHOLE_VECTORS;
        first = pieces++ ? first : count;
        equal_sizes = equal_sizes && count == first;
        covered += count;
    }
    return storage->assembled && covered == storage->count &&
           (equal_sizes || pieces > MANY_PIECES || (storage->count >= pieces * LARGE_PIECE && !interleaved));
}

void storage_finish(const Storage *storage)
{
    Graph *graph = storage->graph;
    if (graph->buffers.items[storage->buffer].kind == BUFFER_INPUT) {
        finish_input(storage);
    } else if (storage->contents != NONE && stores_by_piece(storage)) {
        for (NodeId id = storage->contents; id != NONE; id = graph_node(graph, id)->operands[1])
            graph_add_store(graph, graph_node(graph, id)->operands[0], storage->buffer,
                            graph_map(graph, graph_node(graph, id)->map));
    } else if (storage->contents != NONE) {
        Map whole = map_line(storage->count, 1, 0);
        graph_add_store(graph, storage->contents, storage->buffer, &whole);
    }
}

Tensor frame_clone(const Frame *frame, const Tensor *source, DType dtype)
{
    Tensor tensor = frame_undefined(frame, dtype);
    tensor_copy(&tensor, source);
    tensor.storage->assembled = source->storage->assembled && tensor.storage->contents == source->storage->contents;
    return tensor;
}

Tensor frame_laid_out(const Frame *frame, const Tensor *source)
{
    Tensor copy = tensor_fills(source, frame) && source->storage->count == tensor_count(source)
                      ? *source
                      : frame_clone(frame, source, source->dtype);
    NodeId id = copy.storage->contents;
    NodeNote *note = id == NONE ? NULL : graph_note(frame->graph, id);
    if (note && note->tier == TIER_DEVICE && !note->placement && graph_node(frame->graph, id)->kind != NODE_LOAD &&
        !node_is_collective(graph_node(frame->graph, id)))
        note->placement = LAID_OUT;
    return copy;
}
