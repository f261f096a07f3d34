#include "daemon/core/coordinator/planner/planner.h"

#include <stdlib.h>

#include "daemon/core/base.h"
#include "daemon/core/coordinator/planner/draft.h"
#include "daemon/core/coordinator/planner/group_failure.h"
#include "daemon/core/coordinator/planner/member_lists.h"
#include "daemon/core/coordinator/planner/method.h"
#include "daemon/core/coordinator/planner/view_overrides.h"
#include "daemon/core/difference.h"
#include "daemon/core/leavers.h"

/* Whether the member has done its own part of the view's build, and waits only for the others. */
static bool waits_in_the_build(const Rg__View *view, const struct member_report *member)
{
    return member->progress.stopped_epoch == view->epoch;
}

/* Promise 5: a late member is to blame for an overdue build only if another one is waiting for it. */
static bool blames_late_builders(const Rg__View *view, const struct view_reports *reports)
{
    if (!reports->build_overdue)
        return false;
    for (size_t rank = 0; rank < view->n_members; rank++)
        if (!reports->members[rank].rule && waits_in_the_build(view, &reports->members[rank]))
            return true;
    return false;
}

static void judge_health(struct view_draft *draft)
{
    const Rg__View *view = draft->view;
    bool blames_the_late = blames_late_builders(view, draft->reports);
    draft->health = allocate(view->n_members, sizeof *draft->health);
    for (size_t rank = 0; rank < view->n_members; rank++) {
        const struct member_report *member = &draft->reports->members[rank];
        bool is_late = blames_the_late && !waits_in_the_build(view, member);
        draft->health[rank] = (struct member_health){
            .has_failed = member->rule || draft_dismisses(draft, rank) || is_late,
            .holds_state = draft->effective[rank].holds_state,
        };
    }
}

static bool a_holder_survives(const struct view_draft *draft)
{
    for (size_t rank = 0; rank < draft->view->n_members; rank++)
        if (!draft->health[rank].has_failed && draft->health[rank].holds_state)
            return true;
    return false;
}

/* Members that leave may be the start of the job's normal end. So neither a rebuild, nor units, nor min_size
 * matter until one of the others goes on. */
static void judge_ending(struct view_draft *draft)
{
    const struct view_reports *reports = draft->reports;
    draft->leaver_count = view_reports_count(draft->view, reports, RG__RULE__RULE_LEFT);
    bool has_leavers = draft->leaver_count > 0;
    /* In a view that has been built, the news that a member goes on is older than this leave. */
    bool proceed_is_stale = has_leavers && reports->build_has_started;
    bool goes_on = reports->proceed && !proceed_is_stale;
    draft->may_be_ending = !goes_on && (has_leavers || view_follows_a_leave(draft->view));
    draft->has_ended = (draft->may_be_ending || has_leavers) && !a_holder_survives(draft);
}

static void choose_membership(struct view_draft *draft)
{
    const Rg__View *view = draft->view;
    const struct view_reports *reports = draft->reports;
    bool welcomes_spares =
        !trial_bars_newcomers(draft->trial, reports) && !view_reports_order_failure(reports);
    if (draft->may_be_ending) {
        /* It takes spares only if the members were already being stopped for them. */
        bool admits_spares = reports->quiescing && a_holder_survives(draft) && welcomes_spares;
        draft->membership = next_membership_keep(view, reports, draft->health, &draft->copies, admits_spares);
    } else {
        draft->membership =
            next_membership_choose(view, reports, draft->health, &draft->copies, welcomes_spares);
    }
}

/* A retry is a rebuild that nobody planned and that removes nobody. Progress starts the count again. */
static void count_retries(struct view_draft *draft)
{
    const Rg__View *view = draft->view;
    Rg__View *next = &draft->next;
    bool was_asked_for =
        draft->reports->quiescing || view->deferred || draft->reports->pending.change_count > 0;
    bool is_planned = was_asked_for && !*draft->cause;
    bool is_retry = next->n_departed == 0 && !is_planned;
    if (!is_retry) {
        next->retries = 0;
        next->stepless_retries = 0;
        return;
    }
    bool has_gained_a_round = ROUND_COUNT_OF(next).rounds > ROUND_COUNT_OF(view).rounds;
    bool has_gained_a_step = next->step != view->step;
    next->retries = has_gained_a_round ? 1 : view->retries + 1;
    next->stepless_retries = has_gained_a_step ? 1 : view->stepless_retries + 1;
}

/* Whether min_size is out of reach even if every other vacancy is filled. A member that has left thinks that
 * the job is done, so nobody starts a replacement for it, and its unit is lost with it. */
