/* The member's position: what the application is doing, and for how long it has not moved. Each tick shows it
 * in the page, and the coordinator tells from all positions who waits for whom. */
#include <string.h>

#include "client/core/internal.h"

/* What a probe was to find out, or has, is stale once the application has moved. */
static void note_move(struct member *member)
{
    member->activity.moves++;
    member->activity.probe_is_due = false;
    member->activity.work_is_queued = false;
}

void member_position_round_began(struct member *member)
{
    member->activity.collectives = 0;
    note_move(member);
}

void member_position_work_ended(struct member *member)
{
    member->activity.moves++;
}

/* A long phase ends with the application's next commit, which a sync is not. */
void member_position_round_closed(struct member *member)
{
    if (member->activity.busy_ms > 0 && !member->round.is_sync)
        member_set_busy(member, "", 0);
}

void member_set_in_operation(struct member *member, bool in_operation)
{
    member->activity.in_operation = in_operation;
    note_move(member);
}

void member_begin_wait(struct member *member)
{
    member->activity.waits++;
    note_move(member);
}

void member_end_wait(struct member *member)
{
    assert(member->activity.waits > 0);
    member->activity.waits--;
    note_move(member);
}

void member_wait_has_progressed(struct member *member)
{
    if (member->activity.waits > 0)
        member->activity.moves++;
}

void member_set_busy(struct member *member, const char *reason, uint32_t ms)
{
    if (ms == 0) {
        member->activity.busy_ms = 0;
        member->page->position.busy[0] = '\0';
        return;
    }
    /* The next tick may come at once, and would take a whole tick's time off. */
    member->activity.busy_ms = (uint64_t)ms + member_tick_ms(member);
    snprintf(member->page->position.busy, NOTE_BYTES_MAX, "%s", reason);
}

/* The collectives. */

bool member_times_next_collective(const struct member *member)
{
    return member->activity.collectives == 0 && !member->round.is_sync;
}

void member_count_collective(struct member *member, uint64_t lead_us)
{
    struct member_activity *activity = &member->activity;
    if (member_times_next_collective(member)) {
        /* One more, since 0 stands for a lead that is not known. */
        uint32_t kept_us = lead_us < UINT32_MAX ? (uint32_t)lead_us + 1 : UINT32_MAX;
        activity->leads_us[activity->lead_count % LEADS_KEPT] = kept_us;
        activity->lead_count++;
    }
    if (activity->collectives < UINT32_MAX)
        activity->collectives++;
}

void member_show_call(struct member *member, const char *text)
{
    uint64_t round = member->round.from.rounds + 1;
    if (text)
        call_log_add(&member->page->calls, member->round.epoch, round, text);
    else
        call_log_add_unknown(&member->page->calls, member->round.epoch, round);
}

void member_close_calls(struct member *member)
{
    call_log_close(&member->page->calls, member->round.epoch, member->round.from.rounds + 1);
}

/* The probe. */

bool member_take_probe(struct member *member)
{
    bool was_due = member->activity.probe_is_due;
    member->activity.probe_is_due = false;
    return was_due && member_step_status(member).result == REGROUP_OK;
}

void member_probed(struct member *member, struct call_outcome outcome, bool work_is_queued)
{
    member->activity.work_is_queued = work_is_queued;
    if (outcome.result == REGROUP_OK)
        return;
    member_set_intact(member, false);
    if (outcome.result == REGROUP_FAILED)
        member_resign(member, REGROUP_FAILED, outcome.reason);
    member_fail_step(member, outcome_interrupted(outcome.reason));
}

/* The tick. */

/* The median, so that one slow step makes no straggler. */
static uint32_t usual_lead_us(const struct member_activity *activity)
{
    uint32_t leads_us[LEADS_KEPT];
    memcpy(leads_us, activity->leads_us, sizeof leads_us);
    size_t count = activity->lead_count < LEADS_KEPT ? activity->lead_count : LEADS_KEPT;
    return median_of(leads_us, count);
}

/* Such a member waits for the others to finish its last round, so it is shown as in that round's vote. */
static bool is_held_at_a_boundary(const struct member *member)
{
    if (member_leave_is_held(member))
        return true;
    return member->round.wants_view && member_is_quiesced(member) && member_rounds(member) > 0;
}

static Rg__Position__Doing doing_of(const struct member *member)
{
    if (member->round.stage == ROUND_CLOSED && !is_held_at_a_boundary(member))
        return RG__POSITION__DOING__BETWEEN_STEPS;
    if (member->round.stage != ROUND_OPEN)
        return RG__POSITION__DOING__VOTE;
    bool has_queued_work = member_round_is_current(member) && member->activity.work_is_queued;
    if (member->activity.in_operation || member->activity.waits > 0 || has_queued_work)
        return RG__POSITION__DOING__COLLECTIVE;
    return RG__POSITION__DOING__COMPUTING;
}

/* The rounds before the one that the member is in, or is to begin. */
static uint64_t rounds_behind(const struct member *member)
{
    if (member_round_is_current(member))
        return member->round.from.rounds;
    if (is_held_at_a_boundary(member))
        return member_rounds(member) - 1;
    return member_rounds(member);
}

/* A wait counts as one more collective while it lasts, so that a member which hangs before its own part is
 * seen to be behind. It leaves no trace, since the members' waits need not match. */
static uint32_t collectives_entered(const struct member *member)
{
    if (!member_round_is_current(member))
        return 0;
    uint32_t count = member->activity.collectives;
    return member->activity.waits > 0 && count < UINT32_MAX ? count + 1 : count;
}

static void show_position(struct member *member, bool has_moved)
{
    struct page_position *shown = &member->page->position;
    Rg__Position__Doing doing = doing_of(member);
    /* A member that waits for the log to store its request is held up by the daemons, and does not hang. */
    bool is_excused = member->activity.busy_ms > 0 || member_change_is_pending(member);
    /* The time goes first, so that the daemon never reads a new position with the old one's time. */
    if (has_moved || doing != shown->doing || is_excused)
        shown->still_ms = 0;
    else
        shown->still_ms += member_tick_ms(member);
    shown->doing = doing;
    shown->round = rounds_behind(member);
    shown->step = member->history.owes_sync ? member->view.current->step : member_step(member);
    shown->collectives = collectives_entered(member);
    shown->lead_us = usual_lead_us(&member->activity);
}

static void count_down_busy(struct member *member)
{
    if (member->activity.busy_ms > member_tick_ms(member))
        member->activity.busy_ms -= member_tick_ms(member);
    else if (member->activity.busy_ms > 0)
        member_set_busy(member, "", 0);
}

void member_position_tick(struct member *member)
{
    struct member_activity *activity = &member->activity;
    bool has_moved = activity->moves != activity->moves_at_tick;
    activity->moves_at_tick = activity->moves;

    bool is_at_work = member->round.stage == ROUND_OPEN && member_round_is_current(member);
    bool may_wait_unseen = is_at_work && activity->collectives > 0 && !activity->in_operation;
    activity->probe_is_due = may_wait_unseen && !has_moved;

    show_position(member, has_moved);
    count_down_busy(member);
}
