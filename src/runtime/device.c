/* The targets, and their memory for callers that have no runtime of their own. */
#include "cpu/cpu.h"
#include "cuda/cuda.h"
#include "runtime/disk.h"
#include "runtime/executable.h"

const Target *target_of(bz_device device)
{
    return device.type == BZ_CPU ? &CPU_TARGET : device.type == BZ_CUDA ? &CUDA_TARGET : NULL;
}

static bz_status enter(bz_device device, Queue *queue, bz_error *error)
{
    return target_of(device) ? target_of(device)->enter(queue, error)
                             : set_error(error, BZ_UNSUPPORTED, "there is no device of type %d", device.type);
}

int bz_cuda_device_count(void)
{
    return cuda_device_count();
}

void *bz_allocate(bz_device device, void *stream, size_t bytes, bz_error *error)
{
    Queue queue = {device.index, stream};
    if (enter(device, &queue, error))
        return NULL;
    void *memory = target_of(device)->allocate(&queue, bytes, error);
    target_of(device)->leave(&queue);
    return memory;
}

void bz_release(bz_device device, void *stream, void *memory)
{
    Queue queue = {device.index, stream};
    if (!memory || enter(device, &queue, NULL))
        return;
    target_of(device)->release(&queue, memory);
    target_of(device)->leave(&queue);
}

bz_status bz_copy(bz_device device, void *stream, void *to, const void *from, size_t bytes, bz_error *error)
{
    Queue queue = {device.index, stream};
    bz_status status = enter(device, &queue, error);
    if (status)
        return status;
    status = bytes ? target_of(device)->copy(&queue, to, from, bytes, error) : BZ_OK;
    target_of(device)->leave(&queue);
    return status;
}

bz_status bz_synchronize(bz_device device, void *stream, bz_error *error)
{
    Queue queue = {device.index, stream};
    bz_status status = enter(device, &queue, error);
    if (status)
        return status;
    status = target_of(device)->synchronize(&queue, error);
    target_of(device)->leave(&queue);
    return status;
}

static void diagnose(Text *report, const void *context)
{
    (void)context;
    text_print(report, "Braze %s\n", BZ_VERSION);
    CPU_TARGET.diagnose(report);
    CUDA_TARGET.diagnose(report);
    disk_report(report, false);
}

char *bz_diagnose(bz_error *error)
{
    return text_from(diagnose, NULL, error);
}

static void report_cache(Text *report, const void *clear)
{
    disk_report(report, *(const bool *)clear);
}

char *bz_cache(bool clear, bz_error *error)
{
    return text_from(report_cache, &clear, error);
}
