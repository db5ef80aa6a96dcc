#include "graph/dump.h"

#include <inttypes.h>

#include "graph/combiner.h"
#include "graph/indexed.h"

static void dump_map(Text *text, const Graph *graph, const char *label, int id)
{
    const Map *map = graph_map(graph, id);
    text_print(text, " %s(%" PRId64, label, map->offset);
    for (int i = 0; i < map->rank; i++)
        text_print(text, " + %" PRId64 ":%" PRId64, map->axes[i].size, map->axes[i].stride);
    text_print(text, ")");
}

const char *buffer_name(const Graph *graph, int buffer)
{
    const char *name = graph->buffers.items[buffer].name;
    return name ? name : format(graph->job, "buffer%d", buffer);
}

static void dump_node(Text *text, const Graph *graph, NodeId id)
{
    static const char *const KINDS[] = {"constant", "scalar", "load",   "iota", "",     "view",    "overlay", "gather",
                                        "reduce",   "field",  "random", "scan", "sort", "scatter", "extern"};
    const Node *node = graph_node(graph, id);
    const NodeNote *note = graph_note(graph, id);
    text_print(text, "  n%d: %s[%" PRId64 "] = %s", id, DTYPES[node->dtype].short_name, node->count, KINDS[node->kind]);
    if (node->kind == NODE_POINTWISE || node->kind == NODE_REDUCE)
        text_print(text, "%s%s", node->kind == NODE_REDUCE ? " " : "", combiner_name(node->primitive));
    if (node->kind == NODE_SCAN)
        text_print(text, " join%d", node->primitive);
    if (node->kind == NODE_SORT)
        text_print(text, " by bits %d:%d", sort_bits(node).low, sort_bits(node).high);
    if (node->kind == NODE_SCATTER)
        text_print(text, " %s%s", node->primitive == REPLACE ? "replace" : combiner_name(node->primitive),
                   node->flags & UNIQUE ? " unique" : "");
    for (int i = 0; i < 3 && node->operands[i] != NONE; i++)
        text_print(text, " n%d", node->operands[i]);
    if (node->kind == NODE_CONSTANT) {
        text_print(text, " ");
        text_real(text, number_convert(note->value, node->dtype, F64).real, node->dtype == F32);
    } else if (node->kind == NODE_LOAD) {
        text_print(text, " %s", buffer_name(graph, (int)node->detail));
    } else if (node->kind == NODE_EXTERN) {
        const Extern *call = &graph->externs.items[node->detail];
        for (int i = 0; i < call->reads.count; i++)
            text_print(text, " %s", buffer_name(graph, call->reads.items[i]));
        for (int i = 0; i < call->makes.count; i++)
            text_print(text, "%s %s", i ? "" : " ->", buffer_name(graph, call->makes.items[i]));
    } else if (node->kind == NODE_FIELD || node->kind == NODE_SCALAR) {
        text_print(text, " %" PRId64, node->detail);
    } else if ((node->kind == NODE_REDUCE || node->kind == NODE_SCAN) && node->detail) {
        text_print(text, " in parts of %" PRId64, node->detail);
    }
    if (node->map != NONE)
        dump_map(text, graph, "at", node->map);
    if (node->other_map != NONE)
        dump_map(text, graph, "along", node->other_map);
    text_print(text, "%s%s\n", note->name ? "  # %" : "", note->name ? note->name : "");
}

void graph_dump(Text *text, const Graph *graph)
{
    const bool *live = graph_live(graph);
    for (NodeId id = 0; id < graph_size(graph); id++)
        if (live[id])
            dump_node(text, graph, id);
    for (const Store *store = graph->stores.items; store < END_OF(graph->stores); store++) {
        text_print(text, "  store n%d to %s", store->node, buffer_name(graph, store->buffer));
        dump_map(text, graph, "at", store->map);
        text_print(text, "\n");
    }
}
