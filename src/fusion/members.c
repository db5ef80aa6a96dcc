/* Chooses the members, in one sweep from the results back to the inputs.
 *
 * A demand says that a member needs a node at some affine index of its own. When the sweep reaches a node it has all of
 * that node's demands, and either passes each on to the operands (the node is inlined) or makes the node a member,
 * which leaves a single demand. No node passes on more than a few, so the sweep is linear. */
#include <math.h>
#include <stdlib.h>

#include "fusion/passes.h"

enum {
    MAX_DEMANDS = 32, /* more than a window's taps that are taken in turns */
    MAX_INDEX_DEPTH = 8,
    LEAF_ARGUMENTS = 3,
    CACHE_SPEEDUP = 4, /* over memory, for a value that is read again */
    HELD_BYTES = 3,    /* times its own: a value that is made of more does not wait for an extern call */
    TILE_SHARERS = 2,  /* in effect, of a factor in a product's tile, which has few registers to spare */
    SHARED_LANES = 8   /* about how many elements share a value that is broadcast along a row */
};

#define OVERWRITTEN "it reads an input that is overwritten"

typedef struct Demand {
    int member;
    AffineId index;
    bool covers; /* every element */
    int next;    /* of the same node, plus 1 */
} Demand;

typedef struct Sweep {
    Fusion *fusion;
    const Graph *graph;
    LIST(Demand) demands;
    int *first; /* by node: a demand, plus 1 */
    Interner seen, terms;
    const Price *prices;
    const int *users, *stretches;
    bool *is_piece; /* by node: of an overlay */
    bool *updated;  /* by buffer: it is an input that a scatter writes into */
} Sweep;

/* Kernel arguments: an address, a span and an offset, and for each term that is new to the member a coefficient, and a
 * division or bounds. */
static void count_arguments(Sweep *sweep, int member, NodeId id, AffineId affine)
{
    Fusion *fusion = sweep->fusion;
    const NodeNote *note = graph_note(sweep->graph, id);
    const Affine *at = affine_at(&fusion->indices, affine);
    int *arguments = &fusion->members.items[member].bulk.arguments;
    *arguments += note->tier != TIER_DEVICE ? 1 : LEAF_ARGUMENTS;
    for (int i = 0; note->tier == TIER_DEVICE && i < at->count; i++) {
        int known = sweep->terms.entries.count;
        if (intern(fusion->job, &sweep->terms, (int64_t[]){member, at->summands[i].term, at->summands[i].coefficient},
                   3 * sizeof(int64_t)) == known)
            *arguments += at->depth ? 4 : 1;
    }
}

static void demand(Sweep *sweep, NodeId id, int member, AffineId affine, bool covers)
{
    Job *job = sweep->fusion->job;
    if (graph_note(sweep->graph, id)->tier == TIER_LITERAL ||
        intern(job, &sweep->seen, (int[]){id, member, affine}, 3 * sizeof(int)) < sweep->demands.count)
        return;
    PUSH(job, sweep->demands, (Demand){member, affine, covers, sweep->first[id]});
    sweep->first[id] = sweep->demands.count;
    count_arguments(sweep, member, id, affine);
}

static void note_node(Member *member, const Indices *indices, const Node *node, AffineId id)
{
    const Affine *affine = affine_at(indices, id);
    for (int i = 0; i < affine->count; i++) {
        const Term *term = term_at(indices, affine->summands[i].term);
        if (term->kind == TERM_DIGIT)
            member->grain = common_divisor(member->grain, term->detail > 1 ? term->detail : term->extent);
    }
    member->largest = larger(member->largest, node->count);
    if (affine->variables && node->kind != NODE_VIEW && node->count * SHARED_LANES > member->domain)
        member->widest = (int)larger(member->widest, DTYPES[node->dtype].size);
}

