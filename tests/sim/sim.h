/* The simulated cluster and its job, as the simulator's parts see each other. */
#ifndef TESTS_SIM_SIM_H
#define TESTS_SIM_SIM_H

#include "client/core/member.h"
#include "client/lib/app_view.h"
#include "daemon/core/node/node.h"
#include "tests/sim/memory_disk.h"
#include "tests/sim/wire.h"

enum {
    DAEMONS_MAX = 7,
    FOUNDERS_MAX = 6,
    WORKERS_MAX = 14, /* with the newcomers */
    SIM_SPLITS_MAX = 2,
    SIM_SLOTS_MAX = 1 + SIM_SPLITS_MAX,
    COMMUNICATORS_MAX = 1024,
    EPOCHS_MAX = 128,
    FAULTS_MAX = 16,
    FIRST_PID = 100,
    SILENCE_MS = 1000,
    RESTART_GRACE_MS = 2000,
    SHORT_TIMEOUT_MS = 1500,
    LONG_TIMEOUT_MS = 600000,
    NEWCOMER_TIMEOUT_MS = 2500,
};

/* The layouts of a state that is protected, and of one that differs from it. */
enum { LAYOUT_PROTECTED = LAYOUT_STATELESS + 1, LAYOUT_MISFIT };

/* Which commits are local. */
enum sim_commits { ALL_VOTED, ALL_LOCAL, MIXED_BY_ROUND, MIXED_BY_MEMBER };

/* The cluster and the job that a run starts from. */
struct sim_setup {
    int voters, daemons;       /* the voters are the first daemons */
    uint32_t replace_after_ms; /* the daemons' setting. With it, all have disks and the voters change */
    uint32_t relay_from;       /* the daemons' setting */
    unsigned older_daemons;    /* a bit for each that knows nothing of relays */
    int founders;
    int homes[FOUNDERS_MAX];           /* each founder's daemon */
    uint32_t min_size, max_size, unit; /* the job's options */
    uint32_t snapshot_entries;         /* after so many, a voter takes a Raft snapshot; 0 for the default */
    uint64_t state;                    /* the layout of the job's state */
    enum sim_commits commits;
    size_t split_count;
    struct {
        uint32_t stride, size;
        uint64_t from_step; /* at which the application declares it */
    } splits[SIM_SPLITS_MAX];
    bool buddies;             /* the job's option */
    bool become_spare;        /* the job's option */
    bool can_grow;            /* the backend can grow a communicator */
    Rg__Rebuild rebuild;      /* the job's option */
    bool kill_excluded;       /* the daemons' setting */
    bool impatient;           /* the job's timeouts are short enough to expire */
    bool erratic;             /* threads are sometimes late, and collectives take each of their forms */
    bool has_non_step_rounds; /* every third round is no step */
    bool sets_steps;          /* every other one of those sets the step, in turn higher and lower */
    uint64_t latency_us, disk_us, compute_us; /* the scale of a message's, a write's and a step's time */
};

struct sim_daemon {
    struct wire_process process; /* first, so that an end leads to its daemon */
    int index;
    struct node *node;           /* NULL while the daemon is down */
    struct consensus *consensus; /* the node's, if it has a disk */
    bool leads;
    struct memory_disk *disk; /* only on one that can be a voter */
    int disk_stalls, disk_fills;
    struct timer settle, disk_write, dial;
    bool wanted[DAEMONS_MAX];
    struct wire_end *dialled[DAEMONS_MAX];
    int cuts[DAEMONS_MAX];      /* of the way to this daemon from each other one */
    int path_cuts[DAEMONS_MAX]; /* of the way between the members here and those on each other daemon */
    struct {
        struct timer timer;
        Rg__Probe *order; /* NULL unless one is under way */
        uint64_t deadline_us;
        unsigned port; /* a new one after each crash */
    } probe;
    struct {
        bool listens;            /* as a relay */
        int cannot_listen;       /* how many faults keep it from that */
        int cuts[DAEMONS_MAX];   /* as above, but only of the links between relays and leaves */
        struct wire_end *uplink; /* its latest link as a leaf; or NULL */
        int release_count;       /* that have come through relays */
    } tree;
    bool may_be_lost, may_be_unreachable, may_be_degraded; /* a fault has given the coordinator a reason */
    bool was_down_for_long; /* past silence_timeout, though perhaps not past restart_grace */
    int outages;
    uint32_t link_loss_epoch; /* of the latest view that excluded its members for their link */
    int link_losses;          /* how many views have */
};

