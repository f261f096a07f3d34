/* A worker's state is a sum with a term for each round that it has committed: of the round, the epoch that
 * ran it, and the worker's offset in its unit. The ledger says what that sum must be. */
#include <inttypes.h>

#include "tests/sim/ledger.h"

#define GARBAGE_HASH UINT64_C(0xbad)

static uint64_t term_of(uint64_t round, uint32_t epoch, uint32_t unit_offset)
{
    uint64_t term = (round << 16 | epoch << 8 | (unit_offset + 1)) * UINT64_C(0x9e3779b97f4a7c15);
    return term ^ term >> 29;
}

bool history_is_a_step(uint64_t round)
{
    return !sim.setup.has_non_step_rounds || round % 3 != 0;
}

bool history_sets_step(uint64_t round, uint64_t *step)
{
    *step = round % 12 == 0 ? round - 8 : round + 5;
    return sim.setup.sets_steps && round % 6 == 0;
}

bool history_is_voted_by_all(uint64_t round)
{
    return sim.setup.commits == ALL_VOTED || (sim.setup.commits == MIXED_BY_ROUND && round % 4 == 0);
}

struct expected_state {
    uint64_t hash, steps;
};

/* After so many rounds, in the history that leads through this epoch. */
static struct expected_state expected_of(uint32_t epoch, uint64_t rounds, uint32_t unit_offset)
{
    struct expected_state expected = {.hash = term_of(0, 0, unit_offset)};
    bool step_is_known = false;
    for (uint64_t round = rounds; round > 0; round--) {
        while (round <= ledger.views[epoch].rounds)
            epoch--;
        if (ledger.views[epoch].owes_sync && round == ledger.views[epoch].rounds + 1)
            continue;
        expected.hash += term_of(round, epoch, unit_offset);
        if (step_is_known)
            continue;
        uint64_t step;
        step_is_known = history_sets_step(round, &step);
        if (step_is_known)
            expected.steps += step;
        else if (history_is_a_step(round))
            expected.steps++;
    }
    return expected;
}

static uint32_t unit_offset_of(const struct worker *worker)
{
    return (uint32_t)worker->application.shown->slots[GROUP_SLOT].rank % sim.setup.unit;
}

void history_start(struct worker *worker)
{
    worker->state.is_whole = !worker->member.join.newcomer;
    worker->state.hash = GARBAGE_HASH;
    if (worker->state.is_whole)
        worker->state.hash = term_of(0, 0, (uint32_t)worker->index % sim.setup.unit);
}

bool history_is_held(const struct ledger_member *entry)
{
    return entry->worker->state.is_whole && entry->worker->state.epoch >= entry->since_epoch;
}

static void require_right_state(const struct worker *worker, const char *promise, const char *deed)
{
    uint32_t epoch = worker->member.round.epoch;
    struct expected_state expected = expected_of(epoch, worker->state.rounds, unit_offset_of(worker));
    bool is_right = history_is_held(ledger_member(epoch, worker)) &&
                    member_step(&worker->member) == expected.steps &&
                    worker->state.rounds >= ledger.views[epoch].rounds &&
                    (worker->state.hash == expected.hash || sim_replicates_nothing());
    REQUIRE(is_right || !ledger_has_survived(worker, epoch), "%s: the survivor %s %s without the right state",
            promise, worker->process.name, deed);
}

void history_see_begin(const struct worker *worker)
{
    uint32_t epoch = worker->member.round.epoch;
    if (!ledger_member(epoch, worker)) {
        violation("out is out: %s begins a step in a view without it", worker->process.name);
        return;
    }
    REQUIRE(worker->member.round.is_sync == (ledger.views[epoch].owes_sync && worker->state.epoch < epoch),
            "all or none: %s and its view differ on whether a sync is owed", worker->process.name);
    if (!worker->member.round.is_sync)
        require_right_state(worker, "one state", "begins a step");
}

void history_drop(struct worker *worker)
{
    uint32_t epoch = worker->member.round.epoch;
    REQUIRE(!history_is_held(ledger_member(epoch, worker)) ||
                worker->state.rounds != ledger.views[epoch].rounds,
            "one state: the holder %s is overwritten", worker->process.name);
    worker->state.hash = GARBAGE_HASH;
    worker->state.is_whole = false;
}

static void apply(struct worker *worker, uint64_t round)
{
    uint32_t epoch = worker->member.round.epoch;
    worker->state.epoch = epoch;
    worker->state.rounds = round;
    if (!worker->member.round.is_sync) {
        worker->state.hash += term_of(round, epoch, unit_offset_of(worker));
    } else {
        worker->state.hash = worker->state.source->state.offered;
        worker->state.is_whole = true;
    }
    REQUIRE(worker->backend.kernel == GOOD || !ledger_has_survived(worker, epoch),
            "no corrupt commit: the survivor %s commits round %" PRIu64 " with garbage", worker->process.name,
            round);
}

void history_see_vote(const struct worker *worker)
{
    if (!worker->member.round.is_sync)
        ledger.views[worker->member.round.epoch].finished[worker->index] = worker->state.rounds + 1;
}

/* Rule 10. */
static void see_non_step_round(const struct worker *worker, struct ledger_view *record, uint64_t round)
{
    record->side_round[worker->index] = round;
    for (const struct ledger_member *entry = record->entries; entry < record->entries + record->size; entry++)
        REQUIRE(record->finished[entry->worker->index] >= round,
                "side effects: %s commits round %" PRIu64 ", which is no step, and %s never finished it",
                worker->process.name, round, entry->worker->process.name);
}

