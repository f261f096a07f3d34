/* Checks Raft's incoming messages, and gives them to libraft in shapes that avoid the faults of its
 * 0.22.1. */
#include <string.h>
#include <sys/param.h>

#include "daemon/consensus/internal.h"

enum { REQUEST_VOTE_VERSION = 2, RESULT_VERSION = 2 }; /* of libraft's structs */

/* libraft's own answer to a past leader has a field that it never sets. */
static void tell_newer_term(struct replica *replica, struct incoming_message incoming)
{
    Store__AppendResult result = STORE__APPEND_RESULT__INIT;
    Store__Envelope envelope = STORE__ENVELOPE__INIT;
    envelope.term = replica->journal.term;
    envelope.body_case = STORE__ENVELOPE__BODY_APPEND_RESULT;
    envelope.append_result = &result;
    transport_send(replica, incoming.node, incoming.envelope->sender, &envelope);
}

static void skip_entries(Store__Append *append, size_t count)
{
    if (count == 0)
        return;
    append->previous_index += count;
    append->previous_term = append->entries[count - 1]->term;
    append->entries += count;
    append->n_entries -= count;
}

/* A snapshot is committed, so every leader has its entries. libraft would reject an append that begins among
 * them, for ever. */
static void skip_compacted(Store__Append *append, const Store__Snapshot *snapshot)
{
    if (append->previous_index >= snapshot->index)
        return;
    skip_entries(append, MIN(append->n_entries, snapshot->index - append->previous_index));
    if (append->previous_index < snapshot->index) {
        append->previous_index = snapshot->index;
        append->previous_term = snapshot->term;
    }
}

/* No elected leader's log differs from what is committed. */
static bool contradicts_committed(const struct replica *replica, const Store__Append *append)
{
    const struct journal *journal = &replica->journal;
    uint64_t index = append->previous_index;
    if (index <= replica->delivered_index && append->previous_term != journal_term_at(journal, index))
        return true;
    for (size_t i = 0; i < append->n_entries; i++) {
        index++;
        if (index <= replica->delivered_index && append->entries[i]->term != journal_term_at(journal, index))
            return true;
    }
    return false;
}

static bool continues_log(const struct replica *replica, const Store__Append *append)
{
    return journal_term_at(&replica->journal, append->previous_index) == append->previous_term;
}

/* libraft files a configuration under the first new index of its append, so an append is cut into parts, with
 * a configuration only ever at the start of one. */
static Store__Append first_part(const Store__Append *append)
{
    Store__Append part = *append;
    for (size_t i = 1; i < part.n_entries; i++)
        if (entry_configuration(part.entries[i]))
            part.n_entries = i;
    return part;
}

static void feed_part(struct replica *replica, struct incoming_message incoming, Store__Append part)
{
    /* libraft can take back only one configuration, so it must know that the one before is committed. It is,
     * or no leader would have made this one. */
    bool begins_with_configuration = part.n_entries > 0 && entry_configuration(part.entries[0]);
    if (begins_with_configuration && continues_log(replica, &part))
        engine_commit_configuration(replica, part.previous_index);
    /* Otherwise libraft's commit index would go back to the end of this part. */
    if (part.previous_index + part.n_entries < raft_commit_index(&replica->raft))
        part.commit_index = 0;
    engine_receive_append(replica, incoming, &part);
}

static bool on_append(struct replica *replica, struct incoming_message incoming)
{
    Store__Append append = *incoming.envelope->append;
    if (append.previous_index > COUNTER_MAX ||
        !entries_are_valid(append.entries, append.n_entries, append.previous_term, incoming.envelope->term))
        return false;
    skip_compacted(&append, replica->journal.snapshot);
    if (append.previous_term == 0 || contradicts_committed(replica, &append))
        return false;
    /* Until the snapshot is stored, an append counts only as a heartbeat. */
    if (replica->state == REPLICA_INSTALLING_SNAPSHOT)
        append.n_entries = 0;
    do {
        Store__Append part = first_part(&append);
        feed_part(replica, incoming, part);
        skip_entries(&append, part.n_entries);
    } while (append.n_entries > 0 && continues_log(replica, &append));
    return true;
}

static bool on_leader_message(struct replica *replica, struct incoming_message incoming)
{
    uint64_t term = incoming.envelope->term;
    if (term < replica->journal.term) {
        tell_newer_term(replica, incoming);
        return true;
    }
    if (term == replica->journal.term && engine_leads(replica))
        return false; /* a term has one leader */
    replica->early_election.is_pending = false;
    /* One heartbeat less, since the first follower to time out may have heard the leader a little earlier. */
    replica->leader_fresh_until_ms = replica->now_ms + replica->election_ms - replica->heartbeat_ms;
    if (incoming.envelope->body_case == STORE__ENVELOPE__BODY_CHUNK)
        return snapshot_transfer_on_chunk(replica, incoming);
    return on_append(replica, incoming);
}

