/* The rules for starting the whole job again. */
#include "client/cli/run/core/restart.h"

#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

#include "client/cli/clock.h"
#include "client/cli/run/core/job_stopping.h"
#include "client/cli/run/core/respawn.h"

enum {
    ROLL_CALL_MS = 30000, /* for a task that is alive to answer a failure */
    /* The tasks propose in turn, so that as a rule the log gets one verdict, and not one from each. */
    TURN_MS = 100,
    TURNS_MAX = 20,
    PROPOSAL_PAUSE_MS = 1000,
};

static bool group_has_ended(const struct run_job *job)
{
    return job->group == GROUP_OVER && !job->group_failed;
}

static bool has_shared_cluster(const struct run_job *job)
{
    return run_config_is_multi_task(job->launch) && !run_config_has_private_daemon(job->config);
}

bool restart_is_enabled(const struct run_job *job)
{
    const struct run_config *config = job->config;
    if (config->restarts_max == 0 || job->past.notes_are_refused)
        return false;
    bool is_asked_for = job->past.is_restartable || config->restarts_max_is_given;
    if (!group_has_ended(job))
        return is_asked_for || config->respawn;
    /* Only the job's last work is missing, for which --respawn alone would repeat every step. And tasks with
     * shared daemons cannot tell one that is slow at that work from one that was killed. */
    return is_asked_for && !has_shared_cluster(job);
}

static bool a_slot_keeps_crashing(const struct run_job *job)
{
    for (uint32_t i = 0; i < job->process_count; i++) {
        const struct job_process *process = &job->processes[i];
        if (process->restarts >= job->config->restarts_max && deaths_exit_is_crash(process->wait_status))
            return true;
    }
    return false;
}

void restart_note_ending(struct run_job *job, const struct job_outcome *outcome, bool are_gone,
                         int64_t now_ms)
{
    job->ending = (struct start_ending){
        .kind = RG__TASK_NOTE__KIND__FAILED,
        .reason = outcome->reason,
        .waiting_since_ms = now_ms,
        .proposal_ms = NEVER,
    };
    if (outcome->code == CODE_OK && are_gone)
        job->ending.kind = RG__TASK_NOTE__KIND__SUCCEEDED;
    else if (outcome->code != CODE_FAILED || job->failure_is_final || !are_gone)
        job->ending.kind = RG__TASK_NOTE__KIND__REFUSED;
    else if (*job->restriction.text)
        job->ending.kind = RG__TASK_NOTE__KIND__RESTRICTED;
    /* Replacements cannot help, and the last restart has shown that founders cannot either. */
    if (job->ending.kind == RG__TASK_NOTE__KIND__FAILED && job->past.restarts_used > 0 &&
        a_slot_keeps_crashing(job))
        job->ending.kind = RG__TASK_NOTE__KIND__REFUSED;
    if (!are_gone)
        job->ending.reason = text_format("some of the job's processes are still there after SIGKILL");
}

void restart_note_outage(struct run_job *job, int64_t now_ms)
{
    job->ending.waiting_since_ms = now_ms;
}

/* Waiting for the other tasks. */

/* Whether the other tasks are to stop their members, and so have a deadline. */
static bool others_must_stop(const struct run_job *job)
{
    bool has_failure = *job->roster.failure.text || *job->roster.signal.text;
    return has_failure && !group_has_ended(job);
}

/* A killed task takes its private daemon with it. Beside a shared one, only its silence shows it. */
static bool may_have_been_killed(const struct run_job *job, uint32_t seat)
{
    return has_shared_cluster(job) && job->roster.seats[seat].state == SEAT_SILENT;
}

bool restart_task_is_late(const struct run_job *job, const char *node)
{
    return group_has_ended(job) && !roster_leaves_out_own_task(&job->roster) &&
           !last_step_had_leaver_on(&job->last_step, node);
}

/* It has its grace to end the newcomers that it has started. */
int64_t restart_late_wait_ms(const struct run_job *job)
{
    return job->config->start_timeout_ms + job_grace_ms(job);
}

static bool is_late(const struct run_job *job, uint32_t seat)
{
    const struct task_map *map = &job->launch->task_map;
    return run_config_has_own_cluster(job->launch) &&
           restart_task_is_late(job, task_map_node_name(map, roster_task_of(map, seat)).text);
}

