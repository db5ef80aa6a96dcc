#include "cuda/heuristics.h"

enum {
    ROW_CHUNK = 1 << 15, /* long enough to hide a block's start and its final exchange */
    CROWD_CHUNK = 1 << 13,
    SHORT_CHUNK = 1 << 13, /* where the first would leave processors idle */
    FEW = 8,
    COLUMN_TOTALS = 1 << 20,     /* accumulators that give each of the GPU's threads a vector */
    BLOCK_TOTALS = 2048,         /* how many of those a block has */
    STRIP = 256,                 /* the columns of a block that needs no whole rows */
    STRIP_BYTES = 64,            /* the least of one that has whole columns */
    LONGEST_WHOLE_COLUMN = 1024, /* a few of them side by side fit in shared memory */
    LONGEST_COLUMN_CHUNK = 256,  /* a plain running sum is still accurate over this many */
    LONGEST_TILED_ROW = 2048,
    PRODUCT_STRIP = 32 /* the fewest columns of a product's block */
};

int64_t block_share(const Machine *machine, double blocks)
{
    return scaled(machine, (int64_t)((double)machine->scratch_bytes / blocks));
}

bool has_many_columns(const Machine *machine, int64_t columns)
{
    return columns >= (int64_t)machine->processors * 256;
}

bool can_stage_columns(const Machine *machine, int64_t length, int64_t bytes)
{
    return length * bytes <= block_share(machine, 2.55);
}

static double efficiency(const Machine *machine, const Reduction *reduction, int64_t chunk)
{
    double results = (double)reduction->results, length = (double)reduction->length, blocks = results;
    bool fits = length * reduction->bytes <= (double)machine->wide_cluster * (double)block_share(machine, 1.15);
    if (chunk) {
        blocks = results * length / (reduction->by_rows ? (double)chunk : SHORT_CHUNK / 4.0);
    } else if (reduction->by_rows) {
        blocks *= reduction->siblings < CROWD && reduction->results < machine->processors ? machine->cluster : 1;
    } else if (!reduction->woven) {
        blocks = results / (STRIP_BYTES / 2.0);
        fits = can_stage_columns(machine, reduction->length, STRIP_BYTES);
    }
    blocks *= reduction->siblings;
    return blocks / (blocks + machine->processors) * (!chunk && reduction->revisited && !fits ? 0.4 : 1);
}

static int64_t row_chunk(const Machine *machine, const Reduction *reduction)
{
    if (reduction->siblings >= CROWD)
        return scaled(machine, CROWD_CHUNK);
    if (reduction->results >= (reduction->revisited ? 2L : 6L) * machine->processors ||
        reduction->length <=
            scaled(machine, ROW_CHUNK * (reduction->revisited || reduction->results < machine->processors
                                             ? larger(machine->cluster, 2)
                                             : 2)))
        return 0;
    bool fills = reduction->results * reduction->length / scaled(machine, ROW_CHUNK) >= 4L * machine->processors;
    return scaled(machine, fills ? ROW_CHUNK : SHORT_CHUNK);
}

static int64_t column_chunk(const Machine *machine, const Reduction *reduction)
{
    int64_t results = reduction->results, length = reduction->length, totals = scaled(machine, COLUMN_TOTALS);
    bool pays = results < totals / 2 && (length > scaled(machine, 2048) ||
                                         (!reduction->finishing && length > 64 && results * length > 2 * totals));
    pays = pays && !reduction->woven && (length > LONGEST_WHOLE_COLUMN || !has_many_columns(machine, results));
    int64_t width = clamped(ceil_power_of_two(results), STRIP / 4, reduction->beside_rows ? BLOCK_TOTALS : STRIP);
    int64_t padded =
        reduction->beside_rows ? ceil_power_of_two(results) : round_up(results, width); /* idle threads take room too */
    /* A processor holds four blocks that sum rows too, but three of the larger ones that do not. One more block would
     * have to wait for those. */
    int64_t parts = larger(3 * totals / 4 / BLOCK_TOTALS * width / padded, 1);
    int64_t each = reduction->beside_rows ? larger(ceil_divide(length * padded, totals), FEW)
                                          : larger(ceil_divide(length * width, parts * BLOCK_TOTALS), FEW / 2);
    each = smaller(each, LONGEST_COLUMN_CHUNK);
    return length >= FEW && (pays || reduction->beside_rows) ? each * scaled(machine, BLOCK_TOTALS / width) : 0;
}

static int64_t chunk_for(const Machine *machine, const Reduction *reduction)
{
    return (reduction->by_rows ? row_chunk : column_chunk)(machine, reduction);
}

/* A second reading costs half as much again, so it is only for rows that would leave most of the machine idle. */
static int64_t scan_chunk(const Machine *machine, const Reduction *scan)
{
    int64_t elements = scan->results * scan->length;
    if (!scan->by_rows)
        return scan->results < machine->processors * STRIP_BYTES / 2 &&
                       scan->length > scaled(machine, LONGEST_WHOLE_COLUMN)
                   ? scaled(machine, LONGEST_COLUMN_CHUNK)
                   : 0;
    if (scan->results >= machine->processors || scan->length <= scaled(machine, ROW_CHUNK))
        return 0;
    return scaled(machine, elements >= 4L * machine->processors * SHORT_CHUNK ? SHORT_CHUNK : SHORT_CHUNK / 4);
}

/* Two sectors of each column if several such tiles fit on a processor, or else one. */
static int64_t tile_rows(const Machine *machine, int64_t length, int size)
{
    int64_t rows = larger(STRIP_BYTES / ceil_power_of_two(size), FEW), bytes = rows * ceil_power_of_two(length) * size;
    if (length > LONGEST_TILED_ROW || bytes > machine->scratch_bytes / 3 * 2)
        return 0;
    return bytes <= machine->scratch_bytes / 3 ? rows : rows > FEW ? rows / 2 : 0;
}

/* Parts, where the tiles alone would leave processors idle for longer than a second launch takes. */
static int64_t product_chunk(const Machine *machine, const Reduction *product, int64_t rows, int size, bool in_panels)
{
    (void)size, (void)in_panels;
    int64_t tiles = ceil_divide(product->results, smaller(rows, FEW) * PRODUCT_STRIP),
            blocks = 4 * scaled(machine, machine->processors);
    double bytes = (double)product->results * (double)product->length * product->bytes;
    if (2 * tiles >= blocks || bytes * machine->shrinkage < 2 * machine->launch_time)
        return 0;
    return larger(ceil_power_of_two(product->length * tiles / blocks), scaled(machine, LONGEST_COLUMN_CHUNK));
}

const Costs CUDA_COSTS = {efficiency,
                          chunk_for,
                          scan_chunk,
                          tile_rows,
                          .uneven_run = 64,
                          .woven_run = 32,
                          .gathered_row = 128,
                          .summed_row = 8192,
                          .sorted_row = 8192,
                          .sorted_tile = 4096,
                          .combines_columns = true,
                          .product_chunk = product_chunk};
