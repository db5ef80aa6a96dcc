/* A GPU's heuristics: a schedule for each fusion group (elements.c, tiles.c, reductions.c, columns.c,
 * products.c, ordered.c), and what fusion needs to know (costs.c). */
#pragma once

#include "plan/target.h"

enum {
    BYTES_IN_FLIGHT = 32, /* for each thread: what it takes to cover the latency of memory */
    BLOCK_THREADS = 128,  /* small blocks start and finish out of step, which keeps memory busy */
    WIDE_BLOCK = 256,     /* for threads that do so little that starting their block counts */
    UNROLLED_WORK = 40,   /* for each element: more needs the registers that unrolling would take */
    LANELESS_UNROLL = 12,
    SIDE_BY_SIDE = 16 /* the most blocks that run together to share their loads: more would strew the stores */
};

/* ---- lanes.c ---- */

/* The lanes that fill an access to the widest transfer. */
int full_lanes(const Profile *profile);
/* A thread that cannot move its lanes as one piece does better with fewer: its neighbours then fill each transaction. A
 * load can start anywhere, but a store cannot. */
int usable_lanes(const Profile *profile, const Schedule *schedule, int axis);
/* Enough vectors for each thread to keep so many bytes in flight. */
int64_t unroll_for(const Profile *profile, int lanes, int bytes);
/* No fewer vectors than these: fewer classes of lengths need fewer kernels. */
int64_t even_unroll(int64_t vectors);
/* Lays a row over threads, and their registers. Returns the threads. */
int64_t row_in_registers(const Profile *profile, Schedule *schedule, int64_t vectors, int64_t most_unroll);

/* ---- costs.c ---- */

extern const Costs CUDA_COSTS;

/* The shared memory of a block, where `blocks` of them are to fit on a processor and leave it some cache. */
int64_t block_share(const Machine *machine, double blocks);
/* Whether each processor has work without splitting them. */
bool has_many_columns(const Machine *machine, int64_t columns);
/* Whether a strip of columns that is `bytes` wide fits in a block's shared memory. */
bool can_stage_columns(const Machine *machine, int64_t length, int64_t bytes);

void schedule_elements(const Profile *profile, const Family *family, Schedule *schedule);
/* Whether rows of this width are better gathered than tiled. */
bool is_too_narrow_to_tile(const Profile *profile, int64_t width);
void schedule_tiles(const Profile *profile, const Family *family, Schedule *schedule);
void schedule_reduction(const Profile *profile, const Family *family, Schedule *schedule);
void schedule_columns(const Profile *profile, const Family *family, Schedule *schedule);
void schedule_rows_and_columns(const Profile *profile, Schedule *schedule);
void schedule_product_threads(const Profile *profile, Schedule *schedule);
void schedule_ordered(const Profile *profile, Schedule *schedule);
