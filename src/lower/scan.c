/* A scan of one trip's elements: within each thread's own, across the threads, and then on from the earlier trips.
 *
 * A join has no identity, so what comes before an element may be absent. Nothing is masked: what lies past a row's end
 * comes after all that counts. */
#include "lower/lowering.h"

/* The join of some earlier elements. */
typedef struct Prefix {
    Tuple tuple;
    Value present; /* a FLAG; NONE if it never is */
} Prefix;

typedef struct Scanner {
    Lowering *lowering;
    Kernel *kernel;
    const Formula *join;
    bool along_lanes;
    int64_t threads, stride; /* that share a row, and how far their numbers lie apart */
} Scanner;

static const Prefix ABSENT = {.present = NONE};

static Value arithmetic(const Scanner *scanner, Primitive primitive, Value a, int64_t b)
{
    return kernel_apply(scanner->kernel, primitive, a, index_constant(scanner->lowering, b));
}

static Prefix always(const Scanner *scanner, Tuple tuple)
{
    return (Prefix){tuple, kernel_integer(scanner->kernel, FLAG, 1)};
}

static Tuple select_tuple(const Scanner *scanner, Value condition, Tuple yes, Tuple no)
{
    for (int field = 0; field < scanner->join->fields; field++)
        yes.fields[field] = kernel_select(scanner->kernel, condition, yes.fields[field], no.fields[field]);
    return yes;
}

static Tuple after(const Scanner *scanner, Prefix before, Tuple later)
{
    if (before.present == NONE)
        return later;
    int fields = scanner->join->fields;
    Joining joining = {scanner->join, 1, NEW(scanner->lowering->job, Value, graph_size(&scanner->join->graph)),
                       2 * fields};
    for (int i = 0; i < 2 * fields; i++)
        joining.values[i] = (i < fields ? before.tuple : later).fields[i % fields];
    joining_advance(scanner->lowering, &joining, &(Primitive){0});
    return select_tuple(scanner, before.present, joining_result(&joining), later);
}

static Prefix extended(const Scanner *scanner, Prefix first, Prefix second)
{
    if (first.present == NONE || second.present == NONE)
        return first.present == NONE ? second : first;
    Tuple both = select_tuple(scanner, second.present, after(scanner, first, second.tuple), first.tuple);
    return is_integer_constant(scanner->kernel, first.present, 1) ||
                   is_integer_constant(scanner->kernel, second.present, 1)
               ? always(scanner, both)
               : (Prefix){both, kernel_apply(scanner->kernel, OR, first.present, second.present)};
}

/* ---- Lanes ---- */

static Tuple shuffled(const Scanner *scanner, Tuple first, Tuple second, const Table *picks, int lanes)
{
    for (int field = 0; field < scanner->join->fields; field++)
        first.fields[field] = kernel_shuffle(scanner->kernel, first.fields[field], second.fields[field], picks, lanes);
    return first;
}

static Tuple with_lanes(const Scanner *scanner, Tuple x, int lanes)
{
    for (int field = 0; field < scanner->join->fields; field++)
        x.fields[field] = kernel_splat(scanner->kernel, x.fields[field], lanes);
    return x;
}

/* A vector unit doubles the distance at each step. `all` gets the last lane in each. */
static Tuple scan_vector(const Scanner *scanner, Tuple x, Tuple *all)
{
    int lanes = scanner->lowering->lanes;
    Table picks = {0}, reached = {0};
    for (int distance = 1; distance < lanes; distance *= 2) {
        for (int i = 0; i < lanes; i++) {
            picks.at[i] = (int16_t)larger(i - distance, 0);
            reached.at[i] = (int16_t)(i < distance ? i : lanes + i);
        }
        Tuple joined = after(scanner, always(scanner, shuffled(scanner, x, x, &picks, lanes)), x);
        x = shuffled(scanner, x, with_lanes(scanner, joined, lanes), &reached, lanes);
    }
    for (int i = 0; i < lanes; i++)
        picks.at[i] = (int16_t)(lanes - 1);
    *all = shuffled(scanner, x, x, &picks, lanes);
    return x;
}

/* A thread takes `count` lanes from `first` on one by one, after `running`, and moves that on. */
static Tuple scan_array(const Scanner *scanner, Tuple x, int first, int count, Prefix *running)
{
    if (count == 1) {
        *running = always(scanner, after(scanner, *running, shuffled(scanner, x, x, &(Table){{(int16_t)first}}, 1)));
        return running->tuple;
    }
    Tuple low = scan_array(scanner, x, first, count / 2, running);
    Tuple high = scan_array(scanner, x, first + count / 2, count / 2, running);
    Address run = address_run(NONE, 1, count);
    return shuffled(scanner, low, high, &run.table, count);
}

