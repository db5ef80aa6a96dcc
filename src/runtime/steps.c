/* Takes a prepared plan's steps: launches, libraries' routines and callbacks, with the memory and the draws that each
 * needs. */
#include <string.h>

#include "graph/interpret.h"
#include "runtime/generator.h"
#include "runtime/run.h"

enum { ANNOUNCED_OPS = 8 };

void refuse_fault(Job *job, const bz_executable *executable, FaultReport fault, const char *when)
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

/* ---- Draws and numbers ---- */

/* Puts the key of the next `words` in a slot and the one after it. */
static void take_key(Job *job, Run *run, int slot, int64_t words)
{
    if (words && run->host.reserve && !run->host.reserve(run->host.context, (uint64_t)words, run->key))
        fail(job, BZ_INVALID, "the host could not reserve random numbers");
    memcpy(&run->slots[slot], run->key, sizeof run->key);
    run->key[1] += (uint64_t)words;
    refuse_fault(job, run->executable, compute_numbers(run->prepared, run->slots, run->numbers), "");
}

/* A call that a check refuses leaves the generator where it was. */
void take_numbers(Job *job, Run *run)
{
    const Prepared *prepared = run->prepared;
    const bz_random *random = &run->call->random;
    run->numbers = COPY(job, prepared->numbers.items, prepared->numbers.count);
    run->slots = NEW(job, Number, prepared->slot_count);
    memcpy(run->slots, run->signature.scalars,
           (size_t)(FIRST_SLOT + 2 * run->signature.request.slot_count) * sizeof(Number));
    if (prepared->random_words && prepared->checks)
        refuse_fault(job, run->executable, compute_numbers(prepared, run->slots, run->numbers), "");
    if (random->key)
        memcpy(run->key, random->key, sizeof run->key);
    else if (prepared->random_words && !run->host.reserve && random->generator)
        generator_reserve(random->generator, (uint64_t)prepared->random_words, run->key);
    else if (prepared->random_words && !run->host.reserve)
        fail(job, BZ_INVALID, "the program draws random numbers, but the call gives no generator, key or state");
    take_key(job, run, SEED_SLOT, prepared->first_words);
}

/* ---- Steps ---- */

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

static void launch(Job *job, const Run *run, const Queue *queue, const PreparedStep *step, uint64_t *arguments)
{
    const Target *target = run->signature.target;
    FaultReport own = {0},
                *fault = run->prepared->faults && target->shared_report ? device_fault_report(job, run) : &own;
    memcpy(arguments, step->arguments, (size_t)step->launch.argument_count * sizeof *arguments);
    for (const Patch *patch = step->patches.items; patch < END_OF(step->patches); patch++)
        arguments[patch->place] =
            patch->kind == ARGUMENT_HOST
                ? number_encode(run->numbers[patch->source], patch->dtype)
                : (uintptr_t)(patch->kind == ARGUMENT_BUFFER ? run->addresses[patch->source] : fault);
    if (target->launch(queue, &step->launch, arguments, &job->error))
        fail_again(job);
    refuse_fault(job, run->executable, own, "");
}

static void call_library(Job *job, const Run *run, const Queue *queue, const PreparedStep *step)
{
    const Routine *routine = step->routine;
    void *operands[ADDEND + 1] = {0}, *result = run->addresses[routine->values[routine->operand_count].buffer];
    for (int i = 0; i < routine->operand_count; i++)
        operands[i] = (char *)run->addresses[routine->values[i].buffer] + routine->values[i].byte_offset;
    char *workspace = step->algorithm.workspace_bytes ? (char *)run->workspace + run->prepared->workspace : NULL;
    workspace = workspace ? workspace + -(uintptr_t)workspace % LIBRARY_ALIGNMENT : NULL;
    if (run->signature.target->libraries[routine->kind]->run(queue, routine, &step->algorithm, operands, result,
                                                             workspace, &job->error))
        fail_again(job);
}

