#include "fusion/cost.h"

#include <math.h>

enum {
    KERNEL_LAUNCHES = 8,  /* a kernel also fills and drains the machine, and must be compiled */
    PHILOX_WORK = 16,     /* instructions a word */
    SCAN_WORK = 6,        /* for each field */
    SORT_WORK = 50,       /* for each 8 bits */
    TUPLE_WORK = 3,       /* for each field of a combiner */
    WOVEN_VECTORS = 8192, /* that a block's registers hold */
    FEW = 8               /* an axis shorter than this cannot fill vectors */
};

double cost_time(const Machine *machine, Cost cost)
{
    return cost.kernels * KERNEL_LAUNCHES * machine->launch_time +
           (cost.bytes + cost.instructions * machine->instruction_time) / cost.efficiency;
}

int node_work(const Node *node)
{
    if (node->kind == NODE_REDUCE)
        return is_tuple(node->primitive) ? TUPLE_WORK * combiner_fields(node->primitive) : 0;
    if (node->kind == NODE_SCAN)
        return SCAN_WORK * node_fields(node);
    if (node->kind == NODE_SORT)
        return SORT_WORK * (int)ceil_divide(sort_bits(node).high - sort_bits(node).low, 8);
    if (node->kind != NODE_POINTWISE)
        return node->kind == NODE_RANDOM ? PHILOX_WORK : node->kind == NODE_OVERLAY || node->kind == NODE_GATHER;
    int cost = PRIMITIVES[node->primitive].cost;
    return node->dtype == F64 ? 3 * cost : node->flags & APPROXIMATE ? cost / 3 : cost;
}

bool node_is_free(const Graph *graph, const Node *node)
{
    return node->kind == NODE_VIEW || (node->kind == NODE_POINTWISE && node->primitive == CAST &&
                                       DTYPES[node->dtype].size > DTYPES[graph_dtype(graph, node->operands[0])].size);
}

const Price *price_nodes(const Fusion *fusion)
{
    const double most = 1000; /* a diamond counts what it shares twice */
    const Graph *graph = fusion->graph;
    Price *prices = NEW(fusion->job, Price, graph_size(graph));
    for (NodeId id = 0; id < graph_size(graph); id++) {
        const Node *node = graph_node(graph, id);
        Price *price = &prices[id];
        if (graph_note(graph, id)->tier != TIER_DEVICE)
            continue;
        if (node->kind == NODE_LOAD || node_is_collective(node) || (fusion->homes && fusion->homes[id] != NONE)) {
            bool whole = node->kind == NODE_FIELD ? prices[node->operands[0]].ends_reduction
                                                  : node->kind == NODE_REDUCE && !node->detail;
            *price = (Price){0, DTYPES[node->dtype].size, whole, whole && node_is_product(graph_owner(graph, id))};
            price->reduced = whole ? graph_node(graph, graph_owner(graph, id)->operands[0])->count : 0;
            continue;
        }
        price->work = node_work(node);
        for (int i = 0; i < 3 && node->operands[i] != NONE; i++) {
            if (i && node->operands[i] == node->operands[0])
                continue;
            const Price *from = &prices[node->operands[i]];
            int64_t count = graph_node(graph, node->operands[i])->count;
            price->work = fmin(most, price->work + (count == 1                         ? 0
                                                    : count * FEW * FEW <= node->count ? from->work / FEW
                                                                                       : from->work));
            price->bytes = fmin(most, price->bytes + from->bytes * fmin(1, (double)count / (double)node->count));
            price->reduced = price->reduced == node->count || !from->reduced ? price->reduced : from->reduced;
            bool in_step = node->kind == NODE_POINTWISE && count == node->count;
            price->ends_reduction |= from->ends_reduction && in_step;
            price->ends_product |= from->ends_product && in_step;
        }
    }
    return prices;
}

const int64_t *widest_users(const Graph *graph, const bool *live)
{
    int64_t *widest = NEW(graph->job, int64_t, graph_size(graph));
    for (NodeId id = graph_size(graph) - 1; id >= 0; id--) {
        const Node *node = graph_node(graph, id);
        for (int i = 0; live[id] && node->kind != NODE_REDUCE && i < 3 && node->operands[i] != NONE; i++)
            widest[node->operands[i]] = larger(widest[node->operands[i]], larger(widest[id], node->count));
    }
    return widest;
}

Reduction describe_reduction(const Fusion *fusion, const Map *kept, const Map *reduced)
{
    Reduction reduction = {kept, reduced, map_count(kept), map_count(reduced), .fields = 1, .siblings = 1};
    bool contiguous = reduced->rank && reduced->axes[reduced->rank - 1].stride == 1;
    reduction.by_rows =
        fusion->options.batch_invariant || reduction.results < FEW || (contiguous && reduction.length >= FEW);
    int64_t run = map_run(kept);
    reduction.woven =
        !reduction.by_rows && run && run <= fusion->costs->woven_run && reduction.length >= 2L * FEW &&
        ceil_power_of_two(run / common_divisor(run, 4)) * reduction.length <= scaled(fusion->machine, WOVEN_VECTORS) &&
        reduction.results / run >= 2L * fusion->machine->processors;
    return reduction;
}

