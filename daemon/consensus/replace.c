/* `regroup voter replace`, on the leader. A replacement takes three configurations, each of which changes one
 * server:
 *
 *   1. The new daemon is added as a standby, which has no vote, and catches up.
 *   2. The old voter is removed, which leaves the configuration `vacant`.
 *   3. The new daemon is promoted to a voter.
 *
 * With 3 before 2, a quorum would need the new daemon's vote, which a released daemon withholds until it has
 * heard of its promotion. The next change follows from the committed configuration alone and is no part of
 * the state below, so any leader can finish what another began. */
#include <assert.h>
#include <stdarg.h>
#include <string.h>

#include "daemon/consensus/internal.h"
#include "proto/transitions.h"

enum { ANSWER_TIMEOUT_MS = 10000, REPLACE_TIMEOUT_MS = 50000, REPLACEABLE_VOTERS_MIN = 3 };

static const state_set replacement_transitions[] = {
    /* An operator asks. */
    [REPLACEMENT_IDLE] = TO(REPLACEMENT_REQUESTED),
    /* The next advance starts it, with or without the new daemon's id; or the request is refused. */
    [REPLACEMENT_REQUESTED] =
        TO(REPLACEMENT_AWAITING_ID) | TO(REPLACEMENT_RECONFIGURING) | TO(REPLACEMENT_FAILED),
    /* The new daemon answers; or it is unfit or silent, or the lead is lost. */
    [REPLACEMENT_AWAITING_ID] = TO(REPLACEMENT_RECONFIGURING) | TO(REPLACEMENT_FAILED),
    /* The new daemon votes and has caught up; or the time runs out, or the lead is lost. */
    [REPLACEMENT_RECONFIGURING] = TO(REPLACEMENT_IDLE) | TO(REPLACEMENT_FAILED),
    /* The listener is told. */
    [REPLACEMENT_FAILED] = TO(REPLACEMENT_IDLE),
};

static void set_state(struct voter_replacement *replacement, enum replacement_state next)
{
    assert(TRANSITION_IS_ALLOWED(replacement_transitions, replacement->state, next));
    replacement->state = next;
}

__attribute__((format(printf, 2, 3))) static void fail(struct replica *replica, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(replica->replacement.failure, sizeof replica->replacement.failure, format, arguments);
    va_end(arguments);
    set_state(&replica->replacement, REPLACEMENT_FAILED);
}

static void finish(struct replica *replica)
{
    struct voter_replacement *replacement = &replica->replacement;
    const char *failure = replacement->state == REPLACEMENT_FAILED ? replacement->failure : NULL;
    set_state(replacement, REPLACEMENT_IDLE);
    replica->voter_list_is_stale = true;
    replica->listener->replaced(replica->listener->context, failure);
}

bool replace_is_under_way(const struct replica *replica)
{
    return replica->replacement.state != REPLACEMENT_IDLE && replica->replacement.state != REPLACEMENT_FAILED;
}

static const Store__Server *find_staying_voter_at(const struct replica *replica, const char *address)
{
    const Store__Configuration *configuration = replica->journal.configuration;
    for (size_t i = 0; i < configuration->n_servers; i++) {
        const Store__Server *server = configuration->servers[i];
        bool stays = !server->standby && strcmp(server->name, replica->replacement.old_name) != 0;
        if (stays && strcmp(server->address, address) == 0)
            return server;
    }
    return NULL;
}

static void check_request(struct replica *replica)
{
    const Store__Configuration *configuration = replica->journal.configuration;
    const char *old_name = replica->replacement.old_name;
    const struct voter *voter = &replica->replacement.new_voter;
    const Store__Server *old = configuration_find_voter(configuration, old_name);
    const Store__Server *namesake = configuration_find_voter(configuration, voter->name);
    const Store__Server *address_holder = find_staying_voter_at(replica, voter->address);
    size_t voter_count = configuration_count_voters(configuration);
    size_t full_count = configuration->vacant ? voter_count + 1 : voter_count;
    bool was_removed = strcmp(configuration->removed, old_name) == 0;

    /* An operator who never saw the outcome may repeat a request that has been carried out. */
    bool old_has_gone = was_removed && (!old || old == namesake);
    bool new_one_votes = namesake && strcmp(namesake->address, voter->address) == 0;
    if (old_has_gone && new_one_votes && !configuration->vacant)
        return;

    if (configuration->vacant && !was_removed)
        fail(replica, "the replacement of %s is unfinished; repeat that one first", configuration->removed);
    else if (!old && !configuration->vacant)
        fail(replica, "there is no voter named %s", old_name);
    else if (full_count < REPLACEABLE_VOTERS_MIN)
        fail(replica, "only a cluster of three or more voters can replace one");
    else if (strcmp(old_name, replica->node) == 0)
        fail(replica, "%s is the coordinator; stop it first", old_name);
    else if (namesake && namesake != old)
        fail(replica, "%s is a voter already", voter->name);
    else if (address_holder)
        fail(replica, "%s is the address of voter %s", voter->address, address_holder->name);
    else if (voter_count >= VOTERS_MAX)
        fail(replica, "there is no room for another voter");
}

