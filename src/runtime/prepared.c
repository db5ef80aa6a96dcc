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
    const Queue *queue;
    bool replays;
    const IntList *statements; /* of each step */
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

static PreparedStep launch_step(Job *job, const Writer *writer, const Step *planned, void *code)
{
    Prepared *prepared = writer->prepared;
    const Kernel *kernel = planned->kernel;
    PreparedStep step = {step_launch(planned, code), NEW(job, uint64_t, kernel->arguments.count)};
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
    return step;
}

static const Routine *copy_routine(Job *job, const Routine *from)
{
    Routine *routine = COPY(job, from, 1);
    routine->values = COPY(job, from->values, from->operand_count + from->result_count);
    return routine;
}

static PreparedStep call_step(Job *job, const Writer *writer, const Routine *routine)
{
    PreparedStep step = {.routine = copy_routine(job, routine)};
    if (routine->kind != CALLBACK && writer->compilation->target->libraries[routine->kind]->choose(
                                         writer->queue, routine, &step.algorithm, &job->error))
        fail_again(job);
    int64_t *bytes = &writer->prepared->library_workspace;
    *bytes = larger(*bytes,
                    step.algorithm.workspace_bytes ? (int64_t)step.algorithm.workspace_bytes + LIBRARY_ALIGNMENT : 0);
    return step;
}

static IntList copy_list(Job *job, IntList list)
{
    return (IntList){COPY(job, list.items, list.count), list.count, list.count};
}

/* An input is kept if it is written to or has a result in it. Those that overlap go together. */
static void write_spent_inputs(Job *job, const Writer *writer)
{
    Prepared *prepared = writer->prepared;
    const Request *request = &writer->signature->request;
    const Plan *plan = writer->compilation->plan;
    int *last = NEW(job, int, request->slot_count), kept = plan->steps.count; /* by slot */
    for (int i = 0; i < plan->steps.count; i++) {
        const IntList *drops = &plan->steps.items[i].drops;
        for (const int *buffer = drops->items; buffer < END_OF(*drops); buffer++)
            if (prepared->buffers[*buffer].kind == BUFFER_INPUT)
                last[prepared->buffers[*buffer].slot] = i;
            else
                PUSH(job, prepared->steps.items[i].drops, *buffer);
    }
    for (const BoundValue *result = prepared->results; result < prepared->results + prepared->result_count; result++)
        if (result->kind == BZ_TENSOR && prepared->buffers[result->buffer].kind == BUFFER_INPUT)
            last[prepared->buffers[result->buffer].slot] = kept;
    for (int i = 0; writer->graph->externs.count && i < request->slot_count; i++) {
        const Slot *slot = &request->slots[i];
        bool own = slot->input < request->input_count && (!i || slot[-1].input != slot->input);
        if (own && slot->argument->kind == BZ_TENSOR && !prepared->changed[slot->input] && last[slot->partner] < kept)
            PUSH(job, prepared->steps.items[last[slot->partner]].spent, slot->input);
    }
}

static void write_steps(Job *job, const Writer *writer)
{
    Prepared *prepared = writer->prepared;
    const Plan *plan = writer->compilation->plan;
    prepared->workspace = plan->workspace;
    for (int i = 0; i < plan->steps.count; i++) {
        const Step *planned = &plan->steps.items[i];
        PreparedStep step = planned->call ? call_step(job, writer, planned->call->routine)
                                          : launch_step(job, writer, planned, writer->codes[i]);
        step.statements = copy_list(job, writer->statements[i]);
        step.takes = copy_list(job, planned->takes);
        PUSH(job, prepared->steps, step);
    }
    write_spent_inputs(job, writer);
}

static bool fills(const BoundValue *tensor, const Buffer *buffer)
{
    int64_t count = 1, last = 0;
    for (int i = 0; i < tensor->rank; i++) {
        count *= tensor->sizes[i];
        last += (tensor->sizes[i] - 1) * tensor->strides[i];
    }
    return !tensor->byte_offset && count * DTYPES[tensor->dtype].size == buffer->bytes && (!count || last == count - 1);
}

