/* The compiler's passes, in order. */
#include "cuda/cuda.h"
#include "kernel/lower.h"
#include "kernel/print.h"
#include "runtime/executable.h"

Design *design_start(Job *job, const bz_executable *executable, const Signature *signature, Machine machine)
{
    Request request = signature->request;
    if (request.random.torch_threads == BZ_THIS_GPU)
        request.random.torch_threads = (machine.threaded ? machine : CUDA_TARGET.describe(0)).resident_threads;
    Design *design = NEW(job, Design, 1);
    *design = (Design){bind_program(job, &executable->resolved, &request), machine};
    return design;
}

void design_kernels(Job *job, const bz_executable *executable, Design *design)
{
    design->plan = plan_graph(job, design->bound.graph, &design->machine, executable->options.plan);
    design->kernels = NEW(job, Kernel *, design->plan->groups.count);
    for (int i = 0; i < design->plan->groups.count; i++)
        design->kernels[i] = lower_group(design->plan, &design->plan->groups.items[i]);
}

Source design_source(const Design *design, const Target *target, int kernel)
{
    const Kernel *own = design->kernels[kernel];
    return (Source){target->print(own, &design->machine), kernel_name(own->job, &own->shape), &design->machine, own->shape};
}
