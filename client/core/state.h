/* A member's state, in parts. Each part is written by the one file that its comment names, and the other
 * files of client/core may read it. Outside client/core, use the functions of member.h. */
#ifndef CLIENT_CORE_STATE_H
#define CLIENT_CORE_STATE_H

#include <stdbool.h>
#include <sys/queue.h>

#include <regroup/regroup.h>

#include "client.pb-c.h"
#include "proto/bounds.h"
#include "proto/page.h"
#include "proto/view.h"

/* A result, and why it is a failure. The reason lasts until the next call into the member. */
struct call_outcome {
    regroup_result result;
    const char *reason;
};

/* An outcome that owns its reason. */
struct kept_outcome {
    regroup_result result;
    char reason[TEXT_BYTES_MAX + 256];
};

/* What the member has its owner do. Neither function calls back into the member. */
struct member_effects {
    /* Sends to the daemon. The message is lost if the connection is. */
    void (*send)(void *context, const Rg__ToDaemon *message);
    /* Ends the connection, so that the next one joins anew. Only a member that becomes a spare calls it. */
    void (*hang_up)(void *context);
    void *context;
};

/* connection.c: the connection to the daemon. */
struct member_connection {
    uint32_t heartbeat_ms;            /* 0 until the daemon's first welcome */
    uint32_t revision;                /* of the protocol, as of the latest welcome */
    char fault[TEXT_BYTES_MAX];       /* why the connection is down; empty while it is up */
    bool was_turned_away;             /* fault holds a refusal that came on this connection */
    char host[ADDRESS_BYTES_MAX + 1]; /* the address at which other nodes reach this one */
    uint32_t daemon_beats;            /* the page's, as of the latest tick */
    uint64_t daemon_silent_ms;        /* how long daemon_beats has stood still */

    /* The join points to these. */
    Rg__ViewRef view_ref;        /* the current view, for a reconnect */
    Rg__ViewRef *awaited;        /* the group in which a newcomer is enrolled, or NULL */
    Rg__Reservation reservation; /* the place that is kept for a newcomer */
};

/* view.c: the latest view that has this member in it. */
struct member_view {
    /* NULL while the member has no place. Its departures reach back to the view of shown_epoch. */
    Rg__View *current;
    const Rg__Member *entry;           /* this member's, in that view */
    uint32_t shown_epoch;              /* the latest view in which the application began a step; 0 if none */
    char reason[TEXT_BYTES_MAX + 128]; /* why the latest view was made, which an interrupted step reports */
};

enum round_stage {
    ROUND_CLOSED,  /* between a commit and the next begin */
    ROUND_OPEN,    /* the application does the round's work */
    ROUND_VOTING,  /* the round is prepared, and waits for a release or a view */
    ROUND_DECIDED, /* the outcome is known, and the application has yet to take it */
};

/* Names a round alike on all members. A round that fails ends its view, so no name is used twice. */
struct round_id {
    uint32_t epoch;
    uint64_t number; /* the count of rounds that it leads to */
};

/* round.c: the open round, or else the latest one. */
struct member_round {
    enum round_stage stage;
    uint32_t epoch;              /* of the view in which it began; 0 before the first round */
    bool is_sync;                /* it copies the state, and is none of the application's rounds */
    struct round_count from;     /* the count at its begin */
    struct round_count goal;     /* the count if it commits; set by the commit */
    bool sets_step;              /* the application has named the step that follows it */
    uint64_t next_step;          /* with sets_step */
    struct kept_outcome outcome; /* while the round is open, its first failure */
    bool wants_view;             /* the application was told to try again, and has begun no round since */
    bool begin_is_pending;       /* it was told so by a begin, and not only by a commit */
};

/* round.c: what the closed rounds add up to. */
struct member_history {
    struct round_count committed; /* as the application knows it, so without a round that is only decided */
    bool has_state;               /* false for a newcomer until its sync commits */
    bool owes_sync;               /* the current view starts with a sync, which has not committed */
    uint64_t released;            /* the highest round that every member of the current view has prepared */
};

enum member_build_stage {
    MEMBER_BUILD_DEFERRED, /* there is no view, or the daemon has not asked for its build yet */
    MEMBER_BUILD_DUE,      /* the builder is to start as soon as no operation runs */
    MEMBER_BUILD_STARTED,  /* a view gets one attempt, so a build that fails stays here */
    MEMBER_BUILD_DONE,     /* rounds can begin */
};

/* build.c: the communicator. */
struct member_build {
    /* Of the current view. */
    enum member_build_stage stage;
    bool proceed_sent;                   /* the daemon has been asked to have a deferred view built */
    bool abort_tried;                    /* the old communicator was aborted ahead of the build */
    bool owes_freeing;                   /* it has been aborted, and its freeing has not been started */
    Rg__Trouble trouble;                 /* why this member has asked for a rebuild; 0 if it has not */
    char trouble_detail[TEXT_BYTES_MAX]; /* the same, for people */

