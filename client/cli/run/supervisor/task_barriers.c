/* The waits of a job with several tasks. Each keeps the supervisor's loop running meanwhile. */
#include "client/cli/run/supervisor/task_barriers.h"

#include "client/cli/clock.h"
#include "client/cli/exit_code.h"
#include "client/cli/output/fixed_text.h"
#include "client/cli/run/config/run_config.h"
#include "client/cli/run/config/task_map.h"
#include "client/cli/run/core/job_outcome.h"
#include "client/cli/run/core/job_stopping.h"
#include "client/cli/run/core/respawn.h"
#include "client/cli/run/core/restart.h"
#include "client/cli/run/output/report.h"
#include "client/cli/run/supervisor/doom.h"
#include "client/cli/run/supervisor/group_watch.h"
#include "client/cli/run/supervisor/task_status.h"

enum {
    PUBLISH_TRIES_MAX = 5,
    LAST_REPORT_MS =
        1000, /* for the daemon to tell the other nodes of deaths, in a task that must end at once */
    VOTER_LINGER_PAUSES = 3, /* of task_status_pause_ms */
};

/* is_failure: it fails even a program that never joins, which may well finish one node at a time. */
static void note_gone(struct run_supervisor *self, struct fixed_text why, bool is_failure)
{
    bool founders_wait = watch_founders_wait(&self->watch);
    if ((founders_wait || is_failure) && !watch_is_in_outage(&self->watch))
        loop_apply(self, job_note_task_gone(&self->job, why.text, clock_now_ms()));
}

/* In a job that can be started again, a task stays after its members have ended, and tells of that in a note.
 */
static void check_notes_for_gone(struct run_supervisor *self, bool has_answer)
{
    const struct task_roster *roster = &self->job.roster;
    if (*roster->failure.text)
        note_gone(self, roster->failure, true);
    else if (*roster->signal.text)
        note_gone(self, roster->signal, true);
    else if (has_answer && roster->any_succeeded)
        note_gone(self, text_format("another task ended before the group formed"), false);
    else if (has_answer && !run_config_has_own_cluster(self->job.launch) &&
             task_status_misses_a_task(&self->task_status))
        note_gone(self, text_format("a node was lost before the group formed"), true);
}

int64_t tasks_check_for_gone(struct run_supervisor *self)
{
    struct run_job *job = &self->job;
    struct task_status *status = &self->task_status;
    bool is_forming = job->group == GROUP_UNFORMED && job->stop == STOP_NONE && !job->daemon_lost;
    bool may_restart = restart_is_enabled(job);
    bool can_tell = may_restart || run_config_has_private_daemon(job->config);
    if (!run_config_is_multi_task(job->launch) || !is_forming || !can_tell)
        return NEVER;
    bool has_answer = task_status_take_result(status) == TASK_QUERY_ANSWERED;
    if (may_restart)
        check_notes_for_gone(self, has_answer);
    if (has_answer && *status->gone_reason.text && job->stop == STOP_NONE) {
        bool awaits_verdict = may_restart && job->roster.verdict == VERDICT_OPEN;
        note_gone(self, status->gone_reason, status->gone_by_failure || awaits_verdict);
    }
    return task_status_tick(status);
}

bool tasks_seem_gone(struct run_supervisor *self, int64_t *again_ms)
{
    const struct run_job *job = &self->job;
    struct task_status *status = &self->task_status;
    if (!run_config_is_multi_task(job->launch) || job->group != GROUP_UNFORMED)
        return false;
    if (*job->roster.failure.text || *job->roster.signal.text)
        return true;
    if (!restart_is_enabled(job) && !run_config_has_private_daemon(job->config))
        return false;
    if (task_status_take_result(status) == TASK_QUERY_ANSWERED && *status->gone_reason.text)
        return true;
    *again_ms = earlier(*again_ms, task_status_tick(status));
    return false;
}

/* In an outage the group may have formed without this task's knowing. */
static bool group_may_be_running(const struct run_supervisor *self)
{
    if (self->job.group == GROUP_UNFORMED)
        return watch_is_in_outage(&self->watch);
    return self->job.group == GROUP_FORMED;
}

bool tasks_await_group(struct run_supervisor *self)
{
    const struct run_job *job = &self->job;
    if (loop_guard_is_alive(self))
        watch_catch_up(&self->watch);
    while (group_may_be_running(self) && loop_may_wait(self)) {
        if (respawn_needs_size_check(job))
            return false;
        int64_t deadline_ms = doom_tick(self);
        loop_run_once(self, earlier(deadline_ms, job_wait_deadline_ms(job)));
    }
    /* A task that cannot wait for the group's end still lets its daemon report the deaths, or the others
     * would wait out restart_grace. */
    int64_t deadline_ms = clock_now_ms() + LAST_REPORT_MS;
    while (job_is_counted_on(job) && !job->daemon_lost && clock_now_ms() < deadline_ms)
        loop_run_once(self, deadline_ms);
    return true;
}

