/* What the passes share, and the passes themselves. passes.c has their order. */
#pragma once

#include "base/text.h"
#include "kernel/kernel.h"

/* ---- copy.c ---- */

/* A kernel that is being made from another. */
typedef struct Copy {
    const Kernel *from;
    Kernel *to;
    Value *values; /* by value of `from`: what stands for it */
} Copy;

Copy copy_start(const Kernel *from);
/* An instruction of `from`, with the operands that stand for its own. */
Instruction copy_operands(const Copy *copy, Value value);
/* Records `made` for the value; with NONE, adds the value as it is. */
void copy_value(Copy *copy, Value value, Value made);

/* Gives what to put in the place of an instruction, whose operands are already the new kernel's; NONE to keep it. */
typedef Value (*Peephole)(Kernel *kernel, const Instruction *instruction);
const Kernel *copy_through(const Kernel *kernel, Peephole peephole);

/* ---- peephole.c ---- */

const Kernel *narrow_comparisons(const Kernel *kernel, const Machine *machine);
const Kernel *widen_integers(const Kernel *kernel, const Machine *machine);
const Kernel *pair_halves(const Kernel *kernel, const Machine *machine);
const Kernel *invert_divisors(const Kernel *kernel, const Machine *machine);

/* ---- fields.c ---- */

const Kernel *float_fields(const Kernel *kernel, const Machine *machine);
/* Whether that made the value, and every 16-bit float can hold it. */
bool is_short_field(const Kernel *kernel, Value value);
/* Such a value as a raw of this dtype, made two lanes at a time; NONE if it cannot be. */
Value packed_field(Kernel *kernel, Value value, DType dtype);

/* ---- interior.c ---- */

const Kernel *split_interiors(const Kernel *kernel, const Machine *machine);

/* ---- order.c ---- */

const Kernel *drop_unused(const Kernel *kernel, const Machine *machine);
const Kernel *skip_unselected(const Kernel *kernel, const Machine *machine);
const Kernel *place_instructions(const Kernel *kernel, const Machine *machine);

/* ---- dump.c ---- */

void kernel_dump(Text *text, const Kernel *kernel);
