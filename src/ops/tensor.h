/* Tensors as eager PyTorch has them: sizes, strides and an offset over a storage. A storage's contents are a graph
 * node, and a write replaces that node. So view ops only change strides, and aliasing needs no analysis. */
#pragma once

#include "graph/indexed.h"
#include "graph/scan.h"

/* A bit for each axis. */
typedef uint32_t AxisSet;

typedef struct Shape {
    int rank;
    int64_t sizes[MAX_AXES];
} Shape;

typedef struct Storage Storage;

typedef struct Tensor {
    Storage *storage;
    DType dtype;
    Shape shape;
    int64_t strides[MAX_AXES], offset; /* in its own elements */
    bool weak;                         /* a traced Python number: it promotes as a scalar */
} Tensor;

struct Storage {
    Graph *graph;
    DType dtype; /* real: a complex element is two of these */
    int64_t count;
    NodeId contents;      /* NONE while undefined */
    int buffer;           /* an input's or output's; else NONE */
    int misalignment;     /* of an input's lowest address, in bytes past a multiple of 16 */
    bool assembled;       /* the contents are overlays that do not overlap and leave no gap */
    LIST(Tensor) written; /* real views of an input */
    /* Where the contents became a view of a padded copy (product.c): the storage as it was, and that view. */
    Storage *unpadded;
    NodeId cropped;
};

/* A shape and the order of its axes in memory. A formula reads all its operands in one frame. */
typedef struct Frame {
    Graph *graph;
    Shape shape;
    int order[MAX_AXES]; /* outermost first */
} Frame;

/* ---- Shapes ---- */

int64_t shape_count(const Shape *shape);
bool shape_equal(const Shape *a, const Shape *b);
const char *shape_text(Job *job, const Shape *shape);
/* Adds a last axis; fails on a negative size, or past the limits on rank and elements. */
void shape_append(Job *job, Shape *shape, int64_t size);
Shape shape_broadcast(Job *job, const Shape *a, const Shape *b);
/* An axis counted from either end. A tensor of rank 0 has an axis 0 for this purpose. */
int wrap_axis(Job *job, int64_t axis, int rank);

/* ---- Frames ---- */

Frame frame_contiguous(Graph *graph, const Shape *shape);
Frame frame_channels_last(Graph *graph, const Shape *shape);
/* The frame that PyTorch gives the result of a pointwise op on these operands. */
Frame frame_of(int count, const Tensor *const *operands);
Frame frame_like(const Tensor *tensor);
/* Contiguous, or channels-last if the tensor looks so: what PyTorch calls its suggested memory format. */
Frame frame_suggested(const Tensor *tensor);
/* With these axes at size 1. */
Frame frame_without(const Frame *frame, AxisSet axes);
void frame_strides(const Frame *frame, int64_t *strides);

/* A real tensor, broadcast to the frame and cast to `dtype`. */
Expr frame_read(const Frame *frame, const Tensor *tensor, DType dtype);
/* Any tensor; `dtype` is that of the parts. */
Complex frame_read_complex(const Frame *frame, const Tensor *tensor, DType dtype);
/* A value of the frame `from`, broadcast or reordered into `to`. */
Expr frame_move(const Frame *to, const Frame *from, Expr value);
/* Gives a value of frame_without(frame, axes). */
Expr frame_reduce(const Frame *frame, AxisSet axes, Primitive primitive, Expr value);
/* The sum of a * b, as a matrix product has it. */
Expr frame_contract(const Frame *frame, AxisSet axes, Expr a, Expr b);
/* The same for tuples. Both arrays have an item for each of the combiner's fields. */
void frame_combine(const Frame *frame, AxisSet axes, int combiner, const Expr *values, Expr *results);
/* Gives values of the frame. */
void frame_scan(const Frame *frame, int axis, const Formula *join, const Expr *values, Expr *results);
/* Broadcasts a value of frame_without(frame, axes) back. */
Expr frame_spread(const Frame *frame, AxisSet axes, Expr value);
/* The row-major position of each element among these axes. */
Expr frame_position(const Frame *frame, AxisSet axes, DType dtype);
int64_t frame_extent(const Frame *frame, AxisSet axes);

