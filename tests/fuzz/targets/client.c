/* Whatever clients send to a daemon, in any session and at any time. Another user's group of the same name
 * must not notice unless an admin spoke, and nobody may hear of another user's groups. */
#include "tests/fuzz/rig/rig.h"

static void run(const uint8_t *bytes, size_t size)
{
    rig_run(bytes, size, BYSTANDERS_OF_ANOTHER_USER);
}

static void seed(seed_sink *sink)
{
    stories_emit(LONE_VOTER, &(struct script){0}, sink);
    struct script oversized = {{STEP(CONNECT, 0, 0), STEP(RAW_TO_DAEMON, 0, 1, 0, 1, 0, 1)}, 2};
    script_emit(&oversized, sink);
}

const struct target target = {run, seed,
                              (const struct verb[]){HONEST_VERBS,
                                                    {CONNECT, 2, NULL},
                                                    {TO_DAEMON, 12, &rg__to_daemon__descriptor},
                                                    {RAW_TO_DAEMON, 2, NULL},
                                                    {0}}};
