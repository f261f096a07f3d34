/* The thread of client/lib/builder.c, with a backend that builds the way NCCL's does. */
#include <inttypes.h>
#include <string.h>

#include "proto/transitions.h"
#include "tests/sim/ledger.h"

/* A build that fails or is cancelled goes back to idle from any stage. */
static const state_set sim_builder_transitions[] = {
    /* A build starts; it keeps every communicator; the member is out. */
    [IDLE] = TO(STOPPING) | TO(IDLE) | TO(ENDED),
    /* Rank 0 and a shrink need no unique id, and the rest do. */
    [STOPPING] = TO(JOINING) | TO(FETCHING) | TO(IDLE),
    /* The id has come. */
    [FETCHING] = TO(JOINING) | TO(IDLE),
    /* All have joined, and another communicator follows or none does. */
    [JOINING] = TO(STOPPING) | TO(IDLE),
    [ENDED] = FINAL_STATE,
};

static struct sim_slot *slot_of(struct worker *worker)
{
    return &worker->backend.slots[worker->builder.slot];
}

static struct sim_communicator *target_of(struct worker *worker)
{
    return slot_of(worker)->target;
}

static void enter(struct worker *worker, enum sim_builder_stage stage)
{
    assert(TRANSITION_IS_ALLOWED(sim_builder_transitions, worker->builder.stage, stage));
    worker->builder.stage = stage;
    worker_wake(worker);
}

static void succeed(struct worker *worker)
{
    app_view_free(worker->builder.built);
    worker->builder.built = worker->builder.building;
    worker->builder.building = NULL;
    worker->backend.epoch = worker->builder.epoch;
    member_build_stopped(&worker->member, worker->builder.epoch);
    member_build_succeeded(&worker->member, worker->builder.epoch, true);
    enter(worker, IDLE);
}

static void build_slots_from(struct worker *worker, size_t slot)
{
    while (slot < SIM_SLOTS_MAX && !worker->backend.slots[slot].target)
        slot++;
    if (slot == SIM_SLOTS_MAX) {
        succeed(worker);
        return;
    }
    worker->builder.slot = slot;
    member_build_stopped(&worker->member, 0);
    backend_abort(slot_of(worker));
    worker->builder.until_us = world.now_us + random_between(0, sim.setup.compute_us / 4);
    enter(worker, STOPPING);
}

static void start(struct worker *worker)
{
    struct member *member = &worker->member;
    promises_see_build(worker);
    if (!member_start_build(member))
        return;
    TRACE("%s builds epoch %" PRIu32, worker->process.name, member_view(member)->epoch);
    worker->builder.epoch = member_view(member)->epoch;
    app_view_free(worker->builder.building);
    worker->builder.building =
        app_view_create(member_view(member), member->join.member, member_shown_epoch(member));
    backend_plan(worker);
    build_slots_from(worker, GROUP_SLOT);
}

static void probe(struct worker *worker)
{
    bool is_queued = !backend_poll(worker);
    regroup_result result = worker->backend.kernel == BROKEN ? REGROUP_INTERRUPTED : REGROUP_OK;
    member_probed(&worker->member, (struct call_outcome){.result = result, .reason = "the collective failed"},
                  is_queued);
    worker_wake(worker);
}

/* Where a shrink could follow, the operation is taken to end within its grace. */
static bool aborts_early(const struct member *member)
{
    return member_abort_is_held_up(member) && !member_could_shrink(member) && !member->build.abort_tried;
}

static void look_for_work(struct worker *worker)
{
    struct member *member = &worker->member;
    if (member_is_out(member) && !member_is_in_operation(member)) {
        if (member_is_dismissed(member) || member_stop_is_due(member)) {
            member_note_stop(member);
            backend_stop(worker);
        }
        enter(worker, ENDED);
    } else if (member_take_probe(member)) {
        probe(worker);
    } else if (aborts_early(member)) {
        member_note_abort(member, true);
        backend_stop(worker);
        worker_wake(worker);
    } else if (member_stop_is_due(member) && !member_is_in_operation(member)) {
        member_note_stop(member);
        backend_stop(worker);
        worker_wake(worker);
    } else if (member_build_is_due(member)) {
        start(worker);
    } else if (member_freeing_is_due(member)) {
        member_note_freeing(member);
    }
}

static void fail(struct worker *worker, const char *reason)
{
    member_build_failed(&worker->member, worker->builder.epoch,
                        (struct call_outcome){.result = REGROUP_INTERRUPTED, .reason = reason});
    enter(worker, IDLE);
}

static void join(struct worker *worker)
{
    target_of(worker)->joined |= worker_bit(worker);
    enter(worker, JOINING);
    workers_wake();
}

static void share_unique_id(struct worker *worker)
{
    struct member *member = &worker->member;
    if (world.now_us < worker->builder.until_us) {
        timer_within(&worker->builder.timer, worker->builder.until_us - world.now_us);
        return;
    }
    member_build_stopped(member, worker->builder.epoch);
    if (worker->backend.fails_next_build || worker->backend.fails_every_build) {
        worker->backend.fails_next_build = false;
        fail(worker, "the backend could not build");
    } else if (target_of(worker)->method == RG__METHOD__METHOD_SHRINK) {
        join(worker);
    } else if (target_of(worker)->first_id == (int)member->join.member) {
        target_of(worker)->unique_id = random_bits();
        member_put(member, slot_of(worker)->key, &target_of(worker)->unique_id, sizeof(uint64_t));
        faults_cue(CUE_PUT);
        join(worker);
    } else {
        member_get(member, slot_of(worker)->key);
        enter(worker, FETCHING);
    }
}

static void fetch(struct worker *worker)
{
    const Rg__Item *item = member_fetched(&worker->member);
    if (!item)
        return;
    REQUIRE(item->value.len == sizeof(uint64_t) &&
                memcmp(item->value.data, &target_of(worker)->unique_id, sizeof(uint64_t)) == 0,
            "%s got a value that rank 0 of its view did not put", worker->process.name);
    join(worker);
}

static void finish(struct worker *worker)
{
    if (target_of(worker)->joined != target_of(worker)->members ||
        !paths_are_whole(worker, target_of(worker)->members))
        return;
    slot_of(worker)->held = target_of(worker);
    build_slots_from(worker, worker->builder.slot + 1);
}

void builder_turn(void *context)
{
    struct worker *worker = context;
    if (!worker->is_alive || worker->process.pauses || worker->builder.stalls ||
        worker->builder.stage == ENDED)
        return;
    if (worker->builder.stage == IDLE)
        look_for_work(worker);
    else if (member_build_is_cancelled(&worker->member, worker->builder.epoch))
        fail(worker, "the build was cancelled");
    else if (worker->builder.stage == STOPPING)
        share_unique_id(worker);
    else if (worker->builder.stage == FETCHING)
        fetch(worker);
    else
        finish(worker);
}
