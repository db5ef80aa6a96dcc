/* From a signature to a plan, and from its kernels to their source. */
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cuda/cuda.h"
#include "kernel/passes.h"
#include "runtime/bundle.h"

/* So that tests reach, at small sizes, the choices that are made for large ones. */
static void pretend_smaller(Machine *machine)
{
    const char *factor = getenv("BRAZE_SHRINK");
    machine->shrinkage = factor ? (int)clamped(strtol(factor, NULL, 10), 1, 1024) : 1;
    machine->processors = (int)larger(scaled(machine, machine->processors), 2);
    machine->cache_bytes = scaled(machine, scaled(machine, machine->cache_bytes));
    machine->launch_time = (double)scaled(machine, scaled(machine, (int64_t)machine->launch_time));
}

/* Weights may lie in memory that cannot be written to, and callers must not get at any held tensor's. */
static void check_held(Job *job, const bz_executable *executable, const BoundProgram *bound)
{
    const Cargo *cargo = executable->cargo;
    int first = executable->source.kinds.count;
    for (int i = 0; i < cargo->held.count; i++)
        if (bound->changed[first + i] && !cargo->held.items[cargo->held.count - 1 - i].is_state)
            fail(job, BZ_INVALID, "the program writes to input %d, which is held as a weight and not as state",
                 first + i);
    for (int i = 0; i < bound->results.count; i++)
        if (bound->results.items[i].kind == BZ_TENSOR && bound->results.items[i].input >= first)
            fail(job, BZ_INVALID, "result %d is a view of a tensor that the executable holds; clone it", i);
}

Compilation *compilation_start(Job *job, const bz_executable *executable, const Signature *signature,
                               const Machine *chosen, unsigned libraries)
{
    const Target *target = signature->target;
    Machine machine = chosen ? *chosen : carried_machine(executable, target, target->describe(signature->device.index));
    pretend_smaller(&machine);
    Request request = signature->request;
    if (request.random.torch_threads == BZ_THIS_GPU)
        request.random.torch_threads = (target->type == BZ_CUDA ? machine : CUDA_TARGET.describe(0)).resident_threads;
    Compilation *compilation = NEW(job, Compilation, 1);
    *compilation =
        (Compilation){request, .machine = machine, target, .exported = chosen || executable->cargo->imported};
    Libraries *own = compilation->request.libraries = &compilation->libraries;
    compilation->request.launch_time = executable->options.fusion.batch_invariant ? INFINITY : machine.launch_time;
    for (int kind = 0; kind < LIBRARY_KINDS && target->libraries[kind] && !executable->options.no_libraries; kind++) {
        own->allowed |= libraries & 1U << kind;
        own->is_found[kind] = chosen ? NULL : target->libraries[kind]->is_found;
    }
    compilation->bound = bind_program(job, &executable->resolved, &compilation->request);
    if (own->used && compilation->bound.graph->directions.count) /* which only Braze's own kernels can follow */
        return compilation_start(job, executable, signature, chosen, 0);
    check_held(job, executable, &compilation->bound);
    return compilation;
}

static void try_plan(Job *job, void *plan)
{
    (void)job;
    plan_graph(plan);
}

static void dump_to_folder(Job *job, const Plan *plan, const char *folder)
{
    static atomic_int count;
    Text text = {.job = job};
    plan_dump(&text, plan);
    const char *path = format(job, "%s/plan-%d-%d.txt", folder, (int)getpid(), count++);
    FILE *file = fopen(path, "we");
    bool written = file && fputs(text.bytes, file) >= 0;
    if ((file && fclose(file)) || !written)
        fail(job, BZ_INVALID, "BRAZE_DUMP: cannot write %s: %s", path, strerror(errno));
}

/* Fusion only estimates what a kernel needs. Where one does not fit, it starts again and makes smaller ones. */
void compilation_plan(Job *job, const bz_executable *executable, Compilation *compilation, bool general)
{
    enum { MOST_THRIFT = 8 };
    FusionOptions options = executable->options.fusion;
    for (options.general = general;; options.thrift++) {
        if (compilation->plan) /* which has changed the graph */
            compilation->bound = bind_program(job, &executable->resolved, &compilation->request);
        Plan *plan = compilation->plan = NEW(job, Plan, 1);
        *plan = (Plan){{job, &compilation->machine, compilation->target->heuristics->costs, options,
                        compilation->bound.graph, .indices.job = job},
                       compilation->target,
                       .blamed = NONE};
        bz_status status = job_run(job, try_plan, plan);
        if (!status)
            break;
        if (status == BZ_UNSUPPORTED && options.thrift < MOST_THRIFT)
            continue;
        const Statement *statement =
            plan->blamed == NONE ? &(Statement){0} : &executable->resolved.program->statements.items[plan->blamed];
        fail_at(job, statement->line, statement->column, statement->source);
    }
    const char *folder = getenv("BRAZE_DUMP");
    if (folder && *folder)
        dump_to_folder(job, compilation->plan, folder);
}

Source compilation_source(const Compilation *compilation, const Kernel *kernel)
{
    const Machine *machine = &compilation->machine;
    Kernel nameless = *kernel;
    if (compilation->exported) {
        nameless.names.items = NEW(kernel->job, const char *, kernel->names.capacity);
        kernel = &nameless;
    }
    return (Source){compilation->target->print(run_passes(kernel, machine, NULL), machine), kernel->name, machine,
                    kernel->shape};
}