static void call_back(Job *job, void *context, const Routine *routine)
{
    Run *run = context;
    int count = routine->operand_count + routine->result_count;
    bz_result *values = NEW(job, bz_result, count);
    for (int i = 0; i < count; i++)
        values[i] = tensor_as_given(run, &routine->values[i]);
    bool done = run->host.call(run->host.context, routine->number, values, (size_t)routine->operand_count,
                               values + routine->operand_count, (size_t)routine->result_count);
    bool usable = true;
    for (int i = routine->operand_count; i < count; i++) {
        int buffer = routine->values[i].buffer;
        void *memory = run->addresses[buffer] = values[i].value.as.tensor.data;
        run->held[buffer] = true;
        usable = usable && (memory || !run->prepared->buffers[buffer].bytes) && (uintptr_t)memory % 16 == 0;
    }
    if (!done || !usable) {
        const Statement *statement = &run->executable->resolved.program->statements.items[routine->statement];
        set_error(&job->error, BZ_INVALID, "callback %lld %s", (long long)routine->number,
                  done ? "gave a result with no memory, or not aligned to 16 bytes" : "failed");
        fail_at(job, statement->line, statement->column, statement->source);
    }
    if (routine->key_slot)
        take_key(job, run, routine->key_slot, routine->words);
}

/* The distinct names of its ops, without their namespace. */
static const char *ops_of(Job *job, const Run *run, const PreparedStep *step)
{
    Text text = {.job = job};
    Interner seen = {0};
    text_print(&text, "%s", "");
    for (int i = 0; i < step->statements.count && seen.entries.count <= ANNOUNCED_OPS; i++) {
        const char *name = run->executable->resolved.program->statements.items[step->statements.items[i]].op;
        name = strrchr(name, ':') ? strrchr(name, ':') + 1 : name;
        int known = seen.entries.count;
        if (intern(job, &seen, name, strlen(name)) == known)
            text_print(&text, "%s%s", known ? ", " : "", known < ANNOUNCED_OPS ? name : "...");
    }
    return text.bytes;
}

void take_steps(Job *job, Run *run, const Queue *queue)
{
    const Prepared *prepared = run->prepared;
    const bz_host *host = &run->host;
    uint64_t *arguments = NEW(job, uint64_t, prepared->most_arguments);
    for (const PreparedStep *step = prepared->steps.items; step < END_OF(prepared->steps); step++) {
        for (int i = 0; i < step->takes.count; i++)
            take_buffer(job, run, step->takes.items[i]);
        bool own = !step->routine || step->routine->kind != CALLBACK;
        if (own && host->announce)
            host->announce(host->context, ops_of(job, run, step));
        if (!own)
            call_back(job, run, step->routine);
        else if (step->routine)
            call_library(job, run, queue, step);
        else
            launch(job, run, queue, step, arguments);
        if (own && host->announce)
            host->announce(host->context, NULL);
        for (int i = 0; i < step->drops.count; i++)
            drop_buffer(run, step->drops.items[i]);
        for (int i = 0; host->let_go && i < step->spent.count; i++)
            if (step->spent.items[i] < (int)run->call->input_count)
                host->let_go(host->context, step->spent.items[i], NONE);
    }
}

/* ---- Without kernels ---- */

/* Between a GPU's buffers and the host's copies. */
static void move_buffers(Job *job, const Run *run, const Graph *graph, void *const *copies, bool back)
{
    const Target *target = run->signature.target;
    bool *written = NEW(job, bool, graph->buffers.count);
    for (int i = 0; i < graph->stores.count; i++)
        written[graph->stores.items[i].buffer] = true;
    for (int i = 0; i < graph->buffers.count; i++) {
        size_t bytes = (size_t)graph->buffers.items[i].bytes;
        if (bytes && (!back || written[i]) &&
            target->copy(&run->queue, back ? run->addresses[i] : copies[i], back ? copies[i] : run->addresses[i], bytes,
                         &job->error))
            fail_again(job);
    }
    if (target->synchronize(&run->queue, &job->error))
        fail_again(job);
}

void interpret(Job *job, Run *run)
{
    const Graph *graph = compilation_start(job, run->executable, &run->signature, NULL, 0)->bound.graph;
    bool away = run->signature.device.type != BZ_CPU;
    void **buffers = away ? NEW(job, void *, graph->buffers.count) : run->addresses;
    for (int i = 0; i < graph->buffers.count; i++) {
        if (graph->buffers.items[i].kind != BUFFER_INPUT)
            take_buffer(job, run, i);
        buffers[i] = away ? NEW(job, char, graph->buffers.items[i].bytes) : buffers[i];
    }
    if (away)
        move_buffers(job, run, graph, buffers, false);
    refuse_fault(job, run->executable,
                 graph_interpret(job, graph, buffers, run->slots, &(ExternCaller){call_back, run}), "");
    if (away)
        move_buffers(job, run, graph, buffers, true);
}
