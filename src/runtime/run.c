/* One call: finds its recipe, takes memory, and launches. */
#include <stdlib.h>
#include <string.h>

#include "graph/interpret.h"
#include "runtime/generator.h"
#include "runtime/recipe.h"

enum { STACK_BYTES = 8192 }; /* enough that an ordinary repeated call takes nothing from the heap but its results */

/* Followed by the items, their sizes and strides, the changed flags and the warning. */
typedef struct Results {
    bz_results given;
    bz_allocator allocator;
    bz_device device;
    void *stream;
    bz_result items[];
} Results;

/* What must be given back however the call ends. */
typedef struct Run {
    bz_executable *executable;
    const bz_call *call;
    enum { INFER, PREPARE, LAUNCH } aim;
    Signature signature;
    Queue queue;
    Recipe *recipe;
    Results *results;
    void *workspace;
} Run;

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

static bool fills(const BoundResult *result, const Buffer *buffer)
{
    int64_t count = 1, last = 0;
    for (int i = 0; i < result->rank; i++) {
        count *= result->sizes[i];
        last += (result->sizes[i] - 1) * result->strides[i];
    }
    return !result->byte_offset && count * DTYPES[result->dtype].size == buffer->bytes && (!count || last == count - 1);
}

/* Which item of its input a slot is; NONE if the input is no list. */
static int item_of(const Slot *slots, int slot)
{
    int item = NONE;
    while (slot - item - 2 >= 0 && slots[slot - item - 2].input == slots[slot].input)
        item++;
    return item;
}

static void give_tensor(Job *job, const Run *run, int index, int64_t *shape, void **addresses)
{
    const BoundResult *from = &run->recipe->results[index];
    const Buffer *buffer = &run->recipe->buffers[from->buffer];
    bz_result *result = &run->results->items[index];
    bz_tensor *tensor = &result->value.as.tensor;
    for (int i = 0; i < from->rank; i++) {
        shape[i] = from->sizes[i];
        shape[from->rank + i] = from->strides[i];
    }
    *tensor = (bz_tensor){NULL,
                          run->signature.device,
                          from->rank,
                          DTYPES[from->dtype].external,
                          shape,
                          shape + from->rank,
                          (uint64_t)from->byte_offset};
    if (buffer->kind == BUFFER_OUTPUT && buffer->slot == index && run->aim == LAUNCH)
        addresses[from->buffer] = allocate(job, run, (size_t)buffer->bytes, index, fills(from, buffer) ? tensor : NULL);
    tensor->data = addresses[from->buffer];
    result->owner = buffer->kind == BUFFER_OUTPUT ? buffer->slot : NONE;
    result->input = from->input;
    result->item = from->input == NONE ? NONE : item_of(run->signature.request.slots, buffer->slot);
}

/* The results with their memory; scalars get their values later. */
static void start_results(Job *job, Run *run, void **addresses)
{
    const Recipe *recipe = run->recipe;
    size_t words = 0, count = (size_t)recipe->result_count, inputs = run->call->input_count;
    for (size_t i = 0; i < count; i++)
        words += 2 * (size_t)recipe->results[i].rank;
    bool warns = recipe->uncompiled && *recipe->uncompiled && !atomic_exchange(&run->executable->warned, true);
    const char *warning = warns ? format(job, "using the interpreter, which is slow: %s", recipe->uncompiled) : "";
    Results *results = run->results =
        malloc(sizeof *results + count * sizeof(bz_result) + words * sizeof(int64_t) + inputs + strlen(warning) + 1);
    if (!results)
        fail(job, BZ_NO_MEMORY, "out of memory");
    int64_t *shape = (int64_t *)(results->items + count);
    bool *changed = memcpy(shape + words, recipe->changed, inputs);
    *results = (Results){{0, results->items, changed, (uint64_t)recipe->random_words,
                          warns ? memcpy(changed + inputs, warning, strlen(warning) + 1) : NULL},
                         run->call->allocator ? *run->call->allocator : (bz_allocator){0},
                         run->signature.device,
                         run->call->stream};
    for (int i = 0; i < recipe->result_count; i++, results->given.count++) {
        results->items[i] = (bz_result){{recipe->results[i].kind}, NONE, NONE, NONE};
        if (recipe->results[i].kind == BZ_TENSOR)
            give_tensor(job, run, i, shape, addresses);
        shape += (ptrdiff_t)2 * recipe->results[i].rank;
    }
}

