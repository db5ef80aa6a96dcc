/* The CPU's inline math. Polynomials are minimax fits; docs/ops.md has each function's measured error. What is not here
 * comes from the C library (cpu/print.c). */

/* One x86 instruction if the vector is a register; else the scalar function of x[lane], lane by lane. */
#if IS_REGISTER(LANES * 4)
#define NATIVE_F32(instruction, scalar) __asm__(instruction : "=v"(x) : "v"(x))
#else
#define NATIVE_F32(instruction, scalar)      \
    for (int lane = 0; lane < LANES; lane++) \
    x[lane] = scalar(x[lane])
#endif

#if IS_REGISTER(LANES * 8)
#define NATIVE_F64(instruction, scalar) __asm__(instruction : "=v"(x) : "v"(x))
#else
#define NATIVE_F64(instruction, scalar)      \
    for (int lane = 0; lane < LANES; lane++) \
    x[lane] = scalar(x[lane])
#endif

#ifdef __AVX512F__
#define ROUNDING "vrndscale"
#else
#define ROUNDING "vround"
#endif

/* GCC schedules its builtins better than an asm, whose latency it does not know. */
DEVICE f32 fma_f32(f32 x, f32 y, f32 z)
{
#if IS_REGISTER(64) && LANES == 16 && !defined __clang__
    x = __builtin_ia32_vfmaddps512_mask(x, y, z, -1, 4);
#elif IS_REGISTER(32) && LANES == 8 && !defined __clang__
    x = __builtin_ia32_vfmaddps256(x, y, z);
#elif IS_REGISTER(LANES * 4)
    __asm__("vfmadd213ps %2, %1, %0" : "+v"(x) : "v"(y), "v"(z));
#else
    for (int lane = 0; lane < LANES; lane++)
        x[lane] = __builtin_fmaf(x[lane], y[lane], z[lane]);
#endif
    return x;
}

DEVICE f64 fma_f64(f64 x, f64 y, f64 z)
{
#if IS_REGISTER(LANES * 8)
    __asm__("vfmadd213pd %2, %1, %0" : "+v"(x) : "v"(y), "v"(z));
#else
    for (int lane = 0; lane < LANES; lane++)
        x[lane] = __builtin_fma(x[lane], y[lane], z[lane]);
#endif
    return x;
}

DEVICE f32 sqrt_f32(f32 x)
{
    NATIVE_F32("vsqrtps %1, %0", __builtin_sqrtf);
    return x;
}

DEVICE f64 sqrt_f64(f64 x)
{
    NATIVE_F64("vsqrtpd %1, %0", __builtin_sqrt);
    return x;
}

CALLED f64 hypot_at_the_ends(f64 x, f64 y, f64 plain, i64 is_safe)
{
    ROLLED for (int lane = 0; lane < LANES; lane++) plain[lane] =
        is_safe[lane] ? plain[lane] : __builtin_hypot(x[lane], y[lane]);
    return plain;
}

DEVICE f64 hypot_f64(f64 x, f64 y)
{
    f64 squares = fma_f64(x, x, y * y), plain = sqrt_f64(squares);
    i64 is_safe = (squares < 1e290) & ((squares > 1e-290) | ((x == 0) & (y == 0)));
    return LIKELY(!any_lane(convert_i64_i32(~is_safe))) ? plain : hypot_at_the_ends(x, y, plain, is_safe);
}

DEVICE f32 rsqrt_f32(f32 x)
{
    return 1 / sqrt_f32(x);
}

DEVICE f64 rsqrt_f64(f64 x)
{
    return 1 / sqrt_f64(x);
}

DEVICE f32 rint_f32(f32 x)
{
    NATIVE_F32(ROUNDING "ps $8, %1, %0", __builtin_rintf);
    return x;
}

DEVICE f64 rint_f64(f64 x)
{
    NATIVE_F64(ROUNDING "pd $8, %1, %0", __builtin_rint);
    return x;
}

DEVICE f32 floor_f32(f32 x)
{
    NATIVE_F32(ROUNDING "ps $9, %1, %0", __builtin_floorf);
    return x;
}

DEVICE f64 floor_f64(f64 x)
{
    NATIVE_F64(ROUNDING "pd $9, %1, %0", __builtin_floor);
    return x;
}

DEVICE f32 ceil_f32(f32 x)
{
    return -floor_f32(-x);
}

DEVICE f64 ceil_f64(f64 x)
{
    return -floor_f64(-x);
}

DEVICE f32 trunc_f32(f32 x)
{
    NATIVE_F32(ROUNDING "ps $11, %1, %0", __builtin_truncf);
    return x;
}

