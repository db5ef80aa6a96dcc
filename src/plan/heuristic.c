/* Chooses a group's family, and the schedule of one without reductions. */
#include "plan/heuristic.h"

#include <stdlib.h>

#include "base/integer.h"
#include "base/text.h"

enum {
    NARROW_PERIOD = 1 << 22, /* four of them fit in the room that 32-bit indices leave */
    CPU_TILE = 32,           /* small enough for the next one to arrive while this one is worked on */
    CLASHING_LINES = 16,     /* single lines that lie a multiple of this apart stream out slowly */
    SHORTEST_CPU_ROW = 16,
    SHORTEST_TILE = 8,
};

static Schedule pointwise(const Facts *facts)
{
    int64_t count = facts->group->space.count;
    Schedule schedule = {POINTWISE, {1, count, 1}, {[INNER] = map_line(count, 1, 0)}};
    int lanes = usable_lanes(facts, form_variable(&facts->plan->indices, INNER, count), INNER, false);
    bool threaded = facts->plan->machine->threaded;
    lanes = is_trifling(facts, facts->grain) || (threaded && facts->gathers && !facts->random) ? 1 : lanes;
    schedule_wrap(&schedule, INNER, VECTOR, lanes);
    if (threaded) {
        /* One full vector a thread keeps a processor busy, but a draw's keys are worth sharing between two. */
        schedule_wrap(&schedule, INNER, THREAD, facts->random ? BLOCK_THREADS : WIDE_BLOCK);
        bool deeper = facts->random || (lanes > 1 && lanes < full_lanes(facts));
        schedule_wrap(&schedule, INNER, UNROLLED, unroll_for(facts, lanes, BYTES_IN_FLIGHT / (deeper ? 1 : 2)));
    } else {
        schedule_wrap(&schedule, INNER, UNROLLED, side_by_side(facts));
        schedule_wrap(&schedule, INNER, SERIAL, CPU_BLOCK / lanes / side_by_side(facts));
        schedule.prefetched = is_worth_prefetching(facts);
    }
    schedule_wrap(&schedule, INNER, BLOCK, 0);
    return schedule;
}

/* Where indices are cut into rows, a CPU loops over them: its inner loop then divides nothing, whatever their width. */
static bool has_rows(const Facts *facts)
{
    return !facts->plan->machine->threaded && facts->grain >= SHORTEST_CPU_ROW &&
           facts->group->space.count > facts->grain && facts->group->space.count % facts->grain == 0 &&
           !is_trifling(facts, facts->grain) && !(facts->random && facts->grain % full_lanes(facts));
}

static Schedule row_by_row(const Facts *facts)
{
    int64_t width = facts->grain, rows = facts->group->space.count / width, lanes = full_lanes(facts);
    Schedule schedule = {POINTWISE,
                         {rows, width, 1},
                         {map_line(rows, width, 0), map_line(width, 1, 0)},
                         .prefetched = is_worth_prefetching(facts)};
    schedule_wrap(&schedule, INNER, VECTOR, lanes);
    schedule_wrap(&schedule, INNER, UNROLLED, side_by_side(facts));
    schedule_wrap(&schedule, INNER, SERIAL, CPU_BLOCK / lanes * 4);
    schedule_wrap(&schedule, OUTER, SERIAL, 4);
    schedule_wrap(&schedule, INNER, BLOCK, 0);
    schedule_wrap(&schedule, OUTER, BLOCK, 0);
    return schedule;
}

/* In eager PyTorch's layout, neighbours draw from different subsequences, and elements this far apart share a block.
 * 0 if no draw is laid out so. */
static int64_t draw_period(const Facts *facts)
{
    const Indices *indices = &facts->plan->indices;
    for (const Stream *stream = facts->streams.items; stream < END_OF(facts->streams); stream++) {
        const Form *form = index_form(indices, stream->form);
        for (int i = 0; stream->random && i < form->count; i++) {
            const Term *term = index_term(indices, form->summands[i].term);
            if (term->kind == TERM_DIGIT && term->detail == 1 && !index_form(indices, term->base)->depth &&
                term->extent % 256 == 0 && term->extent < NARROW_PERIOD && form->summands[i].coefficient % 4 == 0)
                return term->extent;
        }
    }
    return 0;
}

static Schedule interleaved(const Facts *facts, int64_t period)
{
    int64_t rounds = ceil_divide(facts->group->space.count, 4 * period);
    Schedule schedule = {POINTWISE,
                         {4, period, rounds},
                         {map_line(4, period, 0), map_line(period, 1, 0), map_line(rounds, 4 * period, 0)},
                         .interleaved = true};
    schedule_wrap(&schedule, INNER, VECTOR, 4);
    schedule_wrap(&schedule, INNER, THREAD, BLOCK_THREADS);
    schedule_wrap(&schedule, OUTER, UNROLLED, 4);
    schedule_wrap(&schedule, INNER, BLOCK, 0);
    schedule_wrap(&schedule, PART, BLOCK, 0);
    return schedule;
}

/* The digit of the flat index along which some stream lies in memory, if that is not the last. */
static MapAxis transposed_axis(const Facts *facts)
{
    const Indices *indices = &facts->plan->indices;
    for (const Stream *stream = facts->streams.items; stream < END_OF(facts->streams); stream++) {
        const Form *form = index_form(indices, stream->form);
        for (int i = 0; !stream->store && i < form->count; i++) {
            const Term *term = index_term(indices, form->summands[i].term);
            if (llabs(form->summands[i].coefficient) > 2 || term->kind != TERM_DIGIT ||
                index_form(indices, term->base)->depth ||
                llabs(form_pace(indices, stream->form, ROOT_VARIABLE).stride) < SHORTEST_TILE)
                continue;
            if (term->detail >= SHORTEST_TILE && term->extent >= SHORTEST_TILE &&
                facts->group->space.count % (term->detail * term->extent) == 0)
                return (MapAxis){term->extent, term->detail};
        }
    }
    return (MapAxis){0, 0};
}

