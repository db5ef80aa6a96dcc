#include "fusion/profile.h"

#include <stdlib.h>

enum {
    LANELESS_COST = 8, /* of an element, in bytes moved */
    ROUND_SIZE = 32,
    PERIOD_GRAIN = 256,
    NARROW_PERIOD = 1 << 22, /* four of them fit in the room that 32-bit indices leave */
    MOST_REPEATS = 8,
    SHORT_ROW = 128,
    FAR_STRIDE = 8,    /* from here on, each element takes a sector or a cache line of its own */
    TILE_SIDE = 32,    /* elements along an operand that use its lines well */
    FEW_RESULTS = 4096 /* a warp for each of them is still a single wave */
};

void cut_digits(Map *digits, int64_t place)
{
    for (int i = 0; i < digits->rank && digits->rank < MAX_AXES; i++) {
        MapAxis axis = digits->axes[i];
        if (!place || place <= axis.stride || place >= axis.size * axis.stride || place % axis.stride ||
            axis.size * axis.stride % place)
            continue;
        for (int64_t k = digits->rank++; k > i; k--)
            digits->axes[k] = digits->axes[k - 1];
        digits->axes[i] = (MapAxis){axis.size * axis.stride / place, place};
        digits->axes[i + 1].size = place / axis.stride;
    }
}

typedef struct Cutter {
    Map *digits;
    const Indices *indices;
} Cutter;

/* Cuts the variable where that moves the index by `place`. */
static void cut_under(const Cutter *cutter, AffineId index, int64_t place)
{
    const Affine *affine = affine_at(cutter->indices, index);
    for (const Summand *each = affine->summands; each < affine->summands + affine->count; each++) {
        const Term *term = term_at(cutter->indices, each->term);
        int64_t own = place / llabs(each->coefficient);
        if (place % each->coefficient || own >= term->extent || (term->kind == TERM_DATA && !term->steady))
            continue;
        if (term->kind == TERM_VARIABLE)
            cut_digits(cutter->digits, own);
        else
            cut_under(cutter, term->base, term->kind == TERM_DIGIT ? own * term->detail : own);
    }
}

static void note_digit(const Term *term, void *context)
{
    cut_under(context, term->base, term->detail);
    cut_under(context, term->base, term->detail * term->extent);
}

void cut_digits_as(Map *digits, const Indices *indices, AffineId index)
{
    affine_visit(indices, index, TERM_DIGIT, note_digit, &(Cutter){digits, indices});
}

static void add_transfer(Profile *profile, NodeId id, int buffer, AffineId index, bool store)
{
    const Fusion *fusion = profile->fusion;
    Transfer transfer = {index, DTYPES[graph_dtype(fusion->graph, id)].size,
                         1,     buffer == NONE || fusion->graph->buffers.items[buffer].aligned,
                         store, buffer == NONE};
    profile->random = profile->random || transfer.random;
    cut_digits_as(&profile->digits, &fusion->indices, index);
    int64_t spread = affine_spread(&fusion->indices, index), count = profile->space->count;
    Stride stride = transfer_stride(profile, &transfer);
    if (!stride.step && is_power_of_two(stride.run) && stride.run <= MOST_REPEATS && spread * stride.run == count)
        transfer.repeats = (int)stride.run;
    if (!store && stride.step == 1)
        profile->narrowest = (int)smaller(profile->narrowest, transfer.size);
    transfer.piece = affine_at(&fusion->indices, index)->kinds & 1U << TERM_WINDOW && spread * MOST_REPEATS > count;
    profile->lookups += !store && affine_at(&fusion->indices, index)->kinds & 1U << TERM_DATA && stride.step == 1 &&
                        stride.run % ROUND_SIZE == 0;
    bool strewn = spread * MOST_REPEATS > count &&
                  (llabs(stride.step) > 2 || (stride.step && stride.run == 1)); /* each element is used a few times */
    if (spread * transfer.repeats * 2 <= count && !transfer.piece && !strewn) {
        profile->along_rows += stride.step == 1;
        profile->gathers |= llabs(stride.step) > 2;
        return;
    }
    PUSH(fusion->job, profile->transfers, transfer);
    if (!store && !transfer.random && (transfer.repeats == 1 || !profile->load_bytes))
        profile->load_bytes += (int)ceil_divide(transfer.size * smaller(spread, count), count);
}

