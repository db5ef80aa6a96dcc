/* Fills a tensor from MTGP32: first its words, then an ordinary program that turns them into values. The states stay on
 * the host. A fill works on a copy, so one that fails changes nothing. */
#include <string.h>

#include "kernel/library.h"
#include "runtime/executable.h"
#include "runtime/generator.h"

_Static_assert(sizeof(MtgpState) == 4112, "the saved state has cuRAND's layout");

typedef struct Fill {
    bz_generator *generator;
    bz_executable *transform;
    bz_call call;
    const Target *target;
    Queue queue;
    char *memory; /* on the device: the words, and for a GPU the states and parameters before them */
} Fill;

static void words_on_host(MtgpState *states, uint32_t *words, int64_t count)
{
    for (int64_t first = 0; first < count; first += MTGP_THREADS) {
        MtgpState *state = &states[first / MTGP_THREADS % MTGP_STATES];
        for (uint32_t thread = 0; thread < MTGP_THREADS; thread++) {
            uint32_t word = mtgp_word(state->ring, &MTGP_PARAMETERS[state->parameters], state->position + thread);
            if (first + thread < count)
                words[first + thread] = word;
        }
        state->position = (state->position + MTGP_THREADS) % MTGP_RING;
    }
}

static void words_on_gpu(Job *job, const Fill *fill, MtgpState *states, const void *words, int64_t count)
{
    const Target *target = fill->target;
    Machine machine = target->describe(fill->queue.device);
    Library library = {job};
    Text text = {.job = job};
    library_add(&library, DEVICE_CUDA);
    library_take(&library, "DEVICE uint32_t uint64_t shared_memory", &text);
    text_print(&text, "%s", DEVICE_MTGP);
    Source source = {text.bytes, "braze_mtgp", &machine, {.threads = MTGP_THREADS}};
    Launch launch = {find_code(job, fill->transform, &source, target, &fill->queue), source.shape, MTGP_STATES,
                     sizeof states->ring};
    size_t bytes = MTGP_STATES * sizeof *states;
    char *parameters = fill->memory + bytes;
    if (target->copy(&fill->queue, fill->memory, states, bytes, &job->error) ||
        target->copy(&fill->queue, parameters, MTGP_PARAMETERS, sizeof MTGP_PARAMETERS, &job->error) ||
        target->launch(&fill->queue, &launch,
                       (uint64_t[]){(uintptr_t)fill->memory, (uintptr_t)parameters, (uintptr_t)words, (uint64_t)count},
                       &job->error) ||
        target->copy(&fill->queue, states, fill->memory, bytes, &job->error) ||
        target->synchronize(&fill->queue, &job->error))
        fail_again(job);
}

static void fill_tensor(Job *job, void *context)
{
    Fill *fill = context;
    bz_argument inputs[4];
    memcpy(inputs, fill->call.inputs, sizeof inputs);
    bz_tensor *words = &inputs[1].as.tensor;
    bz_call call = fill->call;
    call.inputs = inputs;
    bz_results *results;
    if (bz_infer(fill->transform, &call, &results, &job->error) || fill->target->enter(&fill->queue, &job->error)) {
        bz_results_free(results);
        fail_again(job);
    }
    bz_results_free(results);
    int64_t count = 1;
    for (int i = 0; i < words->rank; i++)
        count *= words->sizes[i];
    MtgpState *states = COPY(job, fill->generator->states, MTGP_STATES);
    size_t before = words->device.type == BZ_CPU ? 0 : MTGP_STATES * sizeof *states + sizeof MTGP_PARAMETERS;
    if (!(fill->memory = fill->target->allocate(&fill->queue, before + (size_t)count * sizeof(uint32_t), &job->error)))
        fail_again(job);
    words->data = fill->memory + before;
    if (before)
        words_on_gpu(job, fill, states, words->data, count);
    else
        words_on_host(states, words->data, count);
    if (bz_run(fill->transform, &call, NULL, &job->error) || fill->target->synchronize(&fill->queue, &job->error))
        fail_again(job);
    memcpy(fill->generator->states, states, MTGP_STATES * sizeof *states);
}

static bz_executable *compile_transform(bz_distribution distribution, bz_error *error)
{
    bz_program *program = bz_program_create();
    bz_value operands[5] = {0};
    for (int i = 0; i < 4; i++)
        operands[i] = i < 2 ? bz_input_tensor(program, NULL, BZ_ANY_DTYPE, BZ_UNKNOWN, NULL)
                            : bz_input_scalar(program, NULL, BZ_DOUBLE);
    operands[4] = bz_int(program, distribution);
    bz_op(program, "braze::from_words_", 5, operands);
    bz_executable *executable = bz_compile(program, NULL, error);
    bz_program_free(program);
    return executable;
}

bz_status bz_generator_fill(bz_generator *generator, const bz_tensor *tensor, bz_distribution distribution, double a,
                            double b, void *stream, bz_error *error)
{
    if (!generator->states || (unsigned)distribution > BZ_CAUCHY)
        return set_error(error, BZ_INVALID,
                         generator->states ? "there is no such distribution"
                                           : "only an MTGP32 generator fills tensors; Philox draws inside programs");
    bz_argument inputs[] = {{BZ_TENSOR, .as.tensor = *tensor},
                            {BZ_TENSOR, .as.tensor = {NULL, tensor->device, tensor->rank, BZ_INT32, tensor->sizes}},
                            {BZ_DOUBLE, .as.real = a},
                            {BZ_DOUBLE, .as.real = b}};
    Job job = {0};
    lock_take(LOCK_GENERATOR, generator);
    bz_executable **transform = &generator->transforms[distribution];
    *transform = *transform ? *transform : compile_transform(distribution, &job.error);
    Fill fill = {generator,
                 *transform,
                 {inputs, LENGTH(inputs), .device = tensor->device, stream},
                 target_of(tensor->device),
                 {tensor->device.index, stream}};
    if (*transform)
        job_run(&job, fill_tensor, &fill);
    lock_give(LOCK_GENERATOR, generator);
    if (fill.memory)
        fill.target->release(&fill.queue, fill.memory);
    if (fill.target)
        fill.target->leave(&fill.queue);
    job_free(&job);
    return copy_error(error, &job.error);
}
