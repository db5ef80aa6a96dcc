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

#define intrinsic_sin __sinf

#define intrinsic_cos __cosf

#define intrinsic_tan __tanf

#define intrinsic_exp __expf

#define intrinsic_log __logf
