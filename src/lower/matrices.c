/* A product's loop on tensor cores. A warp multiplies 16 columns of weights by 8 rows at once. Its threads hold their
 * sums as the schedule says, and load the weights of those. But each loads the row that its place along OUTER numbers.
 */
#include "fusion/profile.h"
#include "lower/nest.h"

typedef struct Tiles {
    Lowering *lowering;
    const Instance *weights, *rows; /* by unrolled instance, then by piece */
    int pieces;
    int columns, heights; /* of a thread, with its lanes; and how many times 8 rows the warp has */
    bool along_sum;       /* the lanes */
} Tiles;

/* The bits of 16-bit floats that were only widened and moved between lanes; else NONE. */
static Value bits_beneath(Kernel *kernel, Value value, DType dtype)
{
    Instruction moved = *kernel_at(kernel, value);
    if (moved.opcode != OP_SHUFFLE)
        return kernel_undone(kernel, value, OP_DECODE, dtype);
    for (int i = 0; i < 2; i++)
        if ((moved.operands[i] = bits_beneath(kernel, moved.operands[i], dtype)) == NONE)
            return NONE;
    moved.type = I32;
    return kernel_add(kernel, moved, moved.operands);
}

static Value packed(Kernel *kernel, Value value, DType dtype)
{
    Value bits = bits_beneath(kernel, value, dtype);
    return kernel_pack(kernel, bits == NONE ? value : kernel_decode(kernel, bits, dtype), dtype);
}

/* A run of terms. Lanes along the sum are one as they stand; others take a term from each of several pieces. */
static Value operand(const Tiles *tiles, const Instance *instances, Factor factor, DType dtype, int lane)
{
    Lowering *lowering = tiles->lowering;
    Kernel *kernel = lowering->kernel;
    int item = item_number(lowering, factor.node, factor.index);
    if (tiles->along_sum)
        return packed(kernel, kernel_splat(kernel, evaluate(lowering, instances, item), lowering->lanes), dtype);
    Value terms[QUAD_TERMS];
    for (int i = 0; i < QUAD_TERMS; i++) {
        Value term = evaluate(lowering, &instances[i], item), zero = kernel_constant(kernel, F32, (Number){0});
        Value bits = kernel_undone(kernel, term, OP_DECODE, dtype);
        term =
            bits != NONE && kernel_at(kernel, bits)->opcode == OP_UNPACK
                ? kernel_unpack(kernel,
                                kernel_select(kernel, instances[i].valid, kernel_pack(kernel, term, dtype),
                                              kernel_pack(kernel, kernel_splat(kernel, zero, lowering->lanes), dtype)),
                                dtype)
                : kernel_select(kernel, instances[i].valid, term, zero);
        terms[i] = kernel_lane(kernel, term, lane);
    }
    return packed(kernel, kernel_join(kernel, terms, QUAD_TERMS), dtype);
}

static Value add_tile(const Tiles *tiles, Terms terms, int height, int column, Value sums)
{
    Kernel *kernel = tiles->lowering->kernel;
    for (int piece = 0; piece < tiles->pieces; piece += tiles->along_sum ? 1 : QUAD_TERMS) {
        const Instance *row = &tiles->rows[height * tiles->pieces + piece];
        Value more = sums;
        for (const MatrixTerm *term = terms.items; term < END_OF(terms); term++) {
            Value operands[] = {NONE, NONE, operand(tiles, row, term->row, term->dtype, 0), more, NONE};
            for (int i = 0; i < 2; i++)
                operands[i] =
                    operand(tiles, &tiles->weights[(tiles->along_sum ? column + i : 0) * tiles->pieces + piece],
                            term->weight, term->dtype, column + i);
            more = kernel_add(kernel, (Instruction){OP_MATRIX, F32, (uint8_t)term->dtype, .lanes = 4, .serial = 1},
                              operands);
        }
        sums = tiles->along_sum ? kernel_select(kernel, row->valid, more, sums) : more; /* the same for a whole warp */
    }
    return sums;
}

static const Instance *rows_to_load(Nest *nest, const Instance *whole, Cursor cursor, int heights)
{
    Instance *rows = NEW(nest->lowering.job, Instance, heights);
    Value thread = PURE(nest->lowering.kernel, OP_THREAD, INDEX, 0, 0, NONE);
    cursor.local[FURTHER] = apply(nest, ADD, apply_constant(nest, AND, cursor.local[FURTHER], -QUADS),
                                  apply_constant(nest, MOD, apply_constant(nest, DIV, thread, QUAD_THREADS), QUADS));
    for (int i = 0; i < heights; i++)
        rows[i] = instance_of_part(nest, *whole, &cursor, 2L * i);
    return rows;
}

/* `variables` has a task's tiles, and `due` its accumulators. */
static void read_sums(const Tiles *tiles, const Value *variables, Accumulator *due)
{
    Kernel *kernel = tiles->lowering->kernel;
    for (int row = 0; row < 2 * tiles->heights; row++) {
        Value sums[MAX_LANES];
        for (int column = 0; column < tiles->columns; column++) {
            Value tile = ORDERED(kernel, OP_READ, F32, variables[(row / 2 * tiles->columns + column) / 2]);
            sums[column] = kernel_lane(kernel, tile, column % 2 * 2 + row % 2);
            if (tiles->along_sum)
                due[row * tiles->columns + column].value.fields[0] = sums[column];
        }
        if (!tiles->along_sum)
            due[row].value.fields[0] = kernel_join(kernel, sums, tiles->columns);
    }
}

void multiply_matrices(Nest *nest, const Cursor *outer, const Instance *whole, Accumulator *due, int count)
{
    Lowering *lowering = &nest->lowering;
    Kernel *kernel = lowering->kernel;
    int across = (int)schedule_product(lowering->schedule, OUTER, UNROLLED);
    bool along_sum = nest->lane_axis == INNER;
    Tiles tiles = {lowering, .pieces = nest->piece_count, along_sum ? across : lowering->lanes,
                   nest->row_count / across / 2, along_sum};
    int each = tiles.heights * tiles.columns / 2, tasks = count / nest->row_count;
    Value *variables = NEW(lowering->job, Value, tasks * each);
    for (int i = 0; i < tasks * each; i++)
        variables[i] =
            ORDERED(kernel, OP_VARIABLE, F32, kernel_splat(kernel, kernel_constant(kernel, F32, (Number){0}), 4));
    const Instance *rows = rows_to_load(nest, whole, *outer, tiles.heights);
    Cursor cursor = open_loops(nest, *outer, nest->rows, INNER);
    tiles.weights = pieces_of_rows(nest, nest->rows, across, &cursor, 0);
    tiles.rows = pieces_of_rows(nest, rows, tiles.heights, &cursor, 0);
    for (int task = 0; task < tasks; task++) {
        Terms terms = matrix_terms(lowering->fusion, due[(ptrdiff_t)task * nest->row_count].task->member, nest->flat);
        for (int i = 0; i < each; i++) {
            Value variable = variables[task * each + i], sums = ORDERED(kernel, OP_READ, F32, variable);
            ORDERED(kernel, OP_ASSIGN, VOID, variable,
                    add_tile(&tiles, terms, 2 * i / tiles.columns, 2 * i % tiles.columns, sums));
        }
    }
    close_loops(nest, &cursor);
    for (ptrdiff_t task = 0; task < tasks; task++)
        read_sums(&tiles, variables + task * each, due + task * nest->row_count);
}
