/* Continues a text, from the file that generate.py wrote: generate FILE COUNT TEMPERATURE TOKEN... */
#include <stdio.h>
#include <stdlib.h>

#include "braze.h"

enum { POSITIONS = 256, FIRST_TOKEN = 4 };

/* Gives the model `count` tokens from `first` on, and puts its choice after them. */
static bz_status step(bz_executable *model, bz_generator *generator, int64_t *tokens, int64_t first, int64_t count,
                      float temperature, bz_error *error)
{
    int64_t positions[POSITIONS], sizes[] = {1, count};
    for (int i = 0; i < count; i++)
        positions[i] = first + i;
    const bz_device cpu = {BZ_CPU, 0};
    const bz_argument inputs[] = {{BZ_TENSOR, .as.tensor = {tokens + first, cpu, 2, BZ_INT64, sizes}},
                                  {BZ_TENSOR, .as.tensor = {positions, cpu, 1, BZ_INT64, &count}},
                                  {BZ_TENSOR, .as.tensor = {&temperature, cpu, 0, BZ_FLOAT32}}};
    bz_results *results;
    if (bz_run(model, &(bz_call){inputs, 3, .random.generator = generator}, &results, error))
        return error->status;
    if (results->warning)
        fprintf(stderr, "generate: %s\n", results->warning);
    tokens[first + count] = *(const int64_t *)results->items[0].value.as.tensor.data;
    bz_results_free(results);
    return BZ_OK;
}

int main(int count, char **words)
{
    int64_t tokens[POSITIONS] = {0}, length = count - FIRST_TOKEN,
            wanted = length > 0 ? strtoll(words[2], NULL, 10) : 0;
    if (wanted < 1 || wanted > POSITIONS - length) {
        fprintf(stderr, "usage: generate FILE COUNT TEMPERATURE TOKEN..., with %d tokens in all at most\n", POSITIONS);
        return 2;
    }
    for (int i = 0; i < length; i++)
        tokens[i] = strtoll(words[FIRST_TOKEN + i], NULL, 10);

    bz_error error = {BZ_OK};
    bz_executable *model = bz_open(words[1], &error);
    bz_generator *generator = bz_generator_create(0);
    for (int64_t seen = 0; model && wanted--; seen = length++) {
        if (step(model, generator, tokens, seen, length - seen, strtof(words[3], NULL), &error))
            break;
        printf("%lld\n", (long long)tokens[length]);
    }
    if (error.status)
        fprintf(stderr, "generate: %s\n", error.message);
    bz_generator_free(generator);
    bz_executable_free(model);
    return error.status != BZ_OK;
}
