/* Decides who may send which query, and keeps a query until it is answered. */
#include "daemon/core/agent/query.h"

#include "daemon/core/agent/forwarding.h"

bool query_is_safe_to_repeat(const Rg__Query *query)
{
    return query->body_case != RG__QUERY__BODY_REPLACE_VOTER && query->body_case != RG__QUERY__BODY_CLEAR_GPU;
}

/* These concern the whole cluster, and not only the groups of the user who asks. */
static bool needs_admin(const Rg__Query *query)
{
    switch (query->body_case) {
    case RG__QUERY__BODY_REPLACE_VOTER:
    case RG__QUERY__BODY_CLEAR_GPU:
    case RG__QUERY__BODY_DRAIN:
    case RG__QUERY__BODY_DRAIN_CHECK:
        return true;
    default:
        return false;
    }
}

void query_refuse_without_quorum(struct agent *agent, struct session *session)
{
    session_refuse(agent, session, RG__REFUSAL__CODE__NO_QUORUM,
                   "there is no coordinator: this daemon cannot reach a majority of the voters");
}

static void answer_with_settings(const struct agent *agent, const struct session *session)
{
    static const Rg__DaemonSettings none = RG__DAEMON_SETTINGS__INIT;
    const Rg__DaemonSettings *settings = agent->settings.in_effect ? agent->settings.in_effect : &none;
    Rg__Answer *answer = MESSAGE(Answer, answer, .body_case = RG__ANSWER__BODY_SETTINGS,
                                 .settings = (Rg__DaemonSettings *)settings);
    session_send(agent, session, TO_CLIENT(ANSWER, answer, answer));
}

void query_receive(struct agent *agent, struct session *session, const Rg__Query *query)
{
    if (query->body_case == RG__QUERY__BODY__NOT_SET) {
        agent_refuse_invalid(agent, session, "this daemon does not know that query");
        return;
    }
    if (needs_admin(query) && !session->credentials.is_admin) {
        agent_refuse_invalid(agent, session, "that command is taken only on the admin socket");
        return;
    }
    if (query->body_case == RG__QUERY__BODY_SETTINGS) {
        answer_with_settings(agent, session);
        return;
    }
    /* Without a coordinator, a query reaches the next one only by being repeated. */
    if (agent->term == 0 && !query_is_safe_to_repeat(query)) {
        query_refuse_without_quorum(agent, session);
        return;
    }

    session->query = message_clone(&query->base);
    session->waiting_since_us = agent->now.us;
    session_set_state(session, SESSION_QUERYING);
    forwarding_send(agent, session);
}

void query_finish(struct session *session)
{
    message_free(session->query);
    session->query = NULL;
    session_set_state(session, SESSION_IDLE);
}
