/* An agent with one client, for which the test plays both the client and the coordinator. */
#include "daemon/core/agent/agent.h"
#include "suite.h"
#include "views.h"

static const struct moment now = {.us = 1};
static struct agent *agent;
static struct session *session;
static struct page page = {.magic = PAGE_MAGIC, .version = PAGE_VERSION};

/* What the agent has sent. */
static uint64_t session_id;
static unsigned report_count;
static uint64_t reported_layout;
static Rg__ToClient__BodyCase last_to_client;
static bool last_view_was_difference;

static void send_coordinator(void *context, const Rg__ToCoordinator *message)
{
    if (message->body_case == RG__TO_COORDINATOR__BODY_JOIN)
        session_id = message->join->session_id;
    if (message->body_case == RG__TO_COORDINATOR__BODY_REPORT) {
        report_count++;
        reported_layout = message->report->members[0]->layout;
    }
}

static void send_client(void *connection, const Rg__ToClient *message)
{
    ck_assert_int_ne(message->body_case, RG__TO_CLIENT__BODY_REFUSAL);
    last_to_client = message->body_case;
    if (last_to_client == RG__TO_CLIENT__BODY_VIEW)
        last_view_was_difference = message->view->is_difference;
}

static struct page *map_page(void *connection, bool is_returning, const char **fault)
{
    return &page;
}

static bool process_may_exist(uint32_t pid)
{
    return true;
}

static void fill_random(void *context, void *bytes, size_t size)
{
    memset(bytes, 7, size);
}

static void client_sends(const Rg__ToDaemon *message)
{
    agent_from_client(agent, session, message, now);
}

static void connect_and_join(bool takes_differences)
{
    session = agent_connect(agent, NULL, (struct client_credentials){0}, now);
    client_sends(TO_DAEMON(HELLO, hello, MESSAGE(Hello, hello, .oldest_version = 1, .newest_version = 1)));
    Rg__View *view = sample_view(1, 0, 1);
    Rg__Join *join = MESSAGE(Join, join, .gpu = "", .name = "job", .settings = view->settings,
                             .timeout_ms = 1000, .takes_differences = takes_differences);
    client_sends(TO_DAEMON(JOIN, join, join));
    message_free(view);
}

/* Leaves the client waiting for its first view. */
static void start_joining(void)
{
    struct agent_settings settings = {
        .node = "a", .silence_timeout_ms = 1000, .restart_grace_ms = 1000, .stall_notice_ms = 1000};
    struct agent_effects effects = {
        .send_coordinator = send_coordinator,
        .send_client = send_client,
        .map_page = map_page,
        .process_may_exist = process_may_exist,
        .random = fill_random,
    };
    agent = agent_create(settings, effects);
    agent_attach(agent, 1, now);
    connect_and_join(false);
}

static void destroy_agent(void)
{
    agent_disconnect(agent, session, "gone");
    agent_destroy(agent);
}

static void install_first_view(void)
{
    Rg__View *view = sample_view(1, 0, 1);
    view->members[0]->session_id = session_id;
    agent_from_coordinator(agent, TO_AGENT(VIEW, view, view), now);
    message_free(view);
}

static void declare(uint64_t layout)
{
    page.layout = layout;
    client_sends(TO_DAEMON(DECLARED, declared, &(Rg__Done)RG__DONE__INIT));
}

START_TEST(a_layout_that_keeps_changing_is_reported_a_few_times_and_then_at_the_tick)
{
    install_first_view();
    client_sends(TO_DAEMON(BUILT, built, EPOCH(1)));
    report_count = 0;

    for (uint64_t layout = 100; layout <= 1000; layout++)
        declare(layout);
    ck_assert_uint_eq(report_count, 8);
    agent_tick(agent, false, now);
    ck_assert(report_count == 9 && reported_layout == 1000);
    declare(1001);
    ck_assert_uint_eq(reported_layout, 1001);
}

/* A client chooses the session id in its join, so that can be the id under which an earlier connection's
 * query is still to be answered. */
START_TEST(an_answer_to_a_query_does_not_end_the_wait_of_a_join)
{
    Rg__Answer *done =
        MESSAGE(Answer, answer, .body_case = RG__ANSWER__BODY_DONE, .done = &(Rg__Done)RG__DONE__INIT);
    Rg__Reply *reply =
        MESSAGE(Reply, reply, .session_id = session_id, .message = TO_CLIENT(ANSWER, answer, done));
    agent_from_coordinator(agent, TO_AGENT(REPLY, reply, reply), now);
    ck_assert_int_eq(last_to_client, RG__TO_CLIENT__BODY_WELCOME);

    install_first_view();
    ck_assert_int_eq(last_to_client, RG__TO_CLIENT__BODY_VIEW);
}

static bool second_view_comes_as_difference(void)
{
    install_first_view();
    ck_assert(!last_view_was_difference);
    Rg__View *difference = sample_view(2, 0, 0);
    difference->is_difference = true;
    last_to_client = RG__TO_CLIENT__BODY__NOT_SET;
    agent_from_coordinator(agent, TO_AGENT(VIEW, view, difference), now);
    message_free(difference);
    ck_assert_int_eq(last_to_client, RG__TO_CLIENT__BODY_VIEW);
    return last_view_was_difference;
}

START_TEST(a_member_gets_whole_views_by_default)
{
    ck_assert(!second_view_comes_as_difference());
}

START_TEST(a_member_that_asks_for_differences_gets_them)
{
    agent_disconnect(agent, session, "gone");
    connect_and_join(true);
    ck_assert(second_view_comes_as_difference());
}

RUN_TESTS(start_joining, destroy_agent, a_member_gets_whole_views_by_default,
          a_member_that_asks_for_differences_gets_them,
          a_layout_that_keeps_changing_is_reported_a_few_times_and_then_at_the_tick,
          an_answer_to_a_query_does_not_end_the_wait_of_a_join)
