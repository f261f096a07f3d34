/* The handle, which ties the member of client/core to threads, a socket and a backend.
 *
 * Three kinds of thread share it. The application's drive the steps (step.c) and use the communicator
 * (operation.c). The link thread hears the daemon and beats (link.c). The builder thread aborts and builds
 * communicators (builder.c). Each takes the lock, calls the member, and wakes the others as it unlocks. Two
 * more threads start at first use: one for transfers (transfers.h), and one that opens subgroups (opener.c).
 *
 * "Locked" in a comment means that the caller holds the lock, and holds it again on return. */
#ifndef CLIENT_LIB_GROUP_H
#define CLIENT_LIB_GROUP_H

#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

#include <regroup/backend.h>

#include "client/core/member.h"
#include "client/lib/app_view.h"
#include "client/lib/comm_slots.h"
#include "client/lib/fork.h"
#include "client/lib/listed.h"
#include "client/lib/options.h"
#include "client/lib/poll_flag.h"
#include "client/lib/transfers.h"
#include "proto/channel.h"

/* What the application's view pointer leads to. */
struct view_handle {
    regroup_view view; /* first, so that a view leads to its handle */
    regroup_group *group;
    size_t slot;
};

static inline const struct view_handle *view_handle_of(const regroup_view *view)
{
    return (const struct view_handle *)view;
}

/* The application may still hold an old handle. Its numbers stay, and its pointers must not dangle. */
static inline void view_handle_retire(struct view_handle *handle)
{
    const regroup_view *old = &handle->view;
    handle->view = (regroup_view){
        .epoch = old->epoch, .step = old->step, .rank = old->rank, .size = old->size, .stream = old->stream};
}

/* NULL for NULL. */
static inline regroup_group *group_of_view(const regroup_view *view)
{
    return view ? view_handle_of(view)->group : NULL;
}

/* Views of so many epochs have addresses of their own, so that a stale pointer is known for what it is. */
enum { VIEW_HANDLES_KEPT = 32 };

struct regroup_subgroup {
    regroup_group *group;
    char name[NAME_BYTES_MAX + 1]; /* these three are the arguments of regroup_split */
    uint32_t stride;
    uint32_t size;
};

/* A piece of the state, as named by regroup_protect. */
struct protected_region {
    void *address;
    size_t bytes;
};

enum builder_stage { BUILDER_UNSTARTED, BUILDER_RUNNING, BUILDER_ENDED };

struct regroup_group {
    /* Fixed once the threads run. */
    struct resolved_options options;
    regroup_backend backend; /* a copy, with NULL for the functions that an older backend lacks */
    char gpu[GPU_BYTES_MAX]; /* the join points to it */
    bool shrinks_in_place;
    struct page *page;
    int page_fd;

    atomic_uint references; /* the join's own, which the leave drops, and those of regroup_ref */

    /* link.c */
    struct {
        pthread_t thread;
        bool is_started;
        char socket_path[PATH_MAX]; /* absolute, since the application may change its folder */
        struct channel channel;     /* only the link thread reads it; its descriptor keeps its number */
    } link;

    /* fork.c */
    LIST_ENTRY(regroup_group) fork_entry;
    bool is_forked; /* this is a child's copy, in which nothing below may be touched */

    /* comm_slots.c. They are the builder's, and between builds of whoever is in an operation. */
    struct comm_slot slots[ALL_SLOTS_MAX];

    /* These belong to the thread that drives the group. */
    uint64_t phase; /* the non-step rounds since the last step */
    struct {
        struct protected_region *regions;
        size_t region_count;
        uint64_t layout; /* stands for the sizes of the regions; changed under the lock */
    } protected_state;
    struct {
        struct regroup_subgroup subgroups[SPLITS_MAX];
        size_t declared_count;  /* changed under the lock */
        size_t requested_count; /* so many of them are stored by the daemons */
        size_t arrived_count;   /* so many have been seen in a view */
    } splits;

    /* Guards the rest. It is never held across a wait, a callback or a call into the backend. */
    pthread_mutex_t lock;
    struct member member;

