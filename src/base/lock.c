#include "base/lock.h"

#include <pthread.h>
#include <stdint.h>

enum { STRIPE_BITS = 4, STRIPES = 1 << STRIPE_BITS };

/* Each has a cache line to itself. */
static struct {
    _Alignas(64) pthread_mutex_t mutex;
} locks[LOCK_KINDS * STRIPES];

static pthread_mutex_t *mutex_of(LockKind kind, const void *object)
{
    return &locks[(uint64_t)kind * STRIPES + ((uintptr_t)object * 0x9e3779b97f4a7c15U >> (64 - STRIPE_BITS))].mutex;
}

void lock_take(LockKind kind, const void *object)
{
    pthread_mutex_lock(mutex_of(kind, object));
}

void lock_give(LockKind kind, const void *object)
{
    pthread_mutex_unlock(mutex_of(kind, object));
}

static void take_all(void)
{
    for (int i = 0; i < LOCK_KINDS * STRIPES; i++)
        pthread_mutex_lock(&locks[i].mutex);
}

static void give_all(void)
{
    for (int i = 0; i < LOCK_KINDS * STRIPES; i++)
        pthread_mutex_unlock(&locks[i].mutex);
}

__attribute__((constructor)) static void start_locks(void)
{
    for (int i = 0; i < LOCK_KINDS * STRIPES; i++)
        pthread_mutex_init(&locks[i].mutex, NULL);
    pthread_atfork(take_all, give_all, give_all);
}
