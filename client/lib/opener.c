/* The thread that builds the communicators of listed subgroups, while the application's thread waits for it.
 *
 * The builder cannot do that: a build can block in CUDA behind a kernel that waits for a dead member, and the
 * builder must stay free to end that kernel. Nor can the application's thread, whose CUDA context and signals
 * are its own, and which must run options.cancelled. The thread lasts until the leave, because older versions
 * of NCCL keep an init's job in the memory of the thread that started it. */
#include <stdio.h>
#include <string.h>

#include "client/lib/group.h"
#include "proto/transitions.h"

static const state_set opener_transitions[] = {
    /* The first open starts the thread. */
    [OPENER_UNSTARTED] = TO(OPENER_IDLE),
    /* An open; the leave. */
    [OPENER_IDLE] = TO(OPENER_BUILDING) | TO(OPENER_ENDED),
    /* The backend returns. */
    [OPENER_BUILDING] = TO(OPENER_IDLE),
    [OPENER_ENDED] = FINAL_STATE,
};

static void move_opener(struct opener *opener, enum opener_stage stage)
{
    assert(TRANSITION_IS_ALLOWED(opener_transitions, opener->stage, stage));
    opener->stage = stage;
}

/* Locked, and releases the lock for its time in the backend. */
static void build(regroup_group *group)
{
    struct opener *opener = &group->opener;
    group_unlock_quietly(group);
    regroup_result result =
        comm_slot_build_listed(group, opener->handle->slot, opener->request, &opener->handle->view);
    group_lock(group);

    opener->outcome.result = result;
    if (result)
        snprintf(opener->outcome.reason, sizeof opener->outcome.reason, "%s", regroup_last_error());
    move_opener(opener, OPENER_IDLE);
    group_announce(group);
}

static void *run(void *argument)
{
    regroup_group *group = argument;
    struct opener *opener = &group->opener;
    group_lock(group);
    while (opener->stage != OPENER_ENDED) {
        if (opener->stage == OPENER_BUILDING)
            build(group);
        else
            pthread_cond_wait(&opener->wakeup, &group->lock);
    }
    group_unlock_quietly(group);
    return NULL;
}

static regroup_result start_thread(regroup_group *group)
{
    struct opener *opener = &group->opener;
    if (opener->stage != OPENER_UNSTARTED)
        return REGROUP_OK;
    int error = group_start_thread(group, &opener->thread, run);
    if (error != 0)
        return regroup_fail(REGROUP_INTERRUPTED, "cannot start the thread for subgroups: %s",
                            strerror(error));
    move_opener(opener, OPENER_IDLE);
    return REGROUP_OK;
}

regroup_result opener_build(regroup_group *group, struct view_handle *handle,
                            const struct slot_build *request)
{
    struct opener *opener = &group->opener;
    regroup_result result = start_thread(group);
    if (result)
        return result;
    opener->handle = handle;
    opener->request = request;
    move_opener(opener, OPENER_BUILDING);
    pthread_cond_signal(&opener->wakeup);

    /* The end of the round cancels the build, and so ends this wait. */
    while (opener->stage == OPENER_BUILDING)
        group_wait(group);
    if (opener->outcome.result == REGROUP_OK)
        return REGROUP_OK;
    return regroup_fail(opener->outcome.result, "cannot open a subgroup: %s", opener->outcome.reason);
}

void opener_end(regroup_group *group)
{
    struct opener *opener = &group->opener;
    group_lock(group);
    bool has_thread = opener->stage != OPENER_UNSTARTED;
    if (has_thread)
        move_opener(opener, OPENER_ENDED);
    pthread_cond_signal(&opener->wakeup);
    group_unlock_quietly(group);
    if (has_thread)
        pthread_join(opener->thread, NULL);
}
