/* What the node's files share.
 *
 *     node.c          the node's life, its ticks, and the loop of node_settle
 *     routing.c       which coordinator the agent is attached to, and the messages between the two
 *     relaying.c      joins the tree of votes to the agent
 *     replication.c   joins the consensus to the state and the coordinator
 *     peers.c         the protocol of one link to another daemon
 *     link_review.c   which links are bad, and whether the coordinator should be elsewhere
 *     dialling.c      which voters to keep links to
 *     candidates.c    which nodes could take a lost voter's place
 *     view_fanout.c   sends a large view to many nodes without holding up the loop */
#ifndef DAEMON_CORE_NODE_INTERNAL_H
#define DAEMON_CORE_NODE_INTERNAL_H

#include "daemon/core/coordinator/coordinator.h"
#include "daemon/core/metrics/counters.h"
#include "daemon/core/node/node.h"
#include "daemon/core/node/view_fanout.h"
#include "daemon/core/queue.h"
#include "proto/envelope.h"

enum { LOGGED_REFUSALS_KEPT = 64 };

/* The coordinator that this node's agent talks to. Only routing.c writes it. */
struct node_attachment {
    uint64_t term;     /* in which that coordinator leads; 0 while the agent has none */
    uint64_t cluster;  /* to which it belongs. The terms of two clusters cannot be compared */
    struct peer *peer; /* the link to it; NULL if it is this node's own, or there is none */
};

/* An unbroken run of refusals because another daemon has this node's name. */
struct node_name_clash {
    uint64_t first_us, latest_us; /* 0 before any refusal */
    bool has_given_up;            /* the node dials nobody any more */
};

struct node {
    struct node_settings settings;
    struct node_effects effects;
    struct agent *agent;
    uint64_t boot; /* random; tells this run of the daemon from others of the same name */

    /* node.c */
    uint64_t ticked_us;
    uint64_t tick_due_us;
    uint64_t read_beats_due_us; /* halfway between two ticks; UINT64_MAX once that is done */
    uint64_t answers_due_us;    /* the coordinator answers no query before then */

    /* routing.c */
    struct node_attachment attachment;
    struct queue loopback; /* between the agent and this node's own coordinator; node_settle empties it */
    struct view_fanout fanout;
    Rg__OwnMembers *own_members; /* until the compact view that follows them; or NULL */

    /* relaying.c */
    struct relays *relays;

    /* replication.c */
    struct consensus *consensus;     /* NULL on a daemon that can never be a voter */
    struct replicated_state state;   /* all that the consensus has committed */
    uint64_t leading_term;           /* 0 unless this daemon leads */
    struct coordinator *coordinator; /* exists exactly while it does */
    struct metrics_counters counters;

    /* peers.c */
    LIST_HEAD(, peer) peers;
    struct peer *uplinks[VOTERS_MAX]; /* the open links that this node dialled, with NULL in the gaps */
    struct node_table known_nodes;    /* the nodes that have dialled this one, and this one itself */
    struct known_node *self;          /* among those */
    struct {
        uint64_t hashes[LOGGED_REFUSALS_KEPT]; /* a ring of the latest */
        size_t count;                          /* of all that were ever added */
    } logged_refusals;

    /* link_review.c */
    bool has_bad_links;      /* most of those that it has accepted are, so the fault is at this end */
    uint64_t handed_over_us; /* when it last tried to give up the lead for that; or 0 */

    /* dialling.c */
    struct voters voters;         /* the best list that this node has, and the one that it dials */
    struct voters learned_voters; /* from the command line, or from a voter since */
    struct node_name_clash name_clash;
};

static inline struct moment node_now(const struct node *node)
{
    return node->effects.now(node->effects.context);
}

static inline const char *node_name(const struct node *node)
{
    return node->settings.agent.node;
}

static inline uint64_t node_heartbeat_us(const struct node *node)
{
    return agent_heartbeat_ms(&node->settings.agent) * UINT64_C(1000);
}

static inline uint64_t node_silence_timeout_us(const struct node *node)
{
    return node->settings.agent.silence_timeout_ms * UINT64_C(1000);
}

/* The node's own effects, in the form in which it lends them to its parts. The context is the node. */

static inline void node_fill_random(void *context, void *bytes, size_t size)
{
    const struct node *node = context;
    node->effects.random(node->effects.context, bytes, size);
}

static inline void node_notice(void *context, bool is_trouble, const char *text)
{
    const struct node *node = context;
    node->effects.notice(node->effects.context, is_trouble, text);
}

static inline void node_warn(void *context, const char *text)
{
    node_notice(context, true, text);
}

#endif
