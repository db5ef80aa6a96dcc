/* The loops of a group with no reduction. */
#include <string.h>

#include "lower/nest.h"

/* A row's end needs no masks if its last vectors back up and compute some elements again. They must be able to start
 * anywhere, and nothing that they read may have been overwritten by then. */
static bool ends_can_overlap(const Nest *nest)
{
    const Lowering *lowering = &nest->lowering;
    const Schedule *schedule = lowering->schedule;
    bool can = !lowering->machine->aligns_vectors && schedule->style == POINTWISE && nest->lane_axis == INNER &&
               schedule->extents[OUTER] > 1 && schedule->extents[INNER] >= lowering->lanes;
    for (const Task *task = lowering->tasks.items; can && task < END_OF(lowering->tasks); task++)
        can = !is_read(lowering, task->member->buffer) && !task->member->scatters;
    return can;
}

/* Finding a row's interior costs as much as the checks of a few vectors. */
static bool has_interior(const Nest *nest)
{
    enum { FEWEST_TRIPS = 12, FEWEST_ELEMENTS = 1 << 16 };
    const Lowering *lowering = &nest->lowering;
    const Schedule *schedule = lowering->schedule;
    bool bounded = false;
    for (const Item *item = lowering->items.items; item < END_OF(lowering->items); item++)
        bounded |= item->bounds.count && affine_at(lowering->indices, item->index)->variables & 1U << INNER;
    return bounded && lowering->machine->has_vector_unit && schedule->style == POINTWISE &&
           schedule->extents[INNER] >= scaled(lowering->machine, FEWEST_TRIPS) * lowering->lanes * nest->piece_count &&
           lowering->group->space.count >= scaled(lowering->machine, scaled(lowering->machine, FEWEST_ELEMENTS));
}

/* A staged kernel runs its inner loops twice, first for the staged values alone. */
void lower_elements(Nest *nest, const Cursor *start, Instance *whole)
{
    Lowering *lowering = &nest->lowering;
    const Schedule *schedule = lowering->schedule;
    int count = nest->row_count * nest->piece_count;
    nest->rows = whole;
    nest->first += schedule->shared_loops;
    nest->slots = schedule->staged ? larger(serial_trips(nest, NONE), 1) * count : 0;
    start_stages(nest, start, whole);
    nest->overlaps = ends_can_overlap(nest);
    lowering->kernel->shape.has_interior = has_interior(nest);
    nest->first = schedule->loops;
    nest->end = schedule->loops + schedule->shared_loops;
    Cursor shared = open_loops(nest, *start, whole, NONE);
    nest->first = nest->end;
    nest->end = schedule->loops + schedule->loop_count;
    for (int pass = 0; pass <= schedule->staged; pass++) {
        ORDERED(lowering->kernel, OP_FENCE, VOID, NONE);
        Cursor cursor = open_loops(nest, shared, whole, NONE);
        const Instance *instances = instances_of_pass(nest, &cursor, pass);
        fill_stages(lowering, instances, count);
        if (pass == schedule->staged)
            store_members(lowering, instances, count, 0);
        if (schedule->prefetched)
            prefetch_ahead(nest, instances, pass);
        close_loops(nest, &cursor);
    }
    close_loops(nest, &shared);
}

typedef struct OwnedRow {
    Instance row, instance;
    Cursor along;
} OwnedRow;

/* Opens a branch for a row that is this block's, and in it the loop along that row. */
static OwnedRow open_owned_row(Nest *nest, const Cursor *rows, Instance row)
{
    Lowering *lowering = &nest->lowering;
    const Task *task = lowering->tasks.items;
    int64_t places = scatter_of(lowering->graph, graph_node(lowering->graph, task->member->node)).places;
    Value share = index_argument(lowering, FOR_CHUNK, 0, 0, ceil_divide(places, lowering->schedule->extents[FURTHER]));
    Value place = kernel_convert(lowering->kernel, evaluate(lowering, &row, task->place), INDEX);
    place = apply(nest, SUB, place, apply(nest, MUL, rows->blocks[FURTHER], share));
    kernel_open(lowering->kernel, OP_IF, apply(nest, AND, row.valid, apply(nest, LESS_UNSIGNED, place, share)));
    OwnedRow owned = {row, .along = open_loops(nest, *rows, &row, INNER)};
    owned.instance = instance_at(nest, row, &owned.along, INNER, 0);
    memcpy(values_of(lowering, &owned.instance), values_of(lowering, &row),
           (size_t)lowering->items.count * sizeof(Value));
    return owned;
}

static void close_owned_row(Nest *nest, const OwnedRow *owned)
{
    close_loops(nest, &owned->along);
    kernel_close(nest->lowering.kernel);
}

/* Each block reads all the indices, and skips the rows that are for another's places. No core could guess where a row
 * lies, so it is requested some rows earlier. */
void lower_owned_rows(Nest *nest, const Cursor *start, const Instance *whole)
{
    enum { ROWS_AHEAD = 6 };
    Lowering *lowering = &nest->lowering;
    start_stages(nest, start, whole);
    Instance part = instance_of_part(nest, *whole, start, 0), later = part;
    Cursor rows = open_loops(nest, *start, &part, OUTER);
    Value ahead = index_argument(lowering, FOR_CHUNK, 1, 0, ROWS_AHEAD * lowering->schedule->extents[FURTHER]);
    place_instance(nest, &later, OUTER, rows.blocks[OUTER], apply(nest, ADD, rows.local[OUTER], ahead), false,
                   (Margins){0});
    OwnedRow owned = open_owned_row(nest, &rows, later);
    prefetch_loads(lowering, &owned.instance, 1, 0, INNER, 0);
    prefetch_place(lowering, &owned.instance, lowering->tasks.items);
    close_owned_row(nest, &owned);
    owned = open_owned_row(nest, &rows, instance_at(nest, part, &rows, OUTER, 0));
    store_members(lowering, &owned.instance, 1, 0);
    close_owned_row(nest, &owned);
    close_loops(nest, &rows);
}
