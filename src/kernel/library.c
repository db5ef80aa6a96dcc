#include "kernel/library.h"

#include <string.h>

bool is_word_byte(char byte)
{
    return (byte >= 'a' && byte <= 'z') || (byte >= 'A' && byte <= 'Z') || (byte >= '0' && byte <= '9') || byte == '_';
}

typedef struct Word {
    const char *start;
    size_t length;
} Word;

/* The next word outside comments; none at the end. */
static Word next_word(const char **cursor, const char *end)
{
    const char *at = *cursor;
    while (at < end && !is_word_byte(*at))
        at = at[0] == '/' && at[1] == '*' ? strstr(at, "*/") + 2 : at + 1;
    const char *start = at;
    while (at < end && is_word_byte(*at))
        at++;
    *cursor = at;
    return (Word){start, (size_t)(at - start)};
}

static bool word_is(Word word, const char *text)
{
    return word.length == strlen(text) && !memcmp(word.start, text, word.length);
}

static Word typedef_name(const char *at, const char *end)
{
    Word last = {0};
    for (Word word; (word = next_word(&at, end)).length;)
        last = *at == ';' ? word : last;
    return last;
}

static Word defined_name(const char *start, const char *end)
{
    const char *at = start;
    for (Word word; (word = next_word(&at, end)).length;) {
        if (word_is(word, "define") || word_is(word, "struct"))
            return next_word(&at, end);
        if (word_is(word, "typedef"))
            return typedef_name(at, end);
        if (word.start > start && word.start[-1] == '#')
            at += strcspn(at, "\n");
        else if (*at == '(')
            return word;
    }
    return (Word){0};
}

static const char *paragraph_end(const char *at)
{
    do {
        at = strchrnul(at, '\n');
        at += *at != 0;
    } while (*at && *at != '\n');
    return at;
}

void library_add(Library *library, const char *text)
{
    while (*text) {
        const char *end = paragraph_end(text);
        Word name = defined_name(text, end);
        if (name.length && intern(library->job, &library->names, name.start, name.length) == library->paragraphs.count)
            PUSH(library->job, library->paragraphs, (Paragraph){text, end, false});
        text = end + strspn(end, "\n");
    }
}

bool library_has(const Library *library, const char *name)
{
    return intern_find(&library->names, name, strlen(name)) != NONE;
}

static void take_between(Library *library, const char *at, const char *end, Text *source)
{
    for (Word word; (word = next_word(&at, end)).length;) {
        int number = intern_find(&library->names, word.start, word.length);
        Paragraph *paragraph = number == NONE ? NULL : &library->paragraphs.items[number];
        if (!paragraph || paragraph->taken)
            continue;
        paragraph->taken = true;
        take_between(library, paragraph->start, paragraph->end, source);
        text_add(source, paragraph->start, (size_t)(paragraph->end - paragraph->start));
        text_add(source, "\n", 1);
    }
}

void library_take(Library *library, const char *code, Text *source)
{
    take_between(library, code, code + strlen(code), source);
}
