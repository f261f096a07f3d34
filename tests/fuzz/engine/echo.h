/* Samples of the real messages that recent runs have made, each as the step that would send it again. A run
 * is repeatable, so an echo has the ids, epochs and terms that are valid at its place in the script. */
#ifndef TESTS_FUZZ_ENGINE_ECHO_H
#define TESTS_FUZZ_ENGINE_ECHO_H

#include "tests/fuzz/engine/script.h"

struct echo {
    struct step step; /* its payload lasts until the next run */
    size_t place;     /* the index of the step that led to it */
};

/* Place 0 begins a run. */
void echo_set_place(size_t place);

/* Does nothing unless the target has this verb. */
void echo_note(uint8_t verb, uint8_t who, const uint8_t *bytes, size_t size);

/* Mostly one of the latest run. False if there is none. */
bool echo_pick(unsigned choice, struct echo *echo);

/* Emits the script, and copies of it with one of its own echoes each. */
void echo_emit_seeds(const struct script *script, seed_sink *sink);

#endif
