/* Matrix products through cuBLASLt, which is opened at run time. Its matrices lie column by column, so it is asked for
 * the transpose of each result: the product of the operands' transposes, in the other order. */
#include <pthread.h>
#include <string.h>

#include "base/lock.h"
#include "cuda/cuda.h"
#include "cuda/driver.h"

/* cublasLtMatmulHeuristicResult_t */
typedef struct Heuristic {
    uint64_t algorithm[8];
    size_t workspace_bytes;
    int rest[6];
} Heuristic;

typedef int (*SetAttribute)(void *description, int attribute, const void *value, size_t bytes);

/* Each function returns a cublasStatus_t. */
typedef struct Cublas {
    size_t (*cublasLtGetVersion)(void);
    const char *(*cublasLtGetStatusString)(int status);
    int (*cublasLtCreate)(void **handle);
    int (*cublasLtMatmulDescCreate)(void **operation, int compute_type, int scale_type);
    int (*cublasLtMatrixLayoutCreate)(void **layout, int type, uint64_t rows, uint64_t columns, int64_t leading);
    int (*cublasLtMatmulPreferenceCreate)(void **preference);
    SetAttribute cublasLtMatmulDescSetAttribute, cublasLtMatrixLayoutSetAttribute, cublasLtMatmulPreferenceSetAttribute;
    int (*cublasLtMatmulDescDestroy)(void *operation);
    int (*cublasLtMatrixLayoutDestroy)(void *layout);
    int (*cublasLtMatmulPreferenceDestroy)(void *preference);
    int (*cublasLtMatmulAlgoGetHeuristic)(void *handle, void *operation, void *a, void *b, void *c, void *d,
                                          void *preference, int wanted, Heuristic *found, int *count);
    int (*cublasLtMatmul)(void *handle, void *operation, const void *alpha, const void *a, void *a_layout,
                          const void *b, void *b_layout, const void *beta, const void *c, void *c_layout, void *d,
                          void *d_layout, const void *algorithm, void *workspace, size_t workspace_bytes, void *stream);
    bool found;
    void *handles[MAX_DEVICES];
} Cublas;

static const Symbol SYMBOLS[] = {
    SYMBOL(Cublas, cublasLtGetVersion),
    SYMBOL(Cublas, cublasLtGetStatusString),
    SYMBOL(Cublas, cublasLtCreate),
    SYMBOL(Cublas, cublasLtMatmulDescCreate),
    SYMBOL(Cublas, cublasLtMatrixLayoutCreate),
    SYMBOL(Cublas, cublasLtMatmulPreferenceCreate),
    SYMBOL(Cublas, cublasLtMatmulDescSetAttribute),
    SYMBOL(Cublas, cublasLtMatrixLayoutSetAttribute),
    SYMBOL(Cublas, cublasLtMatmulPreferenceSetAttribute),
    SYMBOL(Cublas, cublasLtMatmulDescDestroy),
    SYMBOL(Cublas, cublasLtMatrixLayoutDestroy),
    SYMBOL(Cublas, cublasLtMatmulPreferenceDestroy),
    SYMBOL(Cublas, cublasLtMatmulAlgoGetHeuristic),
    SYMBOL(Cublas, cublasLtMatmul),
};

enum { REAL_32 = 0, REAL_64 = 1, REAL_16 = 2, REAL_BRAIN_16 = 14 };                   /* cudaDataType_t */
enum { COMPUTE_32 = 68, COMPUTE_64 = 70, COMPUTE_TF32 = 77 };                         /* cublasComputeType_t */
enum { TRANSPOSES_A = 3, EPILOGUE = 7, BIAS_ADDRESS = 8, WITH_BIAS = 4 };             /* of an operation */
enum { BATCH_COUNT = 5, BATCH_STRIDE = 6 };                                           /* of a layout */
enum { MOST_WORKSPACE = 1, REDUCTIONS = 3, ALIGNMENT_OF_A = 5, IN_COMPUTE_TYPE = 2 }; /* of a preference */
enum { ALLOCATION_FAILED = 3, NOT_SUPPORTED = 15 };

enum {
    WORKSPACE_BYTES = 32 << 20, /* as NVIDIA advises for Hopper */
    MOST_BATCHES = 1 << 15      /* some kernels put them on a short side of their grid */
};

enum { A, B, C, D, LAYOUT_COUNT };

