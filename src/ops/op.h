/* The op table's rows, and what the function in a row is given. */
#pragma once

#include "ops/bind.h"
#include "ops/complex.h"
#include "ops/tensor.h"

typedef enum ValueKind {
    VALUE_NONE,
    VALUE_SCALAR,
    VALUE_TENSOR,
    VALUE_STRING,
    VALUE_LIST,
    VALUE_TUPLE,
    VALUE_DICT,
    VALUE_OPAQUE /* has no use but to be passed on; `string` says why */
} ValueKind;

typedef struct Value {
    ValueKind kind;
    DType dtype;   /* a scalar's: bool, int64, float64 or complex128 */
    Complex parts; /* a scalar's; `im` only if it is complex */
    Tensor *tensor;
    const char *string;
    struct Values *list; /* shared, since lists can be changed */
} Value;

typedef struct Values {
    Value *items;
    int count, capacity;
} Values;

/* The state of a call's random stream. */
typedef struct Stream {
    const RandomSetting *setting;
    Expr seed, offset;
    int64_t used; /* words that earlier draws took */
} Stream;

typedef struct Op Op;

typedef struct Call {
    Job *job;
    Graph *graph;
    Stream *stream;
    const Op *op;
    const Statement *statement;
    const Value *arguments; /* with defaults filled in */
    int count;
    bool in_place;
    bool on_gpu; /* where PyTorch's devices differ in types or layouts */
    struct Libraries *libraries;
    double launch_time; /* as in Machine. Under batch_invariant no size may choose a method, and it is infinite */
} Call;

/* The categories that an op computes in. */
enum {
    BOOLS = 1 << BOOLEAN,
    INTEGERS = 1 << INTEGER,
    FLOATS = 1 << FLOATING,
    COMPLEXES = 1 << COMPLEX,
    BITS = BOOLS | INTEGERS,
    SIGNED = INTEGERS | FLOATS,
    INEXACT = FLOATS | COMPLEXES,
    REALS = BITS | FLOATS,
    NUMBERS = SIGNED | COMPLEXES,
    ALL = REALS | COMPLEXES
};

/* The rules of a row, beside its categories. */
enum {
    TO_FLOAT = 1 << 4,    /* integers and bools promote to the default float */
    PREDICATE = 1 << 5,   /* the result is bool, and scalars are rounded to the operands' type */
    LOGICAL = 1 << 6,     /* each operand is taken as a truth value */
    NATIVE_BOOL = 1 << 7, /* the formula takes bools as they are, not as int32 */
    REAL_RESULT = 1 << 8, /* complex operands give a real result */
    ALPHA = 1 << 9,       /* a Scalar may not be of a higher category than the result */
    NO_BOOL = 1 << 10,    /* no operand may be bool */
    MUST_FIT = 1 << 11,   /* a scalar must lie in the range of the result's type */
    SELF_TYPE = 1 << 12,  /* the first operand alone decides the type */
    EXACT = 1 << 13,      /* terms cancel, so 16-bit results may not use approximate functions */
    IS_VIEW = 1 << 14,    /* its in-place form changes sizes and strides, not elements */
    MUTATES = 1 << 15,    /* writes to an operand, whatever its name */
    BOUNDS = 1 << 16,     /* operand 1 is a lower bound, unless `detail` is MIN; operand 2 is an upper one */
    ROUNDS = 1 << 17      /* scalars are rounded to the operands' type */
};

/* What a pointwise formula is given: one value for each operand of the row, in the computing type. */
typedef struct Operands {
    const Call *call;
    DType dtype; /* the promoted type */
    Expr x[8];   /* id is NONE for None and for operands that are not numbers */
    Complex z[8];
} Operands;

struct Op {
    const char *names; /* the name, then its aliases, separated by spaces */
    /* "Tensor self, Scalar alpha=1". The types: Tensor, Mask (a bool tensor), Operand (a tensor or a scalar, which
     * takes part in promotion), Scalar, float, int, bool, str, int[], Tensor[], Tensor?[], list, dict, any. `?` allows
     * None.
     */
    const char *operands;
    unsigned rules;
    Value (*bind)(const Call *call);
    Expr (*real)(const Operands *in); /* for bind_pointwise; NULL applies the primitive `detail` */
    Complex (*complex)(const Operands *in);
    int detail;
};

typedef struct Family {
    const char *name;
    const Op *ops;
    int count;
} Family;

