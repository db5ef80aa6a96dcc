/* The schedule of a matrix product: a tile of results stays in registers, and each load serves a row or a column of it.
 * Each sum takes its terms in order, so the tile changes no bit. */
#include "cpu/cpu.h"

enum {
    THIN_TILE = 4, /* rows */
    THICK_TILE = 6,
    MOST_STREAMS = 4, /* rows of weights that are read side by side */
    MOST_VECTORS = 8, /* of one row of weights */
    PANEL_TILES = 4,
    BAND_TILES = 32,
    PANEL_BYTES = 192 << 10 /* of weights that wait in a core's cache while many rows pass by */
};

/* The factors need the other registers. */
static int64_t accumulators(const Profile *profile)
{
    int registers = profile->machine->vector_bytes == 64 ? 32 : 16;
    return larger(registers * 3 / 4 / profile->totals, 1);
}

/* The last tile's spare rows are computed too. A lower tile loads more for each product, which costs it a twentieth. */
static int64_t thick_tile(int64_t count)
{
    int64_t best = THICK_TILE;
    for (int64_t rows = THICK_TILE - 1; rows >= THIN_TILE; rows--)
        best = round_up(count, rows) * 21 < round_up(count, best) * 20 ? rows : best;
    return best;
}

/* Of one batch's weights, for so many columns. */
static int64_t weight_bytes(const Profile *profile, const Schedule *schedule, int64_t columns)
{
    return schedule->extents[INNER] * larger(schedule->extents[TAPS], 1) * columns * profile->widest;
}

/* Many rows pass by a panel of weights; or, where all the weights stay in the cache, those pass by each few rows. Rows
 * that outgrow the last cache go in bands, each of which meets all the weights. */
static void wrap_tiles_in_blocks(const Profile *profile, Schedule *schedule, bool thin)
{
    int64_t rows = schedule->extents[FURTHER];
    bool all_stay = !thin && weight_bytes(profile, schedule, schedule->extents[OUTER]) <= 2L * PANEL_BYTES;
    bool in_bands = !all_stay && rows > 4L * BAND_TILES * schedule_tile(schedule, FURTHER) &&
                    weight_bytes(profile, schedule, rows) + rows * schedule->extents[OUTER] * profile->widest >
                        profile->machine->cache_bytes / 2;
    if (all_stay)
        schedule_wrap(schedule, OUTER, SERIAL, 4L * PANEL_TILES);
    else if (!thin && weight_bytes(profile, schedule, schedule_tile(schedule, OUTER) * PANEL_TILES) <= PANEL_BYTES)
        schedule_wrap(schedule, OUTER, SERIAL, PANEL_TILES);
    if (in_bands)
        schedule_wrap(schedule, FURTHER, SERIAL, BAND_TILES);
    if (all_stay || in_bands)
        schedule_wrap(schedule, OUTER, BLOCK, 0);
    if (rows > 1)
        schedule_wrap(schedule, FURTHER, BLOCK, 0);
    if (!all_stay && !in_bands)
        schedule_wrap(schedule, OUTER, BLOCK, 0);
    if (profile->space->chunk)
        schedule_wrap(schedule, PART, BLOCK, 0);
    if (schedule->extents[BATCHES] > 1)
        schedule_wrap(schedule, BATCHES, BLOCK, 0);
}

void schedule_product_tiles(const Profile *profile, Schedule *schedule)
{
    int64_t lanes = full_lanes(profile), room = accumulators(profile), count = schedule->extents[FURTHER];
    bool by_rows = schedule->style == ROW, thin = is_thin_product(schedule);
    int64_t rows = smaller(count <= 2        ? count
                           : thin || by_rows ? THIN_TILE
                                             : thick_tile(count),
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
    wrap_tiles_in_blocks(profile, schedule, thin);
}
