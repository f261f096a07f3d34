/* Which node the coordinator offers in a lost voter's place, and at which address. */
#include <stdio.h>

#include "daemon/core/node/candidates.h"
#include "daemon/core/node/peers.h"
#include "tests/unit/suite.h"

enum { TERM = 3, NOW_US = 10000000, SILENCE_MS = 1000, PEERS_MAX = 8 };

static struct node node;
static struct peer peers[PEERS_MAX];
static size_t peer_count;
static const struct voters present = {
    .count = 2, .list = {{.name = "a", .address = "a.test:1"}, {.name = "b", .address = "b.test:1"}}};
static struct voters shunned;
static struct voter best;

static struct moment read_clock(void *context)
{
    return (struct moment){.us = NOW_US};
}

static void fill_random(void *context, void *bytes, size_t size)
{
    static uint8_t next;
    memset(bytes, next++, size);
}

static struct known_node *attach(const char *name, const char *origin, const char *listens_at)
{
    struct peer *peer = &peers[peer_count++];
    snprintf(peer->address, sizeof peer->address, "%s", origin);
    snprintf(peer->listens_at, sizeof peer->listens_at, "%s", listens_at);
    struct known_node *known = node_table_add(&node.known_nodes, name);
    memcpy(known->address, peer->address, sizeof known->address);
    known->peer = peer;
    known->attached_term = TERM;
    known->heard_us = NOW_US;
    return known;
}

static void set_up(void)
{
    node = (struct node){
        .settings = {.agent = {.node = "a", .silence_timeout_ms = SILENCE_MS},
                     .voters = {.count = 1, .list = {{.name = "initial"}}}},
        .effects = {.now = read_clock, .random = fill_random},
        .leading_term = TERM,
    };
    attach("b", "192.0.2.2:50000", "b.test:1");
}

static void tear_down(void)
{
    node_table_free(&node.known_nodes);
    drains_free(&node.state.drains);
}

static size_t find(void)
{
    return candidates_find(&node, &present, &shunned, &best);
}

START_TEST(a_wildcard_stands_for_the_host_that_dialled)
{
    static const struct {
        const char *origin, *listens_at, *address;
    } cases[] = {
        {"192.0.2.3:50000", "c.test:7", "c.test:7"},
        {"192.0.2.3:50000", "0.0.0.0:7", "192.0.2.3:7"},
        {"[2001:db8::3]:50000", "[::]:7", "[2001:db8::3]:7"},
        {"127.0.0.1:50000", "[::]:7", "a.test:7"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        attach("c", cases[i].origin, cases[i].listens_at);
        ck_assert_uint_eq(find(), 1);
        ck_assert_str_eq(best.address, cases[i].address);
    }
}
END_TEST

START_TEST(unfit_nodes_are_no_candidates)
{
    attach("plain", "192.0.2.3:50000", "");
    attach("garbled", "192.0.2.4:50000", "no port");
    attach("clashing", "192.0.2.5:50000", "b.test:1");
    attach("detached", "192.0.2.6:50000", "[::]:7")->attached_term = TERM - 1;
    attach("silent", "192.0.2.7:50000", "[::]:7")->heard_us = NOW_US - SILENCE_MS * 1000 / 2;
    attach("unlinked", "192.0.2.8:50000", "[::]:7")->peer = NULL;
    ck_assert_uint_eq(find(), 0);
}
END_TEST

START_TEST(candidates_come_in_the_order_of_their_merits)
{
    attach("initial", "192.0.2.3:50000", "[::]:7");
    attach("other", "192.0.2.4:50000", "[::]:7");
    attach("beside_b", "192.0.2.2:50001", "[::]:7");
    attach("drained", "192.0.2.5:50000", "[::]:7");
    Rg__Drain drain = RG__DRAIN__INIT;
    drain.node = "drained";
    drains_add(&node.state.drains, &drain);

    const char *order[] = {"initial", "other", "beside_b", "drained"};
    for (size_t i = 0; i < 4; i++) {
        for (int draw = 0; draw < 10; draw++) {
            ck_assert_uint_eq(find(), 4 - i);
            ck_assert_str_eq(best.name, order[i]);
        }
        shunned.list[shunned.count++] = best;
    }
}
END_TEST

RUN_TESTS(set_up, tear_down, a_wildcard_stands_for_the_host_that_dialled, unfit_nodes_are_no_candidates,
          candidates_come_in_the_order_of_their_merits)
