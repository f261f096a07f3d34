#include "tests/sim/ledger.h"

#include <inttypes.h>
#include <string.h>

#include "daemon/core/coordinator/planner/group_failure.h"
#include "log.pb-c.h"

struct ledger ledger;

const struct ledger_member *ledger_member(uint32_t epoch, const struct worker *worker)
{
    const struct ledger_view *record = &ledger.views[epoch];
    for (size_t rank = 0; rank < record->size; rank++)
        if (record->entries[rank].worker == worker)
            return &record->entries[rank];
    return NULL;
}

const struct ledger_member *ledger_member_of_id(uint32_t epoch, uint32_t id)
{
    const struct ledger_view *record = &ledger.views[epoch];
    for (size_t rank = 0; rank < record->size; rank++)
        if (record->entries[rank].id == id)
            return &record->entries[rank];
    return NULL;
}

bool ledger_is_survivor(const struct worker *worker)
{
    return !ledger.is_over && ledger.views[ledger.epoch].members & worker_bit(worker);
}

bool ledger_has_survived(const struct worker *worker, uint32_t epoch)
{
    return ledger_is_survivor(worker) && ledger_member(ledger.epoch, worker)->since_epoch <= epoch;
}

unsigned ledger_whole_units(const struct ledger_view *record, unsigned members)
{
    unsigned whole = 0;
    for (size_t rank = 0; rank < record->size; rank++) {
        unsigned mates = 0;
        for (size_t other = 0; other < record->size; other++)
            if (record->entries[other].place / sim.setup.unit == record->entries[rank].place / sim.setup.unit)
                mates |= worker_bit(record->entries[other].worker) & members;
        if ((uint32_t)__builtin_popcount(mates) == sim.setup.unit)
            whole |= mates;
    }
    return whole;
}

/* It has all that a sync sent it, and this view takes that sync, of which it has yet to hear. */
static bool is_about_to_hold(const struct ledger_view *record, const struct ledger_member *entry)
{
    if (!sim.setup.buddies) {
        const struct member_round *round = member_round(&entry->worker->member);
        return round->is_sync && round->stage == ROUND_VOTING && round->epoch >= entry->since_epoch &&
               round->goal.rounds <= record->rounds;
    }
    uint32_t epoch = entry->worker->copies.received.epoch;
    return epoch == record->copies_epoch && epoch >= entry->since_epoch;
}

static bool holds_replicas(const struct ledger_view *record, unsigned members)
{
    unsigned unit_positions = 0;
    for (const struct ledger_member *entry = record->entries; entry < record->entries + record->size; entry++)
        if (members & worker_bit(entry->worker) &&
            (history_is_held(entry) || is_about_to_hold(record, entry)))
            unit_positions |= 1U << entry->place % sim.setup.unit;
    if (sim_replicates_nothing())
        return unit_positions != 0;
    return unit_positions == (1U << sim.setup.unit) - 1;
}

bool ledger_holds_state(const struct ledger_view *record, unsigned members)
{
    return holds_replicas(record, members) && copies_are_held(record, members);
}

bool ledger_could_take_over(const struct ledger_view *record, unsigned members)
{
    unsigned whole = ledger_whole_units(record, members);
    return (uint32_t)__builtin_popcount(whole) >= sim.setup.min_size && holds_replicas(record, whole);
}

bool ledger_can_go_on(const struct ledger_view *record, unsigned members)
{
    return ledger_could_take_over(record, members) && copies_are_held(record, members) &&
           copies_are_held(record, ledger_whole_units(record, members));
}

/* Keeps the members in the order of their places, which gives their ranks. */
static void add_member(struct ledger_view *record, struct ledger_member entry)
{
    if (record->members & worker_bit(entry.worker)) {
        violation("one history: %s has two places in one view", entry.worker->process.name);
        return;
    }
    size_t rank = record->size++;
    for (; rank > 0 && record->entries[rank - 1].place > entry.place; rank--)
        record->entries[rank] = record->entries[rank - 1];
    record->entries[rank] = entry;
    record->members |= worker_bit(entry.worker);
    if (entry.lacks_state || entry.rounds != record->rounds)
        record->owes_sync = true;
}

/* With buddies, a change of the members owes a sync until one commits. */
static void follow_copies(const struct ledger_view *before, const Rg__View *view, struct ledger_view *record)
{
    bool takes_sync = before->owes_sync && record->rounds > before->rounds;
    record->copies_epoch = takes_sync ? before->epoch : before->copies_epoch;
    if (view->n_departed > 0 || (before->owes_sync && !takes_sync))
        record->owes_sync = true;
}

