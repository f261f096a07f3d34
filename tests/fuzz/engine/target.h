/* What each file in targets/ defines, for libFuzzer or the replay to drive. */
#ifndef TESTS_FUZZ_ENGINE_TARGET_H
#define TESTS_FUZZ_ENGINE_TARGET_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <protobuf-c/protobuf-c.h>

/* A kind of step that a target's scripts may have. */
struct verb {
    uint8_t code;
    uint8_t weight;                         /* how often the mutator adds one; 0 ends a list */
    const ProtobufCMessageDescriptor *type; /* of the payload, if that is a message */
};

typedef void seed_sink(const uint8_t *bytes, size_t size);

struct target {
    void (*run)(const uint8_t *bytes, size_t size);
    void (*seed)(seed_sink *sink);
    const struct verb *verbs; /* NULL if the input is plain bytes, and no script */
};

extern const struct target target;

/* NULL unless the target has it. */
const struct verb *target_verb(uint8_t code);

/* A broken property is a finding, like a crash. */
#define REQUIRE(property) ((property) ? (void)0 : target_fail(__FILE__, __LINE__, #property))
_Noreturn void target_fail(const char *file, int line, const char *property);

#endif
