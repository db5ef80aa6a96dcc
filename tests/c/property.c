/* property FIRST COUNT [DEVICE...]: draws programs, shapes, strides and schedules from these seeds, and checks that
 * each device (cpu, cuda) agrees with the interpreter.
 *
 * Values are small whole numbers, so every order of summation gives the same bits. Only a last op may be inexact. */
#include <math.h>
#include <stdarg.h>

#include "check.h"

enum { MAX_VALUES = 256, MAX_INPUTS = 3, MAX_RANK = 4, MAX_RESULTS = 3, MAX_ELEMENTS = 150000, TEXT_BYTES = 1 << 16 };

typedef struct Value {
    int name, rank;
    bz_dtype dtype;
    int64_t sizes[BZ_MAX_RANK];
} Value;

typedef struct Input {
    int64_t sizes[MAX_RANK], strides[MAX_RANK];
    size_t bytes;
    char *contents;
} Input;

static struct {
    uint64_t random;
    char body[TEXT_BYTES];
    int names, value_count, input_count, result_count, results[MAX_RESULTS];
    bool inexact;       /* the last result */
    bool probabilities; /* in which nothing cancels, so that a small one has all its digits */
    Value values[MAX_VALUES];
    Input inputs[MAX_INPUTS];
    bz_argument arguments[MAX_INPUTS];
    bz_call call;
} drawn;

static int below(int64_t limit)
{
    drawn.random = drawn.random * 6364136223846793005U + 1442695040888963407U;
    return (int)((drawn.random >> 33) % (uint64_t)(limit > 0 ? limit : 1));
}

#define ONE_OF(type, ...) ((type[]){__VA_ARGS__}[below(COUNT(((type[]){__VA_ARGS__})))])

/* ---- Programs, as text ---- */

__attribute__((format(printf, 2, 3))) static int add(const char *type, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *end = drawn.body + strlen(drawn.body);
    end += sprintf(end, "  %%%d : %s = ", drawn.names, type);
    end += vsprintf(end, format, arguments);
    va_end(arguments);
    end[0] = '\n';
    end[1] = 0;
    return drawn.names++;
}

static int integer(int64_t value)
{
    return add("int", "prim::Constant[value=%lld]()", (long long)value);
}

static int integers(int64_t first, int64_t second)
{
    return add("int[]", "prim::Constant[value=[%lld, %lld]]()", (long long)first, (long long)second);
}

static int truth(bool value)
{
    return add("bool", "prim::Constant[value=%d]()", value);
}

static int string(const char *contents)
{
    return add("str", "prim::Constant[value=\"%s\"]()", contents);
}

/* Operands end at -1. */
static int op_of(const char *name, const int *operands)
{
    char list[256] = "";
    for (int i = 0; operands[i] >= 0; i++)
        sprintf(list + strlen(list), "%s%%%d", i ? ", " : "", operands[i]);
    return add("Any", "%s%s(%s)", strchr(name, ':') ? "" : "aten::", name, list);
}

#define OP(name, ...) op_of(name, (int[]){__VA_ARGS__, -1})

static const char *program_text(const int *results, int count)
{
    static char text[TEXT_BYTES + 256];
    char *end = stpcpy(text, "graph(");
    for (int i = 0; i < drawn.input_count; i++)
        end += sprintf(end, "%s%%%d : Tensor", i ? ", " : "", i);
    end += sprintf(end, "):\n%s  return (", drawn.body);
    for (int i = 0; i < count; i++)
        end += sprintf(end, "%s%%%d", i ? ", " : "", results[i]);
    sprintf(end, ")\n");
    return text;
}

/* Keeps what was added since `mark`, if the program still binds. */
static bool keep(int name, size_t mark)
{
    bz_executable *executable = compile_text(program_text(&name, 1), NULL);
    CHECK(executable);
    bz_results *results;
    bool binds = !bz_infer(executable, &drawn.call, &results, &error);
    Value value = {name};
    int64_t count = 1;
    for (; binds && value.rank < results->items[0].value.as.tensor.rank; value.rank++)
        count *= value.sizes[value.rank] = results->items[0].value.as.tensor.sizes[value.rank];
    value.dtype = binds ? results->items[0].value.as.tensor.dtype : 0;
    binds = binds && count <= MAX_ELEMENTS && value.rank <= MAX_RANK + 1;
    if (binds)
        drawn.values[drawn.value_count++] = value;
    else
        drawn.body[mark] = 0;
    bz_results_free(results);
    bz_executable_free(executable);
    return binds;
}

