/* Python objects become a bz_call. Arrays come through DLPack: its table of C functions if their type has one, else
 * `__dlpack__`. */
#include "core.h"

/* The start of DLPackExchangeAPI, of DLPack 1.3. */
typedef struct Exchange {
    uint32_t major, minor;
    void *older, *allocate, *take_managed, *give_managed;
    int (*borrow)(void *object, bz_tensor *tensor);
    int (*current_stream)(int32_t device_type, int32_t device_index, void **stream);
} Exchange;

/* DLManagedTensorVersioned */
typedef struct Managed {
    uint32_t major, minor;
    void *context, *deleter;
    uint64_t flags;
    bz_tensor tensor;
} Managed;

enum { READ_ONLY = 1, COPIED = 2, COMPLEX_CODE = BZ_COMPLEX64 & 0xff };
enum { PINNED = 3, MANAGED = 13 }; /* kDLCUDAHost and kDLCUDAManaged */

/* An array without memory has its offset for an address. Most memory lies above these 16 TiB, and needs no question. */
#define LOW_ADDRESSES (UINT64_C(1) << 44)

static const Exchange *exchange_of(PyObject *library)
{
    PyObject *capsule = PyTuple_GetItem(library, LIBRARY_EXCHANGE);
    const Exchange *exchange = capsule == Py_None ? NULL : PyCapsule_GetPointer(capsule, "dlpack_exchange_api");
    return exchange && exchange->major == 1 && exchange->borrow ? exchange : NULL;
}

/* The capsule is left unconsumed, so its own destructor releases the array. One with no version cannot say whether
 * its memory may be written to, and JAX gives such capsules for arrays that must never change. */
static bool from_capsule(Holder *holder, bz_tensor *tensor)
{
    if (PyCapsule_IsValid(holder->export, "dltensor")) {
        *tensor = *(const bz_tensor *)PyCapsule_GetPointer(holder->export, "dltensor");
        holder->read_only = true;
        return true;
    }
    const Managed *managed = PyCapsule_GetPointer(holder->export, "dltensor_versioned");
    if (managed && managed->major != 1)
        PyErr_Format(PyExc_BufferError, "DLPack %u is not supported", managed->major);
    if (!managed || managed->major != 1)
        return false;
    *tensor = managed->tensor;
    holder->read_only = managed->flags & (READ_ONLY | COPIED);
    return true;
}

/* A tuple of a dtype, a device, a byte offset, sizes, strides and perhaps an address. */
static bool from_description(PyObject *description, Holder *holder, bz_tensor *tensor)
{
    PyObject *shape[2];
    unsigned long long offset, address = 0;
    *tensor = (bz_tensor){0};
    if (!PyArg_ParseTuple(description, "IiiKO!O!|K", &tensor->dtype, &tensor->device.type, &tensor->device.index,
                          &offset, &PyTuple_Type, &shape[0], &PyTuple_Type, &shape[1], &address))
        return false;
    Py_ssize_t rank = PyTuple_Size(shape[0]);
    int64_t *words = holder->memory = PyMem_Calloc(2 * (size_t)rank, sizeof *words);
    if (!words)
        return PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < 2 * rank && !PyErr_Occurred(); i++) {
        PyObject *item = PyTuple_GetItem(shape[i / rank], i % rank);
        words[i] = item ? PyLong_AsLongLong(item) : 0;
    }
    *tensor = (bz_tensor){NULL, tensor->device, (int32_t)rank, tensor->dtype, words, words + rank, offset};
    memcpy((void *)&tensor->data, &address, sizeof tensor->data);
    return !PyErr_Occurred();
}

static bool take_scalar(PyObject *object, bz_argument *argument)
{
    if (PyBool_Check(object))
        *argument = (bz_argument){BZ_BOOLEAN, .as.boolean = object == Py_True};
    else if (PyLong_Check(object))
        *argument = (bz_argument){BZ_INT, .as.integer = PyLong_AsLongLong(object)};
    else if (PyFloat_Check(object))
        *argument = (bz_argument){BZ_DOUBLE, .as.real = PyFloat_AsDouble(object)};
    else if (PyComplex_Check(object))
        *argument =
            (bz_argument){BZ_COMPLEX, .as.parts = {PyComplex_RealAsDouble(object), PyComplex_ImagAsDouble(object)}};
    else if (PyUnicode_Check(object))
        *argument = (bz_argument){BZ_STRING, .as.string = PyUnicode_AsUTF8AndSize(object, NULL)};
    else if (object == Py_None)
        *argument = (bz_argument){BZ_NONE};
    else
        PyErr_Format(PyExc_TypeError, "Braze takes arrays, numbers, strings, None, and lists or dicts of these, not %R",
                     Py_TYPE(object));
    return !PyErr_Occurred();
}

