/* Turns affine indices into instructions. As long as it can, an address stays one scalar plus offsets that are known
 * now, since that is what a vector access needs. A division that cuts through a vector once at most leaves two such
 * pieces, with a seam between. Any other is done lane by lane. */
#include <stdlib.h>

#include "lower/lowering.h"

enum { LONGEST_LANE_STRIDE = 4 };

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

Address address_one(Value base, int64_t align, int lanes)
{
    return (Address){base, NONE, align, 0, lanes, .index = NONE, .needed = NONE};
}

Address address_run(Value base, int64_t align, int lanes)
{
    Address address = address_one(base, align, lanes);
    for (int i = 0; i < lanes; i++)
        address.table.at[i] = (int16_t)i;
    return address;
}

static Address address_varying(Value indices, int lanes)
{
    Address address = address_one(NONE, 1, lanes);
    address.varying = indices;
    return address;
}

/* The lanes of `like`, from another base. */
static Address rebased(const Address *like, Value base, int64_t align)
{
    Address address = address_one(base, align, like->lanes);
    address.table = like->table;
    return address;
}

int address_reach(const Address *address)
{
    int64_t reach = 0;
    for (int i = 0; i < address->lanes; i++)
        reach = larger(reach, address->table.at[i]);
    return (int)reach;
}

bool address_is_run(const Address *address)
{
    for (int i = 0; i < address->lanes; i++)
        if (address->table.at[i] != i)
            return false;
    return address->varying == NONE;
}

/* NONE is neutral. */
static Value joined(Kernel *kernel, Primitive primitive, Value a, Value b)
{
    return a == NONE ? b : b == NONE ? a : kernel_apply(kernel, primitive, a, b);
}

Value address_start(Lowering *lowering, const Address *address)
{
    Value constant = address->constant
                         ? index_argument(lowering, FOR_CONSTANT, address->index, address->constant, address->constant)
                         : NONE;
    Value start = joined(lowering->kernel, ADD, address->base, constant);
    return start == NONE ? index_constant(lowering, 0) : start;
}

static Value table_lanes(Lowering *lowering, const Address *address)
{
    return address_reach(address) ? kernel_table(lowering->kernel, &address->table, address->lanes) : NONE;
}

Value address_lanes(Lowering *lowering, const Address *address)
{
    Kernel *kernel = lowering->kernel;
    Value rest = joined(kernel, ADD, table_lanes(lowering, address), address->varying);
    if (rest != NONE && address->base == NONE && !address->constant)
        return rest;
    return joined(kernel, ADD, kernel_convert(kernel, address_start(lowering, address), kernel->shape.index_type),
                  rest);
}

/* ---- Digits ---- */

/* Whether every lane lies in the same stretch, however the index is cut into stretches of this size. */
static bool stays_within(const Address *address, int64_t size)
{
    return address->varying == NONE &&
           common_divisor(common_divisor(address->align, address->constant), size) > address_reach(address);
}

Value across_seam(Lowering *lowering, const Address *address, Value before, Value after)
{
    Kernel *kernel = lowering->kernel;
    Address run = address_run(NONE, 1, address->lanes);
    Value numbers = table_lanes(lowering, &run);
    return kernel_select(kernel, kernel_apply(kernel, LESS, numbers, matching(kernel, address->seam.lane, numbers)),
                         before, after);
}

static Address with_seam(Lowering *lowering, Address address, Seam seam)
{
    Kernel *kernel = lowering->kernel;
    address.seam = seam;
    address.varying = across_seam(lowering, &address, kernel_integer(kernel, kernel->shape.index_type, 0),
                                  kernel_convert(kernel, seam.jump, kernel->shape.index_type));
    return address;
}

/* Of a run that starts at a true index, by a divisor no less than the lanes. */
static Address divide_run(Lowering *lowering, const Address *address, int64_t divisor, int64_t owner, bool remainder)
{
    Kernel *kernel = lowering->kernel;
    Value start = address_start(lowering, address), row, column, zero = index_constant(lowering, 0);
    divide_index(lowering, start, divisor, owner, &row, &column);
    Value width = index_argument(lowering, FOR_DIVISOR, owner, divisor, divisor);
    Value lane = kernel_apply(kernel, SUB, width, column);
    Value jump = kernel_select(kernel, kernel_apply(kernel, LESS, lane, index_constant(lowering, address->lanes)),
                               remainder ? kernel_apply(kernel, SUB, zero, width) : index_constant(lowering, 1), zero);
    return with_seam(lowering, remainder ? rebased(address, column, 1) : address_one(row, 1, address->lanes),
                     (Seam){divisor, start, lane, jump});
}

