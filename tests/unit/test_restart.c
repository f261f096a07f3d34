/* The launcher's decisions on restarts, doomed jobs and tasks that come back. Each task has a job of its own,
 * and all are given the same events, as the daemons' log would. */
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>

#include "client/cli/clock.h"
#include "client/cli/run/core/arrival.h"
#include "client/cli/run/core/job_outcome.h"
#include "client/cli/run/core/job_stopping.h"
#include "client/cli/run/core/respawn.h"
#include "client/cli/run/core/restart.h"
#include "client/cli/run/core/shortage.h"
#include "client/cli/run/core/welcome.h"
#include "proto/envelope.h"
#include "suite.h"

enum { TASKS = 3, FOUNDERS = 2, SIZE = TASKS * FOUNDERS, MINUTE_MS = 60000 };

static char host_names[TASKS][HOST_BYTES_MAX + 1] = {"a", "b", "c"};
static uint32_t host_tasks[TASKS] = {1, 1, 1};
static struct run_config configs[TASKS];
static struct run_job jobs[TASKS];
static bool is_away[TASKS]; /* such a task reads nothing more */
static int64_t now_ms;
static uint32_t epoch;
static uint64_t sequence; /* of the latest event */

#define CONFIGURE(field, value)                                                                              \
    for (uint32_t each = 0; each < TASKS; each++)                                                            \
    configs[each].field = (value)
