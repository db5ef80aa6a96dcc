/* Merges roots into groups. A merge always saves a launch and usually a trip through memory, so every legal one
 * between a producer and its user, or between roots that share an operand, is taken, producers first.
 *
 * Two groups can be one if they walk the same space, every value that passes between them is used where it was made,
 * and no third group lies on a path between them. The groups are kept in a topological order, so the search for such a
 * path looks only between the two, and is bounded. */
#include <stdlib.h>

#include "base/integer.h"
#include "plan/plan.h"

enum {
    MAX_SEARCH = 256,
    CROSS_ROW = 8192 /* the longest row whose crosswise sums fit in a block's registers */
};

typedef struct Edge {
    int from, to;   /* roots */
    Access *access; /* of `to`; or of `from`, if `to` overwrites what it reads */
} Edge;

/* A group while it can still grow. It has the number of one of its roots. */
typedef struct Draft {
    IntList roots, edges;
    Space space;
    Load load;
    int position, visited;
    bool in_place;
    bool strays; /* some root is also evaluated at another place in its row */
} Draft;

typedef struct Merger {
    Plan *plan;
    Draft *drafts;
    LIST(Edge) edges;
    int searches;
    Interner interests;
    IntList interested; /* the last root with each interest */
} Merger;

static Root *root_at(const Merger *merger, int index)
{
    return &merger->plan->roots.items[index];
}

static const Map *map_at(const Merger *merger, int map)
{
    return graph_map(merger->plan->graph, map);
}

static Space space_of(const Plan *plan, const Root *root)
{
    const Node *node = graph_node(plan->graph, root->node);
    if (!root->reduces)
        return (Space){root->domain, NONE, NONE};
    if (root_is_crosswise(plan, root))
        return (Space){root->domain, node->other_map, node->map, .cross_chunk = node->detail};
    return (Space){root->domain, node->map, node->other_map, !node->detail, node->detail};
}

/* This and the next few give the reason against, or NULL. */
static const char *join_spaces(const Merger *merger, const Draft *first, const Draft *second, Space *joined)
{
    bool swap = second->space.count > first->space.count ||
                (second->space.count == first->space.count && first->space.kept == NONE);
    const Draft *lesser = swap ? first : second;
    const Space *a = swap ? &second->space : &first->space, *b = &lesser->space;
    *joined = *a;
    if (a->count != b->count) {
        if (b->kept != NONE || !a->whole_rows || b->count != map_count(map_at(merger, a->kept)))
            return "they have different numbers of elements";
        return lesser->in_place ? "a whole row reads what one thread would overwrite" : NULL;
    }
    if (b->kept == NONE)
        return NULL;
    if (a->kept != b->kept || a->reduced != b->reduced || a->chunk != b->chunk ||
        (a->cross_chunk && b->cross_chunk && a->cross_chunk != b->cross_chunk))
        return "they reduce different axes";
    joined->whole_rows = a->whole_rows || b->whole_rows;
    joined->cross_chunk = larger(a->cross_chunk, b->cross_chunk);
    if (joined->whole_rows && joined->cross_chunk && merger->plan->machine->threaded &&
        map_count(map_at(merger, a->reduced)) > CROSS_ROW)
        return "the rows are too long to keep their columns' sums in registers";
    return NULL;
}

/* The row that a flat index lies in. */
static FormId row_of(Indices *indices, FormId flat, const Map *kept)
{
    FormId row = form_constant(indices, 0), unused;
    int64_t place = map_count(kept);
    for (int i = 0; i < kept->rank; i++) {
        FormId digit;
        form_divide(indices, flat, kept->axes[i].stride, &digit, &unused);
        form_divide(indices, digit, kept->axes[i].size, &unused, &digit);
        place /= kept->axes[i].size;
        row = form_add(indices, row, place, digit);
    }
    return row;
}

static const char *check_overwrite(const Merger *merger, const Space *space, const Edge *edge)
{
    Plan *plan = merger->plan;
    const Root *reader = root_at(merger, edge->from), *writer = root_at(merger, edge->to);
    FormId written = form_through(&plan->indices, form_variable(&plan->indices, ROOT_VARIABLE, writer->domain),
                                  map_at(merger, writer->map));
    bool same = reader->domain == space->count && writer->domain == space->count && edge->access->form == written &&
                DTYPES[graph_dtype(plan->graph, edge->access->node)].size ==
                    DTYPES[graph_dtype(plan->graph, writer->node)].size;
    return same ? NULL : "an input is read in another order than it is overwritten";
}

