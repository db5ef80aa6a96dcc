/* embedding CASE: what a program that embeds Braze relies on. */
#include <malloc.h>
#include <math.h>
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

enum { THREADS = 16, LONGEST = 1 << 18 };

static const char GRAPH[] =
    "graph(%x : Tensor, %s : float):\n %y : Tensor = aten::mul(%x, %s)\n %r : Tensor = aten::rand_like(%x)\n"
    " %t : Tensor = aten::sum(%y)\n return (%y, %t, %r)";

static float ones[LONGEST];
static bz_executable *executable;
static bz_generator *generator;

/* The linker sends the library's allocations here. The one that `countdown` reaches fails. */
static _Atomic long countdown = -1;

static bool is_due(void)
{
    if (countdown < 0)
        return false;
    return !countdown--;
}

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's names
#define FAILING(result, name, failure, parameters, arguments)  \
    result __real_##name parameters;                           \
    result __wrap_##name parameters                            \
    {                                                          \
        return is_due() ? (failure) : __real_##name arguments; \
    }

FAILING(void *, malloc, NULL, (size_t size), (size))
FAILING(void *, calloc, NULL, (size_t count, size_t size), (count, size))
FAILING(void *, aligned_alloc, NULL, (size_t alignment, size_t size), (alignment, size))
FAILING(char *, strdup, NULL, (const char *text), (text))
FAILING(int, posix_memalign, 1, (void **memory, size_t alignment, size_t size), (memory, alignment, size))
// NOLINTEND(bugprone-reserved-identifier)

static bz_status call_with(bz_executable *own, int64_t size, double scale)
{
    bz_argument inputs[] = {tensor_argument(ones, BZ_FLOAT32, 1, &size), {BZ_DOUBLE, .as.real = scale}};
    bz_results *results;
    bz_status status = bz_run(own, &(bz_call){inputs, 2, .random.generator = generator}, &results, &error);
    CHECK(status || ((const float *)results->items[0].value.as.tensor.data)[size - 1] == scale);
    CHECK(status || *(const float *)results->items[1].value.as.tensor.data == scale * (double)size);
    bz_results_free(results);
    return status;
}

static void *call_many(void *first)
{
    for (int i = 0; i < 300; i++)
        CHECK(!call_with(executable, 1 + (*(const int *)first * 37 + i * 7) % 1500, i % 5));
    return NULL;
}

static void threads(void)
{
    pthread_t all[THREADS];
    int numbers[THREADS];
    for (int i = 0; i < THREADS; i++)
        CHECK(!pthread_create(&all[i], NULL, call_many, memcpy(&numbers[i], &i, sizeof i)));
    for (int i = 0; i < THREADS; i++)
        pthread_join(all[i], NULL);
    uint64_t seed, offset;
    bz_generator_get(generator, &seed, &offset);
    CHECK(offset == (uint64_t)4 * 300 * THREADS);
}

static _Atomic bool finished;

static void *call_until_finished(void *unused)
{
    for (int i = 0; !finished; i++)
        CHECK(!call_with(executable, 1 + i % 7, 1));
    return unused;
}

/* Other threads are in calls, and so often hold a lock, at each fork. */
static void fork_during_calls(void)
{
    CHECK(!call_with(executable, LONGEST, 2) && !call_with(executable, 5, 2) && !call_with(executable, 1, 2));
    pthread_t others[2];
    for (size_t i = 0; i < COUNT(others); i++)
        CHECK(!pthread_create(&others[i], NULL, call_until_finished, NULL));
    for (int i = 0; i < 1500; i++) {
        pid_t child = fork();
        if (!child) {
            alarm(20);
            _exit(call_with(executable, i % 100 ? 5 : LONGEST, 3));
        }
        int status;
        CHECK(waitpid(child, &status, 0) == child && !status);
    }
    finished = true;
    for (size_t i = 0; i < COUNT(others); i++)
        pthread_join(others[i], NULL);
}

static void memory_stays_flat(void)
{
    size_t settled = 0;
    for (int i = 0; i < 1000000; i++) {
        CHECK(!call_with(executable, i % 16 ? 1 + i % 64 : 1 + i / 16 % 3000, 1));
        settled = i == 100000 ? mallinfo2().uordblks : settled;
    }
    CHECK(mallinfo2().uordblks < settled + settled / 10);
}

/* The whole life of a program. Says whether every step worked. */
static bool live(void)
{
    bz_executable *own = compile_text(GRAPH, NULL), *imported = NULL;
    bz_argument inputs[] = {tensor_argument(NULL, BZ_FLOAT32, 1, (int64_t[]){2}), {BZ_DOUBLE}};
    size_t size;
    char *text = own && !call_with(own, 100, 2) ? bz_describe(own, &(bz_call){inputs, 2}, BZ_EXPLAIN, &error) : NULL;
    void *file = text ? bz_export(own, &(bz_call){inputs, 2}, 1, NULL, &size, &error) : NULL;
    bool worked = file && (imported = bz_import(file, size, &error)) && !call_with(imported, 2, 3);
    CHECK(worked || error.status == BZ_NO_MEMORY || error.status == BZ_COMPILER);
    countdown = countdown < 0 ? -1 : INT32_MAX;
    CHECK(!own || !call_with(own, 100, 2));
    bz_free(text);
    bz_free(file);
    bz_executable_free(own);
    bz_executable_free(imported);
    return worked;
}

