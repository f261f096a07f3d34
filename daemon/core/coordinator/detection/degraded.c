#include "daemon/core/coordinator/detection/degraded.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "daemon/core/coordinator/detection/bad_nodes.h"

enum {
    STRETCHES_PER_HEARTBEAT = 3, /* at most, so that the ring spans some seconds however short a step is */
    STRETCHES_MIN = 8,           /* from which a pace is known */
    FAST_ONE_IN = 8,             /* the fast pace is that which one stretch in so many reaches */
};

/* Steps vary by less than this for reasons of their own. */
#define COST_MIN 0.15

void degraded_note_release(const struct coordinator *coordinator, struct group_state *group)
{
    struct group_pace *pace = &group->pace;
    uint64_t length_us = coordinator->now.us - pace->ended_us;
    uint64_t least_us =
        agent_heartbeat_ms(&coordinator->inputs.settings) * UINT64_C(1000) / STRETCHES_PER_HEARTBEAT;
    if (pace->ended_us && length_us < least_us)
        return;
    if (pace->ended_us) {
        size_t at = pace->count++ % PACE_STRETCHES;
        pace->stretches[at].us = length_us;
        pace->stretches[at].rounds = group->votes.released.rounds - pace->ended_rounds;
    }
    pace->ended_us = coordinator->now.us;
    pace->ended_rounds = group->votes.released.rounds;
}

static int compare_lengths(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left;
    uint64_t b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

/* From 0 to 1. */
static double share_of_time_lost(const struct group_pace *pace)
{
    size_t count = MIN(pace->count, (size_t)PACE_STRETCHES);
    if (count < STRETCHES_MIN)
        return 0;
    uint64_t round_us[PACE_STRETCHES];
    uint64_t total_us = 0;
    uint64_t total_rounds = 0;
    for (size_t i = 0; i < count; i++) {
        round_us[i] = pace->stretches[i].us / pace->stretches[i].rounds;
        total_us += pace->stretches[i].us;
        total_rounds += pace->stretches[i].rounds;
    }
    qsort(round_us, count, sizeof *round_us, compare_lengths);
    uint64_t needed_us = total_rounds * round_us[count / FAST_ONE_IN];
    return needed_us >= total_us ? 0 : 1 - (double)needed_us / (double)total_us;
}

/* NULL unless the node is degraded. */
static const char *fault_of(const struct coordinator *coordinator, const struct group_node *node)
{
    const struct known_node *known = node_table_find(coordinator->inputs.known_nodes, node->name);
    return known && *known->degraded ? known->degraded : NULL;
}

void degraded_tick(const struct coordinator *coordinator, struct group_state *group)
{
    if (group->recovery.phase != GROUP_STEADY || group->reports.accused_count > 0)
        return;
    size_t member_count = 0;
    for (size_t i = 0; i < group->node_count; i++)
        if (fault_of(coordinator, &group->nodes[i]))
            member_count += group->nodes[i].member_count;
    if (member_count == 0)
        return;
    double cost = share_of_time_lost(&group->pace);
    if (cost < COST_MIN || cost <= (double)member_count / (double)group->size)
        return;

    /* All go together, since the group is no faster while one of them is left. */
    bool *is_going = allocate(group->node_count, sizeof *is_going);
    for (size_t i = 0; i < group->node_count; i++)
        is_going[i] = fault_of(coordinator, &group->nodes[i]) != NULL;
    bool goes_on = bad_nodes_outlook(group, is_going) == OUTLOOK_GOES_ON;
    for (size_t i = 0; goes_on && i < group->node_count; i++) {
        if (!is_going[i])
            continue;
        const struct group_node *node = &group->nodes[i];
        char evidence[TEXT_BYTES_MAX];
        snprintf(evidence, sizeof evidence,
                 "node %s is degraded: %s. The group lost %.0f%% of its time, for %zu of its %zu members",
                 node->name, fault_of(coordinator, node), 100 * cost, member_count, group->size);
        bad_nodes_accuse(group, node, RG__RULE__RULE_DEGRADED, evidence);
    }
    free(is_going);
}
