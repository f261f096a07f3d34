/* The daemon's whole core on a made-up clock, for what real time would make slow or uncertain. */
#include <stdio.h>
#include <stdlib.h>

#include "daemon/core/coordinator/coordinator.h"
#include "daemon/core/node/node.h"
#include "suite.h"
#include "tests/sim/memory_disk.h"
#include "views.h"

enum { SILENCE_MS = 1000, BEAT_MS = 100, CLIENTS_MAX = SESSIONS_PER_USER_MAX + 1 };
enum {
    SILENCE_US = SILENCE_MS * 1000,
    LATE_US = 3000,  /* by which the event loop oversleeps */
    ANSWER_US = 400, /* that the answer to a query takes */
};

static struct made_up_client {
    struct page page;
    struct session *session;      /* NULL once it has disconnected */
    bool frozen;                  /* it does not beat */
    bool killed;                  /* by the daemon */
    uint32_t epoch;               /* of its latest view */
    size_t size;                  /* of that view */
    char refusal[TEXT_BYTES_MAX]; /* empty unless it was refused */
} clients[CLIENTS_MAX];           /* a client's index is its pid */
static size_t client_count, answer_count;
static const char *halt_reason = "";
static struct memory_disk *disk;
static struct consensus *consensus;
static struct node *node;
static uint64_t term; /* as a link was told */
static struct moment now = {.us = 1};

static void send_client(void *connection, const Rg__ToClient *message)
{
    struct made_up_client *client = connection;
    if (message->body_case == RG__TO_CLIENT__BODY_REFUSAL)
        snprintf(client->refusal, sizeof client->refusal, "%s", message->refusal->reason);
    if (message->body_case == RG__TO_CLIENT__BODY_ANSWER) {
        answer_count++;
        now.us += ANSWER_US;
    }
    if (message->body_case != RG__TO_CLIENT__BODY_VIEW)
        return;
    /* Promise 2, seen from a member: the view that lets it abort comes after its fence. */
    ck_assert(!client->epoch || page_read(&client->page).fence_epoch >= client->epoch);
    client->epoch = message->view->epoch;
    client->size = message->view->n_members;
}

static struct page *map_page(void *connection, bool is_returning, const char **fault)
{
    struct page *page = &((struct made_up_client *)connection)->page;
    page->magic = PAGE_MAGIC;
    page->version = PAGE_VERSION;
    return page;
}

static void hang_up(void *connection)
{
}

static void kill_process(void *connection)
{
    ((struct made_up_client *)connection)->killed = true;
}

static bool process_may_exist(uint32_t pid)
{
    return clients[pid].session != NULL;
}

static char process_state(uint32_t pid)
{
    return 'S';
}

static struct moment read_clock(void *context)
{
    return now;
}

static void fill_random(void *context, void *bytes, size_t size)
{
    uint8_t *out = bytes;
    for (size_t i = 0; i < size; i++)
        out[i] = (uint8_t)random();
}

static struct link_counters read_counters(void *link)
{
    return (struct link_counters){0};
}

static void probe(void *context, const char *own_host, const Rg__Probe *order, uint32_t timeout_ms)
{
}

static void on_event(void *context, const Rg__Event *event)
{
}

static void dial(void *context, const struct voters *voters)
{
    ck_assert_uint_eq(voters->count, 0);
}

static void send_link(void *link, const Rg__PeerMessage *message)
{
    if (message->body_case == RG__PEER_MESSAGE__BODY_BEAT)
        term = message->beat->term;
}

static void on_notice(void *context, bool is_trouble, const char *text)
{
    ck_assert_msg(!is_trouble || disk->full, "%s", text);
}

static void on_halt(void *context, const char *why)
{
    halt_reason = why;
}

static void create_node(void)
{
    struct node_settings settings = {
        .agent = {.node = "a",
                  .silence_timeout_ms = SILENCE_MS,
                  .restart_grace_ms = 10 * SILENCE_MS,
                  .kill_excluded = true,
                  .stall_notice_ms = 10 * SILENCE_MS},
        .voters = {.count = 1, .list = {{.name = "a"}}},
    };
    struct node_effects effects = {
        .clients = {.send_client = send_client,
                    .map_page = map_page,
                    .hang_up = hang_up,
                    .kill_process = kill_process,
                    .process_may_exist = process_may_exist,
                    .process_state = process_state},
        .now = read_clock,
        .random = fill_random,
        .dial = dial,
        .send = send_link,
        .close = hang_up,
        .read_counters = read_counters,
        .probe = probe,
        .event = on_event,
        .notice = on_notice,
        .halt = on_halt,
    };
    char error[TEXT_BYTES_MAX];
    disk = memory_disk_create(true);
    struct consensus_settings consensus_settings = {
        .node = "a", .initial_voters = settings.voters, .election_timeout_ms = SILENCE_MS / 4, .seed = 1};
    consensus = consensus_open(&consensus_settings, &disk->base, error);
    node = node_create(&settings, effects, consensus);
    node_settle(node);
}

