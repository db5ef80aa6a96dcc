/* CUDA's dialect of the loop form. */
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
    (void)machine;
    const char *const files[] = {DEVICE_CUDA, DEVICE_CUDA_MEMORY, DEVICE_CUDA_MATH, DEVICE_COMMON, DEVICE_PHILOX};
    Library library = {kernel->job};
    library_add(&library, kernel->shape.streaming ? "#define CACHING \".cs\"\n" : "#define CACHING \"\"\n");
    for (int i = 0; i < LENGTH(files); i++)
        library_add(&library, files[i]);
    Text signature = {.job = kernel->job};
    text_print(&signature, "extern \"C\" __global__ void __launch_bounds__(%d) ", kernel->shape.threads);
    if (kernel->shape.cluster > 1)
        text_print(&signature, "__cluster_dims__(%d, 1, 1) ", kernel->shape.cluster);
    text_print(&signature, "%s(const Arguments a)\n{\n", kernel_name(kernel->job, &kernel->shape));
    if (kernel->scratch_bytes)
        text_print(&signature, "    char *scratch = shared_memory();\n");
    return kernel_print(kernel, &library, &(Dialect){true, math_function, NULL, signature.bytes});
}
