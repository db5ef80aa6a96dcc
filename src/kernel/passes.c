#include "kernel/passes.h"

#include "kernel/pass.h"

static const struct {
    const char *name;
    const Kernel *(*run)(const Kernel *kernel, const Machine *machine);
} PASSES[] = {
    {"narrow comparisons", narrow_comparisons},
    {"widen integers", widen_integers},
    {"float fields", float_fields},
    {"pair halves", pair_halves},
    {"invert divisors", invert_divisors},
    {"split interiors", split_interiors},
    {"drop unused", drop_unused},
    {"skip unselected", skip_unselected},
    {"place instructions", place_instructions},
};

const Kernel *run_passes(const Kernel *kernel, const Machine *machine, Text *dump)
{
    for (int i = -1; i < LENGTH(PASSES); i++) {
        kernel = i < 0 ? kernel : PASSES[i].run(kernel, machine);
        if (!dump)
            continue;
        text_print(dump, "-- %s%s\n", i < 0 ? "as lowered" : "after the pass: ", i < 0 ? "" : PASSES[i].name);
        kernel_dump(dump, kernel);
    }
    return kernel;
}
