/* Gives a buffer to each member that another kernel reads. The buffers share one workspace: once a kernel has read a
 * temporary for the last time, later ones reuse its place. */
#include "plan/plan.h"

enum {
    PLACE_ALIGNMENT = 256, /* a GPU's widest transaction */
    PLACES_SEARCHED = 32
};

typedef struct Place {
    int64_t offset, bytes;
} Place;

typedef LIST(Place) Places;

/* The smallest recently freed place that is large enough, or else a new one. */
static Place take_place(Plan *plan, Places *spare, int64_t bytes)
{
    Place *best = NULL;
    for (int i = spare->count - 1; i >= 0 && i >= spare->count - PLACES_SEARCHED; i--)
        if (spare->items[i].bytes >= bytes && (!best || spare->items[i].bytes < best->bytes))
            best = &spare->items[i];
    if (!best) {
        if (plan->workspace > INT64_MAX / 2 - bytes)
            fail(plan->fusion.job, BZ_NO_MEMORY, "the temporaries need more memory than can be addressed");
        plan->workspace += bytes;
        return (Place){plan->workspace - bytes, bytes};
    }
    Place place = *best;
    *best = spare->items[--spare->count];
    return place;
}

void add_temporaries(Plan *plan)
{
    Fusion *fusion = &plan->fusion;
    for (const Member *user = fusion->members.items; user < END_OF(fusion->members); user++) {
        for (const Access *access = user->accesses.items; access < END_OF(user->accesses); access++) {
            Member *member = access->producer == NONE ? NULL : &fusion->members.items[access->producer];
            if (member && member->buffer == NONE && member->group != user->group)
                member->buffer = temporary_buffer(fusion, member->node, access->producer);
        }
    }
}

void place_temporaries(Plan *plan)
{
    const Fusion *fusion = &plan->fusion;
    int count = fusion->graph->buffers.count;
    int *first = NEW(fusion->job, int, count), *last = NEW(fusion->job, int, count); /* steps; the first plus 1 */
    for (const Member *member = fusion->members.items; member < END_OF(fusion->members); member++) {
        int step = plan->scheduled[member->group].step, own = member->buffer;
        if (own != NONE) {
            first[own] = first[own] ? (int)smaller(first[own], step + 1) : step + 1;
            last[own] = (int)larger(last[own], step);
        }
        for (const Access *access = member->accesses.items; access < END_OF(member->accesses); access++) {
            int read = access->producer == NONE ? NONE : fusion->members.items[access->producer].buffer;
            if (read != NONE)
                last[read] = (int)larger(last[read], step);
        }
    }
    IntList *made = NEW(fusion->job, IntList, plan->steps.count);
    for (int i = 0; i < count; i++)
        if (first[i] && fusion->graph->buffers.items[i].kind == BUFFER_TEMPORARY)
            PUSH(fusion->job, made[first[i] - 1], i);
    Places spare = {0}, *freed = NEW(fusion->job, Places, plan->steps.count);
    for (int step = 0; step < plan->steps.count; step++) {
        for (const int *number = made[step].items; number < END_OF(made[step]); number++) {
            Buffer *buffer = &fusion->graph->buffers.items[*number];
            Place place = take_place(plan, &spare, round_up(buffer->bytes, PLACE_ALIGNMENT));
            buffer->byte_offset = place.offset;
            PUSH(fusion->job, freed[last[*number]], place);
        }
        for (int i = 0; i < freed[step].count; i++)
            PUSH(fusion->job, spare, freed[step].items[i]);
    }
}
