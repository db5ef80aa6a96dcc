/* The nest of a group with reductions: its passes over each row, and its crosswise totals. */
#include "base/integer.h"
#include "kernel/nest.h"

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

/* Of the threads that share a column, the first stores its total. */
static void finish_cross(Nest *nest, const Cursor *cursor, Site part)
{
    Lowering *lowering = &nest->lowering;
    if (!lowering->group->space.cross_chunk || serial_trips(nest, INNER))
        return;
    LIST(Total) totals = {0};
    for (int i = 0; i < lowering->group->roots.count; i++) {
        for (int k = 0; nest->cross[i] && k < nest->piece_count; k++) {
            total_finish(lowering, &nest->cross[i][k], false);
            PUSH(lowering->job, totals, nest->cross[i][k]);
        }
    }
    totals_exchange(lowering, totals.items, totals.count, OUTER, serial_trips(nest, PART));
    if (lowering->threaded)
        part.valid = apply(nest, AND, part.valid, apply_constant(nest, EQUAL, cursor->local[OUTER], 0));
    const Total *total = totals.items;
    for (int i = 0; i < lowering->group->roots.count; i++) {
        for (int k = 0; nest->cross[i] && k < nest->piece_count; k++) {
            Site site = instance_at(nest, part, cursor, INNER, k);
            Spot spot = cross_spot(nest, &site);
            Memory memory = root_memory(lowering, root_at(lowering, i));
            store_at(lowering, &site, &memory, &spot, total++->value);
        }
    }
}

/* ---- Passes ---- */

/* What the root at this position reduces. */
static Value source_at(Nest *nest, const Site *site, int position)
{
    Lowering *lowering = &nest->lowering;
    return evaluate(lowering, site, graph_node(lowering->graph, root_at(lowering, position)->node)->operands[0],
                    nest->flat);
}

/* `sites` has `pieces` for each row. */
static void add_to_totals(Nest *nest, const Site *sites, int pieces, int position, Total *totals)
{
    Lowering *lowering = &nest->lowering;
    for (int i = 0; i < nest->row_count * pieces; i++) {
        Total *total = totals ? &totals[i / pieces] : &nest->cross[position][i % pieces];
        total_add(lowering, total, &sites[i], source_at(nest, &sites[i], position), totals && nest->lane_axis == INNER);
    }
    for (int i = 0; totals && i < nest->row_count; i++)
        total_carry(lowering, &totals[i]);
}

/* A GPU's threads wait for each trip's loads, so they first run through the loop just to request them. NULL if not. */
static const Site *sites_to_request(Nest *nest, const Cursor *outer)
{
    const Lowering *lowering = &nest->lowering;
    if (!lowering->threaded || !lowering->schedule->requested || !serial_trips(nest, INNER))
        return NULL;
    Cursor cursor = open_loops(nest, *outer, &nest->rows[0], INNER);
    const Site *sites = sites_of_pass(nest, &cursor, 0, NULL);
    close_loops(nest, &cursor);
    return sites;
}