static int join_work(const Formula *join)
{
    int work = 0;
    for (NodeId id = 0; id < graph_size(&join->graph); id++)
        work += node_work(graph_node(&join->graph, id));
    return work;
}

static void add_member(Profile *profile, const Member *member, Interner *seen)
{
    Fusion *fusion = profile->fusion;
    Indices *indices = &fusion->indices;
    profile->widest = (int)larger(profile->widest, member->widest);
    profile->work += member->work;
    profile->totals += member->reduces;
    profile->tuples |= member->reduces && is_tuple(member_reduction(fusion, member)->primitive);
    profile->grain = common_divisor(profile->grain, member->grain);
    AffineId own = member->place != NONE ? member->place : affine_variable(indices, MEMBER_VARIABLE, member->domain);
    profile->scatters |= member->scatters;
    if (member->order & SCANS)
        profile->join_work =
            (int)larger(profile->join_work, join_work(scan_join(fusion->graph, member_reduction(fusion, member))));
    own = member->scatters ? scatter_destination(indices, fusion->graph, member->node, own) : own;
    if (member->buffer != NONE && !member->reduces && !(member->order & BINS))
        add_transfer(profile, member->node, member->buffer,
                     affine_through(indices, own, graph_map(fusion->graph, member->map)), true);
    for (const Access *access = member->accesses.items; access < END_OF(member->accesses); access++) {
        const Node *node = graph_node(fusion->graph, access->node);
        const Member *producer = access->producer == NONE ? NULL : &fusion->members.items[access->producer];
        int known = seen->entries.count;
        if ((producer && producer->group == member->group) ||
            intern(fusion->job, seen, (int[]){access->node, access->index}, 2 * sizeof(int)) < known)
            continue;
        if (producer)
            add_transfer(profile, access->node, producer->buffer,
                         affine_through(indices, access->index, graph_map(fusion->graph, producer->map)), false);
        else
            add_transfer(profile, access->node, node->kind == NODE_LOAD ? (int)node->detail : NONE, access->index,
                         false);
    }
}

Profile profile_group(Fusion *fusion, const Group *group)
{
    Profile profile = {fusion,      fusion->machine, group, &group->space, .digits = map_line(group->space.count, 1, 0),
                       .widest = 4, .narrowest = 8};
    if (fusion->options.general)
        return profile;
    Interner seen = {0};
    profile.multiplies = group->space.kept != NONE && !group->space.column_chunk;
    for (int i = 0; i < group->members.count; i++) {
        const Member *member = member_of(fusion, group, i);
        if (member->domain == group->space.count)
            add_member(&profile, member, &seen);
        profile.multiplies &=
            member->place == NONE && (member->domain != group->space.count || member_is_product(fusion, member));
    }
    profile.multiplies &= group->space.passes == 1;
    if (profile.digits.rank == 1) /* by something that is not loaded, such as a position */
        cut_digits(&profile.digits, profile.grain);
    profile.bytes = group_cost(fusion, group).bytes;
    profile.outgrows_cache = profile.bytes > (double)fusion->machine->cache_bytes;
    return profile;
}

Stride transfer_stride(const Profile *profile, const Transfer *transfer)
{
    return affine_stride(&profile->fusion->indices, transfer->index, MEMBER_VARIABLE);
}

AffineId schedule_index(Indices *indices, const Schedule *schedule)
{
    AffineId flat = affine_constant(indices, 0);
    for (int axis = 0; axis < schedule->axis_count; axis++) {
        const Map *map = &schedule->maps[axis];
        if (map->rank)
            flat = affine_add(indices, flat, 1,
                              affine_through(indices, affine_variable(indices, axis, map_count(map)), map));
    }
    return flat;
}

