#include "kernel/print.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { LONGEST_NAME = 24, LONG_FUNCTION = 10 /* instructions */ };

typedef struct Printer {
    Job *job;
    const Kernel *kernel;
    Library *library;
    const Dialect *dialect;
    bool arrays; /* lanes are arrays, and not the types of a vector unit */
    Text text;
    int indent;
    int *run;      /* by value: the number of the lane loop that computes it; 0 for none */
    bool *escapes; /* by value: it is used outside that loop, and so kept in an array */
    bool calls;    /* long functions are called, not inlined */
} Printer;

/* In a pattern $0 to $4 are the operands; $T and $U the result's type and its unsigned twin; $V the first operand's
 * unsigned type and $W its highest bit; $D a dtype and $E an element in memory; $N the lanes, and $L a thread's lane;
 * $P a primitive, and $S a sort's threads and their words. */
static const struct {
    const char *pattern;
    bool by_lane; /* a thread runs it once for each lane */
} SPELLINGS[OPCODE_COUNT] = {
    [OP_SCRATCH] = {"($T)(scratch + $0)"},
    [OP_PRIMITIVE] = {NULL, true},
    [OP_SPLAT] = {"$0", true},
    [OP_DECODE] = {"decode_$D($0)", true},
    [OP_ENCODE] = {"encode_$D($0)", true},
    [OP_ROUND] = {"round_$D($0)", true},
    [OP_QUOTIENT] = {"quotient_$T($0, $1, $2)", true},
    [OP_DIVIDE] = {"divide_lanes($0, $1, $2)"},
    [OP_THREAD] = {"thread_index()"},
    [OP_WAIT] = {"wait_for_earlier_kernels()"},
    [OP_VARIABLE] = {"$0"},
    [OP_ASSIGN] = {"$0 = $1", true},
    [OP_READ] = {"$0"},
    [OP_LOAD] = {"load($N, $0, $1)"},
    [OP_LOAD_PART] = {"load_part($N, $0, $1, $3)"},
    [OP_LOAD_SHIFTED] = {"load_shifted($N, $0, $1, $3)"},
    [OP_LOAD_ANYWHERE] = {"load_anywhere($N, $0, $1, $3, $4)"},
    [OP_LOAD_ONE] = {"load_one($T, $0, $1)"},
    [OP_GATHER] = {"gather($T, $0, $1)", true},
    [OP_LOAD_REMOTE] = {"($T)load_remote($0 + $1, $2)", true},
    [OP_PREFETCH] = {"prefetch($0 + $1)"},
    [OP_UNPACK] = {"unpack($T, $0$L)", true},
    [OP_UNPACK_SIGNED] = {"unpack_signed($0)", true},
    [OP_UNPACK_FLOAT] = {"unpack_float($0, $1, $2, $3, $4$L)", true},
    [OP_PACK] = {"pack($E, $0)"},
    [OP_PACK_FLOATS] = {"pack_$D($0)"},
    [OP_PACKED_FIELD] = {"packed_field_$D($0, $1, $2, $3, $4)"},
    [OP_PACKED_FMA] = {"packed_fma_$D($0, $1, $2)"},
    [OP_PACKED_MIN] = {"packed_extreme_$D(false, $0, $1)"},
    [OP_PACKED_MAX] = {"packed_extreme_$D(true, $0, $1)"},
    [OP_STORE] = {"store($0, $1, $2, $3)"},
    [OP_STORE_PART] = {"store_part($0, $1, $2, $3, $4)"},
    [OP_STREAM] = {"stream($0, $1, $2, $3, $4)"},
    [OP_STORE_ONE] = {"store_one($0, $1, $2, $3)"},
    [OP_SCATTER] = {"scatter($0, $1, $2, $3, $4$L)", true},
    [OP_SCATTER_IF] = {"scatter_if($0, $1, $2, $3)", true},
    [OP_ATOMIC] = {"atomic_$P($0, $1, $2, $3)", true},
    [OP_SORT] = {"sort_words($S, $0 + $1, $2, $3, $4)"},
    [OP_LOOK_UP] = {"look_up($0, $1, $2)"},
    [OP_MASK] = {"mask($0, $1, $2, $3)"},
    [OP_DOT] = {"dot_lanes($0, $1, $2)"},
    [OP_MATRIX] = {"matrix_$D($0, $1, $2, $3)"},
    [OP_EXCHANGE] = {"exchange($0, $1)", true},
    [OP_BARRIER] = {"barrier()"},
    [OP_CLUSTER_ARRIVE] = {"cluster_arrive()"},
    [OP_CLUSTER_WAIT] = {"cluster_wait()"},
    [OP_TRANSPOSE] = {"transpose($0, $1, $2, $3)"},
    [OP_PHILOX] = {"philox_lanes($N, $0, $1 + $2, $3, $4)"},
    [OP_PHILOX_WORD] = {"philox_word($0, $1, $2, $3, $4)", true},
    [OP_FAULT] = {"report($0, $1, $2, $3)", true},
};

