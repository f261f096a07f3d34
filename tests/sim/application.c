/* The application's loop, with the calls into the core that client/lib/step.c, sync.c and operation.c make
 * for it. */
#include <inttypes.h>
#include <limits.h>

#include "client/core/ranks.h"
#include "proto/transitions.h"
#include "tests/sim/ledger.h"

enum { LEAVE_TIMEOUT_MS = 1500 };

static const state_set application_transitions[] = {
    /* A newcomer gets ready after its reservation; a round opens; the job is over for it. */
    [BEGINNING] = TO(BEGINNING) | TO(COMPUTING) | TO(LEAVING),
    /* It launches the collective, and waits for that or does not; it quits in the middle of the step. */
    [COMPUTING] = TO(SYNCHRONIZING) | TO(COMMITTING) | TO(LEAVING),
    /* The kernel ends. */
    [SYNCHRONIZING] = TO(COMMITTING),
    /* The commit waits for the kernel, unless the round has failed already. */
    [COMMITTING] = TO(DRAINING) | TO(VOTING),
    /* The kernel ends, or the round fails. */
    [DRAINING] = TO(VOTING),
    /* The round is decided. */
    [VOTING] = TO(BEGINNING),
    /* The member is out. */
    [LEAVING] = TO(EXITING),
    [EXITING] = FINAL_STATE,
};

static void enter(struct worker *worker, enum application_stage stage, uint64_t duration_us)
{
    assert(TRANSITION_IS_ALLOWED(application_transitions, worker->application.stage, stage));
    worker->application.stage = stage;
    worker->application.until_us = world.now_us + duration_us;
    worker_wake(worker);
}

static bool time_is_up(struct worker *worker)
{
    if (world.now_us >= worker->application.until_us)
        return true;
    timer_within(&worker->application.timer, worker->application.until_us - world.now_us);
    return false;
}

static void leave(struct worker *worker)
{
    TRACE("%s leaves at step %" PRIu64, worker->process.name, member_step(&worker->member));
    worker->application.has_left = !member_is_out(&worker->member);
    member_leave(&worker->member);
    enter(worker, LEAVING, LEAVE_TIMEOUT_MS * MS);
}

static void open_round(struct worker *worker)
{
    struct member *member = &worker->member;
    struct app_view **shown = &worker->application.shown;
    if (!*shown || (*shown)->source->epoch != member->round.epoch) {
        app_view_free(*shown);
        *shown = app_view_create(member_view(member), member->join.member, 0);
    }
    TRACE("%s begins %s %" PRIu64 " in epoch %" PRIu32, worker->process.name,
          member->round.is_sync ? "a sync, round" : "round", member->round.from.rounds + 1,
          member->round.epoch);
    worker->application.has_begun = true;
    history_see_begin(worker);
    uint64_t longest_us = sim.setup.compute_us;
    if (member->round.is_sync)
        longest_us /= 8;
    enter(worker, COMPUTING, random_between(0, longest_us));
}

/* A newcomer with a reservation takes some time to get ready, as it would to build its model. */
static void reserve(struct worker *worker)
{
    member_reserve(&worker->member);
    if (!worker->member.join.reservation)
        return;
    TRACE("%s holds rank %" PRIu32, worker->process.name, member_reservation(&worker->member)->rank);
    worker->application.has_reserved = true;
    totals.reservations++;
    enter(worker, BEGINNING, random_between(0, 4 * sim.setup.compute_us));
}

static void begin(struct worker *worker)
{
    struct member *member = &worker->member;
    if (!time_is_up(worker) || !requests_shrink(worker))
        return;
    bool has_finished = member_step(member) >= sim.last_step;
    bool has_joined = member_view(member) || member_is_enrolled(member);
    if (member_is_out(member) || has_finished || (worker->application.quits && has_joined)) {
        if (has_finished)
            totals.finished++;
        leave(worker);
    } else if (!worker->builder.built && !member_is_enrolled(member)) {
        member_proceed(member); /* regroup_join has not returned */
    } else if (worker->application.reserves && !worker->application.has_reserved) {
        reserve(worker);
    } else {
        member_declare(member, worker->application.layout);
        if (requests_split(worker) && member_begin(member).result == REGROUP_OK)
            open_round(worker);
    }
}

