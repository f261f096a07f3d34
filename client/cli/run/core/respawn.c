/* Decides on the end of a lost process, and on the start of its replacement. */
#include "client/cli/run/core/respawn.h"

#include <assert.h>

#include "client/cli/clock.h"
#include "client/cli/run/core/gpu_placement.h"
#include "proto/text.h"
#include "proto/transitions.h"

/* The pause doubles with each restart of a slot, so that a program that fails at once does not spin. */
enum { RESPAWN_PAUSE_MS_MIN = 250, RESPAWN_PAUSE_MS_MAX = 30000 };

static const state_set respawn_transitions[] = {
    /* The process is lost. It has exited and its slot has restarts left, or its slot has none. */
    [RESPAWN_NONE] = TO(RESPAWN_PAUSING) | TO(RESPAWN_EXHAUSTED),
    /* The pause is over, and the group still goes on. */
    [RESPAWN_PAUSING] = TO(RESPAWN_DONE),
    /* The slot belongs to the replacement. */
    [RESPAWN_DONE] = FINAL_STATE,
    /* The process still runs, and is admitted again as a newcomer. */
    [RESPAWN_EXHAUSTED] = TO(RESPAWN_NONE),
};

static const state_set size_rule_transitions[] = {
    /* The group's status shows it. */
    [SIZE_UNKNOWN] = TO(SIZE_FIXED) | TO(SIZE_MAY_SHRINK),
    /* A group's settings never change, so the status is not asked again. */
    [SIZE_FIXED] = FINAL_STATE,
    [SIZE_MAY_SHRINK] = FINAL_STATE,
};

static void set_respawn_state(struct job_process *process, enum respawn_state state)
{
    assert(TRANSITION_IS_ALLOWED(respawn_transitions, process->respawn, state));
    process->respawn = state;
}

static void set_size_rule(struct run_job *job, enum job_size_rule rule)
{
    assert(TRANSITION_IS_ALLOWED(size_rule_transitions, job->size_rule, rule));
    job->size_rule = rule;
}

bool respawn_is_enabled(const struct run_job *job)
{
    return job->config->restarts_max > 0 && (job->config->respawn || job->size_rule == SIZE_FIXED);
}

bool respawn_is_wanted(const struct run_job *job)
{
    return respawn_is_enabled(job) && job_is_going_on(job);
}

static bool is_lost(const struct run_job *job, const struct job_process *process)
{
    if (job_process_is_spare(process))
        return job_process_has_exited(process) && (process->wait_status != 0 || process->excluded_by);
    /* A member's death counts once the group has excluded it, since one that left may also exit with an
     * error. */
    if (process->excluded_by)
        return true;
    /* An eviction leaves a vacancy only in a group that cannot shrink. */
    return process->removed_by == RG__RULE__RULE_EVICTED && job->size_rule == SIZE_FIXED;
}

bool respawn_needs_size_check(const struct run_job *job)
{
    if (job->config->restarts_max == 0 || job->size_rule != SIZE_UNKNOWN || !job_is_going_on(job))
        return false;
    for (uint32_t i = 0; i < job->process_count; i++) {
        const struct job_process *process = &job->processes[i];
        if (process->removed_by == RG__RULE__RULE_EVICTED)
            return true;
        if (!job->config->respawn && is_lost(job, process))
            return true;
    }
    return false;
}

/* A group shows that it takes newcomers by waiting for one, or by having admitted one. */
void respawn_note_size(struct run_job *job, const Rg__GroupStatus *group)
{
    if (group->settings->min_size < group->settings->size)
        set_size_rule(job, SIZE_MAY_SHRINK);
    else if (group->awaits_newcomers || job->any_admitted)
        set_size_rule(job, SIZE_FIXED);
}

void respawn_note_admission(struct job_process *process)
{
    if (process->state == PROCESS_GRACE || process->state == PROCESS_KILLED)
        job_process_set_state(process, PROCESS_RUNNING);
    if (process->respawn == RESPAWN_EXHAUSTED && !job_process_has_exited(process))
        set_respawn_state(process, RESPAWN_NONE);
}

/* That the rest got further is not enough, or a replacement that can never start would be tried for ever. */
void respawn_note_departure(const struct run_job *job, struct job_process *process)
{
    if (job->past.furthest_step > process->furthest_at_admission)
        process->restarts = 0;
}

