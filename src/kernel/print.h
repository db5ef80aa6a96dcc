/* Prints the loop form as C. Nearly every instruction is an operator or a call to src/device, spelled alike for both
 * targets. They differ in where lanes live: in the types of a vector unit, or in a thread's small arrays and loops. */
#pragma once

#include "kernel/kernel.h"
#include "kernel/library.h"

typedef struct Dialect {
    bool threaded;
    /* The name of a math function on the type, declared in the library if need be. For those that src/device lacks. */
    const char *(*math_function)(Library *library, const void *context, Primitive primitive, DType dtype);
    const void *context;
    const char *signature; /* up to and with the opening brace and the first lines; it must make `a` the arguments */
} Dialect;

const char *kernel_name(Job *job, const KernelShape *shape);
/* The whole source: the kernel, and what it needs of the library. */
const char *kernel_print(const Kernel *kernel, Library *library, const Dialect *dialect);