static Cublas cublas;

static void open_cublas(void)
{
    void *library = open_toolkit_library("libcublasLt", 0, "BRAZE_CUBLAS");
    cublas.found = library && !find_symbols(library, SYMBOLS, LENGTH(SYMBOLS), &cublas);
}

static bool has_cublas(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, open_cublas);
    return cublas.found;
}

/* A GPU that is absent is described as a typical one. */
static bool is_found(void)
{
    return !cuda_driver()->device_count || has_cublas();
}

void diagnose_cublas(Text *report)
{
    if (has_cublas())
        text_print(report, "cuBLASLt: version %zu\n", cublas.cublasLtGetVersion());
    else
        text_print(report, "cuBLASLt: %s\n", CUBLAS.absence);
}

/* The first failure sticks. */
typedef struct Description {
    int status;
    void *operation, *layouts[LAYOUT_COUNT];
} Description;

static void set(Description *description, SetAttribute function, void *object, int attribute, const void *value,
                size_t bytes)
{
    description->status = description->status ? description->status : function(object, attribute, value, bytes);
}

/* `width` and `height` are those of a row-major operand. */
static void add_layout(Description *description, int which, const Product *product, Matrices matrices, int64_t width,
                       int64_t height, int32_t batches)
{
    static const int types[] = {[F16] = REAL_16, [BF16] = REAL_BRAIN_16, [F32] = REAL_32, [F64] = REAL_64};
    void **layout = &description->layouts[which];
    if (!description->status)
        description->status =
            cublas.cublasLtMatrixLayoutCreate(layout, types[which < C ? product->dtype : product->result_dtype],
                                              (uint64_t)(matrices.by_columns ? height : width),
                                              (uint64_t)(matrices.by_columns ? width : height), matrices.leading);
    if (product->batches > 1) {
        set(description, cublas.cublasLtMatrixLayoutSetAttribute, *layout, BATCH_COUNT, &batches, sizeof batches);
        set(description, cublas.cublasLtMatrixLayoutSetAttribute, *layout, BATCH_STRIDE, &matrices.batch_stride,
            sizeof matrices.batch_stride);
    }
    if (matrices.by_columns)
        set(description, cublas.cublasLtMatmulDescSetAttribute, description->operation, TRANSPOSES_A + which,
            &(int32_t){1}, sizeof(int32_t));
}

static Matrices result_matrices(const Product *product)
{
    return (Matrices){false, product->columns, product->rows * product->columns, 16};
}

/* Of the batches from `first` on that one call takes. It must be forgotten. */
static Description describe(const Product *product, int64_t first, const void *bias)
{
    Description description = {0};
    int32_t batches = (int32_t)smaller(product->batches - first, MOST_BATCHES);
    int compute = product->dtype == F64                    ? COMPUTE_64
                  : product->dtype == F32 && product->tf32 ? COMPUTE_TF32
                                                           : COMPUTE_32;
    description.status =
        cublas.cublasLtMatmulDescCreate(&description.operation, compute, product->dtype == F64 ? REAL_64 : REAL_32);
    add_layout(&description, A, product, product->operands[RIGHT], product->columns, product->depth, batches);
    add_layout(&description, B, product, product->operands[LEFT], product->depth, product->rows, batches);
    for (int which = C; which <= D; which++)
        add_layout(&description, which, product, result_matrices(product), product->columns, product->rows, batches);
    if (product->adds == ADDS_ROW) {
        set(&description, cublas.cublasLtMatmulDescSetAttribute, description.operation, EPILOGUE,
            &(uint32_t){WITH_BIAS}, sizeof(uint32_t));
        set(&description, cublas.cublasLtMatmulDescSetAttribute, description.operation, BIAS_ADDRESS,
            (const void *)&bias, sizeof bias);
    }
    return description;
}

static bz_status forget(const Description *description, bz_error *error)
{
    for (int which = 0; which < LAYOUT_COUNT && description->layouts[which]; which++)
        cublas.cublasLtMatrixLayoutDestroy(description->layouts[which]);
    if (description->operation)
        cublas.cublasLtMatmulDescDestroy(description->operation);
    return description->status
               ? set_error(error, description->status == ALLOCATION_FAILED ? BZ_NO_MEMORY : BZ_DEVICE,
                           "cuBLASLt cannot compute a product: %s", cublas.cublasLtGetStatusString(description->status))
               : BZ_OK;
}