/* The scan of an instance's elements, after `running`, which it moves on. */
static Tuple scan_own(const Scanner *scanner, Tuple x, Prefix *running)
{
    int lanes = scanner->lowering->lanes;
    x = scanner->along_lanes ? with_lanes(scanner, x, lanes) : x;
    if (scanner->along_lanes && !scanner->lowering->machine->has_vector_unit)
        return scan_array(scanner, x, 0, lanes, running);
    Tuple all = x;
    x = after(scanner, *running, scanner->along_lanes ? scan_vector(scanner, x, &all) : x);
    *running = always(scanner, after(scanner, *running, all));
    return x;
}

/* ---- Threads ---- */

static Value thread_number(const Scanner *scanner)
{
    return PURE(scanner->kernel, OP_THREAD, INDEX, 0, 0, NONE);
}

/* How many of a row's threads a warp has. */
static int64_t in_warp(const Scanner *scanner)
{
    return clamped(WARP / scanner->stride, 1, scanner->threads);
}

static Value place_in_warp(const Scanner *scanner)
{
    return arithmetic(scanner, MOD, arithmetic(scanner, DIV, thread_number(scanner), scanner->stride),
                      in_warp(scanner));
}

/* From the row's thread at this place in the warp. */
static Tuple fetched(const Scanner *scanner, Tuple x, Value place)
{
    Kernel *kernel = scanner->kernel;
    Value distance =
        arithmetic(scanner, AND, kernel_apply(kernel, XOR, place, place_in_warp(scanner)), in_warp(scanner) - 1);
    for (int field = 0; in_warp(scanner) > 1 && field < scanner->join->fields; field++)
        x.fields[field] = ORDERED(kernel, OP_EXCHANGE, type_at(kernel, x.fields[field]), x.fields[field],
                                  arithmetic(scanner, MUL, distance, scanner->stride));
    return x;
}

static Prefix from_earlier_thread(const Scanner *scanner, Tuple x, int64_t distance)
{
    Value place = place_in_warp(scanner);
    if (distance >= in_warp(scanner))
        return ABSENT;
    return (Prefix){fetched(scanner, x, arithmetic(scanner, SUB, place, distance)),
                    kernel_apply(scanner->kernel, LESS, index_constant(scanner->lowering, distance - 1), place)};
}

/* Where a warp leaves a field's total for the row's other warps. The row's threads are the block's outermost. */
static Address mailbox(const Scanner *scanner, Value warp, Value field)
{
    Address address = address_run(kernel_apply(scanner->kernel, ADD, arithmetic(scanner, MUL, warp, scanner->stride),
                                               arithmetic(scanner, MOD, thread_number(scanner), scanner->stride)),
                                  lanes_at(scanner->kernel, field), lanes_at(scanner->kernel, field));
    address.base = arithmetic(scanner, MUL, address.base, address.lanes);
    return address;
}

/* Each of `totals` comes with a thread's part of it, and leaves with all of the threads'. */
static void scan_threads(const Scanner *scanner, Tuple *totals, Prefix *before, int count, bool repeats)
{
    Lowering *lowering = scanner->lowering;
    Kernel *kernel = scanner->kernel;
    int64_t warps = scanner->threads / in_warp(scanner);
    Value last = index_constant(lowering, in_warp(scanner) - 1);
    Value warp = arithmetic(scanner, DIV, thread_number(scanner), scanner->stride * in_warp(scanner));
    Memory(*boxes)[MAX_FIELDS] = job_allocate(lowering->job, (size_t)count, sizeof *boxes);
    for (int i = 0; i < count; i++) {
        for (int64_t distance = 1; distance < in_warp(scanner); distance *= 2)
            totals[i] = after(scanner, from_earlier_thread(scanner, totals[i], distance), totals[i]);
        before[i] = from_earlier_thread(scanner, totals[i], 1);
        totals[i] = warps == 1 ? fetched(scanner, totals[i], last) : totals[i];
    }
    if (warps == 1)
        return;
    Instance poster = valid_if(kernel_apply(kernel, EQUAL, place_in_warp(scanner), last));
    for (int k = 0; k < count * scanner->join->fields; k++) {
        Value field = totals[k % count].fields[k / count];
        Address address = mailbox(scanner, warp, field);
        Memory *box = &boxes[k % count][k / count];
        *box = scratch_memory(lowering, (DType)type_at(kernel, field), warps * scanner->stride * address.lanes, false);
        store_at(lowering, &poster, box, &address, field);
    }
    ORDERED(kernel, OP_BARRIER, VOID, NONE);
    for (int i = 0; i < count; i++) {
        Prefix all = ABSENT;
        Tuple earlier = totals[i];
        for (int64_t other = 0; other < warps; other++) {
            Tuple posted = totals[i];
            for (int field = 0; field < scanner->join->fields; field++) {
                Address address = mailbox(scanner, index_constant(lowering, other), posted.fields[field]);
                posted.fields[field] = load_at(lowering, NULL, &boxes[i][field], &address);
            }
            earlier =
                other ? select_tuple(scanner, arithmetic(scanner, EQUAL, warp, other), all.tuple, earlier) : earlier;
            all = always(scanner, after(scanner, all, posted));
        }
        before[i] = extended(scanner, (Prefix){earlier, kernel_apply(kernel, LESS, index_constant(lowering, 0), warp)},
                             before[i]);
        totals[i] = all.tuple;
    }
    if (repeats)
        ORDERED(kernel, OP_BARRIER, VOID, NONE);
}

