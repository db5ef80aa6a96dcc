/* Passes that decide whether, where and when each instruction runs. */
#include <stdlib.h>

#include "kernel/pass.h"

enum {
    LOAD_COST = 4,
    CHEAP_BRANCH = 4, /* instructions that repay a branch around them */
    DEAR_BRANCH = 24
};

const Kernel *drop_unused(const Kernel *kernel, const Machine *machine)
{
    (void)machine;
    bool *live = NEW(kernel->job, bool, kernel_size(kernel));
    for (Value value = kernel_size(kernel) - 1; value >= 0; value--) {
        const Instruction *instruction = kernel_at(kernel, value);
        live[value] |= instruction->type == VOID || instruction->opcode == OP_ARGUMENT;
        for (int i = 0; live[value] && i < MAX_OPERANDS && instruction->operands[i] != NONE; i++)
            live[instruction->operands[i]] = true;
    }
    Copy copy = copy_start(kernel);
    for (Value value = 0; value < kernel_size(kernel); value++)
        if (live[value])
            copy_value(&copy, value, NONE);
    return copy.to;
}

/* ---- A branch around what only one side of a choice needs ---- */

/* Where a branch would make one load wait for another, loads stay outside it. */
static bool can_sink(const Instruction *instruction, const Machine *machine)
{
    return !instruction->serial && (machine->branches_cheaply || !is_load(instruction));
}

/* For each skippable SELECT, the cost of what its first choice alone needs. */
static const int *exclusive_costs(const Kernel *kernel, const Machine *machine)
{
    enum { UNSEEN = 0, SHARED = NONE };
    int *costs = NEW(kernel->job, int, kernel_size(kernel)), *owners = NEW(kernel->job, int, kernel_size(kernel));
    for (Value value = kernel_size(kernel) - 1; value >= 0; value--) {
        const Instruction *instruction = kernel_at(kernel, value);
        int owner = can_sink(instruction, machine) && owners[value] != UNSEEN ? owners[value] : SHARED;
        if (owner != SHARED)
            costs[owner] += is_load(instruction) ? LOAD_COST
                            : instruction->opcode == OP_PRIMITIVE && instruction->type < NO_DTYPE
                                ? PRIMITIVES[instruction->variant].cost / (instruction->flags & APPROXIMATE ? 3 : 1)
                                : 0;
        for (int i = 0; i < MAX_OPERANDS && instruction->operands[i] != NONE; i++) {
            int *known = &owners[instruction->operands[i]],
                user = instruction->flags & SKIPPABLE && i == 1 ? value : owner;
            *known = *known == UNSEEN || *known == user ? user : SHARED;
        }
    }
    return costs;
}

static bool has_skippable(const Kernel *kernel)
{
    for (Value value = 0; value < kernel_size(kernel); value++)
        if (kernel_at(kernel, value)->flags & SKIPPABLE)
            return true;
    return false;
}

/* A branch is ordered, so its choice must first stand where all of its users can see it. The branch holds only an
 * assignment: place_instructions moves the rest in. */
const Kernel *skip_unselected(const Kernel *kernel, const Machine *machine)
{
    if (!has_skippable(kernel))
        return kernel;
    kernel = place_instructions(kernel, machine);
    const int *costs = exclusive_costs(kernel, machine);
    Copy copy = copy_start(kernel);
    for (Value value = 0; value < kernel_size(kernel); value++) {
        Value made = NONE;
        if (costs[value] >= (machine->branches_cheaply ? CHEAP_BRANCH : DEAR_BRANCH)) {
            Instruction select = copy_operands(&copy, value);
            Value variable =
                ORDERED(copy.to, OP_VARIABLE, select.type, kernel_splat(copy.to, select.operands[2], select.lanes));
            kernel_open(copy.to, OP_IF, select.operands[0]);
            ORDERED(copy.to, OP_ASSIGN, VOID, variable, select.operands[1]);
            kernel_close(copy.to);
            made = ORDERED(copy.to, OP_READ, select.type, variable);
        } else if (kernel_at(kernel, value)->flags & MASKED) {
            made = copy_operands(&copy, value).operands[1];
        }
        copy_value(&copy, value, made);
    }
    return copy.to;
}

/* ---- A place for each pure instruction: out of every loop that it can leave, and into every branch that alone needs
 * it. Between two loops or fences the loads come first, so that all are in flight before any is waited for. ---- */