/* The log lists only the members that are new or behind, or have another buddy. */
static struct ledger_view record_of(const Rg__View *view)
{
    struct ledger_view record = {.epoch = view->epoch,
                                 .copies_epoch = 1,
                                 .rounds = ROUND_COUNT_OF(view).rounds,
                                 .failed_trials = view->failed_trials,
                                 .has_last_retry = view->retries == RETRIES_MAX ||
                                                   view->stepless_retries == STEPLESS_RETRIES_MAX,
                                 .deferred = view->deferred,
                                 .awaits_newcomers = view->awaits_newcomers};
    memcpy(record.token, view->token.data, TOKEN_BYTES);
    const struct ledger_view *before = &ledger.views[ledger.epoch];
    for (size_t rank = 0; rank < before->size; rank++) {
        struct ledger_member entry = before->entries[rank];
        int listed = view_rank_of(view, entry.id);
        entry.rounds = listed < 0 ? record.rounds : ROUND_COUNT_OF(view->members[listed]).rounds;
        entry.lacks_state = listed >= 0 && view->members[listed]->lacks_state;
        if (listed >= 0)
            entry.buddy = view->members[listed]->buddy;
        if (!view_departure_of(view, entry.id))
            add_member(&record, entry);
    }
    for (size_t i = 0; i < view->n_members; i++) {
        const Rg__Member *member = view->members[i];
        if (ledger_member_of_id(ledger.epoch, member->id))
            continue;
        struct ledger_member entry = {
            .worker = &sim.workers[member->pid - FIRST_PID],
            .id = member->id,
            .place = member->place,
            .buddy = member->buddy,
            .since_epoch = ledger.epoch ? view->epoch : 0,
            .session_id = member->session_id,
            .rounds = ROUND_COUNT_OF(member).rounds,
            .lacks_state = member->lacks_state,
        };
        add_member(&record, entry);
    }
    if (sim.setup.buddies && view->epoch > 1)
        follow_copies(before, view, &record);
    return record;
}

static void see_view(const Rg__View *view)
{
    /* Founders that never heard of their group may found it again. */
    if (view->epoch == 1 && (!ledger.epoch || (ledger.is_over && !ledger.was_seen))) {
        ledger.group = view->group;
        ledger.epoch = 0;
        ledger.is_over = false;
    }
    if (view->group != ledger.group || view->epoch != ledger.epoch + 1 || ledger.is_over)
        return;
    if (view->epoch == EPOCHS_MAX) {
        violation("no progress: the group has gone through %d epochs", EPOCHS_MAX);
        return;
    }
    struct ledger_view record = record_of(view);
    copies_check_view(view, &record);
    if (view->epoch > 1) {
        changes_check(view, &record);
        history_check_view(view, &record);
    }
    if (view->awaits_newcomers && !ledger.views[ledger.epoch].awaits_newcomers) {
        ledger.short_since_us = world.now_us;
        totals.waits++;
    }
    ledger.views[++ledger.epoch] = record;
    if (view->epoch == 1)
        copies_found();
    ledger.is_over = !record.members || *view->failure;
    ledger.lately_drained = ledger.drained;
    planned_changes_see_view(view);
    totals.views++;
    faults_cue(CUE_VIEW);
}

static void see_drain(const Rg__DrainChange *change)
{
    unsigned node = 1U << (change->drain->node[0] - 'a');
    if (change->undo)
        ledger.drained &= ~node;
    else
        ledger.drained |= node;
    ledger.lately_drained |= ledger.drained;
    ledger.ever_drained |= ledger.drained;
}

/* Every voter reports each entry that it applies. The first report counts, and the others must match it. */
void ledger_see_entry(uint64_t index, const uint8_t *bytes, size_t size)
{
    uint64_t hash = size;
    for (size_t i = 0; i < size; i++)
        hash = hash * 1000003 + bytes[i];
    if (index < ledger.entries) {
        REQUIRE(ledger.entry_hashes[index] == hash, "one history: voters differ on entry %" PRIu64, index);
        return;
    }
    REQUIRE(index == ledger.entries && index < ENTRIES_MAX, "entry %" PRIu64 " is out of turn", index);
    ledger.entry_hashes[ledger.entries++ % ENTRIES_MAX] = hash;
    Rg__Entry *entry = rg__entry__unpack(NULL, size, bytes);
    if (world.trace_level)
        trace_line(&entry->base, "COMMITTED");
    if (entry->body_case == RG__ENTRY__BODY_VIEW)
        see_view(entry->view);
    else if (entry->body_case == RG__ENTRY__BODY_CHANGE && entry->change->group == ledger.group)
        planned_changes_see_stored(entry->change->change);
    else if (entry->body_case == RG__ENTRY__BODY_DRAIN)
        see_drain(entry->drain);
    message_free(entry);
}

void ledger_see_leader(const struct sim_daemon *daemon, uint64_t term)
{
    const struct sim_daemon **leader = &ledger.leaders[term % TERMS_MAX];
    REQUIRE(!*leader, "one history: term %" PRIu64 " is led twice", term);
    *leader = daemon;
    totals.elections++;
    faults_cue(CUE_ELECTION);
}