/* Inlines a node into a member. */
static void expand(Sweep *sweep, NodeId id, int number, AffineId affine, bool covers)
{
    Fusion *fusion = sweep->fusion;
    const Node *node = graph_node(sweep->graph, id);
    Member *member = &fusion->members.items[number];
    int statement = graph_note(sweep->graph, id)->statement;
    if (statement != NONE &&
        (!member->statements.count || member->statements.items[member->statements.count - 1] != statement))
        PUSH(fusion->job, member->statements, statement);
    if (graph_note(sweep->graph, id)->directed)
        PUSH(fusion->job, member->directed, id);
    note_node(member, &fusion->indices, node, affine);
    member->bulk.code += (int)larger(node_work(node), 2);
    member->work += node_work(node);
    if (node->kind == NODE_LOAD || node->kind == NODE_RANDOM)
        PUSH(fusion->job, member->accesses, (Access){id, affine, NONE});
    else if (node->kind != NODE_OVERLAY)
        member->bulk.arguments -= LEAF_ARGUMENTS;
    if (node->kind == NODE_OVERLAY)
        sweep->is_piece[node->operands[0]] = true;
    Reads reads;
    node_reads(&fusion->indices, sweep->graph, id, affine, &reads);
    if (node->kind == NODE_VIEW)
        covers = covers && (node->flags & COVERING || map_covers(graph_map(sweep->graph, node->map),
                                                                 graph_node(sweep->graph, node->operands[0])->count));
    for (int i = 0; i < 3; i++)
        if (reads.at[i] != NONE)
            demand(sweep, node->operands[i], number, reads.at[i],
                   covers && (node->kind == NODE_VIEW || node->kind == NODE_POINTWISE));
}

static unsigned order_of(const Node *node)
{
    return node->kind == NODE_SCAN      ? SCANS
           : node->kind == NODE_SORT    ? SORTS
           : node->kind != NODE_SCATTER ? 0
                                        : (node->flags & IN_ORDER ? UPDATES : 0) | (node->flags & BINNED ? BINS : 0);
}

static int add_member(Sweep *sweep, NodeId id, int buffer, int map, bool home, const char *reason)
{
    Fusion *fusion = sweep->fusion;
    const Node *node = graph_node(sweep->graph, id), *owner = graph_owner(sweep->graph, id);
    Member member = {id,
                     buffer,
                     map,
                     map_count(graph_map(sweep->graph, map)),
                     home && owner->kind == NODE_REDUCE,
                     home && node->kind == NODE_SCATTER,
                     home ? order_of(owner) : 0,
                     NONE,
                     NONE,
                     .reason = reason};
    if (member.reduces || member.scatters)
        member.domain = map_count(graph_map(sweep->graph, owner->map)) *
                        (member.reduces ? map_count(graph_map(sweep->graph, owner->other_map)) : 1);
    member.largest = larger(member.domain,
                            buffer == NONE ? 0 : sweep->graph->buffers.items[buffer].bytes / DTYPES[node->dtype].size);
    member.widest = DTYPES[node->dtype].size;
    member.bulk.arguments = 4 + 4 * (int)graph_map(sweep->graph, map)->rank;
    PUSH(fusion->job, fusion->members, member);
    if (home)
        fusion->homes[id] = fusion->members.count - 1;
    else
        demand(sweep, id, fusion->members.count - 1, affine_variable(&fusion->indices, MEMBER_VARIABLE, node->count),
               true);
    return fusion->members.count - 1;
}

static void add_temporary(Sweep *sweep, NodeId id, const char *reason)
{
    Fusion *fusion = sweep->fusion;
    Map whole = map_line(graph_node(sweep->graph, id)->count, 1, 0);
    bool shares = graph_node(sweep->graph, id)->kind == NODE_SCATTER; /* its buffer with its base */
    add_member(sweep, id, shares ? temporary_buffer(fusion, id, fusion->members.count) : NONE,
               graph_add_map(fusion->graph, &whole), true, reason);
}

/* Puts the base in a scatter's buffer first, unless it is there already. */
static void add_base(Sweep *sweep, int number)
{
    Fusion *fusion = sweep->fusion;
    Member scatter = fusion->members.items[number];
    NodeId base = graph_node(sweep->graph, scatter.node)->operands[2];
    bool chained = earlier_scatter(sweep->graph, sweep->users, scatter.node) != NONE;
    if (base == NONE || (!chained && member_is_in_place(fusion, &scatter)))
        return;
    int producer = add_member(sweep, base, scatter.buffer, scatter.map, chained, "the base of an indexed write");
    PUSH(fusion->job, fusion->members.items[number].accesses,
         (Access){base, affine_constant(&fusion->indices, 0), producer});
}

static const char *collective_name(const Graph *graph, NodeId id)
{
    NodeKind kind = graph_owner(graph, id)->kind;
    return kind == NODE_REDUCE ? "a reduction"
           : kind == NODE_SCAN ? "a scan"
           : kind == NODE_SORT ? "a sort"
                               : "an indexed write";
}

static bool is_leaf(const Node *node)
{
    return node->kind == NODE_LOAD || node->kind == NODE_IOTA || node->kind == NODE_RANDOM;
}

