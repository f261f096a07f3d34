/* Which failures count against a node, whom its quarantine bars, and how many nodes it can take. */
#include <stdio.h>
#include <stdlib.h>

#include "daemon/core/coordinator/admission/holds.h"
#include "daemon/core/coordinator/admission/node_failures.h"
#include "daemon/core/coordinator/admission/restrictions.h"
#include "daemon/core/state/snapshot.h"
#include "proto/envelope.h"
#include "suite.h"

enum { ALICE = 1, BOB, CAROL, DAY_S = 86400, WATCH_S = 12 };

static struct replicated_state state;
static struct node_table nodes;
static struct coordinator *coordinator;
static const char *silent[2]; /* the nodes that are not heard */

static void store_at_once(void *context, const Rg__Entry *entry)
{
    ck_assert(entry->body_case == RG__ENTRY__BODY_RECOVERY); /* which every release knows */
    ck_assert(state_apply(&state, entry));
}

static void pass(uint64_t seconds)
{
    coordinator->now.us += seconds * 1000000;
    coordinator->now.wall_us += (int64_t)seconds * 1000000;
    for (size_t i = 0; i < nodes.count; i++) {
        const char *name = nodes.entries[i]->name;
        if ((!silent[0] || strcmp(silent[0], name) != 0) && (!silent[1] || strcmp(silent[1], name) != 0))
            nodes.entries[i]->heard_us = coordinator->now.us;
    }
    node_failures_tick(coordinator, false);
}

static void add_nodes(size_t count)
{
    while (count-- > 0) {
        char name[16];
        snprintf(name, sizeof name, "n%zu", nodes.count);
        node_table_add(&nodes, name);
    }
    pass(1);
}

static void set_up(void)
{
    struct agent_settings settings = {.silence_timeout_ms = 3000,
                                      .restart_grace_ms = 10000,
                                      .quarantine_after = 3,
                                      .quarantine_window_ms = DAY_S * 1000};
    coordinator = coordinator_create(
        (struct coordinator_inputs){.state = &state, .known_nodes = &nodes, .settings = settings},
        (struct coordinator_effects){.propose = store_at_once}, (struct moment){.us = 1, .wall_us = 1});
    silent[0] = silent[1] = NULL;
    add_nodes(2);
}

static void tear_down(void)
{
    coordinator_destroy(coordinator);
    node_table_free(&nodes);
    state_free(&state);
}

static void exclude(char *node, uint32_t uid, Rg__Rule rule)
{
    Rg__Departure *departure =
        MESSAGE(Departure, departure, .rule = rule, .member = MESSAGE(Member, member, .node = node));
    node_failures_see_view(coordinator,
                           MESSAGE(View, view, .uid = uid, .n_departed = 1, .departed = &departure));
}

static void lose(char *node, uint32_t uid)
{
    silent[0] = node;
    pass(3);
    exclude(node, uid, RG__RULE__RULE_NODE_LOST);
}

static void heal(void)
{
    pass(WATCH_S);
    silent[0] = silent[1] = NULL;
    pass(60);
}

static void fail_alone(char *node, uint32_t uid, size_t times)
{
    while (times-- > 0) {
        lose(node, uid);
        heal();
    }
}

static bool bars(const char *node, uint32_t uid)
{
    char why[TEXT_BYTES_MAX];
    Rg__ForwardedJoin *founder =
        MESSAGE(ForwardedJoin, forwarded_join, .uid = uid, .join = MESSAGE(Join, join, .name = "job"));
    return restrictions_bar_founder(coordinator, node, founder, why);
}

static size_t failures_of(const char *node)
{
    const Rg__NodeRecord *record = quarantines_find_record(&state.quarantines, node);
    return record ? record->n_failures : 0;
}

START_TEST(the_third_failure_bars_everybody_until_an_undrain)
{
    add_nodes(1);
    fail_alone("n1", ALICE, 2);
    ck_assert(!bars("n1", ALICE));
    exclude("n1", BOB, RG__RULE__RULE_GPU_FAULT);
    heal();
    size_t size;
    uint8_t *bytes = state_snapshot(&state, &size);
    ck_assert(state_restore(&state, bytes, size) == RESTORED);
    free(bytes);
    pass((uint64_t)2 * DAY_S);
    fail_alone("n2", ALICE, 1);
    ck_assert(bars("n1", CAROL) && !bars("n2", ALICE) && state.drains.count == 0);

    Rg__DrainChange *undo =
        MESSAGE(DrainChange, drain_change, .undo = true, .drain = MESSAGE(Drain, drain, .node = "n1"));
    state_apply(&state, MESSAGE(Entry, entry, .body_case = RG__ENTRY__BODY_DRAIN, .drain = undo));
    ck_assert(!bars("n1", CAROL) && failures_of("n1") == 0);
}