double space_efficiency(const Fusion *fusion, const Space *space, double bytes, bool revisited)
{
    if (space->kept == NONE)
        return 1;
    const Map *kept = graph_map(fusion->graph, space->kept), *reduced = graph_map(fusion->graph, space->reduced);
    Reduction reduction =
        space->column_chunk ? describe_reduction(fusion, reduced, kept) : describe_reduction(fusion, kept, reduced);
    reduction.bytes = bytes;
    reduction.revisited = revisited;
    return fusion->costs->efficiency(fusion->machine, &reduction,
                                     space->column_chunk ? space->column_chunk : space->chunk);
}

/* What has been counted of each node that a kernel loads. */
typedef struct Tally {
    Interner places, nodes;
    LIST(int64_t) counted;
} Tally;

static int64_t fresh_bytes(const Fusion *fusion, Tally *tally, const Member *member, const Access *access)
{
    const Node *node = graph_node(fusion->graph, access->node);
    int known = tally->places.entries.count;
    if (intern(fusion->job, &tally->places, (int[]){access->node, access->index}, 2 * sizeof(int)) < known)
        return 0;
    int number = intern(fusion->job, &tally->nodes, &access->node, sizeof access->node);
    if (number == tally->counted.count)
        PUSH(fusion->job, tally->counted, 0);
    int64_t fresh = smaller(smaller(affine_spread(&fusion->indices, access->index), member->domain),
                            node->count - tally->counted.items[number]);
    tally->counted.items[number] += fresh;
    return fresh * DTYPES[node->dtype].size;
}

Cost members_cost(const Fusion *fusion, const IntList *lists, int count, const Space *space)
{
    Cost cost = {.kernels = 1};
    Tally tally = {0};
    double loaded = 0;
    bool revisited = false;
    for (int k = 0; k < count; k++) {
        int other = fusion->members.items[lists[count - 1 - k].items[0]].group;
        for (const int *number = lists[k].items; number < END_OF(lists[k]); number++) {
            const Member *member = &fusion->members.items[*number];
            cost.instructions += (double)member->domain * member->work;
            if (member->buffer != NONE)
                cost.bytes += (double)smaller(map_count(graph_map(fusion->graph, member->map)), member->domain) *
                              DTYPES[graph_dtype(fusion->graph, member->node)].size;
            for (const Access *access = member->accesses.items; access < END_OF(member->accesses); access++) {
                const Member *producer = access->producer == NONE ? NULL : &fusion->members.items[access->producer];
                bool within = producer && (producer->group == member->group || producer->group == other);
                revisited |= within && member->domain == space->count && member_is_by_row(producer, space);
                if (!within && access_loads(fusion, member, access))
                    loaded += (double)fresh_bytes(fusion, &tally, member, access);
            }
        }
    }
    cost.bytes += loaded;
    cost.efficiency = space_efficiency(fusion, space, loaded / (double)space->count, revisited);
    return cost;
}

Likeness members_likeness(const Fusion *fusion, const IntList *members, const Space *space)
{
    Likeness likeness = {members->count, .reduces = space->kept != NONE, .chunk = space->chunk};
    for (int i = 0; i < members->count; i++) {
        const Member *member = &fusion->members.items[members->items[i]];
        likeness.accesses += member->accesses.count;
        likeness.code += member->bulk.code;
        likeness.element_bytes += DTYPES[graph_dtype(fusion->graph, member->node)].size;
    }
    return likeness;
}

const Node *beneath_views(const Graph *graph, NodeId id)
{
    while (node_is_free(graph, graph_node(graph, id)))
        id = graph_node(graph, id)->operands[0];
    return graph_node(graph, id);
}

const Node *product_terms(const Graph *graph, const Node *product)
{
    if (is_tuple(product->primitive))
        return NULL;
    const Node *node = beneath_views(graph, product->operands[0]);
    while (node->kind == NODE_POINTWISE && node->primitive == ADD)
        node = graph_node(graph, node->operands[0]);
    return node->kind == NODE_POINTWISE && node->primitive == MUL ? node : NULL;
}

int64_t product_rows(const Graph *graph, const Node *node)
{
    const Node *terms = is_tuple(node->primitive) ? node : product_terms(graph, node);
    if (!terms)
        return 0;
    NodeId left = terms->operands[0], right = terms->operands[terms == node ? 2 : 1];
    return ceil_divide(graph_node(graph, left)->count,
                       larger(beneath_views(graph, left)->count, beneath_views(graph, right)->count));
}

int smallest_crowd(const Fusion *fusion, const IntList *members)
{
    if (fusion->machine->has_threads)
        return CROWD;
    for (const int *number = members->items; number < END_OF(*members); number++) {
        const Member *member = &fusion->members.items[*number];
        if (member_is_product(fusion, member) &&
            product_rows(fusion->graph, member_reduction(fusion, member)) <= THIN_ROWS)
            return 2;
    }
    return CROWD;
}
