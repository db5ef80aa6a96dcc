#include "fusion/draft.h"

#include <stdlib.h>

enum { MAX_SEARCH = 256 };

/* ---- The first drafts ---- */

/* The rows of a scatter are the values that may meet. */
static Space scatter_space(const Fusion *fusion, const Member *member)
{
    Scatter scatter = scatter_of(fusion->graph, graph_node(fusion->graph, member->node));
    Map kept = map_line(scatter.batches, scatter.count * scatter.width, 0),
        along = map_line(scatter.count, scatter.width, 0);
    map_append(&kept, scatter.width, 1);
    return (Space){member->domain, graph_add_map(fusion->graph, &kept), graph_add_map(fusion->graph, &along), true,
                   .order = member->order};
}

static Space space_of(const Fusion *fusion, const Member *member)
{
    const Node *node = member_reduction(fusion, member);
    if (!member->reduces && !member->order)
        return (Space){member->domain, NONE, NONE};
    if (member->scatters)
        return scatter_space(fusion, member);
    if (member_is_by_column(fusion, member))
        return (Space){member->domain, node->other_map, node->map, .column_chunk = node->detail};
    int64_t chunk = node->kind == NODE_SORT ? 0 : node->detail;
    return (Space){member->domain,
                   node->map,
                   node->other_map,
                   !chunk,
                   chunk,
                   .order = member->order,
                   .by_parts = member->reduces && node->flags & BY_COLUMN};
}

static void add_edge(Drafts *drafts, Edge edge)
{
    Job *job = drafts->fusion->job;
    PUSH(job, drafts->items[member_at(drafts, edge.from)->group].edges, drafts->edges.count);
    PUSH(job, drafts->items[member_at(drafts, edge.to)->group].edges, drafts->edges.count);
    PUSH(job, drafts->edges, edge);
}

static bool may_overlap(const Fusion *fusion, const Access *access, const Member *writer)
{
    const Affine *read = affine_at(&fusion->indices, access->index);
    int64_t low, high, read_size = DTYPES[graph_dtype(fusion->graph, access->node)].size;
    int64_t size = DTYPES[graph_dtype(fusion->graph, writer->node)].size;
    map_range(graph_map(fusion->graph, writer->map), &low, &high);
    return read->low * read_size < (high + 1) * size && low * size < (read->high + 1) * read_size;
}

static int extern_member(const Fusion *fusion, int number)
{
    return fusion->homes[fusion->graph->externs.items[number].node];
}

/* From the extern call that makes the buffer, if one does. */
static void follow_maker(Drafts *drafts, int buffer, int member)
{
    int maker = buffer == NONE ? 0 : drafts->fusion->graph->buffers.items[buffer].made_by;
    if (maker)
        add_edge(drafts, (Edge){extern_member(drafts->fusion, maker - 1), member});
}

static void add_extern_edges(Drafts *drafts, const IntList *writers)
{
    const Fusion *fusion = drafts->fusion;
    const Graph *graph = fusion->graph;
    int callback = NONE,
        *drawing = NEW(fusion->job, int, graph->externs.count + 1); /* by stretch: the last that draws */
    drawing[0] = NONE;
    for (int number = 0; number < graph->externs.count; number++) {
        const Extern *call = &graph->externs.items[number];
        int own = extern_member(fusion, number);
        for (const int *read = call->reads.items; read < END_OF(call->reads); read++) {
            const Buffer *buffer = &graph->buffers.items[*read];
            bool waits = buffer->kind != BUFFER_INPUT || buffer->awaited_by == number + 1;
            for (const int *writer = writers[*read].items; writer < END_OF(writers[*read]); writer++)
                add_edge(drafts, waits ? (Edge){*writer, own} : (Edge){own, *writer});
            follow_maker(drafts, *read, own);
        }
        if (call->is_callback && callback != NONE)
            add_edge(drafts, (Edge){callback, own});
        callback = call->is_callback ? own : callback;
        drawing[number + 1] = call->draws ? own : drawing[number];
    }
    const int *stretches = graph_stretches(graph);
    for (int i = 0; i < fusion->members.count; i++) {
        const Member *member = member_at(drafts, i);
        follow_maker(drafts, member->buffer, i);
        for (const Access *access = member->accesses.items; access < END_OF(member->accesses); access++) {
            const Node *node = graph_node(graph, access->node);
            if (node->kind == NODE_LOAD)
                follow_maker(drafts, (int)node->detail, i);
            else if (node->kind == NODE_RANDOM && drawing[stretches[access->node]] != NONE)
                add_edge(drafts, (Edge){drawing[stretches[access->node]], i});
        }
    }
}

