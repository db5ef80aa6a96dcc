/* Chooses the kernels that an exported program carries: those of the example calls, and those that the same calls need
 * at other sizes. Planning is cheap, so each size is simply tried. */
#include <stdlib.h>
#include <string.h>

#include "base/integer.h"
#include "cpu/cpu.h"
#include "cuda/cuda.h"
#include "runtime/bundle.h"

enum {
    GROWTH = 4,        /* sizes are tried up to this many times the example's */
    MOST_VARIED = 6,   /* distinct sizes of one example */
    MOST_KERNELS = 400 /* for one machine, beyond the examples' own */
};

typedef struct Export {
    Job *job;
    bz_executable *executable;
    const bz_call *calls;
    size_t call_count;
    const char *targets;
    const Target *target;
    const Machine *machine;
    Interner keys; /* of this machine's kernels */
    LIST(Source) sources;
    CarriedList kernels;
    Bytes file;
} Export;

/* A call with the size `from` changed to `to` wherever it stands. */
typedef struct Variation {
    Export *export;
    const bz_call *call;
    int64_t from, to;
    bool misaligned;
} Variation;

/* A tensor that changes keeps the order of its axes, and is packed. */
static bz_argument vary(Job *job, const Variation *variation, bz_argument argument)
{
    bz_tensor *tensor = &argument.as.tensor;
    if (argument.kind == BZ_INT && argument.as.integer == variation->from)
        argument.as.integer = variation->to;
    if (argument.kind == BZ_LIST) {
        bz_argument *items = COPY(job, argument.as.list.items, argument.as.list.count);
        for (size_t i = 0; i < argument.as.list.count; i++)
            items[i] = vary(job, variation, items[i]);
        argument.as.list.items = items;
    }
    if (argument.kind != BZ_TENSOR ||
        (!tensor->rank && variation->export->machine->threaded && tensor->device.type == BZ_CPU))
        return argument;
    int64_t *sizes = COPY(job, tensor->sizes, tensor->rank), *strides = NEW(job, int64_t, tensor->rank);
    bool changes = false;
    for (int i = 0; i < tensor->rank; i++) {
        changes = changes || sizes[i] == variation->from;
        sizes[i] = sizes[i] == variation->from ? variation->to : sizes[i];
    }
    for (int i = 0; changes && tensor->strides && i < tensor->rank; i++) {
        strides[i] = tensor->strides[i] != 0;
        for (int k = 0; k < tensor->rank; k++)
            if (tensor->strides[k] && (llabs(tensor->strides[k]) < llabs(tensor->strides[i]) ||
                                       (tensor->strides[k] == tensor->strides[i] && k > i)))
                strides[i] = (int64_t)((uint64_t)strides[i] * (uint64_t)sizes[k]);
    }
    uint64_t offset = ((uintptr_t)tensor->data + tensor->byte_offset) % 16;
    *tensor = (bz_tensor){NULL,
                          {variation->export->machine->threaded ? BZ_CUDA : BZ_CPU, 0},
                          tensor->rank,
                          tensor->dtype,
                          sizes,
                          changes && tensor->strides ? strides : tensor->strides,
                          variation->misaligned ? bz_dtype_size(tensor->dtype) : offset};
    return argument;
}

/* A kernel of a variation, whose job is about to end. */
typedef struct Found {
    Export *export;
    const void *key;
    size_t key_size;
    Source source;
} Found;

static void keep_source(Job *job, void *context)
{
    const Found *found = context;
    Source source = {format(job, "%s", found->source.text), format(job, "%s", found->source.name),
                     .shape = found->source.shape};
    intern(job, &found->export->keys, found->key, found->key_size);
    PUSH(job, found->export->sources, source);
}

static void plan_variation(Job *job, void *context)
{
    const Variation *variation = context;
    Export *export = variation->export;
    bz_call call = *variation->call;
    bz_argument *inputs = COPY(job, call.inputs, call.input_count);
    bz_tensor *others = NEW(job, bz_tensor, call.output_count + 1);
    for (size_t i = 0; i < call.input_count; i++)
        inputs[i] = vary(job, variation, inputs[i]);
    for (size_t i = 0; i < call.output_count; i++)
        others[i] = vary(job, variation, (bz_argument){BZ_TENSOR, .as.tensor = call.outputs[i]}).as.tensor;
    if (call.random.state) {
        others[call.output_count] =
            vary(job, &(Variation){export, .from = NONE}, (bz_argument){BZ_TENSOR, .as.tensor = *call.random.state})
                .as.tensor;
        call.random.state = &others[call.output_count];
    }
    call.inputs = inputs;
    call.outputs = others;
    call.device = (bz_device){export->machine->threaded ? BZ_CUDA : BZ_CPU, 0};
    Signature signature = sign_call(job, export->executable, &call, true);
    Design *design = design_start(job, export->executable, &signature, export->machine);
    design_kernels(job, export->executable, design);
    for (int i = 0; i < design->plan->groups.count; i++) {
        Found found = {export};
        found.key = kernel_key(design->kernels[i], 0, &found.key_size);
        if (intern_find(&export->keys, found.key, found.key_size) != NONE)
            continue;
        found.source = design_source(design, export->target, i);
        if (job_run(export->job, keep_source, &found))
            fail(job, BZ_NO_MEMORY, "out of memory");
    }
}

