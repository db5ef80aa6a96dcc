/* braze bench. The three contestants take turns, each in a batch of back-to-back calls, and the median batch counts. */
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "cli.h"

enum { ROUNDS = 9, KEPT_BLOCKS = 64 };

static const double BATCH_SECONDS = 0.02;

/* Keeps released blocks, so that no contestant is timed on page faults. */
typedef struct Pool {
    struct {
        void *memory;
        size_t bytes;
        bool free;
    } blocks[KEPT_BLOCKS];
    int count;
} Pool;

static void *take(void *context, const bz_allocation *wanted)
{
    Pool *pool = context;
    for (int i = 0; i < pool->count; i++) {
        if (pool->blocks[i].free && pool->blocks[i].bytes == wanted->bytes) {
            pool->blocks[i].free = false;
            return pool->blocks[i].memory;
        }
    }
    void *memory = bz_allocate(wanted->device, wanted->stream, wanted->bytes, NULL);
    if (memory && pool->count < KEPT_BLOCKS) {
        pool->blocks[pool->count].memory = memory;
        pool->blocks[pool->count++].bytes = wanted->bytes;
    }
    return memory;
}

static void give(void *context, bz_device device, void *stream, void *memory)
{
    Pool *pool = context;
    for (int i = 0; i < pool->count; i++) {
        if (pool->blocks[i].memory == memory) {
            pool->blocks[i].free = true;
            return;
        }
    }
    bz_release(device, stream, memory);
}

typedef struct Contestant {
    const char *name;
    bz_executable *executable; /* NULL for the device's own copy */
    bz_call call;
    int calls;
    double seconds[ROUNDS];
} Contestant;

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

/* Seconds for each call. */
static double time_batch(const Contestant *contestant, int calls)
{
    const bz_call *call = &contestant->call;
    bz_error error = {BZ_OK};
    double start = now();
    for (int i = 0; i < calls && !error.status; i++) {
        if (contestant->executable)
            bz_run(contestant->executable, call, NULL, &error);
        else
            bz_copy(call->device, NULL, call->outputs->data, call->inputs->as.tensor.data, tensor_bytes(call->outputs),
                    &error);
    }
    require(&error);
    bz_synchronize(call->device, NULL, &error);
    require(&error);
    return (now() - start) / calls;
}

static int compare_times(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static size_t argument_bytes(const bz_argument *argument)
{
    size_t bytes = argument->kind == BZ_TENSOR ? tensor_bytes(&argument->as.tensor) : 0;
    for (size_t i = 0; argument->kind == BZ_LIST && i < argument->as.list.count; i++)
        bytes += argument_bytes(&argument->as.list.items[i]);
    return bytes;
}

/* Each input read once, and each result or changed input written once. */
static size_t least_traffic(const Session *session)
{
    bz_error error = {BZ_OK};
    bz_results *results;
    bz_run(session->executable, &session->call, &results, &error);
    require(&error);
    if (results->warning)
        fprintf(stderr, "braze: %s\n", results->warning);
    size_t bytes = 0;
    for (size_t i = 0; i < session->call.input_count; i++)
        bytes += argument_bytes(&session->inputs[i]) * (1 + results->changed[i]);
    for (size_t i = 0; i < results->count; i++)
        bytes += results->items[i].owner == (int32_t)i ? argument_bytes(&results->items[i].value) : 0;
    bz_results_free(results);
    return bytes;
}

/* A call that copies half of the bytes, and so moves them all. */
static bz_call copying_call(bz_device device, size_t bytes)
{
    bz_error error = {BZ_OK};
    int64_t *count = allocate(1, sizeof *count);
    bz_argument *ends = allocate(2, sizeof *ends);
    *count = (int64_t)(bytes + 7) / 8;
    ends[0] = (bz_argument){BZ_TENSOR, .as.tensor = tensor_made_up(&(bz_tensor){NULL, device, 1, BZ_FLOAT32, count})};
    ends[1] = ends[0];
    ends[1].as.tensor.data = bz_allocate(device, NULL, (size_t)*count * 4, &error);
    require(&error);
    return (bz_call){ends, 1, &ends[1].as.tensor, 1, device};
}

static bz_executable *compiled(const bz_program *program, const char *options)
{
    bz_error error = {BZ_OK};
    bz_executable *executable = bz_compile(program, options, &error);
    require(&error);
    return executable;
}

void command_bench(const Command *command)
{
    static const char CLONE[] = "graph(%x : Tensor):\n  %y : Tensor = aten::clone(%x)\n  return (%y)";
    static Pool pool;
    Session session = session_open(command, MADE_UP);
    session.call.allocator = &(bz_allocator){take, give, &pool};
    size_t bytes = least_traffic(&session);
    bz_call copy = copying_call(session.call.device, bytes);
    Contestant all[] = {{"fused", session.executable, session.call},
                        {"op by op",
                         compiled(session.program, printed("unfused %s", command->options ? command->options : "")),
                         session.call},
                        {"copy", compiled(bz_program_parse(CLONE, strlen(CLONE)), NULL), copy},
                        {"copy", NULL, copy}};
    Contestant *end = all + sizeof all / sizeof *all;
    for (Contestant *each = all; each < end; each++) {
        time_batch(each, 1);
        each->calls = 1 + (int)(BATCH_SECONDS / time_batch(each, 3));
    }
    for (int round = 0; round < ROUNDS; round++)
        for (Contestant *each = all; each < end; each++)
            each->seconds[round] = time_batch(each, each->calls);
    for (Contestant *each = all; each < end; each++)
        qsort(each->seconds, ROUNDS, sizeof(double), compare_times);
    if (all[3].seconds[ROUNDS / 2] < all[2].seconds[ROUNDS / 2]) /* the faster of the two copies is the yardstick */
        all[2] = all[3];
    printf("%s, %.1f MB\n%-9s %12s %9s %14s\n", copy.device.type == BZ_CUDA ? "GPU" : "CPU", (double)bytes / 1e6, "",
           "microseconds", "GB/s", "of copy speed");
    for (const Contestant *each = all; each < all + 3; each++) {
        double seconds = each->seconds[ROUNDS / 2];
        printf("%-9s %12.1f %9.1f %13.1f%%\n", each->name, seconds * 1e6, (double)bytes / seconds / 1e9,
               100 * all[2].seconds[ROUNDS / 2] / seconds);
    }
}
