/* Puts the node's parts together, and decides when each of them runs. */
#include <assert.h>
#include <stdlib.h>

#include "daemon/core/metrics/exposition.h"
#include "daemon/core/node/dialling.h"
#include "daemon/core/node/link_review.h"
#include "daemon/core/node/peers.h"
#include "daemon/core/node/relaying.h"
#include "daemon/core/node/replication.h"
#include "daemon/core/node/routing.h"

/* A gap of this many heartbeats between two ticks means that the daemon itself was not running. */
enum { PAUSE_HEARTBEATS = 5 };

/* The coordinator begins no further answer once it has answered queries for this long at a stretch. Votes and
 * heartbeats wait meanwhile. */
enum { ANSWERING_US_MAX = 1000 };

static uint64_t earlier(uint64_t a_us, uint64_t b_us)
{
    return a_us < b_us ? a_us : b_us;
}

uint32_t node_election_timeout_ms(const struct agent_settings *settings)
{
    return settings->silence_timeout_ms / 4;
}

struct node *node_create(const struct node_settings *settings, struct node_effects effects,
                         struct consensus *consensus)
{
    struct node *node = allocate(1, sizeof *node);
    node->settings = *settings;
    node->effects = effects;
    node->consensus = consensus;
    node->learned_voters = settings->voters;
    view_fanout_init(&node->fanout, effects.send);
    node_fill_random(node, &node->boot, sizeof node->boot);

    uint64_t now_us = node_now(node).us;
    node->ticked_us = now_us;
    node->tick_due_us = now_us + node_heartbeat_us(node);
    node->self = node_table_add(&node->known_nodes, node_name(node));
    node->self->heard_us = now_us;
    known_node_set_labels(node->self, settings->agent.labels);

    struct agent_effects agent_effects = effects.clients;
    agent_effects.context = node;
    agent_effects.send_coordinator = routing_send_to_coordinator;
    agent_effects.random = node_fill_random;
    agent_effects.warn = node_warn;
    node->agent = agent_create(settings->agent, agent_effects);
    node->relays = relaying_create(node);
    return node;
}

void node_destroy(struct node *node)
{
    assert(LIST_EMPTY(&node->peers));
    relays_destroy(node->relays);
    agent_destroy(node->agent);
    coordinator_destroy(node->coordinator);
    if (node->consensus)
        node->consensus->destroy(node->consensus);
    queue_clear(&node->loopback);
    message_free(node->own_members);
    view_fanout_end_term(&node->fanout);
    node_table_free(&node->known_nodes);
    state_free(&node->state);
    free(node);
}

struct agent *node_agent(struct node *node)
{
    return node->agent;
}

struct relays *node_relays(struct node *node)
{
    return node->relays;
}

void node_configure(struct node *node, struct agent_settings settings)
{
    node->settings.agent = settings;
    if (known_node_set_labels(node->self, settings.labels))
        peers_announce_labels(node);
    agent_configure(node->agent, settings);
    if (node->coordinator)
        coordinator_configure(node->coordinator, settings);
}

bool node_has_quorum(const struct node *node)
{
    return node->attachment.term != 0;
}

char *node_metrics(const struct node *node, bool per_group)
{
    struct metrics_input readings = {
        .node = node_name(node),
        .term = node->attachment.term,
        .is_voter = voters_find(&node->voters, node_name(node)) != NULL,
        .per_group = per_group,
    };
    if (node->consensus)
        readings.counters = &node->counters;
    struct cluster_figures figures = {0};
    if (node->coordinator) {
        cluster_figures_take(node->coordinator, &figures);
        readings.figures = &figures;
    }
    return exposition_write(&readings);
}

/* A tick comes early if the silence of a member or a node reaches its timeout before the regular tick. It
 * waits for the last such timeout, since those are judged together, so a burst of losses costs one tick. */
static uint64_t next_tick_us(const struct node *node)
{
    uint64_t regular_us = node->ticked_us + node_heartbeat_us(node);
    uint64_t timeout_us = agent_last_timeout_before(node->agent, regular_us);
    if (node->coordinator) {
        uint64_t node_timeout_us = coordinator_last_timeout_before(node->coordinator, regular_us);
        if (node_timeout_us > timeout_us)
            timeout_us = node_timeout_us;
    }
    if (timeout_us > node->ticked_us)
        return timeout_us;
    return regular_us;
}

static void tick(struct node *node, struct moment now)
{
    bool was_paused = now.us - node->ticked_us >= PAUSE_HEARTBEATS * node_heartbeat_us(node);
    node->ticked_us = now.us;
    peers_tick(node, was_paused, now.us);
    link_review_tick(node, now.us);
    relaying_tick(node, was_paused, now.us);
    agent_tick(node->agent, was_paused, now);
    if (node->coordinator)
        coordinator_tick(node->coordinator, was_paused, now);
    node->tick_due_us = next_tick_us(node);
    node->read_beats_due_us = now.us + node_heartbeat_us(node) / 2;
}

/* Returns when the next timer is due. */
static uint64_t run_timers(struct node *node)
{
    struct moment now = node_now(node);
    if (now.us >= node->tick_due_us) {
        tick(node, now);
    } else if (now.us >= node->read_beats_due_us) {
        /* A member's silence counts from when its last beat was seen, so looking twice as often as the ticks
         * halves the delay that this adds. */
        agent_read_beats(node->agent, now);
        node->read_beats_due_us = UINT64_MAX;
    }
    return earlier(node->read_beats_due_us, node->tick_due_us);
}

/* A committed entry can cause a message, and a message can cause a proposal, so the two take turns until
 * neither has more to do. Returns when the consensus is next due. */
static uint64_t run_consensus_and_loopback(struct node *node)
{
    for (;;) {
        uint64_t due_us = replication_advance(node);
        if (queue_is_empty(&node->loopback))
            return due_us;
        routing_deliver_loopback(node);
    }
}

/* After a full stretch of answers the coordinator rests for as long again, so that the links are read however
 * often the node is settled. Returns when the next answer is due. */
static uint64_t answer_queries(struct node *node)
{
    uint64_t began_us = 0;
    while (node->coordinator && coordinator_has_queued_queries(node->coordinator)) {
        struct moment now = node_now(node);
        if (began_us == 0)
            began_us = now.us;
        uint64_t stretch_us = now.us - began_us;
        if (stretch_us >= ANSWERING_US_MAX)
            node->answers_due_us = now.us + stretch_us;
        if (now.us < node->answers_due_us)
            return node->answers_due_us;

        coordinator_answer_one(node->coordinator, now);
        routing_deliver_loopback(node);
    }
    return UINT64_MAX;
}

uint64_t node_settle(struct node *node)
{
    uint64_t timers_due_us = run_timers(node);
    uint64_t consensus_due_us = run_consensus_and_loopback(node);
    uint64_t answers_due_us = answer_queries(node);
    dialling_follow_voters(node);

    bool has_more_to_send = view_fanout_advance(&node->fanout);
    if (has_more_to_send)
        return node_now(node).us;
    return earlier(timers_due_us, earlier(consensus_due_us, answers_due_us));
}
