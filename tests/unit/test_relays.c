/* One node as a relay or a leaf, for what the simulator has no way to cause. */
#include <stdio.h>

#include "daemon/core/relay/relays.h"
#include "proto/envelope.h"
#include "suite.h"

enum { GROUP = 5, VIEW_EPOCH = 2, ID = 77, HEARTBEAT_US = 1000, LINKS = 3 };

static struct made_up_relay_link {
    struct relay_link *handle;
    bool is_closed;
    uint32_t resent;
} links[LINKS];
static struct relays *relays;
static char told[16]; /* a letter for each message to the coordinator: ready, relayed vote, lost or vote */
static uint64_t told_leaves, told_calls;

static bool has_view(void *context, uint64_t group, uint32_t epoch)
{
    return group == GROUP && epoch == VIEW_EPOCH;
}

static void repeat_vote(void *context, uint64_t group, uint32_t epoch)
{
    ck_assert(relays_divert(relays, TO_COORDINATOR(VOTE, vote, GROUP_ROUND(group, epoch, 1))));
}

static void release(void *context, const Rg__GroupRound *released)
{
    ck_abort_msg("no test sends a release that counts");
}

static void send_coordinator(void *context, const Rg__ToCoordinator *message)
{
    static const char letters[] = {[RG__TO_COORDINATOR__BODY_RELAY_READY] = 'r',
                                   [RG__TO_COORDINATOR__BODY_RELAYED_VOTE] = 'R',
                                   [RG__TO_COORDINATOR__BODY_RELAY_LOST] = 'l',
                                   [RG__TO_COORDINATOR__BODY_VOTE] = 'v'};
    told[strlen(told)] = letters[message->body_case];
    if (message->body_case == RG__TO_COORDINATOR__BODY_RELAYED_VOTE) {
        told_leaves = message->relayed_vote->leaves;
        told_calls = message->relayed_vote->vote->calls;
    }
}

static void ignore_text(void *context, const char *text)
{
}

static bool start_listening(void *context, char address[ADDRESS_BYTES_MAX + 1])
{
    snprintf(address, ADDRESS_BYTES_MAX + 1, "127.0.0.1:1");
    return true;
}

static void send_on_link(void *link, const Rg__PeerMessage *message)
{
}

static void close_link(void *link)
{
    ((struct made_up_relay_link *)link)->is_closed = true;
}

static struct link_counters read_counters(void *link)
{
    return (struct link_counters){.resent = ((struct made_up_relay_link *)link)->resent};
}

static void set_up(void)
{
    struct relay_effects effects = {.has_view = has_view,
                                    .repeat_vote = repeat_vote,
                                    .release = release,
                                    .send_coordinator = send_coordinator,
                                    .notice = ignore_text,
                                    .listen = start_listening,
                                    .dial = ignore_text,
                                    .send = send_on_link,
                                    .close = close_link,
                                    .read_counters = read_counters};
    relays = relays_create(effects, HEARTBEAT_US);
}

static void tear_down(void)
{
    relays_forget_orders(relays);
    for (size_t i = 0; i < LINKS; i++)
        if (links[i].handle)
            relays_link_closed(relays, links[i].handle);
    relays_destroy(relays);
}

