/* Matrix products as calls of a library. A GPU's tensor cores need each row of 16-bit operands to be a multiple of 16
 * bytes, or are several times slower. So those are padded with zeros, which fuses into whatever makes them; and the cut
 * back to size fuses into whatever reads the result. */
#include "base/integer.h"
#include "ops/extern.h"

enum {
    GRAIN = 8,
    CPU_SIDE = 128,
    CPU_RESULTS = 1 << 18,
    SHORTEST_PADDED = 64, /* a product with a shorter side gains too little */
    OWN_TERMS = 2,        /* that Braze's own kernels multiply in the time of moving one byte */
    LIBRARY_LAUNCHES = 3  /* what a library's step costs: it cannot start early, and what follows it does not fuse */
};

enum { BATCH, ROWS, COLUMNS };

/* With a few rows the weights' bytes outlast the arithmetic, and so do those of small matrices. */
static bool is_bound_by_memory(const Call *call, const Tensor *left, const Tensor *right)
{
    const int64_t *sizes = left->shape.sizes, columns = right->shape.sizes[COLUMNS], size = DTYPES[left->dtype].size;
    double results = (double)sizes[BATCH] * (double)sizes[ROWS] * (double)columns;
    double bytes = ((double)tensor_count(left) + (double)tensor_count(right) + results) * (double)size;
    return columns == 1 || sizes[ROWS] <= THIN_ROWS ||
           results * (double)sizes[COLUMNS] / OWN_TERMS <= bytes + LIBRARY_LAUNCHES * call->launch_time;
}

/* A CPU's own kernels are as quick as its library where a few tiles hold the result, and on weights that are computed
 * or already lie in panels. */
static bool suits_cpu_library(const Tensor *left, const Tensor *right, DType dtype)
{
    int64_t rows = left->shape.sizes[ROWS], columns = right->shape.sizes[COLUMNS], depth = left->shape.sizes[COLUMNS];
    NodeId weights = right->storage->contents;
    return left->dtype == F32 && dtype == F32 && weights != NONE &&
           graph_node(tensor_graph(right), weights)->kind == NODE_LOAD &&
           smaller(depth, smaller(rows, columns)) >= CPU_SIDE && rows * columns >= CPU_RESULTS;
}

/* Gives both the rank 3, and the product's sizes. False if they cannot be multiplied. Where one matrix serves a whole
 * batch, the batch only adds rows. */
static bool as_batches(Tensor *left, Tensor *right, Shape *whole)
{
    Shape *a = &left->shape, *b = &right->shape;
    if (a->rank < 2 || b->rank < 2 || a->sizes[a->rank - 1] != b->sizes[b->rank - 2] || !tensor_count(left) ||
        !tensor_count(right))
        return false;
    while (a->rank != b->rank)
        *(a->rank < b->rank ? left : right) = tensor_unsqueeze(a->rank < b->rank ? left : right, 0);
    int last = a->rank - 1;
    int64_t rows = a->sizes[last - 1], depth = a->sizes[last], columns = b->sizes[last], batches = 1;
    bool shared = tensor_count(right) == depth * columns;
    *whole = *a;
    for (int i = 0; i + 1 < last; i++) {
        if (a->sizes[i] != b->sizes[i] && a->sizes[i] != 1 && b->sizes[i] != 1)
            return false;
        batches *= whole->sizes[i] = larger(a->sizes[i], b->sizes[i]);
    }
    *left = tensor_expand(left, whole);
    *left = tensor_reshape(left, &(Shape){3, {shared ? 1 : batches, shared ? batches * rows : rows, depth}});
    whole->sizes[last - 1] = depth;
    whole->sizes[last] = columns;
    *right = shared ? *right : tensor_expand(right, whole);
    *right = tensor_reshape(right, &(Shape){3, {shared ? 1 : batches, depth, columns}});
    whole->sizes[last - 1] = rows;
    return larger(larger(batches * rows, depth), columns) < INT32_MAX - GRAIN;
}

