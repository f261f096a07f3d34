#include "daemon/core/coordinator/queries/status.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/core/coordinator/admission/forming_group.h"
#include "daemon/core/coordinator/model/effects.h"
#include "daemon/core/coordinator/model/spare.h"
#include "daemon/core/coordinator/planner/compare.h"
#include "daemon/core/coordinator/planner/forecast.h"
#include "daemon/core/coordinator/queries/stragglers.h"
#include "proto/page.h"

enum { DEPARTURES_MAX = 64 };

/* A status owns its arrays, its spares, its reservations and the members that list last copies. It borrows
 * the rest. */
static Rg__GroupStatus *new_status(char *name, Rg__Settings *settings, size_t member_count)
{
    Rg__GroupStatus *status = allocate(1, sizeof *status);
    rg__group_status__init(status);
    status->name = name;
    status->settings = settings;
    status->members = allocate(member_count, sizeof(Rg__Member *));
    status->silent = allocate(member_count, sizeof *status->silent);
    status->leaving = allocate(member_count, sizeof *status->leaving);
    status->catching_up = allocate(member_count, sizeof *status->catching_up);
    status->departures = allocate(DEPARTURES_MAX, sizeof(Rg__Event *));
    return status;
}

static void free_status(Rg__GroupStatus *status)
{
    for (size_t rank = 0; rank < status->n_members; rank++)
        if (status->members[rank]->n_last_copies > 0)
            message_free(status->members[rank]);
    free(status->members);
    free(status->silent);
    free(status->leaving);
    free(status->catching_up);
    free(status->departures);
    for (size_t i = 0; i < status->n_spares; i++)
        free(status->spares[i]);
    free(status->spares);
    free(status->obstacles);
    for (size_t i = 0; i < status->n_reserved; i++)
        free(status->reserved[i]);
    free(status->reserved);
    stragglers_free_status(status);
    free(status);
}

static int compare_ids(const void *a, const void *b)
{
    return compare_numbers((*(Rg__Member *const *)a)->id, (*(Rg__Member *const *)b)->id);
}

static Rg__GroupStatus *describe_forming(const struct forming_group *forming)
{
    const Rg__Join *join = forming->first_join;
    Rg__GroupStatus *status = new_status(join->name, join->settings, forming->founder_count);
    status->state = RG__GROUP_STATUS__STATE__FORMING;
    status->step = join->settings->start_step;
    status->view_time_us = forming->since_wall_us;
    struct founder *founder;
    TAILQ_FOREACH (founder, &forming->by_arrival, link)
        status->members[status->n_members++] = &founder->member;
    qsort(status->members, status->n_members, sizeof(Rg__Member *), compare_ids);
    return status;
}

static void add_members(Rg__GroupStatus *status, const struct group_state *group)
{
    const Rg__View *view = group->view;
    for (size_t rank = 0; rank < view->n_members; rank++) {
        Rg__Member *member = view->members[rank];
        status->members[status->n_members++] = member;
        if (member_report_is_silent(&group->reports.members[rank]))
            status->silent[status->n_silent++] = member->id;
        if (pending_changes_remove(&group->reports.pending, member))
            status->leaving[status->n_leaving++] = member->id;
        if (!group->reports.synced && !view_is_held_by(view, member))
            status->catching_up[status->n_catching_up++] = member->id;
    }
}

static void add_last_copy(Rg__Member **listed, uint32_t previous_rank)
{
    if ((*listed)->n_last_copies == 0)
        *listed = message_clone(&(*listed)->base);
    Rg__Member *member = *listed;
    member->last_copies =
        reallocate(member->last_copies, member->n_last_copies + 1, sizeof *member->last_copies);
    member->last_copies[member->n_last_copies++] = previous_rank;
}

/* A silent member may yet return, so it counts as there. */
static bool is_there(const struct group_state *group, struct state_holder holder)
{
    if (holder.rank < 0)
        return false;
    const struct member_report *member = &group->reports.members[holder.rank];
    return !member->rule || member_report_is_silent(member);
}

static void add_last_copies(Rg__GroupStatus *status, const struct group_state *group)
{
    struct copies copies = forecast_copies(group->view, &group->reports);
    for (uint32_t rank = 0; rank < copies.count; rank++) {
        struct holder_pair pair = copies.pairs[rank];
        bool has_own = is_there(group, pair.own);
        bool has_copy = is_there(group, pair.buddy) && pair.buddy.rank != pair.own.rank;
        if (has_own != has_copy)
            add_last_copy(&status->members[has_own ? pair.own.rank : pair.buddy.rank], rank);
    }
    copies_free(&copies);
}

static void add_spare(const struct coordinator *coordinator, Rg__GroupStatus *status,
                      struct spare_candidate *candidate)
{
    uint32_t index = (uint32_t)status->n_spares;
    Rg__Member *spare = allocate(1, sizeof *spare);
    *spare = *MESSAGE(Member, member, .node = candidate->node, .pid = candidate->pid);
    status->spares[status->n_spares++] = spare;
    status->obstacles[status->n_obstacles++] = (char *)candidate->obstacle;
    if (!candidate->is_reserved)
        return;
    Rg__Reserved *reserved = allocate(1, sizeof *reserved);
    *reserved = *MESSAGE(Reserved, reserved, .spare = index, .rank = candidate->rank,
                         .held_ms = ms_elapsed_since(coordinator, candidate->reserved_us),
                         .is_ready = candidate->layout != LAYOUT_UNDECLARED);
    status->reserved[status->n_reserved++] = reserved;
}

