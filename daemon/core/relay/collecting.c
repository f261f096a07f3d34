/* A relay's own vote goes to the coordinator directly, and its own release comes that way, as any node's. */
#include "daemon/core/ballot.h"
#include "daemon/core/relay/internal.h"

bool collecting_admit(struct relays *relays, struct relay_link *link, const Rg__Branch *join)
{
    struct relay_duty *duty;
    LIST_FOREACH (duty, &relays->duties, entry)
        if (duty->order.role == RG__BRANCH__ROLE__RELAY && duty->order.id == join->id)
            break;
    if (!duty || join->index >= BRANCH_NODES_MAX || duty->leaves[join->index])
        return false;
    relay_link_serve(link, duty, join->index);
    duty->leaves[join->index] = link;
    return true;
}

static bool leaves_agree_on_calls(const struct relay_duty *duty, uint64_t round, uint64_t *digest)
{
    *digest = 0;
    for (size_t i = 0; i < BRANCH_NODES_MAX; i++) {
        const struct relay_link *leaf = duty->leaves[i];
        if (leaf && leaf->vote.round == round && !ballot_add_calls(digest, leaf->vote.calls))
            return false;
    }
    return true;
}

void collecting_count(struct relays *relays, struct relay_duty *duty)
{
    struct ballot ballot = BALLOT_INIT;
    uint64_t leaves = 0;
    for (size_t i = 0; i < BRANCH_NODES_MAX; i++) {
        const struct relay_link *leaf = duty->leaves[i];
        if (!leaf)
            continue;
        leaves |= UINT64_C(1) << i;
        ballot_add(&ballot, (struct round_count){.rounds = leaf->vote.round,
                                                 .non_step_rounds = leaf->vote.non_step_rounds});
    }
    uint64_t round = ballot.lowest.rounds;
    bool is_news = round != duty->sent_round || leaves != duty->sent_leaves;
    if (!leaves || round == 0 || !is_news || !duty_is_current(relays, duty))
        return;

    /* A relay judges nothing. Without it the leaves vote directly, and the coordinator sees them differ. */
    uint64_t calls_digest;
    if (ballot.disagrees || !leaves_agree_on_calls(duty, round, &calls_digest)) {
        duty_drop(relays, duty);
        return;
    }

    duty->sent_round = round;
    duty->sent_leaves = leaves;
    Rg__GroupRound *vote = GROUP_ROUND(duty->order.group, duty->order.epoch, round);
    vote->non_step_rounds = ballot.lowest.non_step_rounds;
    vote->calls = calls_digest;
    Rg__RelayedVote *relayed =
        MESSAGE(RelayedVote, relayed_vote, .vote = vote, .id = duty->order.id, .leaves = leaves);
    relays->effects.send_coordinator(relays->effects.context,
                                     TO_COORDINATOR(RELAYED_VOTE, relayed_vote, relayed));
}

void collecting_spread(const struct relays *relays, const struct relay_duty *duty,
                       const Rg__GroupRound *release)
{
    for (size_t i = 0; i < BRANCH_NODES_MAX; i++)
        if (duty->leaves[i])
            relays->effects.send(duty->leaves[i]->io_link,
                                 ON_RELAY_LINK(RELEASE, release, (Rg__GroupRound *)release));
}

bool collecting_awaits(const struct relay_link *leaf)
{
    for (size_t i = 0; i < BRANCH_NODES_MAX; i++) {
        const struct relay_link *other = leaf->duty->leaves[i];
        if (other && other->vote.round > leaf->vote.round)
            return true;
    }
    return false;
}
