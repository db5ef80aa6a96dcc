/* Finding an op's rows by name, and the row that fits a statement's operands. */
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "ops/op.h"

/* Scalar forms come first, so that a statement with no tensor gives a scalar. */
static const Family *const FAMILIES[] = {
    &SCRIPT_OPS,     &LIST_OPS,    &DICT_OPS,       &ARITHMETIC_OPS, &COMPARISON_OPS,  &MATH_OPS,
    &ACTIVATION_OPS, &VIEW_OPS,    &MOVEMENT_OPS,   &INDEXING_OPS,   &FACTORY_OPS,     &REDUCTION_OPS,
    &NORM_OPS,       &LOSS_OPS,    &DISTANCE_OPS,   &MATMUL_OPS,     &EINSUM_OPS,      &ATTENTION_OPS,
    &RANDOM_OPS,     &SCAN_OPS,    &ORDER_OPS,      &SEARCH_OPS,     &SCATTER_OPS,     &BAG_OPS,
    &POOLING_OPS,    &FOLDING_OPS, &RESAMPLING_OPS, &GRID_OPS,       &CONVOLUTION_OPS,
};

enum { MAX_OPERANDS = 13 };

bool op_table_row(size_t index, bz_op_info *info)
{
    static const char *const categories[] = {"",
                                             "bool",
                                             "int",
                                             "bool int",
                                             "float",
                                             "bool float",
                                             "int float",
                                             "bool int float",
                                             "complex",
                                             "bool complex",
                                             "int complex",
                                             "bool int complex",
                                             "float complex",
                                             "bool float complex",
                                             "int float complex",
                                             "bool int float complex"};
    for (int i = 0; i < LENGTH(FAMILIES); i++) {
        if (index < (size_t)FAMILIES[i]->count) {
            const Op *op = &FAMILIES[i]->ops[index];
            unsigned rules = op->rules | (op->rules & TO_FLOAT ? BITS : 0);
            *info = (bz_op_info){FAMILIES[i]->name, op->names, op->operands, categories[rules & ALL]};
            return true;
        }
        index -= (size_t)FAMILIES[i]->count;
    }
    return false;
}

static bool has_word(const char *words, const char *word, size_t length)
{
    for (const char *at = words; *at; at += strcspn(at, " "), at += *at == ' ')
        if (!strncmp(at, word, length) && (!at[length] || at[length] == ' '))
            return true;
    return false;
}

static void find_rows(Job *job, OpChoice *choice, const char *name, size_t length)
{
    for (int i = 0; i < LENGTH(FAMILIES); i++)
        for (const Op *op = FAMILIES[i]->ops; op < FAMILIES[i]->ops + FAMILIES[i]->count; op++)
            if (has_word(op->names, name, length))
                PUSH(job, choice->rows, op);
}

static bool strip(const char **name, const char *prefix)
{
    bool found = !strncmp(*name, prefix, strlen(prefix));
    *name += found ? strlen(prefix) : 0;
    return found;
}

/* `add_`, `__iand__` and `_foreach_add` have no rows of their own. NULL for an unknown name. */
static const OpChoice *find_op(Job *job, const char *name)
{
    OpChoice *choice = NEW(job, OpChoice, 1);
    strip(&name, "aten::");
    choice->foreach = strip(&name, "_foreach_");
    size_t length = strlen(name);
    choice->in_place = length > 2 && name[length - 1] == '_' && name[length - 2] != '_';
    find_rows(job, choice, name, length);
    if (!choice->rows.count && choice->in_place) {
        find_rows(job, choice, name, length - 1);
    } else if (!choice->rows.count && strip(&name, "__i")) {
        choice->in_place = true;
        find_rows(job, choice, format(job, "__%s", name), length - 1);
    }
    return choice->rows.count ? choice : NULL;
}

bool op_exists(Job *job, const char *name)
{
    return find_op(job, name);
}

Resolved resolve_program(Job *job, const Program *program)
{
    Resolved resolved = {program, program_inputs(job, program), NEW(job, const OpChoice *, program->statements.count)};
    Interner names = {0};
    LIST(const OpChoice *) found = {0};
    for (int i = 0; i < program->statements.count; i++) {
        const char *name = program->statements.items[i].op;
        int number = intern(job, &names, name, strlen(name));
        if (number == found.count)
            PUSH(job, found, find_op(job, name));
        const OpChoice *choice = resolved.choices[i] = found.items[number];
        resolved.calls_back |= !strcmp(name, EXTERN_OP);
        resolved.writes = resolved.writes || (choice && (choice->in_place || choice->rows.items[0]->rules & MUTATES));
    }
    return resolved;
}

static bool is_integer_value(const Value *value)
{
    return value->kind == VALUE_SCALAR && value->dtype == I64;
}

static bool items_fit(const Value *value, const Parameter *parameter)
{
    for (int i = 0; value->list && i < value->list->count; i++) {
        const Value *item = &value->list->items[i];
        bool fits = parameter_is(parameter, "int[]")
                        ? is_integer_value(item)
                        : item->tensor || (parameter_is(parameter, "Tensor?[]") && !item->kind);
        if (!fits)
            return false;
    }
    return value->list;
}

