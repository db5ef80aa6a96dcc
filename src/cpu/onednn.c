/* Large float32 products through oneDNN, which is opened at run time. Braze cuts the result into tiles by its sizes
 * alone, and each is one thread's call, so the number of cores changes no bit. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/integer.h"
#include "cpu/cpu.h"

enum {
    LONGEST_SIDE = 512,
    SHORTEST_SIDE = 288, /* each tile packs its operands again */
    ENOUGH_TILES = 16,
    GRAIN = 48 /* whole tiles of the library's own */
};

static struct {
    int (*sgemm)(char turns_a, char turns_b, int64_t rows, int64_t columns, int64_t depth, float alpha, const float *a,
                 int64_t a_leading, const float *b, int64_t b_leading, float beta, float *c, int64_t c_leading);
    const int *(*version)(void);
    /* Of the calling thread, in the library's OpenMP. */
    int (*get_threads)(void);
    void (*set_threads)(int count);
} onednn;

static void open_onednn(void)
{
    const char *chosen = secure_getenv("BRAZE_ONEDNN");
    void *library = chosen ? dlopen(chosen, RTLD_LAZY) : open_library("libdnnl.so.3", "");
    if (!library && (chosen || !(library = open_library("libdnnl.so.2", ""))))
        return;
    *(void **)&onednn.sgemm = dlsym(library, "dnnl_sgemm");
    *(void **)&onednn.version = dlsym(library, "dnnl_version");
    *(void **)&onednn.get_threads = dlsym(library, "omp_get_max_threads");
    *(void **)&onednn.set_threads = dlsym(library, "omp_set_num_threads");
}

static bool has_onednn(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, open_onednn);
    return onednn.sgemm && onednn.version && onednn.get_threads && onednn.set_threads;
}

void diagnose_onednn(Text *report)
{
    if (has_onednn())
        text_print(report, "oneDNN: version %d.%d\n", onednn.version()[0], onednn.version()[1]);
    else
        text_print(report, "oneDNN: %s\n", ONEDNN.absence);
}

/* The choice is a tile's height and width. */
static bz_status choose_tiles(const Queue *queue, const Routine *routine, Algorithm *algorithm, bz_error *error)
{
    (void)queue, (void)error;
    const int64_t sizes[] = {routine->product.rows, routine->product.columns};
    int64_t side = LONGEST_SIDE;
    while (side > SHORTEST_SIDE &&
           routine->product.batches * ceil_divide(sizes[0], side) * ceil_divide(sizes[1], side) < ENOUGH_TILES)
        side = side * 3 / 4;
    for (int i = 0; i < LENGTH(sizes); i++)
        algorithm->choice[i] = (uint64_t)round_up(ceil_divide(sizes[i], ceil_divide(sizes[i], side)), GRAIN);
    return BZ_OK;
}

typedef struct Work {
    const Product *product;
    void *const *operands;
    float *result;
    int64_t height, width, down, across;
    atomic_int *status;
} Work;

static const float *corner(const Work *work, int operand, int64_t batch, int64_t row, int64_t column)
{
    Matrices own = work->product->operands[operand];
    return (const float *)work->operands[operand] + batch * own.batch_stride +
           (own.by_columns ? column * own.leading + row : row * own.leading + column);
}

static int multiply_tile(const Work *work, int64_t tile)
{
    const Product *product = work->product;
    const Matrices *operands = product->operands;
    int64_t top = tile % work->down * work->height, left = tile / work->down % work->across * work->width,
            batch = tile / work->down / work->across;
    int64_t rows = smaller(work->height, product->rows - top), columns = smaller(work->width, product->columns - left);
    float *result = work->result + (batch * product->rows + top) * product->columns + left;
    for (int64_t row = 0; product->adds && row < rows; row++)
        memcpy(result + row * product->columns,
               corner(work, ADDEND, batch, product->adds == ADDS_ROW ? 0 : top + row, left),
               (size_t)columns * sizeof *result);
    return onednn.sgemm(operands[LEFT].by_columns ? 'T' : 'N', operands[RIGHT].by_columns ? 'T' : 'N', rows, columns,
                        product->depth, (float)product->alpha, corner(work, LEFT, batch, top, 0),
                        operands[LEFT].leading, corner(work, RIGHT, batch, 0, left), operands[RIGHT].leading,
                        (float)product->beta, result, product->columns);
}

static void multiply_tiles(const uint64_t *arguments, char *scratch, int64_t first, int64_t end)
{
    (void)scratch;
    const Work *work = (const void *)arguments;
    int threads = onednn.get_threads();
    onednn.set_threads(1);
    for (int64_t tile = first; tile < end; tile++)
        *work->status |= multiply_tile(work, tile);
    onednn.set_threads(threads);
}

static bz_status multiply(const Queue *queue, const Routine *routine, const Algorithm *algorithm, void *const *operands,
                          void *result, void *workspace, bz_error *error)
{
    (void)queue, (void)workspace;
    const Product *product = &routine->product;
    int64_t height = (int64_t)algorithm->choice[0], width = (int64_t)algorithm->choice[1];
    atomic_int status = 0;
    Work work = {product,
                 operands,
                 result,
                 height,
                 width,
                 ceil_divide(product->rows, height),
                 ceil_divide(product->columns, width),
                 &status};
    int64_t tiles = product->batches * work.down * work.across;
    run_on_cores(multiply_tiles, &work, tiles, (double)(tiles * height * width) * (double)product->depth);
    return status ? set_error(error, BZ_DEVICE, "oneDNN cannot compute a product (status %d)", (int)status) : BZ_OK;
}

const Provider ONEDNN = {
    "libdnnl was not found, so large float32 products take Braze's own kernels, which are slower; install pip's "
    "braze-fuser[cpu-libraries] or Debian's libdnnl-dev, or set BRAZE_ONEDNN to its path",
    has_onednn, choose_tiles, multiply};
