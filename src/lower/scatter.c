/* Indexed writes. Fusion has seen to it that values which may meet are atomic, or come one after another. */
#include "lower/lowering.h"

static const Task *binned_task(const Lowering *lowering)
{
    for (const Task *task = lowering->tasks.items; task < END_OF(lowering->tasks); task++)
        if (task->member->order & BINS)
            return task;
    return NULL;
}

/* Opens a loop in which the threads take the bins in turn. */
static Instance open_bins(Lowering *lowering, int64_t places, Address *bin)
{
    Kernel *kernel = lowering->kernel;
    Value trips = index_argument(lowering, FOR_TRIPS, NONE, 1, ceil_divide(places, kernel->shape.threads));
    Value number =
        kernel_apply(kernel, MUL, kernel_open(kernel, OP_LOOP, trips), index_constant(lowering, kernel->shape.threads));
    if (lowering->machine->has_threads)
        number = kernel_apply(kernel, ADD, number, PURE(kernel, OP_THREAD, INDEX, 0, 0, NONE));
    *bin = address_one(number, 1, 1);
    bin->needed = kernel_apply(kernel, LESS, number, lowering->row_room);
    return valid_if(bin->needed);
}

static void meet(Lowering *lowering)
{
    ORDERED(lowering->kernel, lowering->machine->has_threads ? OP_BARRIER : OP_FENCE, VOID, NONE);
}

void clear_bins(Lowering *lowering)
{
    const Task *task = binned_task(lowering);
    if (!task)
        return;
    const Node *node = graph_node(lowering->graph, task->member->node);
    int64_t places = scatter_of(lowering->graph, node).places;
    lowering->rows = scratch_memory(lowering, node->dtype, places, false);
    lowering->row_room = index_argument(lowering, FOR_TILE, 1, 0, places);
    Address bin;
    Instance inside = open_bins(lowering, places, &bin);
    store_at(lowering, &inside, &lowering->rows, &bin,
             kernel_constant(lowering->kernel, node->dtype, primitive_identity(node->primitive, node->dtype)));
    kernel_close(lowering->kernel);
    meet(lowering);
}

void store_bins(Lowering *lowering, const Instance *row)
{
    const Task *task = binned_task(lowering);
    if (!task)
        return;
    Kernel *kernel = lowering->kernel;
    meet(lowering);
    Address bin;
    Instance inside =
        open_bins(lowering, scatter_of(lowering->graph, graph_node(lowering->graph, task->member->node)).places, &bin);
    Value value = load_at(lowering, NULL, &lowering->rows, &bin);
    if (row->axes[OUTER].base != NONE)
        bin.base =
            kernel_apply(kernel, ADD, bin.base, kernel_apply(kernel, MUL, row->axes[OUTER].base, lowering->row_room));
    Memory memory = member_memory(lowering, task->member);
    store_at(lowering, &inside, &memory, &bin, value);
    kernel_close(kernel);
}

static AffineId destination_of(Lowering *lowering, const Task *task)
{
    return affine_through(lowering->indices, task->index, graph_map(lowering->graph, task->member->map));
}

void prefetch_place(Lowering *lowering, const Instance *instance, const Task *task)
{
    Address address = address_of(lowering, instance, destination_of(lowering, task));
    ORDERED(lowering->kernel, OP_PREFETCH, VOID, member_memory(lowering, task->member).pointer,
            address_start(lowering, &address));
}

static bool lanes_meet(const Lowering *lowering, const Task *task)
{
    return lowering->lanes > 1 &&
           scatter_of(lowering->graph, graph_node(lowering->graph, task->member->node)).width == 1 &&
           lowering->schedule->style == ROW;
}

void scatter_value(Lowering *lowering, const Instance *instance, const Task *task, Value value)
{
    Kernel *kernel = lowering->kernel;
    const Node *node = graph_node(lowering->graph, task->member->node);
    AffineId index = destination_of(lowering, task);
    Memory memory = member_memory(lowering, task->member);
    memory.ordered = node->flags & IN_ORDER;
    if (node->flags & BINNED) { /* the bins are this row's alone */
        memory = lowering->rows;
        index = affine_add(lowering->indices, task->index, -1,
                           affine_through(lowering->indices, lowering->element, graph_map(lowering->graph, node->map)));
    }
    Address address = address_of(lowering, instance, index);
    Value inside = is_in_range(lowering, evaluate(lowering, instance, task->place),
                               lowering->items.items[task->place].index, scatter_of(lowering->graph, node).places);
    bool atomic = !(node->flags & UNIQUE) &&
                  (lowering->machine->has_threads || (node->primitive == ADD && lanes_meet(lowering, task))),
         together = !atomic && lanes_at(kernel, inside) == 1; /* lanes that share an index move as a vector */
    Instance own = together ? valid_within(lowering, *instance, kernel_convert(kernel, inside, FLAG)) : *instance;
    if (!atomic && node->primitive != REPLACE) {
        address.needed = own.valid;
        value = kernel_apply(kernel, node->primitive, load_at(lowering, &own, &memory, &address), value);
    }
    if (together) {
        store_at(lowering, &own, &memory, &address, value);
        return;
    }
    Value operands[] = {memory.pointer, address_lanes(lowering, &address), NONE, NONE, NONE};
    operands[2] = atomic ? value : kernel_encode(kernel, value, memory.dtype);
    operands[3] =
        mask_at(lowering, instance, kernel_splat(kernel, inside, instance->lanes), kernel_integer(kernel, BOOL, 0));
    kernel_add(kernel,
               (Instruction){atomic ? OP_ATOMIC : OP_SCATTER_IF, VOID, atomic ? node->primitive : 0, .serial = 1},
               operands);
}
