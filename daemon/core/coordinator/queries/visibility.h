/* Which groups a query is about. Nothing else lets a query see another user's groups. */
#ifndef DAEMON_CORE_COORDINATOR_QUERIES_VISIBILITY_H
#define DAEMON_CORE_COORDINATOR_QUERIES_VISIBILITY_H

#include <stdbool.h>

#include "peer.pb-c.h"

/* An admin gets other users' groups only by asking for them, so that a job's launcher never does. */
bool query_covers_user(const Rg__ForwardedQuery *asked, uint32_t uid);
bool query_covers_group(const Rg__ForwardedQuery *asked, uint32_t uid, const char *name);

#endif
