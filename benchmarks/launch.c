/* Prints the microseconds of a repeated bz_run on the GPU, then those of a bare launch of an empty kernel. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "braze.h"

enum { CALLS = 500, ROUNDS = 101 };

static const char GRAPH[] = "graph(%x : Tensor):\n %y : Tensor = aten::mul(%x, %x)\n return (%y)";
static const char PTX[] =
    ".version 7.0\n.target sm_80\n.address_size 64\n.visible .entry empty(.param .u64 a) { ret; }";

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return 1e6 * (double)time.tv_sec + 1e-3 * (double)time.tv_nsec;
}

static int compare(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

#define DRIVER(name, ...) ((int (*)(__VA_ARGS__))dlsym(driver, name))

int main(void)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW), *context, *module, *kernel;
    if (!driver || DRIVER("cuInit", int)(0) || DRIVER("cuDevicePrimaryCtxRetain", void **, int)(&context, 0) ||
        DRIVER("cuCtxSetCurrent", void *)(context) || DRIVER("cuModuleLoadData", void **, const char *)(&module, PTX) ||
        DRIVER("cuModuleGetFunction", void **, void *, const char *)(&kernel, module, "empty"))
        return EXIT_FAILURE;
    int (*launch)(void *, int, int, int, int, int, int, int, void *, void **, void **) =
        dlsym(driver, "cuLaunchKernel");
    bz_device gpu = {BZ_CUDA, 0};
    bz_argument input = {BZ_TENSOR,
                         .as.tensor = {bz_allocate(gpu, NULL, 256, NULL), gpu, 1, BZ_FLOAT32, (int64_t[]){64}}};
    bz_tensor output = input.as.tensor;
    output.data = bz_allocate(gpu, NULL, 256, NULL);
    bz_executable *executable = bz_compile(bz_program_parse(GRAPH, strlen(GRAPH)), NULL, NULL);
    double times[2][ROUNDS];
    int failed = 0;
    for (int round = 0; round < 2 * ROUNDS; round++) {
        double start = now();
        for (int i = 0; i < CALLS; i++)
            failed |= round % 2 ? launch(kernel, 1, 1, 1, 128, 1, 1, 0, NULL, (void *[]){(void *)&output.data}, NULL)
                                : (int)bz_run(executable, &(bz_call){&input, 1, &output, 1}, NULL, NULL);
        times[round % 2][round / 2] = (now() - start) / CALLS;
        bz_synchronize(gpu, NULL, NULL);
    }
    for (int i = 0; i < 2; i++) {
        qsort(times[i], ROUNDS, sizeof(double), compare);
        printf("%.3f\n", times[i][ROUNDS / 2]);
    }
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
