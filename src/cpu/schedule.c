/* The CPU's heuristics: a schedule for each fusion group. */
#include <stdlib.h>

#include "cpu/cpu.h"

enum {
    BLOCK_ELEMENTS = 4096, /* small enough to share out evenly, large enough to hide a block's start */
    TILE_SIDE = 32,        /* small enough for the next tile to arrive while this one is worked on */
    CLASHING_LINES = 16,   /* single lines that lie a multiple of this apart stream out slowly */
    FAR_STRIDE = 8,
    CACHE_SHARE = 6,
    SHORTEST_ROW = 16,
    OWNED_ELEMENTS = 32, /* of a scattered row, that repay one more look at its index */
    LONG_CHAIN = 16,     /* work for each element: a core's window then holds too few vectors to hide their latency */
    LIGHT_WORK = 40,     /* more needs the registers that unrolling would take */
    FEW_TRANSFERS = 6,   /* twice as many addresses still fit in the registers */
    MANY_ELEMENTS = 1 << 18, /* fewer cannot repay the time to compile a longer kernel */
    BRIEF_ROW = 128,
    HELD_VECTORS = 8, /* of a row that stays in registers */
    STREAMED_ROW = 768,
    NARROW_ROW = 2048,      /* such rows arrive soonest if they are read one after another */
    COLUMN_BYTES = 88 << 10 /* of a staged column's vectors */
};

/* Operands of a few megabytes have seldom stayed in a cache since they were made. */
static bool is_worth_prefetching(const Profile *profile)
{
    return profile->bytes * CACHE_SHARE > (double)profile->machine->cache_bytes;
}

static int64_t side_by_side(const Profile *profile)
{
    return profile->work >= LONG_CHAIN && profile->transfers.count <= FEW_TRANSFERS ? 2 : 1;
}

/* ---- Without reductions ---- */

/* It allows for a ragged end at little cost, and so serves every size. */
static void flat(const Profile *profile, Schedule *schedule)
{
    int lanes = is_launch_bound(profile, profile->grain) ? 1 : full_lanes(profile);
    schedule_set_axis(schedule, INNER, joined_digits(profile));
    schedule->any_length = true;
    schedule_wrap(schedule, INNER, VECTOR, lanes);
    schedule_wrap(schedule, INNER, UNROLLED, side_by_side(profile));
    schedule_wrap(schedule, INNER, SERIAL, BLOCK_ELEMENTS / lanes / side_by_side(profile));
    schedule_wrap(schedule, INNER, BLOCK, 0);
}

/* Where indices are cut into rows, loops over them divide nothing, whatever their width. */
static bool has_rows(const Profile *profile)
{
    int64_t width = last_digit(profile);
    bool broken = false; /* a flat kernel would gather some large operand */
    for (const Transfer *transfer = profile->transfers.items; transfer < END_OF(profile->transfers); transfer++)
        broken |= transfer_stride(profile, transfer).step && transfer_stride(profile, transfer).run == width;
    return width >= SHORTEST_ROW / (broken ? 2 : 1) && map_count(&profile->digits) > width &&
           !is_launch_bound(profile, width) && !(profile->random && width % full_lanes(profile));
}

static void nested(const Profile *profile, const Family *family, Schedule *schedule)
{
    int64_t taken = last_digit(profile),
            lanes = smaller(full_lanes(profile), taken < SHORTEST_ROW ? SHORTEST_ROW / 2 : taken);
    nest_axes(profile, 1, 1, family->plain ? (int)larger(family->outer_axes, 1) : MAX_LOOP_AXES, schedule);
    schedule_wrap(schedule, INNER, VECTOR, lanes);
    schedule_wrap(schedule, INNER, UNROLLED, taken > lanes ? side_by_side(profile) : 1);
    schedule_wrap(schedule, INNER, SERIAL, BLOCK_ELEMENTS / lanes * 4);
    bool whole[MAX_LOOP_AXES] = {0};
    for (int axis = OUTER; axis < schedule->axis_count && (axis == OUTER || 2 * taken <= BLOCK_ELEMENTS);
         axis = (int)larger(axis + 1, FURTHER)) {
        int64_t rows = family->plain || taken > BLOCK_ELEMENTS / 16 ? 4 : taken > BLOCK_ELEMENTS / 64 ? 16 : 64;
        whole[axis] =
            !family->plain && schedule->extents[axis] <= 2 * rows && schedule->axis_count > larger(axis + 1, FURTHER);
        schedule_wrap(schedule, axis, SERIAL, whole[axis] ? 0 : rows);
        taken = whole[axis] ? taken * schedule->extents[axis] : BLOCK_ELEMENTS;
    }
    schedule_wrap(schedule, INNER, BLOCK, 0);
    for (int axis = OUTER; axis < schedule->axis_count; axis = (int)larger(axis + 1, FURTHER))
        if (!whole[axis])
            schedule_wrap(schedule, axis, BLOCK, 0);
}