/* Of an address that has one index before its seam and one after. */
static Address divide_pieces(Lowering *lowering, const Address *address, int64_t divisor, int64_t owner, bool remainder)
{
    Kernel *kernel = lowering->kernel;
    Value start = address_start(lowering, address), before[2], after[2];
    divide_index(lowering, start, divisor, owner, &before[0], &before[1]);
    divide_index(lowering, kernel_apply(kernel, ADD, start, address->seam.jump), divisor, owner, &after[0], &after[1]);
    Seam seam = address->seam;
    seam.jump = kernel_apply(kernel, SUB, after[remainder], before[remainder]);
    return with_seam(lowering, address_one(before[remainder], 1, address->lanes), seam);
}

/* By a power of two that divides its start. */
static Address divide_table(Lowering *lowering, const Address *address, int64_t divisor, bool remainder)
{
    Address result = address_one(NONE, address->lanes, address->lanes);
    if (!remainder) {
        result.base = kernel_apply(lowering->kernel, SHIFT_RIGHT, address_start(lowering, address),
                                   index_constant(lowering, ceil_log2(divisor)));
        result.align = common_divisor(address->align, address->constant) / divisor;
    }
    for (int i = 0; i < address->lanes; i++)
        result.table.at[i] = (int16_t)(remainder ? address->table.at[i] % divisor : address->table.at[i] / divisor);
    return result;
}

static Address address_divide(Lowering *lowering, const Address *address, int64_t divisor, int64_t owner,
                              bool remainder)
{
    int64_t align = common_divisor(address->align, address->constant);
    if (address->base == NONE && address->varying == NONE && !address_reach(address) && lowering->schedule->overhangs) {
        Address result = address_one(NONE, address->lanes, address->lanes);
        result.constant = remainder ? address->constant % divisor : address->constant / divisor;
        return result;
    }
    if (address->varying == NONE && align % divisor == 0)
        return divide_table(lowering, address, divisor, remainder);
    if (address->seam.width && !address_reach(address))
        return divide_pieces(lowering, address, divisor, owner, remainder);
    bool together = stays_within(address, divisor);
    /* The first lanes of a phased row may lie before index 0. */
    if (!together && address_is_run(address) && divisor >= address->lanes && !lowering->schedule->phased)
        return divide_run(lowering, address, divisor, owner, remainder);
    Value parts[2];
    divide_index(lowering, together ? address_start(lowering, address) : address_lanes(lowering, address), divisor,
                 owner, &parts[0], remainder ? &parts[1] : NULL);
    if (!together)
        return address_varying(parts[remainder], address->lanes);
    return remainder ? rebased(address, parts[1], common_divisor(align, divisor))
                     : address_one(parts[0], 1, address->lanes);
}

/* ---- Windows ---- */

/* How the lanes of an address meet a bound. */
typedef struct Meeting {
    Address address;
    Value offset; /* from the bound's start: of the first lane if that is an INDEX, else of each */
    Value holds;  /* a FLAG, that it does for some lane; else a truth value for each */
    Value size;
    bool straddles; /* the lanes are a run that the bound may cut */
    Value after;    /* NONE; or a FLAG: the run is the one after the address's seam */
} Meeting;

/* Whether the lanes run on from one row into the next, and the bound leaves out so much of a row that it cannot hold
 * on both sides. */
static bool holds_on_one_side(const Lowering *lowering, Address address, Bound bound)
{
    const Affine *affine = affine_at(lowering->indices, bound.index);
    address.varying = NONE;
    return address.seam.width && address_is_run(&address) && affine->count == 1 && !affine->constant &&
           affine->high == address.seam.width - 1 && bound.start >= 0 &&
           bound.start + bound.size <= address.seam.width && bound.size + address.lanes - 1 <= address.seam.width;
}

static Address sum_terms(Lowering *lowering, const Instance *instance, AffineId id, bool exact);

