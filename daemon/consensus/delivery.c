/* Takes proposals into the log, and gives the listener what is committed: entries, snapshots and the lead. */
#include <assert.h>
#include <stdlib.h>

#include "daemon/consensus/internal.h"

enum {
    SUBMITTED_AT_ONCE_MAX = 64,
    BYTES_BETWEEN_SNAPSHOTS_MAX = 64 << 20,
};

static void set_leading(struct replica *replica, uint64_t term)
{
    replica->leading_term = term;
    replica->listener->leading(replica->listener->context, term);
}

static void note_committed_configuration(struct replica *replica, uint64_t index)
{
    replica->committed_configuration_index = index;
    replica->voter_list_is_stale = true;
}

static void deliver_snapshot(struct replica *replica)
{
    const Store__Snapshot *snapshot = replica->journal.snapshot;
    replica->delivered_index = snapshot->index;
    replica->delivered_bytes = 0;
    note_committed_configuration(replica, snapshot->configuration_index);
    if (snapshot->index > BOOTSTRAP_INDEX) /* the first snapshot holds no state */
        replica->listener->restore(replica->listener->context, snapshot->state.data, snapshot->state.len);
}

static void deliver_entry(struct replica *replica)
{
    replica->delivered_index++;
    const Store__Entry *entry = journal_entry(&replica->journal, replica->delivered_index);
    if (entry->body_case == STORE__ENTRY__BODY_COMMAND) {
        replica->delivered_bytes += entry->command.len;
        replica->listener->committed(replica->listener->context, entry->command.data, entry->command.len);
    } else if (entry_configuration(entry)) {
        engine_commit_configuration(replica, replica->delivered_index);
        note_committed_configuration(replica, replica->delivered_index);
    }
}

static void compact_if_due(struct replica *replica)
{
    const struct journal *journal = &replica->journal;
    uint64_t index = replica->delivered_index;
    bool is_due = index - journal->snapshot->index >= replica->snapshot_entries ||
                  replica->delivered_bytes >= BYTES_BETWEEN_SNAPSHOTS_MAX;
    /* libraft must hear that an entry is stored before it forgets the entry. */
    if (!is_due || index > replica->reported_index)
        return;
    Store__Snapshot snapshot = STORE__SNAPSHOT__INIT;
    snapshot.index = index;
    snapshot.term = journal_term_at(journal, index);
    snapshot.configuration =
        (Store__Configuration *)journal_configuration_at(journal, index, &snapshot.configuration_index);
    snapshot.state.data = replica->listener->snapshot(replica->listener->context, &snapshot.state.len);
    engine_compact(replica, &snapshot);
    free(snapshot.state.data);
    replica->delivered_bytes = 0;
}

void delivery_advance(struct replica *replica)
{
    const struct journal *journal = &replica->journal;
    bool leads = engine_leads(replica);
    bool leads_same_term = leads && replica->leading_term == journal->term;
    if (replica->leading_term && !leads_same_term)
        set_leading(replica, 0);
    if (replica->delivered_index < journal->snapshot->index)
        deliver_snapshot(replica);
    compact_if_due(replica);
    /* libraft's commit index can go back on a follower, so the delivered index is kept here. */
    while (replica->delivered_index < raft_commit_index(&replica->raft)) {
        deliver_entry(replica);
        compact_if_due(replica);
    }
    /* Once an entry of its own term is delivered, a leader's listener has all that earlier leaders
     * committed. */
    bool has_delivered_own_term = journal_term_at(journal, replica->delivered_index) == journal->term;
    if (leads && !replica->leading_term && has_delivered_own_term)
        set_leading(replica, journal->term);
}

/* Only an entry of its own term tells a leader what is committed, and makes it safe to change the voters. */
static bool submit_no_op(struct replica *replica)
{
    const struct journal *journal = &replica->journal;
    if (!engine_leads(replica) || journal_term_at(journal, journal_last_index(journal)) == journal->term)
        return false;
    Store__Entry no_op = STORE__ENTRY__INIT;
    engine_submit(replica, (Store__Entry *[]){&no_op}, 1);
    return true;
}

bool delivery_submit(struct replica *replica)
{
    if (!replica->proposals.first || hand_over_is_under_way(replica))
        return submit_no_op(replica);
    struct queue_item *proposals[SUBMITTED_AT_ONCE_MAX];
    Store__Entry entries[SUBMITTED_AT_ONCE_MAX];
    Store__Entry *list[SUBMITTED_AT_ONCE_MAX];
    size_t count = 0;
    while (count < SUBMITTED_AT_ONCE_MAX && replica->proposals.first) {
        struct queue_item *proposal = queue_pop(&replica->proposals);
        /* Its tag is the term that it was made in. Another leader may have changed the state since. */
        if (!replica->leading_term || proposal->tag != replica->leading_term) {
            free(proposal);
            continue;
        }
        store__entry__init(&entries[count]);
        entries[count].body_case = STORE__ENTRY__BODY_COMMAND;
        entries[count].command = (ProtobufCBinaryData){.len = proposal->size, .data = proposal->bytes};
        list[count] = &entries[count];
        proposals[count] = proposal;
        count++;
    }
    if (count > 0) {
        assert(replica->leading_term == replica->journal.term);
        engine_submit(replica, list, count);
    }
    for (size_t i = 0; i < count; i++)
        free(proposals[i]);
    return true;
}
