/* Braze: a just-in-time tensor fusion compiler for CUDA GPUs and SIMD CPUs.
 *
 *   1. Make a bz_program, op by op or from TorchScript IR text.
 *   2. Turn it into a bz_executable with bz_compile.
 *   3. Call bz_run as often as you like, with any sizes, strides and devices.
 *
 * No function exits, aborts or prints. One that can fail returns a bz_status or NULL and, if `error` is not NULL,
 * describes the cause there. A program belongs to one thread at a time; executables and generators may be shared. */
#ifndef BRAZE_H
#define BRAZE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

#define BZ_VERSION "0.1.0"
#define BZ_MAX_RANK 16

/* The version of the library that is loaded, in the form of BZ_VERSION. */
const char *bz_version(void);
/* Releases text or bytes that a function here returned. */
void bz_free(void *memory);

/* ---- Errors ---- */

typedef enum bz_status {
    BZ_OK,
    BZ_INVALID,     /* the text, an argument or a value breaks a rule */
    BZ_UNSUPPORTED, /* valid for PyTorch, but Braze has no such op, type or device */
    BZ_NO_MEMORY,
    BZ_COMPILER, /* NVRTC or the C compiler is missing or failed */
    BZ_DEVICE    /* the CUDA driver is missing or reported a fault */
} bz_status;

typedef struct bz_error {
    bz_status status;
    int32_t line, column; /* the place in the program's text, from 1; 0 where there is none */
    char message[1024];   /* UTF-8; the cause, then for parsed text the line and a caret */
} bz_error;

/* ---- Tensors ---- */

/* An element type, with the bytes of DLPack's DLDataType: code, bits, and one lane. */
typedef uint32_t bz_dtype;
enum {
    BZ_ANY_DTYPE = 0,
    BZ_BOOL = 0x10806,
    BZ_UINT8 = 0x10801,
    BZ_UINT16 = 0x11001,
    BZ_UINT32 = 0x12001,
    BZ_UINT64 = 0x14001,
    BZ_INT8 = 0x10800,
    BZ_INT16 = 0x11000,
    BZ_INT32 = 0x12000,
    BZ_INT64 = 0x14000,
    BZ_FLOAT8_E4M3FN = 0x1080a,
    BZ_FLOAT8_E5M2 = 0x1080c,
    BZ_FLOAT16 = 0x11002,
    BZ_BFLOAT16 = 0x11004,
    BZ_FLOAT32 = 0x12002,
    BZ_FLOAT64 = 0x14002,
    BZ_COMPLEX32 = 0x12005,
    BZ_COMPLEX64 = 0x14005,
    BZ_COMPLEX128 = 0x18005
};

/* PyTorch's name for the type ("float32"), or NULL for an unknown one. */
const char *bz_dtype_name(bz_dtype dtype);
/* Takes PyTorch's name or the short one ("f32", "bf16", "i64", "c64"). BZ_ANY_DTYPE for an unknown name. */
bz_dtype bz_dtype_named(const char *name);
/* Bytes in one element. */
size_t bz_dtype_size(bz_dtype dtype);

enum { BZ_CPU = 1, BZ_CUDA = 2 };

/* DLPack's DLDevice. */
typedef struct bz_device {
    int32_t type;  /* BZ_CPU or BZ_CUDA */
    int32_t index; /* which GPU */
} bz_device;

/* A borrowed view of memory, laid out as DLPack's DLTensor. */
typedef struct bz_tensor {
    void *data;
    bz_device device;
    int32_t rank;
    bz_dtype dtype;
    const int64_t *sizes;
    const int64_t *strides; /* in elements, of any sign; NULL for row-major order */
    uint64_t byte_offset;   /* from `data` to the first element */
} bz_tensor;

typedef enum bz_kind { BZ_NONE, BZ_TENSOR, BZ_BOOLEAN, BZ_INT, BZ_DOUBLE, BZ_COMPLEX, BZ_STRING, BZ_LIST } bz_kind;

