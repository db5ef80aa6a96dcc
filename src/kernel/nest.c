/* Builds a kernel's loops from its schedule, and fills them with the group's roots.
 *
 *   for each block                       with the counters of the block, cluster and thread loops
 *     for each part, then each row       the serial loops of PART and OUTER
 *       for each pass                    one for each reduction that waits for another
 *         for each piece of the row      the serial loops of INNER; the unrolled instances are sites
 *           add to the totals, store the elements
 *         join the totals
 *       store what has one value a row
 *     store the crosswise totals
 *
 * A group with no reduction has one pass, and all its serial loops are the innermost. */
#include "base/integer.h"
#include "kernel/lowering.h"

/* Indices of 32 bits leave this much room for the last block to overshoot. */
enum { NARROW_LIMIT = INT32_MAX - (1 << 25), MAX_ARGUMENT_BYTES = 4096 };

/* A point in the nest: the sums of the counters so far. */
typedef struct Cursor {
    Value blocks[AXIS_COUNT], local[AXIS_COUNT];
    Value turn; /* counts the serial loops' iterations */
    int opened;
} Cursor;

typedef struct Nest {
    Lowering lowering;
    FormId flat, row, part;
    bool reduces, overlaps; /* the second: see ends_can_overlap */
    int lane_axis;
    Site *rows; /* the instances along OUTER */
    int row_count, piece_count;
    const Loop *first, *end; /* the loops whose serial ones are opened next */
    Total **cross;           /* by position in the group, then by instance along INNER */
} Nest;

static Value apply(Nest *nest, Primitive primitive, Value a, Value b)
{
    return kernel_apply(nest->lowering.kernel, primitive, a, b);
}

static Value apply_constant(Nest *nest, Primitive primitive, Value a, int64_t b)
{
    return apply(nest, primitive, a, index_constant(&nest->lowering, b));
}

/* A vector unit has no threads, and takes their loops in turn. */
static Binding binding_of(const Nest *nest, const Loop *loop)
{
    return !nest->lowering.threaded && (loop->binding == THREAD || loop->binding == CLUSTER) ? SERIAL : loop->binding;
}

static int64_t full_extent(const Nest *nest, int axis)
{
    const Schedule *schedule = nest->lowering.schedule;
    return axis == PART ? schedule->extents[PART] : map_count(&schedule->maps[axis]);
}

static bool is_split(const Nest *nest, int axis)
{
    const Space *space = &nest->lowering.group->space;
    return axis == INNER ? space->chunk : axis == OUTER && space->cross_chunk;
}

/* Deals a number out to the loops with this binding, innermost first, and gives what is left of it. */
static Value deal(Nest *nest, Value number, Binding binding, Value *sums)
{
    const Schedule *schedule = nest->lowering.schedule;
    int outermost = 0;
    while (outermost < schedule->loop_count && binding_of(nest, &schedule->loops[outermost]) != binding)
        outermost++;
    for (int i = schedule->loop_count - 1; i >= outermost; i--) {
        const Loop *loop = &schedule->loops[i];
        if (binding_of(nest, loop) != binding)
            continue;
        Value counter = number;
        if (!loop->extent && i > outermost) {
            divide_index(&nest->lowering, number, schedule_trips(schedule, loop), NONE - i, &number, &counter);
        } else if (loop->extent && (i > outermost || binding == CLUSTER)) {
            counter = apply_constant(nest, MOD, number, loop->extent);
            number = apply_constant(nest, DIV, number, loop->extent);
        }
        sums[loop->axis] = apply(nest, ADD, sums[loop->axis], apply_constant(nest, MUL, counter, loop->step));
    }
    return number;
}

/* The positions that an axis has in this part, and where its first vector starts. */
typedef struct Range {
    Value first, end, origin;
} Range;

