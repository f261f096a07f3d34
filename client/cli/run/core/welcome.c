/* Says how the job stands, objects to a double of this task, and gives a seat to the task that returns. */
#include "client/cli/run/core/welcome.h"

#include "client/cli/clock.h"
#include "client/cli/run/core/restart.h"

/* The tasks answer in turn, so that as a rule the log gets one welcome, and not one from each. */
enum { TURN_MS = 50, TURNS_MAX = 40 };

static void note_return(struct run_job *job, const Rg__TaskNote *note)
{
    struct task_roster *roster = &job->roster;
    if (note->task >= roster->seat_count || note->start != job->restarts || roster->verdict != VERDICT_OPEN)
        return;
    if (note->task != roster->own_seat)
        roster_note_return(roster, note->task);
    else if (note->claimant != job->past.claimant)
        job_lose_seat(job);
}

bool welcome_receive(struct run_job *job, const Rg__TaskNote *note)
{
    struct owed_answers *owed = &job->owed;
    switch (note->kind) {
    case RG__TASK_NOTE__KIND__ASKING:
        if (note->claimant == job->past.claimant)
            return true;
        if (note->task == job->roster.own_seat)
            owed->objection_to = note->claimant;
        else
            owed->is_asked = true;
        return true;
    case RG__TASK_NOTE__KIND__WELCOME:
        if (note->launch == run_config_digest(job->launch)) {
            owed->is_asked = false;
            owed->welcome_ms = 0;
        }
        return true;
    case RG__TASK_NOTE__KIND__RETURNED:
        if (note->launch == run_config_digest(job->launch))
            note_return(job, note);
        return true;
    case RG__TASK_NOTE__KIND__BEGUN:
        job->start_is_stored |= note->claimant == job->past.claimant;
        return true;
    case RG__TASK_NOTE__KIND__READY:
    case RG__TASK_NOTE__KIND__TAKEN:
    case RG__TASK_NOTE__KIND__DONE:
        return true;
    default:
        return false;
    }
}

static bool may_go_on(const struct run_job *job)
{
    if (job->stop_signal || job->daemon_lost || job->roster.verdict == VERDICT_GIVE_UP ||
        roster_leaves_out_own_task(&job->roster))
        return false;
    return job->group != GROUP_OVER || (job->group_failed && restart_is_enabled(job));
}

bool welcome_is_certain(const struct run_job *job)
{
    return job->group != GROUP_UNFORMED && may_go_on(job);
}

static int64_t turn_delay_ms(const struct task_roster *roster)
{
    int64_t turn = 0;
    for (uint32_t seat = 0; seat < roster->own_seat && turn < TURNS_MAX; seat++)
        if (roster_is_present(roster, seat))
            turn++;
    return turn * TURN_MS;
}

/* Empty if more seats are than a note can hold. */
static struct note_draft describe_standing(const struct run_job *job, uint64_t sequence)
{
    struct note_draft welcome = {
        .kind = RG__TASK_NOTE__KIND__WELCOME,
        .epoch = job->loss.epoch,
        .step = job->past.furthest_step,
        .count = job->past.restarts_used,
        .text = job->group_failure,
        .standing = RG__TASK_NOTE__STANDING__INIT,
    };
    welcome.standing.sequence = sequence;
    welcome.standing.has_formed = job->group != GROUP_UNFORMED;
    welcome.standing.has_failed = job->group_failed;
    welcome.standing.failure_is_final = job->failure_is_final;
    welcome.standing.is_restartable = job->past.is_restartable;
    for (uint32_t seat = 0; seat < job->roster.seat_count; seat++) {
        if (job->roster.seats[seat].state != SEAT_EMPTY)
            continue;
        if (welcome.lost_task_count == LOST_TASKS_MAX)
            return (struct note_draft){0};
        welcome.lost_tasks[welcome.lost_task_count++] = seat;
    }
    return welcome;
}

struct note_draft welcome_take_answer(struct run_job *job, uint64_t sequence, int64_t now_ms,
                                      int64_t *again_ms)
{
    struct owed_answers *owed = &job->owed;
    *again_ms = NEVER;
    /* The asker repeats its question, so none is kept for later. */
    if (!may_go_on(job) || job->roster.verdict != VERDICT_OPEN)
        *owed = (struct owed_answers){0};
    if (owed->objection_to) {
        struct note_draft objection = {.kind = RG__TASK_NOTE__KIND__TAKEN, .claimant = owed->objection_to};
        owed->objection_to = 0;
        *again_ms = now_ms;
        return objection;
    }
    if (!owed->is_asked)
        return (struct note_draft){0};
    if (owed->welcome_ms == 0)
        owed->welcome_ms = now_ms + turn_delay_ms(&job->roster);
    if (now_ms < owed->welcome_ms) {
        *again_ms = owed->welcome_ms;
        return (struct note_draft){0};
    }
    *owed = (struct owed_answers){0};
    return describe_standing(job, sequence);
}
