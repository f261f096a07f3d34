/* The member's connection to its daemon: the join, the answers to it, and how long to wait for a daemon that
 * is away. */
#include <inttypes.h>

#include "client/core/internal.h"
#include "proto/message.h"
#include "proto/text.h"

/* However short the rebuild timeout is, a daemon may miss so many beats. */
enum { DAEMON_MISSED_BEATS_MIN = 10 };

static bool was_welcomed(const struct member *member)
{
    return member->connection.heartbeat_ms != 0;
}

const Rg__Join *member_join(struct member *member)
{
    member->join.view_ref = NULL;
    if (member->view.current) {
        member->connection.view_ref = *VIEW_REF(member->view.current);
        member->join.view_ref = &member->connection.view_ref;
    }
    member->join.awaited = member->connection.awaited;
    return &member->join;
}

void member_connection_lost(struct member *member, const char *why)
{
    struct member_connection *connection = &member->connection;
    /* A refusal says more than the hangup that follows it. */
    if (!connection->was_turned_away)
        snprintf(connection->fault, sizeof connection->fault, "%s", why);
    connection->was_turned_away = false;
    /* Whatever listened there never spoke as a daemon, so no restart is to be waited for. */
    if (!was_welcomed(member))
        member_give_up(member, REGROUP_UNAVAILABLE, "%s", why);
}

void member_on_welcome(struct member *member, const Rg__Welcome *welcome)
{
    /* Views name the member by its first session id, so it keeps that one through reconnects. */
    if (member->join.session_id == 0)
        member->join.session_id = welcome->session_id;
    if (!was_welcomed(member))
        member->connection.daemon_silent_ms = 0;
    member->connection.heartbeat_ms = welcome->heartbeat_ms;
    member->connection.revision = welcome->revision;
    member->connection.fault[0] = '\0';
}

static regroup_result result_of_refusal(const struct member *member, Rg__Refusal__Code code)
{
    switch (code) {
    case RG__REFUSAL__CODE__INVALID:
        /* Only a join that was never accepted can be the caller's mistake. */
        return member->view.current ? REGROUP_FAILED : REGROUP_INVALID;
    case RG__REFUSAL__CODE__LIMIT:
    case RG__REFUSAL__CODE__FORGOTTEN:
        return REGROUP_UNAVAILABLE;
    case RG__REFUSAL__CODE__DISSOLVED:
        return member->history.has_state ? REGROUP_EXCLUDED : REGROUP_ENDED;
    case RG__REFUSAL__CODE__ENDED:
        return REGROUP_ENDED;
    case RG__REFUSAL__CODE__DRAINED:
        return REGROUP_DRAINED;
    default:
        return REGROUP_FAILED;
    }
}

void member_on_refusal(struct member *member, const Rg__Refusal *refusal)
{
    /* A crowd at a restarted daemon may pass, so a member with a place tries again as if none had answered.
     */
    if (member->view.current && refusal->code == RG__REFUSAL__CODE__LIMIT) {
        snprintf(member->connection.fault, sizeof member->connection.fault, "%s", refusal->reason);
        member->connection.was_turned_away = true;
        return;
    }

    char opening[64] = "this newcomer gets no place";
    if (member->view.current || !member->join.newcomer)
        snprintf(opening, sizeof opening, "the daemon refused member %" PRIu32, member->join.member);
    regroup_result result = result_of_refusal(member, refusal->code);
    /* Rule 5: only this refusal stands for a stored view, which the member has missed. */
    if (refusal->code == RG__REFUSAL__CODE__DISSOLVED)
        member_dismiss(member, result, "%s: %s", opening, refusal->reason);
    else
        member_give_up(member, result, "%s: %s", opening, refusal->reason);
}

void member_on_enrolled(struct member *member, const Rg__ViewRef *group)
{
    message_free(member->connection.awaited);
    member->connection.awaited = message_try_clone(&group->base);
    if (!member->connection.awaited)
        member_give_up(member, REGROUP_FAILED, "out of memory");
}

void member_reserve(struct member *member)
{
    if (member->view.current || member->join.reserves || member_is_out(member))
        return;
    member->join.reserves = true;
    member_send(member, TO_DAEMON(RESERVE, reserve, &(Rg__Done)RG__DONE__INIT));
}

/* The daemons do not store a reservation, so every later join repeats it. */
void member_on_reserved(struct member *member, const Rg__Reservation *reservation)
{
    if (member->view.current || !member->join.reserves)
        return;
    member->connection.reservation = *MESSAGE(Reservation, reservation, .place = reservation->place,
                                              .rank = reservation->rank, .size = reservation->size);
    member->join.reservation = &member->connection.reservation;
}

void member_connection_set_host(struct member *member, const char *host)
{
    snprintf(member->connection.host, sizeof member->connection.host, "%s", host);
}

void member_connection_take_place(struct member *member, uint32_t id)
{
    member->join.member = id;
    member->join.reserves = false;
    member->join.reservation = NULL;
}

void member_connection_rejoin_as_spare(struct member *member, const Rg__View *view)
{
    member_on_enrolled(member, VIEW_REF(view));
    member->join.newcomer = true;
    member->join.session_id = 0;
    member->effects.hang_up(member->effects.context);
}

void member_declare(struct member *member, uint64_t layout)
{
    if (member->page->layout == layout || member_is_out(member))
        return;
    member->page->layout = layout;
    member_send(member, TO_DAEMON(DECLARED, declared, &(Rg__Done)RG__DONE__INIT));
}

void member_allow_restart(struct member *member)
{
    if (member->page->allows_restart)
        return;
    member->page->allows_restart = true;
    /* The daemon reads the page of a newcomer anyway, once that has a place. */
    if (member->view.current)
        member_send(member, TO_DAEMON(DECLARED, declared, &(Rg__Done)RG__DONE__INIT));
}

void member_remark(struct member *member, const char *text)
{
    if (!member->view.current)
        return;
    char cut[TEXT_BYTES_MAX];
    snprintf(cut, sizeof cut, "%s", text);
    member_send(member, TO_DAEMON(REMARK, remark, TEXT(cut)));
}

static uint64_t daemon_silence_limit_ms(const struct member *member)
{
    if (!was_welcomed(member))
        return HANDSHAKE_TIMEOUT_MS;
    const Rg__Settings *settings = member->join.settings;
    if (member->view.current)
        settings = member->view.current->settings;
    uint64_t least_ms = (uint64_t)DAEMON_MISSED_BEATS_MIN * member->connection.heartbeat_ms;
    return settings->rebuild_timeout_ms > least_ms ? settings->rebuild_timeout_ms : least_ms;
}

/* A daemon with a coordinator ends every wait by its own time limits, and beats to show it. So this is the
 * only time limit that the member needs. */
void member_connection_tick(struct member *member)
{
    struct member_connection *connection = &member->connection;
    uint32_t beats = member->page->daemon_beats;
    if (beats == connection->daemon_beats)
        connection->daemon_silent_ms += member_tick_ms(member);
    else
        connection->daemon_silent_ms = 0;
    connection->daemon_beats = beats;

    if (connection->daemon_silent_ms < daemon_silence_limit_ms(member))
        return;
    const char *separator = *connection->fault ? ": " : "";
    member_give_up(member, REGROUP_UNAVAILABLE,
                   "the daemon has not answered, or has had no quorum, for %s%s%s",
                   duration_format(connection->daemon_silent_ms).text, separator, connection->fault);
}

void member_connection_free(struct member *member)
{
    message_free(member->connection.awaited);
}
