/* Chooses the kernels that an exported program carries: those of the example calls, those that the same calls need at
 * nearby sizes, and general ones for every other size. Planning is cheap, so each size is simply tried. */
#include <stdlib.h>
#include <string.h>

#include "base/integer.h"
#include "cpu/cpu.h"
#include "cuda/cuda.h"
#include "runtime/bundle.h"

enum {
    GROWTH = 4,        /* nearby sizes go up to this many times the example's */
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
    Interner keys; /* the sources of this machine's kernels: a carried kernel is found by its text */
    LIST(Source) sources;
    CarriedList kernels;
    Bytes file;
} Export;

/* A call with other sizes. They are those of its tensors, and its ints, in order. */
typedef struct Variation {
    Export *export;
    const bz_call *call;
    Sizes sizes; /* where it ends, the call's own are added */
    bool misaligned, general, bind_only;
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
} Found;

static void keep_source(Job *job, void *context)
{
    const Found *found = context;
    Source source = {format(job, "%s", found->source.text), format(job, "%s", found->source.name),
                     .shape = found->source.shape};
    intern(job, &found->export->keys, source.text, strlen(source.text));
    PUSH(job, found->export->sources, source);
}

static void plan_variation(Job *job, void *context)
{
    Variation *variation = context;
    Export *export = variation->export;
    bz_call call = varied_call(job, variation);
    Signature signature = sign_call(job, export->executable, &call, true);
    Compilation *compilation = compilation_start(job, export->executable, &signature, export->machine);
    if (!variation->bind_only)
        compilation_plan(job, export->executable, compilation, variation->general);
    for (int i = 0; compilation->plan && i < compilation->plan->steps.count; i++) {
        if (compilation->plan->steps.items[i].call)
            continue;
        Found found = {export, compilation_source(compilation, compilation->plan->steps.items[i].kernel)};
        if (intern_find(&export->keys, found.source.text, strlen(found.source.text)) == NONE &&
            job_run(export->job, keep_source, &found))
            fail(job, BZ_NO_MEMORY, "out of memory");
    }
}

/* Whether the program takes these sizes. If it `must`, a refusal fails the export. */
static bool try_variation(Variation variation, bool must)
{
    Job job = {0};
    job_run(&job, plan_variation, &variation);
    job_free(&job);
    if (job.error.status == BZ_NO_MEMORY || (job.error.status && must)) {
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
    bool taken = try_variation(trial, false);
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
            try_variation(dimensions->changed, false);
        }
    }
    set_size(dimensions, members, own);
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
        try_variation(dimensions->changed, false);
    }
}

static void plan_call(Export *export, const bz_call *call)
{
    sign_call(export->job, export->executable, call, true);
    try_variation((Variation){export, call}, true);
    int limit = export->sources.count + MOST_KERNELS / (int)smaller((int64_t)export->call_count, MOST_KERNELS);
    try_variation((Variation){export, call, .misaligned = true}, false);
    Dimensions dimensions = find_dimensions(export->job, (Variation){export, call});
    for (int i = 0; i < dimensions.count; i++)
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
