/* Loads and stores: the widest that a spot allows. */
#include "base/integer.h"
#include "kernel/lowering.h"

enum { SCRATCH_ALIGNMENT = 128 };

static bool is_written(const Lowering *lowering, int buffer)
{
    for (int i = 0; i < lowering->group->roots.count; i++)
        if (root_at(lowering, i)->buffer == buffer)
            return true;
    return false;
}

bool is_read(const Lowering *lowering, int buffer)
{
    for (int i = 0; i < lowering->group->roots.count; i++) {
        const Root *root = root_at(lowering, i);
        for (const Access *access = root->accesses.items; access < END_OF(root->accesses); access++) {
            const Node *node = graph_node(lowering->graph, access->node);
            if (node->kind == NODE_LOAD && node->detail == buffer)
                return true;
        }
    }
    return false;
}

Memory buffer_memory(Lowering *lowering, int buffer, DType dtype)
{
    Kernel *kernel = lowering->kernel;
    const Buffer *about = &lowering->graph->buffers.items[buffer];
    Value *pointer = cached(lowering->job, &lowering->arguments, FOR_BUFFER, buffer, DTYPES[dtype].size);
    if (*pointer == NONE) {
        *pointer = kernel_argument(kernel, POINTER, DTYPES[dtype].size, is_written(lowering, buffer) ? 0 : READ_ONLY,
                                   (Argument){ARGUMENT_BUFFER, buffer});
        kernel->notes.items[*pointer].name = about->name;
    }
    return (Memory){*pointer, buffer, dtype, about->aligned, false};
}

