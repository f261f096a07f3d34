/* Reads the history of the job's name, and then the answers to this task's question. */
#include "client/cli/run/core/arrival.h"

#include <assert.h>
#include <stdlib.h>

#include "client/cli/clock.h"
#include "client/cli/errors.h"
#include "client/cli/output/describe.h"
#include "client/cli/run/core/job_outcome.h"
#include "proto/message.h"
#include "proto/transitions.h"

enum {
    OBJECTION_MS = 1000, /* for a task that is alive, and has no member to show it, to say so */
    ANSWER_MS = 10000,   /* for any task of a running group; after that the group is taken for no job's */
    MENDING_MS = VOTER_SILENCE_MS + 2000, /* for a private cluster to replace a voter */
    REPEAT_PAUSE_MS_MIN = 500,
    REPEAT_PAUSE_MS_MAX = 4000,
};

static const state_set arrival_transitions[] = {
    /* A job of several tasks begins. A job of one stays here. */
    [ARRIVAL_FOUNDS] = TO(ARRIVAL_READING),
    [ARRIVAL_READING] = TO(ARRIVAL_FOUNDS) | TO(ARRIVAL_GATHERING) | TO(ARRIVAL_ASKING),
    /* The last task is ready. */
    [ARRIVAL_GATHERING] = TO(ARRIVAL_FOUNDS),
    [ARRIVAL_ASKING] = TO(ARRIVAL_FOUNDS) | TO(ARRIVAL_RETURNED) | TO(ARRIVAL_TOO_LATE) | TO(ARRIVAL_REFUSED),
    [ARRIVAL_RETURNED] = FINAL_STATE,
    [ARRIVAL_TOO_LATE] = FINAL_STATE,
    [ARRIVAL_REFUSED] = FINAL_STATE,
};

static void set_state(struct job_arrival *arrival, enum arrival_state state)
{
    assert(TRANSITION_IS_ALLOWED(arrival_transitions, arrival->state, state));
    arrival->state = state;
}

static bool is_private(const struct run_job *job)
{
    return run_config_has_private_daemon(job->launch);
}

void arrival_begin(struct run_job *job, uint64_t claimant)
{
    assert(claimant != 0 && run_config_is_multi_task(job->launch));
    struct job_arrival *arrival = &job->arrival;
    set_state(arrival, ARRIVAL_READING);
    job->past.claimant = claimant;
    arrival->is_heard = allocated(calloc(job->roster.seat_count, sizeof *arrival->is_heard));
    arrival->objection_end_ms = NEVER;
    arrival->unanswered_ms = NEVER;
    arrival->mending_end_ms = NEVER;
}

bool arrival_is_open(const struct run_job *job)
{
    enum arrival_state state = job->arrival.state;
    return state == ARRIVAL_READING || state == ARRIVAL_GATHERING || state == ARRIVAL_ASKING;
}

/* Reading the events. */

static void outdate_welcome(struct job_arrival *arrival, const Rg__Event *event)
{
    arrival->changed_sequence = event->sequence;
    message_free(arrival->welcome);
    arrival->welcome = NULL;
    arrival->again_ms = 0;
}

static void note_group(struct job_arrival *arrival, const Rg__Event *event, enum arrival_group group)
{
    outdate_welcome(arrival, event);
    arrival->group = group;
    arrival->has_history = true;
    if (group == ARRIVAL_SAW_FAILURE)
        arrival->failure = text_format("the group %s", describe_event(event).text);
    else
        arrival->failure = NO_TEXT;
    if (group == ARRIVAL_SAW_NONE || group == ARRIVAL_SAW_RUNNING) {
        last_step_free(&arrival->last_step);
        arrival->last_step = (struct last_step){0};
        arrival->has_told_end = false;
    }
}

static void hear_seat(struct job_arrival *arrival, uint32_t seat)
{
    if (!arrival->is_heard[seat])
        arrival->heard++;
    arrival->is_heard[seat] = true;
}

static bool has_heard_all(const struct run_job *job)
{
    return job->arrival.heard == job->roster.seat_count;
}

static bool has_empty_own_seat(const struct run_job *job, const Rg__TaskNote *welcome)
{
    for (size_t i = 0; i < welcome->n_lost_tasks; i++)
        if (welcome->lost_tasks[i] == job->roster.own_seat)
            return true;
    return false;
}

