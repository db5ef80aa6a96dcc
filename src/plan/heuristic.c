/* Chooses a group's schedule from its streams: the operands and results that are about as large as its space. Sizes
 * enter only through a few classes, so that new sizes find their kernels already compiled. */
#include <stdlib.h>

#include "base/integer.h"
#include "base/text.h"
#include "plan/plan.h"

enum {
    BYTES_IN_FLIGHT = 32,     /* for each GPU thread: what it takes to cover the latency of memory */
    BLOCK_THREADS = 128,      /* small blocks start and finish out of step, which keeps memory busy */
    WIDE_BLOCK = 256,         /* for threads that do so little that starting their block counts */
    ROW_REGISTERS = 32,       /* elements of a row that a thread keeps between passes */
    ROW_THREADS = 256,        /* the most for a row in registers: several such blocks fit on a processor */
    CROSS_THREADS = 512,      /* the same, where the columns' sums are kept too */
    STAGE_BYTES = 38 << 10,   /* of a row for each block: five such blocks leave a processor some cache */
    QUARTER_BYTES = 50 << 10, /* four blocks with this much fit on a processor */
    THIRD_BYTES = 72 << 10,   /* and three with this */
    SNUG_BYTES = 92 << 10,    /* two blocks with more take nearly all of a processor's cache */
    LONE_BYTES = 108 << 10,   /* a block with more has its processor to itself */
    STAGE_SHARE = 160,        /* bytes of a row for each thread, which it loads in five trips */
    COLUMN_BYTES = 88 << 10,  /* of a block's columns: two such blocks fit */
    COLUMN_SHARE = 160,       /* the same, of a column */
    GATHERED_BYTES = 8,       /* that a GPU thread loads piecemeal, so that it can store a vector */
    CPU_BLOCK = 4096,         /* elements: small enough to share out evenly, large enough to hide a block's start */
    NARROW_PERIOD = 1 << 22,  /* four of them fit in the room that 32-bit indices leave */
    LANELESS_COST = 8,        /* of an element, in bytes moved */
    ROUND_SIZE = 32,
    UNPHASED_ROW = 1280,
    BRIEF_ROW = 1024,
    FEW_RESULTS = 4096, /* a warp for each of them is still a single wave */
    SHORT_COLUMN = 8,
    TRIFLING_ROW = 128,  /* one warp runs through this many in no time */
    CPU_TILE = 32,       /* small enough for the next one to arrive while this one is worked on */
    CLASHING_LINES = 16, /* single lines that lie a multiple of this apart stream out slowly */
    SHORTEST_CPU_ROW = 16,
    NARROW_ROW = 2048, /* a core's own prefetcher follows such rows best if they are read one after another */
    LONG_CHAIN = 16,   /* work for each element: a core's window then holds too few vectors to hide their latency */
    FEW_STREAMS = 6,   /* twice as many addresses still fit in a CPU's registers */
    SHORTEST_TILE = 8
};

typedef struct Stream {
    FormId form; /* of the root's index */
    int size;
    bool aligned, store, random;
} Stream;

typedef struct Facts {
    Plan *plan;
    const Group *group;
    LIST(Stream) streams;
    int widest;     /* of any value that has lanes */
    int load_bytes; /* for each element */
    int64_t grain;
    bool random, along_rows; /* the second: some operand is the same for every row */
    bool gathers;            /* some small operand is read with a long stride */
    int totals;              /* reductions */
    double work;
} Facts;

static void add_stream(Facts *facts, NodeId id, int buffer, FormId form, bool store)
{
    const Plan *plan = facts->plan;
    Stream stream = {form, DTYPES[graph_dtype(plan->graph, id)].size,
                     buffer == NONE || plan->graph->buffers.items[buffer].aligned, store, buffer == NONE};
    facts->random = facts->random || stream.random;
    if (form_spread(&plan->indices, form) * 2 <= facts->group->space.count) {
        int64_t stride = form_pace(&plan->indices, form, ROOT_VARIABLE).stride;
        facts->along_rows |= stride == 1;
        facts->gathers |= llabs(stride) > 2;
        return;
    }
    PUSH(plan->job, facts->streams, stream);
    facts->load_bytes += store || stream.random ? 0 : stream.size;
}