static Range range_of(Nest *nest, const Site *outer, int axis)
{
    Lowering *lowering = &nest->lowering;
    Range range = {index_constant(lowering, 0), index_argument(lowering, FOR_EXTENT, axis, 0, full_extent(nest, axis))};
    if (is_split(nest, axis)) {
        Value chunk = index_argument(lowering, FOR_CHUNK, 0, 0, lowering->schedule->extents[axis]);
        range.first = apply(nest, MUL, outer->axes[PART].base, chunk);
        range.end = apply(nest, MIN, range.end, apply(nest, ADD, range.first, chunk));
    }
    range.origin = range.first;
    if (axis == INNER && lowering->schedule->phased && outer->axes[OUTER].base != NONE) {
        Value start = apply(nest, MUL, outer->axes[OUTER].base,
                            index_argument(lowering, FOR_EXTENT, INNER, 0, full_extent(nest, INNER)));
        range.origin = apply(nest, SUB, range.first, apply_constant(nest, AND, start, lowering->lanes - 1));
    }
    return range;
}

/* A loop stops at the end of its axis. But threads meet at barriers, so they make the same trips except along a row. */
static Value trips_of(Nest *nest, const Cursor *cursor, const Site *outer, const Loop *loop)
{
    Lowering *lowering = &nest->lowering;
    if (lowering->threaded && (loop->extent || loop->axis != INNER || !nest->reduces))
        return loop->extent
                   ? index_constant(lowering, loop->extent)
                   : index_argument(lowering, FOR_TRIPS, loop->axis, 0, schedule_trips(lowering->schedule, loop));
    Range range = range_of(nest, outer, loop->axis);
    int64_t early = loop->axis == INNER && lowering->schedule->phased ? lowering->lanes - 1 : 0;
    Value done = apply(nest, ADD, range.first, apply(nest, ADD, cursor->blocks[loop->axis], cursor->local[loop->axis]));
    Value left = apply_constant(
        nest, MAX, apply_constant(nest, ADD, apply(nest, SUB, range.end, done), early + loop->step - 1), 0);
    left = apply_constant(nest, DIV, left, loop->step);
    return loop->extent ? apply_constant(nest, MIN, left, loop->extent) : left;
}

/* The trips of the serial loops of one axis, or (NONE) of all; 0 if there are none. */
static int64_t serial_trips(const Nest *nest, int axis)
{
    const Schedule *schedule = nest->lowering.schedule;
    int64_t trips = 0;
    for (const Loop *loop = nest->first; loop < nest->end; loop++)
        if (binding_of(nest, loop) == SERIAL && (axis == NONE || loop->axis == axis))
            trips = larger(trips, 1) * schedule_trips(schedule, loop);
    return trips;
}

static Cursor open_loops(Nest *nest, Cursor cursor, const Site *outer, int axis)
{
    Lowering *lowering = &nest->lowering;
    const Schedule *schedule = lowering->schedule;
    cursor.turn = index_constant(lowering, 0);
    cursor.opened = 0;
    for (const Loop *loop = nest->first; loop < nest->end; loop++) {
        if (binding_of(nest, loop) != SERIAL || (axis != NONE && loop->axis != axis))
            continue;
        Value counter = kernel_open(lowering->kernel, OP_LOOP, trips_of(nest, &cursor, outer, loop));
        cursor.local[loop->axis] =
            apply(nest, ADD, cursor.local[loop->axis], apply_constant(nest, MUL, counter, loop->step));
        if (cursor.opened++)
            cursor.turn = apply(
                nest, MUL, cursor.turn,
                loop->extent ? index_constant(lowering, loop->extent)
                             : index_argument(lowering, FOR_TRIPS, loop->axis, 0, schedule_trips(schedule, loop)));
        cursor.turn = apply(nest, ADD, cursor.turn, counter);
    }
    return cursor;
}

static void close_loops(Nest *nest, const Cursor *cursor)
{
    for (int i = 0; i < cursor->opened; i++)
        kernel_close(nest->lowering.kernel);
}

/* Whether the loops alone keep an axis's position before its end. */
static bool never_overshoots(const Nest *nest, int axis)
{
    const Schedule *schedule = nest->lowering.schedule;
    int counts[BINDING_COUNT] = {0}, fixed = 0;
    for (const Loop *loop = schedule->loops; loop < schedule->loops + schedule->loop_count; loop++) {
        counts[binding_of(nest, loop)] += loop->axis == axis;
        fixed += loop->axis == axis && loop->extent && loop->binding != VECTOR;
    }
    if (counts[UNROLLED] || (axis == INNER && schedule->phased))
        return false;
    return (counts[SERIAL] && !nest->lowering.threaded) || (!fixed && !is_split(nest, axis));
}

