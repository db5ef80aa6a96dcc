/* Random words. Lanes that share a Philox block take it from one computation. */
#include "lower/lowering.h"

/* Where each lane's word lies among consecutive blocks, with `blocks` of them from each subsequence. False if the
 * lanes need more than four vectors of words. */
static bool word_pattern(const Address *subsequence, const Address *block, const Address *word, int64_t blocks,
                         Table *picks)
{
    if (word->lanes < 4 || subsequence->varying != NONE || block->varying != NONE || word->varying != NONE ||
        word->base != NONE)
        return false;
    bool differ = false;
    for (int i = 0; i < word->lanes; i++) {
        int64_t pick =
            4 * (subsequence->table.at[i] * blocks + block->table.at[i]) + word->table.at[i] + word->constant;
        if (pick >= 4 * (int64_t)word->lanes)
            return false;
        picks->at[i] = (int16_t)pick;
        differ = differ || pick != picks->at[0];
    }
    return differ;
}

Value random_value(Lowering *lowering, const Instance *instance, const Item *item, const Value *operands)
{
    Kernel *kernel = lowering->kernel;
    AffineId digits[3];
    affine_divide(lowering->indices, item->index, graph_node(lowering->graph, item->node)->detail, &digits[0],
                  &digits[1]);
    affine_divide(lowering->indices, digits[1], 4, &digits[1], &digits[2]);
    Address subsequence = address_of(lowering, instance, digits[0]), block = address_of(lowering, instance, digits[1]),
            word = address_of(lowering, instance, digits[2]);
    Value seed = kernel_convert(kernel, operands[0], WORD), counter = kernel_convert(kernel, operands[1], WORD);
    int64_t blocks = ceil_power_of_two(address_reach(&block) + 1);
    Table picks = {0};
    if (!word_pattern(&subsequence, &block, &word, blocks, &picks)) {
        Value lanes[3] = {address_lanes(lowering, &block)};
        lanes[1] = address_lanes(lowering, &subsequence);
        lanes[2] = address_lanes(lowering, &word);
        return PURE(kernel, OP_PHILOX_WORD, I32, 0, 0, seed, counter, lanes[0], lanes[1], lanes[2]);
    }
    Value picked = NONE;
    for (int i = 0, lanes = instance->lanes; i <= address_reach(&(Address){.lanes = lanes, .table = picks}) / lanes;
         i++) {
        int64_t skipped = i * lanes / 4;
        Value first_block =
            kernel_apply(kernel, ADD, address_start(lowering, &block), index_constant(lowering, skipped % blocks));
        Value first = kernel_apply(kernel, ADD, address_start(lowering, &subsequence),
                                   index_constant(lowering, skipped / blocks));
        Value words = kernel_add(kernel, (Instruction){OP_PHILOX, I32, .lanes = lanes},
                                 (Value[]){seed, counter, first_block, first, index_constant(lowering, blocks), NONE});
        Table merged = {0};
        for (int lane = 0; lane < lanes; lane++)
            merged.at[lane] = (int16_t)(picks.at[lane] / lanes == i ? picks.at[lane] % lanes + (i ? lanes : 0) : lane);
        picked = kernel_shuffle(kernel, i ? picked : words, words, &merged, lanes);
    }
    return picked;
}
