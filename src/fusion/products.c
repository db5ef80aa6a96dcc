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

/* All the results stay along OUTER, where each can meet its twin. */
static bool in_one_row(Schedule *schedule)
{
    schedule_set_axis(schedule, FURTHER, (Map){0});
    schedule_set_axis(schedule, BATCHES, (Map){0});
    schedule->style = ROW;
    return schedule->multiplies = true;
}

bool product_axes(const Profile *profile, Schedule *schedule)
{
    Profile cut = *profile;
    if (!profile->multiplies || !separate_digits(&cut))
        return profile->space->pair && in_one_row(schedule);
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
    Map across = joined(digits, columns, count);
    if (profile->space->pair && map_count(&across) % (2 * profile->space->pair))
        return in_one_row(schedule);
    schedule_set_axis(schedule, OUTER, across);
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

/* ---- For tensor cores ---- */

/* Back through views and the widening to float32, as far as memory. */
static Factor unwidened(Fusion *fusion, Factor factor)
{
    for (const Node *node; fusion->homes[factor.node] == NONE;) {
        node = graph_node(fusion->graph, factor.node);
        if (!node_is_free(fusion->graph, node) || (node->kind != NODE_VIEW && node->dtype != F32))
            break;
        Reads reads;
        node_reads(&fusion->indices, fusion->graph, factor.node, factor.index, &reads);
        factor = (Factor){node->operands[0], reads.at[0]};
    }
    return factor;
}

static bool varies_along(const Fusion *fusion, Factor factor, int axis)
{
    return affine_at(&fusion->indices, factor.index)->variables >> axis & 1;
}

static bool add_terms(Fusion *fusion, Factor sum, Terms *terms)
{
    sum = unwidened(fusion, sum);
    const Node *node = graph_node(fusion->graph, sum.node);
    if (node->kind != NODE_POINTWISE || node->dtype != F32 || fusion->homes[sum.node] != NONE)
        return false;
    Factor a = {node->operands[0], sum.index}, b = {node->operands[1], sum.index};
    if (node->primitive != MUL)
        return node->primitive == ADD && add_terms(fusion, a, terms) && add_terms(fusion, b, terms);
    a = unwidened(fusion, a);
    b = unwidened(fusion, b);
    bool swap = varies_along(fusion, a, OUTER);
    MatrixTerm term = {swap ? b : a, swap ? a : b, graph_dtype(fusion->graph, a.node)};
    PUSH(fusion->job, *terms, term);
    return (term.dtype == F16 || term.dtype == BF16) && term.dtype == graph_dtype(fusion->graph, b.node) &&
           !varies_along(fusion, term.row, OUTER) && !varies_along(fusion, term.weight, FURTHER);
}

Terms matrix_terms(Fusion *fusion, const Member *product, AffineId element)
{
    const Node *node = graph_node(fusion->graph, product->node);
    Terms terms = {0};
    return node->kind == NODE_REDUCE && node->primitive == ADD &&
                   add_terms(fusion, (Factor){node->operands[0], element}, &terms)
               ? terms
               : (Terms){0};
}

bool suits_tensor_cores(const Profile *profile, const Schedule *schedule)
{
    AffineId element = schedule_index(&profile->fusion->indices, schedule);
    for (int i = 0; i < profile->group->members.count; i++) {
        const Member *member = member_of(profile->fusion, profile->group, i);
        if (member->reduces && !matrix_terms(profile->fusion, member, element).count)
            return false;
    }
    return true;
}
