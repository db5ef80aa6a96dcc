/* Opens the loops of a nest, and says where each site lies in them and which of its lanes count. */
#include "base/integer.h"
#include "kernel/nest.h"

/* A vector unit has no threads, and takes their loops in turn. */
static Binding binding_of(const Nest *nest, const Loop *loop)
{
    return !nest->lowering.threaded && (loop->binding == THREAD || loop->binding == CLUSTER) ? SERIAL : loop->binding;
}

int64_t full_extent(const Nest *nest, int axis)
{
    const Schedule *schedule = nest->lowering.schedule;
    return axis == PART ? schedule->extents[PART] : map_count(&schedule->maps[axis]);
}

static bool is_split(const Nest *nest, int axis)
{
    const Space *space = &nest->lowering.group->space;
    return axis == INNER ? space->chunk : axis == OUTER && space->cross_chunk;
}

Value deal_number(Nest *nest, Value number, Binding binding, Value *sums)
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

static Range whole_range(Nest *nest, const Site *outer, int axis)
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

/* What the loops cover: of a peeled row, its whole vectors alone. */
static Range range_of(Nest *nest, const Site *outer, int axis)
{
    Range range = whole_range(nest, outer, axis);
    if (axis != INNER || !nest->peeled)
        return range;
    int64_t last = nest->lowering.lanes - 1;
    Value first =
        apply(nest, ADD, range.first, apply_constant(nest, AND, apply(nest, SUB, range.origin, range.first), last));
    Value length = apply_constant(nest, AND, apply_constant(nest, MAX, apply(nest, SUB, range.end, first), 0), ~last);
    return (Range){first, apply(nest, ADD, first, length), first};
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
    int64_t early = loop->axis == INNER ? row_lead(nest) : 0;
    Value done = apply(nest, ADD, range.first, apply(nest, ADD, cursor->blocks[loop->axis], cursor->local[loop->axis]));
    Value left = apply_constant(
        nest, MAX, apply_constant(nest, ADD, apply(nest, SUB, range.end, done), early + loop->step - 1), 0);
    left = apply_constant(nest, DIV, left, loop->step);
    return loop->extent ? apply_constant(nest, MIN, left, loop->extent) : left;
}

int64_t serial_trips(const Nest *nest, int axis)
{
    const Schedule *schedule = nest->lowering.schedule;
    int64_t trips = 0;
    for (const Loop *loop = nest->first; loop < nest->end; loop++)
        if (binding_of(nest, loop) == SERIAL && (axis == NONE || loop->axis == axis))
            trips = larger(trips, 1) * schedule_trips(schedule, loop);
    return trips;
}

Cursor open_loops(Nest *nest, Cursor cursor, const Site *outer, int axis)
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

void close_loops(Nest *nest, const Cursor *cursor)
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

void place_site(Nest *nest, Site *site, int axis, Value block, Value local, bool lanes, Margins known)
{
    Lowering *lowering = &nest->lowering;
    Kernel *kernel = lowering->kernel;
    const Schedule *schedule = lowering->schedule;
    Range range = (known.peeled_off ? whole_range : range_of)(nest, site, axis);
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
    int64_t align = !lanes || (backs_up && ragged)
                        ? 1
                        : common_divisor(lowering->lanes, is_split(nest, axis) ? schedule->extents[axis] : 0);
    /* Whole Philox blocks stay whole in a phased row. A smaller alignment would only make more kinds of kernel. */
    if (phased)
        align = full_extent(nest, axis) % 4 ? 1 : common_divisor(align, full_extent(nest, axis));
    site->axes[axis] = spot_at(position, align, lanes ? lowering->lanes : 0);
    site->local[axis] = local;
    /* A CPU's flat kernel allows for a ragged end at little cost, and so serves every size. */
    bool uneven = (schedule->style == POINTWISE && !lowering->threaded && schedule->extents[OUTER] == 1) ||
                  align < lowering->lanes || ragged;
    if (lanes && (!nest->peeled || known.peeled_off) && (early || (uneven && !known.wholly_inside))) {
        site->low = early ? apply(nest, SUB, range.first, position) : index_constant(lowering, 0);
        site->high =
            known.wholly_inside ? index_constant(lowering, lowering->lanes) : apply(nest, SUB, range.end, position);
    }
    if (site->high != NONE)
        site->high = kernel_select(kernel, site->valid, site->high, index_constant(lowering, 0));
    site->number = lowering->site_count++;
    site->place = (Place){kernel->scope, kernel->time};
}

