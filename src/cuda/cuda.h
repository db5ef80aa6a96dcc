/* The CUDA target. The driver and NVRTC are opened at run time, so Braze builds and loads without either. */
#pragma once

#include "plan/target.h"

extern const Target CUDA_TARGET;

int cuda_device_count(void);

const char *cuda_print(const Kernel *kernel, const Machine *machine);
const char *cuda_toolchain(Job *job, const Source *source);
bz_status cuda_compile(const Source *source, Bytes *image, bz_error *error);
void diagnose_nvrtc(Text *report);

extern const Provider CUBLAS, CUDNN;
void diagnose_cublas(Text *report);
void diagnose_cudnn(Text *report);

extern const Recorder CUDA_GRAPHS;
