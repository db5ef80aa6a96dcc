/* Numbers byte strings in order of first sight. Every deduplicating constructor is built on this, so the structs used
 * as keys have no padding. Planning spends much of its time here, so the lookup is inline, where a key's size is known.
 */
#pragma once

#include <string.h>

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

static inline uint64_t hash_word(uint64_t hash, uint64_t word)
{
    hash = (hash ^ word) * 0x9e3779b97f4a7c15U;
    return hash ^ (hash >> 32);
}

/* Quick and well mixed; not cryptographic. */
__attribute__((always_inline)) static inline uint64_t hash_bytes(const void *bytes, size_t size)
{
    const char *at = bytes;
    uint64_t hash = size, word;
    for (; size >= sizeof word; size -= sizeof word, at += sizeof word) {
        memcpy(&word, at, sizeof word);
        hash = hash_word(hash, word);
    }
    word = 0;
    memcpy(&word, at, size);
    return hash_word(hash, word);
}

/* The slot that holds the key, or the empty one where it belongs. */
__attribute__((always_inline)) static inline int *interner_slot(const Interner *interner, const void *key, size_t size,
                                                                uint32_t hash)
{
    for (uint32_t at = hash;; at++) {
        int *slot = &interner->slots[at & interner->mask];
        if (!*slot)
            return slot;
        const Interned *entry = &interner->entries.items[*slot - 1];
        if (entry->hash == hash && entry->size == size && !memcmp(entry->key, key, size))
            return slot;
    }
}

/* Makes room for more keys. */
void interner_grow(Job *job, Interner *interner);

/* The number of `key`. A new key is copied, and gets the count of those before it. */
__attribute__((always_inline)) static inline int intern(Job *job, Interner *interner, const void *key, size_t size)
{
    if (interner->entries.count == interner->entries.capacity)
        interner_grow(job, interner);
    uint32_t hash = (uint32_t)hash_bytes(key, size);
    int *slot = interner_slot(interner, key, size, hash);
    if (!*slot) {
        interner->entries.items[interner->entries.count] =
            (Interned){job_copy(job, key, size, 1), (uint32_t)size, hash};
        *slot = ++interner->entries.count;
    }
    return *slot - 1;
}

/* NONE if the key is new. */
int intern_find(const Interner *interner, const void *key, size_t size);

static inline const void *interned(const Interner *interner, int number)
{
    return interner->entries.items[number].key;
}
