/* A view in the form that applications read. It owns all that it points to, so it outlasts the member's. */
#ifndef CLIENT_LIB_APP_VIEW_H
#define CLIENT_LIB_APP_VIEW_H

#include <regroup/regroup.h>

#include "proto/bounds.h"
#include "view.pb-c.h"

/* A member has a slot for each of its communicators: first the group's, then one for each split. */
enum { GROUP_SLOT = 0, FIRST_SPLIT_SLOT = 1, COMM_SLOTS_MAX = FIRST_SPLIT_SLOT + SPLITS_MAX };

struct app_view {
    regroup_view slots[COMM_SLOTS_MAX]; /* of size 0 where the member is in no subgroup of the split */
    size_t slot_count;
    int newcomer_count; /* of the members that this very view admits */
    /* A copy of the daemon's view. To copy the members' entries would be most of a large group's recovery, so
     * it has them only if the view starts with a sync, which needs them. */
    Rg__View *source;
};

/* The view as the member with this id sees it, whose application last saw shown_epoch. It has no
 * communicators yet. NULL if memory is short. */
struct app_view *app_view_create(const Rg__View *view, uint32_t id, uint32_t shown_epoch);

/* NULL is allowed. */
void app_view_free(struct app_view *view);

/* For any slot but the group's. */
static inline const Rg__Split *app_view_split(const struct app_view *view, size_t slot)
{
    return view->source->splits[slot - FIRST_SPLIT_SLOT];
}

#endif
