/* Which of the nodes that are attached to this coordinator could become a voter, and which is the best. */
#ifndef DAEMON_CORE_NODE_CANDIDATES_H
#define DAEMON_CORE_NODE_CANDIDATES_H

#include "daemon/core/node/internal.h"

/* The find_candidates of struct consensus_listener. The context is the node. */
size_t candidates_find(void *context, const struct voters *present, const struct voters *shunned,
                       struct voter *best);

#endif
