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
                 {"no_libraries", &options->no_libraries},
                 {"tf32_products", &options->semantics.tf32_products},
                 {"tf32_convolutions", &options->semantics.tf32_convolutions},
                 {"cudagraphs", &options->cudagraphs},
                 {"piecemeal", &options->fusion.piecemeal},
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
                 "there is no option '%.*s'; there are relaxed, batch_invariant, unfused, interpret, tune, "
                 "no_libraries, "
                 "tf32_products, tf32_convolutions, cudagraphs, piecemeal, default_float64 and float8_nan",
                 (int)length, text);
        *known[i].flag = true;
    }
    options->no_libraries |=
        options->fusion.batch_invariant || options->interpret; /* their order of summing depends on the rows */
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
    FusionOptions *fusion = &executable->options.fusion;
    fusion->piecemeal = executable->resolved.calls_back || (fusion->piecemeal && !executable->options.cudagraphs);
}

/* Takes a use of the cargo. */
static bz_executable *make_executable(const bz_program *program, const char *options, Cargo *cargo, bz_error *error)
{
    bz_executable *executable = cargo ? calloc(1, sizeof *executable) : NULL;
    if (!executable) {
        cargo_release(cargo);
        set_error(error, BZ_NO_MEMORY, "out of memory");
        return NULL;
    }
    executable->cargo = cargo;
    if (!job_run(&executable->job, make, &(Making){executable, program, options ? options : ""}))
        return executable;
    copy_error(error, &executable->job.error);
    bz_executable_free(executable);
    return NULL;
}

bz_executable *bz_compile(const bz_program *program, const char *options, bz_error *error)
{
    return bz_program_check(program, error) ? NULL : make_executable(program, options, cargo_create(), error);
}

bz_executable *bz_executable_copy(bz_executable *executable, bz_error *error)
{
    executable->cargo->sealed = true;
    atomic_fetch_add(&executable->cargo->users, 1);
    return make_executable(&executable->source, executable->options.text, executable->cargo, error);
}

/* ---- Weights and state ---- */

typedef struct Holding {
    bz_executable *executable;
    const bz_tensor *tensor;
    bool is_state;
    const char *notes;
} Holding;

void drop_last_argument(Job *job, bz_executable *executable)
{
    if (bz_input_kind(&executable->source, bz_input_count(&executable->source) - 1) != BZ_TENSOR)
        fail(job, BZ_INVALID, "the program's last argument that is not held yet must be a tensor");
    executable->source.kinds.count--;
}

static void hold(Job *job, void *context)
{
    const Holding *holding = context;
    Cargo *cargo = holding->executable->cargo;
    if (cargo->sealed)
        fail(job, BZ_INVALID, "the executable has been used, copied or imported, and can take no more");
    if (holding->notes) {
        cargo->notes = job_string(job, holding->notes, strlen(holding->notes));
        return;
    }
    drop_last_argument(job, holding->executable);
    holding->executable->source.kinds.count++; /* until the tensor is in too */
    cargo_hold(cargo, *holding->tensor, holding->is_state);
    holding->executable->source.kinds.count--;
}

static bz_status change_cargo(Holding holding, bz_error *error)
{
    Job *job = &holding.executable->cargo->job;
    lock_take(LOCK_EXECUTABLE, holding.executable->cargo);
    bz_status status = job_run(job, hold, &holding) ? copy_error(error, &job->error) : BZ_OK;
    lock_give(LOCK_EXECUTABLE, holding.executable->cargo);
    return status;
}

bz_status bz_hold(bz_executable *executable, const bz_tensor *tensor, bool state, bz_error *error)
{
    return change_cargo((Holding){executable, tensor, state}, error);
}

bz_status bz_set_notes(bz_executable *executable, const char *notes, bz_error *error)
{
    return change_cargo((Holding){executable, .notes = notes ? notes : ""}, error);
}

const char *bz_notes(const bz_executable *executable)
{
    return executable->cargo->notes ? executable->cargo->notes : "";
}

bz_status bz_reset(bz_executable *executable, void *stream, bz_error *error)
{
    return executable->state.memory ? cargo_fill(executable->cargo, executable->state, true, stream, error) : BZ_OK;
}

void bz_executable_free(bz_executable *executable)
{
    if (!executable)
        return;
    for (int set = 0; set < PREPARED_SETS; set++)
        for (int way = 0; way < PREPARED_WAYS; way++)
            release_prepared(executable->prepared[set][way]);
    unload_codes(executable);
    bz_release(executable->state.device, NULL, executable->state.memory);
    cargo_release(executable->cargo);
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