#define RECEIVE(link, which, field, body)                                                                    \
    relays_link_received(relays, links[link].handle,                                                         \
                         TO_PEER(RELAY, relay,                                                               \
                                 MESSAGE(RelayMessage, relay_message,                                        \
                                         .body_case = RG__RELAY_MESSAGE__BODY_##which, .field = (body))))

static void order(Rg__Branch__Role role)
{
    relays_receive_order(relays, MESSAGE(Branch, branch, .group = GROUP, .epoch = VIEW_EPOCH, .id = ID,
                                         .role = role, .address = "relay:1"));
}

static void join(size_t link, uint64_t id, uint32_t index)
{
    links[link].handle = relays_link_opened(relays, &links[link], NULL);
    RECEIVE(link, JOIN, join, MESSAGE(Branch, branch, .id = id, .index = index));
}

static void become_relay_of_two(void)
{
    order(RG__BRANCH__ROLE__RELAY);
    join(0, ID, 1);
    join(1, ID, 63);
}

static void become_leaf(void)
{
    order(RG__BRANCH__ROLE__LEAF);
    links[0].handle = relays_link_opened(relays, &links[0], "relay:1");
}

static void vote(size_t link, uint64_t non_step_rounds, uint64_t calls)
{
    Rg__GroupRound *round = GROUP_ROUND(GROUP, VIEW_EPOCH, 1);
    round->non_step_rounds = non_step_rounds;
    round->calls = calls;
    RECEIVE(link, VOTE, vote, round);
}

START_TEST(a_relay_passes_on_the_digest_that_its_leaves_agree_on)
{
    become_relay_of_two();
    vote(0, 0, 9);
    ck_assert_str_eq(told, "r");
    vote(1, 0, 0);
    ck_assert_str_eq(told, "rR");
    ck_assert(told_leaves == (2 | UINT64_C(1) << 63) && told_calls == 9);
}

START_TEST(leaves_whose_collectives_differ_are_sent_to_the_coordinator)
{
    become_relay_of_two();
    vote(0, 0, 9);
    vote(1, 0, 8);
    ck_assert_str_eq(told, "r");
    ck_assert(links[0].is_closed && links[1].is_closed);
}

START_TEST(leaves_whose_steps_differ_are_sent_to_the_coordinator)
{
    become_relay_of_two();
    vote(0, 0, 9);
    vote(1, 1, 9);
    ck_assert_str_eq(told, "r");
    ck_assert(links[0].is_closed && links[1].is_closed);
}

START_TEST(a_relay_takes_only_its_own_leaves_and_each_once)
{
    become_relay_of_two();
    const uint32_t joins[][2] = {{ID + 1, 2}, {ID, 1}, {ID, BRANCH_NODES_MAX}};
    for (size_t i = 0; i < 3; i++) {
        join(2, joins[i][0], joins[i][1]);
        ck_assert(links[2].is_closed && !links[0].is_closed);
        relays_link_closed(relays, links[2].handle);
        links[2] = (struct made_up_relay_link){0};
    }
}

START_TEST(a_vote_of_another_epoch_does_not_count)
{
    become_relay_of_two();
    vote(0, 0, 0);
    RECEIVE(1, VOTE, vote, GROUP_ROUND(GROUP, VIEW_EPOCH - 1, 1));
    ck_assert(links[1].is_closed && told_leaves == 2);
}

START_TEST(a_release_of_another_epoch_does_not_count)
{
    become_leaf();
    RECEIVE(0, RELEASE, release, GROUP_ROUND(GROUP, VIEW_EPOCH + 1, 1));
    ck_assert_str_eq(told, "lv");
}

START_TEST(no_vote_overtakes_a_report)
{
    become_leaf();
    Rg__Report *report = MESSAGE(Report, report, .group = GROUP, .epoch = VIEW_EPOCH, .allows_restart = true);
    ck_assert(!relays_divert(relays, TO_COORDINATOR(REPORT, report, report)));
    ck_assert(!relays_divert(relays, TO_COORDINATOR(VOTE, vote, GROUP_ROUND(GROUP, VIEW_EPOCH, 2))));
}

START_TEST(a_leaf_gives_up_a_link_that_loses_packets)
{
    become_leaf();
    for (uint64_t tick = 1; tick <= 20; tick++) {
        ck_assert_str_eq(told, "");
        if (tick > 10)
            links[0].resent++;
        relays_tick(relays, false, true, tick * HEARTBEAT_US);
        RECEIVE(0, PONG, pong, true);
    }
    ck_assert_str_eq(told, "lv");
}

RUN_TESTS(set_up, tear_down, a_relay_passes_on_the_digest_that_its_leaves_agree_on,
          leaves_whose_collectives_differ_are_sent_to_the_coordinator,
          leaves_whose_steps_differ_are_sent_to_the_coordinator,
          a_relay_takes_only_its_own_leaves_and_each_once, a_vote_of_another_epoch_does_not_count,
          a_release_of_another_epoch_does_not_count, no_vote_overtakes_a_report,
          a_leaf_gives_up_a_link_that_loses_packets)
