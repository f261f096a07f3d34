/* The thread that moves the transfers' bytes. It takes no turn with the communicator and never calls the
 * backend, so no collective and no kernel can hold it up.
 *
 * A member listens once it has a receive without a link, and puts its address into that round's store, where
 * the sender finds it. The round cannot end before the link is made, so the key lasts long enough.
 *
 * Every function here is locked unless it says otherwise. */
#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/lib/group.h"

/* The rest of the store's gets are left to the application. */
enum { LOOKUPS_MAX = ROUND_GETS_MAX / 2 };

void transfers_init(struct transfers *transfers)
{
    transfers->wakeup.fd = -1;
    TAILQ_INIT(&transfers->pending);
    STAILQ_INIT(&transfers->new_ones);
    transfer_links_init(&transfers->links);
}

/* What the thread has to do. */

static bool round_has_failed(const regroup_group *group)
{
    const struct transfers *transfers = &group->transfers;
    return transfers->pending_count > 0 && store_round_status(group, transfers->round).result != REGROUP_OK;
}

static bool view_has_ended(const regroup_group *group)
{
    uint32_t epoch = group->transfers.links_epoch;
    return epoch != 0 && !member_is_in_epoch(&group->member, epoch);
}

void transfers_update_wakeup(regroup_group *group)
{
    struct transfers *transfers = &group->transfers;
    if (!transfers->has_thread)
        return;
    bool may_have_address =
        transfers->lacks_address && transfers->seen_store_changes != member_store_changes(&group->member);
    bool has_ending = member_is_out(&group->member) || round_has_failed(group) || view_has_ended(group);
    poll_flag_set(&transfers->wakeup, has_ending || may_have_address || !STAILQ_EMPTY(&transfers->new_ones));
}

/* Ending transfers. */

static void end_transfer(struct transfers *transfers, struct transfer *transfer)
{
    TAILQ_REMOVE(&transfers->pending, transfer, by_age);
    transfers->pending_count--;
    free(transfer);
}

static void end_finished(regroup_group *group)
{
    struct transfers *transfers = &group->transfers;
    struct transfer_queue *finished = &transfers->links.finished;
    bool had_receipts_due = transfers->has_receipts_due;
    transfers->has_receipts_due = transfer_links_have_receipts_due(&transfers->links);
    bool has_last_receipt = had_receipts_due && !transfers->has_receipts_due;
    if (STAILQ_EMPTY(finished) && !has_last_receipt)
        return;
    struct transfer *next;
    for (struct transfer *transfer = STAILQ_FIRST(finished); transfer; transfer = next) {
        next = STAILQ_NEXT(transfer, in_queue);
        end_transfer(transfers, transfer);
    }
    STAILQ_INIT(finished);
    group_announce(group);
}

static void end_lookup(regroup_group *group, struct transfer_link *link)
{
    if (link->is_looking_up)
        member_store_end_get(&group->member, &link->lookup);
    link->is_looking_up = false;
}

/* For a round that cannot commit. */
static void abandon_all(regroup_group *group)
{
    struct transfers *transfers = &group->transfers;
    struct transfer_link *link;
    LIST_FOREACH (link, &transfers->links.busy, busy)
        end_lookup(group, link);
    transfers->lacks_address = false;
    transfers->has_receipts_due = false;
    transfer_links_abandon(&transfers->links);
    STAILQ_INIT(&transfers->new_ones);
    transfers->abandoned_count += transfers->pending_count;
    struct transfer *next;
    for (struct transfer *transfer = TAILQ_FIRST(&transfers->pending); transfer; transfer = next) {
        next = TAILQ_NEXT(transfer, by_age);
        end_transfer(transfers, transfer);
    }
    group_announce(group);
}

/* For a failure that regroup_fail has described. */
static void fail_round(regroup_group *group, regroup_result result)
{
    if (round_has_failed(group) || view_has_ended(group))
        return;
    /* Members whose transfers differ would differ again after a rebuild, so the group has to fail. */
    if (result == REGROUP_INVALID)
        member_report_mismatch(&group->member, regroup_last_error());
    if (result == REGROUP_FAILED)
        member_resign(&group->member, REGROUP_FAILED, regroup_last_error());
    member_fail_view(&group->member, (struct call_outcome){.result = result, .reason = regroup_last_error()});
    abandon_all(group);
}

/* Making the links. */

static regroup_result enter_view(regroup_group *group)
{
    struct transfers *transfers = &group->transfers;
    const regroup_view *view = &group->shown->slots[GROUP_SLOT];
    uint8_t token[REGROUP_TOKEN_BYTES];
    comm_token_for(group->shown, TOKEN_FOR_TRANSFERS, token);
    regroup_result result = transfer_links_enter(&transfers->links, view->rank, view->size, token);
    if (result == REGROUP_OK)
        transfers->links_epoch = transfers->round.epoch;
    return result;
}

static void leave_view(struct transfers *transfers)
{
    transfer_links_abandon(&transfers->links); /* which have at most receipts left */
    transfers->has_receipts_due = false;
    transfer_links_leave(&transfers->links);
    transfers->links_epoch = 0;
    transfers->published_round = 0;
}

static const char *address_key(int rank, char key[KEY_BYTES_MAX])
{
    snprintf(key, KEY_BYTES_MAX, "transfer/%d", rank);
    return key;
}

