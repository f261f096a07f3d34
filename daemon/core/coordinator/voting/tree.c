#include "daemon/core/coordinator/voting/tree.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "daemon/core/coordinator/model/effects.h"
#include "proto/transitions.h"

enum {
    PAUSE_DOUBLINGS_MAX = 7, /* the pause between two setups starts at silence_timeout */
    FAILED_SETUPS_BEFORE_WARNING = 3,
};

static const state_set branch_transitions[] = {
    /* It is set up. */
    [BRANCH_DIRECT] = TO(BRANCH_STARTING),
    /* The relay answers. Or it has not by the next setup, or the tree is dismissed. */
    [BRANCH_STARTING] = TO(BRANCH_ACTIVE) | TO(BRANCH_DIRECT),
    /* It lacks a leaf at the next setup, or the tree is dismissed. */
    [BRANCH_ACTIVE] = TO(BRANCH_DIRECT),
};

static void set_state(struct branch_relay *relay, enum branch_state state)
{
    assert(TRANSITION_IS_ALLOWED(branch_transitions, relay->state, state));
    relay->state = state;
}

static bool has_bit(uint64_t set, uint32_t index)
{
    return (set >> index) & 1;
}

/* The leaves that get their releases from the relay. */
static uint64_t served_leaves(const struct branch_relay *relay)
{
    return relay->linked & ~relay->lost;
}

static void send_order(struct coordinator *coordinator, const struct group_state *group,
                       const struct group_branch *branch, uint32_t index, Rg__Branch__Role role,
                       char *address)
{
    Rg__Branch *order = MESSAGE(Branch, branch, .group = group->id, .epoch = group->epoch,
                                .id = branch->relay.id, .role = role, .address = address, .index = index);
    effect_send(coordinator, branch->nodes[index].name, TO_AGENT(BRANCH, branch, order));
}

/* ---- Setting up ---- */

bool vote_tree_is_wanted(const struct coordinator *coordinator, const struct group_state *group)
{
    uint32_t relay_from = coordinator->inputs.settings.relay_from;
    return relay_from > 0 && group->node_count >= relay_from;
}

/* As bits: the nodes whose daemons take part in trees. The coordinator's own does not. */
static uint64_t willing_nodes(const struct coordinator *coordinator, const struct group_branch *branch)
{
    uint64_t willing = 0;
    for (uint32_t i = 0; i < branch->node_count; i++) {
        const struct known_node *known =
            node_table_find(coordinator->inputs.known_nodes, branch->nodes[i].name);
        if (known && known->relays)
            willing |= UINT64_C(1) << i;
    }
    return willing;
}

/* A relay that most of its leaves have reached is kept. Otherwise it is the next node's turn. */
static uint32_t choose_relay(const struct group_branch *branch, uint64_t willing)
{
    const struct branch_relay *relay = &branch->relay;
    bool was_reached = 2 * __builtin_popcountll(served_leaves(relay)) > __builtin_popcountll(relay->ordered);
    bool keeps_relay = relay->setup_count == 0 || was_reached;
    uint32_t index = (keeps_relay ? relay->index : relay->index + 1) % branch->node_count;
    while (!has_bit(willing, index))
        index = (index + 1) % branch->node_count;
    return index;
}

/* Each leaf that had reached the relay answers that it has lost it, and so gets the latest release. */
static void dismiss(struct coordinator *coordinator, const struct group_state *group,
                    struct group_branch *branch)
{
    struct branch_relay *relay = &branch->relay;
    if (relay->state == BRANCH_DIRECT)
        return;
    set_state(relay, BRANCH_DIRECT);
    for (uint32_t i = 0; i < branch->node_count; i++)
        if (has_bit(relay->ordered, i))
            send_order(coordinator, group, branch, i, RG__BRANCH__ROLE__DIRECT, NULL);
    send_order(coordinator, group, branch, relay->index, RG__BRANCH__ROLE__DIRECT, NULL);
    relay->ordered = 0;
    relay->linked = 0;
}

static void warn_of_failures(struct coordinator *coordinator, struct group_state *group,
                             const struct group_branch *branch)
{
    if (branch->relay.failed_count < FAILED_SETUPS_BEFORE_WARNING || group->tree_was_warned_of)
        return;
    group->tree_was_warned_of = true;
    char text[2 * TEXT_BYTES_MAX];
    snprintf(
        text, sizeof text,
        "group %s: some of the nodes from %s to %s keep voting directly, which is slower. A firewall may "
        "keep them from their relay",
        group->view->name, branch->nodes[0].name, branch->nodes[branch->node_count - 1].name);
    effect_warn(coordinator, text);
}

