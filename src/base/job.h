/* A job is one piece of work (a parse, a plan) with the memory that it uses and a way out when it fails.
 *
 * Everything a job allocates lives in its arena and goes at once, so fail() can jump straight back to job_run() and no
 * pass checks for errors. Code that holds another resource (a lock, a file) must not call anything that can fail. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stdnoreturn.h>

#include "braze.h"

typedef struct Job {
    struct Chunk *chunks;
    char *cursor, *limit;
    size_t reserved; /* bytes in all chunks */
    jmp_buf *escape;
    bz_error error;
} Job;

/* Starts a job whose first allocations come from `memory`, which is aligned to 16. */
void job_start(Job *job, char *memory, size_t size);
/* Runs `work`; if it fails, job->error says why. Calls may nest. A zeroed Job is ready for use. */
bz_status job_run(Job *job, void (*work)(Job *job, void *context), void *context);
void job_free(Job *job);

noreturn void fail(Job *job, bz_status status, const char *format, ...) __attribute__((format(printf, 3, 4)));
/* Fails with the error that job->error already holds. */
noreturn void fail_again(Job *job);

/* Describes an error in `error`, which may be NULL, and returns `status`. */
bz_status set_error(bz_error *error, bz_status status, const char *format, ...) __attribute__((format(printf, 3, 4)));
bz_status copy_error(bz_error *to, const bz_error *from);

/* Zeroed memory, aligned to 16. */
void *job_allocate(Job *job, size_t count, size_t size) __attribute__((returns_nonnull));
void *job_copy(Job *job, const void *from, size_t count, size_t size) __attribute__((returns_nonnull));
char *job_string(Job *job, const char *from, size_t length) __attribute__((returns_nonnull));

#define NEW(job, Type, count) ((Type *)job_allocate((job), (size_t)(count), sizeof(Type)))
#define COPY(job, from, count) job_copy((job), (from), (size_t)(count), sizeof *(from))

/* A growing array. Growth leaves the old copy in the arena: a stale pointer may be read, but not written. */
#define LIST(Type)           \
    struct {                 \
        Type *items;         \
        int count, capacity; \
    }

typedef LIST(int) IntList;

void *list_grow(Job *job, const void *items, int *capacity, size_t size) __attribute__((returns_nonnull));

/* The item must not itself add to the list. */
#define PUSH(job, list, ...)                                                                       \
    do {                                                                                           \
        if ((list).count == (list).capacity)                                                       \
            (list).items = list_grow((job), (list).items, &(list).capacity, sizeof *(list).items); \
        (list).items[(list).count] = (__VA_ARGS__);                                                \
        (list).count++;                                                                            \
    } while (0)

/* An empty list's items may be NULL, to which C lets nothing be added. */
#define END_OF(list) ((list).count ? (list).items + (list).count : (list).items)

#define LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))

/* The absent index, in every array. */
enum { NONE = -1 };
