/* Answers queries for events, from the replicated history. A query may wait for the next one. */
#ifndef DAEMON_CORE_COORDINATOR_QUERIES_EVENTS_H
#define DAEMON_CORE_COORDINATOR_QUERIES_EVENTS_H

#include "daemon/core/coordinator/model/context.h"

void events_answer(struct coordinator *coordinator, const char *node, const Rg__ForwardedQuery *asked);

/* After each entry of the log: answers the waiting queries for which there is news. */
void events_wake_watchers(struct coordinator *coordinator);

void events_withdraw(struct coordinator *coordinator, uint64_t session_id);

/* With a NULL node, it forgets all waiting queries. */
void events_forget_node(struct coordinator *coordinator, const char *node);

#endif
