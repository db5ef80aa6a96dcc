/* A call's memory, and its results. */
#include <stdlib.h>
#include <string.h>

#include "runtime/run.h"

static void *allocate(Job *job, const Run *run, size_t bytes, int result, const bz_tensor *layout)
{
    const bz_allocator *own = run->call->allocator;
    void *memory = own ? own->allocate(own->context, &(bz_allocation){run->signature.device, run->call->stream, bytes,
                                                                      result, layout})
                       : run->signature.target->allocate(&run->queue, bytes, &job->error);
    if (own && (uintptr_t)memory % 16) {
        own->release(own->context, run->signature.device, run->call->stream, memory);
        fail(job, BZ_INVALID, "the allocator gave memory that is not aligned to 16 bytes");
    }
    if (!memory && !own)
        fail_again(job);
    if (!memory && bytes)
        fail(job, BZ_NO_MEMORY, "the allocator is out of memory for %zu bytes", bytes);
    return memory;
}

static void release(const Results *results, void *memory)
{
    if (memory && results->allocator.release)
        results->allocator.release(results->allocator.context, results->device, results->stream, memory);
    else if (memory)
        bz_release(results->device, results->stream, memory);
}

void bz_results_free(bz_results *given)
{
    Results *results = (Results *)given;
    for (size_t i = 0; results && i < given->count; i++)
        if (results->items[i].owner == (int32_t)i)
            release(results, results->items[i].value.as.tensor.data);
    free(results);
}

/* Which item of its input a slot is; NONE if the input is no list. */
static int item_of(const Slot *slots, int slot)
{
    int item = NONE;
    while (slot - item - 2 >= 0 && slots[slot - item - 2].input == slots[slot].input)
        item++;
    return item;
}

static int owner_of(const Prepared *prepared, int number)
{
    const Buffer *buffer = &prepared->buffers[number];
    return buffer->kind == BUFFER_OUTPUT  ? buffer->slot
           : buffer->kind == BUFFER_INPUT ? NONE
                                          : prepared->result_count + number;
}

bz_result tensor_as_given(const Run *run, const BoundValue *value)
{
    bz_tensor tensor = {run->addresses[value->buffer], run->signature.device, value->rank,
                        DTYPES[value->dtype].external, value->sizes,          value->strides,
                        (uint64_t)value->byte_offset};
    int item =
        value->input == NONE ? NONE : item_of(run->signature.request.slots, run->prepared->buffers[value->buffer].slot);
    return (bz_result){{BZ_TENSOR, .as.tensor = tensor}, value->input, item, owner_of(run->prepared, value->buffer)};
}

/* NULL, or a notice that the executable has not given yet. */
static const char *warning_of(Job *job, const Run *run)
{
    const char *uncompiled = run->prepared->uncompiled, *lacked = run->prepared->lacked;
    bool slow = uncompiled && *uncompiled,
         unrecorded = run->executable->options.cudagraphs && run->executable->resolved.calls_back;
    if (run->aim != LAUNCH || !(slow || lacked || unrecorded) || atomic_exchange(&run->executable->warned, true))
        return NULL;
    return slow     ? format(job, "using the interpreter, which is slow: %s", uncompiled)
           : lacked ? lacked
                    : "the option cudagraphs has no effect: a CUDA graph cannot hold the program's callbacks";
}

void start_results(Job *job, Run *run)
{
    const Prepared *prepared = run->prepared;
    run->addresses = NEW(job, void *, prepared->buffer_count);
    run->held = NEW(job, bool, prepared->buffer_count);
    size_t words = 0, count = (size_t)prepared->result_count, inputs = run->call->input_count;
    for (size_t i = 0; i < count; i++)
        words += 2 * (size_t)prepared->results[i].rank;
    const char *warning = warning_of(job, run);
    size_t length = warning ? strlen(warning) + 1 : 0;
    Results *results = run->results =
        malloc(sizeof *results + count * sizeof(bz_result) + words * sizeof(int64_t) + inputs + length);
    if (!results)
        fail(job, BZ_NO_MEMORY, "out of memory");
    bool *changed = memcpy((int64_t *)(results->items + count) + words, prepared->changed, inputs);
    *results = (Results){{count, results->items, changed, (uint64_t)prepared->random_words,
                          warning ? memcpy(changed + inputs, warning, length) : NULL},
                         run->call->allocator ? *run->call->allocator : (bz_allocator){0},
                         run->signature.device,
                         run->call->stream};
}

