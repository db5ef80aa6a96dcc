/* Chooses the roots, in one sweep from the results back to the inputs.
 *
 * A demand says that a root needs a node at some form of its own index. When the sweep reaches a node it has all of
 * that node's demands, and either passes each on to the operands (the node is inlined) or makes the node a root, which
 * leaves a single demand. No node passes on more than a few, so the sweep is linear. */
#include <math.h>
#include <stdlib.h>

#include "base/integer.h"
#include "plan/plan.h"

enum {
    MAX_DEMANDS = 16,
    MAX_FORM_DEPTH = 8,
    CACHE_SPEEDUP = 4, /* over memory, for a value that is read again */
    CUT_LAUNCHES = 8,  /* what a cut must save at least, since its kernels must be compiled too */
    PHILOX_WORK = 16,  /* instructions a word */
    SHARED_LANES = 8   /* about how many elements share a value that is broadcast along a row */
};

typedef struct Demand {
    int root;
    FormId form;
    int next; /* of the same node, plus 1 */
} Demand;

/* For one element, if everything back to the nearest sure roots is inlined. */
typedef struct Price {
    double work, bytes;
    bool reads_overwritten;
    bool ends_reduction; /* the kernel of a reduction could compute it from each result */
} Price;

typedef struct Sweep {
    Plan *plan;
    const Graph *graph;
    LIST(Demand) demands;
    int *first; /* by node: a demand, plus 1 */
    Interner seen;
    Price *prices;
    bool *overwritten; /* by buffer */
} Sweep;

/* Kernel arguments: an address and a span, and a coefficient and a division for each term. */
static int arguments_for(const Sweep *sweep, NodeId id, FormId form)
{
    const NodeNote *note = graph_note(sweep->graph, id);
    const Form *at = index_form(&sweep->plan->indices, form);
    return note->tier != TIER_DEVICE ? note->tier != TIER_LITERAL : 3 + (at->depth ? 4 : 1) * at->count;
}

static void demand(Sweep *sweep, NodeId id, int root, FormId form)
{
    Job *job = sweep->plan->job;
    if (graph_note(sweep->graph, id)->tier == TIER_LITERAL ||
        intern(job, &sweep->seen, (int[]){id, root, form}, 3 * sizeof(int)) < sweep->demands.count)
        return;
    PUSH(job, sweep->demands, (Demand){root, form, sweep->first[id]});
    sweep->first[id] = sweep->demands.count;
    sweep->plan->roots.items[root].load.arguments += arguments_for(sweep, id, form);
}

int node_work(const Node *node)
{
    if (node->kind != NODE_POINTWISE)
        return node->kind == NODE_RANDOM ? PHILOX_WORK : node->kind == NODE_OVERLAY || node->kind == NODE_GATHER;
    int cost = PRIMITIVES[node->primitive].cost;
    return node->dtype == F64 ? 3 * cost : node->flags & (COARSE | INTRINSIC) ? cost / 3 : cost;
}

bool node_is_free(const Graph *graph, const Node *node)
{
    return node->kind == NODE_VIEW || (node->kind == NODE_POINTWISE && node->primitive == CAST &&
                                       DTYPES[node->dtype].size > DTYPES[graph_dtype(graph, node->operands[0])].size);
}

static void note_node(Root *root, const Indices *indices, const Node *node, FormId id)
{
    const Form *form = index_form(indices, id);
    for (int i = 0; i < form->count; i++) {
        const Term *term = index_term(indices, form->summands[i].term);
        if (term->kind == TERM_DIGIT)
            root->grain = common_divisor(root->grain, term->detail > 1 ? term->detail : term->extent);
    }
    root->largest = larger(root->largest, node->count);
    if (form->variables && node->kind != NODE_VIEW && node->count * SHARED_LANES > root->domain)
        root->widest = (int)larger(root->widest, DTYPES[node->dtype].size);
}

/* Inlines a node into a root. */
static void expand(Sweep *sweep, NodeId id, int index, FormId form)
{
    Plan *plan = sweep->plan;
    const Node *node = graph_node(sweep->graph, id);
    Root *root = &plan->roots.items[index];
    int statement = graph_note(sweep->graph, id)->statement;
    if (statement != NONE &&
        (!root->statements.count || root->statements.items[root->statements.count - 1] != statement))
        PUSH(plan->job, root->statements, statement);
    if (graph_note(sweep->graph, id)->directed)
        PUSH(plan->job, root->directed, id);
    note_node(root, &plan->indices, node, form);
    root->load.size += (int)larger(node_work(node), 2);
    root->work += node_work(node);
    if (node->kind == NODE_LOAD || node->kind == NODE_RANDOM)
        PUSH(plan->job, root->accesses, (Access){id, form, NONE});
    else if (node->kind != NODE_OVERLAY)
        root->load.arguments -= arguments_for(sweep, id, form);
    Reads reads;
    node_reads(&plan->indices, sweep->graph, id, form, &reads);
    for (int i = 0; i < 3; i++)
        if (reads.at[i] != NONE)
            demand(sweep, node->operands[i], index, reads.at[i]);
}

