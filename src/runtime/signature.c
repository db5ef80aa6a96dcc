/* Checks a call's arguments, and boils them down to the words that decide its plan. This runs at every call. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/integer.h"
#include "base/text.h"
#include "runtime/executable.h"

enum { MAX_SLOTS = 1 << 20 };

/* Elements, and bytes spanned. Sums of a few such numbers cannot overflow. */
static const int64_t MAX_EXTENT = (int64_t)1 << 56;

/* The bytes that a tensor spans. */
typedef struct Span {
    uintptr_t low, high, first;
    int slot;
} Span;

typedef struct Signer {
    Job *job;
    const bz_call *call;
    bool abstract;
    Slot *slots;
    Span *spans;
    int count, span_count;
    size_t words;
} Signer;

static noreturn void refuse_slot(const Signer *signer, const Slot *slot, bz_status status, const char *cause)
{
    int output = slot->input - (int)signer->call->input_count;
    if (output == (int)signer->call->output_count)
        fail(signer->job, status, "the random state %s", cause);
    fail(signer->job, status, "%s %d %s", output < 0 ? "input" : "output", output < 0 ? slot->input : output, cause);
}

static void add_slot(Signer *signer, const bz_argument *argument, size_t input)
{
    Slot *slot = &signer->slots[signer->count];
    *slot = (Slot){argument, (int)input, .partner = signer->count++};
    if ((unsigned)argument->kind > BZ_LIST || (argument->kind == BZ_STRING && !argument->as.string))
        refuse_slot(signer, slot, BZ_INVALID, "is of no known kind");
    if (argument->kind == BZ_TENSOR && (unsigned)argument->as.tensor.rank > BZ_MAX_RANK)
        refuse_slot(signer, slot, BZ_UNSUPPORTED,
                    format(signer->job, "has rank %d, and the limit is %d", argument->as.tensor.rank, BZ_MAX_RANK));
    signer->words += argument->kind == BZ_TENSOR   ? 4 + 2 * (size_t)argument->as.tensor.rank
                     : argument->kind == BZ_STRING ? 2 + strlen(argument->as.string) / 8
                                                   : 3;
}

static void add_tensor_slot(Signer *signer, const bz_tensor *tensor, size_t input)
{
    add_slot(signer, COPY(signer->job, (&(bz_argument){BZ_TENSOR, .as.tensor = *tensor}), 1), input);
}

static void list_slots(Signer *signer)
{
    const bz_call *call = signer->call;
    size_t count = call->input_count + call->output_count + 1;
    for (size_t i = 0; i < call->input_count && count <= MAX_SLOTS; i++)
        count += call->inputs[i].kind == BZ_LIST
                     ? smaller((int64_t)(call->inputs[i].as.list.count & INT64_MAX), MAX_SLOTS)
                     : 0;
    if (count > MAX_SLOTS || call->output_count > MAX_SLOTS)
        fail(signer->job, BZ_INVALID, "a call may have %d arguments at most", MAX_SLOTS);
    signer->slots = NEW(signer->job, Slot, count);
    signer->spans = NEW(signer->job, Span, count);
    for (size_t i = 0; i < call->input_count; i++) {
        const bz_argument *input = &call->inputs[i];
        add_slot(signer, input, i);
        for (size_t k = 0; input->kind == BZ_LIST && k < input->as.list.count; k++) {
            add_slot(signer, &input->as.list.items[k], i);
            if (input->as.list.items[k].kind == BZ_LIST)
                refuse_slot(signer, &signer->slots[signer->count - 1], BZ_UNSUPPORTED, "is a list of lists");
        }
    }
    for (size_t i = 0; i < call->output_count; i++)
        add_tensor_slot(signer, &call->outputs[i], call->input_count + i);
    if (call->random.state)
        add_tensor_slot(signer, call->random.state, call->input_count + call->output_count);
}

