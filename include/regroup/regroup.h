/* regroup keeps a job running when its members fail. This header is the reference for its C calls, and
 * uses the words of docs/concepts.md.
 *
 * A program joins a group, runs each step between regroup_begin and regroup_commit, and leaves. It changes
 * its state only after a commit has returned REGROUP_OK.
 *
 * Results. A call that fails sets this thread's regroup_last_error. Any call can give REGROUP_INVALID for
 * a wrong argument, or for being made at the wrong time. Any call that needs the group can give a final
 * result, which means that this member is out, and that only regroup_leave is left to call:
 *
 *   REGROUP_EXCLUDED     The group went on without this member, after a failure.
 *   REGROUP_DRAINED      A shrink, an eviction or a drain removed it, or its node takes no members.
 *   REGROUP_ENDED        The group was over before this newcomer took part.
 *   REGROUP_UNAVAILABLE  No daemon answered the join, or there was no daemon or no quorum for
 *                        rebuild_timeout_ms. The outcome of a commit is then unknown.
 *   REGROUP_FAILED       The group did not form or cannot go on, or this member cannot.
 *
 * Threads. One thread at a time drives a group. Collectives may come from any thread while a step is open,
 * and take turns. A call that can wait, such as a begin, a commit, a shrink or a leave, gives
 * REGROUP_INVALID inside a callback, a collective or an open NCCL group, and so do regroup_protect and
 * regroup_split. In a forked child, every call on the parent's group fails but regroup_leave, which does
 * nothing. The library installs no signal handler, and never prints or exits. */
#ifndef REGROUP_REGROUP_H
#define REGROUP_REGROUP_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define REGROUP_API __attribute__((visibility("default")))

/* X(name, value, sentence) */
#define REGROUP_RESULTS(X)                                                                                   \
    X(REGROUP_OK, 0, "The call succeeded.")                                                                  \
    X(REGROUP_INTERRUPTED, 1, "The step did not commit and runs again on the next view.")                    \
    X(REGROUP_INVALID, 2, "The call or one of its arguments is not valid.")                                  \
    X(REGROUP_EXCLUDED, 3, "The group went on without this member.")                                         \
    X(REGROUP_UNAVAILABLE, 4, "The daemon cannot be reached, or has no quorum.")                             \
    X(REGROUP_FAILED, 5, "The group cannot go on.")                                                          \
    X(REGROUP_DRAINED, 6, "This member was removed by plan: a shrink, an eviction or a drain.")              \
    X(REGROUP_ENDED, 7, "The group ended before this newcomer took part.")

#define REGROUP_RESULT_VALUE(name, value, sentence) name = value,
typedef enum regroup_result { REGROUP_RESULTS(REGROUP_RESULT_VALUE) } regroup_result;
#undef REGROUP_RESULT_VALUE

/* A member's handle on its group, its handle on one split of the group, and what makes their
 * communicators. */
typedef struct regroup_group regroup_group;
typedef struct regroup_subgroup regroup_subgroup;
typedef struct regroup_backend regroup_backend;
struct ncclComm;

/* One process of a group. */
typedef struct regroup_member {
    int id;           /* never changes: a founder's first rank, or a fresh number for a newcomer */
    const char *node; /* the name of its daemon's node */
} regroup_member;

/* A member that is no longer in the group, and why. */
typedef struct regroup_departure {
    int id;               /* of the member */
    const char *node;     /* where it ran */
    const char *rule;     /* "left", "died", "hung" and so on: see docs/reference/failures.md */
    const char *evidence; /* what showed it, as a phrase for people */
} regroup_departure;

/* One membership of a group or a subgroup. The library owns it, and it stays as it is until the next
 * begin. A collective on the view of an earlier epoch fails the step with REGROUP_INVALID. A subgroup's
 * left and joined are those of its group. */
typedef struct regroup_view {
    uint64_t epoch;                /* the view's number, from 1 */
    uint64_t step;                 /* the step to run, which is also the count of those committed */
    int rank;                      /* this member's, from 0 */
    int size;                      /* the number of members */
    struct ncclComm *comm;         /* an ncclComm_t with the NCCL backend; use it only in REGROUP_NCCL */
    const regroup_member *members; /* size entries, by rank */
    const regroup_departure *left; /* who has gone since the previous view that the program was given */
    int left_count;                /* the number of entries in left */
    int shrunk;                    /* nonzero if the communicator came from shrinking the previous one */
    int grown;                     /* nonzero if it came from growing the previous one */
    const regroup_member *joined;  /* who has come since then; a newcomer's first view lists itself */
    int joined_count;              /* the number of entries in joined */
    int stream_priority;           /* of stream, as CUDA counts it */
    void *stream;                  /* with the NCCL backend, a cudaStream_t that the program may use */
    uint64_t phase; /* the rounds committed with REGROUP_COMMIT_NO_ADVANCE since the last step */
    const int
        *buddies; /* by rank, the rank that keeps its copy; NULL without options.buddies, and in a subgroup */
} regroup_view;

