/* Opens the loops of a nest, and says where each instance lies in them and which of its lanes count. */
#include "lower/nest.h"

/* A vector unit has no threads, and takes their loops in turn. */
static Binding binding_of(const Nest *nest, const Loop *loop)
{
    return !nest->lowering.machine->has_threads && (loop->binding == THREAD || loop->binding == CLUSTER)
               ? SERIAL
               : loop->binding;
}

int64_t full_extent(const Nest *nest, int axis)
{
    const Schedule *schedule = nest->lowering.schedule;
    return axis == PART ? schedule->extents[PART] : map_count(&schedule->maps[axis]);
}

static bool is_ragged(const Nest *nest, int axis)
{
    return full_extent(nest, axis) % nest->lowering.lanes || (axis == INNER && nest->lowering.schedule->any_length);
}

static bool is_split(const Nest *nest, int axis)
{
    const Space *space = &nest->lowering.group->space;
    return axis == INNER ? space->chunk : axis == OUTER && space->column_chunk;
}

/* Blocks that sum columns run side by side from start to end. If they take turns at the rows, and not a stretch each,
 * they cross memory in order, and the cache ends up with its end. Gives the loop of those turns, or NULL. */
static const Loop *turns_of(const Nest *nest, int axis)
{
    const Schedule *schedule = nest->lowering.schedule;
    if (axis != OUTER || !is_split(nest, axis) || !nest->lowering.machine->has_threads || serial_trips(nest, INNER))
        return NULL;
    const Loop *loop = schedule->loops, *end = loop + schedule->loop_count;
    while (loop < end && loop->axis != OUTER)
        loop++;
    return loop < end && loop->binding == SERIAL && !loop->extent && loop->step <= schedule->extents[OUTER] ? loop
                                                                                                            : NULL;
}