static bz_device device_of(const Signer *signer)
{
    bz_device device = signer->call->device;
    for (int i = 0; !device.type && i < signer->count; i++) {
        const bz_argument *argument = signer->slots[i].argument;
        if (argument->kind == BZ_TENSOR && argument->as.tensor.device.type != BZ_CPU)
            device = argument->as.tensor.device;
    }
    return device.type && device.type != BZ_CPU ? device : (bz_device){BZ_CPU, 0};
}

static const char *device_name(Job *job, bz_device device)
{
    return device.type == BZ_CPU ? "the CPU"
                                 : format(job, device.type == BZ_CUDA ? "GPU %d" : "a device of unknown type %d",
                                          device.type == BZ_CUDA ? device.index : device.type);
}

/* Gives the number of elements, and notes their span. */
static int64_t measure(Signer *signer, const Slot *slot, int64_t size)
{
    const bz_tensor *tensor = &slot->argument->as.tensor;
    int64_t count = 1, ends[2] = {0, size};
    bool empty = false, huge = false;
    if (tensor->rank && !tensor->sizes)
        refuse_slot(signer, slot, BZ_INVALID, "has no sizes");
    for (int i = tensor->rank - 1; i >= 0; i--) {
        int64_t extent = tensor->sizes[i], stride = tensor->strides ? tensor->strides[i] : count, reach = 0;
        if (extent < 0)
            refuse_slot(signer, slot, BZ_INVALID, "has a negative size");
        empty = empty || !extent;
        huge = huge || stride > MAX_EXTENT || stride < -MAX_EXTENT ||
               __builtin_mul_overflow(count, larger(extent, 1), &count) || count > MAX_EXTENT ||
               __builtin_mul_overflow(larger(extent, 1) - 1, stride * size, &reach) || reach > MAX_EXTENT ||
               reach < -MAX_EXTENT;
        ends[reach > 0] += huge ? 0 : reach;
    }
    if (huge)
        refuse_slot(signer, slot, BZ_INVALID, "has sizes or strides that overflow");
    uintptr_t first = (uintptr_t)tensor->data + tensor->byte_offset;
    if (!empty && tensor->data && !slot->on_host)
        signer->spans[signer->span_count++] =
            (Span){first + (uintptr_t)ends[0], first + (uintptr_t)ends[1], first, slot->partner};
    return empty ? 0 : count;
}

static void check_tensor(Signer *signer, Slot *slot, bz_device device, Number *parts)
{
    const bz_tensor *tensor = &slot->argument->as.tensor;
    DType dtype = dtype_from_external(tensor->dtype);
    if (dtype == NO_DTYPE)
        refuse_slot(signer, slot, BZ_UNSUPPORTED,
                    format(signer->job, "has an unsupported dtype (DLPack code %u, %u bits)", tensor->dtype & 0xff,
                           tensor->dtype >> 8 & 0xff));
    bool here = tensor->device.type == device.type && (device.type == BZ_CPU || tensor->device.index == device.index);
    slot->on_host =
        !here && tensor->device.type == BZ_CPU && !tensor->rank && slot->input < (int)signer->call->input_count;
    if (!here && !slot->on_host)
        refuse_slot(signer, slot, BZ_INVALID,
                    format(signer->job, "is on %s, but the call runs on %s", device_name(signer->job, tensor->device),
                           device_name(signer->job, device)));
    if (!measure(signer, slot, DTYPES[dtype].size))
        return;
    uintptr_t first = (uintptr_t)tensor->data + tensor->byte_offset;
    DType part = DTYPES[dtype].part;
    if (!tensor->data && !signer->abstract)
        refuse_slot(signer, slot, BZ_INVALID, "has no data");
    if (tensor->device.type != BZ_CPU && first & (uintptr_t)(DTYPES[part].size - 1))
        refuse_slot(signer, slot, BZ_INVALID, "has an address that is not a multiple of its elements' size");
    slot->misalignment = slot->on_host ? 0 : (int)(first % 16);
    for (int i = 0; slot->on_host && i <= is_complex(dtype); i++)
        parts[i] = tensor->data ? number_load((const char *)tensor->data + tensor->byte_offset, i, part)
                                : number_convert((Number){1}, I64, part);
}

