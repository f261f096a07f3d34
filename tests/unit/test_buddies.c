/* The choice of buddies, and the views that record them. A layout is a letter for each rank, which names its
 * node. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "daemon/core/base.h"
#include "daemon/core/coordinator/planner/buddy_choice.h"
#include "daemon/core/coordinator/planner/planner.h"
#include "daemon/core/difference.h"
#include "daemon/core/state/snapshot.h"
#include "proto/buddies.h"
#include "proto/envelope.h"
#include "seeded.h"
#include "suite.h"

enum { SMALL_MAX = 10, LARGE = 10000, PER_NODE = 8 };

static Rg__View *view;
static size_t difference_bytes; /* of the latest change */

static void free_view(void)
{
    message_free(view);
    view = NULL;
}

static void found(const int *nodes, size_t size, uint32_t unit)
{
    Rg__Member *members = allocate(size, sizeof *members);
    Rg__Member **pointers = allocate(size, sizeof(Rg__Member *));
    char(*names)[16] = allocate(size, sizeof *names);
    for (uint32_t rank = 0; rank < size; rank++) {
        snprintf(names[rank], sizeof names[rank], "n%d", nodes[rank]);
        members[rank] = *MESSAGE(Member, member, .id = rank, .place = rank, .node = names[rank]);
        pointers[rank] = &members[rank];
    }
    Rg__Settings *settings =
        MESSAGE(Settings, settings, .size = (uint32_t)size, .min_size = 1, .unit = unit, .buddies = true);
    free_view();
    view = message_clone(&MESSAGE(View, view, .group = 1, .settings = settings, .epoch = 1, .n_members = size,
                                  .members = pointers, .token = {TOKEN_BYTES, (uint8_t[TOKEN_BYTES]){0}})
                              ->base);
    buddies_found(view);
    free(names);
    free(pointers);
    free(members);
}

static void found_as(const char *layout, uint32_t unit)
{
    int nodes[64];
    for (size_t rank = 0; layout[rank]; rank++)
        nodes[rank] = layout[rank] - 'a';
    found(nodes, strlen(layout), unit);
}

/* The ranks from first to before end die, after the view's own sync, if it has one, has committed. */
static void lose(size_t first, size_t end)
{
    struct view_reports reports = {.members = allocate(view->n_members, sizeof(struct member_report))};
    struct round_count after = ROUND_COUNT_OF(view);
    after.rounds += view->owes_copies;
    after.non_step_rounds += view->owes_copies;
    for (size_t rank = 0; rank < view->n_members; rank++)
        reports.members[rank] = (struct member_report){
            .rule = rank >= first && rank < end ? RG__RULE__RULE_DIED : RG__RULE__RULE_NONE,
            .evidence = "seen",
            .layout = LAYOUT_CALLBACK_ONLY,
            .progress = {.epoch = view->epoch, .committed = after, .prepared = after},
        };
    Rg__View *difference = plan_next_view(view, &reports, (uint8_t[TOKEN_BYTES]){1});
    ck_assert(view_is_sound(difference) && view_can_follow(view, difference));
    difference_bytes = rg__view__get_packed_size(difference);
    view = view_follow(view, difference);
    message_free(difference);
    free(reports.members);
}

static const char *buddies_text(void)
{
    static char text[64];
    for (size_t rank = 0; rank < view->n_members; rank++)
        text[rank] = (char)('0' + buddy_of(view, rank));
    text[view->n_members] = '\0';
    return text;
}

static int node_of(size_t rank)
{
    return (int)strtol(view->members[rank]->node + 1, NULL, 10);
}

static bool share_a_unit(size_t a, size_t b)
{
    uint32_t unit = settings_unit(view->settings);
    return view->members[a]->place / unit == view->members[b]->place / unit;
}

struct flaws {
    int on_own_node, in_own_unit, fatal_pairs, nodes, most_on_a_node;
};

