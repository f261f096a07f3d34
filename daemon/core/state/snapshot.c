#include "daemon/core/state/snapshot.h"

#include <stdlib.h>
#include <sys/param.h>

#include "daemon/core/base.h"
#include "daemon/core/state/soundness.h"
#include "proto/envelope.h"

/* The caller frees the array. */
static void list_old_failures(const struct old_failures *failures, Rg__Snapshot *snapshot)
{
    snapshot->old_failures = allocate(failures->count, sizeof(Rg__Event *));
    for (size_t i = 0; i < failures->user_count; i++)
        for (size_t j = 0; j < failures->users[i].count; j++)
            snapshot->old_failures[snapshot->n_old_failures++] = failures->users[i].events[j];
}

uint8_t *state_snapshot(const struct replicated_state *state, size_t *size)
{
    const struct history *history = &state->history;
    Rg__Snapshot *snapshot =
        MESSAGE(Snapshot, snapshot, .entries = state->entries, .n_marks = state->marks.count,
                .marks = state->marks.list, .n_drains = state->drains.count, .drains = state->drains.list,
                .n_archive = history->archive_count, .archive = history->archive);
    snapshot->events = allocate(history->latest + 1 - history_oldest(history), sizeof(Rg__Event *));
    for (uint64_t sequence = history_oldest(history); sequence <= history->latest; sequence++)
        snapshot->events[snapshot->n_events++] = history_at(history, sequence);
    list_old_failures(&history->old_failures, snapshot);
    snapshot->node_records = state->quarantines.records;
    snapshot->n_node_records = state->quarantines.record_count;

    const struct stored_group *group;
    LIST_FOREACH (group, &state->groups, link) {
        Rg__StoredGroup *stored = allocate(1, sizeof *stored);
        *stored =
            *MESSAGE(StoredGroup, stored_group, .view = group->view, .view_time_us = group->view_time_us,
                     .first_event = group->first_event, .recovered_epoch = group->recovered_epoch,
                     .is_restartable = group->is_restartable, .lost_time_epoch = group->lost_time_epoch,
                     .n_changes = group->changes.count, .changes = group->changes.list);
        snapshot->groups = reallocate(snapshot->groups, snapshot->n_groups + 1, sizeof(Rg__StoredGroup *));
        snapshot->groups[snapshot->n_groups++] = stored;
        snapshot->needs_version = MAX(snapshot->needs_version, state_version_needed(group->view->settings));
    }

    uint8_t *bytes = message_pack(&snapshot->base, size);
    for (size_t i = 0; i < snapshot->n_groups; i++)
        free(snapshot->groups[i]);
    free(snapshot->groups);
    free(snapshot->events);
    free(snapshot->old_failures);
    return bytes;
}

/* Takes the events out of the snapshot. */
static void restore_history(struct history *history, Rg__Snapshot *snapshot)
{
    /* The history numbers the events itself, so it is made to start just before the first. */
    if (snapshot->n_events > 0) {
        history->forgotten = snapshot->events[0]->sequence - 1;
        history->latest = history->forgotten;
    }
    for (size_t i = 0; i < snapshot->n_old_failures; i++) {
        if (snapshot->old_failures[i]->sequence <= history->forgotten)
            old_failures_add(&history->old_failures, snapshot->old_failures[i]);
        else
            message_free(snapshot->old_failures[i]);
    }
    for (size_t i = 0; i < snapshot->n_events; i++)
        history_take(history, snapshot->events[i]);
    for (size_t i = 0; i < snapshot->n_archive; i++)
        history_archive(history, snapshot->archive[i]);
    snapshot->n_old_failures = snapshot->n_events = snapshot->n_archive = 0;
}

static struct stored_group *restore_group(const Rg__StoredGroup *stored)
{
    struct stored_group *group = allocate(1, sizeof *group);
    group->view = message_clone(&stored->view->base);
    group->view_time_us = stored->view_time_us;
    group->first_event = stored->first_event;
    group->recovered_epoch = stored->recovered_epoch;
    group->lost_time_epoch = stored->lost_time_epoch;
    group->is_restartable = stored->is_restartable;
    for (size_t i = 0; i < stored->n_changes; i++)
        planned_changes_add(&group->changes, stored->changes[i], group->view);
    return group;
}

static void restore_empty_state(struct replicated_state *state, Rg__Snapshot *snapshot)
{
    state->entries = snapshot->entries;
    restore_history(&state->history, snapshot);
    /* Backwards, so that the list has the same order as on the voters that applied every entry. */
    for (size_t i = snapshot->n_groups; i > 0; i--) {
        struct stored_group *group = restore_group(snapshot->groups[i - 1]);
        LIST_INSERT_HEAD(&state->groups, group, link);
    }
    for (size_t i = 0; i < snapshot->n_drains; i++)
        drains_add(&state->drains, snapshot->drains[i]);
    for (size_t i = 0; i < snapshot->n_node_records; i++)
        quarantines_restore(&state->quarantines, snapshot->node_records[i]);
    state->marks.list = allocate(snapshot->n_marks, sizeof(Rg__StoredMark *));
    for (size_t i = 0; i < snapshot->n_marks; i++)
        state->marks.list[state->marks.count++] = message_clone(&snapshot->marks[i]->base);
}

enum restoration state_restore(struct replicated_state *state, const uint8_t *bytes, size_t size)
{
    Rg__Snapshot *snapshot = message_unpack(&rg__snapshot__descriptor, &unfailing_allocator, size, bytes);
    if (!snapshot)
        return SNAPSHOT_IS_MALFORMED;
    enum restoration result = RESTORED;
    if (snapshot->needs_version > STATE_VERSION) {
        result = SNAPSHOT_IS_TOO_NEW;
    } else if (!snapshot_is_sound(snapshot)) {
        result = SNAPSHOT_IS_MALFORMED;
    } else {
        state_free(state);
        restore_empty_state(state, snapshot);
    }
    message_free(snapshot);
    return result;
}