static int compare_spans(const void *a, const void *b)
{
    uintptr_t x = ((const Span *)a)->low, y = ((const Span *)b)->low;
    return (x > y) - (x < y);
}

static void find_overlaps(Signer *signer)
{
    Span *spans = signer->spans;
    qsort(spans, (size_t)signer->span_count, sizeof *spans, compare_spans);
    for (int start = 0, end = 0; start < signer->span_count; start = end) {
        const Span *leader = &spans[start];
        for (uintptr_t high = leader->high; end < signer->span_count && spans[end].low < high; end++) {
            high = spans[end].high > high ? spans[end].high : high;
            leader = spans[end].slot < leader->slot ? &spans[end] : leader;
        }
        for (int i = start; i < end; i++) {
            signer->slots[spans[i].slot].partner = leader->slot;
            signer->slots[spans[i].slot].distance = (int64_t)(spans[i].first - leader->first);
        }
    }
}

static RandomSetting random_setting(const Signer *signer)
{
    const bz_random *random = &signer->call->random;
    const bz_tensor *state = random->state;
    if (!!random->generator + !!random->key + !!state > 1)
        fail(signer->job, BZ_INVALID, "a call takes one of a generator, a key and a state, not several");
    if (state && (state->dtype != BZ_INT64 || state->rank != 1 || state->sizes[0] != 2))
        fail(signer->job, BZ_INVALID, "the random state must be two int64: a seed and an offset");
    if (random->key && random->key[1] % 4)
        fail(signer->job, BZ_INVALID, "the offset must be a multiple of 4, not %" PRIu64, random->key[1]);
    if (random->torch_threads < BZ_THIS_GPU || random->torch_threads > INT32_MAX ||
        (random->torch_threads > 0 && random->torch_threads % 256))
        fail(signer->job, BZ_INVALID, "a card's thread count is a multiple of 256, not %" PRId64,
             random->torch_threads);
    RandomSetting setting = {random->torch_threads, state ? signer->count - 1 : NONE};
    if (!random->shard.total)
        return setting;
    if (random->shard.start < 0 || random->shard.size < 0 || random->shard.total < random->shard.start ||
        random->shard.size > random->shard.total - random->shard.start)
        fail(signer->job, BZ_INVALID, "the shard does not lie within its total");
    return (RandomSetting){setting.torch_threads, setting.state_slot, random->shard.axis,
                           random->shard.start,   random->shard.size, random->shard.total};
}

static int64_t *write_slot(int64_t *words, const Slot *slot, const Number *parts, bool pinned)
{
    const bz_argument *argument = slot->argument;
    const bz_tensor *tensor = &argument->as.tensor;
    int64_t *header = words++;
    *header = argument->kind | (pinned ? 8 : 0);
    if (argument->kind == BZ_LIST) {
        *words++ = (int64_t)argument->as.list.count;
    } else if (argument->kind == BZ_STRING) {
        size_t length = strlen(argument->as.string);
        memcpy(words, argument->as.string, length);
        words += 1 + length / 8;
    } else if (argument->kind == BZ_TENSOR) {
        *header |= slot->on_host << 4 | !tensor->strides << 5 | slot->misalignment << 6 | tensor->rank << 10 |
                   (int64_t)tensor->dtype << 16 | (int64_t)slot->partner << 40;
        *words++ = slot->distance;
        for (int i = 0; i < tensor->rank; i++) {
            *words++ = tensor->sizes[i];
            *words++ = tensor->strides ? tensor->strides[i] : 0;
        }
    }
    for (int i = 0; pinned && i < 2; i++)
        *words++ = parts[i].integer;
    return words;
}

