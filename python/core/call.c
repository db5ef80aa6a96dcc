/* Calls, and questions about them. */
#include "core.h"

#include <errno.h>

/* Tells the libraries of each write, and passes on a warning. */
static bool announce(Frame *frame, const bz_results *results)
{
    return frame_announce(frame, results->changed) &&
           !(results->warning && PyErr_WarnEx(PyExc_RuntimeWarning, results->warning, 2));
}

PyObject *run_frame(bz_executable *executable, Allocations *allocations, const bz_host *host)
{
    Frame *frame = allocations->frame;
    if (!frame_may_write(frame, executable) || !frame_await(frame))
        return NULL;
    bz_error error;
    bz_results *results;
    const bz_allocator allocator = allocator_of(allocations);
    frame->call.allocator = &allocator;
    allocations->thread = PyEval_SaveThread();
    bz_status status = bz_run_hosted(executable, &frame->call, host, &results, &error);
    PyEval_RestoreThread(allocations->thread);
    frame->call.allocator = NULL;
    PyObject *tuple = status || PyErr_Occurred() ? raise_error(&error)
                      : announce(frame, results) ? results_of(frame, results, allocations)
                                                 : NULL;
    bz_results_free(results);
    forget_allocations(allocations);
    return tuple;
}

PyObject *run_executable(PyObject *capsule, PyObject *inputs, PyObject *place, PyObject *draws, PyObject *outputs)
{
    bz_executable *executable = PyCapsule_GetPointer(capsule, EXECUTABLE);
    if (!executable)
        return NULL;
    Frame frame;
    PyObject *results =
        frame_open(&frame, inputs, place, draws, outputs) ? run_frame(executable, &(Allocations){&frame}, NULL) : NULL;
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

static PyObject *export_calls(bz_executable *executable, const bz_call *calls, size_t count, const char *targets,
                              const char *path)
{
    bz_error error = {BZ_OK};
    PyThreadState *thread = PyEval_SaveThread();
    bz_status status = bz_save(executable, calls, count, targets, path, &error);
    PyEval_RestoreThread(thread); /* which keeps errno */
    return status && errno ? PyErr_SetFromErrnoWithFilename(PyExc_OSError, path) : none_or_error(&error);
}

static PyObject *export(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *capsule, *examples, *draws;
    const char *targets, *path;
    bz_executable *executable =
        PyArg_ParseTuple(arguments, "OO!Ozy", &capsule, &PyTuple_Type, &examples, &draws, &targets, &path)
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
    PyObject *file = PyErr_Occurred() ? NULL : export_calls(executable, calls, count, targets, path);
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
