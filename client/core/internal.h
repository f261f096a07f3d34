/* What the files of client/core ask of each other, since each writes only its own part of the state. */
#ifndef CLIENT_CORE_INTERNAL_H
#define CLIENT_CORE_INTERNAL_H

#include <stdio.h>

#include "client/core/member.h"
#include "proto/envelope.h"
#include "proto/transitions.h"

static inline void member_send(struct member *member, const Rg__ToDaemon *message)
{
    member->effects.send(member->effects.context, message);
}

static inline struct call_outcome outcome_of(const struct kept_outcome *kept)
{
    return (struct call_outcome){.result = kept->result, .reason = kept->reason};
}

/* The outcome's reason may be the kept one itself. */
static inline void outcome_keep(struct kept_outcome *kept, struct call_outcome outcome)
{
    kept->result = outcome.result;
    if (outcome.result != REGROUP_OK && outcome.reason != kept->reason)
        snprintf(kept->reason, sizeof kept->reason, "%s", outcome.reason);
}

static inline struct call_outcome outcome_interrupted(const char *reason)
{
    return (struct call_outcome){.result = REGROUP_INTERRUPTED, .reason = reason};
}

static inline struct call_outcome outcome_invalid(const char *reason)
{
    return (struct call_outcome){.result = REGROUP_INVALID, .reason = reason};
}

/* Each member_on_... handles the daemon's message of that name. Each ..._repeat sends again what that part
 * has sent in the current view, and each ..._forget_view drops what it holds for that view. */

/* connection.c */

void member_on_welcome(struct member *member, const Rg__Welcome *welcome);
void member_on_refusal(struct member *member, const Rg__Refusal *refusal);
void member_on_enrolled(struct member *member, const Rg__ViewRef *group);
void member_on_reserved(struct member *member, const Rg__Reservation *reservation);
void member_connection_set_host(struct member *member, const char *host);

/* A view has given the member a place under this id. */
void member_connection_take_place(struct member *member, uint32_t id);

/* Ends the connection, and has the next one join the view's group as a newcomer. */
void member_connection_rejoin_as_spare(struct member *member, const Rg__View *view);
void member_connection_tick(struct member *member);
void member_connection_free(struct member *member);

/* view.c */

/* If it keeps the view, it sets *received to NULL. */
void member_on_view(struct member *member, Rg__View **received);

/* The application has begun a step in the current view. */
void member_view_mark_shown(struct member *member);

/* Frees the current view, and all that the other parts hold for it. */
void member_view_forget(struct member *member);

/* round.c */

void member_round_init(struct member *member, uint64_t start_step);
void member_on_release(struct member *member, const Rg__Round *release);

/* The rounds that the commit state in the page counts as committed. */
uint64_t member_rounds(const struct member *member);

/* Whether a round has begun in the current view and is not closed. One of an earlier view can only fail. */
bool member_round_is_current(const struct member *member);

/* Sends the vote that the member waits on, if there is one. */
void member_round_send_vote(struct member *member);

/* Decides a waiting vote by the member's entry in the next view, which is NULL if it has lost its place. */
void member_round_settle_by_view(struct member *member, const Rg__Member *entry);

/* Gives the final result to a round that has not committed. */
void member_round_settle_by_exit(struct member *member);

/* Closes the round without an outcome, for a leave. */
void member_round_abandon(struct member *member);
void member_round_start_view(struct member *member);
void member_round_forget_view(struct member *member);

/* build.c */

void member_on_build(struct member *member, const Rg__Epoch *build);

/* Asks for a new view, once for each epoch. The member must have a view. */
void member_request_rebuild(struct member *member, Rg__Trouble trouble, const char *detail);

/* The communicator is no parent for a shrink, unless a fence has already reported it as one. */
void member_build_mark_broken(struct member *member);

/* The member has lost its place, so its communicator is to be stopped. */
void member_build_require_stop(struct member *member);
void member_build_start_view(struct member *member);
void member_build_repeat_requests(struct member *member);
void member_build_repeat_built(struct member *member);
void member_build_forget_view(struct member *member);

/* rendezvous.c */

/* If it keeps the item, it sets *received to NULL. */
void member_on_value(struct member *member, Rg__Item **received);
void member_rendezvous_repeat(struct member *member);
void member_rendezvous_forget_view(struct member *member);

/* store.c */

void member_store_on_value(struct member *member, const Rg__Item *item);
void member_store_repeat(struct member *member);
void member_store_forget_view(struct member *member);

/* change.c */

void member_on_change_reply(struct member *member, const Rg__ChangeReply *reply);

/* Ends a pending request with this outcome. */
void member_change_end(struct member *member, struct call_outcome outcome);
void member_change_repeat(struct member *member);
void member_change_free(struct member *member);

/* quiesce.c */

void member_on_quiesce(struct member *member, const Rg__Round *quiesce);

/* Whether the member stands at the boundary where it was asked to stop. */
bool member_is_quiesced(const struct member *member);

/* After each round: tells the daemon if this is that boundary. */
void member_quiesce_check_arrival(struct member *member);
void member_quiesce_repeat(struct member *member);
void member_quiesce_forget_view(struct member *member);

/* position.c */

void member_position_round_began(struct member *member);
void member_position_work_ended(struct member *member);
void member_position_round_closed(struct member *member);
void member_position_tick(struct member *member);

/* exit.c */

/* As member_give_up, when the group is known to have gone on without the member, or to have ended. */
void member_dismiss(struct member *member, regroup_result result, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

void member_send_leave_if_due(struct member *member);
void member_resignation_repeat(struct member *member);
void member_fatal_reason_repeat(struct member *member);

/* A leave counts only in the view in which it was sent, so it is due again after a new view or a repeat. */
void member_leave_mark_unsent(struct member *member);

#endif
