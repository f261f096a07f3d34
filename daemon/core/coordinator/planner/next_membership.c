#include "daemon/core/coordinator/planner/next_membership.h"

#include <stdlib.h>

#include "daemon/core/base.h"
#include "daemon/core/coordinator/planner/placement.h"
#include "daemon/core/coordinator/planner/staging.h"
#include "proto/page.h"

uint64_t *layouts_by_unit_position(const Rg__View *view, const struct view_reports *reports)
{
    uint32_t unit = settings_unit(view->settings);
    uint64_t *layouts = allocate(unit, sizeof *layouts);
    bool is_stateless = false;
    size_t known = 0;
    for (size_t rank = 0; rank < view->n_members && known < unit; rank++) {
        uint32_t unit_position = view->members[rank]->place % unit;
        uint64_t declared = reports->members[rank].layout;
        if (layouts[unit_position] != LAYOUT_UNDECLARED || declared == LAYOUT_UNDECLARED)
            continue;
        layouts[unit_position] = declared;
        known++;
        if (declared == LAYOUT_STATELESS)
            is_stateless = true;
    }
    /* A stateless group can refill even a position that has lost all of its members. */
    if (is_stateless)
        for (uint32_t unit_position = 0; unit_position < unit; unit_position++)
            if (layouts[unit_position] == LAYOUT_UNDECLARED)
                layouts[unit_position] = LAYOUT_STATELESS;
    return layouts;
}

/* By rank. The caller frees the array. */
static bool *list_going(const struct next_membership *membership)
{
    bool *is_going = allocate(membership->view->n_members, sizeof *is_going);
    for (size_t rank = 0; rank < membership->view->n_members; rank++)
        is_going[rank] = membership->fates[rank] != FATE_STAYS;
    return is_going;
}

struct vacancies next_membership_vacancies(const struct next_membership *membership)
{
    bool *is_going = list_going(membership);
    struct vacancies vacancies = vacancies_of(membership->view, membership->reports, is_going);
    free(is_going);
    return vacancies;
}

static struct planned_removal removal_at(const struct next_membership *membership, size_t rank)
{
    return pending_removal_of(&membership->reports->pending, membership->view->members[rank]);
}

static bool is_eviction(struct planned_removal removal)
{
    return removal.change && removal.change->rule == RG__RULE__RULE_EVICTED;
}

static bool grants(const struct next_membership *membership, struct planned_removal removal)
{
    if (removal.drain)
        return membership->removing == REMOVING_THE_DRAINED_TOO ||
               membership->vacating == VACATING_THE_DRAINED_TOO;
    if (is_eviction(removal) && membership->vacating >= VACATING_THE_EVICTED)
        return true;
    return removal.change && membership->removing >= REMOVING_THE_REQUESTED;
}

static void assign_fates(struct next_membership *membership)
{
    membership->fates = allocate(membership->view->n_members, sizeof *membership->fates);
    membership->is_postponed = allocate(membership->view->n_members, sizeof *membership->is_postponed);
    for (size_t rank = 0; rank < membership->view->n_members; rank++) {
        if (membership->health[rank].has_failed) {
            membership->fates[rank] = FATE_FAILED;
        } else if (grants(membership, removal_at(membership, rank))) {
            membership->fates[rank] = FATE_REMOVED;
            membership->removed_count++;
        } else {
            membership->fates[rank] = FATE_STAYS;
        }
    }
}

static bool is_let_go(const struct next_membership *membership, size_t rank)
{
    enum member_fate fate = membership->fates[rank];
    return fate == FATE_REMOVED || fate == FATE_DISBANDED || membership->is_postponed[rank];
}

/* While nobody has declared a layout, a silent member may well have protected memory that nobody else has.
 * One that is supposed to return is not missed, or the group would see no gain in waiting for it. */
static bool may_miss_the_silent(const struct next_membership *membership)
{
    const Rg__View *view = membership->view;
    const struct view_reports *reports = membership->reports;
    bool any_is_silent = false;
    for (size_t rank = 0; rank < view->n_members; rank++) {
        const struct member_report *member = &reports->members[rank];
        if (member->layout != LAYOUT_UNDECLARED && !view->members[rank]->lacks_state)
            return false;
        if (member_report_is_silent(member) && membership->health[rank].has_failed)
            any_is_silent = true;
    }
    return any_is_silent && !reports->build_overdue && !reports->newcomers_overdue;
}

/* With buddies, only protected memory counts as replicated by position. A position whose members have failed
 * before their layouts were known is taken to be like the others, and the sync checks that. Nobody is let go
 * on such a guess. A newcomer's layout is no evidence, since it may be wrong. */
