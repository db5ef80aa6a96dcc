#include "program/program.h"

#include <string.h>

#include "base/text.h"

static const struct {
    const char *name;
    TypeKind kind;
} TYPE_NAMES[] = {
    {"Tensor", TYPE_TENSOR},   {"bool", TYPE_BOOL},  {"int", TYPE_INT},       {"float", TYPE_FLOAT},
    {"complex", TYPE_COMPLEX}, {"str", TYPE_STRING}, {"NoneType", TYPE_NONE}, {"Any", TYPE_OTHER},
    {"None", TYPE_NONE},       {"SymInt", TYPE_INT},
};

Type type_of_kind(TypeKind kind)
{
    Type type = {.kind = kind, .dtype = NO_DTYPE, .rank = NONE};
    for (int i = 0; i < LENGTH(TYPE_NAMES) && !type.name; i++)
        if (TYPE_NAMES[i].kind == kind)
            type.name = TYPE_NAMES[i].name;
    return type;
}

Type type_named(const char *name)
{
    for (int i = 0; i < LENGTH(TYPE_NAMES); i++)
        if (!strcmp(TYPE_NAMES[i].name, name))
            return type_of_kind(TYPE_NAMES[i].kind);
    Type type = type_of_kind(strstr(name, "__torch__") == name ? TYPE_MODULE : TYPE_OTHER);
    type.name = name;
    for (DType dtype = BOOL; dtype < DTYPE_COUNT; dtype++) {
        if (!strcmp(DTYPES[dtype].script_name, name)) {
            type.kind = TYPE_TENSOR;
            type.dtype = dtype;
        }
    }
    return type;
}

void program_start(Job *job, Program *program)
{
    PUSH(job, program->blocks, (Block){0});
}

bool is_name_byte(char byte)
{
    return (byte >= 'a' && byte <= 'z') || (byte >= 'A' && byte <= 'Z') || (byte >= '0' && byte <= '9') ||
           byte == '_' || byte == '.' || (unsigned char)byte >= 0x80;
}

int program_variable(Job *job, Program *program, const char *name, Type type)
{
    int id = program->variables.count;
    if (name && *name) {
        char *plain = job_string(job, name, strlen(name));
        for (char *at = plain; *at; at++)
            if (!is_name_byte(*at))
                *at = '_';
        name = plain;
    } else {
        name = format(job, "%d", id);
    }
    while (intern(job, &program->names, name, strlen(name)) != id)
        name = format(job, "%s.%d", name, id);
    PUSH(job, program->variables, (Variable){name, type, false});
    return id;
}

int program_append(Job *job, Program *program, Statement statement, Type type)
{
    if (program->statements.count == MAX_STATEMENTS)
        fail(job, BZ_INVALID, "a program may have %d ops at most", MAX_STATEMENTS);
    int result = program_variable(job, program, NULL, type);
    PUSH(job, statement.results, result);
    PUSH(job, program->blocks.items[0].statements, program->statements.count);
    PUSH(job, program->statements, statement);
    return result;
}

const Literal *statement_attribute(const Statement *statement, const char *name)
{
    for (int i = 0; i < statement->attributes.count; i++)
        if (!strcmp(statement->attributes.items[i].name, name))
            return &statement->attributes.items[i].value;
    return NULL;
}

IntList program_inputs(Job *job, const Program *program)
{
    IntList inputs = {0};
    const IntList *parameters = &program->blocks.items[0].parameters;
    for (int i = 0; i < parameters->count; i++)
        if (program->variables.items[parameters->items[i]].type.kind != TYPE_MODULE)
            PUSH(job, inputs, parameters->items[i]);
    for (int i = 0; i < program->supplied.count; i++)
        PUSH(job, inputs, program->supplied.items[i]);
    return inputs;
}

/* ---- Copying ---- */

static const char *copy_string(Job *job, const char *string)
{
    return string ? job_string(job, string, strlen(string)) : NULL;
}

