#include "plan/plan.h"

#include "base/integer.h"

enum { CACHED_BYTES = 24 << 20 }; /* most of the cache that a group of CPU cores shares */

FormId space_index(Plan *plan, const Space *space, FormId *row)
{
    Indices *indices = &plan->indices;
    const Map *kept = graph_map(plan->graph, space->kept), *reduced = graph_map(plan->graph, space->reduced);
    *row = form_variable(indices, OUTER, map_count(kept));
    FormId along = form_through(indices, form_variable(indices, INNER, map_count(reduced)), reduced);
    return form_add(indices, form_through(indices, *row, kept), 1, along);
}

int64_t group_traffic(const Plan *plan, const Group *group)
{
    Interner nodes = {0}, places = {0};
    LIST(int64_t) touched = {0};
    int64_t bytes = 0;
    for (int i = 0; i < group->roots.count; i++) {
        const Root *root = &plan->roots.items[group->roots.items[i]];
        if (root->buffer != NONE)
            bytes += map_count(graph_map(plan->graph, root->map)) * DTYPES[graph_dtype(plan->graph, root->node)].size;
        for (const Access *access = root->accesses.items; access < END_OF(root->accesses); access++) {
            const Node *node = graph_node(plan->graph, access->node);
            bool in_memory = access->producer == NONE ? node->kind == NODE_LOAD
                                                      : plan->roots.items[access->producer].group != root->group;
            int known = places.entries.count;
            if (!in_memory || intern(plan->job, &places, (int[]){access->node, access->form}, 2 * sizeof(int)) < known)
                continue;
            int number = intern(plan->job, &nodes, &access->node, sizeof access->node);
            if (number == touched.count)
                PUSH(plan->job, touched, 0);
            int64_t fresh = smaller(smaller(form_spread(&plan->indices, access->form), root->domain),
                                    node->count - touched.items[number]);
            touched.items[number] += fresh;
            bytes += fresh * DTYPES[node->dtype].size;
        }
    }
    return bytes;
}

double group_time(const Plan *plan, const Group *group)
{
    double time = 0;
    for (int i = 0; i < group->roots.count; i++) {
        const Root *root = &plan->roots.items[group->roots.items[i]];
        time += (double)root->domain * (root->widest + root->work * plan->machine->instruction_time);
    }
    return time;
}

static void find_rereads(Plan *plan)
{
    bool *read_later = NEW(plan->job, bool, graph_size(plan->graph));
    for (int number = plan->groups.count - 1; number >= 0; number--) {
        Group *group = &plan->groups.items[number];
        for (int marking = false; marking <= true; marking++) {
            for (int i = 0; i < group->roots.count; i++) {
                const Root *root = &plan->roots.items[group->roots.items[i]];
                for (const Access *access = root->accesses.items; access < END_OF(root->accesses); access++) {
                    bool large = form_spread(&plan->indices, access->form) * 2 > group->space.count;
                    group->is_reread |= large && !marking && read_later[access->node];
                    read_later[access->node] |= large && marking;
                }
            }
        }
    }
}

void plan_graph(Plan *plan)
{
    read_placements(plan);
    for (NodeId id = 0; id < graph_size(plan->graph); id++)
        PUSH(plan->job, plan->renamed, id);
    if (!plan->options.general && !plan->options.batch_invariant && !plan->graph->directions.count) {
        unroll_reductions(plan);
        store_transposes(plan);
        fuse_variances(plan);
        total_rows_first(plan);
        gather_draws(plan);
        store_repeats(plan);
    }
    if (!plan->options.general)
        split_reductions(plan);
    choose_roots(plan);
    merge_roots(plan);
    place_temporaries(plan);
    find_rereads(plan);
    for (Group *group = plan->groups.items; group < END_OF(plan->groups); group++) {
        group->outgrows_cache = !plan->machine->threaded && group_traffic(plan, group) > CACHED_BYTES;
        group->schedule = choose_schedule(plan, group);
        if (!plan->options.general)
            follow_directions(plan, group);
    }
}
