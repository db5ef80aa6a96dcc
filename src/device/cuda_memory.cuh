/* A CUDA thread's loads and stores. A vector moves as 32-bit words, up to 16 bytes at once, whatever its elements. */

template <typename T, int N> struct Raw {
    static constexpr int BYTES = N * sizeof(T), PIECE = BYTES < 16 ? BYTES : 16, WORDS = (BYTES + 3) / 4;
    u32 word[WORDS];
};

#define VECTOR(element, lanes) Raw<element, lanes>

/* Memory changes while a chained kernel waits, and a compiler may move a load of constant memory ahead of that. */
#if CHAINED
#define CONSTANT ""
#else
#define CONSTANT ".nc"
#endif

/* What one instruction moves. */
template <int BYTES> struct Piece {
    alignas(BYTES) u32 word[BYTES / 4];
};

template <int BYTES> DEVICE void move_in(u32 *to, void *from)
{
    if constexpr (BYTES < 4) {
        *to = BYTES == 1 ? *(uint8_t *)from : *(uint16_t *)from;
    } else {
        Piece<BYTES> piece = *(Piece<BYTES> *)from;
        UNROLL for (int i = 0; i < BYTES / 4; i++) to[i] = piece.word[i];
    }
}
/* Memory that the kernel does not write. The asm is volatile so that the compiler cannot sink a load to its use. */
template <int BYTES> DEVICE void move_in(u32 *to, const void *from)
{
#ifdef __CUDA_ARCH__
    if constexpr (BYTES == 16)
        asm volatile("ld.global" CACHING CONSTANT ".v4.u32 {%0, %1, %2, %3}, [%4];"
                     : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                     : "l"(from));
    else if constexpr (BYTES == 8)
        asm volatile("ld.global" CONSTANT ".v2.u32 {%0, %1}, [%2];" : "=r"(to[0]), "=r"(to[1]) : "l"(from));
    else if constexpr (BYTES == 4)
        asm volatile("ld.global" CONSTANT ".u32 %0, [%1];" : "=r"(to[0]) : "l"(from));
    else
#endif
        move_in<BYTES>(to, (void *)from);
}

template <typename T, int N> DEVICE u64 element(const Raw<T, N> &raw, int lane)
{
    if constexpr (sizeof(T) == 8)
        return raw.word[2 * lane] | (u64)raw.word[2 * lane + 1] << 32;
    else
        return (T)(raw.word[lane * sizeof(T) / 4] >> 8 * (lane * sizeof(T) % 4));
}

#define unpack(type, raw, lane) ((type)element(raw, lane))

/* (word & mask) ^ flips, in one instruction. A compiler takes two where both are constants. */
DEVICE u32 masked_flip(u32 word, u32 mask, u32 flips)
{
#ifdef __CUDA_ARCH__
    asm("lop3.b32 %0, %1, %2, %3, 0x6a;" : "=r"(word) : "r"(word), "r"(mask), "r"(flips));
    return word;
#else
    return (word & mask) ^ flips;
#endif
}

/* The field goes into the fraction of a float whose exponent makes its lowest bit worth 1. */
template <typename T, int N>
DEVICE f32 unpack_float(const Raw<T, N> &raw, int low, int bits, int is_signed, int addend, int lane)
{
    int place = 8 * (int)(lane * sizeof(T) % 4) + low, down = place + bits <= 23 ? 0 : place >= 16 ? 16 : place;
    int at = place - down, half = is_signed << (bits - 1);
    u32 lifted =
        masked_flip(raw.word[lane * sizeof(T) / 4] >> down, ~(~0U << bits) << at, (150 - at) << 23 | half << at);
    return decode_f32((i32)lifted) - (f32)((1 << (23 - at)) + half - addend);
}

/* The lane must still be zero. */
template <typename T, int N> DEVICE void set_element(Raw<T, N> &raw, int lane, u64 bits)
{
    raw.word[lane * sizeof(T) / 4] |= (u32)bits << 8 * (lane * sizeof(T) % 4);
    if constexpr (sizeof(T) == 8)
        raw.word[2 * lane + 1] = (u32)(bits >> 32);
}

template <typename T, typename Bits, int N> DEVICE Raw<T, N> pack_bits(Lanes<Bits, N> bits)
{
    Raw<T, N> raw = {};
    EACH_LANE(N) set_element(raw, lane, (u64)bits.at[lane]);
    return raw;
}

