/* What the files of the consensus share. A replica is one voter's copy of the log, with libraft to run it. */
#ifndef DAEMON_CONSENSUS_INTERNAL_H
#define DAEMON_CONSENSUS_INTERNAL_H

#include <raft.h>

#include "daemon/consensus/configuration.h"
#include "daemon/consensus/consensus.h"
#include "daemon/consensus/journal.h"
#include "daemon/consensus/validation.h"
#include "daemon/core/base.h"
#include "daemon/core/queue.h"

/* A time that never comes, yet does not overflow in microseconds. */
#define NEVER_MS (UINT64_MAX / 1000)

/* A voter's life cycle. The transitions are in replica.c. */
enum replica_state {
    REPLICA_BOOTSTRAPPING,       /* it has no cluster, and has heard of none */
    REPLICA_OUTSIDE_CLUSTER,     /* a cluster exists that does not hold this daemon's id */
    REPLICA_JOINED,              /* the journal holds a cluster, and libraft has yet to start */
    REPLICA_RUNNING,             /* libraft runs, as a follower, a candidate or the leader */
    REPLICA_INSTALLING_SNAPSHOT, /* libraft runs, and waits for the leader's snapshot to be stored */
};

/* Conditions that the operator hears of only once. */
enum replica_notice {
    NOTICE_FOREIGN_CLUSTER,
    NOTICE_INVALID_MESSAGE,
    NOTICE_LOST_STATE,
    NOTICE_NOT_YET_A_VOTER,
    NOTICE_INITIAL_VOTERS_DIFFER,
    NOTICE_COUNT,
};

/* Packed messages, each with the name of the other node. One that does not fit is lost, which Raft allows. */
struct transport_queue {
    struct queue queue;
    size_t bytes; /* of memory that the queue takes */
};

/* What this voter knows of another server of the configuration, beyond what libraft knows. */
struct remote_server {
    uint64_t id;
    uint64_t heard_ms;            /* when its last message came */
    uint64_t responsive_until_ms; /* an election timeout after its last message */
    struct {
        uint64_t index;     /* of the snapshot */
        uint64_t offset;    /* of the chunk that is under way */
        uint64_t resend_ms; /* when that chunk counts as lost */
    } upload;               /* of this voter's snapshot to the server */
};

struct bootstrap_progress {
    uint64_t ids[VOTERS_MAX]; /* for each initial voter, its id if it is known to have no cluster, or 0 */
    uint64_t next_inquiry_ms;
};

/* The course of one `regroup voter replace` on the leader. The transitions are in replace.c. */
enum replacement_state {
    REPLACEMENT_IDLE,
    REPLACEMENT_REQUESTED,     /* its timeouts start at the next advance, which brings the time */
    REPLACEMENT_AWAITING_ID,   /* the new daemon has not answered an inquiry yet */
    REPLACEMENT_RECONFIGURING, /* the configurations are proposed, one after another */
    REPLACEMENT_FAILED,        /* the listener has yet to hear why */
};

struct voter_replacement {
    enum replacement_state state;
    char old_name[NAME_BYTES_MAX + 1];
    struct voter new_voter;
    uint64_t new_id; /* 0 until the new daemon has answered */
    uint64_t term;   /* in which this voter led when the request came */
    uint64_t start_ms, next_inquiry_ms;
    char failure[TEXT_BYTES_MAX];
};

/* A daemon that the leader has chosen, until it is added as a standby. */
struct upkeep_candidate {
    struct voter voter; /* with no name if there is none */
    uint64_t id;        /* 0 until it has answered */
    uint64_t since_ms;
};

/* What a leader remembers in order to replace lost voters. It lasts for one term. */
struct voter_upkeep {
    uint64_t term;
    uint64_t since_ms;         /* when this voter began to lead */
    uint64_t standby_since_ms; /* that, or when it last added a standby */
    uint64_t pair_from_ms;     /* until then, two voters stay two */
    uint64_t next_search_ms;
    struct upkeep_candidate candidate;
    struct voters shunned; /* the names of the latest candidates that failed */
    uint64_t shunned_until_ms;
};

