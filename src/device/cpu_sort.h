/* A core's stable sort of a row of words, by their bits from `low` up to `high`. The row is followed by as much room
 * again. */

/* Short rows are sorted by insertion. Longer ones take a byte at a time, and skip those that all words share. */
#define sort_words(threads, each, row, length, low, high)                                             \
    ({                                                                                                \
        __auto_type from = (row);                                                                     \
        __auto_type to = from + (length);                                                             \
        index count = (length), up = 8 * (index)sizeof *from - (high), down = up + (low);             \
        for (index i = 1; count <= 24 && i < count; i++) {                                            \
            __auto_type word = from[i];                                                               \
            index at = i;                                                                             \
            for (; at && from[at - 1] << up >> down > word << up >> down; at--)                       \
                from[at] = from[at - 1];                                                              \
            from[at] = word;                                                                          \
        }                                                                                             \
        for (index shift = (low); count > 24 && shift < (high); shift += 8) {                         \
            uint32_t next[256] = {0}, last = (high) - shift < 8 ? (1U << ((high) - shift)) - 1 : 255; \
            for (index i = 0; i < count; i++)                                                         \
                next[from[i] >> shift & last]++;                                                      \
            if (next[*from >> shift & last] == (uint32_t)count)                                       \
                continue;                                                                             \
            for (uint32_t digit = 0, sum = 0; digit <= last; digit++)                                 \
                sum += next[digit], next[digit] = sum - next[digit];                                  \
            for (index i = 0; i < count; i++)                                                         \
                to[next[from[i] >> shift & last]++] = from[i];                                        \
            __auto_type sorted = to;                                                                  \
            to = from, from = sorted;                                                                 \
        }                                                                                             \
        if (from != (row))                                                                            \
            __builtin_memcpy(to, from, (uint64_t)count * sizeof *from);                               \
    })
