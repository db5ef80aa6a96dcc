/* The two ends of binding: a call's arguments become values, and the program's results become buffers and stores. */
#include <string.h>

#include "base/integer.h"
#include "base/text.h"
#include "ops/binder.h"
#include "ops/extern.h"

typedef struct Ends {
    Binder binder;
    Value *slots; /* the value of each */
    int next;     /* the next slot to hand out */
    BoundProgram bound;
} Ends;

static Tensor describe_tensor(Job *job, const bz_tensor *from)
{
    Tensor tensor = {.dtype = dtype_from_external(from->dtype)};
    for (int i = 0; i < from->rank; i++)
        shape_append(job, &tensor.shape, from->sizes[i]);
    Frame frame = frame_contiguous(NULL, &tensor.shape);
    frame_strides(&frame, tensor.strides);
    for (int i = 0; from->strides && i < from->rank; i++)
        tensor.strides[i] = from->strides[i];
    return tensor;
}

/* The bytes that a tensor spans, from its first element. */
static void byte_range(const Tensor *tensor, int64_t *low, int64_t *high)
{
    Map map = {.rank = tensor->shape.rank};
    for (int i = 0; i < map.rank; i++)
        map.axes[i] = (MapAxis){tensor->shape.sizes[i], tensor->strides[i]};
    map_range(&map, low, high);
    bool empty = !tensor_count(tensor);
    *low = empty ? 0 : *low * DTYPES[tensor->dtype].size;
    *high = empty ? 0 : (*high + 1) * DTYPES[tensor->dtype].size;
}

/* Gives the tensors that overlap slot `first` one storage, which spans them all. */
static void make_storage(Ends *ends, int first)
{
    const Request *request = ends->binder.request;
    Graph *graph = ends->binder.graph;
    int64_t start = 0, end = 0;
    DType dtype = DTYPES[ends->slots[first].tensor->dtype].part;
    int last = ends->binder.resolved->writes || request->output_count ? request->slot_count - 1 : first;
    for (int i = first; i <= last; i++) {
        if (request->slots[i].partner != first)
            continue;
        int64_t low, high;
        byte_range(ends->slots[i].tensor, &low, &high);
        start = smaller(start, request->slots[i].distance + low);
        end = larger(end, request->slots[i].distance + high);
        DType own = DTYPES[ends->slots[i].tensor->dtype].part;
        if (own != dtype)
            dtype = integer_of_size((int)smaller(DTYPES[own].size, DTYPES[dtype].size));
    }
    int misalignment = (int)((request->slots[first].misalignment + start) & 15);
    int buffer = graph_add_buffer(graph, (Buffer){BUFFER_INPUT, first, start, end - start, !misalignment});
    Storage *storage =
        storage_create(graph, dtype, (end - start) / DTYPES[dtype].size, graph_load(graph, dtype, buffer));
    storage->buffer = buffer;
    storage->misalignment = misalignment;
    for (int i = first; i <= last; i++) {
        Tensor *tensor = ends->slots[i].tensor;
        if (request->slots[i].partner != first)
            continue;
        int64_t from_start = request->slots[i].distance - start;
        if (from_start % DTYPES[tensor->dtype].size)
            fail(graph->job, BZ_UNSUPPORTED, "input %d overlaps another by a part of an element",
                 request->slots[i].input);
        tensor->storage = storage;
        tensor->offset = from_start / DTYPES[tensor->dtype].size;
    }
}

static Complex slot_scalar(const Ends *ends, int slot, DType dtype)
{
    Complex parts = {0};
    for (int part = 0; part < (is_complex(dtype) ? 2 : 1); part++) {
        int place = FIRST_SLOT + 2 * slot + part;
        NodeId id = graph_scalar(ends->binder.graph, DTYPES[dtype].part, place, ends->binder.request->scalars[place]);
        *(part ? &parts.im : &parts.re) = (Expr){ends->binder.graph, id};
    }
    return parts;
}

static Value slot_value(const Ends *ends, int slot)
{
    static const DType scalar_types[] = {[BZ_BOOLEAN] = BOOL, [BZ_INT] = I64, [BZ_DOUBLE] = F64, [BZ_COMPLEX] = C128};
    Job *job = ends->binder.job;
    const bz_argument *argument = ends->binder.request->slots[slot].argument;
    switch (argument->kind) {
    case BZ_NONE:
    case BZ_LIST:
        return none_value();
    case BZ_STRING:
        return (Value){VALUE_STRING, .string = argument->as.string};
    case BZ_TENSOR: {
        Tensor tensor = describe_tensor(job, &argument->as.tensor);
        if (ends->binder.request->slots[slot].on_host)
            tensor = frame_result_complex(&(Frame){.graph = ends->binder.graph}, slot_scalar(ends, slot, tensor.dtype),
                                          tensor.dtype);
        return (Value){VALUE_TENSOR, .tensor = COPY(job, &tensor, 1)};
    }
    default:
        return (Value){VALUE_SCALAR, scalar_types[argument->kind],
                       slot_scalar(ends, slot, scalar_types[argument->kind])};
    }
}

