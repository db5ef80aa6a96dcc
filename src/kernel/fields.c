/* A few bits of a loaded element, made a float. A thread converts integers slowly, but such a field can be laid into a
 * float's fraction where it stands, and a subtraction then gives its value. Its range also shows which roundings change
 * nothing. */
#include <math.h>

#include "kernel/pass.h"

enum {
    WIDEST_FIELD = 16,
    LARGEST_ADDEND = 1 << 16,
    EXACT_IN_HALVES = 256 /* whole numbers up to here have a bfloat16 and a float16 */
};

typedef struct Field {
    Value raw; /* NONE if the value is no field */
    int64_t low, bits, is_signed, addend;
} Field;

static const Field NO_FIELD = {NONE};

static bool lies_within(Field field, int64_t lowest, int64_t highest)
{
    int64_t least = field.addend - (field.is_signed ? (int64_t)1 << (field.bits - 1) : 0);
    return field.raw != NONE && least >= lowest && least + ((int64_t)1 << field.bits) - 1 <= highest;
}

static bool is_small_constant(const Kernel *kernel, Value value, int64_t *number)
{
    const Instruction *constant = value == NONE ? NULL : kernel_at(kernel, value);
    if (!constant || constant->opcode != OP_CONSTANT || (constant->type != I32 && constant->type != F32))
        return false;
    double real = constant->type == F32 ? (Number){constant->detail}.real : (double)constant->detail;
    *number = fabs(real) <= LARGEST_ADDEND ? (int64_t)real : 0;
    return (double)*number == real;
}

/* The first operand is the field, and the second a constant. */
static Field applied(Field field, Primitive primitive, int64_t number)
{
    if (primitive == ADD || primitive == SUB) {
        field.addend += primitive == ADD ? number : -number;
        return field.addend >= -LARGEST_ADDEND && field.addend <= LARGEST_ADDEND ? field : NO_FIELD;
    }
    if (primitive == SHIFT_RIGHT && !field.addend && number >= 0 && number < field.bits)
        return (Field){field.raw, field.low + number, field.bits - number, field.is_signed};
    if (primitive == AND && !field.addend && number > 0 && is_power_of_two(number + 1) &&
        ceil_log2(number + 1) <= field.bits)
        return (Field){field.raw, field.low, ceil_log2(number + 1)};
    return NO_FIELD;
}

static Field field_of(const Kernel *kernel, const Instruction *instruction, int depth)
{
    const Value *operands = instruction->operands;
    Opcode opcode = instruction->opcode;
    if (!depth || (instruction->type != I32 && instruction->type != F32) || operands[0] == NONE)
        return NO_FIELD;
    const Instruction *from = kernel_at(kernel, operands[0]);
    if (opcode == OP_UNPACK)
        return (Field){operands[0], 0, 8L * from->variant, from->variant == sizeof(int32_t)};
    if (opcode == OP_UNPACK_FLOAT)
        return (Field){operands[0], kernel_at(kernel, operands[1])->detail, kernel_at(kernel, operands[2])->detail,
                       kernel_at(kernel, operands[3])->detail, kernel_at(kernel, operands[4])->detail};
    if (opcode != OP_DECODE && opcode != OP_ROUND && opcode != OP_PRIMITIVE)
        return NO_FIELD;
    Field field = field_of(kernel, from, depth - 1);
    int64_t number;
    if (field.raw == NONE)
        return NO_FIELD;
    if (opcode == OP_PRIMITIVE && instruction->variant == CAST)
        return instruction->type == F32 && field.bits <= WIDEST_FIELD ? field : NO_FIELD;
    if (opcode == OP_PRIMITIVE) /* a whole word could overflow */
        return is_small_constant(kernel, operands[1], &number) &&
                       (field.bits <= WIDEST_FIELD || (instruction->variant != ADD && instruction->variant != SUB))
                   ? applied(field, instruction->variant, number)
                   : NO_FIELD;
    DType dtype = instruction->variant;
    if (opcode == OP_ROUND && (dtype == BF16 || dtype == F16))
        return lies_within(field, -EXACT_IN_HALVES, EXACT_IN_HALVES) ? field : NO_FIELD;
    if (DTYPES[dtype].category != INTEGER)
        return NO_FIELD;
    if (opcode == OP_DECODE && from->opcode == OP_UNPACK && field.bits == 8L * DTYPES[dtype].size)
        field.is_signed = dtype_lowest_integer(dtype) < 0;
    return lies_within(field, dtype_lowest_integer(dtype), dtype_highest_integer(dtype)) ? field : NO_FIELD;
}

static Value floated(Kernel *kernel, const Instruction *instruction)
{
    enum { DEEPEST = 12 };
    if (instruction->opcode == OP_ROUND && (instruction->variant == BF16 || instruction->variant == F16) &&
        (kernel_undone(kernel, instruction->operands[0], OP_DECODE, F8_E4M3) != NONE ||
         kernel_undone(kernel, instruction->operands[0], OP_DECODE, F8_E5M2) != NONE))
        return instruction->operands[0];
    Field field = instruction->type == F32 ? field_of(kernel, instruction, DEEPEST) : NO_FIELD;
    if (field.raw == NONE)
        return NONE;
    Value numbers[] = {kernel_integer(kernel, INDEX, field.low), kernel_integer(kernel, INDEX, field.bits),
                       kernel_integer(kernel, INDEX, field.is_signed), kernel_integer(kernel, INDEX, field.addend)};
    return PURE(kernel, OP_UNPACK_FLOAT, F32, 0, 0, field.raw, numbers[0], numbers[1], numbers[2], numbers[3]);
}

const Kernel *float_fields(const Kernel *kernel, const Machine *machine)
{
    return machine->has_vector_unit ? kernel : copy_through(kernel, floated);
}

bool is_short_field(const Kernel *kernel, Value value)
{
    const Instruction *from = kernel_at(kernel, value);
    return from->opcode == OP_UNPACK_FLOAT &&
           lies_within(field_of(kernel, from, 1), -EXACT_IN_HALVES / 2, EXACT_IN_HALVES);
}

Value packed_field(Kernel *kernel, Value value, DType dtype)
{
    Instruction from = *kernel_at(kernel, value);
    if ((dtype != F16 && dtype != BF16) || from.lanes == 1 || !is_short_field(kernel, value) ||
        field_of(kernel, &from, 1).bits > (dtype == F16 ? 8 : 7))
        return NONE;
    return kernel_add(kernel, (Instruction){OP_PACKED_FIELD, RAW, 2, .detail = dtype}, from.operands);
}