/* Whole lines stream out in any order. So where every operand is transposed, tiles can follow the operands' rows, which
 * the core then reads in sequence. */
static bool can_follow_operands(const Profile *profile, int64_t width, int64_t lanes)
{
    bool can = profile->outgrows_cache;
    for (const Transfer *transfer = profile->transfers.items; transfer < END_OF(profile->transfers); transfer++) {
        int64_t step = transfer_stride(profile, transfer).step;
        can = can && (transfer->store
                          ? step == 1 && transfer->aligned && transfer->size * lanes == CACHE_LINE && width % lanes == 0
                          : llabs(step) >= FAR_STRIDE);
    }
    return can;
}

static void tile(const Profile *profile, const Family *family, Schedule *schedule)
{
    int64_t lanes = full_lanes(profile), width = schedule->extents[INNER];
    bool follows = !family->tile[OUTER] && can_follow_operands(profile, width, lanes);
    bool narrow = follows && width / lanes % CLASHING_LINES;
    if (family->tile[OUTER]) {
        tile_by_hand(schedule, lanes, family->tile);
    } else {
        schedule_wrap(schedule, INNER, VECTOR, lanes);
        schedule_wrap(schedule, INNER, SERIAL, narrow ? 1 : TILE_SIDE / lanes);
        schedule_wrap(schedule, OUTER, SERIAL, follows && !narrow ? TILE_SIDE / 2 : TILE_SIDE);
    }
    schedule_wrap(schedule, follows ? OUTER : INNER, BLOCK, 0);
    schedule_wrap(schedule, follows ? INNER : OUTER, BLOCK, 0);
    schedule_wrap(schedule, PART, BLOCK, 0);
}

static void elements(const Profile *profile, const Family *family, Schedule *schedule)
{
    schedule->prefetched = is_worth_prefetching(profile) && !family->tile[OUTER];
    if (schedule->style == TILE)
        tile(profile, family, schedule);
    else if ((family->style == STYLE_COUNT || family->outer_axes) && has_rows(profile))
        nested(profile, family, schedule);
    else
        flat(profile, schedule);
}

/* ---- With reductions ---- */

static bool has_many_elements(const Profile *profile)
{
    return profile->space->count >= scaled(profile->machine, MANY_ELEMENTS);
}

/* An accumulator is a chain of dependent steps. Others hide their latency, if there is time to gain. */
static int64_t rows_side_by_side(const Profile *profile)
{
    bool light = profile->totals <= 2 && profile->work <= LIGHT_WORK;
    return light && !profile->in_patches && has_many_elements(profile) && !profile->fusion->options.general ? 4 : 1;
}

/* Each pass over a short row waits for the one before. */
static int64_t rows_at_once(const Profile *profile, int64_t vectors)
{
    bool large = has_many_elements(profile) && !profile->fusion->options.general;
    int64_t most = larger(rows_side_by_side(profile), large && profile->work <= 2 * LIGHT_WORK ? 2 : 1);
    return smaller(most, vectors <= 8 ? 4 : vectors <= 16 ? 2 : 1);
}

/* Whole lines can go past the caches only if their vectors are aligned. That repays a long row's second end. */
static bool streams_long_rows(const Profile *profile, int64_t length)
{
    bool stores = false;
    for (const Transfer *transfer = profile->transfers.items; transfer < END_OF(profile->transfers); transfer++)
        stores = stores || transfer->store;
    /* In a row that is cut into pieces, each lane of a phased vector would have to find its own. */
    return stores && profile->outgrows_cache && length >= scaled(profile->machine, STREAMED_ROW) &&
           profile->grain % length == 0;
}

/* With no loop left within a row, a core overlaps one row with the next by itself. Encoding bytes takes more code than
 * its work says, which leaves no room for that. */
static bool fits_in_registers(const Profile *profile, int64_t vectors)
{
    const FusionOptions *options = &profile->fusion->options;
    bool encodes = false;
    for (const Transfer *transfer = profile->transfers.items; transfer < END_OF(profile->transfers); transfer++)
        encodes = encodes || (transfer->store && transfer->size == 1);
    return vectors <= HELD_VECTORS && profile->work <= 2 * LIGHT_WORK && !encodes && !options->general &&
           !options->batch_invariant && !options->thrift && has_many_elements(profile);
}

