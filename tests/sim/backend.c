/* Collectives as on a GPU, at their worst: once any member has aborted a communicator, each of its kernels
 * that was not yet seen to end finishes with garbage and no error. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "client/lib/group.h"
#include "tests/sim/ledger.h"

void backend_launch(struct worker *worker, size_t slot, unsigned peers)
{
    struct sim_communicator *communicator = worker->backend.slots[slot].held;
    worker->backend.kernel_in = communicator;
    if (!communicator || communicator->epoch < worker->member.round.epoch) {
        violation("%s was let into a collective without a communicator", worker->process.name);
        return;
    }
    communicator->launched[worker->index]++;
    bool fails = worker->backend.fails_next_kernel || worker->backend.fails_every_kernel;
    worker->backend.kernel = fails ? BROKEN : RUNNING;
    worker->backend.fails_next_kernel = false;
    worker->backend.peers = peers & communicator->members;
    workers_wake();
}

static void spoil(struct worker *worker)
{
    TRACE("%s: its kernel ends with garbage", worker->process.name);
    worker->backend.kernel = GARBAGE;
    totals.garbage++;
}

bool backend_poll(struct worker *worker)
{
    if (worker->backend.kernel != RUNNING)
        return true;
    const struct sim_communicator *communicator = worker->backend.kernel_in;
    bool all_have_entered = true;
    bool one_never_will = false;
    for (int id = 0; id < sim.worker_count; id++) {
        if (worker->backend.peers >> id & 1 &&
            communicator->launched[id] < communicator->launched[worker->index]) {
            all_have_entered = false;
            if (!sim.workers[id].is_alive)
                one_never_will = true;
        }
    }
    if (communicator->aborted)
        spoil(worker);
    else if (all_have_entered && paths_are_whole(worker, worker->backend.peers))
        worker->backend.kernel = GOOD;
    else if ((all_have_entered || one_never_will) && sim.setup.erratic && random_one_in(4))
        worker->backend.kernel =
            BROKEN; /* a router has refused its packets, or a neighbour's socket has closed */
    return worker->backend.kernel != RUNNING;
}

void backend_abort(struct sim_slot *slot)
{
    struct worker *worker = slot->worker;
    if (!slot->held)
        return;
    TRACE("%s aborts slot %zu of epoch %" PRIu32, worker->process.name, slot->held->slot, slot->held->epoch);
    promises_see_abort(worker, slot->held);
    slot->held->aborted = true;
    if (worker->backend.kernel == RUNNING && worker->backend.kernel_in == slot->held)
        spoil(worker);
    slot->held = NULL;
    workers_wake();
}

void backend_stop(struct worker *worker)
{
    worker->backend.epoch = 0;
    for (size_t slot = 0; slot < SIM_SLOTS_MAX; slot++)
        backend_abort(&worker->backend.slots[slot]);
}

/* The first member to come makes it. */
static struct sim_communicator *find_or_make(const struct sim_communicator *wanted)
{
    for (size_t i = sim.communicator_count; i-- > 0;) {
        struct sim_communicator *made = &sim.communicators[i];
        if (made->born_epoch == wanted->born_epoch && made->slot == wanted->slot &&
            made->first_id == wanted->first_id)
            return made;
    }
    REQUIRE(sim.communicator_count < COMMUNICATORS_MAX - 1, "no progress: too many communicators");
    sim.communicators[sim.communicator_count] = *wanted;
    if (wanted->method == RG__METHOD__METHOD_GROW)
        totals.grows++;
    else if (wanted->method == RG__METHOD__METHOD_SHRINK && wanted->slot == GROUP_SLOT)
        totals.shrinks++;
    else if (wanted->method == RG__METHOD__METHOD_SHRINK)
        totals.subgroup_shrinks++;
    return &sim.communicators[sim.communicator_count++];
}

