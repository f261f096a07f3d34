/* Which end of a bad link is at fault. Each voter compares the links that it has accepted. One that is much
 * worse than the others has a degraded node at its far end. If most are bad, the fault is this voter's, and
 * it should not be the coordinator, since every vote of every job passes through that. */
#ifndef DAEMON_CORE_NODE_LINK_REVIEW_H
#define DAEMON_CORE_NODE_LINK_REVIEW_H

#include "daemon/core/node/peers.h"

/* Adds the dialler's figures to its heartbeat. */
void link_review_fill_beat(const struct node *node, const struct peer *peer, Rg__Beat *beat);

/* For an accepted link that is open. */
void link_review_note_beat(struct node *node, struct peer *peer, const Rg__Beat *beat);

/* The daemon with this boot has dialled, and has not been heard on its new link yet. */
void link_review_note_new_link(const struct node *node, struct known_node *known, uint64_t boot);

/* Writes each known node's degraded, and may hand the lead to another voter. */
void link_review_tick(struct node *node, uint64_t now_us);

#endif