/* What is known of a site's position along an axis, whatever the block and the thread. */
typedef struct Margins {
    bool past_start; /* of a phased row: no lane lies before it */
    bool inside;     /* its first lane lies before the end */
    bool wholly_inside;
} Margins;

/* Puts a site at an offset along one more axis. */
static void place(Nest *nest, Site *site, int axis, Value block, Value local, bool lanes, Margins known)
{
    Lowering *lowering = &nest->lowering;
    Kernel *kernel = lowering->kernel;
    const Schedule *schedule = lowering->schedule;
    Range range = range_of(nest, site, axis);
    Value position = apply(nest, ADD, range.origin, apply(nest, ADD, block, local));
    bool ragged = full_extent(nest, axis) % lowering->lanes, backs_up = lanes && nest->overlaps;
    if (backs_up && (ragged || !known.inside)) {
        position = apply(nest, MIN, position, apply_constant(nest, SUB, range.end, lowering->lanes));
        known.wholly_inside = true;
    } else if (!known.inside && !known.wholly_inside) {
        Value inside = apply(nest, LESS, position, range.end);
        site->valid = apply(nest, AND, site->valid, inside);
        position = kernel_select(kernel, inside, position, range.origin);
    }
    bool phased = axis == INNER && schedule->phased, early = phased && !known.past_start;
    int64_t align = !lanes || phased || (backs_up && ragged)
                        ? 1
                        : common_divisor(lowering->lanes, is_split(nest, axis) ? schedule->extents[axis] : 0);
    site->axes[axis] = spot_at(position, align, lanes ? lowering->lanes : 0);
    site->local[axis] = local;
    /* A CPU's flat kernel allows for a ragged end at little cost, and so serves every size. */
    bool uneven = (schedule->style == POINTWISE && !lowering->threaded && schedule->extents[OUTER] == 1) ||
                  align < lowering->lanes || ragged;
    if (lanes && (early || (uneven && !known.wholly_inside))) {
        site->low = early ? apply(nest, SUB, range.first, position) : index_constant(lowering, 0);
        site->high =
            known.wholly_inside ? index_constant(lowering, lowering->lanes) : apply(nest, SUB, range.end, position);
    }
    if (site->high != NONE)
        site->high = kernel_select(kernel, site->valid, site->high, index_constant(lowering, 0));
    site->number = lowering->site_count++;
    site->scope = kernel->scope;
    site->time = kernel->time;
}

/* One of the unrolled instances along an axis. */
static Site instance(Nest *nest, Site site, const Cursor *cursor, int axis, int64_t number)
{
    const Schedule *schedule = nest->lowering.schedule;
    int64_t offset = 0, reach = 0;
    bool looped = false, fixed = !is_split(nest, axis);
    for (const Loop *loop = schedule->loops + schedule->loop_count; loop-- > schedule->loops;) {
        if (loop->axis != axis)
            continue;
        looped = true;
        fixed = fixed && loop->extent;
        reach += loop->binding == UNROLLED ? 0 : (loop->extent - 1) * loop->step;
        if (loop->binding == UNROLLED) {
            offset += number % loop->extent * loop->step;
            number /= loop->extent;
        }
    }
    Margins known = {offset >= nest->lowering.lanes, never_overshoots(nest, axis),
                     looped && fixed && offset + reach < schedule->extents[axis]};
    if (schedule->interleaved && axis == OUTER)
        site.axes[axis] = (Spot){NONE, NONE, nest->lowering.lanes, offset, .form = NONE};
    else if (looped || axis == INNER)
        place(nest, &site, axis, cursor->blocks[axis], apply_constant(nest, ADD, cursor->local[axis], offset),
              nest->lane_axis == axis, known);
    return site;
}

