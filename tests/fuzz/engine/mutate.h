/* Mutations that keep an input's structure. */
#ifndef TESTS_FUZZ_ENGINE_MUTATE_H
#define TESTS_FUZZ_ENGINE_MUTATE_H

#include <stdlib.h>

#include "tests/fuzz/engine/script.h"

/* libFuzzer's own, which knows the values that the product has compared. */
size_t LLVMFuzzerMutate(uint8_t *bytes, size_t size, size_t room);

/* From 0 to count - 1. */
static inline size_t pick(unsigned *random, size_t count)
{
    return (size_t)rand_r(random) % count;
}

/* Each changes the bytes in place, and returns their new size. */
size_t mutate_message(const ProtobufCMessageDescriptor *type, uint8_t *bytes, size_t size, size_t room,
                      unsigned *random);
size_t mutate_script(uint8_t *bytes, size_t size, size_t room, unsigned *random);

#endif