/* For floats, for the other data, and for INDEX and FLAG. With no pattern, a primitive is a math function. */
static const char *const PRIMITIVE_SPELLINGS[PRIMITIVE_COUNT][3] = {
    [ADD] = {"$0 + $1", "($T)(($U)$0 + ($U)$1)", "$0 + $1"},
    [SUB] = {"$0 - $1", "($T)(($U)$0 - ($U)$1)", "$0 - $1"},
    [MUL] = {"$0 * $1", "($T)(($U)$0 * ($U)$1)", "$0 * $1"},
    [DIV] = {"$0 / $1", "integer_quotient($T, $U, $0, $1)", "(index)((uindex)$0 / $1)"},
    [MOD] = {NULL, "integer_remainder($T, $0, $1)", "(index)((uindex)$0 % $1)"},
    [NEG] = {"-$0", "($T)-($U)$0"},
    [ABS] = {NULL, "choose($0 < 0, ($T)-($U)$0, $0)"},
    [MIN] = {NULL, "choose($1 < $0, $1, $0)", "$1 < $0 ? $1 : $0"},
    [MAX] = {NULL, "choose($1 > $0, $1, $0)", "$1 > $0 ? $1 : $0"},
    [AND] = {NULL, "$0 & $1", "$0 & $1"},
    [OR] = {NULL, "$0 | $1", "$0 | $1"},
    [XOR] = {NULL, "$0 ^ $1", "$0 ^ $1"},
    [NOT] = {NULL, "~$0"},
    [SHIFT_LEFT] = {NULL, "($T)(($U)$0 << ($1 & $W))"},
    [SHIFT_RIGHT] = {NULL, "$0 >> ($1 & $W)", "$0 >> $1"},
    [SHIFT_RIGHT_UNSIGNED] = {NULL, "($T)(($U)$0 >> ($1 & $W))"},
    [EQUAL] = {"$0 == $1", "$0 == $1", "$0 == $1"},
    [NOT_EQUAL] = {"$0 != $1", "$0 != $1"},
    [LESS] = {"$0 < $1", "$0 < $1", "$0 < $1"},
    [LESS_EQUAL] = {"$0 <= $1", "$0 <= $1"},
    [LESS_UNSIGNED] = {NULL, "($V)$0 < ($V)$1", "(uindex)$0 < (uindex)$1"},
    [CAST_UNSIGNED] = {NULL, "convert(f32, (u32)$0)"},
};

static const char *type_name(int type)
{
    return type == INDEX  ? "index"
           : type == FLAG ? "flag"
           : type == WORD ? "uint64_t"
           : type == BOOL ? "boolean"
                          : DTYPES[type].short_name;
}

static bool is_wide(int type)
{
    return type == I64 || type == F64;
}

static void print_type(Printer *printer, const Instruction *instruction)
{
    if (instruction->type == POINTER)
        text_print(&printer->text, "%suint%d_t *", instruction->flags & READ_ONLY ? "const " : "",
                   8 * instruction->variant);
    else if (instruction->type == RAW)
        text_print(&printer->text, "VECTOR(uint%d_t, %d)", 8 * instruction->variant, instruction->lanes);
    else
        text_put(&printer->text, type_name(instruction->type));
}

