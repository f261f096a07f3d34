/* Carries the messages between agents and the coordinator, over a link or within this node.
 *
 * An agent talks to one coordinator, to which it is *attached*. Any other message is dropped, in either
 * direction. That loses nothing, since both sides begin each attachment by saying everything again. */
#ifndef DAEMON_CORE_NODE_ROUTING_H
#define DAEMON_CORE_NODE_ROUTING_H

#include "daemon/core/node/internal.h"

/* A voter has said in which term it leads, or 0 if it does not. The peer is NULL for this node itself. The
 * agent attaches to the latest term that it hears of, and detaches when its coordinator no longer leads. */
void routing_hear_term(struct node *node, struct peer *peer, uint64_t term, uint64_t cluster);

/* The effects by which the agent and the coordinator send. The context is the node. */
void routing_send_to_coordinator(void *context, const Rg__ToCoordinator *message);
void routing_send_to_agent(void *context, const char *name, const Rg__ToAgent *message);

/* As routing_send_to_coordinator, but never through a relay. */
void routing_send_directly(void *context, const Rg__ToCoordinator *message);

/* A message has come from the agent of this node or of another. */
void routing_deliver_to_coordinator(struct node *node, struct known_node *sender,
                                    const Rg__ToCoordinator *message);

/* A message has come from a coordinator. The peer is NULL for this node's own. */
void routing_deliver_to_agent(struct node *node, const struct peer *peer, const Rg__ToAgent *message);

/* Delivers what this node's agent and coordinator have sent each other, until nothing is left. */
void routing_deliver_loopback(struct node *node);

#endif