static IntList copy_list(Job *job, IntList list, int added)
{
    list = (IntList){COPY(job, list.items, list.count), list.count, list.count};
    for (int i = 0; i < list.count; i++)
        list.items[i] += added;
    return list;
}

static Type copy_type(Job *job, Type type)
{
    type.name = copy_string(job, type.name);
    type.sizes = type.sizes ? COPY(job, type.sizes, type.rank) : NULL;
    type.strides = type.strides ? COPY(job, type.strides, type.rank) : NULL;
    Type *elements = NEW(job, Type, type.element_count);
    for (int i = 0; i < type.element_count; i++)
        elements[i] = copy_type(job, type.elements[i]);
    type.elements = elements;
    return type;
}

static Literal copy_literal(Job *job, Literal literal)
{
    literal.string = copy_string(job, literal.string);
    Literal *items = NEW(job, Literal, literal.item_count);
    for (int i = 0; i < literal.item_count; i++)
        items[i] = copy_literal(job, literal.items[i]);
    literal.items = items;
    return literal;
}

/* No error shows more of a line than this. */
enum { SHOWN_BYTES = 400 };

static size_t shown_length(const char *source)
{
    size_t length = 0;
    while (length < SHOWN_BYTES && source[length] && source[length] != '\n' && source[length] != '\r')
        length++;
    while (length && (source[length] & 0xc0) == 0x80)
        length--;
    return length;
}

int program_include(Job *job, Program *program, const Program *other)
{
    int variables = program->variables.count, statements = program->statements.count, blocks = program->blocks.count;
    if (other->statements.count > MAX_STATEMENTS - statements)
        fail(job, BZ_INVALID, "a program may have %d ops at most", MAX_STATEMENTS);
    for (int i = 0; i < other->variables.count; i++) {
        const Variable *variable = &other->variables.items[i];
        program_variable(job, program, variable->name, copy_type(job, variable->type));
    }
    for (int i = 0; i < other->blocks.count; i++) {
        const Block *block = &other->blocks.items[i];
        PUSH(job, program->blocks,
             (Block){copy_list(job, block->parameters, variables), copy_list(job, block->results, variables),
                     copy_list(job, block->statements, statements)});
    }
    for (int i = 0; i < other->statements.count; i++) {
        const Statement *from = &other->statements.items[i];
        Statement to = {.op = copy_string(job, from->op),
                        .operands = copy_list(job, from->operands, variables),
                        .results = copy_list(job, from->results, variables),
                        .blocks = copy_list(job, from->blocks, blocks),
                        .line = from->line,
                        .column = from->column,
                        .source = from->source ? job_string(job, from->source, shown_length(from->source)) : NULL};
        for (int k = 0; k < from->attributes.count; k++) {
            const Attribute *attribute = &from->attributes.items[k];
            PUSH(job, to.attributes,
                 (Attribute){copy_string(job, attribute->name), copy_literal(job, attribute->value)});
        }
        PUSH(job, program->statements, to);
    }
    return blocks;
}

Program program_copy(Job *job, const Program *program)
{
    Program copy = {.supplied = copy_list(job, program->supplied, 0)};
    program_include(job, &copy, program);
    for (int i = 0; i < copy.supplied.count; i++)
        copy.variables.items[copy.supplied.items[i]].supplied = true;
    return copy;
}

noreturn void fail_at(Job *job, int line, int column, const char *source)
{
    bz_error *error = &job->error;
    if (source) {
        /* Columns count characters. Tabs are kept, so that the caret lines up however they are shown. */
        char indent[SHOWN_BYTES];
        int length = (int)shown_length(source), width = 0;
        for (int i = 0; i < length && width < column - 1; i++)
            if ((source[i] & 0xc0) != 0x80)
                indent[width++] = source[i] == '\t' ? '\t' : ' ';
        set_error(error, error->status, "line %d, column %d: %s\n%.*s\n%.*s^", line, column, error->message, length,
                  source, width, indent);
    }
    error->line = line;
    error->column = column;
    fail_again(job);
}