/* Who holds the state of one previous rank, as ranks of the sync's view. Either may be -1, if that member has
 * gone, but never both. */
typedef struct regroup_holders {
    int own;   /* the member that had that rank */
    int buddy; /* the member that kept its copy */
} regroup_holders;

/* This member's part in a sync, which brings the members that are new or behind up to date. State moves
 * between members that have the same position in their units.
 *
 * With options.buddies, a sync also follows every other change of the members. The first four fields then
 * serve the replicated state. The others tell where each rank's own state is, and are 0 and NULL without that
 * option. If no protected memory needs it, a position may have lost all of its holders. A newcomer there has
 * the source -1, and regroup_sync_copy fails for it. */
typedef struct regroup_sync {
    int receives;                   /* nonzero if it is new or behind; a holder's state must not change */
    int source;                     /* the rank that it receives from, or else its own */
    const int *receivers;           /* the ranks that it sends to */
    int receiver_count;             /* the number of entries in receivers */
    uint64_t previous_epoch;        /* the latest view whose sync committed, or 1; its ranks name the state */
    int previous_size;              /* of that view */
    const regroup_holders *holders; /* previous_size entries, by rank in that view */
} regroup_sync;

/* How the communicator is rebuilt when members have gone. */
typedef enum regroup_rebuild {
    REGROUP_REBUILD_UNSET = 0,  /* take it from the environment */
    REGROUP_REBUILD_AUTO = 1,   /* shrink where possible, until a shrink fails in this group */
    REGROUP_REBUILD_SHRINK = 2, /* shrink where possible, every time */
    REGROUP_REBUILD_INIT = 3,   /* always start a communicator afresh */
} regroup_rebuild;

/* How often a waiting thread runs options.cancelled. */
enum { REGROUP_CANCEL_POLL_MS = 50 };

/* The options of regroup_join. Start from REGROUP_OPTIONS_INIT. A field that is left as it is comes from
 * the environment variable named beside it, and failing that from its default. All founders must agree on
 * the fields marked "group": one that disagrees is refused.
 *
 * In a variable, a switch is true or false, and a time has a unit, as in 30s or 10min. The launcher is the
 * first of torchrun, Open MPI and Slurm whose rank variable is set. */
