/* With buddies: which copies each worker really holds, and the promises about them. A worker gets copies only
 * by taking part in a sync, and nothing here reads the daemons' own record, except to check it. */
#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

#include "proto/buddies.h"
#include "tests/sim/ledger.h"

/* ---- What the workers hold ---- */

/* Its own rank's state in the view of this epoch, and that of the rank whose buddy it is. */
static struct sim_copies copies_in(uint32_t epoch, const struct worker *worker)
{
    const struct ledger_view *record = &ledger.views[epoch];
    const struct ledger_member *own = ledger_member(epoch, worker);
    struct sim_copies copies = {.epoch = epoch, .own = (int)(own - record->entries)};
    for (size_t rank = 0; rank < record->size; rank++)
        if (record->entries[rank].buddy == own->place)
            copies.kept = (int)rank;
    return copies;
}

/* What its program would go on from. A member that has come back as a spare has nothing. */
static struct sim_copies settled_copies(const struct ledger_member *entry)
{
    const struct worker *worker = entry->worker;
    const struct member_round *round = &worker->member.round;
    bool has_yet_to_hear =
        round->is_sync && round->stage == ROUND_DECIDED && round->outcome.result == REGROUP_OK;
    struct sim_copies copies = has_yet_to_hear ? worker->copies.received : worker->copies.held;
    return copies.epoch >= entry->since_epoch ? copies : (struct sim_copies){0};
}

/* The ranks of this epoch, as bits, whose state the member has. */
static unsigned ranks_held(const struct ledger_member *entry, uint32_t epoch)
{
    struct sim_copies copies = settled_copies(entry);
    if (copies.epoch != epoch)
        copies = entry->worker->copies.received;
    if (copies.epoch != epoch || epoch < entry->since_epoch)
        return 0;
    return 1U << copies.own | 1U << copies.kept;
}

/* Whether these members could go on from the state of this epoch's ranks. Each that was in that view must
 * have its part, or the sync was not finished, or a later one has replaced it. */
static bool hold_all_of(const struct ledger_view *record, unsigned members, uint32_t epoch)
{
    unsigned ranks = 0;
    for (const struct ledger_member *entry = record->entries; entry < record->entries + record->size;
         entry++) {
        if (!(members & worker_bit(entry->worker)) || entry->since_epoch > epoch)
            continue;
        if (!ranks_held(entry, epoch))
            return false;
        ranks |= ranks_held(entry, epoch);
    }
    return ranks != 0 && ranks == (1U << ledger.views[epoch].size) - 1;
}

bool copies_are_held(const struct ledger_view *record, unsigned members)
{
    return !sim.setup.buddies || hold_all_of(record, members, record->copies_epoch) ||
           hold_all_of(record, members, record->epoch);
}

bool copies_are_known_to_be_held(const struct ledger_view *record, unsigned members)
{
    return !sim.setup.buddies || hold_all_of(record, members, record->copies_epoch) ||
           (record->agreed && hold_all_of(record, members, record->epoch));
}

bool copies_need_sync_undone(const struct ledger_view *next)
{
    const struct ledger_view *before = &ledger.views[ledger.epoch];
    unsigned survivors = next->members & before->members;
    if (!sim.setup.buddies || !before->owes_sync)
        return false;
    for (const struct ledger_member *entry = before->entries; entry < before->entries + before->size; entry++)
        if (survivors & worker_bit(entry->worker) && settled_copies(entry).epoch == before->epoch)
            return false;
    return hold_all_of(before, survivors, before->copies_epoch) &&
           !hold_all_of(before, survivors, before->epoch);
}

/* ---- A sync ---- */

