/* The keys and values through which the members of a view find each other while they build, such as NCCL's
 * unique id. They last for the view, and are not replicated: the members repeat them to a new coordinator.
 * An item that names a round is passed on to round_store.c. */
#ifndef DAEMON_CORE_COORDINATOR_RECOVERY_RENDEZVOUS_H
#define DAEMON_CORE_COORDINATOR_RECOVERY_RENDEZVOUS_H

#include "daemon/core/coordinator/model/group_state.h"

/* A key keeps its first value. Either call fails the build if the view has used up its keys. */
void rendezvous_put(struct coordinator *coordinator, struct group_state *group, const Rg__Item *item);

/* Sends the value to the node, now or once it has been put. */
void rendezvous_get(struct coordinator *coordinator, struct group_state *group, const struct group_node *node,
                    const Rg__Item *item);

void rendezvous_free(struct group_rendezvous *rendezvous);

#endif
