/* What the coordinator keeps about a formed group in its current view.
 *
 * None of it is stored. The record starts afresh with each view and each coordinator, and the agents' reports
 * fill it. It has a part for each job. After group_state_create, only the file that is named at a part writes
 * that part, and any other may read it. */
#ifndef DAEMON_CORE_COORDINATOR_MODEL_GROUP_STATE_H
#define DAEMON_CORE_COORDINATOR_MODEL_GROUP_STATE_H

#include "daemon/core/coordinator/model/context.h"
#include "daemon/core/coordinator/planner/view_reports.h"
#include "proto/lost_time.h"

/* One node's share of a view. */
struct group_node {
    char name[NAME_BYTES_MAX + 1];
    uint32_t member_count;
    const uint32_t *ranks; /* of its members, ascending */
    struct group_branch *branch;

    bool has_reported; /* reports.c */
    bool is_fenced;    /* recovery/fence.c: it has fenced all of its members, and said how far they came */
    bool has_built;    /* recovery/rebuild.c: all of its members have their communicator */
    bool is_lost;      /* detection/node_loss.c */

    /* voting/votes.c */
    struct round_count voted; /* its latest direct vote: all of its members have prepared that round */
    uint64_t voted_calls;     /* the digest of their collectives in that round; 0 if it is not known */
    bool commits_locally;     /* one of its members does */

    /* detection/positions.c */
    Rg__Positions *positions; /* the latest that it has sent; or NULL */
    uint64_t positions_us;    /* when */
};

/* voting/tree.c, which has the table of moves. */
enum branch_state {
    BRANCH_DIRECT,   /* it has no relay */
    BRANCH_STARTING, /* the relay has its order, and has yet to say where it listens */
    BRANCH_ACTIVE,   /* the leaves have theirs too */
};

struct branch_relay {
    enum branch_state state;
    uint64_t id;           /* of the latest setup */
    uint32_t index;        /* of the relay among the branch's nodes */
    uint64_t ordered;      /* the leaves that were sent to it */
    uint64_t linked;       /* those that its latest vote named */
    uint64_t lost;         /* those that have lost it since they were sent */
    uint32_t setup_count;  /* in this view */
    uint32_t failed_count; /* the latest setups in a row in which it never had all its leaves */
    uint64_t due_us;       /* it is not set up again before then */
};

/* voting/votes.c */
struct branch_votes {
    uint64_t direct;  /* the nodes whose own vote is past the release */
    uint64_t relayed; /* those for which the relay's vote is; none unless it is past the release too */
    struct round_count round; /* of the relay's vote */
    uint64_t calls;           /* likewise */
};

/* A run of the group's nodes. Votes are counted branch by branch, so that the work for a vote that comes
 * through relays does not grow with the nodes. A set of the branch's nodes has a bit for each index. */
struct group_branch {
    struct group_node *nodes;
    uint32_t node_count; /* from 1 to BRANCH_NODES_MAX */
    struct branch_relay relay;
    struct branch_votes votes;
};

/* voting/votes.c */
struct group_votes {
    struct round_count released; /* at first, the round that the view starts from */
    size_t voted_branch_count;   /* of those whose nodes have all voted for a later round */
    uint64_t awaited_round;      /* the highest whose release a member waits for */
    bool has_local_commits;      /* on some node */
};

/* recovery/recovery.c, which has the table of moves. */
enum group_phase {
    GROUP_STEADY,   /* the members build the view's communicator, or use it */
    GROUP_FENCING,  /* the fence has been ordered, and the answers are coming in */
    GROUP_DECIDING, /* the next view is on its way to the log */
};

struct group_recovery {
    enum group_phase phase;
};

/* recovery/fence.c */
struct group_fence {
    size_t fenced_node_count;
    uint64_t patient_until_us; /* with members that are still silent after a wait for the silent */
};