DEVICE f64 trunc_f64(f64 x)
{
    NATIVE_F64(ROUNDING "pd $11, %1, %0", __builtin_trunc);
    return x;
}

DEVICE f32 abs_f32(f32 x)
{
    return (f32)((u32)x & 0x7fffffffU);
}

DEVICE f64 abs_f64(f64 x)
{
    return (f64)((u64)x & 0x7fffffffffffffffU);
}

DEVICE f32 copysign_f32(f32 x, f32 y)
{
    return (f32)((u32)abs_f32(x) | ((u32)y & 0x80000000U));
}

DEVICE f64 copysign_f64(f64 x, f64 y)
{
    return (f64)((u64)abs_f64(x) | ((u64)y & 0x8000000000000000U));
}

/* x if it is less than y; else y, also where either is NaN. */
DEVICE f32 lesser(f32 x, f32 y)
{
#if IS_REGISTER(LANES * 4)
    __asm__("vminps %2, %1, %0" : "=v"(x) : "v"(x), "v"(y));
    return x;
#else
    return choose(x < y, x, y);
#endif
}

DEVICE f32 greater(f32 x, f32 y)
{
#if IS_REGISTER(LANES * 4)
    __asm__("vmaxps %2, %1, %0" : "=v"(x) : "v"(x), "v"(y));
    return x;
#else
    return choose(x > y, x, y);
#endif
}

/* A true mask is itself a NaN. */
DEVICE f32 min_f32(f32 x, f32 y)
{
    return (f32)((i32)lesser(y, x) | (y != y));
}

DEVICE f32 max_f32(f32 x, f32 y)
{
    return (f32)((i32)greater(y, x) | (y != y));
}

DEVICE f64 min_f64(f64 x, f64 y)
{
#if IS_REGISTER(LANES * 8)
    __asm__("vminpd %2, %1, %0" : "=v"(x) : "v"(y), "v"(x));
    return (f64)((i64)x | (y != y));
#else
    return choose((y < x) | (y != y), y, x);
#endif
}

DEVICE f64 max_f64(f64 x, f64 y)
{
#if IS_REGISTER(LANES * 8)
    __asm__("vmaxpd %2, %1, %0" : "=v"(x) : "v"(y), "v"(x));
    return (f64)((i64)x | (y != y));
#else
    return choose((y > x) | (y != y), y, x);
#endif
}

/* The coefficients start with the highest. */
#define polynomial(x, ...)                                                                          \
    ({                                                                                              \
        const float coefficients[] = {__VA_ARGS__};                                                 \
        f32 horner = F32(coefficients[0]);                                                          \
        UNROLL for (unsigned term = 1; term < sizeof coefficients / sizeof(float); term++) horner = \
            fma_f32(horner, x, F32(coefficients[term]));                                            \
        horner;                                                                                     \
    })

/* Adding this leaves the nearest integer in a float's low bits. */
#define ROUNDER 12582912.0F

/* x * 2^n, where `shifted` is n + ROUNDER. */
DEVICE f32 times_power(f32 x, f32 shifted)
{
#if IS_REGISTER(64) && IS_REGISTER(LANES * 4)
    __asm__("vscalefps %2, %1, %0" : "=v"(x) : "v"(x), "v"(shifted - ROUNDER));
    return x;
#else
    u32 twice_biased = (u32)shifted + 254, half = twice_biased >> 1; /* the shifts drop what ROUNDER put there */
    return x * (f32)(half << 23) * (f32)((twice_biased - half) << 23);
#endif
}

/* factor * e^x, for x up to 89 and a factor near 1. Inputs whose result is zero are taken out first: an instruction
 * that underflows takes a hundred cycles. */
DEVICE f32 scaled_exp(f32 x, f32 factor)
{
    i32 counts = ~(x < -104);
    x = (f32)((i32)x & counts);
    f32 shifted = fma_f32(x, F32(1.44269504F), F32(ROUNDER)), whole = shifted - ROUNDER;
    f32 rest = fma_f32(whole, F32(-1.42860677e-6F), fma_f32(whole, F32(-0.693145752F), x));
    f32 power = polynomial(rest, 1.3821024e-3F, 8.36867e-3F, 4.1668262e-2F, 0.16666521F, 0.49999994F, 1);
    return (f32)((i32)times_power(fma_f32(power, rest * factor, factor), shifted) & counts);
}

DEVICE f32 exp_f32(f32 x)
{
    return scaled_exp(lesser(F32(89), x), F32(1));
}

#define decay(x) exp_f32(-(x))