static void row(const Profile *profile, const Family *family, Schedule *schedule)
{
    int64_t lanes = full_lanes(profile), length = schedule->extents[INNER],
            tile_rows = family->plain ? 0 : rows_to_tile(profile, schedule);
    schedule->tiled = tile_rows;
    schedule->phased = !tile_rows && !profile->fusion->options.batch_invariant &&
                       (profile->random || streams_long_rows(profile, length)) && can_be_phased(schedule) &&
                       map_count(&schedule->maps[INNER]) % lanes;
    schedule->staged = profile->space->passes > 1;
    schedule->prefetched = is_worth_prefetching(profile);
    int64_t vectors = ceil_divide(length + (schedule->phased ? lanes - 1 : 0), lanes);
    int64_t rows = schedule->staged ? rows_at_once(profile, vectors) : 1;
    schedule_wrap(schedule, INNER, VECTOR, lanes);
    if (!tile_rows && !schedule->any_length && !profile->space->chunk && fits_in_registers(profile, vectors)) {
        schedule->prefetched |= profile->digits.rank > 2; /* no core follows rows that are not in sequence */
        schedule_wrap(schedule, INNER, UNROLLED, vectors);
        schedule_wrap(schedule, OUTER, UNROLLED, schedule->staged && vectors <= 2 ? 2 : 1);
        schedule->staged = false;
    } else {
        /* It decides the order of a sum, and the work and the transfers change with the number of rows. */
        schedule_wrap(schedule, INNER, UNROLLED,
                      length <= BRIEF_ROW                              ? 1
                      : profile->fusion->options.batch_invariant       ? 2
                      : profile->tuples && profile->work <= LIGHT_WORK ? 4
                      : lanes < 16 && profile->transfers.count <= FEW_TRANSFERS && has_many_elements(profile)
                          ? 2
                          : side_by_side(profile));
        schedule_wrap(schedule, OUTER, UNROLLED, rows);
        schedule_wrap(schedule, INNER, SERIAL, 0);
        schedule_wrap(schedule, OUTER, SERIAL, larger(tile_rows / rows, 1));
    }
    wrap_rows_in_blocks(profile, schedule);
}

/* Lanes lie across the results. */
static void column(const Profile *profile, bool may_cut, Schedule *schedule)
{
    int passes = profile->space->passes;
    int64_t lanes = full_lanes(profile), run = result_run(profile, schedule);
    bool tuned = may_cut && has_many_elements(profile) && !profile->fusion->options.general;
    schedule->staged = passes > 1 && schedule->extents[INNER] * profile->machine->vector_bytes <= COLUMN_BYTES;
    /* No core follows so many streams by itself, even from its last cache. */
    bool strewn = schedule->staged && has_many_elements(profile);
    schedule->prefetched =
        strewn || (is_worth_prefetching(profile) &&
                   (schedule->staged || lies_in_slabs(&schedule->maps[OUTER], &schedule->maps[INNER])));
    if (tuned && run > lanes && run % lanes)
        cut_results_into_runs(schedule);
    /* Those streams also drive each other out of the first cache, so each visit takes a whole line. */
    int64_t line = strewn && tuned && schedule->extents[INNER] <= BRIEF_ROW
                       ? larger(CACHE_LINE / profile->machine->vector_bytes, 1)
                       : 1;
    schedule_wrap(schedule, OUTER, VECTOR, lanes);
    schedule_wrap(schedule, OUTER, UNROLLED, passes == 1 ? rows_side_by_side(profile) : line);
    schedule_wrap(schedule, INNER, SERIAL, 0);
    if (profile->space->chunk)
        schedule_wrap(schedule, PART, BLOCK, 0);
    schedule_wrap(schedule, OUTER, BLOCK, 0);
    if (schedule->axis_count > FURTHER)
        schedule_wrap(schedule, FURTHER, BLOCK, 0);
}

/* Each block runs down a few rows, and keeps an accumulator for each column in its cache. */
static void rows_and_columns(const Profile *profile, Schedule *schedule)
{
    bool whole_rows = profile->space->whole_rows;
    int64_t lanes = full_lanes(profile), length = schedule->extents[INNER];
    bool in_sequence = !whole_rows && !profile->tuples && profile->totals <= profile->transfers.count &&
                       schedule->maps[INNER].rank == 1 && length > 3 * lanes && length <= NARROW_ROW;
    schedule->staged = whole_rows;
    schedule->prefetched = is_worth_prefetching(profile);
    schedule_wrap(schedule, INNER, VECTOR, lanes);
    schedule_wrap(schedule, OUTER, UNROLLED,
                  whole_rows || profile->in_patches   ? 1
                  : profile->tuples                   ? 8
                  : profile->work > 20 || in_sequence ? 1
                                                      : 4);
    schedule_wrap(schedule, INNER, SERIAL, whole_rows ? 0 : BLOCK_ELEMENTS / lanes);
    schedule_wrap(schedule, OUTER, SERIAL, 0);
    if (!whole_rows)
        schedule_wrap(schedule, INNER, BLOCK, 0);
    schedule_wrap(schedule, PART, BLOCK, 0);
}