    /* waiting.c */
    unsigned waiter_count;            /* the application's threads that are in a wait, and will lock again */
    struct poll_flag view_ready;      /* for regroup_fd */
    struct poll_flag step_over;       /* for regroup_operation_fd */
    struct poll_flag build_cancelled; /* for regroup_build.cancel_fd */
    struct poll_flag store_backlog;   /* wakes the link thread, to send what the socket had no room for */

    /* builder.c */
    struct {
        pthread_t thread;
        enum builder_stage stage;
        struct futex_event wakeup; /* the application's is in the page */
        uint32_t epoch;            /* that it is building; 0 between builds */
        bool has_interrupted;      /* it has ended the kernels, and no build or stop has followed */
        bool owes_view_ending;     /* the callback has yet to run for the latest view that was built */
    } builder;

    /* The builder makes a view, and the next begin shows it to the application. */
    struct app_view *built; /* NULL once a begin has taken it */
    struct app_view *shown; /* NULL before the first begin */

    /* step.c */
    struct view_handle handles[VIEW_HANDLES_KEPT][COMM_SLOTS_MAX];
    struct view_handle *shown_handles; /* the row of the shown view, by slot */
    size_t shown_count;                /* how many views have been shown */
    uint64_t began_us;                 /* when the open round began */

    /* listed.c and opener.c */
    struct listed_subgroups listed;
    struct view_handle listed_handles[LISTED_HANDLES_KEPT];
    struct opener opener;

    /* transfer.c and transfer_thread.c */
    struct transfers transfers;

    /* sync.c */
    const regroup_sync *sync; /* NULL unless one runs */

    /* operation.c */
    struct {
        unsigned depth;   /* 0 unless a thread has its turn with the communicator, in which it may nest */
        pthread_t thread; /* that thread */
        bool owes_description; /* the latest operation on the whole group has not said what it calls */
    } operation;
};

/* group.c: the handle itself, and who may use it. */

/* NULL if memory is short. */
regroup_group *group_create(void);

/* Makes the page and the poll flags. Sets errno if it fails. */
bool group_open_descriptors(regroup_group *group);

/* Runs run(group) on a thread that gets none of the application's signals. Gives 0 or an errno. */
int group_start_thread(regroup_group *group, pthread_t *thread, void *(*run)(void *group));

/* For both of these, its threads have ended or never began. After the first, a call can still find that the
 * member is out. */
void group_close_descriptors(regroup_group *group);
void group_free(regroup_group *group);

/* Gives the outcome's result, and sets the thread's last error if that is a failure. Call it before
 * unlocking, since the reason points into the member. */
regroup_result group_report(struct call_outcome outcome);

/* REGROUP_OK if the calling thread may use this handle in the named call. */
regroup_result group_check_handle(const regroup_group *group, const char *call);

/* The same, for a call that may wait for the builder, and so cannot come from a callback or an operation. */
regroup_result group_check_caller(regroup_group *group, const char *call);

/* The same, for a call that takes the view of the whole group, which may be of an earlier epoch. */
regroup_result group_check_view(const regroup_view *view, const char *call);

/* Locked. The view of the latest begin, or else the first. NULL for a newcomer that has had none. */
const struct app_view *group_current_view(const regroup_group *group);

/* Locked. Sends the request, and waits for the reply. */
regroup_result group_request_change(regroup_group *group, const Rg__PlannedChange *change);

/* waiting.c: the lock, and how threads wait for each other. */

void group_lock(regroup_group *group);

/* Locked. Brings the poll flags up to date, and wakes whoever may have something to do. */
void group_announce(regroup_group *group);

/* The first announces as it unlocks. The second is for when nothing has changed that anybody waits for. */
void group_unlock(regroup_group *group);
void group_unlock_quietly(regroup_group *group);

/* Locked, for the application's threads. Each releases the lock meanwhile, runs options.cancelled when that
 * is due, and may end early. The second returns false at its deadline. */
void group_wait(regroup_group *group);
bool group_wait_until(regroup_group *group, uint64_t deadline_us);

/* The same two for the builder, which runs no such callback. */
void group_wait_as_builder(regroup_group *group);
bool group_wait_as_builder_until(regroup_group *group, uint64_t deadline_us);

