/* The paths between the members, and a daemon's probes of them. A daemon's address is its name and a port. */
#include <stdio.h>
#include <stdlib.h>

#include "tests/sim/sim.h"

enum { RETRY_MS = 300 };

bool paths_are_whole(const struct worker *worker, unsigned peers)
{
    for (int id = 0; id < sim.worker_count; id++)
        if (peers >> id & 1 && worker->home->path_cuts[sim.workers[id].home->index])
            return false;
    return true;
}

static bool connects(const struct sim_daemon *from, const char *address)
{
    const struct sim_daemon *to = &sim.daemons[address[0] - 'a'];
    bool is_cut = from->path_cuts[to->index] || from->cuts[to->index] || to->cuts[from->index];
    return !is_cut && to->node && strtoul(address + 2, NULL, 10) == to->probe.port;
}

void probes_start(void *context, const char *own_host, const Rg__Probe *order, uint32_t timeout_ms)
{
    struct sim_daemon *daemon = context;
    message_free(daemon->probe.order);
    daemon->probe.order = message_clone(&order->base);
    /* Half of the time, connections are refused at once instead of lost. */
    daemon->probe.deadline_us = world.now_us + (random_one_in(2) ? timeout_ms * MS : 0);
    timer_within(&daemon->probe.timer, random_between(0, 4 * sim.setup.latency_us));
    totals.probes++;
}

void probes_finish(void *context)
{
    struct sim_daemon *daemon = context;
    Rg__Probe answer = *daemon->probe.order;
    uint32_t reached[PROBE_TARGETS_MAX], failed[PROBE_TARGETS_MAX];
    answer.reached = reached;
    answer.failed = failed;
    for (uint32_t i = 0; i < answer.n_targets; i++) {
        if (connects(daemon, answer.targets[i]))
            reached[answer.n_reached++] = i;
        else
            failed[answer.n_failed++] = i;
    }
    if (daemon->process.pauses || (answer.n_failed > 0 && world.now_us < daemon->probe.deadline_us)) {
        timer_within(&daemon->probe.timer, RETRY_MS * MS);
        return;
    }
    char address[32];
    snprintf(address, sizeof address, "%s:%u", daemon->process.name, daemon->probe.port);
    answer.address = address;
    answer.n_targets = 0;
    node_probed(daemon->node, &answer);
    message_free(daemon->probe.order);
    daemon->probe.order = NULL;
    daemon_wake(daemon);
}

void probes_drop(struct sim_daemon *daemon)
{
    timer_stop(&daemon->probe.timer);
    message_free(daemon->probe.order);
    daemon->probe.order = NULL;
    daemon->probe.port++;
}
