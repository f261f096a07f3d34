/* The tree through which a large group votes, so that a vote costs the coordinator three messages for each
 * branch, and not two for each node. daemon/core/relay/relays.h has the nodes' part.
 *
 * A branch is set up by making one of its nodes the relay, and then sending the others that one's address.
 * Until a leaf has reached its relay, and after it has lost it, it votes directly. So the tree is never
 * waited for, and any part of it may be missing. A branch that lacks a leaf is set up again, after a pause
 * that doubles each time. Nothing of the tree is stored, and each view starts without one. */
#ifndef DAEMON_CORE_COORDINATOR_VOTING_TREE_H
#define DAEMON_CORE_COORDINATOR_VOTING_TREE_H

#include "daemon/core/coordinator/model/group_state.h"

/* Whether the group has enough nodes for relay_from. */
bool vote_tree_is_wanted(const struct coordinator *coordinator, const struct group_state *group);

/* Sets up the branches that are due. */
void vote_tree_tick(struct coordinator *coordinator, struct group_state *group);

/* Has every node vote directly. */
void vote_tree_dismiss(struct coordinator *coordinator, struct group_state *group);

/* A relay says where it listens. */
void vote_tree_receive_ready(struct coordinator *coordinator, struct group_state *group,
                             const struct group_node *node, const Rg__Branch *ready);

/* Returns the leaves for which the vote counts, as bits. That is none unless the node is their relay. */
uint64_t vote_tree_receive_vote(const struct group_node *node, const Rg__RelayedVote *relayed);

/* A leaf has lost its relay. The caller must repeat the latest release, which may have gone that way. */
void vote_tree_receive_lost(const struct group_node *node, const Rg__Branch *lost);

/* The node has attached anew, and so has forgotten its order. */
void vote_tree_note_attachment(const struct group_node *node);

/* To each node that no relay passes it on to. */
void vote_tree_send_release(struct coordinator *coordinator, const struct group_state *group,
                            const Rg__ToAgent *release);

#endif
