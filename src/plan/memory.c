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
            if (!member || member->buffer != NONE || member->group == user->group)
                continue;
            const Node *node = graph_node(fusion->graph, member->node);
            const char *name = graph_note(fusion->graph, member->node)->name;
            member->buffer = graph_add_buffer(
                fusion->graph, (Buffer){BUFFER_TEMPORARY, NONE, 0, node->count * DTYPES[node->dtype].size, true,
                                        name ? name : format(fusion->job, "temporary%d", access->producer)});
        }
    }
}

void place_temporaries(Plan *plan)
{
    const Fusion *fusion = &plan->fusion;
    int *last_reader = NEW(fusion->job, int, fusion->members.count);
    IntList *made = NEW(fusion->job, IntList, plan->steps.count);
    for (int i = 0; i < fusion->members.count; i++) {
        const Member *member = &fusion->members.items[i];
        int step = plan->scheduled[member->group].step;
        if (member->buffer != NONE && fusion->graph->buffers.items[member->buffer].kind == BUFFER_TEMPORARY)
            PUSH(fusion->job, made[step], i);
        for (const Access *access = member->accesses.items; access < END_OF(member->accesses); access++)
            if (access->producer != NONE)
                last_reader[access->producer] = (int)larger(last_reader[access->producer], step);
    }
    Places spare = {0}, *freed = NEW(fusion->job, Places, plan->steps.count);
    for (int step = 0; step < plan->steps.count; step++) {
        for (const int *number = made[step].items; number < END_OF(made[step]); number++) {
            Buffer *buffer = &fusion->graph->buffers.items[fusion->members.items[*number].buffer];
            Place place = take_place(plan, &spare, round_up(buffer->bytes, PLACE_ALIGNMENT));
            buffer->byte_offset = place.offset;
            PUSH(fusion->job, freed[last_reader[*number]], place);
        }
        for (int i = 0; i < freed[step].count; i++)
            PUSH(fusion->job, spare, freed[step].items[i]);
    }
}