/* ---- A trip ---- */

Carry carry_start(Lowering *lowering, const Task *task, int row, bool loops)
{
    Kernel *kernel = lowering->kernel;
    Carry carry = {task, row, {{NONE, NONE, NONE}}};
    bool one_lane = schedule_lane_axis(lowering->schedule) == INNER && !lowering->machine->has_vector_unit;
    for (int field = 0; loops && field < task->join->fields; field++) {
        DType wide = held_type(graph_dtype(&task->join->graph, field));
        carry.variable.fields[field] =
            ORDERED(kernel, OP_VARIABLE, wide,
                    kernel_splat(kernel, kernel_integer(kernel, wide, 0), one_lane ? 1 : lowering->lanes));
    }
    return carry;
}

/* `run` gets how many instances follow each other in a thread, of the `count` that it has. */
static Scanner scanner_for(Lowering *lowering, const Formula *join, int count, int *run)
{
    const Schedule *schedule = lowering->schedule;
    Scanner scanner = {lowering, lowering->kernel, join, schedule_lane_axis(schedule) == INNER, 1, 1};
    *run = 1;
    for (const Loop *loop = schedule->loops + schedule->loop_count; scanner.threads == 1 && loop-- > schedule->loops;) {
        *run *= loop->axis == INNER && loop->binding == UNROLLED ? (int)loop->extent : 1;
        if (loop->binding == THREAD)
            *(loop->axis == INNER ? &scanner.threads : &scanner.stride) *= loop->extent;
    }
    *run = scanner.threads == 1 ? count : *run;
    return scanner;
}

void scan_instances(Lowering *lowering, const Carry *carry, const Instance *instances, int count, Value turn)
{
    Kernel *kernel = lowering->kernel;
    const Task *task = carry->task;
    int run;
    Scanner scanner = scanner_for(lowering, task->join, count, &run);
    bool loops = carry->variable.fields[0] != NONE, alone = scanner.threads == 1;
    Prefix running = ABSENT, *before = NEW(lowering->job, Prefix, count);
    Tuple *scanned = NEW(lowering->job, Tuple, count), *totals = NEW(lowering->job, Tuple, count);
    for (int k = 0; k < count * task->source_count; k++)
        scanned[k % count].fields[k / count] = evaluate(lowering, &instances[k % count], task->sources[k / count]);
    if (loops)
        running = (Prefix){read_tuple(kernel, carry->variable),
                           kernel_apply(kernel, LESS, index_constant(lowering, 0), turn)};
    Prefix own = ABSENT;
    for (int i = 0; i < count; i++) {
        own = i % run ? own : ABSENT;
        scanned[i] = scan_own(&scanner, scanned[i], alone ? &running : &own);
        totals[i / run] = own.tuple;
    }
    if (!alone)
        scan_threads(&scanner, totals, before, count / run, loops || lowering->schedule->tiled);
    for (int i = 0; i < count; i++) {
        if (!alone)
            scanned[i] = after(&scanner, extended(&scanner, running, before[i / run]), scanned[i]);
        if (!alone && (i + 1) % run == 0)
            running = always(&scanner, after(&scanner, running, totals[i / run]));
        for (int field = 0; field < task->source_count; field++)
            if (task->fields[field])
                values_of(lowering,
                          &instances[i])[item_number(lowering, task->fields[field]->node, lowering->element)] =
                    scanned[i].fields[field];
    }
    for (int field = 0; loops && field < task->source_count; field++)
        ORDERED(kernel, OP_ASSIGN, VOID, carry->variable.fields[field], running.tuple.fields[field]);
}
