/* Splits an innermost loop into its interior and its ends. Bounds, masks and ragged accesses move steadily with the
 * counter, so each holds over one range of trips. The interior is where all do, and its copy of the body checks none:
 *
 *     twice:
 *         the trips before the interior, or the second time those after it
 *         the interior, the first time */
#include <stdlib.h>

#include "kernel/pass.h"

enum { LONGEST_BODY = 400 }; /* a longer one spends its time elsewhere, and takes long to compile twice */

static const int64_t UNSTEADY = INT64_MIN;

typedef struct Splitter {
    Copy copy;
    Value loop, end;
    int64_t *slopes;   /* by value: how far an index moves at each trip of the interior; 0 for all that stays */
    bool *assumed;     /* by value: the interior has a simpler instruction */
    bool *fails;       /* by value: it is an assumed flag that does not hold there */
    Value first, last; /* of the interior's trips; the second is past them */
} Splitter;

static bool is_steady(const Splitter *splitter, Value a, Value b)
{
    return splitter->slopes[a] != UNSTEADY && splitter->slopes[b] != UNSTEADY;
}

static bool moves(const Splitter *splitter, Value a, Value b)
{
    return is_steady(splitter, a, b) && (splitter->slopes[a] || splitter->slopes[b]);
}

static bool is_failing(const Splitter *splitter, const Instruction *flag)
{
    return flag->variant == AND ? splitter->fails[flag->operands[0]] || splitter->fails[flag->operands[1]]
                                : flag->flags & RARE;
}

static bool is_assumed(const Splitter *splitter, const Instruction *instruction)
{
    const Kernel *kernel = splitter->copy.from;
    const Value *operands = instruction->operands;
    bool whole = instruction->lanes == kernel->shape.lanes;
    switch (instruction->opcode) {
    case OP_PRIMITIVE:
        if (instruction->variant == SELECT)
            return instruction->type != FLAG && splitter->assumed[operands[0]];
        if (type_at(kernel, operands[0]) == FLAG)
            return instruction->variant == AND && (is_failing(splitter, instruction) ||
                                                   (splitter->assumed[operands[0]] && splitter->assumed[operands[1]]));
        return type_at(kernel, operands[0]) == INDEX &&
               (instruction->variant == LESS || instruction->variant == LESS_UNSIGNED || instruction->variant == MIN) &&
               moves(splitter, operands[0], operands[1]) &&
               !(splitter->slopes[operands[0]] && splitter->slopes[operands[1]]);
    case OP_LOAD_PART:
        return whole && moves(splitter, operands[1], operands[3]);
    case OP_MASK:
        return whole && moves(splitter, operands[2], operands[3]);
    case OP_STORE_PART:
    case OP_STREAM:
        return whole && moves(splitter, operands[3], operands[4]);
    default:
        return false;
    }
}

/* Of an assumed choice or minimum: the operand that it gives. Else NONE. */
static int taken_operand(const Splitter *splitter, Value value)
{
    const Instruction *instruction = kernel_at(splitter->copy.from, value);
    if (!splitter->assumed[value] || (instruction->opcode != OP_PRIMITIVE && instruction->opcode != OP_MASK))
        return NONE;
    return instruction->opcode == OP_MASK   ? 0
           : instruction->variant == SELECT ? 1 + splitter->fails[instruction->operands[0]]
           : instruction->variant == MIN    ? !splitter->slopes[instruction->operands[0]]
                                            : NONE;
}

static int64_t slope_of(const Splitter *splitter, Value value)
{
    const Instruction *instruction = kernel_at(splitter->copy.from, value);
    const Value *operands = instruction->operands;
    const int64_t *slopes = splitter->slopes;
    if (instruction->type == FLAG && splitter->assumed[value])
        return 0;
    if (instruction->type == INDEX && taken_operand(splitter, value) != NONE)
        return slopes[operands[taken_operand(splitter, value)]];
    bool stays = !instruction->serial;
    for (int i = 0; i < MAX_OPERANDS && operands[i] != NONE; i++)
        stays = stays && !slopes[operands[i]];
    if (stays || instruction->opcode != OP_PRIMITIVE || instruction->type != INDEX || operands[1] == NONE ||
        !is_steady(splitter, operands[0], operands[1]))
        return stays ? 0 : UNSTEADY;
    const Instruction *second = kernel_at(splitter->copy.from, operands[1]);
    return instruction->variant == ADD                                    ? slopes[operands[0]] + slopes[operands[1]]
           : instruction->variant == SUB                                  ? slopes[operands[0]] - slopes[operands[1]]
           : instruction->variant == MUL && second->opcode == OP_CONSTANT ? slopes[operands[0]] * second->detail
                                                                          : UNSTEADY;
}

