/* The links to other daemons. Every daemon dials every voter, so two voters have two links between them.
 *
 * The end that dialled sends the heartbeats, its Raft messages and its agent's messages. The voter that
 * accepted answers each heartbeat, and sends its list of voters and its coordinator's messages. */
#ifndef DAEMON_CORE_NODE_PEERS_H
#define DAEMON_CORE_NODE_PEERS_H

#include "daemon/core/node/internal.h"

/* peers.c has the table of transitions. */
enum peer_state {
    PEER_GREETING, /* this end has sent its hello, and waits for the other's */
    PEER_OPEN,
    PEER_CLOSING, /* nothing more passes through the link, although it lasts until node_link_closed */
};

struct peer {
    LIST_ENTRY(peer) link;
    void *io_link; /* for the effects */
    enum peer_state state;
    bool is_dialled;                     /* by this node, so the other end is a voter */
    char name[NAME_BYTES_MAX + 1];       /* on an accepted link, empty until the hello */
    char address[ADDRESS_BYTES_MAX + 1]; /* of the other end */
    uint64_t boot;                       /* from its hello */
    uint64_t heard_us;                   /* when its latest message came */
    uint64_t beat_sent_us;               /* on a dialled link */

    /* Only for a link that was accepted. */
    struct known_node *known_node;                    /* set exactly while the link is open */
    struct fanout_backlog backlog;                    /* the coordinator's messages that wait for it */
    struct link_counters own_counters, peer_counters; /* as of the latest heartbeat */
    /* Where it could be dialled as a voter, from its hello; or empty. */
    char listens_at[ADDRESS_BYTES_MAX + 1];
};

/* Does nothing on a link that is closing. */
void peer_send(const struct node *node, const struct peer *peer, const Rg__PeerMessage *message);

/* The link for Raft's messages to this node, or NULL. */
struct peer *peers_find_for_consensus(const struct node *node, const char *name);

/* Tells each node that has dialled this one in which term it leads, without waiting for a heartbeat. */
void peers_announce_term(const struct node *node);

/* Tells each voter, since any may become the coordinator. */
void peers_announce_labels(const struct node *node);

/* Sends the heartbeats, and closes the links that have been silent for silence_timeout. */
void peers_tick(struct node *node, bool was_paused, uint64_t now_us);

#endif
