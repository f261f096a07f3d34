/* A client's query, such as `regroup status` sends. The coordinator answers all but that for this
 * daemon's settings. */
#ifndef DAEMON_CORE_AGENT_QUERY_H
#define DAEMON_CORE_AGENT_QUERY_H

#include "daemon/core/agent/session.h"

/* For an idle session. Forwards the query, or refuses the session. */
void query_receive(struct agent *agent, struct session *session, const Rg__Query *query);

/* The client has been sent the answer, and may send its next query or a join. */
void query_finish(struct session *session);

/* Whether a new coordinator may be sent a query that the last one may have carried out already. */
bool query_is_safe_to_repeat(const Rg__Query *query);

void query_refuse_without_quorum(struct agent *agent, struct session *session);

#endif
