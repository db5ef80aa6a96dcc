#include "runtime/bundle.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>

#include "base/integer.h"

enum { PLAIN_FORMAT = 1, MODEL_FORMAT = 2, WORD_BYTES = sizeof(uint64_t), SUMS = 4, SUMMED_BYTES = SUMS * WORD_BYTES };

#define DAMAGED "the exported file is cut short or damaged"

/* No text starts so, and a transfer that changes line ends or drops the top bit spoils it. */
static const char MAGIC[WORD_BYTES] = {'\x89', 'B', 'R', 'A', 'Z', 'E', '\r', '\n'};

/* Format 2's checksum, which keeps up with memory. The bytes are whole groups of words. */
static void add_to_sums(uint64_t *sums, const char *bytes, size_t size)
{
    uint64_t own[SUMS], words[SUMS];
    memcpy(own, sums, sizeof own);
    for (size_t at = 0; at < size; at += SUMMED_BYTES) {
        memcpy(words, bytes + at, sizeof words);
#pragma GCC unroll 4
        for (int i = 0; i < SUMS; i++) {
            own[i] = (own[i] ^ words[i]) * 0x9e3779b97f4a7c15 + 1;
            own[i] ^= own[i] >> 32;
        }
    }
    memcpy(sums, own, sizeof own);
}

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

/* With zeros up to the next aligned place. */
static void add_aligned(Job *job, Pieces *pieces, char *bytes, size_t size)
{
    size_t rest = size % HELD_ALIGNMENT;
    if (size > rest)
        PUSH(job, *pieces, (Bytes){bytes, size - rest});
    if (rest)
        PUSH(job, *pieces, (Bytes){memcpy(NEW(job, char, HELD_ALIGNMENT), bytes + size - rest, rest), HELD_ALIGNMENT});
}

static Pieces with_tensors(Job *job, const bz_executable *executable, Text *head)
{
    const Cargo *cargo = executable->cargo;
    put_string(head, bz_notes(executable));
    put_word(head, (uint64_t)cargo->held.count);
    for (const Held *held = cargo->held.items; held < END_OF(cargo->held); held++) {
        put_word(head, held->is_state);
        put_word(head, held->tensor.dtype);
        put_bytes(head, (const char *)held->tensor.sizes, (size_t)held->tensor.rank * WORD_BYTES);
    }
    Pieces pieces = {0};
    add_aligned(job, &pieces, head->bytes, head->length);
    for (const Held *held = cargo->held.items; held < END_OF(cargo->held); held++)
        add_aligned(job, &pieces, held->tensor.data, held->bytes);
    uint64_t *sums = NEW(job, uint64_t, SUMS);
    for (const Bytes *piece = pieces.items; piece < END_OF(pieces); piece++)
        add_to_sums(sums, piece->data, piece->size);
    PUSH(job, pieces, (Bytes){(char *)sums, SUMMED_BYTES});
    return pieces;
}

Pieces bundle_write(Job *job, const bz_executable *executable, CarriedList kernels)
{
    bool is_model = executable->cargo->held.count || *bz_notes(executable);
    Text file = {.job = job};
    text_add(&file, MAGIC, sizeof MAGIC);
    put_word(&file, is_model ? MODEL_FORMAT : PLAIN_FORMAT);
    put_string(&file, program_print(job, executable->resolved.program));
    put_string(&file, executable->options.text);
    put_word(&file, (uint64_t)kernels.count);
    for (const Carried *kernel = kernels.items; kernel < END_OF(kernels); kernel++) {
        put_string(&file, kernel->machine);
        put_word(&file, kernel->digest[0]);
        put_word(&file, kernel->digest[1]);
        put_bytes(&file, kernel->image.data, kernel->image.size);
    }
    if (is_model)
        return with_tensors(job, executable, &file);
    put_word(&file, checksum(file.bytes, file.length));
    Pieces pieces = {0};
    PUSH(job, pieces, (Bytes){file.bytes, file.length});
    return pieces;
}

/* ---- Reading ---- */

typedef struct Reading {
    const char *start, *at, *end;
    uint64_t version;
    bz_executable *executable;
} Reading;

