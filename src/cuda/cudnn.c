/* Dense convolutions through cuDNN 9, which is opened at run time. Its part for convolutions is opened itself, since
 * the front library ends the process if it cannot find that. */
#include <pthread.h>

#include "base/lock.h"
#include "cuda/cuda.h"
#include "cuda/driver.h"

/* All but the first three return a cudnnStatus_t. */
typedef struct Cudnn {
    size_t (*cudnnGetVersion)(void);
    size_t (*cudnnGetCudartVersion)(void);
    const char *(*cudnnGetErrorString)(int status);
    int (*cudnnCreate)(void **handle);
    int (*cudnnSetStream)(void *handle, void *stream);
    int (*cudnnCreateTensorDescriptor)(void **tensor);
    int (*cudnnCreateFilterDescriptor)(void **filters);
    int (*cudnnCreateConvolutionDescriptor)(void **operation);
    int (*cudnnDestroyTensorDescriptor)(void *tensor);
    int (*cudnnDestroyFilterDescriptor)(void *filters);
    int (*cudnnDestroyConvolutionDescriptor)(void *operation);
    int (*cudnnSetTensor4dDescriptor)(void *tensor, int format, int type, int batch, int channels, int height,
                                      int width);
    int (*cudnnSetFilter4dDescriptor)(void *filters, int type, int format, int results, int channels, int height,
                                      int width);
    int (*cudnnSetConvolutionNdDescriptor)(void *operation, int rank, const int *padding, const int *stride,
                                           const int *dilation, int mode, int compute_type);
    int (*cudnnSetConvolutionGroupCount)(void *operation, int groups);
    int (*cudnnSetConvolutionMathType)(void *operation, int math);
    int (*cudnnGetConvolutionForwardWorkspaceSize)(void *handle, void *images, void *filters, void *operation,
                                                   void *result, int algorithm, size_t *bytes);
    int (*cudnnConvolutionForward)(void *handle, const void *alpha, void *images, const void *x, void *filters,
                                   const void *w, void *operation, int algorithm, void *workspace,
                                   size_t workspace_bytes, const void *beta, void *result, void *y);
    bool found;
    void *handles[MAX_DEVICES]; /* each serves one thread at a time */
} Cudnn;

static const Symbol SYMBOLS[] = {
    SYMBOL(Cudnn, cudnnGetVersion),
    SYMBOL(Cudnn, cudnnGetCudartVersion),
    SYMBOL(Cudnn, cudnnGetErrorString),
    SYMBOL(Cudnn, cudnnCreate),
    SYMBOL(Cudnn, cudnnSetStream),
    SYMBOL(Cudnn, cudnnCreateTensorDescriptor),
    SYMBOL(Cudnn, cudnnCreateFilterDescriptor),
    SYMBOL(Cudnn, cudnnCreateConvolutionDescriptor),
    SYMBOL(Cudnn, cudnnDestroyTensorDescriptor),
    SYMBOL(Cudnn, cudnnDestroyFilterDescriptor),
    SYMBOL(Cudnn, cudnnDestroyConvolutionDescriptor),
    SYMBOL(Cudnn, cudnnSetTensor4dDescriptor),
    SYMBOL(Cudnn, cudnnSetFilter4dDescriptor),
    SYMBOL(Cudnn, cudnnSetConvolutionNdDescriptor),
    SYMBOL(Cudnn, cudnnSetConvolutionGroupCount),
    SYMBOL(Cudnn, cudnnSetConvolutionMathType),
    SYMBOL(Cudnn, cudnnGetConvolutionForwardWorkspaceSize),
    SYMBOL(Cudnn, cudnnConvolutionForward),
};

enum { REAL_32 = 0, REAL_16 = 2, REAL_BRAIN_16 = 9 }; /* cudnnDataType_t */
enum { TENSOR_CORES = 1, NO_TENSOR_CORES = 3 };       /* cudnnMathType_t: the first takes float32 as TensorFloat-32 */
enum { PLAIN_SUMS, INDEXED_SUMS }; /* cudnnConvolutionFwdAlgo_t: the others round more, or need far more memory */
enum { VERSION = 9, CHANNELS_LAST = 1, UNMIRRORED = 1, HOST_EXHAUSTED = 4003, DEVICE_EXHAUSTED = 4004 };

enum { IMAGES, FILTERS, RESULT }; /* the routine's values */

static Cudnn cudnn;

static void open_cudnn(void)
{
    void *library = open_toolkit_library("libcudnn_cnn", VERSION, "BRAZE_CUDNN");
    int newest = cuda_driver()->version / 1000;
    cudnn.found = library && !find_symbols(library, SYMBOLS, LENGTH(SYMBOLS), &cudnn) &&
                  (!newest || (int)cudnn.cudnnGetCudartVersion() / 1000 <= newest);
}

static bool has_cudnn(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, open_cudnn);
    return cudnn.found;
}

/* A GPU that is absent is described as a typical one. */
static bool is_found(void)
{
    return !cuda_driver()->device_count || has_cudnn();
}

