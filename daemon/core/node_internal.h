/* The node's parts, as they see each other. */
#ifndef DAEMON_CORE_NODE_INTERNAL_H
#define DAEMON_CORE_NODE_INTERNAL_H

#include "daemon/core/coordinator/coordinator.h"
#include "daemon/core/courier.h"
#include "daemon/core/metrics/counters.h"
#include "daemon/core/node.h"
#include "daemon/core/queue.h"
#include "proto/envelope.h"

enum { TOLD_MAX = 64, DUPLICATE_TIMEOUTS = 3 };

struct peer {
    LIST_ENTRY(peer) link;
    void *io;
    bool dialled, greeted, closing;
    char name[NAME_BYTES_MAX + 1];
    char address[ADDRESS_BYTES_MAX + 1];
    uint64_t boot;
    uint64_t heard_us, beat_us;
    struct contact *contact; /* of an accepted link that has greeted */
    struct backlog backlog;
};

struct node {
    struct node_settings settings;
    struct node_effects effects;
    struct consensus *consensus;
    struct agent *agent;
    uint64_t boot;
    uint64_t ticked_us, tick_due_us, look_due_us;
    uint64_t answers_due_us;
    struct queue mail; /* between the agent and this node's coordinator; emptied by each node_settle */

    uint64_t term; /* 0 unless this daemon leads */
    struct coordinator *coordinator;
    struct courier courier;
    struct roster roster;
    struct contact *self;

    struct {
        uint64_t term; /* 0 while the agent has no coordinator */
        uint64_t cluster;
        struct peer *peer; /* NULL if it is this node's own */
    } attachment;

    LIST_HEAD(, peer) peers;
    struct peer *uplinks[VOTERS_MAX]; /* the dialled ones that have greeted */
    struct voters learned;            /* from the command line, or from a voter since */
    struct voters current;            /* the ones being dialled */
    uint64_t told[TOLD_MAX];          /* hashes of the latest refusals, each of which is logged once */
    size_t told_count;
    struct {
        uint64_t since_us, latest_us; /* of an unbroken run of refusals */
        bool gave_up;
    } duplicate;

    struct state state;
    struct counters counters;
};

static inline struct moment node_now(const struct node *node)
{
    return node->effects.now(node->effects.context);
}

/* node.c */

/* A voter says in which term it leads, or 0. peer is NULL for this node itself. */
void node_hear_term(struct node *node, struct peer *peer, uint64_t term, uint64_t cluster);
void node_to_coordinator(struct node *node, struct contact *from, const Rg__ToCoordinator *message);

/* peers.c */

void peer_send(const struct node *node, const struct peer *peer, const Rg__PeerMessage *message);
struct peer *peers_find(const struct node *node, const char *name);
void peers_announce_term(const struct node *node);
void peers_follow_voters(struct node *node);
void peers_tick(struct node *node, bool was_paused, uint64_t now_us);

#endif
