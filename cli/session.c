/* Opens a graph, and turns the command's words into its inputs. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "cli.h"

enum { LONGEST_GRAPH = 1 << 30 };

size_t tensor_bytes(const bz_tensor *tensor)
{
    size_t bytes = bz_dtype_size(tensor->dtype);
    for (int i = 0; i < tensor->rank; i++)
        bytes *= (size_t)tensor->sizes[i];
    return bytes;
}

/* Frees the program, and gives the value that it computes. */
static bz_argument evaluate(bz_program *program, bz_value result, const char *options, bz_call call)
{
    bz_error error = {BZ_OK};
    bz_results *results;
    bz_output(program, result);
    bz_executable *executable = bz_compile(program, options, &error);
    require(&error);
    bz_run(executable, &call, &results, &error);
    require(&error);
    bz_synchronize(call.device, NULL, &error);
    require(&error);
    bz_executable_free(executable);
    bz_program_free(program);
    return results->items[0].value;
}

bz_tensor tensor_converted(const bz_tensor *tensor, bz_dtype dtype)
{
    bz_program *program = bz_program_create();
    bz_value none = bz_none(program), source = bz_input_tensor(program, NULL, BZ_ANY_DTYPE, BZ_UNKNOWN, NULL);
    bz_value copy = bz_op(program, "_to_copy", 7,
                          (bz_value[]){source, bz_scalar_type(program, dtype), none, none, none,
                                       bz_bool(program, false), bz_int(program, 0)});
    return evaluate(program, copy, "interpret",
                    (bz_call){&(bz_argument){BZ_TENSOR, .as.tensor = *tensor}, 1, .device = tensor->device})
        .as.tensor;
}

bz_tensor tensor_made_up(const bz_tensor *like)
{
    bz_program *program = bz_program_create();
    bz_value sizes[BZ_MAX_RANK];
    for (int i = 0; i < like->rank; i++)
        sizes[i] = bz_int(program, like->sizes[i]);
    bz_value shape = bz_list(program, (size_t)like->rank, sizes), values = bz_op(program, "rand", 1, &shape);
    bool whole = strstr(bz_dtype_name(like->dtype), "int");
    values = bz_op(program, "add", 2, (bz_value[]){values, bz_double(program, whole ? 1 : 0.5)});
    values = bz_op(program, "_to_copy", 2, (bz_value[]){values, bz_scalar_type(program, like->dtype)});
    return evaluate(program, values, NULL, (bz_call){.device = like->device, .random.key = (uint64_t[]){1, 0}})
        .as.tensor;
}

/* "bf16[16384,4096]" */
static bool read_description(const char *word, bz_tensor *tensor)
{
    const char *at = word + strcspn(word, "[");
    char *name = printed("%.*s", (int)(at - word), word);
    tensor->dtype = bz_dtype_named(name);
    free(name);
    if (!tensor->dtype || !*at++ || word[strlen(word) - 1] != ']')
        return false;
    int64_t *sizes = allocate(BZ_MAX_RANK, sizeof *sizes);
    for (char *end; *(at += strspn(at, " ")) != ']'; at = end + (*end == ',')) {
        errno = 0;
        int64_t size = strtoll(at, &end, 10);
        if (end == at || errno || size < 0 || tensor->rank == BZ_MAX_RANK)
            stop(EXIT_USAGE, "'%s' is not a type and up to %d sizes, such as bf16[16384,4096]", word, BZ_MAX_RANK);
        sizes[tensor->rank++] = size;
    }
    tensor->sizes = sizes;
    return true;
}

static bool read_number(const char *word, bz_argument *argument)
{
    char *end;
    errno = 0;
    *argument = (bz_argument){BZ_INT, .as.integer = strtoll(word, &end, 10)};
    if (end > word && !*end && !errno)
        return true;
    *argument = (bz_argument){BZ_DOUBLE, .as.real = strtod(word, &end)};
    if (end > word && *end) { /* 2j, or 1+2j */
        double first = argument->as.real;
        bool pure = *end == 'j';
        *argument = (bz_argument){BZ_COMPLEX, .as.parts = {pure ? 0 : first, pure ? first : strtod(end, &end)}};
        return !strcmp(end, "j");
    }
    return end > word;
}