void diagnose_cudnn(Text *report)
{
    if (has_cudnn())
        text_print(report, "cuDNN: version %zu\n", cudnn.cudnnGetVersion());
    else
        text_print(report, "cuDNN: %s\n", CUDNN.absence);
}

/* It holds the device's handle until it is forgotten. The first failure sticks. */
typedef struct Description {
    int status;
    void **handle, *operation, *values[RESULT + 1];
} Description;

static int describe_value(void **description, const BoundValue *value, bool filters)
{
    int type = value->dtype == F32 ? REAL_32 : value->dtype == F16 ? REAL_16 : REAL_BRAIN_16;
    int status = (filters ? cudnn.cudnnCreateFilterDescriptor : cudnn.cudnnCreateTensorDescriptor)(description);
    return status ? status
                  : (filters ? cudnn.cudnnSetFilter4dDescriptor : cudnn.cudnnSetTensor4dDescriptor)(
                        *description, filters ? type : CHANNELS_LAST, filters ? CHANNELS_LAST : type,
                        (int)value->sizes[0], (int)value->sizes[1], (int)value->sizes[2], (int)value->sizes[3]);
}

static Description describe(const Queue *queue, const Routine *routine)
{
    const Filtering *own = &routine->filtering;
    Description made = {.handle = &cudnn.handles[queue->device]};
    lock_take(LOCK_LOADER, (const void *)made.handle);
    int mode = set_capture_mode(RELAXED_CAPTURE), status = *made.handle ? 0 : cudnn.cudnnCreate(made.handle);
    set_capture_mode(mode);
    for (int i = IMAGES; !status && i <= RESULT; i++)
        status = describe_value(&made.values[i], &routine->values[i], i == FILTERS);
    status = status ? status : cudnn.cudnnCreateConvolutionDescriptor(&made.operation);
    status = status ? status
                    : cudnn.cudnnSetConvolutionNdDescriptor(made.operation, LENGTH(own->stride), own->padding,
                                                            own->stride, own->dilation, UNMIRRORED, REAL_32);
    status = status ? status : cudnn.cudnnSetConvolutionGroupCount(made.operation, own->groups);
    int math = own->tf32 || routine->values[IMAGES].dtype != F32 ? TENSOR_CORES : NO_TENSOR_CORES;
    made.status = status ? status : cudnn.cudnnSetConvolutionMathType(made.operation, math);
    return made;
}

static bz_status forget(const Description *description, bz_error *error)
{
    for (int i = IMAGES; i <= RESULT && description->values[i]; i++)
        (i == FILTERS ? cudnn.cudnnDestroyFilterDescriptor
                      : cudnn.cudnnDestroyTensorDescriptor)(description->values[i]);
    if (description->operation)
        cudnn.cudnnDestroyConvolutionDescriptor(description->operation);
    lock_give(LOCK_LOADER, (const void *)description->handle);
    int status = description->status;
    return status ? set_error(error, status == HOST_EXHAUSTED || status == DEVICE_EXHAUSTED ? BZ_NO_MEMORY : BZ_DEVICE,
                              "cuDNN cannot compute a convolution: %s", cudnn.cudnnGetErrorString(status))
                  : BZ_OK;
}

static bz_status choose_algorithm(const Queue *queue, const Routine *routine, Algorithm *algorithm, bz_error *error)
{
    Description own = describe(queue, routine);
    bool described = !own.status;
    for (int choice = INDEXED_SUMS; described && choice >= PLAIN_SUMS; choice--) {
        algorithm->choice[0] = (uint64_t)choice;
        own.status = cudnn.cudnnGetConvolutionForwardWorkspaceSize(*own.handle, own.values[IMAGES], own.values[FILTERS],
                                                                   own.operation, own.values[RESULT], choice,
                                                                   &algorithm->workspace_bytes);
        if (!own.status)
            break;
    }
    return forget(&own, error);
}

static bz_status convolve(const Queue *queue, const Routine *routine, const Algorithm *algorithm, void *const *operands,
                          void *result, void *workspace, bz_error *error)
{
    Description own = describe(queue, routine);
    own.status = own.status ? own.status : cudnn.cudnnSetStream(*own.handle, queue->stream);
    if (!own.status)
        own.status = cudnn.cudnnConvolutionForward(*own.handle, &(float){1}, own.values[IMAGES], operands[IMAGES],
                                                   own.values[FILTERS], operands[FILTERS], own.operation,
                                                   (int)algorithm->choice[0], workspace, algorithm->workspace_bytes,
                                                   &(float){0}, own.values[RESULT], result);
    return forget(&own, error);
}

const Provider CUDNN = {
    "libcudnn_cnn was not found, so dense convolutions run as products, which is slower; install pip's "
    "braze-fuser[cuda-libraries] or Debian's nvidia-cudnn, or set BRAZE_CUDNN to its path",
    is_found, choose_algorithm, convolve};