/* Those that the planner is offered, and then those that are held back from it. */
static void add_spares(const struct coordinator *coordinator, Rg__GroupStatus *status,
                       const struct group_state *group)
{
    const struct pending_changes *pending = &group->reports.pending;
    size_t count = pending->candidate_count;
    struct spare *spare;
    TAILQ_FOREACH (spare, &coordinator->spares, link)
        if (spare->group_id == group->id && spare->is_held_back)
            count++;
    status->spares = allocate(count, sizeof(Rg__Member *));
    status->obstacles = allocate(count, sizeof(char *));
    status->reserved = allocate(count, sizeof(Rg__Reserved *));

    for (size_t i = 0; i < pending->candidate_count; i++)
        add_spare(coordinator, status, &pending->candidates[i]);
    TAILQ_FOREACH (spare, &coordinator->spares, link)
        if (spare->group_id == group->id && spare->is_held_back)
            add_spare(coordinator, status, &spare->candidate);
}

/* The latest recovery, and the latest departures, oldest first. */
static void add_history(Rg__GroupStatus *status, const struct history *history,
                        const struct stored_group *stored)
{
    Rg__Event *newest_first[DEPARTURES_MAX];
    size_t count = 0;
    for (Rg__Event *event = state_newest_event_of(history, stored); event;
         event = state_earlier_event_of(history, stored, event)) {
        if (event->kind == RG__EVENT__KIND__RECOVERED && !status->recovery)
            status->recovery = event;
        if (event->rule && count < DEPARTURES_MAX)
            newest_first[count++] = event;
    }
    for (size_t i = count; i > 0; i--)
        status->departures[status->n_departures++] = newest_first[i - 1];
}

Rg__GroupStatus__State group_status_state(const struct group_state *group)
{
    if (group->view->awaits_newcomers || forecast_waits_for_the_silent(group->view, &group->reports))
        return RG__GROUP_STATUS__STATE__WAITING;
    if (group->recovery.phase != GROUP_STEADY || group->build.state == BUILD_RUNNING)
        return RG__GROUP_STATUS__STATE__RECOVERING;
    return RG__GROUP_STATUS__STATE__RUNNING;
}

static Rg__GroupStatus *describe_running(const struct coordinator *coordinator,
                                         const struct stored_group *stored)
{
    const Rg__View *view = stored->view;
    const struct group_state *group = group_state_find(coordinator, view->group);
    Rg__GroupStatus *status = new_status(view->name, view->settings, view->n_members);
    status->state = group_status_state(group);
    status->epoch = view->epoch;
    status->step = round_count_steps(group->votes.released);
    status->view_time_us = stored->view_time_us;
    status->splits = view->splits;
    status->n_splits = view->n_splits;
    status->awaits_newcomers = view->awaits_newcomers;
    add_members(status, group);
    add_last_copies(status, group);
    add_spares(coordinator, status, group);
    add_history(status, &coordinator->inputs.state->history, stored);
    stragglers_add_to_status(coordinator, group, status);
    return status;
}

static bool is_asked_for(const Rg__ForwardedQuery *asked, uint32_t uid, const char *name)
{
    const char *wanted = asked->query->status->group;
    return uid == asked->uid && (!*wanted || strcmp(wanted, name) == 0);
}

static int compare_names(const void *a, const void *b)
{
    return strcmp((*(Rg__GroupStatus *const *)a)->name, (*(Rg__GroupStatus *const *)b)->name);
}

void group_status_answer(struct coordinator *coordinator, const char *node, const Rg__ForwardedQuery *asked)
{
    Rg__GroupStatus *groups[GROUPS_PER_USER_MAX];
    size_t count = 0;
    const struct stored_group *stored;
    LIST_FOREACH (stored, &coordinator->inputs.state->groups, link)
        if (count < GROUPS_PER_USER_MAX && is_asked_for(asked, stored->view->uid, stored->view->name))
            groups[count++] = describe_running(coordinator, stored);
    const struct forming_group *forming;
    LIST_FOREACH (forming, &coordinator->forming_groups, link)
        if (count < GROUPS_PER_USER_MAX && is_asked_for(asked, forming->uid, forming->first_join->name))
            groups[count++] = describe_forming(forming);
    qsort(groups, count, sizeof(Rg__GroupStatus *), compare_names);

    Rg__Status *status = MESSAGE(Status, status, .n_groups = count, .groups = groups);
    Rg__Answer *answer = ANSWER(STATUS, status, status);
    Rg__ToClient *reply = TO_CLIENT(ANSWER, answer, answer);
    if (rg__to_client__get_packed_size(reply) <= TO_CLIENT_BYTES_MAX)
        effect_reply(coordinator, node, asked->session_id, reply);
    else
        effect_refuse(coordinator, node, asked->session_id, RG__REFUSAL__CODE__LIMIT,
                      "the status is too large to send: ask for one group");
    for (size_t i = 0; i < count; i++)
        free_status(groups[i]);
}
