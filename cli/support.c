/* Errors and memory for the command. */
#include <stdarg.h>
#include <stdlib.h>

#include "cli.h"

noreturn void stop(int status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fputs("braze: ", stderr);
    vfprintf(stderr, format, arguments);
    fputs("\n", stderr);
    va_end(arguments);
    exit(status);
}

void require(const bz_error *error)
{
    if (error->status)
        stop(EXIT_REFUSED, "%s", error->message);
}

void *allocate(size_t count, size_t size)
{
    void *memory = calloc(count ? count : 1, size);
    if (!memory)
        stop(EXIT_REFUSED, "out of memory");
    return memory;
}

char *printed(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text;
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (length < 0)
        stop(EXIT_REFUSED, "out of memory");
    return text;
}
