#include "program/scanner.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

typedef LIST(Literal) Literals;

void scan_space(Scanner *scanner)
{
    for (;; scanner->at++) {
        if (*scanner->at == '#')
            scanner->at += strcspn(scanner->at, "\r\n");
        char byte = *scanner->at;
        if (byte == '\n' || (byte == '\r' && scanner->at[1] != '\n')) {
            scanner->line++;
            scanner->line_start = scanner->at + 1;
        } else if (!strncmp(scanner->at, "\xc2\xa0", 2)) { /* the no-break space of text pasted from a page */
            scanner->at++;
        } else if (byte != ' ' && byte != '\t' && byte != '\r') {
            return;
        }
    }
}

int scan_column(const Scanner *scanner)
{
    int column = 1;
    for (const char *at = scanner->line_start; at < scanner->at; at++)
        column += (*at & 0xc0) != 0x80;
    return column;
}

noreturn void scan_fail(const Scanner *scanner, const char *format, ...)
{
    Text cause = {.job = scanner->job};
    va_list arguments;
    va_start(arguments, format);
    text_print_list(&cause, format, arguments);
    va_end(arguments);
    set_error(&scanner->job->error, BZ_INVALID, "%s%s", cause.bytes, *scanner->at ? "" : ", but the text ends");
    fail_at(scanner->job, scanner->line, scan_column(scanner), scanner->line_start);
}

bool scan_accept(Scanner *scanner, const char *token)
{
    scan_space(scanner);
    size_t length = strlen(token);
    if (strncmp(scanner->at, token, length) != 0)
        return false;
    scanner->at += length;
    return true;
}

void scan_expect(Scanner *scanner, const char *token)
{
    if (!scan_accept(scanner, token))
        scan_fail(scanner, "expected '%s'", token);
}

const char *scan_word(Scanner *scanner, const char *what)
{
    scan_space(scanner);
    const char *start = scanner->at;
    while (is_name_byte(*scanner->at) && strncmp(scanner->at, "\xc2\xa0", 2) != 0)
        scanner->at++;
    if (scanner->at == start)
        scan_fail(scanner, "expected %s", what);
    return job_string(scanner->job, start, (size_t)(scanner->at - start));
}

void scan_descend(Scanner *scanner)
{
    if (++scanner->depth > MAX_NESTING)
        scan_fail(scanner, "nested more than %d deep", MAX_NESTING);
}

static bool is_digit(char byte)
{
    return byte >= '0' && byte <= '9';
}

static int64_t scan_integer(Scanner *scanner)
{
    scan_space(scanner);
    char *end;
    errno = 0;
    int64_t value = strtoll(scanner->at, &end, 10);
    if (end == scanner->at || errno)
        scan_fail(scanner, "expected an integer that fits in 64 bits");
    scanner->at = end;
    return value;
}

/* Passes text up to a comma or closing bracket that is not inside brackets of its own. */
static const char *scan_balanced(Scanner *scanner)
{
    const char *start = scanner->at;
    for (int open = 0; open || !strchr(",])", *scanner->at); scanner->at++) {
        if (!*scanner->at || strchr("\r\n#", *scanner->at))
            scan_fail(scanner, "expected a closing bracket");
        open += !!strchr("([{", *scanner->at) - !!strchr(")]}", *scanner->at);
    }
    return job_string(scanner->job, start, (size_t)(scanner->at - start));
}

/* ---- Types ---- */

static void scan_strides(Scanner *scanner, Type *type)
{
    int64_t *strides = NEW(scanner->job, int64_t, type->rank);
    scan_expect(scanner, "[");
    for (int i = 0; i < type->rank; i++) {
        if (i)
            scan_expect(scanner, ",");
        strides[i] = scan_accept(scanner, "*") ? NONE : scan_integer(scanner);
    }
    scan_expect(scanner, "]");
    type->strides = strides;
}

