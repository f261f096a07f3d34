/* Agrees on the verdict with the other tasks, and sets the supervisor up for another start. */
#include "client/cli/run/supervisor/next_start.h"

#include "client/cli/clock.h"
#include "client/cli/run/core/job_outcome.h"
#include "client/cli/run/core/restart.h"
#include "client/cli/run/output/restart_report.h"
#include "client/cli/run/output/result_file.h"
#include "client/cli/run/supervisor/telling.h"

enum { OLD_GROUP_WAIT_MS = 10000 };

static bool may_go_on(const struct run_supervisor *self)
{
    return loop_guard_is_alive(self) && !self->job.daemon_lost && !self->job.stop_signal;
}

/* A group can still form from founders that are dead by now, and its end must not be taken for the next
 * start's. The wait has a bound, since founders that this job did not start may be there too. */
static void await_end_of_old_group(struct run_supervisor *self)
{
    int64_t deadline_ms = clock_now_ms() + OLD_GROUP_WAIT_MS;
    while (watch_status(&self->watch) && clock_now_ms() < deadline_ms && may_go_on(self) &&
           self->job.roster.verdict == VERDICT_OPEN)
        loop_run_once(self, clock_now_ms() + task_status_pause_ms(self->job.config));
    watch_catch_up(&self->watch);
}

/* Returns when to call it again. */
static int64_t propose_verdict(struct run_supervisor *self)
{
    struct run_job *job = &self->job;
    if (watch_is_in_outage(&self->watch)) {
        restart_note_outage(job, clock_now_ms());
        return NEVER;
    }
    int64_t again_ms;
    struct note_draft verdict = restart_propose(job, self->task_status.is_away, clock_now_ms(), &again_ms);
    if (verdict.kind == RG__TASK_NOTE__KIND__RESTART)
        await_end_of_old_group(self);
    if (job->roster.verdict == VERDICT_OPEN && may_go_on(self) && !watch_is_in_outage(&self->watch))
        tell_note(self, &verdict);
    return again_ms;
}

static bool awaits_verdict(const struct run_supervisor *self)
{
    return self->job.roster.verdict == VERDICT_OPEN && restart_is_enabled(&self->job) && may_go_on(self);
}

static void await_verdict(struct run_supervisor *self)
{
    while (awaits_verdict(self)) {
        int64_t deadline_ms = tell_news(self);
        deadline_ms = earlier(deadline_ms, propose_verdict(self));
        if (run_config_is_multi_task(self->job.launch))
            deadline_ms = earlier(deadline_ms, task_status_tick(&self->task_status));
        if (awaits_verdict(self))
            loop_run_once(self, deadline_ms);
    }
}

static void start_again(struct run_supervisor *self)
{
    struct fixed_text cause = self->job.roster.verdict_text;
    job_start_again(&self->job);
    loop_start_again(self);
    result_clear_unfinished(self->job.launch);
    report_restart(&self->report, cause.text);

    int64_t deadline_ms = clock_now_ms() + restart_pause_ms(&self->job);
    while (clock_now_ms() < deadline_ms && may_go_on(self))
        loop_run_once(self, deadline_ms);
}

bool next_start_await(struct run_supervisor *self, struct job_outcome *outcome)
{
    struct run_job *job = &self->job;
    restart_note_ending(job, outcome, !self->has_undead_processes, clock_now_ms());
    await_verdict(self);
    if (job->roster.verdict == VERDICT_RESTART && !roster_leaves_out_own_task(&job->roster) &&
        may_go_on(self)) {
        start_again(self);
        if (may_go_on(self))
            return true;
    }

    if (job->stop_signal) {
        tell_news(self);
        *outcome = job_outcome_of(job);
    } else {
        *outcome = restart_final_outcome(job, *outcome);
    }
    return false;
}
