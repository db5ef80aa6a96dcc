/* The module, its errors, and the functions that take no handle. */
#include "core.h"

PyObject *error_class, *libraries, *default_draws;

static PyObject *decode(const char *text)
{
    return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace");
}

PyObject *raise_error(const bz_error *error)
{
    PyObject *exception = PyErr_Occurred() ? NULL
                                           : PyObject_CallFunction(error_class, "Nii", decode(error->message),
                                                                   error->status, error->line);
    if (exception)
        PyErr_SetObject((PyObject *)Py_TYPE(exception), exception);
    Py_XDECREF(exception);
    return NULL;
}

PyObject *none_or_error(const bz_error *error)
{
    return error->status ? raise_error(error) : Py_NewRef(Py_None);
}

PyObject *take_text(char *text, const bz_error *error)
{
    PyObject *string = text ? decode(text) : raise_error(error);
    bz_free(text);
    return string;
}

static PyObject *setup(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    if (!PyArg_ParseTuple(arguments, "OOO", &error_class, &libraries, &default_draws))
        return NULL;
    Py_INCREF(error_class);
    Py_INCREF(libraries);
    Py_INCREF(default_draws);
    Py_RETURN_NONE;
}

static PyObject *op_at(PyObject *Py_UNUSED(module), PyObject *index)
{
    bz_op_info info;
    if (bz_op_at(PyLong_AsSize_t(index), &info))
        return Py_BuildValue("ssss", info.family, info.name, info.operands, info.dtypes);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyObject *dtype_named(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    const char *name;
    return PyArg_ParseTuple(arguments, "s", &name) ? PyLong_FromUnsignedLong(bz_dtype_named(name)) : NULL;
}

static PyObject *dtype_name(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    bz_dtype dtype;
    return PyArg_ParseTuple(arguments, "I", &dtype) ? Py_BuildValue("z", bz_dtype_name(dtype)) : NULL;
}

static PyObject *doctor(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    bz_error error;
    return take_text(bz_diagnose(&error), &error);
}

static PyObject *cache(PyObject *Py_UNUSED(module), PyObject *clear)
{
    bz_error error;
    return take_text(bz_cache(clear == Py_True, &error), &error);
}

static PyMethodDef methods[] = {
    {"setup", setup, METH_VARARGS},
    {"op_at", op_at, METH_O},
    {"dtype_named", dtype_named, METH_VARARGS},
    {"dtype_name", dtype_name, METH_VARARGS},
    {"doctor", doctor, METH_NOARGS},
    {"cache", cache, METH_O},
    {NULL},
};

PyMODINIT_FUNC PyInit__core(void)
{
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "braze._core", NULL, -1, methods};
    PyObject *module = PyModule_Create(&definition);
    if (module && (PyModule_AddFunctions(module, PROGRAM_METHODS) ||
                   PyModule_AddFunctions(module, EXECUTABLE_METHODS) || PyModule_AddFunctions(module, CALL_METHODS) ||
                   PyModule_AddFunctions(module, HOST_METHODS) || PyModule_AddFunctions(module, GENERATOR_METHODS) ||
                   add_caller(module) || PyModule_AddObjectRef(module, "Handle", (PyObject *)&PyCapsule_Type) ||
                   PyModule_AddStringConstant(module, "VERSION", bz_version())))
        Py_CLEAR(module);
    return module;
}
