/* Describes the CPU, and loads its kernels. */
#include <dlfcn.h>
#include <errno.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/integer.h"
#include "base/lock.h"
#include "cpu/cpu.h"

enum { HUGE_PAGE = 2 << 20 };

static int newest_generation(void)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
        return 2;
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2"))
        return 1;
#endif
    return 0;
}

static const char *const MACHINE_NAMES[] = {"portable", "avx2", "avx512"};

static bool describe_named(const char *name, Machine *machine)
{
    for (int i = 0; i < LENGTH(MACHINE_NAMES); i++) {
        if (strcmp(name, MACHINE_NAMES[i]) != 0)
            continue;
        *machine = (Machine){.has_vector_unit = true,
                             .has_streaming_store = true,
                             .prefetches_anywhere = true,
                             .branches_cheaply = true,
                             .vector_bytes = 16 << i,
                             .most_lanes = 16,
                             .processors = 16,
                             .cluster = 1,
                             .wide_cluster = 1,
                             .scratch_bytes = 2 << 20,
                             .cache_bytes = 24 << 20, /* most of what a group of cores shares */
                             .shrinkage = 1,
                             .launch_time = 2e4,
                             .instruction_time = 0.15,
                             .generation = i};
        snprintf(machine->name, sizeof machine->name, "%s", name);
        return true;
    }
    return false;
}

static Machine describe(int device)
{
    (void)device;
    const char *cap = getenv("BRAZE_CPU");
    Machine machine;
    if (!cap || !describe_named(cap, &machine) || machine.generation > newest_generation())
        describe_named(MACHINE_NAMES[newest_generation()], &machine);
    return machine;
}

static void diagnose(Text *report)
{
    Machine machine = describe(0);
    Bytes image = {0};
    bz_error error;
    text_print(report, "CPU: %s vectors, %d threads\n", machine.name, omp_get_max_threads());
    bz_status status = cpu_compile(&(Source){"void probe(void) {}\n", "probe", &machine}, &image, &error);
    free(image.data);
    text_print(report, "C compiler: %s\n", status ? error.message : cpu_compiler());
    diagnose_onednn(report);
}

static bz_status enter(Queue *queue, bz_error *error)
{
    (void)queue, (void)error;
    return BZ_OK;
}

static void leave(Queue *queue)
{
    (void)queue;
}

/* The loader takes two files with one path for the same, and descriptors are reused. So the path also spells out the
 * file's inode, in steps that lead nowhere. */
static void *open_unique(int file)
{
    struct stat status;
    if (fstat(file, &status))
        return NULL;
    char path[256], *end = stpcpy(path, "/proc/self/fd/");
    for (ino_t bits = status.st_ino; bits; bits /= 2)
        end = stpcpy(end, bits % 2 ? "./" : "/");
    snprintf(end, 16, "%d", file);
    cpu_vector_math();
    lock_take(LOCK_LOADER, NULL);
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    lock_give(LOCK_LOADER, NULL);
    return library;
}

static void unload(void *loaded)
{
    CpuCode *code = loaded;
    lock_take(LOCK_LOADER, NULL);
    if (code->library)
        dlclose(code->library);
    lock_give(LOCK_LOADER, NULL);
    free(code);
}

/* From memory, so that what runs is what was checked, and no folder has to allow execution. */
static bz_status load(const Queue *queue, const Source *source, Bytes image, void **loaded, bz_error *error)
{
    (void)queue;
    CpuCode *code = calloc(1, sizeof *code);
    if (!code)
        return set_error(error, BZ_NO_MEMORY, "out of memory");
    int file = memfd_create(source->name, MFD_CLOEXEC);
    bool written = file >= 0 && write_all(file, image.data, image.size);
    code->library = written ? open_unique(file) : NULL;
    *(void **)&code->run = code->library ? dlsym(code->library, source->name) : NULL;
    if (!code->run)
        set_error(error, BZ_COMPILER, "cannot load a compiled kernel: %s", written ? dlerror() : strerror(errno));
    if (file >= 0)
        close(file);
    if (!code->run) {
        unload(code);
        return BZ_COMPILER;
    }
    *loaded = code;
    return BZ_OK;
}

/* Huge pages spare a large result nearly all of its page faults, which cost more than computing it. */
static void *allocate(const Queue *queue, size_t bytes, bz_error *error)
{
    (void)queue;
    void *memory;
    bool huge = bytes >= (size_t)2 * HUGE_PAGE;
    if (posix_memalign(&memory, huge ? HUGE_PAGE : CACHE_LINE, bytes ? bytes : 1)) {
        set_error(error, BZ_NO_MEMORY, "out of memory for %zu bytes", bytes);
        return NULL;
    }
    if (huge)
        madvise(memory, bytes, MADV_HUGEPAGE);
    return memory;
}

static void release(const Queue *queue, void *memory)
{
    (void)queue;
    free(memory);
}

static bz_status copy(const Queue *queue, void *to, const void *from, size_t bytes, bz_error *error)
{
    (void)queue, (void)error;
    memmove(to, from, bytes);
    return BZ_OK;
}

static bz_status synchronize(const Queue *queue, bz_error *error)
{
    (void)queue, (void)error;
    return BZ_OK;
}

const Target CPU_TARGET = {BZ_CPU,      &CPU_HEURISTICS, describe, describe_named, cpu_print,   cpu_toolchain,
                           cpu_compile, diagnose,        enter,    leave,          load,        unload,
                           cpu_launch,  allocate,        release,  copy,           synchronize, .libraries = {&ONEDNN}};