enum { HOSTED_SIZE = 1 << 18 };

/* Adds its number to each element. The number 0 fails. */
static bool add_number(void *calls, int64_t number, const bz_result *operands, size_t operand_count, bz_result *results,
                       size_t result_count)
{
    CHECK(operand_count == 1 && result_count == 1);
    const bz_tensor *x = &operands->value.as.tensor;
    float *sums = results->value.as.tensor.data = number ? malloc(HOSTED_SIZE * sizeof *sums) : NULL;
    for (int i = 0; sums && i < HOSTED_SIZE; i++)
        sums[i] = ((const float *)x->data)[x->byte_offset / sizeof *sums + i] + (float)number;
    ++*(int *)calls;
    return sums;
}

/* x * x + x, where x is a callback's result on what a kernel has made of another's. */
static bool host_with(int64_t first, int64_t second)
{
    static float zeros[HOSTED_SIZE];
    bz_program *program = bz_program_create();
    bz_value x = bz_input_tensor(program, "x", BZ_FLOAT32, 1, NULL);
    for (int i = 0; i < 2; i++) {
        bz_value list = bz_list(program, 1, &x);
        x = bz_item(program, bz_extern(program, i ? second : first, list, list, false), 0);
        x = bz_op(program, "addcmul", 3, (bz_value[]){x, x, x});
    }
    bz_output(program, x);
    bz_executable *own = bz_compile(program, NULL, &error);
    bz_argument input = tensor_argument(zeros, BZ_FLOAT32, 1, (int64_t[]){HOSTED_SIZE});
    bz_results *results = NULL;
    int calls = 0;
    bool worked =
        own && !bz_run_hosted(own, &(bz_call){&input, 1}, &(bz_host){add_number, .context = &calls}, &results, &error);
    float inner = (float)(first * first + first + second);
    CHECK(!worked ||
          (calls == 2 && ((float *)results->items[0].value.as.tensor.data)[HOSTED_SIZE - 1] == inner * inner + inner));
    CHECK(!worked || bz_run(own, &(bz_call){&input, 1}, NULL, &error));
    bz_results_free(results);
    bz_executable_free(own);
    bz_program_free(program);
    return worked;
}

static bool live_hosted(void)
{
    return host_with(2, 3);
}

/* Gives how many there are. */
static long fail_each_allocation(bool (*life)(void))
{
    CHECK(life());
    long failed = 0;
    for (bool reached = true; reached; failed++) {
        countdown = failed;
        bool worked = life();
        reached = countdown < 0;
        CHECK(worked || reached);
    }
    countdown = -1;
    return failed;
}

static void each_allocation_fails(void)
{
    CHECK(fail_each_allocation(live) > 50);
}

static void callbacks(void)
{
    CHECK(!host_with(0, 3) && !host_with(2, 0));
    CHECK(fail_each_allocation(live_hosted) > 10);
}

static void builder(void)
{
    bz_program *program = bz_program_create();
    bz_value x = bz_input_tensor(program, "x \"1\"", BZ_FLOAT32, 2, (int64_t[]){BZ_UNKNOWN, 3});
    bz_value n = bz_input_scalar(program, "n", BZ_INT), flag = bz_input_scalar(program, NULL, BZ_BOOLEAN);
    bz_value both =
        bz_op(program, "max", 3, (bz_value[]){bz_op(program, "mul", 2, (bz_value[]){x, n}), bz_int(program, 1), flag});
    bz_output(program, bz_item(program, both, 0));
    bz_output(program, bz_op(program, "add", 2, (bz_value[]){n, bz_double(program, 0.5)}));
    char *text = bz_program_print(program, &error);
    bz_executable *own = compile_text(text, NULL);
    char *again = bz_program_print(bz_executable_program(own), &error);
    CHECK(!strcmp(text, again));
    float values[] = {1, 5, 2, 9, 3, 4};
    bz_argument inputs[] = {
        tensor_argument(values, BZ_FLOAT32, 2, (int64_t[]){2, 3}), {BZ_INT, .as.integer = 2}, {BZ_BOOLEAN}};
    bz_results *results;
    CHECK(!bz_run(own, &(bz_call){inputs, 3}, &results, &error));
    const float *peaks = results->items[0].value.as.tensor.data;
    CHECK(peaks[0] == 10 && peaks[1] == 18 && results->items[1].value.as.real == 2.5);
    inputs[0].as.tensor.sizes = (int64_t[]){3, 2};
    CHECK(bz_run(own, &(bz_call){inputs, 3}, NULL, &error) == BZ_INVALID && strstr(error.message, "declared"));
    inputs[0].as.tensor.sizes = (int64_t[]){INT64_MAX, 3};
    CHECK(bz_run(own, &(bz_call){inputs, 3}, NULL, &error) == BZ_INVALID && strstr(error.message, "overflow"));
    bz_output(program, bz_op(program, "frobnicate", 1, &x));
    CHECK(bz_int(program, 1) < 0 && !bz_compile(program, NULL, &error) && strstr(error.message, "frobnicate"));
    bz_results_free(results);
    bz_free(text);
    bz_free(again);
    bz_executable_free(own);
    bz_program_free(program);
}

