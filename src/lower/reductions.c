/* The loops of a group with rows: its passes over each row, and the totals of its columns. */
#include "lower/nest.h"

typedef LIST(Accumulator) Accumulators;

typedef struct Walk {
    Nest *nest;
    Lowering *lowering;
    const Instance *whole;
    Cursor rows;          /* within the loops over them */
    Accumulators columns; /* for each reduction down the columns, one for each instance along INNER */
    Instance ends;        /* of a peeled row, where there are threads */
} Walk;

/* ---- Columns ---- */

static Address column_address(const Walk *walk, const Instance *instance)
{
    Indices *indices = walk->lowering->indices;
    int64_t columns = full_extent(walk->nest, INNER);
    return address_of(walk->lowering, instance,
                      affine_add(indices, affine_variable(indices, INNER, columns), columns,
                                 affine_variable(indices, PART, full_extent(walk->nest, PART))));
}

static void store_column(const Walk *walk, const Accumulator *accumulator, const Instance *instance)
{
    Address address = column_address(walk, instance);
    for (int field = 0; field < accumulator->task->formula->fields; field++) {
        Memory memory = member_memory(walk->lowering, accumulator->task->fields[field]);
        store_at(walk->lowering, instance, &memory, &address, accumulator->value.fields[field]);
    }
}

static void start_columns(Walk *walk)
{
    Lowering *lowering = walk->lowering;
    int64_t trips = serial_trips(walk->nest, INNER) ? 0 : serial_trips(walk->nest, OUTER);
    for (const Task *task = lowering->tasks.items; task < END_OF(lowering->tasks); task++)
        for (int k = 0; task->formula && !task->neighbour && member_is_by_column(lowering->fusion, task->member) &&
                        k < walk->nest->piece_count;
             k++)
            PUSH(lowering->job, walk->columns, accumulator_start(lowering, task, false, trips));
}

/* Where a loop runs along the row, the totals of the columns cannot stay in registers, and grow in their buffers. */
static void add_to_column(const Walk *walk, Accumulator *accumulator, const Instance *first_row)
{
    Lowering *lowering = walk->lowering;
    Nest *nest = walk->nest;
    bool grows = serial_trips(nest, INNER);
    Tuple earlier = identity_of(lowering, accumulator);
    for (int field = 0; grows && field < accumulator->task->formula->fields; field++) {
        Memory memory = member_memory(lowering, accumulator->task->fields[field]);
        Address address = column_address(walk, first_row);
        memory.ordered = true;
        earlier.fields[field] = kernel_select(lowering->kernel, apply_constant(nest, EQUAL, walk->rows.turn, 0),
                                              earlier.fields[field], load_at(lowering, first_row, &memory, &address));
    }
    accumulate(lowering, accumulator, first_row, nest->row_count, nest->piece_count, grows ? &earlier : NULL);
    if (grows)
        store_column(walk, accumulator, first_row);
}

/* Of the threads that share a column, the first stores its total. */
static void finish_columns(const Walk *walk, const Cursor *cursor, Instance part)
{
    Lowering *lowering = walk->lowering;
    Nest *nest = walk->nest;
    if (!walk->columns.count || serial_trips(nest, INNER))
        return;
    for (int i = 0; i < walk->columns.count; i++)
        accumulator_finish(lowering, &walk->columns.items[i]);
    exchange_accumulators(lowering, walk->columns.items, walk->columns.count, OUTER, serial_trips(nest, PART));
    if (lowering->machine->has_threads)
        part.valid = apply(nest, AND, part.valid, apply_constant(nest, EQUAL, cursor->local[OUTER], 0));
    for (int i = 0; i < walk->columns.count; i++) {
        Instance instance = instance_at(nest, part, cursor, INNER, i % nest->piece_count);
        store_column(walk, &walk->columns.items[i], &instance);
    }
}

/* ---- Rows ---- */

