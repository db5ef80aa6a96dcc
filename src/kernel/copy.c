/* Making one kernel from another. */
#include "kernel/pass.h"

Copy copy_start(const Kernel *from)
{
    Job *job = from->job;
    Copy copy = {from, NEW(job, Kernel, 1), NEW(job, Value, kernel_size(from))};
    *copy.to = (Kernel){job, from->name, from->shape, .blocks = from->blocks, .scratch_bytes = from->scratch_bytes};
    copy.to->arguments = from->arguments;
    for (Value value = 0; value < kernel_size(from); value++)
        copy.values[value] = NONE;
    for (int i = 0; i < from->tables.entries.count; i++)
        intern(job, &copy.to->tables, interned(&from->tables, i), sizeof(Table));
    return copy;
}

Instruction copy_operands(const Copy *copy, Value value)
{
    Instruction instruction = *kernel_at(copy->from, value);
    for (int i = 0; i < MAX_OPERANDS && instruction.operands[i] != NONE; i++) {
        instruction.operands[i] = copy->values[instruction.operands[i]];
        if (instruction.operands[i] == NONE)
            fail(copy->to->job, BZ_COMPILER, "a fault in Braze: a kernel would use a value before it is made");
    }
    return instruction;
}

void copy_value(Copy *copy, Value value, Value made)
{
    if (made == NONE) {
        Instruction instruction = copy_operands(copy, value);
        made = kernel_add(copy->to, instruction, instruction.operands);
    }
    copy->values[value] = made;
    if (!copy->to->names.items[made])
        copy->to->names.items[made] = copy->from->names.items[value];
}

const Kernel *copy_through(const Kernel *kernel, Peephole peephole)
{
    Copy copy = copy_start(kernel);
    for (Value value = 0; value < kernel_size(kernel); value++) {
        Instruction instruction = copy_operands(&copy, value);
        copy_value(&copy, value, peephole(copy.to, &instruction));
    }
    return copy.to;
}
