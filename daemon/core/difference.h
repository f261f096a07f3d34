/* A view as its difference from the one before, whose size does not grow with the group. A difference has all
 * of the view's fields, but lists only the members that do not hold the state of its step: the newcomers, and
 * those that are behind. With buddies it also lists those whose buddy has changed. The other members are
 * those of the view before, less the departed. */
#ifndef DAEMON_CORE_DIFFERENCE_H
#define DAEMON_CORE_DIFFERENCE_H

#include <stdbool.h>

#include "view.pb-c.h"

/* The caller frees the result with message_free. */
Rg__View *view_difference(const Rg__View *view);

/* Whether the next view, which must be sound, still is once view_follow has made it whole. before may be
 * NULL. */
bool view_can_follow(const Rg__View *before, const Rg__View *next);

/* Gives the next view whole, which the caller frees with message_free, and frees the one before. That may be
 * NULL unless next is a difference. */
Rg__View *view_follow(Rg__View *before, const Rg__View *next);

#endif
