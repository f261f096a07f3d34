/* A node is one daemon's whole core: its agent, the protocol of its links to other daemons and, on a voter,
 * the replicated state and perhaps the coordinator. These parts meet only through the messages that the node
 * carries between them.
 *
 * The node has no socket, clock, thread or disk. Its driver, which is regroupd or a test, passes events to
 * the node or to its agent, and then calls node_settle. */
#ifndef DAEMON_CORE_NODE_NODE_H
#define DAEMON_CORE_NODE_NODE_H

#include "daemon/consensus/consensus.h"
#include "daemon/core/agent/agent.h"
#include "daemon/core/link_quality.h"
#include "daemon/core/relay/relays.h"

/* While a node that is no voter has a coordinator, it sends the other voters one heartbeat in this many. */
enum { STANDBY_HEARTBEATS = 3 };

struct node_settings {
    struct agent_settings agent;
    struct voters voters;                   /* whom to dial until a voter sends a later list */
    char listens_at[ADDRESS_BYTES_MAX + 1]; /* as a voter; empty if it can never be one */
    bool replaces_voters;                   /* the consensus has a replace_after_ms */
};

/* How the node acts on the world. A link is the pointer that was given to node_link_opened. Arguments are
 * borrowed for the call, and no effect calls back into the node. */
struct node_effects {
    struct agent_effects clients; /* the node fills in their context, and the effects that take it */
    void *context;
    struct moment (*now)(void *context);
    void (*random)(void *context, void *bytes, size_t size);
    /* From now on, keep a link to each of these voters, and dial no others. */
    void (*dial)(void *context, const struct voters *voters);
    /* A link delivers in order, and loses messages only by ending. */
    void (*send)(void *link, const Rg__PeerMessage *message);
    /* Asks for node_link_closed. */
    void (*close)(void *link);
    /* What the kernel says of the link's connection. */
    struct link_counters (*read_counters)(void *link);
    /* Takes connections at own_host for a while, and tries one to each target for up to timeout_ms.
     * node_probed follows, unless too many probes are under way. */
    void (*probe)(void *context, const char *own_host, const Rg__Probe *order, uint32_t timeout_ms);
    /* For the tree of votes, as in struct relay_effects. Their links share send, close and read_counters.
     * None is called while relay_from is 0. */
    bool (*listen_as_relay)(void *context, const char *own_host, char address[ADDRESS_BYTES_MAX + 1]);
    void (*stop_listening_as_relay)(void *context);
    void (*dial_relay)(void *context, const char *address);
    /* Each new event of the groups' history, on the coordinator only. */
    void (*event)(void *context, const Rg__Event *event);
    /* A line for the daemon's log. */
    void (*notice)(void *context, bool is_trouble, const char *text);
    /* Stops the daemon, and does not return. */
    void (*halt)(void *context, const char *why);
};

struct node;
struct peer; /* the daemon at the other end of one link */

/* A quarter of silence_timeout, so that a coordinator without a quorum resigns before it accuses anyone. */
uint32_t node_election_timeout_ms(const struct agent_settings *settings);

/* Takes over the consensus, which is NULL on a daemon that can never be a voter. */
struct node *node_create(const struct node_settings *settings, struct node_effects effects,
                         struct consensus *consensus);

/* The caller must disconnect every client and close every link first. The node says nothing to anyone. */
void node_destroy(struct node *node);

/* For the events of clients and of GPUs. */
struct agent *node_agent(struct node *node);

/* For the events of the links between relays and their leaves. */
struct relays *node_relays(struct node *node);

/* The node's name, silence_timeout and relay_from must stay as they are. */
void node_configure(struct node *node, struct agent_settings settings);

/* Whether the node is in touch with a coordinator. A coordinator without a quorum resigns. */
bool node_has_quorum(const struct node *node);

/* In Prometheus's text format. The caller frees the text. */
char *node_metrics(const struct node *node, bool per_group);

/* dialled is the name of the voter that this node dialled, or NULL if it accepted the link. own_host is this
 * end's numeric address. The peer lasts until node_link_closed. */
struct peer *node_link_opened(struct node *node, void *link, const char *dialled, const char *own_host,
                              const char *peer_address);
void node_link_received(struct node *node, struct peer *peer, const Rg__PeerMessage *message);

/* Frees the peer. */
void node_link_closed(struct node *node, struct peer *peer);

/* The end of the probe effect: the order, with its answers filled in. */
void node_probed(struct node *node, const Rg__Probe *answer);

/* Runs what is due, and delivers the messages between the node's parts until none is left. Call it after
 * events for the agent, a link or the disk. Returns the monotonic time by which to call it again. */
uint64_t node_settle(struct node *node);

#endif
