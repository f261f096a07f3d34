/* Coming and going: regroup_join, regroup_reserve and regroup_leave. */
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "client/lib/clock.h"
#include "client/lib/group.h"

enum {
    LEAVE_TIMEOUT_S = 30, /* for the view that lets a leaver go, which may wait for a daemon's restart */
    STOP_TIMEOUT_S = 10,  /* for its backend to stop, and for its other threads to come out of their calls */
};

static uint64_t deadline_in(unsigned seconds)
{
    return monotonic_us() + seconds * UINT64_C(1000000);
}

/* For a member that is out: ends the threads and frees the handle. A builder that is stuck in the backend
 * keeps the handle, which then leaks. So does a thread of the application that is stuck in a wait. */
static void retire(regroup_group *group)
{
    link_hang_up(group);
    if (group->link.is_started)
        pthread_join(group->link.thread, NULL);
    transfers_join_thread(group);

    group_lock(group);
    group_await_other_threads(group, deadline_in(STOP_TIMEOUT_S));
    bool has_waiters = group->waiter_count > 0;
    enum builder_stage stage = group->builder.stage;
    group_unlock(group);
    if (stage == BUILDER_RUNNING) {
        pthread_detach(group->builder.thread);
        return;
    }
    if (stage == BUILDER_ENDED)
        pthread_join(group->builder.thread, NULL);

    opener_end(group);
    comm_slots_close(group);
    group_close_descriptors(group);
    if (!has_waiters)
        regroup_unref(group);
}

void regroup_ref(regroup_group *group)
{
    if (group)
        group->references++;
}

void regroup_unref(regroup_group *group)
{
    if (!group || group->is_forked || --group->references > 0)
        return;
    fork_unregister(group);
    group_free(group);
}

/* The join. */

/* A backend that was built against an earlier header is shorter, and the rest of the copy stays NULL. */
static void copy_backend(regroup_group *group)
{
    const regroup_backend *given = group->options.given.backend;
    size_t size = given->struct_size < sizeof group->backend ? given->struct_size : sizeof group->backend;
    memcpy(&group->backend, given, size);
}

/* What the daemon must know of the backend, asked before the builder owns the backend's state. */
static void ask_backend(regroup_group *group)
{
    const regroup_backend *backend = &group->backend;
    void *state = group->slots[GROUP_SLOT].state;
    Rg__Join *join = &group->options.join;

    const char *gpu = backend->gpu ? backend->gpu(state) : NULL;
    if (gpu)
        snprintf(group->gpu, sizeof group->gpu, "%s", gpu);
    join->gpu = group->gpu;
    join->claims_gpu = *group->gpu && backend->can_share_gpu;
    if (join->claims_gpu)
        join->shares_gpu = backend->can_share_gpu(state, &join->gpu_key);

    group->page->can_grow = backend->can_grow && backend->can_grow(state);
    group->shrinks_in_place =
        backend->can_shrink(state) && group->options.given.rebuild != REGROUP_REBUILD_INIT;
}

static regroup_result connect_member(regroup_group *group)
{
    if (!group_open_descriptors(group))
        return regroup_fail(REGROUP_FAILED, "cannot make the member's shared page and descriptors: %m");
    ask_backend(group);
    struct member_effects effects = {.send = link_send_to_daemon, .hang_up = link_hang_up, .context = group};
    member_init(&group->member, &group->options.join, group->page, effects,
                group->options.given.become_spare);
    return link_open(group, group->options.given.socket);
}

/* All that can fail before there is a thread to stop. */
static regroup_result open_group(regroup_group *group, const regroup_options *options)
{
    regroup_result result = options_resolve(options, &group->options);
    if (result)
        return result;
    copy_backend(group);
    result = comm_slot_open(group, GROUP_SLOT);
    if (result)
        return result;
    protect_update_layout(group);
    result = connect_member(group);
    if (result)
        comm_slots_close(group);
    return result;
}

