/* The promises about a change of view, checked as it is committed: who goes, who comes, and what follows. */
#include <inttypes.h>

#include "daemon/core/coordinator/planner/group_failure.h"
#include "daemon/core/coordinator/planner/trial.h"
#include "proto/rules.h"
#include "proto/text.h"
#include "tests/sim/ledger.h"

void changes_require_fenced(unsigned members, uint32_t epoch, const char *occasion)
{
    for (struct worker *worker = sim.workers; worker < sim.workers + sim.worker_count; worker++) {
        struct commit_state commit_state = page_read(&worker->page);
        bool is_survivor = (members & worker_bit(worker)) && worker_is_running(worker);
        bool cannot_commit = commit_state.fence_epoch >= epoch || commit_state.epoch > epoch;
        REQUIRE(!is_survivor || cannot_commit,
                "fence before abort: %s while the survivor %s is not fenced for epoch %" PRIu32, occasion,
                worker->process.name, epoch);
    }
}

/* The workers, as bits, that depart with this view by this rule. */
static unsigned departed_by(const Rg__View *view, Rg__Rule rule)
{
    unsigned members = 0;
    for (size_t i = 0; i < view->n_departed; i++)
        if (view->departed[i]->rule == rule)
            members |= 1U << (view->departed[i]->member->pid - FIRST_PID);
    return members;
}

/* Whether it is a newcomer that has committed no voted step, in a group that would fail otherwise. */
static bool is_unproven(const struct ledger_member *entry)
{
    const struct ledger_view *before = &ledger.views[ledger.epoch];
    bool has_stepped = entry->worker->state.voted_step_epoch >= entry->since_epoch;
    return entry->since_epoch > 0 && !has_stepped && before->has_last_retry &&
           (sim.setup.impatient || sim.backend_errors > 0);
}

/* Promise 5: whether the simulator has done to the member what the rule says. */
static bool is_deserved(const struct ledger_member *entry, Rg__Rule rule, const Rg__View *view,
                        const struct ledger_view *next)
{
    const struct worker *worker = entry->worker;
    const struct ledger_view *before = &ledger.views[ledger.epoch];
    switch (rule) {
    case RG__RULE__RULE_LEFT:
        return worker->application.has_left;
    case RG__RULE__RULE_DIED: /* also of one that is too frozen to reconnect */
    case RG__RULE__RULE_SILENT:
        return !worker_is_running(worker) || worker->may_be_silent;
    case RG__RULE__RULE_HUNG:
        return worker->may_be_hung && sim.setup.impatient;
    case RG__RULE__RULE_GAVE_UP:
        return worker->member.resignation.result;
    case RG__RULE__RULE_REBUILD_TIMEOUT:
        return sim.setup.impatient;
    case RG__RULE__RULE_NODE_LOST:
        return worker->home->may_be_lost || (worker->home->was_down_for_long && *view->cause);
    case RG__RULE__RULE_UNREACHABLE:
        return worker->home->may_be_unreachable || worker->home->may_be_lost;
    case RG__RULE__RULE_DEGRADED:
        return worker->home->may_be_degraded;
    case RG__RULE__RULE_SHRUNK:
    case RG__RULE__RULE_EVICTED:
        return planned_changes_removing(rule) >> entry->id & 1;
    case RG__RULE__RULE_DRAINED:
        return ledger.lately_drained >> worker->home->index & 1;
    case RG__RULE__RULE_UNIT:
        return !(ledger_whole_units(before, next->members | departed_by(view, rule)) & worker_bit(worker));
    case RG__RULE__RULE_ENDED:
        return !history_is_held(entry) && !next->members;
    case RG__RULE__RULE_UNPROVEN:
        return is_unproven(entry);
    default:
        return false;
    }
}