static const char *take(Job *job, Reading *reading, uint64_t size)
{
    if (size > (uint64_t)(reading->end - reading->at))
        fail(job, BZ_INVALID, DAMAGED);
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

static void check_trailer(Job *job, Reading *reading)
{
    size_t trailer = reading->version == MODEL_FORMAT ? SUMMED_BYTES : WORD_BYTES;
    take(job, &(Reading){.at = reading->at, reading->end}, trailer);
    reading->end -= trailer;
    size_t size = (size_t)(reading->end - reading->start);
    uint64_t sums[SUMS] = {0};
    if (reading->version != MODEL_FORMAT)
        *sums = checksum(reading->start, size);
    else if (size % HELD_ALIGNMENT == 0)
        add_to_sums(sums, reading->start, size);
    if ((reading->version == MODEL_FORMAT && size % HELD_ALIGNMENT) || memcmp(sums, reading->end, trailer) != 0)
        fail(job, BZ_INVALID, DAMAGED);
}

static void read_program(Job *job, void *context)
{
    Reading *reading = context;
    take(job, reading, sizeof MAGIC);
    reading->version = take_word(job, reading);
    if (reading->version > MODEL_FORMAT)
        fail(job, BZ_UNSUPPORTED,
             "the exported file has format %llu, and this Braze reads up to %d: it is newer, or damaged",
             (unsigned long long)reading->version, MODEL_FORMAT);
    check_trailer(job, reading);
    Bytes text = take_bytes(job, reading), options = take_bytes(job, reading);
    bz_program *program = bz_program_parse(text.data, text.size);
    reading->executable = bz_compile(program, options.data, &job->error);
    bz_program_free(program);
}

static void read_tensors(Job *job, Reading *reading)
{
    LIST(Held) listed = {0};
    for (uint64_t left = take_word(job, reading); left; left--) {
        Held held = {.tensor.device.type = BZ_CPU, .is_state = take_word(job, reading)};
        held.tensor.dtype = (bz_dtype)take_word(job, reading);
        Bytes sizes = take_bytes(job, reading);
        held.tensor.rank = (int32_t)smaller((int64_t)(sizes.size / WORD_BYTES), BZ_MAX_RANK + 1);
        held.tensor.sizes = (const void *)sizes.data;
        PUSH(job, listed, held);
    }
    for (Held *held = listed.items; held < END_OF(listed); held++) {
        take(job, reading, (uint64_t)(reading->start - reading->at) % HELD_ALIGNMENT);
        held->tensor.data = (void *)take(job, reading, held_bytes(job, &held->tensor));
        drop_last_argument(job, reading->executable);
        cargo_hold(reading->executable->cargo, held->tensor, held->is_state);
    }
}

static void read_cargo(Job *job, void *context)
{
    Reading *reading = context;
    Cargo *cargo = reading->executable->cargo;
    cargo->sealed = cargo->imported = true;
    for (uint64_t left = take_word(job, reading); left; left--) {
        Carried kernel = {take_bytes(job, reading).data};
        for (int i = 0; i < 2; i++)
            kernel.digest[i] = take_word(job, reading);
        kernel.image = take_bytes(job, reading);
        PUSH(job, cargo->kernels, kernel);
    }
    if (reading->version != MODEL_FORMAT)
        return;
    cargo->notes = take_bytes(job, reading).data;
    read_tensors(job, reading);
}

bool bz_is_exported(const void *bytes, size_t size)
{
    return size >= sizeof MAGIC && !memcmp(bytes, MAGIC, sizeof MAGIC);
}

/* `mapping` is empty, or else the same bytes: the executable then takes it over if it needs it. */
static bz_executable *read_bundle(const char *bytes, size_t size, Bytes *mapping, bz_error *error)
{
    if (!bz_is_exported(bytes, size)) {
        set_error(error, BZ_INVALID, "this is not a file that Braze exported");
        return NULL;
    }
    Job job = {0};
    Reading reading = {bytes, bytes, bytes + size};
    job_run(&job, read_program, &reading);
    job_free(&job);
    if (copy_error(error, &job.error))
        return NULL;
    Cargo *cargo = reading.executable->cargo;
    if (reading.version == MODEL_FORMAT) {
        cargo->mapping = *mapping;
        *mapping = (Bytes){0};
    }
    if (!job_run(&cargo->job, read_cargo, &reading))
        return reading.executable;
    copy_error(error, &cargo->job.error);
    bz_executable_free(reading.executable);
    return NULL;
}

bz_executable *bz_import(const void *bytes, size_t size, bz_error *error)
{
    return read_bundle(bytes, size, &(Bytes){0}, error);
}

bz_executable *bz_open(const char *path, bz_error *error)
{
    Bytes mapping;
    if (!map_file(path, &mapping)) {
        set_error(error, errno == ENOMEM ? BZ_NO_MEMORY : BZ_INVALID, "cannot open %s: %s", path,
                  errno == ENODEV ? "it is not a regular file" : strerror(errno));
        return NULL;
    }
    bz_executable *executable = read_bundle(mapping.data, mapping.size, &mapping, error);
    if (mapping.data)
        munmap(mapping.data, mapping.size);
    return executable;
}