Stride transfer_stride_along(const Profile *profile, const Transfer *transfer, const Schedule *schedule, int axis)
{
    Indices *indices = &profile->fusion->indices;
    return affine_stride(indices, affine_substitute(indices, transfer->index, schedule_index(indices, schedule)), axis);
}

int64_t transfer_jump(const Profile *profile, const Transfer *transfer, int64_t distance)
{
    return affine_jump(&profile->fusion->indices, transfer->index, distance, profile->space->count);
}

bool is_launch_bound(const Profile *profile, int64_t row_size)
{
    const FusionOptions *options = &profile->fusion->options;
    return options->general || (row_size % ROUND_SIZE && !options->batch_invariant && !profile->in_crowd &&
                                (double)profile->space->count * LANELESS_COST < profile->machine->launch_time);
}

bool digit_is_kept(const Profile *profile, MapAxis digit)
{
    return profile->space->kept == NONE ||
           map_axis_with(graph_map(profile->fusion->graph, profile->space->kept), digit) != NONE;
}

bool separate_digits(Profile *profile)
{
    const Graph *graph = profile->fusion->graph;
    const Space *space = profile->space;
    for (const int *map = (int[]){space->kept, space->reduced, NONE}; *map != NONE; map++)
        for (int i = 0; i < graph_map(graph, *map)->rank; i++)
            cut_digits(&profile->digits, graph_map(graph, *map)->axes[i].stride);
    int64_t results = 1;
    for (int i = 0; i < profile->digits.rank; i++)
        results *= digit_is_kept(profile, profile->digits.axes[i]) ? profile->digits.axes[i].size : 1;
    return space->kept == NONE || results == map_count(graph_map(graph, space->kept));
}

Map joined_digits(const Profile *profile)
{
    Map map = {0};
    for (int i = 0; i < profile->digits.rank; i++)
        map_append(&map, profile->digits.axes[i].size, profile->digits.axes[i].stride);
    return map;
}

int64_t last_digit(const Profile *profile)
{
    return profile->digits.rank ? profile->digits.axes[profile->digits.rank - 1].size : 1;
}

void nest_axes(const Profile *profile, int64_t inner, int64_t outer, int most, Schedule *schedule)
{
    int64_t left = profile->digits.rank;
    for (int axis = INNER, made = 0; left; axis = axis == INNER ? OUTER : (int)larger(axis + 1, FURTHER), made++) {
        int64_t size = 1, end = left,
                least = made == most || axis == MAX_LOOP_AXES - 1 ? INT64_MAX
                        : axis == INNER                           ? inner
                        : axis == OUTER                           ? outer
                                                                  : 1;
        while (left && (size < least || size == 1))
            size *= profile->digits.axes[--left].size;
        Map map = {0};
        for (int64_t i = left; i < end; i++)
            map_append(&map, profile->digits.axes[i].size, profile->digits.axes[i].stride);
        schedule_set_axis(schedule, axis, map);
    }
}

/* The digits along which a transfer lies in memory, fastest first, until they span a tile's side. Gives their number;
 * 0 if it lies along the last digits too. */
static int digits_along(const Profile *profile, const Transfer *transfer, int *found)
{
    const Map *digits = &profile->digits;
    int count = 0;
    int64_t span = 1;
    for (int64_t first = 0, last = 0; span < TILE_SIDE;) {
        /* A pad may have lengthened the digits so far, or a slice shortened them. */
        int64_t least = count ? 2 * span * first + 1 : 3, next = NONE;
        for (int i = 0; i < digits->rank; i++) {
            int64_t jump = transfer_jump(profile, transfer, digits->axes[i].stride);
            if (jump > last && jump < least) {
                least = jump;
                next = i;
            }
        }
        /* With enough down the columns, a digit stays in rows that would be short and ragged without it. */
        int64_t row = next == NONE ? 0 : digits->axes[next].stride;
        if (row < FAR_STRIDE || (2 * span >= TILE_SIDE && row < TILE_SIDE && row % FAR_STRIDE))
            break;
        first = count ? first : least;
        last = least;
        span *= digits->axes[found[count++] = (int)next].size;
    }
    return span < FAR_STRIDE ? 0 : count;
}

