#include "daemon/core/coordinator/detection/node_loss.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/param.h>

#include "proto/envelope.h"
#include "proto/text.h"

static uint64_t silence_timeout_us(const struct coordinator *coordinator)
{
    return coordinator->inputs.settings.silence_timeout_ms * UINT64_C(1000);
}

/* contact is NULL for a node that has never dialled this one. */
static uint64_t silent_since_us(const struct coordinator *coordinator, const struct known_node *known)
{
    uint64_t since_us = coordinator->listening_since_us;
    if (known)
        since_us = MAX(since_us, known->heard_us);

    /* If no node at all was heard for a while, the fault was probably at this end, and TCP resumes each link
     * in its own time. So the silence counts anew, but a flapping link gains only one timeout. */
    uint64_t isolated_until_us = coordinator->inputs.known_nodes->isolated_until_us;
    if (isolated_until_us <= since_us)
        return since_us;
    return MIN(isolated_until_us, since_us + silence_timeout_us(coordinator));
}

/* A host that ended the link may be restarting its daemon. A node that had no link when this coordinator
 * began to listen needs time to dial, and may be doing the same. */
static bool may_be_restarting(const struct coordinator *coordinator, const struct known_node *known)
{
    if (!known)
        return true;
    if (!known->unlinked_us)
        return false;
    return known->was_reset || known->unlinked_us <= coordinator->listening_since_us;
}

struct node_silence node_loss_silence(const struct coordinator *coordinator, const char *node)
{
    const struct known_node *known = node_table_find(coordinator->inputs.known_nodes, node);
    const struct agent_settings *settings = &coordinator->inputs.settings;
    uint64_t ms = ms_elapsed_since(coordinator, silent_since_us(coordinator, known));
    if (may_be_restarting(coordinator, known))
        return (struct node_silence){
            .ms = ms, .limit_ms = settings->restart_grace_ms, .limit_name = "restart_grace"};
    return (struct node_silence){
        .ms = ms, .limit_ms = settings->silence_timeout_ms, .limit_name = "silence_timeout"};
}

uint64_t node_loss_last_timeout_before(const struct coordinator *coordinator, uint64_t until_us)
{
    const struct node_table *known_nodes = coordinator->inputs.known_nodes;
    uint64_t last_us = 0;
    for (size_t i = 0; i < known_nodes->count; i++) {
        uint64_t at_us =
            silent_since_us(coordinator, known_nodes->entries[i]) + silence_timeout_us(coordinator);
        if (at_us < until_us && at_us > last_us)
            last_us = at_us;
    }
    return last_us;
}

bool node_loss_link_is_down(const struct coordinator *coordinator, const char *node)
{
    const struct known_node *known = node_table_find(coordinator->inputs.known_nodes, node);
    return !known || known->unlinked_us;
}

bool node_loss_hears_a_quorum(const struct coordinator *coordinator)
{
    const struct voters *voters = coordinator->inputs.voters;
    uint64_t recent_ms = coordinator->inputs.settings.silence_timeout_ms / 2;
    size_t heard = 0;
    for (size_t i = 0; i < voters->count; i++) {
        const struct known_node *known =
            node_table_find(coordinator->inputs.known_nodes, voters->list[i].name);
        if (known && ms_elapsed_since(coordinator, known->heard_us) < recent_ms)
            heard++;
    }
    /* Half is enough: an even count includes a voter that is being added, which Raft does not count yet. */
    return voters->count <= 1 || 2 * heard >= voters->count;
}

void node_loss_start_listening(struct coordinator *coordinator)
{
    coordinator->listening_since_us = coordinator->now.us;
}

/* A daemon's restart leaves the members' connections alone. So if those have broken, and nothing else
 * explains it, the members of a node whose daemon has gone have gone too. */
static bool has_unexplained_errors(const struct group_state *group)
{
    Rg__Trouble trouble = group->reports.trouble;
    if (trouble != RG__TROUBLE__TROUBLE_OPERATION && trouble != RG__TROUBLE__TROUBLE_BUILD)
        return false;
    size_t lost_count = view_reports_count(group->view, &group->reports, RG__RULE__RULE_NODE_LOST);
    return group->reports.accused_count == lost_count;
}