static void count_departure(Rg__Rule rule)
{
    if (rule == RG__RULE__RULE_SHRUNK)
        totals.shrunk++;
    else if (rule == RG__RULE__RULE_EVICTED)
        totals.evicted++;
    else if (rule == RG__RULE__RULE_DRAINED)
        totals.drained++;
    else if (rule == RG__RULE__RULE_UNIT)
        totals.disbanded++;
    else if (rule == RG__RULE__RULE_UNPROVEN)
        totals.unproven++;
    else if (rule == RG__RULE__RULE_UNREACHABLE)
        totals.unreachable++;
    else if (rule == RG__RULE__RULE_DEGRADED)
        totals.degraded++;
    else if (rule != RG__RULE__RULE_LEFT && rule != RG__RULE__RULE_ENDED)
        totals.exclusions++;
}

static void check_departure(const Rg__Departure *departure, const Rg__View *view,
                            const struct ledger_view *next)
{
    const struct ledger_member *entry = ledger_member_of_id(ledger.epoch, departure->member->id);
    if (!entry) {
        violation("out is out: member %" PRIu32 " departs twice", departure->member->id);
        return;
    }
    const char *name = entry->worker->process.name;
    Rg__Rule rule = departure->rule;
    ledger.departed_by[entry->worker->index] = rule;
    REQUIRE(*departure->evidence, "blame needs evidence: there is none against %s", name);
    REQUIRE(is_deserved(entry, rule, view, next), "blame needs evidence: %s did not deserve the rule %s (%s)",
            name, rule_name(rule), departure->evidence);
    /* A unit goes by plan only with a member that does, and that one is judged. */
    bool may_leave_a_vacancy = rule != RG__RULE__RULE_SHRUNK && sim.setup.state != LAYOUT_UNPROTECTED &&
                               ledger_holds_state(next, next->members);
    REQUIRE(!departure->planned || may_leave_a_vacancy ||
                (!view->awaits_newcomers && next->size >= sim.setup.min_size),
            "the planned removal of %s leaves too few", name);
    count_departure(rule);
    struct sim_daemon *home = entry->worker->home;
    if (rule_traits(rule)->blames_the_link && home->link_loss_epoch != view->epoch) {
        home->link_loss_epoch = view->epoch;
        home->link_losses++;
    }
}

static bool has_fixed_size(void)
{
    return sim.setup.min_size == sim.setup.max_size;
}

/* Founders start with their ranks as their places, and the ledger never changes a place. */
static void check_ranks(const struct ledger_view *next)
{
    if (!has_fixed_size() || next->size != sim.setup.max_size)
        return;
    for (size_t rank = 0; rank < next->size; rank++)
        REQUIRE(next->entries[rank].place == rank, "ranks stay: %s moves to rank %zu",
                next->entries[rank].worker->process.name, rank);
}

static void check_admission(const struct ledger_member *entry, const struct ledger_view *next)
{
    const struct worker *worker = entry->worker;
    const char *name = worker->process.name;
    REQUIRE(worker->member.join.newcomer && entry->lacks_state, "out is out: %s comes in as no newcomer",
            name);
    REQUIRE(worker->application.layout == sim.setup.state && sim.setup.state != LAYOUT_UNPROTECTED,
            "%s is admitted, and cannot be given the state", name);
    for (const struct ledger_member *other = next->entries; other < next->entries + next->size; other++)
        REQUIRE(!workers_clash(worker, other->worker), "%s is admitted on the GPU of %s", name,
                other->worker->process.name);
    /* A spare that lost a place before it heard of it is still a spare. */
    for (const struct ledger_view *record = ledger.views; record <= &ledger.views[ledger.epoch]; record++)
        for (size_t rank = 0; rank < record->size; rank++)
            REQUIRE(record->entries[rank].id != entry->id &&
                        (record->entries[rank].session_id != entry->session_id ||
                         !(record->seen_by & worker_bit(worker))),
                    "out is out: %s is admitted with an id or a session id that has been used", name);
    const Rg__Reservation *promise = worker->member.join.reservation;
    REQUIRE(!promise || promise->place == entry->place, "ranks stay: %s is admitted beside its reservation",
            name);
    REQUIRE(!promise || !has_fixed_size() ||
                (promise->rank == entry->place && promise->size == sim.setup.max_size),
            "ranks stay: %s was promised a rank or a size that it does not get", name);
    if (has_fixed_size())
        totals.ranks_kept++;
    totals.admissions++;
    if (ledger.departed_by[worker->index] == RG__RULE__RULE_UNIT)
        totals.spares_reborn++;
}

