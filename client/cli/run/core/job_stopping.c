/* The stopping sequence: a grace period, SIGKILL, and a bounded wait for that to work. */
#include "client/cli/run/core/job_stopping.h"

#include <assert.h>
#include <signal.h>

#include "client/cli/clock.h"
#include "client/cli/exit_code.h"
#include "client/cli/output/describe.h"
#include "client/cli/run/config/run_config.h"
#include "client/cli/run/core/gpu_placement.h"
#include "client/cli/run/core/job_outcome.h"
#include "client/cli/run/core/job_process.h"
#include "client/cli/run/core/respawn.h"
#include "client/cli/run/core/restart.h"
#include "proto/text.h"
#include "proto/transitions.h"

enum { SPARE_EXIT_MS = 1000 }; /* for spares to exit by themselves; one that came too late is never told to */

static const struct job_action no_action = {0};

static const state_set stop_transitions[] = {
    /* A signal or a failure starts the grace period. Frozen and excluded members get none. */
    [STOP_NONE] = TO(STOP_GRACE) | TO(STOP_KILLED),
    /* The period is over, the user asks again, or no process is left that could use it. */
    [STOP_GRACE] = TO(STOP_KILLED),
    /* Some process is still there after KILL_WAIT_MS. */
    [STOP_KILLED] = TO(STOP_GAVE_UP),
    /* Nothing more can be done about it. */
    [STOP_GAVE_UP] = FINAL_STATE,
};

static void set_stop_state(struct run_job *job, enum job_stop_state state)
{
    assert(TRANSITION_IS_ALLOWED(stop_transitions, job->stop, state));
    job->stop = state;
}

bool job_is_killed(const struct run_job *job)
{
    return job->stop == STOP_KILLED || job->stop == STOP_GAVE_UP;
}

/* Only gives the processes time. False if the job is stopping already. */
static bool start_grace(struct run_job *job, int64_t now_ms)
{
    if (job->stop != STOP_NONE)
        return false;
    set_stop_state(job, STOP_GRACE);
    job->stop_deadline_ms = now_ms + job_grace_ms(job);
    return true;
}

/* The signal is sent even if the job is stopping already. */
static struct job_action ask_to_stop(struct run_job *job, int number, const char *why, int64_t now_ms)
{
    struct job_action action = {.signal = number};
    if (start_grace(job, now_ms))
        action.notice = text_format("%s: stopping the members, by force after %s", why,
                                    duration_format(job_grace_ms(job)).text);
    return action;
}

static struct job_action kill_now(struct run_job *job, const char *why, int64_t now_ms)
{
    if (job_is_killed(job))
        return no_action;
    set_stop_state(job, STOP_KILLED);
    job->stop_deadline_ms = now_ms + KILL_WAIT_MS;
    return (struct job_action){
        .signal = SIGKILL,
        .notice = text_format("%s: killing %s", why, describe_member_count(job->running).text),
    };
}

bool signal_asks_to_stop(int number)
{
    return number != SIGUSR1 && number != SIGUSR2;
}

struct job_action job_note_signal(struct run_job *job, int number, int64_t now_ms)
{
    struct job_action pass_on = {.signal = number};
    if (!signal_asks_to_stop(number))
        return pass_on;
    if (!job->stop_signal) {
        job->stop_signal = number;
        job->stop_signal_ms = now_ms;
        struct fixed_text why = text_format("got %s", describe_signal(number).text);
        return ask_to_stop(job, number, why.text, now_ms);
    }

    assert(job->stop != STOP_NONE);
    bool is_echo = number == job->stop_signal && now_ms - job->stop_signal_ms < SIGNAL_ECHO_MS;
    if (is_echo)
        return no_action;
    /* A terminal that closes during the grace period sends SIGHUP, which must not cut a save short. */
    if (number != SIGINT && number != SIGTERM)
        return pass_on;
    job->stop_signal_repeated = true;
    return kill_now(job, "asked again to stop", now_ms);
}

