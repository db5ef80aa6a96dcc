/* Finds the loaded code for each kernel: in the executable, among those that it was exported with, on disk, or from the
 * compiler. What is missing is compiled in parallel. */
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "base/integer.h"
#include "runtime/bundle.h"
#include "runtime/disk.h"

enum { MAX_COMPILERS = 32 };

typedef struct Miss {
    const void *key;
    size_t key_size;
    Source source;
    const char *disk_key;
    Bytes image;
    void *loaded;
    bz_error error;
} Miss;

struct Batch {
    bz_executable *executable;
    const Target *target;
    const Queue *queue;
    LIST(Miss) misses;
    Interner keys; /* of the misses */
    atomic_int next;
    Bytes *images; /* for compile_images */
};

static void *compile_misses(void *context)
{
    Batch *batch = context;
    for (int i; (i = atomic_fetch_add(&batch->next, 1)) < batch->misses.count;) {
        Miss *miss = &batch->misses.items[i];
        if (!miss->loaded && !miss->image.data && !batch->target->compile(&miss->source, &miss->image, &miss->error))
            disk_write(miss->disk_key, miss->image);
    }
    return NULL;
}

static void compile_in_parallel(Batch *batch, int count)
{
    cpu_set_t cores;
    pthread_t helpers[MAX_COMPILERS];
    int64_t wanted =
        smaller(smaller(count, MAX_COMPILERS), sched_getaffinity(0, sizeof cores, &cores) ? 1 : CPU_COUNT(&cores));
    int started = 0;
    while (started + 1 < wanted && !pthread_create(&helpers[started], NULL, compile_misses, batch))
        started++;
    compile_misses(batch);
    while (started)
        pthread_join(helpers[--started], NULL);
}

/* Cached code that does not load is simply compiled again. */
static void load_misses(Batch *batch)
{
    const Target *target = batch->target;
    int left = 0;
    for (Miss *miss = batch->misses.items; miss < END_OF(batch->misses); miss++) {
        Bytes image = carried_image(batch->executable, target, &miss->source);
        if (image.data)
            target->load(batch->queue, &miss->source, image, &miss->loaded, NULL);
        if (!miss->loaded && disk_read(miss->disk_key, &image)) {
            target->load(batch->queue, &miss->source, image, &miss->loaded, NULL);
            free(image.data);
        }
        left += !miss->loaded;
    }
    compile_in_parallel(batch, left);
    for (Miss *miss = batch->misses.items; miss < END_OF(batch->misses); miss++) {
        if (!miss->loaded && !miss->error.status)
            target->load(batch->queue, &miss->source, miss->image, &miss->loaded, &miss->error);
        free(miss->image.data);
    }
}

/* Hands the loaded code over to the executable, unless another thread was first. */
static void keep_codes(Job *job, void *context)
{
    Batch *batch = context;
    bz_executable *executable = batch->executable;
    for (Miss *miss = batch->misses.items; miss < END_OF(batch->misses); miss++) {
        if (!miss->loaded || intern_find(&executable->code_keys, miss->key, miss->key_size) != NONE)
            continue;
        PUSH(job, executable->codes, (Code){miss->loaded, batch->target});
        executable->codes.count--; /* until the key is in too */
        intern(job, &executable->code_keys, miss->key, miss->key_size);
        executable->codes.count++;
        miss->loaded = NULL;
    }
}

static void *known_code(bz_executable *executable, const Miss *miss)
{
    lock_take(LOCK_EXECUTABLE, executable);
    int number = intern_find(&executable->code_keys, miss->key, miss->key_size);
    void *loaded = number == NONE ? NULL : executable->codes.items[number].loaded;
    lock_give(LOCK_EXECUTABLE, executable);
    return loaded;
}

/* Returns the error of a kernel that could not be had. */
static bz_error settle(Batch *batch)
{
    bz_executable *executable = batch->executable;
    bz_error error = {BZ_OK};
    load_misses(batch);
    lock_take(LOCK_EXECUTABLE, executable);
    job_run(&executable->job, keep_codes, batch);
    copy_error(&error, &executable->job.error);
    lock_give(LOCK_EXECUTABLE, executable);
    for (Miss *miss = batch->misses.items; miss < END_OF(batch->misses); miss++) {
        if (miss->loaded && batch->target->unload)
            batch->target->unload(miss->loaded);
        copy_error(&error, &miss->error);
    }
    return error;
}

static void add_miss(Job *job, Batch *batch, Miss miss)
{
    miss.disk_key = format(job, "%s\n%s", batch->target->toolchain(job, &miss.source), miss.source.text);
    PUSH(job, batch->misses, miss);
}