/* The doubt is the name of an attribute, or a function. */
static bool is_ruled_out(PyObject *doubt, PyObject *array)
{
    PyObject *answer =
        PyUnicode_CheckExact(doubt) ? PyObject_GetAttr(array, doubt) : PyObject_CallFunctionObjArgs(doubt, array, NULL);
    bool ruled_out = answer == Py_False;
    Py_XDECREF(answer);
    return ruled_out;
}

/* Reads an array through the table alone, if none of the library's doubts holds, it is not complex, and it has memory.
 * The caller of a functional program has seen to its gradients, which is what a doubt's name asks about. */
static bool borrow_plain(const Frame *frame, PyObject *library, const Exchange *exchange, PyObject *array,
                         bz_tensor *tensor)
{
    PyObject *doubts = PyTuple_GetItem(library, LIBRARY_DOUBTS);
    for (Py_ssize_t i = 0; i < Py_SIZE(doubts); i++)
        if (!(frame->functional && PyUnicode_CheckExact(PyTuple_GetItem(doubts, i))) &&
            !is_ruled_out(PyTuple_GetItem(doubts, i), array))
            return false;
    return !exchange->borrow(array, tensor) && (tensor->dtype & 0xff) != COMPLEX_CODE &&
           ((uintptr_t)tensor->data >= LOW_ADDRESSES || is_ruled_out(PyTuple_GetItem(library, LIBRARY_HOLLOW), array));
}

static bool read_array(const Frame *frame, Holder *holder, bz_tensor *tensor)
{
    const Exchange *exchange = exchange_of(holder->library);
    if (exchange && borrow_plain(frame, holder->library, exchange, holder->object, tensor))
        return true;
    PyObject *vet = PyTuple_GetItem(holder->library, LIBRARY_VET);
    if (vet != Py_None && !PyErr_Occurred())
        holder->copy = PyObject_CallFunctionObjArgs(vet, holder->object, NULL);
    if (PyErr_Occurred())
        return false;
    if (holder->copy == holder->object)
        Py_CLEAR(holder->copy);
    PyObject *array = holder->copy ? holder->copy : holder->object;
    if (exchange)
        return !exchange->borrow(array, tensor);
    holder->export = PyObject_CallFunctionObjArgs(PyTuple_GetItem(holder->library, LIBRARY_EXPORT), array, NULL);
    return holder->export && (PyTuple_Check(holder->export) ? from_description(holder->export, holder, tensor)
                                                            : from_capsule(holder, tensor));
}

PyObject *lazy_item(PyObject *lazy, PyObject *key)
{
    PyObject *item = PyDict_GetItemWithError(lazy, key);
    if (item || PyErr_Occurred())
        return item;
    item = PyObject_GetItem(lazy, key);
    Py_XDECREF(item);
    return item;
}

/* None for what is no array. */
static PyObject *library_of(PyObject *object)
{
    return lazy_item(libraries, (PyObject *)Py_TYPE(object));
}

bool borrow_array(const Frame *frame, PyObject *array, bz_tensor *tensor)
{
    PyObject *library = library_of(array);
    const Exchange *exchange = library && library != Py_None ? exchange_of(library) : NULL;
    bool borrowed = exchange && borrow_plain(frame, library, exchange, array, tensor);
    PyErr_Clear();
    return borrowed;
}

static bool take(Frame *frame, PyObject *object, Holder *holder, bz_argument *argument, bool nested);

static bool take_list(Frame *frame, Holder *holder, bz_argument *argument)
{
    size_t count = (size_t)PySequence_Size(holder->object);
    Holder *holders = holder->memory = PyMem_Calloc(count, sizeof(Holder) + sizeof(bz_argument));
    if (!holders)
        return PyErr_NoMemory();
    bz_argument *items = (bz_argument *)(holders + count);
    *argument = (bz_argument){BZ_LIST, .as.list = {items, count}};
    holder->item_count = count;
    for (size_t i = 0; i < count; i++) {
        PyObject *item = PySequence_GetItem(holder->object, (Py_ssize_t)i);
        bool taken = item && take(frame, item, &holders[i], &items[i], true);
        Py_XDECREF(item);
        if (!taken)
            return false;
    }
    return true;
}

