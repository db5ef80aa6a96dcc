/* Tells what a call would do: as text, JSON, a Graphviz picture, the kernels' source, or every stage. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "graph/dump.h"
#include "runtime/executable.h"

typedef LIST(const char *) Strings;

/* A value that one kernel takes from an earlier one. */
typedef struct Cut {
    int from;
    const char *value, *stored, *apart; /* why it is stored; why the kernels stay apart */
} Cut;

typedef struct Summary {
    Strings ops, reads, writes;
    LIST(Cut) cuts;
    const char *schedule, *family;
    int groups;
    Cost cost;
    double time;
} Summary;

static bool is_new(Job *job, Interner *seen, int buffer, bool written)
{
    int known = seen->entries.count;
    return intern(job, seen, (int[]){buffer, written}, 2 * sizeof(int)) == known;
}

static void add_buffers(const Plan *plan, const Member *member, Interner *seen, Summary *summary)
{
    const Fusion *fusion = &plan->fusion;
    Job *job = fusion->job;
    if (member->buffer != NONE && is_new(job, seen, member->buffer, true))
        PUSH(job, summary->writes, buffer_name(fusion->graph, member->buffer));
    for (const Access *access = member->accesses.items; access < END_OF(member->accesses); access++) {
        const Member *producer = access->producer == NONE ? NULL : &fusion->members.items[access->producer];
        int buffer = producer ? producer->buffer : (int)graph_node(fusion->graph, access->node)->detail;
        bool is_held = producer && plan->scheduled[producer->group].step == plan->scheduled[member->group].step;
        if (is_held || !access_loads(fusion, member, access) || !is_new(job, seen, buffer, false))
            continue;
        PUSH(job, summary->reads, buffer_name(fusion->graph, buffer));
        if (producer)
            PUSH(job, summary->cuts,
                 (Cut){plan->scheduled[producer->group].step, buffer_name(fusion->graph, buffer), producer->reason,
                       access->refusal ? access->refusal : "they were not merged"});
    }
}

static Summary summarise_call(const Graph *graph, const Extern *call)
{
    Job *job = graph->job;
    static const char *const FAMILIES[] = {
        [LIBRARY_PRODUCT] = "product", [LIBRARY_CONVOLUTION] = "convolution", [CALLBACK] = "callback"};
    const Routine *routine = call->routine;
    const Product *product = &routine->product;
    Summary summary = {.family = FAMILIES[routine->kind], .groups = 1};
    summary.schedule =
        routine->kind == CALLBACK ? format(job, "callback %" PRId64, routine->number)
        : routine->kind == LIBRARY_CONVOLUTION
            ? format(job, "convolution: %" PRId64 " filters of %" PRId64 "x%" PRId64, routine->values[1].sizes[0],
                     routine->values[1].sizes[2], routine->values[1].sizes[3])
            : format(job, "product: %" PRId64 " of %" PRId64 "x%" PRId64 " by %" PRId64 "x%" PRId64, product->batches,
                     product->rows, product->depth, product->depth, product->columns);
    for (int i = 0; i < call->reads.count + call->makes.count; i++) {
        bool reads = i < call->reads.count;
        int buffer = reads ? call->reads.items[i] : call->makes.items[i - call->reads.count];
        Strings *names = reads ? &summary.reads : &summary.writes;
        PUSH(job, *names, buffer_name(graph, buffer));
        summary.cost.bytes += (double)graph->buffers.items[buffer].bytes;
    }
    return summary;
}

static Summary summarise_kernel(const Plan *plan, const Step *step)
{
    const Fusion *fusion = &plan->fusion;
    const Schedule *schedule = &plan->scheduled[step->groups.items[step->prologues]].schedule;
    Summary summary = {.schedule = schedule_text(fusion->job, schedule),
                       STYLE_NAMES[schedule->style],
                       step->groups.count,
                       {.kernels = 1}};
    Interner seen = {0};
    for (const int *number = step->groups.items; number < END_OF(step->groups); number++) {
        const Group *group = &fusion->groups.items[*number];
        Cost cost = group_cost(fusion, group);
        summary.cost.bytes += cost.bytes;
        summary.cost.instructions += cost.instructions;
        summary.cost.efficiency = fmin(1, summary.cost.efficiency + cost.efficiency);
        for (int i = 0; i < group->members.count; i++)
            add_buffers(plan, member_of(fusion, group, i), &seen, &summary);
    }
    summary.time = cost_time(fusion->machine, summary.cost);
    return summary;
}

static Summary summarise(const Plan *plan, const Program *program, const Step *step)
{
    Summary summary = step->call ? summarise_call(plan->fusion.graph, step->call) : summarise_kernel(plan, step);
    IntList statements = step_statements(plan, step);
    for (int i = 0; i < statements.count; i++)
        PUSH(plan->fusion.job, summary.ops, program->statements.items[statements.items[i]].op);
    return summary;
}

/* `quoted`: as JSON and Graphviz write strings. Names hold no quote or backslash (is_name_byte). */
static void print_strings(Text *text, const char *before, Strings strings, bool quoted, const char *after)
{
    text_print(text, "%s", before);
    for (int i = 0; i < strings.count; i++)
        text_print(text, quoted ? "%s\"%s\"" : "%s%s", i ? ", " : "", strings.items[i]);
    text_print(text, "%s", after);
}

