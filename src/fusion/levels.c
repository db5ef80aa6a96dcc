/* Groups of one level are independent, and so may share a launch. Extern calls and large products keep the levels from
 * running ahead of the program, which would keep every layer's values in memory at once. Only small groups leave their
 * stretch: those that need inputs alone go first, and those that only give results go last, where they meet their like.
 * A large one that needs no other, such as a scatter's zeros, waits for its first user. */
#include "fusion/draft.h"

/* In the time of a launch: the bytes that one group, and all together, may hold for longer than they need to. */
enum { SMALL_BYTES = 1, ALL_EARLY_BYTES = 16, LATE_BYTES = 4, ALL_LATE_BYTES = 64 };
enum { LARGE_PRODUCT = 2 }; /* results, likewise */

typedef enum Phase { EARLY, IN_PLACE, LATE, PHASE_COUNT } Phase;

typedef struct Leveller {
    const Drafts *drafts;
    Draft *const *order;
    Phase *phases;
} Leveller;

/* The group at the other end of an edge that leaves this one (`later`) or reaches it; else NONE. */
static int neighbour(const Leveller *leveller, int group, int position, bool later)
{
    const Edge *edge = &leveller->drafts->edges.items[leveller->order[group]->edges.items[position]];
    int other = member_at(leveller->drafts, later ? edge->to : edge->from)->group;
    return other == group ? NONE : other;
}

static double written_bytes(const Fusion *fusion, const Group *group)
{
    double bytes = 0;
    for (int i = 0; i < group->members.count; i++) {
        const Member *member = member_of(fusion, group, i);
        const Node *node = graph_node(fusion->graph, member->node);
        bytes += member->buffer == NONE
                     ? 0
                     : (double)map_count(graph_map(fusion->graph, member->map)) * DTYPES[node->dtype].size;
    }
    return bytes;
}

/* Of the groups that would hold at most `most` bytes, as many as there is room for. Gives the room that is left. */
static double move_groups(const Leveller *leveller, Phase phase, double most, double room)
{
    const Fusion *fusion = leveller->drafts->fusion;
    bool late = phase == LATE;
    for (int turn = 0; turn < fusion->groups.count; turn++) {
        int number = late ? fusion->groups.count - 1 - turn : turn;
        const Group *group = &fusion->groups.items[number];
        bool free = !group->call && leveller->phases[number] == IN_PLACE;
        for (int i = 0; free && i < leveller->order[number]->edges.count; i++) {
            int other = neighbour(leveller, number, i, late);
            free = other == NONE || leveller->phases[other] == phase;
        }
        if (!free)
            continue;
        double written = written_bytes(fusion, group), read = group_cost(fusion, group).bytes - written;
        double held = late ? read : written ? written : read;
        if (held <= most && held <= room) {
            leveller->phases[number] = phase;
            room -= held;
        }
    }
    return room;
}

static bool keeps_order(const Fusion *fusion, const Group *group)
{
    bool keeps = group->call;
    for (int i = 0; !keeps && i < group->members.count; i++) {
        const Member *member = member_of(fusion, group, i);
        keeps = member_is_product(fusion, member) &&
                (double)graph_node(fusion->graph, member->node)->count > LARGE_PRODUCT * fusion->machine->launch_time;
    }
    return keeps;
}

static void wait_for_user(const Leveller *leveller, int number)
{
    const Fusion *fusion = leveller->drafts->fusion;
    Group *group = &fusion->groups.items[number];
    double written = group->call ? 0 : written_bytes(fusion, group);
    if (written <= SMALL_BYTES * fusion->machine->launch_time || 2 * written <= group_cost(fusion, group).bytes)
        return;
    int first = NONE;
    for (int i = 0; i < leveller->order[number]->edges.count; i++) {
        int user = neighbour(leveller, number, i, true);
        if (neighbour(leveller, number, i, false) != NONE)
            return;
        if (user != NONE && (first == NONE || fusion->groups.items[user].level < first))
            first = fusion->groups.items[user].level;
    }
    group->level = first == NONE ? group->level : first - 1;
}

void level_groups(const Drafts *drafts, Draft *const *order)
{
    const Fusion *fusion = drafts->fusion;
    Leveller leveller = {drafts, order, NEW(fusion->job, Phase, fusion->groups.count)};
    for (int i = 0; i < fusion->groups.count; i++)
        leveller.phases[i] = IN_PLACE;
    if (fusion->graph->externs.count) {
        double unit = fusion->machine->launch_time;
        double room = move_groups(&leveller, LATE, SMALL_BYTES * unit, ALL_LATE_BYTES * unit); /* these gain the most */
        move_groups(&leveller, LATE, LATE_BYTES * unit, room);
        move_groups(&leveller, EARLY, SMALL_BYTES * unit, ALL_EARLY_BYTES * unit);
    }
    int next = 0; /* above all levels so far */
    for (Phase phase = EARLY; phase < PHASE_COUNT; phase++) {
        for (int number = 0, floor = next; number < fusion->groups.count; number++) {
            Group *group = &fusion->groups.items[number];
            if (leveller.phases[number] != phase)
                continue;
            bool in_order = keeps_order(fusion, group);
            group->level = in_order ? next : floor;
            for (int i = 0; i < order[number]->edges.count; i++) {
                int before = neighbour(&leveller, number, i, false);
                group->level =
                    before == NONE ? group->level : (int)larger(group->level, fusion->groups.items[before].level + 1);
            }
            next = (int)larger(next, group->level + 1);
            floor = in_order ? next : floor;
        }
    }
    for (int number = 0; fusion->graph->externs.count && number < fusion->groups.count; number++)
        wait_for_user(&leveller, number);
}