static int64_t deadline_for(const struct run_job *job, uint32_t seat)
{
    int64_t since_ms = job->ending.waiting_since_ms;
    int64_t start_timeout_ms = job->config->start_timeout_ms;
    if (may_have_been_killed(job, seat))
        return since_ms + (job->group_failed ? MIN(ROLL_CALL_MS, start_timeout_ms) : start_timeout_ms);
    if (!others_must_stop(job))
        return is_late(job, seat) ? since_ms + restart_late_wait_ms(job) : NEVER;
    return since_ms + job_grace_ms(job) + 2 * (int64_t)KILL_WAIT_MS + ROLL_CALL_MS;
}

static bool is_awaited(const struct run_job *job, const bool *is_away, uint32_t seat)
{
    return job->roster.seats[seat].state < SEAT_ENDED && !is_away[seat];
}

/* When the wait for the last of the other tasks is over; 0 if there is none to wait for. */
static int64_t roll_call_end_ms(const struct run_job *job, const bool *is_away)
{
    int64_t end_ms = 0;
    for (uint32_t seat = 0; seat < job->roster.seat_count; seat++)
        if (is_awaited(job, is_away, seat))
            end_ms = MAX(end_ms, deadline_for(job, seat));
    return end_ms;
}

static bool takes_part(const struct run_job *job, const bool *is_away, uint32_t seat)
{
    const struct roster_seat *task = &job->roster.seats[seat];
    return task->state == SEAT_ENDED && !task->is_restricted &&
           (!is_away[seat] || seat == job->roster.own_seat);
}

static int64_t turn_delay_ms(const struct run_job *job, const bool *is_away)
{
    int64_t turn = 0;
    for (uint32_t seat = 0; seat < job->roster.own_seat && turn < TURNS_MAX; seat++)
        if (takes_part(job, is_away, seat))
            turn++;
    return turn * TURN_MS;
}

/* The verdict. */

static struct note_draft give_up(struct fixed_text why)
{
    return (struct note_draft){.kind = RG__TASK_NOTE__KIND__GIVE_UP, .text = why};
}

/* Empty if so many tasks can run the job. */
static struct fixed_text check_remaining(const struct run_job *job, uint32_t tasks)
{
    const struct run_config *launch = job->launch;
    uint32_t size = tasks * run_config_founders(launch);
    uint32_t needed = launch->min_size ? launch->min_size : launch->size;
    if (size < needed)
        return text_format("the remaining tasks have %" PRIu32 " of the %" PRIu32
                           " members that it needs (--min-size)",
                           size, needed);
    if (launch->unit > 0 && size % launch->unit != 0)
        return text_format("the remaining tasks have %" PRIu32 " members, which is no multiple of --unit",
                           size);
    return NO_TEXT;
}

bool restart_can_do_without_task(const struct run_job *job)
{
    return restart_is_enabled(job) && !*check_remaining(job, job->config->task_map.tasks - 1).text;
}

static struct note_draft restart_on_remaining_tasks(const struct run_job *job, const bool *is_away)
{
    struct note_draft restart = {.kind = RG__TASK_NOTE__KIND__RESTART,
                                 .count = job->past.restarts_used + 1,
                                 .text = job->roster.failure};
    uint32_t tasks = 0;
    for (uint32_t seat = 0; seat < job->roster.seat_count; seat++) {
        if (takes_part(job, is_away, seat))
            tasks++;
        else if (is_awaited(job, is_away, seat) && !may_have_been_killed(job, seat))
            return give_up(text_format("a task that can still be reached has not ended its members"));
        else if (job->roster.seats[seat].state == SEAT_EMPTY)
            continue;
        else if (restart.lost_task_count == LOST_TASKS_MAX)
            return give_up(text_format("more than %d tasks are lost", LOST_TASKS_MAX));
        else
            restart.lost_tasks[restart.lost_task_count++] = seat;
    }
    struct fixed_text restriction = job->roster.restriction;
    if (tasks == 0 && *restriction.text)
        return give_up(restriction);
    struct fixed_text shortage = check_remaining(job, tasks);
    if (*shortage.text && *restriction.text)
        shortage = text_format("%.380s; %s", restriction.text, shortage.text);
    return *shortage.text ? give_up(shortage) : restart;
}

