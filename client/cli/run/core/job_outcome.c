/* The rules for the exit code of 'regroup run'. */
#include "client/cli/run/core/job_outcome.h"

#include <sys/param.h>

#include "client/cli/exit_code.h"
#include "client/cli/output/describe.h"
#include "client/cli/output/fixed_text.h"
#include "client/cli/run/config/run_config.h"
#include "client/cli/run/core/job_process.h"
#include "client/cli/run/core/last_step.h"

/* This task's processes, by how they ended. */
struct job_process_counts {
    uint32_t members;       /* those that have had an id */
    uint32_t finished;      /* of the members */
    uint32_t removed;       /* of the members, by plan */
    uint32_t admitted;      /* of the members: those that were no founders */
    uint32_t spares;        /* those that were never seen to be admitted */
    uint32_t failed_spares; /* of the spares */
};

static struct job_process_counts count_processes(const struct run_job *job)
{
    struct job_process_counts counts = {0};
    for (uint32_t i = 0; i < job->process_count; i++) {
        const struct job_process *process = &job->processes[i];
        if (process->id == NO_ID) {
            counts.spares++;
            if (process->wait_status != 0)
                counts.failed_spares++;
            continue;
        }
        counts.members++;
        if (process->newcomer)
            counts.admitted++;
        if (job_process_has_finished(process))
            counts.finished++;
        if (process->removed_by)
            counts.removed++;
    }
    return counts;
}

static bool is_unexcused(const struct job_process *process)
{
    return job_process_is_active(process) && !job_process_has_finished(process);
}

/* The first, whether or not it has exited; or NULL. */
static const struct job_process *find_unexcused(const struct run_job *job)
{
    for (uint32_t i = 0; i < job->process_count; i++)
        if (is_unexcused(&job->processes[i]))
            return &job->processes[i];
    return NULL;
}

bool job_has_unexcused_exit(const struct run_job *job)
{
    for (uint32_t i = 0; i < job->process_count; i++)
        if (is_unexcused(&job->processes[i]) && job_process_has_exited(&job->processes[i]))
            return true;
    return false;
}

bool job_all_members_finished(const struct run_job *job)
{
    struct job_process_counts counts = count_processes(job);
    return counts.finished == counts.members;
}

bool job_outcome_needs_events(const struct run_job *job)
{
    bool fails_anyway = job->forming_failure.code != CODE_OK || job->stop_signal || job->group_failed ||
                        count_processes(job).finished == 0;
    if (fails_anyway)
        return false;
    return find_unexcused(job) || last_step_has_missing_work(&job->last_step);
}

bool job_is_counted_on(const struct run_job *job)
{
    return job->group == GROUP_FORMED && find_unexcused(job);
}

bool job_code_is_outcome(long code)
{
    return code >= 0 && code != CODE_NO_DAEMON && code <= CODE_SIGNAL_BASE;
}

bool job_end_is_known(const struct run_job *job, int code)
{
    if (!job->stop_signal)
        return job_code_is_outcome(code);
    /* The signal may have been for this node alone, as before a reboot. */
    if (job->group == GROUP_UNFORMED)
        return run_config_has_private_daemon(job->launch); /* where that stops the other tasks too */
    return job->group == GROUP_OVER && !roster_leaves_out_own_task(&job->roster);
}

bool job_is_failed_by_task(const struct run_job *job, const char *node, int code)
{
    if (job_code_is_outcome(code))
        return code != CODE_OK;
    /* That counts as the death of its members does. The group goes on without them, unless it had yet to
     * form, or they had left after the last step and were doing the job's last work. */
    return job->group == GROUP_UNFORMED || last_step_had_leaver_on(&job->last_step, node);
}

static struct fixed_text describe_unexcused(const struct run_job *job, const struct job_process *process)
{
    const char *context = ", and the group had not excluded it";
    if (job->daemon_lost)
        context = ", and the daemon was lost";
    else if (job->group == GROUP_UNFORMED)
        context = " before the group formed";
    return text_format("%s%s", job_process_describe_exit(process).text, context);
}

static struct fixed_text describe_success(const struct run_job *job, struct job_process_counts counts)
{
    if (counts.finished == counts.members)
        return text_format("%s finished", describe_member_count(counts.members).text);
    struct fixed_text summary = text_format("%u of %u members finished", counts.finished, counts.members);
    uint32_t lost = counts.members - counts.finished - counts.removed;
    /* A group that is whole again may have had its newcomers from other tasks. */
    uint32_t replaced = job->group_size >= job->config->size ? lost : MIN(lost, counts.admitted);
    if (replaced > 0)
        summary = text_format("%s; %u lost and replaced", summary.text, replaced);
    if (lost > replaced)
        summary = text_format("%s; the group went on without %u", summary.text, lost - replaced);
    if (counts.removed > 0)
        summary = text_format("%s; %u removed by plan", summary.text, counts.removed);
    return summary;
}

struct job_outcome job_outcome_of(const struct run_job *job)
{
    /* Members that save and exit with 0 when they are told to stop have not finished the job. */
    if (job->stop_signal)
        return make_outcome(CODE_SIGNAL_BASE + job->stop_signal,
                            text_format("stopped by %s", describe_signal(job->stop_signal).text));
    if (*job->founder_refusal.text && job->group == GROUP_UNFORMED)
        return make_outcome(CODE_FAILED, job->founder_refusal);
    if (job->forming_failure.code != CODE_OK)
        return job->forming_failure;
    if (job->group_failed)
        return make_outcome(CODE_FAILED, job->group_failure);

    struct job_process_counts counts = count_processes(job);
    const struct job_process *unexcused = find_unexcused(job);
    bool all_are_out = counts.finished == 0 && !unexcused;
    bool others_may_go_on = run_config_is_multi_task(job->launch) || all_are_out;
    if (job->group == GROUP_FORMED && others_may_go_on)
        return make_outcome(CODE_NO_DAEMON,
                            text_format("lost touch with the job, which may go on elsewhere"));
    if (unexcused)
        return make_outcome(CODE_FAILED, describe_unexcused(job, unexcused));
    if (last_step_has_missing_work(&job->last_step))
        return make_outcome(CODE_FAILED, job->last_step.failure);

    /* If more unmatched members have left than seeming spares have exited with 0, one of them has failed. */
    uint32_t clean_spares = counts.spares - counts.failed_spares;
    if (counts.failed_spares > 0 && job->unmatched_leavers > clean_spares)
        return make_outcome(CODE_FAILED, text_format("a newcomer failed after it had left the group"));
    if (counts.finished == 0 && !job->any_finished)
        return make_outcome(CODE_FAILED, text_format("no member finished"));
    return make_outcome(CODE_OK, describe_success(job, counts));
}
