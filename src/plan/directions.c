/* Hand-written directions (docs/schedules.md): where a value lives, and edits to the schedule of its kernel. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/integer.h"
#include "base/text.h"
#include "plan/plan.h"

enum { LARGEST_NUMBER = 1 << 24 };

typedef struct Reader {
    Plan *plan;
    const Direction *direction;
    const char *at;
} Reader;

static noreturn void refuse(const Reader *reader, const char *cause)
{
    reader->plan->blamed = reader->direction->statement;
    fail(reader->plan->job, BZ_INVALID, "the schedule \"%.300s\" is refused: %s", reader->direction->text, cause);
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
    refuse(reader, format(reader->plan->job, *reader->at ? "expected %s at \"%.20s\"" : "expected %s at its end%s",
                          what, reader->at));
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
        expected(reader, format(reader->plan->job, "a number from 1 to %d", LARGEST_NUMBER));
    return extent;
}

static int read_loop(Reader *reader, const Schedule *schedule)
{
    int64_t loop = accept_number(reader);
    if (loop < 0 || loop >= schedule->loop_count)
        expected(reader, format(reader->plan->job, "a loop, counted from 0, of \"%s\"",
                                schedule_text(reader->plan->job, schedule)));
    return (int)loop;
}

static Binding read_binding(Reader *reader)
{
    int binding = accept_one(reader, BINDING_NAMES, BINDING_COUNT);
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

/* A schedule that picks a family and has no parts is for reductions that are whole. */
static void keep_whole(Graph *graph, NodeId from)
{
    bool *needed = NEW(graph->job, bool, from + 1);
    needed[from] = true;
    for (NodeId id = from; id >= 0; id--) {
        const Node *node = graph_node(graph, id);
        graph_note(graph, id)->whole |= needed[id];
        for (int i = 0; needed[id] && i < 3 && node->operands[i] != NONE; i++)
            needed[node->operands[i]] = true;
    }
}

void read_placements(Plan *plan)
{
    Graph *graph = plan->graph;
    for (const Direction *direction = graph->directions.items; direction < END_OF(graph->directions); direction++) {
        NodeNote *note = graph_note(graph, direction->node);
        note->directed = true;
        for (Reader reader = {plan, direction, direction->text}; next_step(&reader);
             reader.at += strcspn(reader.at, ";\n")) {
            int placement = accept_one(&reader, PLACEMENT_NAMES, LENGTH(PLACEMENT_NAMES));
            if (placement != NONE)
                note->placement = (Placement)smaller(placement + 1, STAGED);
            int style = accept_one(&reader, STYLE_NAMES, STYLE_COUNT);
            if ((style == ROW || style == COLUMN) && !strstr(direction->text, AXIS_NAMES[PART]))
                keep_whole(graph, direction->node);
        }
        if (note->placement == INLINED && graph_node(graph, direction->node)->kind == NODE_REDUCE)
            refuse(&(Reader){plan, direction}, "a reduction cannot be computed again at each use");
    }
}

/* ---- After planning: edits ---- */

static void insert_loop(const Reader *reader, Schedule *schedule, int position, Loop loop)
{
    if (schedule->loop_count == MAX_LOOPS)
        refuse(reader, format(reader->plan->job, "a kernel has %d loops at most", MAX_LOOPS));
    memmove(schedule->loops + position + 1, schedule->loops + position,
            (size_t)(schedule->loop_count++ - position) * sizeof loop);
    schedule->loops[position] = loop;
}

static void read_loops(Reader *reader, Schedule *schedule)
{
    schedule->loop_count = 0;
    bool seen[AXIS_COUNT] = {0};
    do {
        int axis = accept_one(reader, AXIS_NAMES, AXIS_COUNT);
        if (axis == NONE)
            expected(reader, "outer, inner or part");
        Loop loop = {axis, read_binding(reader), 0, 1};
        Reader ahead = *reader;
        if (seen[axis] || (loop.binding != BLOCK && loop.binding != SERIAL && accept_number(&ahead) != NONE))
            loop.extent = read_extent(reader);
        else
            accept_number(reader);
        seen[axis] = true;
        for (Loop *outer = schedule->loops; outer < schedule->loops + schedule->loop_count; outer++)
            if (outer->axis == axis && (outer->step *= loop.extent) > LARGEST_NUMBER)
                refuse(reader, format(reader->plan->job, "an axis's inner loops may cover %d elements at most",
                                      LARGEST_NUMBER));
        insert_loop(reader, schedule, schedule->loop_count, loop);
    } while (accept(reader, ","));
}

