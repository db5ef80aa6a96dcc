/* Starts a kernel, and deals the numbers of its blocks and threads out to the loops. */
#include "base/text.h"
#include "fusion/profile.h"
#include "lower/nest.h"

enum {
    NARROW_LIMIT = INT32_MAX - (1 << 25)
}; /* indices of 32 bits leave this much room for the last block to overshoot */

/* A kernel that only reduces, in one pass, what no other will read. Where it writes as much as it reads, the hint loses
 * a little. */
static bool is_streaming(const Fusion *fusion, const Group *group, Caching caching)
{
    bool streaming = group->space.kept != NONE && group->space.passes == 1 && !caching.is_reread;
    for (int i = 0; i < group->members.count; i++)
        streaming = streaming && member_is_by_row(member_of(fusion, group, i), &group->space);
    return streaming;
}

/* Chaining saves a microsecond. But loads can then not cross a barrier, which costs a long kernel with a tile or with
 * several passes more, and so it does one that gathers. */
static bool gains_by_chaining(const Schedule *schedule, Caching caching)
{
    return !caching.outgrows || schedule->style == COLUMN || schedule->multiplies ||
           (schedule->style == POINTWISE && schedule->extents[OUTER] == 1);
}

static KernelShape shape_of(const Fusion *fusion, const Part *part)
{
    const Group *group = part->group;
    const Schedule *schedule = part->schedule;
    Caching caching = part->caching;
    int64_t largest = 0;
    for (int i = 0; i < group->members.count; i++)
        largest = larger(largest, member_of(fusion, group, i)->largest);
    bool threads = fusion->machine->has_threads;
    return (KernelShape){(int32_t)schedule_product(schedule, NONE, VECTOR),
                         threads ? (int32_t)schedule_product(schedule, NONE, THREAD) : 1,
                         threads ? (int32_t)schedule_product(schedule, NONE, CLUSTER) : 1,
                         largest > NARROW_LIMIT || fusion->options.general ? I64 : I32,
                         fusion->graph->semantics.relaxed,
                         threads && is_streaming(fusion, group, caching),
                         .chained = fusion->machine->chains_kernels && gains_by_chaining(schedule, caching),
                         .yields = caching.is_prelude || (threads && schedule->multiplies),
                         .saturates = fusion->machine->saturates_int32,
                         .crowded = schedule->multiplies && !threads,
                         .takes_lines = uses_tensor_cores(schedule) && schedule->style == ROW,
                         .roomy = threads && (schedule->multiplies || schedule->tiled)};
}

static KernelShape joint_shape(const Fusion *fusion, const Part *parts, int count, int prologues)
{
    KernelShape shape = shape_of(fusion, &parts[prologues]);
    for (int i = 0; i < count; i++) {
        KernelShape own = shape_of(fusion, &parts[i]);
        shape.lanes = (int32_t)larger(shape.lanes, own.lanes);
        shape.index_type = own.index_type == I64 ? I64 : shape.index_type;
    }
    return shape;
}

static void add_digit(const Nest *nest, int axis, AffineId *index, int64_t *place)
{
    Indices *indices = nest->lowering.indices;
    *index = affine_add(indices, *index, *place, affine_variable(indices, axis, full_extent(nest, axis)));
    *place *= full_extent(nest, axis);
}

/* Where a row's results go. */
static AffineId row_index(const Nest *nest)
{
    const Space *space = &nest->lowering.group->space;
    AffineId row = affine_constant(nest->lowering.indices, 0);
    int64_t place = 1;
    if (space->chunk && !space->by_parts)
        add_digit(nest, PART, &row, &place);
    add_digit(nest, OUTER, &row, &place);
    for (int axis = FURTHER; axis < result_axes_end(nest); axis++)
        add_digit(nest, axis, &row, &place);
    if (space->by_parts)
        add_digit(nest, PART, &row, &place);
    return row;
}

static void list_patch(Nest *nest)
{
    Lowering *lowering = &nest->lowering;
    Indices *indices = lowering->indices;
    const Schedule *schedule = lowering->schedule;
    for (int64_t k = 0; k < map_count(&schedule->patch); k++) {
        AffineId offset = affine_constant(indices, map_apply(&schedule->patch, k)), row = row_index(nest);
        if (schedule->patch.rank && nest->reduces && !lowering->group->space.column_chunk)
            row = affine_place_in(indices,
                                  affine_add(indices, affine_through(indices, row, &schedule->maps[OUTER]), 1, offset),
                                  graph_map(lowering->graph, lowering->group->space.kept));
        list_body(lowering, affine_add(indices, nest->flat, 1, offset), row);
    }
}

