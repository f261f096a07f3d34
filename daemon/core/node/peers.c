/* The protocol of one link: its state machine, the hello, the heartbeats, and where each message goes. */
#include "daemon/core/node/peers.h"

#include <assert.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/core/node/dialling.h"
#include "daemon/core/node/link_review.h"
#include "daemon/core/node/routing.h"
#include "proto/text.h"
#include "proto/transitions.h"

/* If no node at all was heard for this many heartbeats, the fault was probably at this end. */
enum { ISOLATION_HEARTBEATS = 2 };

static const state_set peer_transitions[] = {
    /* A good hello comes. Or the other end is refused, stays silent, or ends the link. */
    [PEER_GREETING] = TO(PEER_OPEN) | TO(PEER_CLOSING),
    /* The other end refuses this one, falls silent, dials anew, or ends the link. */
    [PEER_OPEN] = TO(PEER_CLOSING),
    /* A link loses messages only by ending, so one that has dropped a message is never used again. */
    [PEER_CLOSING] = FINAL_STATE,
};

static void set_state(struct peer *peer, enum peer_state state)
{
    assert(TRANSITION_IS_ALLOWED(peer_transitions, peer->state, state));
    peer->state = state;
}

void peer_send(const struct node *node, const struct peer *peer, const Rg__PeerMessage *message)
{
    if (peer->state != PEER_CLOSING)
        node->effects.send(peer->io_link, message);
}

/* The dialled links that are open. A voter has thousands of accepted links, and Raft's messages must not wait
 * for a search through those. */

static void add_uplink(struct node *node, struct peer *peer)
{
    for (size_t i = 0; i < VOTERS_MAX; i++) {
        if (!node->uplinks[i]) {
            node->uplinks[i] = peer;
            return;
        }
    }
}

static void remove_uplink(struct node *node, const struct peer *peer)
{
    for (size_t i = 0; i < VOTERS_MAX; i++)
        if (node->uplinks[i] == peer)
            node->uplinks[i] = NULL;
}

struct peer *peers_find_for_consensus(const struct node *node, const char *name)
{
    for (size_t i = 0; i < VOTERS_MAX; i++)
        if (node->uplinks[i] && strcmp(node->uplinks[i]->name, name) == 0)
            return node->uplinks[i];

    /* A voter is reached only by dialling it, so that one which agents cannot dial cannot
     * be elected either. */
    if (voters_find(&node->voters, name))
        return NULL;
    const struct known_node *known_node = node_table_find(&node->known_nodes, name);
    return known_node ? known_node->peer : NULL;
}

/* The end of a link. */

/* Leaves a record of how the node's link ended, by which a coordinator chooses how long to wait for it. */
static void unlink_known_node(struct node *node, struct peer *peer, bool was_reset)
{
    /* A voter whose host ends the link has probably stopped. If it led, the election need not wait. */
    if (was_reset && node->consensus && voters_find(&node->voters, peer->name))
        node->consensus->reset(node->consensus, peer->name);

    struct known_node *known_node = peer->known_node;
    assert(known_node->peer == peer);
    known_node->peer = NULL;
    known_node->attached_term = 0;
    known_node->was_reset = was_reset;
    known_node->unlinked_us = node_now(node).us | 1; /* 0 would mean that it is linked */
    peer->known_node = NULL;
}

/* was_reset says that the link ended without this node's asking. */
static void stop_using(struct node *node, struct peer *peer, bool was_reset)
{
    set_state(peer, PEER_CLOSING);
    view_fanout_drop(&node->fanout, &peer->backlog);
    if (peer->known_node)
        unlink_known_node(node, peer, was_reset);
    remove_uplink(node, peer);
    if (node->attachment.peer == peer)
        routing_hear_term(node, peer, 0, 0);
}

static void close_link(struct node *node, struct peer *peer)
{
    if (peer->state == PEER_CLOSING)
        return;
    stop_using(node, peer, false);
    node->effects.close(peer->io_link);
}

void node_link_closed(struct node *node, struct peer *peer)
{
    if (peer->state != PEER_CLOSING)
        stop_using(node, peer, true);
    assert(node->attachment.peer != peer && peer->backlog.count == 0);
    LIST_REMOVE(peer, link);
    free(peer);
}

/* Refusals. */

/* FNV-1a, which starts from the other daemon's boot. */
static uint64_t hash_refusal(const struct peer *peer, const char *why)
{
    const uint64_t fnv_prime = 0x100000001b3U;
    uint64_t hash = peer->boot;
    for (const char *at = why; *at; at++)
        hash = (hash ^ (uint8_t)*at) * fnv_prime;
    return hash;
}

/* A daemon that is refused dials again and again, and would fill the logs at both ends. */
static void log_refusal_once(struct node *node, const struct peer *peer, const char *verb, const char *why)
{
    uint64_t hash = hash_refusal(peer, why);
    for (size_t i = 0; i < LOGGED_REFUSALS_KEPT; i++)
        if (node->logged_refusals.hashes[i] == hash)
            return;
    node->logged_refusals.hashes[node->logged_refusals.count % LOGGED_REFUSALS_KEPT] = hash;
    node->logged_refusals.count++;

    char text[2 * TEXT_BYTES_MAX];
    snprintf(text, sizeof text, "%s the daemon at %s: %s", verb, peer->address, why);
    node_warn(node, text);
}

