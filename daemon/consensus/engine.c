/* Drives libraft, which does no I/O: each event goes into raft_step, and the update that comes out is applied
 * to the journal and sent. libraft sees only the terms of entries and the ids of servers. The contents of
 * entries and snapshots stay in the journal. */
#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/param.h>

#include "daemon/consensus/internal.h"

enum { ENTRIES_IN_FLIGHT_MAX = 64 };

/* libraft wants a distinct address for each server, and hands it back with each message. Two servers can
 * share a name, so the address is "NAME ID". */
struct server_label {
    char text[NAME_BYTES_MAX + sizeof " 0123456789abcdef"];
};

static struct server_label label_of(const char *name, uint64_t id)
{
    struct server_label result;
    snprintf(result.text, sizeof result.text, "%s %" PRIx64, name, id);
    return result;
}

/* With checked input, libraft fails only when memory is short. */
static void must_succeed(int status)
{
    assert(status == 0);
}

static struct raft_configuration convert_configuration(const Store__Configuration *configuration)
{
    struct raft_configuration result;
    raft_configuration_init(&result);
    for (size_t i = 0; i < configuration->n_servers; i++) {
        const Store__Server *server = configuration->servers[i];
        int role = server->standby ? RAFT_STANDBY : RAFT_VOTER;
        must_succeed(
            raft_configuration_add(&result, server->id, label_of(server->name, server->id).text, role));
    }
    return result;
}

static struct raft_snapshot_metadata convert_snapshot(const Store__Snapshot *snapshot)
{
    return (struct raft_snapshot_metadata){
        .index = snapshot->index,
        .term = snapshot->term,
        .configuration = convert_configuration(snapshot->configuration),
        .configuration_index = snapshot->configuration_index,
    };
}

/* libraft frees the batch of an append that it does not take, so the caller gives each append a one-byte
 * batch from raft_malloc. */
static struct raft_entry *convert_entries(Store__Entry *const *entries, size_t count, void *batch)
{
    struct raft_entry *result = allocate(count, sizeof *result);
    for (size_t i = 0; i < count; i++) {
        result[i] = (struct raft_entry){.term = entries[i]->term, .type = RAFT_COMMAND, .batch = batch};
        if (entry_configuration(entries[i])) {
            struct raft_configuration configuration = convert_configuration(entries[i]->configuration);
            result[i].type = RAFT_CHANGE;
            must_succeed(raft_configuration_encode(&configuration, &result[i].buf));
            raft_configuration_close(&configuration);
        }
    }
    return result;
}

static void free_converted(struct raft_entry *entries, size_t count)
{
    for (size_t i = 0; i < count; i++)
        raft_free(entries[i].buf.base);
    free(entries);
}

/* The contents that an event stands for, which the journal keeps if libraft accepts the event. */
struct event_payload {
    Store__Entry *const *entries;
    uint64_t first_index; /* of entries[0] */
    const Store__Snapshot *snapshot;
};

#define NO_PAYLOAD ((struct event_payload){0})

static void keep_entries(struct replica *replica, const struct raft_update *update,
                         struct event_payload payload)
{
    struct journal *journal = &replica->journal;
    uint64_t first = update->entries.index;
    assert(first > replica->delivered_index); /* a committed entry is never replaced */

    Store__Entry no_op = STORE__ENTRY__INIT; /* the one entry that libraft makes by itself */
    no_op.term = raft_current_term(&replica->raft);
    bool drops_configuration = journal->configuration_index >= first;
    for (uint64_t index = first; index < first + update->entries.n; index++) {
        const Store__Entry *entry = &no_op;
        if (payload.entries)
            entry = payload.entries[index - payload.first_index];
        journal_put(journal, index, message_clone(&entry->base));
    }
    bool adds_configuration = journal->configuration_index >= first;
    if (drops_configuration || adds_configuration)
        replica->voter_list_is_stale = true;
    replica->reported_index = MIN(replica->reported_index, first - 1);
    raft_free(update->entries.batch[0].batch);
}

