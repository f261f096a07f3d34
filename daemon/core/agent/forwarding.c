/* The coordinator keeps waiting joins and queries only in memory. So each session keeps its own, and the
 * agent forwards it again to every new coordinator. */
#include "daemon/core/agent/forwarding.h"

#include "daemon/core/agent/join.h"
#include "daemon/core/agent/query.h"

static void forward_join(const struct agent *agent, const struct session *session)
{
    Rg__ForwardedJoin *joiner = MESSAGE(ForwardedJoin, forwarded_join, .uid = session->credentials.uid,
                                        .session_id = session->session_id, .pid = session->credentials.pid,
                                        .join = session->join, .layout = session->page->layout);
    agent_send_coordinator(agent, TO_COORDINATOR(JOIN, join, joiner));
}

static void forward_query(const struct agent *agent, const struct session *session)
{
    Rg__ForwardedQuery *asked = MESSAGE(ForwardedQuery, forwarded_query, .uid = session->credentials.uid,
                                        .session_id = session->session_id, .query = session->query,
                                        .is_admin = session->credentials.is_admin);
    agent_send_coordinator(agent, TO_COORDINATOR(QUERY, query, asked));
}

void forwarding_send(const struct agent *agent, const struct session *session)
{
    switch (session->state) {
    case SESSION_JOINING:
        forward_join(agent, session);
        break;
    case SESSION_RESUMING: /* the coordinator answers with the group's view, or with its dissolution */
        agent_send_coordinator(agent, TO_COORDINATOR(INQUIRY, inquiry, session->join->view_ref));
        break;
    case SESSION_QUERYING:
        forward_query(agent, session);
        break;
    default:
        break;
    }
}

void forwarding_repeat(struct agent *agent)
{
    struct session *session;
    LIST_FOREACH (session, &agent->sessions, link) {
        if (session->state == SESSION_QUERYING && !query_is_safe_to_repeat(session->query))
            session_refuse(
                agent, session, RG__REFUSAL__CODE__FAILED,
                "the coordinator changed meanwhile: see 'regroup nodes', and repeat the command if need be");
        else
            forwarding_send(agent, session);
    }
}

static void remember_withdrawn(struct agent *agent, uint64_t session_id)
{
    agent->withdrawn.session_ids[agent->withdrawn.count % WITHDRAWN_KEPT] = session_id;
    agent->withdrawn.count++;
}

bool forwarding_was_withdrawn(const struct agent *agent, uint64_t session_id)
{
    for (size_t i = 0; i < WITHDRAWN_KEPT && i < agent->withdrawn.count; i++)
        if (agent->withdrawn.session_ids[i] == session_id)
            return true;
    return false;
}

void forwarding_withdraw(struct agent *agent, const struct session *session)
{
    if (session->state != SESSION_JOINING && session->state != SESSION_QUERYING)
        return;
    if (session->state == SESSION_JOINING)
        remember_withdrawn(agent, session->session_id);
    Rg__Withdrawal *withdrawal = MESSAGE(Withdrawal, withdrawal, .session_id = session->session_id);
    agent_send_coordinator(agent, TO_COORDINATOR(WITHDRAWAL, withdrawal, withdrawal));
}

/* A reply can be late, and a session id outlives a connection, so the session may have moved on. */
static bool awaits_reply(const struct session *session, Rg__ToClient__BodyCase kind)
{
    switch (kind) {
    case RG__TO_CLIENT__BODY_CHANGE_REPLY:
        return session->state == SESSION_MEMBER;
    case RG__TO_CLIENT__BODY_ENROLLED:
    case RG__TO_CLIENT__BODY_RESERVED:
        return session->state == SESSION_JOINING;
    case RG__TO_CLIENT__BODY_ANSWER:
        return session->state == SESSION_QUERYING;
    default:
        return session->state == SESSION_QUERYING || session->state == SESSION_JOINING;
    }
}

void forwarding_deliver_reply(struct agent *agent, const Rg__Reply *reply)
{
    struct session *session = session_find(agent, reply->session_id);
    const Rg__ToClient *message = reply->message;
    if (!session || !message || !awaits_reply(session, message->body_case))
        return;

    session_send(agent, session, message);
    switch (message->body_case) {
    case RG__TO_CLIENT__BODY_REFUSAL:
        remember_withdrawn(agent, session->session_id);
        session_end(session);
        agent->effects.hang_up(session->connection);
        break;
    case RG__TO_CLIENT__BODY_ENROLLED:
        join_note_enrolled(session, message->enrolled);
        break;
    case RG__TO_CLIENT__BODY_RESERVED:
        join_note_reserved(session, message->reserved);
        break;
    case RG__TO_CLIENT__BODY_ANSWER:
        query_finish(session);
        break;
    default:
        break;
    }
}
