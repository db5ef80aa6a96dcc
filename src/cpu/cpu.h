/* The CPU target: vector C, built by the system's compiler and run on OpenMP's threads. */
#pragma once

#include "kernel/target.h"

extern const Target CPU_TARGET;

const char *cpu_print(const Kernel *kernel, const Machine *machine);
const char *cpu_toolchain(Job *job, const Source *source);
bz_status cpu_compile(const Source *source, Bytes *image, bz_error *error);
/* BRAZE_CC, or else cc. */
const char *cpu_compiler(void);