/* recovery/rebuild.c, which has the table of moves. */
enum group_build_state {
    BUILD_DEFERRED, /* the view is stored, and its members do not build it yet */
    BUILD_RUNNING,
    BUILD_DONE, /* every member has its communicator */
};

struct group_build {
    enum group_build_state state;
    size_t built_node_count;
    uint64_t done_us; /* with BUILD_DONE */
};

/* recovery/timing.c: the moments of one recovery, which may take several views. Each is 0 until it comes. */
struct recovery_timing {
    uint64_t noticed_us, fenced_us, decided_us;
};

/* recovery/lost_time.c */
struct group_lost_time {
    /* What is known of the group's last commit. The first two are 0 until there is something to know. */
    uint64_t release_us;         /* of this coordinator's latest release in this view */
    uint64_t reported_commit_us; /* the latest that a member's page has shown */
    uint64_t known_since_us;     /* the last commit before this view, or else the making of this record */
    uint64_t earliest_commit_us; /* it cannot have been before this, such as the release before the latest */

    uint64_t fence_us; /* when this view's fence was ordered */

    bool is_running;           /* the rest is for such a measurement */
    uint64_t counted_until_us; /* the sums reach up to here */
    enum lost_phase phase;     /* of the time since then, unless what comes next shows otherwise */
    Rg__LostTime sums;
    char node[NAME_BYTES_MAX + 1];
};

/* recovery/rendezvous.c */
struct group_rendezvous {
    void *root; /* for tsearch */
    size_t key_count;
    struct round_store *rounds; /* the items of open rounds; NULL until there is one */
};

/* changes/review.c: what can be done about reports.pending. */
struct group_changes {
    bool any_is_possible; /* so a next view is worth making */
    bool any_is_urgent;   /* one that is possible must not wait for a step boundary */
    const char *blocker;  /* why some removal is not possible; or NULL */
    bool are_staged;      /* some removal is possible only after a sync has restored the buddies' copies */
};

/* changes/quiesce.c */
struct group_quiesce {
    bool is_ordered; /* by this coordinator */
    uint64_t round;  /* from which the members are to stop */
};

/* detection/deadlines.c */
struct group_deadlines {
    uint64_t waiting_since_us; /* for the build, the fence or a lost node */
    bool awaits_newcomers;     /* as in the view, which is freed before this record */
    uint64_t short_since_us;   /* the start of that wait, which may span several views */
    uint64_t busy_us;          /* the latest moment at which a member was in a long phase */
};

/* detection/hangs.c */
struct group_hangs {
    uint64_t excused_us;   /* the latest moment at which waiting was no stall */
    uint64_t overdue_us;   /* since when a wait is known to be past stall_timeout; or 0 */
    bool is_logged;        /* the current stall is in the daemon's log */
    uint64_t announced_us; /* when an event last told of a stall; or 0 */
};

/* detection/long_waits.c */
enum group_wait_kind {
    WAIT_NONE,
    WAIT_FOR_THE_SILENT,
    WAIT_FOR_NEWCOMERS,
    WAIT_FOR_THE_FENCE,
    WAIT_FOR_THE_BUILD,
    WAIT_FOR_THE_SYNC,
    WAIT_KIND_COUNT
};

struct group_long_waits {
    enum group_wait_kind kind; /* worked out afresh on each tick */
    uint64_t since_us;
    bool was_announced[WAIT_KIND_COUNT];
};

/* detection/broken_paths.c */
struct group_paths {
    struct path_search *search; /* NULL unless the nodes are being probed; one block of memory */
    bool probes_have_passed;    /* in this view or an earlier one, so a probe that fails means something */
    bool was_tried;             /* in this view, to find out whether probes pass */
    bool was_announced;         /* a broken path that the group has to live with */
};

/* detection/degraded.c: the latest stretches of the group's work. Each ends with a release. */
enum { PACE_STRETCHES = 64 };

struct group_pace {
    struct {
        uint64_t us, rounds;
    } stretches[PACE_STRETCHES];     /* a ring */
    size_t count;                    /* of all that were ever added */
    uint64_t ended_us, ended_rounds; /* where the latest ended; 0 before the view's first release */
};

