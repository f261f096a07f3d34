/* The vote on each round. An agent votes once all of its members have prepared a round, and the coordinator
 * releases the round once all agents have. The members may then commit it.
 *
 * A vote writes no log entry. A release is safe at any time, also during a recovery or from a deposed
 * coordinator: it says only that all have prepared, and by rule 4 a fenced member cannot act on it.
 *
 * The members do not agree among themselves, so that a group without a quorum waits. That costs each member a
 * sleep and a wake-up. Spinning in place of the sleep is no faster, and is slower with more members. */
#ifndef DAEMON_CORE_COORDINATOR_VOTING_VOTES_H
#define DAEMON_CORE_COORDINATOR_VOTING_VOTES_H

#include "daemon/core/coordinator/model/group_state.h"

void voting_receive(struct coordinator *coordinator, struct group_state *group, struct group_node *node,
                    const Rg__GroupRound *vote);

/* The node votes for the leaves of its branch. The message must have a vote. */
void voting_receive_relayed(struct coordinator *coordinator, struct group_state *group,
                            const struct group_node *node, const Rg__RelayedVote *relayed);

/* A report gives each member's own latest vote, which rule 10 needs for the members that have died. */
void voting_note_member_vote(struct member_report *member, uint64_t round);

/* Rule 6: a member that commits locally sends no vote, so its agent must be told to read its page whenever
 * another member waits for a release. */
void voting_note_local_commits(struct coordinator *coordinator, struct group_state *group,
                               struct group_node *node);

/* An agent has seen a round of this view released, perhaps by an earlier coordinator. */
void voting_note_earlier_release(struct group_state *group);

/* For a node that has attached or lost its relay: repeats the latest release, and any open vote's poll. */
void voting_repeat(struct coordinator *coordinator, const struct group_state *group,
                   const struct group_node *node);

#endif