/* An input or a result. */
typedef struct bz_argument {
    bz_kind kind;
    union {
        bz_tensor tensor;
        bool boolean;
        int64_t integer;
        double real;
        double parts[2]; /* of a complex number: real, imaginary */
        const char *string;
        struct {
            const struct bz_argument *items; /* of any kind but BZ_LIST; for a dict, keys and values by turns */
            size_t count;
        } list;
    } as;
} bz_argument;

/* ---- Programs ----
 *
 * The first error sticks to the program: later calls do nothing, and bz_program_check or bz_compile reports it.
 * That holds for a NULL program too, which is what running out of memory gives. */

typedef struct bz_program bz_program;

/* A value of one program. */
typedef int32_t bz_value;

#define BZ_UNKNOWN (-1) /* a size or a rank that each call decides */

bz_program *bz_program_create(void);
/* Reads TorchScript IR: UTF-8, `length` bytes. */
bz_program *bz_program_parse(const char *text, size_t length);
void bz_program_free(bz_program *program);
bz_status bz_program_check(const bz_program *program, bz_error *error);
/* Text that parses back to the same program. Release it with bz_free. */
char *bz_program_print(const bz_program *program, bz_error *error);

/* Add an input. `name` may be NULL. A call is refused unless it agrees with what is known here; rank and sizes can be
 * stated only with a dtype. `sizes` may be NULL. */
bz_value bz_input_tensor(bz_program *program, const char *name, bz_dtype dtype, int rank, const int64_t *sizes);
bz_value bz_input_scalar(bz_program *program, const char *name, bz_kind kind);
/* Makes the value of this name in parsed text (a `<Tensor>` constant, a module's weight) the next input. */
void bz_input_named(bz_program *program, const char *name);

/* The value of this name in parsed text. */
bz_value bz_value_named(bz_program *program, const char *name);

/* How many arguments a call takes. A module's `self` is not one; each element of a tuple is. */
size_t bz_input_count(const bz_program *program);
/* An argument's name in the text; NULL past the last. The elements of a tuple have its name. */
const char *bz_input_name(const bz_program *program, size_t index);
/* What the program declares for an argument; BZ_NONE if it could be of several kinds. */
bz_kind bz_input_kind(const bz_program *program, size_t index);

bz_value bz_none(bz_program *program);
bz_value bz_bool(bz_program *program, bool value);
bz_value bz_int(bz_program *program, int64_t value);
bz_value bz_double(bz_program *program, double value);
bz_value bz_complex(bz_program *program, double real, double imaginary);
bz_value bz_string(bz_program *program, const char *value);
/* The constant that names `dtype` to an op such as `to`. */
bz_value bz_scalar_type(bz_program *program, bz_dtype dtype);
bz_value bz_list(bz_program *program, size_t count, const bz_value *items);

/* Adds an op by its ATen name ("add" or "aten::add"), with operands in the order of docs/ops.md; trailing ones that
 * have defaults may be left out. An op with several results gives a tuple: take them with bz_item. */
bz_value bz_op(bz_program *program, const char *name, size_t count, const bz_value *operands);
bz_value bz_item(bz_program *program, bz_value sequence, int64_t index);
/* Adds a scan along `dim` of a list of up to three tensors, and gives the list of its results. `combiner` is a
 * pointwise program, which is copied. It takes an earlier and then a later element of each tensor, and gives one for
 * each. It must be associative. With the bool `reverse`, the scan starts from the end. */
bz_value bz_associative_scan(bz_program *program, const bz_program *combiner, bz_value inputs, bz_value dim,
                             bz_value reverse);
/* Adds a call of the host's function `number` (bz_run_hosted) on a list of tensors, and gives the list of its results.
 * Those have the types, sizes and strides of the tensors in the list `like`, which need no values (see empty_strided).
 * Such calls keep their order. `draws`: it takes numbers from the generator that `reserve` does. */
bz_value bz_extern(bz_program *program, int64_t number, bz_value operands, bz_value like, bool draws);
/* Adds a result. Tuples, lists and the values of dicts are flattened. */
void bz_output(bz_program *program, bz_value value);
/* Directs how a tensor is computed, and the schedule of its kernel (docs/schedules.md). */
void bz_schedule(bz_program *program, bz_value value, const char *directions);
/* Sets the line that errors report for the ops added from now on. */
void bz_set_line(bz_program *program, int32_t line);

