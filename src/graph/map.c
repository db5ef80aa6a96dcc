#include "graph/map.h"

#include <stdlib.h>

void map_append(Map *map, int64_t size, int64_t stride)
{
    if (size == 1)
        return;
    if (map->rank && map->axes[map->rank - 1].stride == size * stride)
        size *= map->axes[--map->rank].size;
    map->axes[map->rank++] = (MapAxis){size, stride};
}

Map map_line(int64_t size, int64_t stride, int64_t offset)
{
    Map map = {.offset = offset};
    map_append(&map, size, stride);
    return map;
}

size_t map_bytes(const Map *map)
{
    return offsetof(Map, axes) + (size_t)map->rank * sizeof(MapAxis);
}

int64_t map_count(const Map *map)
{
    int64_t count = 1;
    for (int i = 0; i < map->rank; i++)
        count *= map->axes[i].size;
    return count;
}

int64_t map_apply(const Map *map, int64_t index)
{
    int64_t offset = map->offset;
    for (int64_t i = map->rank - 1; i >= 0; i--) {
        offset += index % map->axes[i].size * map->axes[i].stride;
        index /= map->axes[i].size;
    }
    return offset;
}

bool map_is_identity(const Map *map)
{
    return !map->offset && (!map->rank || (map->rank == 1 && map->axes[0].stride == 1));
}

int64_t map_run(const Map *map)
{
    return map->rank > 1 && map->axes[map->rank - 1].stride == 1 ? map->axes[map->rank - 1].size : 0;
}

void map_range(const Map *map, int64_t *low, int64_t *high)
{
    *low = *high = map->offset;
    for (int i = 0; i < map->rank; i++)
        *(map->axes[i].stride < 0 ? low : high) += (map->axes[i].size - 1) * map->axes[i].stride;
}

int map_axis_with(const Map *map, MapAxis digit)
{
    for (int i = 0; i < map->rank; i++)
        if (digit.stride >= map->axes[i].stride && digit.stride < map->axes[i].stride * map->axes[i].size)
            return i;
    return NONE;
}

Map map_spread(const Map *kept, const Map *reduced)
{
    Map map = {0};
    int64_t place = map_count(kept);
    for (int i = 0, k = 0; i < kept->rank || k < reduced->rank;) {
        if (k == reduced->rank || (i < kept->rank && kept->axes[i].stride > reduced->axes[k].stride)) {
            place /= kept->axes[i].size;
            map_append(&map, kept->axes[i++].size, place);
        } else {
            map_append(&map, reduced->axes[k++].size, 0);
        }
    }
    return map;
}

bool map_covers(const Map *map, int64_t count)
{
    int64_t covered = 1;
    for (int round = 0; round < map->rank; round++)
        for (int i = 0; i < map->rank; i++)
            covered *= llabs(map->axes[i].stride) == covered ? map->axes[i].size : 1;
    return covered == count;
}

bool map_is_nested(const Map *map)
{
    int64_t low, high, start = map->offset;
    map_range(map, &low, &high);
    int64_t span = high - low;
    for (int i = 0; i < map->rank; i++) {
        const MapAxis *axis = &map->axes[i];
        if (axis->stride <= 0)
            return false;
        span -= (axis->size - 1) * axis->stride;
        start %= axis->stride;
        if (start + span >= axis->stride)
            return false;
    }
    return true;
}

int64_t map_invert(const Map *map, int64_t offset)
{
    int64_t index = 0, rest = offset - map->offset;
    if (rest < 0)
        return NONE;
    for (int i = 0; i < map->rank; i++) {
        const MapAxis *axis = &map->axes[i];
        if (rest / axis->stride >= axis->size)
            return NONE;
        index = index * axis->size + rest / axis->stride;
        rest %= axis->stride;
    }
    return rest ? NONE : index;
}
