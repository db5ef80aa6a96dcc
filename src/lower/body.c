/* Lists what a loop's body computes, before any instruction is made: the members' formulas as items, and a task for
 * each member. */
#include "fusion/cost.h"
#include "lower/lowering.h"

enum { MOST_WORK = 1000 };

typedef struct Pending {
    NodeId node;
    AffineId index;
    bool opened; /* its operands are above it */
} Pending;

typedef struct Search {
    Lowering *lowering;
    LIST(Pending) stack;
    IntList *needs;
} Search;

/* The member of this group that scans or sorts for the node; else NULL. */
static const Member *own_in_order(const Lowering *lowering, NodeId node)
{
    const Fusion *fusion = lowering->fusion;
    const Member *home = fusion->homes[node] == NONE ? NULL : &fusion->members.items[fusion->homes[node]];
    return home && home->order & (SCANS | SORTS) && &fusion->groups.items[home->group] == lowering->group ? home : NULL;
}

static int *number_of(Lowering *lowering, NodeId node, AffineId *index)
{
    *index = own_in_order(lowering, node) ? lowering->element : *index; /* fusion saw to it that they are equal */
    *index = graph_node(lowering->graph, node)->count == 1 ? affine_constant(lowering->indices, 0) : *index;
    return cached(lowering->job, &lowering->item_numbers, node, *index, 0);
}

int item_number(Lowering *lowering, NodeId node, AffineId index)
{
    return *number_of(lowering, node, &index);
}

static void push_data(const Term *term, void *context)
{
    Search *search = context;
    PUSH(search->lowering->job, search->stack, (Pending){(NodeId)term->detail, term->base, false});
}

static void note_data(const Term *term, void *context)
{
    const Search *search = context;
    PUSH(search->lowering->job, *search->needs, item_number(search->lowering, (NodeId)term->detail, term->base));
}

static Item bare_item(Lowering *lowering, NodeId id, AffineId index)
{
    const Fusion *fusion = lowering->fusion;
    const Node *node = graph_node(lowering->graph, id);
    const Member *home = fusion->homes[id] == NONE ? NULL : &fusion->members.items[fusion->homes[id]];
    Item item = {id,
                 index,
                 FROM_OPERANDS,
                 NONE,
                 index,
                 {NONE, NONE, NONE},
                 .neighbour = lowering->neighbours,
                 .first_pass = NO_PASS,
                 .stage.pointer = NONE};
    if (graph_note(lowering->graph, id)->tier != TIER_DEVICE) {
        item.origin = FROM_HOST;
    } else if (home && &fusion->groups.items[home->group] != lowering->group) {
        item.origin = FROM_MEMORY;
        item.buffer = home->buffer;
        item.offset = affine_through(lowering->indices, index, graph_map(lowering->graph, home->map));
    } else if (node->kind == NODE_LOAD) {
        item.origin = FROM_MEMORY;
        item.buffer = (int)node->detail;
    } else if (own_in_order(lowering, id)) {
        item.origin = home->order & SCANS ? FROM_SCAN : FROM_SORT;
    } else if (node->kind == NODE_REDUCE || node->kind == NODE_FIELD) {
        item.origin = FROM_TOTAL;
    }
    return item;
}

static void link_operands(Lowering *lowering, Item *item, const Reads *reads)
{
    const Node *node = graph_owner(lowering->graph, item->node);
    item->work = node_work(node);
    for (int i = 0; i < 3; i++) {
        if (reads->at[i] == NONE)
            continue;
        item->operands[i] = item_number(lowering, node->operands[i], reads->at[i]);
        const Item *operand = &lowering->items.items[item->operands[i]];
        if (affine_at(lowering->indices, operand->index)->variables & 1U << INNER)
            item->work = (int)smaller(item->work + operand->work, MOST_WORK);
    }
    for (int i = 0; i < reads->bound_count; i++)
        PUSH(lowering->job, item->bounds, reads->bounds[i]);
}

