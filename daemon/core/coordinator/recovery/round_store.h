/* The keys and values that members exchange inside open rounds. They are not replicated: the members repeat
 * their puts and gets to a new coordinator.
 *
 * Each round has keys of its own. A member's first put or get in a round drops all that it had here from
 * earlier ones, so the store stays bounded however long the view lasts. */
#ifndef DAEMON_CORE_COORDINATOR_RECOVERY_ROUND_STORE_H
#define DAEMON_CORE_COORDINATOR_RECOVERY_ROUND_STORE_H

#include "daemon/core/coordinator/model/group_state.h"

/* A key keeps its first value. Either call fails the round if the member is past its bound. */
void round_store_put(struct coordinator *coordinator, struct group_state *group, const Rg__Item *item);

/* Sends the value to the member on this node, now or once it has been put. */
void round_store_get(struct coordinator *coordinator, struct group_state *group,
                     const struct group_node *node, const Rg__Item *item);

/* NULL is allowed. */
void round_store_free(struct round_store *store);

#endif
