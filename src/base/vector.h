/* Searching bytes many at a time. The compiler turns these vectors into whatever the processor has. */
#pragma once

#include <endian.h>
#include <stdint.h>
#include <string.h>

#define ALWAYS_INLINE __attribute__((always_inline)) inline

/* Comparing two vectors gives marks: all ones where it holds, and else zero. */
typedef unsigned char vector __attribute__((vector_size(16)));
typedef signed char marks __attribute__((vector_size(16)));

enum {
    VECTOR_BYTES = sizeof(vector),
    VECTOR_STRIDE = 64, /* wide enough that the next stop in ordinary text needs no second try */
};

static inline vector vector_at(const char *at)
{
    vector bytes;

    memcpy(&bytes, at, sizeof(bytes));
    return bytes;
}

/* A bit for each mark, the first lowest. */
static inline uint64_t vector_bits(marks marked)
{
#ifdef __SSE2__
    return (uint64_t)__builtin_ia32_pmovmskb128((char __attribute__((vector_size(16))))marked);
#else
    const uint64_t own_bit = 0x8040201008040201, sum_of_bytes = 0x0101010101010101;
    uint64_t halves[2];

    memcpy(halves, &marked, sizeof(halves));
    return (le64toh(halves[0]) & own_bit) * sum_of_bytes >> 56 |
           (le64toh(halves[1]) & own_bit) * sum_of_bytes >> 56 << 8;
#endif
}

/* Returns the first place that `test` marks, or else one with less than a vector left before `end`. */
static ALWAYS_INLINE const char *vector_skip(const char *at, const char *end, marks (*test)(const char *at))
{
    for (; end - at >= VECTOR_STRIDE; at += VECTOR_STRIDE) {
        uint64_t bits = vector_bits(test(at)) | vector_bits(test(at + 16)) << 16 |
                        vector_bits(test(at + 32)) << 32 | vector_bits(test(at + 48)) << 48;

        if (bits)
            return at + __builtin_ctzll(bits);
    }
    for (; end - at >= VECTOR_BYTES; at += VECTOR_BYTES) {
        uint64_t bits = vector_bits(test(at));

        if (bits)
            return at + __builtin_ctzll(bits);
    }
    return at;
}