/* Runs the loop until a query for the tasks' status has ended. TASK_QUERY_NONE if the task may wait no
 * longer. */
static enum task_query_result await_query(struct run_supervisor *self)
{
    struct task_status *status = &self->task_status;
    while (loop_may_wait(self)) {
        int64_t tick_ms = task_status_tick(status);
        if (status->result == TASK_QUERY_NONE)
            loop_run_once(self, earlier(tick_ms, job_wait_deadline_ms(&self->job)));
        if (status->result != TASK_QUERY_NONE)
            break;
    }
    return task_status_take_result(status);
}

/* Publishes that stage, and waits until no task is behind it. False if the list of nodes could not be had for
 * outage_limit_ms, or the task may wait no longer. */
static bool await_stage(struct run_supervisor *self, const struct job_outcome *own, enum task_stage stage,
                        int64_t outage_limit_ms)
{
    struct task_status *status = &self->task_status;
    task_status_take_result(status); /* one from before says nothing about this stage */
    task_status_publish(status, own, stage);
    int tries = 1;
    int64_t give_up_ms = NEVER;
    for (;;) {
        enum task_query_result result = await_query(self);
        if (result == TASK_QUERY_NONE)
            return false;
        if (result == TASK_QUERY_FAILED) {
            give_up_ms = earlier(give_up_ms, clock_now_ms() + outage_limit_ms);
            if (clock_now_ms() >= give_up_ms)
                return false;
            continue;
        }
        give_up_ms = NEVER;
        uint32_t behind = stage == TASK_ENDED ? status->running : status->uninformed;
        if (clock_now_ms() >= status->late_end_ms)
            behind -= stage == TASK_ENDED ? status->late_running : status->late_uninformed;
        if (behind == 0)
            return true;
        /* An election can swallow what was published. */
        if (status->own_stage < stage) {
            if (tries == PUBLISH_TRIES_MAX)
                return false;
            tries++;
            task_status_publish(status, own, stage);
        }
    }
}

/* The other tasks need a quorum to read the outcomes. */
static void stay_as_voter(struct run_supervisor *self, const struct job_outcome *own)
{
    /* A failed query means that the other voters have gone, so there is no outage to wait out. */
    if (!await_stage(self, own, TASK_INFORMED, 0))
        return;
    /* The other voters must see the same before the quorum goes, or they wait for their query to fail. */
    int64_t deadline_ms = clock_now_ms() + VOTER_LINGER_PAUSES * task_status_pause_ms(self->job.config);
    while (clock_now_ms() < deadline_ms && loop_may_wait(self))
        loop_run_once(self, deadline_ms);
}

static struct job_outcome combine_outcomes(const struct run_supervisor *self, struct job_outcome own,
                                           bool all_ended)
{
    if (own.code != CODE_OK)
        return own;
    if (self->job.stop_signal) /* which came during the wait */
        return job_outcome_of(&self->job);
    if (self->task_status.failure.code != CODE_OK)
        return self->task_status.failure;
    if (!all_ended)
        return make_outcome(CODE_NO_DAEMON,
                            text_format("lost touch with the job before all its tasks had ended"));
    return own;
}

/* Any daemon may have replaced a lost voter since the last answer. */
static bool is_voter_now(struct run_supervisor *self)
{
    task_status_take_result(&self->task_status);
    if (!self->task_status.is_voter)
        await_query(self);
    return self->task_status.is_voter;
}

struct job_outcome tasks_exchange_outcomes(struct run_supervisor *self, struct job_outcome own)
{
    const struct run_config *config = self->job.launch;
    bool has_cluster = run_config_has_own_cluster(config) && self->is_seated && !self->job.has_lost_seat;
    if (!has_cluster || self->job.eviction.state == EVICTION_DONE || !loop_guard_is_alive(self))
        return own;
    int64_t ended_ms = self->job.ending.kind ? self->job.ending.waiting_since_ms : clock_now_ms();
    self->task_status.late_end_ms = ended_ms + restart_late_wait_ms(&self->job);

    /* A task that has failed knows its outcome, and waits only if the others need it as a voter. */
    bool must_wait = own.code == CODE_OK || is_voter_now(self);
    bool all_ended = false;
    if (must_wait && !self->job.daemon_lost)
        all_ended = await_stage(self, &own, TASK_ENDED, config->outage.limit_ms);
    struct job_outcome outcome = combine_outcomes(self, own, all_ended);

    bool is_voter = self->task_status.is_voter;
    if (is_voter && all_ended)
        stay_as_voter(self, &own);
    else if (!is_voter && !self->job.daemon_lost)
        task_status_publish(&self->task_status, &own, TASK_INFORMED);
    return outcome;
}
