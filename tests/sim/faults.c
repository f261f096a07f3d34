/* Draws a seed's faults, starts each at its moment, and heals it. */
#include "tests/sim/faults.h"

#include <inttypes.h>

#include "tests/sim/ledger.h"

struct fault_plan fault_plan;

void faults_cue(enum cue cue)
{
    if (cue == fault_plan.awaited)
        fault_plan.awaited = CUE_NONE;
}

void fault_raise_counter(struct sim_fault *fault, int *counter)
{
    ++*counter;
    fault->counters[fault->counter_count++] = counter;
}

static void heal(void *context)
{
    struct sim_fault *fault = context;
    TRACE("FAULT %d ends", (int)(fault - fault_plan.faults));
    fault_plan.active--;
    timer_stop(&fault->flap);
    for (size_t i = 0; i < fault->counter_count; i++)
        --*fault->counters[i];
    for (int i = 0; i < sim.setup.daemons; i++) {
        if (fault->crashed >> i & 1)
            daemon_start(&sim.daemons[i]);
        daemon_wake(&sim.daemons[i]);
    }
    if (fault->undrains)
        operator_drain(fault->other, fault->daemon, false, true);
    wires_wake();
    workers_wake();
}

bool fault_is_too_much(const struct sim_fault *fault, uint64_t harmless_ms, uint64_t *rested_us)
{
    bool too_much = fault->duration_us > harmless_ms * MS || world.now_us < *rested_us;
    uint64_t until_us = world.now_us + fault->duration_us + REST_MS * MS;
    if (until_us > *rested_us)
        *rested_us = until_us;
    return too_much;
}

void fault_disturb(const struct sim_fault *fault, struct sim_daemon *daemon, uint64_t harmless_ms)
{
    if (fault_is_too_much(fault, harmless_ms, &fault_plan.rested_us[daemon->index]))
        daemon->may_be_lost = true;
    fault_count_outage(daemon);
}

void fault_count_outage(struct sim_daemon *daemon)
{
    daemon->outages++;
    if (daemon->outages >= FLAPPING_OUTAGES)
        daemon->may_be_degraded = true;
}

static const struct sim_fault_kind {
    const char *name;
    void (*start)(struct sim_fault *fault);
    enum { CLUSTER, DAEMON, PAIR, WORKER } target;
    enum { PASSING, FATAL, PLANNED, OF_THE_TREE } nature;
    int weight;
} kinds[] = {
    {"a link stalls one way", fault_stall_link, PAIR, PASSING, 2},
    {"links are reset", fault_reset_links, PAIR, PASSING, 3},
    {"a partition", fault_partition, CLUSTER, PASSING, 4},
    {"every link stalls", fault_cut_everything, CLUSTER, PASSING, 1},
    {"paths are cut at", fault_cut_paths, WORKER, FATAL, 2},
    {"a link flaps", fault_flap_link, DAEMON, FATAL, 1},
    {"a node loses packets", fault_lose_packets, DAEMON, FATAL, 1},
    {"a link to a relay stalls", fault_stall_relay_link, CLUSTER, OF_THE_TREE, 5},
    {"a link to a relay is reset", fault_reset_relay_link, CLUSTER, OF_THE_TREE, 3},
    {"no leaf can reach", fault_wall_off_relay, DAEMON, OF_THE_TREE, 2},
    {"a daemon crashes", fault_restart_daemon, DAEMON, PASSING, 5},
    {"every voter crashes", fault_restart_voters, CLUSTER, PASSING, 1},
    {"a daemon pauses", fault_pause_daemon, DAEMON, PASSING, 3},
    {"disks stall", fault_stall_disk, PAIR, PASSING, 2},
    {"a disk is full", fault_fill_disk, DAEMON, PASSING, 1},
    {"a voter loses its disk", fault_wipe_voter, DAEMON, FATAL, 1},
    {"a node is lost", fault_lose_node, DAEMON, FATAL, 2},
    {"a member pauses", fault_pause_member, WORKER, PASSING, 3},
    {"the job is suspended", fault_suspend_job, CLUSTER, PASSING, 1},
    {"a member hears late", fault_deafen_member, WORKER, PASSING, 2},
    {"a builder stalls", fault_stall_builder, WORKER, PASSING, 1},
    {"an application hangs", fault_hang_application, WORKER, PASSING, 3},
    {"a member gives itself up", fault_resign, WORKER, FATAL, 1},
    {"a member may fail its group", fault_fail_group, WORKER, FATAL, 1},
    {"a member crashes", fault_crash_member, WORKER, FATAL, 3},
    {"a member leaves early", fault_leave_early, WORKER, FATAL, 1},
    {"a backend fails", fault_fail_backend, WORKER, PASSING, 4},
    {"newcomers start", fault_add_newcomers, PAIR, PLANNED, 5},
    {"members ask for a shrink", fault_shrink, WORKER, PLANNED, 3},
    {"the operator evicts", fault_evict, WORKER, PLANNED, 2},
    {"the operator drains the node of", fault_drain, WORKER, PLANNED, 2},
};

/* Founders that lose one of their number would only wait for their timeout. */
static bool is_possible(const struct sim_fault_kind *kind)
{
    if (kind->nature == PLANNED)
        return ledger.epoch > 0 || kind->start == fault_add_newcomers;
    if (kind->nature == OF_THE_TREE)
        return sim.setup.relay_from > 0;
    return kind->nature == PASSING || (!fault_plan.is_gentle && ledger.epoch > 0);
}

