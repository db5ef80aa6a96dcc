/* Gives a buffer to each root that another kernel reads. The buffers share one workspace: once a kernel has read a
 * temporary for the last time, later ones reuse its place. */
#include "base/integer.h"
#include "base/text.h"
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
            fail(plan->job, BZ_NO_MEMORY, "the temporaries need more memory than can be addressed");
        plan->workspace += bytes;
        return (Place){plan->workspace - bytes, bytes};
    }
    Place place = *best;
    *best = spare->items[--spare->count];
    return place;
}

void place_temporaries(Plan *plan)
{
    int *last_reader = NEW(plan->job, int, plan->roots.count);
    for (int i = 0; i < plan->roots.count; i++) {
        const Root *root = &plan->roots.items[i];
        for (const Access *access = root->accesses.items; access < END_OF(root->accesses); access++)
            if (access->producer != NONE)
                last_reader[access->producer] = (int)larger(last_reader[access->producer], root->group);
    }
    Places spare = {0}, *freed = NEW(plan->job, Places, plan->groups.count);
    for (int number = 0; number < plan->groups.count; number++) {
        const IntList *roots = &plan->groups.items[number].roots;
        for (int i = 0; i < roots->count; i++) {
            Root *root = &plan->roots.items[roots->items[i]];
            if (root->buffer != NONE || last_reader[roots->items[i]] <= number)
                continue;
            const Node *node = graph_node(plan->graph, root->node);
            const char *name = graph_note(plan->graph, root->node)->name;
            int64_t bytes = node->count * DTYPES[node->dtype].size;
            Place place = take_place(plan, &spare, round_up(bytes, PLACE_ALIGNMENT));
            root->buffer = graph_add_buffer(plan->graph,
                                            (Buffer){BUFFER_TEMPORARY, NONE, place.offset, bytes, true,
                                                     name ? name : format(plan->job, "temporary%d", roots->items[i])});
            PUSH(plan->job, freed[last_reader[roots->items[i]]], place);
        }
        for (int i = 0; i < freed[number].count; i++)
            PUSH(plan->job, spare, freed[number].items[i]);
    }
}
