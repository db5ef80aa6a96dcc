/* Values that wait in scratch memory: between the passes over a long row, and between the two steps of a tile. */
#include <stdlib.h>

#include "fusion/cost.h"
#include "lower/lowering.h"

enum {
    WORTH_KEEPING = 8, /* a vector unit loads a row again from its cache, unless this much work came after the load */
    DEEPEST_JOIN = 10
};

typedef struct Chooser {
    Lowering *lowering;
    int64_t slots;
    int *seen; /* by item: the last pass to reach it, less TILE_PASS, plus 1 */
} Chooser;

static Placement placement_of(const Lowering *lowering, const Item *item)
{
    return graph_note(lowering->graph, item->node)->placement;
}

static void note_data(const Term *data, void *steady)
{
    *(bool *)steady &= data->steady != 0;
}

/* Whether its index holds no data but a padding's. Any other may come from a reduction, after the tiles are filled. */
static bool is_placed_at_once(const Lowering *lowering, const Item *item)
{
    bool steady = true;
    affine_visit(lowering->indices, item->offset, TERM_DATA, note_data, &steady);
    return steady;
}

static bool lies_across(const Lowering *lowering, const Item *item)
{
    if (item->origin != FROM_MEMORY && graph_node(lowering->graph, item->node)->kind != NODE_RANDOM)
        return false;
    int64_t across = llabs(affine_stride(lowering->indices, item->offset, OUTER).step);
    return across && across <= 2 && llabs(affine_stride(lowering->indices, item->offset, INNER).step) > 2 &&
           (lowering->schedule->style == TILE || is_placed_at_once(lowering, item));
}

/* Whether the item only joins loads that lie across, and scalars. `any` is set if there is such a load. */
static bool joins_across(const Lowering *lowering, const Item *item, int depth, bool *any)
{
    if (item->origin == FROM_HOST)
        return true;
    if (item->origin != FROM_OPERANDS)
        return *any = !item->needs.count && lies_across(lowering, item);
    NodeKind kind = graph_node(lowering->graph, item->node)->kind;
    bool joins = depth && (kind == NODE_OVERLAY || kind == NODE_VIEW);
    for (int i = 0; joins && i < 3 && item->operands[i] != NONE; i++)
        joins = joins_across(lowering, &lowering->items.items[item->operands[i]], depth - 1, any);
    return joins;
}

static bool belongs_in_tile(const Lowering *lowering, const Item *item)
{
    if (!lowering->tile[OUTER] || lowering->schedule->style != TILE)
        return lowering->tile[OUTER] && lies_across(lowering, item);
    bool any = false;
    return placement_of(lowering, item) == STAGED
               ? item->origin != FROM_HOST
               : lies_across(lowering, item) || (graph_node(lowering->graph, item->node)->kind == NODE_OVERLAY &&
                                                 joins_across(lowering, item, DEEPEST_JOIN, &any) && any);
}

/* Threads write a tile element by element, and read vectors. A vector unit writes vectors, and transposes them in its
 * registers into a second tile. */
static Memory new_tile(Lowering *lowering, const Item *item)
{
    DType dtype = graph_dtype(lowering->graph, item->node), wide = held_type(dtype);
    int64_t count = lowering->tile[OUTER] * (lowering->tile[INNER] + 1);
    if (lowering->machine->has_threads)
        return scratch_memory(lowering, dtype, count, true);
    return scratch_memory(lowering, wide == BOOL ? I32 : wide, 2 * count, true);
}

/* Of an item that an earlier pass has evaluated. */
static bool is_worth_staging(const Lowering *lowering, const Item *item)
{
    const Node *node = graph_node(lowering->graph, item->node);
    const Schedule *schedule = lowering->schedule;
    Placement placement = placement_of(lowering, item);
    bool at_hand = item->origin == FROM_HOST || item->origin == FROM_TOTAL || item->origin == FROM_SORT;
    if (placement == STAGED || at_hand)
        return !at_hand;
    uint32_t variables = affine_at(lowering->indices, item->index)->variables;
    if (lowering->group->space.kept == NONE || (placement != LAID_OUT && node_is_free(lowering->graph, node)) ||
        !(variables & 1U << INNER) || (!(variables & 1U << OUTER) && map_count(&schedule->maps[OUTER]) > 1))
        return false;
    Stride stride =
        affine_stride(lowering->indices, item->index, lowering->lanes > 1 ? schedule_lane_axis(schedule) : INNER);
    if (lowering->lanes > 1 && !stride.step && stride.run % lowering->lanes == 0) /* its lanes share one value */
        return false;
    return lowering->machine->has_threads ? !item->first_pass : item->work >= WORTH_KEEPING;
}

