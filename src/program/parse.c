/* Reads TorchScript IR. The grammar, in which white space and `# comments` mean nothing:
 *
 *   graph     = "graph" parameters ":" statement* "return" uses
 *   statement = definitions "=" op ["[" name "=" literal, ... "]"] uses [", scope:" rest-of-line] block*
 *   block     = "block" digits parameters ":" statement* "->" uses
 */
#include <string.h>

#include "base/text.h"
#include "program/scanner.h"

typedef struct Parser {
    Scanner scanner;
    Job *job;
    Program *program;
    LIST(bool) visible; /* by variable: defined, in a block that is still open */
} Parser;

static int parse_definition(Parser *parser)
{
    Scanner *scanner = &parser->scanner;
    scan_space(scanner);
    Scanner start = *scanner;
    scan_expect(scanner, "%");
    const char *name = scan_word(scanner, "a name");
    if (intern_find(&parser->program->names, name, strlen(name)) != NONE)
        scan_fail(&start, "%%%s is defined twice", name);
    Type type = scan_accept(scanner, ":") ? scan_type(scanner) : type_of_kind(TYPE_TENSOR);
    PUSH(parser->job, parser->visible, false);
    return program_variable(parser->job, parser->program, name, type);
}

static int parse_use(Parser *parser)
{
    Scanner *scanner = &parser->scanner;
    scan_space(scanner);
    Scanner start = *scanner;
    if (!scan_accept(scanner, "%"))
        scan_fail(scanner, "expected a value such as %%x");
    const char *name = scan_word(scanner, "a name");
    int variable = intern_find(&parser->program->names, name, strlen(name));
    if (variable == NONE || !parser->visible.items[variable])
        scan_fail(&start, "%%%s is not defined here", name);
    return variable;
}

static IntList parse_list(Parser *parser, int (*parse_item)(Parser *parser), const char *closer)
{
    IntList list = {0};
    while (!scan_accept(&parser->scanner, closer)) {
        if (list.count && !scan_accept(&parser->scanner, ","))
            scan_fail(&parser->scanner, "expected ',' or '%s'", closer);
        PUSH(parser->job, list, parse_item(parser));
    }
    return list;
}

static IntList parse_uses(Parser *parser)
{
    scan_expect(&parser->scanner, "(");
    return parse_list(parser, parse_use, ")");
}

static void reveal(Parser *parser, const IntList *variables)
{
    for (int i = 0; i < variables->count; i++)
        parser->visible.items[variables->items[i]] = true;
}

static void parse_attributes(Parser *parser, Statement *statement)
{
    Scanner *scanner = &parser->scanner;
    const Type *type = NULL;
    if (statement->results.count == 1 && !strcmp(statement->op, "prim::Constant"))
        type = &parser->program->variables.items[statement->results.items[0]].type;
    do {
        Attribute attribute = {.name = scan_word(scanner, "an attribute's name")};
        scan_expect(scanner, "=");
        attribute.value = scan_literal(scanner, type);
        PUSH(parser->job, statement->attributes, attribute);
    } while (scan_accept(scanner, ","));
    scan_expect(scanner, "]");
}

static int parse_block(Parser *parser, const char *closer);

static int parse_statement(Parser *parser)
{
    Scanner *scanner = &parser->scanner;
    if (parser->program->statements.count >= MAX_STATEMENTS)
        scan_fail(scanner, "a program may have %d ops at most", MAX_STATEMENTS);
    Statement statement = {.results = parse_list(parser, parse_definition, "=")};
    scan_space(scanner);
    if (*scanner->at == '^')
        scan_fail(scanner, "a call to Python has no body in the text; write the function in TorchScript");
    statement.line = scanner->line;
    statement.source = scanner->line_start;
    /* Text that is all on one line would take quadratic time, and its columns help nobody. */
    statement.column = scanner->at - scanner->line_start < 4096 ? scan_column(scanner) : 1;
    const char *space = scan_word(scanner, "an op such as aten::add");
    scan_expect(scanner, "::");
    statement.op = format(parser->job, "%s::%s", space, scan_word(scanner, "an op's name"));
    if (scan_accept(scanner, "["))
        parse_attributes(parser, &statement);
    statement.operands = parse_uses(parser);
    if (scan_accept(scanner, ",")) {
        scan_expect(scanner, "scope:");
        scanner->at += strcspn(scanner->at, "\r\n");
    }
    while (scan_accept(scanner, "block")) {
        scanner->at += strspn(scanner->at, "0123456789");
        PUSH(parser->job, statement.blocks, parse_block(parser, "->"));
    }
    reveal(parser, &statement.results);
    PUSH(parser->job, parser->program->statements, statement);
    return parser->program->statements.count - 1;
}

static int parse_block(Parser *parser, const char *closer)
{
    Scanner *scanner = &parser->scanner;
    int id = parser->program->blocks.count, first_variable = parser->visible.count;
    PUSH(parser->job, parser->program->blocks, (Block){0});
    scan_descend(scanner);
    scan_expect(scanner, "(");
    Block block = {.parameters = parse_list(parser, parse_definition, ")")};
    scan_expect(scanner, ":");
    reveal(parser, &block.parameters);
    while (!scan_accept(scanner, closer)) {
        if (*scanner->at != '%' && *scanner->at != '=')
            scan_fail(scanner, "expected a statement or '%s'", closer);
        PUSH(parser->job, block.statements, parse_statement(parser));
    }
    block.results = parse_uses(parser);
    for (int i = first_variable; i < parser->visible.count; i++)
        parser->visible.items[i] = false;
    scanner->depth--;
    parser->program->blocks.items[id] = block;
    return id;
}

void program_parse(Job *job, Program *program, const char *text, size_t length)
{
    if (length > MAX_TEXT_BYTES)
        fail(job, BZ_INVALID, "the text has %zu bytes, and the limit is %d", length, MAX_TEXT_BYTES);
    const char *start = job_string(job, text, length);
    if (strlen(start) != length)
        fail(job, BZ_INVALID, "the text holds a zero byte; a graph must be text saved as UTF-8");
    if (!strncmp(start, "\xef\xbb\xbf", 3))
        start += 3;
    Parser parser = {.scanner = {job, start, start, 1, 0}, .job = job, .program = program};
    scan_expect(&parser.scanner, "graph");
    parse_block(&parser, "return");
    if (scan_accept(&parser.scanner, "with"))
        scan_fail(&parser.scanner, "the graph has fused subgraphs; print it before it is optimised (fn.inlined_graph)");
    if (*parser.scanner.at)
        scan_fail(&parser.scanner, "expected the text to end after 'return'");
}