static regroup_result publish_address(regroup_group *group)
{
    struct transfers *transfers = &group->transfers;
    if (transfers->published_round == transfers->round.number)
        return REGROUP_OK;
    transfers->published_round = transfers->round.number;
    const regroup_view *view = &group->shown->slots[GROUP_SLOT];
    regroup_result result =
        transfer_links_listen(&transfers->links, comm_host_for(view, member_host(&group->member)));
    if (result)
        return result;
    char key[KEY_BYTES_MAX];
    const struct tcp_address *address = &transfers->links.listener.address;
    if (store_put(group, address_key(view->rank, key), address, sizeof *address) != REGROUP_OK)
        return regroup_fail(REGROUP_INTERRUPTED, "cannot publish the address for transfers: %s",
                            regroup_last_error());
    return REGROUP_OK;
}

static regroup_result dial(regroup_group *group, struct transfer_link *link)
{
    struct tcp_address address;
    ProtobufCBinaryData value = link->lookup.answer->value;
    if (value.len != sizeof address)
        return regroup_fail(REGROUP_INTERRUPTED, "rank %d published no valid address for transfers",
                            link->peer);
    memcpy(&address, value.data, sizeof address);
    end_lookup(group, link);
    return transfer_links_dial(link, &address);
}

static regroup_result look_up_and_dial(regroup_group *group, struct transfer_link *link)
{
    if (link->is_looking_up && link->lookup.answer)
        return dial(group, link);
    group->transfers.lacks_address = true;
    if (link->is_looking_up || member_store_get_count(&group->member) >= LOOKUPS_MAX)
        return REGROUP_OK;
    char key[KEY_BYTES_MAX];
    regroup_result result =
        group_report(member_store_start_get(&group->member, &link->lookup, address_key(link->peer, key)));
    link->is_looking_up = result == REGROUP_OK;
    link_flush_store(group);
    return result;
}

static regroup_result connect_busy_links(regroup_group *group)
{
    struct transfers *transfers = &group->transfers;
    transfers->lacks_address = false;
    transfers->seen_store_changes = member_store_changes(&group->member);
    struct transfer_link *link;
    LIST_FOREACH (link, &transfers->links.busy, busy) {
        if (link->fd >= 0)
            continue;
        regroup_result result =
            link->direction == TRANSFER_SEND ? look_up_and_dial(group, link) : publish_address(group);
        if (result)
            return result;
    }
    return REGROUP_OK;
}

/* The loop. */

static void take_new_ones(struct transfers *transfers)
{
    while (!STAILQ_EMPTY(&transfers->new_ones)) {
        struct transfer *transfer = STAILQ_FIRST(&transfers->new_ones);
        STAILQ_REMOVE_HEAD(&transfers->new_ones, in_queue);
        transfer_links_add(&transfers->links, transfer);
    }
}

/* For receipts, and for pending transfers whose round can commit, which is then a round of the shown view. */
static regroup_result advance(regroup_group *group)
{
    struct transfers *transfers = &group->transfers;
    regroup_result result = transfers->links_epoch == 0 ? enter_view(group) : REGROUP_OK;
    if (result)
        return result;
    take_new_ones(transfers);
    result = connect_busy_links(group);
    if (result)
        return result;

    transfers_update_wakeup(group);
    group_unlock_quietly(group);
    result = transfer_links_turn(&transfers->links, transfers->wakeup.fd);
    group_lock(group);
    if (transfers->links.has_moved)
        member_wait_has_progressed(&group->member);
    end_finished(group);
    return result;
}

static void rest(regroup_group *group)
{
    transfers_update_wakeup(group);
    group_unlock_quietly(group);
    struct pollfd wakeup = {.fd = group->transfers.wakeup.fd, .events = POLLIN};
    poll(&wakeup, 1, -1);
    group_lock(group);
}

static void *run(void *argument)
{
    regroup_group *group = argument;
    struct transfers *transfers = &group->transfers;
    group_lock(group);
    while (!member_is_out(&group->member)) {
        if (round_has_failed(group)) {
            abandon_all(group);
        } else if (view_has_ended(group)) {
            leave_view(transfers);
            group_announce(group);
        } else if (transfers->pending_count == 0 && !transfers->has_receipts_due) {
            rest(group);
        } else {
            regroup_result result = advance(group);
            if (result)
                fail_round(group, result);
        }
    }
    abandon_all(group);
    leave_view(transfers);
    group_unlock_quietly(group);
    return NULL;
}

regroup_result transfers_start_thread(regroup_group *group)
{
    struct transfers *transfers = &group->transfers;
    if (transfers->has_thread)
        return REGROUP_OK;
    int error =
        poll_flag_open(&transfers->wakeup) ? group_start_thread(group, &transfers->thread, run) : errno;
    if (error != 0) {
        poll_flag_close(&transfers->wakeup);
        return regroup_fail(REGROUP_INTERRUPTED, "cannot start the thread for transfers: %s",
                            strerror(error));
    }
    transfers->has_thread = true;
    return REGROUP_OK;
}

void transfers_join_thread(regroup_group *group)
{
    group_lock(group);
    bool has_thread = group->transfers.has_thread;
    group_unlock(group);
    if (has_thread)
        pthread_join(group->transfers.thread, NULL);
}
