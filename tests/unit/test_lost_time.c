/* Where a lost time begins, in orders of events that real processes meet only by chance. */
#include "daemon/core/coordinator/recovery/lost_time.h"
#include "suite.h"
#include "views.h"

#define SECOND_US UINT64_C(1000000)

enum { STEP = 10, EPOCHS_MAX = 8 };

static struct replicated_state state;
static struct stored_group stored;
static struct coordinator coordinator;
static struct group_state *group;
static Rg__View *views[EPOCHS_MAX];
static Rg__LostTime *told; /* the latest that a step has ended */
static uint64_t commit_us; /* as the members' pages show it */

static void keep_lost_time(void *context, const Rg__Entry *entry)
{
    message_free(told);
    told = message_clone(&entry->recovery->lost_time->lost_time->base);
}

static void pass(uint64_t seconds)
{
    coordinator.now.us += seconds * SECOND_US;
    coordinator.now.wall_us = (int64_t)coordinator.now.us;
}

static void install(Rg__View *view)
{
    struct group_state *previous = group;
    stored.view = views[view->epoch] = view;
    stored.view_time_us = coordinator.now.wall_us;
    group = group_state_create(&coordinator, view);
    lost_time_carry_over(&coordinator, previous, group);
    if (previous)
        group_state_destroy(previous);
}

static void release_a_step(void)
{
    pass(1);
    struct round_count before = group->votes.released;
    group->votes.released.rounds++;
    lost_time_note_release(&coordinator, group, before);
}

static void commit_a_step(void)
{
    release_a_step();
    commit_us = coordinator.now.us;
}

static void change_view(bool follows_a_leave)
{
    pass(1);
    lost_time_note_fence(group, coordinator.now.us);
    lost_time_note_commit_age(group, coordinator.now.us - commit_us, coordinator.now.us);
    group->recovery.phase = GROUP_DECIDING;
    Rg__View *next = sample_view(group->epoch + 1, group->votes.released.rounds, SAMPLE_SIZE);
    next->deferred = follows_a_leave;
    lost_time_write_into(group, next, coordinator.now.us);
    install(next);
}

static void go_on_after_the_leave(void)
{
    group->build.state = BUILD_RUNNING;
    lost_time_note_late_build(group, coordinator.now.us);
}

static void set_up(void)
{
    coordinator = (struct coordinator){.inputs.state = &state, .effects.propose = keep_lost_time};
    LIST_INIT(&state.groups);
    LIST_INSERT_HEAD(&state.groups, &stored, link);
    group = NULL;
    pass(1000);
    install(sample_view(1, 0, SAMPLE_SIZE));
    for (int i = 0; i < STEP; i++)
        commit_a_step();
}

static void tear_down(void)
{
    group_state_destroy(group);
    for (size_t i = 0; i < EPOCHS_MAX; i++) {
        message_free(views[i]);
        views[i] = NULL;
    }
    message_free(told);
    told = NULL;
}

START_TEST(a_fence_between_a_release_and_its_commit_counts_nothing_twice)
{
    pass(60);
    change_view(false);
    release_a_step();
    ck_assert_uint_eq(lost_time_total_us(told), 62 * SECOND_US);
    change_view(false);
    commit_a_step();
    ck_assert_uint_eq(lost_time_total_us(told), 2 * SECOND_US);
}

START_TEST(a_leave_during_a_recovery_counts_nothing_twice)
{
    pass(60);
    change_view(false);
    change_view(true);
    uint64_t until_the_leave_us = lost_time_total_us(group->view->lost_time);
    go_on_after_the_leave();
    commit_a_step();
    ck_assert_uint_eq(until_the_leave_us + lost_time_total_us(told), 63 * SECOND_US);
}

/* As in a time namespace, or on a page that was overwritten. */
START_TEST(a_members_clock_that_is_behind_adds_one_step_at_most)
{
    commit_us = 1;
    change_view(false);
    commit_a_step();
    ck_assert_uint_eq(lost_time_total_us(told), 3 * SECOND_US);
}

START_TEST(a_leave_that_the_group_has_got_over_begins_no_later_lost_time)
{
    change_view(true);
    go_on_after_the_leave();
    commit_a_step();
    ck_assert_uint_eq(told->first_epoch, 2);
    change_view(false);
    commit_a_step();
    ck_assert_uint_eq(told->first_epoch, 3);
}

START_TEST(steps_since_the_latest_copy_are_repeated_work)
{
    change_view(false);
    Rg__View *view = views[group->epoch];
    view->settings->buddies = true;
    view->owes_copies = true;
    for (int round = 0; round < 2 + 5; round++) { /* the sync, the set-up, and five steps */
        pass(1);
        struct round_count before = group->votes.released;
        group->votes.released.rounds++;
        group->votes.released.non_step_rounds++;
        lost_time_note_release(&coordinator, group, before);
    }
    commit_a_step();
    ck_assert_uint_eq(told->restoring_us, 2 * SECOND_US);
    ck_assert_uint_eq(told->repeating_us, (5 + 1) * SECOND_US);
}

RUN_TESTS(set_up, tear_down, steps_since_the_latest_copy_are_repeated_work,
          a_fence_between_a_release_and_its_commit_counts_nothing_twice,
          a_leave_during_a_recovery_counts_nothing_twice,
          a_members_clock_that_is_behind_adds_one_step_at_most,
          a_leave_that_the_group_has_got_over_begins_no_later_lost_time)
