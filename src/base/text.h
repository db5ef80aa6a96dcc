/* A growing string in a job's arena, and numbers as text. Nothing here depends on the locale. */
#pragma once

#include "base/job.h"

typedef struct Text {
    Job *job;
    char *bytes; /* ends with a zero; NULL while nothing was added */
    size_t length, capacity;
} Text;

void text_add(Text *text, const char *bytes, size_t length);
void text_put(Text *text, const char *words);
void text_print(Text *text, const char *format, ...) __attribute__((format(printf, 2, 3)));
void text_print_list(Text *text, const char *format, va_list arguments) __attribute__((format(printf, 2, 0)));
/* The shortest decimal that reads back as `value` (as a float, if `single`), always with a point or an exponent. */
void text_real(Text *text, double value, bool single);
/* "[2, 3]" */
const char *format_sizes(Job *job, int rank, const int64_t *sizes);
const char *format(Job *job, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* strtod in the C locale. */
double read_real(Job *job, const char *start, const char **end);
/* Runs `write` in a job of its own, and gives what it wrote in memory from malloc; NULL if it failed. */
char *text_from(void (*write)(Text *text, const void *context), const void *context, bz_error *error);
