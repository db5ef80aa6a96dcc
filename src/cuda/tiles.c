/* The schedule of a group whose operands lie across its results, and are turned in shared memory. */
#include "cuda/heuristics.h"

enum {
    NARROW_TILE = 32, /* an odd width up to this is better gathered */
    WIDEST_TILE = 128,
    TILE_TURNS = 16, /* for each thread */
    LIGHT_WORK = 4
};

/* The side, of those from `least` to `most`, that leaves the least of the tiles empty. */
static int64_t snug_side(int64_t extent, int64_t least, int64_t most)
{
    while (most > least && 4 * extent < 3 * round_up(extent, most))
        most /= 2;
    return most;
}

/* Blocks that load the same lines then run side by side, and one of them fetches those. */
static bool parts_share_loads(const Profile *profile, const Schedule *schedule)
{
    bool share = profile->outgrows_cache && schedule->extents[PART] > 1 && schedule->extents[PART] <= SIDE_BY_SIDE;
    for (const Transfer *transfer = profile->transfers.items; share && transfer < END_OF(profile->transfers);
         transfer++)
        share = transfer->store || !transfer_stride_along(profile, transfer, schedule, PART).step;
    return share;
}

static void wrap_tile(Schedule *schedule, int64_t lanes, int64_t width, int64_t down, int64_t rows)
{
    schedule_wrap(schedule, INNER, VECTOR, lanes);
    schedule_wrap(schedule, INNER, THREAD, width / lanes);
    schedule_wrap(schedule, OUTER, THREAD, down);
    schedule_wrap(schedule, OUTER, UNROLLED, rows / down);
}

/* Each width is a kernel of its own, which only much work repays. */
static bool takes_whole_rows(const Profile *profile, int64_t length)
{
    return profile->outgrows_cache && length % 4 && length < WIDEST_TILE;
}

/* A tile as wide as the rows stores one unbroken stretch. One as high as the columns too needs no checks. */
static void tile_of_whole_rows(Schedule *schedule)
{
    int64_t height = schedule->extents[OUTER], width = schedule->extents[INNER], most = WIDE_BLOCK / width, down = most;
    while (down * width >= BLOCK_THREADS && height % down)
        down--;
    if (down * width < BLOCK_THREADS || height > down * TILE_TURNS)
        down = most;
    wrap_tile(schedule, 1, width, down, round_up(ceil_divide(height, ceil_divide(height, down * TILE_TURNS)), down));
}

/* Whether a thread with few lanes would need too many registers for its share of a full tile. Narrow elements need one
 * in any case, to fill their lines. */
static bool is_heavy(const Profile *profile, int64_t lanes)
{
    int pieces = 0;
    for (const Transfer *transfer = profile->transfers.items; transfer < END_OF(profile->transfers); transfer++)
        pieces += transfer->piece;
    return lanes <= 2 && (pieces > 2 || (profile->work > LIGHT_WORK && profile->load_bytes > 2));
}

static void usual_tile(const Profile *profile, int64_t lanes, Schedule *schedule)
{
    int64_t height = schedule->extents[OUTER], length = schedule->extents[INNER];
    bool heavy = is_heavy(profile, lanes);
    /* An odd row shares two sectors with the tiles beside it, so it had better be long. */
    int64_t area = heavy ? 1024 : 4096, width = snug_side(length, 16, heavy ? 32 : lanes > 2 ? 64 : WIDEST_TILE);
    int64_t rows = snug_side(height, 16, area / width);
    width = rows < area / width ? snug_side(length, width, smaller(area / rows, lanes > 1 ? 256 : WIDEST_TILE)) : width;
    /* Short columns go whole. */
    if (profile->outgrows_cache && !heavy && height <= (lanes > 2 ? 64 : 32) && length >= 2L * WIDEST_TILE) {
        width = WIDEST_TILE;
        rows = round_up(height, WIDE_BLOCK * lanes / width);
    }
    int64_t threads = smaller(WIDE_BLOCK, width * rows / lanes / 2);
    wrap_tile(schedule, lanes, width, larger(threads * lanes / width, 1), rows);
}

void schedule_tiles(const Profile *profile, const Family *family, Schedule *schedule)
{
    int64_t lanes = smaller(full_lanes(profile), 8), length = schedule->extents[INNER];
    bool whole = !family->plain && takes_whole_rows(profile, length), repeats = parts_share_loads(profile, schedule);
    if (family->tile[OUTER])
        tile_by_hand(schedule, lanes, family->tile);
    else if (whole)
        tile_of_whole_rows(schedule);
    else
        usual_tile(profile, common_divisor(lanes, length), schedule);
    if (repeats)
        schedule_wrap(schedule, PART, BLOCK, 0);
    if (!whole)
        schedule_wrap(schedule, INNER, BLOCK, 0);
    if (!whole || schedule_tile(schedule, OUTER) < schedule->extents[OUTER])
        schedule_wrap(schedule, OUTER, BLOCK, 0);
    if (!repeats)
        schedule_wrap(schedule, PART, BLOCK, 0);
}

/* A gather pays for each line that a warp touches, and a tile for its empty places and its bounds. */
bool is_too_narrow_to_tile(const Profile *profile, int64_t width)
{
    bool plain = profile->load_bytes <= 2;
    for (const Transfer *transfer = profile->transfers.items; transfer < END_OF(profile->transfers); transfer++)
        plain &= !transfer->piece;
    return !takes_whole_rows(profile, width) && width % 4 && width <= (plain ? NARROW_TILE * 3 / 4 : NARROW_TILE);
}
