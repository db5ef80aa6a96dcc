/* Hand-written directions (docs/schedules.md): where a value lives, and edits to the schedule of its kernel. */
#pragma once

#include "graph/graph.h"
#include "schedule/schedule.h"

/* What a heuristic is asked for. */
typedef struct Family {
    Style style;     /* STYLE_COUNT leaves it open */
    int outer_axes;  /* how many of them the direction names */
    bool plain;      /* steps will edit its loops by number, so it keeps to the simplest shape of its style */
    MapAxis across;  /* the axis to tile, if no operand suggests one */
    int64_t tile[2]; /* extents along OUTER and INNER; 0 leaves them to the heuristic */
} Family;

/* Whether a column's results may be cut into runs, which takes a further axis. */
static inline bool may_cut_results(const Family *family)
{
    return !family->plain || family->outer_axes > 1;
}

/* What a direction asks before there are kernels. */
typedef struct Wishes {
    Placement placement;
    bool steers;     /* it says something of the loops */
    bool whole_rows; /* it picks a family of reductions, and has no parts */
} Wishes;

Wishes direction_wishes(const Direction *direction);

typedef struct Director {
    Job *job;
    const Machine *machine;
    const Space *space;
    /* The heuristic's schedule in a family; gives the reason for a refusal, or NULL. */
    const char *(*choose)(const void *context, const Family *family, Schedule *schedule);
    const void *context;
} Director;

/* These fail if the direction is refused. The second comes once the loops are final, since a value's directions come
 * before its consumer's. */
void follow_loops(const Director *director, const Direction *direction, Schedule *schedule);
void follow_staging(const Director *director, const Direction *direction, Schedule *schedule);
noreturn void refuse_direction(Job *job, const Direction *direction, const char *cause);
