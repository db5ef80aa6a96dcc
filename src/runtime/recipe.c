#include "runtime/recipe.h"

#include <stdlib.h>
#include <string.h>

#include "base/integer.h"
#include "base/text.h"

typedef struct Writer {
    Recipe *recipe;
    const Design *design;
    const Signature *signature;
    void **codes;
    const char *uncompiled;
    const Graph *graph;
    int *numbers; /* by node: its place among the recipe's numbers, plus 1 */
} Writer;

static int number_of(Job *job, const Writer *writer, NodeId id)
{
    if (!writer->numbers[id]) {
        PUSH(job, writer->recipe->numbers, graph_note(writer->graph, id)->value);
        writer->numbers[id] = writer->recipe->numbers.count;
    }
    return writer->numbers[id] - 1;
}

/* Operands precede their users, so one sweep back finds the host's nodes that are needed, in reverse order. */
static void write_steps(Job *job, const Writer *writer)
{
    Recipe *recipe = writer->recipe;
    for (NodeId id = graph_size(writer->graph) - 1; id >= 0; id--) {
        const Node *node = graph_node(writer->graph, id);
        bool check = node->kind == NODE_POINTWISE && node->primitive == CHECK;
        if (graph_note(writer->graph, id)->tier != TIER_HOST || !(check || writer->numbers[id]))
            continue;
        Step step = {number_of(job, writer, id), node->kind == NODE_SCALAR ? (int)node->detail : NONE, node->primitive,
                     .to = node->dtype, .origin = check ? (uint64_t)node->detail : 0};
        for (int i = 2; i >= 0; i--) {
            step.operands[i] = node->operands[i] == NONE ? step.result : number_of(job, writer, node->operands[i]);
            step.from = node->operands[i] == NONE ? step.to : graph_dtype(writer->graph, node->operands[i]);
        }
        PUSH(job, recipe->steps, step);
        recipe->checks = recipe->checks || check;
    }
}

FaultReport compute_numbers(const Recipe *recipe, const Number *slots, Number *numbers)
{
    for (int i = recipe->steps.count - 1; i >= 0; i--) {
        const Step *step = &recipe->steps.items[i];
        Number operands[3] = {numbers[step->operands[0]], numbers[step->operands[1]], numbers[step->operands[2]]};
        if (step->origin && operands[1].integer)
            return (FaultReport){step->origin, operands[2].integer};
        numbers[step->result] = step->slot != NONE
                                    ? slots[step->slot]
                                    : primitive_evaluate(step->primitive, step->from, step->to, operands);
    }
    return (FaultReport){0};
}

static void write_stage(Job *job, const Writer *writer, int index)
{
    Recipe *recipe = writer->recipe;
    const Plan *plan = writer->design->plan;
    const Kernel *kernel = writer->design->kernels[index];
    Stage stage = {{writer->codes[index], kernel->shape, kernel->blocks, kernel->scratch_bytes,
                    group_time(plan, &plan->groups.items[index])},
                   NEW(job, uint64_t, kernel->arguments.count),
                   kernel->arguments.count};
    for (int i = 0; i < kernel->arguments.count; i++) {
        Argument argument = kernel->arguments.items[i];
        Patch patch = {argument.kind, i, (int)argument.value};
        if (argument.kind == ARGUMENT_NODE)
            patch = (Patch){argument.kind, i, number_of(job, writer, patch.source),
                            DTYPES[graph_dtype(writer->graph, patch.source)].wide};
        if (argument.kind != ARGUMENT_BITS)
            PUSH(job, stage.patches, patch);
        stage.arguments[i] = (uint64_t)argument.value;
        recipe->faults = recipe->faults || argument.kind == ARGUMENT_FAULT;
    }
    recipe->most_arguments = (int)larger(recipe->most_arguments, stage.argument_count);
    PUSH(job, recipe->stages, stage);
}