static bool on_append_result(struct replica *replica, struct incoming_message incoming)
{
    const Store__Envelope *envelope = incoming.envelope;
    uint64_t rejected = envelope->append_result->rejected_index;
    uint64_t last = envelope->append_result->last_index;
    raft_index matched = 0;
    bool is_from_own_follower = envelope->term == replica->journal.term &&
                                raft_match_index(&replica->raft, envelope->sender, &matched) == 0;
    if (is_from_own_follower) {
        if (MAX(rejected, last) > journal_last_index(&replica->journal))
            return false;
        /* A rejection can be overtaken on another link, and libraft asserts that it never is. */
        if (rejected != 0 && rejected <= matched)
            return true;
        if (rejected != 0)
            last = MAX(last, matched);
    }
    struct raft_message message = {
        .type = RAFT_APPEND_ENTRIES_RESULT,
        .append_entries_result = {
            .version = RESULT_VERSION, .term = envelope->term, .rejected = rejected, .last_log_index = last}};
    engine_receive(replica, incoming, &message);
    return true;
}

static bool on_request_vote(struct replica *replica, struct incoming_message incoming)
{
    const Store__Envelope *envelope = incoming.envelope;
    if (envelope->request_vote->last_term > envelope->term)
        return false;
    /* libraft would stand by a silent leader until its own timer ran out, which can double an election. */
    bool leader_is_gone = !engine_leads(replica) && replica->now_ms >= replica->leader_fresh_until_ms;
    /* A successor stands as one again and again until it hears of a leader. If it has been removed meanwhile,
     * it never does, and would depose each one. */
    bool is_successor = envelope->request_vote->is_successor &&
                        configuration_find(replica->journal.configuration, envelope->sender);
    bool may_depose = leader_is_gone || is_successor;
    struct raft_message message = {.type = RAFT_REQUEST_VOTE,
                                   .request_vote = {.version = REQUEST_VOTE_VERSION,
                                                    .term = envelope->term,
                                                    .candidate_id = envelope->sender,
                                                    .last_log_index = envelope->request_vote->last_index,
                                                    .last_log_term = envelope->request_vote->last_term,
                                                    .disrupt_leader = may_depose,
                                                    .pre_vote = envelope->request_vote->pre_vote}};
    engine_receive(replica, incoming, &message);
    return true;
}

static bool on_request_vote_result(struct replica *replica, struct incoming_message incoming)
{
    const Store__Envelope *envelope = incoming.envelope;
    const Store__RequestVoteResult *result = envelope->request_vote_result;
    /* A granted pre-vote names the term that this voter would stand in, and no grant names a later one. */
    if (result->granted && envelope->term > replica->journal.term + 1)
        return false;
    /* libraft reads a candidate's fields before it looks whether it is one. */
    if (raft_state(&replica->raft) != RAFT_CANDIDATE)
        return true;
    struct raft_message message = {.type = RAFT_REQUEST_VOTE_RESULT,
                                   .request_vote_result = {.version = RESULT_VERSION,
                                                           .term = envelope->term,
                                                           .vote_granted = result->granted,
                                                           .pre_vote = result->pre_vote}};
    engine_receive(replica, incoming, &message);
    return true;
}

static bool on_timeout_now(struct replica *replica, struct incoming_message incoming)
{
    const Store__Envelope *envelope = incoming.envelope;
    /* libraft checks the rest: that the sender is this voter's leader, and that their logs are the same. */
    if (envelope->term != replica->journal.term || replica->state != REPLICA_RUNNING)
        return true;
    struct raft_message message = {.type = RAFT_TIMEOUT_NOW,
                                   .timeout_now = {.term = envelope->term,
                                                   .last_log_index = envelope->timeout_now->last_index,
                                                   .last_log_term = envelope->timeout_now->last_term}};
    engine_receive(replica, incoming, &message);
    return true;
}

bool inbound_handle(struct replica *replica, struct incoming_message incoming)
{
    /* An unknown sender is heard too, since it may have been added by entries that this voter lacks. */
    const Store__Server *server =
        configuration_find(replica->journal.configuration, incoming.envelope->sender);
    if (server && strcmp(server->name, incoming.node) != 0)
        return false;
    if (server) {
        struct remote_server *remote = remote_find(replica, server->id);
        remote->heard_ms = replica->now_ms;
        remote->responsive_until_ms = replica->now_ms + replica->election_ms;
    }

    switch (incoming.envelope->body_case) {
    case STORE__ENVELOPE__BODY_APPEND:
    case STORE__ENVELOPE__BODY_CHUNK:
        return on_leader_message(replica, incoming);
    case STORE__ENVELOPE__BODY_APPEND_RESULT:
        return on_append_result(replica, incoming);
    case STORE__ENVELOPE__BODY_CHUNK_RESULT:
        return snapshot_transfer_on_result(replica, incoming);
    case STORE__ENVELOPE__BODY_REQUEST_VOTE:
        return on_request_vote(replica, incoming);
    case STORE__ENVELOPE__BODY_REQUEST_VOTE_RESULT:
        return on_request_vote_result(replica, incoming);
    case STORE__ENVELOPE__BODY_TIMEOUT_NOW:
        return on_timeout_now(replica, incoming);
    default:
        return false;
    }
}