#define pack(type, bits) pack_bits<type>(bits)

template <int N> DEVICE Raw<uint16_t, N> pack_bf16(Lanes<f32, N> x)
{
    Raw<uint16_t, N> raw;
    UNROLL for (int i = 0; i < N / 2; i++) raw.word[i] = pair_bf16(x.at[2 * i], x.at[2 * i + 1]);
    return raw;
}

template <int N> DEVICE Raw<uint16_t, N> pack_f16(Lanes<f32, N> x)
{
    Raw<uint16_t, N> raw;
    UNROLL for (int i = 0; i < N / 2; i++) raw.word[i] = pair_f16(x.at[2 * i], x.at[2 * i + 1]);
    return raw;
}

/* x * y + z on two 16-bit values at once, with one rounding. */
#ifdef __CUDA_ARCH__
DEVICE u32 fma_pair_bf16(u32 x, u32 y, u32 z)
{
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(x) : "r"(x), "r"(y), "r"(z));
    return x;
}
#endif

#ifdef __CUDA_ARCH__
DEVICE u32 fma_pair_f16(u32 x, u32 y, u32 z)
{
    asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(x) : "r"(x), "r"(y), "r"(z));
    return x;
}
#endif

template <int N> DEVICE Raw<uint16_t, N> packed_fma_bf16(Raw<uint16_t, N> x, Raw<uint16_t, N> y, Raw<uint16_t, N> z)
{
    UNROLL for (int i = 0; i < N / 2; i++) x.word[i] = fma_pair_bf16(x.word[i], y.word[i], z.word[i]);
    return x;
}

template <int N> DEVICE Raw<uint16_t, N> packed_fma_f16(Raw<uint16_t, N> x, Raw<uint16_t, N> y, Raw<uint16_t, N> z)
{
    UNROLL for (int i = 0; i < N / 2; i++) x.word[i] = fma_pair_f16(x.word[i], y.word[i], z.word[i]);
    return x;
}

/* The greater or the lesser in each half. NaN wins. */
#ifdef __CUDA_ARCH__
#define extreme_pair(which, type, x, y) asm(#which ".NaN." #type "x2 %0, %0, %1;" : "+r"(x) : "r"(y))
#endif

#define extreme_words(type, greater, x, y)                                                               \
    UNROLL for (int i = 0; i < x.WORDS; i++) if (greater) extreme_pair(max, type, x.word[i], y.word[i]); \
    else extreme_pair(min, type, x.word[i], y.word[i])

template <typename Halves> DEVICE Halves packed_extreme_bf16(bool greater, Halves x, Halves y)
{
    extreme_words(bf16, greater, x, y);
    return x;
}

template <typename Halves> DEVICE Halves packed_extreme_f16(bool greater, Halves x, Halves y)
{
    extreme_words(f16, greater, x, y);
    return x;
}

/* Two neighbouring bytes from each word, starting at these. */
DEVICE u32 join_halves(u32 first, int first_byte, u32 second, int second_byte)
{
#ifdef __CUDA_ARCH__
    return __byte_perm(first, second,
                       first_byte | (first_byte + 1) % 4 << 4 | (4 + second_byte) << 8 |
                           (4 + (second_byte + 1) % 4) << 12);
#else
    return (first >> 8 * first_byte & 0xffff) | second >> 8 * second_byte << 16;
#endif
}

/* As unpack_float, for a pair of lanes. `lifted` has the bits of two floats whose lowest bits are worth 1. */
template <typename T, int N>
DEVICE u32 lifted_fields(const Raw<T, N> &raw, int pair, int low, int bits, int half, u32 lifted)
{
    int first = 2 * pair * sizeof(T) + low / 8, second = first + sizeof(T);
    u32 both = join_halves(raw.word[first / 4], first % 4, raw.word[second / 4], second % 4);
    return masked_flip(both >> low % 8, ~(~0U << bits) * 0x10001, lifted | half * 0x10001);
}

template <typename T, int N>
DEVICE Raw<uint16_t, N> packed_field_bf16(const Raw<T, N> &raw, int low, int bits, int is_signed, int addend)
{
    Raw<uint16_t, N> fields;
    int half = is_signed << (bits - 1);
    u32 one = 0x3f803f80, less = pair_bf16((f32)(addend - half - 128), (f32)(addend - half - 128));
    UNROLL for (int i = 0; i < N / 2; i++) fields.word[i] =
        fma_pair_bf16(lifted_fields(raw, i, low, bits, half, 0x43004300), one, less);
    return fields;
}

