#include "tests/fuzz/engine/echo.h"

#include <stdlib.h>
#include <string.h>

enum { SLOTS = 251, SEEDS_PER_SCRIPT = 6, OLD_ONE_IN = 4 };

/* Messages that look alike share a slot, so that heartbeats do not crowd out the rest. */
static struct slot {
    struct echo echo;
    uint64_t run, seen;
    uint8_t payload[PAYLOAD_BYTES_MAX];
} slots[SLOTS];
static uint64_t run;
static size_t current_place;
static unsigned chance = 1;

void echo_set_place(size_t place)
{
    run += place == 0;
    current_place = place;
}

void echo_note(uint8_t verb, uint8_t who, const uint8_t *bytes, size_t size)
{
    if (!target_verb(verb) || size > PAYLOAD_BYTES_MAX)
        return;
    size_t look = verb * 97 + size * 13 + (size > 0 ? bytes[0] * 7 : 0) + (size > 2 ? bytes[2] : 0);
    struct slot *slot = &slots[look % SLOTS];
    slot->seen = slot->run == run ? slot->seen + 1 : 1;
    slot->run = run;
    if (rand_r(&chance) % slot->seen != 0)
        return;
    memcpy(slot->payload, bytes, size);
    slot->echo = (struct echo){{verb, who, size, slot->payload}, current_place};
}

static size_t list_slots(bool only_latest, const struct slot *list[SLOTS])
{
    size_t count = 0;
    for (const struct slot *slot = slots; slot < slots + SLOTS; slot++)
        if (slot->seen && (!only_latest || slot->run == run))
            list[count++] = slot;
    return count;
}

bool echo_pick(unsigned choice, struct echo *echo)
{
    const struct slot *list[SLOTS];
    size_t count = list_slots(choice % OLD_ONE_IN != 0, list);
    if (count > 0)
        *echo = list[choice / OLD_ONE_IN % count]->echo;
    return count > 0;
}

void echo_emit_seeds(const struct script *script, seed_sink *sink)
{
    script_emit(script, sink);
    for (size_t seed = 0; seed < SEEDS_PER_SCRIPT; seed++) {
        script_emit(script, target.run); /* anew, since the sink may have run something else */
        const struct slot *list[SLOTS];
        size_t count = list_slots(true, list);
        if (count == 0)
            return;
        struct echo echo = list[seed * count / SEEDS_PER_SCRIPT]->echo;
        struct script copy = *script;
        script_insert(&copy, echo.place + 1, echo.step);
        script_emit(&copy, sink);
    }
}