static int add_root(Sweep *sweep, NodeId id, int buffer, int map, bool home, const char *reason)
{
    Plan *plan = sweep->plan;
    const Node *node = graph_node(sweep->graph, id);
    Root root = {
        id, buffer, map, map_count(graph_map(sweep->graph, map)), home && node->kind == NODE_REDUCE, .reason = reason};
    if (root.reduces)
        root.domain =
            map_count(graph_map(sweep->graph, node->map)) * map_count(graph_map(sweep->graph, node->other_map));
    root.largest =
        larger(root.domain, buffer == NONE ? 0 : sweep->graph->buffers.items[buffer].bytes / DTYPES[node->dtype].size);
    root.widest = DTYPES[node->dtype].size;
    root.load.arguments = 4 + 4 * (int)graph_map(sweep->graph, map)->rank;
    PUSH(plan->job, plan->roots, root);
    if (home)
        plan->homes[id] = plan->roots.count - 1;
    else
        demand(sweep, id, plan->roots.count - 1, form_variable(&plan->indices, ROOT_VARIABLE, node->count));
    return plan->roots.count - 1;
}

static void add_temporary(Sweep *sweep, NodeId id, const char *reason)
{
    Map whole = map_line(graph_node(sweep->graph, id)->count, 1, 0);
    add_root(sweep, id, NONE, graph_add_map(sweep->plan->graph, &whole), true, reason);
}

static bool is_leaf(const Node *node)
{
    return node->kind == NODE_LOAD || node->kind == NODE_IOTA || node->kind == NODE_RANDOM;
}

static void price_nodes(Sweep *sweep)
{
    const double most = 1000; /* a diamond counts what it shares twice */
    const Graph *graph = sweep->graph;
    for (NodeId id = 0; id < graph_size(graph); id++) {
        const Node *node = graph_node(graph, id);
        Price *price = &sweep->prices[id];
        if (graph_note(graph, id)->tier != TIER_DEVICE)
            continue;
        if (node->kind == NODE_LOAD || node->kind == NODE_REDUCE || sweep->plan->homes[id] != NONE) {
            *price = (Price){0, DTYPES[node->dtype].size, node->kind == NODE_LOAD && sweep->overwritten[node->detail],
                             node->kind == NODE_REDUCE && !node->detail};
            continue;
        }
        price->work = node_work(node);
        for (int i = 0; i < 3 && node->operands[i] != NONE; i++) {
            if (i && node->operands[i] == node->operands[0])
                continue;
            const Price *from = &sweep->prices[node->operands[i]];
            int64_t count = graph_node(graph, node->operands[i])->count;
            price->work = fmin(most, price->work + (count > 1 ? from->work : 0));
            price->bytes = fmin(most, price->bytes + from->bytes * fmin(1, (double)count / (double)node->count));
            price->reads_overwritten = price->reads_overwritten || from->reads_overwritten;
            price->ends_reduction |= from->ends_reduction && node->kind == NODE_POINTWISE && count == node->count;
        }
    }
}

/* Whether storing the node once is quicker than computing it for each demand. */
static bool storing_pays(const Sweep *sweep, NodeId id)
{
    const Plan *plan = sweep->plan;
    const Node *node = graph_node(sweep->graph, id);
    double count = (double)node->count, size = DTYPES[node->dtype].size, evaluated = 0, fetched = 0;
    for (int at = sweep->first[id]; at; at = sweep->demands.items[at - 1].next) {
        const Demand *each = &sweep->demands.items[at - 1];
        int64_t domain = plan->roots.items[each->root].domain,
                distinct = smaller(domain, form_spread(&plan->indices, each->form));
        bool shared = distinct < domain && !form_pace(&plan->indices, each->form, ROOT_VARIABLE).stride;
        evaluated += (double)(shared ? larger(distinct, domain / SHARED_LANES) : domain);
        fetched += (double)distinct;
    }
    const Price *price = &sweep->prices[id];
    double again =
        (evaluated - count) * price->work * plan->machine->instruction_time + fmax(fetched - count, 0) * price->bytes;
    double launches = price->ends_reduction && evaluated >= SHARED_LANES * count ? 0.25 : CUT_LAUNCHES;
    return again >
           (count + fetched + (evaluated - fetched) / CACHE_SPEEDUP) * size + launches * plan->machine->launch_time;
}