void replace_begin(struct replica *replica, const char *old_name, const struct voter *voter)
{
    struct voter_replacement *replacement = &replica->replacement;
    set_state(replacement, REPLACEMENT_REQUESTED);
    snprintf(replacement->old_name, sizeof replacement->old_name, "%s", old_name);
    replacement->new_voter = *voter;
    replacement->term = replica->leading_term;
    replacement->next_inquiry_ms = 0;
    /* A repeated request may name this very daemon, which has come to lead since. */
    bool names_self = strcmp(voter->name, replica->node) == 0;
    replacement->new_id = names_self ? replica->journal.identity->id : 0;
    replica->voter_list_is_stale = true;

    if (!replica->leading_term)
        fail(replica, "this daemon is not the coordinator");
    else
        check_request(replica);
}

void replace_on_introduction(struct replica *replica, struct incoming_message incoming)
{
    struct voter_replacement *replacement = &replica->replacement;
    const Store__Envelope *envelope = incoming.envelope;
    bool awaits_id = replace_is_under_way(replica) && replacement->new_id == 0;
    if (!awaits_id || strcmp(incoming.node, replacement->new_voter.name) != 0)
        return;
    const Store__Server *known = configuration_find(replica->journal.configuration, envelope->sender);
    if (envelope->cluster != 0 && envelope->cluster != replica->journal.identity->cluster) {
        fail(replica, "%s has the state of another cluster; start it with an empty state folder",
             incoming.node);
    } else if (known && !known->standby && strcmp(known->address, replacement->new_voter.address) != 0) {
        fail(replica, "%s is a voter already, at %s, and still has its state", incoming.node, known->address);
    } else {
        replacement->new_id = envelope->sender;
        if (replacement->state == REPLACEMENT_AWAITING_ID)
            set_state(replacement, REPLACEMENT_RECONFIGURING);
    }
}

/* Proposes the next configuration, or finishes. Returns false if it must wait. */
static bool reconfigure(struct replica *replica)
{
    struct voter_replacement *replacement = &replica->replacement;
    const Store__Configuration *configuration = replica->journal.configuration;
    const Store__Server *standby = configuration_find_standby(configuration);
    const Store__Server *added = configuration_find(configuration, replacement->new_id);
    const Store__Server *old = configuration_find_voter(configuration, replacement->old_name);
    bool is_promoted = added && !added->standby;
    Store__Server coming = STORE__SERVER__INIT;
    coming.id = replacement->new_id;
    coming.name = replacement->new_voter.name;
    coming.address = replacement->new_voter.address;

    if (!is_promoted && standby && standby != added) {
        membership_propose(replica, standby, NULL); /* left by an attempt with another daemon */
        return true;
    }
    if (!added) {
        coming.standby = true;
        membership_propose(replica, NULL, &coming); /* change 1 */
        return true;
    }
    if (!membership_has_caught_up(replica, added->id))
        return false;
    if (is_promoted) {
        finish(replica);
        return true;
    }
    if (configuration->vacant) {
        membership_propose(replica, added, &coming); /* change 3 */
        return true;
    }
    if (!membership_has_quorum_without(replica, old))
        return false;
    membership_propose(replica, old, NULL); /* change 2 */
    return true;
}

static void time_out(struct replica *replica)
{
    const struct voter_replacement *replacement = &replica->replacement;
    const Store__Configuration *configuration = replica->journal.configuration;
    const Store__Server *added = configuration_find(configuration, replacement->new_id);
    if (added && !membership_has_caught_up(replica, added->id))
        fail(replica, "%s did not catch up within %d s; see its log, and repeat the command",
             replacement->new_voter.name, REPLACE_TIMEOUT_MS / 1000);
    else
        fail(replica,
             "too few of the other voters are up to do without %s; start them, and repeat the command",
             replacement->old_name);
    /* While the old voter is still there, taking the standby out leaves the cluster as it was. */
    if (added && added->standby && !configuration->vacant && membership_is_committed(replica))
        membership_propose(replica, added, NULL);
}

static void await_id(struct replica *replica)
{
    struct voter_replacement *replacement = &replica->replacement;
    if (replica->now_ms >= replacement->start_ms + ANSWER_TIMEOUT_MS) {
        fail(replica, "%s did not answer within %d s at %s; start it there with --listen and --state-dir",
             replacement->new_voter.name, ANSWER_TIMEOUT_MS / 1000, replacement->new_voter.address);
    } else if (replica->now_ms >= replacement->next_inquiry_ms) {
        replacement->next_inquiry_ms = replica->now_ms + replica->heartbeat_ms;
        bootstrap_inquire(replica, replacement->new_voter.name);
    }
}

/* It needs no timer, since a leader advances at every heartbeat. */
bool replace_advance(struct replica *replica)
{
    struct voter_replacement *replacement = &replica->replacement;
    if (replacement->state == REPLACEMENT_REQUESTED) {
        replacement->start_ms = replica->now_ms;
        set_state(replacement, replacement->new_id ? REPLACEMENT_RECONFIGURING : REPLACEMENT_AWAITING_ID);
    }
    if (replace_is_under_way(replica) && replacement->term != replica->leading_term)
        fail(replica, "the coordinator changed; repeat the command to finish the replacement");

    if (replacement->state == REPLACEMENT_AWAITING_ID) {
        await_id(replica);
    } else if (replacement->state == REPLACEMENT_RECONFIGURING) {
        if (replica->now_ms >= replacement->start_ms + REPLACE_TIMEOUT_MS)
            time_out(replica);
        else if (membership_is_committed(replica))
            return reconfigure(replica);
    }

    if (replacement->state != REPLACEMENT_FAILED)
        return false;
    finish(replica);
    return true;
}
