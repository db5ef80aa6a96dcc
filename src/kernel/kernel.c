#include "kernel/kernel.h"

#include <string.h>

Value kernel_add(Kernel *kernel, Instruction instruction, const Value *operands)
{
    int64_t lanes = 1;
    bool ended = false;
    for (int i = 0; i < MAX_OPERANDS; i++) {
        ended = ended || operands[i] == NONE;
        instruction.operands[i] = ended ? NONE : operands[i];
        lanes = ended ? lanes : larger(lanes, lanes_at(kernel, operands[i]));
    }
    instruction.lanes = instruction.lanes ? instruction.lanes : (int32_t)lanes;
    instruction.serial = instruction.serial ? kernel_size(kernel) + 1 : 0;
    Value value = intern(kernel->job, &kernel->instructions, &instruction, sizeof instruction);
    if (value == kernel_size(kernel))
        PUSH(kernel->job, kernel->names, NULL);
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

bool is_integer_constant(const Kernel *kernel, Value value, int64_t wanted)
{
    const Instruction *instruction = kernel_at(kernel, value);
    return instruction->opcode == OP_CONSTANT && (instruction->type == INDEX || instruction->type == FLAG) &&
           instruction->detail == wanted;
}

Value kernel_argument(Kernel *kernel, int type, int variant, uint8_t flags, Argument argument)
{
    PUSH(kernel->job, kernel->arguments, argument);
    Instruction instruction = {OP_ARGUMENT, (uint8_t)type, (uint8_t)variant, flags,
                               .detail = kernel->arguments.count - 1};
    return kernel_add(kernel, instruction, (Value[]){NONE});
}

static int64_t table_number(Kernel *kernel, const Table *table, int lanes)
{
    Table used = {0};
    memcpy(used.at, table->at, (size_t)lanes * sizeof *used.at);
    return intern(kernel->job, &kernel->tables, &used, sizeof used);
}

Value kernel_table(Kernel *kernel, const Table *table, int lanes)
{
    Instruction instruction = {OP_TABLE, (uint8_t)kernel->shape.index_type, .lanes = lanes,
                               .detail = table_number(kernel, table, lanes)};
    return kernel_add(kernel, instruction, (Value[]){NONE});
}

Value kernel_apply(Kernel *kernel, Primitive primitive, Value a, Value b)
{
    int type = type_at(kernel, a);
    bool commutes = primitive == ADD || primitive == MUL || (primitive == AND && type == FLAG);
    int64_t neutral = primitive == MUL || primitive == DIV || primitive == AND;
    if ((commutes || primitive == SUB || primitive == DIV || primitive == SHIFT_RIGHT) &&
        is_integer_constant(kernel, b, neutral))
        return a;
    if (commutes && is_integer_constant(kernel, a, neutral))
        return b;
    if ((primitive == MUL && is_integer_constant(kernel, a, 0)) || (primitive == AND && a == b))
        return a;
    if (primitive == ADD && type == INDEX && b < a && kernel_at(kernel, b)->opcode != OP_CONSTANT)
        return PURE(kernel, OP_PRIMITIVE, type, ADD, 0, b, a); /* so that alike kernels are equal */
    if (is_comparison(primitive))
        type = type == INDEX ? FLAG : BOOL;
    return PURE(kernel, OP_PRIMITIVE, type, primitive, 0, a, b);
}

Value kernel_select(Kernel *kernel, Value condition, Value yes, Value no)
{
    const Instruction *known = kernel_at(kernel, condition);
    if (known->opcode == OP_CONSTANT || yes == no)
        return known->detail || yes == no ? yes : no;
    return PURE(kernel, OP_PRIMITIVE, type_at(kernel, yes), SELECT, 0, condition, yes, no);
}

Value kernel_convert(Kernel *kernel, Value value, int type)
{
    return type_at(kernel, value) == type ? value : PURE(kernel, OP_PRIMITIVE, type, CAST, 0, value);
}

Value kernel_splat(Kernel *kernel, Value value, int lanes)
{
    if (lanes_at(kernel, value) >= lanes)
        return value;
    return kernel_add(kernel, (Instruction){OP_SPLAT, (uint8_t)type_at(kernel, value), .lanes = lanes},
                      (Value[]){value, NONE});
}

Value kernel_shuffle(Kernel *kernel, Value first, Value second, const Table *picks, int lanes)
{
    bool moves = lanes != lanes_at(kernel, first);
    for (int i = 0; i < lanes; i++)
        moves = moves || picks->at[i] != i;
    Instruction instruction = {OP_SHUFFLE, (uint8_t)type_at(kernel, first), .lanes = lanes,
                               .detail = table_number(kernel, picks, lanes)};
    return moves ? kernel_add(kernel, instruction, (Value[]){first, second, NONE}) : first;
}

Value kernel_join(Kernel *kernel, const Value *values, int count)
{
    if (count == 1)
        return *values;
    Table picks = {0};
    int lanes = count * lanes_at(kernel, *values);
    for (int i = 0; i < lanes; i++)
        picks.at[i] = (int16_t)i;
    Value first = kernel_join(kernel, values, count / 2);
    return kernel_shuffle(kernel, first, kernel_join(kernel, values + count / 2, count / 2), &picks, lanes);
}

Value kernel_lane(Kernel *kernel, Value value, int lane)
{
    return lanes_at(kernel, value) == 1 ? value : kernel_shuffle(kernel, value, value, &(Table){{(int16_t)lane}}, 1);
}

Value kernel_fold(Kernel *kernel, Primitive primitive, Value value)
{
    if (lanes_at(kernel, value) == 1)
        return value;
    return kernel_add(kernel, (Instruction){OP_FOLD, (uint8_t)type_at(kernel, value), (uint8_t)primitive, .lanes = 1},
                      (Value[]){value, NONE});
}

static int bits_type(DType dtype)
{
    return DTYPES[dtype].size == 8 ? I64 : I32;
}

static bool is_its_bits(DType dtype)
{
    return DTYPES[dtype].category == INTEGER && DTYPES[dtype].size >= 4;
}

Value kernel_undone(const Kernel *kernel, Value value, Opcode opcode, DType dtype)
{
    const Instruction *instruction = kernel_at(kernel, value);
    return instruction->opcode == opcode && instruction->variant == dtype && dtype != BOOL ? instruction->operands[0]
                                                                                           : NONE;
}

Value kernel_decode(Kernel *kernel, Value bits, DType dtype)
{
    return is_its_bits(dtype) ? bits : PURE(kernel, OP_DECODE, DTYPES[dtype].wide, dtype, 0, bits);
}

Value kernel_encode(Kernel *kernel, Value value, DType dtype)
{
    Value bits = kernel_undone(kernel, value, OP_DECODE, dtype),
          unrounded = kernel_undone(kernel, value, OP_ROUND, dtype);
    if (is_its_bits(dtype) || bits != NONE)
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
    if (from->opcode == OP_ENCODE && from->variant == dtype && (dtype == F16 || dtype == BF16 || dtype == F8_E4M3))
        return PURE(kernel, OP_PACK_FLOATS, RAW, size, dtype, from->operands[0]);
    return PURE(kernel, OP_PACK, RAW, size, 0, bits);
}

Value kernel_unpack(Kernel *kernel, Value raw, DType dtype)
{
    return kernel_decode(kernel, PURE(kernel, OP_UNPACK, bits_type(dtype), 0, 0, raw), dtype);
}

Value kernel_open(Kernel *kernel, Opcode opcode, Value operand)
{
    Value scope = ORDERED(kernel, (uint8_t)opcode, opcode == OP_IF ? VOID : INDEX, operand);
    PUSH(kernel->job, kernel->open, scope);
    return scope;
}

void kernel_close(Kernel *kernel)
{
    kernel->open.count--;
    ORDERED(kernel, OP_END, VOID, kernel->open.items[kernel->open.count]);
}

const void *kernel_key(const Kernel *kernel, int32_t device, size_t *size)
{
    const Interner *parts[] = {&kernel->instructions, &kernel->tables};
    int32_t count = kernel_size(kernel);
    *size = sizeof kernel->shape + sizeof device + sizeof count + (size_t)count * sizeof(Instruction) +
            (size_t)kernel->tables.entries.count * sizeof(Table);
    char *key = job_allocate(kernel->job, *size, 1), *end = mempcpy(key, &kernel->shape, sizeof kernel->shape);
    end = mempcpy(mempcpy(end, &device, sizeof device), &count, sizeof count);
    for (int i = 0; i < LENGTH(parts); i++)
        for (int k = 0; k < parts[i]->entries.count; k++)
            end = mempcpy(end, parts[i]->entries.items[k].key, parts[i]->entries.items[k].size);
    return key;
}