/* Whether storing the node once is quicker than computing it for each demand. */
static bool storing_pays(const Sweep *sweep, NodeId id)
{
    const Fusion *fusion = sweep->fusion;
    const Node *node = graph_node(sweep->graph, id);
    double count = (double)node->count, size = DTYPES[node->dtype].size, evaluated = 0, fetched = 0, reloaded = 0;
    bool reordered = false, multiplied = false, several = false;
    for (int at = sweep->first[id]; at; at = sweep->demands.items[at - 1].next) {
        const Demand *each = &sweep->demands.items[at - 1];
        int64_t domain = fusion->members.items[each->member].domain,
                distinct = smaller(domain, affine_spread(&fusion->indices, each->index));
        bool shared = distinct < domain && !affine_stride(&fusion->indices, each->index, MEMBER_VARIABLE).step;
        int sharers = shared ? SHARED_LANES : 1;
        bool is_factor = node_is_product(member_reduction(fusion, &fusion->members.items[each->member]));
        multiplied |= is_factor && domain >= SHARED_LANES * node->count;
        if (is_factor)
            sharers = !shared && domain <= THIN_ROWS * distinct ? THIN_ROWS : TILE_SHARERS;
        evaluated += (double)larger(distinct, domain / sharers);
        fetched += (double)distinct;
        reloaded +=
            is_factor ? 0 : (double)(larger(distinct, domain / sharers) - distinct); /* a tile loads either way */
        several |= each->member != sweep->demands.items[sweep->first[id] - 1].member;
        reordered |= affine_at(&fusion->indices, each->index)->depth > 0;
    }
    const Price *price = &sweep->prices[id];
    bool rides_along = price->ends_reduction && evaluated >= SHARED_LANES * count; /* in its reduction's kernel */
    Cost again = {fmax(fetched - count, 0) * price->bytes, (evaluated - count) * price->work, 0, 1};
    /* What it is made from would be reloaded instead. But a core keeps the makings of a position in its registers. */
    bool reloads_anyway = fusion->machine->has_threads || is_floating(node->dtype);
    double wider = reloads_anyway ? fmax(size - price->bytes, 0) : size;
    Cost stored = {(count + fetched) * size + reloaded / CACHE_SPEEDUP * wider, 0, rides_along ? 1.0 / 32 : 1, 1};
    if ((price->ends_reduction || price->reduced == node->count) && multiplied)
        return true; /* however small it is, so that a chain's first and last products have the kernel of the rest */
    if (rides_along && node->count == 1 && sweep->is_piece[id])
        return true; /* or each piece of a stack of totals would wait for its load in a branch of its own */
    if (price->ends_product && several && price->bytes > size)
        return true; /* or each layer would add up the residuals of all before it */
    if (price->ends_reduction && reordered && price->bytes > 2 * size &&
        count * price->bytes > fusion->machine->launch_time)
        return true; /* in place of the totals that it is made from */
    return cost_time(fusion->machine, stored) < cost_time(fusion->machine, again);
}

/* Whether its users come after an extern call, and storing it spares memory or work. An earlier kernel is then
 * mostly there to take it in, and a chain that runs through all of a model's layers must not be computed again by each.
 */
static bool outlasts_extern(const Sweep *sweep, NodeId id)
{
    int earliest = INT32_MAX, latest = 0;
    for (int at = sweep->first[id]; at; at = sweep->demands.items[at - 1].next) {
        int stretch = sweep->stretches[sweep->fusion->members.items[sweep->demands.items[at - 1].member].node];
        earliest = (int)smaller(earliest, stretch);
        latest = (int)larger(latest, stretch);
    }
    double size = DTYPES[graph_dtype(sweep->graph, id)].size, bytes = sweep->prices[id].bytes;
    return latest > sweep->stretches[id] && (earliest < latest ? bytes > size : bytes > HELD_BYTES * size);
}