static struct note_draft judge(const struct run_job *job, const bool *is_away)
{
    const struct task_roster *roster = &job->roster;
    if (!*roster->failure.text)
        return give_up(NO_TEXT);
    if (*roster->refusal.text)
        return give_up(roster->refusal);
    if (*roster->signal.text)
        return give_up(roster->signal);
    const struct deadly_step *deadly = deaths_find_fatal(&job->past.deaths);
    if (deadly)
        return give_up(deaths_describe(deadly));
    uint32_t used = job->past.restarts_used;
    if (used >= job->config->restarts_max)
        return give_up(text_format("%" PRIu32 " restart%s in a row got it no further (--max-restarts)", used,
                                   plural_s(used)));
    return restart_on_remaining_tasks(job, is_away);
}

struct note_draft restart_propose(struct run_job *job, const bool *is_away, int64_t now_ms, int64_t *again_ms)
{
    struct start_ending *ending = &job->ending;
    /* A task that finished long ago gives the others their full time from the failure on. */
    if (others_must_stop(job) && !ending->knows_of_failure) {
        ending->knows_of_failure = true;
        ending->waiting_since_ms = now_ms;
    }
    *again_ms = NEVER;
    if (job->roster.seats[job->roster.own_seat].state != SEAT_ENDED)
        return (struct note_draft){0};

    *again_ms = roll_call_end_ms(job, is_away);
    if (now_ms < *again_ms) {
        ending->proposal_ms = NEVER;
        return (struct note_draft){0};
    }
    if (ending->proposal_ms == NEVER)
        ending->proposal_ms = now_ms + turn_delay_ms(job, is_away);
    bool is_due = now_ms >= ending->proposal_ms;
    if (is_due)
        ending->proposal_ms = now_ms + PROPOSAL_PAUSE_MS;
    *again_ms = ending->proposal_ms;
    return is_due ? judge(job, is_away) : (struct note_draft){0};
}

/* What follows the verdict. */

/* A note may have cut the text short, and may have put the name of a node before it. */
static bool says_the_same(const char *reason, const char *noted)
{
    const char *colon = strstr(noted, ": ");
    if (strncmp(noted, "on ", 3) == 0 && colon && strstr(reason, colon + 2))
        return true;
    return strstr(reason, noted) != NULL;
}

/* That this task's own members have finished says nothing, once it knows of another's failure. */
static bool may_go_on_elsewhere(const struct run_job *job, struct job_outcome own)
{
    if (!job->daemon_lost || !restart_is_enabled(job) || !run_config_is_multi_task(job->launch))
        return false;
    bool is_between_starts =
        job->founder_count > 0 && job->processes[0].pid == 0; /* so the outcome is the last start's */
    return own.code == CODE_FAILED ||
           (own.code == CODE_OK && (*job->roster.failure.text || is_between_starts));
}

static struct fixed_text describe_lost_touch(const struct run_job *job, struct job_outcome own)
{
    struct fixed_text failure = own.code == CODE_OK ? job->roster.failure : own.reason;
    if (!*failure.text)
        return text_format(LOST_TOUCH_TEXT);
    return text_format("%.600s; then " LOST_TOUCH_TEXT, failure.text);
}

struct job_outcome restart_final_outcome(const struct run_job *job, struct job_outcome own)
{
    const struct task_roster *roster = &job->roster;
    if (job->has_lost_seat)
        return make_outcome(CODE_NO_DAEMON, text_format(LOST_SEAT_TEXT));
    if (roster_leaves_out_own_task(roster))
        return make_outcome(CODE_NO_DAEMON,
                            text_format("the job has been started again without this task%s%s",
                                        *job->restriction.text ? ": " : "", job->restriction.text));
    if (may_go_on_elsewhere(job, own))
        return make_outcome(CODE_NO_DAEMON, describe_lost_touch(job, own));
    /* Tasks with private daemons go on to compare their outcomes anyway. */
    if (own.code == CODE_OK && *roster->failure.text && has_shared_cluster(job))
        own = make_outcome(CODE_FAILED, roster->failure);
    if (own.code == CODE_OK || says_the_same(own.reason.text, roster->verdict_text.text))
        return own;
    return make_outcome(own.code, text_format("%.600s; the job is not started again: %s", own.reason.text,
                                              roster->verdict_text.text));
}

int64_t restart_pause_ms(const struct run_job *job)
{
    return respawn_pause_ms(MAX(job->past.restarts_used, 1) - 1);
}