/* A CPU streams whole lines out in any order. So where every operand is transposed, tiles can follow the operands'
 * rows, which the core then reads in sequence. */
static bool can_follow_operands(const Facts *facts, MapAxis across, int64_t lanes)
{
    bool can = is_worth_prefetching(facts);
    for (const Stream *stream = facts->streams.items; stream < END_OF(facts->streams); stream++) {
        int64_t stride = form_pace(&facts->plan->indices, stream->form, ROOT_VARIABLE).stride;
        can = can && (stream->store ? stride == 1 && stream->aligned && stream->size * lanes == CACHE_LINE &&
                                          across.stride % lanes == 0
                                    : llabs(stride) >= SHORTEST_TILE);
    }
    return can;
}

/* `sides` are 0, or the tile's extents along OUTER and INNER. */
static Schedule tile(const Facts *facts, MapAxis across, const int64_t *sides)
{
    int64_t area = across.size * across.stride, batches = facts->group->space.count / area;
    Schedule schedule = {
        TILE,
        {across.size, across.stride, batches},
        {map_line(across.size, across.stride, 0), map_line(across.stride, 1, 0), map_line(batches, area, 0)}};
    int64_t lanes = full_lanes(facts);
    int first = INNER; /* the axis along which one block follows another */
    if (sides[OUTER]) {
        lanes = common_divisor(lanes, common_divisor(sides[OUTER], sides[INNER]));
        int64_t rows = common_divisor(sides[OUTER], ceil_power_of_two(256 * lanes / sides[INNER]));
        schedule_wrap(&schedule, INNER, VECTOR, lanes);
        schedule_wrap(&schedule, INNER, THREAD, sides[INNER] / lanes);
        schedule_wrap(&schedule, OUTER, THREAD, rows);
        schedule_wrap(&schedule, OUTER, SERIAL, sides[OUTER] / rows);
    } else if (facts->plan->machine->threaded) {
        lanes = across.stride % lanes ? 1 : lanes;
        int64_t side = lanes == 1 ? 32 : 64, threads = 256;
        int64_t width = across.stride <= side / 4 ? side / 4 : across.size <= side / 4 ? side * 4 : side;
        schedule_wrap(&schedule, INNER, VECTOR, lanes);
        schedule_wrap(&schedule, INNER, THREAD, width / lanes);
        schedule_wrap(&schedule, OUTER, THREAD, threads * lanes / width);
        schedule_wrap(&schedule, OUTER, UNROLLED, side * side / (threads * lanes));
    } else {
        bool follows = can_follow_operands(facts, across, lanes);
        bool narrow = follows && across.stride / lanes % CLASHING_LINES;
        first = follows ? OUTER : INNER;
        schedule_wrap(&schedule, INNER, VECTOR, lanes);
        schedule_wrap(&schedule, INNER, SERIAL, narrow ? 1 : CPU_TILE / lanes);
        schedule_wrap(&schedule, OUTER, SERIAL, follows && !narrow ? CPU_TILE / 2 : CPU_TILE);
        schedule.prefetched = is_worth_prefetching(facts);
    }
    schedule_wrap(&schedule, first, BLOCK, 0);
    schedule_wrap(&schedule, first == INNER ? OUTER : INNER, BLOCK, 0);
    schedule_wrap(&schedule, PART, BLOCK, 0);
    return schedule;
}

Schedule choose_schedule(Plan *plan, const Group *group)
{
    Facts facts = gather_facts(plan, group);
    if (plan->options.general)
        facts = (Facts){plan, group, .widest = 4};
    if (group->space.kept != NONE)
        return reduction_schedule(&facts, STYLE_COUNT);
    int64_t period = plan->machine->threaded && !plan->graph->directions.count ? draw_period(&facts) : 0;
    if (period)
        return interleaved(&facts, period);
    MapAxis across = transposed_axis(&facts);
    if (across.size && !is_trifling(&facts, common_divisor(across.size, across.stride)))
        return tile(&facts, across, (int64_t[]){0, 0});
    return has_rows(&facts) ? row_by_row(&facts) : pointwise(&facts);
}

const char *schedule_in_family(Plan *plan, const Group *group, Family family, Schedule *schedule)
{
    Facts facts = gather_facts(plan, group);
    if ((group->space.kept != NONE) != (family.style >= ROW))
        return family.style >= ROW ? "the kernel has no reduction" : "the kernel has a reduction";
    if (family.style >= ROW) {
        *schedule = reduction_schedule(&facts, family.style);
        return schedule->style == family.style
                   ? NULL
                   : format(plan->job, "the kernel's reductions need the family %s", STYLE_NAMES[schedule->style]);
    }
    MapAxis across = transposed_axis(&facts).size ? transposed_axis(&facts) : family.across;
    if (family.style == TILE && (!across.size || !across.stride || group->space.count % (across.size * across.stride)))
        return "the value's last two axes do not tile its kernel";
    *schedule = family.style == TILE              ? tile(&facts, across, family.tile)
                : family.rows && has_rows(&facts) ? row_by_row(&facts)
                                                  : pointwise(&facts);
    return NULL;
}
