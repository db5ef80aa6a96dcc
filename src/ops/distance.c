/* Differences, distances and angles between vectors, and the losses that are built on them. */
#include "ops/op.h"

/* The first operands, broadcast together, in their computing type. */
typedef struct Vectors {
    Frame frame;
    AxisSet axes; /* that each vector lies along */
    DType dtype;
    Expr x[3];
} Vectors;

/* The vectors lie along the last axis. */
static Vectors read_vectors(const Call *call, int count)
{
    const Tensor *tensors[3];
    const Value *values[3];
    for (int i = 0; i < count; i++) {
        tensors[i] = tensor_at(call, i);
        values[i] = &call->arguments[i];
    }
    Vectors vectors = {frame_of(count, tensors), .dtype = promote_values(call, count, values)};
    require_dtype(call, vectors.dtype);
    vectors.axes = 1U << wrap_axis(call->job, -1, vectors.frame.shape.rank);
    for (int i = 0; i < count; i++)
        vectors.x[i] = frame_read(&vectors.frame, tensors[i], DTYPES[vectors.dtype].wide);
    return vectors;
}

static void require_alike(const Call *call, const Vectors *vectors, int count)
{
    const Shape *all = &vectors->frame.shape;
    for (int i = 0; i < count; i++) {
        const Shape *own = &tensor_at(call, i)->shape;
        if (own->rank != all->rank || (own->rank && own->sizes[own->rank - 1] != all->sizes[all->rank - 1]))
            refuse(call, "the inputs must have equally many dimensions, and the same last one");
    }
}

static Expr dot(const Vectors *vectors, int a, int b)
{
    return frame_reduce(&vectors->frame, vectors->axes, ADD, mul(vectors->x[a], vectors->x[b]));
}

/* The operand `order` has the norm's order, and the next what is added to each difference. */
static Expr distance(const Call *call, const Vectors *vectors, int a, int b, int order)
{
    Expr difference = add(sub(vectors->x[a], vectors->x[b]), scalar_at(call, order + 1, type_of(vectors->x[a])));
    return norm_over(call, &vectors->frame, vectors->axes, (Complex){difference}, pinned_real(&call->arguments[order]));
}

static Tensor result_of(const Vectors *vectors, bool keep, Expr value, DType dtype)
{
    return reduction_result(&vectors->frame, vectors->axes, keep, (Complex){value}, dtype);
}

static Value bind_pairwise_distance(const Call *call)
{
    Vectors vectors = read_vectors(call, 2);
    return tensor_value(result_of(&vectors, flag_at(call, 4), distance(call, &vectors, 0, 1, 2), vectors.dtype));
}

static Value bind_dist(const Call *call)
{
    Vectors vectors = read_vectors(call, 2);
    vectors.axes = ~0U;
    Complex difference = {sub(vectors.x[0], vectors.x[1])};
    Expr norm = norm_over(call, &vectors.frame, vectors.axes, difference, pinned_real(&call->arguments[2]));
    return tensor_value(result_of(&vectors, false, norm, vectors.dtype));
}

/* The tensor, between what goes before and after it. */
static Tensor with_ends(const Call *call, int axis)
{
    Tensor pieces[3];
    Frame frame = frame_contiguous(call->graph, &tensor_at(call, 0)->shape);
    DType dtype = NO_DTYPE;
    int count = 0;
    int64_t total = 0;
    for (const int *index = (int[]){3, 0, 4, NONE}; *index != NONE; index++) {
        const Tensor *piece = tensor_at(call, *index);
        if (!piece)
            continue;
        frame.shape.sizes[axis] = piece->shape.sizes[axis];
        if (!shape_equal(&piece->shape, &frame.shape))
            refuse(call, "what goes before and after may differ from the tensor only in dimension %d", axis);
        total += piece->shape.sizes[axis];
        dtype = promote(call->job, dtype, piece->dtype);
        pieces[count++] = *piece;
    }
    frame.shape.sizes[axis] = total;
    return count == 1 ? pieces[0] : concatenate(count, pieces, axis, &frame, dtype);
}

