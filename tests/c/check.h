/* For the C test programs, which pytest runs: a failed check ends the program with its line. */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "braze.h"

static _Thread_local bz_error error;

static inline void check_at(bool holds, const char *condition, const char *file, int line)
{
    if (holds)
        return;
    fprintf(stderr, "%s:%d: %s does not hold; the last error: %s\n", file, line, condition, error.message);
    exit(EXIT_FAILURE);
}

#define CHECK(condition) check_at((condition), #condition, __FILE__, __LINE__)
#define COUNT(array) (sizeof(array) / sizeof *(array))

/* NULL if it is refused. */
static inline bz_executable *compile_text(const char *text, const char *options)
{
    bz_program *program = bz_program_parse(text, strlen(text));
    bz_executable *executable = bz_compile(program, options, &error);
    bz_program_free(program);
    return executable;
}

static inline bz_argument tensor_argument(void *data, bz_dtype dtype, int rank, const int64_t *sizes)
{
    return (bz_argument){BZ_TENSOR, .as.tensor = {data, {BZ_CPU, 0}, rank, dtype, sizes}};
}
