/* A reduction across the warp, the block and the cluster. The order is fixed by the schedule, and every thread of a row
 * ends with the same bits. Of a column's threads, the first has them. */
#include "lower/lowering.h"

enum { BATCH_SHARE = 7 }; /* an exchange takes one in so many bytes of scratch memory; more totals take turns at them */

/* One total of a combiner's formula. */
typedef struct Total {
    Primitive primitive;
    Value value;
    Joining *joining;
    bool stored; /* and not used, so that only the first of the threads needs it */
} Total;

static Value join(Kernel *kernel, const Total *total, Value a, Value b)
{
    return a == NONE ? b : kernel_apply(kernel, total->primitive, a, b);
}

/* Joins the threads whose numbers differ in the bits from `first` up to `end`, within a warp. */
static void butterfly(Lowering *lowering, Total *total, int64_t first, int64_t end)
{
    Kernel *kernel = lowering->kernel;
    for (int64_t bit = first; bit < smaller(end, WARP); bit *= 2) {
        Value other =
            ORDERED(kernel, OP_EXCHANGE, type_at(kernel, total->value), total->value, index_constant(lowering, bit));
        total->value = kernel_apply(kernel, total->primitive, total->value, other);
    }
}

/* Where a thread leaves its total for others. */
static Address mailbox(Lowering *lowering, const Total *total, Value thread)
{
    Address address = address_run(thread, 1, lanes_at(lowering->kernel, total->value));
    for (int i = 0; i < address.lanes; i++)
        address.table.at[i] = (int16_t)(i * lowering->kernel->shape.threads);
    return address;
}

static void meet(Kernel *kernel, bool cluster)
{
    ORDERED(kernel, cluster ? OP_CLUSTER_ARRIVE : OP_BARRIER, VOID, NONE);
    if (cluster)
        ORDERED(kernel, OP_CLUSTER_WAIT, VOID, NONE);
}

/* Room for the totals of the first `threads` threads. */
static Memory *boxes_for(Lowering *lowering, const Total *totals, int count, int64_t threads)
{
    Kernel *kernel = lowering->kernel;
    Memory *boxes = NEW(lowering->job, Memory, count);
    for (int i = 0; i < count; i++)
        boxes[i] = scratch_memory(lowering, (DType)type_at(kernel, totals[i].value),
                                  lanes_at(kernel, totals[i].value) > 1
                                      ? (int64_t)lanes_at(kernel, totals[i].value) * kernel->shape.threads
                                      : threads,
                                  false);
    return boxes;
}

/* `instance` is NULL for every thread. */
static void post(Lowering *lowering, const Instance *instance, const Memory *boxes, const Total *totals, int count)
{
    for (int i = 0; i < count; i++) {
        Address own = mailbox(lowering, &totals[i], PURE(lowering->kernel, OP_THREAD, INDEX, 0, 0, NONE));
        store_at(lowering, instance, &boxes[i], &own, totals[i].value);
    }
}

/* The threads `stride` apart, `extent` of them. Gives the boxes that it used, if any. */
static const Memory *across_threads(Lowering *lowering, Total *totals, int count, int64_t stride, int64_t extent)
{
    Kernel *kernel = lowering->kernel;
    for (int i = 0; i < count; i++)
        butterfly(lowering, &totals[i], stride, stride * extent);
    if (stride * extent <= WARP)
        return NULL;
    const Memory *boxes = boxes_for(lowering, totals, count, kernel->shape.threads);
    post(lowering, NULL, boxes, totals, count);
    meet(kernel, false);
    int64_t apart = larger(stride, WARP), warps = stride * extent / apart;
    Value thread = PURE(kernel, OP_THREAD, INDEX, 0, 0, NONE);
    Value leader = kernel_apply(kernel, AND, thread, index_constant(lowering, ~(stride * (extent - 1))));
    bool shares = warps * stride <= WARP; /* a warp has a thread to read each warp's total */
    for (int i = 0; i < count; i++) {
        Value joined = NONE;
        for (int64_t warp = 0; warp < (shares ? 1 : warps); warp++) {
            Value offset = index_constant(lowering, warp * apart);
            if (shares) /* warp k's copy at position k, so that no two share a bank */
                offset = kernel_apply(kernel, MUL,
                                      kernel_apply(kernel, AND, thread, index_constant(lowering, stride * (warps - 1))),
                                      index_constant(lowering, apart / stride + 1));
            Address address = mailbox(lowering, &totals[i], kernel_apply(kernel, ADD, leader, offset));
            address.needed = totals[i].stored && !shares ? kernel_apply(kernel, EQUAL, thread, leader) : NONE;
            joined = join(kernel, &totals[i], joined, load_at(lowering, NULL, &boxes[i], &address));
        }
        totals[i].value = joined;
        butterfly(lowering, &totals[i], stride, shares ? stride * warps : 0);
    }
    return boxes;
}