bool tile_axes(const Profile *profile, MapAxis otherwise, Schedule *schedule)
{
    Map digits = profile->digits, maps[FURTHER] = {0};
    int found[MAX_AXES], count = 0, last = 0;
    for (const Transfer *transfer = profile->transfers.items; !count && transfer < END_OF(profile->transfers);
         transfer++)
        if (!transfer->store && transfer_jump(profile, transfer, 1) >= FAR_STRIDE)
            count = digits_along(profile, transfer, found);
    if (!count) {
        int64_t area = otherwise.size * otherwise.stride;
        if (!area || profile->space->count % area)
            return false;
        digits = (Map){.rank = 3, .axes = {{profile->space->count / area, area}, otherwise, {otherwise.stride, 1}}};
        found[count++] = 1;
    }
    bool across[MAX_AXES] = {0};
    for (int i = count - 1; i >= 0; i--) {
        map_append(&maps[OUTER], digits.axes[found[i]].size, digits.axes[found[i]].stride);
        across[found[i]] = true;
        last = (int)larger(last, found[i]);
    }
    for (int i = 0; i < digits.rank; i++)
        if (!across[i])
            map_append(&maps[i > last ? INNER : PART], digits.axes[i].size, digits.axes[i].stride);
    *schedule = schedule_start(TILE);
    for (int axis = 0; axis < FURTHER; axis++)
        schedule_set_axis(schedule, axis, maps[axis]);
    return true;
}

void tile_by_hand(Schedule *schedule, int64_t lanes, const int64_t *sides)
{
    lanes = common_divisor(lanes, common_divisor(sides[OUTER], sides[INNER]));
    int64_t rows = common_divisor(sides[OUTER], ceil_power_of_two(256 * lanes / sides[INNER]));
    schedule_wrap(schedule, INNER, VECTOR, lanes);
    schedule_wrap(schedule, INNER, THREAD, sides[INNER] / lanes);
    schedule_wrap(schedule, OUTER, THREAD, rows);
    schedule_wrap(schedule, OUTER, SERIAL, sides[OUTER] / rows);
}

Schedule reduction_axes(const Profile *profile, Style wanted)
{
    const Fusion *fusion = profile->fusion;
    const Space *space = profile->space;
    Schedule schedule = schedule_start(ROW);
    schedule_set_axis(&schedule, OUTER, graph_map_copy(fusion->graph, space->kept));
    schedule_set_axis(&schedule, INNER, graph_map_copy(fusion->graph, space->reduced));
    Reduction reduction = describe_reduction(fusion, &schedule.maps[OUTER], &schedule.maps[INNER]);
    schedule.extents[OUTER] = space->column_chunk ? space->column_chunk : reduction.results;
    schedule.extents[INNER] = space->chunk ? space->chunk : reduction.length;
    schedule.extents[PART] = ceil_divide(reduction.results, schedule.extents[OUTER]) *
                             ceil_divide(reduction.length, schedule.extents[INNER]);
    /* Where every row meets the same small table, as in distances between points, lanes across the rows share each
     * entry, and lanes along a row would gather them. */
    bool pairwise = profile->gathers && !profile->transfers.count &&
                    reduction.results > scaled(profile->machine, FEW_RESULTS) && !space->chunk &&
                    !fusion->options.batch_invariant;
    if (space->column_chunk)
        schedule.style = space->whole_rows ? ROW_AND_COLUMN : COLUMN;
    else if (wanted == COLUMN || (wanted != ROW && (!reduction.by_rows || pairwise)))
        schedule.style = COLUMN;
    return schedule;
}