struct job_action job_stop_at_once(struct run_job *job, int number, const char *why, int64_t now_ms)
{
    assert(!job->stop_signal);
    job->stop_signal = number;
    job->stop_signal_ms = now_ms;
    job->stop_signal_repeated = true;
    return kill_now(job, why, now_ms);
}

static struct job_action fail_forming(struct run_job *job, const char *why, int64_t now_ms)
{
    job->forming_failure = make_outcome(CODE_FAILED, text_format("%s", why));
    return ask_to_stop(job, SIGTERM, why, now_ms);
}

bool job_needs_forming_check(const struct run_job *job)
{
    bool founder_exited_early = job->group == GROUP_UNFORMED && job->first_exited_founder != NO_PROCESS;
    return founder_exited_early && job->running > 0 && job->stop == STOP_NONE && !job->daemon_lost;
}

struct job_action job_note_forming(struct run_job *job, bool founders_wait, int64_t now_ms)
{
    if (!job_needs_forming_check(job))
        return no_action;
    uint32_t culprit = job->first_failed_founder;
    if (culprit == NO_PROCESS) {
        /* A program that never joins may well finish one member at a time. */
        if (!founders_wait)
            return no_action;
        culprit = job->first_exited_founder;
    }
    struct fixed_text why =
        text_format("%s before the group formed", job_process_describe_exit(&job->processes[culprit]).text);
    return fail_forming(job, why.text, now_ms);
}

struct job_action job_note_task_gone(struct run_job *job, const char *why, int64_t now_ms)
{
    if (job->group != GROUP_UNFORMED || job->stop != STOP_NONE)
        return no_action;
    job->forming_failed_elsewhere = true;
    return fail_forming(job, why, now_ms);
}

static uint32_t count_running(const struct run_job *job, bool (*matches)(const struct job_process *))
{
    uint32_t count = 0;
    for (uint32_t i = 0; i < job->process_count; i++)
        if (!job_process_has_exited(&job->processes[i]) && matches(&job->processes[i]))
            count++;
    return count;
}

bool job_needs_ending_check(const struct run_job *job)
{
    if (job->may_be_ending && gpus_spare_may_start(job))
        return true;
    /* A task does not see the exits of the other tasks' members. */
    bool leaver_may_have_exited =
        job->first_exited_founder != NO_PROCESS || run_config_is_multi_task(job->launch);
    return job_is_going_on(job) && job->any_left && leaver_may_have_exited && job->running > 0;
}

static bool only_silent_members_run(const struct run_job *job, const Rg__GroupStatus *group)
{
    uint32_t silent = 0;
    for (size_t i = 0; i < group->n_silent; i++) {
        const struct job_process *process = job_find_by_id(job, group->silent[i]);
        if (process && !job_process_has_exited(process))
            silent++;
    }
    return silent > 0 && silent >= count_running(job, job_process_is_active);
}

struct job_action job_note_ending(struct run_job *job, const Rg__GroupStatus *group, int64_t now_ms)
{
    if (group && group->awaits_newcomers)
        job->may_be_ending = false;

    if (!group || !only_silent_members_run(job, group))
        job->all_silent_since_ms = NEVER;
    else if (job->all_silent_since_ms == NEVER)
        job->all_silent_since_ms = now_ms;
    else if (now_ms - job->all_silent_since_ms >= job->config->grace_ms)
        return kill_now(job, "only frozen members are left", now_ms);
    return no_action;
}

/* For when no active member runs, but some spare does. */
static struct job_action dismiss_spares(struct run_job *job, int64_t now_ms)
{
    /* While the group runs a spare may yet be needed. One that could not be matched to its member may be
     * doing the job's last work. */
    bool group_runs = job->group == GROUP_FORMED && !job->daemon_lost;
    if (group_runs || job->unmatched_leavers > 0 || job->spares_dismissed) {
        job->dismiss_spares_ms = NEVER;
        return no_action;
    }
    if (job->dismiss_spares_ms == NEVER)
        job->dismiss_spares_ms = now_ms + SPARE_EXIT_MS;
    if (now_ms < job->dismiss_spares_ms)
        return no_action;
    job->spares_dismissed = true;
    return ask_to_stop(job, SIGTERM, "only spares are left", now_ms);
}

