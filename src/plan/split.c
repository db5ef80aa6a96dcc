/* A reduction with too few results to keep the machine busy becomes two: one over parts of the reduced axis, and one
 * over those partial results. The parts depend on the sizes and the kind of machine alone, so the bits repeat. */
#include "base/integer.h"
#include "plan/plan.h"

enum {
    FEW = 8,                     /* an axis shorter than this cannot fill vectors */
    SHORT_RUN = 16,              /* elements: a sector of a GPU's memory, or a vector of a CPU */
    GPU_UNEVEN_RUN = 64,         /* longer ones are read well without vectors */
    CPU_UNEVEN_RUN = 1024,       /* few vectors cross the ends of longer ones */
    ROW_CHUNK = 1 << 15,         /* long enough to hide a block's start and its final exchange */
    INVARIANT_ROW = 1 << 20,     /* with batch_invariant the rows cannot be counted, so only huge ones are split */
    SHORT_CHUNK = 1 << 13,       /* where the other would leave a GPU's processors idle */
    CROSS_RESULTS = 1 << 20,     /* running totals that give each of a GPU's threads a vector */
    BLOCK_TOTALS = 2048,         /* how many of those a block has */
    SLAB = 1 << 19,              /* elements that wait in a CPU's cache */
    SLAB_WIDTH = 2048,           /* from wider ones, the rows that are fetched ahead would not stay there */
    CPU_COLUMNS = 2048,          /* enough for all of its cores */
    STRIP = 256,                 /* the columns of a block that needs no whole rows */
    LONGEST_WHOLE_COLUMN = 1024, /* a few of them side by side fit in shared memory */
    LONGEST_CROSS_CHUNK = 256    /* a plain running sum is still accurate over this many */
};

bool reduces_rows(const Plan *plan, const Map *kept, const Map *reduced)
{
    if (plan->options.batch_invariant)
        return true;
    if (reduced->axes[reduced->rank - 1].stride == 1)
        return map_count(reduced) >= FEW || map_count(kept) < FEW;
    return map_count(kept) < FEW;
}

static int64_t row_chunk(const Plan *plan, int64_t results, int64_t length)
{
    const Machine *machine = plan->machine;
    if (plan->options.batch_invariant)
        return length > INVARIANT_ROW ? ROW_CHUNK : 0;
    bool busy = results >= (int64_t)machine->processors * (machine->threaded ? 2 : 1);
    if (busy || length <= (int64_t)2 * ROW_CHUNK * larger(machine->cluster / 2, 1))
        return 0;
    return machine->threaded && results * length / ROW_CHUNK < (int64_t)machine->processors * 4 ? SHORT_CHUNK
                                                                                                : ROW_CHUNK;
}

/* `beside_rows`: the other axis is reduced too, and only a split column can share that kernel. */
static int64_t cross_chunk(const Plan *plan, int64_t results, int64_t length, bool beside_rows, bool finishing)
{
    if (!plan->machine->threaded)
        return (length > 64 && results * length >= 1 << 16) || (beside_rows && length > 1) ? 64 : 0;
    bool pays =
        results < CROSS_RESULTS / 2 && (length > 2048 || (!finishing && length > 64 && results * length > 1 << 21));
    pays = pays && (length > LONGEST_WHOLE_COLUMN || !has_many_columns(plan, results));
    int64_t width = clamped(ceil_power_of_two(results), STRIP / 4, beside_rows ? BLOCK_TOTALS : STRIP);
    int64_t padded =
        beside_rows ? ceil_power_of_two(results) : round_up(results, width); /* idle threads take room too */
    int64_t each = clamped(ceil_divide(length * padded, CROSS_RESULTS), FEW, LONGEST_CROSS_CHUNK);
    return pays || beside_rows ? each * (BLOCK_TOTALS / width) : 0;
}

bool lies_in_slabs(const Map *kept, const Map *reduced)
{
    int64_t width = kept->axes[kept->rank - 1].size;
    return kept->rank > 1 && reduced->rank == 1 && reduced->axes[0].stride == width && width % SHORT_RUN == 0 &&
           width <= SLAB_WIDTH && width * map_count(reduced) <= SLAB;
}

static int64_t chunk_of(const Plan *plan, const Map *kept, const Map *reduced, bool beside_rows, bool finishing)
{
    int64_t results = map_count(kept), length = map_count(reduced);
    if (reduces_rows(plan, kept, reduced))
        return row_chunk(plan, results, length);
    bool cached = !plan->machine->threaded && !beside_rows && results >= CPU_COLUMNS &&
                  length <= LONGEST_WHOLE_COLUMN && lies_in_slabs(kept, reduced);
    return length < FEW || cached ? 0 : cross_chunk(plan, results, length, beside_rows, finishing);
}

