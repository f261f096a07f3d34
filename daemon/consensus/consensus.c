/* The interface of consensus.h. Its calls only queue their input, and advance does all the work, so the
 * listener is never called at a moment when its owner does not expect it. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "daemon/consensus/internal.h"

enum { DEFAULT_SNAPSHOT_ENTRIES = 1024, HEARTBEATS_PER_ELECTION_TIMEOUT = 5 };

static void report_disk_health(struct replica *replica)
{
    const struct journal *journal = &replica->journal;
    bool is_failing = journal->error != 0;
    if (is_failing == replica->has_reported_disk_error)
        return;
    replica->has_reported_disk_error = is_failing;
    char text[2 * TEXT_BYTES_MAX];
    if (is_failing)
        snprintf(text, sizeof text, "cannot write to %s: %s. This voter agrees to nothing until it can",
                 journal->disk->location, strerror(journal->error));
    else
        snprintf(text, sizeof text, "writing to %s works again", journal->disk->location);
    replica->listener->notice(replica->listener->context, is_failing, text);
}

/* Returns whether a write began or ended. */
static bool sync_disk(struct replica *replica)
{
    uint64_t version_before = replica->journal.stored.hard_state_version;
    if (!journal_sync(&replica->journal, replica->now_ms))
        return false;
    report_disk_health(replica);
    transport_release_held(replica);
    /* An election's clock runs from when the vote can be sent, or a slow disk would never let one end. */
    if (replica->journal.stored.hard_state_version != version_before)
        replica->campaign_from_ms =
            replica->now_ms + raft_random(&replica->random, replica->election_ms, 2 * replica->election_ms);
    if (replica_runs_raft(replica))
        engine_report_stored(replica);
    return true;
}

/* Does the most urgent thing, and returns false if there was none. Messages and proposals come before the
 * disk, so that one write takes all of them. */
static bool do_next_task(struct replica *replica)
{
    if (replica->state == REPLICA_JOINED)
        engine_start(replica);
    if (replica_runs_raft(replica))
        delivery_advance(replica);

    if (transport_handle_next(replica))
        return true;
    hand_over_advance(replica);
    if (delivery_submit(replica))
        return true;
    if (replace_advance(replica))
        return true;
    if (upkeep_advance(replica))
        return true;
    if (sync_disk(replica))
        return true;
    if (replica_runs_raft(replica) && engine_due_ms(replica) <= replica->now_ms) {
        engine_time_out(replica);
        return true;
    }
    return false;
}

static uint64_t advance(struct consensus *self, uint64_t now_us, const struct consensus_listener *listener)
{
    struct replica *replica = (struct replica *)self;
    const struct journal *journal = &replica->journal;
    replica->listener = listener;
    replica->now_ms = MAX(replica->now_ms, now_us / 1000);

    uint64_t due_ms = NEVER_MS;
    if (replica->state == REPLICA_BOOTSTRAPPING || replica->state == REPLICA_OUTSIDE_CLUSTER)
        due_ms = bootstrap_advance(replica);
    while (do_next_task(replica))
        continue;
    if (replica_runs_raft(replica))
        due_ms = engine_due_ms(replica);
    if (journal->error && journal->state == JOURNAL_IDLE)
        due_ms = MIN(due_ms, journal->retry_ms);
    replica->listener = NULL;
    return due_ms == NEVER_MS ? UINT64_MAX : due_ms * 1000;
}

static void propose(struct consensus *self, const uint8_t *entry, size_t size)
{
    struct replica *replica = (struct replica *)self;
    assert(size <= CONSENSUS_ENTRY_BYTES_MAX);
    queue_push(&replica->proposals, replica->leading_term, entry, size);
}

static void receive(struct consensus *self, const char *node, const uint8_t *message, size_t size)
{
    transport_receive((struct replica *)self, node, message, size);
}

static void reset(struct consensus *self, const char *node)
{
    transport_receive_reset((struct replica *)self, node);
}

static void replace(struct consensus *self, const char *old_name, const struct voter *replacement)
{
    replace_begin((struct replica *)self, old_name, replacement);
}

static void hand_over(struct consensus *self, const char *voter)
{
    hand_over_begin((struct replica *)self, voter);
}

static const struct voters *voters(struct consensus *self)
{
    return voter_list_get((struct replica *)self);
}

static uint64_t cluster(struct consensus *self)
{
    return ((struct replica *)self)->journal.identity->cluster;
}

static void destroy(struct consensus *self)
{
    struct replica *replica = (struct replica *)self;
    if (replica_runs_raft(replica))
        engine_stop(replica);
    snapshot_transfer_drop_download(replica);
    queue_clear(&replica->inbox.queue);
    queue_clear(&replica->held.queue);
    queue_clear(&replica->proposals);
    journal_close(&replica->journal);
    free(replica);
}

static void take_settings(struct replica *replica, const struct consensus_settings *settings)
{
    snprintf(replica->node, sizeof replica->node, "%s", settings->node);
    replica->initial_voters = settings->initial_voters;
    /* The lower bound keeps the heartbeat from being 0 ms. */
    replica->election_ms = MAX(settings->election_timeout_ms, HEARTBEATS_PER_ELECTION_TIMEOUT);
    replica->heartbeat_ms = replica->election_ms / HEARTBEATS_PER_ELECTION_TIMEOUT;
    replica->snapshot_entries = settings->snapshot_entries;
    if (replica->snapshot_entries == 0)
        replica->snapshot_entries = DEFAULT_SNAPSHOT_ENTRIES;
    /* Any less, and a voter would be lost between two heartbeats. */
    if (settings->replace_after_ms > 0)
        replica->replace_after_ms = MAX(settings->replace_after_ms, replica->election_ms);
    replica->seed = raft_digest(settings->node, settings->seed);
}

struct consensus *consensus_open(const struct consensus_settings *settings, struct disk *disk,
                                 char error[TEXT_BYTES_MAX])
{
    struct replica *replica = allocate(1, sizeof *replica);
    if (!journal_open(&replica->journal, disk, error)) {
        free(replica);
        return NULL;
    }
    replica->base = (struct consensus){
        .propose = propose,
        .receive = receive,
        .reset = reset,
        .replace = replace,
        .hand_over = hand_over,
        .advance = advance,
        .voters = voters,
        .cluster = cluster,
        .destroy = destroy,
    };
    take_settings(replica, settings);
    replica->random = (unsigned)replica->seed;
    replica->voter_list = replica->initial_voters;
    replica->voter_list_is_stale = true;
    if (!identity_establish(replica, error)) {
        destroy(&replica->base);
        return NULL;
    }
    if (replica->journal.identity->cluster != 0)
        replica_set_state(replica, REPLICA_JOINED);
    return &replica->base;
}
