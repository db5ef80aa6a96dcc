/* Calls. Results and temporaries are arrays of the caller's own library, made by its Place while the call runs. */
#include "core.h"

typedef struct Made {
    PyObject *array; /* owned; NULL if there is none */
    bool exact;      /* it is a result as it stands, not just its bytes */
} Made;

typedef struct Allocations {
    PyObject *place;
    Made *made; /* the workspace, then one for each result that may be the first in its memory */
    size_t count;
    PyThreadState *thread; /* while the GIL is released */
} Allocations;

static PyObject *tuple_of(const int64_t *items, int count)
{
    PyObject *tuple = PyTuple_New(count);
    for (int i = 0; tuple && i < count; i++) {
        PyObject *item = PyLong_FromLongLong(items[i]);
        if (!item || PyTuple_SetItem(tuple, i, item))
            Py_CLEAR(tuple);
    }
    return tuple;
}

static PyObject *dtype_at(PyObject *place, bz_dtype dtype)
{
    PyObject *code = PyLong_FromUnsignedLong(dtype),
             *own = code ? Py_XNewRef(lazy_item(PyTuple_GetItem(place, PLACE_DTYPES), code)) : NULL;
    Py_XDECREF(code);
    return own;
}

/* NULL if memory ran out. */
static Made *made_at(Allocations *allocations, int32_t result)
{
    size_t place = (size_t)(result + 1L), count = 2 * place + 2;
    if (place < allocations->count)
        return &allocations->made[place];
    Made *grown = PyMem_Realloc(allocations->made, count * sizeof *grown);
    if (!grown)
        return NULL;
    memset(grown + allocations->count, 0, (count - allocations->count) * sizeof *grown);
    allocations->made = grown;
    allocations->count = count;
    return &grown[place];
}

static PyObject *empty_array(PyObject *place, const bz_tensor *layout)
{
    PyObject *dtype = dtype_at(place, layout->dtype), *sizes = dtype ? tuple_of(layout->sizes, layout->rank) : NULL;
    PyObject *strides = sizes ? tuple_of(layout->strides, layout->rank) : NULL;
    PyObject *array =
        strides ? PyObject_CallFunctionObjArgs(PyTuple_GetItem(place, PLACE_EMPTY), sizes, strides, dtype, NULL) : NULL;
    Py_XDECREF(strides);
    Py_XDECREF(sizes);
    Py_XDECREF(dtype);
    return array;
}

static void *make_array(Allocations *allocations, const bz_allocation *wanted)
{
    const bz_tensor bytes = {
        .rank = 1, .dtype = BZ_UINT8, .sizes = (int64_t[]){(int64_t)wanted->bytes}, .strides = (int64_t[]){1}};
    Made *made = made_at(allocations, wanted->result);
    if (!made)
        return PyErr_NoMemory();
    *made = (Made){empty_array(allocations->place, wanted->layout ? wanted->layout : &bytes), wanted->layout};
    PyObject *address = made->array ? PyObject_CallFunctionObjArgs(PyTuple_GetItem(allocations->place, PLACE_ADDRESS),
                                                                   made->array, NULL)
                                    : NULL;
    const bz_tensor *tensor =
        address && PyCapsule_CheckExact(address) ? PyCapsule_GetPointer(address, "dltensor") : NULL;
    void *memory = tensor ? (char *)tensor->data + tensor->byte_offset : address ? PyLong_AsVoidPtr(address) : NULL;
    Py_XDECREF(address);
    return memory;
}

static void *allocate(void *context, const bz_allocation *wanted)
{
    Allocations *allocations = context;
    PyEval_RestoreThread(allocations->thread);
    void *memory = PyErr_Occurred() ? NULL : make_array(allocations, wanted);
    allocations->thread = PyEval_SaveThread();
    return memory;
}

/* The arrays go with their last reference. */
static void release(void *Py_UNUSED(context), bz_device Py_UNUSED(device), void *Py_UNUSED(stream),
                    void *Py_UNUSED(memory))
{
}

static PyObject *scalar_result(const bz_argument *value)
{
    switch (value->kind) {
    case BZ_BOOLEAN:
        return PyBool_FromLong(value->as.boolean);
    case BZ_INT:
        return PyLong_FromLongLong(value->as.integer);
    case BZ_DOUBLE:
        return PyFloat_FromDouble(value->as.real);
    case BZ_COMPLEX:
        return PyComplex_FromDoubles(value->as.parts[0], value->as.parts[1]);
    default:
        Py_RETURN_NONE;
    }
}

