/* Builds a program op by op, as the statements that TorchScript would write. */
#include "runtime/builder.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "ops/bind.h"

/* One call of the builder. Each function below reads the fields that it needs. */
typedef struct Edit {
    bz_program *owner;
    const char *name;
    Type type;
    Literal literal;
    size_t count;
    const bz_value *operands;
    bz_value result;
    const bz_program *body;
} Edit;

static bz_value perform(void (*work)(Job *job, void *context), Edit edit)
{
    if (!edit.owner || edit.owner->job.error.status || job_run(&edit.owner->job, work, &edit))
        return NONE;
    return edit.result;
}

static void note_kinds(bz_program *owner, const Type *type)
{
    static const bz_kind kinds[TYPE_OTHER + 1] = {
        [TYPE_TENSOR] = BZ_TENSOR,   [TYPE_BOOL] = BZ_BOOLEAN,  [TYPE_INT] = BZ_INT,  [TYPE_FLOAT] = BZ_DOUBLE,
        [TYPE_COMPLEX] = BZ_COMPLEX, [TYPE_STRING] = BZ_STRING, [TYPE_LIST] = BZ_LIST};
    if (type->kind != TYPE_TUPLE)
        PUSH(&owner->job, owner->kinds, kinds[type->kind == TYPE_OPTIONAL ? type->elements->kind : type->kind]);
    for (int i = 0; type->kind == TYPE_TUPLE && i < type->element_count; i++)
        note_kinds(owner, &type->elements[i]);
}

static void start(Job *job, void *context)
{
    const Edit *edit = context;
    Program *program = &edit->owner->program;
    if (edit->name)
        program_parse(job, program, edit->name, edit->count);
    else
        program_start(job, program);
    IntList inputs = program_inputs(job, program);
    for (int i = 0; i < inputs.count; i++)
        note_kinds(edit->owner, &program->variables.items[inputs.items[i]].type);
}

bz_program *bz_program_create(void)
{
    bz_program *program = calloc(1, sizeof *program);
    perform(start, (Edit){program});
    return program;
}

bz_program *bz_program_parse(const char *text, size_t length)
{
    bz_program *program = calloc(1, sizeof *program);
    perform(start, (Edit){program, text ? text : "", .count = text ? length : 0});
    return program;
}

void bz_program_free(bz_program *program)
{
    if (program)
        job_free(&program->job);
    free(program);
}

bz_status bz_program_check(const bz_program *program, bz_error *error)
{
    return program ? copy_error(error, &program->job.error) : set_error(error, BZ_NO_MEMORY, "out of memory");
}

static void print(Text *text, const void *program)
{
    text_print(text, "%s", program_print(text->job, program));
}

char *bz_program_print(const bz_program *program, bz_error *error)
{
    return bz_program_check(program, error) ? NULL : text_from(print, &program->program, error);
}

/* ---- Inputs ---- */

static void add_input(Job *job, void *context)
{
    Edit *edit = context;
    Program *program = &edit->owner->program;
    Type type = edit->type;
    if (type.kind == TYPE_NONE)
        fail(job, BZ_INVALID, "a scalar input is a bool, an int, a double or a complex number");
    if (type.kind == TYPE_TENSOR && edit->literal.number.integer && type.dtype == NO_DTYPE)
        fail(job, BZ_UNSUPPORTED, "an input has an unknown dtype");
    if (type.rank < NONE || type.rank > BZ_MAX_RANK || (type.rank != NONE && type.dtype == NO_DTYPE))
        fail(job, BZ_INVALID, "an input's rank is BZ_UNKNOWN, or up to %d if it has a dtype", BZ_MAX_RANK);
    if (program->supplied.count)
        fail(job, BZ_INVALID, "inputs must be added before values are bound by name");
    int64_t *sizes = NEW(job, int64_t, BZ_MAX_RANK);
    for (int i = 0; i < type.rank; i++)
        if ((sizes[i] = type.sizes ? type.sizes[i] : NONE) < NONE)
            fail(job, BZ_INVALID, "an input has a negative size");
    type.sizes = type.rank == NONE ? NULL : sizes;
    edit->result = program_variable(job, program, edit->name, type);
    PUSH(job, program->blocks.items[0].parameters, edit->result);
    note_kinds(edit->owner, &type);
}

bz_value bz_input_tensor(bz_program *program, const char *name, bz_dtype dtype, int rank, const int64_t *sizes)
{
    Type type = type_of_kind(TYPE_TENSOR);
    type.dtype = dtype_from_external(dtype);
    type.rank = rank;
    type.sizes = sizes;
    return perform(add_input, (Edit){program, name, type, .literal.number.integer = dtype});
}

