/* Put before a generated CUDA kernel, this lets a host compiler build it: CUDA's own names, and what src/device keeps
 * under __CUDA_ARCH__. Like a kernel it includes no header. */
// NOLINTBEGIN(bugprone-reserved-identifier): the names are CUDA's
#define __CUDACC_RTC__
#define __global__
#define __device__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __cluster_dims__(...)

extern "C" {
unsigned emulator_block();
unsigned emulator_thread();
char *emulator_shared(int block_of_cluster); /* -1: this block's */
void emulator_barrier(int cluster);
unsigned long long emulator_exchange(unsigned long long bits, int distance);
void emulator_collect(unsigned long long bits, unsigned long long *of_warp);
unsigned emulator_match(unsigned bits);
}

struct Coordinates {
    unsigned x;
};

#define blockIdx (Coordinates{emulator_block()})
#define threadIdx (Coordinates{emulator_thread()})
#define __syncthreads() emulator_barrier(0)
#define __syncwarp() (void)emulator_match(0)
#define same_in_warp emulator_match
#define __popc __builtin_popcount
#define atomicAdd(address, value) (*(address) += (value))
#define atomicMin(address, value) (*(address) = (value) < *(address) ? (value) : *(address))
#define atomicMax(address, value) (*(address) = (value) > *(address) ? (value) : *(address))
#define cluster_arrive() emulator_barrier(1)
#define cluster_wait()
#define shared_memory() emulator_shared(-1)
#define load_remote(address, block) \
    *(decltype(address))(emulator_shared((int)(block)) + ((char *)(address) - shared_memory()))
#define prefetch(address) (void)(address)
#define __ldg(address) (*(address))
#define __umulhi(a, b) (unsigned)((unsigned long long)(a) * (b) >> 32)
#define __umul64hi(a, b) (unsigned long long)((unsigned __int128)(a) * (b) >> 64)
#define __funnelshift_r(low, high, shift) (unsigned)(((unsigned long long)(high) << 32 | (low)) >> (shift) % 32)
#define __int_as_float(x) __builtin_bit_cast(float, (int)(x))
#define __float_as_int(x) __builtin_bit_cast(int, (float)(x))
#define __longlong_as_double(x) __builtin_bit_cast(double, (long long)(x))
#define __double_as_longlong(x) __builtin_bit_cast(long long, (double)(x))

template <typename T> T __shfl_xor_sync(unsigned, T value, int distance)
{
    unsigned long long bits = 0;
    __builtin_memcpy(&bits, &value, sizeof value);
    bits = emulator_exchange(bits, distance);
    __builtin_memcpy(&value, &bits, sizeof value);
    return value;
}

#define UNARY(name)                 \
    extern "C" double name(double); \
    extern "C" float name##f(float);
#define BINARY(name)                        \
    extern "C" double name(double, double); \
    extern "C" float name##f(float, float);
// clang-format off
UNARY(fabs) UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(rint) UNARY(sqrt) UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(log)
UNARY(log2) UNARY(log10) UNARY(log1p) UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan) UNARY(sinh)
UNARY(cosh) UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh) UNARY(erf) UNARY(erfc) UNARY(lgamma)
BINARY(copysign) BINARY(fmod) BINARY(pow) BINARY(atan2) BINARY(hypot)
// clang-format on

#define DEVICE static inline
#include "../../src/device/special.h"
#undef DEVICE

#define fma __builtin_fma
#define fmaf __builtin_fmaf
#define rsqrt(x) (1 / sqrt(x))
#define rsqrtf(x) (float)(1 / sqrt(x))
#define erfinv inverse_erf
#define erfinvf(x) (float)inverse_erf(x)
#define __sinf sinf
#define __cosf cosf
#define __tanf tanf
#define __expf expf
#define __logf logf
    // NOLINTEND(bugprone-reserved-identifier)

    inline float flushed(float x)
{
    return fabsf(x) < 0x1p-126F ? 0 * x : x;
}

