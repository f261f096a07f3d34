/* A voter whose disk fails neither hears nor speaks. To the others it is down, so they elect another
 * leader if need be, and nothing piles up in its memory. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/consensus/internal.h"
#include "daemon/core/base.h"
#include "proto/text.h"

enum { MAILBOX_BYTES_MAX = 4 * CONSENSUS_MESSAGE_BYTES_MAX };
enum { INBOX_MESSAGE, INBOX_RESET }; /* tags */

/* A parcel holds the node's name with its terminator, and then the message. */
static void mailbox_push(struct mailbox *mailbox, uint64_t tag, const char *node, const uint8_t *message,
                         size_t size)
{
    size_t name_size = strlen(node) + 1;
    size_t cost = sizeof(struct parcel) + name_size + size;
    if (mailbox->bytes + cost > MAILBOX_BYTES_MAX)
        return;
    mailbox->bytes += cost;
    uint8_t *bytes = allocate(name_size + size, 1);
    memcpy(bytes, node, name_size);
    if (size > 0)
        memcpy(bytes + name_size, message, size);
    queue_push(&mailbox->queue, tag, bytes, name_size + size);
    free(bytes);
}

static struct parcel *mailbox_pop(struct mailbox *mailbox, const char **node, ProtobufCBinaryData *message)
{
    struct parcel *parcel = queue_pop(&mailbox->queue);
    mailbox->bytes -= sizeof *parcel + parcel->size;
    *node = (const char *)parcel->bytes;
    size_t name_size = strlen(*node) + 1;
    *message = (ProtobufCBinaryData){parcel->size - name_size, parcel->bytes + name_size};
    return parcel;
}

void post_send(struct replica *replica, const char *node, uint64_t receiver, Store__Envelope *envelope)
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
    if (journal->stored.promises < journal->promises)
        mailbox_push(&replica->held, journal->promises, node, message, size);
    else
        replica->listener->send(replica->listener->context, node, message, size);
    free(message);
}

void post_release(struct replica *replica)
{
    const struct journal *journal = &replica->journal;
    const struct queue *queue = &replica->held.queue;
    while (queue->first && (journal->error || queue->first->tag <= journal->stored.promises)) {
        const char *node;
        ProtobufCBinaryData message;
        struct parcel *parcel = mailbox_pop(&replica->held, &node, &message);
        if (!journal->error)
            replica->listener->send(replica->listener->context, node, message.data, message.len);
        free(parcel);
    }
}

void post_accept(struct replica *replica, const char *node, const uint8_t *message, size_t size)
{
    if (!replica->journal.error && size <= CONSENSUS_MESSAGE_BYTES_MAX && name_is_valid(node))
        mailbox_push(&replica->inbox, INBOX_MESSAGE, node, message, size);
}

/* It waits behind the link's last messages, which would otherwise vouch for their sender afresh. */
void post_accept_reset(struct replica *replica, const char *node)
{
    mailbox_push(&replica->inbox, INBOX_RESET, node, NULL, 0);
}

static bool route(struct replica *replica, struct letter letter)
{
    const Store__Envelope *envelope = letter.envelope;
    const Store__Identity *identity = replica->journal.identity;
    if (!envelope || envelope->sender == 0 || envelope->sender == identity->id ||
        envelope->term > COUNTER_MAX)
        return false;
    bool foreign = envelope->cluster && identity->cluster && envelope->cluster != identity->cluster;
    if (foreign)
        replica_tell_once(replica, TOPIC_FOREIGN, "ignoring node %s, whose state belongs to another cluster",
                          letter.node);

    if (envelope->body_case == STORE__ENVELOPE__BODY_INQUIRY) {
        founding_on_inquiry(replica, letter);
    } else if (envelope->body_case == STORE__ENVELOPE__BODY_INTRODUCTION) {
        if (envelope->receiver != identity->id)
            return true;
        if (identity->cluster == 0)
            return founding_on_introduction(replica, letter);
        replace_on_introduction(replica, letter);
    } else if (envelope->cluster == 0) {
        return false;
    } else if (identity->cluster == 0) {
        founding_on_raft_message(replica, letter);
    } else if (!foreign && envelope->receiver == identity->id) {
        return inbound_handle(replica, letter);
    }
    return true;
}

bool post_handle_next(struct replica *replica)
{
    if (!replica->inbox.queue.first)
        return false;
    const char *node;
    ProtobufCBinaryData message;
    struct parcel *parcel = mailbox_pop(&replica->inbox, &node, &message);
    Store__Envelope *envelope =
        message_unpack(&store__envelope__descriptor, &unfailing_allocator, message.len, message.data);
    if (parcel->tag == INBOX_RESET)
        succession_on_reset(replica, node);
    else if (!route(replica, (struct letter){node, envelope}))
        replica_tell_once(replica, TOPIC_INVALID, "ignoring an invalid consensus message from node %s", node);
    message_free(envelope);
    free(parcel);
    return true;
}