static void give_scalars(const Run *run, const Number *numbers)
{
    for (int i = 0; i < run->recipe->result_count; i++) {
        const BoundResult *from = &run->recipe->results[i];
        bz_argument *value = &run->results->items[i].value;
        if (from->kind == BZ_BOOLEAN)
            value->as.boolean = numbers[from->parts[0]].integer;
        else if (from->kind == BZ_INT)
            value->as.integer = numbers[from->parts[0]].integer;
        for (int part = 0; from->kind >= BZ_DOUBLE && part <= (from->kind == BZ_COMPLEX); part++)
            value->as.parts[part] = numbers[from->parts[part]].real;
    }
}

static void **take_memory(Job *job, Run *run)
{
    const Recipe *recipe = run->recipe;
    void **addresses = NEW(job, void *, recipe->buffer_count);
    for (int i = 0; i < recipe->buffer_count; i++) {
        if (recipe->buffers[i].kind != BUFFER_INPUT)
            continue;
        const bz_tensor *tensor = &run->signature.request.slots[recipe->buffers[i].slot].argument->as.tensor;
        addresses[i] =
            tensor->data ? (char *)tensor->data + tensor->byte_offset + recipe->buffers[i].byte_offset : NULL;
    }
    start_results(job, run, addresses);
    run->workspace = recipe->workspace ? allocate(job, run, (size_t)recipe->workspace, NONE, NULL) : NULL;
    for (int i = 0; run->workspace && i < recipe->buffer_count; i++)
        if (recipe->buffers[i].kind == BUFFER_TEMPORARY)
            addresses[i] = (char *)run->workspace + recipe->buffers[i].byte_offset;
    return addresses;
}

/* Names the op and its line. `when` follows the cause. */
static void refuse_fault(Job *job, const bz_executable *executable, FaultReport fault, const char *when)
{
    if (!fault.origin)
        return;
    const Program *program = executable->resolved.program;
    int number = fault_statement(fault);
    if (number == NONE || number >= program->statements.count)
        fail(job, BZ_INVALID, "%s%s", fault_message(job, fault), when);
    const Statement *statement = &program->statements.items[number];
    set_error(&job->error, BZ_INVALID, "%s: %s%s", statement->op, fault_message(job, fault), when);
    fail_at(job, statement->line, statement->column, statement->source);
}

/* A call that a check refuses leaves the generator where it was. */
static const Number *take_numbers(Job *job, const Run *run)
{
    const Recipe *recipe = run->recipe;
    const bz_random *random = &run->call->random;
    Number *numbers = COPY(job, recipe->numbers.items, recipe->numbers.count), *slots = run->signature.scalars;
    uint64_t key[2] = {0};
    if (recipe->random_words && random->generator) {
        if (recipe->checks)
            refuse_fault(job, run->executable, compute_numbers(recipe, slots, numbers), "");
        generator_reserve(random->generator, (uint64_t)recipe->random_words, key);
    } else if (recipe->random_words && !random->key) {
        fail(job, BZ_INVALID, "the program draws random numbers, but the call gives no generator, key or state");
    }
    memcpy(&slots[SEED_SLOT], random->key ? random->key : key, sizeof key);
    refuse_fault(job, run->executable, compute_numbers(recipe, slots, numbers), "");
    return numbers;
}

static FaultReport *device_fault_report(Job *job, const Run *run)
{
    FaultReport *report = run->executable->fault;
    if (report)
        return report;
    FaultReport *fresh = run->signature.target->shared_report(&job->error);
    if (!fresh)
        fail_again(job);
    return atomic_compare_exchange_strong(&run->executable->fault, &report, fresh) ? fresh : report;
}

static void launch_stages(Job *job, const Run *run, void *const *addresses, const Number *numbers)
{
    const Recipe *recipe = run->recipe;
    const Target *target = run->signature.target;
    FaultReport own = {0}, *fault = recipe->faults && target->shared_report ? device_fault_report(job, run) : &own;
    uint64_t *arguments = NEW(job, uint64_t, recipe->most_arguments);
    for (const Stage *stage = recipe->stages.items; stage < END_OF(recipe->stages); stage++) {
        memcpy(arguments, stage->arguments, (size_t)stage->argument_count * sizeof *arguments);
        for (const Patch *patch = stage->patches.items; patch < END_OF(stage->patches); patch++)
            arguments[patch->place] =
                patch->kind == ARGUMENT_NODE
                    ? number_encode(numbers[patch->source], patch->dtype)
                    : (uintptr_t)(patch->kind == ARGUMENT_BUFFER ? addresses[patch->source] : fault);
        if (target->launch(&run->queue, &stage->launch, arguments, &job->error))
            fail_again(job);
        refuse_fault(job, run->executable, own, "");
    }
}