/* One form of an op. */
typedef struct bz_op_info {
    const char *family, *name;
    const char *operands; /* "Tensor self, Scalar alpha=1" */
    const char *dtypes;   /* "int float complex" */
} bz_op_info;

/* Fills `info` with a row of the op table; false once `index` is past the last. */
bool bz_op_at(size_t index, bz_op_info *info);

/* ---- Random numbers (docs/random.md) ---- */

typedef struct bz_generator bz_generator;

/* Philox4x32-10 at offset 0. NULL if memory ran out. */
bz_generator *bz_generator_create(uint64_t seed);
/* MTGP32, as older PyTorch had it, for bz_generator_fill. Fused draws from it are Philox's, with the same seed. */
bz_generator *bz_generator_create_mtgp32(uint64_t seed);
void bz_generator_free(bz_generator *generator);
/* The offset counts 32-bit words, and is a multiple of 4. */
void bz_generator_get(bz_generator *generator, uint64_t *seed, uint64_t *offset);
bz_status bz_generator_set(bz_generator *generator, uint64_t seed, uint64_t offset, bz_error *error);
/* Writes the state if it fits in `capacity` bytes, and returns its size. Philox's is PyTorch's 16 bytes. */
size_t bz_generator_save(bz_generator *generator, void *state, size_t capacity);
/* A state that is refused leaves the generator as it was. */
bz_status bz_generator_load(bz_generator *generator, const void *state, size_t size, bz_error *error);

typedef enum bz_distribution {
    BZ_UNIFORM,     /* from `a` up to, but not with, `b` */
    BZ_NORMAL,      /* mean `a`, deviation `b` */
    BZ_EXPONENTIAL, /* rate `a` */
    BZ_CAUCHY       /* median `a`, scale `b` */
} bz_distribution;

/* Fills a float16, float32 or float64 tensor from an MTGP32 generator, and waits for the stream. */
bz_status bz_generator_fill(bz_generator *generator, const bz_tensor *tensor, bz_distribution distribution, double a,
                            double b, void *stream, bz_error *error);

#define BZ_THIS_GPU (-1)

/* A call's draws. One that draws needs exactly one of the first three. */
typedef struct bz_random {
    bz_generator *generator;
    const uint64_t *key; /* a seed and an offset, which stay as they are */
    /* Two int64 on the call's device: a seed, and an offset that the call moves on. Each replay of a captured CUDA
     * graph then draws fresh numbers. */
    const bz_tensor *state;
    /* 0 for the portable layout. For eager CUDA PyTorch's, the card's multiprocessors times the threads of each, or
     * BZ_THIS_GPU. */
    int64_t torch_threads;
    /* If `total` is not 0: a draw with `size` elements along `axis` is the part from `start` on of one with `total`. */
    struct {
        int64_t axis, start, size, total;
    } shard;
} bz_random;

/* ---- Executables ---- */

typedef struct bz_executable bz_executable;

/* Takes a copy of the program. Kernels are compiled later, by the first call that needs each.
 *
 * `options` is NULL or words separated by spaces or commas:
 *   relaxed           drop the rounding between ops, and allow contraction between them
 *   batch_invariant   a row's result depends neither on the number of rows nor on its address
 *   tune              time a few schedules for each new kernel, and remember the quickest (docs/schedules.md)
 *   unfused           one kernel for each op
 *   interpret         use the reference interpreter (CPU tensors only)
 *   default_float64   float64 wherever PyTorch takes its default dtype
 *   float8_nan        a cast to float8_e4m3fn that overflows gives NaN, as in PyTorch 2.11
 *   no_libraries      large products and convolutions do not go to cuBLASLt, cuDNN or oneDNN
 *   tf32_products     cuBLASLt may round float32 operands to TensorFloat-32
 *   tf32_convolutions so may cuDNN
 *   piecemeal         a plan that calls a library allocates its large temporaries one by one (see bz_host)
 *   cudagraphs        a GPU call that repeats an earlier one's addresses and scalars is replayed as one CUDA graph */
