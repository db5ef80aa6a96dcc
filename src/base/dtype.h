/* Element types, and single values of them. */
#pragma once

#include "braze.h"

typedef enum DType {
    BOOL,
    U8,
    U16,
    U32,
    U64,
    I8,
    I16,
    I32,
    I64,
    F8_E4M3,
    F8_E5M2,
    F16,
    BF16,
    F32,
    F64,
    C32,
    C64,
    C128,
    DTYPE_COUNT,
    NO_DTYPE = DTYPE_COUNT
} DType;

/* In the order of promotion. */
typedef enum Category { BOOLEAN, INTEGER, FLOATING, COMPLEX } Category;

typedef struct DTypeInfo {
    const char *name;        /* "float32" */
    const char *short_name;  /* "f32" */
    const char *script_name; /* "Float", in TorchScript text */
    bz_dtype external;
    int scalar_type; /* PyTorch's number for it */
    int size;
    Category category;
    DType wide; /* the type that arithmetic on it uses; for a complex type, that of its parts */
    DType part; /* of a complex type; else itself */
    int exponent_bits, fraction_bits;
} DTypeInfo;

extern const DTypeInfo DTYPES[DTYPE_COUNT];

/* NO_DTYPE if there is none. */
DType dtype_from_external(bz_dtype external);
DType dtype_from_scalar_type(int64_t scalar_type);

static inline bool is_floating(DType dtype)
{
    return DTYPES[dtype].category == FLOATING;
}

static inline bool is_complex(DType dtype)
{
    return DTYPES[dtype].category == COMPLEX;
}

static inline bool is_unsigned(DType dtype)
{
    return dtype >= U8 && dtype <= U64;
}

/* The type of a kernel's value. For uint32 and uint64 it has their bits, but another order (graph/unsigned.h). */
static inline DType held_type(DType dtype)
{
    return dtype == U32 ? I32 : dtype == U64 ? I64 : DTYPES[dtype].wide;
}

/* The greatest finite value of a floating type. */
double dtype_largest(DType dtype);
/* The limits of bool or an integer type, as far as int64 reaches. */
int64_t dtype_lowest_integer(DType dtype);
int64_t dtype_highest_integer(DType dtype);

/* A value of a real type, held exactly: `real` for the floating ones, else `integer`, which has a uint64's bits. */
typedef union Number {
    int64_t integer;
    double real;
} Number;

/* As PyTorch converts. A floating value out of an integer type's range saturates at int64's limits (int32's for types
 * that int32 holds) and then wraps, and NaN gives 0, as on a GPU. */
Number number_convert(Number value, DType from, DType to);
/* As a value of the held type. */
Number number_held(Number value, DType dtype);
/* The bits in memory, zero-extended. */
uint64_t number_encode(Number value, DType dtype);
Number number_decode(uint64_t bits, DType dtype);
Number number_load(const void *memory, int64_t index, DType dtype);
void number_store(void *memory, int64_t index, DType dtype, Number value);

/* The narrowest type that counts this far. */
static inline DType counting_type(int64_t count)
{
    return count < INT32_MAX ? I32 : I64;
}
