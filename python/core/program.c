/* Programs. Each function reports an error at once, so that the traceback shows the line that caused it. */
#include "core.h"

static void free_program(PyObject *capsule)
{
    bz_program_free(PyCapsule_GetPointer(capsule, PROGRAM));
}

int to_program(PyObject *capsule, void *program)
{
    return (*(bz_program **)program = PyCapsule_GetPointer(capsule, PROGRAM)) != NULL;
}

static PyObject *checked(const bz_program *program, bz_value value)
{
    bz_error error;
    return PyErr_Occurred() || bz_program_check(program, &error) ? raise_error(&error) : PyLong_FromLong(value);
}

static PyObject *create(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    const char *text;
    Py_ssize_t length;
    if (!PyArg_ParseTuple(arguments, "z#", &text, &length))
        return NULL;
    bz_error error;
    bz_program *program = text ? bz_program_parse(text, (size_t)length) : bz_program_create();
    PyObject *capsule =
        bz_program_check(program, &error) ? raise_error(&error) : PyCapsule_New(program, PROGRAM, free_program);
    if (!capsule)
        bz_program_free(program);
    return capsule;
}

static PyObject *add_input(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    bz_program *program;
    const char *name;
    int kind;
    bz_dtype dtype = BZ_ANY_DTYPE;
    PyObject *shape = NULL;
    if (!PyArg_ParseTuple(arguments, "O&zi|IO!", to_program, &program, &name, &kind, &dtype, &PyTuple_Type, &shape))
        return NULL;
    int rank = shape ? (int)PyTuple_Size(shape) : BZ_UNKNOWN;
    int64_t sizes[BZ_MAX_RANK];
    for (int i = 0; i < rank && i < BZ_MAX_RANK; i++)
        sizes[i] = PyLong_AsLongLong(PyTuple_GetItem(shape, i));
    return checked(program, kind == BZ_TENSOR ? bz_input_tensor(program, name, dtype, rank, sizes)
                                              : bz_input_scalar(program, name, (bz_kind)kind));
}

static PyObject *constant(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    bz_program *program;
    PyObject *value;
    if (!PyArg_ParseTuple(arguments, "O&O", to_program, &program, &value))
        return NULL;
    if (value == Py_None || PyBool_Check(value))
        return checked(program, value == Py_None ? bz_none(program) : bz_bool(program, value == Py_True));
    if (PyLong_Check(value))
        return checked(program, bz_int(program, PyLong_AsLongLong(value)));
    if (PyComplex_Check(value))
        return checked(program, bz_complex(program, PyComplex_RealAsDouble(value), PyComplex_ImagAsDouble(value)));
    if (PyUnicode_Check(value))
        return checked(program, bz_string(program, PyUnicode_AsUTF8AndSize(value, NULL)));
    return checked(program, bz_double(program, PyFloat_AsDouble(value)));
}

static PyObject *scalar_type(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    bz_program *program;
    bz_dtype dtype;
    return PyArg_ParseTuple(arguments, "O&I", to_program, &program, &dtype)
               ? checked(program, bz_scalar_type(program, dtype))
               : NULL;
}

/* With no name, a list. */
static PyObject *add_op(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    bz_program *program;
    const char *name;
    PyObject *list;
    int line;
    if (!PyArg_ParseTuple(arguments, "O&zO!i", to_program, &program, &name, &PyList_Type, &list, &line))
        return NULL;
    size_t count = (size_t)PyList_Size(list);
    bz_value *operands = PyMem_Calloc(count, sizeof *operands);
    if (!operands)
        return PyErr_NoMemory();
    for (size_t i = 0; i < count; i++)
        operands[i] = (bz_value)PyLong_AsLong(PyList_GetItem(list, (Py_ssize_t)i));
    bz_set_line(program, line);
    bz_value result = name ? bz_op(program, name, count, operands) : bz_list(program, count, operands);
    PyMem_Free(operands);
    return checked(program, result);
}

static PyObject *add_scan(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    bz_program *program, *combiner;
    bz_value inputs, dim, reverse;
    int line;
    if (!PyArg_ParseTuple(arguments, "O&O&iiii", to_program, &program, to_program, &combiner, &inputs, &dim, &reverse,
                          &line))
        return NULL;
    bz_set_line(program, line);
    return checked(program, bz_associative_scan(program, combiner, inputs, dim, reverse));
}

static PyObject *add_extern(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    bz_program *program;
    bz_value operands, like;
    int number, draws, line;
    if (!PyArg_ParseTuple(arguments, "O&iiipi", to_program, &program, &number, &operands, &like, &draws, &line))
        return NULL;
    bz_set_line(program, line);
    return checked(program, bz_extern(program, number, operands, like, draws));
}

static PyObject *add_output(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    bz_program *program;
    bz_value value;
    if (!PyArg_ParseTuple(arguments, "O&i", to_program, &program, &value))
        return NULL;
    bz_output(program, value);
    return checked(program, value);
}

static PyObject *schedule(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    bz_program *program;
    bz_value value;
    const char *directions;
    int line;
    if (!PyArg_ParseTuple(arguments, "O&isi", to_program, &program, &value, &directions, &line))
        return NULL;
    bz_set_line(program, line);
    bz_schedule(program, value, directions);
    return checked(program, value);
}

static PyObject *named(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    bz_program *program;
    const char *name;
    int as_input;
    if (!PyArg_ParseTuple(arguments, "O&sp", to_program, &program, &name, &as_input))
        return NULL;
    if (as_input)
        bz_input_named(program, name);
    return checked(program, bz_value_named(program, name));
}

static PyObject *program_text(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    bz_error error;
    if (PyCapsule_IsValid(capsule, EXECUTABLE))
        return take_text(bz_program_print(bz_executable_program(PyCapsule_GetPointer(capsule, EXECUTABLE)), &error),
                         &error);
    const bz_program *program = PyCapsule_GetPointer(capsule, PROGRAM);
    return program ? take_text(bz_program_print(program, &error), &error) : NULL;
}

PyMethodDef PROGRAM_METHODS[] = {
    {"create", create, METH_VARARGS},         {"add_input", add_input, METH_VARARGS},
    {"constant", constant, METH_VARARGS},     {"scalar_type", scalar_type, METH_VARARGS},
    {"add_op", add_op, METH_VARARGS},         {"add_output", add_output, METH_VARARGS},
    {"schedule", schedule, METH_VARARGS},     {"named", named, METH_VARARGS},
    {"program_text", program_text, METH_O},   {"add_scan", add_scan, METH_VARARGS},
    {"add_extern", add_extern, METH_VARARGS}, {NULL},
};