extern const Family SCRIPT_OPS, LIST_OPS, DICT_OPS, EINSUM_OPS, ARITHMETIC_OPS, COMPARISON_OPS, MATH_OPS,
    ACTIVATION_OPS, VIEW_OPS, MOVEMENT_OPS, INDEXING_OPS, FACTORY_OPS, REDUCTION_OPS, NORM_OPS, LOSS_OPS, DISTANCE_OPS,
    MATMUL_OPS, ATTENTION_OPS, RANDOM_OPS, POOLING_OPS, FOLDING_OPS, RESAMPLING_OPS, GRID_OPS, CONVOLUTION_OPS,
    SCAN_OPS, ORDER_OPS, SEARCH_OPS, SCATTER_OPS, BAG_OPS;

#define FAMILY(variable, name, rows) const Family variable = {name, rows, LENGTH(rows)}

/* The trailing operands of factories. */
#define TENSOR_OPTIONS "int? dtype=None, any layout=None, any device=None, any pin_memory=None"
#define LIKE_OPTIONS TENSOR_OPTIONS ", int? memory_format=None"

/* ---- Values (value.c) ---- */

Value none_value(void);
/* Widens to one of the four scalar types. */
Value scalar_value(Expr value);
Value integer_value(Graph *graph, int64_t value);
Value boolean_value(Graph *graph, bool value);
Value tensor_value(Tensor tensor);
Value sequence_value(Job *job, ValueKind kind, int count, const Value *items);
Value pair_value(Tensor first, Tensor second);
const char *value_type_name(Job *job, const Value *value);
/* Python's `is`, with equal numbers and equal strings taken for the same. Numbers are pinned. */
bool values_are_same(const Value *a, const Value *b);

static inline bool given(const Call *call, int index)
{
    return index < call->count && call->arguments[index].kind != VALUE_NONE;
}

/* NULL for None. */
static inline const Tensor *tensor_at(const Call *call, int index)
{
    return call->arguments[index].tensor;
}

/* These pin the value: the plan holds only for calls that agree on it. */
int64_t pinned_integer(const Value *value);
double pinned_real(const Value *value);
int64_t integer_at(const Call *call, int index);
bool flag_at(const Call *call, int index);
/* An item of a backward op's last operand, its output_mask, which must have `count` of them. */
bool is_wanted(const Call *call, int item, int count);
int axis_at(const Call *call, int index, int rank);
/* A list of ints, or a single one; no items for None. Returns the count, at most 2 * BZ_MAX_RANK. */
int integers_at(const Call *call, int index, int64_t *items);
Shape shape_at(const Call *call, int index);
AxisSet axes_at(const Call *call, int index, int rank);
DType dtype_at(const Call *call, int index, DType otherwise);
/* The frame that a memory_format operand asks for; `like`'s own if it is None or preserve_format. */
Frame format_at(const Call *call, int index, const Tensor *like);
bool string_is(const Call *call, int index, const char *string);

/* A scalar, or a tensor of one element, as a real type; it is not pinned. */
Expr scalar_at(const Call *call, int index, DType dtype);
/* A scalar as a tensor of rank 0 in `dtype`, which must be able to hold it; a tensor as it is. */
Tensor value_as_tensor(const Call *call, const Value *value, DType dtype);
/* Faults if a scalar lies outside the range of `dtype`. */
void require_fit(const Call *call, const Value *scalar, DType dtype);

