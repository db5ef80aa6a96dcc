/* How each reduction is laid over the machine.
 *
 * One with too few results to keep the machine busy becomes two: one over parts of the reduced axis, and one over those
 * partial results. The second is a reduction like any other, so its users fuse with it. The parts depend on the sizes
 * and the kind of machine alone, so the bits repeat. A reduction of tuples that stays whole may become plain ones, each
 * a pass over its row. */
#include "fusion/passes.h"

enum {
    FEW_RUNS = 8,
    WIDE_ROW = 512,
    LONG_COLUMN = 256,
    SHORT_RUN = 16,          /* elements: a sector of a GPU's memory, or a vector of a CPU */
    INVARIANT_ROW = 1 << 20, /* with batch_invariant the rows cannot be counted, so only huge ones are split */
    INVARIANT_CHUNK = 1 << 15
};

/* What a mark holds, if it is no chunk. */
enum { BY_COLUMNS = -1, IN_PASSES = -2 };

/* The target's chunk, if the estimate says that splitting pays. `work` is for each element. */
static int64_t chunk_of(const Fusion *fusion, const Reduction *reduction, double work)
{
    const Machine *machine = fusion->machine;
    if (fusion->options.batch_invariant)
        return reduction->length > scaled(machine, INVARIANT_ROW) ? scaled(machine, INVARIANT_CHUNK) : 0;
    int64_t chunk = fusion->costs->chunk(machine, reduction);
    int64_t parts = chunk ? ceil_divide(reduction->length, chunk) : 0;
    if (!chunk || (parts == 1 && (reduction->fields > 1 || !reduction->beside_rows)))
        return 0;
    double count = (double)reduction->results * (double)reduction->length, launch = 1.0 / reduction->siblings;
    Cost whole = {count * reduction->bytes, count * work, launch, fusion->costs->efficiency(machine, reduction, 0)};
    Cost split = {whole.bytes, whole.instructions, parts > 1 && reduction->siblings < CROWD ? 2 * launch : launch,
                  fusion->costs->efficiency(machine, reduction, chunk)};
    split.bytes += 2.0 * sizeof(float) * reduction->fields * (double)reduction->results * (double)parts;
    if (reduction->beside_rows) /* the rows' kernel then does the work */
        split = (Cost){split.bytes - whole.bytes, split.instructions, split.kernels - 1, 1};
    if (reduction->revisited) { /* by a kernel that loads the elements again */
        split.bytes += whole.bytes;
        split.kernels += launch;
    }
    return cost_time(machine, split) < cost_time(machine, whole) ? chunk : 0;
}

static int64_t product_chunk(const Fusion *fusion, const Price *prices, const Node *node, const Reduction *reduction)
{
    int64_t rows = product_rows(fusion->graph, node);
    if (!rows || fusion->options.batch_invariant)
        return 0;
    Indices indices = {fusion->job};
    AffineId place = main_operand(fusion, &indices, prices, node->operands[0], 0);
    int64_t width = reduction->reduced->axes[reduction->reduced->rank - 1].stride;
    bool in_panels =
        place != NONE && affine_jump(&indices, place, width, reduction->results * reduction->length) <= SHORT_RUN;
    int64_t chunk = fusion->costs->product_chunk(fusion->machine, reduction, rows, DTYPES[node->dtype].size, in_panels);
    return reduction->length >= 2 * chunk ? chunk : 0;
}

static Reduction reduction_of(const Fusion *fusion, const Graph *graph, const Node *node, double bytes)
{
    Reduction reduction = describe_reduction(fusion, graph_map(graph, node->map), graph_map(graph, node->other_map));
    reduction.fields = combiner_fields(node->primitive);
    reduction.bytes = bytes;
    if (node_is_product(node))
        reduction.by_rows = reduction.reduced->axes[reduction.reduced->rank - 1].stride == 1;
    return reduction;
}