static Value bind_diff(const Call *call)
{
    int64_t order = integer_at(call, 1);
    if (!tensor_at(call, 0)->shape.rank || order < 0)
        refuse(call, "the tensor needs a dimension, and the order must not be negative");
    int axis = axis_at(call, 2, tensor_at(call, 0)->shape.rank);
    Tensor tensor = order ? with_ends(call, axis) : *tensor_at(call, 0);
    require_dtype(call, tensor.dtype);
    Frame frame = frame_like(&tensor);
    tensor = frame_clone(&frame, &tensor, tensor.dtype);
    for (; order && tensor.shape.sizes[axis]; order--) {
        int64_t size = tensor.shape.sizes[axis] - 1;
        Tensor later = tensor_narrow(&tensor, axis, 1, size), earlier = tensor_narrow(&tensor, axis, 0, size);
        frame = frame_like(&later);
        Complex a = frame_read_complex(&frame, &later, computing_type(tensor.dtype)),
                b = frame_read_complex(&frame, &earlier, computing_type(tensor.dtype));
        tensor = frame_result_complex(&frame, complex_sub(a, b), tensor.dtype);
    }
    return tensor_value(tensor);
}

static Value bind_cosine_similarity(const Call *call)
{
    Vectors vectors = read_vectors(call, 2);
    vectors.axes = 1U << axis_at(call, 2, vectors.frame.shape.rank);
    Expr cosine = dot(&vectors, 0, 1), least = scalar_at(call, 3, type_of(cosine));
    for (int i = 0; i < 2; i++)
        cosine = divide(cosine, binary(MAX, unary(SQRT, dot(&vectors, i, i)), least));
    return tensor_value(result_of(&vectors, false, cosine, vectors.dtype));
}

static Value bind_cosine_embedding_loss(const Call *call)
{
    Vectors vectors = read_vectors(call, 2);
    const Tensor *labels = tensor_at(call, 2);
    require_alike(call, &vectors, 2);
    if (labels->shape.rank > 1 || vectors.frame.shape.rank != labels->shape.rank + 1)
        refuse(call, "the inputs must be vectors with one target, or matrices with a vector of targets");
    Expr squares = mul(offset_by(dot(&vectors, 0, 0), 1e-12), offset_by(dot(&vectors, 1, 1), 1e-12));
    Tensor cosines = result_of(&vectors, false, divide(dot(&vectors, 0, 1), unary(SQRT, squares)), type_of(squares));
    Frame frame = frame_of(2, (const Tensor *[]){&cosines, labels});
    Expr cosine = frame_read(&frame, &cosines, cosines.dtype), target = frame_read(&frame, labels, cosines.dtype);
    Expr excess = binary(MAX, sub(cosine, scalar_at(call, 3, cosines.dtype)), number(cosine, 0));
    Expr loss =
        choose(equal(target, number(target, 1)), one_minus(cosine), only_if(equal(target, number(target, -1)), excess));
    return tensor_value(reduced_loss(call, 4, &frame, loss, vectors.dtype));
}

static Value bind_triplet_margin_loss(const Call *call)
{
    Vectors vectors = read_vectors(call, 3);
    require_alike(call, &vectors, 3);
    Expr near = distance(call, &vectors, 0, 1, 4), far = distance(call, &vectors, 0, 2, 4);
    if (flag_at(call, 6))
        far = binary(MIN, far, distance(call, &vectors, 1, 2, 4));
    Expr loss = binary(MAX, sub(add(scalar_at(call, 3, type_of(near)), near), far), number(near, 0));
    Tensor losses = result_of(&vectors, false, loss, type_of(loss));
    Frame frame = frame_like(&losses);
    return tensor_value(reduced_loss(call, 7, &frame, frame_read(&frame, &losses, losses.dtype), vectors.dtype));
}

static const Op OPS[] = {
    {"pairwise_distance", "Tensor x1, Tensor x2, float p=2, float eps=1e-06, bool keepdim=False", FLOATS,
     bind_pairwise_distance},
    {"dist", "Tensor self, Tensor other, Scalar p=2", FLOATS, bind_dist},
    {"diff", "Tensor self, int n=1, int dim=-1, Tensor? prepend=None, Tensor? append=None", ALL, bind_diff},
    {"cosine_similarity", "Tensor x1, Tensor x2, int dim=1, float eps=1e-08", FLOATS, bind_cosine_similarity},
    {"cosine_embedding_loss", "Tensor input1, Tensor input2, Tensor target, float margin=0, int reduction=1", FLOATS,
     bind_cosine_embedding_loss},
    {"triplet_margin_loss",
     "Tensor anchor, Tensor positive, Tensor negative, float margin=1, float p=2, float eps=1e-06, bool swap=False, "
     "int reduction=1",
     FLOATS, bind_triplet_margin_loss},
};

FAMILY(DISTANCE_OPS, "Distances", OPS);