static void note_welcome(struct run_job *job, const Rg__TaskNote *note)
{
    struct job_arrival *arrival = &job->arrival;
    if (!note->standing || note->standing->sequence < arrival->changed_sequence)
        return;
    /* Founders find out for themselves whether they agree. */
    bool is_new_launch = !note->standing->has_formed && note->start == 0;
    if (is_new_launch && !is_private(job) && !job->launch->is_returning) {
        arrival->launch_is_under_way = true;
        set_state(arrival, ARRIVAL_FOUNDS);
        return;
    }
    if (note->launch != run_config_digest(job->launch)) {
        set_state(arrival, ARRIVAL_REFUSED);
        return;
    }
    arrival->was_welcomed = true;
    message_free(arrival->welcome);
    arrival->welcome = allocated(message_try_clone(&note->base));
}

static void hand_over_last_step(struct run_job *job)
{
    job->last_step = job->arrival.last_step;
    job->arrival.last_step = (struct last_step){0};
}

static void note_return(struct run_job *job, const Rg__TaskNote *note)
{
    struct job_arrival *arrival = &job->arrival;
    if (note->claimant != job->past.claimant) {
        set_state(arrival, ARRIVAL_REFUSED);
    } else if (arrival->welcome && arrival->welcome->start == note->start) {
        set_state(arrival, ARRIVAL_RETURNED);
        job_return(job, arrival->welcome);
        if (job->group == GROUP_FORMED)
            hand_over_last_step(job);
    }
}

static bool begins_new_launch(const struct job_arrival *arrival, const Rg__TaskNote *note)
{
    return note->kind == RG__TASK_NOTE__KIND__READY ||
           (note->kind == RG__TASK_NOTE__KIND__BEGUN && launches_await_task(&arrival->launches));
}

static void note_answer(struct run_job *job, const Rg__TaskNote *note)
{
    struct job_arrival *arrival = &job->arrival;
    bool is_own = note->claimant == job->past.claimant;
    bool may_be_new_launch =
        note->task < job->roster.seat_count && !is_private(job) && !job->launch->is_returning;
    if (note->kind == RG__TASK_NOTE__KIND__WELCOME) {
        note_welcome(job, note);
    } else if (note->kind == RG__TASK_NOTE__KIND__TAKEN && is_own) {
        set_state(arrival, ARRIVAL_REFUSED);
    } else if (note->kind == RG__TASK_NOTE__KIND__RETURNED) {
        note_return(job, note);
    } else if (begins_new_launch(arrival, note) && may_be_new_launch) {
        set_state(arrival, ARRIVAL_FOUNDS);
    } else if (note->kind == RG__TASK_NOTE__KIND__ASKING) {
        arrival->is_question_stored |= is_own;
        if (may_be_new_launch)
            hear_seat(arrival, note->task);
    }
}

static void note_task(struct run_job *job, const Rg__Event *event)
{
    struct job_arrival *arrival = &job->arrival;
    const Rg__TaskNote *note = event->note;
    bool is_own_seat = note->task == job->roster.own_seat;
    if (note->launch == run_config_digest(job->launch))
        launches_note(&arrival->launches, note, is_own_seat);
    if (note->kind == RG__TASK_NOTE__KIND__RESTART) {
        note_group(arrival, event, ARRIVAL_SAW_NONE);
        arrival->may_have_missed_end = true;
    } else if (note->kind == RG__TASK_NOTE__KIND__GIVE_UP) {
        outdate_welcome(arrival, event);
        if (arrival->has_told_end)
            arrival->may_have_missed_end = false;
    } else if (roster_state_after(note->kind) == SEAT_ENDED) {
        arrival->has_told_end |= is_own_seat;
    } else if (note->kind == RG__TASK_NOTE__KIND__RETURNED && !is_own_seat) {
        outdate_welcome(arrival, event); /* which may show that seat as empty */
    } else if (arrival->state == ARRIVAL_ASKING) {
        note_answer(job, note);
    } else if (note->kind == RG__TASK_NOTE__KIND__READY && is_private(job) &&
               note->task < job->roster.seat_count) {
        hear_seat(arrival, note->task);
        if (arrival->state == ARRIVAL_GATHERING && has_heard_all(job))
            set_state(arrival, ARRIVAL_FOUNDS);
    }
}

