/* The calls of the application's loop. The rules of a round are in client/core/round.c, and this file adds
 * the waiting. */
#include <assert.h>

#include "client/lib/clock.h"
#include "client/lib/group.h"

enum { COMMIT_FLAGS = REGROUP_COMMIT_NO_ADVANCE | REGROUP_COMMIT_LOCAL };

/* The commit. */

/* Waits for the round's queued work and its transfers. It returns with the lock held since that work ended,
 * so that no other thread can queue more before the vote. A failure sticks to the round, where the vote finds
 * it. */
static void finish_work_and_lock(regroup_group *group, unsigned flags)
{
    if (operation_begin_last(group) == REGROUP_OK) {
        regroup_result result = comm_slots_wait(group);
        group_lock(group);
        if (result == REGROUP_OK && (flags & REGROUP_COMMIT_LOCAL))
            transfers_finish(group);
        else if (result == REGROUP_OK)
            transfers_finish_for_vote(group);
        operation_end_locked(group, result);
    } else {
        group_lock(group);
    }
    /* Only a round that has failed has any left, and those must let go of the application's memory. */
    transfers_finish(group);
}

/* Locked. */
static struct call_outcome commit_round(regroup_group *group, unsigned flags)
{
    struct member *member = &group->member;
    if (member_round(member)->stage != ROUND_OPEN)
        return member_step_status(member);

    bool advances = !(flags & REGROUP_COMMIT_NO_ADVANCE);
    if (flags & REGROUP_COMMIT_LOCAL)
        member_commit_locally(member, advances);
    else
        member_vote(member, advances);
    group_announce(group);

    /* A release, the next view or the member's exit ends the vote. */
    while (member_round(member)->stage == ROUND_VOTING)
        group_wait(group);
    struct call_outcome outcome = member_close_round(member);
    if (outcome.result == REGROUP_OK)
        atomic_store_explicit(&member->page->commit_us, monotonic_us(), memory_order_relaxed);

    /* A vote that a view has decided was not released, and that view's build frees the subgroups anyway. */
    bool was_voted = outcome.result == REGROUP_OK && !(flags & REGROUP_COMMIT_LOCAL);
    if (was_voted && member_is_in_epoch(member, member_round(member)->epoch))
        listed_free_closed(group);
    return outcome;
}

/* Those that a failure finds behind must be able to catch up. Within a unit, they may have nobody to catch up
 * from. */
static regroup_result check_local_commit(const regroup_group *group)
{
    if (group->options.given.buddies)
        return regroup_fail(REGROUP_INVALID, "REGROUP_COMMIT_LOCAL is not allowed with options.buddies");
    uint64_t layout = group->protected_state.layout;
    if (layout == LAYOUT_UNPROTECTED)
        return regroup_fail(
            REGROUP_INVALID,
            "REGROUP_COMMIT_LOCAL needs regroup_protect, a sync callback or options.stateless");
    bool has_units = group->shown && settings_unit(group->shown->source->settings) > 1;
    if (has_units && layout != LAYOUT_STATELESS)
        return regroup_fail(REGROUP_INVALID,
                            "REGROUP_COMMIT_LOCAL needs a stateless group if the unit is above 1, since a "
                            "failure could leave the parts of the state at different steps");
    return REGROUP_OK;
}

static bool round_sets_step(regroup_group *group)
{
    group_lock(group);
    const struct member_round *round = member_round(&group->member);
    bool sets_step = round->stage == ROUND_OPEN && round->sets_step;
    group_unlock_quietly(group);
    return sets_step;
}

static regroup_result check_commit_flags(regroup_group *group, unsigned flags)
{
    if (flags & ~(unsigned)COMMIT_FLAGS)
        return regroup_fail(REGROUP_INVALID, "regroup_commit does not know the flags 0x%x", flags);
    if (flags != REGROUP_COMMIT_NO_ADVANCE && round_sets_step(group))
        return regroup_fail(REGROUP_INVALID,
                            "a round that sets the step needs REGROUP_COMMIT_NO_ADVANCE, and a vote");
    if (flags & REGROUP_COMMIT_LOCAL)
        return check_local_commit(group);
    return REGROUP_OK;
}

regroup_result regroup_commit(regroup_group *group, unsigned flags)
{
    regroup_result result = group_check_caller(group, __func__);
    if (result)
        return result;
    result = check_commit_flags(group, flags);
    if (result)
        return result;

    finish_work_and_lock(group, flags);
    result = group_report(commit_round(group, flags));
    if (result == REGROUP_OK) {
        if (flags & REGROUP_COMMIT_NO_ADVANCE)
            group->phase++;
        else
            group->phase = 0;
    }
    group_unlock(group);
    return result;
}

