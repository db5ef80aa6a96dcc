/* The CPU's types and primitives, in the vector extensions of GCC and Clang. No header is included, since one of
 * intrinsics would make a compile ten times as long. All data is a vector; a value without lanes is the same in each.
 */

typedef __UINT8_TYPE__ uint8_t;

typedef __UINT16_TYPE__ uint16_t;

typedef __INT32_TYPE__ int32_t;

typedef __UINT32_TYPE__ uint32_t;

typedef __INT64_TYPE__ int64_t;

typedef __UINT64_TYPE__ uint64_t;

typedef int flag;

/* Only an index in lanes is narrow. One as wide as a pointer can count up in an address of its own. */
typedef int64_t index;

typedef uint64_t uindex;

#define DEVICE static inline __attribute__((always_inline))

#define CALLED static __attribute__((noinline))

#define UNROLL _Pragma("GCC unroll 16")

#define ROLLED _Pragma("GCC unroll 1")

#define LIKELY(condition) __builtin_expect(!!(condition), 1)

#define RAW(element) element __attribute__((vector_size(LANES * sizeof(element))))

/* A value with fewer lanes uses the first of a whole vector. */
#define VECTOR(element, lanes) RAW(element)

typedef RAW(float) f32;

typedef RAW(double) f64;

typedef RAW(int32_t) i32;

typedef RAW(uint32_t) u32;

typedef RAW(int64_t) i64;

typedef RAW(uint64_t) u64;

/* All ones or all zeros in each lane. */
typedef i32 boolean;

/* Subtracting zero keeps the sign of a zero, and compiles to a broadcast. */
#define F32(x) ((float)(x) - (f32){0})

#define F64(x) ((double)(x) - (f64){0})

#define I32(x) ((int32_t)(x) - (i32){0})

#define I64(x) ((int64_t)(x) - (i64){0})

#define TRUTH(x) I32(-(x))

#define first_lane(x) (x)[0]

#define choose(condition, yes, no)                                         \
    ({                                                                     \
        __auto_type choose_mask = (condition);                             \
        (__typeof__(yes))((choose_mask & (__typeof__(choose_mask))(yes)) | \
                          (~choose_mask & (__typeof__(choose_mask))(no))); \
    })

/* Whether vectors of this many bytes are one x86 register. */
#if defined __AVX512F__
#define IS_REGISTER(bytes) ((bytes) == 16 || (bytes) == 32 || (bytes) == 64)
#elif defined __AVX2__
#define IS_REGISTER(bytes) ((bytes) == 16 || (bytes) == 32)
#else
#define IS_REGISTER(bytes) 0
#endif

/* Hides what a union of several registers holds. GCC 12 crashes on a part of a broadcast that it can see through. */
#define OPAQUE(x) __asm__("" : "+m"(x))

/* Of 64-bit lanes. GCC would compare a vector of two registers lane by lane. */
#if IS_REGISTER(LANES * 8) || LANES < 4
#define compare_wide(x, sign, y) convert_i64_i32((i64)((x)sign(y)))
#else
#define compare_wide(x, sign, y)                                                \
    ({                                                                          \
        union {                                                                 \
            __typeof__(x) all;                                                  \
            __typeof__((x)[0]) __attribute__((vector_size(LANES * 4))) half[2]; \
        } left = {x}, right = {y};                                              \
        OPAQUE(left);                                                           \
        OPAQUE(right);                                                          \
        union {                                                                 \
            boolean all;                                                        \
            int32_t __attribute__((vector_size(LANES * 2))) half[2];            \
        } truth;                                                                \
        UNROLL for (int i = 0; i < 2; i++) truth.half[i] =                      \
            convert(__typeof__(*truth.half), left.half[i] sign right.half[i]);  \
        truth.all;                                                              \
    })
#endif

