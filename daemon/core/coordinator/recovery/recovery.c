#include "daemon/core/coordinator/recovery/recovery.h"

#include <assert.h>

#include "daemon/core/coordinator/changes/quiesce.h"
#include "daemon/core/coordinator/changes/review.h"
#include "daemon/core/coordinator/detection/broken_paths.h"
#include "daemon/core/coordinator/model/effects.h"
#include "daemon/core/coordinator/planner/forecast.h"
#include "daemon/core/coordinator/planner/planner.h"
#include "daemon/core/coordinator/recovery/fence.h"
#include "daemon/core/coordinator/recovery/lost_time.h"
#include "daemon/core/coordinator/recovery/rebuild.h"
#include "daemon/core/coordinator/recovery/timing.h"
#include "proto/transitions.h"

/* There is no way back. A fence cannot be lifted, so once one has begun only a new view lets the members go
 * on. */
static const state_set phase_transitions[] = {
    /* A failure, a leave, a planned change, or a fence that an agent reports. */
    [GROUP_STEADY] = TO(GROUP_FENCING),
    /* Every node has answered the fence or is lost, and neither a silent member nor a probe is worth waiting
       for. */
    [GROUP_FENCING] = TO(GROUP_DECIDING),
    /* The next view gets a new group_state, which starts as GROUP_STEADY. */
    [GROUP_DECIDING] = FINAL_STATE,
};

static void set_phase(struct group_state *group, enum group_phase phase)
{
    assert(TRANSITION_IS_ALLOWED(phase_transitions, group->recovery.phase, phase));
    group->recovery.phase = phase;
}

/* ---- Whether to fence ---- */

/* Each node reports each build, so to ask the planner on every report would take quadratic time. It is asked
 * only if something has gone wrong, or when a deferred view is about to be built. */
static bool a_failure_or_leave_needs_a_view(const struct group_state *group)
{
    if (!view_reports_show_a_problem(&group->reports) && !group_rebuild_is_due(group))
        return false;
    return forecast_needs_next_view(group->view, &group->reports);
}

/* Also starts to quiesce the members, if a change has to wait for that. */
static bool a_planned_change_is_ready(struct coordinator *coordinator, struct group_state *group)
{
    /* Nobody is in a step of a deferred view, so it needs no boundary. But a job that may be ending is left
     * alone. */
    if (group->build.state == BUILD_DEFERRED)
        return group->changes.any_is_possible && (group->reports.proceed || group->view->awaits_newcomers);
    if (group->changes.any_is_urgent)
        return true;
    /* Members that have been asked to stop wait for a view, even if the change has lapsed since, or an
     * earlier coordinator asked them. */
    if (group->changes.any_is_possible || group->reports.quiescing)
        return group_quiesce_advance(coordinator, group);
    return false;
}

static bool needs_fence(struct coordinator *coordinator, struct group_state *group)
{
    /* Rule 3: a fence that an agent or an earlier coordinator began is completed, or its members would wait
     * for ever. */
    if (group->fence.fenced_node_count > 0)
        return true;
    return a_failure_or_leave_needs_a_view(group) || a_planned_change_is_ready(coordinator, group);
}

/* ---- The steps ---- */

static void start_fence(struct coordinator *coordinator, struct group_state *group)
{
    set_phase(group, GROUP_FENCING);
    recovery_timing_note_noticed(&group->timing, coordinator->now.us);
    lost_time_note_fence(group, coordinator->now.us);
    group_fence_order(coordinator, group);
}

/* If no member is left to say how far the group came, the last release says it. Local commits are not
 * released, so there the pages of the dead do. Nobody resumes from this step: it only goes into the history.
 */
static void note_final_step(const struct group_state *group, Rg__View *next)
{
    if (ROUND_COUNT_OF(next).rounds < group->votes.released.rounds) {
        next->step = round_count_steps(group->votes.released);
        next->non_step_rounds = group->votes.released.non_step_rounds;
    }
    for (size_t rank = 0; rank < group->size; rank++)
        if (group->reports.members[rank].local_step > next->step)
            next->step = group->reports.members[rank].local_step;
}

static void decide(struct coordinator *coordinator, struct group_state *group)
{
    /* Rule 1 and promise 2: no survivor can commit in this view by the time that the next is proposed. */
    assert(group_fence_is_complete(group));
    set_phase(group, GROUP_DECIDING);
    recovery_timing_note_fenced(&group->timing, coordinator->now.us);

    uint8_t token[TOKEN_BYTES];
    effect_random(coordinator, token, sizeof token);
    Rg__View *next = plan_next_view(group->view, &group->reports, token);
    assert(next->epoch == group->epoch + 1);

    if (next->n_members == 0 && next->n_departed == group->size)
        note_final_step(group, next);
    lost_time_write_into(group, next, coordinator->now.us);

    effect_propose(coordinator, ENTRY(VIEW, view, next));
    message_free(next);
}

static void advance_steady_group(struct coordinator *coordinator, struct group_state *group)
{
    if (group_rebuild_is_complete(group)) {
        group_rebuild_finish(coordinator, group);
        changes_review(coordinator, group); /* every layout is known now, so spares may fit */
    }
    if (needs_fence(coordinator, group))
        start_fence(coordinator, group);
    else if (group_rebuild_is_due(group))
        group_rebuild_start(coordinator, group);
}

void recovery_advance(struct coordinator *coordinator, struct group_state *group)
{
    if (group->recovery.phase == GROUP_STEADY)
        advance_steady_group(coordinator, group);

    /* This may follow at once: an agent can fence its members before it is told to. */
    if (group->recovery.phase == GROUP_FENCING && group_fence_is_complete(group) &&
        !group_fence_awaits_the_silent(coordinator, group) &&
        !broken_paths_delay_the_decision(coordinator, group))
        decide(coordinator, group);
}

void recovery_raise_trouble(struct coordinator *coordinator, struct group_state *group, Rg__Trouble trouble,
                            const char *detail)
{
    view_reports_note_trouble(&group->reports, trouble, detail);
    recovery_advance(coordinator, group);
}

void recovery_repeat(struct coordinator *coordinator, const struct group_state *group,
                     const struct group_node *node)
{
    if (group->recovery.phase == GROUP_STEADY)
        group_rebuild_repeat(coordinator, group, node);
    else
        group_fence_repeat(coordinator, group, node);
}
