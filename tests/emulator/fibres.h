/* Runs a kernel's threads as fibres, one cluster of blocks at a time. */
#pragma once

#include <stdbool.h>

typedef struct Grid {
    void (*entry)(const void *arguments);
    const void *arguments;
    unsigned blocks, threads, cluster, shared_bytes;
} Grid;

/* False if some threads wait at a barrier that the others never reach. */
bool run_grid(const Grid *grid);
