/* Listed subgroups: those that the application opens from lists of ranks, inside a round.
 *
 * Each has a slot of its own, so a failure ends and frees its communicator along with those of the splits
 * (comm_slots.c). subgroup.c has the public calls, listed.c keeps the table, listed_meeting.c has the members
 * agree on a list, and opener.c runs the backend's build. */
#ifndef CLIENT_LIB_LISTED_H
#define CLIENT_LIB_LISTED_H

#include <pthread.h>

#include "client/core/state.h"
#include "client/lib/comm_slots.h"

/* So many listed subgroups in a row have views at different addresses, so that a stale pointer is known for
 * what it is. */
enum { LISTED_HANDLES_KEPT = 4096 };

enum listed_stage {
    LISTED_FREE,    /* the entry holds no subgroup */
    LISTED_OPEN,    /* from the start of its open on */
    LISTED_CLOSED,  /* it takes no collectives, but a peer may still be in one */
    LISTED_FREEING, /* a vote has shown that none is, so the builder is to free the communicator */
};

struct listed_subgroup {
    enum listed_stage stage;
    struct view_handle *handle;
    int *sorted_ranks;         /* its members' ranks in the group, ascending */
    struct round_id opened_in; /* the round of its open */
    uint64_t list_digest;      /* of the list as it was given */
};

/* Under the group's lock. */
struct listed_subgroups {
    struct listed_subgroup entries[REGROUP_SUBGROUPS_MAX]; /* by slot, from FIRST_LISTED_SLOT on */
    size_t freeing_count;
    size_t opened_count; /* picks the next handle; 0 until the first open */
};

enum opener_stage {
    OPENER_UNSTARTED,
    OPENER_IDLE,
    OPENER_BUILDING, /* the application's thread waits for it, inside an operation */
    OPENER_ENDED,
};

/* Under the group's lock. */
struct opener {
    enum opener_stage stage;
    pthread_t thread;
    pthread_cond_t wakeup;

    /* Of the latest build. */
    struct view_handle *handle;
    const struct slot_build *request;
    struct kept_outcome outcome;
};

/* Every function is locked unless it says otherwise. */

/* listed.c */

/* Takes a free slot for a valid list of the shown view's ranks, and describes its view, without a
 * communicator. */
regroup_result listed_add(regroup_group *group, const int *ranks, int count, struct listed_subgroup **added);

/* For qsort and bsearch. */
int listed_compare_ranks(const void *left, const void *right);

/* For a handle of any slot from FIRST_LISTED_SLOT on. Closing one that is not open does nothing. */
bool listed_is_open(const regroup_group *group, const struct view_handle *handle);
void listed_close(regroup_group *group, const struct view_handle *handle);

/* Brings the views up to date with the group's, for a round that has just begun. */
void listed_begin_round(regroup_group *group);

/* After a vote of the current view has been released: has the builder free the subgroups that are closed, and
 * waits for that. */
void listed_free_closed(regroup_group *group);

/* For the builder. The first lists the slots to free, and returns their count. The second follows once they
 * are. */
size_t listed_slots_to_free(const regroup_group *group, size_t slots[REGROUP_SUBGROUPS_MAX]);
void listed_note_freed(regroup_group *group);

/* Empties the table, once the communicators of its view have been released or given up. */
void listed_forget_view(regroup_group *group);

/* listed_meeting.c: checks the list against a neighbour's, and on the subgroup's rank 0 waits until all
 * members have come. Then gives the request the keys and the token that they alone share. */
regroup_result listed_meet(regroup_group *group, const struct listed_subgroup *subgroup, const int *ranks,
                           struct slot_build *request);

/* opener.c */

/* Inside an operation: has the opener build the handle's communicator, and waits for that. */
regroup_result opener_build(regroup_group *group, struct view_handle *handle,
                            const struct slot_build *request);

/* Unlocked, once the builder has ended, after which no open is under way. Ends the thread and waits for that.
 */
void opener_end(regroup_group *group);

#endif
