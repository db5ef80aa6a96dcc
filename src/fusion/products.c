/* Finds which results of a product share which factor, so that a schedule can keep a tile of them in registers and load
 * each factor once for it. */
#include "fusion/passes.h"
#include "fusion/profile.h"

/* A digit of the sum that is this long has a loop of its own, so that no index is divided in there. */
enum { LONG_ROW = 64, LONG_COLUMN = 16 };

const Node *beneath_views(const Graph *graph, NodeId id)
{
    while (node_is_free(graph, graph_node(graph, id)))
        id = graph_node(graph, id)->operands[0];
    return graph_node(graph, id);
}

const Node *product_terms(const Graph *graph, const Node *product)
{
    const Node *node = beneath_views(graph, product->operands[0]);
    while (node->kind == NODE_POINTWISE && node->primitive == ADD)
        node = graph_node(graph, node->operands[0]);
    return node->kind == NODE_POINTWISE && node->primitive == MUL ? node : NULL;
}

bool is_tiled_product(const Fusion *fusion, const Node *node)
{
    return node->kind == NODE_REDUCE && node->flags & CONTRACTS && fusion->costs->product_chunk;
}

int64_t product_rows(const Graph *graph, const Node *node)
{
    const Node *terms = product_terms(graph, node);
    return terms ? ceil_divide(terms->count, larger(beneath_views(graph, terms->operands[0])->count,
                                                    beneath_views(graph, terms->operands[1])->count))
                 : 0;
}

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
    if (count > 1 && !profile->space->chunk && (schedule->style == ROW ? last % LONG_ROW == 0 : last >= LONG_COLUMN)) {
        schedule_set_axis(schedule, INNER, joined(digits, count - 1, count));
        schedule_set_axis(schedule, TAPS, joined(digits, 0, count - 1));
    }
    return true;
}
