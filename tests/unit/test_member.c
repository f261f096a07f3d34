/* The member's core, driven by hand. Each test starts in an open step of epoch 1. */
#include "client/core/member.h"
#include "suite.h"
#include "views.h"

static struct page page;
static struct member member;
static Rg__View *first;
static int sent[32];

static void count_sent(void *context, const Rg__ToDaemon *message)
{
    sent[message->body_case]++;
}

static void hang_up(void *context)
{
}

static void receive(const Rg__ToClient *message)
{
    member_receive(&member, message_clone(&message->base));
}

static void receive_view(Rg__View *view)
{
    receive(TO_CLIENT(VIEW, view, view));
    message_free(view);
}

static void fence(uint32_t epoch)
{
    page_fence(&page, epoch, &(struct commit_state){0});
}

static void build(void)
{
    ck_assert(member_build_is_due(&member) && member_start_build(&member));
    member_build_succeeded(&member, member_view(&member)->epoch, true);
}

static void open_a_step(void)
{
    first = sample_view(1, 0, SAMPLE_SIZE);
    Rg__Join *join = MESSAGE(Join, join, .member = 1, .settings = first->settings);
    struct member_effects effects = {.send = count_sent, .hang_up = hang_up};
    member_init(&member, join, &page, effects, true);
    receive(TO_CLIENT(WELCOME, welcome, MESSAGE(Welcome, welcome, .heartbeat_ms = 100)));
    receive(TO_CLIENT(VIEW, view, first));
    build();
    ck_assert_int_eq(member_begin(&member).result, REGROUP_OK);
}

static void free_member(void)
{
    member_free(&member);
    message_free(first);
}

START_TEST(a_fenced_member_cannot_vote_and_waits_for_the_view)
{
    fence(1);
    member_vote(&member, true);
    ck_assert_int_eq(member_close_round(&member).result, REGROUP_INTERRUPTED);
    ck_assert_int_eq(sent[RG__TO_DAEMON__BODY_PREPARED], 0);
    ck_assert_int_eq(member_begin(&member).result, REGROUP_INTERRUPTED);
    ck_assert(!member_build_is_due(&member));
}

START_TEST(a_member_that_was_told_to_try_again_asks_for_a_deferred_view_by_itself)
{
    fence(1);
    member_vote(&member, true);
    member_close_round(&member);
    for (uint32_t epoch = 2; epoch <= 3; epoch++) {
        Rg__View *view = sample_view(epoch, 0, 5 - epoch);
        view->deferred = true;
        receive_view(view);
    }
    ck_assert_int_eq(sent[RG__TO_DAEMON__BODY_PROCEED], 2);
}

START_TEST(a_release_after_the_fence_or_of_another_epoch_decides_nothing)
{
    member_vote(&member, true);
    receive(TO_CLIENT(RELEASE, release, ROUND(2, 1)));
    fence(1);
    receive(TO_CLIENT(RELEASE, release, ROUND(1, 1)));
    ck_assert_int_eq(member.round.stage, ROUND_VOTING);
    receive_view(sample_view(2, 0, 3));
    ck_assert_int_eq(member_close_round(&member).result, REGROUP_INTERRUPTED);
}

START_TEST(an_outcome_is_latched_and_waits_for_no_rebuild)
{
    member_vote(&member, true);
    receive_view(sample_view(2, 1, 3));
    receive_view(sample_view(3, 1, 1)); /* without this member */
    ck_assert_int_eq(member_close_round(&member).result, REGROUP_OK);
    ck_assert(member_step(&member) == 1 && member_is_dismissed(&member));
    ck_assert_int_eq(member_begin(&member).result, REGROUP_EXCLUDED);
}

START_TEST(a_step_from_an_earlier_view_never_commits_in_a_later_one)
{
    receive_view(sample_view(2, 0, 3));
    build();
    member_vote(&member, true);
    ck_assert_int_eq(member_close_round(&member).result, REGROUP_INTERRUPTED);
}

START_TEST(the_builder_waits_for_an_operation_and_skips_a_fenced_view)
{
    member_set_in_operation(&member, true);
    receive_view(sample_view(2, 0, 3));
    ck_assert(!member_build_is_due(&member));
    member_set_in_operation(&member, false);
    fence(2);
    ck_assert(member_build_is_due(&member) && !member_start_build(&member));
    ck_assert_uint_eq(page.intact_epoch, 1);
}

