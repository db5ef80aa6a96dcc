/* Stores a group's roots in their buffers. */
#include "base/integer.h"
#include "kernel/lowering.h"

enum {
    MOST_STREAMS = 6,    /* a core gathers only so many lines at once, and writes any other in slow pieces */
    SHORTEST_STREAM = 64 /* elements in a row, for the same reason */
};

Memory root_memory(Lowering *lowering, const Root *root)
{
    return buffer_memory(lowering, root->buffer, graph_dtype(lowering->graph, root->node));
}

static FormId stored_at(Lowering *lowering, const Root *root, FormId index)
{
    return form_through(lowering->indices, index, graph_map(lowering->graph, root->map));
}

/* Whether a CPU does better to write whole lines to memory than to fetch each one first. */
static bool is_streamed(Lowering *lowering, const Root *root, FormId index, const Spot *spot)
{
    int bytes = lowering->lanes * DTYPES[graph_dtype(lowering->graph, root->node)].size;
    if (lowering->threaded || schedule_lane_axis(lowering->schedule) != INNER ||
        lowering->group->roots.count > MOST_STREAMS || bytes < 32 || bytes > lowering->plan->machine->vector_bytes ||
        is_read(lowering, root->buffer))
        return false;
    int64_t run = form_pace(lowering->indices, stored_at(lowering, root, index), INNER).run;
    return common_divisor(spot->align, spot->constant) == lowering->lanes &&
           (run ? run : lowering->schedule->extents[INNER]) >= SHORTEST_STREAM && lowering->group->outgrows_cache;
}

/* A plain store waits for its line, and holds up those behind it. */
static void prefetch_line(Lowering *lowering, const Memory *memory, const Spot *spot)
{
    const Schedule *schedule = lowering->schedule;
    if (lowering->threaded || memory->streamed || !schedule->prefetched || schedule->style == TILE ||
        lowering->lanes == 1 || !spot_is_run(lowering, spot))
        return;
    Kernel *kernel = lowering->kernel;
    ORDERED(kernel, OP_PREFETCH, VOID, 0, memory->pointer,
            kernel_apply(kernel, ADD, spot_start(lowering, spot), index_constant(lowering, LOOK_AHEAD)));
}

/* The position of the root that fills the gaps of one whose lanes lie two apart; else NONE. */
static int partner_of(Lowering *lowering, const Root *root, const Spot *spot, FormId index, const Value *values)
{
    for (int i = 0; i < lowering->lanes; i++)
        if (spot->table.at[i] != 2 * i || spot->varying != NONE || lowering->lanes == 1)
            return NONE;
    FormId next = form_add(lowering->indices, stored_at(lowering, root, index), 1, form_constant(lowering->indices, 1));
    for (int i = 0; i < lowering->group->roots.count; i++) {
        const Root *other = root_at(lowering, i);
        if (values[i] != NONE && other->buffer == root->buffer && stored_at(lowering, other, index) == next &&
            graph_dtype(lowering->graph, other->node) == graph_dtype(lowering->graph, root->node))
            return i;
    }
    return NONE;
}

/* `values` has one for each root of the group, or NONE. */
static void store_values(Lowering *lowering, const Site *site, FormId index, Value *values)
{
    for (int pairs = true; pairs >= 0; pairs--) {
        for (int i = 0; i < lowering->group->roots.count; i++) {
            if (values[i] == NONE)
                continue;
            const Root *root = root_at(lowering, i);
            Memory memory = root_memory(lowering, root);
            Spot spot = spot_of(lowering, site, stored_at(lowering, root, index));
            memory.streamed = is_streamed(lowering, root, index, &spot);
            int partner = pairs ? partner_of(lowering, root, &spot, index, values) : NONE;
            if (partner != NONE) {
                store_pair(lowering, site, &memory, &spot, values[i], values[partner]);
                values[i] = values[partner] = NONE;
            } else if (!pairs) {
                store_at(lowering, site, &memory, &spot, values[i]);
                prefetch_line(lowering, &memory, &spot);
            }
        }
    }
}

/* Evaluates at every site before it stores at any: what is overwritten has then been read. */
void store_roots(Lowering *lowering, const Site *sites, int count, int pass, FormId index)
{
    const Group *group = lowering->group;
    Value *values = NEW(lowering->job, Value, count * group->roots.count);
    for (int k = 0; k < count * group->roots.count; k++) {
        const Root *root = root_at(lowering, k % group->roots.count);
        bool by_row = root_is_by_row(root, &group->space);
        int due = by_row ? NONE : root_is_in_place(lowering->plan, root) ? group->passes - 1 : root->pass;
        bool stored = due == pass && root->buffer != NONE && !root_is_crosswise(lowering->plan, root);
        values[k] = stored ? evaluate(lowering, &sites[k / group->roots.count], root->node, index) : NONE;
    }
    for (int i = 0; i < count; i++)
        store_values(lowering, &sites[i], index, values + (ptrdiff_t)i * group->roots.count);
}