/* What the library tells a member of itself must be just what it holds. Every member checks that. */
static void check_own_part(const struct worker *worker, const Rg__View *view, const struct holder_pair *pairs,
                           size_t count)
{
    const struct ledger_member *entry = ledger_member(view->epoch, worker);
    int rank = (int)(entry - ledger.views[view->epoch].entries);
    struct sim_copies held = settled_copies(entry);
    bool is_true = count == ledger.views[view->previous_epoch].size &&
                   (held.epoch == view->previous_epoch || (!held.epoch && entry->lacks_state));
    for (int previous = 0; previous < (int)count; previous++) {
        if ((pairs[previous].own.rank == rank) != (held.epoch && held.own == previous) ||
            (pairs[previous].buddy.rank == rank) != (held.epoch && held.kept == previous))
            is_true = false;
        REQUIRE(pairs[previous].own.rank >= 0 || pairs[previous].buddy.rank >= 0,
                "holders: epoch %" PRIu32 " syncs with nobody for rank %d", view->epoch, previous);
    }
    REQUIRE(is_true, "holders: epoch %" PRIu32 " is wrong about what %s holds", view->epoch,
            worker->process.name);
}

static unsigned source_of(const Rg__View *view, struct holder_pair pair)
{
    int rank = pair.own.rank >= 0 ? pair.own.rank : pair.buddy.rank;
    return rank >= 0 ? worker_bit(ledger.views[view->epoch].entries[rank].worker) : 0;
}

unsigned copies_start_sync(const struct worker *worker)
{
    if (!sim.setup.buddies)
        return 0;
    const Rg__View *view = worker->application.shown->source;
    struct holder_pair pairs[2 * WORKERS_MAX];
    size_t count = buddies_list_holders(view, false, pairs);
    check_own_part(worker, view, pairs, count);

    struct sim_copies wanted = copies_in(view->epoch, worker);
    const regroup_view *shown = &worker->application.shown->slots[GROUP_SLOT];
    REQUIRE(shown->buddies[wanted.kept] == shown->rank, "%s is shown other buddies than the committed ones",
            worker->process.name);
    return source_of(view, pairs[(size_t)wanted.own % count]) |
           source_of(view, pairs[(size_t)wanted.kept % count]);
}

void copies_see_vote(struct worker *worker)
{
    const struct member_round *round = &worker->member.round;
    if (sim.setup.buddies && round->is_sync && round->stage == ROUND_VOTING)
        worker->copies.received = copies_in(round->epoch, worker);
}

void copies_see_outcome(struct worker *worker, bool committed)
{
    if (!worker->member.round.is_sync)
        return;
    if (committed)
        worker->copies.held = worker->copies.received;
    worker->copies.received = (struct sim_copies){0};
}

/* ---- The choice of buddies ---- */

static bool share_a_node(const struct ledger_member *a, const struct ledger_member *b)
{
    return a->worker->home == b->worker->home;
}

static bool share_a_unit(const struct ledger_member *a, const struct ledger_member *b)
{
    return a->place / sim.setup.unit == b->place / sim.setup.unit;
}

/* Of all ways to give each rank a buddy in another unit, the fewest that are on their own node. It is more
 * than the size if there is no way. */
static int fewest_on_own_node_with_units_parted(const struct ledger_view *record)
{
    static int fewest[1 << WORKERS_MAX]; /* by the set of buddies that the first so many ranks have taken */
    unsigned all = (1U << record->size) - 1;
    fewest[0] = 0;
    for (unsigned taken = 1; taken <= all; taken++) {
        const struct ledger_member *own = &record->entries[__builtin_popcount(taken) - 1];
        fewest[taken] = WORKERS_MAX + 1;
        for (size_t buddy = 0; buddy < record->size; buddy++) {
            const struct ledger_member *other = &record->entries[buddy];
            if (taken >> buddy & 1 && !share_a_unit(own, other))
                fewest[taken] = MIN(fewest[taken], fewest[taken ^ 1U << buddy] + share_a_node(own, other));
        }
    }
    return fewest[all];
}

static const struct ledger_member *buddy_in(const struct ledger_view *record,
                                            const struct ledger_member *entry)
{
    for (size_t rank = 0; rank < record->size; rank++)
        if (record->entries[rank].place == entry->buddy)
            return &record->entries[rank];
    return NULL;
}

