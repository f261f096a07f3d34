/* The application's NCCL calls: REGROUP_NCCL, REGROUP_GRAPH_LAUNCH and the group calls.
 *
 * Each is an operation of the library's, from its begin to its end, so the communicator is not freed under
 * it. Even a single call is made inside an NCCL group. NCCL then starts its job thread only in ncclGroupEnd,
 * which the backend calls under its job lock, and an abort is safe beside everything before that: see
 * communicator.h. In this file, "group" alone means an NCCL group. */
#include <stdio.h>

#include "client/backends/nccl/backoff.h"
#include "client/backends/nccl/description.h"
#include "client/backends/nccl/errors.h"
#include "client/backends/nccl/state.h"

enum {
    /* A call takes microseconds to enqueue, unless it is connecting or the launch queue is full. */
    SLOW_CALL_US = 100000,

    /* How long a member that is out waits for the abort to end its call. NCCL may sleep for 3.4 s between two
     * tries to connect, and an abort cannot end that sleep. */
    FINAL_ABORT_WAIT_US = 10000000,

    GROUPED_COMMUNICATORS_MAX = 32,
    ERROR_BYTES_MAX = 512,
};

/* The group that is open on this thread. It is thread-local because NCCL's groups are. */
static _Thread_local struct {
    unsigned depth;          /* of the calls and groups that have begun and not ended */
    unsigned refused_starts; /* that opened nothing, and await their ends; they are always the innermost */
    const void *owner;       /* the regroup group that all the calls must belong to */

    struct nccl_state *latest_state; /* of the latest call or start */
    bool latest_is_captured;         /* the latest call goes into a CUDA graph, and does not run yet */

    struct nccl_state *used[GROUPED_COMMUNICATORS_MAX]; /* by any call since the outermost begin */
    size_t used_count;
} thread_group;

struct nccl_state *nccl_open_call_state(void)
{
    return thread_group.latest_state;
}

bool nccl_open_call_is_captured(void)
{
    return thread_group.latest_is_captured;
}

static regroup_result end_as_invalid(const regroup_view *view, const char *reason)
{
    return regroup_operation_end(view, regroup_fail(REGROUP_INVALID, "%s", reason));
}

/* On success an operation is open, and latest_state is the view's. */
static regroup_result begin_operation(const regroup_view *view)
{
    void *opened;
    regroup_result result = regroup_operation_begin(view, NCCL_BACKEND_NAME, &opened);
    if (result != REGROUP_OK)
        return result;
    struct nccl_state *state = opened;
    if (thread_group.depth > 0 && thread_group.owner != regroup_operation_owner(view))
        return end_as_invalid(view, "an NCCL group cannot mix the calls of two regroup groups");
    if (!state->current)
        return end_as_invalid(view, "this view has no communicator");

    state->view = view;
    thread_group.latest_state = state;
    thread_group.owner = regroup_operation_owner(view);
    if (thread_group.depth == 0)
        thread_group.used_count = 0;
    return REGROUP_OK;
}

static regroup_result end_operation(const regroup_view *view, regroup_result result)
{
    result = step_streams_prefer_sticky_error(&thread_group.latest_state->streams, result);
    return regroup_operation_end(view, result);
}

static regroup_result add_to_used(struct nccl_state *state)
{
    for (size_t i = 0; i < thread_group.used_count; i++) {
        if (thread_group.used[i] == state)
            return REGROUP_OK;
    }
    if (thread_group.used_count == GROUPED_COMMUNICATORS_MAX)
        return regroup_fail(REGROUP_INVALID, "an NCCL group can use at most %d communicators",
                            GROUPED_COMMUNICATORS_MAX);
    thread_group.used[thread_group.used_count++] = state;
    return REGROUP_OK;
}

/* NCCL sees only the outermost group. */
static regroup_result enter_group(void)
{
    if (thread_group.depth == 0) {
        const struct nccl_library *nccl = &thread_group.latest_state->nccl;
        int result = nccl->group_start();
        if (result != ABI_NCCL_SUCCESS)
            return nccl_fail(nccl, "ncclGroupStart", result);
    }
    thread_group.depth++;
    return REGROUP_OK;
}