/* Adds the reduction, in as many stages as it needs. */
static void add_split(const Fusion *fusion, Graph *graph, Node node, int64_t chunk, NodeId *results)
{
    while (chunk) {
        Reduction reduction = reduction_of(fusion, graph, &node, 0);
        int64_t parts = ceil_divide(reduction.length, chunk);
        Node partial = node;
        partial.count = node.count * parts;
        partial.detail = chunk;
        partial.flags |= reduction.by_rows ? 0 : BY_COLUMN;
        node.flags &= ~CONTRACTS;
        graph_add_reduction(graph, partial, parts == 1 ? results : node.operands);
        if (parts == 1)
            return;
        Map each = map_line(node.count, reduction.by_rows ? parts : 1, 0),
            across = map_line(parts, reduction.by_rows ? 1 : node.count, 0);
        node.map = graph_add_map(graph, &each);
        node.other_map = graph_add_map(graph, &across);
        reduction = reduction_of(fusion, graph, &node, reduction.fields * DTYPES[node.dtype].size);
        reduction.finishing = true;
        chunk = chunk_of(fusion, &reduction, 0);
    }
    graph_add_reduction(graph, node, results);
}

/* Whether the reduced elements lie in runs too short for vectors, with other results' between: a group norm's, in
 * channels-last order. Whole columns are then reduced first, and each run of their results afterwards. */
static bool has_short_runs(const Fusion *fusion, const Node *node)
{
    const Map *reduced = graph_map(fusion->graph, node->other_map);
    MapAxis run = reduced->axes[reduced->rank - 1];
    int64_t length = map_count(reduced);
    return !fusion->options.batch_invariant && run.stride == 1 && length / run.size >= FEW_RUNS &&
           run.size < (run.size % SHORT_RUN ? fusion->costs->uneven_run : SHORT_RUN) &&
           (double)(node->count * length) > fusion->machine->launch_time;
}

/* Where a few results lie side by side all the way down, as an image's colours do: how many of their rows make one that
 * is wide enough for vectors. 0 for any other reduction. */
static int64_t rows_to_widen(const Fusion *fusion, const Graph *graph, const Node *node)
{
    const Map *kept = graph_map(graph, node->map), *reduced = graph_map(graph, node->other_map);
    MapAxis down = reduced->axes[reduced->rank - 1];
    int64_t width = down.stride, best = 0;
    if (fusion->options.batch_invariant || width == 1 || describe_reduction(fusion, kept, reduced).woven ||
        width >= SHORT_RUN * (width % FEW_RUNS ? 2L : 1L) || !kept->rank || kept->axes[kept->rank - 1].stride != 1 ||
        kept->axes[kept->rank - 1].size != width || kept->rank >= MAX_AXES ||
        (double)(node->count * map_count(reduced)) <= fusion->machine->launch_time)
        return 0;
    for (int64_t rows = 2;
         rows * width <= WIDE_ROW && rows * scaled(fusion->machine, LONG_COLUMN) <= map_count(reduced); rows++)
        if (down.size % rows == 0 && rows < down.size &&
            (!best || common_divisor(rows * width, SHORT_RUN) >= common_divisor(best * width, SHORT_RUN)))
            best = rows;
    return best * width >= 2L * SHORT_RUN ? best : 0;
}

/* The last `run` elements of the reduced axis, or all of its last piece, become results of a first reduction. */
static void add_by_columns(const Fusion *fusion, Graph *graph, Node node, NodeId *results)
{
    Map kept = graph_map_copy(graph, node.map), reduced = graph_map_copy(graph, node.other_map);
    MapAxis *last = &reduced.axes[reduced.rank - 1];
    int64_t width = last->stride, run = width == 1 ? last->size : larger(rows_to_widen(fusion, graph, &node), 1);
    kept.rank -= width > 1;
    map_append(&kept, run * width, 1);
    *last = (MapAxis){last->size / run, width * run};
    reduced.rank -= last->size == 1;
    Node columns = node;
    columns.count *= run;
    columns.map = graph_add_map(graph, &kept);
    columns.other_map = graph_add_map(graph, &reduced);
    Reduction reduction = reduction_of(fusion, graph, &columns, DTYPES[node.dtype].size);
    add_split(fusion, graph, columns, chunk_of(fusion, &reduction, 0), node.operands);
    Map each = map_line(node.count / width, run * width, 0), along = map_line(run, width, 0);
    map_append(&each, width, 1);
    node.map = graph_add_map(graph, &each);
    node.other_map = graph_add_map(graph, &along);
    graph_add_reduction(graph, node, results);
}

static bool goes_by_columns(const Fusion *fusion, const Node *node)
{
    return !node_is_product(node) && (has_short_runs(fusion, node) || rows_to_widen(fusion, fusion->graph, node));
}