/* The axes of an interleaved kernel reach past its last element. */
static void end_at_count(Nest *nest, Site *site)
{
    Lowering *lowering = &nest->lowering;
    Spot flat = spot_of(lowering, site, nest->flat);
    Value left = apply(nest, SUB, index_argument(lowering, FOR_EXTENT, NONE, 0, lowering->group->space.count),
                       spot_start(lowering, &flat));
    site->low = index_constant(lowering, 0);
    site->valid = apply(nest, AND, site->valid, apply(nest, LESS, site->low, left));
    site->high = kernel_select(lowering->kernel, site->valid, left, site->low);
}

/* ---- Crosswise reductions ---- */

static Spot cross_spot(Nest *nest, const Site *site)
{
    Indices *indices = nest->lowering.indices;
    FormId column = form_variable(indices, INNER, full_extent(nest, INNER));
    return spot_of(&nest->lowering, site, form_add(indices, column, full_extent(nest, INNER), nest->part));
}

static void start_cross(Nest *nest)
{
    Lowering *lowering = &nest->lowering;
    nest->cross = NEW(lowering->job, Total *, lowering->group->roots.count);
    for (int i = 0; i < lowering->group->roots.count; i++) {
        if (!root_is_crosswise(lowering->plan, root_at(lowering, i)))
            continue;
        nest->cross[i] = NEW(lowering->job, Total, nest->piece_count);
        for (int k = 0; k < nest->piece_count; k++)
            nest->cross[i][k] = total_start(lowering, root_at(lowering, i)->node, lowering->lanes > 1,
                                            serial_trips(nest, INNER) ? 0 : serial_trips(nest, OUTER));
    }
}

/* Where a loop runs along the row, the totals of the columns cannot stay in registers, and grow in their buffer. */
static void carry_cross(Nest *nest, int position, const Site *first_row, Value row_turn)
{
    Lowering *lowering = &nest->lowering;
    Kernel *kernel = lowering->kernel;
    Memory memory = root_memory(lowering, root_at(lowering, position));
    memory.ordered = true;
    for (int k = 0; k < nest->piece_count; k++) {
        Total *total = &nest->cross[position][k];
        total_carry(lowering, total);
        if (!serial_trips(nest, INNER))
            continue;
        Spot spot = cross_spot(nest, &first_row[k]);
        Value grown =
            kernel_apply(kernel, total->primitive, load_at(lowering, &first_row[k], &memory, &spot), total->value);
        store_at(lowering, &first_row[k], &memory, &spot,
                 kernel_select(kernel, apply_constant(nest, EQUAL, row_turn, 0), total->value, grown));
    }
}

static void finish_cross(Nest *nest, const Cursor *cursor, const Site *part)
{
    Lowering *lowering = &nest->lowering;
    for (int k = 0; lowering->group->space.cross_chunk && !serial_trips(nest, INNER) && k < nest->piece_count; k++) {
        Site site = instance(nest, *part, cursor, INNER, k);
        Spot spot = cross_spot(nest, &site);
        for (int i = 0; i < lowering->group->roots.count; i++) {
            if (!nest->cross[i])
                continue;
            Memory memory = root_memory(lowering, root_at(lowering, i));
            total_finish(lowering, &nest->cross[i][k], false);
            store_at(lowering, &site, &memory, &spot, nest->cross[i][k].value);
        }
    }
}

/* ---- Passes ---- */

static void prefetch_ahead(Nest *nest, const Site *sites)
{
    bool next_row = nest->lowering.group->passes > 1;
    for (int i = 0; i < nest->row_count * nest->piece_count; i++)
        prefetch_streams(&nest->lowering, &sites[i], next_row ? OUTER : INNER, next_row ? nest->row_count : LOOK_AHEAD);
}