static bz_tensor read_tensor(const char *path)
{
    bz_tensor tensor;
    FILE *file = fopen(path, "rb");
    const char *problem = file ? npy_read(file, &tensor) : strerror(errno);
    if (!file || problem)
        stop(EXIT_REFUSED, "cannot read %s: %s", path, problem);
    fclose(file);
    return tensor;
}

/* A file's one element, as the scalar that it is. The program then checks its kind. */
static bz_argument scalar_of(const bz_tensor *tensor)
{
    const char *name = bz_dtype_name(tensor->dtype);
    bz_argument scalar = {tensor->dtype == BZ_BOOL ? BZ_BOOLEAN
                          : strstr(name, "int")    ? BZ_INT
                          : strstr(name, "float")  ? BZ_DOUBLE
                                                   : BZ_COMPLEX};
    bz_tensor wide = tensor_converted(tensor, scalar.kind == BZ_BOOLEAN  ? BZ_BOOL
                                              : scalar.kind == BZ_INT    ? BZ_INT64
                                              : scalar.kind == BZ_DOUBLE ? BZ_FLOAT64
                                                                         : BZ_COMPLEX128);
    memcpy(&scalar.as, wide.data, bz_dtype_size(wide.dtype));
    return scalar;
}

static bz_tensor on_device(bz_tensor tensor, bz_device device, Data data)
{
    bz_error error = {BZ_OK};
    void *host = tensor.data;
    tensor.device = device;
    if (device.type == BZ_CPU || data == NO_DATA)
        return tensor;
    tensor.data = bz_allocate(device, NULL, tensor_bytes(&tensor), &error);
    require(&error);
    if (!bz_copy(device, NULL, tensor.data, host, tensor_bytes(&tensor), &error))
        bz_synchronize(device, NULL, &error);
    require(&error);
    free(host);
    return tensor;
}

static bz_argument read_input(const char *word, bz_kind kind, bz_device device, Data data);

/* "[1,2]" or "[a.npy,f32[2,3]]" */
static bz_argument read_list(const char *word, bz_device device, Data data)
{
    bz_argument *items = allocate(strlen(word), sizeof *items), list = {BZ_LIST, .as.list.items = items};
    const char *start = word + 1;
    for (int i = 1, depth = 0; word[i]; i++) {
        depth += (word[i] == '[') - (word[i] == ']');
        if (word[i + 1] && (word[i] != ',' || depth))
            continue;
        start += strspn(start, " ");
        if (*start == '[')
            stop(EXIT_REFUSED, "an input cannot be a list of lists");
        if (start < word + i)
            items[list.as.list.count++] =
                read_input(printed("%.*s", (int)(word + i - start), start), BZ_NONE, device, data);
        start = word + i + 1;
    }
    return list;
}

static bz_argument read_input(const char *word, bz_kind kind, bz_device device, Data data)
{
    bz_argument argument;
    bz_tensor tensor = {.device = device};
    if (!strcmp(word, "None"))
        return (bz_argument){BZ_NONE};
    if (kind == BZ_STRING)
        return (bz_argument){BZ_STRING, .as.string = word};
    if (!strcasecmp(word, "true") || !strcasecmp(word, "false"))
        return (bz_argument){BZ_BOOLEAN, .as.boolean = !strcasecmp(word, "true")};
    if (read_number(word, &argument))
        return argument;
    if (*word == '[' && word[strlen(word) - 1] == ']')
        return read_list(word, device, data);
    if (read_description(word, &tensor)) {
        if (data == FILES_ONLY)
            stop(EXIT_USAGE, "braze run needs a .npy file in place of the description '%s'", word);
        return (bz_argument){BZ_TENSOR, .as.tensor = data == MADE_UP ? tensor_made_up(&tensor) : tensor};
    }
    tensor = read_tensor(word);
    if (!tensor.rank && kind >= BZ_BOOLEAN && kind <= BZ_COMPLEX)
        return scalar_of(&tensor);
    if (tensor.rank != 1 || kind != BZ_LIST)
        return (bz_argument){BZ_TENSOR, .as.tensor = on_device(tensor, device, data)};
    bz_argument *items = allocate((size_t)tensor.sizes[0], sizeof *items);
    for (int64_t i = 0; i < tensor.sizes[0]; i++)
        items[i] = scalar_of(&(bz_tensor){(char *)tensor.data + (size_t)i * bz_dtype_size(tensor.dtype), tensor.device,
                                          0, tensor.dtype});
    return (bz_argument){BZ_LIST, .as.list = {items, (size_t)tensor.sizes[0]}};
}

