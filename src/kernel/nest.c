/* Lowers a group. One with no reduction gets its loops here. */
#include "kernel/nest.h"

#include "base/integer.h"

/* Indices of 32 bits leave this much room for the last block to overshoot. */
enum { NARROW_LIMIT = INT32_MAX - (1 << 25), MAX_ARGUMENT_BYTES = 4096 };

/* A tile's first step covers it with vectors along OUTER. What it stores is added on demand (stage.c). */
static void start_tile(Nest *nest, const Cursor *cursor, const Site *whole)
{
    Lowering *lowering = &nest->lowering;
    Kernel *kernel = lowering->kernel;
    for (int axis = OUTER; axis <= INNER; axis++)
        lowering->tile[axis] = schedule_tile(lowering->schedule, axis);
    int64_t across = lowering->tile[OUTER] / lowering->lanes,
            turns = across * lowering->tile[INNER] / kernel->shape.threads;
    Site part = instance_at(nest, *whole, cursor, PART, 0);
    Value first = lowering->threaded ? PURE(kernel, OP_THREAD, INDEX, 0, 0, NONE)
                                     : kernel_open(kernel, OP_LOOP, index_constant(lowering, turns));
    for (int64_t turn = 0; turn < (lowering->threaded ? turns : 1); turn++) {
        Site site = part;
        Value number = apply_constant(nest, ADD, first, turn * kernel->shape.threads);
        Value down = apply_constant(nest, MUL, apply_constant(nest, MOD, number, across), lowering->lanes);
        place_site(nest, &site, OUTER, cursor->blocks[OUTER], down, lowering->lanes > 1, (Margins){0});
        place_site(nest, &site, INNER, cursor->blocks[INNER], apply_constant(nest, DIV, number, across), false,
                   (Margins){0});
        PUSH(lowering->job, lowering->gatherers, site);
    }
    if (!lowering->threaded)
        kernel_close(kernel);
    kernel_tick(kernel);
    if (lowering->threaded)
        ORDERED(kernel, OP_BARRIER, VOID, 0, NONE);
    lowering->between_steps = (Place){kernel->scope, kernel->time};
    kernel_tick(kernel);
}

/* A CPU needs no masks at a row's end if its last vectors back up and compute some elements again. Nothing that they
 * read may have been overwritten by then. */
static bool ends_can_overlap(const Nest *nest)
{
    const Lowering *lowering = &nest->lowering;
    const Schedule *schedule = lowering->schedule;
    bool can = !lowering->threaded && schedule->style == POINTWISE && nest->lane_axis == INNER &&
               schedule->extents[OUTER] > 1 && schedule->extents[INNER] >= lowering->lanes;
    for (int i = 0; can && i < lowering->group->roots.count; i++)
        can = !is_read(lowering, root_at(lowering, i)->buffer);
    return can;
}

/* A staged kernel runs its inner loops twice. What the first run stores is added on demand (stage.c). */
static void lower_elements(Nest *nest, const Cursor *start, Site *whole)
{
    Lowering *lowering = &nest->lowering;
    const Schedule *schedule = lowering->schedule;
    int count = nest->row_count * nest->piece_count;
    if (schedule->style == TILE)
        start_tile(nest, start, whole);
    nest->overlaps = ends_can_overlap(nest);
    nest->rows = whole;
    nest->end = nest->first + schedule->shared_loops;
    Cursor shared = open_loops(nest, *start, whole, NONE);
    nest->first = nest->end;
    nest->end = schedule->loops + schedule->loop_count;
    lowering->slots = larger(serial_trips(nest, NONE), 1) * count * lowering->kernel->shape.threads * lowering->lanes;
    const Site *sites = NULL;
    for (int last = !schedule->staged; last <= true; last++) {
        kernel_tick(lowering->kernel);
        Cursor cursor = open_loops(nest, shared, whole, NONE);
        sites = sites_of_pass(nest, &cursor, schedule->style == TILE, sites);
        if (last)
            store_roots(lowering, sites, count, 0, nest->flat);
        if (schedule->prefetched && schedule->style == TILE) {
            prefetch_streams(lowering, sites, count, INNER, lowering->tile[INNER]);
            prefetch_streams(lowering, lowering->gatherers.items, lowering->gatherers.count, INNER,
                             lowering->tile[INNER]);
        } else if (schedule->prefetched) {
            prefetch_ahead(nest, sites);
        }
        close_loops(nest, &cursor);
    }
    close_loops(nest, &shared);
}

