/* What fusion needs to know of a CPU. */
#include <math.h>

#include "cpu/cpu.h"

enum {
    ROW_CHUNK = 1 << 15,     /* long enough to hide a block's start */
    MOMENTS_CHUNK = 1 << 12, /* a running mean is rounded at each step, and so must take few */
    COLUMN_CHUNK = 64,
    FEW = 8,
    VECTOR_RUN = 16,
    SLAB = 1 << 19,    /* elements that wait in the cache */
    SLAB_WIDTH = 2048, /* from wider ones, the rows that are fetched ahead would not stay there */
    NARROW_SLAB = 128,
    MANY_COLUMNS = 2048, /* enough for all of the cores */
    LONGEST_WHOLE_COLUMN = 1024,
    PRODUCT_SLAB = 1 << 17, /* bytes */
    TILE_ROWS = 32,
    TILE_ELEMENTS = 1 << 16 /* two tiles of float32 fit in a core's own cache */
};

bool lies_in_slabs(const Map *kept, const Map *reduced)
{
    if (kept->rank < 2 || reduced->rank != 1)
        return false;
    int64_t width = kept->axes[kept->rank - 1].size;
    return reduced->axes[0].stride == width && width >= VECTOR_RUN && width <= SLAB_WIDTH &&
           width * map_count(reduced) <= SLAB;
}

/* Whether the cache keeps up with a walk down whole columns. A wide slab that is read once is better read in order. */
static bool has_cached_columns(const Machine *machine, const Reduction *reduction)
{
    return reduction->length <= scaled(machine, COLUMN_CHUNK) ||
           (reduction->results >= scaled(machine, MANY_COLUMNS) && reduction->length <= LONGEST_WHOLE_COLUMN &&
            lies_in_slabs(reduction->kept, reduction->reduced) &&
            (reduction->revisited || reduction->reduced->axes[0].stride <= NARROW_SLAB));
}

static double efficiency(const Machine *machine, const Reduction *reduction, int64_t chunk)
{
    if (!reduction->by_rows)
        return chunk || has_cached_columns(machine, reduction) ? 1 : reduction->revisited ? 0.2 : 0.3;
    int64_t blocks = reduction->siblings * reduction->results * (chunk ? ceil_divide(reduction->length, chunk) : 1);
    return blocks < machine->processors ? (double)blocks / machine->processors : 1;
}

static int64_t chunk_for(const Machine *machine, const Reduction *reduction)
{
    if (reduction->by_rows)
        return reduction->results < machine->processors && reduction->length > scaled(machine, 2L * ROW_CHUNK)
                   ? scaled(machine, reduction->fields == MAX_FIELDS ? MOMENTS_CHUNK : ROW_CHUNK)
                   : 0;
    return reduction->length >= FEW && (reduction->beside_rows || !has_cached_columns(machine, reduction))
               ? larger(scaled(machine, COLUMN_CHUNK), FEW)
               : 0;
}

/* Parts double the work, so a few whole rows are as good. */
static int64_t scan_chunk(const Machine *machine, const Reduction *scan)
{
    int64_t width = scan->by_rows ? 1 : 2 * VECTOR_RUN; /* of a block */
    bool few = scan->results * 4 < machine->processors * width;
    return few && scan->length * width > scaled(machine, 8L * ROW_CHUNK) ? scaled(machine, ROW_CHUNK / width) : 0;
}

static int64_t tile_rows(const Machine *machine, int64_t length, int size)
{
    (void)machine, (void)size;
    return length * TILE_ROWS <= TILE_ELEMENTS ? TILE_ROWS : 0;
}

/* A thin product takes a few rows of weights at a time, and so reads memory in order. Each is a stream to fetch, so
 * they are as few as the subtotals allow. Narrow ones follow each other. A thick product's subtotals would outweigh
 * them. */
static int64_t product_chunk(const Machine *machine, const Reduction *product, int64_t rows, int size, bool in_panels)
{
    if (rows > THIN_ROWS || in_panels)
        return 0;
    int64_t row_bytes = product->reduced->axes[product->reduced->rank - 1].stride * size;
    double subtotals = size / fmax(product->bytes, 1.0 / THIN_ROWS); /* weigh as so many rows of weights */
    int64_t wide = smaller(ceil_power_of_two((int64_t)(subtotals + 0.5)) * FOLLOWED_STREAMS, COLUMN_CHUNK);
    return larger(scaled(machine, larger(wide, ceil_power_of_two(PRODUCT_SLAB / row_bytes))), FEW);
}

const Costs CPU_COSTS = {efficiency,
                         chunk_for,
                         scan_chunk,
                         tile_rows,
                         .uneven_run = 1024,
                         .gathered_row = 8,
                         .gathered_repeat = 16,
                         .summed_row = INT64_MAX,
                         .sorted_row = 1 << 16,
                         .sorted_tile = 1 << 13,
                         .product_chunk = product_chunk};
