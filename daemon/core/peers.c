/* The protocol of one link: the hello, the beats, and the list of voters. */
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/core/node_internal.h"
#include "proto/text.h"

void peer_send(const struct node *node, const struct peer *peer, const Rg__PeerMessage *message)
{
    if (!peer->closing)
        node->effects.send(peer->io, message);
}

static void replace_uplink(struct node *node, const struct peer *old, struct peer *peer)
{
    for (size_t i = 0; i < VOTERS_MAX; i++) {
        if (node->uplinks[i] == old) {
            node->uplinks[i] = peer;
            return;
        }
    }
}

/* Nothing more passes through the link, although it lasts until node_link_closed. */
static void unlink_peer(struct node *node, struct peer *peer, bool was_reset)
{
    peer->closing = true;
    courier_drop(&node->courier, &peer->backlog);
    if (peer->contact) {
        if (was_reset && node->consensus && voters_find(&node->current, peer->name))
            node->consensus->reset(node->consensus, peer->name);
        peer->contact->peer = NULL;
        peer->contact->attached_term = 0;
        peer->contact->was_reset = was_reset;
        peer->contact->unlinked_us = node_now(node).us | 1;
        peer->contact = NULL;
    }
    replace_uplink(node, peer, NULL);
    if (node->attachment.peer == peer)
        node_hear_term(node, peer, 0, 0);
}

static void close_peer(struct node *node, struct peer *peer)
{
    if (peer->closing)
        return;
    unlink_peer(node, peer, false);
    node->effects.close(peer->io);
}

/* A refused daemon dials again and again. */
static void tell_once(struct node *node, const struct peer *peer, const char *what, const char *why)
{
    uint64_t hash = peer->boot;
    for (const char *at = why; *at; at++)
        hash = (hash ^ (uint8_t)*at) * 0x100000001b3U;
    for (size_t i = 0; i < TOLD_MAX; i++)
        if (node->told[i] == hash)
            return;
    node->told[node->told_count++ % TOLD_MAX] = hash;
    char text[2 * TEXT_BYTES_MAX];
    snprintf(text, sizeof text, "%s the daemon at %s: %s", what, peer->address, why);
    node->effects.notice(node->effects.context, true, text);
}