/* A round that is no step may run again if it was committed only by members that have failed since. */
static uint64_t agreed_in(uint32_t epoch)
{
    const struct ledger_view *record = &ledger.views[epoch];
    uint64_t agreed = record->agreed;
    for (int i = 0; i < sim.worker_count; i++)
        if (record->side_round[i] > agreed && ledger_has_survived(&sim.workers[i], epoch))
            agreed = record->side_round[i];
    return agreed;
}

static void count_outcome(bool committed, bool is_sync)
{
    if (committed)
        totals.commits++;
    else
        totals.interruptions++;
    if (is_sync && committed)
        totals.syncs++;
    else if (is_sync)
        totals.broken_syncs++;
}

void history_see_outcome(struct worker *worker, bool committed)
{
    uint32_t epoch = worker->member.round.epoch;
    struct ledger_view *record = &ledger.views[epoch];
    bool is_sync = worker->member.round.is_sync;
    uint64_t round = (is_sync ? record->rounds : worker->state.rounds) + 1;
    count_outcome(committed, is_sync);
    copies_see_outcome(worker, committed);
    if (committed) {
        apply(worker, round);
        require_right_state(worker, "no corrupt commit", "ends a round");
        if (!is_sync && history_is_voted_by_all(round) && history_is_a_step(round))
            worker->state.voted_step_epoch = epoch;
        bool is_agreed =
            is_sync ? !record->sync_is_undone : (history_is_voted_by_all(round) && history_is_a_step(round));
        /* A round that sets the very next step is a step. */
        const struct member_round *closed = &worker->member.round;
        bool was_a_step = closed->goal.non_step_rounds == closed->from.non_step_rounds;
        if (!is_agreed && !is_sync && !was_a_step && history_is_voted_by_all(round))
            see_non_step_round(worker, record, round);
        REQUIRE(epoch == ledger.epoch || record[1].rounds >= round ||
                    !(record[1].members & worker_bit(worker)),
                "all or none: %s commits round %" PRIu64 ", which the next view does not have",
                worker->process.name, round);
        if (is_agreed && round > record->agreed)
            record->agreed = round;
        if (record->agreed > ledger.floor)
            ledger.floor = record->agreed;
    } else {
        record->refused[worker->index] = round;
    }
    uint64_t agreed = agreed_in(epoch);
    for (int i = 0; i < sim.worker_count; i++)
        REQUIRE(!record->refused[i] || record->refused[i] > agreed ||
                    !ledger_has_survived(&sim.workers[i], epoch),
                "all or none: round %" PRIu64 " of epoch %" PRIu32
                " is committed, but not by the survivor %s",
                agreed, epoch, sim.workers[i].process.name);
    REQUIRE(ledger.is_over || epoch == ledger.epoch || ledger.views[ledger.epoch].rounds >= agreed,
            "all or none: round %" PRIu64 " is committed, and the latest view does not have it", agreed);
}

static void raise_floor(uint64_t rounds)
{
    if (rounds > ledger.floor)
        ledger.floor = rounds;
}

/* Rule 9: only a leaver that owes a sync may take its last rounds with it. But if its leave is lost with a
 * daemon, it counts as dead, and rule 10 has the survivors repeat a last round that was no step. */
void history_see_leave(const struct worker *worker)
{
    uint32_t epoch = member_view(&worker->member)->epoch;
    bool owes_sync = ledger.views[epoch].owes_sync && worker->state.epoch < epoch;
    uint64_t rounds = worker->state.rounds;
    if (owes_sync || rounds == 0)
        return;
    ledger.leavers_round[worker->index] = rounds;
    raise_floor(history_is_a_step(rounds) ? rounds : rounds - 1);
}

/* Only members that have gone can have committed it, and a sync is no step. */
static void see_undone_sync(void)
{
    struct ledger_view *before = &ledger.views[ledger.epoch];
    before->sync_is_undone = true;
    if (before->agreed == before->rounds + 1 && ledger.floor == before->agreed) {
        before->agreed = 0;
        ledger.floor = before->rounds;
    }
}

void history_check_view(const Rg__View *view, const struct ledger_view *next)
{
    if (!next->members || *view->failure)
        return;
    if (copies_need_sync_undone(next))
        see_undone_sync();
    for (size_t i = 0; i < view->n_departed; i++)
        if (view->departed[i]->rule == RG__RULE__RULE_LEFT)
            raise_floor(ledger.leavers_round[view->departed[i]->member->pid - FIRST_PID]);
    REQUIRE(next->rounds >= ledger.floor, "all or none: epoch %" PRIu32 " takes back round %" PRIu64,
            view->epoch, ledger.floor);
    REQUIRE(view->step == expected_of(ledger.epoch, next->rounds, 0).steps,
            "epoch %" PRIu32 " miscounts the rounds that were no step", view->epoch);
    for (const struct ledger_member *entry = next->entries; entry < next->entries + next->size; entry++)
        REQUIRE(!history_is_held(entry) ||
                    (!entry->lacks_state && entry->rounds >= entry->worker->state.rounds),
                "one state: epoch %" PRIu32 " takes from %s what it holds", view->epoch,
                entry->worker->process.name);
}