static const Value *any_value(void)
{
    return &drawn.values[below(2) ? drawn.value_count - 1 : below(drawn.value_count)];
}

static int bounded(int value)
{
    return OP("remainder", value, integer(13));
}

static int pointwise_op(const Value *x)
{
    int y = any_value()->name;
    switch (below(9)) {
    case 0:
        return bounded(OP("mul", x->name, y));
    case 1:
        return OP("where", OP("lt", x->name, y), x->name, OP("neg", y));
    case 2:
        return OP("to", OP("abs", x->name), integer(ONE_OF(int, 2, 3, 4, 5, 6, 7, 11, 15)));
    case 3:
        return OP("dropout", x->name, add("float", "prim::Constant[value=0.5]()"));
    case 4:
        return OP("mul", y, OP("lt", OP("rand_like", x->name), add("float", "prim::Constant[value=0.75]()")));
    case 5:
        return OP(ONE_OF(const char *, "add_", "copy_", "sub_"), x->name, y);
    default:
        return OP(ONE_OF(const char *, "add", "sub", "maximum"), x->name, y);
    }
}

static int movement_op(const Value *x)
{
    int axis = below(x->rank), dim = integer(axis);
    int64_t size = x->rank ? x->sizes[axis] : 1;
    switch (below(11)) {
    case 0:
        return OP("slice", x->name, dim, integer(below(3)), integer(size - below(3)), integer(ONE_OF(int, 1, 1, 2, 3)));
    case 1:
        return OP("flip", x->name, dim);
    case 2:
        return OP("roll", x->name, integer(below(9)), dim);
    case 3:
        return OP(ONE_OF(const char *, "cat", "stack"), OP("prim::ListConstruct", x->name, any_value()->name), dim);
    case 4:
        if (below(2))
            return OP("pad", x->name, integers(below(5) - 1, below(9)));
        return OP("pad", x->name, integers(below(4), below(4)),
                  string(ONE_OF(const char *, "reflect", "replicate", "circular")));
    case 5:
        return OP("reshape", x->name, below(2) ? integers(size, -1) : integers(-1, size));
    case 6:
        return OP("select", x->name, dim, integer(below(size)));
    case 7:
        return OP("index_select", x->name, dim,
                  OP("remainder", OP("mul", OP("arange", integer(below(2) ? size : 5)), integer(7)), integer(size)));
    case 8:
        return OP("contiguous", x->name);
    default:
        return OP("transpose", x->name, dim, integer(-1));
    }
}

static int reduction_op(const Value *x)
{
    int dims = below(4) ? integer(below(2) ? -1 : below(x->rank)) : integers(0, 1 + below(x->rank - 1)),
        kept = truth(below(3));
    int reduced = below(6)
                      ? OP(ONE_OF(const char *, "sum", "sum", "amax", "amin", "argmax", "any"), x->name, dims, kept)
                      : OP("sum", x->name);
    reduced = OP("remainder", OP("clamp", OP("to", reduced, integer(6)), integer(-9999), integer(9999)), integer(13));
    return below(2) ? OP("sub", x->name, reduced) : reduced;
}

/* Totals of many pieces of different sizes, which can share launches. */
static int crowd_op(const Value *x)
{
    int flat = OP("reshape", x->name, integer(-1)),
        total = OP("sum", OP("slice", flat, integer(0), integer(0), integer(1)));
    const char *name = ONE_OF(const char *, "sum", "argmax");
    for (int i = 0; i < 6; i++) {
        int piece = OP("slice", flat, integer(0), integer(ONE_OF(int, 0, 0, 8, 16, 3)),
                       integer(ONE_OF(int, 90, 1000, 4099, 70000) + below(50)));
        total = OP("add", total, bounded(OP(name, bounded(OP("to", piece, integer(6))))));
    }
    return OP("to", total, integer(6));
}