bool respawn_is_owed(const struct run_job *job, const struct job_process *process)
{
    bool has_restarts_left = process->restarts < job->config->restarts_max;
    return respawn_is_enabled(job) && is_lost(job, process) && has_restarts_left &&
           process->respawn != RESPAWN_DONE;
}

int64_t respawn_pause_ms(uint32_t restarts)
{
    int64_t ms = RESPAWN_PAUSE_MS_MIN;
    for (uint32_t i = 0; i < restarts; i++)
        ms = doubled_pause_ms(ms, RESPAWN_PAUSE_MS_MAX);
    return ms;
}

static struct respawn_action wait_until(int64_t again_ms)
{
    return (struct respawn_action){.kind = RESPAWN_ACTION_NONE, .again_ms = again_ms};
}

/* For a process that still runs, and whose GPU its replacement or a spare needs. */
static struct respawn_action kill_for_gpu(const struct run_job *job, struct job_process *process,
                                          const char *purpose, int64_t now_ms)
{
    if (process->state == PROCESS_KILLED)
        return wait_until(NEVER);
    if (process->state != PROCESS_GRACE) {
        job_process_set_state(process, PROCESS_GRACE);
        process->kill_ms = now_ms;
        if (job_process_deserves_grace(process))
            process->kill_ms += job->config->grace_ms;
    }
    if (now_ms < process->kill_ms)
        return wait_until(process->kill_ms);
    job_process_set_state(process, PROCESS_KILLED);
    return (struct respawn_action){
        .kind = RESPAWN_ACTION_KILL,
        .again_ms = NEVER,
        .notice = text_format("killing %s, to %s", job_process_name(process).text, purpose),
    };
}

static struct respawn_action begin_pause(const struct run_job *job, struct job_process *process,
                                         int64_t now_ms)
{
    /* The group may be waiting, and nothing speaks against a first replacement. */
    int64_t ms = process->restarts == 0 ? 0 : respawn_pause_ms(process->restarts - 1);
    struct fixed_text when = ms > 0 ? text_format(" in %s", duration_format(ms).text) : NO_TEXT;
    set_respawn_state(process, RESPAWN_PAUSING);
    process->respawn_ms = now_ms + ms;
    struct respawn_action action = wait_until(process->respawn_ms);
    action.notice = text_format("starting %s again%s (restart %u of %u)", job_process_name(process).text,
                                when.text, process->restarts + 1, job->config->restarts_max);
    return action;
}

static struct respawn_action give_up_on_slot(const struct run_job *job, struct job_process *process,
                                             int64_t now_ms)
{
    set_respawn_state(process, RESPAWN_EXHAUSTED);
    struct respawn_action action = wait_until(NEVER);
    action.notice = text_format("%s is not started again: --max-restarts is %u",
                                job_process_name(process).text, process->restarts);
    if (gpus_spare_awaits(job, process))
        action.again_ms = now_ms;
    return action;
}

struct respawn_action respawn_review(const struct run_job *job, struct job_process *process, int64_t now_ms)
{
    /* A GPU goes to the restarts first, and to a spare once they are used up. */
    bool gets_no_restart = !respawn_is_enabled(job) || process->respawn == RESPAWN_EXHAUSTED;
    if (gets_no_restart && gpus_spare_awaits(job, process))
        return kill_for_gpu(job, process, "give its GPU to a spare", now_ms);

    bool is_settled = process->respawn == RESPAWN_DONE || process->respawn == RESPAWN_EXHAUSTED;
    if (is_settled || !respawn_is_wanted(job) || !is_lost(job, process))
        return wait_until(NEVER);
    if (process->restarts == job->config->restarts_max)
        return give_up_on_slot(job, process, now_ms);
    if (!job_process_has_exited(process))
        return kill_for_gpu(job, process, "start it again", now_ms);
    if (process->respawn == RESPAWN_NONE)
        return begin_pause(job, process, now_ms);
    if (now_ms < process->respawn_ms)
        return wait_until(process->respawn_ms);
    return (struct respawn_action){.kind = RESPAWN_ACTION_START, .again_ms = NEVER};
}

uint32_t respawn_add_replacement(struct run_job *job, uint32_t index)
{
    struct job_process *process = &job->processes[index];
    assert(job_process_has_exited(process)); /* a slot holds one process at a time */
    uint32_t local_rank = gpus_place_replacement(job, process);
    set_respawn_state(process, RESPAWN_DONE);
    return job_add_newcomer(job, process->slot, local_rank, process->restarts + 1);
}