/* Puts a list of the dict's keys and values, by turns, in its place. */
static bool flatten_dict(Holder *holder)
{
    PyObject *pairs = PyMapping_Items(holder->object), *list = pairs ? PyList_New(0) : NULL;
    for (Py_ssize_t i = 0; list && i < PyList_Size(pairs); i++)
        if (PyList_SetSlice(list, PY_SSIZE_T_MAX, PY_SSIZE_T_MAX, PyList_GetItem(pairs, i)))
            Py_CLEAR(list);
    Py_XDECREF(pairs);
    Py_DECREF(holder->object);
    return (holder->object = list) != NULL;
}

static bool take(Frame *frame, PyObject *object, Holder *holder, bz_argument *argument, bool nested)
{
    PyObject *library = library_of(holder->object = Py_NewRef(object));
    if (!library)
        return false;
    if (library == Py_None && !nested && PyDict_Check(object))
        return flatten_dict(holder) && take_list(frame, holder, argument);
    if (library == Py_None)
        return !nested && (PyList_Check(object) || PyTuple_Check(object)) ? take_list(frame, holder, argument)
                                                                          : take_scalar(object, argument);
    argument->kind = BZ_TENSOR;
    holder->library = library;
    if (!read_array(frame, holder, &argument->as.tensor))
        return false;
    holder->managed = argument->as.tensor.device.type == MANAGED;
    if (holder->managed || argument->as.tensor.device.type == PINNED)
        argument->as.tensor.device = (bz_device){BZ_CPU, 0};
    frame->read_only = frame->read_only || holder->read_only;
    frame->managed = frame->managed || holder->managed;
    if (holder->copy && PyTuple_GetItem(library, LIBRARY_VET_WRITES) != Py_None)
        frame->copier = library;
    if (!frame->leader || (frame->call.device.type == BZ_CPU && argument->as.tensor.device.type != BZ_CPU)) {
        frame->leader = library;
        frame->call.device = argument->as.tensor.device;
    }
    return true;
}

static void let_go(Holder *holder)
{
    for (size_t i = 0; i < holder->item_count; i++)
        let_go((Holder *)holder->memory + i);
    Py_XDECREF(holder->object);
    Py_XDECREF(holder->copy);
    Py_XDECREF(holder->export);
    if (holder->memory)
        PyMem_Free(holder->memory);
}

static bool take_tensor(Frame *frame, PyObject *object, size_t index)
{
    if (!take(frame, object, &frame->holders[index], &frame->arguments[index], true))
        return false;
    if (frame->arguments[index].kind != BZ_TENSOR || frame->holders[index].read_only)
        PyErr_SetString(PyExc_TypeError, "an output or a random state must be an array that can be written to");
    return !PyErr_Occurred();
}

/* A generator's capsule; or a tuple of a source, a layout and a shard. The source is such a capsule, a list of a seed
 * and an offset, an array, or None. */
static bool take_draws(Frame *frame, PyObject *draws)
{
    bz_random *random = &frame->call.random;
    PyObject *source = draws;
    long long words[5] = {0};
    if (!PyCapsule_CheckExact(draws) &&
        !PyArg_ParseTuple(draws, "OL(LLLL)", &source, &words[0], &words[1], &words[2], &words[3], &words[4]))
        return false;
    *random = (bz_random){.torch_threads = words[0], .shard = {words[1], words[2], words[3], words[4]}};
    if (PyCapsule_CheckExact(source)) {
        random->generator = PyCapsule_GetPointer(source, GENERATOR);
    } else if (PyList_Check(source) && PyList_Size(source) == 2) {
        for (int i = 0; i < 2; i++)
            frame->key[i] = PyLong_AsUnsignedLongLongMask(PyList_GetItem(source, i));
        random->key = frame->key;
    } else if (source != Py_None && take_tensor(frame, source, frame->count - 1)) {
        random->state = &frame->arguments[frame->count - 1].as.tensor;
    }
    return !PyErr_Occurred();
}