/* A graceful view finds each survivor between two steps, unless it has left since. */
static void check_idle(const struct worker *worker, const struct ledger_view *next)
{
    const struct ledger_view *before = &ledger.views[ledger.epoch];
    const struct member *member = &worker->member;
    if (!worker_is_running(worker) || worker->application.has_left)
        return;
    REQUIRE((member->round.stage == ROUND_CLOSED || member->round.epoch != ledger.epoch) &&
                worker->backend.kernel != RUNNING,
            "a graceful view finds %s in a step", worker->process.name);
    REQUIRE(!before->refused[worker->index] &&
                (worker->state.epoch != ledger.epoch || worker->state.rounds == next->rounds),
            "a graceful view has %s repeat or skip a step", worker->process.name);
}

static bool shows_that_it_takes_newcomers(unsigned members)
{
    if (sim.setup.buddies)
        return true;
    for (int i = 0; i < sim.worker_count; i++)
        if (members >> i & 1 && sim.workers[i].application.has_begun && worker_is_running(&sim.workers[i]))
            return sim.setup.state != LAYOUT_UNPROTECTED;
    return false;
}

static bool has_waited_for_newcomers(void)
{
    return ledger.views[ledger.epoch].awaits_newcomers &&
           world.now_us - ledger.short_since_us >= NEWCOMER_TIMEOUT_MS * MS;
}

/* Whether it has newcomers that never got the state, and others that hold all of it. */
static bool could_dismiss(const struct ledger_view *next)
{
    unsigned stateless = 0;
    for (const struct ledger_member *entry = next->entries; entry < next->entries + next->size; entry++)
        if (entry->since_epoch > 0 && entry->since_epoch <= ledger.epoch && entry->lacks_state &&
            entry->worker->state.epoch < entry->since_epoch)
            stateless |= worker_bit(entry->worker);
    return stateless && ledger_holds_state(next, next->members & ~stateless);
}

/* Whether one of its vacancies is that of a member that left. */
static bool misses_a_leaver(const Rg__View *view)
{
    for (size_t i = 0; i < view->n_vacancies; i++)
        for (uint32_t epoch = ledger.epoch; epoch > 0; epoch--) {
            const struct ledger_member *entry = ledger_member_of_id(epoch, view->vacancies[i]->id);
            if (entry && entry->worker->application.has_left)
                return true;
        }
    return false;
}

static bool was_asked_to_fail(void)
{
    for (int i = 0; i < sim.worker_count; i++)
        if (*sim.workers[i].member.fatal_reason)
            return true;
    return false;
}

static bool must_fail(const Rg__View *view, const struct ledger_view *next)
{
    if (view->failure_is_final)
        return was_asked_to_fail();
    bool may_retry_in_vain = sim.setup.impatient || sim.backend_errors > 0;
    if ((view->retries > RETRIES_MAX || view->stepless_retries > STEPLESS_RETRIES_MAX) && may_retry_in_vain)
        return !could_dismiss(next);
    if (view->failed_trials >= FAILED_TRIALS_MAX)
        return true;
    if (!ledger_holds_state(next, next->members))
        return true;
    if (ledger_can_go_on(next, next->members))
        return false;
    /* It is short of members, so only newcomers can save it. */
    return !shows_that_it_takes_newcomers(next->members) || has_waited_for_newcomers() ||
           misses_a_leaver(view);
}