Memory scratch_memory(Lowering *lowering, DType dtype, int64_t count, bool optional)
{
    Kernel *kernel = lowering->kernel;
    int64_t start = kernel->scratch_bytes, end = start + round_up(count * DTYPES[dtype].size, SCRATCH_ALIGNMENT);
    int64_t room = lowering->plan->machine->scratch_bytes;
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

/* A CPU's vectors can start anywhere. */
static bool is_aligned(const Lowering *lowering, const Memory *memory, const Spot *spot)
{
    int64_t needed = smaller(lowering->lanes, lowering->plan->machine->vector_bytes / DTYPES[memory->dtype].size);
    return !lowering->threaded || (memory->aligned && common_divisor(spot->align, spot->constant) % needed == 0);
}

static Value read(Lowering *lowering, const Memory *memory, Opcode opcode, Value index, Value length)
{
    int size = DTYPES[memory->dtype].size;
    bool raw = opcode != OP_LOAD_ONE && opcode != OP_GATHER;
    Instruction instruction = {(uint8_t)opcode,
                               raw         ? RAW
                               : size == 8 ? I64
                                           : I32,
                               (uint8_t)size, .serial = memory->ordered};
    bool shifts = opcode == OP_LOAD_SHIFTED || opcode == OP_LOAD_ANYWHERE;
    Value aligned = shifts ? kernel_integer(lowering->kernel, FLAG, memory->aligned) : NONE;
    Value loaded =
        kernel_add(lowering->kernel, instruction,
                   (Value[]){memory->pointer, index, shifts ? aligned : length, shifts ? length : NONE, NONE});
    return (raw ? kernel_unpack : kernel_decode)(lowering->kernel, loaded, memory->dtype);
}

static Value kept_inside(Lowering *lowering, const Memory *memory, Value index, bool may_stray)
{
    if (!may_stray)
        return index;
    Kernel *kernel = lowering->kernel;
    Value length = kernel_convert(kernel, length_of(lowering, memory), type_at(kernel, index));
    return kernel_select(kernel, kernel_apply(kernel, LESS_UNSIGNED, index, length), index,
                         kernel_integer(kernel, type_at(kernel, index), 0));
}

/* Whether the lanes on each side of a seam lie in a run, which a CPU can move from anywhere. */
static bool is_two_runs(const Lowering *lowering, const Memory *memory, Spot spot)
{
    spot.varying = NONE;
    return spot.seam.width && !lowering->threaded && memory->buffer != NONE && spot_is_run(lowering, &spot);
}

/* One element, or one run, for each side of the seam. */
static Value load_pieces(Lowering *lowering, const Memory *memory, const Spot *spot, bool ragged)
{
    Value start = spot_start(lowering, spot),
          pieces[2] = {start, kernel_apply(lowering->kernel, ADD, start, spot->seam.jump)};
    for (int i = 0; i < 2; i++)
        pieces[i] = spot_reach(lowering, spot)
                        ? read(lowering, memory, OP_LOAD_PART, pieces[i], length_of(lowering, memory))
                        : read(lowering, memory, OP_LOAD_ONE, kept_inside(lowering, memory, pieces[i], ragged), NONE);
    return across_seam(lowering, spot, pieces[0], pieces[1]);
}

/* A CPU keeps a read-only buffer that fits in two vectors there, and permutes them. */
static Value gather(Lowering *lowering, const Memory *memory, Value indices, bool ragged)
{
    int64_t lanes = lowering->lanes;
    if (lowering->threaded || lowering->plan->options.general || memory->buffer == NONE ||
        is_written(lowering, memory->buffer) ||
        lowering->graph->buffers.items[memory->buffer].bytes > 2 * lanes * DTYPES[memory->dtype].size)
        return read(lowering, memory, OP_GATHER, kept_inside(lowering, memory, indices, ragged), NONE);
    Value halves[2];
    for (int i = 0; i < 2; i++)
        halves[i] =
            read(lowering, memory, OP_LOAD_PART, index_constant(lowering, i * lanes), length_of(lowering, memory));
    return PURE(lowering->kernel, OP_LOOK_UP, type_at(lowering->kernel, halves[0]), 0, 0, halves[0], halves[1],
                indices);
}

Value load_at(Lowering *lowering, const Site *site, const Memory *memory, const Spot *spot)
{
    Kernel *kernel = lowering->kernel;
    int reach = spot_reach(lowering, spot), lanes = lowering->lanes;
    bool ragged = site && site->high != NONE;
    if ((spot->seam.width && !reach) || is_two_runs(lowering, memory, *spot))
        return load_pieces(lowering, memory, spot, ragged);
    if (spot->varying == NONE && !reach)
        return read(lowering, memory, OP_LOAD_ONE,
                    kept_inside(lowering, memory, spot_start(lowering, spot), lowering->schedule->interleaved), NONE);
    if (spot->varying != NONE || reach >= 2 * lanes || (memory->buffer == NONE && !spot_is_run(lowering, spot)))
        return gather(lowering, memory, spot_lanes(lowering, spot), ragged);
    Value vectors[2] = {NONE, NONE};
    for (int i = 0; i <= reach / lanes; i++) {
        bool inside = !ragged && spot_is_run(lowering, spot);
        Opcode opcode = !is_aligned(lowering, memory, spot) ? (inside ? OP_LOAD_SHIFTED : OP_LOAD_ANYWHERE)
                        : inside                            ? OP_LOAD
                                                            : OP_LOAD_PART;
        Value start =
            kernel_apply(kernel, ADD, spot_start(lowering, spot), index_constant(lowering, (int64_t)i * lanes));
        vectors[i] = read(lowering, memory, opcode, start, inside ? NONE : length_of(lowering, memory));
    }
    return kernel_shuffle(kernel, vectors[0], vectors[reach / lanes], &spot->table);
}

/* On a CPU a stray prefetch is harmless. */
void prefetch_streams(Lowering *lowering, const Site *sites, int count, int axis, int64_t steps)
{
    Kernel *kernel = lowering->kernel;
    Place here = kernel_move(kernel, sites->place);
    for (const Site *site = sites; site < sites + count; site++) {
        for (int i = 0; i < lowering->streams.count; i++) {
            Stream *stream = &lowering->streams.items[i];
            int64_t stride = form_pace(lowering->indices, stream->form, axis).stride;
            if (!stride || (lowering->gatherers.count && stream->pass != site->pass))
                continue;
            Spot spot = spot_of(lowering, site, stream->form);
            Value index = spot_start(lowering, &spot);
            if (steps)
                index = kernel_apply(kernel, ADD, index,
                                     index_argument(lowering, FOR_COEFFICIENT, NONE, i, stride * steps));
            ORDERED(kernel, OP_PREFETCH, VOID, 0, stream->memory.pointer,
                    kept_inside(lowering, &stream->memory, index, lowering->threaded));
        }
    }
    kernel_move(kernel, here);
}

void store_at(Lowering *lowering, const Site *site, const Memory *memory, const Spot *spot, Value value)
{
    Kernel *kernel = lowering->kernel;
    Value valid = site ? site->valid : kernel_integer(kernel, FLAG, 1), start = spot_start(lowering, spot);
    bool ragged = site && site->high != NONE;
    Value zero = index_constant(lowering, 0), low = ragged ? site->low : zero;
    Value high = ragged ? site->high : kernel_select(kernel, valid, index_constant(lowering, lowering->lanes), zero);
    if (spot->varying == NONE && !spot_reach(lowering, spot)) {
        ORDERED(kernel, OP_STORE_ONE, VOID, 0, memory->pointer, start, kernel_encode(kernel, value, memory->dtype),
                valid);
    } else if (spot_is_run(lowering, spot) && is_aligned(lowering, memory, spot)) {
        Value raw = kernel_pack(kernel, value, memory->dtype);
        if (ragged || memory->streamed)
            ORDERED(kernel, memory->streamed ? OP_STREAM : OP_STORE_PART, VOID, 0, memory->pointer, start, raw, low,
                    high);
        else
            ORDERED(kernel, OP_STORE, VOID, 0, memory->pointer, start, raw, valid);
    } else if (is_two_runs(lowering, memory, *spot)) {
        Value raw = kernel_pack(kernel, value, memory->dtype);
        ORDERED(kernel, OP_STORE_PART, VOID, 0, memory->pointer, start, raw, low,
                kernel_apply(kernel, MIN, high, spot->seam.lane));
        ORDERED(kernel, OP_STORE_PART, VOID, 0, memory->pointer, kernel_apply(kernel, ADD, start, spot->seam.jump), raw,
                spot->seam.lane, high);
    } else {
        Value indices = spot_lanes(lowering, spot), bits = kernel_encode(kernel, value, memory->dtype);
        ORDERED(kernel, OP_SCATTER, VOID, 0, memory->pointer, indices, bits, low, high);
    }
}

void store_pair(Lowering *lowering, const Site *site, const Memory *memory, const Spot *spot, Value even, Value odd)
{
    Kernel *kernel = lowering->kernel;
    int lanes = lowering->lanes;
    for (int half = 0; half < 2; half++) {
        Value skipped = index_constant(lowering, (int64_t)half * lanes);
        Spot run = spot_at(kernel_apply(kernel, ADD, spot_start(lowering, spot), skipped),
                           common_divisor(spot->align, spot->constant), lanes);
        Table woven = {0};
        for (int i = 0; i < lanes; i++)
            woven.at[i] = (int16_t)(i % 2 * lanes + (half * lanes + i) / 2);
        Site own = *site;
        if (site->high != NONE) {
            own.low = kernel_apply(kernel, SUB, kernel_apply(kernel, ADD, site->low, site->low), skipped);
            own.high = kernel_apply(kernel, MIN, site->high, index_constant(lowering, lanes));
            own.high = kernel_apply(kernel, SUB, kernel_apply(kernel, ADD, own.high, own.high), skipped);
        }
        store_at(lowering, &own, memory, &run, kernel_shuffle(kernel, even, odd, &woven));
    }
}

Value mask_at(Lowering *lowering, const Site *site, Value value, Value other)
{
    Kernel *kernel = lowering->kernel;
    if (site->high == NONE || !has_lanes(kernel, value))
        return kernel_select(kernel, site->valid, value, other);
    return PURE(kernel, OP_MASK, type_at(kernel, value), 0, 0, value, other, site->low, site->high);
}
