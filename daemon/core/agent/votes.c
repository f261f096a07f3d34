/* This is the path of every voted step. The coordinator gets one vote from each node, however many members
 * the node has.
 *
 * Nothing here looks at the fence. A release only tells a member that it may try to commit, and the member's
 * compare-and-swap fails if its page is fenced (rule 4). */
#include "daemon/core/agent/votes.h"

#include <assert.h>

#include "daemon/core/agent/report.h"
#include "daemon/core/ballot.h"

enum {
    READ_TRIES_MAX = 8,
    ROUNDS_TO_FIRST_STEP = 2, /* of a view: its sync, if it has one, and that step */
};

/* The member's latest committed round in the installed view, or zeros if it has yet to install that view.
 *
 * The round and its non-step rounds are two reads of a page that the member keeps changing. They belong
 * together if the member is still at that round afterwards. */
static struct round_count read_committed(const struct local_member *member)
{
    struct page *page = local_member_page(member);
    struct round_count committed = {0};
    struct commit_state commit_state = page_read(page);
    for (int tries = 0; tries < READ_TRIES_MAX; tries++) {
        if (commit_state.epoch != member->group->view->epoch || commit_state.committed == committed.rounds)
            break;
        committed.rounds = commit_state.committed;
        committed.non_step_rounds = *page_non_step_rounds(page, commit_state.committed);
        commit_state = page_read(page);
    }
    return committed;
}

/* Rule 6: a local commit counts as prepared. */
static void count_local_commits(struct local_group *group)
{
    uint64_t wanted_round = group->in_view.awaited_round;
    if (group->in_view.polled_round > wanted_round)
        wanted_round = group->in_view.polled_round;
    /* The lost time ends with the view's first step, so the coordinator is to hear of that at once. */
    uint64_t first_step_round = ROUND_COUNT_OF(group->view).rounds + ROUNDS_TO_FIRST_STEP;
    if (group->view->lost_time && first_step_round > wanted_round)
        wanted_round = first_step_round;

    for (size_t i = 0; i < group->member_count; i++) {
        struct local_member *member = group->members[i];
        if (!member->session || !local_member_page(member)->commits_locally)
            continue;
        /* The member sends a message for each local commit up to wanted_round. Since that is set before the
         * page is read, the agent either sees a commit here or is told of it. */
        local_member_page(member)->wanted_round = wanted_round;
        struct round_count committed = read_committed(member);
        if (committed.rounds > member->in_view.voted.rounds)
            member->in_view.voted = committed;
    }
}

/* The lowest round for which a vote would tell the coordinator something. */
static uint64_t first_round_worth_sending(const struct local_group *group)
{
    /* A member that is leaving can begin to wait for a round that the node has voted for already (rule 9).
     * The vote is then sent again, to say that the round's release is awaited. */
    const struct local_group_in_view *in_view = &group->in_view;
    bool is_newly_awaited = in_view->awaited_round > in_view->sent_awaited_round;
    if (is_newly_awaited && in_view->awaited_round <= in_view->voted_round)
        return in_view->voted_round;
    return in_view->voted_round + 1;
}

/* Whether the members called the same collectives in this round. Sets *digest to the digest of those calls,
 * or to 0 if no page shows one. */
static bool calls_agree(const struct local_group *group, uint64_t round, uint64_t *digest)
{
    *digest = 0;
    for (size_t i = 0; i < group->member_count; i++) {
        const struct local_member *member = group->members[i];
        if (!member->session)
            continue;
        uint64_t own_digest = call_log_digest(&local_member_page(member)->calls, group->view->epoch, round);
        if (!ballot_add_calls(digest, own_digest))
            return false;
    }
    return true;
}