static void add_edges(Drafts *drafts)
{
    Fusion *fusion = drafts->fusion;
    IntList *writers = NEW(fusion->job, IntList, fusion->graph->buffers.count);
    for (int i = 0; i < fusion->members.count; i++)
        if (member_at(drafts, i)->buffer != NONE)
            PUSH(fusion->job, writers[member_at(drafts, i)->buffer], i);
    for (int i = 0; i < fusion->members.count; i++) {
        const Member *member = member_at(drafts, i);
        for (Access *access = member->accesses.items; access < END_OF(member->accesses); access++) {
            const Node *node = graph_node(fusion->graph, access->node);
            if (access->producer != NONE)
                add_edge(drafts, (Edge){access->producer, i, access});
            for (int k = 0; access->producer == NONE && node->kind == NODE_LOAD && k < writers[node->detail].count; k++)
                if (may_overlap(fusion, access, member_at(drafts, writers[node->detail].items[k])))
                    add_edge(drafts, (Edge){i, writers[node->detail].items[k], access});
        }
    }
    if (fusion->graph->externs.count)
        add_extern_edges(drafts, writers);
}

typedef struct Ranked {
    int64_t rank;
    int turn, member;
} Ranked;

static int compare_ranks(const void *a, const void *b)
{
    const Ranked *x = a, *y = b;
    return x->rank != y->rank   ? (x->rank < y->rank ? -1 : 1)
           : x->turn != y->turn ? x->turn - y->turn
                                : x->member - y->member;
}

/* Last of all, or just before the extern call that awaits it. */
static int64_t write_rank(const Graph *graph, const Member *member)
{
    int awaiting = graph->buffers.items[member->buffer].awaited_by;
    return awaiting ? 2L * graph->externs.items[awaiting - 1].node - 1 : INT64_MAX;
}

/* Scatters into one buffer run just before the last of them, and so after all that reads what they overwrite. */
static int *order_members(const Fusion *fusion)
{
    Ranked *ranked = NEW(fusion->job, Ranked, fusion->members.count);
    NodeId *last_scatter = NEW(fusion->job, NodeId, fusion->graph->buffers.count);
    for (const Member *member = fusion->members.items; member < END_OF(fusion->members); member++)
        if (member->scatters && member_is_in_place(fusion, member))
            last_scatter[member->buffer] = (NodeId)larger(last_scatter[member->buffer], member->node);
    for (int i = 0; i < fusion->members.count; i++) {
        const Member *member = &fusion->members.items[i];
        ranked[i] = !member_is_in_place(fusion, member)
                        ? (Ranked){2 * member->node + (fusion->homes[member->node] != i), 0, i}
                    : member->scatters ? (Ranked){2L * last_scatter[member->buffer], member->node, i}
                                       : (Ranked){write_rank(fusion->graph, member), 1, i};
    }
    qsort(ranked, (size_t)fusion->members.count, sizeof *ranked, compare_ranks);
    int *order = NEW(fusion->job, int, fusion->members.count);
    for (int i = 0; i < fusion->members.count; i++)
        order[i] = ranked[i].member;
    return order;
}

Drafts drafts_start(Fusion *fusion)
{
    Drafts drafts = {fusion, NEW(fusion->job, Draft, fusion->members.count), .order = order_members(fusion)};
    for (int i = 0; i < fusion->members.count; i++) {
        int number = drafts.order[i];
        Member *member = &fusion->members.items[number];
        const Node *node = graph_node(fusion->graph, member->node);
        member->group = member_is_field(fusion, member) ? fusion->homes[node->operands[0]] : number;
        if (member->group == number)
            drafts.items[number] = (Draft){.space = space_of(fusion, member),
                                           member->bulk,
                                           i,
                                           .in_place = member_is_in_place(fusion, member),
                                           .scatters = member->scatters,
                                           .steered = graph_note(fusion->graph, member->node)->steered};
        PUSH(fusion->job, drafts.items[member->group].members, number);
    }
    add_edges(&drafts);
    return drafts;
}

/* ---- Uniting ---- */

static int compare_positions(const void *a, const void *b)
{
    return (*(Draft *const *)a)->position - (*(Draft *const *)b)->position;
}

/* Collects, in order, the groups before `end` that `start` leads to, or those after it that lead to `start`. Returns
 * their count; NONE if one of them touches `end`, or if they are too many to search. */