static void disconnect(struct made_up_client *client)
{
    if (client->session)
        agent_disconnect(node_agent(node), client->session, "gone");
    client->session = NULL;
}

static void destroy_node(void)
{
    for (size_t i = 0; i < client_count; i++)
        disconnect(&clients[i]);
    node_destroy(node);
    memory_disk_destroy(disk);
}

static struct made_up_client *connect_client(uint32_t uid)
{
    struct client_credentials credentials = {.uid = uid, .pid = client_count};
    struct made_up_client *client = &clients[client_count++];
    client->session = agent_connect(node_agent(node), client, credentials, now);
    return client;
}

static void client_sends(struct made_up_client *client, const Rg__ToDaemon *message)
{
    agent_from_client(node_agent(node), client->session, message, now);
}

static struct made_up_client *greet(uint32_t uid)
{
    struct made_up_client *client = connect_client(uid);
    client_sends(client,
                 TO_DAEMON(HELLO, hello, MESSAGE(Hello, hello, .oldest_version = 1, .newest_version = 1)));
    return client;
}

static struct made_up_client *join(uint32_t uid, char *name, uint32_t id)
{
    struct made_up_client *client = greet(uid);
    Rg__View *view = sample_view(1, 0, 0);
    client_sends(client, TO_DAEMON(JOIN, join,
                                   MESSAGE(Join, join, .gpu = "", .name = name, .member = id,
                                           .settings = view->settings, .timeout_ms = 60000)));
    message_free(view);
    return client;
}

static void beat_unless_frozen(void)
{
    for (size_t i = 0; i < client_count; i++)
        if (!clients[i].frozen)
            clients[i].page.member_beats++;
}

/* For the clients from first to last, both included. */
static void set_frozen(size_t first, size_t last, bool frozen)
{
    for (size_t i = first; i <= last; i++)
        clients[i].frozen = frozen;
}

static void pass_ms(int ms)
{
    for (; ms > 0; ms -= BEAT_MS) {
        now.us += BEAT_MS * 1000;
        beat_unless_frozen();
        node_settle(node);
    }
}

static void form_group(void)
{
    for (uint32_t id = 0; id < SAMPLE_SIZE; id++)
        join(0, "job", id);
    pass_ms(BEAT_MS);
    for (uint32_t id = 0; id < SAMPLE_SIZE; id++)
        client_sends(&clients[id], TO_DAEMON(BUILT, built, EPOCH(1)));
}

/* As the real loop: it sleeps until the node asks to be woken, and wakes a little late. Returns the time
 * that it took. */
static uint64_t run_until_epoch(uint32_t epoch)
{
    uint64_t start_us = now.us;
    for (uint64_t due_us = node_settle(node); clients[0].epoch < epoch; due_us = node_settle(node)) {
        ck_assert_uint_lt(now.us - start_us, 2 * SILENCE_US);
        now.us = due_us + LATE_US;
        beat_unless_frozen();
    }
    return now.us - start_us;
}

/* The last founder is on node b, whose link this returns. */
static struct peer *form_group_with_another_node(void)
{
    for (uint32_t id = 0; id < SAMPLE_SIZE - 1; id++)
        join(0, "job", id);
    struct peer *peer = node_link_opened(node, NULL, NULL, "127.0.0.1", "b:1");
    Rg__PeerHello *hello = MESSAGE(PeerHello, peer_hello, .oldest_version = PEER_PROTOCOL_VERSION,
                                   .newest_version = PEER_PROTOCOL_VERSION, .node = "b");
    node_link_received(node, peer, TO_PEER(HELLO, hello, hello));
    Rg__Attach *attach = MESSAGE(Attach, attach, .term = term);
    node_link_received(node, peer,
                       TO_PEER(TO_COORDINATOR, to_coordinator, TO_COORDINATOR(ATTACH, attach, attach)));
    Rg__View *view = sample_view(1, 0, 0);
    Rg__Join *joined = MESSAGE(Join, join, .gpu = "", .name = "job", .member = SAMPLE_SIZE - 1,
                               .settings = view->settings, .timeout_ms = 60000);
    Rg__ForwardedJoin *founder = MESSAGE(ForwardedJoin, forwarded_join, .session_id = 1, .join = joined);
    node_link_received(node, peer,
                       TO_PEER(TO_COORDINATOR, to_coordinator, TO_COORDINATOR(JOIN, join, founder)));
    message_free(view);
    node_settle(node);
    ck_assert_uint_eq(clients[0].size, SAMPLE_SIZE);
    return peer;
}

