/* The streams that a step has used, and whether their work has ended.
 *
 * The backend records an event of its own behind the latest work on each stream, and calls that work tracked.
 * It then polls only the events. So a build can wait for an interrupted step's kernels without touching a
 * stream that the application may have destroyed by then. */
#ifndef CLIENT_BACKENDS_NCCL_STEP_STREAMS_H
#define CLIENT_BACKENDS_NCCL_STEP_STREAMS_H

#include "client/backends/nccl/library.h"

enum {
    STEP_STREAMS_MAX = 256,
    LAUNCHES_PER_LAG_EVENT = 64, /* so a stream with room has at most twice as many queued */

    /* A member that keeps launching does not look as if it waited, so nobody would be found to hang. After so
     * many launches with no room, a stream counts as having room until the device has caught up. */
    LAUNCHES_WITHOUT_ROOM_MAX = 256,
};

struct step_stream {
    void *stream;            /* the application's, or view->stream */
    void *event;             /* NULL until it is first needed, and then reused from step to step */
    bool has_untracked_work; /* work was put on the stream after the event */
    bool was_just_used;      /* by the launch that was tracked last */

    /* A second event, which shows how far the device lags behind the host. */
    void *lag_event;             /* NULL until it is first needed, and then reused like the first */
    size_t launches_since_event; /* since lag_event was recorded, or since the step began */
};

struct step_streams {
    const struct cuda_driver *cuda;
    void *context;
    void *test_stream; /* with test_event, only for step_streams_sticky_error */
    void *test_event;
    struct step_stream used[STEP_STREAMS_MAX];
    size_t count;
};

/* The context must be current for this call. The others work on any thread. */
regroup_result step_streams_init(struct step_streams *streams, const struct cuda_driver *cuda, void *context);

/* Call it before work is put on the stream. A stream that is capturing runs nothing, and is not added. */
regroup_result step_streams_add(struct step_streams *streams, void *stream, bool *is_capturing);

/* cuGraphLaunch, on a stream that has been added. The graph is untracked work. */
regroup_result step_streams_launch_graph(struct step_streams *streams, void *stream, void *exec);

/* Records the event of each stream that has untracked work. */
regroup_result step_streams_track_new_work(struct step_streams *streams);

/* Records the event of every stream, which also covers what the application has queued there by itself. */
regroup_result step_streams_track_all_work(struct step_streams *streams);

/* Whether all tracked work has ended: ABI_CUDA_SUCCESS, ABI_CUDA_NOT_READY or an error of CUDA's. */
int step_streams_query(const struct step_streams *streams);

/* The same, with an error as regroup's result. */
regroup_result step_streams_poll(const struct step_streams *streams, bool *are_drained);

/* Whether the streams of the launch that has just been tracked have few enough launches queued. */
regroup_result step_streams_check_room(struct step_streams *streams, bool *has_room);

/* Empties the list, once the work has ended. */
void step_streams_clear(struct step_streams *streams);

/* The error that sticks to the process after a fault on the device, or ABI_CUDA_SUCCESS. */
int step_streams_sticky_error(const struct step_streams *streams);

/* Returns result, unless that is a failure and the device has a sticky error. That error is then the cause,
 * and takes this member out of the group, where NCCL's error would only have everyone rebuild in vain. */
regroup_result step_streams_prefer_sticky_error(const struct step_streams *streams, regroup_result result);

void step_streams_free(struct step_streams *streams);

#endif