/* `offset` is in bytes, from the base's first element. */
static PyObject *view_of(PyObject *place, PyObject *base, const bz_tensor *tensor, Py_ssize_t offset)
{
    PyObject *dtype = dtype_at(place, tensor->dtype);
    return dtype ? PyObject_CallFunction(PyTuple_GetItem(place, PLACE_VIEW), "ONNNn", base,
                                         tuple_of(tensor->sizes, tensor->rank), tuple_of(tensor->strides, tensor->rank),
                                         dtype, offset)
                 : NULL;
}

static PyObject *input_result(const Frame *frame, const bz_result *result)
{
    const Holder *holder = &frame->holders[result->input];
    const bz_argument *argument = &frame->arguments[result->input];
    if (result->item >= 0) {
        holder = (const Holder *)holder->memory + result->item;
        argument = &argument->as.list.items[result->item];
    }
    const bz_tensor *tensor = &result->value.as.tensor, *input = &argument->as.tensor;
    Py_ssize_t offset =
        (Py_ssize_t)((uintptr_t)tensor->data + tensor->byte_offset - (uintptr_t)input->data - input->byte_offset);
    bool same =
        !offset && tensor->dtype == input->dtype && tensor->rank == input->rank && (input->strides || !input->rank);
    for (int i = 0; same && i < tensor->rank; i++)
        same = tensor->sizes[i] == input->sizes[i] && tensor->strides[i] == input->strides[i];
    return same ? Py_NewRef(holder->object)
                : view_of(frame->place, holder->copy ? holder->copy : holder->object, tensor, offset);
}

static PyObject *result_at(const Frame *frame, const bz_results *results, size_t index, const Allocations *allocations)
{
    const bz_result *result = &results->items[index];
    const bz_tensor *tensor = &result->value.as.tensor;
    if (result->value.kind != BZ_TENSOR)
        return scalar_result(&result->value);
    if (!allocations)
        return Py_BuildValue("INN", tensor->dtype, tuple_of(tensor->sizes, tensor->rank),
                             tuple_of(tensor->strides, tensor->rank));
    if (frame->call.output_count)
        return Py_NewRef(frame->holders[frame->call.input_count + index].object);
    if (result->owner < 0)
        return input_result(frame, result);
    const Made *made = &allocations->made[result->owner + 1];
    if (made->exact && result->owner == (int32_t)index)
        return Py_NewRef(made->array);
    return view_of(frame->place, made->array, tensor, (Py_ssize_t)tensor->byte_offset);
}

/* With no allocations, a tensor is its dtype, sizes and strides. */
static PyObject *results_of(const Frame *frame, const bz_results *results, const Allocations *allocations)
{
    PyObject *tuple = PyTuple_New((Py_ssize_t)results->count);
    for (size_t i = 0; tuple && i < results->count; i++) {
        PyObject *item = result_at(frame, results, i, allocations);
        if (!item || PyTuple_SetItem(tuple, (Py_ssize_t)i, item))
            Py_CLEAR(tuple);
    }
    return tuple;
}

/* Tells the libraries of each write, and passes on a warning. */
static bool announce(Frame *frame, const bz_results *results)
{
    return frame_announce(frame, results->changed) &&
           !(results->warning && PyErr_WarnEx(PyExc_RuntimeWarning, results->warning, 2));
}

static PyObject *run_frame(bz_executable *executable, Frame *frame)
{
    if (!frame_may_write(frame, executable) || !frame_await(frame))
        return NULL;
    Allocations allocations = {frame->place};
    bz_error error;
    bz_results *results;
    frame->call.allocator = &(bz_allocator){allocate, release, &allocations};
    allocations.thread = PyEval_SaveThread();
    bz_status status = bz_run(executable, &frame->call, &results, &error);
    PyEval_RestoreThread(allocations.thread);
    frame->call.allocator = NULL;
    PyObject *tuple = status || PyErr_Occurred() ? raise_error(&error)
                      : announce(frame, results) ? results_of(frame, results, &allocations)
                                                 : NULL;
    bz_results_free(results);
    for (size_t i = 0; i < allocations.count; i++)
        Py_XDECREF(allocations.made[i].array);
    PyMem_Free(allocations.made);
    return tuple;
}

PyObject *run_executable(PyObject *capsule, PyObject *inputs, PyObject *place, PyObject *draws, PyObject *outputs)
{
    bz_executable *executable = PyCapsule_GetPointer(capsule, EXECUTABLE);
    if (!executable)
        return NULL;
    Frame frame;
    PyObject *results = frame_open(&frame, inputs, place, draws, outputs) ? run_frame(executable, &frame) : NULL;
    frame_close(&frame);
    return results;
}

