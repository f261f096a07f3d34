/* The probes among many nodes, each with one member, of which two cannot reach each other. */
#include <stdio.h>
#include <stdlib.h>

#include "daemon/core/coordinator/detection/path_search.h"
#include "proto/envelope.h"
#include "suite.h"

enum { NODE_COUNT = 1000 };

static struct coordinator coordinator;
static Rg__View *view;
static struct group_state *group;
static struct path_search *search;
static size_t probe_count;

static void count_probes(void *context, const char *node, const Rg__ToAgent *message)
{
    probe_count += message->probe->n_targets;
}

static void fill_random(void *context, void *bytes, size_t size)
{
    memset(bytes, (int)search->round_count, size);
}

static void set_up(void)
{
    static char names[NODE_COUNT][8];
    static Rg__Member members[NODE_COUNT], *pointers[NODE_COUNT];
    for (uint32_t rank = 0; rank < NODE_COUNT; rank++) {
        snprintf(names[rank], sizeof names[rank], "n%04u", rank);
        members[rank] = *MESSAGE(Member, member, .id = rank, .node = names[rank]);
        pointers[rank] = &members[rank];
    }
    Rg__Settings *settings = MESSAGE(Settings, settings, .size = NODE_COUNT);
    view = message_clone(
        &MESSAGE(View, view, .settings = settings, .n_members = NODE_COUNT, .members = pointers)->base);
    coordinator.effects = (struct coordinator_effects){.send = count_probes, .random = fill_random};
    group = group_state_create(&coordinator, view);
    search = path_search_create(group);
}

static void tear_down(void)
{
    free(search);
    group_state_destroy(group);
    message_free(view);
}

/* With is_one_way, only connections from a fail. */
static void run_round(uint32_t a, uint32_t b, bool is_one_way)
{
    probe_count = 0;
    path_search_begin_round(&coordinator, group, search);
    ck_assert_uint_le(probe_count, NODE_COUNT * PROBE_TARGETS_MAX / 2 + 2);
    for (uint32_t from = 0; from < NODE_COUNT; from++) {
        uint32_t failed;
        Rg__Probe *answer =
            MESSAGE(Probe, probe, .id = search->id, .address = group->nodes[from].name, .failed = &failed);
        for (uint32_t i = 0; i < search->nodes[from].target_count; i++) {
            uint32_t to = search->nodes[from].targets[i].node;
            if ((from == a && to == b) || (from == b && to == a && !is_one_way)) {
                failed = i;
                answer->n_failed = 1;
            }
        }
        path_search_receive(group, search, &group->nodes[from], answer);
    }
    path_search_close_round(group, search);
}

static size_t count_broken(bool takes_one_way)
{
    size_t count;
    free(path_search_list_broken(group, search, takes_one_way, &count));
    return count;
}

static uint32_t rounds_to_find(uint32_t a, uint32_t b)
{
    do
        run_round(a, b, false);
    while (count_broken(false) == 0 && search->round_count < NODE_COUNT);
    ck_assert_uint_eq(count_broken(false), 1);
    return search->round_count;
}

START_TEST(a_path_of_a_ring_or_tree_is_found_at_once)
{
    ck_assert_uint_eq(rounds_to_find(256, 512), 3);
}

START_TEST(any_other_is_found_in_time)
{
    ck_assert_uint_le(rounds_to_find(3, 502), 4 + NODE_COUNT / PROBE_TARGETS_MAX);
}

START_TEST(a_firewall_is_told_from_a_cut)
{
    for (int round = 0; round < 3; round++)
        run_round(7, 8, true);
    ck_assert_uint_eq(count_broken(false), 0);
    ck_assert_uint_eq(count_broken(true), 1);
}

RUN_TESTS(set_up, tear_down, a_path_of_a_ring_or_tree_is_found_at_once, any_other_is_found_in_time,
          a_firewall_is_told_from_a_cut)
