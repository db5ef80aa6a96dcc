/* Prints a sentence's embedding, from the file that embed.py wrote: embed FILE TOKEN... */
#include <stdio.h>
#include <stdlib.h>

#include "braze.h"

enum { MOST_TOKENS = 512 };

int main(int count, char **words)
{
    int64_t tokens[MOST_TOKENS], sizes[] = {1, count - 2};
    if (count < 3 || sizes[1] > MOST_TOKENS) {
        fprintf(stderr, "usage: embed FILE TOKEN..., with %d tokens at most\n", MOST_TOKENS);
        return 2;
    }
    for (int i = 0; i < sizes[1]; i++)
        tokens[i] = strtoll(words[2 + i], NULL, 10);

    bz_error error;
    bz_results *results = NULL;
    bz_executable *model = bz_open(words[1], &error);
    bz_argument input = {BZ_TENSOR, .as.tensor = {tokens, {BZ_CPU, 0}, 2, BZ_INT64, sizes}};
    if (!model || bz_run(model, &(bz_call){&input, 1}, &results, &error)) {
        fprintf(stderr, "embed: %s\n", error.message);
        bz_executable_free(model);
        return 1;
    }
    if (results->warning)
        fprintf(stderr, "embed: %s\n", results->warning);
    const bz_tensor *embedding = &results->items[0].value.as.tensor;
    for (int64_t i = 0; i < embedding->sizes[1]; i++)
        printf("%.8g\n", ((const float *)embedding->data)[i]);
    bz_results_free(results);
    bz_executable_free(model);
    return 0;
}
