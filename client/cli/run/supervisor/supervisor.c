/* The course of a job, from the bottom of this file up: reach a daemon, start the members, supervise them
 * until they are gone, read the last events, perhaps start them again, agree on the outcome with the other
 * tasks, and clean up. */
#include "client/cli/run/supervisor/supervisor.h"

#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "client/cli/clock.h"
#include "client/cli/exit_code.h"
#include "client/cli/output/fixed_text.h"
#include "client/cli/run/core/eviction.h"
#include "client/cli/run/core/gpu_placement.h"
#include "client/cli/run/core/job.h"
#include "client/cli/run/core/job_outcome.h"
#include "client/cli/run/core/job_stopping.h"
#include "client/cli/run/core/respawn.h"
#include "client/cli/run/core/restrictions.h"
#include "client/cli/run/output/console.h"
#include "client/cli/run/output/report.h"
#include "client/cli/run/process/members.h"
#include "client/cli/run/process/private_daemon.h"
#include "client/cli/run/supervisor/arriving.h"
#include "client/cli/run/supervisor/doom.h"
#include "client/cli/run/supervisor/group_watch.h"
#include "client/cli/run/supervisor/loop.h"
#include "client/cli/run/supervisor/newcomers.h"
#include "client/cli/run/supervisor/next_start.h"
#include "client/cli/run/supervisor/task_barriers.h"
#include "client/cli/run/supervisor/task_status.h"

enum {
    LAST_OUTPUT_MS = 500,   /* for a child of a member, such as tee, to pass on what it holds */
    LAST_EVENT_MS = 5000,   /* for a daemon that is away when the last member exits */
    REFUSAL_NOTE_MS = 1000, /* for the log to store that a founder was refused */
};

/* A founder's arrival and a member's silence are not events, so they are asked for while they matter.
 * Returns when to ask again. */
static int64_t check_status(struct run_supervisor *self)
{
    struct run_job *job = &self->job;
    bool checks_forming = job_needs_forming_check(job);
    bool needs_status = checks_forming || job_needs_ending_check(job);
    if (!needs_status || watch_is_in_outage(&self->watch))
        return NEVER;
    if (clock_now_ms() < self->status_check_ms)
        return self->status_check_ms;

    if (checks_forming) {
        bool founders_wait = watch_founders_wait(&self->watch);
        if (!watch_is_in_outage(&self->watch))
            loop_apply(self, job_note_forming(job, founders_wait, clock_now_ms()));
    } else {
        const Rg__GroupStatus *group = watch_status(&self->watch);
        loop_apply(self, job_note_ending(job, group, clock_now_ms()));
    }
    self->status_check_ms = clock_now_ms() + loop_status_pause_ms(self);
    return self->status_check_ms;
}

static bool has_members_to_supervise(const struct run_job *job)
{
    if (job->running > 0)
        return true;
    /* Where other tasks keep the group going, this one's last member can be replaced too. */
    if (!run_config_is_multi_task(job->launch))
        return false;
    return respawn_is_wanted(job) || respawn_needs_size_check(job) || gpus_spare_may_start(job);
}

static void await_members(struct run_supervisor *self)
{
    struct run_job *job = &self->job;
    while (has_members_to_supervise(job) && loop_guard_is_alive(self)) {
        int64_t deadline_ms = tasks_check_for_gone(self);
        deadline_ms = earlier(deadline_ms, check_status(self));
        deadline_ms = earlier(deadline_ms, newcomers_tick(self));
        deadline_ms = earlier(deadline_ms, doom_tick(self));
        loop_apply(self, job_review(job, clock_now_ms()));
        if (job->stop == STOP_GAVE_UP || !has_members_to_supervise(job))
            return;
        if (job->running > 0)
            deadline_ms = earlier(deadline_ms, job_review_ms(job));
        loop_run_once(self, deadline_ms);
    }
}

static void await_last_output(struct run_supervisor *self)
{
    const struct run_job *job = &self->job;
    int64_t deadline_ms = clock_now_ms() + LAST_OUTPUT_MS;
    /* A signal ends a wrapper script at once, while the program inside it is still using its grace period. */
    bool is_in_grace = job->stop == STOP_GRACE && job->stop_signal;
    if (is_in_grace && job->stop_deadline_ms > deadline_ms)
        deadline_ms = job->stop_deadline_ms;
    while (members_linger(&self->members) && !job_is_killed(job) && loop_guard_is_alive(self) &&
           clock_now_ms() < deadline_ms)
        loop_run_once(self, deadline_ms);
}

static void end_members(struct run_supervisor *self)
{
    if (!members_kill_all(&self->members)) {
        self->has_undead_processes = true;
        report_notice(&self->report, "some of the job's processes are still there after SIGKILL");
    }
    members_close_output(&self->members, &self->report);
}

static void supervise_members(struct run_supervisor *self)
{
    await_members(self);
    await_last_output(self);
    end_members(self);
}

/* Waits out the whole outage only if the outcome depends on it. */
static void await_daemon(struct run_supervisor *self)
{
    int64_t short_deadline_ms = clock_now_ms();
    if (!self->job.stop_signal)
        short_deadline_ms += LAST_EVENT_MS;
    while (watch_is_in_outage(&self->watch) && loop_guard_is_alive(self)) {
        if (job_outcome_needs_events(&self->job))
            loop_run_once(self, NEVER);
        else if (clock_now_ms() < short_deadline_ms)
            loop_run_once(self, short_deadline_ms);
        else
            watch_give_up(&self->watch, "the job has ended without it");
    }
}