struct hand_over {
    uint64_t term;      /* in which this voter led when it was asked; 0 if it was not, or has given up */
    uint64_t successor; /* its id */
    uint64_t end_ms;    /* 0 until the next advance, which brings the time */
    uint64_t next_order_ms;
};

struct early_election {
    bool is_pending;           /* until this voter stands, grants a vote, or hears a leader */
    uint64_t reset_ms;         /* when the leader's link was reset */
    uint64_t voters_ahead;     /* how many stand before this one */
    uint64_t refused_until_ms; /* a heartbeat after this voter last refused a vote */
};

/* The chunks of the leader's snapshot that have come so far. */
struct snapshot_download {
    uint64_t term;  /* the leader's */
    uint64_t index; /* the snapshot's */
    uint8_t *bytes;
    size_t size;
};

struct replica {
    struct consensus base;
    enum replica_state state;

    /* The settings. */
    char node[NAME_BYTES_MAX + 1];
    struct voters initial_voters;
    uint32_t election_ms, heartbeat_ms;
    uint32_t snapshot_entries; /* between snapshots */
    uint32_t replace_after_ms; /* 0 if only an operator replaces voters */
    uint64_t seed;

    /* Valid during an advance. */
    const struct consensus_listener *listener;
    uint64_t now_ms;

    struct journal journal;
    bool has_reported_disk_error; /* and the disk has not worked since */
    bool has_noticed[NOTICE_COUNT];

    struct transport_queue inbox;
    struct transport_queue held; /* outgoing, until the hard state that they rest on is stored */
    struct queue proposals;      /* the coordinator has at most two entries under way for each group */

    struct raft raft;
    uint64_t reported_index;        /* the last entry that libraft has been told is stored */
    uint64_t heartbeat_due_ms;      /* on the leader */
    uint64_t leader_fresh_until_ms; /* until then, this voter refuses to help depose the leader */
    uint64_t campaign_from_ms;      /* no election timeout comes before this */
    unsigned random;                /* the state of raft_random */
    struct remote_server remotes[VOTERS_MAX];

    /* What the listener has been given. */
    uint64_t delivered_index;
    uint64_t delivered_bytes;               /* since the last snapshot */
    uint64_t committed_configuration_index; /* of the last configuration among the delivered entries */
    uint64_t leading_term;                  /* 0 unless the listener has been told that this voter leads */

    struct voters voter_list; /* computed on demand */
    bool voter_list_is_stale;

    struct bootstrap_progress bootstrap;
    struct voter_replacement replacement;
    struct voter_upkeep upkeep;
    struct hand_over hand_over;
    struct early_election early_election;
    struct snapshot_download download;
};

/* A message from another daemon. Each handler that returns a bool returns false for a message that no
 * correct voter would send. */
struct incoming_message {
    const char *node; /* the sender, by the name on its link */
    const Store__Envelope *envelope;
};

