/* Loads and stores: the widest that an address allows. */
#include "lower/lowering.h"

enum { SCRATCH_ALIGNMENT = 128 };

static bool is_written(const Lowering *lowering, int buffer)
{
    for (const Task *task = lowering->tasks.items; task < END_OF(lowering->tasks); task++)
        if (task->member->buffer == buffer)
            return true;
    return false;
}

bool is_read(const Lowering *lowering, int buffer)
{
    for (const Item *item = lowering->items.items; item < END_OF(lowering->items); item++)
        if (item->origin == FROM_MEMORY && item->buffer == buffer)
            return true;
    return false;
}

const Memory *stand_in(const Memories *memories, int buffer)
{
    for (const Memory *memory = memories->items; memory < END_OF(*memories); memory++)
        if (memory->buffer == buffer)
            return memory;
    return NULL;
}

Memory buffer_memory(Lowering *lowering, int buffer, DType dtype)
{
    if (stand_in(&lowering->held, buffer))
        return *stand_in(&lowering->held, buffer);
    Kernel *kernel = lowering->kernel;
    const Buffer *about = &lowering->graph->buffers.items[buffer];
    Value *pointer = cached(lowering->job, &lowering->arguments, FOR_BUFFER, buffer, DTYPES[dtype].size);
    if (*pointer == NONE) {
        *pointer = kernel_argument(kernel, POINTER, DTYPES[dtype].size, is_written(lowering, buffer) ? 0 : READ_ONLY,
                                   (Argument){ARGUMENT_BUFFER, buffer});
        kernel->names.items[*pointer] = about->name;
    }
    return (Memory){*pointer, buffer, dtype, about->aligned, false};
}

Memory member_memory(Lowering *lowering, const Member *member)
{
    return buffer_memory(lowering, member->buffer, graph_dtype(lowering->graph, member->node));
}

Memory scratch_memory(Lowering *lowering, DType dtype, int64_t count, bool optional)
{
    Kernel *kernel = lowering->kernel;
    int64_t start = kernel->scratch_bytes, end = start + round_up(count * DTYPES[dtype].size, SCRATCH_ALIGNMENT);
    int64_t room = lowering->machine->scratch_bytes;
    if (optional && end > room - room / 8) /* the rest is for exchanges */
        return (Memory){.pointer = NONE};
    if (end > room)
        fail(lowering->job, BZ_UNSUPPORTED,
             "the schedule needs more than the %lld bytes of shared memory that a block has", (long long)room);
    kernel->scratch_bytes = end;
    Value offset = index_argument(lowering, FOR_SCRATCH, start, 0, start);
    return (Memory){PURE(kernel, OP_SCRATCH, POINTER, DTYPES[dtype].size, 0, offset), NONE, dtype, true, true};
}

static Value length_of(Lowering *lowering, const Memory *memory)
{
    int size = DTYPES[memory->dtype].size;
    return index_argument(lowering, FOR_LENGTH, memory->buffer, size,
                          lowering->graph->buffers.items[memory->buffer].bytes / size);
}

Value kept_inside(Lowering *lowering, const Memory *memory, Value index)
{
    Kernel *kernel = lowering->kernel;
    Value length = kernel_convert(kernel, length_of(lowering, memory), type_at(kernel, index));
    return kernel_select(kernel, kernel_apply(kernel, LESS_UNSIGNED, index, length), index,
                         kernel_integer(kernel, type_at(kernel, index), 0));
}

/* For a vector of so many lanes. */
static bool is_aligned(const Lowering *lowering, const Memory *memory, const Address *address, int64_t lanes)
{
    int64_t needed = smaller(lanes, lowering->machine->vector_bytes / DTYPES[memory->dtype].size);
    return !lowering->machine->aligns_vectors ||
           (memory->aligned && common_divisor(address->align, address->constant) % needed == 0);
}

/* Whether the lanes on each side of a seam lie in a run, which can be moved from anywhere. */
static bool is_two_runs(const Lowering *lowering, const Memory *memory, Address address)
{
    address.varying = NONE;
    return address.seam.width && !lowering->machine->aligns_vectors && memory->buffer != NONE &&
           address_is_run(&address);
}

