/* A seed's faults. Each fault marks whom it gives the daemons a reason to exclude. */
#include <inttypes.h>

#include "tests/sim/ledger.h"

enum {
    BRIEF_MS = SILENCE_MS * 3 / 10, /* an outage that must cost no member */
    LONG_MS = SILENCE_MS * 5 / 2,
    REST_MS = SILENCE_MS * 6 / 10, /* from the end of an outage until it counts no more */
    LASTING_MS = SILENCE_MS * 8,   /* a bad link, for long enough to be found */
    FLAPPING_OUTAGES = 4,
};

struct sim_fault {
    struct timer end;
    struct timer flap;
    bool is_down; /* a link that flaps */
    uint64_t duration_us;
    struct sim_daemon *daemon, *other;
    struct worker *worker;
    int *counters[DAEMONS_MAX * DAEMONS_MAX]; /* those that it raised */
    size_t counter_count;
    unsigned crashed; /* a bit for each daemon that it starts again */
    bool undrains;
};

static struct fault_plan {
    struct sim_fault faults[FAULTS_MAX];
    int started, active;
    bool has_bad_newcomers;
    bool is_gentle; /* no fault may cost a member */
    bool has_lost_a_node;
    int nodes_gone; /* for good */
    uint64_t kinds; /* a bit for each that this seed uses: a few kinds at a time meet more often */
    uint64_t long_one_in, planned_in_six; /* how many faults last long, and how many are planned changes */
    enum cue awaited;                     /* the next fault strikes just after this */
    /* When the latest outage of each daemon and each worker counts no more. */
    uint64_t rested_us[DAEMONS_MAX], worker_rested_us[WORKERS_MAX];
} plan;

void faults_cue(enum cue cue)
{
    if (cue == plan.awaited)
        plan.awaited = CUE_NONE;
}

static void raise_counter(struct sim_fault *fault, int *counter)
{
    ++*counter;
    fault->counters[fault->counter_count++] = counter;
}

static void heal(void *context)
{
    struct sim_fault *fault = context;
    TRACE("FAULT %d ends", (int)(fault - plan.faults));
    plan.active--;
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

/* Outages that follow each other closely add up. */
static bool is_too_much(const struct sim_fault *fault, uint64_t harmless_ms, uint64_t *rested_us)
{
    bool too_much = fault->duration_us > harmless_ms * MS || world.now_us < *rested_us;
    uint64_t until_us = world.now_us + fault->duration_us + REST_MS * MS;
    if (until_us > *rested_us)
        *rested_us = until_us;
    return too_much;
}

static void disturb(const struct sim_fault *fault, struct sim_daemon *daemon, uint64_t harmless_ms)
{
    if (is_too_much(fault, harmless_ms, &plan.rested_us[daemon->index]))
        daemon->may_be_lost = true;
    daemon->outages++;
    if (daemon->outages >= FLAPPING_OUTAGES)
        daemon->may_be_degraded = true;
}

static void cut(struct sim_fault *fault, const struct sim_daemon *from, struct sim_daemon *to)
{
    raise_counter(fault, &to->cuts[from->index]);
}

static void stall_link(struct sim_fault *fault)
{
    cut(fault, fault->daemon, fault->other);
    disturb(fault, fault->daemon, BRIEF_MS);
    disturb(fault, fault->other, BRIEF_MS);
}

static void reset_links(struct sim_fault *fault)
{
    fault->duration_us = 0;
    wires_reset(&fault->daemon->process, &fault->other->process);
    disturb(fault, fault->daemon, BRIEF_MS);
    disturb(fault, fault->other, BRIEF_MS);
}

/* The side with most of the voters must lose nobody. */
static void partition(struct sim_fault *fault)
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
            disturb(fault, &sim.daemons[i], BRIEF_MS);
        if (!(side >> i & 1))
            continue;
        TRACE("%s is cut off%s%s", sim.daemons[i].process.name, ways & INWARD ? ", hears nothing" : "",
              ways & OUTWARD ? ", is not heard" : "");
        disturb(fault, &sim.daemons[i], BRIEF_MS);
        for (int j = 0; j < sim.setup.daemons; j++) {
            if (!(side >> j & 1) && ways & INWARD)
                cut(fault, &sim.daemons[j], &sim.daemons[i]);
            if (!(side >> j & 1) && ways & OUTWARD)
                cut(fault, &sim.daemons[i], &sim.daemons[j]);
        }
    }
}

