#include "base/job.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ALIGNMENT = 16, SMALLEST_CHUNK = 1024 };

typedef struct Chunk {
    struct Chunk *next;
    _Alignas(ALIGNMENT) char bytes[];
} Chunk;

void job_start(Job *job, char *memory, size_t size)
{
    job->chunks = NULL;
    job->cursor = memory;
    job->limit = memory + size;
    job->reserved = size;
    job->escape = NULL;
    job->error.status = BZ_OK;
    job->error.message[0] = 0;
}

bz_status job_run(Job *job, void (*work)(Job *job, void *context), void *context)
{
    jmp_buf escape;
    jmp_buf *outer = job->escape;
    job->escape = &escape;
    job->error.status = BZ_OK;
    if (!setjmp(escape))
        work(job, context);
    job->escape = outer;
    return job->error.status;
}

void job_free(Job *job)
{
    while (job->chunks) {
        Chunk *next = job->chunks->next;
        free(job->chunks);
        job->chunks = next;
    }
    job->cursor = job->limit = NULL;
    job->reserved = 0;
}

static void describe(bz_error *error, bz_status status, const char *format, va_list arguments)
{
    /* The arguments may point into the message that this replaces. */
    bz_error fresh = {.status = status};
    vsnprintf(fresh.message, sizeof fresh.message, format, arguments);
    *error = fresh;
}

noreturn void fail(Job *job, bz_status status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    describe(&job->error, status, format, arguments);
    va_end(arguments);
    fail_again(job);
}

noreturn void fail_again(Job *job)
{
    longjmp(*job->escape, 1);
}

bz_status set_error(bz_error *error, bz_status status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    if (error)
        describe(error, status, format, arguments);
    va_end(arguments);
    return status;
}

bz_status copy_error(bz_error *to, const bz_error *from)
{
    if (to && from->status)
        *to = *from;
    return from->status;
}

static void *reserve(Job *job, size_t count, size_t size)
{
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > SIZE_MAX / 4)
        fail(job, BZ_NO_MEMORY, "out of memory");
    bytes = (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    if (!job->cursor || bytes > (size_t)(job->limit - job->cursor)) {
        size_t room = bytes + job->reserved / 2 + SMALLEST_CHUNK;
        Chunk *chunk = malloc(sizeof *chunk + room);
        if (!chunk)
            fail(job, BZ_NO_MEMORY, "out of memory");
        chunk->next = job->chunks;
        job->chunks = chunk;
        job->cursor = chunk->bytes;
        job->limit = chunk->bytes + room;
        job->reserved += room;
    }
    job->cursor += bytes;
    return job->cursor - bytes;
}

void *job_allocate(Job *job, size_t count, size_t size)
{
    return memset(reserve(job, count, size), 0, count * size);
}

void *job_copy(Job *job, const void *from, size_t count, size_t size)
{
    void *to = reserve(job, count, size);
    return count && size ? memcpy(to, from, count * size) : to;
}

char *job_string(Job *job, const char *from, size_t length)
{
    char *to = reserve(job, length + 1, 1);
    to[length] = 0;
    return length ? memcpy(to, from, length) : to;
}

void *list_grow(Job *job, const void *items, int *capacity, size_t size)
{
    if (*capacity > INT_MAX / 2)
        fail(job, BZ_NO_MEMORY, "out of memory");
    int larger = *capacity ? *capacity * 2 : 4;
    void *grown = reserve(job, (size_t)larger, size);
    if (*capacity)
        memcpy(grown, items, (size_t)*capacity * size);
    *capacity = larger;
    return grown;
}