/* Rows that are reduced, and then read in another order or two elements at a time. */
static int reread_op(const Value *x)
{
    int last = integer(-1), rows = OP("sub", x->name, OP("amax", x->name, last, truth(true)));
    if (below(2))
        return OP("contiguous", OP("transpose", OP("roll", rows, integer(below(5)), integer(0)), integer(0),
                                   integer(below(x->rank - 1))));
    int end = integer(INT32_MAX), two = integer(2);
    return OP("sub", OP("slice", rows, last, integer(0), end, two), OP("slice", rows, last, integer(1), end, two));
}

static int item(int sequence, int index)
{
    return OP("__getitem__", sequence, integer(index));
}

/* Sums stay exact in any order, and so do products of signs. */
static int scan_op(const Value *x)
{
    int dim = integer(below(2) ? -1 : below(x->rank)), small = OP("clamp", x->name, integer(-9), integer(9));
    if (!below(4))
        return item(OP(ONE_OF(const char *, "cummax", "cummin"), x->name, dim), below(2));
    if (!below(4))
        return OP("cumprod", OP("sub", OP("mul", OP("lt", x->name, integer(1)), integer(2)), integer(1)), dim);
    return bounded(OP("cumsum", OP("to", small, integer(ONE_OF(int, 3, 6, 7))), dim));
}

static int order_op(const Value *x)
{
    int axis = below(2) ? x->rank - 1 : below(x->rank), dim = integer(axis);
    int64_t size = x->rank ? x->sizes[axis] : 1;
    switch (below(6)) {
    case 0:
        return item(OP("topk", x->name, integer(below(2) ? below(size) : ONE_OF(int, 1, 3, 20)), dim, truth(below(2))),
                    below(2));
    case 1:
        return item(OP("median", x->name, dim), below(2));
    case 2:
        return OP("bucketize", x->name, OP("arange", integer(-3), integer(below(40))));
    default:
        return item(OP("sort", x->name, dim, truth(below(2))), below(2));
    }
}

/* Into the value itself, or into new places. The indices are spread, skewed or all alike. */
static int scatter_op(const Value *x)
{
    int axis = below(x->rank), dim = integer(axis),
        values = OP("to", OP("clamp", x->name, integer(-9), integer(9)), integer(ONE_OF(int, 3, 4, 6, 7)));
    int64_t count = x->rank ? x->sizes[axis] : 1, places = below(2) ? count : ONE_OF(int64_t, 1, 5, 64, 300, 9 * count);
    int numbers = OP("arange", integer(count)), base = values;
    int index =
        OP("remainder",
           below(2) ? OP("mul", numbers, numbers) : OP("floor_divide", numbers, integer(ONE_OF(int, 1, 3, 1000))),
           integer(places));
    if (places != count || below(2))
        base = OP(ONE_OF(const char *, "clone", "zeros_like"),
                  OP("index_select", values, dim, OP("remainder", OP("arange", integer(places)), integer(count))));
    int own = OP("remainder", index, integer(count)),
        everywhere = OP("remainder", OP("to", values, integer(4)), integer(places));
    const char *reduce = ONE_OF(const char *, "sum", "amax", "amin");
    switch (below(8)) {
    case 0:
        return bounded(OP("scatter_reduce", base, dim, everywhere, below(2) ? values : OP("ones_like", values),
                          string(reduce), truth(below(2))));
    case 1:
        return OP("scatter", base, dim, everywhere, values);
    case 2:
        return OP("index_copy", base, dim, index, values);
    case 3:
        return OP("index_copy_", x->name, dim, OP("slice", own, integer(0), integer(0), integer(count / 5)),
                  OP("neg", OP("slice", x->name, dim, integer(0), integer(count / 5))));
    case 4:
        return OP("index_reduce_", x->name, dim, own, OP("neg", x->name), string("amax"), truth(below(2)));
    case 5:
        return OP("index_fill", base, dim, index, integer(7));
    default:
        return bounded(OP("index_add", base, dim, index, values));
    }
}

