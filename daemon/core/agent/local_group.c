/* Keeps the agent's list of groups, and the memory of each group and its members. */
#include "daemon/core/agent/local_group.h"

#include <assert.h>
#include <stdlib.h>

struct local_group *local_group_create(struct agent *agent)
{
    struct local_group *group = allocate(1, sizeof *group);
    LIST_INSERT_HEAD(&agent->groups, group, link);
    return group;
}

void local_group_destroy(struct local_group *group)
{
    for (size_t i = 0; i < group->member_count; i++)
        local_member_destroy(group->members[i]);
    LIST_REMOVE(group, link);
    message_free(group->view);
    free(group->members);
    free(group);
}

struct local_group *local_group_find(const struct agent *agent, uint64_t group_id)
{
    struct local_group *group;
    LIST_FOREACH (group, &agent->groups, link)
        if (group->view->group == group_id)
            return group;
    return NULL;
}

struct local_group *local_group_find_in_epoch(const struct agent *agent, uint64_t group_id, uint32_t epoch)
{
    struct local_group *group = local_group_find(agent, group_id);
    if (!group || group->view->epoch != epoch)
        return NULL;
    return group;
}

void local_group_broadcast(const struct agent *agent, const struct local_group *group,
                           const Rg__ToClient *message)
{
    for (size_t i = 0; i < group->member_count; i++)
        if (group->members[i]->session)
            session_send(agent, group->members[i]->session, message);
}

struct local_member *local_member_create(const struct agent *agent, struct local_group *group,
                                         const Rg__Member *in_view)
{
    struct local_member *member = allocate(1, sizeof *member);
    member->group = group;
    member->id = in_view->id;
    member->pid = in_view->pid;
    member->session_id = in_view->session_id;
    member->heard_us = agent->now.us;
    return member;
}

void local_member_destroy(struct local_member *member)
{
    if (member->session)
        session_end(member->session);
    free(member);
}

struct page *local_member_page(const struct local_member *member)
{
    assert(member->session && member->session->member == member);
    return member->session->page;
}

void local_member_read_page(struct local_member *member)
{
    struct page *page = local_member_page(member);
    member->begun_epoch = page->begun_epoch;
    uint64_t commit_us = page->commit_us;
    if (commit_us > member->group->commit_us)
        member->group->commit_us = commit_us;
    if (page->allows_restart)
        member->group->allows_restart = true;
    if (page->commits_locally)
        member->local_step = member_progress_committed_step(page);
}
