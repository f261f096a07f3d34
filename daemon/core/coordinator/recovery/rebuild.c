#include "daemon/core/coordinator/recovery/rebuild.h"

#include <assert.h>

#include "daemon/core/coordinator/detection/deadlines.h"
#include "daemon/core/coordinator/model/effects.h"
#include "daemon/core/coordinator/recovery/lost_time.h"
#include "daemon/core/coordinator/recovery/timing.h"
#include "proto/transitions.h"

#define BUILD_ORDER(group) TO_AGENT(BUILD, build, GROUP_EPOCH((group)->id, (group)->epoch))

/* A view that is not deferred starts as BUILD_RUNNING. A build that fails makes no move: the next view has a
 * build of its own. */
static const state_set build_transitions[] = {
    /* A member goes on after a leave. */
    [BUILD_DEFERRED] = TO(BUILD_RUNNING),
    /* The last node reports that its members have their communicator. */
    [BUILD_RUNNING] = TO(BUILD_DONE),
    [BUILD_DONE] = FINAL_STATE,
};

static void set_build_state(struct group_state *group, enum group_build_state state)
{
    assert(TRANSITION_IS_ALLOWED(build_transitions, group->build.state, state));
    assert(group->recovery.phase == GROUP_STEADY); /* a fenced view is of no more use */
    group->build.state = state;
}

void group_rebuild_note_proceed(struct group_state *group)
{
    if (group->build.state == BUILD_DEFERRED)
        group->reports.proceed = true;
}

void group_rebuild_note_built(struct group_state *group, struct group_node *node)
{
    /* This coordinator may not know of the order to build, if an earlier one gave it. */
    group->reports.build_has_started = true;
    if (node->has_built)
        return;
    node->has_built = true;
    group->build.built_node_count++;
}

/* A view that awaits newcomers is never built. They come with the next one. */
bool group_rebuild_is_due(const struct group_state *group)
{
    return group->build.state == BUILD_DEFERRED && group->reports.proceed && !group->view->awaits_newcomers;
}

void group_rebuild_start(struct coordinator *coordinator, struct group_state *group)
{
    set_build_state(group, BUILD_RUNNING);
    group->reports.build_has_started = true;
    deadlines_restart_rebuild_timeout(coordinator, group);
    recovery_timing_start_at_rebuild(&group->timing, coordinator->now.us);
    lost_time_note_late_build(group, coordinator->now.us);
    effect_broadcast(coordinator, group, BUILD_ORDER(group));
}

bool group_rebuild_is_complete(const struct group_state *group)
{
    return group->build.state == BUILD_RUNNING && group->build.built_node_count == group->node_count;
}

void group_rebuild_finish(struct coordinator *coordinator, struct group_state *group)
{
    set_build_state(group, BUILD_DONE);
    group->build.done_us = coordinator->now.us;
    lost_time_note_built(group, coordinator->now.us);
    recovery_timing_finish(coordinator, group);
}

void group_rebuild_repeat(struct coordinator *coordinator, const struct group_state *group,
                          const struct group_node *node)
{
    if (group->view->deferred && group->build.state != BUILD_DEFERRED)
        effect_send(coordinator, node->name, BUILD_ORDER(group));
}