static const char *check_edge(const Merger *merger, const Space *space, const Edge *edge, bool *strays)
{
    Plan *plan = merger->plan;
    Indices *indices = &plan->indices;
    const Root *producer = root_at(merger, edge->from), *user = root_at(merger, edge->to);
    if (edge->access->producer == NONE)
        return check_overwrite(merger, space, edge);
    if (graph_note(plan->graph, producer->node)->placement == CUT)
        return "its schedule cuts there";
    if (graph_note(plan->graph, producer->node)->placement == LAID_OUT)
        return "its user would gather it element by element";
    if (producer->reduces && graph_node(plan->graph, producer->node)->detail)
        return "the reduction is split, and every part must finish first";
    bool made_by_row = root_is_by_row(producer, space), used_by_row = user->domain != space->count;
    if (made_by_row == used_by_row && edge->access->form == form_variable(indices, ROOT_VARIABLE, user->domain))
        return NULL;
    if (!space->whole_rows)
        return "it is read in another order than it is made";
    FormId row, flat = space_index(plan, space, &row);
    FormId at = form_substitute(indices, indices, edge->access->form, used_by_row ? row : flat);
    if (made_by_row)
        return at == row ? NULL : "it is read from another row";
    *strays = true;
    bool in_row =
        !(index_form(indices, at)->variables & 1U << INNER) && row_of(indices, at, map_at(merger, space->kept)) == row;
    return in_row ? NULL : "it is read in another order than it is made";
}

static const char *check_merge(const Merger *merger, int first, int second, Draft *joined)
{
    const Draft *a = &merger->drafts[first], *b = &merger->drafts[second];
    *joined = (Draft){.load = {a->load.size + b->load.size, a->load.arguments + b->load.arguments},
                      .in_place = a->in_place || b->in_place,
                      .strays = a->strays || b->strays};
    const char *refusal = join_spaces(merger, a, b, &joined->space);
    const IntList *edges = a->edges.count < b->edges.count ? &a->edges : &b->edges;
    for (int i = 0; !refusal && i < edges->count; i++) {
        const Edge *edge = &merger->edges.items[edges->items[i]];
        int from = root_at(merger, edge->from)->group, to = root_at(merger, edge->to)->group;
        if ((from == first && to == second) || (from == second && to == first))
            refusal = check_edge(merger, &joined->space, edge, &joined->strays);
    }
    if (refusal)
        return refusal;
    if (joined->in_place && joined->strays)
        return "an input is read in another order than it is overwritten";
    return joined->load.size > kernel_room(merger->plan).size ||
                   joined->load.arguments > kernel_room(merger->plan).arguments
               ? "the kernel is full"
               : NULL;
}

/* ---- Order ---- */

static int compare_positions(const void *a, const void *b)
{
    return (*(Draft *const *)a)->position - (*(Draft *const *)b)->position;
}

/* Collects, in order, the groups before `end` that `start` leads to, or those after it that lead to `start`. Returns
 * their count; NONE if one of them touches `end`, or if they are too many to search. */
static int search(Merger *merger, int start, int end, Draft **found)
{
    bool forward = merger->drafts[start].position < merger->drafts[end].position;
    int count = 0, mark = ++merger->searches;
    for (int next = -1; next < count; next++) {
        const Draft *draft = next < 0 ? &merger->drafts[start] : found[next];
        for (int i = 0; i < draft->edges.count; i++) {
            const Edge *edge = &merger->edges.items[draft->edges.items[i]];
            Draft *other = &merger->drafts[root_at(merger, forward ? edge->to : edge->from)->group];
            int past = (other->position - merger->drafts[end].position) * (forward ? 1 : -1);
            if (other == draft || past > 0 || other->visited == mark || (!past && next < 0))
                continue;
            if (!past || count == MAX_SEARCH)
                return NONE;
            other->visited = mark;
            found[count++] = other;
        }
    }
    qsort((void *)found, (size_t)count, sizeof(Draft *), compare_positions);
    return count;
}

/* Moves what the later group needs before both, and what needs the earlier one after both. Gives the place between,
 * or NONE. */
