/* Holds are timed by the wall clock, as the events are, so that they outlast a coordinator. A clock that
 * jumps only lets a node in early. */
#include "daemon/core/coordinator/admission/holds.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "proto/text.h"

enum {
    HOLDS_MAX = 256,     /* for one group. Any further node is held only while it is degraded */
    FIRST_TIMEOUTS = 10, /* of silence_timeout */
    DOUBLINGS_MAX = 5,
};

static uint64_t hold_ms(const struct coordinator *coordinator, uint32_t loss_count)
{
    uint64_t first_ms = (uint64_t)FIRST_TIMEOUTS * coordinator->inputs.settings.silence_timeout_ms;
    return first_ms << MIN(loss_count - 1, (uint32_t)DOUBLINGS_MAX);
}

static bool is_within(const struct coordinator *coordinator, int64_t since_wall_us, uint64_t ms)
{
    return (uint64_t)llabs(coordinator->now.wall_us - since_wall_us) / 1000 < ms;
}

/* A node that has done no harm for twice the longest hold starts afresh. */
static bool is_remembered(const struct coordinator *coordinator, int64_t lost_wall_us)
{
    return is_within(coordinator, lost_wall_us, 2 * hold_ms(coordinator, DOUBLINGS_MAX + 1));
}

static struct group_hold *find(const struct group_state *group, const char *node)
{
    for (size_t i = 0; i < group->hold_count; i++)
        if (strcmp(group->holds[i].node, node) == 0)
            return &group->holds[i];
    return NULL;
}

/* The members that go with one view have the same time, and count once. Losses may come in any order. */
static void note_loss(struct group_state *group, const char *node, Rg__Rule rule, int64_t wall_us)
{
    struct group_hold *hold = find(group, node);
    if (!rule_traits(rule)->blames_the_link || (!hold && group->hold_count == HOLDS_MAX))
        return;
    if (!hold) {
        group->holds = reallocate(group->holds, group->hold_count + 1, sizeof *group->holds);
        hold = &group->holds[group->hold_count++];
        *hold = (struct group_hold){0};
        snprintf(hold->node, sizeof hold->node, "%s", node);
    }
    if (hold->loss_count > 0 && wall_us == hold->counted_wall_us)
        return;
    hold->counted_wall_us = wall_us;
    if (hold->loss_count == 0 || wall_us > hold->lost_wall_us) {
        hold->lost_wall_us = wall_us;
        hold->rule = rule;
    }
    hold->loss_count++;
}

void holds_recall(const struct coordinator *coordinator, struct group_state *group,
                  const struct stored_group *stored)
{
    const struct history *history = &coordinator->inputs.state->history;
    for (const Rg__Event *event = state_newest_event_of(history, stored);
         event && is_remembered(coordinator, event->time_us);
         event = state_earlier_event_of(history, stored, event))
        if (event->rule && event->member)
            note_loss(group, event->member->node, event->rule, event->time_us);
}

void holds_carry_over(const struct coordinator *coordinator, struct group_state *previous,
                      struct group_state *group)
{
    group->holds = previous->holds;
    previous->holds = NULL;
    for (size_t i = 0; i < previous->hold_count; i++)
        if (is_remembered(coordinator, group->holds[i].lost_wall_us))
            group->holds[group->hold_count++] = group->holds[i];
    previous->hold_count = 0;

    for (size_t i = 0; i < group->view->n_departed; i++) {
        const Rg__Departure *departure = group->view->departed[i];
        note_loss(group, departure->member->node, departure->rule, coordinator->now.wall_us);
    }
}

bool holds_apply_to(const struct coordinator *coordinator, const struct group_state *group, const char *node,
                    char why[TEXT_BYTES_MAX])
{
    if (group->view->awaits_newcomers)
        return false;
    const Rg__NodeRecord *quarantine = quarantines_find(&coordinator->inputs.state->quarantines, node);
    if (quarantine && quarantine_bars(quarantine, group->view->uid)) {
        snprintf(why, TEXT_BYTES_MAX, "its node is quarantined, and the group can do without it");
        return true;
    }
    /* A degraded node that the group has kept costs it no more with one further member. */
    const struct known_node *known = node_table_find(coordinator->inputs.known_nodes, node);
    if (known && *known->degraded && !group_state_node(group, node)) {
        snprintf(why, TEXT_BYTES_MAX, "its node is degraded: %s", known->degraded);
        return true;
    }
    const struct group_hold *hold = find(group, node);
    if (!hold || !is_within(coordinator, hold->lost_wall_us, hold_ms(coordinator, hold->loss_count)))
        return false;
    snprintf(why, TEXT_BYTES_MAX, "its node was excluded as %s, so the group does without it for %s",
             rule_name(hold->rule), duration_format(hold_ms(coordinator, hold->loss_count)).text);
    return true;
}