/* libraft 0.22.1 can come to count votes by a configuration that is not its log's. inbound.c avoids the known
 * ways to that, and this stops the daemon if there is another. */
static void check_configuration(const struct replica *replica)
{
    const struct raft_configuration *used = &replica->raft.configuration;
    const Store__Configuration *logged = replica->journal.configuration;
    assert(used->n == logged->n_servers);
    for (size_t i = 0; i < used->n; i++) {
        bool is_standby = used->servers[i].role == RAFT_STANDBY;
        assert(used->servers[i].id == logged->servers[i]->id);
        assert(is_standby == logged->servers[i]->standby);
    }
}

/* A standby that is asked for its vote has been promoted in the asker's log, and Raft lets it answer. libraft
 * does not, so a lone voter that lost the lead while it promoted a second could never be elected again. */
static struct raft_server *find_self_as_asked_standby(struct raft *raft, const struct raft_event *event)
{
    if (event->type != RAFT_RECEIVE || event->receive.message->type != RAFT_REQUEST_VOTE)
        return NULL;
    for (unsigned i = 0; i < raft->configuration.n; i++) {
        struct raft_server *server = &raft->configuration.servers[i];
        if (server->id == raft->id && server->role == RAFT_STANDBY)
            return server;
    }
    return NULL;
}

static void step(struct replica *replica, struct raft_event event, struct event_payload payload)
{
    struct raft *raft = &replica->raft;
    bool was_leader = engine_leads(replica);
    struct raft_update update;
    event.time = replica->now_ms;
    struct raft_server *standby = find_self_as_asked_standby(raft, &event);
    if (standby)
        standby->role = RAFT_VOTER;
    must_succeed(raft_step(raft, &event, &update));
    if (standby)
        standby->role = RAFT_STANDBY;

    /* This comes first, so that the transport holds the messages below until the term and vote are stored. */
    journal_set_vote(&replica->journal, raft_current_term(raft), raft_voted_for(raft));
    if (update.flags & RAFT_UPDATE_ENTRIES)
        keep_entries(replica, &update, payload);
    if (update.flags & RAFT_UPDATE_SNAPSHOT) {
        assert(payload.snapshot);
        raft_configuration_close(&update.snapshot.metadata.configuration);
        journal_install(&replica->journal, payload.snapshot);
        replica_set_state(replica, REPLICA_INSTALLING_SNAPSHOT);
    }
    /* libraft adopts a snapshot's configuration only once the snapshot is stored. */
    if (replica->state != REPLICA_INSTALLING_SNAPSHOT)
        check_configuration(replica);
    if (!was_leader && engine_leads(replica))
        replica->heartbeat_due_ms = replica->now_ms + replica->heartbeat_ms;
    for (unsigned i = 0; i < update.messages.n; i++)
        outbound_send(replica, &update.messages.batch[i]);
}

/* A step in which a leader sends to every server, however recently it has. */
static void step_to_all(struct replica *replica, struct raft_event event, struct event_payload payload)
{
    raft_set_heartbeat_timeout(&replica->raft, 0);
    step(replica, event, payload);
    raft_set_heartbeat_timeout(&replica->raft, replica->heartbeat_ms);
}

/* libraft lets a lone voter lead without a new term, but each coordinator needs its own. */
static bool votes_alone(const struct journal *journal)
{
    const Store__Server *self = configuration_find(journal->configuration, journal->identity->id);
    return self && !self->standby && configuration_count_voters(journal->configuration) == 1;
}

