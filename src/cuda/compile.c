/* Compiles a kernel with NVRTC. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cuda/cuda.h"
#include "cuda/driver.h"

typedef struct Nvrtc {
    int (*nvrtcVersion)(int *major, int *minor);
    int (*nvrtcGetNumSupportedArchs)(int *count);
    int (*nvrtcGetSupportedArchs)(int *generations);
    int (*nvrtcCreateProgram)(void **program, const char *source, const char *name, int header_count,
                              const char *const *headers, const char *const *header_names);
    int (*nvrtcDestroyProgram)(void **program);
    int (*nvrtcCompileProgram)(void *program, int count, const char *const *options);
    int (*nvrtcGetProgramLogSize)(void *program, size_t *size);
    int (*nvrtcGetProgramLog)(void *program, char *log);
    int (*nvrtcGetCUBINSize)(void *program, size_t *size);
    int (*nvrtcGetCUBIN)(void *program, char *cubin);
    int (*nvrtcGetPTXSize)(void *program, size_t *size);
    int (*nvrtcGetPTX)(void *program, char *ptx);
    int major, minor; /* 0 if it was not found */
} Nvrtc;

static const Symbol SYMBOLS[] = {
    SYMBOL(Nvrtc, nvrtcVersion),
    SYMBOL(Nvrtc, nvrtcCreateProgram),
    SYMBOL(Nvrtc, nvrtcDestroyProgram),
    SYMBOL(Nvrtc, nvrtcCompileProgram),
    SYMBOL(Nvrtc, nvrtcGetProgramLogSize),
    SYMBOL(Nvrtc, nvrtcGetProgramLog),
    SYMBOL(Nvrtc, nvrtcGetCUBINSize),
    SYMBOL(Nvrtc, nvrtcGetCUBIN),
    SYMBOL(Nvrtc, nvrtcGetPTXSize),
    SYMBOL(Nvrtc, nvrtcGetPTX),
    SYMBOL(Nvrtc, nvrtcGetNumSupportedArchs),
    SYMBOL(Nvrtc, nvrtcGetSupportedArchs),
};

enum { MAX_OPTIONS = 8, MAX_GENERATIONS = 128 };

#define NO_NVRTC \
    "NVRTC was not found; install the CUDA toolkit or pip's nvidia-cuda-nvrtc, or set BRAZE_NVRTC to libnvrtc's path"

static Nvrtc nvrtc;

static void open_nvrtc(void)
{
    void *library = open_toolkit_library("libnvrtc", 0, "BRAZE_NVRTC");
    if (library && !find_symbols(library, SYMBOLS, LENGTH(SYMBOLS), &nvrtc))
        nvrtc.nvrtcVersion(&nvrtc.major, &nvrtc.minor);
}

static bool has_nvrtc(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, open_nvrtc);
    return nvrtc.major;
}

void diagnose_nvrtc(Text *report)
{
    if (has_nvrtc())
        text_print(report, "NVRTC: version %d.%d\n", nvrtc.major, nvrtc.minor);
    else
        text_print(report, "NVRTC: " NO_NVRTC "\n");
}

static const char *contraction(const Source *source)
{
    return source->shape.contract ? "--fmad=true" : "--fmad=false";
}

const char *cuda_toolchain(Job *job, const Source *source)
{
    const char *chosen = secure_getenv("BRAZE_NVRTC");
    has_nvrtc();
    return format(job, "%s: %s %d.%d %s", source->machine->name, chosen ? chosen : "nvrtc", nvrtc.major, nvrtc.minor,
                  contraction(source));
}

/* The latest generation that NVRTC knows and the machine has reached. */
static int known_generation(const Machine *machine)
{
    int count = 0, generations[MAX_GENERATIONS], known = 0;
    if (nvrtc.nvrtcGetNumSupportedArchs(&count) || count > MAX_GENERATIONS || nvrtc.nvrtcGetSupportedArchs(generations))
        count = 0;
    for (int i = 0; i < count; i++)
        known = generations[i] <= machine->generation && generations[i] > known ? generations[i] : known;
    return known ? known : machine->generation;
}

static bool fetch(void *program, int (*measure)(void *, size_t *), int (*get)(void *, char *), Bytes *bytes)
{
    bytes->data = measure(program, &bytes->size) ? NULL : calloc(bytes->size + 1, 1);
    return bytes->data && !get(program, bytes->data);
}

bz_status cuda_compile(const Source *source, Bytes *image, bz_error *error)
{
    if (!has_nvrtc())
        return set_error(error, BZ_UNSUPPORTED, NO_NVRTC);
    int generation = known_generation(source->machine);
    /* A card that is newer than NVRTC gets PTX, which its driver compiles. */
    bool portable = source->machine->portable || generation != source->machine->generation;
    char architecture[64];
    snprintf(architecture, sizeof architecture, "--gpu-architecture=%s_%d", portable ? "compute" : "sm", generation);
    const char *options[MAX_OPTIONS] = {architecture, "--std=c++17", contraction(source), "--minimal"};
    bool has_minimal = nvrtc.major > 12 || nvrtc.minor >= 4;
    void *program;
    if (nvrtc.nvrtcCreateProgram(&program, source->text, "kernel.cu", 0, NULL, NULL))
        return set_error(error, BZ_NO_MEMORY, "NVRTC is out of memory");
    bz_status status = BZ_OK;
    Bytes log = {0};
    if (nvrtc.nvrtcCompileProgram(program, 3 + has_minimal, options))
        status = set_error(
            error, BZ_COMPILER, "NVRTC %d.%d failed for %s: %s", nvrtc.major, nvrtc.minor, source->machine->name,
            fetch(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog, &log) ? log.data
                                                                                         : "it gave no reason");
    else if (!fetch(program, portable ? nvrtc.nvrtcGetPTXSize : nvrtc.nvrtcGetCUBINSize,
                    portable ? nvrtc.nvrtcGetPTX : nvrtc.nvrtcGetCUBIN, image))
        status = set_error(error, BZ_NO_MEMORY, "out of memory");
    free(log.data);
    nvrtc.nvrtcDestroyProgram(&program);
    return status;
}