START_TEST(a_frozen_member_does_not_wait_for_the_next_tick)
{
    form_group();
    clients[2].frozen = true;
    ck_assert_uint_eq(run_until_epoch(2), SILENCE_US + LATE_US);
}

START_TEST(a_last_beat_is_seen_within_half_an_interval)
{
    form_group();
    clients[2].page.member_beats++;
    clients[2].frozen = true;
    ck_assert_uint_eq(run_until_epoch(2), BEAT_MS * 1000 / 2 + SILENCE_US + 2 * LATE_US);
}

START_TEST(a_lost_node_does_not_wait_for_the_next_tick)
{
    now.us += BEAT_MS * 1000 / 3;
    struct peer *peer = form_group_with_another_node();
    ck_assert_uint_eq(run_until_epoch(2), SILENCE_US + LATE_US);
    ck_assert_uint_eq(clients[0].size, SAMPLE_SIZE - 1);
    node_link_closed(node, peer);
}

START_TEST(a_pause_across_the_timeout_accuses_nobody)
{
    form_group();
    clients[2].frozen = true;
    pass_ms(SILENCE_MS - 2 * BEAT_MS);
    now.us += BEAT_MS * 1000 * 3 / 2;
    ck_assert_uint_eq(node_settle(node), now.us + BEAT_MS * 1000 / 2);
    now.us += SILENCE_US / 2;
    ck_assert_uint_eq(run_until_epoch(2), SILENCE_US + LATE_US);
}

START_TEST(silence_is_judged_at_the_timeout_and_no_sooner)
{
    form_group();
    clients[2].frozen = true;
    pass_ms(SILENCE_MS - BEAT_MS);
    ck_assert_uint_eq(clients[0].epoch, 1);
    pass_ms(BEAT_MS);
    ck_assert(clients[0].epoch == 2 && clients[0].size == 3 && clients[2].killed && !clients[0].killed);
}

START_TEST(a_daemon_that_was_paused_listens_for_a_full_timeout_again)
{
    form_group();
    clients[2].frozen = true;
    now.us += 60 * SILENCE_MS * 1000;
    pass_ms(SILENCE_MS);
    ck_assert_uint_eq(clients[0].epoch, 1);
    pass_ms(BEAT_MS);
    ck_assert_uint_eq(clients[0].epoch, 2);
}

START_TEST(members_that_stop_a_beat_apart_are_judged_together)
{
    form_group();
    clients[0].frozen = true;
    pass_ms(BEAT_MS);
    set_frozen(1, 3, true);
    pass_ms(3 * SILENCE_MS);
    set_frozen(0, 1, false);
    pass_ms(BEAT_MS);
    set_frozen(2, 3, false);
    pass_ms(3 * SILENCE_MS);
    ck_assert_uint_eq(clients[0].epoch, 1);
}

START_TEST(a_member_that_returned_since_the_last_tick_is_not_excluded)
{
    form_group();
    set_frozen(1, 3, true);
    pass_ms(2 * SILENCE_MS);
    clients[1].page.member_beats++;
    disconnect(&clients[0]);
    disconnect(&clients[2]);
    disconnect(&clients[3]);
    node_settle(node);
    ck_assert(clients[1].size == 1 && !clients[1].killed);
}

START_TEST(a_founder_that_dies_as_its_group_forms_is_excluded)
{
    for (uint32_t id = 0; id < SAMPLE_SIZE; id++)
        join(0, "job", id);
    disconnect(&clients[0]);
    node_settle(node);
    ck_assert(clients[1].epoch == 2 && clients[1].size == 3);
}

START_TEST(a_connection_that_says_nothing_is_refused)
{
    struct made_up_client *client = connect_client(0);
    pass_ms(HANDSHAKE_TIMEOUT_MS - BEAT_MS);
    ck_assert_str_eq(client->refusal, "");
    pass_ms(BEAT_MS);
    assert_contains(client->refusal, "no hello");
}

