#include "daemon/core/coordinator/admission/node_failures.h"

#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "daemon/core/coordinator/model/effects.h"
#include "proto/rules.h"

enum {
    WATCH_TIMEOUTS = 4,        /* of silence_timeout */
    NODES_PER_QUARANTINE = 10, /* so at most a tenth of the nodes are quarantined */
    CLUSTER_NODES_MIN = 3,     /* with fewer, a node's fault cannot be told from the network's */
};

/* Long enough for every node behind one fault to have been noticed. */
static uint64_t watch_us(const struct coordinator *coordinator)
{
    const struct agent_settings *settings = &coordinator->inputs.settings;
    return 1000 * MAX((uint64_t)WATCH_TIMEOUTS * settings->silence_timeout_ms, settings->restart_grace_ms);
}

static bool is_silent(const struct coordinator *coordinator, const struct known_node *known)
{
    return 2 * ms_elapsed_since(coordinator, known->heard_us) >=
           coordinator->inputs.settings.silence_timeout_ms;
}

/* The other nodes behind a switch may have no members, and so no exclusions. */
static bool another_node_fell_silent_too(const struct coordinator *coordinator)
{
    const struct watched_failure *watched = &coordinator->watched_failure;
    const struct node_table *nodes = coordinator->inputs.known_nodes;
    for (size_t i = 0; i < nodes->count; i++) {
        const struct known_node *other = nodes->entries[i];
        uint64_t apart_us =
            MAX(other->heard_us, watched->node_heard_us) - MIN(other->heard_us, watched->node_heard_us);
        if (apart_us <= watch_us(coordinator) && is_silent(coordinator, other) &&
            strcmp(other->name, watched->node) != 0)
            return true;
    }
    return false;
}

/* Groups give a lost node up after different times, and its one outage must count once. */
static bool is_counted_already(const struct coordinator *coordinator, const struct known_node *known)
{
    const Rg__NodeRecord *record =
        quarantines_find_record(&coordinator->inputs.state->quarantines, known->name);
    int64_t heard_wall_us =
        coordinator->now.wall_us - 1000 * (int64_t)ms_elapsed_since(coordinator, known->heard_us);
    return record && heard_wall_us <= record->failures[record->n_failures - 1]->time_us;
}

static void add_user(struct watched_failure *watched, uint32_t uid)
{
    for (size_t i = 0; i < watched->uid_count; i++)
        if (watched->uids[i] == uid)
            return;
    if (watched->uid_count < FAILURE_USERS_MAX)
        watched->uids[watched->uid_count++] = uid;
    else
        watched->is_excused = true; /* the user who is left out might be the cause */
}

/* A program that brings its node down may well be the first thing there to die. */
static void add_users_who_just_went(struct coordinator *coordinator)
{
    struct watched_failure *watched = &coordinator->watched_failure;
    const struct history *history = &coordinator->inputs.state->history;
    uint64_t back_us = 1000 * ms_elapsed_since(coordinator, watched->node_heard_us) + watch_us(coordinator);
    for (const Rg__Event *event = history_newest(history);
         event && event->time_us >= coordinator->now.wall_us - (int64_t)back_us;
         event = history_before(history, event->sequence))
        if (event->kind == RG__EVENT__KIND__EXCLUDED && event->member &&
            strcmp(event->member->node, watched->node) == 0)
            add_user(watched, event->uid);
}

static void start_watching(struct coordinator *coordinator, const struct known_node *known, Rg__Rule rule)
{
    struct watched_failure *watched = &coordinator->watched_failure;
    *watched =
        (struct watched_failure){.rule = rule, .since = coordinator->now, .node_heard_us = known->heard_us};
    memcpy(watched->node, known->name, sizeof watched->node);
    watched->is_excused = another_node_fell_silent_too(coordinator);
    const struct group_state *group;
    LIST_FOREACH (group, &coordinator->groups, link)
        if (group_state_node(group, known->name))
            add_user(watched, group->view->uid);
    add_users_who_just_went(coordinator);
}