/* `first` is the number of the group's first block. */
static Cursor place_block(Nest *nest, Value block, Value first)
{
    Lowering *lowering = &nest->lowering;
    const Schedule *schedule = lowering->schedule;
    Cursor cursor = {.turn = index_constant(lowering, 0)};
    for (int axis = 0; axis < MAX_LOOP_AXES; axis++)
        cursor.blocks[axis] = cursor.local[axis] = cursor.turn;
    block = deal_number(nest, apply(nest, SUB, block, first), CLUSTER, cursor.local);
    if (schedule->reversed)
        block = apply(nest, SUB,
                      index_argument(lowering, FOR_BLOCKS, 0, 0, schedule_product(schedule, NONE, BLOCK) - 1), block);
    deal_number(nest, block, BLOCK, cursor.blocks);
    Value thread = PURE(lowering->kernel, OP_THREAD, INDEX, 0, 0, NONE);
    deal_number(nest, thread, THREAD, cursor.local);
    if (uses_tensor_cores(schedule))
        deal_number(nest, apply_constant(nest, MOD, thread, schedule_product(schedule, INNER, QUAD)), QUAD,
                    cursor.local);
    return cursor;
}

/* For the blocks from `first` on, up to `end`; for all of them if that is NONE. */
static Cursor open_blocks(Nest *nest, int64_t first, int64_t end, int purpose)
{
    Lowering *lowering = &nest->lowering;
    Kernel *kernel = lowering->kernel;
    Value block = kernel_open(kernel, OP_BLOCKS, NONE);
    if (end == NONE)
        return place_block(nest, block, index_constant(lowering, 0));
    Value start = index_argument(lowering, FOR_BLOCKS, 1, 0, first);
    kernel_open(kernel, OP_IF,
                apply(nest, LESS_UNSIGNED, apply(nest, SUB, block, start),
                      index_argument(lowering, FOR_BLOCKS, 2, purpose, larger(end - first, 0))));
    return place_block(nest, kernel_open(kernel, OP_BLOCKS, NONE),
                       start); /* again, so that no load leaves the branch */
}

static void close_blocks(Kernel *kernel)
{
    while (kernel->open.count)
        kernel_close(kernel);
}

static Instance whole_space(Lowering *lowering)
{
    Value zero = index_constant(lowering, 0);
    Instance whole = valid_if(kernel_integer(lowering->kernel, FLAG, 1));
    whole.lanes = lowering->lanes;
    whole.local[OUTER] = whole.local[INNER] = zero;
    whole.slot = NONE;
    for (int axis = 0; axis < MAX_LOOP_AXES; axis++)
        whole.axes[axis] = address_one(axis == PART ? zero : NONE, 1, whole.lanes);
    renumber(lowering, &whole);
    return whole;
}

static void start_nest(Fusion *fusion, Kernel *kernel, const Part *part, Nest *nest)
{
    const Schedule *schedule = part->schedule;
    *nest = (Nest){
        {fusion->job, fusion, fusion->machine, fusion->graph, &fusion->indices, part->group, schedule, part->caching,
         kernel, (int)schedule_product(schedule, NONE, VECTOR)},
        schedule_index(&fusion->indices, schedule),
        .reduces = schedule->style >= ROW,
        .lane_axis = schedule_lane_axis(schedule),
        .first = schedule->loops,
        .end = schedule->loops + schedule->loop_count,
        .row_count = (int)(schedule_product(schedule, OUTER, UNROLLED) * schedule_product(schedule, FURTHER, UNROLLED)),
        .piece_count = (int)schedule_product(schedule, INNER, UNROLLED)};
    for (int axis = 0; fusion->machine->has_threads && axis < schedule->axis_count; axis++)
        if (schedule_product(schedule, axis, UNROLLED) > 1 || (schedule->style == TILE && axis == INNER))
            nest->lowering.unrolled_axes |= 1U << axis;
    list_patch(nest);
}

static void fill_block(Nest *nest, Cursor cursor)
{
    Instance whole = whole_space(&nest->lowering);
    if (nest->reduces)
        lower_reductions(nest, &cursor, &whole);
    else if (nest->lowering.schedule->has_owners)
        lower_owned_rows(nest, &cursor, &whole);
    else
        lower_elements(nest, &cursor, &whole);
    close_blocks(nest->lowering.kernel);
}