/* After "Float(": 7, *, SS(-2), strides=[33, 1], requires_grad=0, device=cuda:0) */
static void scan_tensor_details(Scanner *scanner, Type *type)
{
    int64_t *sizes = NEW(scanner->job, int64_t, BZ_MAX_RANK);
    type->sizes = sizes;
    type->rank = 0;
    if (scan_accept(scanner, ")"))
        return;
    do {
        scan_space(scanner);
        bool known = is_digit(*scanner->at);
        if (known || *scanner->at == '*' || !strncmp(scanner->at, "SS(", 3)) {
            if (type->rank == BZ_MAX_RANK || type->strides)
                scan_fail(scanner, "a tensor has %d axes at most, and its sizes come first", BZ_MAX_RANK);
            sizes[type->rank++] = known ? scan_integer(scanner) : NONE;
            if (!known)
                scan_balanced(scanner);
            continue;
        }
        const char *key = scan_word(scanner, "a size, '*' or a detail such as strides=[...]");
        scan_expect(scanner, "=");
        if (!strcmp(key, "strides"))
            scan_strides(scanner, type);
        else
            scan_balanced(scanner);
    } while (scan_accept(scanner, ","));
    scan_expect(scanner, ")");
}

/* After "(": types up to ")". The fields of a named tuple have labels. */
static Type scan_tuple_type(Scanner *scanner)
{
    LIST(Type) elements = {0};
    while (!scan_accept(scanner, ")")) {
        if (elements.count)
            scan_expect(scanner, ",");
        Type element = scan_type(scanner);
        if (scan_accept(scanner, ":"))
            element = scan_type(scanner);
        PUSH(scanner->job, elements, element);
    }
    Type type = type_of_kind(TYPE_TUPLE);
    type.elements = elements.items;
    type.element_count = elements.count;
    return type;
}

static Type scan_plain_type(Scanner *scanner)
{
    if (scan_accept(scanner, "("))
        return scan_tuple_type(scanner);
    const char *start = scanner->at;
    Type type = type_named(scan_word(scanner, "a type"));
    if (*scanner->at != '(')
        return type;
    scanner->at++;
    if (type.kind == TYPE_TENSOR) {
        scan_tensor_details(scanner, &type);
        if (type.dtype == NO_DTYPE && !type.rank) /* Tensor(requires_grad=0) says nothing of the rank */
            type = type_of_kind(TYPE_TENSOR);
        return type;
    }
    if (type.kind == TYPE_MODULE || !strcmp(type.name, "NamedTuple"))
        return scan_tuple_type(scanner);
    do
        scan_balanced(scanner);
    while (scan_accept(scanner, ","));
    scan_expect(scanner, ")");
    type = type_of_kind(TYPE_OTHER);
    type.name = job_string(scanner->job, start, (size_t)(scanner->at - start));
    return type;
}

Type scan_type(Scanner *scanner)
{
    int depth = scanner->depth;
    scan_descend(scanner);
    Type type = scan_plain_type(scanner);
    while (*scanner->at == '?' || !strncmp(scanner->at, "[]", 2)) {
        scan_descend(scanner);
        Type outer = type_of_kind(*scanner->at == '?' ? TYPE_OPTIONAL : TYPE_LIST);
        scanner->at += outer.kind == TYPE_LIST ? 2 : 1;
        outer.elements = COPY(scanner->job, &type, 1);
        outer.element_count = 1;
        type = outer;
    }
    scanner->depth = depth;
    return type;
}

/* ---- Literals ---- */

static char scan_escape(Scanner *scanner)
{
    static const char letters[] = "abfnrtv", bytes[] = "\a\b\f\n\r\t\v";
    const char *letter = strchr(letters, *scanner->at);
    int code = 0, digits = 0;
    for (; digits < 3 && *scanner->at >= '0' && *scanner->at <= '7'; digits++)
        code = code * 8 + *scanner->at++ - '0';
    if (digits && code % 256 == 0)
        scan_fail(scanner, "a string cannot hold a zero byte");
    if (!digits)
        code = letter ? bytes[letter - letters] : *scanner->at, scanner->at++;
    return (char)code;
}

