/* Executables: compiled or opened, and what they hold. */
#include "core.h"

static int to_executable(PyObject *capsule, void *executable)
{
    return (*(bz_executable **)executable = PyCapsule_GetPointer(capsule, EXECUTABLE)) != NULL;
}

static void free_executable(PyObject *capsule)
{
    bz_executable_free(PyCapsule_GetPointer(capsule, EXECUTABLE));
}

static PyObject *wrap(bz_executable *executable, const bz_error *error)
{
    PyObject *capsule = executable ? PyCapsule_New(executable, EXECUTABLE, free_executable) : raise_error(error);
    if (!capsule)
        bz_executable_free(executable);
    return capsule;
}

static PyObject *compile(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    bz_program *program;
    const char *options;
    bz_error error;
    return PyArg_ParseTuple(arguments, "O&s", to_program, &program, &options)
               ? wrap(bz_compile(program, options, &error), &error)
               : NULL;
}

static PyObject *load(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    const char *bytes;
    Py_ssize_t size;
    bz_error error;
    return PyArg_ParseTuple(arguments, "y#", &bytes, &size) ? wrap(bz_import(bytes, (size_t)size, &error), &error)
                                                            : NULL;
}

static PyObject *open_file(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    const char *path;
    bz_error error;
    if (!PyArg_ParseTuple(arguments, "y", &path))
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    bz_executable *executable = bz_open(path, &error);
    PyEval_RestoreThread(thread);
    return wrap(executable, &error);
}

static PyObject *copy(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    bz_executable *executable;
    bz_error error;
    return to_executable(capsule, &executable) ? wrap(bz_executable_copy(executable, &error), &error) : NULL;
}

/* The array comes alone in a tuple. */
static PyObject *hold(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    bz_executable *executable;
    PyObject *arrays;
    int is_state;
    if (!PyArg_ParseTuple(arguments, "O&O!p", to_executable, &executable, &PyTuple_Type, &arrays, &is_state))
        return NULL;
    Frame frame;
    bz_error error = {BZ_OK};
    bool opened = frame_open(&frame, arrays, Py_None, Py_None, Py_None);
    if (opened && frame.call.input_count == 1 && frame.call.inputs->kind == BZ_TENSOR)
        bz_hold(executable, &frame.call.inputs->as.tensor, is_state, &error);
    else if (opened)
        PyErr_SetString(PyExc_TypeError, "only an array can be held");
    frame_close(&frame);
    return PyErr_Occurred() ? NULL : none_or_error(&error);
}

/* Gives them, after setting them if there is a text. */
static PyObject *notes(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    bz_executable *executable;
    const char *text = NULL;
    bz_error error;
    if (!PyArg_ParseTuple(arguments, "O&|s", to_executable, &executable, &text))
        return NULL;
    return text && bz_set_notes(executable, text, &error) ? raise_error(&error)
                                                          : PyBytes_FromString(bz_notes(executable));
}

static PyObject *reset(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    bz_executable *executable;
    PyObject *stream;
    bz_error error = {BZ_OK};
    if (!PyArg_ParseTuple(arguments, "O&O!", to_executable, &executable, &PyLong_Type, &stream))
        return NULL;
    bz_reset(executable, PyLong_AsVoidPtr(stream), &error);
    return none_or_error(&error);
}

PyMethodDef EXECUTABLE_METHODS[] = {
    {"compile", compile, METH_VARARGS}, {"load", load, METH_VARARGS},
    {"open", open_file, METH_VARARGS},  {"copy", copy, METH_O},
    {"hold", hold, METH_VARARGS},       {"notes", notes, METH_VARARGS},
    {"reset", reset, METH_VARARGS},     {NULL},
};
