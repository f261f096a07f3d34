/* The table of a member's listed subgroups, and the views that the application has of them. */
#include <stdlib.h>
#include <string.h>

#include "client/lib/digest.h"
#include "client/lib/group.h"
#include "proto/transitions.h"

_Static_assert(LISTED_HANDLES_KEPT - REGROUP_SUBGROUPS_MAX == 3840, "<regroup/subgroup.h> names this number");

static const state_set listed_transitions[] = {
    /* An open starts. */
    [LISTED_FREE] = TO(LISTED_OPEN),
    /* The application closes it, or the open fails; the view ends. */
    [LISTED_OPEN] = TO(LISTED_CLOSED) | TO(LISTED_FREE),
    /* A vote is released; the view ends. */
    [LISTED_CLOSED] = TO(LISTED_FREEING) | TO(LISTED_FREE),
    /* The builder has freed it, or the member is gone. */
    [LISTED_FREEING] = TO(LISTED_FREE),
};

static void move_listed(struct listed_subgroups *listed, struct listed_subgroup *subgroup,
                        enum listed_stage stage)
{
    assert(TRANSITION_IS_ALLOWED(listed_transitions, subgroup->stage, stage));
    if (subgroup->stage == LISTED_FREEING)
        listed->freeing_count--;
    if (stage == LISTED_FREEING)
        listed->freeing_count++;
    subgroup->stage = stage;
}

/* Opening. */

/* The first is taken, so that the backend's states are used again. NULL if there is none. */
static struct listed_subgroup *find_free_entry(struct listed_subgroups *listed)
{
    for (size_t i = 0; i < REGROUP_SUBGROUPS_MAX; i++)
        if (listed->entries[i].stage == LISTED_FREE)
            return &listed->entries[i];
    return NULL;
}

/* Only a handle that is in use has members, and most are not. */
static struct view_handle *take_handle(regroup_group *group)
{
    struct view_handle *handle;
    do
        handle = &group->listed_handles[group->listed.opened_count++ % LISTED_HANDLES_KEPT];
    while (handle->view.members);
    return handle;
}

/* A subgroup has its own members, and shares the group's lists of who left and who joined. */
static regroup_view describe(const regroup_view *whole, const int *ranks, int count, regroup_member *members)
{
    regroup_view view = {.epoch = whole->epoch,
                         .step = whole->step,
                         .phase = whole->phase,
                         .size = count,
                         .members = members,
                         .left = whole->left,
                         .left_count = whole->left_count,
                         .joined = whole->joined,
                         .joined_count = whole->joined_count,
                         .stream_priority = whole->stream_priority};
    for (int rank = 0; rank < count; rank++) {
        members[rank] = whole->members[ranks[rank]];
        if (ranks[rank] == whole->rank)
            view.rank = rank;
    }
    return view;
}

static uint64_t digest_of_list(const int *ranks, int count)
{
    uint64_t digest = DIGEST_START;
    for (int i = 0; i < count; i++)
        digest = digest_add(digest, (uint64_t)ranks[i]);
    return digest;
}

int listed_compare_ranks(const void *left, const void *right)
{
    return *(const int *)left - *(const int *)right;
}

regroup_result listed_add(regroup_group *group, const int *ranks, int count, struct listed_subgroup **added)
{
    struct listed_subgroup *subgroup = find_free_entry(&group->listed);
    if (!subgroup)
        return regroup_fail(REGROUP_INVALID,
                            "a member can have at most %d subgroups, and one that is closed counts until the "
                            "next voted commit",
                            REGROUP_SUBGROUPS_MAX);
    regroup_member *members = calloc((size_t)count, sizeof *members);
    int *sorted_ranks = calloc((size_t)count, sizeof *sorted_ranks);
    if (!members || !sorted_ranks) {
        free(members);
        free(sorted_ranks);
        return regroup_fail(REGROUP_INTERRUPTED, "there is no memory for a subgroup of %d ranks", count);
    }
    memcpy(sorted_ranks, ranks, (size_t)count * sizeof *ranks);
    qsort(sorted_ranks, (size_t)count, sizeof *sorted_ranks, listed_compare_ranks);

    move_listed(&group->listed, subgroup, LISTED_OPEN);
    subgroup->sorted_ranks = sorted_ranks;
    subgroup->opened_in = member_round_id(&group->member);
    subgroup->list_digest = digest_of_list(ranks, count);
    subgroup->handle = take_handle(group);
    *subgroup->handle =
        (struct view_handle){.view = describe(&group->shown_handles[GROUP_SLOT].view, ranks, count, members),
                             .group = group,
                             .slot = FIRST_LISTED_SLOT + (size_t)(subgroup - group->listed.entries)};
    *added = subgroup;
    return REGROUP_OK;
}

