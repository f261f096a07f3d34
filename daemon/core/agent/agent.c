/* The agent's life, and the events that concern all of its parts: a new coordinator, a message from the
 * coordinator, and the tick. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/core/agent/absence.h"
#include "daemon/core/agent/build.h"
#include "daemon/core/agent/fence.h"
#include "daemon/core/agent/forwarding.h"
#include "daemon/core/agent/gpu_faults.h"
#include "daemon/core/agent/member_messages.h"
#include "daemon/core/agent/positions.h"
#include "daemon/core/agent/quiesce.h"
#include "daemon/core/agent/report.h"
#include "daemon/core/agent/session_timeouts.h"
#include "daemon/core/agent/silence.h"
#include "daemon/core/agent/view_install.h"
#include "daemon/core/agent/votes.h"

enum { HEARTBEATS_PER_TIMEOUT = 10, HEARTBEAT_MS_MAX = 500 };

uint32_t agent_heartbeat_ms(const struct agent_settings *settings)
{
    uint32_t heartbeat_ms = settings->silence_timeout_ms / HEARTBEATS_PER_TIMEOUT;
    if (heartbeat_ms > HEARTBEAT_MS_MAX)
        return HEARTBEAT_MS_MAX;
    return heartbeat_ms;
}

struct agent *agent_create(struct agent_settings settings, struct agent_effects effects)
{
    struct agent *agent = allocate(1, sizeof *agent);
    agent->settings = settings;
    agent->effects = effects;
    return agent;
}

void agent_configure(struct agent *agent, struct agent_settings settings)
{
    agent->settings = settings;
}

void agent_destroy(struct agent *agent)
{
    assert(LIST_EMPTY(&agent->sessions));
    while (!LIST_EMPTY(&agent->groups))
        local_group_destroy(LIST_FIRST(&agent->groups));
    gpu_faults_free(agent);
    free(agent);
}

void agent_learn_host(struct agent *agent, const char *host)
{
    /* Members on other nodes cannot use a loopback address, so one serves only for want of any other. */
    bool is_loopback = strncmp(host, "127.", 4) == 0 || strcmp(host, "::1") == 0;
    bool knows_a_host = agent->host[0] != '\0';
    if (is_loopback && knows_a_host)
        return;
    snprintf(agent->host, sizeof agent->host, "%s", host);
}

const char *agent_host(const struct agent *agent)
{
    return agent->host;
}

/* A new coordinator. */

/* Lists the views that the agent has, so that the coordinator sends only those that it lacks. */
static void send_attach(const struct agent *agent)
{
    size_t count = 0;
    const struct local_group *group;
    LIST_FOREACH (group, &agent->groups, link)
        count++;

    Rg__ViewRef *view_refs = allocate(count, sizeof *view_refs);
    Rg__ViewRef **pointers = allocate(count, sizeof(Rg__ViewRef *));
    size_t index = 0;
    LIST_FOREACH (group, &agent->groups, link) {
        view_refs[index] = *VIEW_REF(group->view);
        pointers[index] = &view_refs[index];
        index++;
    }

    Rg__Attach *attach =
        MESSAGE(Attach, attach, .term = agent->term, .n_view_refs = count, .view_refs = pointers);
    agent_send_coordinator(agent, TO_COORDINATOR(ATTACH, attach, attach));
    free(pointers);
    free(view_refs);
}

static void repeat_group(const struct agent *agent, struct local_group *group)
{
    positions_hold_back(agent, group);
    votes_repeat(agent, group);
    silence_read_beats(agent, group); /* so that the report has no accusation that is out of date */
    report_send(agent, group);

    /* The agent keeps no copy of what the members have put in the build's store. */
    local_group_broadcast(agent, group, TO_CLIENT(REPEAT, repeat, EPOCH(group->view->epoch)));
}

/* No message between daemons is retried singly. Instead, each attachment starts by
 * saying everything again. */
void agent_attach(struct agent *agent, uint64_t term, struct moment now)
{
    agent->now = now;
    agent->term = term;
    agent->term_changed_us = now.us;
    if (term == 0)
        return;

    send_attach(agent);
    gpu_faults_repeat(agent);
    forwarding_repeat(agent);
    struct local_group *group;
    LIST_FOREACH (group, &agent->groups, link)
        repeat_group(agent, group);
}

bool agent_has_view(const struct agent *agent, uint64_t group, uint32_t epoch)
{
    return local_group_find_in_epoch(agent, group, epoch) != NULL;
}

void agent_repeat_vote(struct agent *agent, uint64_t group, uint32_t epoch, struct moment now)
{
    agent->now = now;
    struct local_group *found = local_group_find_in_epoch(agent, group, epoch);
    if (found)
        votes_repeat(agent, found);
}

