/* A hash by which members name the same thing alike. It is FNV-1a, and keeps no secret. */
#ifndef CLIENT_LIB_DIGEST_H
#define CLIENT_LIB_DIGEST_H

#include <limits.h>
#include <stddef.h>
#include <stdint.h>

#define DIGEST_START UINT64_C(0xcbf29ce484222325)

static inline uint64_t digest_add(uint64_t digest, uint64_t number)
{
    for (size_t i = 0; i < sizeof number; i++)
        digest = (digest ^ (uint8_t)(number >> (CHAR_BIT * i))) * UINT64_C(0x100000001b3);
    return digest;
}

#endif
