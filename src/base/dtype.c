#include "base/dtype.h"

#include <math.h>
#include <string.h>

const DTypeInfo DTYPES[DTYPE_COUNT] = {
    [BOOL] = {"bool", "bool", "Bool", BZ_BOOL, 11, 1, BOOLEAN, BOOL, BOOL, 0, 0},
    [U8] = {"uint8", "u8", "Byte", BZ_UINT8, 0, 1, INTEGER, I32, U8, 0, 0},
    [U16] = {"uint16", "u16", "UInt16", BZ_UINT16, 27, 2, INTEGER, I32, U16, 0, 0},
    [U32] = {"uint32", "u32", "UInt32", BZ_UINT32, 28, 4, INTEGER, U32, U32, 0, 0},
    [U64] = {"uint64", "u64", "UInt64", BZ_UINT64, 29, 8, INTEGER, U64, U64, 0, 0},
    [I8] = {"int8", "i8", "Char", BZ_INT8, 1, 1, INTEGER, I32, I8, 0, 0},
    [I16] = {"int16", "i16", "Short", BZ_INT16, 2, 2, INTEGER, I32, I16, 0, 0},
    [I32] = {"int32", "i32", "Int", BZ_INT32, 3, 4, INTEGER, I32, I32, 0, 0},
    [I64] = {"int64", "i64", "Long", BZ_INT64, 4, 8, INTEGER, I64, I64, 0, 0},
    [F8_E4M3] = {"float8_e4m3fn", "e4m3", "Float8_e4m3fn", BZ_FLOAT8_E4M3FN, 24, 1, FLOATING, F32, F8_E4M3, 4, 3},
    [F8_E5M2] = {"float8_e5m2", "e5m2", "Float8_e5m2", BZ_FLOAT8_E5M2, 23, 1, FLOATING, F32, F8_E5M2, 5, 2},
    [F16] = {"float16", "f16", "Half", BZ_FLOAT16, 5, 2, FLOATING, F32, F16, 5, 10},
    [BF16] = {"bfloat16", "bf16", "BFloat16", BZ_BFLOAT16, 15, 2, FLOATING, F32, BF16, 8, 7},
    [F32] = {"float32", "f32", "Float", BZ_FLOAT32, 6, 4, FLOATING, F32, F32, 8, 23},
    [F64] = {"float64", "f64", "Double", BZ_FLOAT64, 7, 8, FLOATING, F64, F64, 11, 52},
    [C32] = {"complex32", "c32", "ComplexHalf", BZ_COMPLEX32, 8, 4, COMPLEX, F32, F16, 0, 0},
    [C64] = {"complex64", "c64", "ComplexFloat", BZ_COMPLEX64, 9, 8, COMPLEX, F32, F32, 0, 0},
    [C128] = {"complex128", "c128", "ComplexDouble", BZ_COMPLEX128, 10, 16, COMPLEX, F64, F64, 0, 0},
};

DType dtype_from_external(bz_dtype external)
{
    DType dtype = BOOL;
    while (dtype < DTYPE_COUNT && DTYPES[dtype].external != external)
        dtype++;
    return dtype;
}

DType dtype_from_scalar_type(int64_t scalar_type)
{
    DType dtype = BOOL;
    while (dtype < DTYPE_COUNT && DTYPES[dtype].scalar_type != scalar_type)
        dtype++;
    return dtype;
}

int64_t dtype_lowest_integer(DType dtype)
{
    return dtype == BOOL || is_unsigned(dtype) ? 0 : -dtype_highest_integer(dtype) - 1;
}

int64_t dtype_highest_integer(DType dtype)
{
    return dtype == BOOL ? 1 : INT64_MAX >> (64 - 8 * DTYPES[dtype].size - (is_unsigned(dtype) && dtype != U64));
}

/* The code after that of the greatest finite value: infinity, or NaN for the one type that has no infinity. */
static uint64_t overflow_code(DType dtype)
{
    const DTypeInfo *info = &DTYPES[dtype];
    return dtype == F8_E4M3 ? 0x7f : (((uint64_t)1 << info->exponent_bits) - 1) << info->fraction_bits;
}

double dtype_largest(DType dtype)
{
    return number_decode(overflow_code(dtype) - 1, dtype).real;
}

/* The exponent of the least normal value. */
static int least_exponent(DType dtype)
{
    return 2 - (1 << (DTYPES[dtype].exponent_bits - 1));
}

static uint64_t encode_narrow(double value, DType dtype)
{
    int fraction_bits = DTYPES[dtype].fraction_bits, least = least_exponent(dtype);
    uint64_t sign = (uint64_t)1 << (8 * DTYPES[dtype].size - 1), code = overflow_code(dtype);
    if (isnan(value))
        return sign - 1;
    code -= dtype == F8_E4M3; /* it has no infinity, and saturates */
    if (isfinite(value)) {
        int exponent = fabs(value) < ldexp(1, least) ? least : ilogb(value);
        uint64_t steps = (uint64_t)nearbyint(ldexp(fabs(value), fraction_bits - exponent));
        steps += (uint64_t)(exponent - least) << fraction_bits;
        code = steps < code ? steps : code;
    }
    return signbit(value) ? sign | code : code;
}

