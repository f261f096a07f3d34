#include "tests/fuzz/engine/script.h"

#include <string.h>

void script_read(struct script *script, const uint8_t *bytes, size_t size)
{
    script->count = 0;
    for (size_t at = 0; at + STEP_HEAD_BYTES <= size;) {
        size_t wanted = bytes[at + 2] | bytes[at + 3] << 8, rest = size - at - STEP_HEAD_BYTES;
        struct step step = {bytes[at], bytes[at + 1], wanted < rest ? wanted : rest,
                            bytes + at + STEP_HEAD_BYTES};
        if (target_verb(step.verb) && step.size <= PAYLOAD_BYTES_MAX)
            script_add(script, step);
        at += STEP_HEAD_BYTES + step.size;
    }
}

size_t script_write(const struct script *script, uint8_t *out, size_t room)
{
    size_t size = 0;
    for (const struct step *step = script->steps; step < script->steps + script->count; step++) {
        if (size + STEP_HEAD_BYTES + step->size > room)
            continue;
        memcpy(out + size, (uint8_t[]){step->verb, step->who, step->size & 0xff, step->size >> 8},
               STEP_HEAD_BYTES);
        if (step->size > 0)
            memcpy(out + size + STEP_HEAD_BYTES, step->payload, step->size);
        size += STEP_HEAD_BYTES + step->size;
    }
    return size;
}

void script_insert(struct script *script, size_t index, struct step step)
{
    if (script->count == STEPS_MAX)
        return;
    index = index < script->count ? index : script->count;
    memmove(script->steps + index + 1, script->steps + index, (script->count++ - index) * sizeof step);
    script->steps[index] = step;
}

void script_add(struct script *script, struct step step)
{
    script_insert(script, script->count, step);
}

void script_remove(struct script *script, size_t index)
{
    memmove(script->steps + index, script->steps + index + 1,
            (--script->count - index) * sizeof(struct step));
}

void script_emit(const struct script *script, seed_sink *sink)
{
    uint8_t bytes[SCRIPT_BYTES_MAX];
    sink(bytes, script_write(script, bytes, sizeof bytes));
}