/* It stops after the start of an exported file that can be mapped. */
static char *read_graph(const char *path, size_t *length, bool *mappable)
{
    char *text, chunk[BUFSIZ];
    FILE *file = fopen(path, "rb"), *memory = open_memstream(&text, length);
    for (size_t total = 0; file && memory && !feof(file) && !ferror(file) && !*mappable;) {
        size_t got = fread(chunk, 1, sizeof chunk, file);
        *mappable = !total && bz_is_exported(chunk, got) && !ferror(file) && ftell(file) >= 0;
        if ((total += got) > LONGEST_GRAPH || fwrite(chunk, 1, got, memory) != got)
            stop(EXIT_REFUSED, "cannot read %s: it is larger than 1 GiB, or than memory", path);
    }
    if (!file || ferror(file) || !memory || fclose(memory))
        stop(EXIT_REFUSED, "cannot read %s: %s", path, strerror(errno));
    fclose(file);
    return text;
}

/* The name in "NAME=VALUE". */
static char *name_of(const char *assignment)
{
    return printed("%.*s", (int)strcspn(assignment, "="), assignment);
}

static bz_executable *compile_text(const Command *command, const char *text, size_t length, bz_error *error)
{
    bz_program *program = bz_program_parse(text, length);
    for (size_t i = 0; i < command->bind_count; i++)
        bz_input_named(program, name_of(command->binds[i]));
    for (size_t i = 0; i < command->schedule_count; i++)
        bz_schedule(program, bz_value_named(program, name_of(command->schedules[i])),
                    strchr(command->schedules[i], '=') + 1);
    bz_executable *executable = bz_compile(program, command->options, error);
    bz_program_free(program);
    return executable;
}

static void open_graph(Session *session, const Command *command)
{
    bz_error error = {BZ_OK};
    size_t length;
    bool mappable = false;
    char *text = read_graph(command->graph, &length, &mappable);
    if (length > 4 && !memcmp(text, "PK\3\4", 4))
        stop(EXIT_REFUSED,
             "%s is an archive; if torch.export saved it, use python -m braze export MODEL.pt2 --out FILE",
             command->graph);
    bool exported = bz_is_exported(text, length);
    if (exported && (command->bind_count || command->schedule_count || command->options))
        stop(EXIT_USAGE, "an exported file has its options and schedules, and takes what was bound as its last inputs");
    session->executable = mappable   ? bz_open(command->graph, &error)
                          : exported ? bz_import(text, length, &error)
                                     : compile_text(command, text, length, &error);
    if (error.status)
        stop(EXIT_REFUSED, "%s: %s", command->graph, error.message);
    session->program = bz_executable_program(session->executable);
    free(text);
}

Session session_open(const Command *command, Data data)
{
    Session session = {0};
    open_graph(&session, command);
    bz_device device =
        command->device.type ? command->device : (bz_device){bz_cuda_device_count() ? BZ_CUDA : BZ_CPU, 0};
    size_t count = command->input_count + command->bind_count;
    if (count != bz_input_count(session.program))
        stop(EXIT_REFUSED, "%s takes %zu inputs, but %zu were given", command->graph,
             bz_input_count(session.program) - command->bind_count, command->input_count);
    session.inputs = allocate(count, sizeof *session.inputs);
    for (size_t i = 0; i < count; i++) {
        const char *word =
            i < command->input_count ? command->inputs[i] : strchr(command->binds[i - command->input_count], '=') + 1;
        session.inputs[i] = read_input(word, bz_input_kind(session.program, i), device, data);
    }
    session.call = (bz_call){session.inputs, count, .device = device,
                             .random = {bz_generator_create(command->seed), .torch_threads = command->torch_threads}};
    return session;
}
