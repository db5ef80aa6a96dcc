/* The CPU's dialect of the kernel IR, and the math functions that it takes from the C library. */
#include "kernel/print.h"

#include <dlfcn.h>
#include <string.h>

#include "base/integer.h"
#include "cpu/cpu.h"

/* The symbol of glibc's form of a function for one x86 register of `bytes`; NULL if there is none. */
static const char *vector_symbol(Job *job, const Machine *machine, const char *function, int arity, int lanes,
                                 int bytes)
{
    if (machine->vector_bytes < 32 || bytes < 16 || bytes > machine->vector_bytes)
        return NULL;
    const char *symbol = format(job, "_ZGV%cN%d%s_%s",
                                bytes == 16   ? 'b'
                                : bytes == 32 ? 'd'
                                              : 'e',
                                lanes, arity == 1 ? "v" : "vv", function);
    return cpu_vector_math() && dlsym(cpu_vector_math(), symbol) ? symbol : NULL;
}

typedef struct Context {
    const Machine *machine;
    int lanes;
} Context;

/* glibc promises its vector functions 4 ulp. These float32 ones pass what Braze promises, so their scalar forms serve.
 */
static bool is_loose(Primitive primitive)
{
    return primitive == ASIN || primitive == ACOS || primitive == ATAN || primitive == ATAN2;
}

/* Starts a register that repeats a shorter vector's lanes. */
static const char *repeated(Job *job, const char *vector, int own, int lanes)
{
    Text text = {.job = job};
    for (int i = 0; i < lanes; i++)
        text_print(&text, "%s%s[%d]", i ? ", " : "", vector, i % own);
    return format(job, ".part = {{%s}}", text.bytes);
}

/* Always a whole register: each width has another algorithm, and no bit may depend on a schedule. */
static bool define_from_vectors(Text *text, const Context *context, const char *name, Primitive primitive, DType dtype)
{
    const PrimitiveInfo *info = &PRIMITIVES[primitive];
    int size = DTYPES[dtype].size, lanes = context->machine->vector_bytes / size;
    const char *function = format(text->job, "%s%s", info->name, dtype == F32 ? "f" : ""),
               *type = DTYPES[dtype].short_name;
    const char *symbol = vector_symbol(text->job, context->machine, function, info->arity, lanes, lanes * size);
    bool two = info->arity == 2;
    if (!symbol || (dtype == F32 && is_loose(primitive)))
        return false;
    text_print(text, "typedef %s __attribute__((vector_size(%d))) %s_register;\n\n", dtype == F32 ? "float" : "double",
               lanes * size, type);
    text_print(text, "%s_register library_%s(%s_register%s%s%s) __asm__(\"%s\");\n\n", type, function, type,
               two ? ", " : "", two ? type : "", two ? "_register" : "", symbol);
    text_print(text, "DEVICE %s %s(%s x%s%s%s)\n{\n", type, name, type, two ? ", " : "", two ? type : "",
               two ? " y" : "");
    bool pads = lanes > context->lanes;
    text_print(text, "    union { %s_register part[%d]; %s all; } a = {%s}, b = {%s};\n", type,
               pads ? 1 : context->lanes / lanes, type,
               pads ? repeated(text->job, "x", context->lanes, lanes) : ".all = x",
               !two   ? "0"
               : pads ? repeated(text->job, "y", context->lanes, lanes)
                      : ".all = y");
    if (lanes < context->lanes)
        text_print(text, "    OPAQUE(a);%s\n", two ? " OPAQUE(b);" : "");
    text_print(text, "    UNROLL for (int i = 0; i < %d; i++) a.part[i] = library_%s(a.part[i]%s);\n",
               pads ? 1 : context->lanes / lanes, function, two ? ", b.part[i]" : "");
    text_print(text, "    return a.all;\n}\n");
    return true;
}

static void define_from_scalars(Text *text, const char *name, Primitive primitive, DType dtype)
{
    const char *type = DTYPES[dtype].short_name;
    bool two = PRIMITIVES[primitive].arity == 2;
    text_print(text, "DEVICE %s %s(%s x%s%s%s)\n{\n", type, name, type, two ? ", " : "", two ? type : "",
               two ? " y" : "");
    text_print(
        text,
        "    ROLLED for (int lane = 0; lane < LANES; lane++) x[lane] = __builtin_%s%s(x[lane]%s);\n    return x;\n}\n",
        primitive == MOD ? "fmod" : PRIMITIVES[primitive].name, dtype == F32 ? "f" : "", two ? ", y[lane]" : "");
}

static const char *math_function(Library *library, const void *context, Primitive primitive, DType dtype)
{
    const char *name = format(library->job, "%s_%s", PRIMITIVES[primitive].name, DTYPES[dtype].short_name);
    Text text = {.job = library->job};
    if (!define_from_vectors(&text, context, name, primitive, dtype))
        define_from_scalars(&text, name, primitive, dtype);
    library_add(library, text.bytes);
    return name;
}

const char *cpu_print(const Kernel *kernel, const Machine *machine)
{
    const char *const files[] = {DEVICE_CPU,      DEVICE_CPU_CONVERT, DEVICE_CPU_MEMORY, DEVICE_CPU_MATH,
                                 DEVICE_CPU_SORT, DEVICE_COMMON,      DEVICE_PHILOX,     DEVICE_SPECIAL};
    Library library = {kernel->job};
    for (int i = 0; i < LENGTH(files); i++)
        library_add(&library, files[i]);
    Context context = {machine, kernel->shape.lanes};
    math_function(&library, &context, EXP, F64); /* src/device calls it */
    const char *signature = format(kernel->job,
                                   "void %s(const Arguments *given, char *scratch, int64_t first, int64_t last)\n{\n"
                                   "    const Arguments a = *given;\n",
                                   kernel->name);
    return kernel_print(kernel, &library,
                        &(Dialect){machine, math_function, &context, 24, signature,
                                   "for (index %1$s = (index)first; %1$s < last; %1$s++) {"});
}
