/* Prints a kernel as C. Nearly every instruction is an operator or a call to src/device, spelled alike for all targets.
 * They differ in where lanes live: in the types of a vector unit, or in a thread's small arrays and loops. */
#pragma once

#include "kernel/kernel.h"
#include "kernel/library.h"

typedef struct Dialect {
    const Machine *machine;
    /* The name of a math function on the type, declared in the library if need be. For those that src/device lacks. */
    const char *(*math_function)(Library *library, const void *context, Primitive primitive, DType dtype);
    const void *context;
    int most_inlined;      /* copies of long math functions; a kernel with more calls them, and compiles far sooner */
    const char *signature; /* up to and with the opening brace and the first lines; it must make `a` the arguments */
    const char *blocks; /* opens the loop over blocks; a format that takes the counter's name, as often as it needs */
} Dialect;

/* The whole source of a kernel that has been through its passes, with what it needs of the library. */
const char *kernel_print(const Kernel *kernel, Library *library, const Dialect *dialect);
