#include "runtime/prepared.h"

#include <stdlib.h>
#include <string.h>

#include "base/integer.h"
#include "base/text.h"

typedef struct Writer {
    Prepared *prepared;
    const Compilation *compilation;
    const Signature *signature;
    void **codes;
    const char *uncompiled;
    const Graph *graph;
    int *numbers; /* by node: its place among the numbers, plus 1 */
} Writer;

static int number_of(Job *job, const Writer *writer, NodeId id)
{
    if (!writer->numbers[id]) {
        PUSH(job, writer->prepared->numbers, graph_note(writer->graph, id)->value);
        writer->numbers[id] = writer->prepared->numbers.count;
    }
    return writer->numbers[id] - 1;
}

/* Operands precede their users, so one sweep back finds the host's nodes that are needed, in reverse order. */
static void write_host_ops(Job *job, const Writer *writer)
{
    Prepared *prepared = writer->prepared;
    for (NodeId id = graph_size(writer->graph) - 1; id >= 0; id--) {
        const Node *node = graph_node(writer->graph, id);
        bool check = node->kind == NODE_POINTWISE && node->primitive == CHECK;
        if (graph_note(writer->graph, id)->tier != TIER_HOST || !(check || writer->numbers[id]))
            continue;
        HostOp op = {number_of(job, writer, id), node->kind == NODE_SCALAR ? (int)node->detail : NONE, node->primitive,
                     .to = node->dtype, .origin = check ? (uint64_t)node->detail : 0};
        for (int i = 2; i >= 0; i--) {
            op.operands[i] = node->operands[i] == NONE ? op.result : number_of(job, writer, node->operands[i]);
            op.from = node->operands[i] == NONE ? op.to : graph_dtype(writer->graph, node->operands[i]);
        }
        PUSH(job, prepared->host_ops, op);
        prepared->checks = prepared->checks || check;
    }
}

FaultReport compute_numbers(const Prepared *prepared, const Number *slots, Number *numbers)
{
    for (int i = prepared->host_ops.count - 1; i >= 0; i--) {
        const HostOp *op = &prepared->host_ops.items[i];
        Number operands[3] = {numbers[op->operands[0]], numbers[op->operands[1]], numbers[op->operands[2]]};
        if (op->origin && operands[1].integer)
            return (FaultReport){op->origin, operands[2].integer};
        numbers[op->result] =
            op->slot != NONE ? slots[op->slot] : primitive_evaluate(op->primitive, op->from, op->to, operands);
    }
    return (FaultReport){0};
}

static void write_step(Job *job, const Writer *writer, int index)
{
    Prepared *prepared = writer->prepared;
    const Step *planned = &writer->compilation->plan->steps.items[index];
    const Kernel *kernel = planned->kernel;
    PreparedStep step = {step_launch(planned, writer->codes[index]), NEW(job, uint64_t, kernel->arguments.count)};
    for (int i = 0; i < kernel->arguments.count; i++) {
        Argument argument = kernel->arguments.items[i];
        Patch patch = {argument.kind, i, (int)argument.value};
        if (argument.kind == ARGUMENT_HOST)
            patch = (Patch){argument.kind, i, number_of(job, writer, patch.source),
                            DTYPES[graph_dtype(writer->graph, patch.source)].wide};
        if (argument.kind != ARGUMENT_BITS)
            PUSH(job, step.patches, patch);
        step.arguments[i] = (uint64_t)argument.value;
        prepared->faults = prepared->faults || argument.kind == ARGUMENT_FAULT;
    }
    prepared->most_arguments = (int)larger(prepared->most_arguments, kernel->arguments.count);
    PUSH(job, prepared->steps, step);
}

