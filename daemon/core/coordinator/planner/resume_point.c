#include "daemon/core/coordinator/planner/resume_point.h"

#include <stdlib.h>

#include "daemon/core/ballot.h"
#include "daemon/core/base.h"
#include "daemon/core/coordinator/planner/copies.h"

bool resume_point_sync_is_prepared(const Rg__View *view, const struct view_reports *reports)
{
    for (size_t rank = 0; rank < view->n_members; rank++) {
        const struct member_report *member = &reports->members[rank];
        bool has_prepared_it = member->progress.epoch >= view->epoch &&
                               member->progress.prepared.rounds > ROUND_COUNT_OF(view).rounds;
        if (!member->rule && !has_prepared_it)
            return false;
    }
    return true;
}

static bool a_survivor_has_committed_sync(const Rg__View *view, const struct view_reports *reports)
{
    for (size_t rank = 0; rank < view->n_members; rank++) {
        const struct member_report *member = &reports->members[rank];
        if (!member->rule && member->progress.committed.rounds > ROUND_COUNT_OF(view).rounds)
            return true;
    }
    return false;
}

static bool loses_copies(const Rg__View *view, bool has_synced, const bool *is_going)
{
    struct copies copies = copies_of(view, has_synced);
    bool loses = copies_find_lost(&copies, is_going).count > 0;
    copies_free(&copies);
    return loses;
}

/* Members keep what they held until the sync has committed. So if it has given some state only to members
 * that have failed, the earlier holders may still have that. */
static bool sync_is_better_undone(const Rg__View *view, const struct view_reports *reports,
                                  bool the_silent_return)
{
    bool *is_going = allocate(view->n_members, sizeof *is_going);
    for (size_t rank = 0; rank < view->n_members; rank++) {
        const struct member_report *member = &reports->members[rank];
        is_going[rank] = member->rule && !(the_silent_return && member_report_is_silent(member));
    }
    bool is_better = loses_copies(view, true, is_going) && !loses_copies(view, false, is_going);
    free(is_going);
    return is_better;
}

bool resume_point_takes_sync(const Rg__View *view, const struct view_reports *reports, bool the_silent_return)
{
    if (!view_owes_sync(view))
        return true;
    if (!resume_point_sync_is_prepared(view, reports))
        return false;
    if (!view->owes_copies || a_survivor_has_committed_sync(view, reports))
        return true;
    /* Rule 2 takes no round whose collectives differ, and the record of the copies must agree with it. */
    bool is_mismatched =
        view_reports_find_mismatch(view, reports, NULL).round == ROUND_COUNT_OF(view).rounds + 1;
    return !is_mismatched && !sync_is_better_undone(view, reports, the_silent_return);
}

struct effective_progress *resume_point_read(const Rg__View *view, const struct view_reports *reports,
                                             bool has_synced)
{
    struct effective_progress *effective = allocate(view->n_members, sizeof *effective);
    for (size_t rank = 0; rank < view->n_members; rank++) {
        const struct member_progress *progress = &reports->members[rank].progress;
        const Rg__Member *entry = view->members[rank];
        /* Rule 2: a page that predates the view may show a vote that the view has turned down. Rule 7: nor
         * does a vote for a sync that failed count. Such a member answers with its entry in the view. */
        bool answers_with_entry = progress->epoch < view->epoch || !has_synced;
        if (answers_with_entry)
            effective[rank] = (struct effective_progress){
                .committed = ROUND_COUNT_OF(entry),
                .prepared = ROUND_COUNT_OF(entry),
                .holds_state = !entry->lacks_state && !progress->dropped_state,
            };
        else
            effective[rank] = (struct effective_progress){
                .committed = progress->committed,
                .prepared = progress->prepared,
                .holds_state = true,
            };
    }
    return effective;
}

/* Rule 9: a member leaves only once its last round is released. So its leave vouches for the others' votes,
 * even if those were lost with an earlier coordinator. */
static bool was_released(const Rg__View *view, const struct view_reports *reports, uint64_t round)
{
    for (size_t rank = 0; rank < view->n_members; rank++) {
        const struct member_report *member = &reports->members[rank];
        if (member->rule == RG__RULE__RULE_LEFT && member->voted_round >= round)
            return true;
    }
    return reports->released_round >= round;
}

/* Whether every member of the view, the departed too, is known to have prepared the round. */
static bool all_have_prepared(const Rg__View *view, const struct view_reports *reports, uint64_t round)
{
    if (was_released(view, reports, round))
        return true;
    for (size_t rank = 0; rank < view->n_members; rank++) {
        const struct member_report *member = &reports->members[rank];
        /* The page of a member that has failed may hold anything, so only its vote speaks for it. */
        bool page_shows_it = !member->rule && member->progress.epoch == view->epoch &&
                             member->progress.prepared.rounds >= round;
        if (!page_shows_it && member->voted_round < round)
            return false;
    }
    return true;
}

/* Whether a round commits that all holders have prepared, and none has committed. */
static bool may_commit(const Rg__View *view, const struct view_reports *reports, struct round_count committed,
                       struct round_count prepared)
{
    if (view_reports_find_mismatch(view, reports, NULL).round == prepared.rounds)
        return false;
    bool is_step = prepared.non_step_rounds == committed.non_step_rounds;
    bool is_sync = view_owes_sync(view) && prepared.rounds == ROUND_COUNT_OF(view).rounds + 1;
    if (is_step || is_sync)
        return true;
    /* Rule 10: any other round exists for what the members do in it, such as a save, and a member that has
     * gone may have left its part undone. */
    return all_have_prepared(view, reports, prepared.rounds);
}

/* Rule 2: over the holders, the highest committed round, or the lowest prepared one if that is higher. */
static struct round_count resume_round(const Rg__View *view, const struct view_reports *reports,
                                       const Rg__View *next, const struct effective_progress *effective)
{
    struct round_count committed = {0};
    struct ballot prepared = BALLOT_INIT;
    bool has_holder = false;
    for (size_t rank = 0; rank < next->n_members; rank++) {
        if (!effective[rank].holds_state)
            continue;
        if (!has_holder || effective[rank].committed.rounds > committed.rounds)
            committed = effective[rank].committed;
        ballot_add(&prepared, effective[rank].prepared);
        has_holder = true;
    }
    if (!has_holder)
        return ROUND_COUNT_OF(view);

    bool holders_prepared_more = prepared.lowest.rounds > committed.rounds && !prepared.disagrees;
    if (holders_prepared_more && may_commit(view, reports, committed, prepared.lowest))
        return prepared.lowest;
    return committed;
}

/* Rule 2: a waiting commit succeeds exactly when the next view takes its prepared round. */
static struct round_count round_of_member(const struct effective_progress *progress,
                                          struct round_count resumed)
{
    if (!progress->holds_state)
        return (struct round_count){0};
    if (progress->prepared.rounds <= resumed.rounds)
        return progress->prepared;
    return progress->committed;
}

void resume_point_apply(const Rg__View *view, const struct view_reports *reports, Rg__View *next,
                        const struct effective_progress *effective)
{
    struct round_count resumed = resume_round(view, reports, next, effective);
    next->step = round_count_steps(resumed);
    next->non_step_rounds = resumed.non_step_rounds;
    for (size_t rank = 0; rank < next->n_members; rank++) {
        struct round_count own = round_of_member(&effective[rank], resumed);
        next->members[rank]->step = round_count_steps(own);
        next->members[rank]->non_step_rounds = own.non_step_rounds;
        next->members[rank]->lacks_state = !effective[rank].holds_state;
    }
}
