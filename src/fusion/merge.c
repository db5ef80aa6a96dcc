/* Merges members into fusion groups: a producer with its user, then members that share an operand or are small.
 *
 * Two drafts can be one if they walk the same space, and every value that passes between them is used where it was
 * made. A merge saves a launch and usually a trip through memory. It is taken unless the estimate says that the one
 * kernel would keep less of the machine busy than that is worth. */
#include <stdlib.h>

#include "fusion/draft.h"
#include "fusion/passes.h"

static const Map *map_at(const Drafts *drafts, int map)
{
    return graph_map(drafts->fusion->graph, map);
}

static bool overwrites_its_reads(const Drafts *drafts, const Draft *draft)
{
    for (const int *number = draft->edges.items; number < END_OF(draft->edges); number++) {
        const Edge *edge = &drafts->edges.items[*number];
        if (edge->access && edge->access->producer == NONE &&
            member_at(drafts, edge->from)->group == member_at(drafts, edge->to)->group)
            return true;
    }
    return false;
}

/* This and the next few give the reason against, or NULL. */
static const char *join_spaces(const Drafts *drafts, const Draft *first, const Draft *second, Space *joined)
{
    bool swap = second->space.count > first->space.count ||
                (second->space.count == first->space.count && first->space.kept == NONE);
    const Draft *lesser = swap ? first : second;
    const Space *a = swap ? &second->space : &first->space, *b = &lesser->space;
    *joined = *a;
    if (a->count != b->count) {
        if (b->kept != NONE || !a->whole_rows || b->count != map_count(map_at(drafts, a->kept)))
            return "they have different numbers of elements";
        if ((lesser->in_place || lesser->scatters) && drafts->fusion->machine->has_threads &&
            only_multiplies(drafts, (int)(first - drafts->items), (int)(second - drafts->items), a) &&
            !overwrites_its_reads(drafts, lesser))
            return NULL;
        return lesser->in_place   ? "a whole row reads what one thread would overwrite"
               : lesser->scatters ? "they have different numbers of elements"
                                  : NULL;
    }
    if (b->kept == NONE)
        return NULL;
    if (a->kept != b->kept || a->reduced != b->reduced || a->chunk != b->chunk || a->by_parts != b->by_parts ||
        (a->pair && b->pair && a->pair != b->pair) ||
        (a->column_chunk && b->column_chunk && a->column_chunk != b->column_chunk))
        return "they reduce different axes";
    joined->whole_rows = a->whole_rows || b->whole_rows;
    joined->column_chunk = larger(a->column_chunk, b->column_chunk);
    joined->order = a->order | b->order;
    joined->pair = larger(a->pair, b->pair);
    if (joined->order && (joined->column_chunk || (a->order & (SORTS | BINS) && b->order & (SORTS | BINS))))
        return "each needs the block to itself";
    if (joined->whole_rows && joined->column_chunk &&
        map_count(map_at(drafts, a->reduced)) > drafts->fusion->costs->summed_row)
        return "the rows are too long to keep their columns' sums in registers";
    return NULL;
}

static const char *check_overwrite(const Drafts *drafts, const Space *space, const Edge *edge)
{
    Fusion *fusion = drafts->fusion;
    const Member *reader = member_at(drafts, edge->from), *writer = member_at(drafts, edge->to);
    AffineId written =
        affine_through(&fusion->indices, affine_variable(&fusion->indices, MEMBER_VARIABLE, writer->domain),
                       map_at(drafts, writer->map));
    bool same = !writer->scatters && reader->domain == space->count && writer->domain == space->count &&
                edge->access->index == written &&
                DTYPES[graph_dtype(fusion->graph, edge->access->node)].size ==
                    DTYPES[graph_dtype(fusion->graph, writer->node)].size;
    return same ? NULL : "an input is read in another order than it is overwritten";
}

static const char *check_edge(const Drafts *drafts, Space *space, const Edge *edge, bool *strays)
{
    Fusion *fusion = drafts->fusion;
    Indices *indices = &fusion->indices;
    const Member *producer = member_at(drafts, edge->from), *user = member_at(drafts, edge->to);
    if (edge->access->producer == NONE)
        return check_overwrite(drafts, space, edge);
    if (graph_note(fusion->graph, producer->node)->placement == CUT)
        return "its schedule cuts there";
    if (graph_note(fusion->graph, producer->node)->placement == LAID_OUT)
        return "its user would gather it element by element";
    if (producer->scatters || (user->scatters && user->buffer == producer->buffer))
        return "an indexed write may land anywhere, and so stands between kernels";
    if (producer->reduces && member_reduction(fusion, producer)->detail)
        return "the reduction is split, and every part must finish first";
    bool made_by_row = member_is_by_row(producer, space), used_by_row = user->domain != space->count;
    if (made_by_row == used_by_row && edge->access->index == affine_variable(indices, MEMBER_VARIABLE, user->domain))
        return NULL;
    if (!space->whole_rows)
        return "it is read in another order than it is made";
    AffineId row, flat = space_index(fusion, space, &row);
    AffineId at = affine_substitute(indices, edge->access->index, used_by_row ? row : flat);
    if (made_by_row)
        return at == row || (used_by_row && only_multiplies(drafts, producer->group, user->group, space) &&
                             pair_results(fusion, edge->access->index, space))
                   ? NULL
                   : "it is read from another row";
    *strays = true;
    bool in_row = !(affine_at(indices, at)->variables & 1U << INNER) &&
                  affine_place_in(indices, at, map_at(drafts, space->kept)) == row;
    return in_row ? NULL : "it is read in another order than it is made";
}

