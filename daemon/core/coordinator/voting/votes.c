#include "daemon/core/coordinator/voting/votes.h"

#include <assert.h>

#include "daemon/core/ballot.h"
#include "daemon/core/coordinator/detection/degraded.h"
#include "daemon/core/coordinator/model/effects.h"
#include "daemon/core/coordinator/recovery/lost_time.h"
#include "daemon/core/coordinator/recovery/recovery.h"
#include "daemon/core/coordinator/voting/tree.h"

#define LATEST_RELEASE(group)                                                                                \
    TO_AGENT(RELEASE, release, GROUP_ROUND((group)->id, (group)->epoch, (group)->votes.released.rounds))

static bool has_voted(const struct group_branch *branch)
{
    return (branch->votes.direct | branch->votes.relayed) == group_branch_all(branch);
}

/* Nodes whose members commit locally may have voted for later rounds already. */
static void forget_released_votes(struct group_branch *branch, uint64_t round)
{
    assert(has_voted(branch)); /* promise 1: every member has prepared it */
    for (uint64_t left = branch->votes.direct; left;) {
        const struct group_node *node = group_branch_take(branch, &left);
        assert(node->voted.rounds >= round);
        if (node->voted.rounds == round)
            branch->votes.direct &= ~group_node_bit(node);
    }
    assert(!branch->votes.relayed || branch->votes.round.rounds >= round);
    if (branch->votes.round.rounds == round)
        branch->votes.relayed = 0;
}

static void release(struct coordinator *coordinator, struct group_state *group, struct round_count round)
{
    assert(round.rounds > group->votes.released.rounds); /* a release never goes back */
    struct round_count before = group->votes.released;
    group->votes.released = round;
    group->reports.released_round = round.rounds;
    group->reports.synced = true;
    group->reports.has_stepped = round_count_steps(round) != group->view->step;

    group->votes.voted_branch_count = 0;
    for (size_t i = 0; i < group->branch_count; i++) {
        forget_released_votes(&group->branches[i], round.rounds);
        if (has_voted(&group->branches[i]))
            group->votes.voted_branch_count++;
    }
    vote_tree_send_release(coordinator, group, LATEST_RELEASE(group));
    degraded_note_release(coordinator, group);
    lost_time_note_release(coordinator, group, before);
}

static bool calls_agree(const struct group_state *group, uint64_t round)
{
    uint64_t digest = 0;
    for (size_t i = 0; i < group->branch_count; i++) {
        const struct group_branch *branch = &group->branches[i];
        if (branch->votes.relayed && branch->votes.round.rounds == round &&
            !ballot_add_calls(&digest, branch->votes.calls))
            return false;
        for (uint64_t left = branch->votes.direct; left;) {
            const struct group_node *node = group_branch_take(branch, &left);
            if (node->voted.rounds == round && !ballot_add_calls(&digest, node->voted_calls))
                return false;
        }
    }
    return true;
}

/* Every node has voted past the last release, so the lowest vote is released. That can be many rounds
 * further, since a new coordinator starts from the view's round. Returns false if the votes differ. */
static bool conclude_vote(struct coordinator *coordinator, struct group_state *group)
{
    struct ballot ballot = BALLOT_INIT;
    for (size_t i = 0; i < group->branch_count; i++) {
        const struct group_branch *branch = &group->branches[i];
        if (branch->votes.relayed)
            ballot_add(&ballot, branch->votes.round);
        for (uint64_t left = branch->votes.direct; left;)
            ballot_add(&ballot, group_branch_take(branch, &left)->voted);
    }

    if (ballot.disagrees) {
        recovery_raise_trouble(coordinator, group, RG__TROUBLE__TROUBLE_OPERATION, DISAGREEMENT_TEXT);
        return false;
    }
    if (!calls_agree(group, ballot.lowest.rounds)) {
        recovery_raise_trouble(coordinator, group, RG__TROUBLE__TROUBLE_MISMATCH, MISMATCH_TEXT);
        return false;
    }
    release(coordinator, group, ballot.lowest);
    return true;
}

/* The lowest vote may be a relay's for leaves that have since voted directly for a later round, which is
 * then complete too. */
static void change_votes(struct coordinator *coordinator, struct group_state *group,
                         struct group_branch *branch, struct branch_votes votes)
{
    if (has_voted(branch))
        group->votes.voted_branch_count--;
    branch->votes = votes;
    if (has_voted(branch))
        group->votes.voted_branch_count++;
    while (group->votes.voted_branch_count == group->branch_count && conclude_vote(coordinator, group))
        continue;
}

static void count_vote(struct coordinator *coordinator, struct group_state *group, struct group_node *node,
                       const Rg__GroupRound *vote)
{
    bool is_news = vote->round > node->voted.rounds && vote->round > group->votes.released.rounds;
    if (!is_news)
        return;
    node->voted = (struct round_count){.rounds = vote->round, .non_step_rounds = vote->non_step_rounds};
    node->voted_calls = vote->calls;
    struct branch_votes votes = node->branch->votes;
    votes.direct |= group_node_bit(node);
    change_votes(coordinator, group, node->branch, votes);
}

/* It replaces the relay's vote before. A leaf that it no longer names votes again directly. */
void voting_receive_relayed(struct coordinator *coordinator, struct group_state *group,
                            const struct group_node *node, const Rg__RelayedVote *relayed)
{
    const Rg__GroupRound *vote = relayed->vote;
    uint64_t leaves = vote_tree_receive_vote(node, relayed);
    if (!leaves || vote->round <= group->votes.released.rounds)
        return;
    struct branch_votes votes = {
        .direct = node->branch->votes.direct,
        .relayed = leaves,
        .round = {.rounds = vote->round, .non_step_rounds = vote->non_step_rounds},
        .calls = vote->calls,
    };
    change_votes(coordinator, group, node->branch, votes);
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
    vote_tree_dismiss(coordinator, group);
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