typedef struct regroup_options {
    /* REGROUP_OPTIONS_INIT sets it. It lets a later version add fields. */
    size_t struct_size;

    /* This founder's id and first rank, from 0 to size - 1. The default is the launcher's rank. */
    int member; /* REGROUP_MEMBER */

    /* The number of founders. The default is the launcher's number of processes. */
    int size; /* REGROUP_SIZE; group */

    /* The group's name, which is unique among this Unix user's groups: 1 to 128 letters, digits and
     * characters of "._-:@+/=". The default is the launcher's job id. */
    const char *name; /* REGROUP_NAME */

    /* The path of the daemon's socket. The default is /run/regroup/regroup.sock. */
    const char *socket; /* REGROUP_SOCKET */

    /* What makes the communicator: regroup_backend_nccl, regroup_backend_tcp, or one of your own. It must
     * last until the leave. */
    const regroup_backend *backend; /* no default; group */

    /* The first step, for a restart from a checkpoint. The default is 0. */
    uint64_t start_step; /* no variable; group */

    /* The fewest members with which the group goes on. The default is half of size, rounded up. -1 in this
     * field stands for all of size. */
    int min_size; /* REGROUP_MIN_SIZE; group */

    /* How the communicator is rebuilt. The variable takes auto, shrink or init, and the default is auto. */
    regroup_rebuild rebuild; /* REGROUP_REBUILD; group */

    /* How long a founder waits for the others to arrive, and how long a newcomer waits for a GPU that a
     * member holds. The default is 5 minutes. */
    uint32_t join_timeout_ms; /* REGROUP_JOIN_TIMEOUT */

    /* How long a collective or a vote may wait for a member that hangs. The default is 10 minutes. */
    uint32_t stall_timeout_ms; /* REGROUP_STALL_TIMEOUT; group */

    /* How long to wait for a communicator to be built, for a daemon, or for a quorum. The default is 2
     * minutes. */
    uint32_t rebuild_timeout_ms; /* REGROUP_REBUILD_TIMEOUT; group */

    /* How long a rebuild waits for the old NCCL communicator to be freed. The default is up to 5 seconds.
     * With 1, or true in the variable, it waits up to half of rebuild_timeout_ms. With -1, or false, it
     * does not wait. */
    int wait_for_abort; /* REGROUP_WAIT_FOR_ABORT */

    /* If set, runs on a library thread for each view whose communicator is built, before any step can use
     * it. The view lasts only for the call, and takes no collectives. */
    void (*view_ready)(const regroup_view *view, void *user);

    /* Each of the four callbacks is given this pointer. The default is NULL, as it is for the callbacks. */
    void *user;

    /* If set, runs on a library thread, with no collective under way, after a view's kernels have been
     * told to end and before its communicator is freed. Destroy the CUDA graphs that captured the
     * communicator here, and do not wait for its streams. The view lasts only for the call. */
    void (*view_ending)(const regroup_view *view, void *user);

    /* The most members that the group has. Further newcomers wait as spares. The default is size. */
    int max_size; /* REGROUP_MAX_SIZE; group */

    /* So many ranks in a row leave and join together, as those that share one copy of a model do. It must
     * divide size and max_size. The default is 1. */
    int unit; /* REGROUP_UNIT; group */

    /* Nonzero joins a running group, which gives the id and the "group" options, so member and size are
     * not needed. The default is off. */
    int newcomer; /* REGROUP_NEWCOMER */

    /* Nonzero says that a member needs nothing from the others to take a step, so the group takes
     * newcomers without any protected state. The default is off. */
    int stateless; /* REGROUP_STATELESS */

    /* Nonzero has this member wait as a spare if its unit loses another member. The default is off, and
     * the member is then out. */
    int become_spare; /* REGROUP_BECOME_SPARE */

    /* The priority of view->stream, as CUDA counts it. The default is 0. */
    int stream_priority; /* no variable; group */

    /* How long a group below min_size waits for newcomers, and how long a reservation lasts. The default
     * is 5 minutes. */
    uint32_t newcomer_timeout_ms; /* REGROUP_NEWCOMER_TIMEOUT; group */

    /* If set, copies the state that regroup_protect cannot name, and returns REGROUP_OK. It runs inside
     * regroup_begin on every member, after the protected memory is copied, and may use regroup_sync_copy
     * and collectives. It may be interrupted and run again. A receiver that returns an error of its own is
     * excluded. */
    regroup_result (*sync)(const regroup_view *view, const regroup_sync *sync, void *user);

    /* If set, runs about every REGROUP_CANCEL_POLL_MS on each thread that waits in a call, and must call
     * nothing of regroup's. If it returns nonzero, the wait ends with REGROUP_FAILED, and the group goes
     * on without this member. */
    int (*cancelled)(void *user);

    /* Nonzero says that each rank has state of its own, such as a shard, of which the member with the rank
     * view->buddies[rank] keeps a copy. The daemon chooses the buddies and knows who holds what, and the
     * program does the copying: before each commit that changes the state, and in the sync callback, which
     * this option needs. That callback must give each member the state of its rank, and that of the rank
     * whose buddy it is. A member must also keep what it held until the sync has committed, which it has once
     * the begin returns, or once a later sync has its epoch as previous_epoch. Newcomers must set this too.
     * The default is off. */
    int buddies; /* REGROUP_BUDDIES; group */

    /* Must be 0. It leaves the struct no padding, which an earlier library would take for an option. */
    int reserved;
} regroup_options;

/* clang-format off */
#define REGROUP_OPTIONS_INIT                                                                                 \
    {sizeof(regroup_options), -1, 0, NULL, NULL, NULL, 0, 0, REGROUP_REBUILD_UNSET, 0, 0, 0, 0, NULL, NULL, \
     NULL, 0, 0, 0, 0, 0, 0, 0, NULL, NULL, 0, 0}
/* clang-format on */

/* The backend for collectives between CPUs, whose calls are in <regroup/tcp.h>. It lasts as long as the
 * process. The NCCL backend is in <regroup/nccl.h>. */
REGROUP_API const regroup_backend *regroup_backend_tcp(void);

