/* Describes the CPU, and loads and runs its kernels. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <omp.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/integer.h"
#include "base/lock.h"
#include "cpu/cpu.h"

enum {
    HUGE_PAGE = 2 << 20,
    STACK_SCRATCH = 16 << 10,
    THREAD_TIME = 1 << 16,     /* the least work, in bytes moved, that repays waking a thread */
    PIECE_TIME = 1 << 18,      /* and handing it to another thread */
    NEW_THREAD_TIME = 1 << 21, /* and starting one */
    MOST_PIECES = 32,
    MOST_THREADS = 1024
};

typedef struct Code {
    void *library;
    void (*run)(const uint64_t *arguments, char *scratch, int64_t first, int64_t last);
} Code;

/* OpenMP's threads do not survive a fork, and a child that asked for them would wait for ever. So only a process that
 * began with an exec uses them. This is its number; 0 if the library was first loaded in a child. */
static pid_t openmp_process;

__attribute__((constructor)) static void note_process(void)
{
    enum { FORKED_WITHOUT_EXEC = 0x40, FLAGS_AFTER_NAME = 7 }; /* proc_pid_stat(5) */
    char status[256] = "";
    int file = open("/proc/self/stat", O_RDONLY | O_CLOEXEC);
    const char *field = read(file, status, sizeof status - 1) > 0 ? strrchr(status, ')') : NULL;
    for (int i = 0; field && i < FLAGS_AFTER_NAME; i++)
        field = strchr(field + 1, ' ');
    openmp_process = field && strtoul(field, NULL, 10) & FORKED_WITHOUT_EXEC ? 0 : getpid();
    if (file >= 0)
        close(file);
}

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
    Code *code = loaded;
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
    Code *code = calloc(1, sizeof *code);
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

typedef struct Team {
    const Launch *launch;
    const uint64_t *arguments;
    char *heap;
    int shares, pieces;        /* of the blocks, and of each share */
    _Atomic int *pieces_taken; /* by share */
    _Atomic int joined;        /* of the threads that a forked process starts */
} Team;

/* A launch that several groups share has a table, with each one's first block before its arguments. */
static void run_blocks(const Team *team, char *scratch, int64_t first, int64_t last)
{
    const Launch *launch = team->launch;
    const Code *code = launch->code;
    int rows = launch->shape.batch;
    if (!rows)
        code->run(team->arguments, scratch, first, last);
    for (int i = 0; i < rows && first < last; i++) {
        ptrdiff_t width = launch->argument_count / rows;
        const uint64_t *row = team->arguments + i * width;
        int64_t end = i + 1 < rows ? smaller((int64_t)row[width], last) : last;
        if (end > first)
            code->run(row + 1, scratch, first - (int64_t)*row, end - (int64_t)*row);
        first = larger(first, end);
    }
}

/* A thread runs its own stretch of the blocks, so that its accesses form long runs. It then helps those that lag. */
static void run_share(const Team *team, int thread)
{
    _Alignas(CACHE_LINE) char stack[STACK_SCRATCH];
    const Launch *launch = team->launch;
    char *scratch = team->heap ? team->heap + thread * launch->scratch_bytes : stack;
    int count = team->shares * team->pieces;
    for (int i = 0; i < (team->pieces > 1 ? team->shares : 1); i++) {
        int share = (thread + i) % team->shares;
        while (team->pieces_taken[share] < team->pieces) {
            int piece = team->pieces_taken[share]++, at = share * team->pieces + piece;
            if (piece < team->pieces)
                run_blocks(team, scratch, launch->blocks * at / count, launch->blocks * (at + 1) / count);
        }
    }
#ifdef __x86_64__
    __builtin_ia32_sfence(); /* streamed stores are not ordered with others */
#endif
}

static void *join_team(void *context)
{
    Team *team = context;
    for (int share; (share = team->joined++) < team->shares;)
        run_share(team, share);
    return NULL;
}

/* On threads that last for one launch. */
static void run_without_openmp(Team *team)
{
    pthread_t helpers[MOST_THREADS];
    int started = 0;
    while (started + 1 < team->shares && !pthread_create(&helpers[started], NULL, join_team, team))
        started++;
    join_team(team);
    while (started)
        pthread_join(helpers[--started], NULL);
}

static bz_status launch_kernel(const Queue *queue, const Launch *launch, const uint64_t *arguments, bz_error *error)
{
    (void)queue;
    bool parallel = launch->blocks > 1 && launch->time >= 2 * THREAD_TIME,
         forked = parallel && getpid() != openmp_process;
    int64_t repaid = (int64_t)(launch->time / (forked ? NEW_THREAD_TIME : THREAD_TIME));
    int pool = parallel ? omp_get_max_threads() : 1,
        wanted = (int)clamped(smaller(launch->blocks, repaid), 1, smaller(pool, MOST_THREADS));
    char *heap = NULL;
    if (launch->scratch_bytes > STACK_SCRATCH &&
        !(heap = aligned_alloc(CACHE_LINE, (size_t)(pool * launch->scratch_bytes))))
        return set_error(error, BZ_NO_MEMORY, "out of memory");
    _Atomic int pieces_taken[MOST_THREADS];
    for (int i = 0; i < wanted; i++)
        atomic_init(&pieces_taken[i], 0);
    Team team = {launch, arguments, heap, wanted, 1, pieces_taken};
    if (pool > 1)
        team.pieces = (int)clamped((int64_t)(launch->time / wanted / PIECE_TIME), 1, MOST_PIECES);
    if (pool == 1) {
        run_share(&team, 0);
    } else if (forked) {
        run_without_openmp(&team);
    } else {
        /* The team keeps its size, since OpenMP ends the threads that a smaller one leaves out. */
#pragma omp parallel
        for (int share = omp_get_thread_num(); share < wanted; share += omp_get_num_threads())
            run_share(&team, share);
    }
    free(heap);
    return BZ_OK;
}

void run_on_cores(Blocks run, const void *arguments, int64_t blocks, double time)
{
    launch_kernel(NULL, &(Launch){&(Code){.run = run}, .blocks = blocks, .time = time}, arguments, NULL);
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

const Target CPU_TARGET = {
    BZ_CPU,        &CPU_HEURISTICS, describe, describe_named, cpu_print,   cpu_toolchain,
    cpu_compile,   diagnose,        enter,    leave,          load,        unload,
    launch_kernel, allocate,        release,  copy,           synchronize, .libraries = {&ONEDNN}};