__attribute__((format(printf, 4, 5))) static void refuse(struct node *node, struct peer *peer,
                                                         Rg__Refusal__Code code, const char *format, ...)
{
    char why[TEXT_BYTES_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(why, sizeof why, format, arguments);
    va_end(arguments);
    tell_once(node, peer, "refused", why);
    peer_send(node, peer, TO_PEER(REFUSAL, refusal, REFUSAL(code, why)));
    close_peer(node, peer);
}

static void send_beat(const struct node *node, const struct peer *peer)
{
    uint64_t attached_term = node->attachment.peer == peer ? node->attachment.term : 0;
    Rg__Beat *beat = MESSAGE(Beat, beat, .term = peer->dialled ? attached_term : node->term,
                             .cluster = node->consensus ? node->consensus->cluster(node->consensus) : 0);
    peer_send(node, peer, TO_PEER(BEAT, beat, beat));
}

static void send_voters(const struct node *node, const struct peer *peer)
{
    const struct voters *current = &node->current;
    Rg__Voter voters[VOTERS_MAX], *pointers[VOTERS_MAX];
    for (size_t i = 0; i < current->count; i++) {
        voters[i] = *MESSAGE(Voter, voter, .name = (char *)current->list[i].name,
                             .address = (char *)current->list[i].address);
        pointers[i] = &voters[i];
    }
    Rg__Voters *message =
        MESSAGE(Voters, voters, .version = current->version, .n_voters = current->count, .voters = pointers);
    peer_send(node, peer, TO_PEER(VOTERS, voters, message));
}

static void learn_voters(struct node *node, const struct peer *peer, const Rg__Voters *message)
{
    /* The coordinator lists a voter that it is adding before the version rises. */
    bool from_coordinator = node->attachment.peer == peer && message->version > 0;
    if (message->version + from_coordinator <= node->learned.version || message->n_voters > VOTERS_MAX)
        return;
    node->learned = (struct voters){.version = message->version, .count = message->n_voters};
    for (size_t i = 0; i < message->n_voters; i++) {
        struct voter *voter = &node->learned.list[i];
        text_copy_printable(voter->name, sizeof voter->name, message->voters[i]->name);
        text_copy_printable(voter->address, sizeof voter->address, message->voters[i]->address);
    }
}

void peers_follow_voters(struct node *node)
{
    const struct voters *own = node->consensus ? node->consensus->voters(node->consensus) : NULL;
    const struct voters *best = own && own->version >= node->learned.version ? own : &node->learned;
    static const struct voters none;
    if (node->duplicate.gave_up)
        best = &none;
    if (voters_equal(best, &node->current))
        return;
    node->current = *best;
    struct voters others = {.version = best->version};
    for (size_t i = 0; i < best->count; i++)
        if (strcmp(best->list[i].name, node->settings.agent.node) != 0)
            others.list[others.count++] = best->list[i];
    node->effects.dial(node->effects.context, &others);
    const struct peer *peer;
    LIST_FOREACH (peer, &node->peers, link)
        if (peer->contact)
            send_voters(node, peer);
}

static void admit(struct node *node, struct peer *peer)
{
    struct contact *contact = roster_add(&node->roster, peer->name);
    if (!contact) {
        refuse(node, peer, RG__REFUSAL__CODE__INVALID, "the cluster is at its limit of %d nodes", NODES_MAX);
        return;
    }
    if (contact == node->self || (contact->peer && contact->peer->boot != peer->boot)) {
        refuse(node, peer, RG__REFUSAL__CODE__DUPLICATE,
               "duplicate node name %s: unless that node has just rebooted, give each daemon its own --node",
               peer->name);
        return;
    }
    if (contact->peer) /* the same daemon has given up on that link */
        close_peer(node, contact->peer);
    peer->contact = contact;
    contact->peer = peer;
    contact->unlinked_us = 0;
    memcpy(contact->address, peer->address, sizeof contact->address);
    send_voters(node, peer);
    send_beat(node, peer);
}

static void greet(struct node *node, struct peer *peer, const Rg__PeerHello *hello)
{
    peer->boot = hello->boot;
    peer->greeted = true;
    if (hello->oldest_version > PEER_PROTOCOL_VERSION || hello->newest_version < PEER_PROTOCOL_VERSION) {
        refuse(node, peer, RG__REFUSAL__CODE__INVALID,
               "one daemon speaks peer protocol versions %" PRIu32 " to %" PRIu32 ", the other %d",
               hello->oldest_version, hello->newest_version, PEER_PROTOCOL_VERSION);
    } else if (!name_is_valid(hello->node)) {
        refuse(node, peer, RG__REFUSAL__CODE__INVALID, "its node name is not valid");
    } else if (peer->dialled && strcmp(hello->node, peer->name) != 0) {
        refuse(node, peer, RG__REFUSAL__CODE__INVALID, "the address of voter %s is that of node %s",
               peer->name, hello->node);
    } else if (peer->dialled) {
        replace_uplink(node, NULL, peer);
    } else {
        snprintf(peer->name, sizeof peer->name, "%s", hello->node);
        admit(node, peer);
    }
}

struct peer *node_link_opened(struct node *node, void *link, const char *dialled, const char *own_host,
                              const char *peer_address)
{
    struct peer *peer = allocate(1, sizeof *peer);
    peer->io = peer->backlog.link = link;
    peer->dialled = dialled != NULL;
    peer->heard_us = node_now(node).us;
    snprintf(peer->name, sizeof peer->name, "%s", dialled ? dialled : "");
    snprintf(peer->address, sizeof peer->address, "%s", peer_address);
    LIST_INSERT_HEAD(&node->peers, peer, link);
    agent_learn_host(node->agent, own_host);
    Rg__PeerHello *hello = MESSAGE(PeerHello, peer_hello, .oldest_version = PEER_PROTOCOL_VERSION,
                                   .newest_version = PEER_PROTOCOL_VERSION,
                                   .node = (char *)node->settings.agent.node, .boot = node->boot);
    peer_send(node, peer, TO_PEER(HELLO, hello, hello));
    return peer;
}

/* A rebooted node is refused only until its old link times out. A real duplicate must stop dialling, or it
 * would take the name at the rightful daemon's next restart, and report all its members as dead. */
static void count_duplicate_refusal(struct node *node)
{
    uint64_t now_us = node_now(node).us,
             timeout_us = node->settings.agent.silence_timeout_ms * UINT64_C(1000);
    if (!node->duplicate.since_us || now_us - node->duplicate.latest_us > timeout_us)
        node->duplicate.since_us = now_us;
    node->duplicate.latest_us = now_us;
    if (node->duplicate.gave_up || now_us - node->duplicate.since_us < DUPLICATE_TIMEOUTS * timeout_us)
        return;
    node->duplicate.gave_up = true;
    node->effects.notice(node->effects.context, true,
                         "no longer dialling the voters: start this daemon again under a name of its own");
}

static void dispatch(struct node *node, struct peer *peer, const Rg__PeerMessage *message)
{
    char why[TEXT_BYTES_MAX];
    switch (message->body_case) {
    case RG__PEER_MESSAGE__BODY_REFUSAL:
        text_copy_printable(why, sizeof why, message->refusal->reason);
        tell_once(node, peer, "refused by", why);
        if (message->refusal->code == RG__REFUSAL__CODE__DUPLICATE)
            count_duplicate_refusal(node);
        close_peer(node, peer);
        break;
    case RG__PEER_MESSAGE__BODY_BEAT:
        if (peer->dialled)
            node_hear_term(node, peer, message->beat->term, message->beat->cluster);
        else
            send_beat(node, peer);
        break;
    case RG__PEER_MESSAGE__BODY_VOTERS:
        learn_voters(node, peer, message->voters);
        break;
    case RG__PEER_MESSAGE__BODY_CONSENSUS:
        if (node->consensus)
            node->consensus->receive(node->consensus, peer->name, message->consensus.data,
                                     message->consensus.len);
        break;
    case RG__PEER_MESSAGE__BODY_TO_COORDINATOR:
        if (peer->contact)
            node_to_coordinator(node, peer->contact, message->to_coordinator);
        break;
    case RG__PEER_MESSAGE__BODY_TO_AGENT:
        if (node->attachment.peer == peer)
            agent_from_coordinator(node->agent, message->to_agent, node_now(node));
        break;
    default: /* a later daemon's message, which this version can do without */
        break;
    }
}

static void hear(struct node *node, struct contact *contact, uint64_t now_us)
{
    enum { DEAF_HEARTBEATS = 2 };
    struct roster *roster = &node->roster;
    if (now_us - roster->heard_us >=
        DEAF_HEARTBEATS * UINT64_C(1000) * agent_heartbeat_ms(&node->settings.agent))
        roster->deaf_until_us = now_us;
    contact->heard_us = roster->heard_us = now_us;
}

void node_link_received(struct node *node, struct peer *peer, const Rg__PeerMessage *message)
{
    if (peer->closing)
        return;
    if (peer->greeted)
        dispatch(node, peer, message);
    else if (message->body_case == RG__PEER_MESSAGE__BODY_HELLO)
        greet(node, peer, message->hello);
    else
        refuse(node, peer, RG__REFUSAL__CODE__INVALID, "the first message must be a hello");
    peer->heard_us = node_now(node).us;
    if (peer->contact)
        hear(node, peer->contact, peer->heard_us);
}

void node_link_closed(struct node *node, struct peer *peer)
{
    unlink_peer(node, peer, true);
    LIST_REMOVE(peer, link);
    free(peer);
}

/* A voter is reached only by dialling it, so that one which agents cannot dial cannot be elected either. */
struct peer *peers_find(const struct node *node, const char *name)
{
    for (size_t i = 0; i < VOTERS_MAX; i++)
        if (node->uplinks[i] && strcmp(node->uplinks[i]->name, name) == 0)
            return node->uplinks[i];
    const struct contact *contact = roster_find(&node->roster, name);
    return contact && !voters_find(&node->current, name) ? contact->peer : NULL;
}

void peers_announce_term(const struct node *node)
{
    const struct peer *peer;
    LIST_FOREACH (peer, &node->peers, link)
        if (peer->contact)
            send_beat(node, peer);
}

/* Only the coordinator judges a node by its beats, and a new one announces itself and listens afresh. The
 * other links need just enough to stay open, and the beats are most of a large cluster's traffic. */
static void beat_if_due(const struct node *node, struct peer *peer, uint64_t now_us)
{
    bool is_standby = node->attachment.peer && node->attachment.peer != peer && !node->consensus;
    uint64_t interval_us = agent_heartbeat_ms(&node->settings.agent) * UINT64_C(1000);
    if (is_standby && now_us < peer->beat_us + STANDBY_HEARTBEATS * interval_us)
        return;
    peer->beat_us = now_us;
    send_beat(node, peer);
}

void peers_tick(struct node *node, bool was_paused, uint64_t now_us)
{
    node->self->heard_us = now_us;
    struct peer *peer;
    LIST_FOREACH (peer, &node->peers, link) {
        if (was_paused)
            peer->heard_us = now_us;
        if (now_us >= peer->heard_us + node->settings.agent.silence_timeout_ms * UINT64_C(1000))
            close_peer(node, peer);
        else if (peer->dialled)
            beat_if_due(node, peer, now_us);
    }
}