template <typename T, int N>
DEVICE Raw<uint16_t, N> packed_field_f16(const Raw<T, N> &raw, int low, int bits, int is_signed, int addend)
{
    Raw<uint16_t, N> fields;
    int half = is_signed << (bits - 1);
    u32 one = 0x3c003c00, less = pair_f16((f32)(addend - half - 1024), (f32)(addend - half - 1024));
    UNROLL for (int i = 0; i < N / 2; i++) fields.word[i] =
        fma_pair_f16(lifted_fields(raw, i, low, bits, half, 0x64006400), one, less);
    return fields;
}

/* Each four threads of a warp share two columns of weights and one row, and each of them gives a quarter of the terms.
 * It gets the sums of its first column with two rows of the warp's eight, and then those of its second. */
#ifdef __CUDA_ARCH__
#define matrix_words(type, first, second, row, sums)                                                         \
    UNROLL for (int i = 0; i < row.WORDS; i += 2) asm(                                                       \
        "mma.sync.aligned.m16n8k16.row.col.f32." #type "." #type ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, " \
        "{%8, %9}, {%0, %1, %2, %3};" : "+f"(sums.at[0]),                                                    \
        "+f"(sums.at[1]), "+f"(sums.at[2]), "+f"(sums.at[3]) : "r"(first.word[i]), "r"(second.word[i]),      \
        "r"(first.word[i + 1]), "r"(second.word[i + 1]), "r"(row.word[i]), "r"(row.word[i + 1]))
#endif

template <typename Halves> DEVICE Lanes<f32, 4> matrix_bf16(Halves first, Halves second, Halves row, Lanes<f32, 4> sums)
{
    matrix_words(bf16, first, second, row, sums);
    return sums;
}

template <typename Halves> DEVICE Lanes<f32, 4> matrix_f16(Halves first, Halves second, Halves row, Lanes<f32, 4> sums)
{
    matrix_words(f16, first, second, row, sums);
    return sums;
}

/* Zeros, of the type that the pointer loads. */
template <int N, typename T> DEVICE Raw<T, N> raw_of(const T *)
{
    return {};
}

template <int N, typename T> DEVICE auto load_inside(T *pointer, index at)
{
    auto raw = raw_of<N>(pointer);
    UNROLL for (int done = 0; done < raw.BYTES; done += raw.PIECE)
        move_in<raw.PIECE>(raw.word + done / 4, pointer + at + done / sizeof(T));
    return raw;
}

/* An aligned piece that holds a part of the buffer is loaded whole: it cannot lie in another page. A piece wholly
 * outside gives way to the buffer's first. */
template <int N, typename T> DEVICE auto load_overlapping(T *pointer, index at, index length)
{
    auto raw = raw_of<N>(pointer);
    UNROLL for (int done = 0; done < raw.BYTES; done += raw.PIECE)
    {
        index start = at + (index)(done / sizeof(T));
        move_in<raw.PIECE>(raw.word + done / 4, pointer + ((uindex)start < (uindex)length ? start : 0));
    }
    return raw;
}

/* Loads the aligned pieces that hold the vector, and shifts it down. A piece that holds none of the buffer, which has
 * `length` elements, or (INSIDE) none of the vector, gives way to one that does. */
template <bool INSIDE, int N, typename T> DEVICE auto load_pieces(T *pointer, index at, flag aligned, index length)
{
    auto raw = raw_of<N>(pointer);
    constexpr int PIECE = raw.PIECE < 4 ? 4 : raw.PIECE, WORDS = raw.WORDS + PIECE / 4;
    index before = aligned ? 0 : (index)((uint64_t)pointer % PIECE / sizeof(T));
    u32 shift = (u32)(at + before) * (u32)sizeof(T) % PIECE, words[WORDS + 1] = {};
    UNROLL for (int done = 0; done < 4 * WORDS; done += PIECE)
    {
        index start = at + before - (index)(shift / sizeof(T)) + (index)(done / sizeof(T));
        if (!INSIDE)
            start = (uindex)start < (uindex)(length + before) ? start : 0;
        else if (done >= raw.BYTES)
            start = (at + before + N - 1) & -(index)(PIECE / sizeof(T));
        move_in<PIECE>(words + done / 4, pointer - before + start);
    }
    UNROLL for (int step = 2; step; step /= 2)
    {
        /* NVRTC would not unroll a loop whose end depends on the step, and the words would leave the registers. */
        UNROLL for (int i = 0; i < WORDS; i++) if (i + step < WORDS) words[i] =
            4 * step < PIECE && shift & 4 * step ? words[i + step] : words[i];
    }
    UNROLL for (int i = 0; i < raw.WORDS; i++) raw.word[i] =
        sizeof(T) < 4 ? __funnelshift_r(words[i], words[i + 1], 8 * shift) : words[i];
    return raw;
}

