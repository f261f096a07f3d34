#include "daemon/core/coordinator/detection/bad_nodes.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/core/coordinator/planner/forecast.h"

/* The spares on the nodes that go are of no more use than their members. */
static void leave_out_spares(const struct group_state *group, const bool *is_going,
                             struct pending_changes *pending)
{
    size_t kept = 0;
    for (size_t i = 0; i < pending->candidate_count; i++) {
        const struct group_node *node = group_state_node(group, pending->candidates[i].node);
        if (!node || !is_going[node - group->nodes])
            pending->candidates[kept++] = pending->candidates[i];
    }
    pending->candidate_count = kept;
}

enum outlook bad_nodes_outlook(const struct group_state *group, const bool *is_going)
{
    struct view_reports supposed = group->reports;
    supposed.members = allocate(group->size, sizeof *supposed.members);
    memcpy(supposed.members, group->reports.members, group->size * sizeof *supposed.members);
    for (size_t i = 0; i < group->node_count; i++)
        for (size_t j = 0; is_going[i] && j < group->nodes[i].member_count; j++)
            supposed.members[group->nodes[i].ranks[j]].rule = RG__RULE__RULE_UNREACHABLE;
    supposed.pending.candidates = allocate(supposed.pending.candidate_count, sizeof(struct spare_candidate));
    for (size_t i = 0; i < supposed.pending.candidate_count; i++)
        supposed.pending.candidates[i] = group->reports.pending.candidates[i];
    leave_out_spares(group, is_going, &supposed.pending);

    struct next_membership membership = forecast_membership(group->view, &supposed);
    enum outlook outlook = OUTLOOK_FAILS;
    if (membership.is_viable)
        outlook = OUTLOOK_GOES_ON;
    else if (!next_membership_loses_state(&membership) &&
             view_reports_allow_newcomers(group->view, &supposed))
        outlook = OUTLOOK_AWAITS_NEWCOMERS;
    next_membership_free(&membership);
    free(supposed.pending.candidates);
    free(supposed.members);
    return outlook;
}

void bad_nodes_accuse(struct group_state *group, const struct group_node *node, Rg__Rule rule,
                      const char *evidence)
{
    assert(rule_traits(rule)->blames_the_link);
    for (size_t i = 0; i < node->member_count; i++)
        if (!group->reports.members[node->ranks[i]].rule)
            view_reports_accuse(&group->reports, node->ranks[i], rule, evidence, NULL);
}

bool bad_nodes_is_accused(const struct group_state *group, const char *name)
{
    const struct group_node *node = group->reports.accused_count ? group_state_node(group, name) : NULL;
    for (size_t i = 0; node && i < node->member_count; i++)
        if (rule_traits(group->reports.members[node->ranks[i]].rule)->blames_the_link)
            return true;
    return false;
}
