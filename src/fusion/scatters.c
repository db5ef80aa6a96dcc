/* How each scatter runs, so that the same call gives the same bits.
 *
 * A core takes the values that may meet one after another, as eager PyTorch does. Threads update atomically where any
 * order gives the same result. float32 sums are made so in fixed point. Else they sort the values by destination, scan
 * each run of equal ones, and write the last of each. */
#include <math.h>

#include "fusion/passes.h"

enum {
    DENSE = 4, /* places for each value, up to which all the places may be walked */
    MOST_BINS = 4096,
    CROWDED = 64,               /* values for each place, whose atomics would wait for each other in memory */
    BIN_CHUNK = 1 << 14,        /* values that repay a set of bins */
    WIDE_ROW = 32,              /* from here on, gathering rows is quicker than an atomic for each element */
    CARRIES = 1 << 22,          /* the most totals of parts: enough threads for any GPU */
    MOST_FIXED_TERMS = 1 << 26, /* each then keeps 36 bits below its place's greatest */
    ROW_PART = 2048,
    SHORT_PART = 32,
    SMALL_PART = 256 /* where launches count for more than threads */
};

typedef struct Write {
    const Fusion *fusion;
    Graph *graph;
    Expr base, index, values;
    Scatter shape;
} Write;

static Expr add_scatter(Write write);

static bool is_uniform(Expr x)
{
    return x.id != NONE && graph_node(x.graph, x.id)->count == 1;
}

/* How many batches have indices of their own. */
static int64_t index_rows(const Write *write)
{
    return graph_node(write->graph, write->index.id)->count > write->shape.count ? write->shape.batches : 1;
}

/* A value of [index_rows, length], at each element of [batches, length, width]. */
static Expr across(const Write *write, Expr x, int64_t length)
{
    Map map = map_line(write->shape.batches, graph_node(write->graph, x.id)->count > length ? length : 0, 0);
    map_append(&map, length, 1);
    map_append(&map, write->shape.width, 0);
    return view(x, &map);
}

/* The values of the numbers `chosen`, which are [index_rows, length]. */
static Expr values_at(const Write *write, Expr chosen, int64_t length)
{
    const Scatter *shape = &write->shape;
    Map fixed = map_line(shape->batches, shape->count * shape->width, 0),
        along = map_line(shape->count, shape->width, 0);
    map_append(&fixed, length, 0);
    map_append(&fixed, shape->width, 1);
    return (Expr){write->graph,
                  graph_gather(write->graph, write->values.id, &fixed, across(write, chosen, length).id, &along)};
}

static Expr joined_to_base(const Write *write, Expr x)
{
    return cast(binary(write->shape.combiner, cast(write->base, type_of(x)), x), type_of(write->base));
}

static Expr with_flags(Write write, uint8_t flags)
{
    write.shape.flags = flags;
    return scattered(write.base, write.index, write.values, write.shape);
}

static Expr without_repeats(Write write)
{
    if (write.shape.combiner != REPLACE && is_uniform(write.base)) { /* no place need be read */
        write.values = joined_to_base(&write, write.values);
        write.shape.combiner = REPLACE;
    }
    return with_flags(write, UNIQUE);
}

/* A scatter of integers with the same indices, and no width. */
static Expr tally(Write write, int combiner, Expr values, int64_t start)
{
    write.shape = (Scatter){index_rows(&write), write.shape.places, write.shape.count, 1, combiner};
    write.base = number(values, (double)start);
    write.values = values;
    return add_scatter(write);
}

/* Equal values need only be counted. */
static Expr by_counts(Write write)
{
    Expr counts = across(&write, tally(write, ADD, literal_integer(write.graph, I32, 1), 0), write.shape.places);
    return choose(is_zero(counts), write.base,
                  write.shape.combiner == REPLACE
                      ? write.values
                      : joined_to_base(&write, mul(cast(counts, type_of(write.values)), write.values)));
}

/* Each place gathers the last value that is sent to it, and so fuses with its users. */
static Expr by_last_writers(Write write)
{
    Expr writer = tally(write, MAX, places_in_rows(write.graph, index_rows(&write), write.shape.count, 1), -1);
    Expr taken = values_at(&write, writer, write.shape.places);
    return write.base.id == NONE ? taken
                                 : choose(below(across(&write, writer, write.shape.places), 0), write.base, taken);
}