static Facts gather_facts(Plan *plan, const Group *group)
{
    Facts facts = {plan, group, .widest = 4};
    Interner seen = {0};
    for (int i = 0; i < group->roots.count; i++) {
        const Root *root = &plan->roots.items[group->roots.items[i]];
        if (root->domain != group->space.count)
            continue;
        facts.widest = (int)larger(facts.widest, root->widest);
        facts.work += root->work;
        facts.totals += root->reduces;
        facts.grain = common_divisor(facts.grain, root->grain);
        FormId own = form_variable(&plan->indices, ROOT_VARIABLE, root->domain);
        if (root->buffer != NONE && !root->reduces)
            add_stream(&facts, root->node, root->buffer,
                       form_through(&plan->indices, own, graph_map(plan->graph, root->map)), true);
        for (const Access *access = root->accesses.items; access < END_OF(root->accesses); access++) {
            const Node *node = graph_node(plan->graph, access->node);
            const Root *producer = access->producer == NONE ? NULL : &plan->roots.items[access->producer];
            int known = seen.entries.count;
            if ((producer && producer->group == root->group) ||
                intern(plan->job, &seen, (int[]){access->node, access->form}, 2 * sizeof(int)) < known)
                continue;
            if (producer)
                add_stream(&facts, access->node, producer->buffer,
                           form_through(&plan->indices, access->form, graph_map(plan->graph, producer->map)), false);
            else
                add_stream(&facts, access->node, node->kind == NODE_LOAD ? (int)node->detail : NONE, access->form,
                           false);
        }
    }
    return facts;
}

/* The lanes that fill a vector: on a GPU an access to the widest stream, on a CPU a register of the widest value. */
static int full_lanes(const Facts *facts)
{
    const Machine *machine = facts->plan->machine;
    if (!machine->threaded)
        return (int)larger(machine->vector_bytes / facts->widest, 4);
    int size = facts->streams.count ? 2 : 4;
    for (int i = 0; i < facts->streams.count; i++)
        if (!facts->streams.items[i].random)
            size = (int)larger(size, facts->streams.items[i].size);
    return (int)larger(machine->vector_bytes / size, facts->random ? 4 : 1);
}

/* A GPU thread that cannot move its lanes as one piece does better with fewer: its neighbours then fill each
 * transaction. A load can start anywhere, but a store cannot. `flat` is the root's index in the schedule's axes. */
static int usable_lanes(const Facts *facts, FormId flat, int axis, bool phased)
{
    Indices *indices = &facts->plan->indices;
    int64_t lanes = full_lanes(facts);
    if (!facts->plan->machine->threaded)
        return (int)lanes;
    for (const Stream *stream = facts->streams.items; stream < END_OF(facts->streams); stream++) {
        Pace pace = form_pace(indices, form_substitute(indices, indices, stream->form, flat), axis);
        if (stream->random)
            continue;
        int64_t whole = common_divisor(lanes, llabs(pace.stride) > 2 ? 1 : pace.run);
        if (facts->group->space.kept != NONE)
            lanes = llabs(pace.stride) == 2 ? smaller(whole, full_lanes(facts) / 2) : whole;
        else
            lanes = stream->store ? whole : clamped(GATHERED_BYTES / stream->size, whole, lanes);
        if (stream->store && pace.stride == 1)
            lanes = common_divisor(lanes, !stream->aligned ? 1 : phased ? 0 : pace.grain);
    }
    return (int)larger(lanes, facts->random ? 4 : 1);
}

/* Enough vectors for each thread to keep memory busy. */
static int64_t unroll_for(const Facts *facts, int lanes, int bytes)
{
    int64_t most = facts->work > 200 ? 1 : lanes > 1 ? 4 : 8;
    return clamped(bytes / (lanes * (facts->load_bytes ? facts->load_bytes : 4)), 1, most);
}

/* On a CPU, asking early for what is cached only costs time. A general kernel is for no size in particular. */
static bool is_worth_prefetching(const Facts *facts)
{
    return facts->group->outgrows_cache && !facts->plan->options.general;
}

/* How many vectors a CPU works on side by side. */
static int64_t side_by_side(const Facts *facts)
{
    return facts->work >= LONG_CHAIN && facts->streams.count <= FEW_STREAMS ? 2 : 1;
}

