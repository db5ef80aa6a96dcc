#include "base/text.h"

#include <inttypes.h>
#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void make_room(Text *text, size_t extra)
{
    if (text->length + extra < text->capacity)
        return;
    text->capacity = 2 * (text->length + extra) + 32;
    char *bytes = NEW(text->job, char, text->capacity);
    text->bytes = text->length ? memcpy(bytes, text->bytes, text->length) : bytes;
}

void text_add(Text *text, const char *bytes, size_t length)
{
    make_room(text, length);
    if (length)
        memcpy(text->bytes + text->length, bytes, length);
    text->length += length;
    text->bytes[text->length] = 0;
}

void text_put(Text *text, const char *words)
{
    text_add(text, words, strlen(words));
}

void text_print_list(Text *text, const char *format, va_list arguments)
{
    va_list again;
    va_copy(again, arguments);
    make_room(text, 0);
    size_t room = text->capacity - text->length;
    size_t length = (size_t)vsnprintf(text->bytes + text->length, room, format, again);
    va_end(again);
    if (length >= room) {
        make_room(text, length);
        vsnprintf(text->bytes + text->length, length + 1, format, arguments);
    }
    text->length += length;
}

void text_print(Text *text, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    text_print_list(text, format, arguments);
    va_end(arguments);
}

const char *format(Job *job, const char *format, ...)
{
    Text text = {.job = job};
    va_list arguments;
    va_start(arguments, format);
    text_print_list(&text, format, arguments);
    va_end(arguments);
    return text.bytes;
}

const char *format_sizes(Job *job, int rank, const int64_t *sizes)
{
    Text text = {.job = job};
    text_print(&text, "[");
    for (int i = 0; i < rank; i++)
        text_print(&text, "%s%" PRId64, i ? ", " : "", sizes[i]);
    text_print(&text, "]");
    return text.bytes;
}

/* Returns the thread's own locale, for leave_c_locale. */
static locale_t enter_c_locale(Job *job)
{
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain)
        fail(job, BZ_NO_MEMORY, "out of memory");
    return uselocale(plain);
}

static void leave_c_locale(locale_t own)
{
    freelocale(uselocale(own));
}

double read_real(Job *job, const char *start, const char **end)
{
    locale_t own = enter_c_locale(job);
    char *stop;
    double value = strtod(start, &stop);
    leave_c_locale(own);
    *end = stop;
    return value;
}

void text_real(Text *text, double value, bool single)
{
    char digits[32];
    locale_t own = enter_c_locale(text->job);
    for (int precision = 6; precision <= 17; precision++) {
        snprintf(digits, sizeof digits, "%.*g", precision, value);
        if ((single ? strtof(digits, NULL) : strtod(digits, NULL)) == value)
            break;
    }
    leave_c_locale(own);
    text_print(text, "%s%s", digits, isfinite(value) && !strpbrk(digits, ".e") ? ".0" : "");
}

typedef struct Writing {
    void (*write)(Text *text, const void *context);
    const void *context;
    char *result;
} Writing;

static void write_text(Job *job, void *context)
{
    Writing *writing = context;
    Text text = {.job = job};
    writing->write(&text, writing->context);
    writing->result = strdup(text.bytes ? text.bytes : "");
    if (!writing->result)
        fail(job, BZ_NO_MEMORY, "out of memory");
}

char *text_from(void (*write)(Text *text, const void *context), const void *context, bz_error *error)
{
    Job job = {0};
    Writing writing = {write, context, NULL};
    job_run(&job, write_text, &writing);
    copy_error(error, &job.error);
    job_free(&job);
    return writing.result;
}

void bz_free(void *memory)
{
    free(memory);
}