static struct flaws count_flaws(void)
{
    enum { NODE_COUNT_MAX = LARGE / PER_NODE };
    bool(*is_fatal)[NODE_COUNT_MAX] = allocate(NODE_COUNT_MAX, sizeof *is_fatal);
    int on_node[NODE_COUNT_MAX] = {0};
    struct flaws flaws = {0};
    for (size_t rank = 0; rank < view->n_members; rank++) {
        size_t buddy = (size_t)buddy_of(view, rank);
        int low = MIN(node_of(rank), node_of(buddy)), high = MAX(node_of(rank), node_of(buddy));
        flaws.on_own_node += low == high;
        flaws.in_own_unit += share_a_unit(rank, buddy);
        flaws.fatal_pairs += low != high && !is_fatal[low][high];
        is_fatal[low][high] = true;
        flaws.nodes += on_node[node_of(rank)]++ == 0;
        flaws.most_on_a_node = MAX(flaws.most_on_a_node, on_node[node_of(rank)]);
    }
    free(is_fatal);
    return flaws;
}

START_TEST(on_one_node_the_buddy_is_the_next_rank_or_in_the_next_unit)
{
    found_as("a", 1);
    ck_assert_str_eq(buddies_text(), "0");
    found_as("aaaa", 1);
    ck_assert_str_eq(buddies_text(), "1230");
    found_as("aaaa", 4);
    ck_assert_str_eq(buddies_text(), "1230");
    found_as("aaaaaa", 2);
    ck_assert_str_eq(buddies_text(), "234501");
}

START_TEST(nodes_of_one_size_keep_each_others_copies)
{
    found_as("aabbccdd", 1);
    ck_assert_str_eq(buddies_text(), "45670123");
    found_as("abab", 1);
    ck_assert_str_eq(buddies_text(), "1032");
    found_as("aabbcc", 1);
    ck_assert_str_eq(buddies_text(), "234501");
    found_as("aaaabbcc", 1);
    ck_assert_int_eq(count_flaws().fatal_pairs, 2);
}

START_TEST(the_partners_of_a_lost_unit_do_not_become_each_others)
{
    found_as("abcdefgh", 2);
    lose(0, 2);
    struct flaws flaws = count_flaws();
    ck_assert(flaws.in_own_unit == 0 && flaws.fatal_pairs == 3);
}

START_TEST(a_second_orphan_dissolves_the_ring_that_the_first_made)
{
    found_as("aabbccddeeffgghh", 1);
    lose(0, 2);
    ck_assert_int_eq(count_flaws().fatal_pairs, 2 + 3);
    lose(4, 6);
    ck_assert_int_eq(count_flaws().fatal_pairs, 3);
}

static void check_choice(void)
{
    HOLDS(view_is_sound(view));
    struct flaws flaws = count_flaws();
    uint32_t unit = settings_unit(view->settings);
    HOLDS(flaws.on_own_node == MAX(0, 2 * flaws.most_on_a_node - (int)view->n_members));
    HOLDS(flaws.in_own_unit == 0 || view->n_members == unit);
    HOLDS(flaws.fatal_pairs <= flaws.nodes || unit > 1);

    /* What has been chosen is as good as anything, so it stays. */
    int existing[SMALL_MAX * 4], again[SMALL_MAX * 4];
    for (size_t rank = 0; rank < view->n_members; rank++)
        existing[rank] = buddy_of(view, rank);
    buddies_choose(view, existing, again);
    HOLDS(unit > 1 || memcmp(existing, again, view->n_members * sizeof *again) == 0);
}

START_TEST(any_layout_gets_other_nodes_and_other_units_through_any_losses)
{
    first_case();
    for (int i = 0; i < 1500; i++) {
        next_case();
        uint32_t unit = 1 + (uint32_t)below(4);
        size_t size = unit * (1 + below(SMALL_MAX));
        uint64_t node_count = 1 + below(7);
        int nodes[SMALL_MAX * 4];
        for (size_t rank = 0; rank < size; rank++)
            nodes[rank] = rank > 0 && one_in(2) ? nodes[rank - 1] : (int)below(node_count);
        found(nodes, size, unit);
        check_choice();
        while (view->n_members > unit) {
            size_t rank = below(view->n_members);
            lose(rank, rank + 1);
            HOLDS(!*view->failure && !view->deferred);
            check_choice();
        }
    }
}