static bool fits(const Value *value, const Parameter *parameter)
{
    if (parameter_is(parameter, "any"))
        return true;
    switch (value->kind) {
    case VALUE_NONE:
        return parameter->optional;
    case VALUE_TENSOR:
        return parameter_is(parameter, "Tensor") || parameter_is(parameter, "Operand") ||
               parameter_is(parameter, "Mask");
    case VALUE_SCALAR:
        if (parameter_is(parameter, "Operand") || parameter_is(parameter, "Scalar"))
            return true;
        if (parameter_is(parameter, "float"))
            return !is_complex(value->dtype);
        return value->dtype == BOOL
                   ? parameter_is(parameter, "bool")
                   : value->dtype == I64 && (parameter_is(parameter, "int") || parameter_is(parameter, "int[]"));
    case VALUE_STRING:
        return parameter_is(parameter, "str");
    case VALUE_DICT:
        return parameter_is(parameter, "dict");
    case VALUE_LIST:
    case VALUE_TUPLE:
        return parameter_is(parameter, "list") ||
               (parameter->type[parameter->type_length - 1] == ']' && items_fit(value, parameter));
    default:
        return false;
    }
}

static Value default_value(const Call *call, const char *text)
{
    if (*text == 'N')
        return none_value();
    if (*text == 'T' || *text == 'F')
        return scalar_value(literal_integer(call->graph, BOOL, *text == 'T'));
    if (*text == '\'')
        return (Value){VALUE_STRING, .string = job_string(call->job, text + 1, strcspn(text + 1, "'"))};
    char *end;
    int64_t whole = strtoll(text, &end, 10);
    if (!*end || *end == ',')
        return scalar_value(literal_integer(call->graph, I64, whole));
    const char *unused;
    return scalar_value(literal_real(call->graph, F64, read_real(call->job, text, &unused)));
}

/* On a match, points the call at the row and at `arguments`, which get the defaults. */
static bool match(Call *call, const Op *op, Value *arguments)
{
    Parameter parameter;
    const char *cursor = op->operands;
    int count = 0;
    for (; next_parameter(&cursor, &parameter); count++) {
        if (count < call->count ? !fits(&call->arguments[count], &parameter) : !parameter.fallback)
            return false;
        arguments[count] = count < call->count ? call->arguments[count] : default_value(call, parameter.fallback);
    }
    if (count < call->count)
        return false;
    call->op = op;
    call->arguments = arguments;
    call->count = count;
    return true;
}

static noreturn void refuse_operands(const Call *call, const OpChoice *choice)
{
    Text text = {.job = call->job};
    text_print(&text, "no form takes (");
    for (int i = 0; i < call->count; i++) {
        const Value *value = &call->arguments[i];
        for (int k = 0; value->list && k < value->list->count; k++)
            if (value->list->items[k].kind == VALUE_OPAQUE)
                refuse(call, "%s", value->list->items[k].string);
        if (value->kind == VALUE_OPAQUE)
            refuse(call, "%s", value->string);
        text_print(&text, "%s%s", i ? ", " : "", value_type_name(call->job, value));
    }
    text_print(&text, "); it takes");
    for (int i = 0; i < choice->rows.count; i++)
        text_print(&text, "%s (%s)", i ? " or" : "", choice->rows.items[i]->operands);
    fail(call->job, BZ_UNSUPPORTED, "%s", text.bytes);
}

static Value write_back(const Call *call, const Value *result)
{
    Tensor *self = call->arguments[0].tensor;
    if (call->arguments[0].kind == VALUE_LIST && result->kind == VALUE_LIST) { /* += and *= */
        *call->arguments[0].list = *result->list;
        return call->arguments[0];
    }
    if (!self || !result->tensor)
        fail(call->job, BZ_UNSUPPORTED, "this op has no in-place form");
    if (call->op->rules & IS_VIEW) {
        *self = *result->tensor;
        return call->arguments[0];
    }
    if (!shape_equal(&self->shape, &result->tensor->shape))
        refuse(call, "a result of sizes %s cannot be written to a tensor of sizes %s",
               shape_text(call->job, &result->tensor->shape), shape_text(call->job, &self->shape));
    if (DTYPES[result->tensor->dtype].category > DTYPES[self->dtype].category)
        refuse(call, "a result of type %s cannot be written to a tensor of type %s", DTYPES[result->tensor->dtype].name,
               DTYPES[self->dtype].name);
    if (result->tensor != self)
        tensor_copy(self, result->tensor);
    return call->arguments[0];
}

static Value call_once(Call call, const OpChoice *choice)
{
    Value arguments[MAX_OPERANDS];
    for (int i = 0; i < choice->rows.count; i++) {
        if (match(&call, choice->rows.items[i], arguments)) {
            Value result = call.op->bind(&call);
            call.graph->flags = 0;
            return call.in_place ? write_back(&call, &result) : result;
        }
    }
    refuse_operands(&call, choice);
}

/* Applies the op once for each position of its lists. */
static Value call_for_each(const Call *call, const OpChoice *choice)
{
    int length = NONE;
    for (int i = 0; i < call->count; i++) {
        const Values *list = call->arguments[i].list;
        if (list && length != NONE && list->count != length)
            refuse(call, "the lists have %d and %d items", length, list->count);
        length = list ? list->count : length;
    }
    if (length == NONE)
        refuse(call, "expected a list of tensors");
    Value results = sequence_value(call->job, VALUE_LIST, 0, NULL);
    Value *arguments = NEW(call->job, Value, call->count);
    Call each = *call;
    each.arguments = arguments;
    for (int position = 0; position < length; position++) {
        for (int i = 0; i < call->count; i++)
            arguments[i] = call->arguments[i].list ? call->arguments[i].list->items[position] : call->arguments[i];
        PUSH(call->job, *results.list, call_once(each, choice));
    }
    return results;
}

Value call_op(Call call, const OpChoice *choice)
{
    call.in_place = choice->in_place;
    return choice->foreach ? call_for_each(&call, choice) : call_once(call, choice);
}
