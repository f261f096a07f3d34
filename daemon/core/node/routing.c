/* Even within one node a message is packed and queued. So neither part is ever called back while it runs, and
 * a daemon with no peers takes the same path as a cluster. */
#include "daemon/core/node/routing.h"

#include <assert.h>
#include <stdlib.h>

#include "daemon/core/compact_view.h"
#include "daemon/core/node/peers.h"

/* The tag of an item in the loopback queue. */
enum loopback_receiver { LOOPBACK_TO_COORDINATOR, LOOPBACK_TO_AGENT };

static bool changes_attachment(const struct node_attachment *attachment, const struct peer *peer,
                               uint64_t term, uint64_t cluster)
{
    if (attachment->term == 0)
        return term != 0;
    if (peer ==
        attachment->peer) /* the agent's own coordinator, which may have resigned or been re-elected */
        return term != attachment->term;
    return cluster == attachment->cluster && term > attachment->term;
}

void routing_hear_term(struct node *node, struct peer *peer, uint64_t term, uint64_t cluster)
{
    if (!changes_attachment(&node->attachment, peer, term, cluster))
        return;

    node->attachment = (struct node_attachment){.term = term, .cluster = cluster};
    if (term != 0 && peer) {
        assert(peer->state == PEER_OPEN && peer->is_dialled);
        node->attachment.peer = peer;
    }
    queue_clear(&node->loopback); /* what is in it belongs to the attachment that has ended */
    relays_forget_orders(node->relays);
    agent_attach(node->agent, term, node_now(node));
}

void routing_send_to_coordinator(void *context, const Rg__ToCoordinator *message)
{
    struct node *node = context;
    if (!relays_divert(node->relays, message))
        routing_send_directly(node, message);
}

void routing_send_directly(void *context, const Rg__ToCoordinator *message)
{
    struct node *node = context;
    if (node->attachment.term == 0)
        return;
    if (node->attachment.peer)
        peer_send(node, node->attachment.peer,
                  TO_PEER(TO_COORDINATOR, to_coordinator, (Rg__ToCoordinator *)message));
    else
        queue_push_message(&node->loopback, LOOPBACK_TO_COORDINATOR, &message->base);
}

static enum fanout_kind fanout_kind_of(const struct node *node, const Rg__ToAgent *message)
{
    if (message->body_case == RG__TO_AGENT__BODY_COMPACT_VIEW)
        return FANOUT_SHARED_VIEW;
    if (message->body_case != RG__TO_AGENT__BODY_VIEW)
        return FANOUT_UNSHARED;
    const struct stored_group *group = state_find(&node->state, message->view->group);
    if (!group)
        return FANOUT_LAST_VIEW;
    if (message->view->is_difference || message->view == group->view)
        return FANOUT_SHARED_VIEW;
    return FANOUT_UNSHARED; /* a copy of the whole view, with the departures that one node missed */
}

void routing_send_to_agent(void *context, const char *name, const Rg__ToAgent *message)
{
    struct node *node = context;
    const struct known_node *receiver = node_table_find(&node->known_nodes, name);
    if (!receiver || receiver->attached_term != node->leading_term)
        return;

    if (receiver == node->self) {
        queue_push_message(&node->loopback, LOOPBACK_TO_AGENT, &message->base);
        return;
    }
    assert(receiver->peer); /* an attachment ends with its link */
    view_fanout_send(&node->fanout, &receiver->peer->backlog, message, fanout_kind_of(node, message));
}

void routing_deliver_to_coordinator(struct node *node, struct known_node *sender,
                                    const Rg__ToCoordinator *message)
{
    if (message->body_case == RG__TO_COORDINATOR__BODY_ATTACH)
        sender->attached_term = message->attach->term;
    if (node->coordinator && sender->attached_term == node->leading_term)
        coordinator_receive(node->coordinator, sender->name, message, node_now(node));
}

static void receive_compact_view(struct node *node, const Rg__CompactView *compact)
{
    Rg__View *view = node->own_members ? compact_view_expand(compact, node->own_members) : NULL;
    message_free(node->own_members);
    node->own_members = NULL;
    if (view)
        agent_from_coordinator(node->agent, TO_AGENT(VIEW, view, view), node_now(node));
    else
        node_warn(node, "ignoring a malformed compact view from the coordinator");
    message_free(view);
}

void routing_deliver_to_agent(struct node *node, const struct peer *peer, const Rg__ToAgent *message)
{
    if (peer != node->attachment.peer)
        return;
    switch (message->body_case) {
    case RG__TO_AGENT__BODY_PROBE: /* it concerns no member, so the agent has no part in it */
        if (message->probe->n_targets <= PROBE_TARGETS_MAX)
            node->effects.probe(node->effects.context, agent_host(node->agent), message->probe,
                                node->settings.agent.silence_timeout_ms);
        break;
    case RG__TO_AGENT__BODY_OWN_MEMBERS:
        message_free(node->own_members);
        node->own_members = message_clone(&message->own_members->base);
        break;
    case RG__TO_AGENT__BODY_COMPACT_VIEW:
        receive_compact_view(node, message->compact_view);
        break;
    case RG__TO_AGENT__BODY_BRANCH:
        if (node->settings.agent.relay_from > 0)
            relays_receive_order(node->relays, message->branch);
        break;
    case RG__TO_AGENT__BODY_RELEASE:
        relays_see_release(node->relays, message->release);
        agent_from_coordinator(node->agent, message, node_now(node));
        break;
    default:
        agent_from_coordinator(node->agent, message, node_now(node));
        break;
    }
}

void node_probed(struct node *node, const Rg__Probe *answer)
{
    routing_send_to_coordinator(node, TO_COORDINATOR(PROBE, probe, (Rg__Probe *)answer));
}

static void *unpack_own(const ProtobufCMessageDescriptor *type, const struct queue_item *item)
{
    void *message = protobuf_c_message_unpack(type, &unfailing_allocator, item->size, item->bytes);
    assert(message);
    return message;
}

void routing_deliver_loopback(struct node *node)
{
    while (!queue_is_empty(&node->loopback)) {
        struct queue_item *item = queue_pop(&node->loopback);
        if (item->tag == LOOPBACK_TO_COORDINATOR) {
            Rg__ToCoordinator *message = unpack_own(&rg__to_coordinator__descriptor, item);
            routing_deliver_to_coordinator(node, node->self, message);
            message_free(message);
        } else {
            Rg__ToAgent *message = unpack_own(&rg__to_agent__descriptor, item);
            routing_deliver_to_agent(node, NULL, message);
            message_free(message);
        }
        free(item);
    }
}
