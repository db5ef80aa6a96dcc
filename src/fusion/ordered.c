/* Scans and sorts whose rows are too long for one block. */
#include <string.h>

#include "fusion/passes.h"

enum { DIGIT_BITS = 8, INVARIANT_ROW = 1 << 17, INVARIANT_CHUNK = 1 << 13 };

/* ---- A scan finds the total of each part, scans those, and starts each part from what lies before it. ---- */

static int64_t scan_chunk(const Fusion *fusion, const Map *kept, const Map *along)
{
    const Machine *machine = fusion->machine;
    Reduction scan = describe_reduction(fusion, kept, along);
    int64_t chunk = fusion->options.general                        ? 0
                    : !fusion->options.batch_invariant             ? fusion->costs->scan_chunk(machine, &scan)
                    : scan.length > scaled(machine, INVARIANT_ROW) ? scaled(machine, INVARIANT_CHUNK)
                                                                   : 0;
    return chunk > 1 && chunk < scan.length ? chunk : 0;
}

static void scan_in_parts(const Formula *join, const Expr *sources, const Map *kept, const Map *along, int64_t chunk,
                          Expr *results)
{
    NodeId from[MAX_FIELDS] = {0}, made[MAX_FIELDS];
    for (int field = 0; field < join->fields; field++)
        from[field] = sources[field].id;
    graph_scan(sources->graph, join, from, kept, along, chunk, made);
    for (int field = 0; field < join->fields; field++)
        results[field] = (Expr){sources->graph, made[field]};
}

/* A value of [rows, parts, width] or of [chunk], at each element of [rows, length, width]. */
static Expr at_elements(Expr x, bool by_part, const int64_t *sizes, int64_t chunk)
{
    int64_t parts = ceil_divide(sizes[1], chunk), width = sizes[2];
    Map whole = map_line(sizes[0], by_part ? parts * width : 0, 0), used = map_line(sizes[0], parts * chunk * width, 0);
    map_append(&whole, parts, by_part ? width : 0);
    map_append(&whole, chunk, !by_part);
    map_append(&whole, width, by_part);
    map_append(&used, sizes[1] * width, 1);
    return view(view(x, &whole), &used);
}

/* Of each part but the last, as [rows, parts - 1, width]. */
static Expr reduced_parts(Primitive primitive, Expr x, const int64_t *sizes, int64_t chunk)
{
    int64_t parts = ceil_divide(sizes[1], chunk) - 1, width = sizes[2];
    Map whole = map_line(sizes[0], sizes[1] * width, 0), kept = map_line(sizes[0] * parts, chunk * width, 0),
        along = map_line(chunk, width, 0);
    map_append(&whole, parts * chunk * width, 1);
    map_append(&kept, width, 1);
    return (Expr){x.graph, graph_reduce(x.graph, primitive, view(x, &whole).id, &kept, &along)};
}

void add_scan(const Fusion *fusion, const Formula *join, const Expr *sources, const int64_t *sizes, Expr *results)
{
    Graph *graph = sources->graph;
    int64_t rows = sizes[0], length = sizes[1], width = sizes[2];
    Map kept = map_line(rows, length * width, 0), along = map_line(length, width, 0);
    map_append(&kept, width, 1);
    int64_t chunk = scan_chunk(fusion, &kept, &along);
    scan_in_parts(join, sources, &kept, &along, chunk, results);
    if (!chunk)
        return;
    int64_t parts = ceil_divide(length, chunk), line[] = {1, length, 1};
    Expr place = places_in_rows(graph, 1, chunk, 1),
         part = at_elements(places_in_rows(graph, 1, parts, 1), true, line, chunk);
    Expr ends = equal(at_elements(place, false, line, chunk), known_integer(graph, type_of(place), chunk - 1));
    Expr totals[MAX_FIELDS] = {0}, before[MAX_FIELDS] = {0}, joined[MAX_FIELDS] = {0};
    for (int field = 0; field < join->fields; field++)
        totals[field] = join_primitive(join) != NONE
                            ? reduced_parts(join_primitive(join), *sources, sizes, chunk)
                            : scattered((Expr){graph, NONE}, choose(ends, part, number(part, -1)), results[field],
                                        (Scatter){rows, parts - 1, length, width, REPLACE, UNIQUE});
    add_scan(fusion, join, totals, (int64_t[]){rows, parts - 1, width}, before);
    Map later = map_line(rows, parts * width, width);
    map_append(&later, (parts - 1) * width, 1);
    for (int field = 0; field < join->fields; field++)
        before[field] =
            at_elements((Expr){graph, graph_overlay(graph, NONE, rows * parts * width, before[field].id, &later)}, true,
                        sizes, chunk);
    Expr own[MAX_FIELDS] = {0};
    memcpy(own, sources, (size_t)join->fields * sizeof *own);
    join_apply(join, before, own, joined);
    Expr starts =
        both(is_zero(at_elements(place, false, sizes, chunk)), above(places_in_rows(graph, rows, length, width), 0));
    for (int field = 0; field < join->fields; field++)
        joined[field] = choose(starts, joined[field], own[field]);
    scan_in_parts(join, joined, &kept, &along, chunk, results);
}

