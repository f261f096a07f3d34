/* With replace_voters_after, the leader keeps as many live voters as the cluster was founded with. Whenever
 * the configuration is committed, it takes the first of these steps that applies:
 *
 *   1. A voter that has been silent for that long is removed. It counted against the quorum and never for it,
 *      so this is right even if nobody can take its place.
 *   2. A standby that has caught up is promoted, and one that does not catch up is removed.
 *   3. While voters are lacking, a candidate is asked for its id and added as a standby.
 *   4. Of two voters that can find no third, the younger is removed. Two survive no loss, and one survives
 *      the loss of the other node. For the same reason a lone voter waits for two candidates.
 *
 * Each step changes one server and needs a quorum, like any change of voters, so a wrong guess about who is
 * lost costs no safety. The steps follow from the configuration, so any leader can go on where another was.
 */
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "daemon/consensus/internal.h"
#include "proto/text.h"

enum {
    CATCH_UP_MS_MAX = 50000,
    DIAL_ELECTION_TIMEOUTS = 4, /* a dial from before a standby came back may have to time out first */
};

/* For how many times replace_after_ms a candidate that has failed is passed over. */
enum {
    SILENT_PERIODS = 2, /* it has probably just been lost, and may be back soon */
    UNFIT_PERIODS = 10, /* another try would probably end the same way */
};

