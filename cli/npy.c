/* NumPy's .npy format, versions 1 to 3: a magic string, a Python dict as text, then the elements. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "cli.h"

enum { MAX_HEADER = 1 << 20, ALIGNMENT = 64, CHUNK = 1 << 20 };

static const char MAGIC[] = "\x93NUMPY";

/* The last three are read as signed types, which PyTorch's rules let mix with others. */
static const struct {
    const char *code;
    bz_dtype dtype;
} TYPES[] = {{"b1", BZ_BOOL},        {"u1", BZ_UINT8},   {"i1", BZ_INT8},    {"i2", BZ_INT16},   {"i4", BZ_INT32},
             {"i8", BZ_INT64},       {"f2", BZ_FLOAT16}, {"f4", BZ_FLOAT32}, {"f8", BZ_FLOAT64}, {"c8", BZ_COMPLEX64},
             {"c16", BZ_COMPLEX128}, {"u2", BZ_UINT16},  {"u4", BZ_UINT32},  {"u8", BZ_UINT64}};

enum { TYPE_COUNT = sizeof TYPES / sizeof *TYPES };

typedef struct Header {
    bz_dtype dtype;
    size_t size, count; /* of the elements in the file */
    bool swapped, is_unsigned;
    int rank;
    int64_t shape[2 * BZ_MAX_RANK]; /* the sizes, and from the middle on the strides */
} Header;

/* What follows the key's colon; empty if there is no such key. */
static const char *value_of(const char *dict, const char *key)
{
    const char *at = strstr(dict, key);
    at = at ? strchr(at, ':') : NULL;
    return at ? at + 1 + strspn(at + 1, " ") : "";
}

static const char *read_type(const char *text, Header *header)
{
    if (*text == '[')
        return "it holds records, not numbers";
    if ((*text != '\'' && *text != '"') || !text[1])
        return "its header has no type";
    header->swapped = text[1] == '>';
    text += strchr("<>|=", text[1]) ? 2 : 1;
    size_t length = strcspn(text, "'\"");
    for (int i = 0; i < TYPE_COUNT; i++) {
        if (strlen(TYPES[i].code) == length && !strncmp(text, TYPES[i].code, length)) {
            header->size = strtoul(text + 1, NULL, 10);
            header->is_unsigned = *text == 'u' && header->size > 1;
            header->dtype = !header->is_unsigned ? TYPES[i].dtype : header->size == 2 ? BZ_INT32 : BZ_INT64;
            return NULL;
        }
    }
    return *text == 'O'                   ? "it holds Python objects, not numbers"
           : *text == 'f' || *text == 'c' ? "it holds long doubles, which no tensor can"
                                          : "its elements are not numbers";
}

static const char *read_shape(const char *text, bool fortran, Header *header)
{
    if (*text++ != '(')
        return "its header has no shape";
    while (*(text += strspn(text, " ,L")) != ')') {
        char *end;
        errno = 0;
        int64_t size = strtoll(text, &end, 10);
        if (end == text || size < 0)
            return "its shape is not a list of sizes";
        if (errno || header->rank == BZ_MAX_RANK)
            return errno ? "its sizes overflow" : "it has more than 16 dimensions";
        header->shape[header->rank++] = size;
        text = end;
    }
    int64_t stride = 1;
    header->count = 1;
    for (int i = 0; i < header->rank; i++) {
        int axis = fortran ? i : header->rank - 1 - i;
        header->shape[BZ_MAX_RANK + axis] = stride;
        header->count *= (size_t)header->shape[axis];
        if (header->shape[axis] &&
            (__builtin_mul_overflow(stride, header->shape[axis], &stride) || stride > INT64_MAX / 32))
            return "its sizes overflow";
    }
    return NULL;
}

