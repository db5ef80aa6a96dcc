/* The loops of a group with no reduction. */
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
