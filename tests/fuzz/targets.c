/* libFuzzer's entry point. FUZZ_TARGET chooses what reads the bytes: text, npy, state or export. */
#include <stdlib.h>
#include <string.h>

#include "../../cli/cli.h"

/* What parses must print as text that parses to the same. It is then planned, which compiles nothing. */
static void text(const char *bytes, size_t size)
{
    bz_program *program = bz_program_parse(bytes, size);
    char *printed = bz_program_print(program, NULL);
    bz_program *again = printed ? bz_program_parse(printed, strlen(printed)) : NULL;
    char *reprinted = bz_program_print(again, NULL);
    if (printed && (!reprinted || strcmp(printed, reprinted) != 0))
        abort();
    bz_executable *executable = bz_input_count(program) <= 8 ? bz_compile(program, NULL, NULL) : NULL;
    bz_argument inputs[8];
    const int64_t sizes[] = {4, 8};
    for (size_t i = 0; i < 8; i++)
        inputs[i] = bz_input_kind(program, i) == BZ_TENSOR
                        ? (bz_argument){BZ_TENSOR, .as.tensor = {NULL, {BZ_CPU, 0}, 2, BZ_FLOAT32, sizes}}
                        : (bz_argument){bz_input_kind(program, i)};
    if (executable)
        bz_free(bz_describe(executable, &(bz_call){inputs, bz_input_count(program)}, BZ_EXPLAIN, NULL));
    bz_executable_free(executable);
    bz_free(printed);
    bz_free(reprinted);
    bz_program_free(program);
    bz_program_free(again);
}

static void npy(const char *bytes, size_t size)
{
    bz_tensor tensor;
    FILE *file = size ? fmemopen((void *)bytes, size, "rb") : NULL;
    if (file && !npy_read(file, &tensor)) {
        free(tensor.data);
        free((void *)tensor.sizes);
    }
    if (file)
        fclose(file);
}

/* The bytes are a Philox state, and are also laid over the end of an MTGP32 one. */
static void state(const char *bytes, size_t size)
{
    static char whole[1 << 20];
    static float values[200 * 256];
    static bz_generator *philox, *legacy;
    philox = philox ? philox : bz_generator_create(0);
    legacy = legacy ? legacy : bz_generator_create_mtgp32(0);
    bz_generator_load(philox, bytes, size, NULL);
    size_t length = bz_generator_save(legacy, whole, sizeof whole);
    memcpy(whole + length - size % 64, bytes, size % 64);
    if (!bz_generator_load(legacy, whole, length - size / 64 % 16, NULL) &&
        bz_generator_fill(legacy,
                          &(bz_tensor){values, {BZ_CPU, 0}, 1, BZ_FLOAT32, (int64_t[]){sizeof values / sizeof *values}},
                          BZ_UNIFORM, 0, 1, NULL, NULL))
        abort();
}

/* With the right checksum added, so that the reader goes on past it. No code is loaded. */
static void export(const char *bytes, size_t size)
{
    uint64_t sum = 0xcbf29ce484222325;
    for (size_t i = 0; i < size; i++)
        sum = (sum ^ (unsigned char)bytes[i]) * 0x100000001b3;
    char *file = allocate(size + sizeof sum, 1);
    memcpy(mempcpy(file, bytes, size), &sum, sizeof sum);
    bz_executable_free(bz_import(file, size + sizeof sum, NULL));
    bz_executable_free(bz_import(bytes, size, NULL));
    free(file);
}

int LLVMFuzzerTestOneInput(const char *bytes, size_t size)
{
    const char *target = getenv("FUZZ_TARGET");
    (!target || *target == 't' ? text : *target == 'n' ? npy : *target == 's' ? state : export)(bytes, size);
    return 0;
}