/* Why the node should be a root, or NULL. */
static const char *reason_to_store(const Sweep *sweep, NodeId id)
{
    const Plan *plan = sweep->plan;
    const Node *node = graph_node(sweep->graph, id);
    if (node->kind == NODE_REDUCE)
        return "a reduction";
    Placement placement = graph_note(sweep->graph, id)->placement;
    if (placement == CUT && node->kind != NODE_LOAD)
        return "its schedule says so";
    if (placement == LAID_OUT)
        return "it is laid out for its user";
    if (is_leaf(node))
        return NULL;
    if (plan->options.unfused && graph_note(sweep->graph, id)->boundary)
        return "the option unfused";
    bool free = node_is_free(sweep->graph, node);
    int count = 0;
    for (int at = sweep->first[id]; at; at = sweep->demands.items[at - 1].next, count++) {
        const Demand *each = &sweep->demands.items[at - 1];
        const Load *load = &plan->roots.items[each->root].load;
        if (index_form(&plan->indices, each->form)->depth > larger(MAX_FORM_DEPTH - 2 * plan->options.thrift, 0))
            return "its index is too involved";
        if (!free && (load->size > kernel_room(plan).size / 2 || load->arguments > kernel_room(plan).arguments * 3 / 4))
            return "its user's kernel is full";
    }
    if (free || placement != ANYWHERE)
        return NULL;
    return count > MAX_DEMANDS                                 ? "it has many users"
           : !plan->options.general && storing_pays(sweep, id) ? "storing it is quicker than computing it again"
                                                               : NULL;
}

static void visit(Sweep *sweep, NodeId id)
{
    Plan *plan = sweep->plan;
    const Node *node = graph_node(sweep->graph, id);
    const char *reason = plan->homes[id] == NONE ? reason_to_store(sweep, id) : NULL;
    if (reason)
        add_temporary(sweep, id, reason);
    int home = plan->homes[id];
    for (int at = sweep->first[id]; at; at = sweep->demands.items[at - 1].next) {
        Demand each = sweep->demands.items[at - 1];
        if (home == NONE) {
            expand(sweep, id, each.root, each.form);
        } else {
            Root *user = &plan->roots.items[each.root];
            PUSH(plan->job, user->accesses, (Access){id, each.form, home});
            note_node(user, &plan->indices, node, each.form);
            if (plan->roots.items[home].buffer != NONE)
                user->largest = larger(user->largest, plan->roots.items[home].largest);
        }
    }
    if (home != NONE) {
        FormId own = form_variable(&plan->indices, ROOT_VARIABLE, plan->roots.items[home].domain);
        plan->roots.items[home].load.arguments += arguments_for(sweep, id, own);
        expand(sweep, id, home, own);
    }
}

static void add_results(Sweep *sweep)
{
    const Graph *graph = sweep->graph;
    for (const Store *store = graph->stores.items; store < END_OF(graph->stores); store++) {
        const Node *node = graph_node(graph, store->node);
        if (graph->buffers.items[store->buffer].kind == BUFFER_INPUT) {
            sweep->overwritten[store->buffer] = true;
            continue;
        }
        const NodeNote *note = graph_note(graph, store->node);
        bool home = note->tier == TIER_DEVICE && !is_leaf(node) &&
                    (node->kind != NODE_VIEW || note->placement == LAID_OUT) &&
                    sweep->plan->homes[store->node] == NONE && node->count == map_count(graph_map(graph, store->map)) &&
                    (node->kind != NODE_REDUCE || map_is_identity(graph_map(graph, store->map)));
        add_root(sweep, store->node, store->buffer, store->map, home, "a result");
    }
}

/* A value that goes to an input is first a root of its own, since it may read what is overwritten. Merging joins the
 * two again where that is safe. */
static void add_writes(Sweep *sweep)
{
    const Graph *graph = sweep->graph;
    for (const Store *store = graph->stores.items; store < END_OF(graph->stores); store++) {
        if (graph->buffers.items[store->buffer].kind != BUFFER_INPUT)
            continue;
        if (sweep->prices[store->node].reads_overwritten && sweep->plan->homes[store->node] == NONE)
            add_temporary(sweep, store->node, "it reads an input that is overwritten");
        add_root(sweep, store->node, store->buffer, store->map, false, "a write to an input");
    }
}

void choose_roots(Plan *plan)
{
    const Graph *graph = plan->graph;
    Sweep sweep = {plan, graph, .first = NEW(plan->job, int, graph_size(graph)),
                   .prices = NEW(plan->job, Price, graph_size(graph)),
                   .overwritten = NEW(plan->job, bool, graph->buffers.count)};
    plan->homes = NEW(plan->job, int, graph_size(graph));
    for (NodeId id = 0; id < graph_size(graph); id++)
        plan->homes[id] = NONE;
    add_results(&sweep);
    price_nodes(&sweep);
    add_writes(&sweep);
    for (NodeId id = graph_size(graph) - 1; id >= 0; id--)
        if (graph_note(graph, id)->tier == TIER_DEVICE && (sweep.first[id] || plan->homes[id] != NONE))
            visit(&sweep, id);
}
