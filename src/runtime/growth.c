/* Calls whose sizes grow by steady steps, as a language model's context does. Schedules see sizes through a few
 * classes, and each new class would wait for the compiler. So at the third such call the plans of later ones are made,
 * at sizes that stand for the classes, and their kernels are compiled together. Each call still gets its own plan's
 * kernels, so no bit depends on this. */
#include <stdlib.h>
#include <string.h>

#include "base/integer.h"
#include "runtime/executable.h"

enum {
    LONGEST_STEP = 8,     /* of the size that grows least; larger ones are no context's */
    OCTAVES = 16,         /* that are prepared at least */
    FINEST = 16,          /* parts of an octave */
    MOST_MADE = 3,        /* times the bytes that a call is given */
    SMALL_CALL = 1 << 16, /* bytes that any call may make */
    MOST_KERNELS = 160,   /* past these, the program has new ones at every size */
};

/* Visits the numbers that shape a call: tensors' sizes and strides, and the ints that decided a shape. */
typedef struct Walk {
    LIST(int64_t) numbers;
    const int64_t *steps; /* if not NULL, each number moves by `times` of its step */
    int64_t times;
} Walk;

static int64_t visit(Job *job, Walk *walk, int64_t number)
{
    int64_t move = 0;
    if (walk->steps && (__builtin_mul_overflow(walk->steps[walk->numbers.count], walk->times, &move) ||
                        __builtin_add_overflow(number, move, &number)))
        fail(job, BZ_INVALID, "the sizes overflow");
    PUSH(job, walk->numbers, number);
    return number;
}

static void visit_tensor(Job *job, Walk *walk, bz_tensor *tensor)
{
    int64_t *sizes = NEW(job, int64_t, tensor->rank), *strides = NEW(job, int64_t, tensor->rank);
    double count = 1, span = 0;
    visit(job, walk, tensor->dtype);
    for (int i = 0; i < tensor->rank; i++) {
        sizes[i] = visit(job, walk, tensor->sizes[i]);
        strides[i] = tensor->strides ? visit(job, walk, tensor->strides[i]) : 0;
        count *= sizes[i] < 0 ? 0x1p60 : (double)larger(sizes[i], 1);
        span += (double)sizes[i] * (double)llabs(strides[i]);
    }
    if (walk->steps && (count > 0x1p40 || span > 0x1p40))
        fail(job, BZ_INVALID, "no memory holds such a tensor");
    tensor->sizes = sizes;
    tensor->strides = tensor->strides ? strides : NULL;
}

static Request visit_request(Job *job, Walk *walk, const Compilation *compilation)
{
    Request request = compilation->request;
    Slot *slots = COPY(job, request.slots, request.slot_count);
    Number *scalars = COPY(job, request.scalars, FIRST_SLOT + 2 * request.slot_count);
    for (int i = 0; i < request.slot_count; i++) {
        bz_argument *argument = COPY(job, slots[i].argument, 1);
        if (argument->kind == BZ_TENSOR)
            visit_tensor(job, walk, &argument->as.tensor);
        else if (argument->kind == BZ_INT && compilation->bound.pinned[i])
            scalars[FIRST_SLOT + 2 * i].integer = argument->as.integer = visit(job, walk, argument->as.integer);
        slots[i].argument = argument;
    }
    request.slots = slots;
    request.scalars = scalars;
    return request;
}

typedef struct Growth {
    bz_executable *executable;
    const Compilation *present;
    const int64_t *numbers;
    int64_t *steps;
    int count, lead;  /* which number is the context's length */
    uint64_t octaves; /* of that, which are yet to be prepared */
    Batch *batch;
    int64_t times; /* steps to the call that is being planned */
    Compilation *later;
    int kernels;
    bool is_over, is_far;
} Growth;

/* Which number is the length, if the call is a step further than the last, as that was than the one before. */
static int find_lead(Growth *growth, int64_t *trend)
{
    int lead = NONE;
    bool steady = true;
    for (int i = 0; i < growth->count; i++) {
        int64_t step = growth->steps[i] = (int64_t)((uint64_t)growth->numbers[i] - (uint64_t)trend[i]);
        steady = steady && step == trend[growth->count + i];
        trend[i] = growth->numbers[i];
        trend[growth->count + i] = step;
        if (step > 0 && step <= LONGEST_STEP && trend[i] > 0 && trend[i] < INT32_MAX &&
            (lead == NONE || step < growth->steps[lead]))
            lead = i;
    }
    return steady ? lead : NONE;
}

