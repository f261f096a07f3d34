#include "daemon/core/coordinator/planner/forecast.h"

#include <stdlib.h>

#include "daemon/core/base.h"
#include "daemon/core/coordinator/planner/resume_point.h"
#include "daemon/core/coordinator/planner/trial.h"
#include "daemon/core/leavers.h"

enum silence_assumption { THE_SILENT_GO, THE_SILENT_RETURN };

static struct member_health assume_health(const Rg__View *view, const struct view_reports *reports,
                                          size_t rank, enum silence_assumption assumption)
{
    const struct member_report *member = &reports->members[rank];
    bool returns = assumption == THE_SILENT_RETURN && member_report_is_silent(member);
    bool has_kept_state = !view->members[rank]->lacks_state && !member->progress.dropped_state;
    /* A lost node may be the only one to know that the sync is over. */
    bool may_have_synced = returns && member->rule == RG__RULE__RULE_NODE_LOST;
    return (struct member_health){
        .has_failed = member->rule && !returns,
        .holds_state = reports->synced || may_have_synced || has_kept_state,
    };
}

/* Until the fence has read the pages, only a release shows that the sync has committed. */
static struct copies assume_copies(const Rg__View *view, const struct view_reports *reports,
                                   enum silence_assumption assumption)
{
    bool has_synced = reports->synced;
    if (view->owes_copies && resume_point_sync_is_prepared(view, reports))
        has_synced = resume_point_takes_sync(view, reports, assumption == THE_SILENT_RETURN);
    return copies_of(view, has_synced);
}

static struct next_membership membership_if(const Rg__View *view, const struct view_reports *reports,
                                            enum silence_assumption assumption)
{
    struct member_health *health = allocate(view->n_members, sizeof *health);
    for (size_t rank = 0; rank < view->n_members; rank++)
        health[rank] = assume_health(view, reports, rank, assumption);
    struct newcomer_trial trial = trial_judge(view, reports, health, NULL);
    bool welcomes_spares = !trial_bars_newcomers(trial, reports);
    struct copies copies = assume_copies(view, reports, assumption);
    struct next_membership membership =
        next_membership_choose(view, reports, health, &copies, welcomes_spares);
    copies_free(&copies);
    free(health);
    membership.copies = NULL;
    membership.health = NULL;
    return membership;
}

struct next_membership forecast_membership(const Rg__View *view, const struct view_reports *reports)
{
    return membership_if(view, reports, THE_SILENT_GO);
}

struct copies forecast_copies(const Rg__View *view, const struct view_reports *reports)
{
    return assume_copies(view, reports, THE_SILENT_RETURN);
}

bool forecast_loses_a_last_copy(const Rg__View *view, const struct view_reports *reports,
                                const bool *is_going)
{
    struct copies copies = forecast_copies(view, reports);
    bool *is_out = allocate(view->n_members, sizeof *is_out);
    for (size_t rank = 0; rank < view->n_members; rank++)
        is_out[rank] = reports->members[rank].rule != RG__RULE__RULE_NONE;
    bool is_lost_already = copies_find_lost(&copies, is_out).count > 0;
    for (size_t rank = 0; rank < view->n_members; rank++)
        if (is_going[rank])
            is_out[rank] = true;
    bool loses = !is_lost_already && copies_find_lost(&copies, is_out).count > 0;
    free(is_out);
    copies_free(&copies);
    return loses;
}

static size_t count_silent(const Rg__View *view, const struct view_reports *reports)
{
    size_t count = 0;
    for (size_t rank = 0; rank < view->n_members; rank++)
        if (member_report_is_silent(&reports->members[rank]))
            count++;
    return count;
}

bool forecast_waits_for_the_silent(const Rg__View *view, const struct view_reports *reports)
{
    bool has_waited_enough =
        reports->build_overdue || reports->newcomers_overdue || view_reports_order_failure(reports);
    bool the_rest_have_left = view_follows_a_leave(view) && !reports->proceed &&
                              view_reports_count(view, reports, RG__RULE__RULE_NONE) == 0;
    if (count_silent(view, reports) == 0 || has_waited_enough || the_rest_have_left)
        return false;

    struct next_membership without = membership_if(view, reports, THE_SILENT_GO);
    struct next_membership with = membership_if(view, reports, THE_SILENT_RETURN);
    bool can_replace_them = view->awaits_newcomers || view_reports_allow_newcomers(view, reports);
    bool waits;
    if (can_replace_them)
        waits = next_membership_loses_state(&without) && !next_membership_loses_state(&with);
    else
        waits = !without.is_viable && with.is_viable;
    next_membership_free(&without);
    next_membership_free(&with);
    return waits;
}

/* Whether the view is below min_size, or has a unit that is not whole. */
static bool lacks_members(const Rg__View *view)
{
    uint32_t unit = settings_unit(view->settings);
    if (view->n_members < view->settings->min_size || view->n_members % unit != 0)
        return true;
    for (size_t rank = 0; rank < view->n_members; rank++) {
        size_t unit_position = rank % unit;
        uint32_t first_place = view->members[rank - unit_position]->place / unit * unit;
        if (view->members[rank]->place != first_place + unit_position)
            return true;
    }
    return false;
}

static bool lacks_state(const Rg__View *view, const struct view_reports *reports)
{
    struct next_membership membership = forecast_membership(view, reports);
    bool lacks = next_membership_loses_state(&membership) && !forecast_waits_for_the_silent(view, reports);
    next_membership_free(&membership);
    return lacks;
}

bool forecast_needs_next_view(const Rg__View *view, const struct view_reports *reports)
{
    if (reports->trouble || reports->build_overdue || reports->newcomers_overdue)
        return true;

    /* The view was planned as if the job were ending. It is not, so the view may not be fit to be built. */
    bool goes_on_after_a_leave = view_follows_a_leave(view) && reports->proceed;
    if (goes_on_after_a_leave && (lacks_members(view) || lacks_state(view, reports)))
        return true;

    size_t staying = view_reports_count(view, reports, RG__RULE__RULE_NONE);
    if (forecast_waits_for_the_silent(view, reports))
        staying += count_silent(view, reports);
    return staying < view->n_members;
}
