/* The CPU target: vector C, built by the system's compiler and run on OpenMP's threads. */
#pragma once

#include "plan/target.h"

enum {
    CACHE_LINE = 64,
    FOLLOWED_STREAMS = 16 /* that a core fetches ahead by itself */
};

extern const Target CPU_TARGET;
extern const Heuristics CPU_HEURISTICS;
extern const Costs CPU_COSTS;

/* Whether a reduction runs down the columns of small dense matrices, one after another. Those can be fetched ahead. */
bool lies_in_slabs(const Map *kept, const Map *reduced);

/* A register of the widest value. */
static inline int full_lanes(const Profile *profile)
{
    return (int)larger(profile->machine->vector_bytes / profile->widest, 4);
}

void schedule_product_tiles(const Profile *profile, Schedule *schedule);

const char *cpu_print(const Kernel *kernel, const Machine *machine);
const char *cpu_toolchain(Job *job, const Source *source);
bz_status cpu_compile(const Source *source, Bytes *image, bz_error *error);
/* glibc's libmvec, or NULL. Kernels find its functions once this was called, whatever their compiler linked with. */
void *cpu_vector_math(void);
/* BRAZE_CC, or else cc. */
const char *cpu_compiler(void);

/* What a kernel is, once it is loaded. */
typedef void (*Blocks)(const uint64_t *arguments, char *scratch, int64_t first, int64_t end);

typedef struct CpuCode {
    void *library;
    Blocks run;
} CpuCode;

bz_status cpu_launch(const Queue *queue, const Launch *launch, const uint64_t *arguments, bz_error *error);
/* Shares so many blocks among the cores, as a launch does. `time` is as in Launch. */
void run_on_cores(Blocks run, const void *arguments, int64_t blocks, double time);

extern const Provider ONEDNN;
void diagnose_onednn(Text *report);