void engine_start(struct replica *replica)
{
    struct raft *raft = &replica->raft;
    struct journal *journal = &replica->journal;
    uint64_t id = journal->identity->id;
    must_succeed(raft_init(raft, NULL, NULL, id, label_of(replica->node, id).text));
    raft_seed(raft, (unsigned)(replica->seed >> 32));
    raft_set_election_timeout(raft, replica->election_ms);
    raft_set_heartbeat_timeout(raft, replica->heartbeat_ms);
    /* Only this timeout makes libraft offer a snapshot again once there is a newer one. A short one does no
     * harm, since a transfer resumes where it was. */
    raft_set_install_snapshot_timeout(raft, replica->election_ms);
    raft_set_max_inflight_entries(raft, ENTRIES_IN_FLIGHT_MAX);
    raft_set_pre_vote(raft, true);
    if (votes_alone(journal))
        journal_set_vote(journal, journal->term + 1, id);

    size_t count = journal->count;
    struct raft_snapshot_metadata metadata = convert_snapshot(journal->snapshot);
    struct raft_event event = {
        .type = RAFT_START,
        .start =
            {
                .term = journal->term,
                .voted_for = journal->voted_for,
                .metadata = &metadata,
                .start_index = journal->first_index,
                .entries = convert_entries(journal->entries, count, NULL),
                .n_entries = count,
            },
    };
    replica->reported_index = journal_last_index(journal);
    replica_set_state(replica, REPLICA_RUNNING);
    step(replica, event, NO_PAYLOAD);
    free_converted(event.start.entries, count);
}

void engine_stop(struct replica *replica)
{
    raft_close(&replica->raft, NULL);
}

bool engine_leads(struct replica *replica)
{
    return replica_runs_raft(replica) && raft_state(&replica->raft) == RAFT_LEADER;
}

static void receive(struct replica *replica, struct incoming_message incoming,
                    const struct raft_message *message, struct event_payload payload)
{
    struct server_label sender = label_of(incoming.node, incoming.envelope->sender);
    struct raft_message addressed = *message;
    addressed.server_id = incoming.envelope->sender;
    addressed.server_address = sender.text;
    step(replica, (struct raft_event){.type = RAFT_RECEIVE, .receive.message = &addressed}, payload);
}

void engine_receive(struct replica *replica, struct incoming_message incoming,
                    const struct raft_message *message)
{
    receive(replica, incoming, message, NO_PAYLOAD);
}

void engine_receive_append(struct replica *replica, struct incoming_message incoming,
                           const Store__Append *append)
{
    size_t count = append->n_entries;
    void *batch = count > 0 ? raft_malloc(1) : NULL;
    struct raft_entry *entries = convert_entries(append->entries, count, batch);
    struct raft_message message = {.type = RAFT_APPEND_ENTRIES,
                                   .append_entries = {.term = incoming.envelope->term,
                                                      .prev_log_index = append->previous_index,
                                                      .prev_log_term = append->previous_term,
                                                      .leader_commit = append->commit_index,
                                                      .entries = entries,
                                                      .n_entries = count}};
    struct event_payload payload = {.entries = append->entries, .first_index = append->previous_index + 1};
    receive(replica, incoming, &message, payload);
    free_converted(entries, count);
}

void engine_receive_snapshot(struct replica *replica, struct incoming_message incoming,
                             const Store__Snapshot *snapshot)
{
    struct raft_message message = {
        .type = RAFT_INSTALL_SNAPSHOT,
        .install_snapshot = {.term = incoming.envelope->term,
                             .last_index = snapshot->index,
                             .last_term = snapshot->term,
                             .conf = convert_configuration(snapshot->configuration),
                             .conf_index = snapshot->configuration_index}};
    receive(replica, incoming, &message, (struct event_payload){.snapshot = snapshot});
}

