/* What planning and lowering know of a target. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct Machine {
    bool threaded;            /* a block is many threads, each with its lanes; else it is one vector unit */
    int vector_bytes;         /* of the widest access */
    int processors;           /* that run blocks; on a CPU a constant, so that results do not depend on the cores */
    int cluster;              /* the most blocks that can read each other's scratch memory, on any processors */
    int wide_cluster;         /* the most of all; some processors then stand idle */
    int64_t scratch_bytes;    /* the most that a block may have */
    int64_t resident_threads; /* that a GPU holds at once */
    /* Times, in that of moving one byte. */
    double launch_time, instruction_time;
    int generation; /* a later machine has all that an earlier one of its target has */
    bool portable;  /* its code loads on later ones too */
    char name[64];  /* tells the compiler what to build for */
} Machine;

enum { CACHE_LINE = 64 }; /* bytes, on a CPU */
