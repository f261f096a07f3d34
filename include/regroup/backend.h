/* What a communication library implements to run under regroup, and what regroup offers it.
 *
 * regroup never runs an operation while build, stop or close runs, nor two of those at once, so only
 * interrupt needs a lock. The group and each of its subgroups have a state of their own. A function that
 * fails says why with regroup_fail.
 *
 * A subgroup of <regroup/subgroup.h> is built inside a round, always afresh, and on a thread of its own. The
 * work of other states may be queued meanwhile, and interrupt may run on them. The end of the round cancels
 * that build. Once such a subgroup has been released or stopped, its state may be given to another. */
#ifndef REGROUP_BACKEND_H
#define REGROUP_BACKEND_H

#include <stdbool.h>

#include <regroup/regroup.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { REGROUP_TOKEN_BYTES = 16, REGROUP_KEY_MAX = 64, REGROUP_VALUE_MAX = 1024, REGROUP_CONFIG_MAX = 2048 };

/* The request for one view's communicator. */
typedef struct regroup_build {
    uint64_t epoch; /* of the view */
    int rank;       /* this member's, in the new communicator */
    int size;       /* of the new communicator */
    /* With removed_count above zero, every member holds the same intact parent: shrink it by these of its
     * ranks, which ascend. With zero, and no added_count, start afresh. */
    const int *removed;
    int removed_count;
    uint8_t token[REGROUP_TOKEN_BYTES]; /* random, and known only to this view's members */
    const char *host;                   /* the numeric address to listen on: loopback on one node */
    bool wait_for_abort;                /* wait long for the old communicator to be freed */
    int cancel_fd;                      /* readable once the build is cancelled; poll it, never read it */
    uint32_t timeout_ms;                /* the group's rebuild timeout */
    bool idle;       /* the previous communicator has no work under way, so a shrink need abort nothing */
    int added_count; /* above zero: the last so many ranks are new, and the others grow their idle parent */
    int stream_priority; /* for the backend's stream */
    const void *config;  /* from export_config, on any member, in place of the backend's own; or NULL */
    size_t config_size;  /* in bytes */
    bool overlap_abort;  /* do not wait for the old communicator to be freed */
} regroup_build;

/* The functions of a backend. open, can_shrink, build, stop and close are required. The builder thread is
 * the library's own, one for each group. */
struct regroup_backend {
    size_t struct_size; /* sizeof(regroup_backend), which lets a later version add functions */
    const char *name;   /* founders must agree on it */

    /* Sets *state, which every other function is given. For the group it runs in regroup_join, on the
     * caller's thread. For a split it runs on the builder thread, after the group's own build. For any other
     * subgroup it runs after prepare_thread. */
    regroup_result (*open)(const regroup_backend *backend, void **state);

    /* Whether build can shrink a parent. */
    bool (*can_shrink)(void *state);

    /* Runs on the library's builder thread, once every survivor is fenced. Stops the previous communicator,
     * calls regroup_build_stopped, and makes the next one, which becomes view->comm. Nothing of the previous
     * one may write to the application's memory after it returns REGROUP_OK. REGROUP_FAILED takes this member
     * out of the group; after any other result the group builds again, afresh. */
    regroup_result (*build)(void *state, const regroup_build *build, void **comm);

    /* Runs in regroup_commit, as an operation: waits for the step's queued work. May be NULL. */
    regroup_result (*wait)(void *state, const regroup_view *view);

    /* Runs on the builder thread, in an operation's place, when a step has been quiet for a heartbeat: fails
     * if the communicator has, and says whether work is still queued. Never waits for that work, nor
     * for anything that it could hold up. May be NULL. */
    regroup_result (*probe)(void *state, bool *queued);

    /* Runs on the builder thread once a stored view has left this member out: stops and frees the
     * communicator. Without such a view it is called only for a subgroup that has ended, in place of
     * release or drain. */
    void (*stop)(void *state);

    /* Frees the state. A communicator that was not stopped is leaked if ending it could corrupt a peer. */
    void (*close)(void *state);

    /* Runs after open, and gives the PCI address of the member's GPU, as 0000:3b:00.0, or NULL if it uses
     * none. May be NULL. */
    const char *(*gpu)(void *state);

    /* Each of the remaining functions may be NULL too. */

    /* Whether build can grow a parent. */
    bool (*can_grow)(void *state);

    /* Runs on the builder thread for each subgroup, before any build of the view, or once a vote has shown
     * that all members are done with one that is closed: starts to stop the communicator, and does not wait.
     * The next build on this state starts afresh. Without it, stop is called. */
    void (*release)(void *state);

    /* Runs in an operation: sends or receives the application's memory, once all its queued work has ended,
     * and waits for that. The peer makes the matching call. Without it no state can be protected. */
    regroup_result (*copy)(void *state, const regroup_view *view, void *address, size_t bytes, int peer,
                           bool sending);

    /* Runs after a build: what becomes view->stream. It must last until close. */
    void *(*stream)(void *state);

    /* Writes the backend's configuration, without pointers, into REGROUP_CONFIG_MAX bytes, and its size. */
    regroup_result (*export_config)(const regroup_backend *backend, void *out, size_t *size);

    /* Runs after open, and sets *key. Two members of a node that give the same GPU and the same key can be
     * in one communicator only if this returns true for both. Without this function, any members can share
     * a GPU. */
    bool (*can_share_gpu)(void *state, uint64_t *key);

