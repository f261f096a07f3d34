/* In a run whose daemons replace lost voters: waits until they have, and checks that they do. */
#include <string.h>

#include "tests/sim/ledger.h"

enum { MENDING_MS = 40 * SILENCE_MS }; /* a candidate that was cut off may be shunned for a quarter of that */

/* As many as there were at first, or as there are daemons; but never two. */
static size_t due_count(void)
{
    int up = 0;
    for (int i = 0; i < sim.setup.daemons; i++)
        up += sim.daemons[i].node != NULL;
    int count = up < sim.setup.voters ? up : sim.setup.voters;
    return count == 2 ? 1 : (size_t)count;
}

/* NULL unless the coordinator's voters are as many as is due, and each keeps the log. */
static const struct voters *whole_list(void)
{
    const struct sim_daemon *coordinator = run_coordinator();
    if (!coordinator)
        return NULL;
    const struct voters *voters = coordinator->consensus->voters(coordinator->consensus);
    for (int i = 0; i < sim.setup.daemons; i++) {
        const struct sim_daemon *daemon = &sim.daemons[i];
        bool keeps_log = daemon->node && daemon->consensus->cluster(daemon->consensus) != 0;
        if (voters_find(voters, daemon->process.name) && !keeps_log)
            return NULL;
    }
    return voters->count == due_count() ? voters : NULL;
}

size_t voters_await_mended(void)
{
    /* The list does not tell a standby from a voter, so it must also stay as it is for a while. */
    uint64_t steady_us = (sim.setup.replace_after_ms + SILENCE_MS) * MS;
    uint64_t deadline_us = world.now_us + MENDING_MS * MS;
    uint64_t version = 0, since_us = world.now_us;
    while (world.now_us < deadline_us && !*world.violation) {
        const struct voters *voters = whole_list();
        if (!voters || voters->version != version)
            since_us = world.now_us;
        else if (world.now_us >= since_us + steady_us)
            return voters->count;
        version = voters ? voters->version : 0;
        run_for(20 * MS);
    }
    REQUIRE(false, "no progress: lost voters are not replaced");
    return 0;
}
