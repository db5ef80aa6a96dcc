/* Numbers byte strings in order of first sight. Every deduplicating constructor is built on this, so the structs used
 * as keys have no padding. */
#pragma once

#include "base/job.h"

typedef struct Interned {
    const void *key;
    uint32_t size, hash;
} Interned;

typedef struct Interner {
    LIST(Interned) entries;
    int *slots; /* entry + 1, or 0 */
    uint32_t mask;
} Interner;

/* The number of `key`. A new key is copied, and gets the count of those before it. */
int intern(Job *job, Interner *interner, const void *key, size_t size);
/* NONE if the key is new. */
int intern_find(const Interner *interner, const void *key, size_t size);

static inline const void *interned(const Interner *interner, int number)
{
    return interner->entries.items[number].key;
}

/* Quick and well mixed; not cryptographic. */
uint64_t hash_bytes(const void *bytes, size_t size);