bz_executable *bz_compile(const bz_program *program, const char *options, bz_error *error);
/* No call may be running. Work that is queued on a GPU, or captured in a CUDA graph, stays valid. */
void bz_executable_free(bz_executable *executable);

/* The executable's own copy of the program. */
const bz_program *bz_executable_program(const bz_executable *executable);

typedef struct bz_allocation {
    bz_device device;
    void *stream;
    size_t bytes;
    int32_t result;          /* the first that lies in this memory; -1 for a temporary (but see bz_host) */
    const bz_tensor *layout; /* that result's type, sizes and strides, if it is all of the memory; else NULL */
} bz_allocation;

/* The source of a call's memory. On a GPU both functions are ordered on the stream: a temporary is released as soon as
 * its last kernel is queued. */
typedef struct bz_allocator {
    /* Returns memory aligned to 16 bytes, or NULL. It may be NULL for 0 bytes too. */
    void *(*allocate)(void *context, const bz_allocation *allocation);
    void (*release)(void *context, bz_device device, void *stream, void *memory);
    void *context;
} bz_allocator;

/* One call. Zero is the default for every field. */
typedef struct bz_call {
    const bz_argument *inputs;
    size_t input_count;
    /* Where to put the results: none, or one tensor for each, of its type and sizes and with any strides. */
    const bz_tensor *outputs;
    size_t output_count;
    bz_device device;              /* default: that of the tensors, else the CPU */
    void *stream;                  /* a CUstream or cudaStream_t */
    const bz_allocator *allocator; /* default: the C library's heap, or a CUDA memory pool */
    bz_random random;
} bz_call;

typedef struct bz_result {
    bz_argument value;
    int32_t input, item; /* the input that a tensor is a view of, and which item if that is a list; else -1 */
    int32_t owner;       /* the first result in the same allocation, which `data` points to; -1 if it has none */
} bz_result;

typedef struct bz_results {
    size_t count;
    const bz_result *items;
    const bool *changed;   /* for each input: whether the call wrote to it */
    uint64_t random_words; /* how far the call's draws move an offset on */
    const char *warning;   /* NULL, or a notice that an executable gives once */
} bz_results;

/* Runs the program. On a GPU it returns once the work is queued on the stream. `results` may be NULL. */
bz_status bz_run(bz_executable *executable, const bz_call *call, bz_results **results, bz_error *error);

/* The caller's part in a run. Any function may be NULL. One that gives false ends the run, which then releases all that
 * it has allocated; writes to inputs may have been made.
 *
 * In a program with bz_extern or piecemeal, large temporaries are allocated for their first use and released
 * after their last. Each has a number past the last result's, as its `result` for the allocator and its `owner` here.
 */
typedef struct bz_host {
    /* Queues a bz_extern's work on the call's stream, and sets each result's `data` to memory of the call's allocator,
     * which the run takes over. The operands are not to be written to. */
    bool (*call)(void *context, int64_t number, const bz_result *operands, size_t operand_count, bz_result *results,
                 size_t result_count);
    /* In place of bz_random's generator or key: gives a seed and an offset, from which so many words are the run's. It
     * is asked again after each bz_extern that draws. */
    bool (*reserve)(void *context, uint64_t words, uint64_t *key);
    /* No later step reads this input, or else the temporary with this owner. The other is -1. */
    void (*let_go)(void *context, int32_t input, int32_t owner);
    /* For a profiler: gives the ops of each kernel or product before it is queued, and NULL after. */
    void (*announce)(void *context, const char *ops);
    void *context;
} bz_host;

/* As bz_run. A program with bz_extern needs it. */
bz_status bz_run_hosted(bz_executable *executable, const bz_call *call, const bz_host *host, bz_results **results,
                        bz_error *error);
/* Compiles what the same bz_run would need, and runs nothing. Tensors need no data. */
bz_status bz_prepare(bz_executable *executable, const bz_call *call, bz_error *error);
/* Gives the results that the same bz_run would, without their data, and compiles nothing. Tensors need no data. */
bz_status bz_infer(bz_executable *executable, const bz_call *call, bz_results **results, bz_error *error);
/* Releases the results' memory through the call's allocator, on the call's stream. */
void bz_results_free(bz_results *results);
/* Reports and clears a fault (integer division by zero, an index out of range) that a finished GPU kernel of this
 * executable met. The next bz_run does the same. */
