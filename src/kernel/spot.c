/* Turns index forms into instructions. As long as it can, a spot stays one scalar plus offsets that are known now,
 * since that is what a vector access needs. A division that cuts through a vector once at most leaves two such pieces,
 * with a seam between. Any other, or a window that does so, is done lane by lane. */
#include <stdlib.h>

#include "base/integer.h"
#include "kernel/lowering.h"

enum { LONGEST_LANE_STRIDE = 4 };

int *cached(Job *job, Cache *cache, int64_t a, int64_t b, int64_t c)
{
    int64_t key[] = {a, b, c};
    int number = intern(job, &cache->keys, key, sizeof key);
    if (number == cache->values.count)
        PUSH(job, cache->values, NONE);
    return &cache->values.items[number];
}

Value index_argument(Lowering *lowering, Purpose purpose, int64_t first, int64_t second, int64_t value)
{
    Value *known = cached(lowering->job, &lowering->arguments, purpose, first, second);
    if (*known == NONE)
        *known = kernel_argument(lowering->kernel, INDEX, 0, 0, (Argument){ARGUMENT_BITS, value});
    return *known;
}

Value index_constant(Lowering *lowering, int64_t value)
{
    return kernel_integer(lowering->kernel, INDEX, value);
}

/* An INDEX as the type of `like`. */
static Value matching(Kernel *kernel, Value index, Value like)
{
    return kernel_convert(kernel, index, type_at(kernel, like));
}

/* For n below 2^b, n / d is n * ceil(2^(b + s) / d) >> (b + s), where s = ceil(log2 d) (Granlund and Montgomery). */
void divide_index(Lowering *lowering, Value value, int64_t divisor, int64_t owner, Value *quotient, Value *remainder)
{
    Kernel *kernel = lowering->kernel;
    int shift = ceil_log2(divisor), bits = kernel->shape.index_type == I32 ? 31 : 63;
    __extension__ unsigned __int128 power = (unsigned __int128)1 << (bits + shift);
    Value multiplier =
        index_argument(lowering, FOR_MULTIPLIER, owner, divisor, (int64_t)((power - 1) / (uint64_t)divisor + 1));
    Value distance = index_argument(lowering, FOR_SHIFT, owner, divisor, shift);
    *quotient = PURE(kernel, OP_QUOTIENT, type_at(kernel, value), 0, 0, value, multiplier, distance);
    if (!remainder)
        return;
    Value whole = matching(kernel, index_argument(lowering, FOR_DIVISOR, owner, divisor, divisor), value);
    *remainder = kernel_apply(kernel, SUB, value, kernel_apply(kernel, MUL, *quotient, whole));
}

Spot spot_at(Value base, int64_t align, int lanes)
{
    Spot spot = {base, NONE, align, .form = NONE};
    for (int i = 0; i < lanes; i++)
        spot.table.at[i] = (int16_t)i;
    return spot;
}

static Spot spot_varying(Value lanes)
{
    return (Spot){NONE, lanes, 1, .form = NONE};
}

int spot_reach(const Lowering *lowering, const Spot *spot)
{
    int64_t reach = 0;
    for (int i = 0; i < lowering->lanes; i++)
        reach = larger(reach, spot->table.at[i]);
    return (int)reach;
}

bool spot_is_run(const Lowering *lowering, const Spot *spot)
{
    for (int i = 0; i < lowering->lanes; i++)
        if (spot->table.at[i] != i)
            return false;
    return spot->varying == NONE;
}

static Value plus(Kernel *kernel, Value a, Value b)
{
    return a == NONE ? b : b == NONE ? a : kernel_apply(kernel, ADD, a, b);
}

Value spot_start(Lowering *lowering, const Spot *spot)
{
    Value constant =
        spot->constant ? index_argument(lowering, FOR_CONSTANT, spot->form, spot->constant, spot->constant) : NONE;
    Value start = plus(lowering->kernel, spot->base, constant);
    return start == NONE ? index_constant(lowering, 0) : start;
}

static Value table_lanes(Lowering *lowering, const Spot *spot)
{
    Kernel *kernel = lowering->kernel;
    return spot_reach(lowering, spot)
               ? PURE(kernel, OP_TABLE, kernel->shape.index_type, 0, kernel_table(kernel, &spot->table), NONE)
               : NONE;
}