/* Where the application's thread is. */
enum application_stage {
    BEGINNING,     /* between steps, or in regroup_begin */
    COMPUTING,     /* in a round, before its collective */
    SYNCHRONIZING, /* waiting for its kernel, outside the library */
    COMMITTING,    /* about to call regroup_commit */
    DRAINING,      /* waiting for its kernel, in regroup_commit */
    VOTING,        /* waiting for the round's outcome */
    LEAVING,       /* in regroup_leave */
    EXITING,       /* waiting for its builder to end */
};

/* Where the builder's thread is. The middle three are passed for each communicator. */
enum sim_builder_stage {
    IDLE,
    STOPPING, /* the old communicator */
    FETCHING, /* the unique id from rank 0 */
    JOINING,  /* waiting for the other members */
    ENDED,
};

/* A call of regroup_shrink or regroup_subgroup_shrink. */
struct sim_shrink {
    unsigned ranks; /* a bit for each; those beyond the view do not count */
    size_t slot;    /* of the communicator to shrink, modulo their number */
    bool now;       /* REGROUP_SHRINK_ABORT */
};

/* The backend's object that the members of one view, or of one of its subgroups, share. */
struct sim_communicator {
    uint32_t born_epoch, epoch; /* the latter is the last that has kept it */
    size_t slot;
    int first_id; /* of its rank 0 */
    Rg__Method method;
    const struct sim_communicator *parent, *heir;
    uint64_t unique_id;
    unsigned members, joined;       /* a bit for each worker */
    uint32_t launched[WORKERS_MAX]; /* how many kernels each worker has */
    bool aborted;
};

/* With buddies: the two ranks whose state a worker has. */
struct sim_copies {
    uint32_t epoch; /* of the view whose ranks they are; 0 if it has none */
    int own, kept;
};

/* A member's process. */
struct worker {
    struct wire_process process; /* first, so that an end leads to its worker */
    int index;                   /* in sim.workers. A founder's id too, until it comes back as a spare */
    struct sim_daemon *home;
    bool is_alive;
    struct page page;
    struct member member;

    struct wire_end *socket; /* NULL between connections */
    struct timer tick, connect;
    int deafness; /* what its daemon says is held up */

    struct {
        struct timer timer;
        enum application_stage stage;
        uint64_t until_us;  /* the end of the stage's work, or of its patience */
        unsigned parked_at; /* a bit for each stage that a script keeps it from doing */
        int hangs;          /* how many faults hang it */
        bool quits, has_left, has_begun;
        bool reserves; /* as a newcomer, before it gets ready */
        bool has_reserved;
        bool commits_locally;     /* its own choice, where each member has one */
        uint64_t layout;          /* that it declares */
        struct sim_shrink shrink; /* that it is to ask for */
        bool awaits_change_reply;
        size_t requested_splits;
        struct app_view *shown;
    } application;

    /* What the application would protect. */
    struct {
        uint64_t hash, rounds;     /* of its committed history, at its offset in the unit */
        uint32_t epoch;            /* of its latest commit */
        uint32_t voted_step_epoch; /* of its latest step that all voted on */
        bool is_whole;
        uint64_t offered; /* in its latest sync */
        const struct worker *source;
    } state;

    struct {
        struct sim_copies held;
        struct sim_copies received; /* in a sync that it has prepared, until it takes the outcome */
    } copies;

    struct {
        struct timer timer;
        enum sim_builder_stage stage;
        uint64_t until_us;
        uint32_t epoch;
        int stalls; /* how many faults stall it */
        struct app_view *built, *building;
        size_t slot; /* that it is at */
    } builder;

    struct {
        uint32_t epoch; /* of the view whose communicators it holds; 0 if none */
        struct sim_slot {
            struct worker *worker;
            struct sim_communicator *held, *target;
            char key[KEY_BYTES_MAX + 1];
        } slots[SIM_SLOTS_MAX];
        enum { NO_KERNEL, RUNNING, GOOD, GARBAGE, BROKEN } kernel;
        struct sim_communicator *kernel_in;
        unsigned peers; /* that the kernel waits for */
        bool fails_next_kernel, fails_next_build;
        bool fails_every_kernel, fails_every_build; /* a bad newcomer */
        int gpu;                                    /* of its node's */
    } backend;

