/* A daemon that does not know buddies never runs a group as if the option were off. */
#include "client/core/member.h"
#include "daemon/core/coordinator/admission/founder_checks.h"
#include "daemon/core/coordinator/model/effects.h"
#include "suite.h"
#include "views.h"

static void send_nothing(void *context, const Rg__ToDaemon *message)
{
}

START_TEST(a_member_gives_up_on_a_view_that_has_lost_the_option)
{
    static struct page page;
    static struct member member;
    Rg__View *view = sample_view(1, 0, SAMPLE_SIZE);
    Rg__Settings own = *view->settings;
    own.buddies = true;
    member_init(&member, MESSAGE(Join, join, .settings = &own), &page,
                (struct member_effects){.send = send_nothing}, false);
    member_receive(&member, message_clone(&TO_CLIENT(VIEW, view, view)->base));
    ck_assert_int_eq(member_final(&member).result, REGROUP_FAILED);
    assert_contains(member_final(&member).reason, "too old for the option buddies");
    member_free(&member);
    message_free(view);
}

START_TEST(a_founder_is_refused_while_a_voter_would_stop_at_its_view)
{
    static struct replicated_state state;
    static struct voters voters = {.count = 1, .list = {{.name = "old"}}};
    struct node_table nodes = {0};
    struct known_node *voter = node_table_add(&nodes, "old");
    struct coordinator coordinator = {.inputs = {.state = &state, .voters = &voters, .known_nodes = &nodes}};
    Rg__Settings *settings = MESSAGE(Settings, settings, .size = 1);
    Rg__ForwardedJoin *founder =
        MESSAGE(ForwardedJoin, forwarded_join, .join = MESSAGE(Join, join, .gpu = "", .settings = settings));
    struct founder_refusal refusal;

    voter->state_version = 1;
    ck_assert(!founder_is_refused(&coordinator, NULL, NULL, "a", founder, &refusal));
    settings->buddies = true;
    ck_assert(founder_is_refused(&coordinator, NULL, NULL, "a", founder, &refusal));
    assert_contains(refusal.why, "voter old is too old for buddies");
    voter->state_version = STATE_VERSION;
    ck_assert(!founder_is_refused(&coordinator, NULL, NULL, "a", founder, &refusal));
    node_table_free(&nodes);
}

static void ignore_entry(void *context, const Rg__Entry *entry)
{
}

START_TEST(only_a_view_with_buddies_stops_an_old_voter)
{
    struct coordinator coordinator = {.effects.propose = ignore_entry};
    Rg__View *view = sample_view(1, 0, SAMPLE_SIZE);
    Rg__Entry *entry = ENTRY(VIEW, view, view);
    effect_propose(&coordinator, entry);
    ck_assert_uint_le(entry->needs_version, 1);
    view->settings->buddies = true;
    effect_propose(&coordinator, entry);
    ck_assert_uint_eq(entry->needs_version, 2);
    message_free(view);
}

RUN_TESTS(NULL, NULL, a_member_gives_up_on_a_view_that_has_lost_the_option,
          a_founder_is_refused_while_a_voter_would_stop_at_its_view,
          only_a_view_with_buddies_stops_an_old_voter)