/* Why the node should be a member, or NULL. */
static const char *reason_to_store(const Sweep *sweep, NodeId id)
{
    const Fusion *fusion = sweep->fusion;
    const Node *node = graph_node(sweep->graph, id);
    if (node_is_collective(node))
        return collective_name(sweep->graph, id);
    Placement placement = graph_note(sweep->graph, id)->placement;
    if (placement == CUT && node->kind != NODE_LOAD)
        return "its schedule says so";
    if (placement == LAID_OUT)
        return "it is laid out for its user";
    if (is_leaf(node))
        return NULL;
    if (fusion->options.unfused && graph_note(sweep->graph, id)->boundary)
        return "the option unfused";
    bool reorders = node->kind == NODE_VIEW && sweep->prices[id].work &&
                    node->count == graph_node(sweep->graph, node->operands[0])->count &&
                    !map_is_identity(graph_map(sweep->graph, node->map));
    bool pads = node->kind == NODE_OVERLAY && node->operands[1] != NONE &&
                graph_note(sweep->graph, node->operands[1])->tier != TIER_DEVICE; /* storing its piece is as good */
    bool free = node_is_free(sweep->graph, node) && !reorders; /* a value is best kept in the order of its users */
    int count = 0;
    for (int at = sweep->first[id]; at; at = sweep->demands.items[at - 1].next, count++) {
        const Demand *each = &sweep->demands.items[at - 1];
        const Bulk *bulk = &fusion->members.items[each->member].bulk;
        if (affine_at(&fusion->indices, each->index)->depth > larger(MAX_INDEX_DEPTH - 2 * fusion->options.thrift, 0))
            return "its index is too involved";
        if (!free &&
            (bulk->code > kernel_room(fusion).code / 2 || bulk->arguments > kernel_room(fusion).arguments * 3 / 4))
            return "its user's kernel is full";
    }
    if (free || placement != ANYWHERE)
        return NULL;
    if (!pads && outlasts_extern(sweep, id))
        return "it is needed after an extern call";
    return count > MAX_DEMANDS ? "it has many users"
           : !fusion->options.general && !pads && storing_pays(sweep, id)
               ? "storing it is quicker than computing it again"
               : NULL;
}

static void visit(Sweep *sweep, NodeId id)
{
    Fusion *fusion = sweep->fusion;
    const Node *node = graph_node(sweep->graph, id);
    const char *reason = fusion->homes[id] == NONE ? reason_to_store(sweep, id) : NULL;
    if (reason)
        add_temporary(sweep, id, reason);
    int home = fusion->homes[id];
    for (int at = sweep->first[id]; at; at = sweep->demands.items[at - 1].next) {
        Demand each = sweep->demands.items[at - 1];
        if (home == NONE) {
            expand(sweep, id, each.member, each.index, each.covers);
        } else {
            Member *user = &fusion->members.items[each.member];
            PUSH(fusion->job, user->accesses, (Access){id, each.index, home, each.covers});
            note_node(user, &fusion->indices, node, each.index);
            if (fusion->members.items[home].buffer != NONE)
                user->largest = larger(user->largest, fusion->members.items[home].largest);
        }
    }
    if (home != NONE && node->kind == NODE_FIELD) { /* its owner does the work */
        if (fusion->homes[node->operands[0]] == NONE)
            add_temporary(sweep, node->operands[0], collective_name(sweep->graph, id));
    } else if (home != NONE) {
        AffineId own = affine_variable(&fusion->indices, MEMBER_VARIABLE, fusion->members.items[home].domain);
        count_arguments(sweep, home, id, own);
        expand(sweep, id, home, own, true);
        if (node->kind == NODE_SCATTER)
            add_base(sweep, home);
    }
}

static void add_results(Sweep *sweep)
{
    const Graph *graph = sweep->graph;
    for (const Store *store = graph->stores.items; store < END_OF(graph->stores); store++) {
        const Node *node = graph_node(graph, store->node);
        if (graph->buffers.items[store->buffer].kind == BUFFER_INPUT)
            continue;
        const NodeNote *note = graph_note(graph, store->node);
        bool home =
            note->tier == TIER_DEVICE && !is_leaf(node) && (node->kind != NODE_VIEW || note->placement == LAID_OUT) &&
            sweep->fusion->homes[store->node] == NONE && node->count == map_count(graph_map(graph, store->map)) &&
            (graph_owner(graph, store->node)->kind != NODE_REDUCE || map_is_identity(graph_map(graph, store->map)));
        add_member(sweep, store->node, store->buffer, store->map, home, "a result");
    }
}

/* For each node, whether it reads an input that is written to, with no member between. */
static const bool *find_overwritten_reads(const Sweep *sweep)
{
    const Graph *graph = sweep->graph;
    bool *written = NEW(graph->job, bool, graph->buffers.count), *reads = NEW(graph->job, bool, graph_size(graph));
    for (const Store *store = graph->stores.items; store < END_OF(graph->stores); store++)
        written[store->buffer] = true;
    for (NodeId id = 0; id < graph_size(graph); id++) {
        const Node *node = graph_node(graph, id);
        reads[id] = node->kind == NODE_LOAD && written[node->detail];
        for (int i = 0;
             !node_is_collective(node) && sweep->fusion->homes[id] == NONE && i < 3 && node->operands[i] != NONE; i++)
            reads[id] |= reads[node->operands[i]];
    }
    return reads;
}

