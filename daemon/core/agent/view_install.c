/* A view reaches the agent only once it is stored. Passing it on is therefore what allows a member to abort
 * its old communicator (promise 2), and what tells an excluded member that it is out. */
#include "daemon/core/agent/view_install.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/core/agent/absence.h"
#include "daemon/core/agent/accusation.h"
#include "daemon/core/agent/binding.h"
#include "daemon/core/agent/report.h"
#include "daemon/core/agent/votes.h"
#include "daemon/core/difference.h"
#include "proto/rules.h"

/* Takes the member with this id out of the group's array, and leaves NULL in its place. Returns NULL if the
 * group has no such member. Members keep their order from view to view, so the search starts at *next, which
 * is after the last one that was taken. */
static struct local_member *take_member(struct local_group *group, uint32_t id, size_t *next)
{
    for (size_t tried = 0; tried < group->member_count; tried++) {
        size_t i = (*next + tried) % group->member_count;
        struct local_member *member = group->members[i];
        if (member && member->id == id) {
            group->members[i] = NULL;
            *next = i + 1;
            return member;
        }
    }
    return NULL;
}

static bool was_excluded_as_stuck(const Rg__View *view, uint32_t id)
{
    const Rg__Departure *departure = view_departure_of(view, id);
    return departure && rule_traits(departure->rule)->is_stuck;
}

static void drop_departed_member(const struct agent *agent, struct local_member *member)
{
    /* A process that is frozen or hung can block its neighbours' abort. */
    bool should_kill =
        agent->settings.kill_excluded && was_excluded_as_stuck(member->group->view, member->id);
    if (should_kill && member->session)
        agent->effects.kill_process(member->session->connection);
    local_member_destroy(member);
}

/* Makes the group's members those that its new view puts on this node. One that stays keeps its session and
 * its accusation. */
static void replace_members(const struct agent *agent, struct local_group *group)
{
    const Rg__View *view = group->view;
    struct local_member **members = NULL;
    size_t count = 0;
    size_t next = 0;
    for (size_t rank = 0; rank < view->n_members; rank++) {
        const Rg__Member *listed = view->members[rank];
        if (strcmp(listed->node, agent->settings.node) != 0)
            continue;
        struct local_member *member = take_member(group, listed->id, &next);
        if (!member)
            member = local_member_create(agent, group, listed);
        member->in_view = (struct local_member_in_view){.voted = ROUND_COUNT_OF(view)};
        members = reallocate(members, count + 1, sizeof(struct local_member *));
        members[count] = member;
        count++;
    }

    for (size_t i = 0; i < group->member_count; i++)
        if (group->members[i])
            drop_departed_member(agent, group->members[i]);
    free(group->members);
    group->members = members;
    group->member_count = count;
}

static void move_to_view(const struct agent *agent, struct local_group *group, const Rg__View *received)
{
    /* Promise 1: epochs only rise. */
    assert(!group->view || received->epoch > group->view->epoch);
    group->view = view_follow(group->view, received);

    uint64_t start_round = ROUND_COUNT_OF(group->view).rounds;
    group->in_view = (struct local_group_in_view){
        .installed_us = agent->now.us,
        .voted_round = start_round,
        .released_round = start_round,
    };

    /* The members of the old view all hear of it, since those that it leaves out learn from it why. Each has
     * been sent the old view on its present connection, so what did for the agent will do for them. */
    for (size_t i = 0; i < group->member_count; i++) {
        const struct session *session = group->members[i]->session;
        if (session)
            session_send_view(agent, session, session->takes_differences ? received : group->view);
    }
    replace_members(agent, group);
}

static bool any_is_accused(const struct local_group *group)
{
    for (size_t i = 0; i < group->member_count; i++)
        if (accusation_exists(group->members[i]))
            return true;
    return false;
}

/* As a rule, the first report of a view comes when its build ends. The coordinator must hear sooner of a
 * member that failed too late for this view to leave it out, and of a late request to fail the group. A
 * deferred view has no build, and the coordinator needs the members' layouts all the same. */
static void report_if_needed_at_once(const struct agent *agent, struct local_group *group)
{
    absence_judge(agent, group);
    if (any_is_accused(group) || *group->fatal_reason || group->view->deferred)
        report_send(agent, group);
}

void view_install(struct agent *agent, const Rg__View *received)
{
    struct local_group *group = local_group_find(agent, received->group);
    const Rg__View *installed = group ? group->view : NULL;

    /* Rule 1: a difference applies only directly after the view before it. Any other comes from a deposed
     * coordinator that is behind this agent. */
    bool is_next = installed && received->epoch == installed->epoch + 1;
    if (received->is_difference && !is_next)
        return;
    if (!view_is_sound(received) || !view_can_follow(installed, received)) {
        agent->effects.warn(agent->effects.context, "ignoring a malformed view from the coordinator");
        return;
    }
    /* A view that is no news to the agent may be its answer to the inquiry for a member
     * that has reconnected. */
    if (installed && received->epoch <= installed->epoch) {
        binding_see_view(agent, received);
        return;
    }

    if (!group)
        group = local_group_create(agent);
    move_to_view(agent, group, received);
    binding_see_view(agent, group->view);

    if (group->member_count == 0 || view_is_last(group->view)) {
        local_group_destroy(group);
        return;
    }
    report_if_needed_at_once(agent, group);
    if (group->commits_locally) /* which tells the pages of which commits this view wants to hear */
        votes_count(agent, group);
}

static bool belongs_to_group(const struct session *session, uint64_t group_id)
{
    if (session->state == SESSION_MEMBER)
        return session->member->group->view->group == group_id;
    if (session->state == SESSION_RESUMING)
        return session->join->view_ref->group == group_id;
    return false;
}

void view_install_dissolution(struct agent *agent, const Rg__Dissolution *dissolution)
{
    if (!dissolution->refusal)
        return;

    struct session *session;
    LIST_FOREACH (session, &agent->sessions, link) {
        if (!belongs_to_group(session, dissolution->group))
            continue;
        session_end(session);
        session_send(agent, session, TO_CLIENT(REFUSAL, refusal, dissolution->refusal));
    }

    struct local_group *group = local_group_find(agent, dissolution->group);
    if (group)
        local_group_destroy(group);
}
