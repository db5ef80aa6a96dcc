/* braze run and braze export. Every file is written under another name first, and they take their places only once all
 * are whole. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli.h"

typedef struct Output {
    const char *path, *draft;
    bz_tensor tensor;
} Output;

static bz_tensor on_host(bz_tensor tensor)
{
    bz_error error = {BZ_OK};
    int64_t first = (int64_t)tensor.byte_offset, size = (int64_t)bz_dtype_size(tensor.dtype), end = first + size;
    if (tensor.device.type == BZ_CPU)
        return tensor;
    for (int i = 0; i < tensor.rank && tensor.strides; i++)
        end += tensor.strides[i] > 0 ? (tensor.sizes[i] - 1) * tensor.strides[i] * size : 0;
    size_t bytes = !tensor_bytes(&tensor) ? 0 : tensor.strides ? (size_t)end : (size_t)first + tensor_bytes(&tensor);
    void *host = allocate(bytes, 1);
    if (!bz_copy(tensor.device, NULL, host, tensor.data, bytes, &error))
        bz_synchronize(tensor.device, NULL, &error);
    require(&error);
    tensor.data = host;
    tensor.device = (bz_device){BZ_CPU, 0};
    return tensor;
}

static bool is_contiguous(const bz_tensor *tensor)
{
    int64_t count = 1;
    for (int i = tensor->rank - 1; i >= 0 && tensor->strides; count *= tensor->sizes[i--])
        if (tensor->sizes[i] > 1 && tensor->strides[i] != count)
            return false;
    return !tensor->byte_offset;
}

/* Types that NumPy lacks are widened, which loses nothing. */
static bz_tensor for_numpy(const bz_argument *value)
{
    static const bz_dtype scalars[] = {
        [BZ_BOOLEAN] = BZ_BOOL, [BZ_INT] = BZ_INT64, [BZ_DOUBLE] = BZ_FLOAT64, [BZ_COMPLEX] = BZ_COMPLEX128};
    if (value->kind != BZ_TENSOR)
        return (bz_tensor){(void *)&value->as, {BZ_CPU, 0}, 0, scalars[value->kind]};
    bz_tensor tensor = on_host(value->as.tensor);
    bool narrow = tensor.dtype == BZ_BFLOAT16 || tensor.dtype == BZ_FLOAT8_E4M3FN || tensor.dtype == BZ_FLOAT8_E5M2;
    bz_dtype dtype = narrow ? BZ_FLOAT32 : tensor.dtype == BZ_COMPLEX32 ? BZ_COMPLEX64 : tensor.dtype;
    return dtype == tensor.dtype && is_contiguous(&tensor) ? tensor : tensor_converted(&tensor, dtype);
}

static void make_folder(const char *path)
{
    for (const char *slash = path; slash && *path;) {
        slash = strchr(slash + 1, '/');
        char *part = printed("%.*s", (int)(slash ? (size_t)(slash - path) : strlen(path)), path);
        if (mkdir(part, 0777) && errno != EEXIST && !slash)
            stop(EXIT_REFUSED, "cannot make the folder %s: %s", path, strerror(errno));
        free(part);
    }
}

static bool write_draft(const Output *output)
{
    struct stat status;
    if (!stat(output->path, &status) && S_ISDIR(status.st_mode)) {
        errno = EISDIR;
        return false;
    }
    FILE *file = fopen(output->draft, "wb");
    if (!file)
        return false;
    bool written = npy_write(file, &output->tensor);
    return !fclose(file) && written;
}

static void write_outputs(const Output *outputs, size_t count)
{
    for (size_t step = 0; step < 2 * count; step++) {
        const Output *output = &outputs[step % count];
        if (step < count ? write_draft(output) : !rename(output->draft, output->path))
            continue;
        int cause = errno;
        for (size_t i = 0; i < count; i++)
            unlink(outputs[i].draft);
        stop(EXIT_REFUSED, "cannot write %s: %s", output->path, strerror(cause));
    }
}

static Output output_of(const char *path, const bz_argument *value)
{
    return (Output){path, printed("%s.%d.draft", path, (int)getpid()), for_numpy(value)};
}

void command_run(const Command *command)
{
    if (!*command->out)
        stop(EXIT_USAGE, "--out needs a folder");
    Session session = session_open(command, FILES_ONLY);
    bz_error error = {BZ_OK};
    bz_results *results;
    if (!bz_run(session.executable, &session.call, &results, &error) &&
        !bz_synchronize(session.call.device, NULL, &error))
        bz_check(session.executable, &error);
    require(&error);
    if (results->warning)
        fprintf(stderr, "braze: %s\n", results->warning);
    size_t count = 0, most = results->count;
    for (size_t i = 0; i < session.call.input_count; i++)
        most += session.inputs[i].kind == BZ_LIST ? session.inputs[i].as.list.count : 1;
    Output *outputs = allocate(most, sizeof *outputs);
    for (size_t i = 0; i < results->count; i++)
        if (results->items[i].value.kind != BZ_NONE)
            outputs[count++] = output_of(printed("%s/out%zu.npy", command->out, i), &results->items[i].value);
    for (size_t i = 0; i < session.call.input_count; i++) {
        const bz_argument *input = &session.inputs[i];
        if (results->changed[i] && input->kind == BZ_TENSOR)
            outputs[count++] = output_of(printed("%s/after%zu.npy", command->out, i), input);
        for (size_t k = 0; results->changed[i] && input->kind == BZ_LIST && k < input->as.list.count; k++)
            if (input->as.list.items[k].kind == BZ_TENSOR)
                outputs[count++] =
                    output_of(printed("%s/after%zu_%zu.npy", command->out, i, k), &input->as.list.items[k]);
    }
    make_folder(command->out);
    write_outputs(outputs, count);
}

void command_export(const Command *command)
{
    Session session = session_open(command, NO_DATA);
    const char *targets = NULL;
    for (size_t i = 0; i < command->target_count; i++)
        targets = printed("%s %s", targets ? targets : "", command->targets[i]);
    bz_error error = {BZ_OK};
    bz_save(session.executable, &session.call, 1, targets, command->out, &error);
    require(&error);
}