static void write_recipe(Job *job, void *context)
{
    const Writer *writer = context;
    Recipe *recipe = writer->recipe;
    const BoundProgram *bound = &writer->design->bound;
    const Plan *plan = writer->design->plan;
    recipe->signature = job_copy(job, writer->signature->words, recipe->signature_bytes = writer->signature->bytes, 1);
    recipe->buffers = COPY(job, writer->graph->buffers.items, recipe->buffer_count = writer->graph->buffers.count);
    recipe->results = COPY(job, bound->results.items, recipe->result_count = bound->results.count);
    recipe->changed = COPY(job, bound->changed, writer->signature->request.input_count);
    recipe->random_words = bound->random_words;
    for (BoundResult *result = recipe->results; result < recipe->results + recipe->result_count; result++)
        for (int i = 0; result->kind > BZ_TENSOR && i <= (result->kind == BZ_COMPLEX); i++)
            result->parts[i] = number_of(job, writer, plan ? plan->renamed.items[result->parts[i]] : result->parts[i]);
    if (writer->codes) {
        recipe->workspace = plan->workspace;
        for (int i = 0; i < plan->groups.count; i++)
            write_stage(job, writer, i);
    } else {
        recipe->uncompiled = format(job, "%s", writer->uncompiled);
    }
    write_steps(job, writer);
}

void release_recipe(Recipe *recipe)
{
    if (!recipe || atomic_fetch_sub(&recipe->users, 1) > 1)
        return;
    job_free(&recipe->job);
    free(recipe);
}

/* Moves the recipe with this signature to the front of its set, and gives it one more user. If there is none, `fresh`
 * goes there. */
static Recipe *promote(bz_executable *executable, const Signature *signature, Recipe *fresh)
{
    Recipe **set = executable->recipes[hash_bytes(signature->words, signature->bytes) % RECIPE_SETS], *found = fresh,
           *dropped = NULL;
    lock_take(LOCK_EXECUTABLE, executable);
    int way = 0;
    while (way < RECIPE_WAYS && !(set[way] && set[way]->signature_bytes == signature->bytes &&
                                  !memcmp(set[way]->signature, signature->words, signature->bytes)))
        way++;
    if (way < RECIPE_WAYS) {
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
    release_recipe(dropped);
    return found;
}

static Recipe *make_recipe(Job *job, Writer *writer)
{
    writer->graph = writer->design->plan ? writer->design->plan->graph : writer->design->bound.graph;
    writer->numbers = NEW(job, int, graph_size(writer->graph));
    Recipe *recipe = writer->recipe = calloc(1, sizeof *recipe);
    if (!recipe)
        fail(job, BZ_NO_MEMORY, "out of memory");
    atomic_init(&recipe->users, 1);
    if (!job_run(&recipe->job, write_recipe, writer))
        return recipe;
    job->error = recipe->job.error;
    release_recipe(recipe);
    fail_again(job);
}

Recipe *bare_recipe(Job *job, const bz_executable *executable, const Signature *signature)
{
    return make_recipe(
        job, &(Writer){.design = design_start(job, executable, signature, NULL), signature, .uncompiled = ""});
}

Recipe *take_recipe(Job *job, bz_executable *executable, const bz_call *call, const Signature *signature,
                    const Queue *queue)
{
    Recipe *recipe = promote(executable, signature, NULL);
    if (recipe)
        return recipe;
    Design *design = design_start(job, executable, signature, NULL);
    note_pinned(executable, design->bound.pinned, signature->request.slot_count);
    Signature complete = sign_call(job, executable, call, true);
    Writer writer = {.design = design, .signature = &complete, .uncompiled = ""};
    /* An exported program that lacks a kernel, and a compiler, turns to its general kernels. */
    for (int general = false; general <= executable->imported && !writer.codes && !executable->options.interpret;
         general++) {
        design_kernels(job, executable, design, general);
        tune_design(job, executable, design, signature->target, queue);
        writer.codes = find_codes(job, executable, design, signature->target, queue);
        writer.uncompiled = job->error.message;
    }
    if (!writer.codes && design->machine.threaded && (!executable->imported || executable->options.interpret))
        fail(job, BZ_COMPILER, "%s",
             executable->options.interpret ? "the option interpret needs CPU tensors" : writer.uncompiled);
    return promote(executable, &complete, make_recipe(job, &writer));
}