START_TEST(one_user_cannot_use_up_the_groups)
{
    for (int i = 0; i <= GROUPS_PER_USER_MAX; i++) {
        char name[16];
        snprintf(name, sizeof name, "job%d", i);
        join(0, name, 0);
    }
    struct made_up_client *other_user = join(1, "job", 0);
    node_settle(node);
    ck_assert_str_eq(clients[GROUPS_PER_USER_MAX - 1].refusal, "");
    assert_contains(clients[GROUPS_PER_USER_MAX].refusal, "too many groups");
    ck_assert_str_eq(other_user->refusal, "");
}

START_TEST(a_user_has_a_bounded_number_of_connections)
{
    for (int i = 0; i < SESSIONS_PER_USER_MAX; i++)
        ck_assert_str_eq(connect_client(0)->refusal, "");
    struct made_up_client *one_more = connect_client(0);
    assert_contains(one_more->refusal, "limit of 4096");
}

START_TEST(a_build_store_that_overflows_fails_the_build)
{
    form_group();
    for (int i = 0; i <= KEYS_PER_MEMBER_MAX * SAMPLE_SIZE; i++) {
        ck_assert_uint_eq(clients[0].epoch, 1);
        char key[16];
        snprintf(key, sizeof key, "%d", i);
        client_sends(&clients[0], TO_DAEMON(PUT, put, MESSAGE(Item, item, .epoch = 1, .key = key)));
        node_settle(node);
    }
    ck_assert(clients[0].epoch == 2 && clients[0].size == SAMPLE_SIZE);
}

START_TEST(queries_that_queue_get_half_of_the_time)
{
    enum { ASKERS = 60 };
    Rg__Query *query = MESSAGE(Query, query, .body_case = RG__QUERY__BODY_NODES,
                               .nodes = &(Rg__NodesQuery)RG__NODES_QUERY__INIT);
    for (int i = 0; i < ASKERS; i++)
        client_sends(greet(0), TO_DAEMON(QUERY, query, query));
    uint64_t rested_us = 0;
    for (uint64_t due_us = node_settle(node); answer_count < ASKERS; due_us = node_settle(node)) {
        size_t before = answer_count;
        node_settle(node);
        ck_assert_uint_eq(answer_count, before);
        rested_us += due_us - now.us;
        now.us = due_us;
    }
    ck_assert(rested_us > ASKERS * ANSWER_US * 9 / 10 && rested_us <= ASKERS * ANSWER_US);
}

START_TEST(an_entry_of_a_later_version_stops_the_daemon)
{
    Rg__Entry *entry =
        MESSAGE(Entry, entry, .needs_version = STATE_VERSION + 1, .body_case = RG__ENTRY__BODY_RECOVERY,
                .recovery = &(Rg__Recovery)RG__RECOVERY__INIT);
    uint8_t bytes[32];
    consensus->propose(consensus, bytes, rg__entry__pack(entry, bytes));
    node_settle(node);
    assert_contains(halt_reason, "upgrade this one");
}

START_TEST(a_view_that_cannot_be_stored_lets_its_members_give_up)
{
    form_group();
    disk->full = true;
    disconnect(&clients[0]);
    pass_ms(30 * SILENCE_MS);
    uint32_t beats = clients[1].page.daemon_beats;
    pass_ms(SILENCE_MS);
    ck_assert(clients[1].epoch == 1 && clients[1].page.daemon_beats == beats);
    disk->full = false;
    pass_ms(SILENCE_MS);
    ck_assert(clients[1].epoch == 2 && clients[1].page.daemon_beats > beats);
}

RUN_TESTS(create_node, destroy_node, an_entry_of_a_later_version_stops_the_daemon,
          a_view_that_cannot_be_stored_lets_its_members_give_up,
          silence_is_judged_at_the_timeout_and_no_sooner, a_frozen_member_does_not_wait_for_the_next_tick,
          a_lost_node_does_not_wait_for_the_next_tick, a_pause_across_the_timeout_accuses_nobody,
          a_last_beat_is_seen_within_half_an_interval,
          a_daemon_that_was_paused_listens_for_a_full_timeout_again,
          members_that_stop_a_beat_apart_are_judged_together,
          a_member_that_returned_since_the_last_tick_is_not_excluded,
          a_founder_that_dies_as_its_group_forms_is_excluded, a_connection_that_says_nothing_is_refused,
          one_user_cannot_use_up_the_groups, a_user_has_a_bounded_number_of_connections,
          a_build_store_that_overflows_fails_the_build, queries_that_queue_get_half_of_the_time)
