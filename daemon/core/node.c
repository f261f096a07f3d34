#include <assert.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "daemon/core/metrics/exposition.h"
#include "daemon/core/node_internal.h"
#include "daemon/core/state/snapshot.h"
#include "daemon/core/state/soundness.h"

/* A gap of this many heartbeats between two ticks means that the daemon itself was not running. */
enum { PAUSE_HEARTBEATS = 5 };

/* At a stretch, beyond the first answer. Votes and heartbeats wait meanwhile. */
enum { ANSWERING_US_MAX = 1000 };

enum destination { FOR_COORDINATOR, FOR_AGENT };

uint32_t node_election_timeout_ms(const struct agent_settings *settings)
{
    return settings->silence_timeout_ms / 4;
}

static uint64_t heartbeat_us(const struct node *node)
{
    return agent_heartbeat_ms(&node->settings.agent) * UINT64_C(1000);
}

/* Between the agent and the coordinator. Without an attachment a message is dropped: the next attachment
 * starts by making up for it. */

static void send_coordinator(void *context, const Rg__ToCoordinator *message)
{
    struct node *node = context;
    if (node->attachment.peer)
        peer_send(node, node->attachment.peer,
                  TO_PEER(TO_COORDINATOR, to_coordinator, (Rg__ToCoordinator *)message));
    else if (node->attachment.term)
        queue_push_message(&node->mail, FOR_COORDINATOR, &message->base);
}

/* A whole view other than the state's own has been amended for one node. */
static enum cargo cargo_of(const struct node *node, const Rg__ToAgent *message)
{
    if (message->body_case != RG__TO_AGENT__BODY_VIEW)
        return CARGO_SINGLE;
    const struct group *group = state_find(&node->state, message->view->group);
    if (!group)
        return CARGO_LAST_VIEW;
    return message->view->is_difference || group->view == message->view ? CARGO_COMMON_VIEW : CARGO_SINGLE;
}

static void send_agent(void *context, const char *name, const Rg__ToAgent *message)
{
    struct node *node = context;
    const struct contact *contact = roster_find(&node->roster, name);
    if (!contact || contact->attached_term != node->term)
        return;
    if (contact == node->self)
        queue_push_message(&node->mail, FOR_AGENT, &message->base);
    else
        courier_send(&node->courier, &contact->peer->backlog, message, cargo_of(node, message));
}

void node_to_coordinator(struct node *node, struct contact *from, const Rg__ToCoordinator *message)
{
    if (message->body_case == RG__TO_COORDINATOR__BODY_ATTACH)
        from->attached_term = message->attach->term;
    if (node->coordinator && from->attached_term == node->term)
        coordinator_receive(node->coordinator, from->name, message, node_now(node));
}

void node_hear_term(struct node *node, struct peer *peer, uint64_t term, uint64_t cluster)
{
    bool is_own_coordinator = node->attachment.term && node->attachment.peer == peer;
    bool is_later =
        !node->attachment.term || (cluster == node->attachment.cluster && term > node->attachment.term);
    if (is_own_coordinator ? term == node->attachment.term : !term || !is_later)
        return;
    queue_clear(&node->mail);
    node->attachment.term = term;
    node->attachment.cluster = cluster;
    node->attachment.peer = term ? peer : NULL;
    agent_attach(node->agent, term, node_now(node));
}

static void deliver(struct node *node, const struct parcel *parcel)
{
    const ProtobufCMessageDescriptor *type =
        parcel->tag == FOR_AGENT ? &rg__to_agent__descriptor : &rg__to_coordinator__descriptor;
    void *message = protobuf_c_message_unpack(type, &unfailing_allocator, parcel->size, parcel->bytes);
    assert(message);
    if (parcel->tag == FOR_COORDINATOR)
        node_to_coordinator(node, node->self, message);
    else if (!node->attachment.peer)
        agent_from_coordinator(node->agent, message, node_now(node));
    message_free(message);
}

/* Between the coordinator, the state and the consensus. */

static void propose(void *context, const Rg__Entry *entry)
{
    struct node *node = context;
    size_t size;
    uint8_t *bytes = message_pack(&entry->base, &size);
    node->consensus->propose(node->consensus, bytes, size);
    free(bytes);
}

static void replace(void *context, const char *old_name, const struct voter *replacement)
{
    struct node *node = context;
    node->consensus->replace(node->consensus, old_name, replacement);
}