/* A size that the program refuses is passed over, unless it is the example's own. */
static void try_variation(Variation variation)
{
    Job job = {0};
    job_run(&job, plan_variation, &variation);
    job_free(&job);
    if (job.error.status == BZ_NO_MEMORY || (job.error.status && variation.from == NONE && !variation.misaligned)) {
        variation.export->job->error = job.error;
        fail_again(variation.export->job);
    }
}

/* Every small size, then steps of an eighth, each with every alignment that a vector can care about. */
static void try_sizes(Export *export, const bz_call *call, int64_t from, int limit)
{
    for (int64_t size = 16; size - 16 <= from * GROWTH; size += larger(ceil_power_of_two(size + 1) / 16, 16))
        for (int64_t less = 0; less < 16 && export->sources.count < limit;
             less = size <= 32 || !less ? less + 1 : 2 * less)
            try_variation((Variation){export, call, from, size - less});
}

static void plan_call(Export *export, const bz_call *call)
{
    Job *job = export->job;
    Request request = sign_call(job, export->executable, call, true).request;
    try_variation((Variation){export, call, NONE});
    int limit = export->sources.count + MOST_KERNELS / (int)smaller((int64_t)export->call_count, MOST_KERNELS);
    try_variation((Variation){export, call, NONE, .misaligned = true});
    Interner seen = {0};
    for (const Slot *slot = request.slots; slot < request.slots + request.slot_count; slot++) {
        const bz_argument *argument = slot->argument;
        const int64_t *sizes = argument->kind == BZ_INT ? &argument->as.integer : argument->as.tensor.sizes;
        for (int i = 0; i < (argument->kind == BZ_TENSOR ? argument->as.tensor.rank : argument->kind == BZ_INT); i++) {
            int known = seen.entries.count;
            if (sizes[i] > 1 && sizes[i] < INT64_MAX / 64 && known < MOST_VARIED &&
                intern(job, &seen, &sizes[i], sizeof *sizes) == known)
                try_sizes(export, call, sizes[i], limit);
        }
    }
}

static void compile_sources(Export *export, const Machine *machine)
{
    Job *job = export->job;
    for (int i = 0; i < export->sources.count; i++)
        export->sources.items[i].machine = machine;
    const Bytes *images = compile_images(job, export->target, export->sources.items, export->sources.count);
    for (int i = 0; i < export->sources.count; i++) {
        Carried kernel = carried_for(job, &export->sources.items[i]);
        kernel.image = images[i];
        PUSH(job, export->kernels, kernel);
    }
}

static void export_for(Export *export, const char *name)
{
    Machine machine, newer;
    export->target = CPU_TARGET.describe_named(name, &machine)    ? &CPU_TARGET
                     : CUDA_TARGET.describe_named(name, &machine) ? &CUDA_TARGET
                                                                  : NULL;
    if (!export->target)
        fail(export->job, BZ_INVALID,
             "there is no target '%.40s'; there are avx512, avx2, portable, and sm_80 or later", name);
    export->machine = &machine;
    export->keys = (Interner){0};
    export->sources.count = 0;
    for (size_t i = 0; i < export->call_count; i++)
        plan_call(export, &export->calls[i]);
    compile_sources(export, &machine);
    if (machine.threaded && !machine.portable &&
        CUDA_TARGET.describe_named(format(export->job, "compute_%d", machine.generation), &newer))
        compile_sources(export, &newer);
}

static void export_all(Job *job, void *context)
{
    Export *export = context;
    Text names = {.job = job};
    text_print(&names, "%s", export->targets ? export->targets : "");
    for (size_t i = 0; !export->targets && i < export->call_count; i++) {
        Signature signature = sign_call(job, export->executable, &export->calls[i], true);
        text_print(&names, " %s", signature.target->describe(signature.device.index).name);
    }
    Interner done = {0};
    char *rest;
    for (const char *name = strtok_r(names.bytes, " ,", &rest); name; name = strtok_r(NULL, " ,", &rest)) {
        int known = done.entries.count;
        if (intern(job, &done, name, strlen(name)) == known)
            export_for(export, name);
    }
    if (!export->call_count || !done.entries.count)
        fail(job, BZ_INVALID, "an export needs at least one call and one target");
    export->file = bundle_write(job, export->executable, export->kernels);
}

void *bz_export(bz_executable *executable, const bz_call *calls, size_t call_count, const char *targets, size_t *size,
                bz_error *error)
{
    Job job = {0};
    Export export = {&job, executable, calls, call_count, targets};
    job_run(&job, export_all, &export);
    copy_error(error, &job.error);
    job_free(&job);
    *size = export.file.size;
    return export.file.data;
}
