/* Questions about the ranks of a view, which every member answers alike. */
#ifndef CLIENT_CORE_RANKS_H
#define CLIENT_CORE_RANKS_H

#include <regroup/regroup.h>

#include "proto/bounds.h"
#include "proto/view.h"

/* Lists the ranks that share a subgroup with this one, ascending, and returns their count: 0 if it is in
 * none. ranks has room for the view's. */
int ranks_of_subgroup(const Rg__View *view, const Rg__Split *split, int rank, int *ranks);

/* The rank from which this one gets the state in a sync. State moves between ranks at the same offset in
 * their units, whose holders take the receivers in turn. Gives the rank itself if it is a holder, and then
 * lists its receivers. Gives -1 if its offset has no holder. */
int ranks_of_sync(const Rg__View *view, size_t unit, int rank, int *receivers, int *receiver_count);

/* Whether every offset in a unit has a holder. */
bool ranks_hold_every_offset(const Rg__View *view, size_t unit);

/* If the members of next are those of parent in their order, less some, lists the parent's ranks of those and
 * returns their count. Otherwise -1. */
int ranks_removed(const regroup_view *parent, const regroup_view *next, int *removed);

/* What a shrink's list is checked against. */
struct shrink_rules {
    int unit;         /* so many ranks in a row go together */
    int min_size;     /* the fewest that may be left */
    const char *kind; /* "group" or "subgroup", for the message */
};

/* Turns a caller's list into ascending member ids, or says what is wrong with it. ids has room for the
 * view's. */
bool ranks_check_shrink(const regroup_view *view, const int *ranks, int count, struct shrink_rules rules,
                        uint32_t *ids, char why[TEXT_BYTES_MAX]);

#endif
