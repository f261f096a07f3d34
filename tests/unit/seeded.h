/* Numbers for property tests. Every case has a seed of its own, which a failure names. */
#ifndef TESTS_UNIT_SEEDED_H
#define TESTS_UNIT_SEEDED_H

#include <inttypes.h>
#include <stdbool.h>
#include <stdlib.h>

#include "daemon/core/base.h"
#include "suite.h"

static uint64_t case_seed, draws;

static inline void next_case(void)
{
    case_seed++;
    draws = 0;
}

static inline void first_case(void)
{
    case_seed = 0;
    next_case();
}

/* Check writes down every assertion that passes, which would take most of the time. */
#define HOLDS(property)                                                                                      \
    do {                                                                                                     \
        if (!(property))                                                                                     \
            ck_abort_msg("with seed %" PRIu64 ", this does not hold: %s", case_seed, #property);             \
    } while (0)

static inline uint64_t any_bits(void)
{
    uint64_t bits = case_seed << 32 | ++draws;
    for (int round = 0; round < 3; round++)
        bits = (bits ^ bits >> 31) * UINT64_C(0x9e3779b97f4a7c15);
    return bits ^ bits >> 31;
}

/* From 0 to count - 1. */
static inline uint64_t below(uint64_t count)
{
    return any_bits() % count;
}

static inline bool one_in(uint64_t count)
{
    return below(count) == 0;
}

/* From 0 to a max that is all ones, with every length as likely, and often at an end. */
static inline uint64_t up_to(uint64_t max)
{
    return one_in(8) ? max - below(2) : (any_bits() & max) >> below(__builtin_popcountll(max));
}

static inline bool compare_and_free(uint8_t *a, size_t a_size, uint8_t *b, size_t b_size)
{
    bool equal = a_size == b_size && memcmp(a, b, a_size) == 0;
    free(a);
    free(b);
    return equal;
}

static inline bool are_equal(const ProtobufCMessage *a, const ProtobufCMessage *b)
{
    size_t a_size, b_size;
    uint8_t *a_bytes = message_pack(a, &a_size), *b_bytes = message_pack(b, &b_size);
    return compare_and_free(a_bytes, a_size, b_bytes, b_size);
}

#endif
