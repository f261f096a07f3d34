/* The replicated state: which entries it takes, what its history keeps, and what a snapshot brings back. */
#include <stdlib.h>

#include "daemon/core/difference.h"
#include "daemon/core/state/snapshot.h"
#include "suite.h"
#include "views.h"

static struct replicated_state state;

static void free_state(void)
{
    state_free(&state);
}

static bool apply(uint64_t group, uint32_t epoch, size_t size)
{
    Rg__View *view = sample_view(epoch, 0, size);
    view->group = group;
    bool applied =
        state_apply(&state, MESSAGE(Entry, entry, .body_case = RG__ENTRY__BODY_VIEW, .view = view));
    message_free(view);
    return applied;
}

START_TEST(a_view_applies_only_directly_after_the_one_before)
{
    ck_assert(!apply(1, 2, 4));
    ck_assert(apply(1, 1, 4));
    ck_assert(!apply(1, 3, 3));
    ck_assert(apply(1, 2, 3));
    ck_assert(!apply(1, 2, 2));
    ck_assert(state_find(&state, 1)->view->n_members == 3 && state.history.latest == 2);
}

START_TEST(a_name_is_free_only_once_its_group_has_ended)
{
    ck_assert(apply(1, 1, 4));
    ck_assert(!apply(2, 1, 4));
    ck_assert(apply(1, 2, 0));
    ck_assert(apply(2, 1, 4));
}

/* A voter of the first release takes each of these for the recovery of a group that does not exist. */
START_TEST(what_restarts_store_has_a_kind_that_every_voter_knows)
{
    ck_assert(apply(1, 1, 4));
    Rg__Entry *allowed = MESSAGE(Entry, entry, .body_case = RG__ENTRY__BODY_RECOVERY,
                                 .recovery = MESSAGE(Recovery, recovery, .restartable_group = 1));
    ck_assert(state_apply(&state, allowed));
    ck_assert(history_newest(&state.history)->kind == RG__EVENT__KIND__RESTARTABLE);

    size_t size;
    uint8_t *snapshot = state_snapshot(&state, &size);
    ck_assert(state_restore(&state, snapshot, size) == RESTORED);
    free(snapshot);
    ck_assert(!state_apply(&state, allowed));

    Rg__StoredNote *stored = MESSAGE(StoredNote, stored_note, .name = "job");
    Rg__Entry *told = MESSAGE(Entry, entry, .body_case = RG__ENTRY__BODY_RECOVERY,
                              .recovery = MESSAGE(Recovery, recovery, .note = stored));
    ck_assert(!state_apply(&state, told));
    stored->note = MESSAGE(TaskNote, task_note, .task = 3);
    ck_assert(state_apply(&state, told));
    ck_assert_uint_eq(history_newest(&state.history)->note->task, 3);
    ck_assert_uint_eq(state_find(&state, 1)->view->epoch, 1);
}

START_TEST(the_history_keeps_the_latest_events)
{
    for (uint32_t epoch = 1; epoch <= HISTORY_EVENTS_MAX + 5; epoch++)
        apply(1, epoch, 1);
    ck_assert_uint_eq(history_oldest(&state.history), 6);
    ck_assert_uint_eq(history_at(&state.history, 6)->epoch, 6);
}

START_TEST(a_difference_lists_only_what_changed_and_gives_the_view_back)
{
    Rg__View *before = sample_view(1, 0, 4), *next = sample_view(2, 9, 3);
    next->members[1]->step = 8;
    next->n_departed = 1;
    next->departed = allocate(1, sizeof(Rg__Departure *));
    next->departed[0] = message_clone(&MESSAGE(Departure, departure, .member = before->members[3])->base);
    Rg__View *difference = view_difference(next), *again = view_follow(before, difference);
    ck_assert_uint_eq(difference->n_members, 1);
    size_t size, size_again;
    uint8_t *bytes = message_pack(&next->base, &size), *bytes_again = message_pack(&again->base, &size_again);
    ck_assert(size == size_again && memcmp(bytes, bytes_again, size) == 0);
    free(bytes);
    free(bytes_again);
    message_free(next);
    message_free(difference);
    message_free(again);
}