/* A node that is lost by that shorter limit stays so, whoever else is accused later. */
static struct node_silence silence_in_group(const struct coordinator *coordinator,
                                            const struct group_state *group, const struct group_node *node)
{
    struct node_silence silence = node_loss_silence(coordinator, node->name);
    uint64_t timeout_ms = coordinator->inputs.settings.silence_timeout_ms;
    if (silence.ms < timeout_ms || silence.ms >= silence.limit_ms)
        return silence;
    const struct known_node *known = node_table_find(coordinator->inputs.known_nodes, node->name);
    if (known && known->was_reset && (node->is_lost || has_unexplained_errors(group)))
        return (struct node_silence){
            .ms = silence.ms, .limit_ms = timeout_ms, .limit_name = "silence_timeout"};
    return silence;
}

static bool is_past_its_limit(const struct coordinator *coordinator, const struct group_state *group,
                              const struct group_node *node)
{
    struct node_silence silence = silence_in_group(coordinator, group, node);
    return silence.ms >= silence.limit_ms;
}

/* Nodes that fell silent together cross their limit a few beats apart. One view can exclude them all. */
static bool a_node_is_about_to_be_lost(const struct coordinator *coordinator, const struct group_state *group)
{
    uint64_t margin_ms = 3 * agent_heartbeat_ms(&coordinator->inputs.settings) / 2;
    for (size_t i = 0; i < group->node_count; i++) {
        struct node_silence silence = node_loss_silence(coordinator, group->nodes[i].name);
        bool has_missed_a_beat = silence.ms > margin_ms;
        bool is_near_its_limit = silence.ms < silence.limit_ms && silence.ms + margin_ms >= silence.limit_ms;
        if (has_missed_a_beat && is_near_its_limit)
            return true;
    }
    return false;
}

/* A member that is accused already keeps that rule, which says more. */
static void accuse_members(const struct coordinator *coordinator, struct group_state *group,
                           const struct group_node *node)
{
    struct node_silence silence = silence_in_group(coordinator, group, node);
    char evidence[TEXT_BYTES_MAX];
    snprintf(evidence, sizeof evidence, "nothing came from node %s for %" PRIu64 " ms, past %s %s",
             node->name, silence.ms, silence.limit_name, duration_format(silence.limit_ms).text);
    Rg__Limit *limit = LIMIT(silence.limit_name, (uint32_t)silence.limit_ms);
    for (size_t i = 0; i < node->member_count; i++)
        if (!group->reports.members[node->ranks[i]].rule)
            view_reports_accuse(&group->reports, node->ranks[i], RG__RULE__RULE_NODE_LOST, evidence, limit);
}

static void clear_members(struct group_state *group, const struct group_node *node)
{
    for (size_t i = 0; i < node->member_count; i++)
        if (group->reports.members[node->ranks[i]].rule == RG__RULE__RULE_NODE_LOST)
            view_reports_accuse(&group->reports, node->ranks[i], RG__RULE__RULE_NONE, "", NULL);
}

static void mark_lost_nodes(const struct coordinator *coordinator, struct group_state *group)
{
    group->lost_node_count = 0;
    for (size_t i = 0; i < group->node_count; i++) {
        struct group_node *node = &group->nodes[i];
        node->is_lost = is_past_its_limit(coordinator, group, node);
        if (node->is_lost) {
            group->lost_node_count++;
            accuse_members(coordinator, group, node);
        } else {
            clear_members(group, node);
        }
    }
}

void node_loss_judge(struct coordinator *coordinator, struct group_state *group)
{
    bool one_is_newly_lost = false;
    bool one_has_returned = false;
    for (size_t i = 0; i < group->node_count; i++) {
        bool is_lost = is_past_its_limit(coordinator, group, &group->nodes[i]);
        if (is_lost && !group->nodes[i].is_lost)
            one_is_newly_lost = true;
        if (!is_lost && group->nodes[i].is_lost)
            one_has_returned = true;
    }

    if (one_has_returned) {
        /* The others behind the same fault are about to return too, so all get their full time again. */
        node_loss_start_listening(coordinator);
        mark_lost_nodes(coordinator, group);
    } else if (one_is_newly_lost && !a_node_is_about_to_be_lost(coordinator, group)) {
        mark_lost_nodes(coordinator, group);
    }
}