/* The user's name is cut down to letters and digits, and the number keeps it from every other name. */
static void print_name(Printer *printer, Value value)
{
    const char *name = printer->kernel->names.items[value];
    int length = 0;
    for (const char *at = name; at && *at && length < LONGEST_NAME; at++) {
        if (!is_word_byte(*at) || (!length && (*at <= '9' || *at == '_')))
            continue;
        text_add(&printer->text, at, 1);
        length++;
    }
    text_print(&printer->text, length ? "_v%d" : "v%d", value);
}

/* What turns a scalar into data of this type. */
static const char *spreader(int type)
{
    return type == F32    ? "F32"
           : type == F64  ? "F64"
           : type == I32  ? "I32"
           : type == I64  ? "I64"
           : type == BOOL ? "TRUTH"
                          : "";
}

static void print_constant(Printer *printer, int type, Number value)
{
    Text *text = &printer->text;
    bool real = type == F32 || type == F64;
    if (type == INDEX || type == FLAG) {
        text_print(text, value.integer < 0 ? "(%" PRId64 ")" : "%" PRId64, value.integer);
    } else if (real && !isfinite(value.real)) {
        text_print(text, "decode_%s(%s(0x%" PRIx64 "))", type_name(type), type == F32 ? "I32" : "I64",
                   number_encode(value, (DType)type));
    } else {
        text_print(text, "%s(", spreader(type));
        if (real)
            text_real(text, value.real, type == F32);
        else
            text_print(text, value.integer == INT64_MIN ? "0x%" PRIx64 : "%" PRId64, value.integer);
        text_put(text, type == F32 ? "f)" : ")");
    }
}

static bool is_array(const Printer *printer, Value value)
{
    int type = type_at(printer->kernel, value);
    return printer->arrays && lanes_at(printer->kernel, value) > 1 && type != RAW &&
           (!printer->run[value] || printer->escapes[value]);
}

static void print_operand(Printer *printer, Value value, bool by_lane)
{
    const Instruction *instruction = kernel_at(printer->kernel, value);
    if (instruction->opcode == OP_CONSTANT) {
        print_constant(printer, instruction->type, (Number){instruction->detail});
    } else if (instruction->opcode == OP_ARGUMENT) {
        bool spread = instruction->type < NO_DTYPE && !printer->arrays;
        text_print(&printer->text, "%s%sa.", spread ? spreader(instruction->type) : "", spread ? "(" : "");
        print_name(printer, value);
        text_put(&printer->text, spread ? ")" : "");
    } else {
        print_name(printer, value);
        text_put(&printer->text, by_lane && is_array(printer, value) ? ".at[lane]" : "");
    }
}

static void print_pattern(Printer *printer, const Instruction *instruction, const char *pattern, bool by_lane)
{
    Text *text = &printer->text;
    int source = instruction->operands[0] == NONE ? VOID : type_at(printer->kernel, instruction->operands[0]);
    for (const char *at = pattern; *at; at++) {
        if (*at != '$') {
            text_add(text, at, 1);
            continue;
        }
        switch (*++at) {
        case 'T':
            print_type(printer, instruction);
            break;
        case 'U':
        case 'V':
            text_put(text, is_wide(*at == 'U' ? instruction->type : source) ? "u64" : "u32");
            break;
        case 'W':
            text_put(text, is_wide(source) ? "63" : "31");
            break;
        case 'D':
            text_put(text, DTYPES[instruction->type == RAW ? instruction->detail : instruction->variant].short_name);
            break;
        case 'E':
            text_print(text, "uint%d_t", 8 * instruction->variant);
            break;
        case 'N':
            text_print(text, "%d", instruction->lanes);
            break;
        case 'P':
            text_put(text, PRIMITIVES[instruction->variant].name);
            break;
        case 'S':
            text_print(text, "%d, %d", (int)(instruction->detail % MAX_TEAM + 1),
                       (int)(instruction->detail / MAX_TEAM));
            break;
        case 'L':
            text_put(text, !printer->arrays ? "" : by_lane ? ", lane" : ", 0");
            break;
        default:
            print_operand(printer, instruction->operands[*at - '0'], by_lane);
        }
    }
}

