/* Stands in for the CUDA driver: one H100 whose memory is the heap, and whose launches finish before they return.
 * EMULATED_CAPABILITY (80) makes it another card, and EMULATED_MEMORY limits each allocation's bytes. Handles and
 * trailing arguments that mean nothing here are left out of the signatures. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "fibres.h"

enum { INVALID_VALUE = 1, OUT_OF_MEMORY = 2, INVALID_IMAGE = 200, INVALID_CONTEXT = 201, LAUNCH_FAILED = 719 };

static _Thread_local int contexts; /* pushed on this thread */

static long setting(const char *name, long otherwise)
{
    const char *text = getenv(name);
    return text ? strtol(text, NULL, 10) : otherwise;
}

#pragma GCC visibility push(default)

int cuInit(void)
{
    return 0;
}

#define ALWAYS_SUCCEEDS __attribute__((alias("cuInit")))
int cuKernelSetAttribute(void) ALWAYS_SUCCEEDS;
int cuMemPoolSetAttribute(void) ALWAYS_SUCCEEDS;
int cuStreamSynchronize(void) ALWAYS_SUCCEEDS;
int cuThreadExchangeStreamCaptureMode(void) ALWAYS_SUCCEEDS;

/* Nothing can be captured, so every call takes its steps. */
int cuStreamIsCapturing(void)
{
    return INVALID_VALUE;
}

#define ALWAYS_FAILS __attribute__((alias("cuStreamIsCapturing")))
int cuStreamCreate(void) ALWAYS_FAILS;
int cuStreamDestroy_v2(void) ALWAYS_FAILS;
int cuStreamBeginCapture_v2(void) ALWAYS_FAILS;
int cuStreamEndCapture(void) ALWAYS_FAILS;
int cuGraphInstantiateWithFlags(void) ALWAYS_FAILS;
int cuGraphLaunch(void) ALWAYS_FAILS;
int cuGraphDestroy(void) ALWAYS_FAILS;
int cuGraphExecDestroy(void) ALWAYS_FAILS;

int cuDriverGetVersion(int *version)
{
    *version = 13000;
    return 0;
}

int cuGetErrorString(int result, const char **text)
{
    *text = result == LAUNCH_FAILED ? "some threads never reached a barrier" : "refused by the emulator";
    return 0;
}

int cuDeviceGetCount(int *count)
{
    *count = 1;
    return 0;
}

int cuDeviceGetName(char *name, int length)
{
    snprintf(name, (size_t)length, "emulator");
    return 0;
}

int cuDeviceGetAttribute(int *value, int attribute)
{
    int capability = (int)setting("EMULATED_CAPABILITY", 90);
    const int values[] = {[16] = 132,
                          [39] = 2048,
                          [75] = capability / 10,
                          [76] = capability % 10,
                          [97] = (capability == 80   ? 163
                                  : capability == 90 ? 227
                                                     : 99)
                                 << 10,
                          [120] = capability >= 90};
    *value = values[attribute];
    return 0;
}

int cuDevicePrimaryCtxRetain(void **handle)
{
    *handle = (void *)handle;
    return 0;
}

int cuMemPoolCreate(void **handle) __attribute__((alias("cuDevicePrimaryCtxRetain")));

int cuCtxGetCurrent(void **context)
{
    *context = contexts ? &contexts : NULL;
    return 0;
}

int cuCtxGetDevice(int *device)
{
    *device = 0;
    return contexts ? 0 : INVALID_CONTEXT;
}

int cuCtxPushCurrent_v2(void)
{
    contexts++;
    return 0;
}

int cuCtxPopCurrent_v2(void)
{
    contexts--;
    return 0;
}

int cuLibraryLoadData(void **library, const size_t *image)
{
    static _Atomic int loaded;
    char path[64];
    snprintf(path, sizeof path, "/tmp/braze-emulator-%d-%d.so", (int)getpid(), loaded++);
    FILE *file = memcmp(image + 1, "\177ELF", 4) != 0 ? NULL : fopen(path, "wbx");
    if (!file)
        return INVALID_IMAGE;
    fwrite(image + 1, 1, *image, file);
    fclose(file);
    Dl_info self;
    dladdr((void *)&loaded, &self);
    dlopen(self.dli_fname, RTLD_NOW | RTLD_GLOBAL); /* kernels call fibres.c */
    *library = dlopen(path, RTLD_NOW);
    unlink(path);
    if (!*library)
        fprintf(stderr, "%s\n", dlerror());
    return *library ? 0 : INVALID_IMAGE;
}

int cuLibraryGetKernel(void **kernel, void *library, const char *name)
{
    *kernel = library;
    return dlsym(library, name) ? 0 : INVALID_VALUE;
}

int cuLibraryUnload(void *library)
{
    return dlclose(library);
}

/* The start of CUlaunchConfig. */
typedef struct Config {
    unsigned blocks, rows, layers, threads, height, depth, shared_bytes;
} Config;

int cuLaunchKernelEx(const Config *config, void *kernel, void **parameters)
{
    unsigned blocks = config->blocks, threads = config->threads, shared_bytes = config->shared_bytes;
    Grid grid = {NULL, parameters[0], blocks, threads, *(const unsigned *)dlsym(kernel, "cluster_size"), shared_bytes};
    *(void **)&grid.entry = dlsym(kernel, "entry");
    int most_shared;
    cuDeviceGetAttribute(&most_shared, 97);
    if (!contexts || !blocks || blocks % grid.cluster || !threads || threads > 1024 ||
        config->rows * config->layers * config->height * config->depth != 1 || shared_bytes > (unsigned)most_shared)
        return INVALID_VALUE;
    return run_grid(&grid) ? 0 : LAUNCH_FAILED;
}

int cuMemAllocFromPoolAsync(void **memory, size_t bytes)
{
    if (bytes > (size_t)setting("EMULATED_MEMORY", 1L << 32) || posix_memalign(memory, 256, bytes))
        return OUT_OF_MEMORY;
    memset(*memory, 0xff, bytes);
    return 0;
}

int cuMemHostAlloc(void **memory, size_t bytes) __attribute__((alias("cuMemAllocFromPoolAsync")));

int cuMemFreeAsync(void *memory)
{
    free(memory);
    return 0;
}

int cuMemcpyAsync(void *to, const void *from, size_t bytes)
{
    memmove(to, from, bytes);
    return 0;
}
