/* Results and temporaries are arrays of the caller's own library, made by its Place while the call runs. */
#include "core.h"

#include <sys/mman.h>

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
Made *made_at(Allocations *allocations, int32_t result)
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

PyObject *empty_array(PyObject *place, const bz_tensor *layout)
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

void *array_address(PyObject *place, PyObject *array)
{
    PyObject *address = PyObject_CallFunctionObjArgs(PyTuple_GetItem(place, PLACE_ADDRESS), array, NULL);
    const bz_tensor *tensor =
        address && PyCapsule_CheckExact(address) ? PyCapsule_GetPointer(address, "dltensor") : NULL;
    void *memory = tensor ? (char *)tensor->data + tensor->byte_offset : address ? PyLong_AsVoidPtr(address) : NULL;
    Py_XDECREF(address);
    return memory;
}

static void *make_array(Allocations *allocations, const bz_allocation *wanted)
{
    const bz_tensor bytes = {
        .rank = 1, .dtype = BZ_UINT8, .sizes = (int64_t[]){(int64_t)wanted->bytes}, .strides = (int64_t[]){1}};
    Made *made = made_at(allocations, wanted->result);
    if (!made)
        return PyErr_NoMemory();
    made->array = empty_array(allocations->frame->place, wanted->layout ? wanted->layout : &bytes);
    made->exact = wanted->layout;
    return made->array ? array_address(allocations->frame->place, made->array) : NULL;
}

/* A large array is often fresh from the system, and its page faults would cost more than computing it. NumPy gives its
 * own the same advice, and PyTorch does not. */
static void advise_huge_pages(char *memory, size_t bytes)
{
    enum { HUGE_PAGE = 2 << 20 };
    size_t skipped = -(uintptr_t)memory % HUGE_PAGE;
    if (bytes >= (size_t)2 * HUGE_PAGE)
        madvise(memory + skipped, (bytes - skipped) / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
}

static void *allocate(void *context, const bz_allocation *wanted)
{
    Allocations *allocations = context;
    PyEval_RestoreThread(allocations->thread);
    void *memory = PyErr_Occurred() ? NULL : make_array(allocations, wanted);
    allocations->thread = PyEval_SaveThread();
    if (memory && wanted->device.type == BZ_CPU)
        advise_huge_pages(memory, wanted->bytes);
    return memory;
}

/* The arrays go with their last reference. */
static void release(void *Py_UNUSED(context), bz_device Py_UNUSED(device), void *Py_UNUSED(stream),
                    void *Py_UNUSED(memory))
{
}

bz_allocator allocator_of(Allocations *allocations)
{
    return (bz_allocator){allocate, release, allocations};
}

void forget_allocations(Allocations *allocations)
{
    for (size_t i = 0; i < allocations->count; i++)
        Py_XDECREF(allocations->made[i].array);
    PyMem_Free(allocations->made);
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

bool has_layout(const bz_tensor *tensor, const bz_tensor *like, bool loosely)
{
    bool same = tensor->dtype == like->dtype && tensor->rank == like->rank;
    for (int i = 0; same && i < tensor->rank; i++)
        same = tensor->sizes[i] == like->sizes[i] &&
               (tensor->strides[i] == like->strides[i] || (loosely && like->sizes[i] < 2));
    return same;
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
    bool same = !offset && (input->strides || !input->rank) && has_layout(input, tensor, false);
    return same ? Py_NewRef(holder->object)
                : view_of(frame->place, holder->copy ? holder->copy : holder->object, tensor, offset);
}

PyObject *array_for(const Allocations *allocations, const bz_result *given, bool may_share)
{
    if (given->owner < 0)
        return input_result(allocations->frame, given);
    const bz_tensor *tensor = &given->value.as.tensor;
    const Made *made = &allocations->made[given->owner + 1];
    bz_tensor own;
    if (may_share && !tensor->byte_offset && borrow_array(allocations->frame, made->array, &own) &&
        has_layout(&own, tensor, true))
        return Py_NewRef(made->array);
    return view_of(allocations->frame->place, made->array, tensor, (Py_ssize_t)tensor->byte_offset);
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
    bool first = result->owner == (int32_t)index;
    return first && allocations->made[index + 1].exact ? Py_NewRef(allocations->made[index + 1].array)
                                                       : array_for(allocations, result, first);
}

PyObject *results_of(const Frame *frame, const bz_results *results, const Allocations *allocations)
{
    PyObject *tuple = PyTuple_New((Py_ssize_t)results->count);
    for (size_t i = 0; tuple && i < results->count; i++) {
        PyObject *item = result_at(frame, results, i, allocations);
        if (!item || PyTuple_SetItem(tuple, (Py_ssize_t)i, item))
            Py_CLEAR(tuple);
    }
    return tuple;
}
