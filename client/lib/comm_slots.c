/* Takes each of a member's communicators from one view to the next: it is kept, shrunk, grown or made afresh.
 */
#include "client/lib/comm_slots.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/core/ranks.h"
#include "client/lib/group.h"
#include "proto/transitions.h"

static const state_set comm_slot_transitions[] = {
    /* The join, or a subgroup's first build. */
    [COMM_SLOT_UNOPENED] = TO(COMM_SLOT_EMPTY),
    /* A build starts. */
    [COMM_SLOT_EMPTY] = TO(COMM_SLOT_BUILDING),
    /* It ends, with any result. */
    [COMM_SLOT_BUILDING] = TO(COMM_SLOT_LIVE),
    /* A build replaces the communicator; the backend releases it; a backend that cannot do so stops it. */
    [COMM_SLOT_LIVE] = TO(COMM_SLOT_BUILDING) | TO(COMM_SLOT_RELEASED) | TO(COMM_SLOT_EMPTY),
    /* A build waits for the old kernels; a drain does; a stop does. */
    [COMM_SLOT_RELEASED] = TO(COMM_SLOT_BUILDING) | TO(COMM_SLOT_DRAINED) | TO(COMM_SLOT_EMPTY),
    /* Another listed subgroup takes the slot; a stop waits for the freeing. */
    [COMM_SLOT_DRAINED] = TO(COMM_SLOT_BUILDING) | TO(COMM_SLOT_EMPTY),
};

static void move_slot(struct comm_slot *slot, enum comm_slot_stage stage)
{
    assert(TRANSITION_IS_ALLOWED(comm_slot_transitions, slot->stage, stage));
    slot->stage = stage;
}

/* Planning. */

/* How one slot gets from its previous communicator to the next. With all zeros it starts afresh. */
struct slot_plan {
    bool keeps;        /* the communicator stays as it is */
    int *removed;      /* the parent's ranks that a shrink takes out; the plan's holder frees it */
    int removed_count; /* above 0 for a shrink */
    int added_count;   /* above 0 for a grow */
};

/* Whether the view is planned, and comes straight after the one whose communicators the members hold. */
static bool is_undisturbed(const Rg__View *view)
{
    return view->graceful && view->parent_epoch + 1 == view->epoch;
}

/* Whether the slot's next communicator may come from the one that it holds. */
static bool has_usable_parent(const struct app_view *previous, const struct app_view *next, size_t slot)
{
    if (!previous || previous->source->epoch != next->source->parent_epoch || slot >= previous->slot_count)
        return false;
    if (next->slots[slot].size == 0)
        return false;
    /* The daemons know only whether the group's communicator has come through a failure intact. */
    return slot == GROUP_SLOT || is_undisturbed(next->source);
}

/* Such a member could be shrinking the same parent, for its new subgroup. */
static bool has_moved_to_another_subgroup(const struct app_view *next, size_t slot, int id)
{
    const Rg__Split *split = app_view_split(next, slot);
    bool has_left_split = ids_contain(split->removed, split->n_removed, (uint32_t)id);
    return !has_left_split && !view_departure_of(next->source, (uint32_t)id);
}

/* Every member of a subgroup comes to the same plan: if they all held one communicator, each knows who else
 * did. Returns false if memory is short. */
static bool plan_slot(const struct app_view *previous, const struct app_view *next, size_t slot,
                      struct slot_plan *plan)
{
    const Rg__View *view = next->source;
    *plan = (struct slot_plan){0};
    if (slot == GROUP_SLOT && view->method == RG__METHOD__METHOD_GROW)
        plan->added_count = next->newcomer_count;
    if (plan->added_count > 0 || !has_usable_parent(previous, next, slot))
        return true;

    const regroup_view *parent = &previous->slots[slot];
    plan->removed = calloc((size_t)parent->size + 1, sizeof *plan->removed);
    if (!plan->removed)
        return false;
    int removed_count = ranks_removed(parent, &next->slots[slot], plan->removed);
    if (removed_count < 0)
        return true;
    for (int i = 0; i < removed_count && slot != GROUP_SLOT; i++)
        if (has_moved_to_another_subgroup(next, slot, parent->members[plan->removed[i]].id))
            return true;
    plan->removed_count = removed_count;
    plan->keeps = removed_count == 0 && is_undisturbed(view);
    return true;
}