static bool is_scalar(const Slot *slot)
{
    return slot->on_host || (slot->argument->kind >= BZ_BOOLEAN && slot->argument->kind <= BZ_COMPLEX);
}

/* With the tensors that the executable holds, on the device that the caller's arguments have. */
static const bz_call *completed_call(Job *job, bz_executable *executable, const bz_call *call, bool abstract)
{
    Cargo *cargo = executable->cargo;
    if (!atomic_load_explicit(&cargo->sealed, memory_order_relaxed))
        cargo->sealed = true;
    if (!cargo->held.count)
        return call;
    Signer own = {job, call};
    list_slots(&own);
    bz_call *whole = COPY(job, call, 1);
    bz_argument *inputs = NEW(job, bz_argument, whole->input_count += (size_t)cargo->held.count);
    for (size_t i = 0; i < call->input_count; i++)
        inputs[i] = call->inputs[i];
    cargo_arguments(job, cargo, &executable->state, device_of(&own), abstract, inputs + call->input_count);
    whole->inputs = inputs;
    return whole;
}

Signature sign_call(Job *job, bz_executable *executable, const bz_call *call, bool abstract)
{
    if (call->input_count != (size_t)executable->source.kinds.count)
        fail(job, BZ_INVALID, "the program takes %d inputs, but the call gives %zu", executable->source.kinds.count,
             call->input_count);
    call = completed_call(job, executable, call, abstract);
    Signer signer = {job, call, abstract, .words = 2 + sizeof(RandomSetting) / 8};
    list_slots(&signer);
    Signature signature = {.scalars = NEW(job, Number, FIRST_SLOT + 2 * signer.count), .device = device_of(&signer)};
    signature.target = target_of(signature.device);
    if (!signature.target)
        fail(job, BZ_UNSUPPORTED, "the call is on %s", device_name(job, signature.device));
    for (int i = 0; i < signer.count; i++) {
        const bz_argument *argument = signer.slots[i].argument;
        Number *parts = &signature.scalars[FIRST_SLOT + 2 * i];
        if (argument->kind == BZ_TENSOR)
            check_tensor(&signer, &signer.slots[i], signature.device, parts);
        else if (argument->kind == BZ_BOOLEAN)
            parts->integer = argument->as.boolean;
        else if (is_scalar(&signer.slots[i]))
            memcpy(parts, &argument->as, argument->kind == BZ_COMPLEX ? 16 : 8);
    }
    if (executable->resolved.writes || call->output_count)
        find_overlaps(&signer);
    signature.request = (Request){signer.slots,
                                  signature.scalars,
                                  signer.count,
                                  (int)call->input_count,
                                  (int)call->output_count,
                                  random_setting(&signer),
                                  signature.device.type == BZ_CUDA,
                                  executable->options.semantics};
    int64_t *end = signature.words = NEW(job, int64_t, signer.words);
    *end++ = (int64_t)signature.device.type << 32 | (uint32_t)signature.device.index;
    *end++ = (int64_t)call->output_count;
    end = mempcpy(end, &signature.request.random, sizeof(RandomSetting));
    for (int i = 0; i < signer.count; i++) {
        bool pinned =
            is_scalar(&signer.slots[i]) && atomic_load(&executable->pinned[i / 64 % PINNED_WORDS]) >> i % 64 & 1;
        end = write_slot(end, &signer.slots[i], &signature.scalars[FIRST_SLOT + 2 * i], pinned);
    }
    signature.bytes = (size_t)(end - signature.words) * sizeof *end;
    return signature;
}

void note_pinned(bz_executable *executable, const bool *pinned, int slot_count)
{
    for (int i = 0; i < slot_count; i++)
        if (pinned[i])
            atomic_fetch_or(&executable->pinned[i / 64 % PINNED_WORDS], (uint64_t)1 << i % 64);
}
