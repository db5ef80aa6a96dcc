/* Matrix products as a broadcast multiply and a sum, so that whatever makes their operands fuses into the loads. Large
 * ones may go to a library (product.c). */
#include "ops/extern.h"

enum {
    MANY_ROWS = 48, /* that repay a copy of the other operand */
    MANY_COLUMNS = 256
};

typedef struct Sums {
    Frame frame; /* contiguous */
    Complex value;
    DType dtype;
} Sums;

Complex contraction(const Frame *frame, AxisSet axes, Complex a, Complex b, bool complex)
{
    if (!complex)
        return complex_real(frame_contract(frame, axes, a.re, b.re));
    Complex terms = complex_mul(a, b);
    return (Complex){frame_reduce(frame, axes, ADD, terms.re), frame_reduce(frame, axes, ADD, terms.im)};
}

Tensor tensor_in_panels(const Call *call, Tensor b)
{
    int last = b.shape.rank - 1;
    int64_t columns = b.shape.sizes[last], before[MAX_AXES] = {0}, after[MAX_AXES] = {0};
    int64_t panel = DTYPES[b.dtype].size == 8 ? 8 : 16; /* a cache line of the sums */
    after[last] = -columns & (panel - 1);
    Tensor padded =
        tensor_padded(&b, frame_contiguous(call->graph, &b.shape), before, after, literal_real(call->graph, F32, 0));
    Shape split = padded.shape;
    split.sizes[last] /= panel;
    shape_append(call->job, &split, panel);
    Tensor panels = tensor_reshape(&padded, &split);
    Frame frame = frame_contiguous(call->graph, &split);
    frame.order[last - 1] = last;
    frame.order[last] = last - 1;
    panels = frame_laid_out(&frame, &panels);
    panels = tensor_reshape(&panels, &padded.shape);
    return tensor_narrow(&panels, last, 0, columns);
}

/* A CPU's many rows find panels in its cache, where a long stride would have them evict each other. A view may well be
 * of such a copy already. */
static Tensor in_panels(const Call *call, Tensor b, int64_t rows)
{
    int last = b.shape.rank - 1;
    if (call->on_gpu || rows < MANY_ROWS || b.strides[last] != 1 || last + 2 >= BZ_MAX_RANK || is_complex(b.dtype) ||
        b.shape.sizes[last] < MANY_COLUMNS || b.shape.sizes[last - 1] < MANY_COLUMNS || b.storage->contents == NONE ||
        graph_node(call->graph, b.storage->contents)->kind == NODE_VIEW)
        return b;
    return tensor_in_panels(call, b);
}

/* A transposed operand would give each term a cache line, and a page, of its own. */
static Tensor in_rows(const Call *call, Tensor a, int64_t columns)
{
    int last = a.shape.rank - 1;
    if (call->on_gpu || columns < MANY_ROWS || a.shape.sizes[last - 1] < MANY_ROWS ||
        a.shape.sizes[last] < MANY_COLUMNS || a.strides[last] < MANY_COLUMNS || is_complex(a.dtype))
        return a;
    Frame frame = frame_contiguous(call->graph, &a.shape);
    return frame_laid_out(&frame, &a);
}

/* The right operand's layout alone decides the order of each sum, so the number of rows changes no bit of it. */
static Sums sums_of(const Call *call, Tensor a, Tensor b, DType wide)
{
    bool row = a.shape.rank == 1, column = b.shape.rank == 1;
    if (!a.shape.rank || !b.shape.rank ||
        a.shape.sizes[a.shape.rank - 1] != b.shape.sizes[column ? 0 : b.shape.rank - 2])
        refuse(call, "sizes %s and %s cannot be multiplied", shape_text(call->job, &a.shape),
               shape_text(call->job, &b.shape));
    a = row ? tensor_unsqueeze(&a, 0) : a;
    b = column ? tensor_unsqueeze(&b, 1) : b;
    a = in_rows(call, a, b.shape.sizes[b.shape.rank - 1]);
    b = in_panels(call, b, a.shape.sizes[a.shape.rank - 2]);
    a = tensor_unsqueeze(&a, a.shape.rank);     /* ..., rows, inner, 1 */
    b = tensor_unsqueeze(&b, b.shape.rank - 2); /* ..., 1, inner, columns */
    Shape shape = shape_broadcast(call->job, &a.shape, &b.shape);
    Frame frame = frame_contiguous(call->graph, &shape);
    int inner = shape.rank - 2;
    if (b.strides[b.shape.rank - 2] == 1 || shape.sizes[inner + 1] < FEWEST_COLUMNS) {
        frame.order[inner] = inner + 1;
        frame.order[inner + 1] = inner;
    }
    Tensor sized = {.shape = shape};
    sized = tensor_drop(&sized, 1U << inner | (AxisSet)row << (inner - 1) | (AxisSet)column << (inner + 1));
    return (Sums){frame_contiguous(call->graph, &sized.shape),
                  contraction(&frame, 1U << inner, frame_read_complex(&frame, &a, wide),
                              frame_read_complex(&frame, &b, wide), is_complex(a.dtype)),
                  a.dtype};
}