static Literal scan_string(Scanner *scanner)
{
    Text text = {.job = scanner->job};
    char quote = *scanner->at++;
    text_add(&text, "", 0);
    while (*scanner->at != quote) {
        char byte = *scanner->at;
        if (!byte || byte == '\n' || (byte == '\\' && !scanner->at[1]))
            scan_fail(scanner, "expected the string's closing quote");
        scanner->at++;
        if (byte == '\\')
            byte = scan_escape(scanner);
        text_add(&text, &byte, 1);
    }
    scanner->at++;
    return (Literal){.kind = LITERAL_STRING, .string = text.bytes};
}

static double scan_real(Scanner *scanner)
{
    scan_space(scanner);
    const char *end;
    double value = read_real(scanner->job, scanner->at, &end);
    if (end == scanner->at)
        scan_fail(scanner, "expected a number");
    scanner->at = end;
    return value;
}

/* 3, -0.5, inf, 1.5-2.j */
static Literal scan_number(Scanner *scanner)
{
    scan_space(scanner);
    const char *start = scanner->at;
    Literal literal = {.kind = LITERAL_FLOAT, .number.real = scan_real(scanner)};
    if (*scanner->at == 'j') {
        literal = (Literal){.kind = LITERAL_COMPLEX, .imaginary = literal.number.real};
        scanner->at++;
    } else if (*scanner->at == '+' || *scanner->at == '-') {
        literal.kind = LITERAL_COMPLEX;
        literal.imaginary = scan_real(scanner);
        scan_expect(scanner, "j");
    } else if (strspn(start, "+-0123456789") >= (size_t)(scanner->at - start)) {
        scanner->at = start;
        literal = (Literal){.kind = LITERAL_INT, .number.integer = scan_integer(scanner)};
    }
    return literal;
}

/* One element of a tensor: its type decides how the digits are read, so that -0 keeps its sign. */
static Literal scan_element(Scanner *scanner, DType dtype)
{
    if (scan_accept(scanner, "(")) {
        Literal literal = {.kind = LITERAL_COMPLEX, .number.real = scan_real(scanner)};
        scan_expect(scanner, ",");
        literal.imaginary = scan_real(scanner);
        scan_expect(scanner, ")");
        return literal;
    }
    if (dtype == BOOL && (scan_accept(scanner, "True") || scan_accept(scanner, "False")))
        return (Literal){.kind = LITERAL_INT, .number.integer = scanner->at[-2] == 'u'};
    if (dtype != NO_DTYPE && DTYPES[dtype].category >= FLOATING)
        return (Literal){.kind = LITERAL_FLOAT, .number.real = scan_real(scanner)};
    return scan_number(scanner);
}

/* Passes "(1,2,.,.) =", which heads each matrix of a tensor of three or more axes. */
static bool scan_matrix_heading(Scanner *scanner)
{
    scan_space(scanner);
    if (*scanner->at != '(')
        return false;
    const char *end = scanner->at + 1 + strspn(scanner->at + 1, "0123456789,");
    if (strncmp(end, ".,.)", 4) != 0)
        return false;
    scanner->at = end + 4;
    scan_expect(scanner, "=");
    return true;
}

/* PyTorch's display of a small tensor: " 0.01 *  4.8500  4.5600 [ CPUFloatType{2} ]". Floating values have about five
 * digits there, and complex ones have lost their imaginary parts. */