/* replica.c: the life cycle, and notices. */
void replica_set_state(struct replica *replica, enum replica_state next);
bool replica_runs_raft(const struct replica *replica);
void replica_notice_once(struct replica *replica, enum replica_notice notice, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* identity.c: makes an identity for a blank disk, or checks that the stored one is this daemon's. */
bool identity_establish(struct replica *replica, char error[TEXT_BYTES_MAX]);

/* transport.c: queues, addresses and routes messages. */
void transport_receive(struct replica *replica, const char *node, const uint8_t *message, size_t size);
void transport_receive_reset(struct replica *replica, const char *node);
bool transport_handle_next(struct replica *replica); /* false if the inbox is empty */
void transport_send(struct replica *replica, const char *node, uint64_t receiver, Store__Envelope *envelope);
void transport_release_held(struct replica *replica);

/* bootstrap.c: the way into a cluster. */
uint64_t bootstrap_advance(struct replica *replica); /* returns when it is next due */
void bootstrap_inquire(struct replica *replica, const char *node);
void bootstrap_on_inquiry(struct replica *replica, struct incoming_message incoming);
bool bootstrap_on_introduction(struct replica *replica, struct incoming_message incoming);
void bootstrap_on_raft_message(struct replica *replica, struct incoming_message incoming);

/* engine.c: the only caller of raft_step. */
void engine_start(struct replica *replica);
void engine_stop(struct replica *replica);
bool engine_leads(struct replica *replica);
void engine_receive(struct replica *replica, struct incoming_message incoming,
                    const struct raft_message *message);
void engine_receive_append(struct replica *replica, struct incoming_message incoming,
                           const Store__Append *append);
void engine_receive_snapshot(struct replica *replica, struct incoming_message incoming,
                             const Store__Snapshot *snapshot);
void engine_submit(struct replica *replica, Store__Entry **entries, size_t count); /* sets their terms */
/* Tells libraft that the configuration in force at this index is committed. */
void engine_commit_configuration(struct replica *replica, uint64_t index);
void engine_compact(struct replica *replica, const Store__Snapshot *snapshot);
void engine_report_stored(struct replica *replica); /* after a write has ended */
uint64_t engine_due_ms(struct replica *replica);    /* when to call engine_time_out */
void engine_time_out(struct replica *replica);

/* inbound.c and outbound.c: Raft's messages. */
bool inbound_handle(struct replica *replica, struct incoming_message incoming);
void outbound_send(struct replica *replica, const struct raft_message *message);

/* early_election.c: standing for election without waiting for a timeout. */
void early_election_on_reset(struct replica *replica, const char *node);
void early_election_on_own_vote(struct replica *replica, bool granted);
uint64_t early_election_due_ms(struct replica *replica);

/* hand_over.c: giving the lead to another voter. */
void hand_over_begin(struct replica *replica, const char *voter);
bool hand_over_is_under_way(const struct replica *replica);
void hand_over_advance(struct replica *replica);

/* snapshot_transfer.c: Raft's InstallSnapshot, in chunks. */
void snapshot_transfer_offer(struct replica *replica, uint64_t id);
bool snapshot_transfer_on_chunk(struct replica *replica, struct incoming_message incoming);
bool snapshot_transfer_on_result(struct replica *replica, struct incoming_message incoming);
void snapshot_transfer_drop_download(struct replica *replica);

/* delivery.c: between the log and the listener. */
void delivery_advance(struct replica *replica);
bool delivery_submit(struct replica *replica); /* returns whether it did anything */

/* voter_list.c: whom to keep links to. */
const struct voters *voter_list_get(struct replica *replica);

/* remote.c: the other servers. */
struct remote_server *remote_find(struct replica *replica, uint64_t id); /* NULL outside the configuration */
bool remote_is_responsive(struct replica *replica, uint64_t id);         /* this voter itself always is */

/* membership.c: changing the configuration, on the leader. */
bool membership_is_committed(const struct replica *replica);
void membership_propose(struct replica *replica, const Store__Server *leaving, Store__Server *coming);
bool membership_has_caught_up(struct replica *replica, uint64_t id);
bool membership_has_quorum_without(struct replica *replica, const Store__Server *old);

/* upkeep.c: replacing lost voters unasked. */
bool upkeep_is_on(const struct replica *replica);
void upkeep_on_introduction(struct replica *replica, struct incoming_message incoming);
bool upkeep_advance(struct replica *replica); /* returns whether it did anything */

/* replace.c: replacing one voter with another. */
void replace_begin(struct replica *replica, const char *old_name, const struct voter *voter);
bool replace_is_under_way(const struct replica *replica); /* begun, and neither ended nor failed */
void replace_on_introduction(struct replica *replica, struct incoming_message incoming);
bool replace_advance(struct replica *replica); /* returns whether it did anything */

#endif
