/* Makes and frees executables. */
#include <stdlib.h>
#include <string.h>

#include "runtime/prepared.h"

typedef struct Making {
    bz_executable *executable;
    const bz_program *source;
    const char *options;
} Making;

static void read_options(Job *job, Options *options, const char *text)
{
    const struct {
        const char *name;
        bool *flag;
    } known[] = {{"relaxed", &options->semantics.relaxed},
                 {"default_float64", &options->semantics.default_float64},
                 {"float8_nan", &options->semantics.float8_nan},
                 {"cublas", &options->semantics.cublas},
                 {"tf32", &options->semantics.tf32},
                 {"cudagraphs", &options->fusion.fixed_memory},
                 {"batch_invariant", &options->fusion.batch_invariant},
                 {"unfused", &options->fusion.unfused},
                 {"interpret", &options->interpret},
                 {"tune", &options->tune}};
    options->text = job_string(job, text, strlen(text));
    for (size_t length; *(text += strspn(text, " ,")); text += length) {
        length = strcspn(text, " ,");
        int i = 0;
        while (i < LENGTH(known) && (strlen(known[i].name) != length || memcmp(known[i].name, text, length) != 0))
            i++;
        if (i == LENGTH(known))
            fail(job, BZ_INVALID,
                 "there is no option '%.*s'; there are relaxed, batch_invariant, unfused, interpret, tune, cublas, "
                 "tf32, "
                 "cudagraphs, default_float64 and float8_nan",
                 (int)length, text);
        *known[i].flag = true;
    }
}

static void make(Job *job, void *context)
{
    const Making *making = context;
    bz_executable *executable = making->executable;
    read_options(job, &executable->options, making->options);
    executable->source.program = program_copy(job, &making->source->program);
    executable->source.kinds = making->source->kinds;
    executable->source.kinds.items = COPY(job, making->source->kinds.items, making->source->kinds.count);
    executable->resolved = resolve_program(job, &executable->source.program);
}

bz_executable *bz_compile(const bz_program *program, const char *options, bz_error *error)
{
    if (bz_program_check(program, error))
        return NULL;
    bz_executable *executable = calloc(1, sizeof *executable);
    if (!executable) {
        set_error(error, BZ_NO_MEMORY, "out of memory");
        return NULL;
    }
    if (!job_run(&executable->job, make, &(Making){executable, program, options ? options : ""}))
        return executable;
    copy_error(error, &executable->job.error);
    bz_executable_free(executable);
    return NULL;
}

void bz_executable_free(bz_executable *executable)
{
    if (!executable)
        return;
    for (int set = 0; set < PREPARED_SETS; set++)
        for (int way = 0; way < PREPARED_WAYS; way++)
            release_prepared(executable->prepared[set][way]);
    unload_codes(executable);
    job_free(&executable->job);
    free(executable);
}

const bz_program *bz_executable_program(const bz_executable *executable)
{
    return &executable->source;
}

const char *bz_version(void)
{
    return BZ_VERSION;
}