/* Each part of the values has bins of its own, and those are then reduced. */
static Expr by_bins(Write write, int64_t chunk)
{
    Scatter shape = write.shape;
    int64_t parts = ceil_divide(shape.count, chunk);
    chunk = parts == 1 ? shape.count : chunk;
    Expr none = {write.graph, NONE}, index = across(&write, write.index, shape.count), values = write.values;
    index = padded_rows(index, shape.batches, shape.count, 1, parts * chunk, number(index, -1));
    values = is_uniform(values) ? values : padded_rows(values, shape.batches, shape.count, 1, parts * chunk, none);
    Expr bins = scattered(none, index, values,
                          (Scatter){shape.batches * parts, shape.places, chunk, 1, shape.combiner, BINNED});
    Map kept = map_line(shape.batches, parts * shape.places, 0), down = map_line(parts, shape.places, 0);
    map_append(&kept, shape.places, 1);
    return joined_to_base(&write,
                          (Expr){write.graph, graph_reduce(write.graph, shape.combiner, bins.id, &kept, &down)});
}

/* The same write, with an index for each element. */
static Write without_width(Write write)
{
    Scatter shape = write.shape;
    Expr index = across(&write, write.index, shape.count);
    Expr column = cast(places_in_rows(write.graph, shape.batches * shape.count, shape.width, 1), type_of(index));
    Expr places = known_integer(write.graph, type_of(index), shape.places),
         width = known_integer(write.graph, type_of(index), shape.width);
    write.index = choose(binary(LESS_UNSIGNED, index, places), add(mul(index, width), column), number(index, -1));
    write.shape = (Scatter){shape.batches, shape.places * shape.width, shape.count * shape.width, 1, shape.combiner};
    return write;
}

/* The values' own place in something of [batches, places, width]. */
static Expr at_places(const Write *write, Expr x)
{
    Write back = *write;
    back.values = x;
    back.shape.count = write->shape.places;
    return values_at(&back, write->index, write->shape.count);
}

/* Integers add up alike in any order. So each float32 is scaled by the greatest that goes to its place, to as many bits
 * as the sum has room for. Where that greatest is not finite, the infinities of each sign are counted instead. */
static Expr in_fixed_point(Write write)
{
    enum { FRACTION = 23, BIAS = 127, NOT_FINITE = 255, WIDE_FRACTION = 52, WIDE_BIAS = 1023 };
    Graph *graph = write.graph;
    Expr x = write.values, bits = bitcast(unary(ABS, x), I32), one = literal_integer(graph, I64, 1);
    Write own = {write.fusion, graph, number(bits, 0), write.index, binary(SHIFT_RIGHT, bits, number(bits, FRACTION)),
                 write.shape};
    own.shape.combiner = MAX;
    Expr exponents = add_scatter(own), exponent = at_places(&write, exponents);
    Expr unit = known_integer(graph, I64, 61 - ceil_log2(write.shape.count) + BIAS), shift = number(one, WIDE_FRACTION);
    Expr up = binary(SHIFT_LEFT, offset_by(sub(unit, cast(exponent, I64)), WIDE_BIAS), shift),
         down = binary(SHIFT_LEFT, offset_by(sub(cast(exponents, I64), unit), WIDE_BIAS), shift);
    Expr signs = add(only_if(unary(NOT, below(x, INFINITY)), one),
                     only_if(unary(NOT, above(x, -INFINITY)), number(one, 0x1p32)));
    own.base = number(one, 0);
    own.values =
        choose(below(exponent, NOT_FINITE), cast(unary(RINT, mul(cast(x, F64), bitcast(up, F64))), I64), signs);
    own.shape.combiner = ADD;
    Expr sums = add_scatter(own), infinity = number(x, INFINITY);
    Expr beyond = sub(only_if(above(cast(sums, I32), 0), infinity), only_if(above(sums, INT32_MAX), infinity));
    Expr total = choose(below(exponents, NOT_FINITE), mul(cast(sums, F64), bitcast(down, F64)), cast(beyond, F64));
    return choose(is_zero(sums), write.base, cast(add(cast(write.base, F64), total), type_of(write.base)));
}

/* ---- By sorting ---- */

/* `length` of each row's keys, `step` apart from `start` on. Past the end of a row they are dropped ones. */
static Expr keys_from(const Write *write, int64_t start, int64_t length, int64_t step)
{
    int64_t rows = index_rows(write), room = round_up(larger(write->shape.count, start + length * step), MAX_LANES);
    Map map = map_line(rows, room, start);
    map_append(&map, length, step);
    return view(padded_rows(write->index, rows, write->shape.count, 1, room, number(write->index, -1)), &map);
}

