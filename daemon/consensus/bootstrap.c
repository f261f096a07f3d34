/* How a daemon comes into a cluster. One that has none sends each initial voter an Inquiry, and gets an
 * Introduction back.
 *
 * The initial voter whose name sorts first makes the cluster, once all the others have told it their ids and
 * that they have no cluster. An empty disk alone is never a reason to make one. Every other daemon joins when
 * it is sent the cluster's initial configuration, and is sent that only if the cluster holds its id. So a
 * daemon that has forgotten its votes stays outside.
 *
 * Where lost voters are replaced unasked, a cluster can outlive the state of all its initial voters. So there
 * a daemon that has heard of a cluster neither makes one nor helps to, for as long as it runs. */
#include <string.h>

#include "daemon/consensus/internal.h"

/* Every log begins with the same empty snapshot, so the leader can bring this voter up to date as usual. */
static void join_cluster(struct replica *replica, uint64_t cluster, Store__Configuration *initial)
{
    Store__Identity identity = *replica->journal.identity;
    identity.cluster = cluster;
    identity.initial_configuration = initial;
    journal_set_identity(&replica->journal, &identity);

    Store__Snapshot snapshot = STORE__SNAPSHOT__INIT;
    snapshot.index = BOOTSTRAP_INDEX;
    snapshot.term = BOOTSTRAP_TERM;
    snapshot.configuration_index = BOOTSTRAP_INDEX;
    snapshot.configuration = initial;
    journal_install(&replica->journal, &snapshot);
    journal_set_vote(&replica->journal, BOOTSTRAP_TERM, 0);
    replica_set_state(replica, REPLICA_JOINED);
}

static bool refuses_to_found(const struct replica *replica)
{
    if (replica->replace_after_ms == 0)
        return false;
    return replica->state == REPLICA_OUTSIDE_CLUSTER ||
           replica->listener->has_heard_of_cluster(replica->listener->context);
}

/* is_foreign: the receiver belongs to another cluster. */
static void send_introduction(struct replica *replica, const char *node, uint64_t id, bool is_foreign)
{
    const Store__Configuration *configuration = replica->journal.configuration;
    Store__Introduction introduction = STORE__INTRODUCTION__INIT;
    char *names[VOTERS_MAX];
    if (!configuration && refuses_to_found(replica)) {
        introduction.refuses_to_found = true;
    } else if (!configuration) {
        for (size_t i = 0; i < replica->initial_voters.count; i++)
            names[i] = replica->initial_voters.list[i].name;
        introduction.initial_voters = names;
        introduction.n_initial_voters = replica->initial_voters.count;
    } else if (!is_foreign && configuration_find(configuration, id)) {
        introduction.initial_configuration = replica->journal.identity->initial_configuration;
    } else {
        introduction.name_is_taken = configuration_find_voter(configuration, node) != NULL;
    }
    Store__Envelope envelope = STORE__ENVELOPE__INIT;
    envelope.body_case = STORE__ENVELOPE__BODY_INTRODUCTION;
    envelope.introduction = &introduction;
    transport_send(replica, node, id, &envelope);
}

static bool is_initial_voter(const struct replica *replica)
{
    return voters_find(&replica->initial_voters, replica->node) != NULL;
}

static bool is_first_initial_voter(const struct replica *replica)
{
    for (size_t i = 0; i < replica->initial_voters.count; i++)
        if (strcmp(replica->initial_voters.list[i].name, replica->node) < 0)
            return false;
    return is_initial_voter(replica);
}

static void make_cluster_if_ready(struct replica *replica)
{
    if (!is_first_initial_voter(replica) || refuses_to_found(replica))
        return;
    uint64_t own_id = replica->journal.identity->id;
    Store__Server servers[VOTERS_MAX] = {0};
    Store__Server *list[VOTERS_MAX];
    Store__Configuration initial = STORE__CONFIGURATION__INIT;
    initial.servers = list;
    for (size_t i = 0; i < replica->initial_voters.count; i++) {
        struct voter *voter = &replica->initial_voters.list[i];
        bool is_self = strcmp(voter->name, replica->node) == 0;
        store__server__init(&servers[i]);
        servers[i].id = is_self ? own_id : replica->bootstrap.ids[i];
        servers[i].name = voter->name;
        servers[i].address = voter->address;
        list[initial.n_servers++] = &servers[i];
    }
    if (!configuration_is_valid(&initial))
        return; /* an id is still missing */

    uint64_t cluster = raft_digest("cluster", own_id);
    if (cluster == 0) /* which stands for no cluster */
        cluster = 1;
    join_cluster(replica, cluster, &initial);
    for (size_t i = 0; i < initial.n_servers; i++)
        if (servers[i].id != own_id)
            send_introduction(replica, servers[i].name, servers[i].id, false);
}

void bootstrap_inquire(struct replica *replica, const char *node)
{
    Store__Inquiry inquiry = STORE__INQUIRY__INIT;
    Store__Envelope envelope = STORE__ENVELOPE__INIT;
    envelope.body_case = STORE__ENVELOPE__BODY_INQUIRY;
    envelope.inquiry = &inquiry;
    transport_send(replica, node, 0, &envelope);
}

