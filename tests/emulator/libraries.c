/* Stands in for cuBLASLt and cuDNN, with plain loops. It refuses what they document as refused: a leading dimension
 * that is too short, a wrong size of the result, and memory that is less aligned than was promised. */
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { REFUSED = 7 };
typedef enum Type { REAL_32, REAL_64, REAL_16, BRAIN_16 } Type; /* any other number is the last too */

__extension__ typedef _Float16 Half;

static double get(const void *base, Type type, int64_t index)
{
    if (type < BRAIN_16)
        return type == REAL_32   ? ((const float *)base)[index]
               : type == REAL_64 ? ((const double *)base)[index]
                                 : (double)((const Half *)base)[index];
    float value;
    memcpy(&value, &(uint32_t){(uint32_t)((const uint16_t *)base)[index] << 16}, sizeof value);
    return value;
}

static void put(void *base, Type type, int64_t index, double value)
{
    uint32_t bits;
    memcpy(&bits, &(float){(float)value}, sizeof bits);
    if (type == REAL_32)
        ((float *)base)[index] = (float)value;
    else if (type == REAL_64)
        ((double *)base)[index] = value;
    else if (type == REAL_16)
        ((Half *)base)[index] = (Half)value;
    else
        ((uint16_t *)base)[index] = (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

/* Every descriptor and handle. */
typedef struct Object {
    Type type;
    int64_t sizes[4], leading, attributes[16];
    int padding[2], stride[2], dilation[2], groups;
} Object;

#pragma GCC visibility push(default)

int cublasLtCreate(Object **handle)
{
    static Object only;
    *handle = &only;
    return 0;
}

int cublasLtMatmulDescCreate(Object **object)
{
    return (*object = calloc(1, sizeof **object)) ? 0 : REFUSED;
}

int cublasLtMatmulDescDestroy(Object *object)
{
    free(object);
    return 0;
}

int cublasLtMatmulDescSetAttribute(Object *object, int attribute, const void *value, size_t bytes)
{
    memcpy(&object->attributes[attribute], value, bytes);
    return 0;
}

size_t cudnnGetVersion(void)
{
    return 1;
}

const char *cudnnGetErrorString(void)
{
    return "refused by the emulator";
}

int cudnnSetStream(void)
{
    return 0;
}

#define LIKE(function, name) __typeof__(function)(name) __attribute__((alias(#function)))
LIKE(cublasLtCreate, cudnnCreate);
LIKE(cublasLtMatmulDescCreate, cublasLtMatmulPreferenceCreate);
LIKE(cublasLtMatmulDescCreate, cudnnCreateTensorDescriptor);
LIKE(cublasLtMatmulDescCreate, cudnnCreateFilterDescriptor);
LIKE(cublasLtMatmulDescCreate, cudnnCreateConvolutionDescriptor);
LIKE(cublasLtMatmulDescDestroy, cublasLtMatrixLayoutDestroy);
LIKE(cublasLtMatmulDescDestroy, cublasLtMatmulPreferenceDestroy);
LIKE(cublasLtMatmulDescDestroy, cudnnDestroyTensorDescriptor);
LIKE(cublasLtMatmulDescDestroy, cudnnDestroyFilterDescriptor);
LIKE(cublasLtMatmulDescDestroy, cudnnDestroyConvolutionDescriptor);
LIKE(cublasLtMatmulDescSetAttribute, cublasLtMatrixLayoutSetAttribute);
LIKE(cublasLtMatmulDescSetAttribute, cublasLtMatmulPreferenceSetAttribute);
LIKE(cudnnGetVersion, cudnnGetCudartVersion);
LIKE(cudnnGetVersion, cublasLtGetVersion);
LIKE(cudnnGetErrorString, cublasLtGetStatusString);
LIKE(cudnnSetStream, cudnnSetConvolutionMathType);

/* ---- Products ---- */

enum { TRANSPOSES_A = 3, TRANSPOSES_B, BATCHES, BATCH_STRIDE, EPILOGUE, BIAS, ALIGNMENT_OF_A = 5 };

int cublasLtMatrixLayoutCreate(Object **layout, Type type, int64_t rows, int64_t columns, int64_t leading)
{
    if (leading < rows || cublasLtMatmulDescCreate(layout))
        return REFUSED;
    **layout = (Object){type, {rows, columns}, leading, .attributes[BATCHES] = 1};
    return 0;
}

int cublasLtMatmulAlgoGetHeuristic(void *handle, void *operation, void *a, void *b, void *c, void *d,
                                   const Object *preference, int wanted, int64_t *algorithm, int *count)
{
    (void)handle, (void)operation, (void)a, (void)b, (void)c, (void)d;
    memcpy(algorithm, &preference->attributes[ALIGNMENT_OF_A], 4 * sizeof *algorithm);
    *count = wanted;
    return 0;
}

static int64_t place(const Object *layout, bool transposed, int64_t batch, int64_t row, int64_t column)
{
    return batch * layout->attributes[BATCH_STRIDE] +
           (transposed ? row * layout->leading + column : column * layout->leading + row);
}

int cublasLtMatmul(void *handle, const Object *operation, const void *alpha, const void *a, const Object *of_a,
                   const void *b, const Object *of_b, const void *beta, const void *c, const Object *of_c, void *d,
                   const Object *of_d, const uint64_t *alignments)
{
    bool turns_a = operation->attributes[TRANSPOSES_A], turns_b = operation->attributes[TRANSPOSES_B];
    const void *bias;
    memcpy((void *)&bias, &operation->attributes[BIAS], sizeof bias);
    int64_t rows = of_d->sizes[0], columns = of_d->sizes[1], depth = of_a->sizes[!turns_a];
    if (!handle || of_a->sizes[turns_a] != rows || of_b->sizes[turns_b] != depth || of_b->sizes[!turns_b] != columns ||
        (uintptr_t)a % alignments[0] || (uintptr_t)b % alignments[1] || (uintptr_t)c % alignments[2])
        return REFUSED;
    Type wide = of_a->type == REAL_64 ? REAL_64 : REAL_32;
    for (int64_t i = 0; i < of_d->attributes[BATCHES] * rows * columns; i++) {
        int64_t row = i % rows, column = i / rows % columns, batch = i / rows / columns;
        double sum = 0;
        for (int64_t k = 0; k < depth; k++)
            sum += get(a, of_a->type, place(of_a, turns_a, batch, row, k)) *
                   get(b, of_b->type, place(of_b, turns_b, batch, k, column));
        sum = sum * get(alpha, wide, 0) + (operation->attributes[EPILOGUE] ? get(bias, of_d->type, row) : 0);
        if (get(beta, wide, 0) != 0)
            sum += get(beta, wide, 0) * get(c, of_c->type, place(of_c, false, batch, row, column));
        put(d, of_d->type, place(of_d, false, batch, row, column), sum);
    }
    return 0;
}

/* ---- Convolutions, in channels-last order ---- */

enum { COUNT, CHANNELS, HEIGHT, WIDTH };

int cudnnSetTensor4dDescriptor(Object *tensor, int format, Type type, int count, int channels, int height, int width)
{
    *tensor = (Object){type, {count, channels, height, width}};
    return format == 1 ? 0 : REFUSED;
}

int cudnnSetFilter4dDescriptor(Object *filters, Type type, int format, int count, int channels, int height, int width)
{
    return cudnnSetTensor4dDescriptor(filters, format, type, count, channels, height, width);
}

int cudnnSetConvolutionNdDescriptor(Object *operation, int rank, const int *padding, const int *stride,
                                    const int *dilation)
{
    memcpy(operation->padding, padding, sizeof operation->padding);
    memcpy(operation->stride, stride, sizeof operation->stride);
    memcpy(operation->dilation, dilation, sizeof operation->dilation);
    return rank == 2 ? 0 : REFUSED;
}

int cudnnSetConvolutionGroupCount(Object *operation, int groups)
{
    operation->groups = groups;
    return 0;
}

int cudnnGetConvolutionForwardWorkspaceSize(void *handle, const Object *images, const Object *filters,
                                            const Object *operation, const Object *result, int algorithm, size_t *bytes)
{
    bool fits = handle && images->sizes[CHANNELS] == filters->sizes[CHANNELS] * operation->groups;
    for (int i = 0; i < 2; i++)
        fits = fits && result->sizes[HEIGHT + i] == 1 + (images->sizes[HEIGHT + i] + 2L * operation->padding[i] - 1 -
                                                         (filters->sizes[HEIGHT + i] - 1) * operation->dilation[i]) /
                                                            operation->stride[i];
    *bytes = 1000 * (size_t)algorithm;
    return fits ? 0 : REFUSED;
}

int cudnnConvolutionForward(void *handle, const float *alpha, const Object *images, const void *x,
                            const Object *filters, const void *w, const Object *operation, int algorithm,
                            void *workspace, size_t bytes, const float *beta, const Object *result, void *y)
{
    if (!handle || !algorithm || *alpha != 1 || *beta != 0 || ((uintptr_t)x | (uintptr_t)w | (uintptr_t)y) % 16)
        return REFUSED;
    memset(workspace, -1, bytes);
    const int64_t *in = images->sizes, *out = result->sizes, *own = filters->sizes;
    int64_t depth = own[CHANNELS] * own[HEIGHT] * own[WIDTH];
    for (int64_t i = 0; i < out[COUNT] * out[CHANNELS] * out[HEIGHT] * out[WIDTH]; i++) {
        int64_t filter = i % out[CHANNELS], pixel = i / out[CHANNELS], image = pixel / out[WIDTH] / out[HEIGHT];
        double sum = 0;
        for (int64_t k = 0; k < depth; k++) {
            int64_t tap = k / own[CHANNELS],
                    channel = filter / (out[CHANNELS] / operation->groups) * own[CHANNELS] + k % own[CHANNELS];
            int64_t row = pixel / out[WIDTH] % out[HEIGHT] * operation->stride[0] +
                          tap / own[WIDTH] * operation->dilation[0] - operation->padding[0];
            int64_t column = pixel % out[WIDTH] * operation->stride[1] + tap % own[WIDTH] * operation->dilation[1] -
                             operation->padding[1];
            if (row >= 0 && row < in[HEIGHT] && column >= 0 && column < in[WIDTH])
                sum +=
                    get(x, images->type, ((image * in[HEIGHT] + row) * in[WIDTH] + column) * in[CHANNELS] + channel) *
                    get(w, filters->type, filter * depth + k);
        }
        put(y, result->type, i, sum);
    }
    return 0;
}