typedef struct Place {
    Value value, scope; /* the loop or branch that holds it, or NONE */
    Value needed_in;    /* the innermost scope that holds all its users */
    int depth;          /* of a loop's or a branch's own body */
    int stretch;        /* how many loop ends and fences come before it */
    int turn;           /* among those of its stretch */
    bool used, held;    /* the second: it needs an ordered instruction of its own stretch */
    bool early;
} Place;

static int depth_of(const Place *places, Value scope)
{
    return scope == NONE ? 0 : places[scope].depth;
}

static void hoist(const Kernel *kernel, Place *places)
{
    Value open = NONE;
    for (Value value = 0, stretch = 0; value < kernel_size(kernel); value++) {
        const Instruction *instruction = kernel_at(kernel, value);
        Place *place = &places[value];
        *place =
            (Place){value, instruction->serial ? open : NONE, .stretch = stretch, value, .held = instruction->serial};
        for (int i = 0; !instruction->serial && i < MAX_OPERANDS && instruction->operands[i] != NONE; i++) {
            const Place *operand = &places[instruction->operands[i]];
            Value scope = opens_scope(kernel_at(kernel, operand->value)) ? operand->value : operand->scope;
            place->scope = depth_of(places, scope) > depth_of(places, place->scope) ? scope : place->scope;
            place->held |= operand->held && operand->stretch == stretch;
        }
        place->early = is_load(instruction) && !place->held && !kernel->shape.crowded;
        Value scope = instruction->opcode == OP_END ? open : value;
        if (opens_scope(instruction)) {
            place->depth = depth_of(places, open) + 1;
            open = value;
        } else if (instruction->opcode == OP_END) { /* the whole comes after what was hoisted out of it */
            places[open].stretch = stretch;
            places[open].turn = value;
            open = places[open].scope;
        }
        Opcode boundary = kernel_at(kernel, scope)->opcode;
        stretch += boundary == OP_LOOP || boundary == OP_BLOCKS || boundary == OP_FENCE || boundary == OP_WAIT;
    }
}

static Value common_scope(const Place *places, Value a, Value b)
{
    while (a != b)
        *(depth_of(places, a) > depth_of(places, b) ? &a : &b) =
            places[depth_of(places, a) > depth_of(places, b) ? a : b].scope;
    return a;
}

static void sink(const Kernel *kernel, const Machine *machine, Place *places)
{
    for (Value value = kernel_size(kernel) - 1; value >= 0; value--) {
        const Instruction *instruction = kernel_at(kernel, value);
        Place *place = &places[value];
        Value deepest = place->needed_in;
        for (Value scope = deepest; place->used && scope != place->scope && scope != NONE; scope = places[scope].scope)
            deepest = kernel_at(kernel, scope)->opcode == OP_IF ? deepest : places[scope].scope;
        if (place->used && can_sink(instruction, machine))
            place->scope = deepest;
        for (int i = 0; i < MAX_OPERANDS && instruction->operands[i] != NONE; i++) {
            Place *operand = &places[instruction->operands[i]];
            operand->needed_in = operand->used ? common_scope(places, operand->needed_in, place->scope) : place->scope;
            operand->used = true;
            operand->early |= place->early && !operand->held && operand->stretch == place->stretch;
        }
    }
}

static int compare_places(const void *a, const void *b)
{
    const Place *x = a, *y = b;
    return x->stretch != y->stretch ? x->stretch - y->stretch
           : x->early != y->early   ? y->early - x->early
                                    : x->turn - y->turn;
}

/* `bodies` has those of each scope, at its number plus 1. */
static void copy_body(Copy *copy, const IntList *bodies, Value scope)
{
    for (const int *value = bodies[scope + 1].items; value < END_OF(bodies[scope + 1]); value++) {
        copy_value(copy, *value, NONE);
        if (opens_scope(kernel_at(copy->from, *value)))
            copy_body(copy, bodies, *value);
    }
}

const Kernel *place_instructions(const Kernel *kernel, const Machine *machine)
{
    int count = kernel_size(kernel);
    Place *places = NEW(kernel->job, Place, count);
    hoist(kernel, places);
    sink(kernel, machine, places);
    qsort(places, (size_t)count, sizeof *places, compare_places);
    Copy copy = copy_start(kernel);
    for (Value value = 0; value < count; value++)
        if (kernel_at(kernel, value)->opcode == OP_ARGUMENT)
            copy_value(&copy, value, NONE);
    IntList *bodies = NEW(kernel->job, IntList, count + 1);
    for (const Place *place = places; place < places + count; place++)
        PUSH(kernel->job, bodies[place->scope + 1], place->value);
    copy_body(&copy, bodies, NONE);
    return copy.to;
}
