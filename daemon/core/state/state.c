#include "daemon/core/state/state.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/core/base.h"
#include "daemon/core/difference.h"
#include "daemon/core/leavers.h"
#include "daemon/core/state/soundness.h"
#include "proto/bounds.h"
#include "proto/envelope.h"
#include "proto/view.h"

struct stored_group *state_find(const struct replicated_state *state, uint64_t id)
{
    struct stored_group *group;
    LIST_FOREACH (group, &state->groups, link)
        if (group->view->group == id)
            return group;
    return NULL;
}

struct stored_group *state_find_named(const struct replicated_state *state, uint32_t uid, const char *name)
{
    struct stored_group *group;
    LIST_FOREACH (group, &state->groups, link)
        if (group->view->uid == uid && strcmp(group->view->name, name) == 0)
            return group;
    return NULL;
}

static Rg__Event *last_event_before(const struct history *history, const struct stored_group *group,
                                    uint64_t sequence)
{
    for (Rg__Event *event = history_before(history, sequence); event && event->sequence >= group->first_event;
         event = history_before(history, event->sequence))
        if (event->uid == group->view->uid && strcmp(event->group, group->view->name) == 0)
            return event;
    return NULL;
}

Rg__Event *state_newest_event_of(const struct history *history, const struct stored_group *group)
{
    return last_event_before(history, group, history->latest + 1);
}

Rg__Event *state_earlier_event_of(const struct history *history, const struct stored_group *group,
                                  const Rg__Event *event)
{
    return last_event_before(history, group, event->sequence);
}

static Rg__Event event_about(const Rg__View *view, Rg__Event__Kind kind, int64_t time_us)
{
    Rg__Event event = RG__EVENT__INIT;
    event.time_us = time_us;
    event.kind = kind;
    event.uid = view->uid;
    event.group = view->name;
    event.group_id = view->group;
    event.epoch = view->epoch;
    event.step = view->step;
    event.size = (uint32_t)view->n_members;
    event.method = view->method;
    return event;
}

/* UNKNOWN for a view that has no event of its own. */
static Rg__Event__Kind kind_of_view(const Rg__View *view)
{
    if (*view->failure)
        return RG__EVENT__KIND__FAILED;
    if (view->n_members == 0)
        return RG__EVENT__KIND__ENDED;
    if (view->epoch == 1)
        return RG__EVENT__KIND__FORMED;
    return view->deferred ? RG__EVENT__KIND__UNKNOWN : RG__EVENT__KIND__REBUILDING;
}

static Rg__Event__Kind kind_of_departure(const Rg__Departure *departure)
{
    if (departure->rule == RG__RULE__RULE_LEFT || departure->rule == RG__RULE__RULE_ENDED)
        return RG__EVENT__KIND__LEFT;
    return departure->planned ? RG__EVENT__KIND__REMOVED : RG__EVENT__KIND__EXCLUDED;
}

static void record_lost_time(struct history *history, const Rg__View *view, Rg__LostTime *lost,
                             int64_t time_us)
{
    Rg__Event event = event_about(view, RG__EVENT__KIND__LOST_TIME, time_us);
    event.size = lost->size;
    event.lost_time = lost;
    history_append(history, &event);
}

/* No step may follow such a view, so the coordinator would never say that the lost time is over. */
static bool ends_lost_time(const Rg__View *view)
{
    return view->lost_time && (view_is_last(view) || view_follows_a_leave(view));
}

static void record_view(struct history *history, const Rg__View *view, int64_t time_us)
{
    for (size_t i = 0; i < view->n_departed; i++) {
        const Rg__Departure *departure = view->departed[i];
        Rg__Event event = event_about(view, kind_of_departure(departure), time_us);
        event.member = departure->member;
        event.rule = departure->rule;
        event.detail = departure->evidence;
        event.limit = departure->limit;
        event.was_at_work = departure->was_at_work;
        history_append(history, &event);
    }
    for (size_t rank = 0; rank < view->n_members; rank++) {
        if (view->members[rank]->since_epoch != view->epoch)
            continue;
        Rg__Event event = event_about(view, RG__EVENT__KIND__JOINED, time_us);
        event.member = view->members[rank];
        history_append(history, &event);
    }
    if (ends_lost_time(view))
        record_lost_time(history, view, view->lost_time, time_us);
    Rg__Event event = event_about(view, kind_of_view(view), time_us);
    event.detail = *view->failure ? view->failure : view->cause;
    event.is_final = view->failure_is_final;
    if (event.kind != RG__EVENT__KIND__UNKNOWN)
        history_append(history, &event);
}

static void remove_group(struct stored_group *group)
{
    LIST_REMOVE(group, link);
    planned_changes_free(&group->changes);
    message_free(group->view);
    free(group);
}

static bool apply_view(struct replicated_state *state, const Rg__View *view, int64_t time_us)
{
    struct stored_group *group = state_find(state, view->group);
    const Rg__View *before = group ? group->view : NULL;
    /* Rule 1 and promise 1: of two views that were proposed for one epoch, only the first takes effect. */
    uint32_t next_epoch = before ? before->epoch + 1 : 1;
    if (view->epoch != next_epoch || !view_can_follow(before, view))
        return false;
    if (!group) {
        if (state_find_named(state, view->uid, view->name))
            return false;
        group = allocate(1, sizeof *group);
        group->first_event = state->history.latest + 1;
        LIST_INSERT_HEAD(&state->groups, group, link);
    }
    group->view = view_follow(group->view, view);
    if (view->epoch == 1 && view->origin)
        group->view->origin->entries = state->entries;
    group->view_time_us = time_us;
    planned_changes_prune(&group->changes, group->view);
    record_view(&state->history, group->view, time_us);
    if (view_is_last(group->view))
        remove_group(group);
    return true;
}