__attribute__((format(printf, 4, 5))) static void refuse(struct node *node, struct peer *peer,
                                                         Rg__Refusal__Code code, const char *format, ...)
{
    char why[TEXT_BYTES_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(why, sizeof why, format, arguments);
    va_end(arguments);

    log_refusal_once(node, peer, "refused", why);
    peer_send(node, peer, TO_PEER(REFUSAL, refusal, REFUSAL(code, why)));
    close_link(node, peer);
}

static void receive_refusal(struct node *node, struct peer *peer, const Rg__Refusal *refusal)
{
    char why[TEXT_BYTES_MAX];
    text_copy_printable(why, sizeof why, refusal->reason);
    log_refusal_once(node, peer, "refused by", why);
    if (refusal->code == RG__REFUSAL__CODE__DUPLICATE)
        dialling_note_name_clash(node);
    close_link(node, peer);
}

/* Heartbeats. */

static void send_beat(const struct node *node, const struct peer *peer)
{
    Rg__Beat beat = RG__BEAT__INIT;
    if (!peer->is_dialled)
        beat.term = node->leading_term;
    else if (peer == node->attachment.peer)
        beat.term = node->attachment.term;
    if (node->consensus)
        beat.cluster = node->consensus->cluster(node->consensus);
    if (peer->is_dialled && peer->state == PEER_OPEN)
        link_review_fill_beat(node, peer, &beat);
    peer_send(node, peer, TO_PEER(BEAT, beat, &beat));
}

static void receive_beat(struct node *node, struct peer *peer, const Rg__Beat *beat)
{
    if (peer->is_dialled) {
        routing_hear_term(node, peer, beat->term, beat->cluster);
        return;
    }
    link_review_note_beat(node, peer, beat);
    send_beat(node, peer);
}

void peers_announce_term(const struct node *node)
{
    const struct peer *peer;
    LIST_FOREACH (peer, &node->peers, link)
        if (peer->known_node)
            send_beat(node, peer);
}

void peers_announce_labels(const struct node *node)
{
    const struct peer *peer;
    LIST_FOREACH (peer, &node->peers, link)
        if (peer->is_dialled)
            peer_send(node, peer, TO_PEER(LABELS, labels, MESSAGE(Text, text, .text = node->self->labels)));
}

/* Heartbeats are most of a large cluster's traffic. Only the coordinator judges a node by them, and a new one
 * announces itself and listens afresh. So the links to the other voters need just enough to stay open. */
static void send_beat_if_due(const struct node *node, struct peer *peer, uint64_t now_us)
{
    bool is_voter = node->consensus && voters_find(&node->voters, node_name(node));
    bool is_standby = !is_voter && node->attachment.peer && node->attachment.peer != peer;
    if (is_standby && now_us < peer->beat_sent_us + STANDBY_HEARTBEATS * node_heartbeat_us(node))
        return;
    peer->beat_sent_us = now_us;
    send_beat(node, peer);
}

void peers_tick(struct node *node, bool was_paused, uint64_t now_us)
{
    node->self->heard_us = now_us;
    struct peer *peer;
    LIST_FOREACH (peer, &node->peers, link) {
        if (was_paused)
            peer->heard_us = now_us;
        if (now_us >= peer->heard_us + node_silence_timeout_us(node))
            close_link(node, peer);
        else if (peer->is_dialled)
            send_beat_if_due(node, peer, now_us);
    }
}

/* Any message counts as a heartbeat. */
static void note_heard(struct node *node, struct peer *peer)
{
    uint64_t now_us = node_now(node).us;
    peer->heard_us = now_us;
    if (!peer->known_node)
        return;

    struct node_table *known_nodes = &node->known_nodes;
    if (now_us - known_nodes->heard_us >= ISOLATION_HEARTBEATS * node_heartbeat_us(node))
        known_nodes->isolated_until_us = now_us;
    known_nodes->heard_us = now_us;
    peer->known_node->heard_us = now_us;
}

/* The start of a link. */

struct peer *node_link_opened(struct node *node, void *link, const char *dialled, const char *own_host,
                              const char *peer_address)
{
    struct peer *peer = allocate(1, sizeof *peer);
    *peer = (struct peer){
        .io_link = link,
        .state = PEER_GREETING,
        .is_dialled = dialled != NULL,
        .heard_us = node_now(node).us,
        .backlog = {.io_link = link},
    };
    if (dialled)
        snprintf(peer->name, sizeof peer->name, "%s", dialled);
    snprintf(peer->address, sizeof peer->address, "%s", peer_address);
    LIST_INSERT_HEAD(&node->peers, peer, link);
    agent_learn_host(node->agent, own_host);

    Rg__PeerHello *hello = MESSAGE(PeerHello, peer_hello, .oldest_version = PEER_PROTOCOL_VERSION,
                                   .newest_version = PEER_PROTOCOL_VERSION, .node = (char *)node_name(node),
                                   .boot = node->boot, .state_version = STATE_VERSION);
    hello->reads_compact_views = true;
    hello->relays = node->settings.agent.relay_from > 0;
    hello->listens_at = node->settings.listens_at;
    hello->labels = node->self->labels;
    peer_send(node, peer, TO_PEER(HELLO, hello, hello));
    return peer;
}

static void open_dialled_link(struct node *node, struct peer *peer, const char *name)
{
    if (strcmp(name, peer->name) != 0) {
        refuse(node, peer, RG__REFUSAL__CODE__INVALID, "the address of voter %s is that of node %s",
               peer->name, name);
        return;
    }
    set_state(peer, PEER_OPEN);
    add_uplink(node, peer);
}

static void open_accepted_link(struct node *node, struct peer *peer, const Rg__PeerHello *hello)
{
    snprintf(peer->name, sizeof peer->name, "%s", hello->node);
    struct known_node *known_node = node_table_add(&node->known_nodes, peer->name);
    if (!known_node) {
        refuse(node, peer, RG__REFUSAL__CODE__INVALID, "the cluster is at its limit of %d nodes", NODES_MAX);
        return;
    }
    bool another_daemon_is_linked = known_node->peer && known_node->peer->boot != peer->boot;
    if (known_node == node->self || another_daemon_is_linked) {
        refuse(node, peer, RG__REFUSAL__CODE__DUPLICATE,
               "duplicate node name %s: unless that node has just rebooted, give each daemon its own --node",
               peer->name);
        return;
    }
    if (known_node->peer) /* the same daemon has dialled anew, so it has given up on that link */
        close_link(node, known_node->peer);

    link_review_note_new_link(node, known_node, peer->boot);
    set_state(peer, PEER_OPEN);
    peer->known_node = known_node;
    known_node->peer = peer;
    known_node->unlinked_us = 0;
    known_node->state_version = hello->state_version ? hello->state_version : 1;
    known_node->reads_compact_views = hello->reads_compact_views;
    known_node->relays = hello->relays;
    memcpy(known_node->address, peer->address, sizeof known_node->address);
    known_node_set_labels(known_node, hello->labels);
    if (hello->listens_at)
        text_copy_printable(peer->listens_at, sizeof peer->listens_at, hello->listens_at);
    dialling_send_voters(node, peer);
    send_beat(node, peer);
}

static void receive_while_greeting(struct node *node, struct peer *peer, const Rg__PeerMessage *message)
{
    if (message->body_case != RG__PEER_MESSAGE__BODY_HELLO) {
        refuse(node, peer, RG__REFUSAL__CODE__INVALID, "the first message must be a hello");
        return;
    }
    const Rg__PeerHello *hello = message->hello;
    peer->boot = hello->boot;
    if (hello->oldest_version > PEER_PROTOCOL_VERSION || hello->newest_version < PEER_PROTOCOL_VERSION) {
        refuse(node, peer, RG__REFUSAL__CODE__INVALID,
               "one daemon speaks peer protocol versions %" PRIu32 " to %" PRIu32 ", the other %d",
               hello->oldest_version, hello->newest_version, PEER_PROTOCOL_VERSION);
        return;
    }
    if (!name_is_valid(hello->node)) {
        refuse(node, peer, RG__REFUSAL__CODE__INVALID, "its node name is not valid");
        return;
    }

    if (peer->is_dialled)
        open_dialled_link(node, peer, hello->node);
    else
        open_accepted_link(node, peer, hello);
}

static void receive_while_open(struct node *node, struct peer *peer, const Rg__PeerMessage *message)
{
    switch (message->body_case) {
    case RG__PEER_MESSAGE__BODY_REFUSAL:
        receive_refusal(node, peer, message->refusal);
        break;
    case RG__PEER_MESSAGE__BODY_BEAT:
        receive_beat(node, peer, message->beat);
        break;
    case RG__PEER_MESSAGE__BODY_VOTERS:
        dialling_receive_voters(node, peer, message->voters);
        break;
    case RG__PEER_MESSAGE__BODY_CONSENSUS:
        if (node->consensus)
            node->consensus->receive(node->consensus, peer->name, message->consensus.data,
                                     message->consensus.len);
        break;
    case RG__PEER_MESSAGE__BODY_TO_COORDINATOR:
        if (peer->known_node)
            routing_deliver_to_coordinator(node, peer->known_node, message->to_coordinator);
        break;
    case RG__PEER_MESSAGE__BODY_TO_AGENT:
        routing_deliver_to_agent(node, peer, message->to_agent);
        break;
    case RG__PEER_MESSAGE__BODY_LABELS:
        if (peer->known_node)
            known_node_set_labels(peer->known_node, message->labels->text);
        break;
    default: /* a later daemon's message, which this version can do without */
        break;
    }
}

void node_link_received(struct node *node, struct peer *peer, const Rg__PeerMessage *message)
{
    switch (peer->state) {
    case PEER_GREETING:
        receive_while_greeting(node, peer, message);
        break;
    case PEER_OPEN:
        receive_while_open(node, peer, message);
        break;
    case PEER_CLOSING:
        return;
    }
    note_heard(node, peer);
}
