#include "daemon/core/coordinator/changes/quiesce.h"

#include "daemon/core/coordinator/model/effects.h"

#define QUIESCE_ORDER(group)                                                                                 \
    TO_AGENT(QUIESCE, quiesce, GROUP_ROUND((group)->id, (group)->epoch, (group)->quiesce.round))

void group_quiesce_note_reply(struct group_state *group, struct member_report *member,
                              const Rg__QuiesceReply *reply)
{
    member->quiesce_reply.round = reply->round;
    member->quiesce_reply.arrived = reply->arrived;
    group->reports.quiescing = true;
}

static bool is_to_go(const struct group_state *group, size_t rank)
{
    return !group->changes.blocker && !group->changes.are_staged &&
           pending_changes_remove(&group->reports.pending, group->view->members[rank]);
}

/* The furthest boundary that a staying member is bound for. It never falls. */
static uint64_t common_boundary(const struct group_state *group)
{
    uint64_t round = group->quiesce.is_ordered ? group->quiesce.round : group->votes.released.rounds;
    for (size_t rank = 0; rank < group->size; rank++) {
        uint64_t own = group->reports.members[rank].quiesce_reply.round;
        if (own > round && !is_to_go(group, rank))
            round = own;
    }
    return round;
}

/* A member that is to go must get to the boundary too, since the others need it until then. But it may have
 * gone on from there. */
static bool all_have_reached(const struct group_state *group, uint64_t round)
{
    for (size_t rank = 0; rank < group->size; rank++) {
        const struct member_report *member = &group->reports.members[rank];
        bool stands_there = member->quiesce_reply.round == round && member->quiesce_reply.arrived;
        bool has_passed_it = member->quiesce_reply.round > round;
        if (!stands_there && !has_passed_it)
            return false;
    }
    return true;
}

bool group_quiesce_advance(struct coordinator *coordinator, struct group_state *group)
{
    uint64_t round = common_boundary(group);
    if (!group->quiesce.is_ordered || round > group->quiesce.round) {
        group->quiesce.is_ordered = true;
        group->quiesce.round = round;
        group->reports.quiescing = true;
        effect_broadcast(coordinator, group, QUIESCE_ORDER(group));
    }
    group->reports.at_boundary = all_have_reached(group, round) && group->build.state == BUILD_DONE;
    return group->reports.at_boundary;
}

void group_quiesce_repeat(struct coordinator *coordinator, const struct group_state *group,
                          const struct group_node *node)
{
    if (group->quiesce.is_ordered)
        effect_send(coordinator, node->name, QUIESCE_ORDER(group));
}