static int window_op(const Value *x)
{
    int kernel = integers(1 + below(3), ONE_OF(int, 2, 3, 30)), stride = integers(1 + below(2), 1 + below(3)),
        padding = integers(0, below(2));
    int images = OP("to", x->rank == 2 ? OP("unsqueeze", x->name, integer(0)) : x->name, integer(6)), one = integer(1),
        no = truth(false);
    int both = OP("max_pool2d_with_indices", images, kernel, stride, padding);
    switch (below(4)) {
    case 0:
        return item(both, below(2));
    case 1:
        return OP("max_pool2d_with_indices_backward", item(both, 0), images, kernel, stride, padding, one, no,
                  item(both, 1));
    case 2:
        return bounded(OP("avg_pool2d_backward", item(both, 0), images, kernel, stride, padding, no, no, one));
    default:
        return item(OP("adaptive_max_pool2d", images, integers(1 + below(4), 1 + below(9))), below(2));
    }
}

static int inexact_op(const Value *x)
{
    int real = OP("to", x->name, integer(ONE_OF(int, 6, 6, 7, 15))), dim = integer(below(2) ? -1 : below(x->rank));
    if (!below(3)) { /* so that it is normalised along any axis */
        int64_t size = x->rank ? x->sizes[below(x->rank)] : 1;
        return OP("layer_norm", OP("transpose", real, dim, integer(-1)),
                  add("int[]", "prim::Constant[value=[%lld]]()", (long long)size));
    }
    const char *name = ONE_OF(const char *, "softmax", "log_softmax", "var", "logsumexp", "mean");
    drawn.probabilities = !strcmp(name, "softmax");
    return OP(name, real, dim);
}

/* ---- Inputs ---- */

static bz_tensor converted(bz_tensor tensor, bz_dtype dtype)
{
    bz_program *program = bz_program_create();
    bz_value operands[] = {bz_input_tensor(program, NULL, 0, BZ_UNKNOWN, NULL),
                           bz_input_tensor(program, NULL, 0, BZ_UNKNOWN, NULL)};
    bz_op(program, "copy_", 2, operands);
    size_t count = 1;
    for (int i = 0; i < tensor.rank; i++)
        count *= (size_t)tensor.sizes[i];
    void *data = calloc(1, count * bz_dtype_size(dtype) + 1);
    bz_tensor result = {data, {BZ_CPU, 0}, tensor.rank, dtype, tensor.sizes};
    bz_argument both[] = {{BZ_TENSOR, .as.tensor = result}, {BZ_TENSOR, .as.tensor = tensor}};
    bz_executable *executable = bz_compile(program, "interpret", &error);
    CHECK(executable && !bz_run(executable, &(bz_call){both, 2}, NULL, &error));
    bz_executable_free(executable);
    bz_program_free(program);
    return result;
}

static void draw_input(int index, int rank, const int64_t *sizes)
{
    Input *input = &drawn.inputs[index];
    bz_dtype dtype = ONE_OF(bz_dtype, BZ_FLOAT32, BZ_FLOAT32, BZ_FLOAT32, BZ_BFLOAT16, BZ_BFLOAT16, BZ_FLOAT16,
                            BZ_FLOAT64, BZ_INT32, BZ_INT64, BZ_INT16);
    bool plain = below(2), empty = false;
    int64_t span = 1, first = plain ? 0 : below(4), end = first + 1, turn = plain ? 0 : below(rank);
    for (int i = rank - 1; i >= 0; i--) {
        int axis = (int)((i + turn) % rank);
        input->sizes[axis] = index && !below(4) ? 1 : sizes[axis];
        input->strides[axis] = span * (plain ? 1 : ONE_OF(int, 1, 1, 1, 1, 1, 2, 0, -1));
        int64_t reach = input->sizes[axis] ? (input->sizes[axis] - 1) * llabs(input->strides[axis]) : 0;
        first += input->strides[axis] < 0 ? reach : 0;
        end += reach;
        span += reach + (plain || below(4) ? 0 : below(9));
        empty = empty || !input->sizes[axis];
    }
    double *numbers = malloc((size_t)end * sizeof *numbers);
    for (int64_t i = 0; i < end; i++)
        numbers[i] = below(9) - 4;
    input->contents = converted(tensor_argument(numbers, BZ_FLOAT64, 1, &end).as.tensor, dtype).data;
    input->bytes = (size_t)end * bz_dtype_size(dtype);
    free(numbers);
    drawn.arguments[index] = (bz_argument){BZ_TENSOR, .as.tensor = {NULL,
                                                                    {BZ_CPU, 0},
                                                                    rank,
                                                                    dtype,
                                                                    input->sizes,
                                                                    input->strides,
                                                                    empty ? 0 : (size_t)first * bz_dtype_size(dtype)}};
}

