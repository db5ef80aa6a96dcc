/* Finds which results of a product share which factor, so that a schedule can keep a tile of them in registers and load
 * each factor once for it. */
#include "fusion/profile.h"

/* A digit of the sum that is this long has a loop of its own, so that no index is divided in there. But threads
 * need all of a row to share. */
enum { LONG_ROW = 64, LONG_COLUMN = 16 };

static bool moves_along(const Profile *profile, const Access *access, MapAxis digit)
{
    return access && affine_jump(&profile->fusion->indices, access->index, digit.stride, profile->space->count);
}

/* The largest that does, or does not, move along the digit; NULL if there is none. */
static const Access *largest_access(const Profile *profile, MapAxis digit, bool moves)
{
    const Access *best = NULL;
    int64_t most = 0;
    for (int i = 0; i < profile->group->members.count; i++) {
        const Member *member = member_of(profile->fusion, profile->group, i);
        for (const Access *access = member->accesses.items; member->reduces && access < END_OF(member->accesses);
             access++) {
            int64_t spread = affine_spread(&profile->fusion->indices, access->index);
            if (spread > most && moves_along(profile, access, digit) == moves) {
                best = access;
                most = spread;
            }
        }
    }
    return best;
}

static Map joined(const MapAxis *digits, int first, int end)
{
    Map map = {0};
    for (int i = first; i < end; i++)
        map_append(&map, digits[i].size, digits[i].stride);
    return map;
}

bool product_axes(const Profile *profile, Schedule *schedule)
{
    Profile cut = *profile;
    if (!profile->multiplies || !separate_digits(&cut))
        return false;
    MapAxis digits[MAX_AXES] = {0};
    int count = 0;
    for (int i = 0; i < cut.digits.rank; i++)
        if (digit_is_kept(&cut, cut.digits.axes[i]))
            digits[count++] = cut.digits.axes[i];
    const Access *left = count ? largest_access(profile, digits[count - 1], false) : NULL,
                 *right = count ? largest_access(profile, digits[count - 1], true) : NULL;
    int columns = count;
    while (columns && !moves_along(profile, left, digits[columns - 1]))
        columns--;
    int rows = columns;
    while (rows && !moves_along(profile, right, digits[rows - 1]))
        rows--;
    schedule_set_axis(schedule, OUTER, joined(digits, columns, count));
    schedule_set_axis(schedule, FURTHER, joined(digits, rows, columns));
    schedule_set_axis(schedule, BATCHES, joined(digits, 0, rows));
    const Map *sum = &schedule->maps[INNER];
    schedule->style = sum->axes[sum->rank - 1].stride == 1 ? ROW : COLUMN;
    schedule->multiplies = true;
    count = 0;
    for (int i = 0; i < cut.digits.rank; i++)
        if (!digit_is_kept(&cut, cut.digits.axes[i]))
            digits[count++] = cut.digits.axes[i];
    int64_t last = count ? digits[count - 1].size : 0;
    bool is_long =
        schedule->style == ROW ? last % LONG_ROW == 0 && !profile->machine->has_threads : last >= LONG_COLUMN;
    if (count > 1 && !profile->space->chunk && is_long) {
        schedule_set_axis(schedule, INNER, joined(digits, count - 1, count));
        schedule_set_axis(schedule, TAPS, joined(digits, 0, count - 1));
    }
    return true;
}
