/* Tells what a call would do: as text, JSON, a Graphviz picture, or the kernels' source. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/integer.h"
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
    const char *schedule;
    int64_t bytes;
} Summary;

static Strings ops_of(const Plan *plan, const Program *program, const Group *group)
{
    IntList statements = {0};
    Strings ops = {0};
    for (int i = 0; i < group->roots.count; i++) {
        const Root *root = &plan->roots.items[group->roots.items[i]];
        for (int k = 0; k < root->statements.count; k++)
            PUSH(plan->job, statements, root->statements.items[k]);
    }
    if (statements.count)
        qsort(statements.items, (size_t)statements.count, sizeof(int), compare_indices);
    for (int i = 0; i < statements.count; i++)
        if (!i || statements.items[i] != statements.items[i - 1])
            PUSH(plan->job, ops, program->statements.items[statements.items[i]].op);
    return ops;
}

static const char *buffer_name(const Plan *plan, int buffer)
{
    const char *name = plan->graph->buffers.items[buffer].name;
    return name ? name : format(plan->job, "buffer%d", buffer);
}

static bool is_new(Job *job, Interner *seen, int buffer, bool written)
{
    int known = seen->entries.count;
    return intern(job, seen, (int[]){buffer, written}, 2 * sizeof(int)) == known;
}

static Summary summarise(const Plan *plan, const Program *program, const Group *group)
{
    Job *job = plan->job;
    Summary summary = {ops_of(plan, program, group), .schedule = schedule_text(job, &group->schedule),
                       group_traffic(plan, group)};
    Interner seen = {0};
    for (int i = 0; i < group->roots.count; i++) {
        const Root *root = &plan->roots.items[group->roots.items[i]];
        if (root->buffer != NONE && is_new(job, &seen, root->buffer, true))
            PUSH(job, summary.writes, buffer_name(plan, root->buffer));
        for (const Access *access = root->accesses.items; access < END_OF(root->accesses); access++) {
            const Node *node = graph_node(plan->graph, access->node);
            const Root *producer = access->producer == NONE ? NULL : &plan->roots.items[access->producer];
            int buffer = producer                  ? (producer->group == root->group ? NONE : producer->buffer)
                         : node->kind == NODE_LOAD ? (int)node->detail
                                                   : NONE;
            if (buffer == NONE || !is_new(job, &seen, buffer, false))
                continue;
            PUSH(job, summary.reads, buffer_name(plan, buffer));
            if (producer)
                PUSH(job, summary.cuts,
                     (Cut){producer->group, buffer_name(plan, buffer), producer->reason,
                           access->refusal ? access->refusal : "they were not merged"});
        }
    }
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
    text_print(text, "kernel %d: %s\n", index, summary->schedule);
    print_strings(text, "  ops:    ", summary->ops, false, "\n");
    print_strings(text, "  reads:  ", summary->reads, false, "\n");
    print_strings(text, "  writes: ", summary->writes, false, "\n");
    text_print(text, "  moves:  %" PRId64 " bytes, in %" PRId64 " blocks\n", summary->bytes, kernel->blocks);
    for (const Cut *cut = summary->cuts.items; cut < END_OF(summary->cuts); cut++)
        text_print(text, "  cut:    %s, from kernel %d (%s): %s\n", cut->value, cut->from, cut->stored, cut->apart);
}

static void print_json(Text *text, int index, const Kernel *kernel, const Summary *summary)
{
    text_print(text, "%s\n  {\"family\": \"%s\", \"schedule\": \"%s\",\n", index ? "," : "",
               STYLE_NAMES[kernel->shape.style], summary->schedule);
    print_strings(text, "   \"ops\": [", summary->ops, true, "],\n");
    print_strings(text, "   \"reads\": [", summary->reads, true, "],");
    print_strings(text, " \"writes\": [", summary->writes, true, "],\n");
    text_print(text,
               "   \"bytes\": %" PRId64 ", \"blocks\": %" PRId64 ", \"threads\": %d, \"shared_bytes\": %" PRId64
               ",\n   \"cuts\": [",
               summary->bytes, kernel->blocks, kernel->shape.threads, kernel->scratch_bytes);
    for (const Cut *cut = summary->cuts.items; cut < END_OF(summary->cuts); cut++)
        text_print(text, "%s{\"value\": \"%s\", \"kernel\": %d, \"stored\": \"%s\", \"reason\": \"%s\"}",
                   cut > summary->cuts.items ? ", " : "", cut->value, cut->from, cut->stored, cut->apart);
    text_print(text, "]}");
}

static void print_dot(Text *text, int index, const Kernel *kernel, const Summary *summary)
{
    text_print(text, "  %d [shape=box, style=\"rounded,filled\", label=\"%s kernel, %" PRId64 " bytes", index,
               STYLE_NAMES[kernel->shape.style], summary->bytes);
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
    if ((unsigned)report > BZ_SOURCE)
        fail(text->job, BZ_INVALID, "there is no report %d", report);
    Signature signature = sign_call(text->job, question->executable, question->call, true);
    Design *design = design_start(text->job, question->executable, &signature, NULL);
    design_kernels(text->job, question->executable, design, false);
    tune_design(text->job, question->executable, design, signature.target, NULL);
    const Plan *plan = design->plan;
    if (report == BZ_EXPLAIN)
        text_print(text, "%d kernel%s for %s, %" PRId64 " bytes of temporaries\n", plan->groups.count,
                   plan->groups.count == 1 ? "" : "s", design->machine.name, plan->workspace);
    else if (report == BZ_EXPLAIN_JSON)
        text_print(text, "{\"target\": \"%s\", \"temporary_bytes\": %" PRId64 ", \"kernels\": [", design->machine.name,
                   plan->workspace);
    else if (report == BZ_EXPLAIN_DOT)
        text_print(text, "digraph plan {\n  node [shape=plaintext]\n");
    for (int i = 0; i < plan->groups.count; i++) {
        Summary summary = summarise(plan, question->executable->resolved.program, &plan->groups.items[i]);
        if (report == BZ_SOURCE)
            text_print(text, "/* ==== kernel %d: %s ==== */\n%s\n", i, summary.schedule,
                       design_source(design, signature.target, i).text);
        else
            (report == BZ_EXPLAIN        ? print_plain
             : report == BZ_EXPLAIN_JSON ? print_json
                                         : print_dot)(text, i, design->kernels[i], &summary);
    }
    text_print(text, "%s", report == BZ_EXPLAIN_JSON ? "\n]}\n" : report == BZ_EXPLAIN_DOT ? "}\n" : "");
}

char *bz_describe(bz_executable *executable, const bz_call *call, bz_report report, bz_error *error)
{
    return text_from(describe, &(Question){executable, call, report}, error);
}
