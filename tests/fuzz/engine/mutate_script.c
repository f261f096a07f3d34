/* Adds, drops, moves and changes whole steps. */
#include <string.h>

#include "tests/fuzz/engine/echo.h"
#include "tests/fuzz/engine/mutate.h"

enum { FRESH_BYTES = 6, ECHOES_MAX = 12 };

/* One for each step that a mutation changes. */
static uint8_t payloads[ECHOES_MAX][PAYLOAD_BYTES_MAX], *payload;

static void change_payload(struct step *step, unsigned *random)
{
    const ProtobufCMessageDescriptor *type = target_verb(step->verb)->type;
    step->payload = memmove(payload, step->payload, step->size);
    if (type && pick(random, 16))
        step->size = mutate_message(type, payload, step->size, PAYLOAD_BYTES_MAX, random);
    else
        step->size = LLVMFuzzerMutate(payload, step->size, PAYLOAD_BYTES_MAX);
}

static uint8_t small_or_any(unsigned *random)
{
    return pick(random, pick(random, 2) ? 8 : 256);
}

static struct step fresh_step(unsigned *random)
{
    size_t total = 0;
    const struct verb *verb = target.verbs;
    do
        total += verb->weight;
    while ((++verb)->weight);
    verb = target.verbs;
    for (size_t lot = pick(random, total); lot >= verb->weight; verb++)
        lot -= verb->weight;
    struct step step = {verb->code, small_or_any(random), verb->type ? 0 : FRESH_BYTES, payload};
    for (size_t i = 0; i < step.size; i++)
        payload[i] = small_or_any(random);
    if (verb->type)
        change_payload(&step, random);
    return step;
}

static void add_echo(struct script *script, unsigned *random)
{
    struct echo echo;
    if (!echo_pick(rand_r(random), &echo)) {
        script_insert(script, pick(random, script->count + 1), fresh_step(random));
        return;
    }
    if (pick(random, 8))
        change_payload(&echo.step, random);
    script_insert(script, pick(random, 8) ? echo.place + pick(random, 2) : pick(random, script->count + 1),
                  echo.step);
}

/* Most of a run's time goes into reaching its state, so it pays to try several messages in one. */
static void add_echoes(struct script *script, unsigned *random)
{
    size_t count = pick(random, 2) ? 1 : 1 + pick(random, ECHOES_MAX);
    for (size_t i = 0; i < count; i++) {
        payload = payloads[i];
        add_echo(script, random);
    }
}

/* A message if one is found in a few tries. */
static struct step *pick_step(struct script *script, unsigned *random)
{
    struct step *step = &script->steps[pick(random, script->count)];
    for (size_t tries = pick(random, 16); tries > 0 && !target_verb(step->verb)->type; tries--)
        step = &script->steps[pick(random, script->count)];
    return step;
}

static void move_or_copy(struct script *script, unsigned *random)
{
    size_t index = pick(random, script->count);
    struct step step = script->steps[index];
    if (pick(random, 2))
        script_remove(script, index);
    script_insert(script, pick(random, script->count + 1), step);
}

size_t mutate_script(uint8_t *bytes, size_t size, size_t room, unsigned *random)
{
    static uint8_t original[SCRIPT_BYTES_MAX];
    size = size < sizeof original ? size : sizeof original;
    struct script script;
    script_read(&script, memcpy(original, bytes, size), size);
    payload = payloads[0];
    size_t way = script.count ? pick(random, 16) : 0;
    if (way < 3)
        script_insert(&script, pick(random, script.count + 1), fresh_step(random));
    else if (way < 9)
        add_echoes(&script, random);
    else if (way < 12)
        change_payload(pick_step(&script, random), random);
    else if (way == 12)
        pick_step(&script, random)->who = small_or_any(random);
    else if (way == 13)
        move_or_copy(&script, random);
    else
        script_remove(&script, pick(random, script.count));
    return script_write(&script, bytes, room);
}