static Sums product_of(const Call *call, Tensor a, Tensor b)
{
    require_dtype(call, a.dtype);
    if (a.dtype != b.dtype)
        refuse(call, "the operands are %s and %s, but must have one type", DTYPES[a.dtype].name, DTYPES[b.dtype].name);
    return sums_of(call, a, b, computing_type(a.dtype));
}

Tensor wide_product(const Call *call, Tensor left, Tensor right, DType wide)
{
    Tensor result = library_product(call, left, right, NULL, NULL, wide);
    if (result.storage)
        return result;
    Sums product = sums_of(call, left, right, wide);
    return frame_holding(&product.frame, product.value.re);
}

static Value finish(const Sums *product, Complex value)
{
    return tensor_value(frame_result_complex(&product->frame, value, product->dtype));
}

static Complex read_addend(const Call *call, const Sums *product, int index)
{
    Tensor tensor =
        value_as_tensor(call, &call->arguments[index],
                        promote(call->job, type_of(product->value.re), is_complex(product->dtype) ? C32 : BOOL));
    return frame_read_complex(&product->frame, &tensor, type_of(product->value.re));
}

Tensor matrix_product(const Call *call, const Tensor *left, const Tensor *right, const Tensor *addend)
{
    Tensor result = library_product(call, *left, *right, addend, NULL, left->dtype);
    if (result.storage)
        return result;
    Sums product = product_of(call, *left, *right);
    Complex value = product.value;
    if (addend)
        value = complex_add(value, frame_read_complex(&product.frame, addend, type_of(value.re)));
    return frame_result_complex(&product.frame, value, product.dtype);
}

static Value bind_matmul(const Call *call)
{
    return tensor_value(matrix_product(call, tensor_at(call, 0), tensor_at(call, 1), NULL));
}

static Value bind_outer(const Call *call)
{
    if (tensor_at(call, 0)->shape.rank != 1 || tensor_at(call, 1)->shape.rank != 1)
        refuse(call, "both operands must be vectors");
    Tensor a = tensor_unsqueeze(tensor_at(call, 0), 1), b = tensor_unsqueeze(tensor_at(call, 1), 0);
    DType dtype = promote(call->job, a.dtype, b.dtype);
    Frame column = frame_like(&a), row = frame_like(&b);
    Sums product = product_of(call, frame_clone(&column, &a, dtype), frame_clone(&row, &b, dtype));
    return finish(&product, product.value);
}

static Value bind_linear(const Call *call)
{
    const Tensor *weight = tensor_at(call, 1);
    if (weight->shape.rank > 2)
        refuse(call, "the weight has two dimensions at most");
    Tensor right = weight->shape.rank == 2 ? tensor_transpose(weight, 0, 1) : *weight;
    return tensor_value(matrix_product(call, tensor_at(call, 0), &right, tensor_at(call, 2)));
}

static Complex scaled(const Call *call, const Sums *product, Complex value, int factor)
{
    Complex by = read_addend(call, product, factor);
    return is_complex(product->dtype) ? complex_mul(value, by) : complex_scale(value, by.re);
}

/* With a beta of 0 the first operand is not read, so its NaNs do not spread. */
static Value bind_add_product(const Call *call)
{
    const Tensor *addend = tensor_at(call, 0), *left = tensor_at(call, 1), *right = tensor_at(call, 2);
    const Value *factors = &call->arguments[3];
    if (!is_complex(factors[0].dtype) && !is_complex(factors[1].dtype)) {
        Tensor result = library_product(call, *left, *right, addend, factors, left->dtype);
        if (result.storage)
            return tensor_value(result);
    }
    Sums product = product_of(call, *tensor_at(call, 1), *tensor_at(call, 2));
    Complex value = scaled(call, &product, product.value, 4), beta = read_addend(call, &product, 3);
    Complex sum = complex_add(value, scaled(call, &product, read_addend(call, &product, 0), 3));
    return finish(&product, complex_choose(both(is_zero(beta.re), is_zero(beta.im)), value, sum));
}

static Value bind_int8_product(const Call *call)
{
    const Tensor *x = tensor_at(call, 0), *weight = tensor_at(call, 1), *scales = tensor_at(call, 2);
    require_dtype(call, x->dtype);
    if (x->shape.rank != 2 || weight->shape.rank != 2 || weight->dtype != I8 || scales->shape.rank != 1 ||
        scales->shape.sizes[0] != weight->shape.sizes[0])
        refuse(call, "expected a matrix, a matrix of int8 weights, and a scale for each of its rows");
    Sums product = sums_of(call, *x, tensor_transpose(weight, 0, 1), computing_type(x->dtype));
    return finish(&product, complex_scale(product.value, read_addend(call, &product, 2).re));
}

static const Op OPS[] = {
    {"matmul mm bmm mv dot", "Tensor self, Tensor other", NUMBERS, bind_matmul},
    {"outer", "Tensor self, Tensor vec2", NUMBERS, bind_outer},
    {"linear", "Tensor input, Tensor weight, Tensor? bias=None", NUMBERS, bind_linear},
    {"addmm addmv baddbmm", "Tensor self, Tensor mat1, Tensor mat2, Scalar beta=1, Scalar alpha=1", NUMBERS,
     bind_add_product},
    {"_weight_int8pack_mm", "Tensor self, Tensor mat2, Tensor scales", FLOATS, bind_int8_product},
};

FAMILY(MATMUL_OPS, "Matrix products", OPS);
