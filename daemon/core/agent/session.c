/* A session's state machine, its start, and the ways in which it ends. */
#include "daemon/core/agent/session.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "daemon/core/agent/accusation.h"
#include "daemon/core/agent/forwarding.h"
#include "daemon/core/agent/report.h"
#include "proto/transitions.h"

/* A refusal, or the loss of the connection, ends a session in any state. */
static const state_set session_transitions[] = {
    /* The hello comes. */
    [SESSION_GREETING] = TO(SESSION_IDLE) | TO(SESSION_ENDED),
    /* A query comes, or a join, or a join that names a view which the client has had. */
    [SESSION_IDLE] = TO(SESSION_QUERYING) | TO(SESSION_JOINING) | TO(SESSION_RESUMING) | TO(SESSION_ENDED),
    /* The coordinator answers. */
    [SESSION_QUERYING] = TO(SESSION_IDLE) | TO(SESSION_ENDED),
    /* A view names the session as a member. */
    [SESSION_JOINING] = TO(SESSION_MEMBER) | TO(SESSION_ENDED),
    /* A view has the member still, or has left it out, or the group is dissolved. */
    [SESSION_RESUMING] = TO(SESSION_MEMBER) | TO(SESSION_ENDED),
    /* A view leaves the member out, or the group is over. */
    [SESSION_MEMBER] = TO(SESSION_ENDED),
    /* Promise 4: a process that is out comes back only as a newcomer, on a new connection. */
    [SESSION_ENDED] = FINAL_STATE,
};

void session_set_state(struct session *session, enum session_state state)
{
    assert(TRANSITION_IS_ALLOWED(session_transitions, session->state, state));
    assert((state == SESSION_MEMBER) == (session->member != NULL));
    session->state = state;
}

struct session *session_find(const struct agent *agent, uint64_t session_id)
{
    struct session *session;
    LIST_FOREACH (session, &agent->sessions, link)
        if (session->session_id == session_id)
            return session;
    return NULL;
}

void session_send(const struct agent *agent, const struct session *session, const Rg__ToClient *message)
{
    agent->effects.send_client(session->connection, message);
}

void session_send_view(const struct agent *agent, const struct session *session, const Rg__View *view)
{
    Rg__ToClient *message = TO_CLIENT(VIEW, view, (Rg__View *)view);
    message->host = (char *)agent->host;
    session_send(agent, session, message);
}

static size_t count_sessions_of_user(const struct agent *agent, uint32_t uid)
{
    size_t count = 0;
    const struct session *session;
    LIST_FOREACH (session, &agent->sessions, link)
        if (session->credentials.uid == uid)
            count++;
    return count;
}

static uint64_t draw_session_id(const struct agent *agent)
{
    uint64_t bits;
    agent->effects.random(agent->effects.context, &bits, sizeof bits);
    return bits | 1; /* in a join, 0 means none */
}

struct session *agent_connect(struct agent *agent, void *connection, struct client_credentials credentials,
                              struct moment now)
{
    bool user_is_at_limit = count_sessions_of_user(agent, credentials.uid) >= SESSIONS_PER_USER_MAX;

    struct session *session = allocate(1, sizeof *session);
    *session = (struct session){
        .connection = connection,
        .credentials = credentials,
        .session_id = draw_session_id(agent),
        .state = SESSION_GREETING,
        .waiting_since_us = now.us,
    };
    LIST_INSERT_HEAD(&agent->sessions, session, link);

    if (user_is_at_limit)
        session_refuse(agent, session, RG__REFUSAL__CODE__LIMIT,
                       "this user is at the limit of %d connections", SESSIONS_PER_USER_MAX);
    return session;
}

void session_end(struct session *session)
{
    if (session->member) {
        assert(session->member->session == session);
        session->member->session = NULL;
        session->member = NULL;
    }
    session_set_state(session, SESSION_ENDED);
}

/* Ends the session for a reason that the coordinator does not know yet, and tells the coordinator. The rule
 * and the evidence are for a session that is a member. */
static void end_and_tell_coordinator(struct agent *agent, struct session *session, Rg__Rule rule,
                                     const char *evidence)
{
    if (session->state == SESSION_ENDED)
        return;

    struct local_member *member = session->member;
    if (member)
        local_member_read_page(member);
    forwarding_withdraw(agent, session);
    session_end(session);
    if (member) {
        accusation_make(member, rule, evidence);
        report_send(agent, member->group);
    }
}

void agent_disconnect(struct agent *agent, struct session *session, const char *evidence)
{
    end_and_tell_coordinator(agent, session, RG__RULE__RULE_DIED, evidence);
    LIST_REMOVE(session, link);
    message_free(session->join);
    message_free(session->query);
    free(session);
}

void session_refuse(struct agent *agent, struct session *session, Rg__Refusal__Code code, const char *format,
                    ...)
{
    char reason[TEXT_BYTES_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);

    end_and_tell_coordinator(agent, session, RG__RULE__RULE_PROTOCOL, reason);
    session_send(agent, session, TO_CLIENT(REFUSAL, refusal, REFUSAL(code, reason)));
    agent->effects.hang_up(session->connection);
}

void agent_refuse_invalid(struct agent *agent, struct session *session, const char *fault)
{
    session_refuse(agent, session, RG__REFUSAL__CODE__INVALID, "%s", fault);
}

void agent_refuse_overloaded(struct agent *agent, struct session *session, const char *why)
{
    if (session->state != SESSION_ENDED)
        session_refuse(agent, session, RG__REFUSAL__CODE__LIMIT, "%s", why);
}
