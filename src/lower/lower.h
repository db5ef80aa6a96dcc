/* Lowering: a scheduled fusion group becomes a kernel. */
#pragma once

#include "fusion/fusion.h"
#include "kernel/kernel.h"

/* What the order of the steps says about the caches. */
typedef struct Caching {
    bool outgrows;   /* the kernel's first results have left the last cache when it ends */
    bool is_reread;  /* a later kernel loads one of its large operands too */
    bool is_prelude; /* it is brief, and a thin product that follows can fetch its weights meanwhile */
} Caching;

/* Fails with BZ_UNSUPPORTED if the kernel needs more than the machine has. */
Kernel *lower_group(Fusion *fusion, const Group *group, const Schedule *schedule, Caching caching);
