/* Whatever a daemon sends to a member, through its state machine and the library's handling of views, up to
 * what the backend is asked to build. */
#include "tests/fuzz/rig/rig.h"

static void run(const uint8_t *bytes, size_t size)
{
    rig_run(bytes, size, NO_BYSTANDERS);
}

static void seed(seed_sink *sink)
{
    stories_emit(LONE_VOTER, &(struct script){{STEP(RAW_TO_MEMBER, 0, 1, 0, 0, 0, 1, 0xff)}, 1}, sink);
}

const struct target target = {
    run, seed,
    (const struct verb[]){
        HONEST_VERBS, {TO_MEMBER, 12, &rg__to_client__descriptor}, {RAW_TO_MEMBER, 2, NULL}, {0}}};
