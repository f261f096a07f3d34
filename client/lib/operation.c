/* Operations: the times at which the application uses the communicator. Threads take turns at it, and the
 * builder waits for the last to end. */
#include <inttypes.h>
#include <string.h>

#include "client/lib/clock.h"
#include "client/lib/group.h"

/* Only a check shows a fence, or a failure on another thread. A view soon follows either as a rule, and that
 * wakes a poll. */
enum { FENCE_POLL_MS = 1000 };

/* Locked. */
static bool step_can_commit(const regroup_group *group)
{
    return member_step_status(&group->member).result == REGROUP_OK;
}

/* A callback's view is a handle too, but lies elsewhere. */
bool operation_knows_view(const regroup_group *group, const regroup_view *view)
{
    return (uintptr_t)view - (uintptr_t)group->handles < sizeof group->handles ||
           (uintptr_t)view - (uintptr_t)group->listed_handles < sizeof group->listed_handles;
}

/* Turns. */

bool operation_is_callers(const regroup_group *group)
{
    return group->operation.depth > 0 && pthread_equal(group->operation.thread, pthread_self());
}

void operation_take_turn(regroup_group *group)
{
    group->operation.thread = pthread_self();
    group->operation.depth++;
}

void operation_end_turn(regroup_group *group)
{
    group->operation.depth--;
}

/* Locked. The wait ends early if the step can no longer commit. */
static struct call_outcome wait_for_turn(regroup_group *group)
{
    while (step_can_commit(group) && group->operation.depth > 0 && !operation_is_callers(group))
        group_wait(group);
    return member_step_status(&group->member);
}

/* Beginning and ending. */

/* Locked. A failure sticks to the step, so that the application may ignore it until it commits. Gives what
 * stuck, which may be an earlier failure. */
static regroup_result fail_step(regroup_group *group, struct call_outcome failure)
{
    struct member *member = &group->member;
    member_fail_step(member, failure);
    if (member_round(member)->stage == ROUND_OPEN)
        return group_report(member_step_status(member));
    return group_report(failure);
}

regroup_result operation_fail_step(regroup_group *group, regroup_result result)
{
    return fail_step(group, (struct call_outcome){.result = result, .reason = regroup_last_error()});
}

/* Locked. If an operation has not said what it calls, the round's collectives cannot be compared. */
static void note_missing_description(regroup_group *group)
{
    if (group->operation.owes_description && step_can_commit(group))
        member_show_call(&group->member, NULL);
    group->operation.owes_description = false;
}

/* Locked, once it is the caller's turn. */
static void enter(regroup_group *group)
{
    operation_take_turn(group);
    member_set_in_operation(&group->member, true);
}

/* Locked. */
static regroup_result check_collective(const regroup_group *group, const struct view_handle *handle,
                                       const char *backend_name)
{
    bool is_listed = handle->slot >= FIRST_LISTED_SLOT;
    if (is_listed && !listed_is_open(group, handle))
        return regroup_fail(
            REGROUP_INVALID, "a collective was given a subgroup of epoch %" PRIu64 ", which %s",
            handle->view.epoch,
            member_is_in_epoch(&group->member, (uint32_t)handle->view.epoch) ? "is closed" : "has ended");
    if (!is_listed && handle != &group->shown_handles[handle->slot])
        return regroup_fail(REGROUP_INVALID,
                            "a collective was given a view of epoch %" PRIu64
                            " that is not the one of the latest begin",
                            handle->view.epoch);
    if (strcmp(backend_name, group->backend.name) != 0)
        return regroup_fail(REGROUP_INVALID,
                            "a collective of the %s backend was called on a group that uses %s", backend_name,
                            group->backend.name);
    return REGROUP_OK;
}

/* Locked. */
static void count_collective(regroup_group *group)
{
    uint64_t lead_us = 0;
    if (member_times_next_collective(&group->member))
        lead_us = monotonic_us() - group->began_us;
    member_count_collective(&group->member, lead_us);
}

/* Locked. */
static regroup_result begin_collective(regroup_group *group, const struct view_handle *handle,
                                       const char *backend_name, void **state)
{
    struct call_outcome status = wait_for_turn(group);
    if (status.result)
        return fail_step(group, status);
    regroup_result result = check_collective(group, handle, backend_name);
    if (result)
        return operation_fail_step(group, result);

    /* Nested operations, as in an NCCL group, count as one. */
    if (group->operation.depth == 0)
        count_collective(group);
    note_missing_description(group);
    group->operation.owes_description = handle->slot == GROUP_SLOT;
    enter(group);
    group->slots[handle->slot].is_used = true;
    *state = group->slots[handle->slot].state;
    return REGROUP_OK;
}