static void mark_unprotected_positions(const struct next_membership *membership, bool *needs_no_holder)
{
    const Rg__View *view = membership->view;
    uint32_t unit = settings_unit(view->settings);
    bool may_guess = !may_miss_the_silent(membership);
    for (size_t rank = 0; rank < view->n_members; rank++) {
        uint64_t layout = membership->reports->members[rank].layout;
        if (!membership->health[rank].holds_state)
            continue;
        if (layout == LAYOUT_CALLBACK_ONLY)
            needs_no_holder[view->members[rank]->place % unit] = true;
        else if (layout != LAYOUT_UNDECLARED || is_let_go(membership, rank))
            may_guess = false;
    }
    for (uint32_t unit_position = 0; unit_position < unit && may_guess; unit_position++)
        needs_no_holder[unit_position] = true;
}

/* Rule 8: the first position that has replicated state and no holder, or -1. A position that replicates
 * nothing needs only the step, which any holder can pass on. */
static int32_t find_position_without(const struct next_membership *membership, const uint64_t *layouts,
                                     const bool *is_held)
{
    uint32_t unit = settings_unit(membership->view->settings);
    bool *needs_no_holder = allocate(unit, sizeof *needs_no_holder);
    bool any_is_held = false;
    for (uint32_t unit_position = 0; unit_position < unit; unit_position++) {
        needs_no_holder[unit_position] = layouts[unit_position] == LAYOUT_STATELESS;
        if (is_held[unit_position])
            any_is_held = true;
    }
    if (membership->view->settings->buddies)
        mark_unprotected_positions(membership, needs_no_holder);

    int32_t lost = -1;
    for (uint32_t unit_position = 0; unit_position < unit && lost < 0; unit_position++)
        if (!is_held[unit_position] && !(any_is_held && needs_no_holder[unit_position]))
            lost = (int32_t)unit_position;
    free(needs_no_holder);
    return lost;
}

static int32_t find_lost_unit_position(const struct next_membership *membership, const uint64_t *layouts)
{
    const Rg__View *view = membership->view;
    uint32_t unit = settings_unit(view->settings);
    bool *is_held = allocate(unit, sizeof *is_held);
    for (size_t rank = 0; rank < view->n_members; rank++)
        if (membership->fates[rank] == FATE_STAYS && membership->health[rank].holds_state)
            is_held[view->members[rank]->place % unit] = true;
    int32_t lost = find_position_without(membership, layouts, is_held);
    free(is_held);
    return lost;
}

/* The spares that wait for a reservation. Each gets ready, and can be placed, only once there is a vacancy.
 */
static size_t count_spares_awaiting_a_vacancy(const struct view_reports *reports)
{
    size_t count = 0;
    for (size_t i = 0; i < reports->pending.candidate_count; i++)
        if (reports->pending.candidates[i].layout == LAYOUT_UNDECLARED)
            count++;
    return count;
}

/* Whether the members that are to stay for good could take all of the state over from the postponed. */
static bool has_heirs(const struct next_membership *membership, const uint64_t *layouts)
{
    const Rg__View *view = membership->view;
    uint32_t unit = settings_unit(view->settings);
    bool *has_heir = allocate(unit, sizeof *has_heir);
    for (size_t rank = 0; rank < view->n_members; rank++)
        if (membership->fates[rank] == FATE_STAYS && !membership->is_postponed[rank])
            has_heir[view->members[rank]->place % unit] = true;
    for (size_t i = 0; i < membership->placement_count; i++)
        has_heir[membership->placements[i].place % unit] = true;
    bool spares_will_follow =
        membership->vacating != VACATING_NOBODY &&
        count_spares_awaiting_a_vacancy(membership->reports) >= membership->removed_count;
    for (size_t rank = 0; rank < view->n_members && spares_will_follow; rank++)
        if (membership->fates[rank] == FATE_REMOVED)
            has_heir[view->members[rank]->place % unit] = true;
    bool all_have_one = find_position_without(membership, layouts, has_heir) < 0;
    free(has_heir);
    return all_have_one;
}

/* Whether the removals that it postpones, if any, can follow later: a sync comes first, and somebody is there
 * to receive what they hold. */
static bool stages_lead_on(const struct next_membership *membership, const uint64_t *layouts)
{
    if (membership->postponed_count == 0)
        return true;
    size_t staying = membership->size - membership->placement_count;
    bool a_sync_follows = membership->copies->are_owed || staying < membership->view->n_members;
    return a_sync_follows && has_heirs(membership, layouts);
}

/* Completes a membership that has its inputs and its two scopes. */
static struct next_membership work_out(struct next_membership membership, struct placement_policy policy)
{
    uint64_t *layouts = layouts_by_unit_position(membership.view, membership.reports);
    assign_fates(&membership);
    staging_postpone_removals(&membership);
    struct vacancies vacancies = next_membership_vacancies(&membership);
    placement_fill_units(&membership, vacancies, layouts, policy);

