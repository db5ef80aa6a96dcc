/* A map turns a flat index into an offset: it writes the index in the mixed radix of its sizes, and sums each digit
 * times a stride. Every view, reduction and store is described by one. */
#pragma once

#include "base/job.h"

/* A complex type or a bit cast adds an axis to a tensor's own. */
enum { MAX_AXES = BZ_MAX_RANK + 2 };

typedef struct MapAxis {
    int64_t size, stride;
} MapAxis;

/* Canonical: no axis has size 1, and no two neighbours could be one. So equal maps have equal bytes. */
typedef struct Map {
    int64_t offset, rank;
    MapAxis axes[MAX_AXES]; /* outermost first */
} Map;

/* Adds an innermost axis. */
void map_append(Map *map, int64_t size, int64_t stride);
Map map_line(int64_t size, int64_t stride, int64_t offset);
/* The bytes that are in use. */
size_t map_bytes(const Map *map);
int64_t map_count(const Map *map);
int64_t map_apply(const Map *map, int64_t index);
bool map_is_identity(const Map *map);
/* Of offsets that lie in several unbroken runs, how many each has; else 0. */
int64_t map_run(const Map *map);
/* The least and greatest offsets. */
void map_range(const Map *map, int64_t *low, int64_t *high);

/* The axis whose offsets a digit of the offset lies in, or NONE. */
int map_axis_with(const Map *map, MapAxis digit);

/* For maps that together cover an array once, as a reduction's do: the map from that array to the first one's index. */
Map map_spread(const Map *kept, const Map *reduced);
/* Whether it reaches every one of the first `count` offsets. It may say no wrongly. */
bool map_covers(const Map *map, int64_t count);

/* Whether an offset can be turned back into its index by dividing by each stride in turn: strides are positive and
 * descend, and what lies within each axis, the map's own offset included, stays under its stride. */
bool map_is_nested(const Map *map);
/* The index that a nested map sends to `offset`, or NONE. */
int64_t map_invert(const Map *map, int64_t offset);