static bool tensor_has_type(const Tensor *tensor, const Type *type)
{
    if ((type->dtype != NO_DTYPE && type->dtype != tensor->dtype) ||
        (type->rank != NONE && type->rank != tensor->shape.rank))
        return false;
    for (int i = 0; i < type->rank && !type->strides; i++)
        if (type->sizes[i] != NONE && type->sizes[i] != tensor->shape.sizes[i])
            return false;
    return true;
}

/* Takes the next argument as a value of this type. An int may stand for a float, and a float for a complex. */
static Value take_input(Ends *ends, const Type *type, const char *name)
{
    Job *job = ends->binder.job;
    if (type->kind == TYPE_TUPLE) {
        Value tuple = sequence_value(job, VALUE_TUPLE, 0, NULL);
        for (int i = 0; i < type->element_count; i++)
            PUSH(job, *tuple.list, take_input(ends, &type->elements[i], name));
        return tuple;
    }
    const Slot *slot = &ends->binder.request->slots[ends->next];
    Value value = ends->slots[ends->next++];
    if (type->kind == TYPE_OPTIONAL && slot->argument->kind == BZ_NONE)
        return value;
    const Type *inner = type->kind == TYPE_OPTIONAL ? type->elements : type;
    if (slot->argument->kind == BZ_LIST) {
        Type any = type_of_kind(TYPE_OTHER);
        bool typed = inner->kind == TYPE_LIST && inner->elements->kind != TYPE_TUPLE;
        value = sequence_value(job, VALUE_LIST, 0, NULL);
        for (size_t i = 0; i < slot->argument->as.list.count; i++)
            PUSH(job, *value.list, take_input(ends, typed ? inner->elements : &any, name));
    }
    if (inner->kind == TYPE_OTHER && inner->name && !strncmp(inner->name, "Dict(", 5)) {
        if (!value.list)
            fail(job, BZ_INVALID, "input %d (%%%s) is a dict: give a list of its keys and values by turns", slot->input,
                 name);
        return dict_value(&(Call){job, ends->binder.graph}, value.list->count, value.list->items);
    }
    if (value.kind == VALUE_SCALAR && value.dtype == I64 && (inner->kind == TYPE_FLOAT || inner->kind == TYPE_COMPLEX))
        value = scalar_value(cast(value.parts.re, F64));
    if (value.kind == VALUE_SCALAR && value.dtype == F64 && inner->kind == TYPE_COMPLEX)
        value = (Value){VALUE_SCALAR, C128, {value.parts.re, number(value.parts.re, 0)}};
    static const TypeKind kinds[] = {
        [VALUE_NONE] = TYPE_NONE, [VALUE_TENSOR] = TYPE_TENSOR, [VALUE_STRING] = TYPE_STRING, [VALUE_LIST] = TYPE_LIST};
    static const TypeKind scalars[] = {TYPE_BOOL, TYPE_INT, TYPE_FLOAT, TYPE_COMPLEX};
    TypeKind kind = value.kind == VALUE_SCALAR ? scalars[DTYPES[value.dtype].category] : kinds[value.kind];
    if (inner->kind != TYPE_OTHER && (kind != inner->kind || (value.tensor && !tensor_has_type(value.tensor, inner))))
        fail(job, BZ_INVALID, "input %d (%%%s) is declared %s, but the call gives %s", slot->input, name,
             type_text(job, type), value_type_name(job, &value));
    if (value.tensor && value.tensor->storage->buffer != NONE) {
        Buffer *buffer = &ends->binder.graph->buffers.items[value.tensor->storage->buffer];
        buffer->name = buffer->name ? buffer->name : name;
    }
    return value;
}

static void start_stream(Ends *ends)
{
    Binder *binder = &ends->binder;
    Expr state[2];
    for (int i = 0; i < 2; i++) {
        if (binder->request->random.state_slot == NONE) {
            state[i] = (Expr){binder->graph, graph_scalar(binder->graph, I64, SEED_SLOT + i, (Number){0})};
            continue;
        }
        Tensor word = tensor_narrow(ends->slots[binder->request->random.state_slot].tensor, 0, i, 1);
        Frame frame = frame_like(&word);
        state[i] = frame_read(&frame, &word, I64);
    }
    binder->stream = (Stream){&binder->request->random, state[0], state[1], 0};
    binder->tally = &ends->bound.random_words;
}

