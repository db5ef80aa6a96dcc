#include "cuda/driver.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"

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

int set_capture_mode(int mode)
{
    driver.cuThreadExchangeStreamCaptureMode(&mode);
    return mode;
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
void *open_toolkit_library(const char *name, int version, const char *variable)
{
    const char *chosen = secure_getenv(variable), *home = secure_getenv("CUDA_HOME");
    if (chosen)
        return dlopen(chosen, RTLD_LAZY);
    char folder[PATH_MAX], file[NAME_MAX];
    snprintf(folder, sizeof folder, "%s/lib64", home ? home : "/usr/local/cuda");
    int newest = version ? version : cuda_driver()->version ? cuda_driver()->version / 1000 : NEWEST_MAJOR;
    void *library = NULL;
    for (int loaded = true; loaded >= 0; loaded--) {
        for (int major = newest; !library && major >= (version ? version : OLDEST_MAJOR); major--) {
            snprintf(file, sizeof file, "%s.so.%d", name, major);
            library = loaded ? dlopen(file, RTLD_LAZY | RTLD_NOLOAD) : open_library(file, folder);
        }
    }
    return library;
}