START_TEST(a_commit_that_gives_up_is_final_and_allows_no_abort)
{
    member_vote(&member, true);
    for (int tick = 0; tick < 89; tick++)
        member_tick(&member);
    ck_assert(member.round.stage == ROUND_VOTING && page.position.still_ms == 8800);
    member_tick(&member);
    ck_assert_int_eq(member_close_round(&member).result, REGROUP_UNAVAILABLE);
    ck_assert(!member_is_dismissed(&member));
}

START_TEST(a_long_step_that_waits_for_nobody_is_no_stall)
{
    for (int tick = 0; tick < 1000; tick++) {
        page.daemon_beats++;
        member_set_in_operation(&member, tick > 500); /* then many short collectives */
        member_tick(&member);
    }
    ck_assert(page.position.still_ms == 0 && !member.final.result);
}

START_TEST(a_member_that_waits_for_the_log_to_store_its_request_does_not_stand_still)
{
    member_request_change(&member, MESSAGE(PlannedChange, planned_change, .epoch = 1));
    for (int tick = 0; tick < 10; tick++)
        member_tick(&member);
    ck_assert_uint_eq(page.position.still_ms, 0);
    receive(TO_CLIENT(CHANGE_REPLY, change_reply, MESSAGE(ChangeReply, change_reply, .serial = 1)));
    member_tick(&member);
    ck_assert_uint_eq(page.position.still_ms, 100);
}

START_TEST(a_long_phase_lasts_at_least_its_time_and_the_stillness_counts_from_its_end)
{
    member_set_busy(&member, "saving", 250);
    for (int tick = 0; tick < 3; tick++)
        member_tick(&member);
    ck_assert_str_eq(page.position.busy, "saving");
    member_tick(&member);
    member_tick(&member);
    ck_assert(!*page.position.busy && page.position.still_ms == 100);
}

START_TEST(a_member_that_gave_itself_up_never_votes_and_aborts_only_after_the_view)
{
    member_resign(&member, REGROUP_EXCLUDED, "tired");
    member_vote(&member, true);
    ck_assert_int_eq(member_close_round(&member).result, REGROUP_EXCLUDED);
    ck_assert(sent[RG__TO_DAEMON__BODY_PREPARED] == 0 && !member_is_dismissed(&member));
    receive(TO_CLIENT(REPEAT, repeat, EPOCH(1)));
    ck_assert_int_eq(sent[RG__TO_DAEMON__BODY_GIVE_UP], 2);
    receive_view(sample_view(2, 0, 1));
    ck_assert(member_is_dismissed(&member));
    assert_contains(member_begin(&member).reason, "gave itself up: tired");
}

START_TEST(a_release_in_the_page_counts_only_for_its_own_epoch_and_round)
{
    member_vote(&member, true);
    page.release = page_release_of(2, 1);
    ck_assert(!member_take_release(&member));
    page.release = page_release_of(1, 2);
    ck_assert(!member_take_release(&member));
    page.release = page_release_of(1, 1);
    ck_assert(member_take_release(&member));
    ck_assert_int_eq(member_close_round(&member).result, REGROUP_OK);
    member_leave(&member);
    ck_assert(!member_leave_is_held(&member));
}

START_TEST(a_release_in_the_page_after_the_fence_is_taken_once_and_decides_nothing)
{
    member_vote(&member, true);
    fence(1);
    page.release = page_release_of(1, 1);
    ck_assert(member_take_release(&member) && !member_take_release(&member));
    ck_assert_int_eq(member.round.stage, ROUND_VOTING);
}

static regroup_result commit_locally(void)
{
    member_commit_locally(&member, true);
    return member_close_round(&member).result;
}

START_TEST(a_local_commit_counts_as_a_step_and_is_reported_only_while_a_vote_waits_for_it)
{
    ck_assert_int_eq(commit_locally(), REGROUP_OK);
    page.wanted_round = 2;
    for (int step = 0; step < 2; step++) {
        ck_assert_int_eq(member_begin(&member).result, REGROUP_OK);
        ck_assert_int_eq(commit_locally(), REGROUP_OK);
    }
    ck_assert(member_step(&member) == 3 && page_read(&page).committed == 3);
    ck_assert_int_eq(sent[RG__TO_DAEMON__BODY_PREPARED], 1);
}