Site instance_at(Nest *nest, Site site, const Cursor *cursor, int axis, int64_t number)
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
        place_site(nest, &site, axis, cursor->blocks[axis], apply_constant(nest, ADD, cursor->local[axis], offset),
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

bool ends_can_peel(const Nest *nest)
{
    const Lowering *lowering = &nest->lowering;
    int serial = 0, open = 0, wide = 0;
    for (const Loop *loop = nest->first; loop < nest->end; loop++) {
        if (loop->axis != INNER)
            continue;
        serial += binding_of(nest, loop) == SERIAL;
        open += loop->binding == SERIAL && !loop->extent;
        wide += loop->binding == THREAD && loop->step == lowering->lanes && loop->extent >= 2 * loop->step;
    }
    if (serial != 1 || !open)
        return false;
    if (lowering->threaded)
        return lowering->schedule->phased && nest->row_count == 1 && wide;
    return lowering->schedule->style == ROW && nest->lane_axis == INNER &&
           (lowering->schedule->phased || full_extent(nest, INNER) % lowering->lanes);
}

Site ends_of_row(Nest *nest, const Cursor *outer, int pass)
{
    Lowering *lowering = &nest->lowering;
    Kernel *kernel = lowering->kernel;
    Site site = nest->rows[0];
    Range whole = whole_range(nest, &site, INNER), vectors = range_of(nest, &site, INNER);
    Value thread = apply_constant(nest, DIV, outer->local[INNER], lowering->lanes);
    Value position = apply(nest, ADD, whole.first, thread), after = apply_constant(nest, SUB, thread, lowering->lanes);
    Value leads = apply_constant(nest, LESS, after, 0);
    position = kernel_select(kernel, leads, position, apply(nest, ADD, vectors.end, after));
    Value inside = apply(nest, LESS, position,
                         kernel_select(kernel, leads, apply(nest, MIN, vectors.first, whole.end), whole.end));
    site.valid = apply(nest, AND, site.valid, inside);
    site.axes[INNER] = spot_at(kernel_select(kernel, inside, position, whole.first), 1, 0);
    site.number = lowering->site_count++;
    site.pass = pass;
    site.off_phase = true;
    return site;
}

Site end_vector(Nest *nest, int row, int pass, bool leading)
{
    Site site = nest->rows[row];
    Range whole = whole_range(nest, &site, INNER);
    Value zero = index_constant(&nest->lowering, 0);
    Value offset = leading ? zero : apply(nest, SUB, range_of(nest, &site, INNER).end, whole.origin);
    if (leading)
        site.valid = apply(nest, AND, site.valid, apply(nest, LESS, whole.origin, whole.first));
    place_site(nest, &site, INNER, zero, offset, true, (Margins){.peeled_off = true});
    site.pass = pass;
    return site;
}

void prefetch_ahead(Nest *nest, const Site *sites)
{
    Lowering *lowering = &nest->lowering;
    int count = nest->row_count * nest->piece_count;
    int64_t trips = lowering->threaded && lowering->schedule->style == ROW ? serial_trips(nest, INNER) : 0;
    if (trips)
        prefetch_streams(lowering, sites, count, INNER, schedule_tile(lowering->schedule, INNER) / trips);
    else if (lowering->group->passes > 1)
        prefetch_streams(lowering, sites, count, OUTER,
                         nest->row_count *
                             (lowering->threaded ? schedule_product(lowering->schedule, OUTER, THREAD) : 1));
    else
        prefetch_streams(lowering, sites, count, INNER, LOOK_AHEAD);
}

Site *sites_of_pass(Nest *nest, const Cursor *cursor, int pass, const Site *earlier)
{
    Lowering *lowering = &nest->lowering;
    Kernel *kernel = lowering->kernel;
    int count = nest->row_count * nest->piece_count;
    Site *sites = NEW(lowering->job, Site, count);
    for (int i = 0; i < count; i++) {
        int row = i / nest->piece_count;
        Site outer = nest->reduces
                         ? nest->rows[row]
                         : instance_at(nest, instance_at(nest, nest->rows[0], cursor, PART, 0), cursor, OUTER, row);
        sites[i] = instance_at(nest, outer, cursor, INNER, i % nest->piece_count);
        sites[i].pass = pass;
        if (lowering->schedule->interleaved)
            end_at_count(nest, &sites[i]);
        if (!lowering->schedule->staged || (nest->reduces && !cursor->opened))
            continue;
        Value slot = apply_constant(nest, ADD, apply_constant(nest, MUL, cursor->turn, count), i);
        if (lowering->threaded && nest->reduces && i)
            slot = apply(nest, MIN, slot, index_argument(lowering, FOR_TRIPS, NONE, 0, nest->instances - 1));
        if (lowering->threaded)
            slot = apply(nest, ADD, apply_constant(nest, MUL, slot, kernel->shape.threads),
                         PURE(kernel, OP_THREAD, INDEX, 0, 0, NONE));
        sites[i].slot = apply_constant(nest, MUL, slot, lowering->lanes);
        sites[i].earlier = earlier ? &earlier[i] : NULL;
    }
    return sites;
}
