/* The CPU's conversions between vectors. GCC 12 takes four instructions or more for one that doubles or halves the
 * width, and goes lane by lane where AVX2 has no instruction. */

#ifdef __clang__
#define convert_by(instruction, operand, applies, type, x, otherwise) otherwise
#else
#define convert_by(instruction, operand, applies, type, x, otherwise)                        \
    __builtin_choose_expr(applies, ({                                                        \
                              type converted;                                                \
                              __asm__(instruction " %1, %0" : "=v"(converted) : operand(x)); \
                              converted;                                                     \
                          }),                                                                \
                          otherwise)
#endif

#define convert(type, x) __builtin_convertvector(x, type)

#define doubled(instruction, type, x) \
    convert_by(instruction, "v", IS_REGISTER(LANES * 8) && LANES > 2, type, x, convert(type, x))

/* GCC 12 crashes on the bits of one lane, if it can see that two registers were widened from one. */
DEVICE f64 convert_f32_f64(f32 x)
{
    f64 wide = doubled("vcvtps2pd", f64, x);
    if (LANES > 2 && !IS_REGISTER(LANES * 8))
        OPAQUE(wide);
    return wide;
}

#define convert_i32_f64(x) doubled("vcvtdq2pd", f64, x)

#define convert_i32_i64(x) doubled("vpmovsxdq", i64, x)

#if defined __AVX2__ && !defined __AVX512F__ && !defined __clang__
#define MENDS_AVX2 1
#else
#define MENDS_AVX2 0
#endif

DEVICE i32 convert_i64_i32(i64 x)
{
#if MENDS_AVX2 && LANES == 4
    i32 narrow;
    __asm__("vextracti128 $1, %1, %0; vshufps $0x88, %0, %x1, %0" : "=&x"(narrow) : "x"(x));
    return narrow;
#else
    return convert(i32, x);
#endif
}

/* Each half of the bits becomes the fraction of a float64, and only their sum is rounded. */
DEVICE f64 convert_i64_f64(i64 x)
{
#if MENDS_AVX2 && LANES >= 4
    f64 high = (f64)((u64)x >> 32 ^ 0x4530000080000000), low = (f64)((x & 0xffffffff) | 0x4330000000000000);
    return high - (0x1p84 + 0x1p63 + 0x1p52) + low;
#else
    return convert(f64, x);
#endif
}

DEVICE f32 convert_i64_f32(i64 x)
{
#if MENDS_AVX2 && LANES == 4
    if (LIKELY(!any_lane(convert_i64_i32((i64)((u64)(x + 0x80000000) >> 32)))))
        return convert(f32, convert_i64_i32(x));
#endif
    return convert(f32, x);
}

/* It is in range. */
DEVICE i64 convert_f64_i64(f64 x)
{
#if MENDS_AVX2 && LANES == 4
    f64 whole = trunc_f64(x), high = floor_f64(whole * 0x1p-32), low = fma_f64(high, F64(-0x1p32), whole);
    return (i64)(((u64)(high + 0x1.8p52) << 32) + ((u64)(low + 0x1p52) & 0xffffffff));
#else
    return convert(i64, x);
#endif
}

DEVICE i64 convert_f32_i64(f32 x)
{
    return MENDS_AVX2 && LANES == 4 ? convert_f64_i64(convert_f32_f64(x)) : convert(i64, x);
}

typedef RAW(uint8_t) bytes;

DEVICE bytes low_bytes(i32 bits)
{
#if MENDS_AVX2 && (LANES == 4 || LANES == 8)
    __asm__("vpshufb %2, %1, %0" : "=x"(bits) : "x"(bits), "xm"(I32(0x0c080400)));
    union {
        uint64_t all;
        bytes lanes;
    } low = {((pairs)shuffle(bits, bits, EACH(FOUR_APART, 0)))[0]};
    return low.lanes;
#else
    return convert(bytes, bits);
#endif
}

#define FOUR_APART(lane, x) ((lane) * 4 % LANES)