static bool spans_nodes(const regroup_view *view)
{
    for (int rank = 1; rank < view->size; rank++) {
        const char *node = view->members[rank].node;
        const char *previous = view->members[rank - 1].node;
        if (node != previous && strcmp(node, previous) != 0) /* neighbours mostly share the string */
            return true;
    }
    return false;
}

const char *comm_host_for(const regroup_view *view, const char *host)
{
    return *host && spans_nodes(view) ? host : "127.0.0.1";
}

void comm_token_for(const struct app_view *view, uint64_t purpose, uint8_t token[REGROUP_TOKEN_BYTES])
{
    memcpy(token, view->source->token.data, REGROUP_TOKEN_BYTES);
    for (size_t i = 0; i < sizeof purpose; i++)
        token[i] ^= (uint8_t)(purpose >> (CHAR_BIT * i));
}

/* The backend's configuration as a shrink has set it: for the slot's split, or else for the group. */
static ProtobufCBinaryData config_of(const struct app_view *next, size_t slot)
{
    if (slot != GROUP_SLOT) {
        const Rg__Overrides *overrides = app_view_split(next, slot)->overrides;
        if (overrides && overrides->backend_config.len > 0)
            return overrides->backend_config;
    }
    return next->source->settings->backend_config;
}

static void set_config(regroup_build *build, ProtobufCBinaryData config)
{
    build->config = config.len != 0 ? config.data : NULL;
    build->config_size = config.len;
}

struct slot_build comm_describe_fresh_build(regroup_group *group, const struct app_view *view,
                                            const regroup_view *members, const char *host)
{
    bool waits_longer = group->options.given.wait_for_abort > 0;
    bool skips_the_wait = group->options.given.wait_for_abort < 0;
    struct slot_build request = {
        .group = group,
        .build.epoch = members->epoch,
        .build.rank = members->rank,
        .build.size = members->size,
        .build.host = comm_host_for(members, host),
        .build.wait_for_abort = waits_longer,
        .build.overlap_abort = skips_the_wait,
        .build.cancel_fd = group->build_cancelled.fd,
        .build.timeout_ms = view->source->settings->rebuild_timeout_ms,
        .build.idle = view->source->graceful,
        .build.stream_priority = members->stream_priority,
    };
    set_config(&request.build, config_of(view, GROUP_SLOT));
    return request;
}

static struct slot_build describe_build(regroup_group *group, const struct app_view *next, size_t slot,
                                        const struct slot_plan *plan, const char *host)
{
    const regroup_view *view = &next->slots[slot];
    struct slot_build request = comm_describe_fresh_build(group, next, view, host);
    request.build.removed = plan->removed;
    request.build.removed_count = plan->removed_count;
    request.build.added_count = plan->added_count;
    set_config(&request.build, config_of(next, slot));
    comm_token_for(next, slot, request.build.token);
    if (slot != GROUP_SLOT)
        snprintf(request.key_prefix, sizeof request.key_prefix, "%u.%d/", (uint8_t)slot, view->members[0].id);
    return request;
}

/* Ending the old communicators. */

static void interrupt_slot(regroup_group *group, size_t slot, const regroup_build *shrink)
{
    if (group->backend.interrupt && group->slots[slot].stage == COMM_SLOT_LIVE)
        group->backend.interrupt(group->slots[slot].state, shrink);
}

void comm_slots_interrupt(regroup_group *group, size_t first_slot)
{
    for (size_t slot = first_slot; slot < ALL_SLOTS_MAX; slot++)
        interrupt_slot(group, slot, NULL);
}

void comm_slots_interrupt_for(regroup_group *group, const struct app_view *previous,
                              const struct app_view *next, const char *host)
{
    if (!group->backend.interrupt)
        return;
    if (is_undisturbed(next->source))
        return; /* all work has ended, and a communicator may be kept */
    /* The subgroups go first, since a shrink waits for its kernels, and those can stand behind theirs. */
    comm_slots_interrupt(group, FIRST_SPLIT_SLOT);

    struct slot_plan plan;
    plan_slot(previous, next, GROUP_SLOT, &plan); /* if memory is short, the plan is to start afresh */
    if (plan.removed_count > 0) {
        struct slot_build shrink = describe_build(group, next, GROUP_SLOT, &plan, host);
        interrupt_slot(group, GROUP_SLOT, &shrink.build);
    } else if (plan.added_count == 0) { /* only an idle communicator is grown */
        interrupt_slot(group, GROUP_SLOT, NULL);
    }
    free(plan.removed);
}

