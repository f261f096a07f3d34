#include "daemon/core/coordinator/detection/bad_nodes.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/core/coordinator/planner/forecast.h"

/* The spares on the nodes that go are of no more use than their members. The caller frees the candidates. */
static struct pending_changes with_staying_spares(const struct group_state *group, const bool *is_going)
{
    const struct pending_changes *all = &group->reports.pending;
    struct pending_changes kept = *all;
    kept.candidates = allocate(all->candidate_count, sizeof *kept.candidates);
    kept.candidate_count = 0;
    for (size_t i = 0; i < all->candidate_count; i++) {
        const struct group_node *node = group_state_node(group, all->candidates[i].node);
        if (!node || !is_going[node - group->nodes])
            kept.candidates[kept.candidate_count++] = all->candidates[i];
    }
    return kept;
}

bool bad_nodes_can_be_spared(const struct group_state *group, const bool *is_going)
{
    struct view_reports supposed = group->reports;
    supposed.members = allocate(group->size, sizeof *supposed.members);
    memcpy(supposed.members, group->reports.members, group->size * sizeof *supposed.members);
    for (size_t i = 0; i < group->node_count; i++)
        for (size_t j = 0; is_going[i] && j < group->nodes[i].member_count; j++)
            supposed.members[group->nodes[i].ranks[j]].rule = RG__RULE__RULE_UNREACHABLE;
    supposed.pending = with_staying_spares(group, is_going);

    struct next_membership membership = forecast_membership(group->view, &supposed);
    bool goes_on = membership.is_viable;
    next_membership_free(&membership);
    free(supposed.pending.candidates);
    free(supposed.members);
    return goes_on;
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