noreturn void refuse(const Call *call, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* Refuses a type that the row's categories lack, and the float8 types. */
void require_dtype(const Call *call, DType dtype);

/* The next operand of a row's list; false at its end. */
typedef struct Parameter {
    const char *type, *fallback; /* not terminated; `fallback` is NULL if it has no default */
    int type_length;
    bool optional;
} Parameter;

bool next_parameter(const char **cursor, Parameter *parameter);
bool parameter_is(const Parameter *parameter, const char *type);

/* ---- Promotion and pointwise ops (pointwise.c) ---- */

DType promote(Job *job, DType a, DType b);
DType promote_values(const Call *call, int count, const Value *const *values);
/* What PyTorch calls the default dtype. */
DType default_float(const Call *call);
/* The type that formulas on `dtype` use: its wide type, and int32 for bool. */
DType computing_type(DType dtype);
/* Lets math functions approximate, until the op ends, if its result has 16 bits. */
void allow_coarse(const Call *call, DType result);
Value bind_pointwise(const Call *call);

/* ---- The table (table.c) ---- */

struct OpChoice {
    LIST(const Op *) rows;
    bool in_place, foreach;
};

/* Picks the row that fits the arguments, and applies it. */
Value call_op(Call call, const OpChoice *choice);

/* ---- Shared between families ---- */

/* From keys and values by turns. */
Value dict_value(const Call *call, int count, const Value *items);

typedef struct Moments {
    Expr mean, variance; /* of the frame without the axes */
    Expr centered;       /* of the whole frame */
} Moments;

/* The variance is the sum of squared deviations over `divisor`. */
Moments moments(const Frame *frame, AxisSet axes, Expr x, Expr divisor);
Expr mean_over(const Frame *frame, AxisSet axes, Expr x);
/* The mean within an ulp, and without a division. */
Expr share_over(const Frame *frame, AxisSet axes, Expr x);
/* A real `x` has a zeroed `im`. */
Expr norm_over(const Call *call, const Frame *frame, AxisSet axes, Complex x, double order);
/* A loss for each element of the frame, reduced as the operand at `index` says. */
Tensor reduced_loss(const Call *call, int index, const Frame *frame, Expr loss, DType dtype);
/* Of the whole frame. With `safe`, a row that is all minus infinity gives zeros. */
Expr softmax_over(const Frame *frame, AxisSet axes, Expr x, bool safe);
Expr log_softmax_over(const Frame *frame, AxisSet axes, Expr x);
enum { FEWEST_COLUMNS = 8 }; /* of a product, that fill a vector */

/* The sums of the products of two values of the frame. `im` counts only if they are `complex`. */
Complex contraction(const Frame *frame, AxisSet axes, Complex a, Complex b, bool complex);
/* Of real matrices, or batches of them that broadcast, in the type `wide` and not rounded further. */
Tensor wide_product(const Call *call, Tensor left, Tensor right, DType wide);
/* The same matrices, from a copy in which each few columns lie together. */
Tensor tensor_in_panels(const Call *call, Tensor b);
/* As matmul. `addend` may be NULL. */
Tensor matrix_product(const Call *call, const Tensor *left, const Tensor *right, const Tensor *addend);
/* A contiguous tensor from a value of the frame without the axes. */
Tensor reduction_result(const Frame *frame, AxisSet axes, bool keep, Complex value, DType dtype);
/* source[..., index, ...] along `axis` for each element of the frame, with `index` in that frame and in range. The
 * source's other axes are those of the frame, or are broadcast. */
Tensor gather_along(const Frame *frame, const Tensor *source, int axis, Expr index);
/* The index, with a fault unless 0 <= index < size. A negative one counts from the end if `wraps`. */
Expr checked_index(Expr index, int64_t size, bool wraps);
/* Refuses any type but int32 and int64. */
void require_indices(const Call *call, const Tensor *indices);
/* The source's axis gives way to the axes of `own`, a contiguous frame that the index is in. */
Tensor take_rows(const Tensor *source, int axis, const Frame *own, Expr index);
/* Of the whole frame. */
Expr running_sum(const Frame *frame, int axis, Expr x);
/* Stand-ins for two neighbouring slices of the operands of braze::associative_scan: a value for each of the earlier
 * one's tensors, and then for the later's. */
Values scan_parameters(const Call *call);
/* The scan whose combiner gave `joined` from those. */
Value scan_with(const Call *call, const Values *parameters, const Values *joined);
Tensor concatenate(int count, const Tensor *pieces, int axis, const Frame *frame, DType dtype);
/* A tensor from its elements in row-major order. */
Tensor tensor_of_scalars(const Call *call, const Shape *shape, const Value *elements, DType dtype);

/* The views that have a scatter and a backward op. */
enum { SLICE, SELECTION, DIAGONAL, STRIDED };
#define SLICE_OPERANDS "int dim=0, int? start=None, int? end=None, int step=1"
#define SELECT_OPERANDS "int dim, int index"
#define DIAGONAL_OPERANDS "int offset=0, int dim1=0, int dim2=1"
#define STRIDED_OPERANDS "int[] size, int[] stride, int? storage_offset=None"
/* The view that the row's `detail` names, with its operands from `first` on. */
Tensor window_at(const Call *call, const Tensor *tensor, int first);
/* The frame of a factory whose TENSOR_OPTIONS start at operand `options`: from its list of sizes if it has one, else
 * like its tensor. `dtype` goes in as the default. */
Frame factory_frame(const Call *call, int options, DType *dtype);
