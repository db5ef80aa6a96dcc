/* In the base's memory order, a scatter's batches are the outermost axes that are taken whole, and its width is the
 * innermost ones along which no index changes. The axes between make one place. */
#include "ops/writing.h"

#include "base/integer.h"

static bool changes_along(const Writing *writing, int axis)
{
    for (int i = 0; i < writing->frame.shape.rank; i++)
        if (writing->indices[i].storage && writing->indices[i].shape.sizes[axis] > 1 &&
            writing->indices[i].strides[axis])
            return true;
    return false;
}

static bool is_whole(const Writing *writing, int axis)
{
    return !writing->indices[axis].storage && writing->shape.sizes[axis] == writing->frame.shape.sizes[axis];
}

typedef struct Layout {
    AxisSet batches, places, width, alike; /* the last: where no index changes */
    Frame values;
} Layout;

static Layout layout_of(const Writing *writing)
{
    const Frame *base = &writing->frame;
    int rank = (int)larger(base->shape.rank, 0), first = 0, end = rank, further = writing->shape.rank - rank;
    Layout layout = {.values = {base->graph, writing->shape}};
    while (end && is_whole(writing, base->order[end - 1]) && !changes_along(writing, base->order[end - 1]))
        layout.width |= 1U << base->order[--end];
    bool shared = true;
    for (; first < end && is_whole(writing, base->order[first]); first++) {
        layout.batches |= 1U << base->order[first];
        shared = shared && !changes_along(writing, base->order[first]);
    }
    layout.places = ((1U << rank) - 1) & ~layout.batches & ~layout.width;
    layout.alike = layout.width | (shared ? layout.batches : 0);
    for (int i = 0; i < writing->shape.rank; i++)
        layout.values.order[i] = i < first             ? base->order[i]
                                 : i < first + further ? rank + i - first
                                                       : base->order[i - further];
    return layout;
}

/* In the frame of the values without the axes that are alike. */
static Expr place_of(const Writing *writing, const Layout *layout)
{
    Graph *graph = writing->frame.graph;
    Frame frame = frame_without(&layout->values, layout->alike);
    DType dtype = counting_type(frame_extent(&writing->frame, layout->places));
    Expr place = literal_integer(graph, dtype, 0), valid = literal_integer(graph, BOOL, true);
    for (int i = 0; i < writing->frame.shape.rank; i++) {
        int axis = writing->frame.order[i];
        if (!(layout->places >> axis & 1))
            continue;
        Tensor given = writing->indices[axis];
        given = given.storage ? tensor_expand(&given, &writing->shape) : given;
        given.shape = frame.shape;
        Expr index =
            given.storage ? frame_read(&frame, &given, given.dtype) : frame_position(&frame, 1U << axis, dtype);
        if (layout->places == 1U << axis)
            return index;
        Expr size = known_integer(graph, dtype, writing->frame.shape.sizes[axis]);
        index = dtype == I64 ? cast(index, I64) : index;
        valid = given.storage ? both(valid, binary(LESS_UNSIGNED, index, cast(size, type_of(index)))) : valid;
        place = add(mul(place, size), cast(index, dtype));
    }
    return choose(valid, place, number(place, -1));
}

static Expr write_real(const Writing *writing, const Tensor *base, const Tensor *values, int combiner)
{
    Layout layout = layout_of(writing);
    const Frame *frame = &writing->frame;
    if (base->dtype == BOOL && combiner != REPLACE)
        combiner = combiner == ADD || combiner == MAX ? OR : AND;
    Scatter scatter = {frame_extent(frame, layout.batches),
                       frame_extent(frame, layout.places),
                       frame_extent(&layout.values, ~(layout.batches | layout.width)),
                       frame_extent(frame, layout.width),
                       combiner,
                       layout.places & (layout.places - 1) ? writing->flags & UNIQUE : writing->flags};
    if (!scatter.places && shape_count(&writing->shape))
        fail(frame->graph->job, BZ_INVALID, "an index is out of range: the dimension is empty");
    bool undefined = base->storage->contents == NONE && combiner == REPLACE;
    return scattered(
        undefined ? (Expr){frame->graph, NONE} : frame_read(frame, base, base->dtype), place_of(writing, &layout),
        frame_read(&layout.values, values, combiner == REPLACE ? base->dtype : DTYPES[base->dtype].wide), scatter);
}

/* With an axis of size 2 after the base's. */
static Tensor with_parts(const Tensor *tensor, int rank)
{
    Tensor parts = is_complex(tensor->dtype) ? tensor_as_real(tensor) : tensor_unsqueeze(tensor, tensor->shape.rank);
    return tensor_move_axis(&parts, parts.shape.rank - 1, rank);
}

Tensor written(const Writing *writing, const Tensor *base, const Tensor *values, int combiner)
{
    if (!is_complex(base->dtype))
        return frame_result(&writing->frame, write_real(writing, base, values, combiner), base->dtype);
    if (combiner != ADD && combiner != REPLACE)
        fail(tensor_job(base), BZ_UNSUPPORTED, "complex values can only replace or be added");
    int rank = base->shape.rank;
    Tensor all = tensor_expand(values, &writing->shape), real_base = tensor_as_real(base),
           real_values = with_parts(&all, rank);
    Writing real = *writing;
    real.shape = real_values.shape;
    real.frame.shape = real_base.shape;
    real.frame.order[rank] = rank;
    for (int i = 0; i < rank; i++)
        real.indices[i] = real.indices[i].storage ? with_parts(&real.indices[i], rank) : real.indices[i];
    Tensor result = frame_undefined(&writing->frame, base->dtype);
    result.storage->contents = write_real(&real, &real_base, &real_values, combiner).id;
    return result;
}

Tensor times_written(const Writing *writing)
{
    Writing narrow = *writing;
    AxisSet alike = layout_of(writing).alike;
    narrow.frame = frame_without(&writing->frame, alike);
    narrow.shape = frame_without(&(Frame){.shape = writing->shape}, alike).shape;
    for (int i = 0; i < writing->frame.shape.rank; i++)
        narrow.indices[i].shape = frame_without(&(Frame){.shape = narrow.indices[i].shape}, alike).shape;
    Expr one = literal_integer(narrow.frame.graph, counting_type(shape_count(&narrow.shape)), 1);
    Tensor none = frame_holding(&narrow.frame, number(one, 0)), each = frame_holding(&(Frame){one.graph}, one);
    return written(&narrow, &none, &each, ADD);
}

Writing writing_of_slices(const Frame *frame, int axis, const Tensor *index, Tensor *values)
{
    int rank = frame->shape.rank;
    Writing writing = {*frame, frame_without(frame, 1U << axis).shape};
    shape_append(frame->graph->job, &writing.shape, tensor_count(index));
    Tensor raised = tensor_raised(index, rank + 1);
    writing.indices[axis] = tensor_transpose(&raised, 0, rank);
    raised = tensor_raised(values, rank + 1);
    *values = tensor_transpose(&raised, axis, rank);
    return writing;
}

Tensor checked_indices(const Call *call, const Tensor *indices, int64_t size, bool wraps)
{
    require_indices(call, indices);
    Tensor once = *indices; /* an index that is broadcast stays so */
    for (int i = 0; i < once.shape.rank; i++)
        once.shape.sizes[i] = once.strides[i] || !once.shape.sizes[i] ? once.shape.sizes[i] : 1;
    Frame frame = frame_like(&once);
    once = frame_holding(&frame, checked_index(frame_read(&frame, &once, once.dtype), size, wraps));
    return tensor_expand(&once, &indices->shape);
}