/* Parts of a sum are joined in float32 and in a fixed order, whatever PyTorch's settings would allow. */
static void prefer(Description *description, const Product *product, void *preference)
{
    SetAttribute function = cublas.cublasLtMatmulPreferenceSetAttribute;
    set(description, function, preference, MOST_WORKSPACE, &(uint64_t){WORKSPACE_BYTES}, sizeof(uint64_t));
    set(description, function, preference, REDUCTIONS, &(uint32_t){IN_COMPUTE_TYPE}, sizeof(uint32_t));
    int addend = product->adds ? product->operands[ADDEND].alignment : 16;
    const int alignments[LAYOUT_COUNT] = {product->operands[RIGHT].alignment, product->operands[LEFT].alignment, addend,
                                          addend};
    for (int which = 0; which < LAYOUT_COUNT; which++)
        set(description, function, preference, ALIGNMENT_OF_A + which, &alignments[which], sizeof(uint32_t));
}

static bz_status choose_algorithm(const Queue *queue, const Routine *routine, Algorithm *algorithm, bz_error *error)
{
    const Product *product = &routine->product;
    void **handle = &cublas.handles[queue->device], *preference = NULL;
    Description description = describe(product, 0, NULL);
    lock_take(LOCK_LOADER, NULL);
    int mode = set_capture_mode(RELAXED_CAPTURE);
    description.status = description.status || *handle ? description.status : cublas.cublasLtCreate(handle);
    set_capture_mode(mode);
    lock_give(LOCK_LOADER, NULL);
    description.status = description.status ? description.status : cublas.cublasLtMatmulPreferenceCreate(&preference);
    prefer(&description, product, preference);
    Heuristic found = {0};
    int count = 0;
    void *const *layouts = description.layouts;
    if (!description.status)
        description.status =
            cublas.cublasLtMatmulAlgoGetHeuristic(*handle, description.operation, layouts[A], layouts[B], layouts[C],
                                                  layouts[D], preference, 1, &found, &count);
    description.status = description.status || count ? description.status : NOT_SUPPORTED;
    if (preference)
        cublas.cublasLtMatmulPreferenceDestroy(preference);
    memcpy(algorithm->choice, found.algorithm, sizeof algorithm->choice);
    algorithm->workspace_bytes = found.workspace_bytes;
    return forget(&description, error);
}

static char *from_batch(void *address, DType dtype, Matrices matrices, int64_t batch)
{
    return (char *)address + batch * matrices.batch_stride * DTYPES[dtype].size;
}

static bz_status multiply(const Queue *queue, const Routine *routine, const Algorithm *algorithm, void *const *operands,
                          void *result, void *workspace, bz_error *error)
{
    const Product *product = &routine->product;
    const double wide[] = {product->alpha, product->adds == ADDS_MATRIX ? product->beta : 0};
    const float narrow[] = {(float)wide[0], (float)wide[1]};
    bool doubles = product->dtype == F64;
    bz_status status = BZ_OK;
    for (int64_t first = 0; !status && first < product->batches; first += MOST_BATCHES) {
        Description description = describe(product, first, operands[ADDEND]);
        void *const *layouts = description.layouts;
        if (!description.status)
            description.status = cublas.cublasLtMatmul(
                cublas.handles[queue->device], description.operation, doubles ? (const void *)wide : narrow,
                from_batch(operands[RIGHT], product->dtype, product->operands[RIGHT], first), layouts[A],
                from_batch(operands[LEFT], product->dtype, product->operands[LEFT], first), layouts[B],
                doubles ? (const void *)(wide + 1) : narrow + 1,
                from_batch(product->adds == ADDS_MATRIX ? operands[ADDEND] : result, product->result_dtype,
                           result_matrices(product), first),
                layouts[C], from_batch(result, product->result_dtype, result_matrices(product), first), layouts[D],
                algorithm->choice, workspace, algorithm->workspace_bytes, queue->stream);
        status = forget(&description, error);
    }
    return status;
}

const Provider CUBLAS = {
    "libcublasLt was not found, so large products take Braze's own kernels, which are slower; install pip's "
    "braze-fuser[cuda-libraries] or Debian's libcublaslt12, or set BRAZE_CUBLAS to its path",
    is_found, choose_algorithm, multiply};
