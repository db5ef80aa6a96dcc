/* What an executable has beside its program: weights, the first values of its state, and the kernels that were exported
 * with it. Its copies share all that. The state itself is each one's own. */
#pragma once

#include <stdatomic.h>

#include "base/file.h"
#include "base/job.h"

enum { HELD_ALIGNMENT = 256 };

/* A compiled kernel that came with an exported program. */
typedef struct Carried {
    const char *machine;
    uint64_t digest[2]; /* of its source */
    Bytes image;
} Carried;

typedef LIST(Carried) CarriedList;

/* A tensor that calls leave out. */
typedef struct Held {
    bz_tensor tensor; /* row-major, on the host */
    size_t bytes;
    size_t offset; /* on a device: among the weights, or else among the state */
    bool is_state;
} Held;

/* All the weights, or all the state, on one device. */
typedef struct Resident {
    bz_device device;
    char *memory;
} Resident;

typedef struct Cargo {
    Job job; /* owns the rest */
    atomic_int users;
    atomic_bool sealed; /* nothing more can be held */
    CarriedList kernels;
    bool imported;
    LIST(Held) held;   /* for the last argument first */
    size_t bytes[2];   /* of the weights, and of the state */
    const char *notes; /* or NULL */
    Bytes mapping;     /* of the file, where the tensors lie in it */
    LIST(Resident) on_gpus;
} Cargo;

/* NULL if memory ran out. */
Cargo *cargo_create(void);
void cargo_release(Cargo *cargo);
/* Checks a tensor's type and sizes, and gives its bytes. */
size_t held_bytes(Job *job, const bz_tensor *tensor);
/* From the cargo's job. The tensor's data is copied unless it lies in the mapping. */
void cargo_hold(Cargo *cargo, bz_tensor tensor, bool is_state);
/* The held tensors as arguments of a call on this device, the first argument first. With `abstract` they may have no
 * data; else they are put there if they are not yet. */
void cargo_arguments(Job *job, Cargo *cargo, Resident *state, bz_device device, bool abstract, bz_argument *arguments);
/* Queues the copies that fill a device's weights, or state, from the host's. */
bz_status cargo_fill(const Cargo *cargo, Resident resident, bool is_state, void *stream, bz_error *error);