static void reduction(const Profile *profile, const Family *family, Schedule *schedule)
{
    schedule->any_length = profile->in_crowd && schedule->extents[OUTER] == 1;
    if (profile->space->column_chunk) {
        rows_and_columns(profile, schedule);
    } else if (family->style == STYLE_COUNT && is_small_reduction(profile, schedule)) {
        schedule->style = ROW;
        schedule_wrap(schedule, INNER, SERIAL, 0);
        schedule_wrap(schedule, OUTER, BLOCK, 0);
    } else if (schedule->style == ROW) {
        row(profile, family, schedule);
    } else {
        column(profile, may_cut_results(family), schedule);
    }
}

/* Whole rows go to their places in order. Since each owner keeps that order, their number changes no bit. */
static void owned_rows(const Profile *profile, Scatter scatter, Schedule *schedule)
{
    int64_t owners =
        scatter.batches >= profile->machine->processors || profile->fusion->options.general
            ? 1
            : clamped(scatter.width / OWNED_ELEMENTS, 1, smaller(profile->machine->processors, scatter.places));
    *schedule = schedule_start(POINTWISE);
    schedule->has_owners = true;
    schedule_set_axis(schedule, INNER, map_line(scatter.width, 1, 0));
    schedule_set_axis(schedule, OUTER, map_line(scatter.count, scatter.width, 0));
    schedule_set_axis(schedule, PART, map_line(scatter.batches, scatter.count * scatter.width, 0));
    schedule_set_axis(schedule, FURTHER, map_line(owners, 0, 0));
    schedule_wrap(schedule, INNER, VECTOR, smaller(full_lanes(profile), larger(ceil_power_of_two(scatter.width), 4)));
    schedule_wrap(schedule, INNER, SERIAL, 0);
    schedule_wrap(schedule, OUTER, SERIAL, 0);
    schedule_wrap(schedule, FURTHER, BLOCK, 0);
    schedule_wrap(schedule, PART, BLOCK, 0);
}

/* Whether the values that may meet can be computed as vectors, and then be added lane after lane. */
static bool updates_by_lanes(const Profile *profile)
{
    const Graph *graph = profile->fusion->graph;
    bool can = true;
    for (int i = 0; i < profile->group->members.count; i++) {
        const Member *member = member_of(profile->fusion, profile->group, i);
        const Node *node = graph_node(graph, member->node);
        if (member->order & (UPDATES | BINS))
            can = can && node->primitive == ADD && node->dtype == DTYPES[node->dtype].wide &&
                  scatter_of(graph, node).width == 1;
    }
    return can;
}

/* Values that may meet in a row's places come one at a time. Columns have places of their own. */
static void ordered(const Profile *profile, Schedule *schedule)
{
    const Space *space = profile->space;
    const Node *first = graph_node(profile->fusion->graph, member_of(profile->fusion, profile->group, 0)->node);
    if (space->order == UPDATES && profile->group->members.count == 1 &&
        scatter_of(profile->fusion->graph, first).width > 1) {
        owned_rows(profile, scatter_of(profile->fusion->graph, first), schedule);
        return;
    }
    bool columns = schedule->style == COLUMN;
    int lanes = !columns && !updates_by_lanes(profile) ? 1 : full_lanes(profile);
    int64_t tile_rows = columns || space->order != SCANS ? 0 : rows_to_tile(profile, schedule);
    schedule->tiled = tile_rows;
    schedule->staged = !columns && space->passes > 1;
    schedule->prefetched = is_worth_prefetching(profile) && lanes > 1;
    schedule_wrap(schedule, columns ? OUTER : INNER, VECTOR, lanes);
    schedule_wrap(schedule, OUTER, UNROLLED,
                  columns && schedule->extents[OUTER] >= 8L * lanes ? rows_side_by_side(profile) : 1);
    schedule_wrap(schedule, INNER, UNROLLED,
                  !columns && space->order == SCANS && schedule->extents[INNER] > BRIEF_ROW &&
                          (profile->work <= 2 * LIGHT_WORK || profile->fusion->options.batch_invariant)
                      ? 2
                      : 1);
    schedule_wrap(schedule, INNER, SERIAL, 0);
    schedule_wrap(schedule, OUTER, SERIAL, larger(tile_rows, 1));
    wrap_rows_in_blocks(profile, schedule);
}

const Heuristics CPU_HEURISTICS = {&CPU_COSTS, elements, reduction, ordered, schedule_product_tiles};