/* Adds what it makes to what is held. */
static void lower_prologue(Nest *nest, Memories *held)
{
    Lowering *lowering = &nest->lowering;
    Kernel *kernel = lowering->kernel;
    for (const Task *task = lowering->tasks.items; task < END_OF(lowering->tasks); task++) {
        const Node *node = graph_node(lowering->graph, task->member->node);
        if (task->member->buffer == NONE)
            continue;
        Memory copy = scratch_memory(lowering, node->dtype, node->count, false);
        copy.buffer = task->member->buffer;
        PUSH(lowering->job, lowering->copies, copy);
    }
    Value block = kernel_open(kernel, OP_BLOCKS, NONE);
    lowering->keeps = apply_constant(nest, EQUAL, block, 0);
    fill_block(nest, place_block(nest, block, index_constant(lowering, 0)));
    ORDERED(kernel, OP_BARRIER, VOID, NONE);
    for (const Memory *copy = lowering->copies.items; copy < END_OF(lowering->copies); copy++) {
        Instruction pointer = *kernel_at(kernel, copy->pointer);
        pointer.serial = 1; /* it no longer changes, but what loads from it must stay after the barrier */
        PUSH(lowering->job, *held,
             (Memory){kernel_add(kernel, pointer, pointer.operands), copy->buffer, copy->dtype, true});
    }
}

/* Only the first blocks do so, or they would take the memory from the kernel that they wait for. `starts` has each
 * group's first block, and then their end. */
static void request_early(Nest *nests, const int64_t *starts, int count)
{
    enum { EARLY_SHARE = 16 }; /* of the threads that the machine holds */
    for (Nest *nest = nests; nest < nests + count; nest++, starts++) {
        Lowering *lowering = &nest->lowering;
        if (!lowering->schedule->multiplies)
            continue;
        int64_t early = lowering->machine->resident_threads / EARLY_SHARE / lowering->kernel->shape.threads;
        Instance whole = whole_space(lowering);
        request_weights(nest, open_blocks(nest, starts[0], smaller(starts[1], early), 1), &whole);
        close_blocks(lowering->kernel);
    }
}

Kernel *lower_groups(Fusion *fusion, const Part *parts, int count, int prologues)
{
    Job *job = fusion->job;
    Kernel *kernel = NEW(job, Kernel, 1);
    *kernel = (Kernel){job, format(job, "braze_%s", STYLE_NAMES[parts[prologues].schedule->style]),
                       joint_shape(fusion, parts, count, prologues)};
    Nest *nests = NEW(job, Nest, count);
    int64_t *starts = NEW(job, int64_t, count + 1);
    for (int i = 0; i < count; i++) {
        start_nest(fusion, kernel, &parts[i], &nests[i]);
        kernel->blocks += i < prologues ? 0 : schedule_product(parts[i].schedule, NONE, BLOCK) * kernel->shape.cluster;
        starts[i + 1] = kernel->blocks;
    }
    if (kernel->shape.chained) {
        request_early(nests + prologues, starts + prologues, count - prologues);
        ORDERED(kernel, OP_WAIT, VOID, NONE);
    }
    Memories held = {0};
    int64_t most_scratch = 0;
    for (int i = 0; i < count; i++) {
        nests[i].lowering.held = held;
        int64_t scratch = kernel->scratch_bytes;
        if (i < prologues)
            lower_prologue(&nests[i], &held);
        else
            fill_block(&nests[i], open_blocks(&nests[i], starts[i], count - prologues > 1 ? starts[i + 1] : NONE, 0));
        most_scratch = larger(most_scratch, kernel->scratch_bytes);
        kernel->scratch_bytes = i < prologues ? kernel->scratch_bytes : scratch;
    }
    kernel->scratch_bytes = most_scratch;
    if (kernel->arguments.count * 8 > ARGUMENT_BYTES || (fusion->machine->has_threads && kernel->blocks > INT32_MAX))
        fail(job, BZ_UNSUPPORTED, "a kernel needs more %s than a launch can have",
             kernel->blocks > INT32_MAX ? "blocks" : "arguments");
    return kernel;
}

Kernel *lower_group(Fusion *fusion, Part part)
{
    return lower_groups(fusion, &part, 1, 0);
}
