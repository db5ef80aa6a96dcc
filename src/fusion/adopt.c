/* Merges in which one side gives up its own order.
 *
 * - Rows that are reduced, and then read whole in another order (rolled, sliced, cut into windows), are reduced in
 *   their reader's order.
 * - A reader with a few times fewer elements in each row, such as packed pairs of quantised values, is computed
 *   at every few elements of the rows that it reads.
 *
 * Either way, the accesses of the side that gives way are restated in the other's index. */
#include "fusion/draft.h"

enum { MOST_NARROWING = 8 };

typedef struct Adoption {
    Drafts *drafts;
    Indices *indices;
    int rows, reader; /* drafts */
    int64_t length;   /* of a row */
    /* Of the joined space's index: the row and the element that the reductions take, and the reader's element. */
    AffineId row, element, read;
} Adoption;

static bool is_by_row(const Adoption *adoption, const Member *member)
{
    return member_is_by_row(member, &adoption->drafts->items[adoption->rows].space);
}

/* Whether each value that passes between the two is used where it is made. `covers`: the reader meets every row. */
static bool edges_agree(const Adoption *adoption, bool *covers)
{
    const Drafts *drafts = adoption->drafts;
    const IntList *edges = &drafts->items[adoption->reader].edges;
    for (const int *number = edges->items; number < END_OF(*edges); number++) {
        const Edge *edge = &drafts->edges.items[*number];
        if (!edge_joins(drafts, edge, adoption->rows, adoption->reader))
            continue;
        const Member *producer = member_at(drafts, edge->from);
        Placement placement = graph_note(drafts->fusion->graph, producer->node)->placement;
        if (producer->group != adoption->rows || placement == CUT || placement == LAID_OUT)
            return false;
        AffineId at = affine_substitute(adoption->indices, edge->access->index, adoption->read), row, unused;
        affine_divide(adoption->indices, at, adoption->length, &row, &unused);
        if ((is_by_row(adoption, producer) ? at : row) != adoption->row)
            return false;
        *covers |= edge->access->covers;
    }
    return true;
}

/* Whether anything but the reader needs a value of the rows' draft. */
static bool has_other_users(const Adoption *adoption)
{
    const Drafts *drafts = adoption->drafts;
    const Draft *rows = &drafts->items[adoption->rows];
    bool found = false;
    for (int i = 0; i < rows->members.count; i++)
        found |= member_at(drafts, rows->members.items[i])->buffer != NONE;
    for (int i = 0; i < rows->edges.count; i++) {
        const Edge *edge = &drafts->edges.items[rows->edges.items[i]];
        int user = member_at(drafts, edge->to)->group;
        found |= member_at(drafts, edge->from)->group == adoption->rows && user != adoption->rows &&
                 user != adoption->reader;
    }
    return found;
}

static void restate(const Adoption *adoption, Member *member, AffineId place, int64_t domain)
{
    for (Access *access = member->accesses.items; access < END_OF(member->accesses); access++)
        access->index = affine_substitute(adoption->indices, access->index, place);
    member->place = member->reduces ? adoption->row : place;
    member->source_place = member->reduces ? place : NONE;
    member->domain = domain;
}

static bool unite(const Adoption *adoption, Space space)
{
    Draft joined = drafts_sum(adoption->drafts, adoption->rows, adoption->reader);
    joined.space = space;
    joined.adopted = true;
    return !drafts_unite(adoption->drafts, adoption->rows, adoption->reader, joined);
}

