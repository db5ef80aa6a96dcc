#include "kernel/kernel.h"

#include <stdlib.h>
#include <string.h>

#include "base/integer.h"

static int depth_of(const Kernel *kernel, Value scope)
{
    return scope == NONE ? 0 : kernel->notes.items[scope].depth + 1;
}

static bool is_loop(const Instruction *instruction)
{
    return instruction->opcode == OP_LOOP || instruction->opcode == OP_BLOCKS;
}

static bool makes_lanes(Opcode opcode)
{
    return opcode == OP_TABLE || opcode == OP_SPLAT || opcode == OP_UNPACK || opcode == OP_PHILOX;
}

Value kernel_add(Kernel *kernel, Instruction instruction, const Value *operands)
{
    bool lanes = makes_lanes(instruction.opcode), ended = false;
    instruction.scope = NONE;
    for (int i = 0; i < MAX_OPERANDS; i++) {
        ended = ended || operands[i] == NONE;
        instruction.operands[i] = ended ? NONE : operands[i];
        if (ended)
            continue;
        const Instruction *operand = kernel_at(kernel, operands[i]);
        Value scope = is_loop(operand) ? operands[i] : operand->scope;
        if (depth_of(kernel, scope) > depth_of(kernel, instruction.scope))
            instruction.scope = scope;
        lanes = lanes || has_lanes(kernel, operands[i]);
    }
    if (instruction.serial) {
        instruction.scope = kernel->scope;
        instruction.serial = kernel->notes.count + 1;
    }
    Value value = intern(kernel->job, &kernel->instructions, &instruction, sizeof instruction);
    if (value == kernel->notes.count)
        PUSH(kernel->job, kernel->notes,
             (InstructionNote){kernel->time, depth_of(kernel, instruction.scope),
                               lanes && instruction.opcode != OP_FOLD});
    else if (kernel->notes.items[value].time > kernel->time) /* lowering went back to an earlier loop */
        kernel->notes.items[value].time = kernel->time;
    return value;
}

Value kernel_constant(Kernel *kernel, int type, Number value)
{
    return PURE(kernel, OP_CONSTANT, type, 0, value.integer, NONE);
}

Value kernel_integer(Kernel *kernel, int type, int64_t value)
{
    return kernel_constant(kernel, type, (Number){value});
}

Value kernel_argument(Kernel *kernel, int type, int variant, uint8_t flags, Argument argument)
{
    PUSH(kernel->job, kernel->arguments, argument);
    Instruction instruction = {OP_ARGUMENT, (uint8_t)type, (uint8_t)variant, flags,
                               .detail = kernel->arguments.count - 1};
    Value value = kernel_add(kernel, instruction, (Value[]){NONE});
    kernel->notes.items[value].time = 0;
    return value;
}

int kernel_table(Kernel *kernel, const Table *table)
{
    return intern(kernel->job, &kernel->tables, table, sizeof *table);
}

static bool is_index(const Kernel *kernel, Value value, int64_t wanted)
{
    const Instruction *instruction = kernel_at(kernel, value);
    return instruction->opcode == OP_CONSTANT && (instruction->type == INDEX || instruction->type == FLAG) &&
           instruction->detail == wanted;
}

Value kernel_apply(Kernel *kernel, Primitive primitive, Value a, Value b)
{
    int type = type_at(kernel, a);
    bool commutes = primitive == ADD || primitive == MUL || (primitive == AND && type == FLAG);
    int64_t neutral = primitive == MUL || primitive == DIV || primitive == AND;
    if ((commutes || primitive == SUB || primitive == DIV || primitive == SHIFT_RIGHT) && is_index(kernel, b, neutral))
        return a;
    if (commutes && is_index(kernel, a, neutral))
        return b;
    if (primitive == MUL && is_index(kernel, a, 0))
        return a;
    if (is_comparison(primitive))
        type = type == INDEX ? FLAG : BOOL;
    return PURE(kernel, OP_PRIMITIVE, type, primitive, 0, a, b);
}

Value kernel_select(Kernel *kernel, Value condition, Value yes, Value no)
{
    if (is_index(kernel, condition, 1))
        return yes;
    return PURE(kernel, OP_PRIMITIVE, type_at(kernel, yes), SELECT, 0, condition, yes, no);
}

Value kernel_convert(Kernel *kernel, Value value, int type)
{
    return type_at(kernel, value) == type ? value : PURE(kernel, OP_PRIMITIVE, type, CAST, 0, value);
}