/* Each way of cutting vectors into rows needs a kernel of its own. Work that takes less time than its launch cannot
 * repay that, so it does without lanes unless its rows are a round size. */
static bool is_trifling(const Facts *facts, int64_t row_size)
{
    const Plan *plan = facts->plan;
    return plan->options.general || (row_size % ROUND_SIZE && !plan->options.batch_invariant &&
                                     (double)facts->group->space.count * LANELESS_COST < plan->machine->launch_time);
}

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
           facts->group->space.count % facts->grain == 0 && !is_trifling(facts, facts->grain) &&
           !(facts->random && facts->grain % full_lanes(facts));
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
static bool can_follow_operands(const Facts *facts, MapAxis across, int lanes)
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
    int lanes = full_lanes(facts), first = INNER; /* the axis along which one block follows another */
    if (sides[OUTER]) {
        lanes = (int)common_divisor(lanes, common_divisor(sides[OUTER], sides[INNER]));
        int64_t rows = common_divisor(sides[OUTER], ceil_power_of_two(256 * (int64_t)lanes / sides[INNER]));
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

/* ---- Reductions ---- */

/* Lays a row over threads, and their registers. Returns the threads. */
static int64_t row_in_registers(Schedule *schedule, int64_t vectors, int64_t most_unroll)
{
    /* Eight threads fill a cache line; without lanes, 16 fill a sector. One vector more than the most is better than
     * threads that are half idle. */
    int64_t threads = ceil_power_of_two(larger(smaller(vectors, vectors > 40 && most_unroll > 8 ? 16 : 8),
                                               ceil_divide(vectors, most_unroll + most_unroll / 4)));
    int64_t unroll = ceil_divide(vectors, threads);
    schedule_wrap(schedule, INNER, THREAD, threads);
    schedule_wrap(schedule, INNER, UNROLLED, unroll > 5 ? round_up(unroll, 2) : unroll);
    return threads;
}

/* Loading what lies along a row, or finding the row's pieces, keeps every processor busy. */
static bool is_busy(const Facts *facts, const Schedule *schedule)
{
    return !facts->plan->options.batch_invariant && (facts->along_rows || !map_is_identity(&schedule->maps[INNER]));
}

/* Enough blocks that a row can wait in their shared memory, or that a few rows fill the GPU. */
static int64_t cluster_for(const Facts *facts, const Schedule *schedule)
{
    const Machine *machine = facts->plan->machine;
    int64_t bytes = schedule->extents[INNER] * facts->load_bytes,
            rows = schedule->extents[OUTER] * schedule->extents[PART];
    int64_t cluster = facts->group->passes > 1 ? ceil_power_of_two(ceil_divide(bytes, STAGE_BYTES)) : 1;
    if (!facts->plan->options.batch_invariant && rows < machine->processors && !facts->group->space.chunk)
        cluster = larger(cluster, machine->cluster);
    bool wide = bytes / machine->cluster > (is_busy(facts, schedule) ? LONE_BYTES : QUARTER_BYTES);
    return smaller(cluster, wide ? machine->wide_cluster : machine->cluster);
}

/* A block, or a cluster of them, loops over the row. Each thread adds to the cost of an exchange, so a long share goes
 * to few threads with many loads in flight. */
static void row_in_loop(const Facts *facts, Schedule *schedule, int lanes)
{
    int64_t cluster = cluster_for(facts, schedule), share = schedule->extents[INNER] * facts->load_bytes / cluster;
    int64_t threads = WIDE_BLOCK;
    int in_flight = schedule->phased ? BYTES_IN_FLIGHT : 2 * BYTES_IN_FLIGHT;
    if (facts->group->passes > 1) {
        bool in_pieces = !map_is_identity(&schedule->maps[INNER]);
        threads = share > LONE_BYTES                                                 ? MAX_THREADS
                  : share > (is_busy(facts, schedule) ? QUARTER_BYTES : THIRD_BYTES) ? 2 * WIDE_BLOCK
                                                                                     : WIDE_BLOCK;
        in_flight = share > threads * STAGE_SHARE       ? 2 * BYTES_IN_FLIGHT
                    : share > threads * STAGE_SHARE / 2 ? BYTES_IN_FLIGHT
                                                        : BYTES_IN_FLIGHT / 2;
        schedule->staged = true;
        schedule->requested =
            in_pieces || (facts->along_rows && cluster <= facts->plan->machine->cluster && share <= SNUG_BYTES);
        schedule->prefetched = !schedule->requested;
    }
    schedule_wrap(schedule, INNER, THREAD, threads);
    schedule_wrap(schedule, INNER, CLUSTER, cluster);
    schedule_wrap(schedule, INNER, UNROLLED, unroll_for(facts, lanes, in_flight));
    schedule_wrap(schedule, INNER, SERIAL, 0);
}

/* Rows of an uneven size that are over within a few launches' time. One looping kernel serves all of those sizes. */
static bool is_brief(const Facts *facts, const Schedule *schedule)
{
    return schedule->extents[INNER] % ROUND_SIZE && schedule->extents[INNER] <= BRIEF_ROW &&
           !facts->plan->options.batch_invariant &&
           (double)facts->group->space.count <= 2 * facts->plan->machine->launch_time;
}

static void row(const Facts *facts, Schedule *schedule, FormId flat)
{
    const Plan *plan = facts->plan;
    const Map *kept = &schedule->maps[OUTER], *reduced = &schedule->maps[INNER];
    bool invariant = plan->options.batch_invariant, threaded = plan->machine->threaded;
    int lanes = full_lanes(facts);
    schedule->phased = !invariant && (threaded || facts->random) && kept->rank == 1 && map_is_identity(reduced) &&
                       map_count(reduced) % lanes;
    lanes = invariant ? (threaded ? 4 : lanes) : usable_lanes(facts, flat, INNER, schedule->phased);
    /* A short phased row has too many ragged vectors, and what lies along it must be shifted into place at each use. */
    if (threaded && schedule->phased && !facts->random && !is_brief(facts, schedule) &&
        schedule->extents[INNER] < (facts->along_rows ? UNPHASED_ROW : TRIFLING_ROW))
        lanes = 1;
    schedule->phased = schedule->phased && map_count(reduced) % lanes;
    schedule_wrap(schedule, INNER, VECTOR, lanes);
    int64_t vectors = ceil_divide(schedule->extents[INNER] + (schedule->phased ? lanes - 1 : 0), lanes);
    int64_t most_unroll =
        invariant
            ? 8
            : clamped(ROW_REGISTERS / lanes / (facts->load_bytes > 4 * 8 / lanes || facts->work > 40 ? 2 : 1), 1, 8);
    most_unroll = lanes == 1 && facts->load_bytes <= 8 && !invariant ? 12 : most_unroll;
    /* A little more spares a row the loop, unless shifting what lies along it has taken the last registers. */
    bool shifts = schedule->phased && facts->along_rows && facts->group->passes > 1;
    int64_t utmost_unroll = most_unroll + (shifts ? 0 : most_unroll / 4);
    if (!threaded) {
        schedule->staged = facts->group->passes > 1;
        schedule->prefetched = is_worth_prefetching(facts);
        schedule_wrap(schedule, INNER, UNROLLED, schedule->extents[INNER] > TRIFLING_ROW ? side_by_side(facts) : 1);
        schedule_wrap(schedule, INNER, SERIAL, 0);
    } else if (is_brief(facts, schedule)) {
        schedule->phased = kept->rank == 1 && map_is_identity(reduced) && lanes > 1;
        schedule_wrap(schedule, INNER, THREAD, WARP);
        schedule_wrap(schedule, INNER, UNROLLED, lanes == 1 ? 4 : 1);
        schedule_wrap(schedule, INNER, SERIAL, 0);
        schedule_wrap(schedule, OUTER, THREAD, BLOCK_THREADS / WARP);
    } else if (vectors > (facts->group->passes > 1 ? ROW_THREADS : BLOCK_THREADS) * utmost_unroll) {
        if (invariant) {
            Facts plain = *facts;
            plain.load_bytes = 4;
            row_in_loop(&plain, schedule, lanes);
        } else {
            row_in_loop(facts, schedule, lanes);
        }
    } else {
        int64_t threads = row_in_registers(schedule, vectors, most_unroll);
        schedule_wrap(schedule, OUTER, THREAD, larger(BLOCK_THREADS / threads, 1));
        schedule_wrap(schedule, OUTER, UNROLLED,
                      vectors <= threads * (lanes == 1 ? 8 : 1) ? smaller(unroll_for(facts, lanes, BYTES_IN_FLIGHT), 2)
                                                                : 1);
    }
    bool interwoven = reduced->axes[reduced->rank - 1].stride > 1; /* then the rows of a part share their cache lines */
    if (interwoven)
        schedule_wrap(schedule, OUTER, BLOCK, 0);
    if (facts->group->space.chunk)
        schedule_wrap(schedule, PART, BLOCK, 0);
    if (!interwoven)
        schedule_wrap(schedule, OUTER, BLOCK, 0);
}

/* With several passes, enough that the column can wait in shared memory; with one, enough to fill the GPU. */
static int64_t threads_down_column(const Facts *facts, const Schedule *schedule, int lanes)
{
    int64_t length = schedule->extents[INNER], results = schedule->extents[OUTER];
    if (facts->group->passes > 1 && length >= 16)
        return clamped(ceil_power_of_two(length * lanes * facts->load_bytes / COLUMN_SHARE), 4, 64);
    if (results / lanes >= (int64_t)facts->plan->machine->processors * 512)
        return 1;
    return has_many_columns(facts->plan, results) ? (length < 32 ? 1 : 16) : length < 32 ? SHORT_COLUMN : 32;
}

/* Lanes lie across the results. If those are too few to fill a GPU, threads share the reduced axis as well. */
static void column(const Facts *facts, Schedule *schedule, FormId flat)
{
    const Machine *machine = facts->plan->machine;
    int lanes = usable_lanes(facts, flat, OUTER, false);
    bool few = machine->threaded && schedule->extents[INNER] >= 128 &&
               schedule->extents[OUTER] < (int64_t)machine->processors * WARP;
    lanes = few && !facts->random ? 1 : lanes;
    schedule_wrap(schedule, OUTER, VECTOR, lanes);
    bool whole = machine->threaded && schedule->extents[INNER] < SHORT_COLUMN;
    if (whole) {
        schedule_wrap(schedule, OUTER, THREAD, BLOCK_THREADS);
        schedule_wrap(schedule, INNER, UNROLLED, schedule->extents[INNER]);
        schedule_wrap(schedule, OUTER, UNROLLED, lanes == 1 && schedule->extents[INNER] < 4 ? 2 : 1);
    } else if (machine->threaded) {
        int64_t down = few ? 64 : threads_down_column(facts, schedule, lanes);
        int64_t across = few ? 8 : (down > 16 ? WIDE_BLOCK : BLOCK_THREADS) / down;
        schedule->staged = facts->group->passes > 1 && !few &&
                           schedule->extents[INNER] * across * lanes * facts->load_bytes <= COLUMN_BYTES;
        schedule_wrap(schedule, OUTER, THREAD, across);
        schedule_wrap(schedule, INNER, THREAD, down);
        schedule_wrap(schedule, INNER, UNROLLED, smaller(unroll_for(facts, lanes, 2 * BYTES_IN_FLIGHT), few ? 8 : 4));
    } else {
        schedule->staged = facts->group->passes > 1 && schedule->extents[INNER] * machine->vector_bytes <= COLUMN_BYTES;
        schedule->prefetched = schedule->staged && is_worth_prefetching(facts);
    }
    if (!whole)
        schedule_wrap(schedule, INNER, SERIAL, 0);
    if (facts->group->space.chunk)
        schedule_wrap(schedule, PART, BLOCK, 0);
    schedule_wrap(schedule, OUTER, BLOCK, 0);
}

/* Each block runs down a few rows and keeps a sum for each column: a GPU in registers, a CPU in its cache. */
static void crosswise(const Facts *facts, Schedule *schedule, FormId flat)
{
    bool whole_rows = facts->group->space.whole_rows;
    int lanes = usable_lanes(facts, flat, INNER, false);
    int64_t vectors = ceil_divide(schedule->extents[INNER], lanes), threads = 1;
    schedule_wrap(schedule, INNER, VECTOR, lanes);
    if (!facts->plan->machine->threaded) {
        bool in_sequence = !whole_rows && facts->totals <= facts->streams.count && schedule->maps[INNER].rank == 1 &&
                           vectors >= 4 && schedule->extents[INNER] <= NARROW_ROW;
        schedule->staged = whole_rows;
        schedule->prefetched = !in_sequence && is_worth_prefetching(facts);
        schedule_wrap(schedule, OUTER, UNROLLED, whole_rows || facts->work > 20 || in_sequence ? 1 : 4);
        schedule_wrap(schedule, INNER, SERIAL, whole_rows ? 0 : CPU_BLOCK / lanes);
    } else if (whole_rows) {
        schedule->prefetched = true;
        threads = row_in_registers(schedule, vectors, larger(16 / lanes, ceil_divide(vectors, CROSS_THREADS)));
        schedule_wrap(schedule, OUTER, THREAD, larger(BLOCK_THREADS / threads, 1));
    } else {
        threads = vectors > 16 ? WARP : vectors > 8 ? 16 : 8;
        int64_t unroll = unroll_for(facts, lanes, 2 * BYTES_IN_FLIGHT);
        schedule_wrap(schedule, INNER, THREAD, threads);
        schedule_wrap(schedule, OUTER, THREAD,
                      smaller(WIDE_BLOCK / threads, ceil_power_of_two(ceil_divide(schedule->extents[OUTER], unroll))));
        schedule_wrap(schedule, OUTER, UNROLLED, unroll);
    }
    schedule_wrap(schedule, OUTER, SERIAL, 0);
    if (!whole_rows)
        schedule_wrap(schedule, INNER, BLOCK, 0);
    schedule_wrap(schedule, PART, BLOCK, 0);
}

/* Every row meets the same small table, as in distances between points. Lanes across the rows then share each entry,
 * where lanes along a row would gather them. */
static bool is_pairwise(const Facts *facts, int64_t rows)
{
    return facts->gathers && !facts->streams.count && rows > FEW_RESULTS && !facts->group->space.chunk &&
           !facts->plan->options.batch_invariant;
}

/* `wanted` is ROW or COLUMN, or else leaves the choice open. */
static Schedule reduction(const Facts *facts, Style wanted)
{
    Plan *plan = facts->plan;
    const Space *space = &facts->group->space;
    Schedule schedule = {
        .maps = {graph_map_copy(plan->graph, space->kept), graph_map_copy(plan->graph, space->reduced)}};
    int64_t rows = map_count(&schedule.maps[OUTER]), length = map_count(&schedule.maps[INNER]);
    schedule.extents[OUTER] = space->cross_chunk ? space->cross_chunk : rows;
    schedule.extents[INNER] = space->chunk ? space->chunk : length;
    schedule.extents[PART] = ceil_divide(rows, schedule.extents[OUTER]) * ceil_divide(length, schedule.extents[INNER]);
    FormId unused, flat = space_index(plan, space, &unused);
    bool by_rows = reduces_rows(plan, &schedule.maps[OUTER], &schedule.maps[INNER]) && !is_pairwise(facts, rows);
    bool small = plan->options.general || (length <= TRIFLING_ROW && (by_rows || rows <= FEW_RESULTS));
    if (space->cross_chunk) {
        schedule.style = space->whole_rows ? ROW_AND_COLUMN : COLUMN;
        crosswise(facts, &schedule, flat);
    } else if (wanted == STYLE_COUNT && small && is_trifling(facts, length)) {
        schedule.style = ROW;
        schedule_wrap(&schedule, INNER, THREAD, plan->machine->threaded ? WARP : 1);
        schedule_wrap(&schedule, INNER, SERIAL, 0);
        schedule_wrap(&schedule, OUTER, THREAD, plan->machine->threaded ? BLOCK_THREADS / WARP : 1);
        schedule_wrap(&schedule, OUTER, BLOCK, 0);
    } else if (wanted == ROW || (wanted != COLUMN && by_rows)) {
        schedule.style = ROW;
        row(facts, &schedule, flat);
    } else {
        schedule.style = COLUMN;
        column(facts, &schedule, flat);
    }
    return schedule;
}

Schedule choose_schedule(Plan *plan, const Group *group)
{
    Facts facts = gather_facts(plan, group);
    if (plan->options.general)
        facts = (Facts){plan, group, .widest = 4};
    if (group->space.kept != NONE)
        return reduction(&facts, STYLE_COUNT);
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
        *schedule = reduction(&facts, family.style);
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