/* Joins the group that options describes, and sets *group to the new handle, or to NULL on failure. The
 * options are copied. A founder waits until all founders have arrived and the first communicator is built.
 * A newcomer waits only until the group exists, and its first begin waits for a place.
 *
 * Returns REGROUP_INVALID if an option is missing or wrong, or disagrees with the other founders;
 * REGROUP_UNAVAILABLE if no daemon answers; REGROUP_DRAINED if the node takes no members; and
 * REGROUP_FAILED if the founders have not all arrived within join_timeout_ms. */
REGROUP_API regroup_result regroup_join(const regroup_options *options, regroup_group **group);

/* Sets *rank and *size for this member, so that it can get ready before its first begin. A member with a
 * view gets those of its latest begin, or else of its first view, at once.
 *
 * A newcomer waits until a vacancy is reserved for it. It then has newcomer_timeout_ms to come to its
 * first begin, which admits it there. Only in a group that can change its size may that begin give other
 * numbers. Returns REGROUP_OK, or a final result. */
REGROUP_API regroup_result regroup_reserve(regroup_group *group, int *rank, int *size);

/* Names the bytes at address as a piece of the replicated state. They may be in host memory or, with the
 * NCCL backend, in device memory. A begin copies the pieces, in the order of these calls, to whoever is
 * new or behind, so all members must name the same sizes in the same order. Naming an address again
 * changes its size, and 0 bytes withdraws it.
 *
 * Returns REGROUP_INVALID if address is NULL, if there are 65,536 pieces already, or if the backend cannot
 * copy state. */
REGROUP_API regroup_result regroup_protect(regroup_group *group, void *address, size_t bytes);

/* For the sync callback, with the view that it was given. Every member makes the same calls: a holder
 * sends the bytes at address to its receivers, and a receiver gets them there from its source.
 *
 * Returns REGROUP_INTERRUPTED if a failure has ended the sync, and REGROUP_INVALID anywhere outside that
 * callback. The callback should return any failure. */
REGROUP_API regroup_result regroup_sync_copy(const regroup_view *view, void *address, size_t bytes);

/* Returns the count of committed steps, start_step included. For a NULL group it returns 0. */
REGROUP_API uint64_t regroup_step(regroup_group *group);

/* Opens a step, and sets *view to the view that it runs on, or to NULL on failure. It first waits for any
 * recovery or planned change, and takes part in any sync. After a sync, view->step can be beyond what
 * regroup_step gave before the call. A spare waits here until it gets a place, or the group ends.
 *
 * Returns REGROUP_OK or a final result, and never REGROUP_INTERRUPTED. Returns REGROUP_INVALID if a step
 * is open already, unless a collective has failed in that step. */
REGROUP_API regroup_result regroup_begin(regroup_group *group, const regroup_view **view);

/* As regroup_begin, but returns REGROUP_INTERRUPTED where that would wait for a view. Try again once the
 * descriptor of regroup_fd is readable. It does wait for a sync, and for the daemons to store a new split. */
REGROUP_API regroup_result regroup_try_begin(regroup_group *group, const regroup_view **view);

/* Returns a descriptor for an event loop, or -1 for a NULL group. It is readable while a view is ready
 * that no begin has returned yet, while a try that was interrupted would succeed, and once this member is
 * out. Poll it, and never read or close it. */
REGROUP_API int regroup_fd(regroup_group *group);

/* Divides the samples 0 to total - 1 among the ranks of view, and sets *first and *count to this rank's
 * part. The parts cover each sample once, and their sizes differ by at most one. */
REGROUP_API void regroup_share(const regroup_view *view, size_t total, size_t *first, size_t *count);

enum regroup_commit_flags {
    /* The round is no step, but validation, say, or a save: regroup_step stays, and view->phase rises. If
     * only some members give this flag, the round fails for all. Unlike a step, it commits only if every
     * member finished it, also one that has failed since. A newcomer can arrive before any round, so a
     * group that takes newcomers chooses its work from view->step and view->phase. */
    REGROUP_COMMIT_NO_ADVANCE = 1,

    /* Skips the vote. After a failure the survivors may stand at different steps, and those behind catch
     * up by a sync. So this needs protected state, a sync callback or options.stateless, and with a unit
     * above 1 it needs a stateless group. It is not allowed with options.buddies. Always vote the last step.
     */
    REGROUP_COMMIT_LOCAL = 2,
};