Value kernel_splat(Kernel *kernel, Value value)
{
    return has_lanes(kernel, value) ? value : PURE(kernel, OP_SPLAT, type_at(kernel, value), 0, 0, value);
}

Value kernel_shuffle(Kernel *kernel, Value first, Value second, const Table *lanes)
{
    bool moves = false;
    for (int i = 0; i < kernel->shape.lanes; i++)
        moves = moves || lanes->at[i] != i;
    if (!moves)
        return first;
    first = kernel_splat(kernel, first);
    second = kernel_splat(kernel, second);
    return PURE(kernel, OP_SHUFFLE, type_at(kernel, first), 0, kernel_table(kernel, lanes), first, second);
}

static int bits_type(DType dtype)
{
    return DTYPES[dtype].size == 8 ? I64 : I32;
}

/* The operand of `value`, if that is this opcode on this dtype; else NONE. */
static Value undone(const Kernel *kernel, Value value, Opcode opcode, DType dtype)
{
    const Instruction *instruction = kernel_at(kernel, value);
    return instruction->opcode == opcode && instruction->variant == dtype && dtype != BOOL ? instruction->operands[0]
                                                                                           : NONE;
}

Value kernel_decode(Kernel *kernel, Value bits, DType dtype)
{
    return dtype == I32 || dtype == I64 ? bits : PURE(kernel, OP_DECODE, DTYPES[dtype].wide, dtype, 0, bits);
}

Value kernel_encode(Kernel *kernel, Value value, DType dtype)
{
    Value bits = undone(kernel, value, OP_DECODE, dtype), unrounded = undone(kernel, value, OP_ROUND, dtype);
    if (dtype == I32 || dtype == I64 || bits != NONE)
        return bits == NONE ? value : bits;
    return PURE(kernel, OP_ENCODE, bits_type(dtype), dtype, 0, unrounded == NONE ? value : unrounded);
}

Value kernel_pack(Kernel *kernel, Value value, DType dtype)
{
    int size = DTYPES[dtype].size;
    Value bits = kernel_encode(kernel, value, dtype);
    const Instruction *from = kernel_at(kernel, bits);
    if (from->opcode == OP_UNPACK && kernel_at(kernel, from->operands[0])->variant == size)
        return from->operands[0];
    if (from->opcode == OP_ENCODE && from->variant == dtype && (dtype == F16 || dtype == BF16))
        return PURE(kernel, OP_PACK_FLOATS, RAW, size, dtype, kernel_splat(kernel, from->operands[0]));
    return PURE(kernel, OP_PACK, RAW, size, 0, kernel_splat(kernel, bits));
}

Value kernel_unpack(Kernel *kernel, Value raw, DType dtype)
{
    return kernel_decode(kernel, PURE(kernel, OP_UNPACK, bits_type(dtype), 0, 0, raw), dtype);
}

static bool is_exactly(const Kernel *kernel, Value value, DType dtype)
{
    const Instruction *instruction = kernel_at(kernel, value);
    if (instruction->opcode == OP_CONSTANT)
        return number_convert((Number){instruction->detail}, F32, dtype).integer == instruction->detail;
    return undone(kernel, value, OP_DECODE, dtype) != NONE || undone(kernel, value, OP_ROUND, dtype) != NONE;
}

/* float32 has more than twice the digits of either type, so rounding a sum or a product through it changes nothing. */
Value kernel_round_in_pairs(Kernel *kernel, Value value, DType dtype)
{
    const Instruction *from = kernel_at(kernel, value);
    Primitive primitive = from->variant;
    if ((dtype != F16 && dtype != BF16) || from->opcode != OP_PRIMITIVE || primitive < ADD || primitive > MUL ||
        !has_lanes(kernel, value) || !is_exactly(kernel, from->operands[0], dtype) ||
        !is_exactly(kernel, from->operands[1], dtype))
        return NONE;
    Value a = kernel_pack(kernel, from->operands[0], dtype), b = kernel_pack(kernel, from->operands[1], dtype);
    Value third = kernel_pack(kernel,
                              kernel_constant(kernel, F32,
                                              (Number){.real = primitive == MUL   ? -0.0
                                                               : primitive == ADD ? 1
                                                                                  : -1}),
                              dtype);
    return kernel_unpack(
        kernel,
        PURE(kernel, OP_PACKED_FMA, RAW, 2, dtype, b, primitive == MUL ? a : third, primitive == MUL ? third : a),
        dtype);
}

void kernel_tick(Kernel *kernel)
{
    kernel->time = ++kernel->latest;
}

