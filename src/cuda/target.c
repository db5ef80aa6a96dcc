/* Describes a GPU, and loads and launches its kernels in the caller's context. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/lock.h"
#include "cuda/cuda.h"
#include "cuda/driver.h"
#include "cuda/heuristics.h"

enum {
    OLDEST_CAPABILITY = 8,
    PORTABLE_CLUSTER = 8,
    WIDE_CLUSTER = 16,
    REPORTS_AT_ONCE = 256, /* a page */
    HOPPER_GROUPS = 8      /* of multiprocessors; a cluster lies within one */
};

/* Never unloaded: nobody can tell whether a stream or a captured graph still holds it. Executables share it instead. */
typedef struct Code {
    void *kernel;
    struct Code *next; /* of the same device */
    size_t size;
    char image[];
} Code;

/* Made at a device's first use, and kept for the life of the process. */
typedef struct Device {
    void *context, *pool;
    Code *codes;
} Device;

static Device devices[MAX_DEVICES];

int cuda_device_count(void)
{
    return cuda_driver()->device_count;
}

static int attribute(int device, int which, int otherwise)
{
    if (device >= 0 && device < cuda_device_count())
        cuda_driver()->cuDeviceGetAttribute(&otherwise, which, device);
    return otherwise;
}

/* "sm_90" for machine code, "compute_90" for PTX. The counts are an H100's. */
static bool describe_named(const char *name, Machine *machine)
{
    bool portable = !strncmp(name, "compute_", 8);
    char *end;
    long generation = portable || !strncmp(name, "sm_", 3) ? strtol(strchr(name, '_') + 1, &end, 10) : 0;
    if (generation < 10L * OLDEST_CAPABILITY || generation > 999 || *end)
        return false;
    int shared_kilobytes = generation == 80 || generation == 87 ? 163 : generation >= 90 && generation < 120 ? 227 : 99;
    *machine = (Machine){.has_threads = true,
                         .aligns_vectors = true,
                         .has_paired_halves = true,
                         .divides_slowly = true,
                         .saturates_int32 = true,
                         .chains_kernels = generation >= 90,
                         .vector_bytes = 16,
                         .most_lanes = MAX_LANES,
                         .processors = 132,
                         .cluster = generation >= 90 ? PORTABLE_CLUSTER : 1,
                         .wide_cluster = generation >= 90 ? PORTABLE_CLUSTER : 1,
                         .scratch_bytes = shared_kilobytes << 10,
                         .cache_bytes = 24 << 20,
                         .resident_threads = 132L * 2048,
                         .shrinkage = 1,
                         .launch_time = 2e6,
                         .instruction_time = 0.1,
                         .generation = (int)generation,
                         .portable = portable};
    snprintf(machine->name, sizeof machine->name, "%s_%ld", portable ? "compute" : "sm", generation);
    return true;
}

static Machine describe(int device)
{
    Machine machine = {0};
    describe_named("sm_90", &machine);
    machine.generation = 10 * attribute(device, MAJOR_CAPABILITY, 9) + attribute(device, MINOR_CAPABILITY, 0);
    machine.chains_kernels = machine.generation >= 90;
    machine.processors = attribute(device, MULTIPROCESSORS, machine.processors);
    machine.cluster = attribute(device, CLUSTER_LAUNCH, true) ? PORTABLE_CLUSTER : 1;
    bool wide =
        machine.generation == 90 && machine.cluster > 1 && machine.processors > HOPPER_GROUPS * (WIDE_CLUSTER - 1);
    machine.wide_cluster = wide ? WIDE_CLUSTER : machine.cluster;
    machine.scratch_bytes = attribute(device, MOST_SHARED_MEMORY, (int)machine.scratch_bytes);
    machine.resident_threads = (int64_t)machine.processors * attribute(device, THREADS_PER_MULTIPROCESSOR, 2048);
    snprintf(machine.name, sizeof machine.name, "sm_%d", machine.generation);
    return machine;
}

