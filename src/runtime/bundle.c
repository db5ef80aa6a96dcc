#include "runtime/bundle.h"

#include <stdlib.h>
#include <string.h>

#include "base/integer.h"

enum { FORMAT_VERSION = 1, WORD_BYTES = sizeof(uint64_t) };

/* No text starts so, and a transfer that changes line ends or drops the top bit spoils it. */
static const char MAGIC[WORD_BYTES] = {'\x89', 'B', 'R', 'A', 'Z', 'E', '\r', '\n'};

/* ---- Writing ---- */

static void put_word(Text *file, uint64_t word)
{
    text_add(file, (const char *)&word, sizeof word);
}

static void put_bytes(Text *file, const char *bytes, size_t size)
{
    put_word(file, size);
    text_add(file, bytes, size);
}

static void put_string(Text *file, const char *string)
{
    put_bytes(file, string, strlen(string));
}

Bytes bundle_write(Job *job, const bz_executable *executable, CarriedList kernels)
{
    const Program *program = executable->resolved.program;
    Text file = {.job = job};
    text_add(&file, MAGIC, sizeof MAGIC);
    put_word(&file, FORMAT_VERSION);
    put_string(&file, program_print(job, program));
    put_string(&file, executable->options.text);
    put_word(&file, (uint64_t)kernels.count);
    for (const Carried *kernel = kernels.items; kernel < END_OF(kernels); kernel++) {
        put_string(&file, kernel->machine);
        put_word(&file, kernel->digest[0]);
        put_word(&file, kernel->digest[1]);
        put_bytes(&file, kernel->image.data, kernel->image.size);
    }
    put_word(&file, checksum(file.bytes, file.length));
    char *copy = malloc(file.length);
    if (!copy)
        fail(job, BZ_NO_MEMORY, "out of memory");
    return (Bytes){memcpy(copy, file.bytes, file.length), file.length};
}

/* ---- Reading ---- */

typedef struct Reading {
    const char *at, *end;
    bz_executable *executable;
} Reading;

static const char *take(Job *job, Reading *reading, uint64_t size)
{
    if (size > (uint64_t)(reading->end - reading->at))
        fail(job, BZ_INVALID, "the exported file is cut short or damaged");
    reading->at += size;
    return reading->at - size;
}

static uint64_t take_word(Job *job, Reading *reading)
{
    uint64_t word;
    memcpy(&word, take(job, reading, sizeof word), sizeof word);
    return word;
}

/* A zero follows them. */
static Bytes take_bytes(Job *job, Reading *reading)
{
    uint64_t size = take_word(job, reading);
    return (Bytes){job_string(job, take(job, reading, size), size), size};
}

static void read_program(Job *job, void *context)
{
    Reading *reading = context;
    const char *start = take(job, reading, sizeof MAGIC);
    uint64_t version = take_word(job, reading);
    Reading trailer = {reading->end - WORD_BYTES, reading->end};
    if (version > FORMAT_VERSION)
        fail(job, BZ_UNSUPPORTED,
             "the exported file has format %llu, and this Braze reads up to %d: it is newer, or damaged",
             (unsigned long long)version, FORMAT_VERSION);
    if (reading->at > trailer.at ||
        take_word(job, &trailer) != checksum(start, (size_t)(reading->end - start) - WORD_BYTES))
        fail(job, BZ_INVALID, "the exported file is cut short or damaged");
    reading->end -= WORD_BYTES;
    Bytes text = take_bytes(job, reading), options = take_bytes(job, reading);
    bz_program *program = bz_program_parse(text.data, text.size);
    reading->executable = bz_compile(program, options.data, &job->error);
    bz_program_free(program);
}

static void read_kernels(Job *job, void *context)
{
    Reading *reading = context;
    reading->executable->imported = true;
    for (uint64_t left = take_word(job, reading); left; left--) {
        Carried kernel = {take_bytes(job, reading).data};
        for (int i = 0; i < 2; i++)
            kernel.digest[i] = take_word(job, reading);
        kernel.image = take_bytes(job, reading);
        PUSH(job, reading->executable->carried, kernel);
    }
}

bool bz_is_exported(const void *bytes, size_t size)
{
    return size >= sizeof MAGIC && !memcmp(bytes, MAGIC, sizeof MAGIC);
}

bz_executable *bz_import(const void *bytes, size_t size, bz_error *error)
{
    if (!bz_is_exported(bytes, size)) {
        set_error(error, BZ_INVALID, "this is not a file that Braze exported");
        return NULL;
    }
    Job job = {0};
    Reading reading = {bytes, (const char *)bytes + size};
    job_run(&job, read_program, &reading);
    job_free(&job);
    if (copy_error(error, &job.error))
        return NULL;
    if (!job_run(&reading.executable->job, read_kernels, &reading))
        return reading.executable;
    copy_error(error, &reading.executable->job.error);
    bz_executable_free(reading.executable);
    return NULL;
}

/* ---- Use ---- */
