#include "daemon/core/difference.h"

#include <stdlib.h>

#include "daemon/core/base.h"
#include "proto/difference.h"
#include "proto/view.h"

Rg__View *view_difference(const Rg__View *view)
{
    Rg__View difference = *view;
    difference.is_difference = true;
    difference.members = allocate(view->n_members, sizeof(Rg__Member *));
    difference.n_members = 0;
    for (size_t rank = 0; rank < view->n_members; rank++)
        if (!view_is_held_by(view, view->members[rank]) || view->members[rank]->paired_epoch == view->epoch)
            difference.members[difference.n_members++] = view->members[rank];
    Rg__View *clone = message_clone(&difference.base);
    free(difference.members);
    return clone;
}

bool view_can_follow(const Rg__View *before, const Rg__View *next)
{
    if (!next->is_difference)
        return true;
    if (!before)
        return false;
    Rg__Member **members = allocate(difference_capacity(before, next), sizeof(Rg__Member *));
    bool fits = difference_fits(before, next, members, difference_merge(before, next, members));
    free(members);
    return fits;
}

Rg__View *view_follow(Rg__View *before, const Rg__View *next)
{
    Rg__View *view = message_clone(&next->base);
    if (view->is_difference) {
        Rg__Member **members = allocate(difference_capacity(before, view), sizeof(Rg__Member *));
        difference_fill_in(before, view, members, difference_merge(before, view, members));
    }
    message_free(before);
    return view;
}