static const char *math_pattern(const Printer *printer, Primitive primitive, int type, int flags)
{
    const char *name = PRIMITIVES[primitive].name;
    const char *const approximations[] = {flags & SUMMED ? "summed" : "", flags & COARSE ? "coarse" : "",
                                          flags & INTRINSIC ? "intrinsic" : ""};
    const char *function = NULL;
    for (int i = 0; !function && i <= LENGTH(approximations); i++) {
        function = i < LENGTH(approximations) ? format(printer->job, "%s_%s", approximations[i], name)
                                              : format(printer->job, "%s_%s", name, type_name(type));
        function = library_has(printer->library, function) ? function : NULL;
    }
    if (!function)
        function = printer->dialect->math_function(printer->library, printer->dialect->context, primitive, (DType)type);
    int arity = PRIMITIVES[primitive].arity;
    if (printer->calls && !flags && PRIMITIVES[primitive].cost >= LONG_FUNCTION) {
        library_add(printer->library,
                    format(printer->job,
                           arity == 1 ? "CALLED %1$s call_%2$s(%1$s x)\n{\n    return %2$s(x);\n}\n"
                                      : "CALLED %1$s call_%2$s(%1$s x, %1$s y)\n{\n    return %2$s(x, y);\n}\n",
                           type_name(type), function));
        function = format(printer->job, "call_%s", function);
    }
    return format(printer->job, "%s(%s)", function, arity == 1 ? "$0" : arity == 2 ? "$0, $1" : "$0, $1, $2");
}

static const char *cast_pattern(const Printer *printer, int from, int to)
{
    if (from > NO_DTYPE)
        return format(printer->job, "%s($0)", spreader(to));
    if (to > NO_DTYPE)
        return "($T)first_lane($0)";
    const char *own = format(printer->job, "convert_%s_%s", type_name(from), type_name(to));
    return library_has(printer->library, own) ? format(printer->job, "%s($0)", own) : "convert($T, $0)";
}

/* `from` is the type of the first operand. A vector unit compares into masks as wide as the operands. */
static const char *primitive_pattern(const Printer *printer, Primitive primitive, int from, int to, int flags)
{
    bool masks = !printer->arrays;
    if (primitive == CAST)
        return cast_pattern(printer, from, to);
    if (primitive == SELECT)
        return from == FLAG || !masks ? "$0 ? $1 : $2"
               : is_wide(to)          ? "choose(convert_i32_i64($0), $1, $2)"
                                      : "choose($0, $1, $2)";
    if (primitive == NOT && from == BOOL)
        return masks ? "~$0" : "!$0";
    const char *pattern = PRIMITIVE_SPELLINGS[primitive][from > NO_DTYPE ? 2 : !is_floating((DType)from)];
    if (!pattern)
        return math_pattern(printer, primitive, to, flags);
    if (!masks || !is_comparison(primitive) || !is_wide(from))
        return pattern;
    const char *sign = strchr(pattern, ' '), *right = strrchr(pattern, ' ');
    return format(printer->job, "compare_wide(%.*s,%.*s,%s)", (int)(sign - pattern), pattern, (int)(right - sign), sign,
                  right);
}

/* An int64 without lanes is mostly an index. As a vector it may take two registers, and then goes through memory. */
static const char *scalar_pattern(const Printer *printer, const Instruction *instruction)
{
    static const char *const patterns[PRIMITIVE_COUNT] = {
        [ADD] = "I64($0[0] + $1[0])",
        [EQUAL] = "TRUTH($0[0] == $1[0])",
        [NOT_EQUAL] = "TRUTH($0[0] != $1[0])",
        [LESS] = "TRUTH($0[0] < $1[0])",
        [LESS_EQUAL] = "TRUTH($0[0] <= $1[0])",
        [LESS_UNSIGNED] = "TRUTH((uint64_t)$0[0] < (uint64_t)$1[0])",
        [SELECT] = "I64($0[0] ? $1[0] : $2[0])",
    };
    bool scalar = !printer->arrays && instruction->opcode == OP_PRIMITIVE && instruction->lanes == 1 &&
                  patterns[instruction->variant] && type_at(printer->kernel, instruction->operands[1]) == I64 &&
                  type_at(printer->kernel, instruction->operands[0]) != FLAG;
    return scalar ? patterns[instruction->variant] : NULL;
}

