/* The CPU's loads and stores. These are macros because C has no other way to follow the pointer's type. */

#define ELEMENT_OF(pointer) __typeof__((__typeof__(*(pointer)))0)

#define RAW_OF(pointer) RAW(ELEMENT_OF(pointer))

#define load(lanes, pointer, at)                                    \
    ({                                                              \
        RAW_OF(pointer) loaded;                                     \
        __builtin_memcpy(&loaded, (pointer) + (at), sizeof loaded); \
        loaded;                                                     \
    })

/* Lanes `low` to `high` - 1 of `size` bytes each. The empty asm keeps the loop from becoming a call, around which the
 * compiler would have to save every vector register. */
DEVICE void copy_lanes(char *to, const char *from, int size, int64_t low, int64_t high)
{
    low = low < 0 ? 0 : low;
    high = high < LANES ? high : LANES;
#ifdef __AVX512BW__
    if (size * LANES <= 64) {
        if (low < high)
            __asm__ volatile("kmovq %2, %%k1; vmovdqu8 (%1), %%zmm31%{%%k1%}%{z%}; vmovdqu8 %%zmm31, (%0)%{%%k1%}"
                             :
                             : "r"(to), "r"(from), "r"(~0UL << low * size & ~0UL >> (64 - high * size))
                             : "k1", "xmm31", "memory");
        return;
    }
#endif
    ROLLED for (int64_t lane = low; lane < high; lane++)
    {
        __builtin_memcpy(to + lane * size, from + lane * size, size);
        __asm__("" : "+r"(lane));
    }
}

/* With no branch, which the compiler would leave in the loop. */
#define at_least_zero(x) ((x) & ~((x) >> 63))

/* Whether AVX2 can move some of a vector's lanes. */
#define IS_MASKABLE(pointer) (MENDS_AVX2 && sizeof *(pointer) >= 4 && IS_REGISTER(LANES * sizeof *(pointer)))

DEVICE boolean lanes_from_to(index low, index high)
{
    low = low < 0 ? 0 : low < LANES ? low : LANES;
    high = high < 0 ? 0 : high < LANES ? high : LANES;
    return (LANE_NUMBERS >= (int32_t)low) & (LANE_NUMBERS < (int32_t)high);
}

#define lanes_between(pointer, low, high) convert(__typeof__((RAW_OF(pointer)){0} < 1), lanes_from_to(low, high))

#if MENDS_AVX2
#define if_maskable(pointer, masked, otherwise)    \
    __builtin_choose_expr(IS_MASKABLE(pointer), ({ \
                              masked;              \
                              (void)0;             \
                          }),                      \
                          otherwise)
#else
#define if_maskable(pointer, masked, otherwise) otherwise
#endif

#define load_part(lanes, pointer, at, length)                                                                        \
    (LIKELY((uindex)(at) < (uindex)at_least_zero((length) - LANES + 1)) ? load(LANES, pointer, at) : ({              \
        RAW_OF(pointer) part = {0};                                                                                  \
        if_maskable(                                                                                                 \
            pointer,                                                                                                 \
            __asm__("vmaskmovps %1, %2, %0" : "=x"(part) : "m"(*(RAW_OF(pointer) *)((pointer) + (at))),              \
                    "x"(lanes_between(pointer, -(at), (length) - (at)))),                                            \
            copy_lanes((char *)&part, (const char *)((pointer) + (at)), sizeof *(pointer), -(at), (length) - (at))); \
        part;                                                                                                        \
    }))

#define only_if(flag, load) ((flag) ? (load) : (__typeof__(load)){0})

#define load_one(type, pointer, at) ((__typeof__((type){0}[0]))(pointer)[at] - (type){0})

#define WIDENS(raw, bytes) (IS_REGISTER(LANES * 4) && LANES > 4 && sizeof(raw) == LANES * (bytes))

#define unpack(type, raw)                                    \
    convert_by("vpmovzxbd", "vm", WIDENS(raw, 1), type, raw, \
               convert_by("vpmovzxwd", "vm", WIDENS(raw, 2), type, raw, convert(type, raw)))

#define unpack_signed(raw)                                             \
    convert_by("vpmovsxbd", "vm", WIDENS(raw, 1), i32, raw,            \
               convert_by("vpmovsxwd", "vm", WIDENS(raw, 2), i32, raw, \
                          sizeof(raw) == LANES ? decode_i8(convert(i32, raw)) : decode_i16(convert(i32, raw))))

#define pack(element, bits)                                                                                \
    __builtin_choose_expr(sizeof(element) == 1, low_bytes(convert(i32, bits)),                             \
                          convert_by("vpmovdw", "v", IS_REGISTER(64) && LANES > 4 && sizeof(element) == 2, \
                                     RAW(element), bits, convert(RAW(element), bits)))

#define pack_bf16(value) pack(uint16_t, encode_bf16(value))

#define pack_f16(value) pack(uint16_t, encode_f16(value))

#define pack_e4m3(value) pack(uint8_t, encode_e4m3(value))

#define is_run(indices) \
    (!any_lane(convert(boolean, (indices) - (indices)[0] != convert(__typeof__(indices), LANE_NUMBERS))))

#define GATHERED(lane, pointer) (pointer)[places[lane]]

/* Indices that are worked out lane by lane are still mostly consecutive: all but the vectors that cross a row's end. */
#define gather(type, pointer, indices)                                                                     \
    ({                                                                                                     \
        __auto_type places = (indices);                                                                    \
        is_run(places) ? convert(type, load(LANES, pointer, places[0])) : (type){EACH(GATHERED, pointer)}; \
    })

