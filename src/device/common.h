/* What both targets share. Here `f32`, `i32` and the rest are a scalar on a GPU and a vector on a CPU, and `choose`
 * takes a comparison of operands as wide as its choices. Encoded bits are zero-extended. */

#define SLOT __attribute__((aligned(8)))

#define integer_quotient(type, unsigned_type, x, y) \
    choose((y) == -1, (type) - (unsigned_type)(x),  \
           choose((y) == 0, (y), (x) / choose(((y) == 0) | ((y) == -1), (y) * 0 + 1, (y))))

#define integer_remainder(type, x, y) ((x) % choose(((y) == 0) | ((y) == -1), (y) * 0 + 1, (y)))

DEVICE boolean decode_bool(i32 bits)
{
    return bits != 0;
}

DEVICE i32 encode_bool(boolean value)
{
    return (i32)value & 1;
}

DEVICE i32 decode_u8(i32 bits)
{
    return bits;
}

DEVICE i32 encode_u8(i32 value)
{
    return value & 0xff;
}

DEVICE i32 round_u8(i32 value)
{
    return encode_u8(value);
}

DEVICE i32 decode_u16(i32 bits)
{
    return bits;
}

DEVICE i32 encode_u16(i32 value)
{
    return value & 0xffff;
}

DEVICE i32 round_u16(i32 value)
{
    return encode_u16(value);
}

DEVICE i32 decode_i8(i32 bits)
{
    return (i32)((u32)bits << 24) >> 24;
}

DEVICE i32 encode_i8(i32 value)
{
    return value & 0xff;
}

DEVICE i32 round_i8(i32 value)
{
    return decode_i8(value);
}

DEVICE i32 decode_i16(i32 bits)
{
    return (i32)((u32)bits << 16) >> 16;
}

DEVICE i32 encode_i16(i32 value)
{
    return value & 0xffff;
}

DEVICE i32 round_i16(i32 value)
{
    return decode_i16(value);
}

DEVICE f32 decode_bf16(i32 bits)
{
    return decode_f32((i32)((u32)bits << 16));
}

/* A narrow float with this layout. Codes from `overflow` on are infinity, if it has one, and then NaN. */
DEVICE f32 decode_narrow(i32 bits, int exponent_bits, int fraction_bits, int overflow, int has_infinity)
{
    int width = exponent_bits + fraction_bits, bias = (1 << (exponent_bits - 1)) - 1;
    i32 code = bits & ((1 << width) - 1), wide = (code << (23 - fraction_bits)) + ((127 - bias) << 23);
    f32 subnormal = convert(f32, code) * decode_f32(I32((128 - bias - fraction_bits) << 23));
    wide = choose(code < 1 << fraction_bits, encode_f32(subnormal), wide);
    wide = choose(code >= overflow, choose(code < overflow + has_infinity, I32(0x7f800000), I32(0x7fc00000)), wide);
    return decode_f32(wide | (i32)((u32)(bits >> width) << 31));
}

/* To nearest, ties to even; what is too large gets the code `overflow`. Adding a power of two lets the hardware round
 * what becomes subnormal. */
DEVICE i32 encode_narrow(f32 value, int exponent_bits, int fraction_bits, int overflow)
{
    int width = exponent_bits + fraction_bits, bias = (1 << (exponent_bits - 1)) - 1, dropped = 23 - fraction_bits;
    i32 size = encode_f32(value) & 0x7fffffff, unit = I32((128 - bias + dropped) << 23);
    i32 code = (size - ((127 - bias) << 23) + ((1 << (dropped - 1)) - 1) + (size >> dropped & 1)) >> dropped;
    code = choose(size < (128 - bias) << 23, encode_f32(decode_f32(size) + decode_f32(unit)) - unit, code);
    code = choose(code > overflow, I32(overflow), code) | (i32)((u32)encode_f32(value) >> 31 << width);
    return choose(size > 0x7f800000, I32((1 << width) - 1), code);
}

DEVICE f32 decode_e4m3(i32 bits)
{
    return decode_narrow(bits, 4, 3, 0x7f, 0);
}

DEVICE i32 encode_e4m3(f32 value)
{
    return encode_narrow(value, 4, 3, 0x7e);
}

DEVICE f32 round_e4m3(f32 value)
{
    return decode_e4m3(encode_e4m3(value));
}

DEVICE f32 decode_e5m2(i32 bits)
{
    return decode_narrow(bits, 5, 2, 0x7c, 1);
}

DEVICE i32 encode_e5m2(f32 value)
{
    return encode_narrow(value, 5, 2, 0x7c);
}

DEVICE f32 round_e5m2(f32 value)
{
    return decode_e5m2(encode_e5m2(value));
}

DEVICE f32 round_f16(f32 value)
{
    return decode_f16(encode_f16(value));
}

DEVICE f32 reciprocal_f32(f32 x)
{
    return 1 / x;
}

DEVICE f64 reciprocal_f64(f64 x)
{
    return 1 / x;
}

/* The exponential never overflows, so large negative inputs keep their tiny results. */
DEVICE f64 sigmoid_f64(f64 x)
{
    f64 small = exp_f64(-abs_f64(x));
    return choose(x < 0, small, F64(1)) / (1 + small);
}

/* The last step puts back what rounding the sum and the quotient lost. */
DEVICE f32 sigmoid_f32(f32 x)
{
    f32 small = decay(abs_f32(x)), sum = 1 + small, top = choose(x < 0, small, F32(1)), inverse = 1 / sum;
    f32 share = top * inverse, rest = fma_f32(-share, 1 - sum + small, fma_f32(-share, sum, top));
    return fma_f32(rest, inverse, share);
}

DEVICE f32 intrinsic_sigmoid(f32 x)
{
    return 1 / (1 + exp_f32(-x));
}