static void across_cluster(Lowering *lowering, Total *totals, int count, int64_t shared_bits, const Memory *spare)
{
    Kernel *kernel = lowering->kernel;
    Value thread = PURE(kernel, OP_THREAD, INDEX, 0, 0, NONE);
    Value leader = kernel_apply(kernel, AND, thread, index_constant(lowering, ~shared_bits));
    const Memory *boxes = boxes_for(lowering, totals, count, ((kernel->shape.threads - 1) & ~shared_bits) + 1);
    Instance leading = valid_if(kernel_apply(kernel, EQUAL, thread, leader));
    post(lowering, &leading, boxes, totals, count);
    meet(kernel, true);
    int blocks = kernel->shape.cluster;
    bool shares = !(~shared_bits & (blocks - 1)); /* a warp has a thread to read each block's total */
    for (int i = 0; i < count; i++) {
        Address address = mailbox(lowering, &totals[i], leader);
        Value index = address_reach(&address) ? address_lanes(lowering, &address) : leader, joined = NONE;
        for (int k = 0; k < (shares ? 1 : blocks); k++) {
            Value block = shares ? kernel_apply(kernel, AND, thread, index_constant(lowering, blocks - 1))
                                 : index_constant(lowering, k);
            Value bits = ORDERED(kernel, OP_LOAD_REMOTE, DTYPES[boxes[i].dtype].size == 8 ? I64 : I32, boxes[i].pointer,
                                 index, block);
            joined = join(kernel, &totals[i], joined, kernel_decode(kernel, bits, boxes[i].dtype));
        }
        totals[i].value = joined;
        butterfly(lowering, &totals[i], 1, shares ? blocks : 0);
    }
    /* A barrier waits for stores to this block's memory, but not for loads from another's, which may then have left. */
    post(lowering, NULL, spare ? spare : boxes_for(lowering, totals, count, kernel->shape.threads), totals, count);
}

static void exchange_batch(Lowering *lowering, Total *totals, int count, int axis, bool repeats)
{
    Kernel *kernel = lowering->kernel;
    const Schedule *schedule = lowering->schedule;
    int64_t stride = 1, shared_bits = 0, scratch = kernel->scratch_bytes;
    const Memory *spare = NULL;
    for (const Loop *loop = schedule->loops + schedule->loop_count; loop-- > schedule->loops;) {
        if (loop->binding != THREAD)
            continue;
        if (loop->axis == axis) {
            const Memory *boxes = across_threads(lowering, totals, count, stride, loop->extent);
            spare = boxes ? boxes : spare;
            shared_bits |= stride * (loop->extent - 1);
        }
        stride *= loop->extent;
    }
    bool clustered = axis == INNER && kernel->shape.cluster > 1;
    if (clustered)
        across_cluster(lowering, totals, count, shared_bits, spare);
    if (repeats && kernel->scratch_bytes > scratch) /* the next row must not overwrite what is still being read */
        meet(kernel, clustered);
}

static bool has_more_totals(const Joining *joining)
{
    const Graph *graph = &joining->formula->graph;
    for (NodeId id = joining->next + 1; id < graph_size(graph); id++)
        if (graph_node(graph, id)->kind == NODE_REDUCE)
            return true;
    return false;
}

/* The formulas advance in step, so that their totals share barriers. */
void exchange_accumulators(Lowering *lowering, Accumulator *accumulators, int count, int axis, bool repeats)
{
    Kernel *kernel = lowering->kernel;
    const Schedule *schedule = lowering->schedule;
    if (!lowering->machine->has_threads ||
        schedule_product(schedule, axis, THREAD) * schedule_product(schedule, axis, CLUSTER) == 1)
        return;
    Joining *joinings = NEW(lowering->job, Joining, count);
    Total *totals = NEW(lowering->job, Total, count);
    for (int i = 0; i < count; i++)
        joinings[i] = joining_start(lowering, accumulators[i].task->formula, &accumulators[i].value, 1);
    int64_t start = kernel->scratch_bytes, end = start;
    for (bool more = true; more;) {
        int taken = 0;
        int64_t bytes = 0;
        more = false;
        for (int i = 0; i < count; i++) {
            Primitive primitive;
            const Value *terms = joining_advance(lowering, &joinings[i], &primitive);
            bool fits = bytes < lowering->machine->scratch_bytes / BATCH_SHARE;
            more |= terms && (!fits || has_more_totals(&joinings[i]));
            if (!terms || !fits)
                continue;
            totals[taken++] = (Total){primitive, *terms, &joinings[i],
                                      (axis == OUTER || schedule->multiplies) && !has_more_totals(&joinings[i])};
            bytes += (int64_t)DTYPES[type_at(kernel, *terms)].size * kernel->shape.threads * lanes_at(kernel, *terms);
        }
        kernel->scratch_bytes = start;
        if (taken)
            exchange_batch(lowering, totals, taken, axis, repeats || more);
        end = larger(end, kernel->scratch_bytes);
        for (int i = 0; i < taken; i++)
            joining_resume(totals[i].joining, totals[i].value);
    }
    kernel->scratch_bytes = end;
    for (int i = 0; i < count; i++) {
        joining_advance(lowering, &joinings[i], &(Primitive){0});
        accumulators[i].value = joining_result(&joinings[i]);
    }
}