static void check_choice(const struct ledger_view *record)
{
    int on_node[DAEMONS_MAX] = {0};
    int most = 0, on_own_node = 0, in_own_unit = 0;
    unsigned keepers = 0;
    for (const struct ledger_member *entry = record->entries; entry < record->entries + record->size;
         entry++) {
        const struct ledger_member *buddy = buddy_in(record, entry);
        if (!buddy || (buddy == entry && record->size > 1)) {
            violation("buddies: %s has none in epoch %" PRIu32, entry->worker->process.name, record->epoch);
            return;
        }
        keepers |= worker_bit(buddy->worker);
        on_own_node += share_a_node(entry, buddy);
        in_own_unit += share_a_unit(entry, buddy);
        on_node[entry->worker->home->index]++;
        most = MAX(most, on_node[entry->worker->home->index]);
    }
    REQUIRE(keepers == record->members, "buddies: those of epoch %" PRIu32 " are no permutation",
            record->epoch);
    REQUIRE(on_own_node == MAX(0, 2 * most - (int)record->size),
            "buddies: %d of epoch %" PRIu32 " are on their own node, and fewer could be", on_own_node,
            record->epoch);
    /* On one node the choice is by rank, which goes by units only in a view that can be built. */
    bool is_by_rank_alone =
        most == (int)record->size && ledger_whole_units(record, record->members) != record->members;
    REQUIRE(in_own_unit == 0 || is_by_rank_alone ||
                fewest_on_own_node_with_units_parted(record) > on_own_node,
            "buddies: %d of epoch %" PRIu32 " are in their own unit, and none need be", in_own_unit,
            record->epoch);
}

/* ---- The views ---- */

/* The workers, as bits, that the daemons have chosen to let go, though nothing was wrong with them. */
static unsigned let_go_by(const Rg__View *view)
{
    unsigned members = 0;
    for (size_t i = 0; i < view->n_departed; i++) {
        const Rg__Departure *departure = view->departed[i];
        if (departure->planned || departure->rule == RG__RULE__RULE_UNIT ||
            departure->rule == RG__RULE__RULE_UNPROVEN)
            members |= 1U << (departure->member->pid - FIRST_PID);
    }
    return members;
}

static bool anybody_has_left(void)
{
    for (int i = 0; i < sim.worker_count; i++)
        if (sim.workers[i].application.has_left)
            return true;
    return false;
}

static void check_loss(const Rg__View *view, const struct ledger_view *next)
{
    const struct ledger_view *before = &ledger.views[ledger.epoch];
    unsigned survivors = next->members & before->members;
    bool is_lost = !copies_are_held(next, next->members);
    bool says_so = strstr(view->failure, "is lost");
    bool may_be_ending = view->deferred && !view->awaits_newcomers && anybody_has_left();

    REQUIRE(!is_lost || !let_go_by(view) || !copies_are_held(before, survivors | let_go_by(view)),
            "last copy: epoch %" PRIu32 " lets it go by plan", view->epoch);
    REQUIRE(!is_lost || *view->failure || !next->members || may_be_ending,
            "last copy: it is lost, and epoch %" PRIu32 " goes on", view->epoch);
    /* A member that came too late to a build has kept its sync from counting, which the survivors cannot
     * know. */
    REQUIRE(!says_so || (is_lost && (!copies_are_held(before, survivors) || sim.setup.impatient)),
            "last copy: the survivors have it, and the group fails: %s", view->failure);
    if (says_so)
        totals.lost_copies++;
}

void copies_check_view(const Rg__View *view, const struct ledger_view *next)
{
    if (!sim.setup.buddies)
        return;
    totals.buddy_views++;
    check_choice(next);
    if (view->epoch > 1)
        check_loss(view, next);
}

/* Founders can make their first state, and their first copy, from the job's start. */
void copies_found(void)
{
    for (int i = 0; i < sim.worker_count && sim.setup.buddies; i++)
        if (ledger_member(1, &sim.workers[i]))
            sim.workers[i].copies.held = copies_in(1, &sim.workers[i]);
}
