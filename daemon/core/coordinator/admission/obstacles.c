#include "daemon/core/coordinator/admission/obstacles.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "daemon/core/coordinator/admission/holds.h"
#include "daemon/core/coordinator/model/effects.h"
#include "daemon/core/coordinator/planner/trial.h"
#include "proto/page.h"
#include "proto/text.h"

/* The rank of a member that has the spare's GPU, or -1. */
static int find_gpu_owner(const struct group_state *group, const struct spare_candidate *candidate)
{
    if (!candidate->gpu.digest)
        return -1;
    const struct group_node *node = group_state_node(group, candidate->node);
    if (!node)
        return -1;
    for (size_t i = 0; i < node->member_count; i++)
        if (gpu_claims_clash(candidate->gpu, gpu_claim_of_member(group->view->members[node->ranks[i]])))
            return (int)node->ranks[i];
    return -1;
}

static bool compete_for_a_gpu(const struct spare *a, const struct spare *b)
{
    return a->group_id == b->group_id && gpu_claims_clash(a->candidate.gpu, b->candidate.gpu) &&
           strcmp(a->candidate.node, b->candidate.node) == 0;
}

/* A spare that has the same GPU, and is ready and came earlier, or has the reservation that this one waits
 * for. Otherwise NULL. */
static const struct spare *find_rival(const struct coordinator *coordinator, const struct spare *spare)
{
    for (const struct spare *other = TAILQ_FIRST(&coordinator->spares); other != spare;
         other = TAILQ_NEXT(other, link))
        if (other->candidate.layout != LAYOUT_UNDECLARED && compete_for_a_gpu(spare, other))
            return other;
    if (!spare->join->reserves || spare->candidate.is_reserved)
        return NULL;
    for (const struct spare *other = TAILQ_NEXT(spare, link); other; other = TAILQ_NEXT(other, link))
        if (other->candidate.is_reserved && compete_for_a_gpu(spare, other))
            return other;
    return NULL;
}

bool obstacles_gpu_is_taken(const struct coordinator *coordinator, const struct group_state *group,
                            const struct spare *spare)
{
    const struct spare *other;
    TAILQ_FOREACH (other, &coordinator->spares, link)
        if (other->candidate.is_reserved && compete_for_a_gpu(spare, other))
            return true;
    return find_gpu_owner(group, &spare->candidate) >= 0;
}

/* Whether the next view may free the GPU, or the group may be ending. owner is a rank, or -1. */
static bool may_soon_change(const struct group_state *group, int owner)
{
    if (group->recovery.phase != GROUP_STEADY || group_state_may_be_ending(group))
        return true;
    if (owner < 0)
        return false;
    struct planned_removal removal = pending_removal_of(&group->reports.pending, group->view->members[owner]);
    bool is_to_go = removal.change && !group->changes.blocker;
    return is_to_go || group->reports.members[owner].rule;
}

/* The GPU's owner may be frozen, or have missed its daemon's restart, and this spare be its replacement. So
 * the spare waits for as long as that can go unnoticed. */
static uint64_t patience_ms(const struct coordinator *coordinator, const struct spare *spare)
{
    const struct agent_settings *settings = &coordinator->inputs.settings;
    uint64_t unnoticed_ms = (uint64_t)settings->silence_timeout_ms + settings->restart_grace_ms;
    return MIN(unnoticed_ms, spare->join->timeout_ms);
}

static bool rests_after_failed_trials(const struct group_state *group)
{
    struct newcomer_trial trial = trial_so_far(group->view, &group->reports);
    return trial_bars_newcomers(trial, &group->reports) && !group->view->awaits_newcomers;
}

static void describe(const struct group_state *group, struct spare *spare, int owner,
                     const struct spare *rival)
{
    const Rg__View *view = group->view;
    char *out = spare->obstacle;
    size_t size = sizeof spare->obstacle;
    if (owner >= 0)
        snprintf(out, size, "its GPU %s on %s is held by member %" PRIu32 " (pid %" PRIu32 ")",
                 spare->join->gpu, spare->candidate.node, view->members[owner]->id,
                 view->members[owner]->pid);
    else if (rival)
        snprintf(out, size, "its GPU %s on %s is held by an earlier spare (pid %" PRIu32 ")",
                 spare->join->gpu, spare->candidate.node, rival->candidate.pid);
    else if (rests_after_failed_trials(group))
        snprintf(out, size, "the last %" PRIu32 " admissions failed, so the group first runs for %s",
                 view->failed_trials, duration_format(trial_rest_ms(view)).text);
    else
        *out = '\0';
}

static void log_obstacle(struct coordinator *coordinator, const struct spare *spare)
{
    char text[2 * TEXT_BYTES_MAX];
    snprintf(text, sizeof text, "a newcomer to group %s (%s, pid %" PRIu32 ") has to wait: %s",
             spare->join->name, spare->candidate.node, spare->candidate.pid, spare->obstacle);
    effect_warn(coordinator, text);
}

bool obstacles_review(struct coordinator *coordinator, const struct group_state *group, struct spare *spare,
                      char why[TEXT_BYTES_MAX])
{
    const Rg__Settings *settings = group->view->settings;
    bool has_room = group_state_has_room(group);
    int owner = find_gpu_owner(group, &spare->candidate);
    /* Without units, a rival takes the vacancy and becomes the owner. With them, each may wait for
     * the other. */
    const struct spare *rival = NULL;
    if (owner < 0 && spare->candidate.gpu.digest && has_room && settings_unit(settings) > 1)
        rival = find_rival(coordinator, spare);

    bool had_obstacle = *spare->obstacle;
    spare->is_held_back = holds_apply_to(coordinator, group, spare->candidate.node, spare->obstacle);
    if (!spare->is_held_back || owner >= 0 || rival)
        describe(group, spare, owner, rival);
    if (!had_obstacle && *spare->obstacle)
        log_obstacle(coordinator, spare);

    /* In a full group the spare loses nothing by waiting, and is the best replacement for the owner. */
    bool is_passed_over = has_room && (owner >= 0 || rival);
    if (!is_passed_over) {
        spare->passed_over_us = 0;
        return false;
    }
    if (!spare->passed_over_us || spare->passed_over_us < coordinator->listening_since_us)
        spare->passed_over_us = coordinator->now.us;
    if (ms_elapsed_since(coordinator, spare->passed_over_us) < patience_ms(coordinator, spare) ||
        may_soon_change(group, owner))
        return false;
    snprintf(why, TEXT_BYTES_MAX,
             "%.250s, and the %s backend cannot share it: start the newcomer on a free GPU", spare->obstacle,
             settings->backend);
    return true;
}
