/* Runs bias_gelu_dropout.ir, on the GPU if there is one, and checks the result against plain C. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "braze.h"

enum { ROWS = 256, COLUMNS = 1001, COUNT = ROWS * COLUMNS };

static bz_error error;

static void require(bool success)
{
    if (!success) {
        fprintf(stderr, "%s\n", error.message);
        exit(EXIT_FAILURE);
    }
}

static bz_argument upload(bz_device device, const float *values, size_t bytes, int rank, const int64_t *sizes)
{
    void *data = bz_allocate(device, NULL, bytes, &error);
    require(data && !bz_copy(device, NULL, data, values, bytes, &error));
    return (bz_argument){BZ_TENSOR, .as.tensor = {data, device, rank, BZ_FLOAT32, sizes}};
}

int main(int count, char **words)
{
    static char text[4096];
    static float x[COUNT], bias[COLUMNS], y[COUNT];
    FILE *file = count == 2 ? fopen(words[1], "rb") : NULL;
    if (!file) {
        fprintf(stderr, "usage: bias_gelu_dropout examples/bias_gelu_dropout.ir\n");
        return EXIT_FAILURE;
    }
    bz_program *program = bz_program_parse(text, fread(text, 1, sizeof text, file));
    fclose(file);
    bz_executable *executable = bz_compile(program, NULL, &error);
    require(executable);

    for (int i = 0; i < COUNT; i++)
        bias[i % COLUMNS] = (x[i] = 2 * sinf((float)i)) / 2;
    bz_device device = {bz_cuda_device_count() ? BZ_CUDA : BZ_CPU, 0};
    const int64_t sizes[] = {ROWS, COLUMNS};
    bz_argument inputs[] = {upload(device, x, sizeof x, 2, sizes), upload(device, bias, sizeof bias, 1, sizes + 1)};
    bz_call call = {inputs, 2, .random.generator = bz_generator_create(42)};
    bz_results *results;
    require(!bz_run(executable, &call, &results, &error));
    require(!bz_copy(device, NULL, y, results->items[0].value.as.tensor.data, sizeof y, &error) &&
            !bz_synchronize(device, NULL, &error));

    int dropped = 0, wrong = 0;
    for (int i = 0; i < COUNT; i++) {
        double sum = x[i] + bias[i % COLUMNS];
        double gelu = sum / 2 * (1 + tanh(0.7978845608 * (sum + 0.044715 * sum * sum * sum)));
        dropped += y[i] == 0;
        wrong += y[i] != 0 && !(fabs(y[i] - gelu / 0.9) < 1e-5);
    }
    printf("On the %s: %d of %d values wrong, %.1f%% dropped\n", device.type == BZ_CUDA ? "GPU" : "CPU", wrong, COUNT,
           100.0 * dropped / COUNT);

    bz_results_free(results);
    for (int i = 0; i < 2; i++)
        bz_release(device, NULL, inputs[i].as.tensor.data);
    bz_generator_free(call.random.generator);
    bz_executable_free(executable);
    bz_program_free(program);
    return wrong || abs(dropped - COUNT / 10) > COUNT / 200 ? EXIT_FAILURE : EXIT_SUCCESS;
}