START_TEST(a_snapshot_brings_back_the_groups_and_the_history)
{
    for (uint32_t epoch = 1; epoch <= HISTORY_EVENTS_MAX + 5; epoch++)
        apply(1, epoch, 3);
    size_t size;
    uint8_t *bytes = state_snapshot(&state, &size);
    apply(1, HISTORY_EVENTS_MAX + 6, 0);
    state_restore(&state, bytes, size);
    free(bytes);
    ck_assert(state.entries == HISTORY_EVENTS_MAX + 5 && state_find(&state, 1)->view->n_members == 3);
    ck_assert(history_oldest(&state.history) == 6 && history_at(&state.history, 6)->epoch == 6);
    ck_assert(apply(1, HISTORY_EVENTS_MAX + 6, 2));
}

START_TEST(a_difference_puts_newcomers_in_a_vacant_place_and_at_the_end)
{
    Rg__View *before = sample_view(1, 0, 3), *view = sample_view(2, 7, 4);
    for (uint32_t rank = 0; rank < 3; rank++)
        before->members[rank]->place = rank;
    const uint32_t ids[] = {0, 4, 2, 5};
    for (uint32_t rank = 0; rank < 4; rank++) {
        Rg__Member *member = view->members[rank];
        member->id = ids[rank];
        member->place = rank;
        member->lacks_state = rank % 2;
        member->since_epoch = member->lacks_state ? 2 : 0;
    }
    Rg__View with_departure = *view;
    with_departure.n_departed = 1;
    with_departure.departed =
        (Rg__Departure *[]){MESSAGE(Departure, departure, .member = before->members[1])};
    Rg__View *difference = view_difference(&with_departure), *whole = view_follow(before, difference);
    ck_assert(difference->n_members == 2 && whole->n_members == 4);
    for (uint32_t rank = 0; rank < 4; rank++)
        ck_assert(whole->members[rank]->id == ids[rank] &&
                  whole->members[rank]->lacks_state == (int)rank % 2);
    message_free(view);
    message_free(difference);
    message_free(whole);
}

static void store_removal_of(uint32_t id)
{
    Rg__PlannedChange *change =
        MESSAGE(PlannedChange, planned_change, .epoch = 1, .n_ids = 1, .ids = &id, .split = "", .now = true);
    ck_assert(state_apply(
        &state, MESSAGE(Entry, entry, .body_case = RG__ENTRY__BODY_CHANGE,
                        .change = MESSAGE(GroupChange, group_change, .group = 1, .change = change))));
}

START_TEST(a_snapshot_brings_back_the_planned_changes_and_the_drains)
{
    ck_assert(apply(1, 1, 4));
    store_removal_of(3);
    store_removal_of(1);
    ck_assert(apply(1, 2, 3));
    Rg__DrainChange *change =
        MESSAGE(DrainChange, drain_change, .drain = MESSAGE(Drain, drain, .node = "b", .reason = "fans"));
    ck_assert(
        state_apply(&state, MESSAGE(Entry, entry, .body_case = RG__ENTRY__BODY_DRAIN, .drain = change)));
    size_t size;
    uint8_t *bytes = state_snapshot(&state, &size);
    state_free(&state);
    ck_assert(state_restore(&state, bytes, size) == RESTORED);
    free(bytes);
    const struct planned_changes *changes = &state_find(&state, 1)->changes;
    ck_assert(changes->count == 2 && !changes->is_pending[0] && changes->is_pending[1]);
    ck_assert(changes->list[1]->ids[0] == 1 && changes->list[1]->now);
    ck_assert_str_eq(drains_find(&state.drains, "b")->reason, "fans");
}

/* Only a log that no coordinator wrote holds these. If they were pending, each view would call for
 * the next. */
START_TEST(a_removal_from_a_split_that_the_group_lacks_is_not_pending)
{
    Rg__View *view =
        MESSAGE(View, view, .n_members = 1, .members = (Rg__Member *[]){MESSAGE(Member, member, .id = 0)},
                .splits = (Rg__Split *[]){MESSAGE(Split, split, .name = "dp")});
    Rg__PlannedChange *change =
        MESSAGE(PlannedChange, planned_change, .n_ids = 1, .ids = (uint32_t[]){0}, .split = "dp");
    ck_assert(!planned_change_is_pending(change, view));
    view->n_splits = 1;
    ck_assert(planned_change_is_pending(change, view));
}

