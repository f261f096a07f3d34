/* Follows each planned change from its request, through the log, to the view that carries it out. */
#include <inttypes.h>

#include "tests/sim/ledger.h"

#define REQUESTS_END (ledger.requests + ledger.request_count)

/* The splits are named 0 and 1. */
static int split_named(const char *name)
{
    return name && *name ? *name - '0' : -1;
}

static unsigned bit_of(const Rg__Split *split)
{
    return 1U << (*split->name == '1');
}

static uint64_t bits_of(const uint32_t *ids, size_t count)
{
    uint64_t bits = 0;
    for (size_t i = 0; i < count; i++)
        bits |= UINT64_C(1) << ids[i] % 64;
    return bits;
}

static struct ledger_request request_of(const Rg__PlannedChange *change)
{
    return (struct ledger_request){.rule = change->rule,
                                   .epoch = change->epoch,
                                   .subgroup = change->subgroup,
                                   .split = split_named(change->split),
                                   .ids = bits_of(change->ids, change->n_ids),
                                   .now = change->now};
}

/* An eviction is for no epoch in particular. */
static bool has_same_subject(const struct ledger_request *a, const struct ledger_request *b)
{
    return a->rule == b->rule && a->split == b->split && a->subgroup == b->subgroup &&
           (a->rule == RG__RULE__RULE_EVICTED || a->epoch == b->epoch);
}

/* The members of the latest view that it has yet to remove. */
static unsigned pending_of(const struct ledger_request *request)
{
    const struct ledger_view *record = &ledger.views[ledger.epoch];
    uint64_t ids = request->ids;
    if (request->split >= 0)
        ids &= ~ledger.out_of_split[request->split];
    unsigned members = 0;
    for (size_t rank = 0; rank < record->size; rank++)
        if (ids >> record->entries[rank].id & 1)
            members |= worker_bit(record->entries[rank].worker);
    return members;
}

void planned_changes_see_request(const struct worker *asker, const Rg__PlannedChange *change)
{
    struct ledger_request request = request_of(change);
    request.asker = asker;
    request.rule = asker ? RG__RULE__RULE_SHRUNK : RG__RULE__RULE_EVICTED;
    ledger.requests[ledger.request_count++] = request;
}

void planned_changes_see_change_reply(const struct worker *asker, bool accepted)
{
    struct ledger_request *own = NULL;
    for (struct ledger_request *request = ledger.requests; request < REQUESTS_END; request++)
        if (request->asker == asker)
            own = request;
    if (!own || !own->ids) {
        REQUIRE(accepted || ledger.is_over, "%s was refused a split that all agree on", asker->process.name);
        return;
    }
    own->is_refused = !accepted;
    if (!accepted)
        totals.refused_orders++;
    bool is_stored = false;
    for (struct ledger_request *request = ledger.requests; request < REQUESTS_END; request++)
        if (request->is_stored && has_same_subject(request, own) && request->ids == own->ids)
            is_stored = true;
    REQUIRE(!accepted || is_stored || !pending_of(own),
            "%s was told that its request is stored, and it is not", asker->process.name);
}

void planned_changes_see_stored(const Rg__PlannedChange *change)
{
    for (size_t i = 0; i < change->n_splits; i++)
        ledger.ordered_splits |= bit_of(change->splits[i]);
    if (change->n_splits > 0)
        return;
    struct ledger_request stored = request_of(change);
    bool was_asked_for = false;
    for (struct ledger_request *request = ledger.requests; request < REQUESTS_END; request++) {
        if (!has_same_subject(request, &stored))
            continue;
        REQUIRE(!request->is_stored || request->ids == stored.ids || stored.rule == RG__RULE__RULE_EVICTED,
                "the log takes two different lists for epoch %" PRIu32, stored.epoch);
        if (request->ids == stored.ids && request->now == stored.now && !request->is_refused) {
            request->is_stored = true;
            was_asked_for = true;
        }
    }
    REQUIRE(was_asked_for, "the log takes a change that nobody asked for, or that was refused");
}

