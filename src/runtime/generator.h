/* A generator's state. */
#pragma once

#include "base/lock.h"
#include "runtime/mtgp.h"

struct bz_generator {
    uint64_t key[2];   /* the seed and the offset */
    MtgpState *states; /* NULL for plain Philox */

    bz_executable *transforms[BZ_CAUCHY + 1]; /* from words to each distribution; made at the first use */
};

/* Gives the seed and the offset, and moves the offset on, in one step. */
void generator_reserve(bz_generator *generator, uint64_t words, uint64_t *key);