bz_value bz_input_scalar(bz_program *program, const char *name, bz_kind kind)
{
    TypeKind own = kind == BZ_BOOLEAN   ? TYPE_BOOL
                   : kind == BZ_INT     ? TYPE_INT
                   : kind == BZ_DOUBLE  ? TYPE_FLOAT
                   : kind == BZ_COMPLEX ? TYPE_COMPLEX
                                        : TYPE_NONE;
    return perform(add_input, (Edit){program, name, type_of_kind(own)});
}

static int variable_named(Job *job, const Program *program, const char *name)
{
    name += *name == '%';
    int id = intern_find(&program->names, name, strlen(name));
    if (id == NONE)
        fail(job, BZ_INVALID, "the program has no value %%%s", name);
    return id;
}

static void supply(Job *job, void *context)
{
    const Edit *edit = context;
    Program *program = &edit->owner->program;
    int id = variable_named(job, program, edit->name);
    Variable *variable = &program->variables.items[id];
    const IntList *parameters = &program->blocks.items[0].parameters;
    bool is_input = variable->supplied;
    for (int i = 0; i < parameters->count; i++)
        is_input = is_input || parameters->items[i] == id;
    if (is_input)
        fail(job, BZ_INVALID, "%%%s is an input already", variable->name);
    variable->supplied = true;
    PUSH(job, program->supplied, id);
    note_kinds(edit->owner, &variable->type);
}

void bz_input_named(bz_program *program, const char *name)
{
    perform(supply, (Edit){program, name ? name : ""});
}

static void look_up(Job *job, void *context)
{
    Edit *edit = context;
    edit->result = variable_named(job, &edit->owner->program, edit->name);
}

bz_value bz_value_named(bz_program *program, const char *name)
{
    return perform(look_up, (Edit){program, name ? name : ""});
}

size_t bz_input_count(const bz_program *program)
{
    return program ? (size_t)program->kinds.count : 0;
}

static size_t arguments_in(const Type *type)
{
    size_t count = type->kind != TYPE_TUPLE && type->kind != TYPE_MODULE;
    for (int i = 0; type->kind == TYPE_TUPLE && i < type->element_count; i++)
        count += arguments_in(&type->elements[i]);
    return count;
}

const char *bz_input_name(const bz_program *program, size_t index)
{
    if (index >= bz_input_count(program))
        return NULL;
    const IntList *parameters = &program->program.blocks.items[0].parameters, *supplied = &program->program.supplied;
    for (int i = 0; i < parameters->count + supplied->count; i++) {
        int id = i < parameters->count ? parameters->items[i] : supplied->items[i - parameters->count];
        const Variable *variable = &program->program.variables.items[id];
        if (index < arguments_in(&variable->type))
            return variable->name;
        index -= arguments_in(&variable->type);
    }
    return NULL;
}

bz_kind bz_input_kind(const bz_program *program, size_t index)
{
    return index < bz_input_count(program) ? program->kinds.items[index] : BZ_NONE;
}

/* ---- Statements ---- */

static IntList operands_of(Job *job, const Edit *edit)
{
    IntList operands = {0};
    for (size_t i = 0; i < edit->count; i++) {
        if (edit->operands[i] < 0 || edit->operands[i] >= edit->owner->program.variables.count)
            fail(job, BZ_INVALID, "%s: operand %zu is not a value of this program", edit->name, i);
        PUSH(job, operands, edit->operands[i]);
    }
    return operands;
}

static void add_statement(Job *job, void *context)
{
    Edit *edit = context;
    Statement statement = {edit->name, operands_of(job, edit), .line = edit->owner->line};
    if (edit->literal.string)
        edit->literal.string = job_string(job, edit->literal.string, strlen(edit->literal.string));
    if (edit->literal.string || (!edit->count && edit->type.kind >= TYPE_BOOL && edit->type.kind <= TYPE_COMPLEX))
        PUSH(job, statement.attributes, (Attribute){"value", edit->literal});
    edit->result = program_append(job, &edit->owner->program, statement, edit->type);
}

static bz_value constant(bz_program *program, TypeKind kind, Literal literal)
{
    return perform(add_statement, (Edit){program, "prim::Constant", type_of_kind(kind), literal});
}

bz_value bz_none(bz_program *program)
{
    return constant(program, TYPE_NONE, (Literal){LITERAL_NONE});
}

