/* Faults of daemons, of their disks and of whole nodes. */
#include "tests/sim/faults.h"

static void crash(struct sim_fault *fault, struct sim_daemon *daemon, uint64_t harmless_ms)
{
    if (fault->duration_us > BRIEF_MS * MS)
        daemon->was_down_for_long = true;
    fault_disturb(fault, daemon, harmless_ms);
    if (daemon->node)
        fault->crashed |= 1U << daemon->index;
    daemon_crash(daemon);
}

void fault_restart_daemon(struct sim_fault *fault)
{
    crash(fault, fault->daemon, RESTART_GRACE_MS - REST_MS);
}

void fault_restart_voters(struct sim_fault *fault)
{
    for (int i = 0; i < sim.setup.voters; i++)
        crash(fault, &sim.daemons[i], sim.setup.replace_after_ms ? RESTART_GRACE_MS - REST_MS : LONG_MS);
}

void fault_pause_daemon(struct sim_fault *fault)
{
    fault_disturb(fault, fault->daemon, BRIEF_MS);
    fault_raise_counter(fault, &fault->daemon->process.pauses);
}

void fault_stall_disk(struct sim_fault *fault)
{
    fault_raise_counter(fault, &fault->daemon->disk_stalls);
    fault_raise_counter(fault, &fault->other->disk_stalls);
}

void fault_fill_disk(struct sim_fault *fault)
{
    fault_raise_counter(fault, &fault->daemon->disk_fills);
}

/* Where voters are replaced, any number may be lost, but each only once the cluster is mended. */
static bool await_room_for_a_loss(void)
{
    while (fault_plan.active > 0 && world_turn(UINT64_MAX))
        continue;
    bool has_room = voters_await_mended() >= 3;
    totals.replaceable_losses += has_room;
    return has_room;
}

void fault_wipe_voter(struct sim_fault *fault)
{
    struct sim_daemon *daemon = fault->daemon;
    if (sim.setup.replace_after_ms) {
        if (await_room_for_a_loss() && daemon->node) {
            fault_restart_daemon(fault);
            memory_disk_wipe(daemon->disk);
        }
        return;
    }
    if (!daemon->disk || !daemon->node || sim.setup.voters == 1 || fault_plan.has_lost_a_node)
        return;
    fault_plan.has_lost_a_node = true;
    fault_restart_daemon(fault);
    memory_disk_wipe(daemon->disk);
    operator_replace(daemon, random_between(0, 2 * fault->duration_us));
}

void fault_lose_node(struct sim_fault *fault)
{
    struct sim_daemon *daemon = fault->daemon;
    /* An empty daemon finds the cluster only through an initial voter, so one of those must stay. */
    bool can_stay_away = !fault_plan.has_lost_a_node;
    if (sim.setup.replace_after_ms)
        can_stay_away =
            fault_plan.nodes_gone + 1 < sim.setup.voters && random_one_in(2) && await_room_for_a_loss();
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
        fault_plan.has_lost_a_node = true;
        fault_plan.nodes_gone++;
        fault->crashed = 0;
    }
}