#define EVENT(which, ...)                                                                                    \
    MESSAGE(Event, event, .kind = RG__EVENT__KIND__##which, .detail = "it is gone", __VA_ARGS__)

static void set_up(void)
{
    now_ms = 1;
    for (uint32_t task = 0; task < TASKS; task++) {
        configs[task] = (struct run_config){
            .task_map = {.hosts = {.names = host_names, .count = TASKS},
                         .host_tasks = host_tasks,
                         .tasks = TASKS,
                         .rank = task,
                         .own.host = task},
            .size = SIZE,
            .restarts_max = 2,
            .restarts_max_is_given = true,
            .grace_ms = 10000,
            .start_timeout_ms = 2 * MINUTE_MS,
            .private_folder = "private",
        };
        job_init(&jobs[task], &configs[task]);
        is_away[task] = false;
    }
}

static void tear_down(void)
{
    for (uint32_t task = 0; task < TASKS; task++)
        job_free(&jobs[task]);
}

static void log_event(Rg__Event *event)
{
    event->time_us = now_ms * 1000;
    event->sequence = ++sequence;
    for (uint32_t task = 0; task < TASKS; task++) {
        if (arrival_is_open(&jobs[task]))
            arrival_note_event(&jobs[task], event, false);
        else if (!is_away[task])
            job_note_event(&jobs[task], event, false);
    }
}

static void tell(uint32_t task, struct note_draft draft)
{
    ck_assert(draft.kind);
    Rg__TaskNote note = notes_complete(&jobs[task], &draft);
    log_event(EVENT(TASK, .note = &note));
}

static void form(void)
{
    epoch = 1;
    log_event(EVENT(FORMED, .epoch = epoch, .size = SIZE));
}

static void exclude(uint32_t id, Rg__Rule rule, uint64_t step, bool was_at_work)
{
    log_event(EVENT(EXCLUDED, .epoch = ++epoch, .step = step, .rule = rule, .was_at_work = was_at_work,
                    .member = MESSAGE(Member, member, .id = id, .node = "a")));
}

static void end_start(uint32_t task)
{
    struct job_outcome outcome = job_outcome_of(&jobs[task]);
    restart_note_ending(&jobs[task], &outcome, true, now_ms);
    tell(task, notes_take_progress(&jobs[task], now_ms));
}

static void fail_at(uint64_t step)
{
    log_event(EVENT(FAILED, .epoch = ++epoch, .step = step));
    for (uint32_t task = 0; task < TASKS; task++)
        if (!is_away[task] && !jobs[task].stop_signal)
            end_start(task);
}

static struct note_draft propose(uint32_t task)
{
    int64_t again_ms;
    return restart_propose(&jobs[task], is_away, now_ms, &again_ms);
}

static void start_again(struct note_draft verdict)
{
    ck_assert_msg(verdict.kind == RG__TASK_NOTE__KIND__RESTART, "%s", verdict.text.text);
    tell(0, verdict);
    for (uint32_t task = 0; task < TASKS; task++)
        if (!is_away[task])
            job_start_again(&jobs[task]);
}

static void expect_no_restart(const char *why)
{
    struct note_draft verdict = propose(0);
    ck_assert(verdict.kind == RG__TASK_NOTE__KIND__GIVE_UP);
    assert_contains(verdict.text.text, why);
}

START_TEST(only_checkpoints_respawn_or_an_explicit_bound_allow_a_restart)
{
    CONFIGURE(restarts_max_is_given, false);
    form();
    ck_assert(!restart_is_enabled(&jobs[0]));
    configs[1].respawn = true;
    ck_assert(restart_is_enabled(&jobs[1]));
    job_note_event(&jobs[0], EVENT(RESTARTABLE, .epoch = 1), false);
    ck_assert(restart_is_enabled(&jobs[0]));

    log_event(EVENT(ENDED, .epoch = 2));
    ck_assert(restart_is_enabled(&jobs[0]) && !restart_is_enabled(&jobs[1]));
    configs[0].restarts_max = 0;
    ck_assert(!restart_is_enabled(&jobs[0]));
}

START_TEST(checkpoints_lengthen_the_default_grace_for_all_later_starts)
{
    form();
    log_event(EVENT(RESTARTABLE, .epoch = 1));
    fail_at(5);
    start_again(propose(0));
    form();
    log_event(EVENT(FAILED, .epoch = 2));
    ck_assert_int_eq(job_review(&jobs[0], now_ms).signal, 0);
    ck_assert_int_eq(job_review(&jobs[0], now_ms + 2 * MINUTE_MS - 1).signal, 0);
    ck_assert_int_eq(job_review(&jobs[0], now_ms + 2 * MINUTE_MS).signal, SIGKILL);
    configs[1].grace_is_given = true;
    ck_assert_int_eq(job_grace_ms(&jobs[1]), 10000);
}

START_TEST(only_a_step_beyond_the_furthest_renews_the_budget)
{
    static const uint64_t steps[] = {100, 100, 101, 90};
    static const uint32_t used[] = {1, 2, 1, 2};
    for (size_t i = 0; i < sizeof steps / sizeof *steps; i++) {
        form();
        fail_at(steps[i]);
        start_again(propose(0));
        ck_assert_uint_eq(jobs[2].past.restarts_used, used[i]);
        ck_assert_uint_eq(jobs[2].restarts, i + 1);
    }
    form();
    fail_at(101);
    expect_no_restart("2 restarts in a row got it no further");
}

START_TEST(the_first_verdict_in_the_log_binds_every_task)
{
    CONFIGURE(min_size, 2);
    form();
    fail_at(5);
    struct note_draft with_all = propose(0);
    ck_assert(!propose(1).kind); /* whose turn has not come */
    now_ms += 1000;
    is_away[0] = true;
    struct note_draft without_first = propose(1);
    is_away[0] = false;

    tell(1, without_first);
    tell(0, with_all);
    tell(2, (struct note_draft){.kind = RG__TASK_NOTE__KIND__GIVE_UP});
    ck_assert(jobs[1].roster.verdict == VERDICT_RESTART);
    for (uint32_t task = 0; task < TASKS; task++)
        ck_assert(roster_leaves_out_own_task(&jobs[task].roster) == (task == 0));
    ck_assert_int_eq(restart_final_outcome(&jobs[0], job_outcome_of(&jobs[0])).code, CODE_NO_DAEMON);

    job_start_again(&jobs[2]);
    const struct run_config *config = jobs[2].config;
    ck_assert(config->size == 4 && config->task_map.tasks == 2 && config->task_map.rank == 1);
    ck_assert_str_eq(config->task_map.hosts.names[0], "b");
    ck_assert(jobs[2].processes[0].id == 2 && jobs[2].processes[0].local_rank == 0);
}

START_TEST(the_remaining_tasks_must_have_enough_members_in_whole_units)
{
    form();
    is_away[2] = true;
    fail_at(5);
    expect_no_restart("have 4 of the 6 members");
    CONFIGURE(min_size, 3);
    CONFIGURE(unit, 3);
    now_ms += MINUTE_MS;
    expect_no_restart("no multiple of --unit");
}

static void fail_with_a_slow_task(void)
{
    CONFIGURE(min_size, 2);
    form();
    log_event(EVENT(FAILED, .epoch = 2));
    end_start(0);
    end_start(1);
    ck_assert(!propose(0).kind);
}

START_TEST(no_restart_begins_beside_members_that_may_still_run)
{
    CONFIGURE(private_folder[0], '\0');
    fail_with_a_slow_task();
    tell(2, notes_take_progress(&jobs[2], now_ms));
    now_ms += MINUTE_MS;
    ck_assert(!propose(0).kind);
    now_ms += MINUTE_MS;
    expect_no_restart("has not ended its members");
}

START_TEST(beside_shared_daemons_a_task_that_never_answers_counts_as_killed)
{
    CONFIGURE(private_folder[0], '\0');
    fail_with_a_slow_task();
    now_ms += MINUTE_MS;
    restart_note_outage(&jobs[0], now_ms);
    ck_assert(!propose(0).kind);
    now_ms += MINUTE_MS;
    tell(0, propose(0));
    ck_assert(roster_leaves_out_own_task(&jobs[2].roster));
    ck_assert_int_eq(job_review(&jobs[2], now_ms).signal, SIGKILL);
}

START_TEST(a_note_is_repeated_until_it_has_been_read_back)
{
    form();
    log_event(EVENT(FAILED, .epoch = 2));
    ck_assert(notes_take_progress(&jobs[0], now_ms).kind == RG__TASK_NOTE__KIND__STOPPING);
    ck_assert(!notes_take_progress(&jobs[0], now_ms).kind);
    tell(0, notes_take_progress(&jobs[0], notes_progress_ms(&jobs[0])));
    ck_assert(notes_progress_ms(&jobs[0]) == NEVER);
}

static void signal_last_task(void)
{
    CONFIGURE(min_size, 2);
    form();
    job_note_signal(&jobs[2], SIGTERM, now_ms);
    tell(2, notes_take_progress(&jobs[2], now_ms));
}

START_TEST(a_signal_to_one_task_forbids_a_restart)
{
    signal_last_task();
    fail_at(5);
    expect_no_restart("on c: stopped by SIGTERM");
}

START_TEST(a_task_that_the_group_has_done_without_forbids_none)
{
    signal_last_task();
    log_event(EVENT(RECOVERED, .epoch = 2, .size = 4));
    fail_at(500);
    struct note_draft verdict = propose(0);
    ck_assert(verdict.kind == RG__TASK_NOTE__KIND__RESTART && verdict.lost_task_count == 1);
    ck_assert_uint_eq(verdict.lost_tasks[0], 2);
}

static void die(uint32_t id, int wait_status, uint64_t step)
{
    uint32_t task = id / FOUNDERS;
    exclude(id, RG__RULE__RULE_DIED, step, true);
    job_note_exit(&jobs[task], id % FOUNDERS, wait_status);
    struct note_draft crash = notes_take_crash(&jobs[task]);
    if (crash.kind)
        tell(task, crash);
}

static bool is_doomed(void)
{
    return deaths_find_fatal(&jobs[0].past.deaths) != NULL;
}

START_TEST(three_crashes_at_a_step_are_final_whatever_lies_between)
{
    form();
    die(5, SIGSEGV, 20);
    fail_at(20);
    start_again(propose(0));
    form();
    die(0, SIGABRT, 0); /* before it is back at its checkpoint */
    exclude(1, RG__RULE__RULE_HUNG, 20, true);
    ck_assert(!is_doomed());
    die(3, W_EXITCODE(1, 0), 20);
    fail_at(20);
    expect_no_restart("crashed 3 times at step 20; the last time, member 3 exited with code 1");
}

START_TEST(crashes_count_in_whatever_order_the_processes_exit)
{
    form();
    for (uint32_t task = 0; task < TASKS; task++)
        exclude(task * FOUNDERS, RG__RULE__RULE_DIED, 20, true);
    for (uint32_t task = TASKS; task-- > 0;) {
        ck_assert(!is_doomed());
        job_note_exit(&jobs[task], 0, SIGSEGV);
        tell(task, notes_take_crash(&jobs[task]));
    }
    ck_assert(is_doomed());
}

START_TEST(crashes_at_different_steps_or_in_one_view_or_before_any_work_doom_nothing)
{
    form();
    for (uint32_t id = 0; id < 3; id++)
        die(id, SIGSEGV, 20 + id);
    for (uint32_t id = 10; id < 20; id++)
        exclude(id, RG__RULE__RULE_GAVE_UP, 22, false);
    for (uint32_t id = 20; id < 30; id++, epoch--)
        exclude(id, RG__RULE__RULE_GAVE_UP, 22, true);
    ck_assert(!is_doomed());
}

START_TEST(kills_doom_a_job_only_if_they_are_many_and_far_apart)
{
    form();
    static const int statuses[] = {SIGKILL, SIGTERM, W_EXITCODE(128 + SIGKILL, 0), 0};
    for (uint32_t id = 0; id < 4; id++)
        die(id, statuses[id], 20);
    for (uint32_t id = 10; id < 30; id++, now_ms += 10)
        exclude(id, RG__RULE__RULE_DIED, 20, true);
    for (uint32_t death = 1; death < STEP_DEATHS_MAX; death++) {
        ck_assert(!is_doomed());
        now_ms += DEATH_SPACING_MS;
        exclude(30 + death, RG__RULE__RULE_DIED, 20, true);
    }
    ck_assert(is_doomed());
    log_event(EVENT(RECOVERED, .step = 21));
    ck_assert(!is_doomed());
}

START_TEST(the_members_of_tasks_that_are_told_to_stop_doom_nothing)
{
    form();
    for (uint32_t death = 1; death < STEP_DEATHS_MAX; death++, now_ms += DEATH_SPACING_MS)
        exclude(30 + death, RG__RULE__RULE_DIED, 20, true);
    for (uint32_t task = 1; task < TASKS; task++) {
        job_note_signal(&jobs[task], SIGTERM, now_ms);
        tell(task, notes_take_progress(&jobs[task], now_ms));
        for (uint32_t id = task * FOUNDERS; id < (task + 1) * FOUNDERS; id++, now_ms += DEATH_SPACING_MS)
            die(id, W_EXITCODE(1, 0), 20);
    }
    ck_assert(!is_doomed());
}

START_TEST(a_group_that_forms_after_a_task_has_given_up_is_stopped)
{
    job_note_exit(&jobs[0], 0, SIGSEGV);
    job_note_forming(&jobs[0], true, now_ms);
    tell(0, notes_take_progress(&jobs[0], now_ms));
    form();
    ck_assert_int_eq(job_review(&jobs[1], now_ms).signal, SIGTERM);
    assert_contains(job_outcome_of(&jobs[1]).reason.text, "on a: member 0 was killed by SIGSEGV");
}

START_TEST(a_task_without_a_daemon_stops_only_if_the_others_can_do_without_it)
{
    jobs[2].daemon_lost = true;
    ck_assert_int_eq(job_review(&jobs[2], now_ms).signal, 0);
    CONFIGURE(min_size, 4);
    ck_assert_int_eq(job_review(&jobs[2], now_ms).signal, SIGTERM);
}

START_TEST(a_slot_gets_its_restarts_back_only_if_the_job_got_further_with_its_member)
{
    form();
    struct run_job *job = &jobs[0];
    log_event(EVENT(JOINED, .step = 50));
    for (uint32_t id = 10; id < 12; id++) {
        uint32_t index = job_add_newcomer(job, id % FOUNDERS, 0, 2);
        job_note_admission(job, &job->processes[index], id);
    }
    exclude(10, RG__RULE__RULE_DIED, 50, true);
    exclude(11, RG__RULE__RULE_DIED, 51, true);
    ck_assert_uint_eq(job_find_by_id(job, 10)->restarts, 2);
    ck_assert_uint_eq(job_find_by_id(job, 11)->restarts, 0);
}

static struct shortage_action review(uint32_t task, size_t spares)
{
    Rg__Settings *settings = MESSAGE(Settings, settings, .size = SIZE, .min_size = SIZE);
    return shortage_review(&jobs[task],
                           MESSAGE(GroupStatus, group_status, .epoch = epoch, .settings = settings,
                                   .n_members = SIZE - 1, .n_spares = spares, .awaits_newcomers = true),
                           0, is_away, now_ms);
}

START_TEST(a_wait_for_newcomers_ends_only_once_every_task_has_none)
{
    form();
    die(0, SIGKILL, 5);
    struct shortage_action action = review(0, 0);
    ck_assert(!action.note.kind && !*action.failure.text); /* since the member is replaced */

    jobs[0].processes[0].restarts = configs[0].restarts_max;
    for (uint32_t task = 0; task < TASKS; task++) {
        ck_assert(!*review(0, 0).failure.text);
        ck_assert(shortage_needs_check(&jobs[task]));
        tell(task, review(task, 0).note);
    }
    assert_contains(review(0, 0).failure.text,
                    "no more newcomers will be started; member 0 was killed by SIGKILL");
    ck_assert(!*review(0, 1).failure.text);
}

START_TEST(a_wait_beside_shared_daemons_ends_only_for_a_restart_that_can_help)
{
    CONFIGURE(private_folder[0], '\0');
    form();
    for (uint32_t task = 0; task < TASKS; task++)
        jobs[task].size_rule = SIZE_MAY_SHRINK;
    die(0, SIGKILL, 5);
    ck_assert(*review(1, 0).failure.text);
    exclude(5, RG__RULE__RULE_NODE_LOST, 5, true);
    struct shortage_action action = review(1, 0);
    ck_assert(!*action.failure.text && *action.notice.text);
}

/* Tasks that come back. */

static struct note_draft arrive(uint32_t task, bool seat_is_in_use)
{
    int64_t again_ms;
    struct arrival_facts facts = {.group_runs = true, .seat_is_in_use = seat_is_in_use};
    return arrival_review(&jobs[task], facts, now_ms, &again_ms);
}

static void come_back(uint32_t task)
{
    job_free(&jobs[task]);
    job_init(&jobs[task], &configs[task]);
    is_away[task] = false;
    arrival_begin(&jobs[task], 7);
    tell(task, arrive(task, false));
}

static struct note_draft answer(uint32_t task)
{
    int64_t again_ms;
    return welcome_take_answer(&jobs[task], sequence, now_ms, &again_ms);
}

START_TEST(one_welcome_is_enough_and_the_return_waits_for_the_old_members)
{
    form();
    come_back(2);
    ck_assert(!answer(1).kind);
    tell(0, answer(0));
    now_ms += MINUTE_MS;
    ck_assert(!answer(1).kind && !arrive(2, true).kind);
    tell(2, arrive(2, false));
    ck_assert(jobs[2].arrival.state == ARRIVAL_RETURNED && jobs[2].running == FOUNDERS);
    ck_assert(job_process_is_spare(&jobs[2].processes[0]));
}

START_TEST(a_welcome_that_a_failure_has_overtaken_is_asked_for_again)
{
    form();
    come_back(2);
    struct note_draft welcome = answer(0);
    log_event(EVENT(FAILED, .epoch = ++epoch));
    tell(0, welcome);
    struct note_draft question = arrive(2, false);
    ck_assert(question.kind == RG__TASK_NOTE__KIND__ASKING);
    tell(2, question);
    tell(0, answer(0));
    tell(2, arrive(2, false));
    ck_assert(jobs[2].group_failed && jobs[2].running == 0);
}

START_TEST(a_return_that_a_verdict_has_overtaken_takes_no_seat)
{
    CONFIGURE(min_size, 2 * FOUNDERS);
    form();
    is_away[2] = true;
    fail_at(5);
    struct note_draft verdict = propose(0);
    come_back(2);
    tell(0, answer(0));
    struct note_draft draft = arrive(2, false);
    Rg__TaskNote late_return = notes_complete(&jobs[2], &draft);
    tell(0, verdict);
    job_start_again(&jobs[0]);
    log_event(EVENT(TASK, .note = &late_return));
    ck_assert(arrival_is_open(&jobs[2]) && jobs[0].roster.seats[2].state == SEAT_EMPTY);
}

RUN_TESTS(set_up, tear_down, one_welcome_is_enough_and_the_return_waits_for_the_old_members,
          a_welcome_that_a_failure_has_overtaken_is_asked_for_again,
          a_return_that_a_verdict_has_overtaken_takes_no_seat,
          only_checkpoints_respawn_or_an_explicit_bound_allow_a_restart,
          checkpoints_lengthen_the_default_grace_for_all_later_starts,
          only_a_step_beyond_the_furthest_renews_the_budget, the_first_verdict_in_the_log_binds_every_task,
          the_remaining_tasks_must_have_enough_members_in_whole_units,
          no_restart_begins_beside_members_that_may_still_run,
          beside_shared_daemons_a_task_that_never_answers_counts_as_killed,
          a_note_is_repeated_until_it_has_been_read_back, a_signal_to_one_task_forbids_a_restart,
          a_task_that_the_group_has_done_without_forbids_none,
          three_crashes_at_a_step_are_final_whatever_lies_between,
          crashes_count_in_whatever_order_the_processes_exit,
          crashes_at_different_steps_or_in_one_view_or_before_any_work_doom_nothing,
          kills_doom_a_job_only_if_they_are_many_and_far_apart,
          the_members_of_tasks_that_are_told_to_stop_doom_nothing,
          a_group_that_forms_after_a_task_has_given_up_is_stopped,
          a_task_without_a_daemon_stops_only_if_the_others_can_do_without_it,
          a_slot_gets_its_restarts_back_only_if_the_job_got_further_with_its_member,
          a_wait_for_newcomers_ends_only_once_every_task_has_none,
          a_wait_beside_shared_daemons_ends_only_for_a_restart_that_can_help)