/* ---- Loads ---- */

typedef struct Loader {
    Lowering *lowering;
    const Memory *memory;
    const Address *address;
    bool ragged; /* some lanes may lie outside the buffer */
} Loader;

static Value read(const Loader *loader, Opcode opcode, Value index, int lanes)
{
    Kernel *kernel = loader->lowering->kernel;
    const Memory *memory = loader->memory;
    int size = DTYPES[memory->dtype].size;
    bool raw = opcode != OP_LOAD_ONE && opcode != OP_GATHER;
    Value operands[MAX_OPERANDS + 1] = {memory->pointer, index, loader->address->needed, NONE, NONE, NONE},
                                  *next = operands + 3;
    operands[2] = operands[2] == NONE ? kernel_integer(kernel, FLAG, 1) : operands[2];
    if (opcode == OP_LOAD_SHIFTED || opcode == OP_LOAD_ANYWHERE)
        *next++ = kernel_integer(kernel, FLAG, memory->aligned);
    if (opcode == OP_LOAD_PART || opcode == OP_LOAD_ANYWHERE)
        *next = length_of(loader->lowering, memory);
    Instruction instruction = {(uint8_t)opcode,
                               raw         ? RAW
                               : size == 8 ? I64
                                           : I32,
                               (uint8_t)size, .lanes = lanes, .serial = memory->ordered};
    return (raw ? kernel_unpack : kernel_decode)(kernel, kernel_add(kernel, instruction, operands), memory->dtype);
}

static Value read_elements(const Loader *loader, Opcode opcode, Value index, bool may_stray)
{
    return read(loader, opcode, may_stray ? kept_inside(loader->lowering, loader->memory, index) : index, 0);
}

/* One element, or one run, for each side of the seam. */
static Value load_pieces(const Loader *loader)
{
    const Address *address = loader->address;
    Value start = address_start(loader->lowering, address),
          pieces[2] = {start, kernel_apply(loader->lowering->kernel, ADD, start, address->seam.jump)};
    for (int i = 0; i < 2; i++)
        pieces[i] = address_reach(address) ? read(loader, OP_LOAD_PART, pieces[i], address->lanes)
                                           : read_elements(loader, OP_LOAD_ONE, pieces[i], loader->ragged);
    return across_seam(loader->lowering, address, pieces[0], pieces[1]);
}

/* A vector unit keeps a read-only buffer that fits in two registers there, and permutes them. */
static Value gather(const Loader *loader)
{
    Lowering *lowering = loader->lowering;
    const Memory *memory = loader->memory;
    Value indices = address_lanes(lowering, loader->address);
    int lanes = lowering->lanes;
    if (!lowering->machine->has_vector_unit || lowering->fusion->options.general || memory->buffer == NONE ||
        is_written(lowering, memory->buffer) ||
        lowering->graph->buffers.items[memory->buffer].bytes > 2L * lanes * DTYPES[memory->dtype].size)
        return read_elements(loader, OP_GATHER, indices, loader->ragged);
    Value halves[2];
    for (int i = 0; i < 2; i++)
        halves[i] = read(&(Loader){lowering, memory, &(Address){.needed = NONE}}, OP_LOAD_PART,
                         index_constant(lowering, (int64_t)i * lanes), lanes);
    return PURE(lowering->kernel, OP_LOOK_UP, type_at(lowering->kernel, halves[0]), 0, 0, halves[0], halves[1],
                indices);
}