void take_buffer(Job *job, Run *run, int buffer)
{
    const Prepared *prepared = run->prepared;
    if (run->held[buffer] || prepared->buffers[buffer].adopted)
        return;
    bz_result layout = prepared->layouts[buffer] ? tensor_as_given(run, prepared->layouts[buffer]) : (bz_result){0};
    run->addresses[buffer] = allocate(job, run, (size_t)prepared->buffers[buffer].bytes, owner_of(prepared, buffer),
                                      layout.value.kind ? &layout.value.as.tensor : NULL);
    run->held[buffer] = true;
}

void drop_buffer(Run *run, int buffer)
{
    release(run->results, run->addresses[buffer]);
    run->held[buffer] = false;
    if (run->host.let_go)
        run->host.let_go(run->host.context, NONE, owner_of(run->prepared, buffer));
}

void take_memory(Job *job, Run *run)
{
    const Prepared *prepared = run->prepared;
    for (int i = 0; i < prepared->buffer_count; i++) {
        const Buffer *buffer = &prepared->buffers[i];
        if (buffer->kind == BUFFER_OUTPUT && !buffer->apart)
            take_buffer(job, run, i);
        if (buffer->kind != BUFFER_INPUT)
            continue;
        const bz_tensor *tensor = &run->signature.request.slots[buffer->slot].argument->as.tensor;
        run->addresses[i] = tensor->data ? (char *)tensor->data + tensor->byte_offset + buffer->byte_offset : NULL;
    }
    size_t bytes = (size_t)(prepared->workspace + prepared->library_workspace);
    run->workspace = bytes ? allocate(job, run, bytes, NONE, NULL) : NULL;
    for (int i = 0; run->workspace && i < prepared->buffer_count; i++)
        if (prepared->buffers[i].kind == BUFFER_TEMPORARY && !prepared->buffers[i].apart)
            run->addresses[i] = (char *)run->workspace + prepared->buffers[i].byte_offset;
}

static bz_result scalar_as_given(const BoundValue *from, const Number *numbers)
{
    bz_result result = {{from->kind}, NONE, NONE, NONE};
    if (from->kind == BZ_BOOLEAN)
        result.value.as.boolean = numbers[from->parts[0]].integer;
    else if (from->kind == BZ_INT)
        result.value.as.integer = numbers[from->parts[0]].integer;
    for (int part = 0; from->kind >= BZ_DOUBLE && part <= (from->kind == BZ_COMPLEX); part++)
        result.value.as.parts[part] = numbers[from->parts[part]].real;
    return result;
}

void finish_results(const Run *run)
{
    const Prepared *prepared = run->prepared;
    int64_t *shape = (int64_t *)(run->results->items + prepared->result_count);
    for (int i = 0; i < prepared->result_count; i++) {
        const BoundValue *from = &prepared->results[i];
        bz_result *result = &run->results->items[i];
        *result = from->kind == BZ_TENSOR ? tensor_as_given(run, from) : scalar_as_given(from, run->numbers);
        if (from->kind != BZ_TENSOR)
            continue;
        size_t bytes = (size_t)from->rank * sizeof *shape;
        result->value.as.tensor.sizes = memcpy(shape, from->sizes, bytes);
        result->value.as.tensor.strides = memcpy(shape + from->rank, from->strides, bytes);
        shape += (ptrdiff_t)2 * from->rank;
    }
}

void release_memory(Run *run, bool kept)
{
    if (!run->results)
        return;
    release(run->results, run->workspace);
    for (int i = 0; i < run->prepared->buffer_count; i++)
        if (run->held[i] && !(kept && run->prepared->buffers[i].kind == BUFFER_OUTPUT))
            drop_buffer(run, i);
    if (!kept)
        free(run->results);
}