static bool find_place(Frame *frame, PyObject *given)
{
    bz_device *device = &frame->call.device;
    if (given != Py_None) {
        frame->place = Py_NewRef(given);
        *device = (bz_device){(int32_t)PyLong_AsLong(PyTuple_GetItem(given, PLACE_TYPE)),
                              (int32_t)PyLong_AsLong(PyTuple_GetItem(given, PLACE_INDEX))};
    } else {
        PyObject *library = frame->leader ? frame->leader : lazy_item(libraries, Py_None);
        PyObject *number = library ? PyLong_FromLong(device->type == BZ_CPU ? -1 : device->index) : NULL;
        frame->place = number ? Py_XNewRef(lazy_item(PyTuple_GetItem(library, LIBRARY_PLACES), number)) : NULL;
        Py_XDECREF(number);
    }
    if (PyErr_Occurred() || device->type != BZ_CUDA)
        return !PyErr_Occurred();
    const Exchange *exchange = given == Py_None && frame->leader ? exchange_of(frame->leader) : NULL;
    if (exchange && exchange->current_stream)
        return !exchange->current_stream(device->type, device->index, &frame->call.stream);
    PyObject *stream = PyObject_CallNoArgs(PyTuple_GetItem(frame->place, PLACE_STREAM));
    frame->call.stream = stream ? PyLong_AsVoidPtr(stream) : NULL;
    Py_XDECREF(stream);
    return !PyErr_Occurred();
}

/* Every device can reach managed memory, so it counts as the CPU's until the call's device is known. */
static void adopt_managed(const Holder *holders, bz_argument *arguments, size_t count, bz_device device)
{
    for (size_t i = 0; i < count; i++) {
        Holder *items = holders[i].memory;
        if (holders[i].item_count)
            adopt_managed(items, (bz_argument *)(items + holders[i].item_count), holders[i].item_count, device);
        if (holders[i].managed)
            arguments[i].as.tensor.device = device;
    }
}

bool frame_open(Frame *frame, PyObject *inputs, PyObject *place, PyObject *draws, PyObject *outputs)
{
    memset(frame, 0, offsetof(Frame, inline_arguments));
    frame->functional = place != Py_None && PyTuple_GetItem(place, PLACE_FUNCTIONAL) == Py_True;
    Py_ssize_t input_count = PyTuple_Size(inputs), output_count = outputs == Py_None ? 0 : PyTuple_Size(outputs);
    if (input_count < 0 || output_count < 0)
        return false;
    size_t count = (size_t)(input_count + output_count) + 1;
    bool small = count <= INLINE_ARGUMENTS && !output_count;
    frame->holders = small ? memset(frame->inline_holders, 0, count * sizeof(Holder))
                           : PyMem_Calloc(count, sizeof(Holder) + sizeof(bz_argument) + sizeof(bz_tensor));
    if (!frame->holders)
        return PyErr_NoMemory();
    frame->count = count;
    frame->arguments = small ? frame->inline_arguments : (bz_argument *)(frame->holders + count);
    bz_tensor *tensors = small ? NULL : (bz_tensor *)(frame->arguments + count);
    frame->call = (bz_call){frame->arguments, (size_t)input_count, tensors, (size_t)output_count, {BZ_CPU, 0}};
    for (Py_ssize_t i = 0; i < input_count; i++)
        if (!take(frame, PyTuple_GetItem(inputs, i), &frame->holders[i], &frame->arguments[i], false))
            return false;
    for (Py_ssize_t i = 0; i < output_count; i++)
        if (!take_tensor(frame, PyTuple_GetItem(outputs, i), (size_t)(input_count + i)))
            return false;
    if ((draws != Py_None && !take_draws(frame, draws)) || !find_place(frame, place))
        return false;
    if (frame->managed)
        adopt_managed(frame->holders, frame->arguments, count, frame->call.device);
    for (Py_ssize_t i = 0; i < output_count; i++)
        tensors[i] = frame->arguments[input_count + i].as.tensor;
    return true;
}

void frame_close(Frame *frame)
{
    for (size_t i = 0; i < frame->count; i++)
        let_go(&frame->holders[i]);
    if (frame->holders != frame->inline_holders)
        PyMem_Free(frame->holders);
    Py_XDECREF(frame->place);
}