static void read_family(Reader *reader, const Group *group, Style style, Schedule *schedule)
{
    Family family = {style, reader->direction->across, .rows = strstr(reader->at, AXIS_NAMES[OUTER])};
    if (style == TILE && (family.tile[OUTER] = larger(accept_number(reader), 0)))
        family.tile[INNER] = read_extent(reader);
    if (family.tile[OUTER] > LARGEST_NUMBER / larger(family.tile[INNER], 1))
        refuse(reader, "the tile is too large");
    const char *refusal = schedule_in_family(reader->plan, group, family, schedule);
    if (refusal)
        refuse(reader, refusal);
    bool flags[LENGTH(FLAG_NAMES)] = {0};
    for (int flag; (flag = accept_one(reader, FLAG_NAMES, LENGTH(flags))) != NONE;)
        flags[flag] = true;
    bool whole = accept(reader, ":");
    schedule->phased = flags[0] || (!whole && schedule->phased);
    schedule->staged = flags[1] || (!whole && schedule->staged);
    schedule->prefetched = flags[2] || (!whole && schedule->prefetched);
    schedule->requested = flags[3] || (!whole && schedule->requested);
    if (whole)
        read_loops(reader, schedule);
}

static void split(Reader *reader, Schedule *schedule)
{
    int position = read_loop(reader, schedule);
    Loop *loop = &schedule->loops[position], inner = {loop->axis, SERIAL, read_extent(reader), loop->step};
    if (loop->extent % inner.extent || loop->step * inner.extent > LARGEST_NUMBER)
        refuse(reader, format(reader->plan->job, "loop %d cannot be split by %" PRId64, position, inner.extent));
    loop->extent /= inner.extent;
    loop->step *= inner.extent;
    insert_loop(reader, schedule, position + 1, inner);
}

static void merge(Reader *reader, Schedule *schedule)
{
    int position = read_loop(reader, schedule);
    Loop *loop = &schedule->loops[position], *next = loop + 1;
    if (position + 1 == schedule->loop_count || next->axis != loop->axis || next->step * next->extent != loop->step)
        refuse(reader,
               format(reader->plan->job, "loop %d and the next are not neighbouring pieces of one axis", position));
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

static void read_step(Reader *reader, const Group *group, Schedule *schedule)
{
    int style = accept_one(reader, STYLE_NAMES, STYLE_COUNT);
    if (style != NONE) {
        read_family(reader, group, (Style)style, schedule);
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

/* Once the loops are final, since a value's directions come before its consumer's. */
static void read_staging(Reader *reader, const Group *group, Schedule *schedule)
{
    for (; next_step(reader); reader->at += strcspn(reader->at, ";\n")) {
        bool at_loop = accept(reader, "compute_at");
        if (!at_loop && !accept(reader, "stage"))
            continue;
        int outside = at_loop ? read_loop(reader, schedule) + 1 : 0;
        if (at_loop && schedule->style != POINTWISE)
            refuse(reader, "compute_at is for pointwise kernels; stage or inline the value instead");
        if (group->space.kept != NONE && group->passes == 1)
            refuse(reader, "the kernel makes one pass, so nothing waits in shared memory");
        if (schedule->style == POINTWISE && schedule->staged && schedule->shared_loops != outside)
            refuse(reader, "a kernel's staged values must be computed at the same loop");
        schedule->staged = schedule->style != TILE;
        schedule->shared_loops = outside;
    }
}

static bool computes(const Plan *plan, const Group *group, NodeId node)
{
    for (int i = 0; i < group->roots.count; i++) {
        const IntList *directed = &plan->roots.items[group->roots.items[i]].directed;
        for (int k = 0; k < directed->count; k++)
            if (directed->items[k] == node)
                return true;
    }
    return false;
}

void follow_directions(Plan *plan, Group *group)
{
    const Graph *graph = plan->graph;
    Reader reader = {plan};
    for (int staging = false; staging <= true; staging++) {
        for (const Direction *direction = graph->directions.items; direction < END_OF(graph->directions); direction++) {
            if (!computes(plan, group, direction->node))
                continue;
            reader = (Reader){plan, direction, direction->text};
            if (staging)
                read_staging(&reader, group, &group->schedule);
            while (next_step(&reader))
                read_step(&reader, group, &group->schedule);
            const char *refusal = staging ? NULL : schedule_settle(plan, group, &group->schedule);
            if (refusal)
                refuse(&reader,
                       format(plan->job, "%s, in \"%s\"", refusal, schedule_text(plan->job, &group->schedule)));
        }
    }
}
