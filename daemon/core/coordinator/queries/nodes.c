#include "daemon/core/coordinator/queries/nodes.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/core/coordinator/detection/node_loss.h"
#include "daemon/core/coordinator/model/effects.h"
#include "daemon/core/coordinator/queries/visibility.h"

/* A known_nodes serves as a sorted set of names, and the caller frees it. Voters, and nodes with members,
 * marks, a drain or a quarantine, are listed even if they have never dialled here. */
static struct node_table list_names(const struct coordinator *coordinator)
{
    const struct coordinator_inputs *around = &coordinator->inputs;
    struct node_table names = {0};
    for (size_t i = 0; i < around->known_nodes->count; i++)
        node_table_add(&names, around->known_nodes->entries[i]->name);
    for (size_t i = 0; i < around->voters->count; i++)
        node_table_add(&names, around->voters->list[i].name);
    const struct group_state *group;
    LIST_FOREACH (group, &coordinator->groups, link)
        for (size_t i = 0; i < group->node_count; i++)
            node_table_add(&names, group->nodes[i].name);
    const struct marks *marks = &around->state->marks;
    for (size_t i = 0; i < marks->count; i++)
        if (!marks->list[i]->cleared)
            node_table_add(&names, marks->list[i]->mark->node);
    const struct drains *drains = &around->state->drains;
    for (size_t i = 0; i < drains->count; i++)
        node_table_add(&names, drains->list[i]->node);
    const struct quarantines *quarantines = &around->state->quarantines;
    for (size_t i = 0; i < quarantines->record_count; i++)
        if (quarantines->records[i]->quarantined_us)
            node_table_add(&names, quarantines->records[i]->node);
    return names;
}

bool known_nodes_include(const struct coordinator *coordinator, const char *name)
{
    struct node_table names = list_names(coordinator);
    bool is_known = node_table_find(&names, name) != NULL;
    node_table_free(&names);
    return is_known;
}

Rg__NodeStatus__State known_node_state(const struct coordinator *coordinator, const char *name)
{
    struct node_silence silence = node_loss_silence(coordinator, name);
    if (silence.ms >= silence.limit_ms)
        return RG__NODE_STATUS__STATE__LOST;
    const struct known_node *known = node_table_find(coordinator->inputs.known_nodes, name);
    bool is_attached = known && known->attached_term == coordinator->inputs.term;
    bool was_heard_lately = 2 * silence.ms < silence.limit_ms;
    if (is_attached && was_heard_lately)
        return RG__NODE_STATUS__STATE__UP;
    return RG__NODE_STATUS__STATE__DOWN;
}

void known_nodes_count(const struct coordinator *coordinator, uint64_t *by_state)
{
    struct node_table names = list_names(coordinator);
    for (size_t i = 0; i < names.count; i++)
        by_state[known_node_state(coordinator, names.entries[i]->name)]++;
    node_table_free(&names);
}

static void add_failed_gpus(const struct marks *marks, Rg__NodeStatus *status)
{
    for (size_t i = 0; i < marks->count; i++) {
        if (marks->list[i]->cleared || !mark_is_about(marks->list[i]->mark, status->name, ""))
            continue;
        status->failed_gpus =
            reallocate(status->failed_gpus, status->n_failed_gpus + 1, sizeof(Rg__GpuMark *));
        status->failed_gpus[status->n_failed_gpus++] = marks->list[i]->mark;
    }
}

static uint32_t count_members(const struct coordinator *coordinator, const char *name,
                              const Rg__ForwardedQuery *asked)
{
    uint32_t count = 0;
    const struct group_state *group;
    LIST_FOREACH (group, &coordinator->groups, link) {
        if (!query_covers_user(asked, group->view->uid))
            continue;
        const struct group_node *node = group_state_node(group, name);
        if (node)
            count += node->member_count;
    }
    return count;
}

/* A copy, which does not tell a user who else uses the node. record may be NULL. */
static Rg__NodeRecord *describe_quarantine(const Rg__NodeRecord *record, const Rg__ForwardedQuery *asked)
{
    if (!record)
        return NULL;
    Rg__NodeRecord *copy = message_clone(&record->base);
    for (size_t i = 0; !asked->is_admin && i < copy->n_failures; i++)
        copy->failures[i]->n_uids = 0;
    copy->n_barred_uids = 0;
    for (size_t i = 0; i < record->n_barred_uids; i++)
        if (query_covers_user(asked, record->barred_uids[i]))
            copy->barred_uids[copy->n_barred_uids++] = record->barred_uids[i];
    return copy;
}

/* The result borrows everything but its quarantine and its array of failed GPUs. */
static Rg__NodeStatus describe_node(const struct coordinator *coordinator, char *name,
                                    const Rg__ForwardedQuery *asked)
{
    const struct coordinator_inputs *around = &coordinator->inputs;
    struct known_node *known = node_table_find(around->known_nodes, name);
    const struct voter *voter = voters_find(around->voters, name);
    Rg__NodeStatus status = RG__NODE_STATUS__INIT;
    status.name = name;
    status.voter = voter && !voter->is_standby;
    status.coordinator = strcmp(name, around->settings.node) == 0;
    if (voter)
        status.address = (char *)voter->address;
    else if (known)
        status.address = known->address;
    status.silent_ms = node_loss_silence(coordinator, name).ms;
    status.state = known_node_state(coordinator, name);
    status.drain = (Rg__Drain *)drains_find(&around->state->drains, name);
    status.quarantine = describe_quarantine(quarantines_find(&around->state->quarantines, name), asked);
    if (known) {
        status.degraded = known->degraded;
        status.labels = known->labels;
    }
    status.members = count_members(coordinator, name, asked);
    add_failed_gpus(&around->state->marks, &status);
    return status;
}

void known_nodes_answer(struct coordinator *coordinator, const char *node, const Rg__ForwardedQuery *asked)
{
    struct node_table names = list_names(coordinator);
    Rg__NodeStatus *statuses = allocate(names.count, sizeof *statuses);
    Rg__NodeStatus **pointers = allocate(names.count, sizeof(Rg__NodeStatus *));
    for (size_t i = 0; i < names.count; i++) {
        statuses[i] = describe_node(coordinator, names.entries[i]->name, asked);
        pointers[i] = &statuses[i];
    }
    Rg__Nodes *nodes =
        MESSAGE(Nodes, nodes, .n_nodes = names.count, .nodes = pointers, .term = coordinator->inputs.term);
    effect_answer(coordinator, node, asked->session_id, ANSWER(NODES, nodes, nodes));

    for (size_t i = 0; i < names.count; i++) {
        free(statuses[i].failed_gpus);
        message_free(statuses[i].quarantine);
    }
    free(pointers);
    free(statuses);
    node_table_free(&names);
}
