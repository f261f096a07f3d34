/* The round at which the survivors resume after a fence, and so whether an interrupted step has committed.
 * These are rules 2, 7 and 10 of docs/architecture.md. */
#ifndef DAEMON_CORE_COORDINATOR_PLANNER_RESUME_POINT_H
#define DAEMON_CORE_COORDINATOR_PLANNER_RESUME_POINT_H

#include "daemon/core/coordinator/planner/view_reports.h"

/* How far a member counts as having come, which is not always what its page said. All zero for a newcomer. */
struct effective_progress {
    struct round_count committed;
    struct round_count prepared;
    bool holds_state;
};

/* Rule 7: whether the view's sync counts as committed, by what the fence has read. It does if there is none.
 * With the_silent_return, the silent count as holders that are there, though not as voters. */
bool resume_point_takes_sync(const Rg__View *view, const struct view_reports *reports,
                             bool the_silent_return);

/* By rank. It means something only for the members without a rule. The caller frees the array. */
struct effective_progress *resume_point_read(const Rg__View *view, const struct view_reports *reports,
                                             bool has_synced);

/* Whether every member without a rule is known to have prepared the view's first round. */
bool resume_point_sync_is_prepared(const Rg__View *view, const struct view_reports *reports);

/* Sets the step of the next view, and of each of its members. effective is by rank in the next view. */
void resume_point_apply(const Rg__View *view, const struct view_reports *reports, Rg__View *next,
                        const struct effective_progress *effective);

#endif