/* Loads the vectors that hold the lanes, and picks them out. Where lanes repeat, a thread loads a narrower one. */
static Value load_vectors(const Loader *loader)
{
    Lowering *lowering = loader->lowering;
    const Address *address = loader->address;
    int reach = address_reach(address), lanes = address->lanes;
    int width = lowering->machine->has_vector_unit ? lanes : (int)smaller(ceil_power_of_two(reach + 1), lanes);
    Value picked = NONE;
    for (int first = 0; first <= reach; first += width) {
        bool inside = !loader->ragged && first + width <= reach + 1;
        Opcode opcode = is_aligned(lowering, loader->memory, address, width) ? (inside ? OP_LOAD : OP_LOAD_PART)
                        : inside                                             ? OP_LOAD_SHIFTED
                                                                             : OP_LOAD_ANYWHERE;
        Value vector =
            read(loader, opcode,
                 kernel_apply(lowering->kernel, ADD, address_start(lowering, address), index_constant(lowering, first)),
                 width);
        Table picks = {0};
        for (int i = 0; i < lanes; i++) {
            int at = address->table.at[i];
            picks.at[i] = (int16_t)(at < first           ? (first == width ? at : i)
                                    : at < first + width ? at - first + (first ? width : 0)
                                                         : 0);
        }
        bool waits = !first && reach >= width; /* one shuffle serves the first two */
        picked = waits ? vector : kernel_shuffle(lowering->kernel, first ? picked : vector, vector, &picks, lanes);
    }
    return picked;
}

/* Whether a product's operand is padded, so that even a ragged vector lies inside it. */
static bool has_slack(const Lowering *lowering, const Memory *memory, const Address *address)
{
    if (!lowering->schedule->multiplies || memory->buffer == NONE || address->index == NONE ||
        !address_is_run(address) || common_divisor(address->align, address->constant) % address->lanes)
        return false;
    return round_up(affine_at(lowering->indices, address->index)->high + 1, address->lanes) *
               DTYPES[memory->dtype].size <=
           lowering->graph->buffers.items[memory->buffer].bytes;
}

Value load_at(Lowering *lowering, const Instance *instance, const Memory *memory, const Address *address)
{
    int reach = address_reach(address);
    bool overhangs = instance && lowering->schedule->overhangs;
    Loader loader = {lowering, memory, address,
                     address->strays || overhangs ||
                         (instance && instance->high != NONE && !has_slack(lowering, memory, address))};
    if ((address->seam.width && !reach) || is_two_runs(lowering, memory, *address))
        return load_pieces(&loader);
    if (address->varying == NONE && !reach)
        return read_elements(&loader, OP_LOAD_ONE, address_start(lowering, address), overhangs || address->strays);
    if (address->varying != NONE || reach >= 4 * address->lanes || (memory->buffer == NONE && !address_is_run(address)))
        return gather(&loader);
    return load_vectors(&loader);
}

/* ---- Stores ---- */

/* How many neighbouring lanes share each element of a run; 0 if they do not lie so. */
static int repeats_of(const Address *address)
{
    int repeats = address->lanes / (address_reach(address) + 1);
    for (int i = 0; repeats && i < address->lanes; i++)
        repeats = address->table.at[i] == i / repeats ? repeats : 0;
    return address->varying == NONE ? repeats : 0;
}

static void store_run(Lowering *lowering, const Memory *memory, const Address *address, Value value, Instance valid,
                      bool ragged)
{
    Kernel *kernel = lowering->kernel;
    int lanes = address_reach(address) + 1, repeats = address->lanes / lanes;
    bool partial = ragged || (lowering->machine->has_vector_unit && repeats > 1);
    Table picks = {0};
    for (int i = 0; i < lanes; i++)
        picks.at[i] = (int16_t)(i * repeats);
    Value raw = kernel_pack(kernel, kernel_shuffle(kernel, value, value, &picks, lanes), memory->dtype),
          start = address_start(lowering, address);
    if (repeats > 1) {
        Value shift = index_constant(lowering, ceil_log2(repeats));
        valid.low = kernel_apply(kernel, SHIFT_RIGHT, valid.low, shift);
        valid.high =
            kernel_apply(kernel, SHIFT_RIGHT,
                         kernel_apply(kernel, MIN, valid.high, index_constant(lowering, address->lanes)), shift);
    }
    if (partial || memory->streamed)
        ORDERED(kernel, memory->streamed ? OP_STREAM : OP_STORE_PART, VOID, memory->pointer, start, raw, valid.low,
                valid.high);
    else
        ORDERED(kernel, OP_STORE, VOID, memory->pointer, start, raw, valid.valid);
}