/* The interpreter runs on the host, so a GPU's buffers go there and back. */
static void interpret(Job *job, const Run *run, void *const *addresses)
{
    const Target *target = run->signature.target;
    const Graph *graph = design_start(job, run->executable, &run->signature, NULL)->bound.graph;
    bool away = run->signature.device.type != BZ_CPU, *written = NEW(job, bool, graph->buffers.count);
    void **copies = NEW(job, void *, graph->buffers.count);
    for (int i = 0; i < graph->buffers.count; i++)
        copies[i] = away ? NEW(job, char, graph->buffers.items[i].bytes) : addresses[i];
    for (int back = false; back <= true; back++) {
        for (int i = 0; away && i < graph->buffers.count; i++) {
            size_t bytes = (size_t)graph->buffers.items[i].bytes;
            if (bytes && (!back || written[i]) &&
                target->copy(&run->queue, back ? addresses[i] : copies[i], back ? copies[i] : addresses[i], bytes,
                             &job->error))
                fail_again(job);
        }
        if (target->synchronize(&run->queue, &job->error))
            fail_again(job);
        if (!back)
            refuse_fault(job, run->executable, graph_interpret(job, graph, copies, run->signature.scalars), "");
        for (int i = 0; i < graph->stores.count; i++)
            written[graph->stores.items[i].buffer] = true;
    }
}

static void perform(Job *job, void *context)
{
    Run *run = context;
    Signature signature = sign_call(job, run->executable, run->call, run->aim != LAUNCH);
    if (run->aim == INFER) {
        run->recipe = bare_recipe(job, run->executable, &signature);
        run->signature = signature;
        start_results(job, run, NEW(job, void *, run->recipe->buffer_count));
        give_scalars(run, run->recipe->numbers.items);
        return;
    }
    run->queue = (Queue){signature.device.index, run->call->stream};
    if (signature.target->enter(&run->queue, &job->error))
        fail_again(job);
    run->signature = signature;
    run->recipe = take_recipe(job, run->executable, run->call, &signature, &run->queue);
    if (run->aim == PREPARE)
        return;
    void **addresses = take_memory(job, run);
    const Number *numbers = take_numbers(job, run);
    give_scalars(run, numbers);
    if (run->recipe->uncompiled)
        interpret(job, run, addresses);
    else
        launch_stages(job, run, addresses, numbers);
}

static bz_status run_call(Run *run, bz_results **results, bz_error *error)
{
    _Alignas(16) char stack[STACK_BYTES];
    Job job;
    job_start(&job, stack, sizeof stack);
    bz_status status = job_run(&job, perform, run);
    release(run->results, run->workspace);
    if (results && !status)
        *results = &run->results->given;
    else if (run->results)
        bz_results_free(&run->results->given);
    release_recipe(run->recipe);
    if (run->signature.target)
        run->signature.target->leave(&run->queue);
    job_free(&job);
    return copy_error(error, &job.error);
}

static void take_late_fault(Job *job, void *context)
{
    bz_executable *executable = context;
    FaultReport *report = executable->fault, fault = {__atomic_exchange_n(&report->origin, 0, __ATOMIC_ACQUIRE)};
    fault.culprit = __atomic_load_n(&report->culprit, __ATOMIC_RELAXED);
    refuse_fault(job, executable, fault, ", in an earlier call's GPU kernel");
}

bz_status bz_check(bz_executable *executable, bz_error *error)
{
    FaultReport *report = executable->fault;
    if (!report || !__atomic_load_n(&report->origin, __ATOMIC_RELAXED))
        return BZ_OK;
    Job job = {0};
    job_run(&job, take_late_fault, executable);
    job_free(&job);
    return copy_error(error, &job.error);
}

bz_status bz_run(bz_executable *executable, const bz_call *call, bz_results **results, bz_error *error)
{
    if (results)
        *results = NULL;
    bz_status status = bz_check(executable, error);
    return status ? status : run_call(&(Run){executable, call, LAUNCH}, results, error);
}

bz_status bz_prepare(bz_executable *executable, const bz_call *call, bz_error *error)
{
    return run_call(&(Run){executable, call, PREPARE}, NULL, error);
}

bz_status bz_infer(bz_executable *executable, const bz_call *call, bz_results **results, bz_error *error)
{
    *results = NULL;
    return run_call(&(Run){executable, call, INFER}, results, error);
}