static void write_prepared(Job *job, void *context)
{
    const Writer *writer = context;
    Prepared *prepared = writer->prepared;
    const BoundProgram *bound = &writer->compilation->bound;
    const Plan *plan = writer->compilation->plan;
    prepared->signature =
        job_copy(job, writer->signature->words, prepared->signature_bytes = writer->signature->bytes, 1);
    prepared->buffers = COPY(job, writer->graph->buffers.items, prepared->buffer_count = writer->graph->buffers.count);
    prepared->results = COPY(job, bound->results.items, prepared->result_count = bound->results.count);
    prepared->changed = COPY(job, bound->changed, writer->signature->request.input_count);
    prepared->random_words = bound->random_words;
    for (BoundResult *result = prepared->results; result < prepared->results + prepared->result_count; result++)
        for (int i = 0; result->kind > BZ_TENSOR && i <= (result->kind == BZ_COMPLEX); i++)
            result->parts[i] =
                number_of(job, writer, plan ? plan->fusion.renamed.items[result->parts[i]] : result->parts[i]);
    if (writer->codes) {
        prepared->workspace = plan->workspace;
        for (int i = 0; i < plan->steps.count; i++)
            write_step(job, writer, i);
    } else {
        prepared->uncompiled = format(job, "%s", writer->uncompiled);
    }
    write_host_ops(job, writer);
}

void release_prepared(Prepared *prepared)
{
    if (!prepared || atomic_fetch_sub(&prepared->users, 1) > 1)
        return;
    job_free(&prepared->job);
    free(prepared);
}

/* Moves the one with this signature to the front of its set, and gives it one more user. If there is none, `fresh`
 * goes there. */
static Prepared *promote(bz_executable *executable, const Signature *signature, Prepared *fresh)
{
    Prepared **set = executable->prepared[hash_bytes(signature->words, signature->bytes) % PREPARED_SETS],
             *found = fresh, *dropped = NULL;
    lock_take(LOCK_EXECUTABLE, executable);
    int way = 0;
    while (way < PREPARED_WAYS && !(set[way] && set[way]->signature_bytes == signature->bytes &&
                                    !memcmp(set[way]->signature, signature->words, signature->bytes)))
        way++;
    if (way < PREPARED_WAYS) {
        found = set[way];
        dropped = fresh;
    } else if (fresh) {
        dropped = set[--way];
    }
    if (found) {
        for (; way > 0; way--)
            set[way] = set[way - 1];
        set[0] = found;
        atomic_fetch_add(&found->users, 1);
    }
    lock_give(LOCK_EXECUTABLE, executable);
    release_prepared(dropped);
    return found;
}

static Prepared *make_prepared(Job *job, Writer *writer)
{
    writer->graph =
        writer->compilation->plan ? writer->compilation->plan->fusion.graph : writer->compilation->bound.graph;
    writer->numbers = NEW(job, int, graph_size(writer->graph));
    Prepared *prepared = writer->prepared = calloc(1, sizeof *prepared);
    if (!prepared)
        fail(job, BZ_NO_MEMORY, "out of memory");
    atomic_init(&prepared->users, 1);
    if (!job_run(&prepared->job, write_prepared, writer))
        return prepared;
    job->error = prepared->job.error;
    release_prepared(prepared);
    fail_again(job);
}

Prepared *bare_prepared(Job *job, const bz_executable *executable, const Signature *signature)
{
    return make_prepared(
        job,
        &(Writer){.compilation = compilation_start(job, executable, signature, NULL), signature, .uncompiled = ""});
}

Prepared *take_prepared(Job *job, bz_executable *executable, const bz_call *call, const Signature *signature,
                        const Queue *queue)
{
    Prepared *prepared = promote(executable, signature, NULL);
    if (prepared)
        return prepared;
    Compilation *compilation = compilation_start(job, executable, signature, NULL);
    note_pinned(executable, compilation->bound.pinned, signature->request.slot_count);
    Signature complete = sign_call(job, executable, call, true);
    Writer writer = {.compilation = compilation, .signature = &complete, .uncompiled = ""};
    /* An exported program that lacks a kernel, and a compiler, turns to its general kernels. */
    for (int general = false; general <= executable->imported && !writer.codes && !executable->options.interpret;
         general++) {
        compilation_plan(job, executable, compilation, general);
        tune_plan(job, executable, compilation, queue);
        writer.codes = find_codes(job, executable, compilation, compilation->plan->steps.items,
                                  compilation->plan->steps.count, queue);
        writer.uncompiled = job->error.message;
    }
    if (!writer.codes && signature->target->type != BZ_CPU && (!executable->imported || executable->options.interpret))
        fail(job, BZ_COMPILER, "%s",
             executable->options.interpret ? "the option interpret needs CPU tensors" : writer.uncompiled);
    return promote(executable, &complete, make_prepared(job, &writer));
}