/* A new tensor: the value, rounded to `dtype`. */
Tensor frame_result(const Frame *frame, Expr value, DType dtype);
/* The same, in the value's own type. */
static inline Tensor frame_holding(const Frame *frame, Expr value)
{
    return frame_result(frame, value, type_of(value));
}

/* As frame_result; for a real `dtype` the imaginary part is ignored. */
Tensor frame_result_complex(const Frame *frame, Complex value, DType dtype);
Tensor frame_undefined(const Frame *frame, DType dtype);
/* A new tensor: `source`, broadcast and converted. */
Tensor frame_clone(const Frame *frame, const Tensor *source, DType dtype);

/* A copy that is put in memory, in the frame's order, before anything reads it. */
Tensor frame_laid_out(const Frame *frame, const Tensor *source);

/* ---- Views ---- */

static inline Graph *tensor_graph(const Tensor *tensor)
{
    return tensor->storage->graph;
}

static inline Job *tensor_job(const Tensor *tensor)
{
    return tensor->storage->graph->job;
}

static inline int64_t tensor_count(const Tensor *tensor)
{
    return shape_count(&tensor->shape);
}

/* Whether the tensor is laid out as the frame, but for strides that do not matter. */
bool tensor_fills(const Tensor *tensor, const Frame *frame);
bool tensor_is_contiguous(const Tensor *tensor);
bool tensor_is_dense(const Tensor *tensor);
Tensor tensor_expand(const Tensor *tensor, const Shape *shape);
Tensor tensor_narrow(const Tensor *tensor, int axis, int64_t start, int64_t size);
Tensor tensor_flip(const Tensor *tensor, int axis);
Tensor tensor_transpose(const Tensor *tensor, int a, int b);
Tensor tensor_unsqueeze(const Tensor *tensor, int axis);
/* With axes of size 1 at the end, up to this rank. */
Tensor tensor_raised(const Tensor *tensor, int rank);
/* With the axis `from` at `to`, and the others in their order. */
Tensor tensor_move_axis(const Tensor *tensor, int from, int to);
/* Reshaped to a vector. */
Tensor tensor_flattened(const Tensor *tensor);
/* A copy in the frame's order, with `fill` before and after each axis; a negative width cuts elements off. */
Tensor tensor_padded(const Tensor *tensor, Frame frame, const int64_t *before, const int64_t *after, Expr fill);
/* Repeats along one axis: the whole of it, or each element in turn. */
Tensor tensor_repeated(const Tensor *tensor, int axis, int64_t times, bool each);
/* Drops axes, keeping the first element along each. */
Tensor tensor_drop(const Tensor *tensor, AxisSet axes);
/* False if the strides do not allow it. */
bool tensor_view(const Tensor *tensor, const Shape *shape, Tensor *result);
/* A view if possible, else a copy. */
Tensor tensor_reshape(const Tensor *tensor, const Shape *shape);
Tensor tensor_contiguous(const Tensor *tensor);
/* The real (0) or imaginary (1) parts of a complex tensor. */
Tensor tensor_part(const Tensor *tensor, int part);
/* A complex tensor's parts along a new last axis; a real tensor as it is. */
Tensor tensor_as_real(const Tensor *tensor);

/* ---- Storage ---- */

Storage *storage_create(Graph *graph, DType dtype, int64_t count, NodeId contents);
/* The whole storage, as elements of a real type. */
Expr storage_read(const Storage *storage, DType dtype);
/* Where each element of the frame lies in the tensor's storage. */
Map tensor_map(const Tensor *tensor, const Frame *frame);
/* Writes `source`, broadcast and converted, through the view `target`. */
void tensor_copy(const Tensor *target, const Tensor *source);
/* Adds the stores that put the storage's final contents in its buffer. */
void storage_finish(const Storage *storage);
