/* Joins the node's part in the tree of votes to its agent, its attachment and its driver. */
#ifndef DAEMON_CORE_NODE_RELAYING_H
#define DAEMON_CORE_NODE_RELAYING_H

#include "daemon/core/node/internal.h"

struct relays *relaying_create(struct node *node);
void relaying_tick(struct node *node, bool was_paused, uint64_t now_us);

#endif
