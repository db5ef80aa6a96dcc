/* The loop form: one kernel as straight-line values inside counted loops, for both targets.
 *
 * A value is the same in every lane, or has lanes. Pure instructions are deduplicated, and each lives in the innermost
 * loop that one of its operands needs, so invariants are hoisted as they are built. Ordered ones (stores, barriers,
 * reads of memory that the kernel changes) stay where they were made. Sizes appear only as arguments: two launches
 * whose instructions have the same bytes can share one compiled kernel. */
#pragma once

#include "graph/graph.h"
#include "plan/schedule.h"

typedef int32_t Value;

/* Data has one of the wide dtypes, or one of these. INDEX, FLAG and WORD never have lanes. */
enum {
    INDEX = NO_DTYPE + 1, /* signed, of the kernel's index width */
    FLAG,                 /* a truth value of indices */
    WORD,                 /* 64 unsigned bits */
    RAW,                  /* a vector as it lies in memory; `variant` is the bytes of an element */
    POINTER,              /* likewise */
    VOID
};

/* "Bits" are an element's bytes, zero-extended to int32 or int64. Lanes `low` to `high` - 1 are the ones that count. */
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
    OP_DIVIDE,        /* float32 lanes, a divisor that has none, its inverse */
    OP_BLOCKS,        /* the loop over blocks, and its counter */
    OP_THREAD,        /* the thread's number in its block */
    OP_LOOP,          /* trips */
    OP_VARIABLE,      /* first value */
    OP_ASSIGN,        /* variable, value */
    OP_READ,          /* variable */
    OP_LOAD,          /* pointer, index: aligned, and wholly inside the buffer */
    OP_LOAD_PART,     /* pointer, index, the buffer's length: aligned; lanes outside it are not touched */
    OP_LOAD_SHIFTED,  /* pointer, index, whether the buffer is aligned: wholly inside it, but not aligned */
    OP_LOAD_ANYWHERE, /* the same, then the buffer's length: neither */
    OP_LOAD_ONE,      /* pointer, index: gives bits */
    OP_GATHER,        /* pointer, indices: gives bits */
    OP_LOAD_REMOTE,   /* scratch pointer, index, block of the cluster: gives bits */
    OP_PREFETCH,      /* pointer, index */
    OP_UNPACK,        /* raw: gives bits */
    OP_PACK,          /* bits */
    OP_PACK_FLOATS,   /* float32 value; detail: the 16-bit dtype */
    OP_PACKED_FMA,    /* three raws; detail: their 16-bit dtype */
    OP_STORE,         /* pointer, index, raw, flag */
    OP_STORE_PART,    /* pointer, index, raw, low, high */
    OP_STREAM,        /* as OP_STORE_PART, but it may go past the caches */
    OP_STORE_ONE,     /* pointer, index, bits, flag */
    OP_SCATTER,       /* pointer, indices, bits, low, high */
    OP_SHUFFLE,       /* first, second; detail: a table of lanes of the two */
    OP_LOOK_UP,       /* first, second, the numbers of lanes of the two: on a CPU only */
    OP_MASK,          /* value, what the other lanes get, low, high */
    OP_FOLD,          /* value; variant: the primitive that joins its lanes */
    OP_EXCHANGE,      /* value, distance: from the thread whose number differs by that bit */
    OP_BARRIER,
    OP_CLUSTER_ARRIVE, /* a barrier of the cluster, in two halves */
    OP_CLUSTER_WAIT,
    OP_TRANSPOSE,   /* to, from, rows, columns */
    OP_PHILOX,      /* seed, counter, block, subsequence, blocks for each subsequence: consecutive words */
    OP_PHILOX_WORD, /* seed, counter, block, subsequence, word */
    OP_FAULT,       /* pointer, condition, origin, culprit */
    OPCODE_COUNT
} Opcode;

enum { MAX_OPERANDS = 5, READ_ONLY = 1 };

typedef struct Instruction {
    uint8_t opcode, type, variant, flags; /* flags: a primitive's COARSE or INTRINSIC; a pointer's READ_ONLY */
    Value operands[MAX_OPERANDS];         /* NONE after the last */
    Value scope;                          /* the loop that holds it, or NONE */
    int32_t serial;                       /* 0 if it is pure; else unique */
    int64_t detail;
} Instruction;

typedef struct InstructionNote {
    int time, depth; /* a scope's instructions run in order of time, then of number */
    bool lanes;
    const char *name;
} InstructionNote;

typedef struct Table {
    int16_t at[MAX_LANES];
} Table;

