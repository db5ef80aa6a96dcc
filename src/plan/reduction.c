/* Chooses the schedule of a group with reductions: by rows, by columns, or both. */
#include "base/integer.h"
#include "plan/heuristic.h"

enum {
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
    UNPHASED_ROW = 1280,
    BRIEF_ROW = 1024,
    STREAMED_ROW = 768,
    MANY_ELEMENTS = 1 << 18, /* fewer cannot repay the time to compile a longer kernel */
    LIGHT_WORK = 40,         /* for each element: more needs the registers that unrolling would take */
    LANELESS_UNROLL = 12,
    FEW_RESULTS = 4096, /* a warp for each of them is still a single wave */
    SHORT_COLUMN = 8,
    TRIFLING_ROW = 128, /* one warp runs through this many in no time */
    NARROW_ROW = 2048,  /* a core's own prefetcher follows such rows best if they are read one after another */
};

/* Lays a row over threads, and their registers. Returns the threads. */
static int64_t row_in_registers(Schedule *schedule, int64_t vectors, int64_t most_unroll)
{
    /* Eight threads fill a cache line. Without lanes, 16 fill a sector, and a very short row cannot repay the exchange
     * between more than four. One vector more than the most is better than threads that are half idle. */
    int64_t fewest = most_unroll < LANELESS_UNROLL ? 8 : vectors > 40 ? 16 : vectors > 20 ? 8 : 4;
    int64_t threads =
        ceil_power_of_two(larger(smaller(vectors, fewest), ceil_divide(vectors, most_unroll + most_unroll / 4)));
    int64_t unroll = ceil_divide(vectors, threads);
    schedule_wrap(schedule, INNER, THREAD, threads);
    schedule_wrap(schedule, INNER, UNROLLED, unroll > 5 ? round_up(unroll, 2) : unroll);
    return threads;
}

/* A thread with only a few `vectors` of each row takes several rows, to have enough loads in flight. */
static int64_t rows_at_once(const Facts *facts, int lanes, int64_t vectors)
{
    if (vectors > (lanes == 1 ? 8 : 1))
        return 1;
    bool light = lanes == 1 && vectors <= 6 && facts->load_bytes <= 4 && facts->work <= LIGHT_WORK;
    return smaller(unroll_for(facts, lanes, BYTES_IN_FLIGHT), light ? 4 : 2);
}

/* A total is a chain of dependent steps. A CPU hides their latency with other totals, if there is time to gain. */
static int64_t rows_side_by_side(const Facts *facts)
{
    bool light = facts->totals <= 2 && facts->work <= LIGHT_WORK;
    return light && facts->group->space.count >= MANY_ELEMENTS && !facts->plan->options.general ? 4 : 1;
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

/* A CPU can write whole lines past its caches only if its vectors are aligned. That repays a long row's second end. */
static bool streams_long_rows(const Facts *facts, const Schedule *schedule)
{
    bool stores = false;
    for (const Stream *stream = facts->streams.items; stream < END_OF(facts->streams); stream++)
        stores = stores || stream->store;
    int64_t length = schedule->extents[INNER];
    /* In a row that is cut into pieces, each lane of a phased vector would have to find its own. */
    return stores && is_worth_prefetching(facts) && length >= STREAMED_ROW && facts->grain % length == 0;
}

static void row(const Facts *facts, Schedule *schedule, FormId flat)
{
    const Plan *plan = facts->plan;
    const Map *kept = &schedule->maps[OUTER], *reduced = &schedule->maps[INNER];
    bool invariant = plan->options.batch_invariant, threaded = plan->machine->threaded;
    int lanes = full_lanes(facts);
    schedule->phased = !invariant && (threaded || facts->random || streams_long_rows(facts, schedule)) &&
                       kept->rank == 1 && map_is_identity(reduced) && map_count(reduced) % lanes;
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
            : clamped(ROW_REGISTERS / lanes / (facts->load_bytes > 4 * 8 / lanes || facts->work > LIGHT_WORK ? 2 : 1),
                      1, 8);
    most_unroll = lanes == 1 && facts->load_bytes <= 8 && !invariant ? LANELESS_UNROLL : most_unroll;
    /* A little more spares a row the loop, unless shifting what lies along it has taken the last registers. */
    bool shifts = schedule->phased && facts->along_rows && facts->group->passes > 1;
    int64_t utmost_unroll = most_unroll + (shifts ? 0 : most_unroll / 4);
    if (!threaded) {
        schedule->staged = facts->group->passes > 1;
        schedule->prefetched = is_worth_prefetching(facts);
        schedule_wrap(schedule, INNER, UNROLLED, schedule->extents[INNER] > TRIFLING_ROW ? side_by_side(facts) : 1);
        schedule_wrap(schedule, OUTER, UNROLLED, schedule->staged && vectors <= 4 ? rows_side_by_side(facts) : 1);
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
        schedule_wrap(schedule, OUTER, UNROLLED, rows_at_once(facts, lanes, ceil_divide(vectors, threads)));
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
        schedule->prefetched = is_worth_prefetching(facts) &&
                               (schedule->staged || lies_in_slabs(&schedule->maps[OUTER], &schedule->maps[INNER]));
        schedule_wrap(schedule, OUTER, UNROLLED, facts->group->passes == 1 ? rows_side_by_side(facts) : 1);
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
        threads =
            row_in_registers(schedule, vectors, larger(smaller(16 / lanes, 8), ceil_divide(vectors, CROSS_THREADS)));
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

Schedule reduction_schedule(const Facts *facts, Style wanted)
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