/* An extern call may await the writes to an input. What is read of its old contents for later must be stored before. */
static void add_rescues(Sweep *sweep)
{
    const Graph *graph = sweep->graph;
    int *homes = sweep->fusion->homes;
    NodeId *deadlines = NEW(graph->job, NodeId, graph_size(graph)); /* the first such call; 0 if there is none */
    for (NodeId id = 0; id < graph_size(graph); id++) {
        const Node *node = graph_node(graph, id);
        int awaiting = node->kind == NODE_LOAD ? graph->buffers.items[node->detail].awaited_by : 0;
        deadlines[id] = awaiting ? graph->externs.items[awaiting - 1].node : 0;
        for (const NodeId *operand = node->operands;
             sweep->users[id] && operand < node->operands + 3 && *operand != NONE; operand++) {
            NodeId deadline =
                homes[*operand] == NONE && !node_is_collective(graph_node(graph, *operand)) ? deadlines[*operand] : 0;
            if (deadline && deadline < id)
                add_temporary(sweep, *operand, OVERWRITTEN);
            else if (deadline && (!deadlines[id] || deadline < deadlines[id]))
                deadlines[id] = deadline;
        }
    }
}

static void add_externs(Fusion *fusion)
{
    const Graph *graph = fusion->graph;
    for (const Extern *call = graph->externs.items; call < END_OF(graph->externs); call++) {
        fusion->homes[call->node] = fusion->members.count;
        PUSH(fusion->job, fusion->members,
             (Member){call->node, NONE, NONE, .place = NONE, NONE, call, .reason = "an extern call"});
    }
}

static void add_updates(Sweep *sweep)
{
    const Graph *graph = sweep->graph;
    for (const Store *store = graph->stores.items; store < END_OF(graph->stores); store++) {
        if (!scatters_in_place(graph, sweep->users, store))
            continue;
        sweep->updated[store->buffer] = true;
        add_member(sweep, store->node, store->buffer, store->map, true, "an indexed write to an input");
    }
}

/* A value that goes to an input is first a member of its own, since it may read what is overwritten. Merging joins the
 * two again where that is safe. */
static void add_writes(Sweep *sweep)
{
    const Graph *graph = sweep->graph;
    const bool *reads_overwritten = find_overwritten_reads(sweep);
    for (const Store *store = graph->stores.items; store < END_OF(graph->stores); store++) {
        if (graph->buffers.items[store->buffer].kind != BUFFER_INPUT)
            continue;
        bool updated = sweep->updated[store->buffer];
        for (NodeId id = store->node; updated && id != NONE; id = earlier_scatter(graph, sweep->users, id))
            for (const NodeId *operand = graph_node(graph, id)->operands; operand < graph_node(graph, id)->operands + 2;
                 operand++)
                if (reads_overwritten[*operand] && sweep->fusion->homes[*operand] == NONE)
                    add_temporary(sweep, *operand, OVERWRITTEN);
        if (updated)
            continue;
        if (reads_overwritten[store->node] && sweep->fusion->homes[store->node] == NONE)
            add_temporary(sweep, store->node, OVERWRITTEN);
        add_member(sweep, store->node, store->buffer, store->map, false, "a write to an input");
    }
}

void choose_members(Fusion *fusion)
{
    const Graph *graph = fusion->graph;
    Sweep sweep = {fusion,
                   graph,
                   .first = NEW(fusion->job, int, graph_size(graph)),
                   .users = count_users(graph),
                   graph_stretches(graph),
                   NEW(fusion->job, bool, graph_size(graph)),
                   NEW(fusion->job, bool, graph->buffers.count)};
    fusion->homes = NEW(fusion->job, int, graph_size(graph));
    for (NodeId id = 0; id < graph_size(graph); id++)
        fusion->homes[id] = NONE;
    add_updates(&sweep);
    add_results(&sweep);
    if (graph->externs.count)
        add_rescues(&sweep);
    sweep.prices = price_nodes(fusion);
    add_writes(&sweep);
    for (NodeId id = graph_size(graph) - 1; id >= 0; id--)
        if (graph_note(graph, id)->tier == TIER_DEVICE && (sweep.first[id] || fusion->homes[id] != NONE))
            visit(&sweep, id);
    add_externs(fusion);
}