/* Locked. */
static void start_threads(regroup_group *group)
{
    int error = builder_start_thread(group);
    if (error == 0)
        error = link_start_thread(group);
    if (error != 0) {
        errno = error;
        member_give_up(&group->member, REGROUP_FAILED, "cannot start the library's threads: %m");
    }
}

/* A founder waits until its first view is built, and a newcomer only until it is enrolled. */
static regroup_result start_and_await_group(regroup_group *group)
{
    struct member *member = &group->member;
    group_lock(group);
    start_threads(group);
    while (!member_is_out(member) && !member_is_enrolled(member) && !group->built) {
        member_proceed(member);
        group_wait(group);
    }
    regroup_result result = group_report(member_final(member));
    group_unlock(group);
    return result;
}

regroup_result regroup_join(const regroup_options *options, regroup_group **joined)
{
    if (joined)
        *joined = NULL;
    if (!options || !joined)
        return regroup_fail(REGROUP_INVALID, "regroup_join was given NULL");
    regroup_group *group = group_create();
    if (!group)
        return regroup_fail(REGROUP_FAILED, "out of memory");
    regroup_result result = open_group(group, options);
    if (result) {
        group_free(group);
        return result;
    }
    fork_register(group);
    result = start_and_await_group(group);
    if (result) {
        retire(group);
        return result;
    }
    *joined = group;
    return REGROUP_OK;
}

/* The reservation. */

/* Locked. Returns false if the member has yet to learn them. */
static bool find_rank_and_size(const regroup_group *group, int *rank, int *size)
{
    /* A member that has become a spare still has the view that it was last shown, but no rank in it. */
    const struct app_view *current = group_current_view(group);
    if (current && member_view(&group->member)) {
        *rank = current->slots[GROUP_SLOT].rank;
        *size = current->slots[GROUP_SLOT].size;
        return true;
    }
    const Rg__Reservation *reservation = member_reservation(&group->member);
    if (reservation) {
        *rank = (int)reservation->rank;
        *size = (int)reservation->size;
        return true;
    }
    return false;
}

regroup_result regroup_reserve(regroup_group *group, int *rank, int *size)
{
    regroup_result result = group_check_caller(group, __func__);
    if (result)
        return result;
    if (!rank || !size)
        return regroup_fail(REGROUP_INVALID, "regroup_reserve was given NULL");
    struct member *member = &group->member;
    group_lock(group);
    /* A founder may be long in coming to its first begin, and a member that dies meanwhile can be replaced
     * only if the daemon knows that the group takes newcomers. From a newcomer, a layout would mean that it
     * is ready. */
    uint64_t layout = group->protected_state.layout;
    if (!member_is_newcomer(member) && layout != LAYOUT_UNPROTECTED)
        member_declare(member, layout);
    while (!member_is_out(member) && !find_rank_and_size(group, rank, size)) {
        member_reserve(member);
        group_wait(group);
    }
    result = group_report(member_final(member));
    group_unlock(group);
    return result;
}

/* The leave. */

regroup_result regroup_leave(regroup_group *group)
{
    if (!group || group->is_forked)
        return REGROUP_OK;
    regroup_result result = group_check_caller(group, __func__);
    if (result)
        return result;
    struct member *member = &group->member;
    group_lock(group);
    bool was_in = !member_is_out(member);
    member_leave(member);
    /* Rule 9. The group's stall timeout bounds this wait. */
    while (member_leave_is_held(member))
        group_wait(group);

    uint64_t deadline_us = deadline_in(LEAVE_TIMEOUT_S);
    while (!member_is_out(member) && group_wait_until(group, deadline_us))
        continue;
    if (!member_is_out(member))
        member_give_up(member, REGROUP_UNAVAILABLE, "the daemon did not confirm the leave within %ds",
                       LEAVE_TIMEOUT_S);
    /* Any view without the member confirms the leave. One that was out before has been told why. */
    if (was_in && !member_is_dismissed(member))
        result = group_report(member_final(member));
    group_unlock(group);
    retire(group);
    return result;
}
