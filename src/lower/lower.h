/* Lowering: a scheduled fusion group becomes a kernel. */
#pragma once

#include "fusion/fusion.h"
#include "kernel/kernel.h"

/* What the order of the steps says about the caches. */
typedef struct Caching {
    bool outgrows;   /* the kernel's first results have left the last cache when it ends */
    bool is_reread;  /* a later kernel loads one of its large operands too */
    bool is_prelude; /* it is brief, and a product that follows can fetch its weights meanwhile */
} Caching;

typedef struct Part {
    const Group *group;
    const Schedule *schedule;
    Caching caching;
} Part;

/* Fails with BZ_UNSUPPORTED if the kernel needs more than the machine has. */
Kernel *lower_group(Fusion *fusion, Part part);
/* A kernel of several groups, which have equally many threads. The first few are prologues: every block runs each of
 * them whole, and keeps its results in scratch memory. The rest are independent, and each has blocks of its own. */
Kernel *lower_groups(Fusion *fusion, const Part *parts, int count, int prologues);
