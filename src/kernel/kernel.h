/* The kernel IR: values in one array, with structured loops and branches, for every target.
 *
 * Lowering only appends. Ordered instructions (stores, barriers, the ends of loops, reads of memory that the kernel
 * changes) run in the order of the array. Pure ones are folded and deduplicated as they are built, and have no place
 * until the last pass gives them one. Each value has its own number of lanes. Sizes appear only as arguments: two
 * launches whose instructions have the same bytes can share one compiled kernel. */
#pragma once

#include "base/intern.h"
#include "base/primitive.h"
#include "kernel/machine.h"

typedef int32_t Value;

/* Data has one of the wide dtypes, or one of these. INDEX, FLAG and WORD have one lane. */
enum {
    INDEX = NO_DTYPE + 1, /* signed, of the kernel's index width */
    FLAG,                 /* a truth value of indices */
    WORD,                 /* 64 unsigned bits */
    RAW,                  /* a vector as it lies in memory; `variant` is the bytes of an element */
    POINTER,              /* likewise */
    VOID
};

/* "Bits" are an element's bytes, zero-extended to int32 or int64. Lanes `low` to `high` - 1 are the ones that count.
 * A load gives zeros, and touches nothing, unless its flag holds. */
typedef enum Opcode {
    OP_CONSTANT,      /* detail: the Number */
    OP_ARGUMENT,      /* detail: which */
    OP_SCRATCH,       /* byte offset */
    OP_TABLE,         /* detail: a table */
    OP_PRIMITIVE,     /* variant: which */
    OP_SPLAT,         /* value: gives it lanes */
    OP_DECODE,        /* bits; variant: their dtype */
    OP_ENCODE,        /* value; variant: the dtype */
    OP_ROUND,         /* value; variant: the dtype */
    OP_QUOTIENT,      /* value, multiplier, shift */
    OP_DIVIDE,        /* float32 lanes, a divisor that has one, its inverse */
    OP_THREAD,        /* the thread's number in its block */
    OP_BLOCKS,        /* opens the loop over blocks, and is its counter */
    OP_LOOP,          /* trips; likewise */
    OP_IF,            /* flag */
    OP_END,           /* what it closes */
    OP_FENCE,         /* no later load is started before it */
    OP_WAIT,          /* for the kernels before a chained one; a fence too */
    OP_VARIABLE,      /* first value */
    OP_ASSIGN,        /* variable, value */
    OP_READ,          /* variable */
    OP_LOAD,          /* pointer, index, flag: aligned, and wholly inside the buffer */
    OP_LOAD_PART,     /* the same, then the buffer's length: aligned; lanes outside it are not touched */
    OP_LOAD_SHIFTED,  /* pointer, index, flag, whether the buffer is aligned: wholly inside it, but not aligned */
    OP_LOAD_ANYWHERE, /* the same, then the buffer's length: neither */
    OP_LOAD_ONE,      /* pointer, index, flag: gives bits */
    OP_GATHER,        /* pointer, indices, flag: gives bits */
    OP_LOAD_REMOTE,   /* scratch pointer, index, block of the cluster: gives bits */
    OP_PREFETCH,      /* pointer, index */
    OP_UNPACK,        /* raw: gives bits */
    OP_UNPACK_SIGNED, /* raw: gives the integers that 8 or 16 bits are */
    OP_UNPACK_FLOAT,  /* raw, then constants (fields.c): gives a field of each element, plus a whole number, as float32
                       */
    OP_PACK,          /* bits */
    OP_PACK_FLOATS,   /* float32 value; detail: the 16-bit dtype */
    OP_PACKED_FIELD,  /* as OP_UNPACK_FLOAT, but packed; detail: the 16-bit dtype, whose fraction has room for it */
    OP_PACKED_FMA,    /* three raws; detail: their 16-bit dtype */
    OP_PACKED_MIN,    /* two raws; likewise */
    OP_PACKED_MAX,
    OP_STORE,      /* pointer, index, raw, flag */
    OP_STORE_PART, /* pointer, index, raw, low, high */
    OP_STREAM,     /* as OP_STORE_PART, but it may go past the caches */
    OP_STORE_ONE,  /* pointer, index, bits, flag */
    OP_SCATTER,    /* pointer, indices, bits, low, high */
    OP_SCATTER_IF, /* pointer, indices, bits, condition */
    OP_ATOMIC,     /* pointer, indices, value, condition; variant: the primitive that joins it to memory's. A vector
   unit has only ADD, for a place that no other core updates */
    OP_SORT,     /* scratch pointer, index, length, lowest bit, end bit; detail: the words that each thread holds, times
                    MAX_TEAM, plus the threads less 1. The device's sort_words says what room it needs */
    OP_SHUFFLE,  /* first, second; detail: a table of lanes of the two */
    OP_LOOK_UP,  /* first, second, the numbers of lanes of the two: for a vector unit */
    OP_MASK,     /* value, what the other lanes get, low, high */
    OP_FOLD,     /* value; variant: the primitive that joins its lanes */
    OP_DOT,      /* two values with equal lanes, a sum: a thread adds their products to it, one after another */
    OP_MATRIX,   /* three raws with equal lanes, four sums; variant: their 16-bit dtype. A warp's product on tensor
                    cores: see the device's matrix_bf16 */
    OP_EXCHANGE, /* value, distance: from the thread whose number differs by that bit */
    OP_BARRIER,
    OP_CLUSTER_ARRIVE, /* a barrier of the cluster, in two halves */
    OP_CLUSTER_WAIT,
    OP_TRANSPOSE,   /* tile, the index of its source there, rows, columns: for a vector unit */
    OP_PHILOX,      /* seed, counter, block, subsequence, blocks for each subsequence: consecutive words */
    OP_PHILOX_WORD, /* seed, counter, block, subsequence, word */
    OP_FAULT,       /* pointer, condition, origin, culprit */
    OPCODE_COUNT
} Opcode;