static void start_line(Printer *printer)
{
    for (int i = 0; i < printer->indent; i++)
        text_put(&printer->text, "    ");
}

/* A table's entries, or the lanes that they pick. A vector unit fills the rest of its register with the first. */
static void print_table(Printer *printer, const Instruction *instruction)
{
    const Table *table = interned(&printer->kernel->tables, (int)instruction->detail);
    bool shuffles = instruction->opcode == OP_SHUFFLE, listed = printer->arrays && instruction->lanes > 1;
    int each = shuffles ? lanes_at(printer->kernel, instruction->operands[0]) : 0;
    print_pattern(printer, instruction,
                  listed            ? "{{"
                  : printer->arrays ? ""
                  : shuffles        ? "shuffle($0, $1, "
                                    : "{",
                  false);
    for (int i = 0; i < (printer->arrays ? instruction->lanes : printer->kernel->shape.lanes); i++) {
        text_put(&printer->text, i ? ", " : "");
        if (!printer->arrays || !shuffles) {
            text_print(&printer->text, "%d", table->at[i]);
            continue;
        }
        print_operand(printer, instruction->operands[table->at[i] / each], false);
        if (each > 1)
            text_print(&printer->text, ".at[%d]", table->at[i] % each);
    }
    text_put(&printer->text, listed ? "}}" : printer->arrays ? "" : shuffles ? ")" : "}");
}

/* The joining primitive becomes an expression of `left` and `right`. */
static void print_fold(Printer *printer, const Instruction *instruction)
{
    const char *pattern = primitive_pattern(printer, instruction->variant, instruction->type, instruction->type, 0);
    Text named = {.job = printer->job};
    text_put(&named, "fold($T, $0, ");
    for (const char *at = pattern; *at; at++) {
        if (at[0] == '$' && (at[1] == '0' || at[1] == '1'))
            text_put(&named, *++at == '0' ? "left" : "right");
        else
            text_add(&named, at, 1);
    }
    text_put(&named, ")");
    print_pattern(printer, instruction, named.bytes, false);
}

/* Whether a truth value is a few comparisons of 64-bit lanes. */
static bool is_wide_mask(const Kernel *kernel, Value value, int depth)
{
    const Instruction *from = kernel_at(kernel, value);
    if (from->opcode != OP_PRIMITIVE || !depth || from->type != BOOL)
        return false;
    if (is_comparison(from->variant))
        return is_wide(type_at(kernel, from->operands[0]));
    return (from->variant == AND || from->variant == OR || from->variant == NOT) &&
           is_wide_mask(kernel, from->operands[0], depth - 1) &&
           (from->variant == NOT || is_wide_mask(kernel, from->operands[1], depth - 1));
}

static void print_wide_mask(Printer *printer, Value value)
{
    const Instruction *from = kernel_at(printer->kernel, value);
    text_print(&printer->text, "(%s", from->variant == NOT ? "~" : "");
    if (is_comparison(from->variant))
        print_pattern(printer, from,
                      PRIMITIVE_SPELLINGS[from->variant][type_at(printer->kernel, from->operands[0]) == I64], false);
    else
        print_wide_mask(printer, from->operands[0]);
    if (from->variant == AND || from->variant == OR) {
        text_put(&printer->text, from->variant == AND ? " & " : " | ");
        print_wide_mask(printer, from->operands[1]);
    }
    text_put(&printer->text, ")");
}