/* f(0), f(1), ... for each lane. */
#if LANES == 1
#define EACH(f, x) f(0, x)
#elif LANES == 2
#define EACH(f, x) f(0, x), f(1, x)
#elif LANES == 4
#define EACH(f, x) f(0, x), f(1, x), f(2, x), f(3, x)
#elif LANES == 8
#define EACH(f, x) f(0, x), f(1, x), f(2, x), f(3, x), f(4, x), f(5, x), f(6, x), f(7, x)
#else
#define EACH(f, x)                                                                                                \
    f(0, x), f(1, x), f(2, x), f(3, x), f(4, x), f(5, x), f(6, x), f(7, x), f(8, x), f(9, x), f(10, x), f(11, x), \
        f(12, x), f(13, x), f(14, x), f(15, x)
#endif

#define LANE_XOR(lane, bits) (((lane) ^ (bits)) % LANES)

#define LANE_NUMBERS ((i32){EACH(LANE_XOR, 0)})

#ifdef __clang__
#define shuffle(x, y, ...) __builtin_shufflevector(x, y, __VA_ARGS__)
#else
#define shuffle(x, y, ...) __builtin_shuffle(x, y, (RAW(__typeof__(((x) == (x))[0]))){__VA_ARGS__})
#endif

#define LOOKED_UP(lane, both) (both)[(numbers[lane] & LANES) != 0][numbers[lane] & (LANES - 1)]

#ifdef __clang__
#define look_up(x, y, indices)                  \
    ({                                          \
        __auto_type numbers = (indices);        \
        __typeof__(x) both[2] = {x, y};         \
        (__typeof__(x)){EACH(LOOKED_UP, both)}; \
    })
#else
#define look_up(x, y, indices) __builtin_shuffle(x, y, convert(RAW(__typeof__(((x) == (x))[0])), indices))
#endif

#define FIRST_LANE(lane, x) 0

#define fold_step(distance, join)                              \
    if (LANES > (distance)) {                                  \
        right = shuffle(left, left, EACH(LANE_XOR, distance)); \
        left = (join);                                         \
    }

/* `join` is an expression of `left` and `right`. */
#define fold(type, x, join)                                                         \
    ({                                                                              \
        type left = (x), right;                                                     \
        fold_step(8, join) fold_step(4, join) fold_step(2, join) fold_step(1, join) \
            shuffle(left, left, EACH(FIRST_LANE, 0));                               \
    })

#define mask(x, other, low, high)                                                                                   \
    (LIKELY((low) <= 0 && (high) >= LANES)                                                                          \
         ? (x)                                                                                                      \
         : choose(convert(__typeof__((x) == (x)), (LANE_NUMBERS >= (int32_t)((low) < 0 ? 0 : (low))) &              \
                                                      (LANE_NUMBERS < (int32_t)((high) < LANES ? (high) : LANES))), \
                  x, other))

DEVICE flag any_lane(boolean x)
{
#if IS_REGISTER(LANES * 4) && LANES == 16
    flag some;
    __asm__("vptestmd %1, %1, %%k1; kortestw %%k1, %%k1" : "=@ccnz"(some) : "v"(x) : "k1");
    return some;
#elif IS_REGISTER(LANES * 4)
    flag some;
    __asm__("vptest %1, %1" : "=@ccnz"(some) : "x"(x));
    return some;
#else
    return first_lane(fold(i32, x, left | right)) != 0;
#endif
}

/* The first fault stays. The call reads it once every thread has finished. */
#define report(words, bad, origin, culprit)                              \
    if (any_lane(bad) && __sync_bool_compare_and_swap(words, 0, origin)) \
    ROLLED for (int lane = LANES - 1; lane >= 0; lane--)(words)[1] =     \
        (bad)[lane] ? (uint64_t)(culprit)[lane] : (words)[1]

DEVICE index quotient_index(index x, index multiplier, index shift)
{
#if INDEX_BITS == 32
    return (index)((uint64_t)(uint32_t)x * (uint32_t)multiplier >> (31 + shift));
#else
    return (index)((uindex)((unsigned __int128)((uindex)x << 1) * (uindex)multiplier >> 64) >> shift);
#endif
}

/* The bytes of an i32, two lanes at a time. */
typedef uint64_t __attribute__((vector_size(LANES < 2 ? 8 : LANES * 4))) pairs;