bool reduction_is_split(const Fusion *fusion, const Price *prices, NodeId id)
{
    const Node *node = graph_node(fusion->graph, id);
    Reduction reduction = reduction_of(fusion, fusion->graph, node, prices[node->operands[0]].bytes);
    reduction.revisited = true;
    return goes_by_columns(fusion, node) || chunk_of(fusion, &reduction, prices[node->operands[0]].work);
}

/* What a reduction's choice needs to know of the rest of the graph. */
typedef struct Census {
    const bool *live;
    const Price *prices;
    const int64_t *widest_user;
    const int *stretches;        /* only reductions of one stretch can share a launch */
    const int *ready;            /* by node: the last extern call that it needs, plus 1 */
    Interner rows;               /* the maps of each reduction along rows, the reduced one first, and its `ready` */
    int (*totals)[COMBINER_END]; /* of whole tensors, by stretch */
} Census;

static bool may_split(const Fusion *fusion, NodeId id)
{
    return !fusion->options.general && !graph_note(fusion->graph, id)->whole;
}

static int64_t choose_split(const Fusion *fusion, NodeId id, const void *context)
{
    const Census *census = context;
    const Graph *graph = fusion->graph;
    const Node *node = graph_node(graph, id);
    if (node->kind != NODE_REDUCE || !census->live[id])
        return 0;
    if (may_split(fusion, id) && goes_by_columns(fusion, node))
        return BY_COLUMNS;
    const Price *price = &census->prices[node->operands[0]];
    Reduction reduction = reduction_of(fusion, graph, node, price->bytes);
    if (node_is_product(node) && !reduction.by_rows)
        return may_split(fusion, id) ? product_chunk(fusion, census->prices, node, &reduction) : 0;
    reduction.beside_rows =
        !reduction.by_rows &&
        intern_find(&census->rows, (int[]){node->map, node->other_map, census->ready[id]}, 3 * sizeof(int)) != NONE;
    reduction.revisited = census->widest_user[id] >= reduction.results * reduction.length;
    reduction.siblings = node->count == 1 ? census->totals[census->stretches[id]][node->primitive] : 1;
    int64_t chunk = may_split(fusion, id) ? chunk_of(fusion, &reduction, price->work + node_work(node)) : 0;
    return chunk ? chunk
           : combiner_prefers_passes(node->primitive) &&
                   (reduction.by_rows || reduction.woven || reduction.length < SHORT_RUN || fusion->options.general ||
                    graph_note(graph, id)->steered || !fusion->costs->combines_columns)
               ? IN_PASSES
               : 0;
}

static void add_as_chosen(const Fusion *fusion, Graph *graph, Node node, int64_t mark, NodeId *results)
{
    if (mark == IN_PASSES)
        graph_reduce_in_passes(graph, &node, results);
    else if (mark == BY_COLUMNS)
        add_by_columns(fusion, graph, node, results);
    else
        add_split(fusion, graph, node, mark, results);
}

static const int *find_ready(const Graph *graph)
{
    int *ready = NEW(graph->job, int, graph_size(graph));
    for (NodeId id = 0; graph->externs.count && id < graph_size(graph); id++) {
        const Node *node = graph_node(graph, id);
        ready[id] = node->kind == NODE_LOAD ? graph->buffers.items[node->detail].made_by : 0;
        for (int i = 0; i < 3 && node->operands[i] != NONE; i++)
            ready[id] = (int)larger(ready[id], ready[node->operands[i]]);
    }
    return ready;
}

void split_reductions(Fusion *fusion)
{
    const Graph *graph = fusion->graph;
    Census census = {graph_live(graph)};
    census.widest_user = widest_users(graph, census.live);
    census.stretches = graph_stretches(graph);
    census.ready = find_ready(graph);
    census.totals = job_allocate(fusion->job, (size_t)graph->externs.count + 1, sizeof *census.totals);
    for (NodeId id = 0; id < graph_size(graph); id++) {
        const Node *node = graph_node(graph, id);
        if (node->kind != NODE_REDUCE || !census.live[id])
            continue;
        census.prices = census.prices ? census.prices : price_nodes(fusion);
        census.totals[census.stretches[id]][node->primitive] += node->count == 1;
        if (may_split(fusion, id) && reduction_of(fusion, graph, node, 0).by_rows)
            intern(fusion->job, &census.rows, (int[]){node->other_map, node->map, census.ready[id]}, 3 * sizeof(int));
    }
    rewrite_graph(fusion, choose_split, &census, add_as_chosen);
}