static int64_t part_length(const Write *write)
{
    const Machine *machine = write->fusion->machine;
    int64_t elements = write->shape.batches * write->shape.count * write->shape.width;
    if (write->shape.width == 1)
        return larger(scaled(machine, ROW_PART), SHORT_PART);
    if (elements <= scaled(machine, CARRIES) || write->fusion->options.batch_invariant)
        return larger(scaled(machine, SMALL_PART), SHORT_PART);
    return larger(round_up(ceil_divide(elements, scaled(machine, CARRIES)), 8), SHORT_PART);
}

/* Joins the values while the keys are equal. */
static const Formula *join_of_runs(const Write *write, DType key)
{
    Expr earlier[2], later[2];
    Formula *join = join_start(write->graph, 2, (DType[]){type_of(write->values), key}, earlier, later);
    join->results[0] =
        choose(equal(earlier[1], later[1]), binary(write->shape.combiner, earlier[0], later[0]), later[0]).id;
    join->results[1] = later[1].id;
    return join;
}

/* For ascending indices. The run that ends a part may go on in the next, so those runs' totals are scattered in turn.
 * `order` has the number of the value for each index; with an id of NONE they are in order already. */
static Expr by_runs(Write write, Expr order)
{
    Scatter shape = write.shape;
    int64_t part = part_length(&write), parts = shape.count < part ? 1 : ceil_divide(shape.count, part);
    bool last = shape.count < part;
    part = last ? round_up(shape.count + 1, 8) : part;
    int64_t length = parts * part, rows = index_rows(&write);
    Expr none = {write.graph, NONE}, keys = keys_from(&write, 0, length, 1), scanned[2];
    Expr values = order.id == NONE ? padded_rows(write.values, shape.batches, shape.count, shape.width, length, none)
                                   : values_at(&write, padded_rows(order, rows, shape.count, 1, length, none), length);
    add_scan(write.fusion, join_of_runs(&write, type_of(keys)), (Expr[]){values, across(&write, keys, length)},
             (int64_t[]){shape.batches * parts, part, shape.width}, scanned);
    Expr place = places_in_rows(write.graph, rows * parts, part, 1);
    Expr ends = both(binary(NOT_EQUAL, keys, keys_from(&write, 1, length, 1)),
                     less(place, known_integer(write.graph, I32, part - 1)));
    Write within = write;
    within.index = choose(ends, keys, number(keys, -1));
    within.values = *scanned;
    within.shape.count = length;
    write.base = without_repeats(within);
    if (last)
        return write.base;
    write.index = keys_from(&write, part - 1, parts, part);
    write.values = kept_of_rows(*scanned, shape.batches * parts, part, shape.width, part - 1, 1);
    write.shape.count = parts;
    return parts == 1 ? without_repeats(write) : by_runs(write, none);
}

static Expr by_sorting(Write write)
{
    Scatter shape = write.shape;
    int64_t rows = index_rows(&write);
    BitRange bits = {ceil_log2(shape.count), ceil_log2(shape.count) + ceil_log2(shape.places + 1)};
    if (bits.high > 64)
        fail(write.graph->job, BZ_UNSUPPORTED, "an indexed write has too many values and places to be sorted");
    DType word = bits.high <= 32 ? I32 : I64;
    Expr index = cast(write.index, shape.places < INT32_MAX ? type_of(write.index) : I64);
    Expr places = known_integer(write.graph, type_of(index), shape.places),
         shift = known_integer(write.graph, word, bits.low);
    Expr numbers = places_in_rows(write.graph, rows, shape.count, 1);
    Expr words = binary(SHIFT_LEFT, cast(choose(binary(LESS_UNSIGNED, index, places), index, places), word), shift);
    words = add_sort(write.fusion, either(words, cast(numbers, word)), rows, shape.count, bits);
    Expr order = cast(both(words, known_integer(write.graph, word, ((int64_t)1 << bits.low) - 1)), type_of(numbers));
    write.index = cast(binary(SHIFT_RIGHT_UNSIGNED, words, shift), counting_type(shape.places));
    if (shape.combiner != REPLACE)
        return by_runs(write, order);
    write.values = values_at(&write, order, shape.count);
    write.index =
        choose(equal(write.index, keys_from(&write, 1, shape.count, 1)), number(write.index, -1), write.index);
    return without_repeats(write);
}

/* ---- The choice ---- */

