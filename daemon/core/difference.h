/* A view as its difference from the epoch before, whose size does not grow with the group. */
#ifndef DAEMON_CORE_DIFFERENCE_H
#define DAEMON_CORE_DIFFERENCE_H

#include <stdbool.h>

#include "view.pb-c.h"

/* The caller frees each result with message_free. */
Rg__View *view_difference(const Rg__View *view);

/* Whether the next view, which must be sound, still is once view_follow has made it whole. before may be
 * NULL. */
bool view_can_follow(const Rg__View *before, const Rg__View *next);

/* Gives the next view whole, and frees the one before. Only a difference needs one before. */
Rg__View *view_follow(Rg__View *before, const Rg__View *next);

#endif