static void set_up(struct coordinator *coordinator, struct group_state *group, struct group_branch *branch)
{
    struct branch_relay *relay = &branch->relay;
    uint64_t pause_ms = (uint64_t)coordinator->inputs.settings.silence_timeout_ms
                        << MIN(relay->setup_count, (uint32_t)PAUSE_DOUBLINGS_MAX);
    relay->due_us = coordinator->now.us + pause_ms * 1000;
    uint64_t willing = willing_nodes(coordinator, branch);
    if (__builtin_popcountll(willing) < 2) {
        dismiss(coordinator, group, branch);
        return;
    }

    warn_of_failures(coordinator, group, branch);
    uint32_t index = choose_relay(branch, willing);
    dismiss(coordinator, group, branch);
    set_state(relay, BRANCH_STARTING);
    relay->setup_count++;
    relay->failed_count++; /* until it is seen complete */
    relay->index = index;
    effect_random(coordinator, &relay->id, sizeof relay->id);
    send_order(coordinator, group, branch, index, RG__BRANCH__ROLE__RELAY, NULL);
}

/* A tree waits for its view's first release, so that it costs a recovery nothing. Where members commit
 * locally, each vote needs a poll of their nodes, and a relay would hold back the call for it (rule 6). */
static bool can_have_a_tree(const struct coordinator *coordinator, const struct group_state *group)
{
    return vote_tree_is_wanted(coordinator, group) && group->recovery.phase == GROUP_STEADY &&
           group->reports.released_round > 0 && !group->votes.has_local_commits;
}

void vote_tree_tick(struct coordinator *coordinator, struct group_state *group)
{
    if (!can_have_a_tree(coordinator, group))
        return;
    for (size_t i = 0; i < group->branch_count; i++) {
        struct branch_relay *relay = &group->branches[i].relay;
        bool is_complete = relay->state == BRANCH_ACTIVE && served_leaves(relay) == relay->ordered;
        if (is_complete)
            relay->failed_count = 0;
        else if (coordinator->now.us >= relay->due_us)
            set_up(coordinator, group, &group->branches[i]);
    }
}

void vote_tree_dismiss(struct coordinator *coordinator, struct group_state *group)
{
    for (size_t i = 0; i < group->branch_count; i++)
        dismiss(coordinator, group, &group->branches[i]);
}

/* ---- Messages ---- */

static bool is_the_relay(const struct group_node *node)
{
    return node == &node->branch->nodes[node->branch->relay.index];
}

void vote_tree_receive_ready(struct coordinator *coordinator, struct group_state *group,
                             const struct group_node *node, const Rg__Branch *ready)
{
    struct group_branch *branch = node->branch;
    struct branch_relay *relay = &branch->relay;
    if (relay->state != BRANCH_STARTING || ready->id != relay->id || !is_the_relay(node) ||
        strlen(ready->address) > ADDRESS_BYTES_MAX)
        return;
    set_state(relay, BRANCH_ACTIVE);
    relay->ordered = willing_nodes(coordinator, branch) & ~group_node_bit(node);
    relay->lost = 0;
    for (uint32_t i = 0; i < branch->node_count; i++)
        if (has_bit(relay->ordered, i))
            send_order(coordinator, group, branch, i, RG__BRANCH__ROLE__LEAF, ready->address);
}

uint64_t vote_tree_receive_vote(const struct group_node *node, const Rg__RelayedVote *relayed)
{
    struct branch_relay *relay = &node->branch->relay;
    if (relay->state != BRANCH_ACTIVE || relayed->id != relay->id || !is_the_relay(node))
        return 0;
    relay->linked = relayed->leaves & relay->ordered;
    return relay->linked;
}

/* The relay may not know yet, and go on naming the leaf. So the leaf stays lost until the next setup. */
void vote_tree_receive_lost(const struct group_node *node, const Rg__Branch *lost)
{
    if (lost->id == node->branch->relay.id)
        node->branch->relay.lost |= group_node_bit(node);
}

void vote_tree_note_attachment(const struct group_node *node)
{
    node->branch->relay.lost |= is_the_relay(node) ? UINT64_MAX : group_node_bit(node);
}

void vote_tree_send_release(struct coordinator *coordinator, const struct group_state *group,
                            const Rg__ToAgent *release)
{
    for (size_t i = 0; i < group->branch_count; i++) {
        const struct group_branch *branch = &group->branches[i];
        uint64_t direct = group_branch_all(branch) & ~served_leaves(&branch->relay);
        while (direct)
            effect_send(coordinator, group_branch_take(branch, &direct)->name, release);
    }
}