regroup_result regroup_operation_begin(const regroup_view *view, const char *backend_name, void **state)
{
    regroup_group *group = group_of_view(view);
    regroup_result result = group_check_handle(group, "a collective");
    if (result)
        return result;
    if (!operation_knows_view(group, view))
        return regroup_fail(REGROUP_INVALID, "a collective needs the view that regroup_begin returned");
    group_lock(group);
    result = begin_collective(group, view_handle_of(view), backend_name, state);
    group_unlock(group);
    return result;
}

regroup_result operation_begin_unless_late(regroup_group *group, const regroup_view *view)
{
    regroup_result result = round_call_check_lateness(group, view);
    if (result)
        return result;
    /* The round may end during this wait. After it, begin_collective has none. */
    wait_for_turn(group);
    result = round_call_check_lateness(group, view);
    if (result)
        return result;
    void *state;
    return begin_collective(group, view_handle_of(view), group->backend.name, &state);
}

regroup_result operation_begin_last(regroup_group *group)
{
    regroup_result result = REGROUP_OK;
    group_lock(group);
    struct call_outcome status = wait_for_turn(group);
    if (status.result) {
        result = fail_step(group, status);
    } else {
        note_missing_description(group);
        /* This comes before the wait, which never ends if the others expect more collectives. */
        member_close_calls(&group->member);
        enter(group);
    }
    group_unlock(group);
    return result;
}

regroup_result operation_end_locked(regroup_group *group, regroup_result result)
{
    if (result == REGROUP_FAILED)
        member_resign(&group->member, REGROUP_FAILED, regroup_last_error());
    /* A wrong call is reported as such even in a group that has failed, since its mismatch may be the cause.
     * The caller hears the same whether it has or not. */
    bool has_group_failed = member_final(&group->member).result == REGROUP_FAILED;
    if (result == REGROUP_INVALID && !has_group_failed)
        result = operation_fail_step(group, REGROUP_INVALID);
    else if (result != REGROUP_OK && result != REGROUP_INVALID)
        result = operation_fail_step(group, REGROUP_INTERRUPTED);
    note_missing_description(group);
    operation_end_turn(group);
    member_set_in_operation(&group->member, group->operation.depth > 0);
    return result;
}

regroup_result regroup_operation_end(const regroup_view *view, regroup_result result)
{
    regroup_group *group = group_of_view(view);
    group_lock(group);
    result = operation_end_locked(group, result);
    group_unlock(group);
    return result;
}

/* What a backend can ask and say meanwhile. */

void regroup_operation_describe(const regroup_view *view, const char *collective)
{
    regroup_group *group = group_of_view(view);
    group_lock(group);
    if (view_handle_of(view)->slot == GROUP_SLOT && step_can_commit(group)) {
        group->operation.owes_description = false;
        if (collective)
            member_show_call(&group->member, collective);
    }
    group_unlock_quietly(group);
}

void regroup_operation_mismatch(const regroup_view *view, const char *reason)
{
    regroup_group *group = group_of_view(view);
    group_lock(group);
    if (view->epoch == member_round(&group->member)->epoch)
        member_report_mismatch(&group->member, reason);
    group_unlock(group);
}

regroup_result regroup_operation_check(const regroup_view *view)
{
    regroup_group *group = group_of_view(view);
    regroup_result result = group_check_handle(group, "a collective");
    if (result)
        return result;
    group_lock(group);
    group_poll_cancel(group);
    result = group_report(member_step_status(&group->member));
    group_unlock_quietly(group);
    return result;
}

bool regroup_operation_may_be_interrupted(const regroup_view *view)
{
    regroup_group *group = group_of_view(view);
    group_lock(group);
    const struct member *member = &group->member;
    bool may_be = !member_is_out(member) || member_is_dismissed(member) || group->builder.has_interrupted;
    group_unlock_quietly(group);
    return may_be;
}

const void *regroup_operation_owner(const regroup_view *view)
{
    return group_of_view(view);
}

int regroup_operation_fd(const regroup_view *view)
{
    return group_of_view(view)->step_over.fd;
}

int regroup_operation_poll_ms(const regroup_view *view)
{
    return group_of_view(view)->options.given.cancelled ? REGROUP_CANCEL_POLL_MS : FENCE_POLL_MS;
}

void regroup_operation_set_intact(const regroup_view *view, bool intact)
{
    regroup_group *group = group_of_view(view);
    group_lock(group);
    /* A subgroup is shrunk only when nothing has gone wrong. */
    if (view_handle_of(view)->slot == GROUP_SLOT)
        member_set_intact(&group->member, intact);
    group_unlock_quietly(group);
}

void regroup_operation_remark(const regroup_view *view, const char *text)
{
    regroup_group *group = group_of_view(view);
    group_lock(group);
    member_remark(&group->member, text);
    group_unlock_quietly(group);
}
