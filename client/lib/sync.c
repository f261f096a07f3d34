/* The work of a sync: holders copy the state to the members that are new or behind, and with buddies the
 * program's callback restores the copies of each rank's own state (rule 7). */
#include <stdlib.h>

#include "client/core/ranks.h"
#include "client/lib/group.h"
#include "proto/buddies.h"

/* In an operation. A receiver gets the bytes from its source, and a holder sends them to each receiver. */
static regroup_result copy_bytes(const regroup_group *group, const regroup_view *view, void *state,
                                 void *address, size_t bytes)
{
    const regroup_sync *sync = group->sync;
    if (!sync || view != &group->shown_handles[GROUP_SLOT].view)
        return regroup_fail(REGROUP_INVALID, "regroup_sync_copy is only for the sync callback, and its view");
    if (!group->backend.copy)
        return regroup_fail(REGROUP_INVALID, "the %s backend cannot copy state", group->backend.name);
    if (bytes == 0)
        return REGROUP_OK;
    if (!address)
        return regroup_fail(REGROUP_INVALID, "regroup_sync_copy was given NULL");
    if (sync->source < 0)
        return regroup_fail(REGROUP_FAILED, "no member holds the state of its position");
    if (sync->receives)
        return group->backend.copy(state, view, address, bytes, sync->source, false);
    for (int i = 0; i < sync->receiver_count; i++) {
        regroup_result result = group->backend.copy(state, view, address, bytes, sync->receivers[i], true);
        if (result)
            return result;
    }
    return REGROUP_OK;
}

regroup_result regroup_sync_copy(const regroup_view *view, void *address, size_t bytes)
{
    const regroup_group *group = regroup_operation_owner(view);
    if (!group)
        return group_check_handle(NULL, "a collective");
    void *state;
    regroup_result result = regroup_operation_begin(view, group->backend.name, &state);
    if (result)
        return result;
    regroup_operation_describe(view, NULL); /* it only sends or receives */
    return regroup_operation_end(view, copy_bytes(group, view, state, address, bytes));
}

/* What a holder sends ahead of the state. */
struct sync_header {
    uint64_t layout;
    uint64_t phase;
};

/* The daemon has compared the layouts, but one may have changed since. */
static regroup_result copy_header(const regroup_group *group, const regroup_view *view,
                                  struct sync_header *header)
{
    if (!group->backend.copy || group->sync->source < 0)
        return REGROUP_OK;
    regroup_result result = regroup_sync_copy(view, header, sizeof *header);
    if (result)
        return result;
    if (header->layout != group->protected_state.layout)
        return regroup_fail(REGROUP_FAILED, "its protected layout differs from that of member %d",
                            view->members[group->sync->source].id);
    return REGROUP_OK;
}

static void show_sync(regroup_group *group, const regroup_sync *sync)
{
    group_lock(group);
    group->sync = sync;
    group_unlock(group);
}

/* Sets this member's part in copying the replicated state. Returns false if memory is short. */
static bool pair_up(regroup_sync *sync, const Rg__View *source, size_t unit, int rank)
{
    int *receivers = calloc(source->n_members, sizeof *receivers);
    if (!receivers)
        return false;
    sync->source = ranks_of_sync(source, unit, rank, receivers, &sync->receiver_count);
    sync->receives = sync->source != rank;
    sync->receivers = receivers;
    return true;
}

/* Returns false if memory is short. */
static bool list_holders(regroup_sync *sync, const Rg__View *source)
{
    if (!source->settings->buddies)
        return true;
    struct holder_pair *pairs = calloc(buddies_pairs_max(source), sizeof *pairs);
    regroup_holders *holders = calloc(buddies_pairs_max(source), sizeof *holders);
    sync->holders = holders;
    bool has_memory = pairs && holders;
    if (has_memory) {
        sync->previous_epoch = source->previous_epoch;
        sync->previous_size = (int)buddies_list_holders(source, false, pairs);
        for (int rank = 0; rank < sync->previous_size; rank++)
            holders[rank] = (regroup_holders){.own = pairs[rank].own.rank, .buddy = pairs[rank].buddy.rank};
    }
    free(pairs);
    return has_memory;
}

/* With buddies, a newcomer's position may have no holder to send it a header. Then every receiver gets the
 * phase from a holder at any position. */
