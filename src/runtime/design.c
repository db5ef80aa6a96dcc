/* The compiler's passes, in order. */
#include "cuda/cuda.h"
#include "kernel/lower.h"
#include "kernel/print.h"
#include "runtime/bundle.h"

Design *design_start(Job *job, const bz_executable *executable, const Signature *signature, const Machine *chosen)
{
    Machine machine =
        chosen ? *chosen
               : carried_machine(executable, signature->target, signature->target->describe(signature->device.index));
    Request request = signature->request;
    if (request.random.torch_threads == BZ_THIS_GPU)
        request.random.torch_threads = (machine.threaded ? machine : CUDA_TARGET.describe(0)).resident_threads;
    Design *design = NEW(job, Design, 1);
    *design = (Design){request, bind_program(job, &executable->resolved, &request), machine};
    return design;
}

static void plan_and_lower(Job *job, void *context)
{
    Design *design = context;
    Plan *plan = design->plan;
    plan_graph(plan);
    design->kernels = NEW(job, Kernel *, design->kernel_count = plan->groups.count);
    for (int i = 0; i < design->kernel_count; i++)
        design->kernels[i] = lower_group(plan, i, &plan->groups.items[i].schedule);
}

/* The planner only estimates what a kernel needs. Where one does not fit, it starts again and makes smaller ones. */
void design_kernels(Job *job, const bz_executable *executable, Design *design, bool general)
{
    enum { MOST_THRIFT = 8 };
    for (int thrift = 0;; thrift++) {
        if (design->plan) /* which has changed the graph */
            design->bound = bind_program(job, &executable->resolved, &design->request);
        Plan *plan = design->plan = NEW(job, Plan, 1);
        *plan = (Plan){
            job, &design->machine, executable->options.plan, design->bound.graph, .indices.job = job, .blamed = NONE};
        plan->options.general = general;
        plan->options.thrift = thrift;
        bz_status status = job_run(job, plan_and_lower, design);
        if (!status)
            return;
        if (status == BZ_UNSUPPORTED && thrift < MOST_THRIFT)
            continue;
        const Statement *statement =
            plan->blamed == NONE ? &(Statement){0} : &executable->resolved.program->statements.items[plan->blamed];
        fail_at(job, statement->line, statement->column, statement->source);
    }
}

Source design_source(const Design *design, const Target *target, int kernel)
{
    const Kernel *own = design->kernels[kernel];
    return (Source){target->print(own, &design->machine), kernel_name(own->job, &own->shape), &design->machine,
                    own->shape};
}