void comm_slots_start_freeing(regroup_group *group)
{
    for (size_t slot = 0; slot < ALL_SLOTS_MAX; slot++)
        if (group->slots[slot].stage == COMM_SLOT_LIVE)
            group->backend.start_freeing(group->slots[slot].state);
}

/* Starts to stop the communicator, without waiting if the backend can. */
static void release(regroup_group *group, struct comm_slot *slot)
{
    if (slot->stage != COMM_SLOT_LIVE)
        return;
    if (group->backend.release) {
        group->backend.release(slot->state);
        move_slot(slot, COMM_SLOT_RELEASED);
    } else {
        group->backend.stop(slot->state);
        move_slot(slot, COMM_SLOT_EMPTY);
    }
}

/* For where no build follows that would wait for the kernels. */
static void finish_release(regroup_group *group, struct comm_slot *slot)
{
    if (slot->stage != COMM_SLOT_RELEASED && slot->stage != COMM_SLOT_DRAINED)
        return;
    group->backend.stop(slot->state);
    move_slot(slot, COMM_SLOT_EMPTY);
}

/* The same while the member goes on, so that it must know the kernels to have ended. */
static regroup_result drain(regroup_group *group, const struct app_view *view, struct comm_slot *slot)
{
    if (slot->stage != COMM_SLOT_RELEASED)
        return REGROUP_OK;
    if (!group->backend.drain) {
        finish_release(group, slot);
        return REGROUP_OK;
    }
    struct slot_build request = comm_describe_fresh_build(group, view, &view->slots[GROUP_SLOT], "");
    regroup_result result = group->backend.drain(slot->state, &request.build);
    if (result == REGROUP_OK)
        move_slot(slot, COMM_SLOT_DRAINED);
    return result;
}

regroup_result comm_slots_free_listed(regroup_group *group, const struct app_view *view, const size_t *slots,
                                      size_t count)
{
    for (size_t i = 0; i < count; i++)
        release(group, &group->slots[slots[i]]);
    regroup_result result = REGROUP_OK;
    for (size_t i = 0; i < count && result == REGROUP_OK; i++)
        result = drain(group, view, &group->slots[slots[i]]);
    return result;
}

void comm_slots_stop(regroup_group *group)
{
    /* All are released before any is waited for, since a kernel can stand behind one of another slot. */
    for (size_t slot = 0; slot < ALL_SLOTS_MAX; slot++)
        release(group, &group->slots[slot]);
    for (size_t slot = 0; slot < ALL_SLOTS_MAX; slot++)
        finish_release(group, &group->slots[slot]);
}

void comm_slots_close(regroup_group *group)
{
    for (size_t slot = 0; slot < ALL_SLOTS_MAX; slot++)
        if (group->slots[slot].stage != COMM_SLOT_UNOPENED)
            group->backend.close(group->slots[slot].state);
}

/* Making the new ones. */

regroup_result comm_slot_open(regroup_group *group, size_t slot)
{
    if (group->slots[slot].stage != COMM_SLOT_UNOPENED)
        return REGROUP_OK;
    /* It gets the application's own backend and not the copy, since a configuration may lie behind that. */
    regroup_result result = group->backend.open(group->options.given.backend, &group->slots[slot].state);
    if (result == REGROUP_OK)
        move_slot(&group->slots[slot], COMM_SLOT_EMPTY);
    return result;
}

/* Gives the view its communicator. */
static regroup_result run_build(regroup_group *group, size_t slot, const struct slot_build *request,
                                regroup_view *view)
{
    regroup_result result = comm_slot_open(group, slot);
    if (result)
        return result;
    void *state = group->slots[slot].state;
    void *comm = NULL;
    move_slot(&group->slots[slot], COMM_SLOT_BUILDING);
    result = group->backend.build(state, &request->build, &comm);
    if (result == REGROUP_OK) {
        view->comm = comm;
        view->stream = group->backend.stream ? group->backend.stream(state) : NULL;
    }
    move_slot(&group->slots[slot], COMM_SLOT_LIVE);
    return result;
}

/* An interrupt skips the slot while it is built. That misses no kernel: the subgroup has none yet, and gets
 * none once a later view is stored. */
regroup_result comm_slot_build_listed(regroup_group *group, size_t slot, const struct slot_build *request,
                                      regroup_view *view)
{
    if (group->backend.prepare_thread) {
        regroup_result result = group->backend.prepare_thread(group->slots[GROUP_SLOT].state);
        if (result)
            return result;
    }
    group->slots[slot].view = view;
    group->slots[slot].is_used = false;
    return run_build(group, slot, request, view);
}