/* `totals` has one for each row of each root that is due. */
static void lower_end_vectors(Nest *nest, int pass, const IntList *due, Total *totals)
{
    Lowering *lowering = &nest->lowering;
    int ends = lowering->schedule->phased ? 2 : 1, count = nest->row_count * ends;
    Site *sites = NEW(lowering->job, Site, count);
    kernel_tick(lowering->kernel);
    for (int i = 0; i < count; i++)
        sites[i] = end_vector(nest, i / ends, pass, i % ends);
    for (int i = 0; i < due->count * nest->row_count; i++)
        totals[i].value = NONE; /* the loop has carried its share */
    for (int i = 0; i < due->count; i++)
        add_to_totals(nest, sites, ends, due->items[i], totals + (ptrdiff_t)i * nest->row_count);
    store_roots(lowering, sites, count, pass, nest->flat);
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
    const Site *requests = pass ? NULL : sites_to_request(nest, outer);
    Cursor cursor = open_loops(nest, *outer, &nest->rows[0], INNER);
    int count = nest->row_count * nest->piece_count;
    const Site *sites = sites_of_pass(nest, &cursor, pass, earlier);
    for (int i = 0; i < due.count; i++)
        add_to_totals(nest, sites, nest->piece_count, due.items[i], totals.items + (ptrdiff_t)i * nest->row_count);
    for (int i = 0; i < group->roots.count; i++) {
        if (nest->cross[i] && root_at(lowering, i)->pass == pass) {
            add_to_totals(nest, sites, nest->piece_count, i, NULL);
            carry_cross(nest, i, sites, outer->turn);
        }
    }
    store_roots(lowering, sites, count, pass, nest->flat);
    if (requests)
        prefetch_streams(lowering, requests, count, INNER, 0);
    if (lowering->schedule->prefetched && pass == smaller(!lowering->threaded, group->passes - 1))
        prefetch_ahead(nest, sites);
    close_loops(nest, &cursor);
    if (nest->peeled && !lowering->threaded)
        lower_end_vectors(nest, pass, &due, totals.items);
    for (int i = 0; i < totals.count; i++)
        total_finish(lowering, &totals.items[i], joins_lanes);
    if (nest->peeled && lowering->threaded) {
        Value first = lowering->kernel->notes.count;
        Site ends = ends_of_row(nest, outer, pass);
        for (int i = 0; i < due.count; i++)
            total_add(lowering, &totals.items[i], &ends, source_at(nest, &ends, due.items[i]), false);
        store_roots(lowering, &ends, 1, pass, nest->flat);
        kernel_hasten_loads(lowering->kernel, first, nest->row_time);
    }
    totals_exchange(lowering, totals.items, totals.count, INNER, serial_trips(nest, OUTER) || serial_trips(nest, PART));
    for (int i = 0; i < totals.count; i++)
        *cached(lowering->job, &lowering->totals, root_at(lowering, due.items[i / nest->row_count])->node,
                i % nest->row_count, 0) = totals.items[i].value;
    return sites;
}

/* Where the unrolled instances follow each other along the row, the last trip's that lie past its end need no room. */
static int64_t instances_along_row(const Nest *nest)
{
    const Schedule *schedule = nest->lowering.schedule;
    const Loop *loop = nest->first;
    while (loop < nest->end && loop->axis != INNER)
        loop++;
    bool in_order = nest->lowering.threaded && nest->row_count == 1 && loop + 1 < nest->end &&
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
    for (int i = 0; i < lowering->group->roots.count; i++)
        last = root_at(lowering, i)->reduces ? larger(last, root_at(lowering, i)->pass) : last;
    return (int)last;
}

void lower_reductions(Nest *nest, const Cursor *start, const Site *whole)
{
    Lowering *lowering = &nest->lowering;
    Kernel *kernel = lowering->kernel;
    nest->peeled = ends_can_peel(nest);
    nest->instances = instances_along_row(nest);
    lowering->slots = nest->instances * kernel->shape.threads * lowering->lanes;
    Cursor parts = open_loops(nest, *start, whole, PART);
    Site part = instance_at(nest, *whole, &parts, PART, 0);
    start_cross(nest);
    Cursor rows = open_loops(nest, parts, &part, OUTER);
    nest->rows = NEW(lowering->job, Site, nest->row_count);
    for (int i = 0; i < nest->row_count; i++) {
        nest->rows[i] = instance_at(nest, part, &rows, OUTER, i);
        nest->rows[i].row = i;
    }
    nest->row_time = kernel->latest + 1;
    const Site *earlier = NULL;
    /* A block's memory must outlive its readers. They say early that they are done, so that none has to wait. */
    int last_read = kernel->shape.cluster > 1 && !parts.opened && !rows.opened ? last_reducing_pass(lowering) : NONE;
    for (int pass = 0; pass < lowering->group->passes; pass++) {
        earlier = lower_pass(nest, &rows, pass, earlier);
        if (pass == last_read)
            ORDERED(kernel, OP_CLUSTER_ARRIVE, VOID, 0, NONE);
    }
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
    finish_cross(nest, &parts, part);
    close_loops(nest, &parts);
    if (last_read != NONE)
        ORDERED(kernel, OP_CLUSTER_WAIT, VOID, 0, NONE);
}
