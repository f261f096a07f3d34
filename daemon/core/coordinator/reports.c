#include "daemon/core/coordinator/reports.h"

#include <assert.h>

#include "daemon/core/coordinator/changes/quiesce.h"
#include "daemon/core/coordinator/changes/review.h"
#include "daemon/core/coordinator/detection/accusations.h"
#include "daemon/core/coordinator/detection/node_loss.h"
#include "daemon/core/coordinator/model/effects.h"
#include "daemon/core/coordinator/recovery/fence.h"
#include "daemon/core/coordinator/recovery/lost_time.h"
#include "daemon/core/coordinator/recovery/rebuild.h"
#include "daemon/core/coordinator/recovery/recovery.h"
#include "daemon/core/coordinator/voting/votes.h"
#include "proto/page.h"

/* Notes what the member needs of a newcomer. Returns whether its layout may have changed. */
static bool note_declaration(struct member_report *member, const Rg__MemberReport *reported)
{
    bool differs = reported->layout != member->layout;
    if (reported->layout != LAYOUT_UNDECLARED)
        member->layout = reported->layout;
    member->can_grow = reported->can_grow;
    return differs;
}

/* Returns whether a member's layout may have changed. */
static bool receive_member_events(struct group_state *group, const struct group_node *node,
                                  const Rg__Report *report)
{
    /* A restarted daemon has yet to read the pages that its predecessor fenced, so its report must not
     * replace that answer. */
    if (node->is_fenced && !report->fenced)
        return false;

    bool has_declaration = false;
    for (size_t i = 0; i < report->n_members; i++) {
        const Rg__MemberReport *reported = report->members[i];
        int rank = group_state_rank_of(group, node, reported->id, i);
        if (rank < 0)
            continue;
        struct member_report *member = &group->reports.members[rank];

        accusations_receive(group, (size_t)rank, reported); /* it has died, left or fallen silent */
        group_fence_note_member(member, reported);          /* how far the fence found it to have come */
        voting_note_member_vote(member, reported->voted);
        if (reported->begun_epoch == group->epoch)
            member->is_at_work = true;
        member->local_step = reported->local_step;
        if (reported->quiesce_reply)
            group_quiesce_note_reply(group, member, reported->quiesce_reply);
        if (note_declaration(member, reported))
            has_declaration = true;
    }
    return has_declaration;
}

static void note_first_report(struct group_state *group, struct group_node *node)
{
    if (node->has_reported)
        return;
    node->has_reported = true;
    group->reported_node_count++;
    group->reports.all_have_reported = group->reported_node_count == group->node_count;
}

static void receive_node_events(struct coordinator *coordinator, struct group_state *group,
                                struct group_node *node, const Rg__Report *report)
{
    if (report->commits_locally)
        voting_note_local_commits(coordinator, group, node);
    if (report->synced)
        voting_note_earlier_release(group);
    if (report->trouble)
        view_reports_note_trouble(&group->reports, report->trouble, report->trouble_detail);
    if (report->proceed)
        group_rebuild_note_proceed(group);
    if (report->built)
        group_rebuild_note_built(group, node);
    if (report->fenced) {
        group_fence_note_answer(group, node);
        lost_time_note_commit_age(group, report->commit_age_us, coordinator->now.us);
    }
}

/* It is proposed before the vote that follows the report is released, and so before any view after that. */
static void note_restart_allowed(struct coordinator *coordinator, struct group_state *group)
{
    if (group->restart_is_proposed || state_find(coordinator->inputs.state, group->id)->is_restartable)
        return;
    group->restart_is_proposed = true;
    effect_propose(coordinator,
                   ENTRY(RECOVERY, recovery, MESSAGE(Recovery, recovery, .restartable_group = group->id)));
}

void reports_receive(struct coordinator *coordinator, struct group_state *group, struct group_node *node,
                     const Rg__Report *report)
{
    /* Rule 1: a view is planned only from answers to the fence of its own epoch. */
    assert(report->epoch == group->epoch);
    /* Whatever comes too late for this decision, the agent reports again in the next view. */
    if (group->recovery.phase == GROUP_DECIDING)
        return;

    if (report->allows_restart)
        note_restart_allowed(coordinator, group);
    if (node->is_lost) /* and is back */
        node_loss_judge(coordinator, group);
    bool has_declaration = receive_member_events(group, node, report);
    note_first_report(group, node);

    /* A layout decides which spares fit. During a build every node declares, so the review waits for
     * its end. */
    bool has_spares = group->reports.pending.candidate_count > 0;
    if (has_declaration && has_spares && group->build.state != BUILD_RUNNING)
        changes_review(coordinator, group);

    receive_node_events(coordinator, group, node, report);
    recovery_advance(coordinator, group);
}
