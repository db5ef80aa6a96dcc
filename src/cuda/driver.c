#include "cuda/driver.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const Symbol SYMBOLS[] = {
    SYMBOL(Driver, cuInit),
    SYMBOL(Driver, cuDriverGetVersion),
    SYMBOL(Driver, cuGetErrorString),
    SYMBOL(Driver, cuDeviceGetCount),
    SYMBOL(Driver, cuDeviceGetName),
    SYMBOL(Driver, cuDeviceGetAttribute),
    SYMBOL(Driver, cuDevicePrimaryCtxRetain),
    SYMBOL(Driver, cuCtxGetCurrent),
    SYMBOL(Driver, cuCtxGetDevice),
    SYMBOL(Driver, cuCtxPushCurrent_v2),
    SYMBOL(Driver, cuCtxPopCurrent_v2),
    SYMBOL(Driver, cuLibraryLoadData),
    SYMBOL(Driver, cuLibraryGetKernel),
    SYMBOL(Driver, cuLibraryUnload),
    SYMBOL(Driver, cuKernelSetAttribute),
    SYMBOL(Driver, cuLaunchKernelEx),
    SYMBOL(Driver, cuMemPoolCreate),
    SYMBOL(Driver, cuMemPoolSetAttribute),
    SYMBOL(Driver, cuMemAllocFromPoolAsync),
    SYMBOL(Driver, cuMemFreeAsync),
    SYMBOL(Driver, cuMemcpyAsync),
    SYMBOL(Driver, cuMemHostAlloc),
    SYMBOL(Driver, cuStreamSynchronize),
    SYMBOL(Driver, cuThreadExchangeStreamCaptureMode),
    SYMBOL(Driver, cuStreamCreate),
    SYMBOL(Driver, cuStreamDestroy_v2),
    SYMBOL(Driver, cuStreamIsCapturing),
    SYMBOL(Driver, cuStreamBeginCapture_v2),
    SYMBOL(Driver, cuStreamEndCapture),
    SYMBOL(Driver, cuGraphInstantiateWithFlags),
    SYMBOL(Driver, cuGraphLaunch),
    SYMBOL(Driver, cuGraphDestroy),
    SYMBOL(Driver, cuGraphExecDestroy),
};

enum { OLDEST_MAJOR = 12, NEWEST_MAJOR = 13 };

static Driver driver;

const char *find_symbols(void *library, const Symbol *symbols, int count, void *functions)
{
    for (int i = 0; i < count; i++) {
        void *address = dlsym(library, symbols[i].name);
        if (!address)
            return symbols[i].name;
        memcpy((char *)functions + symbols[i].offset, (void *)&address, sizeof address);
    }
    return NULL;
}

bz_status cuda_status(int result, const char *doing, bz_error *error)
{
    if (!result)
        return BZ_OK;
    const char *text = NULL;
    driver.cuGetErrorString(result, &text);
    return set_error(error, result == CUDA_OUT_OF_MEMORY ? BZ_NO_MEMORY : BZ_DEVICE, "CUDA cannot %s: %s (error %d)",
                     doing, text ? text : "unknown", result);
}

static void open_driver(void)
{
    const char *chosen = secure_getenv("BRAZE_CUDA_DRIVER");
    void *library = dlopen(chosen ? chosen : "libcuda.so.1", RTLD_LAZY);
    if (!library) {
        set_error(&driver.problem, BZ_DEVICE, "there is no CUDA driver (%s); install NVIDIA's, or use the CPU",
                  dlerror());
        return;
    }
    const char *missing = find_symbols(library, SYMBOLS, LENGTH(SYMBOLS), &driver);
    if (missing)
        set_error(&driver.problem, BZ_DEVICE, "the CUDA driver lacks %s; install one for CUDA 12 or later", missing);
    else if (!cuda_status(driver.cuInit(0), "start", &driver.problem) && !driver.cuDriverGetVersion(&driver.version))
        driver.cuDeviceGetCount(&driver.device_count);
    driver.device_count = driver.device_count < MAX_DEVICES ? driver.device_count : MAX_DEVICES;
}

const Driver *cuda_driver(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, open_driver);
    return &driver;
}

/* A driver runs the code of its own major version and of older ones. One that the process has loaded comes first. */
void *open_toolkit_library(const char *name, const char *variable)
{
    const char *chosen = secure_getenv(variable), *home = secure_getenv("CUDA_HOME");
    if (chosen)
        return dlopen(chosen, RTLD_LAZY);
    void *library = NULL;
    for (int loaded = true; loaded >= 0; loaded--) {
        for (int major = cuda_driver()->version ? cuda_driver()->version / 1000 : NEWEST_MAJOR;
             !library && major >= OLDEST_MAJOR; major--) {
            char path[PATH_MAX];
            snprintf(path, sizeof path, "%s/lib64/%s.so.%d", home ? home : "/usr/local/cuda", name, major);
            library = dlopen(strrchr(path, '/') + 1, RTLD_LAZY | (loaded ? RTLD_NOLOAD : 0));
            library = library || loaded ? library : dlopen(path, RTLD_LAZY);
        }
    }
    return library;
}