/* `exact`: no lane may stray. */
static Meeting meet_bound(Lowering *lowering, const Instance *instance, Bound bound, bool exact)
{
    Kernel *kernel = lowering->kernel;
    Meeting meeting = {sum_terms(lowering, instance, bound.index, exact),
                       .size = index_argument(lowering, FOR_SIZE, bound.index, bound.size, bound.size), .after = NONE};
    const Address *address = &meeting.address;
    bool together = stays_within(address, common_divisor(bound.start, bound.size));
    bool one_sided = !exact && holds_on_one_side(lowering, *address, bound);
    meeting.straddles = !together && !exact && (one_sided || address_is_run(address));
    Value index = together || meeting.straddles ? address_start(lowering, address) : address_lanes(lowering, address);
    Value start = index_argument(lowering, FOR_START, bound.index, bound.start, bound.start);
    Value last = meeting.offset = kernel_apply(kernel, SUB, index, matching(kernel, start, index)), size = meeting.size;
    if (one_sided) {
        meeting.after = kernel_apply(kernel, LESS, kernel_apply(kernel, SUB, size, index_constant(lowering, 1)), last);
        last = meeting.offset = kernel_apply(
            kernel, ADD, last, kernel_select(kernel, meeting.after, address->seam.jump, index_constant(lowering, 0)));
    }
    if (meeting.straddles) {
        last = kernel_apply(kernel, ADD, last, index_constant(lowering, address->lanes - 1));
        size = kernel_apply(kernel, ADD, size, index_constant(lowering, address->lanes - 1));
    }
    const Affine *all = affine_at(lowering->indices, bound.index);
    meeting.holds =
        kernel->shape.has_interior && type_at(kernel, last) == INDEX && 4 * bound.size < all->high - all->low
            ? kernel_add(kernel, (Instruction){OP_PRIMITIVE, FLAG, LESS_UNSIGNED, RARE}, (Value[]){last, size, NONE})
            : kernel_apply(kernel, LESS_UNSIGNED, last, matching(kernel, size, last));
    return meeting;
}

static bool implies(const Kernel *kernel, Value flag, Value other)
{
    const Instruction *both = kernel_at(kernel, flag);
    return flag == other || (both->opcode == OP_PRIMITIVE && both->variant == AND &&
                             (implies(kernel, both->operands[0], other) || implies(kernel, both->operands[1], other)));
}

/* Whether the value is zero where the flag does not hold, because it comes from a load that is then not made. */
static bool is_zero_unless(const Kernel *kernel, Value value, Value flag)
{
    const Instruction *from = kernel_at(kernel, value);
    if (is_load(from))
        return implies(kernel, from->operands[2], flag);
    bool passes = from->opcode == OP_DECODE || from->opcode == OP_UNPACK ||
                  (from->opcode == OP_PRIMITIVE && from->variant == CAST);
    bool picks = from->opcode == OP_SHUFFLE || from->opcode == OP_MASK;
    return (from->opcode == OP_CONSTANT && !from->detail) ||
           ((passes || picks) && is_zero_unless(kernel, from->operands[0], flag) &&
            (passes || is_zero_unless(kernel, from->operands[1], flag)));
}

Value select_by_bound(Lowering *lowering, const Instance *instance, Bound bound, Value inside, Value outside)
{
    Kernel *kernel = lowering->kernel;
    Meeting meeting = meet_bound(lowering, instance, bound, false);
    if (meeting.straddles)
        inside = PURE(kernel, OP_MASK, type_at(kernel, inside), 0, 0, kernel_splat(kernel, inside, instance->lanes),
                      outside, kernel_apply(kernel, SUB, index_constant(lowering, 0), meeting.offset),
                      kernel_apply(kernel, SUB, meeting.size, meeting.offset));
    if (kernel_at(kernel, outside)->opcode == OP_CONSTANT && !kernel_at(kernel, outside)->detail &&
        is_zero_unless(kernel, inside, meeting.holds))
        return inside;
    Instruction select = {OP_PRIMITIVE, (uint8_t)type_at(kernel, inside), SELECT,
                          (type_at(kernel, meeting.holds) == FLAG ? SKIPPABLE : 0) |
                              (meeting.straddles && lowering->machine->has_threads ? MASKED : 0)};
    return kernel_add(kernel, select, (Value[]){meeting.holds, inside, outside, NONE});
}