DEVICE f32 cosh_f32(f32 x)
{
    f32 half = scaled_exp(lesser(F32(90), abs_f32(x)), F32(0.5F));
    return half + 0.25F / half;
}

/* 2^n * (e^rest - 1) + (2^n - 1), at half the size so that the greatest power fits. */
DEVICE f32 expm1_f32(f32 x)
{
    f32 bounded = greater(F32(-30), lesser(F32(89), x)), shifted = fma_f32(bounded, F32(1.44269504F), F32(ROUNDER));
    f32 whole = shifted - ROUNDER, half = (f32)(((i32)shifted - (i32)F32(ROUNDER) + 126) << 23);
    f32 rest = fma_f32(whole, F32(-1.42860677e-6F), fma_f32(whole, F32(-0.693145752F), bounded));
    f32 curve = polynomial(rest, 1.0F / 40320, 1.0F / 5040, 1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F);
    f32 less_one = fma_f32(curve * rest, rest, rest);
    return choose(whole == 0, copysign_f32(less_one, x), 2 * fma_f32(half, less_one, half - 0.5F));
}

/* log(x) * (high + low), where the logarithm of 2 comes out as `of_two`. */
DEVICE f32 scaled_log(f32 x, float of_two, float high, float low)
{
    i32 tiny = x < 0x1p-126F, bits = (i32)choose(tiny, x * 0x1p23F, x);
    i32 exponent = (bits - 0x3f3504f3) >> 23; /* leaves a fraction between the roots of 1/2 and of 2 */
    f32 near = (f32)(bits - (exponent << 23)) - 1, whole = convert(f32, exponent - (tiny & 23));
    f32 curve = polynomial(near, -7.6219074e-2F, 0.12908173F, -0.13244839F, 0.14181265F, -0.16608757F, 0.20001999F,
                           -0.250016F, 0.33333325F, -0.49999988F);
    f32 part = high == 1 ? fma_f32(curve * near, near, near)
                         : fma_f32(near, F32(high), near * fma_f32(curve * near, F32(high), F32(low)));
    f32 result = choose(x < __builtin_inff(), fma_f32(whole, F32(of_two), part), x);
    return (f32)((i32)choose(x == 0, F32(-__builtin_inff()), result) | (x < 0));
}

DEVICE f32 log_f32(f32 x)
{
    return scaled_log(x, 0.693147182F, 1, 0);
}

DEVICE f32 log2_f32(f32 x)
{
    return scaled_log(x, 1, 1.44269502F, 1.92596303e-8F);
}

DEVICE f32 log10_f32(f32 x)
{
    return scaled_log(x, 0.30103001F, 0.434294492F, -1.01030499e-8F);
}

DEVICE f32 tanh_f32(f32 x)
{
    f32 size = abs_f32(x), square = x * x;
    f32 curve = polynomial(square, -5.716203e-3F, 2.0649709e-2F, -5.3743172e-2F, 0.13331486F, -0.33333284F);
    f32 far = 1 - 2 / (scaled_exp(lesser(F32(20), size + size), F32(1)) + 1);
    return copysign_f32(choose(size < 0.625F, fma_f32(curve * square, size, size), far), x);
}

DEVICE f32 erf_f32(f32 x)
{
    f32 size = lesser(F32(4), abs_f32(x)), square = size * size;
    f32 near = polynomial(square, -6.010581e-4F, 4.9973805e-3F, -2.6769746e-2F, 0.11281911F, -0.37612504F, 0.12837915F);
    f32 far = polynomial(size, -1.1592206e-5F, 3.2635225e-4F, -3.6566108e-3F, 2.3791378e-2F, -0.106270164F,
                         -0.63513166F, -0.12865321F);
    return copysign_f32(
        choose(size < 0.921875F, fma_f32(near, size, size), 1 - scaled_exp(fma_f32(far, size, -size), F32(1))), x);
}

/* erfc(x) * e^(x^2) * (1 + 2x) is nearly flat, and smooth in (x - 2) / (x + 2) (Shepherd and Laframboise, 1981). The
 * part of x^2 that rounding drops is put back as a factor. */
DEVICE f32 erfc_f32(f32 x)
{
    f32 size = lesser(F32(10.25F), abs_f32(x)), square = size * size, mapped = (size - 2) / (size + 2);
    f32 excess = polynomial(mapped, -4.0252542e-4F, -1.2378915e-3F, 1.308002e-3F, 8.638071e-3F, -8.053633e-3F,
                            -5.4205712e-2F, 0.16405348F, -0.16603139F, -9.2763826e-2F, 0.2769784F);
    excess = fma_f32(fma_f32(-size, size, square), excess + 1, excess);
    f32 inverse = 1 / fma_f32(size, F32(2), F32(1)), factor = fma_f32(excess, inverse, inverse);
    factor = fma_f32(fma_f32(factor * -2, size, 1 - factor) + excess, inverse, factor);
    f32 tail = scaled_exp(-square, factor);
    return choose(x < 0, 2 - tail, tail);
}

