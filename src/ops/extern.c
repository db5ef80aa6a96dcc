#include "ops/extern.h"

#include <string.h>

#include "base/text.h"

static int64_t bytes_of(const Storage *storage)
{
    return storage->count * DTYPES[storage->dtype].size;
}

int buffer_holding(const Storage *storage)
{
    const Graph *graph = storage->graph;
    int buffer = storage->contents == NONE ? NONE : graph_note(graph, storage->contents)->kept_in - 1;
    return buffer != NONE && graph->buffers.items[buffer].bytes == bytes_of(storage) ? buffer : NONE;
}

BoundValue bound_tensor(const Tensor *tensor, int buffer)
{
    BoundValue value = {
        BZ_TENSOR,          tensor->dtype,
        tensor->shape.rank, .buffer = buffer,
        .input = NONE,      .byte_offset = tensor_count(tensor) ? tensor->offset * DTYPES[tensor->dtype].size : 0};
    memcpy(value.sizes, tensor->shape.sizes, sizeof value.sizes);
    memcpy(value.strides, tensor->strides, sizeof value.strides);
    return value;
}

bool takes_library(const Call *call, RoutineKind kind)
{
    Libraries *libraries = call->libraries;
    if (!(libraries->allowed >> kind & 1))
        return false;
    bool found = !libraries->is_found[kind] || libraries->is_found[kind]();
    *(found ? &libraries->used : &libraries->lacked) |= 1U << kind;
    return found;
}

ExternCall extern_start(Graph *graph, RoutineKind kind, int operands, int results)
{
    Routine *routine = NEW(graph->job, Routine, 1);
    *routine = (Routine){NEW(graph->job, BoundValue, operands + results), .statement = graph->statement, kind};
    return (ExternCall){graph, {.routine = routine, .is_callback = kind == CALLBACK}, routine};
}

static int add_temporary(Graph *graph, int64_t bytes, const char *role)
{
    return graph_add_buffer(graph, (Buffer){BUFFER_TEMPORARY, NONE, 0, bytes, true,
                                            format(graph->job, "%s%d", role, graph->buffers.count)});
}

static int put_in_memory(ExternCall *call, Storage *storage)
{
    Graph *graph = call->graph;
    if (storage->buffer != NONE && storage->written.count) {
        storage_finish(storage);
        storage->written.count = 0;
        graph->buffers.items[storage->buffer].awaited_by = graph->externs.count + 1;
        PUSH(graph->job, call->renewed, storage);
    }
    int buffer = storage->buffer != NONE ? storage->buffer : buffer_holding(storage);
    if (buffer != NONE)
        return buffer;
    Storage stored = *storage;
    stored.buffer = add_temporary(graph, bytes_of(storage), "operand");
    storage_finish(&stored);
    if (storage->contents != NONE)
        graph_note(graph, storage->contents)->kept_in = stored.buffer + 1;
    return stored.buffer;
}

const BoundValue *extern_operand(ExternCall *call, const Tensor *tensor)
{
    BoundValue *value = &call->routine->values[call->routine->operand_count++];
    *value = bound_tensor(tensor, put_in_memory(call, tensor->storage));
    PUSH(call->graph->job, call->own.reads, value->buffer);
    return value;
}

void extern_place(ExternCall *call)
{
    Graph *graph = call->graph;
    Node node = node_blank(NODE_EXTERN, BOOL, 1);
    node.detail = graph->externs.count;
    call->own.node = graph_add(graph, node, TIER_DEVICE, (Number){0});
    PUSH(graph->job, graph->externs, call->own);
    for (int i = 0; i < call->renewed.count; i++) {
        Storage *storage = call->renewed.items[i];
        Buffer next = graph->buffers.items[storage->buffer];
        next.made_by = graph->externs.count;
        next.awaited_by = 0;
        storage->buffer = graph_add_buffer(graph, next);
        storage->contents = graph_load(graph, storage->dtype, storage->buffer);
        storage->assembled = false;
    }
}

Tensor extern_result(ExternCall *call, const Tensor *like)
{
    Graph *graph = call->graph;
    DType part = DTYPES[like->dtype].part;
    int64_t span = tensor_count(like) > 0;
    for (int i = 0; span && i < like->shape.rank; i++) {
        if (like->strides[i] < 0)
            fail(graph->job, BZ_UNSUPPORTED, "a result cannot have a negative stride");
        span += (like->shape.sizes[i] - 1) * like->strides[i];
    }
    int buffer = add_temporary(graph, span * DTYPES[like->dtype].size, "result");
    graph->buffers.items[buffer].made_by = graph->externs.count;
    graph->buffers.items[buffer].adopted = call->own.is_callback;
    PUSH(graph->job, END_OF(graph->externs)[-1].makes, buffer);
    Tensor result = {storage_create(graph, part, graph->buffers.items[buffer].bytes / DTYPES[part].size,
                                    graph_load(graph, part, buffer)),
                     like->dtype, like->shape};
    memcpy(result.strides, like->strides, sizeof result.strides);
    if (span)
        graph_note(graph, result.storage->contents)->kept_in = buffer + 1;
    call->routine->values[call->routine->operand_count + call->routine->result_count++] = bound_tensor(&result, buffer);
    return result;
}

static bool is_list_of_tensors(const Value *value)
{
    for (int i = 0; value->list && i < value->list->count; i++)
        if (!value->list->items[i].tensor)
            return false;
    return value->list;
}

static void take_new_key(const Call *call, Routine *routine, int slot, int64_t **tally)
{
    **tally = call->stream->used;
    *tally = &routine->words;
    routine->key_slot = slot;
    call->stream->seed.id = graph_scalar(call->graph, I64, slot, (Number){0});
    call->stream->offset.id = graph_scalar(call->graph, I64, slot + 1, (Number){0});
    call->stream->used = 0;
}

Value bind_callback(const Call *call, int slot_count, int64_t **tally)
{
    const Value *given = call->arguments;
    if (call->count != 4 || given[0].kind != VALUE_SCALAR || given[0].dtype != I64 || !is_list_of_tensors(&given[1]) ||
        !is_list_of_tensors(&given[2]) || given[3].kind != VALUE_SCALAR)
        refuse(call, "expected a number, a list of operands, a list of tensors like the results, and whether it draws");
    const Values *operands = given[1].list, *likes = given[2].list;
    ExternCall own = extern_start(call->graph, CALLBACK, operands->count, likes->count);
    own.routine->number = integer_at(call, 0);
    own.own.draws = flag_at(call, 3) && call->stream->setting->state_slot == NONE;
    for (int i = 0; i < operands->count; i++)
        extern_operand(&own, operands->items[i].tensor);
    extern_place(&own);
    if (own.own.draws)
        take_new_key(call, own.routine, FIRST_SLOT + 2 * (slot_count + call->graph->externs.count - 1), tally);
    Value results = sequence_value(call->job, VALUE_LIST, 0, NULL);
    for (int i = 0; i < likes->count; i++)
        PUSH(call->job, *results.list, tensor_value(extern_result(&own, likes->items[i].tensor)));
    return results;
}
