/* The files of src/device, as the build embeds them, and the choice of what a kernel needs from them.
 *
 * A device file is a list of paragraphs with blank lines between. Each defines one name: on its first line of code, the
 * word after `#define` or `struct`, else the one before the first parenthesis; for a typedef, its last word. A kernel's
 * source gets only the paragraphs that it reaches, which keeps compiles short and a float32 kernel free of doubles. */
#pragma once

#include "base/intern.h"
#include "base/text.h"

extern const char DEVICE_PHILOX[], DEVICE_MTGP[], DEVICE_SPECIAL[], DEVICE_COMMON[], DEVICE_CPU[], DEVICE_CPU_MEMORY[],
    DEVICE_CPU_MATH[], DEVICE_CPU_CONVERT[], DEVICE_CPU_SORT[], DEVICE_CUDA[], DEVICE_CUDA_MEMORY[], DEVICE_CUDA_MATH[],
    DEVICE_CUDA_SORT[];

typedef struct Paragraph {
    const char *start, *end;
    bool taken;
} Paragraph;

typedef struct Library {
    Job *job;
    Interner names;
    LIST(Paragraph) paragraphs;
} Library;

/* A name that the library already has keeps its definition. */
void library_add(Library *library, const char *text);
bool library_has(const Library *library, const char *name);
/* Appends the paragraphs that `code` reaches, each after those that it needs. */
void library_take(Library *library, const char *code, Text *source);

/* A byte of a C identifier, whatever the locale. */
bool is_word_byte(char byte);
