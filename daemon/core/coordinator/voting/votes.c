#include "daemon/core/coordinator/voting/votes.h"

#include <assert.h>

#include "daemon/core/ballot.h"
#include "daemon/core/coordinator/detection/degraded.h"
#include "daemon/core/coordinator/model/effects.h"
#include "daemon/core/coordinator/recovery/lost_time.h"
#include "daemon/core/coordinator/recovery/recovery.h"

#define LATEST_RELEASE(group)                                                                                \
    TO_AGENT(RELEASE, release, GROUP_ROUND((group)->id, (group)->epoch, (group)->votes.released.rounds))

static bool is_past_the_release(const struct group_state *group, const struct group_node *node)
{
    return node->voted.rounds > group->votes.released.rounds;
}

static void release(struct coordinator *coordinator, struct group_state *group, struct round_count round)
{
    assert(round.rounds > group->votes.released.rounds); /* a release never goes back */
    struct round_count before = group->votes.released;
    group->votes.released = round;
    group->reports.released_round = round.rounds;
    group->reports.synced = true;
    group->reports.has_stepped = round_count_steps(round) != group->view->step;

    /* Nodes whose members commit locally may have voted for later rounds already. */
    group->votes.voted_node_count = 0;
    for (size_t i = 0; i < group->node_count; i++) {
        assert(group->nodes[i].voted.rounds >= round.rounds); /* promise 1: every member has prepared it */
        if (is_past_the_release(group, &group->nodes[i]))
            group->votes.voted_node_count++;
    }
    effect_broadcast(coordinator, group, LATEST_RELEASE(group));
    degraded_note_release(coordinator, group);
    lost_time_note_release(coordinator, group, before);
}

static bool calls_agree(const struct group_state *group, uint64_t round)
{
    uint64_t digest = 0;
    for (size_t i = 0; i < group->node_count; i++) {
        const struct group_node *node = &group->nodes[i];
        if (node->voted.rounds == round && !ballot_add_calls(&digest, node->voted_calls))
            return false;
    }
    return true;
}

/* Every node has voted past the last release, so the lowest vote is released. That can be many rounds
 * further, since a new coordinator starts from the view's round. */
static void conclude_vote(struct coordinator *coordinator, struct group_state *group)
{
    struct ballot ballot = BALLOT_INIT;
    for (size_t i = 0; i < group->node_count; i++)
        ballot_add(&ballot, group->nodes[i].voted);

    if (ballot.disagrees)
        recovery_raise_trouble(coordinator, group, RG__TROUBLE__TROUBLE_OPERATION, DISAGREEMENT_TEXT);
    else if (!calls_agree(group, ballot.lowest.rounds))
        recovery_raise_trouble(coordinator, group, RG__TROUBLE__TROUBLE_MISMATCH, MISMATCH_TEXT);
    else
        release(coordinator, group, ballot.lowest);
}

static void count_vote(struct coordinator *coordinator, struct group_state *group, struct group_node *node,
                       const Rg__GroupRound *vote)
{
    bool is_news = vote->round > node->voted.rounds && vote->round > group->votes.released.rounds;
    if (!is_news)
        return;
    if (!is_past_the_release(group, node))
        group->votes.voted_node_count++;
    node->voted = (struct round_count){.rounds = vote->round, .non_step_rounds = vote->non_step_rounds};
    node->voted_calls = vote->calls;
    if (group->votes.voted_node_count == group->node_count)
        conclude_vote(coordinator, group);
}

/* Rule 6: asks the node to count its local commits, if a member waits for a round that it has not
 * voted for. */
static void poll_if_awaited(struct coordinator *coordinator, const struct group_state *group,
                            const struct group_node *node)
{
    uint64_t awaited = group->votes.awaited_round;
    bool is_awaited = awaited > node->voted.rounds && awaited > group->votes.released.rounds;
    if (node->commits_locally && is_awaited)
        effect_send(coordinator, node->name,
                    TO_AGENT(POLL, poll, GROUP_ROUND(group->id, group->epoch, awaited)));
}

void voting_receive(struct coordinator *coordinator, struct group_state *group, struct group_node *node,
                    const Rg__GroupRound *vote)
{
    count_vote(coordinator, group, node, vote);
    if (vote->awaited <= group->votes.awaited_round)
        return;
    group->votes.awaited_round = vote->awaited;
    if (group->votes.has_local_commits)
        for (size_t i = 0; i < group->node_count; i++)
            poll_if_awaited(coordinator, group, &group->nodes[i]);
}

void voting_note_member_vote(struct member_report *member, uint64_t round)
{
    if (round > member->voted_round)
        member->voted_round = round;
}

void voting_note_local_commits(struct coordinator *coordinator, struct group_state *group,
                               struct group_node *node)
{
    if (node->commits_locally)
        return;
    node->commits_locally = true;
    group->votes.has_local_commits = true;
    poll_if_awaited(coordinator, group, node);
}

void voting_note_earlier_release(struct group_state *group)
{
    group->reports.synced = true;
}

void voting_repeat(struct coordinator *coordinator, const struct group_state *group,
                   const struct group_node *node)
{
    effect_send(coordinator, node->name, LATEST_RELEASE(group));
    poll_if_awaited(coordinator, group, node);
}