START_TEST(a_fence_stops_local_commits)
{
    ck_assert_int_eq(commit_locally(), REGROUP_OK);
    ck_assert_int_eq(member_begin(&member).result, REGROUP_OK);
    fence(1);
    ck_assert_int_eq(commit_locally(), REGROUP_INTERRUPTED);
    ck_assert_int_eq(member_begin(&member).result, REGROUP_INTERRUPTED);
    ck_assert_uint_eq(member_step(&member), 1);
}

START_TEST(a_report_that_comes_after_the_fence_does_not_spoil_the_shrink)
{
    fence(1);
    member_report_broken(&member, "a peer is gone");
    Rg__View *view = sample_view(2, 0, 3);
    view->method = RG__METHOD__METHOD_SHRINK;
    view->parent_epoch = 1;
    receive_view(view);
    build();
}

START_TEST(a_member_that_is_turned_away_waits_as_for_an_absent_daemon_and_then_says_why)
{
    receive(TO_CLIENT(WELCOME, welcome, MESSAGE(Welcome, welcome, .heartbeat_ms = 100)));
    receive(TO_CLIENT(REFUSAL, refusal, REFUSAL(RG__REFUSAL__CODE__LIMIT, "no descriptor left")));
    member_connection_lost(&member, "the daemon closed the connection");
    uint32_t waited_ms = 0;
    for (; !member.final.result && waited_ms < 60000; waited_ms += member_tick_ms(&member))
        member_tick(&member);
    ck_assert_uint_eq(waited_ms, member_view(&member)->settings->rebuild_timeout_ms);
    ck_assert_int_eq(member.final.result, REGROUP_UNAVAILABLE);
    assert_contains(member.final.reason, "no descriptor left");
}

START_TEST(a_member_that_gives_up_names_the_latest_fault_of_its_link)
{
    receive(TO_CLIENT(WELCOME, welcome, MESSAGE(Welcome, welcome, .heartbeat_ms = 100)));
    receive(TO_CLIENT(REFUSAL, refusal, REFUSAL(RG__REFUSAL__CODE__LIMIT, "no descriptor left")));
    member_connection_lost(&member, "the daemon closed the connection");
    member_connection_lost(&member, "no daemon listens");
    for (int ticks = 0; !member.final.result && ticks < 600; ticks++)
        member_tick(&member);
    assert_contains(member.final.reason, "no daemon listens");
}

START_TEST(only_a_later_view_allows_an_abort)
{
    fence(1);
    ck_assert(!member_may_abort(&member));
    receive_view(sample_view(2, 0, 3));
    ck_assert(member_may_abort(&member));
    build();
    member_give_up(&member, REGROUP_UNAVAILABLE, "no daemon");
    ck_assert(!member_may_abort(&member));
}

/* No honest daemon sends that epoch again. */
START_TEST(a_build_from_before_a_member_became_a_spare_counts_for_no_later_view)
{
    receive_view(sample_view(2, 0, 3));
    ck_assert(member_start_build(&member));
    Rg__View *without = sample_view(3, 0, 1);
    Rg__Departure *departure =
        MESSAGE(Departure, departure, .member = first->members[1], .rule = RG__RULE__RULE_UNIT);
    Rg__View broken_unit = *without;
    broken_unit.departed = &departure;
    broken_unit.n_departed = 1;
    receive(TO_CLIENT(VIEW, view, &broken_unit));
    message_free(without);

    Rg__View *again = sample_view(2, 0, 3);
    again->members[1]->session_id = 77;
    receive(TO_CLIENT(WELCOME, welcome, MESSAGE(Welcome, welcome, .heartbeat_ms = 100, .session_id = 77)));
    receive_view(again);
    member_build_succeeded(&member, 2, true);
    ck_assert_int_eq(member_readiness(&member).result, REGROUP_INTERRUPTED);
    member_note_stop(&member);
    build();
}

