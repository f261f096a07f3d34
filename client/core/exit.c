/* The ways out of the group: a member leaves, asks to be excluded, is left out by a view, or gives up. */
#include <inttypes.h>
#include <stdarg.h>

#include "client/core/internal.h"

static const state_set exit_transitions[] = {
    /* It asks to be excluded; it gives up or is refused; a view or a refusal shows that the group is over for
     * it, or it leaves without a place. */
    [MEMBER_IN] = TO(MEMBER_RESIGNED) | TO(MEMBER_CUT_OFF) | TO(MEMBER_DISMISSED),
    /* It gives up waiting; the view comes. */
    [MEMBER_RESIGNED] = TO(MEMBER_CUT_OFF) | TO(MEMBER_DISMISSED),
    /* It gave up while installing a view that fails the group, or it leaves without a place. */
    [MEMBER_CUT_OFF] = TO(MEMBER_DISMISSED),
    [MEMBER_DISMISSED] = FINAL_STATE,
};

static const state_set leave_transitions[] = {
    /* The application leaves. */
    [MEMBER_LEAVE_NONE] = TO(MEMBER_LEAVE_PENDING),
    /* Rule 9 no longer holds the leave. */
    [MEMBER_LEAVE_PENDING] = TO(MEMBER_LEAVE_SENT),
    /* A view still has the member in it, or the daemon asks for a repeat. */
    [MEMBER_LEAVE_SENT] = TO(MEMBER_LEAVE_PENDING),
};

static void move_exit(struct member *member, enum member_exit_stage stage)
{
    assert(TRANSITION_IS_ALLOWED(exit_transitions, member->exit_stage, stage));
    member->exit_stage = stage;
    assert(member_is_out(member) == (member->final.result != REGROUP_OK));
}

static void move_leave(struct member *member, enum member_leave_stage stage)
{
    assert(TRANSITION_IS_ALLOWED(leave_transitions, member->leave_stage, stage));
    member->leave_stage = stage;
}

/* Being out. */

struct call_outcome member_final(const struct member *member)
{
    return outcome_of(&member->final);
}

__attribute__((format(printf, 4, 0))) static void put_out(struct member *member, enum member_exit_stage stage,
                                                          regroup_result result, const char *format,
                                                          va_list arguments)
{
    /* Whatever ends a member that has resigned is only the effect of that. */
    if (member->exit_stage == MEMBER_RESIGNED) {
        member->final = member->resignation;
    } else {
        member->final.result = result;
        vsnprintf(member->final.reason, sizeof member->final.reason, format, arguments);
    }
    move_exit(member, stage);
    member_round_settle_by_exit(member);
    member_change_end(member, member_final(member));
}

void member_give_up(struct member *member, regroup_result result, const char *format, ...)
{
    if (member_is_out(member))
        return;
    va_list arguments;
    va_start(arguments, format);
    put_out(member, MEMBER_CUT_OFF, result, format, arguments);
    va_end(arguments);
}

void member_dismiss(struct member *member, regroup_result result, const char *format, ...)
{
    if (member->exit_stage == MEMBER_CUT_OFF)
        move_exit(member, MEMBER_DISMISSED); /* the first final result stands */
    if (member_is_out(member))
        return;
    va_list arguments;
    va_start(arguments, format);
    put_out(member, MEMBER_DISMISSED, result, format, arguments);
    va_end(arguments);
}

/* Resigning. */

static void send_resignation(struct member *member)
{
    member_send(member, TO_DAEMON(GIVE_UP, give_up, TEXT(member->resignation.reason)));
}

void member_resign(struct member *member, regroup_result result, const char *reason)
{
    if (member->exit_stage != MEMBER_IN)
        return;
    const char *deed = result == REGROUP_FAILED ? "cannot go on" : "gave itself up";
    member->resignation.result = result;
    snprintf(member->resignation.reason, sizeof member->resignation.reason, "member %" PRIu32 " %s: %s",
             member->join.member, deed, reason);
    move_exit(member, MEMBER_RESIGNED);
    /* No view will confirm the exclusion of a member that is in none. */
    if (member->view.current)
        send_resignation(member);
    else
        member_give_up(member, result, "%s", reason);
}

void member_resignation_repeat(struct member *member)
{
    if (member->exit_stage == MEMBER_RESIGNED)
        send_resignation(member);
}

/* Failing the group. */

void member_fatal_reason_repeat(struct member *member)
{
    if (*member->fatal_reason)
        member_send(member, TO_DAEMON(FAIL_GROUP, fail_group, TEXT(member->fatal_reason)));
}

struct call_outcome member_fail_group(struct member *member, const char *reason)
{
    assert(*reason);
    if (member_is_out(member))
        return member_final(member);
    if (!member->view.current)
        return outcome_invalid("this member has no place in its group now");
    if (member->connection.revision < 1)
        return outcome_invalid("the daemon is too old for regroup_fail_group: upgrade it");
    if (!*member->fatal_reason) {
        snprintf(member->fatal_reason, sizeof member->fatal_reason, "%s", reason);
        member_fatal_reason_repeat(member);
    }
    return (struct call_outcome){.result = REGROUP_OK, .reason = ""};
}

/* Leaving. */

bool member_leave_is_held(const struct member *member)
{
    if (member->leave_stage == MEMBER_LEAVE_NONE || !member->view.current || member_is_out(member))
        return false;
    /* The others wait for this member in the sync, so it would wait for ever. */
    if (member->history.owes_sync)
        return false;
    return member->history.released < member_rounds(member);
}

void member_send_leave_if_due(struct member *member)
{
    if (member->leave_stage != MEMBER_LEAVE_PENDING || member_is_out(member) || member_leave_is_held(member))
        return;
    move_leave(member, MEMBER_LEAVE_SENT);
    member_send(member, TO_DAEMON(LEAVE, leave, &(Rg__Leave)RG__LEAVE__INIT));
}

void member_leave_mark_unsent(struct member *member)
{
    if (member->leave_stage == MEMBER_LEAVE_SENT)
        move_leave(member, MEMBER_LEAVE_PENDING);
}

void member_leave(struct member *member)
{
    /* A round that stayed open would have the next view built, though nobody may want to go on. */
    member_round_abandon(member);
    if (member->leave_stage == MEMBER_LEAVE_NONE)
        move_leave(member, MEMBER_LEAVE_PENDING);
    if (!member->view.current)
        member_dismiss(member, REGROUP_ENDED, "it left before it had a place");
    member_round_send_vote(member);
    member_send_leave_if_due(member);
}
