/* The next view while it is worked out. Only planner.c and the two files of its steps use it. */
#ifndef DAEMON_CORE_COORDINATOR_PLANNER_DRAFT_H
#define DAEMON_CORE_COORDINATOR_PLANNER_DRAFT_H

#include "daemon/core/coordinator/planner/trial.h"

/* Which of the newcomers on trial go, since the rebuilds keep failing. */
enum newcomer_dismissal { DISMISSING_NOBODY, DISMISSING_ALL, DISMISSING_THOSE_WITHOUT_STATE };

/* It points into itself, so it must stay where it is. */
struct view_draft {
    /* The input. */
    const Rg__View *view;
    const struct view_reports *reports;
    enum newcomer_dismissal dismissal;

    /* The conclusions. Both arrays are by rank in the current view. */
    struct effective_progress *effective;
    struct member_health *health;
    struct copies copies;
    struct newcomer_trial trial;
    struct next_membership membership;
    size_t leaver_count;
    size_t exclusion_count; /* of the departures that are neither planned nor leaves */
    bool may_be_ending;     /* members have left, and none of the others has gone on since */
    bool has_ended;         /* members have left, and none of the others holds the state */

    /* The result, and what it points to. */
    Rg__View next;
    Rg__Member *next_members;                  /* by rank in the next view */
    struct effective_progress *next_effective; /* likewise */
    struct vacancies vacancies;
    Rg__FormerMember *former_members;
    char cause[TEXT_BYTES_MAX];       /* the trouble that the next view answers; or empty */
    char failure[2 * TEXT_BYTES_MAX]; /* why the group fails; or empty */
};

/* Whether the member of this rank is a newcomer that goes so that the group need not fail. */
static inline bool draft_dismisses(const struct view_draft *draft, size_t rank)
{
    if (draft->dismissal == DISMISSING_NOBODY || !trial_includes(draft->view, draft->view->members[rank]))
        return false;
    return draft->dismissal == DISMISSING_ALL || !draft->effective[rank].holds_state;
}

#endif