static const struct sim_fault_kind *draw_kind(void)
{
    bool is_planned = random_between(1, 6) <= fault_plan.planned_in_six;
    bool favours_losses = sim.setup.replace_after_ms && random_one_in(6);
    bool favours_the_tree = sim.setup.relay_from && random_one_in(4);
    for (;;) {
        uint64_t index = random_between(0, sizeof kinds / sizeof *kinds - 1);
        const struct sim_fault_kind *kind = &kinds[index];
        if (favours_losses && (kind->start == fault_wipe_voter || kind->start == fault_lose_node) &&
            is_possible(kind))
            return kind;
        if (favours_the_tree && kind->nature != OF_THE_TREE)
            continue;
        if (!favours_the_tree && (kind->nature == PLANNED) != is_planned)
            continue;
        /* A kind that the seed does not use is still drawn now and then. */
        bool is_used = fault_plan.kinds >> index & 1 || random_one_in(is_planned ? 3 : 100);
        if (is_used && (int)random_between(1, 5) <= kind->weight && is_possible(kind))
            return kind;
    }
}

/* Mostly one that is still there. */
static struct worker *draw_worker(void)
{
    struct worker *worker = &sim.workers[random_between(0, sim.worker_count - 1)];
    return worker->is_alive ? worker : &sim.workers[random_between(0, sim.worker_count - 1)];
}

static struct sim_daemon *draw_daemon(void)
{
    struct sim_daemon *coordinator = run_coordinator();
    if (coordinator && random_one_in(3))
        return coordinator;
    struct sim_daemon *daemon = &sim.daemons[random_between(0, sim.setup.daemons - 1)];
    struct sim_daemon *relay = relay_links_relay_of(daemon);
    return relay && random_one_in(2) ? relay : daemon;
}

static void start_fault(void)
{
    const struct sim_fault_kind *kind = draw_kind();
    struct sim_fault *fault = &fault_plan.faults[fault_plan.started];
    fault->end = (struct timer){.fire = heal, .context = fault};
    fault->daemon = draw_daemon();
    fault->other = draw_daemon();
    fault->worker = draw_worker();
    bool is_long = !fault_plan.is_gentle && random_one_in(fault_plan.long_one_in);
    fault->duration_us = random_between(0, (is_long ? LONG_MS : BRIEF_MS) * MS);
    const char *names[] = {"", fault->daemon->process.name, fault->daemon->process.name,
                           fault->worker->process.name};
    TRACE("FAULT %d, for up to %" PRIu64 " ms: %s  %s %s", fault_plan.started, fault->duration_us / MS,
          kind->name, names[kind->target], kind->target == PAIR ? fault->other->process.name : "");
    if (kind->nature != PLANNED && kind->nature != OF_THE_TREE)
        sim.is_calm = false;
    kind->start(fault);
    timer_within(&fault->end, fault->duration_us);
    fault_plan.started++;
    fault_plan.active++;
    totals.faults++;
}

/* Most faults strike just after a moment of the protocol, which a random time would rarely hit. */
static void await_next_fault(void)
{
    if (fault_plan.is_gentle && fault_plan.started > 0) {
        run_for((BRIEF_MS + REST_MS) * MS);
    } else if (random_one_in(4)) {
        run_for(random_between(0, 400 * MS));
        return;
    }
    fault_plan.awaited = random_one_in(4) ? CUE_FENCE : (enum cue)random_between(CUE_NONE, CUES - 1);
    uint64_t patience_ms =
        fault_plan.awaited == CUE_FENCE && fault_plan.active > 0 ? SILENCE_MS * 3 / 2 : 400;
    for (uint64_t until_us = world.now_us + patience_ms * MS; fault_plan.awaited && world_turn(until_us);)
        continue;
    run_for(random_between(0, 3 * sim.setup.latency_us));
}

void faults_run(void)
{
    fault_plan = (struct fault_plan){.is_gentle = random_one_in(8)};
    fault_plan.kinds = random_one_in(4) ? UINT64_MAX : random_bits();
    if (!random_one_in(2))
        fault_plan.kinds &= random_bits();
    fault_plan.has_bad_newcomers = !fault_plan.is_gentle && random_one_in(6);
    fault_plan.long_one_in = random_between(1, 6);
    fault_plan.planned_in_six = random_one_in(12) ? 6 : random_between(0, 3);
    struct sim_setup setup = setup_draw(fault_plan.is_gentle);
    run_start(&setup);
    sim.is_calm = !setup.impatient;
    if (random_one_in(8))
        sim.last_step = random_between(1, 10); /* the job ends among the faults */
    run_for(60 * MS);                          /* a founder needs a daemon until its first welcome */
    for (uint64_t spares = random_one_in(3) ? random_between(1, 3) : 0; spares > 0; spares--)
        fault_start_newcomer(draw_daemon());
    if (!random_one_in(6))
        for (uint64_t until_us = 5 * MS * SILENCE_MS; !ledger.epoch && world_turn(until_us);)
            continue;
    uint64_t count = fault_plan.is_gentle ? random_between(2, 3) : random_between(3, FAULTS_MAX);
    while (count-- > 0 && !ledger.is_over && !*world.violation) {
        await_next_fault();
        start_fault();
    }
    while (fault_plan.active > 0 && world_turn(UINT64_MAX))
        continue;
}