/* The begin. */

/* Locked. */
static void show_built_view(regroup_group *group)
{
    if (group->shown) {
        for (size_t slot = 0; slot < group->shown->slot_count; slot++)
            view_handle_retire(&group->shown_handles[slot]);
        listed_forget_view(group);
        app_view_free(group->shown);
    }
    group->shown = group->built;
    group->built = NULL;
    group->shown_handles = group->handles[group->shown_count % VIEW_HANDLES_KEPT];
    group->shown_count++;
    for (size_t slot = 0; slot < group->shown->slot_count; slot++)
        group->shown_handles[slot] =
            (struct view_handle){.view = group->shown->slots[slot], .group = group, .slot = slot};
}

/* Locked. Gives REGROUP_INTERRUPTED if the round has to wait for a view. */
static regroup_result open_round(regroup_group *group)
{
    /* The application need not commit a round that has failed. */
    if (member_step_status(&group->member).result != REGROUP_OK)
        transfers_finish(group);
    regroup_result result = splits_request(group);
    if (result)
        return result;
    result = group_report(member_begin(&group->member));
    if (result)
        return result;

    const struct member_round *round = member_round(&group->member);
    if (group->built)
        show_built_view(group);
    assert(group->shown->source->epoch == round->epoch); /* a round runs on its own view's communicators */
    for (size_t slot = 0; slot < group->shown->slot_count; slot++) {
        group->shown_handles[slot].view.step = round_count_steps(round->from);
        group->shown_handles[slot].view.phase = group->phase;
    }
    listed_begin_round(group);
    group->began_us = monotonic_us();
    return REGROUP_OK;
}

/* Locked. Rule 7: a sync is voted like any round. If it fails, the next view starts with one again. */
static void take_part_in_sync(regroup_group *group)
{
    group_unlock(group);
    uint64_t phase = sync_run(group);
    finish_work_and_lock(group, 0);
    if (commit_round(group, 0).result == REGROUP_OK)
        group->phase = phase;
}

static regroup_result begin(regroup_group *group, const regroup_view **view, bool waits, const char *call)
{
    if (!view)
        return regroup_fail(REGROUP_INVALID, "%s was given NULL for the view", call);
    *view = NULL;
    regroup_result result = group_check_caller(group, call);
    if (result)
        return result;

    group_lock(group);
    member_declare(&group->member, group->protected_state.layout);
    for (;;) {
        result = open_round(group);
        if (result == REGROUP_INTERRUPTED && member_freeing_is_due(&group->member))
            group_announce(group); /* since a wait wakes nobody */
        if (result == REGROUP_INTERRUPTED && waits)
            group_wait(group);
        else if (result == REGROUP_OK && member_round(&group->member)->is_sync)
            take_part_in_sync(group);
        else
            break;
    }
    if (result == REGROUP_OK)
        *view = &group->shown_handles[GROUP_SLOT].view;
    group_unlock(group);
    return result;
}

regroup_result regroup_begin(regroup_group *group, const regroup_view **view)
{
    return begin(group, view, true, __func__);
}

regroup_result regroup_try_begin(regroup_group *group, const regroup_view **view)
{
    return begin(group, view, false, __func__);
}

/* The rest of the loop. */

uint64_t regroup_step(regroup_group *group)
{
    if (group_check_handle(group, __func__))
        return 0;
    group_lock(group);
    uint64_t step = member_step(&group->member);
    group_unlock_quietly(group);
    return step;
}

regroup_result regroup_set_step(regroup_group *group, uint64_t step)
{
    regroup_result result = group_check_caller(group, __func__);
    if (result)
        return result;
    group_lock(group);
    result = group_report(member_set_step(&group->member, step));
    group_unlock(group);
    return result;
}

int regroup_fd(regroup_group *group)
{
    if (group_check_handle(group, __func__))
        return -1;
    return group->view_ready.fd;
}

void regroup_share(const regroup_view *view, size_t total, size_t *first, size_t *count)
{
    size_t rank = (size_t)view->rank;
    size_t each = total / (size_t)view->size;
    size_t left_over = total % (size_t)view->size;
    /* The lowest ranks take one more each. */
    if (rank < left_over) {
        *first = rank * (each + 1);
        *count = each + 1;
    } else {
        *first = rank * each + left_over;
        *count = each;
    }
}