static void draw_program(uint64_t seed)
{
    memset(&drawn, 0, sizeof drawn);
    drawn.random = seed * 0x9e3779b97f4a7c15U;
    int rank = ONE_OF(int, 0, 1, 1, 2, 2, 2, 2, 2, 2, 3, 3, 3, 4);
    int64_t sizes[MAX_RANK] = {0}, count;
    do {
        count = 1;
        for (int i = 0; i < rank; i++) {
            sizes[i] = ONE_OF(int, 1, 2, 3, 4, 5, 7, 8, 13, 16, 24, 31, 32, 64, 67, 96, 128, 257, 512, 1021, 2048, 4099,
                              24000, 70001);
            count *= count > MAX_ELEMENTS ? 1 : sizes[i];
            sizes[i] *= below(60) > 0;
        }
    } while (count > MAX_ELEMENTS);
    drawn.names = drawn.input_count = 1 + below(MAX_INPUTS);
    static const uint64_t key[] = {42, 8};
    drawn.call = (bz_call){drawn.arguments, (size_t)drawn.input_count,
                           .random = {.key = key, .torch_threads = ONE_OF(int, 0, 0, 512, 270336)}};
    for (int i = 0; i < drawn.input_count; i++)
        draw_input(i, rank, sizes);
    for (int i = 0; i < drawn.input_count; i++)
        CHECK(keep(i, 0));
    for (int wanted = drawn.value_count + 1 + below(6), tries = 0; drawn.value_count < wanted && tries < 60; tries++) {
        size_t mark = strlen(drawn.body);
        int kind = below(32);
        keep((kind < 8    ? pointwise_op
              : kind < 14 ? movement_op
              : kind < 20 ? reduction_op
              : kind < 21 ? crowd_op
              : kind < 22 ? reread_op
              : kind < 25 ? scan_op
              : kind < 27 ? order_op
              : kind < 30 ? scatter_op
                          : window_op)(any_value()),
             mark);
    }
    for (int extra = below(2); drawn.result_count <= extra; drawn.result_count++)
        drawn.results[drawn.result_count] =
            drawn.values[drawn.result_count ? below(drawn.value_count) : drawn.value_count - 1].name;
    size_t mark = strlen(drawn.body);
    drawn.inexact = !below(3) && keep(inexact_op(any_value()), mark);
    if (drawn.inexact)
        drawn.results[drawn.result_count++] = drawn.values[drawn.value_count - 1].name;
}

/* ---- Schedules ---- */

static void draw_directions(char *text)
{
    static const char *const axes[] = {"outer", "inner", "part"}, *const bindings[] = {"serial",  "thread", "unroll",
                                                                                       "block",   "thread", "serial",
                                                                                       "cluster", "vector"};
    const char *family = ONE_OF(const char *, "pointwise", "tile", "row", "column", "row_and_column");
    if (!below(4)) {
        text += sprintf(text, "%s",
                        below(2) ? ONE_OF(const char *, "cut", "inline", "stage", "compute_at 0", "compute_at 1",
                                          "tile 8 4", "tile 32 16; stage")
                                 : family);
    } else if (below(3)) {
        text += sprintf(text, "%s%s%s%s: ", family, below(2) ? " phased" : "", below(2) ? " staged" : "",
                        below(2) ? "" : ONE_OF(const char *, " prefetched", " requested", " tiled", " reversed"));
        if (*family != 'p')
            text += sprintf(text, "%souter %s, ", below(2) ? "part block, " : "", below(2) ? "block" : "serial");
        text += sprintf(text, "inner %s", below(2) ? "block" : "serial");
        for (int loops = below(5); loops >= 0; loops--) {
            text += sprintf(text, ", %s", axes[*family == 'p' ? 1 : below(8) ? below(2) : 2]);
            text += sprintf(text, " %s", !loops && below(4) ? "vector" : bindings[below(7)]);
            text += sprintf(text, " %d", ONE_OF(int, 2, 2, 3, 4, 4, 8, 16, 64));
        }
    }
    for (int edits = below(3); edits; edits--) {
        int kind = below(4), loop = below(4);
        if (kind < 2)
            text += sprintf(text, kind ? "; merge %d" : "; split %d 2", loop);
        else if (kind == 2)
            text += sprintf(text, "; bind %d %s", loop, bindings[below(COUNT(bindings))]);
        else
            text += sprintf(text, "; reorder %s",
                            ONE_OF(const char *, "1 0 2", "2 1 0", "0 2 1 3", "3 1 2 0", "0 3 2 1 4"));
    }
}

