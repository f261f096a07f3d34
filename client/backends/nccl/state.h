/* The NCCL backend's state for one group or subgroup, and the functions that its files offer each other.
 *
 * The state has no lock, because the library runs operations, probes and builds one at a time. The exception
 * is nccl_interrupt, which can run beside an operation: communicator.h says how that is made safe.
 *
 * Where to look:
 *
 *     backend.c                  opens and closes the state, and fills in the regroup_backend
 *     calls.c, enqueue.c         the application's NCCL calls
 *     completion.c               waits for a step's kernels, and probes a step that has gone quiet
 *     copy.c                     moves the application's state to a newcomer
 *     rebuild.c                  ends one communicator and builds the next, by init.c, shrink.c or grow.c
 *     communicator.c, reaper.c   abort and free old communicators */
#ifndef CLIENT_BACKENDS_NCCL_STATE_H
#define CLIENT_BACKENDS_NCCL_STATE_H

#include "client/backends/nccl/config.h"
#include "client/backends/nccl/graph_tracker.h"
#include "client/backends/nccl/reaper.h"
#include "client/backends/nccl/step_streams.h"
#include "client/backends/nccl/view_streams.h"

#define NCCL_BACKEND_NAME "nccl"

/* What the library allows the backend to do to the current communicator at this moment.
 *
 * An aborted kernel skips its copy but still signals its neighbours, so a member that is not fenced could
 * commit garbage. Only the library knows when a later view is stored, and so when all are fenced (rule 5). It
 * says so by calling the backend, and each permission lasts for that one call. */
enum teardown_permission {
    TEARDOWN_FORBIDDEN,
    TEARDOWN_MAY_ABORT, /* in interrupt: the kernels may be stopped, but an operation may still be running */
    TEARDOWN_MAY_FREE,  /* in start_freeing, build, release and stop: nothing uses it any more */
};

struct nccl_state {
    /* Fixed when the state is opened. */
    struct nccl_library nccl;
    struct cuda_driver cuda;
    void *context;        /* the CUDA context of the thread that joined */
    int device;           /* the ordinal of that context's device */
    char pci_address[32]; /* of that device, or empty */

    /* Written by builds, and by the builder thread. */
    enum teardown_permission permission;
    struct nccl_config config;         /* for the next communicator */
    struct nccl_communicator *current; /* NULL once it has been retired, until the next is made */
    struct view_streams view_streams;
    uint32_t abort_wait_ms; /* how long the latest build waits for the old communicator to be freed */
    struct background_call *device_query; /* from the latest probe */

    /* Written by operations, and by builds too. */
    const regroup_view *view; /* of the latest call, or NULL */
    bool has_connected;       /* a call of the application's has been enqueued on the current communicator */
    struct step_streams streams;
    struct graph_tracker graphs;
    struct nccl_reaper reaper;

    /* A copy that is interrupted leaves these for the next one. */
    struct background_call *device_wait; /* a cuCtxSynchronize */
    void *staging;                       /* pinned memory, which a kernel may still be using */
};

/* Functions that take a void pointer are members of the regroup_backend. <regroup/backend.h> has their
 * contracts. */

/* backend.c */

/* Builds later communicators with the config that some member exported as these bytes. */
regroup_result nccl_adopt_config(struct nccl_state *state, const void *bytes, size_t size);

/* calls.c */

/* These two are valid between a successful regroup_nccl_call_begin and its end, on the same thread. */
struct nccl_state *nccl_open_call_state(void);
bool nccl_open_call_is_captured(void);

/* completion.c */

/* Records an event behind the kernels that have just been launched on the current communicator. */
regroup_result nccl_track_launched_kernels(struct nccl_state *state);

/* After such a launch: holds the caller back for a bounded time from since_us, if many kernels are queued. */
regroup_result nccl_pace_launches(struct nccl_state *state, uint64_t since_us);

/* Inside an operation: waits until the tracked work has ended, has failed, or the step is interrupted. */
regroup_result nccl_await_tracked_work(struct nccl_state *state, const regroup_view *view);

regroup_result nccl_wait(void *argument, const regroup_view *view);
regroup_result nccl_probe(void *argument, bool *queued);

/* copy.c */
regroup_result nccl_copy(void *argument, const regroup_view *view, void *address, size_t bytes, int peer,
                         bool sending);

/* rebuild.c */
void nccl_interrupt(void *argument, const regroup_build *shrink);
void nccl_start_freeing(void *argument);
regroup_result nccl_build(void *argument, const regroup_build *build, void **comm);
void nccl_release(void *argument);
regroup_result nccl_drain(void *argument, const regroup_build *build);
regroup_result nccl_prepare_thread(void *argument);
void nccl_stop(void *argument);

/* The functions of <regroup/nccl.h>, in the types of abi.h, since that header includes NCCL's own. */
REGROUP_API const regroup_backend *regroup_backend_nccl(const struct abi_config *config);
REGROUP_API regroup_result regroup_nccl_call_begin(const regroup_view *view, void *stream);
REGROUP_API regroup_result regroup_nccl_source_begin(const regroup_view *view, void *stream,
                                                     const char *source);
REGROUP_API regroup_result regroup_nccl_call_end(const regroup_view *view, int result);
REGROUP_API regroup_result regroup_nccl_graph_end(const regroup_view *view, void *stream, void *exec);
REGROUP_API regroup_result regroup_nccl_group_start(const regroup_view *view);
REGROUP_API regroup_result regroup_nccl_group_end(const regroup_view *view);

#endif