void arrival_note_event(struct run_job *job, const Rg__Event *event, bool is_local)
{
    assert(arrival_is_open(job));
    struct job_arrival *arrival = &job->arrival;
    switch (event->kind) {
    case RG__EVENT__KIND__TASK:
        if (event->note)
            note_task(job, event);
        return;
    case RG__EVENT__KIND__RESTARTABLE:
        outdate_welcome(arrival, event);
        return;
    case RG__EVENT__KIND__LOST_TIME:
        return;
    case RG__EVENT__KIND__FORMED:
        note_group(arrival, event, ARRIVAL_SAW_RUNNING);
        arrival->launches.own_is_open = false;
        break;
    case RG__EVENT__KIND__ENDED:
        note_group(arrival, event, ARRIVAL_SAW_END);
        break;
    case RG__EVENT__KIND__FAILED:
        note_group(arrival, event, ARRIVAL_SAW_FAILURE);
        break;
    default:
        break;
    }
    if (is_local && event->kind == RG__EVENT__KIND__EXCLUDED)
        arrival->may_have_missed_end = true;
    if (is_local && event->rule == RG__RULE__RULE_LEFT)
        arrival->may_have_missed_end = false;
    last_step_note(&arrival->last_step, event);
}

/* Deciding. */

static enum arrival_state state_after_reading(const struct run_job *job, struct arrival_facts facts)
{
    const struct job_arrival *arrival = &job->arrival;
    if (facts.group_runs || job->launch->is_returning)
        return ARRIVAL_ASKING;
    if (is_private(job))
        return arrival->has_history || has_heard_all(job) ? ARRIVAL_ASKING : ARRIVAL_GATHERING;
    bool was_lost = arrival->may_have_missed_end || launches_have_lost_task(&arrival->launches);
    return was_lost ? ARRIVAL_ASKING : ARRIVAL_FOUNDS;
}

/* An election can swallow a note, and a task that was between two starts answers none. */
static struct note_draft repeat(struct job_arrival *arrival, Rg__TaskNote__Kind kind, int64_t now_ms,
                                int64_t *again_ms)
{
    struct note_draft draft = {0};
    if (kind != arrival->told || now_ms >= arrival->again_ms) {
        bool is_new = kind != arrival->told || arrival->again_ms == 0;
        arrival->pause_ms =
            is_new ? REPEAT_PAUSE_MS_MIN : doubled_pause_ms(arrival->pause_ms, REPEAT_PAUSE_MS_MAX);
        arrival->again_ms = now_ms + arrival->pause_ms;
        arrival->told = draft.kind = kind;
    }
    *again_ms = earlier(*again_ms, arrival->again_ms);
    return draft;
}

static bool is_too_late(const struct run_job *job, struct arrival_facts facts)
{
    bool has_ended = job->arrival.group == ARRIVAL_SAW_END;
    if (is_private(job))
        return has_ended || facts.other_tasks_are_done;
    /* Otherwise that was an earlier launch, for all that this task knows. */
    return has_ended && job->arrival.was_welcomed;
}

static void take_end(struct run_job *job)
{
    struct job_arrival *arrival = &job->arrival;
    set_state(arrival, ARRIVAL_TOO_LATE);
    job_miss_end(job, arrival->group == ARRIVAL_SAW_END, arrival->failure);
    hand_over_last_step(job);
}

static bool is_unanswered(struct run_job *job, struct arrival_facts facts, int64_t now_ms)
{
    struct job_arrival *arrival = &job->arrival;
    if (!facts.group_runs || arrival->was_welcomed || is_private(job)) {
        arrival->unanswered_ms = NEVER;
        return false;
    }
    arrival->unanswered_ms = earlier(arrival->unanswered_ms, now_ms);
    return job->past.notes_are_refused || now_ms - arrival->unanswered_ms >= ANSWER_MS;
}

/* A voter that has rebooted has lost its log, and counts against the quorum until it is replaced. Whoever
 * reboots the nodes in turn takes this task's newcomers for the sign to go on, so they wait for that. */
static bool awaits_voters(struct job_arrival *arrival, struct arrival_facts facts, int64_t now_ms)
{
    arrival->old_voter_is_gone |= !facts.is_voter;
    arrival->mending_end_ms = earlier(arrival->mending_end_ms, now_ms + MENDING_MS);
    return (!arrival->old_voter_is_gone || facts.lacks_voters) && now_ms < arrival->mending_end_ms;
}

