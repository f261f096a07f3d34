/* Faults of members, of their programs and of their backends. */
#include "tests/sim/faults.h"

void fault_pause_member(struct sim_fault *fault)
{
    if (fault_is_too_much(fault, BRIEF_MS, &fault_plan.worker_rested_us[fault->worker->index]))
        fault->worker->may_be_silent = true;
    fault_raise_counter(fault, &fault->worker->process.pauses);
}

void fault_suspend_job(struct sim_fault *fault)
{
    for (int id = 0; id < sim.worker_count; id++) {
        fault->worker = &sim.workers[id];
        fault_pause_member(fault);
    }
}

void fault_deafen_member(struct sim_fault *fault)
{
    if (fault_is_too_much(fault, BRIEF_MS, &fault_plan.worker_rested_us[fault->worker->index])) {
        fault->worker->may_be_silent = true;
        fault->worker->may_be_hung = true; /* while it waits for a reply, the others wait for it */
    }
    fault_raise_counter(fault, &fault->worker->deafness);
}

void fault_stall_builder(struct sim_fault *fault)
{
    fault_raise_counter(fault, &fault->worker->builder.stalls);
}

void fault_hang_application(struct sim_fault *fault)
{
    fault->worker->may_be_hung = true;
    fault_raise_counter(fault, &fault->worker->application.hangs);
}

void fault_resign(struct sim_fault *fault)
{
    fault->duration_us = 0;
    if (fault->worker->is_alive && member_view(&fault->worker->member))
        member_resign(&fault->worker->member, REGROUP_EXCLUDED, "it has had enough");
    worker_wake(fault->worker);
}

void fault_fail_group(struct sim_fault *fault)
{
    fault->duration_us = 0;
    /* It ends the run, so it is rarer than any weight can make it. */
    if (fault->worker->is_alive && random_one_in(4))
        member_fail_group(&fault->worker->member, "it has drifted");
    worker_wake(fault->worker);
}

void fault_crash_member(struct sim_fault *fault)
{
    fault->duration_us = 0;
    worker_kill(fault->worker);
}

void fault_leave_early(struct sim_fault *fault)
{
    fault->duration_us = 0;
    fault->worker->application.quits = true;
}

void fault_fail_backend(struct sim_fault *fault)
{
    fault->duration_us = 0;
    sim.backend_errors++;
    fault->worker->backend.fails_next_kernel = true;
    fault->worker->backend.fails_next_build = random_one_in(2);
}