    /* Of the communicator that the backend holds, which outlives its view. */
    uint32_t built_epoch;  /* the view that it was built for; 0 if there is none */
    uint32_t parent_epoch; /* the same while the next build can start from it, and otherwise 0 */
    bool stop_is_due;      /* the member has become a spare, so no build will replace it */
    bool is_in_callback;   /* the builder is running the application's view_ready or view_ending for it */
};

/* rendezvous.c: the keys and values through which the members of the current view's build meet. */
struct member_rendezvous {
    Rg__Item **puts; /* kept for a repeat */
    size_t put_count;
    char wanted_key[KEY_BYTES_MAX + 1]; /* of the latest get; empty if there was none */
    Rg__Item *fetched;                  /* the answer to that get, or NULL */
};

/* A get in an open round. Whoever waits for it owns it. */
struct store_get {
    LIST_ENTRY(store_get) entry;
    struct round_id round;
    char key[KEY_BYTES_MAX + 1];
    bool is_sent;     /* to the daemon, since its latest request for a repeat */
    Rg__Item *answer; /* NULL until it has come */
};

/* store.c: the keys and values of the latest round that used any. */
struct member_store {
    struct round_id round;
    Rg__Item **puts; /* kept for a repeat */
    size_t put_count;
    size_t sent_put_count; /* so many of them, from the first, are with the daemon */
    LIST_HEAD(, store_get) gets;
    size_t get_count;
    size_t unsent_get_count;
    uint64_t changes; /* rises whenever a get is answered or ended */
};

/* change.c: this member's request for a planned change. */
struct member_change {
    Rg__PlannedChange *pending; /* NULL unless it waits for the reply */
    uint32_t serial;            /* tells the reply from that to an earlier request */
    struct kept_outcome reply;  /* to the latest request */
};

enum member_quiesce_stage {
    MEMBER_QUIESCE_NONE,     /* nobody has asked the member to stop in this view */
    MEMBER_QUIESCE_PROMISED, /* it has told the daemon where it will stop */
    MEMBER_QUIESCE_ARRIVED,  /* it has told the daemon that it stands there */
};

/* quiesce.c: the stop between two rounds that comes before a planned change. */
struct member_quiesce {
    enum member_quiesce_stage stage;
    uint64_t round; /* the member begins nothing once it has committed so many rounds */
};

enum { LEADS_KEPT = 7 };

/* position.c: what the application is doing, by which the coordinator judges hangs. */
struct member_activity {
    bool in_operation;             /* a thread of the application uses the communicator */
    uint32_t waits;                /* its threads that wait for other members, in a get or for transfers */
    uint32_t collectives;          /* entered in the open round */
    uint32_t moves;                /* rises whenever the application gets past a wait */
    uint32_t moves_at_tick;        /* as of the latest tick */
    uint64_t busy_ms;              /* what is left of a declared long phase */
    uint32_t leads_us[LEADS_KEPT]; /* the latest times from a begin to the first collective */
    uint64_t lead_count;           /* how many of those there have ever been */
    bool probe_is_due;             /* the builder is to ask the backend about queued work */
    bool work_is_queued;           /* what the backend answered, unless the application has moved since */
};

enum member_exit_stage {
    MEMBER_IN,        /* it takes part, or waits for a place */
    MEMBER_RESIGNED,  /* it has asked to be excluded, and waits for the view that does so */
    MEMBER_CUT_OFF,   /* it is out, and knows of no stored view that says so: rule 5 forbids an abort */
    MEMBER_DISMISSED, /* it is out by a stored view, or has no place, so its communicator may be aborted */
};

enum member_leave_stage {
    MEMBER_LEAVE_NONE,
    MEMBER_LEAVE_PENDING, /* the application leaves, and the daemon has yet to be told in this view */
    MEMBER_LEAVE_SENT,
};

struct member {
    /* member.c: fixed for life. */
    struct page *page;
    struct member_effects effects;
    bool becomes_spare; /* when its unit is broken up, instead of going out */

    /* connection.c */
    /* Sent on each connection. It holds the member's id, which a newcomer learns from a view. */
    Rg__Join join;
    struct member_connection connection;

    struct member_view view;
    struct member_round round;
    struct member_history history;
    struct member_build build;
    struct member_rendezvous rendezvous;
    struct member_store store;
    struct member_change change;
    struct member_quiesce quiesce;
    struct member_activity activity;

    /* exit.c: the ways out of the group. */
    enum member_exit_stage exit_stage;
    enum member_leave_stage leave_stage;
    struct kept_outcome resignation;   /* why it asked to be excluded; REGROUP_OK if it never did */
    char fatal_reason[NOTE_BYTES_MAX]; /* why it asked for the group to fail; empty if it never did */
    struct kept_outcome final;         /* what every call returns once it is out; REGROUP_OK until then */
};

#endif