static void see_failure(struct coordinator *coordinator, const char *node, Rg__Rule rule, uint32_t uid)
{
    const struct known_node *known = node_table_find(coordinator->inputs.known_nodes, node);
    bool is_in_the_operators_hands = drains_find(&coordinator->inputs.state->drains, node) != NULL;
    if (!known || is_in_the_operators_hands || is_counted_already(coordinator, known))
        return;
    struct watched_failure *watched = &coordinator->watched_failure;
    if (!*watched->node)
        start_watching(coordinator, known, rule);
    if (strcmp(watched->node, node) == 0) {
        add_user(watched, uid);
    } else {
        watched->is_excused = true;
        watched->since = coordinator->now; /* so that the last of several is not left to stand alone */
    }
}

void node_failures_see_view(struct coordinator *coordinator, const Rg__View *view)
{
    for (size_t i = 0; coordinator->inputs.settings.quarantine_after > 0 && i < view->n_departed; i++) {
        const Rg__Departure *departure = view->departed[i];
        if (rule_traits(departure->rule)->blames_the_node)
            see_failure(coordinator, departure->member->node, departure->rule, view->uid);
    }
}

/* Nodes that have gone for good must not raise the bound. */
static uint32_t quarantined_max(const struct coordinator *coordinator)
{
    const struct node_table *nodes = coordinator->inputs.known_nodes;
    uint32_t count = 0;
    for (size_t i = 0; i < nodes->count; i++)
        if (!is_silent(coordinator, nodes->entries[i]) ||
            strcmp(nodes->entries[i]->name, coordinator->watched_failure.node) == 0)
            count++;
    return count < CLUSTER_NODES_MIN ? 0 : MAX(1, count / NODES_PER_QUARANTINE);
}

static void propose_failure(struct coordinator *coordinator, uint32_t limit)
{
    struct watched_failure *watched = &coordinator->watched_failure;
    const struct agent_settings *settings = &coordinator->inputs.settings;
    Rg__NodeFailure *failure =
        MESSAGE(NodeFailure, node_failure, .time_us = watched->since.wall_us, .rule = watched->rule,
                .n_uids = watched->uid_count, .uids = watched->uids);
    Rg__CountedFailure *counted =
        MESSAGE(CountedFailure, counted_failure, .node = watched->node, .failure = failure,
                .quarantine_after = settings->quarantine_after, .window_ms = settings->quarantine_window_ms,
                .quarantined_max = limit);
    /* It travels inside a Recovery, since a daemon stops at a kind of entry that it does not know. */
    effect_propose(coordinator,
                   ENTRY(RECOVERY, recovery, MESSAGE(Recovery, recovery, .node_failure = counted)));
}

void node_failures_tick(struct coordinator *coordinator, bool was_out_of_touch)
{
    struct watched_failure *watched = &coordinator->watched_failure;
    if (!*watched->node)
        return;
    if (was_out_of_touch || another_node_fell_silent_too(coordinator))
        watched->is_excused = true;
    if (coordinator->now.us < watched->since.us + watch_us(coordinator))
        return;
    uint32_t limit = quarantined_max(coordinator);
    if (!watched->is_excused && limit > 0 && coordinator->inputs.settings.quarantine_after > 0)
        propose_failure(coordinator, limit);
    *watched->node = '\0';
}

void node_failures_see_stored(struct coordinator *coordinator, const Rg__CountedFailure *counted)
{
    const Rg__NodeRecord *record =
        quarantines_find_record(&coordinator->inputs.state->quarantines, counted->node);
    const char *outcome;
    if (record->bars_everybody)
        outcome = "it is quarantined";
    else if (record->quarantined_us)
        outcome = "it is quarantined for the users who had members there each time";
    else if (record->n_failures >= counted->quarantine_after)
        outcome = "it is not quarantined, since too many nodes are";
    else
        outcome = "it is not yet quarantined";
    char text[TEXT_BYTES_MAX];
    snprintf(text, sizeof text, "node %s has failed by itself (%s), which makes %zu on record: %s",
             counted->node, rule_name(counted->failure->rule), record->n_failures, outcome);
    effect_warn(coordinator, text);
}