/* A kernel that only reduces, in one pass, what no other will read. Where it writes as much as it reads, the hint loses
 * a little. */
static bool is_streaming(const Plan *plan, const Group *group)
{
    bool streaming = plan->machine->threaded && group->space.kept != NONE && group->passes == 1 && !group->is_reread;
    for (int i = 0; i < group->roots.count; i++)
        streaming = streaming && root_is_by_row(&plan->roots.items[group->roots.items[i]], &group->space);
    return streaming;
}

static KernelShape shape_of(const Plan *plan, const Group *group, const Schedule *schedule)
{
    int64_t largest = 0;
    for (int i = 0; i < group->roots.count; i++)
        largest = larger(largest, plan->roots.items[group->roots.items[i]].largest);
    bool threaded = plan->machine->threaded;
    return (KernelShape){schedule->style,
                         (int32_t)schedule_product(schedule, NONE, VECTOR),
                         threaded ? (int32_t)schedule_product(schedule, NONE, THREAD) : 1,
                         threaded ? (int32_t)schedule_product(schedule, NONE, CLUSTER) : 1,
                         largest > NARROW_LIMIT || plan->options.general ? I64 : I32,
                         plan->graph->semantics.relaxed,
                         is_streaming(plan, group)};
}

Kernel *lower_group(Plan *plan, int number, const Schedule *schedule)
{
    Job *job = plan->job;
    const Group *group = &plan->groups.items[number];
    Kernel *kernel = NEW(job, Kernel, 1);
    *kernel = (Kernel){job, shape_of(plan, group, schedule), .scope = NONE};
    kernel->blocks = schedule_product(schedule, NONE, BLOCK) * kernel->shape.cluster;
    Nest nest = {
        {job, plan, plan->graph, &plan->indices, group, schedule, kernel, kernel->shape.lanes, plan->machine->threaded},
        .reduces = group->space.kept != NONE,
        .lane_axis = schedule_lane_axis(schedule),
        .first = schedule->loops,
        .end = schedule->loops + schedule->loop_count,
        .row_count = (int)schedule_product(schedule, OUTER, UNROLLED),
        .piece_count = (int)schedule_product(schedule, INNER, UNROLLED)};
    nest.flat = form_constant(&plan->indices, 0);
    for (int axis = 0; axis < AXIS_COUNT; axis++) {
        FormId variable = form_variable(&plan->indices, axis, full_extent(&nest, axis));
        nest.flat =
            form_add(&plan->indices, nest.flat, 1, form_through(&plan->indices, variable, &schedule->maps[axis]));
    }
    nest.row = form_variable(&plan->indices, OUTER, full_extent(&nest, OUTER));
    nest.part = form_variable(&plan->indices, PART, full_extent(&nest, PART));

    Value zero = index_constant(&nest.lowering, 0);
    Cursor cursor = {{zero, zero, zero}, {zero, zero, zero}, zero};
    Site whole = {nest.lowering.site_count++,
                  {spot_at(NONE, 1, 0), spot_at(NONE, 1, 0), spot_at(zero, 1, 0)},
                  kernel_integer(kernel, FLAG, 1),
                  NONE,
                  NONE};
    Value block = kernel_open(kernel, OP_BLOCKS, NONE);
    deal_number(&nest, deal_number(&nest, block, CLUSTER, cursor.local), BLOCK, cursor.blocks);
    deal_number(&nest, PURE(kernel, OP_THREAD, INDEX, 0, 0, NONE), THREAD, cursor.local);
    if (nest.reduces)
        lower_reductions(&nest, &cursor, &whole);
    else
        lower_elements(&nest, &cursor, &whole);
    kernel_close(kernel);
    if (kernel->arguments.count * 8 > MAX_ARGUMENT_BYTES || (plan->machine->threaded && kernel->blocks > INT32_MAX))
        fail(job, BZ_UNSUPPORTED, "a kernel needs more %s than a launch can have",
             kernel->blocks > INT32_MAX ? "blocks" : "arguments");
    return kernel;
}
