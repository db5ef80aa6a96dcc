/* Shares a launch's blocks among the cores. */
#include <fcntl.h>
#include <omp.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/integer.h"
#include "cpu/cpu.h"

enum {
    STACK_SCRATCH = 16 << 10,
    THREAD_TIME = 1 << 16,     /* the least work, in bytes moved, that repays waking a thread */
    PIECE_TIME = 1 << 18,      /* and handing it to another thread */
    NEW_THREAD_TIME = 1 << 21, /* and starting one */
    MOST_PIECES = 32,
    MOST_THREADS = 1024
};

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
    const CpuCode *code = launch->code;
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

bz_status cpu_launch(const Queue *queue, const Launch *launch, const uint64_t *arguments, bz_error *error)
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
    cpu_launch(NULL, &(Launch){&(CpuCode){.run = run}, .blocks = blocks, .time = time}, arguments, NULL);
}
