/* The calls by which the library ends one communicator and has the next one built: interrupt, start_freeing,
 * build, release, drain and stop. Only they carry the permission to abort or to free (rule 5). All run on the
 * builder thread, but for the build of a subgroup inside a round, whose thread counts as the builder for that
 * state meanwhile.
 *
 * After a failure the library calls interrupt, then options.view_ending, and then build. */
#include <assert.h>

#include "client/backends/nccl/backoff.h"
#include "client/backends/nccl/build.h"
#include "client/backends/nccl/errors.h"
#include "proto/transitions.h"

enum { STOP_TIMEOUT_US = 5000000 };

static const state_set permission_transitions[] = {
    /* The library calls interrupt; or it calls start_freeing, build, release or stop. */
    [TEARDOWN_FORBIDDEN] = TO(TEARDOWN_MAY_ABORT) | TO(TEARDOWN_MAY_FREE),
    /* That call returns. The library never makes two of them at once. */
    [TEARDOWN_MAY_ABORT] = TO(TEARDOWN_FORBIDDEN),
    [TEARDOWN_MAY_FREE] = TO(TEARDOWN_FORBIDDEN),
};

static void set_permission(struct nccl_state *state, enum teardown_permission permission)
{
    assert(TRANSITION_IS_ALLOWED(permission_transitions, state->permission, permission));
    state->permission = permission;
}

static regroup_result adopt_config_of(struct nccl_state *state, const regroup_build *build)
{
    if (!build->config)
        return REGROUP_OK;
    return nccl_adopt_config(state, build->config, build->config_size);
}

/* Nothing here may call CUDA before NCCL has raised its abort flag, since the application may hold a lock of
 * the driver's until then. This thread has had its context since the build before. */
static void stop_kernels(struct nccl_state *state, const regroup_build *shrink)
{
    assert(state->permission == TEARDOWN_MAY_ABORT); /* rule 5 */

    /* An aborted communicator cannot be shrunk, so where a shrink follows, the shrink raises the flag. If it
     * cannot start, the build that follows meets the same failure and reports it. */
    if (shrink) {
        regroup_result result = adopt_config_of(state, shrink);
        if (result == REGROUP_OK)
            result = nccl_start_shrink(state, shrink);
        if (result == REGROUP_OK)
            return;
    }
    communicator_start_abort(state->current);
}

void nccl_interrupt(void *argument, const regroup_build *shrink)
{
    struct nccl_state *state = argument;
    set_permission(state, TEARDOWN_MAY_ABORT);
    if (state->current)
        stop_kernels(state, shrink);
    set_permission(state, TEARDOWN_FORBIDDEN);
}

/* The communicator stays the current one. So the reaper's time limits count from the build that retires it,
 * however long the newcomers have taken. */
void nccl_start_freeing(void *argument)
{
    struct nccl_state *state = argument;
    set_permission(state, TEARDOWN_MAY_FREE);
    /* Without that thread, the builder itself would be held for as long as the freeing is blocked. */
    if (state->current && state->current->has_abort_thread)
        communicator_start_freeing(state->current);
    set_permission(state, TEARDOWN_FORBIDDEN);
}

/* A build waits for the old communicator to be freed for two reasons. The old one holds memory that the new
 * one may need. And NCCL's threads free that memory in a way that spoils any graph that the application is
 * capturing in CUDA's global mode, so the frees must stay out of the next step. */
static uint32_t choose_abort_wait_ms(const struct nccl_state *state, const regroup_build *build)
{
    if (build->overlap_abort)
        return 0;
    if (build->wait_for_abort)
        return build->timeout_ms / 2; /* the other half is for the init */
    return reaper_overdue_ms(&state->reaper);
}

static regroup_result build_communicator(struct nccl_state *state, const regroup_build *build)
{
    regroup_result result = view_streams_select(&state->view_streams, &state->cuda, build->stream_priority);
    if (result == REGROUP_OK)
        result = adopt_config_of(state, build);
    if (result != REGROUP_OK)
        return result;

    if (build->removed_count > 0)
        return nccl_build_by_shrink(state, build);
    if (build->added_count > 0) {
        if (!state->nccl.grow)
            return regroup_fail(REGROUP_INTERRUPTED, "this member's NCCL has no ncclCommGrow");
        int parent_size = build->size - build->added_count;
        if (build->rank < parent_size)
            return nccl_build_by_grow(state, build);
    }
    return nccl_build_by_init(state, build);
}

regroup_result nccl_prepare_thread(void *argument)
{
    const struct nccl_state *state = argument;
    int selected = cuda_prepare_thread(&state->cuda, state->context);
    if (selected != ABI_CUDA_SUCCESS)
        return cuda_fail(&state->cuda, "selecting the device", selected);
    return REGROUP_OK;
}

static void set_time_limits(struct nccl_state *state, const regroup_build *build)
{
    state->reaper.rebuild_timeout_ms = build->timeout_ms;
    state->abort_wait_ms = choose_abort_wait_ms(state, build);
}

regroup_result nccl_build(void *argument, const regroup_build *build, void **comm)
{
    struct nccl_state *state = argument;
    regroup_result result = nccl_prepare_thread(state);
    if (result != REGROUP_OK)
        return result;
    state->has_connected = false;
    set_time_limits(state, build);

    set_permission(state, TEARDOWN_MAY_FREE);
    result = build_communicator(state, build);
    graph_tracker_expire(&state->graphs);
    if (result == REGROUP_OK) {
        assert(state->current->phase == COMMUNICATOR_READY);
        *comm = state->current->comm;
    } else {
        /* Rule 5 asks for no further view here. The communicator is either the parent, whose members are all
         * fenced, or a new one on which this member has launched no kernel. */
        nccl_retire_current(state);
    }
    set_permission(state, TEARDOWN_FORBIDDEN);
    return step_streams_prefer_sticky_error(&state->streams, result);
}

void nccl_release(void *argument)
{
    struct nccl_state *state = argument;
    set_permission(state, TEARDOWN_MAY_FREE);
    nccl_retire_current(state);
    set_permission(state, TEARDOWN_FORBIDDEN);
    state->view = NULL;
}

/* These are the waits of an init, without the init. */
regroup_result nccl_drain(void *argument, const regroup_build *build)
{
    struct nccl_state *state = argument;
    assert(!state->current);
    set_time_limits(state, build);
    regroup_result result = nccl_build_drain_streams(state, build);
    if (result == REGROUP_OK)
        result = nccl_build_await_aborts(state, build);
    if (result == REGROUP_OK)
        result = nccl_build_await_untracked_kernels(state, build);
    graph_tracker_expire(&state->graphs);
    return step_streams_prefer_sticky_error(&state->streams, result);
}

void nccl_stop(void *argument)
{
    struct nccl_state *state = argument;
    nccl_release(state);

    /* A process that exits in the middle of an abort can crash in NCCL, so the aborts get a while to end. */
    uint64_t since_us = monotonic_us();
    while (reaper_count(&state->reaper) > 0 && monotonic_us() - since_us < STOP_TIMEOUT_US)
        poll_backoff(since_us);
    graph_tracker_expire(&state->graphs);
}