/* A vector unit's truth values have 32 bits. To compare again is quicker than to narrow a mask and widen it back. */
static bool print_wide_choice(Printer *printer, const Instruction *instruction)
{
    enum { DEEPEST = 4 };
    if (printer->arrays || instruction->opcode != OP_PRIMITIVE || instruction->variant != SELECT ||
        !is_wide(instruction->type) || printer->kernel->shape.lanes * 8 > printer->dialect->machine->vector_bytes ||
        !is_wide_mask(printer->kernel, instruction->operands[0], DEEPEST))
        return false;
    text_put(&printer->text, "choose(");
    print_wide_mask(printer, instruction->operands[0]);
    print_pattern(printer, instruction, ", $1, $2);\n", false);
    return true;
}

static void print_declaration(Printer *printer, Value value)
{
    const Instruction *instruction = kernel_at(printer->kernel, value);
    text_put(&printer->text, is_array(printer, value) ? "Lanes<" : "");
    print_type(printer, instruction);
    if (is_array(printer, value))
        text_print(&printer->text, ", %d>", instruction->lanes);
    text_put(&printer->text, instruction->type == POINTER ? "" : " ");
    print_name(printer, value);
}

static void print_statement(Printer *printer, Value value)
{
    const Instruction *instruction = kernel_at(printer->kernel, value);
    bool by_lane = printer->run[value];
    start_line(printer);
    if (instruction->type != VOID) {
        if (by_lane && printer->escapes[value])
            print_operand(printer, value, true);
        else
            print_declaration(printer, value);
        text_put(&printer->text, " = ");
    }
    if (print_wide_choice(printer, instruction))
        return;
    if (instruction->opcode == OP_TABLE || instruction->opcode == OP_SHUFFLE)
        print_table(printer, instruction);
    else if (instruction->opcode == OP_FOLD)
        print_fold(printer, instruction);
    else if (scalar_pattern(printer, instruction))
        print_pattern(printer, instruction, scalar_pattern(printer, instruction), false);
    else if (instruction->opcode == OP_PRIMITIVE)
        print_pattern(printer, instruction,
                      primitive_pattern(printer, instruction->variant,
                                        type_at(printer->kernel, instruction->operands[0]), instruction->type,
                                        instruction->flags),
                      by_lane);
    else if (is_load(instruction) && !is_integer_constant(printer->kernel, instruction->operands[2], 1))
        print_pattern(printer, instruction,
                      format(printer->job, "only_if($2, %s)", SPELLINGS[instruction->opcode].pattern), by_lane);
    else
        print_pattern(printer, instruction, SPELLINGS[instruction->opcode].pattern, by_lane);
    text_put(&printer->text, ";\n");
}

static void print_lane_loop(Printer *printer, IntList *run)
{
    if (!run->count)
        return;
    for (int i = 0; i < run->count; i++) {
        if (!printer->escapes[run->items[i]])
            continue;
        start_line(printer);
        print_declaration(printer, run->items[i]);
        text_put(&printer->text, ";\n");
    }
    start_line(printer);
    text_print(&printer->text, "EACH_LANE(%d) {\n", lanes_at(printer->kernel, run->items[0]));
    printer->indent++;
    for (int i = 0; i < run->count; i++)
        print_statement(printer, run->items[i]);
    printer->indent--;
    start_line(printer);
    text_put(&printer->text, "}\n");
    run->count = 0;
}

/* Whether an instruction that is not by lane has to wait for the lane loop with this number. */
static bool follows_run(const Printer *printer, const Instruction *instruction, int run)
{
    bool follows = instruction->serial;
    for (int i = 0; i < MAX_OPERANDS && instruction->operands[i] != NONE; i++)
        follows = follows || printer->run[instruction->operands[i]] == run;
    return follows;
}

/* Numbers the lane loops: each takes the instructions by lane up to the next that must wait for them. */
static void find_runs(Printer *printer)
{
    const Kernel *kernel = printer->kernel;
    for (Value value = 0, run = 1, lanes = 0; value < kernel_size(kernel); value++) {
        const Instruction *instruction = kernel_at(kernel, value);
        if (SPELLINGS[instruction->opcode].by_lane && instruction->lanes > 1) {
            printer->run[value] = run += instruction->lanes != lanes;
            lanes = instruction->lanes;
        } else {
            run += follows_run(printer, instruction, run);
        }
        for (int i = 0; i < MAX_OPERANDS && instruction->operands[i] != NONE; i++)
            printer->escapes[instruction->operands[i]] |= printer->run[instruction->operands[i]] != printer->run[value];
    }
}