static bool begin_operation(struct member *member)
{
    struct call_outcome status = member_step_status(member);
    if (status.result)
        member_fail_step(member, status);
    else
        member_set_in_operation(member, true);
    return !status.result;
}

/* The steps take the slots in turn. A collective may need nothing from the others. */
static void launch_collective(struct worker *worker)
{
    const struct app_view *shown = worker->application.shown;
    size_t slot = worker->state.rounds % shown->slot_count;
    worker->backend.kernel = GOOD;
    if (shown->slots[slot].size == 0)
        return;
    member_count_collective(&worker->member, 0);
    bool needs_nobody = sim.setup.erratic && random_one_in(4);
    backend_launch(worker, slot, needs_nobody ? 0 : UINT_MAX);
}

static void launch_copy(struct worker *worker)
{
    const struct app_view *shown = worker->application.shown;
    const struct ledger_member *entries = ledger.views[shown->source->epoch].entries;
    int rank = shown->slots[GROUP_SLOT].rank;
    int receivers[WORKERS_MAX];
    int count;
    bool is_stateless = sim_replicates_nothing();
    int source = ranks_of_sync(shown->source, is_stateless ? 1 : sim.setup.unit, rank, receivers, &count);
    worker->state.offered = worker->state.hash;
    if (source < 0) {
        /* With buddies, a newcomer can be admitted before any founder has declared its layout. */
        REQUIRE(sim.setup.buddies, "one state: nobody holds it for the unit offset of %s",
                worker->process.name);
        member_resign(&worker->member, REGROUP_EXCLUDED, "no member holds the state of its position");
        return;
    }
    worker->state.source = entries[source].worker;
    unsigned peers = worker_bit(worker->state.source) | copies_start_sync(worker);
    for (int i = 0; i < count && !(sim.setup.erratic && random_one_in(4)); i++)
        peers |= worker_bit(entries[receivers[i]].worker);
    if (source != rank && !is_stateless && member_drop_state(&worker->member))
        history_drop(worker);
    member_count_collective(&worker->member, 0);
    backend_launch(worker, GROUP_SLOT, peers);
    faults_cue(CUE_SYNC);
}

static void launch(struct worker *worker)
{
    bool is_sync = worker->member.round.is_sync;
    if (!time_is_up(worker) || (!is_sync && !requests_shrink(worker)))
        return;
    if (worker->application.quits && !is_sync && random_one_in(2)) {
        leave(worker);
        return;
    }
    worker->backend.kernel = NO_KERNEL;
    if (begin_operation(&worker->member)) {
        if (is_sync)
            launch_copy(worker);
        else
            launch_collective(worker);
        member_set_in_operation(&worker->member, false);
    }
    bool commit_waits = is_sync || (sim.setup.erratic && random_one_in(2));
    enter(worker, commit_waits ? COMMITTING : SYNCHRONIZING, 0);
}

/* Outside the library, where only the kernel's end or an abort releases it. A member that may not abort
 * leaves its application there, until something ends the process. */
static void synchronize(struct worker *worker)
{
    if (backend_poll(worker) || member_is_out(&worker->member))
        enter(worker, COMMITTING, random_between(0, sim.setup.compute_us / 4));
}

static void take_outcome(struct worker *worker, struct call_outcome outcome)
{
    struct member *member = &worker->member;
    TRACE("%s round %" PRIu64 ": %s", worker->process.name, member->round.from.rounds + 1,
          outcome.result ? outcome.reason : "committed");
    if (outcome.result == REGROUP_OK || outcome.result == REGROUP_INTERRUPTED)
        history_see_outcome(worker, outcome.result == REGROUP_OK);
    enter(worker, BEGINNING, random_between(0, sim.setup.compute_us / 4));
}

