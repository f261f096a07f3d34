/* Makes and applies the differences between views that proto/difference.h describes. */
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
