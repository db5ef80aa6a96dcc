/* Runs a program's statements: constants, structure and control flow here, ops through the table. Branches and loops
 * are decided now, so the graph is straight-line. */
#include <string.h>

#include "base/text.h"
#include "ops/binder.h"
#include "ops/extern.h"

/* Statements run, with loops unrolled. */
enum { MAX_STEPS = 2000000 };

static const Variable *variable_of(const Binder *binder, int id)
{
    return &binder->resolved->program->variables.items[id];
}

static Value opaque(const char *why)
{
    return (Value){VALUE_OPAQUE, .string = why};
}

static Value missing_data(const Binder *binder, const char *name, const char *why)
{
    return opaque(format(binder->job,
                         "%%%s has no data in the text (%s); make it an input of the function, or bind it by name "
                         "(--bind %s=FILE, bz_input_named)",
                         name, why, name));
}

static Value literal_value(const Call *call, const Literal *literal, const Type *type);

static Value tensor_literal(const Call *call, const Literal *literal, const Type *type)
{
    Value *elements = NEW(call->job, Value, literal->item_count);
    for (int i = 0; i < literal->item_count; i++)
        elements[i] = literal_value(call, &literal->items[i], NULL);
    Shape shape = {0};
    for (int i = 0; i < type->rank; i++)
        shape_append(call->job, &shape, type->sizes[i]);
    if (type->rank == NONE && literal->item_count != 1)
        shape_append(call->job, &shape, literal->item_count);
    if (shape_count(&shape) != literal->item_count)
        refuse(call, "%d values do not fill sizes %s", literal->item_count, shape_text(call->job, &shape));
    DType dtype = type->dtype != NO_DTYPE ? type->dtype : literal->item_count ? elements[0].dtype : F32;
    Tensor tensor = tensor_of_scalars(call, &shape, elements, dtype);
    tensor.weak = !shape.rank && (dtype == BOOL || dtype == I64 || dtype == F64 || dtype == C128);
    return tensor_value(tensor);
}

/* `type` may be NULL. */
static Value literal_value(const Call *call, const Literal *literal, const Type *type)
{
    while (type && type->kind == TYPE_OPTIONAL)
        type = type->elements;
    switch (literal->kind) {
    case LITERAL_INT:
        return scalar_value(
            literal_integer(call->graph, type && type->kind == TYPE_BOOL ? BOOL : I64, literal->number.integer));
    case LITERAL_FLOAT:
        return scalar_value(literal_real(call->graph, F64, literal->number.real));
    case LITERAL_COMPLEX:
        return (Value){
            VALUE_SCALAR,
            C128,
            {literal_real(call->graph, F64, literal->number.real), literal_real(call->graph, F64, literal->imaginary)}};
    case LITERAL_STRING:
        return (Value){VALUE_STRING, .string = literal->string};
    case LITERAL_LIST:
    case LITERAL_TUPLE: {
        Value list = sequence_value(call->job, literal->kind == LITERAL_LIST ? VALUE_LIST : VALUE_TUPLE, 0, NULL);
        for (int i = 0; i < literal->item_count; i++) {
            const Type *item = type && type->element_count ? &type->elements[i < type->element_count ? i : 0] : NULL;
            PUSH(call->job, *list.list, literal_value(call, &literal->items[i], item));
        }
        return list;
    }
    case LITERAL_TENSOR:
        return type ? tensor_literal(call, literal, type) : none_value();
    case LITERAL_NONE:
        return none_value();
    default:
        return opaque(format(call->job, "the constant %s has no data in the text", literal->string));
    }
}

static Value constant(Binder *binder, const Call *call)
{
    const Literal *literal = statement_attribute(call->statement, "value");
    if (call->statement->results.count != 1)
        refuse(call, "a constant has one result");
    const Variable *variable = variable_of(binder, call->statement->results.items[0]);
    if (!literal)
        return call->statement->attributes.count ? opaque("a function is not a value that ops take") : none_value();
    if (literal->kind == LITERAL_OPAQUE && variable->type.kind == TYPE_TENSOR)
        return missing_data(binder, variable->name, "PyTorch prints a large constant as <Tensor>");
    return literal_value(call, literal, &variable->type);
}

