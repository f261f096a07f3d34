/* How the members of a listed subgroup meet in the round's store, before the backend builds.
 *
 * Nobody else takes part, so nothing numbers the opens for the whole group. But all keep to one order of
 * the round's subgroups, so any two can each count those that they share, and come to the same
 * number. The table has them all, since no entry is freed inside a round. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/lib/digest.h"
#include "client/lib/group.h"

enum {
    LIST_TEXT_BYTES = 120,
    ARRIVAL_FAN_IN = 4, /* for how many others a member waits, in the tree that leads to rank 0 */
};

/* A list, as one member tells it to the next. */
struct list_note {
    uint64_t digest;
    char text[LIST_TEXT_BYTES]; /* for the error */
};

static bool is_earlier_in_round(const struct listed_subgroup *other, const struct listed_subgroup *subgroup)
{
    return other != subgroup && other->stage != LISTED_FREE &&
           other->opened_in.epoch == subgroup->opened_in.epoch &&
           other->opened_in.number == subgroup->opened_in.number;
}

/* Comparing the lists. */

/* Such as "[0, 2, 1]". A long one is cut short, and says how long it is. */
static void describe_list(const int *ranks, int count, char text[LIST_TEXT_BYTES])
{
    enum { ROOM_FOR_THE_END = 40 };
    int used = snprintf(text, LIST_TEXT_BYTES, "[%d", ranks[0]);
    int shown = 1;
    while (shown < count && used < LIST_TEXT_BYTES - ROOM_FOR_THE_END)
        used += snprintf(text + used, (size_t)(LIST_TEXT_BYTES - used), ", %d", ranks[shown++]);
    if (shown < count)
        snprintf(text + used, (size_t)(LIST_TEXT_BYTES - used), ", ...] of %d ranks", count);
    else
        snprintf(text + used, (size_t)(LIST_TEXT_BYTES - used), "]");
}

/* NULL if the subgroup lacks this rank of the group. */
static const int *find_rank(const struct listed_subgroup *subgroup, int rank)
{
    return bsearch(&rank, subgroup->sorted_ranks, (size_t)subgroup->handle->view.size, sizeof rank,
                   listed_compare_ranks);
}

/* How many subgroups this member has opened with that peer in this round, before this one. */
static int count_shared_opens(const regroup_group *group, const struct listed_subgroup *subgroup, int peer)
{
    int count = 0;
    for (size_t i = 0; i < REGROUP_SUBGROUPS_MAX; i++) {
        const struct listed_subgroup *other = &group->listed.entries[i];
        if (is_earlier_in_round(other, subgroup) && find_rank(other, peer))
            count++;
    }
    return count;
}

static const char *note_key(int from, int to, int shared_opens, char key[KEY_BYTES_MAX])
{
    snprintf(key, KEY_BYTES_MAX, "list/%d/%d/%d", from, to, shared_opens);
    return key;
}

/* Each member tells its list to the next, in a ring by the group's ranks. So lists that differ only in their
 * order are always found out, and others are whenever one member's next has that member as its previous. */
static regroup_result compare_lists(regroup_group *group, const struct listed_subgroup *subgroup,
                                    const int *ranks)
{
    int size = subgroup->handle->view.size;
    int own_rank = ranks[subgroup->handle->view.rank];
    int index = (int)(find_rank(subgroup, own_rank) - subgroup->sorted_ranks);
    int next = subgroup->sorted_ranks[(index + 1) % size];
    int previous = subgroup->sorted_ranks[(index + size - 1) % size];

    struct list_note ours = {.digest = subgroup->list_digest};
    describe_list(ranks, size, ours.text);
    char key[KEY_BYTES_MAX];
    note_key(own_rank, next, count_shared_opens(group, subgroup, next), key);
    regroup_result result = store_put(group, key, &ours, sizeof ours);
    if (result)
        return result;

    struct list_note theirs = {0};
    size_t bytes;
    note_key(previous, own_rank, count_shared_opens(group, subgroup, previous), key);
    result = store_get(group, key, &theirs, sizeof theirs, &bytes, group_wait);
    if (result || theirs.digest == ours.digest)
        return result;
    regroup_fail(REGROUP_INVALID, "the subgroups differ: rank %d opens %s, where rank %d opens %.*s",
                 own_rank, ours.text, previous, LIST_TEXT_BYTES - 1, theirs.text);
    /* They would differ again after a rebuild, so the group has to fail. */
    member_report_mismatch(&group->member, regroup_last_error());
    return REGROUP_INVALID;
}

/* Naming the subgroup. */

/* It is the same on all of the subgroup's members, and differs from that of any other subgroup in the view.
 */
static uint64_t identify(const regroup_group *group, const struct listed_subgroup *subgroup)
{
    uint64_t same_list_count = 0;
    for (size_t i = 0; i < REGROUP_SUBGROUPS_MAX; i++) {
        const struct listed_subgroup *other = &group->listed.entries[i];
        if (is_earlier_in_round(other, subgroup) && other->list_digest == subgroup->list_digest)
            same_list_count++;
    }
    return digest_add(digest_add(subgroup->list_digest, subgroup->opened_in.number), same_list_count);
}

/* Waiting for all to come. */

static const char *arrival_key(uint64_t identity, int rank, char key[KEY_BYTES_MAX])
{
    snprintf(key, KEY_BYTES_MAX, "arrived/%" PRIx64 "/%d", identity, rank);
    return key;
}

/* NCCL leaks a thread and sockets for each init that is given up. Rank 0 starts an init, so it waits until
 * every member has come, and then only a death during the init itself costs that. */
static regroup_result gather_arrivals(regroup_group *group, const regroup_view *view, uint64_t identity)
{
    char key[KEY_BYTES_MAX];
    int first_child = view->rank * ARRIVAL_FAN_IN + 1;
    for (int child = first_child; child < first_child + ARRIVAL_FAN_IN && child < view->size; child++) {
        size_t bytes;
        regroup_result result =
            store_get(group, arrival_key(identity, child, key), NULL, 0, &bytes, group_wait);
        if (result)
            return result;
    }
    if (view->rank == 0)
        return REGROUP_OK;
    return store_put(group, arrival_key(identity, view->rank, key), NULL, 0);
}

regroup_result listed_meet(regroup_group *group, const struct listed_subgroup *subgroup, const int *ranks,
                           struct slot_build *request)
{
    const regroup_view *view = &subgroup->handle->view;
    uint64_t identity = identify(group, subgroup);
    comm_token_for(group->shown, identity, request->build.token);
    /* The prefix has room for 15 of the 16 digits. */
    snprintf(request->key_prefix, sizeof request->key_prefix, "%015" PRIx64 "/", identity >> 4);

    regroup_result result = group_report(store_round_status(group, subgroup->opened_in));
    if (result || view->size == 1)
        return result;
    result = compare_lists(group, subgroup, ranks);
    if (result)
        return result;
    return gather_arrivals(group, view, identity);
}