static bool follow_reader(Adoption adoption, const Access *access)
{
    Drafts *drafts = adoption.drafts;
    Graph *graph = drafts->fusion->graph;
    const Draft rows = drafts->items[adoption.rows];
    int64_t count = drafts->items[adoption.reader].space.count, length = adoption.length;
    if (count % length || count > rows.space.count || count == length)
        return false;
    Map kept = map_line(count / length, length, 0);
    Space space = {count, graph_add_map(graph, &kept), rows.space.reduced, true};
    AffineId unused, within;
    adoption.read = space_index(drafts->fusion, &space, &unused);
    AffineId at = affine_substitute(adoption.indices, access->index, adoption.read);
    if (!is_by_row(&adoption, member_at(drafts, access->producer)))
        affine_divide(adoption.indices, at, length, &at, &unused);
    const Affine *row = affine_at(adoption.indices, at);
    if (row->variables & 1U << INNER || row->kinds & 1U << TERM_WINDOW)
        return false;
    adoption.row = at;
    bool covers = false;
    if (!edges_agree(&adoption, &covers) || (!covers && has_other_users(&adoption)) || !unite(&adoption, space))
        return false;
    affine_divide(adoption.indices, affine_variable(adoption.indices, MEMBER_VARIABLE, count), length, &adoption.row,
                  &within);
    adoption.row = affine_substitute(adoption.indices, at, adoption.row);
    adoption.element = affine_add(adoption.indices, within, length, adoption.row);
    for (int i = 0; i < rows.members.count; i++) {
        Member *member = member_at(drafts, rows.members.items[i]);
        bool walks = member->domain == rows.space.count;
        restate(&adoption, member, walks ? adoption.element : adoption.row, walks ? count : count / length);
    }
    return true;
}

static bool follow_rows(Adoption adoption)
{
    Drafts *drafts = adoption.drafts;
    const Draft reader = drafts->items[adoption.reader];
    Space space = drafts->items[adoption.rows].space;
    int64_t narrowing = space.count / reader.space.count;
    if (space.count % reader.space.count || narrowing == 1 || narrowing > MOST_NARROWING || adoption.length % narrowing)
        return false;
    AffineId unused;
    adoption.element = affine_variable(adoption.indices, MEMBER_VARIABLE, space.count);
    affine_divide(adoption.indices, adoption.element, adoption.length, &adoption.row, &unused);
    affine_divide(adoption.indices, adoption.element, narrowing, &adoption.read, &unused);

    /* A vector unit computes each of the reader's values in several lanes, and shuffles its operands into them. */
    const Machine *machine = drafts->fusion->machine;
    Cost apart = members_cost(drafts->fusion, &reader.members, 1, &reader.space),
         within = {0, apart.instructions * (double)(machine->has_vector_unit ? 2 * narrowing : 1), 0, 1};
    bool covers = false;
    if (cost_time(machine, within) > cost_time(machine, apart) || !edges_agree(&adoption, &covers) ||
        !unite(&adoption, space))
        return false;
    for (int i = 0; i < reader.members.count; i++) {
        Member *member = member_at(drafts, reader.members.items[i]);
        restate(&adoption, member, adoption.read, space.count);
        member->work /= machine->has_vector_unit ? 1 : (double)narrowing;
    }
    return true;
}

void adopt_producers(Drafts *drafts, int number)
{
    const Member *member = member_at(drafts, number);
    const Graph *graph = drafts->fusion->graph;
    for (Access *access = member->accesses.items; access < END_OF(member->accesses); access++) {
        if (access->producer == NONE)
            continue;
        Adoption adoption = {drafts, &drafts->fusion->indices, member_at(drafts, access->producer)->group,
                             member->group};
        const Draft *rows = &drafts->items[adoption.rows], *reader = &drafts->items[adoption.reader];
        Draft both = drafts_sum(drafts, adoption.rows, adoption.reader);
        if (!rows->space.whole_rows || rows->space.column_chunk || reader->space.kept != NONE || both.adopted ||
            both.in_place || both.steered || both.scatters || rows->space.order || rows->space.pair ||
            !map_is_identity(graph_map(graph, rows->space.reduced)))
            continue;
        adoption.length = map_count(graph_map(graph, rows->space.reduced));
        if (!follow_reader(adoption, access))
            follow_rows(adoption);
    }
}
