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

/* Each block reads all the indices, and skips the rows that are for another's places. */
void lower_owned_rows(Nest *nest, const Cursor *start, const Instance *whole)
{
    Lowering *lowering = &nest->lowering;
    Kernel *kernel = lowering->kernel;
    const Task *task = lowering->tasks.items;
    int64_t places = scatter_of(lowering->graph, graph_node(lowering->graph, task->member->node)).places;
    start_stages(nest, start, whole);
    Instance part = instance_of_part(nest, *whole, start);
    Value share = index_argument(lowering, FOR_CHUNK, 0, 0, ceil_divide(places, lowering->schedule->extents[FURTHER]));
    Value first = apply(nest, MUL, start->blocks[FURTHER], share);
    Cursor rows = open_loops(nest, *start, &part, OUTER);
    Instance row = instance_at(nest, part, &rows, OUTER, 0);
    Value place = kernel_convert(kernel, evaluate(lowering, &row, task->place), INDEX);
    kernel_open(kernel, OP_IF, apply(nest, LESS_UNSIGNED, apply(nest, SUB, place, first), share));
    Cursor along = open_loops(nest, rows, &row, INNER);
    Instance instance = instance_at(nest, row, &along, INNER, 0);
    memcpy(values_of(lowering, &instance), values_of(lowering, &row), (size_t)lowering->items.count * sizeof(Value));
    store_members(lowering, &instance, 1, 0);
    close_loops(nest, &along);
    kernel_close(kernel);
    close_loops(nest, &rows);
}
