/* The decisions of a meeting's host, and the lineup that comes of them. */
#include <stdio.h>
#include <stdlib.h>

#include "client/cli/run/meeting/core/gathering.h"
#include "client/cli/run/meeting/core/lineup.h"
#include "proto/message.h"
#include "suite.h"

enum { COMERS_MAX = 8, LAST_CALL_MS = 30000, DEADLINE_MS = 600000 };

struct test_comer {
    struct gathering_task task;
    Meeting__Hello hello;
};

static struct gathering gathering;
static struct test_comer comers[COMERS_MAX];
static size_t comer_count;
static Meeting__Lineup *lineup;

static void clear(void)
{
    gathering_free(&gathering);
    message_free(lineup);
    gathering = (struct gathering){0};
    lineup = NULL;
    comer_count = 0;
}

/* One with no address is on the host's machine. The others have reached that as 192.0.2.1. */
static struct test_comer *make(const char *name, const char *address)
{
    struct test_comer *comer = &comers[comer_count++];
    *comer = (struct test_comer){.task.hello = &comer->hello, .hello = MEETING__HELLO__INIT};
    comer->hello.name = (char *)name;
    comer->hello.address = address ? (char *)address : "127.0.0.1";
    comer->hello.store_port = 40000 + comer_count;
    if (address)
        snprintf(comer->task.host_address, sizeof comer->task.host_address, "192.0.2.1");
    return comer;
}

static struct test_comer *with_rank(struct test_comer *comer, uint32_t rank, bool is_binding)
{
    comer->hello.has_rank = true;
    comer->hello.rank = rank;
    comer->hello.rank_is_binding = is_binding;
    return comer;
}

static struct test_comer *add(struct test_comer *comer, int64_t now_ms)
{
    gathering_add(&gathering, &comer->task, now_ms);
    return comer;
}

static struct test_comer *open_as(struct test_comer *host, uint32_t min, uint32_t max)
{
    gathering = (struct gathering){
        .tasks_min = min, .tasks_max = max, .last_call_ms = LAST_CALL_MS, .deadline_ms = DEADLINE_MS};
    return add(host, 0);
}

static void start_at(int64_t now_ms)
{
    ck_assert_int_eq(gathering_review(&gathering, now_ms), GATHERING_CALL_ROLL);
    for (size_t i = 0; i < comer_count; i++)
        comers[i].task.unanswered = 0;
    ck_assert_int_eq(gathering_review(&gathering, now_ms), GATHERING_START);
    lineup = lineup_make(&gathering, "job", 20000);
    ck_assert(lineup_is_valid(lineup, 0, gathering.tasks_min, gathering.tasks_max));
}

/* Each task's daemon and its address, by rank. */
static void expect_tasks(const char *expected)
{
    struct fixed_text all = NO_TEXT;
    for (uint32_t rank = 0; rank < lineup->n_task_machines; rank++) {
        struct task_map map = {0};
        struct host_address *addresses = lineup_fill_map(lineup, rank, &map);
        text_add_to_list(&all, text_format("%s=%s", task_map_node_name(&map, map.own).text,
                                           task_map_host_address(&map, map.own.host))
                                   .text);
        task_map_free(&map);
        free(addresses);
    }
    ck_assert_str_eq(all.text, expected);
}

START_TEST(the_last_call_runs_from_when_there_are_enough)
{
    open_as(make("a", NULL), 2, 4);
    ck_assert_int_eq(gathering_review_ms(&gathering), DEADLINE_MS);
    gathering_remove(&gathering, &add(make("b", "192.0.2.2"), 1000)->task);
    ck_assert_int_eq(gathering_review(&gathering, 1000 + LAST_CALL_MS), GATHERING_WAIT);
    add(make("b", "192.0.2.2"), 50000);
    add(make("c", "192.0.2.3"), 60000);
    ck_assert_int_eq(gathering_review_ms(&gathering), 50000 + LAST_CALL_MS);
    ck_assert_int_eq(gathering_review(&gathering, 50000 + LAST_CALL_MS - 1), GATHERING_WAIT);
    start_at(50000 + LAST_CALL_MS);
    expect_tasks("a=192.0.2.1, b=192.0.2.2, c=192.0.2.3");
    ck_assert_int_eq(gathering_judge(&gathering, &make("d", "192.0.2.4")->hello).kind,
                     MEETING__REFUSAL__KIND__LATE);
}

START_TEST(the_deadline_cuts_the_last_call_short_or_ends_the_wait)
{
    open_as(make("a", NULL), 2, 4);
    add(make("b", "192.0.2.2"), DEADLINE_MS - 1);
    start_at(DEADLINE_MS);
    clear();
    open_as(make("a", NULL), 2, 4);
    ck_assert_int_eq(gathering_review(&gathering, DEADLINE_MS), GATHERING_GIVE_UP);
}

START_TEST(a_task_that_does_not_answer_yields_to_one_beyond_the_most)
{
    open_as(make("a", NULL), 2, 2);
    struct test_comer *silent = add(make("b", "192.0.2.2"), 0);
    struct test_comer *extra = add(make("c", "192.0.2.3"), 0);
    ck_assert_int_eq(gathering_review(&gathering, 0), GATHERING_CALL_ROLL);
    ck_assert_uint_eq(extra->task.rank, NO_RANK);
    ck_assert_int_eq(gathering_review(&gathering, ROLL_CALL_MS), GATHERING_WAIT);
    gathering_remove(&gathering, &silent->task);
    start_at(ROLL_CALL_MS);
    expect_tasks("a=192.0.2.1, c=192.0.2.3");
}