/* Whether the member is out of its regroup group, and no abort is going to end its call. *out_since_us starts
 * as 0. */
static bool is_abandoned(const regroup_view *view, uint64_t *out_since_us)
{
    if (!regroup_result_is_final(regroup_operation_check(view)))
        return false;
    if (*out_since_us == 0)
        *out_since_us = monotonic_us();
    if (!regroup_operation_may_be_interrupted(view))
        return true;
    return monotonic_us() - *out_since_us >= FINAL_ABORT_WAIT_US;
}

/* Waits until NCCL's job thread has put the group's kernels on their streams, or never can. Until then a
 * stream looks idle, and work that the application queued there would overtake the kernels.
 *
 * An interruption of the step does not end this wait, because a kernel that was launched after the call had
 * returned could write into memory that the application has put back or freed. The abort that follows does
 * end it. So the result is ABI_NCCL_IN_PROGRESS only if the member is out.
 *
 * NCCL refuses to shrink a parent with a call in progress, and a call that connects to a dead peer stays in
 * progress. So the communicator is not intact during its first call, which connects, or during a slow one. */
static int await_enqueued(struct nccl_state *state)
{
    bool is_intact = state->has_connected;
    if (!is_intact)
        regroup_operation_set_intact(state->view, false);

    uint64_t since_us = monotonic_us();
    uint64_t out_since_us = 0;
    int result = communicator_poll(state->current);
    while (result == ABI_NCCL_IN_PROGRESS && !is_abandoned(state->view, &out_since_us)) {
        if (is_intact && monotonic_us() - since_us >= SLOW_CALL_US) {
            is_intact = false;
            regroup_operation_set_intact(state->view, false);
        }
        poll_backoff(since_us);
        result = communicator_poll(state->current);
    }

    if (!is_intact && result == ABI_NCCL_SUCCESS)
        regroup_operation_set_intact(state->view, true);
    return result;
}

/* Deals with NCCL's final result for one communicator of the group. */
static regroup_result finish_communicator(struct nccl_state *state, int nccl_result)
{
    if (nccl_result != ABI_NCCL_SUCCESS)
        regroup_operation_set_intact(state->view, false);
    if (nccl_result == ABI_NCCL_IN_PROGRESS)
        return regroup_operation_check(state->view); /* which says why the member is out */

    /* A call that failed may have launched some kernels all the same, and the next build must wait for them.
     * This comes before NCCL's error is reported, so that NCCL's is the last error. */
    regroup_result tracked = nccl_track_launched_kernels(state);
    if (!state->has_connected && nccl_may_be_network_error(nccl_result))
        return nccl_fail_to_connect(&state->nccl, "the first call", nccl_result);
    if (nccl_result != ABI_NCCL_SUCCESS)
        return nccl_fail(&state->nccl, "an NCCL call", nccl_result);
    state->has_connected = true;
    return tracked;
}

static int end_group_in_nccl(void)
{
    struct nccl_communicator *used[GROUPED_COMMUNICATORS_MAX];
    for (size_t i = 0; i < thread_group.used_count; i++)
        used[i] = thread_group.used[i]->current;
    return communicators_end_group(&thread_group.latest_state->nccl, used, thread_group.used_count);
}

/* Ends the outermost group, and returns its first failure. call_result is NCCL's for the call that
 * ends it. */
static regroup_result launch_group(int call_result)
{
    int end_result = end_group_in_nccl();
    size_t count = thread_group.used_count;
    if (count == 0)
        return nccl_check_accepted(&thread_group.latest_state->nccl, "an NCCL call", end_result);

    /* Every communicator is awaited before any event is recorded, because they may share a stream, and an
     * event must come behind all the kernels there. */
    int nccl_results[GROUPED_COMMUNICATORS_MAX];
    for (size_t i = 0; i < count; i++) {
        nccl_results[i] = end_result;
        if (nccl_accepted(end_result))
            nccl_results[i] = await_enqueued(thread_group.used[i]);
        if (!nccl_accepted(call_result))
            nccl_results[i] = call_result;
    }

    /* This goes on after a failure, since the kernels of every communicator must be tracked. */
    regroup_result first_failure = REGROUP_OK;
    char first_error[ERROR_BYTES_MAX];
    for (size_t i = 0; i < count; i++) {
        regroup_result result = finish_communicator(thread_group.used[i], nccl_results[i]);
        if (result != REGROUP_OK && first_failure == REGROUP_OK) {
            first_failure = result;
            snprintf(first_error, sizeof first_error, "%s", regroup_last_error());
        }
    }
    if (first_failure != REGROUP_OK)
        return regroup_fail(first_failure, "%s", first_error);

    uint64_t launched_us = monotonic_us();
    regroup_result paced = REGROUP_OK;
    for (size_t i = 0; i < count && paced == REGROUP_OK; i++)
        paced = nccl_pace_launches(thread_group.used[i], launched_us);
    return paced;
}

