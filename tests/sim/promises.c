/* The promises about what a member is told, and what it is asked to build. */
#include <inttypes.h>
#include <string.h>

#include "tests/sim/ledger.h"

static bool is_in_chair(const Rg__Member *member, const struct ledger_member *entry)
{
    return member->id == entry->id && member->pid == (uint32_t)(FIRST_PID + entry->worker->index) &&
           member->place == entry->place && member->buddy == entry->buddy &&
           member->since_epoch == entry->since_epoch && ROUND_COUNT_OF(member).rounds == entry->rounds &&
           member->lacks_state == entry->lacks_state;
}

void promises_see_view(const struct worker *worker, const Rg__View *view)
{
    if (view->group != ledger.group || view->epoch > ledger.epoch) {
        violation("one history: %s got epoch %" PRIu32 ", which is not committed", worker->process.name,
                  view->epoch);
        return;
    }
    ledger.was_seen = true;
    struct ledger_view *record = &ledger.views[view->epoch];
    record->seen_by |= worker_bit(worker);
    if (view->is_difference) {
        REQUIRE(member_is_out(&worker->member) || member_is_in_epoch(&worker->member, view->epoch - 1),
                "%s got a difference from a view that it does not hold", worker->process.name);
        return;
    }
    bool is_same = view->n_members == record->size && ROUND_COUNT_OF(view).rounds == record->rounds &&
                   view->token.len == TOKEN_BYTES &&
                   memcmp(view->token.data, record->token, TOKEN_BYTES) == 0;
    for (size_t rank = 0; is_same && rank < view->n_members; rank++)
        is_same = is_in_chair(view->members[rank], &record->entries[rank]);
    REQUIRE(is_same, "one history: %s got another epoch %" PRIu32 " than the committed one",
            worker->process.name, view->epoch);
}

/* The ledger never changes a member's place, so this keeps its offset in its unit, and that unit's other
 * members. */
void promises_see_build(struct worker *worker)
{
    const Rg__View *view = member_view(&worker->member);
    const struct ledger_view *record = &ledger.views[view->epoch];
    if (commit_state_is_fenced(page_read(&worker->page)))
        return;
    bool are_whole = ledger_whole_units(record, record->members) == record->members;
    for (size_t rank = 0; rank < record->size; rank++)
        if (record->entries[rank].place % sim.setup.unit != rank % sim.setup.unit)
            are_whole = false;
    REQUIRE(are_whole && record->size >= sim.setup.min_size,
            "%s is to build epoch %" PRIu32 ", which has a broken unit or too few members",
            worker->process.name, view->epoch);
    REQUIRE(view->method == RG__METHOD__METHOD_INIT || worker->backend.epoch == view->parent_epoch ||
                (view->method == RG__METHOD__METHOD_GROW &&
                 ledger_member(view->epoch, worker)->since_epoch == view->epoch),
            "%s is to start from a communicator that it does not hold", worker->process.name);
}

void promises_see_abort(const struct worker *worker, const struct sim_communicator *communicator)
{
    uint32_t epoch = communicator->epoch;
    REQUIRE(ledger.epoch > epoch, "fence before abort: %s aborts epoch %" PRIu32 " with no later view",
            worker->process.name, epoch);
    unsigned survivors = 0;
    for (int i = 0; i < sim.worker_count; i++)
        if (ledger_has_survived(&sim.workers[i], epoch))
            survivors |= worker_bit(&sim.workers[i]);
    changes_require_fenced(survivors, epoch, "a communicator is aborted");
}

static bool has_a_rival(const struct worker *worker)
{
    for (int i = 0; i < sim.worker_count; i++)
        if (workers_clash(worker, &sim.workers[i]))
            return true;
    return false;
}

static bool may_end_with(const struct worker *worker, regroup_result result)
{
    const struct member *member = &worker->member;
    bool is_out = ledger.epoch > 0 && !ledger_is_survivor(worker);
    bool is_spare = member->join.newcomer && !member_view(member);
    bool may_time_out =
        sim.setup.impatient || worker->may_fail || (!member_view(member) && !member_is_enrolled(member));
    Rg__Rule rule = ledger.departed_by[worker->index];
    switch (result) {
    case REGROUP_EXCLUDED:
        return is_out || (member->resignation.result && may_time_out);
    case REGROUP_UNAVAILABLE:
        return may_time_out;
    case REGROUP_DRAINED:
        if (is_spare)
            return ledger.ever_drained >> worker->home->index & 1;
        return is_out && rule >= RG__RULE__RULE_SHRUNK && rule <= RG__RULE__RULE_ENDED;
    case REGROUP_ENDED:
        return ledger.is_over || (is_spare && worker->application.has_left);
    case REGROUP_INVALID:
        if (!is_spare)
            return is_out &&
                   !member_view(member); /* a founder that was left out before it heard of its group */
        if (strstr(member->final.reason, "its GPU"))
            return has_a_rival(worker);
        return sim.setup.state == LAYOUT_UNPROTECTED || worker->application.layout != sim.setup.state;
    default:
        if (is_spare && strstr(member->final.reason, "out of touch"))
            return !sim.is_calm;
        if (is_spare && strstr(member->final.reason, "did not begin"))
            return sim.setup.impatient || !sim.is_calm;
        return ledger.is_over || (!member_view(member) && !member_is_enrolled(member));
    }
}

void promises_see_final(const struct worker *worker)
{
    const struct kept_outcome *final = &worker->member.final;
    if (strstr(final->reason, "its GPU"))
        totals.gpu_refusals++;
    REQUIRE(may_end_with(worker, final->result) && !strstr(final->reason, "histories differ"),
            "%s ends wrongly: %s", worker->process.name, final->reason);
}