static regroup_result build_slot(regroup_group *group, struct app_view *next, size_t slot,
                                 const struct slot_plan *plan, const char *host)
{
    struct slot_build request = describe_build(group, next, slot, plan, host);
    regroup_view *view = &next->slots[slot];
    member_build_stopped(&group->member, 0); /* until this slot too waits only for other members */
    regroup_result result = run_build(group, slot, &request, view);
    if (result)
        return result;
    member_build_stopped(&group->member, next->source->epoch);
    view->shrunk = plan->removed_count > 0;
    view->grown = plan->added_count > 0;
    return REGROUP_OK;
}

static regroup_result follow_plan(regroup_group *group, const struct app_view *previous,
                                  struct app_view *next, size_t slot, const struct slot_plan *plan,
                                  const char *host)
{
    regroup_view *view = &next->slots[slot];
    if (plan->keeps) {
        assert(previous);
        view->comm = previous->slots[slot].comm;
        view->stream = previous->slots[slot].stream;
        view->stream_priority = previous->slots[slot].stream_priority;
        return REGROUP_OK;
    }
    if (view->size == 0) { /* the member is in no subgroup of this split */
        finish_release(group, &group->slots[slot]);
        return REGROUP_OK;
    }
    return build_slot(group, next, slot, plan, host);
}

/* The listed subgroups end with their view, and no build follows that would wait for their kernels. */
static regroup_result drain_listed(regroup_group *group, const struct app_view *next)
{
    for (size_t slot = FIRST_LISTED_SLOT; slot < ALL_SLOTS_MAX; slot++) {
        if (group->slots[slot].stage != COMM_SLOT_RELEASED)
            continue;
        member_build_stopped(&group->member, 0);
        regroup_result result = drain(group, next, &group->slots[slot]);
        if (result)
            return result;
    }
    return REGROUP_OK;
}

regroup_result comm_slots_build(regroup_group *group, const struct app_view *previous, struct app_view *next,
                                const char *host)
{
    size_t slot_count = next->slot_count;
    struct slot_plan plans[COMM_SLOTS_MAX];
    regroup_result result = REGROUP_OK;
    for (size_t slot = 0; slot < slot_count; slot++) {
        if (!plan_slot(previous, next, slot, &plans[slot]))
            result = regroup_fail(REGROUP_FAILED, "out of memory");
        /* The releases come first, since any build can wait behind a kernel of another slot. */
        bool starts_afresh = !plans[slot].keeps && plans[slot].removed_count == 0;
        if (slot != GROUP_SLOT && starts_afresh)
            release(group, &group->slots[slot]);
    }
    for (size_t slot = FIRST_LISTED_SLOT; slot < ALL_SLOTS_MAX; slot++)
        release(group, &group->slots[slot]);
    for (size_t slot = 0; slot < slot_count; slot++) {
        if (result == REGROUP_OK)
            result = follow_plan(group, previous, next, slot, &plans[slot], host);
        free(plans[slot].removed);
    }
    if (result == REGROUP_OK)
        result = drain_listed(group, next);
    if (result == REGROUP_OK)
        member_build_stopped(&group->member, next->source->epoch);
    return result;
}

/* The queued work of a step. */

regroup_result comm_slots_probe(regroup_group *group, bool *work_is_queued)
{
    for (size_t slot = 0; slot < ALL_SLOTS_MAX; slot++) {
        /* A probe can take a while, and of some dozen listed subgroups a round may use only a few. */
        bool is_idle = slot >= FIRST_LISTED_SLOT && !group->slots[slot].is_used;
        if (group->slots[slot].stage != COMM_SLOT_LIVE || is_idle)
            continue;
        bool is_queued = false;
        regroup_result result = group->backend.probe(group->slots[slot].state, &is_queued);
        if (is_queued)
            *work_is_queued = true;
        if (result)
            return result;
    }
    return REGROUP_OK;
}

regroup_result comm_slots_wait(regroup_group *group)
{
    if (!group->backend.wait)
        return REGROUP_OK;
    for (size_t slot = 0; slot < ALL_SLOTS_MAX; slot++) {
        if (group->slots[slot].stage != COMM_SLOT_LIVE)
            continue;
        const regroup_view *view =
            slot < FIRST_LISTED_SLOT ? &group->shown_handles[slot].view : group->slots[slot].view;
        regroup_result result = group->backend.wait(group->slots[slot].state, view);
        if (result)
            return result;
    }
    return REGROUP_OK;
}
