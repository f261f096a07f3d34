/* The thread that aborts and builds communicators. The member says what is due, and the backend does it.
 *
 * When a view comes, build_view ends the old kernels, runs options.view_ending, has the new communicators
 * built, and runs options.view_ready. If something holds that build up, abort_early ends the kernels first,
 * and during a wait for newcomers free_early takes the next step too.
 *
 * Every function here is locked, and releases the lock for its time in the backend or in a callback. */
#include <stdio.h>

#include "client/lib/clock.h"
#include "client/lib/group.h"
#include "proto/transitions.h"

/* An operation sees the end of its step within REGROUP_CANCEL_POLL_MS, unless it is blocked. */
enum { OPERATION_GRACE_US = 500000 };

static const state_set builder_transitions[] = {
    /* regroup_join starts the thread. */
    [BUILDER_UNSTARTED] = TO(BUILDER_RUNNING),
    /* The member is out, and its communicator is stopped or left to leak. */
    [BUILDER_RUNNING] = TO(BUILDER_ENDED),
    [BUILDER_ENDED] = FINAL_STATE,
};

static void move_builder(regroup_group *group, enum builder_stage stage)
{
    assert(TRANSITION_IS_ALLOWED(builder_transitions, group->builder.stage, stage));
    group->builder.stage = stage;
}

static struct call_outcome with_last_error(regroup_result result)
{
    return (struct call_outcome){.result = result, .reason = regroup_last_error()};
}

/* Whether or not a begin has taken it. NULL if there is none. */
static const struct app_view *latest_built(const regroup_group *group)
{
    return group->built ? group->built : group->shown;
}

static void call_back(regroup_group *group, void (*callback)(const regroup_view *, void *),
                      const struct app_view *view, const char *awaited)
{
    if (!callback)
        return;
    /* It is none of group->handles, so a collective on it is refused. */
    struct view_handle handle = {.view = view->slots[GROUP_SLOT], .group = group, .slot = GROUP_SLOT};
    member_build_enter_callback(&group->member, awaited);
    group_unlock(group);
    callback(&handle.view, group->options.given.user);
    group_lock(group);
    member_build_leave_callback(&group->member);
}

static void call_view_ending(regroup_group *group)
{
    if (!group->builder.owes_view_ending)
        return;
    call_back(group, group->options.given.view_ending, latest_built(group),
              "the view_ending callback to return");
    group->builder.owes_view_ending = false;
}

/* Gives the communicators to next. */
static regroup_result replace_communicators(regroup_group *group, struct app_view *next, bool *can_shrink)
{
    struct member *member = &group->member;
    /* The next view may change the member's copy while the lock is released. */
    char host[ADDRESS_BYTES_MAX + 1];
    snprintf(host, sizeof host, "%s", member_host(member));
    /* No begin can free it before this build has ended. */
    const struct app_view *previous = latest_built(group);
    member_build_awaits(member, "");
    group->builder.has_interrupted = false;

    group_unlock(group);
    comm_slots_interrupt_for(group, previous, next, host);
    group_lock(group);

    call_view_ending(group);

    group_unlock(group);
    regroup_result result = comm_slots_build(group, previous, next, host);
    *can_shrink = group->backend.can_shrink(group->slots[GROUP_SLOT].state);
    group_lock(group);

    if (result == REGROUP_OK && !member_build_is_cancelled(member, next->source->epoch))
        call_back(group, group->options.given.view_ready, next, "the view_ready callback to return");
    return result;
}

static void build_view(regroup_group *group)
{
    struct member *member = &group->member;
    if (!member_start_build(member))
        return;
    uint32_t epoch = member_view(member)->epoch;
    struct app_view *next =
        app_view_create(member_view(member), member_id(member), member_shown_epoch(member));

    regroup_result result;
    bool can_shrink = false;
    group->builder.epoch = epoch;
    if (next)
        result = replace_communicators(group, next, &can_shrink);
    else
        result = regroup_fail(REGROUP_FAILED, "out of memory");
    group->builder.epoch = 0;

    if (result == REGROUP_OK) {
        app_view_free(group->built);
        group->built = next;
        group->builder.owes_view_ending = true;
        member_build_succeeded(member, epoch, can_shrink);
    } else {
        app_view_free(next);
        member_build_failed(member, epoch, with_last_error(result));
    }
    group_announce(group);
}

