/* The CPU target: vector C, built by the system's compiler and run on OpenMP's threads. */
#pragma once

#include "kernel/target.h"

extern const Target CPU_TARGET;

const char *cpu_print(const Kernel *kernel, const Machine *machine);
const char *cpu_toolchain(Job *job, const Source *source);
bz_status cpu_compile(const Source *source, Bytes *image, bz_error *error);
/* glibc's libmvec, or NULL. Kernels find its functions once this was called, whatever their compiler linked with. */
void *cpu_vector_math(void);
/* BRAZE_CC, or else cc. */
const char *cpu_compiler(void);
