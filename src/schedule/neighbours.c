/* The schedules one step from a given one, for tuning. */
#include "schedule/schedule.h"

/* A factor of 2 for each +1, and of 1/2 for each -1. */
typedef struct Move {
    int axis;
    int8_t steps[BINDING_COUNT];
    bool restage, refetch;
} Move;

/* Tuned choices are remembered by their place here. */
static const Move MOVES[NEIGHBOUR_COUNT] = {
    {INNER, {[UNROLLED] = 1}},
    {INNER, {[UNROLLED] = -1}},
    {INNER, {[THREAD] = 1}},
    {INNER, {[THREAD] = -1}},
    {INNER, {[THREAD] = 1, [UNROLLED] = -1}},
    {INNER, {[THREAD] = -1, [UNROLLED] = 1}},
    {INNER, {[CLUSTER] = 1}},
    {INNER, {[CLUSTER] = -1}},
    {INNER, {[CLUSTER] = 1, [THREAD] = -1}},
    {INNER, {[CLUSTER] = -1, [THREAD] = 1}},
    {OUTER, {[UNROLLED] = 1}},
    {OUTER, {[UNROLLED] = -1}},
    {OUTER, {[THREAD] = 1}},
    {OUTER, {[THREAD] = -1}},
    {INNER, .restage = true},
    {INNER, .refetch = true},
};

static bool can_make(const Machine *machine, const Schedule *schedule, const Move *move)
{
    int growth = 0;
    for (Binding binding = SERIAL; binding < BINDING_COUNT; binding++) {
        growth += move->steps[binding];
        if (move->steps[binding] < 0 && schedule_product(schedule, move->axis, binding) % 2)
            return false;
    }
    return (!growth || schedule_has_rest(schedule, move->axis)) && schedule->loop_count + 2 <= MAX_LOOPS &&
           (machine->has_threads || !(move->steps[THREAD] || move->steps[CLUSTER]));
}

bool schedule_neighbour(Job *job, const Machine *machine, const Space *space, const Schedule *from, int number,
                        Schedule *neighbour)
{
    Move move = MOVES[number];
    if (!can_make(machine, from, &move) || uses_tensor_cores(from) ||
        ((from->overhangs || space->pair) && move.axis == OUTER))
        return false;
    *neighbour = *from;
    neighbour->loop_count = 0;
    for (int i = from->loop_count - 1; i >= 0; i--) {
        Loop loop = from->loops[i];
        /* A loop that the schedule lacks goes just inside the one that takes the rest. */
        for (Binding lacking = CLUSTER; loop.axis == move.axis && !loop.extent && lacking <= UNROLLED; lacking++)
            schedule_wrap(neighbour, loop.axis, lacking, move.steps[lacking] > 0 ? 2 : 1);
        if (loop.axis == move.axis && move.steps[loop.binding]) {
            loop.extent = move.steps[loop.binding] > 0 ? 2 * loop.extent : loop.extent / 2;
            move.steps[loop.binding] = 0;
        }
        schedule_wrap(neighbour, loop.axis, loop.binding, loop.extent);
    }
    neighbour->staged ^= move.restage;
    neighbour->prefetched ^= move.refetch;
    return !schedule_settle(job, machine, space, neighbour) && (!move.restage || neighbour->staged != from->staged) &&
           (!move.refetch || neighbour->prefetched != from->prefetched);
}