/* In the executable's job, and under its lock. */
static void claim_octaves(Job *job, void *context)
{
    Growth *growth = context;
    bz_executable *executable = growth->executable;
    while (executable->trend.count < 2 * growth->count)
        PUSH(job, executable->trend, 0);
    growth->lead = find_lead(growth, executable->trend.items);
    if (growth->lead == NONE)
        return;
    uint64_t kind = hash_bytes(growth->steps, (size_t)growth->count * sizeof *growth->steps);
    for (int i = 0; i < growth->count; i++)
        kind = kind * 0x9e3779b97f4a7c15U + (growth->steps[i] ? 0 : (uint64_t)growth->numbers[i]);
    int first = (int)larger(ceil_log2(growth->numbers[growth->lead] + 1) - 1, 0);
    for (int octave = first; octave < larger(first + 2, OCTAVES); octave++) {
        int known = executable->octaves.entries.count;
        if (intern(job, &executable->octaves, (uint64_t[]){kind, (uint64_t)octave}, 2 * sizeof kind) == known)
            growth->octaves |= (uint64_t)1 << octave;
    }
}

/* A context is data that a call is given. One that makes much more than that, from token ids say, is soon slower than
 * the compiler, and its far lengths may never come. */
static bool outgrows_inputs(const Compilation *later)
{
    double given = 0, made = (double)later->plan->peak;
    const Graph *graph = later->bound.graph;
    for (const Buffer *buffer = graph->buffers.items; buffer < END_OF(graph->buffers); buffer++) {
        given += buffer->kind == BUFFER_INPUT ? (double)buffer->bytes : 0;
        made += buffer->kind == BUFFER_OUTPUT ? (double)buffer->bytes : 0;
    }
    return made > MOST_MADE * given + SMALL_CALL;
}

static void plan_later_call(Job *job, void *context)
{
    Growth *growth = context;
    Compilation *later = growth->later;
    later->plan = NULL;
    later->request = visit_request(job, &(Walk){.steps = growth->steps, growth->times}, growth->present);
    later->request.libraries = &later->libraries;
    later->bound = bind_program(job, &growth->executable->resolved, &later->request);
    /* A program that unrolls over the size has no end of kernels. */
    growth->is_over = graph_size(later->bound.graph) > 4 * graph_size(growth->present->bound.graph) + 64;
    if (growth->is_over)
        return;
    compilation_plan(job, growth->executable, later, false);
    growth->is_far = outgrows_inputs(later);
}

static void add_later_kernels(Job *job, void *context)
{
    Growth *growth = context;
    growth->kernels += batch_add(job, growth->batch, growth->later);
}

/* The program may refuse it. */
static void try_length(Job *job, Growth *growth, int64_t length)
{
    growth->times = (length - growth->numbers[growth->lead]) / growth->steps[growth->lead];
    growth->later = COPY(job, growth->present, 1);
    Job own = {0};
    bool failed = !job_run(&own, plan_later_call, growth) && !growth->is_over && !growth->is_far &&
                  job_run(job, add_later_kernels, growth);
    job_free(&own);
    if (failed)
        fail_again(job);
}

/* Choices turn at simple fractions of a power of two, and depend on what divides a size. An octave is cut more finely
 * for as long as that finds kernels. */
static void try_octave(Job *job, Growth *growth, int64_t low)
{
    static const int OFFSETS[] = {-1, 0, 2, 4};
    int known = NONE;
    for (int64_t step = low; step >= larger(low / FINEST, 1) && (growth->kernels > known || 2 * step == low);
         step /= 2) {
        known = growth->kernels;
        for (int64_t length = step == low ? low : low + step; length < 2 * low; length += 2 * step)
            for (int i = 0; i < LENGTH(OFFSETS) && !growth->is_over && growth->kernels < MOST_KERNELS; i++)
                try_length(job, growth, length + OFFSETS[i]);
    }
}

void prepare_for_growth(Job *job, bz_executable *executable, const Compilation *compilation, const Queue *queue)
{
    Walk walk = {0};
    visit_request(job, &walk, compilation);
    Growth growth = {executable, compilation, walk.numbers.items, NEW(job, int64_t, walk.numbers.count),
                     walk.numbers.count};
    lock_take(LOCK_EXECUTABLE, executable);
    job_run(&executable->job, claim_octaves, &growth);
    lock_give(LOCK_EXECUTABLE, executable);
    if (!growth.octaves)
        return;
    growth.batch = batch_start(job, executable, compilation->target, queue);
    for (int octave = 0; growth.octaves >> octave && !growth.is_far; octave++)
        if (growth.octaves >> octave & 1)
            try_octave(job, &growth, (int64_t)1 << octave);
    if (!growth.is_over)
        batch_load(growth.batch);
}
