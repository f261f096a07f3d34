/* Records and polls the events behind a step's work. Much of this runs on the application's threads, so it
 * leaves their CUDA context and their capture mode as it found them. */
#include "client/backends/nccl/step_streams.h"

#include "client/backends/nccl/errors.h"

regroup_result step_streams_init(struct step_streams *streams, const struct cuda_driver *cuda, void *context)
{
    streams->cuda = cuda;
    streams->context = context;
    int result = cuda->stream_create(&streams->test_stream, ABI_CUDA_STREAM_NON_BLOCKING, 0);
    if (result != ABI_CUDA_SUCCESS)
        return cuda_fail(cuda, "creating a stream", result);
    result = cuda->event_create(&streams->test_event, ABI_CUDA_EVENT_DISABLE_TIMING);
    if (result != ABI_CUDA_SUCCESS) {
        cuda->stream_destroy(streams->test_stream);
        return cuda_fail(cuda, "creating an event", result);
    }
    return REGROUP_OK;
}

/* The calling thread may have another device selected, or none. Call leave_context whatever this returns. */
static int enter_context(const struct step_streams *streams, void **callers_context)
{
    *callers_context = NULL;
    streams->cuda->get_context(callers_context);
    if (*callers_context == streams->context)
        return ABI_CUDA_SUCCESS;
    return streams->cuda->set_context(streams->context);
}

static void leave_context(const struct step_streams *streams, void *callers_context)
{
    if (callers_context != streams->context)
        streams->cuda->set_context(callers_context);
}

static regroup_result ask_if_capturing(const struct step_streams *streams, void *stream, bool *is_capturing)
{
    int status = ABI_CUDA_CAPTURE_NONE;
    void *callers_context;
    int result = enter_context(streams, &callers_context);
    if (result == ABI_CUDA_SUCCESS)
        result = streams->cuda->is_capturing(stream, &status);
    leave_context(streams, callers_context);
    *is_capturing = status != ABI_CUDA_CAPTURE_NONE;
    return cuda_check(streams->cuda, "looking at a stream", result);
}

static struct step_stream *find_stream(struct step_streams *streams, const void *stream)
{
    for (size_t i = 0; i < streams->count; i++) {
        if (streams->used[i].stream == stream)
            return &streams->used[i];
    }
    return NULL;
}

regroup_result step_streams_add(struct step_streams *streams, void *stream, bool *is_capturing)
{
    /* NCCL launches a non-blocking call from a thread of its own, where this handle names another stream. */
    if ((uintptr_t)stream == ABI_CUDA_STREAM_PER_THREAD)
        return regroup_fail(REGROUP_INVALID, "cudaStreamPerThread cannot carry a call on a non-blocking "
                                             "communicator: use a stream from cudaStreamCreate");
    regroup_result result = ask_if_capturing(streams, stream, is_capturing);
    if (result != REGROUP_OK || *is_capturing)
        return result;

    struct step_stream *used = find_stream(streams, stream);
    if (!used) {
        if (streams->count == STEP_STREAMS_MAX)
            return regroup_fail(REGROUP_INVALID, "one step can use at most %d streams", STEP_STREAMS_MAX);
        used = &streams->used[streams->count++];
        used->stream = stream;
        used->launches_since_event = 0;
    }
    used->has_untracked_work = true;
    return REGROUP_OK;
}

regroup_result step_streams_launch_graph(struct step_streams *streams, void *stream, void *exec)
{
    void *callers_context;
    int result = enter_context(streams, &callers_context);
    if (result == ABI_CUDA_SUCCESS)
        result = streams->cuda->graph_launch(exec, stream);
    struct step_stream *used = find_stream(streams, stream);
    if (used)
        used->has_untracked_work = true;
    leave_context(streams, callers_context);
    return cuda_check(streams->cuda, "launching a graph", result);
}

/* Makes the event if it is NULL. */
static int record_on(const struct step_streams *streams, void *stream, void **event)
{
    void *callers_context;
    int result = enter_context(streams, &callers_context);
    if (result == ABI_CUDA_SUCCESS && !*event)
        result = streams->cuda->event_create(event, ABI_CUDA_EVENT_DISABLE_TIMING);
    if (result == ABI_CUDA_SUCCESS)
        result = streams->cuda->event_record(*event, stream);
    leave_context(streams, callers_context);
    return result;
}

static regroup_result record_event(const struct step_streams *streams, struct step_stream *used)
{
    /* This is asked first, because an event that is recorded in a capture becomes part of the graph, and can
     * never be queried. */
    bool is_capturing;
    regroup_result asked = ask_if_capturing(streams, used->stream, &is_capturing);
    if (asked != REGROUP_OK)
        return asked;
    if (is_capturing)
        return regroup_fail(
            REGROUP_INVALID,
            "a stream of this step is still capturing: end the capture before regroup_commit");

    int result = record_on(streams, used->stream, &used->event);
    used->has_untracked_work = result != ABI_CUDA_SUCCESS;
    return cuda_check(streams->cuda, "recording an event on a stream", result);
}