static void replaced(void *context, const char *failure)
{
    struct node *node = context;
    if (node->coordinator)
        coordinator_replaced(node->coordinator, failure);
}

static void fill_random(void *context, void *bytes, size_t size)
{
    struct node *node = context;
    node->effects.random(node->effects.context, bytes, size);
}

static void notice(void *context, bool is_trouble, const char *text)
{
    struct node *node = context;
    node->effects.notice(node->effects.context, is_trouble, text);
}

static void warn(void *context, const char *text)
{
    notice(context, true, text);
}

/* Going on would let this voter's state part from the others'. */
static void halt_as_too_old(const struct node *node)
{
    node->effects.halt(node->effects.context,
                       "the log holds something that only a later regroupd understands: upgrade this one");
}

static void committed(void *context, const uint8_t *bytes, size_t size)
{
    struct node *node = context;
    const struct history *history = &node->state.history;
    Rg__Entry *entry = message_unpack(&rg__entry__descriptor, &unfailing_allocator, size, bytes);
    if (!entry || entry->needs_version > STATE_VERSION || entry->body_case == RG__ENTRY__BODY__NOT_SET) {
        message_free(entry);
        halt_as_too_old(node);
        return;
    }
    uint64_t seen = history->latest;
    if (!state_apply(&node->state, entry)) {
        if (!entry_is_sound(entry))
            warn(node, "skipping a malformed entry of the log, as every voter does");
    } else if (node->coordinator) {
        coordinator_applied(node->coordinator, entry, node_now(node));
        node->counters.epochs += entry->body_case == RG__ENTRY__BODY_VIEW;
        while (seen++ < history->latest) {
            if (seen < history_oldest(history))
                continue;
            counters_see_event(&node->counters, history_at(history, seen));
            node->effects.event(node->effects.context, history_at(history, seen));
        }
    }
    message_free(entry);
}

static uint8_t *snapshot(void *context, size_t *size)
{
    return state_snapshot(&((struct node *)context)->state, size);
}

static void restore(void *context, const uint8_t *bytes, size_t size)
{
    struct node *node = context;
    enum restoration restoration = state_restore(&node->state, bytes, size);
    if (restoration == SNAPSHOT_IS_TOO_NEW)
        halt_as_too_old(node);
    else if (restoration == SNAPSHOT_IS_MALFORMED)
        node->effects.halt(node->effects.context,
                           "the log holds a malformed snapshot, which is left as it is");
}

static void send_consensus(void *context, const char *name, const uint8_t *bytes, size_t size)
{
    struct node *node = context;
    const struct peer *peer = peers_find(node, name);
    if (peer)
        peer_send(node, peer, TO_PEER(CONSENSUS, consensus, ((ProtobufCBinaryData){size, (uint8_t *)bytes})));
}

static void leading(void *context, uint64_t term)
{
    struct node *node = context;
    coordinator_destroy(node->coordinator);
    node->coordinator = NULL;
    courier_end_term(&node->courier);
    node->term = term;
    uint64_t cluster = node->consensus->cluster(node->consensus);
    char text[64] = "no longer the coordinator";
    if (term) {
        struct surroundings surroundings = {&node->state,         &node->roster, &node->current,
                                            node->settings.agent, term,          cluster};
        struct coordinator_effects effects = {node, send_agent, propose, replace, fill_random, warn};
        node->coordinator = coordinator_create(surroundings, effects, node_now(node));
        node->counters.takeovers++;
        snprintf(text, sizeof text, "now the coordinator, in term %" PRIu64, term);
    }
    notice(node, false, text);
    peers_announce_term(node);
    node_hear_term(node, NULL, term, cluster);
}

struct node *node_create(const struct node_settings *settings, struct node_effects effects,
                         struct consensus *consensus)
{
    struct node *node = allocate(1, sizeof *node);
    node->settings = *settings;
    node->effects = effects;
    node->consensus = consensus;
    courier_init(&node->courier, effects.send);
    node->learned = settings->voters;
    node->self = roster_add(&node->roster, settings->agent.node);
    node->ticked_us = node->self->heard_us = node_now(node).us;
    node->tick_due_us = node->ticked_us + heartbeat_us(node);
    fill_random(node, &node->boot, sizeof node->boot);
    effects.clients.context = node;
    effects.clients.send_coordinator = send_coordinator;
    effects.clients.random = fill_random;
    effects.clients.warn = warn;
    node->agent = agent_create(settings->agent, effects.clients);
    return node;
}