/* For GELU, whose argument has been rounded already: that costs about x^2 ulp, and so may this. */
DEVICE f32 intrinsic_erfc(f32 x)
{
    f32 size = lesser(F32(10.25F), abs_f32(x)), mapped = size / (size + 2);
    f32 slope = polynomial(mapped, 0.19395517F, -0.35505468F, 0.0069577796F, 0.070741564F, 0.27537367F, 0.23394933F,
                           -0.43757427F, -1.8131164F);
    f32 exponent = fma_f32(slope, mapped, size * size * -1.44269504F), shifted = exponent + ROUNDER;
    f32 power = polynomial(exponent - (shifted - ROUNDER), 1.3264727e-3F, 9.671513e-3F, 5.5507336e-2F, 0.24022242F,
                           0.693147F, 1);
    f32 tail = times_power(fma_f32(-mapped, power, power), shifted);
    return choose(x < 0, 2 - tail, tail);
}

/* sin(x + quarter * pi / 2), for the angles of random draws, which lie within one turn. */
DEVICE f32 turned_sine(f32 x, float quarter)
{
    f32 shifted = fma_f32(x, F32(0.318309886F), F32(quarter / 2)) + ROUNDER, halves = shifted - ROUNDER - quarter / 2;
    f32 rest = fma_f32(halves, F32(8.74227766e-8F), fma_f32(halves, F32(-3.14159274F), x)), square = rest * rest;
    f32 curve = polynomial(square, 2.604806e-6F, -1.9809374e-4F, 8.3330665e-3F, -0.1666666F);
    return (f32)((u32)fma_f32(curve * square, rest, rest) ^ (u32)shifted << 31);
}

DEVICE f32 intrinsic_sin(f32 x)
{
    return turned_sine(x, 0);
}

DEVICE f32 intrinsic_cos(f32 x)
{
    return turned_sine(x, 1);
}

DEVICE f64 erfinv_f64(f64 x)
{
    ROLLED for (int lane = 0; lane < LANES; lane++) x[lane] = inverse_erf(x[lane]);
    return x;
}

/* erfinv(x) / x is smooth in w = -log(1 - x^2) near the middle, and in the root of w in the tails (Giles, 2010). */
DEVICE f32 erfinv_f32(f32 x)
{
    f32 size = abs_f32(x), depth = -log_f32(fma_f32(-x, x, F32(1)));
    f32 middle = depth - 2.5F, root = sqrt_f32(depth) - 3;
    f32 near = polynomial(middle, -8.246936e-09F, 2.8138608e-08F, 4.6007315e-07F, -3.5230473e-06F, -4.94393e-06F,
                          2.1857496e-04F, -1.2527552e-03F, -4.177666e-03F, 2.4664028e-01F);
    f32 far = polynomial(root, 1.3066625e-04F, -3.1646623e-04F, -8.259284e-05F, 1.4928052e-03F, -3.581573e-03F,
                         5.6847213e-03F, -7.641144e-03F, 9.445346e-03F, 1.0016752e+00F);
    /* Nearer 0 that fit's terms cancel, and one in x^2 is better. */
    f32 square = x * x,
        series = polynomial(square, 2.91312623F, -8.1474371F, 10.3477125F, -7.45554686F, 3.44082665F, -0.955991805F,
                            0.239993721F, 0.0429405235F, 0.0880351439F, 0.127506629F, 0.232014239F);
    f32 large = fma_f32(x, choose(depth < 5, F32(1.5014094F), F32(2.8329768F)),
                        x * choose(depth < 5, near * middle, far * root)),
        small = fma_f32(x, F32(0.886226952F), x * fma_f32(series, square, F32(-2.66e-8F)));
    return choose(size < 0.8F, small, choose(size == 1, x * __builtin_inff(), large));
}

float lgammaf_r(float, int *);

double lgamma_r(double, int *);

/* The plain functions write the sign to a global variable. */
DEVICE f32 lgamma_f32(f32 x)
{
    int sign;
    ROLLED for (int lane = 0; lane < LANES; lane++) x[lane] = lgammaf_r(x[lane], &sign);
    return x;
}

DEVICE f64 lgamma_f64(f64 x)
{
    int sign;
    ROLLED for (int lane = 0; lane < LANES; lane++) x[lane] = lgamma_r(x[lane], &sign);
    return x;
}
