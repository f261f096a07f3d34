#include "daemon/core/coordinator/whole_view.h"

#include <stdlib.h>

#include "daemon/core/compact_view.h"
#include "daemon/core/coordinator/model/effects.h"
#include "daemon/core/coordinator/voting/tree.h"

/* A group also counts as large if relay_from says so. */
enum { COMPACT_VIEW_NODES_MIN = 64 };

static bool takes_a_compact_view(const struct coordinator *coordinator, const struct group_state *group,
                                 const struct group_node *node)
{
    if (group->node_count < COMPACT_VIEW_NODES_MIN && !vote_tree_is_wanted(coordinator, group))
        return false;
    const struct known_node *known = node_table_find(coordinator->inputs.known_nodes, node->name);
    return known && known->reads_compact_views;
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
    if (!takes_a_compact_view(coordinator, group, node)) {
        effect_send(coordinator, node->name, TO_AGENT(VIEW, view, (Rg__View *)group->view));
        return;
    }
    if (!group->compact_view)
        group->compact_view = compact_view_of(group->view);
    send_own_members(coordinator, group, node);
    effect_send(coordinator, node->name, TO_AGENT(COMPACT_VIEW, compact_view, group->compact_view));
}
