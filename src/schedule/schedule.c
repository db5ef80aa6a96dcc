#include "schedule/schedule.h"

#include <inttypes.h>
#include <string.h>

#include "base/text.h"

const char *const STYLE_NAMES[STYLE_COUNT] = {"pointwise", "tile", "row", "column", "row_and_column"};
const char *const BINDING_NAMES[BINDING_COUNT] = {"serial", "block", "cluster", "thread", "unroll", "vector", "quad"};
const char *const AXIS_NAMES[MAX_LOOP_AXES] = {"outer",  "inner",  "part",   "outer2",
                                               "outer3", "outer4", "outer5", "outer6"};
const char *const FLAG_NAMES[FLAG_COUNT] = {"phased", "staged", "prefetched", "requested", "tiled", "reversed"};

bool *schedule_flag(Schedule *schedule, int flag)
{
    bool *const flags[FLAG_COUNT] = {&schedule->phased,    &schedule->staged, &schedule->prefetched,
                                     &schedule->requested, &schedule->tiled,  &schedule->reversed};
    return flags[flag];
}

Schedule schedule_start(Style style)
{
    return (Schedule){style, FURTHER, {1, 1, 1}};
}

void schedule_set_axis(Schedule *schedule, int axis, Map map)
{
    schedule->axis_count = (int)larger(schedule->axis_count, axis + 1);
    schedule->extents[axis] = map_count(&map);
    schedule->maps[axis] = map;
}

void schedule_wrap(Schedule *schedule, int axis, Binding binding, int64_t extent)
{
    if (extent == 1)
        return;
    Loop loop = {axis, binding, extent, 1};
    for (int i = 0; i < schedule->loop_count; i++)
        if (schedule->loops[i].axis == axis)
            loop.step *= schedule->loops[i].extent;
    memmove(schedule->loops + 1, schedule->loops, (size_t)schedule->loop_count++ * sizeof loop);
    schedule->loops[0] = loop;
}

int64_t schedule_trips(const Schedule *schedule, const Loop *loop)
{
    if (loop->extent)
        return loop->extent;
    bool starts_early = schedule->phased && loop->axis == INNER && loop->binding != VECTOR;
    int64_t early = starts_early ? schedule_product(schedule, INNER, VECTOR) - 1 : 0;
    return ceil_divide(schedule->extents[loop->axis] + early, loop->step);
}

int64_t schedule_product(const Schedule *schedule, int axis, Binding binding)
{
    int64_t product = 1;
    for (const Loop *loop = schedule->loops; loop < schedule->loops + schedule->loop_count; loop++)
        if (loop->binding == binding && (axis == NONE || loop->axis == axis))
            product *= schedule_trips(schedule, loop);
    return product;
}

int64_t schedule_tile(const Schedule *schedule, int axis)
{
    int64_t extent = 1;
    for (Binding binding = SERIAL; binding < BINDING_COUNT; binding++)
        extent *= binding == BLOCK ? 1 : schedule_product(schedule, axis, binding);
    return extent;
}

int schedule_lane_axis(const Schedule *schedule)
{
    for (int i = 0; i < schedule->loop_count; i++)
        if (schedule->loops[i].binding == VECTOR)
            return schedule->loops[i].axis;
    return NONE;
}

bool can_be_phased(const Schedule *schedule)
{
    return schedule->style == ROW && schedule->maps[OUTER].rank == 1 && schedule->axis_count == FURTHER &&
           map_is_identity(&schedule->maps[INNER]);
}

const char *schedule_text(Job *job, const Schedule *schedule)
{
    Text text = {.job = job};
    Schedule copy = *schedule;
    text_print(&text, "%s", STYLE_NAMES[schedule->style]);
    for (int i = 0; i < FLAG_COUNT; i++)
        text_print(&text, *schedule_flag(&copy, i) ? " %s" : "%.0s", FLAG_NAMES[i]);
    for (int i = 0; i < schedule->patch.rank; i++)
        text_print(&text, "%s%" PRId64, i ? "x" : " in patches of ", schedule->patch.axes[i].size);
    text_print(&text, ":");
    for (int i = 0; i < schedule->loop_count; i++) {
        const Loop *loop = &schedule->loops[i];
        text_print(&text, "%s %s %s %" PRId64, i ? "," : "", AXIS_NAMES[loop->axis], BINDING_NAMES[loop->binding],
                   schedule_trips(schedule, loop));
    }
    return text.bytes;
}

bool schedule_has_rest(const Schedule *schedule, int axis)
{
    for (int i = 0; i < schedule->loop_count; i++)
        if (schedule->loops[i].axis == axis && !schedule->loops[i].extent)
            return true;
    return false;
}
