/* A rotation mixes each of a product's results with a twin: its neighbour, or the one half a head away. If one thread
 * has both, that is an epilogue like any other. */
#include <stdlib.h>

#include "fusion/draft.h"

typedef struct Windows {
    const Indices *indices;
    bool shut;
} Windows;

static void note_window(const Term *window, void *context)
{
    Windows *windows = context;
    const Affine *base = affine_at(windows->indices, window->base);
    windows->shut |= base->high < window->detail || base->low >= window->detail + window->extent;
}

/* Whether each of `count` results reads only itself or its twin. */
static bool stays_with_twin(Indices *indices, AffineId index, int64_t count, int64_t pair)
{
    AffineId first = affine_add(indices, affine_variable(indices, INNER, pair), 2 * pair,
                                affine_variable(indices, OUTER, count / (2 * pair)));
    AffineId twins[] = {first, affine_add(indices, first, 1, affine_constant(indices, pair))};
    for (int i = 0; i < LENGTH(twins); i++) {
        AffineId at = affine_substitute(indices, index, twins[i]);
        Windows windows = {indices};
        affine_visit(indices, at, TERM_WINDOW, note_window, &windows);
        at = affine_unbounded(indices, at);
        if (!windows.shut && at != twins[0] && at != twins[1])
            return false;
    }
    return true;
}

bool pair_results(Fusion *fusion, AffineId index, Space *space)
{
    Indices *indices = &fusion->indices;
    const Map *sum = graph_map(fusion->graph, space->reduced);
    int64_t count = space->count / map_count(sum);
    if (!fusion->machine->has_threads || fusion->options.general || sum->axes[sum->rank - 1].stride != 1)
        return false;
    const Affine *away = affine_at(indices, affine_add(indices, affine_unbounded(indices, index), -1,
                                                       affine_variable(indices, MEMBER_VARIABLE, count)));
    int64_t pair = space->pair ? space->pair : away->count ? 1 : llabs(away->constant);
    if (!pair)
        return true; /* its own, within a window */
    space->pair = pair;
    return count % (2 * pair) == 0 && stays_with_twin(indices, index, count, pair);
}

bool only_multiplies(const Drafts *drafts, int a, int b, const Space *space)
{
    for (const int *draft = (int[]){a, b, NONE}; *draft != NONE; draft++) {
        for (const int *number = drafts->items[*draft].members.items; number < END_OF(drafts->items[*draft].members);
             number++) {
            const Member *member = member_at(drafts, *number);
            if (member->domain != space->count)
                continue;
            bool multiplies = member_is_product(drafts->fusion, member);
            for (const Access *access = member->accesses.items; access < END_OF(member->accesses); access++)
                multiplies &= access->producer == NONE || (member_at(drafts, access->producer)->group != a &&
                                                           member_at(drafts, access->producer)->group != b);
            if (!multiplies)
                return false;
        }
    }
    return space->whole_rows && !drafts->items[a].steered && !drafts->items[b].steered;
}
