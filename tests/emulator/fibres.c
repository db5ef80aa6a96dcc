/* A thread runs until it must wait. Every other cluster takes its threads in reverse, and shared memory starts as NaNs,
 * so that a missing barrier gives a wrong answer. */
#include "fibres.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

enum { WARP = 32, MAX_CLUSTER = 16, MAX_THREADS = 1024, STACK_BYTES = 512 << 10 };

typedef struct Barrier {
    unsigned arrived, opened;
} Barrier;

typedef struct Fibre {
    ucontext_t context;
    const Barrier *awaited;
    unsigned ticket;
    bool started, finished;
} Fibre;

typedef struct Warp {
    Barrier barrier;
    unsigned long long offers[2][WARP];
} Warp;

static struct {
    const Grid *grid;
    unsigned first_block, running; /* the fibre, counted through the cluster */
    ucontext_t scheduler;
    Fibre fibres[MAX_CLUSTER * MAX_THREADS];
    Warp warps[MAX_CLUSTER][MAX_THREADS / WARP];
    Barrier blocks[MAX_CLUSTER], cluster;
    char *shared[MAX_CLUSTER], *stacks;
} state;

static void wait_at(Barrier *barrier, unsigned members)
{
    Fibre *fibre = &state.fibres[state.running];
    fibre->awaited = barrier;
    fibre->ticket = barrier->opened;
    if (++barrier->arrived == members)
        *barrier = (Barrier){0, barrier->opened + 1};
    swapcontext(&fibre->context, &state.scheduler);
}

#pragma GCC visibility push(default)

unsigned emulator_block(void)
{
    return state.first_block + state.running / state.grid->threads;
}

unsigned emulator_thread(void)
{
    return state.running % state.grid->threads;
}

char *emulator_shared(int block)
{
    return state.shared[block < 0 ? state.running / state.grid->threads : (unsigned)block];
}

void emulator_barrier(int cluster)
{
    wait_at(cluster ? &state.cluster : &state.blocks[state.running / state.grid->threads],
            state.grid->threads * (cluster ? state.grid->cluster : 1));
}

/* Gives the threads of the warp. Offers go into two places by turns, so that none is replaced before it is read. */
static unsigned offer(unsigned long long bits, const unsigned long long **offers)
{
    unsigned thread = emulator_thread(), left = state.grid->threads - thread / WARP * WARP;
    Warp *warp = &state.warps[state.running / state.grid->threads][thread / WARP];
    unsigned long long *place = warp->offers[warp->barrier.opened % 2];
    place[thread % WARP] = bits;
    *offers = place;
    wait_at(&warp->barrier, left < WARP ? left : WARP);
    return left < WARP ? left : WARP;
}

unsigned long long emulator_exchange(unsigned long long bits, int distance)
{
    const unsigned long long *offers;
    offer(bits, &offers);
    return offers[(emulator_thread() ^ (unsigned)distance) % WARP];
}

void emulator_collect(unsigned long long bits, unsigned long long *of_warp)
{
    const unsigned long long *offers;
    for (unsigned count = offer(bits, &offers), i = 0; i < count; i++)
        of_warp[i] = offers[i];
}

unsigned emulator_match(unsigned bits)
{
    const unsigned long long *offers;
    unsigned same = 0;
    for (unsigned count = offer(bits, &offers), i = 0; i < count; i++)
        same |= (unsigned)(offers[i] == bits) << i;
    return same;
}

#pragma GCC visibility pop

static void run_thread(void)
{
    state.grid->entry(state.grid->arguments);
    state.fibres[state.running].finished = true;
}

/* A thread that never waits leaves its stack to the next. */
static bool resume(unsigned number, size_t *stacks_used)
{
    Fibre *fibre = &state.fibres[state.running = number];
    if (fibre->finished || (fibre->awaited && fibre->awaited->opened == fibre->ticket))
        return false;
    bool fresh = !fibre->started;
    if (fresh) {
        getcontext(&fibre->context);
        fibre->context.uc_stack = (stack_t){.ss_sp = state.stacks + *stacks_used * STACK_BYTES, .ss_size = STACK_BYTES};
        fibre->context.uc_link = &state.scheduler;
        makecontext(&fibre->context, run_thread, 0);
        fibre->context.uc_stack =
            (stack_t){0}; /* or the address sanitizer wipes its record of the stack at each switch */
        fibre->started = true;
    }
    swapcontext(&state.scheduler, &fibre->context);
    *stacks_used += fresh && !fibre->finished;
    return true;
}

static bool run_cluster(bool reversed)
{
    unsigned count = state.grid->threads * state.grid->cluster, finished = 0;
    size_t stacks_used = 0;
    memset(state.fibres, 0, count * sizeof(Fibre));
    for (unsigned i = 0; i < state.grid->cluster; i++) {
        if (posix_memalign((void **)&state.shared[i], 16, state.grid->shared_bytes))
            abort();
        memset(state.shared[i], 0xff, state.grid->shared_bytes);
    }
    for (bool moved = true; moved;) {
        moved = false;
        for (unsigned i = 0; i < count; i++)
            moved = resume(reversed ? count - 1 - i : i, &stacks_used) || moved;
    }
    for (unsigned i = 0; i < count; i++)
        finished += state.fibres[i].finished;
    for (unsigned i = 0; i < state.grid->cluster; i++)
        free(state.shared[i]);
    return finished == count;
}

bool run_grid(const Grid *grid)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    if (!state.stacks)
        state.stacks = mmap(NULL, (size_t)MAX_CLUSTER * MAX_THREADS * STACK_BYTES, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    state.grid = grid;
    bool finished = state.stacks != MAP_FAILED;
    for (unsigned first = 0; finished && first < grid->blocks; first += grid->cluster) {
        state.first_block = grid->blocks - grid->cluster - first;
        finished = run_cluster(first / grid->cluster % 2);
    }
    pthread_mutex_unlock(&lock);
    return finished;
}