static void diagnose(Text *report)
{
    const Driver *driver = cuda_driver();
    if (driver->problem.status)
        text_print(report, "CUDA driver: %s\n", driver->problem.message);
    else
        text_print(report, "CUDA driver: for CUDA %d.%d\n", driver->version / 1000, driver->version % 1000 / 10);
    for (int device = 0; device < driver->device_count; device++) {
        char name[128] = "";
        driver->cuDeviceGetName(name, sizeof name, device);
        Machine machine = describe(device);
        text_print(report, "GPU %d: %s, %s, %d multiprocessors\n", device, name, machine.name, machine.processors);
    }
    diagnose_nvrtc(report);
    diagnose_cublas(report);
    diagnose_cudnn(report);
}

/* A context that the caller has made current on the device is used as it is; else the device's primary one. */
static bz_status enter(Queue *queue, bz_error *error)
{
    const Driver *driver = cuda_driver();
    if (driver->problem.status)
        return copy_error(error, &driver->problem);
    void *context;
    int current;
    if (!driver->cuCtxGetCurrent(&context) && context && !driver->cuCtxGetDevice(&current) && current == queue->device)
        return BZ_OK;
    if (queue->device < 0 || queue->device >= driver->device_count)
        return set_error(error, BZ_DEVICE, "there is no GPU %d; the driver sees %d", queue->device,
                         driver->device_count);
    Device *device = &devices[queue->device];
    lock_take(LOCK_LOADER, NULL);
    int result = device->context ? 0 : driver->cuDevicePrimaryCtxRetain(&device->context, queue->device);
    lock_give(LOCK_LOADER, NULL);
    result = result ? result : driver->cuCtxPushCurrent_v2(device->context);
    queue->entered = !result;
    return cuda_status(result, "make a context current", error);
}

static void leave(Queue *queue)
{
    void *context;
    if (queue->entered)
        cuda_driver()->cuCtxPopCurrent_v2(&context);
    queue->entered = false;
}

static int load_kernel(int device, const Source *source, Bytes image, void **kernel)
{
    const Driver *driver = cuda_driver();
    void *library = NULL;
    int mode = set_capture_mode(RELAXED_CAPTURE);
    int result = driver->cuLibraryLoadData(&library, image.data, NULL, NULL, 0, NULL, NULL, 0);
    result = result ? result : driver->cuLibraryGetKernel(kernel, library, source->name);
    result = result ? result
                    : driver->cuKernelSetAttribute(DYNAMIC_SHARED_BYTES, attribute(device, MOST_SHARED_MEMORY, 0),
                                                   *kernel, device);
    if (!result && source->shape.cluster > PORTABLE_CLUSTER)
        result = driver->cuKernelSetAttribute(WIDE_CLUSTER_ALLOWED, true, *kernel, device);
    if (result && library)
        driver->cuLibraryUnload(library);
    set_capture_mode(mode);
    return result;
}

static bz_status load(const Queue *queue, const Source *source, Bytes image, void **loaded, bz_error *error)
{
    if (attribute(queue->device, MAJOR_CAPABILITY, 0) < OLDEST_CAPABILITY)
        return set_error(error, BZ_DEVICE, "GPU %d is too old: compute capability %d.0 is the least", queue->device,
                         OLDEST_CAPABILITY);
    Code **codes = &devices[queue->device].codes;
    lock_take(LOCK_LOADER, NULL);
    Code *code = *codes;
    while (code && (code->size != image.size || memcmp(code->image, image.data, image.size) != 0))
        code = code->next;
    lock_give(LOCK_LOADER, NULL);
    if ((*loaded = code))
        return BZ_OK;
    if (!(code = malloc(sizeof *code + image.size)))
        return set_error(error, BZ_NO_MEMORY, "out of memory");
    int result = load_kernel(queue->device, source, image, &code->kernel);
    if (result) {
        free(code);
        return cuda_status(result, "load a kernel", error);
    }
    memcpy(code->image, image.data, code->size = image.size);
    lock_take(LOCK_LOADER, NULL);
    code->next = *codes;
    *loaded = *codes = code;
    lock_give(LOCK_LOADER, NULL);
    return BZ_OK;
}