static PyObject *run(PyObject *Py_UNUSED(module), PyObject *const *given, Py_ssize_t count)
{
    return count == 5 ? run_executable(given[0], given[1], given[2], given[3], given[4])
                      : PyErr_Format(PyExc_TypeError, "run takes 5 arguments");
}

enum { PREPARE = -1, INFER = -2, WORDS = -3 };

static PyObject *ask_frame(bz_executable *executable, const Frame *frame, int question)
{
    bz_error error = {BZ_OK};
    bz_results *results = NULL;
    char *text = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    if (question == PREPARE)
        bz_prepare(executable, &frame->call, &error);
    else if (question == INFER || question == WORDS)
        bz_infer(executable, &frame->call, &results, &error);
    else
        text = bz_describe(executable, &frame->call, (bz_report)question, &error);
    PyEval_RestoreThread(thread);
    PyObject *answer = results && question == WORDS ? PyLong_FromUnsignedLongLong(results->random_words)
                       : results                    ? results_of(frame, results, NULL)
                       : text                       ? take_text(text, &error)
                                                    : none_or_error(&error);
    bz_results_free(results);
    return answer;
}

/* The question is PREPARE, INFER, WORDS (how far the draws move an offset) or a bz_report. */
static PyObject *ask(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *capsule, *inputs, *place, *draws;
    int question;
    bz_executable *executable = PyArg_ParseTuple(arguments, "OOOOi", &capsule, &inputs, &place, &draws, &question)
                                    ? PyCapsule_GetPointer(capsule, EXECUTABLE)
                                    : NULL;
    if (!executable)
        return NULL;
    Frame frame;
    PyObject *answer =
        frame_open(&frame, inputs, place, draws, Py_None) ? ask_frame(executable, &frame, question) : NULL;
    frame_close(&frame);
    return answer;
}

static PyObject *export_calls(bz_executable *executable, const bz_call *calls, size_t count, const char *targets)
{
    bz_error error;
    size_t size;
    PyThreadState *thread = PyEval_SaveThread();
    void *bytes = bz_export(executable, calls, count, targets, &size, &error);
    PyEval_RestoreThread(thread);
    PyObject *file = bytes ? PyBytes_FromStringAndSize(bytes, (Py_ssize_t)size) : raise_error(&error);
    bz_free(bytes);
    return file;
}

static PyObject *export(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *capsule, *examples, *draws;
    const char *targets;
    bz_executable *executable =
        PyArg_ParseTuple(arguments, "OO!Oz", &capsule, &PyTuple_Type, &examples, &draws, &targets)
            ? PyCapsule_GetPointer(capsule, EXECUTABLE)
            : NULL;
    if (!executable)
        return NULL;
    size_t count = (size_t)PyTuple_Size(examples), opened = 0;
    Frame *frames = PyMem_Calloc(count, sizeof(Frame) + sizeof(bz_call));
    if (!frames)
        return PyErr_NoMemory();
    bz_call *calls = (bz_call *)(frames + count);
    for (; opened < count && !PyErr_Occurred(); opened++)
        if (frame_open(&frames[opened], PyTuple_GetItem(examples, (Py_ssize_t)opened), Py_None, draws, Py_None))
            calls[opened] = frames[opened].call;
    PyObject *file = PyErr_Occurred() ? NULL : export_calls(executable, calls, count, targets);
    while (opened)
        frame_close(&frames[--opened]);
    PyMem_Free(frames);
    return file;
}

static PyObject *check(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    bz_error error = {BZ_OK};
    bz_executable *executable = PyCapsule_GetPointer(capsule, EXECUTABLE);
    if (executable)
        bz_check(executable, &error);
    return executable ? none_or_error(&error) : NULL;
}

static PyObject *kernel_count(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    bz_executable *executable = PyCapsule_GetPointer(capsule, EXECUTABLE);
    return executable ? PyLong_FromSize_t(bz_kernel_count(executable)) : NULL;
}

PyMethodDef CALL_METHODS[] = {
    {"run", (PyCFunction)(void (*)(void))run, METH_FASTCALL},
    {"ask", ask, METH_VARARGS},
    {"export", export, METH_VARARGS},
    {"check", check, METH_O},
    {"kernel_count", kernel_count, METH_O},
    {NULL},
};
