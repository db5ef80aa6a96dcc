/* The library's locks. They belong to the process, not to what they guard, so that a fork can wait for them all: a
 * child then finds nothing half changed, and no lock held by a thread that it does not have. */
#pragma once

/* A thread takes them in this order, and holds one of each kind at most. */
typedef enum LockKind {
    LOCK_GENERATOR,
    LOCK_EXECUTABLE,
    LOCK_LOADER, /* shared libraries, and what is kept for each GPU */
    LOCK_KINDS
} LockKind;

/* `object` may be NULL. Two objects may share a lock. */
void lock_take(LockKind kind, const void *object);
void lock_give(LockKind kind, const void *object);
