/* Chooses each rank's buddy, which keeps a copy of its state. The choice is a permutation, in which no rank
 * of several is its own buddy. Its aims, in order:
 *
 * 1. As many buddies as possible are on another node, so that the loss of a node is survived.
 * 2. They are in another unit, since a unit leaves as a whole.
 * 3. Few pairs of nodes hold both a state and its copy, since the loss of such a pair is fatal.
 * 4. The existing pairs stay, so that few copies move.
 *
 * The first is met exactly. So is the second if it can be for all ranks, within a bound on the work. On one
 * node the buddy is simply the same position in the next unit, or with one unit the next
 * rank. It takes time in proportion to n log n, apart from that bounded search. */
#ifndef DAEMON_CORE_COORDINATOR_PLANNER_BUDDY_CHOICE_H
#define DAEMON_CORE_COORDINATOR_PLANNER_BUDDY_CHOICE_H

#include "proto/view.h"

/* Reads only the members' nodes and places, and the unit. Both arrays are by rank, and hold ranks. existing
 * has -1 for a rank with no buddy so far, and names no rank twice. It may be NULL. */
void buddies_choose(const Rg__View *view, const int *existing, int *buddies);

/* For a group's first view: gives its members their buddies, and starts the record of who holds what. */
void buddies_found(Rg__View *view);

#endif
