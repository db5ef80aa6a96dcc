/* The option `tune`: times each kernel beside those of its schedule's neighbours, and keeps the quickest. The winner's
 * number goes to the disk cache, under the first kernel's source and the class of its sizes.
 *
 * Trials run on memory of their own, so they touch nothing of the caller's. */
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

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
    const Compilation *compilation;
    const Target *target;
    const Queue *queue;
    Plan *plan;
    int group;
    int count;
    Step steps[NEIGHBOUR_COUNT + 1]; /* the first is the heuristic's */
    Schedule schedules[NEIGHBOUR_COUNT + 1];
    uint8_t numbers[NEIGHBOUR_COUNT + 1];
    void **memory; /* by buffer, and then for faults */
    int winner;
} Trial;

static void lower_last(Job *job, void *context)
{
    (void)job;
    Trial *trial = context;
    Fusion *fusion = &trial->plan->fusion;
    trial->steps[trial->count] = trial->steps[0];
    trial->steps[trial->count].kernel =
        lower_group(fusion, (Part){&fusion->groups.items[trial->group], &trial->schedules[trial->count],
                                   trial->plan->scheduled[trial->group].caching});
    trial->count++;
}

/* A neighbour that needs more of the machine than it has is left out. */
static void enter_neighbour(Job *job, Trial *trial, int number)
{
    const Fusion *fusion = &trial->plan->fusion;
    trial->numbers[trial->count] = (uint8_t)number;
    if (schedule_neighbour(job, fusion->machine, &fusion->groups.items[trial->group].space, trial->schedules, number,
                           &trial->schedules[trial->count]) &&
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
    const Graph *graph = trial->plan->fusion.graph;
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
    const Graph *graph = trial->plan->fusion.graph;
    uint64_t *arguments = NEW(job, uint64_t, kernel->arguments.count);
    for (int i = 0; i < kernel->arguments.count; i++) {
        Argument argument = kernel->arguments.items[i];
        int which = argument.kind == ARGUMENT_FAULT ? graph->buffers.count : (int)argument.value;
        arguments[i] = argument.kind == ARGUMENT_BITS ? (uint64_t)argument.value
                       : argument.kind == ARGUMENT_HOST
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
    void **codes = find_codes(job, trial->executable, trial->compilation, trial->steps, trial->count, trial->queue);
    double launch_time = trial->compilation->machine.launch_time, best = INFINITY;
    int launches = (int)ceil(BATCH_LAUNCHES * launch_time / (trial->steps[0].time + launch_time));
    for (int turn = 0; codes && turn < ROUNDS * trial->count; turn++) {
        int i = turn % trial->count;
        const uint64_t *arguments = arguments_of(job, trial, trial->steps[i].kernel);
        Launch launch = step_launch(&trial->steps[i], codes[i]);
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
    int buffers = trial->plan->fusion.graph->buffers.count + 1;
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

void tune_plan(Job *job, bz_executable *executable, Compilation *compilation, const Queue *queue)
{
    Plan *plan = compilation->plan;
    const Fusion *fusion = &plan->fusion;
    if (!executable->options.tune || executable->cargo->imported || fusion->graph->directions.count)
        return;
    for (Step *step = plan->steps.items; step < END_OF(plan->steps); step++) {
        const Space *space = &fusion->groups.items[step->groups.items[0]].space;
        Schedule *schedule = &plan->scheduled[step->groups.items[0]].schedule;
        if (step->call || step->groups.count > 1 || (fusion->options.batch_invariant && space->kept != NONE))
            continue;
        Trial *trial = NEW(job, Trial, 1);
        *trial = (Trial){executable, compilation, compilation->target, queue, plan, step->groups.items[0], 1,
                         {*step},    {*schedule}, {NEIGHBOUR_COUNT}};
        const char *key =
            format(job, "tuned for %s, %d processors, sizes 2^%d and 2^%d\n%s", compilation->machine.name,
                   compilation->machine.processors, ceil_log2(space->count), ceil_log2(schedule->extents[INNER]),
                   compilation_source(compilation, step->kernel).text);
        Bytes known;
        if (disk_read(key, &known)) {
            int number = known.size ? (uint8_t)*known.data : NEIGHBOUR_COUNT;
            free(known.data);
            if (number < NEIGHBOUR_COUNT)
                enter_neighbour(job, trial, number);
            trial->winner = trial->count - 1;
        } else if (queue) {
            hold_race(job, trial, key);
        }
        *schedule = trial->schedules[trial->winner];
        *step = trial->steps[trial->winner];
    }
}
