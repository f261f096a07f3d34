/* A view as its difference from the one before, whose size does not grow with the group. A difference has all
 * of the view's fields, but lists only the members that do not hold the state of its step: the newcomers, and
 * those that are behind. With buddies it also lists those whose buddy has changed. The other members are
 * those of the view before, less the departed.
 *
 * The daemon and the library deal differently with a lack of memory, so the caller allocates the whole
 * view's list of members. */
#ifndef PROTO_DIFFERENCE_H
#define PROTO_DIFFERENCE_H

#include <stdbool.h>

#include "view.pb-c.h"

/* How many members that list must hold. It is never 0. */
static inline size_t difference_capacity(const Rg__View *before, const Rg__View *difference)
{
    return before->n_members + difference->n_members + 1;
}

/* Lists the whole view's members, which are borrowed from the two views, and returns their count. */
size_t difference_merge(const Rg__View *before, const Rg__View *difference, Rg__Member **members);

/* Whether the difference, which must be sound, still is with the members that difference_merge has listed. */
bool difference_fits(const Rg__View *before, const Rg__View *difference, Rg__Member **members, size_t count);

/* Makes the difference whole. It takes over the list of difference_merge, which must come from malloc. The
 * members that stay are moved, not copied, so the view before is left with none. */
void difference_fill_in(Rg__View *before, Rg__View *difference, Rg__Member **members, size_t count);

#endif