/* What stands for an assumed value in the interior. */
static Value simplified(const Splitter *splitter, Value value)
{
    Kernel *kernel = splitter->copy.to;
    const Instruction *original = kernel_at(splitter->copy.from, value);
    if (original->type == FLAG)
        return kernel_integer(kernel, FLAG, !splitter->fails[value]);
    if (taken_operand(splitter, value) != NONE)
        return kernel_splat(kernel, splitter->copy.values[original->operands[taken_operand(splitter, value)]],
                            original->lanes);
    Instruction instruction = copy_operands(&splitter->copy, value);
    bool streams = instruction.opcode == OP_STREAM;
    instruction.operands[4] = streams ? kernel_integer(kernel, INDEX, instruction.lanes) : NONE;
    instruction.operands[3] =
        instruction.opcode == OP_LOAD_PART ? NONE : kernel_integer(kernel, streams ? INDEX : FLAG, !streams);
    instruction.opcode = streams ? OP_STREAM : instruction.opcode == OP_LOAD_PART ? OP_LOAD : OP_STORE;
    return kernel_add(kernel, instruction, instruction.operands);
}

/* With `steady_only`, just what the interior's bounds are made from. */
static void copy_body(Splitter *splitter, Value counter, bool interior, bool steady_only)
{
    splitter->copy.values[splitter->loop] = counter;
    for (Value value = splitter->loop + 1; value < splitter->end; value++)
        if (!steady_only || splitter->slopes[value] != UNSTEADY)
            copy_value(&splitter->copy, value,
                       interior && splitter->assumed[value] ? simplified(splitter, value) : NONE);
}

/* Narrows the interior to where `low` + `gap` <= `high`, unless the flag is false. Either may be NONE, for 0. The
 * copy's values are those of the first trip. */
static void require_order(Splitter *splitter, Value low, int64_t gap, Value high, Value flag)
{
    Kernel *kernel = splitter->copy.to;
    Value zero = kernel_integer(kernel, INDEX, 0);
    int64_t slope = (high == NONE ? 0 : splitter->slopes[high]) - (low == NONE ? 0 : splitter->slopes[low]);
    Value excess = kernel_apply(
        kernel, SUB,
        kernel_apply(kernel, ADD, low == NONE ? zero : splitter->copy.values[low], kernel_integer(kernel, INDEX, gap)),
        high == NONE ? zero : splitter->copy.values[high]);
    Value *bound = slope > 0 ? &splitter->first : &splitter->last, step = kernel_integer(kernel, INDEX, llabs(slope));
    Value reach = slope > 0 ? kernel_apply(kernel, ADD, excess, kernel_integer(kernel, INDEX, slope - 1))
                            : kernel_apply(kernel, SUB, step, excess);
    Value narrowed = slope ? kernel_apply(kernel, slope > 0 ? MAX : MIN, *bound,
                                          kernel_apply(kernel, DIV, kernel_apply(kernel, MAX, reach, zero), step))
                           : kernel_select(kernel, kernel_apply(kernel, LESS, zero, excess), zero, *bound);
    *bound = flag == NONE ? narrowed : kernel_select(kernel, flag, narrowed, *bound);
}

static void require_assumption(Splitter *splitter, Value value)
{
    const Instruction *instruction = kernel_at(splitter->copy.from, value);
    const Value *operands = instruction->operands;
    if (instruction->opcode == OP_LOAD_PART) {
        Value flag = splitter->slopes[operands[2]] ? NONE : splitter->copy.values[operands[2]];
        require_order(splitter, NONE, 0, operands[1], flag);
        require_order(splitter, operands[1], instruction->lanes, operands[3], flag);
    } else if (instruction->opcode != OP_PRIMITIVE) {
        const Value *ends = operands + (instruction->opcode == OP_MASK ? 2 : 3);
        require_order(splitter, ends[0], 0, NONE, NONE);
        require_order(splitter, NONE, instruction->lanes, ends[1], NONE);
    } else if (instruction->variant == MIN) {
        int taken = taken_operand(splitter, value);
        require_order(splitter, operands[taken], 0, operands[!taken], NONE);
    } else if (instruction->flags & RARE) { /* it stays on the side of the window that it starts on */
        Kernel *kernel = splitter->copy.to;
        Value start = splitter->copy.values[operands[0]];
        require_order(splitter, operands[0], 1, NONE,
                      kernel_apply(kernel, LESS, start, kernel_integer(kernel, INDEX, 0)));
        require_order(splitter, operands[1], 0, operands[0],
                      kernel_apply(kernel, LESS, kernel_integer(kernel, INDEX, -1), start));
    } else if (instruction->variant == LESS || instruction->variant == LESS_UNSIGNED) {
        require_order(splitter, operands[0], 1, operands[1], NONE);
        if (instruction->variant == LESS_UNSIGNED)
            require_order(splitter, NONE, 0, operands[0], NONE);
    }
}