static int search(Drafts *drafts, int start, int end, Draft **found)
{
    bool forward = drafts->items[start].position < drafts->items[end].position;
    int count = 0, mark = ++drafts->searches;
    for (int next = -1; next < count; next++) {
        const Draft *draft = next < 0 ? &drafts->items[start] : found[next];
        for (int i = 0; i < draft->edges.count; i++) {
            const Edge *edge = &drafts->edges.items[draft->edges.items[i]];
            Draft *other = &drafts->items[member_at(drafts, forward ? edge->to : edge->from)->group];
            int past = (other->position - drafts->items[end].position) * (forward ? 1 : -1);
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
static int make_adjacent(Drafts *drafts, int earlier, int later)
{
    Draft *moved[2 * MAX_SEARCH];
    int before = search(drafts, later, earlier, moved);
    int after = before == NONE ? NONE : search(drafts, earlier, later, moved + before);
    if (after == NONE)
        return NONE;
    int places[2 * MAX_SEARCH + 2] = {drafts->items[earlier].position, drafts->items[later].position};
    for (int i = 0; i < before + after; i++)
        places[2 + i] = moved[i]->position;
    qsort(places, (size_t)(before + after) + 2, sizeof *places, compare_indices);
    for (int i = 0; i < before + after; i++)
        moved[i]->position = places[i < before ? i : i + 2];
    return places[before];
}

Draft drafts_sum(const Drafts *drafts, int first, int second)
{
    const Draft *a = &drafts->items[first], *b = &drafts->items[second];
    return (Draft){.bulk = {a->bulk.code + b->bulk.code, a->bulk.arguments + b->bulk.arguments},
                   .in_place = a->in_place || b->in_place,
                   .scatters = a->scatters || b->scatters,
                   .strays = a->strays || b->strays,
                   .steered = a->steered || b->steered,
                   .adopted = a->adopted || b->adopted};
}

const char *drafts_unite(Drafts *drafts, int a, int b, Draft joined)
{
    Fusion *fusion = drafts->fusion;
    if (joined.bulk.code > kernel_room(fusion).code || joined.bulk.arguments > kernel_room(fusion).arguments)
        return "the kernel is full";
    bool in_order = drafts->items[a].position < drafts->items[b].position;
    joined.position = make_adjacent(drafts, in_order ? a : b, in_order ? b : a);
    if (joined.position == NONE)
        return "another kernel must run between them";
    int kept = drafts->items[a].members.count >= drafts->items[b].members.count ? a : b;
    Draft *gone = &drafts->items[kept == a ? b : a];
    joined.members = drafts->items[kept].members;
    joined.edges = drafts->items[kept].edges;
    for (int i = 0; i < gone->members.count; i++) {
        member_at(drafts, gone->members.items[i])->group = kept;
        PUSH(fusion->job, joined.members, gone->members.items[i]);
    }
    for (int i = 0; i < gone->edges.count; i++)
        PUSH(fusion->job, joined.edges, gone->edges.items[i]);
    gone->members.count = 0;
    drafts->items[kept] = joined;
    return NULL;
}

/* ---- The groups ---- */

static void number_passes(Fusion *fusion, Group *group)
{
    group->space.passes = 1;
    for (int i = 0; i < group->members.count; i++) {
        Member *member = member_of(fusion, group, i);
        const Node *node = graph_node(fusion->graph, member->node);
        if (member_is_field(fusion, member))
            member->pass = fusion->members.items[fusion->homes[node->operands[0]]].pass;
        for (Access *access = member->accesses.items; access < END_OF(member->accesses); access++) {
            const Member *producer = access->producer == NONE ? NULL : &fusion->members.items[access->producer];
            if (producer && producer->group == member->group)
                member->pass = (int)larger(member->pass, member_ready(producer));
        }
        if (member->domain == group->space.count)
            group->space.passes = (int)larger(group->space.passes, member->pass + (member->order & SORTS ? 2 : 1));
    }
}

void drafts_finish(Drafts *drafts)
{
    Fusion *fusion = drafts->fusion;
    Draft **order = NEW(fusion->job, Draft *, fusion->members.count);
    for (int i = 0; i < fusion->members.count; i++)
        if (drafts->items[i].members.count)
            order[drafts->items[i].position] = &drafts->items[i];
    for (int i = 0; i < fusion->members.count; i++) {
        if (!order[i])
            continue;
        for (int k = 0; k < order[i]->members.count; k++)
            member_at(drafts, order[i]->members.items[k])->group = fusion->groups.count;
        PUSH(fusion->job, fusion->groups,
             (Group){.space = order[i]->space, .call = member_at(drafts, order[i]->members.items[0])->call});
        order[fusion->groups.count - 1] = order[i];
    }
    for (int i = 0; i < fusion->members.count; i++)
        PUSH(fusion->job, fusion->groups.items[member_at(drafts, drafts->order[i])->group].members, drafts->order[i]);
    for (Group *group = fusion->groups.items; group < END_OF(fusion->groups); group++)
        number_passes(fusion, group);
    level_groups(drafts, order);
}
