/* What the heuristics know of a group, and the choices that every family makes alike. */
#include <stdlib.h>

#include "base/integer.h"
#include "plan/heuristic.h"

enum {
    GATHERED_BYTES = 8, /* that a GPU thread loads piecemeal, so that it can store a vector */
    LANELESS_COST = 8,  /* of an element, in bytes moved */
    LONG_CHAIN = 16,    /* work for each element: a core's window then holds too few vectors to hide their latency */
    FEW_STREAMS = 6,    /* twice as many addresses still fit in a CPU's registers */
};

static void add_stream(Facts *facts, NodeId id, int buffer, FormId form, bool store)
{
    const Plan *plan = facts->plan;
    Stream stream = {form, DTYPES[graph_dtype(plan->graph, id)].size,
                     buffer == NONE || plan->graph->buffers.items[buffer].aligned, store, buffer == NONE};
    facts->random = facts->random || stream.random;
    if (form_spread(&plan->indices, form) * 2 <= facts->group->space.count) {
        int64_t stride = form_pace(&plan->indices, form, ROOT_VARIABLE).stride;
        facts->along_rows |= stride == 1;
        facts->gathers |= llabs(stride) > 2;
        return;
    }
    PUSH(plan->job, facts->streams, stream);
    facts->load_bytes += store || stream.random ? 0 : stream.size;
}

Facts gather_facts(Plan *plan, const Group *group)
{
    Facts facts = {plan, group, .widest = 4};
    Interner seen = {0};
    for (int i = 0; i < group->roots.count; i++) {
        const Root *root = &plan->roots.items[group->roots.items[i]];
        if (root->domain != group->space.count)
            continue;
        facts.widest = (int)larger(facts.widest, root->widest);
        facts.work += root->work;
        facts.totals += root->reduces;
        facts.grain = common_divisor(facts.grain, root->grain);
        FormId own = form_variable(&plan->indices, ROOT_VARIABLE, root->domain);
        if (root->buffer != NONE && !root->reduces)
            add_stream(&facts, root->node, root->buffer,
                       form_through(&plan->indices, own, graph_map(plan->graph, root->map)), true);
        for (const Access *access = root->accesses.items; access < END_OF(root->accesses); access++) {
            const Node *node = graph_node(plan->graph, access->node);
            const Root *producer = access->producer == NONE ? NULL : &plan->roots.items[access->producer];
            int known = seen.entries.count;
            if ((producer && producer->group == root->group) ||
                intern(plan->job, &seen, (int[]){access->node, access->form}, 2 * sizeof(int)) < known)
                continue;
            if (producer)
                add_stream(&facts, access->node, producer->buffer,
                           form_through(&plan->indices, access->form, graph_map(plan->graph, producer->map)), false);
            else
                add_stream(&facts, access->node, node->kind == NODE_LOAD ? (int)node->detail : NONE, access->form,
                           false);
        }
    }
    return facts;
}

int full_lanes(const Facts *facts)
{
    const Machine *machine = facts->plan->machine;
    if (!machine->threaded)
        return (int)larger(machine->vector_bytes / facts->widest, 4);
    int size = facts->streams.count ? 2 : 4;
    for (int i = 0; i < facts->streams.count; i++)
        if (!facts->streams.items[i].random)
            size = (int)larger(size, facts->streams.items[i].size);
    return (int)larger(machine->vector_bytes / size, facts->random ? 4 : 1);
}

int usable_lanes(const Facts *facts, FormId flat, int axis, bool phased)
{
    Indices *indices = &facts->plan->indices;
    int64_t lanes = full_lanes(facts);
    if (!facts->plan->machine->threaded)
        return (int)lanes;
    for (const Stream *stream = facts->streams.items; stream < END_OF(facts->streams); stream++) {
        Pace pace = form_pace(indices, form_substitute(indices, indices, stream->form, flat), axis);
        if (stream->random)
            continue;
        int64_t whole = common_divisor(lanes, llabs(pace.stride) > 2 ? 1 : pace.run);
        if (facts->group->space.kept != NONE)
            lanes = llabs(pace.stride) == 2 ? smaller(whole, full_lanes(facts) / 2) : whole;
        else
            lanes = stream->store ? whole : clamped(GATHERED_BYTES / stream->size, whole, lanes);
        if (stream->store && pace.stride == 1)
            lanes = common_divisor(lanes, !stream->aligned ? 1 : phased ? 0 : pace.grain);
    }
    return (int)larger(lanes, facts->random ? 4 : 1);
}

int64_t unroll_for(const Facts *facts, int lanes, int bytes)
{
    int64_t most = facts->work > 200 ? 1 : lanes > 1 ? 4 : 8;
    return clamped(bytes / (lanes * (facts->load_bytes ? facts->load_bytes : 4)), 1, most);
}

bool is_worth_prefetching(const Facts *facts)
{
    return facts->group->outgrows_cache && !facts->plan->options.general;
}

int64_t side_by_side(const Facts *facts)
{
    return facts->work >= LONG_CHAIN && facts->streams.count <= FEW_STREAMS ? 2 : 1;
}

bool is_trifling(const Facts *facts, int64_t row_size)
{
    const Plan *plan = facts->plan;
    return plan->options.general || (row_size % ROUND_SIZE && !plan->options.batch_invariant &&
                                     (double)facts->group->space.count * LANELESS_COST < plan->machine->launch_time);
}
