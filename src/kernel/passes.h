/* The passes on the kernel IR. They run only for a kernel that has to be printed, and each makes a new one. */
#pragma once

#include "base/text.h"
#include "kernel/kernel.h"

/* The kernel with every instruction in its place, ready to print. `dump` is NULL, or takes the IR after each pass. */
const Kernel *run_passes(const Kernel *kernel, const Machine *machine, Text *dump);