/* Ends the open step: waits for its queued work, and then votes, which waits for the other members. flags
 * is 0 for an ordinary step, or any of regroup_commit_flags. A failure of any collective in the step comes
 * back here, so this is the one result that a step must check.
 *
 * Returns REGROUP_OK if the step has committed, and only then may the program use what the step computed.
 * Returns REGROUP_INTERRUPTED if it has not, and the next begin opens the step again. Returns
 * REGROUP_INVALID if a collective was misused, which has failed the step too; if no step is open; or if
 * the flags are not allowed, which leaves the step open. Any other result is final. */
REGROUP_API regroup_result regroup_commit(regroup_group *group, unsigned flags);

/* Names the step that follows the open round, for a job that learns only after its join at which step its
 * checkpoint is. It may be lower or higher than the present one. All members give the same step, or the round
 * fails, and they commit it with REGROUP_COMMIT_NO_ADVANCE alone. A round that is interrupted sets nothing.
 * One that names the very next step commits as a step does, also without a member that has failed.
 *
 * Returns REGROUP_INVALID if no round is open, if step is not below 2^48 - 1, or if the daemon is too old. */
REGROUP_API regroup_result regroup_set_step(regroup_group *group, uint64_t step);

enum regroup_shrink_flags {
    REGROUP_SHRINK_DEFAULT = 0, /* at the next boundary that all survivors can stop at, repeating no step */
    REGROUP_SHRINK_ABORT = 1,   /* now, interrupting the step */
};

/* What a shrink can change. Start from REGROUP_SHRINK_OPTIONS_INIT. A field that is left as it is keeps
 * the group's present value. The others hold for every survivor, and for all later views. A communicator
 * that the shrink keeps gets them when it is next built. For a subgroup, the time limits apply to the
 * whole group, and the rest to every subgroup of its split. */
typedef struct regroup_shrink_options {
    size_t struct_size;             /* REGROUP_SHRINK_OPTIONS_INIT sets it */
    const regroup_backend *backend; /* of the group's kind, with another configuration; NULL inherits */
    uint32_t stall_timeout_ms;      /* as in regroup_options; 0 inherits */
    uint32_t rebuild_timeout_ms;    /* as in regroup_options; 0 inherits */
    int stream_priority;            /* as in regroup_options; REGROUP_INHERIT inherits */
} regroup_shrink_options;

#define REGROUP_INHERIT INT32_MIN
/* clang-format off */
#define REGROUP_SHRINK_OPTIONS_INIT {sizeof(regroup_shrink_options), NULL, 0, 0, REGROUP_INHERIT}
/* clang-format on */

/* Removes members by plan, which then get REGROUP_DRAINED. ranks lists count ranks of the latest begin's
 * view, in any order. flags is one of regroup_shrink_flags. options may be NULL, which inherits
 * everything. Any one survivor may call it, or all with the same list.
 *
 * Returns REGROUP_OK once the request is stored. A later begin gives the new view, and the very next one
 * does if no survivor has opened another step.
 *
 * Returns REGROUP_INVALID, and changes nothing, for an empty list, a duplicate, a rank out of range, all
 * ranks, the caller's own rank or unit, unknown flags, a result below min_size, or a list that differs
 * from another for the same view. */
REGROUP_API regroup_result regroup_shrink(regroup_group *group, const int *ranks, int count, unsigned flags,
                                          const regroup_shrink_options *options);

/* Returns nonzero if the backend can shrink a communicator in place, and options.rebuild allows that.
 * Otherwise every shrink starts a communicator afresh. */
REGROUP_API int regroup_shrinks_in_place(regroup_group *group);

/* Declares a split, which divides every view into subgroups with communicators of their own. Each subgroup
 * has size ranks that stand stride apart, or with size 0 as many as there are. With options.unit 4, a
 * stride of 1 and a size of 4 give the units, and 4 and 0 give the members of each position. name follows
 * the rules for a group's name. All members declare the same splits before the same begin, and every view
 * from then on has them.
 *
 * Sets *subgroup to a handle that lasts as long as the group's. Returns REGROUP_INVALID for a bad name or
 * number, for a name that is declared already, or if the group has 16 splits. */
REGROUP_API regroup_result regroup_split(regroup_group *group, const char *name, int stride, int size,
                                         regroup_subgroup **subgroup);

/* Returns this member's subgroup in the latest begin's view, for collectives. Ask again after each begin.
 * Returns NULL, with the last error set, if no begin has given a view with this split yet, or if a shrink
 * has taken this member out of its subgroup. */