/* For each reduction along the rows that is due, one for each row. */
static Accumulators start_rows(const Walk *walk, int pass)
{
    Lowering *lowering = walk->lowering;
    Accumulators due = {0};
    int64_t trips = uses_tensor_cores(lowering->schedule) ? 0 : serial_trips(walk->nest, INNER);
    for (const Task *task = lowering->tasks.items; task < END_OF(lowering->tasks); task++)
        for (int k = 0; task->formula && task->member->pass == pass &&
                        !member_is_by_column(lowering->fusion, task->member) && k < walk->nest->row_count;
             k++)
            PUSH(lowering->job, due, accumulator_start(lowering, task, walk->nest->lane_axis == INNER, trips));
    return due;
}

/* `instances` has `pieces` for each row. */
static void add_to_rows(const Walk *walk, Accumulators due, const Instance *instances, int pieces)
{
    for (int i = 0; i < due.count; i++)
        accumulate(walk->lowering, &due.items[i], instances + (ptrdiff_t)(i % walk->nest->row_count) * pieces, pieces,
                   1, NULL);
}

/* Threads wait for each trip's loads, so they first run through the loop just to request them. */
static void request_row(const Walk *walk)
{
    Nest *nest = walk->nest;
    Cursor cursor = open_loops(nest, walk->rows, &nest->rows[0], INNER);
    prefetch_loads(walk->lowering, instances_of_pass(nest, &cursor, 0), nest->row_count * nest->piece_count, 0, INNER,
                   0);
    close_loops(nest, &cursor);
}

/* The threads load the ends of a peeled row before they start on the rest, so that no pass waits for them. */
static void load_ends(Walk *walk)
{
    Lowering *lowering = walk->lowering;
    walk->ends = ends_of_row(walk->nest, &walk->rows);
    for (int number = 0; number < lowering->items.count; number++) {
        const Item *item = &lowering->items.items[number];
        if (item->origin == FROM_MEMORY && !item->needs.count &&
            affine_at(lowering->indices, item->index)->variables & 1U << INNER)
            evaluate(lowering, &walk->ends, number);
    }
}

static void walk_end_vectors(const Walk *walk, int pass, Accumulators due)
{
    Lowering *lowering = walk->lowering;
    int ends = lowering->schedule->phased ? 2 : 1, count = walk->nest->row_count * ends;
    Instance *instances = NEW(lowering->job, Instance, count);
    for (int i = 0; i < count; i++)
        instances[i] = end_vector(walk->nest, i / ends, pass, i % ends);
    add_to_rows(walk, due, instances, ends);
    store_members(lowering, instances, count, pass);
}

/* The sort that this pass gives its words; else NULL. */
static const Task *sort_of(const Lowering *lowering, int pass)
{
    for (const Task *task = lowering->tasks.items; task < END_OF(lowering->tasks); task++)
        if (task->member->order & SORTS && task->member->pass == pass)
            return task;
    return NULL;
}

static void walk_row(const Walk *walk, int pass, Accumulators due)
{
    Lowering *lowering = walk->lowering;
    Nest *nest = walk->nest;
    LIST(Carry) carries = {0};
    for (const Task *task = lowering->tasks.items; task < END_OF(lowering->tasks); task++)
        for (int row = 0;
             task->join && *cached(lowering->job, &lowering->scans_due, task->member->node, pass, 0) != NONE &&
             row < nest->row_count;
             row++)
            PUSH(lowering->job, carries, carry_start(lowering, task, row, serial_trips(nest, INNER)));
    Cursor cursor = open_loops(nest, walk->rows, &nest->rows[0], INNER);
    int count = nest->row_count * nest->piece_count;
    const Instance *instances = instances_of_pass(nest, &cursor, pass);
    if (lowering->schedule->prefetched && carries.count && lowering->machine->has_threads) /* before they wait */
        prefetch_ahead(nest, instances, pass);
    for (const Carry *carry = carries.items; carry < END_OF(carries); carry++)
        scan_instances(lowering, carry, instances + (ptrdiff_t)carry->row * nest->piece_count, nest->piece_count,
                       cursor.turn);
    for (int i = 0; sort_of(lowering, pass) && i < count; i++) {
        Address address = sorted_address(lowering, &instances[i]);
        store_at(lowering, &instances[i], &lowering->rows, &address,
                 evaluate(lowering, &instances[i], sort_of(lowering, pass)->sources[0]));
    }
    add_to_rows(walk, due, instances, nest->piece_count);
    for (int i = 0; i < walk->columns.count; i++)
        if (walk->columns.items[i].task->member->pass == pass)
            add_to_column(walk, &walk->columns.items[i], &instances[i % nest->piece_count]);
    fill_stages(lowering, instances, count);
    store_members(lowering, instances, count, pass);
    /* A core has time to spare once the first pass has brought its row in. */
    if (lowering->schedule->prefetched && !(carries.count && lowering->machine->has_threads) &&
        pass == smaller(!lowering->machine->has_threads, lowering->group->space.passes - 1))
        prefetch_ahead(nest, instances, 0);
    close_loops(nest, &cursor);
    if (sort_of(lowering, pass))
        sort_row(lowering, sort_of(lowering, pass), nest->rows);
}

