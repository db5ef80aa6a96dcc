/* The part of the CUDA driver's API (12.0 and later) that Braze calls. Handles are `void *`, and each function returns
 * a CUresult. */
#pragma once

#include "base/job.h"

enum { CUDA_OUT_OF_MEMORY = 2, MAX_DEVICES = 64 };

/* CUdevice_attribute */
enum {
    MULTIPROCESSORS = 16,
    THREADS_PER_MULTIPROCESSOR = 39,
    MAJOR_CAPABILITY = 75,
    MINOR_CAPABILITY = 76,
    MOST_SHARED_MEMORY = 97,
    CLUSTER_LAUNCH = 120
};

enum {
    DYNAMIC_SHARED_BYTES = 8,         /* CUfunction_attribute */
    WIDE_CLUSTER_ALLOWED = 14,        /* likewise */
    STREAM_SERIALIZATION_RELAXED = 6, /* CUlaunchAttributeID: programmatic dependent launch */
    RELEASE_THRESHOLD = 4,            /* CUmemPool_attribute */
    RELAXED_CAPTURE = 2,              /* CUstreamCaptureMode */
    NON_BLOCKING = 1,                 /* CUstream_flags */
    PORTABLE_AND_MAPPED = 3           /* cuMemHostAlloc */
};

/* CUmemPoolProps */
typedef struct PoolProperties {
    int allocation_type, handle_types, location_type, device;
    char reserved[72];
} PoolProperties;

/* CUlaunchAttribute */
typedef struct LaunchAttribute {
    int id;
    union {
        int allowed;
        int64_t room[8];
    } value;
} LaunchAttribute;

/* CUlaunchConfig */
typedef struct LaunchConfig {
    unsigned grid[3], block[3], shared_bytes;
    void *stream;
    const LaunchAttribute *attributes;
    unsigned attribute_count;
} LaunchConfig;

typedef struct Driver {
    int (*cuInit)(unsigned flags);
    int (*cuDriverGetVersion)(int *version);
    int (*cuGetErrorString)(int result, const char **text);
    int (*cuDeviceGetCount)(int *count);
    int (*cuDeviceGetName)(char *name, int length, int device);
    int (*cuDeviceGetAttribute)(int *value, int attribute, int device);
    int (*cuDevicePrimaryCtxRetain)(void **context, int device);
    int (*cuCtxGetCurrent)(void **context);
    int (*cuCtxGetDevice)(int *device);
    int (*cuCtxPushCurrent_v2)(void *context);
    int (*cuCtxPopCurrent_v2)(void **context);
    int (*cuLibraryLoadData)(void **library, const void *image, int *jit_options, void **jit_values, unsigned jit_count,
                             int *options, void **values, unsigned count);
    int (*cuLibraryGetKernel)(void **kernel, void *library, const char *name);
    int (*cuLibraryUnload)(void *library);
    int (*cuKernelSetAttribute)(int attribute, int value, void *kernel, int device);
    int (*cuLaunchKernelEx)(const LaunchConfig *config, void *kernel, void **parameters, void **extra);
    int (*cuMemPoolCreate)(void **pool, const PoolProperties *properties);
    int (*cuMemPoolSetAttribute)(void *pool, int attribute, void *value);
    int (*cuMemAllocFromPoolAsync)(void **memory, size_t bytes, void *pool, void *stream);
    int (*cuMemFreeAsync)(void *memory, void *stream);
    int (*cuMemcpyAsync)(void *to, const void *from, size_t bytes, void *stream);
    int (*cuMemHostAlloc)(void **memory, size_t bytes, unsigned flags);
    int (*cuStreamSynchronize)(void *stream);
    int (*cuThreadExchangeStreamCaptureMode)(int *mode);
    int (*cuStreamCreate)(void **stream, unsigned flags);
    int (*cuStreamDestroy_v2)(void *stream);
    int (*cuStreamIsCapturing)(void *stream, int *status);
    int (*cuStreamBeginCapture_v2)(void *stream, int mode);
    int (*cuStreamEndCapture)(void *stream, void **graph);
    int (*cuGraphInstantiateWithFlags)(void **executable, void *graph, unsigned long long flags);
    int (*cuGraphLaunch)(void *executable, void *stream);
    int (*cuGraphDestroy)(void *graph);
    int (*cuGraphExecDestroy)(void *executable);
    int version, device_count; /* 12040 for 12.4; no devices if `problem` has a status */
    bz_error problem;
} Driver;

/* Opens the driver at the first call. */
const Driver *cuda_driver(void);
/* Describes a CUresult other than success, as the outcome of `doing`. */
bz_status cuda_status(int result, const char *doing, bz_error *error);

/* While a stream is being captured, the driver refuses some calls from every thread, and spoils the capture, unless it
 * is told that they are no part of it. Returns the mode to restore. */
int set_capture_mode(int mode);

/* A function of a shared library, and the member of a struct that takes it. */
typedef struct Symbol {
    const char *name;
    size_t offset;
} Symbol;

#define SYMBOL(Struct, name) {#name, offsetof(Struct, name)}

/* Returns the name of the first that the library lacks, or NULL. */
const char *find_symbols(void *library, const Symbol *symbols, int count, void *functions);
/* One of NVIDIA's, such as "libnvrtc": the path in this variable, or else the newest that the driver can run. `version`
 * is 0 if that is CUDA's own. */
void *open_toolkit_library(const char *name, int version, const char *variable);
