/* Finds out whether a step's kernels have ended: in the wait before a vote, and in the probe of a step that
 * has gone quiet. */
#include <poll.h>

#include "client/backends/nccl/backoff.h"
#include "client/backends/nccl/errors.h"
#include "client/backends/nccl/state.h"

/* A query that takes longer than this is blocked behind a thread that waits for the device. */
enum { PROBE_TIMEOUT_US = 100000 };

/* The longest that one launch is held back. It is more than an aborted kernel takes to end. */
enum { PACING_PAUSE_US_MAX = 50000 };

regroup_result nccl_track_launched_kernels(struct nccl_state *state)
{
    regroup_result result = step_streams_track_new_work(&state->streams);
    if (result != REGROUP_OK)
        state->current->has_untracked_kernel = true;
    return result;
}

/* An abort does not remove the kernels that are queued. Each still runs, and polls for its peer 10,000 times
 * before it looks at the abort flag. Where it polls host memory that takes tens of milliseconds, so CUDA's
 * full queue would hold up a recovery for most of a minute.
 *
 * The wait must end by itself, because the queued kernels may be waiting for a peer that in turn waits for
 * something that this thread has yet to do. Past the limit, each launch then adds less to a recovery than it
 * has been held back. */
regroup_result nccl_pace_launches(struct nccl_state *state, uint64_t since_us)
{
    for (;;) {
        bool has_room;
        regroup_result result = step_streams_check_room(&state->streams, &has_room);
        if (result != REGROUP_OK || has_room || monotonic_us() - since_us >= PACING_PAUSE_US_MAX)
            return result;
        result = regroup_operation_check(state->view);
        if (result != REGROUP_OK)
            return result;
        poll_backoff(since_us);
    }
}

/* Call it after the streams have been polled. A kernel that failed or was aborted ends with no error from
 * CUDA, so only this order sees what went wrong during the last one. */
static regroup_result check_communicator(const struct nccl_state *state)
{
    if (!state->current)
        return REGROUP_OK;
    int result = communicator_poll(state->current);
    if (result != ABI_NCCL_SUCCESS)
        return nccl_fail(&state->nccl, "a collective", result);
    return REGROUP_OK;
}

static void remark_on_overdue_abort(struct nccl_state *state, const regroup_view *view)
{
    const char *remark = reaper_take_remark(&state->reaper);
    if (remark)
        regroup_operation_remark(view, remark);
}

regroup_result nccl_await_tracked_work(struct nccl_state *state, const regroup_view *view)
{
    uint64_t since_us = monotonic_us();
    for (;;) {
        remark_on_overdue_abort(state, view);
        bool are_drained;
        regroup_result result = step_streams_poll(&state->streams, &are_drained);
        if (result == REGROUP_OK)
            result = check_communicator(state);
        if (result != REGROUP_OK) {
            /* NCCL refuses to shrink a parent that has seen an error. */
            regroup_operation_set_intact(view, false);
            return result;
        }
        if (are_drained)
            return graph_tracker_check_finished(&state->graphs);

        result = regroup_operation_check(view);
        if (result != REGROUP_OK)
            return result;
        poll_backoff(since_us);
    }
}

regroup_result nccl_wait(void *argument, const regroup_view *view)
{
    struct nccl_state *state = argument;
    regroup_result result = REGROUP_OK;
    /* Without a communicator, the streams are those of an earlier step, and may have been destroyed. */
    if (state->current)
        result = step_streams_track_all_work(&state->streams);
    if (result == REGROUP_OK)
        result = nccl_await_tracked_work(state, view);
    /* After a failure the list stays, so that the next build can wait for the aborted kernels. */
    if (result == REGROUP_OK)
        step_streams_clear(&state->streams);
    return step_streams_prefer_sticky_error(&state->streams, result);
}

/* A background call, on a copy of the step's streams. The sticky error comes first, since it must be found
 * even if the step has used no stream. */
static int query_device(void *argument)
{
    const struct step_streams *streams = argument;
    int sticky_error = step_streams_sticky_error(streams);
    if (sticky_error != ABI_CUDA_SUCCESS)
        return sticky_error;
    return step_streams_query(streams);
}

static bool step_is_over(const regroup_view *view)
{
    if (!view)
        return false;
    struct pollfd step_over = {.fd = regroup_operation_fd(view), .events = POLLIN};
    return poll(&step_over, 1, 0) > 0;
}

/* Probes run on the builder thread, which must stay free to start an abort. Any call into CUDA can block
 * until that abort, so a background call asks the device. Gives ABI_CUDA_NOT_READY if no answer comes in
 * time. */
static int ask_device(struct nccl_state *state)
{
    if (background_call_is_running(state->device_query))
        return ABI_CUDA_NOT_READY;
    background_call_release(&state->device_query);
    regroup_result started =
        background_call_start(&state->cuda, state->context, query_device, &state->streams,
                              sizeof state->streams, &state->device_query);
    if (started != REGROUP_OK)
        return ABI_CUDA_NOT_READY;

    uint64_t since_us = monotonic_us();
    while (background_call_is_running(state->device_query)) {
        if (step_is_over(state->view) || monotonic_us() - since_us >= PROBE_TIMEOUT_US)
            return ABI_CUDA_NOT_READY;
        poll_backoff(since_us);
    }
    return background_call_result(state->device_query);
}

regroup_result nccl_probe(void *argument, bool *queued)
{
    struct nccl_state *state = argument;
    if (state->view)
        remark_on_overdue_abort(state, state->view);
    int answer = ask_device(state);
    *queued = answer != ABI_CUDA_SUCCESS;
    if (answer != ABI_CUDA_SUCCESS && answer != ABI_CUDA_NOT_READY)
        return cuda_fail(&state->cuda, "the work on a stream", answer);
    return check_communicator(state);
}
