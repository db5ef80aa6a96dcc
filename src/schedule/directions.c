#include "schedule/directions.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

enum { LARGEST_NUMBER = 1 << 24 };

typedef struct Reader {
    Job *job;
    const Direction *direction;
    const char *at;
} Reader;

noreturn void refuse_direction(Job *job, const Direction *direction, const char *cause)
{
    fail(job, BZ_INVALID, "the schedule \"%.300s\" is refused: %s", direction->text, cause);
}

static noreturn void refuse(const Reader *reader, const char *cause)
{
    refuse_direction(reader->job, reader->direction, cause);
}

static bool accept(Reader *reader, const char *word)
{
    reader->at += strspn(reader->at, " \t\r");
    size_t length = strlen(word);
    bool found = !strncmp(reader->at, word, length) && (length == 1 || strchr(" \t\r\n;,:", reader->at[length]));
    reader->at += found ? length : 0;
    return found;
}

/* NONE if none of the words is next. */
static int accept_one(Reader *reader, const char *const *words, int count)
{
    for (int i = 0; i < count; i++)
        if (accept(reader, words[i]))
            return i;
    return NONE;
}

static noreturn void expected(const Reader *reader, const char *what)
{
    refuse(reader, format(reader->job, *reader->at ? "expected %s at \"%.20s\"" : "expected %s at its end%s", what,
                          reader->at));
}

/* NONE if no number is next. */
static int64_t accept_number(Reader *reader)
{
    reader->at += strspn(reader->at, " \t\r");
    if (*reader->at < '0' || *reader->at > '9')
        return NONE;
    return strtoll(reader->at, (char **)&reader->at, 10);
}

static int64_t read_extent(Reader *reader)
{
    int64_t extent = accept_number(reader);
    if (extent < 1 || extent > LARGEST_NUMBER)
        expected(reader, format(reader->job, "a number from 1 to %d", LARGEST_NUMBER));
    return extent;
}

static int read_loop(Reader *reader, const Schedule *schedule)
{
    int64_t loop = accept_number(reader);
    if (loop < 0 || loop >= schedule->loop_count)
        expected(reader,
                 format(reader->job, "a loop, counted from 0, of \"%s\"", schedule_text(reader->job, schedule)));
    return (int)loop;
}

static Binding read_binding(Reader *reader)
{
    int binding = accept_one(reader, BINDING_NAMES, QUAD);
    if (binding == NONE)
        expected(reader, "serial, block, cluster, thread, unroll or vector");
    return (Binding)binding;
}

static bool next_step(Reader *reader)
{
    reader->at += strspn(reader->at, " \t\r\n;");
    return *reader->at;
}

/* ---- Before planning: placements ---- */

static const char *const PLACEMENT_NAMES[] = {
    [CUT - 1] = "cut", [INLINED - 1] = "inline", [STAGED - 1] = "stage", [STAGED] = "compute_at"};

Wishes direction_wishes(const Direction *direction)
{
    Wishes wishes = {ANYWHERE};
    for (Reader reader = {NULL, direction, direction->text}; next_step(&reader);
         reader.at += strcspn(reader.at, ";\n")) {
        int placement = accept_one(&reader, PLACEMENT_NAMES, LENGTH(PLACEMENT_NAMES));
        if (placement != NONE)
            wishes.placement = (Placement)smaller(placement + 1, STAGED);
        wishes.steers |= placement == NONE || placement + 1 >= STAGED;
        int style = accept_one(&reader, STYLE_NAMES, STYLE_COUNT);
        wishes.whole_rows |= (style == ROW || style == COLUMN) && !strstr(direction->text, AXIS_NAMES[PART]);
    }
    return wishes;
}

/* ---- After planning: edits ---- */

static void insert_loop(const Reader *reader, Schedule *schedule, int position, Loop loop)
{
    if (schedule->loop_count == MAX_LOOPS)
        refuse(reader, format(reader->job, "a kernel has %d loops at most", MAX_LOOPS));
    memmove(schedule->loops + position + 1, schedule->loops + position,
            (size_t)(schedule->loop_count++ - position) * sizeof loop);
    schedule->loops[position] = loop;
}

static void read_loops(Reader *reader, Schedule *schedule)
{
    schedule->loop_count = 0;
    bool seen[MAX_LOOP_AXES] = {0};
    do {
        int axis = accept_one(reader, AXIS_NAMES, MAX_LOOP_AXES);
        if (axis == NONE)
            expected(reader, "an axis: outer, inner, part, or outer2 to outer6");
        Loop loop = {axis, read_binding(reader), 0, 1};
        Reader ahead = *reader;
        if (seen[axis] || (loop.binding != BLOCK && loop.binding != SERIAL && accept_number(&ahead) != NONE))
            loop.extent = read_extent(reader);
        else
            accept_number(reader);
        seen[axis] = true;
        for (Loop *outer = schedule->loops; outer < schedule->loops + schedule->loop_count; outer++)
            if (outer->axis == axis && (outer->step *= loop.extent) > LARGEST_NUMBER)
                refuse(reader,
                       format(reader->job, "an axis's inner loops may cover %d elements at most", LARGEST_NUMBER));
        insert_loop(reader, schedule, schedule->loop_count, loop);
    } while (accept(reader, ","));
}