/* Ends the kernels of this slot and of the later ones, and frees nothing. */
static void interrupt(regroup_group *group, size_t first_slot)
{
    if (!group->backend.interrupt)
        return;
    group->builder.has_interrupted = true;
    group_unlock(group);
    comm_slots_interrupt(group, first_slot);
    group_lock(group);
}

/* Returns whether the application's operation has ended within its grace. */
static bool await_operation(regroup_group *group)
{
    uint64_t deadline_us = monotonic_us() + OPERATION_GRACE_US;
    while (member_is_in_operation(&group->member) && group_wait_as_builder_until(group, deadline_us))
        continue;
    return !member_is_in_operation(&group->member);
}

/* A build waits for the application's operation to end. But that may be blocked behind a kernel that waits
 * for a dead member, and so end only after an abort. */
static void abort_early(regroup_group *group)
{
    struct member *member = &group->member;
    assert(member_may_abort(member));
    /* An abort of the group's communicator rules out its shrink, so first give the operation its chance.
     * After a failure no subgroup is shrunk, so theirs can go at once. */
    if (member_could_shrink(member)) {
        interrupt(group, FIRST_SPLIT_SLOT);
        if (await_operation(group))
            return;
    }
    member_note_abort(member, group->backend.interrupt != NULL);
    /* It is repeated, in case the backend could not start the thread that aborts. */
    do
        interrupt(group, GROUP_SLOT);
    while (!await_operation(group));
}

static void free_early(regroup_group *group)
{
    member_note_freeing(&group->member);
    if (!group->backend.start_freeing)
        return;
    /* No operation can begin while the lock is released, since no view has a communicator. But one may have
     * built a subgroup since the last interrupt. */
    interrupt(group, GROUP_SLOT);
    call_view_ending(group);
    group_unlock(group);
    comm_slots_start_freeing(group);
    group_lock(group);
}

/* Stops and frees every communicator, where no build is to follow. */
static void stop(regroup_group *group)
{
    member_note_stop(&group->member);
    interrupt(group, GROUP_SLOT);
    group->builder.has_interrupted = false;
    call_view_ending(group);
    group_unlock(group);
    comm_slots_stop(group);
    group_lock(group);
}

/* Frees the listed subgroups that were closed before the latest vote, while the commit waits. */
static void free_closed_subgroups(regroup_group *group)
{
    struct member *member = &group->member;
    size_t slots[REGROUP_SUBGROUPS_MAX];
    size_t count = listed_slots_to_free(group, slots);
    /* No begin can free it before this has ended. */
    const struct app_view *view = group->shown;
    group->builder.epoch = view->source->epoch;
    group_unlock(group);
    regroup_result result = comm_slots_free_listed(group, view, slots, count);
    group_lock(group);
    group->builder.epoch = 0;

    member_build_awaits(member, "");
    /* After any other failure, the slot's next build or the next view waits for the rest. */
    if (result == REGROUP_FAILED)
        member_resign(member, REGROUP_FAILED, regroup_last_error());
    listed_note_freed(group);
    group_announce(group);
}

static void probe(regroup_group *group)
{
    operation_take_turn(group);
    group_unlock(group);
    bool work_is_queued = false;
    regroup_result result = comm_slots_probe(group, &work_is_queued);
    group_lock(group);
    operation_end_turn(group);
    member_probed(&group->member, with_last_error(result), work_is_queued);
    group_announce(group);
}

static void *run(void *argument)
{
    regroup_group *group = argument;
    struct member *member = &group->member;
    group_lock(group);
    while (!member_is_out(member) || member_is_in_operation(member)) {
        if (member_take_probe(member) && group->backend.probe)
            probe(group);
        else if (group->listed.freeing_count > 0)
            free_closed_subgroups(group);
        else if (member_abort_is_held_up(member))
            abort_early(group);
        else if (member_stop_is_due(member))
            stop(group);
        else if (member_build_is_due(member))
            build_view(group);
        else if (member_freeing_is_due(member))
            free_early(group);
        else
            group_wait_as_builder(group);
    }
    /* Rule 5: without a later stored view, an abort could hand garbage to a member that is not fenced. The
     * communicator then leaks. */
    if (member_is_dismissed(member) || member_stop_is_due(member) || group->builder.has_interrupted)
        stop(group);
    move_builder(group, BUILDER_ENDED);
    group_unlock(group);
    return NULL;
}

int builder_start_thread(regroup_group *group)
{
    int error = group_start_thread(group, &group->builder.thread, run);
    if (error == 0)
        move_builder(group, BUILDER_RUNNING);
    return error;
}