static int add_item(Lowering *lowering, NodeId wanted, AffineId at)
{
    Search search = {lowering};
    PUSH(lowering->job, search.stack, (Pending){wanted, at, false});
    while (search.stack.count) {
        Pending top = search.stack.items[--search.stack.count];
        if (!top.opened && *number_of(lowering, top.node, &top.index) != NONE)
            continue;
        Item item = bare_item(lowering, top.node, top.index);
        Reads reads; /* its bounds are long to clear */
        reads.at[0] = reads.at[1] = reads.at[2] = NONE;
        reads.bound_count = 0;
        const Node *node = graph_node(lowering->graph, top.node);
        if (item.origin == FROM_OPERANDS || item.origin == FROM_SCAN)
            node_reads(lowering->indices, lowering->graph, node->kind == NODE_FIELD ? node->operands[0] : top.node,
                       top.index, &reads);
        if (!top.opened) {
            PUSH(lowering->job, search.stack, (Pending){top.node, top.index, true});
            for (int i = 2; i >= 0; i--)
                if (reads.at[i] != NONE)
                    PUSH(lowering->job, search.stack,
                         (Pending){graph_owner(lowering->graph, top.node)->operands[i], reads.at[i], false});
            affine_visit(lowering->indices, top.index, TERM_DATA, push_data, &search);
            continue;
        }
        search.needs = &item.needs;
        affine_visit(lowering->indices, top.index, TERM_DATA, note_data, &search);
        link_operands(lowering, &item, &reads);
        *number_of(lowering, top.node, &top.index) = lowering->items.count;
        PUSH(lowering->job, lowering->items, item);
    }
    return item_number(lowering, wanted, at);
}

static void add_scatter(Lowering *lowering, Task *task)
{
    NodeId id = task->member->node;
    Reads reads;
    node_reads(lowering->indices, lowering->graph, id, task->index, &reads);
    task->item = add_item(lowering, graph_node(lowering->graph, id)->operands[0], reads.at[0]);
    task->place = add_item(lowering, graph_node(lowering->graph, id)->operands[1], reads.at[1]);
    task->index = scatter_destination(lowering->indices, lowering->graph, id, task->index);
}

static Task task_for(Lowering *lowering, const Member *member, AffineId element, AffineId row)
{
    const Space *space = &lowering->group->space;
    const Node *node = graph_node(lowering->graph, member->node);
    bool by_row = member_is_by_row(member, space);
    Task task = {member, lowering->neighbours,
                 member->place != NONE ? affine_substitute(lowering->indices, member->place, element)
                 : by_row              ? row
                                       : element,
                 NONE, NONE};
    task.stored_in = by_row                                         ? NO_PASS
                     : member_is_in_place(lowering->fusion, member) ? space->passes - 1
                                                                    : member_ready(member);
    if (member->scatters)
        add_scatter(lowering, &task);
    else if (member->buffer != NONE ? !member_is_by_column(lowering->fusion, member) : member->order)
        task.item = add_item(lowering, member->node, task.index);
    task.item = member->buffer == NONE ? NONE : task.item;
    if (member->scatters || (!member->reduces && !member->order) || node->kind == NODE_FIELD)
        return task;
    AffineId source =
        member->source_place == NONE ? element : affine_substitute(lowering->indices, member->source_place, element);
    task.formula = member->reduces ? combiner_formula(lowering->graph, node, false) : NULL;
    task.join = node->kind == NODE_SCAN ? scan_join(lowering->graph, node) : NULL;
    for (; task.source_count < node_fields(node); task.source_count++)
        task.sources[task.source_count] = add_item(lowering, node->operands[task.source_count], source);
    task.fields[0] = member;
    return task;
}

void list_body(Lowering *lowering, AffineId element, AffineId row)
{
    lowering->element = element;
    lowering->row = row;
    for (int i = 0; i < lowering->group->members.count; i++)
        PUSH(lowering->job, lowering->tasks,
             task_for(lowering, member_of(lowering->fusion, lowering->group, i), element, row));
    for (const Task *task = lowering->tasks.items; task < END_OF(lowering->tasks); task++) {
        const Node *node = graph_node(lowering->graph, task->member->node);
        for (Task *leader = lowering->tasks.items;
             member_is_field(lowering->fusion, task->member) && leader < END_OF(lowering->tasks); leader++)
            if (leader->source_count && leader->member->node == node->operands[0])
                leader->fields[node->detail] = task->member;
    }
    lowering->neighbours++;
}