typedef enum ArgumentKind {
    ARGUMENT_BITS,
    ARGUMENT_NODE,   /* a value that the host computes at each call */
    ARGUMENT_BUFFER, /* an address */
    ARGUMENT_FAULT   /* the address of a FaultReport */
} ArgumentKind;

/* Each takes 8 bytes of one struct. */
typedef struct Argument {
    ArgumentKind kind;
    int64_t value;
} Argument;

typedef struct KernelShape {
    int32_t style, lanes, threads, cluster;
    int32_t index_type; /* I32 or I64 */
    int32_t contract;   /* the compiler may fuse a product into a sum */
    int32_t streaming;  /* a GPU's caches may drop first what it reads */
} KernelShape;

/* Where instructions are added. */
typedef struct Place {
    Value scope;
    int time;
} Place;

typedef struct Kernel {
    Job *job;
    KernelShape shape;
    Interner instructions, tables;
    LIST(InstructionNote) notes;
    /* What belongs to one launch. */
    LIST(Argument) arguments;
    int64_t blocks, scratch_bytes;
    /* Where instructions are being added. */
    Value scope;
    int time, latest;
} Kernel;

static inline const Instruction *kernel_at(const Kernel *kernel, Value value)
{
    return interned(&kernel->instructions, value);
}

static inline int type_at(const Kernel *kernel, Value value)
{
    return kernel_at(kernel, value)->type;
}

static inline bool has_lanes(const Kernel *kernel, Value value)
{
    return kernel->notes.items[value].lanes;
}

/* Operands are given as the arguments after `detail`. */
#define PURE(kernel, opcode, type, variant, detail, ...)                                                       \
    kernel_add((kernel), (Instruction){(opcode), (uint8_t)(type), (uint8_t)(variant), 0, {0}, 0, 0, (detail)}, \
               (const Value[]){__VA_ARGS__, NONE})
#define ORDERED(kernel, opcode, type, variant, ...)                                                     \
    kernel_add((kernel), (Instruction){(opcode), (uint8_t)(type), (uint8_t)(variant), 0, {0}, 0, 1, 0}, \
               (const Value[]){__VA_ARGS__, NONE})

Value kernel_add(Kernel *kernel, Instruction instruction, const Value *operands);
Value kernel_constant(Kernel *kernel, int type, Number value);
/* Of any integer or truth type. */
Value kernel_integer(Kernel *kernel, int type, int64_t value);
Value kernel_argument(Kernel *kernel, int type, int variant, uint8_t flags, Argument argument);
int kernel_table(Kernel *kernel, const Table *table);
/* `b` is NONE for a primitive of one operand. */
Value kernel_apply(Kernel *kernel, Primitive primitive, Value a, Value b);
Value kernel_select(Kernel *kernel, Value condition, Value yes, Value no);
/* Between wide types and INDEX, FLAG and WORD. A float must be in the range of an integer that it becomes. */
Value kernel_convert(Kernel *kernel, Value value, int type);
Value kernel_splat(Kernel *kernel, Value value);
Value kernel_shuffle(Kernel *kernel, Value first, Value second, const Table *lanes);
Value kernel_decode(Kernel *kernel, Value bits, DType dtype);
Value kernel_encode(Kernel *kernel, Value value, DType dtype);
Value kernel_pack(Kernel *kernel, Value value, DType dtype);
/* `value` rounded to a 16-bit float by a thread's instructions for pairs; NONE if they would give another result. */
Value kernel_round_in_pairs(Kernel *kernel, Value value, DType dtype);
Value kernel_unpack(Kernel *kernel, Value raw, DType dtype);

/* Opens OP_BLOCKS or OP_LOOP, and gives its counter. */
Value kernel_open(Kernel *kernel, Opcode opcode, Value trips);
void kernel_close(Kernel *kernel);
/* What is added from now on runs after all that was added before. */
void kernel_tick(Kernel *kernel);

/* Goes back to an earlier place, or forward again. Gives the place that it left. */
Place kernel_move(Kernel *kernel, Place place);
/* Moves the loads from `first` on back to `time`, if they wait for nothing ordered since then. */
void kernel_hasten_loads(Kernel *kernel, Value first, int time);

/* Bytes that are equal for two kernels only if one compiled kernel serves both. */
const void *kernel_key(const Kernel *kernel, int32_t device, size_t *size);
/* For each loop's number plus 1 (0 for the top), its instructions that are needed, in order. Loads come first where
 * they can, so that all are in flight before any is waited for. */
IntList *kernel_order(const Kernel *kernel);