/* A state that lives in a tensor moves on by what the call drew. */
static void finish_stream(Ends *ends)
{
    const Stream *stream = &ends->binder.stream;
    if (stream->setting->state_slot == NONE || !stream->used) {
        *ends->binder.tally = stream->used;
        return;
    }
    Tensor word = tensor_narrow(ends->slots[stream->setting->state_slot].tensor, 0, 1, 1);
    Frame frame = frame_like(&word);
    Tensor next = frame_result(&frame, add(stream->offset, known_integer(frame.graph, I64, stream->used)), I64);
    tensor_copy(&word, &next);
}

static void take_inputs(Ends *ends)
{
    Binder *binder = &ends->binder;
    const Program *program = binder->resolved->program;
    for (int i = 0; i < binder->request->slot_count; i++)
        ends->slots[i] = slot_value(ends, i);
    for (int i = 0; i < binder->request->slot_count; i++)
        if (ends->slots[i].tensor && !ends->slots[i].tensor->storage)
            make_storage(ends, i);
    const IntList *parameters = &program->blocks.items[0].parameters;
    for (int i = 0; i < parameters->count; i++)
        binder->values[parameters->items[i]] = (Value){VALUE_OPAQUE, .string = "a module is not a value that ops take"};
    for (int i = 0; i < binder->resolved->inputs.count; i++) {
        int id = binder->resolved->inputs.items[i];
        Value value = take_input(ends, &program->variables.items[id].type, program->variables.items[id].name);
        binder->values[id] = value.tensor ? tensor_value(*value.tensor) : value;
    }
    start_stream(ends);
}

static void flatten(Job *job, Values *flat, const Value *value, int depth)
{
    if (depth > MAX_NESTING || flat->count > MAX_STATEMENTS)
        fail(job, BZ_INVALID, "the results are too many, or nested too deep");
    if (value->kind == VALUE_OPAQUE || value->kind == VALUE_STRING)
        fail(job, BZ_UNSUPPORTED, "%s", value->kind == VALUE_OPAQUE ? value->string : "a string cannot be a result");
    if (!value->list)
        PUSH(job, *flat, *value);
    bool keyed = value->kind == VALUE_DICT;
    for (int i = keyed; value->list && i < value->list->count; i += 1 + keyed)
        flatten(job, flat, &value->list->items[i], depth + 1);
}

/* Copies the results to the tensors that the caller supplied, which then are the results. */
static void fill_outputs(Ends *ends, Values *results)
{
    Job *job = ends->binder.job;
    if (ends->binder.request->output_count != results->count)
        fail(job, BZ_INVALID, "the program has %d results, but the call supplies %d outputs", results->count,
             ends->binder.request->output_count);
    for (int i = 0; i < results->count; i++) {
        const Tensor *result = results->items[i].tensor, *output = ends->slots[ends->next + i].tensor;
        if (!result || result->dtype != output->dtype || !shape_equal(&result->shape, &output->shape))
            fail(job, BZ_INVALID, "result %d is %s, but the output supplied for it is %s", i,
                 value_type_name(job, &results->items[i]), value_type_name(job, &ends->slots[ends->next + i]));
        /* An output may be the memory that another result is a view of, so all are read before any is written. */
        Frame frame = frame_like(output);
        results->items[i] = tensor_value(frame_clone(&frame, result, result->dtype));
    }
    for (int i = 0; i < results->count; i++) {
        tensor_copy(ends->slots[ends->next + i].tensor, results->items[i].tensor);
        results->items[i] = ends->slots[ends->next + i];
    }
}

static int input_of(const Ends *ends, int buffer)
{
    const Buffer *about = &ends->binder.graph->buffers.items[buffer];
    int input = about->kind == BUFFER_INPUT ? ends->binder.request->slots[about->slot].input : NONE;
    return input < ends->binder.request->input_count ? input : NONE;
}

/* What an extern call takes or gives is in memory already, and that memory becomes the result. */
static BoundValue tensor_result(Ends *ends, const Tensor *tensor, int index)
{
    Graph *graph = ends->binder.graph;
    Storage *storage = tensor->storage;
    if (storage->buffer == NONE) {
        int held = buffer_holding(storage);
        bool fresh = held == NONE || graph->buffers.items[held].kind != BUFFER_TEMPORARY;
        storage->buffer =
            fresh ? graph_add_buffer(graph, (Buffer){.bytes = storage->count * DTYPES[storage->dtype].size, true})
                  : held;
        Buffer *buffer = &graph->buffers.items[storage->buffer];
        buffer->kind = BUFFER_OUTPUT;
        buffer->slot = index;
        buffer->name = format(graph->job, "out%d", index);
        if (fresh)
            storage_finish(storage);
    }
    BoundValue result = bound_tensor(tensor, storage->buffer);
    result.input = input_of(ends, storage->buffer);
    return result;
}

