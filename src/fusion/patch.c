/* Windows overlap. Where one instance of a loop's body takes a patch of neighbouring results, what they share is loaded
 * and computed once, and the remainders of a stride are known when the kernel is compiled. */
#include <math.h>

#include "fusion/profile.h"

enum {
    FEWEST_TAPS = 3,
    USUAL_PATCH = 4, /* more would take too many registers, and is only for sizes that have no smaller divisor */
    LARGEST_PATCH = 7,
    LARGE_SHARE = 8
};

static const double GAIN = 0.8;

typedef LIST(const Access *) Taps;

/* The accesses of large values that are read at several places. */
static Taps taps_of(const Profile *profile)
{
    const Fusion *fusion = profile->fusion;
    Taps large = {0}, taps = {0};
    Interner nodes = {0}, seen = {0};
    IntList counts = {0};
    for (int i = 0; i < profile->group->members.count; i++) {
        const Member *member = member_of(fusion, profile->group, i);
        if (member->scatters || member->place != NONE || member_is_in_place(fusion, member))
            return taps;
        for (const Access *access = member->accesses.items; access < END_OF(member->accesses); access++) {
            if (member->domain != profile->space->count || !access_loads(fusion, member, access) ||
                affine_spread(&fusion->indices, access->index) * LARGE_SHARE < member->domain ||
                intern(fusion->job, &seen, (int[]){access->node, access->index}, 2 * sizeof(int)) < large.count)
                continue;
            int number = intern(fusion->job, &nodes, &access->node, sizeof access->node);
            if (number == counts.count)
                PUSH(fusion->job, counts, 0);
            counts.items[number]++;
            PUSH(fusion->job, large, access);
        }
    }
    for (int i = 0; i < large.count; i++)
        if (counts.items[intern_find(&nodes, &large.items[i]->node, sizeof(NodeId))] >= FEWEST_TAPS)
            PUSH(fusion->job, taps, large.items[i]);
    return taps;
}

/* `sides` has the patch's extent along each digit. What is left of the digits counts the patches. */
static Map cut_into_patches(const int64_t *sides, Map *digits)
{
    Map patch = {0};
    int64_t kept = 0;
    for (int i = 0; i < digits->rank; i++) {
        MapAxis digit = digits->axes[i];
        map_append(&patch, sides[i], digit.stride);
        if (digit.size > sides[i])
            digits->axes[kept++] = (MapAxis){digit.size / sides[i], digit.stride * sides[i]};
    }
    digits->rank = kept;
    return patch;
}

static double loads_for_each(const Profile *profile, Taps taps, const int64_t *sides)
{
    Indices *indices = &profile->fusion->indices;
    Map digits = profile->digits, patch = cut_into_patches(sides, &digits);
    AffineId first = affine_through(indices, affine_variable(indices, INNER, map_count(&digits)), &digits);
    Interner seen = {0};
    for (int64_t k = 0; k < map_count(&patch); k++) {
        AffineId element = affine_add(indices, first, 1, affine_constant(indices, map_apply(&patch, k)));
        for (int i = 0; i < taps.count; i++)
            intern(indices->job, &seen,
                   (int[]){taps.items[i]->node, affine_substitute(indices, taps.items[i]->index, element)},
                   2 * sizeof(int));
    }
    return seen.entries.count / (double)map_count(&patch);
}

/* Doubles the patch, or lengthens it by another factor, for as long as that spares loads. The last digit is for the
 * lanes. */
static bool find_sides(const Profile *profile, Taps taps, int64_t room, int64_t *sides)
{
    const Map *digits = &profile->digits;
    double alone = loads_for_each(profile, taps, sides), least = alone;
    for (int64_t size = 1, factor = 2; size * factor <= smaller(size > 1 ? USUAL_PATCH : LARGEST_PATCH, room);) {
        int best = NONE;
        for (int i = (int)digits->rank - 2; i >= 0; i--) {
            if (digits->axes[i].size % (sides[i] * factor) || !digit_is_kept(profile, digits->axes[i]))
                continue;
            sides[i] *= factor;
            double loads = loads_for_each(profile, taps, sides);
            sides[i] /= factor;
            best = loads < least ? i : best;
            least = fmin(loads, least);
        }
        if (best == NONE) {
            factor++;
        } else {
            sides[best] *= factor;
            size *= factor;
        }
    }
    return least < GAIN * alone;
}

void choose_patch(Profile *profile, Schedule *schedule)
{
    const Fusion *fusion = profile->fusion;
    const Space *space = profile->space;
    bool simple = schedule->style == POINTWISE || (schedule->style == COLUMN && !space->chunk && space->passes == 1);
    if (!simple || profile->random || profile->in_crowd || fusion->options.thrift || profile->digits.rank < 2 ||
        (double)space->count < fusion->machine->launch_time)
        return;
    Taps taps = taps_of(profile);
    Profile cut = *profile;
    int64_t code = 0, sides[MAX_AXES];
    for (int i = 0; i < profile->group->members.count; i++)
        code += member_of(fusion, profile->group, i)->bulk.code;
    for (int i = 0; i < MAX_AXES; i++)
        sides[i] = 1;
    int64_t room =
        smaller(kernel_room(fusion).code / larger(code, 1), space->column_chunk ? USUAL_PATCH : LARGEST_PATCH);
    if (!taps.count || !separate_digits(&cut) || !find_sides(&cut, taps, room, sides))
        return;
    schedule->patch = cut_into_patches(sides, &cut.digits);
    cut.in_patches = true;
    *profile = cut;
    Map results = {0};
    for (int i = 0; i < cut.digits.rank; i++)
        if (digit_is_kept(&cut, cut.digits.axes[i]))
            map_append(&results, cut.digits.axes[i].size, cut.digits.axes[i].stride);
    if (schedule->style == COLUMN)
        schedule_set_axis(schedule, OUTER, results);
    schedule->extents[OUTER] = ceil_divide(schedule->extents[OUTER], schedule->extents[PART]);
}
