/* Which failures the history keeps, and who can read them page by page. */
#include <stdlib.h>

#include "daemon/core/coordinator/coordinator.h"
#include "daemon/core/state/snapshot.h"
#include "proto/envelope.h"
#include "suite.h"

enum { ALICE = 1, BOB, CAROL, ROUTINE_FLOOD = HISTORY_EVENTS_MAX + ARCHIVE_EVENTS_PER_USER_MAX };

static struct replicated_state state;
static Rg__ToAgent *reply;

static void tear_down(void)
{
    message_free(reply);
    reply = NULL;
    state_free(&state);
}

static void record(uint32_t uid, Rg__Event__Kind kind, bool is_planned, size_t count)
{
    Rg__Event *event = MESSAGE(Event, event, .uid = uid, .kind = kind, .group = "job");
    Rg__LostTime *lost = MESSAGE(LostTime, lost_time, .is_planned = is_planned);
    if (kind == RG__EVENT__KIND__LOST_TIME)
        event->lost_time = lost;
    while (count-- > 0)
        history_append(&state.history, event);
}

/* So that every event so far has left the ring and the archive. */
static void flood_with_routine(uint32_t last_uid)
{
    for (uint32_t uid = ALICE; uid < last_uid; uid++)
        record(uid, RG__EVENT__KIND__JOINED, false, ARCHIVE_EVENTS_PER_USER_MAX);
    record(last_uid, RG__EVENT__KIND__JOINED, false, ROUTINE_FLOOD);
}

static void pass_through_a_snapshot(void)
{
    size_t size;
    uint8_t *bytes = state_snapshot(&state, &size);
    ck_assert(state_restore(&state, bytes, size) == RESTORED);
    free(bytes);
}

static void keep_reply(void *context, const char *node, const Rg__ToAgent *message)
{
    message_free(reply);
    reply = message_clone(&message->base);
}

struct reading {
    uint32_t uid;
    bool is_admin, asks_for_all, without_old_failures;
};

/* Reads every page, and checks that the events come in order, each once. */
static size_t count_failures(struct reading how)
{
    struct coordinator *coordinator =
        coordinator_create((struct coordinator_inputs){.state = &state},
                           (struct coordinator_effects){.send = keep_reply}, (struct moment){0});
    Rg__MoreGroups *all = MESSAGE(MoreGroups, more_groups, .group = "");
    Rg__EventsQuery *events =
        MESSAGE(EventsQuery, events_query, .with_old_failures = !how.without_old_failures,
                .more_groups = how.asks_for_all ? all : NULL);
    Rg__Query *query = MESSAGE(Query, query, .body_case = RG__QUERY__BODY_EVENTS, .events = events);
    Rg__ForwardedQuery *asked =
        MESSAGE(ForwardedQuery, forwarded_query, .uid = how.uid, .is_admin = how.is_admin, .query = query);
    size_t count = 0;
    uint64_t last = 0;
    bool is_in_order = true;
    for (bool more = true; more;) {
        coordinator_receive(coordinator, "a", TO_COORDINATOR(QUERY, query, asked), (struct moment){0});
        coordinator_answer_one(coordinator, (struct moment){0});
        const Rg__Events *page = reply->reply->message->answer->events;
        for (size_t i = 0; i < page->n_events; i++) {
            is_in_order &= page->events[i]->sequence > last;
            last = page->events[i]->sequence;
            count += event_is_failure(page->events[i]);
        }
        events->after = page->next;
        more = page->more;
    }
    ck_assert(is_in_order);
    coordinator_destroy(coordinator);
    return count;
}

START_TEST(ten_thousand_failures_outlast_routine_events_and_a_snapshot)
{
    for (size_t i = 0; i < 10000; i++) {
        record(ALICE, RG__EVENT__KIND__EXCLUDED, false, 1);
        record(ALICE, RG__EVENT__KIND__FAILED, false, 1);
        record(ALICE, RG__EVENT__KIND__LOST_TIME, false, 1);
        record(ALICE, RG__EVENT__KIND__LOST_TIME, true, 1);
        record(BOB, RG__EVENT__KIND__EXCLUDED, false, i % 10 == 0);
    }
    ck_assert_uint_eq(count_failures((struct reading){.is_admin = true, .asks_for_all = true}), 31000);
    flood_with_routine(BOB);
    pass_through_a_snapshot();
    ck_assert_uint_eq(state.history.old_failures.count, 31000);
    ck_assert_uint_eq(count_failures((struct reading){.uid = ALICE}), 30000);
    ck_assert_uint_eq(count_failures((struct reading){.is_admin = true, .asks_for_all = true}), 31000);
    ck_assert_uint_eq(count_failures((struct reading){.uid = ALICE, .without_old_failures = true}), 0);
}

/* An agent of the first release passes on any client's wish for all groups, and a launcher may be root. */
START_TEST(other_users_failures_take_an_admin_who_asks_for_them)
{
    record(ALICE, RG__EVENT__KIND__FAILED, false, 1);
    flood_with_routine(ALICE);
    record(ALICE, RG__EVENT__KIND__FAILED, false, 1);
    ck_assert_uint_eq(count_failures((struct reading){.uid = BOB, .asks_for_all = true}), 0);
    ck_assert_uint_eq(count_failures((struct reading){.uid = BOB, .is_admin = true}), 0);
    ck_assert_uint_eq(count_failures((struct reading){.uid = BOB, .is_admin = true, .asks_for_all = true}),
                      2);
}

START_TEST(a_flood_of_failures_costs_those_who_have_the_most)
{
    record(ALICE, RG__EVENT__KIND__EXCLUDED, false, 1000);
    record(BOB, RG__EVENT__KIND__EXCLUDED, false, OLD_FAILURES_PER_USER_MAX + 1000);
    flood_with_routine(BOB);
    ck_assert_uint_eq(count_failures((struct reading){.uid = BOB}), OLD_FAILURES_PER_USER_MAX);
    record(CAROL, RG__EVENT__KIND__EXCLUDED, false, OLD_FAILURES_PER_USER_MAX + 1000);
    flood_with_routine(CAROL);
    ck_assert_uint_eq(state.history.old_failures.count, OLD_FAILURES_MAX);
    ck_assert_uint_eq(count_failures((struct reading){.uid = ALICE}), 1000);
    ck_assert_uint_eq(count_failures((struct reading){.uid = BOB}), (OLD_FAILURES_MAX - 1000) / 2);
}

RUN_TESTS(NULL, tear_down, ten_thousand_failures_outlast_routine_events_and_a_snapshot,
          other_users_failures_take_an_admin_who_asks_for_them,
          a_flood_of_failures_costs_those_who_have_the_most)
