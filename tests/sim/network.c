/* Links between daemons: who dials whom, and when that succeeds. */
#include "tests/sim/sim.h"

static struct sim_daemon *daemon_at(const struct wire_end *end)
{
    return (struct sim_daemon *)end->process;
}

static void opened(struct wire_end *end, const char *dialled)
{
    struct sim_daemon *daemon = daemon_at(end);
    end->handle = node_link_opened(daemon->node, end, dialled, end->process->name, end->other->process->name);
    daemon_wake(daemon);
}

static void dialler_opened(struct wire_end *end)
{
    opened(end, end->other->process->name);
}

static void acceptor_opened(struct wire_end *end)
{
    opened(end, NULL);
}

static void received(struct wire_end *end, void *message)
{
    node_link_received(daemon_at(end)->node, end->handle, message);
    message_free(message);
    daemon_wake(daemon_at(end));
}

static void closed(struct wire_end *end)
{
    node_link_closed(daemon_at(end)->node, end->handle);
    daemon_wake(daemon_at(end));
}

static const struct wire_end_type dialler = {.incoming = &rg__peer_message__descriptor,
                                             .opened = dialler_opened,
                                             .received = received,
                                             .closed = closed};
static const struct wire_end_type acceptor = {.incoming = &rg__peer_message__descriptor,
                                              .opened = acceptor_opened,
                                              .received = received,
                                              .closed = closed};

struct wire_end network_link_end(const struct wire_end_type *type, struct sim_daemon *own,
                                 const struct sim_daemon *other)
{
    return (struct wire_end){.type = type,
                             .process = &own->process,
                             .blocks = &own->cuts[other->index],
                             .can_lose = true,
                             .latency_us = sim.setup.latency_us};
}

bool network_can_shake_hands(const struct sim_daemon *a, const struct sim_daemon *b)
{
    bool both_run = a->node && b->node && !a->process.pauses && !b->process.pauses;
    bool is_cut = a->cuts[b->index] || b->cuts[a->index];
    return both_run && !is_cut;
}

/* A timer, which dials each wanted voter that has no link, and sets itself again. */
void network_redial(void *context)
{
    struct sim_daemon *daemon = context;
    for (int i = 0; i < sim.setup.daemons; i++) {
        struct sim_daemon *voter = &sim.daemons[i];
        bool has_link = daemon->dialled[i] && daemon->dialled[i]->state != END_CLOSED;
        if (daemon->wanted[i] && !has_link && network_can_shake_hands(daemon, voter))
            daemon->dialled[i] = wire_open(network_link_end(&dialler, daemon, voter),
                                           network_link_end(&acceptor, voter, daemon));
    }
    timer_within(&daemon->dial, random_between(10 * MS, 100 * MS));
}

/* The node's dial effect. */
void network_dial(void *context, const struct voters *voters)
{
    struct sim_daemon *daemon = context;
    for (int i = 0; i < sim.setup.daemons; i++) {
        daemon->wanted[i] = voters_find(voters, sim.daemons[i].process.name) != NULL;
        if (!daemon->wanted[i] && daemon->dialled[i])
            wire_close(daemon->dialled[i]);
    }
    timer_within(&daemon->dial, random_between(0, 5 * MS));
}
