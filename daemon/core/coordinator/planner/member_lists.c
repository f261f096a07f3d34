#include "daemon/core/coordinator/planner/member_lists.h"

#include <assert.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "daemon/core/base.h"
#include "proto/envelope.h"
#include "proto/text.h"

#define DEPARTURE(...) MESSAGE(Departure, departure, __VA_ARGS__)

static void add_departure(struct view_draft *draft, size_t rank, Rg__Departure *departure)
{
    departure->member = draft->view->members[rank];
    departure->was_at_work = draft->reports->members[rank].is_at_work;
    draft->next.departed[draft->next.n_departed++] = message_clone(&departure->base);
    if (!departure->planned && departure->rule != RG__RULE__RULE_LEFT)
        draft->exclusion_count++;
}

static void add_dismissed(struct view_draft *draft, size_t rank)
{
    bool was_retried = draft->reports->trouble != RG__TROUBLE__TROUBLE_MISMATCH;
    char evidence[TEXT_BYTES_MAX];
    snprintf(evidence, sizeof evidence,
             "no step has committed since it joined in epoch %" PRIu32 ", and %s%.400s",
             draft->view->members[rank]->since_epoch, was_retried ? "rebuilding did not help: " : "",
             draft->cause);
    add_departure(draft, rank, DEPARTURE(.rule = RG__RULE__RULE_UNPROVEN, .evidence = evidence));
}

static void add_late_builder(struct view_draft *draft, size_t rank)
{
    const char *note = draft->reports->members[rank].build_note;
    uint32_t timeout_ms = draft->view->settings->rebuild_timeout_ms;
    char evidence[TEXT_BYTES_MAX];
    int used = snprintf(evidence, sizeof evidence,
                        "others waited for it, and it had not stopped its communicator after %s",
                        duration_format(timeout_ms).text);
    if (note)
        snprintf(evidence + used, sizeof evidence - used, ": it was waiting for %s", note);
    add_departure(draft, rank,
                  DEPARTURE(.rule = RG__RULE__RULE_REBUILD_TIMEOUT, .evidence = evidence,
                            .limit = LIMIT("rebuild_timeout", timeout_ms)));
}

/* The three cases are those of has_failed in planner.c. */
static void add_failed(struct view_draft *draft, size_t rank)
{
    const struct member_report *member = &draft->reports->members[rank];
    if (member->rule)
        add_departure(draft, rank,
                      DEPARTURE(.rule = member->rule, .evidence = member->evidence, .limit = member->limit));
    else if (draft_dismisses(draft, rank))
        add_dismissed(draft, rank);
    else
        add_late_builder(draft, rank);
}

static void add_removed(struct view_draft *draft, size_t rank)
{
    struct planned_removal removal = pending_removal_of(&draft->reports->pending, draft->view->members[rank]);
    if (removal.change) {
        add_departure(
            draft, rank,
            DEPARTURE(.rule = removal.change->rule, .evidence = removal.change->reason, .planned = true));
        return;
    }
    char evidence[TEXT_BYTES_MAX];
    snprintf(evidence, sizeof evidence, "node %s is drained%s%s", removal.drain->node,
             *removal.drain->reason ? ": " : "", removal.drain->reason);
    add_departure(draft, rank,
                  DEPARTURE(.rule = RG__RULE__RULE_DRAINED, .evidence = evidence, .planned = true));
}

/* The rank of the member whose going broke this member's unit, or -1 if that one went in an earlier view. A
 * member that failed is named before one that was removed by plan. */
static int find_lost_mate(const struct view_draft *draft, size_t rank)
{
    const Rg__View *view = draft->view;
    uint32_t unit = settings_unit(view->settings);
    uint32_t own_unit = view->members[rank]->place / unit;
    size_t first = rank < unit ? 0 : rank - unit;
    int found = -1;
    for (size_t mate = first; mate < view->n_members && mate < rank + unit; mate++) {
        enum member_fate fate = draft->membership.fates[mate];
        bool is_same_unit = view->members[mate]->place / unit == own_unit;
        if (!is_same_unit || fate == FATE_DISBANDED)
            continue;
        found = (int)mate;
        if (fate != FATE_REMOVED)
            break;
    }
    return found;
}