/* Bytes can only fall, so the times need comparing only where one side would be slowed. */
static const char *check_cost(const Drafts *drafts, const Draft *a, const Draft *b, const Draft *joined)
{
    const Fusion *fusion = drafts->fusion;
    const Draft *slowed = a->space.kept == NONE ? a : b;
    if (joined->steered || joined->space.order || fusion->options.general || fusion->options.batch_invariant ||
        slowed->space.kept != NONE || !joined->space.whole_rows || slowed->space.count != joined->space.count ||
        space_efficiency(fusion, &joined->space, 0, true) > 0.5)
        return NULL;
    const IntList both[] = {a->members, b->members};
    double apart = cost_time(fusion->machine, members_cost(fusion, &a->members, 1, &a->space)) +
                   cost_time(fusion->machine, members_cost(fusion, &b->members, 1, &b->space));
    return cost_time(fusion->machine, members_cost(fusion, both, 2, &joined->space)) <= apart
               ? NULL
               : "one kernel would leave too much of the machine idle";
}

/* Two that walk one operand share most of their arguments. */
static const char *try_merge(Drafts *drafts, int first_member, int second_member, bool share)
{
    const Fusion *fusion = drafts->fusion;
    const Member *first = member_at(drafts, first_member), *second = member_at(drafts, second_member);
    if (first->group == second->group)
        return NULL;
    if (fusion->options.unfused && !member_is_in_place(fusion, second) &&
        graph_note(fusion->graph, first->node)->statement != graph_note(fusion->graph, second->node)->statement)
        return "the option unfused";
    const Draft *a = &drafts->items[first->group], *b = &drafts->items[second->group];
    Draft joined = drafts_sum(drafts, first->group, second->group);
    joined.bulk.arguments -= share ? (int)smaller(a->bulk.arguments, b->bulk.arguments) * 3 / 4 : 0;
    const char *refusal = join_spaces(drafts, a, b, &joined.space);
    const IntList *edges = a->edges.count < b->edges.count ? &a->edges : &b->edges;
    for (int i = 0; !refusal && i < edges->count; i++) {
        const Edge *edge = &drafts->edges.items[edges->items[i]];
        if (edge_joins(drafts, edge, first->group, second->group))
            refusal = check_edge(drafts, &joined.space, edge, &joined.strays);
    }
    if (!refusal && joined.space.pair && !only_multiplies(drafts, first->group, second->group, &joined.space))
        refusal = "a product's results must stay with their twins";
    if (!refusal && joined.in_place && joined.strays)
        refusal = "an input is read in another order than it is overwritten";
    if (!refusal && joined.space.order && (joined.strays || joined.steered))
        refusal = joined.strays ? "it is read in another order than it is made" : FIXED_LOOPS;
    refusal = refusal ? refusal : check_cost(drafts, a, b, &joined);
    return refusal ? refusal : drafts_unite(drafts, first->group, second->group, joined);
}

static void join_producers(Drafts *drafts, int number)
{
    const Member *member = member_at(drafts, number);
    for (int round = 0; round < 2; round++) /* one merge can make another legal */
        for (Access *access = member->accesses.items; access < END_OF(member->accesses); access++)
            if (access->producer != NONE && (!round || access->refusal))
                access->refusal = try_merge(drafts, access->producer, number, false);
}

/* ---- Siblings ---- */

/* One that reads an operand across its memory needs a tile, and gains nothing by one that reads along it. */
enum { READING, READING_ACROSS, WRITING, BEING_SMALL };
enum { FAR_STRIDE = 8, REDUCED_SHARE = 8 };

typedef struct Siblings {
    Drafts *drafts;
    Interner interests;
    IntList interested; /* the last member with each interest */
    bool *in_crowd;     /* by member: its draft is one of many alike, which do better to share a launch than a kernel */
} Siblings;