/* And for the opener, which waits for the same news as the application and runs no callback either. */
void group_wait_as_opener(regroup_group *group);

/* Locked, for a member that is out. Waits until the builder has ended and no other thread of the application
 * is in a wait, or until the deadline. */
void group_await_other_threads(regroup_group *group, uint64_t deadline_us);

/* Locked. Runs options.cancelled if that is due, and returns whether it has released the lock to do so. */
bool group_poll_cancel(regroup_group *group);

/* Whether the calling thread is inside options.cancelled. */
bool group_is_polling_cancel(const regroup_group *group);

/* operation.c */

/* Locked. Whether the calling thread is inside an operation. */
bool operation_is_callers(const regroup_group *group);

/* Locked, while no other thread has its turn with the communicator. The builder's probe takes one too, but is
 * no operation for the member. */
void operation_take_turn(regroup_group *group);
void operation_end_turn(regroup_group *group);

/* Locked. As regroup_operation_begin, but a call that is late does not fail the next round. */
regroup_result operation_begin_unless_late(regroup_group *group, const regroup_view *view);

/* As regroup_operation_begin, for the commit's wait for queued work, which is no collective. */
regroup_result operation_begin_last(regroup_group *group);

/* Locked. As regroup_operation_end. */
regroup_result operation_end_locked(regroup_group *group, regroup_result result);

/* Whether the view is one that a begin or an open gave, of any epoch, and not that of a callback. */
bool operation_knows_view(const regroup_group *group, const regroup_view *view);

/* Locked. Makes a failure that regroup_fail has described stick to the step. Gives what stuck, which may be
 * an earlier failure. */
regroup_result operation_fail_step(regroup_group *group, regroup_result result);

/* round_call.c: all are locked. */

/* REGROUP_INTERRUPTED if the view's last round has failed and is closed. A background thread may come that
 * late by no mistake of its own, so that must not fail the next round. */
regroup_result round_call_check_lateness(const regroup_group *group, const regroup_view *view);

/* Sets *round, if a round of this view is open and can commit. If it is open and cannot, that sticks. */
regroup_result round_call_start(regroup_group *group, const regroup_view *view, struct round_id *round);

/* Makes a failure stick to the round, if that is still open, so that a begin can follow without a commit.
 * Gives the call's result. */
regroup_result round_call_end(regroup_group *group, struct round_id round, regroup_result result);

/* Whether or not it can still commit. */
bool round_is_open(const regroup_group *group, struct round_id round);

/* store.c. All are locked, and the keys are as the daemons know them. */

/* REGROUP_OK while this round is open and can commit, and REGROUP_INTERRUPTED once it has closed. */
struct call_outcome store_round_status(const regroup_group *group, struct round_id round);

/* These two need an open round that can still commit. The second waits by calling wait, and value has room
 * for capacity bytes. */
regroup_result store_put(regroup_group *group, const char *key, const void *value, size_t size);
regroup_result store_get(regroup_group *group, const char *key, void *value, size_t capacity, size_t *size,
                         void (*wait)(regroup_group *group));

/* protect.c: unlocked, on the driving thread. */
void protect_update_layout(regroup_group *group);

/* sync.c: unlocked. Does the work of an open sync, and gives the member's phase should that commit. */
uint64_t sync_run(regroup_group *group);

/* split.c: locked. Asks for the declared splits that the view lacks. Gives REGROUP_INTERRUPTED while a begin
 * must wait for them. */
regroup_result splits_request(regroup_group *group);

/* link.c and builder.c. Each start is locked, and gives 0 or an errno. The thread runs until the member is
 * out. */

int link_start_thread(regroup_group *group);
int builder_start_thread(regroup_group *group);

/* Connects to the daemon, before the thread starts. socket_path may be NULL. */
regroup_result link_open(regroup_group *group, const char *socket_path);

/* Locked. Sends as many of the store's queued messages as the socket has room for. The link thread sends the
 * rest. */
void link_flush_store(regroup_group *group);

/* The member's effects, whose context is the group. */
void link_send_to_daemon(void *context, const Rg__ToDaemon *message);
void link_hang_up(void *context);

#endif
