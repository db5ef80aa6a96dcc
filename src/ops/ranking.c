/* An element and its position are packed in one integer, a word, whose order is theirs. */
#include "ops/ranking.h"

#include "base/integer.h"

enum {
    MOST_ROUNDS = 12,    /* so many are found more quickly one by one than by a sort */
    ROUNDS_ROW = 2048,   /* that stays in a block's registers */
    GROUPED_ROW = 4096,  /* a shorter one is sorted whole */
    SMALLEST_GROUP = 16, /* a sector of memory, or a vector */
};

static int width_of(DType dtype)
{
    return 8 * DTYPES[dtype].size;
}

static Expr whole(Expr like, int64_t value)
{
    return literal_integer(like.graph, type_of(like), value);
}

/* A signed integer as wide as the element, in the wide type. */
static Expr key_of(Expr x, bool descending)
{
    DType dtype = type_of(x), same = integer_of_size(DTYPES[dtype].size), wide = DTYPES[same].wide;
    Expr key = cast(is_floating(dtype) ? bitcast(x, same) : x, wide);
    if (is_floating(dtype)) {
        int64_t most = INT64_MAX >> (64 - width_of(dtype)),
                infinity = most >> DTYPES[dtype].fraction_bits << DTYPES[dtype].fraction_bits;
        Expr size = both(key, whole(key, most));
        key = choose(less(whole(key, infinity), size), whole(key, most), choose(below(key, 0), neg(size), size));
    } else if (is_unsigned(dtype)) {
        key = add(key, whole(key, dtype_lowest_integer(same)));
    }
    return descending ? unary(NOT, key) : key;
}

/* `negative`: it had its sign bit set, which matters if it is a zero. */
static Expr element_of(Expr key, Expr negative, DType dtype, bool descending)
{
    key = descending ? unary(NOT, key) : key;
    if (is_unsigned(dtype))
        key = sub(key, whole(key, dtype_lowest_integer(integer_of_size(DTYPES[dtype].size))));
    if (!is_floating(dtype))
        return cast(key, dtype);
    Expr sign = only_if(negative, whole(key, -((int64_t)1 << (width_of(dtype) - 1))));
    return bitcast(cast(either(unary(ABS, key), sign), integer_of_size(DTYPES[dtype].size)), dtype);
}

/* Words have a key of `bits` bits at the top, and a payload of 32 or 16 at the bottom. */
typedef struct Words {
    Expr x;
    int bits;
} Words;

static Words packed(Expr key, int bits, Expr payload, int64_t payloads)
{
    DType word = bits <= 16 && payloads <= 1 << 16 ? I32 : I64;
    Expr top = cast(key, word), low = cast(payload, word);
    low = payloads > INT32_MAX ? both(low, whole(low, UINT32_MAX)) : low;
    return (Words){either(binary(SHIFT_LEFT, top, whole(top, width_of(word) - bits)), low), bits};
}

static Expr key_in(Words words)
{
    return cast(binary(SHIFT_RIGHT, words.x, whole(words.x, width_of(type_of(words.x)) - words.bits)), I32);
}

static Expr payload_in(Words words)
{
    return type_of(words.x) == I64 ? cast(words.x, I32) : both(words.x, whole(words.x, UINT16_MAX));
}

/* Each round finds the least word above the last. Adding to all of them turns that into a plain minimum. */
static Expr least_by_rounds(Expr words, int64_t rows, int64_t length, int64_t count)
{
    Graph *graph = words.graph;
    Frame frame = frame_contiguous(graph, &(Shape){2, {rows, length}}), column = frame_without(&frame, 2);
    Tensor *found = NEW(graph->job, Tensor, count);
    Expr shift = whole(words, 0);
    for (int64_t i = 0; i < count; i++) {
        Expr least = frame_reduce(&frame, 2, MIN, i ? add(words, frame_spread(&frame, 2, shift)) : words);
        least = i ? sub(least, shift) : least;
        found[i] = frame_holding(&column, least);
        shift = sub(whole(words, dtype_highest_integer(type_of(words))), least);
    }
    frame.shape.sizes[1] = count;
    Tensor all = concatenate((int)count, found, 1, &frame, type_of(words));
    return frame_read(&frame, &all, all.dtype);
}

/* Payloads must ascend along each row, unless all of it is wanted. */
static Words in_order(Words words, int64_t rows, int64_t length, int64_t start, int64_t count)
{
    DType word = type_of(words.x);
    if (!start && count < length && count <= (length <= ROUNDS_ROW ? MOST_ROUNDS : 1))
        return (Words){least_by_rounds(words.x, rows, length, count), words.bits};
    Expr top = whole(words.x, dtype_lowest_integer(word));
    Expr sorted =
        sorted_words(binary(XOR, words.x, top), rows, length, (BitRange){width_of(word) - words.bits, width_of(word)});
    return (Words){kept_of_rows(binary(XOR, sorted, top), rows, length, 1, start, count), words.bits};
}