/* admission/holds.c: a node that the group has lost to a bad link. */
struct group_hold {
    char node[NAME_BYTES_MAX + 1];
    Rg__Rule rule;        /* of the latest loss */
    int64_t lost_wall_us; /* likewise */
    uint32_t loss_count;
    int64_t counted_wall_us; /* of the loss that was counted last */
};

struct group_state {
    LIST_ENTRY(group_state) link;

    /* The state frees the view as it applies the next, just before this record is replaced. What is needed in
     * between is copied. */
    const Rg__View *view;
    uint64_t id;
    uint32_t epoch;
    size_t size;
    bool is_inherited;        /* groups.c: the view was stored under an earlier coordinator */
    bool restart_is_proposed; /* reports.c: the log has been offered that a member allows a restart */

    bool tree_was_warned_of;       /* voting/tree.c */
    Rg__CompactView *compact_view; /* whole_view.c: NULL until a node needs it */

    struct group_node *nodes; /* by name */
    size_t node_count;
    struct group_branch *branches; /* in the order of their nodes */
    size_t branch_count;
    uint32_t *ranks_by_node;    /* what the nodes' ranks point into */
    size_t reported_node_count; /* reports.c */
    size_t lost_node_count;     /* detection/node_loss.c */
    Rg__Position **positions; /* detection/positions.c: by rank, into the nodes'; NULL where none is known */

    struct view_reports reports; /* the planner's input, whose header names the writer of each field */

    struct group_votes votes;
    struct group_recovery recovery;
    struct group_fence fence;
    struct group_build build;
    struct recovery_timing timing;
    struct group_lost_time lost_time;
    struct group_rendezvous rendezvous;
    struct group_changes changes;
    struct group_quiesce quiesce;
    struct group_deadlines deadlines;
    struct group_hangs hangs;
    struct group_long_waits long_waits;
    struct group_paths paths;
    struct group_pace pace;
    struct group_hold *holds;
    size_t hold_count;
};

/* Adds a record to the coordinator's list. It borrows the view. */
struct group_state *group_state_create(struct coordinator *coordinator, const Rg__View *view);

/* Does not read the view. The rendezvous must be empty. */
void group_state_destroy(struct group_state *group);

/* NULL if the replicated state has no such group. */
struct group_state *group_state_find(const struct coordinator *coordinator, uint64_t id);

/* NULL if the node has no member in the view. */
struct group_node *group_state_node(const struct group_state *group, const char *name);

/* The rank of the node's member with this id, or -1. Agents list their members by rank, so the search starts
 * at the node's member with the index that the id had in such a list. */
int group_state_rank_of(const struct group_state *group, const struct group_node *node, uint32_t id,
                        size_t index);

/* Whether one of the members on this node has this session id. */
bool group_state_has_session(const struct group_state *group, const char *node, uint64_t session_id);

/* The node as a set of its branch's nodes. */
static inline uint64_t group_node_bit(const struct group_node *node)
{
    return UINT64_C(1) << (node - node->branch->nodes);
}

static inline uint64_t group_branch_all(const struct group_branch *branch)
{
    return UINT64_MAX >> (BRANCH_NODES_MAX - branch->node_count);
}

/* Takes the first node out of a set, which must not be empty. */
static inline struct group_node *group_branch_take(const struct group_branch *branch, uint64_t *set)
{
    struct group_node *node = &branch->nodes[__builtin_ctzll(*set)];
    *set &= *set - 1;
    return node;
}

static inline bool group_state_has_room(const struct group_state *group)
{
    return group->size < settings_max_size(group->view->settings);
}

/* Whether members have left and nobody has gone on since, which is how a job ends. */
static inline bool group_state_may_be_ending(const struct group_state *group)
{
    return group->build.state == BUILD_DEFERRED && !group->view->awaits_newcomers;
}

#endif
