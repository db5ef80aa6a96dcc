/* A program as it was written: ops by name on values whose types and sizes may be unknown. It mirrors TorchScript's
 * IR, and knows nothing of what an op does. */
#pragma once

#include "base/dtype.h"
#include "base/intern.h"

/* Far above real use; each is checked before the memory or the stack is spent. */
enum { MAX_TEXT_BYTES = 64 << 20, MAX_NESTING = 100, MAX_STATEMENTS = 1000000 };

typedef enum TypeKind {
    TYPE_TENSOR,
    TYPE_BOOL,
    TYPE_INT,
    TYPE_FLOAT,
    TYPE_COMPLEX,
    TYPE_STRING,
    TYPE_NONE,
    TYPE_LIST,
    TYPE_TUPLE,
    TYPE_OPTIONAL,
    TYPE_MODULE,
    TYPE_OTHER /* Scalar, Device, Function, Any, ... */
} TypeKind;

typedef struct Type {
    TypeKind kind;
    const char *name; /* as written, for all but tensors, lists, tuples and optionals */
    DType dtype;
    int rank;               /* or NONE */
    const int64_t *sizes;   /* each may be NONE */
    const int64_t *strides; /* given in traced text, whose sizes are only those of the example; else NULL */
    int element_count;
    const struct Type *elements;
} Type;

typedef enum LiteralKind {
    LITERAL_INT,
    LITERAL_FLOAT,
    LITERAL_COMPLEX,
    LITERAL_STRING,
    LITERAL_LIST,
    LITERAL_TUPLE,
    LITERAL_TENSOR, /* its items are the elements, in row-major order */
    LITERAL_NONE,
    LITERAL_OPAQUE /* kept as written: <Tensor>, a profiled type */
} LiteralKind;

typedef struct Literal {
    LiteralKind kind;
    Number number;
    double imaginary;
    const char *string;
    int item_count;
    const struct Literal *items;
} Literal;

typedef struct Attribute {
    const char *name;
    Literal value;
} Attribute;

typedef struct Variable {
    const char *name; /* without the % */
    Type type;
    bool supplied; /* the caller gives its value, in place of the statement that defines it */
} Variable;

typedef struct Block {
    IntList parameters, results; /* variables */
    IntList statements;
} Block;

typedef struct Statement {
    const char *op;            /* "aten::add" */
    IntList operands, results; /* variables */
    LIST(Attribute) attributes;
    IntList blocks;
    int line, column;
    const char *source; /* the start of its line in the text, or NULL */
} Statement;

typedef struct Program {
    LIST(Variable) variables;
    LIST(Statement) statements;
    LIST(Block) blocks; /* the first is the graph itself */
    IntList supplied;   /* variables that follow the graph's parameters in a call */
    Interner names;     /* numbers each variable's name as the variable */
} Program;

Type type_of_kind(TypeKind kind);
/* The type that TorchScript writes as this word; TYPE_OTHER for an unknown one. */
Type type_named(const char *name);

void program_start(Job *job, Program *program);
/* Adds a variable. A name that is taken, or that the text form cannot hold, is changed; NULL gets a number. */
int program_variable(Job *job, Program *program, const char *name, Type type);
/* Adds a statement with one result to the graph's own block, and returns that result. */
int program_append(Job *job, Program *program, Statement statement, Type type);
const Literal *statement_attribute(const Statement *statement, const char *name);
/* The bytes that a name may hold. */
bool is_name_byte(char byte);

/* The variables that a call gives values to: the graph's parameters but for modules, then the supplied ones. */
IntList program_inputs(Job *job, const Program *program);
/* Adds a copy of another program, as a block that no statement has yet. Returns its number. */
int program_include(Job *job, Program *program, const Program *other);
Program program_copy(Job *job, const Program *program);

/* Puts the place before the cause in job->error, and under it the line `source` (if not NULL) with a caret. */
noreturn void fail_at(Job *job, int line, int column, const char *source);

void program_parse(Job *job, Program *program, const char *text, size_t length);
const char *program_print(Job *job, const Program *program);
const char *type_text(Job *job, const Type *type);