/* Adds the reduction, in as many stages as it needs. */
static NodeId add_split(const Plan *plan, Graph *graph, Node node, int64_t chunk)
{
    while (chunk) {
        const Map *kept = graph_map(graph, node.map), *reduced = graph_map(graph, node.other_map);
        int64_t results = node.count, parts = ceil_divide(map_count(reduced), chunk);
        bool rows = reduces_rows(plan, kept, reduced);
        Node partial = node;
        partial.count = results * parts;
        partial.detail = chunk;
        partial.flags = rows ? 0 : CROSSWISE;
        node.operands[0] = graph_add(graph, partial, TIER_DEVICE, (Number){0});
        if (parts == 1)
            return node.operands[0];
        Map each = map_line(results, rows ? parts : 1, 0), across = map_line(parts, rows ? 1 : results, 0);
        node.map = graph_add_map(graph, &each);
        node.other_map = graph_add_map(graph, &across);
        chunk = chunk_of(plan, &each, &across, false, true);
    }
    return graph_add(graph, node, TIER_DEVICE, (Number){0});
}

/* Whether the reduced elements lie in runs too short for vectors, with other results' between: a group norm's, in
 * channels-last order. Whole columns are then reduced first, and each run of their results afterwards. */
static bool has_short_runs(const Plan *plan, const Node *node)
{
    const Map *reduced = graph_map(plan->graph, node->other_map);
    MapAxis run = reduced->axes[reduced->rank - 1];
    int64_t length = map_count(reduced), uneven = plan->machine->threaded ? GPU_UNEVEN_RUN : CPU_UNEVEN_RUN;
    return !plan->options.batch_invariant && run.stride == 1 && length / run.size >= FEW &&
           run.size < (run.size % SHORT_RUN ? uneven : SHORT_RUN) &&
           (double)(node->count * length) > plan->machine->launch_time;
}

static NodeId add_by_columns(const Plan *plan, Graph *graph, Node node)
{
    Map kept = graph_map_copy(graph, node.map), reduced = graph_map_copy(graph, node.other_map);
    int64_t run = reduced.axes[--reduced.rank].size;
    map_append(&kept, run, 1);
    Node columns = node;
    columns.count *= run;
    columns.map = graph_add_map(graph, &kept);
    columns.other_map = graph_add_map(graph, &reduced);
    NodeId first = add_split(plan, graph, columns, chunk_of(plan, &kept, &reduced, false, false));
    Map each = map_line(node.count, run, 0), along = map_line(run, 1, 0);
    return graph_reduce(graph, node.primitive, first, &each, &along);
}

bool reduction_is_split(const Plan *plan, NodeId id)
{
    const Graph *graph = plan->graph;
    const Node *node = graph_node(graph, id);
    return has_short_runs(plan, node) ||
           chunk_of(plan, graph_map(graph, node->map), graph_map(graph, node->other_map), false, false);
}

enum { BY_COLUMNS = -1 };

typedef struct Census {
    const bool *live;
    Interner rows; /* the maps of each reduction along rows, the reduced one first */
} Census;

static bool may_split(const Graph *graph, const Census *census, NodeId id)
{
    return census->live[id] && graph_node(graph, id)->kind == NODE_REDUCE && !graph_note(graph, id)->whole;
}

/* Its chunk, or BY_COLUMNS. */
static int64_t choose_split(const Plan *plan, NodeId id, const void *context)
{
    const Census *census = context;
    const Graph *graph = plan->graph;
    const Node *node = graph_node(graph, id);
    if (!may_split(graph, census, id))
        return 0;
    bool beside_rows = intern_find(&census->rows, (int[]){node->map, node->other_map}, 2 * sizeof(int)) != NONE;
    return has_short_runs(plan, node)
               ? BY_COLUMNS
               : chunk_of(plan, graph_map(graph, node->map), graph_map(graph, node->other_map), beside_rows, false);
}

static NodeId add_in_stages(const Plan *plan, Graph *graph, Node node, int64_t chunk)
{
    return chunk == BY_COLUMNS ? add_by_columns(plan, graph, node) : add_split(plan, graph, node, chunk);
}

void split_reductions(Plan *plan)
{
    const Graph *graph = plan->graph;
    Census census = {graph_live(graph)};
    for (NodeId id = 0; id < graph_size(graph); id++) {
        const Node *node = graph_node(graph, id);
        if (may_split(graph, &census, id) &&
            reduces_rows(plan, graph_map(graph, node->map), graph_map(graph, node->other_map)))
            intern(plan->job, &census.rows, (int[]){node->other_map, node->map}, 2 * sizeof(int));
    }
    rewrite_graph(plan, choose_split, &census, add_in_stages);
}
