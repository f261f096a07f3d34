/* A run from start to end. */
#include <inttypes.h>
#include <string.h>

#include "proto/envelope.h"
#include "tests/sim/ledger.h"

/* Far below the job's long timeouts, so that they cannot hide a lost message. */
enum { PROGRESS_MS = 20 * SILENCE_MS, STEPS_AFTER_FAULTS = 3 };

struct sim sim;
struct totals totals;

void run_start(const struct sim_setup *setup)
{
    memset(&sim, 0, sizeof sim);
    memset(&ledger, 0, sizeof ledger);
    sim.admin = (struct wire_process){.name = "admin"};
    sim.setup = *setup;
    sim.last_step = UINT64_MAX;
    uint32_t timeout_ms = setup->impatient ? SHORT_TIMEOUT_MS : LONG_TIMEOUT_MS;
    sim.settings =
        *MESSAGE(Settings, settings, .size = (uint32_t)setup->founders, .max_size = setup->max_size,
                 .unit = setup->unit, .newcomer_timeout_ms = NEWCOMER_TIMEOUT_MS, .min_size = setup->min_size,
                 .backend = "sim", .rebuild = setup->rebuild, .stall_timeout_ms = timeout_ms,
                 .rebuild_timeout_ms = timeout_ms, .buddies = setup->buddies);
    TRACE("%d voters among %d daemons, min_size %" PRIu32 ", timeouts of %" PRIu32 " ms", setup->voters,
          setup->daemons, setup->min_size, timeout_ms);
    if (setup->replace_after_ms)
        TRACE("voters are replaced after %" PRIu32 " ms", setup->replace_after_ms);
    if (setup->relay_from)
        TRACE("votes go through relays; older daemons, as bits: %#x", setup->older_daemons);
    TRACE("unit %" PRIu32 ", max_size %" PRIu32 ", layout %" PRIu64 ", commits of kind %d, %zu splits%s",
          setup->unit, setup->max_size, setup->state, setup->commits, setup->split_count,
          setup->buddies ? ", buddies" : "");
    for (int i = 0; i < setup->daemons; i++)
        daemon_init(&sim.daemons[i], i);
    for (int i = 0; i < setup->daemons; i++)
        daemon_start(&sim.daemons[i]);
    for (int id = 0; id < setup->founders; id++)
        worker_start(&sim.daemons[setup->homes[id]]);
}

void run_for(uint64_t duration_us)
{
    for (uint64_t until_us = world.now_us + duration_us; world_turn(until_us);)
        continue;
}

struct sim_daemon *run_coordinator(void)
{
    for (int i = 0; i < sim.setup.daemons; i++)
        if (sim.daemons[i].leads)
            return &sim.daemons[i];
    return NULL;
}

static const struct worker *first_alive(void)
{
    for (int id = 0; id < sim.worker_count; id++)
        if (sim.workers[id].is_alive)
            return &sim.workers[id];
    return NULL;
}

/* Members on a node that stays away can keep a group waiting. */
static bool group_must_end(void)
{
    for (int id = 0; id < sim.worker_count; id++)
        if (!sim.workers[id].home->node && ledger_is_survivor(&sim.workers[id]))
            return false;
    return ledger.epoch > 0 && !ledger.is_over;
}

/* NULL once the group is over, or runs in a view that leaves nothing to be done. */
static const char *owed_work(void)
{
    if (ledger.is_over || !first_alive())
        return NULL;
    if (!ledger.epoch)
        return "the first view";
    for (int id = 0; id < sim.worker_count; id++)
        if (ledger_is_survivor(&sim.workers[id]) &&
            (sim.workers[id].state.epoch < ledger.epoch || !sim.workers[id].is_alive))
            return "a round in the latest view";
    return planned_changes_owed();
}

/* The group rightly waits for a lost node that it cannot do without, so that one has to return after all. */
static void return_needed_nodes(void)
{
    const struct ledger_view *record = &ledger.views[ledger.epoch];
    unsigned present = 0;
    for (const struct worker *worker = sim.workers; worker < sim.workers + sim.worker_count; worker++)
        if (worker_is_running(worker) && !worker->member.resignation.result && !worker->application.has_left)
            present |= worker_bit(worker);
    bool can_go_on = ledger_can_go_on(record, present) && copies_are_known_to_be_held(record, present);
    for (int id = 0; id < sim.worker_count; id++)
        if (ledger_is_survivor(&sim.workers[id]) && !sim.workers[id].home->node && !can_go_on)
            daemon_start(sim.workers[id].home);
}

static void await_owed_work(void)
{
    uint64_t deadline_us = world.now_us + PROGRESS_MS * MS;
    while (owed_work() && world.now_us < deadline_us && !*world.violation) {
        if (world.now_us + PROGRESS_MS * MS / 2 > deadline_us)
            return_needed_nodes();
        run_for(20 * MS);
    }
    REQUIRE(!owed_work(), "no progress: %s is still owed long after the faults", owed_work());
}

void run_to_the_end(void)
{
    TRACE("HEALED");
    await_owed_work();
    uint64_t highest = 0;
    for (int id = 0; id < sim.worker_count; id++)
        if (member_step(&sim.workers[id].member) > highest)
            highest = member_step(&sim.workers[id].member);
    if (sim.last_step > highest + STEPS_AFTER_FAULTS)
        sim.last_step = highest + STEPS_AFTER_FAULTS;
    uint64_t deadline_us = world.now_us + PROGRESS_MS * MS;
    while ((first_alive() || group_must_end() || sim.replacement.old) && world_turn(deadline_us))
        continue;
    const struct worker *stuck = first_alive();
    REQUIRE(!stuck, "no progress: %s is still at step %" PRIu64 " long after the faults", stuck->process.name,
            member_step(&stuck->member));
    REQUIRE(!sim.replacement.old, "no progress: a voter cannot be replaced");
    REQUIRE(!group_must_end(), "no progress: the group outlives its members");
    REQUIRE(ledger.epoch > 0 || sim.setup.impatient, "no progress: the group never formed");
    if (sim.setup.replace_after_ms)
        voters_await_mended();
}

void run_free(void)
{
    totals.events += world.events;
    totals.seconds += (world.now_us + 500 * MS) / (1000 * MS);
    enum trace_level level = world.trace_level;
    world.trace_level = TRACE_OFF;
    for (int i = 0; i < sim.setup.daemons; i++) {
        daemon_crash(&sim.daemons[i]);
        if (sim.daemons[i].disk)
            memory_disk_destroy(sim.daemons[i].disk);
    }
    for (int id = 0; id < sim.worker_count; id++)
        worker_free(&sim.workers[id]);
    wires_free();
    world.trace_level = level;
}