/* ---- A sort takes a digit at a time, the lowest first. It counts the digits in each tile; from the counts follows
 * where each tile's words go once the tile is in order. ---- */

static Expr digit_of(Expr words, BitRange bits)
{
    Expr shifted = binary(SHIFT_RIGHT_UNSIGNED, words, known_integer(words.graph, type_of(words), bits.low));
    return both(cast(shifted, I32), known_integer(words.graph, I32, (1 << (bits.high - bits.low)) - 1));
}

/* From the counts, which are [rows, tiles, digits]: how far a word with each digit moves from its place in its tile. */
static Expr distances(const Fusion *fusion, Expr counts, int64_t rows, int64_t tiles, int64_t digits)
{
    const Formula *sum = join_of_primitive(counts.graph, ADD, type_of(counts));
    Expr so_far = counts, lower = counts;
    add_scan(fusion, sum, &counts, (int64_t[]){rows, tiles, digits}, &so_far);
    Map last = map_line(rows, tiles * digits, (tiles - 1) * digits);
    map_append(&last, tiles, 0);
    map_append(&last, digits, 1);
    Expr elsewhere = sub(view(so_far, &last), counts);
    add_scan(fusion, sum, &elsewhere, (int64_t[]){rows * tiles, digits, 1}, &lower);
    return add(sub(so_far, counts), sub(lower, elsewhere));
}

/* What pads the last tile has the highest digit, and so lands past the row's end. */
static Expr sorted_by_digit(const Fusion *fusion, Expr words, int64_t rows, int64_t length, int64_t tile, BitRange bits)
{
    Graph *graph = words.graph;
    int64_t tiles = ceil_divide(length, tile), digits = 1 << (bits.high - bits.low);
    Expr padded = padded_rows(words, rows, length, 1, tiles * tile, number(words, -1)), none = {graph, NONE};
    Expr counts = scattered(none, digit_of(padded, bits), literal_integer(graph, I32, 1),
                            (Scatter){rows * tiles, digits, tile, 1, ADD, BINNED});
    Expr moves = distances(fusion, cast(counts, counting_type(tiles * tile)), rows, tiles, digits);
    Expr sorted = sorted_words(padded, rows * tiles, tile, bits);
    Map own = map_line(rows * tiles, digits, 0), along = map_line(digits, 1, 0);
    map_append(&own, tile, 0);
    Expr move = {graph, graph_gather(graph, moves.id, &own, digit_of(sorted, bits).id, &along)};
    return scattered(none, add(move, cast(places_in_rows(graph, rows * tiles, tile, 1), type_of(move))), sorted,
                     (Scatter){rows, length, tiles * tile, 1, REPLACE, UNIQUE});
}

Expr add_sort(const Fusion *fusion, Expr words, int64_t rows, int64_t length, BitRange bits)
{
    const Machine *machine = fusion->machine;
    if (length <= scaled(machine, fusion->costs->sorted_row) || graph_node(words.graph, words.id)->count == 1)
        return sorted_words(words, rows, length, bits);
    int64_t tile = larger(scaled(machine, fusion->costs->sorted_tile), 4);
    tile /= rows * length < tile * machine->processors ? 2 : 1;
    for (int64_t passes = ceil_divide(bits.high - bits.low, DIGIT_BITS); passes; passes--) {
        BitRange digit = {bits.low, bits.low + (int32_t)ceil_divide(bits.high - bits.low, passes)};
        words = sorted_by_digit(fusion, words, rows, length, tile, digit);
        bits.low = digit.high;
    }
    return words;
}
