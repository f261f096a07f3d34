#include "daemon/core/coordinator/changes/review.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/core/coordinator/detection/bad_nodes.h"
#include "daemon/core/coordinator/model/spare.h"
#include "daemon/core/coordinator/planner/forecast.h"
#include "proto/page.h"

/* Behind the last candidate of the same node, or else at the end. So a unit is one node's if it can be. */
static size_t index_for(const struct pending_changes *pending, const char *node)
{
    for (size_t end = pending->candidate_count; end > 0; end--)
        if (strcmp(pending->candidates[end - 1].node, node) == 0)
            return end;
    return pending->candidate_count;
}

static void add_candidate(struct pending_changes *pending, const struct spare_candidate *candidate)
{
    size_t at = index_for(pending, candidate->node);
    pending->candidates = reallocate(pending->candidates, pending->candidate_count + 1, sizeof *candidate);
    memmove(&pending->candidates[at + 1], &pending->candidates[at],
            (pending->candidate_count - at) * sizeof *candidate);
    pending->candidates[at] = *candidate;
    pending->candidate_count++;
}

static bool has_a_drained_node(const struct group_state *group, const struct drains *drains)
{
    for (size_t i = 0; i < group->node_count && drains->count > 0; i++)
        if (drains_find(drains, group->nodes[i].name))
            return true;
    return false;
}

static struct pending_changes collect(const struct coordinator *coordinator, const struct group_state *group)
{
    const struct replicated_state *state = coordinator->inputs.state;
    const struct planned_changes *stored = &state_find(state, group->id)->changes;
    struct pending_changes pending = {.changes = allocate(stored->count, sizeof(Rg__PlannedChange *))};
    for (size_t i = 0; i < stored->count; i++)
        if (stored->is_pending[i])
            pending.changes[pending.change_count++] = stored->list[i];

    if (has_a_drained_node(group, &state->drains))
        pending.drains = &state->drains;

    const struct spare *spare;
    TAILQ_FOREACH (spare, &coordinator->spares, link) {
        bool wants_a_place = spare->candidate.layout != LAYOUT_UNDECLARED || spare->join->reserves;
        if (spare->group_id == group->id && wants_a_place && !spare->is_held_back &&
            !bad_nodes_is_accused(group, spare->candidate.node))
            add_candidate(&pending, &spare->candidate);
    }
    return pending;
}

/* Why the membership keeps a member that is to go; or NULL if it keeps none. */
static const char *blocker_of(const struct next_membership *membership)
{
    const Rg__View *view = membership->view;
    const struct view_reports *reports = membership->reports;
    bool keeps_one = false;
    bool a_holder_would_be_left = false;
    for (size_t rank = 0; rank < view->n_members; rank++) {
        if (pending_changes_remove(&reports->pending, view->members[rank])) {
            if (membership->fates[rank] == FATE_STAYS && !membership->is_postponed[rank])
                keeps_one = true;
        } else if (reports->synced || !view->members[rank]->lacks_state) {
            a_holder_would_be_left = true;
        }
    }
    if (!keeps_one)
        return NULL;
    if (!a_holder_would_be_left)
        return "no member that holds the state would be left";
    return "too few members would be left: it would fall below min_size, or lose a part of its state";
}

/* Whether every member that the change has yet to remove must wait for a later stage. */
static bool postpones(const struct next_membership *membership, const Rg__PlannedChange *change)
{
    if (membership->postponed_count == 0 || change_is_about_splits(change))
        return false;
    for (size_t rank = 0; rank < membership->view->n_members; rank++)
        if (!membership->is_postponed[rank] &&
            ids_contain(change->ids, change->n_ids, membership->view->members[rank]->id))
            return false;
    return true;
}

static bool carries_out(const struct next_membership *membership, const Rg__PlannedChange *change)
{
    if (postpones(membership, change))
        return false;
    if (change_is_about_splits(change) || membership->removing >= REMOVING_THE_REQUESTED)
        return true;
    return change->rule == RG__RULE__RULE_EVICTED && membership->vacating >= VACATING_THE_EVICTED;
}

static bool carries_out_an_urgent_drain(const struct next_membership *membership)
{
    const Rg__View *view = membership->view;
    for (size_t rank = 0; rank < view->n_members; rank++) {
        if (membership->fates[rank] != FATE_REMOVED)
            continue;
        const Rg__Drain *drain = pending_removal_of(&membership->reports->pending, view->members[rank]).drain;
        if (drain && drain->now)
            return true;
    }
    return false;
}

void changes_review(const struct coordinator *coordinator, struct group_state *group)
{
    struct pending_changes *pending = &group->reports.pending;
    pending_changes_free(pending);
    *pending = collect(coordinator, group);
    group->changes = (struct group_changes){0};

    /* This runs on every tick, and as a rule there is nothing to ask the planner. */
    bool may_admit = pending->candidate_count > 0 && group_state_has_room(group);
    /* A group that waits for replacements between two stages may do without, once the removal has lapsed.
     * Before every node has reported its layouts, a removal may only seem to have. */
    bool is_between_stages = group->view->awaits_newcomers && group->view->settings->buddies;
    bool may_stop_waiting = is_between_stages && group->reports.all_have_reported;
    if (pending->change_count == 0 && !pending->drains && !may_admit && !may_stop_waiting)
        return;

    struct next_membership membership = forecast_membership(group->view, &group->reports);
    /* Likewise it may only seem possible. A fence would bring the layouts, and a next view that removes
     * nobody and knows none again, without end. */
    bool lacks_layouts = is_between_stages && !group->reports.all_have_reported;
    group->changes.any_is_possible = (membership.removed_count > 0 && !lacks_layouts) ||
                                     membership.placement_count > 0 ||
                                     (may_stop_waiting && membership.is_viable);
    for (size_t i = 0; i < pending->change_count && !lacks_layouts; i++) {
        if (!carries_out(&membership, pending->changes[i]))
            continue;
        group->changes.any_is_possible = true;
        if (pending->changes[i]->now)
            group->changes.any_is_urgent = true;
    }
    if (carries_out_an_urgent_drain(&membership))
        group->changes.any_is_urgent = true;
    group->changes.blocker = blocker_of(&membership);
    group->changes.are_staged = membership.postponed_count > 0;
    next_membership_free(&membership);
}

const char *changes_blocker_with(const struct group_state *group, const Rg__PlannedChange *change)
{
    const struct pending_changes *pending = &group->reports.pending;
    const Rg__PlannedChange **changes = allocate(pending->change_count + 1, sizeof(Rg__PlannedChange *));
    for (size_t i = 0; i < pending->change_count; i++)
        changes[i] = pending->changes[i];
    changes[pending->change_count] = change;

    struct view_reports supposed = group->reports;
    supposed.pending.changes = changes;
    supposed.pending.change_count++;
    supposed.pending.drains = NULL; /* a drain that has to wait is no reason to refuse a request */

    struct next_membership membership = forecast_membership(group->view, &supposed);
    const char *blocker = blocker_of(&membership);
    next_membership_free(&membership);
    free(changes);
    return blocker;
}
