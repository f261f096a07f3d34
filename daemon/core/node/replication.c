/* The coordinator's effects on the consensus, and the listener through which the consensus calls back. The
 * context of each is the node. */
#include "daemon/core/node/replication.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "daemon/core/node/candidates.h"
#include "daemon/core/node/peers.h"
#include "daemon/core/node/routing.h"
#include "daemon/core/state/snapshot.h"
#include "daemon/core/state/soundness.h"

/* The coordinator's life. */

static void propose_entry(void *context, const Rg__Entry *entry)
{
    struct node *node = context;
    size_t size;
    uint8_t *bytes = message_pack(&entry->base, &size);
    node->consensus->propose(node->consensus, bytes, size);
    free(bytes);
}

static void replace_voter(void *context, const char *old_name, const struct voter *replacement)
{
    struct node *node = context;
    node->consensus->replace(node->consensus, old_name, replacement);
}

static void on_voter_replaced(void *context, const char *failure)
{
    struct node *node = context;
    if (node->coordinator)
        coordinator_replaced(node->coordinator, failure);
}

static void start_coordinator(struct node *node, uint64_t cluster)
{
    struct coordinator_inputs inputs = {
        .state = &node->state,
        .known_nodes = &node->known_nodes,
        .voters = &node->voters,
        .settings = node->settings.agent,
        .term = node->leading_term,
        .cluster = cluster,
    };
    struct coordinator_effects effects = {
        .context = node,
        .send = routing_send_to_agent,
        .propose = propose_entry,
        .replace = replace_voter,
        .random = node_fill_random,
        .warn = node_warn,
    };
    node->coordinator = coordinator_create(inputs, effects, node_now(node));
    node->counters.takeovers++;

    char text[64];
    snprintf(text, sizeof text, "now the coordinator, in term %" PRIu64, node->leading_term);
    node_notice(node, false, text);
}

/* A coordinator serves for one term. All that it knows beyond the state, the agents tell the
 * next one again. */
static void on_leading(void *context, uint64_t term)
{
    struct node *node = context;
    coordinator_destroy(node->coordinator);
    node->coordinator = NULL;
    view_fanout_end_term(&node->fanout);

    node->leading_term = term;
    uint64_t cluster = node->consensus->cluster(node->consensus);
    if (term != 0)
        start_coordinator(node, cluster);
    else
        node_notice(node, false, "no longer the coordinator");

    peers_announce_term(node);
    routing_hear_term(node, NULL, term, cluster);
}

/* The state. */

/* To go on would let this voter's state part from the other voters' (promise 1). */
static void halt_as_too_old(const struct node *node)
{
    node->effects.halt(node->effects.context,
                       "the log holds something that only a later regroupd understands: upgrade this one");
}

/* Counts and logs the events that the history has gained, except any that it has already dropped again. */
static void publish_events_after(struct node *node, uint64_t last_published)
{
    const struct history *history = &node->state.history;
    for (uint64_t sequence = last_published + 1; sequence <= history->latest; sequence++) {
        if (sequence < history_oldest(history))
            continue;
        const Rg__Event *event = history_at(history, sequence);
        counters_see_event(&node->counters, event);
        node->effects.event(node->effects.context, event);
    }
}

static void apply_entry(struct node *node, Rg__Entry *entry)
{
    uint64_t last_event = node->state.history.latest;
    bool has_changed_state = state_apply(&node->state, entry);
    if (!has_changed_state) {
        if (!entry_is_sound(entry))
            node_warn(node, "skipping a malformed entry of the log, as every voter does");
        return;
    }

    /* Every voter applies the entry. Only the coordinator acts on it, so that each event is counted once. */
    if (!node->coordinator)
        return;
    coordinator_applied(node->coordinator, entry, node_now(node));
    if (entry->body_case == RG__ENTRY__BODY_VIEW)
        node->counters.epochs++;
    publish_events_after(node, last_event);
}

static void on_committed(void *context, const uint8_t *bytes, size_t size)
{
    struct node *node = context;
    Rg__Entry *entry = message_unpack(&rg__entry__descriptor, &unfailing_allocator, size, bytes);
    bool is_understood =
        entry && entry->needs_version <= STATE_VERSION && entry->body_case != RG__ENTRY__BODY__NOT_SET;
    if (!is_understood) {
        message_free(entry);
        halt_as_too_old(node);
        return;
    }
    apply_entry(node, entry);
    message_free(entry);
}

static uint8_t *take_snapshot(void *context, size_t *size)
{
    struct node *node = context;
    return state_snapshot(&node->state, size);
}

static void restore_snapshot(void *context, const uint8_t *bytes, size_t size)
{
    struct node *node = context;
    enum restoration restoration = state_restore(&node->state, bytes, size);
    if (restoration == SNAPSHOT_IS_TOO_NEW)
        halt_as_too_old(node);
    else if (restoration == SNAPSHOT_IS_MALFORMED)
        node->effects.halt(node->effects.context,
                           "the log holds a malformed snapshot, which is left as it is");
}

/* Raft copes with lost messages, so one for a voter without a link is dropped. */
static void send_to_voter(void *context, const char *name, const uint8_t *bytes, size_t size)
{
    struct node *node = context;
    const struct peer *peer = peers_find_for_consensus(node, name);
    ProtobufCBinaryData message = {.len = size, .data = (uint8_t *)bytes};
    if (peer)
        peer_send(node, peer, TO_PEER(CONSENSUS, consensus, message));
}

static bool has_heard_of_cluster(void *context)
{
    const struct node *node = context;
    return node->learned_voters.version > 0;
}

uint64_t replication_advance(struct node *node)
{
    if (!node->consensus)
        return UINT64_MAX;
    struct consensus_listener listener = {
        .context = node,
        .committed = on_committed,
        .leading = on_leading,
        .snapshot = take_snapshot,
        .restore = restore_snapshot,
        .send = send_to_voter,
        .replaced = on_voter_replaced,
        .notice = node_notice,
        .find_candidates = candidates_find,
        .has_heard_of_cluster = has_heard_of_cluster,
    };
    return node->consensus->advance(node->consensus, node_now(node).us, &listener);
}
