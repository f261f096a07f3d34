#include "daemon/core/coordinator/groups.h"

#include <assert.h>

#include "daemon/core/coordinator/admission/holds.h"
#include "daemon/core/coordinator/admission/reservations.h"
#include "daemon/core/coordinator/changes/review.h"
#include "daemon/core/coordinator/detection/broken_paths.h"
#include "daemon/core/coordinator/detection/deadlines.h"
#include "daemon/core/coordinator/detection/degraded.h"
#include "daemon/core/coordinator/detection/hangs.h"
#include "daemon/core/coordinator/detection/node_loss.h"
#include "daemon/core/coordinator/model/effects.h"
#include "daemon/core/coordinator/recovery/lost_time.h"
#include "daemon/core/coordinator/recovery/recovery.h"
#include "daemon/core/coordinator/recovery/rendezvous.h"
#include "daemon/core/coordinator/recovery/timing.h"
#include "daemon/core/coordinator/voting/tree.h"
#include "daemon/core/coordinator/whole_view.h"

static void destroy(struct group_state *group)
{
    rendezvous_free(&group->rendezvous);
    group_state_destroy(group);
}

void groups_inherit(struct coordinator *coordinator)
{
    const struct stored_group *stored;
    LIST_FOREACH (stored, &coordinator->inputs.state->groups, link) {
        struct group_state *group = group_state_create(coordinator, stored->view);
        group->is_inherited = true;
        holds_recall(coordinator, group, stored);
        changes_review(coordinator, group);
        recovery_timing_inherit(&group->timing, stored, coordinator->now);
        lost_time_inherit(coordinator, group, stored);
    }
}

/* A node that is new to the group has nothing to apply a difference to. previous may be NULL. */
static void send_whole_view_to_new_nodes(struct coordinator *coordinator, const struct group_state *previous,
                                         struct group_state *group)
{
    for (size_t i = 0; i < group->node_count; i++)
        if (!previous || !group_state_node(previous, group->nodes[i].name))
            whole_view_send(coordinator, group, &group->nodes[i]);
}

struct group_state *groups_install_view(struct coordinator *coordinator, Rg__View *view)
{
    /* The state has freed previous->view by now. */
    struct group_state *previous = group_state_find(coordinator, view->group);
    /* Rule 1: the state applies a view only directly after the one before, and each passes through here. */
    assert(view->epoch == (previous ? previous->epoch + 1 : 1));
    if (previous) /* this comes first, since the members are waiting */
        effect_broadcast(coordinator, previous, TO_AGENT(VIEW, view, view));

    const struct stored_group *stored = state_find(coordinator->inputs.state, view->group);
    struct group_state *group = NULL;
    if (stored) {
        group = group_state_create(coordinator, stored->view);
        send_whole_view_to_new_nodes(coordinator, previous, group);
        lost_time_carry_over(coordinator, previous, group);
    }
    if (previous && group) {
        deadlines_carry_over(previous, group);
        broken_paths_carry_over(previous, group);
        holds_carry_over(coordinator, previous, group);
        recovery_timing_carry_over(previous, group, coordinator->now.us);
        /* The order to fail came too late for this view. */
        if (previous->reports.trouble == RG__TROUBLE__TROUBLE_FATAL)
            view_reports_note_trouble(&group->reports, previous->reports.trouble,
                                      previous->reports.trouble_detail);
    }
    if (previous)
        destroy(previous);
    return group;
}

void groups_reconsider(struct coordinator *coordinator, struct group_state *group)
{
    reservations_grant(coordinator, group);
    changes_review(coordinator, group);
    recovery_advance(coordinator, group);
}

void groups_tick(struct coordinator *coordinator, struct group_state *group, bool was_out_of_touch)
{
    if (group->recovery.phase == GROUP_DECIDING)
        return;
    deadlines_tick(coordinator, group, was_out_of_touch);
    hangs_tick(coordinator, group, was_out_of_touch);
    node_loss_judge(coordinator, group);
    broken_paths_tick(coordinator, group, was_out_of_touch);
    if (!was_out_of_touch)
        degraded_tick(coordinator, group);
    groups_reconsider(coordinator, group);
    if (!was_out_of_touch)
        vote_tree_tick(coordinator, group);
}

void groups_free(struct coordinator *coordinator)
{
    while (!LIST_EMPTY(&coordinator->groups))
        destroy(LIST_FIRST(&coordinator->groups));
}