static void await_outcome(struct worker *worker)
{
    struct member *member = &worker->member;
    member_take_release(member);
    if (member->round.stage != ROUND_VOTING)
        take_outcome(worker, member_close_round(member));
}

static bool chooses_local(const struct worker *worker, uint64_t round)
{
    if (worker->member.round.is_sync || history_is_voted_by_all(round))
        return false;
    if (sim.setup.commits != MIXED_BY_MEMBER)
        return true;
    bool breaks_habit = sim.setup.erratic && random_one_in(4);
    return worker->application.commits_locally != breaks_habit;
}

static void vote(struct worker *worker)
{
    struct member *member = &worker->member;
    uint64_t round = worker->state.rounds + 1;
    bool is_local = chooses_local(worker, round);
    history_see_vote(worker);
    uint64_t step;
    if (!member->round.is_sync && history_sets_step(round, &step))
        member_set_step(member, step);
    if (is_local)
        member_commit_locally(member, history_is_a_step(round));
    else
        member_vote(member, history_is_a_step(round));
    copies_see_vote(worker);
    if (member->round.outcome.result == REGROUP_OK) {
        if (is_local)
            totals.local_commits++;
        faults_cue(CUE_VOTE);
    }
    enter(worker, VOTING, 0);
    await_outcome(worker);
}

static void commit(struct worker *worker)
{
    if (!time_is_up(worker))
        return;
    if (begin_operation(&worker->member))
        enter(worker, DRAINING, 0);
    else
        vote(worker);
}

static void drain(struct worker *worker)
{
    struct member *member = &worker->member;
    if (!backend_poll(worker)) {
        struct call_outcome status = member_step_status(member);
        if (!status.result)
            return;
        member_fail_step(member, status);
    } else if (worker->backend.kernel == BROKEN) {
        member_set_intact(member, false);
        member_fail_step(
            member, (struct call_outcome){.result = REGROUP_INTERRUPTED, .reason = "the collective failed"});
    }
    member_set_in_operation(member, false);
    vote(worker);
}

static void await_confirmation(struct worker *worker)
{
    struct member *member = &worker->member;
    if (member_leave_is_held(member))
        worker->application.until_us = UINT64_MAX;
    else if (worker->application.until_us == UINT64_MAX)
        worker->application.until_us = world.now_us + LEAVE_TIMEOUT_MS * MS;
    if (member_leave_is_held(member) || (!member_is_out(member) && !time_is_up(worker)))
        return;
    if (!member_is_out(member))
        worker->may_fail = true;
    member_give_up(member, REGROUP_UNAVAILABLE, "the daemon did not confirm the leave");
    TRACE("%s ends: %s", worker->process.name, member->final.reason);
    promises_see_final(worker);
    enter(worker, EXITING, random_between(0, 50 * MS));
}

static void exit_process(struct worker *worker)
{
    if (time_is_up(worker) && worker->builder.stage == ENDED)
        worker_kill(worker);
}

void application_run(void *context)
{
    static void (*const stages[])(struct worker *) = {
        [BEGINNING] = begin,
        [COMPUTING] = launch,
        [SYNCHRONIZING] = synchronize,
        [COMMITTING] = commit,
        [DRAINING] = drain,
        [VOTING] = await_outcome,
        [LEAVING] = await_confirmation,
        [EXITING] = exit_process,
    };
    struct worker *worker = context;
    enum application_stage stage = worker->application.stage;
    /* A hang is the program's own, so it strikes only outside the library. */
    bool is_in_library = member_is_in_operation(&worker->member) || stage == VOTING;
    if (worker->application.hangs && !is_in_library)
        return;
    /* regroup_fail_group returns only once the member is out. */
    if (*worker->member.fatal_reason && !member_is_out(&worker->member) && stage == BEGINNING)
        return;
    bool is_parked = worker->application.parked_at >> stage & 1;
    if (worker->is_alive && !worker->process.pauses && !is_parked)
        stages[stage](worker);
}
