/* Passes that replace one instruction by quicker ones with exactly its value. */
#include "kernel/pass.h"

/* ---- Lanes of int32 that were widened only to be compared ---- */

/* The int32 that an int64 was made from, or NONE. */
static Value before_widening(const Kernel *kernel, Value value)
{
    const Instruction *cast = kernel_at(kernel, value);
    bool widens = cast->opcode == OP_PRIMITIVE && cast->variant == CAST && cast->type == I64 &&
                  type_at(kernel, cast->operands[0]) == I32;
    return widens ? cast->operands[0] : NONE;
}

/* Against a number that does not fit, every int32 compares as 0 does. */
static Value narrowed(Kernel *kernel, const Instruction *instruction)
{
    Primitive primitive = instruction->variant;
    if (instruction->opcode != OP_PRIMITIVE || !is_comparison(primitive) || primitive == LESS_UNSIGNED ||
        instruction->lanes == 1)
        return NONE;
    Value narrow[2], far[2], fits = NONE;
    for (int i = 0; i < 2; i++) {
        Value wide = instruction->operands[i];
        if (type_at(kernel, wide) != I64 || (before_widening(kernel, wide) == NONE && lanes_at(kernel, wide) > 1))
            return NONE;
        narrow[i] = before_widening(kernel, wide);
        far[i] = narrow[i] == NONE ? wide : kernel_integer(kernel, I64, 0);
        if (narrow[i] == NONE) {
            narrow[i] = kernel_convert(kernel, wide, I32);
            fits = kernel_apply(kernel, EQUAL, kernel_convert(kernel, narrow[i], I64), wide);
        }
    }
    Value near = kernel_apply(kernel, primitive, narrow[0], narrow[1]);
    if (fits == NONE || primitive == EQUAL)
        return fits == NONE ? near : kernel_apply(kernel, AND, near, fits);
    return kernel_select(kernel, fits, near, kernel_apply(kernel, primitive, far[0], far[1]));
}

const Kernel *narrow_comparisons(const Kernel *kernel, const Machine *machine)
{
    (void)machine;
    return copy_through(kernel, narrowed);
}

/* ---- Sums, products and extremes of 16-bit floats, two to an instruction ---- */

static bool is_exactly(const Kernel *kernel, Value value, DType dtype)
{
    const Instruction *instruction = kernel_at(kernel, value);
    if (instruction->opcode == OP_CONSTANT)
        return number_convert((Number){instruction->detail}, F32, dtype).integer == instruction->detail;
    return is_short_field(kernel, value) || kernel_undone(kernel, value, OP_DECODE, dtype) != NONE ||
           kernel_undone(kernel, value, OP_ROUND, dtype) != NONE;
}

/* A float32 value, rounded and packed; else NONE. float32 has more than twice the digits of either type, so rounding a
 * sum or a product through it changes nothing. */
static Value in_pairs(Kernel *kernel, Value value, DType dtype)
{
    const Instruction *from = kernel_at(kernel, value);
    Primitive primitive = from->variant;
    bool picks = primitive == MIN || primitive == MAX;
    if ((dtype != F16 && dtype != BF16) || from->opcode != OP_PRIMITIVE ||
        !(picks || primitive == ADD || primitive == SUB || primitive == MUL) || from->lanes == 1 ||
        !is_exactly(kernel, from->operands[0], dtype) || !is_exactly(kernel, from->operands[1], dtype))
        return NONE;
    Value parts[] = {from->operands[0], from->operands[1],
                     kernel_constant(kernel, F32,
                                     (Number){.real = primitive == MUL   ? -0.0
                                                      : primitive == ADD ? 1
                                                                         : -1})};
    for (int i = 0, lanes = from->lanes; i < LENGTH(parts); i++) {
        Value field = packed_field(kernel, parts[i], dtype);
        parts[i] = field != NONE ? field : kernel_pack(kernel, kernel_splat(kernel, parts[i], lanes), dtype);
    }
    if (picks)
        return PURE(kernel, primitive == MIN ? OP_PACKED_MIN : OP_PACKED_MAX, RAW, 2, dtype, parts[0], parts[1]);
    return PURE(kernel, OP_PACKED_FMA, RAW, 2, dtype, parts[1], parts[primitive == MUL ? 0 : 2],
                parts[primitive == MUL ? 2 : 0]);
}

static Value paired(Kernel *kernel, const Instruction *instruction)
{
    if (instruction->opcode == OP_PACK_FLOATS) {
        Value field = packed_field(kernel, instruction->operands[0], (DType)instruction->detail);
        return field != NONE ? field : in_pairs(kernel, instruction->operands[0], (DType)instruction->detail);
    }
    Value raw =
        instruction->opcode == OP_ROUND ? in_pairs(kernel, instruction->operands[0], instruction->variant) : NONE;
    return raw == NONE ? NONE : kernel_unpack(kernel, raw, instruction->variant);
}

const Kernel *pair_halves(const Kernel *kernel, const Machine *machine)
{
    return machine->has_paired_halves ? copy_through(kernel, paired) : kernel;
}

/* ---- Lanes that share a divisor ---- */

static Value inverted(Kernel *kernel, const Instruction *instruction)
{
    const Value *operands = instruction->operands;
    if (instruction->opcode != OP_PRIMITIVE || instruction->variant != DIV || instruction->type != F32 ||
        instruction->lanes == 1 || lanes_at(kernel, operands[1]) > 1)
        return NONE;
    return PURE(kernel, OP_DIVIDE, F32, 0, 0, operands[0], operands[1],
                kernel_apply(kernel, RECIPROCAL, operands[1], NONE));
}

const Kernel *invert_divisors(const Kernel *kernel, const Machine *machine)
{
    return machine->divides_slowly ? copy_through(kernel, inverted) : kernel;
}

/* ---- A vector unit widens a signed integer in one instruction, and a byte that is shifted down is still one. ---- */

static bool is_of_type(const Instruction *instruction, Opcode opcode, DType dtype)
{
    return instruction->opcode == opcode && instruction->variant == dtype;
}

static Value widened(Kernel *kernel, const Instruction *instruction)
{
    if (instruction->operands[0] == NONE)
        return NONE;
    const Instruction *from = kernel_at(kernel, instruction->operands[0]);
    if (is_of_type(instruction, OP_ROUND, U8) && from->opcode == OP_PRIMITIVE && from->variant == SHIFT_RIGHT &&
        is_of_type(kernel_at(kernel, from->operands[0]), OP_DECODE, U8))
        return instruction->operands[0];
    bool is_signed = is_of_type(instruction, OP_DECODE, I8) || is_of_type(instruction, OP_DECODE, I16);
    return is_signed && from->opcode == OP_UNPACK &&
                   kernel_at(kernel, from->operands[0])->variant == DTYPES[instruction->variant].size
               ? PURE(kernel, OP_UNPACK_SIGNED, I32, 0, 0, from->operands[0])
               : NONE;
}

const Kernel *widen_integers(const Kernel *kernel, const Machine *machine)
{
    return machine->has_vector_unit ? copy_through(kernel, widened) : kernel;
}