int64_t result_run(const Profile *profile, const Schedule *schedule)
{
    return profile->in_patches || profile->random ? 0 : map_run(&schedule->maps[OUTER]);
}

void cut_results_into_runs(Schedule *schedule)
{
    Map runs = schedule->maps[OUTER];
    schedule_set_axis(schedule, OUTER, map_line(runs.axes[--runs.rank].size, 1, 0));
    schedule_set_axis(schedule, FURTHER, runs);
}

bool is_small_reduction(const Profile *profile, const Schedule *schedule)
{
    int64_t length = map_count(&schedule->maps[INNER]);
    bool small = length <= SHORT_ROW && !profile->space->chunk &&
                 (schedule->style == ROW || schedule->extents[OUTER] <= FEW_RESULTS);
    return (profile->fusion->options.general || small) && is_launch_bound(profile, length);
}

void wrap_rows_in_blocks(const Profile *profile, Schedule *schedule)
{
    const Map *reduced = &schedule->maps[INNER];
    bool interwoven = reduced->axes[reduced->rank - 1].stride > 1; /* then the rows of a part share their cache lines */
    if (interwoven)
        schedule_wrap(schedule, OUTER, BLOCK, 0);
    if (profile->space->chunk)
        schedule_wrap(schedule, PART, BLOCK, 0);
    if (!interwoven)
        schedule_wrap(schedule, OUTER, BLOCK, 0);
}

int64_t rows_to_tile(const Profile *profile, const Schedule *schedule)
{
    if (profile->space->chunk || profile->fusion->options.batch_invariant || !map_is_identity(&schedule->maps[INNER]))
        return 0;
    int bytes = 0;
    for (const Transfer *transfer = profile->transfers.items; transfer < END_OF(profile->transfers); transfer++) {
        bool across = !transfer->store && !transfer->random && transfer_jump(profile, transfer, 1) >= FAR_STRIDE &&
                      transfer_jump(profile, transfer, schedule->extents[INNER]) == 1;
        bytes += across ? transfer->size : 0;
    }
    return bytes ? profile->fusion->costs->tile_rows(profile->machine, schedule->extents[INNER], bytes) : 0;
}

int64_t draw_period(const Profile *profile)
{
    const Indices *indices = &profile->fusion->indices;
    for (const Transfer *transfer = profile->transfers.items; transfer < END_OF(profile->transfers); transfer++) {
        const Affine *affine = affine_at(indices, transfer->index);
        for (int i = 0; transfer->random && i < affine->count; i++) {
            const Term *term = term_at(indices, affine->summands[i].term);
            if (term->kind == TERM_DIGIT && term->detail == 1 && !affine_at(indices, term->base)->depth &&
                term->extent % PERIOD_GRAIN == 0 && term->extent < NARROW_PERIOD &&
                affine->summands[i].coefficient % BLOCK_WORDS == 0)
                return term->extent;
        }
    }
    return 0;
}

void reduce_by_blocks(const Profile *profile, Schedule *schedule)
{
    int64_t period = draw_period(profile), round = BLOCK_WORDS * period, count = profile->space->count;
    bool draws_alone = period && !profile->scatters && count >= round && count == map_count(&schedule->maps[INNER]) &&
                       !profile->fusion->options.batch_invariant;
    for (const Transfer *transfer = profile->transfers.items; transfer < END_OF(profile->transfers); transfer++)
        draws_alone = draws_alone && transfer->random;
    if (!draws_alone)
        return;
    Map blocks = map_line(ceil_divide(count, round), round, 0);
    map_append(&blocks, period, 1);
    map_append(&blocks, BLOCK_WORDS, period);
    schedule->maps[INNER] = blocks;
    schedule->extents[INNER] = round_up(ceil_divide(map_count(&blocks), schedule->extents[PART]), MAX_LANES);
    schedule->overhangs = count % round;
}