    bool may_be_silent, may_be_hung, may_fail; /* a fault has given a reason */
};

// clang-format off
#define TOTALS(X) \
    X(faults) X(elections) X(views) X(exclusions) X(commits) X(local_commits) X(interruptions) X(garbage) \
    X(reconnects) X(restores) X(replacements) X(graceful_views) X(keeps) X(shrinks) X(grows) \
    X(subgroup_keeps) X(subgroup_shrinks) X(shrunk) X(evicted) X(drained) X(disbanded) X(refused_orders) \
    X(admissions) X(ranks_kept) X(spares_reborn) X(syncs) X(broken_syncs) X(waits) X(failed_groups) X(finished) X(events) \
    X(unproven) X(gpu_refusals) X(rests) X(seconds) X(reservations) X(buddy_views) X(lost_copies) \
    X(unreachable) X(degraded) X(probes) \
    X(replaceable_losses) X(relayed_releases) X(lost_relays)
// clang-format on

struct totals {
#define FIELD(name) uint64_t name;
    TOTALS(FIELD)
#undef FIELD
};

struct sim {
    struct sim_setup setup;
    Rg__Settings settings;
    struct sim_daemon daemons[DAEMONS_MAX];
    struct worker workers[WORKERS_MAX];
    int worker_count;
    struct sim_communicator communicators[COMMUNICATORS_MAX];
    size_t communicator_count;
    bool has_drained_at_once;
    bool is_calm; /* nothing but planned changes has happened */
    struct wire_process admin;
    struct sim_command {
        const struct sim_daemon *node; /* to drain; NULL for an eviction */
        uint32_t id;
        bool now, undo;
    } commands[2 * FAULTS_MAX];
    size_t command_count;
    uint64_t last_step; /* at which the application leaves */
    int backend_errors;
    struct {
        struct sim_daemon *old; /* NULL unless a voter waits to be replaced */
        struct voter voter;
        struct wire_end *socket;
        struct timer attempt;
    } replacement;
};

extern struct sim sim;
extern struct totals totals; /* over all runs */

/* Whether the members at one position in their units have nothing in common. */
static inline bool sim_replicates_nothing(void)
{
    return sim.setup.state == LAYOUT_STATELESS || sim.setup.state == LAYOUT_CALLBACK_ONLY;
}

/* run.c */

void run_start(const struct sim_setup *setup);
void run_for(uint64_t duration_us);

/* For a cluster without faults: demands that the job takes a few more steps and ends. */
void run_to_the_end(void);
void run_free(void);

/* NULL if no daemon thinks that it leads. */
struct sim_daemon *run_coordinator(void);

/* daemon.c */

void daemon_init(struct sim_daemon *daemon, int index);
void daemon_start(struct sim_daemon *daemon);
void daemon_crash(struct sim_daemon *daemon);

/* After an event for it, and after a pause or a stall. */
void daemon_wake(struct sim_daemon *daemon);
struct wire_end daemon_client_end(struct sim_daemon *daemon);
struct voter daemon_as_voter(const struct sim_daemon *daemon);

/* operator.c */

/* By a new voter of the same name, on the same daemon. */
void operator_replace(struct sim_daemon *voter, uint64_t delay_us);

/* Each is tried once, through this daemon, if it is up. */
void operator_evict(struct sim_daemon *through, uint32_t id, bool now);
void operator_drain(struct sim_daemon *through, const struct sim_daemon *node, bool now, bool undo);

/* network.c */

void network_dial(void *context, const struct voters *voters);
void network_redial(void *context);
bool network_can_shake_hands(const struct sim_daemon *a, const struct sim_daemon *b);
struct wire_end network_link_end(const struct wire_end_type *type, struct sim_daemon *own,
                                 const struct sim_daemon *other);

/* relay_links.c: the node's effects for the tree of votes. */

