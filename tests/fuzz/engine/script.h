/* An input as a list of steps. Each is a verb, a byte for whom it concerns, the size of its payload in two
 * bytes with the lowest first, and the payload. Saved findings are in this form, so it must stay. */
#ifndef TESTS_FUZZ_ENGINE_SCRIPT_H
#define TESTS_FUZZ_ENGINE_SCRIPT_H

#include "tests/fuzz/engine/target.h"

enum { STEPS_MAX = 96, STEP_HEAD_BYTES = 4, PAYLOAD_BYTES_MAX = 8192, SCRIPT_BYTES_MAX = 16384 };

struct step {
    uint8_t verb, who;
    uint16_t size;
    const uint8_t *payload; /* borrowed */
};

struct script {
    struct step steps[STEPS_MAX];
    size_t count;
};

/* A step with a few numbers as its payload. */
#define STEP(v, w, ...)                                                                                      \
    ((struct step){(v), (w), sizeof(uint8_t[]){__VA_ARGS__}, (const uint8_t[]){__VA_ARGS__}})

/* 0 past the payload's end. */
static inline uint8_t step_number(const struct step *step, size_t index)
{
    return index < step->size ? step->payload[index] : 0;
}

/* Any bytes are a script. Steps that the target lacks are left out. */
void script_read(struct script *script, const uint8_t *bytes, size_t size);

/* Writes the steps that fit, and returns their size. */
size_t script_write(const struct script *script, uint8_t *out, size_t room);

/* At the end if the index is past it. Does nothing to a full script. */
void script_insert(struct script *script, size_t index, struct step step);
void script_add(struct script *script, struct step step);
void script_remove(struct script *script, size_t index);

void script_emit(const struct script *script, seed_sink *sink);

#endif
