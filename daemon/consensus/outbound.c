/* Turns libraft's messages into those of store.proto, and sends them. */
#include <assert.h>
#include <string.h>
#include <sys/param.h>

#include "daemon/consensus/internal.h"

enum { APPEND_BYTES_MAX = 4 << 20 }; /* unless one entry is larger */

static void send_to(struct replica *replica, const struct raft_message *message, Store__Envelope *envelope)
{
    char node[NAME_BYTES_MAX + 1];
    const char *label = message->server_address; /* "NAME ID", from engine.c */
    snprintf(node, sizeof node, "%.*s", (int)strcspn(label, " "), label);
    transport_send(replica, node, message->server_id, envelope);
}

/* libraft gives only the number of entries. To it, those that do not fit here were lost on the way. */
static void add_entries(const struct journal *journal, Store__Append *append, size_t wanted)
{
    assert(append->previous_index + 1 >= journal->first_index);
    append->entries = journal->entries + (append->previous_index + 1 - journal->first_index);
    size_t bytes = 0;
    while (append->n_entries < wanted) {
        bytes += store__entry__get_packed_size(append->entries[append->n_entries]);
        if (bytes > APPEND_BYTES_MAX && append->n_entries > 0)
            break;
        append->n_entries++;
    }
}

static void send_append(struct replica *replica, const struct raft_message *message)
{
    const struct raft_append_entries *from = &message->append_entries;
    Store__Append append = STORE__APPEND__INIT;
    append.previous_index = from->prev_log_index;
    append.previous_term = from->prev_log_term;
    append.commit_index = from->leader_commit;
    /* The same entries, again and again, would only fill a silent follower's link. */
    if (from->n_entries > 0 && remote_is_responsive(replica, message->server_id))
        add_entries(&replica->journal, &append, from->n_entries);
    Store__Envelope envelope = STORE__ENVELOPE__INIT;
    envelope.term = from->term;
    envelope.body_case = STORE__ENVELOPE__BODY_APPEND;
    envelope.append = &append;
    send_to(replica, message, &envelope);
}

static void send_append_result(struct replica *replica, const struct raft_message *message)
{
    Store__AppendResult result = STORE__APPEND_RESULT__INIT;
    result.rejected_index = message->append_entries_result.rejected;
    result.last_index = message->append_entries_result.last_log_index;
    Store__Envelope envelope = STORE__ENVELOPE__INIT;
    envelope.term = message->append_entries_result.term;
    envelope.body_case = STORE__ENVELOPE__BODY_APPEND_RESULT;
    envelope.append_result = &result;
    send_to(replica, message, &envelope);
}

static void send_request_vote(struct replica *replica, const struct raft_message *message)
{
    Store__RequestVote vote = STORE__REQUEST_VOTE__INIT;
    vote.pre_vote = message->request_vote.pre_vote;
    vote.is_successor = message->request_vote.disrupt_leader;
    vote.last_index = message->request_vote.last_log_index;
    vote.last_term = message->request_vote.last_log_term;
    Store__Envelope envelope = STORE__ENVELOPE__INIT;
    envelope.term = message->request_vote.term;
    envelope.body_case = STORE__ENVELOPE__BODY_REQUEST_VOTE;
    envelope.request_vote = &vote;
    send_to(replica, message, &envelope);
}

static void send_request_vote_result(struct replica *replica, const struct raft_message *message)
{
    Store__RequestVoteResult result = STORE__REQUEST_VOTE_RESULT__INIT;
    result.pre_vote = message->request_vote_result.pre_vote;
    result.granted = message->request_vote_result.vote_granted;
    early_election_on_own_vote(replica, result.granted);
    Store__Envelope envelope = STORE__ENVELOPE__INIT;
    /* libraft refuses a pre-vote in the asker's term. Then a voter with the better log but an old term
     * would never learn this voter's, and neither could win. */
    envelope.term = MAX(message->request_vote_result.term, replica->journal.term);
    envelope.body_case = STORE__ENVELOPE__BODY_REQUEST_VOTE_RESULT;
    envelope.request_vote_result = &result;
    send_to(replica, message, &envelope);
}

void outbound_send(struct replica *replica, const struct raft_message *message)
{
    switch (message->type) {
    case RAFT_APPEND_ENTRIES:
        send_append(replica, message);
        break;
    case RAFT_APPEND_ENTRIES_RESULT:
        send_append_result(replica, message);
        break;
    case RAFT_REQUEST_VOTE:
        send_request_vote(replica, message);
        break;
    case RAFT_REQUEST_VOTE_RESULT:
        send_request_vote_result(replica, message);
        break;
    case RAFT_INSTALL_SNAPSHOT:
        snapshot_transfer_offer(replica, message->server_id);
        break;
    case RAFT_TIMEOUT_NOW:
        assert(!"hand_over.c sends this, not libraft");
    }
}