/* What follows the first view when the member with this id has died after its vote. */
#define DIFFERENCE_WITHOUT(id, in_epoch)                                                                     \
    MESSAGE(View, view, .group = first->group, .name = first->name, .settings = first->settings,             \
            .token = first->token, .epoch = (in_epoch), .step = 1, .is_difference = true, .n_departed = 1,   \
            .departed = &(Rg__Departure *){                                                                  \
                MESSAGE(Departure, departure, .member = first->members[id], .rule = RG__RULE__RULE_DIED)})

START_TEST(a_difference_decides_the_vote_and_gives_the_whole_view)
{
    member_vote(&member, true);
    receive(TO_CLIENT(VIEW, view, DIFFERENCE_WITHOUT(0, 2)));
    ck_assert_int_eq(member_close_round(&member).result, REGROUP_OK);
    const Rg__View *view = member_view(&member);
    ck_assert(view->epoch == 2 && view->n_members == 3 && !view->is_difference && !view_owes_sync(view));
    for (uint32_t rank = 0; rank < 3; rank++)
        ck_assert_uint_eq(view->members[rank]->id, rank + 1);
}

START_TEST(a_difference_can_put_the_member_out)
{
    receive(TO_CLIENT(VIEW, view, DIFFERENCE_WITHOUT(1, 2)));
    ck_assert(member_is_dismissed(&member) && member.final.result == REGROUP_EXCLUDED);
}

START_TEST(a_difference_that_skips_a_view_is_refused_and_allows_no_abort)
{
    receive(TO_CLIENT(VIEW, view, DIFFERENCE_WITHOUT(0, 3)));
    assert_contains(member.final.reason, "malformed view");
    ck_assert(!member_may_abort(&member));
}

START_TEST(a_difference_that_overfills_the_group_is_refused_and_leaves_the_view_whole)
{
    Rg__Member *newcomers[] = {MESSAGE(Member, member, .id = 4, .place = 4, .since_epoch = 2),
                               MESSAGE(Member, member, .id = 5, .place = 5, .since_epoch = 2)};
    Rg__View *difference = DIFFERENCE_WITHOUT(0, 2);
    difference->members = newcomers;
    difference->n_members = 2;
    receive(TO_CLIENT(VIEW, view, difference));
    assert_contains(member.final.reason, "malformed view");
    ck_assert(member_view(&member)->epoch == 1 && member_view(&member)->n_members == SAMPLE_SIZE);
}

RUN_TESTS(open_a_step, free_member, a_difference_decides_the_vote_and_gives_the_whole_view,
          a_difference_can_put_the_member_out, a_difference_that_skips_a_view_is_refused_and_allows_no_abort,
          a_difference_that_overfills_the_group_is_refused_and_leaves_the_view_whole,
          only_a_later_view_allows_an_abort,
          a_build_from_before_a_member_became_a_spare_counts_for_no_later_view,
          a_member_that_gives_up_names_the_latest_fault_of_its_link,
          a_member_that_is_turned_away_waits_as_for_an_absent_daemon_and_then_says_why,
          a_report_that_comes_after_the_fence_does_not_spoil_the_shrink,
          a_release_in_the_page_counts_only_for_its_own_epoch_and_round,
          a_release_in_the_page_after_the_fence_is_taken_once_and_decides_nothing,
          a_local_commit_counts_as_a_step_and_is_reported_only_while_a_vote_waits_for_it,
          a_fence_stops_local_commits, a_fenced_member_cannot_vote_and_waits_for_the_view,
          a_member_that_was_told_to_try_again_asks_for_a_deferred_view_by_itself,
          a_release_after_the_fence_or_of_another_epoch_decides_nothing,
          an_outcome_is_latched_and_waits_for_no_rebuild,
          a_step_from_an_earlier_view_never_commits_in_a_later_one,
          the_builder_waits_for_an_operation_and_skips_a_fenced_view,
          a_commit_that_gives_up_is_final_and_allows_no_abort, a_long_step_that_waits_for_nobody_is_no_stall,
          a_member_that_waits_for_the_log_to_store_its_request_does_not_stand_still,
          a_long_phase_lasts_at_least_its_time_and_the_stillness_counts_from_its_end,
          a_member_that_gave_itself_up_never_votes_and_aborts_only_after_the_view)