Value spot_lanes(Lowering *lowering, const Spot *spot)
{
    Kernel *kernel = lowering->kernel;
    Value rest = plus(kernel, table_lanes(lowering, spot), spot->varying);
    if (rest != NONE && spot->base == NONE && !spot->constant)
        return rest;
    return plus(kernel, kernel_convert(kernel, spot_start(lowering, spot), kernel->shape.index_type), rest);
}

/* Whether every lane lies in the same stretch, however the index is cut into stretches of this size. */
static bool stays_within(const Lowering *lowering, const Spot *spot, int64_t size)
{
    return spot->varying == NONE &&
           common_divisor(common_divisor(spot->align, spot->constant), size) > spot_reach(lowering, spot);
}

Value across_seam(Lowering *lowering, const Spot *spot, Value before, Value after)
{
    Kernel *kernel = lowering->kernel;
    Spot run = spot_at(NONE, 1, lowering->lanes);
    Value numbers = table_lanes(lowering, &run);
    return kernel_select(kernel, kernel_apply(kernel, LESS, numbers, matching(kernel, spot->seam.lane, numbers)),
                         before, after);
}

static Spot with_seam(Lowering *lowering, Spot spot, Seam seam)
{
    Kernel *kernel = lowering->kernel;
    spot.seam = seam;
    spot.varying = across_seam(lowering, &spot, kernel_integer(kernel, kernel->shape.index_type, 0),
                               kernel_convert(kernel, seam.jump, kernel->shape.index_type));
    return spot;
}

/* Of a run that starts at a true index, by a divisor no less than the lanes. */
static Spot divide_run(Lowering *lowering, const Spot *spot, int64_t divisor, int64_t owner, bool remainder)
{
    Kernel *kernel = lowering->kernel;
    Value start = spot_start(lowering, spot), row, column, zero = index_constant(lowering, 0);
    divide_index(lowering, start, divisor, owner, &row, &column);
    Value width = index_argument(lowering, FOR_DIVISOR, owner, divisor, divisor);
    Value lane = kernel_apply(kernel, SUB, width, column);
    Value jump = kernel_select(kernel, kernel_apply(kernel, LESS, lane, index_constant(lowering, lowering->lanes)),
                               remainder ? kernel_apply(kernel, SUB, zero, width) : index_constant(lowering, 1), zero);
    return with_seam(lowering, remainder ? spot_at(column, 1, lowering->lanes) : spot_at(row, 1, 0),
                     (Seam){divisor, start, lane, jump});
}

/* Of a spot that has one index before its seam and one after. */
static Spot divide_pieces(Lowering *lowering, const Spot *spot, int64_t divisor, int64_t owner, bool remainder)
{
    Kernel *kernel = lowering->kernel;
    Value start = spot_start(lowering, spot), before[2], after[2];
    divide_index(lowering, start, divisor, owner, &before[0], &before[1]);
    divide_index(lowering, kernel_apply(kernel, ADD, start, spot->seam.jump), divisor, owner, &after[0], &after[1]);
    Seam seam = spot->seam;
    seam.jump = kernel_apply(kernel, SUB, after[remainder], before[remainder]);
    return with_seam(lowering, spot_at(before[remainder], 1, 0), seam);
}

static Spot spot_divide(Lowering *lowering, const Spot *spot, int64_t divisor, int64_t owner, bool remainder)
{
    Kernel *kernel = lowering->kernel;
    int64_t align = common_divisor(spot->align, spot->constant);
    Value parts[2];
    if (spot->base == NONE && spot->varying == NONE && !spot_reach(lowering, spot) && lowering->schedule->interleaved)
        return (Spot){NONE, NONE, lowering->lanes, remainder ? spot->constant % divisor : spot->constant / divisor,
                      .form = NONE};
    if (spot->varying == NONE && align % divisor == 0) {
        Spot result = spot_at(NONE, lowering->lanes, 0);
        if (!remainder)
            result = spot_at(kernel_apply(kernel, SHIFT_RIGHT, spot_start(lowering, spot),
                                          index_constant(lowering, ceil_log2(divisor))),
                             align / divisor, 0);
        for (int i = 0; i < lowering->lanes; i++)
            result.table.at[i] = (int16_t)(remainder ? spot->table.at[i] % divisor : spot->table.at[i] / divisor);
        return result;
    }
    if (spot->seam.width && !spot_reach(lowering, spot))
        return divide_pieces(lowering, spot, divisor, owner, remainder);
    bool together = stays_within(lowering, spot, divisor);
    /* The first lanes of a phased row may lie before index 0. */
    if (!together && spot_is_run(lowering, spot) && divisor >= lowering->lanes && !lowering->schedule->phased)
        return divide_run(lowering, spot, divisor, owner, remainder);
    divide_index(lowering, together ? spot_start(lowering, spot) : spot_lanes(lowering, spot), divisor, owner,
                 &parts[0], remainder ? &parts[1] : NULL);
    if (!together)
        return spot_varying(parts[remainder]);
    if (!remainder)
        return spot_at(parts[0], 1, 0);
    return (Spot){parts[1], NONE, common_divisor(align, divisor), 0, spot->table, NONE};
}

