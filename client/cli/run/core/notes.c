/* Words this task's notes, and repeats them until they have been heard. */
#include "client/cli/run/core/notes.h"

#include "client/cli/clock.h"
#include "client/cli/run/core/job_outcome.h"
#include "client/cli/run/core/restart.h"
#include "client/cli/run/core/welcome.h"

enum { REPEAT_PAUSE_MS_MIN = 500, REPEAT_PAUSE_MS_MAX = 4000 };

Rg__TaskNote notes_complete(const struct run_job *job, struct note_draft *draft)
{
    draft->text.text[TEXT_BYTES_MAX - 1] = '\0';
    Rg__TaskNote note = RG__TASK_NOTE__INIT;
    note.kind = draft->kind;
    note.task = job->roster.own_seat;
    note.start = job->arrival.welcome ? job->arrival.welcome->start : job->restarts;
    note.launch = run_config_digest(job->launch);
    note.claimant = draft->claimant ? draft->claimant : job->past.claimant;
    if (draft->kind == RG__TASK_NOTE__KIND__WELCOME)
        note.standing = &draft->standing;
    note.epoch = draft->epoch;
    note.step = draft->step;
    note.count = draft->count;
    note.text = draft->text.text;
    note.n_lost_tasks = draft->lost_task_count;
    note.lost_tasks = draft->lost_tasks;
    return note;
}

void notes_receive(struct run_job *job, const Rg__TaskNote *note)
{
    if (welcome_receive(job, note) || !roster_note(&job->roster, note, job->restarts))
        return;
    if (note->kind == RG__TASK_NOTE__KIND__CRASH)
        deaths_note_crash(&job->past.deaths, note->step, note->epoch, note->text);
    if (note->kind == RG__TASK_NOTE__KIND__SIGNALLED)
        deaths_forget_kills(&job->past.deaths);
}

struct note_draft notes_take_crash(struct run_job *job)
{
    for (uint32_t i = 0; i < job->process_count; i++) {
        struct job_process *process = &job->processes[i];
        uint32_t epoch = process->death_epoch;
        if (epoch == 0 || !job_process_has_exited(process))
            continue;
        process->death_epoch = 0;
        /* Many programs answer a signal to stop by exiting with an error. */
        if (deaths_exit_is_crash(process->wait_status) && !job->stop_signal)
            return (struct note_draft){.kind = RG__TASK_NOTE__KIND__CRASH,
                                       .epoch = epoch,
                                       .step = process->death_step,
                                       .text = job_process_describe_exit(process)};
    }
    return (struct note_draft){0};
}

static Rg__TaskNote__Kind progress_of(const struct run_job *job)
{
    if (job->past.notes_are_refused || job->daemon_lost || job->roster.verdict == VERDICT_GIVE_UP)
        return RG__TASK_NOTE__KIND__UNKNOWN;
    /* The others would not wait for the replacement of a task that says that it was stopped. */
    if (job->eviction.state == EVICTION_DONE)
        return RG__TASK_NOTE__KIND__UNKNOWN;
    if (job->stop_signal)
        return RG__TASK_NOTE__KIND__SIGNALLED;
    if (!restart_is_enabled(job) || job->roster.verdict != VERDICT_OPEN)
        return RG__TASK_NOTE__KIND__UNKNOWN;
    if (job->ending.kind)
        return job->ending.kind;
    if (job->group_failed || job->forming_failure.code != CODE_OK)
        return RG__TASK_NOTE__KIND__STOPPING;
    return RG__TASK_NOTE__KIND__UNKNOWN;
}

/* Says where it happened, unless every task knows it, or this one only passes it on. */
static struct fixed_text describe_progress(const struct run_job *job, Rg__TaskNote__Kind kind)
{
    if (kind == RG__TASK_NOTE__KIND__SUCCEEDED)
        return NO_TEXT;
    if (kind == RG__TASK_NOTE__KIND__RESTRICTED)
        return job->restriction;
    struct fixed_text reason = job->ending.reason;
    if (kind != job->ending.kind)
        reason = job_outcome_of(job).reason;
    bool is_own = job->stop_signal || !(job->group_failed || job->forming_failed_elsewhere);
    if (!is_own || !run_config_is_multi_task(job->launch))
        return reason;
    const struct task_map *map = &job->launch->task_map;
    return text_format("on %s: %s", task_map_node_name(map, map->own).text, reason.text);
}

/* Tasks with shared daemons do not wait for each other at the launch, and a late one reads no earlier note.
 */
static bool a_task_may_be_late(const struct run_job *job)
{
    if (job->restarts > 0 || job->group != GROUP_UNFORMED || run_config_has_private_daemon(job->config))
        return false;
    for (uint32_t seat = 0; seat < job->roster.seat_count; seat++)
        if (job->roster.seats[seat].state == SEAT_SILENT)
            return true;
    return false;
}

int64_t notes_progress_ms(const struct run_job *job)
{
    Rg__TaskNote__Kind kind = progress_of(job);
    if (!kind)
        return NEVER;
    if (kind != job->told.kind)
        return 0;
    /* An election can swallow a note. */
    bool is_stored = job->roster.seats[job->roster.own_seat].state >= roster_state_after(kind);
    return is_stored && !a_task_may_be_late(job) ? NEVER : job->told.again_ms;
}

struct note_draft notes_take_progress(struct run_job *job, int64_t now_ms)
{
    if (now_ms < notes_progress_ms(job))
        return (struct note_draft){0};
    Rg__TaskNote__Kind kind = progress_of(job);
    int64_t pause_ms = REPEAT_PAUSE_MS_MIN;
    if (kind == job->told.kind)
        pause_ms = doubled_pause_ms(job->told.pause_ms, REPEAT_PAUSE_MS_MAX);
    job->told = (struct told_progress){.kind = kind, .pause_ms = pause_ms, .again_ms = now_ms + pause_ms};
    return (struct note_draft){.kind = kind, .text = describe_progress(job, kind)};
}