static Address window_address(Lowering *lowering, const Instance *instance, const Term *term, bool exact)
{
    Kernel *kernel = lowering->kernel;
    Meeting meeting = meet_bound(lowering, instance, (Bound){term->base, term->detail, term->extent}, exact);
    const Address *base = &meeting.address;
    bool whole = type_at(kernel, meeting.holds) == FLAG;
    Value offset = whole && !exact ? meeting.offset
                                   : kernel_select(kernel, meeting.holds, meeting.offset,
                                                   kernel_integer(kernel, type_at(kernel, meeting.offset), 0));
    Address address =
        whole ? rebased(base, offset, common_divisor(common_divisor(base->align, base->constant), term->detail))
              : address_varying(offset, base->lanes);
    address.needed = joined(kernel, AND, base->needed, whole ? meeting.holds : NONE);
    address.strays = meeting.straddles;
    address.side = meeting.after == NONE ? base->side : (Side){base->seam.width, base->seam.position, meeting.after};
    return address;
}

/* ---- Sums ---- */

Value is_in_range(Lowering *lowering, Value index, int64_t owner, int64_t extent)
{
    Kernel *kernel = lowering->kernel;
    index = kernel->shape.index_type == I64 ? kernel_convert(kernel, index, I64) : index;
    return kernel_apply(kernel, LESS_UNSIGNED, index,
                        matching(kernel, index_argument(lowering, FOR_SIZE, owner, extent, extent), index));
}

static Address data_address(Lowering *lowering, const Instance *instance, const Term *term)
{
    Kernel *kernel = lowering->kernel;
    Value index = values_of(lowering, instance)[item_number(lowering, (NodeId)term->detail, term->base)];
    index = kernel_select(kernel, is_in_range(lowering, index, term->base, term->extent), index,
                          kernel_integer(kernel, type_at(kernel, index), 0));
    if (lanes_at(kernel, index) > 1)
        return address_varying(kernel_convert(kernel, index, kernel->shape.index_type), instance->lanes);
    return address_one(kernel_convert(kernel, index, INDEX), 1, instance->lanes);
}

static Address term_address(Lowering *lowering, const Instance *instance, const Term *term, bool exact)
{
    if (term->kind == TERM_VARIABLE)
        return instance->axes[term->detail];
    if (term->kind != TERM_DIGIT)
        return term->kind == TERM_WINDOW ? window_address(lowering, instance, term, exact)
                                         : data_address(lowering, instance, term);
    Address address = sum_terms(lowering, instance, term->base, true);
    Value needed = address.needed;
    if (term->detail > 1)
        address = address_divide(lowering, &address, term->detail, term->base, false);
    if (digit_wraps(lowering->indices, term))
        address = address_divide(lowering, &address, term->extent, term->base, true);
    address.needed = needed;
    return address;
}

/* Where wide rows are made of narrow ones, each seam of the wide is one of the narrow. */
static Seam joined_seams(Kernel *kernel, Seam a, Seam b)
{
    if (!a.width || !b.width || a.position != b.position || larger(a.width, b.width) % smaller(a.width, b.width))
        return (Seam){0};
    Seam narrow = a.width < b.width ? a : b;
    narrow.jump = kernel_apply(kernel, ADD, a.jump, b.jump);
    return narrow;
}

static void add_summand(Lowering *lowering, Address *sum, const Address *term, Summand summand)
{
    Kernel *kernel = lowering->kernel;
    bool patterned = address_reach(term), small = patterned && llabs(summand.coefficient) <= LONGEST_LANE_STRIDE;
    Value factor = small || summand.coefficient == 1 ? index_constant(lowering, summand.coefficient)
                                                     : index_argument(lowering, FOR_COEFFICIENT, summand.term,
                                                                      summand.coefficient, summand.coefficient);
    sum->constant += term->constant * summand.coefficient;
    sum->needed = joined(kernel, AND, sum->needed, term->needed);
    sum->strays |= term->strays;
    sum->side = term->side.width ? term->side : sum->side;
    if (term->base != NONE)
        sum->base = joined(kernel, ADD, sum->base, kernel_apply(kernel, MUL, term->base, factor));
    for (int i = 0; small && i < sum->lanes; i++)
        sum->table.at[i] = (int16_t)(sum->table.at[i] + term->table.at[i] * summand.coefficient);
    Value varying = joined(kernel, ADD, small ? NONE : table_lanes(lowering, term), term->varying);
    if (varying != NONE && summand.coefficient != 1)
        varying = kernel_apply(kernel, MUL, varying, matching(kernel, factor, varying));
    Seam seam = small || !patterned ? term->seam : (Seam){0};
    seam.jump = seam.width ? kernel_apply(kernel, MUL, seam.jump, factor) : NONE;
    if (varying != NONE)
        sum->seam = sum->varying == NONE ? seam : joined_seams(kernel, sum->seam, seam);
    sum->varying = joined(kernel, ADD, sum->varying, varying);
}