START_TEST(a_user_who_was_there_each_time_is_barred_alone)
{
    add_nodes(1);
    fail_alone("n1", ALICE, 1);
    for (uint32_t bystander = BOB; bystander <= CAROL; bystander++) {
        /* Her program dies first, and then the node. */
        history_append(&state.history, MESSAGE(Event, event, .kind = RG__EVENT__KIND__EXCLUDED, .uid = ALICE,
                                               .time_us = coordinator->now.wall_us,
                                               .member = MESSAGE(Member, member, .node = "n1")));
        fail_alone("n1", bystander, 1);
    }
    fail_alone("n1", ALICE, (size_t)2 * NODE_FAILURES_MAX);
    ck_assert(bars("n1", ALICE) && !bars("n1", BOB) && !bars("n1", CAROL));
    fail_alone("n1", BOB, 1);
    ck_assert(bars("n1", CAROL));
}

START_TEST(what_a_program_or_a_path_can_cause_does_not_count)
{
    add_nodes(1);
    for (Rg__Rule rule = 0; rule < rg__rule__descriptor.n_values; rule++) {
        if (rule != RG__RULE__RULE_NODE_LOST && rule != RG__RULE__RULE_GPU_FAULT)
            exclude("n1", ALICE, rule);
        heal();
    }
    ck_assert_uint_eq(failures_of("n1"), 0);
}

START_TEST(a_switch_that_fails_counts_against_no_node)
{
    add_nodes(8);
    silent[1] = "n2"; /* which has no members, and is back before the watch is over */
    lose("n1", ALICE);
    silent[1] = NULL;
    heal();

    exclude("n1", ALICE, RG__RULE__RULE_GPU_FAULT);
    pass(WATCH_S - 1);
    exclude("n2", BOB, RG__RULE__RULE_GPU_FAULT);
    pass(WATCH_S - 1);
    exclude("n3", BOB, RG__RULE__RULE_GPU_FAULT);
    heal();

    lose("n1", ALICE);
    node_failures_tick(coordinator, true); /* the coordinator itself was cut off */
    heal();
    ck_assert_uint_eq(state.quarantines.record_count, 0);
}

START_TEST(one_outage_counts_once_and_only_for_a_day)
{
    add_nodes(1);
    lose("n1", ALICE);
    for (size_t i = 0; i < 3; i++) {
        pass(120);
        exclude("n1", BOB, RG__RULE__RULE_NODE_LOST);
    }
    heal();
    ck_assert_uint_eq(failures_of("n1"), 1);
    pass(DAY_S / 2);
    fail_alone("n1", ALICE, 1);
    pass(DAY_S / 2);
    fail_alone("n1", ALICE, 1);
    ck_assert(failures_of("n1") == 2 && !bars("n1", ALICE));
}

START_TEST(at_most_a_tenth_of_the_nodes_is_quarantined)
{
    fail_alone("n1", ALICE, 3);
    ck_assert(!bars("n1", ALICE)); /* of two nodes */
    add_nodes(27);
    for (size_t i = 0; i < nodes.count; i++)
        fail_alone(nodes.entries[i]->name, ALICE, 3);
    size_t barred = 0;
    for (size_t i = 0; i < nodes.count; i++)
        barred += bars(nodes.entries[i]->name, ALICE);
    ck_assert_uint_eq(barred, 2);
}

static void note_restart(uint32_t uid, Rg__TaskNote__Kind kind)
{
    history_append(&state.history, MESSAGE(Event, event, .kind = RG__EVENT__KIND__TASK, .uid = uid,
                                           .group = "job", .time_us = coordinator->now.wall_us,
                                           .note = MESSAGE(TaskNote, task_note, .kind = kind)));
}

START_TEST(a_job_under_way_keeps_a_node_that_it_needs)
{
    add_nodes(1);
    fail_alone("n1", ALICE, 3);
    char why[TEXT_BYTES_MAX];
    Rg__View *view = MESSAGE(View, view, .uid = ALICE);
    struct group_state group = {.view = view};
    ck_assert(holds_apply_to(coordinator, &group, "n1", why));
    view->awaits_newcomers = true;
    ck_assert(!holds_apply_to(coordinator, &group, "n1", why));

    note_restart(BOB, RG__TASK_NOTE__KIND__RESTART);
    ck_assert(bars("n1", ALICE));
    note_restart(ALICE, RG__TASK_NOTE__KIND__RESTART);
    ck_assert(!bars("n1", ALICE));
    history_append(&state.history, MESSAGE(Event, event, .kind = RG__EVENT__KIND__FORMED, .uid = ALICE,
                                           .group = "job", .time_us = coordinator->now.wall_us));
    ck_assert(bars("n1", ALICE));
    /* Its group need not have failed: the work after the last step may have. */
    note_restart(ALICE, RG__TASK_NOTE__KIND__RESTART_OF_ONE_TASK);
    ck_assert(!bars("n1", ALICE));
}

RUN_TESTS(set_up, tear_down, the_third_failure_bars_everybody_until_an_undrain,
          a_user_who_was_there_each_time_is_barred_alone, what_a_program_or_a_path_can_cause_does_not_count,
          a_switch_that_fails_counts_against_no_node, one_outage_counts_once_and_only_for_a_day,
          at_most_a_tenth_of_the_nodes_is_quarantined, a_job_under_way_keeps_a_node_that_it_needs)