/* The index less the bound's start: an INDEX if the bound treats all lanes alike. */
static Value from_start(Lowering *lowering, const Spot *spot, Bound bound)
{
    bool together = stays_within(lowering, spot, common_divisor(bound.start, bound.size));
    Value index = together ? spot_start(lowering, spot) : spot_lanes(lowering, spot);
    Value start = index_argument(lowering, FOR_START, bound.form, bound.start, bound.start);
    return kernel_apply(lowering->kernel, SUB, index, matching(lowering->kernel, start, index));
}

static Value within(Lowering *lowering, Value offset, Bound bound)
{
    Value size = index_argument(lowering, FOR_SIZE, bound.form, bound.size, bound.size);
    return kernel_apply(lowering->kernel, LESS_UNSIGNED, offset, matching(lowering->kernel, size, offset));
}

Value bound_holds(Lowering *lowering, const Site *site, Bound bound)
{
    Spot spot = spot_of(lowering, site, bound.form);
    return within(lowering, from_start(lowering, &spot, bound), bound);
}

static Spot window_spot(Lowering *lowering, const Site *site, const Term *term)
{
    Kernel *kernel = lowering->kernel;
    Bound bound = {term->base, term->detail, term->extent};
    Spot spot = spot_of(lowering, site, term->base);
    Value offset = from_start(lowering, &spot, bound);
    offset = kernel_select(kernel, within(lowering, offset, bound), offset,
                           kernel_integer(kernel, type_at(kernel, offset), 0));
    if (type_at(kernel, offset) != INDEX)
        return spot_varying(offset);
    return (Spot){offset, NONE,       common_divisor(common_divisor(spot.align, spot.constant), bound.start),
                  0,      spot.table, NONE};
}

static Spot data_spot(Lowering *lowering, const Site *site, const Term *term)
{
    Kernel *kernel = lowering->kernel;
    Value index = evaluate(lowering, site, (NodeId)term->detail, term->base);
    if (kernel->shape.index_type == I64)
        index = kernel_convert(kernel, index, I64);
    Value inside = within(lowering, index, (Bound){term->base, 0, term->extent});
    index = kernel_select(kernel, inside, index, kernel_integer(kernel, type_at(kernel, index), 0));
    if (has_lanes(kernel, index))
        return spot_varying(kernel_convert(kernel, index, kernel->shape.index_type));
    return spot_at(kernel_convert(kernel, index, INDEX), 1, 0);
}

static Spot term_spot(Lowering *lowering, const Site *site, const Term *term)
{
    if (term->kind == TERM_VARIABLE)
        return site->axes[term->detail];
    if (term->kind != TERM_DIGIT)
        return term->kind == TERM_WINDOW ? window_spot(lowering, site, term) : data_spot(lowering, site, term);
    Spot spot = spot_of(lowering, site, term->base);
    if (term->detail > 1)
        spot = spot_divide(lowering, &spot, term->detail, term->base, false);
    return digit_wraps(lowering->indices, term) ? spot_divide(lowering, &spot, term->extent, term->base, true) : spot;
}

/* Where wide rows are made of narrow ones, each seam of the wide is one of the narrow. */
static Seam joined_seams(Kernel *kernel, Seam a, Seam b)
{
    if (!a.width || !b.width || a.position != b.position || larger(a.width, b.width) % smaller(a.width, b.width))
        return (Seam){0};
    Seam joined = a.width < b.width ? a : b;
    joined.jump = kernel_apply(kernel, ADD, a.jump, b.jump);
    return joined;
}

