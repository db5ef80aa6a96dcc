/* Runs a program whose callbacks are Python's. */
#include "core.h"

typedef struct Host {
    Allocations allocations;
    PyObject *resume;   /* takes a tuple of operands, and gives a list of results that is then emptied */
    PyObject *conform;  /* copies a result to an array with the layout that the program expects */
    PyObject *reserve;  /* takes a number of words, and gives a seed and an offset; or None */
    PyObject *announce; /* takes a step's ops, or None; or None */
} Host;

/* Takes the GIL. False if something has already raised. */
static bool enter(Host *host)
{
    PyEval_RestoreThread(host->allocations.thread);
    return !PyErr_Occurred();
}

static bool leave(Host *host)
{
    bool sound = !PyErr_Occurred();
    host->allocations.thread = PyEval_SaveThread();
    return sound;
}

static void adopt(Host *host, PyObject *array, bz_result *result)
{
    const Frame *frame = host->allocations.frame;
    bz_tensor *wanted = &result->value.as.tensor, own;
    Made *made = made_at(&host->allocations, result->owner);
    if (!made) {
        PyErr_NoMemory();
    } else if (borrow_array(frame, array, &own) && has_layout(&own, wanted, true) &&
               own.device.type == wanted->device.type && own.device.index == wanted->device.index &&
               ((uintptr_t)own.data + own.byte_offset) % 16 == 0) {
        made->array = Py_NewRef(array);
        wanted->data = own.data ? (char *)own.data + own.byte_offset : NULL;
    } else if ((made->array = empty_array(frame->place, wanted))) {
        Py_XDECREF(PyObject_CallFunctionObjArgs(host->conform, made->array, array, NULL));
        wanted->data = PyErr_Occurred() ? NULL : array_address(frame->place, made->array);
    }
}

static bool call(void *context, int64_t Py_UNUSED(number), const bz_result *operands, size_t operand_count,
                 bz_result *results, size_t result_count)
{
    Host *host = context;
    PyObject *arrays = enter(host) ? PyTuple_New((Py_ssize_t)operand_count) : NULL;
    for (size_t i = 0; arrays && i < operand_count; i++) {
        PyObject *array = array_for(&host->allocations, &operands[i], true);
        if (!array || PyTuple_SetItem(arrays, (Py_ssize_t)i, array))
            Py_CLEAR(arrays);
    }
    PyObject *given = arrays ? PyObject_CallFunctionObjArgs(host->resume, arrays, NULL) : NULL;
    Py_XDECREF(arrays);
    for (size_t i = 0; given && i < result_count && !PyErr_Occurred(); i++) {
        PyObject *array = PyList_GetItem(given, (Py_ssize_t)i);
        if (array)
            adopt(host, array, &results[i]);
    }
    if (given && !PyErr_Occurred())
        PyList_SetSlice(given, 0, PY_SSIZE_T_MAX, NULL);
    Py_XDECREF(given);
    return leave(host);
}

static bool reserve(void *context, uint64_t words, uint64_t *key)
{
    Host *host = context;
    PyObject *pair = enter(host) ? PyObject_CallFunction(host->reserve, "K", (unsigned long long)words) : NULL;
    for (int i = 0; pair && i < 2 && !PyErr_Occurred(); i++) {
        PyObject *word = PyList_GetItem(pair, i);
        key[i] = word ? PyLong_AsUnsignedLongLongMask(word) : 0;
    }
    Py_XDECREF(pair);
    return leave(host);
}

static void let_go(void *context, int32_t input, int32_t owner)
{
    Host *host = context;
    enter(host);
    if (input >= 0) {
        Py_CLEAR(host->allocations.frame->holders[input].object);
        Py_CLEAR(host->allocations.frame->holders[input].copy);
    } else if ((size_t)owner + 1 < host->allocations.count) {
        Py_CLEAR(host->allocations.made[owner + 1].array);
    }
    leave(host);
}

static void announce(void *context, const char *ops)
{
    Host *host = context;
    if (enter(host))
        Py_XDECREF(PyObject_CallFunction(host->announce, "z", ops));
    leave(host);
}

/* The inputs come in a list that is emptied, so that each can be freed after its last use. */
static PyObject *run_hosted(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *capsule, *list, *place, *draws;
    Frame frame;
    Host host = {{&frame}};
    bz_executable *executable = PyArg_ParseTuple(arguments, "OO!OOOOOO", &capsule, &PyList_Type, &list, &place, &draws,
                                                 &host.resume, &host.conform, &host.reserve, &host.announce)
                                    ? PyCapsule_GetPointer(capsule, EXECUTABLE)
                                    : NULL;
    PyObject *inputs = executable ? PyList_AsTuple(list) : NULL;
    if (!inputs)
        return NULL;
    bool opened = frame_open(&frame, inputs, place, draws, Py_None) && !PyList_SetSlice(list, 0, PY_SSIZE_T_MAX, NULL);
    Py_DECREF(inputs);
    const bz_host functions = {call, host.reserve == Py_None ? NULL : reserve, let_go,
                               host.announce == Py_None ? NULL : announce, &host};
    PyObject *results = opened ? run_frame(executable, &host.allocations, &functions) : NULL;
    frame_close(&frame);
    return results;
}

PyMethodDef HOST_METHODS[] = {
    {"run_hosted", run_hosted, METH_VARARGS},
    {NULL},
};
