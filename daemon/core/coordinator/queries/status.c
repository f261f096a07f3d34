#include "daemon/core/coordinator/queries/status.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "daemon/core/coordinator/admission/forming_group.h"
#include "daemon/core/coordinator/model/effects.h"
#include "daemon/core/coordinator/model/spare.h"
#include "daemon/core/coordinator/planner/compare.h"
#include "daemon/core/coordinator/planner/forecast.h"
#include "daemon/core/coordinator/queries/stragglers.h"
#include "daemon/core/coordinator/queries/visibility.h"
#include "proto/page.h"

enum { DEPARTURES_MAX = 64 };

/* A status owns its arrays, its spares, its reservations and the members that list last copies. It borrows
 * the rest. */
static Rg__GroupStatus *new_status(uint32_t uid, char *name, Rg__Settings *settings, size_t member_count)
{
    Rg__GroupStatus *status = allocate(1, sizeof *status);
    rg__group_status__init(status);
    status->owner_case = RG__GROUP_STATUS__OWNER_UID;
    status->uid = uid;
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
    Rg__GroupStatus *status = new_status(forming->uid, join->name, join->settings, forming->founder_count);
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
    Rg__GroupStatus *status = new_status(view->uid, view->name, view->settings, view->n_members);
    status->state = group_status_state(group);
    status->group_id = view->group;
    status->epoch = view->epoch;
    status->step = round_count_steps(group->votes.released);
    status->view_time_us = stored->view_time_us;
    status->splits = view->splits;
    status->n_splits = view->n_splits;
    status->awaits_newcomers = view->awaits_newcomers;
    add_members(status, group);
    add_last_copies(status, group);
    add_spares(coordinator, status, group);
    stragglers_add_to_status(coordinator, group, status);
    return status;
}

struct listed_group {
    Rg__GroupStatus *status;
    uint64_t first_event; /* earlier events under its name belong to an earlier group */
};

/* The groups of one answer. */
struct group_list {
    struct listed_group groups[GROUPS_MAX];
    size_t count;
};

static int compare_with_group(uint32_t uid, const char *name, const struct listed_group *group)
{
    int difference = compare_numbers(uid, group->status->uid);
    return difference != 0 ? difference : strcmp(name, group->status->name);
}

static int compare_groups(const void *a, const void *b)
{
    const Rg__GroupStatus *status = ((const struct listed_group *)a)->status;
    return compare_with_group(status->uid, status->name, b);
}

static int compare_event_with_group(const void *key, const void *group)
{
    const Rg__Event *event = key;
    return compare_with_group(event->uid, event->group, group);
}

/* By user and name. */
static void list_groups(const struct coordinator *coordinator, const Rg__ForwardedQuery *asked,
                        struct group_list *list)
{
    const struct stored_group *stored;
    LIST_FOREACH (stored, &coordinator->inputs.state->groups, link)
        if (list->count < GROUPS_MAX && query_covers_group(asked, stored->view->uid, stored->view->name))
            list->groups[list->count++] = (struct listed_group){
                .status = describe_running(coordinator, stored), .first_event = stored->first_event};
    const struct forming_group *forming;
    LIST_FOREACH (forming, &coordinator->forming_groups, link)
        if (list->count < GROUPS_MAX && query_covers_group(asked, forming->uid, forming->first_join->name))
            list->groups[list->count++] =
                (struct listed_group){.status = describe_forming(forming), .first_event = UINT64_MAX};
    qsort(list->groups, list->count, sizeof *list->groups, compare_groups);
}

/* Each group's events must come newest first. */
static void add_event(struct group_list *list, Rg__Event *event)
{
    bool is_recovery = event->kind == RG__EVENT__KIND__RECOVERED;
    if (!is_recovery && !event->rule)
        return;
    const struct listed_group *group =
        bsearch(event, list->groups, list->count, sizeof *list->groups, compare_event_with_group);
    if (!group || event->sequence < group->first_event)
        return;
    Rg__GroupStatus *status = group->status;
    if (is_recovery && !status->recovery)
        status->recovery = event;
    if (event->rule && status->n_departures < DEPARTURES_MAX) {
        memmove(status->departures + 1, status->departures, status->n_departures++ * sizeof(Rg__Event *));
        status->departures[0] = event;
    }
}

/* Each group's latest recovery and departures. An admin may ask for thousands of groups, and votes wait
 * meanwhile, so one pass through the history serves them all. */
static void add_history(struct group_list *list, const struct history *history,
                        const Rg__ForwardedQuery *asked)
{
    uint64_t first = UINT64_MAX;
    for (size_t i = 0; i < list->count; i++)
        first = MIN(first, list->groups[i].first_event);
    for (Rg__Event *event = history_newest(history); event && event->sequence >= first;
         event = history_before(history, event->sequence))
        add_event(list, event);
    for (size_t i = 0; i < history->old_failures.user_count; i++) {
        const struct user_failures *user = &history->old_failures.users[i];
        if (!query_covers_user(asked, user->uid))
            continue;
        for (size_t left = user->count; left > 0 && user->events[left - 1]->sequence >= first; left--)
            add_event(list, user->events[left - 1]);
    }
}

void group_status_answer(struct coordinator *coordinator, const char *node, const Rg__ForwardedQuery *asked)
{
    struct group_list *list = allocate(1, sizeof *list);
    list_groups(coordinator, asked, list);
    add_history(list, &coordinator->inputs.state->history, asked);
    size_t count = list->count;
    Rg__GroupStatus **groups = allocate(count, sizeof(Rg__GroupStatus *));
    for (size_t i = 0; i < count; i++)
        groups[i] = list->groups[i].status;
    free(list);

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
    free(groups);
}
