#include "daemon/core/coordinator/model/group_state.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "daemon/core/coordinator/planner/compare.h"

enum {
    BRANCH_NODES_MIN = 3,   /* a relay of a single leaf would gather nothing */
    BRANCHES_SOFT_MAX = 32, /* there are more only once these are full */
};

static int compare_ranks_by_node(const void *left, const void *right, void *view)
{
    Rg__Member **members = ((Rg__View *)view)->members;
    uint32_t a = *(const uint32_t *)left;
    uint32_t b = *(const uint32_t *)right;
    int by_node = strcmp(members[a]->node, members[b]->node);
    if (by_node != 0)
        return by_node;
    return compare_numbers(a, b);
}

static const char *node_at(const struct group_state *group, size_t index)
{
    return group->view->members[group->ranks_by_node[index]]->node;
}

static bool starts_a_node(const struct group_state *group, size_t index)
{
    return index == 0 || strcmp(node_at(group, index), node_at(group, index - 1)) != 0;
}

/* Sorts the ranks by node, and gives each run of them a group_node. */
static void list_nodes(struct group_state *group)
{
    group->ranks_by_node = allocate(group->size, sizeof *group->ranks_by_node);
    for (uint32_t rank = 0; rank < group->size; rank++)
        group->ranks_by_node[rank] = rank;
    qsort_r(group->ranks_by_node, group->size, sizeof *group->ranks_by_node, compare_ranks_by_node,
            (void *)group->view);

    size_t count = 0;
    for (size_t i = 0; i < group->size; i++)
        if (starts_a_node(group, i))
            count++;
    group->nodes = allocate(count, sizeof *group->nodes);
    for (size_t i = 0; i < group->size; i++) {
        if (starts_a_node(group, i)) {
            struct group_node *node = &group->nodes[group->node_count++];
            snprintf(node->name, sizeof node->name, "%s", node_at(group, i));
            node->ranks = &group->ranks_by_node[i];
        }
        group->nodes[group->node_count - 1].member_count++;
    }
}

/* The square root of the nodes gives the coordinator and each relay about as many to hear. In the largest
 * groups the relays take the greater share, since the coordinator also hears every node's heartbeats. */
static size_t count_branches(size_t node_count)
{
    size_t count = 1;
    while (count < BRANCHES_SOFT_MAX && count * count < node_count &&
           (count + 1) * BRANCH_NODES_MIN <= node_count)
        count++;
    return MAX(count, howmany(node_count, BRANCH_NODES_MAX));
}

static void list_branches(struct group_state *group)
{
    group->branch_count = count_branches(group->node_count);
    group->branches = allocate(group->branch_count, sizeof *group->branches);
    for (size_t i = 0; i < group->node_count; i++) {
        struct group_branch *branch = &group->branches[i * group->branch_count / group->node_count];
        if (branch->node_count == 0)
            branch->nodes = &group->nodes[i];
        branch->node_count++;
        assert(branch->node_count <= BRANCH_NODES_MAX);
        group->nodes[i].branch = branch;
    }
}

struct group_state *group_state_create(struct coordinator *coordinator, const Rg__View *view)
{
    uint64_t now_us = coordinator->now.us;
    struct group_state *group = allocate(1, sizeof *group);
    *group = (struct group_state){
        .view = view,
        .id = view->group,
        .epoch = view->epoch,
        .size = view->n_members,
        .positions = allocate(view->n_members, sizeof(Rg__Position *)),
        .reports = {.members = allocate(view->n_members, sizeof(struct member_report))},
        .votes = {.released = ROUND_COUNT_OF(view)},
        .recovery = {.phase = GROUP_STEADY},
        .build = {.state = view->deferred ? BUILD_DEFERRED : BUILD_RUNNING},
        .deadlines = {.waiting_since_us = now_us,
                      .awaits_newcomers = view->awaits_newcomers,
                      .short_since_us = now_us},
        .hangs = {.excused_us = now_us},
    };
    list_nodes(group);
    list_branches(group);
    LIST_INSERT_HEAD(&coordinator->groups, group, link);
    return group;
}

void group_state_destroy(struct group_state *group)
{
    assert(!group->rendezvous.root);
    LIST_REMOVE(group, link);
    for (size_t rank = 0; rank < group->size; rank++)
        member_report_free(&group->reports.members[rank]);
    free(group->reports.members);
    pending_changes_free(&group->reports.pending);
    for (size_t i = 0; i < group->node_count; i++)
        message_free(group->nodes[i].positions);
    message_free(group->compact_view);
    free(group->branches);
    free(group->nodes);
    free(group->ranks_by_node);
    free(group->positions);
    free(group->paths.search);
    free(group->holds);
    free(group);
}

struct group_state *group_state_find(const struct coordinator *coordinator, uint64_t id)
{
    struct group_state *group;
    LIST_FOREACH (group, &coordinator->groups, link)
        if (group->id == id)
            return group;
    return NULL;
}

static int compare_name_with_node(const void *name, const void *node)
{
    return strcmp(name, ((const struct group_node *)node)->name);
}

struct group_node *group_state_node(const struct group_state *group, const char *name)
{
    return bsearch(name, group->nodes, group->node_count, sizeof *group->nodes, compare_name_with_node);
}

int group_state_rank_of(const struct group_state *group, const struct group_node *node, uint32_t id,
                        size_t index)
{
    for (size_t i = 0; i < node->member_count; i++) {
        uint32_t rank = node->ranks[(index + i) % node->member_count];
        if (group->view->members[rank]->id == id)
            return (int)rank;
    }
    return -1;
}

bool group_state_has_session(const struct group_state *group, const char *node, uint64_t session_id)
{
    const struct group_node *found = group_state_node(group, node);
    if (!found)
        return false;
    for (size_t i = 0; i < found->member_count; i++)
        if (group->view->members[found->ranks[i]]->session_id == session_id)
            return true;
    return false;
}