static void read_family(Reader *reader, const Director *director, Style style, Schedule *schedule)
{
    Family family = {style, .plain = true, .across = reader->direction->across};
    for (int axis = OUTER; axis < MAX_LOOP_AXES; axis = (int)larger(axis + 1, FURTHER))
        family.outer_axes += strstr(reader->at, AXIS_NAMES[axis]) != NULL;
    if (style == TILE && (family.tile[OUTER] = larger(accept_number(reader), 0)))
        family.tile[INNER] = read_extent(reader);
    if (family.tile[OUTER] > LARGEST_NUMBER / larger(family.tile[INNER], 1))
        refuse(reader, "the tile is too large");
    const char *refusal = director->choose(director->context, &family, schedule);
    if (refusal)
        refuse(reader, refusal);
    bool flags[FLAG_COUNT] = {0};
    for (int flag; (flag = accept_one(reader, FLAG_NAMES, FLAG_COUNT)) != NONE;)
        flags[flag] = true;
    bool whole = accept(reader, ":");
    for (int flag = 0; flag < FLAG_COUNT; flag++)
        *schedule_flag(schedule, flag) = flags[flag] || (!whole && *schedule_flag(schedule, flag));
    if (whole)
        read_loops(reader, schedule);
}

static void split(Reader *reader, Schedule *schedule)
{
    int position = read_loop(reader, schedule);
    Loop *loop = &schedule->loops[position], inner = {loop->axis, SERIAL, read_extent(reader), loop->step};
    if (loop->extent % inner.extent || loop->step * inner.extent > LARGEST_NUMBER)
        refuse(reader, format(reader->job, "loop %d cannot be split by %" PRId64, position, inner.extent));
    loop->extent /= inner.extent;
    loop->step *= inner.extent;
    insert_loop(reader, schedule, position + 1, inner);
}

static void merge(Reader *reader, Schedule *schedule)
{
    int position = read_loop(reader, schedule);
    Loop *loop = &schedule->loops[position], *next = loop + 1;
    if (position + 1 == schedule->loop_count || next->axis != loop->axis || next->step * next->extent != loop->step)
        refuse(reader, format(reader->job, "loop %d and the next are not neighbouring pieces of one axis", position));
    loop->extent *= next->extent;
    loop->step = next->step;
    memmove(next, next + 1, (size_t)(--schedule->loop_count - position - 1) * sizeof *next);
}

static void reorder(Reader *reader, Schedule *schedule)
{
    Schedule before = *schedule;
    bool taken[MAX_LOOPS] = {0};
    for (int i = 0; i < schedule->loop_count; i++) {
        int from = read_loop(reader, &before);
        if (taken[from])
            refuse(reader, "reorder must name each loop once");
        taken[from] = true;
        schedule->loops[i] = before.loops[from];
    }
}

static void read_step(Reader *reader, const Director *director, Schedule *schedule)
{
    int style = accept_one(reader, STYLE_NAMES, STYLE_COUNT);
    if (style != NONE) {
        read_family(reader, director, (Style)style, schedule);
    } else if (accept(reader, "split")) {
        split(reader, schedule);
    } else if (accept(reader, "merge")) {
        merge(reader, schedule);
    } else if (accept(reader, "reorder")) {
        reorder(reader, schedule);
    } else if (accept(reader, "bind")) {
        Loop *loop = &schedule->loops[read_loop(reader, schedule)];
        loop->binding = read_binding(reader);
    } else if (accept(reader, "compute_at")) {
        accept_number(reader);
    } else if (accept_one(reader, PLACEMENT_NAMES, LENGTH(PLACEMENT_NAMES)) == NONE) {
        expected(reader, "a family, split, merge, reorder, bind, compute_at, stage, inline or cut");
    }
    if (!accept(reader, ";") && !accept(reader, "\n") && *reader->at)
        expected(reader, "';'");
}

void follow_loops(const Director *director, const Direction *direction, Schedule *schedule)
{
    Reader reader = {director->job, direction, direction->text};
    while (next_step(&reader))
        read_step(&reader, director, schedule);
    const char *refusal = direction_wishes(direction).steers
                              ? schedule_settle(director->job, director->machine, director->space, schedule)
                              : NULL;
    if (refusal)
        refuse(&reader, format(director->job, "%s, in \"%s\"", refusal, schedule_text(director->job, schedule)));
}

void follow_staging(const Director *director, const Direction *direction, Schedule *schedule)
{
    for (Reader reader = {director->job, direction, direction->text}; next_step(&reader);
         reader.at += strcspn(reader.at, ";\n")) {
        bool at_loop = accept(&reader, "compute_at");
        if (!at_loop && !accept(&reader, "stage"))
            continue;
        int outside = at_loop ? read_loop(&reader, schedule) + 1 : 0;
        if (at_loop && schedule->style != POINTWISE)
            refuse(&reader, "compute_at is for pointwise kernels; stage or inline the value instead");
        if (schedule->style == POINTWISE && schedule->staged && schedule->shared_loops != outside)
            refuse(&reader, "a kernel's staged values must be computed at the same loop");
        schedule->staged = schedule->style == POINTWISE || director->space->passes > 1;
        schedule->shared_loops = outside;
    }
}