static void lower_pass(Walk *walk, int pass)
{
    Lowering *lowering = walk->lowering;
    Nest *nest = walk->nest;
    bool threads = lowering->machine->has_threads;
    Accumulators due = start_rows(walk, pass);
    if (uses_tensor_cores(lowering->schedule))
        multiply_matrices(nest, &walk->rows, walk->whole, due.items, due.count);
    else
        walk_row(walk, pass, due);
    if (nest->peeled && !threads)
        walk_end_vectors(walk, pass, due);
    for (int i = 0; i < due.count; i++)
        accumulator_finish(lowering, &due.items[i]);
    if (nest->peeled && threads) {
        add_to_rows(walk, due, &walk->ends, 1);
        store_members(lowering, &walk->ends, 1, pass);
    }
    exchange_accumulators(lowering, due.items, due.count, INNER, serial_trips(nest, OUTER) || serial_trips(nest, PART));
    for (int i = 0; i < due.count; i++) {
        const Task *task = due.items[i].task;
        for (int field = 0; field < task->formula->fields; field++)
            if (task->fields[field])
                *cached(lowering->job, &lowering->totals, task->fields[field]->node, i % nest->row_count,
                        task->neighbour) = due.items[i].value.fields[field];
    }
    ORDERED(lowering->kernel, OP_FENCE, VOID, NONE);
}

/* Where the unrolled instances follow each other along the row, the last trip's that lie past its end need no room. */
static int64_t instances_along_row(const Nest *nest)
{
    const Schedule *schedule = nest->lowering.schedule;
    const Loop *loop = nest->first;
    while (loop < nest->end && loop->axis != INNER)
        loop++;
    bool in_order = nest->lowering.machine->has_threads && nest->row_count == 1 && loop + 1 < nest->end &&
                    loop->binding == SERIAL && !loop->extent &&
                    serial_trips(nest, INNER) == schedule_trips(schedule, loop) && loop[1].axis == INNER &&
                    loop[1].binding == UNROLLED && loop[1].extent == nest->piece_count &&
                    loop->step == loop[1].step * loop[1].extent;
    return in_order ? ceil_divide(schedule->extents[INNER] + row_lead(nest), loop[1].step)
                    : serial_trips(nest, INNER) * nest->row_count * nest->piece_count;
}

static int last_reducing_pass(const Lowering *lowering)
{
    int64_t last = NONE;
    for (const Task *task = lowering->tasks.items; task < END_OF(lowering->tasks); task++)
        last = task->formula ? larger(last, task->member->pass) : last;
    return (int)last;
}

/* Of the threads that share a row, the first stores what has one value for it. */
static void store_rows(const Walk *walk)
{
    Lowering *lowering = walk->lowering;
    Nest *nest = walk->nest;
    for (Instance *row = nest->rows; lowering->machine->has_threads && row < nest->rows + nest->row_count; row++) {
        int64_t quad = schedule_product(lowering->schedule, INNER, QUAD);
        Value leads = quad == 1 ? apply_constant(nest, EQUAL, walk->rows.local[INNER], 0)
                                : apply_constant(nest, LESS, walk->rows.local[INNER],
                                                 quad * schedule_product(lowering->schedule, INNER, VECTOR));
        *row = valid_within(lowering, *row, leads);
    }
    store_members(lowering, nest->rows, nest->row_count, NO_PASS);
}