void engine_submit(struct replica *replica, Store__Entry **entries, size_t count)
{
    assert(engine_leads(replica));
    for (size_t i = 0; i < count; i++)
        entries[i]->term = replica->journal.term;
    uint64_t last_index = journal_last_index(&replica->journal);
    struct raft_event event = {
        .type = RAFT_SUBMIT,
        .submit = {.entries = convert_entries(entries, count, raft_malloc(1)), .n = count}};
    struct event_payload payload = {.entries = entries, .first_index = last_index + 1};
    /* After one late answer, libraft would leave an idle follower's next entry to the next heartbeat. */
    if (raft_commit_index(&replica->raft) == last_index)
        step_to_all(replica, event, payload);
    else
        step(replica, event, payload);
    free_converted(event.submit.entries, count);
}

void engine_commit_configuration(struct replica *replica, uint64_t index)
{
    uint64_t since_index;
    const Store__Configuration *configuration =
        journal_configuration_at(&replica->journal, index, &since_index);
    struct raft_event event = {
        .type = RAFT_CONFIGURATION,
        .configuration = {.index = since_index, .conf = convert_configuration(configuration)}};
    step(replica, event, NO_PAYLOAD);
}

void engine_compact(struct replica *replica, const Store__Snapshot *snapshot)
{
    /* A few entries stay, so that a follower that is just behind needs no snapshot. */
    unsigned trailing = MIN(replica->snapshot_entries / 4, ENTRIES_IN_FLIGHT_MAX);
    struct raft_event event = {.type = RAFT_SNAPSHOT,
                               .snapshot = {.metadata = convert_snapshot(snapshot), .trailing = trailing}};
    step(replica, event, NO_PAYLOAD);
    journal_compact(&replica->journal, snapshot, trailing);
}

void engine_report_stored(struct replica *replica)
{
    const struct journal *journal = &replica->journal;
    uint64_t index = journal->stored.index;
    struct raft_event event;
    if (replica->state == REPLICA_INSTALLING_SNAPSHOT) {
        if (index != journal->snapshot->index)
            return;
        event = (struct raft_event){
            .type = RAFT_PERSISTED_SNAPSHOT,
            .persisted_snapshot = {.metadata = convert_snapshot(journal->snapshot), .last = true}};
        replica_set_state(replica, REPLICA_RUNNING);
    } else {
        if (index <= replica->reported_index)
            return;
        event = (struct raft_event){.type = RAFT_PERSISTED_ENTRIES, .persisted_entries.index = index};
    }
    replica->reported_index = index;
    step(replica, event, NO_PAYLOAD);
}

uint64_t engine_due_ms(struct replica *replica)
{
    const struct journal *journal = &replica->journal;
    if (engine_leads(replica)) {
        bool has_followers = journal->configuration->n_servers > 1;
        return has_followers || upkeep_is_on(replica) ? replica->heartbeat_due_ms : NEVER_MS;
    }
    /* A voter that cannot send its requests for votes can win no election, so it starts none. */
    if (journal->error || !journal_hard_state_is_stored(journal))
        return NEVER_MS;
    uint64_t timeout_ms = raft_timeout(&replica->raft);
    uint64_t usual_ms = MAX(timeout_ms, replica->campaign_from_ms);
    uint64_t early_ms = early_election_due_ms(replica);
    return MIN(usual_ms, early_ms);
}

/* At each of a leader's timeouts, libraft slows down to probing any follower that it has not heard since the
 * one before. So all followers get their heartbeats together, and have a whole interval to answer. */
void engine_time_out(struct replica *replica)
{
    /* libraft's own way to stand at once, RAFT_TIMEOUT_NOW, would skip the pre-vote. */
    if (early_election_due_ms(replica) <= replica->now_ms)
        replica->raft.follower_state.randomized_election_timeout = 0;
    replica->early_election.is_pending = false;
    if (raft_state(&replica->raft) == RAFT_FOLLOWER && votes_alone(&replica->journal)) {
        replica->raft.current_term++;
        replica->raft.voted_for = replica->raft.id;
    }
    replica->heartbeat_due_ms = replica->now_ms + replica->heartbeat_ms;
    step_to_all(replica, (struct raft_event){.type = RAFT_TIMEOUT}, NO_PAYLOAD);
}