static Value attribute(Binder *binder, const Call *call)
{
    if (call->statement->results.count != 1)
        refuse(call, "an attribute has one result");
    return missing_data(binder, variable_of(binder, call->statement->results.items[0])->name, "a module's attribute");
}

static Value make_list(Binder *binder, const Call *call)
{
    return sequence_value(binder->job, VALUE_LIST, call->count, call->arguments);
}

static Value make_tuple(Binder *binder, const Call *call)
{
    return sequence_value(binder->job, VALUE_TUPLE, call->count, call->arguments);
}

static Value make_dict(Binder *binder, const Call *call)
{
    (void)binder;
    return dict_value(call, call->count, call->arguments);
}

/* Braze has no gradients, so the blocks that turn them on and off change nothing. */
static Value gradient_mode(Binder *binder, const Call *call)
{
    const char *prefix = "__torch__.torch.autograd.grad_mode.";
    const Statement *statement = call->statement;
    const IntList *object = statement->operands.count ? &statement->operands : &statement->results;
    const char *type = object->count ? variable_of(binder, object->items[0])->type.name : NULL;
    if (!type || strncmp(type, prefix, strlen(prefix)) != 0)
        fail(binder->job, BZ_UNSUPPORTED, "objects are not supported, but for torch.no_grad() and its kin");
    return opaque("a gradient mode is not a value that ops take");
}

static Value no_gradients(Binder *binder, const Call *call)
{
    (void)call;
    return boolean_value(binder->graph, false);
}

static Value unpack(Binder *binder, const Call *call)
{
    if (call->count != 1 || !call->arguments[0].list)
        refuse(call, "expected one list or tuple");
    const Values *list = call->arguments[0].list;
    return list->count == 1 && call->statement->results.count == 1
               ? list->items[0]
               : sequence_value(binder->job, VALUE_TUPLE, list->count, list->items);
}

static Value pass(Binder *binder, const Call *call)
{
    return call->count == 1 ? call->arguments[0] : make_tuple(binder, call);
}

static Value uninitialised(Binder *binder, const Call *call)
{
    (void)binder, (void)call;
    return opaque("the value is not initialised");
}

static Value no_body(Binder *binder, const Call *call)
{
    (void)binder;
    refuse(call, "the text has no body for this call; print fn.inlined_graph, or the graph of a frozen module");
}

static Value raise_exception(Binder *binder, const Call *call)
{
    (void)binder;
    refuse(call, "%s", call->count && call->arguments[0].string ? call->arguments[0].string : "an exception");
}

static Value format_string(Binder *binder, const Call *call)
{
    if (!call->count || call->arguments[0].kind != VALUE_STRING)
        refuse(call, "expected a string");
    Text text = {.job = binder->job};
    const char *rest = call->arguments[0].string, *hole;
    for (int i = 1; i < call->count && (hole = strstr(rest, "{}")); i++, rest = hole + 2) {
        const Value *value = &call->arguments[i];
        text_add(&text, rest, (size_t)(hole - rest));
        if (value->kind == VALUE_SCALAR && is_floating(value->dtype))
            text_real(&text, pinned_real(value), false);
        else if (value->kind == VALUE_SCALAR)
            text_print(&text, "%lld", (long long)pinned_integer(value));
        else
            text_print(&text, "%s", value->kind == VALUE_STRING ? value->string : value_type_name(binder->job, value));
    }
    text_print(&text, "%s", rest);
    return (Value){VALUE_STRING, .string = text.bytes};
}

static bool truth(const Call *call, const Value *value)
{
    if (value->kind != VALUE_SCALAR || value->dtype != BOOL)
        refuse(call, "the condition is %s, not bool", value_type_name(call->job, value));
    return pinned_integer(value);
}

static const Block *block_of(const Binder *binder, const Call *call, int index)
{
    return &binder->resolved->program->blocks.items[call->statement->blocks.items[index]];
}

/* Runs one of the statement's blocks and gives its results. */
static Value *run_block(Binder *binder, const Call *call, int index, Value *results)
{
    walk_block(binder, call->statement->blocks.items[index]);
    binder->statement = call->statement;
    const IntList *variables = &block_of(binder, call, index)->results;
    for (int i = 0; i < variables->count; i++)
        results[i] = binder->values[variables->items[i]];
    return results;
}

