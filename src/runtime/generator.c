/* A saved state is MTGP32's states, if the generator has them, then the seed and the offset. */
#include "runtime/generator.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/job.h"

enum { STATES_BYTES = MTGP_STATES * sizeof(MtgpState), SEED_BYTES = sizeof(uint64_t), KEY_BYTES = 2 * SEED_BYTES };

static void mtgp_seed(MtgpState *states, uint64_t seed)
{
    for (uint32_t number = 0; number < MTGP_STATES; number++) {
        const uint32_t *columns = MTGP_PARAMETERS[number].recurrence;
        uint32_t hidden = columns[2] ^ columns[3] << 16, sum = hidden + (hidden >> 16),
                 filler = (sum + (sum >> 8)) % 256 * 0x01010101U;
        uint32_t *ring = states[number].ring;
        states[number] = (MtgpState){{(uint32_t)(seed ^ seed >> 32) + number + 1}, .parameters = number};
        for (uint32_t i = 1; i < MTGP_WORDS; i++)
            ring[i] = (i == 1 ? hidden : filler) ^ (1812433253U * (ring[i - 1] ^ ring[i - 1] >> 30) + i);
    }
}

bz_generator *bz_generator_create(uint64_t seed)
{
    bz_generator *generator = malloc(sizeof *generator);
    if (generator)
        *generator = (bz_generator){{seed, 0}};
    return generator;
}

bz_generator *bz_generator_create_mtgp32(uint64_t seed)
{
    bz_generator *generator = bz_generator_create(seed);
    if (!generator || !(generator->states = malloc(STATES_BYTES))) {
        free(generator);
        return NULL;
    }
    mtgp_seed(generator->states, seed);
    return generator;
}

void bz_generator_free(bz_generator *generator)
{
    if (!generator)
        return;
    for (int i = 0; i < LENGTH(generator->transforms); i++)
        bz_executable_free(generator->transforms[i]);
    free(generator->states);
    free(generator);
}

void generator_reserve(bz_generator *generator, uint64_t words, uint64_t *key)
{
    lock_take(LOCK_GENERATOR, generator);
    memcpy(key, generator->key, KEY_BYTES);
    generator->key[1] += words;
    lock_give(LOCK_GENERATOR, generator);
}

void bz_generator_get(bz_generator *generator, uint64_t *seed, uint64_t *offset)
{
    uint64_t key[2];
    generator_reserve(generator, 0, key);
    *seed = key[0];
    *offset = key[1];
}

static bz_status check_offset(uint64_t offset, bz_error *error)
{
    return offset % 4 ? set_error(error, BZ_INVALID, "the offset must be a multiple of 4, not %" PRIu64, offset)
                      : BZ_OK;
}

bz_status bz_generator_set(bz_generator *generator, uint64_t seed, uint64_t offset, bz_error *error)
{
    if (check_offset(offset, error))
        return BZ_INVALID;
    lock_take(LOCK_GENERATOR, generator);
    if (generator->states && seed != generator->key[0])
        mtgp_seed(generator->states, seed);
    generator->key[0] = seed;
    generator->key[1] = offset;
    lock_give(LOCK_GENERATOR, generator);
    return BZ_OK;
}

size_t bz_generator_save(bz_generator *generator, void *state, size_t capacity)
{
    size_t before = generator->states ? STATES_BYTES : 0;
    if (capacity < before + KEY_BYTES)
        return before + KEY_BYTES;
    lock_take(LOCK_GENERATOR, generator);
    if (generator->states)
        memcpy(state, generator->states, before);
    memcpy((char *)state + before, generator->key, KEY_BYTES);
    lock_give(LOCK_GENERATOR, generator);
    return before + KEY_BYTES;
}

static bz_status check_states(const char *bytes, bz_error *error)
{
    for (int i = 0; i < MTGP_STATES; i++) {
        MtgpState state;
        memcpy(&state, bytes + i * sizeof state, sizeof state);
        if (state.position >= MTGP_RING || state.parameters >= MTGP_STATES)
            return set_error(error, BZ_INVALID, "MTGP32 state %d has its %s out of range", i,
                             state.position >= MTGP_RING ? "position" : "parameter set");
    }
    return BZ_OK;
}

bz_status bz_generator_load(bz_generator *generator, const void *state, size_t size, bz_error *error)
{
    size_t before = generator->states ? STATES_BYTES : 0;
    uint64_t key[2] = {0};
    if (size != before + KEY_BYTES && !(before && size == before + SEED_BYTES))
        return set_error(error, BZ_INVALID, "a%s state has %zu bytes, not %zu", before ? "n MTGP32" : " Philox",
                         before + KEY_BYTES, size);
    memcpy(key, (const char *)state + before, size - before);
    if (check_offset(key[1], error) || (before && check_states(state, error)))
        return BZ_INVALID;
    lock_take(LOCK_GENERATOR, generator);
    for (int i = 0; generator->states && i < MTGP_STATES; i++) {
        memcpy(&generator->states[i], (const char *)state + i * sizeof(MtgpState), sizeof(MtgpState));
        generator->states[i].unused = 0;
    }
    memcpy(generator->key, key, KEY_BYTES);
    lock_give(LOCK_GENERATOR, generator);
    return BZ_OK;
}
