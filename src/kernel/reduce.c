/* Reductions: along a thread's own elements, then across the lanes, the warp, the block and the cluster. The order is
 * fixed by the schedule, and every thread of a row ends with the same bits. */
#include <math.h>

#include "base/integer.h"
#include "kernel/lowering.h"

enum {
    LONGEST_PLAIN_SUM = 256, /* a longer running sum keeps what its additions lose */
    BATCH_BYTES = 32 << 10   /* of scratch memory for an exchange; more totals take turns at it */
};

static Value identity_of(Kernel *kernel, const Total *total, int type)
{
    return kernel_constant(kernel, type, primitive_identity(total->primitive, (DType)type));
}

static Value join(Kernel *kernel, const Total *total, Value a, Value b)
{
    return a == NONE ? b : kernel_apply(kernel, total->primitive, a, b);
}

static Value fold(Kernel *kernel, const Total *total, Value value)
{
    return PURE(kernel, OP_FOLD, type_at(kernel, value), total->primitive, 0, kernel_splat(kernel, value));
}

Total total_start(Lowering *lowering, NodeId id, bool lanes, int64_t trips)
{
    Kernel *kernel = lowering->kernel;
    const Node *node = graph_node(lowering->graph, id);
    Total total = {node->primitive, NONE, NONE, NONE};
    if (!trips)
        return total;
    Value first = identity_of(kernel, &total, node->dtype);
    first = lanes ? kernel_splat(kernel, first) : first;
    total.variable = ORDERED(kernel, OP_VARIABLE, node->dtype, 0, first);
    if (total.primitive == ADD && is_floating(node->dtype) &&
        (trips > LONGEST_PLAIN_SUM || lowering->plan->options.general))
        total.error = ORDERED(kernel, OP_VARIABLE, node->dtype, 0, first);
    return total;
}

/* Threads fold each vector at once, to spare registers. A vector unit folds once, at the end. */
void total_add(Lowering *lowering, Total *total, const Site *site, Value value, bool joins_lanes)
{
    Kernel *kernel = lowering->kernel;
    Value identity = identity_of(kernel, total, type_at(kernel, value));
    bool partial = joins_lanes && site->high != NONE;
    if (joins_lanes)
        value = kernel_splat(kernel, value);
    if (partial)
        value = mask_at(lowering, site, value, identity);
    if (joins_lanes && lowering->threaded)
        value = fold(kernel, total, value);
    if (!partial && total->value == NONE)
        value = kernel_select(kernel, site->valid, value, identity);
    Value joined = join(kernel, total, total->value, value);
    total->value = partial || total->value == NONE ? joined : kernel_select(kernel, site->valid, joined, total->value);
}

static Value read_variable(Kernel *kernel, Value variable)
{
    return ORDERED(kernel, OP_READ, type_at(kernel, variable), 0, variable);
}

void total_carry(Lowering *lowering, Total *total)
{
    Kernel *kernel = lowering->kernel;
    if (total->variable == NONE)
        return;
    Value before = read_variable(kernel, total->variable), after = join(kernel, total, before, total->value);
    if (total->error != NONE) {
        Value lost = kernel_apply(kernel, ADD, kernel_apply(kernel, SUB, before, after), total->value);
        ORDERED(kernel, OP_ASSIGN, VOID, 0, total->error,
                kernel_apply(kernel, ADD, read_variable(kernel, total->error), lost));
    }
    ORDERED(kernel, OP_ASSIGN, VOID, 0, total->variable, after);
}

void total_finish(Lowering *lowering, Total *total, bool joins_lanes)
{
    Kernel *kernel = lowering->kernel;
    if (total->variable != NONE)
        total->value = read_variable(kernel, total->variable);
    if (total->error != NONE) {
        Value infinity = kernel_constant(kernel, type_at(kernel, total->value), (Number){.real = INFINITY});
        Value finite = kernel_apply(kernel, LESS, kernel_apply(kernel, ABS, total->value, NONE), infinity);
        total->value = kernel_select(
            kernel, finite, kernel_apply(kernel, ADD, total->value, read_variable(kernel, total->error)), total->value);
    }
    if (joins_lanes && !lowering->threaded)
        total->value = fold(kernel, total, total->value);
}