static Value branch(Binder *binder, const Call *call)
{
    int count = call->statement->results.count;
    if (call->count != 1 || call->statement->blocks.count != 2)
        refuse(call, "expected one condition and two blocks");
    int taken = truth(call, &call->arguments[0]) ? 0 : 1;
    if (block_of(binder, call, taken)->results.count != count || block_of(binder, call, taken)->parameters.count)
        refuse(call, "each block must take no values and give %d", count);
    Value *results = run_block(binder, call, taken, NEW(binder->job, Value, count));
    return count == 1 ? results[0] : sequence_value(binder->job, VALUE_TUPLE, count, results);
}

static void count_step(Binder *binder)
{
    if (++binder->steps > MAX_STEPS)
        fail(binder->job, BZ_INVALID, "with its loops unrolled, the program has more than %d steps", MAX_STEPS);
}

static Value loop(Binder *binder, const Call *call)
{
    int carried = call->statement->results.count;
    if (call->count != carried + 2 || call->statement->blocks.count != 1 || call->arguments[0].kind != VALUE_SCALAR ||
        block_of(binder, call, 0)->parameters.count != carried + 1 ||
        block_of(binder, call, 0)->results.count != carried + 1)
        refuse(call, "expected a trip count, a condition, and one block that carries %d values", carried);
    const IntList *parameters = &block_of(binder, call, 0)->parameters;
    Value *state = COPY(binder->job, call->arguments + 1, carried + 1); /* the condition, then the carried values */
    for (int64_t trip = 0, trips = integer_at(call, 0); trip < trips && truth(call, &state[0]); trip++) {
        count_step(binder);
        state[0] = scalar_value(literal_integer(binder->graph, I64, trip));
        for (int i = 0; i <= carried; i++)
            binder->values[parameters->items[i]] = state[i];
        run_block(binder, call, 0, state);
    }
    return carried == 1 ? state[1] : sequence_value(binder->job, VALUE_TUPLE, carried, state + 1);
}

static Value associative_scan(Binder *binder, const Call *call)
{
    Values parameters = scan_parameters(call);
    const Block *block = call->statement->blocks.count == 1 ? block_of(binder, call, 0) : NULL;
    if (!block || block->parameters.count != parameters.count)
        refuse(call, "expected one block that takes %d tensors: the earlier ones, and then the later",
               parameters.count);
    for (int i = 0; i < parameters.count; i++) { /* copies, since the block may write to them */
        Tensor own = *parameters.items[i].tensor;
        own.storage = COPY(binder->job, own.storage, 1);
        binder->values[block->parameters.items[i]] = tensor_value(own);
    }
    Values joined = {run_block(binder, call, 0, NEW(binder->job, Value, block->results.count)), block->results.count};
    binder->graph->statement = (int)(call->statement - binder->resolved->program->statements.items);
    return scan_with(call, &parameters, joined.count == 1 && joined.items->list ? joined.items->list : &joined);
}

static Value direct(Binder *binder, const Call *call)
{
    const Literal *text = statement_attribute(call->statement, "value");
    const Tensor *tensor = call->count == 1 ? tensor_at(call, 0) : NULL;
    if (!tensor || !text || text->kind != LITERAL_STRING)
        refuse(call, "expected one tensor, and its directions as the attribute 'value'");
    Frame frame = frame_like(tensor);
    MapAxis across = {1, 1};
    for (int i = frame.shape.rank - 1; i >= 0 && across.size == 1; i--)
        *(across.stride == 1 ? &across.stride : &across.size) = frame.shape.sizes[frame.order[i]];
    if (tensor->storage->contents != NONE)
        PUSH(binder->job, binder->graph->directions,
             (Direction){tensor->storage->contents, binder->graph->statement, text->string, across});
    return none_value();
}

static Value call_back(Binder *binder, const Call *call)
{
    return bind_callback(call, binder->request->slot_count, &binder->tally);
}

