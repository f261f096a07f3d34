/* What passes between a voter and many nodes, and when. */
#include <stdio.h>
#include <stdlib.h>

#include "daemon/core/node/node.h"
#include "daemon/core/node/view_fanout.h"
#include "daemon/io/peer/scratch.h"
#include "proto/envelope.h"
#include "suite.h"
#include "tests/sim/memory_disk.h"

enum { NODES = 200, MEMBERS = 8, TREE_NODES = 3 /* the first so many take part in a tree */ };

/* The other end of a link, for which the test speaks. */
struct remote_node {
    struct peer *peer;
    char heard[64]; /* a letter for each message: whole view, difference, fence, release or beat */
};

static struct remote_node remotes[NODES];
static struct remote_node *const last = &remotes[NODES - 1];
static struct memory_disk *disk;
static struct node *node;
static uint64_t now_us = 1;
static uint64_t term, group, branch_id; /* as the voter has told them */
static size_t sent_bytes;
static struct remote_node *asked_to_relay;
static bool was_warned_of_a_firewall;

/* The letter for a message, or 0 if it has none. Also notes the term, the group and the latest branch. */
static char letter_of(const Rg__PeerMessage *message)
{
    if (message->body_case == RG__PEER_MESSAGE__BODY_BEAT) {
        term = message->beat->term;
        return 'b';
    }
    if (message->body_case != RG__PEER_MESSAGE__BODY_TO_AGENT)
        return 0;
    const Rg__ToAgent *to_agent = message->to_agent;
    if (to_agent->body_case == RG__TO_AGENT__BODY_VIEW) {
        group = to_agent->view->group;
        return to_agent->view->is_difference ? 'd' : 'w';
    }
    if (to_agent->body_case == RG__TO_AGENT__BODY_FENCE)
        return 'f';
    if (to_agent->body_case == RG__TO_AGENT__BODY_RELEASE && to_agent->release->round > 0)
        return 'r';
    if (to_agent->body_case == RG__TO_AGENT__BODY_BRANCH)
        branch_id = to_agent->branch->id;
    return 0;
}

static void record_sent(void *link, const Rg__PeerMessage *message)
{
    struct remote_node *remote = link;
    Rg__PeerMessage *received = message_clone(&message->base);
    remote->heard[strlen(remote->heard)] = letter_of(received);
    bool is_order = received->body_case == RG__PEER_MESSAGE__BODY_TO_AGENT &&
                    received->to_agent->body_case == RG__TO_AGENT__BODY_BRANCH;
    if (is_order && received->to_agent->branch->role == RG__BRANCH__ROLE__RELAY)
        asked_to_relay = remote;
    sent_bytes += rg__peer_message__get_packed_size(received);
    message_free(received);
}

static struct moment read_clock(void *context)
{
    return (struct moment){.us = now_us};
}

static void fill_random(void *context, void *bytes, size_t size)
{
    memset(bytes, 7, size);
}

static void dial(void *context, const struct voters *voters)
{
}

