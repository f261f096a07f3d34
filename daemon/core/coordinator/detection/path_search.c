#include "daemon/core/coordinator/detection/path_search.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "daemon/core/coordinator/model/effects.h"
#include "daemon/core/coordinator/planner/compare.h"
#include "proto/text.h"

/* The rest of a node's targets is room for the paths that have failed. */
enum { NEW_TARGETS_MAX = PROBE_TARGETS_MAX / 2 };

struct path_search *path_search_create(const struct group_state *group)
{
    return allocate(1, sizeof(struct path_search) + group->node_count * sizeof(struct probing_node));
}

static const struct probe_target *find_target(const struct probing_node *prober, uint32_t node)
{
    for (uint32_t i = 0; i < prober->target_count; i++)
        if (prober->targets[i].node == node)
            return &prober->targets[i];
    return NULL;
}

static bool has_failed(const struct path_search *search, uint32_t from, uint32_t to)
{
    const struct probe_target *target = find_target(&search->nodes[from], to);
    return target && target->has_failed;
}

/* Each path comes once, from an end that failed on it. */
static struct broken_path *list_failures(const struct group_state *group, const struct path_search *search,
                                         size_t *count)
{
    struct broken_path *paths = allocate(group->node_count * PROBE_TARGETS_MAX, sizeof *paths);
    *count = 0;
    for (uint32_t from = 0; from < group->node_count; from++) {
        const struct probing_node *prober = &search->nodes[from];
        for (uint32_t i = 0; i < prober->target_count; i++) {
            uint32_t to = prober->targets[i].node;
            if (prober->targets[i].has_failed && (from < to || !has_failed(search, to, from)))
                paths[(*count)++] = (struct broken_path){{from, to}};
        }
    }
    return paths;
}

/* ---- Who tries whom ---- */

static void add_target(struct path_search *search, uint32_t from, uint32_t to, bool is_suspect)
{
    struct probing_node *prober = &search->nodes[from];
    if (*search->nodes[to].address && !find_target(prober, to) && prober->target_count < PROBE_TARGETS_MAX)
        prober->targets[prober->target_count++] = (struct probe_target){.node = to, .is_suspect = is_suspect};
}

static void aim_at_the_failures(const struct group_state *group, struct path_search *search)
{
    size_t count;
    struct broken_path *failures = list_failures(group, search, &count);
    for (size_t i = 0; i < group->node_count; i++)
        search->nodes[i].target_count = 0;
    for (size_t i = 0; i < count; i++) {
        uint32_t a = failures[i].ends[0];
        uint32_t b = failures[i].ends[1];
        if (MAX(search->nodes[a].target_count, search->nodes[b].target_count) == PROBE_TARGETS_MAX)
            continue;
        add_target(search, a, b, true);
        add_target(search, b, a, true);
    }
    free(failures);
}

static int compare_first_ranks(const void *left, const void *right, void *nodes)
{
    const struct group_node *list = nodes;
    return compare_numbers(list[*(const uint32_t *)left].ranks[0], list[*(const uint32_t *)right].ranks[0]);
}

/* How far on in the order of ranks each node's target of this index is. 0 stands for none. */
static size_t distance_of(size_t node_count, uint32_t round, uint32_t index)
{
    size_t others = node_count - 1;
    if (others <= NEW_TARGETS_MAX)
        return index < others ? index + 1 : 0;
    if (round == 1)
        return (size_t)1 << index <= others ? (size_t)1 << index : 0;
    return 1 + ((size_t)(round - 2) * NEW_TARGETS_MAX + index) % others;
}

static void aim_at_new_targets(const struct group_state *group, struct path_search *search)
{
    size_t count = group->node_count;
    uint32_t *ring = allocate(count, sizeof *ring);
    for (uint32_t i = 0; i < count; i++)
        ring[i] = i;
    qsort_r(ring, count, sizeof *ring, compare_first_ranks, group->nodes);
    for (uint32_t index = 0; index < NEW_TARGETS_MAX; index++) {
        size_t distance = distance_of(count, search->round_count, index);
        for (size_t i = 0; distance > 0 && i < count; i++)
            add_target(search, ring[i], ring[(i + distance) % count], false);
    }
    free(ring);
}

/* ---- A round ---- */

void path_search_begin_round(struct coordinator *coordinator, const struct group_state *group,
                             struct path_search *search)
{
    assert(!search->is_open && group->node_count > 1);
    if (search->round_count > 0) {
        aim_at_the_failures(group, search);
        aim_at_new_targets(group, search);
    }
    search->round_count++;
    effect_random(coordinator, &search->id, sizeof search->id);
    search->began_us = coordinator->now.us;
    search->is_open = true;
    search->answer_count = 0;

    for (size_t i = 0; i < group->node_count; i++) {
        struct probing_node *prober = &search->nodes[i];
        prober->has_answered = false;
        char *targets[PROBE_TARGETS_MAX];
        for (size_t j = 0; j < prober->target_count; j++)
            targets[j] = search->nodes[prober->targets[j].node].address;
        Rg__Probe *order = MESSAGE(Probe, probe, .group = group->id, .epoch = group->epoch, .id = search->id,
                                   .n_targets = prober->target_count, .targets = targets);
        effect_send(coordinator, group->nodes[i].name, TO_AGENT(PROBE, probe, order));
    }
}

bool path_search_receive(const struct group_state *group, struct path_search *search,
                         const struct group_node *node, const Rg__Probe *answer)
{
    struct probing_node *prober = &search->nodes[node - group->nodes];
    if (!search->is_open || answer->id != search->id || prober->has_answered)
        return false;
    prober->has_answered = true;
    prober->has_moved = strcmp(prober->address, answer->address) != 0;
    text_copy_printable(prober->address, sizeof prober->address, answer->address);
    for (size_t i = 0; i < answer->n_failed; i++)
        if (answer->failed[i] < prober->target_count)
            prober->targets[answer->failed[i]].has_failed = true;
    if (answer->n_reached > 0)
        search->has_reached = true;
    search->answer_count++;
    return search->answer_count == group->node_count;
}

void path_search_close_round(const struct group_state *group, struct path_search *search)
{
    assert(search->is_open);
    search->is_open = false;
    search->has_failures = false;
    for (size_t i = 0; i < group->node_count; i++) {
        for (size_t j = 0; j < search->nodes[i].target_count; j++) {
            struct probe_target *target = &search->nodes[i].targets[j];
            const struct probing_node *tried = &search->nodes[target->node];
            if (!tried->has_answered || tried->has_moved)
                target->has_failed = false;
            if (target->has_failed)
                search->has_failures = true;
        }
    }
}

struct broken_path *path_search_list_broken(const struct group_state *group, const struct path_search *search,
                                            bool takes_one_way, size_t *count)
{
    assert(!search->is_open);
    size_t failure_count;
    struct broken_path *paths = list_failures(group, search, &failure_count);
    *count = 0;
    for (size_t i = 0; i < failure_count; i++) {
        uint32_t from = paths[i].ends[0];
        uint32_t to = paths[i].ends[1];
        bool has_lasted = find_target(&search->nodes[from], to)->is_suspect;
        if (has_lasted && (takes_one_way || has_failed(search, to, from)))
            paths[(*count)++] = paths[i];
    }
    return paths;
}
