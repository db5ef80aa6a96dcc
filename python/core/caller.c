/* Caller, the base of Function (_function.py). A call with no keywords, whose arguments' types are in the dict
 * `_plain`, runs no Python code. Any other goes to the method `_call`. */
#include "core.h"

/* The fields of Compiled. */
enum { COMPILED_EXECUTABLE, COMPILED_CONTAINER, COMPILED_DEFAULT_DTYPE, COMPILED_GET_DEFAULT_DTYPE };

static PyObject *plain_name;

static bool has_current_default(PyObject *compiled)
{
    PyObject *get = PyTuple_GetItem(compiled, COMPILED_GET_DEFAULT_DTYPE);
    if (get == Py_None)
        return true;
    PyObject *dtype = PyObject_CallNoArgs(get);
    bool same = dtype == PyTuple_GetItem(compiled, COMPILED_DEFAULT_DTYPE);
    Py_XDECREF(dtype);
    return same;
}

/* NULL if there is none. */
static PyObject *compiled_for(PyObject *self, PyObject *arguments)
{
    Py_ssize_t count = PyTuple_Size(arguments);
    PyObject *plain = PyObject_GetAttr(self, plain_name), *types = plain ? PyTuple_New(count) : NULL;
    for (Py_ssize_t i = 0; types && i < count; i++)
        PyTuple_SetItem(types, i, PyObject_Type(PyTuple_GetItem(arguments, i)));
    PyObject *compiled = types ? Py_XNewRef(PyDict_GetItemWithError(plain, types)) : NULL;
    Py_XDECREF(types);
    Py_XDECREF(plain);
    if (compiled && !has_current_default(compiled))
        Py_CLEAR(compiled);
    return compiled;
}

/* Lets the pending error point at the user's line. */
static void locate_error(PyObject *compiled)
{
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    Py_XDECREF(PyObject_CallMethod(compiled, "locate", "O", error));
    PyErr_Restore(type, error, traceback);
}

static PyObject *run_plain(PyObject *compiled, PyObject *arguments)
{
    PyObject *container = PyTuple_GetItem(compiled, COMPILED_CONTAINER), *shaped = NULL;
    PyObject *results =
        run_executable(PyTuple_GetItem(compiled, COMPILED_EXECUTABLE), arguments, Py_None, default_draws, Py_None);
    if (results && container == Py_None)
        shaped = Py_NewRef(PyTuple_Size(results) == 1 ? PyTuple_GetItem(results, 0) : results);
    else if (results)
        shaped = PyObject_CallFunctionObjArgs(container, results, NULL);
    else if (PyErr_ExceptionMatches(error_class))
        locate_error(compiled);
    Py_XDECREF(results);
    return shaped;
}

static PyObject *call(PyObject *self, PyObject *arguments, PyObject *keywords)
{
    PyObject *compiled = keywords && PyDict_Size(keywords) ? NULL : compiled_for(self, arguments);
    PyObject *method = compiled || PyErr_Occurred() ? NULL : PyObject_GetAttrString(self, "_call");
    PyObject *result = compiled ? run_plain(compiled, arguments)
                       : method ? PyObject_Call(method, arguments, keywords)
                                : NULL;
    Py_XDECREF(method);
    Py_XDECREF(compiled);
    return result;
}

int add_caller(PyObject *module)
{
    static PyType_Slot slots[] = {{Py_tp_call, __extension__(void *) call}, {0}};
    static PyType_Spec spec = {"braze._core.Caller", 0, 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots};
    PyObject *type = (plain_name = PyUnicode_InternFromString("_plain")) ? PyType_FromSpec(&spec) : NULL;
    int status = PyModule_AddObjectRef(module, "Caller", type);
    Py_XDECREF(type);
    return status;
}