    /* Runs on the builder thread once a later view is stored, before options.view_ending and before any
     * build, release or stop: has the communicator's work end, and frees nothing. Until it has done that it
     * must wait for nothing that this work could hold up. If shrink is set, that is the build which follows.
     * If not, it may run beside an operation that does not end, and more than once. */
    void (*interrupt)(void *state, const regroup_build *shrink);

    /* Runs on the builder thread after release, where no build follows on this state. Waits as build would
     * for the released communicator, nothing of which may write to the application's memory after REGROUP_OK.
     * Of the request, only the epoch, the cancelling and the times apply. Without it, stop is called. */
    regroup_result (*drain)(void *state, const regroup_build *build);

    /* Runs with the group's state, on a thread that is about to open or build a subgroup inside a round:
     * gives that thread what open needs, such as the device. It may run beside interrupt. */
    regroup_result (*prepare_thread)(void *state);

    /* Runs on the builder thread after interrupt and options.view_ending, with no operation under way, if the
     * next build must wait for newcomers: may start to free the communicator meanwhile, and does not wait. It
     * may run more than once, and the build, release or stop still follows. */
    void (*start_freeing)(void *state);
};

/* Sets this thread's last result and error, and returns result. */
REGROUP_API regroup_result regroup_fail(regroup_result result, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Whether a later view, or the member's end, has made this build pointless. Every wait must watch for it. */
REGROUP_API bool regroup_build_cancelled(const regroup_build *build);

/* Says that from here on the build waits only for other members. One that never gets here, while others
 * have, is excluded at the rebuild timeout. */
REGROUP_API void regroup_build_stopped(const regroup_build *build);

/* Says what the build now waits for, as in "its streams to drain". If it overruns, that is in the reason. */
REGROUP_API void regroup_build_awaits(const regroup_build *build, const char *what);

/* Puts a warning into the daemon's log, which takes at most four from a member in each view. */
REGROUP_API void regroup_build_remark(const regroup_build *build, const char *text);
REGROUP_API void regroup_operation_remark(const regroup_view *view, const char *text);

/* Members meet through keys and values that the daemons keep for one build. A key has 1 to REGROUP_KEY_MAX
 * bytes and is written once, a value has at most REGROUP_VALUE_MAX bytes, and a view holds at most four
 * keys for each member. get waits for the key, and gives REGROUP_INVALID unless its value has exactly size
 * bytes. Both give REGROUP_INTERRUPTED once the build is cancelled. */
REGROUP_API regroup_result regroup_build_put(const regroup_build *build, const char *key, const void *value,
                                             size_t size);
REGROUP_API regroup_result regroup_build_get(const regroup_build *build, const char *key, void *value,
                                             size_t size);

/* An operation is any use of the communicator. begin succeeds only inside an open step that nothing has
 * interrupted, on a group whose backend has this name; it gives the backend's state and keeps the
 * communicator from being rebuilt until end. One thread may nest them; other threads wait their turn. */
REGROUP_API regroup_result regroup_operation_begin(const regroup_view *view, const char *backend_name,
                                                   void **state);

/* Inside an operation, before it waits: says that it makes this collective, in words that are the same on
 * every member, such as "allreduce(4 F32, sum)". Call it for each one, or with NULL if there are only sends
 * and receives. The group fails at once if its members' lists for a round differ. A round with an operation
 * that says nothing is not compared, and neither are subgroups. */
REGROUP_API void regroup_operation_describe(const regroup_view *view, const char *collective);

/* From any thread, for a backend that has itself found that the calls differ: has the group fail. Call it
 * before failing the step, which would ask for a rebuild. */
REGROUP_API void regroup_operation_mismatch(const regroup_view *view, const char *reason);

/* Gives a pointer that is the same for the views of a group and of its subgroups, and differs for any
 * other group. It is the address of the group's handle. */
REGROUP_API const void *regroup_operation_owner(const regroup_view *view);

/* REGROUP_OK while the operation should keep waiting, otherwise the result to end it with. Call it at least
 * every REGROUP_CANCEL_POLL_MS, or as regroup_operation_poll_ms says while polling the descriptor below. */
REGROUP_API regroup_result regroup_operation_check(const regroup_view *view);

/* Whether the backend's interrupt may still be called, to end an operation that nothing else can end. It
 * is not called for a member that has gone out without a view, as by a cancelled wait. */
REGROUP_API bool regroup_operation_may_be_interrupted(const regroup_view *view);

/* A descriptor that is readable once the step is over for this member. Poll it beside the backend's own. */
REGROUP_API int regroup_operation_fd(const regroup_view *view);

/* How long a poll of that descriptor may last between two checks. It is longer than REGROUP_CANCEL_POLL_MS if
 * the program has no options.cancelled to ask. */
REGROUP_API int regroup_operation_poll_ms(const regroup_view *view);

/* Ends an operation whose begin succeeded, and returns what to tell the application. Any result but
 * REGROUP_OK sticks to the step and has the group rebuild: use REGROUP_INTERRUPTED for a broken link and
 * REGROUP_INVALID for a bad argument. With REGROUP_FAILED, also from wait or probe, this member gives up. */
REGROUP_API regroup_result regroup_operation_end(const regroup_view *view, regroup_result result);

/* Inside an operation: says whether the communicator could be shrunk if a member died now. */
REGROUP_API void regroup_operation_set_intact(const regroup_view *view, bool intact);

#ifdef __cplusplus
}
#endif
#endif
