/* The schedule of a matrix product: a tile of results stays in registers, and each load serves a row or a column of it.
 * Each sum takes its terms in order, so the tile changes no bit. */
#include "cpu/cpu.h"

enum {
    THIN_TILE = 4, /* rows */
    THICK_TILE = 6,
    MOST_STREAMS = 4, /* rows of weights that are read side by side */
    MOST_VECTORS = 8, /* of one row of weights */
    PANEL_TILES = 4,
    PANEL_BYTES = 192 << 10 /* of weights that wait in a core's cache while many rows pass by */
};

/* The factors need the other registers. */
static int64_t accumulators(const Profile *profile)
{
    int registers = profile->machine->vector_bytes == 64 ? 32 : 16;
    return larger(registers * 3 / 4 / profile->totals, 1);
}

/* Tiles that a block takes in turn, with the same rows. */
static int64_t tiles_in_panel(const Schedule *schedule, int64_t tile_bytes)
{
    int64_t bytes = schedule->extents[INNER] * larger(schedule->extents[TAPS], 1) * tile_bytes;
    return bytes * PANEL_TILES <= PANEL_BYTES ? PANEL_TILES : 1;
}

void schedule_product_tiles(const Profile *profile, Schedule *schedule)
{
    int64_t lanes = full_lanes(profile), room = accumulators(profile), count = schedule->extents[FURTHER];
    bool by_rows = schedule->style == ROW, thin = count <= THIN_ROWS;
    int64_t rows = smaller(count <= 2        ? count
                           : thin || by_rows ? THIN_TILE
                                             : THICK_TILE,
                           by_rows ? room : larger(room / 2, 1));
    int64_t columns = by_rows ? smaller(room / rows, MOST_STREAMS)
                              : smaller(ceil_power_of_two(room / rows + 1) / 2, MOST_VECTORS); /* whole lines */
    columns = smaller(columns, ceil_power_of_two(ceil_divide(schedule->extents[OUTER], by_rows ? 1 : lanes)));
    schedule->prefetched = thin && (by_rows || schedule->extents[INNER] > FOLLOWED_STREAMS);
    schedule_wrap(schedule, by_rows ? INNER : OUTER, VECTOR, lanes);
    schedule_wrap(schedule, OUTER, UNROLLED, columns);
    schedule_wrap(schedule, FURTHER, UNROLLED, rows);
    schedule_wrap(schedule, INNER, SERIAL, 0);
    if (schedule->axis_count > TAPS)
        schedule_wrap(schedule, TAPS, SERIAL, 0);
    if (!thin)
        schedule_wrap(schedule, OUTER, SERIAL,
                      tiles_in_panel(schedule, columns * (by_rows ? 1 : lanes) * profile->widest));
    if (count > 1)
        schedule_wrap(schedule, FURTHER, BLOCK, 0);
    schedule_wrap(schedule, OUTER, BLOCK, 0);
    if (profile->space->chunk)
        schedule_wrap(schedule, PART, BLOCK, 0);
    if (schedule->extents[BATCHES] > 1)
        schedule_wrap(schedule, BATCHES, BLOCK, 0);
}