/* Using. */

bool listed_is_open(const regroup_group *group, const struct view_handle *handle)
{
    const struct listed_subgroup *subgroup = &group->listed.entries[handle->slot - FIRST_LISTED_SLOT];
    return subgroup->stage == LISTED_OPEN && subgroup->handle == handle;
}

void listed_begin_round(regroup_group *group)
{
    if (group->listed.opened_count == 0)
        return;
    const regroup_view *whole = &group->shown_handles[GROUP_SLOT].view;
    for (size_t i = 0; i < REGROUP_SUBGROUPS_MAX; i++) {
        struct listed_subgroup *subgroup = &group->listed.entries[i];
        if (subgroup->stage == LISTED_FREE)
            continue;
        subgroup->handle->view.step = whole->step;
        subgroup->handle->view.phase = whole->phase;
        group->slots[FIRST_LISTED_SLOT + i].is_used = false;
    }
}

/* Closing. */

void listed_close(regroup_group *group, const struct view_handle *handle)
{
    if (listed_is_open(group, handle))
        move_listed(&group->listed, &group->listed.entries[handle->slot - FIRST_LISTED_SLOT], LISTED_CLOSED);
}

/* Rule 5 forbids an abort that could hand garbage to a peer. After the release there can be none: every
 * member has waited for its work on these communicators, and this one takes part in no more. */
void listed_free_closed(regroup_group *group)
{
    struct listed_subgroups *listed = &group->listed;
    if (listed->opened_count == 0)
        return;
    for (size_t i = 0; i < REGROUP_SUBGROUPS_MAX; i++)
        if (listed->entries[i].stage == LISTED_CLOSED)
            move_listed(listed, &listed->entries[i], LISTED_FREEING);
    if (listed->freeing_count > 0)
        group_announce(group);
    /* No round begins meanwhile, so the builder has the slots to itself. */
    while (listed->freeing_count > 0 && !member_is_out(&group->member))
        group_wait(group);
}

size_t listed_slots_to_free(const regroup_group *group, size_t slots[REGROUP_SUBGROUPS_MAX])
{
    size_t count = 0;
    for (size_t i = 0; i < REGROUP_SUBGROUPS_MAX; i++)
        if (group->listed.entries[i].stage == LISTED_FREEING)
            slots[count++] = FIRST_LISTED_SLOT + i;
    return count;
}

static void forget(struct listed_subgroups *listed, struct listed_subgroup *subgroup)
{
    free((void *)subgroup->handle->view.members);
    free(subgroup->sorted_ranks);
    view_handle_retire(subgroup->handle);
    move_listed(listed, subgroup, LISTED_FREE);
}

void listed_note_freed(regroup_group *group)
{
    for (size_t i = 0; i < REGROUP_SUBGROUPS_MAX; i++)
        if (group->listed.entries[i].stage == LISTED_FREEING)
            forget(&group->listed, &group->listed.entries[i]);
}

void listed_forget_view(regroup_group *group)
{
    for (size_t i = 0; i < REGROUP_SUBGROUPS_MAX; i++)
        if (group->listed.entries[i].stage != LISTED_FREE)
            forget(&group->listed, &group->listed.entries[i]);
}
