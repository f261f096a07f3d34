#include "daemon/core/coordinator/planner/view_reports.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

#include "daemon/core/base.h"
#include "proto/page.h"

void member_report_free(struct member_report *member)
{
    free(member->evidence);
    message_free(member->limit);
    message_free(member->calls);
    free(member->build_note);
}

static void clear_accusation(struct view_reports *reports, struct member_report *member)
{
    if (!member->rule)
        return;
    assert(reports->accused_count > 0);
    reports->accused_count--;
    free(member->evidence);
    message_free(member->limit);
    member->rule = RG__RULE__RULE_NONE;
    member->evidence = NULL;
    member->limit = NULL;
}

void view_reports_accuse(struct view_reports *reports, size_t rank, Rg__Rule rule, const char *evidence,
                         const Rg__Limit *limit)
{
    struct member_report *member = &reports->members[rank];
    clear_accusation(reports, member);
    if (!rule)
        return;
    reports->accused_count++;
    member->rule = rule;
    member->evidence = text_clone(evidence);
    if (limit)
        member->limit = message_clone(&limit->base);
}

void view_reports_note_trouble(struct view_reports *reports, Rg__Trouble trouble, const char *detail)
{
    bool is_first_fatal = trouble == RG__TROUBLE__TROUBLE_FATAL && reports->trouble != trouble;
    if (!trouble || (reports->trouble && !is_first_fatal))
        return;
    reports->trouble = trouble;
    snprintf(reports->trouble_detail, sizeof reports->trouble_detail, "%s", detail);
}

bool view_reports_show_a_problem(const struct view_reports *reports)
{
    return reports->accused_count > 0 || reports->trouble || reports->build_overdue ||
           reports->newcomers_overdue;
}

size_t view_reports_count(const Rg__View *view, const struct view_reports *reports, Rg__Rule rule)
{
    size_t count = 0;
    for (size_t rank = 0; rank < view->n_members; rank++)
        if (reports->members[rank].rule == rule)
            count++;
    return count;
}

bool view_reports_allow_newcomers(const Rg__View *view, const struct view_reports *reports)
{
    if (view->settings->buddies) /* which need a sync callback */
        return true;
    bool any_has_declared = false;
    for (size_t rank = 0; rank < view->n_members; rank++) {
        uint64_t layout = reports->members[rank].layout;
        if (layout >= LAYOUT_STATELESS)
            return true;
        if (layout != LAYOUT_UNDECLARED)
            any_has_declared = true;
    }
    /* Until a member declares its layout, the view shows what a member that has gone had declared. */
    bool allowed_them_before = view->awaits_newcomers || view->trial_epoch;
    return !any_has_declared && allowed_them_before;
}

struct mismatch view_reports_find_mismatch(const Rg__View *view, const struct view_reports *reports,
                                           char text[TEXT_BYTES_MAX])
{
    const Rg__Calls **calls = allocate(view->n_members, sizeof(Rg__Calls *));
    /* The page of a member that broke the protocol is no evidence against the others. */
    for (size_t rank = 0; rank < view->n_members; rank++)
        if (reports->members[rank].rule != RG__RULE__RULE_PROTOCOL)
            calls[rank] = reports->members[rank].calls;
    struct mismatch mismatch = mismatch_find(calls, view->n_members);
    if (mismatch.round && text)
        mismatch_describe(mismatch, calls, view->n_members, text);
    free(calls);
    return mismatch;
}
