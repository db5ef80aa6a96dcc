/* Philox4x32-10 (Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3", 2011), keyed and
 * counted as cuRAND does. The host and both targets compile this file. */

#define PHILOX_MULTIPLIER_0 0xd2511f53U

#define PHILOX_MULTIPLIER_1 0xcd9e8d57U

#define PHILOX_KEY_STEP_0 0x9e3779b9U

#define PHILOX_KEY_STEP_1 0xbb67ae85U

#define PHILOX_ROUNDS 10

typedef struct {
    uint32_t word[4];
} PhiloxBlock;

#ifndef __CUDA_ARCH__
#define wide_product(x, y) ((uint64_t)(x) * (y))
#else
DEVICE uint64_t wide_product(uint32_t x, uint32_t y) /* in plain C, ptxas adds a zero to each high half */
{
    uint64_t product;
    asm("mul.wide.u32 %0, %1, %2;" : "=l"(product) : "r"(x), "r"(y));
    return product;
}
#endif

DEVICE PhiloxBlock philox(uint64_t seed, uint64_t counter, uint64_t subsequence)
{
    uint32_t key0 = (uint32_t)seed, key1 = (uint32_t)(seed >> 32);
    PhiloxBlock block = {
        {(uint32_t)counter, (uint32_t)(counter >> 32), (uint32_t)subsequence, (uint32_t)(subsequence >> 32)}};
    UNROLL
    for (int round = 0; round < PHILOX_ROUNDS; round++) {
        uint64_t first = wide_product(block.word[0], PHILOX_MULTIPLIER_0);
        uint64_t second = wide_product(block.word[2], PHILOX_MULTIPLIER_1);
        block.word[0] = (uint32_t)(second >> 32) ^ block.word[1] ^ key0;
        block.word[1] = (uint32_t)second;
        block.word[2] = (uint32_t)(first >> 32) ^ block.word[3] ^ key1;
        block.word[3] = (uint32_t)first;
        key0 += PHILOX_KEY_STEP_0;
        key1 += PHILOX_KEY_STEP_1;
    }
    return block;
}

/* The same rounds on LANES / 4 blocks that lie side by side in a vector, so the words come out in the elements' order.
 * A block is two 64-bit halves, and one widening multiply serves both. */
#ifdef REVERSE_FOURS
DEVICE i32 philox_side_by_side(uint64_t seed, pairs blocks)
{
    u32 key = (u32)ALTERNATE(seed & 0xffffffffU, seed >> 32);
    UNROLL
    for (int round = 0; round < PHILOX_ROUNDS; round++) {
        pairs products = multiply_low_halves(blocks, ALTERNATE(PHILOX_MULTIPLIER_0, PHILOX_MULTIPLIER_1));
        blocks = (pairs)REVERSE_FOURS((u32)products) ^ (pairs)key ^ (blocks >> 32);
        key += (u32)ALTERNATE(PHILOX_KEY_STEP_0, PHILOX_KEY_STEP_1);
    }
    return (i32)blocks;
}
#endif
