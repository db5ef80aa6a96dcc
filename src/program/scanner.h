/* The pieces of TorchScript IR text that are smaller than a statement: words, types and literals. */
#pragma once

#include "program/program.h"

typedef struct Scanner {
    Job *job;
    const char *at; /* in text that ends with a zero */
    const char *line_start;
    int line;
    int depth; /* of nested blocks, types and literals */
} Scanner;

/* Passes white space and comments. Every other function does so first. */
void scan_space(Scanner *scanner);
bool scan_accept(Scanner *scanner, const char *token);
void scan_expect(Scanner *scanner, const char *token);
/* A run of name bytes; `what` says in an error what was wanted. */
const char *scan_word(Scanner *scanner, const char *what);
int scan_column(const Scanner *scanner);
/* Fails with a caret at the scanner's place. */
noreturn void scan_fail(const Scanner *scanner, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* Counts one more level of nesting; the caller undoes it. */
void scan_descend(Scanner *scanner);

Type scan_type(Scanner *scanner);
/* An attribute's value. `type`, which may be NULL, is that of the constant which it defines. */
Literal scan_literal(Scanner *scanner, const Type *type);