static void add_disbanded(struct view_draft *draft, size_t rank)
{
    char evidence[TEXT_BYTES_MAX] = "its unit had lost a member, and no spare could take the place";
    bool is_planned = false;
    int mate = find_lost_mate(draft, rank);
    if (mate >= 0) {
        snprintf(evidence, sizeof evidence,
                 "its unit lost member %" PRIu32 ", and no spare could take the place",
                 draft->view->members[mate]->id);
        is_planned = draft->membership.fates[mate] == FATE_REMOVED;
    }
    add_departure(draft, rank,
                  DEPARTURE(.rule = RG__RULE__RULE_UNIT, .evidence = evidence, .planned = is_planned));
}

static void add_member(struct view_draft *draft, const Rg__Member *member, struct effective_progress progress)
{
    size_t rank = draft->next.n_members++;
    draft->next_members[rank] = *member;
    draft->next.members[rank] = &draft->next_members[rank];
    draft->next_effective[rank] = progress;
}

static void add_newcomer(struct view_draft *draft, const struct spare_placement *placement)
{
    const struct spare_candidate *candidate = placement->candidate;
    uint32_t id = draft->next.next_id++;
    Rg__Member *member = MESSAGE(Member, member, .id = id, .node = (char *)candidate->node,
                                 .pid = candidate->pid, .session_id = candidate->session_id,
                                 .place = placement->place, .since_epoch = draft->next.epoch,
                                 .gpu_digest = candidate->gpu.digest, .shares_gpu = candidate->gpu.is_shared);
    add_member(draft, member, (struct effective_progress){.holds_state = false});
}

static void carry_over_or_depart(struct view_draft *draft, size_t rank)
{
    enum member_fate fate = draft->membership.fates[rank];
    /* Promise 4: an accused member is in no later view. */
    assert(fate == FATE_FAILED || !draft->reports->members[rank].rule);
    if (fate == FATE_FAILED)
        add_failed(draft, rank);
    else if (draft->has_ended)
        add_departure(
            draft, rank,
            DEPARTURE(.rule = RG__RULE__RULE_ENDED, .evidence = "the others left before it had the state"));
    else if (fate == FATE_REMOVED)
        add_removed(draft, rank);
    else if (fate == FATE_DISBANDED)
        add_disbanded(draft, rank);
    else
        add_member(draft, draft->view->members[rank], draft->effective[rank]);
}

/* Merges the members and the newcomers by place, which gives the next view's ranks. */
static void list_members(struct view_draft *draft)
{
    const Rg__View *view = draft->view;
    const struct spare_placement *placements = draft->membership.placements;
    size_t placement_count = draft->membership.placement_count;
    size_t placed = 0;
    for (size_t rank = 0; rank < view->n_members; rank++) {
        while (placed < placement_count && placements[placed].place < view->members[rank]->place)
            add_newcomer(draft, &placements[placed++]);
        carry_over_or_depart(draft, rank);
    }
    while (placed < placement_count)
        add_newcomer(draft, &placements[placed++]);
}

static void list_vacancies(struct view_draft *draft)
{
    Rg__View *next = &draft->next;
    draft->vacancies = next_membership_vacancies(&draft->membership);
    vacancies_drop_filled(&draft->vacancies, next);
    next->n_vacancies = draft->vacancies.count;
    next->vacancies = allocate(next->n_vacancies, sizeof(Rg__Vacancy *));
    for (size_t i = 0; i < next->n_vacancies; i++)
        next->vacancies[i] = &draft->vacancies.list[i];
}

void member_lists_write(struct view_draft *draft)
{
    const Rg__View *view = draft->view;
    Rg__View *next = &draft->next;
    size_t size_max = view->n_members + draft->membership.placement_count;
    draft->next_members = allocate(size_max, sizeof *draft->next_members);
    draft->next_effective = allocate(size_max, sizeof *draft->next_effective);
    next->members = allocate(size_max, sizeof(Rg__Member *));
    next->n_members = 0;
    next->departed = allocate(view->n_members, sizeof(Rg__Departure *));
    next->n_departed = 0;
    if (!next->next_id) /* the founders have the ids below their count */
        next->next_id = view->settings->size;

    list_members(draft);
    list_vacancies(draft);
}

void member_lists_free(struct view_draft *draft)
{
    for (size_t i = 0; i < draft->next.n_departed; i++)
        message_free(draft->next.departed[i]);
    free(draft->next.departed);
    free(draft->next.members);
    free(draft->next.vacancies);
    free(draft->vacancies.list);
    free(draft->next_members);
    free(draft->next_effective);
}