regroup_result step_streams_track_new_work(struct step_streams *streams)
{
    regroup_result result = REGROUP_OK;
    for (size_t i = 0; i < streams->count && result == REGROUP_OK; i++) {
        struct step_stream *used = &streams->used[i];
        used->was_just_used = used->has_untracked_work;
        if (used->was_just_used) {
            used->launches_since_event++;
            result = record_event(streams, used);
        }
    }
    return result;
}

regroup_result step_streams_track_all_work(struct step_streams *streams)
{
    regroup_result result = REGROUP_OK;
    for (size_t i = 0; i < streams->count && result == REGROUP_OK; i++)
        result = record_event(streams, &streams->used[i]);
    return result;
}

/* In the thread's own capture mode, the query would spoil a graph that the application is capturing. The
 * second exchange puts that mode back. */
static int query_event(const struct cuda_driver *cuda, void *event)
{
    int mode = ABI_CUDA_CAPTURE_RELAXED;
    cuda->exchange_capture_mode(&mode);
    int result = cuda->event_query(event);
    cuda->exchange_capture_mode(&mode);
    return result;
}

int step_streams_query(const struct step_streams *streams)
{
    int result = ABI_CUDA_SUCCESS;
    for (size_t i = 0; i < streams->count && result == ABI_CUDA_SUCCESS; i++) {
        if (streams->used[i].event)
            result = query_event(streams->cuda, streams->used[i].event);
    }
    return result;
}

regroup_result step_streams_poll(const struct step_streams *streams, bool *are_drained)
{
    int result = step_streams_query(streams);
    *are_drained = result == ABI_CUDA_SUCCESS;
    if (result == ABI_CUDA_NOT_READY)
        return REGROUP_OK;
    return cuda_check(streams->cuda, "the work on a stream", result);
}

/* Moves the lag event to the end of the stream, if the device has passed it. Otherwise the result is
 * ABI_CUDA_NOT_READY. */
static int move_lag_event(const struct step_streams *streams, struct step_stream *used)
{
    int result = ABI_CUDA_SUCCESS;
    if (used->lag_event)
        result = query_event(streams->cuda, used->lag_event);
    if (result == ABI_CUDA_SUCCESS)
        result = record_on(streams, used->stream, &used->lag_event);
    if (result == ABI_CUDA_SUCCESS)
        used->launches_since_event = 0;
    return result;
}

regroup_result step_streams_check_room(struct step_streams *streams, bool *has_room)
{
    *has_room = true;
    for (size_t i = 0; i < streams->count; i++) {
        struct step_stream *used = &streams->used[i];
        /* Any other stream may have begun to capture since, or have been destroyed. */
        if (!used->was_just_used || used->launches_since_event < LAUNCHES_PER_LAG_EVENT)
            continue;
        int result = move_lag_event(streams, used);
        if (result != ABI_CUDA_SUCCESS && result != ABI_CUDA_NOT_READY)
            return cuda_fail(streams->cuda, "the work on a stream", result);
        bool is_given_up = used->launches_since_event >= LAUNCHES_PER_LAG_EVENT + LAUNCHES_WITHOUT_ROOM_MAX;
        if (result == ABI_CUDA_NOT_READY && !is_given_up)
            *has_room = false;
    }
    return REGROUP_OK;
}

void step_streams_clear(struct step_streams *streams)
{
    streams->count = 0;
}

/* CUDA promises only that any further work returns a sticky error. So this gives CUDA some work, on a stream
 * that no kernel can hold up, and then asks about that work. */
int step_streams_sticky_error(const struct step_streams *streams)
{
    void *callers_context;
    int result = enter_context(streams, &callers_context);
    if (result == ABI_CUDA_SUCCESS)
        result = streams->cuda->event_record(streams->test_event, streams->test_stream);
    if (result == ABI_CUDA_SUCCESS)
        result = query_event(streams->cuda, streams->test_event);
    leave_context(streams, callers_context);
    if (result == ABI_CUDA_NOT_READY || cuda_is_misuse(result))
        return ABI_CUDA_SUCCESS;
    return result;
}

regroup_result step_streams_prefer_sticky_error(const struct step_streams *streams, regroup_result result)
{
    if (result == REGROUP_OK || result == REGROUP_FAILED)
        return result;
    int sticky_error = step_streams_sticky_error(streams);
    if (sticky_error == ABI_CUDA_SUCCESS)
        return result;
    return cuda_fail(streams->cuda, "the device", sticky_error);
}

void step_streams_free(struct step_streams *streams)
{
    streams->cuda->event_destroy(streams->test_event);
    streams->cuda->stream_destroy(streams->test_stream);
    for (size_t i = 0; i < STEP_STREAMS_MAX; i++) {
        if (streams->used[i].event)
            streams->cuda->event_destroy(streams->used[i].event);
        if (streams->used[i].lag_event)
            streams->cuda->event_destroy(streams->used[i].lag_event);
    }
}