#define store(pointer, at, raw, valid)                                  \
    ({                                                                  \
        RAW_OF(pointer) stored = (raw);                                 \
        if (valid)                                                      \
            __builtin_memcpy((pointer) + (at), &stored, sizeof stored); \
    })

#define store_part(pointer, at, raw, low, high)                                                                     \
    ({                                                                                                              \
        if (LIKELY((low) <= 0 && (high) >= LANES)) {                                                                \
            store(pointer, at, raw, 1);                                                                             \
        } else {                                                                                                    \
            RAW_OF(pointer) part = (raw);                                                                           \
            if_maskable(pointer,                                                                                    \
                        __asm__("vmaskmovps %2, %1, %0" : "+m"(*(RAW_OF(pointer) *)((pointer) + (at))) : "x"(       \
                                    lanes_between(pointer, low, high)),                                             \
                                "x"(part)),                                                                         \
                        copy_lanes((char *)((pointer) + (at)), (const char *)&part, sizeof *(pointer), low, high)); \
        }                                                                                                           \
    })

/* For a whole x86 register. */
#define stream(pointer, at, raw, low, high)                                                                \
    ({                                                                                                     \
        if (LIKELY((low) <= 0 && (high) >= LANES && !((uint64_t)((pointer) + (at)) % sizeof(raw))))        \
            __asm__ volatile("vmovntps %1, %0" : "=m"(*(__typeof__(raw) *)((pointer) + (at))) : "v"(raw)); \
        else                                                                                               \
            store_part(pointer, at, raw, low, high);                                                       \
    })

#define store_one(pointer, at, bits, valid)                        \
    ({                                                             \
        if (valid)                                                 \
            (pointer)[at] = (ELEMENT_OF(pointer))first_lane(bits); \
    })

#define scatter(pointer, indices, bits, low, high)                                         \
    ({                                                                                     \
        __auto_type places = (indices);                                                    \
        __auto_type values = pack(ELEMENT_OF(pointer), bits);                              \
        if (is_run(places))                                                                \
            store_part(pointer, places[0], values, low, high);                             \
        else                                                                               \
            ROLLED for (index lane = (low) < 0 ? 0 : (low); lane < (high) && lane < LANES; \
                        lane++)(pointer)[places[lane]] = values[lane];                     \
    })

#define scatter_if(pointer, indices, bits, condition)                                                          \
    if (any_lane(condition)) {                                                                                 \
        RAW_OF(pointer) values = pack(ELEMENT_OF(pointer), bits);                                              \
        if (!any_lane(~(condition)))                                                                           \
            UNROLL for (int lane = 0; lane < LANES; lane++)(pointer)[(indices)[lane]] = values[lane];          \
        else                                                                                                   \
            ROLLED for (int lane = 0; lane < LANES; lane++) if ((condition)[lane])(pointer)[(indices)[lane]] = \
                values[lane];                                                                                  \
    }

/* Lane after lane. One core has all the values that may meet. */
#define update_lanes(pointer, indices, values, condition, update)                                      \
    ({                                                                                                 \
        __auto_type places = (indices);                                                                \
        __auto_type terms = (values);                                                                  \
        __typeof__(terms[0]) *totals = (void *)(pointer);                                              \
        OPAQUE(places);                                                                                \
        OPAQUE(terms);                                                                                 \
        if (LIKELY(!any_lane(~(condition))))                                                           \
            UNROLL for (int lane = 0; lane < LANES; lane++) update(totals[places[lane]], terms[lane]); \
        else                                                                                           \
            ROLLED for (int lane = 0; lane < LANES; lane++) if ((condition)[lane])                     \
                update(totals[places[lane]], terms[lane]);                                             \
    })

#define ADD_TO(total, term) total += term

#define atomic_add(...) update_lanes(__VA_ARGS__, ADD_TO)

#define prefetch(address) __builtin_prefetch(address, 0, 2)

#define WOVEN(lane, half) ((lane) % 2 * LANES + ((half) * LANES + (lane)) / 2)

/* What lies `from` elements into the tile has `rows` rows of `columns`. Weaving each of the first half of a square's
 * vectors with its twin in the second moves one bit of the row number into the column number, so log2(LANES) rounds
 * transpose it. */
#define transpose(tile, from, rows, columns)                                                             \
    ROLLED for (index square = 0; square < (rows) / LANES * ((columns) / LANES); square++)               \
    {                                                                                                    \
        index row = square / ((columns) / LANES) * LANES, column = square % ((columns) / LANES) * LANES; \
        RAW_OF(tile) vectors[LANES], woven[LANES + 1];                                                   \
        UNROLL for (int i = 0; i < LANES; i++) vectors[i] =                                              \
            load(LANES, tile, (from) + (row + i) * (columns) + column);                                  \
        UNROLL for (int round = 0; round < __builtin_ctz(LANES); round++)                                \
        {                                                                                                \
            UNROLL for (int i = 0; i < LANES / 2; i++)                                                   \
            {                                                                                            \
                woven[2 * i] = shuffle(vectors[i], vectors[i + LANES / 2], EACH(WOVEN, 0));              \
                woven[2 * i + 1] = shuffle(vectors[i], vectors[i + LANES / 2], EACH(WOVEN, 1));          \
            }                                                                                            \
            UNROLL for (int i = 0; i < LANES; i++) vectors[i] = woven[i];                                \
        }                                                                                                \
        UNROLL for (int i = 0; i < LANES; i++) store(tile, (column + i) * (rows) + row, vectors[i], 1);  \
    }