static double decode_narrow(uint64_t bits, DType dtype)
{
    int fraction_bits = DTYPES[dtype].fraction_bits;
    uint64_t sign = (uint64_t)1 << (8 * DTYPES[dtype].size - 1), code = bits & (sign - 1);
    int binade = code >> fraction_bits ? (int)(code >> fraction_bits) - 1 : 0;
    double steps = (double)(code - ((uint64_t)binade << fraction_bits));
    double size = ldexp(steps, binade + least_exponent(dtype) - fraction_bits);
    if (code >= overflow_code(dtype))
        size = code == overflow_code(dtype) && dtype != F8_E4M3 ? INFINITY : NAN;
    return bits & sign ? -size : size;
}

typedef union Single {
    float real;
    uint32_t bits;
} Single;

uint64_t number_encode(Number value, DType dtype)
{
    if (dtype == F32)
        return (Single){.real = (float)value.real}.bits;
    if (is_floating(dtype) && dtype != F64)
        return encode_narrow(value.real, dtype);
    return (uint64_t)value.integer & (UINT64_MAX >> (64 - 8 * DTYPES[dtype].size));
}

Number number_decode(uint64_t bits, DType dtype)
{
    switch (dtype) {
    case BOOL:
        return (Number){(uint8_t)bits != 0};
    case U8:
        return (Number){(uint8_t)bits};
    case U16:
        return (Number){(uint16_t)bits};
    case U32:
        return (Number){(uint32_t)bits};
    case I8:
        return (Number){(int8_t)bits};
    case I16:
        return (Number){(int16_t)bits};
    case I32:
        return (Number){(int32_t)bits};
    case U64:
    case I64:
    case F64:
        return (Number){(int64_t)bits};
    case F32:
        return (Number){.real = (Single){.bits = (uint32_t)bits}.real};
    default:
        return (Number){.real = decode_narrow(bits, dtype)};
    }
}

static int64_t saturate(double value, DType to)
{
    int64_t low = dtype_lowest_integer(to), high = dtype_highest_integer(to);
    return isnan(value) ? 0 : value <= (double)low ? low : value >= (double)high ? high : (int64_t)value;
}

Number number_convert(Number value, DType from, DType to)
{
    if (to == BOOL)
        return (Number){is_floating(from) ? value.real != 0 : value.integer != 0};
    if (to == U64 && is_floating(from) && value.real >= 0x1p63)
        return (Number){saturate(value.real - 0x1p63, I64) ^ INT64_MIN};
    if (!is_floating(to)) {
        DType through = DTYPES[to].wide == I32 ? I32 : I64;
        return number_decode((uint64_t)(is_floating(from) ? saturate(value.real, through) : value.integer), to);
    }
    if (from == U64)
        value.real = to == F64 ? (double)(uint64_t)value.integer : (float)(uint64_t)value.integer;
    else if (!is_floating(from))
        value.real = to == F64 ? (double)value.integer : (float)value.integer;
    if (to == F64)
        return value;
    Number single = {.real = (float)value.real};
    return to == F32 ? single : number_decode(encode_narrow(single.real, to), to);
}

Number number_held(Number value, DType dtype)
{
    return dtype == U32 ? number_convert(value, U32, I32) : value;
}

Number number_load(const void *memory, int64_t index, DType dtype)
{
    uint64_t bits = 0;
    memcpy(&bits, (const char *)memory + index * DTYPES[dtype].size, (size_t)DTYPES[dtype].size);
    return number_decode(bits, dtype);
}

void number_store(void *memory, int64_t index, DType dtype, Number value)
{
    uint64_t bits = number_encode(value, dtype);
    memcpy((char *)memory + index * DTYPES[dtype].size, &bits, (size_t)DTYPES[dtype].size);
}

const char *bz_dtype_name(bz_dtype dtype)
{
    DType own = dtype_from_external(dtype);
    return own == NO_DTYPE ? NULL : DTYPES[own].name;
}

bz_dtype bz_dtype_named(const char *name)
{
    for (DType dtype = BOOL; dtype < DTYPE_COUNT; dtype++)
        if (!strcmp(name, DTYPES[dtype].name) || !strcmp(name, DTYPES[dtype].short_name))
            return DTYPES[dtype].external;
    return BZ_ANY_DTYPE;
}

size_t bz_dtype_size(bz_dtype dtype)
{
    DType own = dtype_from_external(dtype);
    return own == NO_DTYPE ? 0 : (size_t)DTYPES[own].size;
}