/* Other tasks keep the group going, so a member can be replaced even if it was this task's last. */
static bool awaits_replacement(const struct run_job *job)
{
    if (!run_config_is_multi_task(job->launch))
        return false;
    if (gpus_spare_may_start(job) || respawn_needs_size_check(job))
        return true;
    if (job->group != GROUP_FORMED || job->daemon_lost)
        return false;
    for (uint32_t i = 0; i < job->process_count; i++) {
        const struct job_process *process = &job->processes[i];
        if (process->id != NO_ID && respawn_is_owed(job, process))
            return true;
    }
    return false;
}

/* Ends a start that the other tasks have given up, or may give up without this one's knowing. */
static struct job_action follow_other_tasks(struct run_job *job, int64_t now_ms)
{
    if (job->stop != STOP_NONE || !run_config_is_multi_task(job->launch))
        return no_action;
    /* A founder can join, and die before the last one has. Its task then gives up on a group that forms. */
    if (job->group == GROUP_FORMED && *job->roster.failure.text) {
        job->forming_failed_elsewhere = true;
        return fail_forming(job, job->roster.failure.text, now_ms);
    }
    /* Members that have joined commit nothing without a daemon. Any others would run on beside a restart. */
    if (job->group == GROUP_UNFORMED && job->daemon_lost && restart_can_do_without_task(job)) {
        job->forming_failure = make_outcome(CODE_NO_DAEMON, text_format(LOST_TOUCH_TEXT));
        return ask_to_stop(job, SIGTERM, LOST_TOUCH_TEXT, now_ms);
    }
    return no_action;
}

struct job_action job_review(struct run_job *job, int64_t now_ms)
{
    if (job->running == 0 || job->stop == STOP_GAVE_UP)
        return no_action;
    if (now_ms >= job->stop_deadline_ms) {
        if (job->stop == STOP_GRACE)
            return kill_now(job, "the grace period is over", now_ms);
        set_stop_state(job, STOP_GAVE_UP);
        return no_action;
    }

    if (job->has_lost_seat)
        return kill_now(job, LOST_SEAT_TEXT, now_ms);
    if (roster_leaves_out_own_task(&job->roster))
        return kill_now(job, "the job has been started again without this task", now_ms);

    struct job_action following = follow_other_tasks(job, now_ms);
    if (following.signal)
        return following;

    bool any_active = count_running(job, job_process_is_active) > 0;
    bool any_spare = count_running(job, job_process_is_spare) > 0;
    bool only_excluded = !any_active && !any_spare && !awaits_replacement(job);
    if (only_excluded && count_running(job, job_process_deserves_grace) == 0)
        return kill_now(job, "only excluded members are left", now_ms);

    /* These need no signal: the members get an error from the library and exit by themselves, unless they are
     * frozen. */
    bool cannot_recover = job->daemon_lost && job_has_unexcused_exit(job);
    if (only_excluded || job->group_failed || cannot_recover)
        start_grace(job, now_ms);

    if (!any_active && any_spare)
        return dismiss_spares(job, now_ms);
    job->dismiss_spares_ms = NEVER;
    return no_action;
}

int64_t job_review_ms(const struct run_job *job)
{
    return earlier(job->dismiss_spares_ms, job->stop_deadline_ms);
}

int64_t job_wait_deadline_ms(const struct run_job *job)
{
    if (job->stop_signal_repeated)
        return 0;
    if (job->stop_signal)
        return job->stop_signal_ms + job_grace_ms(job);
    return NEVER;
}
