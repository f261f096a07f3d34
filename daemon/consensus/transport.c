/* Carries messages between the listener and their handlers, and keeps Raft's rule that a server stores its
 * term and its vote before it sends anything that rests on them.
 *
 * A voter whose disk fails neither hears nor speaks. To the others it is down, so they elect another leader
 * if need be, and nothing piles up in its memory. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/consensus/internal.h"
#include "proto/text.h"

enum { QUEUE_BYTES_MAX = 4 * CONSENSUS_MESSAGE_BYTES_MAX };

/* The tags of the inbox. A held message is tagged with the hard state's version that it waits for. */
enum { INBOX_MESSAGE, INBOX_RESET };

/* An item holds the node's name with its terminator, and then the message. */
static void enqueue(struct transport_queue *queue, uint64_t tag, const char *node, const uint8_t *message,
                    size_t size)
{
    size_t name_size = strlen(node) + 1;
    size_t cost = sizeof(struct queue_item) + name_size + size;
    if (queue->bytes + cost > QUEUE_BYTES_MAX)
        return;
    queue->bytes += cost;
    uint8_t *bytes = allocate(name_size + size, 1);
    memcpy(bytes, node, name_size);
    if (size > 0)
        memcpy(bytes + name_size, message, size);
    queue_push(&queue->queue, tag, bytes, name_size + size);
    free(bytes);
}

/* node and message point into the result, which the caller frees. */
static struct queue_item *dequeue(struct transport_queue *queue, const char **node,
                                  ProtobufCBinaryData *message)
{
    struct queue_item *item = queue_pop(&queue->queue);
    queue->bytes -= sizeof *item + item->size;
    *node = (const char *)item->bytes;
    size_t name_size = strlen(*node) + 1;
    *message = (ProtobufCBinaryData){.len = item->size - name_size, .data = item->bytes + name_size};
    return item;
}

void transport_send(struct replica *replica, const char *node, uint64_t receiver, Store__Envelope *envelope)
{
    const struct journal *journal = &replica->journal;
    if (journal->error)
        return;
    envelope->cluster = journal->identity->cluster;
    envelope->sender = journal->identity->id;
    envelope->receiver = receiver;
    size_t size;
    uint8_t *message = message_pack(&envelope->base, &size);
    assert(size <= CONSENSUS_MESSAGE_BYTES_MAX);
    if (journal_hard_state_is_stored(journal))
        replica->listener->send(replica->listener->context, node, message, size);
    else
        enqueue(&replica->held, journal->hard_state_version, node, message, size);
    free(message);
}

/* Sends the messages whose hard state is stored. After a failed write, drops all. */
void transport_release_held(struct replica *replica)
{
    const struct journal *journal = &replica->journal;
    const struct queue *held = &replica->held.queue;
    while (held->first && (journal->error || held->first->tag <= journal->stored.hard_state_version)) {
        const char *node;
        ProtobufCBinaryData message;
        struct queue_item *item = dequeue(&replica->held, &node, &message);
        if (!journal->error)
            replica->listener->send(replica->listener->context, node, message.data, message.len);
        free(item);
    }
}

void transport_receive(struct replica *replica, const char *node, const uint8_t *message, size_t size)
{
    if (!replica->journal.error && size <= CONSENSUS_MESSAGE_BYTES_MAX && name_is_valid(node))
        enqueue(&replica->inbox, INBOX_MESSAGE, node, message, size);
}

/* The reset waits behind the link's last messages, which would otherwise make their sender seem alive. */
void transport_receive_reset(struct replica *replica, const char *node)
{
    enqueue(&replica->inbox, INBOX_RESET, node, NULL, 0);
}

static bool route(struct replica *replica, struct incoming_message incoming)
{
    const Store__Envelope *envelope = incoming.envelope;
    const Store__Identity *identity = replica->journal.identity;
    if (envelope->sender == 0 || envelope->sender == identity->id || envelope->term > COUNTER_MAX)
        return false;
    bool has_cluster = identity->cluster != 0;
    bool is_for_this_id = envelope->receiver == identity->id;
    bool is_foreign = has_cluster && envelope->cluster != 0 && envelope->cluster != identity->cluster;
    if (is_foreign)
        replica_notice_once(replica, NOTICE_FOREIGN_CLUSTER,
                            "ignoring node %s, whose state belongs to another cluster", incoming.node);

    switch (envelope->body_case) {
    case STORE__ENVELOPE__BODY_INQUIRY:
        bootstrap_on_inquiry(replica, incoming);
        return true;
    case STORE__ENVELOPE__BODY_INTRODUCTION:
        if (!is_for_this_id)
            return true;
        if (!has_cluster)
            return bootstrap_on_introduction(replica, incoming);
        replace_on_introduction(replica, incoming);
        upkeep_on_introduction(replica, incoming);
        return true;
    default: /* Raft's own messages, which only a daemon with a cluster sends */
        if (envelope->cluster == 0)
            return false;
        if (!has_cluster) {
            bootstrap_on_raft_message(replica, incoming);
            return true;
        }
        if (is_foreign || !is_for_this_id)
            return true;
        return inbound_handle(replica, incoming);
    }
}

static void handle_message(struct replica *replica, const char *node, ProtobufCBinaryData message)
{
    Store__Envelope *envelope =
        message_unpack(&store__envelope__descriptor, &unfailing_allocator, message.len, message.data);
    if (!envelope || !route(replica, (struct incoming_message){.node = node, .envelope = envelope}))
        replica_notice_once(replica, NOTICE_INVALID_MESSAGE,
                            "ignoring an invalid consensus message from node %s", node);
    message_free(envelope);
}

bool transport_handle_next(struct replica *replica)
{
    if (!replica->inbox.queue.first)
        return false;
    const char *node;
    ProtobufCBinaryData message;
    struct queue_item *item = dequeue(&replica->inbox, &node, &message);
    if (item->tag == INBOX_RESET)
        early_election_on_reset(replica, node);
    else
        handle_message(replica, node, message);
    free(item);
    return true;
}
