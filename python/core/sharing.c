/* What a call owes the libraries whose arrays it borrows: to wait for their work, to respect what is read-only, and
 * to tell them of its writes. */
#include "core.h"

static bool await_array(const Frame *frame, const Holder *holder, const bz_argument *argument)
{
    for (size_t i = 0; i < holder->item_count; i++)
        if (!await_array(frame, (const Holder *)holder->memory + i, &argument->as.list.items[i]))
            return false;
    if (!holder->library || argument->as.tensor.device.type != BZ_CUDA)
        return true;
    PyObject *hand_over = PyTuple_GetItem(holder->library, LIBRARY_HAND_OVER);
    if (hand_over != Py_None && PyObject_RichCompareBool(PyTuple_GetItem(holder->library, LIBRARY_NAME),
                                                         PyTuple_GetItem(frame->place, PLACE_LIBRARY), Py_NE) > 0)
        Py_XDECREF(PyObject_CallMethod(frame->place, "wait_for", "OO", holder->object, hand_over));
    return !PyErr_Occurred();
}

bool frame_await(const Frame *frame)
{
    if (frame->call.device.type == BZ_CUDA) {
        for (size_t i = 0; i < frame->count; i++)
            if (!await_array(frame, &frame->holders[i], &frame->arguments[i]))
                return false;
        return true;
    }
    /* A producer that is given no stream orders its work before the legacy default one. */
    bz_error error;
    if (frame->managed && bz_cuda_device_count() && bz_synchronize((bz_device){BZ_CUDA, 0}, NULL, &error))
        return raise_error(&error);
    return true;
}

static bool is_read_only(const Holder *holder)
{
    bool read_only = holder->read_only;
    for (size_t i = 0; i < holder->item_count; i++)
        read_only = read_only || ((const Holder *)holder->memory)[i].read_only;
    return read_only;
}

static void vet_writes(const Frame *frame, const bool *changed)
{
    PyObject *inputs = PyList_New((Py_ssize_t)frame->call.input_count);
    for (size_t i = 0; inputs && i < frame->call.input_count; i++)
        PyList_SetItem(inputs, (Py_ssize_t)i, Py_NewRef(frame->holders[i].object));
    if (inputs)
        Py_XDECREF(PyObject_CallFunction(PyTuple_GetItem(frame->copier, LIBRARY_VET_WRITES), "Ny#", inputs,
                                         (const char *)changed, (Py_ssize_t)frame->call.input_count));
}

bool frame_may_write(const Frame *frame, bz_executable *executable)
{
    bool vetted = frame->copier && !frame->functional;
    if (!frame->read_only && !vetted)
        return true;
    bz_error error;
    bz_results *results;
    if (bz_infer(executable, &frame->call, &results, &error))
        return raise_error(&error);
    for (size_t i = 0; i < frame->call.input_count && !PyErr_Occurred(); i++)
        if (results->changed[i] && is_read_only(&frame->holders[i]))
            PyErr_Format(PyExc_ValueError, "the program writes to input %zu, which is read-only", i);
    if (vetted && !PyErr_Occurred())
        vet_writes(frame, results->changed);
    bz_results_free(results);
    return !PyErr_Occurred();
}

static bool announce_array(Holder *holder, bool functional)
{
    for (size_t i = 0; i < holder->item_count; i++)
        if (!announce_array((Holder *)holder->memory + i, functional))
            return false;
    PyObject *changed = holder->library ? PyTuple_GetItem(holder->library, LIBRARY_CHANGED) : Py_None;
    if (changed != Py_None && (holder->copy || !functional)) {
        Py_XDECREF(PyObject_CallFunctionObjArgs(changed, holder->object, holder->copy, NULL));
    } else if (holder->copy) { /* as with a Python number, the original stays, and a result is the new value */
        Py_DECREF(holder->object);
        holder->object = Py_NewRef(holder->copy);
    }
    return !PyErr_Occurred();
}

bool frame_announce(Frame *frame, const bool *changed)
{
    for (size_t i = 0; i < frame->count; i++)
        if ((i >= frame->call.input_count || changed[i]) && !announce_array(&frame->holders[i], frame->functional))
            return false;
    return true;
}