void node_destroy(struct node *node)
{
    assert(LIST_EMPTY(&node->peers));
    agent_destroy(node->agent);
    coordinator_destroy(node->coordinator);
    if (node->consensus)
        node->consensus->destroy(node->consensus);
    queue_clear(&node->mail);
    courier_end_term(&node->courier);
    roster_free(&node->roster);
    state_free(&node->state);
    free(node);
}

struct agent *node_agent(struct node *node)
{
    return node->agent;
}

void node_configure(struct node *node, struct agent_settings settings)
{
    node->settings.agent = settings;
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
    struct census census = {0};
    if (node->coordinator)
        census_take(node->coordinator, &census);
    return exposition_write(&(struct readings){
        .node = node->settings.agent.node,
        .term = node->attachment.term,
        .is_voter = voters_find(&node->current, node->settings.agent.node) != NULL,
        .counters = node->consensus ? &node->counters : NULL,
        .census = node->coordinator ? &census : NULL,
        .per_group = per_group,
    });
}

/* A tick comes early if a silence reaches its timeout before the next one. It waits for the last that does,
 * since those are judged together, so a burst of losses costs one tick. */
static uint64_t next_tick_us(const struct node *node)
{
    uint64_t regular_us = node->ticked_us + heartbeat_us(node);
    uint64_t members_us = agent_last_timeout_before(node->agent, regular_us);
    uint64_t nodes_us =
        node->coordinator ? coordinator_last_timeout_before(node->coordinator, regular_us) : 0;
    uint64_t last_us = members_us > nodes_us ? members_us : nodes_us;
    return last_us > node->ticked_us ? last_us : regular_us;
}

/* A member's silence counts from when its last beat was seen, so the agent also looks between two ticks.
 * Returns when the next look or tick is due. */
static uint64_t tick_if_due(struct node *node)
{
    struct moment now = node_now(node);
    if (now.us >= node->tick_due_us) {
        bool was_paused = now.us - node->ticked_us >= PAUSE_HEARTBEATS * heartbeat_us(node);
        node->ticked_us = now.us;
        peers_tick(node, was_paused, now.us);
        agent_tick(node->agent, was_paused, now);
        if (node->coordinator)
            coordinator_tick(node->coordinator, was_paused, now);
        node->tick_due_us = next_tick_us(node);
        node->look_due_us = now.us + heartbeat_us(node) / 2;
    } else if (now.us >= node->look_due_us) {
        agent_read_beats(node->agent, now);
        node->look_due_us = UINT64_MAX;
    }
    return node->look_due_us < node->tick_due_us ? node->look_due_us : node->tick_due_us;
}

static void deliver_mail(struct node *node)
{
    for (struct parcel *parcel; (parcel = queue_pop(&node->mail)); free(parcel))
        deliver(node, parcel);
}

/* After a full stretch it rests for as long, so that the links are read however often the node is settled.
 * Returns when the next answer is due. */
static uint64_t answer_questions(struct node *node)
{
    for (uint64_t began_us = 0; node->coordinator && coordinator_has_questions(node->coordinator);) {
        struct moment now = node_now(node);
        began_us = began_us ? began_us : now.us;
        if (now.us - began_us >= ANSWERING_US_MAX)
            node->answers_due_us = now.us + (now.us - began_us);
        if (now.us < node->answers_due_us)
            return node->answers_due_us;
        coordinator_answer_one(node->coordinator, now);
        deliver_mail(node);
    }
    return UINT64_MAX;
}

uint64_t node_settle(struct node *node)
{
    uint64_t tick_due_us = tick_if_due(node), due_us = UINT64_MAX;
    struct consensus_listener listener = {node,    committed,      leading,  snapshot,
                                          restore, send_consensus, replaced, notice};
    for (;;) {
        if (node->consensus)
            due_us = node->consensus->advance(node->consensus, node_now(node).us, &listener);
        if (!node->mail.first)
            break;
        deliver_mail(node);
    }
    uint64_t answers_due_us = answer_questions(node);
    due_us = answers_due_us < due_us ? answers_due_us : due_us;
    peers_follow_voters(node);
    if (courier_advance(&node->courier))
        return node_now(node).us;
    return due_us < tick_due_us ? due_us : tick_due_us;
}
