#include "base/intern.h"

#include <string.h>

static uint64_t mix(uint64_t hash, uint64_t word)
{
    hash = (hash ^ word) * 0x9e3779b97f4a7c15U;
    return hash ^ (hash >> 32);
}

uint64_t hash_bytes(const void *bytes, size_t size)
{
    const char *at = bytes;
    uint64_t hash = size, word;
    for (; size >= sizeof word; size -= sizeof word, at += sizeof word) {
        memcpy(&word, at, sizeof word);
        hash = mix(hash, word);
    }
    for (word = 0; size; size--)
        word = word << 8 | (unsigned char)*at++;
    return mix(hash, word);
}

/* The slot that holds the key, or the empty one where it belongs. */
static int *probe(const Interner *interner, const void *key, size_t size, uint32_t hash)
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

static void grow(Job *job, Interner *interner)
{
    uint32_t mask = interner->mask ? interner->mask * 4 + 3 : 63;
    int *slots = NEW(job, int, (size_t)mask + 1);
    for (int i = 0; i < interner->entries.count; i++) {
        uint32_t at = interner->entries.items[i].hash;
        while (slots[at & mask])
            at++;
        slots[at & mask] = i + 1;
    }
    interner->slots = slots;
    interner->mask = mask;
}

int intern(Job *job, Interner *interner, const void *key, size_t size)
{
    if ((uint32_t)interner->entries.count >= interner->mask / 2)
        grow(job, interner);
    uint32_t hash = (uint32_t)hash_bytes(key, size);
    int *slot = probe(interner, key, size, hash);
    if (!*slot) {
        PUSH(job, interner->entries, (Interned){job_copy(job, key, size, 1), (uint32_t)size, hash});
        *slot = interner->entries.count;
    }
    return *slot - 1;
}

int intern_find(const Interner *interner, const void *key, size_t size)
{
    return interner->slots ? *probe(interner, key, size, (uint32_t)hash_bytes(key, size)) - 1 : NONE;
}
