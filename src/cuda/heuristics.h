/* A GPU's heuristics: a schedule for each fusion group (elements.c, reductions.c, products.c, ordered.c), and what
 * fusion needs to know (costs.c). */
#pragma once

#include "plan/target.h"

enum {
    BYTES_IN_FLIGHT = 32, /* for each thread: what it takes to cover the latency of memory */
    BLOCK_THREADS = 128,  /* small blocks start and finish out of step, which keeps memory busy */
    WIDE_BLOCK = 256,     /* for threads that do so little that starting their block counts */
};

/* ---- lanes.c ---- */

/* The lanes that fill an access to the widest transfer. */
int full_lanes(const Profile *profile);
/* A thread that cannot move its lanes as one piece does better with fewer: its neighbours then fill each transaction. A
 * load can start anywhere, but a store cannot. */
int usable_lanes(const Profile *profile, const Schedule *schedule, int axis);
/* Enough vectors for each thread to keep so many bytes in flight. */
int64_t unroll_for(const Profile *profile, int lanes, int bytes);

/* ---- costs.c ---- */

extern const Costs CUDA_COSTS;

/* The shared memory of a block, where `blocks` of them are to fit on a processor and leave it some cache. */
int64_t block_share(const Machine *machine, double blocks);
/* Whether each processor has work without splitting them. */
bool has_many_columns(const Machine *machine, int64_t columns);
/* Whether a strip of columns that is `bytes` wide fits in a block's shared memory. */
bool can_stage_columns(const Machine *machine, int64_t length, int64_t bytes);

void schedule_elements(const Profile *profile, const Family *family, Schedule *schedule);
void schedule_reduction(const Profile *profile, const Family *family, Schedule *schedule);
void schedule_product_threads(const Profile *profile, Schedule *schedule);
void schedule_ordered(const Profile *profile, Schedule *schedule);