static bool has_atomic(const Write *write, DType dtype)
{
    int combiner = write->shape.combiner;
    return dtype == I32 || dtype == I64
               ? combiner == ADD || combiner == MIN || combiner == MAX
               : write->graph->semantics.relaxed && combiner == ADD && (dtype == F32 || dtype == F64);
}

static Expr add_scatter(Write write)
{
    const Machine *machine = write.fusion->machine;
    const FusionOptions *options = &write.fusion->options;
    Scatter shape = write.shape;
    bool dense = shape.places <= DENSE * shape.count, replaces = shape.combiner == REPLACE,
         threads = machine->has_threads;
    bool counts = replaces ? shape.width > 1 && shape.places < shape.count && write.base.id != NONE
                           : dense && shape.combiner == ADD && (type_of(write.values) != I32 || shape.width > 1);
    if (counts && !(shape.flags & UNIQUE) && is_uniform(write.values) && shape.count < INT32_MAX)
        return by_counts(write);
    if (shape.flags & UNIQUE || (replaces && is_uniform(write.values)))
        return without_repeats(write);
    if (threads && dense && shape.combiner == ADD && type_of(write.values) == F32 && shape.width < WIDE_ROW &&
        !write.graph->semantics.relaxed && !(shape.flags & ASCENDING) && shape.count <= MOST_FIXED_TERMS &&
        shape.count > scaled(machine, write.fusion->costs->sorted_row) && !options->batch_invariant)
        return in_fixed_point(write);
    if (dense && replaces && (threads || shape.width > 1))
        return by_last_writers(write);
    if (threads && !replaces && shape.width > 1 && shape.places * shape.width <= scaled(machine, MOST_BINS) &&
        shape.count >= scaled(machine, CROWDED) * shape.places && has_atomic(&write, type_of(write.values)))
        return add_scatter(without_width(write));
    int64_t chunk = larger(scaled(machine, BIN_CHUNK), round_up(4 * shape.places, MAX_LANES));
    if (!replaces && shape.width == 1 && shape.places <= scaled(machine, MOST_BINS) &&
        (threads ? shape.count >= larger(shape.places, scaled(machine, BIN_CHUNK / 16)) &&
                       has_atomic(&write, type_of(write.values))
                 : shape.count >= 4 * chunk && (shape.batches < machine->processors || options->batch_invariant)))
        return by_bins(write, chunk);
    if (!threads && dense && !replaces && type_of(write.base) != type_of(write.values)) { /* so that it rounds once */
        DType dtype = type_of(write.base);
        write.base = cast(write.base, type_of(write.values));
        return cast(with_flags(write, IN_ORDER), dtype);
    }
    if (!threads)
        return with_flags(write, IN_ORDER);
    double elements = (double)shape.batches * (double)shape.count * (double)shape.width;
    if (!replaces && has_atomic(&write, type_of(write.base)) &&
        (shape.width < WIDE_ROW || elements < 8 * machine->launch_time))
        return with_flags(write, 0);
    return shape.flags & ASCENDING && !replaces ? by_runs(write, (Expr){write.graph, NONE}) : by_sorting(write);
}

/* ---- The pass ---- */

static int64_t is_ordered(const Fusion *fusion, NodeId id, const void *context)
{
    (void)context;
    NodeKind kind = graph_node(fusion->graph, id)->kind;
    return kind == NODE_SCAN || kind == NODE_SORT || kind == NODE_SCATTER;
}

static void add_in_stages(const Fusion *fusion, Graph *graph, Node node, int64_t mark, NodeId *results)
{
    (void)mark;
    Expr operands[3], made[MAX_FIELDS];
    for (int i = 0; i < 3; i++)
        operands[i] = (Expr){graph, node.operands[i]};
    MapAxis along = node.kind == NODE_SCATTER ? (MapAxis){1, 1} : graph_map(graph, node.other_map)->axes[0];
    int64_t rows = node.count / (along.size * along.stride);
    if (node.kind == NODE_SCAN)
        add_scan(fusion, scan_join(graph, &node), operands, (int64_t[]){rows, along.size, along.stride}, made);
    else if (node.kind == NODE_SORT)
        *made = add_sort(fusion, *operands, rows, along.size, sort_bits(&node));
    else
        *made = add_scatter((Write){fusion, graph, operands[2], operands[1], operands[0], scatter_of(graph, &node)});
    for (int field = 0; field < node_fields(&node); field++)
        results[field] = made[field].id;
}

void expand_ordered(Fusion *fusion)
{
    rewrite_graph(fusion, is_ordered, NULL, add_in_stages);
}
