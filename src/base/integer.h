/* Integer arithmetic that C lacks. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

static inline int64_t smaller(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static inline int64_t larger(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

static inline int64_t clamped(int64_t value, int64_t low, int64_t high)
{
    return smaller(larger(value, low), high);
}

/* The divisor is positive in these three. */
static inline int64_t floor_divide(int64_t a, int64_t b)
{
    return a / b - (a % b < 0);
}

static inline int64_t ceil_divide(int64_t a, int64_t b)
{
    return a / b + (a % b > 0);
}

static inline int64_t round_up(int64_t a, int64_t b)
{
    return ceil_divide(a, b) * b;
}

/* Never negative; 0 leaves the other number's size unchanged. */
static inline int64_t common_divisor(int64_t a, int64_t b)
{
    while (b) {
        int64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a < 0 ? -a : a;
}

static inline bool is_power_of_two(int64_t value)
{
    return value > 0 && !(value & (value - 1));
}

/* The least n with 2^n >= value. */
static inline int ceil_log2(int64_t value)
{
    return value <= 1 ? 0 : 64 - __builtin_clzll((uint64_t)value - 1);
}

static inline int64_t ceil_power_of_two(int64_t value)
{
    return (int64_t)1 << ceil_log2(value);
}

/* For qsort, on ints that are not negative. */
static inline int compare_indices(const void *a, const void *b)
{
    return *(const int *)a - *(const int *)b;
}
