/* Hands each of the daemon's messages, and each tick, to the part of the member that it concerns. */
#include "client/core/internal.h"
#include "proto/message.h"

enum { TICK_MS_BEFORE_WELCOME = 100 };

void member_init(struct member *member, const Rg__Join *join, struct page *page,
                 struct member_effects effects, bool becomes_spare)
{
    *member =
        (struct member){.page = page, .effects = effects, .becomes_spare = becomes_spare, .join = *join};
    member->join.takes_differences = true;
    member_round_init(member, join->settings->start_step);
}

void member_free(struct member *member)
{
    member_view_forget(member);
    member_connection_free(member);
    member_change_free(member);
}

/* The daemon has restarted or has a new coordinator, and may have lost any of these. Each is harmless to say
 * twice. */
static void on_repeat(struct member *member)
{
    if (!member->view.current)
        return;
    member_fatal_reason_repeat(member);
    member_resignation_repeat(member);
    member_build_repeat_requests(member);
    member_rendezvous_repeat(member);
    member_build_repeat_built(member);
    member_round_send_vote(member);
    member_change_repeat(member);
    member_quiesce_repeat(member);
    member_leave_mark_unsent(member);
    member_send_leave_if_due(member);
}

static void dispatch(struct member *member, Rg__ToClient *message)
{
    switch (message->body_case) {
    case RG__TO_CLIENT__BODY_WELCOME:
        member_on_welcome(member, message->welcome);
        break;
    case RG__TO_CLIENT__BODY_REFUSAL:
        member_on_refusal(member, message->refusal);
        break;
    case RG__TO_CLIENT__BODY_ENROLLED:
        member_on_enrolled(member, message->enrolled);
        break;
    case RG__TO_CLIENT__BODY_RESERVED:
        member_on_reserved(member, message->reserved);
        break;
    case RG__TO_CLIENT__BODY_VIEW:
        member_connection_set_host(member, message->host);
        member_on_view(member, &message->view);
        break;
    case RG__TO_CLIENT__BODY_BUILD:
        member_on_build(member, message->build);
        break;
    case RG__TO_CLIENT__BODY_VALUE:
        member_on_value(member, &message->value);
        break;
    case RG__TO_CLIENT__BODY_RELEASE:
        member_on_release(member, message->release);
        member_send_leave_if_due(member);
        break;
    case RG__TO_CLIENT__BODY_QUIESCE:
        member_on_quiesce(member, message->quiesce);
        break;
    case RG__TO_CLIENT__BODY_CHANGE_REPLY:
        member_on_change_reply(member, message->change_reply);
        break;
    case RG__TO_CLIENT__BODY_REPEAT:
        on_repeat(member);
        break;
    default: /* a later daemon's message, which this version can do without */
        break;
    }
}

void member_receive(struct member *member, Rg__ToClient *message)
{
    if (!member_is_out(member))
        dispatch(member, message);
    message_free(message);
}

uint32_t member_tick_ms(const struct member *member)
{
    if (member->connection.heartbeat_ms == 0)
        return TICK_MS_BEFORE_WELCOME;
    return member->connection.heartbeat_ms;
}

/* Time is counted in ticks, so a process that was paused holds none of the pause against others. */
void member_tick(struct member *member)
{
    member->page->member_beats++;
    /* A daemon may have put a release in the page, and died before it woke anybody. */
    member_take_release(member);
    member_connection_tick(member);
    member_position_tick(member);
}