static BoundValue scalar_result(const Ends *ends, const Value *value)
{
    static const bz_kind kinds[] = {BZ_BOOLEAN, BZ_INT, BZ_DOUBLE, BZ_COMPLEX};
    BoundValue result = {kinds[DTYPES[value->dtype].category], .buffer = NONE, .input = NONE,
                         .parts = {value->parts.re.id, is_complex(value->dtype) ? value->parts.im.id : NONE}};
    for (int part = 0; part < 2 && result.parts[part] != NONE; part++)
        if (graph_note(ends->binder.graph, result.parts[part])->tier == TIER_DEVICE)
            fail(ends->binder.job, BZ_UNSUPPORTED,
                 "a scalar result cannot come from a tensor's data; return the tensor");
    return result;
}

static void finish_inputs(Ends *ends)
{
    const Request *request = ends->binder.request;
    ends->bound.changed = NEW(ends->binder.job, bool, request->input_count);
    for (int i = 0; i < request->slot_count; i++) {
        const Tensor *tensor = ends->slots[i].tensor;
        if (!tensor)
            continue;
        if (request->slots[i].on_host) {
            if (storage_read(tensor->storage, tensor->storage->dtype).id !=
                slot_value(ends, i).tensor->storage->contents)
                fail(ends->binder.job, BZ_UNSUPPORTED, "a GPU program cannot write to input %d, which is on the CPU",
                     request->slots[i].input);
            continue;
        }
        if (request->slots[i].partner == i)
            storage_finish(tensor->storage);
        bool written =
            tensor->storage->written.count || ends->binder.graph->buffers.items[tensor->storage->buffer].made_by;
        if (request->slots[i].input < request->input_count && written)
            ends->bound.changed[request->slots[i].input] = true;
    }
}

static void give_results(Ends *ends)
{
    Binder *binder = &ends->binder;
    const IntList *variables = &binder->resolved->program->blocks.items[0].results;
    Values results = {0};
    for (int i = 0; i < variables->count; i++)
        flatten(binder->job, &results, &binder->values[variables->items[i]], 0);
    if (binder->request->output_count)
        fill_outputs(ends, &results);
    finish_stream(ends);
    finish_inputs(ends);
    for (int i = 0; i < results.count; i++) {
        const Value *value = &results.items[i];
        BoundValue none = {BZ_NONE, .buffer = NONE, .input = NONE};
        PUSH(binder->job, ends->bound.results,
             value->tensor ? tensor_result(ends, value->tensor, i)
             : value->kind ? scalar_result(ends, value)
                           : none);
    }
}

/* The slots that a pinned node was computed from. */
static bool *pinned_slots(Graph *graph, int slot_count)
{
    bool *pinned = NEW(graph->job, bool, slot_count);
    for (NodeId id = graph_size(graph) - 1; id >= 0; id--) {
        const Node *node = graph_node(graph, id);
        if (!graph_note(graph, id)->pinned)
            continue;
        if (node->kind == NODE_SCALAR)
            pinned[(node->detail - FIRST_SLOT) / 2] = true;
        for (int i = 0; i < 3 && node->operands[i] != NONE; i++)
            graph_note(graph, node->operands[i])->pinned = true;
    }
    return pinned;
}

static void walk_graph(Job *job, void *binder)
{
    (void)job;
    walk_block(binder, 0);
}

BoundProgram bind_program(Job *job, const Resolved *resolved, const Request *request)
{
    Graph *graph = NEW(job, Graph, 1);
    *graph = (Graph){.job = job, .semantics = request->semantics, .statement = NONE};
    Ends ends = {{job, graph, resolved, request, NEW(job, Value, resolved->program->variables.count)},
                 NEW(job, Value, request->slot_count),
                 .bound.graph = graph};
    take_inputs(&ends);
    if (job_run(job, walk_graph, &ends.binder)) {
        const Statement *statement = ends.binder.statement;
        set_error(&job->error, job->error.status, "%s: %s", statement->op, job->error.message);
        fail_at(job, statement->line, statement->column, statement->source);
    }
    graph->statement = NONE;
    give_results(&ends);
    for (const Extern *call = graph->externs.items; call < END_OF(graph->externs); call++)
        for (BoundValue *value = call->routine->values; value < call->routine->values + call->routine->operand_count;
             value++)
            value->input = input_of(&ends, value->buffer);
    ends.bound.pinned = pinned_slots(graph, request->slot_count);
    return ends.bound;
}
