#include "fusion/passes.h"

static bool has_node(const Graph *graph, NodeKind kind)
{
    for (NodeId id = 0; id < graph_size(graph); id++)
        if (graph_node(graph, id)->kind == kind)
            return true;
    return false;
}

void fuse(Fusion *fusion)
{
    for (NodeId id = 0; id < graph_size(fusion->graph); id++)
        PUSH(fusion->job, fusion->renamed, id);
    expand_ordered(fusion);
    bool reduces = has_node(fusion->graph, NODE_REDUCE); /* else a new size is planned sooner */
    if (reduces && !fusion->options.general)
        unpack_products(fusion);
    if ((reduces || has_node(fusion->graph, NODE_VIEW)) && !fusion->options.general &&
        !fusion->options.batch_invariant) {
        reduce_pieces_apart(fusion);
        unroll_reductions(fusion);
        orient_reductions(fusion);
        store_transposes(fusion);
        total_rows_first(fusion);
        store_repeats(fusion);
        store_reordered(fusion);
    }
    if (reduces)
        split_reductions(fusion);
    choose_members(fusion);
    merge_members(fusion);
}
