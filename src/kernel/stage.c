/* Values that wait in scratch memory: between the passes over a long row, and between the two steps of a tile.
 *
 * The later step finds out what it needs. Lowering then goes back into the earlier step's loop, and adds the store. */
#include <stdlib.h>

#include "kernel/lowering.h"

enum { WORTH_KEEPING = 8 }; /* a CPU loads a row again from its cache, unless this much work came after the load */

static Memory memory_at(Value pointer, DType dtype)
{
    return (Memory){pointer, NONE, dtype, true, true};
}

/* ---- Rows ---- */

/* The site that leaves the value for this one; NULL if it is better loaded or computed again. */
static const Site *stager_of(Lowering *lowering, const Site *site, NodeId id, FormId form)
{
    Placement placement = graph_note(lowering->graph, id)->placement;
    bool wanted = placement == STAGED,
         free = placement != LAID_OUT && node_is_free(lowering->graph, graph_node(lowering->graph, id));
    if (lowering->group->space.kept == NONE)
        return wanted ? site->earlier : NULL;
    uint32_t variables = index_form(lowering->indices, form)->variables;
    if (!wanted && (free || !(variables & 1U << INNER) ||
                    (!(variables & 1U << OUTER) && map_count(&lowering->schedule->maps[OUTER]) > 1)))
        return NULL;
    const Site *source = NULL;
    for (const Site *earlier = site->earlier; earlier; earlier = earlier->earlier)
        if ((wanted || !lowering->threaded || !earlier->pass) && known_at(lowering, earlier, id, form))
            source = earlier;
    const Known *known = source && !wanted ? known_at(lowering, source, id, form) : NULL;
    bool cheap = known && ((!lowering->threaded && known->work < WORTH_KEEPING) ||
                           (lowering->lanes > 1 && !has_lanes(lowering->kernel, known->value)));
    return cheap ? NULL : source;
}

static Value from_earlier_pass(Lowering *lowering, const Site *site, NodeId id, FormId form)
{
    const Node *node = graph_node(lowering->graph, id);
    const Site *source = stager_of(lowering, site, id, form);
    if (!source)
        return NONE;
    Place here = kernel_move(lowering->kernel, source->place);
    evaluate(lowering, source, id, form);
    Known *known = known_at(lowering, source, id, node->count == 1 ? form_constant(lowering->indices, 0) : form);
    Value *pointer = cached(lowering->job, &lowering->stages, id, form, 0);
    if (*pointer == NONE)
        *pointer =
            scratch_memory(lowering, node->dtype, lowering->slots, graph_note(lowering->graph, id)->placement != STAGED)
                .pointer;
    Memory memory = memory_at(*pointer, node->dtype);
    Spot spot = spot_at(source->slot, lowering->lanes, lowering->lanes);
    /* On a GPU, a site past the end may have another's slot. */
    const Site guard = {.valid = source->valid, .low = NONE, .high = NONE};
    if (memory.pointer != NONE && !known->staged)
        store_at(lowering, lowering->threaded ? &guard : NULL, &memory, &spot, known->value);
    known->staged = true;
    kernel_move(lowering->kernel, here);
    spot.base = site->slot;
    return memory.pointer == NONE ? NONE : load_at(lowering, NULL, &memory, &spot);
}

/* ---- Tiles ---- */

static bool is_transposed(Lowering *lowering, NodeId id, FormId form)
{
    const Plan *plan = lowering->plan;
    const Root *home = plan->homes[id] == NONE ? NULL : &plan->roots.items[plan->homes[id]];
    NodeKind kind = graph_node(lowering->graph, id)->kind;
    if (home && &plan->groups.items[home->group] != lowering->group)
        form = form_through(lowering->indices, form, graph_map(lowering->graph, home->map));
    else if (kind != NODE_LOAD && kind != NODE_RANDOM)
        return false;
    int64_t across = llabs(form_pace(lowering->indices, form, OUTER).stride);
    return across && across <= 2 && llabs(form_pace(lowering->indices, form, INNER).stride) > 2;
}