static const char *read_header(FILE *file, Header *header)
{
    unsigned char start[8];
    uint32_t length = 0;
    if (fread(start, 1, sizeof start, file) != sizeof start || memcmp(start, MAGIC, strlen(MAGIC)) != 0)
        return ferror(file) ? strerror(errno) : "it is not a .npy file";
    if (start[6] < 1 || start[6] > 3)
        return "its format is not version 1, 2 or 3";
    if (!fread(&length, start[6] == 1 ? 2 : 4, 1, file) || length > MAX_HEADER)
        return length > MAX_HEADER ? "its header is too long" : "it is cut short";
    char *dict = allocate(length + 1, 1);
    const char *problem =
        fread(dict, 1, length, file) != length ? "it is cut short" : read_type(value_of(dict, "descr"), header);
    problem = problem ? problem : read_shape(value_of(dict, "shape"), *value_of(dict, "fortran_order") == 'T', header);
    free(dict);
    return problem;
}

/* Memory grows with what the file really holds, not with what its header claims. */
static char *read_bytes(FILE *file, size_t wanted)
{
    char *data = allocate(1, 1);
    for (size_t size = 0; size < wanted;) {
        size_t step = wanted - size < size + CHUNK ? wanted - size : size + CHUNK;
        char *grown = realloc(data, size + step);
        if (!grown)
            stop(EXIT_REFUSED, "out of memory");
        data = grown;
        if (fread(data + size, 1, step, file) != step) {
            free(data);
            return NULL;
        }
        size += step;
    }
    return data;
}

static void swap_bytes(char *data, size_t bytes, size_t size)
{
    for (char *word = data; word < data + bytes; word += size) {
        for (size_t i = 0; i < size / 2; i++) {
            char byte = word[i];
            word[i] = word[size - 1 - i];
            word[size - 1 - i] = byte;
        }
    }
}

/* Takes the data. NULL if a value is too large. */
static char *as_signed(char *data, const Header *header)
{
    size_t size = bz_dtype_size(header->dtype);
    char *wide = allocate(header->count, size);
    bool fits = true;
    for (size_t i = 0; i < header->count; i++) {
        memcpy(wide + i * size, data + i * header->size, header->size);
        fits = fits && !(wide[i * size + size - 1] & 0x80);
    }
    free(data);
    if (!fits)
        free(wide);
    return fits ? wide : NULL;
}

const char *npy_read(FILE *file, bz_tensor *tensor)
{
    Header header = {0};
    const char *problem = read_header(file, &header);
    if (problem)
        return problem;
    char *data = read_bytes(file, header.count * header.size);
    if (!data)
        return "it is cut short";
    if (header.swapped)
        swap_bytes(data, header.count * header.size,
                   header.dtype == BZ_COMPLEX64 || header.dtype == BZ_COMPLEX128 ? header.size / 2 : header.size);
    if (header.is_unsigned && !(data = as_signed(data, &header)))
        return "it holds uint64 values that do not fit in int64";
    int64_t *shape = memcpy(allocate(1, sizeof header.shape), header.shape, sizeof header.shape);
    *tensor = (bz_tensor){data, {BZ_CPU, 0}, header.rank, header.dtype, shape, shape + BZ_MAX_RANK, 0};
    return NULL;
}

bool npy_write(FILE *file, const bz_tensor *tensor)
{
    int type = 0;
    while (type < TYPE_COUNT - 1 && TYPES[type].dtype != tensor->dtype)
        type++;
    size_t size = bz_dtype_size(tensor->dtype), count = 1;
    char dict[1024], *end = dict + sprintf(dict, "{'descr': '%c%s', 'fortran_order': False, 'shape': (",
                                           size == 1 ? '|' : '<', TYPES[type].code);
    for (int i = 0; i < tensor->rank; i++) {
        end += sprintf(end, "%" PRId64 ", ", tensor->sizes[i]);
        count *= (size_t)tensor->sizes[i];
    }
    end = stpcpy(end, "), }");
    int length = ((int)(end - dict) + 10 + ALIGNMENT) / ALIGNMENT * ALIGNMENT - 10;
    return fprintf(file, "%s%c%c%c%c%-*s\n", MAGIC, 1, 0, length % 256, length / 256, length - 1, dict) > 0 &&
           (!count || fwrite(tensor->data, size, count, file) == count);
}
