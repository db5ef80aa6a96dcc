/* Generators. */
#include "core.h"

static void free_generator(PyObject *capsule)
{
    bz_generator_free(PyCapsule_GetPointer(capsule, GENERATOR));
}

static int to_generator(PyObject *capsule, void *generator)
{
    return (*(bz_generator **)generator = PyCapsule_GetPointer(capsule, GENERATOR)) != NULL;
}

static PyObject *create_generator(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    unsigned long long seed;
    int legacy;
    if (!PyArg_ParseTuple(arguments, "Kp", &seed, &legacy))
        return NULL;
    bz_generator *generator = legacy ? bz_generator_create_mtgp32(seed) : bz_generator_create(seed);
    PyObject *capsule = generator ? PyCapsule_New(generator, GENERATOR, free_generator) : PyErr_NoMemory();
    if (!capsule)
        bz_generator_free(generator);
    return capsule;
}

static PyObject *get_key(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    bz_generator *generator;
    uint64_t seed, offset;
    if (!to_generator(capsule, (void *)&generator))
        return NULL;
    bz_generator_get(generator, &seed, &offset);
    return Py_BuildValue("KK", (unsigned long long)seed, (unsigned long long)offset);
}

static PyObject *set_key(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    bz_generator *generator;
    unsigned long long seed, offset;
    bz_error error = {BZ_OK};
    if (!PyArg_ParseTuple(arguments, "O&KK", to_generator, &generator, &seed, &offset))
        return NULL;
    bz_generator_set(generator, seed, offset, &error);
    return none_or_error(&error);
}

static PyObject *save_state(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    bz_generator *generator;
    PyObject *state = to_generator(capsule, (void *)&generator)
                          ? PyBytes_FromStringAndSize(NULL, (Py_ssize_t)bz_generator_save(generator, NULL, 0))
                          : NULL;
    if (state)
        bz_generator_save(generator, PyBytes_AsString(state), (size_t)PyBytes_Size(state));
    return state;
}

static PyObject *load_state(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    bz_generator *generator;
    const char *state;
    Py_ssize_t size;
    bz_error error = {BZ_OK};
    if (!PyArg_ParseTuple(arguments, "O&y#", to_generator, &generator, &state, &size))
        return NULL;
    bz_generator_load(generator, state, (size_t)size, &error);
    return none_or_error(&error);
}

static PyObject *fill(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    bz_generator *generator;
    PyObject *inputs, *outputs;
    int distribution;
    double a, b;
    if (!PyArg_ParseTuple(arguments, "O&OOidd", to_generator, &generator, &inputs, &outputs, &distribution, &a, &b))
        return NULL;
    Frame frame;
    bz_error error = {BZ_OK};
    bool opened =
        frame_open(&frame, inputs, Py_None, Py_None, outputs) && frame.call.output_count == 1 && frame_await(&frame);
    if (opened) {
        PyThreadState *thread = PyEval_SaveThread();
        bz_generator_fill(generator, frame.call.outputs, (bz_distribution)distribution, a, b, frame.call.stream,
                          &error);
        PyEval_RestoreThread(thread);
    }
    bool done = opened && (error.status || frame_announce(&frame, (bool[]){false}));
    frame_close(&frame);
    return done ? none_or_error(&error) : NULL;
}

PyMethodDef GENERATOR_METHODS[] = {
    {"create_generator", create_generator, METH_VARARGS},
    {"get_key", get_key, METH_O},
    {"set_key", set_key, METH_VARARGS},
    {"save_state", save_state, METH_O},
    {"load_state", load_state, METH_VARARGS},
    {"fill", fill, METH_VARARGS},
    {NULL},
};