/* `major` * pitch + `minor`; the lanes run along one of the two. */
static Spot tile_spot(Lowering *lowering, Value major, int64_t pitch, Value minor, bool lanes_major)
{
    Kernel *kernel = lowering->kernel;
    Value start = kernel_apply(kernel, ADD, kernel_apply(kernel, MUL, major, index_constant(lowering, pitch)), minor);
    Spot spot = spot_at(start, 1, lowering->lanes);
    for (int i = 0; lanes_major && i < lowering->lanes; i++)
        spot.table.at[i] = (int16_t)(i * pitch);
    return spot;
}

/* A GPU writes the tile element by element, with an odd pitch to spread the banks. A CPU writes whole vectors, and
 * transposes them in registers between the steps. */
static Value fill_tile(Lowering *lowering, NodeId id, FormId form, DType dtype)
{
    Kernel *kernel = lowering->kernel;
    int64_t height = lowering->tile[OUTER], width = lowering->tile[INNER], count = height * (width + 1);
    if (kernel->scratch_bytes + 3 * count * DTYPES[dtype].size > lowering->plan->machine->scratch_bytes)
        return NONE;
    Place here = kernel_move(kernel, lowering->gatherers.items[0].place);
    Memory memory = scratch_memory(lowering, dtype, count, false);
    for (const Site *site = lowering->gatherers.items; site < END_OF(lowering->gatherers); site++) {
        Value value = evaluate(lowering, site, id, form);
        Spot spot = lowering->threaded ? tile_spot(lowering, site->local[OUTER], width + 1, site->local[INNER], true)
                                       : tile_spot(lowering, site->local[INNER], height, site->local[OUTER], false);
        store_at(lowering, NULL, &memory, &spot,
                 type_at(kernel, value) == BOOL ? kernel_encode(kernel, value, BOOL) : value);
    }
    if (!lowering->threaded) {
        kernel_move(kernel, lowering->between_steps);
        Value from = memory.pointer, rows = index_constant(lowering, width);
        memory = scratch_memory(lowering, dtype, count, false);
        ORDERED(kernel, OP_TRANSPOSE, VOID, 0, memory.pointer, from, rows, index_constant(lowering, height));
    }
    kernel_move(kernel, here);
    return memory.pointer;
}

static Value from_tile(Lowering *lowering, const Site *site, NodeId id, FormId form)
{
    if (!site->pass || !(graph_note(lowering->graph, id)->placement == STAGED || is_transposed(lowering, id, form)))
        return NONE;
    DType wide = DTYPES[graph_dtype(lowering->graph, id)].wide, dtype = wide == BOOL ? I32 : wide;
    Value pointer = *cached(lowering->job, &lowering->stages, id, form, 0);
    if (pointer == NONE) {
        pointer = fill_tile(lowering, id, form, dtype);
        *cached(lowering->job, &lowering->stages, id, form, 0) = pointer;
    }
    if (pointer == NONE)
        return NONE;
    Memory memory = memory_at(pointer, dtype);
    Spot spot =
        tile_spot(lowering, site->local[OUTER], lowering->tile[INNER] + lowering->threaded, site->local[INNER], false);
    if (lowering->threaded && lowering->lanes > 1)
        spot = (Spot){NONE, spot_lanes(lowering, &spot), 1, .form = NONE};
    Value value = load_at(lowering, NULL, &memory, &spot);
    return wide == BOOL ? kernel_decode(lowering->kernel, value, BOOL) : value;
}

Value staged_value(Lowering *lowering, const Site *site, NodeId node, FormId form)
{
    if (lowering->gatherers.count)
        return from_tile(lowering, site, node, form);
    return site->earlier ? from_earlier_pass(lowering, site, node, form) : NONE;
}
