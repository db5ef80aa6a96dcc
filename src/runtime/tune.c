/* The option `tune`: times each kernel beside those of its schedule's neighbours, and keeps the quickest. The winner's
 * number goes to the disk cache, under the first kernel's source and the class of its sizes.
 *
 * Trials run on memory of their own, so they touch nothing of the caller's. */
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/integer.h"
#include "kernel/lower.h"
#include "runtime/disk.h"
#include "runtime/executable.h"

enum {
    ROUNDS = 5,
    BATCH_LAUNCHES = 500, /* a batch lasts about as long as this many launches, which hides the wait at its end */
    FILLING = 0x3c        /* in every byte, an ordinary number of each floating type */
};

static const double CLEAR_WIN = 0.98; /* of the heuristic's time; anything closer may be noise */

typedef struct Trial {
    bz_executable *executable;
    const Target *target;
    const Queue *queue;
    Plan *plan;
    int group;
    Schedule schedules[NEIGHBOUR_COUNT + 1]; /* the first is the heuristic's */
    uint8_t numbers[NEIGHBOUR_COUNT + 1];
    Design design; /* with a kernel for each of them */
    void **memory; /* by buffer, and then for faults */
    int winner;
} Trial;

static void lower_last(Job *job, void *context)
{
    (void)job;
    Trial *trial = context;
    Design *design = &trial->design;
    design->kernels[design->kernel_count] =
        lower_group(trial->plan, trial->group, &trial->schedules[design->kernel_count]);
    design->kernel_count++;
}

/* A neighbour that needs more of the machine than it has is left out. */
static void enter_neighbour(Job *job, Trial *trial, int number)
{
    Schedule *schedule = &trial->schedules[trial->design.kernel_count];
    trial->numbers[trial->design.kernel_count] = (uint8_t)number;
    if (schedule_neighbour(trial->plan, &trial->plan->groups.items[trial->group], number, schedule) &&
        job_run(job, lower_last, trial) == BZ_NO_MEMORY)
        fail_again(job);
    job->error.status = BZ_OK;
}

static void require(Job *job, bz_status status)
{
    if (status)
        fail_again(job);
}

static void *filled_memory(Job *job, Trial *trial, int buffer)
{
    const Graph *graph = trial->plan->graph;
    if (trial->memory[buffer])
        return trial->memory[buffer];
    int64_t bytes = buffer < graph->buffers.count ? graph->buffers.items[buffer].bytes : (int64_t)sizeof(FaultReport),
            seed = smaller(bytes, 4096);
    char *memory = trial->memory[buffer] = trial->target->allocate(trial->queue, (size_t)bytes, &job->error);
    require(job, memory ? BZ_OK : BZ_NO_MEMORY);
    const char *filling = memset(NEW(job, char, seed), FILLING, (size_t)seed);
    require(job, trial->target->copy(trial->queue, memory, filling, (size_t)seed, &job->error));
    for (int64_t done = seed; done < bytes; done *= 2)
        require(job, trial->target->copy(trial->queue, memory + done, memory, (size_t)smaller(done, bytes - done),
                                         &job->error));
    return memory;
}

static const uint64_t *arguments_of(Job *job, Trial *trial, const Kernel *kernel)
{
    const Graph *graph = trial->plan->graph;
    uint64_t *arguments = NEW(job, uint64_t, kernel->arguments.count);
    for (int i = 0; i < kernel->arguments.count; i++) {
        Argument argument = kernel->arguments.items[i];
        int which = argument.kind == ARGUMENT_FAULT ? graph->buffers.count : (int)argument.value;
        arguments[i] = argument.kind == ARGUMENT_BITS ? (uint64_t)argument.value
                       : argument.kind == ARGUMENT_NODE
                           ? number_encode(graph_note(graph, which)->value, DTYPES[graph_dtype(graph, which)].wide)
                           : (uintptr_t)filled_memory(job, trial, which);
    }
    return arguments;
}

static double seconds_once_idle(Job *job, const Trial *trial)
{
    struct timespec time;
    require(job, trial->target->synchronize(trial->queue, &job->error));
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static void race(Job *job, void *context)
{
    Trial *trial = context;
    void **codes = find_codes(job, trial->executable, &trial->design, trial->target, trial->queue);
    double time = group_time(trial->plan, &trial->plan->groups.items[trial->group]),
           launch_time = trial->plan->machine->launch_time;
    double best = INFINITY;
    int launches = (int)ceil(BATCH_LAUNCHES * launch_time / (time + launch_time));
    for (int turn = 0; codes && turn < ROUNDS * trial->design.kernel_count; turn++) {
        int i = turn % trial->design.kernel_count;
        const Kernel *kernel = trial->design.kernels[i];
        const uint64_t *arguments = arguments_of(job, trial, kernel);
        Launch launch = {codes[i], kernel->shape, kernel->blocks, kernel->scratch_bytes, time};
        double start = seconds_once_idle(job, trial);
        for (int k = 0; k < launches; k++)
            require(job, trial->target->launch(trial->queue, &launch, arguments, &job->error));
        double taken = (seconds_once_idle(job, trial) - start) * (i ? 1 : CLEAR_WIN);
        trial->winner = taken < best ? i : trial->winner;
        best = fmin(best, taken);
    }
}

static void hold_race(Job *job, Trial *trial, const char *key)
{
    int buffers = trial->plan->graph->buffers.count + 1;
    for (int number = 0; number < NEIGHBOUR_COUNT; number++)
        enter_neighbour(job, trial, number);
    trial->memory = NEW(job, void *, buffers);
    bz_status status = job_run(job, race, trial);
    for (int i = 0; i < buffers; i++)
        if (trial->memory[i])
            trial->target->release(trial->queue, trial->memory[i]);
    require(job, status);
    disk_write(key, (Bytes){(char *)&trial->numbers[trial->winner], 1});
}

void tune_design(Job *job, bz_executable *executable, Design *design, const Target *target, const Queue *queue)
{
    Plan *plan = design->plan;
    if (!executable->options.tune || executable->imported || plan->graph->directions.count)
        return;
    for (int i = 0; i < plan->groups.count; i++) {
        Group *group = &plan->groups.items[i];
        if (plan->options.batch_invariant && group->space.kept != NONE)
            continue;
        Trial *trial = NEW(job, Trial, 1);
        *trial = (Trial){executable, target, queue, plan, i, {group->schedule}, {NEIGHBOUR_COUNT}, *design};
        trial->design.kernels = NEW(job, Kernel *, NEIGHBOUR_COUNT + 1);
        trial->design.kernels[0] = design->kernels[i];
        trial->design.kernel_count = 1;
        const char *key = format(job, "tuned for %s, %d processors, sizes 2^%d and 2^%d\n%s", design->machine.name,
                                 design->machine.processors, ceil_log2(group->space.count),
                                 ceil_log2(group->schedule.extents[INNER]), design_source(design, target, i).text);
        Bytes known;
        if (disk_read(key, &known)) {
            int number = known.size ? (uint8_t)*known.data : NEIGHBOUR_COUNT;
            free(known.data);
            if (number < NEIGHBOUR_COUNT)
                enter_neighbour(job, trial, number);
            trial->winner = trial->design.kernel_count - 1;
        } else if (queue) {
            hold_race(job, trial, key);
        }
        group->schedule = trial->schedules[trial->winner];
        design->kernels[i] = trial->design.kernels[trial->winner];
    }
}