static Miss miss_of(const Target *target, const Kernel *kernel, const Queue *queue)
{
    Miss miss = {0};
    miss.key = kernel_key(kernel, target->type == BZ_CPU ? NONE : queue->device, &miss.key_size);
    return miss;
}

bool has_code(bz_executable *executable, const Target *target, const Kernel *kernel, const Queue *queue)
{
    Miss miss = miss_of(target, kernel, queue);
    return known_code(executable, &miss);
}

/* A kernel's code, or else NULL and its number among the misses. */
static void *code_or_miss(Job *job, Batch *batch, const Compilation *compilation, Kernel kernel, int *number)
{
    kernel.job = job;
    kernel.name = format(job, "%s", kernel.name);
    Miss miss = miss_of(batch->target, &kernel, batch->queue);
    void *code = known_code(batch->executable, &miss);
    if (!code && (*number = intern(job, &batch->keys, miss.key, miss.key_size)) == batch->misses.count) {
        miss.source = compilation_source(compilation, &kernel);
        add_miss(job, batch, miss);
    }
    return code;
}

Batch *batch_start(Job *job, bz_executable *executable, const Target *target, const Queue *queue)
{
    return COPY(job, (&(Batch){executable, target, queue}), 1);
}

int batch_add(Job *job, Batch *batch, const Compilation *compilation)
{
    int before = batch->misses.count, number;
    for (const Step *step = compilation->plan->steps.items; step < END_OF(compilation->plan->steps); step++)
        if (!step->call)
            code_or_miss(job, batch, compilation, *step->kernel, &number);
    return batch->misses.count - before;
}

void batch_load(Batch *batch)
{
    settle(batch);
}

void **find_codes(Job *job, bz_executable *executable, const Compilation *compilation, const Step *steps, int count,
                  const Queue *queue)
{
    void **codes = NEW(job, void *, count);
    Batch batch = {executable, compilation->target, queue};
    int *which = NEW(job, int, count);
    for (int i = 0; i < count; i++)
        codes[i] = steps[i].call ? NULL : code_or_miss(job, &batch, compilation, *steps[i].kernel, &which[i]);
    if (!batch.misses.count)
        return codes;
    job->error = settle(&batch);
    if (job->error.status == BZ_UNSUPPORTED) {
        job->error.status = BZ_OK;
        return NULL;
    }
    if (job->error.status)
        fail_again(job);
    for (int i = 0; i < count; i++)
        codes[i] = codes[i] || steps[i].call ? codes[i] : known_code(executable, &batch.misses.items[which[i]]);
    return codes;
}

static void fail_on(Job *job, bz_error error)
{
    if (error.status)
        fail(job, error.status == BZ_UNSUPPORTED ? BZ_COMPILER : error.status, "%s", error.message);
}

void *find_code(Job *job, bz_executable *executable, const Source *source, const Target *target, const Queue *queue)
{
    const char *key = format(job, "%s on %d", source->name, queue->device);
    Miss miss = {key, strlen(key), *source};
    if (!known_code(executable, &miss)) {
        Batch batch = {executable, target, queue};
        add_miss(job, &batch, miss);
        fail_on(job, settle(&batch));
    }
    return known_code(executable, &miss);
}

static void copy_images(Job *job, void *context)
{
    const Batch *batch = context;
    for (int i = 0; i < batch->misses.count; i++) {
        const Miss *miss = &batch->misses.items[i];
        fail_on(job, miss->error);
        batch->images[i] = (Bytes){COPY(job, miss->image.data, miss->image.size), miss->image.size};
    }
}

Bytes *compile_images(Job *job, const Target *target, const Source *sources, int count)
{
    Batch batch = {.target = target, .images = NEW(job, Bytes, count)};
    for (int i = 0; i < count; i++)
        add_miss(job, &batch, (Miss){.source = sources[i]});
    for (int i = 0; i < count; i++)
        if (!disk_read(batch.misses.items[i].disk_key, &batch.misses.items[i].image))
            batch.misses.items[i].image = (Bytes){0};
    compile_in_parallel(&batch, count);
    job_run(job, copy_images, &batch);
    for (int i = 0; i < count; i++)
        free(batch.misses.items[i].image.data);
    if (job->error.status)
        fail_again(job);
    return batch.images;
}

void unload_codes(bz_executable *executable)
{
    for (const Code *code = executable->codes.items; code < END_OF(executable->codes); code++)
        if (code->target->unload)
            code->target->unload(code->loaded);
}

size_t bz_kernel_count(bz_executable *executable)
{
    lock_take(LOCK_EXECUTABLE, executable);
    int count = executable->codes.count;
    lock_give(LOCK_EXECUTABLE, executable);
    return (size_t)count;
}