uint64_t bootstrap_advance(struct replica *replica)
{
    struct bootstrap_progress *bootstrap = &replica->bootstrap;
    /* Every node of a large cluster may be a candidate. The leader asks the one that it wants. */
    if (replica->replace_after_ms > 0 && !is_initial_voter(replica))
        return NEVER_MS;
    if (replica->now_ms < bootstrap->next_inquiry_ms)
        return bootstrap->next_inquiry_ms;
    make_cluster_if_ready(replica);
    for (size_t i = 0; i < replica->initial_voters.count; i++)
        if (strcmp(replica->initial_voters.list[i].name, replica->node) != 0)
            bootstrap_inquire(replica, replica->initial_voters.list[i].name);
    /* A daemon that waits for an operator need not ask so often. */
    bool is_outside = replica->state == REPLICA_OUTSIDE_CLUSTER;
    bootstrap->next_inquiry_ms =
        replica->now_ms + (is_outside ? replica->election_ms : replica->heartbeat_ms);
    return bootstrap->next_inquiry_ms;
}

/* Where the id of an initial voter is kept, or NULL for any other node. */
static uint64_t *initial_voter_id(struct replica *replica, const char *node)
{
    const struct voter *voter = voters_find(&replica->initial_voters, node);
    if (!voter)
        return NULL;
    return &replica->bootstrap.ids[voter - replica->initial_voters.list];
}

void bootstrap_on_inquiry(struct replica *replica, struct incoming_message incoming)
{
    const Store__Envelope *envelope = incoming.envelope;
    uint64_t cluster = replica->journal.identity->cluster;
    bool is_foreign = envelope->cluster != 0 && envelope->cluster != cluster;
    send_introduction(replica, incoming.node, envelope->sender, is_foreign);

    /* The inquiry may be old. Only an answer to this daemon's own id proves that its sender still has no
     * cluster, so ask back. */
    uint64_t *known_id = initial_voter_id(replica, incoming.node);
    bool neither_has_cluster = cluster == 0 && envelope->cluster == 0;
    bool is_new_id = known_id && *known_id != envelope->sender;
    if (neither_has_cluster && is_new_id && is_first_initial_voter(replica)) {
        *known_id = 0;
        bootstrap_inquire(replica, incoming.node);
    }
}

static void notice_lost_state(struct replica *replica)
{
    if (replica->replace_after_ms > 0) {
        replica_notice_once(replica, NOTICE_NOT_YET_A_VOTER,
                            "voter %s has lost its state, and votes again once the coordinator adds it",
                            replica->node);
        return;
    }
    replica_notice_once(replica, NOTICE_LOST_STATE,
                        "voter %s has lost its state, so it does not vote. Add it again with "
                        "`regroup voter replace %s %s=HOST:PORT`",
                        replica->node, replica->node, replica->node);
}

static void stay_outside_cluster(struct replica *replica, bool name_is_taken)
{
    if (replica->state == REPLICA_BOOTSTRAPPING)
        replica_set_state(replica, REPLICA_OUTSIDE_CLUSTER);
    if (name_is_taken)
        notice_lost_state(replica);
    else if (replica->replace_after_ms == 0)
        replica_notice_once(replica, NOTICE_NOT_YET_A_VOTER,
                            "not a voter until `regroup voter replace` adds it");
}

static bool has_same_initial_voters(const struct replica *replica, const Store__Introduction *introduction)
{
    for (size_t i = 0; i < introduction->n_initial_voters; i++)
        if (!voters_find(&replica->initial_voters, introduction->initial_voters[i]))
            return false;
    return introduction->n_initial_voters == replica->initial_voters.count;
}

bool bootstrap_on_introduction(struct replica *replica, struct incoming_message incoming)
{
    const Store__Envelope *envelope = incoming.envelope;
    const Store__Introduction *introduction = envelope->introduction;
    uint64_t *known_id = initial_voter_id(replica, incoming.node);
    if (known_id)
        *known_id = 0; /* this answer replaces any earlier one */

    if (introduction->initial_configuration) {
        if (envelope->cluster == 0 || !configuration_is_valid(introduction->initial_configuration))
            return false;
        join_cluster(replica, envelope->cluster, introduction->initial_configuration);
    } else if (envelope->cluster != 0) {
        stay_outside_cluster(replica, introduction->name_is_taken);
    } else if (introduction->refuses_to_found) {
        return true; /* without its id no cluster is made */
    } else if (known_id && has_same_initial_voters(replica, introduction)) {
        *known_id = envelope->sender;
        make_cluster_if_ready(replica);
    } else if (known_id && replica->state == REPLICA_BOOTSTRAPPING && is_initial_voter(replica)) {
        replica_notice_once(replica, NOTICE_INITIAL_VOTERS_DIFFER,
                            "cannot found a cluster: node %s was given other voters", incoming.node);
    }
    return true;
}

/* The sender's cluster holds either this daemon's id, or the id that this node had before it was wiped. */
void bootstrap_on_raft_message(struct replica *replica, struct incoming_message incoming)
{
    if (incoming.envelope->receiver == replica->journal.identity->id)
        bootstrap_inquire(replica, incoming.node);
    else
        notice_lost_state(replica);
}