START_TEST(ranks_go_by_request_and_then_by_name)
{
    open_as(with_rank(make("host", NULL), 1, false), 5, 6);
    add(make("n10", "192.0.2.10"), 0);
    add(with_rank(make("n9", "192.0.2.9"), 1, false), 0);
    add(with_rank(make("last", "192.0.2.4"), 5, false), 0);
    add(with_rank(make("bound", "192.0.2.5"), 1, true), 0);
    start_at(LAST_CALL_MS);
    expect_tasks("host=192.0.2.1, bound=192.0.2.5, n9=192.0.2.9, n10=192.0.2.10, last=192.0.2.4");
}

START_TEST(a_binding_rank_has_one_holder)
{
    open_as(with_rank(make("a", NULL), 0, true), 5, 5);
    struct test_comer *first = add(with_rank(make("b", "192.0.2.2"), 2, true), 0);
    ck_assert_str_eq(gathering_describe(&gathering).text,
                     "2 of 5 nodes have come (a, b), but not --node-rank 1,3-4");
    struct test_comer *next = with_rank(make("c", "192.0.2.3"), 2, true);
    ck_assert_ptr_eq(gathering_judge(&gathering, &next->hello).displaced, &first->task);
    assert_contains(gathering_judge(&gathering, &with_rank(next, 0, true)->hello).reason.text,
                    "so has the meeting's host");
    assert_contains(gathering_judge(&gathering, &with_rank(next, 5, true)->hello).reason.text, "malformed");
    assert_contains(gathering_judge(&gathering, &make("d", "fe80::1%eth0")->hello).reason.text,
                    "give --local-addr");
}

START_TEST(machines_are_told_apart_by_address)
{
    open_as(make("same", NULL), 4, 4);
    add(make("same", "192.0.2.2"), 0);
    add(make("same", NULL), 0);
    add(with_rank(make("same", "192.0.2.2"), 0, false), 0);
    start_at(0);
    expect_tasks(
        "192.0.2.2/0=192.0.2.2, 192.0.2.1/0=192.0.2.1, 192.0.2.1/1=192.0.2.1, 192.0.2.2/1=192.0.2.2");
    ck_assert_uint_eq(lineup->store_port, comers[3].hello.store_port);
}

START_TEST(a_witness_holds_the_start_and_then_the_host_does_not_start_alone)
{
    open_as(make("a", NULL), 1, 3);
    gathering_add_witness(&gathering, &make("b", "192.0.2.2")->hello, LAST_CALL_MS - 1);
    ck_assert_int_eq(gathering_review(&gathering, LAST_CALL_MS), GATHERING_WAIT);
    ck_assert_int_eq(gathering_review_ms(&gathering), LAST_CALL_MS - 1 + EARLIER_JOB_MS);
    gathering_remove_witness(&gathering);
    ck_assert_int_eq(gathering_review(&gathering, DEADLINE_MS - 1), GATHERING_WAIT);
    add(make("b", "192.0.2.2"), DEADLINE_MS - 1);
    start_at(DEADLINE_MS);
}

START_TEST(a_smaller_job_leaves_witnesses_time_whatever_the_limits)
{
    open_as(make("a", NULL), 1, 2);
    gathering.last_call_ms = gathering.deadline_ms = 0;
    ck_assert_int_eq(gathering_review(&gathering, 3000 - 1), GATHERING_WAIT);
    start_at(3000);
}

static struct test_comer *lost_from(uint32_t tasks, struct test_comer *comer)
{
    comer->hello.lost_from = tasks;
    return comer;
}

START_TEST(lost_tasks_start_only_with_one_that_was_not_lost)
{
    open_as(lost_from(4, make("a", NULL)), 2, 5);
    add(lost_from(4, make("b", "192.0.2.2")), 0);
    ck_assert_int_eq(gathering_review_ms(&gathering), DEADLINE_MS);
    add(make("c", "192.0.2.3"), 50000);
    ck_assert_int_eq(gathering_review_ms(&gathering), 50000 + LAST_CALL_MS);
    start_at(50000 + LAST_CALL_MS);
}

START_TEST(all_the_tasks_of_a_killed_job_are_a_new_launch)
{
    open_as(lost_from(3, make("a", NULL)), 2, 5);
    add(lost_from(3, make("b", "192.0.2.2")), 0);
    ck_assert(!gathering_has_enough(&gathering));
    add(lost_from(3, make("c", "192.0.2.3")), 0);
    start_at(LAST_CALL_MS);
}

START_TEST(a_lineup_from_outside_is_checked)
{
    open_as(make("a", NULL), 2, 2);
    add(make("b", "192.0.2.2"), 0);
    start_at(0);
    ck_assert(!lineup_is_valid(lineup, NO_RANK, 2, 2) && !lineup_is_valid(lineup, 0, 3, 4) &&
              !lineup_is_valid(lineup, 0, 1, 1));
    for (uint32_t machine = 0; machine <= 2; machine++) {
        lineup->task_machines[1] = machine;
        ck_assert_int_eq(lineup_is_valid(lineup, 0, 2, 2), machine == 1);
    }
    lineup->task_machines[1] = 1;
    lineup->machines[1]->address[0] = ',';
    ck_assert(!lineup_is_valid(lineup, 0, 2, 2));
}

RUN_TESTS(NULL, clear, the_last_call_runs_from_when_there_are_enough,
          the_deadline_cuts_the_last_call_short_or_ends_the_wait,
          a_task_that_does_not_answer_yields_to_one_beyond_the_most, ranks_go_by_request_and_then_by_name,
          a_binding_rank_has_one_holder, machines_are_told_apart_by_address,
          a_witness_holds_the_start_and_then_the_host_does_not_start_alone,
          a_smaller_job_leaves_witnesses_time_whatever_the_limits,
          lost_tasks_start_only_with_one_that_was_not_lost, all_the_tasks_of_a_killed_job_are_a_new_launch,
          a_lineup_from_outside_is_checked)
