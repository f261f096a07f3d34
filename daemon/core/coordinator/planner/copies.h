/* In a group with buddies: which members hold each rank's own state when the current view ends, and how the
 * next view records that (rules 7 and 8). Without buddies the record is empty, and nothing is ever lost. */
#ifndef DAEMON_CORE_COORDINATOR_PLANNER_COPIES_H
#define DAEMON_CORE_COORDINATOR_PLANNER_COPIES_H

#include "proto/buddies.h"

struct copies {
    uint32_t epoch;            /* of the view whose ranks name the state */
    bool are_owed;             /* the current view owes a sync for them, which has not committed */
    struct holder_pair *pairs; /* by rank in that view */
    size_t count;
};

/* has_synced says whether the view's sync, if it owes one, counts as committed. */
struct copies copies_of(const Rg__View *view, bool has_synced);

void copies_free(struct copies *copies);

/* Whether the holder has gone, or is to go. is_going is by rank in the current view. */
static inline bool holder_is_going(struct state_holder holder, const bool *is_going)
{
    return holder.rank < 0 || is_going[holder.rank];
}

/* The ranks whose state would have no holder. */
struct lost_copies {
    size_t count;
    size_t first_rank;        /* in the view of copies.epoch */
    struct holder_pair first; /* its holders */
};

struct lost_copies copies_find_lost(const struct copies *copies, const bool *is_going);

/* "the state of rank 3 is lost: member 3 on node-a had it, and its copy is gone with member 7 on node-b" */
void copies_describe_lost(struct lost_copies lost, char *out, size_t size);

/* For a next view that has its members and its departures: chooses their buddies, and records the holders.
 * The result is what next->former_members points to. The caller frees both. */
Rg__FormerMember *copies_hand_on(const struct copies *copies, Rg__View *next);

#endif