/* Whether the elements along this axis are neighbours, and the lines that they form do not overlap. */
static bool lies_along(const Tensor *tensor, int axis)
{
    const int64_t *sizes = tensor->shape.sizes, *strides = tensor->strides;
    int other = ROWS + COLUMNS - axis;
    return (sizes[axis] == 1 || strides[axis] == 1) &&
           (sizes[other] == 1 || (strides[other] >= sizes[axis] && strides[other] < INT32_MAX)) && strides[BATCH] >= 0;
}

static bool is_by_columns(const Tensor *tensor)
{
    return !lies_along(tensor, COLUMNS) && lies_along(tensor, ROWS);
}

/* Lets later users of a tensor that fills its storage read it from the padded copy, so that it is stored once. */
static void read_from_padded(const Tensor *tensor, const Tensor *padded, const Frame *frame)
{
    Storage *storage = tensor->storage;
    if (storage->buffer != NONE || buffer_holding(storage) != NONE || storage->dtype != tensor->dtype ||
        storage->count != tensor_count(tensor) || !tensor_fills(tensor, frame))
        return;
    Tensor inner = *padded;
    inner.shape = tensor->shape;
    Map map = tensor_map(&inner, frame);
    Node node = node_blank(NODE_VIEW, tensor->dtype, storage->count); /* graph_view would see through the padding */
    node.operands[0] = padded->storage->contents;
    node.map = graph_add_map(storage->graph, &map);
    storage->unpadded = COPY(storage->graph->job, storage, 1);
    storage->contents = storage->cropped = graph_add(storage->graph, node, TIER_DEVICE, (Number){0});
    storage->assembled = false;
}

/* A copy with zeros after its rows and columns, or with none to add a copy that a library can take. */
static Tensor laid_out(const Tensor *tensor, int64_t more_rows, int64_t more_columns)
{
    Frame frame = frame_contiguous(tensor_graph(tensor), &tensor->shape);
    if (is_by_columns(tensor)) {
        frame.order[ROWS] = COLUMNS;
        frame.order[COLUMNS] = ROWS;
    }
    if (!more_rows && !more_columns)
        return lies_along(tensor, frame.order[COLUMNS]) ? *tensor : frame_clone(&frame, tensor, tensor->dtype);
    Tensor source = *tensor;
    source.storage = tensor->storage->unpadded && tensor->storage->contents == tensor->storage->cropped
                         ? tensor->storage->unpadded
                         : tensor->storage;
    Tensor padded = tensor_padded(&source, frame, (int64_t[3]){0}, (int64_t[]){0, more_rows, more_columns},
                                  literal_integer(frame.graph, computing_type(tensor->dtype), 0));
    if (source.storage == tensor->storage)
        read_from_padded(tensor, &padded, &frame);
    return padded;
}

static Matrices add_matrices(ExternCall *own, const Tensor *tensor)
{
    const BoundValue *value = extern_operand(own, tensor);
    bool by_columns = is_by_columns(tensor), aligned = own->graph->buffers.items[value->buffer].aligned;
    int along = by_columns ? ROWS : COLUMNS, other = ROWS + COLUMNS - along;
    return (Matrices){by_columns, value->sizes[other] > 1 ? value->strides[other] : value->sizes[along],
                      value->sizes[BATCH] > 1 ? value->strides[BATCH] : 0,
                      aligned ? (int)common_divisor(16, value->byte_offset) : DTYPES[tensor->dtype].size};
}

/* As one row if it can be, which costs the product next to nothing; else as whole matrices. */
static Tensor laid_out_addend(const Tensor *addend, const Shape *shape, const int64_t *more, Product *product)
{
    Tensor whole = tensor_expand(addend, shape), row = whole;
    row.shape.sizes[BATCH] = row.shape.sizes[ROWS] = 1;
    bool repeats =
        (shape->sizes[BATCH] == 1 || !whole.strides[BATCH]) && (shape->sizes[ROWS] == 1 || !whole.strides[ROWS]);
    product->adds = repeats && product->beta == 1 && product->batches == 1 && product->dtype != F64 &&
                            product->columns > 1 && product->depth > 1
                        ? ADDS_ROW
                        : ADDS_MATRIX;
    Tensor chosen = product->adds == ADDS_ROW ? row : whole;
    Frame frame = frame_contiguous(tensor_graph(addend), &chosen.shape);
    chosen = tensor_is_contiguous(&chosen) ? chosen : frame_clone(&frame, &chosen, chosen.dtype);
    return laid_out(&chosen, product->adds == ADDS_ROW ? 0 : more[ROWS], more[COLUMNS]);
}

