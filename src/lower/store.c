/* Stores a group's members in their buffers and staged values in theirs, and requests lines ahead of their use. */
#include "lower/lowering.h"

enum {
    MOST_STREAMS = 6,    /* a core gathers only so many lines at once, and writes any other in slow pieces */
    SHORTEST_STREAM = 64 /* elements in a row, for the same reason */
};

static AffineId stored_at(Lowering *lowering, const Task *task)
{
    return affine_through(lowering->indices, task->index, graph_map(lowering->graph, task->member->map));
}

/* Whether it is better to write whole lines to memory than to fetch each one first. */
static bool is_streamed(Lowering *lowering, const Task *task, const Address *address)
{
    const Member *member = task->member;
    int bytes = lowering->lanes * DTYPES[graph_dtype(lowering->graph, member->node)].size;
    if (!lowering->machine->has_streaming_store || !lowering->caching.outgrows ||
        schedule_lane_axis(lowering->schedule) != INNER || lowering->tasks.count > MOST_STREAMS || bytes < 32 ||
        bytes > lowering->machine->vector_bytes || !address_is_run(address) || is_read(lowering, member->buffer))
        return false;
    int64_t run = affine_stride(lowering->indices, stored_at(lowering, task), INNER).run;
    return common_divisor(address->align, address->constant) == lowering->lanes &&
           (run ? run : lowering->schedule->extents[INNER]) >= SHORTEST_STREAM;
}

/* A plain store waits for its line, and holds up those behind it. */
static void prefetch_line(Lowering *lowering, const Memory *memory, const Address *address)
{
    const Schedule *schedule = lowering->schedule;
    if (!lowering->machine->prefetches_anywhere || memory->streamed || !schedule->prefetched ||
        schedule->style == TILE || lowering->lanes == 1 || !address_is_run(address))
        return;
    Kernel *kernel = lowering->kernel;
    ORDERED(kernel, OP_PREFETCH, VOID, memory->pointer,
            kernel_apply(kernel, ADD, address_start(lowering, address), index_constant(lowering, STORES_AHEAD)));
}

/* The position of the task that fills the gaps of one whose lanes lie two apart; else NONE. */
static int partner_of(Lowering *lowering, const Task *task, const Address *address, const Value *values)
{
    for (int i = 0; i < address->lanes; i++)
        if (address->table.at[i] != 2 * i || address->varying != NONE || address->lanes == 1)
            return NONE;
    AffineId next = affine_add(lowering->indices, stored_at(lowering, task), 1, affine_constant(lowering->indices, 1));
    for (int i = 0; i < lowering->tasks.count; i++) {
        const Task *other = &lowering->tasks.items[i];
        if (values[i] != NONE && other->place == NONE && other->member->buffer == task->member->buffer &&
            stored_at(lowering, other) == next &&
            graph_dtype(lowering->graph, other->member->node) == graph_dtype(lowering->graph, task->member->node))
            return i;
    }
    return NONE;
}

/* `values` has one for each task, or NONE. */
static void store_values(Lowering *lowering, const Instance *instance, Value *values)
{
    for (int pairs = true; pairs >= 0; pairs--) {
        for (int i = 0; i < lowering->tasks.count; i++) {
            if (values[i] == NONE)
                continue;
            const Task *task = &lowering->tasks.items[i];
            if (task->place != NONE) {
                scatter_value(lowering, instance, task, values[i]);
                values[i] = NONE;
                continue;
            }
            Memory memory = member_memory(lowering, task->member);
            Address address =
                evaluate_address(lowering, instance, &lowering->items.items[task->item], stored_at(lowering, task));
            const Memory *copy = stand_in(&lowering->copies, memory.buffer);
            int partner = pairs ? partner_of(lowering, task, &address, values) : NONE;
            if (copy) {
                Instance keeping = valid_within(lowering, *instance, lowering->keeps);
                store_at(lowering, instance, copy, &address, values[i]);
                store_at(lowering, &keeping, &memory, &address, values[i]);
                values[i] = NONE;
            } else if (partner != NONE) {
                Address run = address_run(address.base, address.align, address.lanes);
                run.constant = address.constant;
                memory.streamed = is_streamed(lowering, task, &run);
                store_pair(lowering, instance, &memory, &address, values[i], values[partner]);
                values[i] = values[partner] = NONE;
            } else if (!pairs) {
                memory.streamed = is_streamed(lowering, task, &address);
                store_at(lowering, instance, &memory, &address, values[i]);
                prefetch_line(lowering, &memory, &address);
            }
        }
    }
}