static int make_adjacent(Merger *merger, int earlier, int later)
{
    Draft *moved[2 * MAX_SEARCH];
    int before = search(merger, later, earlier, moved);
    int after = before == NONE ? NONE : search(merger, earlier, later, moved + before);
    if (after == NONE)
        return NONE;
    int places[2 * MAX_SEARCH + 2] = {merger->drafts[earlier].position, merger->drafts[later].position};
    for (int i = 0; i < before + after; i++)
        places[2 + i] = moved[i]->position;
    qsort(places, (size_t)(before + after) + 2, sizeof *places, compare_indices);
    for (int i = 0; i < before + after; i++)
        moved[i]->position = places[i < before ? i : i + 2];
    return places[before];
}

static const char *try_merge(Merger *merger, int first_root, int second_root)
{
    Plan *plan = merger->plan;
    int a = root_at(merger, first_root)->group, b = root_at(merger, second_root)->group;
    if (a == b)
        return NULL;
    if (plan->options.unfused && !root_is_in_place(plan, root_at(merger, second_root)) &&
        graph_note(plan->graph, root_at(merger, first_root)->node)->statement !=
            graph_note(plan->graph, root_at(merger, second_root)->node)->statement)
        return "the option unfused";
    Draft joined;
    const char *refusal = check_merge(merger, a, b, &joined);
    if (refusal)
        return refusal;
    bool in_order = merger->drafts[a].position < merger->drafts[b].position;
    joined.position = make_adjacent(merger, in_order ? a : b, in_order ? b : a);
    if (joined.position == NONE)
        return "another kernel must run between them";
    int kept = merger->drafts[a].roots.count >= merger->drafts[b].roots.count ? a : b;
    Draft *gone = &merger->drafts[kept == a ? b : a];
    joined.roots = merger->drafts[kept].roots;
    joined.edges = merger->drafts[kept].edges;
    for (int i = 0; i < gone->roots.count; i++) {
        root_at(merger, gone->roots.items[i])->group = kept;
        PUSH(plan->job, joined.roots, gone->roots.items[i]);
    }
    for (int i = 0; i < gone->edges.count; i++)
        PUSH(plan->job, joined.edges, gone->edges.items[i]);
    gone->roots.count = 0;
    merger->drafts[kept] = joined;
    return NULL;
}

/* ---- The sweep ---- */

enum { READING, WRITING, BEING_SMALL };

/* Merges the root with the last one of its size that had the same interest. */
static void join_sibling(Merger *merger, int index, int kind, int what)
{
    int64_t key[] = {kind, what, root_at(merger, index)->domain};
    int number = intern(merger->plan->job, &merger->interests, key, sizeof key);
    if (number == merger->interested.count)
        PUSH(merger->plan->job, merger->interested, index);
    try_merge(merger, merger->interested.items[number], index);
    merger->interested.items[number] = index;
}

static void join_producers(Merger *merger, int index)
{
    const Root *root = root_at(merger, index);
    for (int round = 0; round < 2; round++) /* one merge can make another legal */
        for (Access *access = root->accesses.items; access < END_OF(root->accesses); access++)
            if (access->producer != NONE && (!round || access->refusal))
                access->refusal = try_merge(merger, access->producer, index);
}

static void join_siblings(Merger *merger, int index)
{
    const Root *root = root_at(merger, index);
    for (int i = 0; i < root->accesses.count; i++)
        if (form_spread(&merger->plan->indices, root->accesses.items[i].form) * 2 > root->domain)
            join_sibling(merger, index, READING, root->accesses.items[i].node);
    if (root->buffer != NONE)
        join_sibling(merger, index, WRITING, root->buffer);
    const Space *space = &merger->drafts[root->group].space;
    if (space->count == root->domain && (double)root->domain < merger->plan->machine->launch_time)
        join_sibling(merger, index, BEING_SMALL, space->reduced);
}

static void add_edge(Merger *merger, Edge edge)
{
    Job *job = merger->plan->job;
    PUSH(job, merger->drafts[edge.from].edges, merger->edges.count);
    PUSH(job, merger->drafts[edge.to].edges, merger->edges.count);
    PUSH(job, merger->edges, edge);
}

static bool may_overlap(const Plan *plan, const Access *access, const Root *writer)
{
    const Form *read = index_form(&plan->indices, access->form);
    int64_t low, high, read_size = DTYPES[graph_dtype(plan->graph, access->node)].size;
    int64_t size = DTYPES[graph_dtype(plan->graph, writer->node)].size;
    map_range(graph_map(plan->graph, writer->map), &low, &high);
    return read->low * read_size < (high + 1) * size && low * size < (read->high + 1) * read_size;
}