bz_status bz_check(bz_executable *executable, bz_error *error);
/* How many distinct kernels the executable has compiled or taken from the disk cache. */
size_t bz_kernel_count(bz_executable *executable);

typedef enum bz_report {
    BZ_EXPLAIN,      /* the kernels, their ops, schedules, bytes and costs, and the reason for each cut */
    BZ_EXPLAIN_JSON, /* the same, with a list "kernels" of one entry a launch */
    BZ_EXPLAIN_DOT,  /* the same for Graphviz */
    BZ_SOURCE,       /* the generated source of each kernel */
    BZ_PASSES        /* the graph, the fusion groups, and the kernel IR after each pass */
} bz_report;

/* Describes what bz_run would do. Tensors need no data, and CUDA needs no GPU. Release it with bz_free. */
char *bz_describe(bz_executable *executable, const bz_call *call, bz_report report, bz_error *error);

/* ---- Weights and state (docs/models.md) ---- */

/* Gives the executable a copy of a row-major CPU tensor for its last argument, which calls then leave out. The program
 * may write to it only if it is `state`, and may not return a view of it. This and the next must come before the
 * executable's first call or copy.
 *
 * The first call on a GPU copies such tensors there. State then stays on that device, and serves one call at a time.
 * The executable may be freed only when its queued work has finished. */
bz_status bz_hold(bz_executable *executable, const bz_tensor *tensor, bool state, bz_error *error);
/* Text that is kept with the executable, and in its exported files. It is empty at first. */
bz_status bz_set_notes(bz_executable *executable, const char *notes, bz_error *error);
const char *bz_notes(const bz_executable *executable);
/* Another executable with the same weights, in the same memory, and with state of its own as that was given. Either
 * may be freed first. */
bz_executable *bz_executable_copy(bz_executable *executable, bz_error *error);
/* Puts the state back as it was given. On a GPU that is queued on the stream. */
bz_status bz_reset(bz_executable *executable, void *stream, bz_error *error);

/* ---- Exported programs (docs/deployment.md) ---- */

/* The program with the kernels that these calls need, as the bytes of one file. Tensors need no data. `targets` is NULL
 * for the devices of the calls, or names separated by spaces or commas: avx512, avx2, portable, sm_80, sm_90, ...
 * Release the bytes with bz_free. */
void *bz_export(bz_executable *executable, const bz_call *calls, size_t call_count, const char *targets, size_t *size,
                bz_error *error);
/* The same into a file, which is replaced only once the new one is whole. After a failure, errno says why the file
 * could not be written, or else is 0. */
bz_status bz_save(bz_executable *executable, const bz_call *calls, size_t call_count, const char *targets,
                  const char *path, bz_error *error);
/* Whether these bytes start as an exported file does. */
bool bz_is_exported(const void *bytes, size_t size);
/* An exported file is code: trust it as you would a shared library. */
bz_executable *bz_import(const void *bytes, size_t size, bz_error *error);
/* The same from a regular file. Its weights are mapped, not copied: while it is in use it may be replaced or removed,
 * but not written to. */
bz_executable *bz_open(const char *path, bz_error *error);

/* ---- Devices, for callers that have no CUDA runtime of their own ---- */

/* 0 where there is no driver. */
int bz_cuda_device_count(void);
/* The default allocator. */
void *bz_allocate(bz_device device, void *stream, size_t bytes, bz_error *error);
void bz_release(bz_device device, void *stream, void *memory);
/* Queues a copy within `device`, or between it and the host. */
bz_status bz_copy(bz_device device, void *stream, void *to, const void *from, size_t bytes, bz_error *error);
bz_status bz_synchronize(bz_device device, void *stream, bz_error *error);

/* ---- The installation ---- */

/* Says what was found (driver, NVRTC, C compiler, cache) and how to mend what was not. Release it with bz_free. */
char *bz_diagnose(bz_error *error);
/* The folder, entries, size and limit of the disk cache, as text; after emptying it, if `clear`. */
char *bz_cache(bool clear, bz_error *error);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
