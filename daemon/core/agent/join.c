/* Checks a join and its page, and keeps the join for as long as the session lasts. */
#include "daemon/core/agent/join.h"

#include <assert.h>

#include "daemon/core/agent/binding.h"
#include "daemon/core/agent/forwarding.h"
#include "proto/validation.h"

/* The three functions below copy a join field by field, in order to leave out the fields that this version
 * does not know. Those take many times their size in memory, and any in the settings would travel in every
 * view of the group. */

/* Returns NULL if none is given, and otherwise view_ref, which may point to origin. */
static Rg__ViewRef *copy_view_ref(const Rg__ViewRef *given, Rg__ViewRef *view_ref, Rg__Origin *origin)
{
    if (!given)
        return NULL;
    *view_ref = *MESSAGE(ViewRef, view_ref, .group = given->group, .epoch = given->epoch);
    if (given->origin) {
        *origin =
            *MESSAGE(Origin, origin, .cluster = given->origin->cluster, .entries = given->origin->entries);
        view_ref->origin = origin;
    }
    return view_ref;
}

static Rg__Reservation *copy_reservation(const Rg__Reservation *given, Rg__Reservation *reservation)
{
    if (!given)
        return NULL;
    *reservation =
        *MESSAGE(Reservation, reservation, .place = given->place, .rank = given->rank, .size = given->size);
    return reservation;
}

static Rg__Join *clone_known_fields(const Rg__Join *join)
{
    Rg__Settings settings = *join->settings;
    settings.base = (ProtobufCMessage)PROTOBUF_C_MESSAGE_INIT(&rg__settings__descriptor);
    Rg__Join *known = MESSAGE(Join, join, .name = join->name, .member = join->member, .settings = &settings,
                              .timeout_ms = join->timeout_ms, .gpu = join->gpu, .newcomer = join->newcomer,
                              .claims_gpu = join->claims_gpu, .gpu_key = join->gpu_key,
                              .shares_gpu = join->shares_gpu, .reserves = join->reserves);

    Rg__Reservation reservation;
    known->reservation = copy_reservation(join->reservation, &reservation);
    Rg__ViewRef view_ref;
    Rg__Origin view_origin;
    known->view_ref = copy_view_ref(join->view_ref, &view_ref, &view_origin);
    Rg__ViewRef awaited;
    Rg__Origin awaited_origin;
    known->awaited = copy_view_ref(join->awaited, &awaited, &awaited_origin);
    return message_clone(&known->base);
}

static bool claims_another_sessions_id(const struct agent *agent, const struct session *session,
                                       const Rg__Join *join)
{
    if (join->session_id == 0 || join->session_id == session->session_id)
        return false;
    return session_find(agent, join->session_id) != NULL;
}

/* Returns false after refusing the session. */
static bool map_page(struct agent *agent, struct session *session, const Rg__Join *join)
{
    bool is_returning = binding_is_awaited(agent, session->credentials.uid, join);
    const char *fault;
    session->page = agent->effects.map_page(session->connection, is_returning, &fault);
    if (!session->page) {
        if (fault)
            agent_refuse_invalid(agent, session, fault);
        else
            agent_refuse_overloaded(agent, session,
                                    "the daemon lacks the memory or the thread to watch another member");
        return false;
    }
    if (session->page->magic != PAGE_MAGIC || session->page->version != PAGE_VERSION) {
        session_refuse(agent, session, RG__REFUSAL__CODE__INVALID, "the shared page is not of version %d",
                       PAGE_VERSION);
        return false;
    }
    return true;
}

void join_receive(struct agent *agent, struct session *session, const Rg__Join *join)
{
    /* A connection has one join and one page, for life. */
    assert(!session->join && !session->page);

    char why_invalid[TEXT_BYTES_MAX];
    if (!join_is_valid(join, why_invalid)) {
        agent_refuse_invalid(agent, session, why_invalid);
        return;
    }
    if (claims_another_sessions_id(agent, session, join)) {
        agent_refuse_invalid(agent, session, "the member is still connected");
        return;
    }
    if (!map_page(agent, session, join))
        return;

    session->join = clone_known_fields(join);
    session->takes_differences = join->takes_differences;
    session->waiting_since_us = agent->now.us;
    if (join->view_ref)
        session_set_state(session, SESSION_RESUMING);
    else
        session_set_state(session, SESSION_JOINING);

    /* Views know a client by its first session id. If the client has reconnected, a view that names it may be
     * installed already, even one that the client has never seen. */
    bool has_reconnected = join->session_id != 0;
    if (has_reconnected) {
        session->session_id = join->session_id;
        if (binding_try(agent, session))
            return;
    }
    forwarding_send(agent, session);
}

void join_request_reservation(const struct agent *agent, struct session *session)
{
    if (session->join->reserves)
        return;
    session->join->reserves = true;
    forwarding_send(agent, session);
}

void join_note_enrolled(struct session *session, const Rg__ViewRef *awaited)
{
    session->is_enrolled = true;
    message_free(session->join->awaited);
    session->join->awaited = message_clone(&awaited->base);
}

void join_note_reserved(struct session *session, const Rg__Reservation *reservation)
{
    message_free(session->join->reservation);
    session->join->reservation = message_clone(&reservation->base);
}
