#include "ops/stream.h"

#include "base/integer.h"

enum { BLOCK_WORDS = 4, TORCH_BLOCK = 256, TENSOR_BERNOULLI_ADVANCE = 12 };

/* The values of `subsequences` subsequences, `words` words of each from the stream's offset on. */
static Expr stream_values(const Call *call, Draw what, int64_t subsequences, int64_t words)
{
    const Stream *stream = call->stream;
    Expr offset = add(stream->offset, known_integer(call->graph, I64, stream->used));
    Expr counter = binary(SHIFT_RIGHT_UNSIGNED, offset, number(offset, 2));
    NodeId random = graph_random(call->graph, stream->seed.id, counter.id, subsequences, words);
    return what.values((Expr){call->graph, random}, subsequences * words);
}

static Expr first(Expr values, int64_t count)
{
    Map prefix = map_line(count, 1, 0);
    return view(values, &prefix);
}

/* Element i takes value i of one block a subsequence. */
static Expr consecutive(const Call *call, Draw what, int64_t count, int advance)
{
    Expr values = stream_values(call, what, ceil_divide(count * what.words, BLOCK_WORDS), BLOCK_WORDS);
    call->stream->used += advance;
    return first(values, count);
}

/* PyTorch's threads, each with its own subsequence, take `run` neighbours at a time in turn. */
static Expr dealt(const Call *call, Draw what, int64_t count, int run)
{
    int64_t threads = smaller(call->stream->setting->torch_threads, round_up(count, TORCH_BLOCK));
    int64_t turns = ceil_divide(count, threads * run), step = run == 2 ? BLOCK_WORDS : run;
    int64_t words = round_up(turns * step, larger(BLOCK_WORDS, run)) * what.words; /* so that turns come in fours */
    Expr values = stream_values(call, what, threads, words);
    Map map = map_line(turns, step, 0);
    map_append(&map, threads, words / what.words);
    map_append(&map, run, 1);
    call->stream->used += BLOCK_WORDS * ceil_divide(count * what.words, BLOCK_WORDS * threads);
    return first(view(values, &map), count);
}

/* PyTorch halves a tensor until its byte offsets fit in 31 bits, and draws for each half after moving the offset on
 * for the whole. */
static Expr dealt_in_halves(const Call *call, Draw what, int64_t count, int element_size)
{
    Expr whole = dealt(call, what, count, 1);
    if (count <= INT32_MAX && 1 + (count - 1) * element_size <= INT32_MAX)
        return whole;
    NodeId joined = NONE;
    int64_t start = 0;
    for (int64_t parts = 2, pending[64] = {count - count / 2, count / 2}; parts;) {
        int64_t size = pending[--parts];
        if (size > INT32_MAX || 1 + (size - 1) * element_size > INT32_MAX) {
            pending[parts++] = size - size / 2;
            pending[parts++] = size / 2;
            continue;
        }
        Map place = map_line(size, 1, start);
        joined = graph_overlay(call->graph, joined, count, dealt(call, what, size, 1).id, &place);
        start += size;
    }
    return (Expr){call->graph, joined};
}

/* The elements that a thread of PyTorch's dropout takes at once: 16 bytes, unless the size or the address forbids. */
static int dropout_run(const Tensor *input, int64_t count)
{
    int size = DTYPES[input->dtype].size, run = tensor_is_dense(input) ? 16 / size : 1;
    int64_t address = input->storage->misalignment + input->offset * size;
    while (run > 1 && (count % run || address % ((int64_t)run * size)))
        run /= 2;
    return run;
}

/* The frame of the whole tensor, if this one is a shard of it; and the axis that is split. */
static Frame whole_frame(const Call *call, const Frame *frame, int *axis)
{
    const RandomSetting *setting = call->stream->setting;
    int64_t wanted = setting->shard_axis + (setting->shard_axis < 0 ? frame->shape.rank : 0);
    *axis = NONE;
    if (!setting->shard_total || wanted < 0 || wanted >= frame->shape.rank ||
        frame->shape.sizes[wanted] != setting->shard_size)
        return *frame;
    *axis = (int)wanted;
    Frame whole = *frame;
    whole.shape.rank = 0;
    for (int i = 0; i < frame->shape.rank; i++)
        shape_append(call->job, &whole.shape, i == *axis ? setting->shard_total : frame->shape.sizes[i]);
    return whole;
}

Expr draw(const Call *call, const Frame *frame, Draw what)
{
    const RandomSetting *setting = call->stream->setting;
    int axis;
    Frame whole = whole_frame(call, frame, &axis), logical = frame_contiguous(call->graph, &whole.shape);
    int64_t count = shape_count(&whole.shape);
    int run = what.kind == DROPOUT ? dropout_run(what.input, count) : 1;
    if (!setting->torch_threads || (what.kind == DROPOUT && run == 1))
        whole = logical;
    Expr values = !setting->torch_threads || what.kind == BLOCKS ? consecutive(call, what, count, BLOCK_WORDS)
                  : !count                                       ? consecutive(call, what, count, 0)
                  : what.kind == TENSOR_BERNOULLI ? consecutive(call, what, count, TENSOR_BERNOULLI_ADVANCE)
                  : what.kind == DROPOUT          ? dealt(call, what, count, run)
                                                  : dealt_in_halves(call, what, count, what.element_size);
    Tensor held = frame_result(&whole, values, type_of(values));
    if (axis != NONE)
        held = tensor_narrow(&held, axis, setting->shard_start, setting->shard_size);
    return frame_read(frame, &held, held.dtype);
}
