#include "fusion/passes.h"

void fuse(Fusion *fusion)
{
    for (NodeId id = 0; id < graph_size(fusion->graph); id++)
        PUSH(fusion->job, fusion->renamed, id);
    expand_ordered(fusion);
    if (!fusion->options.general)
        unpack_products(fusion);
    if (!fusion->options.general && !fusion->options.batch_invariant) {
        reduce_pieces_apart(fusion);
        unroll_reductions(fusion);
        orient_reductions(fusion);
        store_transposes(fusion);
        total_rows_first(fusion);
        store_repeats(fusion);
        store_reordered(fusion);
    }
    split_reductions(fusion);
    choose_members(fusion);
    merge_members(fusion);
}
