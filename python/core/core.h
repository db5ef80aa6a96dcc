/* braze._core: the C library for Python, on the stable ABI. Handles are capsules; python/braze gives them classes. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <string.h>

#include "braze.h"

#define PROGRAM "braze.program"
#define EXECUTABLE "braze.executable"
#define GENERATOR "braze.generator"

/* What _core.setup was given. */
extern PyObject *error_class; /* called with a message, a status and a line */
extern PyObject *libraries;   /* maps the type of an array to its Library (_arrays.py) */
extern PyObject *default_draws;

/* The fields of _arrays.py's tuples. */
enum {
    LIBRARY_NAME,
    LIBRARY_PLACES,
    LIBRARY_EXPORT,
    LIBRARY_EXCHANGE,
    LIBRARY_DOUBTS,
    LIBRARY_HOLLOW,
    LIBRARY_VET,
    LIBRARY_VET_WRITES,
    LIBRARY_CHANGED,
    LIBRARY_HAND_OVER
};
enum {
    PLACE_LIBRARY,
    PLACE_TYPE,
    PLACE_INDEX,
    PLACE_DTYPES,
    PLACE_EMPTY,
    PLACE_ADDRESS,
    PLACE_VIEW,
    PLACE_STREAM,
    PLACE_FUNCTIONAL
};

/* Returns NULL. An exception that a callback raised stays. */
PyObject *raise_error(const bz_error *error);
PyObject *none_or_error(const bz_error *error);
/* Takes the text, which is NULL after an error. */
PyObject *take_text(char *text, const bz_error *error);

/* ---- program.c ---- */

/* For PyArg_ParseTuple's O&. */
int to_program(PyObject *capsule, void *program);

/* ---- arguments.c ---- */

enum { INLINE_ARGUMENTS = 8 };

/* What keeps one argument's memory alive. */
typedef struct Holder {
    PyObject *object;  /* owned */
    PyObject *library; /* borrowed; NULL for what is no array */
    PyObject *copy;    /* owned: what the call uses in the array's place, or NULL */
    PyObject *export;  /* owned: a DLPack capsule or a description, or NULL */
    void *memory;      /* from PyMem_Malloc: a description's sizes, or a list's holders and items */
    size_t item_count;
    bool read_only, managed;
} Holder;

/* A call, converted from Python. */
typedef struct Frame {
    bz_call call;
    PyObject *place;        /* owned */
    bz_argument *arguments; /* the inputs, the outputs, then the random state */
    Holder *holders;
    size_t count;
    uint64_t key[2];
    bool read_only, managed; /* some array is */
    bool functional;         /* as the Place that was given says */
    PyObject *leader;        /* the Library of the first array on the call's device */
    PyObject *copier;        /* the Library of an array that was copied, if it vets writes */
    bz_argument inline_arguments[INLINE_ARGUMENTS];
    Holder inline_holders[INLINE_ARGUMENTS];
} Frame;

/* From a tuple of inputs, a Place, a Draws (_random.py) and a tuple of outputs; all but the first may be None. The
 * frame must be closed even if this fails. */
bool frame_open(Frame *frame, PyObject *inputs, PyObject *place, PyObject *draws, PyObject *outputs);
void frame_close(Frame *frame);
/* Of an array whose library has a table, and that needs no vetting. It leaves no exception. */
bool borrow_array(const Frame *frame, PyObject *array, bz_tensor *tensor);
/* Of a Lazy (_arrays.py). Borrowed, since that keeps it. */
PyObject *lazy_item(PyObject *lazy, PyObject *key);

/* ---- sharing.c ---- */

/* Makes the call wait for the work that other libraries have queued on its arrays. */
bool frame_await(const Frame *frame);
/* Whether the call writes only to inputs that may be written to. */
bool frame_may_write(const Frame *frame, bz_executable *executable);
/* Tells the library of each array that was written to. `changed` has a flag for each input. */
bool frame_announce(Frame *frame, const bool *changed);

/* ---- arrays.c ---- */

typedef struct Made {
    PyObject *array; /* owned; NULL if there is none */
    bool exact;      /* it was made in the layout of its first result, not just as bytes */
} Made;

typedef struct Allocations {
    Frame *frame;
    Made *made; /* the workspace, and then one for each owner */
    size_t count;
    PyThreadState *thread; /* while the GIL is released */
} Allocations;

bz_allocator allocator_of(Allocations *allocations);
void forget_allocations(Allocations *allocations);
/* NULL if memory ran out. */
Made *made_at(Allocations *allocations, int32_t owner);
PyObject *empty_array(PyObject *place, const bz_tensor *layout);
void *array_address(PyObject *place, PyObject *array);
/* `loosely`: but for strides that are never used. */
bool has_layout(const bz_tensor *tensor, const bz_tensor *like, bool loosely);
/* An input or an allocation, or a view of one. It is a new view unless it `may_share` the allocation's own array. */
PyObject *array_for(const Allocations *allocations, const bz_result *given, bool may_share);
/* With no allocations, a tensor is its dtype, sizes and strides. */
PyObject *results_of(const Frame *frame, const bz_results *results, const Allocations *allocations);

/* ---- call.c ---- */

/* Gives a tuple of results, and forgets the allocations. `host` may be NULL. */
PyObject *run_frame(bz_executable *executable, Allocations *allocations, const bz_host *host);
/* Takes what frame_open does, and gives a tuple of results. */
PyObject *run_executable(PyObject *capsule, PyObject *inputs, PyObject *place, PyObject *draws, PyObject *outputs);

/* ---- caller.c ---- */

/* Returns 0, or -1 with an exception. */
int add_caller(PyObject *module);

extern PyMethodDef PROGRAM_METHODS[], EXECUTABLE_METHODS[], CALL_METHODS[], HOST_METHODS[], GENERATOR_METHODS[];
