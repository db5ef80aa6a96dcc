/* Starts a group's kernel, and deals the numbers of its blocks and threads out to the loops. */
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

static KernelShape shape_of(const Fusion *fusion, const Group *group, const Schedule *schedule, Caching caching)
{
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
                         .yields = caching.is_prelude,
                         .crowded = schedule->multiplies && !threads};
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

static Cursor open_block(Nest *nest)
{
    Lowering *lowering = &nest->lowering;
    Kernel *kernel = lowering->kernel;
    Cursor cursor = {.turn = index_constant(lowering, 0)};
    for (int axis = 0; axis < MAX_LOOP_AXES; axis++)
        cursor.blocks[axis] = cursor.local[axis] = cursor.turn;
    Value block = deal_number(nest, kernel_open(kernel, OP_BLOCKS, NONE), CLUSTER, cursor.local);
    if (lowering->schedule->reversed)
        block = apply(nest, SUB, index_argument(lowering, FOR_BLOCKS, 0, 0, kernel->blocks / kernel->shape.cluster - 1),
                      block);
    deal_number(nest, block, BLOCK, cursor.blocks);
    deal_number(nest, PURE(kernel, OP_THREAD, INDEX, 0, 0, NONE), THREAD, cursor.local);
    return cursor;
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

Kernel *lower_group(Fusion *fusion, const Group *group, const Schedule *schedule, Caching caching)
{
    Job *job = fusion->job;
    Kernel *kernel = NEW(job, Kernel, 1);
    *kernel = (Kernel){job, format(job, "braze_%s", STYLE_NAMES[schedule->style]),
                       shape_of(fusion, group, schedule, caching)};
    kernel->blocks = schedule_product(schedule, NONE, BLOCK) * kernel->shape.cluster;
    Nest nest = {{job, fusion, fusion->machine, fusion->graph, &fusion->indices, group, schedule, caching, kernel,
                  kernel->shape.lanes},
                 schedule_index(&fusion->indices, schedule),
                 .reduces = schedule->style >= ROW,
                 .lane_axis = schedule_lane_axis(schedule),
                 .first = schedule->loops,
                 .end = schedule->loops + schedule->loop_count,
                 .row_count =
                     (int)(schedule_product(schedule, OUTER, UNROLLED) * schedule_product(schedule, FURTHER, UNROLLED)),
                 .piece_count = (int)schedule_product(schedule, INNER, UNROLLED)};
    list_patch(&nest);
    Instance whole = whole_space(&nest.lowering);
    if (kernel->shape.chained && is_thin_product(schedule)) {
        request_weights(&nest, open_block(&nest), &whole);
        kernel_close(kernel);
    }
    if (kernel->shape.chained)
        ORDERED(kernel, OP_WAIT, VOID, NONE);
    Cursor cursor = open_block(&nest);
    if (nest.reduces)
        lower_reductions(&nest, &cursor, &whole);
    else if (schedule->has_owners)
        lower_owned_rows(&nest, &cursor, &whole);
    else
        lower_elements(&nest, &cursor, &whole);
    kernel_close(kernel);
    if (kernel->arguments.count * 8 > ARGUMENT_BYTES || (fusion->machine->has_threads && kernel->blocks > INT32_MAX))
        fail(job, BZ_UNSUPPORTED, "a kernel needs more %s than a launch can have",
             kernel->blocks > INT32_MAX ? "blocks" : "arguments");
    return kernel;
}