static bool needs_its_leavers(const Rg__View *next)
{
    size_t lost = leavers_count(next) * settings_unit(next->settings);
    return lost > 0 && next->n_members + next->n_vacancies < next->settings->min_size + lost;
}

/* A deferred view is stored, but not built until a member goes on after a leave, or newcomers arrive. */
static void decide_deferral(struct view_draft *draft)
{
    Rg__View *next = &draft->next;
    bool is_short = !draft->membership.is_viable;
    bool newcomers_can_help = view_reports_allow_newcomers(draft->view, draft->reports) &&
                              !draft->reports->newcomers_overdue && !needs_its_leavers(next);
    bool has_only_leaves = draft->leaver_count > 0 && draft->exclusion_count == 0 && !*draft->cause;
    next->awaits_newcomers = is_short && newcomers_can_help && !draft->may_be_ending;
    next->deferred = is_short || has_only_leaves;
}

static void write_draft(struct view_draft *draft, const Rg__View *view, const struct view_reports *reports,
                        enum newcomer_dismissal dismissal)
{
    *draft = (struct view_draft){.view = view, .reports = reports, .dismissal = dismissal, .next = *view};
    Rg__View *next = &draft->next;
    next->epoch = view->epoch + 1;
    next->cause = draft->cause;
    next->failure = draft->failure;

    /* What has happened? */
    group_failure_describe_cause(draft);
    bool has_synced = resume_point_takes_sync(view, reports, false);
    draft->effective = resume_point_read(view, reports, has_synced);
    draft->copies = copies_of(view, has_synced);
    judge_health(draft);
    judge_ending(draft);
    draft->trial = trial_judge(view, reports, draft->health, draft->effective);

    /* Who is in the next view, and at which step? */
    choose_membership(draft);
    member_lists_write(draft);
    resume_point_apply(view, reports, next, draft->next_effective);
    trial_record(draft->trial, view, next);
    draft->former_members = copies_hand_on(&draft->copies, next);

    /* How and when is it built, if at all? */
    bool follows_a_failure = draft->exclusion_count > 0 || *draft->cause;
    method_choose(&draft->membership, follows_a_failure, next);
    count_retries(draft);
    decide_deferral(draft);
    group_failure_decide(draft);
}

static void free_draft(struct view_draft *draft)
{
    member_lists_free(draft);
    next_membership_free(&draft->membership);
    free(draft->next.former_members);
    free(draft->former_members);
    copies_free(&draft->copies);
    free(draft->health);
    free(draft->effective);
}

/* Whether it removes a newcomer, and leaves a copy of all of the state. */
static bool dismissal_may_help(const Rg__View *view, const struct view_reports *reports,
                               enum newcomer_dismissal dismissal)
{
    struct view_draft draft;
    write_draft(&draft, view, reports, dismissal);
    bool may_help = draft.trial.has_lost_one && !next_membership_loses_state(&draft.membership);
    free_draft(&draft);
    return may_help;
}

static enum newcomer_dismissal choose_dismissal(const Rg__View *view, const struct view_reports *reports)
{
    if (dismissal_may_help(view, reports, DISMISSING_ALL))
        return DISMISSING_ALL;
    if (dismissal_may_help(view, reports, DISMISSING_THOSE_WITHOUT_STATE))
        return DISMISSING_THOSE_WITHOUT_STATE;
    return DISMISSING_NOBODY;
}

/* The overrides of a shrink take effect only with the shrink itself. */
static void apply_overrides(struct view_draft *draft, struct view_overrides *copies)
{
    const struct pending_changes *pending = &draft->reports->pending;
    bool grants_removals = draft->membership.removing >= REMOVING_THE_REQUESTED;
    view_overrides_start(copies, &draft->next);
    for (size_t i = 0; i < pending->change_count; i++)
        if (change_is_about_splits(pending->changes[i]) || grants_removals)
            view_overrides_apply(copies, &draft->next, pending->changes[i]);
}

Rg__View *plan_next_view(const Rg__View *view, const struct view_reports *reports,
                         const uint8_t token[TOKEN_BYTES])
{
    struct view_draft draft;
    write_draft(&draft, view, reports, DISMISSING_NOBODY);
    /* Newcomers are dismissed only where the group would fail otherwise. */
    if (group_failure_is_out_of_retries(&draft)) {
        free_draft(&draft);
        write_draft(&draft, view, reports, choose_dismissal(view, reports));
    }
    draft.next.token = (ProtobufCBinaryData){.len = TOKEN_BYTES, .data = (uint8_t *)token};
    struct view_overrides copies;
    apply_overrides(&draft, &copies);

    Rg__View *difference = view_difference(&draft.next);
    view_overrides_free(&copies);
    free_draft(&draft);
    return difference;
}
