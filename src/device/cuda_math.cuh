/* CUDA's math, beyond its own library. A coarse function feeds a 16-bit result, and is right to about 13 bits. */

#ifdef __CUDA_ARCH__
DEVICE f32 min_f32(f32 x, f32 y)
{
    asm("min.NaN.f32 %0, %1, %2;" : "=f"(x) : "f"(x), "f"(y));
    return x;
}
#endif

#ifdef __CUDA_ARCH__
DEVICE f32 max_f32(f32 x, f32 y)
{
    asm("max.NaN.f32 %0, %1, %2;" : "=f"(x) : "f"(x), "f"(y));
    return x;
}
#endif

/* These two are one instruction each, and flush subnormals to zero. */
#ifdef __CUDA_ARCH__
DEVICE f32 quick_exp2(f32 x)
{
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x));
    return x;
}
#endif

#ifdef __CUDA_ARCH__
DEVICE f32 quick_reciprocal(f32 x)
{
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x));
    return x;
}
#endif

#define abs_f32 fabsf

#define abs_f64 fabs

#define exp_f32 expf

#define exp_f64 exp

#define LOG2_E 1.44269504F

#define fma_f32 fmaf

/* e^-x for x >= 0, within 1 ulp where expf has 2. The power of two comes in two steps, to reach the subnormals. */
DEVICE f32 decay(f32 x)
{
    const f32 coefficients[] = {8.36867e-3F, 4.1668262e-2F, 0.16666521F, 0.49999994F, 1, 1};
    f32 size = min_f32(x, 110), whole = rintf(size * -LOG2_E), power = 1.3821024e-3F;
    f32 rest = fmaf(whole, -1.42860677e-6F, fmaf(whole, -0.693145752F, -size));
    UNROLL for (int i = 0; i < 6; i++) power = fmaf(power, rest, coefficients[i]);
    return power * decode_f32((i32)((u32)encode_f32(whole + 12583103) << 23)) * 0x1p-64F;
}

/* Squaring half the power keeps the subnormal results, which bfloat16 can hold. */
DEVICE f32 coarse_exp(f32 x)
{
    f32 root = quick_exp2(x * (LOG2_E / 2));
    return root * root;
}

/* Scaled by 2^-24 inside, for the same reason. */
DEVICE f32 coarse_sigmoid(f32 x)
{
    return quick_reciprocal(quick_exp2(fmaf(x, -LOG2_E, -24)) + 0x1p-24F) * 0x1p-24F;
}

/* The instruction's error is absolute, so near 1 the series takes over. */
DEVICE f32 coarse_log(f32 x)
{
    f32 near = x - 1, series = fmaf(near * -0.5F, near, near), far = __logf(x);
    return fabsf(near) < 0x1p-6F ? series : far;
}

#ifdef __CUDA_ARCH__
DEVICE f32 coarse_sqrt(f32 x)
{
    asm("sqrt.approx.f32 %0, %1;" : "=f"(x) : "f"(x));
    return x;
}
#endif

DEVICE f32 coarse_tanh(f32 x)
{
    return fabsf(x) < 0x1p-6F ? x : fmaf(quick_reciprocal(quick_exp2(x * (2 * LOG2_E)) + 1), -2, 1);
}

/* A minimax fit of half the logarithm, up to where even bfloat16 underflows. */
DEVICE f32 coarse_erfc(f32 x)
{
    const f32 coefficients[] = {1.1028286e-6F, -2.542001e-5F, 3.3876137e-4F, -2.9246905e-3F,
                                1.749625e-2F,  -7.666975e-2F, -0.458403F,    -0.81402916F};
    f32 size = min_f32(fabsf(x), 10.1F), slope = -2.0899382e-8F;
    UNROLL for (int i = 0; i < 8; i++) slope = fmaf(slope, size, coefficients[i]);
    f32 root = quick_exp2(slope * size);
    return x < 0 ? fmaf(-root, root, 2) : root * root;
}

#define intrinsic_reciprocal quick_reciprocal

/* Rounding the product costs a term more digits the smaller it is, and so the less it counts. */
DEVICE f32 summed_exp(f32 x)
{
    return quick_exp2(x * LOG2_E);
}

#define intrinsic_sin __sinf

#define intrinsic_cos __cosf

#define intrinsic_tan __tanf

#define intrinsic_exp __expf

#define intrinsic_log __logf

DEVICE i32 encode_e4m3(f32 value)
{
#if __CUDA_ARCH__ >= 890
    uint16_t codes;
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, 0f00000000, %1;" : "=h"(codes) : "f"(value));
    return codes;
#else
    return encode_narrow(value, 4, 3, 0x7e);
#endif
}

template <int N> DEVICE Raw<uint8_t, N> pack_e4m3(Lanes<f32, N> x)
{
    Raw<uint8_t, N> raw = {};
    UNROLL for (int i = 0; i < N; i += 2)
    {
        uint16_t codes;
#if __CUDA_ARCH__ >= 890
        asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(codes) : "f"(x.at[i + 1]), "f"(x.at[i]));
#else
        codes = (uint16_t)(encode_e4m3(x.at[i + 1]) << 8 | encode_e4m3(x.at[i]));
#endif
        raw.word[i / 4] |= (u32)codes << 8 * (i % 4);
    }
    return raw;
}

/* The hardware saturates, and so is one code short of infinity. */
DEVICE i32 encode_e5m2(f32 value)
{
#if __CUDA_ARCH__ >= 890
    uint16_t codes;
    asm("cvt.rn.satfinite.e5m2x2.f32 %0, 0f00000000, %1;" : "=h"(codes) : "f"(value));
    return codes + (fabsf(value) >= 61440);
#else
    return encode_narrow(value, 5, 2, 0x7c);
#endif
}

DEVICE f32 decode_e4m3(i32 bits)
{
#if __CUDA_ARCH__ >= 890
    u32 halves;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"((uint16_t)bits));
    return decode_f16((i32)halves);
#else
    return decode_narrow(bits, 4, 3, 0x7f, 0);
#endif
}

DEVICE f32 decode_e5m2(i32 bits)
{
    return decode_f16(bits << 8);
}

/* x / y, given the correctly rounded 1 / y. One correction then gives the correctly rounded quotient, as long as
 * nothing overflows or underflows (Brisebarre, Muller and Raina, 2004). The signs keep that of a zero, for a positive
 * y. */
template <int N> DEVICE Lanes<f32, N> divide_lanes(Lanes<f32, N> x, f32 y, f32 inverse)
{
    Lanes<f32, N> quotient;
    u32 least = ~0U; /* of twice each one's bits less 1, which leaves out the signs and the zeros */
    f32 zero = 0;    /* but NaN after an overflow */
    EACH_LANE(N)
    {
        f32 estimate = x.at[lane] * inverse;
        quotient.at[lane] = fmaf(-fmaf(y, estimate, -x.at[lane]), inverse, estimate);
        u32 size = 2 * (u32)encode_f32(x.at[lane]) - 1;
        least = size < least ? size : least;
        zero = fmaf(quotient.at[lane], 0, zero);
    }
    if (!(least >= 2 * (u32)encode_f32(0x1p-80F) && zero == 0 && y > 0x1p-40F && y < 0x1p40F))
        EACH_LANE(N) quotient.at[lane] = x.at[lane] / y;
    return quotient;
}

DEVICE f64 min_f64(f64 x, f64 y)
{
    return choose((y < x) | (y != y), y, x);
}

DEVICE f64 max_f64(f64 x, f64 y)
{
    return choose((y > x) | (y != y), y, x);
}