/* Merges the member with the last one of its size that had the same interest. */
static void join_sibling(Siblings *siblings, int number, int kind, int what)
{
    Job *job = siblings->drafts->fusion->job;
    int64_t key[] = {kind, what, member_at(siblings->drafts, number)->domain};
    int interest = intern(job, &siblings->interests, key, sizeof key);
    if (interest == siblings->interested.count)
        PUSH(job, siblings->interested, number);
    try_merge(siblings->drafts, siblings->interested.items[interest], number,
              kind <= READING_ACROSS && member_at(siblings->drafts, number)->reduces);
    siblings->interested.items[interest] = number;
}

/* By member: the most products that lie before it in a chain. A model's layers are alike, but no crowd. */
static const int *count_products_before(const Drafts *drafts)
{
    const Fusion *fusion = drafts->fusion;
    int *counts = NEW(fusion->job, int, fusion->members.count);
    for (const int *number = drafts->order; number < drafts->order + fusion->members.count; number++) {
        const Member *member = member_at(drafts, *number);
        for (const Access *access = member->accesses.items; access < END_OF(member->accesses); access++)
            if (access->producer != NONE)
                counts[*number] =
                    (int)larger(counts[*number], counts[access->producer] +
                                                     member_is_product(fusion, member_at(drafts, access->producer)));
    }
    return counts;
}

static void find_crowds(Siblings *siblings)
{
    const Drafts *drafts = siblings->drafts;
    const Fusion *fusion = drafts->fusion;
    Interner likenesses = {0};
    const int *products = count_products_before(drafts);
    int *sizes = NEW(fusion->job, int, fusion->members.count), *kinds = NEW(fusion->job, int, fusion->members.count);
    for (int i = 0; i < fusion->members.count; i++) {
        const Draft *draft = &drafts->items[i];
        struct {
            Likeness likeness;
            int64_t products;
        } key = {members_likeness(fusion, &draft->members, &draft->space), products[i]};
        kinds[i] = intern(fusion->job, &likenesses, &key, sizeof key);
        sizes[kinds[i]] += draft->members.count > 0 && !member_at(drafts, i)->call;
    }
    for (int i = 0; i < fusion->members.count; i++) {
        const IntList *members = &drafts->items[i].members;
        bool in_crowd = sizes[kinds[i]] >= smallest_crowd(fusion, members);
        for (const int *number = members->items; number < END_OF(*members); number++)
            siblings->in_crowd[*number] = in_crowd;
    }
}

static void join_sharers(Siblings *siblings, int number)
{
    const Fusion *fusion = siblings->drafts->fusion;
    const Member *member = member_at(siblings->drafts, number);
    /* A reduction may walk its operand a few times, or as one piece of a few. A smaller operand is a table, and cached.
     */
    int64_t share = member->reduces && !member_is_product(fusion, member) ? REDUCED_SHARE : 2;
    for (const Access *access = member->accesses.items; access < END_OF(member->accesses); access++)
        if (member->domain > 1 && affine_spread(&fusion->indices, access->index) * share > member->domain)
            join_sibling(siblings, number,
                         llabs(affine_stride(&fusion->indices, access->index, MEMBER_VARIABLE).step) >= FAR_STRIDE
                             ? READING_ACROSS
                             : READING,
                         access->node);
    if (member->buffer != NONE)
        join_sibling(siblings, number, WRITING, member->buffer);
}

static void join_small(Siblings *siblings, int number)
{
    const Member *member = member_at(siblings->drafts, number);
    const Space *space = &siblings->drafts->items[member->group].space;
    if (!member->call && space->count == member->domain &&
        (double)member->domain < siblings->drafts->fusion->machine->launch_time && !siblings->in_crowd[number])
        join_sibling(siblings, number, BEING_SMALL, space->reduced);
}

void merge_members(Fusion *fusion)
{
    Drafts drafts = drafts_start(fusion);
    int count = fusion->members.count, choosy = fusion->options.general ? 0 : count;
    Siblings siblings = {&drafts, .in_crowd = NEW(fusion->job, bool, count)};
    for (int i = 0; i < count; i++)
        join_producers(&drafts, drafts.order[i]);
    for (int i = 0; i < choosy; i++)
        join_sharers(&siblings, drafts.order[i]);
    for (int i = 0; i < count; i++) /* siblings that have joined no longer stand between the rest */
        join_producers(&drafts, drafts.order[i]);
    if (choosy > 1)
        find_crowds(&siblings);
    for (int i = 0; i < choosy; i++)
        join_small(&siblings, drafts.order[i]);
    for (int i = 0; i < choosy && !fusion->options.unfused; i++)
        adopt_producers(&drafts, drafts.order[i]);
    drafts_finish(&drafts);
}
