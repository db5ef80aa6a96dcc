/* CUDA's dialect of the kernel IR. */
#include "kernel/print.h"

#include "cuda/cuda.h"

static const char *math_function(Library *library, const void *context, Primitive primitive, DType dtype)
{
    (void)context;
    return format(library->job, "%s%s", primitive == MOD ? "fmod" : PRIMITIVES[primitive].name,
                  dtype == F32 ? "f" : "");
}

const char *cuda_print(const Kernel *kernel, const Machine *machine)
{
    const char *const files[] = {DEVICE_CUDA,      DEVICE_CUDA_MEMORY, DEVICE_CUDA_MATH,
                                 DEVICE_CUDA_SORT, DEVICE_COMMON,      DEVICE_PHILOX};
    Library library = {kernel->job};
    library_add(&library, format(kernel->job, "#define CACHING \"%s%s\"\n", kernel->shape.streaming ? ".cs" : "",
                                 kernel->shape.takes_lines ? ".L2::128B" : ""));
    library_add(&library, kernel->shape.chained ? "#define CHAINED 1\n" : "#define CHAINED 0\n");
    for (int i = 0; i < LENGTH(files); i++)
        library_add(&library, files[i]);
    enum { ROOMY_THREADS = 512 }; /* on a processor */
    Text signature = {.job = kernel->job};
    text_print(&signature, "extern \"C\" __global__ void __launch_bounds__(%d%s) ", kernel->shape.threads,
               kernel->shape.roomy ? format(kernel->job, ", %d", (int)larger(ROOMY_THREADS / kernel->shape.threads, 1))
                                   : "");
    if (kernel->shape.cluster > 1)
        text_print(&signature, "__cluster_dims__(%d, 1, 1) ", kernel->shape.cluster);
    if (kernel->shape.batch)
        text_print(&signature,
                   "%s(const __grid_constant__ Batch<Arguments, %d> batch)\n{\n    const auto &item = "
                   "batch_item(batch);\n    const Arguments &a = item.arguments;\n",
                   kernel->name, kernel->shape.batch);
    else
        text_print(&signature, "%s(const Arguments a)\n{\n", kernel->name);
    if (kernel->shape.yields)
        text_print(&signature, "    let_next_kernel_start();\n");
    if (kernel->scratch_bytes)
        text_print(&signature, "    char *scratch = shared_memory();\n");
    const char *blocks = kernel->shape.batch ? "{\n        index %s = block_index() - item.first;"
                                             : "{\n        index %s = block_index();";
    return kernel_print(kernel, &library, &(Dialect){machine, math_function, NULL, 96, signature.bytes, blocks});
}