static void close_link(void *link)
{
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

static void on_notice(void *context, bool is_trouble, const char *text)
{
    if (strstr(text, "firewall"))
        was_warned_of_a_firewall = true;
}

static const struct node_effects effects = {.now = read_clock,
                                            .random = fill_random,
                                            .dial = dial,
                                            .send = record_sent,
                                            .close = close_link,
                                            .read_counters = read_counters,
                                            .probe = probe,
                                            .event = on_event,
                                            .notice = on_notice};

static struct agent_settings settings_of(const char *name)
{
    return (struct agent_settings){
        .node = name,
        .silence_timeout_ms = 1000,
        .restart_grace_ms = 1000,
        .kill_excluded = true,
        .stall_notice_ms = 1000,
        .relay_from = NODES,
    };
}

static void greet(struct node *own, const struct remote_node *remote, char *name)
{
    Rg__PeerHello *hello = MESSAGE(PeerHello, peer_hello, .newest_version = PEER_PROTOCOL_VERSION,
                                   .node = name, .relays = remote < &remotes[TREE_NODES]);
    node_link_received(own, remote->peer, TO_PEER(HELLO, hello, hello));
}

static void agent_sends(const struct remote_node *remote, Rg__ToCoordinator *message)
{
    Rg__PeerMessage *received = message_clone(&TO_PEER(TO_COORDINATOR, to_coordinator, message)->base);
    node_link_received(node, remote->peer, received);
    message_free(received);
}

static void settle_fully(void)
{
    while (node_settle(node) <= now_us)
        continue;
}

/* On a new link. The agent says that it has the view of this epoch, or none if that is 0. */
static void attach(struct remote_node *remote, uint32_t epoch)
{
    if (remote->peer)
        node_link_closed(node, remote->peer);
    char name[16];
    snprintf(name, sizeof name, "n%03d", (int)(remote - remotes));
    remote->peer = node_link_opened(node, remote, NULL, "127.0.0.1", "127.0.0.1:1");
    greet(node, remote, name);
    memset(remote->heard, 0, sizeof remote->heard);
    Rg__ViewRef *view_ref = MESSAGE(ViewRef, view_ref, .group = group, .epoch = epoch);
    Rg__Attach *message = MESSAGE(Attach, attach, .term = term, .view_refs = &view_ref);
    if (epoch > 0)
        message->n_view_refs = 1;
    agent_sends(remote, TO_COORDINATOR(ATTACH, attach, message));
}

/* Ends just before the first view commits. */
static void join_all_founders(void)
{
    struct node_settings settings = {.agent = settings_of("a"),
                                     .voters = {.count = 1, .list = {{.name = "a"}}}};
    struct consensus_settings consensus_settings = {
        .node = "a", .initial_voters = settings.voters, .election_timeout_ms = 250, .seed = 1};
    char error[TEXT_BYTES_MAX];
    disk = memory_disk_create(true);
    node = node_create(&settings, effects, consensus_open(&consensus_settings, &disk->base, error));
    node_settle(node);
    Rg__Settings *shared =
        MESSAGE(Settings, settings, .size = NODES * MEMBERS, .min_size = 1, .backend = "tcp",
                .rebuild = RG__REBUILD__REBUILD_AUTO, .stall_timeout_ms = 1000, .rebuild_timeout_ms = 1000,
                .newcomer_timeout_ms = 1000);
    for (uint32_t id = 0; id < NODES * MEMBERS; id++) {
        if (id % MEMBERS == 0)
            attach(&remotes[id / MEMBERS], 0);
        Rg__Join *join =
            MESSAGE(Join, join, .name = "job", .member = id, .settings = shared, .timeout_ms = 1000);
        agent_sends(&remotes[id / MEMBERS], TO_COORDINATOR(JOIN, join,
                                                           MESSAGE(ForwardedJoin, forwarded_join,
                                                                   .session_id = id + 1, .join = join)));
    }
    sent_bytes = 0;
}

static void destroy_node(void)
{
    for (size_t i = 0; i < NODES; i++)
        node_link_closed(node, remotes[i].peer);
    node_destroy(node);
    memory_disk_destroy(disk);
}

static void report_fenced(const struct remote_node *remote, uint32_t epoch)
{
    agent_sends(remote,
                TO_COORDINATOR(REPORT, report,
                               MESSAGE(Report, report, .group = group, .epoch = epoch, .fenced = true)));
}

static void rebuild(uint32_t epoch)
{
    for (size_t i = 0; i < NODES; i++)
        report_fenced(&remotes[i], epoch);
    settle_fully();
}

START_TEST(a_large_view_goes_out_in_shares_and_only_beats_overtake_it)
{
    node_settle(node);
    ck_assert_str_eq(remotes[0].heard, "w");
    ck_assert_uint_lt(sent_bytes, 2 * FANOUT_BYTES_PER_TURN);
    report_fenced(&remotes[0], 1);
    node_link_received(node, last->peer, TO_PEER(BEAT, beat, MESSAGE(Beat, beat, .term = term)));
    ck_assert_str_eq(last->heard, "b");
    settle_fully();
    ck_assert_str_eq(last->heard, "bwf");
}

START_TEST(what_waits_for_a_link_ends_with_it)
{
    node_settle(node);
    attach(last, 0);
    settle_fully();
    ck_assert_str_eq(last->heard, "w");
}

START_TEST(a_full_backlog_is_sent_at_once)
{
    node_settle(node);
    for (size_t i = 1; i < FANOUT_BACKLOG_MAX; i++)
        agent_sends(last, TO_COORDINATOR(INQUIRY, inquiry, MESSAGE(ViewRef, view_ref, .group = group)));
    ck_assert_uint_eq(strlen(last->heard), FANOUT_BACKLOG_MAX);
}

START_TEST(an_attachment_gets_only_as_much_of_the_view_as_it_lacks)
{
    settle_fully();
    rebuild(1);
    rebuild(2);
    const char *expected[] = {"w", "w", "d", ""};
    for (uint32_t epoch = 0; epoch <= 3; epoch++) {
        attach(last, epoch);
        settle_fully();
        ck_assert_str_eq(last->heard, expected[epoch]);
    }
}

/* All but the last node beat at these intervals. Returns when the group is fenced, in tenths of a second. */
static int time_to_lose_the_last(int first_gap, int later_gaps)
{
    settle_fully();
    for (size_t i = 0; i < NODES; i++)
        agent_sends(&remotes[i],
                    TO_COORDINATOR(REPORT, report,
                                   MESSAGE(Report, report, .group = group, .epoch = 1, .built = true)));
    int tenths = 0;
    int next_beat = first_gap;
    while (tenths < 50 && !strchr(remotes[0].heard, 'f')) {
        now_us += 100000;
        tenths++;
        if (tenths == next_beat) {
            for (size_t i = 0; i < NODES - 1; i++)
                node_link_received(node, remotes[i].peer,
                                   TO_PEER(BEAT, beat, MESSAGE(Beat, beat, .term = term)));
            next_beat += later_gaps;
        }
        settle_fully();
    }
    return tenths;
}

START_TEST(a_silent_node_is_lost_at_the_timeout)
{
    ck_assert_int_eq(time_to_lose_the_last(1, 1), 10);
}

START_TEST(a_coordinator_that_heard_nobody_listens_for_a_full_timeout_again)
{
    ck_assert_int_eq(time_to_lose_the_last(3, 1), 13);
}

START_TEST(a_coordinator_that_often_hears_nobody_listens_for_two_timeouts_at_most)
{
    ck_assert_int_eq(time_to_lose_the_last(3, 3), 20);
}

static Rg__GroupRound vote_of(uint64_t round, uint64_t calls)
{
    return *MESSAGE(GroupRound, group_round, .group = group, .epoch = 1, .round = round, .calls = calls);
}

/* The first node relays for the second and the third, and all but those two have voted for round 2. */
static void await_the_relay(void)
{
    settle_fully();
    Rg__GroupRound vote = vote_of(1, 0);
    for (size_t i = 0; i < NODES; i++)
        agent_sends(&remotes[i], TO_COORDINATOR(VOTE, vote, &vote));
    now_us += 100000;
    settle_fully();
    Rg__Branch *ready =
        MESSAGE(Branch, branch, .group = group, .epoch = 1, .id = branch_id, .address = "a:1");
    agent_sends(&remotes[0], TO_COORDINATOR(RELAY_READY, relay_ready, ready));
    vote = vote_of(2, 9);
    for (size_t i = 0; i < NODES; i++)
        if (i != 1 && i != 2)
            agent_sends(&remotes[i], TO_COORDINATOR(VOTE, vote, &vote));
}

static void relay_vote(const struct remote_node *sender, uint64_t id, uint64_t leaves, uint64_t calls)
{
    Rg__GroupRound vote = vote_of(2, calls);
    Rg__RelayedVote *relayed = MESSAGE(RelayedVote, relayed_vote, .vote = &vote, .id = id, .leaves = leaves);
    agent_sends(sender, TO_COORDINATOR(RELAYED_VOTE, relayed_vote, relayed));
}

START_TEST(a_relayed_vote_counts_only_from_the_relay_and_for_the_leaves_that_it_names)
{
    await_the_relay();
    relay_vote(&remotes[3], branch_id, 2 | 4, 9);
    relay_vote(&remotes[0], branch_id + 1, 2 | 4, 9);
    relay_vote(&remotes[0], branch_id, 2, 9);
    ck_assert_str_eq(last->heard, "wr");
    relay_vote(&remotes[0], branch_id, 2 | 4, 9);
    ck_assert_str_eq(last->heard, "wrr");
    ck_assert_str_eq(remotes[0].heard, "wrr");
    ck_assert_str_eq(remotes[1].heard, "wr");
}

START_TEST(a_relayed_vote_with_other_collectives_is_not_released)
{
    await_the_relay();
    relay_vote(&remotes[0], branch_id, 2 | 4, 8);
    ck_assert_str_eq(last->heard, "wrf");
}

static void pass_a_heartbeat(void)
{
    now_us += 100000;
    for (size_t i = 0; i < NODES; i++) {
        memset(remotes[i].heard, 0, sizeof remotes[i].heard);
        node_link_received(node, remotes[i].peer, TO_PEER(BEAT, beat, MESSAGE(Beat, beat, .term = term)));
    }
    settle_fully();
}

/* Sets the branch up four times, and returns whether the coordinator has warned. */
static bool warns_after_losses(bool leaves_reach_their_relay)
{
    await_the_relay();
    for (size_t i = 0; i < NODES; i++)
        agent_sends(&remotes[i],
                    TO_COORDINATOR(REPORT, report,
                                   MESSAGE(Report, report, .group = group, .epoch = 1, .built = true)));
    Rg__Branch *branch =
        MESSAGE(Branch, branch, .group = group, .epoch = 1, .id = branch_id, .address = "a:1");
    for (int setups = 1; setups < 4; setups++) {
        if (leaves_reach_their_relay)
            relay_vote(asked_to_relay, branch_id, UINT64_MAX, 9);
        pass_a_heartbeat();
        for (size_t i = 0; i < TREE_NODES; i++)
            agent_sends(&remotes[i], TO_COORDINATOR(RELAY_LOST, relay_lost, branch));
        asked_to_relay = NULL;
        while (!asked_to_relay)
            pass_a_heartbeat();
        agent_sends(asked_to_relay, TO_COORDINATOR(RELAY_READY, relay_ready, branch));
    }
    return was_warned_of_a_firewall;
}

START_TEST(leaves_that_never_reach_a_relay_are_warned_of)
{
    ck_assert(warns_after_losses(false));
}

START_TEST(leaves_that_reach_each_relay_and_later_go_direct_are_not_warned_of)
{
    ck_assert(!warns_after_losses(true));
}

static void beat_nine_times(struct node *plain)
{
    for (int i = 0; i < 9; i++) {
        now_us += 100000;
        node_settle(plain);
    }
}

START_TEST(a_plain_node_beats_less_to_the_other_voters_while_it_has_a_coordinator)
{
    struct node *plain = node_create(&(struct node_settings){.agent = settings_of("p")}, effects, NULL);
    struct remote_node leader = {0}, other = {0};
    leader.peer = node_link_opened(plain, &leader, "a", "127.0.0.1", "127.0.0.1:1");
    other.peer = node_link_opened(plain, &other, "b", "127.0.0.1", "127.0.0.1:2");
    greet(plain, &leader, "a");
    greet(plain, &other, "b");
    node_link_received(plain, leader.peer, TO_PEER(BEAT, beat, MESSAGE(Beat, beat, .term = 1)));
    beat_nine_times(plain);
    ck_assert(strlen(leader.heard) == 9 && strlen(other.heard) == 3);
    node_link_closed(plain, leader.peer);
    node_link_received(plain, other.peer, TO_PEER(BEAT, beat, MESSAGE(Beat, beat, .term = 0)));
    beat_nine_times(plain);
    ck_assert_uint_eq(strlen(other.heard), 3 + 9);
    node_link_closed(plain, other.peer);
    node_destroy(plain);
}

START_TEST(a_report_of_any_size_comes_out_of_the_scratch_whole)
{
    struct scratch scratch;
    scratch_init(&scratch);
    Rg__MemberReport *members[NODES];
    Rg__MemberReport *member = MESSAGE(MemberReport, member_report, .id = 3, .evidence = "seen");
    for (size_t count = 1; count <= NODES; count++) {
        members[count - 1] = member;
        size_t size;
        uint8_t *bytes =
            message_pack(&MESSAGE(Report, report, .n_members = count, .members = members)->base, &size);
        Rg__Report *report = rg__report__unpack(&scratch.allocator, size, bytes);
        ck_assert(report->n_members == count && rg__report__get_packed_size(report) == size);
        ck_assert(scratch.used <= SCRATCH_BYTES && (count > MEMBERS || !scratch.has_overflowed));
        scratch_release(&scratch, &report->base);
        free(bytes);
    }
}

RUN_TESTS(join_all_founders, destroy_node, a_silent_node_is_lost_at_the_timeout,
          a_coordinator_that_heard_nobody_listens_for_a_full_timeout_again,
          a_coordinator_that_often_hears_nobody_listens_for_two_timeouts_at_most,
          a_report_of_any_size_comes_out_of_the_scratch_whole,
          a_plain_node_beats_less_to_the_other_voters_while_it_has_a_coordinator,
          a_large_view_goes_out_in_shares_and_only_beats_overtake_it, what_waits_for_a_link_ends_with_it,
          leaves_that_never_reach_a_relay_are_warned_of,
          leaves_that_reach_each_relay_and_later_go_direct_are_not_warned_of,
          a_relayed_vote_counts_only_from_the_relay_and_for_the_leaves_that_it_names,
          a_relayed_vote_with_other_collectives_is_not_released, a_full_backlog_is_sent_at_once,
          an_attachment_gets_only_as_much_of_the_view_as_it_lacks)
