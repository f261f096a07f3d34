/* Faults of the links between daemons, and of the paths between members. */
#include "tests/sim/faults.h"

static void cut(struct sim_fault *fault, const struct sim_daemon *from, struct sim_daemon *to)
{
    fault_raise_counter(fault, &to->cuts[from->index]);
}

void fault_stall_link(struct sim_fault *fault)
{
    cut(fault, fault->daemon, fault->other);
    fault_disturb(fault, fault->daemon, BRIEF_MS);
    fault_disturb(fault, fault->other, BRIEF_MS);
}

void fault_reset_links(struct sim_fault *fault)
{
    fault->duration_us = 0;
    wires_reset(&fault->daemon->process, &fault->other->process);
    fault_disturb(fault, fault->daemon, BRIEF_MS);
    fault_disturb(fault, fault->other, BRIEF_MS);
}

/* The side with most of the voters must lose nobody. */
void fault_partition(struct sim_fault *fault)
{
    enum { INWARD = 1, OUTWARD = 2, BOTH_WAYS = 3 };
    uint64_t ways = random_one_in(2) ? BOTH_WAYS : random_between(INWARD, OUTWARD);
    unsigned side = 1U << fault->daemon->index;
    if (!random_one_in(2))
        side |= (unsigned)random_bits();
    if (2 * __builtin_popcount(side & ((1U << sim.setup.voters) - 1)) > sim.setup.voters)
        side = ~side;
    for (int i = 0; i < sim.setup.daemons; i++) {
        if (!(side >> i & 1) && sim.setup.replace_after_ms) /* the voters may be on either side */
            fault_disturb(fault, &sim.daemons[i], BRIEF_MS);
        else if (!(side >> i & 1) && side & ((1U << sim.setup.voters) - 1))
            fault_count_outage(&sim.daemons[i]); /* of its link to that voter, which may be the coordinator */
        if (!(side >> i & 1))
            continue;
        TRACE("%s is cut off%s%s", sim.daemons[i].process.name, ways & INWARD ? ", hears nothing" : "",
              ways & OUTWARD ? ", is not heard" : "");
        fault_disturb(fault, &sim.daemons[i], BRIEF_MS);
        for (int j = 0; j < sim.setup.daemons; j++) {
            if (!(side >> j & 1) && ways & INWARD)
                cut(fault, &sim.daemons[j], &sim.daemons[i]);
            if (!(side >> j & 1) && ways & OUTWARD)
                cut(fault, &sim.daemons[i], &sim.daemons[j]);
        }
    }
}

/* Without a quorum nobody is judged, however long that lasts. */
void fault_cut_everything(struct sim_fault *fault)
{
    bool keeps_no_quorum = sim.setup.voters > 1 && !sim.setup.replace_after_ms;
    for (int i = 0; i < sim.setup.daemons; i++) {
        fault_disturb(fault, &sim.daemons[i], keeps_no_quorum ? LONG_MS : BRIEF_MS);
        for (int j = 0; j < sim.setup.daemons; j++)
            cut(fault, &sim.daemons[i], &sim.daemons[j]);
    }
}

/* Between the members of two nodes, or of one and all others. The daemons still reach the voters. */
void fault_cut_paths(struct sim_fault *fault)
{
    fault->daemon = fault->worker->home;
    fault->duration_us = random_between(0, LASTING_MS * MS);
    bool cuts_all = random_one_in(3);
    const struct sim_daemon *chosen = sim.workers[random_between(0, sim.worker_count - 1)].home;
    for (struct sim_daemon *other = sim.daemons; other < sim.daemons + sim.setup.daemons; other++) {
        if (other == fault->daemon || (!cuts_all && other != chosen))
            continue;
        TRACE("the path between %s and %s is cut", fault->daemon->process.name, other->process.name);
        fault_raise_counter(fault, &fault->daemon->path_cuts[other->index]);
        fault_raise_counter(fault, &other->path_cuts[fault->daemon->index]);
        other->may_be_unreachable = true;
    }
    fault->daemon->may_be_unreachable = true;
    sim.backend_errors++;
}