REGROUP_API const regroup_view *regroup_subgroup_view(regroup_subgroup *subgroup);

/* As regroup_shrink, for ranks of the subgroup. Those members stay in the group and in their other
 * subgroups, and regroup_subgroup_view gives them NULL for this split. */
REGROUP_API regroup_result regroup_subgroup_shrink(regroup_subgroup *subgroup, const int *ranks, int count,
                                                   unsigned flags, const regroup_shrink_options *options);

/* The next four calls may come from any thread. Each takes a reason for people to read, which is cut off
 * after 255 bytes. Each returns REGROUP_OK, REGROUP_INVALID for a NULL or empty reason, or the final
 * result of a member that is out. */

/* Declares a long phase, such as a checkpoint, during which no wait in the group counts as a stall. The
 * phase ends with this member's next commit, after ms milliseconds, or with a call whose ms is 0, which
 * needs no reason. Deaths are caught all the same. */
REGROUP_API regroup_result regroup_busy(regroup_group *group, const char *reason, uint32_t ms);

/* Says that the communicator of the latest begin does not work. The open step fails, and the group builds
 * a new communicator with everyone. It does nothing if a later view has come already. */
REGROUP_API regroup_result regroup_report_broken(regroup_group *group, const char *reason);

/* Has this member excluded, with the reason as the evidence. Its steps then give REGROUP_EXCLUDED. */
REGROUP_API regroup_result regroup_give_up(regroup_group *group, const char *reason);

/* Fails the whole group, for a cause that would only come back, such as replicas that have drifted. Nobody is
 * replaced, and 'regroup run' does not start the job again. Several members may call it at once.
 *
 * It waits until the group has failed, and returns REGROUP_OK then, whatever the cause was. So the caller may
 * exit straight after. Returns REGROUP_INVALID for a newcomer without a place, or if the daemon is too old.
 */
REGROUP_API regroup_result regroup_fail_group(regroup_group *group, const char *reason);

/* Says that this job resumes from checkpoints by itself, so that 'regroup run' may start it again when the
 * group fails. One member's call is enough. It may come from any thread and at any time, and does not wait.
 * Returns REGROUP_OK, or the final result of a member that is out. */
REGROUP_API regroup_result regroup_allow_restart(regroup_group *group);

/* Leaves the group and frees the handle, also after a final result. NULL is allowed. Call it before
 * exiting, since a process that ends without it counts as dead. It waits until the others have finished
 * this member's last step, and then at most 30 seconds for the daemon and 10 seconds for the backend.
 *
 * A call that waits on another thread ends with the leave, which waits for it within those 10 seconds, and
 * otherwise leaks the handle. No thread may be about to start a call, unless it has used regroup_ref.
 *
 * Returns REGROUP_OK if the leave was confirmed, or if the member was out already. Otherwise it returns a
 * final result, such as REGROUP_UNAVAILABLE, and the handle is gone all the same. Only REGROUP_INVALID,
 * inside a callback or a collective, leaves the handle as it was. */
REGROUP_API regroup_result regroup_leave(regroup_group *group);

/* For a thread that cannot know whether the driver has left, and for bindings to other languages. From
 * regroup_ref, which must come before the leave has returned, until its regroup_unref, the calls that may
 * come from any thread stay safe: after the leave they give a final result. Only memory is kept for that, and
 * a view's members and lists are not to be read. Both calls may come from any thread, and allow NULL. */
REGROUP_API void regroup_ref(regroup_group *group);
REGROUP_API void regroup_unref(regroup_group *group);

/* Returns nonzero for the results after which only regroup_leave is left to call. Those are all but
 * REGROUP_OK, REGROUP_INTERRUPTED and REGROUP_INVALID. */
REGROUP_API int regroup_result_is_final(regroup_result result);

/* These return the name of a result, such as "REGROUP_OK", and a sentence with its general meaning. The
 * strings are static, and an unknown result has them too. */
REGROUP_API const char *regroup_result_name(regroup_result result);
REGROUP_API const char *regroup_result_string(regroup_result result);

/* These return the result of this thread's latest failed call, and a sentence with its cause. The sentence
 * lasts until this thread's next call of regroup's. Read them straight after the failure, since a call
 * that succeeds may change them too. */
REGROUP_API regroup_result regroup_last_result(void);
REGROUP_API const char *regroup_last_error(void);

/* Returns the version of the library that is loaded, such as "0.1.0". */
REGROUP_API const char *regroup_version(void);

#ifdef __cplusplus
}
#endif
#endif