/* Evaluates at every instance before it stores at any: what is overwritten has then been read. */
void store_members(Lowering *lowering, const Instance *instances, int count, int pass)
{
    int tasks = lowering->tasks.count;
    Value *values = NEW(lowering->job, Value, count * tasks);
    for (int k = 0; k < count * tasks; k++) {
        const Task *task = &lowering->tasks.items[k % tasks];
        values[k] = task->item != NONE && task->stored_in == pass
                        ? evaluate(lowering, &instances[k / tasks], task->item)
                        : NONE;
        if (values[k] != NONE && task->place != NONE)
            evaluate(lowering, &instances[k / tasks], task->place);
    }
    for (int i = 0; i < count; i++)
        store_values(lowering, &instances[i], values + (ptrdiff_t)i * tasks);
}

void fill_stages(Lowering *lowering, const Instance *instances, int count)
{
    for (int storing = false; storing <= true; storing++) { /* so that no load waits behind a store */
        for (int number = 0; number < lowering->items.count; number++) {
            const Item *item = &lowering->items.items[number];
            for (int i = 0; item->stage.pointer != NONE && item->first_pass == instances->pass && i < count; i++) {
                Value value = evaluate(lowering, &instances[i], number);
                if (storing)
                    store_staged(lowering, &instances[i], item, value);
            }
        }
    }
}

/* Whether a core has the item's lines anyway. Its buffer is small, or another item brings them: that loads just past
 * this one, or else everything, a few rows ahead. */
static bool is_at_hand(const Lowering *lowering, const Item *item)
{
    enum { NEAR = 8, CACHED = 1 << 14 };
    Indices *indices = lowering->indices;
    const Affine *own = affine_at(indices, item->offset);
    if (own->high - own->low < CACHED && own->high - own->low < lowering->group->space.count / NEAR)
        return true;
    int64_t farthest = affine_spread(indices, item->offset) * 4 > (own->high - own->low) * 3 ? CACHED : NEAR;
    AffineId offset = affine_unbounded(indices, item->offset);
    for (const Item *other = lowering->items.items; other < END_OF(lowering->items); other++) {
        if (other->origin != FROM_MEMORY || other->buffer != item->buffer || other->first_pass != item->first_pass ||
            affine_spread(indices, other->offset) * 2 < affine_spread(indices, item->offset))
            continue;
        const Affine *gap =
            affine_at(indices, affine_add(indices, affine_unbounded(indices, other->offset), -1, offset));
        if (!gap->count && gap->constant <= farthest && (gap->constant > 0 || (!gap->constant && other < item)))
            return true;
    }
    return false;
}

void prefetch_loads(Lowering *lowering, const Instance *instances, int count, int loading, int axis, int64_t steps)
{
    Kernel *kernel = lowering->kernel;
    /* For the values that an address may need. */
    bool too_early =
        lowering->group->space.order & (SCANS | SORTS) || (lowering->schedule->multiplies && kernel->shape.chained);
    for (const Instance *instance = instances; instance < instances + count; instance++) {
        for (int number = 0; number < lowering->items.count; number++) {
            const Item *item = &lowering->items.items[number];
            int64_t stride = item->origin == FROM_MEMORY && item->first_pass == loading
                                 ? affine_stride(lowering->indices, item->offset, axis).step
                                 : 0;
            if (!stride || (lowering->machine->has_vector_unit && is_at_hand(lowering, item)) ||
                (item->needs.count && too_early))
                continue;
            Address address = evaluate_address(lowering, instance, item, item->offset);
            if (!address_is_run(&address))
                continue;
            Memory memory = buffer_memory(lowering, item->buffer, graph_dtype(lowering->graph, item->node));
            Value index = address_start(lowering, &address);
            if (steps)
                index = kernel_apply(kernel, ADD, index,
                                     index_argument(lowering, FOR_COEFFICIENT, NONE - axis, number, stride * steps));
            ORDERED(kernel, OP_PREFETCH, VOID, memory.pointer,
                    lowering->machine->prefetches_anywhere ? index : kept_inside(lowering, &memory, index));
        }
    }
}