/* For a job of one task. */
static void await_last_event(struct run_supervisor *self)
{
    if (!loop_guard_is_alive(self))
        return;
    watch_catch_up(&self->watch);
    await_daemon(self);
    /* Members that were started in some other way may carry the group on, and the job is not done before. */
    while (self->job.group == GROUP_FORMED && loop_may_wait(self)) {
        loop_run_once(self, job_wait_deadline_ms(&self->job));
        await_daemon(self);
    }
}

static void check_restrictions(struct run_supervisor *self)
{
    struct run_job *job = &self->job;
    int64_t deadline_ms = clock_now_ms() + REFUSAL_NOTE_MS;
    while (restrictions_need_check(job) && loop_guard_is_alive(self)) {
        const Rg__NodeStatus *node = watch_own_node(&self->watch);
        if (!node)
            return;
        if (!restrictions_await_refusal(job, node) || clock_now_ms() >= deadline_ms) {
            restrictions_note_node(job, node);
            return;
        }
        loop_run_once(self, deadline_ms);
    }
}

static bool start_is_over(const struct run_supervisor *self)
{
    const struct run_job *job = &self->job;
    return !loop_may_wait(self) || job->stop_signal || job->has_lost_seat || job->group == GROUP_OVER ||
           job->roster.verdict != VERDICT_OPEN;
}

/* Members are started after this in any case, since the code that supervises them also ends a start that has
 * failed. The fork server then goes on importing, for the next start. */
static void await_imports(struct run_supervisor *self)
{
    struct fork_server *server = &self->fork_server;
    self->awaits_imports = true;
    while (server->state == FORK_SERVER_IMPORTING && !start_is_over(self)) {
        int64_t deadline_ms = server->deadline_ms;
        if (tasks_seem_gone(self, &deadline_ms))
            break;
        if (clock_now_ms() < server->deadline_ms)
            loop_run_once(self, deadline_ms);
        else
            fork_server_stop(server, text_format("making them ahead took too long"));
    }
    self->awaits_imports = false;
}

/* One start of the job. Returns this task's outcome. */
static struct job_outcome run_members(struct run_supervisor *self)
{
    await_imports(self);
    struct job_outcome start = members_start_founders(&self->members, &self->report, &self->job);
    if (start.code == CODE_OK)
        start = newcomers_start_first(self);
    if (start.code != CODE_OK) {
        end_members(self);
        return start;
    }
    supervise_members(self);
    if (run_config_is_multi_task(self->job.launch)) {
        while (!tasks_await_group(self))
            supervise_members(self);
    } else {
        await_last_event(self);
    }
    check_restrictions(self);
    return job_outcome_of(&self->job);
}

static struct job_outcome run_starts(struct run_supervisor *self)
{
    report_job(&self->report);
    report_vital_host(&self->report);
    if (self->job.arrival.state == ARRIVAL_RETURNED)
        report_return(&self->report);
    struct job_outcome outcome = run_members(self);
    while (next_start_await(self, &outcome))
        outcome = run_members(self);
    return eviction_excuse_failure(&self->job, outcome);
}

/* In a session of its own the supervisor gets no signal that is meant for the user's process group. As a
 * subreaper it inherits the members' orphans, and so can end them. */
static bool set_up_process(struct run_supervisor *self)
{
    sigset_t children;
    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    self->children_fd = signalfd(-1, &children, SFD_CLOEXEC | SFD_NONBLOCK);
    return self->children_fd >= 0 && setsid() >= 0 && prctl(PR_SET_CHILD_SUBREAPER, 1) == 0;
}

static struct job_outcome run_job(struct run_supervisor *self)
{
    const struct run_config *config = self->job.config;
    if (!set_up_process(self))
        return make_outcome(CODE_FAILED, text_format("cannot supervise the job: %m"));
    newcomers_count_gpus(self);
    fork_server_start(&self->fork_server, &self->job, &self->members.open_files);
    struct job_outcome outcome = OUTCOME_OK;
    if (run_config_has_private_daemon(config))
        outcome = private_daemon_start(&self->daemon, &self->report);
    if (outcome.code != CODE_OK)
        return outcome;
    if (run_config_is_multi_task(config))
        return arriving_find_part(self, &outcome) ? run_starts(self) : outcome;
    outcome = watch_open(&self->watch);
    return outcome.code == CODE_OK ? run_starts(self) : outcome;
}

/* What a job prints may be its result, so a full disk fails the job. A reader that goes away does not. */
static struct job_outcome fail_if_output_is_lost(const struct run_supervisor *self,
                                                 struct job_outcome outcome)
{
    int error = self->report.console.write_error;
    if (outcome.code != CODE_OK || !error)
        return outcome;
    return make_outcome(CODE_FAILED, text_format("some of the job's output is lost: %s", strerror(error)));
}

int supervise(const struct run_config *config, int guard_fd)
{
    struct run_supervisor self;
    loop_init(&self, config, guard_fd);
    struct job_outcome outcome = run_job(&self);
    newcomers_stop_counting(&self);
    fork_server_stop(&self.fork_server, NO_TEXT);
    /* Tasks with private daemons know the job's outcome only after the exchange. */
    if (!run_config_has_private_daemon(config))
        arriving_leave(&self, outcome.code);
    watch_close(&self.watch);

    /* The other tasks are to hear of output that is lost by now. */
    console_write(&self.report.console);
    outcome = fail_if_output_is_lost(&self, outcome);
    outcome = tasks_exchange_outcomes(&self, outcome);
    if (run_config_has_private_daemon(config))
        arriving_leave(&self, outcome.code);
    task_status_close(&self.task_status);
    private_daemon_stop(&self.daemon, &self.report);

    if (loop_guard_is_alive(&self))
        report_summary(&self.report, &outcome);
    loop_flush_output(&self);
    outcome = fail_if_output_is_lost(&self, outcome);
    loop_free(&self);
    return outcome.code;
}