/* In a phased row, neither the row's start nor the position in it is aligned, but their sum is. */
static bool phases_cancel(const Lowering *lowering, const Affine *affine)
{
    int found = 0;
    for (int i = 0; lowering->schedule->phased && i < affine->count; i++) {
        const Term *term = term_at(lowering->indices, affine->summands[i].term);
        int64_t coefficient = affine->summands[i].coefficient;
        if (term->kind == TERM_VARIABLE && term->detail == INNER)
            found += coefficient == 1;
        else if (term->kind == TERM_VARIABLE && term->detail == OUTER)
            found += (coefficient - lowering->schedule->maps[OUTER].axes[0].stride) % lowering->lanes == 0;
    }
    return found == 2;
}

/* Where only the lanes on one side of the seam are used, the others may as well lie beside them. */
static void take_side(Lowering *lowering, Address *address)
{
    Kernel *kernel = lowering->kernel;
    const Seam *seam = &address->seam;
    if (!seam->width || seam->width != address->side.width || seam->position != address->side.position)
        return;
    address->base = joined(kernel, ADD, address->base,
                           kernel_select(kernel, address->side.after, seam->jump, index_constant(lowering, 0)));
    address->align = 1;
    address->varying = NONE;
    address->seam = (Seam){0};
}

/* Starts the table at 0; or, where the lanes are not a plain run, at whatever leaves the rest aligned. */
static void normalise(Lowering *lowering, Address *address)
{
    int64_t low = address->table.at[0];
    for (int i = 0; i < address->lanes; i++)
        low = smaller(low, address->table.at[i]);
    for (int i = 0; i < address->lanes; i++)
        address->table.at[i] = (int16_t)(address->table.at[i] - low);
    address->constant += low;
    int64_t residue = address->constant & (address->align - 1), reach = address_reach(address);
    if (reach >= (int64_t)LONGEST_LANE_STRIDE * MAX_LANES) { /* keeps the entries of a view of a view small */
        address->varying = joined(lowering->kernel, ADD, table_lanes(lowering, address), address->varying);
        address->table = (Table){0};
        address->seam.width = 0;
    } else if (address->lanes > 1 && reach && !address_is_run(address) &&
               reach + residue < larger(2 * (int64_t)address->lanes, round_up(reach + 1, address->lanes))) {
        for (int i = 0; i < address->lanes; i++)
            address->table.at[i] = (int16_t)(address->table.at[i] + residue);
        address->constant -= residue;
    }
}

/* `exact`: the index is in range even where it is not needed, as a division wants it. */
static Address sum_terms(Lowering *lowering, const Instance *instance, AffineId id, bool exact)
{
    const Affine *affine = affine_at(lowering->indices, id);
    exact = exact && affine->kinds & 1U << TERM_WINDOW;
    int known = *cached(lowering->job, &lowering->addresses, instance->number, id, exact);
    if (known != NONE)
        return lowering->address_list.items[known];
    Address sum = {NONE, NONE, instance->lanes, affine->constant, instance->lanes, .index = id, .needed = NONE};
    bool cancel = !instance->off_phase && phases_cancel(lowering, affine);
    for (int turn = 0; turn < 2 * affine->count; turn++) { /* first those whose sum the unrolled instances share */
        int i = turn % affine->count;
        const Term *term = term_at(lowering->indices, affine->summands[i].term);
        uint32_t axes =
            term->kind == TERM_VARIABLE ? 1U << term->detail : affine_at(lowering->indices, term->base)->variables;
        if (!(axes & lowering->unrolled_axes) == (turn >= affine->count))
            continue;
        Address part = term_address(lowering, instance, term, exact);
        add_summand(lowering, &sum, &part, affine->summands[i]);
        if (!cancel || term->kind != TERM_VARIABLE || term->detail == PART)
            sum.align = common_divisor(sum.align, part.align * affine->summands[i].coefficient);
    }
    take_side(lowering, &sum);
    normalise(lowering, &sum);
    *cached(lowering->job, &lowering->addresses, instance->number, id, exact) = lowering->address_list.count;
    PUSH(lowering->job, lowering->address_list, sum);
    return sum;
}

Address address_of(Lowering *lowering, const Instance *instance, AffineId index)
{
    return sum_terms(lowering, instance, index, false);
}