/* Adds directions that change the plan, if it finds any that are legal. */
static void draw_schedule(bz_call call)
{
    char *before = NULL;
    for (int tries = 0, found = 0; tries < 150 && found < 2; tries++) {
        size_t mark = strlen(drawn.body);
        char directions[1024] = "";
        if (tries)
            draw_directions(directions);
        add("NoneType", "braze::schedule[value=\"%s\"](%%%d)", directions,
            below(2) ? drawn.results[below(drawn.result_count)] : any_value()->name);
        bz_executable *executable = compile_text(program_text(drawn.results, drawn.result_count), NULL);
        char *plan = bz_describe(executable, &call, BZ_EXPLAIN_JSON, &error);
        CHECK(plan || (tries && (strstr(error.message, "is refused") || strstr(error.message, "shared memory"))));
        if (plan && before && strcmp(plan, before) != 0)
            found++;
        else
            drawn.body[mark] = 0;
        bz_free(plan ? before : NULL);
        before = plan ? plan : before;
        bz_executable_free(executable);
    }
    bz_free(before);
}

/* ---- Comparing ---- */

/* The results as float64, then the bytes of the inputs. */
typedef struct Outcome {
    double *values[MAX_RESULTS];
    size_t counts[MAX_RESULTS];
    bz_dtype last;
    char *inputs[MAX_INPUTS];
} Outcome;

static void *fetch(bz_device device, const void *from, size_t bytes)
{
    void *copy = malloc(bytes + 1);
    CHECK(!bz_copy(device, NULL, copy, from, bytes, &error) && !bz_synchronize(device, NULL, &error));
    return copy;
}

static void read_result(Outcome *outcome, int index, bz_tensor tensor)
{
    int64_t end = 1;
    outcome->counts[index] = 1;
    for (int i = 0; i < tensor.rank; i++) {
        outcome->counts[index] *= (size_t)tensor.sizes[i];
        end += tensor.strides[i] > 0 ? (tensor.sizes[i] - 1) * tensor.strides[i] : 0;
    }
    tensor.data = fetch(tensor.device, tensor.data,
                        outcome->counts[index] ? tensor.byte_offset + (size_t)end * bz_dtype_size(tensor.dtype) : 0);
    tensor.device.type = BZ_CPU;
    outcome->values[index] = converted(tensor, BZ_FLOAT64).data;
    outcome->last = tensor.dtype;
    free(tensor.data);
}

static Outcome run(bz_device device, const char *options, bool scheduled)
{
    Outcome outcome = {0};
    bz_argument arguments[MAX_INPUTS];
    bz_call call = drawn.call;
    call.inputs = arguments;
    for (int i = 0; i < drawn.input_count; i++) {
        arguments[i] = drawn.arguments[i];
        bz_tensor *tensor = &arguments[i].as.tensor;
        tensor->device = device;
        CHECK((tensor->data = bz_allocate(device, NULL, drawn.inputs[i].bytes, &error)));
        CHECK(!bz_copy(device, NULL, tensor->data, drawn.inputs[i].contents, drawn.inputs[i].bytes, &error));
    }
    if (scheduled)
        draw_schedule(call);
    bz_executable *executable = compile_text(program_text(drawn.results, drawn.result_count), options);
    char *plan = getenv("PROPERTY_VERBOSE")
                     ? bz_describe(executable, &call, *getenv("PROPERTY_VERBOSE") == 's' ? BZ_SOURCE : BZ_EXPLAIN, NULL)
                     : NULL;
    if (plan)
        fprintf(stderr, "%s%s", program_text(drawn.results, drawn.result_count), plan);
    bz_free(plan);
    bz_results *results;
    CHECK(!bz_run(executable, &call, &results, &error) && !results->warning);
    for (int i = 0; i < drawn.result_count; i++)
        read_result(&outcome, i, results->items[i].value.as.tensor);
    for (int i = 0; i < drawn.input_count; i++) {
        outcome.inputs[i] = fetch(device, arguments[i].as.tensor.data, drawn.inputs[i].bytes);
        bz_release(device, NULL, arguments[i].as.tensor.data);
    }
    CHECK(!bz_check(executable, &error));
    bz_results_free(results);
    bz_executable_free(executable);
    return outcome;
}

