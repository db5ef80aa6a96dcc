/* A sort's rows wait in scratch memory: one pass stores the words, and later ones load them in order. */
#include "lower/lowering.h"

enum { COUNTED_ROW = 64, COUNTER_BYTES = 40 }; /* as device/cuda_sort.cuh has them */

static int64_t team_of(const Lowering *lowering)
{
    return lowering->machine->has_threads ? schedule_product(lowering->schedule, INNER, THREAD) : 1;
}

/* The words that a thread holds; 0 for a core, which holds none. Few numbers occur, so that few kernels do. */
static int64_t share_of(const Lowering *lowering)
{
    int64_t share = ceil_divide(lowering->schedule->extents[INNER], team_of(lowering));
    return !lowering->machine->has_threads ? 0 : round_up(share, share > 8 ? 4 : share > 4 ? 2 : 1);
}

void start_sort(Lowering *lowering)
{
    for (const Task *task = lowering->tasks.items; task < END_OF(lowering->tasks); task++) {
        if (!(task->member->order & SORTS))
            continue;
        DType dtype = graph_dtype(lowering->graph, task->member->node);
        int64_t held = team_of(lowering) * share_of(lowering);
        int64_t room = !held ? 2 * lowering->schedule->extents[INNER]
                             : held + (held > COUNTED_ROW ? team_of(lowering) * COUNTER_BYTES / DTYPES[dtype].size : 0);
        room = round_up(room, lowering->lanes);
        lowering->row_room = index_argument(lowering, FOR_TILE, 1, 0, room);
        lowering->rows = scratch_memory(lowering, dtype, room * schedule_tile(lowering->schedule, OUTER), false);
    }
}

static Value row_start(Lowering *lowering, const Instance *instance)
{
    return kernel_apply(lowering->kernel, MUL, instance->local[OUTER], lowering->row_room);
}

Address sorted_address(Lowering *lowering, const Instance *instance)
{
    Address address = instance->axes[INNER];
    address.base = kernel_apply(lowering->kernel, ADD, row_start(lowering, instance), address.base);
    return address;
}

void sort_row(Lowering *lowering, const Task *task, const Instance *row)
{
    BitRange bits = sort_bits(graph_node(lowering->graph, task->member->node));
    Value operands[] = {lowering->rows.pointer, row_start(lowering, row), NONE, NONE, NONE, NONE};
    operands[2] = index_argument(lowering, FOR_EXTENT, INNER, 0, lowering->schedule->extents[INNER]);
    operands[3] = index_argument(lowering, FOR_BITS, 0, 0, bits.low);
    operands[4] = index_argument(lowering, FOR_BITS, 1, 0, bits.high);
    kernel_add(
        lowering->kernel,
        (Instruction){OP_SORT, VOID, .serial = 1, .detail = share_of(lowering) * MAX_TEAM + team_of(lowering) - 1},
        operands);
}
