/* Writes a program as text that parse.c reads back to the same program. */
#include <inttypes.h>
#include <math.h>

#include "base/text.h"
#include "program/program.h"

static void print_extents(Text *text, int rank, const int64_t *extents)
{
    for (int i = 0; i < rank; i++) {
        text_print(text, "%s", i ? ", " : "");
        if (extents[i] == NONE)
            text_print(text, "*");
        else
            text_print(text, "%" PRId64, extents[i]);
    }
}

static void print_tensor_type(Text *text, const Type *type)
{
    text_print(text, "%s", type->dtype == NO_DTYPE ? "Tensor" : DTYPES[type->dtype].script_name);
    if (type->rank == NONE)
        return;
    text_print(text, "(");
    print_extents(text, type->rank, type->sizes);
    if (type->strides) {
        text_print(text, "%sstrides=[", type->rank ? ", " : "");
        print_extents(text, type->rank, type->strides);
        text_print(text, "]");
    }
    text_print(text, ")");
}

static void print_type(Text *text, const Type *type)
{
    switch (type->kind) {
    case TYPE_TENSOR:
        print_tensor_type(text, type);
        break;
    case TYPE_LIST:
    case TYPE_OPTIONAL:
        print_type(text, type->elements);
        text_print(text, "%s", type->kind == TYPE_LIST ? "[]" : "?");
        break;
    case TYPE_TUPLE:
        text_print(text, "(");
        for (int i = 0; i < type->element_count; i++) {
            text_print(text, "%s", i ? ", " : "");
            print_type(text, &type->elements[i]);
        }
        text_print(text, ")");
        break;
    default:
        text_print(text, "%s", type->name);
    }
}

const char *type_text(Job *job, const Type *type)
{
    Text text = {.job = job};
    print_type(&text, type);
    return text.bytes;
}

static void print_string(Text *text, const char *string)
{
    text_print(text, "\"");
    for (const unsigned char *at = (const unsigned char *)string; *at; at++) {
        if (*at < ' ')
            text_print(text, "\\%03o", *at);
        else
            text_print(text, "%s%c", *at == '"' || *at == '\\' ? "\\" : "", *at);
    }
    text_print(text, "\"");
}

static void print_literal(Text *text, const Literal *literal, bool in_tensor)
{
    static const char *const brackets[] = {[LITERAL_LIST] = "[]", [LITERAL_TUPLE] = "()", [LITERAL_TENSOR] = "{}"};
    switch (literal->kind) {
    case LITERAL_INT:
        text_print(text, "%" PRId64, literal->number.integer);
        break;
    case LITERAL_FLOAT:
        text_real(text, literal->number.real, false);
        break;
    case LITERAL_COMPLEX:
        text_print(text, "%s", in_tensor ? "(" : "");
        text_real(text, literal->number.real, false);
        text_print(text, "%s", in_tensor ? "," : signbit(literal->imaginary) ? "" : "+");
        text_real(text, literal->imaginary, false);
        text_print(text, "%s", in_tensor ? ")" : "j");
        break;
    case LITERAL_STRING:
        print_string(text, literal->string);
        break;
    case LITERAL_LIST:
    case LITERAL_TUPLE:
    case LITERAL_TENSOR:
        text_print(text, "%c", brackets[literal->kind][0]);
        for (int i = 0; i < literal->item_count; i++) {
            text_print(text, "%s", i ? ", " : "");
            print_literal(text, &literal->items[i], literal->kind == LITERAL_TENSOR);
        }
        text_print(text, "%c", brackets[literal->kind][1]);
        break;
    case LITERAL_NONE:
        text_print(text, "None");
        break;
    case LITERAL_OPAQUE:
        text_print(text, "%s", literal->string);
    }
}

static void print_variables(Text *text, const Program *program, const IntList *list, bool typed, const char *separator)
{
    for (int i = 0; i < list->count; i++) {
        const Variable *variable = &program->variables.items[list->items[i]];
        text_print(text, "%s%%%s%s", i ? separator : "", variable->name, typed ? " : " : "");
        if (typed)
            print_type(text, &variable->type);
    }
}

static void print_statements(Text *text, const Program *program, const Block *block, int indent);

static void print_statement(Text *text, const Program *program, const Statement *statement, int indent)
{
    text_print(text, "%*s", indent, "");
    print_variables(text, program, &statement->results, true, ", ");
    text_print(text, " = %s", statement->op);
    for (int i = 0; i < statement->attributes.count; i++) {
        text_print(text, "%s%s=", i ? ", " : "[", statement->attributes.items[i].name);
        print_literal(text, &statement->attributes.items[i].value, false);
    }
    text_print(text, "%s(", statement->attributes.count ? "]" : "");
    print_variables(text, program, &statement->operands, false, ", ");
    text_print(text, ")\n");
    for (int i = 0; i < statement->blocks.count; i++) {
        const Block *block = &program->blocks.items[statement->blocks.items[i]];
        text_print(text, "%*sblock%d(", indent + 2, "", i);
        print_variables(text, program, &block->parameters, true, ", ");
        text_print(text, "):\n");
        print_statements(text, program, block, indent + 4);
        text_print(text, "%*s-> (", indent + 4, "");
        print_variables(text, program, &block->results, false, ", ");
        text_print(text, ")\n");
    }
}

static void print_statements(Text *text, const Program *program, const Block *block, int indent)
{
    for (int i = 0; i < block->statements.count; i++) {
        const Statement *statement = &program->statements.items[block->statements.items[i]];
        if (statement->results.count != 1 || !program->variables.items[statement->results.items[0]].supplied)
            print_statement(text, program, statement, indent);
    }
}

const char *program_print(Job *job, const Program *program)
{
    Text text = {.job = job};
    const Block *graph = &program->blocks.items[0];
    text_print(&text, "graph(");
    print_variables(&text, program, &graph->parameters, true, ",\n      ");
    text_print(&text, "%s", graph->parameters.count && program->supplied.count ? ",\n      " : "");
    print_variables(&text, program, &program->supplied, true, ",\n      ");
    text_print(&text, "):\n");
    print_statements(&text, program, graph, 2);
    text_print(&text, "  return (");
    print_variables(&text, program, &graph->results, false, ", ");
    text_print(&text, ")\n");
    return text.bytes;
}