static bz_status launch_kernel(const Queue *queue, const Launch *launch, const uint64_t *arguments, bz_error *error)
{
    const Code *code = launch->code;
    void *parameter = (void *)arguments;
    LaunchAttribute early = {STREAM_SERIALIZATION_RELAXED, .value.allowed = true};
    LaunchConfig config = {{(unsigned)launch->blocks, 1, 1},
                           {(unsigned)launch->shape.threads, 1, 1},
                           (unsigned)launch->scratch_bytes,
                           queue->stream,
                           &early,
                           (unsigned)launch->shape.chained};
    return cuda_status(cuda_driver()->cuLaunchKernelEx(&config, code->kernel, &parameter, NULL), "launch a kernel",
                       error);
}

/* A pool of Braze's own, because the default one gives its memory back at each synchronisation. */
static int create_pool(int device, void **pool)
{
    uint64_t keep = UINT64_MAX;
    int mode = set_capture_mode(RELAXED_CAPTURE);
    int result = cuda_driver()->cuMemPoolCreate(
        pool, &(PoolProperties){.allocation_type = 1, .location_type = 1, .device = device});
    result = result ? result : cuda_driver()->cuMemPoolSetAttribute(*pool, RELEASE_THRESHOLD, &keep);
    set_capture_mode(mode);
    return result;
}

static void *allocate(const Queue *queue, size_t bytes, bz_error *error)
{
    Device *device = &devices[queue->device];
    lock_take(LOCK_LOADER, NULL);
    int result = device->pool ? 0 : create_pool(queue->device, &device->pool);
    lock_give(LOCK_LOADER, NULL);
    void *memory = NULL;
    size_t whole_pieces = ((bytes ? bytes - 1 : 0) | 15) + 1; /* as kernels read them */
    result =
        result ? result : cuda_driver()->cuMemAllocFromPoolAsync(&memory, whole_pieces, device->pool, queue->stream);
    if (result == CUDA_OUT_OF_MEMORY)
        set_error(error, BZ_NO_MEMORY, "GPU %d is out of memory for %zu bytes", queue->device, bytes);
    else
        cuda_status(result, "allocate memory", error);
    return result ? NULL : memory;
}

static void release(const Queue *queue, void *memory)
{
    int mode = set_capture_mode(RELAXED_CAPTURE); /* a collector of garbage may free a model at any time */
    cuda_driver()->cuMemFreeAsync(memory, queue->stream);
    set_capture_mode(mode);
}

static bz_status copy(const Queue *queue, void *to, const void *from, size_t bytes, bz_error *error)
{
    return cuda_status(cuda_driver()->cuMemcpyAsync(to, from, bytes, queue->stream), "copy", error);
}

static bz_status synchronize(const Queue *queue, bz_error *error)
{
    return cuda_status(cuda_driver()->cuStreamSynchronize(queue->stream), "finish its work", error);
}

static FaultReport *shared_report(bz_error *error)
{
    static FaultReport *spare, *end;
    lock_take(LOCK_LOADER, NULL);
    int result = 0;
    if (spare == end) {
        int mode = set_capture_mode(RELAXED_CAPTURE);
        FaultReport *page = NULL;
        result = cuda_driver()->cuMemHostAlloc((void **)&page, REPORTS_AT_ONCE * sizeof *page, PORTABLE_AND_MAPPED);
        set_capture_mode(mode);
        spare = result ? NULL : memset(page, 0, REPORTS_AT_ONCE * sizeof *page);
        end = result ? NULL : page + REPORTS_AT_ONCE;
    }
    FaultReport *report = result ? NULL : spare++;
    lock_give(LOCK_LOADER, NULL);
    cuda_status(result, "allocate host memory", error);
    return report;
}

static const Heuristics HEURISTICS = {&CUDA_COSTS, schedule_elements, schedule_reduction, schedule_ordered,
                                      schedule_product_threads};

const Target CUDA_TARGET = {BZ_CUDA,           &HEURISTICS, describe, describe_named, cuda_print,  cuda_toolchain,
                            cuda_compile,      diagnose,    enter,    leave,          load,        NULL,
                            launch_kernel,     allocate,    release,  copy,           synchronize, shared_report,
                            {&CUBLAS, &CUDNN}, &CUDA_GRAPHS};