/* Each two neighbouring instances take a result and its twin. */
static void place_twins(Nest *nest, Instance *row)
{
    Lowering *lowering = &nest->lowering;
    int64_t pair = lowering->group->space.pair;
    Value position = row->axes[OUTER].base, run, within, distance = index_argument(lowering, FOR_TILE, 2, 0, pair);
    divide_index(lowering, apply_constant(nest, DIV, position, 2), pair, NONE - MAX_LOOPS, &run, &within);
    run = apply_constant(nest, ADD, apply_constant(nest, MUL, run, 2), row->row % 2);
    row->axes[OUTER].base = apply(nest, ADD, apply(nest, MUL, run, distance), within);
}

static void place_rows(Nest *nest, const Instance *whole, Instance part, const Cursor *parts, const Cursor *rows)
{
    Lowering *lowering = &nest->lowering;
    nest->rows = NEW(lowering->job, Instance, nest->row_count);
    int64_t across = schedule_product(lowering->schedule, OUTER, UNROLLED);
    for (int i = 0; i < nest->row_count; i++) {
        Instance further = i < across ? part : instance_of_part(nest, *whole, parts, i / across);
        nest->rows[i] = instance_at(nest, further, rows, OUTER, i % across);
        nest->rows[i].row = i;
        if (lowering->group->space.pair)
            place_twins(nest, &nest->rows[i]);
        renumber(lowering, &nest->rows[i]);
    }
}

void request_weights(Nest *nest, Cursor start, const Instance *whole)
{
    place_rows(nest, whole, instance_of_part(nest, *whole, &start, 0), &start, &start);
    prefetch_loads(&nest->lowering, instances_of_pass(nest, &start, 0),
                   (int)schedule_product(nest->lowering.schedule, OUTER, UNROLLED) * nest->piece_count, NO_PASS, OUTER,
                   0); /* no load has its pass yet */
}

void lower_reductions(Nest *nest, const Cursor *start, const Instance *whole)
{
    Lowering *lowering = &nest->lowering;
    Kernel *kernel = lowering->kernel;
    Walk walk = {nest, lowering, whole};
    nest->peeled = ends_can_peel(nest);
    nest->slots = lowering->schedule->staged && serial_trips(nest, INNER) ? instances_along_row(nest) : 0;
    start_sort(lowering);
    clear_bins(lowering);
    start_stages(nest, start, whole);
    Cursor parts = open_loops(nest, *start, whole, PART);
    Instance part = instance_of_part(nest, *whole, &parts, 0);
    start_columns(&walk);
    walk.rows = open_loops(nest, parts, &part, OUTER);
    place_rows(nest, whole, part, &parts, &walk.rows);
    if (nest->peeled && lowering->machine->has_threads)
        load_ends(&walk);
    if (lowering->schedule->requested && serial_trips(nest, INNER))
        request_row(&walk);
    /* A block's memory must outlive its readers. They say early that they are done, so that none has to wait. */
    int last_read =
        kernel->shape.cluster > 1 && !parts.opened && !walk.rows.opened ? last_reducing_pass(lowering) : NONE;
    for (int pass = 0; pass < lowering->group->space.passes; pass++) {
        lower_pass(&walk, pass);
        if (pass == last_read)
            ORDERED(kernel, OP_CLUSTER_ARRIVE, VOID, NONE);
    }
    store_bins(lowering, nest->rows);
    store_rows(&walk);
    close_loops(nest, &walk.rows);
    finish_columns(&walk, &parts, part);
    close_loops(nest, &parts);
    if (last_read != NONE)
        ORDERED(kernel, OP_CLUSTER_WAIT, VOID, NONE);
}