/* Without a quorum nobody is judged, however long that lasts. */
static void cut_everything(struct sim_fault *fault)
{
    bool keeps_no_quorum = sim.setup.voters > 1 && !sim.setup.replace_after_ms;
    for (int i = 0; i < sim.setup.daemons; i++) {
        disturb(fault, &sim.daemons[i], keeps_no_quorum ? LONG_MS : BRIEF_MS);
        for (int j = 0; j < sim.setup.daemons; j++)
            cut(fault, &sim.daemons[i], &sim.daemons[j]);
    }
}

/* Between the members of two nodes, or of one and all others. The daemons still reach the voters. */
static void cut_paths(struct sim_fault *fault)
{
    fault->daemon = fault->worker->home;
    fault->duration_us = random_between(0, LASTING_MS * MS);
    bool cuts_all = random_one_in(3);
    const struct sim_daemon *chosen = sim.workers[random_between(0, sim.worker_count - 1)].home;
    for (struct sim_daemon *other = sim.daemons; other < sim.daemons + sim.setup.daemons; other++) {
        if (other == fault->daemon || (!cuts_all && other != chosen))
            continue;
        TRACE("the path between %s and %s is cut", fault->daemon->process.name, other->process.name);
        raise_counter(fault, &fault->daemon->path_cuts[other->index]);
        raise_counter(fault, &other->path_cuts[fault->daemon->index]);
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

static void flap_link(struct sim_fault *fault)
{
    fault->duration_us = random_between(0, LASTING_MS * MS);
    fault->flap = (struct timer){.fire = flap_once, .context = fault};
    disturb(fault, fault->daemon, 0);
    fault->daemon->may_be_degraded = true;
    /* A lone voter keeps its quorum, and so it is the others that it finds out of touch. */
    bool may_vote_alone = sim.setup.replace_after_ms || (sim.setup.voters == 1 && fault->daemon->index == 0);
    for (int i = 0; may_vote_alone && i < sim.setup.daemons; i++)
        disturb(fault, &sim.daemons[i], 0);
    flap_once(fault);
}

static void lose_packets(struct sim_fault *fault)
{
    fault->duration_us = random_between(0, LASTING_MS * MS);
    fault->daemon->may_be_degraded = true;
    raise_counter(fault, &fault->daemon->process.losses);
}

static void crash(struct sim_fault *fault, struct sim_daemon *daemon, uint64_t harmless_ms)
{
    if (fault->duration_us > BRIEF_MS * MS)
        daemon->was_down_for_long = true;
    disturb(fault, daemon, harmless_ms);
    if (daemon->node)
        fault->crashed |= 1U << daemon->index;
    daemon_crash(daemon);
}

static void restart_daemon(struct sim_fault *fault)
{
    crash(fault, fault->daemon, RESTART_GRACE_MS - REST_MS);
}

static void restart_voters(struct sim_fault *fault)
{
    for (int i = 0; i < sim.setup.voters; i++)
        crash(fault, &sim.daemons[i], sim.setup.replace_after_ms ? RESTART_GRACE_MS - REST_MS : LONG_MS);
}

static void pause_daemon(struct sim_fault *fault)
{
    disturb(fault, fault->daemon, BRIEF_MS);
    raise_counter(fault, &fault->daemon->process.pauses);
}

static void stall_disk(struct sim_fault *fault)
{
    raise_counter(fault, &fault->daemon->disk_stalls);
    raise_counter(fault, &fault->other->disk_stalls);
}

static void fill_disk(struct sim_fault *fault)
{
    raise_counter(fault, &fault->daemon->disk_fills);
}

/* Where voters are replaced, any number may be lost, but each only once the cluster is mended. */
static bool await_room_for_a_loss(void)
{
    while (plan.active > 0 && world_turn(UINT64_MAX))
        continue;
    bool has_room = voters_await_mended() >= 3;
    totals.replaceable_losses += has_room;
    return has_room;
}

static void wipe_voter(struct sim_fault *fault)
{
    struct sim_daemon *daemon = fault->daemon;
    if (sim.setup.replace_after_ms) {
        if (await_room_for_a_loss() && daemon->node) {
            restart_daemon(fault);
            memory_disk_wipe(daemon->disk);
        }
        return;
    }
    if (!daemon->disk || !daemon->node || sim.setup.voters == 1 || plan.has_lost_a_node)
        return;
    plan.has_lost_a_node = true;
    restart_daemon(fault);
    memory_disk_wipe(daemon->disk);
    operator_replace(daemon, random_between(0, 2 * fault->duration_us));
}

static void lose_node(struct sim_fault *fault)
{
    struct sim_daemon *daemon = fault->daemon;
    /* An empty daemon finds the cluster only through an initial voter, so one of those must stay. */
    bool can_stay_away = !plan.has_lost_a_node;
    if (sim.setup.replace_after_ms)
        can_stay_away = plan.nodes_gone + 1 < sim.setup.voters && random_one_in(2) && await_room_for_a_loss();
    if (!daemon->node)
        return;
    daemon->process.host_is_off = true;
    daemon->may_be_lost = true;
    crash(fault, daemon, 0);
    wires_drop(&sim.admin); /* the administrator may have been on this host */
    for (int id = 0; id < sim.worker_count; id++)
        if (sim.workers[id].home == daemon)
            worker_kill(&sim.workers[id]);
    bool is_dispensable = sim.setup.min_size == 1 && (!daemon->disk || sim.setup.voters > 1);
    if (is_dispensable && can_stay_away && (sim.setup.replace_after_ms || random_one_in(2))) {
        TRACE("%s will never return", daemon->process.name);
        plan.has_lost_a_node = true;
        plan.nodes_gone++;
        fault->crashed = 0;
    }
}

static void pause_member(struct sim_fault *fault)
{
    if (is_too_much(fault, BRIEF_MS, &plan.worker_rested_us[fault->worker->index]))
        fault->worker->may_be_silent = true;
    raise_counter(fault, &fault->worker->process.pauses);
}

static void suspend_job(struct sim_fault *fault)
{
    for (int id = 0; id < sim.worker_count; id++) {
        fault->worker = &sim.workers[id];
        pause_member(fault);
    }
}

static void deafen_member(struct sim_fault *fault)
{
    if (is_too_much(fault, BRIEF_MS, &plan.worker_rested_us[fault->worker->index])) {
        fault->worker->may_be_silent = true;
        fault->worker->may_be_hung = true; /* while it waits for a reply, the others wait for it */
    }
    raise_counter(fault, &fault->worker->deafness);
}

static void stall_builder(struct sim_fault *fault)
{
    raise_counter(fault, &fault->worker->builder.stalls);
}

static void hang_application(struct sim_fault *fault)
{
    fault->worker->may_be_hung = true;
    raise_counter(fault, &fault->worker->application.hangs);
}

static void resign(struct sim_fault *fault)
{
    fault->duration_us = 0;
    if (fault->worker->is_alive && member_view(&fault->worker->member))
        member_resign(&fault->worker->member, REGROUP_EXCLUDED, "it has had enough");
    worker_wake(fault->worker);
}

static void fail_group(struct sim_fault *fault)
{
    fault->duration_us = 0;
    /* It ends the run, so it is rarer than any weight can make it. */
    if (fault->worker->is_alive && random_one_in(4))
        member_fail_group(&fault->worker->member, "it has drifted");
    worker_wake(fault->worker);
}

static void crash_member(struct sim_fault *fault)
{
    fault->duration_us = 0;
    worker_kill(fault->worker);
}

static void leave_early(struct sim_fault *fault)
{
    fault->duration_us = 0;
    fault->worker->application.quits = true;
}

static void fail_backend(struct sim_fault *fault)
{
    fault->duration_us = 0;
    sim.backend_errors++;
    fault->worker->backend.fails_next_kernel = true;
    fault->worker->backend.fails_next_build = random_one_in(2);
}

static void start_newcomer(struct sim_daemon *home)
{
    if (sim.worker_count == WORKERS_MAX || !home->node)
        return;
    struct worker *worker = worker_start(home);
    worker->application.reserves = random_one_in(2);
    /* With buddies, one may come while no layout is known, and only the library's sync turns it away. */
    if (random_one_in(20) && !sim.setup.buddies)
        worker->application.layout = LAYOUT_MISFIT;
    if (random_one_in(3))
        worker_use_gpu(worker, sim.workers[random_between(0, worker->index)].backend.gpu);
    if (!plan.has_bad_newcomers || random_one_in(4))
        return;
    sim.backend_errors++;
    sim.is_calm = false;
    if (random_one_in(2))
        worker->backend.fails_every_build = true;
    else
        worker->backend.fails_every_kernel = true;
}

static void add_newcomers(struct sim_fault *fault)
{
    fault->duration_us = 0;
    for (uint64_t count = random_between(1, sim.setup.unit + 1); count > 0; count--)
        start_newcomer(random_one_in(2) ? fault->daemon : fault->other);
}

static struct sim_shrink draw_shrink(void)
{
    struct sim_shrink shrink = {.ranks = 1U << random_between(0, 2)};
    shrink.ranks <<= random_between(0, 1) * 2;
    if (random_one_in(4))
        shrink.ranks |= 1U << random_between(0, FOUNDERS_MAX - 1);
    shrink.slot = random_between(0, SIM_SLOTS_MAX - 1);
    shrink.now = random_one_in(3);
    return shrink;
}

/* By one member, by all with the same list, or by all with whichever list. */
static void shrink(struct sim_fault *fault)
{
    fault->duration_us = 0;
    enum { ONE_ASKS, ALL_AGREE, ALL_DIFFER };
    struct sim_shrink common = draw_shrink();
    fault->worker->application.shrink = common;
    uint64_t askers = random_between(ONE_ASKS, ALL_DIFFER);
    for (int id = 0; id < sim.worker_count && askers != ONE_ASKS; id++)
        sim.workers[id].application.shrink = askers == ALL_AGREE ? common : draw_shrink();
    workers_wake();
}

static void evict(struct sim_fault *fault)
{
    fault->duration_us = 0;
    operator_evict(fault->daemon, fault->worker->member.join.member, random_one_in(3));
}

static void drain(struct sim_fault *fault)
{
    fault->daemon = fault->worker->home;
    fault->undrains = !random_one_in(4);
    operator_drain(fault->other, fault->daemon, random_one_in(4), false);
}

static const struct sim_fault_kind {
    const char *name;
    void (*start)(struct sim_fault *fault);
    enum { CLUSTER, DAEMON, PAIR, WORKER } target;
    enum { PASSING, FATAL, PLANNED } nature;
    int weight;
} kinds[] = {
    {.name = "a link stalls one way", .start = stall_link, .target = PAIR, .nature = PASSING, .weight = 2},
    {.name = "links are reset", .start = reset_links, .target = PAIR, .nature = PASSING, .weight = 3},
    {.name = "a partition", .start = partition, .target = CLUSTER, .nature = PASSING, .weight = 4},
    {.name = "every link stalls", .start = cut_everything, .target = CLUSTER, .nature = PASSING, .weight = 1},
    {.name = "paths are cut at", .start = cut_paths, .target = WORKER, .nature = FATAL, .weight = 2},
    {.name = "a link flaps", .start = flap_link, .target = DAEMON, .nature = FATAL, .weight = 1},
    {.name = "a node loses packets", .start = lose_packets, .target = DAEMON, .nature = FATAL, .weight = 1},
    {.name = "a daemon crashes", .start = restart_daemon, .target = DAEMON, .nature = PASSING, .weight = 5},
    {.name = "every voter crashes",
     .start = restart_voters,
     .target = CLUSTER,
     .nature = PASSING,
     .weight = 1},
    {.name = "a daemon pauses", .start = pause_daemon, .target = DAEMON, .nature = PASSING, .weight = 3},
    {.name = "disks stall", .start = stall_disk, .target = PAIR, .nature = PASSING, .weight = 2},
    {.name = "a disk is full", .start = fill_disk, .target = DAEMON, .nature = PASSING, .weight = 1},
    {.name = "a voter loses its disk", .start = wipe_voter, .target = DAEMON, .nature = FATAL, .weight = 1},
    {.name = "a node is lost", .start = lose_node, .target = DAEMON, .nature = FATAL, .weight = 2},
    {.name = "a member pauses", .start = pause_member, .target = WORKER, .nature = PASSING, .weight = 3},
    {.name = "the job is suspended", .start = suspend_job, .target = CLUSTER, .nature = PASSING, .weight = 1},
    {.name = "a member hears late", .start = deafen_member, .target = WORKER, .nature = PASSING, .weight = 2},
    {.name = "a builder stalls", .start = stall_builder, .target = WORKER, .nature = PASSING, .weight = 1},
    {.name = "an application hangs",
     .start = hang_application,
     .target = WORKER,
     .nature = PASSING,
     .weight = 3},
    {.name = "a member gives itself up", .start = resign, .target = WORKER, .nature = FATAL, .weight = 1},
    {.name = "a member may fail its group",
     .start = fail_group,
     .target = WORKER,
     .nature = FATAL,
     .weight = 1},
    {.name = "a member crashes", .start = crash_member, .target = WORKER, .nature = FATAL, .weight = 3},
    {.name = "a member leaves early", .start = leave_early, .target = WORKER, .nature = FATAL, .weight = 1},
    {.name = "a backend fails", .start = fail_backend, .target = WORKER, .nature = PASSING, .weight = 4},
    {.name = "newcomers start", .start = add_newcomers, .target = PAIR, .nature = PLANNED, .weight = 5},
    {.name = "members ask for a shrink", .start = shrink, .target = WORKER, .nature = PLANNED, .weight = 3},
    {.name = "the operator evicts", .start = evict, .target = WORKER, .nature = PLANNED, .weight = 2},
    {.name = "the operator drains the node of",
     .start = drain,
     .target = WORKER,
     .nature = PLANNED,
     .weight = 2},
};

/* Founders that lose one of their number would only wait for their timeout. */
static bool is_possible(const struct sim_fault_kind *kind)
{
    if (kind->nature == PLANNED)
        return ledger.epoch > 0 || kind->start == add_newcomers;
    return kind->nature == PASSING || (!plan.is_gentle && ledger.epoch > 0);
}

static const struct sim_fault_kind *draw_kind(void)
{
    bool is_planned = random_between(1, 6) <= plan.planned_in_six;
    bool favours_losses = sim.setup.replace_after_ms && random_one_in(6);
    for (;;) {
        uint64_t index = random_between(0, sizeof kinds / sizeof *kinds - 1);
        const struct sim_fault_kind *kind = &kinds[index];
        if (favours_losses && (kind->start == wipe_voter || kind->start == lose_node) && is_possible(kind))
            return kind;
        if ((kind->nature == PLANNED) != is_planned)
            continue;
        /* A kind that the seed does not use is still drawn now and then. */
        bool is_used = plan.kinds >> index & 1 || random_one_in(is_planned ? 3 : 100);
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
    return &sim.daemons[random_between(0, sim.setup.daemons - 1)];
}

static void start_fault(void)
{
    const struct sim_fault_kind *kind = draw_kind();
    struct sim_fault *fault = &plan.faults[plan.started];
    fault->end = (struct timer){.fire = heal, .context = fault};
    fault->daemon = draw_daemon();
    fault->other = draw_daemon();
    fault->worker = draw_worker();
    bool is_long = !plan.is_gentle && random_one_in(plan.long_one_in);
    fault->duration_us = random_between(0, (is_long ? LONG_MS : BRIEF_MS) * MS);
    const char *names[] = {"", fault->daemon->process.name, fault->daemon->process.name,
                           fault->worker->process.name};
    TRACE("FAULT %d, for up to %" PRIu64 " ms: %s  %s %s", plan.started, fault->duration_us / MS, kind->name,
          names[kind->target], kind->target == PAIR ? fault->other->process.name : "");
    if (kind->nature != PLANNED)
        sim.is_calm = false;
    kind->start(fault);
    timer_within(&fault->end, fault->duration_us);
    plan.started++;
    plan.active++;
    totals.faults++;
}

/* Most faults strike just after a moment of the protocol, which a random time would rarely hit. */
static void await_next_fault(void)
{
    if (plan.is_gentle && plan.started > 0) {
        run_for((BRIEF_MS + REST_MS) * MS);
    } else if (random_one_in(4)) {
        run_for(random_between(0, 400 * MS));
        return;
    }
    plan.awaited = random_one_in(4) ? CUE_FENCE : (enum cue)random_between(CUE_NONE, CUES - 1);
    uint64_t patience_ms = plan.awaited == CUE_FENCE && plan.active > 0 ? SILENCE_MS * 3 / 2 : 400;
    for (uint64_t until_us = world.now_us + patience_ms * MS; plan.awaited && world_turn(until_us);)
        continue;
    run_for(random_between(0, 3 * sim.setup.latency_us));
}

void faults_run(void)
{
    plan = (struct fault_plan){.is_gentle = random_one_in(8)};
    plan.kinds = random_one_in(4) ? UINT64_MAX : random_bits();
    if (!random_one_in(2))
        plan.kinds &= random_bits();
    plan.has_bad_newcomers = !plan.is_gentle && random_one_in(6);
    plan.long_one_in = random_between(1, 6);
    plan.planned_in_six = random_one_in(12) ? 6 : random_between(0, 3);
    struct sim_setup setup = setup_draw(plan.is_gentle);
    run_start(&setup);
    sim.is_calm = !setup.impatient;
    if (random_one_in(8))
        sim.last_step = random_between(1, 10); /* the job ends among the faults */
    run_for(60 * MS);                          /* a founder needs a daemon until its first welcome */
    for (uint64_t spares = random_one_in(3) ? random_between(1, 3) : 0; spares > 0; spares--)
        start_newcomer(draw_daemon());
    if (!random_one_in(6))
        for (uint64_t until_us = 5 * MS * SILENCE_MS; !ledger.epoch && world_turn(until_us);)
            continue;
    uint64_t count = plan.is_gentle ? random_between(2, 3) : random_between(3, FAULTS_MAX);
    while (count-- > 0 && !ledger.is_over && !*world.violation) {
        await_next_fault();
        start_fault();
    }
    while (plan.active > 0 && world_turn(UINT64_MAX))
        continue;
}
