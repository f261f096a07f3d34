/* Decides which voters this node keeps links to. The list changes when a voter is replaced. Each
 * voter sends its list to the nodes that dial it, so a node needs to reach only one voter to find the
 * others. */
#ifndef DAEMON_CORE_NODE_DIALLING_H
#define DAEMON_CORE_NODE_DIALLING_H

#include "daemon/core/node/internal.h"

/* If the best list has changed, dials its voters and passes it on. */
void dialling_follow_voters(struct node *node);

void dialling_send_voters(const struct node *node, const struct peer *peer);
void dialling_receive_voters(struct node *node, const struct peer *peer, const Rg__Voters *message);

/* A voter has refused this node because another daemon has its name. */
void dialling_note_name_clash(struct node *node);

#endif