static struct note_draft ask_or_return(struct run_job *job, struct arrival_facts facts, int64_t now_ms,
                                       int64_t *again_ms)
{
    struct job_arrival *arrival = &job->arrival;
    /* A private daemon ends with its task, so one that answers under this task's name is this task's. */
    if (arrival->is_question_stored && arrival->objection_end_ms == NEVER)
        arrival->objection_end_ms = now_ms + (is_private(job) ? 0 : OBJECTION_MS);

    bool is_early = awaits_voters(arrival, facts, now_ms);

    /* A start that does without this task has no use for it until there is a group to join. */
    const Rg__TaskNote *welcome = arrival->welcome;
    bool has_place = welcome && (welcome->standing->has_formed || !has_empty_own_seat(job, welcome));
    if (!has_place || !arrival->is_question_stored)
        return repeat(arrival, RG__TASK_NOTE__KIND__ASKING, now_ms, again_ms);
    if (now_ms < arrival->objection_end_ms)
        *again_ms = arrival->objection_end_ms;
    else if (is_early)
        *again_ms = arrival->mending_end_ms;
    else if (!facts.seat_is_in_use)
        return repeat(arrival, RG__TASK_NOTE__KIND__RETURNED, now_ms, again_ms);
    return (struct note_draft){0};
}

struct note_draft arrival_review(struct run_job *job, struct arrival_facts facts, int64_t now_ms,
                                 int64_t *again_ms)
{
    struct job_arrival *arrival = &job->arrival;
    *again_ms = NEVER;
    if (arrival->state == ARRIVAL_READING)
        set_state(arrival, state_after_reading(job, facts));
    if (arrival->state == ARRIVAL_GATHERING && !arrival->is_heard[job->roster.own_seat] &&
        (facts.all_daemons_are_up || arrival->heard > 0))
        return repeat(arrival, RG__TASK_NOTE__KIND__READY, now_ms, again_ms);
    if (arrival->state != ARRIVAL_ASKING)
        return (struct note_draft){0};

    if (is_too_late(job, facts)) {
        take_end(job);
    } else if (is_unanswered(job, facts, now_ms)) {
        set_state(arrival, ARRIVAL_REFUSED);
    } else if (!is_private(job) && !facts.group_runs && (has_heard_all(job) || job->past.notes_are_refused)) {
        /* The others may have missed the first questions, and this task may be gone before their next. */
        set_state(arrival, ARRIVAL_FOUNDS);
        return (struct note_draft){.kind = RG__TASK_NOTE__KIND__READY};
    } else {
        return ask_or_return(job, facts, now_ms, again_ms);
    }
    return (struct note_draft){0};
}

struct note_draft arrival_note_of_start(const struct run_job *job)
{
    const struct job_arrival *arrival = &job->arrival;
    if (arrival->state != ARRIVAL_FOUNDS || is_private(job))
        return (struct note_draft){0};
    return (struct note_draft){.kind = RG__TASK_NOTE__KIND__BEGUN,
                               .count =
                                   launches_next_number(&arrival->launches, arrival->launch_is_under_way)};
}

struct note_draft arrival_note_of_end(const struct run_job *job, int code)
{
    if (is_private(job) || job->group_size > 0 || !job_end_is_known(job, code))
        return (struct note_draft){0};
    return (struct note_draft){.kind = RG__TASK_NOTE__KIND__DONE};
}

uint32_t arrival_first_unready(const struct run_job *job)
{
    for (uint32_t seat = 0; seat < job->roster.seat_count; seat++)
        if (!job->arrival.is_heard[seat])
            return seat;
    return NO_SEAT;
}

struct job_outcome arrival_late_outcome(const struct run_job *job, bool has_published)
{
    assert(job->arrival.state == ARRIVAL_TOO_LATE);
    const struct task_map *map = &job->launch->task_map;
    struct task_node_name node = task_map_node_name(map, map->own);
    if (!job->group_failed && !has_published && job_is_failed_by_task(job, node.text, CODE_NO_DAEMON))
        return make_outcome(CODE_FAILED,
                            text_format("%s was lost before its members had finished", node.text));
    return job_outcome_of(job);
}
