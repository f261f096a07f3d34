/* Planned changes, which a seed draws among its faults: newcomers, shrinks, evictions and drains. */
#include "tests/sim/faults.h"

static bool a_founder_has_no_layout(void)
{
    for (int index = 0; index < sim.setup.founders; index++)
        if (sim.workers[index].is_alive && sim.workers[index].page.layout == LAYOUT_UNDECLARED)
            return true;
    return false;
}

void fault_start_newcomer(struct sim_daemon *home)
{
    if (sim.worker_count == WORKERS_MAX || !home->node)
        return;
    struct worker *worker = worker_start(home);
    worker->application.reserves = random_one_in(2);
    /* With buddies, or beside founders that are still joining, one may be admitted while no layout is known.
     * Only the library's sync turns it away then, and that is not simulated. */
    if (random_one_in(20) && !sim.setup.buddies && !a_founder_has_no_layout())
        worker->application.layout = LAYOUT_MISFIT;
    if (random_one_in(3))
        worker_use_gpu(worker, sim.workers[random_between(0, worker->index)].backend.gpu);
    if (!fault_plan.has_bad_newcomers || random_one_in(4))
        return;
    sim.backend_errors++;
    sim.is_calm = false;
    if (random_one_in(2))
        worker->backend.fails_every_build = true;
    else
        worker->backend.fails_every_kernel = true;
}

void fault_add_newcomers(struct sim_fault *fault)
{
    fault->duration_us = 0;
    for (uint64_t count = random_between(1, sim.setup.unit + 1); count > 0; count--)
        fault_start_newcomer(random_one_in(2) ? fault->daemon : fault->other);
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
void fault_shrink(struct sim_fault *fault)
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

void fault_evict(struct sim_fault *fault)
{
    fault->duration_us = 0;
    operator_evict(fault->daemon, fault->worker->member.join.member, random_one_in(3));
}

void fault_drain(struct sim_fault *fault)
{
    fault->daemon = fault->worker->home;
    fault->undrains = !random_one_in(4);
    operator_drain(fault->other, fault->daemon, random_one_in(4), false);
}