static unsigned members_of(const regroup_view *view)
{
    unsigned members = 0;
    for (int rank = 0; rank < view->size; rank++)
        members |=
            worker_bit(ledger_member_of_id((uint32_t)view->epoch, (uint32_t)view->members[rank].id)->worker);
    return members;
}

static void note_heir(struct sim_communicator *parent, const struct sim_communicator *heir)
{
    if (!parent)
        return;
    REQUIRE(!parent->heir || parent->heir == heir || parent->heir->born_epoch != heir->born_epoch,
            "two subgroups shrink the same parent");
    parent->heir = heir;
}

static Rg__Method method_of(const regroup_build *build)
{
    if (build->removed_count > 0)
        return RG__METHOD__METHOD_SHRINK;
    if (build->added_count > 0)
        return RG__METHOD__METHOD_GROW;
    return RG__METHOD__METHOD_INIT;
}

/* Only notes the build, which builder.c then plays out in time. */
static regroup_result note_build(void *state, const regroup_build *build, void **comm)
{
    struct sim_slot *slot = state;
    struct worker *worker = slot->worker;
    size_t index = (size_t)(slot - worker->backend.slots);
    const regroup_view *view = &worker->builder.building->slots[index];
    Rg__Method method = method_of(build);
    struct sim_communicator *target =
        find_or_make(&(struct sim_communicator){.born_epoch = (uint32_t)build->epoch,
                                                .epoch = (uint32_t)build->epoch,
                                                .slot = index,
                                                .first_id = view->members[0].id,
                                                .method = method,
                                                .members = members_of(view)});
    slot->target = target;
    REQUIRE(target->method == method && target->members == members_of(view),
            "%s builds slot %zu in another way than its peers", worker->process.name, index);
    if (method != RG__METHOD__METHOD_INIT && build->rank < build->size - build->added_count) {
        if (!target->parent)
            target->parent = slot->held;
        REQUIRE(slot->held && slot->held == target->parent &&
                    __builtin_popcount(slot->held->members) - build->removed_count + build->added_count ==
                        build->size,
                "%s is to start slot %zu from a communicator that it does not hold", worker->process.name,
                index);
        note_heir(slot->held, target);
    }
    snprintf(slot->key, sizeof slot->key, "%sid", ((const struct slot_build *)build)->key_prefix);
    return REGROUP_OK;
}

static void release(void *state)
{
    backend_abort(state);
}

static void keep(struct sim_slot *slot, const regroup_view *view)
{
    struct sim_communicator *held = slot->held;
    if (!held || held->members != members_of(view)) {
        violation("%s is to keep a communicator that it does not hold", slot->worker->process.name);
        return;
    }
    if (held->epoch >= view->epoch)
        return;
    held->epoch = (uint32_t)view->epoch;
    if (held->slot == GROUP_SLOT)
        totals.keeps++;
    else
        totals.subgroup_keeps++;
    REQUIRE(!held->aborted || ledger.epoch > view->epoch, "%s keeps a communicator that another has aborted",
            slot->worker->process.name);
}

void backend_plan(struct worker *worker)
{
    static regroup_group group = {.backend = {.build = note_build, .release = release, .stop = release}};
    static struct page scratch;
    struct app_view *next = worker->builder.building;
    struct sim_slot *slots = worker->backend.slots;
    group.member.page = &scratch;
    for (size_t slot = 0; slot < SIM_SLOTS_MAX; slot++) {
        slots[slot].target = NULL;
        group.slots[slot].state = &slots[slot];
        group.slots[slot].stage = slots[slot].held ? COMM_SLOT_LIVE : COMM_SLOT_EMPTY;
    }
    worker->backend.epoch = 0;
    comm_slots_build(&group, worker->builder.built, next, "");
    for (size_t slot = 0; slot < next->slot_count; slot++)
        if (!slots[slot].target && next->slots[slot].size > 0)
            keep(&slots[slot], &next->slots[slot]);
}