enum { MAX_OPERANDS = 5, MAX_TEAM = 1024 };

/* An instruction's flags, beside those of an approximation. */
enum {
    READ_ONLY = 8,  /* of a pointer */
    SKIPPABLE = 16, /* a SELECT on a flag that often does not hold */
    RARE = 32,      /* a LESS_UNSIGNED that seldom does */
    MASKED = 64     /* a SELECT whose first choice has the second in every lane where the flag does not hold */
};

typedef struct Instruction {
    uint8_t opcode, type, variant, flags;
    int32_t lanes;                /* as it is built, 0 takes the most of any operand */
    Value operands[MAX_OPERANDS]; /* NONE after the last */
    int32_t serial;               /* 0 if it is pure; else unique */
    int64_t detail;
} Instruction;

typedef struct Table {
    int16_t at[MAX_LANES];
} Table;

typedef enum ArgumentKind {
    ARGUMENT_BITS,
    ARGUMENT_HOST,   /* a value that the host computes at each call */
    ARGUMENT_BUFFER, /* an address */
    ARGUMENT_FAULT   /* the address of a FaultReport */
} ArgumentKind;

/* Each takes 8 bytes of one struct. */
typedef struct Argument {
    ArgumentKind kind;
    int64_t value;
} Argument;

typedef struct KernelShape {
    int32_t lanes; /* the most of any value */
    int32_t threads, cluster;
    int32_t index_type;   /* I32 or I64 */
    int32_t contract;     /* the compiler may fuse a product into a sum */
    int32_t streaming;    /* the caches may drop first what it reads */
    int32_t takes_lines;  /* and should fetch whole lines, since a warp loads half of each */
    int32_t batch;        /* 0, or how many sets of arguments one launch has room for */
    int32_t chained;      /* it may start before the kernel before it has ended, and itself waits for that */
    int32_t yields;       /* a chained kernel after it may start as soon as it has */
    int32_t crowded;      /* its accumulators fill the registers, so nothing may be loaded early */
    int32_t roomy;        /* loads in flight matter more than threads, so the compiler need not spare registers */
    int32_t saturates;    /* a CAST from float32 to int32 does so by itself */
    int32_t has_interior; /* its rows are long, and have bounds that most vectors lie within */
} KernelShape;