/* An allocator that makes arrays need then make no view: of a buffer's first result, or of a callback's operand. */
static void write_layouts(Job *job, const Writer *writer)
{
    Prepared *prepared = writer->prepared;
    prepared->layouts = NEW(job, const BoundValue *, prepared->buffer_count);
    for (int i = 0; i < prepared->buffer_count; i++) {
        const Buffer *buffer = &prepared->buffers[i];
        if (buffer->kind == BUFFER_OUTPUT && fills(&prepared->results[buffer->slot], buffer))
            prepared->layouts[i] = &prepared->results[buffer->slot];
    }
    for (const Extern *call = writer->graph->externs.items; call < END_OF(writer->graph->externs); call++) {
        for (int i = 0; call->is_callback && i < call->routine->operand_count; i++) {
            BoundValue layout = call->routine->values[i];
            const Buffer *buffer = &prepared->buffers[layout.buffer];
            int size = DTYPES[layout.dtype].size;
            if (buffer->kind != BUFFER_TEMPORARY || prepared->layouts[layout.buffer] || buffer->bytes % size)
                continue;
            if (!fills(&layout, buffer))
                layout = (BoundValue){BZ_TENSOR, layout.dtype, 1, {buffer->bytes / size}, {1}, layout.buffer};
            prepared->layouts[layout.buffer] = COPY(job, &layout, 1);
        }
    }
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
    prepared->random_words = prepared->first_words = bound->random_words;
    prepared->slot_count = FIRST_SLOT + 2 * (writer->signature->request.slot_count + writer->graph->externs.count);
    write_layouts(job, writer);
    for (BoundValue *result = prepared->results; result < prepared->results + prepared->result_count; result++)
        for (int i = 0; result->kind > BZ_TENSOR && i <= (result->kind == BZ_COMPLEX); i++)
            result->parts[i] =
                number_of(job, writer, plan ? plan->fusion.renamed.items[result->parts[i]] : result->parts[i]);
    for (const Extern *call = writer->graph->externs.items; call < END_OF(writer->graph->externs); call++)
        prepared->random_words += call->routine->words;
    if (writer->codes)
        write_steps(job, writer);
    else
        prepared->uncompiled = format(job, "%s", writer->uncompiled);
    write_host_ops(job, writer);
    for (int kind = LIBRARY_KINDS - 1; kind >= 0; kind--)
        if (writer->compilation->libraries.lacked >> kind & 1)
            prepared->lacked = writer->compilation->target->libraries[kind]->absence;
    prepared->recorder = writer->replays && writer->codes ? writer->compilation->target->recorder : NULL;
    for (int i = 0; prepared->recorder && i < REPLAYS; i++)
        prepared->replays[i].words = NEW(job, uint64_t, replay_word_count(prepared));
}

void release_prepared(Prepared *prepared)
{
    if (!prepared || atomic_fetch_sub(&prepared->users, 1) > 1)
        return;
    for (int i = 0; i < REPLAYS; i++)
        if (prepared->replays[i].recording)
            prepared->recorder->forget(prepared->replays[i].recording);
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
    const Plan *plan = writer->compilation->plan;
    IntList *statements = NEW(job, IntList, writer->codes ? plan->steps.count : 0);
    for (int i = 0; writer->codes && i < plan->steps.count; i++)
        statements[i] = step_statements(plan, &plan->steps.items[i]);
    writer->statements = statements;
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
        &(Writer){.compilation = compilation_start(job, executable, signature, NULL, 0), signature, .uncompiled = ""});
}

/* A model that lacks a few kernels, and a compiler, takes general ones for those steps alone. */
static void **codes_for(Job *job, bz_executable *executable, const Compilation *compilation, const Queue *queue)
{
    Plan *plan = compilation->plan;
    void **codes = find_codes(job, executable, compilation, plan->steps.items, plan->steps.count, queue);
    if (codes || !executable->cargo->imported || !executable->cargo->held.count)
        return codes;
    for (Step *step = plan->steps.items; step < END_OF(plan->steps); step++) {
        const Kernel *general = step->call || has_code(executable, compilation->target, step->kernel, queue)
                                    ? NULL
                                    : general_kernel(plan, step);
        step->kernel = general ? general : step->kernel;
    }
    return find_codes(job, executable, compilation, plan->steps.items, plan->steps.count, queue);
}

Prepared *take_prepared(Job *job, bz_executable *executable, const bz_call *call, const Signature *signature,
                        const Queue *queue)
{
    Prepared *prepared = promote(executable, signature, NULL);
    if (prepared)
        return prepared;
    Compilation *compilation = compilation_start(job, executable, signature, NULL, ALL_LIBRARIES);
    note_pinned(executable, compilation->bound.pinned, signature->request.slot_count);
    Signature complete = sign_call(job, executable, call, true);
    Writer writer = {.compilation = compilation,
                     .signature = &complete,
                     .queue = queue,
                     .replays = executable->options.cudagraphs && !executable->resolved.calls_back,
                     .uncompiled = ""};
    /* An exported program that lacks a kernel, and a compiler, tries the choices for larger and for smaller sizes. It
     * then turns to its general kernels. */
    const double usual = compilation->machine.launch_time, launch_times[] = {usual, usual / 16, usual * 16, usual};
    int attempts = executable->options.interpret ? 0 : executable->cargo->imported ? LENGTH(launch_times) : 1;
    for (int attempt = 0; attempt < attempts && !writer.codes; attempt++) {
        compilation->machine.launch_time = launch_times[attempt];
        compilation_plan(job, executable, compilation, attempt == LENGTH(launch_times) - 1);
        tune_plan(job, executable, compilation, queue);
        writer.codes = codes_for(job, executable, compilation, queue);
        writer.uncompiled = job->error.message;
    }
    if (!writer.codes && compilation->libraries.used) /* the interpreter has none */
        writer.compilation = compilation_start(job, executable, signature, NULL, 0);
    if (!writer.codes && signature->target->type != BZ_CPU &&
        (!executable->cargo->imported || executable->options.interpret || executable->resolved.calls_back))
        fail(job, BZ_COMPILER, "%s",
             executable->options.interpret ? "the option interpret needs CPU tensors" : writer.uncompiled);
    if (writer.codes && !executable->options.tune && !executable->cargo->imported)
        prepare_for_growth(job, executable, compilation, queue);
    return promote(executable, &complete, make_prepared(job, &writer));
}
