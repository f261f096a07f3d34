/* What the courier shares among links, and what it must not drop. */
#include "daemon/core/courier.h"
#include "proto/envelope.h"
#include "suite.h"

enum { LINKS = 3 };

static struct courier courier;
static struct backlog backlogs[LINKS];
static size_t sends[LINKS];

static void send(void *link, const Rg__PeerMessage *message)
{
    ++*(size_t *)link;
}

static void set_up(void)
{
    courier_init(&courier, send);
    for (size_t i = 0; i < LINKS; i++)
        backlogs[i].link = &sends[i];
}

static void tear_down(void)
{
    courier_end_term(&courier);
}

static void send_large_view(struct backlog *backlog, uint64_t group, enum cargo cargo)
{
    static char padding[BULK_BYTES_MIN + 1];
    memset(padding, 'x', BULK_BYTES_MIN);
    Rg__View *view = MESSAGE(View, view, .group = group, .epoch = 1, .cause = padding);
    courier_send(&courier, backlog, TO_AGENT(VIEW, view, view), cargo);
}

START_TEST(views_of_groups_that_take_turns_are_each_packed_once)
{
    for (size_t i = 0; i < LINKS; i++)
        for (uint64_t group = 1; group <= 2; group++)
            send_large_view(&backlogs[i], group, CARGO_COMMON_VIEW);
    ck_assert_ptr_eq(backlogs[0].bundles[0], backlogs[LINKS - 1].bundles[0]);
    ck_assert_ptr_eq(backlogs[0].bundles[1], backlogs[LINKS - 1].bundles[1]);
    ck_assert_ptr_ne(backlogs[0].bundles[0], backlogs[0].bundles[1]);
}

START_TEST(a_deposed_coordinator_still_sends_a_last_view)
{
    send_large_view(&backlogs[0], 1, CARGO_COMMON_VIEW);
    send_large_view(&backlogs[1], 2, CARGO_LAST_VIEW);
    ck_assert(sends[0] == 0 && sends[1] == 0);
    courier_end_term(&courier);
    ck_assert(sends[0] == 0 && sends[1] == 1);
}

RUN_TESTS(set_up, tear_down, views_of_groups_that_take_turns_are_each_packed_once,
          a_deposed_coordinator_still_sends_a_last_view)