Value kernel_open(Kernel *kernel, Opcode opcode, Value trips)
{
    kernel->scope = ORDERED(kernel, opcode, INDEX, 0, trips);
    kernel_tick(kernel);
    return kernel->scope;
}

void kernel_close(Kernel *kernel)
{
    kernel_tick(kernel);
    kernel->notes.items[kernel->scope].time = kernel->time; /* after all that was hoisted out of it */
    kernel->scope = kernel_at(kernel, kernel->scope)->scope;
    kernel_tick(kernel);
}

Place kernel_move(Kernel *kernel, Place place)
{
    Place before = {kernel->scope, kernel->time};
    kernel->scope = place.scope;
    kernel->time = place.time;
    return before;
}

static bool is_load(const Instruction *instruction)
{
    return instruction->opcode >= OP_LOAD && instruction->opcode <= OP_GATHER;
}

void kernel_hasten_loads(Kernel *kernel, Value first, int time)
{
    int count = kernel->notes.count;
    bool *held = NEW(kernel->job, bool, count), *moves = NEW(kernel->job, bool, count);
    for (Value value = 0; value < count; value++) {
        const Instruction *instruction = kernel_at(kernel, value);
        held[value] = instruction->serial && kernel->notes.items[value].time >= time;
        for (int i = 0; i < MAX_OPERANDS && instruction->operands[i] != NONE; i++)
            held[value] = held[value] || held[instruction->operands[i]];
    }
    for (Value value = count - 1; value >= 0; value--) {
        const Instruction *instruction = kernel_at(kernel, value);
        if (!moves[value] && (value < first || held[value] || !is_load(instruction)))
            continue;
        kernel->notes.items[value].time = (int)smaller(kernel->notes.items[value].time, time);
        for (int i = 0; i < MAX_OPERANDS && instruction->operands[i] != NONE; i++)
            moves[instruction->operands[i]] = true;
    }
}

const void *kernel_key(const Kernel *kernel, int32_t device, size_t *size)
{
    const Interner *parts[] = {&kernel->instructions, &kernel->tables};
    int32_t count = kernel->notes.count;
    *size = sizeof kernel->shape + sizeof device + sizeof count + (size_t)count * sizeof(Instruction) +
            (size_t)kernel->tables.entries.count * sizeof(Table);
    char *key = job_allocate(kernel->job, *size, 1), *end = mempcpy(key, &kernel->shape, sizeof kernel->shape);
    end = mempcpy(mempcpy(end, &device, sizeof device), &count, sizeof count);
    for (int i = 0; i < LENGTH(parts); i++)
        for (int k = 0; k < parts[i]->entries.count; k++)
            end = mempcpy(end, parts[i]->entries.items[k].key, parts[i]->entries.items[k].size);
    return key;
}

typedef struct Turn {
    int time;
    bool live, held, early; /* held: it needs an ordered instruction of its own time */
    Value value;
} Turn;

static int compare_turns(const void *a, const void *b)
{
    const Turn *x = a, *y = b;
    return x->time != y->time ? x->time - y->time : x->early != y->early ? y->early - x->early : x->value - y->value;
}

IntList *kernel_order(const Kernel *kernel)
{
    int count = kernel->notes.count;
    Turn *turns = NEW(kernel->job, Turn, count);
    for (Value value = 0; value < count; value++) {
        const Instruction *instruction = kernel_at(kernel, value);
        Turn *turn = &turns[value];
        *turn = (Turn){kernel->notes.items[value].time, instruction->type == VOID || is_loop(instruction),
                       instruction->serial, .value = value};
        for (int i = 0; i < MAX_OPERANDS && instruction->operands[i] != NONE; i++)
            turn->held = turn->held ||
                         (turns[instruction->operands[i]].held && turns[instruction->operands[i]].time == turn->time);
        turn->early = !turn->held && is_load(instruction);
    }
    for (Value value = count - 1; value >= 0; value--) {
        const Instruction *instruction = kernel_at(kernel, value);
        for (int i = 0; turns[value].live && i < MAX_OPERANDS && instruction->operands[i] != NONE; i++) {
            Turn *operand = &turns[instruction->operands[i]];
            operand->live = true;
            operand->early = operand->early || (turns[value].early && operand->time == turns[value].time);
        }
    }
    qsort(turns, (size_t)count, sizeof *turns, compare_turns);
    IntList *bodies = NEW(kernel->job, IntList, count + 1);
    for (int i = 0; i < count; i++)
        if (turns[i].live)
            PUSH(kernel->job, bodies[kernel_at(kernel, turns[i].value)->scope + 1], turns[i].value);
    return bodies;
}
