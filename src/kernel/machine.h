/* What planning and lowering know of a target: what its code can do, how large it is, and how fast. */
#pragma once

#include "base/integer.h"

typedef struct Machine {
    bool has_threads;         /* a block is many threads that can exchange values; else it runs its loops in turn */
    bool has_vector_unit;     /* all data is a register of the kernel's lanes; else each value has just its own */
    bool aligns_vectors;      /* an access must be aligned, or else be put together from aligned ones */
    bool has_paired_halves;   /* arithmetic on two 16-bit floats at once */
    bool has_streaming_store; /* that writes a whole line without fetching it */
    bool prefetches_anywhere; /* a stray address is harmless */
    bool divides_slowly;      /* a product and a correction are quicker */
    bool saturates_int32;     /* by itself, when it converts a float32; NaN gives 0 */
    bool branches_cheaply;    /* even around a load */
    bool chains_kernels;      /* a kernel can be set up while the one before it runs */
    int vector_bytes;         /* of the widest access */
    int most_lanes;

    int processors;           /* that run blocks; on a CPU a constant, so that results do not depend on the cores */
    int cluster;              /* the most blocks that can read each other's scratch memory, on any processors */
    int wide_cluster;         /* the most of all; some processors then stand idle */
    int64_t scratch_bytes;    /* the most that a block may have */
    int64_t cache_bytes;      /* that a kernel can count on finding in the last cache */
    int64_t resident_threads; /* that a GPU holds at once */
    int shrinkage;            /* 1, but for a machine that tests pretend to be so many times smaller */

    /* Times, in that of moving one byte. */
    double launch_time, instruction_time;

    int generation; /* a later machine has all that an earlier one of its target has */
    bool portable;  /* its code loads on later ones too */
    char name[64];  /* tells the compiler what to build for */
} Machine;

enum { MAX_LANES = 32, ARGUMENT_BYTES = 4096 };

/* A number of elements at which a choice changes. */
static inline int64_t scaled(const Machine *machine, int64_t elements)
{
    return larger(elements / machine->shrinkage, 1);
}
