/* Decides by a session's state which messages its client may send, and hands each to its part. */
#include <inttypes.h>

#include "daemon/core/agent/binding.h"
#include "daemon/core/agent/forwarding.h"
#include "daemon/core/agent/join.h"
#include "daemon/core/agent/member_messages.h"
#include "daemon/core/agent/query.h"
#include "daemon/core/reserve.h"

enum { REQUEST_BYTES_MAX = 4096 }; /* of a join or a query, which the session keeps in memory */

static void send_welcome(const struct agent *agent, const struct session *session)
{
    Rg__Welcome *welcome =
        MESSAGE(Welcome, welcome, .version = PROTOCOL_VERSION, .node = (char *)agent->settings.node,
                .session_id = session->session_id, .heartbeat_ms = agent_heartbeat_ms(&agent->settings),
                .release = REGROUP_VERSION, .revision = PROTOCOL_REVISION);
    if (agent->settings.key_file)
        welcome->key_file = (char *)agent->settings.key_file;
    session_send(agent, session, TO_CLIENT(WELCOME, welcome, welcome));
}

static void receive_while_greeting(struct agent *agent, struct session *session, const Rg__ToDaemon *message)
{
    if (message->body_case != RG__TO_DAEMON__BODY_HELLO) {
        agent_refuse_invalid(agent, session, "the first message must be a hello");
        return;
    }
    const Rg__Hello *hello = message->hello;
    if (hello->oldest_version > PROTOCOL_VERSION || hello->newest_version < PROTOCOL_VERSION) {
        session_refuse(agent, session, RG__REFUSAL__CODE__INVALID,
                       "the client speaks protocol versions %" PRIu32 " to %" PRIu32
                       " and this daemon version %d: upgrade the older one",
                       hello->oldest_version, hello->newest_version, PROTOCOL_VERSION);
        return;
    }
    session_set_state(session, SESSION_IDLE);
    send_welcome(agent, session);
}

/* A daemon that is short of memory still serves an operator, and a returning member whose job
 * waits for it. */
static bool is_new_work(const struct agent *agent, const struct session *session, const Rg__ToDaemon *message)
{
    if (session->credentials.is_admin)
        return false;
    bool is_returning_member = message->body_case == RG__TO_DAEMON__BODY_JOIN &&
                               binding_is_awaited(agent, session->credentials.uid, message->join);
    return !is_returning_member;
}

static void receive_while_idle(struct agent *agent, struct session *session, const Rg__ToDaemon *message)
{
    if (rg__to_daemon__get_packed_size(message) > REQUEST_BYTES_MAX) {
        session_refuse(agent, session, RG__REFUSAL__CODE__INVALID, "a join or a query has at most %d bytes",
                       REQUEST_BYTES_MAX);
        return;
    }
    if (memory_is_short() && is_new_work(agent, session, message)) {
        agent_refuse_overloaded(agent, session,
                                "the daemon is short of memory, and takes no new work for now");
        return;
    }

    if (message->body_case == RG__TO_DAEMON__BODY_JOIN)
        join_receive(agent, session, message->join);
    else if (message->body_case == RG__TO_DAEMON__BODY_QUERY)
        query_receive(agent, session, message->query);
    else
        agent_refuse_invalid(agent, session, OUT_OF_TURN_TEXT);
}

static void receive_while_joining(struct agent *agent, struct session *session, const Rg__ToDaemon *message)
{
    if (message->body_case == RG__TO_DAEMON__BODY_DECLARED)
        forwarding_send(agent, session); /* the join again, with the layout that the page has declared */
    else if (message->body_case == RG__TO_DAEMON__BODY_RESERVE)
        join_request_reservation(agent, session);
    else
        agent_refuse_invalid(agent, session, OUT_OF_TURN_TEXT);
}

static void receive_from_member(struct agent *agent, struct session *session, const Rg__ToDaemon *message)
{
    const char *fault = member_messages_receive(agent, session->member, message);
    if (fault)
        agent_refuse_invalid(agent, session, fault);
}

void agent_from_client(struct agent *agent, struct session *session, const Rg__ToDaemon *message,
                       struct moment now)
{
    agent->now = now;
    switch (session->state) {
    case SESSION_GREETING:
        receive_while_greeting(agent, session, message);
        break;
    case SESSION_IDLE:
        receive_while_idle(agent, session, message);
        break;
    case SESSION_QUERYING:
        agent_refuse_invalid(agent, session, OUT_OF_TURN_TEXT);
        break;
    case SESSION_JOINING:
        receive_while_joining(agent, session, message);
        break;
    case SESSION_MEMBER:
        receive_from_member(agent, session, message);
        break;
    case SESSION_RESUMING: /* nothing is lost: once it is bound, the member is asked to repeat itself */
    case SESSION_ENDED:
        break;
    }
}
