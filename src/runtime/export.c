/* Chooses the kernels that an exported program carries: those of the example calls, those that the same calls need at
 * nearby sizes, and general ones for every other size. Planning is cheap, so each size is simply tried. */
#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/integer.h"
#include "cpu/cpu.h"
#include "cuda/cuda.h"
#include "runtime/bundle.h"

enum {
    GROWTH = 4,     /* nearby sizes go up to this many times the example's */
    SAMPLES = 400,  /* of a model's sizes: half of them up to */
    NEAR_SIZE = 32, /* and half up to */
    FAR_SIZE = 1024,
    MOST_VARIED = 6,   /* dimensions of one example */
    MOST_TIED = 10,    /* equal sizes that are tried apart */
    MOST_KERNELS = 400 /* for one machine, beyond the examples' own and the general ones */
};

typedef LIST(int64_t) Sizes;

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
    Pieces file;
} Export;

/* A call with other sizes. They are those of its tensors, and its ints, in order. */
typedef struct Variation {
    Export *export;
    const bz_call *call;
    Sizes sizes; /* where it ends, the call's own are added */
    bool misaligned, general, bind_only;
    bool must; /* a refusal fails the export */
    int taken;
} Variation;

static int64_t next_size(Job *job, Variation *variation, int64_t own)
{
    if (variation->taken == variation->sizes.count)
        PUSH(job, variation->sizes, own);
    return variation->sizes.items[variation->taken++];
}

/* A tensor that changes keeps the order of its axes, and is packed. */
static bz_argument vary(Job *job, Variation *variation, bz_argument argument)
{
    bz_tensor *tensor = &argument.as.tensor;
    if (argument.kind == BZ_INT)
        argument.as.integer = next_size(job, variation, argument.as.integer);
    if (argument.kind == BZ_LIST) {
        bz_argument *items = COPY(job, argument.as.list.items, argument.as.list.count);
        for (size_t i = 0; i < argument.as.list.count; i++)
            items[i] = vary(job, variation, items[i]);
        argument.as.list.items = items;
    }
    if (argument.kind != BZ_TENSOR ||
        (!tensor->rank && variation->export->target->type != BZ_CPU && tensor->device.type == BZ_CPU))
        return argument;
    int64_t *sizes = NEW(job, int64_t, tensor->rank), *strides = NEW(job, int64_t, tensor->rank);
    bool changes = false;
    for (int i = 0; i < tensor->rank; i++) {
        sizes[i] = next_size(job, variation, tensor->sizes[i]);
        changes = changes || sizes[i] != tensor->sizes[i];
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
                          {variation->export->target->type, 0},
                          tensor->rank,
                          tensor->dtype,
                          sizes,
                          changes && tensor->strides ? strides : tensor->strides,
                          variation->misaligned ? bz_dtype_size(tensor->dtype) : offset};
    return argument;
}

static bz_call varied_call(Job *job, Variation *variation)
{
    bz_call call = *variation->call;
    bz_argument *inputs = COPY(job, call.inputs, call.input_count);
    bz_tensor *others = NEW(job, bz_tensor, call.output_count + 1);
    for (size_t i = 0; i < call.input_count; i++)
        inputs[i] = vary(job, variation, inputs[i]);
    for (size_t i = 0; i < call.output_count; i++)
        others[i] = vary(job, variation, (bz_argument){BZ_TENSOR, .as.tensor = call.outputs[i]}).as.tensor;
    call.inputs = inputs;
    call.outputs = others;
    call.device = (bz_device){variation->export->target->type, 0};
    if (call.random.state) {
        others[call.output_count] = *call.random.state;
        others[call.output_count].device = call.device;
        call.random.state = &others[call.output_count];
    }
    return call;
}

/* A kernel of a variation, whose job is about to end. */
typedef struct Found {
    Export *export;
    Source source;
    const void *key;
    size_t key_size;
} Found;

static bool is_model(const Export *export)
{
    return export->executable->cargo->held.count;
}

static void keep_source(Job *job, void *context)
{
    const Found *found = context;
    Export *export = found->export;
    intern(job, &export->keys, found->key, found->key_size);
    PUSH(job, export->sources,
         (Source){format(job, "%s", found->source.text), format(job, "%s", found->source.name),
                  .shape = found->source.shape});
}

/* False if the export has it already. */
static bool add_kernel(Job *job, Export *export, const Compilation *compilation, const Kernel *kernel)
{
    Found found = {export};
    found.key = kernel_key(kernel, NONE, &found.key_size);
    if (intern_find(&export->keys, found.key, found.key_size) != NONE)
        return false;
    found.source = compilation_source(compilation, kernel);
    if (job_run(export->job, keep_source, &found))
        fail(job, BZ_NO_MEMORY, "out of memory");
    return true;
}

