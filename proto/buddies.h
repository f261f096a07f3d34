/* Who holds each rank's own state, in a group with buddies.
 *
 * The state is named by the ranks of the view of previous_epoch, whose sync was the last to commit. Each
 * member of that view has the state of its rank, and its buddy in that view keeps a copy. A later view keeps
 * that record, with the members that have gone, until a sync of its own commits. */
#ifndef PROTO_BUDDIES_H
#define PROTO_BUDDIES_H

#include <stdbool.h>

#include "view.pb-c.h"

/* A member that was given some rank's state, and may have gone since. */
struct state_holder {
    int rank; /* in the view that was asked; -1 if it has gone */
    uint32_t id;
    uint32_t place;
    char *node; /* borrowed from the view */
};

/* The two holders of one rank's state. They are one member only in a group of one. */
struct holder_pair {
    struct state_holder own;
    struct state_holder buddy;
};

/* For view_is_sound, and for a whole view that is sound otherwise. */
bool buddies_are_sound(const Rg__View *view);

/* The rank that is to keep this rank's copy. */
int buddy_of(const Rg__View *view, size_t rank);

/* The most pairs that buddies_list_holders gives. */
static inline size_t buddies_pairs_max(const Rg__View *view)
{
    return view->n_members + view->n_former_members;
}

/* Lists the holders of each rank's state, by that rank, and returns the count. With has_synced, the view's
 * own sync counts as committed, so those ranks are the view's. Otherwise they are previous_epoch's. */
size_t buddies_list_holders(const Rg__View *view, bool has_synced, struct holder_pair *pairs);

#endif