/* What the interior no longer computes, such as a later piece of a join, must not narrow it. */
static void find_interior(Splitter *splitter)
{
    const Kernel *kernel = splitter->copy.from;
    bool *live = NEW(kernel->job, bool, splitter->end);
    for (Value value = splitter->end - 1; value > splitter->loop; value--) {
        const Instruction *instruction = kernel_at(kernel, value);
        if (!live[value] && instruction->type != VOID)
            continue;
        if (splitter->assumed[value])
            require_assumption(splitter, value);
        int taken = taken_operand(splitter, value), dropped = taken == NONE                    ? NONE
                                                              : instruction->opcode == OP_MASK ? 1
                                                              : instruction->variant == SELECT ? 3 - taken
                                                                                               : NONE;
        for (int i = 0; i < MAX_OPERANDS && instruction->operands[i] != NONE; i++)
            live[instruction->operands[i]] |= i != dropped && instruction->opcode != OP_PREFETCH;
    }
}

static void split(Splitter *splitter)
{
    Kernel *kernel = splitter->copy.to;
    splitter->slopes[splitter->loop] = 1;
    for (Value value = splitter->loop + 1; value < splitter->end; value++) {
        const Instruction *instruction = kernel_at(splitter->copy.from, value);
        splitter->assumed[value] = is_assumed(splitter, instruction);
        splitter->fails[value] =
            splitter->assumed[value] && instruction->type == FLAG && is_failing(splitter, instruction);
        splitter->slopes[value] = slope_of(splitter, value);
    }
    Value trips = copy_operands(&splitter->copy, splitter->loop).operands[0], zero = kernel_integer(kernel, INDEX, 0);
    splitter->first = zero;
    splitter->last = trips;
    copy_body(splitter, zero, true, true);
    find_interior(splitter);
    Value first = kernel_apply(kernel, MIN, splitter->first, splitter->last), last = splitter->last;
    Value after = kernel_apply(kernel, LESS, zero, kernel_open(kernel, OP_LOOP, kernel_integer(kernel, INDEX, 2)));
    for (int interior = 0; interior < 2; interior++) {
        Value start = interior ? first : kernel_select(kernel, after, last, zero),
              stop = kernel_select(kernel, after, interior ? first : trips, interior ? last : first);
        Value counter = kernel_open(kernel, OP_LOOP, kernel_apply(kernel, SUB, stop, start));
        copy_body(splitter, kernel_apply(kernel, ADD, start, counter), interior, false);
        kernel_close(kernel);
    }
    kernel_close(kernel);
}

/* The end of a loop that holds no other; else NONE. */
static Value end_of_innermost(const Kernel *kernel, Value loop)
{
    for (Value value = loop + 1; kernel_at(kernel, loop)->opcode == OP_LOOP && value < loop + LONGEST_BODY; value++) {
        const Instruction *instruction = kernel_at(kernel, value);
        if (instruction->opcode == OP_LOOP || (instruction->opcode == OP_END && instruction->operands[0] == loop))
            return instruction->opcode == OP_END ? value : NONE;
    }
    return NONE;
}

const Kernel *split_interiors(const Kernel *kernel, const Machine *machine)
{
    (void)machine;
    if (!kernel->shape.has_interior)
        return kernel;
    Copy copy = copy_start(kernel);
    for (Value value = 0; value < kernel_size(kernel); value++) {
        Value end = end_of_innermost(kernel, value);
        if (end == NONE) {
            copy_value(&copy, value, NONE);
            continue;
        }
        split(&(Splitter){copy, value, end, NEW(kernel->job, int64_t, end), NEW(kernel->job, bool, end),
                          NEW(kernel->job, bool, end)});
        value = end;
    }
    return copy.to;
}