#define load(lanes, ...) load_inside<lanes>(__VA_ARGS__)

#define load_part(lanes, ...) load_overlapping<lanes>(__VA_ARGS__)

#define load_shifted(lanes, ...) load_pieces<true, lanes>(__VA_ARGS__, 0)

#define load_anywhere(lanes, ...) load_pieces<false, lanes>(__VA_ARGS__)

#define only_if(flag, ...) ((flag) ? (__VA_ARGS__) : decltype(__VA_ARGS__){})

template <typename T> DEVICE T fetch(T *address)
{
    return *address;
}
template <typename T> DEVICE T fetch(const T *address)
{
    return CHAINED ? *address : __ldg(address);
}

#define load_one(type, pointer, at) ((type)fetch((pointer) + (at)))

#define gather load_one

#ifdef __CUDA_ARCH__
template <typename T> DEVICE T load_remote(T *address, index block)
{
    T *remote;
    asm("mapa.u64 %0, %1, %2;" : "=l"(remote) : "l"(address), "r"((u32)block));
    return *remote;
}
#endif

#ifdef __CUDA_ARCH__
DEVICE void prefetch(const void *address)
{
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}
#endif

template <typename T, int N> DEVICE void store(T *pointer, index at, Raw<T, N> raw, flag valid)
{
    if (!valid)
        return;
    if constexpr (raw.BYTES < 4) {
        *(uint16_t *)(pointer + at) = (uint16_t)raw.word[0];
    } else {
        UNROLL for (int done = 0; done < raw.BYTES; done += raw.PIECE)
        {
            Piece<raw.PIECE> piece;
            UNROLL for (int i = 0; i < raw.PIECE / 4; i++) piece.word[i] = raw.word[done / 4 + i];
            *(Piece<raw.PIECE> *)(pointer + at + done / sizeof(T)) = piece;
        }
    }
}

template <typename T, typename Bits> DEVICE void store_one(T *pointer, index at, Bits bits, flag valid)
{
    if (valid)
        pointer[at] = (T)bits;
}
/* The lanes share one place, and so one value. */
template <typename T, typename Bits, int N> DEVICE void store_one(T *pointer, index at, Lanes<Bits, N> bits, flag valid)
{
    store_one(pointer, at, bits.at[0], valid);
}

template <typename T, int N> DEVICE void store_part(T *pointer, index at, Raw<T, N> raw, index low, index high)
{
    if (low <= 0 && high >= N) {
        store(pointer, at, raw, true);
    } else if (high > 0) {
        u32 valid = lanes_below<N>(high) & ~lanes_below<N>(low);
        EACH_LANE(N) store_one(pointer + at, lane, element(raw, lane), valid >> lane & 1);
    }
}

#define scatter(pointer, at, bits, low, high, lane) store_one(pointer, at, bits, (lane) >= (low) && (lane) < (high))

#define scatter_if store_one

template <typename Element, typename T> DEVICE void atomic_add(Element *pointer, index at, T value, boolean condition)
{
    if (condition)
        atomicAdd((T *)pointer + at, value);
}
DEVICE void atomic_add(uint64_t *pointer, index at, i64 value, boolean condition)
{
    atomic_add(pointer, at, (u64)value, condition);
}

template <typename Element, typename T> DEVICE void atomic_min(Element *pointer, index at, T value, boolean condition)
{
    if (condition)
        atomicMin((T *)pointer + at, value);
}

template <typename Element, typename T> DEVICE void atomic_max(Element *pointer, index at, T value, boolean condition)
{
    if (condition)
        atomicMax((T *)pointer + at, value);
}