static void add_kernels(Job *job, Export *export, const Compilation *compilation)
{
    Plan *plan = compilation->plan;
    for (const Step *step = plan->steps.items; step < END_OF(plan->steps); step++) {
        bool is_new = !step->call && add_kernel(job, export, compilation, step->kernel);
        const Kernel *general = is_new && is_model(export) ? general_kernel(plan, step) : NULL;
        if (general)
            add_kernel(job, export, compilation, general);
    }
}

/* The machine that runs it may lack the last library that it uses, or more. A GPU's model then takes general kernels at
 * other sizes than its examples'. */
static void plan_variation(Job *job, void *context)
{
    Variation *variation = context;
    Export *export = variation->export;
    bz_call call = varied_call(job, variation);
    Signature signature = sign_call(job, export->executable, &call, true);
    for (unsigned libraries = ALL_LIBRARIES;;) {
        Compilation *compilation = compilation_start(job, export->executable, &signature, export->machine, libraries);
        if (variation->bind_only)
            return;
        compilation_plan(job, export->executable, compilation, variation->general);
        add_kernels(job, export, compilation);
        if (!compilation->libraries.used || (is_model(export) && export->target->type != BZ_CPU && !variation->must))
            return;
        libraries = (unsigned)ceil_power_of_two(compilation->libraries.used + 1) / 2 - 1;
    }
}

/* Whether the program takes these sizes. */
static bool try_variation(Variation variation)
{
    Job job = {0};
    job_run(&job, plan_variation, &variation);
    job_free(&job);
    if (job.error.status == BZ_NO_MEMORY || (job.error.status && variation.must)) {
        variation.export->job->error = job.error;
        fail_again(variation.export->job);
    }
    return !job.error.status;
}

/* An example's sizes fall into dimensions, whose members must change together. */
typedef struct Dimensions {
    Variation example, changed;
    IntList members[MOST_VARIED];
    int count;
} Dimensions;

static int64_t own_size(const Dimensions *dimensions, const IntList *members)
{
    return dimensions->example.sizes.items[members->items[0]];
}

static void set_size(Dimensions *dimensions, const IntList *members, int64_t size)
{
    for (int i = 0; i < members->count; i++)
        dimensions->changed.sizes.items[members->items[i]] = size;
}

static bool can_change_alone(Dimensions *dimensions, const IntList *members)
{
    Variation trial = dimensions->changed;
    trial.bind_only = true;
    set_size(dimensions, members, 3 * own_size(dimensions, members));
    bool taken = try_variation(trial);
    set_size(dimensions, members, own_size(dimensions, members));
    return taken;
}

/* Sizes may be equal by chance. Counting upwards meets each set after its subsets, so those found are the least. */
static void add_dimensions(Dimensions *dimensions, IntList equal)
{
    bool few = equal.count <= MOST_TIED;
    unsigned all = few ? (1U << equal.count) - 1 : 1, used = 0;
    for (unsigned set = 1; set <= all && dimensions->count < MOST_VARIED; set++) {
        IntList members = {0};
        for (int i = 0; i < equal.count && !(set & used); i++)
            if (!few || set >> i & 1)
                PUSH(dimensions->example.export->job, members, equal.items[i]);
        if (members.count && can_change_alone(dimensions, &members)) {
            dimensions->members[dimensions->count++] = members;
            used |= set;
        }
    }
}

static Dimensions find_dimensions(Job *job, Variation example)
{
    varied_call(job, &example);
    example.taken = 0;
    Dimensions dimensions = {example, example};
    dimensions.changed.sizes.items = COPY(job, example.sizes.items, example.sizes.count);
    Interner seen = {0};
    IntList *equal = NEW(job, IntList, example.sizes.count);
    for (int i = 0; i < example.sizes.count; i++) {
        int64_t size = example.sizes.items[i];
        int number = size > 0 && size < INT64_MAX / 1024 ? intern(job, &seen, &size, sizeof size) : NONE;
        if (number != NONE)
            PUSH(job, equal[number], i);
    }
    for (int i = 0; i < seen.entries.count; i++)
        add_dimensions(&dimensions, equal[i]);
    return dimensions;
}

/* Every small size, then steps of an eighth, each with every alignment that a vector can care about. */
static void try_nearby(Dimensions *dimensions, const IntList *members, int limit)
{
    const Export *export = dimensions->example.export;
    int64_t own = own_size(dimensions, members);
    for (int64_t size = 16; size - 16 <= own * GROWTH; size += larger(ceil_power_of_two(size + 1) / 16, 16)) {
        for (int64_t less = 0; less < 16 && export->sources.count < limit;
             less = size <= 32 || !less ? less + 1 : 2 * less) {
            set_size(dimensions, members, size - less);
            try_variation(dimensions->changed);
        }
    }
    set_size(dimensions, members, own);
}