DEVICE pairs multiply_low_halves(pairs x, pairs y)
{
#if IS_REGISTER(LANES * 4)
    __asm__("vpmuludq %2, %1, %0" : "=v"(x) : "v"(x), "v"(y));
    return x;
#else
    return (x & 0xffffffffU) * (y & 0xffffffffU);
#endif
}

DEVICE i32 quotient_i32(i32 x, index multiplier, index shift)
{
#if LANES > 1
    pairs factor = (uint32_t)multiplier + (pairs){0};
    pairs even = multiply_low_halves((pairs)x, factor), odd = multiply_low_halves((pairs)x >> 32, factor);
    return (i32)((u32)((even << 1 >> 32) | (odd >> 31 << 32)) >> (uint32_t)shift);
#else
    return I32(quotient_index(x[0], multiplier, shift));
#endif
}

DEVICE i64 quotient_i64(i64 x, index multiplier, index shift)
{
    for (int lane = 0; lane < LANES; lane++)
        x[lane] = quotient_index((index)x[lane], multiplier, shift);
    return x;
}

DEVICE f32 decode_f32(i32 bits)
{
    return (f32)bits;
}

DEVICE i32 encode_f32(f32 value)
{
    return (i32)value;
}

DEVICE f64 decode_f64(i64 bits)
{
    return (f64)bits;
}

DEVICE i64 encode_f64(f64 value)
{
    return (i64)value;
}

DEVICE f32 round_bf16(f32 value)
{
    u32 bits = (u32)value;
    return (f32)choose(value != value, I32(0x7fc00000), (i32)((bits + 0x7fff + (bits >> 16 & 1)) & 0xffff0000));
}

DEVICE i32 encode_bf16(f32 value)
{
    return (i32)((u32)round_bf16(value) >> 16);
}

DEVICE f32 decode_f16(i32 bits)
{
#if IS_REGISTER(LANES * 4) && LANES > 4
    f32 value;
    __asm__("vcvtph2ps %1, %0" : "=v"(value) : "v"(convert(RAW(uint16_t), bits)));
    return value;
#else
    return decode_narrow(bits, 5, 10, 0x7c00, 1);
#endif
}

DEVICE i32 encode_f16(f32 value)
{
#if IS_REGISTER(LANES * 4) && LANES > 4
    RAW(uint16_t) halves;
    __asm__("vcvtps2ph $0, %1, %0" : "=v"(halves) : "v"(value));
    return convert(i32, halves);
#else
    return encode_narrow(value, 5, 10, 0x7c00);
#endif
}

#define ALTERNATE(even, odd) choose(((pairs)(LANE_NUMBERS & 2) & 2) == 0, (even) + (pairs){0}, (odd) + (pairs){0})

#define REVERSE_FOURS(x) shuffle(x, x, EACH(LANE_XOR, 3))

/* LANES words, from `blocks` consecutive blocks of each of consecutive subsequences. */
DEVICE i32 philox_lanes(int lanes, uint64_t seed, uint64_t counter, uint64_t subsequence, int blocks)
{
    pairs block = (pairs)(LANE_NUMBERS >> 2) >> 32, steps = (pairs)((i32)block / blocks),
          rest = (pairs)((i32)block % blocks);
    return philox_side_by_side(seed, ALTERNATE(counter, subsequence) + ALTERNATE(rest, steps));
}

#define philox_word(seed, counter, blocks, subsequences, words)                                                    \
    ({                                                                                                             \
        i32 picked = {0};                                                                                          \
        PhiloxBlock made = {{0}};                                                                                  \
        ROLLED for (int lane = 0; lane < LANES; lane++)                                                            \
        {                                                                                                          \
            if (!lane || (blocks)[lane] != (blocks)[lane - 1] || (subsequences)[lane] != (subsequences)[lane - 1]) \
                made = philox(seed, (counter) + (uint64_t)(blocks)[lane], (uint64_t)(subsequences)[lane]);         \
            picked[lane] = (int32_t)made.word[(words)[lane] & 3];                                                  \
        }                                                                                                          \
        picked;                                                                                                    \
    })