static void add_summand(Lowering *lowering, Spot *sum, const Spot *term, Summand summand)
{
    Kernel *kernel = lowering->kernel;
    bool patterned = spot_reach(lowering, term), small = patterned && llabs(summand.coefficient) <= LONGEST_LANE_STRIDE;
    Value factor = small || summand.coefficient == 1 ? index_constant(lowering, summand.coefficient)
                                                     : index_argument(lowering, FOR_COEFFICIENT, summand.term,
                                                                      summand.coefficient, summand.coefficient);
    sum->constant += term->constant * summand.coefficient;
    if (term->base != NONE)
        sum->base = plus(kernel, sum->base, kernel_apply(kernel, MUL, term->base, factor));
    for (int i = 0; small && i < lowering->lanes; i++)
        sum->table.at[i] = (int16_t)(sum->table.at[i] + term->table.at[i] * summand.coefficient);
    Value varying = plus(kernel, small ? NONE : table_lanes(lowering, term), term->varying);
    if (varying != NONE && summand.coefficient != 1)
        varying = kernel_apply(kernel, MUL, varying, matching(kernel, factor, varying));
    Seam seam = small || !patterned ? term->seam : (Seam){0};
    seam.jump = seam.width ? kernel_apply(kernel, MUL, seam.jump, factor) : NONE;
    if (varying != NONE)
        sum->seam = sum->varying == NONE ? seam : joined_seams(kernel, sum->seam, seam);
    sum->varying = plus(kernel, sum->varying, varying);
}

/* In a phased row, neither the row's start nor the position in it is aligned, but their sum is. */
static bool phases_cancel(const Lowering *lowering, const Form *form)
{
    int found = 0;
    for (int i = 0; lowering->schedule->phased && i < form->count; i++) {
        const Term *term = index_term(lowering->indices, form->summands[i].term);
        int64_t coefficient = form->summands[i].coefficient;
        if (term->kind == TERM_VARIABLE && term->detail == INNER)
            found += coefficient == 1;
        else if (term->kind == TERM_VARIABLE && term->detail == OUTER)
            found += (coefficient - lowering->schedule->maps[OUTER].axes[0].stride) % lowering->lanes == 0;
    }
    return found == 2;
}

/* Starts the table at 0; or, where the lanes are not a plain run, at whatever leaves the rest aligned. */
static void normalise(Lowering *lowering, Spot *spot)
{
    int64_t low = spot->table.at[0];
    for (int i = 0; i < lowering->lanes; i++)
        low = smaller(low, spot->table.at[i]);
    for (int i = 0; i < lowering->lanes; i++)
        spot->table.at[i] = (int16_t)(spot->table.at[i] - low);
    spot->constant += low;
    int64_t residue = spot->constant & (spot->align - 1), reach = spot_reach(lowering, spot);
    if (reach >= (int64_t)LONGEST_LANE_STRIDE * MAX_LANES) { /* keeps the entries of a view of a view small */
        spot->varying = plus(lowering->kernel, table_lanes(lowering, spot), spot->varying);
        spot->table = (Table){0};
        spot->seam.width = 0;
    } else if (reach && !spot_is_run(lowering, spot) && reach + residue < 2 * (int64_t)lowering->lanes) {
        for (int i = 0; i < lowering->lanes; i++)
            spot->table.at[i] = (int16_t)(spot->table.at[i] + residue);
        spot->constant -= residue;
    }
}

Spot spot_of(Lowering *lowering, const Site *site, FormId id)
{
    int known = *cached(lowering->job, &lowering->spots, site->number, id, 0);
    if (known != NONE)
        return lowering->spot_list.items[known];
    const Form *form = index_form(lowering->indices, id);
    Spot sum = {NONE, NONE, lowering->lanes, form->constant, .form = id};
    bool cancel = !site->off_phase && phases_cancel(lowering, form);
    for (int i = 0; i < form->count; i++) {
        const Term *term = index_term(lowering->indices, form->summands[i].term);
        Spot part = term_spot(lowering, site, term);
        add_summand(lowering, &sum, &part, form->summands[i]);
        if (!cancel || term->kind != TERM_VARIABLE || term->detail == PART)
            sum.align = common_divisor(sum.align, part.align * form->summands[i].coefficient);
    }
    normalise(lowering, &sum);
    *cached(lowering->job, &lowering->spots, site->number, id, 0) = lowering->spot_list.count;
    PUSH(lowering->job, lowering->spot_list, sum);
    return sum;
}