static Site *sites_of_pass(Nest *nest, const Cursor *cursor, int pass, const Site *earlier)
{
    Lowering *lowering = &nest->lowering;
    Kernel *kernel = lowering->kernel;
    int count = nest->row_count * nest->piece_count;
    Site *sites = NEW(lowering->job, Site, count);
    for (int i = 0; i < count; i++) {
        int row = i / nest->piece_count;
        Site outer = nest->reduces ? nest->rows[row]
                                   : instance(nest, instance(nest, nest->rows[0], cursor, PART, 0), cursor, OUTER, row);
        sites[i] = instance(nest, outer, cursor, INNER, i % nest->piece_count);
        sites[i].pass = pass;
        if (lowering->schedule->interleaved)
            end_at_count(nest, &sites[i]);
        if (!lowering->schedule->staged || (nest->reduces && !cursor->opened))
            continue;
        Value slot = apply_constant(nest, ADD, apply_constant(nest, MUL, cursor->turn, count), i);
        if (lowering->threaded)
            slot = apply(nest, ADD, apply_constant(nest, MUL, slot, kernel->shape.threads),
                         PURE(kernel, OP_THREAD, INDEX, 0, 0, NONE));
        sites[i].slot = apply_constant(nest, MUL, slot, lowering->lanes);
        sites[i].earlier = earlier ? &earlier[i] : NULL;
    }
    return sites;
}

static void add_to_totals(Nest *nest, const Site *sites, int position, Total *totals)
{
    Lowering *lowering = &nest->lowering;
    NodeId source = graph_node(lowering->graph, root_at(lowering, position)->node)->operands[0];
    for (int i = 0; i < nest->row_count * nest->piece_count; i++) {
        Total *total = totals ? &totals[i / nest->piece_count] : &nest->cross[position][i % nest->piece_count];
        total_add(lowering, total, &sites[i], evaluate(lowering, &sites[i], source, nest->flat),
                  totals && nest->lane_axis == INNER);
    }
    for (int i = 0; totals && i < nest->row_count; i++)
        total_carry(lowering, &totals[i]);
}

static const Site *lower_pass(Nest *nest, const Cursor *outer, int pass, const Site *earlier)
{
    Lowering *lowering = &nest->lowering;
    const Group *group = lowering->group;
    IntList due = {0};
    LIST(Total) totals = {0};
    bool joins_lanes = nest->lane_axis == INNER,
         lanes = nest->lane_axis == OUTER || (joins_lanes && !lowering->threaded);
    kernel_tick(lowering->kernel);
    for (int i = 0; i < group->roots.count; i++) {
        if (!root_at(lowering, i)->reduces || root_at(lowering, i)->pass != pass || nest->cross[i])
            continue;
        PUSH(lowering->job, due, i);
        for (int k = 0; k < nest->row_count; k++)
            PUSH(lowering->job, totals,
                 total_start(lowering, root_at(lowering, i)->node, lanes, serial_trips(nest, INNER)));
    }
    Cursor cursor = open_loops(nest, *outer, &nest->rows[0], INNER);
    int count = nest->row_count * nest->piece_count;
    const Site *sites = sites_of_pass(nest, &cursor, pass, earlier);
    for (int i = 0; i < due.count; i++)
        add_to_totals(nest, sites, due.items[i], totals.items + (ptrdiff_t)i * nest->row_count);
    for (int i = 0; i < group->roots.count; i++) {
        if (nest->cross[i] && root_at(lowering, i)->pass == pass) {
            add_to_totals(nest, sites, i, NULL);
            carry_cross(nest, i, sites, outer->turn);
        }
    }
    store_roots(lowering, sites, count, pass, nest->flat);
    if (pass == smaller(!lowering->threaded, group->passes - 1))
        prefetch_ahead(nest, sites);
    close_loops(nest, &cursor);
    for (int i = 0; i < totals.count; i++)
        total_finish(lowering, &totals.items[i], joins_lanes);
    totals_exchange(lowering, totals.items, totals.count, serial_trips(nest, OUTER) || serial_trips(nest, PART));
    for (int i = 0; i < totals.count; i++)
        *cached(lowering->job, &lowering->totals, root_at(lowering, due.items[i / nest->row_count])->node,
                i % nest->row_count, 0) = totals.items[i].value;
    return sites;
}