Expr rows_at(Rows rows, Expr positions, int64_t count)
{
    Map own = map_line(rows.count, rows.length, 0), along = map_line(rows.length, 1, 0);
    map_append(&own, count, 0);
    return (Expr){rows.x.graph, graph_gather(rows.x.graph, rows.x.id, &own, positions.id, &along)};
}

Expr rows_searched(Rows sorted, Expr values, int64_t count, Follows follows)
{
    Expr end = known_integer(values.graph, counting_type(2 * sorted.length), sorted.length), start = whole(end, 0);
    for (int64_t longest = sorted.length; longest; longest /= 2) { /* only the last step can find no range left */
        Expr middle = binary(SHIFT_RIGHT, add(start, end), whole(end, 1));
        Expr later = follows(values, rows_at(sorted, middle, count));
        later = longest == 1 ? both(later, less(start, end)) : later;
        start = choose(later, offset_by(middle, 1), start);
        end = choose(later, end, middle);
    }
    return start;
}

/* The positions of the keys in their order. A key of 64 bits takes two sorts, its lower half first. */
static Expr positions_in_order(Rows keys, int bits, int64_t start, int64_t count)
{
    Expr positions = places_in_rows(keys.x.graph, keys.count, keys.length, 1), key = keys.x;
    if (bits <= 32)
        return payload_in(in_order(packed(key, bits, positions, keys.length), keys.count, keys.length, start, count));
    Expr low = cast(key, I32), numbers = positions;
    low = binary(XOR, low, whole(low, INT32_MIN));
    positions = payload_in(in_order(packed(low, 32, numbers, keys.length), keys.count, keys.length, 0, keys.length));
    Expr high = binary(SHIFT_RIGHT, rows_at(keys, positions, keys.length), whole(key, 32));
    positions = payload_in(in_order(packed(high, 32, positions, keys.length), keys.count, keys.length, 0, keys.length));
    return kept_of_rows(positions, keys.count, keys.length, 1, start, count);
}

/* The first `count` elements of a row lie in the `count` groups whose own first elements come first. */
static Expr positions_in_best_groups(Rows keys, int bits, int64_t group, int64_t count)
{
    Graph *graph = keys.x.graph;
    int64_t groups = ceil_divide(keys.length, group);
    Rows padded = {
        padded_rows(keys.x, keys.count, keys.length, 1, groups * group, whole(keys.x, INT64_MAX >> (64 - bits))),
        keys.count, groups * group};
    Frame by_group = frame_contiguous(graph, &(Shape){2, {keys.count * groups, group}});
    Expr best =
        positions_in_order((Rows){frame_reduce(&by_group, 2, MIN, padded.x), keys.count, groups}, bits, 0, count);
    best = sorted_words(best, keys.count, count, (BitRange){0, ceil_log2(groups)});
    Frame chosen = frame_contiguous(graph, &(Shape){2, {keys.count * count, group}});
    Map own = map_line(keys.count, padded.length, 0), along = map_line(groups, group, 0);
    map_append(&own, count, 0);
    map_append(&own, group, 1);
    best = frame_spread(&chosen, 2, best);
    Rows candidates = {{graph, graph_gather(graph, padded.x.id, &own, best.id, &along)}, keys.count, count * group};
    Expr found = positions_in_order(candidates, bits, 0, count);
    candidates.x = add(mul(best, known_integer(graph, I32, group)), frame_position(&chosen, 2, I32));
    return rows_at(candidates, found, count);
}

Ranked rows_in_order(Rows rows, bool descending, int64_t start, int64_t count)
{
    Graph *graph = rows.x.graph;
    DType dtype = type_of(rows.x);
    if (rows.length >= INT32_MAX)
        fail(graph->job, BZ_UNSUPPORTED, "a row that is put in order may have 2^31 - 2 elements at most");
    Expr positions = places_in_rows(graph, rows.count, rows.length, 1);
    if (!rows.count || !count || rows.length == 1)
        return (Ranked){rows.x, positions};
    Rows keys = {key_of(rows.x, descending), rows.count, rows.length};
    int64_t group = larger((int64_t)1 << (ceil_log2(rows.length / count) / 2), SMALLEST_GROUP);
    bool grouped = !start && count > 1 && rows.length > GROUPED_ROW && 4 * count * group <= rows.length;
    if (grouped || width_of(dtype) > 32) {
        positions = grouped ? positions_in_best_groups(keys, width_of(dtype), group, count)
                            : positions_in_order(keys, width_of(dtype), start, count);
        return (Ranked){rows_at(rows, positions, count), positions};
    }
    Expr payload = add(positions, positions);
    if (is_floating(dtype))
        payload = either(payload, cast(below(cast(bitcast(rows.x, integer_of_size(DTYPES[dtype].size)), I32), 0), I32));
    Words words =
        in_order(packed(keys.x, width_of(dtype), payload, 2 * rows.length), rows.count, rows.length, start, count);
    payload = payload_in(words);
    return (Ranked){element_of(key_in(words), cast(both(payload, whole(payload, 1)), BOOL), dtype, descending),
                    binary(SHIFT_RIGHT_UNSIGNED, payload, whole(payload, 1))};
}
