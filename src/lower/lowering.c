#include "lower/lowering.h"

int *cached(Job *job, Cache *cache, int64_t a, int64_t b, int64_t c)
{
    int64_t key[] = {a, b, c};
    int number = intern(job, &cache->keys, key, sizeof key);
    if (number == cache->values.count)
        PUSH(job, cache->values, NONE);
    return &cache->values.items[number];
}

Value index_argument(Lowering *lowering, Purpose purpose, int64_t first, int64_t second, int64_t value)
{
    Value *known = cached(lowering->job, &lowering->arguments, purpose, first, second);
    if (*known == NONE)
        *known = kernel_argument(lowering->kernel, INDEX, 0, 0, (Argument){ARGUMENT_BITS, value});
    return *known;
}

Value index_constant(Lowering *lowering, int64_t value)
{
    return kernel_integer(lowering->kernel, INDEX, value);
}

void renumber(Lowering *lowering, Instance *instance)
{
    instance->number = lowering->values.count;
    PUSH(lowering->job, lowering->values, NULL);
}

Value *values_of(Lowering *lowering, const Instance *instance)
{
    Value **values = &lowering->values.items[instance->number];
    if (!*values) {
        *values = NEW(lowering->job, Value, lowering->items.count);
        for (int i = 0; i < lowering->items.count; i++)
            (*values)[i] = NONE;
    }
    return *values;
}