static bool apply_recovery(struct replicated_state *state, const Rg__Recovery *recovery, int64_t time_us)
{
    struct stored_group *group = state_find(state, recovery->group);
    if (!group || group->view->epoch != recovery->epoch || group->recovered_epoch == recovery->epoch)
        return false;
    group->recovered_epoch = recovery->epoch;
    Rg__Event event = event_about(group->view, RG__EVENT__KIND__RECOVERED, time_us);
    event.timing = recovery->timing;
    char leavers[TEXT_BYTES_MAX];
    leavers_describe(group->view, leavers, sizeof leavers);
    event.detail = leavers;
    history_append(&state->history, &event);
    return true;
}

static bool apply_lost_time(struct replicated_state *state, const Rg__StoredLostTime *stored, int64_t time_us)
{
    struct stored_group *group = state_find(state, stored->group);
    if (!group || group->view->epoch != stored->epoch || group->lost_time_epoch == stored->epoch)
        return false;
    group->lost_time_epoch = stored->epoch;
    record_lost_time(&state->history, group->view, stored->lost_time, time_us);
    return true;
}

static bool apply_wait(struct replicated_state *state, const Rg__Wait *wait, int64_t time_us)
{
    const struct stored_group *group = state_find_named(state, wait->uid, wait->name);
    bool is_for_founders = wait->epoch == 0;
    if (!is_for_founders && (!group || group->view->epoch != wait->epoch))
        return false;
    history_append(&state->history,
                   MESSAGE(Event, event, .time_us = time_us, .kind = RG__EVENT__KIND__WAITING,
                           .uid = wait->uid, .group = wait->name, .epoch = wait->epoch, .step = wait->step,
                           .size = wait->size, .detail = wait->detail));
    return true;
}

static bool apply_restartable(struct replicated_state *state, uint64_t group_id, int64_t time_us)
{
    struct stored_group *group = state_find(state, group_id);
    if (!group || group->is_restartable)
        return false;
    group->is_restartable = true;
    Rg__Event event = event_about(group->view, RG__EVENT__KIND__RESTARTABLE, time_us);
    history_append(&state->history, &event);
    return true;
}

static bool apply_note(struct replicated_state *state, const Rg__StoredNote *stored, int64_t time_us)
{
    history_append(&state->history,
                   MESSAGE(Event, event, .time_us = time_us, .kind = RG__EVENT__KIND__TASK,
                           .uid = stored->uid, .group = stored->name, .epoch = stored->note->epoch,
                           .step = stored->note->step, .detail = stored->note->text, .note = stored->note));
    return true;
}

static bool apply_change(struct replicated_state *state, const Rg__GroupChange *change)
{
    struct stored_group *group = state_find(state, change->group);
    if (!group)
        return false;
    planned_changes_add(&group->changes, change->change, group->view);
    return true;
}

bool state_apply(struct replicated_state *state, const Rg__Entry *entry)
{
    state->entries++;
    if (!entry_is_sound(entry))
        return false;
    switch (entry->body_case) {
    case RG__ENTRY__BODY_VIEW:
        return apply_view(state, entry->view, entry->time_us);
    case RG__ENTRY__BODY_RECOVERY:
        if (entry->recovery->node_failure)
            return quarantines_count_failure(&state->quarantines, entry->recovery->node_failure);
        if (entry->recovery->wait)
            return apply_wait(state, entry->recovery->wait, entry->time_us);
        if (entry->recovery->restartable_group)
            return apply_restartable(state, entry->recovery->restartable_group, entry->time_us);
        if (entry->recovery->note)
            return apply_note(state, entry->recovery->note, entry->time_us);
        if (entry->recovery->lost_time)
            return apply_lost_time(state, entry->recovery->lost_time, entry->time_us);
        return apply_recovery(state, entry->recovery, entry->time_us);
    case RG__ENTRY__BODY_CHANGE:
        return apply_change(state, entry->change);
    case RG__ENTRY__BODY_DRAIN:
        if (entry->drain->undo) {
            drains_remove(&state->drains, entry->drain->drain->node);
            quarantines_lift(&state->quarantines, entry->drain->drain->node);
        } else {
            drains_add(&state->drains, entry->drain->drain);
        }
        return true;
    case RG__ENTRY__BODY_GPU_MARK:
        return marks_add(&state->marks, entry->gpu_mark);
    case RG__ENTRY__BODY_GPU_CLEARANCE:
        marks_clear(&state->marks, entry->gpu_clearance->node, entry->gpu_clearance->gpu);
        return true; /* even if another clearance came first, since an operator waits for this one */
    default:
        return false;
    }
}

void state_free(struct replicated_state *state)
{
    struct stored_group *next;
    for (struct stored_group *group = LIST_FIRST(&state->groups); group; group = next) {
        next = LIST_NEXT(group, link);
        remove_group(group);
    }
    history_free(&state->history);
    marks_free(&state->marks);
    drains_free(&state->drains);
    quarantines_free(&state->quarantines);
}