static bool inputs_agree(const Outcome *got, const Outcome *expected, int index)
{
    bz_dtype dtype = drawn.arguments[index].as.tensor.dtype;
    int64_t count = (int64_t)(drawn.inputs[index].bytes / bz_dtype_size(dtype)), same = 0;
    double *ours = converted(tensor_argument(got->inputs[index], dtype, 1, &count).as.tensor, BZ_FLOAT64).data;
    double *theirs = converted(tensor_argument(expected->inputs[index], dtype, 1, &count).as.tensor, BZ_FLOAT64).data;
    while (same < count && ours[same] == theirs[same])
        same++;
    if (same < count)
        fprintf(stderr, "input %d has %g at %lld, not %g\n", index, ours[same], (long long)same, theirs[same]);
    free(ours);
    free(theirs);
    return same == count;
}

static bool agree(const Outcome *got, const Outcome *expected)
{
    for (int i = 0; i < drawn.result_count; i++) {
        double tolerance = !drawn.inexact || i < drawn.result_count - 1 ? 0
                           : got->last == BZ_BFLOAT16                   ? 0x1p-7
                           : got->last == BZ_FLOAT32                    ? 1e-5
                                                                        : 1e-12;
        for (size_t k = 0; k < expected->counts[i]; k++) {
            double ours = got->values[i][k], theirs = expected->values[i][k];
            if (ours != theirs && !(isnan(ours) && isnan(theirs)) &&
                !(fabs(ours - theirs) <=
                  tolerance * (fabs(theirs) + (drawn.probabilities && theirs < 0.01 ? 1e-9 : 0.5)))) {
                fprintf(stderr, "result %d has %.9g at %zu, not %.9g\n", i, ours, k, theirs);
                return false;
            }
        }
    }
    for (int i = 0; i < drawn.input_count; i++)
        if (!inputs_agree(got, expected, i))
            return false;
    return true;
}

static void discard(Outcome *outcome)
{
    for (int i = 0; i < MAX_RESULTS; i++)
        free(outcome->values[i]);
    for (int i = 0; i < MAX_INPUTS; i++)
        free(outcome->inputs[i]);
}

int main(int count, char **words)
{
    CHECK(count > 3);
    int failures = 0;
    for (uint64_t first = strtoull(words[1], NULL, 10), seed = first; seed < first + strtoull(words[2], NULL, 10);
         seed++) {
        fprintf(stderr, "seed %llu\r", (unsigned long long)seed);
        draw_program(seed);
        Outcome expected = run((bz_device){BZ_CPU, 0}, "interpret", false);
        size_t mark = strlen(drawn.body);
        uint64_t random = drawn.random;
        for (int i = 3; i < count; i++) {
            drawn.random = random;
            drawn.body[mark] = 0;
            bool scheduled = below(2);
            Outcome got =
                run((bz_device){strcmp(words[i], "cuda") != 0 ? BZ_CPU : BZ_CUDA, 0},
                    scheduled || below(4) ? NULL : ONE_OF(const char *, "unfused", "batch_invariant"), scheduled);
            if (!agree(&got, &expected)) {
                fprintf(stderr, "seed %llu fails on %s; set PROPERTY_VERBOSE to see it\n", (unsigned long long)seed,
                        words[i]);
                failures++;
            }
            discard(&got);
        }
        discard(&expected);
        for (int i = 0; i < drawn.input_count; i++)
            free(drawn.inputs[i].contents);
    }
    return failures > 0;
}
