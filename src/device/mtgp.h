/* One step of MTGP32, with cuRAND's layout of the state. The host and the GPU compile this file. */

#define MTGP_STATES 200

#define MTGP_THREADS 256

#define MTGP_RING 1024

/* The words of the recurrence: 11213 bits, so only the top 13 of the oldest count. */
#define MTGP_WORDS 351

typedef struct {
    uint32_t middle, left, right; /* the place of the third operand, and the two shifts */
    uint32_t recurrence[4], tempering[4];
} MtgpParameters;

typedef struct {
    uint32_t ring[MTGP_RING];
    uint32_t position, parameters;
    uint64_t unused; /* a pointer in cuRAND */
} MtgpState;

/* A matrix over GF(2) times the low four bits. */
DEVICE uint32_t mtgp_mix(const uint32_t *columns, uint32_t bits)
{
    return (columns[0] & -(bits & 1)) ^ (columns[1] & -(bits >> 1 & 1)) ^ (columns[2] & -(bits >> 2 & 1)) ^
           (columns[3] & -(bits >> 3 & 1));
}

/* Extends the sequence from place `at`, and gives the tempered word. 256 neighbours can do so at once. */
DEVICE uint32_t mtgp_word(uint32_t *ring, const MtgpParameters *parameters, uint32_t at)
{
    uint32_t joined = (ring[at % MTGP_RING] & 0xfff80000U) ^ ring[(at + 1) % MTGP_RING];
    uint32_t next =
        joined ^ joined << parameters->left ^ ring[(at + parameters->middle) % MTGP_RING] >> parameters->right;
    uint32_t folded = ring[(at + parameters->middle - 1) % MTGP_RING];
    next ^= mtgp_mix(parameters->recurrence, next);
    ring[(at + MTGP_WORDS) % MTGP_RING] = next;
    return next ^ mtgp_mix(parameters->tempering, folded ^ folded >> 8 ^ folded >> 16 ^ folded >> 24);
}

/* A block for each state. Word i comes from thread i % 256 of state i / 256 % 200. */
#ifdef __CUDACC_RTC__
typedef struct {
    MtgpState *states;
    const MtgpParameters *parameters;
    uint32_t *words;
    uint64_t count;
} MtgpArguments;
extern "C" __global__ void braze_mtgp(const MtgpArguments a)
{
    MtgpState *state = a.states + blockIdx.x;
    uint32_t *ring = (uint32_t *)shared_memory(), position = state->position;
    const MtgpParameters parameters = a.parameters[state->parameters];
    for (uint32_t i = threadIdx.x; i < MTGP_RING; i += MTGP_THREADS)
        ring[i] = state->ring[i];
    __syncthreads();
    for (uint64_t first = (uint64_t)blockIdx.x * MTGP_THREADS; first < a.count; first += MTGP_STATES * MTGP_THREADS) {
        uint32_t word = mtgp_word(ring, &parameters, position + threadIdx.x);
        if (first + threadIdx.x < a.count)
            a.words[first + threadIdx.x] = word;
        position = (position + MTGP_THREADS) % MTGP_RING;
        __syncthreads();
    }
    for (uint32_t i = threadIdx.x; i < MTGP_RING; i += MTGP_THREADS)
        state->ring[i] = ring[i];
    state->position = position;
}
#endif
