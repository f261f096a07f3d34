#include "daemon/core/coordinator/detection/hangs.h"

#include <stdio.h>
#include <stdlib.h>

#include "daemon/core/coordinator/detection/long_waits.h"
#include "daemon/core/coordinator/model/effects.h"
#include "daemon/core/coordinator/planner/forecast.h"

struct stall hangs_survey(const struct coordinator *coordinator, const struct group_state *group)
{
    struct stall stall = {
        .view = group->view,
        .reports = &group->reports,
        .positions = group->positions,
        .unexcused_ms = ms_elapsed_since(coordinator, group->hangs.excused_us),
        /* During a recovery, rebuild_timeout watches instead. */
        .is_excused = group->recovery.phase != GROUP_STEADY || group->build.state != BUILD_DONE,
    };
    stall_survey(&stall);
    return stall;
}

bool hangs_stall_is_notable(const struct coordinator *coordinator, const struct stall *stall)
{
    return !stall->is_excused && stall->front &&
           stall->waited_ms >= coordinator->inputs.settings.stall_notice_ms;
}

static void tell_of_stall(struct coordinator *coordinator, struct group_state *group,
                          const struct stall *stall)
{
    char summary[TEXT_BYTES_MAX], text[2 * TEXT_BYTES_MAX];
    stall_describe(stall, NULL, summary);
    snprintf(text, sizeof text, "group %s is stalled: %s", group->view->name, summary);
    effect_warn(coordinator, text);

    /* A straggler can stall every step, so the history gets at most two events in each stall_timeout. */
    uint64_t announced_us = group->hangs.announced_us;
    if (announced_us &&
        ms_elapsed_since(coordinator, announced_us) < group->view->settings->stall_timeout_ms / 2)
        return;
    group->hangs.announced_us = coordinator->now.us;
    long_waits_announce(coordinator, group, summary);
}

/* Members whose calls differ may never come to the vote, where that would show. So the agents send the calls
 * of the members that stand still. */
static void compare_calls(struct group_state *group)
{
    const Rg__Calls **calls = allocate(group->size, sizeof(Rg__Calls *));
    size_t count = 0;
    for (size_t i = 0; i < group->node_count; i++) {
        const struct group_node *node = &group->nodes[i];
        if (!node->positions)
            continue;
        for (size_t j = 0; j < node->positions->n_calls && j < node->member_count; j++)
            calls[count++] = node->positions->calls[j];
    }
    struct mismatch mismatch = mismatch_find(calls, count);
    if (mismatch.round) {
        char text[TEXT_BYTES_MAX];
        mismatch_describe(mismatch, calls, count, text);
        view_reports_note_trouble(&group->reports, RG__TROUBLE__TROUBLE_MISMATCH, text);
    }
    free(calls);
}

static bool all_have_sent_positions_since(const struct group_state *group, uint64_t since_us)
{
    for (size_t i = 0; i < group->node_count; i++)
        if (!group->nodes[i].is_lost && group->nodes[i].positions_us < since_us)
            return false;
    return true;
}

/* To exclude a member with a last copy fails the group. So it gets rebuild_timeout more, as the silent do. */
static bool waits_for_a_last_copy(const struct group_state *group, const struct stall *stall)
{
    const Rg__Settings *settings = group->view->settings;
    if (!settings->buddies ||
        stall->waited_ms >= (uint64_t)settings->stall_timeout_ms + settings->rebuild_timeout_ms)
        return false;
    bool *is_hung = allocate(group->size, sizeof *is_hung);
    for (size_t rank = 0; rank < group->size; rank++)
        is_hung[rank] = stall_finds_hung(stall, rank);
    bool waits = forecast_loses_a_last_copy(group->view, &group->reports, is_hung);
    free(is_hung);
    return waits;
}

/* A node that is out of touch may hold the very news that ends the wait. So each verdict needs positions from
 * every node that are younger than the moment at which the stall was found overdue. */
static void judge_overdue_stall(struct coordinator *coordinator, struct group_state *group,
                                const struct stall *stall)
{
    if (!group->hangs.overdue_us)
        group->hangs.overdue_us = coordinator->now.us;
    if (!all_have_sent_positions_since(group, group->hangs.overdue_us))
        return;
    bool has_verdict = stall_judge(stall, &group->reports);
    if (!has_verdict)
        group->hangs.overdue_us = coordinator->now.us;
}

void hangs_tick(struct coordinator *coordinator, struct group_state *group, bool was_out_of_touch)
{
    if (group->recovery.phase == GROUP_STEADY)
        compare_calls(group);

    struct stall stall = hangs_survey(coordinator, group);
    if (stall.is_excused)
        group->hangs.excused_us = coordinator->now.us;

    bool is_notable = hangs_stall_is_notable(coordinator, &stall);
    if (is_notable && !group->hangs.is_logged)
        tell_of_stall(coordinator, group, &stall);
    group->hangs.is_logged = is_notable;

    bool is_overdue = !stall.is_excused && stall.waited_ms >= group->view->settings->stall_timeout_ms;
    if (is_overdue && !was_out_of_touch && !waits_for_a_last_copy(group, &stall))
        judge_overdue_stall(coordinator, group, &stall);
    else
        group->hangs.overdue_us = 0;
}