typedef struct Kernel {
    Job *job;
    const char *name;
    KernelShape shape;
    Interner instructions, tables;
    LIST(const char *) names; /* by value: the program's, or NULL */
    IntList open;             /* loops and branches */

    /* What belongs to one launch. */
    LIST(Argument) arguments;
    int64_t blocks, scratch_bytes;
} Kernel;

static inline int kernel_size(const Kernel *kernel)
{
    return kernel->names.count;
}

static inline const Instruction *kernel_at(const Kernel *kernel, Value value)
{
    return interned(&kernel->instructions, value);
}

static inline int type_at(const Kernel *kernel, Value value)
{
    return kernel_at(kernel, value)->type;
}

static inline int lanes_at(const Kernel *kernel, Value value)
{
    return kernel_at(kernel, value)->lanes;
}

static inline bool is_load(const Instruction *instruction)
{
    return instruction->opcode >= OP_LOAD && instruction->opcode <= OP_GATHER;
}

static inline bool opens_scope(const Instruction *instruction)
{
    return instruction->opcode >= OP_BLOCKS && instruction->opcode <= OP_IF;
}

/* The operands come last. */
#define PURE(kernel, opcode, type, variant, detail, ...)                                                       \
    kernel_add((kernel), (Instruction){(opcode), (uint8_t)(type), (uint8_t)(variant), 0, 0, {0}, 0, (detail)}, \
               (const Value[]){__VA_ARGS__, NONE})
#define ORDERED(kernel, opcode, type, ...) \
    kernel_add((kernel), (Instruction){(opcode), (uint8_t)(type), .serial = 1}, (const Value[]){__VA_ARGS__, NONE})

Value kernel_add(Kernel *kernel, Instruction instruction, const Value *operands);
Value kernel_constant(Kernel *kernel, int type, Number value);
/* Of any integer or truth type. */
Value kernel_integer(Kernel *kernel, int type, int64_t value);
bool is_integer_constant(const Kernel *kernel, Value value, int64_t wanted);
Value kernel_argument(Kernel *kernel, int type, int variant, uint8_t flags, Argument argument);
/* The table's first `lanes` entries, as indices. */
Value kernel_table(Kernel *kernel, const Table *table, int lanes);
/* `b` is NONE for a primitive of one operand. */
Value kernel_apply(Kernel *kernel, Primitive primitive, Value a, Value b);
Value kernel_select(Kernel *kernel, Value condition, Value yes, Value no);
/* Between wide types and INDEX, FLAG and WORD. A float must be in the range of an integer that it becomes. */
Value kernel_convert(Kernel *kernel, Value value, int type);
Value kernel_splat(Kernel *kernel, Value value, int lanes);
/* `lanes` picks among those of two values that have equally many, the first's first. */
Value kernel_shuffle(Kernel *kernel, Value first, Value second, const Table *picks, int lanes);
/* Of `count` values with equal lanes, a power of two, one after another. */
Value kernel_join(Kernel *kernel, const Value *values, int count);
Value kernel_lane(Kernel *kernel, Value value, int lane);
Value kernel_fold(Kernel *kernel, Primitive primitive, Value value);
Value kernel_decode(Kernel *kernel, Value bits, DType dtype);
Value kernel_encode(Kernel *kernel, Value value, DType dtype);
/* The value must have several lanes. */
Value kernel_pack(Kernel *kernel, Value value, DType dtype);
Value kernel_unpack(Kernel *kernel, Value raw, DType dtype);
/* The operand of `value`, if that is this opcode on this dtype; else NONE. */
Value kernel_undone(const Kernel *kernel, Value value, Opcode opcode, DType dtype);

/* Opens OP_BLOCKS, OP_LOOP or OP_IF. */
Value kernel_open(Kernel *kernel, Opcode opcode, Value operand);
void kernel_close(Kernel *kernel);

/* Bytes that are equal for two kernels only if one compiled kernel serves both. */
const void *kernel_key(const Kernel *kernel, int32_t device, size_t *size);