static regroup_result copy_phase_across_positions(regroup_group *group, const regroup_view *view,
                                                  uint64_t *phase)
{
    const Rg__View *source = group->shown->source;
    if (!source->settings->buddies || !group->backend.copy ||
        ranks_hold_every_offset(source, settings_unit(source->settings)))
        return REGROUP_OK;
    regroup_sync across = {0};
    if (!pair_up(&across, source, 1, view->rank))
        return regroup_fail(REGROUP_FAILED, "out of memory");
    const regroup_sync *by_position = group->sync;
    show_sync(group, &across);
    regroup_result result = regroup_sync_copy(view, phase, sizeof *phase);
    show_sync(group, by_position);
    free((void *)across.receivers);
    return result;
}

/* Rule 7: a receiver marks its page before it overwrites its state. */
static regroup_result drop_state(regroup_group *group)
{
    group_lock(group);
    bool is_dropped = member_drop_state(&group->member);
    group_unlock(group);
    if (!is_dropped)
        return regroup_fail(REGROUP_INTERRUPTED, "the sync was interrupted");
    return REGROUP_OK;
}

static regroup_result copy_regions(const regroup_group *group, const regroup_view *view)
{
    for (size_t i = 0; i < group->protected_state.region_count; i++) {
        const struct protected_region *region = &group->protected_state.regions[i];
        regroup_result result = regroup_sync_copy(view, region->address, region->bytes);
        if (result)
            return result;
    }
    return REGROUP_OK;
}

static regroup_result call_sync_callback(const regroup_group *group, const regroup_view *view)
{
    const regroup_options *options = &group->options.given;
    if (!options->sync)
        return REGROUP_OK;
    regroup_result result = options->sync(view, group->sync, options->user);
    if (result)
        return regroup_fail(result, "its sync callback returned %s", regroup_result_name(result));
    return REGROUP_OK;
}

static regroup_result copy_state(regroup_group *group, const regroup_view *view, struct sync_header *header)
{
    const regroup_sync *sync = group->sync;
    bool needs_no_source = view->buddies && group->protected_state.region_count == 0;
    if (sync->source < 0 && !needs_no_source)
        return regroup_fail(REGROUP_FAILED, "no member holds the state of its position");
    regroup_result result = copy_header(group, view, header);
    if (result)
        return result;
    result = copy_phase_across_positions(group, view, &header->phase);
    if (result)
        return result;
    if (sync->receives && group->protected_state.layout != LAYOUT_STATELESS) {
        result = drop_state(group);
        if (result)
            return result;
    }
    result = copy_regions(group, view);
    if (result)
        return result;
    return call_sync_callback(group, view);
}

/* Locked. A failure that has not ended the round already is this member's own. A receiver then goes, so that
 * it cannot keep the group in syncs. A holder stays, since its state may be the only copy. */
static void fail_sync(regroup_group *group, bool receives)
{
    struct member *member = &group->member;
    const char *reason = regroup_last_error();
    if (receives && member_step_status(member).result == REGROUP_OK)
        member_resign(member, REGROUP_FAILED, reason);
    member_fail_step(member, (struct call_outcome){.result = REGROUP_INTERRUPTED, .reason = reason});
}

uint64_t sync_run(regroup_group *group)
{
    const regroup_view *view = &group->shown_handles[GROUP_SLOT].view;
    const Rg__View *source_view = group->shown->source;
    struct sync_header header = {.layout = group->protected_state.layout, .phase = group->phase};
    /* With no state to copy, a member at any offset of its unit will do as a source. */
    size_t unit = settings_unit(source_view->settings);
    if (header.layout == LAYOUT_STATELESS)
        unit = 1;

    regroup_sync sync = {0};
    regroup_result result;
    if (pair_up(&sync, source_view, unit, view->rank) && list_holders(&sync, source_view)) {
        show_sync(group, &sync);
        result = copy_state(group, view, &header);
    } else {
        result = regroup_fail(REGROUP_FAILED, "out of memory");
    }
    group_lock(group);
    group->sync = NULL;
    if (result)
        fail_sync(group, sync.receives);
    group_unlock(group);
    free((void *)sync.receivers);
    free((void *)sync.holders);
    return header.phase;
}