bool relay_links_listen(void *context, const char *own_host, char address[ADDRESS_BYTES_MAX + 1]);
void relay_links_stop_listening(void *context);
void relay_links_dial(void *context, const char *address);

/* NULL unless it has a link to one. */
struct sim_daemon *relay_links_relay_of(const struct sim_daemon *leaf);

/* probes.c: the node's probe effect, and the members' own paths. */

void probes_start(void *context, const char *own_host, const Rg__Probe *order, uint32_t timeout_ms);
void probes_finish(void *context);
void probes_drop(struct sim_daemon *daemon);

/* Whether the worker's data gets to all of these, which are bits. */
bool paths_are_whole(const struct worker *worker, unsigned peers);

/* worker.c */

/* The first ones are the founders, and the rest newcomers. */
struct worker *worker_start(struct sim_daemon *home);
void worker_kill(struct worker *worker);
void worker_use_gpu(struct worker *worker, int gpu);                /* before it connects */
bool workers_clash(const struct worker *a, const struct worker *b); /* over a GPU */
void worker_free(struct worker *worker);

static inline unsigned worker_bit(const struct worker *worker)
{
    return 1U << worker->index;
}

static inline bool worker_is_running(const struct worker *worker)
{
    return worker->is_alive && !member_is_out(&worker->member);
}

/* After anything that its threads may be waiting for. */
void worker_wake(struct worker *worker);
void workers_wake(void);

/* application.c and builder.c: each does what its thread can do now. */

void application_run(void *context);
void builder_turn(void *context);

/* requests.c: the application's calls that wait for a reply. Each returns false while it must wait. */

bool requests_shrink(struct worker *worker);
bool requests_split(struct worker *worker);

/* backend.c */

/* The kernel ends once these peers have launched theirs. */
void backend_launch(struct worker *worker, size_t slot, unsigned peers);

/* Returns whether the worker's kernel, if it has one, has ended. */
bool backend_poll(struct worker *worker);
void backend_abort(struct sim_slot *slot);
void backend_stop(struct worker *worker);

/* Has client/lib/comm_slots.c decide what becomes of each communicator. Those to build get a target. */
void backend_plan(struct worker *worker);

/* setup.c */

/* In a gentle run no fault may cost a member. */
struct sim_setup setup_draw(bool is_gentle);

/* faults.c */

enum cue {
    CUE_NONE,
    CUE_VOTE,
    CUE_FENCE,
    CUE_VIEW,
    CUE_PUT,
    CUE_ELECTION,
    CUE_RECONNECT,
    CUE_QUIESCE,
    CUE_SYNC,
    CUES
};

/* Something has happened that the next fault may be waiting for. */
void faults_cue(enum cue cue);

/* Draws a layout and its faults, and runs until they have all healed. */
void faults_run(void);

/* witness.c */

/* Takes over the consensus, and shows the promises all that it commits. */
struct consensus *witness_wrap(struct consensus *real, struct sim_daemon *daemon);

/* promises.c: what a member is told, and what it is asked to build. */

void promises_see_view(const struct worker *worker, const Rg__View *view);
void promises_see_build(struct worker *worker);
void promises_see_abort(const struct worker *worker, const struct sim_communicator *communicator);
void promises_see_final(const struct worker *worker);

/* history.c: the workers' states, and the promises about them. */

void history_start(struct worker *worker);

/* Whether every member commits this round by vote. */
bool history_is_voted_by_all(uint64_t round);
bool history_is_a_step(uint64_t round);
bool history_sets_step(uint64_t round, uint64_t *step);
void history_see_begin(const struct worker *worker);
void history_drop(struct worker *worker);
void history_see_vote(const struct worker *worker);
void history_see_outcome(struct worker *worker, bool committed);
void history_see_leave(const struct worker *worker);

/* copies.c: what the workers hold in a job with buddies. */

/* Checks the holders that the worker is told of, and gives the peers, as bits, that it gets copies from. */
unsigned copies_start_sync(const struct worker *worker);
void copies_see_vote(struct worker *worker);
void copies_see_outcome(struct worker *worker, bool committed);

/* scenarios.c */

/* False if there is none of this name. */
bool scenario_run(const char *name);

/* voters.c: runs until the daemons have replaced what voters they can. Returns how many there are. */
size_t voters_await_mended(void);

#endif
