#include "runtime/generator.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/job.h"

bz_generator *bz_generator_create(uint64_t seed)
{
    bz_generator *generator = malloc(sizeof *generator);
    if (generator)
        *generator = (bz_generator){PTHREAD_MUTEX_INITIALIZER, {seed, 0}};
    return generator;
}

void bz_generator_free(bz_generator *generator)
{
    free(generator);
}

void generator_reserve(bz_generator *generator, uint64_t words, uint64_t *key)
{
    pthread_mutex_lock(&generator->lock);
    memcpy(key, generator->key, sizeof generator->key);
    generator->key[1] += words;
    pthread_mutex_unlock(&generator->lock);
}

void bz_generator_get(bz_generator *generator, uint64_t *seed, uint64_t *offset)
{
    uint64_t key[2];
    generator_reserve(generator, 0, key);
    *seed = key[0];
    *offset = key[1];
}

bz_status bz_generator_set(bz_generator *generator, uint64_t seed, uint64_t offset, bz_error *error)
{
    return bz_generator_load(generator, (uint64_t[]){seed, offset}, sizeof generator->key, error);
}

size_t bz_generator_save(bz_generator *generator, void *state, size_t capacity)
{
    uint64_t key[2];
    generator_reserve(generator, 0, key);
    if (capacity >= sizeof key)
        memcpy(state, key, sizeof key);
    return sizeof key;
}

bz_status bz_generator_load(bz_generator *generator, const void *state, size_t size, bz_error *error)
{
    uint64_t key[2];
    if (size != sizeof key)
        return set_error(error, BZ_INVALID, "a Philox state has %zu bytes, not %zu", sizeof key, size);
    memcpy(key, state, size);
    if (key[1] % 4)
        return set_error(error, BZ_INVALID, "the offset must be a multiple of 4, not %" PRIu64, key[1]);
    pthread_mutex_lock(&generator->lock);
    memcpy(generator->key, key, sizeof key);
    pthread_mutex_unlock(&generator->lock);
    return BZ_OK;
}