static void send_vote(const struct agent *agent, struct local_group *group, struct round_count reached,
                      uint64_t calls_digest)
{
    group->in_view.voted_round = reached.rounds;
    group->in_view.sent_awaited_round = group->in_view.awaited_round;

    Rg__GroupRound *vote = GROUP_ROUND(group->view->group, group->view->epoch, reached.rounds);
    vote->non_step_rounds = reached.non_step_rounds;
    vote->calls = calls_digest;
    vote->awaited = group->in_view.awaited_round;
    agent_send_coordinator(agent, TO_COORDINATOR(VOTE, vote, vote));
}

void votes_count(const struct agent *agent, struct local_group *group)
{
    /* An empty ballot would be a vote for every round. */
    assert(group->member_count > 0);

    if (group->commits_locally)
        count_local_commits(group);

    /* Members that are absent or accused count too: no round is released that one of them
     * has not prepared. */
    uint64_t first_round = first_round_worth_sending(group);
    struct ballot ballot = BALLOT_INIT;
    for (size_t i = 0; i < group->member_count; i++) {
        struct round_count voted = group->members[i]->in_view.voted;
        if (voted.rounds < first_round)
            return;
        ballot_add(&ballot, voted);
    }

    if (ballot.disagrees) {
        report_trouble(agent, group, RG__TROUBLE__TROUBLE_OPERATION, DISAGREEMENT_TEXT);
        return;
    }
    uint64_t calls_digest;
    if (!calls_agree(group, ballot.lowest.rounds, &calls_digest)) {
        report_trouble(agent, group, RG__TROUBLE__TROUBLE_MISMATCH, MISMATCH_TEXT);
        return;
    }
    send_vote(agent, group, ballot.lowest, calls_digest);
}

void votes_repeat(const struct agent *agent, struct local_group *group)
{
    group->in_view.voted_round = 0;
    votes_count(agent, group);
}

void votes_poll(const struct agent *agent, struct local_group *group, uint64_t round)
{
    group->in_view.polled_round = round;
    votes_count(agent, group);
}

/* A member votes on one round after another, unless it commits some of them locally. */
static bool is_in_turn(const struct local_member *member, const Rg__Round *vote)
{
    struct round_count last = member->in_view.voted;
    uint64_t added_non_step_rounds = vote->non_step_rounds - last.non_step_rounds;
    bool is_next = vote->round == last.rounds + 1 && (added_non_step_rounds <= 1 || vote->sets_step);
    return is_next || local_member_page(member)->commits_locally;
}

const char *votes_receive(const struct agent *agent, struct local_member *member, const Rg__Round *vote)
{
    struct local_group *group = member->group;
    if (vote->epoch != group->view->epoch)
        return NULL;

    /* A vote for an earlier round is a repeat, or one that the page has shown already. */
    if (vote->round > member->in_view.voted.rounds) {
        if (!is_in_turn(member, vote))
            return "it voted out of turn";
        member->in_view.voted.rounds = vote->round;
        member->in_view.voted.non_step_rounds = vote->non_step_rounds;
    }
    if (vote->watches_page)
        member->in_view.watched_round = vote->round;
    if (!vote->is_local && vote->round > group->in_view.awaited_round)
        group->in_view.awaited_round = vote->round;
    votes_count(agent, group);
    return NULL;
}

/* Rule 4: a release names its epoch and its round. One that goes through the page wakes the committing thread
 * directly, and so saves the member a turn of its socket's thread. */
static void release_member(const struct agent *agent, const struct local_member *member, uint64_t round)
{
    uint32_t epoch = member->group->view->epoch;
    if (member->in_view.watched_round == round) {
        local_member_page(member)->release = page_release_of(epoch, round);
        agent->effects.wake_member(member->session->connection);
    } else {
        session_send(agent, member->session, TO_CLIENT(RELEASE, release, ROUND(epoch, round)));
    }
}

void votes_release(const struct agent *agent, struct local_group *group, uint64_t round)
{
    if (round <= group->in_view.released_round)
        return;
    group->in_view.released_round = round;
    for (size_t i = 0; i < group->member_count; i++)
        if (group->members[i]->session)
            release_member(agent, group->members[i], round);
}