/* With buddies, the members that are to go by plan, and may stay only for their copies. */
static unsigned in_a_later_stage(const struct ledger_view *next)
{
    unsigned members = 0;
    for (const struct ledger_member *entry = next->entries; entry < next->entries + next->size; entry++)
        if (ledger.lately_drained >> entry->worker->home->index & 1 ||
            planned_changes_removing(RG__RULE__RULE_EVICTED) >> entry->id & 1)
            members |= worker_bit(entry->worker);
    return sim.setup.buddies ? members : 0;
}

/* A group fails, or waits for newcomers, only if it must. */
static void check_failure_and_waiting(const Rg__View *view, const struct ledger_view *next)
{
    const struct ledger_view *before = &ledger.views[ledger.epoch];
    unsigned silent = departed_by(view, RG__RULE__RULE_SILENT) | departed_by(view, RG__RULE__RULE_NODE_LOST);
    bool stops = (*view->failure || view->awaits_newcomers) && !view->failure_is_final;
    bool could_go_on = ledger_can_go_on(next, next->members);
    bool can_replace = sim.setup.state != LAYOUT_UNPROTECTED && ledger_holds_state(next, next->members);
    /* A group that was waiting for newcomers already waits for the silent no longer than for those. */
    bool has_waited_enough = sim.setup.impatient || has_waited_for_newcomers();
    REQUIRE(!stops || could_go_on || can_replace || !ledger_can_go_on(before, next->members | silent) ||
                has_waited_enough,
            "silence alone took the group below min_size, or its state from it");
    REQUIRE(!*view->failure || must_fail(view, next), "the group failed needlessly: %s", view->failure);
    REQUIRE(!view->awaits_newcomers || !ledger_can_go_on(next, next->members & ~in_a_later_stage(next)),
            "the group waits for newcomers needlessly");
    REQUIRE(next->size <= sim.setup.max_size, "the group grows past max_size");
    if (view->failed_trials >= TRIALS_BEFORE_REST)
        totals.rests++;
    if (*view->failure)
        totals.failed_groups++;
}

void changes_check(const Rg__View *view, const struct ledger_view *next)
{
    for (size_t i = 0; i < view->n_departed; i++)
        check_departure(view->departed[i], view, next);
    unsigned survivors = 0;
    for (const struct ledger_member *entry = next->entries; entry < next->entries + next->size; entry++) {
        if (entry->since_epoch == view->epoch)
            check_admission(entry, next);
        else
            survivors |= worker_bit(entry->worker);
    }
    changes_require_fenced(survivors, ledger.epoch, "a view is committed");
    for (int i = 0; i < sim.worker_count && view->graceful; i++)
        if (survivors >> i & 1)
            check_idle(&sim.workers[i], next);
    /* A member that was to go may pass the boundary, and then stay: after an undrain, or a drain or an
     * eviction that blocks its own drain. */
    bool eviction_has_blocked_a_drain = false;
    for (int i = 0; i < sim.worker_count && departed_by(view, RG__RULE__RULE_EVICTED); i++)
        if (survivors >> i & 1 && ledger.drained >> sim.workers[i].home->index & 1)
            eviction_has_blocked_a_drain = true;
    bool removal_has_lapsed = ledger.lately_drained != ledger.drained || eviction_has_blocked_a_drain ||
                              (view->n_departed == 0 && __builtin_popcount(ledger.drained) > 1);
    const struct ledger_view *before = &ledger.views[ledger.epoch];
    bool may_be_ending =
        view->n_departed == before->size || departed_by(view, RG__RULE__RULE_LEFT) || before->deferred;
    REQUIRE(view->graceful || !sim.is_calm || planned_changes_any_is_urgent() || may_be_ending ||
                removal_has_lapsed,
            "epoch %" PRIu32 " interrupts the members, though nothing failed", view->epoch);
    if (view->graceful)
        totals.graceful_views++;
    check_ranks(next);
    check_failure_and_waiting(view, next);
}
