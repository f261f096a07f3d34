#include "daemon/core/state/soundness.h"

#include "daemon/core/state/quarantines.h"
#include "proto/text.h"
#include "proto/validation.h"
#include "proto/view.h"

/* The highest number that a snapshot's first event may have, which is far from overflowing. */
#define SEQUENCE_MAX (UINT64_C(1) << 62)

static bool change_is_sound(const Rg__PlannedChange *change)
{
    char why[TEXT_BYTES_MAX];
    return change && planned_change_is_valid(change, why);
}

bool entry_is_sound(const Rg__Entry *entry)
{
    switch (entry->body_case) {
    case RG__ENTRY__BODY_VIEW:
        return view_is_sound(entry->view);
    case RG__ENTRY__BODY_CHANGE:
        return change_is_sound(entry->change->change);
    case RG__ENTRY__BODY_RECOVERY:
        if (entry->recovery->node_failure)
            return name_is_valid(entry->recovery->node_failure->node) &&
                   node_failure_is_sound(entry->recovery->node_failure->failure);
        return (!entry->recovery->note || entry->recovery->note->note) &&
               (!entry->recovery->lost_time || entry->recovery->lost_time->lost_time);
    case RG__ENTRY__BODY_DRAIN:
        return entry->drain->drain != NULL;
    default:
        return true;
    }
}

/* The state holds only whole views of groups that go on, and each group once. */
static bool group_is_sound(const Rg__Snapshot *snapshot, size_t index)
{
    const Rg__StoredGroup *group = snapshot->groups[index];
    if (!group->view || !view_is_sound(group->view) || group->view->is_difference ||
        view_is_last(group->view))
        return false;
    for (size_t i = 0; i < group->n_changes; i++)
        if (!change_is_sound(group->changes[i]))
            return false;
    for (size_t earlier = 0; earlier < index; earlier++)
        if (snapshot->groups[earlier]->view->group == group->view->group)
            return false;
    return true;
}

static bool event_is_sound(const Rg__Event *event)
{
    return event->sequence >= 1 && (!event->rule || event->member);
}

bool snapshot_is_sound(const Rg__Snapshot *snapshot)
{
    for (size_t i = 0; i < snapshot->n_groups; i++)
        if (!group_is_sound(snapshot, i))
            return false;
    for (size_t i = 0; i < snapshot->n_events; i++)
        if (!event_is_sound(snapshot->events[i]))
            return false;
    for (size_t i = 0; i < snapshot->n_archive; i++)
        if (!event_is_sound(snapshot->archive[i]))
            return false;
    for (size_t i = 0; i < snapshot->n_old_failures; i++)
        if (!event_is_sound(snapshot->old_failures[i]))
            return false;
    for (size_t i = 0; i < snapshot->n_node_records; i++)
        if (!node_record_is_sound(snapshot->node_records[i]))
            return false;
    for (size_t i = 0; i < snapshot->n_marks; i++)
        if (!snapshot->marks[i]->mark)
            return false;
    return snapshot->n_events == 0 || snapshot->events[0]->sequence <= SEQUENCE_MAX;
}