bz_value bz_bool(bz_program *program, bool value)
{
    return constant(program, TYPE_BOOL, (Literal){LITERAL_INT, {value}});
}

bz_value bz_int(bz_program *program, int64_t value)
{
    return constant(program, TYPE_INT, (Literal){LITERAL_INT, {value}});
}

bz_value bz_double(bz_program *program, double value)
{
    return constant(program, TYPE_FLOAT, (Literal){LITERAL_FLOAT, {.real = value}});
}

bz_value bz_complex(bz_program *program, double real, double imaginary)
{
    return constant(program, TYPE_COMPLEX, (Literal){LITERAL_COMPLEX, {.real = real}, imaginary});
}

bz_value bz_string(bz_program *program, const char *value)
{
    return constant(program, TYPE_STRING, (Literal){LITERAL_STRING, .string = value ? value : ""});
}

bz_value bz_scalar_type(bz_program *program, bz_dtype dtype)
{
    DType own = dtype_from_external(dtype);
    if (own == NO_DTYPE && !bz_program_check(program, NULL))
        set_error(&program->job.error, BZ_UNSUPPORTED, "there is no dtype 0x%x", dtype);
    return own == NO_DTYPE ? NONE : bz_int(program, DTYPES[own].scalar_type);
}

bz_value bz_list(bz_program *program, size_t count, const bz_value *items)
{
    return perform(add_statement,
                   (Edit){program, "prim::ListConstruct", type_of_kind(TYPE_OTHER), .count = count, items});
}

static void add_op(Job *job, void *context)
{
    Edit *edit = context;
    edit->name = format(job, strstr(edit->name, "::") ? "%s" : "aten::%s", edit->name);
    if (!op_exists(job, edit->name)) {
        set_error(&job->error, BZ_UNSUPPORTED, "%s: this op is not supported", edit->name);
        fail_at(job, edit->owner->line, 0, NULL);
    }
    add_statement(job, edit);
}

bz_value bz_op(bz_program *program, const char *name, size_t count, const bz_value *operands)
{
    return perform(add_op, (Edit){program, name ? name : "", type_of_kind(TYPE_OTHER), .count = count, operands});
}

bz_value bz_item(bz_program *program, bz_value sequence, int64_t index)
{
    return bz_op(program, "__getitem__", 2, (bz_value[]){sequence, bz_int(program, index)});
}

static void add_with_body(Job *job, void *context)
{
    Edit *edit = context;
    Program *program = &edit->owner->program;
    if (bz_program_check(edit->body, &job->error))
        fail_again(job);
    if (edit->body == edit->owner || edit->body->program.blocks.count > MAX_NESTING / 2)
        fail(job, BZ_INVALID, "a combiner must be another program, of %d blocks at most", MAX_NESTING / 2);
    Statement statement = {edit->name, operands_of(job, edit), .line = edit->owner->line};
    PUSH(job, statement.blocks, program_include(job, program, &edit->body->program));
    edit->result = program_append(job, program, statement, edit->type);
}

bz_value bz_associative_scan(bz_program *program, const bz_program *combiner, bz_value inputs, bz_value dim,
                             bz_value reverse)
{
    return perform(add_with_body, (Edit){program, "braze::associative_scan", type_of_kind(TYPE_OTHER), .count = 3,
                                         (bz_value[]){inputs, dim, reverse}, .body = combiner});
}

bz_value bz_extern(bz_program *program, int64_t number, bz_value operands, bz_value like, bool draws)
{
    bz_value all[] = {bz_int(program, number), operands, like, bz_bool(program, draws)};
    return perform(add_statement, (Edit){program, EXTERN_OP, type_of_kind(TYPE_OTHER), .count = LENGTH(all), all});
}

void bz_schedule(bz_program *program, bz_value value, const char *directions)
{
    Literal text = {LITERAL_STRING, .string = directions ? directions : ""};
    perform(add_statement, (Edit){program, "braze::schedule", type_of_kind(TYPE_NONE), text, 1, &value});
}

static void add_output(Job *job, void *context)
{
    const Edit *edit = context;
    int id = operands_of(job, edit).items[0];
    PUSH(job, edit->owner->program.blocks.items[0].results, id);
}

void bz_output(bz_program *program, bz_value value)
{
    perform(add_output, (Edit){program, "bz_output", .count = 1, &value});
}

void bz_set_line(bz_program *program, int32_t line)
{
    if (program)
        program->line = line;
}

bool bz_op_at(size_t index, bz_op_info *info)
{
    return op_table_row(index, info);
}