static void lower_reductions(Nest *nest, const Cursor *start, const Site *whole)
{
    Lowering *lowering = &nest->lowering;
    Kernel *kernel = lowering->kernel;
    lowering->slots =
        serial_trips(nest, INNER) * nest->row_count * nest->piece_count * kernel->shape.threads * lowering->lanes;
    Cursor parts = open_loops(nest, *start, whole, PART);
    Site part = instance(nest, *whole, &parts, PART, 0);
    start_cross(nest);
    Cursor rows = open_loops(nest, parts, &part, OUTER);
    nest->rows = NEW(lowering->job, Site, nest->row_count);
    for (int i = 0; i < nest->row_count; i++) {
        nest->rows[i] = instance(nest, part, &rows, OUTER, i);
        nest->rows[i].row = i;
    }
    const Site *earlier = NULL;
    for (int pass = 0; pass < lowering->group->passes; pass++)
        earlier = lower_pass(nest, &rows, pass, earlier);
    kernel_tick(kernel);
    Value leads = lowering->threaded ? apply_constant(nest, EQUAL, rows.local[INNER], 0) : whole->valid;
    for (Site *row = nest->rows; row < nest->rows + nest->row_count; row++) {
        row->valid = apply(nest, AND, row->valid, leads);
        if (row->high != NONE)
            row->high = kernel_select(kernel, leads, row->high, index_constant(lowering, 0));
    }
    FormId result = lowering->group->space.chunk
                        ? form_add(lowering->indices, nest->part, lowering->schedule->extents[PART], nest->row)
                        : nest->row;
    store_roots(lowering, nest->rows, nest->row_count, NONE, result);
    close_loops(nest, &rows);
    finish_cross(nest, &parts, &part);
    close_loops(nest, &parts);
    if (kernel->shape.cluster > 1) /* a block's memory must outlive its readers */
        ORDERED(kernel, OP_CLUSTER_BARRIER, VOID, 0, NONE);
}

/* A tile's first step covers it with vectors along OUTER. What it stores is added on demand (stage.c). */
static void start_tile(Nest *nest, const Cursor *cursor, const Site *whole)
{
    Lowering *lowering = &nest->lowering;
    Kernel *kernel = lowering->kernel;
    for (int axis = OUTER; axis <= INNER; axis++)
        lowering->tile[axis] = schedule_tile(lowering->schedule, axis);
    int64_t across = lowering->tile[OUTER] / lowering->lanes,
            turns = across * lowering->tile[INNER] / kernel->shape.threads;
    Site part = instance(nest, *whole, cursor, PART, 0);
    Value first = lowering->threaded ? PURE(kernel, OP_THREAD, INDEX, 0, 0, NONE)
                                     : kernel_open(kernel, OP_LOOP, index_constant(lowering, turns));
    for (int64_t turn = 0; turn < (lowering->threaded ? turns : 1); turn++) {
        Site site = part;
        Value number = apply_constant(nest, ADD, first, turn * kernel->shape.threads);
        Value down = apply_constant(nest, MUL, apply_constant(nest, MOD, number, across), lowering->lanes);
        place(nest, &site, OUTER, cursor->blocks[OUTER], down, lowering->lanes > 1, (Margins){0});
        place(nest, &site, INNER, cursor->blocks[INNER], apply_constant(nest, DIV, number, across), false,
              (Margins){0});
        PUSH(lowering->job, lowering->gatherers, site);
    }
    if (!lowering->threaded)
        kernel_close(kernel);
    kernel_tick(kernel);
    if (lowering->threaded)
        ORDERED(kernel, OP_BARRIER, VOID, 0, NONE);
    lowering->tile_scope = kernel->scope;
    lowering->tile_time = kernel->time;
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
        if (schedule->prefetched && schedule->style == TILE)
            prefetch_next_tile(lowering, sites, count);
        else
            prefetch_ahead(nest, sites);
        close_loops(nest, &cursor);
    }
    close_loops(nest, &shared);
}

/* A kernel that only reduces, in one pass. Where it writes as much as it reads, the hint loses a little. */
static bool is_streaming(const Plan *plan, const Group *group)
{
    bool streaming = plan->machine->threaded && group->space.kept != NONE && group->passes == 1;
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
                         plan->graph->relaxed,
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
    deal(&nest, deal(&nest, block, CLUSTER, cursor.local), BLOCK, cursor.blocks);
    deal(&nest, PURE(kernel, OP_THREAD, INDEX, 0, 0, NONE), THREAD, cursor.local);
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