/* oneDNN packs operands that lie along the sum. It reads others where they are, at as little as half the speed. */
static Tensor along_depth(Tensor tensor, int axis)
{
    Frame frame = frame_contiguous(tensor_graph(&tensor), &tensor.shape);
    frame.order[ROWS] = ROWS + COLUMNS - axis;
    frame.order[COLUMNS] = axis;
    return lies_along(&tensor, axis) ? tensor : frame_clone(&frame, &tensor, tensor.dtype);
}

static Tensor multiplied(const Call *call, Tensor left, Tensor right, const Tensor *addend, const Value *factors,
                         DType dtype)
{
    Shape shape = {3, {left.shape.sizes[BATCH], left.shape.sizes[ROWS], right.shape.sizes[COLUMNS]}};
    int64_t depth = left.shape.sizes[COLUMNS], more[3] = {0}, deeper = 0;
    if (DTYPES[left.dtype].size == 2 &&
        smaller(depth, smaller(shape.sizes[ROWS], shape.sizes[COLUMNS])) >= SHORTEST_PADDED) {
        more[ROWS] = is_by_columns(&left) ? -shape.sizes[ROWS] & (GRAIN - 1) : 0;
        more[COLUMNS] = -shape.sizes[COLUMNS] & (GRAIN - 1);
        deeper = !is_by_columns(&left) || is_by_columns(&right) ? -depth & (GRAIN - 1) : 0;
    }
    Product product = {left.dtype,
                       dtype,
                       shape.sizes[BATCH],
                       shape.sizes[ROWS] + more[ROWS],
                       shape.sizes[COLUMNS] + more[COLUMNS],
                       depth + deeper,
                       .alpha = factors ? pinned_real(&factors[1]) : 1,
                       .beta = factors ? pinned_real(&factors[0]) : addend->storage != NULL,
                       .tf32 = call->graph->semantics.tf32_products};
    Tensor operands[3] = {laid_out(&left, more[ROWS], deeper), laid_out(&right, deeper, more[COLUMNS])};
    if (product.beta != 0)
        operands[ADDEND] = laid_out_addend(addend, &shape, more, &product);
    ExternCall own = extern_start(call->graph, LIBRARY_PRODUCT, LENGTH(operands), 1);
    for (int i = 0; i < LENGTH(operands) && operands[i].storage; i++)
        product.operands[i] = add_matrices(&own, &operands[i]);
    own.routine->product = product;
    extern_place(&own);
    Frame frame = frame_contiguous(call->graph, &(Shape){3, {product.batches, product.rows, product.columns}});
    Tensor like = frame_undefined(&frame, dtype), result = extern_result(&own, &like);
    result.shape = shape;
    return tensor_contiguous(&result);
}

Tensor library_product(const Call *call, Tensor left, Tensor right, const Tensor *addend, const Value *factors,
                       DType dtype)
{
    Shape shape;
    Tensor added = addend ? *addend : (Tensor){.dtype = dtype};
    if (!call->libraries->allowed || left.dtype != right.dtype || !is_floating(left.dtype) ||
        DTYPES[left.dtype].size < 2 || !as_batches(&left, &right, &shape) || added.dtype != dtype ||
        added.shape.rank > shape.rank ||
        (call->on_gpu ? is_bound_by_memory(call, &left, &right) : !suits_cpu_library(&left, &right, dtype)) ||
        !takes_library(call, LIBRARY_PRODUCT))
        return (Tensor){0};
    if (!call->on_gpu) {
        left = along_depth(left, COLUMNS);
        right = along_depth(right, ROWS);
    }
    if (addend) {
        added = tensor_expand(&added, &shape);
        added = tensor_reshape(
            &added, &(Shape){3, {left.shape.sizes[BATCH], left.shape.sizes[ROWS], right.shape.sizes[COLUMNS]}});
    }
    Tensor result = multiplied(call, left, right, &added, factors, dtype);
    return tensor_reshape(&result, &shape);
}