/* Follows what a pass evaluates, as far as what earlier ones can leave for it. */
static void walk(const Chooser *chooser, int root, int pass)
{
    Lowering *lowering = chooser->lowering;
    IntList stack = {0};
    PUSH(lowering->job, stack, root);
    while (stack.count) {
        int number = stack.items[--stack.count];
        Item *item = &lowering->items.items[number];
        if (chooser->seen[number] == pass - TILE_PASS + 1 || (item->stage.pointer != NONE && item->first_pass < pass))
            continue;
        chooser->seen[number] = pass - TILE_PASS + 1;
        bool by_hand = placement_of(lowering, item) == STAGED, fresh = item->first_pass == NO_PASS;
        int filler = fresh ? NO_PASS : item->first_pass;
        if (pass > TILE_PASS && (fresh || item->first_pass == TILE_PASS) && belongs_in_tile(lowering, item)) {
            item->stage = new_tile(lowering, item);
            filler = TILE_PASS;
        } else if (chooser->slots && pass > 0 && (filler < pass || lowering->group->space.kept == NONE) &&
                   filler != TILE_PASS && is_worth_staging(lowering, item)) {
            item->stage = scratch_memory(lowering, graph_dtype(lowering->graph, item->node), chooser->slots, !by_hand);
            filler = lowering->group->space.kept == NONE ? 0 : filler;
        }
        if (item->stage.pointer != NONE && filler < pass) {
            bool moves = item->first_pass != filler;
            item->first_pass = filler;
            if (moves)
                walk(chooser, number, filler);
            continue;
        }
        item->first_pass = (int)smaller(item->first_pass, pass);
        if (item->origin == FROM_SCAN) {
            const Node *node = graph_node(lowering->graph, item->node);
            *cached(lowering->job, &lowering->scans_due, node->kind == NODE_FIELD ? node->operands[0] : item->node,
                    pass, 0) = true;
        }
        for (int i = 0; i < 3; i++)
            if (item->operands[i] != NONE)
                PUSH(lowering->job, stack, item->operands[i]);
        for (int i = 0; i < item->needs.count; i++)
            PUSH(lowering->job, stack, item->needs.items[i]);
    }
}

void choose_stages(Lowering *lowering, int64_t slots)
{
    Chooser chooser = {lowering, slots, NEW(lowering->job, int, lowering->items.count)};
    int shift =
        slots && lowering->group->space.kept == NONE; /* a staged pointwise kernel runs its loops once more, first */
    for (int pass = 0; pass < lowering->group->space.passes; pass++) {
        for (const Task *task = lowering->tasks.items; task < END_OF(lowering->tasks); task++) {
            for (int field = 0; !task->join && task->member->pass == pass && field < task->source_count; field++)
                walk(&chooser, task->sources[field], pass);
            if (task->item != NONE && task->stored_in == pass)
                walk(&chooser, task->item, pass + shift);
            if (task->place != NONE && task->stored_in == pass)
                walk(&chooser, task->place, pass + shift);
        }
    }
}

static Value multiply_add(Kernel *kernel, Value a, Value b, Value c)
{
    return kernel_apply(kernel, ADD, kernel_apply(kernel, MUL, a, b), c);
}

/* Each vector's worth of rows is skewed by one vector, so that no two threads that fill a column meet in a bank.
 * An odd width has that effect already. */
static Value tile_position(Lowering *lowering, const Instance *instance)
{
    Kernel *kernel = lowering->kernel;
    Value row = instance->local[OUTER],
          position = multiply_add(kernel, row, lowering->tile_width, instance->local[INNER]);
    if (!lowering->machine->has_threads || lowering->tile[INNER] % 2)
        return position;
    return kernel_apply(kernel, ADD, position,
                        kernel_apply(kernel, AND, row, index_constant(lowering, -lowering->lanes)));
}

/* Where a vector unit fills a tile before it transposes it. */
static Value tile_area(Lowering *lowering)
{
    return kernel_apply(lowering->kernel, MUL, lowering->tile_width, index_constant(lowering, lowering->tile[OUTER]));
}

void store_staged(Lowering *lowering, const Instance *instance, const Item *item, Value value)
{
    Kernel *kernel = lowering->kernel;
    Address address = address_run(instance->slot, lowering->lanes, lowering->lanes);
    const Instance guard = valid_if(instance->valid); /* a thread's instance past the end may have another's slot */
    bool tiled = item->first_pass == TILE_PASS, threads = lowering->machine->has_threads;
    if (tiled && threads) {
        address = address_run(tile_position(lowering, instance), 1, lowering->lanes);
        if (lowering->lanes > 1) {
            Value rows = kernel_table(kernel, &address.table, address.lanes);
            address.varying =
                kernel_apply(kernel, MUL, rows, kernel_convert(kernel, lowering->tile_width, type_at(kernel, rows)));
            address.table = (Table){0};
        }
    } else if (tiled) {
        address.base = multiply_add(kernel, instance->local[INNER], index_constant(lowering, lowering->tile[OUTER]),
                                    kernel_apply(kernel, ADD, tile_area(lowering), instance->local[OUTER]));
        value = type_at(kernel, value) == BOOL ? kernel_encode(kernel, value, BOOL) : value;
    }
    store_at(lowering, threads && !tiled ? &guard : NULL, &item->stage, &address, value);
}

void finish_tiles(Lowering *lowering)
{
    if (lowering->machine->has_threads)
        ORDERED(lowering->kernel, OP_BARRIER, VOID, NONE);
    for (const Item *item = lowering->items.items; !lowering->machine->has_threads && item < END_OF(lowering->items);
         item++)
        if (item->stage.pointer != NONE && item->first_pass == TILE_PASS)
            ORDERED(lowering->kernel, OP_TRANSPOSE, VOID, item->stage.pointer, tile_area(lowering),
                    lowering->tile_width, index_constant(lowering, lowering->tile[OUTER]));
}

Value load_staged(Lowering *lowering, const Instance *instance, const Item *item)
{
    bool tiled = item->first_pass == TILE_PASS;
    if (item->stage.pointer == NONE || instance->pass <= item->first_pass || (!tiled && instance->slot == NONE))
        return NONE;
    Address address =
        address_run(tiled ? tile_position(lowering, instance) : instance->slot, lowering->lanes, lowering->lanes);
    Value value = load_at(lowering, NULL, &item->stage, &address);
    bool encoded = graph_dtype(lowering->graph, item->node) == BOOL && item->stage.dtype != BOOL;
    return encoded ? kernel_decode(lowering->kernel, value, BOOL) : value;
}