static void print_plain(Text *text, int index, const Kernel *kernel, const Summary *summary)
{
    text_print(text, "%s %d: %s\n", kernel->blocks ? "kernel" : "call", index, summary->schedule);
    print_strings(text, "  ops:    ", summary->ops, false, "\n");
    print_strings(text, "  reads:  ", summary->reads, false, "\n");
    print_strings(text, "  writes: ", summary->writes, false, "\n");
    if (!kernel->blocks)
        return;
    text_print(text, "  moves:  %.0f bytes, in %" PRId64 " block%s", summary->cost.bytes, kernel->blocks,
               kernel->blocks == 1 ? "" : "s");
    text_print(text, summary->groups > 1 ? ", for %d groups\n" : "\n", summary->groups);
    text_print(text,
               "  cost:   as of moving %.0f bytes: a launch, those, and %.0f instructions, at %.0f%% of the machine\n",
               summary->time, summary->cost.instructions, 100 * summary->cost.efficiency);
    for (const Cut *cut = summary->cuts.items; cut < END_OF(summary->cuts); cut++)
        text_print(text, "  cut:    %s, from kernel %d (%s): %s\n", cut->value, cut->from, cut->stored, cut->apart);
}

static void print_json(Text *text, int index, const Kernel *kernel, const Summary *summary)
{
    text_print(text, "%s\n  {\"family\": \"%s\", \"schedule\": \"%s\",\n", index ? "," : "", summary->family,
               summary->schedule);
    print_strings(text, "   \"ops\": [", summary->ops, true, "],\n");
    print_strings(text, "   \"reads\": [", summary->reads, true, "],");
    print_strings(text, " \"writes\": [", summary->writes, true, "],\n");
    text_print(text,
               "   \"groups\": %d, \"cost\": %.0f, \"bytes\": %.0f, \"blocks\": %" PRId64
               ", \"threads\": %d, \"shared_bytes\": %" PRId64 ",\n   \"cuts\": [",
               summary->groups, summary->time, summary->cost.bytes, kernel->blocks, kernel->shape.threads,
               kernel->scratch_bytes);
    for (const Cut *cut = summary->cuts.items; cut < END_OF(summary->cuts); cut++)
        text_print(text, "%s{\"value\": \"%s\", \"kernel\": %d, \"stored\": \"%s\", \"reason\": \"%s\"}",
                   cut > summary->cuts.items ? ", " : "", cut->value, cut->from, cut->stored, cut->apart);
    text_print(text, "]}");
}

static void print_dot(Text *text, int index, const Kernel *kernel, const Summary *summary)
{
    text_print(text, "  %d [shape=box, style=\"rounded,filled\", label=\"%s kernel, %.0f bytes", index, summary->family,
               summary->cost.bytes);
    (void)kernel;
    for (int i = 0; i < summary->ops.count; i++)
        text_print(text, "\\n%s", summary->ops.items[i]);
    text_print(text, "\"]\n");
    for (int i = 0; i < summary->reads.count; i++) {
        text_print(text, "  \"%%%s\" -> %d", summary->reads.items[i], index);
        for (const Cut *cut = summary->cuts.items; cut < END_OF(summary->cuts); cut++)
            if (!strcmp(cut->value, summary->reads.items[i]))
                text_print(text, " [label=\" %s\"]", cut->apart);
        text_print(text, "\n");
    }
    for (int i = 0; i < summary->writes.count; i++)
        text_print(text, "  %d -> \"%%%s\"\n", index, summary->writes.items[i]);
}

typedef struct Question {
    bz_executable *executable;
    const bz_call *call;
    bz_report report;
} Question;

static void describe(Text *text, const void *context)
{
    const Question *question = context;
    bz_report report = question->report;
    if ((unsigned)report > BZ_PASSES)
        fail(text->job, BZ_INVALID, "there is no report %d", report);
    Signature signature = sign_call(text->job, question->executable, question->call, true);
    Compilation *compilation = compilation_start(text->job, question->executable, &signature, NULL, ALL_LIBRARIES);
    compilation_plan(text->job, question->executable, compilation, false);
    tune_plan(text->job, question->executable, compilation, NULL);
    const Plan *plan = compilation->plan;
    if (report == BZ_PASSES) {
        plan_dump(text, plan);
        return;
    }
    int calls = plan->fusion.graph->externs.count, kernels = plan->steps.count - calls;
    if (report == BZ_EXPLAIN)
        text_print(text, "%d kernel%s%s for %s, %" PRId64 " bytes of temporaries\n", kernels, kernels == 1 ? "" : "s",
                   calls ? format(text->job, " and %d extern call%s", calls, calls == 1 ? "" : "s") : "",
                   compilation->machine.name, plan->peak);
    else if (report == BZ_EXPLAIN_JSON)
        text_print(text, "{\"target\": \"%s\", \"temporary_bytes\": %" PRId64 ", \"kernels\": [",
                   compilation->machine.name, plan->peak);
    else if (report == BZ_EXPLAIN_DOT)
        text_print(text, "digraph plan {\n  node [shape=plaintext]\n");
    for (int i = 0; i < plan->steps.count; i++) {
        const Step *step = &plan->steps.items[i];
        Summary summary = summarise(plan, question->executable->resolved.program, step);
        if (report == BZ_SOURCE && !step->call)
            text_print(text, "/* ==== kernel %d: %s ==== */\n%s\n", i, summary.schedule,
                       compilation_source(compilation, step->kernel).text);
        else if (report != BZ_SOURCE)
            (report == BZ_EXPLAIN        ? print_plain
             : report == BZ_EXPLAIN_JSON ? print_json
                                         : print_dot)(text, i, step->call ? &(Kernel){0} : step->kernel, &summary);
    }
    text_print(text, "%s", report == BZ_EXPLAIN_JSON ? "\n]}\n" : report == BZ_EXPLAIN_DOT ? "}\n" : "");
}

char *bz_describe(bz_executable *executable, const bz_call *call, bz_report report, bz_error *error)
{
    return text_from(describe, &(Question){executable, call, report}, error);
}
