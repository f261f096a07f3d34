/* What can be said of the next view before the fence: whether one is needed, and who would be in it. Each
 * function takes time in proportion to the group's size. */
#ifndef DAEMON_CORE_COORDINATOR_PLANNER_FORECAST_H
#define DAEMON_CORE_COORDINATOR_PLANNER_FORECAST_H

#include "daemon/core/coordinator/planner/next_membership.h"

/* Whether a failure or a leave calls for a next view. Planned changes are not considered. It can be true only
 * if the reports show a problem, or a member goes on in a deferred view that awaits no newcomers. */
bool forecast_needs_next_view(const Rg__View *view, const struct view_reports *reports);

/* Silence alone never takes its state from a group, nor takes a group below min_size that cannot replace the
 * silent. Such a group waits, for as long as their return would help. */
bool forecast_waits_for_the_silent(const Rg__View *view, const struct view_reports *reports);

/* With buddies: whether some rank's state, which is not lost yet, would be with these members and the
 * accused. is_going is by rank. */
bool forecast_loses_a_last_copy(const Rg__View *view, const struct view_reports *reports,
                                const bool *is_going);

/* Who holds each rank's state at present, as far as is known. The caller frees it. */
struct copies forecast_copies(const Rg__View *view, const struct view_reports *reports);

/* The membership that a recovery would have now. The caller frees it. */
struct next_membership forecast_membership(const Rg__View *view, const struct view_reports *reports);

#endif
