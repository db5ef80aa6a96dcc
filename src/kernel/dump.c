/* The kernel IR as text, for people. */
#include <inttypes.h>

#include "kernel/pass.h"

static const char *const OPCODE_NAMES[OPCODE_COUNT] = {
    [OP_CONSTANT] = "constant",
    [OP_ARGUMENT] = "argument",
    [OP_SCRATCH] = "scratch",
    [OP_TABLE] = "table",
    [OP_SPLAT] = "splat",
    [OP_DECODE] = "decode",
    [OP_ENCODE] = "encode",
    [OP_ROUND] = "round",
    [OP_QUOTIENT] = "quotient",
    [OP_DIVIDE] = "divide",
    [OP_THREAD] = "thread",
    [OP_BLOCKS] = "blocks",
    [OP_LOOP] = "loop",
    [OP_IF] = "if",
    [OP_END] = "end",
    [OP_FENCE] = "fence",
    [OP_WAIT] = "wait",
    [OP_VARIABLE] = "variable",
    [OP_ASSIGN] = "assign",
    [OP_READ] = "read",
    [OP_LOAD] = "load",
    [OP_LOAD_PART] = "load_part",
    [OP_LOAD_SHIFTED] = "load_shifted",
    [OP_LOAD_ANYWHERE] = "load_anywhere",
    [OP_LOAD_ONE] = "load_one",
    [OP_GATHER] = "gather",
    [OP_LOAD_REMOTE] = "load_remote",
    [OP_PREFETCH] = "prefetch",
    [OP_UNPACK] = "unpack",
    [OP_UNPACK_SIGNED] = "unpack_signed",
    [OP_UNPACK_FLOAT] = "unpack_float",
    [OP_PACK] = "pack",
    [OP_PACK_FLOATS] = "pack_floats",
    [OP_PACKED_FIELD] = "packed_field",
    [OP_PACKED_FMA] = "packed_fma",
    [OP_PACKED_MIN] = "packed_min",
    [OP_PACKED_MAX] = "packed_max",
    [OP_STORE] = "store",
    [OP_STORE_PART] = "store_part",
    [OP_STREAM] = "stream",
    [OP_STORE_ONE] = "store_one",
    [OP_SCATTER] = "scatter",
    [OP_SCATTER_IF] = "scatter_if",
    [OP_ATOMIC] = "atomic",
    [OP_SORT] = "sort",
    [OP_SHUFFLE] = "shuffle",
    [OP_LOOK_UP] = "look_up",
    [OP_MASK] = "mask",
    [OP_FOLD] = "fold",
    [OP_DOT] = "dot",
    [OP_MATRIX] = "matrix",
    [OP_EXCHANGE] = "exchange",
    [OP_BARRIER] = "barrier",
    [OP_CLUSTER_ARRIVE] = "cluster_arrive",
    [OP_CLUSTER_WAIT] = "cluster_wait",
    [OP_TRANSPOSE] = "transpose",
    [OP_PHILOX] = "philox",
    [OP_PHILOX_WORD] = "philox_word",
    [OP_FAULT] = "fault",
};

static void dump_operand(Text *text, const Kernel *kernel, Value value)
{
    const Instruction *instruction = kernel_at(kernel, value);
    if (instruction->opcode != OP_CONSTANT) {
        text_print(text, " v%d", value);
    } else if (instruction->type == F32 || instruction->type == F64) {
        text_print(text, " ");
        text_real(text, (Number){instruction->detail}.real, instruction->type == F32);
    } else {
        text_print(text, " %" PRId64, instruction->detail);
    }
}

static void dump_instruction(Text *text, const Kernel *kernel, Value value)
{
    static const char *const TYPE_NAMES[] = {"index", "flag", "word", "raw", "pointer"};
    const Instruction *instruction = kernel_at(kernel, value);
    Opcode opcode = instruction->opcode;
    if (instruction->type != VOID) {
        text_print(text, "v%d: %s", value,
                   instruction->type < NO_DTYPE ? DTYPES[instruction->type].short_name
                                                : TYPE_NAMES[instruction->type - INDEX]);
        text_print(text, instruction->lanes > 1 ? " x%d = " : " = ", instruction->lanes);
    }
    text_print(text, "%s", opcode == OP_PRIMITIVE ? PRIMITIVES[instruction->variant].name : OPCODE_NAMES[opcode]);
    if (opcode == OP_FOLD || opcode == OP_ATOMIC)
        text_print(text, " %s", PRIMITIVES[instruction->variant].name);
    else if (opcode >= OP_DECODE && opcode <= OP_ROUND)
        text_print(text, " %s", DTYPES[instruction->variant].short_name);
    for (int i = 0; opcode != OP_END && i < MAX_OPERANDS && instruction->operands[i] != NONE; i++)
        dump_operand(text, kernel, instruction->operands[i]);
    for (int i = 0; (opcode == OP_TABLE || opcode == OP_SHUFFLE) && i < instruction->lanes; i++)
        text_print(text, i ? ",%d" : " lanes %d",
                   ((const Table *)interned(&kernel->tables, (int)instruction->detail))->at[i]);
    if (opcode == OP_ARGUMENT && kernel->arguments.items[instruction->detail].kind == ARGUMENT_BITS)
        text_print(text, " (%" PRId64 ")", kernel->arguments.items[instruction->detail].value);
    if (kernel->names.items[value])
        text_print(text, "  # %%%s", kernel->names.items[value]);
}

void kernel_dump(Text *text, const Kernel *kernel)
{
    for (Value value = 0, depth = 1; value < kernel_size(kernel); value++) {
        const Instruction *instruction = kernel_at(kernel, value);
        if (instruction->opcode == OP_CONSTANT)
            continue;
        depth -= instruction->opcode == OP_END;
        text_print(text, "%*s", 2 * depth, "");
        dump_instruction(text, kernel, value);
        text_print(text, "\n");
        depth += opens_scope(instruction);
    }
}