static Literal scan_displayed_tensor(Scanner *scanner, DType dtype)
{
    Literals items = {0};
    double scale = 1;
    if (dtype != NO_DTYPE && is_complex(dtype))
        return (Literal){.kind = LITERAL_OPAQUE, .string = scan_balanced(scanner)};
    while (!scan_accept(scanner, "[")) {
        if (scan_matrix_heading(scanner)) {
            scale = 1;
        } else if (scan_accept(scanner, "Columns")) {
            scan_fail(scanner, "a tensor displayed in several runs of columns cannot be read; write it as {1, 2, 3}");
        } else {
            Literal item = scan_element(scanner, dtype);
            if (scan_accept(scanner, "*")) {
                scale = item.kind == LITERAL_INT ? (double)item.number.integer : item.number.real;
                continue;
            }
            /* A rounded integer is a wrong one. */
            if (dtype != NO_DTYPE && !is_floating(dtype) && (item.kind != LITERAL_INT || scale != 1))
                scan_fail(scanner, "this integer tensor was printed with too few digits; write it as {1, 2, 3}");
            if (item.kind == LITERAL_FLOAT)
                item.number.real *= scale;
            PUSH(scanner->job, items, item);
        }
    }
    scan_balanced(scanner);
    scan_expect(scanner, "]");
    return (Literal){.kind = LITERAL_TENSOR, .items = items.items, .item_count = items.count};
}

static Literal scan_sequence(Scanner *scanner, LiteralKind kind, const char *closer, const Type *type)
{
    Literals items = {0};
    scan_descend(scanner);
    while (!scan_accept(scanner, closer)) {
        const Type *element = NULL;
        if (type && type->element_count)
            element = &type->elements[items.count < type->element_count ? items.count : 0];
        Literal item = kind == LITERAL_TENSOR ? scan_element(scanner, type->dtype) : scan_literal(scanner, element);
        PUSH(scanner->job, items, item);
        if (!scan_accept(scanner, ",")) {
            scan_expect(scanner, closer);
            break;
        }
    }
    scanner->depth--;
    return (Literal){.kind = kind, .items = items.items, .item_count = items.count};
}

static bool starts_number(Scanner *scanner)
{
    const char *end;
    read_real(scanner->job, scanner->at, &end);
    return end != scanner->at && (*end == 'j' || !is_name_byte(*end));
}

Literal scan_literal(Scanner *scanner, const Type *type)
{
    scan_space(scanner);
    while (type && type->kind == TYPE_OPTIONAL)
        type = type->elements;
    if (scan_accept(scanner, "None"))
        return (Literal){.kind = LITERAL_NONE};
    if (type && type->kind == TYPE_TENSOR && *scanner->at != '<')
        return scan_accept(scanner, "{") ? scan_sequence(scanner, LITERAL_TENSOR, "}", type)
                                         : scan_displayed_tensor(scanner, type->dtype);
    if (*scanner->at == '"' || *scanner->at == '\'')
        return scan_string(scanner);
    if (scan_accept(scanner, "["))
        return scan_sequence(scanner, LITERAL_LIST, "]", type);
    if (scan_accept(scanner, "("))
        return scan_sequence(scanner, LITERAL_TUPLE, ")", type);
    if (scan_accept(scanner, "True"))
        return (Literal){.kind = LITERAL_INT, .number.integer = 1};
    if (scan_accept(scanner, "False"))
        return (Literal){.kind = LITERAL_INT};
    if (scan_accept(scanner, "annotate(")) { /* annotate(List[int], []) */
        scan_descend(scanner);
        scan_balanced(scanner);
        scan_expect(scanner, ",");
        Literal literal = scan_literal(scanner, type);
        scan_expect(scanner, ")");
        scanner->depth--;
        return literal;
    }
    if (type && type->kind == TYPE_FLOAT)
        return (Literal){.kind = LITERAL_FLOAT, .number.real = scan_real(scanner)};
    if (starts_number(scanner) || (type && (type->kind == TYPE_INT || type->kind == TYPE_BOOL)))
        return scan_number(scanner);
    Literal opaque = {.kind = LITERAL_OPAQUE, .string = scan_balanced(scanner)};
    if (!*opaque.string)
        scan_fail(scanner, "expected a value");
    return opaque;
}