static void print_structure(Printer *printer, Value value)
{
    const Instruction *instruction = kernel_at(printer->kernel, value);
    printer->indent -= instruction->opcode == OP_END;
    start_line(printer);
    if (instruction->opcode == OP_BLOCKS) {
        text_print(&printer->text, printer->dialect->blocks, format(printer->job, "v%d", value));
    } else if (instruction->opcode == OP_LOOP) {
        print_pattern(printer, instruction,
                      format(printer->job, "ROLLED for (index v%1$d = 0; v%1$d < $0; v%1$d++) {", value), false);
    } else {
        print_pattern(printer, instruction, instruction->opcode == OP_IF ? "if ($0) {" : "}", false);
    }
    text_put(&printer->text, "\n");
    printer->indent += opens_scope(instruction);
}

/* What does not wait for a lane loop that has begun is printed before it. */
static void print_body(Printer *printer)
{
    IntList run = {0};
    for (Value value = 0; value < kernel_size(printer->kernel); value++) {
        const Instruction *instruction = kernel_at(printer->kernel, value);
        int open = run.count ? printer->run[run.items[0]] : 0;
        if (open && (printer->run[value] ? printer->run[value] != open : follows_run(printer, instruction, open)))
            print_lane_loop(printer, &run);
        if (printer->run[value])
            PUSH(printer->job, run, value);
        else if (opens_scope(instruction) || instruction->opcode == OP_END)
            print_structure(printer, value);
        else if (instruction->opcode != OP_CONSTANT && instruction->opcode != OP_ARGUMENT &&
                 instruction->opcode != OP_FENCE)
            print_statement(printer, value);
    }
}

static void print_arguments(Printer *printer)
{
    static const char *const scalars[] = {[I32] = "int32_t", [I64] = "int64_t", [F32] = "float", [F64] = "double"};
    text_put(&printer->text, "typedef struct {\n");
    for (Value value = 0; value < kernel_size(printer->kernel); value++) {
        const Instruction *instruction = kernel_at(printer->kernel, value);
        if (instruction->opcode != OP_ARGUMENT)
            continue;
        text_put(&printer->text, "    SLOT ");
        print_pattern(printer, instruction, instruction->type < NO_DTYPE ? scalars[instruction->type] : "$T", false);
        text_put(&printer->text, instruction->type == POINTER ? "" : " ");
        print_name(printer, value);
        text_put(&printer->text, ";\n");
    }
    text_put(&printer->text, "} Arguments;\n\n");
}

const char *kernel_print(const Kernel *kernel, Library *library, const Dialect *dialect)
{
    Job *job = kernel->job;
    int count = kernel_size(kernel), copies = 0;
    for (Value value = 0; value < count; value++) {
        const Instruction *instruction = kernel_at(kernel, value);
        copies += instruction->opcode == OP_PRIMITIVE && !instruction->flags &&
                  PRIMITIVES[instruction->variant].cost >= LONG_FUNCTION && instruction->type < NO_DTYPE;
    }
    Printer printer = {job,
                       kernel,
                       library,
                       dialect,
                       !dialect->machine->has_vector_unit,
                       {.job = job},
                       1,
                       NEW(job, int, count),
                       NEW(job, bool, count),
                       copies > dialect->most_inlined};
    if (printer.arrays)
        find_runs(&printer);
    print_arguments(&printer);
    text_print(&printer.text, "%s", dialect->signature);
    print_body(&printer);
    text_put(&printer.text, "}\n");
    Text source = {.job = job};
    text_print(&source, "#define LANES %d\n#define INDEX_BITS %d\n\n", kernel->shape.lanes,
               8 * DTYPES[kernel->shape.index_type].size);
    library_take(library, printer.text.bytes, &source);
    text_add(&source, printer.text.bytes, printer.text.length);
    return source.bytes;
}
