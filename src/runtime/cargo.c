#include "runtime/cargo.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/dtype.h"
#include "base/integer.h"
#include "base/lock.h"

enum { CACHE_LINE_BYTES = 64 };

static const int64_t MOST_BYTES = (int64_t)1 << 46;

Cargo *cargo_create(void)
{
    Cargo *cargo = calloc(1, sizeof *cargo);
    if (cargo)
        atomic_init(&cargo->users, 1);
    return cargo;
}

void cargo_release(Cargo *cargo)
{
    if (!cargo || atomic_fetch_sub(&cargo->users, 1) > 1)
        return;
    for (const Resident *resident = cargo->on_gpus.items; resident < END_OF(cargo->on_gpus); resident++)
        bz_release(resident->device, NULL, resident->memory);
    if (cargo->mapping.data)
        munmap(cargo->mapping.data, cargo->mapping.size);
    job_free(&cargo->job);
    free(cargo);
}

size_t held_bytes(Job *job, const bz_tensor *tensor)
{
    if (dtype_from_external(tensor->dtype) == NO_DTYPE || (unsigned)tensor->rank > BZ_MAX_RANK ||
        (tensor->rank && !tensor->sizes))
        fail(job, BZ_INVALID, "a held tensor needs a known dtype, and up to %d sizes", BZ_MAX_RANK);
    int64_t size = (int64_t)bz_dtype_size(tensor->dtype), count = 1;
    bool empty = false, row_major = true;
    for (int i = tensor->rank - 1; i >= 0; i--) {
        row_major = row_major && (!tensor->strides || tensor->sizes[i] == 1 || tensor->strides[i] == count);
        empty = empty || !tensor->sizes[i];
        if (tensor->sizes[i] < 0 || __builtin_mul_overflow(count, larger(tensor->sizes[i], 1), &count) ||
            count > MOST_BYTES / size)
            fail(job, BZ_INVALID, "a held tensor has a negative size, or is too large");
    }
    if (!empty && (!row_major || tensor->device.type != BZ_CPU))
        fail(job, BZ_INVALID, "a held tensor must be on the CPU, in row-major order");
    return empty ? 0 : (size_t)(count * size);
}

void cargo_hold(Cargo *cargo, bz_tensor tensor, bool is_state)
{
    Job *job = &cargo->job;
    Held held = {tensor, held_bytes(job, &tensor), cargo->bytes[is_state], is_state};
    if (held.bytes && !tensor.data)
        fail(job, BZ_INVALID, "a held tensor has no data");
    char *data = held.bytes ? (char *)tensor.data + tensor.byte_offset : NULL;
    if (data && !cargo->mapping.data) {
        char *copy = NEW(job, char, held.bytes + CACHE_LINE_BYTES);
        data = memcpy(copy + -(uintptr_t)copy % CACHE_LINE_BYTES, data, held.bytes);
    }
    held.tensor = (bz_tensor){data, {BZ_CPU, 0}, tensor.rank, tensor.dtype, COPY(job, tensor.sizes, tensor.rank)};
    PUSH(job, cargo->held, held);
    cargo->bytes[is_state] += (size_t)round_up((int64_t)held.bytes, HELD_ALIGNMENT);
}

bz_status cargo_fill(const Cargo *cargo, Resident resident, bool is_state, void *stream, bz_error *error)
{
    bz_status status = BZ_OK;
    for (const Held *held = cargo->held.items; !status && held < END_OF(cargo->held); held++)
        if (held->is_state == is_state)
            status =
                bz_copy(resident.device, stream, resident.memory + held->offset, held->tensor.data, held->bytes, error);
    return status;
}

typedef struct Arrival {
    Cargo *cargo;
    Resident *state;
    bz_device device;
    bool abstract;
    char *memory[2];
} Arrival;

static bool is_same_device(bz_device a, bz_device b)
{
    return a.type == b.type && a.index == b.index;
}

/* Every stream can use it at once. */
static Resident make_resident(Job *job, const Arrival *arrival, bool is_state)
{
    Resident resident = {arrival->device,
                         bz_allocate(arrival->device, NULL, arrival->cargo->bytes[is_state], &job->error)};
    if (resident.memory && !cargo_fill(arrival->cargo, resident, is_state, NULL, &job->error) &&
        !bz_synchronize(arrival->device, NULL, &job->error))
        return resident;
    bz_release(arrival->device, NULL, resident.memory);
    fail_again(job);
}

static void arrive(Job *job, void *context)
{
    Arrival *arrival = context;
    Cargo *cargo = arrival->cargo;
    for (const Resident *resident = cargo->on_gpus.items; resident < END_OF(cargo->on_gpus); resident++)
        arrival->memory[false] =
            is_same_device(resident->device, arrival->device) ? resident->memory : arrival->memory[false];
    if (arrival->abstract)
        return;
    if (arrival->device.type != BZ_CPU && cargo->bytes[false] && !arrival->memory[false]) {
        PUSH(job, cargo->on_gpus, (Resident){0});
        END_OF(cargo->on_gpus)[-1] = make_resident(job, arrival, false);
        arrival->memory[false] = END_OF(cargo->on_gpus)[-1].memory;
    }
    if (cargo->bytes[true] && !arrival->state->memory)
        *arrival->state = make_resident(job, arrival, true);
    if (cargo->bytes[true] && !is_same_device(arrival->state->device, arrival->device))
        fail(job, BZ_INVALID, "the program's state is on the device of its first call; use a copy for another");
    arrival->memory[true] = arrival->state->memory;
}

void cargo_arguments(Job *job, Cargo *cargo, Resident *state, bz_device device, bool abstract, bz_argument *arguments)
{
    Arrival arrival = {cargo, state, device, abstract};
    lock_take(LOCK_EXECUTABLE, cargo);
    bz_status status = job_run(&cargo->job, arrive, &arrival);
    if (status)
        job->error = cargo->job.error;
    lock_give(LOCK_EXECUTABLE, cargo);
    if (status)
        fail_again(job);
    for (const Held *held = cargo->held.items; held < END_OF(cargo->held); held++) {
        bz_tensor tensor = held->tensor;
        char *memory = arrival.memory[held->is_state];
        tensor.device = device;
        if (held->is_state || device.type != BZ_CPU)
            tensor.data = memory ? memory + held->offset : NULL;
        arguments[END_OF(cargo->held) - 1 - held] = (bz_argument){BZ_TENSOR, .as.tensor = tensor};
    }
}
