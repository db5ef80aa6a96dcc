/* Caller, the base of Function (_function.py). A call with no keywords, whose arguments' types are in the dict
 * `_plain`, runs no Python code. Any other goes to the method `_call`. */
#include "core.h"

/* The fields of Compiled. */
enum { COMPILED_EXECUTABLE, COMPILED_CONTAINER, COMPILED_DEFAULT_DTYPE, COMPILED_GET_DEFAULT_DTYPE };

/* The entry of `_plain` that served last. Comparing its types is quicker than hashing a new tuple of them. */
typedef struct Caller {
    PyObject base;
    PyObject *types, *compiled; /* owned, or both NULL */
} Caller;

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

static bool have_types(PyObject *arguments, PyObject *types)
{
    Py_ssize_t count = Py_SIZE(arguments);
    bool same = types && Py_SIZE(types) == count;
    for (Py_ssize_t i = 0; same && i < count; i++)
        same = (PyObject *)Py_TYPE(PyTuple_GetItem(arguments, i)) == PyTuple_GetItem(types, i);
    return same;
}

/* Takes both references. */
static void remember(Caller *self, PyObject *types, PyObject *compiled)
{
    PyObject *old_types = self->types, *old_compiled = self->compiled;
    self->types = types;
    self->compiled = compiled;
    Py_XDECREF(old_types);
    Py_XDECREF(old_compiled);
}

/* NULL if there is none. */
static PyObject *compiled_for(Caller *self, PyObject *arguments)
{
    PyObject *compiled = have_types(arguments, self->types) ? Py_NewRef(self->compiled) : NULL;
    if (!compiled) {
        Py_ssize_t count = PyTuple_Size(arguments);
        PyObject *plain = PyObject_GetAttr(&self->base, plain_name), *types = plain ? PyTuple_New(count) : NULL;
        for (Py_ssize_t i = 0; types && i < count; i++)
            PyTuple_SetItem(types, i, PyObject_Type(PyTuple_GetItem(arguments, i)));
        compiled = types ? Py_XNewRef(PyDict_GetItemWithError(plain, types)) : NULL;
        if (compiled)
            remember(self, Py_NewRef(types), Py_NewRef(compiled));
        Py_XDECREF(types);
        Py_XDECREF(plain);
    }
    if (compiled && !has_current_default(compiled)) {
        Py_CLEAR(compiled);
        remember(self, NULL, NULL);
    }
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
    PyObject *compiled = keywords && PyDict_Size(keywords) ? NULL : compiled_for((Caller *)self, arguments);
    PyObject *method = compiled || PyErr_Occurred() ? NULL : PyObject_GetAttrString(self, "_call");
    PyObject *result = compiled ? run_plain(compiled, arguments)
                       : method ? PyObject_Call(method, arguments, keywords)
                                : NULL;
    Py_XDECREF(method);
    Py_XDECREF(compiled);
    return result;
}

static int traverse(PyObject *self, visitproc visit, void *arg)
{
    Py_VISIT(Py_TYPE(self));
    Py_VISIT(((Caller *)self)->types);
    Py_VISIT(((Caller *)self)->compiled);
    return 0;
}

static int clear(PyObject *self)
{
    remember((Caller *)self, NULL, NULL);
    return 0;
}

static void destroy(PyObject *self)
{
    PyTypeObject *type = Py_TYPE(self);
    PyObject_GC_UnTrack(self);
    clear(self);
    PyObject_GC_Del(self);
    Py_DECREF(type);
}

int add_caller(PyObject *module)
{
    static PyType_Slot slots[] = {{Py_tp_call, __extension__(void *) call},
                                  {Py_tp_traverse, __extension__(void *) traverse},
                                  {Py_tp_clear, __extension__(void *) clear},
                                  {Py_tp_dealloc, __extension__(void *) destroy},
                                  {0}};
    static PyType_Spec spec = {"braze._core.Caller", sizeof(Caller), 0,
                               Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC, slots};
    PyObject *type = (plain_name = PyUnicode_InternFromString("_plain")) ? PyType_FromSpec(&spec) : NULL;
    int status = PyModule_AddObjectRef(module, "Caller", type);
    Py_XDECREF(type);
    return status;
}