static Value turn_stride(Nest *nest, const Loop *turns)
{
    return index_argument(&nest->lowering, FOR_CHUNK, 0, 0, turns->step * full_extent(nest, PART));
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

static Range whole_range(Nest *nest, const Instance *outer, int axis)
{
    Lowering *lowering = &nest->lowering;
    Range range = {index_constant(lowering, 0), index_argument(lowering, FOR_EXTENT, axis, 0, full_extent(nest, axis))};
    if (turns_of(nest, axis)) {
        range.first = apply_constant(nest, MUL, outer->axes[PART].base, turns_of(nest, axis)->step);
    } else if (is_split(nest, axis)) {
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
static Range range_of(Nest *nest, const Instance *outer, int axis)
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

/* A loop stops at the end of its axis. But threads meet at barriers, so they make the same trips except along a row
 * that they take in any order. */
static Value trips_of(Nest *nest, const Cursor *cursor, const Instance *outer, const Loop *loop)
{
    Lowering *lowering = &nest->lowering;
    if (lowering->machine->has_threads && (loop->extent || loop->axis != INNER || !nest->reduces ||
                                           lowering->group->space.order || uses_tensor_cores(lowering->schedule)))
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

static bool runs_along(const Nest *nest, const Loop *loop, int axis)
{
    return axis == NONE || (loop->axis >= result_axes_end(nest) ? INNER : smaller(loop->axis, PART)) == axis;
}

int64_t serial_trips(const Nest *nest, int axis)
{
    const Schedule *schedule = nest->lowering.schedule;
    int64_t trips = 0;
    for (const Loop *loop = nest->first; loop < nest->end; loop++)
        if (binding_of(nest, loop) == SERIAL && runs_along(nest, loop, axis))
            trips = larger(trips, 1) * schedule_trips(schedule, loop);
    return trips;
}

Cursor open_loops(Nest *nest, Cursor cursor, const Instance *outer, int axis)
{
    Lowering *lowering = &nest->lowering;
    const Schedule *schedule = lowering->schedule;
    cursor.turn = index_constant(lowering, 0);
    cursor.opened = 0;
    for (const Loop *loop = nest->first; loop < nest->end; loop++) {
        if (binding_of(nest, loop) != SERIAL || !runs_along(nest, loop, axis))
            continue;
        Value trips = trips_of(nest, &cursor, outer, loop), counter = kernel_open(lowering->kernel, OP_LOOP, trips);
        bool turns = loop == turns_of(nest, loop->axis);
        Value place =
            turns && schedule->reversed ? apply(nest, SUB, apply_constant(nest, SUB, trips, 1), counter) : counter;
        cursor.local[loop->axis] =
            apply(nest, ADD, cursor.local[loop->axis],
                  apply(nest, MUL, place, turns ? turn_stride(nest, loop) : index_constant(lowering, loop->step)));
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
    return (counts[SERIAL] && !nest->lowering.machine->has_threads) || (!fixed && !is_split(nest, axis));
}

void place_instance(Nest *nest, Instance *instance, int axis, Value block, Value local, bool lanes, Margins known)
{
    Lowering *lowering = &nest->lowering;
    Kernel *kernel = lowering->kernel;
    const Schedule *schedule = lowering->schedule;
    Range range = (known.peeled_off ? whole_range : range_of)(nest, instance, axis);
    Value position = apply(nest, ADD, range.origin, apply(nest, ADD, block, local));
    bool ragged = is_ragged(nest, axis), backs_up = lanes && nest->overlaps;
    if (backs_up && (ragged || !known.inside)) {
        position = apply(nest, MIN, position, apply_constant(nest, SUB, range.end, lowering->lanes));
        known.wholly_inside = true;
    } else if (!known.inside && !known.wholly_inside) {
        Value inside = apply(nest, LESS, position, range.end);
        instance->valid = apply(nest, AND, instance->valid, inside);
        position = kernel_select(kernel, inside, position, range.origin);
    }
    bool phased = axis == INNER && schedule->phased, early = phased && !known.past_start;
    int64_t align = !lanes || (backs_up && ragged)
                        ? 1
                        : common_divisor(lowering->lanes, is_split(nest, axis) ? schedule->extents[axis] : 0);
    /* Whole Philox blocks stay whole in a phased row. A smaller alignment would only make more kinds of kernel. */
    if (phased)
        align = full_extent(nest, axis) % 4 ? 1 : common_divisor(align, full_extent(nest, axis));
    instance->axes[axis] =
        lanes ? address_run(position, align, lowering->lanes) : address_one(position, 1, lowering->lanes);
    if (axis < PART)
        instance->local[axis] = local;
    bool uneven = align < lowering->lanes || ragged;
    if (lanes && (!nest->peeled || known.peeled_off) && (early || (uneven && !known.wholly_inside))) {
        instance->low = early ? apply(nest, SUB, range.first, position) : index_constant(lowering, 0);
        instance->high =
            known.wholly_inside ? index_constant(lowering, lowering->lanes) : apply(nest, SUB, range.end, position);
    }
    if (instance->high != NONE)
        instance->high = kernel_select(kernel, instance->valid, instance->high, index_constant(lowering, 0));
    renumber(lowering, instance);
}

Instance instance_at(Nest *nest, Instance instance, const Cursor *cursor, int axis, int64_t number)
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
    if (schedule->overhangs && schedule->style == POINTWISE && axis == OUTER) {
        instance.axes[axis] = address_one(NONE, instance.lanes, instance.lanes);
        instance.axes[axis].constant = offset;
    } else if (looped || axis == INNER) {
        place_instance(nest, &instance, axis, cursor->blocks[axis],
                       apply_constant(nest, ADD, cursor->local[axis], offset), nest->lane_axis == axis, known);
    }
    return instance;
}

Instance instance_of_part(Nest *nest, Instance instance, const Cursor *cursor, int64_t number)
{
    for (int axis = PART; axis < result_axes_end(nest); axis++)
        instance = instance_at(nest, instance, cursor, axis, axis == FURTHER ? number : 0);
    return instance;
}

/* For axes that reach past the last element. */
static void end_at_count(Nest *nest, Instance *instance)
{
    Lowering *lowering = &nest->lowering;
    Kernel *kernel = lowering->kernel;
    Address flat = address_of(lowering, instance, nest->flat);
    Value count = index_argument(lowering, FOR_EXTENT, NONE, 0, lowering->group->space.count);
    if (nest->reduces) {
        instance->within = kernel_apply(kernel, LESS, address_lanes(lowering, &flat),
                                        kernel_convert(kernel, count, kernel->shape.index_type));
        return;
    }
    Value left = apply(nest, SUB, count, address_start(lowering, &flat));
    instance->low = index_constant(lowering, 0);
    instance->valid = apply(nest, AND, instance->valid, apply(nest, LESS, instance->low, left));
    instance->high = kernel_select(kernel, instance->valid, left, instance->low);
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
    /* Phased rows differ in their numbers of whole vectors, and so cannot share the loop. */
    if (serial != 1 || !open || lowering->group->space.order || (lowering->schedule->phased && nest->row_count > 1))
        return false;
    if (lowering->machine->has_threads)
        return lowering->schedule->phased && wide;
    return lowering->schedule->style == ROW && nest->lane_axis == INNER &&
           (lowering->schedule->phased || is_ragged(nest, INNER));
}

Instance ends_of_row(Nest *nest, const Cursor *outer)
{
    Lowering *lowering = &nest->lowering;
    Kernel *kernel = lowering->kernel;
    Instance instance = nest->rows[0];
    Range whole = whole_range(nest, &instance, INNER), vectors = range_of(nest, &instance, INNER);
    Value thread = apply_constant(nest, DIV, outer->local[INNER], lowering->lanes);
    Value position = apply(nest, ADD, whole.first, thread), after = apply_constant(nest, SUB, thread, lowering->lanes);
    Value leads = apply_constant(nest, LESS, after, 0);
    position = kernel_select(kernel, leads, position, apply(nest, ADD, vectors.end, after));
    Value inside = apply(nest, LESS, position,
                         kernel_select(kernel, leads, apply(nest, MIN, vectors.first, whole.end), whole.end));
    instance.valid = apply(nest, AND, instance.valid, inside);
    instance.axes[INNER] = address_one(kernel_select(kernel, inside, position, whole.first), 1, 1);
    instance.lanes = instance.axes[OUTER].lanes = instance.axes[PART].lanes = 1;
    renumber(lowering, &instance);
    instance.off_phase = true;
    return instance;
}

Instance end_vector(Nest *nest, int row, int pass, bool leading)
{
    Instance instance = nest->rows[row];
    Range whole = whole_range(nest, &instance, INNER);
    Value zero = index_constant(&nest->lowering, 0);
    Value offset = leading ? zero : apply(nest, SUB, range_of(nest, &instance, INNER).end, whole.origin);
    if (leading)
        instance.valid = apply(nest, AND, instance.valid, apply(nest, LESS, whole.origin, whole.first));
    place_instance(nest, &instance, INNER, zero, offset, true, (Margins){.peeled_off = true});
    instance.pass = pass;
    return instance;
}

/* The weights of the next tile. */
static void prefetch_product(Nest *nest, const Instance *instances)
{
    const Schedule *schedule = nest->lowering.schedule;
    int64_t columns = schedule_product(schedule, OUTER, UNROLLED), step = schedule->style == COLUMN ? 2 : 1;
    for (int64_t i = 0; i < columns; i += step)
        prefetch_loads(&nest->lowering, &instances[i], 1, 0, OUTER, schedule_tile(schedule, OUTER));
}

/* Its rows are too far off for a stride to say where they lie. */
static void prefetch_next_turn(Nest *nest, const Instance *instances, int count, int loading)
{
    Lowering *lowering = &nest->lowering;
    Value stride = turn_stride(nest, turns_of(nest, OUTER)),
          end = index_argument(lowering, FOR_EXTENT, OUTER, 0, full_extent(nest, OUTER));
    for (int i = 0; i < count; i++) {
        Instance next = instances[i];
        Value row = next.axes[OUTER].base, later = apply(nest, lowering->schedule->reversed ? SUB : ADD, row, stride);
        next.axes[OUTER].base = kernel_select(lowering->kernel, apply(nest, LESS_UNSIGNED, later, end), later, row);
        renumber(lowering, &next);
        prefetch_loads(lowering, &next, 1, loading, OUTER, 0);
    }
}

void prefetch_ahead(Nest *nest, const Instance *instances, int loading)
{
    Lowering *lowering = &nest->lowering;
    const Schedule *schedule = lowering->schedule;
    int count = nest->row_count * nest->piece_count;
    bool threads = lowering->machine->has_threads;
    int64_t trips = threads && (schedule->style == ROW || schedule->multiplies || lowering->group->space.order)
                        ? serial_trips(nest, INNER)
                        : 0;
    if (schedule->multiplies && !threads)
        prefetch_product(nest, instances);
    else if (trips || schedule->style == TILE)
        prefetch_loads(lowering, instances, count, loading, INNER, schedule_tile(schedule, INNER) / larger(trips, 1));
    else if (turns_of(nest, OUTER))
        prefetch_next_turn(nest, instances, count, loading);
    else if (lowering->group->space.passes > 1 || (threads && lowering->group->space.column_chunk))
        prefetch_loads(lowering, instances, count, loading, OUTER,
                       threads ? nest->row_count * schedule_product(schedule, OUTER, THREAD)
                               : larger(nest->row_count, LOADS_AHEAD / schedule->extents[INNER]));
    else
        prefetch_loads(lowering, instances, count, loading, INNER, LOADS_AHEAD);
}

Instance *pieces_of_rows(Nest *nest, const Instance *rows, int row_count, const Cursor *cursor, int pass)
{
    Lowering *lowering = &nest->lowering;
    Kernel *kernel = lowering->kernel;
    int count = row_count * nest->piece_count;
    Instance *instances = NEW(lowering->job, Instance, count);
    for (int i = 0; i < count; i++) {
        int row = i / nest->piece_count;
        Instance outer =
            nest->reduces ? rows[row] : instance_at(nest, instance_of_part(nest, *rows, cursor, 0), cursor, OUTER, row);
        if (lowering->schedule->multiplies) /* a row past the end repeats the first, and is not stored */
            outer.valid = kernel_integer(kernel, FLAG, 1);
        if (has_taps(nest))
            outer = instance_at(nest, outer, cursor, TAPS, 0);
        instances[i] = instance_at(nest, outer, cursor, INNER, i % nest->piece_count);
        instances[i].pass = pass;
        if (lowering->schedule->overhangs)
            end_at_count(nest, &instances[i]);
        if (!nest->slots)
            continue;
        Value slot = apply_constant(nest, ADD, apply_constant(nest, MUL, cursor->turn, count), i);
        if (lowering->machine->has_threads && nest->reduces && i)
            slot = apply(nest, MIN, slot, index_argument(lowering, FOR_TRIPS, NONE, 0, nest->slots - 1));
        if (lowering->machine->has_threads)
            slot = apply(nest, ADD, apply_constant(nest, MUL, slot, kernel->shape.threads),
                         PURE(kernel, OP_THREAD, INDEX, 0, 0, NONE));
        instances[i].slot = apply_constant(nest, MUL, slot, lowering->lanes);
    }
    return instances;
}

/* Whether the one tile along an axis ends with that. */
static bool tile_fits(const Nest *nest, int axis)
{
    const Schedule *schedule = nest->lowering.schedule;
    return schedule->style == TILE && !schedule_has_rest(schedule, axis) &&
           nest->lowering.tile[axis] == schedule->extents[axis];
}

/* Covers the block's tile with vectors along OUTER. */
static void fill_tiles(Nest *nest, const Cursor *cursor, const Instance *whole)
{
    enum { MOST_UNROLLED = 16 };
    Lowering *lowering = &nest->lowering;
    Kernel *kernel = lowering->kernel;
    bool threads = lowering->machine->has_threads;
    int64_t across = lowering->tile[OUTER] / lowering->lanes,
            turns = across * lowering->tile[INNER] / kernel->shape.threads;
    int unrolled = !threads ? 1 : (int)(turns <= MOST_UNROLLED ? turns : common_divisor(turns, MOST_UNROLLED));
    Instance part = instance_of_part(nest, *whole, cursor, 0), *instances = NEW(lowering->job, Instance, unrolled);
    Value first = threads ? PURE(kernel, OP_THREAD, INDEX, 0, 0, NONE) : index_constant(lowering, 0);
    bool loops = !threads || unrolled < turns;
    if (loops) {
        Value trips = threads ? index_constant(lowering, turns / unrolled)
                              : apply_constant(nest, MUL, lowering->tile_width, across);
        first = apply(
            nest, ADD, first,
            apply_constant(nest, MUL, kernel_open(kernel, OP_LOOP, trips), (int64_t)unrolled * kernel->shape.threads));
    }
    for (int i = 0; i < unrolled; i++) {
        /* Whole columns need no division. */
        int64_t offset = (int64_t)i * kernel->shape.threads, columns = offset / across;
        Value number = apply_constant(nest, ADD, first, offset - columns * across);
        Value column = apply_constant(nest, ADD, apply_constant(nest, DIV, number, across), columns);
        Value down = apply_constant(nest, MUL, apply_constant(nest, MOD, number, across), lowering->lanes);
        instances[i] = part;
        instances[i].pass = TILE_PASS;
        place_instance(nest, &instances[i], OUTER, cursor->blocks[OUTER], down, lowering->lanes > 1,
                       (Margins){.inside = tile_fits(nest, OUTER)});
        place_instance(nest, &instances[i], INNER, cursor->blocks[INNER], column, false,
                       (Margins){.inside = tile_fits(nest, INNER), .peeled_off = true});
    }
    fill_stages(lowering, instances, unrolled);
    if (lowering->schedule->prefetched)
        prefetch_loads(lowering, instances, unrolled, TILE_PASS, nest->reduces ? OUTER : INNER,
                       lowering->tile[nest->reduces ? OUTER : INNER]);
    if (loops)
        kernel_close(kernel);
    finish_tiles(lowering);
}

void start_stages(Nest *nest, const Cursor *cursor, const Instance *whole)
{
    Lowering *lowering = &nest->lowering;
    const Schedule *schedule = lowering->schedule;
    for (int axis = OUTER; axis <= INNER && (schedule->style == TILE || schedule->tiled); axis++)
        lowering->tile[axis] = schedule_tile(schedule, axis);
    lowering->tile_width = schedule->tiled && !lowering->machine->has_threads
                               ? index_argument(lowering, FOR_TILE, 0, 0, lowering->tile[INNER])
                               : index_constant(lowering, lowering->tile[INNER]);
    choose_stages(lowering, nest->slots * lowering->kernel->shape.threads * lowering->lanes);
    for (const Item *item = lowering->items.items; item < END_OF(lowering->items); item++) {
        if (item->stage.pointer != NONE && item->first_pass == TILE_PASS) {
            fill_tiles(nest, cursor, whole);
            return;
        }
    }
}
