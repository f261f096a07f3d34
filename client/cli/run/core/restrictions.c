/* Reads a task's restrictions from its founders' refusals, its members' exclusions and its node's status. */
#include "client/cli/run/core/restrictions.h"

#include <inttypes.h>

void restrictions_note_refusal(struct run_job *job, const Rg__TaskNote *note)
{
    if (job->group == GROUP_UNFORMED && job_find_by_id(job, note->count) && !*job->founder_refusal.text) {
        job->founder_refusal = text_format("%s", note->text);
        job->restriction = job->founder_refusal;
    }
}

bool restrictions_need_check(const struct run_job *job)
{
    bool may_have_failed = job->group == GROUP_UNFORMED || job->group_failed;
    return may_have_failed && !*job->restriction.text && !job->stop_signal && !job->daemon_lost;
}

bool restrictions_await_refusal(const struct run_job *job, const Rg__NodeStatus *node)
{
    return restrictions_need_check(job) && job->group == GROUP_UNFORMED &&
           (node->drain || node->quarantine || node->n_failed_gpus > 0);
}

/* A replacement can move to a spare GPU, but the founders of each start take the first ones. */
static const struct job_process *find_failed_gpu_of_a_founder(const struct run_job *job)
{
    for (uint32_t i = 0; i < job->process_count; i++) {
        const struct job_process *process = &job->processes[i];
        if (process->excluded_by != RG__RULE__RULE_GPU_FAULT)
            continue;
        for (uint32_t slot = 0; slot < run_config_founders(job->config); slot++)
            if (run_config_local_rank(job->config, slot) == process->local_rank)
                return process;
    }
    return NULL;
}

void restrictions_note_node(struct run_job *job, const Rg__NodeStatus *node)
{
    if (!restrictions_need_check(job))
        return;
    const struct job_process *process = find_failed_gpu_of_a_founder(job);
    if (node->drain)
        job->restriction = text_format("node %s is drained%s%s", node->name, *node->drain->reason ? ": " : "",
                                       node->drain->reason);
    else if (process && node->n_failed_gpus > 0)
        job->restriction = text_format("the GPU of LOCAL_RANK %" PRIu32 " on %s is marked as failed",
                                       process->local_rank, node->name);
}
