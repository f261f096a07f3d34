#include "daemon/core/coordinator/whole_view.h"

#include <stdlib.h>

#include "daemon/core/coordinator/model/effects.h"
#include "daemon/core/coordinator/voting/tree.h"
#include "daemon/core/roster.h"

/* A group also counts as large if relay_from says so. */
enum { ROSTER_NODES_MIN = 64 };

static bool takes_a_roster(const struct coordinator *coordinator, const struct group_state *group,
                           const struct group_node *node)
{
    if (group->node_count < ROSTER_NODES_MIN && !vote_tree_is_wanted(coordinator, group))
        return false;
    const struct known_node *known = node_table_find(coordinator->inputs.known_nodes, node->name);
    return known && known->reads_rosters;
}

static void send_own_members(struct coordinator *coordinator, const struct group_state *group,
                             const struct group_node *node)
{
    Rg__OwnMembers *own = MESSAGE(OwnMembers, own_members, .group = group->id, .epoch = group->epoch,
                                  .n_ranks = node->member_count, .ranks = (uint32_t *)node->ranks,
                                  .n_members = node->member_count);
    own->members = allocate(node->member_count, sizeof(Rg__Member *));
    for (size_t i = 0; i < node->member_count; i++)
        own->members[i] = group->view->members[node->ranks[i]];
    effect_send(coordinator, node->name, TO_AGENT(OWN_MEMBERS, own_members, own));
    free(own->members);
}

void whole_view_send(struct coordinator *coordinator, struct group_state *group,
                     const struct group_node *node)
{
    if (!takes_a_roster(coordinator, group, node)) {
        effect_send(coordinator, node->name, TO_AGENT(VIEW, view, (Rg__View *)group->view));
        return;
    }
    if (!group->roster)
        group->roster = roster_of(group->view);
    send_own_members(coordinator, group, node);
    effect_send(coordinator, node->name, TO_AGENT(ROSTER, roster, group->roster));
}