/* The group is entered last, so that a failure leaves nothing of NCCL's to undo. */
static regroup_result prepare_call(struct nccl_state *state, void *stream)
{
    bool is_capturing;
    regroup_result result = step_streams_add(&state->streams, stream, &is_capturing);
    if (result == REGROUP_OK && is_capturing)
        result = graph_tracker_note_capture(state, stream);
    if (result == REGROUP_OK)
        result = add_to_used(state);
    if (result == REGROUP_OK)
        result = enter_group();
    if (result == REGROUP_OK)
        thread_group.latest_is_captured = is_capturing;
    return result;
}

regroup_result regroup_nccl_call_begin(const regroup_view *view, void *stream)
{
    regroup_result result = begin_operation(view);
    if (result != REGROUP_OK)
        return result;
    result = prepare_call(thread_group.latest_state, stream);
    if (result != REGROUP_OK)
        return end_operation(view, result);
    return REGROUP_OK;
}

regroup_result regroup_nccl_source_begin(const regroup_view *view, void *stream, const char *source)
{
    regroup_result result = regroup_nccl_call_begin(view, stream);
    /* A captured call is not compared, since it runs only when its graph is launched. */
    if (result == REGROUP_OK && source && !thread_group.latest_is_captured)
        nccl_describe_source(view, source);
    return result;
}

regroup_result regroup_nccl_call_end(const regroup_view *view, int result)
{
    thread_group.depth--;
    if (thread_group.depth == 0)
        return end_operation(view, launch_group(result));
    /* NCCL enqueues nothing until the outermost end, so it has only checked the arguments. */
    return end_operation(view, nccl_check_accepted(&thread_group.latest_state->nccl, "an NCCL call", result));
}

regroup_result regroup_nccl_graph_end(const regroup_view *view, void *stream, void *exec)
{
    thread_group.depth--;
    if (thread_group.depth > 0)
        return end_operation(
            view, regroup_fail(REGROUP_INVALID, "a graph cannot be launched inside an NCCL group"));
    /* The begin opened a group. That is empty and starts no job, so it needs no lock. */
    struct nccl_state *state = thread_group.latest_state;
    state->nccl.group_end();
    return end_operation(view, graph_tracker_launch(state, view, stream, exec));
}

static regroup_result start_group(const regroup_view *view)
{
    regroup_result result = begin_operation(view);
    if (result != REGROUP_OK)
        return result;
    result = enter_group();
    if (result != REGROUP_OK)
        return regroup_operation_end(view, result);
    regroup_operation_describe(view, NULL); /* each call in the group describes itself */
    return REGROUP_OK;
}

regroup_result regroup_nccl_group_start(const regroup_view *view)
{
    regroup_result result = start_group(view);
    if (result != REGROUP_OK)
        thread_group.refused_starts++;
    return result;
}

regroup_result regroup_nccl_group_end(const regroup_view *view)
{
    if (thread_group.refused_starts > 0) {
        thread_group.refused_starts--;
        return regroup_operation_check(view);
    }
    if (thread_group.depth == 0) {
        /* The operation is begun only so that the failure sticks to the step. */
        regroup_result result = begin_operation(view);
        if (result != REGROUP_OK)
            return result;
        return end_as_invalid(view, "regroup_nccl_group_end was called without a start");
    }
    regroup_result result = regroup_nccl_call_end(view, ABI_NCCL_SUCCESS);
    if (result != REGROUP_OK)
        return result;
    /* If the step was interrupted meanwhile, some of the group's calls were skipped. */
    return regroup_operation_check(view);
}