/* Messages from the coordinator. Those that name an epoch count only while that epoch's view is installed. */

static void receive_fence(const struct agent *agent, const Rg__GroupEpoch *fence)
{
    struct local_group *group = local_group_find_in_epoch(agent, fence->group, fence->epoch);
    if (!group)
        return;
    if (fence->wants_texts)
        group->in_view.wants_call_texts = true;
    fence_group(agent, group);
}

static void receive_release(const struct agent *agent, const Rg__GroupRound *release)
{
    struct local_group *group = local_group_find_in_epoch(agent, release->group, release->epoch);
    if (group)
        votes_release(agent, group, release->round);
}

static void receive_poll(const struct agent *agent, const Rg__GroupRound *poll)
{
    struct local_group *group = local_group_find_in_epoch(agent, poll->group, poll->epoch);
    if (group)
        votes_poll(agent, group, poll->round);
}

static void receive_quiesce(const struct agent *agent, const Rg__GroupRound *quiesce)
{
    struct local_group *group = local_group_find_in_epoch(agent, quiesce->group, quiesce->epoch);
    if (group)
        quiesce_group(agent, group, quiesce->round);
}

static void receive_build(const struct agent *agent, const Rg__GroupEpoch *build)
{
    struct local_group *group = local_group_find_in_epoch(agent, build->group, build->epoch);
    if (group)
        build_start_deferred(agent, group);
}

static void receive_value(const struct agent *agent, const Rg__GroupItem *value)
{
    if (!value->item)
        return;
    struct local_group *group = local_group_find_in_epoch(agent, value->group, value->item->epoch);
    if (group)
        build_deliver_value(agent, group, value->item);
}

/* A reply is either for a client, or says that an operator has cleared a GPU's mark. Only its session id
 * tells which, so both parts look for that id among their own. */
static void receive_reply(struct agent *agent, const Rg__Reply *reply)
{
    forwarding_deliver_reply(agent, reply);
    gpu_faults_forget_if_cleared(agent, reply);
}

void agent_from_coordinator(struct agent *agent, const Rg__ToAgent *message, struct moment now)
{
    agent->now = now;
    switch (message->body_case) {
    case RG__TO_AGENT__BODY_FENCE:
        receive_fence(agent, message->fence);
        break;
    case RG__TO_AGENT__BODY_VIEW:
        view_install(agent, message->view);
        break;
    case RG__TO_AGENT__BODY_DISSOLUTION:
        view_install_dissolution(agent, message->dissolution);
        break;
    case RG__TO_AGENT__BODY_RELEASE:
        receive_release(agent, message->release);
        break;
    case RG__TO_AGENT__BODY_POLL:
        receive_poll(agent, message->poll);
        break;
    case RG__TO_AGENT__BODY_QUIESCE:
        receive_quiesce(agent, message->quiesce);
        break;
    case RG__TO_AGENT__BODY_BUILD:
        receive_build(agent, message->build);
        break;
    case RG__TO_AGENT__BODY_VALUE:
        receive_value(agent, message->value);
        break;
    case RG__TO_AGENT__BODY_REPLY:
        receive_reply(agent, message->reply);
        break;
    default: /* a later daemon's message, which this version can do without */
        break;
    }
}

/* The tick. */

/* Applies the rules for exclusion that the passing of time can trigger. Returns whether an accusation was
 * made or withdrawn. */
static bool judge_members(const struct agent *agent, struct local_group *group, bool was_paused)
{
    if (was_paused)
        silence_restart_timeouts(agent, group);
    bool absence_has_news = absence_judge(agent, group);
    bool silence_has_news = silence_judge(agent, group);
    return absence_has_news || silence_has_news;
}

static void tick_group(const struct agent *agent, struct local_group *group, bool was_paused)
{
    bool has_news = judge_members(agent, group, was_paused);
    if (has_news || report_is_due_each_tick(group))
        report_send(agent, group);
    positions_tick(agent, group, was_paused);
    member_messages_tick(agent, group);

    /* A local commit sends no message, so without this the step that status shows would stand still. */
    if (group->commits_locally)
        votes_count(agent, group);
}

void agent_tick(struct agent *agent, bool was_paused, struct moment now)
{
    agent->now = now;
    session_timeouts_tick(agent, was_paused);
    gpu_faults_accuse_members(agent); /* those that were bound since their GPU failed */
    struct local_group *group;
    LIST_FOREACH (group, &agent->groups, link)
        tick_group(agent, group, was_paused);
}