    membership.size = membership.placement_count;
    for (size_t rank = 0; rank < membership.view->n_members; rank++)
        if (membership.fates[rank] == FATE_STAYS)
            membership.size++;
    membership.lost_unit_position = find_lost_unit_position(&membership, layouts);
    bool *is_going = list_going(&membership);
    membership.lost_copies = copies_find_lost(membership.copies, is_going);
    membership.is_dead_end = !stages_lead_on(&membership, layouts);
    membership.is_viable = !next_membership_loses_state(&membership) &&
                           membership.size == membership.whole_size &&
                           membership.size >= membership.view->settings->min_size;
    free(is_going);
    free(vacancies.list);
    free(layouts);
    return membership;
}

struct next_membership next_membership_keep(const Rg__View *view, const struct view_reports *reports,
                                            const struct member_health *health, const struct copies *copies,
                                            bool admits_spares)
{
    struct next_membership inputs = {.view = view, .reports = reports, .health = health, .copies = copies};
    return work_out(inputs, (struct placement_policy){.admits_spares = admits_spares});
}

/* Sets *found only if the membership with these scopes is viable. Where no spares mend the units that
 * removals break, the members that go with them may have last copies too, so it tries again with whole units.
 */
static bool try_scopes(struct next_membership inputs, bool admits_spares, struct next_membership *found)
{
    struct placement_policy policy = {.admits_spares = admits_spares, .disbands_broken_units = true};
    bool may_stage_by_unit = inputs.copies->count > 0 && settings_unit(inputs.view->settings) > 1;
    for (int by_unit = false; by_unit <= may_stage_by_unit; by_unit++) {
        inputs.stages_by_unit = by_unit;
        struct next_membership membership = work_out(inputs, policy);
        if (membership.is_viable && !membership.is_dead_end) {
            *found = membership;
            return true;
        }
        next_membership_free(&membership);
    }
    return false;
}

/* Looks for the viable membership that grants the most removals. Sets *found only if there is one. */
static bool find_viable(struct next_membership inputs, bool admits_spares, struct next_membership *found)
{
    for (int removing = REMOVING_THE_DRAINED_TOO; removing >= REMOVING_NOBODY; removing--) {
        inputs.removing = removing;
        if (try_scopes(inputs, admits_spares, found))
            return true;
    }
    return false;
}

static struct next_membership choose_without_vacating(struct next_membership inputs, bool welcomes_spares)
{
    struct next_membership found;
    if (!welcomes_spares && find_viable(inputs, false, &found))
        return found;
    if (find_viable(inputs, true, &found))
        return found;
    return next_membership_keep(inputs.view, inputs.reports, inputs.health, inputs.copies, false);
}

/* Unless spares make it viable at once, it keeps its broken units, for replacements to mend. */
static struct next_membership vacate(struct next_membership inputs, enum vacating_scope vacating)
{
    inputs.vacating = vacating;
    struct next_membership membership;
    if (try_scopes(inputs, true, &membership))
        return membership;
    return work_out(inputs,
                    (struct placement_policy){.admits_spares = false, .disbands_broken_units = false});
}

/* How many of the evicted and the drained have to stay, and not just until a later stage. */
static size_t count_held_back(const struct next_membership *membership)
{
    size_t count = 0;
    for (size_t rank = 0; rank < membership->view->n_members; rank++) {
        struct planned_removal removal = removal_at(membership, rank);
        bool stays_on = membership->fates[rank] == FATE_STAYS && !membership->is_postponed[rank];
        if (stays_on && (removal.drain || is_eviction(removal)))
            count++;
    }
    return count;
}

struct next_membership next_membership_choose(const Rg__View *view, const struct view_reports *reports,
                                              const struct member_health *health, const struct copies *copies,
                                              bool welcomes_spares)
{
    struct next_membership inputs = {.view = view, .reports = reports, .health = health, .copies = copies};
    struct next_membership chosen = choose_without_vacating(inputs, welcomes_spares);
    size_t held_back = count_held_back(&chosen);
    if (held_back == 0 || !view_reports_allow_newcomers(view, reports))
        return chosen;
    /* Replacements for the first stage have not come, and the group can still go on with the rest. */
    if (reports->newcomers_overdue && chosen.is_viable)
        return chosen;

    /* A launcher starts a replacement only once a member has gone, so the operator's removals come first. */
    for (int vacating = VACATING_THE_DRAINED_TOO; vacating > VACATING_NOBODY; vacating--) {
        struct next_membership vacated = vacate(inputs, vacating);
        if (!next_membership_loses_state(&vacated) && !vacated.is_dead_end &&
            count_held_back(&vacated) < held_back) {
            next_membership_free(&chosen);
            return vacated;
        }
        next_membership_free(&vacated);
    }
    return chosen;
}

void next_membership_free(struct next_membership *membership)
{
    free(membership->fates);
    free(membership->is_postponed);
    free(membership->placements);
}