#define coarse_sqrt sqrtf
#define quick_exp2(x) flushed(exp2f(x))
#define quick_reciprocal(x) flushed(1 / flushed(x))

inline float min_f32(float x, float y)
{
    return y < x || y != y ? y : x;
}

inline float max_f32(float x, float y)
{
    return y > x || y != y ? y : x;
}

inline unsigned bf16_bits(float x)
{
    unsigned bits = __float_as_int(x);
    return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

/* Scaling the value to its last place leaves the rounding to rintf. */
inline unsigned f16_bits(float x)
{
    unsigned sign = __float_as_int(x) < 0 ? 0x8000 : 0;
    if (!(fabsf(x) < 65520))
        return x != x ? 0x7fff : sign | 0x7c00;
    int exponent = fabsf(x) < 0x1p-14F ? -14 : __builtin_ilogbf(x);
    return sign | (((exponent + 14) << 10) + (unsigned)rintf(__builtin_ldexpf(fabsf(x), 10 - exponent)));
}

inline float decode_f16(int bits)
{
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    float size = exponent == 31 ? (fraction ? __builtin_nanf("") : __builtin_inff())
                                : __builtin_ldexpf((float)(exponent ? fraction + 1024 : 2 * fraction), exponent - 25);
    return bits & 0x8000 ? -size : size;
}

#define pair_bf16(low, high) (bf16_bits(low) | bf16_bits(high) << 16)
#define pair_f16(low, high) (f16_bits(low) | f16_bits(high) << 16)

/* Kernels use these for one sum or one product, which float32 rounds harmlessly. */
inline unsigned fma_pair_bf16(unsigned x, unsigned y, unsigned z)
{
    const unsigned top = 0xffff0000;
    return pair_bf16(fmaf(__int_as_float(x << 16), __int_as_float(y << 16), __int_as_float(z << 16)),
                     fmaf(__int_as_float(x & top), __int_as_float(y & top), __int_as_float(z & top)));
}

inline unsigned fma_pair_f16(int x, int y, int z)
{
    return pair_f16(fmaf(decode_f16(x), decode_f16(y), decode_f16(z)),
                    fmaf(decode_f16(x >> 16), decode_f16(y >> 16), decode_f16(z >> 16)));
}

#define extreme_pair(which, type, x, y)                                                \
    x = pair_##type(which##_f32(half_##type((x) & 0xffff), half_##type((y) & 0xffff)), \
                    which##_f32(half_##type((x) >> 16), half_##type((y) >> 16)))

inline float half_bf16(unsigned long long bits)
{
    return __int_as_float((unsigned)bits << 16);
}

inline float half_f16(unsigned long long bits)
{
    return decode_f16((int)(bits & 0xffff));
}

/* mma.m16n8k16, from the words that the warp's threads hold of its two columns and of its row. */
inline void warp_product(float (*half)(unsigned long long), const unsigned *const (&words)[3], float *sums)
{
    unsigned long long all[3][32];
    for (int i = 0; i < 3; i++)
        emulator_collect(words[i][0] | (unsigned long long)words[i][1] << 32, all[i]);
    unsigned thread = emulator_thread() % 32;
    for (unsigned i = 0; i < 4; i++)
        for (unsigned k = 0; k < 16; k++)
            sums[i] += half(all[i / 2][thread / 4 * 4 + k / 4] >> k % 4 * 16) *
                       half(all[2][(thread % 4 * 2 + i % 2) * 4 + k / 4] >> k % 4 * 16);
}

#define matrix_words(type, first, second, row, sums) \
    for (int i = 0; i < (row).WORDS; i += 2)         \
    warp_product(half_##type, {(first).word + i, (second).word + i, (row).word + i}, (sums).at)

template <typename Arguments> void call_kernel(void (*kernel)(Arguments), const void *arguments)
{
    kernel(*(const Arguments *)arguments);
}