void store_at(Lowering *lowering, const Instance *instance, const Memory *memory, const Address *address, Value value)
{
    Kernel *kernel = lowering->kernel;
    Instance valid = valid_if(instance ? instance->valid : kernel_integer(kernel, FLAG, 1));
    bool ragged = instance && instance->high != NONE;
    Value zero = index_constant(lowering, 0), start = address_start(lowering, address);
    valid.low = ragged ? instance->low : zero;
    valid.high =
        ragged ? instance->high : kernel_select(kernel, valid.valid, index_constant(lowering, address->lanes), zero);
    int repeats = repeats_of(address);
    if (address->varying == NONE && !address_reach(address)) {
        ORDERED(kernel, OP_STORE_ONE, VOID, memory->pointer, start, kernel_encode(kernel, value, memory->dtype),
                valid.valid);
        return;
    }
    value = kernel_splat(kernel, value, address->lanes);
    if (repeats && is_aligned(lowering, memory, address, address->lanes / repeats)) {
        store_run(lowering, memory, address, value, valid, ragged);
    } else if (is_two_runs(lowering, memory, *address)) {
        Value raw = kernel_pack(kernel, value, memory->dtype);
        ORDERED(kernel, OP_STORE_PART, VOID, memory->pointer, start, raw, valid.low,
                kernel_apply(kernel, MIN, valid.high, address->seam.lane));
        ORDERED(kernel, OP_STORE_PART, VOID, memory->pointer, kernel_apply(kernel, ADD, start, address->seam.jump), raw,
                address->seam.lane, valid.high);
    } else {
        Value indices = address_lanes(lowering, address), bits = kernel_encode(kernel, value, memory->dtype);
        ORDERED(kernel, OP_SCATTER, VOID, memory->pointer, indices, bits, valid.low, valid.high);
    }
}

void store_pair(Lowering *lowering, const Instance *instance, const Memory *memory, const Address *address, Value even,
                Value odd)
{
    Kernel *kernel = lowering->kernel;
    int lanes = address->lanes;
    for (int half = 0; half < 2; half++) {
        Value skipped = index_constant(lowering, (int64_t)half * lanes);
        Address run = address_run(kernel_apply(kernel, ADD, address_start(lowering, address), skipped),
                                  common_divisor(address->align, address->constant), lanes);
        Table woven = {0};
        for (int i = 0; i < lanes; i++)
            woven.at[i] = (int16_t)(i % 2 * lanes + (half * lanes + i) / 2);
        Instance own = valid_if(instance->valid);
        if (instance->high != NONE) {
            own.low = kernel_apply(kernel, SUB, kernel_apply(kernel, ADD, instance->low, instance->low), skipped);
            own.high = kernel_apply(kernel, MIN, instance->high, index_constant(lowering, lanes));
            own.high = kernel_apply(kernel, SUB, kernel_apply(kernel, ADD, own.high, own.high), skipped);
        }
        store_at(
            lowering, &own, memory, &run,
            kernel_shuffle(kernel, kernel_splat(kernel, even, lanes), kernel_splat(kernel, odd, lanes), &woven, lanes));
    }
}

Value mask_at(Lowering *lowering, const Instance *instance, Value value, Value other)
{
    Kernel *kernel = lowering->kernel;
    value = instance->within == NONE ? value : kernel_select(kernel, instance->within, value, other);
    if (instance->high == NONE || lanes_at(kernel, value) == 1)
        return kernel_select(kernel, instance->valid, value, other);
    return PURE(kernel, OP_MASK, type_at(kernel, value), 0, 0, value, other, instance->low, instance->high);
}

Instance valid_if(Value flag)
{
    return (Instance){.valid = flag, .low = NONE, .high = NONE, .within = NONE};
}

Instance valid_within(Lowering *lowering, Instance instance, Value flag)
{
    instance.valid = kernel_apply(lowering->kernel, AND, instance.valid, flag);
    if (instance.high != NONE)
        instance.high = kernel_select(lowering->kernel, flag, instance.high, index_constant(lowering, 0));
    return instance;
}