START_TEST(a_split_that_the_group_has_no_room_for_is_not_pending)
{
    Rg__Split *splits[SPLITS_MAX], *other = MESSAGE(Split, split, .name = "tp");
    for (size_t i = 0; i < SPLITS_MAX; i++)
        splits[i] = other;
    Rg__View *view = MESSAGE(View, view, .n_splits = SPLITS_MAX, .splits = splits);
    Rg__PlannedChange *change = MESSAGE(PlannedChange, planned_change, .split = "", .n_splits = 1,
                                        .splits = (Rg__Split *[]){MESSAGE(Split, split, .name = "dp")});
    ck_assert(!planned_change_is_pending(change, view));
    view->n_splits--;
    ck_assert(planned_change_is_pending(change, view));
}

static void record(uint32_t uid, size_t count)
{
    while (count-- > 0)
        history_append(&state.history, MESSAGE(Event, event, .uid = uid));
}

static size_t count_events_of(uint32_t uid)
{
    size_t count = 0;
    for (const Rg__Event *event = history_newest(&state.history); event;
         event = history_before(&state.history, event->sequence))
        if (event->uid == uid)
            count++;
    return count;
}

START_TEST(a_busy_user_cannot_push_out_a_quiet_ones_last_events)
{
    record(1, ARCHIVE_EVENTS_PER_USER_MAX + 5);
    record(2, (size_t)2 * HISTORY_EVENTS_MAX);
    size_t size;
    uint8_t *bytes = state_snapshot(&state, &size);
    ck_assert(state_restore(&state, bytes, size) == RESTORED);
    free(bytes);
    ck_assert_uint_eq(count_events_of(1), ARCHIVE_EVENTS_PER_USER_MAX);
    ck_assert_uint_eq(count_events_of(2), HISTORY_EVENTS_MAX + ARCHIVE_EVENTS_PER_USER_MAX);
    ck_assert_uint_eq(state.history.archive[0]->sequence, 6);
}

START_TEST(the_archive_is_bounded_over_all_users)
{
    for (uint32_t uid = 1; uid <= ARCHIVE_EVENTS_MAX + 1; uid++)
        record(uid, 1);
    record(0, HISTORY_EVENTS_MAX);
    ck_assert(count_events_of(1) == 0 && count_events_of(2) == 1);
    ck_assert_uint_eq(state.history.archive_count, ARCHIVE_EVENTS_MAX);
}

static enum restoration restore(Rg__Snapshot *snapshot)
{
    size_t size;
    uint8_t *bytes = message_pack(&snapshot->base, &size);
    enum restoration restoration = state_restore(&state, bytes, size);
    free(bytes);
    return restoration;
}

START_TEST(a_snapshot_that_cannot_be_used_changes_nothing)
{
    apply(1, 1, 4);
    Rg__StoredGroup *without_view = MESSAGE(StoredGroup, stored_group, .first_event = 1);
    ck_assert(restore(MESSAGE(Snapshot, snapshot, .n_groups = 1, .groups = &without_view)) ==
              SNAPSHOT_IS_MALFORMED);
    ck_assert(restore(MESSAGE(Snapshot, snapshot, .needs_version = STATE_VERSION + 1)) ==
              SNAPSHOT_IS_TOO_NEW);
    ck_assert(state_find(&state, 1));
}

RUN_TESTS(NULL, free_state, a_busy_user_cannot_push_out_a_quiet_ones_last_events,
          the_archive_is_bounded_over_all_users, a_snapshot_that_cannot_be_used_changes_nothing,
          a_difference_lists_only_what_changed_and_gives_the_view_back,
          a_snapshot_brings_back_the_groups_and_the_history,
          a_view_applies_only_directly_after_the_one_before, a_name_is_free_only_once_its_group_has_ended,
          what_restarts_store_has_a_kind_that_every_voter_knows, the_history_keeps_the_latest_events,
          a_difference_puts_newcomers_in_a_vacant_place_and_at_the_end,
          a_snapshot_brings_back_the_planned_changes_and_the_drains,
          a_removal_from_a_split_that_the_group_lacks_is_not_pending,
          a_split_that_the_group_has_no_room_for_is_not_pending)