/* Joins the threads whose numbers differ in the bits from `first` up to `end`, within a warp. */
static void butterfly(Lowering *lowering, Total *total, int64_t first, int64_t end)
{
    Kernel *kernel = lowering->kernel;
    for (int64_t bit = first; bit < smaller(end, WARP); bit *= 2) {
        Value other =
            ORDERED(kernel, OP_EXCHANGE, type_at(kernel, total->value), 0, total->value, index_constant(lowering, bit));
        total->value = join(kernel, total, total->value, other);
    }
}

/* Where a thread leaves its total for others. */
static Spot mailbox(Lowering *lowering, const Total *total, Value thread)
{
    Spot spot = spot_at(thread, 1, 0);
    for (int i = 0; has_lanes(lowering->kernel, total->value) && i < lowering->lanes; i++)
        spot.table.at[i] = (int16_t)(i * lowering->kernel->shape.threads);
    return spot;
}

static void meet(Kernel *kernel, bool cluster)
{
    ORDERED(kernel, cluster ? OP_CLUSTER_ARRIVE : OP_BARRIER, VOID, 0, NONE);
    if (cluster)
        ORDERED(kernel, OP_CLUSTER_WAIT, VOID, 0, NONE);
}

/* Room for the totals of the first `threads` threads. */
static Memory *boxes_for(Lowering *lowering, const Total *totals, int count, int64_t threads)
{
    Kernel *kernel = lowering->kernel;
    Memory *boxes = NEW(lowering->job, Memory, count);
    for (int i = 0; i < count; i++)
        boxes[i] = scratch_memory(
            lowering, (DType)type_at(kernel, totals[i].value),
            has_lanes(kernel, totals[i].value) ? (int64_t)lowering->lanes * kernel->shape.threads : threads, false);
    return boxes;
}

/* `site` is NULL for every thread. */
static void post(Lowering *lowering, const Site *site, const Memory *boxes, const Total *totals, int count)
{
    for (int i = 0; i < count; i++) {
        Spot own = mailbox(lowering, &totals[i], PURE(lowering->kernel, OP_THREAD, INDEX, 0, 0, NONE));
        store_at(lowering, site, &boxes[i], &own, totals[i].value);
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
            Spot spot = mailbox(lowering, &totals[i], kernel_apply(kernel, ADD, leader, offset));
            joined = join(kernel, &totals[i], joined, load_at(lowering, NULL, &boxes[i], &spot));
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
    post(lowering, &(Site){.valid = kernel_apply(kernel, EQUAL, thread, leader), .low = NONE, .high = NONE}, boxes,
         totals, count);
    meet(kernel, true);
    int blocks = kernel->shape.cluster;
    bool shares = !(~shared_bits & (blocks - 1)); /* a warp has a thread to read each block's total */
    for (int i = 0; i < count; i++) {
        Spot spot = mailbox(lowering, &totals[i], leader);
        Value index = spot_reach(lowering, &spot) ? spot_lanes(lowering, &spot) : leader, joined = NONE;
        for (int k = 0; k < (shares ? 1 : blocks); k++) {
            Value block = shares ? kernel_apply(kernel, AND, thread, index_constant(lowering, blocks - 1))
                                 : index_constant(lowering, k);
            Value bits = ORDERED(kernel, OP_LOAD_REMOTE, DTYPES[boxes[i].dtype].size == 8 ? I64 : I32, 0,
                                 boxes[i].pointer, index, block);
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

void totals_exchange(Lowering *lowering, Total *totals, int count, int axis, bool repeats)
{
    Kernel *kernel = lowering->kernel;
    int64_t start = kernel->scratch_bytes, end = start;
    for (int first = 0, last = 0; lowering->threaded && first < count; first = last) {
        for (int64_t bytes = 0; last < count && bytes < BATCH_BYTES; last++)
            bytes += (int64_t)DTYPES[type_at(kernel, totals[last].value)].size * kernel->shape.threads *
                     (has_lanes(kernel, totals[last].value) ? lowering->lanes : 1);
        kernel->scratch_bytes = start;
        exchange_batch(lowering, totals + first, last - first, axis, repeats || last < count);
        end = larger(end, kernel->scratch_bytes);
    }
    kernel->scratch_bytes = end;
}