static void add_edges(Merger *merger)
{
    Plan *plan = merger->plan;
    IntList *writers = NEW(plan->job, IntList, plan->graph->buffers.count);
    for (int i = 0; i < plan->roots.count; i++)
        if (root_is_in_place(plan, root_at(merger, i)))
            PUSH(plan->job, writers[root_at(merger, i)->buffer], i);
    for (int i = 0; i < plan->roots.count; i++) {
        const Root *root = root_at(merger, i);
        for (Access *access = root->accesses.items; access < END_OF(root->accesses); access++) {
            const Node *node = graph_node(plan->graph, access->node);
            if (access->producer != NONE)
                add_edge(merger, (Edge){access->producer, i, access});
            for (int k = 0; access->producer == NONE && node->kind == NODE_LOAD && k < writers[node->detail].count; k++)
                if (may_overlap(plan, access, root_at(merger, writers[node->detail].items[k])))
                    add_edge(merger, (Edge){i, writers[node->detail].items[k], access});
        }
    }
}

typedef struct Ranked {
    int64_t rank;
    int root;
} Ranked;

static int compare_ranks(const void *a, const void *b)
{
    const Ranked *x = a, *y = b;
    return x->rank != y->rank ? (x->rank < y->rank ? -1 : 1) : x->root - y->root;
}

/* The roots in the order of their nodes: a node's home before its copies, and writes to inputs last. */
static const Ranked *rank_roots(const Plan *plan)
{
    Ranked *ranked = NEW(plan->job, Ranked, plan->roots.count);
    for (int i = 0; i < plan->roots.count; i++) {
        const Root *root = &plan->roots.items[i];
        ranked[i] =
            (Ranked){root_is_in_place(plan, root) ? INT64_MAX : 2 * root->node + (plan->homes[root->node] != i), i};
    }
    qsort(ranked, (size_t)plan->roots.count, sizeof *ranked, compare_ranks);
    return ranked;
}

static void number_passes(Plan *plan, Group *group)
{
    group->passes = 1;
    for (int i = 0; i < group->roots.count; i++) {
        Root *root = &plan->roots.items[group->roots.items[i]];
        for (int k = 0; k < root->accesses.count; k++) {
            int from = root->accesses.items[k].producer;
            if (from != NONE && plan->roots.items[from].group == root->group)
                root->pass = (int)larger(root->pass, plan->roots.items[from].pass + plan->roots.items[from].reduces);
        }
        if (root->domain == group->space.count)
            group->passes = (int)larger(group->passes, root->pass + 1);
    }
}

static void finish_groups(Merger *merger, const Ranked *ranked)
{
    Plan *plan = merger->plan;
    Draft **order = NEW(plan->job, Draft *, plan->roots.count);
    for (int i = 0; i < plan->roots.count; i++)
        if (merger->drafts[i].roots.count)
            order[merger->drafts[i].position] = &merger->drafts[i];
    for (int i = 0; i < plan->roots.count; i++) {
        if (!order[i])
            continue;
        for (int k = 0; k < order[i]->roots.count; k++)
            root_at(merger, order[i]->roots.items[k])->group = plan->groups.count;
        PUSH(plan->job, plan->groups, (Group){.space = order[i]->space});
    }
    for (int i = 0; i < plan->roots.count; i++)
        PUSH(plan->job, plan->groups.items[root_at(merger, ranked[i].root)->group].roots, ranked[i].root);
    for (int i = 0; i < plan->groups.count; i++)
        number_passes(plan, &plan->groups.items[i]);
}

void merge_roots(Plan *plan)
{
    Merger merger = {plan, NEW(plan->job, Draft, plan->roots.count)};
    const Ranked *ranked = rank_roots(plan);
    for (int i = 0; i < plan->roots.count; i++) {
        int index = ranked[i].root;
        Root *root = &plan->roots.items[index];
        root->group = index;
        merger.drafts[index] =
            (Draft){.space = space_of(plan, root), root->load, i, .in_place = root_is_in_place(plan, root)};
        PUSH(plan->job, merger.drafts[index].roots, index);
    }
    add_edges(&merger);
    for (int i = 0; i < plan->roots.count; i++)
        join_producers(&merger, ranked[i].root);
    for (int i = 0; i < plan->roots.count && !plan->options.general; i++)
        join_siblings(&merger, ranked[i].root);
    for (int i = 0; i < plan->roots.count; i++) /* siblings that have joined no longer stand between the rest */
        join_producers(&merger, ranked[i].root);
    finish_groups(&merger, ranked);
}