static void flap_once(void *context)
{
    struct sim_fault *fault = context;
    fault->is_down = !fault->is_down;
    while (fault->counter_count > 0)
        --*fault->counters[--fault->counter_count];
    for (struct sim_daemon *other = sim.daemons; other < sim.daemons + sim.setup.daemons; other++) {
        if (other == fault->daemon || !fault->is_down)
            continue;
        cut(fault, fault->daemon, other);
        cut(fault, other, fault->daemon);
    }
    timer_within(&fault->flap, random_between(BRIEF_MS * MS / 2, 2 * BRIEF_MS * MS));
    wires_wake();
}

void fault_flap_link(struct sim_fault *fault)
{
    fault->duration_us = random_between(0, LASTING_MS * MS);
    fault->flap = (struct timer){.fire = flap_once, .context = fault};
    fault_disturb(fault, fault->daemon, 0);
    fault->daemon->may_be_degraded = true;
    /* A lone voter keeps its quorum, and so it is the others that it finds out of touch. */
    bool may_vote_alone = sim.setup.replace_after_ms || (sim.setup.voters == 1 && fault->daemon->index == 0);
    for (int i = 0; may_vote_alone && i < sim.setup.daemons; i++)
        fault_disturb(fault, &sim.daemons[i], 0);
    flap_once(fault);
}

void fault_lose_packets(struct sim_fault *fault)
{
    fault->duration_us = random_between(0, LASTING_MS * MS);
    fault->daemon->may_be_degraded = true;
    fault_raise_counter(fault, &fault->daemon->process.losses);
}

/* Half of these faults never heal, so that only a fallback lets the job go on. */
static void raise_perhaps_for_good(struct sim_fault *fault, int *counter, bool is_for_good)
{
    if (is_for_good)
        ++*counter;
    else
        fault_raise_counter(fault, counter);
}

/* The first from the fault's daemon on that has a link to a relay, or NULL. */
static struct sim_daemon *find_leaf(const struct sim_fault *fault)
{
    for (int i = 0; i < sim.setup.daemons; i++) {
        struct sim_daemon *daemon = &sim.daemons[(fault->daemon->index + i) % sim.setup.daemons];
        if (relay_links_relay_of(daemon))
            return daemon;
    }
    return NULL;
}

void fault_stall_relay_link(struct sim_fault *fault)
{
    enum { UPWARD = 1, DOWNWARD = 2, BOTH_WAYS = 3 };
    struct sim_daemon *leaf = find_leaf(fault);
    if (!leaf)
        return;
    struct sim_daemon *relay = relay_links_relay_of(leaf);
    uint64_t ways = random_between(UPWARD, BOTH_WAYS);
    bool is_for_good = random_one_in(2);
    TRACE("between the leaf %s and the relay %s%s", leaf->process.name, relay->process.name,
          is_for_good ? ", for good" : "");
    if (ways & UPWARD)
        raise_perhaps_for_good(fault, &relay->tree.cuts[leaf->index], is_for_good);
    if (ways & DOWNWARD)
        raise_perhaps_for_good(fault, &leaf->tree.cuts[relay->index], is_for_good);
}

void fault_reset_relay_link(struct sim_fault *fault)
{
    fault->duration_us = 0;
    struct sim_daemon *leaf = find_leaf(fault);
    if (!leaf)
        return;
    wire_reset(leaf->tree.uplink);
    wire_reset(leaf->tree.uplink->other);
}

/* The daemon cannot listen, or a firewall drops all that comes to it from its relay or its leaves. */
void fault_wall_off_relay(struct sim_fault *fault)
{
    bool is_for_good = random_one_in(2);
    if (random_one_in(2)) {
        raise_perhaps_for_good(fault, &fault->daemon->tree.cannot_listen, is_for_good);
        return;
    }
    for (int i = 0; i < sim.setup.daemons; i++)
        raise_perhaps_for_good(fault, &fault->daemon->tree.cuts[i], is_for_good);
}