/* A model's sizes change together, and far. Each sample takes them evenly by their logarithms, and with any alignment.
 */
static void try_samples(Dimensions *dimensions, int limit)
{
    const Export *export = dimensions->example.export;
    uint64_t random = 1;
    for (int sample = 0; dimensions->count && sample < SAMPLES && export->sources.count < limit; sample++) {
        for (int i = 0; i < dimensions->count; i++) {
            random = random * 6364136223846793005 + 1442695040888963407;
            int64_t near = GROWTH * own_size(dimensions, &dimensions->members[i]),
                    most = sample % 2 ? larger(near, FAR_SIZE) : larger(near, NEAR_SIZE);
            int64_t size = (int64_t)pow((double)most + 1, (double)(random >> 40) / (1 << 24)),
                    grain = (int64_t)1 << (random >> 32) % 6;
            set_size(dimensions, &dimensions->members[i], size > grain ? size / grain * grain : size);
        }
        try_variation(dimensions->changed);
    }
}

/* A general kernel depends only on which sizes are 1, or equal, or divide each other or a Philox block. So each
 * dimension takes one size of each kind, in every combination. */
static void try_general(Dimensions *dimensions)
{
    static const int64_t PRIMES[2][MOST_VARIED] = {{11, 13, 17, 19, 23, 29}, {37, 41, 43, 47, 53, 59}};
    int kinds = dimensions->count > 4 ? 4 : 7, combinations = 1; /* which keeps to 4,096 */
    for (int i = 0; i < dimensions->count; i++)
        combinations *= kinds;
    dimensions->changed.general = true;
    for (int combination = 0; combination < combinations; combination++) {
        for (int i = 0, rest = combination; i < dimensions->count; i++, rest /= kinds) {
            int64_t own = own_size(dimensions, &dimensions->members[i]);
            const int64_t sizes[] = {1, own, 4 * own * PRIMES[0][i], PRIMES[1][i], 2, 4, 2 * PRIMES[1][i]};
            set_size(dimensions, &dimensions->members[i], sizes[rest % kinds]);
        }
        try_variation(dimensions->changed);
    }
}

static void plan_call(Export *export, const bz_call *call)
{
    sign_call(export->job, export->executable, call, true);
    try_variation((Variation){export, call, .must = true});
    int limit = export->sources.count + MOST_KERNELS / (int)smaller((int64_t)export->call_count, MOST_KERNELS);
    try_variation((Variation){export, call, .misaligned = true});
    Dimensions dimensions = find_dimensions(export->job, (Variation){export, call});
    if (is_model(export))
        try_samples(&dimensions, limit + MOST_KERNELS);
    for (int i = 0; i < dimensions.count && !is_model(export); i++)
        try_nearby(&dimensions, &dimensions.members[i], limit);
    try_general(&dimensions);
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
    if (export->target->type == BZ_CUDA && !machine.portable &&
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

static Bytes joined(Pieces pieces)
{
    Bytes whole = {0};
    for (const Bytes *piece = pieces.items; piece < END_OF(pieces); piece++)
        whole.size += piece->size;
    char *end = whole.data = malloc(whole.size + 1);
    for (const Bytes *piece = pieces.items; end && piece < END_OF(pieces); piece++)
        end = mempcpy(end, piece->data, piece->size);
    return end ? whole : (Bytes){0};
}

void *bz_export(bz_executable *executable, const bz_call *calls, size_t call_count, const char *targets, size_t *size,
                bz_error *error)
{
    Job job = {0};
    Export export = {&job, executable, calls, call_count, targets};
    Bytes file = {0};
    if (!job_run(&job, export_all, &export) && !(file = joined(export.file)).data)
        set_error(&job.error, BZ_NO_MEMORY, "out of memory");
    copy_error(error, &job.error);
    job_free(&job);
    *size = file.size;
    return file.data;
}

bz_status bz_save(bz_executable *executable, const bz_call *calls, size_t call_count, const char *targets,
                  const char *path, bz_error *error)
{
    Job job = {0};
    Export export = {&job, executable, calls, call_count, targets};
    int cause = 0;
    if (!job_run(&job, export_all, &export) &&
        !replace_file_by(AT_FDCWD, path, export.file.items, export.file.count, true))
        set_error(&job.error, BZ_INVALID, "cannot write %s: %s", path, strerror(cause = errno));
    job_free(&job);
    errno = cause;
    return copy_error(error, &job.error);
}
