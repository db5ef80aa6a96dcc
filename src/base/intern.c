#include "base/intern.h"

enum { FIRST_CAPACITY = 32, GROWTH = 4 };

/* There are twice as many slots as there is room for keys. */
void interner_grow(Job *job, Interner *interner)
{
    int count = interner->entries.count;
    if (count > INT32_MAX / 2 / GROWTH)
        fail(job, BZ_NO_MEMORY, "out of memory");
    int capacity = count ? count * GROWTH : FIRST_CAPACITY, *slots = NEW(job, int, 2L * capacity);
    uint32_t mask = 2U * (uint32_t)capacity - 1;
    Interned *entries = NEW(job, Interned, capacity);
    for (int i = 0; i < count; i++) {
        uint32_t at = (entries[i] = interner->entries.items[i]).hash;
        while (slots[at & mask])
            at++;
        slots[at & mask] = i + 1;
    }
    *interner = (Interner){{entries, count, capacity}, slots, mask};
}

int intern_find(const Interner *interner, const void *key, size_t size)
{
    return interner->slots ? *interner_slot(interner, key, size, (uint32_t)hash_bytes(key, size)) - 1 : NONE;
}