static uint64_t stored_removals(int split, Rg__Rule rule)
{
    uint64_t ids = 0;
    for (struct ledger_request *request = ledger.requests; request < REQUESTS_END; request++)
        if (request->is_stored && request->split == split && request->rule == rule)
            ids |= request->ids;
    return ids;
}

uint64_t planned_changes_removing(Rg__Rule rule)
{
    return stored_removals(-1, rule);
}

bool planned_changes_any_is_urgent(void)
{
    for (struct ledger_request *request = ledger.requests; request < REQUESTS_END; request++)
        if (request->is_stored && request->now && pending_of(request))
            return true;
    return sim.has_drained_at_once && ledger.lately_drained;
}

void planned_changes_see_view(const Rg__View *view)
{
    unsigned splits = 0;
    for (size_t i = 0; i < view->n_splits; i++) {
        int split = split_named(view->splits[i]->name);
        uint64_t out = bits_of(view->splits[i]->removed, view->splits[i]->n_removed);
        struct ledger_request earlier = {.split = -1, .ids = ledger.out_of_split[split] & ~out};
        REQUIRE(!(out & ~stored_removals(split, RG__RULE__RULE_SHRUNK)),
                "a member leaves its subgroup unasked");
        REQUIRE(!pending_of(&earlier), "out is out: a member returns to its subgroup");
        ledger.out_of_split[split] = out;
        splits |= bit_of(view->splits[i]);
    }
    REQUIRE(!(ledger.splits & ~splits) && !(splits & ~ledger.ordered_splits),
            "a split comes or goes unasked");
    ledger.splits = splits;
}

static bool can_do_without(unsigned members)
{
    const struct ledger_view *record = &ledger.views[ledger.epoch];
    return ledger_could_take_over(record, record->members & ~members);
}

static bool is_usable_spare(const struct worker *worker)
{
    bool is_drained = ledger.drained >> worker->home->index & 1;
    bool is_held_for_long = worker->home->link_losses > 1; /* the second hold is as long as the run waits */
    return !is_drained && !is_held_for_long && worker_is_running(worker) && worker->member.join.newcomer &&
           !member_view(&worker->member);
}

/* The spares that could serve in the same unit as this one. A spare with a reservation has built its state
 * for that place, so two that hold places in different units cannot join together. */
static unsigned count_spares_for_unit_of(const struct worker *spare)
{
    const Rg__Reservation *own = member_reservation(&spare->member);
    unsigned count = 0;
    for (const struct worker *other = sim.workers; other < sim.workers + sim.worker_count; other++) {
        if (!is_usable_spare(other))
            continue;
        const Rg__Reservation *others = member_reservation(&other->member);
        if (!others || (own && own->place / sim.setup.unit == others->place / sim.setup.unit))
            count++;
    }
    return count;
}

const char *planned_changes_owed(void)
{
    unsigned to_remove = 0, drained = 0;
    bool spares_make_a_unit = false;
    for (struct ledger_request *request = ledger.requests; request < REQUESTS_END; request++) {
        if (request->is_stored && request->split >= 0 && pending_of(request))
            return "a subgroup's shrink";
        if (request->is_stored)
            to_remove |= pending_of(request);
    }
    for (const struct worker *worker = sim.workers; worker < sim.workers + sim.worker_count; worker++) {
        bool is_drained = ledger.drained >> worker->home->index & 1;
        if (is_drained && ledger_is_survivor(worker))
            drained |= worker_bit(worker);
        if (is_usable_spare(worker) && count_spares_for_unit_of(worker) >= sim.setup.unit)
            spares_make_a_unit = true;
    }
    if (ledger.ordered_splits & ~ledger.splits)
        return "a split";
    if (to_remove && can_do_without(to_remove))
        return "a removal";
    if (drained && can_do_without(to_remove | drained))
        return "a drain";
    bool has_room = ledger.views[ledger.epoch].size + sim.setup.unit <= sim.setup.max_size;
    /* The pause after each failed admission doubles, and by the tenth they add up to more than the run has.
     */
    bool rests_for_long = ledger.views[ledger.epoch].failed_trials >= 10;
    if (has_room && spares_make_a_unit && !rests_for_long)
        return "an admission";
    return NULL;
}
