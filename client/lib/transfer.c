/* The calls of <regroup/transfer.h>, which queue transfers for the thread and wait for it. */
#include <regroup/transfer.h>

#include <inttypes.h>
#include <stdlib.h>

#include "client/lib/group.h"

/* Starting. */

static regroup_result check_transfer(const regroup_view *view, const struct transfer *transfer)
{
    if (transfer->peer < 0 || transfer->peer >= view->size)
        return regroup_fail(REGROUP_INVALID, "the peer of a transfer is %d, and the ranks are 0 to %d",
                            transfer->peer, view->size - 1);
    if (transfer->peer == view->rank)
        return regroup_fail(REGROUP_INVALID, "the peer of a transfer is %d, which is this member's own rank",
                            transfer->peer);
    if (!transfer->address && transfer->header.bytes > 0)
        return regroup_fail(REGROUP_INVALID, "a transfer of %" PRIu64 " bytes was given NULL",
                            transfer->header.bytes);
    if (transfer->header.bytes > PTRDIFF_MAX)
        return regroup_fail(REGROUP_INVALID, "no buffer has %" PRIu64 " bytes", transfer->header.bytes);
    return REGROUP_OK;
}

/* Locked. */
static regroup_result enqueue(regroup_group *group, const regroup_view *view, const struct transfer *request)
{
    regroup_result result = check_transfer(view, request);
    if (result)
        return result;
    struct transfers *transfers = &group->transfers;
    if (transfers->pending_count == REGROUP_TRANSFERS_MAX)
        return regroup_fail(REGROUP_INVALID, "a member can have at most %d unfinished transfers",
                            REGROUP_TRANSFERS_MAX);
    result = transfers_start_thread(group);
    if (result)
        return result;
    struct transfer *transfer = malloc(sizeof *transfer);
    if (!transfer)
        return regroup_fail(REGROUP_INTERRUPTED, "there is no memory for a transfer");

    /* No round begins until the transfers of the one before have ended. */
    assert(transfers->pending_count == 0 || member_is_in_round(&group->member, transfers->round));
    transfers->round = member_round_id(&group->member);
    *transfer = *request;
    transfer->header.round = transfers->round.number;
    transfer->serial = transfers->started_count++;
    TAILQ_INSERT_TAIL(&transfers->pending, transfer, by_age);
    STAILQ_INSERT_TAIL(&transfers->new_ones, transfer, in_queue);
    transfers->pending_count++;
    transfers_update_wakeup(group);
    return REGROUP_OK;
}

static regroup_result start(const regroup_view *view, const struct transfer *request, const char *call)
{
    regroup_result result = group_check_view(view, call);
    if (result)
        return result;
    regroup_group *group = group_of_view(view);
    group_lock(group);
    struct round_id round;
    result = round_call_start(group, view, &round);
    if (result == REGROUP_OK)
        result = round_call_end(group, round, enqueue(group, view, request));
    group_unlock_quietly(group);
    return result;
}

regroup_result regroup_transfer_send(const regroup_view *view, const void *address, size_t bytes, int peer)
{
    struct transfer request = {
        .direction = TRANSFER_SEND, .peer = peer, .address = (void *)address, .header.bytes = bytes};
    return start(view, &request, __func__);
}

regroup_result regroup_transfer_receive(const regroup_view *view, void *address, size_t bytes, int peer)
{
    struct transfer request = {
        .direction = TRANSFER_RECEIVE, .peer = peer, .address = address, .header.bytes = bytes};
    return start(view, &request, __func__);
}

/* Waiting. */

static bool has_pending_among_first(const struct transfers *transfers, uint64_t count)
{
    const struct transfer *oldest = TAILQ_FIRST(&transfers->pending);
    return oldest && oldest->serial < count;
}

/* Locked. Waits until the first so many transfers that were ever started have ended. */
static void await_first(regroup_group *group, uint64_t count)
{
    if (!has_pending_among_first(&group->transfers, count))
        return;
    transfers_update_wakeup(group); /* the caller may just have failed their round */
    member_begin_wait(&group->member);
    while (has_pending_among_first(&group->transfers, count))
        group_wait(group);
    member_end_wait(&group->member);
}

void transfers_finish(regroup_group *group)
{
    await_first(group, UINT64_MAX);
}

/* Locked. */
static bool holds_up_the_vote(const regroup_group *group)
{
    const struct transfers *transfers = &group->transfers;
    bool can_commit = member_step_status(&group->member).result == REGROUP_OK;
    return transfers->pending_count > 0 || (transfers->has_receipts_due && can_commit);
}

void transfers_finish_for_vote(regroup_group *group)
{
    if (!holds_up_the_vote(group))
        return;
    transfers_update_wakeup(group);
    member_begin_wait(&group->member);
    while (holds_up_the_vote(group))
        group_wait(group);
    member_end_wait(&group->member);
}

/* Locked. */
static regroup_result wait_for_started(regroup_group *group, const regroup_view *view)
{
    struct transfers *transfers = &group->transfers;
    struct round_id round;
    regroup_result result = round_call_start(group, view, &round);
    if (result) {
        /* Those of the view's own round must let go of their memory. A later view's are not the caller's. */
        if (transfers->round.epoch == view->epoch)
            await_first(group, transfers->started_count);
        return result;
    }
    uint64_t abandoned_count = transfers->abandoned_count;
    await_first(group, transfers->started_count);

    /* Another thread may have gone on to the vote meanwhile, which takes nothing from finished transfers. */
    if (!round_is_open(group, round) && transfers->abandoned_count == abandoned_count)
        return REGROUP_OK;
    return round_call_end(group, round, group_report(store_round_status(group, round)));
}

regroup_result regroup_transfer_wait(const regroup_view *view)
{
    regroup_result result = group_check_view(view, __func__);
    if (result)
        return result;
    regroup_group *group = group_of_view(view);
    group_lock(group);
    result = wait_for_started(group, view);
    group_unlock_quietly(group);
    return result;
}

size_t regroup_transfers_pending(regroup_group *group)
{
    if (group_check_handle(group, __func__))
        return 0;
    group_lock(group);
    size_t count = group->transfers.pending_count;
    group_unlock_quietly(group);
    return count;
}
