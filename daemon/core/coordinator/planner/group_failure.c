#include "daemon/core/coordinator/planner/group_failure.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "daemon/core/leavers.h"
#include "proto/page.h"
#include "proto/text.h"

static void describe_mismatch(struct view_draft *draft)
{
    /* The calls that the fence read tell more than the vote or the report that first showed the mismatch. */
    char text[TEXT_BYTES_MAX];
    bool pages_show_it = view_reports_find_mismatch(draft->view, draft->reports, text).round != 0;
    snprintf(draft->cause, sizeof draft->cause, "the collectives do not match: %.470s",
             pages_show_it ? text : draft->reports->trouble_detail);
}

static void describe_overdue_build(struct view_draft *draft)
{
    const Rg__View *view = draft->view;
    int used = snprintf(draft->cause, sizeof draft->cause, "the group had no working communicator for %s",
                        duration_format(view->settings->rebuild_timeout_ms).text);
    for (size_t rank = 0; rank < view->n_members; rank++) {
        const char *note = draft->reports->members[rank].build_note;
        if (note) {
            snprintf(draft->cause + used, sizeof draft->cause - used,
                     ": member %" PRIu32 " was waiting for %s", view->members[rank]->id, note);
            return;
        }
    }
}

void group_failure_describe_cause(struct view_draft *draft)
{
    if (draft->reports->trouble == RG__TROUBLE__TROUBLE_MISMATCH)
        describe_mismatch(draft);
    else if (draft->reports->build_overdue)
        describe_overdue_build(draft);
    else
        snprintf(draft->cause, sizeof draft->cause, "%s", draft->reports->trouble_detail);
}

static void describe_shortage(struct view_draft *draft)
{
    const Rg__Settings *settings = draft->view->settings;
    char *out = draft->failure;
    size_t size = sizeof draft->failure;
    int used = 0;
    char leavers[TEXT_BYTES_MAX];
    if (leavers_describe(&draft->next, leavers, sizeof leavers))
        used = snprintf(out, size, "%s: ", leavers);
    /* Enough whole units fail to make a group only if it cannot let go of the broken ones. */
    if (settings->buddies && draft->membership.whole_size >= settings->min_size)
        used += snprintf(out + used, size - used,
                         "the last copy of some state is in a unit that has lost a member");
    else
        used += snprintf(out + used, size - used,
                         "%zu of %" PRIu32 " members left in %s, below min_size %" PRIu32,
                         draft->membership.whole_size, settings->size,
                         settings->unit > 1 ? "whole units" : "the group", settings->min_size);
    if (draft->reports->newcomers_overdue)
        snprintf(out + used, size - used, ", and too few newcomers came within %s",
                 duration_format(settings->newcomer_timeout_ms).text);
}

/* A program that stops itself on all ranks loses its copies too, but its own reason is the one to tell. */
static void describe_lost_copies(struct view_draft *draft)
{
    char *out = draft->failure;
    size_t size = sizeof draft->failure;
    copies_describe_lost(draft->membership.lost_copies, out, size);
    for (size_t i = 0; i < draft->next.n_departed; i++) {
        const Rg__Departure *departure = draft->next.departed[i];
        if (departure->rule == RG__RULE__RULE_GAVE_UP) {
            size_t used = strlen(out);
            snprintf(out + used, size - used, "; %s", departure->evidence);
            return;
        }
    }
}

static void describe_lost_state(struct view_draft *draft)
{
    if (draft->membership.lost_copies.count > 0)
        describe_lost_copies(draft);
    else if (settings_unit(draft->view->settings) == 1)
        snprintf(draft->failure, sizeof draft->failure, "no member that holds the state is left");
    else
        snprintf(draft->failure, sizeof draft->failure,
                 "no member that holds the state of position %" PRId32 " in a unit is left",
                 draft->membership.lost_unit_position);
}

static bool is_out_of_trials(const struct view_draft *draft)
{
    /* After so many failed trials, a membership has spares only if it is not viable without them. */
    bool needs_newcomers = !draft->membership.is_viable || draft->membership.placement_count > 0;
    return draft->trial.is_new_failure && draft->trial.failures >= FAILED_TRIALS_MAX && needs_newcomers;
}

/* No rebuild mends a mismatch, but the dismissal of a newcomer may. */
static bool has_lasting_mismatch(const struct view_draft *draft)
{
    return draft->reports->trouble == RG__TROUBLE__TROUBLE_MISMATCH && draft->dismissal == DISMISSING_NOBODY;
}

bool group_failure_is_out_of_retries(const struct view_draft *draft)
{
    return has_lasting_mismatch(draft) || draft->next.retries > RETRIES_MAX ||
           draft->next.stepless_retries > STEPLESS_RETRIES_MAX;
}

void group_failure_decide(struct view_draft *draft)
{
    Rg__View *next = &draft->next;
    char *out = draft->failure;
    size_t size = sizeof draft->failure;
    /* A job that is ending needs neither members nor state. */
    bool must_go_on = !draft->may_be_ending && !draft->has_ended;

    next->failure_is_final =
        has_lasting_mismatch(draft) || draft->reports->trouble == RG__TROUBLE__TROUBLE_FATAL;
    if (has_lasting_mismatch(draft) || view_reports_order_failure(draft->reports))
        snprintf(out, size, "%s", next->cause);
    else if (must_go_on && next->n_members == 0 && draft->membership.lost_copies.count == 0)
        snprintf(out, size, "no member is left");
    else if (must_go_on && next_membership_loses_state(&draft->membership)) /* rule 8 */
        describe_lost_state(draft);
    else if (must_go_on && !draft->membership.is_viable && !next->awaits_newcomers)
        describe_shortage(draft);
    else if (must_go_on && is_out_of_trials(draft))
        snprintf(out, size,
                 "it is below min_size %" PRIu32 " without newcomers, and %" PRIu32
                 " admissions in a row failed before a step",
                 next->settings->min_size, draft->trial.failures);
    else if (view_owes_sync(next) && !view_reports_allow_newcomers(draft->view, draft->reports))
        snprintf(out, size, "the survivors stand at different steps"); /* and have no way to sync */
    else if (group_failure_is_out_of_retries(draft))
        snprintf(out, size, "%d rebuilds in a row did not help: %s",
                 next->retries > RETRIES_MAX ? RETRIES_MAX : STEPLESS_RETRIES_MAX, next->cause);
    else if (next->epoch == EPOCH_MAX)
        snprintf(out, size, "the group has used all of its %d epochs", EPOCH_MAX);
}