__attribute__((format(printf, 3, 4))) static void tell(struct replica *replica, bool is_trouble,
                                                       const char *format, ...)
{
    char text[2 * TEXT_BYTES_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    replica->listener->notice(replica->listener->context, is_trouble, text);
}

static size_t wanted_voters(const struct replica *replica)
{
    const Store__Configuration *initial = replica->journal.identity->initial_configuration;
    return initial ? initial->n_servers : 0;
}

bool upkeep_is_on(const struct replica *replica)
{
    return replica->replace_after_ms > 0 && wanted_voters(replica) > 1;
}

static bool has_lasted(const struct replica *replica, uint64_t since_ms)
{
    return replica->now_ms >= since_ms + replica->replace_after_ms;
}

/* A follower hears only its leader, so silence counts from since_ms at the earliest. */
static bool is_lost(struct replica *replica, const Store__Server *server, uint64_t since_ms)
{
    if (server->id == replica->journal.identity->id)
        return false;
    return has_lasted(replica, MAX(remote_find(replica, server->id)->heard_ms, since_ms));
}

/* Candidates. */

static void shun(struct replica *replica, const char *name, uint64_t periods, const char *why)
{
    struct voter_upkeep *upkeep = &replica->upkeep;
    struct voters *shunned = &upkeep->shunned;
    if (shunned->count == VOTERS_MAX) {
        shunned->count--;
        memmove(shunned->list, shunned->list + 1, shunned->count * sizeof *shunned->list);
    }
    snprintf(shunned->list[shunned->count++].name, sizeof shunned->list->name, "%s", name);
    upkeep->shunned_until_ms =
        MAX(upkeep->shunned_until_ms, replica->now_ms + periods * replica->replace_after_ms);
    tell(replica, true, "node %s cannot become a voter for now: %s", name, why);
}

static size_t find_candidates(struct replica *replica, struct voter *best)
{
    struct voter_upkeep *upkeep = &replica->upkeep;
    if (replica->now_ms >= upkeep->shunned_until_ms)
        upkeep->shunned.count = 0;
    return replica->listener->find_candidates(replica->listener->context, voter_list_get(replica),
                                              &upkeep->shunned, best);
}

void upkeep_on_introduction(struct replica *replica, struct incoming_message incoming)
{
    struct voter_upkeep *upkeep = &replica->upkeep;
    const Store__Envelope *envelope = incoming.envelope;
    if (strcmp(incoming.node, upkeep->candidate.voter.name) != 0)
        return;
    if (envelope->cluster != 0 && envelope->cluster != replica->journal.identity->cluster) {
        shun(replica, incoming.node, UNFIT_PERIODS, "it has the state of another cluster");
        upkeep->candidate = (struct upkeep_candidate){0};
    } else {
        upkeep->candidate.id = envelope->sender;
    }
}

/* The steps. Each returns whether it has proposed a configuration. */

static bool remove_lost_voter(struct replica *replica)
{
    const Store__Configuration *configuration = replica->journal.configuration;
    for (size_t i = 0; i < configuration->n_servers; i++) {
        const Store__Server *server = configuration->servers[i];
        if (server->standby || !is_lost(replica, server, replica->upkeep.since_ms) ||
            !membership_has_quorum_without(replica, server))
            continue;
        tell(replica, true, "removing voter %s, which has been silent for %s or has lost its state",
             server->name, duration_format(replica->replace_after_ms).text);
        membership_propose(replica, server, NULL);
        return true;
    }
    return false;
}

static bool settle_standby(struct replica *replica, const Store__Server *standby)
{
    uint64_t since_ms = replica->upkeep.standby_since_ms;
    size_t count = configuration_count_voters(replica->journal.configuration);
    struct voter third;
    bool is_wanted = count < wanted_voters(replica) && (count > 1 || find_candidates(replica, &third) > 0);
    if (is_wanted && membership_has_caught_up(replica, standby->id)) {
        Store__Server promoted = *standby;
        promoted.standby = false;
        tell(replica, false, "making node %s a voter, at %s", standby->name, standby->address);
        membership_propose(replica, standby, &promoted);
        return true;
    }
    if (is_wanted) {
        if (is_lost(replica, standby, since_ms + DIAL_ELECTION_TIMEOUTS * replica->election_ms))
            shun(replica, standby->name, UNFIT_PERIODS, "it does not answer at the address where it listens");
        else if (replica->now_ms >= since_ms + CATCH_UP_MS_MAX)
            shun(replica, standby->name, UNFIT_PERIODS, "it does not catch up with the log");
        else
            return false;
    }
    membership_propose(replica, standby, NULL);
    return true;
}

static bool add_candidate(struct replica *replica)
{
    struct upkeep_candidate *candidate = &replica->upkeep.candidate;
    if (candidate->id == 0 && !has_lasted(replica, candidate->since_ms))
        return false;
    bool is_new = candidate->id != 0 && !configuration_find(replica->journal.configuration, candidate->id);
    if (is_new) {
        Store__Server standby = STORE__SERVER__INIT;
        standby.id = candidate->id;
        standby.name = candidate->voter.name;
        standby.address = candidate->voter.address;
        standby.standby = true;
        replica->upkeep.standby_since_ms = replica->now_ms;
        membership_propose(replica, NULL, &standby);
    } else if (candidate->id != 0) {
        shun(replica, candidate->voter.name, UNFIT_PERIODS, "it has a voter's id");
    } else {
        shun(replica, candidate->voter.name, SILENT_PERIODS, "it does not answer");
    }
    *candidate = (struct upkeep_candidate){0};
    return is_new;
}

/* The elder stays whichever of the two leads, so that people can tell which node must not be lost. */
static bool keep_one_of_two(struct replica *replica)
{
    Store__Server *const *servers = replica->journal.configuration->servers;
    if (servers[0]->id != replica->journal.identity->id) {
        /* A try holds proposals back, so there is a pause between two. */
        replica->upkeep.pair_from_ms = replica->now_ms + replica->replace_after_ms;
        hand_over_begin(replica, servers[0]->name);
        return false;
    }
    tell(replica, true, "no third node can vote, so %s votes alone: the cluster cannot survive its loss",
         replica->node);
    membership_propose(replica, servers[1], NULL);
    return true;
}

static bool fill_up(struct replica *replica)
{
    struct voter_upkeep *upkeep = &replica->upkeep;
    struct upkeep_candidate *candidate = &upkeep->candidate;
    size_t count = configuration_count_voters(replica->journal.configuration);
    if (*candidate->voter.name && add_candidate(replica))
        return true;
    if (count >= wanted_voters(replica) || replica->now_ms < upkeep->next_search_ms)
        return false;
    upkeep->next_search_ms = replica->now_ms + replica->heartbeat_ms;

    struct voter best;
    if (!*candidate->voter.name && find_candidates(replica, &best) >= (count == 1 ? 2 : 1))
        *candidate = (struct upkeep_candidate){.voter = best, .since_ms = replica->now_ms};
    if (*candidate->voter.name) {
        bootstrap_inquire(replica, candidate->voter.name);
        return false;
    }
    return count == 2 && replica->now_ms >= upkeep->pair_from_ms && keep_one_of_two(replica);
}

/* It needs no timer, since a leader advances at every heartbeat. */
bool upkeep_advance(struct replica *replica)
{
    struct voter_upkeep *upkeep = &replica->upkeep;
    if (!replica->leading_term || !upkeep_is_on(replica))
        return false;
    if (upkeep->term != replica->leading_term) {
        *upkeep = (struct voter_upkeep){
            .term = replica->leading_term,
            .since_ms = replica->now_ms,
            .standby_since_ms = replica->now_ms,
            .pair_from_ms = replica->now_ms + replica->election_ms, /* candidates have yet to attach */
        };
    }
    if (replace_is_under_way(replica)) {
        upkeep->candidate = (struct upkeep_candidate){0}; /* the operator's choice may take its place */
        return false;
    }
    if (hand_over_is_under_way(replica) || !membership_is_committed(replica))
        return false;
    if (remove_lost_voter(replica))
        return true;
    const Store__Server *standby = configuration_find_standby(replica->journal.configuration);
    return standby ? settle_standby(replica, standby) : fill_up(replica);
}