/* Gives what a call with 1 gives; 0 if it fails. */
static float next_total(bz_executable *own)
{
    bz_argument input = tensor_argument(ones, BZ_FLOAT32, 0, NULL);
    bz_results *results = NULL;
    float total = own && !bz_run(own, &(bz_call){&input, 1}, &results, &error)
                      ? *(const float *)results->items[0].value.as.tensor.data
                      : 0;
    bz_results_free(results);
    return total;
}

/* False if memory ran out. */
static bool model_lives(void)
{
    float weights[] = {2, 3}, state[] = {10, 20};
    const int64_t length = 2;
    bz_executable *model =
                      compile_text("graph(%x : Tensor, %w : Tensor, %s : Tensor):\n %y : Tensor = aten::mul(%x, %w)\n"
                                   " %z : Tensor = aten::add_(%s, %y)\n %t : Tensor = aten::sum(%z)\n return (%t)",
                                   "interpret"),
                  *imported = NULL, *copy = NULL;
    bz_argument held = tensor_argument(state, BZ_FLOAT32, 1, &length),
                input = tensor_argument(NULL, BZ_FLOAT32, 0, NULL);
    bool lives = model && !bz_hold(model, &held.as.tensor, true, &error);
    held.as.tensor.data = weights;
    lives = lives && !bz_hold(model, &held.as.tensor, false, &error) && !bz_set_notes(model, "ours", &error);
    size_t size;
    void *file = lives ? bz_export(model, &(bz_call){&input, 1}, 1, NULL, &size, &error) : NULL;
    lives = file && (imported = bz_import(file, size, &error)) && (copy = bz_executable_copy(imported, &error));
    bz_free(file);
    bz_executable_free(imported);
    lives = lives && next_total(model) == 35 && next_total(model) == 40 && next_total(copy) == 35 &&
            !bz_reset(model, NULL, &error) && next_total(model) == 35;
    CHECK(!lives || (!strcmp(bz_notes(copy), "ours") && !strcmp(bz_input_name(bz_executable_program(copy), 0), "x") &&
                     !bz_input_name(bz_executable_program(copy), 1) && bz_hold(model, &held.as.tensor, false, NULL)));
    bz_executable_free(copy);
    bz_executable_free(model);
    return lives;
}

static void held_tensors(void)
{
    CHECK(model_lives());
    for (long due = 0; countdown < 0; due += 1 + due / 50) {
        countdown = due;
        CHECK(model_lives() || countdown < 0);
    }
    countdown = -1;
    bz_argument weight = tensor_argument(ones, BZ_FLOAT32, 0, NULL);
    for (int writes = false; writes <= true; writes++) {
        bz_executable *own = compile_text(writes ? "graph(%w : Tensor):\n %y : Tensor = aten::neg_(%w)\n return ()"
                                                 : "graph(%w : Tensor):\n return (%w)",
                                          NULL);
        CHECK(!bz_hold(own, &weight.as.tensor, false, &error) && bz_hold(own, &weight.as.tensor, false, &error));
        CHECK(bz_run(own, &(bz_call){0}, NULL, &error) == BZ_INVALID &&
              strstr(error.message, writes ? "state" : "clone"));
        bz_executable_free(own);
    }
}

int main(int count, char **words)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } cases[] = {{"threads", threads},          {"fork", fork_during_calls},
                 {"memory", memory_stays_flat}, {"allocations", each_allocation_fails},
                 {"callbacks", callbacks},      {"builder", builder},
                 {"held", held_tensors}};
    for (int i = 0; i < LONGEST; i++)
        ones[i] = 1;
    size_t chosen = 0;
    while (count == 2 && chosen < COUNT(cases) && strcmp(cases[chosen].name, words[1]) != 0)
        chosen++;
    CHECK(count == 2 && chosen < COUNT(cases) && (executable = compile_text(GRAPH, NULL)) &&
          (generator = bz_generator_create(1)));
    cases[chosen].run();
    bz_executable_free(executable);
    bz_generator_free(generator);
    return EXIT_SUCCESS;
}