static const struct {
    const char *name;
    Value (*bind)(Binder *binder, const Call *call);
} STRUCTURE[] = {
    {"prim::Constant", constant},
    {"prim::ListConstruct", make_list},
    {"prim::TupleConstruct", make_tuple},
    {"prim::DictConstruct", make_dict},
    {"prim::CreateObject", gradient_mode},
    {"prim::SetAttr", gradient_mode},
    {"prim::Enter", gradient_mode},
    {"prim::Exit", gradient_mode},
    {"aten::set_grad_enabled", pass},
    {"aten::is_grad_enabled", no_gradients},
    {"prim::ListUnpack", unpack},
    {"prim::TupleUnpack", unpack},
    {"prim::If", branch},
    {"prim::Loop", loop},
    {"prim::GetAttr", attribute},
    {"prim::profile", pass},
    {"prim::profile_ivalue", pass},
    {"prim::unchecked_cast", pass},
    {"prim::unchecked_unwrap_optional", pass},
    {"aten::_unwrap_optional", pass},
    {"aten::warn", pass},
    {"prim::Uninitialized", uninitialised},
    {"prim::CallFunction", no_body},
    {"prim::CallMethod", no_body},
    {"prim::RaiseException", raise_exception},
    {"aten::format", format_string},
    {"braze::associative_scan", associative_scan},
    {"braze::schedule", direct},
    {EXTERN_OP, call_back},
};

/* Printed text does not say whether a constant of rank 0 was a Python number or a tensor, but the result's declared
 * type does. The guess is a number; this takes it back if the types disagree. */
static bool constants_were_tensors(const Binder *binder, const Call *call, Value *arguments, const Value *result)
{
    if (call->statement->results.count != 1 || !result->tensor || call->in_place)
        return false;
    DType declared = variable_of(binder, call->statement->results.items[0])->type.dtype;
    bool changed = false;
    for (int i = 0; declared != NO_DTYPE && declared != result->tensor->dtype && i < call->count; i++) {
        if (arguments[i].tensor && arguments[i].tensor->weak) {
            arguments[i] = tensor_value(*arguments[i].tensor);
            arguments[i].tensor->weak = false;
            changed = true;
        }
    }
    return changed;
}

static Value apply(Binder *binder, int id)
{
    const Statement *statement = binder->statement;
    Value *arguments = NEW(binder->job, Value, statement->operands.count);
    for (int i = 0; i < statement->operands.count; i++)
        arguments[i] = binder->values[statement->operands.items[i]];
    const OpChoice *choice = binder->resolved->choices[id];
    Call call = {binder->job,
                 binder->graph,
                 &binder->stream,
                 NULL,
                 statement,
                 arguments,
                 statement->operands.count,
                 choice && choice->in_place,
                 binder->request->on_gpu,
                 binder->request->libraries,
                 binder->request->launch_time};
    if (choice) {
        Value result = call_op(call, choice);
        return constants_were_tensors(binder, &call, arguments, &result) ? call_op(call, choice) : result;
    }
    for (int i = 0; i < LENGTH(STRUCTURE); i++)
        if (!strcmp(STRUCTURE[i].name, statement->op))
            return STRUCTURE[i].bind(binder, &call);
    fail(binder->job, BZ_UNSUPPORTED, "this op is not supported");
}

static void assign(Binder *binder, int variable, Value value)
{
    if (variable_of(binder, variable)->supplied)
        return;
    binder->values[variable] = value;
    if (!value.tensor || value.tensor->storage->contents == NONE)
        return;
    NodeNote *note = graph_note(binder->graph, value.tensor->storage->contents);
    if (!note->name) {
        note->name = variable_of(binder, variable)->name;
        note->boundary = true;
    }
}

void walk_block(Binder *binder, int block)
{
    const Program *program = binder->resolved->program;
    const IntList *statements = &program->blocks.items[block].statements;
    for (int i = 0; i < statements->count; i++) {
        const Statement *statement = binder->statement = &program->statements.items[statements->items[i]];
        binder->graph->statement = statements->items[i];
        count_step(binder);
        Value result = apply(binder, statements->items[i]);
        int count = statement->results.count;
        if (count > 1 && (!result.list || result.list->count != count))
            fail(binder->job, BZ_INVALID, "it gives %d values, not %d", result.list ? result.list->count : 1, count);
        for (int k = 0; k < count; k++)
            assign(binder, statement->results.items[k], count == 1 ? result : result.list->items[k]);
    }
}