START_TEST(a_change_in_a_large_group_moves_few_copies_and_makes_a_small_view)
{
    static int nodes[LARGE];
    for (int rank = 0; rank < LARGE; rank++)
        nodes[rank] = rank / PER_NODE;
    found(nodes, LARGE, 1);
    ck_assert_int_eq(count_flaws().fatal_pairs, LARGE / PER_NODE / 2);
    for (size_t i = 0; i < 12; i++) {
        size_t first = i * 797;
        lose(first, first + (i % 2 ? PER_NODE : 1));
        struct flaws flaws = count_flaws();
        ck_assert(flaws.on_own_node == 0 && flaws.fatal_pairs <= LARGE / PER_NODE / 2 + 8);
        ck_assert_uint_lt(difference_bytes, 8192);
    }
}

START_TEST(a_view_whose_buddies_or_holders_make_no_sense_is_not_sound)
{
    for (int flaw = 0;; flaw++) {
        found_as("abcd", 1);
        lose(1, 2);
        ck_assert(view_is_sound(view));
        Rg__Member *member = view->members[0];
        Rg__FormerMember *former = view->former_members[0];
        uint32_t *const fields[] = {&member->buddy,          &member->buddy,        &member->buddy,
                                    &member->previous_buddy, &former->buddy,        &former->place,
                                    &view->previous_epoch,   &view->previous_epoch, &member->place};
        const uint32_t values[] = {1, member->place, view->members[1]->buddy, 9, 0, 0, 0, 3, 7};
        if (flaw == sizeof values / sizeof *values)
            break;
        *fields[flaw] = values[flaw];
        ck_assert_msg(!view_is_sound(view), "flaw %d passes", flaw);
    }
    view->owes_copies = false;
    ck_assert(!view_is_sound(view));
}

START_TEST(a_difference_that_spoils_the_buddies_cannot_follow)
{
    found_as("abcd", 1);
    Rg__View *before = message_clone(&view->base);
    lose(1, 2);
    Rg__View *difference = view_difference(view);
    ck_assert(view_can_follow(before, difference));
    difference->members[0]->buddy = 1;
    ck_assert(view_is_sound(difference) && !view_can_follow(before, difference));
    message_free(difference);
    message_free(before);
}

START_TEST(a_snapshot_needs_the_second_version_only_with_buddies)
{
    for (int has_buddies = 0; has_buddies <= 1; has_buddies++) {
        found_as("ab", 1);
        view->settings->buddies = has_buddies;
        struct replicated_state state = {0};
        ck_assert(
            state_apply(&state, MESSAGE(Entry, entry, .body_case = RG__ENTRY__BODY_VIEW, .view = view)));
        size_t size;
        uint8_t *bytes = state_snapshot(&state, &size);
        Rg__Snapshot *snapshot = rg__snapshot__unpack(NULL, size, bytes);
        ck_assert_uint_eq(snapshot->needs_version, has_buddies ? 2 : 0);
        rg__snapshot__free_unpacked(snapshot, NULL);
        free(bytes);
        state_free(&state);
    }
}

RUN_TESTS(NULL, free_view, on_one_node_the_buddy_is_the_next_rank_or_in_the_next_unit,
          nodes_of_one_size_keep_each_others_copies, the_partners_of_a_lost_unit_do_not_become_each_others,
          a_second_orphan_dissolves_the_ring_that_the_first_made,
          any_layout_gets_other_nodes_and_other_units_through_any_losses,
          a_change_in_a_large_group_moves_few_copies_and_makes_a_small_view,
          a_view_whose_buddies_or_holders_make_no_sense_is_not_sound,
          a_difference_that_spoils_the_buddies_cannot_follow,
          a_snapshot_needs_the_second_version_only_with_buddies)
